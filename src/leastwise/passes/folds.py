"""The ways of putting rows into folds."""

from __future__ import annotations

from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.grouping import Partition
from leastwise.core.jit import Ints, helper, kernel
from leastwise.design.absorbed.levels import Levels
from leastwise.design.roles import Role
from leastwise.passes.forward import ForwardFolds
from leastwise.passes.groups import role_column
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.columns import Column, Labels
from leastwise.sources.levels import spelt_out

_WORDS_AT_A_TIME = 2_048  # to stay in the cache
_FEWEST_RUNS_AT_A_TIME = 32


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
