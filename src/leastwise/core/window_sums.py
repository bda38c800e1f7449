"""The exact Grams of overlapping runs of rows, at a cost that does not depend on their length.

Consecutive windows that share a row are summed outwards from it: each is a suffix sum up to that row, plus a prefix sum
after it. So each row is added twice, nothing is subtracted, and a row that is not in a window has no effect on it. The
shared row is also the origin, which thus follows a trend.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.caching import cached_property
from leastwise.core import dd
from leastwise.core.coordinates import ONES
from leastwise.core.group_grams import GroupGrams
from leastwise.core.jit import Floats, Ints, inlined, kernel
from leastwise.core.simd import Value, address_of, loop, vector_code, whole_vectors

# A window's sums are an array of 3 + 2 m rows. From PRODUCTS, each row of the Gram has its high and then its low parts.
ORIGIN, LOW, HIGH, PRODUCTS = range(4)
_ZEROS = 2  # the row of the scratch after the two that hold z
_NO_LOW_PARTS: Floats = np.empty((0, 0))


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowRows:
    """The m columns [1 X y] by group and then by period, as from `padded_rows`. `weights` is empty if there are none.

    The methods take windows of the rows from `starts` to before `stops`, neither of which may descend.
    """

    m: int
    values: Floats
    low_parts: Floats | None
    weights: Floats

    def room_for(self, count: int) -> Floats:
        """An array that can hold the sums of so many windows."""
        return np.empty((count, PRODUCTS + 2 * self.m, whole_vectors(self.m)))

    def sum_into(self, sums: Floats, starts: Ints, stops: Ints) -> None:
        """Put each window's sums in `sums`, in O(m^2) for each window and each row."""
        width = self.values.shape[1]
        assert sums.shape == (len(starts), PRODUCTS + 2 * self.m, width)  # the kernel reads raw memory
        low_parts = _NO_LOW_PARTS if self.low_parts is None else self.low_parts
        running = self.room_for(1)[0]
        _sum_windows(sums, self.values, low_parts, self.weights, starts, stops, running, np.zeros((_ZEROS + 1, width)))

    def grams(self, starts: Ints, stops: Ints, sums: Floats | None = None) -> GroupGrams:
        """The windows' Grams, from their `sums` if those are at hand."""
        if sums is None:
            sums = self.room_for(len(starts))
            self.sum_into(sums, starts, stops)
        sums = sums[:, :, : self.m]
        is_weighted = len(self.weights) > 0
        return GroupGrams(
            n=stops - starts,
            origin=sums[:, ORIGIN].copy(),
            hi=np.tril(sums[:, PRODUCTS::2]),
            lo=np.tril(sums[:, PRODUCTS + 1 :: 2]),
            low=sums[:, LOW].copy(),
            high=sums[:, HIGH].copy(),
            log_weight=self._log_weights[stops] - self._log_weights[starts] if is_weighted else np.zeros(len(starts)),
        )

    @cached_property
    def _log_weights(self) -> Floats:
        """The running total of the log weights. Logarithms are never huge, so these may be subtracted."""
        return np.append(0.0, np.log(self.weights).cumsum())


@vector_code
def _shift(z: Value, sums: Value, step: Value, m: Value, *parts: Value) -> None:
    """Put a row, given by its high and low `parts`, less the origin in the two rows at `z`; and widen the ranges."""

    def body(at: Value, _: list[Value]) -> None:
        x = (parts[0] + at).load()
        hi, lo = dd.two_sum(x, -(sums + step * ORIGIN + at).load())
        hi, lo = dd.two_sum(hi, lo + (parts[1] + at).load())
        (z + at).store(hi)
        (z + step + at).store(lo)
        _widen(sums + at, step, x, x)

    loop(m, [], body)


def _widen(sums: Value, step: Value, low: Value, high: Value) -> None:
    (sums + step * LOW).store(low.pick("<", (sums + step * LOW).load()))
    (sums + step * HIGH).store(high.pick(">", (sums + step * HIGH).load()))


def _add_to(total: Value, step: Value, hi: Value, lo: Value) -> None:
    hi, lo = dd.add(total.load(), (total + step).load(), hi, lo)
    total.store(hi)
    (total + step).store(lo)


@vector_code
def _add_multiple(total: Value, z: Value, step: Value, count: Value, *by: Value) -> None:
    """total += by * z over `count` entries. Each is a row of high parts, and then one of low parts."""
    by_hi = by[0].splat()
    by_lo = by[1].splat()

    def body(at: Value, _: list[Value]) -> None:
        hi = (z + at).load()
        product = hi * by_hi
        _add_to(total + at, step, product, (z + step + at).load().fma(by_hi, hi.fma(by_lo, hi.fma(by_hi, -product))))

    loop(count, [], body)


@vector_code
def _add(total: Value, other: Value, step: Value, count: Value) -> None:
    loop(count, [], lambda at, _: _add_to(total + at, step, (other + at).load(), (other + step + at).load()))


@vector_code
def _join_ranges(sums: Value, other: Value, step: Value, m: Value) -> None:
    def body(at: Value, _: list[Value]) -> None:
        _widen(sums + at, step, (other + step * LOW + at).load(), (other + step * HIGH + at).load())

    loop(m, [], body)


@vector_code
def _copy(target: Value, source: Value, count: Value) -> None:
    loop(count, [], lambda at, _: (target + at).store((source + at).load()))


@kernel
def _sum_windows(
    sums: Floats,
    values: Floats,
    low_parts: Floats,
    weights: Floats,
    starts: Ints,
    stops: Ints,
    running: Floats,
    z: Floats,
) -> None:
    """Fill the `sums`. `running` is scratch for one window's, and `z` is zeroed scratch."""
    m = (len(running) - PRODUCTS) // 2
    step = running.strides[0]
    first = 0
    while first < len(starts):
        shared = stops[first] - 1
        last = first
        while last + 1 < len(starts) and starts[last + 1] <= shared:
            last += 1
        _clear(running, values[shared], m)
        row = shared + 1
        for window in range(last, first - 1, -1):
            while row > starts[window]:
                row -= 1
                _add_row(running, values, low_parts, weights, row, z)
            _copy(address_of(sums) + window * sums.strides[0], address_of(running), running.size)
        _clear(running, values[shared], m)
        row = shared + 1
        for window in range(first, last + 1):
            while row < stops[window]:
                _add_row(running, values, low_parts, weights, row, z)
                row += 1
            own = address_of(sums) + window * sums.strides[0]
            _join_ranges(own, address_of(running), step, m)
            for i in range(m):
                at = step * (PRODUCTS + 2 * i)
                _add(own + at, address_of(running) + at, step, i + 1)
        first = last + 1


@inlined
def _clear(sums: Floats, origin: Floats, m: int) -> None:
    for j in range(sums.shape[1]):
        sums[ORIGIN, j] = 0.0 if j == ONES else origin[j]
        sums[LOW, j] = np.inf
        sums[HIGH, j] = -np.inf
        for i in range(PRODUCTS, PRODUCTS + 2 * m):
            sums[i, j] = 0.0


@inlined
def _add_row(sums: Floats, values: Floats, low_parts: Floats, weights: Floats, row: int, z: Floats) -> None:
    m = (len(sums) - PRODUCTS) // 2
    step = sums.strides[0]
    weight = weights[row] if len(weights) else 1.0
    low, high = sums[LOW, ONES], sums[HIGH, ONES]
    lows = address_of(low_parts) + step * row if len(low_parts) else address_of(z) + step * _ZEROS
    _shift(address_of(z), address_of(sums), step, m, address_of(values) + step * row, lows)
    if len(weights):  # their range is in the place of the ones
        sums[LOW, ONES] = min(low, weight)
        sums[HIGH, ONES] = max(high, weight)
    for i in range(m):
        hi = z[0, i] * weight
        lo = dd.fma(z[1, i], weight, dd.fma(z[0, i], weight, -hi))
        _add_multiple(address_of(sums) + step * (PRODUCTS + 2 * i), address_of(z), step, i + 1, hi, lo)
