"""Combinations of a block's columns, q = matrix @ z, laid out once for all the blocks of a pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.caching import cached_property
from leastwise.core import dd
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats
from leastwise.core.sweep_kernel import Factors
from leastwise.core.tile_ops import SIDE
from leastwise.threads import one_blas_thread

_BITS = 53  # of a float64
_SMALL = 64  # columns up to which a product in double-double costs nothing


@dataclass(frozen=True, eq=False)
class Mix:
    """`matrix` is (k, columns), over the first columns of z. The rows marked `is_exact` need double-double."""

    matrix: DD
    is_exact: Bools

    @staticmethod
    def of(matrix: DD, *, exact: bool = True) -> Mix:
        return Mix(matrix, np.full(len(matrix.hi), exact))

    @property
    def count(self) -> int:
        return len(self.is_exact)

    @property
    def width(self) -> int:
        return int(self.matrix.hi.shape[1])

    @cached_property
    def factors(self) -> Factors:
        """For dense rows."""
        exact_rows = np.flatnonzero(self.is_exact)
        pairs = np.ascontiguousarray(np.stack([self.matrix.hi[exact_rows], self.matrix.lo[exact_rows]], axis=2))
        sides = 0 if self.is_exact.all() else math.ceil(self.count / SIDE)
        padded = np.zeros((sides * SIDE, self.width))
        if sides:
            padded[: self.count] = self.matrix.hi
        panels = padded.reshape(sides, SIDE, self.width).transpose(0, 2, 1).copy()
        reach = self.width - panels[:, ::-1].any(axis=2).argmax(axis=1)  # a whitener is triangular
        return Factors(panels=panels, reach=reach, exact_rows=exact_rows, pairs=pairs)

    @cached_property
    def by_column(self) -> Floats:
        """For rows with stored entries. It has room for y, in case their block ends in it."""
        from leastwise.core.entry_products import by_column

        return by_column(self.matrix, self.width + 1)

    @cached_property
    def form(self) -> Floats:
        """V = matrix' matrix, so that q'q = z'V z: (2, columns + 1, columns + 1), hi and lo, likewise."""
        columns = self.matrix.T
        product = _close_product(columns, columns)
        form = np.zeros((2, self.width + 1, self.width + 1))
        form[0, : self.width, : self.width] = product.hi
        form[1, : self.width, : self.width] = product.lo
        return form

    def products(self, of_columns: DD) -> Floats:
        """sum(q q') from the lower triangle of sum(z z'), as accurate as if each q had been formed. O(m^3)."""
        squares = of_columns.symmetrised()
        if self.is_exact.any() or self.width <= _SMALL:
            return (self.matrix @ (squares @ self.matrix.T)).hi
        sizes = np.ldexp(1.0, np.frexp(np.sqrt(squares.hi.diagonal()))[1])
        balanced = DD(squares.hi / sizes / sizes[:, None], squares.lo / sizes / sizes[:, None])
        stretched = DD(self.matrix.hi * sizes, self.matrix.lo * sizes)
        with one_blas_thread():
            return _close_product(stretched, balanced).hi @ stretched.hi.T


def _close_product(one: DD, two: DD) -> DD:
    """one @ two.T to about 21 digits of the rows' lengths, at the speed of BLAS.

    The leading bits of each row are so few that their products add up without rounding.
    """
    bits = (_BITS - one.hi.shape[1].bit_length()) // 2
    first = _leading(one.hi, bits)
    second = first if two is one else _leading(two.hi, bits)
    with one_blas_thread():
        rest = first @ ((two.hi - second) + two.lo).T
        rest += ((one.hi - first) + one.lo) @ two.hi.T
        return DD(*dd.two_sum(first @ second.T, rest))


def _leading(rows: Floats, bits: int) -> Floats:
    unit = np.ldexp(1.0, np.frexp(np.abs(rows).max(axis=1, keepdims=True, initial=0.0))[1] - bits)
    leading: Floats = np.rint(rows / unit)
    leading *= unit
    return leading
