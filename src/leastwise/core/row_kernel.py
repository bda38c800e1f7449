"""The kernel for the statistics of dense rows. It packs each tile once, and makes from it all that is asked for:

    values       z @ linear_map.T in double-double, such as fitted values and residuals
    ranges       each column's lowest and highest value
    q            z @ whitener.T, and each row's q'q
    scores       the rows of q times a multiple each, added up by group and as products. The multiples are
                 given, or else made from the first of the values and from q'q

An array with no rows asks for nothing. Arrays by row are padded to a whole number of runs.

Each inner loop takes a run of `RUN` rows, and keeps its sums in registers. Every row goes through the same operations
in the same order, so its bits do not depend on its place. The loops take their arguments as in `tile`.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.core import tile as ops
from leastwise.core.block import ADDRESS, COLUMN_STEP, ROW_STEP, SIZE, WIDTH
from leastwise.core.coordinates import ORIGIN, SCALE
from leastwise.core.dd import add, two_sum
from leastwise.core.exact_kernel import HIGH, LOW
from leastwise.core.jit import Floats, Ints, helper, kernel
from leastwise.core.simd import LANES, Value, address_of, loop, vector_code
from leastwise.core.tile import FLOAT64, SIDE, SQUARE, VECTOR, Tile, clear, copy_part, lay_out, number_rows, padded

_VECTORS = LANES // 2  # as many as leave room in the registers for SIDE sums of each
RUN = _VECTORS * LANES

_ROWS_AHEAD = 48  # by which a group's sums are fetched before they are needed


def _run_at(address: Value) -> list[Value]:
    return [(address + k * VECTOR).load() for k in range(_VECTORS)]


def _store_run(address: Value, vectors: list[Value]) -> None:
    for k, vector in enumerate(vectors):
        (address + k * VECTOR).store(vector)


def _shift(target: Value, source: Value, lo: Value, rows: Value, ends: Value, *rest: Value, exact: bool) -> None:
    """target = x * scale - origin over all a tile's `rows`, with its rounding error if it is to be `exact`.

    It widens the lowest and highest held at `ends`, and fetches the input `ahead` meanwhile.
    """
    ahead = rest[0]
    scale = rest[1].splat()
    origin = -rest[2].splat()

    def body(at: Value, seen: list[Value]) -> list[Value]:
        (ahead + at).prefetch()
        x = (source + at).load()
        if exact:
            high, low = two_sum(x * scale, origin)
            (target + lo + at).store(low)
        else:
            high = x * scale + origin
        (target + at).store(high)
        return [x.pick("<", seen[0]), x.pick(">", seen[1])]

    lowest, highest = loop(rows, [ends.load(), (ends + VECTOR).load()], body)
    ends.store(lowest)
    (ends + VECTOR).store(highest)


shift = vector_code(partial(_shift, exact=False))
shift_exactly = vector_code(partial(_shift, exact=True))


@vector_code
def add_vector(target: Value, source: Value, multiple: Value, ahead: Value) -> None:
    """target += multiple * source, for one vector. It fetches a later target, `ahead`, meanwhile."""
    ahead.prefetch()
    target.store(source.load().fma(multiple.splat(), target.load()))


@vector_code
def combine_exactly(target: Value, source: Value, stride: Value, lo: Value, count: Value, pairs: Value) -> None:
    """target = the first `count` columns times the (hi, lo) `pairs`, summed in double-double and then rounded."""

    def body(_: Value, held: list[Value]) -> list[Value]:
        column, pair, *sums = held
        high = pair.load(lanes=1).splat()
        low = (pair + FLOAT64).load(lanes=1).splat()
        updated = [column + stride, pair + 2 * FLOAT64]
        for x, x_low, total, rest in zip(_run_at(column), _run_at(column + lo), sums[::2], sums[1::2], strict=True):
            term = x * high
            updated += add(total, rest, term, x_low.fma(high, x.fma(low, x.fma(high, -term))))
        return updated

    _, _, *sums = loop(count * LANES, [source, pairs, *[source.constant(0.0)] * 2 * _VECTORS], body)
    _store_run(target, sums[::2])


@vector_code
def combine_columns(target: Value, step: Value, source: Value, stride: Value, count: Value, panel: Value) -> None:
    """SIDE targets, `step` apart, = the first `count` columns times the (count, SIDE) `panel`, in float64."""

    def body(_: Value, held: list[Value]) -> list[Value]:
        column, factors, *sums = held
        run = _run_at(column)
        updated = [column + stride, factors + SIDE * FLOAT64]
        for side in range(SIDE):
            factor = (factors + side * FLOAT64).load(lanes=1).splat()
            updated += [x.fma(factor, sums[side * _VECTORS + k]) for k, x in enumerate(run)]
        return updated

    _, _, *sums = loop(count * LANES, [source, panel, *[source.constant(0.0)] * SIDE * _VECTORS], body)
    for side in range(SIDE):
        _store_run(target + step * side, sums[side * _VECTORS : (side + 1) * _VECTORS])


@vector_code
def add_squares(target: Value, source: Value, stride: Value, count: Value) -> None:
    """target = the sum of the squares of `count` columns."""

    def body(_: Value, held: list[Value]) -> list[Value]:
        column, *sums = held
        return [column + stride, *(x.fma(x, total) for x, total in zip(_run_at(column), sums, strict=True))]

    _, *sums = loop(count * LANES, [source, *[source.constant(0.0)] * _VECTORS], body)
    _store_run(target, sums)


@vector_code
def scale(column: Value, factors: Value, rows: Value) -> None:
    """column *= factors, over any whole number of vectors."""
    loop(rows, [], lambda at, _: (column + at).store((column + at).load() * (factors + at).load()))


class Tiling(NamedTuple):
    """How to read the `n` rows of a dense block, a tile at a time. They are those `picked`, unless that is empty.

    `frame` holds the origins and scales. `work`, `numbers` and `lo` are as `tile.plan` and `tile.lay_out` have them.
    """

    addresses: Ints
    picked: Ints
    n: int
    frame: Floats
    work: Floats
    numbers: Ints
    lo: int


class PackedMap(NamedTuple):
    """A (k, columns) matrix as the kernel takes it.

    `panels`, (sides, columns, SIDE), holds SIDE rows each in float64, and is zero from column `extent[side]` on.
    The `exact_rows` are formed in double-double instead, from `pairs`, (exact rows, columns, 2).
    """

    panels: Floats
    extent: Ints
    exact_rows: Ints
    pairs: Floats


class ScoreArrays(NamedTuple):
    """The kernel's inputs and outputs for scores.

    `products`, (sides, sides, 2, SIDE, SIDE), gets the lower squares of sum(multiples^2 q q').

    For each of several groupings, row codes[grouping, i] of `by_group` gets group_multiples[i] * q[i]. Its width
    is whole vectors.

    Without `multiples`, both are w e / (1 - w q'q) ** `leverage_power`, where e is the first of the row's values and
    w are the `weights`, or ones. The power is 0, 1/2 or 1. Each row's w q'q then goes to `leverages`.

    `of_tile` and `scratch` are as long as a tile, and `lanes` counts from 0 to LANES - 1.
    """

    multiples: Floats
    group_multiples: Floats
    weights: Floats
    leverage_power: float
    leverages: Floats
    products: Floats
    codes: Ints
    by_group: Floats
    of_tile: Floats
    scratch: Floats
    lanes: Ints


@helper
def first_tile(tiling: Tiling) -> Tile:
    """A new tile, with its column of ones filled."""
    m = tiling.frame.shape[1]
    tile = lay_out(tiling.work, len(tiling.numbers), m, tiling.lo)
    clear(tile, m)
    ops.fill(tile.start, tile.rows, 1.0)
    return tile


@helper
def pack(tile: Tile, tiling: Tiling, first: int, count: int) -> None:
    """Fill the tile, after its ones, with `count` unweighted rows of z. Without `tile.lo` they are only rounded."""
    addresses = tiling.addresses
    numbers = tiling.numbers
    frame = tiling.frame
    rows = padded(count)
    number_rows(numbers, tiling.picked, first, count)
    c = 1
    for k in range(1, len(addresses), 2):
        part = addresses[k]
        low = addresses[k + 1]
        is_direct = len(tiling.picked) == 0 and rows == count and low[ADDRESS] == 0
        in_place = is_direct and part[ROW_STEP] == FLOAT64 and part[SIZE] == FLOAT64
        if not in_place:
            copy_part(tile.start + c * tile.stride, tile.stride, part, numbers, rows)
        if low[ADDRESS]:
            copy_part(tile.start + c * tile.stride + tile.lo, tile.stride, low, numbers, rows)
        upcoming = part[ADDRESS] + (numbers[count - 1] + 1) * part[ROW_STEP]
        share = rows * part[SIZE] if part[COLUMN_STEP] == part[SIZE] else part[COLUMN_STEP]  # of that, for a column
        for j in range(part[WIDTH]):
            column = tile.start + c * tile.stride
            source = part[ADDRESS] + j * part[COLUMN_STEP] + first * FLOAT64 if in_place else column
            ends = tile.ends + c * 2 * VECTOR
            scale = frame[SCALE, c]
            origin = frame[ORIGIN, c] * scale
            if low[ADDRESS]:
                ops.shift_exactly(column, tile.start, tile.lo, rows, ends, scale, origin)
            elif tile.lo:
                shift_exactly(column, source, tile.lo, rows, ends, upcoming + j * share, scale, origin)
            else:
                shift(column, source, tile.lo, rows, ends, upcoming + j * share, scale, origin)
            c += 1


@helper
def combine(tile: Tile, count: int, packed: PackedMap, target: int, step: int) -> None:
    """Write row k of the `packed` matrix times the tile's rows to the address target + k * step."""
    panels = packed.panels
    pairs = packed.pairs
    for first in range(0, count, RUN):
        source = tile.start + FLOAT64 * first
        at = target + FLOAT64 * first
        for side in range(len(panels)):
            panel = address_of(panels) + side * panels.strides[0]
            combine_columns(at + side * SIDE * step, step, source, tile.stride, packed.extent[side], panel)
        for k in range(len(pairs)):
            row = at + packed.exact_rows[k] * step
            row_pairs = address_of(pairs) + k * pairs.strides[0]
            combine_exactly(row, source, tile.stride, tile.lo, pairs.shape[1], row_pairs)


@helper
def _make_multiples(scoring: ScoreArrays, residuals: Floats, lengths: Floats, start: int, count: int) -> None:
    """Fill `of_tile` with w e / (1 - h) ** leverage_power, and this tile's part of `leverages` with h."""
    multiples = scoring.of_tile
    for r in range(count):
        multiples[r] = residuals[r]
    for r in range(count if len(scoring.weights) else 0):
        multiples[r] *= scoring.weights[np.uint64(start + r)]
        lengths[r] *= scoring.weights[np.uint64(start + r)]
    if scoring.leverage_power == 1:
        for r in range(count):
            multiples[r] /= 1 - lengths[r]
    elif scoring.leverage_power:
        for r in range(count):
            multiples[r] /= math.sqrt(1 - lengths[r])
    for r in range(count):
        scoring.leverages[np.uint64(start + r)] = lengths[r]


@helper
def _copy_to_tile(of_tile: Floats, by_row: Floats, start: int, count: int) -> None:
    for r in range(count):
        of_tile[r] = by_row[np.uint64(start + r)]


@helper
def _add_to_groups(scoring: ScoreArrays, q: Floats, start: int, count: int) -> None:
    """Add a tile's scores to their groups. LANES x LANES of q are transposed at a time, so that a row is one vector."""
    transposed = address_of(scoring.scratch)
    by_group = scoring.by_group
    codes = scoring.codes
    step = by_group.strides[0]
    for first in range(0, count, LANES):
        for k in range(0, by_group.shape[1], LANES):
            square = address_of(q) + k * q.strides[0] + FLOAT64 * first
            ops.transpose64(transposed, VECTOR, square, q.strides[0], address_of(scoring.lanes))
            sums = address_of(by_group) + FLOAT64 * k
            for grouping in range(len(codes)):
                for r in range(min(LANES, count - first)):
                    row = start + first + r
                    target = sums + codes[grouping, np.uint64(row)] * step
                    ahead = sums + codes[grouping, np.uint64(min(row + _ROWS_AHEAD, codes.shape[1] - 1))] * step
                    add_vector(target, transposed + r * VECTOR, scoring.of_tile[np.uint64(first + r)], ahead)


@helper
def _add_products(scoring: ScoreArrays, q: Floats, count: int) -> None:
    """Add the products of a tile's scores. `q` holds its rows by column, and is scaled in place."""
    rows = padded(count)
    for r in range(count, rows):
        scoring.of_tile[r] = 0.0
    multiples = address_of(scoring.of_tile)
    step = q.strides[0]
    sides = len(scoring.products)
    for i in range(sides):
        a = address_of(q) + i * SIDE * step
        for k in range(SIDE):
            scale(a + k * step, multiples, rows)
        for j in range(i + 1):
            square = address_of(scoring.products) + (i * sides + j) * SQUARE
            ops.multiply(square, a, address_of(q) + j * SIDE * step, step, rows, a)


@helper
def _read_ranges(tile: Tile, ranges: Floats) -> None:
    for c in range(ranges.shape[1]):
        at = tile.ends + c * 2 * VECTOR
        ranges[LOW, c] = np.inf
        ranges[HIGH, c] = -np.inf
        for lane in range(LANES):
            ranges[LOW, c] = min(ranges[LOW, c], ops.read64(at + FLOAT64 * lane))
            ranges[HIGH, c] = max(ranges[HIGH, c], ops.read64(at + VECTOR + FLOAT64 * lane))


@kernel
def process_tiles(
    tiling: Tiling,
    linear_map: PackedMap,
    values: Floats,
    ranges: Floats,
    whitener: PackedMap,
    q: Floats,
    q_advance: int,
    lengths: Floats,
    scoring: ScoreArrays,
) -> None:
    """Compute the row statistics a tile at a time, in O(n m k) for k rows of the two maps.

    `q_advance` is in bytes a row: 0 if `q` holds one tile at a time. So do `values` and `lengths`, when scoring.
    """
    n = tiling.n
    rank = max(SIDE * len(whitener.panels), len(whitener.pairs))
    tile = first_tile(tiling)
    advance = 0 if len(scoring.products) else FLOAT64
    for start in range(0, n, tile.rows):
        count = min(tile.rows, n - start)
        pack(tile, tiling, start, count)
        combine(tile, count, linear_map, address_of(values) + advance * start, values.strides[0])
        if not len(q):
            continue
        whitened = address_of(q) + q_advance * start
        combine(tile, count, whitener, whitened, q.strides[0])
        for first in range(0, count if len(lengths) else 0, RUN):
            target = address_of(lengths) + advance * start + FLOAT64 * first
            add_squares(target, whitened + FLOAT64 * first, q.strides[0], rank)
        if not len(scoring.products):
            continue
        if len(scoring.multiples):
            _copy_to_tile(scoring.of_tile, scoring.group_multiples, start, count)
            _add_to_groups(scoring, q, start, count)
            _copy_to_tile(scoring.of_tile, scoring.multiples, start, count)
        else:
            _make_multiples(scoring, values[0], lengths, start, count)
            _add_to_groups(scoring, q, start, count)
        _add_products(scoring, q, count)
    _read_ranges(tile, ranges)
