"""Find a table's separator and header: the first row that holds the columns asked for."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from leastwise.errors import LeastwiseError

SEPARATORS = ",;\t|"
HEAD_ROWS = 200  # the header must be among these


@dataclass(frozen=True)
class Header:
    """`lines` is how many lines the header and all above it take; `sample` is the first rows below it."""

    separator: str
    names: tuple[str, ...]
    lines: int
    matches: int
    sample: list[list[str]]


def tidy(cell: str) -> str:
    """Without padding, and with one spelling of spaces and accents."""
    return " ".join(unicodedata.normalize("NFC", cell).replace("\ufeff", "").replace("\0", "").split())


def _loose(name: str) -> str:
    return re.sub(r"[\s_.\-]+", "", unicodedata.normalize("NFKC", name).casefold())


def respelt(names: Sequence[str], wanted: Sequence[str]) -> tuple[str, ...]:
    """Give a name the wanted spelling where the two differ only in case, spaces, dots or underscores."""
    present, asked = set(names), set(wanted)
    spelling = {_loose(name): name for name in wanted if name not in present}
    return tuple(name if name in asked else spelling.get(_loose(name), name) for name in names)


def find_header(text: str, wanted: Sequence[str], separator: str | None, whole: bool) -> Header | None:
    """None if there is no row at all. `whole` is False when `text` may stop in the middle of a row."""
    declared = re.match(r'\ufeff?"?sep=(.)"?[\r\n]', text)
    separators = separator or (declared[1] if declared else SEPARATORS)
    found = [header for sign in separators if (header := _best_row(text, sign, wanted, whole, bool(declared)))]
    return max(found, key=lambda header: (header.matches, _regular_width(header)), default=None)


def _regular_width(header: Header) -> int:
    return len(header.names) * all(len(row) >= len(header.names) for row in header.sample[:5])


def _best_row(text: str, separator: str, wanted: Sequence[str], whole: bool, declared: bool) -> Header | None:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for row in islice(reader, declared, HEAD_ROWS):
            if any(cells := [tidy(cell) for cell in row]):
                rows.append((cells, reader.line_num))
    except csv.Error:  # under the wrong separator, a wide row is one huge cell
        whole = True
    rows = rows if whole or len(rows) == 1 else rows[:-1]
    if not rows:
        return None
    filled = [sum(map(bool, cells)) for cells, _ in rows]
    usual, asked = Counter(filled).most_common(1)[0][0], {_loose(name) for name in wanted}
    matches = [len(asked.intersection(map(_loose, cells))) for cells, _ in rows[: max(20, 50_000 // usual)]]
    # A title may hold a column's name too, but it does not fill the table's width.
    k = max(range(len(matches)), key=lambda k: (matches[k], filled[k] >= usual - 1 and filled[k] > (usual > 1)))
    unnamed = (f"column{j}" * (f"column{j}" in asked) for j in range(1, len(rows[k][0]) + 1))
    names = respelt([name or number for name, number in zip(rows[k][0], unnamed, strict=True)], wanted)
    while not names[-1]:
        names = names[:-1]
    sample = [cells for cells, _ in rows[k + 1 :]]
    if sample and all(len(row) == len(rows[k][0]) + 1 and row[-1] for row in sample) and _numbered(sample):
        names = ("", *names)  # R's write.table gives its row names no heading
    return Header(separator, names, rows[k][1], matches[k], sample)


def _numbered(sample: list[list[str]]) -> bool:
    return len(sample) > 2 and all(row[0] == str(k) for k, row in enumerate(sample, 1))


def no_table(name: str) -> LeastwiseError:
    return LeastwiseError(f"{name} is empty. Give a file with a header and rows below it.")
