"""Inner loops over lists of indices, such as the columns of a compressed row. They add to the language of `simd`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from leastwise.core.simd import Value

INDEX = 4  # bytes of one, which is unsigned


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
