"""A table as LaTeX: a bare tabular, a numbered float, or a longtable."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from leastwise.errors import LeastwiseError, checked_bool, option, quoted
from leastwise.render.formats import Latex, as_text, escape_latex
from leastwise.render.grid import Figure, Grid, figure_of

_ROWS_ON_A_PAGE = 40
_STAR_GAP = r"@{\hspace{2em}}"  # stars hang to the right of a column, and a minus sign to the left of the next
_LAST_STAR_GAP = r"@{\hspace{1.4em}}"
_GAP = 3  # characters, between columns
_CHARACTER = 0.56  # em, on average
_SMALLER_TYPE = (r"\footnotesize", r"\scriptsize", r"\tiny")
_WITH_EXPONENT = re.compile(r"([(<]?)(-?[\d.]+)e([-+]\d+)(\)?)(\**)", re.ASCII)


def render(grid: Grid, *, caption: str | None = None, label: str | None = None, booktabs: bool = False) -> str:
    """The table and its notes. If it needs packages, a comment on the first line names them."""
    title = _title(caption, label)
    packages = ["booktabs"] if checked_bool("booktabs", booktabs) else []
    top, middle, bottom = (r"\toprule", r"\midrule", r"\bottomrule") if booktabs else (r"\hline",) * 3
    head = [top, *_head(grid, booktabs=booktabs), middle]
    notes = list(map(escape_latex, grid.notes))
    if title and len(grid.head) + len(grid.body) > _ROWS_ON_A_PAGE:
        packages.append("longtable")
        pages = [title + r" \\", *head, r"\endfirsthead", *head, r"\endhead", bottom, r"\endfoot"]
        lines = _longtable(grid, [*pages, *_body(grid, middle, has_pages=True)], notes)
    else:
        rows = [*head, *_body(grid, middle, has_pages=False), bottom]
        tabular = "\n".join([rf"\begin{{tabular}}{{{''.join(_specifiers(grid))}}}", *rows, r"\end{tabular}"])
        lines = _float(title, tabular, notes) if title else ["\n\n".join([tabular, *notes])]
        packages += ["graphicx"] if title else []
    comment = [rf"% In the preamble: \usepackage{{{','.join(packages)}}}"] if packages else []
    return "\n".join([*comment, *lines])


def _title(caption: str | None, label: str | None) -> str:
    if label is not None and not (isinstance(label, str) and re.fullmatch(r"[\w:./+-]+", label, re.ASCII)):
        raise LeastwiseError(
            f"The label {quoted(label)} is no key for \\ref. Use letters, digits and : . / + - _, as in tab:wages."
        )
    if caption is None:
        if label:
            raise LeastwiseError(f"A label refers to the number in a caption. Give {option('caption')} too.")
        return ""
    return rf"\caption{{{escape_latex(as_text(caption))}}}" + (rf"\label{{{label}}}" if label else "")


def _float(title: str, tabular: str, notes: list[str]) -> list[str]:
    """The table is measured in a box, so that it is shrunk only if it must be, and its notes are as wide as it is."""
    below = [r"\par\smallskip", r"\parbox{\wd0}{\footnotesize\raggedright", "\\par\n".join(notes), "}"]
    return [
        r"\begin{table}[htbp]",
        r"\centering",
        title,
        r"\smallskip",
        rf"\sbox0{{{tabular}}}",
        r"\ifdim\wd0>\linewidth \sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi",
        r"\usebox0",
        *(below if notes else ()),
        r"\end{table}",
    ]


def _longtable(grid: Grid, rows: list[str], notes: list[str]) -> list[str]:
    """A longtable cannot be scaled, so its type is made smaller until its estimated width fits the line."""
    ems = _CHARACTER * sum(width + _GAP for width in grid.aligned_widths())
    return [
        r"\begingroup",
        *(rf"\ifdim\linewidth<{ems:.0f}em {size}\fi" for size in _SMALLER_TYPE),
        r"\setlength{\tabcolsep}{0.6em}\setlength{\LTpost}{\smallskipamount}",
        rf"\begin{{longtable}}{{{''.join(_specifiers(grid))}}}",
        *rows,
        r"\end{longtable}",
        *(rf"{{\footnotesize\noindent {note}\par}}" for note in notes),
        r"\endgroup\bigskip",
    ]


def _specifiers(grid: Grid) -> list[str]:
    """Each column's alignment, and after it the room for any stars."""
    count = len(grid.left)
    has_stars = any(figure and figure.stars for k in range(count) for figure in grid.figures(k))
    gaps = [_STAR_GAP] * (count - 1) + [_LAST_STAR_GAP]
    return [grid.alignment(k)[0] + (gaps[k] if has_stars and not grid.left[k] else "") for k in range(count)]


def _head(grid: Grid, *, booktabs: bool) -> Iterator[str]:
    specifiers = _specifiers(grid)
    for row in range(len(grid.head)):
        spans = list(grid.spans(row))
        yield _row(
            [
                rf"\multicolumn{{{len(columns)}}}{{{specifiers[columns[-1]]}}}{{{escape_latex(text)}}}"
                if len(columns) > 1
                else escape_latex(text)
                for text, columns in spans
            ]
        )
        if booktabs and row < len(grid.head) - 1:
            ruled = [columns for _, columns in spans if columns[0] >= grid.keys]
            yield " ".join(_underline(grid, columns, specifiers) for columns in ruled)


def _underline(grid: Grid, columns: range, specifiers: list[str]) -> str:
    """A rule under a heading's columns, trimmed so that it ends before the room for stars."""
    gap = re.search(r"[\d.]+em", specifiers[columns[-1]])
    trim = "lr" if not gap else rf"{'l' * (columns[0] == grid.keys)}r{{{gap[0]}}}"
    return rf"\cmidrule({trim}){{{columns[0] + 1}-{columns[-1] + 1}}}"


def _body(grid: Grid, rule: str, *, has_pages: bool) -> Iterator[str]:
    for row, cells in enumerate(zip(*(_cells(grid, k) for k in range(len(grid.left))), strict=True)):
        if row in grid.rules:
            yield rule
        yield _row(cells) + ("*" if has_pages and grid.continues(row) else "")


def _row(cells: Sequence[str]) -> str:
    line = " & ".join(cells) + r" \\"
    return "{}" + line if line.lstrip().startswith(("[", "*")) else line  # or the line before would take it as its own


def _cells(grid: Grid, k: int) -> list[str]:
    """A column's cells. Unseen digits give its figures one width, so their points line up without a package."""
    if grid.left[k]:
        return list(map(escape_latex, grid.column(k)))
    figures = grid.figures(k)
    wholes = _paddings([figure.whole if figure and grid.centred else "" for figure in figures])
    # In a centred column the two brackets balance.
    tails = _paddings([figure.fraction + figure.closing * (not grid.centred) if figure else "" for figure in figures])
    return [
        before + _figure(figure, hangs=grid.centred) + after if figure else _unaligned(cell)
        for cell, figure, before, after in zip(grid.column(k), figures, wholes, tails, strict=True)
    ]


def _paddings(parts: list[str]) -> list[str]:
    """For each part of a number, a phantom of the characters by which it falls short of the others."""
    counts = [Counter(re.sub(r"\d", "0", part)) for part in parts]
    most = Counter[str]()
    for count in counts:
        most |= count
    lacking = ["".join((most - count).elements()) for count in counts]
    return [rf"\phantom{{{characters}}}" if characters else "" for characters in lacking]


def _figure(figure: Figure, *, hangs: bool) -> str:
    minus = r"\llap{$-$}" if hangs else "$-$"
    stars = rf"\rlap{{$^{{{figure.stars}}}$}}" if figure.stars else ""
    return figure.opening.replace("-", minus) + figure.whole + figure.fraction + figure.closing + stars


def _unaligned(cell: str) -> str:
    """A word, a count or a number with an exponent, in a column of figures."""
    if figure := figure_of(cell):
        return _figure(figure, hangs=False)
    found = None if isinstance(cell, Latex) else _WITH_EXPONENT.fullmatch(cell)
    if not found:
        return escape_latex(cell)
    opening, digits, exponent, closing, stars = found.groups()
    return rf"${opening}{digits}{{\times}}10^{{{int(exponent)}}}{closing}$" + (f"$^{{{stars}}}$" if stars else "")
