"""The residuals of a panel: within each of its units, and added up by period.

A hundred thousand rows tell a correlation to two decimals, so of a larger panel only some of the units are looked at.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leastwise.core.block import Block, CodedColumns
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout, PlacedTerm, TermStructure
from leastwise.formula.syntax import Name, Node, names_in
from leastwise.passes.dataset import Piece
from leastwise.passes.groups import Groups, SumsByGroup, concatenated
from leastwise.passes.timeline import Timeline
from leastwise.sources.columns import Column

if TYPE_CHECKING:
    from leastwise.checks.regressions import Examined

_MOST_UNITS = 2  # factors within whose levels autocorrelation is sought
_FEWEST_LEVELS = 10
_WANTED_ROWS = 100_000
_MOST_ROWS = 4 * _WANTED_ROWS  # where the units that were chosen prove to be long


@dataclass(frozen=True, kw_only=True)
class Unit:
    """A factor that may be a panel's units: the `term` of its dummies, or else its place among the `absorbed` ones."""

    name: str
    expressions: tuple[Node, ...]
    levels: int
    term: PlacedTerm | None = None
    absorbed: int | None = None

    @property
    def clusters(self) -> str | None:
        """The factor as `cluster=` spells it, or None unless it is made of the data's columns as they stand."""
        names = [each.text for each in self.expressions if isinstance(each, Name)]
        return ":".join(names) if len(names) == len(self.expressions) else None

    def codes(self, block: Block) -> Ints:
        """The level of each usable row, from 0."""
        if self.term:
            return _dummy_codes(block.original, int(self.term.columns[0])) + 1
        assert block.taken_out
        assert self.absorbed is not None
        first = block.taken_out.spans[self.absorbed].start
        codes: Ints = block.taken_out.codes_of(block)[self.absorbed] - first
        return codes

    def stride(self, rows: int) -> int:
        """The sampling interval: one level in so many is looked at."""
        return min(math.ceil(rows / _WANTED_ROWS), self.levels)


def _dummy_codes(block: Block, column: int) -> Ints:
    """Each row's level of the factor whose dummies start at this column; -1 for its baseline."""
    part = next(part for span, part in zip(block.spans(), block.parts, strict=True) if span.start == column)
    if isinstance(part, CodedColumns):
        return block.picked(part.codes)
    is_set = block.picked(part.dense().hi) > 0
    return np.where(is_set.any(axis=1), is_set.argmax(axis=1), -1)


def factors_of(layout: Layout, structure: TermStructure) -> list[Unit]:
    """The factors that have an effect for each level, as dummies or absorbed."""
    units = [
        Unit(name=term.name, expressions=(term.variables[0].expression,), levels=term.cells, term=term)
        for term in structure.terms
        if term.is_factor
    ]
    if layout.effects:
        for k, (factor, levels) in enumerate(zip(layout.spec.absorbed, layout.effects.levels, strict=True)):
            units.append(Unit(name=factor.name, expressions=factor.expressions, levels=len(levels), absorbed=k))
    return units


def units_of(layout: Layout, structure: TermStructure) -> tuple[Unit, ...]:
    """The factors that may be a panel's units: the largest, other than any that the times are part of."""
    units = factors_of(layout, structure)
    time = layout.spec.roles.time
    if time:
        units = [unit for unit in units if all(time.column not in names_in(each) for each in unit.expressions)]
    units = [unit for unit in units if unit.levels >= _FEWEST_LEVELS]
    return tuple(sorted(units, key=lambda unit: -unit.levels)[:_MOST_UNITS])


@dataclass(frozen=True, kw_only=True)
class _Rows:
    """One piece's sampled rows. `values` stacks the `e`, `roots`, `variances` and `a` of `WithinUnits`."""

    codes: Ints
    values: Floats
    time: Column | None
    clusters: tuple[Column, ...]


@dataclass(frozen=True, kw_only=True)
class WithinUnits:
    """Rows in order of unit and then of time. `is_successor` tells of each but the first whether its unit goes on.

    `e` are the weighted residuals, `roots` the square roots of the weights, `variances` the rows' HC2 variances, and
    `a` is (contrasts, n). `are_clustered` means that each unit's successive rows share a cluster.
    """

    is_successor: Bools
    e: Floats
    roots: Floats
    variances: Floats
    a: Floats
    are_clustered: bool


@dataclass(frozen=True)
class UnitRows:
    """The rows of the chosen levels of one factor. They add by keeping the first so many."""

    parts: tuple[_Rows, ...]
    count: int

    @staticmethod
    def of(piece: Piece, codes: Ints, stride: int, rows: Examined) -> UnitRows:
        chosen = np.flatnonzero(codes % stride == stride - 1)[:_MOST_ROWS]
        inputs = piece.rows.inputs
        positions = piece.positions()[chosen]
        roots = rows.roots[chosen]
        part = _Rows(
            codes=codes[chosen],
            values=np.vstack([rows.e[chosen], roots, rows.variances[chosen], rows.contrasts[:, chosen] * roots]),
            time=inputs[piece.roles.time.column][positions] if piece.roles.time else None,
            clusters=tuple(piece.column(role)[chosen] for role in piece.roles.cluster_ways),
        )
        return UnitRows((part,) if len(chosen) else (), len(chosen))

    def __add__(self, other: UnitRows) -> UnitRows:
        return self if self.count >= _MOST_ROWS else UnitRows(self.parts + other.parts, self.count + other.count)

    def in_order(self, time_name: str | None) -> WithinUnits:
        """The rows sorted by unit, and then by any time."""
        codes = np.concatenate([rows.codes for rows in self.parts])[:_MOST_ROWS]
        keys = [codes]
        if time_name:
            groups = Groups.of(concatenated([rows.time for rows in self.parts if rows.time]))
            keys.insert(0, Timeline.of(groups.values, time_name).periods[groups.codes][:_MOST_ROWS])
        order = np.lexsort(keys)
        values = np.hstack([rows.values for rows in self.parts]).take(order, axis=1)
        (e, roots, variances), a = np.split(values, [3])
        is_successor = np.diff(codes[order]) == 0
        ways = (Groups.of(concatenated(way)) for way in zip(*(rows.clusters for rows in self.parts), strict=True))
        are_clustered = any(not np.diff(way.codes[order])[is_successor].any() for way in ways)
        return WithinUnits(
            is_successor=is_successor, e=e, roots=roots, variances=variances, a=a, are_clustered=are_clustered
        )


@dataclass(frozen=True, kw_only=True)
class Periods:
    """The periods in order of time, each as one row: the square `roots` of its weight, and its weighted `e` and `a`.

    `scores` are the sums of a e over its rows. They and `a` are (contrasts, periods).
    """

    roots: Floats
    e: Floats
    a: Floats
    scores: Floats

    @staticmethod
    def sums(periods: Groups, rows: Examined) -> SumsByGroup:
        """One piece's totals by period, from which `of` makes the series."""
        shares = rows.roots * rows.roots
        weighted = rows.roots * rows.e
        return periods.sums(np.vstack([shares, weighted, rows.contrasts * shares, rows.contrasts * weighted]).T)

    @staticmethod
    def of(sums: SumsByGroup, time_name: str) -> Periods:
        by_time = sums.merged()
        (times,) = by_time.tables
        timeline = Timeline.of(times, time_name)
        totals = by_time.regrouped(Groups(timeline.periods, times, timeline.count)).totals().T
        (shares, residuals), of_contrasts = np.split(totals, [2])
        a, scores = np.split(of_contrasts, 2)
        roots = np.sqrt(shares)
        return Periods(roots=roots, e=residuals / roots, a=a / roots, scores=scores)
