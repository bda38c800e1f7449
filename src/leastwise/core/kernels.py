"""Walk a block tile by tile: pack z = sqrt(w) * [1, (x - origin) * scale], then multiply or combine.

`layout` is `Block.layout()`. `index` holds the rows to take, or is empty for all. `frame` is (2, m): the
origin and the scale, with the scale of sqrt(w) at [1, 0]. All memory comes from the caller.
"""

from typing import NamedTuple

import numpy as np

from leastwise.core import tile_ops as ops
from leastwise.core.block import ADDRESS, COLUMN_STEP, LENGTH, ROW_STEP, SIZE, WIDTH
from leastwise.core.jit import Floats, Ints, helper, kernel
from leastwise.core.simd import LANES
from leastwise.core.tile_ops import SIDE, VECTOR

SAMPLE = 15  # rows whose median is the origin
_SQUARE = 2 * SIDE * SIDE * 8  # bytes of one square of sums
_CACHE = 400_000  # bytes of a tile that stay in the second-level cache while the rest passes by


class Tile(NamedTuple):
    """Addresses and byte offsets within `work`."""

    start: int
    stride: int
    lo: int  # 0 in a fast tile
    rows: int
    ends: int  # lowest and highest value by column, two vectors each
    logs: int
    squares: int


def plan(n: int, columns: int, squares: int, exact: bool) -> tuple[Floats, Ints]:
    """Allocate `work` for a tile of `columns`, and a scratch array whose length is the tile's rows."""
    rows = min(256 if columns < 4096 else 32, -(-n // 8) * 8)
    size = (columns + 2 * LANES) * ((2 if exact else 1) * rows + 8 + 2 * LANES) + squares * 2 * SIDE * SIDE
    return np.zeros(size + 4 * 8), np.empty(rows, dtype=np.int64)


@helper
def _lay_out(work: Floats, rows: int, columns: int, exact: bool) -> Tile:
    start = (np.int64(work.ctypes.data) + 63) // 64 * 64
    stride = 8 * ((2 if exact else 1) * rows + 8)
    ends = start + (columns + 2 * LANES) * stride
    logs = ends + columns * 2 * VECTOR
    for c in range(columns):
        ops.fill(ends + c * 2 * VECTOR, 1, np.inf)
        ops.fill(ends + c * 2 * VECTOR + VECTOR, 1, -np.inf)
    ops.fill(logs, 1, 1.0)
    return Tile(start, stride, 8 * rows if exact else 0, rows, ends, logs, logs + 2 * VECTOR)  # type: ignore[arg-type]


@helper
def _copy(target: int, stride: int, panel: Ints, numbers: Ints, rows: int, last: int) -> None:
    """Copy a panel's rows `numbers`, none of them past `last`, into the tile."""
    source, step, width, size = panel[ADDRESS], panel[ROW_STEP], panel[WIDTH], panel[SIZE]
    # A narrow row is read with what follows it, which must still lie within the array.
    in_bounds = width >= LANES or (panel[LENGTH] - 1 - last) * step >= LANES * size
    if panel[COLUMN_STEP] == size and width > 1 and in_bounds:
        for r in range(0, rows, LANES):
            at = np.int64(numbers.ctypes.data) + 8 * r
            for wanted in range(0, width, LANES):
                c = max(min(wanted, width - LANES), 0)
                if size == 8:
                    ops.transpose64(target + c * stride + 8 * r, stride, source + 8 * c, step, at)
                else:
                    ops.transpose32(target + c * stride + 8 * r, stride, source + 4 * c, step, at)
        return
    for c in range(width):
        for r in range(rows):
            at = source + c * panel[COLUMN_STEP] + numbers[r] * step
            ops.write(target + c * stride + 8 * r, ops.read64(at) if size == 8 else ops.read32(at))


@helper
def _pack_weights(tile: Tile, panel: Ints, numbers: Ints, count: int, direct: bool, scale: float) -> None:
    """Column 0: root weights, then zeros that cancel the padding rows of every column."""
    rows, source = (count + 7) // 8 * 8, tile.start
    if panel[ADDRESS] == 0:
        ops.fill(tile.start, rows, 1.0)
    else:
        if direct and panel[ROW_STEP] == 8:
            source = panel[ADDRESS] + 8 * numbers[0]
        else:
            _copy(tile.start, tile.stride, panel, numbers, rows, numbers[count - 1])
        if tile.lo:
            ops.take_roots_exactly(tile.start, source, tile.lo, rows, tile.ends, scale)
        else:
            ops.take_roots(tile.start, source, tile.lo, rows, tile.ends, scale)
        for r in range(count, rows):
            ops.write(tile.start + 8 * r, 1.0)
        ops.gather_logs(tile.start, rows, tile.logs)
    for r in range(count, rows):
        ops.write(tile.start + 8 * r, 0.0)
        ops.write(tile.start + tile.lo + 8 * r, 0.0)


@helper
def _number_rows(numbers: Ints, index: Ints, first: int, count: int, rows: int) -> None:
    for r in range(count):
        numbers[r] = first + r
    for r in range(count if len(index) else 0):
        numbers[r] = index[first + r]
    for r in range(count, rows):
        numbers[r] = numbers[count - 1]


@helper
def _pack(tile: Tile, layout: Ints, index: Ints, numbers: Ints, first: int, count: int, frame: Floats) -> None:
    """Fill the tile from `count` rows. The last is repeated up to a whole number of vectors."""
    rows, stride, lo = (count + 7) // 8 * 8, tile.stride, tile.lo
    direct = len(index) == 0 and rows == count
    _number_rows(numbers, index, first, count, rows)
    _pack_weights(tile, layout[0], numbers, count, direct, frame[1, 0])
    c, last = 1, numbers[count - 1]
    for k in range(1, len(layout), 2):
        panel, low = layout[k], layout[k + 1]
        in_place = direct and lo == 0 and panel[ROW_STEP] == panel[SIZE]
        if not in_place:
            _copy(tile.start + c * stride, stride, panel, numbers, rows, last)
        if lo and low[ADDRESS]:
            _copy(tile.start + c * stride + lo, stride, low, numbers, rows, last)
        for j in range(panel[WIDTH]):
            column, ends = tile.start + c * stride, tile.ends + c * 2 * VECTOR
            scale, origin = frame[1, c], frame[0, c] * frame[1, c]
            source = panel[ADDRESS] + j * panel[COLUMN_STEP] + first * panel[SIZE] if in_place else column
            if lo:
                if low[ADDRESS] == 0:
                    ops.fill(column + lo, rows, 0.0)
                ops.shift_exactly(column, tile.start, lo, rows, ends, scale, origin)
            elif in_place and panel[SIZE] == 4:
                ops.shift32(column, source, tile.start, rows, ends, scale, origin)
            else:
                ops.shift64(column, source, tile.start, rows, ends, scale, origin)
            c += 1


@helper
def _combine(tile: Tile, rows: int, first: int, hi: Floats, lo: Floats) -> None:
    """Tile column first + k = sum_j (hi + lo)[k, j] * tile column j."""
    for k in range(hi.shape[0]):
        target = tile.start + (first + k) * tile.stride
        ops.fill(target, 2 * tile.rows, 0.0)
        for j in range(hi.shape[1]):
            if hi[k, j] != 0.0:
                ops.add_column(target, tile.start + j * tile.stride, tile.lo, rows, hi[k, j], lo[k, j])


@helper
def _upcoming(layout: Ints, row: int, rows: int, piece: int) -> int:
    """The address of one column-sized piece of the input that the next tile will read."""
    k = 1
    while k < len(layout) and k < 64 and piece >= layout[k, WIDTH]:
        piece -= layout[k, WIDTH]
        k += 2
    if k >= len(layout) or k >= 64:
        return 0
    step = rows * 8 if layout[k, COLUMN_STEP] == layout[k, SIZE] else layout[k, COLUMN_STEP]
    address: int = layout[k, ADDRESS] + row * layout[k, ROW_STEP] + piece * step
    return address


@helper
def _multiply(tile: Tile, rows: int, first: int, sides: int, layout: Ints, upcoming: int) -> None:
    """Add the products of square rows `first` to `sides` with all the columns up to them."""
    stride, span = tile.stride, SIDE * tile.stride
    group, piece = max(_CACHE // span, 1), 0
    for start in range(0, sides, group):
        for i in range(max(first, start), sides):
            a = tile.start + i * span
            squares = tile.squares + (i * (i + 1) - first * (first + 1)) // 2 * _SQUARE
            for j in range(start, min(start + group, i + 1)):
                b, square = tile.start + j * span, squares + j * _SQUARE
                if tile.lo:
                    ops.multiply_exactly(square, a, b, stride, rows, tile.lo)
                    continue
                one = two = a
                if upcoming and piece < SIDE * sides:
                    one = _upcoming(layout, upcoming, rows, piece) or a
                    piece += 1
                    if i == j:
                        two = _upcoming(layout, upcoming, rows, piece) or a
                        piece += 1
                if one == a and j - start < SIDE:
                    one = a + span + (j - start) * stride  # the next columns to be held
                if i == j:
                    ops.multiply_diagonal(square, a, b, stride, rows, one, two)
                else:
                    ops.multiply(square, a, b, stride, rows, one)


@helper
def _walk_line(tile: Tile, layout: Ints, n: int, frame: Floats) -> int:
    """Take the whole tiles of a simple regression straight from the input, if it lies right. Returns the rows done."""
    if frame.shape[1] != 3 or len(layout) != 5 or frame[1, 0] != 1 or frame[1, 1] != 1 or frame[1, 2] != 1:
        return 0
    w, x, y, size = layout[0, ADDRESS], layout[1, ADDRESS], layout[3, ADDRESS], layout[1, SIZE]
    if layout[1, ROW_STEP] != size or layout[3, ROW_STEP] != 8 or layout[3, SIZE] != 8:
        return 0
    if w and (layout[0, ROW_STEP] != 8 or size != 8):
        return 0
    done = n // tile.rows * tile.rows
    for r in range(0, done, tile.rows):
        inputs = (w + 8 * r, x + size * r, y + 8 * r, frame[0, 1], frame[0, 2])
        if w:
            ops.weighted_line64(tile.squares, tile.rows, tile.ends, tile.logs, *inputs)
        elif size == 8:
            ops.line64(tile.squares, tile.rows, tile.ends, tile.logs, *inputs)
        else:
            ops.line32(tile.squares, tile.rows, tile.ends, tile.logs, *inputs)
    return done


@helper
def _unpack(tile: Tile, first: int, out: Floats, stats: Floats) -> float:
    """Write the sums to out[:, i - first * SIDE, j] and the ranges to `stats`; return log2 of prod(z0)."""
    skipped = first * SIDE
    for i in range(skipped, out.shape[2]):
        squares = tile.squares + (i // SIDE * (i // SIDE + 1) - first * (first + 1)) // 2 * _SQUARE
        for j in range(i + 1):
            at = squares + j // SIDE * _SQUARE + 8 * (i % SIDE * SIDE + j % SIDE)
            out[0, i - skipped, j] = ops.read64(at)
            out[1, i - skipped, j] = ops.read64(at + _SQUARE // 2)
    logs = 0.0
    for lane in range(LANES):
        logs += np.log2(ops.read64(tile.logs + 8 * lane)) + ops.read64(tile.logs + VECTOR + 8 * lane)
        for c in range(stats.shape[1]):
            at = tile.ends + c * 2 * VECTOR + 8 * lane
            stats[0, c] = min(stats[0, c], ops.read64(at)) if lane else ops.read64(at)
            stats[1, c] = max(stats[1, c], ops.read64(at + VECTOR)) if lane else ops.read64(at + VECTOR)
    return logs


@kernel
def walk(
    layout: Ints, index: Ints, n: int, frame: Floats, mix: Floats, exact: bool, sums: bool,
    work: Floats, numbers: Ints, out: Floats, ranges: Floats,
) -> float:  # fmt: skip
    """One pass over a block, in O(n m^2) for all the products or O(n m k) for k combinations.

    `mix` is (2, k, m): double-double combinations of the columns, which join the tile from column
    m rounded up to SIDE. With `sums`, `out` gets the lower triangle of z'z, or with k > 0 only the rows
    of the combinations. Without, out[0] (k, n) gets their values. Returns sum(log2(z0)).
    """
    m, k = frame.shape[1], mix.shape[1]
    first = (m + SIDE - 1) // SIDE if k else 0
    columns = first * SIDE + k if k else m
    tile = _lay_out(work, len(numbers), columns, exact)
    done = 0 if exact or len(index) else _walk_line(tile, layout, n, frame)
    for start in range(done, n, tile.rows):
        count = min(tile.rows, n - start)
        rows = (count + 7) // 8 * 8
        _pack(tile, layout, index, numbers, start, count, frame)
        _combine(tile, rows, first * SIDE, mix[0], mix[1])
        if sums:
            for c in range(columns if exact else 0):
                ops.measure(tile.start + c * tile.stride, 2 * tile.lo, rows)
            upcoming = 0 if len(index) or m * tile.stride > _CACHE else start + count
            _multiply(tile, rows, first, (columns + SIDE - 1) // SIDE, layout, upcoming)
        else:
            for c in range(k):
                for r in range(count):
                    out[0, c, start + r] = ops.read64(tile.start + (first * SIDE + c) * tile.stride + 8 * r)
    return _unpack(tile, first, out, ranges) if sums else 0.0


@kernel
def find_origin(layout: Ints, index: Ints, n: int, frame: Floats, sample: Floats) -> None:
    """frame[0] = each column's median over a few rows spread through the block.

    A value from the column keeps constants and whole numbers exact, and a median ignores an outlier.
    """
    c = 1
    for k in range(1, len(layout), 2):
        for j in range(layout[k, WIDTH]):
            for s in range(SAMPLE):
                row = (2 * s + 1) * n // (2 * SAMPLE)
                row = index[row] if len(index) else row
                at = layout[k, ADDRESS] + j * layout[k, COLUMN_STEP] + row * layout[k, ROW_STEP]
                value = ops.read64(at) if layout[k, SIZE] == 8 else ops.read32(at)
                place = s
                while place > 0 and sample[place - 1] > value:
                    sample[place] = sample[place - 1]
                    place -= 1
                sample[place] = value
            frame[0, c] = sample[SAMPLE // 2]
            c += 1
