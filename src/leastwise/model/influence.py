"""Residuals, leverage and influence in closed form, on the rows that were fitted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.adding import added
from leastwise.core.jit import Floats, Ints
from leastwise.estimation.estimate import Estimate
from leastwise.model.fingerprint import fingerprint, require_training_rows
from leastwise.model.leverage import FULL_LEVERAGE, HighLeverage, Leverage, RowWeights
from leastwise.model.sums import Sums
from leastwise.passes.dataset import CodedDataset, Piece

Columns = dict[str, NDArray[Any]]
LEAST_SQUARES_ONLY = ("standardized", "studentized", "cooks_distance")


def places(piece: Piece, rows: Ints | None = None) -> Columns:
    """Of these usable rows, or of all. `row` counts from 0 through the input; text files add their own line numbers."""
    batch = piece.batch
    positions = piece.positions() if rows is None else piece.positions()[rows]
    columns: Columns = {"row": batch.row_numbers(positions)}
    if batch.lines is not None:
        columns["line"] = batch.lines[positions]
    return columns


def measures(estimate: Estimate, values: Floats, weights: RowWeights, leverage: Floats, rest: Floats) -> Columns:
    """`values` are the fitted values and the scaled residuals, and `rest` is 1 - h. Copies are left out singly.

    leverage h = w q q',   standardized r = e sqrt(w / (s^2 (1 - h))),   studentized = r sqrt((df - 1) / (df - r^2)),
    loo_residual = e / (1 - h),   Cook's (1977) distance = r^2 h / (rank (1 - h)).
    """
    fitted, residuals = values
    rest = np.where(leverage > FULL_LEVERAGE, np.nan, rest)
    df = estimate.df_resid
    df_without_one = df - 1 if df > 1 else np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        standardized = residuals * np.sqrt(weights.times(1 / (rest * (estimate.variance or np.nan))))
        studentized = standardized * np.sqrt(df_without_one / np.maximum(df - standardized**2, 0.0))
        cooks = standardized**2 * leverage / (rest * estimate.rank)
    return {
        "fitted": fitted,
        "residual": estimate.in_units_of_y(residuals),
        "leverage": np.minimum(leverage, 1.0),
        "standardized": standardized,
        "studentized": studentized,
        "loo_residual": estimate.in_units_of_y(residuals) / rest,
        "cooks_distance": cooks,
    }


@dataclass(frozen=True)
class Measured:
    """A few numbers for each row of a piece, and the whitened `high_rows`, whose leverage is near 1."""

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
    ) -> Measured:
        """An estimate without a factor needs each row's q q', its `squares`."""
        block = piece.block
        swept = estimate.swept(block, estimate.both_mix, estimate.whitening if squares is None else None)
        weights = RowWeights.of(estimate, block, weights_are_copies=weights_are_copies)
        leverage = Leverage.of(estimate, block, weights, swept.lengths if squares is None else squares)
        swept.values[0] = estimate.fitted_from(block, swept.values[0])
        columns = places(piece) | measures(estimate, swept.values, weights, leverage.values, leverage.rest(high))
        columns["fitted"] = piece.with_offset(columns["fitted"])
        return Measured(
            file=piece.batch.name,
            columns=columns,
            fingerprint=fingerprint(estimate, block, swept.values[1]),
            high_rows=leverage.whitened(leverage.high) if squares is None else None,
        )


def measured_rows(estimate: Estimate, rows: CodedDataset, *, is_projection: bool) -> Iterator[Measured]:
    """For an estimate that has a factor. If the hat matrix `is_projection`, a leverage near 1 is measured again."""
    measure = partial(Measured.of, estimate, weights_are_copies=rows.roles.weights_are_copies)
    measured = list(rows.map(measure))
    high_rows = [piece.high_rows for piece in measured if piece.high_rows is not None and len(piece.high_rows)]
    if not (is_projection and high_rows) or rows.source.once:
        return iter(measured)
    return rows.map(partial(measure, high=HighLeverage.measured(estimate, rows, np.concatenate(high_rows))))


def joined(estimate: Estimate, expected: int, measured: Iterable[Measured]) -> Columns:
    """The columns that every piece has, and the `file` if there are several. They must be the training rows."""
    pieces = list(measured)
    require_training_rows(estimate, expected, added(piece.fingerprint for piece in pieces))
    names = [name for name in pieces[0].columns if all(name in piece.columns for piece in pieces)]
    columns = {name: np.concatenate([piece.columns[name] for piece in pieces]) for name in names}
    files = [piece.file for piece in pieces]
    if len(set(files)) > 1:
        columns["file"] = np.array(files, dtype=object).repeat([len(piece.columns["row"]) for piece in pieces])
    return columns
