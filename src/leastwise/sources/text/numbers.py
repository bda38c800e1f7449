"""Text cells as numbers: their decimal mark, thousands marks, currency and percent signs."""

from __future__ import annotations

import re
from collections.abc import Set
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.caching import cached_property
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, quoted
from leastwise.sources import convert
from leastwise.sources.columns import Batch, Column, arrow_nulls, arrow_numpy
from leastwise.sources.formats import Seen
from leastwise.sources.levels import tidy
from leastwise.sources.options import Ambiguity
from leastwise.sources.text import spellings
from leastwise.sources.text.chunks import rows_where
from leastwise.sources.text.spellings import kind_of
from leastwise.sources.text.survey import ColumnSurvey, Question, TextColumn, only_element

_ASSUMED = "assumed"  # in place of a decimal mark: a comma-separated file showed none
_STRAYS_ADVISED = 20  # words among numbers, in one piece of advice
_COLUMNS_CONSULTED = 50  # for the decimal mark of one that does not show its own


def decimal_mark_of(cell: str) -> str | None:
    """The decimal mark, if the cell is a number under one alone."""
    return only_element(spellings.decimal_marks(cell)) if "." in cell or "," in cell else None


def _lacks_percent(cell: str) -> bool | None:
    return ("%" not in cell and kind_of(cell) == "number" and bool(re.search("[1-9]", cell))) or None


def _currency(cell: str) -> str | None:
    sign = re.search(spellings.CURRENCY, cell)
    return sign[0] if sign else None


_DECIMAL = Question(decimal_mark_of, "[.,]", unless=spellings.AMBIGUOUS_DECIMAL)
_CURRENCY = Question(_currency, spellings.CURRENCY)
_NO_PERCENT = Question(_lacks_percent, "[1-9]", unless="%")


class DecimalMarks:
    """The decimal marks of one file's columns. `stored` names those that are known to have points."""

    def __init__(self, survey: ColumnSurvey, stored: Set[str], seen: Seen, *, comma_separated: bool) -> None:
        self.survey = survey
        self.comma_separated = comma_separated
        self.stored = stored
        self.seen = seen

    def find(self, name: str, given: str | None) -> str | None:
        """The column's decimal mark, or None if nothing shows it.

        Unless it is known or `given`, it comes from the column's first cells, the other columns, or the rest of the
        column, in that order.
        """
        if name in self.stored or given:
            return "." if name in self.stored else given
        mark = next(iter(self.survey.from_sample(_DECIMAL, name)), self._usual)
        # In a comma-separated file a bare 2.600 is a decimal, which needs no survey.
        if not mark and not (self.comma_separated and any("." in cell for cell in self.survey.samples[name].values())):
            mark = next(iter(self.survey.ask(_DECIMAL, name)), None) or self._from_the_others(name)
        seen = self.seen.setdefault(("decimal", name), set())
        if mark or self.comma_separated:
            seen.add(mark or _ASSUMED)
        if {",", _ASSUMED} <= seen:
            raise Ambiguity(
                f"Column {quoted(name)} has decimal commas in one file, and in another no cell that shows its mark.",
                {"If they all have decimal commas": {"decimal": ","}},
                offer_as_is=False,
            )
        return mark or ("." if self.comma_separated else None)

    @cached_property
    def _numeric(self) -> list[str]:
        return [name for name, kinds in self.survey.kinds.items() if kinds == {"number"}][:_COLUMNS_CONSULTED]

    @cached_property
    def _usual(self) -> str | None:
        marks = {mark for name in self._numeric for mark in self.survey.from_sample(_DECIMAL, name)}
        return only_element(marks | {"."} if self.stored & self.survey.samples.keys() else marks)

    def _from_the_others(self, name: str) -> str | None:
        others = self._numeric if name in self._numeric else []  # these were surveyed along with it
        return only_element({mark for other in others for mark in self.survey.ask(_DECIMAL, other)})


class NumberReader:
    """The converter of one column's cells to numbers, which tries the cheapest conversion first."""

    def __init__(self, column: TextColumn, marks: DecimalMarks) -> None:
        self.column = column
        self.marks = marks
        self.is_percent = column.name in column.options.percent
        self.starts_whole = all(cell.lstrip("-").isdigit() for cell in column.values)
        self.starts_plain = all(spellings.PLAIN.fullmatch(cell) or cell in spellings.MISSING for cell in column.sample)
        self.is_whole_so_far = True

    def direct_type(self) -> Any:
        """The type that Arrow can give the column as it splits it, to judge by the rows so far."""
        if self.is_percent or not self.starts_plain:
            return pa.string()
        if self.starts_whole:
            return pa.int64() if self.is_whole_so_far else pa.string()
        return pa.float64() if self._decimal == "." else pa.string()

    @cached_property
    def _decimal(self) -> str | None:
        return self.marks.find(self.column.name, self.column.options.decimal)

    def read(self, cells: Any, batch: Batch) -> Column:
        self._require_percent_in_all_files_or_none()
        if cells.type != pa.string():
            return self._to_column(cells)
        for tidied in (lambda cells: cells, pc.ascii_trim_whitespace, _trim_and_null):  # from the cheapest up
            if not self.is_percent and (values := self._cast_directly(tidied(cells))) is not None:
                return self._to_column(values)
        values = self._parse_with_marks(cells, _bare(cells, all_percent=self.is_percent), batch)
        self._require_one_unit(cells, batch)
        return self._to_column(values)

    def _cast_directly(self, cells: Any) -> Any:
        """The cells cast by Arrow, or None. Integers stay integers, so that the largest keep their digits."""
        if self.starts_whole and (whole := _cast(cells, pa.int64())) is not None:
            return whole
        self.is_whole_so_far = False
        plain = _cast(cells, pa.float64())
        return plain if plain is not None and self._decimal == "." else None

    def _parse_with_marks(self, cells: Any, bare: Any, batch: Batch) -> Any:
        """Convert cells that may have thousands marks or a decimal comma. Raise at one that is not a number."""
        if (
            self._decimal is None
            and (row := _first(pc.match_substring_regex(bare, spellings.AMBIGUOUS_DECIMAL))) is not None
        ):
            raise Ambiguity(
                f"{self.column.cite(cells[row], batch.place(row))}, and nothing in the file shows the decimal mark.",
                {"For a decimal point": {"decimal": "."}, "For a decimal comma": {"decimal": ","}},
                offer_as_is=False,
            )
        decimal = self._decimal or "."
        rows = rows_where(pc.invert(pc.match_substring_regex(bare, spellings.number_pattern(decimal))))
        strays = {row: tidy(cells[row].as_py()) for row in rows[:_STRAYS_ADVISED].tolist()}
        for row, cell in strays.items():
            if spellings.decimal_marks(cell):
                raise LeastwiseError(
                    f"{self.column.cite(cell, batch.place(row))}, which is not a number if the decimal mark is "
                    f"'{decimal}', as it is elsewhere. Use one mark throughout."
                )
        if strays:
            or_else = f", or write factor({self.column.name}) if the column holds categories"
            raise self.column.bad_cell_error(strays, batch, "a number", or_else)
        digits = _digits(bare, decimal)
        whole = _cast(digits, pa.int64()) if self.starts_whole else None
        return digits.cast(pa.float64()) if whole is None else whole

    def _require_one_unit(self, cells: Any, batch: Batch) -> None:
        """Raise if the column mixes currencies, or has % in only some cells."""
        signs = pc.struct_field(pc.extract_regex(cells, f"(?P<sign>{spellings.CURRENCY})"), [0])
        if signs.null_count < len(signs):
            usual = next(iter(self.column.ask(_CURRENCY)), "")
            if (row := _first(pc.invert(pc.match_like(signs, usual)))) is not None:
                raise LeastwiseError(
                    f"{self.column.cite(cells[row], batch.place(row))}, and other cells in {usual}. "
                    "Convert them to one currency."
                )
        if self.is_percent or self.column.options.as_is or not pc.any(pc.match_substring(cells, "%")).as_py():
            return
        for bare in self.column.ask(_NO_PERCENT).values():
            raise Ambiguity(
                f"{self.column.cite(bare.cell, f'line {bare.line}')}, without the % that other cells have.",
                {"If all are percentages": {"percent": [self.column.name]}},
            )

    def _require_percent_in_all_files_or_none(self) -> None:
        has_percent = self.column.seen.setdefault(("percent", self.column.name), set())
        has_percent.update(islice(("%" in cell for cell in self.column.values if re.search("[1-9]", cell)), 1))
        if len(has_percent) > 1 and not (self.is_percent or self.column.options.as_is):
            problem = f"Column {quoted(self.column.name)} has % in one file, but not in another."
            raise Ambiguity(problem, {"If all are percentages": {"percent": [self.column.name]}})

    def _to_column(self, values: Any) -> Column:
        return convert.to_column(values, self.column.name, "number", str)


def lenient_numbers(cells: Any, decimal: str) -> Floats:
    """The cells as floats, with NaN for each that is not a number."""
    values = _cast(cells, pa.float64()) if decimal == "." else None
    if values is None:
        bare = _bare(cells, all_percent=False)
        is_number = pc.match_substring_regex(bare, spellings.number_pattern(decimal))
        values = _digits(pc.if_else(is_number, bare, pa.nulls(len(bare), bare.type)), decimal).cast(pa.float64())
    return np.where(arrow_nulls(values), np.nan, arrow_numpy(values, np.float64))


def _cast(cells: Any, kind: Any) -> Any:
    try:
        cells[:64].cast(kind)  # a failing cast is slow, so fail on a few
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def _first(flags: Any) -> int | None:
    rows = rows_where(flags)
    return int(rows[0]) if len(rows) else None


def _trim_and_null(cells: Any) -> Any:
    """The cells without padding, and null where missing."""
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.utf8_normalize(cells, "NFKC")
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(
        pc.match_substring_regex(cells, spellings.MISSING_NUMBER), pa.nulls(len(cells), cells.type), cells
    )


def _bare(cells: Any, *, all_percent: bool) -> Any:
    """The cells reduced to signs, digits, marks and exponents, and null where missing."""
    bare = _trim_and_null(cells)
    if all_percent:
        bare = pc.replace_substring_regex(bare, r"^([^%]*[0-9])([-)]?)$", r"\1%\2")
    if pc.any(pc.match_substring_regex(bare, "[^-0-9.,]|-$")).as_py():
        for pattern, replacement in spellings.REWRITES:
            bare = pc.replace_substring_regex(bare, pattern, replacement)
    return bare


def _digits(bare: Any, decimal: str) -> Any:
    """The cells without thousands marks, and with a point for the decimal mark."""
    ungrouped = pc.replace_substring_regex(bare, "[, '’]" if decimal == "." else "[. '’]", "")
    return pc.replace_substring(ungrouped, ",", ".")
