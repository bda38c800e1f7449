"""A tile: a run of rows of z = sqrt(w) * [1, (x - origin) * scale], packed by column to stay in the cache.

The arguments are as in `exact_kernel`.
"""

from typing import NamedTuple

import numpy as np

from leastwise.core import tile_ops as ops
from leastwise.core.aligned import address_of
from leastwise.core.block import ADDRESS, COLUMN_STEP, LENGTH, ROW_STEP, SIZE, WIDTH
from leastwise.core.coordinates import ORIGIN, SCALE
from leastwise.core.jit import Floats, Ints, helper
from leastwise.core.numbering import ONES
from leastwise.core.simd import LANES
from leastwise.core.tile_ops import SIDE, VECTOR

WEIGHTS = 0  # their row of `addresses`
FLOAT64 = 8  # bytes, as of a row number too
FLOAT32 = 4
_CACHE_LINE = 64
SQUARE = 2 * SIDE * SIDE * FLOAT64  # bytes of one square of sums, hi and lo
_ROW_MULTIPLE = 8  # a tile's rows are padded to this, a whole number of vectors on any processor
_COLUMN_GAP = 8  # values after each column of a tile, where an exact one keeps its norms
_TILE_ROWS = 256
_SHORT_TILE_ROWS = 128
# With these, a short fast tile is quicker: more of it stays in the first-level cache.
_SHORT_TILE_COLUMNS = range(9, 129)
_WIDE_TILE_ROWS = 32
_WIDE_TILE_FROM = 4096  # columns


class Tile(NamedTuple):
    """Addresses and byte offsets within `work`."""

    start: int
    stride: int
    lo: int  # 0 in a fast tile
    rows: int
    ends: int  # lowest and highest value by column, two vectors each
    logs: int
    squares: int


def plan(n: int, columns: int, squares: int, *, exact: bool, groups: int = 1) -> tuple[Floats, Ints]:
    """Allocate `work` for a tile of `columns`, and a scratch array whose length is the tile's rows.

    Each of the `groups` has its own ends, logs and squares.
    """
    rows = min(_tile_rows(columns, exact=exact), padded(n))
    column_length = (2 * rows if exact else rows) + _COLUMN_GAP
    size = (columns + 2 * LANES) * column_length + groups * _group_bytes(columns, squares) // FLOAT64
    room_to_align = 4 * _CACHE_LINE // FLOAT64
    return np.zeros(size + room_to_align), np.empty(rows, dtype=np.int64)


def _tile_rows(columns: int, *, exact: bool) -> int:
    if columns >= _WIDE_TILE_FROM:
        return _WIDE_TILE_ROWS
    if not exact and columns in _SHORT_TILE_COLUMNS:
        return _SHORT_TILE_ROWS
    return _TILE_ROWS


def fits_cache(columns: int, cache: int) -> bool:
    """Whether a fast tile does."""
    return columns * FLOAT64 * (_TILE_ROWS + _COLUMN_GAP) <= cache


@helper
def padded(rows: int) -> int:
    return (rows + _ROW_MULTIPLE - 1) // _ROW_MULTIPLE * _ROW_MULTIPLE


@helper
def square_count(columns: int) -> int:
    """In the lower triangle of their products."""
    sides = (columns + SIDE - 1) // SIDE
    return sides * (sides + 1) // 2


@helper
def _group_bytes(columns: int, squares: int) -> int:
    return (columns + 1) * 2 * VECTOR + squares * SQUARE


@helper
def lay_out(work: Floats, rows: int, columns: int, lo: int) -> Tile:
    """An exact tile has a column's low parts `lo` bytes after its high ones."""
    start = (address_of(work) + _CACHE_LINE - 1) // _CACHE_LINE * _CACHE_LINE
    stride = FLOAT64 * (rows + _COLUMN_GAP) + lo
    ends = start + (columns + 2 * LANES) * stride
    logs = ends + columns * 2 * VECTOR
    return Tile(start=start, stride=stride, lo=lo, rows=rows, ends=ends, logs=logs, squares=logs + 2 * VECTOR)


@helper
def of_group(tile: Tile, columns: int, group: int) -> Tile:
    """The same rows, with the ends, logs and squares of this group."""
    offset = group * _group_bytes(columns, square_count(columns))
    return Tile(
        start=tile.start,
        stride=tile.stride,
        lo=tile.lo,
        rows=tile.rows,
        ends=tile.ends + offset,
        logs=tile.logs + offset,
        squares=tile.squares + offset,
    )


@helper
def clear(tile: Tile, columns: int) -> None:
    """Start the ends and the logs. The squares start as zeros."""
    for c in range(columns):
        ops.fill(tile.ends + c * 2 * VECTOR, 1, np.inf)
        ops.fill(tile.ends + c * 2 * VECTOR + VECTOR, 1, -np.inf)
    ops.fill(tile.logs, 1, 1.0)


@helper
def _has_room_after(part: Ints, numbers: Ints, rows: int) -> bool:
    """A row that is narrower than a vector is read with what follows it, which must still lie within the array."""
    last = 0
    for r in range(rows):
        last = max(last, numbers[r])
    return bool((part[LENGTH] - 1 - last) * part[ROW_STEP] >= LANES * part[SIZE])


@helper
def copy_part(target: int, stride: int, part: Ints, numbers: Ints, rows: int) -> None:
    """Copy a part's rows `numbers`, which may be in any order, into the tile."""
    source = part[ADDRESS]
    step = part[ROW_STEP]
    width = part[WIDTH]
    size = part[SIZE]
    if part[COLUMN_STEP] == size and width > 1 and (width >= LANES or _has_room_after(part, numbers, rows)):
        for r in range(0, rows, LANES):
            at = address_of(numbers) + FLOAT64 * r
            for wanted in range(0, width, LANES):
                c = max(min(wanted, width - LANES), 0)
                if size == FLOAT64:
                    ops.transpose64(target + c * stride + FLOAT64 * r, stride, source + FLOAT64 * c, step, at)
                else:
                    ops.transpose32(target + c * stride + FLOAT64 * r, stride, source + FLOAT32 * c, step, at)
        return
    for c in range(width):
        for r in range(rows):
            at = source + c * part[COLUMN_STEP] + numbers[r] * step
            ops.write(target + c * stride + FLOAT64 * r, ops.read64(at) if size == FLOAT64 else ops.read32(at))


@helper
def pack_weights(tile: Tile, part: Ints, numbers: Ints, count: int, direct: bool, scale: float) -> None:
    """Column 0: root weights, then zeros that cancel the padding rows of every column."""
    rows = padded(count)
    source = tile.start
    if part[ADDRESS] == 0:
        ops.fill(tile.start, rows, 1.0)
    else:
        if direct and part[ROW_STEP] == FLOAT64:
            source = part[ADDRESS] + FLOAT64 * numbers[0]
        else:
            copy_part(tile.start, tile.stride, part, numbers, rows)
        if tile.lo:
            ops.take_roots_exactly(tile.start, source, tile.lo, rows, tile.ends, scale)
        else:
            ops.take_roots(tile.start, source, tile.lo, rows, tile.ends, scale)
        for r in range(count, rows):
            ops.write(tile.start + FLOAT64 * r, 1.0)
        ops.gather_logs(tile.start, rows, tile.logs)
    for r in range(count, rows):
        ops.write(tile.start + FLOAT64 * r, 0.0)
        ops.write(tile.start + tile.lo + FLOAT64 * r, 0.0)


@helper
def number_rows(numbers: Ints, index: Ints, first: int, count: int) -> None:
    """The `count` rows from `first` on. The last is repeated up to a whole number of vectors."""
    if len(index):
        wanted = index[first:]
        for r in range(count):
            numbers[r] = wanted[r]
    else:
        for r in range(count):
            numbers[r] = first + r
    for r in range(count, padded(count)):
        numbers[r] = numbers[count - 1]


@helper
def pack(tile: Tile, addresses: Ints, index: Ints, numbers: Ints, first: int, count: int, frame: Floats) -> None:
    """Fill an exact tile from `count` rows."""
    rows = padded(count)
    stride = tile.stride
    lo = tile.lo
    direct = len(index) == 0 and rows == count
    number_rows(numbers, index, first, count)
    pack_weights(tile, addresses[WEIGHTS], numbers, count, direct, frame[SCALE, ONES])
    c = 1
    for k in range(1, len(addresses), 2):
        part = addresses[k]
        low = addresses[k + 1]
        copy_part(tile.start + c * stride, stride, part, numbers, rows)
        if low[ADDRESS]:
            copy_part(tile.start + c * stride + lo, stride, low, numbers, rows)
        for _ in range(part[WIDTH]):
            column = tile.start + c * stride
            scale = frame[SCALE, c]
            if low[ADDRESS] == 0:
                ops.fill(column + lo, rows, 0.0)
            ops.shift_exactly(column, tile.start, lo, rows, tile.ends + c * 2 * VECTOR, scale, frame[ORIGIN, c] * scale)
            c += 1
