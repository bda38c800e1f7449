"""Only the rows that meet a condition. Every pass then sees those alone, so nothing is learnt from the others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from leastwise.design.condition import Condition
from leastwise.errors import LeastwiseError, option
from leastwise.formula.evaluate import Scope
from leastwise.sources.base import Job, Source, T
from leastwise.sources.columns import Batch, Column, Needs
from leastwise.sources.sparse import SparseVector
from leastwise.threads import ordered_map


def selected(source: Source, condition: Condition | None) -> Source:
    if condition is None:
        return source
    try:
        source.require(condition.inputs)
    except LeastwiseError as error:
        hint = "text goes in quotes, and is.na(x) tests for a missing value"
        raise LeastwiseError(f"{error} It is named in {option('where')}, in which {hint}.") from None
    return _SelectedSource(source, condition)


class _SelectedSource(Source):
    def __init__(self, source: Source, condition: Condition) -> None:
        self.names = source.names
        self.title = source.title
        self.once = source.once
        self.remote = source.remote
        self.sparse_width = source.sparse_width
        self._source = source
        self._condition = condition

    @property
    def can_hold_rows(self) -> bool:
        return self._source.can_hold_rows

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return _kept(self._condition, needs, self._source.batches(self._condition.needs(needs)))

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        return self._source.reduce(self._condition.needs(needs), partial(_on_kept, self._condition, needs, job))


def _on_kept(condition: Condition, needs: Needs, job: Job[T], batches: Iterator[Batch], partition: int) -> T | None:
    return job(_kept(condition, needs, batches), partition)


def _kept(condition: Condition, needs: Needs, batches: Iterator[Batch]) -> Iterator[Batch]:
    """A batch that keeps no row hands its counts and notes to a neighbour, so one is empty only if all are."""
    held = None
    start = 0
    for batch in ordered_map(partial(_filtered, condition, needs), batches):
        numbered = replace(batch, start=start)
        start += batch.length
        if held is None:
            held = numbered
        elif held.length and batch.length:
            yield held
            held = numbered
        else:
            held = replace(
                numbered if batch.length else held,
                excluded=held.excluded + batch.excluded,
                undecided=held.undecided + batch.undecided,
                notes=held.notes + batch.notes,
            )
    if held is not None:
        yield held


def _dense(column: Column) -> Column:
    return column.dense() if isinstance(column, SparseVector) else column


def _filtered(condition: Condition, needs: Needs, batch: Batch) -> Batch:
    columns = batch.read()
    truths = condition.truths(Scope(batch, {name: _dense(columns[name]) for name in condition.inputs}))
    rows = np.flatnonzero(truths == 1)
    keeps_all = len(rows) == batch.length
    kept = {name: columns[name] if keeps_all else columns[name][rows] for name in needs}
    return replace(
        batch,
        read=kept.copy,
        length=len(rows),
        numbers=batch.row_numbers(rows),
        lines=None if batch.lines is None else batch.lines[rows],
        excluded=batch.length - len(rows),
        undecided=int(np.count_nonzero(np.isnan(truths))),
        cells=None,
    )
