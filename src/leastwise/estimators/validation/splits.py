"""Training and held-out Grams for K folds, by addition alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from leastwise.adding import added
from leastwise.core.gram import Gram
from leastwise.passes.grams import Grams


@dataclass(frozen=True, eq=False, slots=True)
class Split:
    train: Gram
    test: Gram


@dataclass(frozen=True, eq=False, slots=True)
class FoldGrams:
    """The `grams` of all the rows, the number of rows in each fold, and a way to get the Gram of a run of folds.

    Rows that were not kept apart are one fold.
    """

    grams: Grams
    sizes: list[int]
    gram_of_run: Callable[[range], Gram]

    @staticmethod
    def of(grams: Grams) -> FoldGrams:
        """With the folds that the first pass summed."""
        by_fold = grams.in_order
        return FoldGrams(grams, [gram.n for gram in by_fold], lambda run: added(by_fold[k] for k in run))

    def splits(self) -> Iterator[Split]:
        """One for each fold, with O(log K) Grams in memory at a time.

        A training set is a sum of other folds: subtracting would let a held-out outlier cancel digits.
        """
        return self._splits_within(range(len(self.sizes)), outside=None)

    def _splits_within(self, run: range, outside: Gram | None) -> Iterator[Split]:
        """`outside` is the sum of the folds that are not in the run."""
        middle = len(run) // 2
        halves = (run[:middle], run[middle:])
        grams = [self.gram_of_run(half) for half in halves]
        for half, own, other in zip(halves, grams, reversed(grams), strict=True):
            train = added((outside, other))
            if len(half) == 1:
                yield Split(train=train, test=own)
            else:
                yield from self._splits_within(half, outside=train)
