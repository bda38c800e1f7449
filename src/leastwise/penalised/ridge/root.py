"""Pose ridge on a Gram, and take its triangular root by pivoted Cholesky."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import PREDICTORS
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import Elimination, NormalEquations, square_root

_CLEAR = 1e-6  # of a row's sum of squares: a smaller remainder is mostly cancellation

_PIVOT_FROM = 1e3  # columns that cancel or differ in size by more than this are eliminated strongest first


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
