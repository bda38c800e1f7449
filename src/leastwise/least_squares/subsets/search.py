"""The search for a good model of each size, on one Gram, and its cross-validation.

A model's size is its number of columns besides the intercept. Each criterion rises with the size and with the RSS, so
the model that it favours is among those of least RSS for their size.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from leastwise.core import solve
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, Coordinates
from leastwise.core.gram import Gram
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.ldl import NormalEquations, square_root
from leastwise.errors import LeastwiseError, option
from leastwise.least_squares.subsets.branch_and_bound import MARGIN, best_subsets
from leastwise.least_squares.subsets.terms import Terms
from leastwise.validation.from_grams import FoldGrams, SolvedPath, held_out_mse
from leastwise.validation.schemes import Losses, pooled_over_folds

Method = Literal["best", "forward", "backward"]

MOST_TERMS = 50  # of which every subset may be searched
MOST_CELLS = 5 * 10**9  # subsets up to the largest size, times columns, where the terms are more
MOST_COLUMNS = 200  # of a search for the best subsets
MOST_WORK = 3 * 10**10  # multiplications, in one such search
_LEAST_DIAGONAL = 1e-8  # of an aliased column's norm: see `_free_factor`
_OVER_ROUNDING = 1e4
_PERFECT = 1e-26  # of the smallest model's RSS


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetPath(SolvedPath):
    """Models of ascending `sizes`, whose `members` are (models, terms). Sizes take the place of a path's alphas.

    `rss` and `model_slopes`, (models, m - 1), are scaled. `ranks` count the intercept, and no aliased column.
    """

    problem: NormalEquations
    members: Bools
    sizes: Ints
    rss: Floats
    ranks: Ints
    model_slopes: Floats
    error: float

    @property
    def coordinates(self) -> Coordinates:
        return self.problem.coordinates

    @property
    def rank(self) -> int:
        return int(self.ranks[-1])

    def default_grid(self, n: int) -> Floats:
        return self.sizes.astype(np.float64)

    def slopes(self, alphas: Floats) -> Floats:
        """The slopes of the largest model within each size."""
        return self.model_slopes[self.sizes.searchsorted(alphas, side="right") - 1]


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetSearch:
    """A `method` that chooses among `terms`, for models of up to `max_size` columns."""

    terms: Terms
    method: Method
    max_size: int

    @property
    def _free(self) -> Bools:
        return ~self.terms.kept & (self.terms.widths > 0)

    @property
    def _room(self) -> int:
        """The columns that may be added to the kept ones."""
        return self.max_size - int(self.terms.widths @ self.terms.kept)

    def check_size(self) -> None:
        """Raise LeastwiseError if a search for the best subsets cannot be expected to finish."""
        widths = np.sort(self.terms.widths[self._free])
        if self.method != "best" or not self._room:
            return
        if widths.sum() > MOST_COLUMNS:
            raise LeastwiseError(
                f"There are {widths.sum():,} columns to choose among, over the limit of {MOST_COLUMNS} for the best "
                f"subsets. Use {option('method', 'forward')}."
            )
        counts = np.cumsum([float(math.comb(len(widths), k + 1)) for k in range(len(widths))])
        feasible = np.count_nonzero(counts * widths.sum() <= MOST_CELLS)
        if len(widths) > MOST_TERMS and np.count_nonzero(widths.cumsum() <= self._room) > feasible:
            size = self.max_size - self._room + int(widths[:feasible].sum())
            raise LeastwiseError(
                f"There are {len(widths)} terms to choose among, over the limit of {MOST_TERMS} for the best subsets "
                f"of every size. Use {option('method', 'forward')}, or {option('max_size', size)}."
            )

    def path(self, gram: Gram, epsilons: Floats) -> SubsetPath:
        """Search on a Gram, and fit each model that is found."""
        has_intercept = self.terms.layout.spec.has_intercept
        problem = solve.normal_equations(gram, gram.moments(), epsilons, intercept=has_intercept, centred=has_intercept)
        found = self._found(problem)
        members = np.tile(self.terms.kept, (len(found), 1))
        members[:, self._free] = found
        rss, ranks, slopes, errors = map(np.array, zip(*_fitted(problem, self.terms, members), strict=True))
        rss[rss <= max(_PERFECT * rss[0], problem.rounding[RESPONSE] ** 2)] = 0.0
        # A model is left out if the one before is perfect, or if it adds only aliased columns to that.
        is_new = np.append(True, (rss[:-1] > 0) & ((ranks[1:] > ranks[:-1]) | (rss[1:] < MARGIN * rss[:-1])))
        return SubsetPath(
            problem=problem,
            members=members[is_new],
            sizes=members[is_new] @ self.terms.widths,
            rss=rss[is_new],
            ranks=ranks[is_new],
            model_slopes=slopes[is_new],
            error=float(errors.max()),
        )

    def _found(self, problem: NormalEquations) -> Bools:
        """The free terms of each model, from none at all."""
        free = self._free
        widths = self.terms.widths[free]
        needs = np.ascontiguousarray(self.terms.needs[np.ix_(free, free)])
        if not (self._room and free.any()):
            return np.zeros((1, len(widths)), np.bool_)
        root = _free_factor(problem, self.terms.columns(self.terms.kept), self.terms.columns(free))
        if self.method == "forward":
            return forward(root, widths, needs, self._room)
        if self.method == "backward":
            return backward(root, widths, needs, self._room)
        best = best_subsets(root, widths, needs, self._room, MOST_WORK)
        if best is None:
            raise LeastwiseError(
                "So many subsets fit about equally well that the search for the best was stopped. "
                f"Use {option('method', 'forward')}, or fewer terms."
            )
        return np.asarray(best[np.append(True, (best[1:] != best[:-1]).any(axis=1))])

    def cross_validate(self, folds: FoldGrams, sizes: Ints) -> tuple[Losses, float]:
        """The held-out error at each size, with the search repeated on each training Gram; and its relative error."""
        grams = folds.grams
        by_fold = []
        weights = []
        worst = 0.0
        for split in folds.splits():
            trained = self.path(split.train, grams.epsilons)
            mse, error = held_out_mse(trained, split.test, sizes.astype(np.float64))
            by_fold.append(mse * (grams.total.coordinates.scale[RESPONSE] / trained.coordinates.scale[RESPONSE]) ** 2)
            weights.append(split.test.weight)
            worst = max(worst, error, trained.error)
        return pooled_over_folds(np.array(by_fold), np.array(weights), reference=0), worst


def _in_order(problem: NormalEquations, *columns: Ints) -> NormalEquations:
    """The equations of y on the ones and these columns."""
    return problem.reordered(np.concatenate([[ONES], *columns, [len(problem.error) - 1]]))


def _free_factor(problem: NormalEquations, kept: Ints, free: Ints) -> Floats:
    """The Cholesky factor of the `free` columns and y, with the ones and the `kept` columns projected out.

    An aliased column gets a tiny diagonal entry, as if from one more row in which all else is 0. It then adds nothing
    beside the columns that span it, and can still take the place of one of them. So does y, or the search would go on
    comparing the rounding errors of perfect fits. Columns are scaled to unit norm.
    """
    ordered = _in_order(problem, kept, free)
    root = square_root(ordered)[0][1:]
    trailing = slice(1 + len(kept), None)
    least = np.maximum(_LEAST_DIAGONAL * np.linalg.norm(root, axis=0), _OVER_ROUNDING * ordered.rounding)[trailing]
    root = root[len(kept) :, trailing]
    root = root + np.diag(np.where(root.diagonal() > 0, 0.0, np.where(least > 0, least, 1.0)))
    root[RESPONSE, RESPONSE] = max(root[RESPONSE, RESPONSE], least[RESPONSE])
    return np.asarray(root / np.linalg.norm(root, axis=0))


def _fitted(problem: NormalEquations, terms: Terms, members: Bools) -> Iterator[tuple[float, int, Floats, float]]:
    """Yield each model's RSS, rank, slopes and relative error. A run of nested models shares one factorisation."""
    breaks = np.flatnonzero((members[:-1] & ~members[1:]).any(axis=1)) + 1
    for start, stop in pairwise([0, *breaks, len(members)]):
        run = members[start:stop]
        columns = terms.columns(run[-1])
        columns = columns[np.argsort(run.argmax(axis=0).repeat(terms.widths)[columns - 1], kind="stable")]
        ordered = _in_order(problem, columns)
        root, elimination = square_root(ordered)
        whitened = root[PREDICTORS, RESPONSE]
        pivots = elimination.pivots[PREDICTORS]
        multiples = whitened / np.sqrt(np.where(pivots > 0, pivots, 1.0))
        leading_slopes = np.cumsum(multiples[:, None] * elimination.basis.hi[PREDICTORS, PREDICTORS], axis=0)
        rss = np.cumsum(np.square(root[:0:-1, RESPONSE]))[::-1]
        ranks = np.cumsum(pivots > 0)
        error = solve.variance_error_bound(ordered, elimination)
        for size in run @ terms.widths:
            slopes = np.zeros(len(problem.error) - 1)
            slopes[np.append(ONES, columns)] = leading_slopes[size]
            yield rss[size], ranks[size], slopes, error


def forward(root: Floats, widths: Ints, needs: Bools, max_size: int) -> Bools:
    """Forward selection: add the term that lowers the RSS most for each of its columns. Arguments as `best_subsets`."""
    vectors = root.T.copy()
    wider, parts = needs.nonzero()
    models = [np.zeros(len(widths), np.bool_)]
    while True:
        chosen = models[-1]
        is_allowed = ~chosen & (widths <= max_size - widths @ chosen)
        is_allowed[wider[~chosen[parts]]] = False
        if not is_allowed.any():
            return np.array(models)
        models.append(chosen ^ _project_out(vectors, widths, is_allowed, sign=1))


def backward(root: Floats, widths: Ints, needs: Bools, max_size: int) -> Bools:
    """Backward elimination: drop the term that raises the RSS least for each of its columns.

    The rows of R^-1 are the dual basis of the columns, so dropping a term is projecting out its rows.
    """
    from scipy.linalg import lapack

    inverse = lapack.dtrtri(root[PREDICTORS, PREDICTORS])[0]
    vectors = np.ascontiguousarray(np.vstack([inverse, root[PREDICTORS, RESPONSE]]))
    wider, parts = needs.nonzero()
    models = [np.ones(len(widths), np.bool_)]
    while (chosen := models[-1]).any():
        is_allowed = chosen.copy()
        is_allowed[parts[chosen[wider]]] = False
        models.append(chosen ^ _project_out(vectors, widths, is_allowed, sign=-1))
    return np.array([chosen for chosen in reversed(models) if widths @ chosen <= max_size])


def _project_out(vectors: Floats, widths: Ints, is_allowed: Bools, sign: int) -> Bools:
    """Take one step of modified Gram-Schmidt in place, and return the term that it took, as a mask.

    Each term has `widths` rows of the contiguous `vectors`, and the last is y. The step takes the allowed term on which
    y's squared projection for each column, times `sign`, is greatest.
    """
    from scipy.linalg import blas

    starts = widths.cumsum() - widths

    def basis_of(term: int) -> Floats:
        rows = vectors[starts[term] : starts[term] + widths[term]]
        return np.asarray(rows / np.linalg.norm(rows) if len(rows) == 1 else np.linalg.qr(rows.T)[0].T)

    allowed = np.flatnonzero(is_allowed)
    gains = np.square(vectors @ vectors[RESPONSE])[starts[allowed]] / np.vecdot(vectors, vectors)[starts[allowed]]
    for k in np.flatnonzero(widths[allowed] > 1):
        gains[k] = np.square(basis_of(allowed[k]) @ vectors[RESPONSE]).mean()
    term = allowed[np.argmax(sign * gains)]
    for direction in basis_of(term):
        blas.dger(-1.0, direction, vectors @ direction, a=vectors.T, overwrite_a=True)
    return np.asarray(np.arange(len(widths)) == term)
