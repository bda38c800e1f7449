"""Factor a summary: T G T' = diag(d), with T unit lower triangular. O(m^3).

Row k of T combines columns 0..k into what is left of column k after the earlier ones, and d[k] is the
squared norm of that remainder. So the last row is minus the coefficients, d[-1] is the RSS, and
(X'WX)^-1 = T' diag(1/d) T. A column whose remainder could be rounding error is aliased: d[k] = 0.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core import dd
from leastwise.core.dd import DD
from leastwise.core.gram import Coordinates
from leastwise.core.jit import Bools, Floats, Ints, kernel
from leastwise.threads import one_blas_thread

_LAPACK_FROM = 200  # columns from which float64 is worth trying, when the summary holds no more than that
_NO_ROOT: Floats = np.empty((0, 0))


@dataclass(frozen=True, slots=True)
class Problem:
    """What is factored. `rounding[j]` is the norm that rounding of the input could add to column j."""

    coordinates: Coordinates
    gram: DD
    error: Floats
    rounding: Floats
    skip: Bools
    is_exact: bool

    def reordered(self, order: Ints) -> Problem:
        """For elimination in another order; `coordinates` keep the old one."""
        gram = self.gram.symmetrised()[np.ix_(order, order)].lower()
        return Problem(self.coordinates, gram, self.error[order], self.rounding[order], self.skip[order], self.is_exact)


@dataclass(frozen=True, slots=True)
class Elimination:
    """T and d, and by how much the summary's own error could move each d[k]."""

    basis: DD
    pivots: Floats
    slack: Floats


@dataclass(frozen=True, slots=True)
class LDL:
    """An elimination, read out for use. All of it is in `coordinates`.

    `constants` is T[:, 0] as it would be about the origin 0, where the user's intercept lives.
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
        return self.pivots[:-1] > 0

    def slopes(self) -> Floats:
        """The coefficients of [1 X] about the origin 0, still scaled."""
        slopes: Floats = 0.0 - self.basis.hi[-1, :-1]
        slopes[0] = 0.0 - self.constants[-1]
        return slopes

    def units(self) -> Floats:
        """What turns scaled coefficients into the user's."""
        return self.coordinates.scale[:-1] / float(self.coordinates.scale[-1])

    def whitener(self) -> DD:
        """U, (rank, m - 1), such that the columns of z @ U.T are orthonormal under the weights."""
        kept = np.flatnonzero(self.kept)
        return self.basis[kept, :-1] * (1 / np.sqrt(self.pivots[kept, None]))

    def loadings(self) -> DD:
        """U about the origin 0: the scaled coefficients are loadings.T @ effects[kept]."""
        rows = self.whitener()
        rows[:, :1] = rows[:, :1] - rows @ DD.of((self.coordinates.origin * self.coordinates.scale)[:-1, None])
        return rows

    def exact_slopes(self) -> DD:
        """`slopes` in double-double."""
        slopes = -self.basis[-1, :-1]
        if self.constants[-1]:
            shift = self.basis[-1:] @ DD.of((self.coordinates.origin * self.coordinates.scale)[:, None])
            slopes[:1] = slopes[:1] + shift[0]
        else:
            slopes[0] = DD.of(0.0)
        return slopes


def eliminate(problem: Problem) -> Elimination:
    m = len(problem.error)
    if m >= _LAPACK_FROM and not problem.is_exact:
        with one_blas_thread():  # LAPACK's bits depend on its thread count
            if found := _eliminate_in_float64(problem):
                return found
    return _eliminate_exactly(problem, _NO_ROOT)


def square_root(problem: Problem) -> tuple[Floats, Elimination]:
    """Upper triangular R with R'R = G, each entry right to float64; an aliased column's row is zero."""
    root = np.zeros(problem.gram.hi.shape)
    return root, _eliminate_exactly(problem, root)


def read_out(problem: Problem, found: Elimination) -> LDL:
    place, out = problem.coordinates, np.zeros((3, len(found.pivots)))
    basis, gram = found.basis, problem.gram
    _read_out(basis.hi, basis.lo, found.pivots, place.origin * place.scale, gram.hi[-1], gram.lo[-1], out)
    return LDL(place, basis, found.pivots, out[0], out[1, :-1], out[2, :-1])


def _eliminate_exactly(problem: Problem, root: Floats) -> Elimination:
    basis, out = problem.gram.copy(), np.empty((4, len(problem.error)))
    _eliminate(basis.hi, basis.lo, problem.error, problem.rounding, problem.skip, root, out)
    return Elimination(basis, out[0], out[1])


def _eliminate_in_float64(problem: Problem) -> Elimination | None:
    """By LAPACK, if no column comes near being aliased."""
    from scipy.linalg import lapack

    diagonal, error = problem.gram.hi.diagonal(), problem.error
    absent, work = problem.skip | (diagonal == 0), problem.gram.hi.copy()
    work[absent] = work[:, absent] = 0.0
    work[absent, absent] = 1.0
    upper, failed = lapack.dpotrf(work.T, overwrite_a=True)
    if failed:
        return None
    roots = upper.diagonal().copy()
    basis = lapack.dtrtri(upper, overwrite_c=True)[0].T
    basis *= roots[:, None]
    np.fill_diagonal(basis, 1.0)
    sizes = np.abs(basis)
    if (roots <= sizes @ (error + problem.rounding))[~absent].any():
        return None
    slack = 2 * (np.square(sizes, out=sizes) @ error**2)  # LAPACK's rounding is as large again
    return Elimination(DD.of(basis), np.where(absent, 0.0, roots**2), slack)


@kernel
def _eliminate(hi: Floats, lo: Floats, error: Floats, rounding: Floats, skip: Bools, root: Floats, out: Floats) -> None:
    """In place. At step k, a later row holds T up to column k and what is left of G after it."""
    m, pivots, slack, vh, vl = len(error), out[0], out[1], out[2], out[3]
    for k in range(m):
        dh, dl = hi[k, k], lo[k, k]
        hi[k, k], lo[k, k] = 1.0, 0.0
        floor = slack[k] = 0.0
        for j in range(m):
            vh[j], vl[j] = (hi[k, j], lo[k, j]) if j <= k else (hi[j, k], lo[j, k])
            if j > k:
                hi[j, k] = lo[j, k] = 0.0
            else:
                slack[k] += (vh[j] * error[j]) ** 2
                floor += abs(vh[j]) * (error[j] + (rounding[j] if k < m - 1 else 0.0))
        pivots[k] = 0.0 if skip[k] or dh <= floor * floor else dh
        if pivots[k] == 0.0:
            continue
        for i in range(k, len(root)):
            root[k, i] = vh[i] / math.sqrt(dh) if i > k else math.sqrt(dh)
        for i in range(k + 1, m):
            fh, fl = dd.divide(-vh[i], -vl[i], dh, dl)
            dd.add_multiple(hi[i], lo[i], fh, fl, vh, vl, i + 1)


@kernel
def _read_out(hi: Floats, lo: Floats, pivots: Floats, origin: Floats, yh: Floats, yl: Floats, out: Floats) -> None:
    for k in range(len(pivots)):
        ch, cl, eh, el = hi[k, 0], lo[k, 0], 0.0, 0.0
        for j in range(k + 1):  # compensated sums: one dependent addition a step
            ph, pl = dd.multiply(hi[k, j], lo[k, j], -origin[j], 0.0)
            ch, rest = dd.two_sum(ch, ph)
            cl += rest + pl
            ph, pl = dd.multiply(hi[k, j], lo[k, j], yh[j], yl[j])
            eh, rest = dd.two_sum(eh, ph)
            el += rest + pl
        out[0, k] = ch + cl
        if pivots[k] > 0.0 and k < len(pivots) - 1:
            inverse = 1.0 / pivots[k]
            out[2, k] = (eh + el) / math.sqrt(pivots[k])
            out[1, 0] += out[0, k] * out[0, k] * inverse
            for j in range(1, k + 1):
                out[1, j] += hi[k, j] * hi[k, j] * inverse
