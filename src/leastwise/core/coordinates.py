"""How columns are numbered, and the shifted and scaled units in which all sums are made.

Columns are numbered in one way everywhere: 0 for the ones, then those of X, then y. There are m in all.

An array over [1 X y] has m entries, and one over [1 X] has m - 1. The ones have their place even without an intercept.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.core.jit import Bools, Floats, Ints

ONES = 0
RESPONSE = -1
X_COLUMNS = slice(1, -1)  # of [1 X y]
DATA_COLUMNS = slice(1, None)  # [X y], of [1 X y]
PREDICTORS = slice(0, -1)  # [1 X], of [1 X y]
SLOPES = slice(1, None)  # X, of [1 X]

ORIGIN = 0  # the two rows of a frame
SCALE = 1
ORDINARY = 2.0**100  # magnitudes between this and its inverse need no scaling
_LARGEST_EXPONENT = 1000  # of a scale, so that it and its inverse are both normal numbers


@dataclass(frozen=True, slots=True)
class Coordinates:
    """The shift and scaling z = (x - origin) * scale of each of [1 X y]. A row has the weight w * weight_scale**2.

    Scales are powers of two, and 1 unless a square would overflow or vanish.
    """

    origin: Floats
    scale: Floats
    weight_scale: float

    @staticmethod
    def identity(m: int) -> Coordinates:
        """The coordinates in which z is x."""
        return Coordinates(np.zeros(m), np.ones(m), 1.0)

    def frame(self) -> Floats:
        """The (2, m) array that kernels take: the origin and the scale, with `weight_scale` as the ones' scale."""
        frame = np.array([self.origin, self.scale])
        frame[SCALE, ONES] = self.weight_scale
        return frame

    def take(self, columns: Ints | slice) -> Coordinates:
        return Coordinates(self.origin[columns], self.scale[columns], self.weight_scale)

    def widened(self, count: int) -> Coordinates:
        """These coordinates with `count` more columns, which are neither shifted nor scaled."""
        origin = np.append(self.origin, np.zeros(count))
        return Coordinates(origin, np.append(self.scale, np.ones(count)), self.weight_scale)

    def has_scales_of(self, other: Coordinates) -> bool:
        return self.weight_scale == other.weight_scale and self.scale.tobytes() == other.scale.tobytes()

    def scale_weights(self, weights: Any) -> Any:
        """Weights in these coordinates. Two steps, since the square of the scale may overflow."""
        return weights * self.weight_scale * self.weight_scale

    @property
    def residual_scale(self) -> float:
        """The factor that brings a weighted residual of y into these coordinates."""
        return float(self.scale[RESPONSE]) * self.weight_scale


def needs_no_scaling(sizes: Floats) -> Bools:
    """Which columns need no scaling, given their largest magnitudes. False for NaN and infinity."""
    return np.asarray((sizes <= ORDINARY) & ((sizes == 0) | (sizes >= 1 / ORDINARY)))


def coordinates_for(origin: Floats, low: Floats, high: Floats) -> Coordinates:
    """Coordinates that scale the extreme columns, given their ranges. The weights' range is in the ones' place."""
    size = np.maximum(-low, high)
    is_extreme = (size > ORDINARY) | (size < 1 / ORDINARY)
    exponent = np.where(is_extreme, np.frexp(size)[1], 0).clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    weight_scale = math.ldexp(1.0, -int(exponent[ONES]) // 2)
    exponent[ONES] = 0
    return Coordinates(origin, np.ldexp(1.0, -exponent), weight_scale)
