"""One pass that sums a model of plain numbers in every group, with no work in Python for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.adding import added
from leastwise.core.aligned import as_input
from leastwise.core.block import Block
from leastwise.core.grouping import sorted_by_code
from leastwise.core.jit import Ints
from leastwise.core.many.group_sums import GroupGrams, SortedRows, side_by_side
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.design.terms.base import as_dense
from leastwise.errors import LeastwiseError
from leastwise.many.passes.bad_cells import FaultyBatch
from leastwise.many.passes.group_counts import GroupCounts
from leastwise.many.passes.grouping import NO_GROUP, Census, Grouping, Label, label_of
from leastwise.many.passes.limits import MAX_FITS, check_fits
from leastwise.passes.audit import Audit, audit
from leastwise.passes.model_rows import ModelRows, kind_of
from leastwise.sources.columns import Batch, Labels
from leastwise.threads import ordered_map, thread_count

_ROWS_A_THREAD = 4_096  # the fewest that are worth one


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupTotals:
    """There is one of the `grams` and of the `counts` for each of the `labels`. They add."""

    layout: Layout
    labels: list[Label]
    grams: GroupGrams
    counts: GroupCounts
    census: Census

    def __add__(self, other: GroupTotals) -> GroupTotals:
        if not other.grams.n.any():
            other = replace(other, layout=self.layout)
        layout = self.layout.merged(other.layout) if self.grams.n.any() else other.layout
        positions = {label: k for k, label in enumerate(self.labels)}
        slots = np.array([positions.setdefault(label, len(positions)) for label in other.labels], dtype=np.int64)
        check_fits(len(positions), self.grams.m, most=MAX_FITS)
        grams = self.grams.with_room_for(len(positions))
        grams.add_grams(other.grams, slots)
        counts = self.counts.with_room_for(len(positions))
        counts.table[slots] += other.counts.table
        return GroupTotals(
            layout=layout, labels=list(positions), grams=grams, counts=counts, census=self.census + other.census
        )


@dataclass(frozen=True, kw_only=True)
class _SortedBatch:
    layout: Layout
    audited: Audit
    grouping: Grouping
    rows: SortedRows
    census: Census


@dataclass(frozen=True)
class SumByGroup:
    """A job for a source. It raises LeastwiseError at a column of categories, and at a bad cell in any group."""

    spec: Spec
    by: tuple[str, ...]

    def __call__(self, batches: Iterator[Batch], _partition: int) -> GroupTotals | None:
        table = None
        for batch in ordered_map(self._sorted, batches):
            table = table or _RunningSums(batch.layout)
            table.add(batch)
        return table.sums() if table else None

    def _sorted(self, batch: Batch) -> _SortedBatch:
        if isinstance(batch, FaultyBatch) and batch.faults:
            raise LeastwiseError(min(batch.faults.values()))
        spec = self.spec
        columns = batch.read()
        rows = ModelRows.of(spec, replace(batch, read={name: columns[name] for name in spec.needs()}.copy))
        if any(isinstance(values, Labels) for values in rows.values):
            raise LeastwiseError("Each group has levels of its own, so they cannot be summed in one array.")
        audited = audit(spec, rows)
        grouping = Grouping.of([columns[name] for name in self.by], batch.length)
        codes = grouping.codes
        if audited.usable is not None:
            codes = np.full(batch.length, NO_GROUP)
            codes[audited.usable] = grouping.codes[audited.usable]
        layout = _observed(spec, rows)
        assert rows.response
        block = Block((*layout.columns(rows.values), as_dense(rows.response)), batch.length)
        values, low_parts = side_by_side(block)
        order, starts = sorted_by_code(codes, len(grouping.values))
        weights = as_input(rows.weights)
        return _SortedBatch(
            layout=layout,
            audited=audited,
            grouping=grouping,
            rows=SortedRows(values=values, low_parts=low_parts, weights=weights, order=order, starts=starts),
            census=Census.of(batch, columns, self.by, grouping),
        )


def _observed(spec: Spec, rows: ModelRows) -> Layout:
    assert rows.response
    variables = tuple(asked.observed(values, None) for asked, values in zip(spec.variables, rows.values, strict=True))
    inputs = {name: kind_of(rows.inputs[name]) for name in spec.predictor_inputs + spec.response_inputs}
    observed = replace(spec, response=spec.response.observed(rows.response, None), variables=variables)
    return Layout.of_every_level(observed, inputs)


class _RunningSums:
    """The sums so far. A group's slot is its position in them, in the order in which the groups turned up."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._has_rows = False
        self._grams = GroupGrams.of_no_rows(0, layout.width + 2)
        self._counts = GroupCounts.of_no_rows(layout.spec, 0)
        self._census: Census | None = None
        self._by_label: dict[Label, int] = {}
        self._by_value: dict[tuple[int | str, ...], int] = {}

    def add(self, batch: _SortedBatch) -> None:
        """Threads share out the groups, so the sums have the same bits for any number of them."""
        if batch.audited.counts.used:
            self._layout = self._layout.merged(batch.layout) if self._has_rows else batch.layout
            self._has_rows = True
        self._census = added((self._census, batch.census))
        slots = self._slots(batch.grouping.values)
        self._counts.add_batch(self._layout.spec, batch.audited, batch.grouping, slots)
        for _ in ordered_map(partial(self._grams.add_rows, batch.rows, slots), _shares(batch.rows.starts)):
            pass

    def sums(self) -> GroupTotals:
        assert self._census
        used = slice(len(self._by_label))
        return GroupTotals(
            layout=self._layout,
            labels=list(self._by_label),
            grams=self._grams.take(used),
            counts=self._counts.take(used),
            census=self._census,
        )

    def _slots(self, values: Sequence[tuple[int | str, ...]]) -> Ints:
        check_fits(len(values), self._grams.m, most=MAX_FITS)  # before time goes on naming them
        slots = list(map(self._by_value.get, values))
        if None in slots:
            for k, value in enumerate(values):
                if slots[k] is None:
                    self._by_value[value] = self._by_label.setdefault(label_of(value), len(self._by_label))
                    slots[k] = self._by_value[value]
        count = len(self._by_label)
        room = len(self._grams.n)
        if count > room:
            check_fits(count, self._grams.m, most=MAX_FITS)
            room = max(count, room + room // 2)
            self._grams = self._grams.with_room_for(room)
            self._counts = self._counts.with_room_for(room)
        return np.array(slots, dtype=np.int64)


def _shares(starts: Ints) -> list[range]:
    """Runs of groups that have about the same number of rows."""
    count = max(min(thread_count(), int(starts[-1]) // _ROWS_A_THREAD), 1)
    ends = [*starts.searchsorted(starts[-1] * np.arange(1, count) // count).tolist(), len(starts) - 1]
    return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]
