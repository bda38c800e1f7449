"""Cross-validation from Grams, for any penalised method that can solve along a path of alphas.

K-fold cross-validation reads no row a second time. With G the held-out Gram of [1 X y] and r = [-slopes, 1], the
held-out sum of squares is r'G r, which costs O(m^2) for each alpha.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Generic, TypeVar

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, RESPONSE, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import FLOAT64_CANCELLATION, Gram
from leastwise.core.jit import Floats
from leastwise.core.products import project
from leastwise.design.imputation import Refill, Twins
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError
from leastwise.estimation.estimate import Estimate, OverBlocks, over_blocks, residual_combinations
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import Segments, require_folds
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.threads import one_blas_thread, ordered_map
from leastwise.validation.schemes import Assessment, Candidates, Losses, Validator, pooled_over_folds

GramOfFolds = Callable[[range], Gram]  # the sum of some consecutive folds

_ALPHAS_AT_A_TIME = 256
_THREADS_FROM = 100  # columns from which folds are worth a thread each
_FLOAT64_ERRORS = 4  # the rounding of a product with a fast Gram, beside that Gram's own error
_SMALLEST_SQUARES = 1e-300  # stands for zero as a divisor


class SolvedPath(ABC):
    """A method's solutions on one training Gram, at any alpha. Alpha 0 is least squares.

    `error` is the relative error that the Gram's rounding may cause in them. If it is large, an exact Gram is summed.
    """

    error: float

    @property
    @abstractmethod
    def coordinates(self) -> Coordinates:
        """The coordinates of `slopes`."""

    @property
    @abstractmethod
    def rank(self) -> int:
        """The number of coefficients that least squares estimates from this Gram."""

    @abstractmethod
    def default_grid(self, n: int) -> Floats:
        """The alphas worth trying on these n observations, in ascending order."""

    def longer_grid(self, alphas: Floats) -> Floats | None:
        """A grid that extends below `alphas`, or None if no lower alpha could help."""
        return None

    @abstractmethod
    def slopes(self, alphas: Floats) -> Floats:
        """The slopes of [1 X] at each alpha, (alphas, m - 1)."""

    def refined_slopes(self, alphas: Floats) -> DD:
        """The slopes with more digits, if the method can give them. They are asked for where residuals cancel."""
        return DD.of(self.slopes(alphas))


P = TypeVar("P", bound=SolvedPath)


class PathSolver(ABC, Generic[P]):
    """A penalised method. K-fold needs only `path`; leave-one-out and GCV need a closed form, which some lack."""

    @abstractmethod
    def path(self, gram: Gram, epsilons: Floats) -> P:
        """Solve on a Gram. All that is learnt, scales included, must come from it, so that no held-out row leaks in."""

    def quick_path(self, gram: Gram, epsilons: Floats, least_alpha: float) -> SolvedPath:
        """A path for K folds and the grid. They ask only for slopes, from `least_alpha` up, which may cost less."""
        return self.path(gram, epsilons)

    @abstractmethod
    def fit_at(self, grams: Grams, alpha: float, over: OverBlocks | None) -> tuple[Estimate, float]:
        """The fit to report, for a positive alpha, and its relative error. `over` can read the rows again."""

    def fit_near(self, grams: Grams, alpha: float, over: OverBlocks | None, ols: Estimate) -> tuple[Estimate, float]:
        """The result of `fit_at`, given least squares as refined from the rows, which may spare a method that pass."""
        return self.fit_at(grams, alpha, over)

    def leave_one_out(self, path: P, over: OverBlocks, candidates: Candidates) -> Losses:
        raise LeastwiseError("This method has no formula for leave-one-out. Give a number of folds.")

    def gcv(self, path: P, grams: Grams, candidates: Candidates) -> Losses:
        raise LeastwiseError("This method has no formula for GCV. Give a number of folds.")


@dataclass(frozen=True, eq=False, slots=True)
class GramSplit:
    """The Grams of one split's training rows and of its held-out rows.

    Under imputation, both have the training rows' means in their gaps, and `refill` is the change that made them so.
    """

    train: Gram
    test: Gram
    refill: Refill | None = None


Splits = Callable[[], Iterator[GramSplit]]


def imputed_within(layout: Layout, splits: Splits) -> Splits:
    """The splits with any gaps filled from their own training rows, so that no held-out row leaks into a fill."""
    twins = Twins.of(layout) if layout.spec.fills else None
    if twins is None:
        return splits

    def refilled(split: GramSplit) -> GramSplit:
        refill = twins.refill_for(split.train)
        return GramSplit(refill.of_training(split.train), refill.of_gram(split.test), refill)

    return lambda: map(refilled, splits())


@dataclass(frozen=True, eq=False, slots=True)
class FoldGrams:
    """The `grams` of all the rows, and their `splits`. `sizes` counts the rows that each split does not train on.

    Rows that were not assigned to folds are one fold.
    """

    grams: Grams
    sizes: list[int]
    splits: Splits

    def with_decimal_epsilons(self, epsilons: Floats | None) -> FoldGrams:
        """The same folds with the decimals' rounding found on all the rows, so that every fold aliases alike."""
        return self if epsilons is None else replace(self, grams=replace(self.grams, decimal_epsilons=epsilons))

    def with_spare_digits(self) -> FoldGrams:
        """These exact Grams as they are factored in float64: see `Gram.with_spare_digits`."""

        def splits() -> Iterator[GramSplit]:
            return (GramSplit(each.train.with_spare_digits(), each.test.with_spare_digits()) for each in self.splits())

        return FoldGrams(
            replace(self.grams, by_fold={ALL_ROWS: self.grams.total.with_spare_digits()}), self.sizes, splits
        )

    @staticmethod
    def of(grams: Grams) -> FoldGrams:
        """The K-fold splits of the folds that the first pass summed."""
        by_fold = grams.in_order
        return FoldGrams.of_ranges(grams, [gram.n for gram in by_fold], lambda folds: added(by_fold[k] for k in folds))

    @staticmethod
    def of_ranges(grams: Grams, sizes: list[int], gram_of_folds: GramOfFolds) -> FoldGrams:
        """The splits of each fold against all the others, with O(log K) Grams in memory at a time."""
        return FoldGrams(grams, sizes, imputed_within(grams.layout, partial(_k_fold_splits, gram_of_folds, len(sizes))))

    @staticmethod
    def forward(grams: Grams, segments: Segments) -> FoldGrams:
        """The forward splits of the segments that the first pass summed. Each training Gram is a prefix sum."""
        by_segment = [grams.by_fold[str(k)] for k in range(len(segments.starts))]
        prefixes = list(accumulate(by_segment[: segments.splits()[-1].train.stop]))
        splits = [
            GramSplit(train=prefixes[sides.train[-1]], test=added(by_segment[k] for k in sides.test))
            for sides in segments.splits()
        ]
        sizes = [grams.total.n - split.train.n for split in splits]
        return FoldGrams(grams, sizes, imputed_within(grams.layout, splits.__iter__))


def _k_fold_splits(gram_of_folds: GramOfFolds, count: int) -> Iterator[GramSplit]:
    require_folds(count)
    return _splits_within(gram_of_folds, range(count), outside=None)


def _splits_within(gram_of_folds: GramOfFolds, folds: range, outside: Gram | None) -> Iterator[GramSplit]:
    """Yield the split of each of these `folds`, by recursive halving. `outside` is the sum of all the other folds.

    A training set is a sum of other folds: subtracting would let a held-out outlier cancel digits.
    """
    middle = len(folds) // 2
    halves = (folds[:middle], folds[middle:])
    grams = [gram_of_folds(half) for half in halves]
    for half, inside, other in zip(halves, grams, reversed(grams), strict=True):
        train = added((outside, other))
        if len(half) == 1:
            yield GramSplit(train=train, test=inside)
        else:
            yield from _splits_within(gram_of_folds, half, outside=train)


@dataclass(frozen=True, eq=False)
class _FoldLoss:
    mse: Floats
    weight: float
    error: float


class TooFewDigits(Exception):
    """The signal that these Grams are too rough, so that no more work is spent on them."""


class GramValidator(Validator, Generic[P]):
    """The validator of any path solver.

    `rows` is None for a summary. `has_ols` tells whether least squares on all the rows is unique. K-fold stops with
    `TooFewDigits` at the first fold whose error is over the `tolerance`.
    """

    def __init__(
        self, *, solver: PathSolver[P], folds: FoldGrams, rows: Dataset | None, has_ols: bool, tolerance: float = np.inf
    ) -> None:
        self.tolerance = tolerance
        self.solver = solver
        self.folds = folds
        self.rows = rows
        self.has_ols = has_ols

    @property
    def row_count(self) -> int:
        return self.folds.grams.total.n

    def default_grid(self) -> Floats:
        return self._quick_path.default_grid(self.folds.grams.n)

    def longer_grid(self, alphas: Floats) -> Floats | None:
        return self._quick_path.longer_grid(alphas)

    def k_fold(self, candidates: Candidates) -> Assessment:
        fewest_training_rows = self.row_count - max(self.folds.sizes)
        # The columns bound the rank, which saves finding it where the rows are plenty.
        has_ols = self.has_ols and (
            fewest_training_rows > self.folds.grams.layout.width or fewest_training_rows >= self._quick_path.rank
        )
        alphas = candidates.alphas.copy()
        if not has_ols and len(alphas) > 1:  # nothing will be compared with least squares, the dearest to solve
            alphas[candidates.reference] = np.delete(alphas, candidates.reference).min()
        mapper = ordered_map if self.folds.grams.layout.width >= _THREADS_FROM else map
        with one_blas_thread():
            by_fold = list(mapper(partial(self._fold_loss, alphas), self.folds.splits()))
        mse = np.array([loss.mse for loss in by_fold])
        weights = np.array([loss.weight for loss in by_fold])
        return Assessment(
            losses=pooled_over_folds(mse, weights, candidates.reference),
            has_ols=has_ols,
            error=max(loss.error for loss in by_fold),
        )

    def leave_one_out(self, candidates: Candidates) -> Assessment:
        assert self.rows
        over = over_blocks(self.rows.under(self.folds.grams.layout))
        whole = self._full_path
        losses = self.solver.leave_one_out(whole, over, candidates)
        return Assessment(losses=losses, has_ols=self.has_ols, error=whole.error)

    def gcv(self, candidates: Candidates) -> Assessment:
        whole = self._full_path
        losses = self.solver.gcv(whole, self.folds.grams, candidates)
        return Assessment(losses=losses, has_ols=self.has_ols, error=whole.error)

    @cached_property
    def _full_path(self) -> P:
        return self.solver.path(self.folds.grams.total, self.folds.grams.epsilons)

    @cached_property
    def _quick_path(self) -> SolvedPath:
        if self.folds.sizes == [self.row_count]:  # without folds, the full path will be needed anyway
            return self._full_path
        return self.solver.quick_path(self.folds.grams.total, self.folds.grams.epsilons, 0.0)

    def _fold_loss(self, alphas: Floats, split: GramSplit) -> _FoldLoss:
        """One split's held-out MSE by alpha, for y scaled as on all the rows, not as on the training rows."""
        trained = self.solver.quick_path(split.train, self.folds.grams.epsilons, float(alphas.min()))
        mse, error = held_out_mse(trained, split.test, alphas)
        error = max(trained.error, error)
        if error > self.tolerance:
            raise TooFewDigits
        rescaling = self.folds.grams.total.coordinates.scale[RESPONSE] / trained.coordinates.scale[RESPONSE]
        return _FoldLoss(mse=mse * rescaling**2, weight=split.test.weight, error=error)


def held_out_mse(trained: SolvedPath, test: Gram, alphas: Floats) -> tuple[Floats, float]:
    """The MSE at each alpha, in the path's coordinates, and the worst relative error that the `test` Gram can cause."""
    test = test.moved(trained.coordinates)
    squares = np.empty(len(alphas))
    errors = np.empty(len(alphas))
    for start in range(0, len(alphas), _ALPHAS_AT_A_TIME):
        span = slice(start, start + _ALPHAS_AT_A_TIME)
        squares[span], errors[span] = _residual_squares(trained, test, alphas[span])
    with np.errstate(over="ignore"):
        error = np.max(errors / np.maximum(squares, _SMALLEST_SQUARES))
    return squares / test.products.hi[ONES, ONES], float(error)


@dataclass(frozen=True, eq=False)
class PathResiduals:
    """A path's solutions at some alphas, kept only as the `combinations` of [1 X y] that give their residuals."""

    coordinates: Coordinates
    combinations: DD

    @staticmethod
    def of(trained: SolvedPath, alphas: Floats) -> PathResiduals:
        return PathResiduals(trained.coordinates, residual_combinations(trained.refined_slopes(alphas)))

    def before(self, refill: Refill | None) -> PathResiduals:
        """The same solutions, for rows whose gaps are filled as they were before a `refill`."""
        return replace(self, combinations=refill.undone(self.combinations, self.coordinates)) if refill else self

    def residuals(self, block: Block) -> Floats:
        """The residuals at each alpha, (n, alphas), in the units of the block's y."""
        return np.asarray(project(block, self.coordinates, self.combinations) / self.coordinates.scale[RESPONSE])


def _residual_squares(trained: SolvedPath, test: Gram, alphas: Floats) -> tuple[Floats, Floats]:
    """The held-out sum of squares r'G r at each alpha, and its estimated error."""
    combinations = residual_combinations(DD.of(trained.slopes(alphas)))
    if not test.is_exact:
        return _squares_about_the_best(test, combinations.hi)
    squares, errors = test.squared_norms(combinations)
    terms = np.abs(combinations.hi) @ np.sqrt(test.products.hi.diagonal())
    cancels = terms > FLOAT64_CANCELLATION * np.sqrt(squares)
    if cancels.any():
        refined = residual_combinations(trained.refined_slopes(alphas[cancels]))
        squares[cancels] = test.exact_squared_norms(refined)[0]
    return squares, errors


def _squares_about_the_best(test: Gram, combinations: Floats) -> tuple[Floats, Floats]:
    """r'G r for each row r of `combinations`, and its error, as a'G a + 2 d'G a + d'G d with d = r - a.

    a is the r with the least r'G r. Only G a cancels, so only that is formed in double-double.
    """
    products = test.products.symmetrised()
    best = combinations[np.einsum("ij,ij->i", combinations @ products.hi, combinations).argmin()]
    with_best = (DD.of(best[None]) @ products).hi[0]
    steps = combinations - best
    squares = best @ with_best + 2 * (steps @ with_best) + np.einsum("ij,ij->i", steps @ products.hi, steps)
    errors = (np.square(combinations) + _FLOAT64_ERRORS * np.square(steps)) @ np.square(test.error)
    return np.maximum(squares, 0.0), errors
