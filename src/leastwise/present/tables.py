"""A Table as text, Markdown, LaTeX or HTML."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from leastwise.present import markup
from leastwise.present.markup import WIDTH, paragraph
from leastwise.results.parts import parts_of
from leastwise.results.table import Table

Grid = list[list[str]]  # the heading, then the rows
T = TypeVar("T")

# A table that is shown, rather than exported, keeps only its ends past these sizes.
_MOST_ROWS = 60
_END_ROWS = 10
_MOST_COLUMNS = 12
_END_COLUMNS = 4
_ELLIPSIS = "..."

_WIDE_GAP = 3
_NARROW_GAP = 2
_LEAST_LABEL = 12  # the width that the first column may be squeezed to
_SPLIT_LABEL = 24  # and the most that it counts for when a table is split
_FEWEST_COLUMNS = 2  # in a part of a split table


def render(table: Table, style: str, *, elide: bool) -> str:
    """With `elide`, only the ends of a long or wide table."""
    escape = markup.ESCAPES[style]
    names: Sequence[str | None] = table.columns
    rows: Sequence[int | None] = range(len(table))
    if elide:
        names = _ends(names, _MOST_COLUMNS, _END_COLUMNS)
        rows = _ends(rows, _MOST_ROWS, _END_ROWS)
    left = [name is not None and _is_text(table, name) for name in names]
    columns = []
    for name, is_text in zip(names, left, strict=True):
        cells = [_cell(table, name, row) for row in rows]
        if style == "text" and not is_text:
            cells = _on_the_point(cells)
        columns.append([_ELLIPSIS if name is None else name, *cells])
    grid = [[escape(cell) for cell in row] for row in zip(*columns, strict=True)] or [[]]
    notes = table.notes
    if None in names or None in rows:
        notes = (f"{len(table):,} rows, {len(table.columns):,} columns.", *notes)
    separator = "\n" if style == "text" else "\n\n"
    return separator.join([_LAYOUTS[style](grid, left), *(paragraph(note, style) for note in notes)])


def _ends(items: Sequence[T], most: int, keep: int) -> Sequence[T | None]:
    """None stands for those left out."""
    return items if len(items) <= most else [*items[:keep], None, *items[-keep:]]


def _cell(table: Table, name: str | None, row: int | None) -> str:
    if name is None or row is None:
        return _ELLIPSIS
    parts = parts_of(table)
    value = parts.columns[name][row]
    if not isinstance(value, float | np.floating):
        return str(value)
    if parts.blank and np.isnan(value):
        return ""
    return parts.formats.get(name, markup.number)(float(value))


def _is_text(table: Table, name: str) -> bool:
    return table[name].dtype.kind not in "fiu" and name not in parts_of(table).figures


def _on_the_point(cells: list[str]) -> list[str]:
    """Pad on the right, so that right-aligned numbers line up on the decimal point. Words stay as they are."""
    if any(re.search(r"\de", cell) for cell in cells):
        return cells
    tails = [len(cell) - len(re.split(r"[.)]", cell)[0]) for cell in cells]
    longest = max(tails, default=0)
    return [cell if _is_word(cell) else cell + " " * (longest - tail) for cell, tail in zip(cells, tails, strict=True)]


def _is_word(cell: str) -> bool:
    return cell[:1].isalpha() and cell not in ("NaN", "inf")


def _as_text(grid: Grid, left: list[bool]) -> str:
    """Too wide a table gives long first cells a line of their own, and then continues below."""
    widths = [max(markup.width(row[k]) for row in grid) for k in range(len(left))]
    gaps = len(widths) - 1
    gap = _WIDE_GAP if sum(widths) + _WIDE_GAP * gaps <= WIDTH else _NARROW_GAP
    room = WIDTH - sum(widths[1:]) - gap * gaps
    if room < min(widths[0], _LEAST_LABEL) and len(left) > _FEWEST_COLUMNS:
        return _split(grid, left, [min(widths[0], _SPLIT_LABEL), *(width + gap for width in widths[1:])])
    widths[0] = min(widths[0], max(room, _LEAST_LABEL))
    lines = []
    for label, *cells in grid:
        has_own_line = markup.width(label) > widths[0]
        if has_own_line:
            lines += textwrap.wrap(label, WIDTH)
        row = ["" if has_own_line else label, *cells]
        padded = [_padded(cell, width, is_left=is_left) for cell, width, is_left in zip(row, widths, left, strict=True)]
        lines.append((" " * gap).join(padded).rstrip())
    rule = "-" * min(sum(widths) + gap * gaps, WIDTH)
    return "\n".join([lines[0], rule, *lines[1:]])


def _split(grid: Grid, left: list[bool], widths: list[int]) -> str:
    """The columns that fit, and below them the others. Both parts start with the first column."""
    cut = max(_FEWEST_COLUMNS, int(np.count_nonzero(np.cumsum(widths) <= WIDTH)))
    halves = (range(cut), [0, *range(cut, len(left))])
    return "\n\n".join(_as_text([[row[k] for k in half] for row in grid], [left[k] for k in half]) for half in halves)


def _padded(cell: str, width: int, *, is_left: bool) -> str:
    padding = " " * (width - markup.width(cell))
    return cell + padding if is_left else padding + cell


def _as_markdown(grid: Grid, left: list[bool]) -> str:
    head, *body = grid
    rule = [":--" if is_left else "--:" for is_left in left]
    return "\n".join("| " + " | ".join(row) + " |" for row in (head, rule, *body))


def _as_latex(grid: Grid, left: list[bool]) -> str:
    head, *body = (" & ".join(re.sub(r"^-(?=\d)", "$-$", cell) for cell in row) + r" \\" for row in grid)
    opening = r"\begin{tabular}{" + "".join("l" if is_left else "r" for is_left in left) + "}"
    return "\n".join([opening, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"])


def _as_html(grid: Grid, left: list[bool]) -> str:
    sides = ["left" if is_left else "right" for is_left in left]

    def row(cells: list[str], tag: str) -> str:
        elements = (f'<{tag} style="text-align:{side}">{cell}</{tag}>' for cell, side in zip(cells, sides, strict=True))
        return f"<tr>{''.join(elements)}</tr>"

    body = "\n".join(row(cells, "td") for cells in grid[1:])
    return f"<table>\n<thead>{row(grid[0], 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"


_LAYOUTS = {"text": _as_text, "markdown": _as_markdown, "latex": _as_latex, "html": _as_html}
