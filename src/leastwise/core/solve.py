"""From a summary to a factor that keeps its digits: estimate the error, and refine when it is too large.

To first order, an error of e_i e_j in G moves pivot k by slack[k] = sum_j (T[k, j] e_j)^2. The `doubt`,
sum(slack / d) over the predictors, then bounds the relative error of every variance, and coefficient j
moves by at most sqrt(variance_j * doubt * slack[y]).

Refining replaces each weak column, and y, by its remainder. That is formed from the rows in
double-double, so its products are known to 32 digits of its own small size.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE, Coordinates, Gram, Moments
from leastwise.core.jit import Bools, Floats, Ints, kernel
from leastwise.core.ldl import LDL, Elimination, Problem, eliminate, read_out
from leastwise.threads import one_blas_thread

TOLERANCE = 1e-10
_FORMING = 2.0**-100  # relative error of a combination of columns formed in double-double
Reread = Callable[[Coordinates, DD], DD]  # `cross_products`, added over all the rows


@dataclass(frozen=True, slots=True)
class Solution:
    """A factor with the estimated relative errors of its variances, its RSS and its worst coefficient."""

    ldl: LDL
    slack: Floats
    doubt: float
    rss_error: float
    coef_error: float

    @property
    def error(self) -> float:
        return max(self.doubt, self.rss_error, self.coef_error)


def pose(summary: Gram, moments: Moments, precision: Floats, intercept: bool, centred: bool) -> Problem:
    """`precision` is each column's machine epsilon. Only a free intercept allows a `centred` origin."""
    if not centred:
        summary = summary.moved(replace(summary.coordinates, origin=np.zeros(len(precision))))
    place, skip = summary.coordinates, np.zeros(len(precision), dtype=np.bool_)
    skip[0] = not intercept
    rounding = np.hypot(moments.mean, moments.sd) * place.scale
    rounding *= precision * math.sqrt(summary.products.hi[0, 0])
    return Problem(place, summary.products, summary.error, rounding, skip, summary.is_exact)


def solve(problem: Problem, tolerance: float = TOLERANCE) -> Solution:
    return _assess(problem, eliminate(problem), tolerance)


def doubt(problem: Problem, found: Elimination) -> float:
    """Infinite when a fast summary cannot tell an aliased column from a merely small remainder."""
    total, undecided = _doubt(found.pivots, found.slack, problem.skip)
    return math.inf if undecided and not problem.is_exact else total


def refine(problem: Problem, first: Solution, reread: Reread) -> Solution:
    """Read the rows once more, in O(n m k) for k weak columns, and accept the result."""
    return settled(*refined(problem, first, reread))


def refined(problem: Problem, first: Solution, reread: Reread) -> tuple[Solution, float]:
    """The solution before it is `settled`, and the error of forming y's remainder."""
    old = first.ldl
    weak = np.array([len(old.pivots) - 1])
    if problem.is_exact:
        weak = np.append(np.flatnonzero((first.slack[:-1] > 1e-16 * old.pivots[:-1]) & old.kept), weak)
    mix = old.basis[weak]
    forming = _FORMING * (np.abs(mix.hi) @ np.sqrt(problem.gram.hi.diagonal()))
    rebased = _rebase(problem, old, weak, reread(problem.coordinates, mix), forming)
    found = eliminate(rebased)
    if (lost := old.kept & (found.pivots[:-1] == 0)).any():
        # A remainder proved to be noise, and the later rows of `mix` lean on it: start again without it.
        problem = replace(problem, skip=problem.skip | np.append(lost, False))
        return refined(problem, solve(problem), reread)
    later = found.basis[weak[0] :]
    through_weak = later[:, weak] @ mix
    later.hi[:, weak] = later.lo[:, weak] = 0.0
    found.basis[weak[0] :] = later + through_weak
    for part, before in ((found.basis.hi, old.basis.hi), (found.basis.lo, old.basis.lo)):
        part[:-1][~old.kept] = before[:-1][~old.kept]
    total = _doubt(found.pivots, found.slack, problem.skip)[0]
    solution = Solution(read_out(problem, found), found.slack, total, rss_error(found), 0.0)
    return solution, float(forming[-1])


def settled(solution: Solution, forming: float = 0.0) -> Solution:
    """Accept a solution as final: a coefficient or an RSS within its error of zero is zero. Changes its factor."""
    factor = solution.ldl
    if math.isinf(solution.doubt):
        return solution
    moves = np.sqrt(factor.variances) * (math.sqrt(solution.doubt * solution.slack[-1]) + forming)
    zero = np.abs(factor.slopes()) <= moves
    if solution.doubt < TOLERANCE:
        factor.constants[-1] *= not zero[0]
        factor.basis.hi[-1, 1:-1][zero[1:]] = factor.basis.lo[-1, 1:-1][zero[1:]] = 0.0
    error = np.max(moves[~zero] / np.abs(factor.slopes()[~zero]), initial=0.0)
    return replace(solution, rss_error=solution.rss_error if factor.pivots[-1] else 0.0, coef_error=float(error))


def _rebase(problem: Problem, old: LDL, weak: Ints, products: DD, forming: Floats) -> Problem:
    m, gram = len(problem.error), problem.gram.copy()
    for k, column in enumerate(weak):
        gram[column, :column] = products[k, :column]
        gram[column + 1 :, column] = products[k, column + 1 : m]
    gram[np.ix_(weak, weak)] = products[:, m:].lower()
    error, rounding = problem.error.copy(), problem.rounding.copy()
    error[weak] = np.sqrt(EXACT_NOISE * gram.hi.diagonal()[weak]) + forming
    rounding[weak] = np.abs(old.basis.hi[weak]) @ problem.rounding
    return Problem(problem.coordinates, gram, error, rounding, np.append(~old.kept, False), problem.is_exact)


def rss_error(found: Elimination) -> float:
    slack, rss = float(found.slack[-1]), float(found.pivots[-1])
    return slack / rss if rss else math.inf if slack else 0.0


def _assess(problem: Problem, found: Elimination, tolerance: float) -> Solution:
    factor, total = read_out(problem, found), doubt(problem, found)
    slopes, slack = factor.slopes(), float(found.slack[-1])
    coef_error = math.sqrt(total * slack * _worst_ratio(factor.variances, slopes)) if slack else 0.0
    if coef_error > tolerance > total:
        coef_error = math.sqrt(slack * _worst_ratio(_reach(factor, problem.error), slopes))
    return Solution(factor, found.slack, total, rss_error(found), coef_error)


def _reach(factor: LDL, error: Floats) -> Floats:
    """The mean square move of each coefficient when random errors of size `error` meet (X'WX)^-1.

    The plain bound has every weak direction act at once, and overstates this by up to a factor of m.
    """
    basis, pivots = factor.basis.hi[:-1], np.where(factor.kept, factor.pivots[:-1], np.inf)
    probes = np.random.default_rng(0).standard_normal((len(error), 16)) * error[:, None]
    with one_blas_thread():
        pushed = basis @ probes / pivots[:, None]
        moves = (basis.T @ pushed)[:-1]
    moves[0] = factor.constants[:-1] @ pushed
    return np.asarray(np.square(moves).mean(axis=1))


@kernel
def _doubt(pivots: Floats, slack: Floats, skip: Bools) -> tuple[float, bool]:
    total, undecided = 0.0, False
    for k in range(len(pivots) - 1):
        if pivots[k] > 0.0:
            total += slack[k] / pivots[k]
        elif slack[k] > 0.0 and not skip[k]:
            undecided = True
    return total, undecided


@kernel
def _worst_ratio(squares: Floats, slopes: Floats) -> float:
    worst = 0.0
    for j in range(len(slopes)):
        if squares[j] > 0.0:
            worst = max(worst, squares[j] / (slopes[j] * slopes[j]))
    return worst
