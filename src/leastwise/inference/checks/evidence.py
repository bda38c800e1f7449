"""What a check can show, and how that becomes a verdict.

A fault is flagged only when it is both unlikely to be chance and large enough to matter: the first guards small
samples, the second large ones. A model passes only when the rows are enough to rule out a serious fault.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from leastwise.inference.checks.units import Unit

Verdict = Literal["look", "minor", "unsure", "ok", "skipped"]
GRAVEST_FIRST: tuple[Verdict, ...] = ("look", "minor", "unsure", "ok", "skipped")
LEVEL = 0.01

Statistic = Literal[
    "vif", "added_power", "breusch_pagan", "breusch_pagan_of_large_groups", "white", "jarque_bera", "durbin_watson",
    "cooks_distance",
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
class Shape(Evidence):
    skew: float
    excess: float


@dataclass(frozen=True, kw_only=True)
class Dependence(Evidence):
    """The statistic would be `expected` of independent errors. It is within the levels of `unit`, if there is one.

    `is_within_clusters` means that each of those levels lies in one cluster.
    """

    expected: float
    unit: Unit | None = None
    is_within_clusters: bool = False

    @property
    def correlation(self) -> float:
        """Roughly, at a lag of one."""
        return 1 - self.value / self.expected


def gravity(evidence: Evidence) -> int:
    return -GRAVEST_FIRST.index(evidence.verdict)
