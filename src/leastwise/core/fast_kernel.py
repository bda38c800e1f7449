"""The fast kernel: float64 products of a tile's columns, added up in double-double.

It sums several groups of rows at once, a tile of each in turn. Folds that are assigned at random then share each
segment of the input while it is in the cache, so that memory is read once however many they are.

The inner loops take their arguments as in `tile`, and the rest as in `exact_kernel`.
"""

from functools import partial
from itertools import product

from leastwise.core import tile as ops
from leastwise.core.block import ADDRESS, COLUMN_STEP, ROW_STEP, SIZE, WIDTH
from leastwise.core.coordinates import ONES, ORIGIN, SCALE
from leastwise.core.exact_kernel import CACHE, unpack
from leastwise.core.grouping import START, STOP
from leastwise.core.jit import Floats, Ints, helper, inlined, kernel
from leastwise.core.simd import LANES, Value, address_of, loop, swap, vector_code
from leastwise.core.tile import (
    FLOAT64,
    SIDE,
    SQUARE,
    VECTOR,
    WEIGHTS,
    Tile,
    _add_lanes,
    clear,
    copy_part,
    lay_out,
    number_rows,
    of_group,
    pack_weights,
    padded,
    square_count,
)

HALF_SIDE = SIDE // 2

_LEAD = 256  # rows by which prefetching runs ahead
_WIDEST_BY_SIDES = 128  # columns of a part; a wider one streams better a few whole rows at a time

# A simple regression, [1 x y], has two parts.
_LINE_COLUMNS = 3
_LINE_ADDRESSES = 5
_X_PART = 1
_Y_PART = 3


@vector_code
def pack_side(target: Value, stride: Value, source: Value, offsets: Value, rows: Value, *addresses: Value) -> None:
    """Pack SIDE columns of row-major float64, from the rows at these byte `offsets`, into the tile as z.

    It transposes, shifts and widens the ranges in registers. The `addresses` are those of the root weights, the
    columns' ends, their scales and their origins, and then any to prefetch.
    """
    roots, ends, first_scale, first_origin, *ahead = addresses
    scales = [(first_scale + FLOAT64 * j).load(lanes=1).splat() for j in range(SIDE)]
    origins = [(first_origin + FLOAT64 * j).load(lanes=1).splat() for j in range(SIDE)]
    shifts = [-(origin * scale) for origin, scale in zip(origins, scales, strict=True)]

    def body(at: Value, held: list[Value]) -> list[Value]:
        for address in ahead:
            (address + at).prefetch()
        by_row = [(source + (offsets + at + FLOAT64 * k).load_int()).load(lanes=SIDE) for k in range(LANES)]
        root = (roots + at).load()
        widened = []
        for j, x in enumerate(_transposed(by_row)):
            (target + stride * j + at).store(x.fma(scales[j], shifts[j]) * root)
            widened += [x.pick("<", held[2 * j]), x.pick(">", held[2 * j + 1])]
        return widened

    kept = [ends + k * VECTOR for k in range(2 * SIDE)]
    for address, end in zip(kept, loop(rows, [address.load() for address in kept], body), strict=True):
        address.store(end)


@vector_code
def pack_plain_side(target: Value, stride: Value, source: Value, step: Value, rows: Value, *addresses: Value) -> None:
    """Pack as `pack_side`, for rows `step` bytes apart with no weights or scales. The `addresses` leave those out."""
    ends, first_origin, *ahead = addresses
    origins = [(first_origin + FLOAT64 * j).load(lanes=1).splat() for j in range(SIDE)]

    def body(at: Value, held: list[Value]) -> list[Value]:
        row, *seen = held
        for address in ahead:
            (address + at).prefetch()
        by_row = [(row + step * k).load(lanes=SIDE) for k in range(LANES)]
        widened = []
        for j, x in enumerate(_transposed(by_row)):
            (target + stride * j + at).store(x - origins[j])
            widened += [x.pick("<", seen[2 * j]), x.pick(">", seen[2 * j + 1])]
        return [row + step * LANES, *widened]

    kept = [ends + k * VECTOR for k in range(2 * SIDE)]
    _, *widest = loop(rows, [source, *(address.load() for address in kept)], body)
    for address, end in zip(kept, widest, strict=True):
        address.store(end)


def _transposed(by_row: list[Value]) -> list[Value]:
    """SIDE columns of LANES values, from LANES rows of SIDE."""
    vectors = by_row
    if LANES > SIDE:
        vectors = [by_row[k].shuffle(by_row[k + SIDE], range(LANES)) for k in range(SIDE)]
    for width in (1, 2):
        for k in range(SIDE):
            if not k & width:
                vectors[k], vectors[k + width] = swap(vectors[k], vectors[k + width], width)
    return vectors


def _multiply_half(square: Value, a: Value, b: Value, stride: Value, rows: Value, *ahead: Value, across: int) -> None:
    """Add products as `tile.multiply` does, for a last side that is half empty. `across` columns come from `b`."""
    zero = a.constant(0.0)
    pairs = list(product(range(HALF_SIDE), range(across)))

    def body(at: Value, held: list[Value]) -> list[Value]:
        for address in ahead:
            (address + at).prefetch()
        left = [(a + stride * i + at).load() for i in range(HALF_SIDE)]
        right = [(b + stride * j + at).load() for j in range(across)]
        return [left[i].fma(right[j], total) for (i, j), total in zip(pairs, held, strict=True)]

    sums = dict(zip(pairs, loop(rows, [zero] * len(pairs), body), strict=True))
    _add_lanes([(sums.get(pair, zero),) for pair in product(range(HALF_SIDE), range(SIDE))], square)


multiply_half = vector_code(partial(_multiply_half, across=SIDE))
multiply_half_diagonal = vector_code(partial(_multiply_half, across=HALF_SIDE))


@helper
def _list_upcoming(upcoming: Ints, addresses: Ints, row: int, rows: int) -> None:
    """Cut the `rows` rows of input from `row` on into pieces the size of a tile's column, and list their addresses."""
    piece = 0
    for k in range(1, len(addresses), 2):
        is_row_major = addresses[k, COLUMN_STEP] == addresses[k, SIZE]
        step = rows * addresses[k, SIZE] if is_row_major else addresses[k, COLUMN_STEP]
        for j in range(addresses[k, WIDTH]):
            upcoming[piece] = addresses[k, ADDRESS] + row * addresses[k, ROW_STEP] + j * step
            piece += 1


@inlined
def _packs_by_sides(part: Ints) -> bool:
    """Whether a part is row-major float64, of a width that is best packed SIDE columns at a time."""
    return bool(part[SIZE] == FLOAT64 and part[COLUMN_STEP] == FLOAT64 and SIDE <= part[WIDTH] <= _WIDEST_BY_SIDES)


@helper
def _pack_by_sides(tile: Tile, first: int, part: Ints, offsets: Ints, rows: int, frame: Floats, upcoming: Ints) -> int:
    """Pack a row-major float64 part from tile column `first` on. Returns how many of `upcoming` it prefetched."""
    piece = 0
    for wanted in range(0, part[WIDTH], SIDE):
        j = min(wanted, part[WIDTH] - SIDE)  # the last side may overlap the one before
        c = first + j
        pack_side(
            tile.start + c * tile.stride,
            tile.stride,
            part[ADDRESS] + FLOAT64 * j,
            address_of(offsets),
            rows,
            tile.start,
            tile.ends + c * 2 * VECTOR,
            address_of(frame[SCALE]) + FLOAT64 * c,
            address_of(frame[ORIGIN]) + FLOAT64 * c,
            upcoming[piece] if piece < len(upcoming) else tile.start,
            upcoming[piece + 1] if piece + 1 < len(upcoming) else tile.start,
        )
        piece += 2
    return min(piece, len(upcoming))


@helper
def _pack_by_columns(tile: Tile, first: int, part: Ints, numbers: Ints, rows: int, direct: bool, frame: Floats) -> None:
    """Pack any other part, a column at a time. A contiguous column is shifted straight from the input."""
    in_place = direct and part[ROW_STEP] == part[SIZE]
    if not in_place:
        copy_part(tile.start + first * tile.stride, tile.stride, part, numbers, rows)
    for j in range(part[WIDTH]):
        c = first + j
        column = tile.start + c * tile.stride
        ends = tile.ends + c * 2 * VECTOR
        scale = frame[SCALE, c]
        origin = frame[ORIGIN, c] * scale
        source = part[ADDRESS] + j * part[COLUMN_STEP] + numbers[0] * part[SIZE] if in_place else column
        if in_place and part[SIZE] != FLOAT64:
            ops.shift32(column, source, tile.start, rows, ends, scale, origin)
        else:
            ops.shift64(column, source, tile.start, rows, ends, scale, origin)


@helper
def _pack(
    tile: Tile, addresses: Ints, numbers: Ints, offsets: Ints, count: int, direct: bool, frame: Floats, upcoming: Ints
) -> int:
    """Fill the tile from the `count` rows in `numbers`, which are `direct` if consecutive and whole vectors.

    Returns how many of `upcoming` it prefetched.
    """
    rows = padded(count)
    pack_weights(tile, addresses[WEIGHTS], numbers, count, direct, frame[SCALE, ONES])
    fetched = 0
    c = 1
    for k in range(1, len(addresses), 2):
        part = addresses[k]
        if _packs_by_sides(part):
            step = part[ROW_STEP]
            for r in range(rows):
                offsets[r] = numbers[r] * step
            fetched += _pack_by_sides(tile, c, part, offsets, rows, frame, upcoming[fetched:])
        else:
            _pack_by_columns(tile, c, part, numbers, rows, direct, frame)
        c += part[WIDTH]
    return fetched


@helper
def _multiply(tile: Tile, rows: int, columns: int, upcoming: Ints) -> None:
    """Add the products of each column with those up to it.

    Memory serves only so many requests at once, so prefetching `upcoming` is spread evenly over the squares.
    """
    stride = tile.stride
    span = SIDE * stride
    sides = (columns + SIDE - 1) // SIDE
    squares = square_count(columns)
    group = max(CACHE // span, 1)  # sides that stay in the cache
    piece = 0
    owed = 0  # pieces that are due, times `squares`
    for start in range(0, sides, group):
        for i in range(start, sides):
            a = tile.start + i * span
            is_half = columns - i * SIDE <= HALF_SIDE
            for j in range(start, min(start + group, i + 1)):
                b = tile.start + j * span
                square = tile.squares + (i * (i + 1) // 2 + j) * SQUARE
                # Two addresses to prefetch while the product is made. `a` is in the cache, and so stands for none.
                one = a + span + (j - start) * stride if j - start < SIDE else a  # the next columns to be held
                two = a
                owed += len(upcoming)
                if owed > 0:
                    one = upcoming[piece]
                    piece += 1
                    owed -= squares
                if i == j and (owed > 0 or len(upcoming) > squares) and piece < len(upcoming):
                    two = upcoming[piece]
                    piece += 1
                    owed -= squares
                if i == j and is_half:
                    multiply_half_diagonal(square, a, b, stride, rows, one, two)
                elif i == j:
                    ops.multiply_diagonal(square, a, b, stride, rows, one, two)
                elif is_half:
                    multiply_half(square, a, b, stride, rows, one)
                else:
                    ops.multiply(square, a, b, stride, rows, one)


@helper
def _next_rows(numbers: Ints, count: int, group: int, groups: int) -> int:
    """The row from which to prefetch. Interleaved groups each fetch their share of the next segment."""
    after: int = numbers[count - 1] + 1
    extent: int = after - numbers[0]
    if extent > count:
        return after + group * extent // groups
    return after + max(_LEAD - count, 0)


@helper
def _sum_line(tile: Tile, addresses: Ints, n: int, frame: Floats) -> int:
    """Sum the whole tiles of a simple regression without packing, if its layout allows. Returns the rows done."""
    if frame.shape[1] != _LINE_COLUMNS or len(addresses) != _LINE_ADDRESSES:
        return 0
    if frame[SCALE, 0] != 1 or frame[SCALE, 1] != 1 or frame[SCALE, 2] != 1:
        return 0
    w = addresses[WEIGHTS, ADDRESS]
    x = addresses[_X_PART, ADDRESS]
    y = addresses[_Y_PART, ADDRESS]
    size = addresses[_X_PART, SIZE]
    if addresses[_X_PART, ROW_STEP] != size:
        return 0
    if addresses[_Y_PART, ROW_STEP] != FLOAT64 or addresses[_Y_PART, SIZE] != FLOAT64:
        return 0
    if w and (addresses[WEIGHTS, ROW_STEP] != FLOAT64 or size != FLOAT64):
        return 0
    done = n // tile.rows * tile.rows
    for r in range(0, done, tile.rows):
        inputs = (w + FLOAT64 * r, x + size * r, y + FLOAT64 * r, frame[ORIGIN, 1], frame[ORIGIN, 2])
        if w:
            ops.weighted_line64(tile.squares, tile.rows, tile.ends, tile.logs, *inputs)
        elif size == FLOAT64:
            ops.line64(tile.squares, tile.rows, tile.ends, tile.logs, *inputs)
        else:
            ops.line32(tile.squares, tile.rows, tile.ends, tile.logs, *inputs)
    return done


@helper
def _is_plain(addresses: Ints, frame: Floats) -> bool:
    """Whether there are no weights or scales, and each part is float64 that can be packed straight from the input."""
    for c in range(frame.shape[1]):
        if frame[SCALE, c] != 1:
            return False
    for k in range(1, len(addresses), 2):
        part = addresses[k]
        if not (_packs_by_sides(part) or part[SIZE] == part[ROW_STEP] == FLOAT64):
            return False
    return bool(addresses[WEIGHTS, ADDRESS] == 0)


@inlined
def _pack_plain(tile: Tile, addresses: Ints, row: int, frame: Floats, upcoming: Ints) -> int:
    """Fill a whole tile from plain input, from `row` on, as `_pack` does. The ones are already there."""
    piece = 0
    first = 1
    for k in range(1, len(addresses), 2):
        part = addresses[k]
        source = part[ADDRESS] + row * part[ROW_STEP]
        at_once = SIDE if _packs_by_sides(part) else 1
        for wanted in range(0, part[WIDTH], at_once):
            j = min(wanted, part[WIDTH] - at_once)
            c = first + j
            column = tile.start + c * tile.stride
            ends = tile.ends + c * 2 * VECTOR
            at = source + j * part[COLUMN_STEP]
            if at_once == SIDE:
                ahead = upcoming[piece] if piece < len(upcoming) else tile.start
                origins = address_of(frame[ORIGIN]) + FLOAT64 * c
                pack_plain_side(column, tile.stride, at, part[ROW_STEP], tile.rows, ends, origins, ahead)
                piece += 1
            else:
                ops.shift64(column, at, tile.start, tile.rows, ends, 1.0, frame[ORIGIN, c])
        first += part[WIDTH]
    return min(piece, len(upcoming))


@helper
def _sum_plain(tile: Tile, addresses: Ints, n: int, frame: Floats, upcoming: Ints) -> int:
    """Sum the whole tiles of plain input, whose rows need no numbers or root weights. Returns the rows done."""
    ops.fill(tile.start, tile.rows, 1.0)
    done = n // tile.rows * tile.rows
    for row in range(0, done, tile.rows):
        if len(upcoming):
            _list_upcoming(upcoming, addresses, row + max(_LEAD, tile.rows), tile.rows)
        fetched = _pack_plain(tile, addresses, row, frame, upcoming)
        _multiply(tile, tile.rows, frame.shape[1], upcoming[fetched:])
    return done


@kernel
def sum_groups(
    addresses: Ints,
    index: Ints,
    spans: Ints,
    frames: Floats,
    work: Floats,
    numbers: Ints,
    offsets: Ints,
    upcoming: Ints,
    sums: Floats,
    ranges: Floats,
    logs: Floats,
) -> None:
    """Sum the products of each group of rows, in O(n m^2).

    Group g is the rows index[spans[g, START] : spans[g, STOP]], or without an index all of them. It has its own
    `frames[g]`, and gets `sums[g]`, `ranges[g]` and `logs[g]` as `exact_kernel.sum_products` gives them. `offsets` is
    scratch like `numbers`. `upcoming` is scratch for m - 1 addresses, or empty to prefetch nothing.
    """
    groups = len(spans)
    m = frames.shape[2]
    shared = lay_out(work, len(numbers), m, 0)
    longest = 0
    for g in range(groups):
        clear(of_group(shared, m, g), m)
        longest = max(longest, spans[g, STOP] - spans[g, START])
    done = 0 if len(index) else _sum_line(shared, addresses, longest, frames[0])
    if done == 0 and len(index) == 0 and _is_plain(addresses, frames[0]):
        done = _sum_plain(shared, addresses, longest, frames[0], upcoming)
    for turn in range(done, longest, shared.rows):
        for g in range(groups):
            first = spans[g, START] + turn
            count = min(shared.rows, spans[g, STOP] - first)
            if count <= 0:
                continue
            tile = of_group(shared, m, g)
            number_rows(numbers, index, first, count)
            if len(upcoming):
                _list_upcoming(upcoming, addresses, _next_rows(numbers, count, g, groups), count)
            direct = len(index) == 0 and count == padded(count)
            fetched = _pack(tile, addresses, numbers, offsets, count, direct, frames[g], upcoming)
            _multiply(tile, padded(count), m, upcoming[fetched:])
    for g in range(groups):
        logs[g] = unpack(of_group(shared, m, g), 0, sums[g], ranges[g])
