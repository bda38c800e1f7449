"""A workbook's sheet, written out as delimited text so that one reader serves both."""

from __future__ import annotations

import csv
import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from python_calamine import CalamineError, CalamineWorkbook, MergedCellsNotSupported, SheetVisibleEnum

from leastwise.errors import LeastwiseError, listing, printable, quoted, unknown
from leastwise.sources.formats import Opener
from leastwise.sources.options import Ambiguity, Options
from leastwise.sources.text.header import find_header, no_table
from leastwise.sources.text.reader import TextReader

MAX_CELLS = 100_000_000
MAX_TEXT_BYTES = 2**29
_CELL_BYTES = 20  # the least XML that refers to a shared string
_MARKUP_BYTES = 80  # the most XML round a cell's own text, as a rule


@dataclass(frozen=True)
class _Sheet:
    """A sheet as semicolon-separated text."""

    text: str
    fractional_columns: set[int]  # the columns that hold a stored number with a decimal point


def open_workbook(name: str, path: Path, options: Options, wanted: Sequence[str]) -> TextReader:
    """Open the sheet that was named, or else the visible one that holds the wanted columns."""
    shown = printable(name)
    try:
        _check_text_size(path, shown)
        with path.open("rb") as stream:
            book = CalamineWorkbook.from_filelike(stream)
        sheets = {title: _sheet(book, title, shown) for title in _candidates(book, options.sheet, shown)}
    except (CalamineError, zipfile.BadZipFile) as error:
        raise LeastwiseError(f"Cannot read {shown} as a workbook ({error}). Save it again as xlsx or CSV.") from None
    skipped = options.skipped(name)
    as_written = replace(options, separator=";")
    headers = {
        title: header
        for title, sheet in sheets.items()
        if (header := find_header(sheet.text, wanted, as_written, skipped, whole=True))
    }
    if not headers:
        raise no_table(shown)
    most = max(header.matches for header in headers.values())
    best = [title for title, header in headers.items() if header.matches == most]
    if len(best) > 1 and most >= len(wanted):
        problem = f"Several sheets of {shown} have these columns: {listing(map(quoted, best))}."
        raise Ambiguity(problem, {"To read the first of them": {"sheet": best[0]}}, offer_as_is=False)
    header = headers[best[0]]
    stored = {name for k, name in enumerate(header.names) if k in sheets[best[0]].fractional_columns}
    opener = Opener(sheets[best[0]].text.encode())
    return TextReader(
        name=f"{name}, sheet {best[0]}", opener=opener, header=header, options=options, skipped=skipped, stored=stored
    )


def _candidates(book: CalamineWorkbook, chosen: str | int | None, name: str) -> list[str]:
    if chosen is None:
        return [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    titles = book.sheet_names
    numbered = {str(k): title for k, title in enumerate(titles, 1)} | {title: title for title in titles}
    if str(chosen) not in numbered:
        raise unknown("sheet", str(chosen), titles, f" in {name}")
    return [numbered[str(chosen)]]


def _sheet(book: CalamineWorkbook, title: str, name: str) -> _Sheet:
    try:
        sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in ods
        sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        merged = []
    if sheet.total_height * sheet.total_width > MAX_CELLS:
        raise LeastwiseError(f"Sheet {quoted(title)} of {name} spans over {MAX_CELLS:,} cells. Save it as CSV.")
    rows = sheet.to_python(skip_empty_area=False)
    filled = 0
    for (top, left), (bottom, _) in merged:  # a merged cell holds for each of its rows
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row):
                row[left] = rows[top][left]
                filled += len(str(row[left]))
    if filled > MAX_TEXT_BYTES:
        raise _too_much_text(name)
    out = io.StringIO()
    csv.writer(out, delimiter=";").writerows(map(_cell, row) for row in rows)
    fractions = {k for row in rows for k, value in enumerate(row) if isinstance(value, float) and value % 1}
    return _Sheet(out.getvalue(), fractions)


def _cell(value: object) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else " ".join(str(value).split())


def _check_text_size(path: Path, name: str) -> None:
    """Raise if the cells' text would exceed `MAX_TEXT_BYTES` in memory.

    An xlsx file stores a repeated string once, but calamine copies it into every cell. So it is measured first.
    """
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        lengths: dict[int, int] = defaultdict(int)
        total = 0
        for entry in archive.infolist():
            if entry.filename.lower().endswith("sharedstrings.xml"):
                if entry.file_size > MAX_TEXT_BYTES:
                    raise _too_much_text(name)
                lengths.update(enumerate(map(len, re.split(rb"<(?:\w+:)?si[>/]", archive.read(entry))[1:])))
        sheets = [entry for entry in archive.infolist() if "worksheets/" in entry.filename]
        longest = max([_CELL_BYTES, *lengths.values()])
        if sum(entry.file_size for entry in sheets) // _CELL_BYTES * longest <= MAX_TEXT_BYTES:
            return
        for block in (block for entry in sheets for block in _blocks(archive.open(entry))):
            total += sum(lengths[int(k)] for k in re.findall(rb't="s"[^<]*<(?:\w+:)?v>(\d{1,9})<', block))
            total += max(len(block) - _MARKUP_BYTES * block.count(b"c>"), 0)
            if total > MAX_TEXT_BYTES:
                raise _too_much_text(name)


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    with stream:
        yield from iter(lambda: stream.read(2**22), b"")


def _too_much_text(name: str) -> LeastwiseError:
    return LeastwiseError(
        f"The cells of {name} hold over {MAX_TEXT_BYTES >> 20} MB of text, and a workbook is read into memory. "
        "Delete the columns of long text, or save the sheet as CSV."
    )
