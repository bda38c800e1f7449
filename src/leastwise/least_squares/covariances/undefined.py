"""The covariances of fits that have no standard errors or tests, and give only prediction intervals."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.least_squares.covariances.classical import Classical, KnownVariance
from leastwise.model.covariance import Covariance, FStatistic, Hypothesis, Reason, StdErrors


@dataclass(frozen=True, eq=False)
class NoCovariance(Covariance):
    """A covariance under which every standard error and test is NaN, for one `REASON`."""

    IS_ROBUST = False
    REASON: ClassVar[Reason]

    def covariance_root(self, u: DD) -> Floats:
        return np.full(u.hi.shape, np.nan)

    def mean_std_errors(self, block: Block) -> StdErrors:
        return self._checked(StdErrors.of(np.zeros(block.n), self.df))

    def statistic(self, hypothesis: Hypothesis) -> FStatistic:
        return FStatistic(math.nan, self.df, self.REASON)

    def _checked(self, errors: StdErrors) -> StdErrors:
        return errors.without(is_lacking=True, reason=self.REASON)


@dataclass(frozen=True, eq=False)
class ActiveBound(NoCovariance):
    """The covariance of a fit with an active bound: see `least_squares.bounded`.

    `asked` is the kind that the call named. The noise, which is `sigma2` if that is known, serves prediction intervals.
    """

    asked: str
    sigma2: float | None

    REASON = Reason.ACTIVE_BOUND

    @property
    def name(self) -> str:
        return self.asked

    @property
    def label(self) -> str:
        return "undefined, since a bound is active"

    @property
    def _of_noise(self) -> Classical:
        return Classical(self.estimate) if self.sigma2 is None else KnownVariance(self.estimate, self.sigma2)

    @property
    def df(self) -> float:
        return self._of_noise.df

    @property
    def noise(self) -> float:
        return self._of_noise.noise


@dataclass(frozen=True, kw_only=True)
class SearchCall:
    """The arguments of `subsets` that chose a fit's terms. `formula` is the full model's."""

    formula: str
    method: str
    criterion: str
    keep: tuple[str, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class AfterSelection(NoCovariance):
    """The covariance of a fit whose terms were chosen on its own rows.

    Terms are chosen for having large t statistics, so the usual p-values are too small and the usual intervals miss
    (Leeb and Pötscher, 2005). `variance`, on `variance_df` degrees of freedom, is a scaled `noise` that allows for the
    search.
    """

    search: SearchCall
    variance: float
    variance_df: float

    REASON = Reason.SELECTED

    @property
    def name(self) -> str:
        return "none"

    @property
    def label(self) -> str:
        return "not given, since these rows chose the terms"

    @property
    def df(self) -> float:
        return self.variance_df

    @property
    def noise(self) -> float:
        return self.variance
