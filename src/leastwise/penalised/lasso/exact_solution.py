"""The reported fit: solve in double-double on the float64 solution's active set, and check the KKT conditions.

With signs s on the active columns, (X'WX + diag(l2)) b = X'Wy - l1 * s. That is least squares on a Gram whose diagonal
and last row have changed, and in which the other columns are skipped, so their slopes are exactly zero. One that is
held at a bound is first taken from y, as an offset is.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core import solve
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.ldl import LDL, Elimination, NormalEquations, read_out
from leastwise.errors import LeastwiseError
from leastwise.estimation.estimate import Estimate, residual_combinations
from leastwise.passes.grams import Grams
from leastwise.penalised.bounds import Bounds
from leastwise.penalised.lasso.coordinate_descent import DescentSolver
from leastwise.penalised.lasso.elastic_net import PenaltyRates
from leastwise.penalised.lasso.gram_path import project_out_free
from leastwise.penalised.lasso.rows import PathPoint, TrainingRows
from leastwise.penalised.problem import Penalty, gram_about_zero, out_of_range, with_penalty
from leastwise.sources.columns import EPSILON

_TIED = 1e-13  # of a column's penalty: a gradient that exceeds it by less is equal to it
_MOST_CHANGES = 100  # of the active set, and one more for each column

_MOST_EXACT_COLUMNS = 1_500  # columns
_TOLERANCE = 1e-12  # by which the KKT conditions may be missed, as a correlation
_MOST_SWEEPS = 30_000


@dataclass(frozen=True, eq=False, kw_only=True)
class Optimum:
    """The active columns' `factor`, with `l2` on its diagonal. `error` is relative to the largest effect."""

    factor: LDL
    l2: Floats
    error: float


def optimum(problem: NormalEquations, rates: PenaltyRates, alpha: float, start: Floats | None = None) -> Optimum:
    """Solve at one alpha by the active-set method in double-double. `rates` are over [1 X].

    It starts from the slopes in `start`, or else from the float64 solution. As a rule that active set is already right,
    and this takes one elimination.
    """
    weight = problem.products.hi[ONES, ONES]
    with np.errstate(over="ignore"):
        l1 = alpha * rates.l1 * weight
        l2 = alpha * rates.l2 * weight
    if not (np.isfinite(l1).all() and np.isfinite(l2).all()):
        raise out_of_range()
    after_free = project_out_free(problem, rates)
    is_candidate = np.zeros(len(l1), dtype=np.bool_)
    is_candidate[after_free.penalised] = True
    slopes = after_free.slopes(after_free.quadratic.solve_path(np.array([alpha])))[0] if start is None else start.copy()
    problem = _with_float64_rounding(problem, is_candidate)
    signs = np.where(is_candidate & ~rates.bounds.are_active(slopes), np.sign(slopes), 0.0)
    shrunk = with_penalty(problem, l2)
    products = problem.products.symmetrised()
    is_unknown = rates.is_unknown

    for _ in range(_MOST_CHANGES + len(l1)):
        is_held = is_unknown & (signs == 0)
        held = np.where(is_held, slopes, 0.0)
        factor, error = _solved(_with_signs(_less_offset(shrunk, products, held), l1 * signs, is_held), held)
        step, longest = _next_step(factor, slopes, signs, l1)
        if not _advance(slopes, signs, step, longest, rates.bounds):
            continue
        excess = np.where(is_candidate & is_held, _kkt_violations(problem, products, factor, rates, l1, l2, held), 0.0)
        entering = int(np.abs(excess).argmax())
        if not excess[entering]:
            return Optimum(factor=factor, l2=l2, error=error)
        signs[entering] = np.sign(held[entering] or excess[entering])
    if rates.net.is_ridge or not alpha:
        raise LeastwiseError("The fit did not converge: the bounded columns are too nearly dependent. Leave some out.")
    raise not_converged(alpha)


def _less_offset(problem: NormalEquations, products: DD, held: Floats) -> NormalEquations:
    """The equations of y less [1 X] @ held. `products` is their Gram in full, without any penalty."""
    if not held.any():
        return problem
    combination = residual_combinations(DD.of(held[None]))
    with_columns = combination @ products
    changed = problem.products.copy()
    changed[RESPONSE, PREDICTORS] = with_columns[0, PREDICTORS]
    changed[RESPONSE, RESPONSE] = (with_columns @ combination.T)[0, 0]
    return replace(problem, products=changed)


def _solved(problem: NormalEquations, held: Floats) -> tuple[LDL, float]:
    """The factor, with the `held` slopes put back among the others, and its relative error."""
    solution = solve.solve(problem, tolerance=math.inf)
    factor = solution.ldl
    if held.any():
        basis = factor.basis.copy()
        basis[RESPONSE, PREDICTORS] = basis[RESPONSE, PREDICTORS] - held
        factor = read_out(problem, Elimination(basis, factor.pivots, solution.pivot_error))
    return factor, solution.variance_error_bound


def _with_float64_rounding(problem: NormalEquations, is_penalised: Bools) -> NormalEquations:
    """Cap the penalised columns' rounding at float64's, so that a shorter type's aliases none: the penalty decides."""
    coordinates = problem.coordinates
    squares = problem.products.hi.diagonal()
    sizes = np.sqrt(squares) + np.abs(coordinates.origin * coordinates.scale) * math.sqrt(squares[ONES])
    limits = np.where(np.append(is_penalised, values=False), EPSILON * sizes, np.inf)
    return replace(problem, rounding=np.minimum(problem.rounding, limits))


def not_converged(alpha: float) -> LeastwiseError:
    return LeastwiseError(
        f"The lasso did not converge at alpha {alpha:g}: the columns that it keeps are too nearly dependent. "
        "Give a larger alpha, or a smaller l1_ratio."
    )


def _with_signs(problem: NormalEquations, l1_terms: Floats, is_held: Bools) -> NormalEquations:
    """The equations with `l1_terms` taken from X'Wy, and with the held columns skipped."""
    products = problem.products.copy()
    products[RESPONSE, PREDICTORS] = products[RESPONSE, PREDICTORS] - l1_terms
    return replace(problem, products=products, skip=problem.skip | np.append(is_held, values=False))


def _next_step(factor: LDL, slopes: Floats, signs: Floats, l1: Floats) -> tuple[Floats, float]:
    """A direction for the slopes, and how far they may go along it: to the solution for these signs, if it has one.

    Active columns that depend on each other have none. The slopes then move in the way that leaves the fit as it
    is and lowers the penalty.
    """
    dependent = np.flatnonzero((signs != 0) & ~factor.kept)
    if not len(dependent):
        return -factor.basis.hi[RESPONSE, PREDICTORS] - slopes, 1.0
    null_vector = factor.basis.hi[dependent[0], PREDICTORS]
    if (l1 * signs) @ null_vector > 0 or not (signs * null_vector < 0).any():
        return -null_vector, math.inf
    return null_vector, math.inf


def _advance(slopes: Floats, signs: Floats, step: Floats, longest: float, bounds: Bounds) -> bool:
    """Move the slopes in place, and hold the first to reach zero or a bound. Returns whether none did."""
    ends = bounds.clip(np.where(signs * step < 0, 0.0, np.copysign(np.inf, step)))
    distances = np.divide(ends - slopes, step, out=np.full(len(step), np.inf), where=signs * step != 0)
    first = int(distances.argmin())
    if distances[first] > longest:
        slopes += step
        return True
    slopes += distances[first] * step
    slopes[first] = ends[first]
    signs[first] = 0.0
    return False


def _kkt_violations(
    problem: NormalEquations, products: DD, factor: LDL, rates: PenaltyRates, l1: Floats, l2: Floats, held: Floats
) -> Floats:
    """By how much each column's product with the residuals exceeds its penalty at the `held` slope, with a sign.

    It is 0 where the Gram's error, or the rounding of the column's own values, could account for it.
    """
    combination = factor.basis[RESPONSE:]
    gradient = (combination @ products).hi[0]
    residual_norm = math.sqrt(max(combination.hi[0] @ gradient, 0.0))
    noise = problem.error * (np.abs(combination.hi[0]) @ problem.error) + problem.rounding * residual_norm
    net = gradient[PREDICTORS] - l1 * np.sign(held) - l2 * held
    excess = rates.gradient_size(net, held) - l1 * (held == 0)
    return np.where(excess > _TIED * (l1 + l2 * np.abs(held)) + noise[PREDICTORS], np.copysign(excess, net), 0.0)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Solution:
    """The fit at one alpha. `slopes` are those of [1 X], scaled."""

    slopes: DD
    rss: float
    rank: float
    error: float


def fit_at(
    whole: TrainingRows, penalty: Penalty, alpha: float, near: PathPoint, grams: Grams
) -> tuple[Estimate, float]:
    """The estimate from rows in memory, and its relative error. `near` is a solution at this alpha or a larger one."""
    solution = _solve_exactly(whole, penalty, alpha, near.columns) or _solve_by_descent(whole, alpha, near)
    estimate = whole.problem.estimate(grams, slopes=solution.slopes, rss=solution.rss, rank=solution.rank)
    return estimate, solution.error


def exact_point(whole: TrainingRows, penalty: Penalty, alpha: float, near: PathPoint) -> PathPoint:
    """The path's point at alpha, solved in double-double; or `near`, if the columns become too many."""
    solution = _solve_exactly(whole, penalty, alpha, near.columns)
    if solution is None:
        return near
    values = whole.values_of(solution.slopes.hi)
    return whole.point(np.arange(len(values)), values, whole.residuals(values))


def _solve_exactly(whole: TrainingRows, penalty: Penalty, alpha: float, active: Ints) -> _Solution | None:
    """Solve on a set of columns, adding those that violate the KKT conditions. None if they become too many."""
    columns = np.unique(np.concatenate([[ONES], whole.problem.free.columns, active]))
    rates = whole.tie_broken_rates
    while len(columns) <= _MOST_EXACT_COLUMNS:
        solution = _solve_on_columns(whole, penalty, alpha, columns)
        values = whole.values_of(solution.slopes.hi)
        is_violated = rates.violates_kkt(whole.gradient(whole.residuals(values)), alpha, _TOLERANCE)
        is_violated[columns] = False
        if not is_violated.any():
            return solution
        columns = np.union1d(columns, np.flatnonzero(is_violated))
    return None


def _solve_on_columns(whole: TrainingRows, penalty: Penalty, alpha: float, columns: Ints) -> _Solution:
    """The optimum where only these columns of [1 X] may have a slope. The first is the ones."""
    gram = gram_about_zero(whole.data.block(columns[1:]))
    m = len(columns) + 1
    skip = np.zeros(m, dtype=np.bool_)
    skip[ONES] = not penalty.intercept
    problem = NormalEquations(
        coordinates=gram.coordinates,
        products=gram.products,
        error=gram.error,
        rounding=np.zeros(m),
        skip=skip,
        is_exact=True,
    )
    best = optimum(problem, whole.slope_rates.take(columns), alpha)
    factor = best.factor
    slopes = DD.of(np.zeros(len(whole.inv_norm) - 1))
    slopes[columns] = DD.of(0.0) - factor.basis[RESPONSE, PREDICTORS]
    (rss,), _ = gram.exact_squared_norms(factor.basis[RESPONSE:])
    rank = factor.effective_rank(best.l2)
    return _Solution(slopes=slopes, rss=float(rss), rank=rank, error=best.error)


def _solve_by_descent(whole: TrainingRows, alpha: float, near: PathPoint) -> _Solution:
    """Solve by coordinate descent. `rank` counts the slopes, which for the elastic net is an upper bound on its df."""
    solver = DescentSolver(whole, whole.data.compressed)
    solver.start_from(near)
    if not solver.solve(alpha, _TOLERANCE, _MOST_SWEEPS):
        raise not_converged(alpha)
    point = whole.point(np.arange(len(whole.inv_norm)), solver.values, solver.residuals)
    return _Solution(
        slopes=DD.of(whole.slopes(point)),
        rss=float(whole.data.weights @ np.square(solver.residuals / whole.y_inv_norm)),
        rank=float(min(len(point.columns) + len(whole.problem.free.columns), len(whole.train_weights))),
        error=_TOLERANCE,
    )
