"""The lasso for many responses. They share the pass over the rows, and each is then tuned on its own Grams."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.jit import Floats
from leastwise.core.solve import TOLERANCE
from leastwise.estimation.least_squares import is_unique, least_squares
from leastwise.estimation.rounded_decimals import may_be_aliased
from leastwise.many.passes.response_sums import ResponseLayouts
from leastwise.many.solvers.curves import bordered
from leastwise.many.solvers.responses import Planes
from leastwise.many.solvers.shared import SharedFit, SharedMethod, with_dependence
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.penalised.lasso.solver import LassoSolver
from leastwise.threads import one_blas_thread, ordered_map
from leastwise.validation.from_grams import FoldGrams, GramValidator
from leastwise.validation.search import Search, Selection

_MOST_IN_DOUBT = 0.25  # of the responses, beyond which summing them all again exactly costs less than fitting those


@dataclass(frozen=True, eq=False)
class _TunedResponse:
    """`judging_slopes` are those whose residuals show whether neighbouring rows are alike."""

    selection: Selection
    planes: Planes
    judging_slopes: Floats


def fit_lassos(
    folds: FoldGrams, rows: Dataset | None, layouts: ResponseLayouts, method: SharedMethod
) -> SharedFit | None:
    """As `fit_responses`."""
    assert method.penalty_for
    assert method.net
    grams = folds.grams
    solver = LassoSolver(method.penalty_for(replace(grams, layout=layouts.common)), method.net)
    gram = bordered(grams.total).posable(centred=solver.penalty.centred)

    def tuned(response: int) -> _TunedResponse:
        layout = layouts.of_response(response)
        by_fold = {fold: bordered(each).gram(response) for fold, each in grams.by_fold.items()}
        whole = Grams(layout, {ALL_ROWS: gram.gram(response)}, grams.counts, of_decimals=np.zeros(gram.q + 1))
        return _tuned(whole, FoldGrams.of(replace(whole, by_fold=by_fold)), method.searches[response], solver)

    with one_blas_thread():
        responses = list(ordered_map(tuned, range(gram.count)))
    planes = Planes.stacked([response.planes for response in responses])
    if not gram.is_exact and np.mean(planes.error > TOLERANCE) > _MOST_IN_DOUBT:
        return None
    selections = [response.selection for response in responses]
    if rows and method.searches[0].holds_out:
        slopes = np.array([response.judging_slopes for response in responses])
        selections = with_dependence(selections, rows, grams, gram, slopes)
    return SharedFit(grams=grams, gram=gram, penalty=solver.penalty, selections=selections, planes=planes)


def _tuned(whole: Grams, folds: FoldGrams, search: Search, solver: LassoSolver) -> _TunedResponse:
    """As in `tuning`. At alpha 0 it is least squares, which may need the rows, so it is left to be fitted singly."""
    ols = least_squares(whole, None)
    validator = GramValidator(solver=solver, folds=folds, rows=None, has_ols=is_unique(ols.estimate, whole))
    selection, search_error = search.select(validator)
    estimate = ols.estimate
    error = np.inf
    if selection.alpha:
        estimate, error = solver.fit_at(whole, selection.alpha, None)
    if not whole.total.is_exact:
        error = max(error, search_error, ols.gram_error)
    if may_be_aliased(ols.estimate.factor, whole.total, whole.layout):
        error = np.inf
    judge = ols.estimate if ols.estimate.df_resid >= ols.estimate.rank else estimate
    return _TunedResponse(selection, Planes.of(estimate, error), judge.slopes.hi)
