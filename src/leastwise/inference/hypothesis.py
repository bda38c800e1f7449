"""Read a linear hypothesis such as "TV = radio" or "2*a - b = 1" into a row of a matrix."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, quoted, unknown

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


def restriction(text: str, terms: Sequence[str]) -> tuple[Floats, float]:
    """The multiple of each term, and what they add up to. Term names are matched whole, longest first."""
    names = "|".join(re.escape(name) for name in sorted(terms, key=len, reverse=True) if name in text) or "(?!)"
    part = re.compile(rf"\s*([-+]?)\s*(?:(?:({_NUMBER})\s*\*?\s*)?({names})|({_NUMBER}))\s*(?:(?=[-+])|(==?)|\Z)")
    row, target, side, at = np.zeros(len(terms)), 0.0, 1.0, 0
    while at < len(text) or not at or text.rstrip().endswith("="):
        found = part.match(text, at)
        if not found or (found[5] and side < 0):
            raise _unreadable(text, at, terms)
        sign = -side if found[1] == "-" else side
        if found[3]:
            row[terms.index(found[3])] += sign * float(found[2] or 1)
        else:
            target -= sign * float(found[4])
        at, side = found.end(), -1.0 if found[5] else side
    return row, target


def _unreadable(text: str, at: int, terms: Sequence[str]) -> LeastwiseError:
    if re.search(r"=[^(]*,", text):
        return LeastwiseError(f'{quoted(text)} holds several equations. Give each its own: test("a = 0", "b = 0").')
    word = re.match(rf"[-+\s]*(?:{_NUMBER}\s*\*\s*)?([^-+=*/]*)", text[at:])
    if word and word[1].strip() and word[1].strip() not in terms and not re.fullmatch(_NUMBER, word[1].strip()):
        return unknown("term", word[1].strip(), terms)
    return LeastwiseError(
        f"Cannot read the hypothesis {quoted(text)} from character {at + 1}. Write it like '2*a - b = 1'."
    )
