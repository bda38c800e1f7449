"""What `products` makes of a block that has coded or sparse parts, in time that follows the stored values.

Products of two dense columns are left to the dense kernels. All the others are exact, so the same error bounds hold.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from leastwise.core import entry_kernels, exact_kernel, products
from leastwise.core.aligned import aligned_zeros, whole_vectors
from leastwise.core.block import Block, CodedColumns, DenseColumns, SparseColumns
from leastwise.core.coordinates import Coordinates, coordinates_for
from leastwise.core.dd import DD
from leastwise.core.entries import Split, rows_of
from leastwise.core.entry_kernels import WORDS, EntryRows, TriangleCells
from leastwise.core.gram import EXACT_NOISE, FAST_NOISE, Gram
from leastwise.core.grouping import sorted_by_code
from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import ONES

_FEW_DENSE = 24  # columns whose exact products cost little beside the entries'
_NO_CELLS = TriangleCells(words=np.empty((0, WORDS)), starts=np.empty(0, np.int64), earlier=np.empty(0, np.int64))


def origin_of(block: Block) -> Floats:
    """Each column's median over a few rows spread through the block."""
    sample = (2 * np.arange(exact_kernel.SAMPLE) + 1) * block.n // (2 * exact_kernel.SAMPLE)
    parts = replace(block, rows=block.picked(np.arange(block.length))[sample]).picked_parts()
    return np.concatenate([[0.0], *(np.sort(part.dense().hi, axis=0)[exact_kernel.SAMPLE // 2] for part in parts)])


def gram_of(block: Block, *, exact: bool) -> Gram | None:
    split = Split.of(block, origin_of(block))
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
    split = Split.of(block, coordinates.origin)
    of_dense = products.exact_products(split.dense, coordinates.take(split.dense_columns))
    return _all_products(block, split, coordinates, of_dense)


def cross_products(block: Block, coordinates: Coordinates, mix: DD) -> DD:
    split = Split.of(block, coordinates.origin)
    shape = (block.n, len(mix.hi))
    combined = DD(np.empty(shape), np.empty(shape))
    _combine(split, coordinates, by_column(mix, block.m), combined)
    return products_with(split, coordinates, DenseColumns(combined.hi, combined.lo))


def products_with(split: Split, coordinates: Coordinates, others: DenseColumns) -> DD:
    """Exact weighted products of k other columns of the picked rows with [z, those columns]: (k, m + k)."""
    k = others.width
    m = split.entries.width
    weights = coordinates.weighed(split.dense.picked_weights())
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


def by_column(mix: DD, m: int) -> Floats:
    """(m, 2, k), as the kernels take a (k, up to m) mix."""
    k, width = mix.hi.shape
    table = aligned_zeros(m, 2, whole_vectors(max(k, 1)))  # a vector loop runs at least once
    table[:width, 0, :k] = mix.hi.T
    table[:width, 1, :k] = mix.lo.T
    return table


def combinations(split: Split, coordinates: Coordinates, table: Floats, k: int) -> Floats:
    """(n, k): z @ mix.T, for a mix that is laid out `by_column`."""
    values = np.empty((split.dense.n, k))
    _combine(split, coordinates, table, DD(values, np.empty((0, k))))
    return values


def sums_by_code(block: Block, coordinates: Coordinates, multiples: Floats, codes: Ints, count: int) -> SparseColumns:
    """(count, m): the sum of multiples * z over the rows that have each code, in double-double."""
    split = Split.of(block, coordinates.origin)
    return _sums_by_code(split.rows(coordinates), split.dense_columns, block.m, multiples, codes, count)


def merged_by_code(sums: SparseColumns, codes: Ints, count: int) -> SparseColumns:
    """The same for the rows of such sums."""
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


def _combine(split: Split, coordinates: Coordinates, table: Floats, out: DD) -> None:
    assert len(table) >= split.entries.width  # the kernel reads raw memory
    sums = aligned_zeros(WORDS, table.shape[2])
    entry_kernels.combine(split.rows(coordinates), split.dense_columns, table, sums, out.hi, out.lo)


def _stored_ranges(block: Block) -> Floats:
    """(2, m), with zeros for the dense parts."""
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
    """No row holds two dummies of one factor, so they need no cells for their products with one another."""
    earlier = np.arange(block.m)
    for span, part in zip(block.spans(), block.parts, strict=True):
        if isinstance(part, CodedColumns) and len(part.offsets) == 1:
            earlier[span] = span.start
    stops = np.cumsum(earlier + 1)
    return TriangleCells(words=np.zeros((stops[-1], WORDS)), starts=stops - (earlier + 1), earlier=earlier)


def _all_products(block: Block, split: Split, coordinates: Coordinates, of_dense: DD) -> DD:
    """The (m, m) lower triangle, given that of the dense columns."""
    m = split.entries.width
    columns = split.dense_columns
    cells = _cells_for(block)
    weights = coordinates.weighed(split.dense.picked_weights())
    with_dense = _add_products(split.rows(coordinates), weights, m, cells)[:, : len(columns)]
    with_dense[columns] = of_dense.symmetrised()
    sums = DD(np.zeros((m, m)), np.zeros((m, m)))
    entry_kernels.fill_triangle(cells, sums.hi, sums.lo)
    every = np.arange(m)
    sums[np.maximum.outer(every, columns), np.minimum.outer(every, columns)] = with_dense
    return sums
