"""A table as text, Markdown or HTML, and the choice among those and LaTeX."""

from __future__ import annotations

import re
import shutil
import textwrap
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leastwise.errors import one_of, printable
from leastwise.render import latex
from leastwise.render.formats import ESCAPES, WIDTH, display_width, escape_html, escape_markdown, paragraph
from leastwise.render.grid import Grid, extent

_WIDE_GAP = 3
_NARROW_GAP = 2
_ROOM_BESIDE_LABELS = 24  # that the first column always leaves for the others


def render(grid: Grid, style: str, caption: str | None = None) -> str:
    """Render a table between its caption and its notes."""
    one_of("style", style, list(ESCAPES))
    if style == "latex":
        return latex.render(grid, caption=caption)
    notes = [paragraph(note, style) for note in grid.notes]
    if style == "html":
        return "\n\n".join([_as_html(grid, caption), *notes])
    above = [paragraph(caption, style)] if caption else []
    if style == "markdown":
        return "\n\n".join([*above, _as_markdown(grid), *notes])
    return "\n\n".join([*above, "\n".join([_as_text(_aligned(grid)), *notes])])


def _aligned(grid: Grid) -> Grid:
    """The grid made printable, with its figures padded so that they line up on the decimal point."""
    columns = []
    for k, is_left in enumerate(grid.left):
        cells = grid.column(k) if is_left else _centred_figures(grid, k) if grid.centred else _right_figures(grid, k)
        columns.append(map(printable, cells))
    head = [list(map(printable, row)) for row in grid.head]
    return replace(grid, head=head, body=list(map(list, zip(*columns, strict=True))))


def _centred_figures(grid: Grid, k: int) -> list[str]:
    figures = grid.figures(k)
    before, after = extent(figures)
    return [
        figure.before_point.rjust(before) + figure.from_point.ljust(after) if figure else cell
        for cell, figure in zip(grid.column(k), figures, strict=True)
    ]


def _right_figures(grid: Grid, k: int) -> list[str]:
    """Pad on the right, so that right-aligned numbers line up on the decimal point."""
    cells = grid.column(k)
    longest = max([_tail(cell) for cell in cells if _is_plain_figure(cell)], default=0)
    return [cell + " " * (longest - _tail(cell)) if _is_plain_figure(cell) else cell for cell in cells]


def _tail(figure: str) -> int:
    """The number of characters after a figure's whole part."""
    return len(figure) - len(re.split(r"[.)*]", figure)[0])


def _is_plain_figure(cell: str) -> bool:
    """Whether a cell is a number without an exponent, as opposed to a word."""
    is_word = cell[:1].isalpha() and cell not in ("NaN", "inf")
    return not is_word and not re.search(r"\de", cell)


def _as_text(grid: Grid) -> str:
    """Lay out as text, one line a row. As in R, the columns that do not fit follow below, beside the keys again."""
    room = max(WIDTH, shutil.get_terminal_size((WIDTH, 0)).columns)
    widths = grid.widths()
    gaps = len(widths) - 1
    if sum(widths) + _WIDE_GAP * gaps <= room:
        return "\n".join(_lines(grid, widths, _WIDE_GAP))
    widths[0] = min(widths[0], room - _ROOM_BESIDE_LABELS)
    ends = np.cumsum(widths) + _NARROW_GAP * np.arange(len(widths))
    cut = max(grid.keys + 1, int(np.count_nonzero(ends <= room)))
    if cut >= len(widths):
        return "\n".join(_lines(grid, widths, _NARROW_GAP))
    rest = [*range(grid.keys), *range(cut, len(widths))]
    return "\n\n".join([_as_text(grid.only(range(cut))), _as_text(grid.only(rest))])


def _lines(grid: Grid, widths: list[int], gap: int) -> Iterator[str]:
    """The lines of a text table. Only a first cell that would fill most of a line is wrapped, within its column."""
    rule = "-" * (sum(widths) + gap * (len(widths) - 1))
    alignments = [grid.alignment(k) for k in range(len(widths))]
    for k, (label, *cells) in enumerate(grid.head + grid.body, -len(grid.head)):
        if k in grid.rules:
            yield rule
        first, *continued = _wrapped(label, widths[0])
        yield (" " * gap).join(map(_padded, [first, *cells], widths, alignments)).rstrip()
        yield from continued
        if k == -1:
            yield rule


def _wrapped(label: str, width: int) -> list[str]:
    if display_width(label) <= width:
        return [label]
    widest_character = max(map(display_width, label))
    return textwrap.wrap(label, width // widest_character, subsequent_indent="  ") or [""]


def _padded(cell: str, width: int, alignment: str) -> str:
    room = width - display_width(cell)
    before = {"left": 0, "center": room // 2, "right": room}[alignment]
    return " " * before + cell + " " * (room - before)


def _as_markdown(grid: Grid) -> str:
    head, *body = ([escape_markdown(cell) for cell in row] for row in grid.head + grid.body)
    rule = [{"left": ":--", "center": ":-:", "right": "--:"}[grid.alignment(k)] for k in range(len(head))]
    return "\n".join("| " + " | ".join(row) + " |" for row in (head, rule, *body))


def _as_html(grid: Grid, caption: str | None) -> str:
    """A centred table is set as in a journal. Any other is left to the style sheet of its page."""
    rule = ";border-top:1px solid"
    spacing = ";padding:.1em .6em" if grid.centred else ""
    head = []
    for row in range(len(grid.head)):
        cells = []
        for text, columns in grid.spans(row):
            span = f' colspan="{len(columns)}"' if len(columns) > 1 else ""
            style = f"text-align:{grid.alignment(columns[0])}{spacing}"
            cells.append(f'<th{span} style="{style}">{escape_html(text)}</th>')
        head.append(f"<tr>{''.join(cells)}</tr>")
    body = []
    for row, texts in enumerate(zip(*(_html_column(grid, k) for k in range(len(grid.left))), strict=True)):
        ending = spacing + (rule if row in grid.rules or (grid.centred and not row) else "")
        cells = [f'<td style="text-align:{grid.alignment(k)}{ending}">{text}</td>' for k, text in enumerate(texts)]
        body.append(f"<tr>{''.join(cells)}</tr>")
    frame = ' style="border-collapse:collapse;border-top:2px solid;border-bottom:2px solid"' if grid.centred else ""
    above = [f"<caption>{escape_html(caption)}</caption>"] if caption else []
    lines = [f"<table{frame}>", *above, f"<thead>{''.join(head)}</thead>", "<tbody>", *body, "</tbody>", "</table>"]
    return "\n".join(lines)


def _html_column(grid: Grid, k: int) -> list[str]:
    """A column's cells. CSS cannot align on a character, so a centred figure is two boxes that meet at its point."""
    if not grid.centred:
        return list(map(escape_html, grid.column(k)))
    figures = grid.figures(k)
    before, after = extent(figures)
    box = '<span style="display:inline-block;min-width:{}ch;text-align:{}">{}</span>'.format
    return [
        f'<span style="white-space:nowrap">{box(before, "right", figure.before_point.replace("-", "&minus;"))}'
        f"{box(after, 'left', figure.from_point)}</span>"
        if figure
        else escape_html(cell)
        for cell, figure in zip(grid.column(k), figures, strict=True)
    ]
