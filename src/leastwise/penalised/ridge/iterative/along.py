"""The solutions along falling alphas: by a shifted run, until runs in turn prove to be quicker."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from leastwise.core.jit import Floats
from leastwise.penalised.ridge.iterative import grid
from leastwise.penalised.ridge.iterative.descent import Asking, Reply, reply_to
from leastwise.penalised.ridge.iterative.equations import Equations
from leastwise.penalised.ridge.iterative.in_turn import RunsInTurn
from leastwise.penalised.ridge.iterative.shifts import STRIDE, ShiftedRun

MOST_STEPS = 5_000  # of a shifted run
MOST_ALPHAS = 200  # likewise
_TRIALS = (20 * STRIDE, 80 * STRIDE, 320 * STRIDE)  # the steps after which it is compared with a run in turn
_REPEATS = 5  # runs in turn down to an alpha take about this many times the steps of one run for it alone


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
