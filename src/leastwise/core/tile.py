"""Tiles, and the SIMD inner loops that pack and multiply them.

A tile is up to a few hundred rows of z = sqrt(w) * [1, (x - origin) * scale], packed by column to stay in the cache. A
column of an exact tile is [hi | lo | one vector of norms]; `lo` and `norm` arguments are byte offsets from its start. A
fast tile has hi alone. Products are formed in register blocks, or squares, of SIDE x SIDE columns. A column's `ends`
are its running minimum and maximum, and `logs` is the running product of the root weights.

Every other argument of an inner loop that is not a float is an address or a count. Those of the helpers are as in
`exact_kernel`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from leastwise.core.block import ADDRESS, COLUMN_STEP, LENGTH, ROW_STEP, SIZE, WIDTH
from leastwise.core.coordinates import ONES, ORIGIN, SCALE
from leastwise.core.dd import add, two_sum
from leastwise.core.jit import Floats, Ints, helper
from leastwise.core.simd import LANES, Value, address_of, loop, swap, vector_code

SIDE = 4  # products are formed in SIDE x SIDE squares of columns
VECTOR = 8 * LANES
_PAIRS = list(product(range(SIDE), range(SIDE)))
_LINE = [(i, j) for i, j in _PAIRS if j <= i < 3]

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


def _transpose(size: int, target: Value, stride: Value, source: Value, step: Value, rows: Value) -> None:
    """Copy LANES columns of the LANES rows numbered at `rows`, from row-major input into the tile."""
    vectors = [(source + (rows + 8 * k).load_int() * step).load(size) for k in range(LANES)]
    for width in (1, 2, 4)[: LANES.bit_length() - 1]:
        for k in range(LANES):
            if not k & width:
                vectors[k], vectors[k + width] = swap(vectors[k], vectors[k + width], width)
    for k, vector in enumerate(vectors):
        (target + stride * k).store(vector)


def _ranged(source: Value, size: int, rows: Value, ends: Value, body: Callable[[Value, Value], None]) -> None:
    """Call body(offset, x) on each vector of a column, and widen the lowest and highest held at `ends`."""

    def step(at: Value, seen: list[Value]) -> list[Value]:
        x = (source + (at if size == 8 else at.half())).load(size)
        body(at, x)
        return [x.pick("<", seen[0]), x.pick(">", seen[1])]

    low, high = loop(rows, [ends.load(), (ends + VECTOR).load()], step)
    ends.store(low)
    (ends + VECTOR).store(high)


def _shift(size: int, target: Value, source: Value, roots: Value, rows: Value, ends: Value, *by: Value) -> None:
    """target = (x * scale - origin) * root weight."""
    scale, origin = by[0].splat(), -by[1].splat()

    def body(at: Value, x: Value) -> None:
        (target + at).store(x.fma(scale, origin) * (roots + at).load())

    _ranged(source, size, rows, ends, body)


@vector_code
def shift_exactly(column: Value, roots: Value, lo: Value, rows: Value, ends: Value, *by: Value) -> None:
    """column = (column * scale - origin) * root weight, in place and in double-double."""
    scale, origin = by[0].splat(), -by[1].splat()

    def body(at: Value, x: Value) -> None:
        high, low = two_sum(x * scale, origin)
        high, low = two_sum(high, (column + lo + at).load().fma(scale, low))
        root, root_low = (roots + at).load(), (roots + lo + at).load()
        weighted = high * root
        (column + at).store(weighted)
        (column + lo + at).store(low.fma(root, high.fma(root_low, high.fma(root, -weighted))))

    _ranged(column, 8, rows, ends, body)


def _take_roots(exact: bool, roots: Value, source: Value, lo: Value, rows: Value, *rest: Value) -> None:
    """Store the square roots of the scaled weights, in double-double if `exact`."""
    ends, scale = rest[0], rest[1].splat()

    def body(at: Value, weight: Value) -> None:
        weight = weight * scale * scale
        root = weight.sqrt()
        (roots + at).store(root)
        if exact:
            (roots + lo + at).store((-root).fma(root, weight) / (root + root))

    _ranged(source, 8, rows, ends, body)


@vector_code
def accumulate_logs(column: Value, rows: Value, logs: Value) -> None:
    """Multiply a column into the running product at `logs`, held as mantissas and exponents."""

    def body(at: Value, held: list[Value]) -> list[Value]:
        mantissa, exponent = (column + at).load().frexp()
        return [held[0] * mantissa, held[1] + exponent]

    _store_logs(logs, *loop(rows, [logs.load(), (logs + VECTOR).load()], body))


def _store_logs(logs: Value, mantissas: Value, exponents: Value) -> None:
    mantissas, carry = mantissas.frexp()
    logs.store(mantissas)
    (logs + VECTOR).store(exponents + carry)


@vector_code
def fill(column: Value, rows: Value, value: Value) -> None:
    loop(rows, [], lambda at, _: (column + at).store(value.splat()))


@vector_code
def add_column(target: Value, source: Value, lo: Value, rows: Value, *factor: Value) -> None:
    """target += factor * source, in double-double."""
    high, low = factor[0].splat(), factor[1].splat()

    def body(at: Value, _: list[Value]) -> None:
        x = (source + at).load()
        term = x * high
        error = (source + lo + at).load().fma(high, x.fma(low, x.fma(high, -term)))
        total, rest = add((target + at).load(), (target + lo + at).load(), term, error)
        (target + at).store(total)
        (target + lo + at).store(rest)

    loop(rows, [], body)


@vector_code
def store_norms(column: Value, norm: Value, rows: Value) -> None:
    """Store each lane's Euclidean norm. By Cauchy-Schwarz, these bound every partial sum of `multiply_exactly`."""

    def body(at: Value, held: list[Value]) -> list[Value]:
        x = (column + at).load()
        return [x.fma(x, held[0])]

    (column + norm).store(loop(rows, [rows.constant(0.0)], body)[0].sqrt())


def _add_lanes(sums: Sequence[Sequence[Value]], square: Value) -> None:
    """Add up the lanes of 16 sums, each (hi,) or (hi, lo), into the [16 hi | 16 lo] at `square`."""
    for width in (1, 2, 4)[: LANES.bit_length() - 1]:
        halves = [
            list(zip(*(swap(a, b, width) for a, b in zip(first, second, strict=True)), strict=True))
            for first, second in zip(sums[::2], sums[1::2], strict=True)
        ]
        sums = [add(*a, *b) if len(a) == 2 else (a[0] + b[0],) for a, b in halves]
    for k, parts in enumerate(sums):
        hi, lo = square + k * VECTOR, square + k * VECTOR + 8 * SIDE * SIDE
        total, error = add(hi.load(), lo.load(), parts[0], parts[1] if len(parts) == 2 else hi.constant(-0.0))
        hi.store(total)
        lo.store(error)


def _multiply(diagonal: bool, square: Value, a: Value, b: Value, stride: Value, rows: Value, *ahead: Value) -> None:
    """Add the products of SIDE columns with SIDE others, fetching the next tile's input meanwhile."""
    zero, sums = a.constant(0.0), dict[tuple[int, int], Value]()
    pairs = [(i, j) for i, j in _PAIRS if j <= i or not diagonal]
    at_once = 16 if LANES == 8 else 8  # as many sums as the registers hold
    for group in (pairs[k : k + at_once] for k in range(0, len(pairs), at_once)):

        def body(at: Value, held: list[Value], group: list[tuple[int, int]] = group) -> list[Value]:
            for address in ahead:
                (address + at).prefetch()
            left = [(a + stride * i + at).load() for i in range(SIDE)]
            right = left if diagonal else [(b + stride * j + at).load() for j in range(SIDE)]
            return [left[i].fma(right[j], total) for (i, j), total in zip(group, held, strict=True)]

        sums.update(zip(group, loop(rows, [zero] * len(group), body), strict=True))
    _add_lanes([(sums.get(pair, zero),) for pair in _PAIRS], square)


def _multiply_line(
    size: int, weighted: bool, square: Value, rows: Value, ends: Value, logs: Value, *inputs: Value
) -> None:
    """Sum a simple regression's unscaled [1 x y] in registers: packing so little would cost more than the sums."""
    w_at, x_at, y_at, x_origin, y_origin = inputs
    zero, one = rows.constant(0.0), rows.constant(1.0)

    def body(at: Value, held: list[Value]) -> list[Value]:
        for address in (w_at, x_at, y_at)[not weighted :]:
            (address + (at.half() if address is x_at and size == 4 else at) + 2048).prefetch()
        raw = [
            (w_at + at).load() if weighted else one,
            (x_at + (at if size == 8 else at.half())).load(size),
            (y_at + at).load(),
        ]
        z = [one, raw[1] - x_origin.splat(), raw[2] - y_origin.splat()]
        left = [raw[0], *(column * raw[0] if weighted else column for column in z[1:])]
        sums = [left[i].fma(z[j], total) for (i, j), total in zip(_LINE, held, strict=False)]
        seen = [raw[k // 2].pick("<>"[k % 2], end) for k, end in enumerate(held[6:12])]
        mantissa, exponent = raw[0].frexp()
        return [*sums, *seen, held[12] * mantissa, held[13] + exponent]

    held = loop(rows, [*[zero] * 6, *((ends + k * VECTOR).load() for k in range(6)), one, zero], body)
    for k, end in enumerate(held[6:12]):
        (ends + k * VECTOR).store(end)
    if weighted:
        _store_logs(logs, logs.load() * held[12].sqrt(), held[13].fma(rows.constant(0.5), (logs + VECTOR).load()))
    _add_lanes([(held[_LINE.index(pair)] if pair in _LINE else zero,) for pair in _PAIRS], square)


@vector_code
def multiply_exactly(square: Value, a: Value, b: Value, stride: Value, rows: Value, lo: Value) -> None:
    """Add the products of SIDE columns with SIDE others in double-double, by an error-free transformation.

    Each sum starts from a bias of over three times the most that it can reach. Successive sums are then within a factor
    of two, so their difference is exact (Sterbenz, 1974) and one more FMA recovers what was rounded away.
    """
    zero, sums = a.constant(0.0), []
    at_once = 8 if LANES == 8 else 4
    for group in (_PAIRS[k : k + at_once] for k in range(0, len(_PAIRS), at_once)):
        columns = [(a + stride * i, b + stride * j) for i, j in group]
        biases = [(x + lo * 2).load() * a.constant(3.0625) * (y + lo * 2).load() for x, y in columns]

        def body(at: Value, held: list[Value], columns: list[tuple[Value, Value]] = columns) -> list[Value]:
            updated = []
            for (left, right), total, rest in zip(columns, held[::2], held[1::2], strict=True):
                x, y = (left + at).load(), (right + at).load()
                following = x.fma(y, total)
                error = x.fma((right + lo + at).load(), x.fma(y, total - following))
                updated += [following, rest + (left + lo + at).load().fma(y, error)]
            return updated

        held = loop(rows, [part for bias in biases for part in (bias, zero)], body)
        sums += [(total - bias, rest) for bias, total, rest in zip(biases, held[::2], held[1::2], strict=True)]
    _add_lanes(sums, square)


transpose64, transpose32 = (vector_code(partial(_transpose, size)) for size in (8, 4))
shift64, shift32 = (vector_code(partial(_shift, size)) for size in (8, 4))
take_roots, take_roots_exactly = (vector_code(partial(_take_roots, exact)) for exact in (False, True))
multiply, multiply_diagonal = (vector_code(partial(_multiply, diagonal)) for diagonal in (False, True))
line64, line32 = (vector_code(partial(_multiply_line, size, False)) for size in (8, 4))
weighted_line64 = vector_code(partial(_multiply_line, 8, True))
read64, read32 = (vector_code(partial(Value.load, size=size, lanes=1), returns_float=True) for size in (8, 4))
write = vector_code(Value.store)


class Tile(NamedTuple):
    """The layout of a tile, as addresses and byte offsets within `work`."""

    start: int
    stride: int
    lo: int  # 0 in a fast tile
    rows: int
    ends: int  # lowest and highest value by column, two vectors each
    logs: int
    squares: int


def allocate_tile(n: int, columns: int, squares: int, *, exact: bool, groups: int = 1) -> tuple[Floats, Ints]:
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
    """Whether a fast tile of this many columns fits in `cache` bytes."""
    return columns * FLOAT64 * (_TILE_ROWS + _COLUMN_GAP) <= cache


@helper
def padded(rows: int) -> int:
    return (rows + _ROW_MULTIPLE - 1) // _ROW_MULTIPLE * _ROW_MULTIPLE


@helper
def square_count(columns: int) -> int:
    """The number of squares in the lower triangle of the columns' products."""
    sides = (columns + SIDE - 1) // SIDE
    return sides * (sides + 1) // 2


@helper
def _group_bytes(columns: int, squares: int) -> int:
    return (columns + 1) * 2 * VECTOR + squares * SQUARE


@helper
def lay_out(work: Floats, rows: int, columns: int, lo: int) -> Tile:
    """The layout of a tile in `work`. An exact one has a column's low parts `lo` bytes after its high ones."""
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
    """Initialise the ends and the logs. The squares start as zeros."""
    for c in range(columns):
        fill(tile.ends + c * 2 * VECTOR, 1, np.inf)
        fill(tile.ends + c * 2 * VECTOR + VECTOR, 1, -np.inf)
    fill(tile.logs, 1, 1.0)


@helper
def _has_room_after(part: Ints, numbers: Ints, rows: int) -> bool:
    """Whether a whole vector can be read at each row, however narrow, without passing the end of the array."""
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
                    transpose64(target + c * stride + FLOAT64 * r, stride, source + FLOAT64 * c, step, at)
                else:
                    transpose32(target + c * stride + FLOAT64 * r, stride, source + FLOAT32 * c, step, at)
        return
    for c in range(width):
        for r in range(rows):
            at = source + c * part[COLUMN_STEP] + numbers[r] * step
            write(target + c * stride + FLOAT64 * r, read64(at) if size == FLOAT64 else read32(at))


@helper
def pack_weights(tile: Tile, part: Ints, numbers: Ints, count: int, direct: bool, scale: float) -> None:
    """Fill column 0 with the root weights, then with zeros that cancel the padding rows of every column."""
    rows = padded(count)
    source = tile.start
    if part[ADDRESS] == 0:
        fill(tile.start, rows, 1.0)
    else:
        if direct and part[ROW_STEP] == FLOAT64:
            source = part[ADDRESS] + FLOAT64 * numbers[0]
        else:
            copy_part(tile.start, tile.stride, part, numbers, rows)
        if tile.lo:
            take_roots_exactly(tile.start, source, tile.lo, rows, tile.ends, scale)
        else:
            take_roots(tile.start, source, tile.lo, rows, tile.ends, scale)
        for r in range(count, rows):
            write(tile.start + FLOAT64 * r, 1.0)
        accumulate_logs(tile.start, rows, tile.logs)
    for r in range(count, rows):
        write(tile.start + FLOAT64 * r, 0.0)
        write(tile.start + tile.lo + FLOAT64 * r, 0.0)


@helper
def number_rows(numbers: Ints, index: Ints, first: int, count: int) -> None:
    """Fill `numbers` with the `count` rows from `first` on. The last is repeated up to a whole number of vectors."""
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
                fill(column + lo, rows, 0.0)
            shift_exactly(column, tile.start, lo, rows, tile.ends + c * 2 * VECTOR, scale, frame[ORIGIN, c] * scale)
            c += 1
