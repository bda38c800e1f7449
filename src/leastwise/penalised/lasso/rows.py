"""The lasso's rows in memory, dense or sparse, and each training set's implicit projection and scaling of them."""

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
from leastwise.errors import LeastwiseError, option
from leastwise.penalised import wide_matrix
from leastwise.penalised.lasso.elastic_net import ElasticNetOptions, PenaltyRates
from leastwise.penalised.problem import Penalty, RowProblem
from leastwise.penalised.sparse.design import gather, sparse_block

_CANCELLING = 1e-3  # of a mean square: if the projection leaves less, that is computed again from the rows
_NEGLIGIBLE_NORM = 1e-11  # of a column's norm
_CELLS_AT_A_TIME = 2**22
_PROBES = 2
_SAME_KEY = 1e-11  # of a unit column's product with a probe, which is about 1


@dataclass(frozen=True, eq=False, kw_only=True)
class RowsInMemory:
    """All the rows, as z = [1 X y] in `coordinates`: an array, or a SciPy array of compressed columns.

    `weights` are scaled. `moments` gives those of the rows that a mask selects.
    """

    z: Any
    weights: Floats
    coordinates: Coordinates
    epsilons: Floats
    moments: Callable[[Bools], Moments]

    @staticmethod
    def dense(blocks: list[Block], epsilons: Floats, penalty: Penalty) -> RowsInMemory:
        wide = wide_matrix.gather(blocks, epsilons, penalty)
        return RowsInMemory(
            z=wide.z, weights=wide.weights, coordinates=wide.coordinates, epsilons=epsilons, moments=wide.moments
        )

    @staticmethod
    def sparse(blocks: list[Block], epsilons: Floats, penalty: Penalty) -> RowsInMemory:
        from scipy import sparse

        design = gather(blocks, may_shift=penalty.centred)
        stored = design.as_scipy().tocsc()
        counts = design.expand(np.diff(stored.indptr)).astype(stored.indptr.dtype)
        starts = np.append(0, counts.cumsum()).astype(stored.indptr.dtype)
        return RowsInMemory(
            z=sparse.csc_array((stored.data, stored.indices, starts), shape=(stored.shape[0], design.full_width)),
            weights=design.weights,
            coordinates=design.full_coordinates(),
            epsilons=epsilons,
            moments=lambda rows: design.full_moments(design.rows(np.flatnonzero(rows)).moments()),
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
        """These columns of z, as a new dense array with n rows."""
        values: Floats = self.z.take(numbers, axis=1) if self.is_dense else self.z[:, numbers].toarray()
        return values

    def block(self, numbers: Ints) -> Block:
        """These columns of X, and y."""
        if not self.is_dense:
            return sparse_block(self.z, numbers, self.weights)
        return Block((DenseColumns(self.columns(np.append(numbers, self.y_column))),), len(self.weights), self.weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingRows:
    """One training set, with the unpenalised columns projected out of the others and those scaled to unit norm.

    z_j = F c_j + r_j, where F is `free_basis`, an orthonormal basis of the unpenalised columns, and c_j is
    free_coef[j]. inv_norm[j] = 1 / |r_j|, or 0 for y and for a column that is no unknown. `response` is r_y *
    `y_inv_norm`. Norms are under `train_weights`. Those and `test_weights` are 0 outside their rows, and each sum to 1
    unless all are 0. `slope_rates` are over [1 X], and `rates` over the unknowns, numbered as the columns of z.
    """

    data: RowsInMemory
    train_weights: Floats
    test_weights: Floats
    problem: RowProblem
    free_basis: Floats
    free_coef: Floats
    inv_norm: Floats
    y_inv_norm: float
    response: Floats
    slope_rates: PenaltyRates
    rates: PenaltyRates

    @staticmethod
    def of(data: RowsInMemory, penalty: Penalty, net: ElasticNetOptions, train: Bools, test: Bools) -> TrainingRows:
        coordinates = data.coordinates
        weights = _normalised_weights(data.weights, train)
        problem = RowProblem.of(
            penalty, coordinates, data.epsilons, data.moments(train), lambda columns: data.block(columns).only(train)
        )
        slope_rates = net.rates(penalty, problem.scales, coordinates, float(data.weights @ train))
        if penalty.bounds and penalty.bounds.is_bounded[problem.free.columns].any():
            raise LeastwiseError(
                "A constant column has no penalty when the columns are standardised, and with so many columns it can "
                f"then have no bound. Leave it out of {option('bounds')}."
            )
        free_basis = (DD.of(data.columns(problem.free.columns)) @ problem.free.combinations.T).hi
        free_basis /= _basis_norms(problem)
        free_coef = np.ascontiguousarray(data.z.T @ (free_basis * weights[:, None]))
        norms = _projected_norms(data, weights, problem.moments, free_basis, free_coef)
        is_unknown = np.append(problem.scales > 0, values=False) & (norms > 0)
        inv_norm = np.divide(1.0, norms, out=np.zeros(len(norms)), where=is_unknown)
        y_inv_norm = 1 / float(norms[RESPONSE]) if norms[RESPONSE] else 1.0
        y_rest = data.columns(data.y_column)[:, 0] - free_basis @ free_coef[RESPONSE]
        return TrainingRows(
            data=data,
            train_weights=weights,
            test_weights=_normalised_weights(data.weights, test),
            problem=problem,
            free_basis=free_basis,
            free_coef=free_coef,
            inv_norm=inv_norm,
            y_inv_norm=y_inv_norm,
            response=y_rest * y_inv_norm if norms[RESPONSE] else np.where(train, 0.0, y_rest),
            slope_rates=slope_rates,
            rates=slope_rates.with_response().at_unit_norm(inv_norm, y_inv_norm),
        )

    @cached_property
    def tie_broken_rates(self) -> PenaltyRates:
        """`rates`, but doubled for a column that duplicates an earlier one, which keeps it out.

        Duplicates are equal or opposite in the training rows, and have one penalty and may move alike.
        Random projections find them.
        """
        rates = self.rates
        if rates.net.l1_ratio < 1:
            return rates
        probes = np.random.default_rng(0).standard_normal((_PROBES, len(self.train_weights)))
        probes /= np.sqrt(np.square(self.train_weights).sum())
        keys = np.array([self.gradient(probe) for probe in probes])
        may_rise = rates.bounds.upper > 0
        may_fall = rates.bounds.lower < 0
        keys *= np.where(may_rise & may_fall, np.sign(keys[0]), 1.0 * may_rise - may_fall)
        keys = np.vstack([keys, may_rise & may_fall])
        unknowns = np.flatnonzero(self.inv_norm)
        keys = np.vstack([keys[:, unknowns], np.log(rates.full_l1[unknowns])])
        by_key = np.argsort(keys[0] + keys[-1])
        is_new = (np.abs(np.diff(keys[:, by_key], prepend=np.inf)) > _SAME_KEY).any(axis=0)
        in_order = unknowns[by_key]
        factors = np.where(self.inv_norm > 0, 2.0, 1.0)
        if len(unknowns):
            factors[np.minimum.reduceat(in_order, np.flatnonzero(is_new))] = 1.0
        return replace(rates, full_l1=rates.full_l1 * factors)

    def unit_columns(self, numbers: Ints) -> Floats:
        """The columns r_j / |r_j| of these unknowns, (n, numbers)."""
        values = self.data.columns(numbers)
        values -= self.free_basis @ self.free_coef[numbers].T
        values *= self.inv_norm[numbers]
        return values

    def residuals(self, values: Floats) -> Floats:
        """The residuals of every row, (n,): `response` less the unknowns' columns times `values`."""
        amounts = values * self.inv_norm
        residuals: Floats = self.response - self.data.z @ amounts + self.free_basis @ (amounts @ self.free_coef)
        return residuals

    def residuals_at(self, point: PathPoint) -> Floats:
        values = np.zeros(len(self.inv_norm))
        values[point.columns] = point.values
        return self.residuals(values)

    def is_accurate(self, alpha: float, point: PathPoint) -> bool:
        """Whether float64 has about 8 digits of this solution."""
        weighted = self.unit_columns(point.columns) * np.sqrt(self.train_weights)[:, None]
        gradient = self.gradient(self.residuals_at(point))
        return self.rates.is_accurate(alpha, point.columns, gradient, weighted.T @ weighted)

    def gradient(self, residuals: Floats) -> Floats:
        """Each unknown's product with the residuals."""
        weighted = residuals * self.train_weights
        gradient: Floats = (self.data.z.T @ weighted - self.free_coef @ (weighted @ self.free_basis)) * self.inv_norm
        return gradient

    def point(self, columns: Ints, values: Floats, residuals: Floats) -> PathPoint:
        is_active = values != 0
        mse = float(self.test_weights @ np.square(residuals / self.y_inv_norm))
        return PathPoint(columns=columns[is_active], values=values[is_active], mse=mse)

    def values_of(self, slopes: Floats) -> Floats:
        """All the unknowns, from the scaled slopes of [1 X]."""
        amounts = np.append(slopes, 0.0) * self.y_inv_norm
        values: Floats = np.divide(amounts, self.inv_norm, out=np.zeros(len(amounts)), where=self.inv_norm > 0)
        return values

    def slopes(self, point: PathPoint) -> Floats:
        """The scaled slopes of [1 X] at a point, the unpenalised ones included."""
        penalised = point.values * self.inv_norm[point.columns] / self.y_inv_norm
        slopes = np.zeros(len(self.inv_norm) - 1)
        slopes[point.columns] = penalised
        along_free = (self.free_coef[RESPONSE] - penalised @ self.free_coef[point.columns]) / _basis_norms(self.problem)
        slopes[self.problem.free.columns] = along_free @ self.problem.free.combinations.hi
        return slopes


@dataclass(frozen=True, eq=False, kw_only=True)
class PathPoint:
    """A solution: the unknowns that are not zero, and the mean square of the held-out rows' scaled residuals."""

    columns: Ints
    values: Floats
    mse: float


def _basis_norms(problem: RowProblem) -> Floats:
    """The root mean square of each vector of the orthogonal basis of the unpenalised columns."""
    return np.asarray(np.sqrt(problem.free.pivots / problem.coordinates.scale_weights(problem.moments.weight)))


def _normalised_weights(weights: Floats, rows: Bools) -> Floats:
    chosen = np.where(rows, weights, 0.0)
    normalised: Floats = chosen / (chosen.sum() or 1.0)
    return normalised


def _projected_norms(
    data: RowsInMemory, weights: Floats, moments: Moments, free_basis: Floats, free_coef: Floats
) -> Floats:
    """The norm |r_j| of each column of z after the projection; 0 if that could be rounding."""
    coordinates = data.coordinates
    full_norms = np.hypot(moments.sd, moments.mean - coordinates.origin) * coordinates.scale
    full_norms[ONES] = 1.0
    squares = np.square(full_norms) - np.square(free_coef).sum(axis=1)
    cancelling = np.flatnonzero(squares < _CANCELLING * np.square(full_norms))
    step = max(_CELLS_AT_A_TIME // len(weights), 1)
    for start in range(0, len(cancelling), step):
        columns = cancelling[start : start + step]
        squares[columns] = weights @ np.square(data.columns(columns) - free_basis @ free_coef[columns].T)
    norms = np.sqrt(squares)
    rounding = data.epsilons * np.hypot(moments.sd, moments.mean) * coordinates.scale
    return np.where(norms > _NEGLIGIBLE_NORM * full_norms + rounding, norms, 0.0)
