"""The steps of a worked solution that several methods share. Each yields its heading, and then its parts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE
from leastwise.core.jit import Floats
from leastwise.errors import counted
from leastwise.model.excerpt import zap_small
from leastwise.model.influence import Columns
from leastwise.model.parts import FitParts
from leastwise.render.document import Bullets, Equation, Part
from leastwise.report.coefficient_meaning import Interpreter, r2_sentence
from leastwise.report.worked.sheet import DIGITS, Sheet

X = 1  # of [1 x y]

Rationals = list[list[Fraction]]

_SAFE_MAGNITUDE = 1e40  # entries within this factor of 1 have a determinant that a float can hold
_ZERO_SHARE = 1e-14  # a sum that is this share of its addends is zero

_MOST_DIGITS = 13  # that sums of rounded products can be trusted to
_TWO_BY_TWO = 2
_MOST_BY_COFACTORS = 3

_MOST_ADDENDS = 7  # in a sum that is written out
_NO_DF = 1e-9


def is_simple_regression(parts: FitParts) -> bool:
    """Whether the fit is least squares with an intercept and one slope."""
    has_one_slope = parts.layout.width == 1 and not math.isnan(parts.estimate.coef[X])
    return parts.IS_LEAST_SQUARES and parts.has_intercept and has_one_slope


def means(sheet: Sheet) -> Iterator[Part]:
    """Show the means of x and y, in a simple regression."""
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
    """Show the centred sums Sxy and Sxx, in a simple regression."""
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
    """Show b1 = Sxy / Sxx and b0 = mean(y) - b1 mean(x), in a simple regression."""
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
    """Show that R-squared is the squared correlation, in a simple regression. It has no heading."""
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


@dataclass(frozen=True, kw_only=True)
class Inversion:
    """A system solved by its inverse: inverse = adjugate / determinant, and solution = inverse @ right.

    `digits_lost` is the most that cancel in the determinant or in an entry of the solution.
    """

    adjugate: Floats
    determinant: float
    inverse: Floats
    solution: Floats
    digits_lost: int


def invert(system: Floats, right: Floats) -> Inversion | None:
    """Invert a small symmetric (k, k) `system` by cofactors in exact rationals, and solve it for `right`.

    None if its determinant is not positive, or its numbers are extreme.
    """
    sizes = np.abs(np.append(system, right))
    if not (sizes < _SAFE_MAGNITUDE).all() or not (system.diagonal() > 1 / _SAFE_MAGNITUDE).all():
        return None
    exact = [[Fraction(value) for value in row] for row in system.tolist()]
    determinant = _determinant(exact)
    if determinant <= 0:
        return None
    cofactors = [[_cofactor(exact, i, j) for j in range(len(exact))] for i in range(len(exact))]
    adjugate = np.array(cofactors, dtype=np.float64)
    inverse = adjugate / float(determinant)
    solution = inverse @ right
    addends = np.abs(inverse) @ np.abs(right)
    solution[np.abs(solution) <= _ZERO_SHARE * addends] = 0.0
    # Rounding errors in the entries grow in the inverse by about the largest variance inflation factor.
    cancellations = [*(system.diagonal() * inverse.diagonal()), *(addends[solution != 0] / solution[solution != 0])]
    return Inversion(
        adjugate=adjugate,
        determinant=float(determinant),
        inverse=inverse,
        solution=solution,
        digits_lost=int(math.log10(max(1.0, *map(abs, cancellations)))),
    )


def _determinant(matrix: Rationals) -> Fraction:
    """The determinant, by Laplace expansion along the first row."""
    if not matrix:
        return Fraction(1)
    return sum((entry * _cofactor(matrix, 0, j) for j, entry in enumerate(matrix[0])), Fraction(0))


def _cofactor(matrix: Rationals, i: int, j: int) -> Fraction:
    minor = _determinant([row[:j] + row[j + 1 :] for k, row in enumerate(matrix) if k != i])
    return -minor if (i + j) % 2 else minor


def solve_by_inverse(sheet: Sheet, symbol: str, system: Floats, right: Floats) -> Iterator[Part]:
    """Show how `system` @ b = `right` is solved by the inverse, or why it is not. `symbol` names the system."""
    inversion = invert(system, right)
    if inversion is None or DIGITS + inversion.digits_lost > _MOST_DIGITS:
        yield (
            "Inverting this matrix by hand would cancel more digits than are shown, since its columns are nearly "
            "dependent or far from zero. So the equations are solved by elimination, in longer arithmetic:"
        )
        return
    sheet = sheet.with_digits(DIGITS + inversion.digits_lost)
    if len(system) == 1:
        yield "With one column, the matrix is one number, and its inverse is 1 over that number:"
    elif len(system) <= _MOST_BY_COFACTORS:
        yield from _by_cofactors(sheet, system, inversion)
    else:
        yield (
            "To invert the matrix by hand, write the identity matrix beside it. Add multiples of rows to other rows, "
            "and scale them, until the left half is the identity. The right half is then the inverse:"
        )
    yield sheet.square(f"({symbol})^-1", inversion.inverse)
    yield "Multiply both sides by that inverse:"
    yield Equation(f"b = ({symbol})^-1 X'{sheet.W}y")
    if len(system) <= _MOST_BY_COFACTORS:
        for number, row, value in zip(sheet.columns, inversion.inverse, inversion.solution, strict=True):
            yield Equation(f"b{number} = {sheet.sum_of_products(row, right)} = {sheet.number(value)}")


def _by_cofactors(sheet: Sheet, system: Floats, inversion: Inversion) -> Iterator[Part]:
    yield "The inverse is the adjugate matrix divided by the determinant."
    if len(system) == _TWO_BY_TWO:
        yield "For the adjugate of a 2 x 2 matrix, swap the two diagonal entries, and change the sign of the others:"
    else:
        yield (
            "For each entry of the adjugate, strike out that entry's row and column, and take the determinant of the "
            "2 x 2 matrix that is left. Change the sign where the row and column numbers add up to an odd number. "
            "This matrix is symmetric, so the result needs no transposing:"
        )
    yield sheet.square("adjugate", inversion.adjugate)
    yield "For the determinant, multiply the first row of the matrix by the first row of its adjugate, and add up:"
    written = sheet.sum_of_products(system[0], inversion.adjugate[0])
    yield Equation(f"det = {written} = {sheet.number(inversion.determinant)}")


def matrices(sheet: Sheet) -> Iterator[Part]:
    """Show the first rows of X and y."""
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
    """Show the cross-products X'WX and X'Wy."""
    products = sheet.excerpt.products
    yield "The cross-products"
    yield "Each entry multiplies two columns row by row, and adds up."
    yield sheet.square(f"X'{sheet.W}X", products[PREDICTORS, PREDICTORS])
    yield sheet.vector(f"X'{sheet.W}y", products[PREDICTORS, RESPONSE])


def solution(sheet: Sheet) -> Iterator[Part]:
    """Show the solution of the normal equations of least squares."""
    return solve_system(sheet, "sum of squares", f"X'{sheet.W}X", sheet.excerpt.products[PREDICTORS, PREDICTORS])


def solve_system(sheet: Sheet, objective: str, symbol: str, system: Floats) -> Iterator[Part]:
    """Show the solution of `system` @ b = X'Wy, where `symbol` names the system and b minimises the `objective`."""
    coef = sheet.excerpt.coef[sheet.columns]
    yield "Solve for the coefficients"
    yield f"The {objective} is least where its slope is zero in every direction:"
    yield Equation(f"({symbol}) b = X'{sheet.W}y")
    if sheet.is_elided or not len(coef):
        yield sheet.vector("b", coef)
        return
    yield from solve_by_inverse(sheet, symbol, system, sheet.excerpt.products[PREDICTORS, RESPONSE])
    yield sheet.vector("b", coef)
    last = len(coef) - 1
    written = sheet.sum_of_products(system[last], coef)
    yield "As a check, put b into the last of the equations:"
    yield Equation(f"{written} = {sheet.number(sheet.excerpt.products[last, RESPONSE])}")


def residuals(sheet: Sheet) -> Iterator[Part]:
    """Show the first rows' fitted values and residuals, the RSS, and the largest residual of each sign."""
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
    counter, numbers = sheet.row_labels(row)
    return (
        f"A large {sign} residual means that {sheet.parts.response} was {direction} than the model expects, "
        "through chance or something that it leaves out. "
        f"The largest is {sheet.number(row['residual'][0])}, at {counter} {numbers[0]}."
    )


def r_squared(sheet: Sheet) -> Iterator[Part]:
    """Show the TSS, R-squared and, where it is defined, adjusted R-squared."""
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
    r2 = float(zap_small(parts.r2, 1.0))
    yield Equation(f"R^2 = 1 - {{RSS}}/{{TSS}} = 1 - {{{rss}}}/{{{tss}}} = {number(r2)}")
    yield r2_sentence(parts)
    if is_simple_regression(parts):
        yield from correlation(sheet)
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
    """Interpret each listed coefficient in a sentence."""
    interpreter = Interpreter(sheet.parts, sheet.structure, sheet.excerpt.coef)
    sentences = [interpreter.sentence(column) for column in sheet.listed]
    unread = len(sheet.parts.terms) - len(sheet.listed)
    if unread:
        sentences.append(f"{counted(unread, 'more coefficient')} left unread.")
    yield "What the coefficients mean"
    yield Bullets(tuple(sentences))
    yield "These are associations in the data; by themselves they do not show cause."
