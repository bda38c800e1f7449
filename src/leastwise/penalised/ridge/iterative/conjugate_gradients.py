"""Conjugate gradients (CG) along the ridge path: multi-shift for all alphas at once, or warm-started for each in turn.

Multi-shift CG is tried first. Warm-started CG repeats work for each alpha, but unlike multi-shift CG it can be
preconditioned. On word counts that spares far more steps than the repeats cost.

The solvers use reverse communication: each is a generator that yields v, and is sent Z'WZv for Z = [1 X y]. So the
caller can serve several by one reading of the rows. The caller also sends a linear function of v that it observes, such
as Zv on held-out rows. A solver returns that function's value at the v for which Zv is the residuals. A, b and g are as
in `equations`.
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
from leastwise.penalised.sparse.design import GramProduct

T = TypeVar("T")

STEPS_PER_CHECK = 8  # the alphas that have converged by then are worked out together
_LEAST_OBJECTIVE = 1e-12  # of y's sum of squares: below this, the subtraction that tracks it has lost its digits
_ROWS_PER_ALPHA = 3  # of the basis: two for its solution and its direction, and one for new steps

_SOLUTIONS_KEPT = 8  # for warm starts
_IN_SPAN = 1e-12  # of a solution's norm: with less outside the span of the earlier ones, it adds nothing

MOST_STEPS = 5_000  # of multi-shift CG
MOST_ALPHAS = 200  # likewise
_TRIAL_STEPS = (20 * STEPS_PER_CHECK, 80 * STEPS_PER_CHECK, 320 * STEPS_PER_CHECK)  # when warm starts are tried
_WARM_START_COST = 5  # warm starts down to an alpha take about this many times the steps for that alpha alone


@dataclass(frozen=True, eq=False)
class Reply:
    """The reply to a v: its `product` on the training rows, and the linear function of v that the caller `observed`."""

    product: GramProduct
    observed: Floats


Requests = Generator[Floats, Reply, T]


def request_product(equations: Equations, v: Floats) -> Requests[Reply]:
    """Yield v, and return the reply with its product reduced, so that for the slopes of b it is A b."""
    reply = yield v
    return Reply(equations.reduced_product(reply.product), reply.observed)


class ConjugateGradients:
    """CG (Hestenes and Stiefel, 1952) on (A + alpha I) b = `residual`, from b = 0. The caller accumulates b.

    With r the `residual` and p the `direction`: z = M^-1 r, p = z + beta p and rho = r'z. Given A's `diagonal`, M is
    that plus alpha. This Jacobi preconditioner evens out columns in unlike units, and common words beside rare ones.
    Otherwise M = I.
    """

    def __init__(self, alpha: float, residual: Floats, diagonal: Floats | None = None) -> None:
        self.alpha = alpha
        self.residual = residual.copy()
        self._inverse_diagonal = None if diagonal is None else 1 / (diagonal + alpha)
        self.direction = self._preconditioned().copy()
        self.rho = float(residual @ self.direction)
        self.beta = 0.0

    def step_length(self, product: GramProduct) -> float:
        """The step length rho / p'(A + alpha I) p, from the direction's product with A."""
        return float(self.rho / (product.squares + self.alpha * (self.direction @ self.direction)))

    def step(self, length: float, product: GramProduct) -> None:
        change = self.alpha * self.direction
        change += product.with_columns
        change *= length
        self.residual -= change
        z = self._preconditioned()
        rho = self.residual @ z
        self.beta = float(rho / self.rho)
        self.rho = float(rho)
        self.direction *= self.beta
        self.direction += z

    @property
    def residual_norm(self) -> float:
        """The Euclidean norm of the residual."""
        return float(np.linalg.norm(self.residual))

    def _preconditioned(self) -> Floats:
        return self.residual if self._inverse_diagonal is None else self._inverse_diagonal * self.residual


class _ShiftRecurrences:
    """The scalars that turn CG's steps at the least alpha into those at each alpha (van den Eshof and Sleijpen, 2004).

    An alpha's residual is `zeta` times the least one's. The recurrences for the steps subtract nothing, so they keep
    their digits whatever the columns' units.
    """

    def __init__(self, alphas: Floats, rhs: GramProduct, tolerance: float) -> None:
        self.tolerance = tolerance
        self.alphas = alphas
        self.least_alpha = float(alphas.min())
        self.effective_shifts = np.zeros(len(alphas))
        self.damping = np.ones(len(alphas))
        self.zeta = np.ones(len(alphas))
        self.objective = np.full(len(alphas), rhs.squares)
        self.least_objective = _LEAST_OBJECTIVE * rhs.squares
        self.is_converged = np.zeros(len(alphas), np.bool_)

    def update(self, cg: ConjugateGradients, length: float) -> Floats:
        """Follow the step that `cg` is about to take, and return each alpha's beta for its direction over `zeta`."""
        beta = cg.beta / self.damping
        self.effective_shifts = (self.alphas - self.least_alpha) + beta * self.effective_shifts
        self.damping = 1 + length * self.effective_shifts
        self.objective -= length / self.damping * np.square(self.zeta) * cg.rho
        self.zeta /= self.damping
        return beta

    def check_convergence(self, cg: ConjugateGradients) -> None:
        """Mark the converged alphas. No eigenvalue is below alpha, so |r|^2 / alpha bounds the objective's excess."""
        allowed = self.tolerance**2 * np.maximum(self.objective, self.least_objective) * self.alphas
        self.is_converged |= np.square(self.zeta) * cg.rho <= allowed

    def keep(self, some: slice) -> None:
        self.alphas = self.alphas[some]
        self.effective_shifts = self.effective_shifts[some]
        self.damping = self.damping[some]
        self.zeta = self.zeta[some]
        self.objective = self.objective[some]
        self.is_converged = self.is_converged[some]


class _Observations:
    """What is observed of each alpha's solution and direction, as coefficients on the first `used` rows of a basis.

    A step adds a row, and touches no other. A full basis is replaced by the solutions and directions themselves.
    """

    def __init__(self, start: Floats, alphas: int, most_alphas: int) -> None:
        self.most_alphas = min(alphas, most_alphas)
        self.basis = np.empty((_ROWS_PER_ALPHA * self.most_alphas + STEPS_PER_CHECK, len(start)))
        self.basis[0] = start
        self.used = 1
        self.direction = np.zeros((alphas, len(self.basis)))
        self.solution = np.zeros(self.direction.shape)
        self.solution[:, 0] = 1.0

    def update(self, residual: Floats, beta: Floats, lengths: Floats) -> None:
        self.basis[self.used] = residual
        self.direction[:, : self.used] *= beta[:, None]
        self.direction[:, self.used] = 1.0
        self.used += 1
        self.solution[:, : self.used] -= lengths[:, None] * self.direction[:, : self.used]

    def pop(self, count: int) -> Floats:
        """Remove the first `count` alphas, and return what is observed of their solutions."""
        observed = self.solution[:count, : self.used] @ self.basis[: self.used]
        self.solution = self.solution[count:]
        self.direction = self.direction[count:]
        return observed

    def make_room(self) -> None:
        """Compact the basis if the next steps would not fit, which gives up all but the first `most_alphas`."""
        rows = len(self.basis)
        if self.used + STEPS_PER_CHECK <= rows:
            return
        count = min(len(self.solution), self.most_alphas)
        coefficients = np.vstack([self.solution[:count], self.direction[:count]])
        self.basis[: 2 * count] = coefficients[:, : self.used] @ self.basis[: self.used]
        self.used = 2 * count
        self.solution = np.eye(count, rows)
        self.direction = np.eye(count, rows, k=count)


class MultiShiftCG:
    """Multi-shift CG (Jegerlehner, 1996), which solves for all the falling `alphas` by one product a step.

    A + alpha I has the same Krylov spaces for any alpha, so the residuals are collinear. No alpha has a vector b: only
    what the caller observes is kept, in memory that follows `most_alphas`. `start` is the reply to
    `equations.projected_y`. `tolerance` bounds the error in the fitted values, relative to the root of the penalised
    sum of squares.
    """

    def __init__(
        self, equations: Equations, start: Reply, alphas: Floats, *, tolerance: float, most_alphas: int
    ) -> None:
        self.steps = 0
        self._equations = equations
        self._recurrences = _ShiftRecurrences(alphas, start.product, tolerance)
        self._cg = ConjugateGradients(self._recurrences.least_alpha, start.product.with_columns)
        self._observations = _Observations(start.observed, len(alphas), most_alphas)
        self._last_direction = np.zeros(len(start.observed))
        self._recurrences.check_convergence(self._cg)

    @property
    def is_done(self) -> bool:
        """Whether each alpha has been returned, or given up for lack of room."""
        return not len(self._recurrences.alphas)

    @property
    def has_broken_down(self) -> bool:
        return not math.isfinite(self._cg.rho)

    def advance(self) -> Requests[Floats]:
        """Take up to STEPS_PER_CHECK steps, and return what is observed for the next alphas that have converged."""
        recurrences = self._recurrences
        for _ in range(STEPS_PER_CHECK):
            if recurrences.is_converged.all() or self.has_broken_down:
                break
            yield from self._step()
        count = int(np.logical_and.accumulate(recurrences.is_converged).sum())
        observed = self._observations.pop(count)
        self._observations.make_room()
        recurrences.keep(slice(count, count + len(self._observations.solution)))
        return observed

    def _step(self) -> Requests[None]:
        cg = self._cg
        reply = yield from request_product(self._equations, self._equations.slopes(cg.direction))
        # The two directions are orthogonal under A + alpha, so in fitted values this difference cancels nothing.
        residual = reply.observed - cg.beta * self._last_direction
        self._last_direction = reply.observed
        length = cg.step_length(reply.product)
        beta = self._recurrences.update(cg, length)
        self._observations.update(residual, beta, length * self._recurrences.zeta)
        cg.step(length, reply.product)
        self._recurrences.check_convergence(cg)
        self.steps += 1


class _SolutionSpan:
    """The span of the last solutions, as `rows` V that are orthonormal under `weights`, with `energy` = V A V'."""

    def __init__(self, weights: Floats) -> None:
        self.weights = weights
        self.rows = np.zeros((0, len(weights)))
        self.energy = np.zeros((0, 0))
        self.solutions = np.zeros((0, 0))  # as coefficients on the rows, the oldest first

    def galerkin(self, alpha: float, rhs: Floats) -> Floats:
        """The Galerkin projection: the b in the span with the least penalised sum of squares."""
        matrix = self.energy + alpha * (self.rows @ self.rows.T)
        return np.asarray(np.linalg.lstsq(matrix, self.rows @ rhs, rcond=None)[0] @ self.rows)

    def add(self, equations: Equations, b: Floats) -> Requests[None]:
        """Add a solution by Gram-Schmidt with reorthogonalisation, which takes one product if it is new."""
        new = self._orthogonalised(self._orthogonalised(b))  # twice, since it cancels
        norm = self._norm(new)
        if norm <= _IN_SPAN * self._norm(b):
            return
        self.rows = np.vstack([self.rows, new / norm])
        reply = yield from request_product(equations, equations.slopes(self.rows[-1]))
        self.energy = np.pad(self.energy, (0, 1))
        self.energy[-1] = self.rows @ reply.product.with_columns
        self.energy[:, -1] = self.energy[-1]
        self.solutions = np.pad(self.solutions, (0, 1))
        self.solutions[-1] = self.rows @ (self.weights * b)
        if len(self.rows) > _SOLUTIONS_KEPT:
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        rotation = np.linalg.qr(self.solutions[1:].T)[0]
        self.rows = rotation.T @ self.rows
        self.energy = rotation.T @ self.energy @ rotation
        self.solutions = self.solutions[1:] @ rotation

    def _orthogonalised(self, b: Floats) -> Floats:
        return np.asarray(b - (self.rows @ (self.weights * b)) @ self.rows)

    def _norm(self, b: Floats) -> float:
        return math.sqrt(b @ (self.weights * b))


class WarmStartedCG:
    """Jacobi-preconditioned CG for each alpha, started by Galerkin projection on the last eight solutions.

    The alphas fall from about `alpha`, and `start` is the reply to `equations.projected_y`. `tolerance` bounds the
    relative error of b, and so also that of the fitted values as in `MultiShiftCG`.
    """

    def __init__(self, equations: Equations, start: Reply, alpha: float, *, tolerance: float) -> None:
        self._equations = equations
        self._start = start
        self._tolerance = tolerance
        self._span = _SolutionSpan(equations.diagonal + alpha)

    def solve(self, alpha: float, most_steps: int) -> Requests[Floats | None]:
        """Solve at one alpha, and return what is observed of its residuals; None if that takes over `most_steps`."""
        equations = self._equations
        rhs = self._start.product.with_columns
        b = self._span.galerkin(alpha, rhs)
        reply = yield from request_product(equations, equations.slopes(b))
        observed = self._start.observed - reply.observed
        cg = ConjugateGradients(alpha, rhs - reply.product.with_columns - alpha * b, equations.diagonal)
        for _ in range(most_steps):
            if cg.residual_norm <= self._tolerance * alpha * np.linalg.norm(b):  # no eigenvalue is below alpha
                yield from self._span.add(equations, b)
                return observed
            reply = yield from request_product(equations, equations.slopes(cg.direction))
            length = cg.step_length(reply.product)
            b += length * cg.direction
            observed -= length * reply.observed
            cg.step(length, reply.product)
        return None


class RidgePathCG:
    """The solver of (A + alpha I) b = g for falling alphas. While `request` is a vector v, `send` it the reply Z'WZv.

    `results` grows by one for each alpha that converges: `summarise` makes them from what is observed of the residuals,
    (some alphas, observations). It ends early at an alpha that takes too many steps. `MultiShiftCG` explains
    `tolerance` and `most_alphas`.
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
        scaled = equations.scaled_alphas(alphas) if len(alphas) else alphas
        self._requests = _solve_path(equations, scaled, _Summaries(self.results, summarise), tolerance, most_alphas)
        self.request: Floats | None = next(self._requests, None)

    def send(self, reply: Reply) -> None:
        try:
            self.request = self._requests.send(reply)
        except StopIteration:
            self.request = None


class _Summaries:
    """The results, held apart from `RidgePathCG` so that no reference cycle keeps an abandoned one's arrays alive."""

    def __init__(self, results: list[Floats], summarise: Callable[[Floats], Floats]) -> None:
        self._results = results
        self._summarise = summarise

    def __len__(self) -> int:
        return len(self._results)

    def add(self, observed: Floats) -> None:
        self._results.extend(self._summarise(np.atleast_2d(observed)))


def _solve_path(
    equations: Equations, alphas: Floats, results: _Summaries, tolerance: float, most_alphas: int
) -> Requests[None]:
    """Run multi-shift CG, and change to warm-started CG if a trial shows that to be quicker."""
    start = yield from request_product(equations, equations.projected_y)
    while len(results) < len(alphas):
        some = alphas[len(results) :][:MOST_ALPHAS]
        multi_shift = MultiShiftCG(equations, start, some, tolerance=tolerance, most_alphas=most_alphas)
        while not multi_shift.is_done:
            if multi_shift.steps >= MOST_STEPS or multi_shift.has_broken_down:
                return
            if multi_shift.steps in _TRIAL_STEPS and _is_badly_scaled(equations):
                alpha = float(alphas[len(results)])
                warm = WarmStartedCG(equations, start, alpha, tolerance=tolerance)
                observed = yield from warm.solve(alpha, multi_shift.steps // _WARM_START_COST)
                if observed is not None:
                    results.add(observed)
                    del multi_shift  # and its memory
                    yield from _solve_rest_warm(warm, alphas, results)
                    return
            results.add((yield from multi_shift.advance()))


def _is_badly_scaled(equations: Equations) -> bool:
    """Whether Jacobi preconditioning could repay the repeats. Steps go by the root of the condition number."""
    return bool(equations.diagonal.max() * equations.unit > _WARM_START_COST**2 * grid.typical_squares(equations))


def _solve_rest_warm(warm: WarmStartedCG, alphas: Floats, results: _Summaries) -> Requests[None]:
    for alpha in alphas[len(results) :].tolist():
        observed = yield from warm.solve(alpha, MOST_STEPS // _WARM_START_COST)
        if observed is None:
            return
        results.add(observed)
