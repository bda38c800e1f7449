"""The reported fit: the float64 solution's active set, solved and checked in double-double.

With signs s on the active columns, (X'WX + diag(l2)) b = X'Wy - l1 * s. That is least squares on a Gram whose diagonal
and last row have changed, and in which the other columns are skipped, so their slopes are exactly zero.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core import solve
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats
from leastwise.core.ldl import LDL, Problem
from leastwise.core.numbering import ONES, PREDICTORS, RESPONSE
from leastwise.errors import LeastwiseError
from leastwise.penalised.lasso.elastic_net import Rates
from leastwise.penalised.lasso.reduced import reduced
from leastwise.penalised.penalty import out_of_range
from leastwise.penalised.ridge.tall import with_penalty
from leastwise.sources.columns import EPSILON

_TIED = 1e-13  # of a column's penalty: a gradient that exceeds it by less is equal to it
_MOST_CHANGES = 100  # of the active set, and one more for each column


@dataclass(frozen=True, eq=False, kw_only=True)
class Optimum:
    """`factor` is of the active columns, with `l2` on their diagonal. `error` is relative to the largest effect."""

    factor: LDL
    l2: Floats
    error: float


def optimum(problem: Problem, rates: Rates, alpha: float, start: Floats | None = None) -> Optimum:
    """`rates` are over [1 X]. As a rule the active set is already right, and this takes one elimination.

    It sets out from the slopes in `start`, or else from the float64 solution.
    """
    weight = problem.products.hi[ONES, ONES]
    with np.errstate(over="ignore"):
        l1 = alpha * rates.l1 * weight
        l2 = alpha * rates.l2 * weight
    if not (np.isfinite(l1).all() and np.isfinite(l2).all()):
        raise out_of_range()
    after_free = reduced(problem, rates)
    is_candidate = np.zeros(len(l1), dtype=np.bool_)
    is_candidate[after_free.penalised] = True
    slopes = after_free.slopes(after_free.quadratic.along(np.array([alpha])))[0] if start is None else start.copy()
    problem = _as_float64(problem, is_candidate)
    signs = np.where(is_candidate, np.sign(slopes), 0.0)
    shrunk = with_penalty(problem, l2)
    products = problem.products.symmetrised()

    for _ in range(_MOST_CHANGES + len(l1)):
        is_zero = (rates.full_l1 > 0) & (signs == 0)
        solution = solve.solve(_with_signs(shrunk, l1 * signs, is_zero), tolerance=math.inf)
        factor = solution.ldl
        step, longest = _next_step(factor, slopes, signs, l1)
        if not _advance(slopes, signs, step, longest):
            continue
        excess = _excess(problem, products, factor, rates, l1)
        entering = int(np.where(is_candidate & is_zero, np.abs(excess), 0.0).argmax())
        if not (is_candidate & is_zero)[entering] or not excess[entering]:
            return Optimum(factor=factor, l2=l2, error=solution.doubt)
        signs[entering] = np.sign(excess[entering])
    raise not_converged(alpha)


def _as_float64(problem: Problem, is_penalised: Bools) -> Problem:
    """The penalty decides among columns that only a short type's rounding sets apart, so none of them is aliased."""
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


def _with_signs(problem: Problem, pulls: Floats, is_zero: Bools) -> Problem:
    products = problem.products.copy()
    products[RESPONSE, PREDICTORS] = products[RESPONSE, PREDICTORS] - pulls
    return replace(problem, products=products, skip=problem.skip | np.append(is_zero, values=False))


def _next_step(factor: LDL, slopes: Floats, signs: Floats, l1: Floats) -> tuple[Floats, float]:
    """A direction for the slopes, and how far they may go along it: to the solution for these signs, if it has one.

    Active columns that depend on each other have none. The slopes then move in the way that leaves the fit as it
    is and lowers the penalty.
    """
    dependent = np.flatnonzero((signs != 0) & ~factor.kept)
    if not len(dependent):
        return -factor.basis.hi[RESPONSE, PREDICTORS] - slopes, 1.0
    idle = factor.basis.hi[dependent[0], PREDICTORS]
    if (l1 * signs) @ idle > 0 or not (signs * idle < 0).any():
        return -idle, math.inf
    return idle, math.inf


def _advance(slopes: Floats, signs: Floats, step: Floats, longest: float) -> bool:
    """In place. Stops where an active slope reaches zero, and drops it; returns whether it went all the way."""
    distances = np.divide(-slopes, step, out=np.full(len(step), np.inf), where=signs * step < 0)
    first = int(distances.argmin())
    if distances[first] > longest:
        slopes += step
        return True
    slopes += distances[first] * step
    slopes[first] = 0.0
    signs[first] = 0.0
    return False


def _excess(problem: Problem, products: DD, factor: LDL, rates: Rates, l1: Floats) -> Floats:
    """By how much each column's product with the residuals exceeds its penalty, with that product's sign.

    It is 0 where the Gram's error, or the rounding of the column's own values, could account for it.
    """
    mix = factor.basis[RESPONSE:]
    gradient = (mix @ products).hi[0]
    residual_length = math.sqrt(max(mix.hi[0] @ gradient, 0.0))
    noise = problem.error * (np.abs(mix.hi[0]) @ problem.error) + problem.rounding * residual_length
    excess = rates.pull(gradient[PREDICTORS]) - l1
    return np.where(excess > _TIED * l1 + noise[PREDICTORS], np.copysign(excess, gradient[PREDICTORS]), 0.0)
