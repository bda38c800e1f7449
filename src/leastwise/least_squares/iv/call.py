"""The call that fits two-stage least squares."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.design.fixed_effects import has_leverage
from leastwise.design.spec import WeightKind
from leastwise.errors import LeastwiseError, checked_bool, option
from leastwise.estimation.least_squares import least_squares
from leastwise.formula.instruments import IVFormula, parse_iv
from leastwise.keyword_hints import with_hints
from leastwise.least_squares.call import CovarianceName, checked_cov, checked_lags, covariance_for_rows
from leastwise.least_squares.covariances.classical import Classical
from leastwise.least_squares.covariances.meats import HAC
from leastwise.least_squares.covariances.registry import meat_named
from leastwise.least_squares.iv import terms
from leastwise.least_squares.iv.diagnostics import Covariances, Tests
from leastwise.least_squares.iv.result import IVFit, IVParts
from leastwise.least_squares.iv.stages import StageOnRows, Stages
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.subsets.terms import on_same_rows
from leastwise.model.options import asks_for_many, uses_lags
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import CodedDataset
from leastwise.sources.opening import wrap_if_remote
from leastwise.threads import one_blas_thread

_NO_FOLDS = "Held-out error does not measure a causal effect, and favours least squares."
_REFUSED = {
    **dict.fromkeys(("X", "y"), 'Give a formula and its rows, as in iv("y ~ w | x ~ z", data).'),
    "bounds": "A bound would leave it without standard errors.",
    "impute": "A filled instrument or control can bias it. Fit the complete rows.",
    "by": "Fit each group by a condition on its rows.",
    "window": "Fit each span of time by a condition on its rows.",
    "sigma2": "Each stage has its own error variance, which is estimated.",
    **dict.fromkeys(("cv", "folds", "gap", "seed"), _NO_FOLDS),
}


@with_hints
def iv(
    formula: Any = None,
    data: Any = None,
    *,
    intercept: bool = True,
    where: str | None = None,
    weights: Any = None,
    weight_kind: WeightKind = "precision",
    cov: CovarianceName | None = None,
    cluster: Any = None,
    lags: int | None = None,
    unit: str | None = None,
    time: Any = None,
    X: None = None,
    y: None = None,
    bounds: None = None,
    impute: bool = False,
    by: None = None,
    sigma2: None = None,
    cv: None = None,
    folds: None = None,
    window: None = None,
    gap: None = None,
    seed: int = 0,
) -> IVFit:
    """Fit by two-stage least squares: `iv("y ~ w | x ~ z", data)`, where z is the instrument for x.

    formula: response ~ controls | endogenous terms ~ instruments, with 1 for no controls. Fixed effects go between:
        "y ~ w | firm + year | x1 + x2 ~ z1 + z2".
    where, weights, weight_kind, cov, cluster, lags: as for `ols`. Every stage and test has the same standard errors.
    unit, time: for lag(), lead() and diff(), as for `ols`. The times also serve HAC errors.
    X, y, bounds, impute, by, sigma2, cv, folds, window, gap, seed: these keywords of `ols` are refused.

    Where the instruments are weak, the p-values and intervals are Anderson-Rubin's. Bad input raises LeastwiseError.

    >>> import leastwise as lw
    >>> rows = {"z": [0, 0, 0, 1, 1, 1], "x": [1, 2, 3, 4, 5, 6], "y": [2, 5, 5, 9, 9, 12]}
    >>> lw.iv("y ~ 1 | x ~ z", rows).coef.round(2).tolist()
    [0.0, 2.0]
    """
    _refuse(X=X, y=y, bounds=bounds, window=window)
    _refuse(impute=impute or None, by=by, sigma2=sigma2, cv=cv, folds=folds, gap=gap, seed=seed or None)
    parsed = _parsed(formula, intercept=intercept)
    covariance = checked_cov(cov, cluster, None, weight_kind)
    lags = checked_lags(lags, covariance)
    if time is not None and covariance != HAC.name and not uses_lags(formula, where):
        raise LeastwiseError(
            f"With instruments, {option('time')} is for HAC standard errors or lags. Give {option('cov', 'HAC')} too."
        )
    extras = Extras(where=where, weights=weights, weight_kind=weight_kind, cluster=cluster, unit=unit, time=time)
    rows, kinds = terms.bind(parsed, wrap_if_remote(data), extras)
    covariance = covariance_for_rows(rows, rows.spec, covariance)
    summed = rows.grams(exact=True)  # a weak first stage magnifies any error in the sums
    fitted = least_squares(summed.coded(terms.coded(summed.layout, kinds) if summed.counts.used else None), rows)
    layout = fitted.grams.layout
    with one_blas_thread():
        stages = Stages(terms.IVTerms(parsed, layout, kinds), fitted)
        return IVFit(_parts(stages, rows.under(layout), covariance, lags))


def _refuse(**keywords: Any) -> None:
    for name, value in keywords.items():
        if value is not None:
            raise LeastwiseError(f"Two-stage least squares takes no {option(name)}. {_REFUSED[name]}")


def _parsed(formula: Any, *, intercept: bool) -> IVFormula:
    if not isinstance(formula, str):
        raise LeastwiseError('Two-stage least squares needs a formula and its rows, as in iv("y ~ w | x ~ z", data).')
    if asks_for_many(formula, None, None):
        raise LeastwiseError("Two-stage least squares takes no cbind(). Fit each response by itself.")
    checked_bool("intercept", intercept)
    parsed = parse_iv(formula)
    return parsed if intercept else replace(parsed, exogenous=f"{parsed.exogenous} - 1")


def _parts(stages: Stages, rows: CodedDataset, cov: str, lags: int | None) -> IVParts:
    estimate, residual = stages.second()
    second = stages.on_rows(estimate, np.append(stages.exogenous, stages.projected), residual)
    tests = Tests(stages, residual, is_robust=cov != "classical")
    covariances = _covariances([second, *tests.needs()], rows, cov, lags)
    grams = stages.fitted.grams
    common: dict[str, Any] = {"error": stages.fitted.error, "log_weight": grams.total.log_weight}
    first_stage = []
    for column, first, on_rows in zip(stages.endogenous.tolist(), stages.first, tests.first, strict=True):
        layout, counts = on_same_rows(stages.terms.first_stage(column), grams.layout, grams.counts)
        covariance = replace(covariances[on_rows], estimate=first)
        first_stage.append(OLSParts(**common, layout=layout, counts=counts, estimate=first, covariance=covariance))
    return IVParts(
        **common,
        layout=stages.terms.structural(),
        counts=grams.counts,
        estimate=estimate,
        covariance=replace(covariances[second], estimate=estimate),
        formula=str(stages.terms.formula),
        first_stage=tuple(first_stage),
        diagnostics=tests.diagnostics(covariances),
        anderson_rubin=tests.anderson_rubin(covariances),
    )


def _covariances(stages: list[StageOnRows], rows: CodedDataset, cov: str, lags: int | None) -> Covariances:
    if cov == "classical":
        return {stage: Classical(stage) for stage in stages}
    from leastwise.least_squares.covariances.scores import sandwiches

    meat = meat_named(cov, lags, stages[0], rows.roles)
    if meat.leverage_power and not has_leverage(rows.layout):
        raise LeastwiseError(
            f"{option('cov', cov)} needs each row's leverage, which is computed under one absorbed factor, but not "
            f"under several. Give {option('cov', 'HC1')}, or put all but the largest among the controls, in factor()."
        )
    return dict(zip(stages, sandwiches(stages, rows, meat), strict=True))
