"""Numbers, users' text and tables, made safe for a terminal, Markdown, LaTeX or HTML."""

from __future__ import annotations

import html
import math
import re
import shutil
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from leastwise.access import parts_of
from leastwise.errors import one_of, printable
from leastwise.render.table import Table

WIDTH = 80  # of a terminal

_WHOLE_DIGITS = 9  # that are written out, however few were asked for
_FEWEST_DIGITS = 2
_LEAST_P = 1e-300
_SMALL_P = 1e-4  # under which a p-value gets an exponent
_LEAST_SHARE = 0.001

_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}", "[": "{[}", "]": "{]}", "*": "{*}",
}  # fmt: skip
# pdfLaTeX stops at these characters, and they are common in the names of terms.
_AS_MATHS = {
    "α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "varepsilon", "ζ": "zeta", "η": "eta", "θ": "theta",
    "ι": "iota", "κ": "kappa", "λ": "lambda", "μ": "mu", "ν": "nu", "ξ": "xi", "π": "pi", "ρ": "rho", "σ": "sigma",
    "τ": "tau", "υ": "upsilon", "φ": "phi", "χ": "chi", "ψ": "psi", "ω": "omega", "Γ": "Gamma", "Δ": "Delta",
    "Θ": "Theta", "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi", "Σ": "Sigma", "Φ": "Phi", "Ψ": "Psi", "Ω": "Omega",
    "≤": "le", "≥": "ge", "≠": "ne",
}  # fmt: skip

T = TypeVar("T")

# A table that is shown, rather than exported, keeps only its ends past these sizes.
_MOST_ROWS = 60
_END_ROWS = 10
_MOST_COLUMNS = 12
_END_COLUMNS = 4
_ELLIPSIS = "..."

_WIDE_GAP = 3
_NARROW_GAP = 2
_ROOM_FOR_STARS = r"@{\hspace{1.5em}}"  # after the last column of a LaTeX table
_ROOM_BESIDE_LABELS = 24  # that the first column always leaves for the others


_LATEX |= {character: f"$\\{command}$" for character, command in _AS_MATHS.items()} | {"−": "$-$"}


def number(value: float, digits: int = 4) -> str:
    """Format to `digits` significant digits, but with all of the whole part while it is short."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if 10 ** (digits - 1) <= abs(value) < 10 ** max(digits, _WHOLE_DIGITS):
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".replace(".e", "e").rstrip(".") if value else "0"


def decimals(value: float, places: int) -> str:
    """Format to so many decimal `places`, unless that would show a number that is not zero as zero."""
    if not math.isfinite(value):
        return number(value)
    shown = f"{value + 0.0:.{places}f}"  # adding zero turns -0 into 0
    return number(value, _FEWEST_DIGITS) if value and not float(shown) else shown


def p_value(value: float) -> str:
    """Format a p-value to four places, or with an exponent if it is small."""
    if math.isnan(value):
        return "NaN"
    if value < _LEAST_P:
        return f"<{_LEAST_P:g}"
    return f"{value:.1e}" if value < _SMALL_P else f"{value:.4f}"


def percent(share: float) -> str:
    """Format a share from 0 to 1 as a percentage, which is never rounded to 0% or 100%."""
    if 0 < share < _LEAST_SHARE:
        return "under 0.1%"
    if 1 - _LEAST_SHARE < share < 1:
        return "over 99.9%"
    return f"{share:.1%}"


def degrees(value: float) -> str:
    """Format degrees of freedom, which are whole unless they are effective ones."""
    return f"{value:.0f}" if value.is_integer() else number(value)


def display_width(text: str) -> int:
    """The number of terminal cells that the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def escape_markdown(text: str) -> str:
    # A dollar is kept from MathJax by its own element, since a backslash does not stop every renderer.
    safe = re.sub(r"([\\`*_\[\]|~#@]|:(?=//)|(?<=www)\.)", r"\\\1", html.escape(printable(text), quote=False))
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", safe).replace("$", r"<span>\$</span>")


def escape_latex(text: str) -> str:
    return "".join(_LATEX.get(c, c) for c in printable(text))


def escape_html(text: str) -> str:
    return html.escape(printable(text)).replace("$", "<span>$</span>")


ESCAPES: dict[str, Callable[[str], str]] = {
    "text": printable,
    "markdown": escape_markdown,
    "latex": escape_latex,
    "html": escape_html,
}


def paragraph(text: str, style: str, indent: str = "") -> str:
    """Escape text as one paragraph of this `style`. Plain text is wrapped, and hangs under its `indent`."""
    safe = ESCAPES[style](text)
    if style == "text":
        return textwrap.fill(
            safe, WIDTH, initial_indent=indent, subsequent_indent=" " * len(indent), break_on_hyphens=False
        )
    return f"<p>{safe}</p>" if style == "html" else safe


@dataclass(frozen=True)
class _Grid:
    """A table's cells as escaped text, in `rows` that start with the heading.

    `left` says which columns are aligned so, and `rules` which rows have a line above them. The first `keys` columns
    say which row is which.
    """

    rows: list[list[str]]
    left: list[bool]
    rules: frozenset[int]
    keys: int

    def only(self, columns: Sequence[int]) -> _Grid:
        rows = [[row[k] for k in columns] for row in self.rows]
        return replace(self, rows=rows, left=[self.left[k] for k in columns])

    def widths(self) -> list[int]:
        return [max(display_width(row[k]) for row in self.rows) for k in range(len(self.left))]


def render(table: Table, style: str, *, elide: bool) -> str:
    """Render a table and its notes; with `elide`, only the ends of a long or wide table."""
    one_of("style", style, list(ESCAPES))
    escape = ESCAPES[style]
    names: Sequence[str | None] = table.columns
    rows: Sequence[int | None] = range(len(table))
    if elide:
        names = _elided(names, _MOST_COLUMNS, _END_COLUMNS)
        rows = _elided(rows, _MOST_ROWS, _END_ROWS)
    left = [name is not None and _is_text(table, name) for name in names]
    columns = []
    for name, is_text in zip(names, left, strict=True):
        cells = [_cell(table, name, row) for row in rows]
        if style == "text" and not is_text:
            cells = _decimal_aligned(cells)
        columns.append([_ELLIPSIS if name is None else name, *cells])
    escaped = [[escape(cell) for cell in row] for row in zip(*columns, strict=True)] or [[]]
    rules = frozenset(k for k, row in enumerate(rows, 1) if row in parts_of(table).rules)
    notes = table.notes
    if None in names or None in rows:
        notes = (f"{len(table):,} rows, {len(table.columns):,} columns.", *notes)
    grid = _Grid(rows=escaped, left=left, rules=rules, keys=parts_of(table).keys)
    separator = "\n" if style == "text" else "\n\n"
    return separator.join([_LAYOUTS[style](grid), *(paragraph(note, style) for note in notes)])


def _elided(items: Sequence[T], most: int, keep: int) -> Sequence[T | None]:
    """The items, or if there are over `most`, the first and last `keep` with None between them."""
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
    return parts.formats.get(name, number)(float(value))


def _is_text(table: Table, name: str) -> bool:
    return table[name].dtype.kind not in "fiu" and name not in parts_of(table).figures


def _decimal_aligned(cells: list[str]) -> list[str]:
    """Pad on the right, so that right-aligned numbers line up on the decimal point."""
    longest = max([_tail(cell) for cell in cells if _is_plain_figure(cell)], default=0)
    return [cell + " " * (longest - _tail(cell)) if _is_plain_figure(cell) else cell for cell in cells]


def _tail(figure: str) -> int:
    """The number of characters after a figure's whole part."""
    return len(figure) - len(re.split(r"[.)*]", figure)[0])


def _is_plain_figure(cell: str) -> bool:
    """Whether a cell is a number without an exponent, as opposed to a word."""
    is_word = cell[:1].isalpha() and cell not in ("NaN", "inf")
    return not is_word and not re.search(r"\de", cell)


def _as_text(grid: _Grid) -> str:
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


def _lines(grid: _Grid, widths: list[int], gap: int) -> Iterator[str]:
    """The lines of a text table. Only a first cell that would fill most of a line is wrapped, within its column."""
    rule = "-" * (sum(widths) + gap * (len(widths) - 1))
    for k, (label, *cells) in enumerate(grid.rows):
        if k in grid.rules:
            yield rule
        first, *continued = _wrapped(label, widths[0])
        sized = zip([first, *cells], widths, grid.left, strict=True)
        yield (" " * gap).join(_padded(cell, width, is_left=is_left) for cell, width, is_left in sized).rstrip()
        yield from continued
        if k == 0:
            yield rule


def _wrapped(label: str, width: int) -> list[str]:
    if display_width(label) <= width:
        return [label]
    widest_character = max(map(display_width, label))
    return textwrap.wrap(label, width // widest_character, subsequent_indent="  ") or [""]


def _padded(cell: str, width: int, *, is_left: bool) -> str:
    padding = " " * (width - display_width(cell))
    return cell + padding if is_left else padding + cell


def _as_markdown(grid: _Grid) -> str:
    head, *body = grid.rows
    rule = [":--" if is_left else "--:" for is_left in grid.left]
    return "\n".join("| " + " | ".join(row) + " |" for row in (head, rule, *body))


def _as_latex(grid: _Grid) -> str:
    rows = [[_as_latex_figure(cell) for cell in row] for row in grid.rows]
    alignments = "".join("l" if is_left else "r" for is_left in grid.left)
    if any(row and r"\rlap" in row[-1] for row in rows):
        alignments += _ROOM_FOR_STARS
    lines = [r"\begin{tabular}{" + alignments + "}", r"\hline"]
    for k, row in enumerate(rows):
        if k in grid.rules:
            lines.append(r"\hline")
        lines.append(" & ".join(row) + r" \\")
        if k == 0:
            lines.append(r"\hline")
    return "\n".join([*lines, r"\hline", r"\end{tabular}"])


def _as_latex_figure(cell: str) -> str:
    """Give a number a true minus sign, and hang its stars to the right, so that the digits stay in line."""
    starred = re.fullmatch(r"(-?\d[-+.\de]*)((?:\{\*\})+)", cell)
    if starred:
        stars = "*" * starred[2].count("*")
        cell = rf"{starred[1]}\rlap{{$^{{{stars}}}$}}"
    return re.sub(r"^-(?=\d)", "$-$", cell)


def _as_html(grid: _Grid) -> str:
    def row(number: int, tag: str) -> str:
        border = ";border-top:1px solid" if number in grid.rules else ""
        elements = (
            f'<{tag} style="text-align:{"left" if is_left else "right"}{border}">{cell}</{tag}>'
            for cell, is_left in zip(grid.rows[number], grid.left, strict=True)
        )
        return f"<tr>{''.join(elements)}</tr>"

    body = "\n".join(row(number, "td") for number in range(1, len(grid.rows)))
    return f"<table>\n<thead>{row(0, 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"


_LAYOUTS = {"text": _as_text, "markdown": _as_markdown, "latex": _as_latex, "html": _as_html}
