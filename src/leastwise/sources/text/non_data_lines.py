"""Find the lines that, by their text alone, may not be data. `line_rule` decides what becomes of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.caching import cached_property
from leastwise.core.jit import Bools, Floats
from leastwise.sources.columns import arrow_texts
from leastwise.sources.levels import tidy
from leastwise.sources.options import Options
from leastwise.sources.text.chunks import CATEGORIES, Cells, Chunk, is_blank, is_empty, rows_where
from leastwise.sources.text.header import HEAD_ROWS, SHORTEST_SERIES, Header, Row, read_rows, usual_kinds
from leastwise.sources.text.numbers import decimal_mark_of, lenient_numbers
from leastwise.sources.text.spellings import MEASURED, MISSING, CellKind, kind_of

NUMBER_COLUMNS = 24  # those on which the arithmetic is checked
FEWEST_SUMMED = 3  # rows, for one without a summary's label to be asked about
_NEARLY = 0.99
_TAIL_BYTES = 2**17
_FEWEST_UNNAMED = 3  # columns of numbers, for a total without a name
_NEIGHBOURS = 40  # lines
_CLOSING_LINES = 10  # such as notes, that may follow the last row
_LABEL_COLUMNS = 3  # the columns of text in which a summary's label is looked for
_UNDER_HEADER = 5  # the lines in which units are looked for
_MOST_REMEMBERED = 10_000  # lines
_IS_DIGIT = np.isin(np.arange(256), list(b"0123456789-+"))  # by byte
_REMARK = r"((data )?sources?|(foot)?notes?|nb) ?:"
_FOOTNOTE = rf"{_REMARK}|©|//|(\*+|†|%) ?[a-z]"
_TITLE = r"(table|panel) ([a-z]?[0-9]+|[a-z])\b"


@dataclass(frozen=True)
class SummaryLabel:
    """A summary's label, the statistics that its numbers may be, and where it is suspect even if they are not."""

    pattern: str
    statistics: tuple[str, ...]
    is_suspect: Literal["anywhere", "if alone", "at the foot", "never"]


_TOTAL = r"(grand |sub[- ]?)?(totals?|totale|totaal|totaux|summe|gesamt|insgesamt)"
_MEAN = r"(means?|averages?|avg|mittelwert|moyenne)"
_BRACKETED = r"( ?[(\[].*)?"
LABELS = {
    "total": SummaryLabel(rf"({_TOTAL}|sum|Σ|∑){_BRACKETED}", ("sum", "mean"), "anywhere"),
    "total of": SummaryLabel(rf"({_TOTAL}|sum of|all)[ ,:].*|.* {_TOTAL}|all|overall", ("sum", "mean"), "at the foot"),
    "mean": SummaryLabel(rf"(grand |overall )?{_MEAN}{_BRACKETED}", ("mean",), "if alone"),
    "mean of": SummaryLabel(rf"{_MEAN} (of|for) .*|.* {_MEAN}", ("mean",), "at the foot"),
    "median": SummaryLabel("median", ("median",), "at the foot"),
    "min": SummaryLabel("min|minimum", ("min",), "at the foot"),
    "max": SummaryLabel("max|maximum", ("max",), "at the foot"),
    "sd": SummaryLabel(r"s\.?d|std|std?\.? ?dev(\.?[sp])?|standard deviation", ("sd", "population sd"), "at the foot"),
    "se": SummaryLabel(r"s\.?e|sem|std\.? ?err(or)?|standard error", ("se",), "at the foot"),
    "variance": SummaryLabel("var|variance", ("variance",), "at the foot"),
    "count": SummaryLabel("n|count", ("count",), "at the foot"),
}
NO_LABEL = SummaryLabel("", ("sum", "mean"), "never")
HEADINGS = ("header", "note")  # the kinds of line that may head a table


@dataclass(frozen=True, kw_only=True)
class SuspectLine:
    """A line that may not be data. Its `kind` is one of these:

    a key of `LABELS`   numbers with a summary's label
    blank               numbers without a label
    header              the header or its units again
    note                words alone: units, a title or a closing remark, by where they stand
    comment, ruling     a comment or a footnote; a horizontal rule
    commented row       a comment's mark before a row's values
    named total         a first or last row that is the sum of the others, under a name such as World
    numbering           (1), (2) or 000 under the header
    """

    kind: str
    line: int
    text: str
    is_after_gap: bool  # whether the line above is empty
    has_title: bool = False  # whether the line above is one cell of words
    is_label: bool = True  # False for a word such as "total" that follows the row's own label, or is a remark


class LineClassifier:
    """The classifier of one table's lines. Its first rows show which columns hold labels and which numbers."""

    def __init__(self, header: Header, options: Options) -> None:
        self.header = header
        self.options = options
        self.marks = {k: options.missing_marks(name) for k, name in enumerate(header.names)}
        self.kinds = usual_kinds(header.sample, len(header.names))
        self.first = next((k for k, kind in enumerate(self.kinds) if kind), 0)
        text_columns = [k for k, kind in enumerate(self.kinds) if kind == "label"]
        self.label_columns = sorted({self.first, *text_columns[:_LABEL_COLUMNS]})
        self.side_columns = {k for k in text_columns if k > self.first and not header.names[k]}  # for remarks
        self.naming_columns = {self.first, *text_columns[:1]} - self.side_columns
        self.name_column = next(iter(text_columns), None)
        self.number_columns = [k for k, kind in enumerate(self.kinds) if kind == "number"]
        self.top_lines = [row.line for row in header.sample[:_UNDER_HEADER]]
        hashed = [row.cells[0].startswith("#") for row in header.sample if header.fits(row.cells) and row.cells[-1]]
        self.hash_is_data = hashed.count(True) > hashed.count(False)  # as in #1, #2 or #ff0000
        self.headings = [header.row] if header.row else []
        for row in header.sample[:_UNDER_HEADER]:
            if (suspect := self._classify(row, is_after_gap=False)) is None or suspect.kind != "note":
                break
            self.headings.append(row)
        self.ordinary_sample = [row for row in header.sample if not self._classify(row, is_after_gap=False)]
        self.cleared: dict[str, set[str]] = {}  # by pattern, labels that are known not to match it
        self.classified: dict[int, SuspectLine | None] = {}  # by line, since every pass meets the same ones

    def suspect_lines(self, chunk: Chunk, cells: Cells, categories: Set[str]) -> Iterator[SuspectLine]:
        """The chunk's suspect lines, except kinds among the `categories`. `cells` must hold the `label_columns`."""
        is_suspect = np.diff(cells.lines, prepend=chunk.first_line - 1) > 1
        if is_empty(chunk.line_above, self.header):
            is_suspect[:1] = True
        if known := [line for line in (*self.top_lines, *cells.ragged) if line >= chunk.first_line]:
            is_suspect |= np.isin(cells.lines, known)
        for k in self.label_columns:
            is_suspect |= self._screen(k, cells.columns[k], categories)
        if not is_suspect.any():
            return
        physical: list[bytes] = []
        for line in cells.lines[is_suspect].tolist():
            if line in self.classified:
                suspect = self.classified[line]
            else:
                physical = physical or [chunk.line_above, *chunk.data.splitlines(keepends=True)]
                suspect = self._classify_line(physical, line - chunk.first_line + 1, line)
                if len(self.classified) < _MOST_REMEMBERED:
                    self.classified[line] = suspect
            if suspect and suspect.kind not in categories:
                yield suspect

    def _classify_line(self, physical: list[bytes], at: int, line: int) -> SuspectLine | None:
        """Classify the row that starts at `physical[at]`, which is this `line` of the file."""
        row = next(read_rows((physical[k].decode() for k in range(at, len(physical))), self.header.separator, line))
        row = replace(row, cells=list(map(tidy, row.cells)))
        suspect = self._classify(row, is_after_gap=is_empty(physical[at - 1], self.header))
        if suspect and suspect.kind in HEADINGS:
            return replace(suspect, has_title=self._is_title(physical[at - 1]))
        return suspect

    @cached_property
    def total_column(self) -> int | None:
        """The column that names a first or last row that may be a total. None if too few hold numbers to tell."""
        if self.name_column is not None:
            return self.name_column if len(self.number_columns) > 1 else None
        # Two columns alone may be a calibration line through 0, whose top standard is by chance the sum of the others.
        return self.number_columns[0] if len(self.number_columns) >= _FEWEST_UNNAMED else None

    def may_have_named_total(self, chunk: Chunk) -> bool:
        """Whether the chunk has the table's first or last row, and that is large enough to be its neighbours' sum."""
        if self.total_column is None:
            return False
        is_first = chunk.first_line == self.header.lines + 1
        if not (is_first or chunk.is_last):
            return False
        head = [row.cells for row in self.ordinary_sample if self.header.fits(row.cells)]
        if chunk.is_last and self.header.sample[-1].line >= chunk.first_line + chunk.lines - _CLOSING_LINES:
            numbers = self._numbers(head)
            return _first_may_be_total(numbers) or _first_may_be_total(numbers[::-1])
        ends = [head[:_NEIGHBOURS]] if is_first else []
        if chunk.is_last:
            lines = chunk.data[-_TAIL_BYTES:].decode(errors="replace").splitlines()[1:][-_NEIGHBOURS:]
            rows = (next(read_rows([line], self.header.separator, first_line=0)) for line in reversed(lines))
            ends.append([row.cells for row in rows if self.header.fits(row.cells)])
        return any(_first_may_be_total(self._numbers(rows)) for rows in ends)

    def _numbers(self, rows: list[list[str]]) -> Floats:
        """The numeric cells as (rows, columns), for the rows that have any."""
        columns = self.number_columns[:NUMBER_COLUMNS]
        cells = arrow_texts(["nan" if row[k] in MISSING else row[k] for row in rows for k in columns])
        numbers = lenient_numbers(cells, self.decimal).reshape(-1, len(columns))
        return np.asarray(numbers[np.isfinite(numbers).any(axis=1)])

    @cached_property
    def decimal(self) -> str:
        """The decimal mark, by the first rows."""
        columns = self.number_columns[:NUMBER_COLUMNS]
        sample = (row.cells[k] for row in self.ordinary_sample for k in columns if k < len(row.cells))
        return self.options.decimal or next(filter(None, map(decimal_mark_of, sample)), ".")

    def _is_title(self, line: bytes) -> bool:
        """Whether the line is one cell of words, which a spreadsheet pads with separators."""
        row = next(read_rows([line.decode(errors="replace")], self.header.separator, first_line=1))
        kinds = [kind_of(tidy(cell)) for cell in row.cells if cell.strip()]
        return kinds == ["label"] and len(row.cells) > 1 and not row.cells[0].startswith("#")

    def _screen(self, k: int, column: Any, categories: Set[str]) -> Bools:
        """Which rows need classifying in full, by a vectorised test of column k."""
        is_suspect = np.zeros(len(column), np.bool_)
        if k in self.naming_columns and "blank" not in categories:
            is_suspect |= is_blank(column)
        values = column.dictionary if column.type == CATEGORIES else column
        if values.type != pa.string() or not len(values) or _has_digits_at_both_ends(values):
            return is_suspect
        pattern = self._pattern(k, categories)
        # Compiling the pattern is slow, and most chunks have the same few categories.
        levels = values.to_pylist() if values is not column and len(values) <= HEAD_ROWS else None
        if levels and self.cleared.get(pattern, set()).issuperset(levels):
            return is_suspect
        matches = pc.match_substring_regex(values, pattern)
        if pc.any(matches).as_py():
            is_suspect[rows_where(matches if values is column else matches.take(column.indices))] = True
        elif levels:
            self.cleared[pattern] = set(levels)
        return is_suspect

    def _pattern(self, k: int, categories: Set[str]) -> str:
        """An RE2 pattern for how a cell of column k starts if `_classify` may find its row suspect."""
        patterns = [rf"({label.pattern})[\s\pZ.:*]*$" for kind, label in LABELS.items() if kind not in categories]
        if k == self.first:
            patterns += [_FOOTNOTE, _TITLE]
            if not self.hash_is_data:
                patterns.append("#")
            if self.kinds[k] == "number":
                patterns.append(r".*\pL{4}")
            for heading in (row.cells[k] for row in self.headings if k < len(row.cells)):
                patterns.append(r"[\s\pZ]+".join(map(re.escape, heading.split())) + r'["\s]*$')
        return rf'(?i)^[\s\pZ\x{{feff}}"*]*({"|".join(patterns)})'

    def _classify(self, row: Row, *, is_after_gap: bool) -> SuspectLine | None:
        """The row as a suspect line of some kind, or None if it is ordinary."""
        if self.options.as_is:
            return None
        filled = row.filled
        suspect = SuspectLine(kind="note", line=row.line, text=filled[0] if filled else "", is_after_gap=is_after_gap)
        if self._is_ruling(row):
            return replace(suspect, kind="ruling")
        if not filled:
            return None
        if any(row.line != heading.line and filled == heading.filled for heading in self.headings):
            return replace(suspect, kind="header") if len(filled) > 1 or self.number_columns else None
        kinds = [None if cell in self.marks.get(k, ()) else kind_of(cell) for k, cell in enumerate(row.cells)]
        has_numbers = any(kind == usual and kind in MEASURED for kind, usual in zip(kinds, self.kinds, strict=False))
        is_full = self.header.fits(row.cells)
        is_row = is_full and (has_numbers or (len(filled) > 1 and not self.number_columns))
        is_hashed = row.cells[0].startswith("#") and kinds[0] is not None and not (self.hash_is_data and is_full)
        if is_row and (is_hashed or (has_numbers and re.match(_REMARK, row.cells[self.first], re.IGNORECASE))):
            return replace(suspect, kind="commented row")
        if is_hashed:
            return replace(suspect, kind="comment")
        if re.match(_FOOTNOTE, filled[0], re.IGNORECASE) and not is_row:
            return (
                suspect if is_after_gap else replace(suspect, kind="comment")
            )  # after a gap, it may head a second table
        if row.line in self.top_lines[:1] and self._is_numbering(row):
            return replace(suspect, kind="numbering")
        if has_numbers:
            return self._summary(suspect, row.cells, kinds)
        return suspect if self._is_note(row, kinds, is_after_gap=is_after_gap) else None

    def _is_ruling(self, row: Row) -> bool:
        """Whether the row is a horizontal rule. Dashes in every cell are missing values, except under the header."""
        text = "".join(row.cells)
        if not self.header.fits(row.cells):
            return not any(map(str.isalnum, text))
        is_under_header = self.header.row is not None and row.line == self.header.lines + 1
        return is_under_header and len(row.filled) > 1 and "--" in row.filled[0] and not text.strip("-:+")

    def _summary(self, suspect: SuspectLine, cells: list[str], kinds: list[CellKind | None]) -> SuspectLine | None:
        """The line as a possible summary, if it has a summary's label or no label at all."""
        words = [cell for cell, kind in zip(cells, kinds, strict=True) if kind == "label"]
        for k in self.label_columns:
            if k < len(cells) and (kind := _label_kind(cells[k])):
                is_label = words[:1] == [cells[k]] and k not in self.side_columns
                return replace(suspect, kind=kind, text=cells[k], is_label=is_label)
        is_set_apart = suspect.is_after_gap and "label" not in self.kinds  # a table of numbers has no room for a label
        if is_set_apart or any(cells[k] in MISSING for k in self.naming_columns if k < len(cells)):
            return replace(suspect, kind="blank")
        return None

    def _is_note(self, row: Row, kinds: list[CellKind | None], *, is_after_gap: bool) -> bool:
        """Whether a row that has no numbers in the numeric columns is a note. One stray word is a typing error."""
        cells = row.cells
        words = [cell for cell, kind in zip(cells, kinds, strict=True) if kind == "label"]
        if not words:
            return False
        if not self.header.fits(cells):
            return "number" not in kinds and (is_after_gap or " " in " ".join(words))
        columns = zip(cells, kinds, self.kinds, strict=False)
        misplaced = [cell for cell, found, usual in columns if found == "label" and usual in MEASURED]
        if not misplaced or len(self.header.names) == 1:
            is_heading = is_after_gap or bool(re.match(_TITLE, cells[self.first], re.IGNORECASE))
            return is_heading and len(row.filled) == 1 and bool(self.number_columns)
        is_unlabelled = misplaced == words and (len(words) == 1 or row.line == self.top_lines[0])
        return is_after_gap or is_unlabelled or len(set(misplaced)) > 1 or misplaced[0].startswith(("[", "("))

    def _is_numbering(self, row: Row) -> bool:
        """Whether the row under the header reads (1), (2), (3), or gives its units as 000."""
        filled = row.filled
        if len(filled) > 1 and [cell.strip("()[]") for cell in filled] == [str(k + 1) for k in range(len(filled))]:
            numbers_the_labels = bool(row.cells[0]) and self.kinds[0] == "label" and len(filled) >= SHORTEST_SERIES
            return numbers_the_labels or not filled[0].isdigit()
        numbers = [cell for cell in filled if kind_of(cell) == "number"]
        if not numbers or not all(re.fullmatch(r"\D?000", cell) for cell in numbers):
            return False
        return not any(re.match(r"0\d", cell) for below in self.header.sample[1:] for cell in below.cells)


def _first_may_be_total(numbers: Floats) -> bool:
    """Whether, in several columns, the first row is the sum of the others, or more than that and than any of them."""
    if len(numbers) <= FEWEST_SUMMED:
        return False
    with np.errstate(all="ignore"):
        first = np.abs(numbers[0])
        rest = np.abs(np.nansum(numbers[1:], axis=0))
        is_large = (first >= _NEARLY * rest) & (first > 0)
        is_large &= (_NEARLY * first <= rest) | (first > np.fmax.reduce(np.abs(numbers[1:])))
    return bool(np.count_nonzero(is_large) > 1)


@lru_cache(maxsize=1024)
def _label_kind(cell: str) -> str | None:
    return next(
        (kind for kind, label in LABELS.items() if re.fullmatch(rf"(?i)\**({label.pattern})[ .:*]*", cell)), None
    )


def _has_digits_at_both_ends(column: Any) -> bool:
    """Whether every non-empty cell starts and ends with a digit or a sign, as numbers and most dates do.

    This is far quicker than a pattern.
    """
    offsets = np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset)
    text = np.frombuffer(column.buffers()[2] or b"", np.uint8)
    is_filled = offsets[1:] > offsets[:-1]
    return bool(_IS_DIGIT[text[offsets[:-1][is_filled]]].all() and _IS_DIGIT[text[offsets[1:][is_filled] - 1]].all())
