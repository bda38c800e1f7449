"""Find out whose fault a bad cell is, where an expression is computed on many groups' rows at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import TypeVar

import numpy as np

from leastwise.core.grouping import rows_by_code
from leastwise.core.jit import Ints
from leastwise.design.condition import Condition
from leastwise.errors import LeastwiseError
from leastwise.formula.evaluate import Scope
from leastwise.many.passes.grouping import NO_GROUP, Grouping
from leastwise.passes.selection import filtered, only_where, scope_of
from leastwise.sources.columns import Batch, Needs

T = TypeVar("T")


def bisected(
    compute: Callable[[Scope], T], scope: Scope, groups: Sequence[Ints]
) -> Iterator[tuple[Ints, T | LeastwiseError]]:
    """Some of the `groups`' rows with the result on them, or one group's rows with its error, until all are given.

    The groups are halved after each error, so a few bad cells cost a few more evaluations.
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
    own = Batch(dict, len(rows), name=batch.name, lines=lines, numbers=batch.row_numbers(rows))
    return Scope(own, {name: column[rows] for name, column in scope.columns.items()})


@dataclass(frozen=True, slots=True, kw_only=True)
class FaultyBatch(Batch):
    """The condition has no value in some groups. `faults` has the reason for each, by one of its rows."""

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
