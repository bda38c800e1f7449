"""Headings, sentences, tables and equations, written once and rendered four ways."""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass

from leastwise.errors import one_of
from leastwise.render import formats
from leastwise.render.formats import WIDTH, paragraph
from leastwise.render.table import Printable, Table


@dataclass(frozen=True)
class Heading:
    """The title of a section."""

    text: str


@dataclass(frozen=True)
class Bullets:
    """An unordered list."""

    items: tuple[str, ...]


@dataclass(frozen=True)
class Equation:
    """A displayed equation, in which `{a}/{b}` is a fraction and `sqrt{a}` a root.

    It holds numbers and fixed symbols, never a user's text.
    """

    source: str


@dataclass(frozen=True)
class Matrix:
    """A displayed matrix of formatted numbers, shown as equal to its `symbol`."""

    symbol: str
    rows: tuple[tuple[str, ...], ...]


Part = str | Heading | Bullets | Equation | Matrix | Table


@dataclass(frozen=True, eq=False, repr=False)
class Document(Printable):
    """A sequence of headings, sentences, tables and equations.

    It prints as text, renders in notebooks, and exports with `to_markdown`, `to_latex` and `to_html`.
    """

    parts: tuple[Part, ...]

    def render(self, style: str) -> str:
        """Render as "text", "markdown", "latex" or "html"."""
        one_of("style", style, list(formats.ESCAPES))
        return "\n\n".join(_render(part, style) for part in self.parts)


def _render(part: Part, style: str) -> str:
    if isinstance(part, str):
        return paragraph(part, style)
    if isinstance(part, Table):
        return part.render(style)
    if isinstance(part, Heading):
        text = paragraph(part.text, "text") if style == "text" else formats.ESCAPES[style](part.text)
        forms = {"markdown": f"### {text}", "latex": rf"\subsection*{{{text}}}", "html": f"<h3>{text}</h3>"}
        return forms.get(style, text + "\n" + "=" * min(formats.display_width(text), WIDTH))
    if isinstance(part, Bullets):
        return _bullets(part.items, style)
    if style in ("markdown", "latex"):
        maths = _latex_equation(part.source) if isinstance(part, Equation) else _latex_matrix(part)
        return f"$$\n{maths}\n$$" if style == "markdown" else f"\\[\n{maths}\n\\]"
    text = _text_equation(part.source) if isinstance(part, Equation) else _text_matrix(part)
    return text if style == "text" else f"<pre>{text.replace('<', '&lt;')}</pre>"


def _bullets(items: tuple[str, ...], style: str) -> str:
    if style == "text":
        return "\n".join(paragraph(item, style, "- ") for item in items)
    forms = {
        "markdown": ("", "- {}", ""),
        "latex": (r"\begin{itemize}", r"\item {}", r"\end{itemize}"),
        "html": ("<ul>", "<li>{}</li>", "</ul>"),
    }
    opening, line, closing = forms[style]
    return "\n".join([opening, *(line.format(formats.ESCAPES[style](item)) for item in items), closing]).strip()


def _text_equation(source: str) -> str:
    def bracketed(part: str) -> str:
        return f"({part})" if " " in re.sub(r"\(.*\)", "", part) else part

    text = re.sub(r"\{([^{}]*)\}/\{([^{}]*)\}", lambda m: f"{bracketed(m[1])} / {bracketed(m[2])}", source)
    text = text.replace("{", "(").replace("}", ")")
    if len(text) + 4 > WIDTH:
        text = text.replace(" = ", "\n  = ").replace("\n  = ", " = ", 1)
    return "\n".join(
        textwrap.fill(line, WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8, break_on_hyphens=False)
        for line in text.split("\n")
    )


_SYMBOLS = (
    (r"(\d)e([-+])0*(\d+)", lambda m: rf"{m[1]} \cdot 10^{{{m[2].strip('+')}{m[3]}}}"),
    (r"\{([^{}]*(?:\{[^{}]*\}[^{}]*)*)\}/\{", r"\\frac{\1}{"),
    (r"mean\((\w)\)", r"\\bar{\1}"),
    (r"\bS(xy|xx)\b", r"S_{\1}"),
    (r"\b([bx])(\d+)\b", r"\1_{\2}"),
    (r"\bfitted\b", r"\\hat{y}"),
    (r"sqrt\(([^()]*)\)", r"sqrt{\1}"),
    (r"\b(sqrt|sum|alpha|sigma)\b", r"\\\1"),
    (r"\badjusted ", r"\\mathrm{adjusted}\\;"),
    (r"\b(RSS|TSS|RSE|SE|NaN|adjugate|det|Cor)\b", r"\\mathrm{\1}"),
    (r"\+/-", r"\\pm"),
    (r"\^-1", "^{-1}"),
    (r"\*", r"\\times"),
    (r"\.\.\.", r"\\cdots"),
    (r"'", r"^{\\top}"),
)


def _latex_equation(source: str) -> str:
    for pattern, replacement in _SYMBOLS:
        source = re.sub(pattern, replacement, source)
    return source


def _latex_matrix(matrix: Matrix) -> str:
    """The matrix as a LaTeX array, which needs no package and, unlike amsmath's bmatrix, may have over ten columns."""
    body = " \\\\\n".join(" & ".join(map(_latex_equation, row)) for row in matrix.rows)
    alignments = "r" * len(matrix.rows[0])
    array = f"\\begin{{array}}{{{alignments}}}\n{body}\n\\end{{array}}"
    return rf"{_latex_equation(matrix.symbol)} = \left[{array}\right]"


def _text_matrix(matrix: Matrix) -> str:
    widths = [max(map(len, column)) for column in zip(*matrix.rows, strict=True)]
    lines = ["    [ " + "  ".join(map(str.rjust, row, widths)) + " ]" for row in matrix.rows]
    return "\n".join([f"    {matrix.symbol} =", *lines])
