"""1 - h, what a row's leverage h leaves of its error, without the cancellation of that subtraction.

With q the whitened row, h = w q'q. Where h is near 1, the hat matrix being a projection gives 1 - h as a sum of
squares instead: h (1 - h) = sum over the other rows j of w_j w (q_j'q)^2. That takes one more pass.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.core.block import Block
from leastwise.core.jit import Bools, Floats
from leastwise.design.roles import Roles
from leastwise.estimators.estimate import Estimate
from leastwise.passes.dataset import CodedDataset, Piece

FULL_LEVERAGE = 1 - 1e-10  # beyond this a row sets its own fitted value, as far as rounding lets us tell
_HIGH_LEVERAGE = 1 - 1e-4  # beyond this, subtracting from 1 would leave under 12 digits
_OWN_OVERLAP = 0.5  # the square of such a row's overlap is nearly 1 with itself, and under 1e-4 with any other


def squared_lengths(rows: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", rows, rows)
    return squares


@dataclass(frozen=True)
class WhitenedRows:
    """A block as `rows`, (n, rank): sqrt(w) q for one copy of each row, whose squared length is its `leverage`."""

    rows: Floats
    root_weights: Floats
    copies: Floats
    leverage: Floats

    @staticmethod
    def of(estimate: Estimate, block: Block, *, weights_are_copies: bool) -> WhitenedRows:
        copies = block.picked_weights() if weights_are_copies else np.ones(block.n)
        root_weights = np.sqrt(estimate.weights(block) / copies)
        rows = estimate.whitened(block)
        if block.weights is not None or estimate.coordinates.weight_scale != 1:
            rows *= root_weights[:, None]
        leverage = squared_lengths(rows)
        return WhitenedRows(rows=rows, root_weights=root_weights, copies=copies, leverage=leverage)

    @property
    def is_full(self) -> Bools:
        return self.leverage > FULL_LEVERAGE

    @property
    def is_high(self) -> Bools:
        return (self.leverage > _HIGH_LEVERAGE) & ~self.is_full


@dataclass(frozen=True)
class HighLeverage:
    """The (k, rank) whitened `rows` whose leverage is near 1, and the exact `rest`, 1 - h, of each."""

    rows: Floats
    rest: Floats

    @staticmethod
    def measured(estimate: Estimate, data: CodedDataset, rows: Floats) -> HighLeverage:
        squares = data.reduce(partial(_squared_overlaps, estimate, data.roles, rows))
        assert squares is not None
        return HighLeverage(rows, squares / np.square(rows).sum(axis=1))


def rest_of(block: WhitenedRows, high: HighLeverage | None) -> Floats:
    """1 - h for each row of a block."""
    rest = 1 - block.leverage
    if high and block.is_high.any():
        overlaps = block.rows[block.is_high] @ high.rows.T
        rest[block.is_high] = high.rest[overlaps.argmax(axis=1)]  # such a row overlaps only itself
    return rest


def _squared_overlaps(estimate: Estimate, roles: Roles, high_rows: Floats, piece: Piece) -> Floats:
    block = WhitenedRows.of(estimate, piece.block, weights_are_copies=roles.weights_are_copies)
    squares = np.square(block.rows @ high_rows.T)
    squares[squares > _OWN_OVERLAP] = 0.0  # a row with itself
    return block.copies @ squares
