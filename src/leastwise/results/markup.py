"""Numbers and users' text, made safe for a terminal, Markdown, LaTeX or HTML."""

from __future__ import annotations

import html
import math
import re
import unicodedata
from collections.abc import Callable

from leastwise.errors import printable

_LATEX = {c: "\\" + c for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}", "[": "{[}", "]": "{]}", "*": "{*}",
}  # fmt: skip


def number(value: float, digits: int = 4) -> str:
    """To `digits` significant digits, but with all of the whole part while it is short."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if 10 ** (digits - 1) <= abs(value) < 10 ** max(digits, 9):
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".replace(".e", "e").rstrip(".") if value else "0"


def p_value(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    return "<1e-300" if value < 1e-300 else f"{value:.1e}" if value < 1e-4 else f"{value:.4f}"


def percent(share: float) -> str:
    """A share from 0 to 1, never rounded to none or all of the whole."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.999 < share < 1:
        return "over 99.9%"
    return f"{share:.1%}"


def degrees(value: float) -> str:
    """Degrees of freedom, which are whole unless they are effective ones."""
    return f"{value:.0f}" if value.is_integer() else number(value)


def width(text: str) -> int:
    """Terminal cells."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def markdown(text: str) -> str:
    # A dollar is kept from MathJax by its own element, since a backslash does not stop every renderer.
    safe = re.sub(r"([\\`*_\[\]|~#@]|:(?=//)|(?<=www)\.)", r"\\\1", html.escape(printable(text), quote=False))
    return re.sub(r"^(\d*)([-+.)])(?= )", r"\1\\\2", safe).replace("$", r"<span>\$</span>")


def latex(text: str) -> str:
    return "".join(_LATEX.get(c, c) for c in printable(text))


def hypertext(text: str) -> str:
    return html.escape(printable(text)).replace("$", "<span>$</span>")


ESCAPES: dict[str, Callable[[str], str]] = {"text": printable, "markdown": markdown, "latex": latex, "html": hypertext}
