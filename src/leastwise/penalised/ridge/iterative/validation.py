"""K-fold cross-validation of ridge on a sparse design, in which each fold has its own centring and scaling.

The folds of a batch are solved together along falling alphas, so that each reading of the rows serves several.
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
from leastwise.penalised.ridge.iterative.conjugate_gradients import MOST_ALPHAS, STEPS_PER_CHECK, Reply, RidgePathCG
from leastwise.penalised.ridge.iterative.equations import Equations, not_converged, without_leverages
from leastwise.penalised.sparse.batched_matvec import WIDTH, BatchedMatvec
from leastwise.penalised.sparse.design import SparseDesign, SparseRows
from leastwise.threads import ordered_map, thread_count
from leastwise.validation.row_splits import RowSplits
from leastwise.validation.schemes import Assessment, Candidates, Validator, pooled_over_folds, values_at_alphas

_TOLERANCE = 1e-7  # see `MultiShiftCG`. A mean square over many rows is far nearer than this bound on them all
_USUAL_GROUPS = 2  # of folds, one a thread: more would crowd each other out of the cache that the threads share

# Rough sizes. A batch of folds may take `_BATCH_BYTES`, or `_BATCH_BYTES_PER_VALUE` for each stored value if more.
_BATCH_BYTES = 2**29
_BATCH_BYTES_PER_VALUE = 24
_BYTES_PER_COLUMN = 200  # for each fold
_BYTES_PER_TRAINING_ROW = 24
_BYTES_PER_RESIDUAL = 24  # one for each held-out row and alpha
_BYTES_FOR_ALPHAS = 2**23
_FEWEST_ALPHAS = 24  # held at once, if no more fit in that. On the default grid they last 30 times the steps so far

_PILOT_MARGIN = 4  # see `grid.enough_of`. A few folds must go further than all together, since they are noisier
_POOLED_MARGIN = 2
_EXTRA_ALPHAS = grid.ALPHAS_PER_DECADE  # alphas that are added when the pilot batch did not go far enough


@dataclass(frozen=True, eq=False, kw_only=True)
class FoldPaths:
    """The folds' ridge paths. `equations_of` gives a fold its own centring and scaling."""

    design: SparseDesign
    splits: RowSplits
    equations_of: Callable[[SparseRows], Equations]

    def batches(self) -> list[Ints]:
        """The folds, in batches that are small enough to be in memory together. They depend on the data alone."""
        design = self.design
        count = self.splits.count
        row_bytes = _BYTES_PER_TRAINING_ROW + _BYTES_PER_RESIDUAL * self._most_alphas / count
        fold_bytes = _BYTES_PER_COLUMN * design.m + row_bytes * len(design.weights)
        allowed = max(_BATCH_BYTES, _BATCH_BYTES_PER_VALUE * len(design.values))
        size = np.clip(allowed // fold_bytes, _USUAL_GROUPS, _USUAL_GROUPS * WIDTH)
        return np.array_split(np.arange(count), math.ceil(count / size))

    def falling_mse(self, batch: Ints, alphas: Floats) -> Iterator[Floats]:
        """Yield the held-out errors, (folds, the first alphas), lazily, whenever more have converged in every fold."""
        count = max(math.ceil(len(batch) / WIDTH), min(thread_count(), _USUAL_GROUPS, len(batch)))
        groups = list(ordered_map(partial(self._fold_group, alphas), np.array_split(batch, count)))
        solvers = [solver for group in groups for solver in group.solvers]
        reached = 0
        while not any(solver.request is None and len(solver.results) == reached for solver in solvers):
            list(ordered_map(_FoldGroup.advance, groups))
            converged = min(len(solver.results) for solver in solvers)
            if converged > reached:
                reached = converged
                yield np.array([solver.results[:reached] for solver in solvers])

    @property
    def _most_alphas(self) -> int:
        fitting = _BYTES_FOR_ALPHAS // (_BYTES_PER_RESIDUAL * len(self.design.weights))
        return int(np.clip(fitting, _FEWEST_ALPHAS, MOST_ALPHAS))

    def _fold_group(self, alphas: Floats, folds: Ints) -> _FoldGroup:
        design = self.design
        splits = [self.splits.split(fold) for fold in folds.tolist()]
        solvers = [
            RidgePathCG(
                self.equations_of(design.rows(split.train)),
                alphas,
                summarise=partial(_mean_squares, design.weights[split.test]),
                tolerance=_TOLERANCE,
                most_alphas=self._most_alphas,
            )
            for split in splits
        ]
        return _FoldGroup(
            BatchedMatvec(design, [split.train for split in splits]), solvers, [split.test for split in splits]
        )


def _mean_squares(weights: Floats, residuals: Floats) -> Floats:
    return np.asarray(np.square(residuals) @ (weights / weights.sum()))


@dataclass(frozen=True, eq=False)
class _FoldGroup:
    """One thread's folds. A fold's held-out rows have weight 0 in its SIMD lane, and each product gives their Zv."""

    matvec: BatchedMatvec
    solvers: list[RidgePathCG]
    held_out: list[Ints]

    def advance(self) -> None:
        for _ in range(STEPS_PER_CHECK):
            if all(solver.request is None for solver in self.solvers):
                return
            answer = self.matvec.gram_times([solver.request for solver in self.solvers])
            for lane, solver in enumerate(self.solvers):
                if solver.request is not None:
                    solver.send(Reply(answer.products[lane], answer.values[self.held_out[lane], lane]))


@dataclass(frozen=True, eq=False)
class _Errors:
    """The held-out errors, (folds, alphas), at the falling `alphas` that converged in every fold."""

    alphas: Floats
    mse: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class IterativeValidator(Validator):
    """Cross-validation by CG, which does not measure least squares.

    `whole` is on all the rows, and `splits` is None if none are to be held out. `grid` is the one that was given, or
    None for the default, which goes at least as low as `stop_below`.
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
        """The pooled held-out errors. An alpha that did not converge has none."""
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
    def _folds(self) -> FoldPaths:
        equations_of = partial(Equations.of, penalty=self.penalty, epsilons=self.epsilons)
        return FoldPaths(design=self.whole.rows.design, splits=self._splits, equations_of=equations_of)

    @property
    def _pilot(self) -> Ints:
        """The last batch of folds, which for forward folds has the most training rows. Usually it is the only one."""
        return self._folds.batches()[-1]

    @cached_property
    def _fold_weights(self) -> Floats:
        return self._splits.held_out_weights(self.whole.rows.weights)

    @cached_property
    def _errors(self) -> _Errors:
        if self.grid is None:
            return self._on_default_grid()
        alphas = np.unique(self.grid)[::-1]
        return self._with_other_batches(alphas, self._held_out_mse(self._pilot, alphas))

    def _on_default_grid(self) -> _Errors:
        """The errors on the default grid. A pilot batch finds its end, so that no two batches are in memory at once."""
        alphas = grid.every_candidate(self.whole, self.stop_below)
        enough_of = partial(grid.alphas_needed, typical=self.stop_below)
        pilot = self._pilot
        margin = _POOLED_MARGIN if len(pilot) == self._splits.count else _PILOT_MARGIN
        pilot_mse = np.zeros((len(pilot), 0))
        count = None
        for pilot_mse in self._folds.falling_mse(pilot, alphas):
            count = enough_of(alphas[: pilot_mse.shape[1]], self._fold_weights[pilot] @ pilot_mse, margin=margin)
            if count:
                break
        errors = self._with_other_batches(alphas, pilot_mse[:, :count])
        while count and len(errors.alphas) == count < len(alphas):  # otherwise the steps ran out, or the grid did
            if enough_of(errors.alphas, self._fold_weights @ errors.mse, margin=_POOLED_MARGIN):
                break
            count = min(count + _EXTRA_ALPHAS, len(alphas))
            errors = self._with_other_batches(alphas, self._held_out_mse(pilot, alphas[:count]))
        return errors

    def _with_other_batches(self, alphas: Floats, pilot_mse: Floats) -> _Errors:
        """Every fold's errors, for as many of the alphas as the pilot batch has errors for."""
        by_batch = []
        count = pilot_mse.shape[1]
        for batch in self._folds.batches()[:-1]:
            if count:
                by_batch.append(self._held_out_mse(batch, alphas[:count]))
                count = by_batch[-1].shape[1]
        if not count:
            raise not_converged(float(alphas[0]), self.whole.rows.design)
        return _Errors(alphas[:count], np.vstack([mse[:, :count] for mse in (*by_batch, pilot_mse)]))

    def _held_out_mse(self, batch: Ints, alphas: Floats) -> Floats:
        """A batch's held-out errors, (folds, the alphas that converge in all of them)."""
        return max(self._folds.falling_mse(batch, alphas), key=np.size, default=np.zeros((len(batch), 0)))
