"""Products of a block that has coded or sparse parts, in time proportional to the stored values.

The block is split into a few dense columns and stored entries. Products of two dense columns are left to the dense
kernels. All the others are exact, so the same error bounds hold.

Entries are used about the origin 0. So a column with another origin joins the dense ones, where it loses no digits to
its offset. An origin is a median, so such a column is mostly filled, and there are few of them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.core import entry_kernels, exact_kernel, products
from leastwise.core.block import Block, CodedColumns, DenseColumns, Part, SparseColumns
from leastwise.core.coordinates import ONES, Coordinates, coordinates_for
from leastwise.core.dd import DD
from leastwise.core.entry_kernels import AT_A_TIME, WORDS, EntryRows, TriangleCells, interleave
from leastwise.core.gram import EXACT_NOISE, FAST_NOISE, Gram
from leastwise.core.grouping import sorted_by_code
from leastwise.core.jit import Floats, Ints
from leastwise.core.row_statistics import LinearMap, RowStatistics
from leastwise.core.simd import aligned_zeros, as_input, whole_vectors

_NO_LOW_PART: Floats = np.empty(0)

_FEW_DENSE = 24  # columns whose exact products cost little beside the entries'
_NO_CELLS = TriangleCells(words=np.empty((0, WORDS)), starts=np.empty(0, np.int64), earlier=np.empty(0, np.int64))

_MOST_CANCELLATION = 1e8  # of the terms of z'V z, beyond which V's 21 digits would leave under 13
_CELLS_AT_A_TIME = 2**18  # of q, where it must be formed


@dataclass(frozen=True, slots=True)
class SplitBlock:
    """A block, split into dense columns and stored entries.

    `dense` holds the block's `dense_columns`, the ones first. `entries` are m wide, and of the picked rows.
    """

    dense: Block
    dense_columns: Ints
    entries: SparseColumns

    @staticmethod
    def of(block: Block, origin: Floats) -> SplitBlock:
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
            parts.append(_densified(entries, np.flatnonzero(is_moved), block))
            numbers.append(np.flatnonzero(is_moved))
        return SplitBlock(replace(block, parts=tuple(parts)), np.concatenate(numbers), entries)

    def rows(self, coordinates: Coordinates) -> EntryRows:
        return rows_of(self.dense, coordinates.take(self.dense_columns), self.entries, coordinates.scale)

    def stored_matrix(self, scale: Floats) -> Any:
        """The scaled entries as a SciPy array, (n, m), rounded to float64."""
        from scipy import sparse

        entries = self.entries
        values = entries.hi * scale[entries.columns]
        return sparse.csr_array((values, entries.columns, entries.starts), shape=(self.dense.n, entries.width))


def rows_of(dense: Block, of_dense: Coordinates, entries: SparseColumns, scale: Floats) -> EntryRows:
    """The dense columns and the entries as the kernels take them. `scale` is that of the entries' columns."""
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
        part_columns = as_input(part.columns, np.int64)
        assert part_columns.view(np.uint64).max(initial=0) < part.width  # the kernels write to raw memory
        assert part.starts[-1] <= len(part_columns) == len(part.hi)
        part_lo = as_input(part.lo)
        part_hi = as_input(part.hi)
        interleave(as_input(part.starts, np.int64), part_columns, part_hi, part_lo, first, cursors, columns, hi, lo)
    return SparseColumns(starts=starts, columns=columns, hi=hi, width=block.m, lo=lo if len(lo) else None)


def _densified(entries: SparseColumns, wanted: Ints, block: Block) -> DenseColumns:
    """The `wanted` columns made dense, as long as the block's other arrays. Their entries become zeros, in place."""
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


def origin_of(block: Block) -> Floats:
    """Each column's median over a few rows spread through the block."""
    sample = (2 * np.arange(exact_kernel.SAMPLE) + 1) * block.n // (2 * exact_kernel.SAMPLE)
    parts = replace(block, rows=block.picked(np.arange(block.length))[sample]).picked_parts()
    return np.concatenate([[0.0], *(np.sort(part.dense().hi, axis=0)[exact_kernel.SAMPLE // 2] for part in parts)])


def gram_of(block: Block, *, exact: bool) -> Gram | None:
    """The block's Gram, as in `products.gram_of`."""
    split = SplitBlock.of(block, origin_of(block))
    exact = exact or block.has_low_part
    sums_exactly = exact or split.dense.m <= _FEW_DENSE
    dense = products.gram_of(split.dense, exact=sums_exactly)
    low, high = _stored_ranges(block)
    if dense is None or not (np.isfinite(low).all() and np.isfinite(high).all()):
        return None
    columns = split.dense_columns
    low[columns] = dense.low
    high[columns] = dense.high
    coordinates = replace(coordinates_for(np.zeros(block.m), low, high), weight_scale=dense.coordinates.weight_scale)
    coordinates.origin[columns] = dense.coordinates.origin
    coordinates.scale[columns] = dense.coordinates.scale
    sums = _all_products(block, split, coordinates, dense.products)
    error = np.sqrt(sums.hi.diagonal() * (EXACT_NOISE if exact else FAST_NOISE))
    if not np.isfinite(error).all():
        return None
    return replace(
        dense, coordinates=coordinates, products=sums, error=error, low=low, high=high, has_spare_digits=sums_exactly
    )


def weighted_squares(block: Block, coordinates: Coordinates, weights: Floats) -> DD:
    """The lower triangle of sum(weights z z'), (m, m), exactly. The weights are of the picked rows, and may be 0."""
    rows = None if weights.all() else np.flatnonzero(weights)
    block = Block(block.picked_parts(), block.n, weights=weights, rows=rows)
    if not block.n:
        return DD.of(np.zeros((block.m, block.m)))
    coordinates = replace(coordinates, weight_scale=1.0)
    split = SplitBlock.of(block, coordinates.origin)
    of_dense = products.exact_products(split.dense, coordinates.take(split.dense_columns))
    return _all_products(block, split, coordinates, of_dense)


def cross_products(block: Block, coordinates: Coordinates, combinations: DD) -> DD:
    """Exact weighted products of the combinations, (k, m + k), as in `products.cross_products`."""
    split = SplitBlock.of(block, coordinates.origin)
    shape = (block.n, len(combinations.hi))
    combined = DD(np.empty(shape), np.empty(shape))
    _combine(split, coordinates, by_column(combinations, block.m), combined)
    return products_with(split, coordinates, DenseColumns(combined.hi, combined.lo))


def products_with(split: SplitBlock, coordinates: Coordinates, others: DenseColumns) -> DD:
    """Exact weighted products of k other columns of the picked rows with [z, those columns]: (k, m + k)."""
    k = others.width
    m = split.entries.width
    weights = coordinates.scale_weights(split.dense.picked_weights())
    columns = np.append(split.dense_columns, m + np.arange(k))
    widened = replace(coordinates.take(slice(m)).widened(k), weight_scale=1.0)
    dense = Block((*split.dense.picked_parts(), others), len(weights), weights)
    of_dense = products.exact_products(dense, widened.take(columns)).symmetrised()

    of_others = widened.take(np.append(ONES, columns[-k:]))
    rows = rows_of(Block((others,), len(weights)), of_others, split.entries, widened.scale)
    result = DD.of(np.zeros((k, m + k)))
    result[:, :m] = _add_products(rows, weights, m, _NO_CELLS)[:, 1 : k + 1].T
    result[:, columns] = of_dense[-k:]
    return result


def by_column(combinations: DD, m: int) -> Floats:
    """The (k, up to m) `combinations` as the (m, 2, k) table that the kernels take."""
    k, width = combinations.hi.shape
    table = aligned_zeros(m, 2, whole_vectors(max(k, 1)))  # a vector loop runs at least once
    table[:width, 0, :k] = combinations.hi.T
    table[:width, 1, :k] = combinations.lo.T
    return table


def linear_combinations(split: SplitBlock, coordinates: Coordinates, table: Floats, k: int) -> Floats:
    """The k linear combinations of each row, (n, k), for a `table` that `by_column` made."""
    values = np.empty((split.dense.n, k))
    _combine(split, coordinates, table, DD(values, np.empty((0, k))))
    return values


def sums_by_code(block: Block, coordinates: Coordinates, multiples: Floats, codes: Ints, count: int) -> SparseColumns:
    """(count, m): the sum of multiples * z over the rows that have each code, in double-double."""
    split = SplitBlock.of(block, coordinates.origin)
    return _sums_by_code(split.rows(coordinates), split.dense_columns, block.m, multiples, codes, count)


def merged_by_code(sums: SparseColumns, codes: Ints, count: int) -> SparseColumns:
    """The sum of the rows of `sums` that have each code, (count, m), in double-double."""
    only_ones = Coordinates.identity(1)
    rows = rows_of(Block((), len(codes)), only_ones, sums, np.ones(sums.width))
    return _sums_by_code(rows, np.empty(0, np.int64), sums.width, np.ones(len(codes)), codes, count)


def _sums_by_code(
    rows: EntryRows, dense_columns: Ints, m: int, multiples: Floats, codes: Ints, count: int
) -> SparseColumns:
    assert len(multiples) == len(codes) == len(rows.starts) - 1  # the kernel reads raw memory
    room = count * len(dense_columns) + len(rows.hi)
    starts = np.zeros(count + 1, dtype=np.int64)
    columns = np.empty(room, dtype=np.int64)
    values = np.empty((2, room))
    order, firsts = sorted_by_code(codes, count)
    ends = firsts[1:]
    sums = np.zeros((m, 2))
    last_group = np.full(m, -1)
    entry_kernels.add_by_group(rows, dense_columns, multiples, order, ends, sums, last_group, starts, columns, values)
    hi, lo = values[:, : starts[-1]].copy()
    return SparseColumns(starts=starts, columns=columns[: starts[-1]].copy(), hi=hi, width=m, lo=lo)


def _combine(split: SplitBlock, coordinates: Coordinates, table: Floats, out: DD) -> None:
    assert len(table) >= split.entries.width  # the kernel reads raw memory
    sums = aligned_zeros(WORDS, table.shape[2])
    entry_kernels.combine(split.rows(coordinates), split.dense_columns, table, sums, out.hi, out.lo)


def _stored_ranges(block: Block) -> Floats:
    """Each column's lowest and highest value, (2, m), with zeros for the dense parts."""
    ranges = np.zeros((2, block.m))
    for span, part in zip(block.spans(), block.parts, strict=True):
        if not isinstance(part, DenseColumns):
            ranges[:, span] = (part if block.rows is None else part.take(block.rows)).ranges()
    return ranges


def _add_products(rows: EntryRows, weights: Floats, m: int, cells: TriangleCells) -> DD:
    """The entries' products with the dense columns, (m, d) and padded."""
    with_dense = aligned_zeros(m, WORDS, rows.dense.shape[2])
    entry_kernels.add_products(rows, weights, with_dense, cells)
    return DD.of(with_dense[:, 0]) + DD.of(with_dense[:, 1]) + DD.of(with_dense[:, 2])


def _cells_for(block: Block) -> TriangleCells:
    """Zeroed cells for the entries' products. No row holds two dummies of one factor, so those pairs get none."""
    earlier = np.arange(block.m)
    for span, part in zip(block.spans(), block.parts, strict=True):
        if isinstance(part, CodedColumns) and len(part.offsets) == 1:
            earlier[span] = span.start
    stops = np.cumsum(earlier + 1)
    return TriangleCells(words=np.zeros((stops[-1], WORDS)), starts=stops - (earlier + 1), earlier=earlier)


def _all_products(block: Block, split: SplitBlock, coordinates: Coordinates, of_dense: DD) -> DD:
    """The (m, m) lower triangle, given that of the dense columns."""
    m = split.entries.width
    columns = split.dense_columns
    cells = _cells_for(block)
    weights = coordinates.scale_weights(split.dense.picked_weights())
    with_dense = _add_products(split.rows(coordinates), weights, m, cells)[:, : len(columns)]
    with_dense[columns] = of_dense.symmetrised()
    sums = DD(np.zeros((m, m)), np.zeros((m, m)))
    entry_kernels.fill_triangle(cells, sums.hi, sums.lo)
    every = np.arange(m)
    sums[np.maximum.outer(every, columns), np.minimum.outer(every, columns)] = with_dense
    return sums


def row_statistics(
    block: Block, coordinates: Coordinates, linear_map: LinearMap | None, whitener: LinearMap | None
) -> RowStatistics:
    """Each row's values z @ linear_map.T, and its q'q for q = z @ whitener.T."""
    split = SplitBlock.of(block, coordinates.origin)
    values = (
        linear_combinations(split, coordinates, linear_map.by_column, linear_map.count).T
        if linear_map
        else np.empty((0, block.n))
    )
    return RowStatistics(values, _squared_norms(block, split, coordinates, whitener) if whitener else np.empty(0))


def _squared_norms(block: Block, split: SplitBlock, coordinates: Coordinates, whitener: LinearMap) -> Floats:
    """Each row's q'q, as the quadratic form z'V z, or from q itself where that form cancels too much."""
    form = whitener.quadratic_form
    assert len(form[0]) >= block.m  # the kernel reads raw memory
    columns = split.dense_columns
    rows = split.rows(coordinates)
    of_dense = aligned_zeros(len(form[0]), 2, rows.dense.shape[2])
    of_dense[:, :, : len(columns)] = form[:, columns].transpose(2, 0, 1)
    sums = aligned_zeros(entry_kernels.WORDS, of_dense.shape[2])
    out = np.empty((2, block.n))
    entry_kernels.quadratic_forms(rows, columns, form, of_dense, np.sqrt(form[0].diagonal()), sums, out)
    lengths: Floats = out[0]
    cancelled = np.flatnonzero(np.square(out[1]) > _MOST_CANCELLATION * lengths)
    if len(cancelled):
        for span, run in block.only(cancelled).runs(max(_CELLS_AT_A_TIME // whitener.count, 1)):
            q = linear_combinations(
                SplitBlock.of(run, coordinates.origin), coordinates, whitener.by_column, whitener.count
            )
            lengths[cancelled[span]] = np.square(q).sum(axis=1)
    return lengths
