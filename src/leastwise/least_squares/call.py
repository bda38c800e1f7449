"""The call that fits least squares."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from leastwise.access import parts_of
from leastwise.core.solve import TOLERANCE
from leastwise.design.spec import Role, Roles, Spec, WeightKind
from leastwise.errors import LeastwiseError, in_syntax, one_of, option, quoted
from leastwise.estimation.bounds import Bounds, BoundsFor, BoundsKeyword, bounds_factory, refuse_leave_one_out
from leastwise.estimation.estimate import Estimate, over_blocks
from leastwise.estimation.least_squares import LeastSquares, least_squares
from leastwise.keyword_hints import with_hints
from leastwise.least_squares.bounded import BoundedParts
from leastwise.least_squares.covariances.classical import Classical, KnownVariance
from leastwise.least_squares.covariances.registry import meat_named, meats_for
from leastwise.least_squares.covariances.undefined import ActiveBound
from leastwise.least_squares.result import OLSFit
from leastwise.least_squares.statistics import OLSParts
from leastwise.model import options
from leastwise.model.covariance import Covariance
from leastwise.model.held_out_sample import with_calibration, with_sampling
from leastwise.model.options import asks_for_many, bind_scheme, dataset_of, model_and_data, require_second_pass
from leastwise.model.summary import Summary
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import CodedDataset, Dataset
from leastwise.validation.schemes import Scheme

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from leastwise.many.fits import Fits

CovarianceName = Literal["classical", "HC0", "HC1", "HC2", "HC3", "CR2", "CR3", "HAC"]
_ROBUST = "HC3"  # the default for independent rows


class _Keywords(TypedDict, total=False):
    """The keywords of `ols`, except `by`."""

    X: Any
    y: Any
    intercept: bool
    bounds: BoundsKeyword
    where: str | None
    impute: bool
    weights: Any
    weight_kind: WeightKind
    cov: CovarianceName | None
    cluster: Any
    lags: int | None
    sigma2: float | None
    cv: Any
    folds: Any
    unit: str | None
    time: Any
    window: int | None
    gap: int | None
    seed: int


@overload
def ols(formula: Any = None, data: Any = None, *, by: None = None, **keywords: Unpack[_Keywords]) -> OLSFit | Any: ...
@overload
def ols(formula: Any = None, data: Any = None, *, by: ArrayLike, **keywords: Unpack[_Keywords]) -> Fits: ...
@with_hints
def ols(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    intercept: bool = True,
    bounds: BoundsKeyword = None,
    where: str | None = None,
    impute: bool = False,
    by: Any = None,
    weights: Any = None,
    weight_kind: WeightKind = "precision",
    cov: CovarianceName | None = None,
    cluster: Any = None,
    lags: int | None = None,
    sigma2: float | None = None,
    cv: Any = None,
    folds: Any = None,
    unit: str | None = None,
    time: Any = None,
    window: int | None = None,
    gap: int | None = None,
    seed: int = 0,
) -> OLSFit | Any:
    """Fit by least squares: `ols("y ~ a + b", data)`, `ols(X, y)` or `ols(summary)`.

    formula: factors after a |, as in "y ~ x | firm + year", are absorbed: each level has an effect but no column.
    data: a path or paths, a dict of columns, or a pandas, Polars, Arrow, Dask or Spark table.
    intercept: for X and y; a formula says `- 1`.
    bounds: (lower, upper) for every slope, or a dict of such pairs by term, column or position in X. None is no bound.
        If the ordinary fit breaks them, the best one within them has no standard errors or tests.
    where: a condition that the rows must meet, written as in a formula: "year >= 1985 & state != 'tx'".
    impute: keep the rows that lack a predictor. A number gets its training mean and an indicator, and a factor a level
        of its own. New rows are filled in the same way.
    by: a column's name, a list of names or an array, to fit each group by itself. The result is then a `Fits`, as it
        is for several responses: a y with several columns, or cbind(a, b) on the left of the formula.
    weights: a column's name or an array. They are inverse variances, as in R's lm, unless `weight_kind` says otherwise:
        "frequency" weights count identical rows, and "sampling" weights how much of a population each row stands for.
    cov: "classical" (the default), "HC0" to "HC3" for standard errors that allow unequal variance, or "HAC" for ones
        that also allow correlation over time: Newey-West for one series, and Driscoll-Kraay for a panel.
    cluster: a column's name, "a:b" for the combinations of two, or an array, of groups whose errors may be correlated.
        `cov` is then "CR2" (the default), "CR3" for the jackknife, "HC1" as in Stata, or "HC0". A list of two columns
        gives two-way clusters, which have no CR3. Folds hold out whole clusters.
    lags: how many periods apart HAC errors may be correlated. Without it, the method suits persistent errors too.
    unit: the column within whose values lag(), lead() and diff() are taken, such as the firm.
    time: a column's name or an array of times, for lags or HAC errors, or else for forward folds. Without it each row
        is a period, in the rows' order.
    window: a number of periods, to fit each run of so many. The result is a `Fits`, keyed by each one's last period.
        `time` then gives the periods, and asks for no folds.
    sigma2: a known error variance. Intervals and tests then use the normal distribution.
    cv, folds, gap, seed: measure the held-out `mse`, on the folds that `ridge` would use. The fit stays the same.

    Other rows with a missing value are dropped and counted. Bad input raises LeastwiseError.

    >>> import leastwise as lw
    >>> rows = {"x": [1, 2, 3, 4], "y": [2, 4, 5, 9]}
    >>> lw.ols("y ~ x", rows).coef.round(2).tolist()
    [-0.5, 2.2]
    """
    model, data = model_and_data(formula, data, X, y)
    covariance = checked_cov(cov, cluster, sigma2, weight_kind)
    lags = checked_lags(lags, covariance)
    sets_windows = window is not None and cv is None and folds is None
    if not (covariance == "HAC" or sets_windows or options.uses_lags(model, where)):
        cv = options.cv_for_time(time, cv, folds)
    scheme = options.parse_scheme(cv, folds, seed, names=["loo", "forward"], gap=gap)
    if cluster is not None:
        scheme = options.clustered_scheme(scheme)
    extras = Extras(
        where=where,
        impute=impute,
        weights=weights,
        weight_kind=weight_kind,
        cluster=cluster,
        folds=folds,
        unit=unit,
        time=time,
    )
    if bounds_for := bounds_factory(bounds):
        refuse_leave_one_out(cv)
    fit = partial(_fit_one, cov=covariance, lags=lags, sigma2=sigma2, scheme=scheme, cv=cv, bounds_for=bounds_for)
    if window is None and not asks_for_many(model, data, by):
        return fit(dataset_of(model, data, extras, intercept=intercept, may_absorb=True) or model)
    from leastwise.many.call import LEAST_SQUARES, Method, fit_many

    is_plain = scheme is None and bounds_for is None
    search = LEAST_SQUARES if is_plain and covariance == "classical" and sigma2 is None else None
    is_by_row = is_plain and cluster is None and covariance in (None, "HC0", "HC1", "HC2", "HC3")
    meat = meats_for(Roles())[covariance or _ROBUST] if is_by_row else None
    method = Method(kind=OLSFit, fit=fit, scheme=scheme, search=search, meat=meat, may_absorb=True)
    if window is not None:
        from leastwise.many.windows.fitting import fit_windows

        return fit_windows(model, data, extras, by, method, window=window, intercept=intercept)
    return fit_many(model, data, extras, by, [method], intercept=intercept)


def _fit_one(
    model: Dataset | Summary,
    *,
    cov: str | None,
    lags: int | None,
    sigma2: float | None,
    scheme: Scheme | None,
    cv: Any,
    bounds_for: BoundsFor | None = None,
) -> OLSFit:
    """Fit one model, with its covariance and any held-out error."""
    rows = model if isinstance(model, Dataset) else None
    spec = model.spec if isinstance(model, Dataset) else parts_of(model).grams.layout.spec
    if bounds_for and spec.absorbed:
        raise LeastwiseError(
            f"Fixed effects cannot be combined with {option('bounds')}. Put the factors before the |, as terms."
        )
    cov = covariance_for_rows(rows, spec, cov)
    if scheme and spec.absorbed:
        require_second_pass(rows, "Cross-validation under fixed effects")
    scheme = bind_scheme(scheme, rows, cv)
    if isinstance(model, Summary):
        scheme = options.scheme_of_summary(scheme, model)
    elif cov != "classical":
        model = rows = with_sampling(model)
    if scheme is None:
        summed = model.grams() if isinstance(model, Dataset) else parts_of(model).grams
        fitted = least_squares(summed.coded(), rows)
        held_out = None
    else:
        from leastwise.least_squares.held_out import cross_validate_grams, cross_validate_rows

        if isinstance(model, Dataset):
            fitted, held_out = cross_validate_rows(model, scheme, bounds_for)
        else:
            fitted, held_out = cross_validate_grams(parts_of(model).grams.coded(), scheme, bounds_for)
    bounds = bounds_for(fitted.grams.layout) if bounds_for else None
    is_held = bounds is not None and not bounds.hold(fitted.estimate.coef)
    if bounds and is_held:
        fitted = _within(bounds, fitted, rows)
    grams = fitted.grams
    common: dict[str, Any] = {
        "layout": grams.layout,
        "counts": grams.counts,
        "estimate": fitted.estimate,
        "error": fitted.error,
        "log_weight": grams.total.log_weight,
        "held_out": held_out,
        "grams": grams.before_coding,
        "box": bounds,
    }
    parts: OLSParts
    if is_held:
        known = None if sigma2 is None else float(sigma2)
        parts = BoundedParts(**common, covariance=ActiveBound(fitted.estimate, asked=cov, sigma2=known))
    else:
        coded = rows.under(grams.layout) if rows else None
        parts = OLSParts(**common, covariance=_covariance(fitted.estimate, coded, cov, lags, sigma2))
    return OLSFit(parts if cov == "classical" else with_calibration(parts, rows))


def _within(bounds: Bounds, ordinary: LeastSquares, rows: Dataset | None) -> LeastSquares:
    """The fit within the bounds: from the `ordinary` one's Gram, or an exact Gram if that leaves too few digits."""
    from leastwise.penalised.lasso.fitting import bounded_least_squares

    grams = ordinary.grams
    over = None if rows is None or rows.source.once else over_blocks(rows.under(grams.layout))
    estimate, error = bounded_least_squares(grams, ordinary.estimate, bounds, over)
    if rows and over and error > TOLERANCE and not grams.total.is_exact:
        return _within(bounds, least_squares(rows.grams(exact=True).coded(), rows), rows)
    return replace(ordinary, estimate=estimate, error=max(error, ordinary.error))


def _covariance(
    estimate: Estimate, rows: CodedDataset | None, cov: str, lags: int | None, sigma2: float | None
) -> Covariance:
    if sigma2 is not None:
        return KnownVariance(estimate, float(sigma2))
    if cov == "classical":
        return Classical(estimate)
    from leastwise.least_squares.covariances.scores import sandwich

    assert rows
    return sandwich(estimate, rows, meat_named(cov, lags, estimate, rows.roles))


def checked_cov(cov: str | None, cluster: Any, sigma2: float | None, weight_kind: str) -> str | None:
    """Validate `cov`, and return a meat's name or "classical". None leaves a robust one to `_default_cov`."""
    if weight_kind == "sampling" and (cov == "classical" or sigma2 is not None):
        raise LeastwiseError(
            f"{option('sigma2') if sigma2 is not None else option('cov', 'classical')} takes each weight as an inverse "
            f"variance, and {option('weight_kind', 'sampling')} says that it is not. Give only one."
        )
    if cov == "classical" and cluster is not None:
        raise LeastwiseError(
            f"{option('cov', 'classical')} takes the errors as independent, and {option('cluster')} says that they "
            "are not. Give only one."
        )
    if cov is None:
        cov = "classical" if cluster is None and weight_kind != "sampling" else None
    elif cov != "classical":
        cov = str(cov).upper()
        if cluster is None and cov in ("CR2", "CR3"):
            raise LeastwiseError(
                f"{option('cov', cov)} is for clustered standard errors. Give {option('cluster')} too."
            )
        if cluster is None:
            one_of("cov", cov, ["classical", *meats_for(Roles())])
        elif cov == "HAC":
            raise LeastwiseError(
                f"{option('cov', 'HAC')} cannot be combined with {option('cluster')}. With {option('time')} it already "
                "allows any correlation among the rows of nearby periods. Give only one."
            )
        else:
            one_of("With cluster, cov", cov, list(meats_for(Roles(clusters=Role("cluster")))))
    if sigma2 is not None and not (isinstance(sigma2, Real) and 0 < sigma2 < math.inf):
        raise LeastwiseError(f"sigma2 is {quoted(sigma2)}. A known error variance must be a positive number.")
    if sigma2 is not None and cov != "classical":
        raise LeastwiseError(
            "sigma2 says that the variance is known, and robust standard errors that it is not. Give only one."
        )
    return cov


def covariance_for_rows(rows: Dataset | None, spec: Spec, cov: str | None) -> str:
    """The kind of covariance to use, once the `rows` are known to allow it."""
    if cov != "classical":
        require_second_pass(rows, option("cov", cov) if cov else "A robust standard error")
    if spec.roles.weight_kind == "sampling":
        require_second_pass(rows, "A standard error under sampling weights")
    cov = _default_cov(spec, cov)
    if rows and cov == "HAC" and not spec.roles.time:
        rows.source.require_order(option("cov", cov), f"Or name the column of times, as {option('time')}.")
    return cov


def _default_cov(spec: Spec, cov: str | None) -> str:
    """The robust kind that suits this model, unless one was asked for, which is then checked against it."""
    roles = spec.roles
    if cov is None and roles.clusters:  # CR2 takes weights as inverse variances, which the jackknife does not need
        return "CR3" if roles.weight_kind == "sampling" and not roles.second_clusters else "CR2"
    if cov is None:
        return _ROBUST if len(spec.absorbed) <= 1 else "HC1"  # several absorbed factors leave the leverages unknown
    if cov != "classical" and cov not in meats_for(roles):
        raise LeastwiseError(f"{option('cov', cov)} is for one way of clustering. With two, leave {option('cov')} out.")
    if cov == "HAC" and spec.absorbed and not roles.time:
        raise LeastwiseError(
            "Under fixed effects the rows are a panel, whose order says nothing of their times. "
            f"Give {option('cov', 'HAC')} the column of periods, as {option('time')}"
            + in_syntax(python='"year".', command=" year.")
        )
    return cov


def checked_lags(lags: Any, cov: str | None) -> int | None:
    if lags is not None and cov != "HAC":
        raise LeastwiseError(f"{option('lags')} is for HAC standard errors. Give {option('cov', 'HAC')} too.")
    return None if lags is None else options.checked_periods("lags", lags)
