"""Rows of [X y] as the kernels take them: where they already lie in memory, in any layout."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.jit import Floats, Ints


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
        return 1 + sum([panel.hi.shape[1] for panel in self.parts])

    def picked(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.rows is None else values[self.rows]

    def picked_weights(self) -> Floats:
        return np.ones(self.n) if self.weights is None else self.picked(self.weights)

    def only(self, keep: NDArray[Any]) -> Block:
        """The rows that `keep`, a mask or positions, selects among the present ones."""
        return replace(self, rows=(np.arange(self.length) if self.rows is None else self.rows)[keep])

    def shifted(self, origin: Floats, scale: Floats, out: Floats | None = None) -> Floats:
        """[1, (x - origin) * scale] as one (n, m) array, unweighted."""
        result, start = np.empty((self.n, self.m)) if out is None else out, 1
        result[:, 0] = 1.0
        for panel in self.parts:
            span = slice(start, start + panel.hi.shape[1])
            np.subtract(self.picked(panel.hi), origin[span], out=result[:, span])
            if panel.lo is not None:
                result[:, span] += self.picked(panel.lo)
            start = span.stop
        if (scale[1:] != 1.0).any():
            result[:, 1:] *= scale[1:]
        return result

    def ranges(self) -> Floats:
        """(2, m): each column's lowest and highest value, with those of the weights at 0."""
        parts = [self.picked_weights()[:, None], *(self.picked(panel.hi) for panel in self.parts)]
        return np.hstack([[part.min(axis=0), part.max(axis=0)] for part in parts], dtype=np.float64)

    def layout(self) -> Ints:
        """One row of (ADDRESS, ..., LENGTH) for the weights, then two for each panel: its hi and its lo."""
        table = [_ABSENT if self.weights is None else _describe(self.weights[:, None])]
        for panel in self.parts:
            table += (_describe(panel.hi), _ABSENT if panel.lo is None else _describe(panel.lo))
        return np.array(table, dtype=np.int64)


ADDRESS, ROW_STEP, COLUMN_STEP, WIDTH, SIZE, LENGTH = range(6)
_ABSENT = (0,) * 6


def _describe(array: NDArray[Any]) -> tuple[int, ...]:
    return (array.ctypes.data, *array.strides, array.shape[1], array.itemsize, len(array))
