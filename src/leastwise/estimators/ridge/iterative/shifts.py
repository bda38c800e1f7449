"""One run of conjugate gradients that serves every alpha.

A + alpha has the same Krylov spaces for any alpha, so each alpha's residual is a multiple of that of the least, and its
solution follows from a few numbers a step. The recurrences subtract nothing, so they keep their digits whatever the
columns' units. No alpha has a vector of its own: only what the caller observes of it is kept.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Bools, Floats
from leastwise.estimators.ridge.iterative.equations import Equations

Observe = Callable[[Floats], Floats]  # linear in a mix of [1 X y]
MOST_STEPS = 5_000
_TOLERANCE = 1e-8
_LEAST_OBJECTIVE = 1e-12  # of y's sum of squares: below this, the subtraction that tracks it has lost its digits
_STRIDE = 16  # steps whose observations are applied together, as one matrix product
_MOST_ALPHAS = 200  # in one run, since each holds two arrays of observations


def along(
    equations: Equations, alphas: Floats, observe: Observe, most_steps: int | None = None, tolerance: float = _TOLERANCE
) -> Iterator[Floats]:
    """For positive `alphas` in falling order, what is observed of the mixes that give their residuals.

    Each array is (some alphas, observations), for the next few that have converged. It ends early if the rest would
    need more than `most_steps`, and does no work for those that are not asked for. `tolerance` bounds the error in
    the fitted values, beside the root of the penalised sum of squares.
    """
    for first in range(0, len(alphas), _MOST_ALPHAS):
        some = equations.own_alphas(alphas[first : first + _MOST_ALPHAS])
        settled = 0
        for observed in _run(equations, _Shifted(equations, some, tolerance), observe, most_steps or MOST_STEPS):
            settled += len(observed)
            yield observed
        if settled < len(some):
            return


@dataclass(frozen=True, eq=False)
class _Step:
    """b += length * direction, after direction = residual + memory * direction. `left` is the next |residual|^2."""

    residual: Floats
    memory: float
    length: float
    left: float


def _steps(equations: Equations, alpha: float) -> Iterator[_Step]:
    """Those of conjugate gradients on (A + alpha) b = g."""
    residual = equations.target.with_columns
    squares = float(residual @ residual)
    direction = np.zeros(len(residual))
    memory = 0.0
    while 0 < squares < math.inf:
        direction *= memory
        direction += residual
        product = equations.times(direction)
        length = float(squares / (product.squares + alpha * (direction @ direction)))
        following = residual - length * (product.with_columns + alpha * direction)
        left = float(following @ following)
        yield _Step(residual, memory, length, left)
        residual = following
        memory = left / squares
        squares = left


class _Shifted:
    """The numbers that turn the steps at the least alpha into those at each alpha.

    An alpha's residual is its `share` of the least one's. Its direction and its solution are held as coefficients on
    the direction that it had when the stride began, in column 0, and on the stride's residuals.
    """

    def __init__(self, equations: Equations, alphas: Floats, tolerance: float) -> None:
        target = equations.target
        self.tolerance = tolerance
        self.alphas = alphas
        self.shifts = alphas - alphas.min()
        self.effective_shifts = np.zeros(len(alphas))
        self.damping = np.ones(len(alphas))
        self.share = np.ones(len(alphas))
        self.squares = float(target.with_columns @ target.with_columns)
        self.objective = np.full(len(alphas), target.squares)
        self.least_objective = _LEAST_OBJECTIVE * target.squares
        self.is_settled: Bools = np.full(len(alphas), self.squares == 0)
        self.begin_stride()

    def begin_stride(self) -> None:
        self.direction = np.zeros((len(self.alphas), _STRIDE + 1))
        self.direction[:, 0] = 1.0
        self.solution = np.zeros(self.direction.shape)

    def take(self, step: _Step, column: int) -> None:
        memory = step.memory / self.damping
        self.effective_shifts = self.shifts + memory * self.effective_shifts
        self.damping = 1 + step.length * self.effective_shifts
        self.objective -= step.length / self.damping * np.square(self.share) * self.squares
        self.share /= self.damping
        self.direction *= memory[:, None]
        self.direction[:, column] = 1.0
        self.solution += (step.length * self.share)[:, None] * self.direction
        self.squares = step.left

        # No eigenvalue is below alpha, so |residual|^2 / alpha bounds what the objective can still lose.
        allowed = self.tolerance**2 * np.maximum(self.objective, self.least_objective) * self.alphas
        self.is_settled |= np.square(self.share) * self.squares <= allowed


def _run(equations: Equations, shifted: _Shifted, observe: Observe, most_steps: int) -> Iterator[Floats]:
    alphas = shifted.alphas
    steps = _steps(equations, float(alphas.min()))
    observed = np.tile(observe(equations.unfitted), (len(alphas), 1))
    directions = np.zeros(observed.shape)
    done = 0
    for _ in range(0, most_steps, _STRIDE):
        residuals = np.zeros((_STRIDE, observed.shape[1]))
        shifted.begin_stride()
        for k, step in zip(range(_STRIDE), steps, strict=False):
            residuals[k] = observe(equations.slopes(step.residual))
            shifted.take(step, column=k + 1)
            if shifted.is_settled.all():
                break
        solution = shifted.solution[done:]
        direction = shifted.direction[done:]
        observed -= solution[:, :1] * directions
        observed -= solution[:, 1:] @ residuals
        directions *= direction[:, :1]
        directions += direction[:, 1:] @ residuals
        count = int(np.logical_and.accumulate(shifted.is_settled).sum()) - done
        if count:
            yield observed[:count]
            observed = observed[count:]
            directions = directions[count:]
            done += count
        if done == len(alphas):
            return
