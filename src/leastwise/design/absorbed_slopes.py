"""Fitted absorbed slopes, as in firm[year], and their columns of D for a block's rows.

A level with p slopes has the columns [1 t_1 ... t_p] over its rows. They are made orthogonal within the level, so that
a factor's block of D'WD is diagonal, as it is for plain effects. The first stays the ones, so a level's effect is that
at its mean of t.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.core import dd
from leastwise.core.dd import DD
from leastwise.core.fixed_effects.sums import zeros
from leastwise.core.grouping import Codes
from leastwise.core.jit import Bools, Floats, kernel
from leastwise.core.simd import as_input
from leastwise.sources.columns import Numbers

_OFF_THE_SPAN = 1e-11  # of its terms: a row's remainder in a column that was aliased in training, if it is not rounding


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelSlopes:
    """The p slopes of each of a factor's L levels. Slope a of level l has the number a L + l.

    A slope's column is basis[:, a L + l] . [1 t_1 ... t_p], with `basis` (p + 1, p L). `weights` has its weighted sum
    of squares, or 0 if it is aliased, as when t is constant in the level. `values`, (m, p L), is as in `FixedEffects`.
    """

    basis: DD
    weights: Floats
    values: DD

    @property
    def count(self) -> int:
        """p, the number of slopes of each level."""
        return len(self.basis.hi) - 1

    def columns(self, levels: Codes, variables: Sequence[Numbers]) -> list[SlopeColumn]:
        """The column of each slope, for rows with these `levels`, counted from 0, and these values of t."""
        size = len(self.weights) // self.count
        columns = []
        for a in range(self.count):
            numbers = levels + np.int32(a * size)
            values = DD(self.basis.hi[0].take(numbers), self.basis.lo[0].take(numbers))
            sizes = np.abs(values.hi)
            for b, t in enumerate(variables[: a + 1], 1):
                terms = (self.basis.hi[b], self.basis.lo[b], as_input(t.hi), as_input(t.lo))
                _add_term(values.hi, values.lo, sizes, numbers, *terms)
            is_unknown = np.empty(len(levels), np.bool_)
            _clear_aliased(values.hi, values.lo, is_unknown, sizes, numbers, self.weights)
            columns.append(SlopeColumn(self, numbers, values, is_unknown))
        return columns

    def as_written(self, coefficients: DD) -> DD:
        """The (p + 1, L) coefficients of [1 t_1 ... t_p] that equal these (p L,) ones of the orthogonal columns."""
        terms = self.basis * coefficients
        size = len(self.weights) // self.count
        total = zeros(self.count + 1, size)
        for start in range(0, len(self.weights), size):
            total = total + terms[:, start : start + size]
        return total


@dataclass(frozen=True, slots=True)
class SlopeColumn:
    """One entry of D for each row: its `values`, and the `numbers` of their columns among the `slopes`.

    A row `is_unknown` if its level's slope was aliased in training, and would matter to it.
    """

    slopes: LevelSlopes
    numbers: Codes
    values: DD
    is_unknown: Bools

    def subtract_from(self, hi: Floats, lo: Floats | None, column: int) -> None:
        """Subtract this slope's part of a `column` of [1 X y], in place. Without `lo` it is in float64."""
        slopes = self.slopes.values[column]
        if lo is None:
            _subtract(hi, self.numbers, self.values.hi, slopes.hi)
        else:
            _subtract_exactly(hi, lo, self.numbers, self.values.hi, self.values.lo, slopes.hi, slopes.lo)

    def part_of(self, column: int) -> DD:
        """This slope's part of a `column` of [1 X y], for each row."""
        return self.slopes.values[column][self.numbers] * self.values

    def unit_leverages(self) -> Floats:
        """What it adds to the leverage of each row, for each unit of that row's weight."""
        weights = self.slopes.weights[self.numbers]
        return np.square(self.values.hi) / np.where(weights > 0, weights, 1.0)


@kernel
def _add_term(
    hi: Floats, lo: Floats, sizes: Floats, numbers: Codes, basis_hi: Floats, basis_lo: Floats, t: Floats, t_lo: Floats
) -> None:
    for i in range(len(numbers)):
        k = np.uint32(numbers[i])
        term_hi, term_lo = dd.multiply(basis_hi[k], basis_lo[k], t[i], t_lo[i] if len(t_lo) else 0.0)
        hi[i], lo[i] = dd.add(hi[i], lo[i], term_hi, term_lo)
        sizes[i] += abs(term_hi)


@kernel
def _clear_aliased(hi: Floats, lo: Floats, is_unknown: Bools, sizes: Floats, numbers: Codes, weights: Floats) -> None:
    for i in range(len(numbers)):
        is_unknown[i] = False
        if weights[np.uint32(numbers[i])] == 0:
            is_unknown[i] = abs(hi[i]) > _OFF_THE_SPAN * (1 + sizes[i])
            hi[i] = 0.0
            lo[i] = 0.0


@kernel
def _subtract(left: Floats, numbers: Codes, values: Floats, slopes: Floats) -> None:
    for i in range(len(numbers)):
        left[i] -= slopes[np.uint32(numbers[i])] * values[i]


@kernel
def _subtract_exactly(
    hi: Floats, lo: Floats, numbers: Codes, values: Floats, values_lo: Floats, slopes: Floats, slopes_lo: Floats
) -> None:
    for i in range(len(numbers)):
        k = np.uint32(numbers[i])
        part_hi, part_lo = dd.multiply(slopes[k], slopes_lo[k], values[i], values_lo[i])
        hi[i], lo[i] = dd.add(hi[i], lo[i], -part_hi, -part_lo)
