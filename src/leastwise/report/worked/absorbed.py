"""The steps that absorbed effects add."""

from __future__ import annotations

from collections.abc import Iterator

from leastwise.core.numbering import RESPONSE
from leastwise.errors import counted
from leastwise.least_squares.statistics import OLSParts
from leastwise.model import notes
from leastwise.render.document import Equation, Part
from leastwise.report.worked.sheet import Sheet


def taking_out(sheet: Sheet) -> Iterator[Part]:
    parts = sheet.parts
    factors = notes.in_words(parts.layout)
    if len(parts.layout.spec.absorbed) == 1:
        mean = "weighted mean" if sheet.is_weighted else "mean"
        method = f"Take from each value the {mean} of its column over the rows with the same {factors}."
    else:
        method = f"Regress each column on a dummy for every level of {factors}, and keep the residuals."
    count = counted(parts.estimate.absorbed_rank, "coefficient")
    yield "Take out the effects"
    yield (
        f"{method} Least squares on what is left gives the same slopes and residuals as a fit with all the dummies "
        f"(the Frisch-Waugh-Lovell theorem). The effects count as {count}, the intercept among them."
    )
    first = sheet.excerpt.first
    shown = {"y": RESPONSE}
    if len(sheet.columns):
        shown = {"x": 0, "y": RESPONSE}
        yield f"Here x is {sheet.names[sheet.columns[0]]} and y is {parts.response}."
    columns = {}
    for name, position in shown.items():
        columns[name] = first["as_read"][:, position]
        columns[f"{name} left"] = first["values"][:, position]
    yield sheet.by_row(columns)
    yield "Until the step on how much is explained, X and y stand for what is left."


def r_squared_within(sheet: Sheet, *, parts: OLSParts) -> Iterator[Part]:
    yield "R-squared within the effects"
    if not parts.within_tss:
        yield "The effects leave nothing of y for the terms to account for."
        return
    total = sheet.number(parts.estimate.unscaled(parts.within_tss))
    yield "This is the share of what the effects leave of y that the terms account for."
    yield Equation(
        f"1 - {{RSS}}/{{sum({sheet.w}y^2)}} = 1 - {{{sheet.number(sheet.excerpt.rss)}}}/{{{total}}} "
        f"= {sheet.number(parts.r2_within)}"
    )
