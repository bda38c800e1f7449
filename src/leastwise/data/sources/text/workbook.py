"""A workbook's sheet, written out as delimited text so that one reader serves both."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from functools import partial

from python_calamine import CalamineError, CalamineWorkbook

from leastwise.data.sources.files import File, Files
from leastwise.data.sources.text.header import find_header, no_table
from leastwise.data.sources.text.reader import TextReader, in_memory
from leastwise.data.sources.text.spellings import UNDECIDED
from leastwise.errors import LeastwiseError, listing, printable, quoted, unknown

MAX_CELLS = 100_000_000


def open_workbook(file: File, spec: Files, wanted: Sequence[str]) -> TextReader:
    """The sheet that was named, or else the one that holds the wanted columns."""
    name = printable(file.name)
    try:
        with file.path.open("rb") as stream:
            book = CalamineWorkbook.from_filelike(stream)
        texts = {sheet: _as_text(book, sheet, name) for sheet in _candidates(book.sheet_names, spec.sheet, name)}
    except CalamineError as error:
        raise LeastwiseError(f"Cannot read {name} as a workbook ({error}). Save it again as xlsx or CSV.") from None
    headers = {sheet: found for sheet, text in texts.items() if (found := find_header(text, wanted, ";", True))}
    if not headers:
        raise no_table(name)
    most = max(header.matches for header in headers.values())
    best = [sheet for sheet, header in headers.items() if header.matches == most]
    if len(best) > 1 and most >= len(wanted):
        raise LeastwiseError(
            f"Several sheets of {name} have these columns: {listing(map(quoted, best))}. "
            "Choose one with --sheet (in Python: lw.read(path, sheet=...))."
        )
    opener = partial(in_memory, texts[best[0]].encode())
    return TextReader(f"{file.name}, sheet {best[0]}", opener, headers[best[0]], spec)


def _candidates(sheets: list[str], chosen: str | int | None, name: str) -> list[str]:
    if chosen is None:
        return sheets
    numbered = {str(k): sheet for k, sheet in enumerate(sheets, 1)} | {sheet: sheet for sheet in sheets}
    if str(chosen) not in numbered:
        raise unknown("sheet", str(chosen), sheets, f" in {name}")
    return [numbered[str(chosen)]]


def _as_text(book: CalamineWorkbook, sheet: str, name: str) -> str:
    cells, out = book.get_sheet_by_name(sheet, load_merged_cells=False), io.StringIO()
    if cells.total_height * cells.total_width > MAX_CELLS:
        raise LeastwiseError(f"Sheet {quoted(sheet)} of {name} spans over {MAX_CELLS:,} cells. Save it as CSV.")
    csv.writer(out, delimiter=";").writerows(map(_cell, row) for row in cells.to_python(skip_empty_area=False))
    return out.getvalue()


def _cell(value: object) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return text + "0" if re.match(UNDECIDED, text) else text  # a stored 1.234 is not in doubt
    return " ".join(str(value).split())
