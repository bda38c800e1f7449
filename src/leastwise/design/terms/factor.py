"""Categories, as a column of 0 and 1 for each level. The rows hold only the level's code."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self, TypedDict

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import CodedColumns
from leastwise.core.jit import Ints
from leastwise.design import rounded_levels
from leastwise.design.terms.base import Variable
from leastwise.errors import LeastwiseError, quoted, unknown
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import arguments_of
from leastwise.formula.syntax import Call, Literal, Name, Node, show
from leastwise.sources.columns import Column, Labels
from leastwise.sources.levels import LevelIndex, number_label, sorted_levels, text_level

_MOST_REMEMBERED = 10_000  # levels of a column


@dataclass(frozen=True, kw_only=True)
class FactorTerm(Variable):
    """Such as factor(g), a column of text, or I(x > 5).

    `is_explicit` means that the formula said factor(), and `reference` is the baseline that it asked for. `declared`
    is an order of levels that came with the data. In a term, `coded` holds the levels that have a column there.
    """

    is_explicit: bool
    reference: str | None = None
    levels: tuple[str, ...] = ()
    declared: tuple[str, ...] | None = None
    coded: tuple[str, ...] | None = None  # None for all
    has_rounded_levels: bool = False  # see `rounded_levels`

    KIND = "factor"
    FUNCTIONS = ("factor", "C", "as.factor", "relevel")

    class State(TypedDict):
        levels: tuple[str, ...]
        explicit: bool
        reference: str | None
        declared: tuple[str, ...] | None
        rounded: bool

    @classmethod
    def from_call(cls, call: Call) -> FactorTerm:
        arguments = arguments_of(call, "x", "ref")
        expression = arguments["x"]
        if isinstance(expression, Call) and expression.function in cls.FUNCTIONS:
            expression = arguments_of(expression, "x")["x"]
        named_as = call if call.function == "relevel" else Call(call.function, call.arguments[:1])
        return cls(show(named_as), expression, is_explicit=True, reference=_reference(arguments.get("ref"), call))

    def evaluate(self, scope: Scope) -> Labels:
        labels = scope.labels(self.expression)
        return rounded_levels.matched(labels, self.levels) if self.has_rounded_levels else labels

    def observed(self, values: Column, rows: Ints | None) -> FactorTerm:
        assert isinstance(values, Labels)
        declared = values.levels if values.declared else None
        return replace(self, levels=_in_order(set(values.present(rows)), declared), declared=declared)

    def merged(self, other: Self) -> Self:
        if self == other:
            return self
        declared = _common_order(self.declared, other.declared)
        return replace(
            self,
            levels=_in_order({*self.levels, *other.levels}, declared),
            declared=declared,
            has_rounded_levels=self.has_rounded_levels or other.has_rounded_levels,
        )

    def without_baseline(self) -> FactorTerm:
        baseline = self.levels[0] if self.reference is None else self.reference
        if baseline not in self.levels:
            baseline = text_level(baseline)
        if baseline not in self.levels:
            raise unknown("level", baseline, self.levels, f" in {self.name} to be its baseline")
        return replace(self, coded=tuple(level for level in self.levels if level != baseline))

    @property
    def baseline(self) -> str | None:
        """The level without a column in this term, if there is one."""
        return next(iter(set(self.levels).difference(self.labels)), None)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.levels if self.coded is None else self.coded

    @property
    def definition(self) -> Hashable:
        return super().definition if self.reference is None else (super().definition, self.reference)

    @property
    def is_curve(self) -> bool:
        return False

    @property
    def vanishes_at_zero(self) -> bool:
        return True

    def columns(self, values: Sequence[Column]) -> CodedColumns:
        (labels,) = values
        assert isinstance(labels, Labels)
        codes = recoded(labels, self.levels)
        return CodedColumns(codes if self.coded is None else self._column_of_level.take(codes), self.width)

    @cached_property
    def _column_of_level(self) -> Ints:
        """-1 for a level that has none. The last entry is for the code -1."""
        columns = {level: k for k, level in enumerate(self.labels)}
        return np.array([*(columns.get(level, -1) for level in self.levels), -1])

    def state(self) -> State:
        return {
            "levels": self.levels,
            "explicit": self.is_explicit,
            "reference": self.reference,
            "declared": self.declared,
            "rounded": self.has_rounded_levels,
        }

    @classmethod
    def restored(cls, name: str, expression: Node, state: State) -> Self:
        return cls(
            name,
            expression,
            is_explicit=state["explicit"],
            reference=state["reference"],
            levels=state["levels"],
            declared=state["declared"],
            has_rounded_levels=state["rounded"],
        )


def recoded(column: Labels, levels: Sequence[str]) -> Ints:
    """Each row's position in `levels`; -1 for a missing or another level."""
    if len(column.levels) <= _MOST_REMEMBERED:
        return _by_code(tuple(levels), column.levels, column.aliases).take(column.codes)
    return LevelIndex(levels).find(column).astype(np.int64)


@lru_cache(maxsize=32)
def _by_code(levels: tuple[str, ...], spelt_as: tuple[str, ...], aliases: tuple[str, ...]) -> Ints:
    """Remembered, since every batch of a categorical column asks again. The last entry is for the code -1."""
    return np.array([*LevelIndex(levels).of_levels(spelt_as, aliases, range(len(spelt_as))), -1])


def _in_order(levels: Collection[str], declared: tuple[str, ...] | None) -> tuple[str, ...]:
    return tuple(level for level in declared if level in levels) if declared else sorted_levels(levels)


def _common_order(one: tuple[str, ...] | None, two: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """The longer of two declared orders, if the shorter agrees with it. Two that are merely sorted join."""
    if one is None or two is None:
        return None
    if one != two and one == sorted_levels(one) and two == sorted_levels(two):
        return sorted_levels({*one, *two})
    short, long = sorted((one, two), key=len)
    rest = iter(long)
    return long if all(level in rest for level in short) else None


def _reference(node: Node | None, call: Call) -> str | None:
    if isinstance(node, Call) and node.function == "Treatment":  # as patsy spells it
        node = next(iter([*node.arguments, *dict(node.keywords).values()]), None)
    return None if node is None else _level(node, call)


def _level(node: Node, call: Call) -> str:
    match node:
        case Literal(str(text)):
            return text
        case Literal(bool()):
            return show(node)
        case Literal(float(number)):
            return number_label(number)
        case Name("Inf"):
            return "Inf"
        case Call("-", (Literal(float()) | Name("Inf") as size,)):
            return "-" + _level(size, call)
    raise LeastwiseError(f'{quoted(show(call))} needs its baseline in quotes, as in factor(g, ref = "a").')
