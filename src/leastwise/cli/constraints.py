"""The text of --bounds, --penalty-weights and --standardize-numbers, as the library's keywords."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from leastwise.errors import LeastwiseError, quoted


def with_constraints_parsed(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, with those three in the library's form."""
    keywords = dict(options)
    if keywords.pop("standardize_numbers", False):
        if not keywords["standardize"]:
            raise LeastwiseError("--standardize-numbers contradicts --no-standardize. Give only one.")
        keywords["standardize"] = "numbers"
    if "penalty_weights" in keywords:
        form = "TERM=WEIGHT, as in area=0.5"
        keywords["penalty_weights"] = _by_term("--penalty-weights", keywords["penalty_weights"], float, form)
    if "bounds" in keywords:
        form = "TERM=LOW:HIGH, as in area=0: or age=-1:1; or one LOW:HIGH alone, for every slope"
        texts = keywords["bounds"]
        is_for_all = len(texts) == 1 and "=" not in texts[0]
        by_term = _by_term("--bounds", texts, _pair, form, needs_term=not is_for_all)
        keywords["bounds"] = by_term[""] if is_for_all else by_term
    return keywords


def _by_term(
    flag: str, texts: list[str], parse: Callable[[str], Any], form: str, *, needs_term: bool = True
) -> dict[str, Any]:
    """The value after each text's last =, by the term before it."""
    values = {}
    for text in texts:
        term, _, value = map(str.strip, text.rpartition("="))
        if term in values:
            raise LeastwiseError(f"{flag} names {quoted(term)} twice. Give it once.")
        wrong = LeastwiseError(f"{flag} is {quoted(text)}. Give {form}.")
        if needs_term and not term:
            raise wrong
        try:
            values[term] = parse(value)
        except ValueError:
            raise wrong from None
    return values


def _pair(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end.strip() else None for end in text.split(":"))
    return low, high
