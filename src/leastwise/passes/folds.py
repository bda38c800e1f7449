"""Fold assignment: the plans that put rows into folds.

Forward folds: each is predicted from the periods before it, as by scikit-learn's `TimeSeriesSplit(5, gap=gap)`.

The periods are cut wherever a training set ends or a fold begins. A first pass sums each stretch between two cuts.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.caching import cached_property
from leastwise.core.grouping import Partition
from leastwise.core.jit import Ints, helper, kernel
from leastwise.design.spec import Role
from leastwise.design.terms.absorbed import Levels
from leastwise.errors import LeastwiseError
from leastwise.passes import guards
from leastwise.passes.groups import role_column
from leastwise.passes.model_rows import ModelRows
from leastwise.passes.timeline import Timeline
from leastwise.sources.columns import Column, Labels, Numbers
from leastwise.sources.levels import as_decimals, as_labels, spelt_out

FORWARD_FOLDS = 5

_WORDS_AT_A_TIME = 2_048  # to stay in the cache
_FEWEST_RUNS_AT_A_TIME = 32

_FORM = "Give (train, test) pairs of row numbers, such as a scikit-learn splitter's split(X) yields."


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


@dataclass(frozen=True, slots=True)
class RandomFolds:
    """Each run of K usable rows is dealt to the K folds in a seeded random order.

    That needs no count of the rows, balances the folds to within one row, and depends on position alone.
    `dealt` rows came before these, in an earlier call.
    """

    count: int
    seed: int
    dealt: int = 0

    def deal(self, start: int, rows: int, partition: int = 0) -> Ints:
        """The folds of the usable rows numbered from `start`."""
        by_fold = self.members(start, rows, partition)
        folds = np.empty(rows, dtype=np.int64)
        for fold in range(self.count):
            folds[by_fold.members(fold)] = fold
        return folds

    def members(self, start: int, rows: int, partition: int = 0) -> Partition:
        """The same by fold, with those rows numbered from 0.

        Each fold draws a word in each run, and takes the row whose place in the run is the rank of that word.
        """
        start += self.dealt
        skipped = start % self.count
        runs = (skipped + rows) // self.count + 1
        key = scrambled(scrambled(np.array([self.seed])).view(np.int64) ^ partition)
        first_number = key + np.uint64(start - skipped)
        members = np.empty((self.count, runs), dtype=np.int64)
        at_a_time = min(max(_WORDS_AT_A_TIME // self.count, _FEWEST_RUNS_AT_A_TIME), runs)
        _deal(first_number[0], skipped, members, np.empty((self.count, at_a_time), dtype=np.uint64))

        # The first run and the last reach beyond the rows.
        firsts = np.arange(self.count) * runs
        starts = np.where(members[:, 0] < 0, firsts + 1, firsts)
        stops = np.where(members[:, runs - 1] < rows, firsts + runs, firsts + runs - 1)
        return Partition(members.ravel(), np.column_stack([starts, stops]))


@dataclass(frozen=True, slots=True)
class LabelledFolds:
    """The column that has the role of folds names each row's."""

    def labels(self, rows: ModelRows) -> Column:
        """Of all the rows of a batch. What a row gets that is not usable has no meaning."""
        assert rows.folds
        return rows.folds


@dataclass(frozen=True, slots=True, eq=False)
class ClusterFolds(LabelledFolds):
    """The rows whose value in the `role` is clusters[i] are in folds[i], of `count`."""

    role: Role
    clusters: Levels
    folds: Ints
    count: int

    @staticmethod
    def of(role: Role, clusters: Column, dealing: RandomFolds) -> ClusterFolds:
        """The distinct `clusters` are dealt in the order of their names, so that that of the rows does not matter."""
        order = np.argsort(np.array(spelt_out(clusters), dtype=object))
        folds = np.empty(len(order), np.int64)
        folds[order] = dealing.deal(0, len(order))
        return ClusterFolds(role, Levels((clusters,)), folds, dealing.count)

    def labels(self, rows: ModelRows) -> Column:
        whole = np.flatnonzero(~np.any([rows.inputs[name].missing() for name in self.role.columns], axis=0))
        codes = np.full(rows.batch.length, -1)
        if len(whole):
            codes[whole] = self.folds[self.clusters.find([role_column(self.role, rows.inputs, itemgetter(whole))], 0)]
        return Labels(codes, tuple(map(str, range(self.count))))


@dataclass(frozen=True, eq=False)
class GivenSplits:
    """For each split, the numbers of the rows to `train` on and of those to `test` on, counting all the rows from 0."""

    train: tuple[Ints, ...]
    test: tuple[Ints, ...]

    @property
    def highest(self) -> int:
        return max(int(rows.max()) for rows in (*self.train, *self.test))


FoldPlan = RandomFolds | LabelledFolds | ForwardFolds | GivenSplits


def scrambled(numbers: Ints) -> NDArray[np.uint64]:
    """A fixed pseudo-random 64-bit word for each number: the mixing function of SplitMix64."""
    words: NDArray[np.uint64] = _mixed(numbers.astype(np.uint64))
    return words


@helper
def _mixed(words: Any) -> Any:
    """Serves one word or an array. No two numbers give the same result."""
    words = (words + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


@kernel
def _deal(first_number: np.uint64, skipped: int, members: Ints, words: NDArray[np.uint64]) -> None:
    """members[fold, run] = run * K - skipped + the rank of the fold's word in that run.

    Ranks are counted, not sorted: O(K) a row, but without a branch, and on a vector of runs at a time.
    """
    count, runs = members.shape
    for first in range(0, runs, words.shape[1]):
        length = min(words.shape[1], runs - first)
        for fold in range(count):
            own = words[fold]
            for k in range(length):
                own[k] = _mixed(first_number + np.uint64((first + k) * count + fold))
        for fold in range(count):
            own = words[fold]
            rows = members[fold][first:]
            for k in range(length):
                rows[k] = (first + k) * count - skipped
            for rival in range(count):
                other = words[rival]
                for k in range(length):
                    rows[k] += 1 if other[k] < own[k] else 0


def given_splits(cv: Any) -> GivenSplits:
    if hasattr(cv, "split"):
        raise LeastwiseError(f"cv is a {type(cv).__name__}. {_FORM}")
    try:
        pairs = [(train, test) for train, test in islice(cv, guards.MAX_FOLDS + 1)]
    except (TypeError, ValueError) as error:
        raise LeastwiseError(f"cv does not give pairs ({error}). {_FORM} For a label a row, use folds.") from None
    if not pairs:
        raise LeastwiseError("cv has no splits. If it is a generator that has been used up, make a list of it first.")
    if len(pairs) > guards.MAX_FOLDS:
        raise LeastwiseError(f"cv has more than the limit of {guards.MAX_FOLDS:,} splits. Give fewer.")
    return GivenSplits(
        train=tuple(_row_numbers(train, k) for k, (train, _) in enumerate(pairs)),
        test=tuple(_row_numbers(test, k) for k, (_, test) in enumerate(pairs)),
    )


def _row_numbers(rows: Any, k: int) -> Ints:
    """From numbers, or from a mask."""
    numbers = np.asarray(rows)
    if numbers.dtype == np.bool_ and numbers.ndim == 1:
        numbers = np.flatnonzero(numbers)
    if not numbers.size:
        raise LeastwiseError(f"Split {k} of cv (counting from 0) has an empty side. Leave that split out.")
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or numbers.min() < 0:
        raise LeastwiseError(f"Split {k} of cv (counting from 0) does not hold row numbers from 0. {_FORM}")
    return numbers.astype(np.int64, copy=False)
