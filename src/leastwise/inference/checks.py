"""The tests behind the assumption checks.

A fault is flagged only when it is both unlikely to be chance and large enough to matter: the first guards small
samples, the second large ones. A model passes only when the rows are enough to rule out a serious fault.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from leastwise.core.jit import Floats
from leastwise.design.structure import PlacedTerm
from leastwise.estimators.estimate import Estimate
from leastwise.inference.distributions import f_tail, two_sided
from leastwise.inference.neighbours import DurbinWatson, in_row_order, within_levels
from leastwise.inference.survey import Products, Survey
from leastwise.sources.columns import EPSILON

Verdict = Literal["look", "minor", "unsure", "ok", "skipped"]
GRAVEST_FIRST: tuple[Verdict, ...] = ("look", "minor", "unsure", "ok", "skipped")
LEVEL = 0.01
_BOUND_TAIL = 0.05  # a fault's size is bounded with 95% confidence,
_BOUND_Z = 1.645  # which is this many standard errors
_FEWEST_DF = 2  # that an added power must leave
_PERFECT = 1e-26  # of the total sum of squares
_NEW = 1e-7  # the share of a column's squares that must be outside the model for it to count as new
_NO_VARIATION = 1e-12  # a variance of quantities of unit size that is only rounding
_PREFER_A_COLUMN = 0.8  # a bend in the fitted values is blamed only if no named column does nearly as well


@dataclass(frozen=True)
class Scale:
    """A fault of a size beyond `matters` is worth acting on. One as large as `serious` must be ruled out to pass."""

    matters: float
    serious: float

    def verdict(self, is_significant: bool, size: float, bound: float) -> Verdict:
        if is_significant:
            return "look" if size > self.matters else "minor"
        return "ok" if bound < self.serious else "unsure"


BEND = Scale(matters=0.01, serious=1 / 3)  # the share of the RSS that a curve removes
SPREAD = Scale(matters=0.15, serious=1.0)  # the standard deviation of the variance, over its mean
SKEW = Scale(matters=0.5, serious=1.5)
KURTOSIS = Scale(matters=1.0, serious=3.0)
CORRELATION = Scale(matters=0.1, serious=0.6)


@dataclass(frozen=True)
class Evidence:
    verdict: Verdict
    figure: str
    value: float
    p: float


@dataclass(frozen=True)
class Bend(Evidence):
    """A power of `column`, or if that is None of the fitted values, would remove this `share` of the RSS.

    It `is_convex` if the residuals rise at both ends of the fitted values."""

    column: str | None
    share: float
    is_convex: bool


@dataclass(frozen=True)
class Shape(Evidence):
    skew: float
    excess: float


@dataclass(frozen=True)
class Dependence(Evidence):
    """The statistic would be `expected` of independent errors. It is within the levels of `unit`, if there is one."""

    expected: float
    unit: PlacedTerm | None


def gravity(evidence: Evidence) -> int:
    return -GRAVEST_FIRST.index(evidence.verdict)


def is_perfect(estimate: Estimate) -> bool:
    """Whether the residuals are no more than the rounding of y, or of the arithmetic."""
    moments = estimate.moments
    size = np.hypot(moments.mean[-1], moments.sd[-1]) * estimate.coordinates.residual_scale
    rounding = min(estimate.epsilons[-1], EPSILON) / 2 * size
    return bool(estimate.rss <= max(_PERFECT * estimate.variation, rounding**2 * moments.weight))


def is_outlier(residual: float, n: int) -> bool:
    """Whether the largest of n normal residuals would seldom be this many standard deviations."""
    return bool(n * two_sided(residual, np.inf) < LEVEL)


def _after_the_ones(products: Products) -> tuple[Floats, int]:
    """What is left of the further columns after the basis and the first of them, and the rank of those."""
    left, rank = products.left()
    if left[0, 0] <= _NEW * products.own[0, 0]:
        return left[1:, 1:], rank
    return left[1:, 1:] - np.outer(left[0, 1:], left[0, 1:]) / left[0, 0], rank + 1


def curvature(estimate: Estimate, survey: Survey) -> Bend | None:
    """F for adding the square of the fitted values, their cube, or the square of a column. None if none is new."""
    products = survey.sums["curve"]
    left, rank = _after_the_ones(products)
    df = min(estimate.n - rank, estimate.df_resid) - 1
    spare = left.diagonal()[:-1]
    is_new = spare > _NEW * products.own.diagonal()[1:-1]
    if df < _FEWEST_DF or not is_new.any() or left[-1, -1] <= _NO_VARIATION * products.own[-1, -1]:
        return None
    shares = left[-1, :-1] ** 2 / np.where(is_new, spare, np.inf) / left[-1, -1]
    shares = shares.clip(0, 1 - 1e-15)
    columns = [None, None, *survey.plan.squared]
    best = int((shares * [1 if column else _PREFER_A_COLUMN for column in columns]).argmax())
    share = float(shares[best])
    f = share / (1 - share) * df
    p = min(1.0, int(is_new.sum()) * f_tail(f, 1, df))
    # The share is a squared partial correlation, whose bound is Fisher's.
    bound = math.tanh(math.atanh(math.sqrt(share)) + _BOUND_Z / math.sqrt(df - 1)) ** 2
    # A penalty, or the lack of an intercept, leaves error that the straight terms could have removed.
    share *= left[-1, -1] / products.own[-1, -1]
    verdict = BEND.verdict(p < LEVEL, share, bound)
    return Bend(
        verdict, "F of the best added power", f, p, column=columns[best], share=share, is_convex=bool(left[-1, 0] > 0)
    )


def unequal_variance(estimate: Estimate, survey: Survey) -> Evidence | None:
    """Koenker's form of Breusch and Pagan's test, then the same on the fitted values and their squares."""
    rows = survey.sums["powers"][0]
    figure = "Breusch-Pagan"
    if survey.plan.thin:
        # The squares within a small group go together, and count for no more than their degrees of freedom.
        rows = estimate.df_resid
        figure = "Breusch-Pagan, without the small groups"
    tests = [
        _spread(figure, survey.sums["spread_by_terms"], rows, 2 * LEVEL),  # it is conservative in small samples
        _spread("White, on the fitted values", survey.sums["spread_by_fitted"], rows, LEVEL / 2),
    ]
    return max((test for test in tests if test), key=gravity, default=None)


def spread_grows(survey: Survey) -> bool:
    """Whether the squared residuals rise with the fitted values."""
    products = survey.sums["spread_by_fitted"]
    fitted, fitted_by_squares = products.cross[0]
    count, squares = products.own[0]
    return bool(fitted_by_squares > fitted * squares / count)


def _spread(figure: str, products: Products, rows: float, level: float) -> Evidence | None:
    """rows * R-squared of the squared residuals on the basis, which is chi-squared if their variance is even."""
    from scipy import special

    left, rank = _after_the_ones(products)
    df = rank - 1
    (count, total), (_, squares) = products.own
    variance = squares / count - (total / count) ** 2
    if df < 1 or variance <= _NO_VARIATION:
        return None
    statistic = rows * max(1 - left[0, 0] / count / variance, 0.0)
    p = f_tail(statistic / df, df, np.inf)
    # The statistic's noncentrality is rows * size^2 / variance, where the squares have a mean of 1.
    size = math.sqrt(max(statistic - df, 0.0) * variance / rows)
    noncentrality = special.chndtrinc(statistic, df, _BOUND_TAIL) if level <= p < 1 - _BOUND_TAIL else 0.0
    bound = math.sqrt(max(noncentrality, _BOUND_Z**2) * max(variance, 2.0) / rows)
    return Evidence(SPREAD.verdict(p < level, size, bound), figure, statistic, p)


def normality(estimate: Estimate, survey: Survey) -> Shape:
    """Jarque and Bera's test of skewness and kurtosis."""
    powers = survey.sums["powers"]
    mean, m2, m3, m4 = powers[1:] / powers[0]
    rows = estimate.df_resid if survey.plan.thin else powers[0]
    variance = max(m2 - mean**2, _NO_VARIATION)
    skew = (m3 - 3 * mean * m2 + 2 * mean**3) / variance**1.5
    excess = (m4 - 4 * mean * m3 + 6 * mean**2 * m2 - 3 * mean**4) / variance**2 - 3
    statistic = rows / 6 * (skew**2 + excess**2 / 4)
    p = math.exp(-statistic / 2)
    is_significant = p < LEVEL / 10  # the chi-squared tail is too thin in small samples
    verdicts = [
        SKEW.verdict(is_significant, abs(skew), abs(skew) + _BOUND_Z * math.sqrt(6 / estimate.df_resid)),
        KURTOSIS.verdict(is_significant, abs(excess), abs(excess) + _BOUND_Z * math.sqrt(24 / estimate.df_resid)),
    ]
    return Shape(min(verdicts, key=GRAVEST_FIRST.index), "Jarque-Bera", statistic, p, skew=skew, excess=excess)


def autocorrelation(estimate: Estimate, survey: Survey) -> list[Dependence]:
    """Durbin and Watson's test in the rows' order, and then within the levels of each factor that may be a unit."""
    sums = survey.sums
    rss = sums["curve"].own[-1, -1]
    gram = sums["curve"].basis if estimate.ldl else None
    level = LEVEL / (1 + len(survey.plan.units))
    tests = [_dependence(in_row_order(sums["steps"], rss, gram), level, None)]
    for unit in survey.plan.units:
        statistic = within_levels(sums[f"steps within {unit.label}"], rss, estimate.df_resid)
        tests.append(_dependence(statistic, level, unit))
    return tests


def _dependence(statistic: DurbinWatson, level: float, unit: PlacedTerm | None) -> Dependence:
    figure = f"Durbin-Watson within {unit.label}" if unit else "Durbin-Watson"
    if statistic.per_correlation <= _NEW:
        return Dependence("skipped", figure, statistic.value, math.nan, expected=statistic.mean, unit=unit)
    p = float(two_sided(statistic.excess / statistic.sd, np.inf))
    size = statistic.excess / statistic.per_correlation
    bound = size + _BOUND_Z * statistic.sd / statistic.per_correlation
    verdict = CORRELATION.verdict(p < level, size, bound)
    return Dependence(verdict, figure, statistic.value, p, expected=statistic.mean, unit=unit)
