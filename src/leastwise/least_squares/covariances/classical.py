"""The classical covariance, for independent errors of variance sigma^2 / weight.

The whitened coefficients then have covariance sigma^2 I.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.model.covariance import Covariance, FStatistic, Hypothesis, Reason, StdErrors


@dataclass(frozen=True, eq=False)
class Classical(Covariance):
    """The covariance sigma^2 (X'WX)^-1, with sigma^2 estimated by the residual mean square."""

    IS_ROBUST = False

    @property
    def name(self) -> str:
        return "classical"

    @property
    def label(self) -> str:
        return "classical"

    @property
    def sigma(self) -> float:
        """The standard deviation of an error of weight 1."""
        return math.sqrt(self.noise)

    def covariance_root(self, u: DD) -> Floats:
        return u.hi * self.sigma

    def coef_std_errors(self) -> StdErrors:
        return self._checked(StdErrors.of(np.sqrt(self.ldl.variances) * self.sigma, self.df))

    def mean_std_errors(self, block: Block) -> StdErrors:
        return self._checked(StdErrors.of(np.sqrt(self.mean_variances(block)), self.df))

    def statistic(self, hypothesis: Hypothesis) -> FStatistic:
        return self.f_statistic(hypothesis.sum_of_squares, hypothesis.count)

    def f_statistic(self, squares: float, count: int) -> FStatistic:
        """The F statistic of `count` restrictions that would add these `squares` to the RSS."""
        reason = Reason.NO_RESIDUALS if math.isnan(self.noise) else Reason.NONE
        with np.errstate(divide="ignore", invalid="ignore"):
            return FStatistic(float(np.float64(squares) / self.noise / count), self.df, reason)


@dataclass(frozen=True, eq=False)
class KnownVariance(Classical):
    """The classical covariance with `sigma2` given, in the user's units, so tests and intervals are normal."""

    sigma2: float

    @property
    def label(self) -> str:
        return f"from a known error variance of {self.sigma2:g}"

    @property
    def df(self) -> float:
        return math.inf

    @property
    def noise(self) -> float:
        scale = self.estimate.coordinates.residual_scale
        return self.sigma2 * scale * scale

    @property
    def sigma(self) -> float:
        return math.sqrt(self.sigma2) * self.estimate.coordinates.residual_scale  # the square may overflow
