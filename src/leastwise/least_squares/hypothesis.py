"""Read a linear hypothesis such as "TV = radio" or "2*a - b = 1" into a row of a matrix."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, quoted, unknown
from leastwise.formula.parser import NUMBER

_NEVER = "(?!)"


def restriction(text: str, terms: Sequence[str]) -> tuple[Floats, float]:
    """The multiple of each term, and what they add up to."""
    summand = _summand_pattern(text, terms)
    row = np.zeros(len(terms))
    target = 0.0
    side = 1.0  # -1 after the equals sign
    position = 0
    is_finished = False
    while not is_finished:
        match = summand.match(text, position)
        if not match or (match["equals"] and side < 0):
            raise _unreadable(text, position, terms)
        sign = -side if match["sign"] == "-" else side
        if match["term"]:
            row[terms.index(match["term"])] += sign * float(match["multiple"] or 1)
        else:
            target -= sign * float(match["constant"])
        if match["equals"]:
            side = -1.0
        position = match.end()
        is_finished = position == len(text) and not match["equals"]
    return row, target


def _summand_pattern(text: str, terms: Sequence[str]) -> re.Pattern[str]:
    """A term's name may hold any sign, as in I(a - b), so names are matched whole, the longest first."""
    names = "|".join(re.escape(name) for name in sorted(terms, key=len, reverse=True) if name in text) or _NEVER
    multiple_of_term = rf"(?:(?P<multiple>{NUMBER})\s*\*?\s*)?(?P<term>{names})"
    ending = r"(?=[-+])|(?P<equals>==?)|\Z"
    return re.compile(rf"\s*(?P<sign>[-+]?)\s*(?:{multiple_of_term}|(?P<constant>{NUMBER}))\s*(?:{ending})")


def _unreadable(text: str, position: int, terms: Sequence[str]) -> LeastwiseError:
    if re.search(r"=[^(]*,", text):
        return LeastwiseError(f'{quoted(text)} holds several equations. Give each its own: test("a = 0", "b = 0").')
    match = re.match(rf"[-+\s]*(?:{NUMBER}\s*\*\s*)?([^-+=*/]*)", text[position:])
    word = match[1].strip() if match else ""
    if word and word not in terms and not re.fullmatch(NUMBER, word):
        return unknown("term", word, terms)
    return LeastwiseError(
        f"Cannot read the hypothesis {quoted(text)} from character {position + 1}. Write it like '2*a - b = 1'."
    )
