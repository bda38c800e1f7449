"""The calls that fit a model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from leastwise import options
from leastwise.errors import LeastwiseError, option
from leastwise.estimators.estimate import Estimate
from leastwise.estimators.held_out import measured_least_squares
from leastwise.estimators.ols import least_squares
from leastwise.estimators.ridge import fitting
from leastwise.estimators.validation.reading import read_folds
from leastwise.estimators.validation.schemes import Scheme
from leastwise.estimators.validation.splits import FoldGrams
from leastwise.inference.covariances.base import Covariance
from leastwise.inference.covariances.classical import Classical, KnownVariance
from leastwise.inference.covariances.kinds import meats_for
from leastwise.inference.covariances.scores import sandwich
from leastwise.inference.ols import OLSParts
from leastwise.inference.ridge import RidgeParts
from leastwise.passes import guards
from leastwise.passes.binding import Extras, for_fitting
from leastwise.passes.dataset import CodedDataset, Dataset
from leastwise.results.ols import OLSFit
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit
from leastwise.results.summary import Summary, SummaryParts
from leastwise.sources.engines.dispatch import adopted
from leastwise.sources.streams import one_pass_only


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
    scheme = options.scheme(cv, folds, seed, names=["loo"])
    extras = Extras(weights=weights, weight_kind=weight_kind, cluster=cluster, folds=folds)
    rows = _dataset(model, data, extras, intercept=intercept)
    if cov != "classical":
        _require_second_pass(rows, option("cov", cov))
    if scheme and scheme.rereads_rows:
        _require_second_pass(rows, option("cv", cv))
    if rows is None:
        scheme = options.scheme_of_summary(scheme, model)
    if scheme is None:
        summed = rows.grams() if rows else parts_of(model).grams
        fitted = least_squares(summed.coded(), rows)
        held_out = None
    else:
        fitted, held_out = measured_least_squares(_fold_grams(rows, model, scheme), rows, scheme)
    grams = fitted.grams
    parts = OLSParts(
        layout=grams.layout,
        counts=grams.counts,
        estimate=fitted.estimate,
        error=fitted.error,
        log_weight=grams.total.log_weight,
        covariance=_covariance(fitted.estimate, rows.under(grams.layout) if rows else None, cov, sigma2),
        held_out=held_out,
        grams=grams.before_coding,
    )
    return OLSFit(parts)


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
    search = options.search(alpha, cv, folds, rule, seed)
    guards.check_sparse(model)
    rows = _dataset(model, data, Extras(weights=weights, weight_kind=weight_kind, folds=folds), intercept=intercept)
    penalty_for = partial(
        options.penalty, standardize=standardize, penalize_intercept=penalize_intercept, unpenalized=unpenalized
    )
    if search.scheme and search.scheme.rereads_rows:
        _require_second_pass(rows, option("cv", cv))
    if rows:
        fitted = fitting.from_rows(rows, search, penalty_for)
    else:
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
    plan = options.fold_plan(cv, folds, seed, dealt=after.n if after else 0)
    rows = for_fitting(model, data, Extras(weights=weights, weight_kind=weight_kind, folds=folds), intercept=intercept)
    summary = Summary(SummaryParts(rows.grams(exact=True, folds=plan, more_to_come=True), plan))
    return after + summary if after else summary


def _paired(formula: Any, data: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """A formula and its data, or X and y, whether they came by position or by name."""
    if (formula is None) == (X is None) or (data is not None and y is not None):
        raise LeastwiseError("Give a formula and data, or X and y.")
    model = formula if X is None else X
    data = data if y is None else y
    if isinstance(model, str):
        return model, adopted(data)
    return adopted(model), data


def _dataset(model: Any, data: Any, extras: Extras, *, intercept: bool) -> Dataset | None:
    """None for a summary."""
    if not isinstance(model, Summary):
        return for_fitting(model, data, extras, intercept=intercept)
    if data is not None or extras.by_keyword() or not intercept:
        raise LeastwiseError(
            "A summary holds no rows, so it takes no data, intercept, weights, cluster or folds. "
            "Give those with the rows."
        )
    return None


def _fold_grams(rows: Dataset | None, summary: Summary, scheme: Scheme) -> FoldGrams:
    if rows is None:
        return FoldGrams.of(parts_of(summary).grams.coded())
    return read_folds(rows, scheme.fold_plan, exact=False)


def _covariance(estimate: Estimate, rows: CodedDataset | None, cov: str, sigma2: float | None) -> Covariance:
    if sigma2 is not None:
        return KnownVariance(estimate, float(sigma2))
    if cov == "classical":
        return Classical(estimate)
    assert rows
    return sandwich(estimate, rows, meats_for(rows.roles)[cov])


def _require_second_pass(rows: Dataset | None, feature: str) -> None:
    if rows is None:
        raise LeastwiseError(f"{feature} needs the rows themselves, and a summary holds none. Fit from the data.")
    if rows.source.once:
        raise one_pass_only(feature)
