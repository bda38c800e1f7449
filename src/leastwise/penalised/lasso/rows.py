"""All the rows in memory, dense or sparse, and what one fold's training makes of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import ONES, RESPONSE, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import Moments
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.penalised import dense
from leastwise.penalised.lasso.elastic_net import Net, Rates
from leastwise.penalised.problem import Penalty, RowProblem
from leastwise.penalised.sparse.design import gather, sparse_block

_CANCELLING = 1e-3  # of a mean square: what the free columns leave is formed again from the rows if it is less
_NOTHING_LEFT = 1e-11  # of a column's length
_CELLS_AT_A_TIME = 2**22
_PROBES = 2
_SAME_KEY = 1e-11  # of a unit column's product with a probe, which is about 1


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldRows:
    """`z` is [1 X y] in `coordinates`: an array, or a SciPy array of compressed columns. `weights` are scaled.

    `moments` gives those of the rows that a mask selects.
    """

    z: Any
    weights: Floats
    coordinates: Coordinates
    epsilons: Floats
    moments: Callable[[Bools], Moments]

    @staticmethod
    def dense(blocks: list[Block], epsilons: Floats, penalty: Penalty) -> HeldRows:
        wide = dense.gather(blocks, epsilons, penalty)
        return HeldRows(
            z=wide.z, weights=wide.weights, coordinates=wide.coordinates, epsilons=epsilons, moments=wide.moments
        )

    @staticmethod
    def sparse(blocks: list[Block], epsilons: Floats, penalty: Penalty) -> HeldRows:
        from scipy import sparse

        design = gather(blocks, may_shift=penalty.centred)
        stored = design.as_scipy().tocsc()
        counts = design.spread(np.diff(stored.indptr)).astype(stored.indptr.dtype)
        starts = np.append(0, counts.cumsum()).astype(stored.indptr.dtype)
        return HeldRows(
            z=sparse.csc_array((stored.data, stored.indices, starts), shape=(stored.shape[0], design.full_width)),
            weights=design.weights,
            coordinates=design.spread_coordinates(),
            epsilons=epsilons,
            moments=lambda rows: design.spread_moments(design.rows(np.flatnonzero(rows)).moments()),
        )

    @property
    def is_dense(self) -> bool:
        return isinstance(self.z, np.ndarray)

    @property
    def y_column(self) -> Ints:
        return np.array([self.z.shape[1] - 1])

    @cached_property
    def compressed(self) -> Any:
        from scipy import sparse

        return sparse.csc_array(self.z)

    def columns(self, numbers: Ints) -> Floats:
        """(n, numbers), as a new array."""
        values: Floats = self.z.take(numbers, axis=1) if self.is_dense else self.z[:, numbers].toarray()
        return values

    def block(self, numbers: Ints) -> Block:
        """These columns of X, and y."""
        if not self.is_dense:
            return sparse_block(self.z, numbers, self.weights)
        return Block((DenseColumns(self.columns(np.append(numbers, self.y_column))),), len(self.weights), self.weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingRows:
    """`shares` are the training rows' weights, and `test_shares` the held-out rows'. Each sums to 1, or to nothing.

    Column j of z is `on_free`[j] along the orthonormal `free_vectors`, and the rest of it times `stretch`[j] has unit
    length. The stretch is 0 for y and for a column that is no unknown. `response` is y's rest times `y_stretch`.
    `slope_rates` are over [1 X], and `rates` over the unknowns, numbered as the columns of z.
    """

    held: HeldRows
    shares: Floats
    test_shares: Floats
    problem: RowProblem
    free_vectors: Floats
    on_free: Floats
    stretch: Floats
    y_stretch: float
    response: Floats
    slope_rates: Rates
    rates: Rates

    @staticmethod
    def of(held: HeldRows, penalty: Penalty, net: Net, train: Bools, test: Bools) -> TrainingRows:
        coordinates = held.coordinates
        shares = _shares(held.weights, train)
        problem = RowProblem.of(
            penalty, coordinates, held.epsilons, held.moments(train), lambda columns: held.block(columns).only(train)
        )
        scales = problem.scales / coordinates.weight_scale
        free_vectors = (DD.of(held.columns(problem.free.columns)) @ problem.free.combinations.T).hi
        free_vectors /= _mean_norms(problem)
        on_free = np.ascontiguousarray(held.z.T @ (free_vectors * shares[:, None]))
        lengths = _remaining_lengths(held, shares, problem.moments, free_vectors, on_free)
        is_unknown = np.append(scales > 0, values=False) & (lengths > 0)
        stretch = np.divide(1.0, lengths, out=np.zeros(len(lengths)), where=is_unknown)
        y_stretch = 1 / float(lengths[RESPONSE]) if lengths[RESPONSE] else 1.0
        y_rest = held.columns(held.y_column)[:, 0] - free_vectors @ on_free[RESPONSE]
        y_scale = float(coordinates.scale[RESPONSE])
        return TrainingRows(
            held=held,
            shares=shares,
            test_shares=_shares(held.weights, test),
            problem=problem,
            free_vectors=free_vectors,
            on_free=on_free,
            stretch=stretch,
            y_stretch=y_stretch,
            response=y_rest * y_stretch if lengths[RESPONSE] else np.where(train, 0.0, y_rest),
            slope_rates=net.rates(scales, y_scale),
            rates=net.rates(np.append(scales, 0.0), y_scale).at_unit_length(stretch, y_stretch),
        )

    @cached_property
    def tie_broken_rates(self) -> Rates:
        """`rates`, but doubled for a column that is tied with an earlier one, which keeps it out.

        The two are then equal in the training rows, or opposite, and have one penalty. Random probes find them.
        """
        rates = self.rates
        if rates.net.l1_ratio < 1:
            return rates
        probes = np.random.default_rng(0).standard_normal((_PROBES, len(self.shares)))
        probes /= np.sqrt(np.square(self.shares).sum())
        keys = np.array([self.gradient(probe) for probe in probes])
        if not rates.net.positive:
            keys *= np.sign(keys[0])
        unknowns = np.flatnonzero(self.stretch)
        keys = np.vstack([keys[:, unknowns], np.log(rates.full_l1[unknowns])])
        by_key = np.argsort(keys[0] + keys[-1])
        is_new = (np.abs(np.diff(keys[:, by_key], prepend=np.inf)) > _SAME_KEY).any(axis=0)
        in_order = unknowns[by_key]
        factors = np.where(self.stretch > 0, 2.0, 1.0)
        if len(unknowns):
            factors[np.minimum.reduceat(in_order, np.flatnonzero(is_new))] = 1.0
        return replace(rates, full_l1=rates.full_l1 * factors)

    def unit_columns(self, numbers: Ints) -> Floats:
        """(n, numbers): those of these unknowns."""
        values = self.held.columns(numbers)
        values -= self.free_vectors @ self.on_free[numbers].T
        values *= self.stretch[numbers]
        return values

    def residuals(self, values: Floats) -> Floats:
        """(n,): `response` less the unknowns' columns times `values`."""
        amounts = values * self.stretch
        residuals: Floats = self.response - self.held.z @ amounts + self.free_vectors @ (amounts @ self.on_free)
        return residuals

    def residuals_at(self, point: Point) -> Floats:
        values = np.zeros(len(self.stretch))
        values[point.columns] = point.values
        return self.residuals(values)

    def is_accurate(self, alpha: float, point: Point) -> bool:
        """As for the `rates`."""
        weighted = self.unit_columns(point.columns) * np.sqrt(self.shares)[:, None]
        gradient = self.gradient(self.residuals_at(point))
        return self.rates.is_accurate(alpha, point.columns, gradient, weighted.T @ weighted)

    def gradient(self, residuals: Floats) -> Floats:
        """Each unknown's product with the residuals."""
        weighted = residuals * self.shares
        gradient: Floats = (self.held.z.T @ weighted - self.on_free @ (weighted @ self.free_vectors)) * self.stretch
        return gradient

    def point(self, columns: Ints, values: Floats, residuals: Floats) -> Point:
        is_active = values != 0
        mse = float(self.test_shares @ np.square(residuals / self.y_stretch))
        return Point(columns=columns[is_active], values=values[is_active], mse=mse)

    def values_of(self, slopes: Floats) -> Floats:
        """All the unknowns, from the scaled slopes of [1 X]."""
        amounts = np.append(slopes, 0.0) * self.y_stretch
        values: Floats = np.divide(amounts, self.stretch, out=np.zeros(len(amounts)), where=self.stretch > 0)
        return values

    def slopes(self, point: Point) -> Floats:
        """Of [1 X], scaled."""
        own = point.values * self.stretch[point.columns] / self.y_stretch
        slopes = np.zeros(len(self.stretch) - 1)
        slopes[point.columns] = own
        along_free = (self.on_free[RESPONSE] - own @ self.on_free[point.columns]) / _mean_norms(self.problem)
        slopes[self.problem.free.columns] = along_free @ self.problem.free.combinations.hi
        return slopes


@dataclass(frozen=True, eq=False, kw_only=True)
class Point:
    """A solution: the unknowns that are not zero, and the mean square of the held-out rows' scaled residuals."""

    columns: Ints
    values: Floats
    mse: float


def _mean_norms(problem: RowProblem) -> Floats:
    """The root mean square of each vector of the orthogonal basis of the unpenalised columns."""
    return np.asarray(np.sqrt(problem.free.pivots / problem.coordinates.scale_weights(problem.moments.weight)))


def _shares(weights: Floats, rows: Bools) -> Floats:
    chosen = np.where(rows, weights, 0.0)
    shares: Floats = chosen / (chosen.sum() or 1.0)
    return shares


def _remaining_lengths(
    held: HeldRows, shares: Floats, moments: Moments, free_vectors: Floats, on_free: Floats
) -> Floats:
    """The root mean square of what the free columns leave of each column of z; 0 if that could be rounding."""
    coordinates = held.coordinates
    whole = np.hypot(moments.sd, moments.mean - coordinates.origin) * coordinates.scale
    whole[ONES] = 1.0
    squares = np.square(whole) - np.square(on_free).sum(axis=1)
    cancelling = np.flatnonzero(squares < _CANCELLING * np.square(whole))
    step = max(_CELLS_AT_A_TIME // len(shares), 1)
    for start in range(0, len(cancelling), step):
        columns = cancelling[start : start + step]
        squares[columns] = shares @ np.square(held.columns(columns) - free_vectors @ on_free[columns].T)
    lengths = np.sqrt(squares)
    rounding = held.epsilons * np.hypot(moments.sd, moments.mean) * coordinates.scale
    return np.where(lengths > _NOTHING_LEFT * whole + rounding, lengths, 0.0)
