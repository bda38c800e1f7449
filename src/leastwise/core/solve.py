"""Solve the normal equations, estimate the error, and apply iterative refinement when it is too large.

To first order, an error of e_i e_j in G moves pivot k by pivot_error[k] = sum_j (T[k, j] e_j)^2. The
`variance_error_bound`, sum(pivot_error / d) over the predictors, then bounds the relative error of every variance, and
coefficient j moves by at most sqrt(variance_j * variance_error_bound * pivot_error[y]).

Refinement replaces y, and each weak (nearly aliased) column, by its remainder, and factors again. A remainder is formed
from the rows in double-double, so its products are known to 32 digits of its own small size. For y alone this is one
step of iterative refinement with residuals in extended precision (Björck, 1996).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, SLOPES, X_COLUMNS, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE, Gram, Moments
from leastwise.core.jit import Bools, Floats, Ints, helper, kernel
from leastwise.core.ldl import LDL, Elimination, NormalEquations, eliminate, read_out
from leastwise.threads import one_blas_thread

TOLERANCE = 1e-10
COMBINATION_NOISE = 2.0**-100  # relative error of a combination of columns formed in double-double
_WEAK = 1e-16  # a pivot whose relative error is over this has a remainder worth forming from the rows
_PROBES = 16  # random errors that `coef_sensitivity` tries
Reread = Callable[[Coordinates, DD], DD]  # `cross_products`, added over all the rows


@dataclass(frozen=True, slots=True, kw_only=True)
class Solution:
    """A factor with the estimated relative errors of its variances, its RSS and its worst coefficient."""

    ldl: LDL
    pivot_error: Floats
    variance_error_bound: float
    rss_error: float
    coef_error: float

    @property
    def error(self) -> float:
        """The largest of the three relative errors."""
        return max(self.variance_error_bound, self.rss_error, self.coef_error)


def normal_equations(
    gram: Gram, moments: Moments, epsilons: Floats, *, intercept: bool, centred: bool
) -> NormalEquations:
    """The normal equations of a Gram.

    `epsilons` is each column's relative rounding error. Only an unpenalised intercept allows a `centred` origin.
    """
    m = len(epsilons)
    if not centred:
        gram = gram.moved(replace(gram.coordinates, origin=np.zeros(m)))
    skip = np.zeros(m, dtype=np.bool_)
    skip[ONES] = not intercept
    rounding = np.hypot(moments.mean, moments.sd) * gram.coordinates.scale
    rounding *= epsilons * math.sqrt(gram.products.hi[ONES, ONES])
    return NormalEquations(
        coordinates=gram.coordinates,
        products=gram.products,
        error=gram.error,
        rounding=rounding,
        skip=skip,
        is_exact=gram.is_exact,
    )


def solve(problem: NormalEquations, tolerance: float = TOLERANCE) -> Solution:
    """Factor the normal equations, and estimate the errors.

    Where the plain bound on the coefficients' error misses `tolerance`, a sharper and dearer estimate is made.
    """
    elimination = eliminate(problem)
    factor = read_out(problem, elimination)
    variance_error = variance_error_bound(problem, elimination)
    slopes = factor.slopes()
    y_error = float(elimination.pivot_error[RESPONSE])
    coef_error = math.sqrt(variance_error * y_error * _worst_ratio(factor.variances, slopes)) if y_error else 0.0
    if coef_error > tolerance > variance_error:
        coef_error = math.sqrt(y_error * _worst_ratio(coef_sensitivity(factor, problem.error), slopes))
    return Solution(
        ldl=factor,
        pivot_error=elimination.pivot_error,
        variance_error_bound=variance_error,
        rss_error=rss_error(elimination),
        coef_error=coef_error,
    )


def variance_error_bound(problem: NormalEquations, elimination: Elimination) -> float:
    """A first-order bound on the relative error of every variance.

    It is infinite when a fast Gram cannot tell an aliased column from a merely small remainder.
    """
    total, is_undecided = _sum_pivot_errors(elimination.pivots, elimination.pivot_error, problem.skip)
    return math.inf if is_undecided and not problem.is_exact else total


def rss_error(elimination: Elimination) -> float:
    """The estimated relative error of the RSS."""
    return _relative_error(float(elimination.pivot_error[RESPONSE]), float(elimination.pivots[RESPONSE]))


def variance_error_bounds(pivots: Floats, pivot_error: Floats) -> Floats:
    """The `variance_error_bound` of each of k exact Grams, from their (k, m) pivots and those pivots' errors."""
    bounds = np.empty(len(pivots))
    _fill_variance_errors(pivots, pivot_error, np.zeros(pivots.shape[1], np.bool_), bounds)
    return bounds


def relative_errors(rss: Floats, rss_error: Floats, coef: Floats, squared_error: Floats) -> tuple[Floats, Floats]:
    """For each of k models, the relative errors of its RSS and of its worst coefficient, as in a `Solution`.

    The errors given are absolute. `coef` and its `squared_error` are (k, m - 1).
    """
    of_rss, of_coef = np.empty((2, len(rss)))
    _fill_relative_errors(rss, rss_error, coef, squared_error, of_rss, of_coef)
    return of_rss, of_coef


def refine(problem: NormalEquations, first: Solution, reread: Reread) -> Solution:
    """Refine a solution by one more pass, in O(n m k) for k weak columns, and finalise it."""
    return finalised(*refinement_step(problem, first, reread))


def from_products(problem: NormalEquations) -> Reread:
    """A `Reread` that uses the Gram and not the rows, for one that `has_spare_digits` and gives the RSS well."""

    def reread(_: Coordinates, combinations: DD) -> DD:
        with_columns = combinations.times_symmetric(problem.products)
        return DD.hstack([with_columns, with_columns @ combinations.T])

    return reread


def refinement_step(problem: NormalEquations, first: Solution, reread: Reread) -> tuple[Solution, float]:
    """The refined solution before it is `finalised`, and the norm of the error in forming y's remainder."""
    old = first.ldl
    weak = _weak_columns(problem, first)
    combinations = old.basis[weak]
    remainder_error = COMBINATION_NOISE * (np.abs(combinations.hi) @ np.sqrt(problem.products.hi.diagonal()))
    of_remainders = reread(problem.coordinates, combinations)
    if problem.suits_float64:
        elimination = _with_new_response(problem, first, of_remainders[0], float(remainder_error[0]))
        return _refined_solution(problem, elimination), float(remainder_error[RESPONSE])
    elimination = eliminate(_rebased(problem, old, weak, of_remainders, remainder_error))
    is_lost = old.kept & (elimination.pivots[PREDICTORS] == 0)
    if is_lost.any():
        # A remainder proved to be noise, and the later `combinations` use it: start again without it.
        problem = replace(problem, skip=problem.skip | np.append(is_lost, values=False))
        return refinement_step(problem, solve(problem), reread)
    _put_in_original_columns(elimination.basis, old, weak)
    return _refined_solution(problem, elimination), float(remainder_error[RESPONSE])


def _refined_solution(problem: NormalEquations, elimination: Elimination) -> Solution:
    return Solution(
        ldl=read_out(problem, elimination),
        pivot_error=elimination.pivot_error,
        variance_error_bound=_sum_pivot_errors(elimination.pivots, elimination.pivot_error, problem.skip)[0],
        rss_error=rss_error(elimination),
        coef_error=0.0,
    )


def _with_new_response(problem: NormalEquations, first: Solution, products: DD, remainder_error: float) -> Elimination:
    """The elimination with y replaced by its remainder r, in O(m^2), since only the last row of T changes.

    `products` are those of r with [1 X y r]. With g = [1 X]'Wr, that row moves by -T' diag(1/d) T g.
    """
    old = first.ldl
    basis = old.basis.hi[PREDICTORS, PREDICTORS]
    with one_blas_thread():
        along = basis @ products.hi[: len(basis)]
        multiples = along / np.where(old.kept, old.pivots[PREDICTORS], np.inf)
        step = np.append(-multiples @ basis, 0.0)
    squares = float(products.hi[-1])
    y_error = math.sqrt(EXACT_NOISE * squares) + remainder_error
    rss = squares - float(along @ multiples)
    floor = float(np.abs(step) @ problem.error) + y_error
    pivot_error = 2 * (float(np.square(step) @ np.square(problem.error)) + y_error**2)
    refined = old.basis.copy()
    refined[RESPONSE] = refined[RESPONSE] + step
    return Elimination(
        refined,
        np.append(old.pivots[PREDICTORS], rss if rss > floor * floor else 0.0),
        np.append(first.pivot_error[PREDICTORS], pivot_error),
    )


def finalised(solution: Solution, remainder_error: float = 0.0) -> Solution:
    """The solution as final: a coefficient or an RSS within its error of zero is zero."""
    if math.isinf(solution.variance_error_bound):
        return solution
    factor = solution.ldl
    sizes = np.abs(factor.slopes())
    errors = np.sqrt(factor.variances) * (
        math.sqrt(solution.variance_error_bound * solution.pivot_error[RESPONSE]) + remainder_error
    )
    is_zero = sizes <= errors
    if solution.variance_error_bound < TOLERANCE and is_zero.any():
        factor = _with_zeros(factor, is_zero)
    return replace(
        solution,
        ldl=factor,
        rss_error=solution.rss_error if factor.pivots[RESPONSE] else 0.0,
        coef_error=float(np.max(errors[~is_zero] / sizes[~is_zero], initial=0.0)),
    )


def _with_zeros(factor: LDL, is_zero: Bools) -> LDL:
    """A copy in which these coefficients of [1 X] are zero."""
    constants = factor.constants.copy()
    if is_zero[ONES]:
        constants[RESPONSE] *= 0.0
    basis = factor.basis.copy()
    for part in (basis.hi, basis.lo):
        part[RESPONSE, X_COLUMNS][is_zero[SLOPES]] = 0.0
    return replace(factor, basis=basis, constants=constants)


def _weak_columns(problem: NormalEquations, first: Solution) -> Ints:
    """The columns to refine, with y always last. A fast Gram's products are too rough to refine any but y."""
    y = len(problem.error) - 1
    if not problem.is_exact:
        return np.array([y])
    is_weak = (first.pivot_error[PREDICTORS] > _WEAK * first.ldl.pivots[PREDICTORS]) & first.ldl.kept
    return np.append(np.flatnonzero(is_weak), y)


def _rebased(
    problem: NormalEquations, old: LDL, weak: Ints, of_remainders: DD, remainder_error: Floats
) -> NormalEquations:
    """The equations with each weak column replaced by its remainder.

    `of_remainders` is the remainders' `cross_products`, (k, m + k).
    """
    m = len(problem.error)
    products = problem.products.copy()
    for k, column in enumerate(weak):
        products[column, :column] = of_remainders[k, :column]
        products[column + 1 :, column] = of_remainders[k, column + 1 : m]
    products[np.ix_(weak, weak)] = of_remainders[:, m:].lower()
    error = problem.error.copy()
    error[weak] = np.sqrt(EXACT_NOISE * products.hi.diagonal()[weak]) + remainder_error
    rounding = problem.rounding.copy()
    rounding[weak] = np.abs(old.basis.hi[weak]) @ problem.rounding
    return replace(problem, products=products, error=error, rounding=rounding, skip=np.append(~old.kept, values=False))


def _put_in_original_columns(basis: DD, old: LDL, weak: Ints) -> None:
    """Rewrite T of the rebased equations, which combines the `old` remainders, over the original columns, in place."""
    later = basis[weak[0] :]
    through_weak = later[:, weak] @ old.basis[weak]
    later.hi[:, weak] = 0.0
    later.lo[:, weak] = 0.0
    basis[weak[0] :] = later + through_weak
    aliased = np.flatnonzero(~old.kept)
    basis[aliased] = old.basis[aliased]


def coef_sensitivity(factor: LDL, error: Floats) -> Floats:
    """A Monte Carlo estimate of each coefficient's mean square change, (X'WX)^-1 e, for random e of size `error`.

    The plain bound has every weak direction act at once, and overstates this by up to a factor of m.
    """
    basis = factor.basis.hi[PREDICTORS]
    pivots = np.where(factor.kept, factor.pivots[PREDICTORS], np.inf)
    probes = np.random.default_rng(0).standard_normal((len(error), _PROBES)) * error[:, None]
    with one_blas_thread():
        half_solved = basis @ probes / pivots[:, None]
        changes = (basis.T @ half_solved)[PREDICTORS]
    changes[ONES] = factor.constants[PREDICTORS] @ half_solved
    return np.asarray(np.square(changes).mean(axis=1))


@kernel
def _sum_pivot_errors(pivots: Floats, pivot_error: Floats, skip: Bools) -> tuple[float, bool]:
    """sum(pivot_error / d) over the kept predictors, and whether any other was aliased within the Gram's error."""
    total = 0.0
    is_undecided = False
    for k in range(len(pivots) - 1):
        if pivots[k] > 0.0:
            total += pivot_error[k] / pivots[k]
        elif pivot_error[k] > 0.0 and not skip[k]:
            is_undecided = True
    return total, is_undecided


@kernel
def _worst_ratio(squares: Floats, slopes: Floats) -> float:
    """max(squares / slopes^2)."""
    worst = 0.0
    for j in range(len(slopes)):
        if squares[j] > 0.0:
            worst = max(worst, squares[j] / (slopes[j] * slopes[j]))
    return worst


@helper
def _relative_error(error: float, rss: float) -> float:
    if rss > 0.0:
        return error / rss
    return math.inf if error else 0.0


@kernel
def _fill_variance_errors(pivots: Floats, pivot_error: Floats, skip: Bools, bounds: Floats) -> None:
    for k in range(len(bounds)):
        bounds[k] = _sum_pivot_errors(pivots[k], pivot_error[k], skip)[0]


@kernel
def _fill_relative_errors(
    rss: Floats, rss_error: Floats, coef: Floats, squared_error: Floats, of_rss: Floats, of_coef: Floats
) -> None:
    for k in range(len(rss)):
        of_rss[k] = _relative_error(rss_error[k], rss[k])
        of_coef[k] = math.sqrt(_worst_ratio(squared_error[k], coef[k]))
