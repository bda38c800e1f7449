"""A row's leverage h, and 1 - h, what that leaves of its error, without the cancellation of the subtraction.

With q the whitened row, h = w q'q. Where h is near 1, the hat matrix being a projection gives 1 - h as a sum of
squares instead: h (1 - h) = sum over the other rows j of w_j w (q_j'q)^2. That takes one more pass.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.estimation.estimate import Estimate
from leastwise.passes.dataset import CodedDataset, Piece

FULL_LEVERAGE = 1 - 1e-10  # beyond this a row sets its own fitted value, as far as rounding lets us tell
HIGH_LEVERAGE = 1 - 1e-4  # beyond this, subtracting from 1 would leave under 12 digits
_OWN_OVERLAP = 0.5  # the square of such a row's overlap is nearly 1 with itself, and under 1e-4 with any other
_CELLS_AT_A_TIME = 2**20  # rows x rows of high leverage


def squared_lengths(rows: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", rows, rows)
    return squares


@dataclass(frozen=True)
class RowWeights:
    """The scaled weight of `one_copy` of each row, and the number of its `copies`. None stands for all ones."""

    one_copy: Floats | None
    copies: Floats | None

    @staticmethod
    def of(estimate: Estimate, block: Block, *, weights_are_copies: bool) -> RowWeights:
        if block.weights is None and estimate.coordinates.weight_scale == 1:
            return RowWeights(None, None)
        if not weights_are_copies:
            return RowWeights(estimate.weights(block), None)
        copies = block.picked_weights()
        return RowWeights(estimate.weights(block) / copies, copies)

    def take(self, rows: Ints) -> RowWeights:
        return RowWeights(*(None if values is None else values[rows] for values in (self.one_copy, self.copies)))

    def times(self, values: Floats) -> Floats:
        return values if self.one_copy is None else values * self.one_copy

    def root_times(self, values: Floats) -> Floats:
        return values if self.one_copy is None else values * np.sqrt(self.one_copy)

    def root_copies_times(self, values: Floats) -> Floats:
        return values if self.copies is None else values * np.sqrt(self.copies)


@dataclass(frozen=True)
class Leverage:
    """The `values` of h for one copy of each row, and the positions of the rows where it is `full`, or else `high`."""

    estimate: Estimate
    block: Block
    weights: RowWeights
    values: Floats
    full: Ints
    high: Ints

    @staticmethod
    def of(estimate: Estimate, block: Block, weights: RowWeights, lengths: Floats) -> Leverage:
        """From each row's q'q."""
        values = weights.times(lengths)
        near_one = np.flatnonzero(values > HIGH_LEVERAGE)
        is_full = values[near_one] > FULL_LEVERAGE
        high = near_one[:0] if block.taken_out else near_one[~is_full]  # q alone does not give the overlaps there
        return Leverage(
            estimate=estimate, block=block, weights=weights, values=values, full=near_one[is_full], high=high
        )

    def whitened(self, rows: Ints) -> Floats:
        """sqrt(w) q for these few rows, (rows, rank)."""
        if not len(rows):
            return np.empty((0, len(self.estimate.whitener.hi)))
        return self.weights.take(rows).root_times(self.estimate.whitened(self.block.only(rows)).T).T

    def rest(self, high: HighLeverage | None) -> Floats:
        """1 - h."""
        rest = 1 - self.values
        if high and len(self.high):
            overlaps = self.whitened(self.high) @ high.rows.T
            rest[self.high] = high.rest[overlaps.argmax(axis=1)]  # such a row overlaps only itself
        return rest


@dataclass(frozen=True)
class HighLeverage:
    """The (k, rank) whitened `rows` whose leverage is near 1, and the exact `rest`, 1 - h, of each."""

    rows: Floats
    rest: Floats

    @staticmethod
    def measured(estimate: Estimate, data: CodedDataset, rows: Floats) -> HighLeverage:
        mix = DD.of(rows) @ estimate.whitener
        squares = data.reduce(partial(_squared_overlaps, estimate, mix, are_copies=data.roles.weights_are_copies))
        assert squares is not None
        return HighLeverage(rows, squares / np.square(rows).sum(axis=1))


def _squared_overlaps(estimate: Estimate, mix: DD, piece: Piece, *, are_copies: bool) -> Floats:
    total = np.zeros(len(mix.hi))
    for _, run in piece.block.runs(max(_CELLS_AT_A_TIME // len(total), 1)):
        weights = RowWeights.of(estimate, run, weights_are_copies=are_copies)
        squares = weights.times(np.square(estimate.combined(run, mix).T))
        squares[squares > _OWN_OVERLAP] = 0.0  # a row with itself
        total += squares.sum(axis=1) if weights.copies is None else squares @ weights.copies
    return total
