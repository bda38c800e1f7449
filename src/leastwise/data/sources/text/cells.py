"""Give a column of text cells its type, by one strict rule.

The first rows usually prove what a column is. Where they do not, the column is surveyed, once, as far as
it takes. So the rows' order can never change how a cell is read.
"""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.data.columns import BOOLEAN, Column, Kind, Labels, Numbers
from leastwise.data.sources import convert
from leastwise.data.sources.convert import Place
from leastwise.data.sources.files import Files
from leastwise.data.sources.text import spellings
from leastwise.data.sources.text.decimals import DecimalMarks
from leastwise.data.sources.text.header import tidy
from leastwise.errors import LeastwiseError, quoted

Survey = Callable[[], Iterator[Any]]  # the whole column, as Arrow arrays of text


@lru_cache(maxsize=4096)
def _kind_of(cell: str) -> Kind | None:
    if spellings.is_missing(cell):
        return None
    if spellings.decimal_marks(cell):
        return "number"
    return "date" if spellings.date_orders(cell) else "label"


class ColumnReader:
    """`sample` is the column's first cells, and `spec` holds the user's options."""

    def __init__(self, name: str, sample: list[str], survey: Survey, marks: DecimalMarks, spec: Files) -> None:
        self.name, self.sample, self.survey, self.marks = name, sample, survey, marks
        options = {"decimal": spec.decimal, "dates": spec.dates}
        self.settled: dict[str, Any] = {question: answer for question, answer in options.items() if answer}
        self.lock = threading.RLock()

    def is_plain(self, need: Kind | None) -> bool:
        """Whether the first rows are decimals that Arrow can convert as it splits them."""
        is_number = (need or self._settle("kind", self._find_kind)) == "number"
        return bool(is_number and self._settle("plain", self._starts_plain))

    def _starts_plain(self) -> bool:
        plain = all(
            re.fullmatch(r"-?[0-9.]+(e[-+]?[0-9]+)?", cell) or cell in spellings.MISSING for cell in self.sample
        )
        return plain and not self._starts_whole() and self._settle("decimal", self._find_decimal) == "."

    def read(self, cells: Any, need: Kind | None, place: Place) -> Column:
        if cells.type == pa.float64():
            return self._typed(cells)
        kind = need or self._settle("kind", self._find_kind)
        if kind == "number":
            return self._numbers(cells, place)
        if kind == "date":
            return self._dates(cells, place)
        labels = convert.strings_as_labels(cells, _label)
        if need is None and any(_kind_of(level) in ("number", "date") for level in labels.levels):
            kind = self._settle("majority", self._find_majority)
            return labels if kind == "label" else self.read(cells, kind, place)
        return labels

    def _settle(self, question: str, find: Callable[[], Any]) -> Any:
        with self.lock:
            if question not in self.settled:
                self.settled[question] = find()
            return self.settled[question]

    def _distinct(self) -> Iterator[tuple[str, int]]:
        for cells in self.survey():
            counts = pc.value_counts(cells.drop_null())
            yield from zip(map(tidy, counts.field(0).to_pylist()), counts.field(1).to_pylist(), strict=True)

    def _find_kind(self) -> Kind:
        kinds = {_kind_of(cell) for cell in self.sample} - {None}
        if not kinds:
            kinds = {next(filter(None, (_kind_of(cell) for cell, _ in self._distinct())), "number")}
        return kinds.pop() or "number" if len(kinds) == 1 else self._settle("majority", self._find_majority)

    def _find_majority(self) -> Kind:
        """Text only if more of the cells are words than are numbers or dates."""
        counts: Counter[Kind | None] = Counter()
        for cell, count in self._distinct():
            counts[_kind_of(cell)] += count
        kinds: tuple[Kind, ...] = ("number", "date", "label")
        return max(kinds, key=counts.__getitem__)

    def _find_decimal(self) -> str | None:
        return self.marks.find(self.name, self.survey())

    def _find_order(self) -> str | None:
        cells = chain(self.sample, (cell for cell, _ in self._distinct()))
        return spellings.first_proof(map(spellings.date_orders, cells))

    def _starts_whole(self) -> bool:
        return all(cell.lstrip("-").isdigit() or not _kind_of(cell) for cell in self.sample)

    def _numbers(self, cells: Any, place: Place) -> Column:
        if self._settle("whole", self._starts_whole) and (whole := _cast(cells, pa.int64())) is not None:
            return self._typed(whole)
        decimal = self._settle("decimal", self._find_decimal)
        if decimal == "." and (plain := _cast(cells, pa.float64())) is not None:
            return self._typed(plain)
        bare = _bare(cells)
        self._require_one_currency(cells, place)
        if decimal is None and (row := _first(pc.match_substring_regex(bare, spellings.UNDECIDED))) is not None:
            raise LeastwiseError(
                f"Column {quoted(self.name)} has {quoted(cells[row])} at {place(row)}, and nothing in the file shows "
                "whether its mark is a decimal or a thousands mark. Name the decimal mark with --decimal . or "
                '--decimal , (in Python: lw.read(path, decimal=",")).'
            )
        decimal = decimal or "."
        if (row := _first(pc.invert(pc.match_substring_regex(bare, spellings.number_pattern(decimal))))) is not None:
            raise self._not_a_number(cells[row].as_py(), place(row), decimal)
        digits = pc.replace_substring_regex(bare, "[, '’]" if decimal == "." else "[. '’]", "")
        whole = _cast(digits, pa.int64()) if self.settled["whole"] else None
        return self._typed(pc.replace_substring(digits, ",", ".").cast(pa.float64()) if whole is None else whole)

    def _require_one_currency(self, cells: Any, place: Place) -> None:
        signs = pc.struct_field(pc.extract_regex(cells, f"(?P<sign>{spellings.CURRENCY})"), [0])
        if present := signs.drop_null()[:1].to_pylist():
            usual = self._settle("currency", lambda: present[0])
            if (row := _first(pc.not_equal(signs, usual))) is not None:
                raise LeastwiseError(
                    f"Column {quoted(self.name)} has {quoted(cells[row])} at {place(row)}, and other cells in {usual}. "
                    "Convert them to one currency."
                )

    def _typed(self, values: Any) -> Column:
        return convert.to_column(values, self.name, "number", str)

    def _not_a_number(self, cell: str, place: str, decimal: str) -> LeastwiseError:
        remedy = f"Correct or empty the cell; if the column holds categories, write factor({self.name})."
        if spellings.decimal_marks(tidy(cell)):
            remedy = (
                f"Other cells have '{decimal}' as their decimal mark: use one throughout, or name it with --decimal."
            )
        return LeastwiseError(
            f"Column {quoted(self.name)} has {quoted(cell)} at {place}, which is not a number. {remedy}"
        )

    def _dates(self, cells: Any, place: Place) -> Column:
        if dates := convert.iso_dates(cells):
            return dates
        labels = convert.strings_as_labels(cells, lambda cell: None if spellings.is_missing(tidy(cell)) else tidy(cell))
        stamps = [self._stamp(labels, k, place) for k in range(len(labels.levels))]
        times = np.array([*stamps, np.iinfo(np.int64).min])[labels.codes].view("M8[us]")
        column = convert.to_column(times, self.name, "date", place)
        assert isinstance(column, Numbers)
        return column

    def _stamp(self, labels: Labels, k: int, place: Place) -> int:
        cell = labels.levels[k]
        readings = {spellings.parse_date(cell, order) for order in ("dmy", "mdy")}
        problem = "which is not a date like the others. Correct or empty the cell."
        if len(readings) > 1:
            order = self._settle("dates", self._find_order) or "dmy" * ("." in cell[:3])  # dots go with day first
            readings = {spellings.parse_date(cell, order) if order else None}
            if not order:
                problem = (
                    "and no cell shows whether the day or the month comes first. "
                    'Say which with --dates dmy or --dates mdy (in Python: lw.read(path, dates="dmy")).'
                )
        if (stamp := readings.pop()) is None:
            row = int((labels.codes == k).argmax())
            raise LeastwiseError(f"Column {quoted(self.name)} has {quoted(cell)} at {place(row)}, {problem}")
        return stamp


def _label(cell: str) -> str | None:
    """3.0 is the level 3, as a number column with gaps is often written; but 3.10 is not 3.1."""
    cell = tidy(cell)
    if cell in spellings.MISSING:
        return None
    return cell.upper() if cell.upper() in BOOLEAN else re.sub(r"^(-?\d+)\.0+$", r"\1", cell)


def _cast(cells: Any, kind: Any) -> Any:
    try:
        cells[:64].cast(kind)  # a failing cast is slow, so fail on a few
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def _first(flags: Any) -> int | None:
    rows = pc.indices_nonzero(flags)
    return int(rows[0].as_py()) if len(rows) else None


def _bare(cells: Any) -> Any:
    """Signs, digits and marks alone; null where missing."""
    bare = pc.utf8_trim_whitespace(
        cells if pc.all(pc.string_is_ascii(cells)).as_py() else pc.utf8_normalize(cells, "NFKC")
    )
    bare = pc.if_else(pc.match_substring_regex(bare, spellings.MISSING_NUMBER), pa.nulls(len(bare), bare.type), bare)
    if pc.any(pc.match_substring_regex(bare, "[^-0-9.,]|-$")).as_py():
        for pattern, replacement in spellings.REWRITES:
            bare = pc.replace_substring_regex(bare, pattern, replacement)
    return bare
