"""Give a column of text cells its type, by one strict rule.

The first rows usually prove what a column is. Where they do not, the column is surveyed as far as it takes.
So the rows' order can never change how a cell is read.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import pyarrow as pa

from leastwise.caching import cached_property
from leastwise.sources import convert
from leastwise.sources.columns import BOOLEAN, Batch, Column, Kind
from leastwise.sources.text import spellings
from leastwise.sources.text.chunks import CATEGORIES
from leastwise.sources.text.column import TextColumn
from leastwise.sources.text.dates import has_eight_digit_dates, read_dates
from leastwise.sources.text.header import tidy
from leastwise.sources.text.numbers import DecimalMarks, NumberReader
from leastwise.sources.text.spellings import kind_of
from leastwise.sources.text.survey import Question

_KINDS = Question(kind_of, first_only=False)
_FIRST_KIND = Question(kind_of)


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
        if kind == "number":
            return self.numbers.direct_type()
        return CATEGORIES if 2 * len(set(column.sample)) < len(column.sample) else pa.string()

    @cached_property
    def na_may_be_code(self) -> bool:
        """NA among EU and US may be North America or Namibia."""
        is_answered = self.column.options.as_is or "NA" in self.column.options.marks(self.column.name)
        return (
            len(set(self.column.values)) > 1
            and all(re.fullmatch("[A-Z]{2}", cell) for cell in self.column.values)
            and not is_answered
        )

    def read(self, cells: Any, need: Kind | None, batch: Batch) -> Column:
        """`batch` places the rows, for messages."""
        kind = need or self._kind
        if kind == "label":
            labels = convert.strings_as_labels(cells, self._label)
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
            return "date" if has_eight_digit_dates(self.column) else "number"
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

    def _label(self, cell: str) -> str | None:
        """3.0 is the level 3, as a number column with gaps is often written; but 3.10 is not 3.1."""
        cell = tidy(cell)
        if not cell or (cell in spellings.MISSING and not self.column.options.as_is):
            return None
        return cell.upper() if cell.upper() in BOOLEAN else re.sub(r"^(-?\d+)\.0+$", r"\1", cell)
