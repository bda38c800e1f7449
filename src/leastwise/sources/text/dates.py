"""Text cells as dates: the order of day and month, and the century of a two-digit year."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from leastwise.sources import convert
from leastwise.sources.columns import Batch, Column, Labels
from leastwise.sources.options import Doubt
from leastwise.sources.text import spellings
from leastwise.sources.text.column import TextColumn
from leastwise.sources.text.header import tidy
from leastwise.sources.text.survey import Question, only

_DATE_ORDER = Question(lambda cell: only(spellings.date_orders(cell)))
_DISPUTED_YEARS = range(30, 69)  # Excel puts these in the 1900s, and POSIX in the 2000s
_EXCEL_FIRST_YEAR = 1930


class DateReader:
    def __init__(self, column: TextColumn) -> None:
        self.column = column

    def has_eight_digit_dates(self) -> bool:
        column = self.column
        if not column.values or any(spellings.parse_date(cell, "ymd") is None for cell in column.values):
            return False
        if "ymd" in column.options.dates or column.options.as_is:
            return "ymd" in column.options.dates
        line, cell = next(item for item in column.survey.samples[column.name].items() if item[1] == column.values[0])
        raise Doubt(
            f"{column.has(cell, f'line {line}')}, and more that may be dates.", {"If they are": {"dates": ["ymd"]}}
        )

    def read(self, cells: Any, batch: Batch) -> Column:
        if dates := convert.iso_dates(cells):
            return dates
        labels = convert.strings_as_labels(cells, lambda cell: None if spellings.is_missing(tidy(cell)) else tidy(cell))
        stamps = [self._stamp(labels, k, batch) for k in range(len(labels.levels))]
        times = np.array([*stamps, np.iinfo(np.int64).min])[labels.codes].view("M8[us]")
        return convert.to_column(times, self.column.name, "date", batch.place)

    def _stamp(self, labels: Labels, k: int, batch: Batch) -> int:
        cell = labels.levels[k]

        def first_row() -> int:
            return int((labels.codes == k).argmax())

        order = "ymd" if cell.isdigit() else "dmy"
        if spellings.parse_date(cell, "dmy") != spellings.parse_date(cell, "mdy"):
            order = self._order or ("dmy" if "." in cell[:3] else "")  # dots go with day first
        if not order:
            raise Doubt(
                f"{self.column.has(cell, batch.place(first_row()))}, and no cell shows whether day or month is first.",
                {"For the day": {"dates": ["dmy"]}, "For the month": {"dates": ["mdy"]}},
                or_as_is=False,
            )
        options = self.column.options
        if not (options.years_from or options.as_is) and spellings.short_year(cell) in _DISPUTED_YEARS:
            raise Doubt(
                f"{self.column.has(cell, batch.place(first_row()))}, whose year may be in either century.",
                {
                    f"If the years run from {first} to {first + 99}": {"years_from": first}
                    for first in (_EXCEL_FIRST_YEAR, spellings.FIRST_YEAR)
                },
                or_as_is=False,
            )
        stamp = spellings.parse_date(cell, order, options.years_from or spellings.FIRST_YEAR)
        if stamp is None:
            raise self.column.stray({first_row(): cell}, batch, "a date like the others")
        return stamp

    @cached_property
    def _order(self) -> str | None:
        given = [order for order in self.column.options.dates if order != "ymd"]
        return next(iter(given or self.column.ask(_DATE_ORDER)), None)
