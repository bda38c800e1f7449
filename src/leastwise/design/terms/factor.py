"""Factors: categories as dummies, and cut(x, breaks).

Files of format version 1 spell some levels differently: numbers are rounded to 15 digits and times to the second. In a
dictionary column, a Decimal keeps its trailing zeros, and a float32 has the digits of its float64. So a new value has
to be spelt in those ways too, to match such a level.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from typing import Any, ClassVar, NotRequired, Self, TypedDict

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import CodedColumns
from leastwise.core.jit import Ints
from leastwise.design.quantiles import Histogram, QuantileSearch
from leastwise.design.terms.base import MISSING_LEVEL, Variable
from leastwise.design.terms.numeric import too_few_values
from leastwise.errors import LeastwiseError, quoted, unknown
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import Arguments, arguments_of
from leastwise.formula.syntax import Binned, Call, Literal, Name, Node, show
from leastwise.sources.columns import PLAIN_NUMBER, Column, Labels
from leastwise.sources.levels import LevelIndex, number_label, sorted_levels, text_level

_TIME_WITH_FRACTION = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)", re.ASCII)
_WRITTEN_OUT = re.compile(r"-?\d{1,19}", re.ASCII)  # whole numbers, which were never rounded
_DECIMAL = re.compile(r"-?\d+(\.\d+|(\.\d+)?E[-+]\d{1,3})", re.ASCII)  # as Python spells one, if not whole

_MOST_CACHED = 10_000  # levels of a column

MAX_INTERVALS = 5_000
_ARGUMENTS = ("x", "breaks", "labels", "include.lowest", "right", "dig.lab")
_DIGITS = 3  # of a break in a label, or as many more as tell the breaks apart
_MOST_DIGITS = 12
_MARGIN = 1000  # equal intervals extend one part in this beyond the range, as in R
_RANGE_ONLY = QuantileSearch(probabilities=())


def version1_label(label: str) -> str:
    """The label as format version 1 rounds it: a number to 15 digits, and a time to the second."""
    if time := _TIME_WITH_FRACTION.fullmatch(label):
        seconds = np.datetime64(time[1], "s").astype(np.int64) + float(time[2])
        return str(np.datetime64(round(seconds), "s")).removesuffix("T00:00:00")
    if PLAIN_NUMBER.fullmatch(label) and not _WRITTEN_OUT.fullmatch(label):
        return f"{float(label):.15g}"
    return label


class _Version1Levels:
    """The levels of a factor that was saved in format version 1, for matching new values to them."""

    def __init__(self, levels: Sequence[str]) -> None:
        self.known = set(levels)
        self.by_value = {Decimal(level): level for level in levels if _DECIMAL.fullmatch(level)}

    def spelling_of(self, name: str) -> str:
        """The level that a new value stands for, or failing that its own name."""
        if name in self.known:
            return name
        if version1_label(name) in self.known:
            return version1_label(name)
        if not (_WRITTEN_OUT.fullmatch(name) or _DECIMAL.fullmatch(name.upper())):
            return name
        if Decimal(name) in self.by_value:
            return self.by_value[Decimal(name)]
        return next((widened for widened in _short_float_labels(name) if widened in self.known), name)


def _short_float_labels(name: str) -> list[str]:
    """The version 1 spelling of each float32 or float16 whose label is `name`."""
    with np.errstate(over="ignore"):
        values: list[Any] = [np.float32(name), np.float16(name)]
    return [f"{float(value):.15g}" for value in values if float(str(value)) == float(name)]


def with_version1_labels(column: Labels, levels: Sequence[str]) -> Labels:
    """The column with each value spelt as the one of the version 1 `levels` that it stands for."""
    return Labels.of(column.codes, map(_Version1Levels(levels).spelling_of, column.levels), declared=column.declared)


def upgraded_levels(variable: str, levels: Sequence[str], new_levels: Sequence[str]) -> tuple[str, ...]:
    """The version 1 `levels`, each spelt as the one of `new_levels` that it stands for, if there is one."""
    old = _Version1Levels(levels)
    candidates = defaultdict(list)
    for name in new_levels:
        candidates[old.spelling_of(name)].append(name)
    for level in levels:
        if len(candidates[level]) > 1:
            raise LeastwiseError(
                f"A summary saved by leastwise 0.1 rounded the levels of {variable}, and its {quoted(level)} could "
                f"be either {' or '.join(map(quoted, candidates[level][:2]))}. Summarise its rows again."
            )
    return tuple(next(iter(candidates[level]), level) for level in levels)


@dataclass(frozen=True, kw_only=True)
class FactorTerm(Variable):
    """A categorical variable, coded as dummies: factor(g), a column of text, or I(x > 5).

    `is_explicit` means that the formula said factor(), and `reference` is the baseline that it asked for. `declared` is
    an order of levels that came with the data. In a term, `coded` holds the levels that have a column there.
    """

    is_explicit: bool
    reference: str | None = None
    levels: tuple[str, ...] = ()
    declared: tuple[str, ...] | None = None
    coded: tuple[str, ...] | None = None  # None for all
    has_rounded_levels: bool = False  # as in format version 1
    has_missing_level: bool = False  # which imputation puts last

    KIND = "factor"
    FUNCTIONS: ClassVar[tuple[str, ...]] = ("factor", "C", "as.factor", "relevel")

    class State(TypedDict):
        levels: tuple[str, ...]
        explicit: bool
        reference: str | None
        declared: tuple[str, ...] | None
        rounded: bool
        missing_level: NotRequired[bool]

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
        return with_version1_labels(labels, self.levels) if self.has_rounded_levels else labels

    def observed(self, values: Column, rows: Ints | None) -> FactorTerm:
        assert isinstance(values, Labels)
        declared = values.levels if values.declared else None
        levels = _in_order(set(values.present(rows)), declared)
        return replace(self, levels=levels, declared=declared, has_missing_level=False)

    def merged(self, other: Self) -> Self:
        if self == other:
            return self
        declared = _common_order(self.declared, other.declared)
        both = replace(
            self,
            levels=_in_order({*self.levels_of_values, *other.levels_of_values}, declared),
            declared=declared,
            has_rounded_levels=self.has_rounded_levels or other.has_rounded_levels,
            has_missing_level=False,
        )
        return both.with_missing_level() if self.has_missing_level or other.has_missing_level else both

    def with_missing_level(self) -> Self:
        levels = (*(level for level in self.levels if level != MISSING_LEVEL), MISSING_LEVEL)
        return replace(self, levels=levels, has_missing_level=True)

    @property
    def levels_of_values(self) -> tuple[str, ...]:
        """The levels, less any that stands for gaps."""
        return self.levels[:-1] if self.has_missing_level else self.levels

    @property
    def has_own_coding(self) -> bool:
        """Whether it is `without_baseline` in every term, whatever the other terms are."""
        return False

    def without_baseline(self) -> FactorTerm:
        """The factor in treatment coding, with no column for its `reference`, or else for its first level."""
        baseline = self.levels[0] if self.reference is None else self.reference
        if baseline not in self.levels:
            baseline = text_level(baseline)
        if baseline not in self.levels:
            raise unknown("level", baseline, self.levels, f" in {self.name} to be its baseline")
        return replace(self, coded=tuple(level for level in self.levels if level != baseline))

    @property
    def baseline(self) -> str | None:
        """The level without a column in this term, if there is one; or the last of several."""
        return self.levels[self.omitted[-1]] if self.omitted else None

    @cached_property
    def omitted(self) -> list[int]:
        """The positions of the levels without a column in this term."""
        labels = set(self.labels)
        return [k for k, level in enumerate(self.levels) if level not in labels]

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
        """The column of each level, or -1 if it has none. The last entry is for the code -1."""
        columns = {level: k for k, level in enumerate(self.labels)}
        return np.array([*(columns.get(level, -1) for level in self.levels), -1])

    def state(self) -> State:
        return {
            "levels": self.levels,
            "explicit": self.is_explicit,
            "reference": self.reference,
            "declared": self.declared,
            "rounded": self.has_rounded_levels,
            "missing_level": self.has_missing_level,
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
            has_missing_level=state.get("missing_level", False),
        )


def with_missing_level(column: Labels) -> Labels:
    """The column with `MISSING_LEVEL` in its gaps."""
    if MISSING_LEVEL not in column.levels:
        aliases = column.aliases and (*column.aliases, MISSING_LEVEL)
        column = Labels(column.codes, (*column.levels, MISSING_LEVEL), column.declared, aliases=aliases)
    return column.with_codes(np.where(column.missing(), np.int32(column.levels.index(MISSING_LEVEL)), column.codes))


def recoded(column: Labels, levels: Sequence[str]) -> Ints:
    """Each row's position in `levels`; -1 for a missing or another level."""
    if len(column.levels) <= _MOST_CACHED:
        return _by_code(tuple(levels), column.levels, column.aliases).take(column.codes)
    return LevelIndex(levels).find(column).astype(np.int64)


@lru_cache(maxsize=32)
def _by_code(levels: tuple[str, ...], spelt_as: tuple[str, ...], aliases: tuple[str, ...]) -> Ints:
    """The position in `levels` of each code, and last of -1. It is cached, since every batch asks again."""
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
    return None if node is None else level_of(node, call)


def level_of(node: Node, call: Call) -> str:
    """The level that a constant in this call names."""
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
            return "-" + level_of(size, call)
    raise LeastwiseError(f'{quoted(show(call))} needs its baseline in quotes, as in {call.function}(g, ref = "a").')


@dataclass(frozen=True, kw_only=True)
class CutTerm(FactorTerm):
    """A call such as cut(x, 4), until a preliminary pass finds the range of x. It then becomes a plain factor."""

    call: Call
    count: int

    ONE_PASS_FORM = "cut() with a list of breaks"

    @staticmethod
    def of(factor: FactorTerm) -> FactorTerm:
        """The variable for a factor whose expression is a parsed call of cut(). Listed breaks give a plain factor."""
        call = factor.expression
        assert isinstance(call, Call)
        arguments = Arguments.of(call, *_ARGUMENTS)
        x = arguments.given["x"]
        breaks = arguments.numbers("breaks")
        if not breaks:
            raise arguments.error("its breaks, as in cut(x, c(0, 10, 20)), or a number of intervals, as in cut(x, 4)")
        if len(breaks) > 1:
            return replace(factor, expression=_binned(arguments, x, sorted(breaks)))
        if breaks[0] not in range(2, MAX_INTERVALS + 1):
            raise arguments.error(f"two or more breaks, or a number of intervals from 2 to {MAX_INTERVALS:,}")
        return CutTerm(factor.name, x, is_explicit=True, reference=factor.reference, call=call, count=int(breaks[0]))

    @property
    def needs_training(self) -> bool:
        return True

    def training_statistic(self, scope: Scope) -> Histogram | None:
        x = scope.computed(self.expression).hi
        x = x[~np.isnan(x)]
        return _RANGE_ONLY.counted(np.array([x.min(), x.max()])) if len(x) else None

    def trained(self, total: Histogram | None) -> FactorTerm:
        if total is None or total.lowest == total.highest:
            raise too_few_values(self.name, self.expression)
        arguments = Arguments.of(self.call, *_ARGUMENTS)
        breaks = np.linspace(total.lowest, total.highest, self.count + 1)
        margin = (total.highest - total.lowest) / _MARGIN
        breaks[0] -= margin
        breaks[-1] += margin
        cut = _binned(arguments, self.expression, breaks.tolist())
        return FactorTerm(self.name, cut, is_explicit=True, reference=self.reference)


def _binned(arguments: Arguments, x: Node, breaks: list[float]) -> Binned:
    if len(set(breaks)) < len(breaks):
        raise arguments.error("breaks that all differ")
    is_right_closed = arguments.boolean("right", default=True)
    has_both_ends = arguments.boolean("include.lowest", default=False)
    labels = arguments.texts("labels")
    if labels is None:
        digits = arguments.whole_number("dig.lab", range(1, 18)) or _DIGITS
        labels = _interval_names(breaks, digits, is_right_closed=is_right_closed, has_both_ends=has_both_ends)
    if len(labels) != len(breaks) - 1:
        raise arguments.error(f"one label for each interval, which makes {len(breaks) - 1:,}")
    return Binned(
        "cut",
        (x,),
        text=show(arguments.call),
        breaks=tuple(breaks),
        labels=tuple(labels),
        is_right_closed=is_right_closed,
        has_both_ends=has_both_ends,
    )


def _interval_names(
    breaks: list[float], fewest_digits: int, *, is_right_closed: bool, has_both_ends: bool
) -> list[str]:
    """R's labels for the intervals, such as (0,10], with enough digits to tell the breaks apart."""
    for digits in range(fewest_digits, max(fewest_digits, _MOST_DIGITS) + 1):
        spelt = [_break_label(value, digits) for value in breaks]
        if len(set(spelt)) == len(spelt):
            break
    else:
        return [f"Range_{k}" for k in range(1, len(breaks))]
    names = [f"({lower},{upper}]" if is_right_closed else f"[{lower},{upper})" for lower, upper in pairwise(spelt)]
    if has_both_ends:
        end = 0 if is_right_closed else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


def _break_label(value: float, digits: int) -> str:
    if math.isinf(value):
        return " Inf" if value > 0 else "-Inf"  # R pads the one to the width of the other
    return f"{value + 0.0:.{digits}g}"
