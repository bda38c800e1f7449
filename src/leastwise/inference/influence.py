"""Residuals, leverage and influence in closed form, on the rows that were fitted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.jit import Floats
from leastwise.core.numbering import RESPONSE
from leastwise.estimators.estimate import Estimate
from leastwise.inference.fingerprint import fingerprint, require_training_rows
from leastwise.inference.leverage import FULL_LEVERAGE
from leastwise.inference.sums import Sums
from leastwise.passes.dataset import CodedDataset, Piece

Columns = dict[str, NDArray[Any]]
LEAST_SQUARES_ONLY = ("standardized", "studentized", "cooks_distance")


def places(piece: Piece) -> Columns:
    """`row` counts from 0 through the input; text files add their own line numbers."""
    batch = piece.batch
    positions = piece.positions()
    columns: Columns = {"row": batch.start + positions}
    if batch.lines is not None:
        columns["line"] = batch.lines[positions]
    return columns


def measures(estimate: Estimate, block: Block, squares: Floats, *, weights_are_copies: bool) -> Columns:
    """From each row's q q', `squares`. With frequency weights, the figures are for leaving out one copy.

    leverage h = w q q',   standardized r = e sqrt(w / (s^2 (1 - h))),   studentized = r sqrt((df - 1) / (df - r^2)),
    loo_residual = e / (1 - h),   Cook's (1977) distance = r^2 h / (rank (1 - h)).
    """
    residuals = estimate.residuals(block)
    y_scale = estimate.coordinates.scale[RESPONSE]
    weights = estimate.weights(block)
    if weights_are_copies:
        weights = weights / block.picked_weights()
    leverage = squares * weights
    rest = np.where(leverage > FULL_LEVERAGE, np.nan, 1 - leverage)
    df = estimate.df_resid
    df_without_one = df - 1 if df > 1 else np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        standardized = residuals * np.sqrt(weights / (rest * (estimate.variance or np.nan)))
        studentized = standardized * np.sqrt(df_without_one / np.maximum(df - standardized**2, 0.0))
        cooks = standardized**2 * leverage / (rest * estimate.rank)
    return {
        "fitted": estimate.fitted(block),
        "residual": residuals / y_scale,
        "leverage": np.minimum(leverage, 1.0),
        "standardized": standardized,
        "studentized": studentized,
        "loo_residual": residuals / y_scale / rest,
        "cooks_distance": cooks,
    }


@dataclass(frozen=True)
class Measured:
    """A few numbers for each row of a piece. It keeps no block, which may be a thousand dummies wide."""

    file: str
    columns: Columns
    fingerprint: Sums

    @staticmethod
    def of(estimate: Estimate, piece: Piece, squares: Floats, *, weights_are_copies: bool) -> Measured:
        columns = places(piece) | measures(estimate, piece.block, squares, weights_are_copies=weights_are_copies)
        return Measured(piece.batch.name, columns, fingerprint(estimate, piece.block))


def measured_rows(estimate: Estimate, rows: CodedDataset) -> Iterator[Measured]:
    """For an estimate that has a factor."""
    return rows.map(partial(_of_piece, estimate, weights_are_copies=rows.roles.weights_are_copies))


def _of_piece(estimate: Estimate, piece: Piece, *, weights_are_copies: bool) -> Measured:
    squares = np.square(estimate.whitened(piece.block)).sum(axis=1)
    return Measured.of(estimate, piece, squares, weights_are_copies=weights_are_copies)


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
