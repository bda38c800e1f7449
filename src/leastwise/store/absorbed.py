"""Absorbed factors: as the formula asks for them, their levels, and their effects or their sums."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.core.levels.numbers import Codes
from leastwise.core.levels.pairs import ROWS, WEIGHT, WITH_PRECISIONS, Pairs
from leastwise.design.absorbed import effects as design
from leastwise.design.absorbed.factor import AbsorbedFactor
from leastwise.design.absorbed.levels import Levels
from leastwise.design.terms import registry
from leastwise.passes import level_sums
from leastwise.sources import columns
from leastwise.store import expressions
from leastwise.store.expressions import Expression
from leastwise.store.records import Count, Packed, Record, require
from leastwise.store.sums import Coordinates

_CODE = np.dtype("<i4")


def _packed_codes(codes: NDArray[Any]) -> bytes:
    return codes.astype(_CODE).tobytes()


def _codes(data: bytes, below: int, what: str) -> Codes:
    """The kernels trust that each is from 0 and under `below`."""
    require(len(data) % _CODE.itemsize == 0, what)
    codes = np.frombuffer(data, _CODE).astype(np.int32)
    require(((codes >= 0) & (codes < below)).all(), what)
    return codes


class Absorbed(Record, frozen=True):
    """A factor with a level for each combination of the values of its `expressions`."""

    name: str
    expressions: Annotated[tuple[Expression, ...], msgspec.Meta(min_length=1)]

    @staticmethod
    def of(factor: AbsorbedFactor) -> Absorbed:
        return Absorbed(name=factor.name, expressions=tuple(map(expressions.record, factor.expressions)))

    def restore(self) -> AbsorbedFactor:
        nodes = tuple(map(expressions.restore, self.expressions))
        for node in nodes:
            registry.check_expression(node, may_be_text=True)
        return AbsorbedFactor(self.name, nodes)


class LevelNames(Record, frozen=True, tag="names"):
    """Level k has names[codes[k]]."""

    names: tuple[str, ...]
    codes: bytes

    def restore(self) -> columns.Labels:
        require(len(set(self.names)) == len(self.names), "levels")
        return columns.Labels(_codes(self.codes, len(self.names), "levels"), self.names)


class LevelNumbers(Record, frozen=True, tag="numbers"):
    """With `date`, they are days since 1970, and with `duration` days."""

    values: Packed
    epsilon: float
    date: bool
    duration: bool = False

    def restore(self) -> columns.Numbers:
        values = self.values.exact((None,), "levels")
        require(not np.isnan(values.hi).any(), "levels")
        return replace(columns.Numbers.of(values, self.epsilon, is_date=self.date), is_duration=self.duration)


FactorLevels = tuple[LevelNames | LevelNumbers, ...]  # one for each expression


def _levels_record(levels: Levels) -> FactorLevels:
    return tuple(map(_column_record, levels.columns))


def _column_record(column: columns.Column) -> LevelNames | LevelNumbers:
    if isinstance(column, columns.Numbers):
        return LevelNumbers(
            values=Packed.of(column.exact()), epsilon=column.precision, date=column.is_date, duration=column.is_duration
        )
    used, codes = np.unique(column.codes, return_inverse=True)  # the names of dropped levels are not given away
    return LevelNames(names=tuple(column.levels[code] for code in used.tolist()), codes=_packed_codes(codes))


def _restored_levels(saved: tuple[FactorLevels, ...], factors: tuple[AbsorbedFactor, ...]) -> tuple[Levels, ...]:
    require(factors and [len(own) for own in saved] == [len(factor.expressions) for factor in factors], "levels")
    levels = tuple(Levels(tuple(column.restore() for column in own)) for own in saved)
    for own in levels:
        require(len(own) and all(len(Levels((column,))) == len(own) for column in own.columns), "levels")
    return levels


def _positive(packed: Packed, count: int, what: str) -> Floats:
    values = packed.floats((count,), what)
    require((values > 0).all(), what)
    return values


class Effects(Record, frozen=True):
    """See `design.absorbed.effects`. Levels are numbered in one run, the largest factor's first."""

    levels: tuple[FactorLevels, ...]
    values: Packed
    weights: Packed
    rows: Packed
    groups: bytes
    components: tuple[tuple[Count, ...], ...]
    rank: Count
    exact_rank: bool
    remainders: bool
    constant_within: tuple[tuple[Count, Count | None], ...]

    @staticmethod
    def of(effects: design.Effects) -> Effects:
        return Effects(
            levels=tuple(map(_levels_record, effects.levels)),
            values=Packed.of(effects.values),
            weights=Packed.of(effects.weights),
            rows=Packed.of(effects.rows),
            groups=_packed_codes(effects.groups),
            components=tuple(map(tuple, effects.components.tolist())),
            rank=effects.rank,
            exact_rank=effects.is_rank_exact,
            remainders=effects.keeps_remainders,
            constant_within=tuple(effects.constant_within.items()),
        )

    def restore(self, factors: tuple[AbsorbedFactor, ...], m: int) -> design.Effects:
        levels = _restored_levels(self.levels, factors)
        count = sum(map(len, levels))
        groups = _codes(self.groups, count, "connected groups")
        components = np.array(self.components, np.int64)
        require(len(groups) == count and components.shape == (len(levels), len(levels)), "connected groups")
        require(all(0 < j < m - 1 and (k or 0) < len(levels) for j, k in self.constant_within), "absorbed terms")
        return design.Effects(
            levels=levels,
            values=self.values.exact((m, count), "effects"),
            weights=_positive(self.weights, count, "weights by level"),
            rows=_positive(self.rows, count, "rows by level"),
            groups=groups,
            components=components,
            rank=self.rank,
            is_rank_exact=self.exact_rank,
            keeps_remainders=self.remainders,
            constant_within=dict(self.constant_within),
        )


class LevelSums(Record, frozen=True):
    """A summary's sums by level. Level first[k] meets level second[k] with amounts[:, k]: see `core.levels.pairs`."""

    levels: tuple[FactorLevels, ...]
    coordinates: Coordinates
    sums: Packed
    rows: Packed
    first: bytes
    second: bytes
    amounts: Packed

    @staticmethod
    def of(totals: level_sums.LevelTotals) -> LevelSums:
        pairs = totals.table.pairs()
        return LevelSums(
            levels=tuple(map(_levels_record, totals.levels)),
            coordinates=Coordinates.of(totals.coordinates),
            sums=Packed.of(totals.sums),
            rows=Packed.of(totals.rows),
            first=_packed_codes(pairs.first),
            second=_packed_codes(pairs.second),
            amounts=Packed.of(totals.table.amounts),
        )

    def restore(self, factors: tuple[AbsorbedFactor, ...], m: int, *, has_precisions: bool) -> level_sums.LevelSums:
        levels = _restored_levels(self.levels, factors)
        count = sum(map(len, levels))
        first = _codes(self.first, count, "pairs of levels")
        second = _codes(self.second, count, "pairs of levels")
        depth = WITH_PRECISIONS if has_precisions and len(levels) > 1 else 1
        amounts = self.amounts.floats((depth, len(first)), "pairs of levels")
        require(len(first) == len(second) and (amounts[[WEIGHT, ROWS]] > 0).all(), "pairs of levels")
        sums: DD = self.sums.exact((m, count), "sums by level")
        require(np.isfinite(sums.hi).all() and np.isfinite(sums.lo).all(), "sums by level")
        part = level_sums.LevelPart(
            levels=levels,
            coordinates=self.coordinates.restore(m),
            sums=sums,
            rows=_positive(self.rows, count, "rows by level"),
            pairs=(Pairs(first, second, amounts),),
        )
        _require_balance(part, first, second, amounts[ROWS])
        return level_sums.LevelSums((part,))


def _require_balance(part: level_sums.LevelPart, first: Codes, second: Codes, rows: Floats) -> None:
    """Each of a level's rows meets one level of every other factor, and none of its own. The kernels trust that."""
    factor_of = np.empty(len(part.rows), np.int64)
    for factor, span in enumerate(part.spans):
        factor_of[span] = factor
    met = np.zeros((len(part.rows), len(part.levels)))
    np.add.at(met, (first, factor_of[second]), rows)
    np.add.at(met, (second, factor_of[first]), rows)
    met[np.arange(len(met)), factor_of] += part.rows
    require((met == part.rows[:, None]).all() and not (rows % 1).any(), "pairs of levels")
