"""Which decimal mark a column has. Cells such as 2.600 cannot say, so other cells must."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow.compute as pc

from leastwise.data.sources.text import spellings
from leastwise.data.sources.text.header import tidy
from leastwise.errors import LeastwiseError, quoted

_ASSUMED = "assumed"


class DecimalMarks:
    """For one file. `samples` are the first cells of the columns that are read; `seen` is shared among files."""

    def __init__(self, samples: dict[str, list[str]], comma_separated: bool, seen: dict[str, set[str]]) -> None:
        self.samples, self.comma_separated, self.seen = samples, comma_separated, seen
        self.usual: set[str] | None = None

    def find(self, name: str, survey: Iterator[Any]) -> str | None:
        """By the column's first cells, the other columns, or the rest of the column, in that order."""
        mark = _first_proof(self.samples[name]) or self._usual()
        # In a comma-separated file a bare 2.600 is a decimal, and thousands of such columns need no survey each.
        if not mark and not (self.comma_separated and any("." in cell for cell in self.samples[name])):
            mark = _first_proof(_telling_cells(survey))
            self.usual = self.usual or ({mark} if mark else set())
        seen = self.seen.setdefault(name, set())
        seen.add(mark or _ASSUMED * self.comma_separated)
        if {",", _ASSUMED} <= seen:
            raise LeastwiseError(
                f"Column {quoted(name)} has decimal commas in one file, and in another no cell that shows its "
                'decimal mark. Name it with --decimal , (in Python: lw.read(paths, decimal=",")).'
            )
        return mark or ("." if self.comma_separated else None)

    def _usual(self) -> str | None:
        if self.usual is None:
            numeric = (cells for cells in list(self.samples.values())[:50] if all(map(_is_numeric, cells)))
            self.usual = {mark for cells in numeric if (mark := _first_proof(cells))}
        return min(self.usual) if len(self.usual) == 1 else None


def _is_numeric(cell: str) -> bool:
    return spellings.is_missing(cell) or bool(spellings.decimal_marks(cell))


def _first_proof(cells: Iterable[str]) -> str | None:
    return spellings.first_proof(map(spellings.decimal_marks, cells))


def _telling_cells(survey: Iterator[Any]) -> Iterator[str]:
    for cells in survey:
        marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))
        telling = marked.filter(pc.invert(pc.match_substring_regex(marked, spellings.UNDECIDED)))
        yield from map(tidy, telling.unique().to_pylist())
