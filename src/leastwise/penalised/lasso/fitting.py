"""Fit the lasso: from Grams, or from rows held in memory where the columns are too many for those."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, SLOPES
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.core.ldl import NormalEquations
from leastwise.errors import LeastwiseError
from leastwise.estimation import fit_statistics
from leastwise.estimation.estimate import Estimate, OverBlocks, residual_combinations, user_units
from leastwise.passes import guards
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.penalised.lasso import in_memory
from leastwise.penalised.lasso.elastic_net import ElasticNetOptions, PenaltyRates, grid_down_to, inaccurate_positions
from leastwise.penalised.lasso.exact_solution import optimum
from leastwise.penalised.lasso.gram_path import LassoPath, ReducedGram, equations_and_rates, path, project_out_free
from leastwise.penalised.lasso.result import NOT_REACHED, CountedPath, LassoSolution
from leastwise.penalised.problem import Penalty, estimate_of
from leastwise.penalised.solution import Fitted
from leastwise.penalised.tuning import (
    Tuned,
    columns_only,
    is_best_held_dense,
    is_large_and_sparse,
    read_if_wide,
    tune,
    tune_on_grams,
)
from leastwise.threads import one_blas_thread
from leastwise.validation.from_grams import FoldGrams, PathSolver
from leastwise.validation.schemes import Candidates, Losses
from leastwise.validation.search import Search


@dataclass(frozen=True)
class LassoSolver(PathSolver[LassoPath]):
    """The path solver for the objective in `elastic_net` (Tibshirani, 1996; Zou and Hastie, 2005)."""

    penalty: Penalty
    net: ElasticNetOptions

    def path(self, gram: Gram, epsilons: Floats) -> LassoPath:
        with one_blas_thread():
            return path(gram, epsilons, self.penalty, self.net)

    def fit_at(self, grams: Grams, alpha: float, over: OverBlocks | None) -> tuple[Estimate, float]:
        problem, rates = equations_and_rates(grams.total, grams.epsilons, self.penalty, self.net)
        with one_blas_thread():
            best = optimum(problem, rates, alpha)
        estimate, rss_error = estimate_of(
            best.factor, best.l2, grams.total, grams.epsilons, self.penalty, grams.n, over
        )
        # A column without a pivot is aliased only if it is unpenalised. The penalty has set any other to zero.
        coef = np.where((rates.full_l1 > 0) & ~best.factor.kept, 0.0, estimate.coef)
        return replace(estimate, coef=coef), max(best.error, rss_error)

    def gcv(self, path: LassoPath, grams: Grams, candidates: Candidates) -> Losses:
        """Generalised cross-validation, on the degrees of freedom of Zou, Hastie and Tibshirani (2007)."""
        alphas = candidates.alphas
        slopes = path.slopes(alphas)
        after_free = path.reduced
        df = np.full(len(alphas), float(path.rank))
        for k in np.flatnonzero(alphas):
            df[k] = len(after_free.free) + after_free.quadratic.df(alphas[k], slopes[k, after_free.penalised])
        df_resid = np.where(df < grams.n, grams.n - df, np.nan)
        weight = grams.total.products.hi[ONES, ONES]
        mse = fit_statistics.gcv(path.residual_squares(slopes), df_resid, n=grams.n, weight=weight)
        return Losses(units=0, mse=mse, se=mse * np.sqrt(2 / df_resid), gap_se=np.full(len(alphas), np.nan))


def from_rows(
    rows: Dataset, search: Search, penalty_for: Callable[[Grams], Penalty], net: ElasticNetOptions
) -> Fitted[LassoSolution]:
    """Choose alpha and fit: in memory if the data is large and sparse, wide or too large for Grams, else by Grams."""

    def held_in_memory(rows: Dataset, grams: Grams, *, is_dense: bool) -> Fitted[LassoSolution]:
        return in_memory.fit(grams, rows.under(grams.layout), search, penalty_for(grams), net, is_dense=is_dense)

    def tuned(rows: Dataset) -> Fitted[LassoSolution]:
        return _from_tuned(tune(rows, search, lambda grams: LassoSolver(penalty_for(grams), net)))

    if search.alpha == 0:  # least squares, which needs a factor to say what is aliased
        return tuned(rows)
    can_hold = not (rows.source.once or rows.source.remote)
    wants_gcv = search.scheme is not None and search.fold_plan is None
    if can_hold and is_large_and_sparse(rows) and not wants_gcv:
        return held_in_memory(rows, columns_only(rows), is_dense=False)
    try:
        rows, wide_grams = read_if_wide(rows)
        if wide_grams:
            return held_in_memory(
                rows, wide_grams, is_dense=is_best_held_dense(rows.source, wide_grams.layout, wide_grams.counts.used)
            )
        return tuned(replace(rows, avoids_large_folds=can_hold and search.fold_plan is not None))
    except guards.TooLarge as error:
        if not can_hold:
            raise
        refusal = error.with_traceback(None)  # which frees the sums made so far
    grams = columns_only(rows)
    is_dense = is_best_held_dense(rows.source, grams.layout, grams.counts.used)
    if is_dense and rows.source.length is None:  # a file that may not fit in memory
        raise refusal
    if len(penalty_for(grams).unpenalized) > in_memory.most_free_columns(grams):
        with suppress(guards.TooLarge):  # few folds may be within the limit after all
            return tuned(rows)
    return held_in_memory(rows, grams, is_dense=is_dense)


def from_grams(grams: Grams, search: Search, penalty: Penalty, net: ElasticNetOptions) -> Fitted[LassoSolution]:
    return _from_tuned(tune_on_grams(FoldGrams.of(grams), None, search, LassoSolver(penalty, net)))


def _coefficients_along(
    problem: NormalEquations, rates: PenaltyRates, after_free: ReducedGram, alphas: Floats
) -> Floats:
    """The coefficients at each alpha: in float64, or in double-double where that is inaccurate. NaN if that fails."""
    quadratic = after_free.quadratic
    values = quadratic.solve_path(alphas)
    slopes = after_free.slopes(values)
    coef = user_units(slopes, problem.coordinates)
    start = None
    for k in inaccurate_positions(alphas, lambda k: quadratic.is_accurate(alphas[k], values[k])):
        try:
            factor = optimum(problem, rates, alphas[k], start).factor
        except LeastwiseError:
            coef[k] = np.nan
        else:
            start = -factor.basis.hi[RESPONSE, PREDICTORS]
            coef[k] = factor.slopes() * factor.units()
    return coef


def _path(tuned: Tuned[LassoSolver], problem: NormalEquations, rates: PenaltyRates) -> CountedPath:
    """The path over the grid that was searched, or else over one that ends at the fit's alpha."""
    estimate = tuned.estimate
    selection = tuned.selection
    with one_blas_thread():
        after_free = project_out_free(problem, rates)
        quadratic = after_free.quadratic
        curve = selection.search_curve
        alphas = curve.alphas if curve else grid_down_to(quadratic.rates.alpha_max(quadratic.target), selection.alpha)
        coef = np.tile(tuned.ols.coef if tuned.ols else np.nan * estimate.coef, (len(alphas), 1))
        is_shrunk = alphas > 0
        coef[is_shrunk] = _coefficients_along(problem, rates, after_free, alphas[is_shrunk])
    coef[alphas == selection.alpha] = estimate.coef
    counts = np.count_nonzero(np.nan_to_num(coef[:, SLOPES]), axis=1)
    counts[np.isnan(coef).all(axis=1)] = NOT_REACHED
    return CountedPath(alphas, np.arange(len(estimate.coef)), coef + 0.0, counts)


def _from_tuned(tuned: Tuned[LassoSolver]) -> Fitted[LassoSolution]:
    estimate = tuned.estimate
    selection = tuned.selection
    problem, rates = equations_and_rates(
        tuned.grams.total, tuned.grams.epsilons, tuned.solver.penalty, tuned.solver.net
    )
    kkt_gradient = np.zeros(len(estimate.coef))
    if selection.alpha:
        combinations = residual_combinations(estimate.slopes[None])
        gradient = (combinations @ problem.products.symmetrised()).hi[0, PREDICTORS] / problem.products.hi[ONES, ONES]
        np.divide(gradient, rates.full_l1, out=kkt_gradient, where=rates.full_l1 > 0)
    solution = LassoSolution(
        penalty=tuned.solver.penalty,
        selection=selection,
        estimate=estimate,
        ols_coef=tuned.ols.coef if tuned.ols else None,
        ols_gcv=tuned.ols.gcv if tuned.ols else math.nan,
        net=tuned.solver.net,
        solve_path=partial(_path, tuned, problem, rates),
        kkt_gradient=kkt_gradient,
    )
    return Fitted(tuned.grams, solution, tuned.error)
