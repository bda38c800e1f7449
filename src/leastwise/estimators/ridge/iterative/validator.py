"""K-fold cross-validation on a sparse design: one run for each fold, with that fold's own centring and scaling."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from leastwise.core.jit import Floats
from leastwise.estimators.ridge.iterative import grid, shifts
from leastwise.estimators.ridge.iterative.equations import Equations
from leastwise.estimators.ridge.iterative.limits import not_converged, without_leverages
from leastwise.estimators.ridge.penalty import Penalty
from leastwise.estimators.validation.losses import Candidates, pooled_over_folds
from leastwise.estimators.validation.row_splits import RowSplits
from leastwise.estimators.validation.validator import Assessment, Validator
from leastwise.threads import ordered_map

_TOLERANCE = 1e-7  # see `shifts.along`. A mean square over many rows is far nearer than this bound on them all
_SCOUTING_MARGIN = 4  # see `grid.enough_of`. One fold must go further than all together, since it is noisier
_POOLED_MARGIN = 2
_FURTHER = grid.A_DECADE  # alphas that are added when the scout did not go far enough


@dataclass(frozen=True, eq=False)
class _Errors:
    """`mse` is (folds, alphas), for the falling `alphas` that converged in every fold."""

    alphas: Floats
    mse: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class IterativeValidator(Validator):
    """`whole` is on all the rows, and `splits` is None if none are to be held out. Least squares is not measured.

    `grid` is the one that was given, or None for the data's own.
    """

    whole: Equations
    penalty: Penalty
    epsilons: Floats
    splits: RowSplits | None
    grid: Floats | None

    @property
    def row_count(self) -> int:
        return len(self.whole.rows.weights)

    def default_grid(self) -> Floats:
        return self._errors.alphas[::-1].copy()

    def k_fold(self, candidates: Candidates) -> Assessment:
        """An alpha that did not converge has no error."""
        errors = self._errors
        mse = np.full((len(errors.mse), len(candidates.alphas)), np.nan)
        has_error = np.isin(candidates.alphas, errors.alphas)
        mse[:, has_error] = errors.mse[:, np.searchsorted(-errors.alphas, -candidates.alphas[has_error])]
        return Assessment(pooled_over_folds(mse, self._fold_weights, candidates.reference), has_ols=False)

    def leave_one_out(self, candidates: Candidates) -> Assessment:
        raise without_leverages()

    def gcv(self, candidates: Candidates) -> Assessment:
        raise without_leverages()

    @property
    def _splits(self) -> RowSplits:
        assert self.splits
        return self.splits

    @property
    def _scout(self) -> int:
        """The last fold, which among forward ones has the most training rows."""
        return self._splits.count - 1

    @cached_property
    def _fold_weights(self) -> Floats:
        return np.array([self.whole.rows.weights[split.test].sum() for split in self._splits])

    @cached_property
    def _errors(self) -> _Errors:
        if self.grid is None:
            return self._on_own_grid()
        alphas = np.unique(self.grid)[::-1]
        return self._with_other_folds(alphas, self._held_out_mse(alphas, self._scout))

    def _on_own_grid(self) -> _Errors:
        """One fold scouts how far down the grid must go, so that no two folds need be in memory at once."""
        alphas = grid.every_candidate(self.whole)
        enough_of = partial(grid.enough_of, typical=grid.typical_squares(self.whole))
        scouted = np.zeros(0)
        count = None
        for mse in self._falling_mse(alphas, self._scout):
            scouted = np.append(scouted, mse)
            count = enough_of(alphas[: len(scouted)], scouted, margin=_SCOUTING_MARGIN)
            if count:
                break
        errors = self._with_other_folds(alphas, scouted[:count])
        while count and len(errors.alphas) == count < len(alphas):  # otherwise the steps ran out, or the grid did
            if enough_of(errors.alphas, self._fold_weights @ errors.mse, margin=_POOLED_MARGIN):
                break
            count = min(count + _FURTHER, len(alphas))
            errors = self._with_other_folds(alphas, self._held_out_mse(alphas[:count], self._scout))
        return errors

    def _with_other_folds(self, alphas: Floats, scouted: Floats) -> _Errors:
        """For as many of the alphas as the scout has errors for."""
        by_fold = [*ordered_map(partial(self._held_out_mse, alphas[: len(scouted)]), range(self._scout)), scouted]
        count = min(map(len, by_fold))
        if not count:
            raise not_converged(float(alphas[0]), self.whole.rows.design)
        return _Errors(alphas[:count], np.array([mse[:count] for mse in by_fold]))

    def _held_out_mse(self, alphas: Floats, fold: int) -> Floats:
        return np.concatenate([np.zeros(0), *self._falling_mse(alphas, fold)])

    def _falling_mse(self, alphas: Floats, fold: int) -> Iterator[Floats]:
        design = self.whole.rows.design
        split = self._splits.split(fold)
        test = design.rows(split.test)
        training = Equations.of(design.rows(split.train), self.penalty, self.epsilons)
        shares = test.weights / test.weights.sum()
        for residuals in shifts.along(training, alphas, test.times, tolerance=_TOLERANCE):
            yield np.square(residuals) @ shares
