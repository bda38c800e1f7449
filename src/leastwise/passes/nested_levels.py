"""Whether a column is constant within each level of an absorbed factor, so that the factor is nested in its groups."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Ints, kernel
from leastwise.core.levels.numbers import NO_LEVEL, Codes
from leastwise.design.layout import Layout
from leastwise.design.roles import Role
from leastwise.formula.syntax import Name
from leastwise.passes.dataset import Piece
from leastwise.passes.groups import Groups, end_to_end
from leastwise.sources.columns import Column

_FIRST_ROWS = 2048


@dataclass(frozen=True)
class _Homes:
    """Levels of one factor, each with the one group that it has been seen in. A level may be in several parts."""

    levels: tuple[Codes, ...]
    groups: tuple[Column, ...]

    @staticmethod
    def of(levels: Codes, groups: Groups) -> _Homes | None:
        """None if a level is in two groups."""
        lowest = int(levels.min())
        homes = np.full(int(levels.max()) - lowest + 1, NO_LEVEL)
        if not _settle(homes, np.ascontiguousarray(levels), lowest, groups.codes.astype(np.int64, copy=False)):
            return None
        present = np.flatnonzero(homes != NO_LEVEL)
        return _Homes(((present + lowest).astype(np.int32),), (groups.values[homes[present]],))

    def joined(self, other: _Homes) -> _Homes | None:
        both = _Homes(self.levels + other.levels, self.groups + other.groups)
        # Merging only once the rest outgrows the first part keeps a long run of additions linear.
        return both.merged() if sum(map(len, both.levels)) >= 2 * len(both.levels[0]) else both

    def merged(self) -> _Homes | None:
        return _Homes.of(np.concatenate(self.levels), Groups.of(end_to_end(self.groups)))


@dataclass(frozen=True)
class Nesting:
    """What a pass has seen, by (absorbed factor, a column's key). A pair is left out once it is known not to nest."""

    homes: dict[tuple[int, Hashable], _Homes]

    @staticmethod
    def of(piece: Piece, columns: Mapping[Hashable, Column], factors: Iterable[int] | None = None) -> Nesting:
        """From the usable rows of some `columns`, for these `factors` or for all."""
        assert piece.block.taken_out
        levels = piece.block.taken_out.codes_of(piece.block)
        homes = {}
        for factor in range(len(levels)) if factors is None else factors:
            for key, column in columns.items():
                # The first rows mostly show that a factor is not nested, and then the rest need no grouping.
                is_possible = _Homes.of(levels[factor, :_FIRST_ROWS], Groups.of(column[:_FIRST_ROWS]))
                if is_possible and (own := _Homes.of(levels[factor], Groups.of(column))):
                    homes[factor, key] = own
        return Nesting(homes)

    def __add__(self, other: Nesting) -> Nesting:
        joined = {key: own.joined(other.homes[key]) for key, own in self.homes.items() if key in other.homes}
        return Nesting({key: homes for key, homes in joined.items() if homes})

    def factors_within(self, key: Hashable) -> set[int]:
        """Those that are nested in that column's groups."""
        return {factor for (factor, own), homes in self.homes.items() if own == key and homes.merged()}


def unsettled(layout: Layout) -> tuple[int, ...]:
    """The absorbed factors that may be nested in a way of clustering, unless the formula shows that they are."""
    ways = layout.spec.roles.cluster_ways
    factors = range(len(layout.spec.absorbed)) if ways else ()
    return tuple(factor for factor in factors if not any(_is_plainly_nested(layout, factor, way) for way in ways))


def in_clusters(factors: tuple[int, ...], piece: Piece) -> Nesting | None:
    """For a pass that settles whether these factors are nested."""
    if not (factors and piece.block.n):
        return None
    return Nesting.of(piece, {role: piece.column(role) for role in piece.roles.cluster_ways}, factors)


def crossing_factors(layout: Layout, nesting: Nesting | None, role: Role) -> list[int]:
    """The absorbed factors that are not known to be nested in the groups of this role."""
    nested = nesting.factors_within(role) if nesting else set()
    factors = range(len(layout.spec.absorbed))
    return [factor for factor in factors if factor not in nested and not _is_plainly_nested(layout, factor, role)]


def _is_plainly_nested(layout: Layout, factor: int, role: Role) -> bool:
    """As firm and firm:year are in clusters by firm, whatever the rows hold."""
    return all(Name(column) in layout.spec.absorbed[factor].expressions for column in role.columns)


@kernel
def _settle(homes: Ints, levels: Codes, lowest: int, groups: Ints) -> bool:
    for i in range(len(levels)):
        level = levels[i] - lowest
        if homes[level] != NO_LEVEL and homes[level] != groups[i]:
            return False
        homes[level] = groups[i]
    return True
