"""A table of named columns that prints well and converts to other libraries."""

from __future__ import annotations

import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import unknown
from leastwise.results import markup

WIDTH = 80
_MOST_ROWS, _MOST_COLUMNS = 60, 12  # when shown rather than exported
_GAP = "..."

Format = Callable[[float], str]


class Exportable(ABC):
    """Exports in full, with users' text escaped."""

    @abstractmethod
    def render(self, style: str) -> str:
        """As "text", "markdown", "latex" or "html"."""

    def to_markdown(self) -> str:
        """Markdown, with any equations between $$ signs."""
        return self.render("markdown")

    def to_latex(self) -> str:
        """LaTeX, without a preamble. Only matrices need a package, amsmath."""
        return self.render("latex")

    def to_html(self) -> str:
        """An HTML fragment."""
        return self.render("html")


class Table(Exportable):
    """Columns of equal length. `table["name"]` is a read-only array, and `len(table)` counts rows.

    `np.asarray(table)` holds the numeric columns. `notes` say what a reader must know.

    A column's name may be a user's, so it never decides how the column looks. Floats are shown to four digits
    unless `formats` has a function for their column, and NaN is left out if `blank`. `figures` names the columns
    of text that are aligned as numbers are.
    """

    def __init__(
        self,
        columns: Mapping[str, Any],
        notes: Sequence[str] = (),
        *,
        formats: Mapping[str, Format] | None = None,
        blank: bool = False,
        figures: Collection[str] = (),
    ) -> None:
        self._columns = {name: read_only(values) for name, values in columns.items()}
        self.notes = tuple(notes)
        self._formats = dict(formats or {})
        self._blank = blank
        self._figures = frozenset(figures)

    @property
    def columns(self) -> tuple[str, ...]:
        """The column names."""
        return tuple(self._columns)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        if not isinstance(key, str):
            return np.asarray(np.asarray(self)[key])
        if key not in self._columns:
            raise unknown("column", key, self.columns, " in this table")
        return self._columns[key]

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(next(iter(self._columns.values()), ()))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.column_stack([values for values in self._columns.values() if values.dtype.kind in "fiu"]).astype(
            dtype
        )

    def to_dict(self) -> dict[str, list[Any]]:
        """The columns as lists."""
        return {name: values.tolist() for name, values in self._columns.items()}

    def to_pandas(self) -> Any:
        """A pandas DataFrame."""
        import pandas as pd

        return pd.DataFrame(self._columns, copy=True)

    def to_polars(self) -> Any:
        """A Polars DataFrame."""
        import polars as pl

        return pl.DataFrame({name: v.tolist() if v.dtype == object else v for name, v in self._columns.items()})

    def __repr__(self) -> str:
        return self.render("text", elide=True)

    def _repr_html_(self) -> str:
        return self.render("html", elide=True)

    def render(self, style: str, elide: bool = False) -> str:
        """As "text", "markdown", "latex" or "html"; with `elide`, only the ends of a long or wide table."""
        escape = markup.ESCAPES[style]
        names = _ends(self.columns, _MOST_COLUMNS if elide else None, 4)
        rows = _ends(range(len(self)), _MOST_ROWS if elide else None, 10)
        left = [name is not None and self._is_text(name) for name in names]
        columns = [[_GAP if name is None or row is None else self._cell(name, row) for row in rows] for name in names]
        if style == "text":
            columns = [cells if is_text else _on_the_point(cells) for cells, is_text in zip(columns, left, strict=True)]
        head = [_GAP if name is None else name for name in names]
        grid = [[escape(cell) for cell in row] for row in (head, *zip(*columns, strict=True))]
        notes = self.notes
        if None in names or None in rows:
            notes = (f"{len(self):,} rows, {len(self.columns):,} columns.", *notes)
        parts = [_LAYOUTS[style](grid, left), *(paragraph(note, style) for note in notes)]
        return ("\n" if style == "text" else "\n\n").join(parts)

    def _cell(self, name: str, row: int) -> str:
        value = self._columns[name][row]
        if not isinstance(value, float | np.floating):
            return str(value)
        if self._blank and np.isnan(value):
            return ""
        return self._formats.get(name, markup.number)(float(value))

    def _is_text(self, name: str) -> bool:
        return self[name].dtype.kind not in "fiu" and name not in self._figures


def read_only(values: Any) -> NDArray[Any]:
    array: NDArray[Any] = np.asarray(values).view()
    array.flags.writeable = False
    return array


def paragraph(text: str, style: str, indent: str = "") -> str:
    safe = markup.ESCAPES[style](text)
    if style == "text":
        return textwrap.fill(
            safe, WIDTH, initial_indent=indent, subsequent_indent=" " * len(indent), break_on_hyphens=False
        )
    return f"<p>{safe}</p>" if style == "html" else safe


def _ends(items: Sequence[Any], most: int | None, keep: int) -> list[Any]:
    return list(items) if most is None or len(items) <= most else [*items[:keep], None, *items[-keep:]]


def _on_the_point(cells: list[str]) -> list[str]:
    """Pad on the right, so that right-aligned numbers line up on the decimal point. Words stay as they are."""
    if any(re.search(r"\de", cell) for cell in cells):
        return cells
    tails = [len(cell) - len(re.split(r"[.)]", cell)[0]) for cell in cells]
    longest = max(tails, default=0)
    is_word = [cell[:1].isalpha() and cell not in ("NaN", "inf") for cell in cells]
    return [
        cell if word else cell + " " * (longest - tail) for cell, tail, word in zip(cells, tails, is_word, strict=True)
    ]


def _as_text(grid: list[list[str]], left: list[bool]) -> str:
    """Too wide a table gives long first cells a line of their own, and then continues below."""
    widths = [max(markup.width(row[k]) for row in grid) for k in range(len(left))]
    gap = 3 if sum(widths) + 3 * (len(widths) - 1) <= WIDTH else 2
    room = WIDTH - sum(widths[1:]) - gap * (len(widths) - 1)
    if room < min(widths[0], 12) and len(left) > 2:
        cut = max(2, sum(np.cumsum([min(widths[0], 24), *(w + gap for w in widths[1:])]) <= WIDTH))
        halves = (range(cut), [0, *range(cut, len(left))])
        return "\n\n".join(
            _as_text([[row[k] for k in half] for row in grid], [left[k] for k in half]) for half in halves
        )
    widths[0] = min(widths[0], max(room, 12))
    lines = []
    for row in grid:
        if markup.width(row[0]) > widths[0]:
            lines += textwrap.wrap(row[0], WIDTH)
            row = ["", *row[1:]]
        pads = [" " * (size - markup.width(cell)) for cell, size in zip(row, widths, strict=True)]
        lines.append(
            (" " * gap)
            .join(c + pad if is_left else pad + c for c, pad, is_left in zip(row, pads, left, strict=True))
            .rstrip()
        )
    return "\n".join([lines[0], "-" * min(sum(widths) + gap * (len(widths) - 1), WIDTH), *lines[1:]])


def _as_markdown(grid: list[list[str]], left: list[bool]) -> str:
    rule = [":--" if is_left else "--:" for is_left in left]
    return "\n".join("| " + " | ".join(row) + " |" for row in (grid[0], rule, *grid[1:]))


def _as_latex(grid: list[list[str]], left: list[bool]) -> str:
    head, *body = (" & ".join(re.sub(r"^-(?=\d)", "$-$", cell) for cell in row) + r" \\" for row in grid)
    opening = r"\begin{tabular}{" + "".join("l" if is_left else "r" for is_left in left) + "}"
    return "\n".join([opening, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"])


def _as_html(grid: list[list[str]], left: list[bool]) -> str:
    def row(cells: list[str], tag: str) -> str:
        sides = ("left" if is_left else "right" for is_left in left)
        return (
            "<tr>"
            + "".join(
                f'<{tag} style="text-align:{side}">{cell}</{tag}>' for cell, side in zip(cells, sides, strict=True)
            )
            + "</tr>"
        )

    body = "\n".join(row(cells, "td") for cells in grid[1:])
    return f"<table>\n<thead>{row(grid[0], 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"


_LAYOUTS = {"text": _as_text, "markdown": _as_markdown, "latex": _as_latex, "html": _as_html}
