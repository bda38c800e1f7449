"""The inner loops of a sweep. Each takes a run of `RUN` rows of a tile, and keeps its sums in registers.

Every row goes through the same operations in the same order, so its bits do not depend on its place. Arguments are
addresses, byte offsets and counts, as in `tile_ops`.
"""

from functools import partial

from leastwise.core.dd import add, two_sum
from leastwise.core.simd import LANES, Value, loop, vector_code
from leastwise.core.tile import FLOAT64
from leastwise.core.tile_ops import SIDE, VECTOR

_VECTORS = LANES // 2  # as many as leave room in the registers for SIDE sums of each
RUN = _VECTORS * LANES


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
def combine(target: Value, step: Value, source: Value, stride: Value, count: Value, panel: Value) -> None:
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
