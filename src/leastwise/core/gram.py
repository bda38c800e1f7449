"""The Gram: weighted cross-products of z = [1, (x - origin) * scale], in double-double. Grams add."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.core import dd, kernels
from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints, kernel
from leastwise.core.tile_ops import SIDE

# Each kernel's error in gram[i, j], as a multiple of sqrt(gram[i, i] * gram[j, j]).
FAST_NOISE = 2.0**-51
EXACT_NOISE = 2.0**-98
FLOAT64_CANCELLATION = 1e4  # a sum whose terms exceed it by more than this is formed in double-double
_ORDINARY = 2.0**100  # magnitudes between this and its inverse need no scaling
_FLOAT64_EPSILON = 2.0**-52
_ROUNDING_OF_SPREAD = 1e-3  # the most of a column's standard deviation that is ever called rounding
_ALL_ROWS: Ints = np.empty(0, dtype=np.int64)


@dataclass(frozen=True, slots=True)
class Coordinates:
    """z = (x - origin) * scale, and rows count with weight w * weight_scale**2. Entry 0 is the ones.

    Scales are powers of two, and 1 unless a square would overflow or vanish.
    """

    origin: Floats
    scale: Floats
    weight_scale: float

    def frame(self) -> Floats:
        frame = np.array([self.origin, self.scale])
        frame[1, 0] = self.weight_scale
        return frame

    def take(self, columns: Ints | slice) -> Coordinates:
        return Coordinates(self.origin[columns], self.scale[columns], self.weight_scale)

    def weighed(self, weights: Any) -> Any:
        """Weights in these coordinates. Two steps, since the square of the scale may overflow."""
        return weights * self.weight_scale * self.weight_scale

    @property
    def residual_scale(self) -> float:
        """What multiplies a weighted residual of the last column."""
        return float(self.scale[-1]) * self.weight_scale


@dataclass(frozen=True, slots=True)
class Moments:
    """Total weight, and each column's weighted mean, standard deviation (divisor: weight) and range."""

    weight: float
    mean: Floats
    sd: Floats
    low: Floats
    high: Floats

    def varies(self, precision: Floats) -> Bools:
        """Which columns vary by more than the rounding of their own values."""
        return self.sd > self.allowance(precision) * np.abs(self.mean)

    def allowance(self, precision: Floats) -> Floats:
        """The share of each column's size that is put down to rounding, given its type's `precision`.

        Years in float16 are exact, though a step apart. So a short type's allowance stops well below the spread.
        """
        if precision.max() <= _FLOAT64_EPSILON:
            return precision
        size = np.hypot(self.mean, self.sd)
        most = _ROUNDING_OF_SPREAD * self.sd / np.where(size > 0, size, 1.0)
        return np.minimum(precision, np.maximum(most, _FLOAT64_EPSILON))


@dataclass(frozen=True, slots=True)
class Gram:
    """`products` is (m, m) and lower triangular; its entry i, j is right to within error[i] * error[j].

    `low` and `high` are the columns' ranges, with that of the weights at 0.
    """

    n: int
    coordinates: Coordinates
    products: DD
    error: Floats
    low: Floats
    high: Floats
    log_weight: float

    def __add__(self, other: Gram) -> Gram:
        """O(m^2). The heavier side lends its origin, which keeps the origin near the mean."""
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        place, own, theirs = (
            (self if self.weight >= other.weight else other).coordinates,
            self.coordinates,
            other.coordinates,
        )
        if own.weight_scale != theirs.weight_scale or own.scale.tobytes() != theirs.scale.tobytes():
            place = coordinates_for(place.origin, low, high)
        return _merged((self, other), place, low, high)

    @property
    def weight(self) -> float:
        scale = self.coordinates.weight_scale
        return float(self.products.hi[0, 0]) / scale / scale

    @property
    def is_exact(self) -> bool:
        return bool(self.error[0] ** 2 <= 4 * EXACT_NOISE * self.products.hi[0, 0])

    def moved(self, coordinates: Coordinates) -> Gram:
        return _merged((self,), coordinates, self.low, self.high)

    def squared_norms(self, mix: DD) -> tuple[Floats, Floats]:
        """sum(w * (z @ b)**2) for each row b of `mix`, and the error of each."""
        products = (mix @ self.products.symmetrised()).hi
        return np.maximum((products * mix.hi).sum(axis=1), 0.0), np.square(mix.hi) @ np.square(self.error)

    def exact_squared_norms(self, mix: DD) -> tuple[Floats, Floats]:
        """Likewise, but summed in double-double to the end, which a close fit needs."""
        terms = (mix @ self.products.symmetrised()) * mix
        squares = terms @ DD.of(np.ones((mix.hi.shape[1], 1)))
        return np.maximum(squares.hi[:, 0], 0.0), np.square(mix.hi) @ np.square(self.error)

    def take(self, columns: Ints) -> Gram:
        """The Gram of these columns, 0 first. Column -1 stands for one that is zero in every row."""
        absent, gram = columns < 0, self.products.symmetrised()[np.ix_(columns, columns)]
        for part in (gram.hi, gram.lo):
            part[absent] = part[:, absent] = 0.0
        old = self.coordinates
        origin, error, low, high = (
            np.where(absent, 0.0, values[columns]) for values in (old.origin, self.error, self.low, self.high)
        )
        new = Coordinates(origin, np.where(absent, 1.0, old.scale[columns]), old.weight_scale)
        return Gram(self.n, new, gram.lower(), error, low, high, self.log_weight)

    def moments(self) -> Moments:
        found = np.empty((2, len(self.low)))
        _centre(self.products.hi, self.products.lo, self.coordinates.origin, self.coordinates.scale, found)
        return Moments(self.weight, found[0], found[1], self.low, self.high)


def gram_of(block: Block, exact: bool) -> Gram | None:
    """Read a block once, in O(n m^2). None if it holds NaN, infinity or a weight that is not positive."""
    m, layout = block.m, block.layout()
    exact = exact or any(panel.lo is not None for panel in block.parts)
    frame = _first_frame(block, layout)
    coordinates = Coordinates(frame[0], frame[1], 1.0)
    sums, ranges, logs = _sums(block, layout, frame, np.empty((2, 0, m)), exact)
    error = np.empty(m)
    if not _review(sums[0], ranges, block.weights is not None, EXACT_NOISE if exact else FAST_NOISE, error):
        if not (np.isfinite(ranges).all() and ranges[0, 0] > 0):
            return None
        coordinates = coordinates_for(frame[0], ranges[0], ranges[1])
        if (coordinates.frame() == frame).all():
            return None
        sums, _, logs = _sums(block, layout, coordinates.frame(), np.empty((2, 0, m)), exact)
        error = np.sqrt(sums[0].diagonal() * (EXACT_NOISE if exact else FAST_NOISE))
        if not np.isfinite(error).all():
            return None
    log_weight = 2 * (logs * math.log(2) - block.n * math.log(coordinates.weight_scale))
    return Gram(block.n, coordinates, DD(sums[0], sums[1]), error, ranges[0], ranges[1], log_weight)


def cross_products(block: Block, coordinates: Coordinates, mix: DD) -> DD:
    """Exact weighted products of the k combinations z @ mix.T with [z, those combinations]: (k, m + k)."""
    k, m = mix.hi.shape
    sums, _, _ = _sums(block, block.layout(), coordinates.frame(), np.array([mix.hi, mix.lo]), exact=True)
    return DD(*np.delete(sums, np.s_[m : sums.shape[2] - k], axis=2))


def project(block: Block, coordinates: Coordinates, mix: DD) -> Floats:
    """z @ mix.T in double-double, unweighted: (n, k). A row's bits do not depend on its neighbours."""
    k, m = mix.hi.shape
    assert block.m == m == len(coordinates.origin)  # the kernel reads raw memory
    out, layout = np.empty((1, k, block.n)), block.layout()
    layout[0] = 0
    frame = np.array([coordinates.origin, coordinates.scale])
    work, numbers = kernels.plan(max(block.n, 1), m + SIDE + k, 0, exact=True)
    pairs = np.array([mix.hi, mix.lo])
    kernels.walk(layout, _index(block), block.n, frame, pairs, True, False, work, numbers, out, frame)
    return out.reshape(k, block.n).T


def origin_of(block: Block) -> Floats:
    origin: Floats = _first_frame(block, block.layout())[0]
    return origin


def _first_frame(block: Block, layout: Ints) -> Floats:
    frame = np.zeros((2, block.m))
    frame[1] = 1.0
    kernels.find_origin(layout, _index(block), block.n, frame, np.empty(kernels.SAMPLE))
    return frame


def _index(block: Block) -> Ints:
    return _ALL_ROWS if block.rows is None else block.rows


def _sums(block: Block, layout: Ints, frame: Floats, mix: Floats, exact: bool) -> tuple[Floats, Floats, float]:
    _, k, m = mix.shape
    first = -(-m // SIDE) if k else 0
    columns = first * SIDE + k if k else m
    sides = -(-columns // SIDE)
    work, numbers = kernels.plan(block.n, columns, (sides * (sides + 1) - first * (first + 1)) // 2, exact)
    out, ranges = np.zeros((2, k or m, columns)), np.empty((2, m))
    logs = kernels.walk(layout, _index(block), block.n, frame, mix, exact, True, work, numbers, out, ranges)
    return out, ranges, logs


def coordinates_for(origin: Floats, low: Floats, high: Floats) -> Coordinates:
    size = np.maximum(-low, high)
    exponent = np.where((size > _ORDINARY) | (size < 1 / _ORDINARY), np.frexp(size)[1], 0).clip(-1000, 1000)
    weight_scale, exponent[0] = math.ldexp(1.0, -int(exponent[0]) // 2), 0
    return Coordinates(origin, np.ldexp(1.0, -exponent), weight_scale)


def _merged(parts: tuple[Gram, ...], new: Coordinates, low: Floats, high: Floats) -> Gram:
    m = len(low)
    gram, error = DD.of(np.zeros((m, m))), np.zeros(m)
    target, scratch = new.frame(), np.empty((5, m))
    for part in parts:
        _absorb(
            gram.hi,
            gram.lo,
            error,
            target,
            part.products.hi,
            part.products.lo,
            part.error,
            part.coordinates.frame(),
            scratch,
        )
    n, log_weight = sum(part.n for part in parts), sum(part.log_weight for part in parts)
    return Gram(n, new, gram, error, low, high, log_weight)


@kernel
def _absorb(
    hi: Floats, lo: Floats, error: Floats, new: Floats, gh: Floats, gl: Floats, own_error: Floats, old: Floats,
    scratch: Floats,
) -> None:  # fmt: skip
    """Add the gram G, and its error, moved from the frame `old` to `new`, where z becomes stretch * z + d.

    With g = stretch * G[:, 0] and moved = g + d * G[0, 0], it is stretch_i stretch_j G_ij + d_i moved_j + g_i d_j.
    """
    stretch, dh, dl, mh, ml = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    root, shifts = new[1, 0] / old[1, 0], False
    weight = root * root
    for i in range(len(error)):
        # A column of zeros has scale 1, which says nothing about the units that it is about to join.
        stretch[i] = 1.0 if i == 0 else new[1, i] / old[1, i] if own_error[i] > 0 else 0.0
        dh[i], dl[i] = dd.two_sum(old[0, i] * new[1, i], -new[0, i] * new[1, i])
        error[i] = math.sqrt(error[i] ** 2 + weight * (stretch[i] * own_error[i] + abs(dh[i]) * own_error[0]) ** 2)
        sh, sl = stretch[i] * gh[i, 0], stretch[i] * gl[i, 0]
        ph, pl = dd.multiply(dh[i], dl[i], gh[0, 0], gl[0, 0])
        mh[i], ml[i] = dd.add(sh, sl, ph, pl)
        for j in range(i + 1):
            by = stretch[i] * stretch[j] * weight
            hi[i, j], lo[i, j] = dd.add(hi[i, j], lo[i, j], by * gh[i, j], by * gl[i, j])
        shifts |= dh[i] != 0
        if shifts:
            dd.add_multiple(hi[i], lo[i], weight * dh[i], weight * dl[i], mh, ml, i + 1)
            dd.add_multiple(hi[i], lo[i], weight * sh, weight * sl, dh, dl, i + 1)


@kernel
def _review(gram: Floats, ranges: Floats, weighted: bool, noise: float, error: Floats) -> bool:
    """Fill `error`, and say whether all the values were finite and of ordinary size."""
    if not weighted:
        ranges[0, 0] = ranges[1, 0] = 1.0
    ordinary = ranges[0, 0] > 0
    for j in range(len(error)):
        size = max(-ranges[0, j], ranges[1, j])
        error[j] = math.sqrt(gram[j, j] * noise)
        ordinary &= error[j] < np.inf and size <= _ORDINARY and (size == 0 or size >= 1 / _ORDINARY)
    return bool(ordinary)


@kernel
def _centre(hi: Floats, lo: Floats, origin: Floats, scale: Floats, found: Floats) -> None:
    for j in range(len(origin)):
        mh, ml = dd.divide(hi[j, 0], lo[j, 0], hi[0, 0], lo[0, 0])
        ph, pl = dd.multiply(mh, ml, hi[j, 0], lo[j, 0])
        found[0, j] = dd.add(origin[j], 0.0, mh / scale[j], ml / scale[j])[0]
        found[1, j] = math.sqrt(max(dd.add(hi[j, j], lo[j, j], -ph, -pl)[0], 0.0) / hi[0, 0]) / scale[j]
