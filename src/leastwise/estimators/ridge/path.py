"""The ridge path from a gram: one triangular root and its SVD serve every alpha."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leastwise.core import solve
from leastwise.core.block import Block
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import FLOAT64_CANCELLATION, Gram
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import Elimination, Problem, eliminate, square_root
from leastwise.core.products import project
from leastwise.estimators.path_solver import SolvedPath
from leastwise.estimators.ridge.cholesky import pivoted_cholesky
from leastwise.estimators.ridge.spectrum import Penalty, Spectrum, svd
from leastwise.estimators.units import user_units

_PIVOT_FROM = 1e3  # columns that cancel or differ in size by more than this are eliminated strongest first
_REFINEMENTS = 2


@dataclass(frozen=True, eq=False)
class Root:
    """R with R'R = G, for the columns in `order`: the free ones, the penalised ones, then y."""

    order: Ints
    problem: Problem
    matrix: Floats
    elimination: Elimination

    @staticmethod
    def of(problem: Problem, order: Ints) -> Root:
        if (order != np.arange(len(order))).any():
            problem = problem.reordered(order)
        matrix, elimination = square_root(problem)
        return Root(order=order, problem=problem, matrix=matrix, elimination=elimination)

    @cached_property
    def cancellation(self) -> Floats:
        """For each column, the size of what its remainder is made from over the remainder's own. 0 if aliased."""
        pivots = self.elimination.pivots
        made_from = np.abs(self.elimination.basis.hi) @ np.sqrt(self.problem.products.hi.diagonal())
        return np.asarray(np.divide(made_from, np.sqrt(pivots), out=np.zeros(len(pivots)), where=pivots > 0))


@dataclass(frozen=True, eq=False)
class RidgePath(SolvedPath):
    """The scaled slopes of [1 X] at any alpha: base + components @ (signal * kept share).

    z @ components are the columns of U, and z @ free an orthonormal basis of the unpenalised columns.
    `projector` takes slopes to their `signal`, and `left` holds the left singular vectors of the root's penalised
    block. `error` is the gram's relative error as it bears on all this.
    """

    problem: Problem
    scales: Floats
    spectrum: Spectrum
    base: Floats
    components: Floats
    free: Floats
    projector: Floats
    root: Root
    left: Floats
    error: float

    @property
    def coordinates(self) -> Coordinates:
        return self.problem.coordinates

    @property
    def rank(self) -> int:
        return self.spectrum.free + len(self.spectrum.values)

    def default_grid(self, n: int) -> Floats:
        return self.spectrum.grid(n)

    def slopes(self, alphas: Floats) -> Floats:
        """(alphas, columns)."""
        return self.base + (self.spectrum.kept(alphas).T * self.spectrum.signal) @ self.components.T

    def coefficients(self, alphas: Floats) -> Floats:
        return user_units(self.slopes(alphas), self.coordinates)

    def refined_slopes(self, alphas: Floats) -> DD:
        """By iterative refinement: b += (G + alpha S^2)^-1 (X'Wy - (G + alpha S^2) b), the bracket in double-double."""
        gram = self.problem.products.symmetrised()
        penalties = DD.of(self.spectrum.positive(alphas)[:, None]) * self.scales * self.scales
        kept = self.spectrum.kept(alphas).T
        slopes = DD.of(self.slopes(alphas))
        for _ in range(_REFINEMENTS):
            gradient = (gram[-1, :-1] - slopes @ gram[:-1, :-1] - penalties * slopes).hi
            step = (gradient @ self.components * kept) @ self.components.T + gradient @ self.free @ self.free.T
            slopes = slopes + step
        return slopes

    def rotated(self, block: Block) -> Floats:
        """(n, free + components + 1): z @ free, z @ components and the least squares residual, unweighted."""
        coordinates = self.coordinates
        if self.root.cancellation.max() < FLOAT64_CANCELLATION:
            return block.shifted(coordinates.origin, coordinates.scale) @ self._float64_mix
        return project(block, coordinates, self._remainders) @ self._rotation

    @cached_property
    def _remainders(self) -> DD:
        """The combinations of z that leave each kept column's remainder after the earlier ones, and last y's."""
        pivots = self.root.elimination.pivots
        rows = np.append(np.flatnonzero(pivots[:-1] > 0), len(pivots) - 1)
        return self.root.elimination.basis[np.ix_(rows, np.argsort(self.root.order))]

    @cached_property
    def _rotation(self) -> Floats:
        """Scales the columns' remainders to unit length, and turns the penalised ones into U."""
        pivots = self.root.elimination.pivots[:-1]
        lengths = np.sqrt(pivots[pivots > 0])
        rotation = np.eye(len(lengths) + 1)
        penalised = slice(self.spectrum.free, -1)
        rotation[penalised, penalised] = self.left
        rotation[:-1] /= lengths[:, None]
        return rotation

    @cached_property
    def _float64_mix(self) -> Floats:
        return self._remainders.hi.T @ self._rotation


def posed(gram: Gram, epsilons: Floats, penalty: Penalty) -> tuple[Problem, Floats]:
    """The problem, and the penalty scales in its coordinates."""
    moments = gram.moments()
    problem = solve.pose(gram, moments, epsilons, intercept=penalty.intercept, centred=penalty.centred)
    coordinates = problem.coordinates
    scales = penalty.scales(moments, epsilons) * coordinates.scale[:-1] * coordinates.weight_scale
    return _with_free_columns_decided(problem, scales), scales


def _with_free_columns_decided(problem: Problem, scales: Floats) -> Problem:
    """Find the free columns that other free ones span, and then set their rounding aside.

    It would otherwise count against every penalised column that leans on them, and alias it.
    """
    free = np.flatnonzero(scales == 0)
    if not problem.is_exact or not problem.rounding[free].any():
        return problem
    pivots = eliminate(problem.reordered(np.append(free, len(scales)))).pivots[:-1]
    skip = problem.skip.copy()
    skip[free] = pivots == 0
    rounding = problem.rounding.copy()
    rounding[free] = 0.0
    return replace(problem, skip=skip, rounding=rounding)


def _root(problem: Problem, scales: Floats) -> Root:
    """Columns that are nearly collinear or in unlike units are pivoted, so that the root's rows fall in size and
    are far from parallel. Rounding such a root to float64 keeps even its smallest singular values."""
    free = np.flatnonzero(scales == 0)
    penalised = np.flatnonzero(scales > 0)
    y = [len(scales)]
    sizes = np.sqrt(problem.products.hi.diagonal()[penalised]) / scales[penalised]
    if sizes.max(initial=0.0) > _PIVOT_FROM * sizes[sizes > 0].min(initial=np.inf):
        penalised = penalised[np.argsort(-sizes, kind="stable")]
    root = Root.of(problem, np.concatenate([free, penalised, y]))
    if not problem.is_exact or not _needs_pivoting(root, scales):
        return root  # a fast gram that cancels so much is about to be replaced
    floors = np.where(problem.skip, np.inf, np.square(problem.error + problem.rounding))[:-1]
    priorities = np.divide(1.0, scales, out=np.full(len(scales), np.inf), where=scales > 0)
    cholesky = pivoted_cholesky(problem.products.symmetrised()[:-1, :-1], floors, priorities)
    return Root.of(problem, np.concatenate([free, cholesky.in_order(penalised), y]))


def _needs_pivoting(root: Root, scales: Floats) -> bool:
    """Whether a penalised column cancels, or is aliased before far smaller ones that could have taken its rest."""
    positions = np.flatnonzero(scales[root.order[:-1]] > 0)
    if root.cancellation[positions].max(initial=0.0) >= _PIVOT_FROM:
        return True
    sizes = np.sqrt(root.problem.products.hi.diagonal()[positions]) / scales[root.order[positions]]
    is_kept = root.elimination.pivots[positions] > 0
    largest_aliased = np.maximum.accumulate(np.where(is_kept, 0.0, sizes))
    return bool((largest_aliased > _PIVOT_FROM * sizes)[is_kept].any())


def _svd_of_root(root: Floats, pivots: Ints) -> tuple[Floats, Floats, Floats]:
    """U, s and V of a root whose columns at `pivots` are upper triangular.

    A weak component has tiny entries at the far stronger rows, and an SVD gets those only to within 1e-16, though
    they multiply the largest columns and the most of y. They are found again from R'u = s v and R v = s u.
    """
    from scipy.linalg import solve_triangular

    left, values, right = svd(root)
    triangle = root[:, pivots]
    is_tiny = np.minimum.accumulate(triangle.diagonal())[:, None] > _PIVOT_FROM * values
    if not is_tiny.any():
        return left, values, right
    left = np.where(is_tiny, solve_triangular(triangle, right[pivots] * values, trans="T"), left)
    right[pivots] = np.where(is_tiny, 0.0, right[pivots])
    right[pivots] += solve_triangular(triangle, np.where(is_tiny, left * values - root @ right, 0.0))
    return left, values, right


def path(gram: Gram, epsilons: Floats, penalty: Penalty) -> RidgePath:
    """O(m^3): factor with the free columns first, then take the SVD of the penalised block of the root."""
    problem, scales = posed(gram, epsilons, penalty)
    root = _root(problem, scales)
    elimination = root.elimination
    free_count = int(np.count_nonzero(scales == 0))
    penalised = root.order[free_count:-1]
    kept = np.flatnonzero(elimination.pivots[:-1] > 0)
    free_rows = kept[kept < free_count]
    penalised_rows = kept[kept >= free_count]

    # From here on the columns are in their own order again.
    positions = np.argsort(root.order)
    matrix = root.matrix[:, positions]
    free = elimination.basis.hi[np.ix_(free_rows, positions[:-1])].T / np.sqrt(elimination.pivots[free_rows])
    left, values, right = _svd_of_root(
        matrix[np.ix_(penalised_rows, penalised)] / scales[penalised], pivots=penalised_rows - free_count
    )
    components = np.zeros((len(scales), len(values)))
    components[penalised] = right / values / scales[penalised, None]
    components -= free @ (matrix[free_rows, :-1] @ components)
    spectrum = Spectrum(
        values=values**2,
        signal=left.T @ matrix[penalised_rows, -1],
        free=len(free_rows),
        rss=float(elimination.pivots[-1]),
    )
    return RidgePath(
        problem=problem,
        scales=scales,
        spectrum=spectrum,
        base=free @ matrix[free_rows, -1],
        components=components,
        free=free,
        projector=left.T @ matrix[penalised_rows, :-1],
        root=root,
        left=left,
        error=max(solve.doubt(root.problem, elimination), solve.rss_error(elimination)),
    )
