"""A small matrix inverted by its cofactors, as it is worked by hand."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from leastwise.core.jit import Floats
from leastwise.render.document import Equation, Part
from leastwise.report.worked.sheet import DIGITS, Sheet

Rationals = list[list[Fraction]]

_ORDINARY = 1e40  # entries within this factor of 1 have a determinant that a float can hold
_NOTHING = 1e-14  # a sum that is this share of its addends is zero

_MOST_DIGITS = 13  # that sums of rounded products can be trusted to
_TWO_BY_TWO = 2
_MOST_BY_COFACTORS = 3


@dataclass(frozen=True, kw_only=True)
class Inversion:
    """inverse = adjugate / determinant, and solution = inverse @ right.

    `digits_lost` is the most that cancel in the determinant or in an entry of the solution.
    """

    adjugate: Floats
    determinant: float
    inverse: Floats
    solution: Floats
    digits_lost: int


def inverted(system: Floats, right: Floats) -> Inversion | None:
    """For a symmetric (k, k) `system` of a few rows. None if it is singular, or its numbers are extreme."""
    sizes = np.abs(np.append(system, right))
    if not (sizes < _ORDINARY).all() or not (system.diagonal() > 1 / _ORDINARY).all():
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
    solution[np.abs(solution) <= _NOTHING * addends] = 0.0
    # Rounding the entries moves the inverse by its largest variance inflation.
    cancellations = [*(system.diagonal() * inverse.diagonal()), *(addends[solution != 0] / solution[solution != 0])]
    return Inversion(
        adjugate=adjugate,
        determinant=float(determinant),
        inverse=inverse,
        solution=solution,
        digits_lost=int(math.log10(max(1.0, *map(abs, cancellations)))),
    )


def _determinant(matrix: Rationals) -> Fraction:
    """Expanded along the first row."""
    if not matrix:
        return Fraction(1)
    return sum((entry * _cofactor(matrix, 0, j) for j, entry in enumerate(matrix[0])), Fraction(0))


def _cofactor(matrix: Rationals, i: int, j: int) -> Fraction:
    minor = _determinant([row[:j] + row[j + 1 :] for k, row in enumerate(matrix) if k != i])
    return -minor if (i + j) % 2 else minor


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
