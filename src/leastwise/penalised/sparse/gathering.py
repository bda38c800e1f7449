"""Copy blocks of rows into one sparse design, without making any part of them dense."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.block import Block, DenseColumns, Part
from leastwise.core.coordinates import coordinates_for
from leastwise.core.dd import two_sum
from leastwise.core.jit import Floats
from leastwise.core.numbering import ONES
from leastwise.passes import guards
from leastwise.penalised.sparse import kernels
from leastwise.penalised.sparse.design import SparseDesign
from leastwise.penalised.sparse.kernels import ColumnNumbers, Positions


@dataclass(frozen=True, eq=False, kw_only=True)
class _Entries:
    """Rows of `width` columns, of which row i has the entries begin[i] to end[i]."""

    begin: Positions
    end: Positions
    columns: ColumnNumbers
    values: Floats
    remainders: Floats | None
    width: int


def gather(blocks: list[Block], *, may_shift: bool) -> SparseDesign:
    """With `may_shift`, for a model whose intercept is free, a column that lies far from zero is moved there."""
    blocks = [block for block in blocks if block.n]
    weights = np.concatenate([block.picked_weights() for block in blocks])
    stacked = _stacked(blocks)
    counts = np.zeros(stacked.width, np.int64)
    low = np.full(stacked.width, np.inf)
    high = np.full(stacked.width, -np.inf)
    kernels.survey(stacked.columns, stacked.values, counts, low, high)
    if not np.isfinite(stacked.values).all():
        raise guards.overflowing()

    numbers = np.flatnonzero(counts)
    has_zeros = counts[numbers] < len(weights)
    low = np.where(has_zeros, np.minimum(low[numbers], 0.0), low[numbers])
    high = np.where(has_zeros, np.maximum(high[numbers], 0.0), high[numbers])
    origin = _origin(low, high) if may_shift else np.zeros(len(numbers))
    low[ONES] = weights.min()
    high[ONES] = weights.max()
    coordinates = coordinates_for(origin, low, high)
    new_numbers = (np.cumsum(counts > 0) - 1).astype(np.uint32)
    kernels.move(stacked.columns, stacked.values, new_numbers, origin, coordinates.scale)
    values = stacked.values
    remainders = np.zeros(0)
    if stacked.remainders is not None:  # after a shift, more of them fits into the values
        values, remainders = two_sum(values, stacked.remainders * coordinates.scale[stacked.columns])
    return SparseDesign(
        starts=np.append(np.uint64(0), stacked.end),
        columns=stacked.columns,
        values=values,
        remainders=remainders,
        weights=coordinates.weighed(weights),
        numbers=numbers,
        full_width=stacked.width,
        coordinates=coordinates,
        low=low,
        high=high,
    )


def _origin(low: Floats, high: Floats) -> Floats:
    """The middle of each column whose values are within a factor of two, and otherwise 0.

    Such a column has a value in every row, and subtracting the middle is exact. Any other has a range as large as
    its values, so its offset costs few digits.
    """
    is_far_from_zero = (high / 2 <= low) | (high <= low / 2)
    origin = np.where(is_far_from_zero, low / 2 + high / 2, 0.0)
    origin[ONES] = 0.0
    return origin


def _stacked(blocks: list[Block]) -> _Entries:
    """[1 X y] for the usable rows, in arrays of its own."""
    lengths = [sum(part.end - part.begin for part in _parts(block)) for block in blocks]
    starts = np.append(np.uint64(0), np.cumsum(np.concatenate(lengths), dtype=np.uint64))
    columns = np.empty(starts[-1], np.uint32)
    values = np.empty(starts[-1])
    remainders = None
    first_row = 0
    for block in blocks:
        cursor = starts[first_row : first_row + block.n].copy()
        first_row += block.n
        first_column = 0
        for part in _parts(block):
            kernels.append(part.begin, part.end, part.columns, np.uint32(first_column), cursor, columns)
            kernels.append(part.begin, part.end, part.values, 0.0, cursor, values)
            if part.remainders is not None:
                remainders = np.zeros(len(values)) if remainders is None else remainders
                kernels.append(part.begin, part.end, part.remainders, 0.0, cursor, remainders)
            cursor += part.end - part.begin
            first_column += part.width
    return _Entries(
        begin=starts[:-1], end=starts[1:], columns=columns, values=values, remainders=remainders, width=blocks[0].m
    )


def _parts(block: Block) -> list[_Entries]:
    """The ones, and each of the block's parts, for its usable rows."""
    every_row = [_entries(part) for part in (DenseColumns(np.ones((block.length, 1))), *block.parts)]
    return [replace(part, begin=block.picked(part.begin), end=block.picked(part.end)) for part in every_row]


def _entries(part: Part) -> _Entries:
    """In the types that the kernels are compiled for. A sparse part's arrays mostly have them already."""
    if isinstance(part, DenseColumns):
        rows = len(part.hi)
        starts = np.arange(rows + 1) * part.width
        columns = np.tile(np.arange(part.width, dtype=np.int32), rows)
        hi = part.hi
        lo = part.lo
    else:
        sparse = part.sparse()
        starts = sparse.starts
        columns = sparse.columns
        hi = sparse.hi
        lo = sparse.lo
    positions = starts.astype(np.uint64)
    return _Entries(
        begin=positions[:-1],
        end=positions[1:],
        columns=np.ascontiguousarray(columns, dtype=np.int32).view(np.uint32),
        values=np.ascontiguousarray(hi, dtype=np.float64).ravel(),
        remainders=None if lo is None else np.ascontiguousarray(lo).ravel(),
        width=part.width,
    )
