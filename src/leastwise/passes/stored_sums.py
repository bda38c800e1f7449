"""Sums by group of rows that have coded or sparse parts. They stay compressed until they are whitened."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.block import Block, SparseColumns, stacked_parts
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.entry_products import merged_by_code
from leastwise.core.jit import Floats, Ints
from leastwise.core.mix import Mix
from leastwise.core.sweep import sweep
from leastwise.threads import ordered_map

_CELLS_AT_A_TIME = 2**21


@dataclass(frozen=True)
class StoredSums:
    """It stands for the (groups, k) array `sums` @ mix.T. The sums are of z, the ones included."""

    sums: SparseColumns
    mix: Mix

    @property
    def size(self) -> int:
        """The values stored."""
        return len(self.sums.hi)

    def merged(self, parts: Sequence[StoredSums], codes: Ints, count: int) -> StoredSums:
        """The rows of all the `parts`, added up by code."""
        stacked = stacked_parts([part.sums for part in parts])
        assert isinstance(stacked, SparseColumns)
        return StoredSums(merged_by_code(stacked, codes, count), self.mix)

    def runs(self) -> Iterator[Floats]:
        """The array, a run of its rows at a time."""
        return ordered_map(self._whitened, self._spans())

    @property
    def count(self) -> int:
        """Of the groups."""
        return len(self.sums.starts) - 1

    def products(self) -> Floats:
        """(k + 1, k): the products of the array's columns with one another, and then their totals."""
        total: Floats = added(ordered_map(self._products, self._spans()))
        return total

    def _spans(self) -> Iterator[slice]:
        step = max(_CELLS_AT_A_TIME // max(self.mix.count, 1), 1)
        return (slice(start, start + step) for start in range(0, self.count, step))

    def _products(self, span: slice) -> Floats:
        rows = self._whitened(span)
        return np.vstack([rows.T @ rows, rows.sum(axis=0)])

    def _whitened(self, span: slice) -> Floats:
        """In float64 only where dense rows would be too."""
        sums = self.sums.take(span)
        if self.mix.is_exact.any():
            block = Block((sums,), len(sums.starts) - 1)
            return sweep(block, Coordinates.identity(block.m), self._padded_mix).values.T
        rounded = replace(sums, lo=None).dense().hi[:, : self.mix.width]
        return np.asarray(rounded @ self.mix.matrix.hi.T)

    @cached_property
    def _padded_mix(self) -> Mix:
        """With room for a block's own ones, and for y."""
        padding = ((0, 0), (1, self.sums.width - self.mix.width))
        return Mix.of(DD(np.pad(self.mix.matrix.hi, padding), np.pad(self.mix.matrix.lo, padding)))
