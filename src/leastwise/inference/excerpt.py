"""The few rows and small cross-products that a worked solution shows."""

from __future__ import annotations

from functools import partial

import numpy as np

from leastwise.core.jit import Ints
from leastwise.estimators.estimate import Estimate, Sums
from leastwise.inference import influence
from leastwise.inference.survey import Top
from leastwise.passes.dataset import CodedDataset, Piece

FIRST_ROWS = 12


def excerpt(estimate: Estimate, rows: CodedDataset, expected: int, columns: Ints) -> Sums:
    """For these `columns` of [1 X y]: `products`, and `centred` ones; and the `first`, `highest` and `lowest` rows."""
    sums = rows.reduce(partial(_of_piece, estimate, columns))
    influence.require_training_rows(estimate, expected, sums and sums["fingerprint"])
    assert sums
    return sums


def _of_piece(estimate: Estimate, columns: Ints, piece: Piece) -> Sums:
    block, ones = piece.block, np.ones(piece.block.m)
    values, centred = (block.shifted(origin, ones)[:, columns] for origin in (0 * ones, estimate.moments.mean))
    weights, residuals = block.picked_weights(), estimate.residuals(block) / estimate.coordinates.scale[-1]
    shown = influence.places(piece) | {
        "values": values,
        "weight": weights,
        "fitted": estimate.fitted(block),
        "residual": residuals,
    }
    with np.errstate(over="ignore", invalid="ignore"):
        products = {name: (z.T * weights) @ z for name, z in (("products", values), ("centred", centred))}
    tops = {
        "first": Top.of(FIRST_ROWS, -1.0 * shown["row"], shown),
        "highest": Top.of(1, residuals, shown),
        "lowest": Top.of(1, -residuals, shown),
    }
    return Sums({"fingerprint": influence.fingerprint(estimate, block)} | products | tops)
