"""A column of times as periods: in order, each distinct time being one; or on a calendar, on which lags count."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.jit import Floats, Ints
from leastwise.design.spec import Calendar
from leastwise.errors import LeastwiseError, in_syntax, option, quoted
from leastwise.sources.columns import PLAIN_NUMBER, Column, Labels, Numbers
from leastwise.sources.levels import entry_levels, sorted_levels
from leastwise.sources.text.spellings import dotted_months
from leastwise.sources.times import SECONDS_A_DAY, durations, in_local_time, iso_dates

_UNEVEN = 1.5  # the longest step over the shortest. Months stay under it, and one missing period does not
_MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november",
    "december",
)  # fmt: skip
_MONTH_NUMBERS = {name[:length]: k for k, name in enumerate(_MONTHS, 1) for length in (3, 4, len(name))}
_TOKEN = re.compile(r"([0-9]+|[^\W\d_]+)")
_YEAR_DIGITS = 4
_SHORT_YEAR_DIGITS = 2
_LONGEST_MONTH = 31
_FEWEST_EVEN = 4  # fewer periods are evenly spaced by chance
_DAY_MONTH_YEAR = 3  # fields
_MONTHS_BY_MARK = {"": 1, "m": 1, "q": 3, "h": 6}  # as in 2020-03, 2020M3, 2020Q1 and 2020H1
_YEAR_MONTHS = (100_001, 299_912)  # as six digits
_SHORTEST_MONTH = 28
_WEEK = 7


@dataclass(frozen=True, eq=False)
class Timeline:
    """The order of some distinct times: `periods` numbers each of them from 0.

    `has_gaps` tells whether they are unevenly spaced. It is false where that cannot be told.
    """

    periods: Ints
    has_gaps: bool = False

    @property
    def count(self) -> int:
        return int(self.periods.max()) + 1

    @staticmethod
    def of(times: Column, name: str) -> Timeline:
        """Put the distinct `times` of the column called `name` in order."""
        return _of_numbers(times) if isinstance(times, Numbers) else _of_labels(times, name)


def _of_numbers(times: Numbers) -> Timeline:
    distinct, periods = np.unique(times.hi if times.lo is None else times.sortable(), return_inverse=True)
    steps = np.diff(distinct.real) + np.diff(distinct.imag)
    return Timeline(periods, has_gaps=bool(len(steps) and steps.max() > _UNEVEN * steps.min()))


def _of_labels(times: Labels, name: str) -> Timeline:
    """Order labels by what they say, since the alphabet would put April first and 2020M10 before 2020M2."""
    import pyarrow as pa

    labels = [label.strip() for label in entry_levels(times)]
    if months := dotted_months(set(labels)):
        return Timeline(_ranks(np.array([months[label] for label in labels])))
    are_numbers = all(map(PLAIN_NUMBER.fullmatch, labels))
    if are_numbers and len(set(map(float, labels))) == len(set(labels)):
        return _of_numbers(Numbers(np.array(list(map(float, labels)))))
    if values := iso_dates(pa.array(labels)) or durations(tuple(labels)):
        return _of_numbers(values)
    are_words = not re.search("[0-9]", "".join(labels))
    is_alphabetical = times.levels in (tuple(sorted(times.levels)), sorted_levels(times.levels))
    has_chosen_order = times.declared and not is_alphabetical
    periods = None if are_numbers or (are_words and has_chosen_order) else _of_numeric_fields(labels)
    if periods is None and (has_chosen_order or times.is_ordered):
        periods = _ranks(times.codes[:, None])
    if periods is None and all(len(label) == 1 for label in labels):
        periods = _ranks(np.array([[ord(label)] for label in labels]))
    if periods is None:
        categories = in_syntax(python=", or an ordered categorical whose categories you list", command="")
        raise LeastwiseError(
            f"The times in {quoted(name)}, such as {quoted(min(labels))}, do not show which comes first. "
            f"Give numbers, dates, or labels of one pattern such as 2020Q1 or wave 3{categories}."
        )
    return Timeline(periods)


def _of_numeric_fields(labels: list[str]) -> Ints | None:
    """The periods of labels that differ only in numbers and months. None for others, or if the order is ambiguous."""
    fields = _numeric_fields(labels)
    if not fields:
        return None
    numbers = np.array([list(map(_number, field)) for field in fields], dtype=np.float64).T
    if (
        [field[0].isdigit() for field in fields] == [False, True]
        and np.ptp(numbers, axis=0).all()
        and all(len(token) <= _SHORT_YEAR_DIGITS for token in fields[1])
    ):
        return _of_months_with_two_digits(*numbers.T)
    readings = [_ranks(numbers[:, order]) for order in _field_orders(fields, numbers)]
    if readings and all(np.array_equal(reading, readings[0]) for reading in readings):
        return readings[0]
    return None


def _of_months_with_two_digits(months: Floats, digits: Floats) -> Ints | None:
    """The periods of labels like Jan-12, read as years or as days, whichever skips fewer periods. None if unclear."""
    distinct = np.unique(digits)
    first_year = np.roll(distinct, -1)[np.diff(distinct, append=distinct[0] + 100).argmax()]  # so that 00 follows 99
    by_year = (digits - first_year) % 100 * len(_MONTHS) + months
    by_day = months * _LONGEST_MONTH + digits
    are_days = 1 <= distinct[0] <= distinct[-1] <= _LONGEST_MONTH
    is_even = len(months) > _FEWEST_EVEN and len(set(np.diff(np.unique(by_year)))) == 1
    if not are_days or is_even or 2 * np.ptp(by_year) < np.ptp(by_day):
        return _ranks(by_year[:, None])
    return _ranks(by_day[:, None]) if 2 * np.ptp(by_day) < np.ptp(by_year) else None


def _numeric_fields(labels: list[str]) -> list[tuple[str, ...]]:
    """The labels' tokens at each place that holds a number or a month. There are none unless all else is alike."""
    tokens = [_TOKEN.split(label.casefold()) for label in labels]
    patterns = {tuple(None if _number(token) is not None else token for token in of_label) for of_label in tokens}
    if len(patterns) > 1:
        return []
    return [column for column in zip(*tokens, strict=True) if _number(column[0]) is not None]


def _are_years(field: Sequence[str]) -> bool:
    return all(token.isdigit() and len(token) == _YEAR_DIGITS for token in field)


def _number(token: str) -> float | None:
    return float(token) if token.isascii() and token.isdigit() else _MONTH_NUMBERS.get(token)


def _field_orders(fields: Sequence[Sequence[str]], numbers: NDArray[np.float64]) -> list[list[int]]:
    """Each order, from the largest unit to the smallest, that the fields could have."""
    as_written = list(range(len(fields)))
    is_year = list(map(_are_years, fields))
    if is_year[0] or np.count_nonzero(np.ptp(numbers, axis=0)) <= 1:
        return [as_written]
    if is_year == [False, True]:
        return [[1, 0]]
    if is_year[:_DAY_MONTH_YEAR] != [False, False, True]:
        return []
    named = [k for k in (0, 1) if not fields[k][0].isdigit()]
    months = named or [k for k in (0, 1) if numbers[:, k].max() <= len(_MONTHS)]
    return [[2, month, 1 - month] for month in months] if len(fields) == _DAY_MONTH_YEAR else []


def _ranks(keys: NDArray[Any]) -> Ints:
    """The lexicographic rank of each row of an (n, fields) array. Equal rows share a rank."""
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()


def calendar_of(times: Column, name: str) -> Calendar:
    """The coarsest calendar that tells some distinct times apart, and on which they could be evenly spaced."""
    values, are_months = _measured(times, name)
    if not (values.is_date or values.is_duration):
        return "months" if are_months or _are_year_months(values.hi) else "numbers"
    days = np.unique(_local_days(values))
    if values.is_duration or len(days) < len(values.hi):
        return "microseconds"
    intervals = np.diff(days)
    least = intervals.min(initial=np.inf)
    dates = days.astype("M8[D]")
    are_weeks = len(days) > _FEWEST_EVEN and (intervals == least).all() and least % _WEEK == 0
    if least >= _SHORTEST_MONTH - 2 and not are_weeks and len(np.unique(dates.astype("M8[M]"))) == len(days):
        return "months"  # which may end on a Friday and start on a Monday
    return "weekdays" if least == 1 and np.is_busday(dates).all() else "days"


def on_calendar(times: Column, calendar: Calendar, name: str) -> Floats:
    """Each of some times as a count of the calendar's units. A weekend is half-way between two weekdays."""
    values, are_months = _measured(times, name)
    is_time = values.is_date or values.is_duration
    if calendar == "months" and not is_time and (are_months or _are_year_months(values.hi)):
        return values.hi if are_months else values.hi // 100 * len(_MONTHS) + values.hi % 100
    if is_time == (calendar == "numbers") or are_months:
        raise LeastwiseError(
            f"The times in {quoted(name)} are of another kind than when the model was fitted. Write them as they were."
        )
    if calendar in ("numbers", "microseconds"):
        since = values.exact() - values.exact()[:1]  # so that long integers stay apart
        return np.rint((since * (SECONDS_A_DAY * 1e6)).hi) if is_time else since.hi
    days = _local_days(values)
    dates = days.astype("M8[D]")
    if calendar == "weekdays":
        return np.asarray(np.busday_count("1970-01-01", dates) - 0.5 * ~np.is_busday(dates))
    return dates.astype("M8[M]").astype(np.float64) if calendar == "months" else days


def _local_days(dates: Numbers) -> Floats:
    return np.asarray(np.floor(in_local_time(dates).hi))


def _are_year_months(numbers: Floats) -> bool:
    """Whether all are like 202012, which 202101 follows."""
    is_valid = (numbers >= _YEAR_MONTHS[0]) & (numbers <= _YEAR_MONTHS[1]) & np.isin(numbers % 100, range(1, 13))
    return bool(is_valid.all())


def _measured(times: Column, name: str) -> tuple[Numbers, bool]:
    """The times as finite numbers, dates or durations; and whether they are a count of months."""
    import pyarrow as pa

    values = times if isinstance(times, Numbers) else times.decoded()
    if values:
        if not np.isfinite(values.hi).all():
            raise LeastwiseError(f"{quoted(name)} has an infinite time. Correct the cell, or leave it empty.")
        return values, False
    assert isinstance(times, Labels)
    labels = [label.strip() for label in entry_levels(times)]
    if months := dotted_months(set(labels)):
        return Numbers(np.array([months[label] for label in labels]) @ [float(len(_MONTHS)), 1.0]), True
    if all(map(PLAIN_NUMBER.fullmatch, labels)):
        return Numbers(np.array(list(map(float, labels)))), False
    if values := iso_dates(pa.array(labels)) or durations(tuple(labels)):
        return values, False
    if measured := _measured_fields(labels):
        return measured
    if times.is_ordered:
        return Numbers(times.codes.astype(np.float64)), False
    raise LeastwiseError(
        f"The times in {quoted(name)}, such as {quoted(min(labels))}, do not show how far apart they are, which a lag "
        f"needs. As {option('time')}, give numbers, dates, or labels such as 2020Q1, Mar 2020 or wave 3."
    )


def _measured_fields(labels: list[str]) -> tuple[Numbers, bool] | None:
    """Measure labels of one pattern that have one number, or a year and its month, quarter or half."""
    fields = _numeric_fields(labels)
    numbers = np.array([list(map(_number, field)) for field in fields], dtype=np.float64)
    if len(fields) == 1:
        return Numbers(numbers[0]), False
    is_year = list(map(_are_years, fields))
    words = (token for token in _TOKEN.split(labels[0].casefold()) if token.isalpha() and _number(token) is None)
    months = _MONTHS_BY_MARK.get("".join(words))
    if sorted(is_year) != [False, True] or not months:
        return None
    years, within = numbers if is_year[0] else numbers[::-1]
    is_valid = (within >= 1) & (within * months <= len(_MONTHS))
    return (Numbers(years * len(_MONTHS) + within * months), True) if is_valid.all() else None
