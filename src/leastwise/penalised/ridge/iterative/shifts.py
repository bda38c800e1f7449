"""One run of conjugate gradients that serves every alpha.

A + alpha has the same Krylov spaces for any alpha, so each alpha's residual is a multiple of that of the least, and its
solution follows from a few numbers a step. The recurrences subtract nothing, so they keep their digits whatever the
columns' units. No alpha has a vector of its own: only what the caller observes of the residuals is kept.
"""

from __future__ import annotations

import math

import numpy as np

from leastwise.core.jit import Floats
from leastwise.penalised.ridge.iterative.descent import Asking, ConjugateGradients, Reply, reply_to
from leastwise.penalised.ridge.iterative.equations import Equations
from leastwise.penalised.sparse.design import Product

STRIDE = 8  # steps, after which the alphas that have converged are worked out together
_LEAST_OBJECTIVE = 1e-12  # of y's sum of squares: below this, the subtraction that tracks it has lost its digits
_ROWS_AN_ALPHA = 3  # of the basis: two for its solution and its direction, and one for new steps


class _Recurrences:
    """The numbers that turn the steps at the least alpha into those at each alpha.

    An alpha's residual is its `share` of the least one's, and its direction keeps `memory` of its last.
    """

    def __init__(self, alphas: Floats, target: Product, tolerance: float) -> None:
        self.tolerance = tolerance
        self.alphas = alphas
        self.least_alpha = float(alphas.min())
        self.effective_shifts = np.zeros(len(alphas))
        self.damping = np.ones(len(alphas))
        self.share = np.ones(len(alphas))
        self.objective = np.full(len(alphas), target.squares)
        self.least_objective = _LEAST_OBJECTIVE * target.squares
        self.is_settled = np.zeros(len(alphas), np.bool_)

    def take(self, descent: ConjugateGradients, length: float) -> Floats:
        """Follow the step that the descent is about to take. Returns each alpha's memory of its last direction."""
        memory = descent.memory / self.damping
        self.effective_shifts = (self.alphas - self.least_alpha) + memory * self.effective_shifts
        self.damping = 1 + length * self.effective_shifts
        self.objective -= length / self.damping * np.square(self.share) * descent.squares
        self.share /= self.damping
        return memory

    def judge(self, descent: ConjugateGradients) -> None:
        """No eigenvalue is below alpha, so |residual|^2 / alpha bounds what the objective can still lose."""
        allowed = self.tolerance**2 * np.maximum(self.objective, self.least_objective) * self.alphas
        self.is_settled |= np.square(self.share) * descent.squares <= allowed

    def keep(self, some: slice) -> None:
        self.alphas = self.alphas[some]
        self.effective_shifts = self.effective_shifts[some]
        self.damping = self.damping[some]
        self.share = self.share[some]
        self.objective = self.objective[some]
        self.is_settled = self.is_settled[some]


class _Observations:
    """What is observed of each alpha's solution and direction, as coefficients on the first `used` rows of a basis.

    A step adds a row, and touches no other. A full basis is replaced by the solutions and directions themselves.
    """

    def __init__(self, start: Floats, alphas: int, most_alphas: int) -> None:
        self.most_alphas = min(alphas, most_alphas)
        self.basis = np.empty((_ROWS_AN_ALPHA * self.most_alphas + STRIDE, len(start)))
        self.basis[0] = start
        self.used = 1
        self.direction = np.zeros((alphas, len(self.basis)))
        self.solution = np.zeros(self.direction.shape)
        self.solution[:, 0] = 1.0

    def take(self, residual: Floats, memory: Floats, lengths: Floats) -> None:
        self.basis[self.used] = residual
        self.direction[:, : self.used] *= memory[:, None]
        self.direction[:, self.used] = 1.0
        self.used += 1
        self.solution[:, : self.used] -= lengths[:, None] * self.direction[:, : self.used]

    def pop(self, count: int) -> Floats:
        """The first alphas' solutions."""
        observed = self.solution[:count, : self.used] @ self.basis[: self.used]
        self.solution = self.solution[count:]
        self.direction = self.direction[count:]
        return observed

    def make_room(self) -> None:
        """For another stride. If it must, it gives up all but the first `most_alphas`."""
        rows = len(self.basis)
        if self.used + STRIDE <= rows:
            return
        count = min(len(self.solution), self.most_alphas)
        coefficients = np.vstack([self.solution[:count], self.direction[:count]])
        self.basis[: 2 * count] = coefficients[:, : self.used] @ self.basis[: self.used]
        self.used = 2 * count
        self.solution = np.eye(count, rows)
        self.direction = np.eye(count, rows, k=count)


class ShiftedRun:
    """For falling `alphas`, from the reply to `equations.unfitted`. Its memory follows `most_alphas`.

    `tolerance` bounds the error in the fitted values, beside the root of the penalised sum of squares.
    """

    def __init__(
        self, equations: Equations, start: Reply, alphas: Floats, *, tolerance: float, most_alphas: int
    ) -> None:
        self.steps = 0
        self._equations = equations
        self._recurrences = _Recurrences(alphas, start.product, tolerance)
        self._descent = ConjugateGradients(self._recurrences.least_alpha, start.product.with_columns)
        self._observations = _Observations(start.observed, len(alphas), most_alphas)
        self._last_direction = np.zeros(len(start.observed))
        self._recurrences.judge(self._descent)

    @property
    def is_over(self) -> bool:
        """Each alpha has been returned, or given up for lack of room."""
        return not len(self._recurrences.alphas)

    @property
    def is_broken(self) -> bool:
        return not math.isfinite(self._descent.squares)

    def stride(self) -> Asking[Floats]:
        """What is observed of the mixes that give the residuals, for the next alphas if any have now converged."""
        recurrences = self._recurrences
        for _ in range(STRIDE):
            if recurrences.is_settled.all() or self.is_broken:
                break
            yield from self._step()
        count = int(np.logical_and.accumulate(recurrences.is_settled).sum())
        observed = self._observations.pop(count)
        self._observations.make_room()
        recurrences.keep(slice(count, count + len(self._observations.solution)))
        return observed

    def _step(self) -> Asking[None]:
        descent = self._descent
        reply = yield from reply_to(self._equations, self._equations.slopes(descent.direction))
        # The two directions are orthogonal under A + alpha, so in fitted values this difference cancels nothing.
        residual = reply.observed - descent.memory * self._last_direction
        self._last_direction = reply.observed
        length = descent.length(reply.product)
        memory = self._recurrences.take(descent, length)
        self._observations.take(residual, memory, length * self._recurrences.share)
        descent.step(length, reply.product)
        self._recurrences.judge(descent)
        self.steps += 1
