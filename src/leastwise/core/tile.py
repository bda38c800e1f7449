"""A tile: a run of rows of z = sqrt(w) * [1, (x - origin) * scale], packed by column to stay in the cache.

The arguments are as in `kernels`.
"""

from typing import NamedTuple

import numpy as np

from leastwise.core import tile_ops as ops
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


def plan(n: int, columns: int, squares: int, *, exact: bool) -> tuple[Floats, Ints]:
    """Allocate `work` for a tile of `columns`, and a scratch array whose length is the tile's rows."""
    rows = min(_TILE_ROWS if columns < _WIDE_TILE_FROM else _WIDE_TILE_ROWS, padded(n))
    column_and_ends = _column_length(rows, exact) + 2 * LANES
    size = (columns + 2 * LANES) * column_and_ends + squares * SQUARE // FLOAT64
    room_to_align = 4 * _CACHE_LINE // FLOAT64
    return np.zeros(size + room_to_align), np.empty(rows, dtype=np.int64)


@helper
def padded(rows: int) -> int:
    return (rows + _ROW_MULTIPLE - 1) // _ROW_MULTIPLE * _ROW_MULTIPLE


@helper
def _column_length(rows: int, exact: bool) -> int:
    """In values. An exact tile has a column's low parts after its high ones."""
    return (2 * rows if exact else rows) + _COLUMN_GAP


@helper
def lay_out(work: Floats, rows: int, columns: int, exact: bool) -> Tile:
    start = (np.int64(work.ctypes.data) + _CACHE_LINE - 1) // _CACHE_LINE * _CACHE_LINE
    stride = FLOAT64 * _column_length(rows, exact)
    ends = start + (columns + 2 * LANES) * stride
    logs = ends + columns * 2 * VECTOR
    for c in range(columns):
        ops.fill(ends + c * 2 * VECTOR, 1, np.inf)
        ops.fill(ends + c * 2 * VECTOR + VECTOR, 1, -np.inf)
    ops.fill(logs, 1, 1.0)
    return Tile(
        start=start,  # type: ignore[arg-type]
        stride=stride,
        lo=FLOAT64 * rows if exact else 0,
        rows=rows,
        ends=ends,  # type: ignore[arg-type]
        logs=logs,  # type: ignore[arg-type]
        squares=logs + 2 * VECTOR,  # type: ignore[arg-type]
    )


@helper
def _copy(target: int, stride: int, part: Ints, numbers: Ints, rows: int, last: int) -> None:
    """Copy a part's rows `numbers`, none of them past `last`, into the tile."""
    source = part[ADDRESS]
    step = part[ROW_STEP]
    width = part[WIDTH]
    size = part[SIZE]
    # A narrow row is read with what follows it, which must still lie within the array.
    in_bounds = width >= LANES or (part[LENGTH] - 1 - last) * step >= LANES * size
    if part[COLUMN_STEP] == size and width > 1 and in_bounds:
        for r in range(0, rows, LANES):
            at = np.int64(numbers.ctypes.data) + FLOAT64 * r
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
def _pack_weights(tile: Tile, part: Ints, numbers: Ints, count: int, direct: bool, scale: float) -> None:
    """Column 0: root weights, then zeros that cancel the padding rows of every column."""
    rows = padded(count)
    source = tile.start
    if part[ADDRESS] == 0:
        ops.fill(tile.start, rows, 1.0)
    else:
        if direct and part[ROW_STEP] == FLOAT64:
            source = part[ADDRESS] + FLOAT64 * numbers[0]
        else:
            _copy(tile.start, tile.stride, part, numbers, rows, numbers[count - 1])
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
def _number_rows(numbers: Ints, index: Ints, first: int, count: int, rows: int) -> None:
    for r in range(count):
        numbers[r] = first + r
    if len(index):
        for r in range(count):
            numbers[r] = index[first + r]
    for r in range(count, rows):
        numbers[r] = numbers[count - 1]


@helper
def pack(tile: Tile, addresses: Ints, index: Ints, numbers: Ints, first: int, count: int, frame: Floats) -> None:
    """Fill the tile from `count` rows. The last is repeated up to a whole number of vectors."""
    rows = padded(count)
    stride = tile.stride
    lo = tile.lo
    direct = len(index) == 0 and rows == count
    _number_rows(numbers, index, first, count, rows)
    _pack_weights(tile, addresses[WEIGHTS], numbers, count, direct, frame[SCALE, ONES])
    last = numbers[count - 1]
    c = 1
    for k in range(1, len(addresses), 2):
        part = addresses[k]
        low = addresses[k + 1]
        in_place = direct and lo == 0 and part[ROW_STEP] == part[SIZE]
        if not in_place:
            _copy(tile.start + c * stride, stride, part, numbers, rows, last)
        if lo and low[ADDRESS]:
            _copy(tile.start + c * stride + lo, stride, low, numbers, rows, last)
        for j in range(part[WIDTH]):
            column = tile.start + c * stride
            ends = tile.ends + c * 2 * VECTOR
            scale = frame[SCALE, c]
            origin = frame[ORIGIN, c] * scale
            source = part[ADDRESS] + j * part[COLUMN_STEP] + first * part[SIZE] if in_place else column
            if lo:
                if low[ADDRESS] == 0:
                    ops.fill(column + lo, rows, 0.0)
                ops.shift_exactly(column, tile.start, lo, rows, ends, scale, origin)
            elif in_place and part[SIZE] == FLOAT32:
                ops.shift32(column, source, tile.start, rows, ends, scale, origin)
            else:
                ops.shift64(column, source, tile.start, rows, ends, scale, origin)
            c += 1
