"""Sums by group of rows that have coded or sparse parts. They stay compressed until they are whitened."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.core.block import Block, SparseColumns, stacked_parts
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.entry_products import merged_by_code
from leastwise.core.jit import Floats, Ints
from leastwise.core.mix import Mix
from leastwise.core.sweep import sweep
from leastwise.threads import ordered_map

_CELLS_AT_A_TIME = 2**21


@dataclass(frozen=True, slots=True)
class StoredSums:
    """It stands for the (groups, k) array `sums` @ matrix.T. The sums are of z, the ones included."""

    sums: SparseColumns
    matrix: DD

    @property
    def size(self) -> int:
        """The values stored."""
        return len(self.sums.hi)

    def merged(self, parts: Sequence[StoredSums], codes: Ints, count: int) -> StoredSums:
        """The rows of all the `parts`, added up by code."""
        stacked = stacked_parts([part.sums for part in parts])
        assert isinstance(stacked, SparseColumns)
        return StoredSums(merged_by_code(stacked, codes, count), self.matrix)

    def runs(self) -> Iterator[Floats]:
        """The array, a run of its rows at a time."""
        block = Block((self.sums,), len(self.sums.starts) - 1)
        as_they_are = Coordinates(np.zeros(block.m), np.ones(block.m), 1.0)
        padding = ((0, 0), (1, self.sums.width - self.matrix.hi.shape[1]))  # for the block's own ones, and for y
        mix = Mix.of(DD(np.pad(self.matrix.hi, padding), np.pad(self.matrix.lo, padding)))
        runs = block.runs(max(_CELLS_AT_A_TIME // max(mix.count, 1), 1))
        return ordered_map(lambda run: sweep(run, as_they_are, mix).values.T, (run for _, run in runs))
