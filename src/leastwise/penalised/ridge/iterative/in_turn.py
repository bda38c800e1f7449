"""A run for each alpha in turn, which starts from the best combination of the last few solutions.

Unlike a shifted run it can divide by A's diagonal. On word counts that spares far more steps than the repeats cost.
"""

from __future__ import annotations

import math

import numpy as np

from leastwise.core.jit import Floats
from leastwise.penalised.ridge.iterative.descent import Asking, ConjugateGradients, Reply, reply_to
from leastwise.penalised.ridge.iterative.equations import Equations

_REMEMBERED = 8  # solutions
_NOTHING_NEW = 1e-12  # of a solution's length, outside the span of the earlier ones


class _SolutionSpan:
    """That of the last solutions, as rows V that are orthonormal under `weights`, with `energy` = V A V'."""

    def __init__(self, weights: Floats) -> None:
        self.weights = weights
        self.rows = np.zeros((0, len(weights)))
        self.energy = np.zeros((0, 0))
        self.solutions = np.zeros((0, 0))  # as coefficients on the rows, the oldest first

    def best(self, alpha: float, target: Floats) -> Floats:
        """The b in it with the least penalised sum of squares."""
        matrix = self.energy + alpha * (self.rows @ self.rows.T)
        return np.asarray(np.linalg.lstsq(matrix, self.rows @ target, rcond=None)[0] @ self.rows)

    def add(self, equations: Equations, b: Floats) -> Asking[None]:
        new = self._outside(self._outside(b))  # twice, since it cancels
        length = self._length(new)
        if length <= _NOTHING_NEW * self._length(b):
            return
        self.rows = np.vstack([self.rows, new / length])
        reply = yield from reply_to(equations, equations.slopes(self.rows[-1]))
        self.energy = np.pad(self.energy, (0, 1))
        self.energy[-1] = self.rows @ reply.product.with_columns
        self.energy[:, -1] = self.energy[-1]
        self.solutions = np.pad(self.solutions, (0, 1))
        self.solutions[-1] = self.rows @ (self.weights * b)
        if len(self.rows) > _REMEMBERED:
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        turn = np.linalg.qr(self.solutions[1:].T)[0]
        self.rows = turn.T @ self.rows
        self.energy = turn.T @ self.energy @ turn
        self.solutions = self.solutions[1:] @ turn

    def _outside(self, b: Floats) -> Floats:
        return np.asarray(b - (self.rows @ (self.weights * b)) @ self.rows)

    def _length(self, b: Floats) -> float:
        return math.sqrt(b @ (self.weights * b))


class RunsInTurn:
    """For falling alphas from about `alpha`, given the reply to `equations.unfitted`.

    `tolerance` bounds the error of b, beside its length, and so also that of the fitted values as in a shifted run.
    """

    def __init__(self, equations: Equations, start: Reply, alpha: float, *, tolerance: float) -> None:
        self._equations = equations
        self._start = start
        self._tolerance = tolerance
        self._span = _SolutionSpan(equations.diagonal + alpha)

    def solve(self, alpha: float, most_steps: int) -> Asking[Floats | None]:
        """What is observed of the mix that gives the residuals; None if that takes more steps."""
        equations = self._equations
        target = self._start.product.with_columns
        b = self._span.best(alpha, target)
        reply = yield from reply_to(equations, equations.slopes(b))
        observed = self._start.observed - reply.observed
        descent = ConjugateGradients(alpha, target - reply.product.with_columns - alpha * b, equations.diagonal)
        for _ in range(most_steps):
            if descent.left <= self._tolerance * alpha * np.linalg.norm(b):  # no eigenvalue is below alpha
                yield from self._span.add(equations, b)
                return observed
            reply = yield from reply_to(equations, equations.slopes(descent.direction))
            length = descent.length(reply.product)
            b += length * descent.direction
            observed -= length * reply.observed
            descent.step(length, reply.product)
        return None
