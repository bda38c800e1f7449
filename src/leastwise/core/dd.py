"""Double-double arithmetic (Dekker, 1971): a number is an unevaluated sum hi + lo of two floats, about 32 digits.

It rests on error-free transformations, which give a sum or a product together with its exact rounding error (Ogita,
Rump and Oishi, 2005). The scalar functions take a and b as (ah, al) and (bh, bl), and return (hi, lo).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from leastwise.core.jit import Floats, helper, kernel
from leastwise.core.simd import Value, vector_code

_CACHED_ROWS = 16  # of a product's right-hand matrix, which serve all the rows of the left while they are in the cache
_STRIP = 128  # rows that are transposed at a time, so that they stay in the cache

fma = vector_code(Value.fma, returns_float=True)


@helper
def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """a + b and its exact rounding error, by TwoSum (Knuth, 1969), for floats, arrays or vector registers."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


@helper
def add(ah: Any, al: Any, bh: Any, bl: Any) -> tuple[Any, Any]:
    """a + b, by the "sloppy" addition of Hida, Li and Bailey's QD library: its error is relative to |a| + |b|."""
    total, error = two_sum(ah, bh)
    error = error + (al + bl)
    hi = total + error
    return hi, error - (hi - total)


@helper
def multiply(ah: float, al: float, bh: float, bl: float) -> tuple[float, float]:
    """a * b, by TwoProduct with a fused multiply-add, plus the cross terms. al * bl is dropped."""
    product = ah * bh
    error = fma(al, bh, fma(ah, bl, fma(ah, bh, -product)))
    hi = product + error
    return hi, error - (hi - product)


@helper
def divide(ah: float, al: float, bh: float, bl: float) -> tuple[float, float]:
    """a / b, by long division: the float64 quotient, corrected once from its remainder."""
    quotient = ah / bh
    rest = fma(-quotient, bl, fma(-quotient, bh, ah) + al) / bh
    hi = quotient + rest
    return hi, rest - (hi - quotient)


@helper
def add_multiple(hi: Floats, lo: Floats, fh: float, fl: float, xh: Floats, xl: Floats, count: int) -> None:
    """(hi, lo) += f * x, over the first `count` entries."""
    for j in range(count):
        ph, pl = multiply(fh, fl, xh[j], xl[j])
        hi[j], lo[j] = add(hi[j], lo[j], ph, pl)


@kernel
def _elementwise(operation: int, hi: Floats, lo: Floats, bh: Floats, bl: Floats) -> None:
    """Apply an `operation` elementwise to (hi, lo), in place: 0 adds b, 1 multiplies by b and 2 divides by b."""
    if operation == 0:
        for j in range(len(hi)):
            hi[j], lo[j] = add(hi[j], lo[j], bh[j], bl[j])
    elif operation == 1:
        for j in range(len(hi)):
            hi[j], lo[j] = multiply(hi[j], lo[j], bh[j], bl[j])
    else:
        for j in range(len(hi)):
            hi[j], lo[j] = divide(hi[j], lo[j], bh[j], bl[j])


@kernel
def _matmul(hi: Floats, lo: Floats, ah: Floats, al: Floats, bh: Floats, bl: Floats) -> None:
    for first in range(0, ah.shape[1], _CACHED_ROWS):
        for i in range(ah.shape[0]):
            for k in range(first, min(first + _CACHED_ROWS, ah.shape[1])):
                if ah[i, k] != 0.0:
                    add_multiple(hi[i], lo[i], ah[i, k], al[i, k], bh[k], bl[k], bh.shape[1])


def symmetrised(lower: Floats) -> Floats:
    """The symmetric matrix that has this lower triangle. The entries above the diagonal must be zero."""
    full = lower.copy()
    for start in range(0, len(lower), _STRIP):
        rows = slice(start, start + _STRIP)
        full[: rows.stop, rows] += lower[rows, : rows.stop].T
    np.fill_diagonal(full, lower.diagonal())
    return full


@dataclass(frozen=True, slots=True)
class DD:
    """An array of double-doubles. Operators broadcast as NumPy's do; `hi` is the value rounded."""

    hi: Floats
    lo: Floats

    @staticmethod
    def of(values: DD | ArrayLike) -> DD:
        """The values as double-doubles. A `DD` or a float64 array is not copied."""
        if isinstance(values, DD):
            return values
        hi = np.asarray(values, dtype=np.float64)
        return DD(hi, np.zeros(hi.shape))

    @staticmethod
    def hstack(parts: Sequence[DD]) -> DD:
        """The parts side by side, or vectors end to end."""
        return DD(np.hstack([each.hi for each in parts]), np.hstack([each.lo for each in parts]))

    @staticmethod
    def vstack(parts: Sequence[DD]) -> DD:
        """The parts one above another. A vector is one row."""
        return DD(np.vstack([each.hi for each in parts]), np.vstack([each.lo for each in parts]))

    def _apply(self, operation: int, other: DD | ArrayLike) -> DD:
        other = DD.of(other)
        shape = np.broadcast_shapes(self.hi.shape, other.hi.shape)
        parts = [np.empty(shape) for _ in range(4)]
        for part, values in zip(parts, (self.hi, self.lo, other.hi, other.lo), strict=True):
            part[...] = values
        _elementwise(operation, *(part.reshape(-1) for part in parts))
        return DD(parts[0], parts[1])

    def __add__(self, other: DD | ArrayLike) -> DD:
        return self._apply(0, other)

    def __sub__(self, other: DD | ArrayLike) -> DD:
        return self._apply(0, -DD.of(other))

    def __mul__(self, other: DD | ArrayLike) -> DD:
        return self._apply(1, other)

    def __truediv__(self, other: DD | ArrayLike) -> DD:
        return self._apply(2, other)

    def __neg__(self) -> DD:
        return DD(-self.hi, -self.lo)

    def __pow__(self, power: int) -> DD:
        if power < 0:
            return DD.of(1.0) / self**-power
        if power <= 1:
            return self if power else DD.of(self.hi * 0 + 1)
        half = self ** (power // 2)
        return half * half * self if power % 2 else half * half

    def __matmul__(self, other: DD) -> DD:
        result = DD.of(np.zeros((self.hi.shape[0], other.hi.shape[1])))
        parts = (np.require(part, requirements=("C", "W")) for part in (self.hi, self.lo, other.hi, other.lo))
        _matmul(result.hi, result.lo, *parts)
        return result

    def __getitem__(self, index: Any) -> DD:
        return DD(self.hi[index], self.lo[index])

    def __setitem__(self, index: Any, values: DD) -> None:
        self.hi[index], self.lo[index] = values.hi, values.lo

    @property
    def T(self) -> DD:
        return DD(self.hi.T, self.lo.T)

    def times_symmetric(self, lower: DD) -> DD:
        """The product of a few rows with `lower.symmetrised()`, which is not formed."""
        return self @ lower + (lower @ self.T).T - self * lower[np.diag_indices(len(lower.hi))]

    def symmetrised(self) -> DD:
        """The symmetric matrix that has this lower triangle. The entries above the diagonal must be zero."""
        return DD(symmetrised(self.hi), symmetrised(self.lo))

    def lower(self) -> DD:
        """The lower triangle, with zeros above it."""
        return DD(np.tril(self.hi), np.tril(self.lo))

    def copy(self) -> DD:
        return DD(self.hi.copy(), self.lo.copy())
