"""Ridge in its dual form (Saunders, Gammerman and Vovk, 1998): the quick route for more columns than rows.

Let Z, (n, p), be the penalised columns divided by their penalty scales, and F the unpenalised ones. Their slopes are
Z'Wu and c, where the multipliers u solve

    (Z Z'W + alpha I) u + F c = y,    F'Wu = 0.

With F projected out (Frisch-Waugh-Lovell), one float64 eigendecomposition of W^(1/2) Z Z' W^(1/2) serves every alpha.
That takes O(n^2 p) time, and is accurate only while Z Z' is well conditioned.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import PREDICTORS, RESPONSE, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.products import cross_products, project
from leastwise.penalised.problem import out_of_range
from leastwise.penalised.ridge.leave_one_out import LeftOutRows
from leastwise.penalised.ridge.spectrum import Spectrum
from leastwise.penalised.wide_matrix import STRIP, TrainingSet, WideMatrix, WideSlopes, with_error_bound
from leastwise.sources.columns import EPSILON
from leastwise.threads import one_blas_thread, ordered_map

_WELL_CONDITIONED = 1e-5  # below this ratio of eigenvalues, small coefficients at a small alpha keep under 10 digits
_MOST_CANCELLATION = 300.0  # among the unpenalised columns


@dataclass(frozen=True, eq=False, kw_only=True)
class DualSolver:
    """The dual problem of one training set, diagonalised.

    `row_products` is the kernel matrix Z Z' over all the rows. Over the training rows, `left` holds the eigenvectors U,
    and `free_pinv` is (F'WF)^-1 F'W.
    """

    training: TrainingSet
    row_products: Floats
    spectrum: Spectrum
    left: Floats
    free_pinv: Floats
    condition: float

    def default_grid(self) -> Floats:
        return self.spectrum.grid(len(self.left))

    def solved(self, alpha: float) -> WideSlopes:
        """Solve at one alpha, with one step of iterative refinement whose two products by Z are exact.

        Without that step every slope has a similar small error, which is too much for the least of many thousands.
        """
        training = self.training
        matrix = training.matrix
        weights = matrix.weights
        inv_scale2 = np.square(training.inv_scale)
        multipliers, free_slopes = self._solve(matrix.z[:, RESPONSE], alpha)
        exact = _WithMultipliers.of(matrix, multipliers)
        products = exact.products()
        slopes = products * inv_scale2
        slopes[training.free_columns] = DD.of(free_slopes)

        # The step also moves u by `shift`, to where F'Wu is exactly zero.
        shift = -(products.hi[training.free_columns] @ self.free_pinv) / weights
        dual_residual = exact.residual(slopes, alpha) - self.row_products @ (weights * shift) - alpha * shift
        correction, free_step = self._solve(dual_residual, alpha)
        correction += shift
        step = ((weights * correction) @ matrix.z)[PREDICTORS] * inv_scale2
        step[training.free_columns] = free_step

        residuals = alpha * (multipliers + correction)
        roots = np.sqrt(weights)
        error = EPSILON * math.hypot(*(roots * correction)) + EXACT_NOISE * math.hypot(*(roots * multipliers))
        return with_error_bound(training, slopes + step, float(weights @ np.square(residuals)), self.condition * error)

    def path(self, alphas: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """The slopes of these columns, (alphas, columns); and by alpha, the sum of every slope times its origin."""
        training = self.training
        z = training.matrix.z
        coordinates = training.matrix.coordinates
        origin = (coordinates.origin * coordinates.scale)[PREDICTORS]
        inv_scale2 = np.square(training.inv_scale)
        weighted = self._weighted_multipliers(alphas)
        free_slopes = self.free_pinv @ (z[:, RESPONSE:] - self.row_products @ weighted)
        slopes = weighted.T @ (z[:, columns] * inv_scale2[columns])
        slopes[:, np.isin(columns, training.free_columns)] = free_slopes[np.isin(training.free_columns, columns)].T
        at_origin = (z[:, PREDICTORS] @ (inv_scale2 * origin)) @ weighted + origin[training.free_columns] @ free_slopes
        return slopes, at_origin

    def held_out_mse(self, alphas: Floats, test: Bools) -> Floats:
        residuals = self.held_out_residuals(alphas, test)
        return np.asarray(np.average(np.square(residuals), axis=0, weights=self.training.matrix.weights[test]))

    def held_out_residuals(self, alphas: Floats, test: Bools) -> Floats:
        """The residuals of the test rows at each alpha, (test rows, alphas)."""
        training = self.training
        matrix = training.matrix
        remainders = matrix.z[:, RESPONSE:] - self.row_products[:, training.rows] @ self._weighted_multipliers(alphas)
        free_part = matrix.z[np.ix_(test, training.free_columns)] @ (self.free_pinv @ remainders[training.rows])
        return np.asarray(remainders[test] - free_part)

    def left_out(self, alphas: Floats) -> LeftOutRows:
        """The PRESS residuals and 1 - leverage of each row.

        Least squares leaves no residual here. So with r the `residual_factors`, 1 - leverage is U^2 @ r, and the
        weighted ordinary residual is U @ (r * signal).
        """
        factors = self.spectrum.residual_factors(alphas)
        one_less_leverage = np.square(self.left) @ factors
        with np.errstate(invalid="ignore", divide="ignore"):
            residuals = self.left @ (factors * self.spectrum.signal[:, None]) / one_less_leverage
        return LeftOutRows(residuals / self._root_weights[:, None], one_less_leverage)

    def signal_of(self, slopes: Floats) -> Floats:
        """The components along U of the mean that these slopes give: U' W^(1/2) [1 X] slopes."""
        return self.left.T @ (self._root_weights * (self.training.matrix.z[:, PREDICTORS] @ slopes))

    @cached_property
    def _root_weights(self) -> Floats:
        return np.sqrt(self.training.matrix.weights[self.training.rows])

    def _weighted_multipliers(self, alphas: Floats) -> Floats:
        """Wu, (training rows, alphas)."""
        spectrum = self.spectrum
        gains = spectrum.signal[:, None] / (spectrum.values[:, None] + alphas)
        return self._root_weights[:, None] * (self.left @ gains)

    def _solve(self, response: Floats, alpha: float) -> tuple[Floats, Floats]:
        """Solve for u and c with another response than y, on all the rows."""
        signal = self.left.T @ (self._root_weights * response)
        multipliers = self.left @ (signal / (self.spectrum.values + alpha)) / self._root_weights
        return multipliers, self.free_pinv @ (
            response - self.row_products @ (self.training.matrix.weights * multipliers)
        )


@dataclass(frozen=True, eq=False)
class _WithMultipliers:
    """The rows as they were given, with u / `unit` as one more column: what the exact kernels need."""

    blocks: list[Block]
    coordinates: Coordinates
    unit: float

    @staticmethod
    def of(matrix: WideMatrix, multipliers: Floats) -> _WithMultipliers:
        unit = math.ldexp(1.0, math.frexp(np.abs(multipliers).max())[1])
        ends = np.cumsum([block.n for block in matrix.blocks])
        blocks = []
        for block, values in zip(matrix.blocks, np.split(multipliers / unit, ends), strict=False):
            column = np.zeros((block.length, 1))
            column[block.picked(np.arange(block.length)), 0] = values
            blocks.append(replace(block, parts=(*block.parts, DenseColumns(column))))
        old = matrix.coordinates
        coordinates = Coordinates(np.append(old.origin, 0.0), np.append(old.scale, 1.0), old.weight_scale)
        return _WithMultipliers(blocks=blocks, coordinates=coordinates, unit=unit)

    def products(self) -> DD:
        """[1 X]'Wu."""
        columns = len(self.coordinates.origin)
        combination = DD.of(np.eye(1, columns, columns - 1))
        total: DD = added(ordered_map(lambda block: cross_products(block, self.coordinates, combination), self.blocks))
        return total[0, : columns - 2] * self.unit

    def residual(self, slopes: DD, alpha: float) -> Floats:
        """The residual of the dual equations, y - [1 X] slopes - alpha u."""
        combination = DD(np.append(-slopes.hi, [1.0, -alpha * self.unit]), np.append(-slopes.lo, [0.0, 0.0]))[None]
        by_block = ordered_map(lambda block: project(block, self.coordinates, combination), self.blocks)
        return np.concatenate(list(by_block))[:, 0]


def dual_solver(training: TrainingSet, row_products: Floats) -> DualSolver | None:
    """Diagonalise the dual problem, given Z Z' as `row_products`.

    Returns None if Z Z' or the unpenalised columns are too near to singular for float64.
    """
    matrix = training.matrix
    rows = training.rows
    roots = np.sqrt(matrix.weights[rows])
    free = training.problem.free
    count = len(free.columns)
    if count >= len(roots) or free.cancellation.max(initial=0.0) > _MOST_CANCELLATION:
        return None
    basis = (matrix.z[np.ix_(rows, free.columns)] * roots[:, None]) @ free.whitener.T
    weighted = row_products[np.ix_(rows, rows)] * np.outer(roots, roots)
    longest = float(weighted.diagonal().max())
    # (I - P) K (I - P) - longest * P, for the projection P on F, by two updates of low rank. F then has the only
    # negative eigenvalues.
    along = weighted @ basis
    along -= basis @ (basis.T @ along - longest * np.eye(count)) / 2
    weighted -= np.hstack([along, basis]) @ np.hstack([basis, along]).T
    values, vectors = np.linalg.eigh(weighted)
    values = values[count:]
    largest = max(values.max(), longest)
    if values.min() <= _WELL_CONDITIONED * largest:
        return None
    left = np.ascontiguousarray(vectors[:, count:])
    left -= basis @ (basis.T @ left)  # which the eigenvectors leave as large as their own error
    return DualSolver(
        training=training,
        row_products=row_products,
        spectrum=Spectrum(values=values, signal=left.T @ (roots * matrix.z[rows, RESPONSE]), free_count=count, rss=0.0),
        left=left,
        free_pinv=free.whitener.T @ basis.T * roots,
        condition=float(largest / values.min()),
    )


def float64_row_products(training: TrainingSet) -> Floats:
    """The kernel matrix Z Z' over all the rows, (n, n)."""
    z = training.matrix.z[:, PREDICTORS]

    def of_strip(start: int) -> Floats:
        strip = slice(start, start + STRIP)
        with np.errstate(over="ignore", invalid="ignore"):
            z_strip = z[:, strip] * training.inv_scale[strip]
            return z_strip @ z_strip.T

    row_products = np.zeros((len(z), len(z)))
    with np.errstate(over="ignore", invalid="ignore"), one_blas_thread():
        for part in ordered_map(of_strip, range(0, z.shape[1], STRIP)):
            row_products += part
    if not np.isfinite(row_products).all():
        raise out_of_range()
    return row_products
