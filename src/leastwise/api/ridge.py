"""The call that fits ridge regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from leastwise.api import options
from leastwise.api.arguments import dataset_of, paired, placed, require_second_pass
from leastwise.errors import one_of, option
from leastwise.estimators.ridge import fitting, routing
from leastwise.guesses import with_hints
from leastwise.inference.ridge import RidgeParts
from leastwise.passes.binding import Extras
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit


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
    weights: Any = None,
    weight_kind: str = "precision",
    cv: Any = None,
    folds: Any = None,
    time: Any = None,
    gap: int | None = None,
    rule: str = "min",
    seed: int = 0,
    solver: str = "auto",
) -> RidgeFit:
    """Fit ridge regression, minimising sum(w * residual**2) + alpha * sum(b**2). Data is given as for `ols`.

    alpha: a number is used as it is, a sequence is searched, and None searches a grid made from the data.
    standardize: b refers to columns of unit variance. Coefficients are reported in your units either way.
    penalize_intercept: penalise the intercept like a slope.
    unpenalized: terms to leave free, by name, or by position in X.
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
    search = options.search(alpha, cv, folds, rule, seed, gap)
    options.check_time(time, cv)
    one_of("solver", solver, [known.value for known in routing.Solver])
    extras = Extras(where=where, weights=weights, weight_kind=weight_kind, folds=folds, time=time)
    rows = dataset_of(model, data, extras, intercept=intercept)
    penalty_for = partial(
        options.penalty, standardize=standardize, penalize_intercept=penalize_intercept, unpenalized=unpenalized
    )
    search = replace(search, scheme=placed(search.scheme, rows, cv))
    if rows:
        fitted = routing.from_rows(rows, search, penalty_for, routing.Solver(solver))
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
