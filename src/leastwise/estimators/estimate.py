"""A fitted plane, least squares or ridge, and what it says about blocks of rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.gram import Coordinates, Moments, project
from leastwise.core.jit import Bools, Floats
from leastwise.core.ldl import LDL
from leastwise.sources.columns import EPSILON

_FLOAT64_AMPLIFICATION = 1e4  # whitening that magnifies rounding more than this is done in double-double


@dataclass(frozen=True, eq=False)
class Estimate:
    """`slopes` (of [1 X]), `rss` and `tss` are in `coordinates`; `coef` is in the user's units.

    `n` counts rows, or sums frequency weights. `rank` is the degrees of freedom used, effective ones for
    ridge. `ldl` is the factor of X'WX plus any penalty; ridge on more columns than rows has none.
    """

    coordinates: Coordinates
    slopes: DD
    coef: Floats
    rss: float
    tss: float
    n: int
    rank: float
    moments: Moments
    precision: Floats
    ldl: LDL | None

    @property
    def df_resid(self) -> float:
        return self.n - self.rank

    @property
    def variance(self) -> float:
        """The residual mean square, scaled."""
        return self.rss / self.df_resid if self.df_resid > 1e-9 else np.nan

    @cached_property
    def constant_column(self) -> int | None:
        """The first column of X that has one value, other than zero, in every row."""
        low = self.moments.low[1:-1]
        is_constant = (low == self.moments.high[1:-1]) & (low != 0) & (self.moments.sd[1:-1] == 0)
        return int(is_constant.argmax()) + 1 if is_constant.any() else None

    @property
    def variation(self) -> float:
        """What R-squared divides by, scaled: `tss`, but always about the mean where a column is constant."""
        if self.constant_column is None:
            return self.tss
        return float((self.moments.sd[-1] * self.coordinates.residual_scale) ** 2 * self.moments.weight)

    @property
    def is_constant(self) -> bool:
        """Whether y varies by no more than its own rounding."""
        rounding = self.precision[-1] * self.moments.mean[-1] * self.coordinates.residual_scale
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
        y_origin, y_scale = self.coordinates.origin[-1], self.coordinates.scale[-1]
        slopes = self.slopes[None].copy()
        slopes[:, :1] = slopes[:, :1] + y_origin * y_scale
        fitted: Floats = self.combined(block, slopes)[:, 0] / y_scale
        return fitted

    def residuals(self, block: Block) -> Floats:
        """Scaled and unweighted."""
        mix = DD(np.append(-self.slopes.hi, 1.0)[None], np.append(-self.slopes.lo, 0.0)[None])
        return project(block, self.coordinates, mix)[:, 0]

    def whitened(self, block: Block) -> Floats:
        """q, (n, rank), with q q' = x (X'WX + penalty)^-1 x'."""
        whitener, in_float64 = self._whitener
        return self._shifted(block) @ whitener.hi.T if in_float64 else self.combined(block, whitener)

    def combined(self, block: Block, mix: DD) -> Floats:
        """z @ mix.T, (n, k), formed in double-double. `mix` has a column for each of [1 X]."""
        padding = ((0, 0), (0, block.m - len(self.coef)))
        padded = DD(np.pad(mix.hi, padding), np.pad(mix.lo, padding))
        return project(block, self.coordinates.take(slice(block.m)), padded)

    @property
    def whitener(self) -> DD:
        """U, (rank, m - 1), with q = z @ U.T."""
        return self._whitener[0]

    def unanswerable(self, block: Block) -> Bools:
        """Rows that break a dependence among the training columns, so that the fit cannot speak for them."""
        aliased = np.flatnonzero(np.isnan(self.coef[1:])) + 1
        if not len(aliased) or not self.ldl:
            return np.zeros(block.n, dtype=np.bool_)
        relations, place = self.ldl.basis[aliased, :-1], self.coordinates
        size = np.abs(self._shifted(block)) + (self.moments.sd * place.scale)[:-1]
        rounding = 16 * np.maximum(self.precision, EPSILON * (self.precision > 0))[:-1]
        allowed = 1e-9 * size + rounding * (size + np.abs(place.origin * place.scale)[:-1])
        broken = np.abs(self.combined(block, relations)) > allowed @ np.abs(relations.hi.T)
        return np.asarray(broken.any(axis=1))

    def far_outside(self, block: Block) -> Bools:
        """(n, columns): further from the training range than that range is wide."""
        low, high, start = self.moments.low, self.moments.high, 1
        found = [np.zeros((block.n, 0), dtype=np.bool_)]
        for panel in block.parts:
            span = slice(start, start := start + panel.hi.shape[1])
            values, width = block.picked(panel.hi), high[span] - low[span]
            found.append((values < low[span] - width) | (values > high[span] + width))
        return np.hstack(found)

    @cached_property
    def _whitener(self) -> tuple[DD, bool]:
        assert self.ldl
        whitener, place, moments = self.ldl.whitener(), self.coordinates, self.moments
        norms = np.hypot(moments.sd, moments.mean - place.origin) * place.scale
        amplification = np.abs(whitener.hi) @ norms[:-1] * (np.sqrt(moments.weight) * place.weight_scale)
        return whitener, bool(amplification.max(initial=0.0) < _FLOAT64_AMPLIFICATION)

    def _shifted(self, block: Block) -> Floats:
        place = self.coordinates.take(slice(block.m))
        return block.shifted(place.origin, place.scale)[:, : len(self.coef)]


@dataclass(frozen=True)
class Sums:
    """Named values that add, for a pass over the rows."""

    values: dict[str, Any]

    def __add__(self, other: Sums) -> Sums:
        return Sums({name: value + other.values[name] for name, value in self.values.items()})

    def __getitem__(self, name: str) -> Any:
        return self.values[name]
