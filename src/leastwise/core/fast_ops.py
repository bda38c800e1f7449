"""Inner loops that only the fast kernel has. The arguments are as in `tile_ops`."""

from functools import partial
from itertools import product

from leastwise.core.simd import LANES, Value, loop, swap, vector_code
from leastwise.core.tile import FLOAT64
from leastwise.core.tile_ops import SIDE, VECTOR, _deposit

HALF_SIDE = SIDE // 2


@vector_code
def pack_side(target: Value, stride: Value, source: Value, offsets: Value, rows: Value, *addresses: Value) -> None:
    """SIDE columns of row-major float64, from the rows at these byte `offsets`, into the tile as z.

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
    """The same for rows that are `step` bytes apart, with no weights or scales. The `addresses` leave those out."""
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
    """LANES rows of SIDE values become SIDE columns of LANES."""
    vectors = by_row
    if LANES > SIDE:
        vectors = [by_row[k].shuffle(by_row[k + SIDE], range(LANES)) for k in range(SIDE)]
    for width in (1, 2):
        for k in range(SIDE):
            if not k & width:
                vectors[k], vectors[k + width] = swap(vectors[k], vectors[k + width], width)
    return vectors


def _multiply_half(square: Value, a: Value, b: Value, stride: Value, rows: Value, *ahead: Value, across: int) -> None:
    """As `tile_ops.multiply`, for a last side of which only half is columns. `across` are those taken from `b`."""
    zero = a.constant(0.0)
    pairs = list(product(range(HALF_SIDE), range(across)))

    def body(at: Value, held: list[Value]) -> list[Value]:
        for address in ahead:
            (address + at).prefetch()
        left = [(a + stride * i + at).load() for i in range(HALF_SIDE)]
        right = [(b + stride * j + at).load() for j in range(across)]
        return [left[i].fma(right[j], total) for (i, j), total in zip(pairs, held, strict=True)]

    sums = dict(zip(pairs, loop(rows, [zero] * len(pairs), body), strict=True))
    _deposit([(sums.get(pair, zero),) for pair in product(range(HALF_SIDE), range(SIDE))], square)


multiply_half = vector_code(partial(_multiply_half, across=SIDE))
multiply_half_diagonal = vector_code(partial(_multiply_half, across=HALF_SIDE))
