"""Find a table's separator and header: the first row that holds the columns asked for."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from leastwise.errors import LeastwiseError
from leastwise.sources.levels import tidy
from leastwise.sources.options import Options
from leastwise.sources.text.spellings import MEASURED, CellKind, kind_of

SPACES = " "  # as a separator, any run of spaces and tabs
WIDE_SPACES = "\x1f"  # stands for a run with a tab or with two spaces, so that a cell may hold a single one
SEPARATORS = ",;\t|"
HEAD_ROWS = 200  # the header must be among these
MAX_ROW_BYTES = 2**26
SHORTEST_SERIES = 3  # fewer numbers fall into a series by chance
_LEAST_ALIGNED = 0.5  # the share of rows that must fit, for spaces to be the separator
_CELLS_SEARCHED = 50_000  # for the names asked for; but always 20 rows


@dataclass(frozen=True)
class Row:
    """The cells of one row, and the lines of the file on which it starts and ends."""

    line: int
    cells: list[str]
    last_line: int  # a quoted cell may hold line ends

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))


@dataclass(frozen=True, kw_only=True)
class Header:
    """A table's separator and column names, with a sample of its first rows."""

    separator: str
    names: tuple[str, ...]  # "" for a column without a heading
    row: Row | None  # as the file has it; None if it has no header
    quotes_names: bool
    lines: int  # taken by the header and all above it
    matches: int  # how many of the columns asked for it has
    sample: list[Row]  # the first rows below it

    @property
    def is_aligned(self) -> bool:
        """Whether white space separates the cells."""
        return self.separator in (SPACES, WIDE_SPACES)

    def fits(self, cells: Sequence[str]) -> bool:
        """Whether a row has a cell for each column, and nothing beyond them."""
        return len(cells) >= len(self.names) and not "".join(cells[len(self.names) :]).strip()


def _name_key(name: str) -> str:
    return re.sub(r"^#(?=.)|[\s_.\-]+", "", unicodedata.normalize("NFKC", name).casefold())


def respelt(names: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """Give a name the wanted spelling where the two differ only in case, spaces, dots or underscores."""
    present = set(names)
    asked = set(wanted)
    spelling = {_name_key(name): name for name in wanted if name not in present}
    return tuple(name if name in asked else spelling.get(_name_key(name), name) for name in names)


def read_rows(lines: Iterable[str], separator: str, first_line: int) -> Iterator[Row]:
    """Parse the lines with Python's `csv`, numbering them from `first_line`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))  # the module has one limit for all its readers
    if separator == SPACES:
        lines = (line.replace("\t", " ").replace("\xa0", " ").strip(" \r\n") + "\n" for line in lines)
    elif separator == WIDE_SPACES:
        lines = (re.sub(r"[ \t]{2,}|\t", WIDE_SPACES, line.strip(" \t\r\n")) + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    for cells in reader:
        yield Row(line, cells, first_line + reader.line_num - 1)
        line = first_line + reader.line_num


def usual_kinds(rows: Sequence[Row], width: int) -> list[CellKind | None]:
    """What most of each column's cells are; None if all are missing."""
    full = [row.cells for row in rows if len(row.cells) >= width]
    counts = (Counter(filter(None, (kind_of(cells[k]) for cells in full))) for k in range(width))
    order: tuple[CellKind, ...] = ("number", "date", "label")
    return [max(order, key=count.__getitem__) if count else None for count in counts]


def find_header(
    text: str, wanted: Sequence[str], options: Options, skipped: list[range], *, whole: bool
) -> Header | None:
    """Try each likely separator, and return the best header, or None if there is no row at all.

    `whole` is False when `text` may stop in the middle of a row.
    """
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="").readlines()
    declared = re.fullmatch(r'"?sep=(.)"?[\r\n]+', lines[0]) if lines else None
    above = 1 if declared else 0
    if options.header:
        above = options.header - 1
    kept = ["\n" if any(line in run for run in skipped) else text for line, text in enumerate(lines, 1)][above:]
    headers = []
    present = [sign for sign in SEPARATORS if sign in text or sign == ","]
    if re.search("[ \t\xa0]", text):
        present += [SPACES, WIDE_SPACES]
    for separator in options.separator or (declared[1] if declared else present):
        tidied = (
            Row(row.line, list(map(tidy, row.cells)), row.last_line) for row in read_rows(kept, separator, above + 1)
        )
        rows = list(islice((row for row in tidied if any(row.cells)), HEAD_ROWS))
        if not whole and len(rows) > 1:
            rows.pop()
        if rows:
            headers.append(_header_among(rows, separator, wanted, options, lines))
    return max(headers, key=_separator_score, default=None)


class _SeparatorScore(NamedTuple):
    """A separator's score, compared field by field in order."""

    matches: int
    regularity: float = 0.0
    is_sign: bool = False
    width: int = 0


def _separator_score(header: Header) -> _SeparatorScore:
    """Score a header's separator. Spaces occur in any text, so they win only where the rows bear that out best."""
    width = len(header.names)
    fitting = [header.fits(row.cells) for row in header.sample]
    regularity = fitting.count(True) / len(fitting) if fitting and width > 1 else 0.0
    if header.is_aligned and fitting and regularity < _LEAST_ALIGNED:
        return _SeparatorScore(matches=header.matches - 1)
    return _SeparatorScore(matches=header.matches, regularity=regularity, is_sign=not header.is_aligned, width=width)


def _header_among(rows: list[Row], separator: str, wanted: Sequence[str], options: Options, lines: list[str]) -> Header:
    asked = {_name_key(name) for name in wanted}
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    at = 0 if options.header else _header_index(rows, asked, width)
    row: Row | None = rows[at]
    names = list(rows[at].cells)
    sample = rows[at + 1 :]
    is_unnamed = options.header is None and not asked.intersection(map(_name_key, names))
    if options.header is False or (is_unnamed and _is_data(names, sample, asked)):
        row = None
        sample = rows
        width = max(k + 1 for each in rows for k, cell in enumerate(each.cells[:width]) if cell or not k)
        names = [f"column{k}" for k in range(1, width + 1)]
    elif separator in (SPACES, WIDE_SPACES) and names[0] == "#" and len(names) > max(width, 1):
        del names[0]
    elif sample and _has_row_names(names, sample, separator, lines[sample[0].line - 1]):
        names.insert(0, "")
    names = [f"column{k}" if not name and f"column{k}" in asked else name for k, name in enumerate(names, 1)]
    # A spreadsheet pads every row alike, so cells beyond the last heading are then remarks beside the table.
    is_padded = all(len(each.cells) == len(names) for each in sample)
    while not names[-1] and not (is_padded and any(each.cells[len(names) - 1] for each in sample)):
        names.pop()
    return Header(
        separator=separator,
        names=respelt(names, wanted),
        row=row,
        quotes_names='"' in lines[rows[at].line - 1],
        lines=row.last_line if row else rows[0].line - 1,
        matches=len(asked.intersection(map(_name_key, names))),
        sample=sample,
    )


def _header_index(rows: list[Row], asked: set[str], width: int) -> int:
    """The index of the likeliest header row. A title may hold a column's name too, but lacks the table's width."""
    filled = [len(row.filled) for row in rows]
    usual = Counter(filled).most_common(1)[0][0]
    fewest = max(usual - 1, min(usual, 2))

    def merit(k: int) -> tuple[int, bool]:
        is_comment = rows[k].cells[0].startswith("#") and filled[k] > width + 1
        return len(asked.intersection(map(_name_key, rows[k].cells))), filled[k] >= fewest and not is_comment

    if merit(0) == (len(asked), True):  # which no other row can beat
        return 0
    return max(range(len(rows))[: max(20, _CELLS_SEARCHED // usual)], key=merit)


def _is_data(cells: list[str], below: list[Row], asked: set[str]) -> bool:
    """Whether the first row has numbers wherever those below it do. 0, 1, 2 and 2019, 2020, 2021 are names."""
    kinds = [kind_of(cell) for cell in cells]
    pairs = zip(kinds, usual_kinds(below, len(cells)), strict=True)
    if "number" not in kinds or any(found == "label" and usual in MEASURED for found, usual in pairs):
        return False
    if any(re.fullmatch(r"column\d+", name) for name in asked):
        return True
    numbers = [cell for cell, kind in zip(cells, kinds, strict=True) if kind == "number"]
    if not all(re.fullmatch("[0-9]{1,9}", cell) for cell in numbers):
        return True
    steps = {int(later) - int(earlier) for earlier, later in pairwise(numbers)}
    return len(steps) > 1 or (len(numbers) < SHORTEST_SERIES and not steps <= {1})


def _has_row_names(names: list[str], sample: list[Row], separator: str, first_line: str) -> bool:
    """Whether each row starts with a row name, to which R gives no heading.

    A trailing separator or a stray comma also adds a cell, so an extra cell is no proof.
    """
    row_names = [row.cells[0] for row in sample]
    if any(len(row.cells) != len(names) + 1 for row in sample) or len(set(row_names)) < len(sample):
        return False
    if not any(row.cells[-1] for row in sample):  # R quotes a row's number, and no other
        sign = re.escape(separator)
        return bool(re.match(rf'"\d+"({sign}.*)?{sign}-?\d', first_line))
    is_numbered = len(sample) >= SHORTEST_SERIES and row_names == [str(k) for k in range(1, len(sample) + 1)]
    is_clear = (
        separator != "," and len(names) > 1 and all(name.isdigit() or kind_of(name) != "number" for name in row_names)
    )
    return first_line.startswith('"') or is_numbered or is_clear


def no_table(name: str) -> LeastwiseError:
    return LeastwiseError(f"{name} has no table: it is empty, or so are the lines to be read. Give a file with rows.")
