"""Restrict a source to the rows that meet `where=`. Every pass sees those alone, so nothing is learnt from others."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic

import numpy as np

from leastwise.core.jit import Floats
from leastwise.design.condition import Condition
from leastwise.errors import LeastwiseError, option
from leastwise.formula.evaluate import Scope
from leastwise.sources.base import Job, Source, SourceView, T
from leastwise.sources.columns import Batch, Column, Needs
from leastwise.sources.sparse import SparseVector
from leastwise.threads import ordered_map

Filter = Callable[[Condition, Needs, Batch], Batch]


def selected(source: Source, condition: Condition | None, keep: Filter | None = None) -> Source:
    """The source of the rows that meet the condition. `keep` picks them from a batch; by default it is `filtered`."""
    if condition is None:
        return source
    try:
        source.require(condition.inputs)
    except LeastwiseError as error:
        hint = "text goes in quotes, and is.na(x) tests for a missing value"
        raise LeastwiseError(f"{error} It is named in {option('where')}, in which {hint}.") from None
    return _SelectedSource(source, condition, keep or filtered)


class _SelectedSource(SourceView):
    def __init__(self, source: Source, condition: Condition, keep: Filter) -> None:
        super().__init__(source)
        self.length = None
        self._condition = condition
        self._keep = partial(keep, condition)

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return _kept(partial(self._keep, needs), self.source.batches(self._condition.needs(needs)))

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        return self.source.reduce(self._condition.needs(needs), _OnKept(partial(self._keep, needs), job))


@dataclass(frozen=True)
class _OnKept(Generic[T]):
    """A job that runs another on the rows that it should `keep`."""

    keep: Callable[[Batch], Batch]
    job: Job[T]

    def __call__(self, batches: Iterator[Batch], partition: int) -> T | None:
        return self.job(_kept(self.keep, batches), partition)

    def after(self, earlier: T) -> Job[T]:
        return _OnKept(self.keep, self.job.after(earlier))


def _kept(keep: Callable[[Batch], Batch], batches: Iterator[Batch]) -> Iterator[Batch]:
    """Yield the filtered batches. An empty one hands its counts and notes to a neighbour, unless all are empty."""
    held = None
    start = 0
    for batch in ordered_map(keep, batches):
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


def scope_of(condition: Condition, batch: Batch, columns: dict[str, Column]) -> Scope:
    return Scope(batch, {name: _dense(columns[name]) for name in condition.inputs})


def filtered(condition: Condition, needs: Needs, batch: Batch) -> Batch:
    columns = batch.read()
    return only_where(condition.truths(scope_of(condition, batch, columns)), needs, batch, columns)


def only_where(truths: Floats, needs: Needs, batch: Batch, columns: dict[str, Column]) -> Batch:
    """The batch of the rows whose truth value is 1. NaN stands for a condition that a missing cell left undecided."""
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
