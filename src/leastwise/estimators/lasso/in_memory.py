"""Choose alpha and fit, on rows held in memory."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import ONES, PREDICTORS, SLOPES
from leastwise.errors import LeastwiseError, option
from leastwise.estimators.estimate import Estimate
from leastwise.estimators.lasso import reported
from leastwise.estimators.lasso.net import Net, grid, longer_grid, way_down
from leastwise.estimators.lasso.rows import HeldRows, TrainingRows
from leastwise.estimators.lasso.solution import NOT_REACHED, LassoSolution
from leastwise.estimators.lasso.tracing import Folded, Trace, needs_folds, trace
from leastwise.estimators.penalised import PATH_TERMS, CoefficientPath, Fitted
from leastwise.estimators.ridge.penalty import Penalty
from leastwise.estimators.units import user_units
from leastwise.estimators.validation import neighbours
from leastwise.estimators.validation.row_splits import RowSplits
from leastwise.estimators.validation.search import Search
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.grams import Grams
from leastwise.threads import one_blas_thread

MAX_FREE_CELLS = 2 * 10**7  # unpenalised columns x (rows + columns), which each fold holds


def fit(
    grams: Grams, rows: CodedDataset, search: Search, penalty: Penalty, net: Net, *, is_dense: bool
) -> Fitted[LassoSolution]:
    """`grams` holds no sums here, only the layout and the counts."""
    plan = search.fold_plan
    if search.scheme and not plan:
        raise needs_folds()
    _check_free_columns(len(penalty.unpenalized), grams)
    pieces = rows.pieces()
    held = (HeldRows.dense if is_dense else HeldRows.sparse)([piece.block for piece in pieces], grams.epsilons, penalty)
    every_row = np.ones(len(held.weights), dtype=np.bool_)
    with one_blas_thread():
        whole = TrainingRows.of(held, penalty, net, every_row, ~every_row)
        alphas = _alphas(whole, search)
        folds = _folded(held, penalty, net, RowSplits.of(pieces, plan) if plan else None)
        is_own_grid = search.alpha is None and search.grid is None
        traced = trace(whole, folds, np.unique(alphas[alphas > 0])[::-1], may_stop=is_own_grid)
        selection, _ = search.select(traced)
        if is_own_grid and is_dense and selection.curve and selection.curve.is_still_falling:
            traced = trace(whole, folds, longer_grid(alphas)[::-1], may_stop=True)
            selection, _ = search.select(traced)
        near = traced.points[np.count_nonzero(traced.alphas >= selection.alpha) - 1]
        estimate, error = reported.fit_at(whole, penalty, selection.alpha, near, grams)
        residuals = whole.residuals(whole.values_of(estimate.slopes.hi))
        gradient = whole.gradient(residuals)[PREDICTORS]
        curve = selection.search_curve
        path, counts = _path(whole, traced, curve.alphas if curve else alphas, estimate, selection.alpha)
    if plan:
        selection = replace(
            selection, dependence=neighbours.dependence(residuals * np.sqrt(whole.shares), pieces, plan)
        )
    full_l1 = whole.rates.full_l1[PREDICTORS]
    solution = LassoSolution(
        penalty=penalty,
        selection=selection,
        estimate=estimate,
        net=net,
        path=path,
        counts=counts,
        pulls=np.divide(gradient, full_l1, out=np.zeros(len(gradient)), where=full_l1 > 0),
    )
    return Fitted(grams, solution, error)


def _check_free_columns(count: int, grams: Grams) -> None:
    most = MAX_FREE_CELLS // (grams.counts.used + grams.layout.width)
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
    heaviest = whole.rates.heaviest(whole.gradient(whole.response))
    return grid(heaviest) if search.alpha is None else way_down(heaviest, search.alpha)


def _folded(held: HeldRows, penalty: Penalty, net: Net, splits: RowSplits | None) -> Folded:
    def training(fold: int) -> TrainingRows:
        assert splits
        return TrainingRows.of(held, penalty, net, *splits.masks(fold))

    weights = np.array([held.weights[split.test].sum() for split in splits or ()])
    return Folded(count=len(weights), training=training, weights=weights)


def _path(
    whole: TrainingRows, traced: Trace, alphas: Floats, estimate: Estimate, alpha: float
) -> tuple[CoefficientPath, Ints]:
    """Of the terms that the fit kept, and then of those that were strongest anywhere; and the counts of slopes."""
    strength = np.zeros(len(estimate.coef))
    for point in traced.points:
        strength[point.columns] = np.maximum(strength[point.columns], np.abs(point.values))
    strength[whole.free.columns] = np.inf
    strength[estimate.coef != 0] += strength[np.isfinite(strength)].max(initial=0.0) + 1
    strength[ONES] = 0.0
    strongest = np.argsort(-strength, kind="stable")[:PATH_TERMS]
    columns = np.append(ONES, np.sort(strongest[strength[strongest] > 0]))

    points = dict(zip(traced.alphas.tolist(), traced.points, strict=True))
    coef = np.full((len(alphas), len(columns)), np.nan)
    counts = np.full(len(alphas), NOT_REACHED)
    for k, each in enumerate(alphas.tolist()):
        if each == alpha:
            own = estimate.coef
        elif each in points:
            own = user_units(whole.slopes(points[each]), whole.held.coordinates)
        else:
            continue
        coef[k] = own[columns]
        counts[k] = np.count_nonzero(own[SLOPES])
    return CoefficientPath(alphas, columns, coef), counts
