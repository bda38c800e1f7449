"""Several folds' held-out errors along falling alphas, found side by side so that they share their products.

K-fold cross-validation on a sparse design, in which each fold has its own centring and scaling.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.jit import Floats, Ints
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge.iterative import grid
from leastwise.penalised.ridge.iterative.conjugate_gradients import MOST_ALPHAS, STRIDE, Reply, Walk
from leastwise.penalised.ridge.iterative.equations import Equations, not_converged, without_leverages
from leastwise.penalised.sparse.batched_matvec import WIDTH, Lanes
from leastwise.penalised.sparse.design import SparseDesign, SparseRows
from leastwise.threads import ordered_map, thread_count
from leastwise.validation.row_splits import RowSplits
from leastwise.validation.schemes import Assessment, Candidates, Validator, pooled_over_folds, values_at_alphas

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

_SCOUTING_MARGIN = 4  # see `grid.enough_of`. A few folds must go further than all together, since they are noisier
_POOLED_MARGIN = 2
_FURTHER = grid.A_DECADE  # alphas that are added when the scouts did not go far enough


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


@dataclass(frozen=True, eq=False)
class _Errors:
    """`mse` is (folds, alphas), for the falling `alphas` that converged in every fold."""

    alphas: Floats
    mse: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class IterativeValidator(Validator):
    """`whole` is on all the rows, and `splits` is None if none are to be held out. Least squares is not measured.

    `grid` is the one that was given, or None for the data's own. That goes at least as low as `stop_below`.
    """

    whole: Equations
    penalty: Penalty
    epsilons: Floats
    splits: RowSplits | None
    grid: Floats | None
    stop_below: float

    @property
    def row_count(self) -> int:
        return len(self.whole.rows.weights)

    def default_grid(self) -> Floats:
        return self._errors.alphas[::-1].copy()

    def k_fold(self, candidates: Candidates) -> Assessment:
        """An alpha that did not converge has no error."""
        mse = values_at_alphas(self._errors.mse, self._errors.alphas, candidates.alphas)
        return Assessment(pooled_over_folds(mse, self._fold_weights, candidates.reference), has_ols=False)

    def leave_one_out(self, candidates: Candidates) -> Assessment:
        raise without_leverages()

    def gcv(self, candidates: Candidates) -> Assessment:
        raise without_leverages()

    @property
    def _splits(self) -> RowSplits:
        assert self.splits
        return self.splits

    @cached_property
    def _folds(self) -> FoldWalks:
        equations_of = partial(Equations.of, penalty=self.penalty, epsilons=self.epsilons)
        return FoldWalks(design=self.whole.rows.design, splits=self._splits, equations_of=equations_of)

    @property
    def _scouts(self) -> Ints:
        """The last wave, which among forward folds has the most training rows. Usually it is the only one."""
        return self._folds.waves()[-1]

    @cached_property
    def _fold_weights(self) -> Floats:
        return self._splits.held_out_weights(self.whole.rows.weights)

    @cached_property
    def _errors(self) -> _Errors:
        if self.grid is None:
            return self._on_own_grid()
        alphas = np.unique(self.grid)[::-1]
        return self._with_other_waves(alphas, self._held_out_mse(self._scouts, alphas))

    def _on_own_grid(self) -> _Errors:
        """One wave of folds scouts how far down the grid must go, so that no two need be in memory at once."""
        alphas = grid.every_candidate(self.whole, self.stop_below)
        enough_of = partial(grid.enough_of, typical=self.stop_below)
        scouts = self._scouts
        margin = _POOLED_MARGIN if len(scouts) == self._splits.count else _SCOUTING_MARGIN
        scouted = np.zeros((len(scouts), 0))
        count = None
        for scouted in self._folds.falling_mse(scouts, alphas):
            count = enough_of(alphas[: scouted.shape[1]], self._fold_weights[scouts] @ scouted, margin=margin)
            if count:
                break
        errors = self._with_other_waves(alphas, scouted[:, :count])
        while count and len(errors.alphas) == count < len(alphas):  # otherwise the steps ran out, or the grid did
            if enough_of(errors.alphas, self._fold_weights @ errors.mse, margin=_POOLED_MARGIN):
                break
            count = min(count + _FURTHER, len(alphas))
            errors = self._with_other_waves(alphas, self._held_out_mse(scouts, alphas[:count]))
        return errors

    def _with_other_waves(self, alphas: Floats, scouted: Floats) -> _Errors:
        """For as many of the alphas as the scouts have errors for."""
        by_wave = []
        count = scouted.shape[1]
        for wave in self._folds.waves()[:-1]:
            if count:
                by_wave.append(self._held_out_mse(wave, alphas[:count]))
                count = by_wave[-1].shape[1]
        if not count:
            raise not_converged(float(alphas[0]), self.whole.rows.design)
        return _Errors(alphas[:count], np.vstack([mse[:, :count] for mse in (*by_wave, scouted)]))

    def _held_out_mse(self, wave: Ints, alphas: Floats) -> Floats:
        """(folds, the alphas that converge in all of them)."""
        return max(self._folds.falling_mse(wave, alphas), key=np.size, default=np.zeros((len(wave), 0)))
