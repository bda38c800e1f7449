"""Missing-value codes, such as -9999: take out those that the user names, and ask about others that look like one.

A code is a value of a telling form at either end of a column, further from the rest than they are wide.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.errors import counted, listing, quoted
from leastwise.sources.columns import Batch, Column, Labels, Numbers
from leastwise.sources.options import Doubt

_MOST_CODES = 3  # at each end, as 997, 998 and 999
_FEWEST_OTHERS = 5  # rows; fewer say little about a column's width
_CODE = re.compile(
    r"-9|-?(9{2,}(\.9+)?|9{2,}[78]|8{3,}|7{4,}|999\.25)|-9\.9+|-3276[78]|32767|65535|-?214748364[78]"
    r"|-?(1|9\.9\d*|3\.40\d*)e\+3\d"
)
_SURE_CODE = re.compile(r"-9{2,}(\.9+)?")  # enough even beside few other values
_CODE_IF_REPEATED = re.compile(r"-([1-9])(00+|\1*)|9[78]")  # -1, -200, -77 or 98
_LEAST_GAP = 0.1  # of the code's own size: 99 is no code beside 92 and 95


def without_marks(column: Column, marks: Sequence[str]) -> Column:
    numbers = []
    for mark in marks:
        with suppress(ValueError):
            numbers.append(float(mark))
    if isinstance(column, Labels):
        words = {*marks, *map(_spelt, numbers)}
        return Labels.of(
            column.codes, (None if level in words else level for level in column.levels), declared=column.declared
        )
    if column.is_date:
        return column
    is_mark = np.isin(column.hi, np.array(numbers).astype(column.hi.dtype))
    return replace(column, hi=np.where(is_mark, np.nan, column.hi))


def _spelt(value: Any) -> str:
    return str(value).removesuffix(".0")


@dataclass(frozen=True)
class _SeenValue:
    """Its rows are counted, and the first of them is placed, only if it could be a code."""

    rows: int = 0
    where: str = ""


def _could_be_code(value: float) -> bool:
    return bool(_CODE.fullmatch(_spelt(value)) or _CODE_IF_REPEATED.fullmatch(_spelt(value)))


@dataclass(frozen=True)
class Extremes:
    """A column's outermost values: from each end up to the first that cannot be a code. They add up over batches."""

    values: dict[float, _SeenValue]
    rows: int

    @staticmethod
    def of(column: Numbers, batch: Batch) -> Extremes:
        present = column.hi
        if (is_missing := np.isnan(present)).any():
            present = present[~is_missing]
        values = {}
        for extreme in (np.min, np.max):
            rest = present
            for _ in range(_MOST_CODES + 1):
                if not len(rest):
                    break
                outermost = extreme(rest)
                value = float(str(outermost))  # by way of text, so that float32's -99.9 is -99.9
                if not _could_be_code(value):
                    values[value] = _SeenValue()
                    break
                is_value = column.hi == outermost
                values[value] = _SeenValue(int(np.count_nonzero(is_value)), batch.place(int(is_value.argmax())))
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
        """The most values at the ends that look like codes, and lie further from the rest than those are wide."""
        order = sorted(self.values)
        best: list[float] = []
        for low in range(self._like_codes(order) + 1):
            for high in range(self._like_codes(order[::-1]) + 1):
                rest = order[low : len(order) - high]
                codes = order[:low] + order[len(order) - high :]
                has_width = (
                    len(rest) > 1 and self.rows - sum(self.values[code].rows for code in codes) >= _FEWEST_OTHERS
                )
                if not (has_width or (rest and all(_SURE_CODE.fullmatch(_spelt(code)) for code in codes))):
                    continue
                gaps = {code: max(rest[0] - code, code - rest[-1]) for code in codes}
                is_far = all(gap > max(rest[-1] - rest[0], _LEAST_GAP * abs(code)) for code, gap in gaps.items())
                if is_far and len(codes) > len(best):
                    best = codes
        return best

    def _like_codes(self, inward: list[float]) -> int:
        """How many in a row. Only the rows of a possible code are counted."""
        for k, value in enumerate(inward[:_MOST_CODES]):
            if not (_CODE.fullmatch(_spelt(value)) or self.values[value].rows > 1):
                return k
        return min(len(inward), _MOST_CODES)


def ask_about_codes(ends: Mapping[str, Extremes]) -> None:
    """The advice names a code for its column alone where it could be a true value of another."""
    codes = {name: own for name, column in ends.items() if (own := column.codes())}
    if not codes:
        return
    entries: list[Any] = []
    for name, code in ((column, each) for column in codes for each in codes[column]):
        others = [column.values for other, column in ends.items() if code not in codes.get(other, ())]
        value = int(code) if _spelt(code).lstrip("-").isdigit() else code
        entry = {name: value} if any(values and min(values) <= code <= max(values) for values in others) else value
        if entry not in entries:
            entries.append(entry)
    name = next(iter(codes))
    seen = ends[name].values[codes[name][0]]
    problem = (
        f"Column {quoted(name)} has {_spelt(codes[name][0])} in {counted(seen.rows, 'row')}, first at {seen.where}. "
        "That is further from its other values than they are wide, as a code for a missing value is."
    )
    if len(codes) > 1:
        problem += f" The same goes for {listing(map(quoted, list(codes)[1:]))}."
    raise Doubt(problem, {"If it is one": {"missing": entries}})
