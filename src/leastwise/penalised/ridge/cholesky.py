"""Cholesky's factor with pivoting, in double-double: it reveals the rank of a Gram matrix. O(n^2 rank)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints

_CLEAR = 1e-6  # of a row's sum of squares: a smaller remainder is mostly cancellation


@dataclass(frozen=True, eq=False)
class Cholesky:
    """G = units' diag(squares) units. Row k of `units` is 1 at `pivots[k]` and 0 at the earlier pivots.

    `remainders` holds, for each row of G, the sum of squares that the pivot rows before it leave.
    """

    pivots: Ints
    units: DD
    squares: DD
    remainders: Floats

    def combinations(self, amounts: DD) -> DD:
        """x, (n, count), that is zero off the pivots and has units @ x = amounts."""
        x = DD.of(np.zeros((len(self.remainders), amounts.hi.shape[1])))
        for k in reversed(range(len(self.pivots))):
            x[self.pivots[k]] = amounts[k] - (self.units[k : k + 1] @ x)[0]
        return x

    def remainder_mix(self, rows: Ints) -> DD:
        """(rows, n): the combinations that leave these rows' remainders."""
        earlier = self.units[:, rows]
        own = self.pivots[:, None] == rows
        earlier.hi[own] = 0.0
        earlier.lo[own] = 0.0
        mix = -self.combinations(earlier).T
        mix.hi[np.arange(len(rows)), rows] = 1.0
        return mix.copy()

    def in_order(self, rows: Ints) -> Ints:
        """These rows as they were eliminated, those that are no pivot last."""
        turn = np.full(len(self.remainders), len(self.pivots))
        turn[self.pivots] = np.arange(len(self.pivots))
        return rows[np.argsort(turn[rows], kind="stable")]


def pivoted_cholesky(gram: DD, floors: Floats, priorities: Floats | float = 1.0) -> Cholesky:
    """Pivots on the remainder whose norm times its priority is largest, until every one is under its floor.

    Remainders that are mostly cancellation wait until no other is left, since every later one would inherit it.
    """
    n = len(floors)
    units = DD.of(np.zeros((n, n)))
    squares = DD.of(np.zeros(n))
    remainders = gram[np.diag_indices(n)]
    is_pivot = np.zeros(n, dtype=np.bool_)
    pivots = list[int]()
    while True:
        candidates = ~is_pivot & (remainders.hi > floors)
        if not candidates.any():
            break
        k = len(pivots)
        norms = np.sqrt(np.where(candidates, remainders.hi, 1.0))
        is_clear = candidates & (remainders.hi > _CLEAR * gram.hi.diagonal())
        if is_clear.any():
            candidates = is_clear
        pivot = int(np.where(candidates, norms * priorities, -1.0).argmax())
        products = gram[pivot] - ((units[:k, pivot] * squares[:k])[None] @ units[:k])[0]
        products.hi[is_pivot] = 0.0
        products.lo[is_pivot] = 0.0
        squares[k] = remainders[pivot]
        units[k] = products / squares[k]
        units[k, pivot] = DD.of(1.0)
        remainders = remainders - units[k] * products
        remainders[pivot] = squares[k]
        is_pivot[pivot] = True
        pivots.append(pivot)
    rank = len(pivots)
    return Cholesky(
        pivots=np.array(pivots, dtype=np.int64), units=units[:rank], squares=squares[:rank], remainders=remainders.hi
    )
