"""The statistics of each diagnostic, the rule for its verdict, and the bias that a fault causes in standard errors.

A fault is flagged only when it is both significant and large enough to matter: the first condition guards small
samples, the second large ones. A model passes only when a confidence bound rules out a serious fault.

A coefficient's sampling error is sum(a e) over the rows, with a = sqrt(w) u'q for its loading u on the whitened columns
q. With u of unit length, sum(a^2) = 1, so the sandwich estimate from the scores a e / sigma is the ratio of the robust
variance to the classical one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from leastwise.checks.panel import Unit
from leastwise.core.coordinates import ONES, PREDICTORS
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import TermStructure
from leastwise.estimation.estimate import Estimate
from leastwise.model.covariance import f_tail
from leastwise.model.influence import Columns
from leastwise.model.parts import FitParts

Verdict = Literal["look", "minor", "unsure", "ok", "skipped"]
WORST_FIRST: tuple[Verdict, ...] = ("look", "minor", "unsure", "ok", "skipped")
LEVEL = 0.01
BOUND_TAIL = 0.05  # a fault's size is bounded with 95% confidence,
BOUND_Z = 1.645  # which is this many standard errors

Statistic = Literal[
    "vif", "added_power", "breusch_pagan", "breusch_pagan_of_large_groups", "white", "jarque_bera", "durbin_watson",
    "breusch_godfrey", "corrected_breusch_godfrey", "error_ratio", "lack_of_fit", "chi_squared", "cooks_distance",
]  # fmt: skip

MEAN = -1  # in the place of a column's number: the fitted value at the means of the columns
_TINY = 1e-12  # a variance ratio, or its own variance, that stands for zero


@dataclass(frozen=True)
class Thresholds:
    """Two effect sizes. A fault beyond `matters` is worth acting on, and a `serious` one must be ruled out to pass."""

    matters: float
    serious: float

    def verdict(self, size: float, bound: float, *, is_significant: bool) -> Verdict:
        """The verdict on a fault with this estimated `size` and upper confidence `bound`."""
        if is_significant:
            return "look" if size > self.matters else "minor"
        return "ok" if bound < self.serious else "unsure"


CURVATURE = Thresholds(matters=0.01, serious=1 / 3)  # the share of the RSS that a curve removes
HETEROSKEDASTICITY = Thresholds(matters=0.15, serious=1.0)  # the standard deviation of the variance, over its mean
SKEW = Thresholds(matters=0.5, serious=1.5)
KURTOSIS = Thresholds(matters=1.0, serious=3.0)
CORRELATION = Thresholds(matters=0.1, serious=0.6)
CORRELATION_WITH_FEEDBACK = Thresholds(matters=0.1, serious=0.3)  # where it would bias the coefficients
SE_RATIO = Thresholds(matters=1.1, serious=1.2)  # of standard errors, at which a 5% test rejects 7.5% and 10%


@dataclass(frozen=True, kw_only=True)
class SEBias:
    """The worst bias in the standard errors: that of `column` should be `ratio` times the one in use.

    `p` is the smallest p-value of a significant bias that is large enough to matter, or 1 if there is none. The bias
    `is_ruled_out` if no estimate of it is that large, and no column's confidence bound reaches a serious size.
    """

    column: int
    ratio: float
    p: float
    is_ruled_out: bool

    @property
    def matters(self) -> bool:
        return self.p < BOUND_TAIL


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """A check's verdict, with the statistic and the p-value behind it."""

    verdict: Verdict
    statistic: Statistic | None = None  # None if the check was skipped
    value: float = math.nan
    p: float = math.nan


@dataclass(frozen=True, kw_only=True)
class Reset(Evidence):
    """The RESET test: a power of `column`, or if None of the fitted values, would remove this `share` of the RSS.

    The curve `is_convex` if the residuals rise at both ends of the fitted values.
    """

    column: str | None
    share: float
    is_convex: bool


@dataclass(frozen=True, kw_only=True)
class LackOfFit(Evidence):
    """The lack-of-fit test: a mean for each of the `cells` would remove this `share` of the residual variance.

    A cell is a set of replicates. The furthest from the fit starts at these `places`, and its mean is `gap` above it.
    """

    cells: int
    share: float
    places: Columns
    gap: float


@dataclass(frozen=True, kw_only=True)
class KnownVariance(Evidence):
    """The test of a known variance: the residuals' standard deviation is `ratio` times the known one."""

    ratio: float


@dataclass(frozen=True, kw_only=True)
class Heteroskedasticity(Evidence):
    """A test for heteroskedasticity. `size` is the coefficient of variation of the error variance.

    `beyond_fitted` is the same among rows of one fitted value.
    """

    size: float
    beyond_fitted: float = 0.0
    se_bias: SEBias | None = None


@dataclass(frozen=True, kw_only=True)
class Normality(Evidence):
    """The Jarque-Bera test, with the residuals' skewness and `excess` kurtosis."""

    skew: float
    excess: float


@dataclass(frozen=True, kw_only=True)
class Autocorrelation(Evidence):
    """A test for autocorrelation: the errors have about this lag-one `correlation`, within any `unit`'s levels.

    `is_within_clusters` means that each of those levels lies in one cluster. `se_bias` is that of standard errors which
    treat the rows as independent. That of the fit's clustered or HAC standard errors is the `shortfall` if they aim at
    this dependence, and `extra_bias` if they aim at another. A `lagged` column depends on the previous error, so a
    correlation would bias the coefficients. `biases_coef` says that it does.
    """

    correlation: float = math.nan
    unit: Unit | None = None
    is_within_clusters: bool = False
    se_bias: SEBias | None = None
    shortfall: SEBias | None = None
    extra_bias: SEBias | None = None
    lagged: int | None = None
    biases_coef: bool = False


def severity(evidence: Evidence) -> int:
    """A sort key that is largest for the worst verdict."""
    return -WORST_FIRST.index(evidence.verdict)


@dataclass(frozen=True)
class Contrasts:
    """The few `columns` of [1 X] whose scores are formed row by row, and their unit `loadings`, (columns, rank).

    `others` are the rest of the columns that have a standard error.
    """

    columns: Ints
    loadings: Floats
    others: Ints

    @staticmethod
    def of(parts: FitParts, structure: TermStructure, most: int) -> Contrasts:
        """Choose up to `most` slopes, of the smallest terms and then the strongest, plus the intercept and mean."""
        estimate = parts.estimate
        if estimate.is_wide:
            return Contrasts(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros(0, np.int64))
        has_se = estimate.factor.kept.copy()
        if not parts.is_penalised:
            has_se &= [name not in parts.confounded for name in parts.layout.names]
        strength = np.abs(np.nan_to_num(estimate.coef)) * estimate.moments.sd[PREDICTORS]
        terms = [term for term in structure.terms if not term.is_large]
        terms.sort(key=lambda term: (len(term.columns), -strength[term.columns].max(initial=0.0)))
        slopes = [column for term in terms for column in term.columns if has_se[column]][:most]
        columns = np.array([*slopes, *([ONES, MEAN] if has_se[ONES] else [])], dtype=np.int64)
        has_se[columns[columns != MEAN]] = False
        return Contrasts(columns, unit_loadings(estimate, columns), np.flatnonzero(has_se))


def unit_loadings(estimate: Estimate, columns: Ints) -> Floats:
    """The loadings of these coefficients on the whitened columns, scaled to unit length, (columns, rank)."""
    loadings = estimate.factor.loadings().hi.T[columns]
    loadings[columns == MEAN] = np.arange(loadings.shape[1]) == ONES  # the ones are the first to be whitened
    loadings /= np.abs(loadings).max(axis=1, keepdims=True, initial=0.0)
    unit: Floats = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
    return unit


@dataclass(frozen=True)
class VarianceRatios:
    """Ratios of a robust variance to another, (contrasts, estimates), and their `null_variance` if the two agree.

    Each contrast's estimates count as `n_tests` independent ones. Those before the `first` may be too low, so they can
    detect a bias but not measure it. `other_df` are the degrees of freedom of the denominator, if it is noisy too.
    """

    values: Floats
    null_variance: Floats
    n_tests: float = 1.0
    first: int = 0
    other_df: float = math.inf
    bandwidths: tuple[float, ...] = ()  # of the estimates, if they are long-run ones


def worst_se_bias(
    columns: Ints, ratios: VarianceRatios, *, two_sided: bool = False, scale: Floats | float = 1.0
) -> SEBias | None:
    """The worst bias among the standard errors of `columns`, each of which is off by sqrt(scale * ratio).

    A ratio is tested as F on 2 / null_variance degrees of freedom (Satterthwaite, 1946), with Bonferroni's correction.
    Unless the test is `two_sided`, a standard error that is too large does not count.
    """
    from scipy import special

    if not len(columns):
        return None
    first = ratios.first
    n_tests = ratios.n_tests * len(columns) * (2 if two_sided else 1)
    values = np.maximum(ratios.values, _TINY)
    df = 2 / np.maximum(ratios.null_variance, _TINY)
    p = f_tail(values, df, ratios.other_df).min(axis=1) * n_tests
    logs = np.log(np.maximum(values * scale, _TINY)) / 2
    log_ses = np.sqrt(ratios.null_variance) / 2

    def highest_bound(margin: float | Floats) -> tuple[Ints, Ints]:
        return np.arange(len(columns)), first + (logs - margin * log_ses)[:, first:].argmax(axis=1)

    # The estimate with the highest lower bound is taken. Once that shows a bias, a looser bound understates it less.
    strict = -special.ndtri(BOUND_TAIL / n_tests)
    is_shown = (p < BOUND_TAIL) & (logs[highest_bound(strict)] > math.log(SE_RATIO.matters))
    chosen = highest_bound(np.where(is_shown, 1.0, strict)[:, None])
    logs, log_ses = logs[chosen], log_ses[chosen]
    if two_sided:
        p = np.minimum(p, special.chdtr(df[chosen], (df * values)[chosen]) * n_tests)
    sizes = np.abs(logs) if two_sided else logs
    is_large = sizes > math.log(SE_RATIO.matters)
    matters = is_large & (p < BOUND_TAIL)
    is_ruled_out = bool(not is_large.any() and (sizes + BOUND_Z * log_ses < math.log(SE_RATIO.serious)).all())
    # A slope is named before the intercept or the mean, which few readers test.
    worst = np.lexsort((sizes - log_ses, matters & (columns > ONES), matters))[-1] if matters.any() else sizes.argmax()
    return SEBias(
        column=int(columns[worst]),
        ratio=math.exp(logs[worst]),
        p=float(p[matters].min(initial=1.0)),
        is_ruled_out=is_ruled_out,
    )
