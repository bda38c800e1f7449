"""Conjugate gradients along the ridge path: multi-shift for all alphas at once, or warm-started for each in turn.

A run is a generator, which yields a mix of [1 X y] and is sent the reply. So whoever drives it can serve several runs
by one reading of the rows.

Multi-shift conjugate gradients serve every alpha by one run.
A + alpha has the same Krylov spaces for any alpha, so each alpha's residual is a multiple of that of the least, and its
solution follows from a few numbers a step. The recurrences subtract nothing, so they keep their digits whatever the
columns' units. No alpha has a vector of its own: only what the caller observes of the residuals is kept.

A warm-started run for each alpha in turn begins at the best combination of the last few solutions.
Unlike a shifted run it can divide by A's diagonal. On word counts that spares far more steps than the repeats cost.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from leastwise.core.jit import Floats
from leastwise.penalised.ridge.iterative import grid
from leastwise.penalised.ridge.iterative.equations import Equations
from leastwise.penalised.sparse.design import Product

T = TypeVar("T")

STRIDE = 8  # steps, after which the alphas that have converged are worked out together
_LEAST_OBJECTIVE = 1e-12  # of y's sum of squares: below this, the subtraction that tracks it has lost its digits
_ROWS_AN_ALPHA = 3  # of the basis: two for its solution and its direction, and one for new steps

_REMEMBERED = 8  # solutions
_NOTHING_NEW = 1e-12  # of a solution's length, outside the span of the earlier ones

MOST_STEPS = 5_000  # of a shifted run
MOST_ALPHAS = 200  # likewise
_TRIALS = (20 * STRIDE, 80 * STRIDE, 320 * STRIDE)  # the steps after which it is compared with a run in turn
_REPEATS = 5  # runs in turn down to an alpha take about this many times the steps of one run for it alone


@dataclass(frozen=True, eq=False)
class Reply:
    """A mix's `product` on the training rows, and what the driver `observed` of it, which is linear in it."""

    product: Product
    observed: Floats


Asking = Generator[Floats, Reply, T]


def reply_to(equations: Equations, mix: Floats) -> Asking[Reply]:
    """With its product reduced, so that for the slopes of b it is A b."""
    reply = yield mix
    return Reply(equations.reduced_product(reply.product), reply.observed)


class ConjugateGradients:
    """Conjugate gradients on (A + alpha) b = residual, from b = 0. The caller adds up b, or what it needs of b.

    direction = evened residual + memory * the last direction, and squares = residual' evened residual.
    Given A's `diagonal`, it divides by that, which evens out columns in unlike units and common words beside rare ones.
    """

    def __init__(self, alpha: float, residual: Floats, diagonal: Floats | None = None) -> None:
        self.alpha = alpha
        self.residual = residual.copy()
        self._evening = None if diagonal is None else 1 / (diagonal + alpha)
        self.direction = self._evened().copy()
        self.squares = float(residual @ self.direction)
        self.memory = 0.0

    def length(self, product: Product) -> float:
        """Of the step along the direction, whose product with A this is."""
        return float(self.squares / (product.squares + self.alpha * (self.direction @ self.direction)))

    def step(self, length: float, product: Product) -> None:
        change = self.alpha * self.direction
        change += product.with_columns
        change *= length
        self.residual -= change
        evened = self._evened()
        squares = self.residual @ evened
        self.memory = float(squares / self.squares)
        self.squares = float(squares)
        self.direction *= self.memory
        self.direction += evened

    @property
    def left(self) -> float:
        """The residual's length."""
        return float(np.linalg.norm(self.residual))

    def _evened(self) -> Floats:
        return self.residual if self._evening is None else self._evening * self.residual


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


class Walk:
    """While `mix` is not None, it wants the reply to that. Its `results` grow by one for each alpha that converges.

    `summarise` makes them from what is observed of the mixes that give the residuals, (some alphas, observations).
    It ends early at an alpha that takes too many steps. `ShiftedRun` explains `tolerance` and `most_alphas`.
    """

    def __init__(
        self,
        equations: Equations,
        alphas: Floats,
        *,
        summarise: Callable[[Floats], Floats],
        tolerance: float,
        most_alphas: int = MOST_ALPHAS,
    ) -> None:
        self.results: list[Floats] = []
        own_alphas = equations.own_alphas(alphas) if len(alphas) else alphas
        self._asking = _walked(equations, own_alphas, _Summaries(self.results, summarise), tolerance, most_alphas)
        self.mix: Floats | None = next(self._asking, None)

    def take(self, reply: Reply) -> None:
        try:
            self.mix = self._asking.send(reply)
        except StopIteration:
            self.mix = None


class _Summaries:
    """Apart from the walk, so that no cycle of references keeps an abandoned one's arrays in memory."""

    def __init__(self, results: list[Floats], summarise: Callable[[Floats], Floats]) -> None:
        self._results = results
        self._summarise = summarise

    def __len__(self) -> int:
        return len(self._results)

    def add(self, observed: Floats) -> None:
        self._results.extend(self._summarise(np.atleast_2d(observed)))


def _walked(
    equations: Equations, alphas: Floats, results: _Summaries, tolerance: float, most_alphas: int
) -> Asking[None]:
    start = yield from reply_to(equations, equations.unfitted)
    while len(results) < len(alphas):
        some = alphas[len(results) :][:MOST_ALPHAS]
        run = ShiftedRun(equations, start, some, tolerance=tolerance, most_alphas=most_alphas)
        while not run.is_over:
            if run.steps >= MOST_STEPS or run.is_broken:
                return
            if run.steps in _TRIALS and _is_uneven(equations):
                alpha = float(alphas[len(results)])
                in_turn = RunsInTurn(equations, start, alpha, tolerance=tolerance)
                observed = yield from in_turn.solve(alpha, run.steps // _REPEATS)
                if observed is not None:
                    results.add(observed)
                    del run  # and its memory
                    yield from _rest_in_turn(in_turn, alphas, results)
                    return
            results.add((yield from run.stride()))


def _is_uneven(equations: Equations) -> bool:
    """Whether dividing by the diagonal could repay the repeats. Steps go by the root of the condition number."""
    return bool(equations.diagonal.max() * equations.unit > _REPEATS**2 * grid.typical_squares(equations))


def _rest_in_turn(in_turn: RunsInTurn, alphas: Floats, results: _Summaries) -> Asking[None]:
    for alpha in alphas[len(results) :].tolist():
        observed = yield from in_turn.solve(alpha, MOST_STEPS // _REPEATS)
        if observed is None:
            return
        results.add(observed)
