"""Intervals around predictions: for the mean, and for a new row by normal theory or by held-out residuals."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from leastwise.core.block import Block
from leastwise.core.jit import Floats
from leastwise.estimation.estimate import Estimate
from leastwise.model.covariance import Errors
from leastwise.model.distributions import critical
from leastwise.model.prediction import Computed

if TYPE_CHECKING:
    from leastwise.model.calibration import Calibration


class Uncertainty(Protocol):
    """Variances are for y as the estimate scales it. Any `Covariance` is one of these."""

    @property
    def df(self) -> float:
        """Of the t distribution for a new row."""

    @property
    def noise(self) -> float:
        """The variance of a new observation of weight 1."""

    def mean_errors(self, block: Block) -> Errors:
        """Of each row's prediction."""

    def mean_variances(self, block: Block) -> Floats:
        """(n,): what the prediction's own error adds to the variance of a new row about it."""


@dataclass(frozen=True, kw_only=True)
class Bounds(ABC):
    estimate: Estimate
    level: float

    def __call__(self, block: Block, offset: Floats | float = 0.0) -> Computed:
        """(n, 3): the prediction, the lower bound and the upper. None includes the model's `offset` for these rows."""
        swept = self.estimate.swept(block, self.estimate.fitted_mix)
        fitted = self.estimate.fitted_from(block, swept.values[0])
        lower, upper = self.ends(block, fitted, offset)
        return Computed(np.column_stack([fitted, lower, upper]), swept.ranges, has_bounds=True)

    @abstractmethod
    def ends(self, block: Block, fitted: Floats, offset: Floats | float) -> Floats:
        """(2, n), in the user's units."""

    def _around(self, fitted: Floats, scaled_half_widths: Floats) -> Floats:
        half_widths = self.estimate.in_units_of_y(scaled_half_widths)
        return np.array([fitted - half_widths, fitted + half_widths])


@dataclass(frozen=True, kw_only=True)
class ConfidenceBounds(Bounds):
    """fitted +/- t se, for the mean of all such rows."""

    uncertainty: Uncertainty

    def ends(self, block: Block, fitted: Floats, offset: Floats | float) -> Floats:
        return self._around(fitted, self.uncertainty.mean_errors(block).half_widths(self.level))


@dataclass(frozen=True, kw_only=True)
class NormalBounds(Bounds):
    """fitted +/- t sqrt(mean variance + noise / weight), where each row's weight is multiplied by `weight`."""

    uncertainty: Uncertainty
    weight: float

    def ends(self, block: Block, fitted: Floats, offset: Floats | float) -> Floats:
        noise = self.uncertainty.noise / self.weight / self.estimate.weights(block)
        variance = self.uncertainty.mean_variances(block) + noise
        return self._around(fitted, critical(self.level, self.uncertainty.df) * np.sqrt(variance))


@dataclass(frozen=True, kw_only=True)
class EmpiricalBounds(Bounds):
    """fitted + quantile * sqrt(relative variance + 1 / weight), so that it widens away from the training rows.

    `weight` multiplies each row's, and `typical` is as `relative_variances` takes it.
    """

    calibration: Calibration
    weight: float
    typical: float

    def ends(self, block: Block, fitted: Floats, offset: Floats | float) -> Floats:
        variances = relative_variances(self.estimate, block, self.typical) + 1 / self.weight / block.picked_weights()
        return self.calibration.ends(fitted + offset, np.sqrt(variances), self.level) - offset


def relative_variances(estimate: Estimate, block: Block, typical: float) -> Floats:
    """The variance of each row's prediction, over that of the error of a row with the `typical` weight.

    Without a factor it is not known, and the held-out residuals include it on average.
    """
    if estimate.is_wide:
        return np.zeros(block.n)
    return np.asarray(estimate.coordinates.weighed(estimate.whitened_lengths(block) * typical))
