"""Missing-value codes, such as -9999: remove those that the user names, and ask about others that look like one.

A suspected code is a value of a typical form at either end of a column, whose gap to the other values exceeds their
range. It may lie nearer if there is another sign: a value label, a second code, or a minus that no other value has.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError, counted, listing, quoted
from leastwise.sources.columns import Batch, Column, Labels, Numbers
from leastwise.sources.levels import text_level
from leastwise.sources.options import Ambiguity, Options

_MOST_CODES = 9  # at each end, as -9 to -1
_FEWEST_OTHERS = 5  # rows; fewer say little about a column's range
_CODE = re.compile(
    r"-9|-?(9{2,}(\.9+)?|9{2,}[78]|8{3,}|7{4,}|999\.25)|-9\.9+|-3276[78]|32767|65535|-?214748364[78]"
    r"|-?(1|9\.9\d*|3\.40\d*)e\+3\d"
)
_SURE_CODE = re.compile(r"-9{2,}(\.9+)?")  # enough even beside few other values
_CODE_IF_REPEATED = re.compile(r"-(?P<digit>[1-9])(00+|(?P=digit)*)|9[78]|-0\.99+")  # -1, -200, -77 or 98
_CODE_IF_BESIDE_ANOTHER = re.compile(r"(?P<twin>[5-8])(?P=twin)+")  # 77 with 99
_ANY_CODE = re.compile("|".join(form.pattern for form in (_CODE, _CODE_IF_REPEATED, _CODE_IF_BESIDE_ANOTHER)))
_CODE_IF_LABELLED = re.compile(r"-\d+|9*[6-9]")
_NEGATIVE_NINES = re.compile(r"-(0\.99+|9{2,}(\.9+)?|9\.9+)")
_GAP_OF_A_PAIR = 0.25  # of the other values' range
_LEAST_GAP = 0.1  # of the code's own size: 99 is no code beside 92 and 95


def without_marks(column: Column, marks: Sequence[str]) -> Column:
    """The column with each value that is among the missing-value `marks` set to missing."""
    numbers = []
    for mark in marks:
        with suppress(ValueError):
            numbers.append(float(mark))
    if isinstance(column, Labels):
        words = {*marks, *map(text_level, marks), *map(_number_text, numbers)}
        is_mark = np.array([*(level in words for level in column.levels), True])[column.codes]
        stored = column.stored and column.stored.with_codes(np.where(is_mark, -1, column.stored.codes))
        return replace(column, codes=np.where(is_mark, -1, column.codes), stored=stored)
    if column.is_date:
        return column
    is_mark = np.isin(column.hi, np.array(numbers).astype(column.hi.dtype))
    return replace(column, hi=np.where(is_mark, np.nan, column.hi))


def _as_written(value: Any) -> float:
    """A NumPy number as a float. A short type goes by way of text, so that float32's -99.9 is -99.9."""
    return float(value if isinstance(value, float) else str(value))


def _number_text(value: Any) -> str:
    return str(value).removesuffix(".0")


@dataclass(frozen=True)
class _SeenValue:
    """An extreme value's number of rows and first place, which are recorded only if it could be a code."""

    rows: int = 0
    where: str = ""
    is_labelled: bool = False


def _could_be_code(value: float) -> bool:
    return bool(_ANY_CODE.fullmatch(_number_text(value)))


@dataclass(frozen=True)
class Extremes:
    """A column's outermost values: from each end up to the first that cannot be a code. They add up over batches."""

    values: dict[float, _SeenValue]
    rows: int

    @staticmethod
    def of(column: Numbers, batch: Batch, labelled: Collection[float] = ()) -> Extremes:
        """The extremes of a column in one batch. `labelled` are the numbers that have a value label."""
        present = column.hi
        ends = [_as_written(present.min()), _as_written(present.max())] if len(present) else [math.nan]
        if math.isnan(ends[0]):
            present = present[~np.isnan(present)]
        elif not labelled and not any(map(_could_be_code, ends)):
            return Extremes(dict.fromkeys(ends, _SeenValue()), len(present))
        values = {}
        for extreme in (np.min, np.max):
            rest = present
            for _ in range(_MOST_CODES + 1):
                if not len(rest):
                    break
                outermost = extreme(rest)
                value = _as_written(outermost)
                is_labelled = value in labelled and bool(
                    _could_be_code(value) or _CODE_IF_LABELLED.fullmatch(_number_text(value))
                )
                if not (is_labelled or _could_be_code(value)):
                    values[value] = _SeenValue()
                    break
                is_value = column.hi == outermost
                values[value] = _SeenValue(
                    int(np.count_nonzero(is_value)), batch.place(int(is_value.argmax())), is_labelled
                )
                rest = rest[rest != outermost]
        return Extremes(values, len(present))

    def __add__(self, other: Extremes) -> Extremes:
        values = dict(self.values)
        for value, seen in other.values.items():
            values[value] = replace(values[value], rows=values[value].rows + seen.rows) if value in values else seen
        order = sorted(values)
        kept = {*order[: _MOST_CODES + 1], *order[-_MOST_CODES - 1 :]}
        return Extremes({value: values[value] for value in kept}, self.rows + other.rows)

    def codes(self) -> list[float]:
        """The largest set of values at the ends that look like codes and stand apart from the rest."""
        if not any(seen.rows for seen in self.values.values()):
            return []
        order = sorted(self.values)
        best: list[float] = []
        for low in range(self._count_code_like(order) + 1):
            for high in range(self._count_code_like(order[::-1]) + 1):
                rest = order[low : len(order) - high]
                codes = order[:low] + order[len(order) - high :]
                has_range = (
                    len(rest) > 1 and self.rows - sum(self.values[code].rows for code in codes) >= _FEWEST_OTHERS
                )
                if not (has_range or (rest and all(_SURE_CODE.fullmatch(_number_text(code)) for code in codes))):
                    continue
                if len(codes) > len(best) and all(self._stands_apart(code, codes, rest) for code in codes):
                    best = codes
        return best

    def _stands_apart(self, code: float, codes: list[float], rest: list[float]) -> bool:
        """Whether `code` is far enough from the `rest`, which are sorted, given the other signs that it is one."""
        seen = self.values[code]
        gap = max(rest[0] - code, code - rest[-1])
        is_lone_minus = code < 0 <= rest[0]
        if seen.is_labelled:
            return is_lone_minus or gap > (1 if code > 0 else rest[-1] - rest[0])
        if is_lone_minus and seen.rows > 1 and _NEGATIVE_NINES.fullmatch(_number_text(code)):
            return True
        above = [_number_text(each) for each in codes if each > rest[-1]]
        is_of_a_pair = (
            code > rest[-1]
            and len(above) > 1
            and len(set(map(len, above))) == 1
            and len(set("".join(each[0] for each in above))) > 1
        )
        return gap > max((_GAP_OF_A_PAIR if is_of_a_pair else 1) * (rest[-1] - rest[0]), _LEAST_GAP * abs(code))

    def _count_code_like(self, inward: list[float]) -> int:
        """The number of consecutive values, from the end inward, that look like codes."""
        for k, value in enumerate(inward[:_MOST_CODES]):
            seen = self.values[value]
            if _CODE_IF_BESIDE_ANOTHER.fullmatch(_number_text(value)) and k:
                continue
            is_repeated = seen.rows > 1 and _CODE_IF_REPEATED.fullmatch(_number_text(value))
            if not (_CODE.fullmatch(_number_text(value)) or seen.is_labelled or is_repeated):
                return k
        return min(len(inward), _MOST_CODES)


def ask_about_codes(ends: Mapping[str, Extremes]) -> None:
    """Raise `Ambiguity` if any column seems to hold a missing-value code.

    The advice names a code for its column alone where it could be a true value of another.
    """
    codes = {name: found for name, column in ends.items() if (found := column.codes())}
    if not codes:
        return
    entries: list[Any] = []
    for name, code in ((column, each) for column in codes for each in codes[column]):
        others = [column.values for other, column in ends.items() if code not in codes.get(other, ())]
        value = _as_typed(code)
        entry = {name: value} if any(values and min(values) <= code <= max(values) for values in others) else value
        if entry not in entries:
            entries.append(entry)
    name = next(iter(codes))
    seen = ends[name].values[codes[name][0]]
    sign = "has a value label, and " if seen.is_labelled else ""
    problem = (
        f"Column {quoted(name)} has {_number_text(codes[name][0])} in {counted(seen.rows, 'row')}, "
        f"first at {seen.where}. That {sign}lies apart from its other values, as a code for a missing value does."
    )
    if len(codes) > 1:
        problem += f" The same goes for {listing(map(quoted, list(codes)[1:]))}."
    raise Ambiguity(problem, {"If it is one": {"missing": entries}})


def refuse_labelled_codes(name: str, column: Column, batch: Batch) -> None:
    """Refuse to take labelled categories for their numbers, if some of those look like codes."""
    if not (isinstance(column, Labels) and column.aliases and column.values and (numbers := column.decoded())):
        return
    if codes := Extremes.of(numbers, batch, column.values.hi.tolist()).codes():
        label = column.levels[column.values.hi.tolist().index(codes[0])]
        missing = Options().advice({"missing": [{name: _as_typed(code)} for code in codes]})
        raise LeastwiseError(
            f"Column {quoted(name)} is used for its numbers, and {_number_text(codes[0])}, labelled {quoted(label)}, "
            f"looks like a code for a missing value.\n  If it is one: {missing}\n"
            f"  To take every labelled column as numbers: {Options().advice({'as_is': True})}"
        )


def _as_typed(code: float) -> float:
    return int(code) if _number_text(code).lstrip("-").isdigit() else code
