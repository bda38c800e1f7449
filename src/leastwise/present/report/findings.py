"""A fit's main findings, in the few sentences that open a report."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import groupby, islice

from leastwise.design.structure import Structure
from leastwise.errors import listing
from leastwise.present import selection
from leastwise.present.description import LEVEL, Description
from leastwise.present.markup import number
from leastwise.present.words import Reader, explained
from leastwise.results.checks import Checks

_MOST_SLOPES = 5
_MOST_DIGITS = 15
_MOST_LEVELS = 3  # of one term that are read one by one


def findings(description: Description, checks: Checks) -> Iterator[str]:
    if not math.isnan(description.fit.r2):
        yield explained(description.parts)
    yield from description.typical_error()
    held_out = description.held_out_error()
    if held_out and not held_out.is_too_low and "autocorrelation" not in checks.flagged:
        size = number(math.sqrt(held_out.mse), 3)
        yield f"On rows that it was not fitted to, it is typically off by {size} ({held_out.method})."
    yield from description.conclusions()
    yield from _slopes(description)
    yield from _checks(checks)


def _slopes(description: Description) -> Iterator[str]:
    parts = description.parts
    structure = Structure(parts.layout)
    reader = Reader(parts, structure, parts.estimate.coef)
    bounds = _bounds(description)
    columns = selection.foremost(parts, structure, _MOST_SLOPES).tolist()
    for term, own in groupby(columns, key=lambda column: reader.term_of[column]):
        has_many = len(term.columns) > _MOST_LEVELS
        span = reader.span(term) if has_many else None
        if span:
            yield span
            continue
        for column in islice(own, 1 if has_many else None):
            sentence = reader.sentence(column)
            if column in bounds and reader.has_meaning(column):
                lower, upper = bounds[column]
                sentence += f" The 95% interval for {reader.names[column]} is {_range(lower, upper)}"
                sentence += ", which includes zero." if lower <= 0 <= upper else "."
            yield sentence
    if columns:
        yield from description.slope_caveats()
    # Whether one of several dummies, or a part of an interaction, could be zero depends on the baselines.
    unclear = [
        reader.names[column]
        for column, (lower, upper) in bounds.items()
        if lower <= 0 <= upper and column not in columns and _stands_alone(reader, column)
    ]
    if unclear:
        yield f"Among the other terms, the 95% interval includes zero for {listing(unclear)}."


def _range(lower: float, upper: float) -> str:
    """With as many digits as it takes to show the width."""
    cancelled = math.log10(max(abs(lower), abs(upper)) / (upper - lower)) if upper > lower else 0.0
    digits = min(max(3, math.ceil(cancelled) + 1), _MOST_DIGITS)
    return f"{number(lower, digits)} to {number(upper, digits)}"


def _bounds(description: Description) -> dict[int, tuple[float, float]]:
    """The 95% interval of each slope that has one, by column."""
    parts = description.parts
    table = description.intervals(LEVEL)
    if table is None or parts.is_perfect:
        return {}
    return {
        column: (lower, upper)
        for column, lower, upper in zip(parts.term_columns.tolist(), table["lower"], table["upper"], strict=True)
        if column != parts.constant_column and math.isfinite(lower)
    }


def _stands_alone(reader: Reader, column: int) -> bool:
    term = reader.term_of[column]
    return len(term.columns) == 1 and not reader.structure.relatives(term) and reader.has_meaning(column)


def _checks(checks: Checks) -> Iterator[str]:
    unsure = [finding.check for finding in checks if finding.verdict == "unsure"]
    made = [finding for finding in checks if finding.verdict != "skipped"]
    if checks.flagged:
        yield f"Before relying on this, see the checks on: {', '.join(checks.flagged)}."
    elif not made:
        yield "None of the checks of the model's assumptions could be made."
    elif not unsure:
        yield f"Checks of the model's assumptions found no problem that matters ({len(made)} of 6 could be made)."
    if unsure:
        yield f"There are too few rows to rule out: {', '.join(unsure)}."
