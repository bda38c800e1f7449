"""The call that fits ridge regression."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from leastwise.api import options
from leastwise.api.arguments import asks_for_many, by_response, dataset_of, paired, placed, require_second_pass
from leastwise.errors import one_of, option
from leastwise.estimators.ridge import fitting, routing
from leastwise.estimators.ridge.penalty import Penalty
from leastwise.estimators.validation.search import Search
from leastwise.guesses import with_hints
from leastwise.inference.ridge import RidgeParts
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit
from leastwise.results.summary import Summary


@with_hints
def ridge(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    alpha: float | Sequence[float] | Any | None = None,
    standardize: bool = True,
    intercept: bool = True,
    penalize_intercept: bool = False,
    unpenalized: Sequence[str | int] | str = (),
    where: str | None = None,
    by: Any = None,
    weights: Any = None,
    weight_kind: str = "precision",
    cv: Any = None,
    folds: Any = None,
    time: Any = None,
    gap: int | None = None,
    rule: str = "min",
    seed: int = 0,
    solver: str = "auto",
) -> RidgeFit | Any:
    """Fit ridge regression, minimising sum(w * residual**2) + alpha * sum(b**2). Data is given as for `ols`.

    alpha: a number is used as it is, a sequence is searched, and None searches a grid made from the data.
    standardize: b refers to columns of unit variance. Coefficients are reported in your units either way.
    penalize_intercept: penalise the intercept like a slope.
    unpenalized: terms to leave free, by name, or by position in X.
    by: as for `ols`. Each group or response gets its own alpha.
    cv: the number of folds, "loo" for leave-one-out, "forward" to predict later rows from earlier ones, "gcv",
        or (train, test) pairs of row numbers. A search takes 10 folds by default. With a number for alpha, only
        `cv` or `folds` gives a held-out `mse` and a `verdict`; without them `mse` is GCV.
    folds: a column's name or an array of fold labels, for rows that must be held out together.
    time: for forward folds, a column's name or an array of times. Without it, the rows are taken to be in order.
    gap: how many periods before each forward fold are left out of its training set.
    rule: "min" takes the least error; "1se" the largest alpha within one standard error of it.
    seed: of the shuffle that deals rows to folds.
    solver: "direct" factors a matrix. "iterative" keeps sparse columns and factors as their stored values, and takes
        millions of columns, but finds no `df`, GCV, leave-one-out or least squares. "auto" iterates on large sparse
        data, and on factors with too many levels for the direct solver.
    """
    model, data = paired(formula, data, X, y)
    searches = [options.search(each, cv, folds, rule, seed, gap) for each in by_response(alpha)]
    options.check_time(time, cv)
    one_of("solver", solver, [known.value for known in routing.Solver])
    extras = Extras(where=where, weights=weights, weight_kind=weight_kind, folds=folds, time=time)
    penalty_for = partial(
        options.penalty, standardize=standardize, penalize_intercept=penalize_intercept, unpenalized=unpenalized
    )
    fit = partial(_fitted, penalty_for=penalty_for, cv=cv, solver=solver)
    if not asks_for_many(model, data, by):
        return fit(dataset_of(model, data, extras, intercept=intercept) or model, search=searches[0])
    from leastwise.api import many

    methods = many.penalised(RidgeFit, fit, searches, None if solver == routing.Solver.ITERATIVE.value else penalty_for)
    return many.fit_many(model, data, extras, by, methods, intercept=intercept)


def _fitted(
    model: Dataset | Summary, *, search: Search, penalty_for: Callable[[Grams], Penalty], cv: Any, solver: str
) -> RidgeFit:
    rows = model if isinstance(model, Dataset) else None
    search = replace(search, scheme=placed(search.scheme, rows, cv))
    if isinstance(model, Dataset):
        fitted = routing.from_rows(model, search, penalty_for, routing.Solver(solver))
    else:
        if solver == routing.Solver.ITERATIVE.value:
            require_second_pass(rows, option("solver", solver))
        summed = parts_of(model).grams.coded()
        fitted = fitting.from_grams(summed, options.search_of_summary(search, model), penalty_for(summed))
    grams = fitted.grams
    parts = RidgeParts(
        layout=grams.layout,
        counts=grams.counts,
        estimate=fitted.solution.estimate,
        error=fitted.error,
        ridge=fitted.solution,
        grams=grams.before_coding,
    )
    return RidgeFit(parts)
