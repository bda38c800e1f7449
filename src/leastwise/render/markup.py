"""Numbers and users' text, made safe for a terminal, Markdown, LaTeX or HTML."""

from __future__ import annotations

import html
import math
import re
import textwrap
from collections.abc import Callable

from leastwise.errors import printable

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
_LATEX |= {character: f"$\\{command}$" for character, command in _AS_MATHS.items()} | {"−": "$-$"}


def number(value: float, digits: int = 4) -> str:
    """To `digits` significant digits, but with all of the whole part while it is short."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if 10 ** (digits - 1) <= abs(value) < 10 ** max(digits, _WHOLE_DIGITS):
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".replace(".e", "e").rstrip(".") if value else "0"


def decimals(value: float, places: int) -> str:
    """To so many `places`, unless that would show a number that is not zero as zero."""
    if not math.isfinite(value):
        return number(value)
    shown = f"{value + 0.0:.{places}f}"  # adding zero turns -0 into 0
    return number(value, _FEWEST_DIGITS) if value and not float(shown) else shown


def p_value(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    if value < _LEAST_P:
        return f"<{_LEAST_P:g}"
    return f"{value:.1e}" if value < _SMALL_P else f"{value:.4f}"


def percent(share: float) -> str:
    """A share from 0 to 1, never rounded to none or all of the whole."""
    if 0 < share < _LEAST_SHARE:
        return "under 0.1%"
    if 1 - _LEAST_SHARE < share < 1:
        return "over 99.9%"
    return f"{share:.1%}"


def degrees(value: float) -> str:
    """Degrees of freedom, which are whole unless they are effective ones."""
    return f"{value:.0f}" if value.is_integer() else number(value)


def width(text: str) -> int:
    """The number of terminal cells that the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def markdown(text: str) -> str:
    # A dollar is kept from MathJax by its own element, since a backslash does not stop every renderer.
    safe = re.sub(r"([\\`*_\[\]|~#@]|:(?=//)|(?<=www)\.)", r"\\\1", html.escape(printable(text), quote=False))
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", safe).replace("$", r"<span>\$</span>")


def latex(text: str) -> str:
    return "".join(_LATEX.get(c, c) for c in printable(text))


def hypertext(text: str) -> str:
    return html.escape(printable(text)).replace("$", "<span>$</span>")


ESCAPES: dict[str, Callable[[str], str]] = {"text": printable, "markdown": markdown, "latex": latex, "html": hypertext}


def paragraph(text: str, style: str, indent: str = "") -> str:
    safe = ESCAPES[style](text)
    if style == "text":
        return textwrap.fill(
            safe, WIDTH, initial_indent=indent, subsequent_indent=" " * len(indent), break_on_hyphens=False
        )
    return f"<p>{safe}</p>" if style == "html" else safe
