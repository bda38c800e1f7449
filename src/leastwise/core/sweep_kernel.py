"""The one kernel for passes over dense rows. It packs each tile once, and makes from it all that is asked for:

    values       z @ mix.T in double-double, such as fitted values and residuals
    ranges       each column's lowest and highest value
    q            z @ whitener.T, and each row's q'q
    scores       the rows of q times a multiple each, added up by group and as products

An array with no rows asks for nothing. Arrays by row are padded to a whole number of runs.
"""

from typing import NamedTuple

import numpy as np

from leastwise.core import sweep_ops, tile_ops
from leastwise.core.jit import Floats, Ints, helper, kernel
from leastwise.core.kernels import HIGH, LOW
from leastwise.core.simd import LANES
from leastwise.core.sweep_ops import RUN
from leastwise.core.tile import FLOAT64, SQUARE, Tile, clear, lay_out, pack, padded
from leastwise.core.tile_ops import SIDE, VECTOR


class Factors(NamedTuple):
    """A (k, columns) matrix as the kernel takes it.

    `panels`, (sides, columns, SIDE), holds SIDE rows each in float64, and is zero from column `reach[side]` on.
    The `exact_rows` are formed in double-double instead, from `pairs`, (exact rows, columns, 2).
    """

    panels: Floats
    reach: Ints
    exact_rows: Ints
    pairs: Floats


class Scoring(NamedTuple):
    """`products`, (sides, sides, 2, SIDE, SIDE), gets the lower squares of sum(multiples^2 q q').

    For each of several groupings, row codes[grouping, i] of `by_group` gets group_multiples[i] * q[i].
    """

    multiples: Floats
    products: Floats
    group_multiples: Floats
    codes: Ints
    by_group: Floats


@helper
def _address(array: Floats) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


@helper
def _combine(tile: Tile, count: int, factors: Factors, target: int, step: int) -> None:
    """Row k of the `factors` times the tile's rows, to the address target + k * step."""
    panels = factors.panels
    pairs = factors.pairs
    for first in range(0, count, RUN):
        source = tile.start + FLOAT64 * first
        at = target + FLOAT64 * first
        for side in range(len(panels)):
            panel = _address(panels) + side * panels.strides[0]
            sweep_ops.combine(at + side * SIDE * step, step, source, tile.stride, factors.reach[side], panel)
        for k in range(len(pairs)):
            row = at + factors.exact_rows[k] * step
            own = _address(pairs) + k * pairs.strides[0]
            sweep_ops.combine_exactly(row, source, tile.stride, tile.lo, pairs.shape[1], own)


@helper
def _score(scoring: Scoring, q: Floats, start: int, count: int, scratch: int) -> None:
    """`q` holds a tile's rows from `start`, by column, and is scaled in place."""
    by_group = scoring.by_group
    for grouping in range(len(scoring.codes)):
        for r in range(count):
            group = np.uint64(scoring.codes[grouping, start + r])
            multiple = scoring.group_multiples[start + r]
            for k in range(by_group.shape[1]):
                by_group[group, k] += multiple * q[k, r]
    rows = padded(count)
    for r in range(rows):
        tile_ops.write(scratch + FLOAT64 * r, scoring.multiples[start + r] if r < count else 0.0)
    step = q.strides[0]
    sides = len(scoring.products)
    for i in range(sides):
        a = _address(q) + i * SIDE * step
        for k in range(SIDE):
            sweep_ops.scale(a + k * step, scratch, rows)
        for j in range(i + 1):
            square = _address(scoring.products) + (i * sides + j) * SQUARE
            tile_ops.multiply(square, a, _address(q) + j * SIDE * step, step, rows, a)


@helper
def _read_ranges(tile: Tile, ranges: Floats) -> None:
    for c in range(ranges.shape[1]):
        at = tile.ends + c * 2 * VECTOR
        ranges[LOW, c] = np.inf
        ranges[HIGH, c] = -np.inf
        for lane in range(LANES):
            ranges[LOW, c] = min(ranges[LOW, c], tile_ops.read64(at + FLOAT64 * lane))
            ranges[HIGH, c] = max(ranges[HIGH, c], tile_ops.read64(at + VECTOR + FLOAT64 * lane))


@kernel
def sweep_tiles(
    addresses: Ints,
    index: Ints,
    n: int,
    frame: Floats,
    work: Floats,
    numbers: Ints,
    mix: Factors,
    values: Floats,
    ranges: Floats,
    whitener: Factors,
    q: Floats,
    q_advance: int,
    lengths: Floats,
    scoring: Scoring,
) -> None:
    """O(n m k) for k rows of factors. `q_advance` is in bytes a row: 0 if `q` holds one tile at a time."""
    m = frame.shape[1]
    tile = lay_out(work, len(numbers), m, FLOAT64 * len(numbers))
    clear(tile, m)
    for start in range(0, n, tile.rows):
        count = min(tile.rows, n - start)
        pack(tile, addresses, index, numbers, start, count, frame)
        _combine(tile, count, mix, _address(values) + FLOAT64 * start, values.strides[0])
        if not len(q):
            continue
        whitened = _address(q) + q_advance * start
        _combine(tile, count, whitener, whitened, q.strides[0])
        for first in range(0, count if len(lengths) else 0, RUN):
            target = _address(lengths) + FLOAT64 * (start + first)
            sweep_ops.add_squares(target, whitened + FLOAT64 * first, q.strides[0], len(q))
        if len(scoring.products):
            _score(scoring, q, start, count, tile.start)  # the column of ones has served, and is packed anew
    _read_ranges(tile, ranges)
