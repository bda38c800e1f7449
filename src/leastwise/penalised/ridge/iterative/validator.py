"""K-fold cross-validation on a sparse design, in which each fold has its own centring and scaling."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.jit import Floats, Ints
from leastwise.penalised.penalty import Penalty
from leastwise.penalised.ridge.iterative import grid
from leastwise.penalised.ridge.iterative.equations import Equations
from leastwise.penalised.ridge.iterative.folds import FoldWalks
from leastwise.penalised.ridge.iterative.limits import not_converged, without_leverages
from leastwise.validation.row_splits import RowSplits
from leastwise.validation.schemes import Assessment, Candidates, Validator, pooled_over_folds, where_reached

_SCOUTING_MARGIN = 4  # see `grid.enough_of`. A few folds must go further than all together, since they are noisier
_POOLED_MARGIN = 2
_FURTHER = grid.A_DECADE  # alphas that are added when the scouts did not go far enough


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
        mse = where_reached(self._errors.mse, self._errors.alphas, candidates.alphas)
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
