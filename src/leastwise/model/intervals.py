"""Confidence and prediction intervals, by normal theory or from the quantiles of held-out residuals.

Empirical intervals use a location-scale model: the residual of a row with prediction f is m(f) + s(f) z. The location
m, the scale s and the quantiles of z are each estimated at a few knots, from the rows near each, and interpolated
linearly. Each is shrunk towards its value over all the rows, so that little precision is lost if the errors are
homoskedastic.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from leastwise.core.block import Block
from leastwise.core.jit import Floats
from leastwise.estimation.estimate import Estimate
from leastwise.model.covariance import StdErrors, critical
from leastwise.model.prediction import BlockOutput

FEWEST_ROWS = 40  # which leaves one beyond each end of a 95% interval
NORMAL_SCORES = np.linspace(-3.25, 3.25, 27)  # the quantiles are those of the probabilities Phi(score)
_MOST_KNOTS = 12
_ROWS_A_SQUARED_KNOT = 25
_CLOSEST_KNOTS = 0.1  # in median residuals
_CLOSEST_BY_LEVERAGE = 10.0  # times the mean leverage, likewise
_OUTLYING = 6.0  # median residuals, or local scales, at which a residual is clipped while m and s are found
_FEWEST_TIES = 5
_LOCAL_ROWS = 200  # near a knot, at which its own quantiles count as much as those of all the rows
_NORMAL_ROWS = 30  # at which the quantiles of all the rows count as much as the normal distribution's


@dataclass(frozen=True, eq=False)
class Calibration:
    """The quantiles of the residuals, (knots, NORMAL_SCORES), at each of the ascending predictions in `knots`.

    Both are in the units of y, and rest on this many `rows`. `limits` are y's lowest and highest values, and
    `point_masses`, (2, knots), the shares of the rows that tie at each, as counts do at 0.
    """

    knots: Floats
    quantiles: Floats
    limits: Floats
    point_masses: Floats
    rows: int

    def endpoints(self, fitted: Floats, multipliers: Floats, level: float) -> Floats:
        """The intervals, (2, n): predictions plus quantiles times `multipliers`.

        Past the knots, a growing width is extrapolated, and a shrinking one is held constant.
        """
        from scipy import special

        tail = (1 - level) / 2
        score = float(special.ndtri(tail))
        lower, upper = self._at_score(score), self._at_score(-score)
        middle = np.interp(fitted, self.knots, (lower + upper) / 2)
        half_widths = (upper - lower) / 2
        half_width = np.maximum(
            _extrapolated(fitted, self.knots, half_widths), np.interp(fitted, self.knots, half_widths)
        )
        ends: Floats = fitted + np.array([middle - half_width, middle + half_width]) * multipliers
        # A quantile that falls on a point mass has some error, and the least error would lose the whole mass.
        for limit, mass in zip(self.limits, self.point_masses, strict=True):
            has_mass = np.interp(fitted, self.knots, mass) > tail
            ends[0, has_mass] = np.minimum(ends[0, has_mass], limit)
            ends[1, has_mass] = np.maximum(ends[1, has_mass], limit)
        return ends

    def _at_score(self, score: float) -> Floats:
        """The quantile at each knot for the probability Phi(score)."""
        return np.array([_extrapolated(np.array([score]), NORMAL_SCORES, row)[0] for row in self.quantiles])


class LazyCalibration:
    """A calibration that is computed when it is first wanted, saved or pickled. Until then it holds its sample."""

    def __init__(self, source: Callable[[], Calibration | None] | Calibration | None) -> None:
        self._source = source

    def get(self) -> Calibration | None:
        source = self._source
        if callable(source):
            self._source = source = source()
        return source

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyCalibration, (self.get(),)


NO_CALIBRATION = LazyCalibration(None)


def fit_calibration(
    fitted: Floats, residuals: Floats, y: Floats, weights: Floats, rows: float, leverage: float
) -> Calibration:
    """Estimate the quantiles from held-out predictions and residuals, whose effective sample size is `rows`.

    A leave-one-out prediction falls by `leverage` times its residual. Knots are kept too far apart to see that.
    """
    unit = float(np.median(np.abs(residuals))) or float(np.abs(residuals).max()) or 1.0
    residuals = residuals / unit
    weights = weights * (rows / weights.sum())
    basis = _hat_basis(fitted, weights, unit * max(_CLOSEST_KNOTS, _CLOSEST_BY_LEVERAGE * leverage))
    local_weights = basis * weights
    local_weights /= local_weights.sum(axis=1, keepdims=True)
    counts = 1 / (np.square(local_weights) @ (1 / weights))
    knots = fitted[0] + local_weights @ (fitted - fitted[0])
    grid = np.unique(np.concatenate([[fitted.min(), fitted.max()], knots])) if len(knots) > 1 else knots

    pilot_scale = np.maximum(local_weights @ np.minimum(np.abs(residuals), _OUTLYING**2), np.finfo(float).eps) @ basis
    clipped = residuals.clip(-_OUTLYING * pilot_scale, _OUTLYING * pilot_scale)
    means = local_weights @ clipped
    locations = _shrunk(means, local_weights @ np.square(clipped - means @ basis) / counts, counts)
    sizes = np.abs(clipped - _extrapolated(fitted, knots, locations))
    scales = np.maximum(local_weights @ sizes, np.finfo(float).eps)
    scales = np.exp(
        _shrunk(np.log(scales), (local_weights @ np.square(sizes) / scales**2 - 1).clip(0.0) / counts, counts)
    )

    def scale_at(points: Floats) -> Floats:
        return np.maximum(_extrapolated(points, knots, scales), np.interp(points, knots, scales) / 2)

    z_quantiles = _local_quantiles(
        (residuals - _extrapolated(fitted, knots, locations)) / scale_at(fitted), weights, local_weights, counts
    )
    nearest = np.abs(grid[:, None] - knots).argmin(axis=1)
    quantiles = _extrapolated(grid, knots, locations)[:, None] + scale_at(grid)[:, None] * z_quantiles[nearest]
    limits = np.array([y.min(), y.max()])
    is_at_limit = y == limits[:, None]
    is_at_limit &= (is_at_limit @ weights >= _FEWEST_TIES)[:, None]
    return Calibration(grid, quantiles * unit, limits, (is_at_limit @ local_weights.T)[:, nearest], round(rows))


def _hat_basis(fitted: Floats, weights: Floats, closest: float) -> Floats:
    """The linear B-spline basis, (knots, n), with knots at evenly spaced quantiles of `fitted`, unless too close."""
    count = min(max(round(math.sqrt(weights.sum() / _ROWS_A_SQUARED_KNOT)), 1), _MOST_KNOTS)
    order = np.argsort(fitted)
    cumulative = weights[order].cumsum()
    # A little less keeps a knot off the boundary between two rows, where rounding would decide.
    first, *others = fitted[order[cumulative.searchsorted((np.arange(count) + 0.5) / count * cumulative[-1] - 1e-6)]]
    knots = [first]
    for knot in others:
        if knot - knots[-1] > closest:
            knots.append(knot)
    positions = np.interp(fitted, knots, np.arange(len(knots)))
    return np.asarray((1 - np.abs(positions - np.arange(len(knots))[:, None])).clip(0.0))


def _shrunk(values: Floats, variances: Floats, counts: Floats) -> Floats:
    """Shrink `values` towards their mean by the factor max(1 - k / chi-squared, 0), after James and Stein (1961)."""
    centre = counts @ values / counts.sum()
    chi_squared = float((np.square(values - centre) / np.maximum(variances, np.finfo(float).eps ** 2)).sum())
    return np.asarray(centre + (values - centre) * (1 - len(values) / chi_squared if chi_squared > len(values) else 0))


def _local_quantiles(z: Floats, weights: Floats, local_weights: Floats, counts: Floats) -> Floats:
    """The quantiles of the standardised residuals near each knot, (knots, NORMAL_SCORES).

    They are shrunk towards the pooled quantiles, and those towards the normal distribution's.
    """
    order = np.argsort(z)
    z = z[order]
    weights = weights[order]
    rows = float(weights.sum())
    mean = weights @ z / rows
    normal = mean + NORMAL_SCORES * math.sqrt(weights @ np.square(z - mean) / rows)
    pooled = normal + (_quantiles(z, weights / rows, rows) - normal) * (rows / (rows + _NORMAL_ROWS))
    if len(local_weights) == 1:
        return np.asarray(pooled[None])
    local = np.array(
        [_quantiles(z, shares, count) for shares, count in zip(local_weights[:, order], counts, strict=True)]
    )
    return np.asarray(pooled + (local - pooled) * (counts / (counts + _LOCAL_ROWS))[:, None])


def _quantiles(ascending: Floats, shares: Floats, rows: float) -> Floats:
    """The weighted quantiles at NORMAL_SCORES, extrapolated linearly from the last unit of score in each tail.

    The i-th of n values has the plotting position i / (n + 1), the probability that a new one falls below it.
    """
    from scipy import special

    has_share = shares > 0
    ascending = ascending[has_share]
    shares = shares[has_share]
    probabilities = ((shares.cumsum() - shares / 2) * rows + 0.5) / (rows + 1)
    last = -float(special.ndtri(min(2 / (rows + 1), 0.25)))
    inner = np.append(NORMAL_SCORES.clip(-last, last), [1 - last, last - 1])
    values = np.interp(special.ndtr(inner), probabilities, ascending)
    quantiles, (low, high) = values[:-2], values[-2:]
    beyond = NORMAL_SCORES - inner[:-2]
    return np.asarray(quantiles + beyond * np.where(beyond < 0, low - quantiles[0], quantiles[-1] - high))


def _extrapolated(points: Floats, knots: Floats, values: Floats) -> Floats:
    """Interpolate linearly between the knots, and extrapolate linearly beyond them."""
    inside: Floats = np.interp(points, knots, values)
    if len(knots) == 1:
        return inside
    below = (values[1] - values[0]) / (knots[1] - knots[0]) * np.minimum(points - knots[0], 0.0)
    above = (values[-1] - values[-2]) / (knots[-1] - knots[-2]) * np.maximum(points - knots[-1], 0.0)
    return np.asarray(inside + below + above)


class Uncertainty(Protocol):
    """The variances that normal-theory intervals need, for y as the estimate scales it. Any `Covariance` is one."""

    @property
    def df(self) -> float:
        """The degrees of freedom of the t distribution for a new row."""

    @property
    def noise(self) -> float:
        """The variance of a new observation of weight 1."""

    def mean_std_errors(self, block: Block) -> StdErrors:
        """The standard error and degrees of freedom of each row's predicted mean."""

    def mean_variances(self, block: Block) -> Floats:
        """The variance of each row's predicted mean, (n,), as it enters a prediction interval."""


@dataclass(frozen=True, kw_only=True)
class Bounds(ABC):
    """A rule for the intervals about an estimate's predictions, at one `level`."""

    estimate: Estimate
    level: float

    def __call__(self, block: Block, offset: Floats | float = 0.0) -> BlockOutput:
        """The prediction, lower bound and upper bound, (n, 3). None of them includes the model's `offset`."""
        stats = self.estimate.row_statistics(block, self.estimate.fitted_map)
        fitted = self.estimate.fitted_from(block, stats.values[0])
        lower, upper = self.endpoints(block, fitted, offset)
        return BlockOutput(np.column_stack([fitted, lower, upper]), stats.ranges, has_bounds=True)

    @abstractmethod
    def endpoints(self, block: Block, fitted: Floats, offset: Floats | float) -> Floats:
        """The lower and upper bounds, (2, n), in the user's units."""

    def _around(self, fitted: Floats, scaled_half_widths: Floats) -> Floats:
        half_widths = self.estimate.in_units_of_y(scaled_half_widths)
        return np.array([fitted - half_widths, fitted + half_widths])


@dataclass(frozen=True, kw_only=True)
class ConfidenceBounds(Bounds):
    """Confidence intervals for the mean response: fitted +/- t se."""

    uncertainty: Uncertainty

    def endpoints(self, block: Block, fitted: Floats, offset: Floats | float) -> Floats:
        return self._around(fitted, self.uncertainty.mean_std_errors(block).half_widths(self.level))


@dataclass(frozen=True, kw_only=True)
class NormalBounds(Bounds):
    """Normal prediction intervals: fitted +/- t sqrt(mean variance + noise / w), for w = `weight` times the row's."""

    uncertainty: Uncertainty
    weight: float

    def endpoints(self, block: Block, fitted: Floats, offset: Floats | float) -> Floats:
        noise = self.uncertainty.noise / self.weight / self.estimate.weights(block)
        variance = self.uncertainty.mean_variances(block) + noise
        return self._around(fitted, critical(self.level, self.uncertainty.df) * np.sqrt(variance))


@dataclass(frozen=True, kw_only=True)
class EmpiricalBounds(Bounds):
    """Empirical prediction intervals: fitted + quantile * sqrt(relative variance + 1 / w).

    They widen away from the training rows. w is `weight` times the row's, and `typical` is for `relative_variances`.
    """

    calibration: Calibration
    weight: float
    typical: float

    def endpoints(self, block: Block, fitted: Floats, offset: Floats | float) -> Floats:
        variances = relative_variances(self.estimate, block, self.typical) + 1 / self.weight / block.picked_weights()
        return self.calibration.endpoints(fitted + offset, np.sqrt(variances), self.level) - offset


def relative_variances(estimate: Estimate, block: Block, typical: float) -> Floats:
    """The variance of each row's prediction, over that of the error of a row with the `typical` weight.

    Without a factorisation it is unknown and given as 0, and the held-out residuals include it on average.
    """
    if estimate.is_wide:
        return np.zeros(block.n)
    return np.asarray(estimate.coordinates.scale_weights(estimate.whitened_lengths(block) * typical))
