"""Ridge on more columns than rows, worked on the n x n side: O(n^2 p) time and O(n p) memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.summary import Coordinates, Moments, coordinates_for, origin_of
from leastwise.stats.estimate import Estimate, Sums
from leastwise.stats.ridge.curve import loss_sums, with_ols
from leastwise.stats.ridge.spectrum import Penalty, Spectrum, out_of_range, svd
from leastwise.stats.ridge.tall import user_units
from leastwise.threads import one_blas_thread, ordered_map

_STRIP = 2048  # columns scaled at a time
_WELL_CONDITIONED = 1e-5  # below this ratio of eigenvalues, Z Z' has lost too many digits


@dataclass(frozen=True, eq=False)
class Matrix:
    """All the rows, as z = [1 X y] in `coordinates`, with scaled weights."""

    z: Floats
    weights: Floats
    coordinates: Coordinates
    low: Floats
    high: Floats
    precision: Floats

    def strips(self) -> list[slice]:
        return [slice(j, min(j + _STRIP, self.z.shape[1] - 1)) for j in range(0, self.z.shape[1] - 1, _STRIP)]

    def moments(self, rows: Bools) -> Moments:
        place, shares = self.coordinates, self.weights * rows / (self.weights @ rows)
        mean = shares @ self.z
        square = np.einsum("i,ij,ij->j", shares, self.z, self.z)
        variance = square - mean**2
        if len(doubtful := np.flatnonzero(variance < 1e-3 * square)):  # far from the origin, or constant
            part = self.z[np.ix_(rows, doubtful)]
            part -= part[0].copy()
            variance[doubtful] = shares[rows] @ np.square(part - shares[rows] @ part)
        weight = self.weights @ rows / place.weight_scale / place.weight_scale
        return Moments(
            float(weight), place.origin + mean / place.scale, np.sqrt(variance) / place.scale, self.low, self.high
        )


def gather(blocks: list[Block], precision: Floats, penalty: Penalty) -> Matrix:
    blocks = [block for block in blocks if block.n]
    ranges = np.array(list(ordered_map(Block.ranges, blocks)))
    low, high = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
    place = coordinates_for(origin_of(blocks[0]) * penalty.centred, low, high)
    ends = np.cumsum([block.n for block in blocks])
    z = np.empty((ends[-1], len(low)))
    list(
        ordered_map(
            lambda k: blocks[k].shifted(place.origin, place.scale, z[ends[k] - blocks[k].n : ends[k]]),
            range(len(blocks)),
        )
    )
    weights = place.weighed(np.concatenate([block.picked_weights() for block in blocks]))
    return Matrix(z, weights, place, low, high, precision)


@dataclass(frozen=True, eq=False)
class Dual:
    """A fit on the rows `train`. `left` is U, by row; `free` solves for the unpenalised columns.

    Of `gram` (Z Z' over all the rows) and `right` (V s), one is None: the second is the slow, safe route.
    """

    matrix: Matrix
    train: Bools
    moments: Moments
    spectrum: Spectrum
    stretch: Floats
    free_columns: Ints
    free: Floats
    left: Floats
    gram: Floats | None
    right: Floats | None

    def _gains(self, alphas: Floats) -> Floats:
        values = self.spectrum.values[:, None]
        return np.where(values > 0, self.spectrum.signal[:, None] / (values + self.spectrum.positive(alphas)), 0.0)

    def _multipliers(self, alphas: Floats) -> Floats:
        """(all rows, alphas), zero outside `train`."""
        multipliers = np.zeros((len(self.train), len(alphas)))
        multipliers[self.train] = np.sqrt(self.matrix.weights[self.train, None]) * (self.left @ self._gains(alphas))
        return multipliers

    def _penalised(self, alphas: Floats) -> Floats:
        if self.right is None:
            slopes = (self._multipliers(alphas).T @ self.matrix.z)[:, :-1]
            slopes *= np.square(self.stretch)
            return slopes.T
        return self.right @ self._gains(alphas) * self.stretch[:, None]

    def _remainders(self, alphas: Floats) -> Floats:
        """y less the penalised part of the fit, for all the rows."""
        z = self.matrix.z
        return z[:, -1:] - (
            z[:, :-1] @ self._penalised(alphas) if self.gram is None else self.gram @ self._multipliers(alphas)
        )

    def slopes(self, alphas: Floats) -> Floats:
        slopes = self._penalised(alphas)
        slopes[self.free_columns] = self.free @ self._remainders(alphas)[self.train]
        return slopes.T

    def held_out(self, alphas: Floats) -> Floats:
        remainders, test = self._remainders(alphas), ~self.train
        return remainders[test] - self.matrix.z[np.ix_(test, self.free_columns)] @ (self.free @ remainders[self.train])

    def left_out(self, alphas: Floats) -> tuple[Floats, Floats]:
        """Each row's leave-one-out residual and 1 - leverage."""
        lost = self.spectrum.lost(alphas)
        rest = np.square(self.left) @ lost
        with np.errstate(invalid="ignore", divide="ignore"):
            residuals = self.left @ (lost * self.spectrum.signal[:, None]) / rest
        return residuals / np.sqrt(self.matrix.weights[:, None]), rest

    def estimate(self, penalty: Penalty, alpha: float, n: int) -> Estimate:
        at, place, moments = np.array([alpha]), self.matrix.coordinates, self.moments
        slopes, spectrum = self.slopes(at)[0], self.spectrum
        spread = np.hypot(moments.sd[-1], 0.0 if penalty.intercept else moments.mean[-1]) * place.residual_scale
        rss, tss = float(spectrum.rss_at(at)[0]), float(spread**2 * moments.weight)
        coef, rank = user_units(slopes, place), spectrum.free + float(spectrum.kept(at).sum())
        return Estimate(place, DD.of(slopes), coef, rss, tss, n, rank, moments, self.matrix.precision, None)

    def signal_of(self, slopes: Floats) -> Floats:
        return self.left.T @ (np.sqrt(self.matrix.weights) * (self.matrix.z[:, :-1] @ slopes))


def dual(matrix: Matrix, penalty: Penalty, train: Bools, gram: Floats | None = None) -> Dual:
    """`gram` may be passed in when no scaling is learnt from the rows."""
    z, place, moments = matrix.z, matrix.coordinates, matrix.moments(train)
    scales = penalty.scales(moments, matrix.precision) * place.scale[:-1] * place.weight_scale
    stretch = np.divide(1.0, scales, out=np.zeros(len(scales)), where=scales > 0)
    is_free = (scales == 0) & (moments.varies(matrix.precision) | (moments.mean != 0) & (not penalty.centred))[:-1]
    is_free[0] = penalty.centred
    free_columns, roots = np.flatnonzero(is_free), np.sqrt(matrix.weights[train])
    free, others = _free_and_others(z[np.ix_(train, free_columns)] * roots[:, None])
    gram = _gram(matrix, stretch, bool(train.all())) if gram is None else gram
    weighted = gram[np.ix_(train, train)] * np.outer(roots, roots)
    values, left = np.linalg.eigh(others.T @ weighted @ others)
    right = None
    if len(values) and values[0] < _WELL_CONDITIONED * max(values[-1], weighted.diagonal().max()):
        padding = max(len(values) - len(stretch), 0)
        left, values, right = svd(np.pad((others.T * roots) @ z[train, :-1] * stretch, ((0, 0), (0, padding))))
        values[values < 1e-14 * values[0]] = 0.0
        gram, values, right = None, values**2, right[: len(stretch)] * values
    left = others @ left
    spectrum = Spectrum(values, left.T @ (roots * z[train, -1]), len(roots) - len(values), 0.0)
    return Dual(matrix, train, moments, spectrum, stretch, free_columns, free * roots, left, gram, right)


def _free_and_others(columns: Floats) -> tuple[Floats, Floats]:
    """The pseudo-inverse of the free columns, and an orthonormal basis of what they do not span."""
    sizes = np.linalg.norm(columns, axis=0)
    sizes[sizes == 0] = 1.0
    left, values, right = np.linalg.svd(columns / sizes)
    rank = int((values > 1e-13).sum())
    return (right[:rank].T / values[:rank] / sizes[:, None]) @ left[:, :rank].T, left[:, rank:]


def _gram(matrix: Matrix, stretch: Floats, threaded: bool) -> Floats:
    def of_strip(strip: slice) -> Floats:
        scaled = matrix.z[:, strip] * stretch[strip]
        return scaled @ scaled.T

    gram = np.zeros((len(matrix.z),) * 2)
    with np.errstate(over="ignore", invalid="ignore"), one_blas_thread():
        for part in (ordered_map if threaded else map)(of_strip, matrix.strips()):
            gram += part
    if not np.isfinite(gram).all():
        raise out_of_range()
    return gram


def k_fold(whole: Dual, penalty: Penalty, folds: Ints, alphas: Floats) -> Sums:
    """Standardising within each training fold changes every column's scale, so each needs its own Z Z'."""
    matrix, shared = whole.matrix, None if penalty.standardize else whole.gram

    def held_out(fold: int) -> tuple[Floats, float]:
        weights = matrix.weights[folds == fold]
        residuals = dual(matrix, penalty, folds != fold, shared).held_out(with_ols(alphas))
        return weights @ np.square(residuals) / weights.sum(), float(weights.sum())

    with one_blas_thread():
        losses, weights = zip(*ordered_map(held_out, np.unique(folds).tolist()), strict=True)
    return loss_sums(np.array(losses), np.array(weights))


def leave_one_out(whole: Dual, alphas: Floats) -> Sums:
    return loss_sums(np.square(whole.left_out(with_ols(alphas))[0]), whole.matrix.weights)
