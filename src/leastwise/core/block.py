"""Rows of [X y] as the kernels take them: where they already lie in memory, in any layout."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import ONES


@dataclass(frozen=True, slots=True)
class DenseColumns:
    """Adjacent columns: an (n, k) float32 or float64 array, and what float64 could not hold of them."""

    hi: NDArray[Any]
    lo: Floats | None = None


@dataclass(frozen=True, slots=True)
class Block:
    """The `parts` side by side. A column of ones is implied before them; `rows` picks a subset."""

    parts: tuple[DenseColumns, ...]
    length: int
    weights: Floats | None = None
    rows: Ints | None = None

    @property
    def n(self) -> int:
        return self.length if self.rows is None else len(self.rows)

    @property
    def m(self) -> int:
        """Columns, the ones included."""
        return 1 + sum([part.hi.shape[1] for part in self.parts])

    def picked(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.rows is None else values[self.rows]

    def picked_weights(self) -> Floats:
        return np.ones(self.n) if self.weights is None else self.picked(self.weights)

    def only(self, keep: NDArray[Any]) -> Block:
        """The rows that `keep`, a mask or positions, selects among the present ones."""
        return replace(self, rows=(np.arange(self.length) if self.rows is None else self.rows)[keep])

    def shifted(self, origin: Floats, scale: Floats, out: Floats | None = None) -> Floats:
        """[1, (x - origin) * scale] as one (n, m) array, unweighted."""
        result = np.empty((self.n, self.m)) if out is None else out
        result[:, ONES] = 1.0
        start = ONES + 1
        for part in self.parts:
            span = slice(start, start + part.hi.shape[1])
            np.subtract(self.picked(part.hi), origin[span], out=result[:, span])
            if part.lo is not None:
                result[:, span] += self.picked(part.lo)
            start = span.stop
        after_ones = slice(ONES + 1, None)
        if (scale[after_ones] != 1.0).any():
            result[:, after_ones] *= scale[after_ones]
        return result

    def ranges(self) -> Floats:
        """(2, m): each column's lowest and highest value, with those of the weights in the place of the ones."""
        arrays = [self.picked_weights()[:, None], *(self.picked(part.hi) for part in self.parts)]
        return np.hstack([[array.min(axis=0), array.max(axis=0)] for array in arrays], dtype=np.float64)

    def addresses(self) -> Ints:
        """Where the arrays lie: a row of (ADDRESS, ..., LENGTH) for the weights, then one for each part's hi and lo."""
        table = [_ABSENT if self.weights is None else _describe(self.weights[:, None])]
        for part in self.parts:
            table += (_describe(part.hi), _ABSENT if part.lo is None else _describe(part.lo))
        return np.array(table, dtype=np.int64)


# The entries of a row of `Block.addresses`. Steps and SIZE, that of one value, are in bytes.
ADDRESS, ROW_STEP, COLUMN_STEP, WIDTH, SIZE, LENGTH = range(6)
_ABSENT = (0, 0, 0, 0, 0, 0)


def _describe(array: NDArray[Any]) -> tuple[int, ...]:
    return (array.ctypes.data, *array.strides, array.shape[1], array.itemsize, len(array))
