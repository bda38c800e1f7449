"""Training and held-out Grams for each fold, by addition alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

from leastwise.adding import added
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.passes.forward import Cuts
from leastwise.passes.grams import Grams
from leastwise.validation.validator import require_folds

GramOfRun = Callable[[range], Gram]  # the sum of some consecutive folds


@dataclass(frozen=True, eq=False, slots=True)
class GramSplit:
    train: Gram
    test: Gram


@dataclass(frozen=True, eq=False, slots=True)
class FoldGrams:
    """The `grams` of all the rows, and the `splits` of them. `sizes` counts the rows that each does not train on.

    Rows that were not kept apart are one fold.
    """

    grams: Grams
    sizes: list[int]
    splits: Callable[[], Iterator[GramSplit]]

    def allowing_for(self, of_decimals: Floats | None) -> FoldGrams:
        """With the rounding that the fit on all the rows found in the decimals, so that every fold aliases alike."""
        return self if of_decimals is None else replace(self, grams=replace(self.grams, of_decimals=of_decimals))

    @staticmethod
    def of(grams: Grams) -> FoldGrams:
        """With the folds that the first pass summed."""
        by_fold = grams.in_order
        return FoldGrams.of_runs(grams, [gram.n for gram in by_fold], lambda run: added(by_fold[k] for k in run))

    @staticmethod
    def of_runs(grams: Grams, sizes: list[int], gram_of_run: GramOfRun) -> FoldGrams:
        """Each fold against all the others, with O(log K) Grams in memory at a time."""
        return FoldGrams(grams, sizes, partial(_each_against_the_rest, gram_of_run, len(sizes)))

    @staticmethod
    def forward(grams: Grams, cuts: Cuts) -> FoldGrams:
        """From the stretches that the first pass summed. Each training set is a prefix sum of those."""
        stretches = [grams.by_fold[str(k)] for k in range(len(cuts.starts))]
        prefixes = list(accumulate(stretches[: cuts.by_fold()[-1].train.stop]))
        splits = [
            GramSplit(train=prefixes[own.train[-1]], test=added(stretches[k] for k in own.test))
            for own in cuts.by_fold()
        ]
        return FoldGrams(grams, [grams.total.n - split.train.n for split in splits], splits.__iter__)


def _each_against_the_rest(gram_of_run: GramOfRun, count: int) -> Iterator[GramSplit]:
    require_folds(count)
    return _splits_within(gram_of_run, range(count), outside=None)


def _splits_within(gram_of_run: GramOfRun, run: range, outside: Gram | None) -> Iterator[GramSplit]:
    """`outside` is the sum of the folds that are not in the run.

    A training set is a sum of other folds: subtracting would let a held-out outlier cancel digits.
    """
    middle = len(run) // 2
    halves = (run[:middle], run[middle:])
    grams = [gram_of_run(half) for half in halves]
    for half, own, other in zip(halves, grams, reversed(grams), strict=True):
        train = added((outside, other))
        if len(half) == 1:
            yield GramSplit(train=train, test=own)
        else:
            yield from _splits_within(gram_of_run, half, outside=train)
