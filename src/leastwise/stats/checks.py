"""The assumption checks. One fires only when its fault is both unlikely to be chance and large enough
to matter: the first guards small samples, the second large ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.data.coding import term_columns, treatment_coding
from leastwise.data.design import Design
from leastwise.data.formula.syntax import Name
from leastwise.errors import counted, listing, printable
from leastwise.stats.estimate import Estimate
from leastwise.stats.inference import f_tail, two_sided, variance_inflation
from leastwise.stats.survey import Survey

LEVEL = 0.01
FEWEST_DF = 4
_RESIDUAL_CHECKS = ("curvature", "unequal variance", "non-normal residuals", "autocorrelation", "influential rows")


@dataclass(frozen=True)
class Finding:
    """`flagged` is None when the check could not be made. `remedy` is empty unless it is flagged."""

    check: str
    flagged: bool | None
    figure: str
    value: float
    p: float
    message: str
    remedy: str = ""


def _verdict(check: str, fires: bool, figure: str, value: float, p: float, wording: tuple[str, str, str]) -> Finding:
    fine, fault, remedy = wording
    return Finding(
        check, bool(fires), figure, float(value), float(p), fault if fires else fine, remedy if fires else ""
    )


def _skipped(check: str, reason: str) -> Finding:
    return Finding(check, None, "", math.nan, math.nan, f"Not checked: {reason}.")


def findings(design: Design, estimate: Estimate, survey: Survey, penalised: bool, cov: str) -> list[Finding]:
    first = _collinearity(design, estimate, penalised)
    if estimate.df_resid < FEWEST_DF:
        return [
            first,
            *(_skipped(check, "there are too few residual degrees of freedom") for check in _RESIDUAL_CHECKS),
        ]
    if estimate.rss <= 1e-26 * estimate.tss or estimate.is_constant:
        return [first, *(_skipped(check, "the residuals are zero, to rounding") for check in _RESIDUAL_CHECKS)]
    return [
        first,
        _curvature(design, estimate, survey),
        _unequal_variance(design, estimate, survey, penalised, cov),
        _normality(design, estimate, survey),
        _autocorrelation(design, estimate, survey, penalised),
        _influence(estimate, survey),
    ]


def _collinearity(design: Design, estimate: Estimate, penalised: bool) -> Finding:
    check, coding = "collinearity", treatment_coding(design)
    if penalised or not estimate.factor:
        return _skipped(check, "the ridge penalty already steadies collinear terms")
    groups = term_columns(design)
    inflation = {name: gvif ** (1 / df) for name, (gvif, df) in variance_inflation(estimate.factor, groups).items()}
    aliased = [name for name, value in zip(coding.names(), estimate.coef[1:], strict=True) if np.isnan(value)]
    if aliased:
        fault = f"{listing(aliased)} can be made exactly from the other terms."
        return _verdict(
            check, True, "largest VIF", math.inf, math.nan, ("", fault, "Remove the aliased terms, or use lw.ridge.")
        )
    worst = max(inflation.values(), default=1.0)
    fault = (
        f"{listing(name for name, value in inflation.items() if value > 10)}: so closely tied to the other terms that "
        f"standard errors are up to {math.sqrt(worst):,.1f} times what they would be. Predictions are not harmed."
    )
    remedy = "Use lw.ridge, or drop one of them; write powers as poly(x, 2) and interactions with scale(x)."
    return _verdict(
        check, worst > 10, "largest VIF", worst, math.nan, ("Each term carries information of its own.", fault, remedy)
    )


def _swept(gram: Floats, first: Ints) -> Floats:
    """The cross-products of what is left of every column after the `first` ones."""
    sizes = np.sqrt(gram.diagonal()[first])
    sizes[sizes == 0] = 1.0
    cross = gram[first] / sizes[:, None]
    return gram - cross.T @ np.linalg.pinv(cross[:, first] / sizes, rcond=1e-11, hermitian=True) @ cross


def _curvature(design: Design, estimate: Estimate, survey: Survey) -> Finding:
    """Would the square of the fitted values, their cube, or the square of a column explain the residuals?"""
    gram, names = survey.sums["curve"], [None, None, *survey.squared]
    start = len(gram) - 1 - len(names)
    left = _swept(gram, np.arange(start))
    spare, total = left.diagonal()[start:-1], left[-1, -1]
    new = spare > 1e-9 * gram.diagonal()[start:-1]
    if not new.any() or total <= 0:
        return _skipped("curvature", "the model has no term that could bend")
    shares = np.where(new, left[-1, start:-1] ** 2 / np.where(new, spare, 1.0) / total, 0.0).clip(0, 1 - 1e-15)
    best, df = int((shares * [1 if name else 0.8 for name in names]).argmax()), estimate.df_resid - 1
    f = shares[best] / (1 - shares[best]) * df
    p, name = min(1.0, int(new.sum()) * f_tail(f, 1, df)), names[best]
    fault = (
        f"The residuals bend with {name or 'the fitted values'}: "
        f"a curve would remove {shares[best]:.0%} of the error that is left."
    )
    remedy = (
        f"Add I({name}^2) to the formula."
        if name
        else f"Add an interaction (a*b) or a higher power (poly(x, 3)){_or_log(design, estimate)}."
    )
    return _verdict(
        "curvature",
        p < LEVEL and shares[best] > 0.01,
        "F of the best added power",
        f,
        p,
        ("The residuals show no bend.", fault, remedy),
    )


def _or_log(design: Design, estimate: Estimate) -> str:
    response = design.model.response
    return (
        f", or model log({response.name})" if isinstance(response.inner, Name) and estimate.moments.low[-1] > 0 else ""
    )


def _unequal_variance(design: Design, estimate: Estimate, survey: Survey, penalised: bool, cov: str) -> Finding:
    """Koenker's form of Breusch and Pagan's test, then the same on the fitted values and their squares."""
    gram = survey.sums["spread"]
    n, m, total = gram[0, 0], len(gram), _swept(gram, np.array([0]))[-1, -1]
    tests = []
    for figure, first, level in (
        ("Breusch-Pagan", np.arange(m - 3), 2 * LEVEL),  # it is conservative in small samples
        ("White, on the fitted values", np.array([0, m - 3, m - 2]), LEVEL / 2),
    ):
        df = int(np.linalg.matrix_rank(gram[np.ix_(first, first)], rtol=1e-11, hermitian=True)) - 1
        if df and total > 1e-12 * n:
            explained = max(total - _swept(gram, first)[-1, -1], 0.0)
            p = f_tail(n * explained / total / df, df, np.inf)
            # The size: the spread of the fitted variance about its mean of 1.
            tests.append((p < level and explained / n > 0.15**2, figure, n * explained / total, p))
    if not tests:
        return _skipped("unequal variance", "the model has no term for the variance to depend on")
    fault = "The residuals' spread changes with the terms, so "
    if penalised or cov != "classical":
        fault += "prediction intervals are too wide in places and too narrow in others."
        remedy = f"Give weights={_or_log(design, estimate)}."
    else:
        fault += "classical standard errors and intervals mislead."
        remedy = f'Refit with cov="HC3"{_or_log(design, estimate)}.'
    fires, figure, value, p = max(tests, key=lambda test: test[0])
    return _verdict(
        "unequal variance", fires, figure, value, p, ("The residuals' spread is about even.", fault, remedy)
    )


def _normality(design: Design, estimate: Estimate, survey: Survey) -> Finding:
    n, (mean, m2, m3, m4) = survey.sums["powers"][0], survey.sums["powers"][1:] / survey.sums["powers"][0]
    variance = max(m2 - mean**2, 1e-12)
    skew = (m3 - 3 * mean * m2 + 2 * mean**3) / variance**1.5
    excess = (m4 - 4 * mean * m3 + 6 * mean**2 * m2 - 3 * mean**4) / variance**2 - 3
    statistic = n / 6 * (skew**2 + excess**2 / 4)
    p = math.exp(-statistic / 2)
    shape = (
        f"skewed to the {'right' if skew > 0 else 'left'}"
        if abs(skew) > 0.5
        else f"{'heavy' if excess > 0 else 'light'}-tailed"
    )
    fault = (
        f"The residuals are {shape} (skewness {skew:.2f}, excess kurtosis {excess:.2f}), "
        "so prediction intervals are off"
    )
    fault += "." if n >= 100 else ", and with so few rows p-values are too."
    remedy = f"Look for wrong values with fit.influence(data){_or_log(design, estimate) if skew > 0.5 else ''}."
    # The chi-squared tail is too thin in small samples, hence the stricter level.
    fires = p < LEVEL / 10 and (abs(skew) > 0.5 or abs(excess) > 1)
    return _verdict(
        "non-normal residuals",
        fires,
        "Jarque-Bera",
        statistic,
        p,
        ("The residuals look near enough normal.", fault, remedy),
    )


def _autocorrelation(design: Design, estimate: Estimate, survey: Survey, penalised: bool) -> Finding:
    if design.weight_kind == "frequency":
        return _skipped("autocorrelation", "rows with frequency weights have no order")
    statistic = survey.sums["steps"].squares / survey.sums["powers"][2]
    correlation = 1 - statistic / 2
    p = two_sided(correlation * math.sqrt(estimate.n), np.inf)
    fault = (
        f"Neighbouring rows have correlated residuals ({correlation:.2f}). If the order is time or place, the rows are "
        "not independent, and errors that assume so mislead; if they are only sorted, a term may be missing."
    )
    option = "folds" if penalised else "cluster"
    remedy = f'Add a trend or a lag of y as a term, or group neighbours with {option}="column".'
    if design.groups:
        remedy = f"Nothing, if the related rows share a value of {design.groups}. Otherwise add a trend or a lag of y."
    wording = ("Neighbouring rows' residuals are unrelated.", fault, remedy)
    return _verdict("autocorrelation", p < LEVEL and abs(correlation) > 0.1, "Durbin-Watson", statistic, p, wording)


def _influence(estimate: Estimate, survey: Survey) -> Finding:
    if not estimate.factor:
        return _skipped("influential rows", "with more columns than rows, every row has high leverage")
    top = survey.sums["influential"]
    count = int((top.keys > (0.5 if estimate.n >= 30 else 1.0)).sum())
    rows = top.columns
    places = [
        f"line {rows['line'][k]}" + f" of {printable(rows['file'][k])}" * (len(set(rows["file"])) > 1) if "line" in rows
        else f"row {rows['row'][k]}" + f" in {printable(rows['file'][k])}" * bool(rows["file"][k])
        for k in range(count)
    ]  # fmt: skip
    fault = (
        f"{counted(count, 'row')} can move the fit alone: "
        f"{listing(places)}{'' if 'line' in rows else ' (counting from 0)'}."
    )
    wording = (
        "No single row steers the fit.",
        fault,
        "Look at fit.influence(data), and compare a fit that leaves out such rows.",
    )
    return _verdict("influential rows", count > 0, "largest Cook's distance", top.keys[0], math.nan, wording)
