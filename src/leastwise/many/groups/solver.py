"""Least squares or ridge in every group at once, from the LDL' factor of each group's Gram.

Each estimate comes with its relative error. A group that this arithmetic does not suit has an infinite one, and is
then fitted singly.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.caching import cached_property
from leastwise.core import solve
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, SLOPES, X_COLUMNS
from leastwise.core.dd import DD
from leastwise.core.gram import FAST_NOISE, FLOAT64_CANCELLATION, Moments
from leastwise.core.group_grams import GroupGrams, moments_of
from leastwise.core.group_ldl import GroupFactors, factors_of
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout
from leastwise.estimation.rounded_decimals import TINY_BESIDE_SD, may_be_rounded
from leastwise.many.responses.solver import BatchedEstimates
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge.solution import FEW_DF


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupEquations:
    """The normal equations of each group. Ridge has a `penalty`, and one of the `alphas` for each group."""

    layout: Layout
    grams: GroupGrams
    penalty: Penalty | None = None
    alphas: Floats | None = None

    def take(self, groups: Ints) -> GroupEquations:
        return replace(self, grams=self.grams.take(groups), alphas=None if self.alphas is None else self.alphas[groups])

    @property
    def is_centred(self) -> bool:
        """Whether there is an unpenalised intercept, so that the slopes are about each Gram's own origin."""
        return self.penalty.centred if self.penalty else self.layout.spec.has_intercept

    @property
    def origin(self) -> Floats:
        """The origin of each group's slopes, (groups, m)."""
        return self.grams.origin if self.is_centred else np.zeros(self.grams.origin.shape)

    @property
    def weight(self) -> Floats:
        """Each group's sum of weights."""
        return self.grams.hi[:, ONES, ONES]

    @property
    def n(self) -> Floats:
        """Each group's number of observations: that of its rows, or the sum of their frequency weights."""
        are_frequencies = self.layout.spec.roles.weights_are_frequencies
        return np.round(self.weight) if are_frequencies else self.grams.n.astype(np.float64)

    @cached_property
    def moments(self) -> Moments:
        """The columns' moments, with a first axis for the groups."""
        grams = self.grams
        moments = moments_of(grams)
        return Moments(weight=self.weight[:, None], mean=moments.mean, sd=moments.sd, low=grams.low, high=grams.high)  # type: ignore[arg-type]

    def penalties(self) -> Floats:
        """What the penalty adds to the diagonal of each Gram, (groups, m)."""
        penalties = np.zeros(self.grams.origin.shape)
        if self.penalty and self.alphas is not None:
            scales = self.penalty.scales(self.moments, self.layout.epsilons())
            penalties[:, PREDICTORS] = self.alphas[:, None] * scales * scales
        return penalties

    def factored(self) -> GroupFactors:
        """Factor each group's equations, in O(groups m^3)."""
        moments = self.moments
        with np.errstate(all="ignore"):
            sizes = np.hypot(moments.mean, moments.sd)
            rounding = sizes * moments.allowance(self.layout.epsilons()) * np.sqrt(moments.weight)
            penalties = self.penalties()
        rounding[penalties > 0] = 0.0  # a penalised column is never aliased
        grams = self.grams if self.is_centred else self.grams.about_zero()
        return factors_of(grams, penalties, rounding, intercept=self.layout.spec.has_intercept)

    def solved(self) -> BatchedEstimates:
        """Each group's estimate. One without rows, or that needs scaling or a look at its decimals, has no digits."""
        factors = self.factored()
        with np.errstate(all="ignore"):
            is_kept = factors.pivots[:, PREDICTORS] > 0
            slopes = DD(0.0 - factors.basis[:, RESPONSE, PREDICTORS], 0.0 - factors.y_lo[:, PREDICTORS])
            coef = slopes.hi.copy()
            coef[:, ONES] = 0.0 - factors.constants[:, RESPONSE]
            is_plain = self.grams.is_ordinary & ~self._may_be_aliased(factors)
            estimates = BatchedEstimates(
                slopes=slopes,
                coef=np.where(is_kept, coef, np.nan),
                deviations=np.sqrt(factors.variances),
                rss=factors.pivots[:, RESPONSE],
                explained=np.square(factors.whitened_coef[:, SLOPES]).sum(axis=1),
                rank=is_kept.sum(axis=1, dtype=np.float64),
                error=np.where(is_plain, self._worst_errors(factors, coef), np.inf),
            )
            if self.penalty:
                estimates = self._of_ridge(estimates, factors)
        return replace(estimates, error=np.nan_to_num(estimates.error, nan=np.inf, posinf=np.inf))

    def whitens_in_float64(self, whiteners: Floats) -> Bools:
        """In which groups the `whiteners` can be applied to a row in float64, without too much cancellation."""
        moments = self.moments
        norms = np.hypot(moments.sd, moments.mean - self.origin) * np.sqrt(moments.weight)
        cancellation = np.einsum("gij,gj->gi", np.abs(whiteners), norms[:, PREDICTORS])
        return np.asarray(cancellation.max(axis=1) < FLOAT64_CANCELLATION)

    def _of_ridge(self, augmented: BatchedEstimates, factors: GroupFactors) -> BatchedEstimates:
        """Ridge's estimates, from those of the `augmented` equations, whose RSS includes the penalty."""
        penalties = self.penalties()[:, PREDICTORS]
        rss = augmented.rss - np.einsum("gj,gj->g", penalties, np.square(augmented.slopes.hi))
        rank = augmented.rank - np.einsum("gj,gj->g", penalties, factors.variances)
        coef = augmented.coef.copy()
        if self.is_centred:
            coef[np.isnan(coef) & (self.moments.sd[:, PREDICTORS] == 0)] = 0.0
        is_plain = ~np.isnan(coef[:, SLOPES]).any(axis=1) & (self.n - rank > FEW_DF) & (rss > 0)
        error = np.where(is_plain, np.maximum(augmented.error, FAST_NOISE * augmented.rss / rss), np.inf)
        return replace(augmented, coef=coef, deviations=np.empty((len(rss), 0)), rss=rss, rank=rank, error=error)

    def _may_be_aliased(self, factors: GroupFactors) -> Bools:
        """The groups with a tiny pivot and long decimals, as `estimation.rounded_decimals` looks for."""
        grams = self.grams
        pivots = factors.pivots[:, X_COLUMNS]
        limits = np.square(TINY_BESIDE_SD * self.moments.sd[:, X_COLUMNS]) * self.moments.weight
        is_tiny: Bools = np.asarray(((pivots > 0) & (pivots < limits)).any(axis=1))
        values = np.array([each[is_tiny, X_COLUMNS] for each in (grams.low, grams.high, grams.origin)])
        is_tiny[is_tiny] = may_be_rounded(values).any(axis=(0, 2))
        return is_tiny

    def _worst_errors(self, factors: GroupFactors, coef: Floats) -> Floats:
        """Each group's largest relative error, among those of its variances, its RSS and its coefficients."""
        of_variances = solve.variance_error_bounds(factors.pivots, factors.pivot_error)
        rss = factors.pivots[:, RESPONSE].copy()
        y_error = factors.pivot_error[:, RESPONSE]
        is_saturated = (rss == 0) & (self.grams.n <= np.count_nonzero(factors.pivots, axis=1))  # its RSS is truly zero
        squared_errors = factors.variances * (of_variances * y_error)[:, None]
        if self.penalty and self.is_centred:
            squared_errors[:, SLOPES] *= self.moments.sd[:, X_COLUMNS] > 0  # a constant's slope is exactly zero
        of_rss, of_coef = solve.relative_errors(rss, np.where(is_saturated, 0.0, y_error), coef, squared_errors)
        return np.asarray(np.maximum.reduce([of_variances, of_rss, of_coef]))
