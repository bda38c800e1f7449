"""Confidence and prediction intervals, by normal theory or from held-out residuals.

Empirical prediction intervals: quantiles of held-out residuals, as a smooth function of the prediction.

The residual r of a row with prediction f is taken as m(f) + s(f) z. The location m, the scale s and the quantiles of z
are each estimated at a few knots, from the rows near each, and joined by straight lines. Each is shrunk towards its
value over all the rows, so that even errors cost little precision.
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
from leastwise.model.covariance import Errors
from leastwise.model.distributions import critical
from leastwise.model.prediction import Computed

FEWEST_ROWS = 40  # which leaves one beyond each end of a 95% interval
SCORES = np.linspace(-3.25, 3.25, 27)  # the quantiles are those of the probabilities Phi(score)
_MOST_KNOTS = 12
_ROWS_A_SQUARED_KNOT = 25
_CLOSEST_KNOTS = 0.1  # in median residuals
_CLOSEST_BY_LEVERAGE = 10.0  # times the mean leverage, likewise
_OUTLYING = 6.0  # median residuals, or local scales, at which a residual is clipped while m and s are found
_FEWEST_IN_A_PILE = 5
_LOCAL_ROWS = 200  # near a knot, at which its own quantiles count as much as those of all the rows
_NORMAL_ROWS = 30  # at which the quantiles of all the rows count as much as the normal distribution's


@dataclass(frozen=True, eq=False)
class Calibration:
    """`quantiles`, (knots, SCORES), are those of the residuals at each of the ascending predictions in `knots`.

    Both are in the units of y, and rest on this many `rows`. `limits` are y's lowest and highest values, and `piles`,
    (2, knots), the shares of the rows that tie at each, as counts do at 0.
    """

    knots: Floats
    quantiles: Floats
    limits: Floats
    piles: Floats
    rows: int

    def ends(self, fitted: Floats, stretch: Floats, level: float) -> Floats:
        """(2, n): each prediction plus its quantiles times `stretch`. Past the knots, a growing width goes on."""
        from scipy import special

        tail = (1 - level) / 2
        score = float(special.ndtri(tail))
        lower, upper = self._at_score(score), self._at_score(-score)
        middle = np.interp(fitted, self.knots, (lower + upper) / 2)
        half_widths = (upper - lower) / 2
        half_width = np.maximum(_extended(fitted, self.knots, half_widths), np.interp(fitted, self.knots, half_widths))
        ends: Floats = fitted + np.array([middle - half_width, middle + half_width]) * stretch
        # A quantile that falls on a pile is estimated with some error, and the least error would lose the whole pile.
        for limit, pile in zip(self.limits, self.piles, strict=True):
            is_piled = np.interp(fitted, self.knots, pile) > tail
            ends[0, is_piled] = np.minimum(ends[0, is_piled], limit)
            ends[1, is_piled] = np.maximum(ends[1, is_piled], limit)
        return ends

    def _at_score(self, score: float) -> Floats:
        return np.array([_extended(np.array([score]), SCORES, own)[0] for own in self.quantiles])


class Deferred:
    """A calibration that is worked out when it is first wanted, saved or pickled. Until then it holds its sample."""

    def __init__(self, source: Callable[[], Calibration | None] | Calibration | None) -> None:
        self._source = source

    def get(self) -> Calibration | None:
        source = self._source
        if callable(source):
            self._source = source = source()
        return source

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (self.get(),)


NO_CALIBRATION = Deferred(None)


def calibrated(
    fitted: Floats, residuals: Floats, y: Floats, weights: Floats, rows: float, leverage: float
) -> Calibration:
    """Estimate the quantiles from held-out predictions and their residuals, with weights that are worth so many `rows`.

    A leave-one-out prediction falls by `leverage` times its own residual. Knots are kept too far apart to see that.
    """
    unit = float(np.median(np.abs(residuals))) or float(np.abs(residuals).max()) or 1.0
    residuals = residuals / unit
    weights = weights * (rows / weights.sum())
    shares = _shares(fitted, weights, unit * max(_CLOSEST_KNOTS, _CLOSEST_BY_LEVERAGE * leverage))
    near = shares * weights
    near /= near.sum(axis=1, keepdims=True)
    counts = 1 / (np.square(near) @ (1 / weights))
    knots = fitted[0] + near @ (fitted - fitted[0])
    places = np.unique(np.concatenate([[fitted.min(), fitted.max()], knots])) if len(knots) > 1 else knots

    rough = np.maximum(near @ np.minimum(np.abs(residuals), _OUTLYING**2), np.finfo(float).eps) @ shares
    clipped = residuals.clip(-_OUTLYING * rough, _OUTLYING * rough)
    means = near @ clipped
    locations = _shrunk(means, near @ np.square(clipped - means @ shares) / counts, counts)
    sizes = np.abs(clipped - _extended(fitted, knots, locations))
    scales = np.maximum(near @ sizes, np.finfo(float).eps)
    scales = np.exp(_shrunk(np.log(scales), (near @ np.square(sizes) / scales**2 - 1).clip(0.0) / counts, counts))

    def scale_at(points: Floats) -> Floats:
        return np.maximum(_extended(points, knots, scales), np.interp(points, knots, scales) / 2)

    shapes = _shapes((residuals - _extended(fitted, knots, locations)) / scale_at(fitted), weights, near, counts)
    nearest = np.abs(places[:, None] - knots).argmin(axis=1)
    quantiles = _extended(places, knots, locations)[:, None] + scale_at(places)[:, None] * shapes[nearest]
    limits = np.array([y.min(), y.max()])
    is_at_limit = y == limits[:, None]
    is_at_limit &= (is_at_limit @ weights >= _FEWEST_IN_A_PILE)[:, None]
    return Calibration(places, quantiles * unit, limits, (is_at_limit @ near.T)[:, nearest], round(rows))


def _shares(fitted: Floats, weights: Floats, closest: float) -> Floats:
    """(knots, n): each row is shared between the two knots around it. They lie at even quantiles, unless too close."""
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
    """Towards their mean, by as much as their own noise can account for their spread (James and Stein, 1961)."""
    centre = counts @ values / counts.sum()
    chi_squared = float((np.square(values - centre) / np.maximum(variances, np.finfo(float).eps ** 2)).sum())
    return np.asarray(centre + (values - centre) * (1 - len(values) / chi_squared if chi_squared > len(values) else 0))


def _shapes(z: Floats, weights: Floats, near: Floats, counts: Floats) -> Floats:
    """(knots, SCORES): the quantiles of the standardised residuals near each knot."""
    order = np.argsort(z)
    z = z[order]
    weights = weights[order]
    rows = float(weights.sum())
    mean = weights @ z / rows
    normal = mean + SCORES * math.sqrt(weights @ np.square(z - mean) / rows)
    pooled = normal + (_quantiles(z, weights / rows, rows) - normal) * (rows / (rows + _NORMAL_ROWS))
    if len(near) == 1:
        return np.asarray(pooled[None])
    local = np.array([_quantiles(z, own, count) for own, count in zip(near[:, order], counts, strict=True)])
    return np.asarray(pooled + (local - pooled) * (counts / (counts + _LOCAL_ROWS))[:, None])


def _quantiles(ascending: Floats, shares: Floats, rows: float) -> Floats:
    """At SCORES. The i-th of n values has the probability i / (n + 1), which is that of a new one falling below it.

    Beyond the rows, each tail goes on in the score as it rose over its last unit.
    """
    from scipy import special

    has_share = shares > 0
    ascending = ascending[has_share]
    shares = shares[has_share]
    probabilities = ((shares.cumsum() - shares / 2) * rows + 0.5) / (rows + 1)
    last = -float(special.ndtri(min(2 / (rows + 1), 0.25)))
    inner = np.append(SCORES.clip(-last, last), [1 - last, last - 1])
    values = np.interp(special.ndtr(inner), probabilities, ascending)
    quantiles, (low, high) = values[:-2], values[-2:]
    beyond = SCORES - inner[:-2]
    return np.asarray(quantiles + beyond * np.where(beyond < 0, low - quantiles[0], quantiles[-1] - high))


def _extended(points: Floats, knots: Floats, values: Floats) -> Floats:
    """Linear interpolation that goes on straight beyond the ends."""
    inside: Floats = np.interp(points, knots, values)
    if len(knots) == 1:
        return inside
    below = (values[1] - values[0]) / (knots[1] - knots[0]) * np.minimum(points - knots[0], 0.0)
    above = (values[-1] - values[-2]) / (knots[-1] - knots[-2]) * np.maximum(points - knots[-1], 0.0)
    return np.asarray(inside + below + above)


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
