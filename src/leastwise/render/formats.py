"""Numbers and users' text, made safe for a terminal, Markdown, LaTeX or HTML."""

from __future__ import annotations

import html
import math
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Self

from leastwise.errors import LeastwiseError, printable, quoted

WIDTH = 80  # of a terminal

_WHOLE_DIGITS = 9  # that are written out, however few were asked for
_FEWEST_DIGITS = 2
_LEAST_P = 1e-300
_SMALL_P = 1e-4  # under which a p-value gets an exponent
_LEAST_SHARE = 0.001

_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}", "[": "{[}", "]": "{]}", "*": "{*}",
    '"': r'\texttt{"}',  # which is straight in every font encoding
}  # fmt: skip
# pdfLaTeX stops at these characters, and they are common in the names of terms.
_AS_MATHS = {
    "α": "alpha", "β": "beta", "γ": "gamma", "δ": "delta", "ε": "varepsilon", "ζ": "zeta", "η": "eta", "θ": "theta",
    "ι": "iota", "κ": "kappa", "λ": "lambda", "μ": "mu", "ν": "nu", "ξ": "xi", "π": "pi", "ρ": "rho", "σ": "sigma",
    "τ": "tau", "υ": "upsilon", "φ": "phi", "χ": "chi", "ψ": "psi", "ω": "omega", "Γ": "Gamma", "Δ": "Delta",
    "Θ": "Theta", "Λ": "Lambda", "Ξ": "Xi", "Π": "Pi", "Σ": "Sigma", "Φ": "Phi", "Ψ": "Psi", "Ω": "Omega",
    "≤": "le", "≥": "ge", "≠": "ne", "×": "times",
}  # fmt: skip
_LATEX |= {character: f"$\\{command}$" for character, command in _AS_MATHS.items()} | {"−": "$-$"}


class Latex(str):
    r"""A label, name, note or caption that LaTeX output takes as written. Other formats show `text`, or the source.

    >>> import leastwise as lw
    >>> beta = lw.Latex(r"$\beta_1$", "beta 1")
    >>> print(beta, beta.source)
    beta 1 $\beta_1$
    """

    source: str

    def __new__(cls, source: str, text: str | None = None) -> Self:
        if not isinstance(source, str):
            raise LeastwiseError(f'Latex was given {quoted(source)}. Give it text, as in Latex(r"$\\beta$").')
        marked = super().__new__(cls, source if text is None else text)
        marked.source = source
        return marked


def as_text(value: object) -> str:
    """As `str`, but a `Latex` keeps its mark."""
    return value if isinstance(value, Latex) else str(value)


def joined(texts: Sequence[str], separator: str = "") -> str:
    """As `str.join`, but the parts that are `Latex` stay so, and the others stay text."""
    text = separator.join(texts)
    if not any(isinstance(part, Latex) for part in texts):
        return text
    return Latex(escape_latex(separator).join(map(escape_latex, texts)), text)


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


def p_equals(value: float) -> str:
    """A p-value for a sentence: "p = 0.0312", or "p < ..." if it is too small to show."""
    return f"p = {p_value(value)}".replace("= <", "< ")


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


def count(value: float) -> str:
    """Format a count with commas, or as any other number if it is not whole."""
    return f"{value:,.0f}" if float(value).is_integer() else number(value)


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
    if isinstance(text, Latex):
        return text.source
    return re.sub(r"-(?=-)", "-{}", "".join(_LATEX.get(c, c) for c in printable(text)))  # or -- would be a dash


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
