"""The Grams of [1 X y] for many responses y, with the products of [1 X] kept once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core import dd
from leastwise.core.coordinates import ORIGIN, SCALE, Coordinates, coordinates_for
from leastwise.core.dd import DD
from leastwise.core.gram import Gram, Moments, add_gram
from leastwise.core.jit import Floats, Ints, kernel
from leastwise.core.numbering import ONES, PREDICTORS, RESPONSE


@dataclass(frozen=True, eq=False, kw_only=True)
class BorderedGram:
    """With q columns in [1 X], `square` is their (q, q) lower triangle. Each row of the (k, q + 1) `border` is the last
    row of one response's Gram. The other fields are as in a Gram of [1 X Y], which has q + k columns."""

    n: int
    coordinates: Coordinates
    square: DD
    border: DD
    error: Floats
    low: Floats
    high: Floats
    log_weight: float

    @staticmethod
    def of(gram: Gram, count: int) -> BorderedGram:
        """From the Gram of [1 X Y], where Y has `count` columns."""
        q = len(gram.error) - count
        products = gram.products

        def border_of(lower: Floats) -> Floats:
            return np.column_stack([lower[q:, :q], lower.diagonal()[q:]])

        return BorderedGram(
            n=gram.n,
            coordinates=gram.coordinates,
            square=products[:q, :q].copy(),
            border=DD(border_of(products.hi), border_of(products.lo)),
            error=gram.error,
            low=gram.low,
            high=gram.high,
            log_weight=gram.log_weight,
        )

    @staticmethod
    def side_by_side(parts: Sequence[BorderedGram]) -> BorderedGram:
        """Of other responses on the very same X."""
        first = parts[0]

        def joined(by_part: list[Floats]) -> Floats:
            return np.concatenate([by_part[0][: first.q], *(values[first.q :] for values in by_part)])

        origin = joined([part.coordinates.origin for part in parts])
        scale = joined([part.coordinates.scale for part in parts])
        return replace(
            first,
            coordinates=Coordinates(origin, scale, first.coordinates.weight_scale),
            border=DD(np.vstack([part.border.hi for part in parts]), np.vstack([part.border.lo for part in parts])),
            error=joined([part.error for part in parts]),
            low=joined([part.low for part in parts]),
            high=joined([part.high for part in parts]),
        )

    def __add__(self, other: BorderedGram) -> BorderedGram:
        """O(q (q + k)), and otherwise as for Grams."""
        heavier, lighter = (self, other) if self.weight >= other.weight else (other, self)
        low = np.minimum(self.low, other.low)
        high = np.maximum(self.high, other.high)
        if not self.coordinates.has_scales_of(other.coordinates):
            heavier = heavier.moved(coordinates_for(heavier.coordinates.origin, low, high))
        total = lighter._added_to(
            heavier.coordinates, heavier.square.copy(), heavier.border.copy(), heavier.error.copy()
        )
        return replace(total, n=self.n + other.n, low=low, high=high, log_weight=self.log_weight + other.log_weight)

    def moved(self, coordinates: Coordinates) -> BorderedGram:
        square = DD.of(np.zeros(self.square.hi.shape))
        return self._added_to(coordinates, square, DD.of(np.zeros(self.border.hi.shape)), np.zeros(len(self.error)))

    def posable(self, *, centred: bool) -> BorderedGram:
        """Only a free intercept allows an origin other than 0."""
        return self if centred else self.moved(replace(self.coordinates, origin=np.zeros(len(self.error))))

    def _added_to(self, coordinates: Coordinates, square: DD, border: DD, error: Floats) -> BorderedGram:
        """It writes to the last three, which are in these `coordinates`."""
        new = coordinates.frame()
        old = self.coordinates.frame()
        scratch = np.empty((5, self.q))
        own = self.square
        add_gram(square.hi, square.lo, error[: self.q], new, own.hi, own.lo, self.error, old, scratch)
        _add_border(border.hi, border.lo, error, new, self.border.hi, self.border.lo, self.error, old, scratch)
        return replace(self, coordinates=coordinates, square=square, border=border, error=error)

    @property
    def weight(self) -> float:
        """sum(w), in the user's units."""
        scale = self.coordinates.weight_scale
        return self.scaled_weight / scale / scale

    @property
    def is_exact(self) -> bool:
        return self.of_x().is_exact

    @property
    def q(self) -> int:
        return len(self.square.hi)

    @property
    def count(self) -> int:
        return len(self.border.hi)

    @property
    def scaled_weight(self) -> float:
        return float(self.square.hi[ONES, ONES])

    @property
    def with_x(self) -> DD:
        """(k, q): each response's products with [1 X]."""
        return self.border[:, PREDICTORS]

    @property
    def squares(self) -> DD:
        """(k,): each response's product with itself."""
        return self.border[:, RESPONSE]

    def of_x(self) -> Gram:
        """Of [1 X] alone."""
        own = slice(self.q)
        return Gram(
            n=self.n,
            coordinates=self.coordinates.take(own),
            products=self.square,
            error=self.error[own],
            low=self.low[own],
            high=self.high[own],
            log_weight=self.log_weight,
        )

    def take(self, columns: Ints) -> BorderedGram:
        """As for a Gram, but only the columns of X may change."""
        of_x = columns[: len(columns) - self.count]
        x = self.of_x().take(of_x)
        border = self.border[:, np.append(of_x, self.q)].copy()
        border[:, np.flatnonzero(of_x < 0)] = DD.of(0.0)
        y = slice(self.q, None)
        old = self.coordinates
        origin = np.append(x.coordinates.origin, old.origin[y])
        return replace(
            self,
            coordinates=Coordinates(origin, np.append(x.coordinates.scale, old.scale[y]), old.weight_scale),
            square=x.products,
            border=border,
            error=np.append(x.error, self.error[y]),
            low=np.append(x.low, self.low[y]),
            high=np.append(x.high, self.high[y]),
        )

    def only(self, responses: Ints) -> BorderedGram:
        columns = self._columns(responses)
        return BorderedGram(
            n=self.n,
            coordinates=self.coordinates.take(columns),
            square=self.square,
            border=self.border[responses],
            error=self.error[columns],
            low=self.low[columns],
            high=self.high[columns],
            log_weight=self.log_weight,
        )

    def gram(self, response: int) -> Gram:
        """Of [1 X y]."""
        q = self.q
        columns = self._columns(np.array([response]))
        products = DD.of(np.zeros((q + 1, q + 1)))
        products[:q, :q] = self.square
        products[RESPONSE] = self.border[response]
        return Gram(
            n=self.n,
            coordinates=self.coordinates.take(columns),
            products=products,
            error=self.error[columns],
            low=self.low[columns],
            high=self.high[columns],
            log_weight=self.log_weight,
        )

    def moments(self) -> Moments:
        """Of the ones, X, and every response."""
        q = self.q
        total = self.square[ONES, ONES]
        sums = _joined(self.square[:, ONES], self.border[:, ONES])
        squares = _joined(self.square[np.arange(q), np.arange(q)], self.squares)
        means = sums / total
        scale = self.coordinates.scale
        return Moments(
            weight=self.weight,
            mean=(means / scale + self.coordinates.origin).hi,
            sd=np.sqrt(np.maximum((squares - means * sums).hi, 0.0) / self.scaled_weight) / scale,
            low=self.low,
            high=self.high,
        )

    def _columns(self, responses: Ints) -> Ints:
        return np.append(np.arange(self.q), self.q + responses)


def _joined(one: DD, two: DD) -> DD:
    return DD(np.append(one.hi, two.hi), np.append(one.lo, two.lo))


@kernel
def _add_border(
    hi: Floats,
    lo: Floats,
    error: Floats,
    new: Floats,
    own_hi: Floats,
    own_lo: Floats,
    own_error: Floats,
    old: Floats,
    scratch: Floats,
) -> None:
    """As `add_gram`, for the responses' rows, with what that has just left in `scratch` about the columns of X."""
    stretch = scratch[0]
    q = len(stretch)
    weight = (new[SCALE, ONES] / old[SCALE, ONES]) ** 2
    for k in range(len(hi)):
        i = q + k
        by = new[SCALE, i] / old[SCALE, i] if own_error[i] > 0 else 0.0
        shift_hi, shift_lo = dd.two_sum(old[ORIGIN, i] * new[SCALE, i], -new[ORIGIN, i] * new[SCALE, i])
        error[i] = math.sqrt(error[i] ** 2 + weight * (by * own_error[i] + abs(shift_hi) * own_error[ONES]) ** 2)
        sum_hi = weight * by * own_hi[k, ONES]
        sum_lo = weight * by * own_lo[k, ONES]
        for j in range(q + 1):
            both = by * (stretch[j] if j < q else by) * weight
            hi[k, j], lo[k, j] = dd.add(hi[k, j], lo[k, j], both * own_hi[k, j], both * own_lo[k, j])
        dd.add_multiple(hi[k], lo[k], weight * shift_hi, weight * shift_lo, scratch[3], scratch[4], q)
        dd.add_multiple(hi[k], lo[k], sum_hi, sum_lo, scratch[1], scratch[2], q)

        # Its squares gain shift * (2 sum + shift * G[0, 0]).
        gain_hi, gain_lo = dd.multiply(weight * shift_hi, weight * shift_lo, scratch[3, ONES], scratch[4, ONES])
        gain_hi, gain_lo = dd.add(gain_hi, gain_lo, 2 * sum_hi, 2 * sum_lo)
        gain_hi, gain_lo = dd.multiply(gain_hi, gain_lo, shift_hi, shift_lo)
        hi[k, q], lo[k, q] = dd.add(hi[k, q], lo[k, q], gain_hi, gain_lo)
