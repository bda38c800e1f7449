"""Ridge's held-out errors for many responses at once. One spectrum of X serves them all, in each training set.

With the columns of z @ W orthonormal in the training rows, a response whose products with [1 X] are g has the whitened
coefficients a = W'g. At any alpha its slopes are W c, where c = filter_factors(alpha) * a. With H = W'G W and h = W'g
in the held-out rows, their RSS is y'y - 2 c'h + c'H c: one matrix product for each grid point.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.block import Block, DenseColumns
from leastwise.core.bordered_gram import BorderedGram
from leastwise.core.gram import FAST_NOISE, Gram
from leastwise.core.jit import Floats
from leastwise.estimation.estimate import OverBlocks
from leastwise.passes.folds import require_folds
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge.leave_one_out import MIN_ONE_LESS_LEVERAGE, PressPath, PressSums, gcv_losses
from leastwise.penalised.ridge.primal import RidgeSolver
from leastwise.penalised.ridge.spectrum import Spectrum
from leastwise.penalised.ridge.svd_path import svd_path
from leastwise.threads import one_blas_thread, ordered_map
from leastwise.validation.from_grams import FoldGrams, GramSplit
from leastwise.validation.schemes import Candidates, Losses, LossSums, pooled_over_folds

_FLOAT64_NOISE = 4 * FAST_NOISE  # of a fast Gram, and of the products with it
_CELLS_AT_A_TIME = 2**18  # rows x responses, to stay in the cache
_FEWEST_ROWS_AT_A_TIME = 256


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedPath:
    """The ridge path of every response of a `gram`. `basis` is W, (q, rank), with its unpenalised columns first."""

    gram: BorderedGram
    spectrum: Spectrum
    basis: Floats

    @staticmethod
    def of(gram: BorderedGram, epsilons: Floats, penalty: Penalty) -> SharedPath:
        path = RidgeSolver(penalty).spectral_path(gram.gram(0), epsilons)
        return SharedPath(gram=gram, spectrum=path.spectrum, basis=np.hstack([path.free_basis, path.components]))

    @cached_property
    def whitened_coef(self) -> Floats:
        """The whitened coefficients W'g, (responses, rank)."""
        return self.gram.with_x.hi @ self.basis

    def residual_factors(self, alphas: Floats) -> Floats:
        """The share of each whitened coefficient that is shrunk away, alpha / (s^2 + alpha): (alphas, rank)."""
        return np.hstack([np.zeros((len(alphas), self.spectrum.free_count)), self.spectrum.residual_factors(alphas).T])

    def filter_factors(self, alphas: Floats) -> Floats:
        """The filter factors s^2 / (s^2 + alpha), or 1 for an unpenalised column: (alphas, rank)."""
        return np.hstack([np.ones((len(alphas), self.spectrum.free_count)), self.spectrum.filter_factors(alphas).T])

    def spectrum_of(self, response: int, rss: float) -> Spectrum:
        return replace(self.spectrum, signal=self.whitened_coef[response, self.spectrum.free_count :], rss=rss)

    def term_squares(self, gram: BorderedGram) -> Floats:
        """The sum of the squares of the terms that make each column of z @ W, in this `gram`'s rows: (rank,)."""
        return np.asarray(gram.square.hi.diagonal() @ np.square(self.basis))

    @property
    def error(self) -> float:
        """The relative error of the whitened coefficients, which are formed in float64."""
        return FAST_NOISE * float(self.term_squares(self.gram).sum())


@dataclass(frozen=True, eq=False)
class ResponseLosses:
    """The `losses` of each response, along its grid and then at least squares; and their estimated relative errors."""

    losses: list[Losses]
    errors: Floats


def padded_grids(grids: Sequence[Floats]) -> Floats:
    """The grids as (responses, points): each padded with its last alpha, then 0. A shared grid has one row."""
    if all(grid is grids[0] for grid in grids):
        grids = grids[:1]
    longest = max(map(len, grids))
    return np.array([np.concatenate([grid, np.full(longest - len(grid), grid[-1]), [0.0]]) for grid in grids])


def _grid_points(grid: Floats, alphas: Floats) -> list[int]:
    """The positions of a grid's own alphas among the padded ones, and then that of least squares."""
    return [*range(len(grid)), alphas.shape[1] - 1]


@dataclass(frozen=True, eq=False)
class _FoldLosses:
    """One fold's held-out MSE and weight, and the estimated relative error of each response's MSE."""

    mse: Floats  # (responses, points), scaled
    weight: float
    errors: Floats


def k_fold(
    folds: FoldGrams, whole: SharedPath, epsilons: Floats, penalty: Penalty, grids: list[Floats]
) -> ResponseLosses:
    """Each response's k-fold losses, from the folds' Grams alone, in O(folds (q^3 + points responses q^2))."""
    require_folds(len(folds.sizes))
    alphas = padded_grids(grids)
    with one_blas_thread():
        by_fold = list(ordered_map(partial(_fold_losses, whole, epsilons, penalty, alphas), folds.splits()))
    mse = np.array([fold.mse for fold in by_fold])
    weights = np.array([fold.weight for fold in by_fold])
    losses = [
        pooled_over_folds(mse[:, k, _grid_points(grid, alphas)], weights, len(grid)) for k, grid in enumerate(grids)
    ]
    return ResponseLosses(losses, np.max([fold.errors for fold in by_fold], axis=0))


def _fold_losses(
    whole: SharedPath, epsilons: Floats, penalty: Penalty, alphas: Floats, split: GramSplit
) -> _FoldLosses:
    """One fold's losses, with each y scaled as in the `whole`, though its training set may scale it otherwise."""
    count = whole.gram.count
    train = bordered(split.train).for_solving(centred=penalty.centred)
    trained = SharedPath.of(train, epsilons, penalty)
    test = bordered(split.test).moved(train.coordinates)
    basis = trained.basis
    products = basis.T @ (test.square.symmetrised().hi @ basis)
    twice_with_y = 2 * (test.with_x.hi @ basis)
    term_squares = trained.term_squares(test)
    squares = np.empty((count, alphas.shape[1]))
    abs_error = np.empty(squares.shape)
    shrunk = np.empty(twice_with_y.shape)
    linear_term = np.empty(twice_with_y.shape)
    for position, at_position in enumerate(alphas.T):
        np.multiply(trained.whitened_coef, trained.filter_factors(at_position), out=shrunk)
        np.matmul(shrunk, products, out=linear_term)
        linear_term -= twice_with_y
        squares[:, position] = test.squares.hi + np.einsum("ij,ij->i", linear_term, shrunk)
        abs_error[:, position] = _FLOAT64_NOISE * (test.squares.hi + np.square(shrunk, out=shrunk) @ term_squares)
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = np.where(abs_error > 0, abs_error / np.maximum(squares, 0.0), 0.0).max(axis=1)
    rescaling = whole.gram.coordinates.scale[test.q :] / train.coordinates.scale[test.q :]
    mse = np.maximum(squares, 0.0) * np.square(rescaling)[:, None] / test.scaled_weight
    return _FoldLosses(mse, split.test.weight, np.maximum(errors, trained.error))


def bordered(gram: Gram) -> BorderedGram:
    """The Gram cast to the `BorderedGram` that it is. The folds carry those of `bordered_grams` as any other."""
    return cast(BorderedGram, gram)


def gcv(whole: SharedPath, rss: Floats, n: int, grids: list[Floats]) -> ResponseLosses:
    """Each response's losses by generalised cross-validation. `rss` is that of least squares."""
    losses = [
        gcv_losses(
            whole.spectrum_of(k, rss[k]), Candidates(np.append(grid, 0.0), len(grid)), n, whole.gram.scaled_weight
        )
        for k, grid in enumerate(grids)
    ]
    return ResponseLosses(losses, np.full(len(grids), whole.error))


def leave_one_out(
    over: OverBlocks, whole: SharedPath, epsilons: Floats, penalty: Penalty, rss: Floats, grids: list[Floats]
) -> ResponseLosses:
    """Each response's leave-one-out losses, as in `ridge.leave_one_out`, in O(n q) for each response and alpha.

    A leverage near 1 is taken to be 1. If it proves not to be, the errors are infinite, so each is fitted singly.
    """
    alphas = padded_grids(grids)
    found: PressSums = over(_LeftOutLosses(whole, alphas))
    sums = found.sums
    losses = []
    for k, grid in enumerate(grids):
        cells = (k, _grid_points(grid, alphas))
        of_response = replace(
            sums, losses=sums.losses[cells], squares=sums.squares[cells], times_reference=sums.times_reference[cells]
        )
        losses.append(of_response.averaged(len(grid)))
    term_squares = whole.gram.squares.hi + np.square(whole.whitened_coef) @ whole.term_squares(whole.gram)
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = np.where(term_squares > 0, np.sqrt(whole.error * FAST_NOISE * term_squares / rss), 0.0)
    if found.has_high_leverage and not _has_only_full_leverage(over, whole.gram, epsilons, penalty):
        errors[:] = np.inf
    return ResponseLosses(losses, np.maximum(errors, whole.error))


def _has_only_full_leverage(over: OverBlocks, gram: BorderedGram, epsilons: Floats, penalty: Penalty) -> bool:
    """Whether every row of high leverage is fitted exactly, as one that has a level to itself is, and is no outlier."""
    left_out = PressPath.along(svd_path(gram.gram(0), epsilons, penalty), np.zeros(1))
    high = left_out.find_high_leverage(lambda compute: over(partial(_with_one_response, compute, gram.q)))
    return high is None or not (high.whole_path.exact_least_squares(high.block)[0].any() or high.outliers().any())


def _with_one_response(compute: Callable[[Block], Any], q: int, block: Block) -> Any:
    *of_x, first = (part for span, part in zip(block.spans(), block.parts, strict=True) if span.start <= q)
    return compute(replace(block, parts=(*of_x, DenseColumns(first.dense().hi[:, :1]))))


@dataclass(frozen=True, eq=False)
class _LeftOutLosses:
    """The sums over a block of [X Y] of the losses (residual / (1 - leverage))^2, as (responses, points) arrays."""

    path: SharedPath
    alphas: Floats

    def __call__(self, block: Block) -> PressSums:
        step = max(_CELLS_AT_A_TIME // self.path.gram.count, _FEWEST_ROWS_AT_A_TIME)
        step = -(-block.n // max(block.n // step, 1))
        total: PressSums = added(self._of_rows(rows) for _, rows in block.runs(step))
        return total

    def _of_rows(self, block: Block) -> PressSums:
        path = self.path
        gram = path.gram
        weights = gram.coordinates.scale_weights(block.picked_weights())
        z = block.shifted(gram.coordinates.origin, gram.coordinates.scale)
        rotated = z[:, : gram.q] @ path.basis
        residuals = z[:, gram.q :] - rotated @ path.whitened_coef.T
        leverages = np.square(rotated) * weights[:, None]
        one_less_leverage = 1 - leverages.sum(axis=1, keepdims=True)
        has_full_leverage = one_less_leverage[:, 0] < MIN_ONE_LESS_LEVERAGE
        residuals[has_full_leverage] = 0.0
        one_less_leverage[has_full_leverage] = 0.0

        def losses_at(alphas: Floats) -> Floats:
            lost = path.residual_factors(alphas)
            losses = rotated @ (path.whitened_coef * lost).T
            losses += residuals
            with np.errstate(invalid="ignore", divide="ignore"):
                losses *= 1 / (one_less_leverage + leverages @ lost.T)
            return np.asarray(np.square(losses, out=losses))

        reference = losses_at(self.alphas[:, -1])
        weighted_reference = reference * weights[:, None]
        sums = np.empty((3, gram.count, self.alphas.shape[1]))
        for position, alphas in enumerate(self.alphas.T):
            losses = losses_at(alphas) if position < self.alphas.shape[1] - 1 else reference
            sums[0, :, position] = weights @ losses
            sums[1, :, position] = np.einsum("ij,ij->j", losses, weighted_reference)
            sums[2, :, position] = weights @ np.square(losses, out=losses)
        total, times_reference, squares = sums
        loss_sums = LossSums(
            units=block.n, weight=weights.sum(), losses=total, squares=squares, times_reference=times_reference
        )
        return PressSums(loss_sums, has_high_leverage=bool(has_full_leverage.any()))
