"""The tests of the residuals: for a bend, unequal variance and non-normality."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from leastwise.checks.basis import Products
from leastwise.checks.contrasts import Ratios, harm, unit_loadings
from leastwise.checks.evidence import (
    BEND,
    BOUND_TAIL,
    BOUND_Z,
    GRAVEST_FIRST,
    KURTOSIS,
    LEVEL,
    SKEW,
    SPREAD,
    Bend,
    Harm,
    Shape,
    Spread,
    Statistic,
    gravity,
)
from leastwise.checks.plan import Plan
from leastwise.checks.survey import Survey
from leastwise.core.jit import Floats
from leastwise.estimation.estimate import Estimate
from leastwise.model.distributions import f_tail, two_sided
from leastwise.model.squares import Squares

_FEWEST_DF = 2  # that an added power must leave
_NEARLY_ALL = 1 - 1e-15  # the largest share that leaves F finite
_RESIDUALS = -1  # the last of the further columns in each set of `Products`
_POWERS_OF_FITTED = slice(0, 2)
_NORMAL_VARIANCE = 2.0  # of the square of a standard normal
_NEW = 1e-7  # the share of a column's squares that must be outside the model for it to count as new
_NO_VARIATION = 1e-12  # a variance of quantities of unit size that is only rounding
_PREFER_A_COLUMN = 0.8  # a bend in the fitted values is blamed only if no named column does nearly as well


def is_outlier(residual: float, n: int) -> bool:
    """Whether the largest of n normal residuals would seldom be this many standard deviations."""
    return bool(n * two_sided(residual, np.inf) < LEVEL)


def df_resid(estimate: Estimate) -> float:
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


def _beyond_straight(left: Floats, plan: Plan) -> tuple[Floats, Floats, Floats]:
    """For each power: what is left of its squares, of its product with the residuals, and of their squares.

    A column that the fit left out leaves its slope in the residuals, and a square would take the credit for that.
    """
    first = _POWERS_OF_FITTED.stop
    count = first + len(plan.squared)
    spare = left.diagonal()[:count].copy()
    cross = left[_RESIDUALS, :count].copy()
    rss = np.full(count, left[_RESIDUALS, _RESIDUALS])
    for column, name in enumerate(plan.left_out, count):
        square = first + list(plan.squared).index(name)
        if left[column, column] > _NEW:
            spare[square] -= left[square, column] ** 2 / left[column, column]
            cross[square] -= left[square, column] * left[_RESIDUALS, column] / left[column, column]
            rss[square] -= left[_RESIDUALS, column] ** 2 / left[column, column]
    return spare, cross, rss


def curvature(estimate: Estimate, survey: Survey) -> Bend | None:
    """F for adding the square of the fitted values, their cube, or the square of a column. None if none is new."""
    products = survey.sums["curve"]
    left, rank = _after_the_ones(products)
    df = min(estimate.n - rank, df_resid(estimate)) - 1 - bool(survey.plan.left_out)
    spare, cross, rss = _beyond_straight(left, survey.plan)
    total = products.own[_RESIDUALS, _RESIDUALS]
    is_new = (spare > _NEW * products.own.diagonal()[1 : len(spare) + 1]) & (rss > _NO_VARIATION * total)
    if not _fitted_values_vary(survey):
        is_new[_POWERS_OF_FITTED] = False
    if df < _FEWEST_DF or not is_new.any():
        return None
    shares = (cross**2 / np.where(is_new, spare * rss, np.inf)).clip(0, _NEARLY_ALL)
    columns = [None, None, *survey.plan.squared]
    best = int((shares * [1 if column else _PREFER_A_COLUMN for column in columns]).argmax())
    share = float(shares[best])
    f = share / (1 - share) * df
    p = min(1.0, int(is_new.sum()) * f_tail(f, 1, df))
    # The share is a squared partial correlation, whose bound is Fisher's.
    bound = math.tanh(math.atanh(math.sqrt(share)) + BOUND_Z / math.sqrt(df - 1)) ** 2
    # A penalty, or the lack of an intercept, leaves error that the straight terms could have removed.
    share *= rss[best] / total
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


def unequal_variance(estimate: Estimate, survey: Survey) -> Spread | None:
    """Koenker's form of Breusch and Pagan's test, then the same on the fitted values and their squares.

    Either shows a harm to prediction intervals. One to standard errors counts too, even where they both miss it.
    """
    rows = survey.sums["powers"][0]
    name: Statistic = "breusch_pagan"
    if survey.plan.has_small_groups:
        # The squares within a small group go together, and count for no more than their degrees of freedom.
        rows = estimate.df_resid
    if survey.plan.thin:
        name = "breusch_pagan_of_large_groups"
    by_terms = _spread(name, survey.sums["spread_by_terms"], rows, 2 * LEVEL)  # it is conservative in small samples
    by_fitted = None
    if _fitted_values_vary(survey):
        by_fitted = _spread("white", survey.sums["spread_by_fitted"], rows, LEVEL / 2)
    found = max((test for test in (by_terms, by_fitted) if test), key=gravity, default=None)
    done = None if survey.plan.penalised else _harm_of_spread(estimate, survey)
    if done and done.p < LEVEL / 2 and not (found and found.verdict in ("look", "minor")):
        size = found.size if found else 0.0
        return Spread(verdict="look", statistic="error_ratio", value=done.ratio, p=done.p, size=size, harm=done)
    if found is None:
        return None
    if done and done.matters and found.verdict == "minor":
        found = replace(found, verdict="look")
    of_terms, of_fitted = (test.size if test else 0.0 for test in (by_terms, by_fitted))
    return replace(found, beyond_fitted=math.sqrt(max(of_terms**2 - of_fitted**2, 0.0)), harm=done)


def _harm_of_spread(estimate: Estimate, survey: Survey) -> Harm | None:
    """By each coefficient's HC2 variance over its classical one, which has the variance var(e^2) (sum(a^4) - 1/n)."""
    sums = survey.sums
    columns = survey.plan.contrasts.columns
    robust = sums["robust"]
    fourth_powers = sums["fourth_powers"]
    others = survey.plan.compared
    if len(others):
        loadings = unit_loadings(estimate, others)
        columns = np.append(columns, others)
        robust = np.append(robust, _along(sums["meat"], loadings))
        fourth_powers = np.append(fourth_powers, _along(sums["meat_of_leverage"], loadings))
    count, _, second, _, fourth = sums["powers"]
    of_squares = max(fourth * count / second**2 - 1, _NORMAL_VARIANCE)
    ratios = robust * estimate.df_resid / estimate.n
    noise = of_squares * np.maximum(fourth_powers - 1 / estimate.n, 0.0)
    return harm(columns, Ratios(ratios[:, None], noise[:, None]), two_sided=True)


def _along(squares: Squares, loadings: Floats) -> Floats:
    """u' squares u for each row u. Sums of z z' are not whitened, at a cost of m^3, unless float64 would fail."""
    mix = squares.mix
    if mix is None or squares.of_columns is None or squares.whitened is not None or mix.is_exact.any():
        matrix = squares.matrix
    else:
        loadings = loadings @ mix.matrix.hi
        lower = np.tril(squares.of_columns.hi[: mix.width, : mix.width])
        matrix = lower + np.tril(lower, -1).T
    forms: Floats = np.vecdot(loadings @ matrix, loadings)
    return forms


def spread_grows(survey: Survey) -> bool:
    """Whether the squared residuals rise with the fitted values."""
    products = survey.sums["spread_by_fitted"]
    fitted, fitted_by_squares = products.cross[0]
    count, squares = products.own[0]
    return bool(fitted_by_squares > fitted * squares / count)


def _spread(name: Statistic, products: Products, rows: float, level: float) -> Spread | None:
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
    noncentrality = special.chndtrinc(statistic, df, BOUND_TAIL) if level <= p < 1 - BOUND_TAIL else 0.0
    bound = math.sqrt(max(noncentrality, BOUND_Z**2) * max(variance, _NORMAL_VARIANCE) / rows)
    verdict = SPREAD.verdict(size, bound, is_significant=p < level)
    return Spread(verdict=verdict, statistic=name, value=statistic, p=p, size=size)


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
    skew_bound = abs(skew) + BOUND_Z * math.sqrt(6 / df_resid(estimate))
    excess_bound = abs(excess) + BOUND_Z * math.sqrt(24 / df_resid(estimate))
    verdict = min(
        SKEW.verdict(abs(skew), skew_bound, is_significant=is_significant),
        KURTOSIS.verdict(abs(excess), excess_bound, is_significant=is_significant),
        key=GRAVEST_FIRST.index,
    )
    return Shape(verdict=verdict, statistic="jarque_bera", value=statistic, p=p, skew=skew, excess=excess)
