"""The inverse of a small symmetric matrix, as it is worked by hand."""

from __future__ import annotations

from collections.abc import Iterator

from leastwise.core.jit import Floats
from leastwise.render.document import Equation, Part
from leastwise.report.worked.inversion import Inversion, inverted
from leastwise.report.worked.sheet import DIGITS, Sheet

_MOST_DIGITS = 13  # that sums of rounded products can be trusted to
_TWO_BY_TWO = 2
_MOST_BY_COFACTORS = 3


def by_the_inverse(sheet: Sheet, symbol: str, system: Floats, right: Floats) -> Iterator[Part]:
    """From `system` @ b = `right`, where `symbol` names the system, to the equation that gives b."""
    inversion = inverted(system, right)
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
