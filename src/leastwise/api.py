"""The calls that fit a model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from leastwise import options
from leastwise.design.design import Design
from leastwise.errors import LeastwiseError, option, quoted
from leastwise.estimators.ols import least_squares
from leastwise.estimators.ridge import fitting
from leastwise.estimators.ridge.reading import Reading
from leastwise.estimators.ridge.untuned import held_out_error
from leastwise.inference.robust import robust
from leastwise.passes import guards
from leastwise.passes.binding import for_fitting
from leastwise.passes.dataset import Rows, Totals, finish
from leastwise.results.ols import OLSFit
from leastwise.results.ridge import RidgeFit
from leastwise.results.summary import Summary
from leastwise.sources.engines.dispatch import adopted
from leastwise.sources.streams import one_pass_only

# What a Summary holds in place of a number of folds.
_NO_FOLDS = 0
_LABELLED_FOLDS = -1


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
    cv: int | str | None = None,
    folds: Any = None,
    seed: int = 0,
) -> OLSFit:
    """Fit by least squares: `ols("y ~ a + b", data)`, `ols(X, y)` or `ols(summary)`.

    data: a path or paths, a dict of columns, or a pandas, Polars, Arrow, Dask or Spark table.
    intercept: for X and y; a formula says `- 1`.
    weights: a column's name or an array. They are inverse variances, as in R's lm, unless
        `weight_kind="frequency"` makes them counts of identical rows.
    cov: "classical" (the default), or "HC0" to "HC3" for errors that allow unequal variance.
    cluster: a column's name or an array of groups whose errors may be correlated; `cov` is then "HC1" or "HC0".
    sigma2: a known error variance. Intervals and tests then use the normal distribution.
    cv, folds, seed: measure the held-out `mse`, on the folds that `ridge` would use. The fit stays the same.

    Rows with a missing value are dropped and counted. Bad input raises LeastwiseError.
    """
    model, data = _paired(formula, data, X, y)
    cov = options.checked_cov(cov, cluster, sigma2)
    search = options.ols_search(cv, folds, seed)
    rows, measured_rows = _ols_rows(partial(_rows, model, data, intercept, weights, weight_kind), cluster, folds)
    if cov != "classical":
        _require_second_pass(rows, option("cov", cov))
    if search.method == "loo":
        _require_second_pass(rows, option("cv", "loo"))
    if measured_rows is None:
        search = options.for_summary(search, model)
        reading = Reading.of(finish(model.tally))
    else:
        reading = search.read(measured_rows, exact=False)
    totals = reading.totals
    if rows and folds is not None:
        totals = _apart_from_folds(totals, rows)
    estimate, error, totals = least_squares(totals, rows)
    sandwich = robust(estimate, rows.under(totals.design), cov) if rows and cov != "classical" else None
    held_out = held_out_error(estimate, reading, measured_rows, search) if search.method else None
    return OLSFit(
        totals.design,
        totals.counts,
        estimate,
        error,
        totals.summary.log_weight,
        sigma2 and float(sigma2),
        sandwich,
        held_out=held_out,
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
    cv: the number of folds, "loo" for leave-one-out, or "gcv". A search takes 10 folds by default. With a number
        for alpha, only `cv` or `folds` gives a held-out `mse` and a `verdict`; without them `mse` is GCV.
    folds: a column's name or an array of fold labels, for rows that must be held out together.
    rule: "min" takes the least error; "1se" the largest alpha within one standard error of it.
    seed: of the shuffle that deals rows to folds.
    """
    model, data = _paired(formula, data, X, y)
    search = options.ridge_search(alpha, cv, folds, rule, seed)
    guards.check_sparse(model)
    rows = _rows(model, data, intercept, weights, weight_kind, ("folds", folds))
    penalty_for = partial(
        options.penalty, standardize=standardize, penalize_intercept=penalize_intercept, unpenalized=unpenalized
    )
    if search.method == "loo":
        _require_second_pass(rows, option("cv", "loo"))
    if rows:
        fitted = fitting.fit(rows, search, penalty_for)
    else:
        reading = Reading.of(finish(model.tally))
        fitted = fitting.from_summaries(reading, None, options.for_summary(search, model), penalty_for(reading.totals))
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
    dealer = None
    if cv is not None and folds is None:
        dealer = replace(options.dealer(cv, seed), dealt=after.n if after else 0)
    rows = for_fitting(model, data, intercept, weights, weight_kind, ("folds", folds))
    guards.check_width(rows.design)
    tally = rows.tally(exact=True, dealer=dealer, by_groups=folds is not None, more_to_come=True)
    if dealer:
        summary = Summary(tally, dealer.folds)
    else:
        summary = Summary(tally, _NO_FOLDS if folds is None else _LABELLED_FOLDS)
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


def _ols_rows(
    bind: Callable[[tuple[str, Any]], Rows | None], cluster: Any, folds: Any
) -> tuple[Rows | None, Rows | None]:
    """The rows for the fit, whose groups are the clusters, and those for `mse`, whose groups may be the folds."""
    if folds is None:
        rows = bind(("cluster", cluster))
        return rows, rows
    by_fold = bind(("folds", folds))
    assert by_fold  # a summary refuses folds
    if cluster is None:
        return by_fold.under(_without_groups(by_fold.design)), by_fold
    _require_second_pass(by_fold, option("cluster"))
    by_cluster = bind(("cluster", cluster))
    assert by_cluster
    # Neither column of labels is among those that '.' stands for.
    dot = tuple(name for name in by_fold.design.dot if name != by_cluster.design.groups)
    return by_cluster.under(replace(by_cluster.design, dot=dot)), by_fold.under(replace(by_fold.design, dot=dot))


def _without_groups(design: Design) -> Design:
    return replace(design, groups=None, given=tuple(name for name in design.given if name != design.groups))


def _apart_from_folds(by_fold: Totals, rows: Rows) -> Totals:
    """The totals of `rows`, which must be the same rows that were summed by fold."""
    folds = by_fold.design.groups
    clusters = rows.design.groups
    if clusters is None:
        totals = replace(by_fold, design=_without_groups(by_fold.design))
        differ = folds in by_fold.counts.by_column and folds not in rows.design.needs()
    else:
        totals = finish(rows.tally())
        differ = (totals.counts.used, totals.counts.gaps) != (by_fold.counts.used, by_fold.counts.gaps)
    if differ:
        names = quoted(folds) if clusters is None else f"{quoted(folds)} or {quoted(clusters)}"
        raise LeastwiseError(
            f"Some rows have no label in {names}, so the fit and its held-out error would be of different rows. "
            "Give every row a label, or leave those rows out."
        )
    return totals
