"""Leverage, studentised residuals and Cook's distance in closed form, and the rows that rank first by them.

A whitened row q has leverage h = w q'q. Where h is near 1, the hat matrix being a projection gives 1 - h without
cancellation: h (1 - h) = the sum over the other rows j of w_j w (q_j'q)^2. That takes one more pass. The overlap of two
rows is their entry in the symmetric hat matrix, sqrt(w_j w) q_j'q.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.estimation.estimate import Estimate
from leastwise.model.sums import Sums, fingerprint, require_training_rows
from leastwise.passes.dataset import CodedDataset, Piece

FULL_LEVERAGE = 1 - 1e-10  # beyond this a row sets its own fitted value, as far as rounding lets us tell
HIGH_LEVERAGE = 1 - 1e-4  # beyond this, subtracting from 1 would leave under 12 digits
_SELF_OVERLAP = 0.5  # the square of such a row's overlap is nearly 1 with itself, and under 1e-4 with any other
_CELLS_AT_A_TIME = 2**20  # rows x rows of high leverage

Columns = dict[str, NDArray[Any]]
LEAST_SQUARES_ONLY = ("standardized", "studentized", "cooks_distance")

_THINNING = 16  # one key in this many is looked at first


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
    """The leverage h of one copy of each row, and the positions of the rows where it is `full`, or else `high`."""

    estimate: Estimate
    block: Block
    weights: RowWeights
    values: Floats
    full: Ints
    high: Ints

    @staticmethod
    def of(estimate: Estimate, block: Block, weights: RowWeights, lengths: Floats) -> Leverage:
        """The leverages from each row's q'q, its `lengths`."""
        values = weights.times(lengths)
        near_one = np.flatnonzero(values > HIGH_LEVERAGE)
        is_full = values[near_one] > FULL_LEVERAGE
        high = near_one[:0] if block.taken_out else near_one[~is_full]  # q alone does not give the overlaps there
        return Leverage(
            estimate=estimate, block=block, weights=weights, values=values, full=near_one[is_full], high=high
        )

    def whitened(self, rows: Ints) -> Floats:
        """The weighted whitened rows sqrt(w) q at these few positions, (rows, rank)."""
        if not len(rows):
            return np.empty((0, len(self.estimate.whitener.hi)))
        return self.weights.take(rows).root_times(self.estimate.whitened(self.block.only(rows)).T).T

    def complement(self, high: HighLeverage | None) -> Floats:
        """Each row's 1 - h, taken from `high` where h is near 1."""
        one_minus_h = 1 - self.values
        if high and len(self.high):
            overlaps = self.whitened(self.high) @ high.rows.T
            one_minus_h[self.high] = high.complement[overlaps.argmax(axis=1)]  # such a row overlaps only itself
        return one_minus_h


@dataclass(frozen=True)
class HighLeverage:
    """The (k, rank) whitened `rows` whose leverage is near 1, and the accurate `complement`, 1 - h, of each."""

    rows: Floats
    complement: Floats

    @staticmethod
    def of(estimate: Estimate, data: CodedDataset, rows: Floats) -> HighLeverage:
        """Find 1 - h for these whitened rows, by one pass that sums their squared overlaps with all the others."""
        combinations = DD.of(rows) @ estimate.whitener
        squares = data.reduce(
            partial(_squared_overlaps, estimate, combinations, are_copies=data.roles.weights_are_frequencies)
        )
        assert squares is not None
        return HighLeverage(rows, squares / np.square(rows).sum(axis=1))


def _squared_overlaps(estimate: Estimate, combinations: DD, piece: Piece, *, are_copies: bool) -> Floats:
    total = np.zeros(len(combinations.hi))
    for _, chunk in piece.block.runs(max(_CELLS_AT_A_TIME // len(total), 1)):
        weights = RowWeights.of(estimate, chunk, weights_are_copies=are_copies)
        squares = weights.times(np.square(estimate.combined(chunk, combinations).T))
        squares[squares > _SELF_OVERLAP] = 0.0  # a row with itself
        total += squares.sum(axis=1) if weights.copies is None else squares @ weights.copies
    return total


def row_locations(piece: Piece, rows: Ints | None = None) -> Columns:
    """The `row`, from 0 through the input, of these usable rows or of all, and for a text file their `line`."""
    batch = piece.batch
    positions = piece.positions() if rows is None else piece.positions()[rows]
    columns: Columns = {"row": batch.row_numbers(positions)}
    if batch.lines is not None:
        columns["line"] = batch.lines[positions]
    return columns


def influence_measures(
    estimate: Estimate, values: Floats, weights: RowWeights, leverage: Floats, one_minus_h: Floats
) -> Columns:
    """The influence measures of each row, from its fitted value and scaled residual in `values`.

    Copies of a row are left out singly. With the leverage h = w q'q:

        standardized r = e sqrt(w / (s^2 (1 - h))),   studentized = r sqrt((df - 1) / (df - r^2)),
        loo_residual = e / (1 - h),                   cooks_distance = r^2 h / (rank (1 - h))   (Cook, 1977).
    """
    fitted, residuals = values
    one_minus_h = np.where(leverage > FULL_LEVERAGE, np.nan, one_minus_h)
    df = estimate.df_resid
    df_without_one = df - 1 if df > 1 else np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        standardized = residuals * np.sqrt(weights.times(1 / (one_minus_h * (estimate.variance or np.nan))))
        studentized = standardized * np.sqrt(df_without_one / np.maximum(df - standardized**2, 0.0))
        cooks = standardized**2 * leverage / (one_minus_h * estimate.rank)
    return {
        "fitted": fitted,
        "residual": estimate.in_units_of_y(residuals),
        "leverage": np.minimum(leverage, 1.0),
        "standardized": standardized,
        "studentized": studentized,
        "loo_residual": estimate.in_units_of_y(residuals) / one_minus_h,
        "cooks_distance": cooks,
    }


@dataclass(frozen=True)
class PieceInfluence:
    """The influence measures of a piece's rows, and the whitened `high_rows`, whose leverage is near 1."""

    file: str
    columns: Columns
    fingerprint: Sums
    high_rows: Floats | None

    @staticmethod
    def of(
        estimate: Estimate,
        piece: Piece,
        squares: Floats | None = None,
        *,
        weights_are_copies: bool,
        high: HighLeverage | None = None,
    ) -> PieceInfluence:
        """Measure a piece. An estimate without a factorisation needs each row's q'q, its `squares`."""
        block = piece.block
        stats = estimate.row_statistics(
            block, estimate.fitted_residual_map, estimate.whitening if squares is None else None
        )
        weights = RowWeights.of(estimate, block, weights_are_copies=weights_are_copies)
        leverage = Leverage.of(estimate, block, weights, stats.squared_norms if squares is None else squares)
        stats.values[0] = estimate.fitted_from(block, stats.values[0])
        columns = row_locations(piece) | influence_measures(
            estimate, stats.values, weights, leverage.values, leverage.complement(high)
        )
        columns["fitted"] = piece.with_offset(columns["fitted"])
        return PieceInfluence(
            file=piece.batch.name,
            columns=columns,
            fingerprint=fingerprint(estimate, block, stats.values[1]),
            high_rows=leverage.whitened(leverage.high) if squares is None else None,
        )


def influence_by_piece(estimate: Estimate, rows: CodedDataset, *, is_projection: bool) -> Iterator[PieceInfluence]:
    """The influence measures of each piece, for an estimate that has a factorisation.

    If the hat matrix `is_projection` and the rows can be read again, 1 - h is recomputed wherever h is near 1.
    """
    measure = partial(PieceInfluence.of, estimate, weights_are_copies=rows.roles.weights_are_frequencies)
    measured = list(rows.map(measure))
    high_rows = [piece.high_rows for piece in measured if piece.high_rows is not None and len(piece.high_rows)]
    if not (is_projection and high_rows) or rows.source.once:
        return iter(measured)
    return rows.map(partial(measure, high=HighLeverage.of(estimate, rows, np.concatenate(high_rows))))


def join_pieces(estimate: Estimate, expected: int, measured: Iterable[PieceInfluence]) -> Columns:
    """Join the columns that every piece has, with the `file` if there are several. They must be the training rows."""
    pieces = list(measured)
    require_training_rows(estimate, expected, added(piece.fingerprint for piece in pieces))
    names = [name for name in pieces[0].columns if all(name in piece.columns for piece in pieces)]
    columns = {name: np.concatenate([piece.columns[name] for piece in pieces]) for name in names}
    files = [piece.file for piece in pieces]
    if len(set(files)) > 1:
        columns["file"] = np.array(files, dtype=object).repeat([len(piece.columns["row"]) for piece in pieces])
    return columns


def largest(size: int, keys: Floats) -> Ints:
    """The positions of the `size` largest keys, the largest first."""
    sample = keys[::_THINNING]
    threshold = np.partition(sample, -size)[-size] if len(sample) > size else -np.inf  # it rules out most of the others
    candidates = np.flatnonzero(~(keys < threshold))
    if len(candidates) > size:
        candidates = candidates[np.argpartition(-keys[candidates], size)[:size]]
    return candidates[np.argsort(-keys[candidates], kind="stable")]


@dataclass(frozen=True)
class TopRows:
    """The `size` rows with the largest keys."""

    size: int
    keys: Floats
    columns: Columns

    @staticmethod
    def of(size: int, keys: Floats, columns: Columns) -> TopRows:
        best = largest(size, keys)
        return TopRows(size, keys[best], {name: values[best] for name, values in columns.items()})

    def __add__(self, other: TopRows) -> TopRows:
        columns = {
            name: np.concatenate([values, other.columns[name]])
            for name, values in self.columns.items()
            if name in other.columns
        }
        return TopRows.of(self.size, np.concatenate([self.keys, other.keys]), columns)
