"""Fit ridge by the direct solver: from Grams, or from the rows themselves when the columns outnumber them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from leastwise.core.coordinates import ONES, PREDICTORS, SLOPES
from leastwise.core.jit import Ints
from leastwise.estimation.estimate import Estimate
from leastwise.passes.dataset import CodedDataset, Dataset
from leastwise.passes.grams import Grams
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge import wide
from leastwise.penalised.ridge.primal import RidgeSolver
from leastwise.penalised.ridge.solution import RidgeSolution, TallRidge, WideRidge
from leastwise.penalised.solution import PATH_TERMS, CoefficientPath, Fitted
from leastwise.penalised.tuning import Tuned, read_if_wide, tune, tune_on_grams
from leastwise.validation import row_splits
from leastwise.validation.from_grams import FoldGrams
from leastwise.validation.search import Search

FittedRidge = Fitted[RidgeSolution]


def from_rows(rows: Dataset, search: Search, penalty_for: Callable[[Grams], Penalty]) -> FittedRidge:
    # Alpha 0 is least squares, which needs a factor to say what is aliased.
    if search.alpha != 0:
        rows, wide_grams = read_if_wide(rows)
        if wide_grams:
            return _wide(wide_grams, rows.under(wide_grams.layout), search, penalty_for(wide_grams))
    return _tall(tune(rows, search, lambda grams: RidgeSolver(penalty_for(grams))))


def from_grams(grams: Grams, search: Search, penalty: Penalty) -> FittedRidge:
    return _tall(tune_on_grams(FoldGrams.of(grams), None, search, RidgeSolver(penalty)))


def _tall(tuned: Tuned[RidgeSolver]) -> FittedRidge:
    return tuned.fitted(TallRidge, tuned.solver.penalty, gram=tuned.grams.total)


def _wide(grams: Grams, rows: CodedDataset, search: Search, penalty: Penalty) -> FittedRidge:
    """Tune and fit on more columns than rows. `grams` holds no sums here, only the layout and the counts."""
    whole, pieces = wide.read_rows(rows, grams.epsilons, penalty)
    weights = whole.training.matrix.weights
    n = round(whole.training.problem.moments.weight) if rows.roles.weights_are_frequencies else len(weights)
    validator = wide.WideValidator(whole=whole, pieces=pieces, plan=search.fold_plan, n=n, layout=rows.layout)
    alphas = validator.default_grid() if search.grid is None else search.grid
    selection, _ = search.select(validator)
    estimate, error = wide.fit_at(whole, selection.alpha, grams)
    left_out = whole.left_out(np.array([selection.alpha])).residuals[:, 0]
    if search.holds_out:
        dependence = row_splits.dependence(left_out * np.sqrt(weights), pieces, search.fold_plan)
        selection = replace(selection, dependence=dependence)
    columns = strongest_columns(estimate)
    solution = WideRidge(
        penalty=penalty,
        selection=selection,
        estimate=estimate,
        kept_spectrum=whole.spectrum,
        kept_path=CoefficientPath(alphas, columns, wide.coefficients(whole, alphas, columns)),
        loo_mse=float(np.average(np.square(left_out), weights=weights)),
    )
    return Fitted(grams, solution, error)


def strongest_columns(estimate: Estimate) -> Ints:
    """The ones, then the columns with the largest standardised coefficients, in their own order."""
    strength = np.abs(estimate.coef * estimate.moments.sd[PREDICTORS])[SLOPES]
    strongest = np.argsort(-strength, kind="stable")[:PATH_TERMS]
    return np.append(ONES, np.sort(strongest) + 1)
