"""Give a column of text cells its type, by one strict rule.

The first rows usually prove what a column is. Where they do not, the column is surveyed as far as it takes.
So the rows' order can never change how a cell is read.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from leastwise.caching import cached_property
from leastwise.sources import times
from leastwise.sources.columns import BOOLEAN, Batch, Column, Kind, Labels, Numbers
from leastwise.sources.convert import as_durations
from leastwise.sources.levels import distinct_texts, respelt, text_levels, tidy
from leastwise.sources.text import spellings
from leastwise.sources.text.chunks import CATEGORIES
from leastwise.sources.text.dates import (
    INFINITE_DATES,
    as_date_levels,
    dotted_months,
    has_eight_digit_dates,
    read_dates,
)
from leastwise.sources.text.numbers import DecimalMarks, NumberReader, decimal_proof
from leastwise.sources.text.spellings import kind_of
from leastwise.sources.text.survey import Question, TextColumn

_KINDS = Question(lambda cell: None if cell in INFINITE_DATES else kind_of(cell), first_only=False)
_FIRST_KIND = Question(kind_of)
_NO_DURATION = Question(lambda cell: not (spellings.is_missing(cell) or times.DURATION.fullmatch(cell)) or None)
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+([eE][-+]\d+)?", re.ASCII)


class ColumnReader:
    def __init__(self, column: TextColumn, marks: DecimalMarks) -> None:
        self.column = column
        self.numbers = NumberReader(column, marks)

    def direct_type(self, need: Kind | None) -> Any:
        """What Arrow can convert the column to as it splits it, to judge by the first rows. This only saves time."""
        column = self.column
        kind = need or self._kind
        if kind == "date" or self.na_may_be_code or column.options.marks(column.name):
            return pa.string()
        if kind == "number" and not self._holds_durations:
            return self.numbers.direct_type()
        return CATEGORIES if 2 * len(set(column.sample)) < len(column.sample) else pa.string()

    @cached_property
    def na_may_be_code(self) -> bool:
        """NA among EU and US may be North America or Namibia."""
        is_answered = self.column.options.as_is or "NA" in self.column.options.marks(self.column.name)
        return (
            len(set(self.column.values)) > 1
            and all(re.fullmatch(spellings.TWO_LETTERS, cell) for cell in self.column.values)
            and not is_answered
        )

    def read(self, cells: Any, need: Kind | None, batch: Batch) -> Column:
        """`batch` places the rows, for messages."""
        kind = need or self._kind
        if need in (None, "number") and self._holds_durations:
            return self._durations(cells)
        if kind == "label":
            labels = self._labels(cells)
            if need or not any(kind_of(level) in spellings.MEASURED for level in labels.levels):
                return labels
            kind = self._majority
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
        return "date" if kinds - {"punctuation", "school year"} == {"date"} else self._majority

    @cached_property
    def _majority(self) -> Kind:
        """Text only if more of the cells are words than are numbers or dates."""
        counts = Counter({kind: seen.count for kind, seen in self.column.ask(_KINDS).items()})
        counts["date" if counts["date"] else "label"] += counts["school year"]
        if not (counts["number"] or counts["date"]):
            return "label"
        kinds: tuple[Kind, ...] = ("number", "date", "label")
        return max(kinds, key=counts.__getitem__)

    @cached_property
    def _holds_durations(self) -> bool:
        """Such as 02:30:00 or 1 day, in every cell. Times of day are durations since midnight."""
        values = self.column.values
        return bool(values) and all(map(times.DURATION.fullmatch, values)) and not self.column.ask(_NO_DURATION)

    def _durations(self, cells: Any) -> Column:
        texts = distinct_texts(cells, lambda cell: None if spellings.is_missing(tidy(cell)) else tidy(cell))
        return as_durations(texts) or Numbers(np.full(len(cells), np.nan), is_duration=True)

    def _labels(self, cells: Any) -> Labels:
        """The file's own ways of writing dates and decimals make no other levels than a table in memory has."""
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
            [column.options.decimal] if column.options.decimal else set(filter(None, map(decimal_proof, column.values)))
        )
        return column.survey.kinds[column.name] == {"number"} and set(marks) == {","}

    def _label(self, cell: str) -> str | None:
        """The cell without what is only the file's way of writing it, or None if it is missing."""
        cell = tidy(cell)
        if not cell or (cell in spellings.MISSING and not self.column.options.as_is):
            return None
        return cell.upper() if cell.upper() in BOOLEAN else re.sub(r"^(-?\d+)\.0+$", r"\1", cell)
