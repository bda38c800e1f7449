"""Solve for the effects by conjugate gradients in float64, and refine against the true residual in double-double.

The preconditioner is the diagonal of S. Where that makes slow progress, it becomes a factor of S, if one costs no more
than a few times the work done so far. A residual's size is sqrt(r' M^-1 r), with M the preconditioner, which is on the
scale of a column's norm.
"""

from __future__ import annotations

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.core.levels.envelope import Envelope
from leastwise.core.simd import LANES
from leastwise.errors import LeastwiseError
from leastwise.least_squares.fixed_effects.system import ReducedSystem, as_lanes

MOST_ITERATIONS = 50_000
_MOST_ROUNDS = 30
_ROUGH_GOAL = 1e-12  # of a column's norm
_GOAL = 1e-18
_ROUND_GAIN = 1e-12  # the share of its residual that a round aims to leave
_FLOAT64_LIMIT = 1e-14  # of a step's own size: a smaller residual is the rounding of S times that step
_MARGIN = 0.1  # of the goal that a round aims for, since its own residual is not the true one
_FIRST_REVIEW = 5  # iterations, after which a factor is first considered
_REVIEW_GROWTH = 8
_GOOD_PROGRESS = 1e-2  # the share of the residual that they must leave, for none to be needed
_WORK_PER_ITERATION = 20  # products a pair that a factor may cost, for each iteration so far
_PAIRS_A_LEVEL = 30  # that cost as much as a level does in an iteration
_FREE_WORK = 1e8
_LEAST_PIVOT = 1e-11  # of a level's weight


class EffectsSolver:
    """It moves the (m, N) `effects` in place. `norms` are those of the columns whose `sums` these are.

    After each method, `residuals` are the true ones, (m, r), and `errors` bound the norm of D times each column's
    error in the effects.
    """

    def __init__(self, system: ReducedSystem, sums: DD, effects: DD, norms: Floats) -> None:
        self.system = system
        self.sums = sums
        self.effects = effects
        self.norms = norms
        self.residuals = np.zeros((len(norms), system.size))
        self.errors = np.zeros(len(norms))
        self.factor: Envelope | None = None
        self._inverse_diagonal = 1 / system.diagonal()[:, None]
        self._longest_round = 1
        self._next_review = _FIRST_REVIEW
        self._groups = [slice(start, start + LANES) for start in range(0, len(norms), LANES)]

    def solve(self) -> None:
        """As far as float64 goes."""
        for group in self._groups:
            if self.system.size:
                residual = self.system.rough_balance(self.sums.hi[group], self.effects.hi[group])
                self._move(group, residual, _in_lanes(_ROUGH_GOAL * self.norms[group]))
            self._balance(group)

    def refine(self) -> None:
        """Until each true residual is within 1e-18 of its column's norm."""
        for group in self._groups:
            goals = _in_lanes(_GOAL * self.norms[group])
            residual = as_lanes(self.residuals[group])
            rounds = 0
            while not (self._sizes(residual) <= goals).all():
                rounds += 1
                if rounds > _MOST_ROUNDS:
                    raise _unconverged()
                self._move(group, residual, _MARGIN * goals)
                residual = self._balance(group)

    def _move(self, group: slice, residual: Floats, goals: Floats) -> None:
        rest = (group, slice(self.system.taken, None))
        self.effects[rest] = self.effects[rest] + self._step(residual, goals).T[: len(self.norms[group])]

    def _balance(self, group: slice) -> Floats:
        residual = self.system.balance(self.sums[group], self.effects[group])
        count = len(self.norms[group])
        self.residuals[group] = residual.T[:count]
        # An error can exceed its residual by the root of the condition number, which the iterations reflect.
        self.errors[group] = self._sizes(residual)[:count] * self._longest_round
        return residual

    def _sizes(self, residual: Floats) -> Floats:
        return np.sqrt(np.abs(_dots(residual, self._preconditioned(residual))))

    def _preconditioned(self, residual: Floats) -> Floats:
        return self.factor.solve(residual) if self.factor else residual * self._inverse_diagonal

    def _step(self, residual: Floats, goals: Floats) -> Floats:
        """x with S x near the residual. Each lane has its own recurrence, and stands still once it is done."""
        x = np.zeros_like(residual)
        direction = self._preconditioned(residual)
        squares = _dots(residual, direction)
        first_squares = squares
        enough = np.maximum(_ROUND_GAIN**2 * squares, goals**2)
        if self.factor:  # its step is taken whole, since along a long chain float64 could not measure a better one
            x = direction
            residual = residual - self.system.times(x)
            direction = self._preconditioned(residual)
            squares = _dots(residual, direction)
        is_active = squares > np.maximum(enough, self._rounding(x))
        for taken in range(1, MOST_ITERATIONS + 1):
            if not is_active.any():
                return x
            self._longest_round = max(self._longest_round, taken)
            product = self.system.times(direction)
            curvature = _dots(direction, product)
            is_active &= curvature > _FLOAT64_LIMIT * self._weighted_squares(direction)  # or it moves no row
            length = np.divide(squares, curvature, out=np.zeros(LANES), where=is_active)
            x += length * direction
            residual = residual - length * product
            preconditioned = self._preconditioned(residual)
            new_squares = _dots(residual, preconditioned)
            is_active &= new_squares > np.maximum(enough, self._rounding(x))
            is_slow = (new_squares > _GOOD_PROGRESS**2 * first_squares) | (taken > _FIRST_REVIEW * _REVIEW_GROWTH)
            if (is_slow & is_active).any() and self._has_factored(taken):
                return x + self._step(residual, np.sqrt(enough))
            carried = np.divide(new_squares, squares, out=np.zeros(LANES), where=is_active)
            direction = preconditioned + carried * direction
            squares = new_squares
        raise _unconverged()

    def _rounding(self, x: Floats) -> Floats:
        return _FLOAT64_LIMIT**2 * self._weighted_squares(x)

    def _weighted_squares(self, x: Floats) -> Floats:
        squares: Floats = np.einsum("i,ij,ij->j", self.system.rest_weights, x, x)
        return squares

    def _has_factored(self, taken: int) -> bool:
        """Try to, if a review is due after this many iterations of one round."""
        if self.factor or taken < self._next_review:
            return False
        self._next_review = taken * _REVIEW_GROWTH
        iteration = len(self.system.table.partners) + _PAIRS_A_LEVEL * self.system.size
        budget = _FREE_WORK + _WORK_PER_ITERATION * taken * iteration
        self.factor = self.system.factored(budget, _LEAST_PIVOT * self.system.rest_weights)
        return self.factor is not None


def _in_lanes(values: Floats) -> Floats:
    return np.pad(values, (0, LANES - len(values)))


def _dots(left: Floats, right: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->j", left, right)
    return dots


def _unconverged() -> LeastwiseError:
    return LeastwiseError(
        "The absorbed effects did not converge, so there is no fit. Their levels are joined too weakly, by very long "
        "chains of rows or by rows of next to no weight. Absorb fewer factors, merge levels, or leave out such rows."
    )
