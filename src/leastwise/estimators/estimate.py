"""A fitted plane, least squares or penalised, and what it says about blocks of rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.core.block import Block
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import FLOAT64_CANCELLATION
from leastwise.core.jit import Bools, Floats
from leastwise.core.ldl import LDL
from leastwise.core.moments import Moments
from leastwise.core.numbering import ONES, PREDICTORS, RESPONSE, SLOPES, X_COLUMNS
from leastwise.core.products import project
from leastwise.sources.columns import EPSILON

_NO_DF = 1e-9  # effective residual degrees of freedom under which there are none
_RELATION_SLACK = 1e-9  # of a column's size, by which a row may always miss a relation among the columns
_RELATION_ROUNDINGS = 16  # and this many times the rounding of its values besides


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate:
    """`slopes` (of [1 X]), `rss` and `tss` are in `coordinates`; `coef` is in the user's units.

    `n` counts rows, or sums frequency weights. `rank` is the degrees of freedom used, effective ones for ridge.
    `epsilons` is the share of each column's size that is rounding. `ldl` is kept unless the estimate `is_wide`.
    """

    coordinates: Coordinates
    slopes: DD
    coef: Floats
    rss: float
    tss: float
    n: int
    rank: float
    moments: Moments
    epsilons: Floats
    ldl: LDL | None

    @property
    def is_wide(self) -> bool:
        """Whether it was fitted from the rows, which its columns outnumber, so that no X'WX was formed."""
        return self.ldl is None

    @property
    def factor(self) -> LDL:
        """Of X'WX plus any penalty. A wide estimate has none."""
        assert self.ldl
        return self.ldl

    @property
    def df_resid(self) -> float:
        return self.n - self.rank

    @property
    def variance(self) -> float:
        """The residual mean square, scaled."""
        return self.rss / self.df_resid if self.df_resid > _NO_DF else np.nan

    @property
    def scaled_weight(self) -> float:
        """W, the total weight, in `coordinates`."""
        return float(self.coordinates.weighed(self.moments.weight))

    @property
    def gcv(self) -> float:
        """(RSS / W) / (df_resid / n)^2, scaled."""
        if self.df_resid <= 0:
            return np.nan
        return self.rss / self.scaled_weight * (self.n / self.df_resid) ** 2

    @cached_property
    def constant_column(self) -> int | None:
        """The first column of X that has one value, other than zero, in every row."""
        moments = self.moments
        low = moments.low[X_COLUMNS]
        is_constant = (low == moments.high[X_COLUMNS]) & (low != 0) & (moments.sd[X_COLUMNS] == 0)
        return int(is_constant.argmax()) + 1 if is_constant.any() else None

    @property
    def variation(self) -> float:
        """What R-squared divides by, scaled: `tss`, but always about the mean where a column is constant."""
        if self.constant_column is None:
            return self.tss
        return float((self.moments.sd[RESPONSE] * self.coordinates.residual_scale) ** 2 * self.moments.weight)

    @property
    def is_constant(self) -> bool:
        """Whether y varies by no more than its own rounding."""
        rounding = self.epsilons[RESPONSE] * self.moments.mean[RESPONSE] * self.coordinates.residual_scale
        return bool(self.variation <= rounding**2 * self.moments.weight)

    def unscaled(self, squares: Any) -> Any:
        """A weighted sum of squares of y in the user's units."""
        with np.errstate(over="ignore"):
            return np.float64(1.0) * squares / self.coordinates.residual_scale / self.coordinates.residual_scale

    def weights(self, block: Block) -> Floats:
        weights: Floats = self.coordinates.weighed(block.picked_weights())
        return weights

    def fitted(self, block: Block) -> Floats:
        """In the user's units. As everywhere below, the block may or may not end in y."""
        fitted: Floats = self.combined(block, self._fitted_mix)[:, 0] / self.coordinates.scale[RESPONSE]
        return fitted

    def residuals(self, block: Block) -> Floats:
        """Scaled and unweighted."""
        mix = DD(np.append(-self.slopes.hi, 1.0)[None], np.append(-self.slopes.lo, 0.0)[None])
        return project(block, self.coordinates, mix)[:, 0]

    def whitened(self, block: Block) -> Floats:
        """q, (n, rank), with q q' = x (X'WX + penalty)^-1 x'."""
        if self._whitens_in_float64:
            return self._shifted(block) @ self.whitener.hi.T
        return self.combined(block, self.whitener)

    def combined(self, block: Block, mix: DD) -> Floats:
        """z @ mix.T, (n, k), formed in double-double. `mix` has a column for each of [1 X]."""
        m = block.m
        if m > len(self.coef):
            none_of_y = np.zeros((len(mix.hi), 1))
            mix = DD(np.hstack([mix.hi, none_of_y]), np.hstack([mix.lo, none_of_y]))
        return project(block, self.coordinates.take(slice(m)), mix)

    @cached_property
    def whitener(self) -> DD:
        """U, (rank, m - 1), with q = z @ U.T."""
        return self.factor.whitener()

    def unanswerable(self, block: Block) -> Bools:
        """Rows that break a dependence among the training columns, so that the fit cannot speak for them."""
        aliased = np.flatnonzero(np.isnan(self.coef[SLOPES])) + 1
        if not len(aliased) or self.is_wide:
            return np.zeros(block.n, dtype=np.bool_)
        relations = self.factor.basis[aliased, PREDICTORS]
        coordinates = self.coordinates
        size = np.abs(self._shifted(block)) + (self.moments.sd * coordinates.scale)[PREDICTORS]
        unshifted_size = size + np.abs(coordinates.origin * coordinates.scale)[PREDICTORS]
        epsilons = np.where(self.epsilons > 0, np.maximum(self.epsilons, EPSILON), 0.0)[PREDICTORS]
        allowed = _RELATION_SLACK * size + _RELATION_ROUNDINGS * epsilons * unshifted_size
        is_broken = np.abs(self.combined(block, relations)) > allowed @ np.abs(relations.hi.T)
        return np.asarray(is_broken.any(axis=1))

    def far_outside(self, block: Block) -> Bools:
        """(n, columns): further from the training range than that range is wide."""
        by_part = [np.zeros((block.n, 0), dtype=np.bool_)]
        start = X_COLUMNS.start
        for part in (each.dense() for each in block.parts):
            span = slice(start, start + part.hi.shape[1])
            low = self.moments.low[span]
            high = self.moments.high[span]
            width = high - low
            values = block.picked(part.hi)
            by_part.append((values < low - width) | (values > high + width))
            start = span.stop
        return np.hstack(by_part)

    @cached_property
    def _fitted_mix(self) -> DD:
        """(1, m - 1): the slopes, with y's origin added back."""
        mix = self.slopes[None].copy()
        mix[:, ONES] = mix[:, ONES] + self.coordinates.origin[RESPONSE] * self.coordinates.scale[RESPONSE]
        return mix

    @cached_property
    def _whitens_in_float64(self) -> bool:
        coordinates = self.coordinates
        moments = self.moments
        sizes = np.hypot(moments.sd, moments.mean - coordinates.origin) * coordinates.scale
        root_weight = np.sqrt(moments.weight) * coordinates.weight_scale
        cancellation = np.abs(self.whitener.hi) @ sizes[PREDICTORS] * root_weight
        return bool(cancellation.max(initial=0.0) < FLOAT64_CANCELLATION)

    def _shifted(self, block: Block) -> Floats:
        coordinates = self.coordinates.take(slice(block.m))
        return block.shifted(coordinates.origin, coordinates.scale)[:, : len(self.coef)]
