"""The spectral form of ridge, in which one decomposition serves every alpha.

With the unpenalised columns projected out (Frisch-Waugh-Lovell) and the rest divided by their penalty scales, W^(1/2) X
= U diag(s) V'. Ridge multiplies y's component along each column of U by the filter factor s^2 / (s^2 + alpha).

`svd_of_root` finds the decomposition accurately from a Cholesky root. `eigen_path` finds it quickly, from the
eigenvectors of the Gram, where the columns are well conditioned.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.core.coordinates import PREDICTORS, RESPONSE, Coordinates
from leastwise.core.dd import DD, symmetrised
from leastwise.core.gram import FAST_NOISE, Gram
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import LAPACK_FROM, NormalEquations
from leastwise.estimation import fit_statistics
from leastwise.estimation.estimate import user_units
from leastwise.penalised.problem import (
    FLOAT64_TOLERANCE,
    FreeBasis,
    Penalty,
    equations_and_scales,
    float64_error_bound,
    out_of_range,
)
from leastwise.validation.from_grams import SolvedPath

_SMALL_SINGULAR_VALUE = 1e-4  # beside the largest
_UNLIKE_SIZE = 1e-2  # of a row or a column, beside the largest
_FAR_LARGER = 1e3  # a root's row, beside a singular value

_NEARLY_ZERO = 1e-18  # times the least s^2: the alpha that stands for 0
_SMALLEST_ALPHA = 1e-300

# The default grid runs from where every component has lost under _LEAST_LOST to where each keeps under 1 / _HEAVIEST.
_LEAST_LOST = 1e-3
_LEAST_LOST_WITHOUT_NOISE = 1e-4
_HEAVIEST = 1e3
_BELOW_BEST = 0.1  # it also starts at this share of any component's best alpha
_LEAST_NOISE = 1e-16  # beside y's sum of squares
FEWEST_ALPHAS = 100
_ALPHAS_A_DECADE = 4

REFINEMENTS = 2


@dataclass(frozen=True, eq=False)
class SVD:
    """A thin singular value decomposition: the matrix is left @ diag(values) @ right.T."""

    left: Floats
    values: Floats
    right: Floats


def svd_of_root(root: Floats, pivots: Ints) -> SVD:
    """The SVD of a Cholesky root R, whose columns at `pivots` are upper triangular.

    The singular vectors of a small singular value have tiny entries at the far larger rows. An SVD gets those only to
    within 1e-16, though they multiply the largest columns and most of y. They are found again by triangular solves of
    R'u = s v and R v = s u.
    """
    from scipy.linalg import solve_triangular

    first = _svd(root)
    values = first.values
    triangle = root[:, pivots]
    is_tiny = np.minimum.accumulate(triangle.diagonal())[:, None] > _FAR_LARGER * values
    if not is_tiny.any():
        return first
    right = first.right
    left = np.where(is_tiny, solve_triangular(triangle, right[pivots] * values, trans="T"), first.left)
    right[pivots] = np.where(is_tiny, 0.0, right[pivots])
    right[pivots] += solve_triangular(triangle, np.where(is_tiny, left * values - root @ right, 0.0))
    return SVD(left, values, right)


def _svd(matrix: Floats) -> SVD:
    """The SVD of a matrix no taller than wide.

    A graded one, whose rows or columns have unlike sizes, gets Jacobi's method, which keeps the small singular values
    that the usual one loses (Demmel and Veselic, 1992).
    """
    from scipy.linalg import lapack

    with np.errstate(over="ignore"):
        if not np.isfinite(np.square(np.abs(matrix).max(initial=0.0))):
            raise out_of_range()
    if len(matrix) == matrix.shape[1] >= LAPACK_FROM and (quick := _svd_by_eigenvectors(matrix)):
        return quick
    right, values, left = np.linalg.svd(matrix.T, full_matrices=False)
    if len(values) and values.min() < _SMALL_SINGULAR_VALUE * values.max() and _is_graded(matrix):
        values, right, left, work, _, _ = lapack.dgejsv(matrix.T, joba=2, jobr=0, jobp=0)
        return SVD(left, values * (work[0] / work[1]), right)  # LAPACK scales the values, and reports by how much
    return SVD(left.T, values, right)


def _svd_by_eigenvectors(matrix: Floats) -> SVD | None:
    """The SVD of a square R from the eigenvectors V of R'R, with U = R V / s, in a third of the time.

    That squares the condition number, which shows as a loss of U's orthogonality. None if a random probe finds any.
    """
    with np.errstate(all="ignore"):
        products = matrix.T @ matrix
        if not np.isfinite(products.diagonal()).all():
            return None
        squares, right = np.linalg.eigh(products)
        values = np.sqrt(squares[::-1])
        right = np.ascontiguousarray(right[:, ::-1])
        left = matrix @ right
        left /= values
        probe = np.random.default_rng(0).standard_normal(len(values))
        loss = np.abs(left @ probe @ left - probe).max()
    return SVD(left, values, right) if loss <= FLOAT64_TOLERANCE else None


def _is_graded(matrix: Floats) -> bool:
    sizes = np.abs(matrix)
    by_line = (sizes.max(axis=0), sizes.max(axis=1))
    return any(line[line > 0].min() < _UNLIKE_SIZE * line.max() for line in by_line)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The squared singular `values` s^2 of the design, and the `signal` U'y, which give any alpha's RSS and df.

    `free_count` counts the unpenalised columns, and `rss` is that of alpha 0. The grid goes no lower than
    `least_alpha`, under which the slopes would be lost in rounding.
    """

    values: Floats
    signal: Floats
    free_count: int
    rss: float
    least_alpha: float = 0.0

    def residual_factors(self, alphas: Floats) -> Floats:
        """The share of each component that is shrunk away, alpha / (s^2 + alpha), (components, alphas)."""
        alphas = self.floored(alphas)
        return alphas / (self.values[:, None] + alphas)

    def filter_factors(self, alphas: Floats) -> Floats:
        """The share of each component that ridge keeps, s^2 / (s^2 + alpha), (components, alphas)."""
        return self.values[:, None] / (self.values[:, None] + self.floored(alphas))

    def floored(self, alphas: Floats) -> Floats:
        """The alphas floored at a tiny value, so that 0 is a limit, which is least squares wherever that is unique."""
        least_value = self.values[self.values > 0].min(initial=1.0)
        return np.maximum(alphas, max(_NEARLY_ZERO * least_value, _SMALLEST_ALPHA))

    def rss_at(self, alphas: Floats) -> Floats:
        """The RSS at each alpha: rss + sum((residual_factors * signal)^2)."""
        return np.asarray(self.rss + np.square(self.signal) @ np.square(self.residual_factors(alphas)))

    def ols_df_resid(self, n: int) -> int:
        return n - self.free_count - len(self.values)

    def df_resid(self, n: int, alphas: Floats) -> Floats:
        """The residual degrees of freedom at each alpha: n - trace(H), with H the hat matrix."""
        return np.asarray(self.ols_df_resid(n) + self.residual_factors(alphas).sum(axis=0))

    def error_df(self, n: int, alphas: Floats) -> Floats:
        """The `error_df` at each alpha."""
        shares = np.square(self.residual_factors(alphas))
        return error_df(self.ols_df_resid(n), shares.sum(axis=0), np.square(shares).sum(axis=0))

    def gcv(self, n: int, weight: float, alphas: Floats) -> Floats:
        """Generalised cross-validation at each alpha, for n rows of this total weight."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return fit_statistics.gcv(self.rss_at(alphas), self.df_resid(n, alphas), n=n, weight=weight)

    def grid(self, n: int) -> Floats:
        """The default alphas: a geometric grid from practically least squares to practically the mean, in any units."""
        values = self.values[self.values > 0]
        signal = self.signal[self.values > 0]
        if not len(values):
            return np.geomspace(_LEAST_LOST, _HEAVIEST, FEWEST_ALPHAS)
        low, high = grid_limits(values, signal, self.rss, self.ols_df_resid(n))
        low = max(low, self.least_alpha)
        if not 0 < low < high < np.inf:
            raise out_of_range()
        return np.geomspace(low, high, int(grid_length(low, high)))


def error_df(ols_df: Any, squares: Floats, fourth_powers: Floats) -> Floats:
    """The degrees of freedom of the RSS (Satterthwaite, 1946): trace(M)^2 / trace(M^2), with M = (I - H)^2.

    It takes the sums of the residual factors' powers. They are n - p at alpha 0, and not near 0 when p > n.
    """
    with np.errstate(invalid="ignore"):
        return np.asarray((ols_df + squares) ** 2 / (ols_df + fourth_powers))


def grid_limits(values: Floats, signal: Floats, rss: Any, df: Any) -> tuple[Any, Any]:
    """The ends of the default grid, from a spectrum and least squares. All may have a first axis for many models.

    A component is best served by alpha = s^2 * noise / signal^2, so a close fit needs a small alpha.
    """
    squares = np.square(signal)
    with np.errstate(divide="ignore", invalid="ignore"):
        noise = np.where(df > 0, np.maximum(np.divide(rss, df), _LEAST_NOISE * squares.sum(axis=-1)), 0.0)[..., None]
        shares = np.minimum(_BELOW_BEST * noise / np.maximum(squares, noise), _LEAST_LOST)
    least = (values * np.where(noise == 0, _LEAST_LOST_WITHOUT_NOISE, shares)).min(axis=-1)
    return least, _HEAVIEST * values.max(axis=-1)


def grid_length(low: Any, high: Any) -> Any:
    """The number of alphas in a default grid with these ends."""
    return np.maximum(FEWEST_ALPHAS, np.floor(_ALPHAS_A_DECADE * (np.log10(high) - np.log10(low))))


@dataclass(frozen=True, eq=False, kw_only=True)
class SpectralPath(SolvedPath):
    """The ridge path: the scaled slopes of [1 X] at any alpha are base + components @ (signal * filter_factors).

    z @ components are the columns of U, and z @ free_basis an orthonormal basis of the unpenalised columns.
    """

    problem: NormalEquations
    scales: Floats
    spectrum: Spectrum
    base: Floats
    components: Floats
    free_basis: Floats
    error: float

    @property
    def coordinates(self) -> Coordinates:
        return self.problem.coordinates

    @property
    def rank(self) -> int:
        return self.spectrum.free_count + len(self.spectrum.values)

    def default_grid(self, n: int) -> Floats:
        return self.spectrum.grid(n)

    def slopes(self, alphas: Floats) -> Floats:
        """The scaled slopes of [1 X], (alphas, columns)."""
        return self.base + (self.spectrum.filter_factors(alphas).T * self.spectrum.signal) @ self.components.T

    def coefficients(self, alphas: Floats) -> Floats:
        return user_units(self.slopes(alphas), self.coordinates)

    def refined_slopes(self, alphas: Floats) -> DD:
        """The slopes after iterative refinement in double-double."""
        alphas = self.spectrum.floored(alphas)
        factors = self.spectrum.filter_factors(alphas).T

        def solve(right: Floats) -> Floats:
            return (right @ self.components * factors) @ self.components.T + right @ self.free_basis @ self.free_basis.T

        return refined(self.problem, self.scales, alphas, self.slopes(alphas), solve, steps=REFINEMENTS)


def refined(
    problem: NormalEquations,
    scales: Floats,
    alphas: Floats,
    first: Floats,
    solve: Callable[[Floats], Floats],
    *,
    steps: int,
) -> DD:
    """The `first` slopes at each alpha after some steps of iterative refinement, with the residual in double-double.

        b += (G + alpha S^2)^-1 (X'Wy - (G + alpha S^2) b)

    `solve` applies each alpha's inverse to its own row.
    """
    products = problem.products[PREDICTORS, PREDICTORS].symmetrised()
    penalties = DD.of(alphas[:, None]) * scales * scales
    slopes = DD.of(first)
    for _ in range(steps):
        slopes = slopes + solve((problem.products[RESPONSE, PREDICTORS] - slopes @ products - penalties * slopes).hi)
    return slopes


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection:
    """The float64 projection of a Gram's unpenalised columns out of its `penalised` ones.

    z @ `free` is an orthonormal basis of the former, whose products with [1 X y] are `on_free`. `inv_scale` is over the
    penalised columns.
    """

    free: Floats
    on_free: Floats
    penalised: Ints
    inv_scale: Floats

    def reduced(self, right: Floats) -> Floats:
        """The right sides of the Schur complement's equations, from those of the Gram's, (any, m - 1)."""
        return (right - right @ self.free @ self.on_free[:, PREDICTORS])[:, self.penalised] * self.inv_scale

    def expanded(self, solutions: Floats) -> Floats:
        """The slopes of [1 X], (any, m - 1), that go with solutions of the Schur complement's equations."""
        slopes = np.zeros((len(solutions), len(self.free)))
        slopes[:, self.penalised] = solutions * self.inv_scale
        slopes -= slopes @ self.on_free[:, PREDICTORS].T @ self.free.T
        return slopes


def schur_complement(problem: NormalEquations, scales: Floats) -> tuple[Projection, Floats] | None:
    """The projection, and the penalised columns' products after it, divided by their scales.

    None if an unpenalised column is aliased, if no column is penalised, or if the products overflow.
    """
    products = symmetrised(problem.products.hi)
    is_used = ((products.diagonal() > 0) & ~problem.skip)[PREDICTORS]
    free_columns = np.flatnonzero(is_used & (scales == 0))
    penalised = np.flatnonzero(is_used & (scales > 0))
    basis = FreeBasis.of(problem, free_columns)
    if len(basis.columns) < len(free_columns) or not len(penalised):
        return None
    free = np.zeros((len(scales), len(free_columns)))
    with np.errstate(all="ignore"):
        free[free_columns] = basis.whitener.T
        on_free = basis.whitener @ products[free_columns]
        inv_scale = 1 / scales[penalised]
        schur = products[penalised].take(penalised, axis=1)
        schur -= on_free[:, penalised].T @ on_free[:, penalised].copy()
        schur *= inv_scale
        schur *= inv_scale[:, None]
    if not np.isfinite(schur.diagonal()).all():
        return None
    return Projection(free=free, on_free=on_free, penalised=penalised, inv_scale=inv_scale), schur


def eigen_path(gram: Gram, epsilons: Floats, penalty: Penalty) -> SpectralPath | None:
    """The path from the float64 eigenvectors of the penalised columns' Schur complement in the Gram.

    That is several times quicker than a root in double-double and its SVD. None if it would keep too few digits. Its
    spectrum has no `rss`, which would cancel on a close fit.
    """
    problem, scales = equations_and_scales(gram, epsilons, penalty)
    projected = schur_complement(problem, scales)
    if projected is None:
        return None
    projection, schur = projected
    values, vectors = np.linalg.eigh(schur)
    if values.min() <= 0:
        return None
    free = projection.free
    with np.errstate(all="ignore"):
        components = projection.expanded((vectors / np.sqrt(values)).T).T
        variances = np.einsum("ij,ij->i", components, components) + np.einsum("ij,ij->i", free, free)
        error = float64_error_bound(problem, variances) + FAST_NOISE * float(values.max() / values.min())
    if not error <= FLOAT64_TOLERANCE:
        return None
    signal = problem.products.hi[RESPONSE, PREDICTORS] @ components
    return SpectralPath(
        problem=problem,
        scales=scales,
        spectrum=Spectrum(values=values, signal=signal, free_count=free.shape[1], rss=np.nan),
        base=free @ projection.on_free[:, RESPONSE],
        components=components,
        free_basis=free,
        error=error,
    )
