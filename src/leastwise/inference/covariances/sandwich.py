"""A robust covariance, kept as a square root. In whitened columns the sandwich's bread is the identity."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats
from leastwise.design.roles import Roles
from leastwise.inference.covariances.base import Covariance, Hypothesis
from leastwise.inference.covariances.kinds import Meat
from leastwise.inference.leverage import squared_lengths
from leastwise.inference.restrictions import orthonormalised
from leastwise.threads import one_blas_thread

if TYPE_CHECKING:
    from leastwise.core.mix import Mix

_NO_PART = 1e-12  # a row with less than this share of a variance takes no part in it
_SINGULAR = 1e-9  # a root of a covariance whose singular values are this far apart cannot be inverted


@dataclass(frozen=True, eq=False, kw_only=True)
class Sandwich(Covariance):
    """The variance of u @ effects is |root @ x|^2, where x is `axes` @ u, or just u if there are none.

    A root keeps the small variances that the meat itself would lose to cancellation. Where |root @ x| is under
    `floor` * |x|, the residuals cancel within each group and say nothing. `blind` is a root of sum(q q') over the
    rows of leverage 1, whose residual is zero whatever their error.
    """

    meat: Meat
    roles: Roles
    groups: int
    root: Floats  # (any, rank)
    axes: DD | None  # (rank, rank)
    floor: float
    blind: Floats  # (any, rank)

    IS_ROBUST = True

    @property
    def name(self) -> str:
        return self.meat.name

    @property
    def label(self) -> str:
        return self.meat.label(self.roles, self.groups)

    @property
    def df(self) -> float:
        return self.meat.df(self.estimate, self.groups)

    def spread(self, u: DD) -> Floats:
        return self._spread(u.hi, self._along_axes(u).hi)

    def mean_variances(self, block: Block) -> Floats:
        """As the squared lengths of `spread`, each of which is that of one matrix times the row."""

        def lengths(mix: Mix) -> Floats:
            return self.estimate.swept(block, whitener=mix).lengths

        variances = lengths(self._columns_to_spread)
        if self.floor:
            variances[variances < self.floor**2 * lengths(self._columns_to_axes)] = np.nan
        if self.meat.leverage_power and len(self.blind):
            variances[lengths(self._columns_to_blind) > _NO_PART * lengths(self.estimate.whitening)] = np.nan
        return variances

    def statistic(self, hypothesis: Hypothesis) -> float:
        """away' C^-1 away, less that of its first `given` entries, where C is the covariance of the directions."""
        from scipy.linalg import solve_triangular

        directions = hypothesis.directions
        away = hypothesis.away
        if self._rests_on_one_row(directions).any():
            return np.nan
        if self.axes:
            directions, away = orthonormalised(self._along_axes(hypothesis.u), hypothesis.gaps)
        spread = self.root @ directions.T
        if len(spread) < len(directions) or not np.isfinite(spread).all():
            return np.nan
        triangle = np.linalg.qr(spread, mode="r")
        sizes = np.linalg.svd(triangle, compute_uv=False)
        if sizes.min() <= max(self.floor, _SINGULAR * sizes.max()):  # as with fewer clusters than restrictions
            return np.nan
        return float(np.square(solve_triangular(triangle, away, trans="T")[hypothesis.given :]).sum())

    @cached_property
    def effects(self) -> DD:
        """Refined by one step on U' effects = slopes, where a noisy effect could hide a well known one."""
        from scipy.linalg import solve_triangular

        kept = self.ldl.kept
        effects = DD.of(self.ldl.effects[kept])
        if not self.axes:
            return effects
        whitener = self.estimate.whitener[:, kept]
        missed = self.estimate.slopes[kept] - (effects[None] @ whitener)[0]
        return effects + DD.of(solve_triangular(whitener.hi, missed.hi, lower=True, trans="T"))

    def _along_axes(self, u: DD) -> DD:
        return (self.axes @ u.T).T if self.axes else u

    @cached_property
    def _columns_to_axes(self) -> Mix:
        whitening = self.estimate.whitening
        return whitening.of(self.axes @ whitening.matrix) if self.axes else whitening

    @cached_property
    def _columns_to_spread(self) -> Mix:
        return _after(self.root, self._columns_to_axes)

    @cached_property
    def _columns_to_blind(self) -> Mix:
        return _after(self.blind, self.estimate.whitening)

    def _spread(self, u: Floats, along_axes: Floats) -> Floats:
        spread = along_axes @ self.root.T
        has_cancelled = squared_lengths(spread) < self.floor**2 * squared_lengths(along_axes)
        spread[has_cancelled | self._rests_on_one_row(u)] = np.nan
        return spread

    def _rests_on_one_row(self, u: Floats) -> Bools:
        """A meat that divides by 1 - h is undefined wherever a row of leverage 1 takes part."""
        if not self.meat.leverage_power:
            return np.zeros(len(u), np.bool_)
        return squared_lengths(u @ self.blind.T) > _NO_PART * squared_lengths(u)


def _after(rows: Floats, mix: Mix) -> Mix:
    """rows @ mix, with as many digits as the mix needs."""
    if mix.is_exact.any():
        return mix.of(DD.of(rows) @ mix.matrix)
    with one_blas_thread():
        return mix.of(DD.of(rows @ mix.matrix.hi), exact=False)
