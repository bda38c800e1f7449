"""The LDL' factorisation of a Gram, G = L diag(d) L', without pivoting (Golub and Van Loan, 2013, section 4.1).

It is held as the unit lower triangular T = L^-1, so that T G T' = diag(d), and takes O(m^3). Row k of T combines
columns 0..k into the remainder of column k, which is its residual on the earlier ones, and the pivot d[k] is that
remainder's squared norm. So the last row is minus the coefficients, d[-1] is the RSS, and over the other rows (X'WX)^-1
= T' diag(1/d) T. A column whose remainder could be rounding error is aliased: d[k] = 0.

The elimination is in double-double, but a wide Gram from the fast kernel is first tried in float64.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core import dd
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, Coordinates
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints, kernel
from leastwise.threads import one_blas_thread

_MOST_LEADING = 48  # columns before a diagonal block. Each of its rows solves a system of that size
_LEAST_SHARE = 0.5  # of the columns, for a diagonal block to be worth using
_SPLITTER = 2.0**20  # adding it rounds a number of unit size to so few bits that sums of them are exact

LAPACK_FROM = 200  # columns from which float64 is worth trying, when the Gram is no more accurate than that
_STEPS_AT_A_TIME = 16  # of a wide elimination, whose rows then stay in the second-level cache
_STRIP = 64  # rows of T that stay in that cache while they are read several times
_FLOAT64_ROOT_ERROR = 1e-10
NO_ROOT: Floats = np.empty((0, 0))


def float64_ldl(lower: Floats) -> tuple[Floats, Floats]:
    """T and d in float64, from G's lower triangle, which may be overwritten.

    Raises `LinAlgError` unless G is positive definite.
    """
    least = _LEAST_SHARE * len(lower)
    if np.count_nonzero(lower.diagonal(-1) == 0) + 1 >= least:  # a quick test, which dense columns fail
        run = longest_diagonal_block(lower)
        if run.stop - run.start >= least:
            return _by_block_elimination(run, lower)
    return _by_cholesky(lower)


def longest_diagonal_block(lower: Floats) -> slice:
    """The longest run of columns whose block of G is diagonal, among those that start early enough.

    It never holds the first column or the last.
    """
    m = len(lower)
    is_stored = lower != 0
    np.fill_diagonal(is_stored, val=False)
    is_stored[:, 0] = True
    last_stored = m - 1 - is_stored[:, ::-1].argmax(axis=1)
    last_stored[-1] = m
    starts = range(1, min(_MOST_LEADING + 1, m))
    runs = [slice(start, start + int((last_stored[start:] >= start).argmax())) for start in starts]
    return max(runs, key=lambda run: run.stop - run.start)


def _by_cholesky(lower: Floats) -> tuple[Floats, Floats]:
    """T and d by LAPACK's Cholesky factorisation G = R'R: T = diag(R) inv(R)' and d = diag(R)^2."""
    from scipy.linalg import lapack

    upper, failed = lapack.dpotrf(lower.T, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError
    roots = upper.diagonal().copy()
    basis = lapack.dtrtri(upper, overwrite_c=True)[0].T
    basis *= roots[:, None]
    np.fill_diagonal(basis, 1.0)
    return basis, roots**2


def _by_block_elimination(run: slice, lower: Floats) -> tuple[Floats, Floats]:
    """T and d by block elimination, in O(m^2) where most of G is the dummies of one factor. T overwrites G.

    Those dummies are a `run` of columns whose block of G is diagonal. With n[j] on that diagonal and c[j] the products
    of dummy j with the few leading columns, row k of the run is

        S = G[lead, lead] - sum(c[j] c[j]' / n[j] for j < k),    T[k, lead] = -S^-1 c[k],
        T[k, j] = -T[k, lead] c[j] / n[j],                       d[k] = n[k] + T[k, lead] c[k].

    The later rows come from the Cholesky factor of the Schur complement of the run's block.
    """
    lead = slice(0, run.start)
    later = slice(run.stop, len(lower))
    others = np.r_[lead, later]
    counts = lower.diagonal()[run].copy()
    if not (counts > 0).all():
        raise np.linalg.LinAlgError
    sums = np.hstack([lower[run, lead], lower[later, run].T])
    means = sums / counts[:, None]
    of_lead = lower[lead, lead].copy()
    on_lead = _on_leading_columns(of_lead, sums[:, lead], means[:, lead])
    of_others, other_pivots = _by_cholesky(lower[np.ix_(others, others)] - sums.T @ means)

    basis = lower
    pivots = np.empty(len(lower))
    basis[lead, lead], pivots[lead] = _by_cholesky(of_lead)
    basis[run, lead] = on_lead
    np.matmul(-on_lead, means[:, lead].T, out=basis[run, run])
    for row in range(run.start, run.stop):
        basis[row, row:] = 0.0
    pivots[run] = counts + np.vecdot(on_lead, sums[:, lead])
    basis[later, others] = of_others[run.start :]
    basis[later, run] = of_others[run.start :] @ -means.T
    pivots[later] = other_pivots[run.start :]
    np.fill_diagonal(basis, 1.0)
    if not (pivots > 0).all():
        raise np.linalg.LinAlgError
    return basis, pivots


def _on_leading_columns(of_lead: Floats, sums: Floats, means: Floats) -> Floats:
    """T[run, lead]. The columns are brought to unit size, so that each S is rounded only at the end."""
    sizes = np.ldexp(1.0, np.frexp(np.sqrt(of_lead.diagonal()))[1])
    sums = sums / sizes
    terms = np.zeros((len(sums), *of_lead.shape))
    np.multiply(sums[:-1, :, None], (means / sizes)[:-1, None, :], out=terms[1:])
    leading = terms + _SPLITTER
    leading -= _SPLITTER
    terms -= leading
    left = (of_lead + np.tril(of_lead, -1).T) / sizes / sizes[:, None] - leading.cumsum(axis=0, out=leading)
    left -= terms.cumsum(axis=0, out=terms)
    on_lead: Floats = np.linalg.solve(left, -sums[:, :, None])[:, :, 0] / sizes
    return on_lead


@dataclass(frozen=True, slots=True, kw_only=True)
class NormalEquations:
    """The normal equations, as the Gram of [1 X y] that is to be factored.

    `products` and `error` are as in a Gram. The columns to `skip` get no coefficient. `rounding[j]` is the norm that
    rounding of the input could add to column j.
    """

    coordinates: Coordinates
    products: DD
    error: Floats
    rounding: Floats
    skip: Bools
    is_exact: bool

    @property
    def suits_float64(self) -> bool:
        """Whether they are wide enough for LAPACK to pay, and no more accurate than its arithmetic."""
        return len(self.error) >= LAPACK_FROM and not self.is_exact

    def reordered(self, order: Ints) -> NormalEquations:
        """The equations with their columns permuted, for elimination in that `order`. `coordinates` keep the old."""
        return NormalEquations(
            coordinates=self.coordinates,
            products=self.products.symmetrised()[np.ix_(order, order)].lower(),
            error=self.error[order],
            rounding=self.rounding[order],
            skip=self.skip[order],
            is_exact=self.is_exact,
        )


@dataclass(frozen=True, slots=True)
class Elimination:
    """T and d, and the `pivot_error`, by which the Gram's error could move each d[k]."""

    basis: DD
    pivots: Floats
    pivot_error: Floats


@dataclass(frozen=True, slots=True, kw_only=True)
class LDL:
    """A factored Gram, from which coefficients and variances are read. All of it is in `coordinates`.

    `basis` is T and `pivots` is d. `constants` is T[:, ONES] as it would be about the origin 0, where the user's
    intercept lives. `variances` is the diagonal of (X'WX)^-1 there. `whitened_coef[k]` is y's component along remainder
    k, scaled to unit length.
    """

    coordinates: Coordinates
    basis: DD
    pivots: Floats
    constants: Floats
    variances: Floats
    whitened_coef: Floats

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
        """The factors that turn scaled coefficients into the user's."""
        return self.coordinates.scale[PREDICTORS] / float(self.coordinates.scale[RESPONSE])

    def whitener(self) -> DD:
        """U = diag(d)^-1/2 T, (rank, m - 1), such that the columns of z @ U.T are orthonormal under the weights."""
        kept = np.flatnonzero(self.kept)
        return self.basis[kept, PREDICTORS] * (1 / np.sqrt(self.pivots[kept, None]))

    def loadings(self) -> DD:
        """U about the origin 0: the scaled coefficients are loadings.T @ whitened_coef[kept]."""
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


def eliminate(problem: NormalEquations) -> Elimination:
    """Find T and d: in float64 for a wide Gram from the fast kernel, if that succeeds, and else in double-double."""
    if problem.suits_float64:
        with one_blas_thread():  # LAPACK's bits depend on its thread count
            elimination = _eliminate_in_float64(problem)
        if elimination:
            return elimination
    return _eliminate_exactly(problem, NO_ROOT)


def square_root(problem: NormalEquations) -> tuple[Floats, Elimination]:
    """The upper Cholesky factor R, with R'R = G, and the elimination. An aliased column's row of R is zero.

    Each entry is right to float64, unless G is no more accurate than that and LAPACK keeps 10 digits of each pivot.
    """
    if problem.suits_float64:
        with one_blas_thread():
            elimination = _eliminate_in_float64(problem)
            if elimination and _sum_of_errors(elimination) <= _FLOAT64_ROOT_ERROR:
                root = np.asarray(np.linalg.cholesky(_without_absent(problem)[0]).T, dtype=np.float64)
                root[elimination.pivots == 0] = 0.0
                return root, elimination
    root = np.zeros(problem.products.hi.shape)
    return root, _eliminate_exactly(problem, root)


def _sum_of_errors(elimination: Elimination) -> float:
    kept = elimination.pivots > 0
    return float((elimination.pivot_error[kept] / elimination.pivots[kept]).sum())


def read_out(problem: NormalEquations, elimination: Elimination) -> LDL:
    """The `LDL` of an elimination, which adds the constants, variances and whitened coefficients in O(m^2)."""
    coordinates = problem.coordinates
    basis = elimination.basis
    pivots = elimination.pivots
    origin = coordinates.origin * coordinates.scale
    products = problem.products
    m = len(pivots)
    constants = np.zeros(m)
    variances = np.zeros(m - 1)
    whitened_coef = np.zeros(m - 1)
    y_hi = products.hi[RESPONSE]
    y_lo = products.lo[RESPONSE]
    read_out_into(basis.hi, basis.lo, pivots, origin, y_hi, y_lo, constants, variances, whitened_coef)
    return LDL(
        coordinates=coordinates,
        basis=basis,
        pivots=pivots,
        constants=constants,
        variances=variances,
        whitened_coef=whitened_coef,
    )


def _eliminate_exactly(problem: NormalEquations, root: Floats) -> Elimination:
    m = len(problem.error)
    basis = problem.products.copy()
    pivots = np.empty(m)
    pivot_error = np.empty(m)
    scratch = np.empty((4, _STEPS_AT_A_TIME if m >= LAPACK_FROM else 1, m))
    eliminate_in_place(
        basis.hi, basis.lo, problem.error, problem.rounding, problem.skip, root, pivots, pivot_error, scratch
    )
    return Elimination(basis, pivots, pivot_error)


def _without_absent(problem: NormalEquations) -> tuple[Floats, Bools]:
    """A copy of G in float64, with the identity in place of the columns that are skipped or zero; and those."""
    absent = problem.skip | (problem.products.hi.diagonal() == 0)
    columns = np.flatnonzero(absent)
    work = problem.products.hi.copy()
    work[columns] = 0.0
    work[:, columns] = 0.0
    work[columns, columns] = 1.0
    return work, absent


def _eliminate_in_float64(problem: NormalEquations) -> Elimination | None:
    """The elimination by LAPACK, or None if any column comes near being aliased."""
    error = problem.error
    work, absent = _without_absent(problem)
    try:
        basis, pivots = float64_ldl(work)
    except np.linalg.LinAlgError:
        return None
    floors, pivot_error = np.empty((2, len(error)))
    for start in range(0, len(error), _STRIP):
        rows = slice(start, start + _STRIP)
        sizes = np.abs(basis[rows, : rows.stop])
        floors[rows] = sizes @ (error + problem.rounding)[: rows.stop]
        pivot_error[rows] = np.square(sizes, out=sizes) @ np.square(error[: rows.stop])
    if (np.sqrt(pivots) <= floors)[~absent].any():
        return None
    pivot_error *= 2  # LAPACK's rounding is as large again
    return Elimination(DD.of(basis), np.where(absent, 0.0, pivots), pivot_error)


@kernel
def eliminate_in_place(
    hi: Floats,
    lo: Floats,
    error: Floats,
    rounding: Floats,
    skip: Bools,
    root: Floats,
    pivots: Floats,
    pivot_error: Floats,
    scratch: Floats,
) -> None:
    """Overwrite G with T, by symmetric Gaussian elimination in double-double.

    At step k, a later row holds T up to column k and the Schur complement after it. Fills `pivots` and `pivot_error`,
    and the Cholesky factor `root` unless it is empty. `scratch` is (4, steps, m): the later rows are updated for that
    many steps at a time, so that each is fetched from memory once for them all.
    """
    m = len(error)
    rows_hi, rows_lo, by_hi, by_lo = scratch[0], scratch[1], scratch[2], scratch[3]
    pending = 0
    for k in range(m):
        row_hi = rows_hi[pending]
        row_lo = rows_lo[pending]
        # Only the lower triangle is held, so the rest of row k is in column k.
        for j in range(m):
            at = (max(j, k), min(j, k))
            row_hi[j] = hi[at]
            row_lo[j] = lo[at]
            hi[at] = 0.0
            lo[at] = 0.0
        for step in range(pending):
            dd.add_multiple(row_hi, row_lo, by_hi[step, k], by_lo[step, k], rows_hi[step], rows_lo[step], m)
            rows_hi[step, k] = 0.0
            rows_lo[step, k] = 0.0
        pivot_hi = row_hi[k]
        pivot_lo = row_lo[k]
        row_hi[k] = 1.0
        row_lo[k] = 0.0
        pivot_error[k] = 0.0
        floor = 0.0  # the norm that errors alone could give this remainder
        for j in range(k + 1):
            hi[k, j] = row_hi[j]
            lo[k, j] = row_lo[j]
            pivot_error[k] += (row_hi[j] * error[j]) ** 2
            floor += abs(row_hi[j]) * (error[j] + (rounding[j] if k < m - 1 else 0.0))
        pivots[k] = 0.0 if skip[k] or pivot_hi <= floor * floor else pivot_hi
        if not pivots[k]:
            continue
        for i in range(k, len(root)):
            root[k, i] = row_hi[i] / math.sqrt(pivot_hi) if i > k else math.sqrt(pivot_hi)
        for i in range(k + 1, m):
            by_hi[pending, i], by_lo[pending, i] = dd.divide(-row_hi[i], -row_lo[i], pivot_hi, pivot_lo)
        pending += 1
        if pending == len(rows_hi):
            for i in range(k + 1, m):
                for step in range(pending):
                    dd.add_multiple(hi[i], lo[i], by_hi[step, i], by_lo[step, i], rows_hi[step], rows_lo[step], i + 1)
            pending = 0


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
    whitened_coef: Floats,
) -> None:
    """Fill the last three arrays, which start as zeros, from T, d and y's row of G.

    constants = T[:, ONES] - T origin, whitened_coef = T G[y] / sqrt(d), and variances = diag(T' diag(1 / d) T) with
    `constants` for T's first column.
    """
    for k in range(len(pivots)):
        constant_hi = hi[k, ONES]
        constant_lo = lo[k, ONES]
        along_hi = 0.0
        along_lo = 0.0
        for j in range(k + 1):  # compensated sums: one dependent addition a step
            product_hi, product_lo = dd.multiply(hi[k, j], lo[k, j], -origin[j], 0.0)
            constant_hi, rest = dd.two_sum(constant_hi, product_hi)
            constant_lo += rest + product_lo
            product_hi, product_lo = dd.multiply(hi[k, j], lo[k, j], y_hi[j], y_lo[j])
            along_hi, rest = dd.two_sum(along_hi, product_hi)
            along_lo += rest + product_lo
        constants[k] = constant_hi + constant_lo
        if pivots[k] > 0.0 and k < len(pivots) - 1:
            inverse = 1.0 / pivots[k]
            whitened_coef[k] = (along_hi + along_lo) / math.sqrt(pivots[k])
            variances[ONES] += constants[k] * constants[k] * inverse
            for j in range(1, k + 1):
                variances[j] += hi[k, j] * hi[k, j] * inverse
