"""Least squares in many groups that were summed and solved together."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.many.group_solves import fitted_by_group
from leastwise.core.many.group_sums import GroupGrams, side_by_side
from leastwise.core.numbering import ONES, SLOPES, X_COLUMNS
from leastwise.design.layout import Layout
from leastwise.estimation.least_squares import least_squares
from leastwise.least_squares.covariances.classical import Classical
from leastwise.least_squares.statistics import OLSParts
from leastwise.many.passes.group_sums import DROPPED, GroupCounts
from leastwise.many.solved.figures import Figures, least_squares_figures, variation_by_group
from leastwise.many.solvers.groups import least_squares_by_group, moments_by_group
from leastwise.many.solvers.responses import Planes
from leastwise.passes.grams import ALL_ROWS, Grams


@dataclass(frozen=True, eq=False, kw_only=True)
class SolvedGroups:
    """They share one `layout`, which has no factor."""

    layout: Layout
    grams: GroupGrams
    counts: GroupCounts
    planes: Planes

    @staticmethod
    def of(layout: Layout, grams: GroupGrams, counts: GroupCounts) -> SolvedGroups:
        planes = least_squares_by_group(grams, moments_by_group(grams), layout)
        return SolvedGroups(layout=layout, grams=grams, counts=counts, planes=planes)

    def take(self, groups: Ints) -> SolvedGroups:
        return SolvedGroups(
            layout=self.layout,
            grams=self.grams.take(groups),
            counts=self.counts.take(groups),
            planes=self.planes.take(groups),
        )

    def figures(self) -> Figures:
        are_copies = self.layout.spec.roles.weights_are_copies
        return least_squares_figures(
            self.layout,
            self.planes,
            variation_by_group(moments_by_group(self.grams), self.layout),
            n=np.round(self.grams.hi[:, ONES, ONES]) if are_copies else self.grams.n.astype(np.float64),
            dropped=self.counts.table[:, DROPPED].astype(np.float64),
            residual_scale=1.0,
        )

    def parts(self, group: int) -> OLSParts:
        """By the code that fits one Gram, which repeats the same arithmetic."""
        counts = replace(self.counts.of_group(group), is_of_a_group=self.layout.spec.where is not None)
        grams = Grams(self.layout, {ALL_ROWS: self.grams.gram(group)}, counts, of_decimals=np.zeros(self.grams.m))
        fitted = least_squares(grams, None)
        return OLSParts(
            layout=self.layout,
            counts=grams.counts,
            estimate=fitted.estimate,
            error=fitted.error,
            log_weight=grams.total.log_weight,
            covariance=Classical(fitted.estimate),
        )

    @property
    def is_aliased(self) -> Bools:
        return np.asarray(np.isnan(self.planes.coef[:, SLOPES]).any(axis=1))

    def fitted(self, block: Block, groups: Ints) -> tuple[Floats, Bools]:
        """Each row of X by its own group's plane; and, as `Estimate.far_outside`, which of its cells are far out."""
        values, low_parts = side_by_side(block)
        origin = self.grams.origin if self.layout.spec.has_intercept else np.zeros(self.grams.origin.shape)
        exact = DD.of(values) if low_parts is None else DD(values, low_parts)
        fitted = fitted_by_group(exact, groups, origin, self.planes.slopes)
        low = self.grams.low[:, X_COLUMNS]
        high = self.grams.high[:, X_COLUMNS]
        width = high - low
        x = values[:, ONES + 1 : block.m]
        return fitted, (x < (low - width)[groups]) | (x > (high + width)[groups])
