"""The paths of the whole and of each fold, on rows in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, option
from leastwise.penalised.lasso.descent import CoordinateDescent
from leastwise.penalised.lasso.optimum import not_converged
from leastwise.penalised.lasso.rows import Point, TrainingRows
from leastwise.penalised.lasso.screening import Crowded, Screening
from leastwise.threads import ordered_map
from leastwise.validation.losses import Candidates, pooled_over_folds, where_reached
from leastwise.validation.validator import Assessment, Validator

_FOLDS_AT_A_TIME = 16
_ALPHAS_AT_A_TIME = 2  # of coordinate descent, between looks at the held-out error
_CLEARLY_WORSE = 1.02  # times the least error
_WELL_BELOW = 0.7  # times the best alpha


@dataclass(frozen=True, eq=False, kw_only=True)
class Folded:
    """`training` makes that of one of the `count` folds."""

    count: int
    training: Callable[[int], TrainingRows]
    weights: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Trace(Validator):
    """The whole's `points`, and `mse` as (folds, alphas), at the falling `alphas` that every path reached."""

    alphas: Floats
    points: list[Point]
    mse: Floats
    fold_weights: Floats
    rows: int

    @property
    def row_count(self) -> int:
        return self.rows

    def default_grid(self) -> Floats:
        return self.alphas[::-1].copy()

    def k_fold(self, candidates: Candidates) -> Assessment:
        """An alpha that was not reached has no error, and nor has least squares."""
        mse = where_reached(self.mse, self.alphas, candidates.alphas)
        return Assessment(pooled_over_folds(mse, self.fold_weights, candidates.reference), has_ols=False)

    def leave_one_out(self, candidates: Candidates) -> Assessment:
        raise needs_folds()

    def gcv(self, candidates: Candidates) -> Assessment:
        raise needs_folds()


def needs_folds() -> LeastwiseError:
    return LeastwiseError(
        "With so many columns the lasso can come near to passing through every row, and GCV then misleads. "
        f"Give a number of folds, such as {option('cv', 10)}."
    )


def trace(whole: TrainingRows, folds: Folded, alphas: Floats, *, stop_below: float = 0.0) -> Trace:
    """Along falling `alphas`. Under `stop_below`, coordinate descent ends once the held-out error has clearly risen."""
    if whole.held.is_dense:
        try:
            return _trace(Screening, whole, folds, alphas, step=len(alphas), stop_below=0.0)
        except Crowded:
            pass
    return _trace(CoordinateDescent, whole, folds, alphas, step=_ALPHAS_AT_A_TIME, stop_below=stop_below)


def _trace(
    method: type[Screening | CoordinateDescent],
    whole: TrainingRows,
    folds: Folded,
    alphas: Floats,
    *,
    step: int,
    stop_below: float,
) -> Trace:
    """The first few folds go with the whole, and decide how far the others go."""
    numbers = range(folds.count)
    first = list(ordered_map(folds.training, numbers[:_FOLDS_AT_A_TIME]))
    weights = folds.weights[: len(first)]

    def has_risen(paths: list[list[Point]]) -> bool:
        return bool(first) and alphas[len(paths[0]) - 1] < stop_below and _has_risen(alphas, weights, paths[1:])

    points, *by_fold = _follow(method([whole, *first]), alphas, step, has_risen)
    mse = [[point.mse for point in own] for own in by_fold]
    for start in numbers[_FOLDS_AT_A_TIME::_FOLDS_AT_A_TIME]:
        later = list(ordered_map(folds.training, numbers[start : start + _FOLDS_AT_A_TIME]))
        mse += [[point.mse for point in own] for own in _follow(method(later), alphas[: len(points)], step)]
    count = min([len(points), *map(len, mse)])
    if not count:
        raise not_converged(float(alphas[0]))
    return Trace(
        alphas=alphas[:count],
        points=points[:count],
        mse=np.array([own[:count] for own in mse]).reshape(folds.count, count),
        fold_weights=folds.weights,
        rows=len(whole.shares),
    )


def _follow(
    method: Screening | CoordinateDescent,
    alphas: Floats,
    step: int,
    is_enough: Callable[[list[list[Point]]], bool] = lambda _: False,
) -> list[list[Point]]:
    """Equally many points for each training."""
    paths = method.advance(alphas[:step])
    for start in range(step, len(alphas), step):
        if min(map(len, paths)) < start or is_enough(paths):
            break
        paths = [own + more for own, more in zip(paths, method.advance(alphas[start : start + step]), strict=True)]
    count = min(map(len, paths))
    return [own[:count] for own in paths]


def _has_risen(alphas: Floats, weights: Floats, by_fold: list[list[Point]]) -> bool:
    errors = weights @ np.array([[point.mse for point in own] for own in by_fold])
    best = errors.argmin()
    last = len(errors) - 1
    return bool(errors[last] > _CLEARLY_WORSE * errors[best] and alphas[last] < _WELL_BELOW * alphas[best])
