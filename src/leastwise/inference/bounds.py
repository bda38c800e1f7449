"""Intervals around predictions."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from leastwise.core.block import Block
from leastwise.core.jit import Floats
from leastwise.core.numbering import RESPONSE
from leastwise.estimators.estimate import Estimate
from leastwise.inference.prediction import Computed


class Uncertainty(Protocol):
    """Variances are for y as the estimate scales it. Any `Covariance` is one of these."""

    @property
    def df(self) -> float:
        """Of the t distribution."""

    @property
    def noise(self) -> float:
        """The variance of a new observation of weight 1."""

    def mean_variances(self, block: Block) -> Floats:
        """(n,): the variance of each row's prediction."""


@dataclass(frozen=True, kw_only=True)
class Bounds:
    """fitted +/- multiple * sqrt(mean variance + noise_share * noise / weight). The share is 0 for the mean."""

    estimate: Estimate
    uncertainty: Uncertainty
    multiple: float
    noise_share: float

    def __call__(self, block: Block) -> Computed:
        """(n, 3): the prediction, the lower bound and the upper."""
        estimate = self.estimate
        noise = self.noise_share * self.uncertainty.noise / estimate.weights(block)
        variance = self.uncertainty.mean_variances(block) + noise
        reach = self.multiple * np.sqrt(variance) / estimate.coordinates.scale[RESPONSE]
        swept = estimate.swept(block, estimate.fitted_mix)
        fitted = estimate.fitted_from(block, swept.values[0])
        return Computed(np.column_stack([fitted, fitted - reach, fitted + reach]), swept.ranges)
