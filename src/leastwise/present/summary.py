"""A fit's main findings, in the few sentences that open a report."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import count, groupby, islice

from leastwise.design.structure import Structure
from leastwise.errors import listing
from leastwise.inference.checks import is_perfect
from leastwise.present import selection
from leastwise.present.words import Reader
from leastwise.results.checks import Checks
from leastwise.results.comparison import held_out_error
from leastwise.results.fit import Fit
from leastwise.results.markup import number, percent
from leastwise.results.ols import OLSFit
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit

_MOST_SLOPES = 5
_MOST_DIGITS = 15
_MOST_LEVELS = 3  # of one term that are read one by one


def summary(fit: Fit, checks: Checks) -> Iterator[str]:
    if not math.isnan(fit.r2):
        yield explained(fit)
    yield from _accuracy(fit, checks)
    yield from _slopes(fit)
    yield from _checks(checks)


def explained(fit: Fit) -> str:
    """What R-squared says."""
    centre = "its mean" if fit.constant_term else "zero"
    if fit.r2 < 0:
        return f"The model fits {fit.response} less well than {centre} alone would."
    return f"The model accounts for {percent(fit.r2)} of the variation of {fit.response} about {centre}."


def _accuracy(fit: Fit, checks: Checks) -> Iterator[str]:
    if (
        isinstance(fit, OLSFit)
        and fit.df_resid
        and not parts_of(fit).layout.spec.roles.weights
        and not is_perfect(parts_of(fit).estimate)
    ):
        yield f"A typical row is off by {number(fit.sigma, 3)} (the residual standard error)."
    held_out = held_out_error(fit)
    is_too_hopeful = "autocorrelation" in checks.flagged or (isinstance(fit, RidgeFit) and fit.rows_are_dependent)
    if held_out and not is_too_hopeful:
        error, method = held_out
        yield f"On rows that it was not fitted to, it is typically off by {number(math.sqrt(error), 3)} ({method})."
    if isinstance(fit, RidgeFit):
        yield fit.verdict


def _slopes(fit: Fit) -> Iterator[str]:
    structure = Structure(parts_of(fit).layout)
    reader = Reader(fit, structure, parts_of(fit).estimate.coef)
    bounds = _bounds(fit)
    columns = selection.foremost(fit, structure, _MOST_SLOPES).tolist()
    for term, own in groupby(columns, key=lambda column: reader.term_of[column]):
        has_many = len(term.columns) > _MOST_LEVELS
        if has_many and (span := reader.span(term)):
            yield span
            continue
        for column in islice(own, 1 if has_many else None):
            sentence = reader.sentence(column)
            if column in bounds and reader.has_meaning(column):
                lower, upper = bounds[column]
                sentence += f" The 95% interval for {reader.names[column]} is {_range(lower, upper)}"
                sentence += ", which includes zero." if lower <= 0 <= upper else "."
            yield sentence
    if isinstance(fit, RidgeFit) and fit.alpha and columns:
        yield "These slopes are biased by the penalty, which also decides how related terms share an effect."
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


def _bounds(fit: Fit) -> dict[int, tuple[float, float]]:
    """The 95% interval of each slope that has one, by column."""
    if not isinstance(fit, OLSFit) or is_perfect(parts_of(fit).estimate):
        return {}
    table = fit.confint()
    rows = zip(count(0 if fit.has_intercept else 1), fit.terms, table["lower"], table["upper"])
    return {
        column: (lower, upper)
        for column, name, lower, upper in rows
        if name != fit.constant_term and math.isfinite(lower)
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
