"""A table's cells as text, from which every format is laid out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, TypeVar

import numpy as np

from leastwise.access import parts_of
from leastwise.errors import printable
from leastwise.render.formats import Latex, as_text, display_width, number
from leastwise.render.table import Table

T = TypeVar("T")

# A table that is shown, rather than exported, keeps only its ends past these sizes.
_MOST_ROWS = 60
_END_ROWS = 10
_MOST_COLUMNS = 12
_END_COLUMNS = 4
_ELLIPSIS = "..."

_FIGURE = re.compile(r"([-(]?)(\d[\d,]*)(\.\d+|)(\)?)(\**)", re.ASCII)


class Figure(NamedTuple):
    """A number without an exponent. The `opening` is a minus or a bracket, and the `fraction` starts with the point."""

    opening: str
    whole: str
    fraction: str
    closing: str
    stars: str

    @property
    def before_point(self) -> str:
        return self.opening + self.whole

    @property
    def from_point(self) -> str:
        return self.fraction + self.closing + self.stars


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Rows of cells that are not yet escaped. `left` says which columns are aligned so; for the rest see `Table`."""

    head: list[list[str]]
    body: list[list[str]]
    left: list[bool]
    centred: bool
    rules: frozenset[int]
    keys: int
    notes: tuple[str, ...]

    @staticmethod
    def of(table: Table, *, elide: bool = False) -> Grid:
        """The table's cells; with `elide`, only the ends of a long or wide table."""
        parts = parts_of(table)
        columns: Sequence[int | None] = range(len(table.columns))
        rows: Sequence[int | None] = range(len(table))
        if elide:
            columns = _elided(columns, _MOST_COLUMNS, _END_COLUMNS)
            rows = _elided(rows, _MOST_ROWS, _END_ROWS)
        every_name = table.columns
        names = [None if k is None else every_name[k] for k in columns]
        notes = table.notes
        if None in names or None in rows:
            notes = (f"{len(table):,} rows, {len(every_name):,} columns.", *notes)
        return Grid(
            head=[[_ELLIPSIS if k is None else row[k] for k in columns] for row in parts.head or [every_name]],
            body=[[_cell(table, name, row) for name in names] for row in rows],
            left=[name is not None and _is_text(table, name) for name in names],
            centred=parts.centred,
            rules=frozenset(k for k, row in enumerate(rows) if row in parts.rules),
            keys=parts.keys,
            notes=notes,
        )

    def only(self, columns: Sequence[int]) -> Grid:
        head, body = ([[row[k] for k in columns] for row in rows] for rows in (self.head, self.body))
        return replace(self, head=head, body=body, left=[self.left[k] for k in columns])

    def column(self, k: int) -> list[str]:
        return [row[k] for row in self.body]

    def widths(self) -> list[int]:
        """Each column's width in characters."""
        rows = self.head + self.body
        return [max(display_width(printable(row[k])) for row in rows) for k in range(len(self.left))]

    def aligned_widths(self) -> list[int]:
        """Each column's width once its figures line up."""
        return [max(width, sum(extent(self.figures(k)))) for k, width in enumerate(self.widths())]

    def alignment(self, k: int) -> str:
        return "left" if self.left[k] else "center" if self.centred else "right"

    def figures(self, k: int) -> list[Figure | None]:
        """The cells of a column that line up on the decimal point, with None for the others.

        The counts below a centred table's estimates are centred, since a long one would push the estimates aside.
        """
        foot = min(self.rules) if self.centred and self.rules else len(self.body)
        figures = [None if self.left[k] else figure_of(cell) for cell in self.column(k)]
        return [figure if figure and (figure.fraction or row < foot) else None for row, figure in enumerate(figures)]

    def spans(self, row: int) -> Iterator[tuple[str, range]]:
        """Each heading of a row, with its columns. Above the last row, neighbours that are alike share one."""
        cells = self.head[row]
        is_last = row == len(self.head) - 1
        for _, group in groupby(range(len(cells)), lambda k: k if is_last or k < self.keys else cells[k]):
            columns = list(group)
            yield cells[columns[0]], range(columns[0], columns[-1] + 1)

    def continues(self, row: int) -> bool:
        """Whether the next row has no name, as a row of standard errors, so that no page may end between them."""
        return row + 1 < len(self.body) and not self.body[row + 1][0]


def figure_of(cell: str) -> Figure | None:
    found = None if isinstance(cell, Latex) else _FIGURE.fullmatch(cell)
    return Figure(*found.groups()) if found and (found[1] == "(") == bool(found[4]) else None


def extent(figures: Sequence[Figure | None]) -> tuple[int, int]:
    """The most characters that any of the figures has before the point, and from it on."""
    present = [figure for figure in figures if figure]
    before = max([len(figure.before_point) for figure in present], default=0)
    return before, max([len(figure.from_point) for figure in present], default=0)


def _elided(items: Sequence[T], most: int, keep: int) -> Sequence[T | None]:
    """The items, or if there are over `most`, the first and last `keep` with None between them."""
    return items if len(items) <= most else [*items[:keep], None, *items[-keep:]]


def _cell(table: Table, name: str | None, row: int | None) -> str:
    if name is None or row is None:
        return _ELLIPSIS
    parts = parts_of(table)
    value = parts.columns[name][row]
    if not isinstance(value, float | np.floating):
        return as_text(value)
    if parts.blank and np.isnan(value):
        return ""
    return parts.formats.get(name, number)(float(value))


def _is_text(table: Table, name: str) -> bool:
    return table[name].dtype.kind not in "fiu" and name not in parts_of(table).figures
