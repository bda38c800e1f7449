"""The reported fit: Jacobi-preconditioned CG in float64, with iterative refinement on double-double residuals."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core.coordinates import ONES, RESPONSE, X_COLUMNS
from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.penalised.problem import out_of_range
from leastwise.penalised.ridge.iterative.conjugate_gradients import ConjugateGradients
from leastwise.penalised.ridge.iterative.equations import Equations
from leastwise.sources.columns import EPSILON

MOST_STEPS = 20_000
_TOLERANCE = 5e-11  # of each coefficient
_WEAK_EFFECT = 1e-6  # of the strongest term's effect: a weaker term's error is relative to this
_REDUCTION_PER_ROUND = 1e-12  # by which float64 steps may shrink a residual before the true one is taken again
_MARGIN = 0.5  # of the residual that would just do, at which the steps aim
_MOST_ROUNDS = 12


@dataclass(frozen=True, eq=False, kw_only=True)
class Refined:
    """The solution at one alpha, with the worst relative `error` of its slopes.

    `combination` is minus the slopes and then 1, so Z times it is the residuals.
    """

    combination: DD
    rss: float
    error: float
    steps: int


def solve(equations: Equations, alpha: float) -> Refined | None:
    """Solve (A + alpha I) b = g by iterative refinement. None if it does not converge.

    No eigenvalue of A + alpha I is below alpha, so a true residual r leaves b within |r| / alpha. Where alpha is so
    small that double-double cannot bring that bound down far enough, the correction that r calls for estimates the
    error.
    """
    sensitivity = _coef_sensitivity(equations)
    alpha = float(equations.scaled_alphas(alpha))
    penalties = DD.of(equations.scales) * alpha * equations.scales
    if not np.isfinite(penalties.hi).all():
        raise out_of_range()
    correction = _solve_correction(equations, alpha, equations.rhs.with_columns, 0.0, MOST_STEPS)
    if correction is None:
        return None
    steps = correction.steps
    v = DD.of(equations.projected_y - equations.slopes(correction.b))
    for _ in range(_MOST_ROUNDS):
        product = equations.rows.exact_gram_times(v)
        gradient = (product.with_columns + penalties * v).hi
        residual = equations.reduced(gradient)
        free_change = np.zeros(len(gradient))
        free_change[equations.free.numbers] = equations.free_slopes(gradient)
        sizes = _ErrorScales.of(equations, v)
        error_per_residual = sizes.worst(sensitivity) / alpha
        error = error_per_residual * float(np.linalg.norm(residual)) + sizes.worst(np.abs(free_change))
        if error <= _TOLERANCE:
            return Refined(combination=v, rss=product.squares, error=error, steps=steps)

        wanted = _MARGIN * _TOLERANCE / error_per_residual if error_per_residual else 0.0
        correction = _solve_correction(equations, alpha, residual, wanted, MOST_STEPS - steps)
        if correction is None:
            return None
        steps += correction.steps
        change = equations.slopes(correction.b) + free_change
        error = sizes.worst(np.abs(change)) + error_per_residual * correction.residual_norm
        if error <= _TOLERANCE:
            return Refined(combination=v, rss=product.squares, error=error, steps=steps)
        v = v - change
    return None


def _coef_sensitivity(equations: Equations) -> Floats:
    """The most that each slope can move when b moves by a vector of norm 1."""
    free = equations.free
    norms = np.sqrt(free.products**2 @ np.square(equations.inv_scale))
    sensitivity = equations.inv_scale.copy()
    sensitivity[free.numbers] = np.abs(free.inverse) @ norms
    return sensitivity


@dataclass(frozen=True, eq=False)
class _ErrorScales:
    """The sizes to which the slopes' errors are relative. The intercept's is at the user's origin, `origin` away."""

    sizes: Floats
    origin: Floats

    @staticmethod
    def of(equations: Equations, v: DD) -> _ErrorScales:
        coordinates = equations.rows.design.coordinates
        origin = coordinates.origin * coordinates.scale
        norms = np.sqrt(equations.squares)
        norms[ONES] = math.sqrt(equations.rows.squares[ONES])
        sizes = np.abs(v.hi)
        sizes[ONES] = abs(v.hi[ONES] - origin @ v.hi)
        strongest = float((sizes * norms)[X_COLUMNS].max(initial=0.0))
        least_effects = np.full(len(sizes), _WEAK_EFFECT * max(strongest, EPSILON * norms[RESPONSE]))
        least_effects[ONES] = _WEAK_EFFECT * max(strongest, norms[RESPONSE])
        least = np.divide(least_effects, norms, out=np.full(len(sizes), np.inf), where=norms > 0)
        return _ErrorScales(np.maximum(sizes, least), np.abs(origin))

    def worst(self, errors: Floats) -> float:
        """The largest relative error, from those of the slopes."""
        errors = errors.copy()
        errors[ONES] += self.origin @ errors
        return float(np.divide(errors, self.sizes, out=np.zeros(len(errors)), where=self.sizes > 0).max())


@dataclass(frozen=True, eq=False)
class _Correction:
    """A correction b. `residual_norm` is that of CG's recursively updated residual, not the true one."""

    b: Floats
    residual_norm: float
    steps: int


def _solve_correction(
    equations: Equations, alpha: float, residual: Floats, wanted: float, most_steps: int
) -> _Correction | None:
    """Solve (A + alpha I) b = residual by CG, until the residual's norm is within `wanted` or float64's limit."""
    b = np.zeros(len(residual))
    unit = float(np.abs(residual).max())  # the squares of a late round's residual could vanish
    if not unit:
        return _Correction(b, residual_norm=0.0, steps=0)
    cg = ConjugateGradients(alpha, residual / unit, equations.diagonal)
    enough = _REDUCTION_PER_ROUND**2 * cg.rho
    for step in range(1, most_steps + 1):
        product = equations.times(cg.direction)
        length = cg.step_length(product)
        b += length * cg.direction
        cg.step(length, product)
        residual_norm = unit * cg.residual_norm
        if cg.rho <= enough or residual_norm <= wanted:
            return _Correction(b * unit, residual_norm=residual_norm, steps=step)
        if not math.isfinite(cg.rho):
            break
    return None
