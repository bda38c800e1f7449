"""A small matrix inverted by its cofactors, in rational arithmetic, for a worked solution to show."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from leastwise.core.jit import Floats

Rationals = list[list[Fraction]]

_ORDINARY = 1e40  # entries within this factor of 1 have a determinant that a float can hold
_NOTHING = 1e-14  # a sum that is this share of its addends is zero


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
