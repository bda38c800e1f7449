"""Sums by absorbed level, the pairs of levels that share a row, and whether a factor is nested in a column."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, pairwise

import numpy as np

from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, Coordinates
from leastwise.core.dd import DD
from leastwise.core.fixed_effects.pairs import Pairs, PairTable, amounts_of
from leastwise.core.fixed_effects.sums import add_moved, sums_by_level, with_sparse_origins, zeros
from leastwise.core.grouping import NO_LEVEL, Codes, spans_of
from leastwise.core.jit import Floats, Ints, kernel
from leastwise.design.layout import Layout
from leastwise.design.spec import Role, Spec
from leastwise.design.terms.absorbed import Levels, crossed_key, slope_variables
from leastwise.errors import LeastwiseError
from leastwise.formula.syntax import Name
from leastwise.passes.audit import Audit
from leastwise.passes.dataset import Piece
from leastwise.passes.groups import Groups, concatenated
from leastwise.passes.slope_sums import SlopeSums, pair_amounts
from leastwise.sources import base
from leastwise.sources.columns import Column, Labels

MAX_LEVEL_CELLS = 2 * 10**8  # levels x columns
_UNMERGED_BATCHES = 4  # batches' worth of cells and pairs that may wait before they are merged

_FIRST_ROWS = 2048


@dataclass(frozen=True, eq=False, kw_only=True)
class _ByLevel:
    """The (m, N) `sums` of w z in `coordinates`, and the `rows` of each level, counting any frequency weights.

    If any factor has `slopes`, the pairs' amounts are those of `pair_amounts`.
    """

    levels: tuple[Levels, ...]
    coordinates: Coordinates
    sums: DD
    rows: Floats
    slopes: SlopeSums | None = None

    @property
    def spans(self) -> list[slice]:
        return spans_of([len(levels) for levels in self.levels])


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelPart(_ByLevel):
    """The sums by level of some of the rows, with the levels that occur in those rows numbered afresh."""

    pairs: tuple[Pairs, ...]

    @staticmethod
    def of(
        block: Block,
        coordinates: Coordinates,
        columns: Sequence[Sequence[Column]],
        *,
        are_frequencies: bool,
        slope_counts: Sequence[int] = (),
    ) -> LevelPart:
        """Sum a block by level. `columns` are each factor's, for the block's usable rows, with its slopes last."""
        variables = list(map(slope_variables, columns, slope_counts))
        if slope_counts:
            columns = [each[: len(each) - count] for each, count in zip(columns, slope_counts, strict=True)]
        grouped = [_grouped(of_factor) for of_factor in columns]
        levels = tuple(of_factor for of_factor, _ in grouped)
        count = _checked_count(levels, block.m, slope_counts)
        codes = np.empty((len(levels), block.n), np.int32)
        spans = spans_of(list(map(len, levels)))
        for row, (_, of_factor), span in zip(codes, grouped, spans, strict=True):
            np.add(of_factor, span.start, out=row, casting="unsafe")
        coordinates = with_sparse_origins(block, coordinates)
        sums = sums_by_level(block, coordinates, codes, count)
        weights = None if block.weights is None else block.picked(block.weights)
        if weights is None or are_frequencies:
            rows = sums.hi[ONES] / coordinates.scale_weights(1.0)
        else:
            rows = np.bincount(codes.ravel(), minlength=count).astype(np.float64)
        slopes = SlopeSums.of(block, coordinates, variables, codes, rows, spans) if slope_counts else None
        amounts = None
        if slopes and len(codes) > 1:
            exact = [each.exact() for of_factor in variables for each in of_factor]
            weights = block.picked_weights()
            amounts = pair_amounts(slope_counts, exact, weights, weights if are_frequencies else 1.0)
        elif len(codes) > 1:
            amounts = amounts_of(weights, are_frequencies=are_frequencies)
        pairs = tuple(
            Pairs(codes[one], codes[two], amounts).counted(spans[one], spans[two])
            for one, two in combinations(range(len(codes)), 2)
        )
        return LevelPart(levels=levels, coordinates=coordinates, sums=sums, rows=rows, slopes=slopes, pairs=pairs)

    @property
    def size(self) -> int:
        return self.sums.hi.size + sum(map(len, self.pairs))

    def take(self, columns: Ints) -> LevelPart:
        """The sums of these columns. As in `Gram.take`, a negative number stands for a column of zeros."""
        is_absent = columns < 0

        def taken(sums: DD) -> DD:
            sums = sums[columns]
            sums[is_absent] = DD.of(0.0)
            return sums

        coordinates = self.coordinates.take(columns)
        coordinates.origin[is_absent] = 0.0
        coordinates.scale[is_absent] = 1.0
        return replace(self.mapped(taken), coordinates=coordinates)

    def mapped(self, linear_map: Callable[[DD], DD]) -> LevelPart:
        """The sums after a linear map of the columns."""
        return replace(self, sums=linear_map(self.sums), slopes=self.slopes and self.slopes.mapped(linear_map))


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelTotals(_ByLevel):
    """The sums with each level and each pair once. Levels are in the order of their values, however the rows came."""

    table: PairTable

    def as_part(self) -> LevelPart:
        pairs = (self.table.pairs(),)
        return LevelPart(
            levels=self.levels,
            coordinates=self.coordinates,
            sums=self.sums,
            rows=self.rows,
            slopes=self.slopes,
            pairs=pairs,
        )


@dataclass(frozen=True, eq=False)
class LevelSums:
    """The sums by level that the first pass accumulates. A level or a pair may be in several of the `parts`."""

    parts: tuple[LevelPart, ...]

    @staticmethod
    def of(audited: Audit, layout: Layout, coordinates: Coordinates) -> LevelSums:
        """Sum the usable rows of a batch by level."""
        rows = audited.rows
        parts = []
        for start, block in rows.blocks_to_sum(layout, audited.usable):
            usable = slice(start, start + block.length) if block.rows is None else block.rows + start
            if block.n:
                columns = [[column[usable] for column in of_factor] for of_factor in rows.absorbed]
                parts.append(level_part(layout.spec, block, coordinates, columns))
        return LevelSums(tuple(parts))

    def __add__(self, other: LevelSums) -> LevelSums:
        return LevelSums(self.parts + other.parts)

    def take(self, columns: Ints) -> LevelSums:
        return LevelSums(tuple(part.take(columns) for part in self.parts))

    def mapped(self, linear_map: Callable[[DD, Coordinates], DD]) -> LevelSums:
        """The sums after a linear map of the columns, which takes (m, N) sums and their coordinates."""
        return LevelSums(
            tuple(part.mapped(partial(_in_coordinates, linear_map, part.coordinates)) for part in self.parts)
        )

    @property
    def is_worth_merging(self) -> bool:
        """Whether the later parts are large and outgrow the first. Merging only then keeps many additions linear."""
        first, *rest = (part.size for part in self.parts)
        return sum(rest) >= max(first, _UNMERGED_BATCHES * base.BATCH_CELLS)

    def merged(self, coordinates: Coordinates) -> LevelSums:
        return LevelSums((self.totals(coordinates).as_part(),))

    def totals(self, coordinates: Coordinates) -> LevelTotals:
        """Merge the parts, in O(parts' levels x columns + pairs)."""
        joined = [_joined([part.levels[k] for part in self.parts]) for k in range(len(self.parts[0].levels))]
        levels = tuple(of_factor for of_factor, _ in joined)
        slopes = self.parts[0].slopes
        count = _checked_count(levels, len(coordinates.origin), slopes.counts if slopes else ())
        spans = spans_of(list(map(len, levels)))
        renumbered = []
        for k, part in enumerate(self.parts):
            numbers = np.empty(len(part.rows), np.int32)
            for old, new, (_, codes) in zip(part.spans, spans, joined, strict=True):
                numbers[old] = codes[k] + new.start
            renumbered.append((part, numbers))
        return totals_of(levels, coordinates, count, renumbered)


def level_part(spec: Spec, block: Block, coordinates: Coordinates, columns: Sequence[Sequence[Column]]) -> LevelPart:
    """Sum a block by level, with the kind of weights and the slopes that the spec has."""
    are_frequencies = spec.roles.weights_are_frequencies
    return LevelPart.of(block, coordinates, columns, are_frequencies=are_frequencies, slope_counts=spec.slope_counts)


def _in_coordinates(linear_map: Callable[[DD, Coordinates], DD], coordinates: Coordinates, sums: DD) -> DD:
    return linear_map(sums, coordinates)


def totals_of(
    levels: tuple[Levels, ...], coordinates: Coordinates, count: int, renumbered: Sequence[tuple[LevelPart, Codes]]
) -> LevelTotals:
    """Add up parts, each given with its levels' numbers among the `count` new ones, or NO_LEVEL for one to drop."""
    sums = zeros(len(coordinates.origin), count)
    rows = np.zeros(count + 1)  # the extra last entry is for NO_LEVEL
    for part, numbers in renumbered:
        add_moved(sums, coordinates, part.sums, part.coordinates, numbers)
        rows[numbers] += part.rows
    table = PairTable.of(count, [(pairs, numbers) for part, numbers in renumbered for pairs in part.pairs])
    with_slopes = [(part.slopes, part.coordinates, numbers) for part, numbers in renumbered if part.slopes]
    slopes = SlopeSums.total(coordinates, count, with_slopes) if with_slopes else None
    return LevelTotals(levels=levels, coordinates=coordinates, sums=sums, rows=rows[:count], slopes=slopes, table=table)


def _grouped(columns: Sequence[Column]) -> tuple[Levels, Ints]:
    """The combinations of the columns' values that occur, and the number of each row's combination."""
    groups = Groups.of(columns[0])
    if len(columns) == 1:
        return Levels((groups.values,)), groups.codes
    for column in columns[1:]:
        later = Groups.of(column)
        groups = Groups.of(crossed_key(groups.codes, later.codes, later.count))
    members = np.empty(groups.count, np.int64)
    members[groups.codes] = np.arange(len(groups.codes))
    return Levels(tuple(column[members] for column in columns)), groups.codes


def _joined(tables: Sequence[Levels]) -> tuple[Levels, list[Ints]]:
    """The union of the tables' levels, and the positions in it of each table's levels."""
    by_column = zip(*(table.columns for table in tables), strict=True)
    levels, codes = _grouped([_in_order(concatenated(columns)) for columns in by_column])
    ends = np.cumsum([0, *map(len, tables)])
    return levels, [codes[start:stop] for start, stop in pairwise(ends)]


def _in_order(column: Column) -> Column:
    """Labels with only the names that are used, sorted."""
    if not isinstance(column, Labels):
        return column
    used = sorted(np.unique(column.codes).tolist(), key=column.levels.__getitem__)
    positions = np.empty(len(column.levels), np.int32)
    positions[used] = np.arange(len(used))
    return Labels(positions[column.codes], tuple(column.levels[code] for code in used))


def _checked_count(levels: Sequence[Levels], columns: int, slope_counts: Sequence[int]) -> int:
    count = sum(map(len, levels))
    columns *= 1 + sum(slope_counts)
    if count * columns > MAX_LEVEL_CELLS:
        raise LeastwiseError(
            f"The absorbed factors have at least {count:,} levels, and each keeps {columns:,} sums, one for each "
            f"column{' and slope' if slope_counts else ''}. The limit is {MAX_LEVEL_CELLS:,} sums. "
            "Absorb the factors that are before the '|' too, or use fewer terms."
        )
    return count


@dataclass(frozen=True)
class _LevelGroups:
    """Levels of one factor, each with the one group that it has been seen in. A level may be in several parts."""

    levels: tuple[Codes, ...]
    groups: tuple[Column, ...]

    @staticmethod
    def of(levels: Codes, groups: Groups) -> _LevelGroups | None:
        """Find the group of each level that occurs, or return None if a level is in two groups."""
        lowest = int(levels.min())
        group_of = np.full(int(levels.max()) - lowest + 1, NO_LEVEL)
        if not _record_groups(
            group_of, np.ascontiguousarray(levels), lowest, groups.codes.astype(np.int64, copy=False)
        ):
            return None
        present = np.flatnonzero(group_of != NO_LEVEL)
        return _LevelGroups(((present + lowest).astype(np.int32),), (groups.values[group_of[present]],))

    def joined(self, other: _LevelGroups) -> _LevelGroups | None:
        both = _LevelGroups(self.levels + other.levels, self.groups + other.groups)
        # Merging only once the rest outgrows the first part keeps many additions linear in time.
        return both.merged() if sum(map(len, both.levels)) >= 2 * len(both.levels[0]) else both

    def merged(self) -> _LevelGroups | None:
        return _LevelGroups.of(np.concatenate(self.levels), Groups.of(concatenated(self.groups)))


@dataclass(frozen=True)
class Nesting:
    """Evidence that absorbed factors are nested in columns, by (factor, column's key), less the refuted pairs."""

    level_groups: dict[tuple[int, Hashable], _LevelGroups]

    @staticmethod
    def of(piece: Piece, columns: Mapping[Hashable, Column], factors: Iterable[int] | None = None) -> Nesting:
        """Check whether these `factors`, or all, are nested in each of the `columns` within a piece's usable rows."""
        assert piece.block.taken_out
        levels = piece.block.taken_out.codes_of(piece.block)
        level_groups = {}
        for factor in range(len(levels)) if factors is None else factors:
            for key, column in columns.items():
                # The first rows mostly show that a factor is not nested, and then the rest need no grouping.
                is_possible = _LevelGroups.of(levels[factor, :_FIRST_ROWS], Groups.of(column[:_FIRST_ROWS]))
                if is_possible and (found := _LevelGroups.of(levels[factor], Groups.of(column))):
                    level_groups[factor, key] = found
        return Nesting(level_groups)

    def __add__(self, other: Nesting) -> Nesting:
        joined = {
            key: earlier.joined(other.level_groups[key])
            for key, earlier in self.level_groups.items()
            if key in other.level_groups
        }
        return Nesting({key: groups for key, groups in joined.items() if groups})

    def factors_within(self, key: Hashable) -> set[int]:
        """The factors that are nested in that column's groups."""
        return {factor for (factor, column), groups in self.level_groups.items() if column == key and groups.merged()}


def nesting_candidates(layout: Layout) -> tuple[int, ...]:
    """The absorbed factors that may be nested in a way of clustering, less those that the formula shows to be."""
    ways = layout.spec.roles.cluster_ways
    factors = range(len(layout.spec.absorbed)) if ways else ()
    return tuple(factor for factor in factors if not any(_is_nested_by_formula(layout, factor, way) for way in ways))


def nesting_in_clusters(factors: tuple[int, ...], piece: Piece) -> Nesting | None:
    """One piece's evidence on whether these factors are nested in each way of clustering."""
    if not (factors and piece.block.n):
        return None
    return Nesting.of(piece, {role: piece.column(role) for role in piece.roles.cluster_ways}, factors)


def non_nested_factors(layout: Layout, nesting: Nesting | None, role: Role) -> list[int]:
    """The absorbed factors that are not known to be nested in the groups of this role."""
    nested = nesting.factors_within(role) if nesting else set()
    factors = range(len(layout.spec.absorbed))
    return [factor for factor in factors if factor not in nested and not _is_nested_by_formula(layout, factor, role)]


def _is_nested_by_formula(layout: Layout, factor: int, role: Role) -> bool:
    """Whether the formula alone shows the factor to be nested, as firm and firm:year are in clusters by firm."""
    return all(Name(column) in layout.spec.absorbed[factor].expressions for column in role.columns)


@kernel
def _record_groups(group_of: Ints, levels: Codes, lowest: int, groups: Ints) -> bool:
    """Record each level's group in `group_of`. Return False as soon as a level is in two groups."""
    for i in range(len(levels)):
        level = levels[i] - lowest
        if group_of[level] != NO_LEVEL and group_of[level] != groups[i]:
            return False
        group_of[level] = groups[i]
    return True
