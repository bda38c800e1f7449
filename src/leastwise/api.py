"""The calls that fit a model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from leastwise.data import guards
from leastwise.data.binding import for_fitting
from leastwise.data.folds import Dealer
from leastwise.data.rows import Rows, Totals, finish
from leastwise.data.sources.streams import one_pass_only
from leastwise.engines.dispatch import adopted
from leastwise.errors import LeastwiseError, one_of, quoted, unknown
from leastwise.results.ols import OLSFit
from leastwise.results.ridge import RidgeFit, checked_grid
from leastwise.results.summary import Summary
from leastwise.stats.least_squares import least_squares
from leastwise.stats.ridge import fitting
from leastwise.stats.ridge.reading import Reading
from leastwise.stats.ridge.spectrum import Penalty
from leastwise.stats.robust import KINDS, robust


def ols(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    intercept: bool = True,
    weights: Any = None,
    weight_kind: str = "precision",
    cov: str | None = None,
    cluster: Any = None,
    sigma2: float | None = None,
) -> OLSFit:
    """Fit by least squares: `ols("y ~ a + b", data)`, `ols(X, y)` or `ols(summary)`.

    data: a path or paths, a dict of columns, or a pandas, Polars, Arrow, Dask or Spark table.
    intercept: for X and y; a formula says `- 1`.
    weights: a column's name or an array. They are inverse variances, as in R's lm, unless
        `weight_kind="frequency"` makes them counts of identical rows.
    cov: "classical" (the default), or "HC0" to "HC3" for errors that allow unequal variance.
    cluster: a column's name or an array of groups whose errors may be correlated; `cov` is then "HC1" or "HC0".
    sigma2: a known error variance. Intervals and tests then use the normal distribution.

    Rows with a missing value are dropped and counted. Bad input raises LeastwiseError.
    """
    model, data = _paired(formula, data, X, y)
    cov = _checked_cov(cov, cluster, sigma2)
    rows = _rows(model, data, intercept, weights, weight_kind, ("cluster", cluster))
    if rows:
        guards.check_width(rows.design)
    if cov != "classical":
        _require_second_pass(rows, f'cov="{cov}"')
    estimate, error, totals = least_squares(finish(rows.tally() if rows else model.tally), rows)
    sandwich = robust(estimate, rows.under(totals.design), cov) if rows and cov != "classical" else None
    return OLSFit(
        totals.design,
        totals.counts,
        estimate,
        error,
        totals.summary.log_weight,
        sigma2 and float(sigma2),
        sandwich,
        tally=totals.tally,
    )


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
    weights: Any = None,
    weight_kind: str = "precision",
    cv: int | str | None = None,
    folds: Any = None,
    rule: str = "min",
    seed: int = 0,
) -> RidgeFit:
    """Fit ridge regression, minimising sum(w * residual**2) + alpha * sum(b**2). Data is given as for `ols`.

    alpha: a number is used as it is, a sequence is searched, and None searches a grid made from the data.
    standardize: b refers to columns of unit variance. Coefficients are reported in your units either way.
    penalize_intercept: penalise the intercept like a slope.
    unpenalized: terms to leave free, by name, or by position in X.
    cv: the number of folds, "loo" for leave-one-out, or "gcv".
    folds: a column's name or an array of fold labels, for rows that must be held out together.
    rule: "min" takes the least error; "1se" the largest alpha within one standard error of it.
    seed: of the shuffle that deals rows to folds.
    """
    model, data = _paired(formula, data, X, y)
    search = _search(alpha, 10 if cv is None else cv, folds, rule, seed)
    guards.check_sparse(model)
    rows = _rows(model, data, intercept, weights, weight_kind, ("folds", folds))
    penalty_for = partial(_penalty, bool(standardize), bool(penalize_intercept), unpenalized)
    if search.method == "loo":
        _require_second_pass(rows, 'cv="loo"')
    if rows:
        fitted = fitting.fit(rows, search, penalty_for)
    else:
        totals = finish(model.tally)
        search = replace(
            search, dealer=None, method="gcv" if search.method == "kfold" and not model.folds else search.method
        )
        fitted = fitting.from_summaries(Reading.of(totals), None, search, penalty_for(totals))
    totals = fitted.totals
    return RidgeFit(totals.design, totals.counts, fitted.estimate, fitted.error, fitted.ridge, tally=totals.tally)


def summarize(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    intercept: bool = True,
    weights: Any = None,
    weight_kind: str = "precision",
    cv: int | None = None,
    folds: Any = None,
    seed: int = 0,
    after: Summary | None = None,
) -> Summary:
    """Read rows once into a Summary, whose size does not depend on their number. Data is given as for `ols`.

    Summaries of one model add, even where their levels differ, and `ols` and `ridge` fit the sum.
    cv, folds: keep the folds apart, so that ridge can cross-validate. Without them it tunes by GCV.
    after: an earlier summary to add these rows to, dealing folds on from where it stopped.
    """
    model, data = _paired(formula, data, X, y)
    dealer = None if cv is None or folds is not None else replace(_dealer(cv, seed), dealt=after.n if after else 0)
    rows = for_fitting(model, data, intercept, weights, weight_kind, ("folds", folds))
    guards.check_width(rows.design)
    tally = rows.tally(exact=True, dealer=dealer, by_groups=folds is not None, more_to_come=True)
    summary = Summary(tally, dealer.folds if dealer else -(folds is not None))
    return after + summary if after else summary


def _paired(formula: Any, data: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """A formula and its data, or X and y, whether they came by position or by name."""
    if (formula is None) == (X is None) or (data is not None and y is not None):
        raise LeastwiseError("Give a formula and data, or X and y.")
    model, data = formula if X is None else X, data if y is None else y
    return (model, adopted(data)) if isinstance(model, str) else (adopted(model), data)


def _rows(
    model: Any, data: Any, intercept: bool, weights: Any, weight_kind: str, groups: tuple[str, Any]
) -> Rows | None:
    """None for a summary."""
    if isinstance(model, Summary):
        if data is not None or weights is not None or groups[1] is not None or not intercept:
            raise LeastwiseError(
                f"A summary holds no rows, so it takes no data, intercept, weights or {groups[0]}. "
                "Give those with the rows."
            )
        return None
    return for_fitting(model, data, intercept, weights, weight_kind, groups)


def _require_second_pass(rows: Rows | None, feature: str) -> None:
    if rows is None:
        raise LeastwiseError(f"{feature} needs the rows themselves, and a summary holds none. Fit from the data.")
    if rows.source.once:
        raise one_pass_only(feature)


def _checked_cov(cov: str | None, cluster: Any, sigma2: float | None) -> str:
    if cov == "classical" and cluster is not None:
        raise LeastwiseError(
            'cov="classical" takes the errors as independent, and cluster says that they are not. Give only one.'
        )
    if cov is None:
        cov = "classical" if cluster is None else "HC1"
    elif cov != "classical":
        cov = str(cov).upper()
    one_of("cov" if cluster is None else "With cluster, cov", cov, KINDS if cluster is None else ("HC1", "HC0"))
    if sigma2 is not None and not (isinstance(sigma2, Real) and 0 < sigma2 < math.inf):
        raise LeastwiseError(f"sigma2 is {quoted(sigma2)}. A known error variance must be a positive number.")
    if sigma2 is not None and cov != "classical":
        raise LeastwiseError("sigma2 says that the variance is known, and robust errors that it is not. Give only one.")
    return cov


def _search(alpha: Any, cv: int | str, folds: Any, rule: str, seed: int) -> fitting.Search:
    one_of("rule", rule, ("min", "1se"))
    grid = None if alpha is None else checked_grid(alpha)
    if isinstance(cv, str):
        one_of("cv, if not a number of folds,", cv, ("loo", "gcv"))
        if folds is not None:
            raise LeastwiseError(f'cv="{cv}" uses no folds. Give either cv or folds.')
    dealer = None if isinstance(cv, str) or folds is not None else _dealer(cv, seed)
    if grid is not None and np.ndim(alpha) == 0 and folds is None:
        return fitting.Search(float(grid[0]), None, None, None, rule)
    return fitting.Search(None, grid, cv if isinstance(cv, str) else "kfold", dealer, rule)


def _dealer(cv: Any, seed: Any) -> Dealer:
    if not isinstance(cv, Integral) or not 2 <= int(cv) <= guards.MAX_FOLDS:
        raise LeastwiseError(f'cv is {quoted(cv)}. Give from 2 to {guards.MAX_FOLDS:,} folds, or "loo" or "gcv".')
    if not isinstance(seed, Integral):
        raise LeastwiseError(f"seed is {quoted(seed)}. Give a whole number.")
    return Dealer(int(cv), int(seed) % 2**63)


def _penalty(
    standardize: bool, penalize_intercept: bool, unpenalized: Sequence[str | int] | str, totals: Totals
) -> Penalty:
    coding, columns = totals.coding, set[int]()
    wanted = [] if unpenalized is None else np.array(unpenalized, dtype=object).ravel().tolist()
    if wanted:
        names = coding.column_names()
        known: dict[Any, Any] = {name: [k] for k, name in enumerate(names)} | {
            k: [k + 1] for k in range(len(names) - 1)
        }
        known |= {name: group.tolist() for name, group in coding.groups().items()}
        for name in wanted:
            if name not in known:
                raise unknown(
                    "term", str(name), [key for key in known if isinstance(key, str)], " to leave unpenalised"
                )
            columns.update(known[name])
    return Penalty(coding.model.intercept, standardize, penalize_intercept, tuple(sorted(columns)))
