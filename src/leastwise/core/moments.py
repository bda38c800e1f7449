"""Each column's centre, spread and range, and how much of that spread could be rounding."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Bools, Floats

_FLOAT64_EPSILON = 2.0**-52
_ROUNDING_OF_SPREAD = 1e-3  # the most of a column's standard deviation that is ever called rounding


@dataclass(frozen=True, slots=True, kw_only=True)
class Moments:
    """Total weight, and for each of [1 X y] the weighted mean, standard deviation (divisor: weight) and range."""

    weight: float
    mean: Floats
    sd: Floats
    low: Floats
    high: Floats

    def varies(self, epsilons: Floats) -> Bools:
        """Which columns vary by more than the rounding of their own values."""
        return self.sd > self.allowance(epsilons) * np.abs(self.mean)

    def allowance(self, epsilons: Floats) -> Floats:
        """The share of each column's size that is put down to rounding, given the epsilon of its type.

        Years in float16 are exact, though a step apart. So a short type's allowance stops well below the spread.
        """
        if epsilons.max() <= _FLOAT64_EPSILON:
            return epsilons
        size = np.hypot(self.mean, self.sd)
        most = _ROUNDING_OF_SPREAD * self.sd / np.where(size > 0, size, 1.0)
        return np.minimum(epsilons, np.maximum(most, _FLOAT64_EPSILON))
