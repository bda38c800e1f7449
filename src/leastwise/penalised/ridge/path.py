"""Pose ridge on a Gram, and take its triangular root by pivoted Cholesky.

The ridge path from a Gram: one triangular root and its SVD serve every alpha.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leastwise.caching import cached_property
from leastwise.core import solve
from leastwise.core.block import Block
from leastwise.core.coordinates import PREDICTORS, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.gram import FLOAT64_CANCELLATION, Gram
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import Elimination, NormalEquations, square_root
from leastwise.core.products import project
from leastwise.estimation.estimate import user_units
from leastwise.penalised.problem import Penalty, posed, with_penalty
from leastwise.penalised.ridge.spectrum import SpectralPath, Spectrum, svd_of_root

if TYPE_CHECKING:
    from leastwise.core.row_statistics import LinearMap

_CLEAR = 1e-6  # of a row's sum of squares: a smaller remainder is mostly cancellation

_PIVOT_FROM = 1e3  # columns that cancel or differ in size by more than this are eliminated strongest first

_PATH_ERROR = 1e-9  # the relative error that the Gram's own may give the slopes
_VISIBLE = 1e6  # times that error in a column's squares: a penalty that the elimination cannot miss


@dataclass(frozen=True, eq=False)
class Cholesky:
    """G = units' diag(squares) units. Row k of `units` is 1 at `pivots[k]` and 0 at the earlier pivots.

    `remainders` holds, for each row of G, the sum of squares that the pivot rows before it leave.
    """

    pivots: Ints
    units: DD
    squares: DD
    remainders: Floats

    def combinations(self, amounts: DD) -> DD:
        """x, (n, count), that is zero off the pivots and has units @ x = amounts."""
        x = DD.of(np.zeros((len(self.remainders), amounts.hi.shape[1])))
        for k in reversed(range(len(self.pivots))):
            x[self.pivots[k]] = amounts[k] - (self.units[k : k + 1] @ x)[0]
        return x

    def remainder_mix(self, rows: Ints) -> DD:
        """(rows, n): the combinations that leave these rows' remainders."""
        earlier = self.units[:, rows]
        own = self.pivots[:, None] == rows
        earlier.hi[own] = 0.0
        earlier.lo[own] = 0.0
        mix = -self.combinations(earlier).T
        mix.hi[np.arange(len(rows)), rows] = 1.0
        return mix.copy()

    def in_order(self, rows: Ints) -> Ints:
        """These rows as they were eliminated, those that are no pivot last."""
        turn = np.full(len(self.remainders), len(self.pivots))
        turn[self.pivots] = np.arange(len(self.pivots))
        return rows[np.argsort(turn[rows], kind="stable")]


def pivoted_cholesky(gram: DD, floors: Floats, priorities: Floats | float = 1.0) -> Cholesky:
    """Pivots on the remainder whose norm times its priority is largest, until every one is under its floor.

    Remainders that are mostly cancellation wait until no other is left, since every later one would inherit it.
    """
    n = len(floors)
    units = DD.of(np.zeros((n, n)))
    squares = DD.of(np.zeros(n))
    remainders = gram[np.diag_indices(n)]
    is_pivot = np.zeros(n, dtype=np.bool_)
    pivots = list[int]()
    while True:
        candidates = ~is_pivot & (remainders.hi > floors)
        if not candidates.any():
            break
        k = len(pivots)
        norms = np.sqrt(np.where(candidates, remainders.hi, 1.0))
        is_clear = candidates & (remainders.hi > _CLEAR * gram.hi.diagonal())
        if is_clear.any():
            candidates = is_clear
        pivot = int(np.where(candidates, norms * priorities, -1.0).argmax())
        products = gram[pivot] - ((units[:k, pivot] * squares[:k])[None] @ units[:k])[0]
        products.hi[is_pivot] = 0.0
        products.lo[is_pivot] = 0.0
        squares[k] = remainders[pivot]
        units[k] = products / squares[k]
        units[k, pivot] = DD.of(1.0)
        remainders = remainders - units[k] * products
        remainders[pivot] = squares[k]
        is_pivot[pivot] = True
        pivots.append(pivot)
    rank = len(pivots)
    return Cholesky(
        pivots=np.array(pivots, dtype=np.int64), units=units[:rank], squares=squares[:rank], remainders=remainders.hi
    )


@dataclass(frozen=True, eq=False)
class GramRoot:
    """R with R'R = G, for the columns in `order`: the free ones, the penalised ones, then y."""

    order: Ints
    problem: NormalEquations
    matrix: Floats
    elimination: Elimination

    @staticmethod
    def of(problem: NormalEquations, order: Ints) -> GramRoot:
        if (order != np.arange(len(order))).any():
            problem = problem.reordered(order)
        matrix, elimination = square_root(problem)
        return GramRoot(order=order, problem=problem, matrix=matrix, elimination=elimination)

    @cached_property
    def cancellation(self) -> Floats:
        """For each column, the size of what its remainder is made from over the remainder's own. 0 if aliased."""
        pivots = self.elimination.pivots
        made_from = np.abs(self.elimination.basis.hi) @ np.sqrt(self.problem.products.hi.diagonal())
        return np.asarray(np.divide(made_from, np.sqrt(pivots), out=np.zeros(len(pivots)), where=pivots > 0))


def root_of(problem: NormalEquations, scales: Floats) -> GramRoot:
    """Columns that are nearly collinear or in unlike units are pivoted, so that the root's rows fall in size and
    are far from parallel. Rounding such a root to float64 keeps even its smallest singular values."""
    free = np.flatnonzero(scales == 0)
    penalised = np.flatnonzero(scales > 0)
    y = [len(scales)]
    sizes = np.sqrt(problem.products.hi.diagonal()[penalised]) / scales[penalised]
    if sizes.max(initial=0.0) > _PIVOT_FROM * sizes[sizes > 0].min(initial=np.inf):
        penalised = penalised[np.argsort(-sizes, kind="stable")]
    root = GramRoot.of(problem, np.concatenate([free, penalised, y]))
    if not problem.is_exact or not _needs_pivoting(root, scales):
        return root  # a fast Gram that cancels so much is about to be replaced
    floors = np.where(problem.skip, np.inf, np.square(problem.error + problem.rounding))[PREDICTORS]
    priorities = np.divide(1.0, scales, out=np.full(len(scales), np.inf), where=scales > 0)
    cholesky = pivoted_cholesky(problem.products.symmetrised()[PREDICTORS, PREDICTORS], floors, priorities)
    return GramRoot.of(problem, np.concatenate([free, cholesky.in_order(penalised), y]))


def _needs_pivoting(root: GramRoot, scales: Floats) -> bool:
    """Whether a penalised column cancels, or is aliased before far smaller ones that could have taken its rest."""
    positions = np.flatnonzero(scales[root.order[PREDICTORS]] > 0)
    if root.cancellation[positions].max(initial=0.0) >= _PIVOT_FROM:
        return True
    sizes = np.sqrt(root.problem.products.hi.diagonal()[positions]) / scales[root.order[positions]]
    is_kept = root.elimination.pivots[positions] > 0
    largest_aliased = np.maximum.accumulate(np.where(is_kept, 0.0, sizes))
    return bool((largest_aliased > _PIVOT_FROM * sizes)[is_kept].any())


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgePath(SpectralPath):
    """`projector` takes slopes to their `signal`, and `left` holds the left singular vectors of the root's penalised
    block."""

    projector: Floats
    root: GramRoot
    left: Floats
    epsilons: Floats
    penalty: Penalty

    def rotated(self, block: Block) -> Floats:
        """(n, free + components + 1): z @ free, z @ components and the least squares residual, unweighted."""
        coordinates = self.coordinates
        if self.root.cancellation.max() < FLOAT64_CANCELLATION:
            from leastwise.core.row_statistics import row_statistics

            return row_statistics(block, coordinates, self._float64_mix).values.T
        return project(block, coordinates, self._remainders) @ self._rotation

    def exact_coefficients(self, alphas: Floats) -> Floats:
        """As `coefficients`, but with what is left of the aliased columns, which a penalty never drops.

        That hardly moves a prediction, but at a slight alpha it moves the slopes. So the path is found again with half
        of the least alpha already on the diagonal, where it keeps every column in.
        """
        coef = self._refined_coefficients(alphas)
        pivots = self.root.elimination.pivots[np.argsort(self.root.order)][PREDICTORS]
        aliased = np.flatnonzero((pivots == 0) & (self.scales > 0))
        errors = np.square(self.problem.error[aliased] / self.scales[aliased])
        is_visible = alphas > errors.max(initial=0.0) * _VISIBLE
        if errors.any() and is_visible.any():
            half = alphas[is_visible].min() / 2
            problem = with_penalty(self.problem, half * np.square(self.scales))
            shifted = _path_of(problem, self.scales, self.epsilons, self.penalty)
            coef[is_visible] = shifted._refined_coefficients(alphas[is_visible] - half)
        return coef

    def _refined_coefficients(self, alphas: Floats) -> Floats:
        if not self.problem.is_exact or self.root.cancellation.max() < FLOAT64_CANCELLATION:
            return self.coefficients(alphas)
        return user_units(self.refined_slopes(alphas).hi, self.coordinates)

    def exact_least_squares(self, block: Block) -> tuple[Floats, Floats]:
        """1 - h and the residual for a few rows of an exact Gram. Both are 0 where the other rows cannot predict one.

        1 - h is the least value of 1 - 2 z'v + v'G v / w, which v = w G^-1 z reaches, so v's error counts only squared.
        """
        problem = self.problem
        weights = self.coordinates.scale_weights(block.picked_weights())
        remainders = project(block, self.coordinates, self._remainders)
        pivots = self.root.elimination.pivots[PREDICTORS]
        v = DD.of(remainders[:, PREDICTORS] * weights[:, None] / pivots[pivots > 0]) @ self._remainders[PREDICTORS]
        z = block.exactly_shifted(self.coordinates.origin, self.coordinates.scale)
        terms = (v @ problem.products.symmetrised() / weights[:, None] - z * 2.0) * v
        rest = (terms @ DD.of(np.ones((block.m, 1))) + 1.0).hi[:, 0]
        is_determined = rest * weights > np.square(np.abs(v.hi) @ (problem.error + problem.rounding))
        return np.where(is_determined, rest, 0.0), np.where(is_determined, remainders[:, RESPONSE], 0.0)

    @cached_property
    def _remainders(self) -> DD:
        """The combinations of z that leave each kept column's remainder after the earlier ones, and last y's."""
        pivots = self.root.elimination.pivots
        rows = np.append(np.flatnonzero(pivots[PREDICTORS] > 0), len(pivots) - 1)
        return self.root.elimination.basis[np.ix_(rows, np.argsort(self.root.order))]

    @cached_property
    def _rotation(self) -> Floats:
        """Scales the columns' remainders to unit length, and turns the penalised ones into U."""
        pivots = self.root.elimination.pivots[PREDICTORS]
        lengths = np.sqrt(pivots[pivots > 0])
        rotation = np.eye(len(lengths) + 1)
        penalised = slice(self.spectrum.free, RESPONSE)
        rotation[penalised, penalised] = self.left
        rotation[PREDICTORS] /= lengths[:, None]
        return rotation

    @cached_property
    def _float64_mix(self) -> LinearMap:
        from leastwise.core.row_statistics import LinearMap

        return LinearMap.of(DD.of(self._rotation.T @ self._remainders.hi), exact=False)


def path(gram: Gram, epsilons: Floats, penalty: Penalty) -> RidgePath:
    """O(m^3): factor with the free columns first, then take the SVD of the penalised block of the root."""
    return _path_of(*posed(gram, epsilons, penalty), epsilons, penalty)


def _path_of(problem: NormalEquations, scales: Floats, epsilons: Floats, penalty: Penalty) -> RidgePath:
    root = root_of(problem, scales)
    elimination = root.elimination
    free_count = int(np.count_nonzero(scales == 0))
    penalised = root.order[free_count:RESPONSE]
    kept = np.flatnonzero(elimination.pivots[PREDICTORS] > 0)
    free_rows = kept[kept < free_count]
    penalised_rows = kept[kept >= free_count]

    # From here on the columns are in their own order again.
    positions = np.argsort(root.order)
    matrix = root.matrix[:, positions]
    free = elimination.basis.hi[np.ix_(free_rows, positions[PREDICTORS])].T / np.sqrt(elimination.pivots[free_rows])
    stretched = matrix[np.ix_(penalised_rows, penalised)] / scales[penalised]
    svd = svd_of_root(stretched, pivots=penalised_rows - free_count)
    components = np.zeros((len(scales), len(svd.values)))
    components[penalised] = svd.right / svd.values / scales[penalised, None]
    components -= free @ (matrix[free_rows, PREDICTORS] @ components)
    errors = np.square(problem.error[PREDICTORS]) @ np.square(components)  # relative, of each s^2
    spectrum = Spectrum(
        values=svd.values**2,
        signal=svd.left.T @ matrix[penalised_rows, RESPONSE],
        free=len(free_rows),
        rss=float(elimination.pivots[RESPONSE]),
        least_alpha=float((errors * svd.values**2)[errors > _PATH_ERROR].max(initial=0.0)) / _PATH_ERROR,
    )
    return RidgePath(
        problem=problem,
        scales=scales,
        spectrum=spectrum,
        base=free @ matrix[free_rows, RESPONSE],
        components=components,
        free=free,
        projector=svd.left.T @ matrix[penalised_rows, PREDICTORS],
        root=root,
        left=svd.left,
        epsilons=epsilons,
        penalty=penalty,
        error=max(solve.variance_error_bound(root.problem, elimination), solve.rss_error(elimination)),
    )
