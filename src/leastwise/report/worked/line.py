"""The steps for a straight line, which need no matrices."""

from __future__ import annotations

import math
from collections.abc import Iterator

from leastwise.core.numbering import ONES, RESPONSE
from leastwise.errors import counted
from leastwise.model.parts import FitParts
from leastwise.render.document import Equation, Part
from leastwise.report.worked.sheet import Sheet

X = 1  # of [1 x y]


def is_a_line(parts: FitParts) -> bool:
    """Whether it is least squares with an intercept and one slope."""
    has_one_slope = parts.layout.width == 1 and not math.isnan(parts.estimate.coef[X])
    return parts.IS_LEAST_SQUARES and parts.has_intercept and has_one_slope


def means(sheet: Sheet) -> Iterator[Part]:
    parts = sheet.parts
    rows = counted(parts.counts.used, "row")
    weights = ", with weights w" if sheet.is_weighted else ""
    count = sheet.number(parts.estimate.moments.weight)
    yield "The means"
    yield f"Here x is {sheet.names[X]} and y is {parts.response}, over {rows}{weights}."
    for name, column in (("x", X), ("y", RESPONSE)):
        total = sheet.number(sheet.excerpt.products[ONES, column])
        mean = sheet.number(sheet.excerpt.mean[column])
        formula = f"{{sum({sheet.w}{name})}}/{{{sheet.total_weight}}}"
        yield Equation(f"mean({name}) = {formula} = {{{total}}}/{{{count}}} = {mean}")


def sums(sheet: Sheet) -> Iterator[Part]:
    first = sheet.excerpt.first
    centred = sheet.excerpt.centred
    dx = first["deviations"][:, X]
    dy = first["deviations"][:, RESPONSE]
    yield "How x and y vary together"
    yield sheet.by_row(
        {
            "x - mean": dx,
            "y - mean": dy,
            f"{sheet.w}product": first["weight"] * dx * dy,
            f"{sheet.w}(x - mean)^2": first["weight"] * dx * dx,
        }
    )
    yield Equation(f"Sxy = sum({sheet.w}(x - mean(x)) * (y - mean(y))) = {sheet.number(centred[X, RESPONSE])}")
    yield Equation(f"Sxx = sum({sheet.w}(x - mean(x))^2) = {sheet.number(centred[X, X])}")


def coefficients(sheet: Sheet) -> Iterator[Part]:
    number = sheet.number
    excerpt = sheet.excerpt
    b0, b1 = excerpt.coef
    sxy = number(excerpt.centred[X, RESPONSE])
    sxx = number(excerpt.centred[X, X])
    from_the_means = f"{number(excerpt.mean[RESPONSE])} - {sheet.operand(b1)} * {sheet.operand(excerpt.mean[X])}"
    sign = "-" if b1 < 0 else "+"
    yield "The slope and the intercept"
    yield Equation(f"b1 = {{Sxy}}/{{Sxx}} = {{{sxy}}}/{{{sxx}}} = {number(b1)}")
    yield "The line passes through the point of the two means:"
    yield Equation(f"b0 = mean(y) - b1 * mean(x) = {from_the_means} = {number(b0)}")
    yield Equation(f"fitted = {number(b0)} {sign} {number(abs(b1))} * x")


def correlation(sheet: Sheet) -> Iterator[Part]:
    number = sheet.number
    centred = sheet.excerpt.centred
    sxy = centred[X, RESPONSE]
    sxx = centred[X, X]
    tss = centred[RESPONSE, RESPONSE]
    r = sxy / math.sqrt(sxx) / math.sqrt(tss)
    yield "With one predictor, R-squared is also the square of the correlation between x and y:"
    numbers = f"{{{number(sxy)}}}/{{sqrt({number(sxx)} * {number(tss)})}}"
    yield Equation(f"Cor(X, Y) = {{Sxy}}/{{sqrt(Sxx * TSS)}} = {numbers} = {number(r)}")
    yield Equation(f"R^2 = Cor(X, Y)^2 = {sheet.operand(r)}^2 = {number(r * r)}")
