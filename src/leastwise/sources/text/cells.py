"""Infer the type of a column of text cells, by one strict rule, and read its dates, durations or labels.

The first rows usually prove what a column is. Where they do not, the column is surveyed as far as it takes. So the
rows' order can never change how a cell is read.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from leastwise.caching import cached_property
from leastwise.sources import times
from leastwise.sources.columns import BOOLEAN, Batch, Column, Kind, Labels, Numbers
from leastwise.sources.convert import as_durations
from leastwise.sources.levels import distinct_texts, respelt, text_levels, tidy
from leastwise.sources.options import Ambiguity
from leastwise.sources.text import spellings
from leastwise.sources.text.chunks import CATEGORIES
from leastwise.sources.text.numbers import DecimalMarks, NumberReader, decimal_mark_of
from leastwise.sources.text.spellings import kind_of
from leastwise.sources.text.survey import Question, TextColumn, only_element

INFINITE_DATES = {"infinity": np.inf, "-infinity": -np.inf}  # as DuckDB and PostgreSQL write them
Months = dict[str, tuple[int, int]]  # the year and month of each cell
_AMBIGUOUS_YEARS = range(30, 69)  # Excel puts these in the 1900s, and POSIX in the 2000s
_FEWEST_MONTHS = 3  # fewer decimals look like months by chance
_FIRST_YEARS = (1930, spellings.FIRST_YEAR)  # Excel's, and POSIX's

_KINDS = Question(lambda cell: None if cell in INFINITE_DATES else kind_of(cell), first_only=False)
_FIRST_KIND = Question(kind_of)
_NO_DURATION = Question(lambda cell: not (spellings.is_missing(cell) or times.DURATION.fullmatch(cell)) or None)
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]\d+)?", re.ASCII)


def _has_ambiguous_century(cell: str) -> bool | None:
    year = spellings.short_year(cell)
    return None if year is None else year in _AMBIGUOUS_YEARS


_DATE_ORDER = Question(lambda cell: only_element(spellings.date_orders(cell)))
_DOTTED_MONTH = Question(
    lambda cell: None if spellings.is_missing(cell) else cell if spellings.dotted_month(cell) else "", first_only=False
)
_AMBIGUOUS_CENTURY = Question(_has_ambiguous_century, first_only=False)


def has_eight_digit_dates(column: TextColumn) -> bool:
    """Whether the column holds dates like 20240201. If it may, and no option settles that, raise an `Ambiguity`."""
    if not column.values or any(spellings.parse_date(cell, "ymd") is None for cell in column.values):
        return False
    if "ymd" in column.options.dates or column.options.as_is:
        return "ymd" in column.options.dates
    line, cell = next(item for item in column.survey.samples[column.name].items() if item[1] == column.values[0])
    raise Ambiguity(
        f"{column.cite(cell, f'line {line}')}, and more that may be dates.", {"If they are": {"dates": ["ymd"]}}
    )


def dotted_months(column: TextColumn, *, is_asked_for: bool = False) -> Months | None:
    """The year and month of each cell, if the column holds months that are written like decimals: 03.2012 or 2012.3.

    A leading zero proves that. Otherwise it asks, if the cells look more like months than like decimal years.
    """
    if not column.values or not spellings.dotted_months(set(column.values)):
        return None
    occurrences = column.ask(_DOTTED_MONTH)
    months = spellings.dotted_months(occurrences)
    if months is None:
        return None
    first = next(iter(occurrences.values()))
    order = "dmy" if len(first.cell.partition(".")[0]) <= len("12") else "ymd"
    if is_asked_for or order in column.options.dates:
        return months
    if column.options.as_is:
        return None
    if any(cell.startswith("0") for cell in months):
        return months
    numbers = {month for _, month in months.values()}
    if len(months) < _FEWEST_MONTHS or (
        order == "ymd" and (len(numbers) == 1 or all(len(cell) == len("2012.3") for cell in months))
    ):
        return None
    problem = f"{column.cite(first.cell, f'line {first.line}')}, and more that may be months or decimal numbers."
    raise Ambiguity(problem, {"If they are months": {"dates": [order]}})


def read_dates(column: TextColumn, cells: Any, batch: Batch) -> Column:
    """Convert the cells to dates: all at once if they are ISO 8601, and otherwise each distinct cell in turn."""
    if dates := times.iso_dates(cells):
        return dates
    labels = distinct_texts(cells, lambda cell: None if spellings.is_missing(tidy(cell)) else tidy(cell))
    codes, rows = np.unique(labels.codes, return_index=True)
    first_rows = dict(zip(codes.tolist(), rows.tolist(), strict=True))
    months = dotted_months(column, is_asked_for=True)
    stamps = [
        0 if cell in INFINITE_DATES else _timestamp(column, cell, batch, first_rows[k], months)
        for k, cell in enumerate(labels.levels)
    ]
    dates = times.from_numpy(np.array(stamps, np.int64).view("M8[us]"))
    dates = replace(dates, hi=dates.hi + [INFINITE_DATES.get(cell, 0.0) for cell in labels.levels])
    offsets = np.array(list(map(spellings.offset_of, labels.levels)), dtype=np.float64)
    return times.with_offsets(dates, offsets).at(labels.codes)


def as_date_levels(column: TextColumn, levels: Sequence[str]) -> Iterator[str]:
    """These levels, with each full date spelt as ISO 8601, unless nothing shows whether its day or month is first."""
    for level in levels:
        order = _date_order(column, level) if spellings.is_full_date(level) else ""
        stamp = spellings.parse_date(level, order) if order else None
        yield level if stamp is None else times.date_level(Fraction(stamp, times.SECONDS_A_DAY * 10**6))


def _date_order(column: TextColumn, cell: str) -> str:
    """The order in which to read a date, or "" if that matters and is not known."""
    if spellings.parse_date(cell, "dmy") == spellings.parse_date(cell, "mdy"):
        return "ymd" if cell.isdigit() else "dmy"
    known = [each for each in column.options.dates if each != "ymd"] or column.ask(_DATE_ORDER)
    return next(iter(known), "dmy" if "." in cell[:3] else "")  # dots go with day first


def _timestamp(column: TextColumn, cell: str, batch: Batch, row: int, months: Months | None) -> int:
    """The cell as microseconds since 1970 in UTC. Raise an `Ambiguity` if it is ambiguous or is not a date."""
    options = column.options
    if months:
        return int(np.datetime64("{}-{:02}".format(*months[cell]), "us").astype(np.int64))
    order = _date_order(column, cell)
    if not order:
        problem = f"{column.cite(cell, batch.place(row))}, and no cell shows whether day or month is first."
        raise Ambiguity(
            problem, {"For the day": {"dates": ["dmy"]}, "For the month": {"dates": ["mdy"]}}, offer_as_is=False
        )
    is_century_open = spellings.short_year(cell) is not None and not (options.years_from or options.as_is)
    if is_century_open:
        _require_clear_centuries(column)
    stamp = spellings.parse_date(cell, order, options.years_from or spellings.FIRST_YEAR)
    if stamp is None:
        raise column.bad_cell_error({row: cell}, batch, "a date like the others")
    if is_century_open and (year := np.datetime64(stamp, "us").item().year) > (this_year := date.today().year):
        remedies = {"If none is after this year": this_year - 99, f"If it is in {year}": spellings.FIRST_YEAR}
        raise Ambiguity(
            f"{column.cite(cell, batch.place(row))}, whose two-digit year would be {year}, in the future.",
            {condition: {"years_from": first} for condition, first in remedies.items()},
            offer_as_is=False,
        )
    return stamp


def _require_clear_centuries(column: TextColumn) -> None:
    """Raise an `Ambiguity` if only some two-digit years are ambiguous, since their century then changes the spacing."""
    occurrences = column.ask(_AMBIGUOUS_CENTURY)
    in_all_files = column.seen.setdefault(("disputed years", column.name), set())
    in_all_files.update(occurrences)
    if len(in_all_files) > 1:
        example = occurrences.get(True) or occurrences[False]
        raise Ambiguity(
            f"{column.cite(example.cell, f'line {example.line}')}, and two-digit years that may be in either century.",
            {f"If they run from {first} to {first + 99}": {"years_from": first} for first in _FIRST_YEARS},
            offer_as_is=False,
        )


class ColumnReader:
    """The converter of one column's cells to numbers, durations, dates or labels."""

    def __init__(self, column: TextColumn, marks: DecimalMarks) -> None:
        self.column = column
        self.numbers = NumberReader(column, marks)

    def direct_type(self, need: Kind | None) -> Any:
        """What Arrow can convert the column to as it splits it, to judge by the first rows. This only saves time."""
        column = self.column
        kind = need or self._kind
        if kind == "date" or self.na_may_be_code or column.options.missing_marks(column.name):
            return pa.string()
        if kind == "number" and not self._holds_durations:
            return self.numbers.direct_type()
        return CATEGORIES if 2 * len(set(column.sample)) < len(column.sample) else pa.string()

    @cached_property
    def na_may_be_code(self) -> bool:
        """Whether NA may be a two-letter code: among EU and US, it may be North America or Namibia."""
        is_answered = self.column.options.as_is or "NA" in self.column.options.missing_marks(self.column.name)
        return (
            len(set(self.column.values)) > 1
            and all(re.fullmatch(spellings.TWO_LETTERS, cell) for cell in self.column.values)
            and not is_answered
        )

    def read(self, cells: Any, need: Kind | None, batch: Batch) -> Column:
        """Convert a chunk's cells to the type needed, or else the one inferred. `batch` places the rows in messages."""
        kind = need or self._kind
        if need in (None, "number") and self._holds_durations:
            return self._durations(cells)
        if kind == "label":
            labels = self._labels(cells)
            if need or not any(kind_of(level) in spellings.MEASURED for level in labels.levels):
                return labels
            kind = self._majority_kind
            if kind == "label":
                return labels
            cells = cells.cast(pa.string())
        return self.numbers.read(cells, batch) if kind == "number" else read_dates(self.column, cells, batch)

    @cached_property
    def _kind(self) -> Kind:
        kinds = self.column.survey.kinds[self.column.name] or set(self.column.ask(_FIRST_KIND)) or {"number"}
        if kinds - {"punctuation"} == {"number"}:
            return "date" if has_eight_digit_dates(self.column) or dotted_months(self.column) else "number"
        if kinds == {"label"}:
            return "label"
        return "date" if kinds - {"punctuation", "school year"} == {"date"} else self._majority_kind

    @cached_property
    def _majority_kind(self) -> Kind:
        """The commonest type in the whole column. Text wins only with more cells than numbers or than dates."""
        counts = Counter({kind: seen.count for kind, seen in self.column.ask(_KINDS).items()})
        counts["date" if counts["date"] else "label"] += counts["school year"]
        if not (counts["number"] or counts["date"]):
            return "label"
        kinds: tuple[Kind, ...] = ("number", "date", "label")
        return max(kinds, key=counts.__getitem__)

    @cached_property
    def _holds_durations(self) -> bool:
        """Whether every cell is a duration, such as 02:30:00 or 1 day. Times of day are durations since midnight."""
        values = self.column.values
        return bool(values) and all(map(times.DURATION.fullmatch, values)) and not self.column.ask(_NO_DURATION)

    def _durations(self, cells: Any) -> Column:
        texts = distinct_texts(cells, lambda cell: None if spellings.is_missing(tidy(cell)) else tidy(cell))
        return as_durations(texts) or Numbers(np.full(len(cells), np.nan), is_duration=True)

    def _labels(self, cells: Any) -> Labels:
        """The cells as labels, with dates and decimals respelt to give the levels that a table in memory has."""
        stored = distinct_texts(cells, self._label)
        levels: Iterable[str] = stored.levels
        if self._has_full_dates:
            levels = as_date_levels(self.column, stored.levels)
        elif self._has_decimal_commas:
            levels = (level.replace(",", ".") if _DECIMAL_COMMA.fullmatch(level) else level for level in levels)
        errors = () if self.column.options.as_is else spellings.SPREADSHEET_ERRORS
        return respelt(stored, (None if level in errors else level for level in text_levels(list(levels))))

    @cached_property
    def _has_full_dates(self) -> bool:
        values = self.column.values
        is_iso = all(re.match(r"\d{4}-\d\d-\d\d", cell) for cell in values)
        return not is_iso and all(map(spellings.is_full_date, values))

    @cached_property
    def _has_decimal_commas(self) -> bool:
        column = self.column
        marks = (
            [column.options.decimal]
            if column.options.decimal
            else set(filter(None, map(decimal_mark_of, column.values)))
        )
        return column.survey.kinds[column.name] == {"number"} and set(marks) == {","}

    def _label(self, cell: str) -> str | None:
        """The cell without what is only the file's way of writing it, or None if it is missing."""
        if cell.isdigit() and cell.isascii():  # as the many levels of an ID are
            return cell
        cell = tidy(cell)
        if not cell or (cell in spellings.MISSING and not self.column.options.as_is):
            return None
        return cell.upper() if cell.upper() in BOOLEAN else re.sub(r"^(-?\d+)\.0+$", r"\1", cell)
