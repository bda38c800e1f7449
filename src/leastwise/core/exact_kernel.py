"""The exact kernel, in double-double: pack a tile of rows at a time, then multiply or combine its columns.

`addresses` is `Block.addresses()`, and `frame` is `Coordinates.frame()`. `index` holds the rows to take, or is empty
for all. All memory comes from the caller. A square is SIDE x SIDE sums, and a side the SIDE columns along it.
"""

import numpy as np

from leastwise.core import tile as ops
from leastwise.core.block import ADDRESS, COLUMN_STEP, ROW_STEP, SIZE, WIDTH
from leastwise.core.coordinates import ORIGIN
from leastwise.core.jit import Floats, Ints, helper, kernel
from leastwise.core.simd import LANES
from leastwise.core.tile import FLOAT64, SIDE, SQUARE, VECTOR, Tile, clear, lay_out, pack, padded

SAMPLE = 15  # rows whose median is the origin
LOW = 0  # the two rows of `ranges`
HIGH = 1

CACHE = 400_000  # bytes of a tile that stay in the second-level cache while the rest passes by


@helper
def _combine(tile: Tile, rows: int, first: int, hi: Floats, lo: Floats) -> None:
    """Set tile column first + k to sum_j (hi + lo)[k, j] * tile column j."""
    for k in range(hi.shape[0]):
        target = tile.start + (first + k) * tile.stride
        ops.fill(target, 2 * tile.rows, 0.0)
        for j in range(hi.shape[1]):
            if hi[k, j] != 0.0:
                ops.add_column(target, tile.start + j * tile.stride, tile.lo, rows, hi[k, j], lo[k, j])


@helper
def _multiply(tile: Tile, rows: int, first: int, columns: int) -> None:
    """Add the products of the sides from `first` on with all the columns up to them."""
    for c in range(columns):
        ops.store_norms(tile.start + c * tile.stride, 2 * tile.lo, rows)
    span = SIDE * tile.stride
    sides = (columns + SIDE - 1) // SIDE
    group = max(CACHE // span, 1)  # sides that stay in the cache
    for start in range(0, sides, group):
        for i in range(max(first, start), sides):
            squares = tile.squares + (i * (i + 1) - first * (first + 1)) // 2 * SQUARE
            for j in range(start, min(start + group, i + 1)):
                a = tile.start + i * span
                b = tile.start + j * span
                ops.multiply_exactly(squares + j * SQUARE, a, b, tile.stride, rows, tile.lo)


@helper
def unpack(tile: Tile, first: int, out: Floats, ranges: Floats) -> float:
    """Write the sums to out[:, i - first * SIDE, j] and fill `ranges`; return sum(log2(z[ONES]))."""
    skipped = first * SIDE
    for i in range(skipped, out.shape[2]):
        squares = tile.squares + (i // SIDE * (i // SIDE + 1) - first * (first + 1)) // 2 * SQUARE
        for j in range(i + 1):
            at = squares + j // SIDE * SQUARE + FLOAT64 * (i % SIDE * SIDE + j % SIDE)
            out[0, i - skipped, j] = ops.read64(at)
            out[1, i - skipped, j] = ops.read64(at + SQUARE // 2)
    logs = 0.0
    for lane in range(LANES):
        logs += np.log2(ops.read64(tile.logs + FLOAT64 * lane)) + ops.read64(tile.logs + VECTOR + FLOAT64 * lane)
        for c in range(ranges.shape[1]):
            at = tile.ends + c * 2 * VECTOR + FLOAT64 * lane
            ranges[LOW, c] = min(ranges[LOW, c], ops.read64(at)) if lane else ops.read64(at)
            ranges[HIGH, c] = max(ranges[HIGH, c], ops.read64(at + VECTOR)) if lane else ops.read64(at + VECTOR)
    return logs


@kernel
def sum_products(
    addresses: Ints,
    index: Ints,
    n: int,
    frame: Floats,
    combinations: Floats,
    work: Floats,
    numbers: Ints,
    out: Floats,
    ranges: Floats,
) -> float:
    """Sum a block's products: all of them in O(n m^2), or those of k combinations in O(n m k).

    `combinations` is (2, k, m), in double-double. They join the tile from column m rounded up to SIDE. `out` gets the
    lower triangle of z'z, or with k > 0 only the rows of the combinations. Returns sum(log2(z[ONES])).
    """
    m = frame.shape[1]
    k = combinations.shape[1]
    first = (m + SIDE - 1) // SIDE if k else 0
    columns = first * SIDE + k if k else m
    tile = lay_out(work, len(numbers), columns, FLOAT64 * len(numbers))
    clear(tile, columns)
    for start in range(0, n, tile.rows):
        count = min(tile.rows, n - start)
        rows = padded(count)
        pack(tile, addresses, index, numbers, start, count, frame)
        _combine(tile, rows, first * SIDE, combinations[0], combinations[1])
        _multiply(tile, rows, first, columns)
    return unpack(tile, first, out, ranges)


@kernel
def find_origin(addresses: Ints, index: Ints, n: int, frame: Floats, sample: Floats) -> None:
    """Set the frame's origin to each column's median over a few rows spread through the block.

    A value from the column keeps constants and whole numbers exact, and a median ignores an outlier.
    """
    c = 1
    for k in range(1, len(addresses), 2):
        for j in range(addresses[k, WIDTH]):
            for s in range(SAMPLE):
                row = (2 * s + 1) * n // (2 * SAMPLE)
                row = index[row] if len(index) else row
                at = addresses[k, ADDRESS] + j * addresses[k, COLUMN_STEP] + row * addresses[k, ROW_STEP]
                value = ops.read64(at) if addresses[k, SIZE] == FLOAT64 else ops.read32(at)
                slot = s  # insertion sort
                while slot > 0 and sample[slot - 1] > value:
                    sample[slot] = sample[slot - 1]
                    slot -= 1
                sample[slot] = value
            frame[ORIGIN, c] = sample[SAMPLE // 2]
            c += 1
