"""All the rows of [1 X y] as one dense array, for ridge on more columns than rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import PREDICTORS, RESPONSE, Coordinates, coordinates_for
from leastwise.core.dd import DD
from leastwise.core.exact_kernel import HIGH, LOW
from leastwise.core.gram import Moments
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.products import origin_of
from leastwise.penalised.problem import Penalty, RowProblem
from leastwise.sources.columns import EPSILON
from leastwise.threads import ordered_map

STRIP = 2048  # columns worked on at a time
_CANCELLING_VARIANCE = 1e-1  # beside the mean square: under this the variance is formed again, about the mean


@dataclass(frozen=True, eq=False, kw_only=True)
class WideMatrix:
    """All the usable rows, in memory.

    `z` is [1 X y] in `coordinates`, (n, m), rounded to float64, and `weights` are scaled. `blocks` hold the same rows.
    """

    blocks: list[Block]
    z: Floats
    weights: Floats
    coordinates: Coordinates
    low: Floats
    high: Floats
    epsilons: Floats

    @property
    def every_row(self) -> Bools:
        return np.ones(len(self.z), dtype=np.bool_)

    def moments(self, rows: Bools) -> Moments:
        """The columns' moments over the rows that this mask selects. The ranges are those of all the rows."""
        coordinates = self.coordinates
        shares = np.where(rows, self.weights, 0.0) / (self.weights @ rows)
        mean = shares @ self.z
        square = np.einsum("i,ij,ij->j", shares, self.z, self.z)
        variance = square - mean**2
        for columns in strips(np.flatnonzero(variance < _CANCELLING_VARIANCE * square)):
            values = self.z[np.ix_(rows, columns)]
            values -= values[0].copy()  # so that a constant column is exactly zero
            variance[columns] = shares[rows] @ np.square(values - shares[rows] @ values)
        return Moments(
            weight=float(self.weights @ rows / coordinates.weight_scale / coordinates.weight_scale),
            mean=coordinates.origin + mean / coordinates.scale,
            sd=np.sqrt(variance) / coordinates.scale,
            low=self.low,
            high=self.high,
        )

    def block(self, columns: Ints) -> Block:
        """A block of these columns of X, and y, without any rounding."""
        values = self.exact(np.append(columns, self.z.shape[1] - 1))
        return Block((DenseColumns(values.hi, values.lo),), len(self.z), self.weights)

    def exact(self, columns: Ints) -> DD:
        """These columns of z without any rounding, (n, columns)."""
        hi = self.z.take(columns, axis=1)
        if self._low_parts is None:
            return DD.of(hi)
        return DD(hi, self._low_parts.take(columns, axis=1))

    @cached_property
    def _low_parts(self) -> Floats | None:
        """The low parts that rounding took from `z`. None if they are all zero, as for dummies and whole numbers."""
        low_parts = None
        first_row = 0
        for block in self.blocks:
            rows = slice(first_row, first_row + block.n)
            first_row = rows.stop
            for columns, values in _column_strips(block):
                shifted = (values - self.coordinates.origin[columns]) * self.coordinates.scale[columns]
                lacking = (shifted.hi - self.z[rows, columns]) + shifted.lo
                if lacking.any():
                    low_parts = np.zeros(self.z.shape) if low_parts is None else low_parts
                    low_parts[rows, columns] = lacking
        return low_parts


def _column_strips(block: Block) -> Iterator[tuple[slice, DD]]:
    """The block's values a strip at a time, with the columns of z that they become."""
    first = 1
    for part in (each.dense() for each in block.parts):
        for start in range(0, part.hi.shape[1], STRIP):
            values = DD.of(block.picked(part.hi[:, start : start + STRIP]))
            if part.lo is not None:
                values = DD(values.hi, block.picked(part.lo[:, start : start + STRIP]))
            columns = slice(first, first + values.hi.shape[1])
            first = columns.stop
            yield columns, values


def strips(columns: Ints) -> list[Ints]:
    return [columns[start : start + STRIP] for start in range(0, len(columns), STRIP)]


def gather(blocks: list[Block], epsilons: Floats, penalty: Penalty) -> WideMatrix:
    """Stack the blocks into one matrix, which is shifted to a central origin if the intercept is unpenalised."""
    blocks = [block for block in blocks if block.n]
    ranges = np.array(list(ordered_map(Block.ranges, blocks)))
    low = ranges[:, LOW].min(axis=0)
    high = ranges[:, HIGH].max(axis=0)
    origin = origin_of(blocks[0]) if penalty.centred else np.zeros(len(low))
    coordinates = coordinates_for(origin, low, high)
    ends = np.cumsum([block.n for block in blocks])
    z = np.empty((sum(block.n for block in blocks), len(low)))

    def fill(k: int) -> None:
        blocks[k].shifted(coordinates.origin, coordinates.scale, z[ends[k] - blocks[k].n : ends[k]])

    list(ordered_map(fill, range(len(blocks))))
    weights = coordinates.scale_weights(np.concatenate([block.picked_weights() for block in blocks]))
    return WideMatrix(
        blocks=blocks, z=z, weights=weights, coordinates=coordinates, low=low, high=high, epsilons=epsilons
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSet:
    """The rows of a matrix that a fit trains on, and the penalty as they scale it.

    A penalised column of [1 X] times its `inv_scale` has the plain penalty alpha * b^2. Any other's `inv_scale` is 0.
    """

    matrix: WideMatrix
    rows: Bools
    problem: RowProblem
    inv_scale: Floats

    @staticmethod
    def of(matrix: WideMatrix, penalty: Penalty, rows: Bools) -> TrainingSet:
        problem = RowProblem.of(
            penalty,
            matrix.coordinates,
            matrix.epsilons,
            matrix.moments(rows),
            lambda columns: matrix.block(columns).only(rows),
        )
        inv_scale = np.divide(1.0, problem.scales, out=np.zeros(len(problem.scales)), where=problem.scales > 0)
        return TrainingSet(matrix=matrix, rows=rows, problem=problem, inv_scale=inv_scale)

    @property
    def free_columns(self) -> Ints:
        """The unpenalised columns that are not aliased."""
        return self.problem.free.columns

    @cached_property
    def norms(self) -> Floats:
        """The weighted norm of each column of z over the training rows."""
        coordinates = self.matrix.coordinates
        rms = np.hypot(self.problem.moments.sd, self.problem.moments.mean - coordinates.origin) * coordinates.scale
        norms: Floats = rms * np.sqrt(self.matrix.weights @ self.rows)
        return norms


@dataclass(frozen=True, eq=False)
class WideSlopes:
    """The slopes of [1 X] at one alpha, in the matrix's coordinates, and the worst one's estimated relative error."""

    slopes: DD
    rss: float
    error: float


def with_error_bound(training: TrainingSet, slopes: DD, rss: float, multiplier_error: float) -> WideSlopes:
    """The slopes with their estimated relative error, given the norm of the error in the dual multipliers u.

    A penalised slope is inv_scale^2 * z'Wu, so the Cauchy-Schwarz inequality bounds its error. A slope that moves the
    fit by less than y's rounding has its error measured against that size, and is set to zero if it is within that
    error.
    """
    norms = training.norms[PREDICTORS]
    bounds = multiplier_error * (norms * training.inv_scale) * training.inv_scale
    negligible = np.divide(EPSILON * training.norms[RESPONSE], norms, out=np.zeros(len(norms)), where=norms > 0)
    sizes = np.maximum(np.abs(slopes.hi), negligible)
    errors = np.divide(bounds, sizes, out=np.zeros(len(norms)), where=sizes > 0)
    is_zero = (np.abs(slopes.hi) <= bounds) & (bounds <= negligible)
    zeroed = DD(np.where(is_zero, 0.0, slopes.hi), np.where(is_zero, 0.0, slopes.lo))
    return WideSlopes(slopes=zeroed, rss=rss, error=float(errors[~is_zero].max(initial=0.0)))
