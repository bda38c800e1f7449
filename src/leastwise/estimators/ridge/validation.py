"""Exact K-fold and leave-one-out errors along the path, from grams."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.estimators.estimate import Sums
from leastwise.estimators.ridge.curve import Curve, from_folds, from_losses, loss_sums, with_ols
from leastwise.estimators.ridge.path import FLOAT64_CANCELLATION, Path, path
from leastwise.estimators.ridge.spectrum import Penalty
from leastwise.estimators.ridge.tall import OverBlocks, squared_norms
from leastwise.threads import one_blas_thread, ordered_map

_LOO_CELLS = 2**16  # rows x alphas at a time, to stay in the cache
_ALPHAS_AT_A_TIME = 256
_THREADS_FROM = 100  # columns from which folds are worth a thread each
_ALONE = 1e-11  # a row with 1 - leverage under this is one that least squares fits by itself


@dataclass(frozen=True, eq=False)
class Folds:
    """The number of rows in each fold, and a function that gives the gram of a run of the folds."""

    sizes: list[int]
    gram_of_folds: Callable[[range], Gram]

    @staticmethod
    def of(grams: list[Gram]) -> Folds:
        return Folds([gram.n for gram in grams], lambda run: added(grams[k] for k in run))

    def splits(self) -> Iterator[tuple[Gram, Gram]]:
        """Each fold's training and held-out grams, with O(log K) of them in memory at a time.

        A training set is a sum of other folds: subtracting would let a held-out outlier cancel digits.
        """
        first, second = _halves(range(len(self.sizes)))
        return self._splits(None, first, second)

    def _splits(self, outside: Gram | None, first: range, second: range) -> Iterator[tuple[Gram, Gram]]:
        grams = (self.gram_of_folds(first), self.gram_of_folds(second))
        for run, own, other in zip((first, second), grams, reversed(grams), strict=True):
            train = added((outside, other))
            if len(run) == 1:
                yield train, own
            else:
                yield from self._splits(train, *_halves(run))


def _halves(run: range) -> tuple[range, range]:
    middle = len(run) // 2
    return run[:middle], run[middle:]


@dataclass(frozen=True, eq=False)
class _Loss:
    mse: Floats
    weight: float
    error: float


def k_fold(
    folds: Folds, precision: Floats, penalty: Penalty, alphas: Floats, y_scale: float, has_ols: bool
) -> tuple[Curve, float]:
    """The curve for y times `y_scale`, and its estimated relative error."""

    def loss(split: tuple[Gram, Gram]) -> _Loss:
        train, test = split
        trained = path(train, precision, penalty)
        mse, error = held_out_mse(trained, test, with_ols(alphas))
        rescaled = mse * (y_scale / trained.coordinates.scale[-1]) ** 2
        return _Loss(mse=rescaled, weight=test.weight, error=max(trained.error, error))

    mapper = ordered_map if len(precision) >= _THREADS_FROM else map
    with one_blas_thread():
        losses = list(mapper(loss, folds.splits()))
    weights = np.array([one.weight for one in losses])
    curve = from_folds(np.array([one.mse for one in losses]), weights, alphas, has_ols)
    return curve, max(one.error for one in losses)


def held_out_mse(trained: Path, test: Gram, alphas: Floats) -> tuple[Floats, float]:
    """By alpha, in the path's coordinates; and the worst relative error that the held-out gram could cause."""
    test = test.moved(trained.coordinates)
    squares = np.empty(len(alphas))
    slack = np.empty(len(alphas))
    for start in range(0, len(alphas), _ALPHAS_AT_A_TIME):
        span = slice(start, start + _ALPHAS_AT_A_TIME)
        squares[span], slack[span] = _residual_squares(trained, test, alphas[span])
    return squares / test.products.hi[0, 0], float(np.max(slack / np.maximum(squares, 1e-300)))


def _residual_squares(trained: Path, test: Gram, alphas: Floats) -> tuple[Floats, Floats]:
    mix = _residual_mix(DD.of(trained.slopes(alphas)))
    squares, slack = test.squared_norms(mix)
    terms = np.abs(mix.hi) @ np.sqrt(test.products.hi.diagonal())
    cancels = terms > FLOAT64_CANCELLATION * np.sqrt(squares)
    if test.is_exact and cancels.any():
        refined = _residual_mix(trained.refined_slopes(alphas[cancels]))
        squares[cancels] = squared_norms(test, refined)[0]
    return squares, slack


def _residual_mix(slopes: DD) -> DD:
    """The combinations of [1 X y] that give the residuals."""
    count = len(slopes.hi)
    return DD(np.column_stack([-slopes.hi, np.ones(count)]), np.column_stack([-slopes.lo, np.zeros(count)]))


def leave_one_out(trained: Path, over: OverBlocks, alphas: Floats, has_ols: bool) -> Curve:
    sums = over(partial(_left_out_losses, LeftOut.along(trained, with_ols(alphas))))
    return from_losses("loo", sums, alphas, has_ols)


@dataclass(frozen=True, eq=False)
class LeftOut:
    """A row's residual and 1 - leverage are each that of least squares plus what ridge gives back, so nothing cancels.

    With u its entries of U, they are e + u @ (lost * signal) and (1 - h) + w u^2 @ lost. `given_back` and `freed`
    are those right-hand factors, (components + 1, alphas), with a last row of ones for e and for 1 - h.
    """

    trained: Path
    given_back: Floats
    freed: Floats

    @staticmethod
    def along(trained: Path, alphas: Floats) -> LeftOut:
        lost = trained.spectrum.lost(alphas)
        ones = np.ones(len(alphas))
        return LeftOut(
            trained=trained,
            given_back=np.vstack([lost * trained.spectrum.signal[:, None], ones]),
            freed=np.vstack([lost, ones]),
        )

    def of(self, block: Block) -> tuple[Floats, Floats]:
        """Each row's leave-one-out residual and its 1 - leverage, both (n, alphas)."""
        weights = self.trained.coordinates.weighed(block.picked_weights())
        rotated = self.trained.rotated(block)
        squares = np.square(rotated) * weights[:, None]
        squares[:, -1] = 0.0
        squares[:, -1] = 1 - squares.sum(axis=1)
        alone = squares[:, -1] < _ALONE
        rotated[alone, -1] = 0.0
        squares[alone, -1] = 0.0
        not_free = slice(self.trained.spectrum.free, None)
        residuals = rotated[:, not_free] @ self.given_back
        rest = squares[:, not_free] @ self.freed
        with np.errstate(invalid="ignore", divide="ignore"):
            residuals /= rest
        return residuals, rest


def _left_out_losses(left_out: LeftOut, block: Block) -> Sums:
    rows = block.picked(np.arange(block.length))
    step = max(_LOO_CELLS // left_out.freed.shape[1], 64)

    def losses(start: int) -> Sums:
        part = replace(block, rows=rows[start : start + step])
        residuals = left_out.of(part)[0]
        weights = left_out.trained.coordinates.weighed(part.picked_weights())
        return loss_sums(np.square(residuals, out=residuals), weights)

    total: Sums = added(map(losses, range(0, block.n, step)))
    return total
