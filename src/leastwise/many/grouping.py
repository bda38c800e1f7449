"""Assign rows to groups, turn the groups' labels into keys, and find the groups in which an expression fails."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from leastwise.core.grouping import rows_by_code
from leastwise.core.jit import Bools, Ints
from leastwise.design.condition import Condition
from leastwise.errors import LeastwiseError
from leastwise.formula.evaluate import Scope
from leastwise.passes.audit import Counts
from leastwise.passes.groups import Groups
from leastwise.passes.selection import filtered, only_where, scope_of
from leastwise.sources.columns import BOOLEAN, EXACT_INTEGERS, Batch, Column, Labels, Needs, Numbers
from leastwise.sources.levels import as_decimals, entry_levels, number_label, sorted_levels

Label = tuple[str, ...]  # a group's level in each of the columns that it is made by
NO_GROUP = -1

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Grouping:
    """Each row's group: `values[codes[i]]` for row i, or NO_GROUP. Whole numbers become text only in `label_of`."""

    codes: Ints
    values: list[tuple[int | str, ...]]

    @staticmethod
    def of(columns: Sequence[Column], length: int) -> Grouping:
        """Group the rows by their levels in these columns. Without any columns, all the rows are one group."""
        if not columns or not length:
            return Grouping(np.zeros(length, np.int64), [()] if length else [])
        columns = list(map(as_decimals, columns))
        is_grouped = np.logical_and.reduce([_has_level(column) for column in columns])
        if is_grouped.all():
            return _crossed([Groups.of(column) for column in columns])
        rows = np.flatnonzero(is_grouped)
        codes = np.full(length, NO_GROUP)
        if not len(rows):
            return Grouping(codes, [])
        of_grouped = _crossed([Groups.of(column[rows]) for column in columns])
        codes[rows] = of_grouped.codes
        return Grouping(codes, of_grouped.values)

    @property
    def ungrouped(self) -> int:
        return int(np.count_nonzero(self.codes == NO_GROUP))

    def rows_by_label(self) -> dict[Label, Ints]:
        """The rows of each group, in ascending order."""
        by_group = rows_by_code(self.codes, len(self.values))
        return dict(zip(map(label_of, self.values), by_group, strict=True))


def label_of(value: tuple[int | str, ...]) -> Label:
    return tuple(map(str, value))


def group_sizes(codes: Ints, count: int) -> Ints:
    """The number of rows in each of `count` groups. Those of NO_GROUP are not counted."""
    return np.bincount(codes - NO_GROUP, minlength=count + 1)[1:]


def renumbered(codes: Ints, count: int, old: Ints, new: Ints) -> Ints:
    """The `codes` of `count` groups, with each of the `old` as its `new` number, and any other as NO_GROUP."""
    numbers = np.full(count + 1, NO_GROUP)  # the last is for NO_GROUP itself
    numbers[old] = new
    return numbers[codes]


def _has_level(column: Column) -> Bools:
    return column.codes >= 0 if isinstance(column, Labels) else ~np.isnan(column.hi)


def _crossed(by_column: list[Groups]) -> Grouping:
    first, *others = by_column
    codes = first.codes
    values: list[tuple[int | str, ...]] = list(zip(levels_of(first.values)))
    for groups in others:
        pairs, codes = np.unique(codes * groups.count + groups.codes, return_inverse=True)
        levels = levels_of(groups.values)
        values = [(*values[pair // groups.count], levels[pair % groups.count]) for pair in pairs.tolist()]
    return Grouping(codes.astype(np.int64, copy=False), values)


def levels_of(values: Column) -> list[Any]:
    """The level of each of some distinct values, or the values themselves if they are all whole numbers."""
    if isinstance(values, Numbers) and values.lo is None and not (values.is_date or values.is_duration):
        is_whole = (np.abs(values.hi) < EXACT_INTEGERS) & (values.hi == np.floor(values.hi))
        if is_whole.all():
            return list(values.hi.astype(np.int64).tolist())
    return entry_levels(values)


@dataclass(frozen=True, slots=True)
class KeyColumn:
    """How a column's levels become keys. `declared` is an order that came with it.

    A column that `is_text` keeps its spelling. A file does not say whether it is, and neither does a dictionary.
    """

    is_text: bool = False
    declared: tuple[str, ...] = ()

    @staticmethod
    def of(column: Column, batch: Batch) -> KeyColumn:
        if isinstance(column, Numbers) or column.levels == BOOLEAN:
            return KeyColumn()
        if column.declared:
            return KeyColumn(declared=column.levels)
        return KeyColumn(is_text=batch.cells is None and batch.lines is None)

    def ranks(self, levels: set[str]) -> dict[str, int]:
        order = self.declared if levels.issubset(self.declared) else sorted_levels(levels)
        return {level: rank for rank, level in enumerate(order)}

    def keys(self, levels: Sequence[str]) -> list[Any]:
        """The keys: Booleans or numbers if every level is the plain spelling of one, and otherwise the levels."""
        if self.is_text:
            return list(levels)
        if set(levels) <= set(BOOLEAN):
            return [bool(BOOLEAN.index(level)) for level in levels]
        for kind, spelling in ((int, str), (float, number_label)):
            with suppress(ValueError, OverflowError):
                numbers = list(map(kind, levels))
                if list(map(spelling, numbers)) == list(levels):
                    return numbers
        return list(levels)


@dataclass(frozen=True, slots=True, kw_only=True)
class PassInfo:
    """What a pass finds besides its models: the `columns` that make the keys, and the source's `counts` and notes.

    The `ungrouped` rows have no level. The `unmatched` are those and any others whose group has no member.
    """

    columns: tuple[KeyColumn, ...]
    counts: Counts
    ungrouped: int = 0
    unmatched: int = 0

    @staticmethod
    def of(batch: Batch, columns: Mapping[str, Column], by: Sequence[str], grouping: Grouping) -> PassInfo:
        keys = tuple(KeyColumn.of(columns[name], batch) for name in by)
        return PassInfo(columns=keys, counts=Counts.of(batch), ungrouped=grouping.ungrouped)

    def __add__(self, other: PassInfo) -> PassInfo:
        return PassInfo(
            columns=self.columns if self.counts.read > self.ungrouped else other.columns,
            counts=self.counts + other.counts,
            ungrouped=self.ungrouped + other.ungrouped,
            unmatched=self.unmatched + other.unmatched,
        )

    def in_order(self, labels: Iterable[Label]) -> list[Label]:
        """The labels sorted by the first column, then by the second, each as the levels of a factor would be."""
        ordered = list(labels)
        for k, column in reversed(list(enumerate(self.columns))):
            ranks = column.ranks({label[k] for label in ordered})
            ordered.sort(key=lambda label, k=k, ranks=ranks: ranks[label[k]])  # type: ignore[misc]
        return ordered


def bisected(
    compute: Callable[[Scope], T], scope: Scope, groups: Sequence[Ints]
) -> Iterator[tuple[Ints, T | LeastwiseError]]:
    """Evaluate `compute` on all the `groups`, and isolate by bisection those on which it raises.

    It yields some groups' rows with the result on them, or one group's rows with its error, until all are given. A few
    bad cells cost only a few more evaluations.
    """
    if not groups:
        return
    rows = np.concatenate(groups)
    outcome: T | LeastwiseError
    try:
        outcome = compute(_only(scope, rows))
    except LeastwiseError as error:
        outcome = error.with_traceback(None)
    if isinstance(outcome, LeastwiseError) and len(groups) > 1:
        half = len(groups) // 2
        yield from bisected(compute, scope, groups[:half])
        yield from bisected(compute, scope, groups[half:])
    else:
        yield rows, outcome


def _only(scope: Scope, rows: Ints) -> Scope:
    batch = scope.batch
    lines = None if batch.lines is None else batch.lines[rows]
    picked = Batch(dict, len(rows), name=batch.name, lines=lines, numbers=batch.row_numbers(rows))
    return Scope(picked, {name: column[rows] for name, column in scope.columns.items()})


@dataclass(frozen=True, slots=True, kw_only=True)
class FaultyBatch(Batch):
    """A batch in which the condition fails for some groups. `faults` has the reason for each, by one of its rows."""

    faults: dict[int, str]


def filtered_by_group(by: Sequence[str], condition: Condition, needs: Needs, batch: Batch) -> Batch:
    """The rows that meet the condition, and those of any group in which it fails. `needs` includes the columns `by`."""
    columns = batch.read()
    try:
        return filtered(condition, needs, replace(batch, read=columns.copy))
    except LeastwiseError:
        scope = scope_of(condition, batch, columns)
    condition.truths(_only(scope, np.zeros(0, np.int64)))  # an error without any rows is the condition's own
    grouping = Grouping.of([columns[name] for name in by], batch.length)
    groups = rows_by_code(grouping.codes - NO_GROUP, len(grouping.values) + 1)  # the first has the rows of none
    truths = np.ones(batch.length)
    reasons = {}
    for rows, outcome in bisected(condition.truths, scope, groups):
        if not isinstance(outcome, LeastwiseError):
            truths[rows] = outcome
        elif grouping.codes[rows[0]] != NO_GROUP:
            reasons[rows[0]] = str(outcome)
    kept = only_where(truths, needs, batch, columns)
    positions = np.cumsum(truths == 1) - 1
    faults = {int(positions[row]): reason for row, reason in reasons.items()}
    return FaultyBatch(**{field.name: getattr(kept, field.name) for field in fields(Batch)}, faults=faults)
