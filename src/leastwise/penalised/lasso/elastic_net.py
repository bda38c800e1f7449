"""The elastic net's penalty, its KKT conditions, and its grids of alphas.

The objective is sum(w r^2) / (2 sum(w)) + alpha * sum(p * (l1_ratio * |s b| + (1 - l1_ratio) / 2 * (s b)^2)), with the
scales s and weights p of a `Penalty` (Zou and Hastie, 2005). The solvers project the columns without a penalty or a
bound out of the others and out of y, and scale the rest to unit norm. The unknowns v are the slopes in those units.
Throughout the package, the "gradient" g is the columns' products with the residuals, which is minus the loss's
gradient. The KKT conditions are g = alpha * (l1 * sign(v) + l2 * v) where v is not zero, and |g| <= alpha * l1 where it
is. At a bound, g may exceed these in the direction that the bound blocks.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.coordinates import RESPONSE, Coordinates
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.errors import LeastwiseError, option
from leastwise.penalised.bounds import Bounds
from leastwise.penalised.lasso import active_set
from leastwise.penalised.problem import Penalty, out_of_range

GRID_SIZE = 100
USUAL_RANGE = 1e-3  # a grid's least alpha, relative to the one that keeps no term
_LONGER_RANGE = 1e-4  # the least alpha of a second grid, relative to that of the first
_WIDEST_RANGE = 1e-12
_LEAST_L1_RATIO = 1e-3  # that the grid is made for: without an L1 part, no alpha sets every slope to zero
_TIED = 1e-11  # by which a gradient may fall short of its penalty, and still be tied with it
_KKT_TOLERANCE = 1e-8  # of its penalty, by which a zero's gradient may exceed it
_GRADIENT_ERROR = 1e-14
_WELL_CONDITIONED = 1e-8
_ALPHAS_PER_DECADE = 10  # of the grid down to an alpha that was given


@dataclass(frozen=True, kw_only=True)
class ElasticNetOptions:
    """The elastic net's options.

    `orders_ties` is false in a fit that was saved before ties had a rule, so a refit may not give its held-out error.
    With `is_ridge`, alpha is ridge's, which weighs against the sum of the squared residuals and not their mean.
    """

    l1_ratio: float
    positive: bool
    orders_ties: bool = True
    is_ridge: bool = False

    def rates(self, penalty: Penalty, scales: Floats, coordinates: Coordinates, weight: float) -> PenaltyRates:
        """The penalty on the slopes of [1 X] in `coordinates`, against half the scaled MSE.

        `scales` are the penalty's in those coordinates, and `weight` is the rows' total there.
        """
        scales = scales / (math.sqrt(weight) if self.is_ridge else coordinates.weight_scale)
        bounds = penalty.bounds.scaled(coordinates) if penalty.bounds else Bounds.open(len(scales))
        if self.positive:
            bounds = Bounds(np.where(scales > 0, np.maximum(bounds.lower, 0.0), bounds.lower), bounds.upper)
            if (bounds.upper < bounds.lower).any():
                raise LeastwiseError(
                    f"{option('positive')} contradicts an upper bound below zero. Give only {option('bounds')}."
                )
        with np.errstate(over="ignore"):
            return PenaltyRates(
                net=self,
                full_l1=scales * penalty.root_weights * coordinates.scale[RESPONSE],
                l2=np.square(np.sqrt(1 - self.l1_ratio) * scales),
                bounds=bounds,
                columns=np.arange(len(scales)),
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class PenaltyRates:
    """The penalty per unit of alpha: unknown j costs alpha * (l1[j] * |v| + l2[j] * v^2 / 2).

    `full_l1` is what l1 would be at an l1_ratio of 1. `columns` are the unknowns' numbers in the model.
    """

    net: ElasticNetOptions
    full_l1: Floats
    l2: Floats
    bounds: Bounds
    columns: Ints

    @property
    def l1(self) -> Floats:
        return self.net.l1_ratio * self.full_l1

    @property
    def tie_weights(self) -> Floats:
        """The weights that break ties in `active_set`. They rise, and no two sums of them are equal."""
        return np.asarray(np.sqrt(self.columns + np.pi))

    @property
    def is_unknown(self) -> Bools:
        """Which columns have a penalty or a bound, and so cannot be projected out."""
        return np.asarray((self.full_l1 > 0) | self.bounds.is_bounded)

    def take(self, columns: Ints) -> PenaltyRates:
        return PenaltyRates(
            net=self.net,
            full_l1=self.full_l1[columns],
            l2=self.l2[columns],
            bounds=self.bounds.take(columns),
            columns=self.columns[columns],
        )

    def with_response(self) -> PenaltyRates:
        """The rates with one more column, for y, which has no penalty and no bound."""
        return PenaltyRates(
            net=self.net,
            full_l1=np.append(self.full_l1, 0.0),
            l2=np.append(self.l2, 0.0),
            bounds=Bounds(np.append(self.bounds.lower, -np.inf), np.append(self.bounds.upper, np.inf)),
            columns=np.arange(len(self.columns) + 1),
        )

    def without_penalty(self) -> PenaltyRates:
        """The bounds alone, as least squares has them."""
        return replace(self, full_l1=np.zeros(len(self.l2)), l2=np.zeros(len(self.l2)))

    def at_unit_norm(self, inv_norm: Floats, y_inv_norm: float) -> PenaltyRates:
        """The rates once each column, and y, is multiplied by its inverse norm to a mean square of 1."""
        with np.errstate(over="ignore", invalid="ignore"):
            rates = PenaltyRates(
                net=self.net,
                full_l1=self.full_l1 * inv_norm * y_inv_norm,
                l2=self.l2 * inv_norm * inv_norm,
                bounds=self.bounds.times(y_inv_norm / np.where(inv_norm > 0, inv_norm, 1.0)),
                columns=self.columns,
            )
        if not (np.isfinite(rates.full_l1).all() and np.isfinite(rates.l2).all()):
            raise out_of_range()
        return rates

    def gradient_size(self, gradient: Floats, values: Floats | float = 0.0) -> Floats:
        """The size that the KKT conditions limit: |g|, or 0 if it points past a bound that the `values` are at."""
        if self.bounds.are_open:
            return np.abs(gradient)
        has_room = np.where(gradient > 0, values < self.bounds.upper, values > self.bounds.lower)
        return np.asarray(np.abs(gradient) * has_room)

    def violates_kkt(self, gradient: Floats, alpha: Floats | float, tolerance: float) -> Bools:
        """Whether a zero's gradient exceeds its penalty. For the lasso a tie counts, since the zero may win it."""
        l1 = alpha * self.l1
        margin = -np.minimum(_TIED, active_set.TIED_AT_MOST * l1) if self.net.l1_ratio == 1 else tolerance
        return self.gradient_size(gradient) > l1 + margin

    def is_accurate(self, alpha: float, active: Ints, gradient: Floats, products: Floats) -> bool:
        """Whether float64 has about 8 digits of a solution, whose `active` columns have these `products`.

        It has not if they are nearly dependent, or if a column that should be among them was too nearly so to join.
        """
        from scipy.linalg import lapack

        l1 = alpha * self.l1
        limits = np.where(
            (l1 > 0) & (l1 * _KKT_TOLERANCE < _GRADIENT_ERROR), l1 - _GRADIENT_ERROR, l1 * (1 + _KKT_TOLERANCE)
        )
        if np.delete(self.gradient_size(gradient) > limits, active).any():
            return False
        if not len(active):
            return True
        matrix = products + np.diag(alpha * self.l2[active])
        root, has_failed = lapack.dpotrf(matrix)
        return not has_failed and lapack.dpocon(root, np.abs(matrix).sum(axis=0).max())[0] > _WELL_CONDITIONED

    def entry_alphas(self, gradient: Floats) -> Floats:
        """The alpha below which each unknown would leave zero, given its gradient; 0 if it has no penalty."""
        l1 = max(self.net.l1_ratio, _LEAST_L1_RATIO) * self.full_l1
        return np.divide(self.gradient_size(gradient), l1, out=np.zeros(np.shape(gradient)), where=l1 > 0)

    def alpha_max(self, target: Floats) -> float:
        """The least alpha that keeps no term; or 1, if no alpha keeps any."""
        return float(self.entry_alphas(target).max(initial=0.0)) or 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Quadratic:
    """The problem min v'A v / 2 - c'v + penalty, where A is `products` and c is `target`. Both are correlations."""

    products: Floats
    target: Floats
    rates: PenaltyRates

    def solve_path(self, alphas: Floats, start: Floats | None = None) -> Floats:
        """Solve for v, (alphas, unknowns), at alphas in any order: the largest first, from `start`."""
        p = len(self.target)
        order = np.argsort(-alphas, kind="stable")
        space = active_set.workspace(
            self.products,
            self.target,
            self.rates.bounds,
            self.rates.tie_weights,
            np.zeros(p) if start is None else start,
        )
        falling = np.empty((len(alphas), p))
        active_set.solve_path(space, self.rates.l1, self.rates.l2, alphas[order], falling)
        values = np.empty_like(falling)
        values[order] = falling
        return values

    def alpha_max(self) -> float:
        """The least alpha at which every penalised unknown is as near zero as its bounds allow."""
        rates = self.rates
        if rates.bounds.are_open:
            return rates.alpha_max(self.target)
        nearest = rates.bounds.clip(0.0)
        lower, upper = np.where(rates.full_l1 > 0, nearest, (rates.bounds.lower, rates.bounds.upper))
        (values,) = replace(self, rates=replace(rates, bounds=Bounds(lower, upper))).solve_path(np.zeros(1))
        return rates.alpha_max(self.target - self.products @ values)

    def is_accurate(self, alpha: float, values: Floats) -> bool:
        """Whether float64 has about 8 digits of this solution."""
        active = np.flatnonzero(values)
        gradient = self.target - self.products[:, active] @ values[active]
        return self.rates.is_accurate(alpha, active, gradient, self.products[np.ix_(active, active)])

    def df(self, alpha: float, active: Ints) -> float:
        """The trace of the hat matrix at a solution with these `active` entries. For the lasso it counts them."""
        l2 = alpha * self.rates.l2[active]
        if not l2.any():
            return float(len(active))
        inverse = np.linalg.pinv(self.products[np.ix_(active, active)] + np.diag(l2), hermitian=True)
        return float(len(active) - l2 @ inverse.diagonal())


def inaccurate_positions(alphas: Floats, is_accurate: Callable[[int], bool]) -> list[int]:
    """The positions, by falling alpha, at which float64 is inaccurate. Empty if it is accurate at the least alpha."""
    falling: list[int] = np.argsort(-alphas).tolist()
    if not falling or is_accurate(falling[-1]):
        return []
    return [k for k in falling if not is_accurate(k)]


def grid(alpha_max: float, alpha_min: float = np.inf) -> Floats:
    """An ascending geometric grid up to `alpha_max`, over the usual range or further down to reach `alpha_min`."""
    alpha_min = float(np.clip(alpha_min, _WIDEST_RANGE * alpha_max, USUAL_RANGE * alpha_max))
    if not 0 < alpha_min < alpha_max < np.inf:
        raise out_of_range()
    return np.geomspace(alpha_min, alpha_max, GRID_SIZE)


def longer_grid(alphas: Floats) -> Floats:
    """A `grid` with the same top that goes further down, which columns as alike as those of spectra need."""
    return grid(alphas[-1], _LONGER_RANGE * alphas[0])


def grid_down_to(alpha_max: float, alpha: float) -> Floats:
    """An ascending grid from a given alpha to `alpha_max`, along which warm starts reach that alpha."""
    if alpha >= alpha_max:
        return np.array([alpha])
    alpha_min = max(alpha, _WIDEST_RANGE * alpha_max)
    count = int(np.ceil(_ALPHAS_PER_DECADE * np.log10(alpha_max / alpha_min))) + 1
    return np.append(alpha, np.geomspace(alpha_min, alpha_max, count)[1:])
