"""The further sums by level and by pair of levels that absorbed slopes need.

V = [1 t_1 ... t_P] holds the ones and then each factor's slope variables. They are summed as they stand, about zero, in
double-double. Centring them later therefore leaves some 20 digits of a year or a date.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, combinations, combinations_with_replacement, pairwise, product

import numpy as np

from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, Coordinates
from leastwise.core.dd import DD
from leastwise.core.fixed_effects.pairs import ROWS
from leastwise.core.fixed_effects.sums import ColumnValues, add_by_level, add_moved, products_by_level, zeros
from leastwise.core.grouping import Codes
from leastwise.core.jit import Floats
from leastwise.sources.columns import Numbers

_FEW_ROWS = 64  # of a level, whose low parts add up in float64 without rounding of note

Product = tuple[int, int]  # two columns of V, the earlier first


def variables_of(counts: Sequence[int]) -> list[list[int]]:
    """Each factor's columns of V, the ones first, given its count of slopes."""
    return [[ONES, *range(start, stop)] for start, stop in pairwise(accumulate(counts, initial=ONES + 1))]


def level_products(counts: Sequence[int]) -> list[Product]:
    """The products that are summed by level: those of two slope variables of one factor."""
    return [pair for own in variables_of(counts) for pair in combinations_with_replacement(own[1:], 2)]


def pair_products(counts: Sequence[int]) -> list[Product]:
    """The products that are summed by pair of levels: those of one factor's columns with another's, the ones first."""
    crossed = (product(one, two) for one, two in combinations(variables_of(counts), 2))
    return sorted({(min(pair), max(pair)) for pairs in crossed for pair in pairs})


@dataclass(frozen=True, eq=False)
class SlopeSums:
    """For each of the N levels, the (m, N) `sums` of w t z for each t, and the `squares`, of w t t' in the order of
    `level_products`. `counts` has each factor's number of slopes.

    Every level has the sums of every variable, since a singleton's are what its other levels must lose. Those levels
    keep their rounding, so then `former_squares` has the squares as they were.
    """

    counts: tuple[int, ...]
    sums: tuple[DD, ...]
    squares: DD
    former_squares: Floats | None = None

    @staticmethod
    def of(
        block: Block,
        coordinates: Coordinates,
        slopes: Sequence[Sequence[Numbers]],
        codes: Codes,
        rows: Floats,
        spans: Sequence[slice],
    ) -> SlopeSums:
        """Sum a block as `sums_by_level` does. `slopes` has each factor's variables, and `rows` counts each level's."""
        counts = tuple(map(len, slopes))
        numbers = [each for of_factor in slopes for each in of_factor]
        variables = weighted = [ColumnValues.of(t.hi, t.lo) for t in numbers]
        if block.weights is not None:
            weights = coordinates.scale_weights(block.picked(block.weights))
            weighted = [ColumnValues.of(wt.hi, wt.lo) for wt in (t.exact() * weights for t in numbers)]
        is_compensated = np.array([rows[span].max() <= _FEW_ROWS for span in spans])
        sums = tuple(products_by_level(block, coordinates, wt, codes, len(rows), is_compensated) for wt in weighted)
        products = level_products(counts)
        squares = zeros(len(products), len(rows))
        for k, (a, b) in enumerate(products):
            add_by_level(squares[k], codes, is_compensated, weighted[a - 1], variables[b - 1])
        return SlopeSums(counts, sums, squares)

    @staticmethod
    def total(coordinates: Coordinates, count: int, parts: Sequence[tuple[SlopeSums, Coordinates, Codes]]) -> SlopeSums:
        """Add up parts, each with its coordinates and its levels' numbers among the `count` new ones."""
        first = parts[0][0]
        sums = tuple(zeros(len(coordinates.origin), count) for _ in first.sums)
        squares = zeros(len(first.squares.hi), count)
        unmoved = Coordinates.identity(len(squares.hi))
        for part, old, numbers in parts:
            for total, of_part in zip(sums, part.sums, strict=True):
                add_moved(total, coordinates, of_part, old, numbers)
            new_weights, old_weights = (replace(unmoved, weight_scale=each.weight_scale) for each in (coordinates, old))
            add_moved(squares, new_weights, part.squares, old_weights, numbers)
        return SlopeSums(first.counts, sums, squares)

    def mapped(self, linear_map: Callable[[DD], DD]) -> SlopeSums:
        """The sums after a linear map of the columns z."""
        return replace(self, sums=tuple(map(linear_map, self.sums)))

    def stacked_under(self, sums: DD) -> DD:
        """The levels' plain `sums`, and then all of these, as one array."""
        return DD.vstack([sums, *self.sums, self.squares])

    def unstacked(self, stacked: DD) -> tuple[DD, SlopeSums]:
        """The inverse of `stacked_under`."""
        m = len(self.sums[0].hi)
        plain, *sums = (stacked[k * m : (k + 1) * m] for k in range(len(self.sums) + 1))
        return plain, SlopeSums(self.counts, tuple(sums), stacked[(len(sums) + 1) * m :])


def pair_amounts(counts: Sequence[int], variables: Sequence[DD], weights: Floats, rows: Floats | float) -> Floats:
    """The amounts of pairs that are one row each: w times each of the `pair_products`, and then the `rows`."""
    products = pair_products(counts)
    amounts = np.empty((2 * len(products) + 1, len(weights)))
    for k, pair in enumerate(products):
        amount = DD.of(weights)
        for variable in filter(None, pair):
            amount = amount * variables[variable - 1]
        amounts[2 * k : 2 * k + 2] = amount.hi, amount.lo
    amounts[ROWS] = rows
    return amounts
