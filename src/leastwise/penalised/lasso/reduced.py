"""Take the free columns out of a Gram, which leaves the problem that the solver takes."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.ldl import NormalEquations
from leastwise.penalised.lasso.elastic_net import Quadratic, Rates
from leastwise.penalised.problem import FreeBasis

_CANCELLING = 1e-2  # of a sum of squares: where the free columns leave less, they are taken out in double-double


@dataclass(frozen=True, eq=False, kw_only=True)
class ReducedGram:
    """The unknowns v of the `quadratic` are those `penalised` columns of which the `free` ones leave anything.

    `lengths` and `y_length` are those of what is left. `base` holds the slopes of [1 X] where v is 0, and
    `through_free`, (unknowns, free), the regression of each unknown's column on the free ones.
    """

    quadratic: Quadratic
    penalised: Ints
    free: Ints
    lengths: Floats
    y_length: float
    base: Floats
    through_free: Floats

    def slopes(self, values: Floats) -> Floats:
        """The scaled slopes of [1 X], (alphas, m - 1), from v as (alphas, unknowns)."""
        own = values * (self.y_length / self.lengths)
        slopes = np.tile(self.base, (len(values), 1))
        slopes[:, self.penalised] = own
        slopes[:, self.free] -= own @ self.through_free
        return slopes


def reduced(problem: NormalEquations, rates: Rates) -> ReducedGram:
    """`rates` are over [1 X], and 0 for a free column. O(m^2) for each of those."""
    is_penalised = rates.full_l1 > 0
    basis = FreeBasis.of(problem, np.flatnonzero(~is_penalised))
    free = basis.columns
    combinations = basis.combinations
    lower = problem.products
    on_free = combinations @ _rows_in_full(lower, free)
    multiples = on_free / on_free[np.arange(len(free)), free][:, None]
    remainders = _remainders(lower, on_free, multiples, np.append(is_penalised, values=True))

    squares = remainders.diagonal()
    has_remainder = squares > np.square(2 * problem.error + problem.rounding)
    penalised = np.flatnonzero(is_penalised & has_remainder[PREDICTORS])
    lengths = np.sqrt(squares[penalised])
    products = remainders.take(penalised, axis=0).take(penalised, axis=1)
    products /= lengths
    products /= lengths[:, None]
    y_length = 1.0
    target = np.zeros(len(penalised))
    if has_remainder[RESPONSE]:
        y_length = math.sqrt(squares[RESPONSE])
        target = remainders[RESPONSE, penalised] / lengths / y_length

    root_weight = math.sqrt(lower.hi[ONES, ONES])
    own_rates = rates.take(penalised).at_unit_length(root_weight / lengths, root_weight / y_length)
    through_free = multiples.hi.T @ combinations.hi
    base = np.zeros(len(is_penalised))
    base[free] = through_free[RESPONSE]
    return ReducedGram(
        quadratic=Quadratic(products=products, target=target, rates=own_rates),
        penalised=penalised,
        free=free,
        lengths=lengths,
        y_length=y_length,
        base=base,
        through_free=through_free[penalised],
    )


def _rows_in_full(lower: DD, rows: Ints) -> DD:
    columns = np.arange(len(lower.hi))
    return lower[np.maximum(rows[:, None], columns), np.minimum(rows[:, None], columns)]


def _remainders(lower: DD, on_free: DD, multiples: DD, is_wanted: Bools) -> Floats:
    """G - on_free' multiples, (m, m): the products of what the free columns leave."""
    remainders: Floats = lower.hi + lower.hi.T
    np.fill_diagonal(remainders, lower.hi.diagonal())
    remainders -= on_free.hi.T @ multiples.hi
    if (remainders.diagonal() < _CANCELLING * lower.hi.diagonal())[is_wanted].any():
        return (lower.symmetrised() - on_free.T @ multiples).hi
    return remainders
