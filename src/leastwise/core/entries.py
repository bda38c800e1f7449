"""A block with coded or sparse parts, split into what the kernels take: a few dense columns, and stored entries.

Entries are used about the origin 0. So a column with another origin joins the dense ones, where it loses no digits
to its offset. An origin is a median, so such a column is mostly filled, and there are few of them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.core.aligned import aligned_zeros, as_input, whole_vectors
from leastwise.core.block import Block, DenseColumns, Part, SparseColumns
from leastwise.core.coordinates import Coordinates
from leastwise.core.entry_kernels import AT_A_TIME, EntryRows, interleave
from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import ONES

_NO_LOW_PART: Floats = np.empty(0)


@dataclass(frozen=True, slots=True)
class Split:
    """`dense` holds the block's `dense_columns`, the ones first. `entries` are m wide, and of the picked rows."""

    dense: Block
    dense_columns: Ints
    entries: SparseColumns

    @staticmethod
    def of(block: Block, origin: Floats) -> Split:
        parts: list[Part] = []
        numbers = [np.array([ONES])]
        is_moved = origin[: block.m] != 0
        for span, part in zip(block.spans(), block.parts, strict=True):
            if isinstance(part, DenseColumns):
                parts.append(part)
                numbers.append(np.arange(span.start, span.stop))
                is_moved[span] = False
        entries = entries_of(block)
        if is_moved.any():
            parts.append(_taken_out(entries, np.flatnonzero(is_moved), block))
            numbers.append(np.flatnonzero(is_moved))
        return Split(replace(block, parts=tuple(parts)), np.concatenate(numbers), entries)

    def rows(self, coordinates: Coordinates) -> EntryRows:
        return rows_of(self.dense, coordinates.take(self.dense_columns), self.entries, coordinates.scale)

    def stored_matrix(self, scale: Floats) -> Any:
        """The scaled entries as a SciPy array, (n, m), rounded to float64."""
        from scipy import sparse

        entries = self.entries
        values = entries.hi * scale[entries.columns]
        return sparse.csr_array((values, entries.columns, entries.starts), shape=(self.dense.n, entries.width))


def rows_of(dense: Block, of_dense: Coordinates, entries: SparseColumns, scale: Floats) -> EntryRows:
    """`scale` is that of the entries' columns."""
    assert len(scale) >= entries.width  # the kernels read raw memory
    assert len(of_dense.origin) == dense.m
    longest = int(np.diff(entries.starts).max(initial=0))
    return EntryRows(
        addresses=dense.addresses(),
        index=dense.index,
        frame=np.array([of_dense.origin, of_dense.scale]),
        starts=entries.starts,
        columns=entries.columns,
        hi=entries.hi,
        lo=_NO_LOW_PART if entries.lo is None else entries.lo,
        scale=np.array(scale),
        dense=aligned_zeros(AT_A_TIME, 2, whole_vectors(dense.m)),
        stored=np.empty((2, longest)),
        stored_columns=np.empty(longest, dtype=np.int64),
    )


def entries_of(block: Block) -> SparseColumns:
    """The picked rows of the coded and sparse parts, side by side, under the block's column numbers."""
    placed = [
        (span.start, (part if block.rows is None else part.take(block.rows)).sparse())
        for span, part in zip(block.spans(), block.parts, strict=True)
        if not isinstance(part, DenseColumns)
    ]
    starts = np.zeros(block.n + 1, dtype=np.int64)
    for _, part in placed:
        starts += part.starts
    columns = np.empty(starts[-1], dtype=np.int64)
    hi = np.empty(starts[-1])
    lo = np.zeros(starts[-1]) if any(part.has_low_part for _, part in placed) else _NO_LOW_PART
    cursors = starts[:-1].copy()
    for first, part in placed:
        own_columns = as_input(part.columns, np.int64)
        assert own_columns.view(np.uint64).max(initial=0) < part.width  # the kernels write to raw memory
        assert part.starts[-1] <= len(own_columns) == len(part.hi)
        own_lo = as_input(part.lo)
        own_hi = as_input(part.hi)
        interleave(as_input(part.starts, np.int64), own_columns, own_hi, own_lo, first, cursors, columns, hi, lo)
    return SparseColumns(starts=starts, columns=columns, hi=hi, width=block.m, lo=lo if len(lo) else None)


def _taken_out(entries: SparseColumns, wanted: Ints, block: Block) -> DenseColumns:
    """These columns, as long as the block's other arrays. Their entries become zeros, in place."""
    slot_of = np.full(entries.width, -1)
    slot_of[wanted] = np.arange(len(wanted))
    slots = slot_of[entries.columns]
    stored = np.flatnonzero(slots >= 0)
    rows = entries.row_numbers()[stored]
    cells = (rows if block.rows is None else block.rows[rows], slots[stored])

    def moved(values: Floats) -> Floats:
        array = np.zeros((block.length, len(wanted)), order="F")
        array[cells] = values[stored]
        values[stored] = 0.0
        return array

    return DenseColumns(moved(entries.hi), None if entries.lo is None else moved(entries.lo))
