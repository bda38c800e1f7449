"""The steps that more than one method takes."""

from __future__ import annotations

import math
from collections.abc import Iterator

from leastwise.core.jit import Floats
from leastwise.core.numbering import ONES, PREDICTORS, RESPONSE
from leastwise.errors import counted
from leastwise.model.excerpt import cleaned
from leastwise.model.influence import Columns
from leastwise.render.document import Bullets, Equation, Part
from leastwise.report.words import Reader, explained
from leastwise.report.worked import line
from leastwise.report.worked.inverse import by_the_inverse
from leastwise.report.worked.sheet import Sheet

_MOST_ADDENDS = 7  # in a sum that is written out
_NO_DF = 1e-9


def matrices(sheet: Sheet) -> Iterator[Part]:
    values = sheet.excerpt.first["values"]
    used = sheet.parts.counts.used
    more_rows = used > len(values)
    columns = ["ones, for the intercept" if k == ONES else sheet.names[k] for k in sheet.columns]
    if sheet.is_elided:
        columns.append("and more")
    weights = " W has the weights on its diagonal." if sheet.is_weighted else ""
    yield "The data as matrices"
    yield (
        f"X has a row for each of the {used:,} cases. Its columns are: {', '.join(columns)}. "
        f"y is {sheet.parts.response}.{weights}"
    )
    yield sheet.matrix("X", values[:, PREDICTORS], more_rows=more_rows, more_columns=sheet.is_elided)
    yield sheet.matrix("y", values[:, [RESPONSE]], more_rows=more_rows, more_columns=False)


def normal_equations(sheet: Sheet) -> Iterator[Part]:
    products = sheet.excerpt.products
    yield "The cross-products"
    yield "Each entry multiplies two columns row by row, and adds up."
    yield sheet.square(f"X'{sheet.W}X", products[PREDICTORS, PREDICTORS])
    yield sheet.vector(f"X'{sheet.W}y", products[PREDICTORS, RESPONSE])


def solution(sheet: Sheet) -> Iterator[Part]:
    return solved(sheet, "sum of squares", f"X'{sheet.W}X", sheet.excerpt.products[PREDICTORS, PREDICTORS])


def solved(sheet: Sheet, objective: str, symbol: str, system: Floats) -> Iterator[Part]:
    """system @ b = X'Wy, where `symbol` names the system, and b minimises the `objective`."""
    coef = sheet.excerpt.coef[sheet.columns]
    yield "Solve for the coefficients"
    yield f"The {objective} is least where its slope is zero in every direction:"
    yield Equation(f"({symbol}) b = X'{sheet.W}y")
    if sheet.is_elided or not len(coef):
        yield sheet.vector("b", coef)
        return
    yield from by_the_inverse(sheet, symbol, system, sheet.excerpt.products[PREDICTORS, RESPONSE])
    yield sheet.vector("b", coef)
    last = len(coef) - 1
    written = sheet.sum_of_products(system[last], coef)
    yield "As a check, put b into the last of the equations:"
    yield Equation(f"{written} = {sheet.number(sheet.excerpt.products[last, RESPONSE])}")


def residuals(sheet: Sheet) -> Iterator[Part]:
    first = sheet.excerpt.first
    squares = first["weight"] * first["residual"] ** 2
    written = ""
    if len(squares) == sheet.parts.counts.used <= _MOST_ADDENDS:
        written = " + ".join(map(sheet.number, squares)) + " = "
    yield "Fitted values and residuals"
    yield "A residual is what was observed less what the model gives: e = y - fitted."
    y = first["values"][:, RESPONSE]
    yield sheet.by_row({"y": y, "fitted": first["fitted"], "e": first["residual"], f"{sheet.w}e^2": squares})
    yield Equation(f"RSS = sum({sheet.w}e^2) = {written}{sheet.number(sheet.excerpt.rss)}")
    if not sheet.parts.is_perfect:
        yield Bullets(tuple(_extremes(sheet)))


def _extremes(sheet: Sheet) -> Iterator[str]:
    excerpt = sheet.excerpt
    if excerpt.highest["residual"][0] > 0:
        yield _extreme(sheet, excerpt.highest, "positive", "higher")
    if excerpt.lowest["residual"][0] < 0:
        yield _extreme(sheet, excerpt.lowest, "negative", "lower")


def _extreme(sheet: Sheet, row: Columns, sign: str, direction: str) -> str:
    counter, numbers = sheet.where(row)
    return (
        f"A large {sign} residual means that {sheet.parts.response} was {direction} than the model expects, "
        "through chance or something that it leaves out. "
        f"The largest is {sheet.number(row['residual'][0])}, at {counter} {numbers[0]}."
    )


def r_squared(sheet: Sheet) -> Iterator[Part]:
    parts = sheet.parts
    number = sheet.number
    rss = number(sheet.excerpt.rss)
    tss = number(parts.tss)
    variation = "(y - mean(y))" if parts.is_centred else "y"
    yield "How much is explained"
    yield Equation(f"TSS = sum({sheet.w}{variation}^2) = {tss}")
    if math.isnan(parts.r2):
        yield "y does not vary, so there is nothing to explain."
        return
    r2 = float(cleaned(parts.r2, 1.0))
    yield Equation(f"R^2 = 1 - {{RSS}}/{{TSS}} = 1 - {{{rss}}}/{{{tss}}} = {number(r2)}")
    yield explained(parts)
    if line.is_a_line(parts):
        yield from line.correlation(sheet)
    df_resid = parts.estimate.df_resid
    if df_resid <= _NO_DF or parts.estimate.is_iterated:
        return
    if parts.IS_LEAST_SQUARES:
        yield "A new term can only raise R-squared, so the adjusted one charges for each."
    else:
        yield (
            "The adjusted R-squared charges for each effective degree of freedom. "
            f"This fit spends {number(parts.estimate.rank)}, counting any intercept."
        )
    fraction = f"{{{rss} / {number(df_resid)}}}/{{{tss} / {parts.df_total}}}"
    yield Equation(f"adjusted R^2 = 1 - {fraction} = {number(parts.adjusted(r2))}")


def meaning(sheet: Sheet) -> Iterator[Part]:
    reader = Reader(sheet.parts, sheet.structure, sheet.excerpt.coef)
    sentences = [reader.sentence(column) for column in sheet.listed]
    unread = len(sheet.parts.terms) - len(sheet.listed)
    if unread:
        sentences.append(f"{counted(unread, 'more coefficient')} left unread.")
    yield "What the coefficients mean"
    yield Bullets(tuple(sentences))
    yield "These are associations in the data; by themselves they do not show cause."
