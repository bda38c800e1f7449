"""The Gram matrix G = Z'WZ with z = [1, (x - origin) * scale], in double-double, and its columns' moments.

The Grams of two sets of rows add, once they are moved to the same coordinates.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core import dd
from leastwise.core.coordinates import ONES, ORIGIN, SCALE, Coordinates, coordinates_for
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints, kernel

_FLOAT64_EPSILON = 2.0**-52
_ROUNDING_OF_SPREAD = 1e-3  # the most of a column's standard deviation that is ever called rounding

# Each kernel's error in G[i, j], as a multiple of sqrt(G[i, i] * G[j, j]).
FAST_NOISE = 2.0**-51
EXACT_NOISE = 2.0**-98
FLOAT64_CANCELLATION = 1e4  # a sum whose terms exceed it by more than this is formed in double-double
_STILL_EXACT = 4 * EXACT_NOISE  # allows for the rounding of the errors as they add


@dataclass(frozen=True, slots=True, kw_only=True)
class Moments:
    """Total weight, and for each of [1 X y] the weighted mean, standard deviation (divisor: weight) and range."""

    weight: float
    mean: Floats
    sd: Floats
    low: Floats
    high: Floats

    def take(self, columns: Ints | slice | int) -> Moments:
        """The moments of some columns. The arrays may have a first axis for groups, which is kept."""
        mean, sd, low, high = (values[..., columns] for values in (self.mean, self.sd, self.low, self.high))
        return Moments(weight=self.weight, mean=mean, sd=sd, low=low, high=high)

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


@dataclass(frozen=True, slots=True, kw_only=True)
class Gram:
    """The weighted cross-products of [1 X y], with a bound on their error.

    `products` is (m, m) and lower triangular; its entry i, j is right to within error[i] * error[j]. `low` and `high`
    are the columns' ranges, with that of the weights in the place of the ones. `log_weight` is sum(log(w)) over the n
    rows.

    A wide Gram may be cheap to sum exactly, but is dear to factor so. It then `has_spare_digits`: its products are
    exact, though its `error` is that of the fast kernel.
    """

    n: int
    coordinates: Coordinates
    products: DD
    error: Floats
    low: Floats
    high: Floats
    log_weight: float
    has_spare_digits: bool = False

    def __add__(self, other: Gram) -> Gram:
        """The Gram of both sets of rows, in O(m^2). It has the heavier one's origin, which stays near the mean."""
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        coordinates = self.coordinates if self.weight >= other.weight else other.coordinates
        if not self.coordinates.has_scales_of(other.coordinates):
            coordinates = coordinates_for(coordinates.origin, low, high)
        return _merged((self, other), coordinates, low, high)

    @property
    def weight(self) -> float:
        """sum(w), in the user's units."""
        scale = self.coordinates.weight_scale
        return float(self.products.hi[ONES, ONES]) / scale / scale

    @property
    def is_exact(self) -> bool:
        """Whether every row was summed by the exact kernel."""
        return bool(self.error[ONES] ** 2 <= _STILL_EXACT * self.products.hi[ONES, ONES])

    def moved(self, coordinates: Coordinates) -> Gram:
        """The Gram of the same rows in other coordinates."""
        if coordinates is self.coordinates:
            return self
        return _merged((self,), coordinates, self.low, self.high)

    def squared_norms(self, combinations: DD) -> tuple[Floats, Floats]:
        """b'G b = sum(w * (z @ b)**2) for each row b of the (k, m) `combinations`, and the error of each."""
        products = (combinations @ self.products.symmetrised()).hi
        return np.maximum((products * combinations.hi).sum(axis=1), 0.0), self._error_of_squares(combinations)

    def exact_squared_norms(self, combinations: DD) -> tuple[Floats, Floats]:
        """b'G b and its error, as `squared_norms`, but in double-double to the end, which a close fit needs."""
        diagonal = self.products[np.diag_indices(len(self.low))]
        terms = ((combinations @ self.products) * 2.0 - combinations * diagonal) * combinations  # G = L + L' - diagonal
        squares = terms @ DD.of(np.ones((combinations.hi.shape[1], 1)))
        return np.maximum(squares.hi[:, 0], 0.0), self._error_of_squares(combinations)

    def with_spare_digits(self) -> Gram:
        """An exact Gram with the fast kernel's error bound, so that it may be factored in float64."""
        error = np.maximum(self.error, np.sqrt(FAST_NOISE * np.abs(self.products.hi.diagonal())))
        return replace(self, error=error, has_spare_digits=True)

    def _error_of_squares(self, combinations: DD) -> Floats:
        return np.square(combinations.hi) @ np.square(self.error)

    def take(self, columns: Ints) -> Gram:
        """The Gram of these columns, the ones first. A negative number stands for a column of zeros."""
        is_absent = columns < 0
        keeps_order = bool((np.diff(columns[~is_absent]) > 0).all())  # and so keeps a lower triangle one
        whole = self.products if keeps_order else self.products.symmetrised()
        products = DD(*(part.take(columns, axis=0).take(columns, axis=1) for part in (whole.hi, whole.lo)))
        for part in (products.hi, products.lo):
            part[is_absent] = 0.0
            part[:, is_absent] = 0.0

        def taken(values: Floats, if_absent: float = 0.0) -> Floats:
            return np.where(is_absent, if_absent, values[columns])

        old = self.coordinates
        return Gram(
            n=self.n,
            coordinates=Coordinates(taken(old.origin), taken(old.scale, if_absent=1.0), old.weight_scale),
            products=products if keeps_order else products.lower(),
            error=taken(self.error),
            low=taken(self.low),
            high=taken(self.high),
            log_weight=self.log_weight,
            has_spare_digits=self.has_spare_digits,
        )

    def moments(self) -> Moments:
        mean = np.empty(len(self.low))
        sd = np.empty(len(self.low))
        fill_moments(self.products.hi, self.products.lo, self.coordinates.origin, self.coordinates.scale, mean, sd)
        return Moments(weight=self.weight, mean=mean, sd=sd, low=self.low, high=self.high)


def _merged(parts: tuple[Gram, ...], coordinates: Coordinates, low: Floats, high: Floats) -> Gram:
    """The sum of the Grams, each moved to these `coordinates`."""
    m = len(low)
    unmoved = next((k for k, part in enumerate(parts) if part.coordinates is coordinates), None)
    if unmoved is None:
        total = DD(np.zeros((m, m)), np.zeros((m, m)))
        error = np.zeros(m)
    else:
        total = parts[unmoved].products.copy()
        error = parts[unmoved].error.copy()
    frame = coordinates.frame()
    scratch = np.empty((5, m))
    for k, part in enumerate(parts):
        if k != unmoved:
            term = part.products
            add_gram(total.hi, total.lo, error, frame, term.hi, term.lo, part.error, part.coordinates.frame(), scratch)
    return Gram(
        n=sum([part.n for part in parts]),
        coordinates=coordinates,
        products=total,
        error=error,
        low=low,
        high=high,
        log_weight=sum([part.log_weight for part in parts]),
        has_spare_digits=all(part.has_spare_digits or part.is_exact for part in parts),
    )


@kernel
def add_gram(
    hi: Floats,
    lo: Floats,
    error: Floats,
    new: Floats,
    g_hi: Floats,
    g_lo: Floats,
    g_error: Floats,
    old: Floats,
    scratch: Floats,
) -> None:
    """Add the Gram G, and its error, moved from the frame `old` to `new`, where z becomes ratio * z + shift.

    With sums = ratio * G[:, 0] and moved = sums + shift * G[0, 0], entry i, j becomes ratio_i ratio_j G_ij + shift_i
    moved_j + sums_i shift_j.
    """
    ratio = scratch[0]
    shift_hi = scratch[1]
    shift_lo = scratch[2]
    moved_hi = scratch[3]
    moved_lo = scratch[4]
    root_weight = new[SCALE, ONES] / old[SCALE, ONES]
    weight = root_weight * root_weight
    has_shifted = False
    for i in range(len(error)):
        if i == ONES:
            ratio[i] = 1.0
        elif g_error[i] > 0:
            ratio[i] = new[SCALE, i] / old[SCALE, i]
        else:
            ratio[i] = 0.0  # a column of zeros has scale 1, which says nothing of the units that it is to join
        shift_hi[i], shift_lo[i] = dd.two_sum(old[ORIGIN, i] * new[SCALE, i], -new[ORIGIN, i] * new[SCALE, i])
        moved_error = ratio[i] * g_error[i] + abs(shift_hi[i]) * g_error[ONES]
        error[i] = math.sqrt(error[i] ** 2 + weight * moved_error**2)
        sum_hi = ratio[i] * g_hi[i, ONES]
        sum_lo = ratio[i] * g_lo[i, ONES]
        product_hi, product_lo = dd.multiply(shift_hi[i], shift_lo[i], g_hi[ONES, ONES], g_lo[ONES, ONES])
        moved_hi[i], moved_lo[i] = dd.add(sum_hi, sum_lo, product_hi, product_lo)
        for j in range(i + 1):
            by = ratio[i] * ratio[j] * weight
            hi[i, j], lo[i, j] = dd.add(hi[i, j], lo[i, j], by * g_hi[i, j], by * g_lo[i, j])
        has_shifted |= shift_hi[i] != 0
        if has_shifted:
            dd.add_multiple(hi[i], lo[i], weight * shift_hi[i], weight * shift_lo[i], moved_hi, moved_lo, i + 1)
            dd.add_multiple(hi[i], lo[i], weight * sum_hi, weight * sum_lo, shift_hi, shift_lo, i + 1)


@kernel
def fill_moments(hi: Floats, lo: Floats, origin: Floats, scale: Floats, mean: Floats, sd: Floats) -> None:
    """Fill `mean` and `sd`, in the user's units: z has the mean G_j0 / G_00 and the squares G_jj - mean * G_j0."""
    for j in range(len(origin)):
        mean_hi, mean_lo = dd.divide(hi[j, ONES], lo[j, ONES], hi[ONES, ONES], lo[ONES, ONES])
        product_hi, product_lo = dd.multiply(mean_hi, mean_lo, hi[j, ONES], lo[j, ONES])
        squares = dd.add(hi[j, j], lo[j, j], -product_hi, -product_lo)[0]
        mean[j] = dd.add(origin[j], 0.0, mean_hi / scale[j], mean_lo / scale[j])[0]
        sd[j] = math.sqrt(max(squares, 0.0) / hi[ONES, ONES]) / scale[j]
