"""Several folds' held-out errors along falling alphas, found side by side so that they share their products."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.penalised.ridge.iterative.conjugate_gradients import MOST_ALPHAS, STRIDE, Reply, Walk
from leastwise.penalised.ridge.iterative.equations import Equations
from leastwise.penalised.sparse.batched_matvec import WIDTH, Lanes
from leastwise.penalised.sparse.design import SparseDesign, SparseRows
from leastwise.threads import ordered_map, thread_count
from leastwise.validation.row_splits import RowSplits

_TOLERANCE = 1e-7  # see `ShiftedRun`. A mean square over many rows is far nearer than this bound on them all
_USUAL_TEAMS = 2  # more would crowd each other out of the cache that the threads share

# Bytes, roughly. A wave may take as much as `_ALLOWED`, or else `_ALLOWED_A_VALUE` for each stored value.
_ALLOWED = 2**29
_ALLOWED_A_VALUE = 24
_A_COLUMN = 200  # for each fold
_A_TRAINING_ROW = 24
_A_HELD_OUT_ROW_AND_ALPHA = 24
_ALLOWED_FOR_ALPHAS = 2**23
_FEWEST_ALPHAS = 24  # that a run holds, if no more fit in that. On the default grid they last 30 times its steps so far


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldWalks:
    """`equations_of` gives a fold its own centring and scaling."""

    design: SparseDesign
    splits: RowSplits
    equations_of: Callable[[SparseRows], Equations]

    def waves(self) -> list[Ints]:
        """The folds, in groups that are few enough to be in memory together. They depend on the data alone."""
        design = self.design
        count = self.splits.count
        a_row = _A_TRAINING_ROW + _A_HELD_OUT_ROW_AND_ALPHA * self._most_alphas / count
        a_fold = _A_COLUMN * design.m + a_row * len(design.weights)
        allowed = max(_ALLOWED, _ALLOWED_A_VALUE * len(design.values))
        size = np.clip(allowed // a_fold, _USUAL_TEAMS, _USUAL_TEAMS * WIDTH)
        return np.array_split(np.arange(count), math.ceil(count / size))

    def falling_mse(self, wave: Ints, alphas: Floats) -> Iterator[Floats]:
        """(folds, the first alphas), again whenever more have converged in every fold. It works only when asked."""
        count = max(math.ceil(len(wave) / WIDTH), min(thread_count(), _USUAL_TEAMS, len(wave)))
        teams = list(ordered_map(partial(self._team, alphas), np.array_split(wave, count)))
        walks = [walk for team in teams for walk in team.walks]
        reached = 0
        while not any(walk.mix is None and len(walk.results) == reached for walk in walks):
            list(ordered_map(_Team.stride, teams))
            converged = min(len(walk.results) for walk in walks)
            if converged > reached:
                reached = converged
                yield np.array([walk.results[:reached] for walk in walks])

    @property
    def _most_alphas(self) -> int:
        fitting = _ALLOWED_FOR_ALPHAS // (_A_HELD_OUT_ROW_AND_ALPHA * len(self.design.weights))
        return int(np.clip(fitting, _FEWEST_ALPHAS, MOST_ALPHAS))

    def _team(self, alphas: Floats, folds: Ints) -> _Team:
        design = self.design
        splits = [self.splits.split(fold) for fold in folds.tolist()]
        walks = [
            Walk(
                self.equations_of(design.rows(split.train)),
                alphas,
                summarise=partial(_mean_squares, design.weights[split.test]),
                tolerance=_TOLERANCE,
                most_alphas=self._most_alphas,
            )
            for split in splits
        ]
        return _Team(Lanes(design, [split.train for split in splits]), walks, [split.test for split in splits])


def _mean_squares(weights: Floats, residuals: Floats) -> Floats:
    return np.asarray(np.square(residuals) @ (weights / weights.sum()))


@dataclass(frozen=True, eq=False)
class _Team:
    """One thread's folds. A fold's held-out rows weigh nothing in its lane, and their values come with each product."""

    lanes: Lanes
    walks: list[Walk]
    held_out: list[Ints]

    def stride(self) -> None:
        for _ in range(STRIDE):
            if all(walk.mix is None for walk in self.walks):
                return
            answer = self.lanes.gram_times([walk.mix for walk in self.walks])
            for lane, walk in enumerate(self.walks):
                if walk.mix is not None:
                    walk.take(Reply(answer.products[lane], answer.values[self.held_out[lane], lane]))
