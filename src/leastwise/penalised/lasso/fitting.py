"""Fit the lasso: from Grams, or from rows held in memory where the columns are too many for those."""

from __future__ import annotations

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
from leastwise.estimation.bounds import Bounds, needing_gram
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
    S,
    Tuned,
    columns_only,
    gcv_from_df,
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
        # A column without a pivot is aliased only if it is free. The penalty or a bound holds any other.
        coef = np.where(rates.is_unknown & ~best.factor.kept, best.factor.slopes() * best.factor.units(), estimate.coef)
        if self.penalty.bounds:
            coef = self.penalty.bounds.clip(coef)
        return replace(estimate, coef=coef), max(best.error, rss_error)

    def gcv(self, path: LassoPath, grams: Grams, candidates: Candidates) -> Losses:
        """Generalised cross-validation, on the degrees of freedom of Zou, Hastie and Tibshirani (2007)."""
        alphas = candidates.alphas
        slopes = path.slopes(alphas)
        return gcv_from_df(path.residual_squares(slopes), path.df(alphas, slopes), grams)


def bounded_least_squares(
    grams: Grams, ordinary: Estimate, bounds: Bounds, over: OverBlocks | None = None
) -> tuple[Estimate, float]:
    """Least squares within the bounds, and its relative error. It is the `ordinary` estimate if that is within them.

    The factor stays the ordinary one, so leverages allow for every column. `rank` counts no slope that is held.
    """
    if bounds.hold(ordinary.coef):
        return ordinary, 0.0
    penalty = Penalty(
        intercept=grams.layout.spec.has_intercept,
        standardize=False,
        penalize_intercept=False,
        unpenalized=tuple(range(len(ordinary.coef))),
        bounds=bounds,
    )
    held, error = LassoSolver(penalty, ElasticNetOptions(l1_ratio=1.0, positive=False)).fit_at(grams, 0.0, over)
    is_aliased = ~bounds.is_bounded & ~held.factor.kept & np.isnan(ordinary.coef)
    coef = np.where(is_aliased, np.nan, np.nan_to_num(held.coef))
    return replace(ordinary, slopes=held.slopes, coef=coef, rss=held.rss, rank=held.rank), error


def with_bounded_least_squares(tuned: Tuned[S], bounds: Bounds | None) -> Tuned[S]:
    """The tuned fit with least squares under the same bounds, beside it and at alpha 0."""
    if bounds is None:
        return tuned
    if not tuned.selection.alpha:
        estimate, error = bounded_least_squares(tuned.grams, tuned.estimate, bounds)
        return replace(tuned, estimate=estimate, error=max(tuned.error, error), ols=tuned.ols and estimate)
    return replace(tuned, ols=tuned.ols and bounded_least_squares(tuned.grams, tuned.ols, bounds)[0])


def from_rows(
    rows: Dataset, search: Search, penalty_for: Callable[[Grams], Penalty], net: ElasticNetOptions
) -> Fitted[LassoSolution]:
    """Choose alpha and fit: in memory if the data is large and sparse, wide or too large for Grams, else by Grams."""

    def held_in_memory(rows: Dataset, grams: Grams, *, is_dense: bool) -> Fitted[LassoSolution]:
        penalty = penalty_for(grams)
        if in_memory.can_honour(penalty):
            return in_memory.fit(grams, rows.under(grams.layout), search, penalty, net, is_dense=is_dense)
        with needing_gram("On more, the lasso takes only bounds of 0 on penalised terms."):
            return tuned(rows)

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


def coefficients_along(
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
        alphas = curve.alphas if curve else grid_down_to(quadratic.alpha_max(), selection.alpha)
        coef = np.tile(tuned.ols.coef if tuned.ols else np.nan * estimate.coef, (len(alphas), 1))
        is_shrunk = alphas > 0
        coef[is_shrunk] = coefficients_along(problem, rates, after_free, alphas[is_shrunk])
    coef[alphas == selection.alpha] = estimate.coef
    counts = np.count_nonzero(np.nan_to_num(coef[:, SLOPES]), axis=1)
    counts[np.isnan(coef).all(axis=1)] = NOT_REACHED
    return CountedPath(alphas, np.arange(len(estimate.coef)), coef + 0.0, counts)


def _from_tuned(tuned: Tuned[LassoSolver]) -> Fitted[LassoSolution]:
    tuned = with_bounded_least_squares(tuned, tuned.solver.penalty.bounds)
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
    solve_path = partial(_path, tuned, problem, rates)
    return tuned.fitted(
        LassoSolution, tuned.solver.penalty, net=tuned.solver.net, solve_path=solve_path, kkt_gradient=kkt_gradient
    )
