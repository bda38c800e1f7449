"""Cross-validation from Grams, for any penalised method that can solve along a path of alphas.

K folds read no row a second time.
With G the held-out Gram of [1 X y] and r = [-slopes, 1], the held-out sum of squares is r'G r: O(m^2) an alpha.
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
from leastwise.errors import LeastwiseError
from leastwise.estimation.estimate import Estimate, OverBlocks, over_blocks, residual_combinations
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import Segments, require_folds
from leastwise.passes.grams import Grams
from leastwise.threads import one_blas_thread, ordered_map
from leastwise.validation.schemes import Assessment, Candidates, Losses, Validator, pooled_over_folds

GramOfRun = Callable[[range], Gram]  # the sum of some consecutive folds

_ALPHAS_AT_A_TIME = 256
_THREADS_FROM = 100  # columns from which folds are worth a thread each
_FLOAT64_ERRORS = 4  # the rounding of a product with a fast Gram, beside that Gram's own error
_SMALLEST_SQUARES = 1e-300  # stands for zero as a divisor


class SolvedPath(ABC):
    """A method's solutions on one training Gram, at any alpha. Alpha 0 is least squares.

    `error` is the Gram's relative error as it bears on them. A large one sends for an exact Gram.
    """

    error: float

    @property
    @abstractmethod
    def coordinates(self) -> Coordinates:
        """Those of `slopes`."""

    @property
    @abstractmethod
    def rank(self) -> int:
        """The coefficients that least squares estimates from this Gram."""

    @abstractmethod
    def default_grid(self, n: int) -> Floats:
        """The alphas worth trying on these n observations, in ascending order."""

    def longer_grid(self, alphas: Floats) -> Floats | None:
        """As for a `Validator`."""
        return None

    @abstractmethod
    def slopes(self, alphas: Floats) -> Floats:
        """(alphas, m - 1): the slopes of [1 X]."""

    def refined_slopes(self, alphas: Floats) -> DD:
        """The same with more digits, if the method can give them. They are asked for where residuals cancel."""
        return DD.of(self.slopes(alphas))


P = TypeVar("P", bound=SolvedPath)


class PathSolver(ABC, Generic[P]):
    """K folds need only `path`. Leave-one-out and GCV need a closed form, which not every method has."""

    @abstractmethod
    def path(self, gram: Gram, epsilons: Floats) -> P:
        """All that the method learns, scales included, must come from `gram`, so that no held-out row leaks in."""

    def quick_path(self, gram: Gram, epsilons: Floats) -> SolvedPath:
        """The same for K folds and the grid, which ask only for slopes, in case a method can find those for less."""
        return self.path(gram, epsilons)

    @abstractmethod
    def fit_at(self, grams: Grams, alpha: float, over: OverBlocks | None) -> tuple[Estimate, float]:
        """The fit to report, for a positive alpha, and its relative error. `over` can read the rows again."""

    def fit_near(self, grams: Grams, alpha: float, over: OverBlocks | None, ols: Estimate) -> tuple[Estimate, float]:
        """The same, where least squares was refined from the rows. A method may spare itself that pass."""
        return self.fit_at(grams, alpha, over)

    def leave_one_out(self, path: P, over: OverBlocks, candidates: Candidates) -> Losses:
        raise LeastwiseError("This method has no formula for leave-one-out. Give a number of folds.")

    def gcv(self, path: P, grams: Grams, candidates: Candidates) -> Losses:
        raise LeastwiseError("This method has no formula for GCV. Give a number of folds.")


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
    def forward(grams: Grams, segments: Segments) -> FoldGrams:
        """From the stretches that the first pass summed. Each training set is a prefix sum of those."""
        stretches = [grams.by_fold[str(k)] for k in range(len(segments.starts))]
        prefixes = list(accumulate(stretches[: segments.splits()[-1].train.stop]))
        splits = [
            GramSplit(train=prefixes[own.train[-1]], test=added(stretches[k] for k in own.test))
            for own in segments.splits()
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


@dataclass(frozen=True, eq=False)
class _FoldLoss:
    mse: Floats
    weight: float
    error: float


class GramValidator(Validator, Generic[P]):
    """`rows` is None for a summary. `has_ols` tells whether least squares on all the rows is unique."""

    def __init__(self, *, solver: PathSolver[P], folds: FoldGrams, rows: Dataset | None, has_ols: bool) -> None:
        self.solver = solver
        self.folds = folds
        self.rows = rows
        self.has_ols = has_ols

    @property
    def row_count(self) -> int:
        return self.folds.grams.total.n

    def default_grid(self) -> Floats:
        return self._whole_path.default_grid(self.folds.grams.n)

    def longer_grid(self, alphas: Floats) -> Floats | None:
        return self._whole_path.longer_grid(alphas)

    def k_fold(self, candidates: Candidates) -> Assessment:
        whole = self._whole_path
        mapper = ordered_map if self.folds.grams.layout.width >= _THREADS_FROM else map
        with one_blas_thread():
            by_fold = list(mapper(partial(self._fold_loss, whole, candidates.alphas), self.folds.splits()))
        mse = np.array([loss.mse for loss in by_fold])
        weights = np.array([loss.weight for loss in by_fold])
        fewest_training_rows = self.row_count - max(self.folds.sizes)
        return Assessment(
            losses=pooled_over_folds(mse, weights, candidates.reference),
            has_ols=self.has_ols and fewest_training_rows >= whole.rank,
            error=max(whole.error, *(loss.error for loss in by_fold)),
        )

    def leave_one_out(self, candidates: Candidates) -> Assessment:
        assert self.rows
        over = over_blocks(self.rows.under(self.folds.grams.layout))
        whole = self._full_path()
        losses = self.solver.leave_one_out(whole, over, candidates)
        return Assessment(losses=losses, has_ols=self.has_ols, error=whole.error)

    def gcv(self, candidates: Candidates) -> Assessment:
        whole = self._full_path()
        losses = self.solver.gcv(whole, self.folds.grams, candidates)
        return Assessment(losses=losses, has_ols=self.has_ols, error=whole.error)

    def _full_path(self) -> P:
        return self.solver.path(self.folds.grams.total, self.folds.grams.epsilons)

    @cached_property
    def _whole_path(self) -> SolvedPath:
        return self.solver.quick_path(self.folds.grams.total, self.folds.grams.epsilons)

    def _fold_loss(self, whole: SolvedPath, alphas: Floats, split: GramSplit) -> _FoldLoss:
        """For y as the whole scales it, which a training set may do otherwise."""
        trained = self.solver.quick_path(split.train, self.folds.grams.epsilons)
        mse, error = held_out_mse(trained, split.test, alphas)
        rescaling = whole.coordinates.scale[RESPONSE] / trained.coordinates.scale[RESPONSE]
        return _FoldLoss(mse=mse * rescaling**2, weight=split.test.weight, error=max(trained.error, error))


def held_out_mse(trained: SolvedPath, test: Gram, alphas: Floats) -> tuple[Floats, float]:
    """By alpha, in the path's coordinates; and the worst relative error that the held-out Gram could cause."""
    test = test.moved(trained.coordinates)
    squares = np.empty(len(alphas))
    slack = np.empty(len(alphas))
    for start in range(0, len(alphas), _ALPHAS_AT_A_TIME):
        span = slice(start, start + _ALPHAS_AT_A_TIME)
        squares[span], slack[span] = _residual_squares(trained, test, alphas[span])
    with np.errstate(over="ignore"):
        error = np.max(slack / np.maximum(squares, _SMALLEST_SQUARES))
    return squares / test.products.hi[ONES, ONES], float(error)


@dataclass(frozen=True, eq=False)
class PathResiduals:
    """A path's solutions at some alphas, as the `mix` that gives their residuals. It keeps nothing else of the path."""

    coordinates: Coordinates
    mix: DD

    @staticmethod
    def of(trained: SolvedPath, alphas: Floats) -> PathResiduals:
        return PathResiduals(trained.coordinates, residual_combinations(trained.refined_slopes(alphas)))

    def residuals(self, block: Block) -> Floats:
        """(n, alphas), in the units of the block's y."""
        return np.asarray(project(block, self.coordinates, self.mix) / self.coordinates.scale[RESPONSE])


def _residual_squares(trained: SolvedPath, test: Gram, alphas: Floats) -> tuple[Floats, Floats]:
    mix = residual_combinations(DD.of(trained.slopes(alphas)))
    if not test.is_exact:
        return _squares_about_the_best(test, mix.hi)
    squares, slack = test.squared_norms(mix)
    terms = np.abs(mix.hi) @ np.sqrt(test.products.hi.diagonal())
    cancels = terms > FLOAT64_CANCELLATION * np.sqrt(squares)
    if cancels.any():
        refined = residual_combinations(trained.refined_slopes(alphas[cancels]))
        squares[cancels] = test.exact_squared_norms(refined)[0]
    return squares, slack


def _squares_about_the_best(test: Gram, mix: Floats) -> tuple[Floats, Floats]:
    """r'G r for each row r of `mix`, and its error, as a'G a + 2 d'G a + d'G d, where a is the best r and d = r - a.

    Only G a cancels, so only that is formed in double-double.
    """
    products = test.in_full()
    best = mix[np.einsum("ij,ij->i", mix @ products.hi, mix).argmin()]
    with_best = (DD.of(best[None]) @ products).hi[0]
    steps = mix - best
    squares = best @ with_best + 2 * (steps @ with_best) + np.einsum("ij,ij->i", steps @ products.hi, steps)
    slack = (np.square(mix) + _FLOAT64_ERRORS * np.square(steps)) @ np.square(test.error)
    return np.maximum(squares, 0.0), slack
