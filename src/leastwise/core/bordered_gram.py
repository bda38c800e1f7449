"""The Grams of [1 X y] for many responses, with the products of [1 X] kept once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.adding import added
from leastwise.core import dd
from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import (
    DATA_COLUMNS,
    ONES,
    ORIGIN,
    PREDICTORS,
    RESPONSE,
    SCALE,
    Coordinates,
    coordinates_for,
    needs_no_scaling,
)
from leastwise.core.dd import DD
from leastwise.core.gram import FAST_NOISE, Gram, Moments, add_gram
from leastwise.core.jit import Floats, Ints, kernel
from leastwise.core.products import gram_of, origin_of

BLAS_NOISE = 4 * FAST_NOISE  # in a response's squares, and half of it in its products: BLAS adds longer runs of rows
_CELLS_A_RUN = 2**18  # that are shifted and then multiplied, while they are in the cache
_FEWEST_ROWS_A_RUN = 384
_MOST_ROWS_A_RUN = 2_048
_RUNS_IN_FLOAT64 = 8  # that are added before they join the total in double-double
_FEWEST_EXACT_RESPONSES = 64  # at a time


@dataclass(frozen=True, eq=False, kw_only=True)
class BorderedGram:
    """The Grams of k responses on one X, as a shared `square` with a `border` for each.

    With q columns in [1 X], `square` is their (q, q) lower triangle. Each row of the (k, q + 1) `border` is the last
    row of one response's Gram. The other fields are as in a Gram of [1 X Y], which has q + k columns.
    """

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
        """The bordered form of the Gram of [1 X Y], where Y has `count` columns."""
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
        """Join the Grams of different responses on the very same X."""
        first = parts[0]

        def joined(by_part: list[Floats]) -> Floats:
            return np.concatenate([by_part[0][: first.q], *(values[first.q :] for values in by_part)])

        origin = joined([part.coordinates.origin for part in parts])
        scale = joined([part.coordinates.scale for part in parts])
        return replace(
            first,
            coordinates=Coordinates(origin, scale, first.coordinates.weight_scale),
            border=DD.vstack([part.border for part in parts]),
            error=joined([part.error for part in parts]),
            low=joined([part.low for part in parts]),
            high=joined([part.high for part in parts]),
        )

    def __add__(self, other: BorderedGram) -> BorderedGram:
        """The Gram of both sets of rows, as for `Gram`, in O(q (q + k))."""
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

    def for_solving(self, *, centred: bool) -> BorderedGram:
        """This Gram, moved to the origin 0 unless `centred`. Only an unpenalised intercept allows another origin."""
        return self if centred else self.moved(replace(self.coordinates, origin=np.zeros(len(self.error))))

    def _added_to(self, coordinates: Coordinates, square: DD, border: DD, error: Floats) -> BorderedGram:
        """Add this Gram to the last three arguments, in place. They are in these `coordinates`."""
        new = coordinates.frame()
        old = self.coordinates.frame()
        scratch = np.empty((5, self.q))
        term = self.square
        add_gram(square.hi, square.lo, error[: self.q], new, term.hi, term.lo, self.error, old, scratch)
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
        """The Gram of [1 X] alone."""
        columns = slice(self.q)
        return Gram(
            n=self.n,
            coordinates=self.coordinates.take(columns),
            products=self.square,
            error=self.error[columns],
            low=self.low[columns],
            high=self.high[columns],
            log_weight=self.log_weight,
        )

    def take(self, columns: Ints) -> BorderedGram:
        """The Gram of these columns, as in `Gram.take`, but only the columns of X may change."""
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
        """The bordered Gram of only these responses."""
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
        """The Gram of [1 X y] for one response."""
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
        """The moments of the ones, X, and every response."""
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
    g_hi: Floats,
    g_lo: Floats,
    g_error: Floats,
    old: Floats,
    scratch: Floats,
) -> None:
    """Add the responses' rows as `add_gram` does, using what that has just left in `scratch` about X."""
    x_ratio = scratch[0]
    q = len(x_ratio)
    weight = (new[SCALE, ONES] / old[SCALE, ONES]) ** 2
    for k in range(len(hi)):
        i = q + k
        ratio = new[SCALE, i] / old[SCALE, i] if g_error[i] > 0 else 0.0
        shift_hi, shift_lo = dd.two_sum(old[ORIGIN, i] * new[SCALE, i], -new[ORIGIN, i] * new[SCALE, i])
        error[i] = math.sqrt(error[i] ** 2 + weight * (ratio * g_error[i] + abs(shift_hi) * g_error[ONES]) ** 2)
        sum_hi = weight * ratio * g_hi[k, ONES]
        sum_lo = weight * ratio * g_lo[k, ONES]
        for j in range(q + 1):
            both = ratio * (x_ratio[j] if j < q else ratio) * weight
            hi[k, j], lo[k, j] = dd.add(hi[k, j], lo[k, j], both * g_hi[k, j], both * g_lo[k, j])
        dd.add_multiple(hi[k], lo[k], weight * shift_hi, weight * shift_lo, scratch[3], scratch[4], q)
        dd.add_multiple(hi[k], lo[k], sum_hi, sum_lo, scratch[1], scratch[2], q)

        # Its squares gain shift * (2 sum + shift * G[0, 0]).
        gain_hi, gain_lo = dd.multiply(weight * shift_hi, weight * shift_lo, scratch[3, ONES], scratch[4, ONES])
        gain_hi, gain_lo = dd.add(gain_hi, gain_lo, 2 * sum_hi, 2 * sum_lo)
        gain_hi, gain_lo = dd.multiply(gain_hi, gain_lo, shift_hi, shift_lo)
        hi[k, q], lo[k, q] = dd.add(hi[k, q], lo[k, q], gain_hi, gain_lo)


def with_responses(block: Block, count: int, responses: Ints) -> Block:
    """A block of [X Y], where Y has `count` columns, with only these of them. They must ascend."""
    columns = responses + block.m - count
    parts = []
    for span, part in zip(block.spans(), block.parts, strict=True):
        wanted = columns[slice(*columns.searchsorted([span.start, span.stop]))] - span.start
        if span.start < block.m - count or len(wanted) == part.width:
            parts.append(part)
        elif len(wanted):
            dense = part.dense()
            picked = slice(wanted[0], wanted[-1] + 1) if wanted[-1] - wanted[0] < len(wanted) else wanted
            parts.append(DenseColumns(dense.hi[:, picked], None if dense.lo is None else dense.lo[:, picked]))
    return replace(block, parts=tuple(parts))


def split(block: Block, count: int) -> tuple[Block, Block]:
    """X, and the `count` columns of Y."""
    first = sum(span.start < block.m - count for span in block.spans())
    return replace(block, parts=block.parts[:first]), replace(block, parts=block.parts[first:])


def bordered_gram_of(block: Block, count: int, *, exact: bool) -> BorderedGram | None:
    """The bordered Gram of a block of [X Y]. None if it holds NaN, infinity or a weight that is not positive."""
    x, y = split(block, count)
    if exact or not x.parts or block.has_low_part:
        return _exact_bordered_gram(block, count)
    of_x = gram_of(x, exact=False)
    if of_x is None:
        return None
    origin = origin_of(y)
    ranges = np.array([[np.inf], [-np.inf]]).repeat(count, axis=1)
    with np.errstate(all="ignore"):
        border: DD = added(_borders(x, y, of_x.coordinates, origin, ranges))
    size = np.abs(ranges).max(axis=0)
    if not np.isfinite(size).all():
        return None
    if not needs_no_scaling(size).all():
        return _exact_bordered_gram(block, count)  # which scales them
    old = of_x.coordinates
    return BorderedGram(
        n=of_x.n,
        coordinates=Coordinates(
            np.append(old.origin, origin[DATA_COLUMNS]), np.append(old.scale, np.ones(count)), old.weight_scale
        ),
        square=of_x.products,
        border=border,
        error=np.append(of_x.error, np.sqrt(BLAS_NOISE * border.hi[:, RESPONSE])),
        low=np.append(of_x.low, ranges[0]),
        high=np.append(of_x.high, ranges[1]),
        log_weight=of_x.log_weight,
    )


def rows_per_run(m: int) -> int:
    """The number of rows of m columns to shift and multiply at a time."""
    return min(max(_CELLS_A_RUN // m, _FEWEST_ROWS_A_RUN), _MOST_ROWS_A_RUN)


def _borders(x: Block, y: Block, coordinates: Coordinates, origin: Floats, ranges: Floats) -> Iterator[DD]:
    """Yield the border of a few runs of rows at a time, by BLAS, and widen the `ranges` of Y."""
    step = rows_per_run(x.m + y.m)
    z_x = np.empty((min(step, x.n), x.m))
    z_y = np.empty((len(z_x), y.m - 1))
    for (_, some_x), (_, some_y) in zip(x.runs(step * _RUNS_IN_FLOAT64), y.runs(step * _RUNS_IN_FLOAT64), strict=True):
        border = np.zeros((y.m - 1, x.m + 1))
        for (_, run_x), (_, run_y) in zip(some_x.runs(step), some_y.runs(step), strict=True):
            shifted = _shifted(run_y, origin, ranges, z_y[: run_y.n])
            weighted = (
                shifted if x.weights is None else shifted * coordinates.scale_weights(run_x.picked_weights())[:, None]
            )
            border[:, PREDICTORS] += weighted.T @ run_x.shifted(coordinates.origin, coordinates.scale, z_x[: run_x.n])
            border[:, RESPONSE] += np.einsum("ij,ij->j", weighted, shifted)
        yield DD.of(border)


def _shifted(y: Block, origin: Floats, ranges: Floats, out: Floats) -> Floats:
    """Y less its origin, without the ones."""
    parts = [part.dense().hi for part in y.picked_parts()]
    np.concatenate(parts, axis=1, out=out)
    np.minimum(ranges[0], out.min(axis=0), out=ranges[0])
    np.maximum(ranges[1], out.max(axis=0), out=ranges[1])
    out -= origin[DATA_COLUMNS]
    return out


def _exact_bordered_gram(block: Block, count: int) -> BorderedGram | None:
    """The bordered Gram by the exact kernel, a few responses at a time. X gets the same coordinates each time."""
    step = max(block.m - count, _FEWEST_EXACT_RESPONSES)
    parts = []
    for start in range(0, count, step):
        responses = np.arange(start, min(start + step, count))
        gram: Gram | None = gram_of(with_responses(block, count, responses), exact=True)
        if gram is None:
            return None
        parts.append(BorderedGram.of(gram, len(responses)))
    return BorderedGram.side_by_side(parts)
