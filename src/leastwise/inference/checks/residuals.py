"""The tests of the residuals: for a bend, unequal variance, non-normality and autocorrelation."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from leastwise.core.jit import Floats
from leastwise.estimators.estimate import Estimate
from leastwise.inference.checks.evidence import (
    BEND,
    CORRELATION,
    GRAVEST_FIRST,
    KURTOSIS,
    LEVEL,
    SKEW,
    SPREAD,
    Bend,
    Dependence,
    Evidence,
    Shape,
    Statistic,
    gravity,
)
from leastwise.inference.checks.neighbours import DurbinWatson, in_row_order, with_effects
from leastwise.inference.checks.products import Products
from leastwise.inference.checks.survey import Survey
from leastwise.inference.checks.units import over_periods
from leastwise.inference.distributions import f_tail, two_sided

_BOUND_TAIL = 0.05  # a fault's size is bounded with 95% confidence,
_BOUND_Z = 1.645  # which is this many standard errors
_FEWEST_DF = 2  # that an added power must leave
_NEARLY_ALL = 1 - 1e-15  # the largest share that leaves F finite
_RESIDUALS = -1  # the last of the further columns in each set of `Products`
_POWERS = slice(0, _RESIDUALS)
_POWERS_OF_FITTED = slice(0, 2)
_NORMAL_VARIANCE = 2.0  # of the square of a standard normal
_NEW = 1e-7  # the share of a column's squares that must be outside the model for it to count as new
_NO_VARIATION = 1e-12  # a variance of quantities of unit size that is only rounding
_PREFER_A_COLUMN = 0.8  # a bend in the fitted values is blamed only if no named column does nearly as well


def is_outlier(residual: float, n: int) -> bool:
    """Whether the largest of n normal residuals would seldom be this many standard deviations."""
    return bool(n * two_sided(residual, np.inf) < LEVEL)


def _df_resid(estimate: Estimate) -> float:
    """Where iteration left them unknown, the most that they can be."""
    return estimate.n - 1 if estimate.is_iterated else estimate.df_resid


def _fitted_values_vary(survey: Survey) -> bool:
    """If they do not, as with an intercept alone, what is left of them is rounding, which follows the residuals."""
    mean_square = survey.sums["spread_by_fitted"].cross[1, 0]
    return bool(mean_square > _NO_VARIATION)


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
    df = min(estimate.n - rank, _df_resid(estimate)) - 1
    spare = left.diagonal()[_POWERS]
    is_new = spare > _NEW * products.own.diagonal()[1:_RESIDUALS]
    if not _fitted_values_vary(survey):
        is_new[_POWERS_OF_FITTED] = False
    if (
        df < _FEWEST_DF
        or not is_new.any()
        or left[_RESIDUALS, _RESIDUALS] <= _NO_VARIATION * products.own[_RESIDUALS, _RESIDUALS]
    ):
        return None
    shares = left[_RESIDUALS, _POWERS] ** 2 / np.where(is_new, spare, np.inf) / left[_RESIDUALS, _RESIDUALS]
    shares = shares.clip(0, _NEARLY_ALL)
    columns = [None, None, *survey.plan.squared]
    best = int((shares * [1 if column else _PREFER_A_COLUMN for column in columns]).argmax())
    share = float(shares[best])
    f = share / (1 - share) * df
    p = min(1.0, int(is_new.sum()) * f_tail(f, 1, df))
    # The share is a squared partial correlation, whose bound is Fisher's.
    bound = math.tanh(math.atanh(math.sqrt(share)) + _BOUND_Z / math.sqrt(df - 1)) ** 2
    # A penalty, or the lack of an intercept, leaves error that the straight terms could have removed.
    share *= left[_RESIDUALS, _RESIDUALS] / products.own[_RESIDUALS, _RESIDUALS]
    verdict = BEND.verdict(share, bound, is_significant=p < LEVEL)
    return Bend(
        verdict=verdict,
        statistic="added_power",
        value=f,
        p=p,
        column=columns[best],
        share=share,
        is_convex=bool(left[_RESIDUALS, 0] > 0),
    )


def unequal_variance(estimate: Estimate, survey: Survey) -> Evidence | None:
    """Koenker's form of Breusch and Pagan's test, then the same on the fitted values and their squares."""
    rows = survey.sums["powers"][0]
    name: Statistic = "breusch_pagan"
    if survey.plan.has_small_groups:
        # The squares within a small group go together, and count for no more than their degrees of freedom.
        rows = estimate.df_resid
    if survey.plan.thin:
        name = "breusch_pagan_of_large_groups"
    tests = [_spread(name, survey.sums["spread_by_terms"], rows, 2 * LEVEL)]  # it is conservative in small samples
    if _fitted_values_vary(survey):
        tests.append(_spread("white", survey.sums["spread_by_fitted"], rows, LEVEL / 2))
    return max((test for test in tests if test), key=gravity, default=None)


def spread_grows(survey: Survey) -> bool:
    """Whether the squared residuals rise with the fitted values."""
    products = survey.sums["spread_by_fitted"]
    fitted, fitted_by_squares = products.cross[0]
    count, squares = products.own[0]
    return bool(fitted_by_squares > fitted * squares / count)


def _spread(name: Statistic, products: Products, rows: float, level: float) -> Evidence | None:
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
    bound = math.sqrt(max(noncentrality, _BOUND_Z**2) * max(variance, _NORMAL_VARIANCE) / rows)
    verdict = SPREAD.verdict(size, bound, is_significant=p < level)
    return Evidence(verdict=verdict, statistic=name, value=statistic, p=p)


def normality(estimate: Estimate, survey: Survey) -> Shape:
    """Jarque and Bera's test: rows / 6 * (skew^2 + excess^2 / 4) is chi-squared on 2 degrees of freedom."""
    powers = survey.sums["powers"]
    mean, m2, m3, m4 = powers[1:] / powers[0]
    rows = estimate.df_resid if survey.plan.has_small_groups else powers[0]
    variance = max(m2 - mean**2, _NO_VARIATION)
    skew = (m3 - 3 * mean * m2 + 2 * mean**3) / variance**1.5
    excess = (m4 - 4 * mean * m3 + 6 * mean**2 * m2 - 3 * mean**4) / variance**2 - 3
    statistic = rows / 6 * (skew**2 + excess**2 / 4)
    p = math.exp(-statistic / 2)
    is_significant = p < LEVEL / 10  # the chi-squared tail is too thin in small samples
    skew_bound = abs(skew) + _BOUND_Z * math.sqrt(6 / _df_resid(estimate))
    excess_bound = abs(excess) + _BOUND_Z * math.sqrt(24 / _df_resid(estimate))
    verdict = min(
        SKEW.verdict(abs(skew), skew_bound, is_significant=is_significant),
        KURTOSIS.verdict(abs(excess), excess_bound, is_significant=is_significant),
        key=GRAVEST_FIRST.index,
    )
    return Shape(verdict=verdict, statistic="jarque_bera", value=statistic, p=p, skew=skew, excess=excess)


def autocorrelation(estimate: Estimate, survey: Survey) -> list[Dependence]:
    """Durbin and Watson's test along the rows or periods, then within the levels of each factor that may be a unit."""
    plan = survey.plan
    level = LEVEL / (1 + len(plan.units))
    tests = [_dependence(_along_the_data(estimate, survey), level)]
    for unit in plan.units:
        free_share = min(estimate.df_resid / (estimate.n - unit.levels), 1.0)
        within = survey.sums[f"rows within {unit.name}"].within_units(free_share, plan.time)
        tests.append(replace(_dependence(within.statistic, level), unit=unit, is_within_clusters=within.are_clustered))
    return tests


def _along_the_data(estimate: Estimate, survey: Survey) -> DurbinWatson:
    sums = survey.sums
    plan = survey.plan
    if plan.time:
        rank = 1.0 if estimate.is_wide else estimate.rank
        slopes = max(rank - 1 - sum(unit.levels - 1 for unit in plan.units), 0.0)
        return over_periods(sums["periods"], plan.time, slopes)
    gram = None if estimate.is_wide else sums["curve"].basis
    statistic = in_row_order(sums["steps"], sums["curve"].own[_RESIDUALS, _RESIDUALS], gram)
    return with_effects(statistic, estimate.absorbed_rank) if plan.absorbed else statistic


def _dependence(statistic: DurbinWatson, level: float) -> Dependence:
    untested = Dependence(verdict="skipped", statistic="durbin_watson", value=statistic.value, expected=statistic.mean)
    if statistic.per_correlation <= _NEW:
        return untested
    p = float(two_sided(statistic.excess / statistic.sd, np.inf))
    size = statistic.excess / statistic.per_correlation
    bound = size + _BOUND_Z * statistic.sd / statistic.per_correlation
    return replace(untested, verdict=CORRELATION.verdict(size, bound, is_significant=p < level), p=p)
