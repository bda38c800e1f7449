"""The held-out losses of several candidates on the same folds or rows, and their standard errors.

With l[i, c] the loss of candidate c on unit i, a fold or a row, means over the k units are weighted, and
    mse[c] = mean(l[:, c]),  se[c]^2 = var(l[:, c]) / (k - 1),  gap_se[c]^2 = var(l[:, c] - l[:, reference]) / (k - 1).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.jit import Floats, Ints


@dataclass(frozen=True, eq=False)
class Candidates:
    """The alphas to measure. Each is also compared, unit by unit, with the one at position `reference`."""

    alphas: Floats
    reference: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Losses:
    """The arrays are by candidate, for y as the estimate scales it. `units` counts the folds or rows held out.

    For K folds, `wins` counts those in which each candidate's loss is below that of the reference.
    """

    units: int
    mse: Floats
    se: Floats
    gap_se: Floats
    wins: Ints | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class LossSums:
    """By candidate, weighted sums over some units: of the losses, their squares, and each times the reference's."""

    units: int
    weight: float
    losses: Floats
    squares: Floats
    times_reference: Floats

    @staticmethod
    def of(losses: Floats, weights: Floats, reference: int) -> LossSums:
        """`losses` is (units, candidates), and is overwritten."""
        total, times_reference = np.array([weights, weights * losses[:, reference]]) @ losses
        return LossSums(
            units=len(weights),
            weight=weights.sum(),
            losses=total,
            squares=weights @ np.square(losses, out=losses),
            times_reference=times_reference,
        )

    def __add__(self, other: LossSums) -> LossSums:
        return LossSums(
            units=self.units + other.units,
            weight=self.weight + other.weight,
            losses=self.losses + other.losses,
            squares=self.squares + other.squares,
            times_reference=self.times_reference + other.times_reference,
        )

    def averaged(self, reference: int) -> Losses:
        mse = self.losses / self.weight
        squares = self.squares / self.weight
        squared_gaps = squares - 2 * (self.times_reference / self.weight) + squares[reference]
        variance = np.maximum(squares - mse**2, 0.0)
        gap_variance = np.maximum(squared_gaps - (mse - mse[reference]) ** 2, 0.0)
        df = self.units - 1 or np.nan  # one split has no spread
        return Losses(units=self.units, mse=mse, se=np.sqrt(variance / df), gap_se=np.sqrt(gap_variance / df))


def pooled_over_folds(mse: Floats, weights: Floats, reference: int) -> Losses:
    """`mse` is (folds, candidates), and is overwritten. `weights` are the folds' total weights."""
    wins = np.count_nonzero(mse < mse[:, [reference]], axis=0)
    sums = LossSums.of(mse, weights / weights.max(), reference)
    return replace(sums.averaged(reference), wins=wins)


def where_reached(values: Floats, falling: Floats, alphas: Floats) -> Floats:
    """From (k, falling) to (k, alphas), for a path that went down through `falling`. NaN at any other alpha."""
    at_alphas = np.full((len(values), len(alphas)), np.nan)
    is_reached = np.isin(alphas, falling)
    at_alphas[:, is_reached] = values[:, np.searchsorted(-falling, -alphas[is_reached])]
    return at_alphas
