"""The ridge path from a Gram, by the SVD of its Cholesky root: one factorisation serves every alpha.

The root R, with R'R = G, is found in double-double with the unpenalised columns first. Its penalised block is then the
root of their Schur complement, so it has them projected out (Frisch-Waugh-Lovell). Divided by the penalty scales, that
block has the singular values and right vectors that `spectrum` needs. Ill-conditioned columns are pivoted.

A column's remainder is its residual on the columns before it.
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
from leastwise.core.ldl import LAPACK_FROM, Elimination, NormalEquations, square_root
from leastwise.core.products import project
from leastwise.estimation.estimate import user_units
from leastwise.penalised.problem import Penalty, equations_and_scales, with_penalty
from leastwise.penalised.ridge.spectrum import SpectralPath, Spectrum, svd_of_root

if TYPE_CHECKING:
    from leastwise.core.row_statistics import LinearMap

_MIN_REMAINDER = 1e-6  # of a row's sum of squares: a smaller remainder is mostly cancellation

_PIVOT_FROM = 1e3  # columns that cancel or differ in size by more than this are eliminated largest first

_PATH_ERROR = 1e-9  # the relative error that the Gram's own may give the slopes
_PENALTY_OVER_ERROR = 1e6  # times that error in a column's squares: a penalty that the elimination cannot miss


@dataclass(frozen=True, eq=False)
class PivotedCholesky:
    """A pivoted Cholesky factorisation, G = unit_rows' diag(squares) unit_rows.

    Row k of `unit_rows`, (rank, n), is 1 at `pivots[k]` and 0 at the earlier pivots. `remainders` holds, for each row
    of G, the sum of squares that the pivot rows before it leave.
    """

    pivots: Ints
    unit_rows: DD
    squares: DD
    remainders: Floats

    def back_substitute(self, amounts: DD) -> DD:
        """Solve unit_rows @ x = amounts for the x, (n, count), that is zero off the pivots."""
        x = DD.of(np.zeros((len(self.remainders), amounts.hi.shape[1])))
        for k in reversed(range(len(self.pivots))):
            x[self.pivots[k]] = amounts[k] - (self.unit_rows[k : k + 1] @ x)[0]
        return x

    def remainder_combinations(self, rows: Ints) -> DD:
        """The combinations that leave these rows' remainders, (rows, n)."""
        earlier = self.unit_rows[:, rows]
        is_self = self.pivots[:, None] == rows
        earlier.hi[is_self] = 0.0
        earlier.lo[is_self] = 0.0
        combinations = -self.back_substitute(earlier).T
        combinations.hi[np.arange(len(rows)), rows] = 1.0
        return combinations.copy()

    def in_order(self, rows: Ints) -> Ints:
        """These rows in the order of elimination, with those that are not pivots last."""
        step = np.full(len(self.remainders), len(self.pivots))
        step[self.pivots] = np.arange(len(self.pivots))
        return rows[np.argsort(step[rows], kind="stable")]


def pivoted_cholesky(gram: DD, floors: Floats, priorities: Floats | float = 1.0) -> PivotedCholesky:
    """Factor a Gram by Cholesky's method with diagonal pivoting, in double-double.

    Each pivot is the remainder whose norm times its priority is largest, until every sum of squares is under its floor.
    Remainders that are mostly cancellation wait until no other is left, since every later one would inherit it.
    """
    n = len(floors)
    unit_rows = DD.of(np.zeros((n, n)))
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
        is_accurate = candidates & (remainders.hi > _MIN_REMAINDER * gram.hi.diagonal())
        if is_accurate.any():
            candidates = is_accurate
        pivot = int(np.where(candidates, norms * priorities, -1.0).argmax())
        products = gram[pivot] - ((unit_rows[:k, pivot] * squares[:k])[None] @ unit_rows[:k])[0]
        products.hi[is_pivot] = 0.0
        products.lo[is_pivot] = 0.0
        squares[k] = remainders[pivot]
        unit_rows[k] = products / squares[k]
        unit_rows[k, pivot] = DD.of(1.0)
        remainders = remainders - unit_rows[k] * products
        remainders[pivot] = squares[k]
        is_pivot[pivot] = True
        pivots.append(pivot)
    rank = len(pivots)
    return PivotedCholesky(
        pivots=np.array(pivots, dtype=np.int64),
        unit_rows=unit_rows[:rank],
        squares=squares[:rank],
        remainders=remainders.hi,
    )


@dataclass(frozen=True, eq=False)
class GramRoot:
    """The Cholesky root R, with R'R = G, for the columns in `order`: the unpenalised, the penalised, then y."""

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
        """For each column, the summed norms of its remainder's terms over the remainder's norm. 0 if aliased."""
        pivots = self.elimination.pivots
        term_norms = np.abs(self.elimination.basis.hi) @ np.sqrt(self.problem.products.hi.diagonal())
        return np.asarray(np.divide(term_norms, np.sqrt(pivots), out=np.zeros(len(pivots)), where=pivots > 0))


def root_of(problem: NormalEquations, scales: Floats) -> GramRoot:
    """The Cholesky root, with pivoting where penalised columns are nearly collinear or in unlike units.

    Its rows then fall in size and are far from parallel, so rounding it to float64 keeps even its smallest singular
    values.
    """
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
    """Whether a penalised column cancels, or is aliased before far smaller ones, for which its remainder matters."""
    positions = np.flatnonzero(scales[root.order[PREDICTORS]] > 0)
    if root.cancellation[positions].max(initial=0.0) >= _PIVOT_FROM:
        return True
    sizes = np.sqrt(root.problem.products.hi.diagonal()[positions]) / scales[root.order[positions]]
    is_kept = root.elimination.pivots[positions] > 0
    largest_aliased = np.maximum.accumulate(np.where(is_kept, 0.0, sizes))
    return bool((largest_aliased > _PIVOT_FROM * sizes)[is_kept].any())


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgePath(SpectralPath):
    """The SVD path, with the root that it came from, which can also give each row's leverage.

    `left` holds the left singular vectors of the root's penalised block.
    """

    root: GramRoot
    left: Floats
    epsilons: Floats
    penalty: Penalty

    def signal_of(self, slopes: Floats) -> Floats:
        """The components along U of the mean that these scaled slopes give."""
        kept = np.flatnonzero(self.root.elimination.pivots[PREDICTORS] > 0)
        fitted = self.root.matrix[:, PREDICTORS] @ slopes[self.root.order[PREDICTORS]]
        return self.left.T @ fitted[kept[self.spectrum.free_count :]]

    def rotated(self, block: Block) -> Floats:
        """The rows in the path's orthonormal basis, unweighted, (n, rank + 1).

        The columns are z @ free_basis, z @ components and the least squares residual.
        """
        coordinates = self.coordinates
        if self.root.cancellation.max() >= FLOAT64_CANCELLATION:
            return project(block, coordinates, self._remainders) @ self._rotation
        if block.is_dense and block.m >= LAPACK_FROM:  # from where BLAS is the quicker
            return block.shifted(coordinates.origin, coordinates.scale) @ self._float64_matrix.T
        from leastwise.core.row_statistics import row_statistics

        return row_statistics(block, coordinates, self._float64_map).values.T

    def exact_coefficients(self, alphas: Floats) -> Floats:
        """The `coefficients`, allowing for the remainders of aliased columns, which a penalty never drops.

        Those hardly move a prediction, but at a small alpha they move the slopes. So the path is found again with half
        of the least alpha already on the diagonal, where it keeps every column in.
        """
        coef = self._refined_coefficients(alphas)
        pivots = self.root.elimination.pivots[np.argsort(self.root.order)][PREDICTORS]
        aliased = np.flatnonzero((pivots == 0) & (self.scales > 0))
        errors = np.square(self.problem.error[aliased] / self.scales[aliased])
        exceeds_error = alphas > errors.max(initial=0.0) * _PENALTY_OVER_ERROR
        if errors.any() and exceeds_error.any():
            half = alphas[exceeds_error].min() / 2
            problem = with_penalty(self.problem, half * np.square(self.scales))
            shifted = _path_of(problem, self.scales, self.epsilons, self.penalty)
            coef[exceeds_error] = shifted._refined_coefficients(alphas[exceeds_error] - half)
        return coef

    def _refined_coefficients(self, alphas: Floats) -> Floats:
        if not self.problem.is_exact or self.root.cancellation.max() < FLOAT64_CANCELLATION:
            return self.coefficients(alphas)
        return user_units(self.refined_slopes(alphas).hi, self.coordinates)

    def exact_least_squares(self, block: Block) -> tuple[Floats, Floats]:
        """The 1 - leverage and the residual of least squares, for a few rows of an exact Gram.

        Both are 0 where the other rows cannot predict a row. 1 - h is the minimum of 1 - 2 z'v + v'G v / w, reached at
        v = w G^-1 z, so the error in v counts only squared.
        """
        problem = self.problem
        weights = self.coordinates.scale_weights(block.picked_weights())
        remainders = project(block, self.coordinates, self._remainders)
        pivots = self.root.elimination.pivots[PREDICTORS]
        v = DD.of(remainders[:, PREDICTORS] * weights[:, None] / pivots[pivots > 0]) @ self._remainders[PREDICTORS]
        z = block.exactly_shifted(self.coordinates.origin, self.coordinates.scale)
        terms = (v @ problem.products.symmetrised() / weights[:, None] - z * 2.0) * v
        one_less_h = (terms @ DD.of(np.ones((block.m, 1))) + 1.0).hi[:, 0]
        is_determined = one_less_h * weights > np.square(np.abs(v.hi) @ (problem.error + problem.rounding))
        return np.where(is_determined, one_less_h, 0.0), np.where(is_determined, remainders[:, RESPONSE], 0.0)

    @cached_property
    def _remainders(self) -> DD:
        """The combinations of z that leave each kept column's remainder after the earlier ones, and last y's."""
        pivots = self.root.elimination.pivots
        rows = np.append(np.flatnonzero(pivots[PREDICTORS] > 0), len(pivots) - 1)
        return self.root.elimination.basis[np.ix_(rows, np.argsort(self.root.order))]

    @cached_property
    def _rotation(self) -> Floats:
        """The matrix that scales the columns' remainders to unit length, and turns the penalised ones into U."""
        pivots = self.root.elimination.pivots[PREDICTORS]
        lengths = np.sqrt(pivots[pivots > 0])
        rotation = np.eye(len(lengths) + 1)
        penalised = slice(self.spectrum.free_count, RESPONSE)
        rotation[penalised, penalised] = self.left
        rotation[PREDICTORS] /= lengths[:, None]
        return rotation

    @cached_property
    def _float64_map(self) -> LinearMap:
        from leastwise.core.row_statistics import LinearMap

        return LinearMap.of(DD.of(self._float64_matrix), exact=False)

    @cached_property
    def _float64_matrix(self) -> Floats:
        return self._rotation.T @ self._remainders.hi


def svd_path(gram: Gram, epsilons: Floats, penalty: Penalty) -> RidgePath:
    """Factor a Gram with the unpenalised columns first, and take the SVD of the root's penalised block, in O(m^3)."""
    return _path_of(*equations_and_scales(gram, epsilons, penalty), epsilons, penalty)


def _path_of(problem: NormalEquations, scales: Floats, epsilons: Floats, penalty: Penalty) -> RidgePath:
    root = root_of(problem, scales)
    elimination = root.elimination
    free_count = int(np.count_nonzero(scales == 0))
    penalised = root.order[free_count:RESPONSE]
    kept = np.flatnonzero(elimination.pivots[PREDICTORS] > 0)
    free_rows = kept[kept < free_count]
    penalised_rows = kept[kept >= free_count]

    # From here on the columns are in the model's order again.
    positions = np.argsort(root.order)
    matrix = root.matrix[:, positions]
    free = elimination.basis.hi[np.ix_(free_rows, positions[PREDICTORS])].T / np.sqrt(elimination.pivots[free_rows])
    penalised_block = matrix[np.ix_(penalised_rows, penalised)] / scales[penalised]
    svd = svd_of_root(penalised_block, pivots=penalised_rows - free_count)
    components = np.zeros((len(scales), len(svd.values)))
    components[penalised] = svd.right / svd.values / scales[penalised, None]
    components -= free @ (matrix[free_rows, PREDICTORS] @ components)
    errors = np.square(problem.error[PREDICTORS]) @ np.square(components)  # relative, of each s^2
    spectrum = Spectrum(
        values=svd.values**2,
        signal=svd.left.T @ matrix[penalised_rows, RESPONSE],
        free_count=len(free_rows),
        rss=float(elimination.pivots[RESPONSE]),
        least_alpha=float((errors * svd.values**2)[errors > _PATH_ERROR].max(initial=0.0)) / _PATH_ERROR,
    )
    return RidgePath(
        problem=problem,
        scales=scales,
        spectrum=spectrum,
        base=free @ matrix[free_rows, RESPONSE],
        components=components,
        free_basis=free,
        root=root,
        left=svd.left,
        epsilons=epsilons,
        penalty=penalty,
        error=max(solve.variance_error_bound(root.problem, elimination), solve.rss_error(elimination)),
    )
