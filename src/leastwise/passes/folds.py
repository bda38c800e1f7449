"""The ways of putting rows into folds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leastwise.core.jit import Ints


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
        start += self.dealt
        first = start // self.count * self.count
        end = -(-(start + rows) // self.count) * self.count
        key = scrambled(scrambled(np.array([self.seed])).view(np.int64) ^ partition).view(np.int64)
        runs = scrambled(np.arange(first, end) + key).reshape(-1, self.count)
        folds: Ints = runs.argsort(axis=1).ravel()
        return folds[start - first : start - first + rows]


@dataclass(frozen=True, slots=True)
class LabelledFolds:
    """The column that has the role of folds names each row's."""


FoldPlan = RandomFolds | LabelledFolds


def scrambled(numbers: Ints) -> NDArray[np.uint64]:
    """A fixed pseudo-random 64-bit word for each number: the mixing function of SplitMix64."""
    words: NDArray[np.uint64] = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(multiplier)
    return words
