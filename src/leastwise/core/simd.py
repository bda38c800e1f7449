"""A small language for SIMD loops, and the aligned arrays that they need.

LLVM will not vectorise a floating-point sum without fastmath, which would destroy double-double arithmetic. So the
inner loops name their vectors. A function under `@vector_code` runs once, at compile time, on `Value`s: its Python
loops unroll, and its arithmetic is emitted exactly as written.

Arrays are aligned because a vector that straddles two cache lines is slow to store and to load again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import ArrayLike, NDArray

from leastwise.core.jit import Floats, helper

_LINE = 8  # float64 values in a cache line

INDEX = 4  # bytes of an index, which is unsigned


def _has_avx512() -> bool:
    features = config.CPU_FEATURES
    return "+avx512f" in (binding.get_host_cpu_features().flatten() if features is None else features)


LANES = 8 if _has_avx512() else 4
_INT, _I32, _DOUBLE = ir.IntType(64), ir.IntType(32), ir.DoubleType()
_VECTOR = ir.VectorType(_DOUBLE, LANES)


class Value:
    """An address or count, a float, or a vector of floats, in the code being emitted."""

    def __init__(self, builder: Any, code: Any) -> None:
        self.builder, self.code = builder, code

    def _emit(self, operation: str, other: Value | float) -> Value:
        right = other.code if isinstance(other, Value) else self.code.type(other)
        name = operation if self.code.type == _INT else "f" + operation
        return Value(self.builder, getattr(self.builder, name)(self.code, right))

    def __add__(self, other: Value | float) -> Value:
        return self._emit("add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self._emit("sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self._emit("mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self._emit("div", other)

    def __neg__(self) -> Value:
        return Value(self.builder, self.builder.fneg(self.code))

    def half(self) -> Value:
        """Half of a non-negative integer, rounded down."""
        return Value(self.builder, self.builder.lshr(self.code, _INT(1)))

    def _pointer(self, to: Any) -> Any:
        return self.builder.inttoptr(self.code, to.as_pointer())

    def _call(self, name: str, *others: Value) -> Value:
        kind = self.code.type
        suffix = f"v{LANES}f64" if kind == _VECTOR else "f64"
        signature = ir.FunctionType(kind, [kind] * (1 + len(others)))
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}.{suffix}")
        return Value(self.builder, self.builder.call(function, [self.code, *(v.code for v in others)]))

    def load(self, size: int = 8, lanes: int = LANES) -> Value:
        """The floats of `size` bytes at this address, widened to float64."""
        kind, wide = (_DOUBLE if size == 8 else ir.FloatType()), _DOUBLE
        if lanes > 1:
            kind, wide = ir.VectorType(kind, lanes), _VECTOR
        loaded = self.builder.load(self._pointer(kind), align=1)
        return Value(self.builder, loaded if size == 8 else self.builder.fpext(loaded, wide))

    def load_int(self) -> Value:
        return Value(self.builder, self.builder.load(self._pointer(_INT)))

    def store(self, value: Value) -> None:
        self.builder.store(value.code, self._pointer(value.code.type), align=8)

    def prefetch(self) -> None:
        """Ask for this address in the second-level cache. It need not be valid."""
        pointer = self._pointer(ir.IntType(8))
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(self.builder.module, signature, "llvm.prefetch.p0")
        self.builder.call(function, [pointer, _I32(0), _I32(2), _I32(1)])

    def fma(self, factor: Value, addend: Value) -> Value:
        """self * factor + addend, rounded once."""
        return self._call("fma", factor, addend)

    def sqrt(self) -> Value:
        return self._call("sqrt")

    def pick(self, relation: str, other: Value) -> Value:
        """The lanewise minimum for "<" or maximum for ">": self where `self <relation> other` holds, else other."""
        holds = self.builder.fcmp_ordered(relation, self.code, other.code)
        return Value(self.builder, self.builder.select(holds, self.code, other.code))

    def constant(self, number: float) -> Value:
        """A vector with this number in every lane. Self lends only its builder."""
        return Value(self.builder, _VECTOR([number] * LANES))

    def splat(self) -> Value:
        """This float, broadcast to every lane."""
        first = Value(self.builder, self.builder.insert_element(_VECTOR(None), self.code, _I32(0)))
        return first.shuffle(first, [0] * LANES)

    def shuffle(self, other: Value, lanes: Sequence[int]) -> Value:
        """A vector of these `lanes`, numbered through self and then `other`."""
        mask = ir.VectorType(_I32, LANES)(list(lanes))
        return Value(self.builder, self.builder.shuffle_vector(self.code, other.code, mask))

    def frexp(self) -> tuple[Value, Value]:
        """Mantissas in [1, 2) and exponents, of positive normal floats."""
        b, words = self.builder, ir.VectorType(_INT, LANES)
        bits = b.bitcast(self.code, words)
        mantissa = b.or_(b.and_(bits, words([2**52 - 1] * LANES)), words([1023 << 52] * LANES))
        biased = b.or_(b.lshr(bits, words([52] * LANES)), words([1075 << 52] * LANES))
        exponent = Value(b, b.bitcast(biased, _VECTOR)) - self.constant(2.0**52 + 1023)
        return Value(b, b.bitcast(mantissa, _VECTOR)), exponent


def swap(a: Value, b: Value, width: int) -> tuple[Value, Value]:
    """One step of a transpose: trade a's odd groups of `width` lanes for b's even ones."""
    even = [k + LANES - width if k & width else k for k in range(LANES)]
    return a.shuffle(b, even), a.shuffle(b, [k + width for k in even])


def loop(rows: Value, carried: Sequence[Value], body: Callable[[Value, list[Value]], Any]) -> list[Value]:
    """Emit `for each vector of rows: carried = body(byte offset, carried)`. It runs at least once."""
    b = rows.builder
    end = rows * 8
    entry, inside, after = b.block, b.append_basic_block(), b.append_basic_block()
    b.branch(inside)
    b.position_at_end(inside)
    before = [_INT(0), *(value.code for value in carried)]
    phis = [b.phi(value.type) for value in before]
    offset, *current = (Value(b, phi) for phi in phis)
    updated = [offset + 8 * LANES, *(body(offset, current) or ())]
    for phi, first, following in zip(phis, before, updated, strict=True):
        phi.add_incoming(first, entry)
        phi.add_incoming(following.code, b.block)
    b.cbranch(b.icmp_signed("<", updated[0].code, end.code), inside, after)
    b.position_at_end(after)
    return updated[1:]


def vector_code(emit: Callable[..., Value | None], returns_float: bool = False) -> Callable[..., Any]:
    """Turn an emitter into a function of 64-bit integers and floats that kernels can call."""

    def typer(_: Any, *arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
            result = emit(*(Value(builder, code) for code in cgutils.unpack_tuple(builder, packed[0])))
            return context.get_dummy_value() if result is None else result.code

        result_type = types.float64 if returns_float else types.none
        return result_type(types.StarArgTuple.from_types(arguments)), generate

    compiled: Callable[..., Any] = intrinsic(typer)
    return compiled


@helper
def address_of(array: Any) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


def as_input(values: ArrayLike | None, dtype: type = np.float64) -> NDArray[Any]:
    """A contiguous, read-only array: one type, so that a kernel is compiled once. None becomes an empty array."""
    view: NDArray[Any] = np.ascontiguousarray(() if values is None else values, dtype=dtype).view()
    view.flags.writeable = False
    return view


def whole_vectors(count: int) -> int:
    """`count` rounded up to a multiple of LANES."""
    return math.ceil(count / LANES) * LANES


def aligned_zeros(*shape: int) -> Floats:
    return _aligned(np.zeros(math.prod(shape) + _LINE), shape)


def aligned_empty(*shape: int) -> Floats:
    return _aligned(np.empty(math.prod(shape) + _LINE), shape)


def _aligned(room: Floats, shape: tuple[int, ...]) -> Floats:
    skipped = -(room.ctypes.data // room.itemsize) % _LINE
    return room[skipped : skipped + math.prod(shape)].reshape(shape)


def for_each(count: Value, carried: Sequence[Value], body: Callable[[Value, list[Value]], Any]) -> list[Value]:
    """Emit `for k in range(count): carried = body(k, carried)`. Unlike `simd.loop`, it may run no times."""
    builder = count.builder
    slots = [cgutils.alloca_once_value(builder, value.code) for value in carried]
    with cgutils.for_range(builder, count.code) as loop:
        updated = body(Value(builder, loop.index), [Value(builder, builder.load(slot)) for slot in slots])
        for slot, value in zip(slots, updated or (), strict=True):
            builder.store(value.code, slot)
    return [Value(builder, builder.load(slot)) for slot in slots]


def index_at(indices: Value, k: Value) -> Value:
    """Entry k of the list at this address."""
    builder = k.builder
    index = builder.load(builder.inttoptr((indices + k * INDEX).code, ir.IntType(8 * INDEX).as_pointer()))
    return Value(builder, builder.zext(index, k.code.type))
