"""Least squares whose ordinary solution breaks its bounds, and which therefore has no standard errors.

An estimate that a bound can stop is not normal about the truth, and nor is any that is correlated with it (Andrews,
1999). Nor would errors that take the held coefficients as given be right, since the data chose which those are.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import RESPONSE
from leastwise.estimation.bounds import without_inference
from leastwise.least_squares.covariances.undefined import ActiveBound
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test
from leastwise.model.covariance import Covariance, Reason


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundedParts(OLSParts):
    """The parts of least squares with an active bound. The estimate's factor is that of the ordinary fit."""

    covariance: ActiveBound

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
    def mse(self) -> float:
        """The mean squared error on new rows: as held out, or else by GCV."""
        y_scale = float(self.estimate.coordinates.scale[RESPONSE])
        return self.held_out.mse if self.held_out else self.estimate.gcv / y_scale / y_scale

    @cached_property
    def overall(self) -> Test:
        count = int(np.count_nonzero(self.estimate.factor.kept)) - self.is_centred
        return Test(
            f=np.nan, df=count, df_resid=self.covariance.df, p=np.nan, sum_sq=np.nan, _reason=Reason.ACTIVE_BOUND
        )
