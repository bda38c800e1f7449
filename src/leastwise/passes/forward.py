"""Forward folds: each is predicted from the periods before it, as by scikit-learn's `TimeSeriesSplit(5, gap=gap)`.

The periods are cut wherever a training set ends or a fold begins. A first pass sums each stretch between two cuts.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.caching import cached_property
from leastwise.core.grouping import Partition
from leastwise.core.jit import Ints
from leastwise.passes.timeline import Timeline
from leastwise.sources.columns import Column, Labels, Numbers
from leastwise.sources.levels import as_decimals, as_labels, spelt_out

FORWARD_FOLDS = 5


@dataclass(frozen=True)
class Stretches:
    """Those that one fold trains on, and those that it holds out."""

    train: range
    test: range


@dataclass(frozen=True)
class Cuts:
    """Of this many `periods`, with a `gap` of them left out before each fold."""

    periods: int
    gap: int

    @property
    def fold_starts(self) -> list[int]:
        size = self.periods // (FORWARD_FOLDS + 1)
        return [self.periods - remaining * size for remaining in range(FORWARD_FOLDS, 0, -1)]

    @cached_property
    def starts(self) -> list[int]:
        """The first period of each stretch."""
        return sorted({0, *self.fold_starts, *(start - self.gap for start in self.fold_starts)})

    def stretches_of(self, periods: Ints) -> Ints:
        return np.searchsorted(self.starts, periods, side="right") - 1

    def by_fold(self) -> list[Stretches]:
        at = [*self.starts, self.periods].index
        starts = self.fold_starts
        ends = [*starts[1:], self.periods]
        return [
            Stretches(train=range(at(start - self.gap)), test=range(at(start), at(end)))
            for start, end in zip(starts, ends, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class ForwardRows:
    """Each usable row is a period. `before` counts those that come before each partition."""

    cuts: Cuts
    before: dict[int, int]

    @property
    def count(self) -> int:
        """Of the stretches."""
        return len(self.cuts.starts)

    def deal(self, start: int, rows: int) -> Ints:
        """The stretches of the usable rows numbered from `start`."""
        return self.cuts.stretches_of(np.arange(start, start + rows))

    def members(self, start: int, rows: int, partition: int) -> Partition:
        """The same by stretch, with those rows numbered from 0."""
        firsts = np.clip(np.array(self.cuts.starts) - start - self.before.get(partition, 0), 0, rows)
        return Partition(np.arange(rows), np.column_stack([firsts, np.append(firsts[1:], rows)]))


@dataclass(frozen=True, eq=False)
class ForwardTimes:
    """Each distinct time in `column` is a period.

    Numbers are placed by the `firsts` of the stretches, and labels `by_label`.
    """

    column: str
    cuts: Cuts
    firsts: NDArray[Any] | None
    by_label: dict[str, int]

    @staticmethod
    def of(column: str, cuts: Cuts, times: Column, timeline: Timeline) -> ForwardTimes:
        """`times` are distinct, and the `timeline` is theirs."""
        if isinstance(times, Numbers):
            return ForwardTimes(column, cuts, firsts=np.sort(times.sortable())[cuts.starts], by_label={})
        labels = spelt_out(times)
        stretches = cuts.stretches_of(timeline.periods).tolist()
        return ForwardTimes(column, cuts, firsts=None, by_label=dict(zip(labels, stretches, strict=True)))

    @property
    def count(self) -> int:
        """Of the stretches."""
        return len(self.cuts.starts)

    def stretches(self, times: Column) -> Labels:
        """Named by their numbers. What a row gets that is not usable has no meaning."""
        times = as_decimals(times)
        if self.firsts is not None and isinstance(times, Numbers):
            codes = np.searchsorted(self.firsts, times.sortable(), side="right") - 1
        else:
            labels = as_labels(times)
            codes = np.array([*(self.by_label.get(level, -1) for level in labels.levels), -1])[labels.codes]
        return Labels(codes, tuple(map(str, range(self.count))))


ForwardFolds = ForwardRows | ForwardTimes
