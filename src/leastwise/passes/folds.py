"""Fold assignment: which fold each row is in, and which rows each split trains on and holds out.

A `FoldPlan` answers both questions, for the first pass, for rows in memory and for refits that read the rows again. The
plans are `RandomFolds`, `LabelledFolds`, `ClusterFolds`, `ForwardFolds` and `GivenSplits`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from leastwise.caching import cached_property
from leastwise.core.grouping import Partition
from leastwise.core.jit import Bools, Ints, helper, kernel
from leastwise.design.spec import Role
from leastwise.design.terms.absorbed import Levels
from leastwise.errors import LeastwiseError
from leastwise.passes import guards
from leastwise.passes.groups import role_column
from leastwise.passes.model_rows import ModelRows
from leastwise.passes.timeline import Timeline
from leastwise.sources.columns import Column, Labels, Numbers
from leastwise.sources.levels import as_decimals, as_labels, entry_levels

FORWARD_FOLDS = 5
FEWEST_UNITS = 2  # rows or folds: one to hold out, and one to train on
_SPLITS_LOOKED_AT = 10

_WORDS_AT_A_TIME = 2_048  # to stay in the cache
_FEWEST_RUNS_AT_A_TIME = 32

_FORM = "Give (train, test) pairs of row numbers, such as a scikit-learn splitter's split(X) yields."


@dataclass(frozen=True, slots=True)
class BatchFolds:
    """The usable rows of a batch by fold, and the folds' names."""

    members: Partition
    names: Sequence[str]

    @property
    def count(self) -> int:
        """The number of folds that have rows here."""
        return int(np.count_nonzero(self.members.sizes))


@dataclass(frozen=True, eq=False)
class Split:
    """The positions of the rows to train on and to hold out. `train` need not be all that `test` leaves."""

    train: Ints
    test: Ints


class FoldPlan(ABC):
    """A way of assigning rows to folds. By default each split holds out one fold and trains on the others."""

    is_positional: ClassVar[bool] = False  # whether a row's fold depends on how many usable rows came before it
    is_partition: ClassVar[bool] = True  # whether split k holds out just the fold k

    @property
    def names(self) -> tuple[str, ...] | None:
        """The folds' names, or None if only the rows can tell."""
        return None

    @abstractmethod
    def assign(self, rows: ModelRows, usable: Ints, start: int, partition: int) -> Labels:
        """The folds of a batch's rows at the positions `usable`, which follow `start` usable rows in the partition."""

    def batch_folds(self, rows: ModelRows, usable: Ints | None, start: int, partition: int) -> BatchFolds:
        """The `usable` rows listed by fold, as the kernels take them. None stands for all the rows."""
        labels = self.assign(rows, np.arange(rows.batch.length) if usable is None else usable, start, partition)
        return BatchFolds(Partition.of_codes(labels.codes, len(labels.levels)).renumbered(usable), labels.levels)

    def numbered(self, names: Iterable[str]) -> dict[str, int]:
        """A number for each fold that occurs. The numbers follow the sorted names, as the folds' Grams do."""
        return {name: k for k, name in enumerate(sorted(set(names)))}

    def split_count(self, folds: int) -> int:
        """The number of splits that this many folds give."""
        require_folds(folds)
        guards.check_size(0, folds)
        return folds

    def split(self, k: int, folds: Ints, row_numbers: Ints) -> Split:
        """Split k of some usable rows, from their `numbered` folds and their ascending numbers in the data."""
        return Split(train=np.flatnonzero(folds != k), test=np.flatnonzero(folds == k))

    def separates_neighbours(self, folds: Ints, row_numbers: Ints) -> Bools:
        """For each row but the last, whether it and the next one can help to predict each other."""
        return np.asarray(np.diff(folds) != 0)


def require_folds(count: int) -> None:
    if count < FEWEST_UNITS:
        raise LeastwiseError("All the rows are in one fold. Give folds at least two different labels.")


@cache
def _numerals(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


class PositionalFolds(FoldPlan):
    """A plan that needs nothing of a row but its position among the usable ones."""

    is_positional = True

    @abstractmethod
    def members(self, start: int, rows: int, partition: int = 0) -> Partition:
        """The usable rows from number `start` on, listed by fold and numbered from 0."""

    def folds_at(self, start: int, rows: int, partition: int = 0) -> Ints:
        """The fold of each of those rows."""
        members = self.members(start, rows, partition)
        folds = np.empty(rows, dtype=np.int64)
        for fold in range(len(members.spans)):
            folds[members.members(fold)] = fold
        return folds

    def assign(self, rows: ModelRows, usable: Ints, start: int, partition: int) -> Labels:
        assert self.names
        return Labels(self.folds_at(start, len(usable), partition), self.names)

    def batch_folds(self, rows: ModelRows, usable: Ints | None, start: int, partition: int) -> BatchFolds:
        assert self.names
        count = rows.batch.length if usable is None else len(usable)
        return BatchFolds(self.members(start, count, partition).renumbered(usable), self.names)


@dataclass(frozen=True)
class RandomFolds(PositionalFolds):
    """Random K-fold by permuted blocks: each run of K usable rows goes to the K folds by a seeded permutation.

    That needs no count of the rows, balances the folds to within one row, and depends on position alone. `rows_before`
    counts the rows that an earlier call assigned.
    """

    count: int
    seed: int
    rows_before: int = 0

    @property
    def names(self) -> tuple[str, ...]:
        return _numerals(self.count)

    def separates_neighbours(self, folds: Ints, row_numbers: Ints) -> Bools:
        return np.ones(len(folds) - 1, dtype=np.bool_)

    def members(self, start: int, rows: int, partition: int = 0) -> Partition:
        """The rows by fold. In each run, each fold draws a random word, and takes the row at that word's rank."""
        start += self.rows_before
        skipped = start % self.count
        runs = (skipped + rows) // self.count + 1
        key = scrambled(scrambled(np.array([self.seed])).view(np.int64) ^ partition)
        first_number = key + np.uint64(start - skipped)
        members = np.empty((self.count, runs), dtype=np.int64)
        at_a_time = min(max(_WORDS_AT_A_TIME // self.count, _FEWEST_RUNS_AT_A_TIME), runs)
        _permute_runs(first_number[0], skipped, members, np.empty((self.count, at_a_time), dtype=np.uint64))

        # The first run and the last may extend beyond the rows.
        firsts = np.arange(self.count) * runs
        starts = np.where(members[:, 0] < 0, firsts + 1, firsts)
        stops = np.where(members[:, runs - 1] < rows, firsts + runs, firsts + runs - 1)
        return Partition(members.ravel(), np.column_stack([starts, stops]))


@dataclass(frozen=True)
class LabelledFolds(FoldPlan):
    """Folds that the user gives: the column with the role of folds names each row's."""

    def assign(self, rows: ModelRows, usable: Ints, start: int, partition: int) -> Labels:
        assert rows.folds
        return as_labels(rows.folds if len(usable) == rows.batch.length else rows.folds[usable])


@dataclass(frozen=True, eq=False)
class ClusterFolds(FoldPlan):
    """Grouped K-fold: the rows whose value in the `role` is clusters[i] are in folds[i], of `count`."""

    role: Role
    clusters: Levels
    folds: Ints
    count: int

    @staticmethod
    def of(role: Role, clusters: Column, random: RandomFolds) -> ClusterFolds:
        """Assign the distinct `clusters` in the order of their names, so that the rows' order does not matter."""
        order = np.argsort(np.array(entry_levels(clusters), dtype=object))
        folds = np.empty(len(order), np.int64)
        folds[order] = random.folds_at(0, len(order))
        return ClusterFolds(role, Levels((clusters,)), folds, random.count)

    @property
    def names(self) -> tuple[str, ...]:
        return _numerals(self.count)

    def assign(self, rows: ModelRows, usable: Ints, start: int, partition: int) -> Labels:
        clusters = self.clusters.find([role_column(self.role, rows.inputs, itemgetter(usable))], 0)
        return Labels(self.folds[clusters], self.names)


@dataclass(frozen=True)
class SegmentSplit:
    """The segments that one forward split trains on, and those that it holds out."""

    train: range
    test: range


@dataclass(frozen=True)
class Segments:
    """The `periods`, cut wherever a training set ends or a held-out one begins. `gap` periods lie between the two."""

    periods: int
    gap: int

    @property
    def test_starts(self) -> list[int]:
        """The first period that each forward split holds out."""
        size = self.periods // (FORWARD_FOLDS + 1)
        return [self.periods - remaining * size for remaining in range(FORWARD_FOLDS, 0, -1)]

    @cached_property
    def starts(self) -> list[int]:
        """The first period of each segment."""
        return sorted({0, *self.test_starts, *(start - self.gap for start in self.test_starts)})

    def splits(self) -> list[SegmentSplit]:
        at = [*self.starts, self.periods].index
        starts = self.test_starts
        ends = [*starts[1:], self.periods]
        return [
            SegmentSplit(train=range(at(start - self.gap)), test=range(at(start), at(end)))
            for start, end in zip(starts, ends, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class ForwardFolds(FoldPlan):
    """Forward chaining, as by scikit-learn's `TimeSeriesSplit(5, gap=gap)`: earlier periods predict later ones.

    A row's fold is its segment, so that the segments' Grams add up to both sides of every split.
    """

    segments: Segments

    is_partition = False

    @property
    def names(self) -> tuple[str, ...]:
        return _numerals(len(self.segments.starts))

    def numbered(self, names: Iterable[str]) -> dict[str, int]:
        return {name: int(name) for name in names}

    def split_count(self, folds: int) -> int:
        return FORWARD_FOLDS

    def split(self, k: int, folds: Ints, row_numbers: Ints) -> Split:
        segments = self.segments.splits()[k]
        is_held_out = (folds >= segments.test.start) & (folds < segments.test.stop)
        return Split(train=np.flatnonzero(folds < segments.train.stop), test=np.flatnonzero(is_held_out))

    def separates_neighbours(self, folds: Ints, row_numbers: Ints) -> Bools:
        return np.zeros(len(folds) - 1, dtype=np.bool_)


@dataclass(frozen=True, eq=False)
class ForwardRows(ForwardFolds, PositionalFolds):
    """Forward folds in which each usable row is a period. `before` counts those that come before each partition."""

    before: dict[int, int]

    def members(self, start: int, rows: int, partition: int = 0) -> Partition:
        firsts = np.clip(np.array(self.segments.starts) - start - self.before.get(partition, 0), 0, rows)
        return Partition(np.arange(rows), np.column_stack([firsts, np.append(firsts[1:], rows)]))


@dataclass(frozen=True, eq=False)
class ForwardTimes(ForwardFolds):
    """Forward folds in which each distinct time in `column` is a period.

    Numbers are placed by the `firsts` of the segments, and labels `by_label`.
    """

    column: str
    firsts: NDArray[Any] | None
    by_label: dict[str, int]

    @staticmethod
    def of(column: str, segments: Segments, times: Column, timeline: Timeline) -> ForwardTimes:
        """The plan for these distinct `times`, which the `timeline` puts in order."""
        if isinstance(times, Numbers):
            return ForwardTimes(segments, column, firsts=np.sort(times.sortable())[segments.starts], by_label={})
        numbers = (np.searchsorted(segments.starts, timeline.periods, side="right") - 1).tolist()
        return ForwardTimes(
            segments, column, firsts=None, by_label=dict(zip(entry_levels(times), numbers, strict=True))
        )

    def assign(self, rows: ModelRows, usable: Ints, start: int, partition: int) -> Labels:
        times = as_decimals(rows.inputs[self.column][usable])
        if self.firsts is not None and isinstance(times, Numbers):
            return Labels(np.searchsorted(self.firsts, times.sortable(), side="right") - 1, self.names)
        labels = as_labels(times)
        return Labels(np.array([self.by_label.get(level, -1) for level in labels.levels])[labels.codes], self.names)


@dataclass(frozen=True, eq=False)
class GivenSplits(FoldPlan):
    """Splits that the user lists, by the rows' numbers in the data. They may overlap, so the rows form one fold."""

    train: tuple[Ints, ...]
    test: tuple[Ints, ...]

    is_partition = False

    @property
    def highest_row(self) -> int:
        return max(int(rows.max()) for rows in (*self.train, *self.test))

    @property
    def names(self) -> tuple[str, ...]:
        return _numerals(1)

    def assign(self, rows: ModelRows, usable: Ints, start: int, partition: int) -> Labels:
        return Labels(np.zeros(len(usable), np.int64), self.names)

    def split_count(self, folds: int) -> int:
        return len(self.train)

    def split(self, k: int, folds: Ints, row_numbers: Ints) -> Split:
        """Split k. A row that is listed twice is given twice, and one that is not usable is left out."""

        def positions_of(listed: Ints) -> Ints:
            listed = np.sort(listed)
            positions = np.searchsorted(row_numbers, listed).clip(max=len(row_numbers) - 1)
            return np.extract(row_numbers[positions] == listed, positions)

        return Split(train=positions_of(self.train[k]), test=positions_of(self.test[k]))

    def separates_neighbours(self, folds: Ints, row_numbers: Ints) -> Bools:
        by_split = [np.diff(np.isin(row_numbers, test)) for test in self.test[:_SPLITS_LOOKED_AT]]
        return np.asarray(np.any(by_split, axis=0))


def scrambled(numbers: Ints) -> NDArray[np.uint64]:
    """A fixed pseudo-random 64-bit word for each number, by SplitMix64 (Steele, Lea and Flood, 2014)."""
    words: NDArray[np.uint64] = _mixed(numbers.astype(np.uint64))
    return words


@helper
def _mixed(words: Any) -> Any:
    """The mixing function of SplitMix64, for one word or an array. No two numbers give the same result."""
    words = (words + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


@kernel
def _permute_runs(first_number: np.uint64, skipped: int, members: Ints, words: NDArray[np.uint64]) -> None:
    """Set members[fold, run] = run * K - skipped + the rank of the fold's random word in that run.

    Ranks are counted, not sorted: O(K) a row, but without a branch, and on a vector of runs at a time.
    """
    count, runs = members.shape
    for first in range(0, runs, words.shape[1]):
        length = min(words.shape[1], runs - first)
        for fold in range(count):
            drawn = words[fold]
            for k in range(length):
                drawn[k] = _mixed(first_number + np.uint64((first + k) * count + fold))
        for fold in range(count):
            drawn = words[fold]
            rows = members[fold][first:]
            for k in range(length):
                rows[k] = (first + k) * count - skipped
            for rival in range(count):
                other = words[rival]
                for k in range(length):
                    rows[k] += 1 if other[k] < drawn[k] else 0


def given_splits(cv: Any) -> GivenSplits:
    """Check the (train, test) pairs that `cv` lists, and make their plan."""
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
    """The row numbers of one side of split k, which is given as numbers or as a mask."""
    numbers = np.asarray(rows)
    if numbers.dtype == np.bool_ and numbers.ndim == 1:
        numbers = np.flatnonzero(numbers)
    if not numbers.size:
        raise LeastwiseError(f"Split {k} of cv (counting from 0) has an empty side. Leave that split out.")
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or numbers.min() < 0:
        raise LeastwiseError(f"Split {k} of cv (counting from 0) does not hold row numbers from 0. {_FORM}")
    return numbers.astype(np.int64, copy=False)
