"""The Grams and the counts of many groups, from one pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.adding import added
from leastwise.core.group_grams import (
    GroupGrams,
    SortedRows,
)
from leastwise.core.grouping import sorted_by_code
from leastwise.core.jit import Bools, Ints
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.errors import LeastwiseError
from leastwise.many.chunks import MAX_FITS, check_fits
from leastwise.many.grouping import NO_GROUP, FaultyBatch, Grouping, Label, PassInfo, group_sizes, label_of
from leastwise.passes.audit import CHECKSUM_MODULUS, Audit, Counts, audit, missing_cells
from leastwise.passes.folds import scrambled
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.columns import Batch, Column, Labels
from leastwise.threads import ordered_map

READ, DROPPED, WEIGHTLESS, CHECKSUM, FIRST_COLUMN = range(5)  # the table's columns; the rest count missing cells


@dataclass(frozen=True, slots=True)
class GroupCounts:
    """The counts of rows, as a `table` with a row for each group. Missing cells are counted in each of `columns`."""

    columns: tuple[str, ...]
    table: Ints

    @staticmethod
    def of_no_rows(spec: Spec, count: int) -> GroupCounts:
        columns = tuple(name for source in spec.needs() for name in spec.columns_in(source))
        return GroupCounts(columns, np.zeros((count, FIRST_COLUMN + len(columns)), np.int64))

    def take(self, groups: Ints | slice) -> GroupCounts:
        return GroupCounts(self.columns, self.table[groups])

    def with_room_for(self, count: int) -> GroupCounts:
        return GroupCounts(self.columns, np.pad(self.table, ((0, count - len(self.table)), (0, 0))))

    def of_group(self, group: int) -> Counts:
        row = self.table[group].tolist()
        return Counts(
            read=row[READ],
            dropped=row[DROPPED],
            weightless=row[WEIGHTLESS],
            missing={name: count for name, count in zip(self.columns, row[FIRST_COLUMN:], strict=True) if count},
            unused_checksum=row[CHECKSUM] % CHECKSUM_MODULUS,
        )

    def add_batch(self, spec: Spec, batch: GroupedBatch, slots: Ints) -> None:
        """Add a batch's counts, in place. Its group g is at row slots[g] of the table."""
        audited = batch.audited
        codes = batch.grouping.codes

        def add(column: int, rows: Bools | Ints | slice) -> None:
            self.table[slots, column] += group_sizes(codes[rows], len(slots))

        if audited.usable is not None:
            is_unused = np.ones(len(codes), dtype=np.bool_)
            is_unused[audited.usable] = False
            self._add_checksums(codes, is_unused, slots)
            is_incomplete = np.zeros(len(codes), dtype=np.bool_)
            for cells in missing_cells(spec, audited.rows):
                is_incomplete[cells.rows] = True
                for k in np.unique(cells.columns).tolist():
                    add(FIRST_COLUMN + self.columns.index(cells.names[k]), cells.rows[cells.columns == k])
            add(DROPPED, is_incomplete)
            add(WEIGHTLESS, is_unused & ~is_incomplete)
        add(READ, slice(None))

    def _add_checksums(self, codes: Ints, is_unused: Bools, slots: Ints) -> None:
        """Add the unused rows to the checksums, numbered within their group as in a fit of that group alone."""
        order, starts = sorted_by_code(codes, len(slots))
        positions = np.flatnonzero(is_unused[order])
        groups = codes[order[positions]]
        numbers = positions - starts[groups] + self.table[slots[groups], READ]
        np.add.at(self.table[:, CHECKSUM], slots[groups], scrambled(numbers).view(np.int64))


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupTotals:
    """The sums of a pass by group: one of the `grams` and of the `counts` for each of the `labels`. They add."""

    layout: Layout
    labels: list[Label]
    grams: GroupGrams
    counts: GroupCounts
    pass_info: PassInfo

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
            layout=layout,
            labels=list(positions),
            grams=grams,
            counts=counts,
            pass_info=self.pass_info + other.pass_info,
        )


@dataclass(frozen=True, kw_only=True)
class GroupedBatch:
    """An audited batch, and its rows' groups. `codes` are those of the `grouping`, or NO_GROUP for an unusable row."""

    audited: Audit
    grouping: Grouping
    codes: Ints

    @staticmethod
    def of(spec: Spec, batch: Batch, columns: dict[str, Column], grouping: Grouping) -> GroupedBatch:
        """Evaluate a spec on a batch's `columns`. It raises LeastwiseError at a bad cell in any group."""
        audited = audit(
            spec, ModelRows.of(spec, replace(batch, read={name: columns[name] for name in spec.needs()}.copy))
        )
        codes = grouping.codes
        if audited.usable is not None:
            codes = np.full(batch.length, NO_GROUP)
            codes[audited.usable] = grouping.codes[audited.usable]
        return GroupedBatch(audited=audited, grouping=grouping, codes=codes)


@dataclass(frozen=True, kw_only=True)
class _SortedBatch:
    """A batch whose usable rows are indexed by group."""

    layout: Layout
    grouped: GroupedBatch
    rows: SortedRows
    pass_info: PassInfo


class HasLevels(LeastwiseError):
    """The signal that a variable has proved to be a factor."""


@dataclass(frozen=True)
class SumByGroup:
    """The job that sums each group's Gram. It raises HasLevels at a factor, and LeastwiseError at any bad cell."""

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
        columns = batch.read()
        grouping = Grouping.of([columns[name] for name in self.by], batch.length)
        grouped = GroupedBatch.of(self.spec, batch, columns, grouping)
        rows = grouped.audited.rows
        if any(isinstance(values, Labels) for values in rows.values):
            raise HasLevels("Each group has levels of its own, so they cannot be summed in one array.")
        layout = rows.observed(self.spec, None)
        return _SortedBatch(
            layout=layout,
            grouped=grouped,
            rows=SortedRows.of(rows.block(layout, None), grouped.codes, len(grouping.values)),
            pass_info=PassInfo.of(batch, columns, self.by, grouping),
        )


class _RunningSums:
    """The sums so far. A group's slot is its position in them, in the order in which the groups turned up."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._has_rows = False
        self._grams = GroupGrams.of_no_rows(0, layout.width + 2)
        self._counts = GroupCounts.of_no_rows(layout.spec, 0)
        self._pass_info: PassInfo | None = None
        self._by_label: dict[Label, int] = {}
        self._by_value: dict[tuple[int | str, ...], int] = {}

    def add(self, batch: _SortedBatch) -> None:
        if batch.grouped.audited.counts.used:
            self._layout = self._layout.merged(batch.layout) if self._has_rows else batch.layout
            self._has_rows = True
        self._pass_info = added((self._pass_info, batch.pass_info))
        slots = self._slots(batch.grouped.grouping.values)
        self._counts.add_batch(self._layout.spec, batch.grouped, slots)
        self._grams.add_rows(batch.rows, slots)

    def sums(self) -> GroupTotals:
        assert self._pass_info
        used = slice(len(self._by_label))
        return GroupTotals(
            layout=self._layout,
            labels=list(self._by_label),
            grams=self._grams.take(used),
            counts=self._counts.take(used),
            pass_info=self._pass_info,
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
