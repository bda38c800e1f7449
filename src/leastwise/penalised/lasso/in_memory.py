"""Cross-validate and fit the lasso on rows held in memory, by the paths of all the rows and of each fold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, SLOPES
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, option
from leastwise.estimation.estimate import Estimate, user_units
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.grams import Grams
from leastwise.penalised.lasso import exact_solution
from leastwise.penalised.lasso.coordinate_descent import CoordinateDescent
from leastwise.penalised.lasso.elastic_net import (
    USUAL_RANGE,
    ElasticNetOptions,
    grid,
    grid_down_to,
    inaccurate_positions,
    longer_grid,
)
from leastwise.penalised.lasso.exact_solution import not_converged
from leastwise.penalised.lasso.result import NOT_REACHED, CountedPath, LassoSolution
from leastwise.penalised.lasso.rows import PathPoint, RowsInMemory, TrainingRows
from leastwise.penalised.lasso.screening import WorkingSetMethod, WorkingSetTooLarge
from leastwise.penalised.problem import Penalty
from leastwise.penalised.solution import PATH_TERMS, Fitted
from leastwise.threads import one_blas_thread, ordered_map
from leastwise.validation import row_splits
from leastwise.validation.row_splits import RowSplits
from leastwise.validation.schemes import Assessment, Candidates, Validator, pooled_over_folds, values_at_alphas
from leastwise.validation.search import Search, omitted_columns, squared_scores

_FOLDS_AT_A_TIME = 16
_ALPHAS_AT_A_TIME = 2  # of coordinate descent, between looks at the held-out error
_CLEARLY_WORSE = 1.02  # times the least error
_WELL_BELOW = 0.7  # times the best alpha

MAX_FREE_CELLS = 2 * 10**7  # unpenalised columns x (rows + columns), which each fold holds
_ENTRY_RATIO = 10  # the alpha at which a column enters, over the one that leaves it nine tenths of its effect
_JUST_ENTERED = 1.01  # times the least alpha, which is the entry alpha of every column that is active there


@dataclass(frozen=True, eq=False, kw_only=True)
class Folds:
    """The `count` folds, and their held-out `weights`. `training` makes one fold's training set."""

    count: int
    training: Callable[[int], TrainingRows]
    weights: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class SolvedPaths(Validator):
    """The paths at the falling `alphas` that all reached: `points` on all the rows, and `mse`, (folds, alphas)."""

    alphas: Floats
    points: list[PathPoint]
    mse: Floats
    fold_weights: Floats
    rows: int

    @property
    def row_count(self) -> int:
        return self.rows

    def default_grid(self) -> Floats:
        return self.alphas[::-1].copy()

    def k_fold(self, candidates: Candidates) -> Assessment:
        """The pooled held-out errors. An alpha that was not reached has none, and nor has least squares."""
        mse = values_at_alphas(self.mse, self.alphas, candidates.alphas)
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


def solve_paths(whole: TrainingRows, folds: Folds, alphas: Floats, *, stop_below: float = 0.0) -> SolvedPaths:
    """Solve every path along falling `alphas`: by working sets if the rows allow, and else by coordinate descent.

    Under `stop_below`, coordinate descent ends once the held-out error has clearly risen.
    """
    if whole.data.is_dense:
        try:
            return _solve_paths_by(WorkingSetMethod, whole, folds, alphas, step=len(alphas), stop_below=0.0)
        except WorkingSetTooLarge:
            pass
    return _solve_paths_by(CoordinateDescent, whole, folds, alphas, step=_ALPHAS_AT_A_TIME, stop_below=stop_below)


def _solve_paths_by(
    method: type[WorkingSetMethod | CoordinateDescent],
    whole: TrainingRows,
    folds: Folds,
    alphas: Floats,
    *,
    step: int,
    stop_below: float,
) -> SolvedPaths:
    """Solve every path by one method. The first few folds go with all the rows, and decide how far the others go."""
    numbers = range(folds.count)
    first = list(ordered_map(folds.training, numbers[:_FOLDS_AT_A_TIME]))
    weights = folds.weights[: len(first)]

    def has_risen(paths: list[list[PathPoint]]) -> bool:
        return bool(first) and alphas[len(paths[0]) - 1] < stop_below and _has_risen(alphas, weights, paths[1:])

    points, *by_fold = _follow(method([whole, *first]), alphas, step, has_risen)
    mse = [[point.mse for point in path] for path in by_fold]
    for start in numbers[_FOLDS_AT_A_TIME::_FOLDS_AT_A_TIME]:
        later = list(ordered_map(folds.training, numbers[start : start + _FOLDS_AT_A_TIME]))
        mse += [[point.mse for point in path] for path in _follow(method(later), alphas[: len(points)], step)]
    count = min([len(points), *map(len, mse)])
    if not count:
        raise not_converged(float(alphas[0]))
    return SolvedPaths(
        alphas=alphas[:count],
        points=points[:count],
        mse=np.array([path[:count] for path in mse]).reshape(folds.count, count),
        fold_weights=folds.weights,
        rows=len(whole.train_weights),
    )


def _follow(
    method: WorkingSetMethod | CoordinateDescent,
    alphas: Floats,
    step: int,
    is_enough: Callable[[list[list[PathPoint]]], bool] = lambda _: False,
) -> list[list[PathPoint]]:
    """Advance `step` alphas at a time until a path fails or `is_enough`, and return equally long paths."""
    paths = method.advance(alphas[:step])
    for start in range(step, len(alphas), step):
        if min(map(len, paths)) < start or is_enough(paths):
            break
        paths = [path + more for path, more in zip(paths, method.advance(alphas[start : start + step]), strict=True)]
    count = min(map(len, paths))
    return [path[:count] for path in paths]


def _has_risen(alphas: Floats, weights: Floats, by_fold: list[list[PathPoint]]) -> bool:
    errors = weights @ np.array([[point.mse for point in path] for path in by_fold])
    best = errors.argmin()
    last = len(errors) - 1
    return bool(errors[last] > _CLEARLY_WORSE * errors[best] and alphas[last] < _WELL_BELOW * alphas[best])


def fit(
    grams: Grams, rows: CodedDataset, search: Search, penalty: Penalty, net: ElasticNetOptions, *, is_dense: bool
) -> Fitted[LassoSolution]:
    """Choose alpha and fit. `grams` holds no sums here, only the layout and the counts."""
    plan = search.fold_plan
    if search.scheme and not plan:
        raise needs_folds()
    _check_free_columns(len(penalty.unpenalized), grams)
    pieces = rows.pieces()
    data = (RowsInMemory.dense if is_dense else RowsInMemory.sparse)(
        [piece.block for piece in pieces], grams.epsilons, penalty
    )
    every_row = np.ones(len(data.weights), dtype=np.bool_)
    with one_blas_thread():
        whole = TrainingRows.of(data, penalty, net, every_row, ~every_row)
        alphas = _alphas(whole, search)
        folds = _folds_of(data, penalty, net, RowSplits.of(pieces, plan) if plan else None)
        if search.alpha is None and search.grid is None:
            is_standardised = penalty.standardize is True and penalty.weights is None
            solved = _on_default_grid(whole, folds, search, alphas, is_standardised=is_standardised)
        else:
            solved = solve_paths(whole, folds, np.unique(alphas[alphas > 0])[::-1])
        selection, _ = search.select(solved)
        near = solved.points[np.count_nonzero(solved.alphas >= selection.alpha) - 1]
        estimate, error = exact_solution.fit_at(whole, penalty, selection.alpha, near, grams)
        residuals = whole.residuals(whole.values_of(estimate.slopes.hi))
        gradient = whole.gradient(residuals)[PREDICTORS]
        curve = selection.search_curve
        path = _path(whole, penalty, solved, curve.alphas if curve else alphas, estimate, selection.alpha)
    if plan:
        selection = replace(
            selection, dependence=row_splits.dependence(residuals * np.sqrt(whole.train_weights), pieces, plan)
        )
    full_l1 = whole.rates.full_l1[PREDICTORS]
    solution = LassoSolution(
        penalty=penalty,
        selection=selection,
        estimate=estimate,
        net=net,
        solve_path=lambda: path,  # solved already, so that the fit holds no rows
        kkt_gradient=np.divide(gradient, full_l1, out=np.zeros(len(gradient)), where=full_l1 > 0),
    )
    return Fitted(grams, solution, error)


def _on_default_grid(
    whole: TrainingRows, folds: Folds, search: Search, alphas: Floats, *, is_standardised: bool
) -> SolvedPaths:
    """Solve on the default grid, and lower if dense rows' error still falls or columns in small units were omitted."""
    solved = solve_paths(whole, folds, alphas[::-1], stop_below=np.inf)
    curve = search.select(solved)[0].curve
    if whole.data.is_dense and curve and curve.is_still_falling:
        solved = solve_paths(whole, folds, longer_grid(alphas)[::-1], stop_below=np.inf)
    while not is_standardised and (entry := _entry_alpha_of_omitted(whole, solved)):
        lower = solve_paths(whole, folds, grid(alphas[-1], USUAL_RANGE * entry)[::-1], stop_below=entry / _ENTRY_RATIO)
        if lower.alphas[-1] >= solved.alphas[-1]:
            break
        solved = lower
        if solved.alphas[-1] > entry / _ENTRY_RATIO:  # coordinate descent did not converge, or the grid ended
            break
    return solved


def _entry_alpha_of_omitted(whole: TrainingRows, solved: SolvedPaths) -> float | None:
    """The least entry alpha of the columns that the path never reached but a score test at its best fit calls for."""
    best = solved.points[int((solved.fold_weights @ solved.mse).argmin())]
    residuals = whole.residuals_at(best)
    entries = whole.rates.entry_alphas(whole.gradient(residuals))
    unreached = np.flatnonzero((entries > 0) & (entries < _JUST_ENTERED * solved.alphas[-1]))
    means = whole.train_weights @ whole.data.z * (ONES in whole.problem.free.columns)
    scores = squared_scores(whole.data.z, whole.train_weights * residuals, means)
    squares = whole.rates.full_l1[unreached] ** -2.0
    omitted = unreached[omitted_columns(scores[unreached], squares, len(residuals))]
    return float(entries[omitted].min()) if len(omitted) else None


def can_honour(penalty: Penalty) -> bool:
    """Whether the solvers on rows can honour the bounds: only if they fix the signs of penalised columns."""
    bounds = penalty.bounds
    return bounds is None or (bounds.are_signs and not bounds.is_bounded[list(penalty.unpenalized)].any())


def most_free_columns(grams: Grams) -> int:
    return MAX_FREE_CELLS // (grams.counts.used + grams.layout.width)


def _check_free_columns(count: int, grams: Grams) -> None:
    most = most_free_columns(grams)
    if count > most:
        raise LeastwiseError(
            f"{count:,} columns are unpenalised, over the lasso's limit of {most:,} for data of this size. "
            f"Name fewer in {option('unpenalized')}."
        )


def _alphas(whole: TrainingRows, search: Search) -> Floats:
    if search.grid is not None:
        if not search.grid.any():
            raise LeastwiseError("Alpha 0 is least squares, for which the columns are too many. Give alphas above 0.")
        return search.grid
    alpha_max = whole.rates.alpha_max(whole.gradient(whole.response))
    return grid(alpha_max) if search.alpha is None else grid_down_to(alpha_max, search.alpha)


def _folds_of(data: RowsInMemory, penalty: Penalty, net: ElasticNetOptions, splits: RowSplits | None) -> Folds:
    def training(fold: int) -> TrainingRows:
        assert splits
        return TrainingRows.of(data, penalty, net, *splits.masks(fold))

    weights = splits.held_out_weights(data.weights) if splits else np.zeros(0)
    return Folds(count=len(weights), training=training, weights=weights)


def _accurate_points(whole: TrainingRows, penalty: Penalty, solved: SolvedPaths) -> dict[float, PathPoint]:
    """The path's points by alpha. On dense rows, those that are inaccurate in float64 are solved again exactly."""
    points = dict(zip(solved.alphas.tolist(), solved.points, strict=True))
    if not whole.data.is_dense:
        return points
    for k in inaccurate_positions(solved.alphas, lambda k: whole.is_accurate(solved.alphas[k], solved.points[k])):
        alpha = float(solved.alphas[k])
        try:
            points[alpha] = exact_solution.exact_point(whole, penalty, alpha, solved.points[k])
        except LeastwiseError:
            del points[alpha]
    return points


def _path(
    whole: TrainingRows, penalty: Penalty, solved: SolvedPaths, alphas: Floats, estimate: Estimate, alpha: float
) -> CountedPath:
    """The coefficient path of the terms kept, then of those strongest anywhere."""
    points = _accurate_points(whole, penalty, solved)
    strength = np.zeros(len(estimate.coef))
    for point in points.values():
        strength[point.columns] = np.maximum(strength[point.columns], np.abs(point.values))
    strength[whole.problem.free.columns] = np.inf
    strength[estimate.coef != 0] += strength[np.isfinite(strength)].max(initial=0.0) + 1
    strength[ONES] = 0.0
    strongest = np.argsort(-strength, kind="stable")[:PATH_TERMS]
    columns = np.append(ONES, np.sort(strongest[strength[strongest] > 0]))

    coef = np.full((len(alphas), len(columns)), np.nan)
    counts = np.full(len(alphas), NOT_REACHED)
    for k, each in enumerate(alphas.tolist()):
        if each == alpha:
            all_coef = estimate.coef
        elif each in points:
            all_coef = user_units(whole.slopes(points[each]), whole.data.coordinates)
        else:
            continue
        coef[k] = all_coef[columns]
        counts[k] = np.count_nonzero(np.nan_to_num(all_coef[SLOPES]))
    return CountedPath(alphas, columns, coef, counts)


def held_out_residuals(
    blocks: list[Block],
    epsilons: Floats,
    penalty: Penalty,
    net: ElasticNetOptions,
    falling: Floats,
    splits: RowSplits,
    *,
    is_dense: bool,
) -> list[Floats]:
    """Each split's held-out residuals, in the user's units, at the last of the `falling` alphas.

    Those are the alphas of the fit's own path, so that coordinate descent ends where it did among equal minima.
    """
    data = (RowsInMemory.dense if is_dense else RowsInMemory.sparse)(blocks, epsilons, penalty)

    def training(fold: int) -> TrainingRows:
        return TrainingRows.of(data, penalty, net, *splits.masks(fold))

    def of_fold(fold: int) -> Floats:
        train = training(fold)
        solved = solve_paths(train, Folds(count=0, training=training, weights=np.zeros(0)), falling)
        if len(solved.points) < len(falling):
            raise not_converged(float(falling[-1]))
        residuals = data.z @ np.append(-train.slopes(solved.points[-1]), 1.0)
        return np.asarray(residuals[splits.split(fold).test] / data.coordinates.scale[RESPONSE])

    with one_blas_thread():
        return list(map(of_fold, range(splits.count)))
