"""The call that reads rows into a summary."""

from __future__ import annotations

from typing import Any

from leastwise.access import parts_of
from leastwise.design.spec import WeightKind
from leastwise.errors import LeastwiseError
from leastwise.keyword_hints import with_hints
from leastwise.model import options
from leastwise.model.options import model_and_data
from leastwise.model.summary import Summary, SummaryParts
from leastwise.passes.binding import Extras, for_fitting
from leastwise.passes.folds import RandomFolds


@with_hints
def summarize(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    intercept: bool = True,
    where: str | None = None,
    impute: bool = False,
    weights: Any = None,
    weight_kind: WeightKind = "precision",
    cv: int | None = None,
    folds: Any = None,
    seed: int = 0,
    after: Summary | None = None,
) -> Summary:
    """Read rows once into a Summary, whose size does not depend on their number. Data is given as for `ols`.

    Summaries of one model add, even where their levels differ, and `ols` and `ridge` fit the sum.
    cv, folds: keep the folds apart, so that ridge can cross-validate. Without them it tunes by GCV.
    after: an earlier summary to add these rows to. They take its folds, from where it stopped, and what its terms
        learnt from its rows: the knots of splines, and the statistics of scale(), poly() and cut().

    >>> import leastwise as lw
    >>> rows = {"x": [1, 2, 3, 4], "y": [2, 4, 5, 9]}
    >>> more = {"x": [5], "y": [10.5]}
    >>> lw.ols(lw.summarize("y ~ x", rows) + lw.summarize("y ~ x", more)).coef.round(2).tolist()
    [-0.5, 2.2]
    """
    model, data = model_and_data(formula, data, X, y)
    if after is not None and not isinstance(after, Summary):
        raise LeastwiseError(
            f"after is a {type(after).__name__}, and only a Summary can take more rows. Give one from lw.summarize."
        )
    if after:
        cv, folds, seed = _folds_after(after, cv, folds, seed)
    plan = options.fold_plan(cv, folds, seed, rows_before=after.n if after else 0)
    if options.uses_lags(model, where):
        raise LeastwiseError(
            "A summary takes no lag(), lead() or diff(), since the other periods may be in another summary. "
            "Compute the column beforehand, or fit from the data."
        )
    extras = Extras(where=where, impute=impute, weights=weights, weight_kind=weight_kind, folds=folds)
    earlier = parts_of(after).grams.layout.spec if after else None
    rows = for_fitting(model, data, extras, intercept=intercept, earlier=earlier)
    if plan and rows.spec.absorbed:
        raise LeastwiseError(
            "A summary of fixed effects keeps no folds, since each fold's fit must see the rows that it predicts. "
            "Give cv or folds to lw.ols, with the data."
        )
    summary = Summary(SummaryParts(rows.grams(exact=True, folds=plan, more_to_come=True).merged(), plan))
    return after + summary if after else summary


def _folds_after(earlier: Summary, cv: int | None, folds: Any, seed: int) -> tuple[int | None, Any, int]:
    """The keywords `cv`, `folds` and `seed`, with those of the earlier summary for any that are left out."""
    parts = parts_of(earlier)
    if isinstance(parts.folds, RandomFolds) and folds is None:
        return parts.folds.count if cv is None else cv, None, seed or parts.folds.seed
    role = parts.grams.layout.spec.roles.folds
    if role is None or cv is not None or folds is not None:
        return cv, folds, seed
    if role.is_given:
        raise LeastwiseError("The earlier summary's folds were an array. Give folds= for these rows too.")
    return None, role.column, seed
