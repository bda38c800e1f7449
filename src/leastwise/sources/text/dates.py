"""Text cells as dates: the order of day and month, and the century of a two-digit year."""

from __future__ import annotations

from typing import Any

import numpy as np

from leastwise.sources import convert
from leastwise.sources.columns import Batch, Column
from leastwise.sources.options import Doubt
from leastwise.sources.text import spellings
from leastwise.sources.text.column import TextColumn
from leastwise.sources.text.header import tidy
from leastwise.sources.text.survey import Question, only

_DISPUTED_YEARS = range(30, 69)  # Excel puts these in the 1900s, and POSIX in the 2000s
_FIRST_YEARS = (1930, spellings.FIRST_YEAR)  # Excel's, and POSIX's


def _is_disputed(cell: str) -> bool | None:
    year = spellings.short_year(cell)
    return None if year is None else year in _DISPUTED_YEARS


_DATE_ORDER = Question(lambda cell: only(spellings.date_orders(cell)))
_IS_DISPUTED = Question(_is_disputed, first_only=False)


def has_eight_digit_dates(column: TextColumn) -> bool:
    if not column.values or any(spellings.parse_date(cell, "ymd") is None for cell in column.values):
        return False
    if "ymd" in column.options.dates or column.options.as_is:
        return "ymd" in column.options.dates
    line, cell = next(item for item in column.survey.samples[column.name].items() if item[1] == column.values[0])
    raise Doubt(f"{column.has(cell, f'line {line}')}, and more that may be dates.", {"If they are": {"dates": ["ymd"]}})


def read_dates(column: TextColumn, cells: Any, batch: Batch) -> Column:
    if dates := convert.iso_dates(cells):
        return dates
    labels = convert.strings_as_labels(cells, lambda cell: None if spellings.is_missing(tidy(cell)) else tidy(cell))
    codes, rows = np.unique(labels.codes, return_index=True)
    first_rows = dict(zip(codes.tolist(), rows.tolist(), strict=True))
    stamps = [_stamp(column, cell, batch, first_rows[k]) for k, cell in enumerate(labels.levels)]
    times = np.array([*stamps, np.iinfo(np.int64).min])[labels.codes].view("M8[us]")
    return convert.to_column(times, column.name, "date", batch.place)


def _stamp(column: TextColumn, cell: str, batch: Batch, row: int) -> int:
    options = column.options
    order = "ymd" if cell.isdigit() else "dmy"
    if spellings.parse_date(cell, "dmy") != spellings.parse_date(cell, "mdy"):
        known = [each for each in options.dates if each != "ymd"] or column.ask(_DATE_ORDER)
        order = next(iter(known), "dmy" if "." in cell[:3] else "")  # dots go with day first
    if not order:
        problem = f"{column.has(cell, batch.place(row))}, and no cell shows whether day or month is first."
        raise Doubt(problem, {"For the day": {"dates": ["dmy"]}, "For the month": {"dates": ["mdy"]}}, or_as_is=False)
    if spellings.short_year(cell) is not None and not (options.years_from or options.as_is):
        _require_clear_centuries(column)
    stamp = spellings.parse_date(cell, order, options.years_from or spellings.FIRST_YEAR)
    if stamp is None:
        raise column.stray({row: cell}, batch, "a date like the others")
    return stamp


def _require_clear_centuries(column: TextColumn) -> None:
    """If only some of the years are disputed, their century changes the spacing of the dates."""
    sightings = column.ask(_IS_DISPUTED)
    in_all_files = column.seen.setdefault(("disputed years", column.name), set())
    in_all_files.update(sightings)
    if len(in_all_files) > 1:
        example = sightings.get(True) or sightings[False]
        raise Doubt(
            f"{column.has(example.cell, f'line {example.line}')}, and two-digit years that may be in either century.",
            {f"If they run from {first} to {first + 99}": {"years_from": first} for first in _FIRST_YEARS},
            or_as_is=False,
        )
