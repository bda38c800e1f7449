"""The k of the small-sample factors. Under clusters it leaves out the absorbed factors that are nested in one.

The residuals of such a factor's level lie within one cluster, where they are added up anyway, so its effect costs no
degree of freedom there. That is the convention of fixest and of Stata's xtreg.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Ints, kernel
from leastwise.core.levels.numbers import NO_LEVEL, Codes
from leastwise.design.layout import Layout
from leastwise.estimators.estimate import Estimate
from leastwise.formula.syntax import Name
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.groups import Groups, end_to_end
from leastwise.sources.columns import Column

_FIRST_ROWS = 2048


@dataclass(frozen=True)
class _Homes:
    """Levels of one factor, each with the one cluster that it has been seen in. A level may be in several parts."""

    levels: tuple[Codes, ...]
    clusters: tuple[Column, ...]

    @staticmethod
    def of(levels: Codes, clusters: Groups) -> _Homes | None:
        """None if a level is in two clusters."""
        lowest = int(levels.min())
        homes = np.full(int(levels.max()) - lowest + 1, NO_LEVEL)
        if not _settle(homes, np.ascontiguousarray(levels), lowest, clusters.codes.astype(np.int64, copy=False)):
            return None
        present = np.flatnonzero(homes != NO_LEVEL)
        return _Homes(((present + lowest).astype(np.int32),), (clusters.values[homes[present]],))

    def joined(self, other: _Homes) -> _Homes | None:
        both = _Homes(self.levels + other.levels, self.clusters + other.clusters)
        # Merging only once the rest outgrows the first part keeps a long run of additions linear.
        return both.merged() if sum(map(len, both.levels)) >= 2 * len(both.levels[0]) else both

    def merged(self) -> _Homes | None:
        return _Homes.of(np.concatenate(self.levels), Groups.of(end_to_end(self.clusters)))


@dataclass(frozen=True)
class Nesting:
    """What a pass has seen, by (absorbed factor, cluster column). A pair is left out once it is known not to nest."""

    homes: dict[tuple[int, str], _Homes]

    @staticmethod
    def of(piece: Piece, pairs: Sequence[tuple[int, str]]) -> Nesting:
        assert piece.block.taken_out
        levels = piece.block.taken_out.codes_of(piece.block)
        homes = {}
        for factor, name in pairs:
            column = piece.usable(piece.rows.inputs[name])
            # The first rows mostly show that a factor is not nested, and then the rest need no grouping.
            is_possible = _Homes.of(levels[factor, :_FIRST_ROWS], Groups.of(column[:_FIRST_ROWS]))
            if is_possible and (own := _Homes.of(levels[factor], Groups.of(column))):
                homes[factor, name] = own
        return Nesting(homes)

    def __add__(self, other: Nesting) -> Nesting:
        joined = {key: own.joined(other.homes[key]) for key, own in self.homes.items() if key in other.homes}
        return Nesting({key: homes for key, homes in joined.items() if homes})


def unsettled(layout: Layout) -> tuple[tuple[int, str], ...]:
    """Each absorbed factor with each column of clusters, unless the formula already shows that it is nested."""
    factors = [factor for factor in range(len(layout.spec.absorbed)) if not _is_plainly_nested(layout, factor)]
    return tuple((factor, role.column) for factor in factors for role in layout.spec.roles.cluster_ways)


def small_sample_df(estimate: Estimate, rows: CodedDataset, nesting: Nesting | None) -> float:
    """n - k. Without clusters, or without absorbed effects, it is `df_resid`."""
    layout = rows.layout
    if layout.effects is None:
        return estimate.df_resid
    nested = {factor for factor in range(len(layout.spec.absorbed)) if _is_plainly_nested(layout, factor)}
    if nesting:
        nested.update(factor for (factor, _), homes in nesting.homes.items() if homes.merged())
    kept = [factor for factor in range(len(layout.spec.absorbed)) if factor not in nested]
    rank = layout.effects.rank_of_only(kept)
    if rank is None:
        from leastwise.estimators.absorb.subsets import counted_rank

        rank = counted_rank(rows, kept)
    return estimate.df_resid + max(estimate.absorbed_rank - rank, 0)


def _is_plainly_nested(layout: Layout, factor: int) -> bool:
    """As firm and firm:year are in clusters by firm, whatever the rows hold."""
    expressions = layout.spec.absorbed[factor].expressions
    return any(Name(role.column) in expressions for role in layout.spec.roles.cluster_ways)


@kernel
def _settle(homes: Ints, levels: Codes, lowest: int, clusters: Ints) -> bool:
    for i in range(len(levels)):
        level = levels[i] - lowest
        if homes[level] != NO_LEVEL and homes[level] != clusters[i]:
            return False
        homes[level] = clusters[i]
    return True
