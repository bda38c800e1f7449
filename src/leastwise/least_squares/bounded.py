"""Least squares whose ordinary solution breaks its bounds, and which therefore has no standard errors.

An estimate that a bound can stop is not normal about the truth, and nor is any that is correlated with it (Andrews,
1999). Nor would errors that take the held coefficients as given be right, since the data chose which those are.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import RESPONSE
from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.estimation import fit_statistics
from leastwise.least_squares.covariances.classical import Classical, KnownVariance
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test
from leastwise.model.covariance import Covariance, FStatistic, Hypothesis, Reason, StdErrors
from leastwise.penalised.bounds import without_inference


@dataclass(frozen=True, eq=False)
class NoCovariance(Classical):
    """The covariance of a fit with an active bound, under which no contrast has a standard error.

    `asked` is the kind that the call named. The noise, which is `sigma2` if that is known, serves prediction intervals.
    """

    asked: str
    sigma2: float | None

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

    def covariance_root(self, u: DD) -> Floats:
        return np.full(u.hi.shape, np.nan)

    def statistic(self, hypothesis: Hypothesis) -> FStatistic:
        return self.f_statistic(0.0, hypothesis.count)

    def f_statistic(self, squares: float, count: int) -> FStatistic:
        return FStatistic(np.nan, self.df, Reason.NOT_FINITE)

    def _checked(self, errors: StdErrors) -> StdErrors:
        return errors.without(is_lacking=True, reason=Reason.NOT_FINITE)


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundedParts(OLSParts):
    """The parts of least squares with an active bound. The estimate's factor is that of the ordinary fit."""

    covariance: NoCovariance

    IS_LEAST_SQUARES = False

    @property
    def is_penalised(self) -> bool:
        return True

    def uncertainty(self, kind: str) -> Covariance:
        if kind == "confidence":
            raise without_inference("confidence interval")
        return self.covariance

    @property
    def has_classical_errors(self) -> bool:
        return False

    @property
    def sigma2(self) -> float | None:
        return self.covariance.sigma2

    @property
    def errors_are_rounding(self) -> bool:
        return False

    @property
    def r2(self) -> float:
        return float(fit_statistics.r_squared(self.estimate.rss, self.estimate.tss_or_nan))

    @property
    def mse(self) -> float:
        """The mean squared error on new rows: as held out, or else by GCV."""
        y_scale = float(self.estimate.coordinates.scale[RESPONSE])
        return self.held_out.mse if self.held_out else self.estimate.gcv / y_scale / y_scale

    @cached_property
    def overall(self) -> Test:
        count = int(np.count_nonzero(self.estimate.factor.kept)) - self.is_centred
        return Test(
            f=np.nan, df=count, df_resid=self.covariance.df, p=np.nan, sum_sq=np.nan, _reason=Reason.NOT_FINITE
        )
