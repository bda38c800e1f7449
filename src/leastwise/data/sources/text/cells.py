"""Give a column of text cells its type, by one strict rule.

The first rows usually prove what a column is. Where they do not, the column is surveyed as far as it takes.
So the rows' order can never change how a cell is read.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Set
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.core.jit import Floats
from leastwise.data.columns import BOOLEAN, Batch, Column, Kind, Labels, Numbers
from leastwise.data.sources import convert
from leastwise.data.sources.formats import Seen
from leastwise.data.sources.options import Doubt, Options
from leastwise.data.sources.text import spellings
from leastwise.data.sources.text.chunks import CATEGORIES, rows_where
from leastwise.data.sources.text.header import tidy
from leastwise.data.sources.text.spellings import kind_of
from leastwise.data.sources.text.survey import Question, Survey
from leastwise.errors import LeastwiseError, quoted

_ASSUMED = "assumed"  # in place of a decimal mark: a comma-separated file showed none
_COLUMNS_CONSULTED = 50  # for the decimal mark of one that does not show its own


def _only(readings: Set[str]) -> str | None:
    return min(readings) if len(readings) == 1 else None


def decimal_proof(cell: str) -> str | None:
    """The decimal mark, if the cell is a number under one alone."""
    return _only(spellings.decimal_marks(cell)) if "." in cell or "," in cell else None


def _lacks_percent(cell: str) -> bool | None:
    return ("%" not in cell and kind_of(cell) == "number" and bool(re.search("[1-9]", cell))) or None


def _currency(cell: str) -> str | None:
    sign = re.search(spellings.CURRENCY, cell)
    return sign[0] if sign else None


_KINDS = Question(kind_of, first_only=False)
_FIRST_KIND = Question(kind_of)
_DECIMAL = Question(decimal_proof, "[.,]", unless=spellings.UNDECIDED)
_CURRENCY = Question(_currency, spellings.CURRENCY)
_NO_PERCENT = Question(_lacks_percent, "[1-9]", unless="%")
_DATE_ORDER = Question(lambda cell: _only(spellings.date_orders(cell)))
_SHORT_YEARS = Question(spellings.short_year, first_only=False)


class DecimalMarks:
    """For one file. `stored` are columns known to have points."""

    def __init__(self, survey: Survey, comma_separated: bool, stored: Set[str], seen: Seen) -> None:
        self.survey = survey
        self.comma_separated = comma_separated
        self.stored = stored
        self.seen = seen

    def find(self, name: str, given: str | None) -> str | None:
        """By the column's first cells, the other columns, or the rest of the column, in that order."""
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
            raise Doubt(
                f"Column {quoted(name)} has decimal commas in one file, and in another no cell that shows its mark.",
                {"If they all have decimal commas": {"decimal": ","}},
                or_as_is=False,
            )
        return mark or ("." if self.comma_separated else None)

    @cached_property
    def _numeric(self) -> list[str]:
        return [name for name, kinds in self.survey.kinds.items() if kinds == {"number"}][:_COLUMNS_CONSULTED]

    @cached_property
    def _usual(self) -> str | None:
        marks = {mark for name in self._numeric for mark in self.survey.from_sample(_DECIMAL, name)}
        return _only(marks | {"."} if self.stored & self.survey.samples.keys() else marks)

    def _from_the_others(self, name: str) -> str | None:
        others = self._numeric if name in self._numeric else []  # these were surveyed along with it
        return _only({mark for other in others for mark in self.survey.ask(_DECIMAL, other)})


class ColumnReader:
    def __init__(self, name: str, survey: Survey, marks: DecimalMarks, options: Options, seen: Seen) -> None:
        self.seen = seen
        self.name = name
        self.survey = survey
        self.marks = marks
        self.options = options
        self.sample = list(survey.samples[name].values())
        self.values = [cell for cell in self.sample if not spellings.is_missing(cell)]
        self.starts_whole = all(cell.lstrip("-").isdigit() for cell in self.values)
        self.starts_plain = all(spellings.PLAIN.fullmatch(cell) or cell in spellings.MISSING for cell in self.sample)
        self.is_whole_so_far = True
        self.is_percent = name in options.percent

    def direct_type(self, need: Kind | None) -> Any:
        """What Arrow can convert the column to as it splits it, to judge by the first rows. This only saves time."""
        kind = need or self._kind
        if self.is_percent or self.na_may_be_code or self.options.marks(self.name):
            return pa.string()
        if kind == "label" and 2 * len(set(self.sample)) < len(self.sample):
            return CATEGORIES
        if kind != "number" or not self.starts_plain:
            return pa.string()
        if self.starts_whole:
            return pa.int64() if self.is_whole_so_far else pa.string()
        return pa.float64() if self._decimal == "." else pa.string()

    @cached_property
    def na_may_be_code(self) -> bool:
        """NA among EU and US may be North America or Namibia."""
        is_answered = self.options.as_is or "NA" in self.options.marks(self.name)
        return (
            len(set(self.values)) > 1
            and all(re.fullmatch("[A-Z]{2}", cell) for cell in self.values)
            and not is_answered
        )

    def read(self, cells: Any, need: Kind | None, batch: Batch) -> Column:
        """`batch` places the rows, for messages."""
        kind = need or self._kind
        if kind == "label":
            labels = convert.strings_as_labels(cells, self._label)
            if need or not any(kind_of(level) in ("number", "date") for level in labels.levels):
                return labels
            kind = self._majority
            if kind == "label":
                return labels
            cells = cells.cast(pa.string())
        return self._numbers(cells, batch) if kind == "number" else self._dates(cells, batch)

    @cached_property
    def _kind(self) -> Kind:
        kinds = self.survey.kinds[self.name] or set(self.survey.ask(_FIRST_KIND, self.name)) or {"number"}
        if kinds - {"punctuation"} == {"number"}:
            return "date" if self._has_eight_digit_dates() else "number"
        if kinds == {"label"}:
            return "label"
        return "date" if kinds - {"punctuation", "school year"} == {"date"} else self._majority

    @cached_property
    def _majority(self) -> Kind:
        """Text only if more of the cells are words than are numbers or dates."""
        counts = Counter({kind: seen.count for kind, seen in self.survey.ask(_KINDS, self.name).items()})
        counts["date" if counts["date"] else "label"] += counts["school year"]
        if not (counts["number"] or counts["date"]):
            return "label"
        kinds: tuple[Kind, ...] = ("number", "date", "label")
        return max(kinds, key=counts.__getitem__)

    def _has_eight_digit_dates(self) -> bool:
        if not self.values or any(spellings.parse_date(cell, "ymd") is None for cell in self.values):
            return False
        if "ymd" in self.options.dates or self.options.as_is:
            return "ymd" in self.options.dates
        line = next(line for line, cell in self.survey.samples[self.name].items() if cell == self.values[0])
        raise Doubt(
            f"Column {quoted(self.name)} has {quoted(self.values[0])} at line {line}, and more that may be dates.",
            {"If they are": {"dates": ["ymd"]}},
        )

    def _label(self, cell: str) -> str | None:
        """3.0 is the level 3, as a number column with gaps is often written; but 3.10 is not 3.1."""
        cell = tidy(cell)
        if not cell or (cell in spellings.MISSING and not self.options.as_is):
            return None
        return cell.upper() if cell.upper() in BOOLEAN else re.sub(r"^(-?\d+)\.0+$", r"\1", cell)

    def _found(self, cell: object, place: str) -> str:
        return f"Column {quoted(self.name)} has {quoted(cell)} at {place}"

    @cached_property
    def _decimal(self) -> str | None:
        return self.marks.find(self.name, self.options.decimal)

    def _numbers(self, cells: Any, batch: Batch) -> Column:
        self._require_percent_in_all_files_or_none()
        if cells.type != pa.string():
            return self._typed(cells)
        for tidied in (lambda cells: cells, pc.ascii_trim_whitespace, _without_gaps):  # from the cheapest up
            if not self.is_percent and (values := self._direct(tidied(cells))) is not None:
                return self._typed(values)
        values = self._with_marks(cells, _bare(cells, all_percent=self.is_percent), batch)
        self._require_one_unit(cells, batch)
        return self._typed(values)

    def _direct(self, cells: Any) -> Any:
        """As Arrow reads them, or None. Whole numbers stay whole, so that the largest keep their digits."""
        if self.starts_whole and (whole := _cast(cells, pa.int64())) is not None:
            return whole
        self.is_whole_so_far = False
        plain = _cast(cells, pa.float64())
        return plain if plain is not None and self._decimal == "." else None

    def _with_marks(self, cells: Any, bare: Any, batch: Batch) -> Any:
        if self._decimal is None and (row := _first(pc.match_substring_regex(bare, spellings.UNDECIDED))) is not None:
            raise Doubt(
                f"{self._found(cells[row], batch.place(row))}, and nothing in the file shows the decimal mark.",
                {"For a decimal point": {"decimal": "."}, "For a decimal comma": {"decimal": ","}},
                or_as_is=False,
            )
        decimal = self._decimal or "."
        if (row := _first(pc.invert(pc.match_substring_regex(bare, spellings.number_pattern(decimal))))) is not None:
            cell = tidy(cells[row].as_py())
            if spellings.decimal_marks(cell):
                raise LeastwiseError(
                    f"{self._found(cell, batch.place(row))}, which is not a number if the decimal mark is "
                    f"'{decimal}', as it is elsewhere. Use one mark throughout."
                )
            raise self._stray(
                cell, batch, row, "a number", f", or write factor({self.name}) if the column holds categories"
            )
        digits = _digits(bare, decimal)
        whole = _cast(digits, pa.int64()) if self.starts_whole else None
        return digits.cast(pa.float64()) if whole is None else whole

    def _stray(self, cell: str, batch: Batch, row: int, expected: str, or_else: str = "") -> Doubt:
        assert batch.lines is not None
        ways: dict[str, dict[str, Any]] = {
            "If it means that the value is missing": {"missing": [cell]},
            "If the line is not data": {"skip": [int(batch.lines[row])]},
        }
        problem = f"{self._found(cell, batch.place(row))}, which is not {expected}. Correct the cell{or_else}."
        return Doubt(problem, ways, or_as_is=False)

    def _require_one_unit(self, cells: Any, batch: Batch) -> None:
        signs = pc.struct_field(pc.extract_regex(cells, f"(?P<sign>{spellings.CURRENCY})"), [0])
        if signs.null_count < len(signs):
            usual = next(iter(self.survey.ask(_CURRENCY, self.name)), "")
            if (row := _first(pc.invert(pc.match_like(signs, usual)))) is not None:
                raise LeastwiseError(
                    f"{self._found(cells[row], batch.place(row))}, and other cells in {usual}. "
                    "Convert them to one currency."
                )
        if self.is_percent or self.options.as_is or not pc.any(pc.match_substring(cells, "%")).as_py():
            return
        for bare in self.survey.ask(_NO_PERCENT, self.name).values():
            raise Doubt(
                f"Column {quoted(self.name)} has % on some cells, but not on {quoted(bare.cell)} at line {bare.line}.",
                {"If all are percentages": {"percent": [self.name]}},
            )

    def _require_percent_in_all_files_or_none(self) -> None:
        has_percent = self.seen.setdefault(("percent", self.name), set())
        has_percent.update(islice(("%" in cell for cell in self.values if re.search("[1-9]", cell)), 1))
        if len(has_percent) > 1 and not (self.is_percent or self.options.as_is):
            problem = f"Column {quoted(self.name)} has % in one file, but not in another."
            raise Doubt(problem, {"If all are percentages": {"percent": [self.name]}})

    def _typed(self, values: Any) -> Column:
        return convert.to_column(values, self.name, "number", str)

    def _dates(self, cells: Any, batch: Batch) -> Column:
        if dates := convert.iso_dates(cells):
            return dates
        labels = convert.strings_as_labels(cells, lambda cell: None if spellings.is_missing(tidy(cell)) else tidy(cell))
        stamps = [self._stamp(labels, k, batch) for k in range(len(labels.levels))]
        times = np.array([*stamps, np.iinfo(np.int64).min])[labels.codes].view("M8[us]")
        column = convert.to_column(times, self.name, "date", batch.place)
        assert isinstance(column, Numbers)
        return column

    def _stamp(self, labels: Labels, k: int, batch: Batch) -> int:
        cell = labels.levels[k]

        def first_row() -> int:
            return int((labels.codes == k).argmax())

        order = "ymd" if cell.isdigit() else "dmy"
        if spellings.parse_date(cell, "dmy") != spellings.parse_date(cell, "mdy"):
            order = self._order or ("dmy" if "." in cell[:3] else "")  # dots go with day first
        if not order:
            raise Doubt(
                f"{self._found(cell, batch.place(first_row()))}, and no cell shows whether day or month is first.",
                {"For the day": {"dates": ["dmy"]}, "For the month": {"dates": ["mdy"]}},
                or_as_is=False,
            )
        first_year = spellings.FIRST_YEAR if spellings.short_year(cell) is None else self._first_year
        stamp = spellings.parse_date(cell, order, first_year)
        if stamp is None:
            raise self._stray(cell, batch, first_row(), "a date like the others")
        return stamp

    @cached_property
    def _order(self) -> str | None:
        given = [order for order in self.options.dates if order != "ymd"]
        return next(iter(given or self.survey.ask(_DATE_ORDER, self.name)), None)

    @cached_property
    def _first_year(self) -> int:
        """Two-digit years are in doubt where another century would bring them closer together, as for 65 to 74."""
        if self.options.years_from or self.options.as_is:
            return self.options.years_from or spellings.FIRST_YEAR
        own = self.survey.ask(_SHORT_YEARS, self.name)
        in_all_files = self.seen.setdefault(("years", self.name), set())
        in_all_files.update(own)
        years = sorted(spellings.full_year(short, spellings.FIRST_YEAR) for short in in_all_files.copy())
        gaps = [(later - earlier, later) for earlier, later in pairwise(years)]
        widest, after = max(gaps, default=(0, 0))
        if not gaps or widest <= years[0] + 100 - years[-1]:
            return spellings.FIRST_YEAR
        example = own.get(after % 100) or next(iter(own.values()))
        raise Doubt(
            f"{self._found(example.cell, f'line {example.line}')}, and its two-digit years would be read as "
            f"running from {years[0]} to {years[-1]}.",
            # The new pivot goes in the middle of the gap, which leaves room for other files.
            {f"If {after} should be {after - 100}": {"years_from": after - 100 - widest // 2}},
        )


def lenient_numbers(cells: Any, decimal: str) -> Floats:
    """NaN for each cell that is not a number."""
    values = _cast(cells, pa.float64()) if decimal == "." else None
    if values is None:
        bare = _bare(cells, all_percent=False)
        is_number = pc.match_substring_regex(bare, spellings.number_pattern(decimal))
        values = _digits(pc.if_else(is_number, bare, pa.nulls(len(bare), bare.type)), decimal).cast(pa.float64())
    return np.where(convert.arrow_nulls(values), np.nan, convert.arrow_numpy(values, np.float64))


def _cast(cells: Any, kind: Any) -> Any:
    try:
        cells[:64].cast(kind)  # a failing cast is slow, so fail on a few
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def _first(flags: Any) -> int | None:
    rows = rows_where(flags)
    return int(rows[0]) if len(rows) else None


def _without_gaps(cells: Any) -> Any:
    """Without padding, and null where missing."""
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.utf8_normalize(cells, "NFKC")
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(
        pc.match_substring_regex(cells, spellings.MISSING_NUMBER), pa.nulls(len(cells), cells.type), cells
    )


def _bare(cells: Any, all_percent: bool) -> Any:
    """Signs, digits and marks alone; null where missing."""
    bare = _without_gaps(cells)
    if all_percent:
        bare = pc.replace_substring_regex(bare, r"^([^%]*[0-9])([-)]?)$", r"\1%\2")
    if pc.any(pc.match_substring_regex(bare, "[^-0-9.,]|-$")).as_py():
        for pattern, replacement in spellings.REWRITES:
            bare = pc.replace_substring_regex(bare, pattern, replacement)
    return bare


def _digits(bare: Any, decimal: str) -> Any:
    """Without thousands marks, and with a point for the decimal mark."""
    ungrouped = pc.replace_substring_regex(bare, "[, '’]" if decimal == "." else "[. '’]", "")
    return pc.replace_substring(ungrouped, ",", ".")
