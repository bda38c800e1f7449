"""Levels in SQL: the key by which a column is matched with them, and the look-up of a value for each.

The type of a column is not known, so it is compared as numbers if all its levels are numbers, as times if all are
dates, and otherwise as text.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

import numpy as np
from sqlglot import exp

from leastwise.caching import cached_property
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.functions import days_of
from leastwise.sources.columns import BOOLEAN, EXACT_INTEGERS, PLAIN_NUMBER
from leastwise.sources.levels import number_label, text_levels
from leastwise.sql.functions import MICROSECONDS_A_DAY, Functions
from leastwise.sql.syntax import Join, Sql, Statement, call, case, cast, chained, is_in, is_null, negated, text

T = TypeVar("T")

_MOST_BRANCHES = 64  # of a CASE, beyond which a join is quicker
_TRUTHS = ({"FALSE": "FALSE", "TRUE": "TRUE"}, {"F": "FALSE", "T": "TRUE"}, {"0": "FALSE", "1": "TRUE"})
_NAN = ("nan", "NaN")  # as text, in DuckDB and in PostgreSQL


@dataclass(frozen=True)
class Key:
    """The `value` by which rows are matched, where it `is_missing`, and the `spellings` of it that mean each level."""

    value: Sql
    is_missing: Sql
    spellings: dict[str, list[Sql]]

    def test(self, *levels: str) -> Sql:
        """Whether a row has one of these levels. It is not true of a missing value."""
        return is_in(self.value, [spelling for level in levels for spelling in self.spellings[level]])


def column_key(functions: Functions, name: str, levels: Sequence[str], *, is_factor: bool) -> Key:
    """The key of a column. In one that `is_factor`, TRUE and FALSE also match T and F, or 1 and 0."""
    column = functions.statement.column(name)
    is_nan = is_in(call("COALESCE", cast(column, "TEXT"), text(_NAN[0])), list(map(text, _NAN)))
    truths = next((each for each in _TRUTHS if is_factor and set(levels) <= each.keys()), None)
    if truths:
        value = functions.named(call("UPPER", functions.as_text(column)), name)
        return Key(value, is_nan, {level: list(map(text, _as_truth(level, truths[level]))) for level in levels})
    if all(map(_is_number, levels)):
        return number_key(functions.statement, functions.named(functions.if_number(column), name), levels, is_nan)
    days = [days_of(level) for level in levels] if days_of(levels[0]) is not None else [None]
    if all(each is not None for each in days):
        value = functions.named(functions.microseconds(column, is_local=False), name)
        times = [round(float((each * float(MICROSECONDS_A_DAY)).hi[0])) for each in days if each is not None]
        return Key(value, is_null(column), _by_level(name, levels, times, lambda each: [functions.number(each)]))
    value = functions.as_text(column)
    if len(levels) <= _MOST_BRANCHES:  # tidying is slow, and most cells are a level as they stand
        spelt = cast(column, "TEXT")
        value = case([(is_in(spelt, list(map(text, text_levels(levels)))), spelt)], value)
    return text_key(functions.named(value, name), name, levels, is_null(column))


def number_key(statement: Statement, value: Sql, levels: Sequence[str], is_missing: Sql) -> Key:
    numbers = list(map(float, levels))
    taken = set(numbers)

    def spellings(number: float) -> list[Sql]:
        return [statement.number(each) for each in (number, *(set(as_float32(number)) - taken))]

    return Key(value, is_missing, _by_level("", levels, numbers, spellings))


def text_key(value: Sql, name: str, levels: Sequence[str], is_missing: Sql) -> Key:
    return Key(
        value, is_missing, _by_level(name, levels, text_levels(levels), lambda each: [*map(text, _as_text(each))])
    )


def as_float32(number: float) -> list[float]:
    """The other float64, if there is one, that a short decimal such as 0.1 becomes by way of a float32."""
    if not number % 1 or not abs(number) < EXACT_INTEGERS:
        return []
    short = np.float32(number)
    return [float(short)] if float(str(short)) == number != float(short) else []


def _is_number(level: str) -> bool:
    """Whether it is the level of a float64. 007 is not, nor is a whole number with too many digits."""
    if level in ("Inf", "-Inf"):
        return True
    return (
        bool(PLAIN_NUMBER.fullmatch(level))
        and abs(float(level)) < EXACT_INTEGERS
        and number_label(float(level)) == level
    )


def _as_text(level: str) -> list[str]:
    """The usual ways of writing a level, which `sources.levels.text_level` makes one."""
    spellings = [level, unicodedata.normalize("NFD", level)]
    if level in BOOLEAN:
        spellings += [level.lower(), level.title()]
    elif level.isascii() and level.removeprefix("-").isdigit():
        spellings.append(f"{level}.0")
    elif days_of(level) is not None:
        spellings.append(level.replace("T", " ") if "T" in level else f"{level} 00:00:00")
    return list(dict.fromkeys(spellings))


def _as_truth(level: str, truth: str) -> list[str]:
    digit = str(BOOLEAN.index(truth))
    letters = [] if level == digit else [truth[0]]
    digits = [] if level == truth[0] else [digit, f"{digit}.0", f"{digit}.00"]
    return [truth, *letters, *digits]


def _by_level(
    name: str, levels: Sequence[str], values: Sequence[T], spell: Callable[[T], list[Sql]]
) -> dict[str, list[Sql]]:
    first: dict[T, str] = {}
    for level, value in zip(levels, values, strict=True):
        if first.setdefault(value, level) != level:
            raise LeastwiseError(
                f"SQL cannot tell the levels {quoted(first[value])} and {quoted(level)} of {quoted(name)} apart. "
                "Rename one, and fit again."
            )
    return {level: spell(value) for value, level in first.items()}


class Lookup:
    """The look-up of a row among `levels`, each of which has a level of every one of the `keys`.

    It is a CASE where they are few, and otherwise a join.
    """

    def __init__(self, statement: Statement, keys: Sequence[Key], levels: Sequence[Sequence[str]]) -> None:
        self.statement = statement
        self.keys = keys
        self.levels = levels

    def __len__(self) -> int:
        return len(self.levels)

    def test(self, position: int) -> Sql:
        """Whether a row has the level at this position."""
        return chained("&", [key.test(level) for key, level in zip(self.keys, self.levels[position], strict=True)])

    def is_usable(self, *, if_unseen: bool) -> Sql:
        """Whether a row has one of the levels; or `if_unseen`, any level at all."""
        if if_unseen:
            return negated(chained("|", [key.is_missing for key in self.keys]))
        if self._join:
            return negated(is_null(self.statement.named(self._join.column(0))))
        if len(self.keys) == 1:
            return self.keys[0].test(*(level for (level,) in self.levels))
        return chained("|", list(map(self.test, range(len(self.levels)))))

    def value(self, values: Floats) -> Sql:
        """A row's entry of `values`. One more at the end is for an unseen level, which otherwise gets 0."""
        number = self.statement.number
        count = len(self.levels)
        otherwise = float(values[count]) if len(values) > count else 0.0
        differing = np.flatnonzero(values[:count] != otherwise).tolist()
        if len(differing) <= _MOST_BRANCHES or not self._join:
            return case([(self.test(k), number(values[k])) for k in differing], number(otherwise))
        column = self._join.added(number(values[k]) for k, _ in self._spelt)
        return call("COALESCE", self.statement.named(column), number(otherwise))

    @cached_property
    def _spelt(self) -> list[tuple[int, Sequence[Sql]]]:
        """Each spelling of each level, after that level's position."""
        return [
            (k, spelling)
            for k, levels in enumerate(self.levels)
            for spelling in product(*(key.spellings[level] for key, level in zip(self.keys, levels, strict=True)))
        ]

    @cached_property
    def _join(self) -> Join | None:
        if len(self.levels) <= _MOST_BRANCHES:
            return None
        return self.statement.join([key.value for key in self.keys], (spelling for _, spelling in self._spelt))


class LookupWithGaps(Lookup):
    """The look-up of an imputed factor, for which a missing value is one more level, after the `levels`."""

    def __len__(self) -> int:
        return len(self.levels) + 1

    def test(self, position: int) -> Sql:
        return self.keys[0].is_missing if position == len(self.levels) else super().test(position)

    def is_usable(self, *, if_unseen: bool) -> Sql:
        if if_unseen:
            return exp.true()
        return chained("|", [self.keys[0].is_missing, *([super().is_usable(if_unseen=False)] if self.levels else [])])

    def value(self, values: Floats) -> Sql:
        gap = len(self.levels)
        return case([(self.test(gap), self.statement.number(values[gap]))], super().value(np.delete(values, gap)))
