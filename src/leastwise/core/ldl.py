"""Factor a Gram: T G T' = diag(d), with T unit lower triangular. O(m^3).

Row k of T combines columns 0..k into what is left of column k after the earlier ones, and d[k] is the
squared norm of that remainder. So the last row is minus the coefficients, d[-1] is the RSS, and
(X'WX)^-1 = T' diag(1/d) T. A column whose remainder could be rounding error is aliased: d[k] = 0.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core import dd
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints, kernel
from leastwise.core.numbering import ONES, PREDICTORS, RESPONSE
from leastwise.threads import one_blas_thread

_LAPACK_FROM = 200  # columns from which float64 is worth trying, when the Gram holds no more than that
NO_ROOT: Floats = np.empty((0, 0))


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    """What is factored: G as `products`, with its `error` as in a Gram. The columns to `skip` get no coefficient.

    `rounding[j]` is the norm that rounding of the input could add to column j.
    """

    coordinates: Coordinates
    products: DD
    error: Floats
    rounding: Floats
    skip: Bools
    is_exact: bool

    def reordered(self, order: Ints) -> Problem:
        """For elimination in another order; `coordinates` keep the old one."""
        return Problem(
            coordinates=self.coordinates,
            products=self.products.symmetrised()[np.ix_(order, order)].lower(),
            error=self.error[order],
            rounding=self.rounding[order],
            skip=self.skip[order],
            is_exact=self.is_exact,
        )


@dataclass(frozen=True, slots=True)
class Elimination:
    """T and d, and by how much the Gram's own error could move each d[k]."""

    basis: DD
    pivots: Floats
    slack: Floats


@dataclass(frozen=True, slots=True, kw_only=True)
class LDL:
    """An elimination, read out for use. All of it is in `coordinates`.

    `constants` is T[:, ONES] as it would be about the origin 0, where the user's intercept lives.
    `variances` is the diagonal of (X'WX)^-1 there. `effects[k]` is y's component along remainder k.
    """

    coordinates: Coordinates
    basis: DD
    pivots: Floats
    constants: Floats
    variances: Floats
    effects: Floats

    @property
    def kept(self) -> Bools:
        """Which of [1 X] are estimated."""
        return self.pivots[PREDICTORS] > 0

    def slopes(self) -> Floats:
        """The coefficients of [1 X] about the origin 0, still scaled."""
        slopes: Floats = 0.0 - self.basis.hi[RESPONSE, PREDICTORS]
        slopes[ONES] = 0.0 - self.constants[RESPONSE]
        return slopes

    def effective_rank(self, penalties: Floats) -> float:
        """The trace of the hat matrix, if these `penalties` were added to the diagonal of X'WX."""
        return float((1 - penalties * self.variances)[self.kept].sum())

    def units(self) -> Floats:
        """What turns scaled coefficients into the user's."""
        return self.coordinates.scale[PREDICTORS] / float(self.coordinates.scale[RESPONSE])

    def whitener(self) -> DD:
        """U, (rank, m - 1), such that the columns of z @ U.T are orthonormal under the weights."""
        kept = np.flatnonzero(self.kept)
        return self.basis[kept, PREDICTORS] * (1 / np.sqrt(self.pivots[kept, None]))

    def loadings(self) -> DD:
        """U about the origin 0: the scaled coefficients are loadings.T @ effects[kept]."""
        rows = self.whitener()
        shift = rows @ DD.of((self.coordinates.origin * self.coordinates.scale)[PREDICTORS, None])
        rows[:, ONES] = rows[:, ONES] - shift[:, 0]
        return rows

    def exact_slopes(self) -> DD:
        """`slopes` in double-double."""
        slopes = -self.basis[RESPONSE, PREDICTORS]
        if self.constants[RESPONSE]:
            shift = self.basis[RESPONSE:] @ DD.of((self.coordinates.origin * self.coordinates.scale)[:, None])
            slopes[ONES] = slopes[ONES] + shift[0, 0]
        else:
            slopes[ONES] = DD.of(0.0)
        return slopes


def eliminate(problem: Problem) -> Elimination:
    m = len(problem.error)
    if m >= _LAPACK_FROM and not problem.is_exact:
        with one_blas_thread():  # LAPACK's bits depend on its thread count
            elimination = _eliminate_in_float64(problem)
        if elimination:
            return elimination
    return _eliminate_exactly(problem, NO_ROOT)


def square_root(problem: Problem) -> tuple[Floats, Elimination]:
    """Upper triangular R with R'R = G, each entry right to float64; an aliased column's row is zero."""
    root = np.zeros(problem.products.hi.shape)
    return root, _eliminate_exactly(problem, root)


def read_out(problem: Problem, elimination: Elimination) -> LDL:
    coordinates = problem.coordinates
    basis = elimination.basis
    pivots = elimination.pivots
    origin = coordinates.origin * coordinates.scale
    products = problem.products
    m = len(pivots)
    constants = np.zeros(m)
    variances = np.zeros(m - 1)
    effects = np.zeros(m - 1)
    y_hi = products.hi[RESPONSE]
    y_lo = products.lo[RESPONSE]
    read_out_into(basis.hi, basis.lo, pivots, origin, y_hi, y_lo, constants, variances, effects)
    return LDL(
        coordinates=coordinates, basis=basis, pivots=pivots, constants=constants, variances=variances, effects=effects
    )


def _eliminate_exactly(problem: Problem, root: Floats) -> Elimination:
    m = len(problem.error)
    basis = problem.products.copy()
    pivots = np.empty(m)
    slack = np.empty(m)
    eliminate_in_place(
        basis.hi, basis.lo, problem.error, problem.rounding, problem.skip, root, pivots, slack, np.empty((2, m))
    )
    return Elimination(basis, pivots, slack)


def _eliminate_in_float64(problem: Problem) -> Elimination | None:
    """If no column comes near being aliased."""
    from leastwise.core.diagonal_run import eliminated

    error = problem.error
    absent = problem.skip | (problem.products.hi.diagonal() == 0)
    work = problem.products.hi.copy()
    work[absent] = 0.0
    work[:, absent] = 0.0
    work[absent, absent] = 1.0
    try:
        basis, pivots = eliminated(work)
    except np.linalg.LinAlgError:
        return None
    sizes = np.abs(basis)
    if (np.sqrt(pivots) <= sizes @ (error + problem.rounding))[~absent].any():
        return None
    slack = 2 * (np.square(sizes, out=sizes) @ error**2)  # LAPACK's rounding is as large again
    return Elimination(DD.of(basis), np.where(absent, 0.0, pivots), slack)


@kernel
def eliminate_in_place(
    hi: Floats,
    lo: Floats,
    error: Floats,
    rounding: Floats,
    skip: Bools,
    root: Floats,
    pivots: Floats,
    slack: Floats,
    scratch: Floats,
) -> None:
    """G becomes T, in place. At step k, a later row holds T up to column k and what is left of G after it.

    Fills `pivots` and `slack`, and `root` unless it is empty.
    """
    m = len(error)
    row_hi = scratch[0]
    row_lo = scratch[1]
    for k in range(m):
        pivot_hi = hi[k, k]
        pivot_lo = lo[k, k]
        hi[k, k] = 1.0
        lo[k, k] = 0.0
        is_predictor = k < m - 1
        slack[k] = 0.0
        floor = 0.0  # the norm that errors alone could give this remainder
        for j in range(k + 1):
            row_hi[j] = hi[k, j]
            row_lo[j] = lo[k, j]
            slack[k] += (row_hi[j] * error[j]) ** 2
            floor += abs(row_hi[j]) * (error[j] + (rounding[j] if is_predictor else 0.0))

        # Only the lower triangle is held, so the rest of row k is in column k.
        for j in range(k + 1, m):
            row_hi[j] = hi[j, k]
            row_lo[j] = lo[j, k]
            hi[j, k] = 0.0
            lo[j, k] = 0.0
        if skip[k] or pivot_hi <= floor * floor:
            pivots[k] = 0.0
            continue
        pivots[k] = pivot_hi
        for i in range(k, len(root)):
            root[k, i] = row_hi[i] / math.sqrt(pivot_hi) if i > k else math.sqrt(pivot_hi)
        for i in range(k + 1, m):
            by_hi, by_lo = dd.divide(-row_hi[i], -row_lo[i], pivot_hi, pivot_lo)
            dd.add_multiple(hi[i], lo[i], by_hi, by_lo, row_hi, row_lo, i + 1)


@kernel
def read_out_into(
    hi: Floats,
    lo: Floats,
    pivots: Floats,
    origin: Floats,
    y_hi: Floats,
    y_lo: Floats,
    constants: Floats,
    variances: Floats,
    effects: Floats,
) -> None:
    """From T, d and y's row of G: constants = T[:, ONES] - T origin, effects = T G[y] / sqrt(d), and
    variances = diag(T' diag(1 / d) T) with `constants` for T's first column. The last three start as zeros."""
    for k in range(len(pivots)):
        constant_hi = hi[k, ONES]
        constant_lo = lo[k, ONES]
        effect_hi = 0.0
        effect_lo = 0.0
        for j in range(k + 1):  # compensated sums: one dependent addition a step
            product_hi, product_lo = dd.multiply(hi[k, j], lo[k, j], -origin[j], 0.0)
            constant_hi, rest = dd.two_sum(constant_hi, product_hi)
            constant_lo += rest + product_lo
            product_hi, product_lo = dd.multiply(hi[k, j], lo[k, j], y_hi[j], y_lo[j])
            effect_hi, rest = dd.two_sum(effect_hi, product_hi)
            effect_lo += rest + product_lo
        constants[k] = constant_hi + constant_lo
        if pivots[k] > 0.0 and k < len(pivots) - 1:
            inverse = 1.0 / pivots[k]
            effects[k] = (effect_hi + effect_lo) / math.sqrt(pivots[k])
            variances[ONES] += constants[k] * constants[k] * inverse
            for j in range(1, k + 1):
                variances[j] += hi[k, j] * hi[k, j] * inverse
