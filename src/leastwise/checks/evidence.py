"""What a check can show, and how that becomes a verdict.

A fault is flagged only when it is both unlikely to be chance and large enough to matter: the first guards small
samples, the second large ones. A model passes only when the rows are enough to rule out a serious fault.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from leastwise.checks.units import Unit
from leastwise.model.influence import Columns

Verdict = Literal["look", "minor", "unsure", "ok", "skipped"]
GRAVEST_FIRST: tuple[Verdict, ...] = ("look", "minor", "unsure", "ok", "skipped")
LEVEL = 0.01
BOUND_TAIL = 0.05  # a fault's size is bounded with 95% confidence,
BOUND_Z = 1.645  # which is this many standard errors

Statistic = Literal[
    "vif", "added_power", "breusch_pagan", "breusch_pagan_of_large_groups", "white", "jarque_bera", "durbin_watson",
    "breusch_godfrey", "corrected_breusch_godfrey", "error_ratio", "lack_of_fit", "chi_squared", "cooks_distance",
]  # fmt: skip


@dataclass(frozen=True)
class Scale:
    """A fault of a size beyond `matters` is worth acting on. One as large as `serious` must be ruled out to pass."""

    matters: float
    serious: float

    def verdict(self, size: float, bound: float, *, is_significant: bool) -> Verdict:
        if is_significant:
            return "look" if size > self.matters else "minor"
        return "ok" if bound < self.serious else "unsure"


BEND = Scale(matters=0.01, serious=1 / 3)  # the share of the RSS that a curve removes
SPREAD = Scale(matters=0.15, serious=1.0)  # the standard deviation of the variance, over its mean
SKEW = Scale(matters=0.5, serious=1.5)
KURTOSIS = Scale(matters=1.0, serious=3.0)
CORRELATION = Scale(matters=0.1, serious=0.6)
CORRELATION_WITH_FEEDBACK = Scale(matters=0.1, serious=0.3)  # where it would bias the coefficients
ERROR_RATIO = Scale(matters=1.1, serious=1.2)  # of standard errors, at which a 5% test rejects 7.5% and 10%


@dataclass(frozen=True, kw_only=True)
class Harm:
    """The right standard error of the worst `column` is `ratio` times the one in use.

    `p` is that of the clearest harm of a size that matters, and 1 if there is no such harm beyond the noise.
    It `is_ruled_out` if no estimate is of that size, and no column's noise could hide a serious one.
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
    verdict: Verdict
    statistic: Statistic | None = None  # None if the check was skipped
    value: float = math.nan
    p: float = math.nan


@dataclass(frozen=True, kw_only=True)
class Bend(Evidence):
    """A power of `column`, or if that is None of the fitted values, would remove this `share` of the RSS.

    It `is_convex` if the residuals rise at both ends of the fitted values."""

    column: str | None
    share: float
    is_convex: bool


@dataclass(frozen=True, kw_only=True)
class LackOfFit(Evidence):
    """A mean for each of the `cells`, or sets of replicates, would remove this `share` of the residual variance.

    The set that is furthest from the fit starts at these `places`, and its mean is `gap` above it."""

    cells: int
    share: float
    places: Columns
    gap: float


@dataclass(frozen=True, kw_only=True)
class KnownVariance(Evidence):
    """The residuals' standard deviation is `ratio` times the known one."""

    ratio: float


@dataclass(frozen=True, kw_only=True)
class Spread(Evidence):
    """The variance varies by this `size`, as in SPREAD, and by `beyond_fitted` among rows of one fitted value."""

    size: float
    beyond_fitted: float = 0.0
    harm: Harm | None = None


@dataclass(frozen=True, kw_only=True)
class Shape(Evidence):
    skew: float
    excess: float


@dataclass(frozen=True, kw_only=True)
class Dependence(Evidence):
    """The errors have about this `correlation` at a lag of one, within the levels of `unit` if there is one.

    `is_within_clusters` means that each of those levels lies in one cluster. `harm` is that to standard errors which
    treat the rows as independent. That to the fit's clustered or HAC errors is the `shortfall` if they aim at this
    dependence, and the `addition` if they aim at another. A `lagged` column depends on the previous error, so a
    correlation would bias the coefficients, as it does if `is_biased`.
    """

    correlation: float = math.nan
    unit: Unit | None = None
    is_within_clusters: bool = False
    harm: Harm | None = None
    shortfall: Harm | None = None
    addition: Harm | None = None
    lagged: int | None = None
    is_biased: bool = False


def gravity(evidence: Evidence) -> int:
    return -GRAVEST_FIRST.index(evidence.verdict)
