"""Products with the Schur complement S = B - C' W^-1 C of D'WD, from the table of pairs, for LANES columns at once.

The first `eliminated` levels are those of the largest factor, whose block of D'WD is the diagonal W. B is the other
levels' block, and C lies between the two. Those others have a vector each in `x` and `out`, or two for a double-double.
R = (the others' sums) - C' W^-1 (the largest factor's sums) is the right side that goes with S.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from leastwise.core import dd
from leastwise.core.grouping import Codes
from leastwise.core.jit import Floats, Ints, helper, kernel
from leastwise.core.simd import INDEX, LANES, Value, address_of, for_each, index_at, vector_code
from leastwise.core.tile import FLOAT64, VECTOR

TILE = 16  # levels whose vectors are put together before any is read, which would otherwise wait for its parts
_EXACT_VECTOR = 2 * VECTOR


def _each_partner(
    partners: Value, count: Value, carried: Sequence[Value], body: Callable[[Value, Value, list[Value]], Any]
) -> list[Value]:
    """Emit `for k in range(count): carried = body(k, partners[k], carried)`."""
    return for_each(count, carried, lambda k, held: body(k, index_at(partners, k), held))


def _weight(weights: Value, offset: Value) -> Value:
    return (weights + offset).load(lanes=1).splat()


@vector_code
def _gather(target: Value, x: Value, out: Value, partners: Value, weights: Value, count: Value) -> None:
    """target -= sum(weights[k] * x[partners[k]]). It asks for their vectors in `out` too, which are needed next."""

    def step(k: Value, partner: Value, carried: list[Value]) -> list[Value]:
        (out + partner * VECTOR).prefetch()
        return [(-_weight(weights, k * FLOAT64)).fma((x + partner * VECTOR).load(), carried[0])]

    target.store(_each_partner(partners, count, [target.load()], step)[0])


@vector_code
def _scatter(out: Value, source: Value, by: Value, partners: Value, weights: Value, count: Value) -> None:
    """out[partners[k]] -= weights[k] * source * by."""
    vector = -(source.load() * by.splat())

    def step(k: Value, partner: Value, _: list[Value]) -> None:
        target = out + partner * VECTOR
        target.store(_weight(weights, k * FLOAT64).fma(vector, target.load()))

    _each_partner(partners, count, [], step)


@vector_code
def _prefetch_exactly(out: Value, x: Value, partners: Value, count: Value) -> None:
    """Prefetch the partners' vectors. A level's arithmetic is too long for the processor to look ahead by itself."""

    def fetch(_k: Value, partner: Value, _: list[Value]) -> None:
        for start in (out, x):
            (start + partner * _EXACT_VECTOR).prefetch()
            (start + partner * _EXACT_VECTOR + VECTOR).prefetch()

    _each_partner(partners, count, [], fetch)


def _load_exactly(address: Value) -> list[Value]:
    return [address.load(), (address + VECTOR).load()]


def _store_exactly(address: Value, parts: Sequence[Value]) -> None:
    address.store(parts[0])
    (address + VECTOR).store(parts[1])


def _negated_product(hi: Value, lo: Value, x: list[Value]) -> list[Value]:
    """-(hi + lo) * x, in double-double."""
    product = -hi * x[0]
    return [product, (-lo).fma(x[0], (-hi).fma(x[1], (-hi).fma(x[0], -product)))]


@vector_code
def _gather_exactly(target: Value, x: Value, partners: Value, hi: Value, lo: Value, step: Value, count: Value) -> None:
    """Do as `_gather`, in double-double. The weights' low parts are at `lo`, `step` bytes apart."""

    def add(k: Value, partner: Value, total: list[Value]) -> list[Value]:
        vector = _load_exactly(x + partner * _EXACT_VECTOR)
        product, error = _negated_product(_weight(hi, k * FLOAT64), _weight(lo, k * step), vector)
        rounded, rest = dd.two_sum(total[0], product)  # a compensated sum: one dependent addition a step
        return [rounded, total[1] + (rest + error)]

    _store_exactly(target, dd.two_sum(*_each_partner(partners, count, _load_exactly(target), add)))


@vector_code
def _divide_exactly(target: Value, hi: Value, lo: Value) -> None:
    """target /= hi + lo, as in `dd.divide`."""
    top = _load_exactly(target)
    by = hi.splat()
    quotient = top[0] / by
    rest = (-quotient).fma(lo.splat(), (-quotient).fma(by, top[0]) + top[1]) / by
    _store_exactly(target, dd.two_sum(quotient, rest))


@vector_code
def _scatter_exactly(
    out: Value, source: Value, partners: Value, hi: Value, lo: Value, step: Value, count: Value
) -> None:
    """out[partners[k]] -= weights[k] * source, in double-double."""
    vector = _load_exactly(source)

    def add(k: Value, partner: Value, _: list[Value]) -> None:
        target = out + partner * _EXACT_VECTOR
        product = _negated_product(_weight(hi, k * FLOAT64), _weight(lo, k * step), vector)
        _store_exactly(target, dd.add(*_load_exactly(target), *product))

    _each_partner(partners, count, [], add)


@helper
def _to_tile(tile: Floats, sums: Floats, first: int, count: int) -> None:
    """Transpose `count` levels of the (columns, N) `sums` into a vector for each."""
    for k in range(count):
        for lane in range(LANES):
            tile[k, lane] = 0.0
    for j in range(len(sums)):
        for k in range(count):
            tile[k, j] = sums[j, first + k]


@kernel
def subtract_product(
    out: Floats,
    x: Floats,
    starts: Ints,
    partners: Codes,
    weights: Floats,
    level_weights: Floats,
    sums: Floats,
    eliminated: int,
    start: int,
    stop: int,
    tile: Floats,
) -> None:
    """Subtract from `out` the part of S x that is due to the levels from `start` to `stop`, in float64.

    The diagonal of B is left out. The largest factor's part of R is added, if there are `sums`.
    """
    out_at = address_of(out) - eliminated * VECTOR
    x_at = address_of(x) - eliminated * VECTOR
    for base in range(start, min(stop, eliminated), TILE):
        count = min(TILE, stop - base, eliminated - base)
        _to_tile(tile, sums, base, count)
        for k in range(count):
            first = starts[base + k]
            row = (
                address_of(partners) + INDEX * first,
                address_of(weights) + FLOAT64 * first,
                starts[base + k + 1] - first,
            )
            effect = address_of(tile) + k * VECTOR
            _gather(effect, x_at, out_at, *row)
            _scatter(out_at, effect, 1.0 / level_weights[base + k], *row)
    for level in range(max(start, eliminated), stop):
        first = starts[level]
        row = (address_of(partners) + INDEX * first, address_of(weights) + FLOAT64 * first, starts[level + 1] - first)
        _gather(out_at + level * VECTOR, x_at, out_at, *row)
        _scatter(out_at, x_at + level * VECTOR, 1.0, *row)


@kernel
def subtract_product_exactly(
    out: Floats,
    x: Floats,
    starts: Ints,
    partners: Codes,
    weights: Floats,
    weights_lo: Floats,
    level_hi: Floats,
    level_lo: Floats,
    sums_hi: Floats,
    sums_lo: Floats,
    effects_hi: Floats,
    effects_lo: Floats,
    eliminated: int,
    start: int,
    stop: int,
    tile: Floats,
) -> None:
    """Do as `subtract_product`, in double-double and always with the (columns, N) `sums`.

    The largest factor's `effects` are found on the way, by back-substitution. Weights that are whole numbers have one
    low part for all, which is 0.
    """
    out_at = address_of(out) - eliminated * _EXACT_VECTOR
    x_at = address_of(x) - eliminated * _EXACT_VECTOR
    step = FLOAT64 if len(weights_lo) == len(weights) else 0
    for base in range(start, min(stop, eliminated), TILE):
        count = min(TILE, stop - base, eliminated - base)
        _to_tile(tile[:, 0], sums_hi, base, count)
        _to_tile(tile[:, 1], sums_lo, base, count)
        for k in range(count):
            level = base + k
            if level + 1 < stop:
                upcoming = starts[level + 1]
                _prefetch_exactly(out_at, x_at, address_of(partners) + INDEX * upcoming, starts[level + 2] - upcoming)
            row = _exact_row(starts, partners, weights, weights_lo, step, level)
            effect = address_of(tile) + k * _EXACT_VECTOR
            _gather_exactly(effect, x_at, *row)
            _divide_exactly(effect, level_hi[level], level_lo[level])
        for k in range(count):
            row = _exact_row(starts, partners, weights, weights_lo, step, base + k)
            _scatter_exactly(out_at, address_of(tile) + k * _EXACT_VECTOR, *row)
        for j in range(len(sums_hi)):
            for k in range(count):
                effects_hi[j, base + k] = tile[k, 0, j]
                effects_lo[j, base + k] = tile[k, 1, j]
    for level in range(max(start, eliminated), stop):
        row = _exact_row(starts, partners, weights, weights_lo, step, level)
        _gather_exactly(out_at + level * _EXACT_VECTOR, x_at, *row)
        _scatter_exactly(out_at, x_at + level * _EXACT_VECTOR, *row)


@helper
def _exact_row(starts: Ints, partners: Codes, weights: Floats, weights_lo: Floats, step: int, level: int) -> Any:
    """The last arguments of `_gather_exactly` and `_scatter_exactly`."""
    first = starts[level]
    addresses = (address_of(partners) + INDEX * first, address_of(weights) + FLOAT64 * first)
    return (*addresses, address_of(weights_lo) + step * first, step, starts[level + 1] - first)


@kernel
def explained_weights(
    explained: Floats, starts: Ints, partners: Codes, weights: Floats, level_weights: Floats, eliminated: int
) -> None:
    """Add the diagonal of C' W^-1 C to `explained`: what the largest factor takes from each other level's weight."""
    for level in range(eliminated):
        inverse = 1.0 / level_weights[level]
        for signed in range(starts[level], starts[level + 1]):
            k = np.uint64(signed)
            explained[np.uint32(partners[k] - eliminated)] += weights[k] * inverse * weights[k]


@kernel
def explained_rows(
    ends: Ints,
    columns: Codes,
    values: Floats,
    column_starts: Ints,
    column_levels: Codes,
    column_shares: Floats,
    starts: Ints,
    partners: Codes,
    weights: Floats,
    eliminated: int,
    row: Floats,
) -> bool:
    """Form rows of C' W^-1 C from those columns of W^-1 C (Gustavson, 1978). Returns False if they do not fit."""
    size = 0
    for j in range(len(ends)):
        if size + len(row) > len(columns):
            return False
        first = size
        for entry in range(column_starts[j], column_starts[j + 1]):
            level = column_levels[entry]
            share = column_shares[entry]
            for signed in range(starts[level], starts[level + 1]):
                k = np.uint64(signed)
                partner = np.uint32(partners[k] - eliminated)
                if row[partner] == -np.inf:
                    row[partner] = 0.0
                    columns[size] = partner
                    size += 1
                row[partner] += share * weights[k]
        for slot in range(first, size):
            values[slot] = row[columns[slot]]
            row[columns[slot]] = -np.inf  # which marks an entry that the row does not have
        ends[j] = size
    return True
