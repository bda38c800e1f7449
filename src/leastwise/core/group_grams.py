"""The Grams of many groups, summed at once."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.core import dd
from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, ORIGIN, Coordinates, needs_no_scaling
from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE, Gram, add_gram, fill_moments
from leastwise.core.grouping import sorted_by_code
from leastwise.core.jit import Bools, Floats, Ints, inlined, kernel
from leastwise.core.simd import Value, address_of, as_input, loop, vector_code, whole_vectors
from leastwise.threads import ordered_map, thread_count

_RUN = 64  # rows whose rounding errors are gathered in one float before they join the total
_AHEAD = 12  # rows, at which one is prefetched
_ROWS_AT_A_TIME = 8_192  # that are copied a column at a time, and so must stay in the cache
_ROWS_A_THREAD = 4_096  # the fewest that are worth one
_NO_LOW_PARTS: Floats = np.empty((0, 0))

# The rows of a kernel's scratch. The first two hold z, and from _SUMS each row of the run's products has two.
_ORIGIN, _LOW, _HIGH, _ZEROS, _SUMS = range(2, 7)


class _GramArrays(NamedTuple):
    """A `GroupGrams` as the kernels take it."""

    n: Ints
    origin: Floats
    hi: Floats
    lo: Floats
    low: Floats
    high: Floats
    log_weight: Floats


@dataclass(frozen=True, slots=True, kw_only=True)
class SortedRows:
    """Rows sorted by group: group g has the rows order[starts[g] : starts[g + 1]] of `values`.

    `values` and `low_parts` are from `padded_rows`. `weights` is empty if there are none.
    """

    values: Floats
    low_parts: Floats | None
    weights: Floats
    order: Ints
    starts: Ints

    @staticmethod
    def of(block: Block, groups: Ints, count: int) -> SortedRows:
        """Sort a block's rows by their `groups`, from 0 to count - 1. A negative one leaves its row out."""
        values, low_parts = padded_rows(block)
        order, starts = sorted_by_code(groups, count)
        weights = as_input(block.weights)
        return SortedRows(values=values, low_parts=low_parts, weights=weights, order=order, starts=starts)

    def ranges_by_thread(self) -> list[range]:
        """A range of groups for each thread, all with about the same number of rows."""
        starts = self.starts
        count = max(min(thread_count(), int(starts[-1]) // _ROWS_A_THREAD), 1)
        ends = [*starts.searchsorted(starts[-1] * np.arange(1, count) // count).tolist(), len(starts) - 1]
        return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupGrams:
    """The fields of a `Gram`, each with a first axis for the groups. All the scales are 1, and the sums are exact."""

    n: Ints
    origin: Floats
    hi: Floats
    lo: Floats
    low: Floats
    high: Floats
    log_weight: Floats

    @staticmethod
    def of_no_rows(count: int, m: int) -> GroupGrams:
        return GroupGrams(
            n=np.zeros(count, np.int64),
            origin=np.zeros((count, m)),
            hi=np.zeros((count, m, m)),
            lo=np.zeros((count, m, m)),
            low=np.full((count, m), np.inf),
            high=np.full((count, m), -np.inf),
            log_weight=np.zeros(count),
        )

    @property
    def m(self) -> int:
        return int(self.origin.shape[1])

    def take(self, groups: Ints | slice) -> GroupGrams:
        return GroupGrams(**{field.name: getattr(self, field.name)[groups] for field in fields(self)})

    def with_room_for(self, count: int) -> GroupGrams:
        """A copy, with groups of no rows after its own."""
        grown = GroupGrams.of_no_rows(count, self.m)
        for field in fields(self):
            getattr(grown, field.name)[: len(self.n)] = getattr(self, field.name)
        return grown

    @property
    def errors(self) -> Floats:
        """Each Gram's `error`, (groups, m)."""
        return np.sqrt(EXACT_NOISE * np.abs(self.hi.diagonal(axis1=1, axis2=2)))

    @property
    def is_ordinary(self) -> Bools:
        """Which groups have rows, and values that need no scaling."""
        size = np.maximum(-self.low, self.high)
        return np.asarray(needs_no_scaling(size).all(axis=1))

    def gram(self, group: int) -> Gram:
        products = DD(self.hi[group].copy(), self.lo[group].copy())
        return Gram(
            n=int(self.n[group]),
            coordinates=Coordinates(self.origin[group].copy(), np.ones(self.m), 1.0),
            products=products,
            error=np.sqrt(EXACT_NOISE * np.abs(products.hi.diagonal())),
            low=self.low[group].copy(),
            high=self.high[group].copy(),
            log_weight=float(self.log_weight[group]),
        )

    def add_rows(self, rows: SortedRows, slots: Ints) -> None:
        """Add the rows of each group g to the Gram at slots[g], in place, in O(n m^2).

        Threads divide the groups, so the sums have the same bits for any number of threads.
        """
        for _ in ordered_map(partial(self._add_rows_of, rows, slots), rows.ranges_by_thread()):
            pass

    def _add_rows_of(self, rows: SortedRows, slots: Ints, groups: range) -> None:
        width = rows.values.shape[1]
        assert width == whole_vectors(self.m)  # the kernel reads raw memory
        low_parts = _NO_LOW_PARTS if rows.low_parts is None else rows.low_parts
        starts = rows.starts[groups.start : groups.stop + 1]
        work = np.zeros((_SUMS + 2 * self.m, width))
        group_slots = slots[groups.start : groups.stop]
        _add_rows(self._sums(), group_slots, rows.values, low_parts, rows.weights, rows.order, starts, work)

    def add_grams(self, other: GroupGrams, slots: Ints) -> None:
        """Add each of the other's Grams to that at its slot, in place. One of no rows takes the other's origin."""
        is_new = self.n[slots] == 0
        self.origin[slots[is_new]] = other.origin[is_new]
        self._add(other, slots)

    def about_zero(self) -> GroupGrams:
        """The same Grams, moved to the origin 0."""
        moved = GroupGrams.of_no_rows(len(self.n), self.m)
        moved._add(self, np.arange(len(self.n)))
        return moved

    def _add(self, other: GroupGrams, slots: Ints) -> None:
        assert other.m == self.m
        frames = np.ones((2, 2, self.m))
        _add_grams(self._sums(), slots, other._sums(), other.errors, frames, np.empty((6, self.m)))

    def _sums(self) -> _GramArrays:
        return _GramArrays(*(getattr(self, name) for name in _GramArrays._fields))


def padded_rows(block: Block) -> tuple[Floats, Floats | None]:
    """The block's picked rows, with the ones, as one array of `whole_vectors`; and any low parts in the same way."""
    shape = (block.n, whole_vectors(block.m))
    values = np.empty(shape)
    low_parts = np.zeros(shape) if block.has_low_part else None
    parts = [part.dense() for part in block.picked_parts()]
    for start in range(0, block.n, _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        values[rows] = 1.0
        for span, part in zip(block.spans(), parts, strict=True):
            values[rows, span] = part.hi[rows]
            if low_parts is not None and part.lo is not None:
                low_parts[rows, span] = part.lo[rows]
    return values, low_parts


def exact_rows(values: Floats, low_parts: Floats | None) -> DD:
    """The two arrays of `padded_rows` as one double-double."""
    return DD.of(values) if low_parts is None else DD(values, low_parts)


@vector_code
def _shift(z: Value, step: Value, row: Value, low_parts: Value, m: Value) -> None:
    """Put the row less the origin in the first two rows of the scratch at `z`, and widen its ranges."""

    def body(at: Value, _: list[Value]) -> None:
        x = (row + at).load()
        target = z + at
        hi, lo = dd.two_sum(x, -(target + step * _ORIGIN).load())
        hi, lo = dd.two_sum(hi, lo + (low_parts + at).load())
        target.store(hi)
        (target + step).store(lo)
        (target + step * _LOW).store(x.pick("<", (target + step * _LOW).load()))
        (target + step * _HIGH).store(x.pick(">", (target + step * _HIGH).load()))

    loop(m, [], body)


@vector_code
def _add_multiple(sums: Value, z: Value, step: Value, count: Value, *by: Value) -> None:
    """sums += by * z over `count` entries. Each is a row of high parts, and then one of low parts."""
    by_hi = by[0].splat()
    by_lo = by[1].splat()

    def body(at: Value, _: list[Value]) -> None:
        hi = (z + at).load()
        product = hi * by_hi
        error = (z + step + at).load().fma(by_hi, hi.fma(by_lo, hi.fma(by_hi, -product)))
        total, rest = dd.two_sum((sums + at).load(), product)
        (sums + at).store(total)
        (sums + step + at).store((sums + step + at).load() + (rest + error))

    loop(count, [], body)


@vector_code
def _prefetch(address: Value) -> None:
    address.prefetch()


@kernel
def _add_rows(
    sums: _GramArrays,
    slots: Ints,
    values: Floats,
    low_parts: Floats,
    weights: Floats,
    order: Ints,
    starts: Ints,
    work: Floats,
) -> None:
    """Add each group's rows to its Gram, whose origin is its first row. `work` is zeroed scratch, as named above."""
    m = sums.origin.shape[1]
    step = work.strides[0]
    z = address_of(work)
    for group in range(len(slots)):
        slot = slots[group]
        for first in range(starts[group], starts[group + 1], _RUN):
            stop = min(first + _RUN, starts[group + 1])
            _start_run(sums, slot, values[order[first]], work)
            for position in range(first, stop):
                row = order[position]
                _prefetch(address_of(values) + step * order[min(position + _AHEAD, len(order) - 1)])
                lows = address_of(low_parts) + step * row if len(low_parts) else z + step * _ZEROS
                _shift(z, step, address_of(values) + step * row, lows, m)
                weight = weights[row] if len(weights) else 1.0
                for i in range(m):
                    hi = work[0, i] * weight
                    lo = dd.fma(work[1, i], weight, dd.fma(work[0, i], weight, -hi))
                    _add_multiple(z + step * (_SUMS + 2 * i), z, step, i + 1, hi, lo)
            _end_run(sums, slot, work)
            _count(sums, slot, weights, order[first:stop])


@inlined
def _start_run(sums: _GramArrays, slot: int, first_row: Floats, work: Floats) -> None:
    for j in range(1, sums.origin.shape[1]):
        if sums.n[slot] == 0:
            sums.origin[slot, j] = first_row[j]
        work[_ORIGIN, j] = sums.origin[slot, j]
        work[_LOW, j] = sums.low[slot, j]
        work[_HIGH, j] = sums.high[slot, j]


@inlined
def _end_run(sums: _GramArrays, slot: int, work: Floats) -> None:
    """Add a run's products to the group's, and clear them."""
    for i in range(sums.origin.shape[1]):
        row = _SUMS + 2 * i
        for j in range(i + 1):
            total = dd.add(sums.hi[slot, i, j], sums.lo[slot, i, j], work[row, j], work[row + 1, j])
            sums.hi[slot, i, j], sums.lo[slot, i, j] = total
            work[row, j] = 0.0
            work[row + 1, j] = 0.0
        if i != ONES:
            sums.low[slot, i] = work[_LOW, i]
            sums.high[slot, i] = work[_HIGH, i]


@inlined
def _count(sums: _GramArrays, slot: int, weights: Floats, rows: Ints) -> None:
    """Count the rows, and add up their log weights. The weights' range is in the place of the ones."""
    sums.n[slot] += len(rows)
    if not len(weights):
        sums.low[slot, ONES] = 1.0
        sums.high[slot, ONES] = 1.0
        return
    for row in rows:
        sums.low[slot, ONES] = min(sums.low[slot, ONES], weights[row])
        sums.high[slot, ONES] = max(sums.high[slot, ONES], weights[row])
        sums.log_weight[slot] += math.log(weights[row])


@kernel
def _add_grams(
    sums: _GramArrays, slots: Ints, other: _GramArrays, errors: Floats, frames: Floats, scratch: Floats
) -> None:
    """Add each of the other Grams at its slot. `frames` is scratch for the new frame and the old, with scales of 1."""
    new = frames[0]
    old = frames[1]
    unused_error = scratch[5]
    for group in range(len(slots)):
        slot = slots[group]
        for j in range(new.shape[1]):
            new[ORIGIN, j] = sums.origin[slot, j]
            old[ORIGIN, j] = other.origin[group, j]
            unused_error[j] = 0.0
            sums.low[slot, j] = min(sums.low[slot, j], other.low[group, j])
            sums.high[slot, j] = max(sums.high[slot, j], other.high[group, j])
        hi = other.hi[group]
        lo = other.lo[group]
        add_gram(sums.hi[slot], sums.lo[slot], unused_error, new, hi, lo, errors[group], old, scratch)
        sums.n[slot] += other.n[group]
        sums.log_weight[slot] += other.log_weight[group]


@dataclass(frozen=True, slots=True)
class GroupMoments:
    """Each group's means and standard deviations, (groups, m) each, as in `Moments`."""

    mean: Floats
    sd: Floats


def moments_of(grams: GroupGrams) -> GroupMoments:
    moments = GroupMoments(np.empty(grams.origin.shape), np.empty(grams.origin.shape))
    _fill_each_moments(grams.hi, grams.lo, grams.origin, np.ones(grams.m), moments.mean, moments.sd)
    return moments


@kernel
def _fill_each_moments(hi: Floats, lo: Floats, origin: Floats, scale: Floats, mean: Floats, sd: Floats) -> None:
    for group in range(len(origin)):
        fill_moments(hi[group], lo[group], origin[group], scale, mean[group], sd[group])
