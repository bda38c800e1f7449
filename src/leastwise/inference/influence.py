"""Residuals, leverage and influence in closed form, on the rows that were fitted."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.block import Block
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimate import Estimate, Sums
from leastwise.inference.leverage import FULL_LEVERAGE
from leastwise.passes.dataset import Piece
from leastwise.sources.columns import EPSILON

Columns = dict[str, NDArray[Any]]


def places(piece: Piece) -> Columns:
    """`row` counts from 0 through the input; text files add their own line numbers."""
    batch, positions = piece.batch, piece.positions()
    found: Columns = {"row": batch.start + positions}
    if batch.lines is not None:
        found["line"] = batch.lines[positions]
    return found


def measures(estimate: Estimate, block: Block, frequency: bool, squares: Floats) -> Columns:
    """`squares` is each row's q q'. With frequency weights, the figures are for leaving out one copy."""
    residuals, y_scale = estimate.residuals(block), estimate.coordinates.scale[-1]
    weights = estimate.weights(block) / (block.picked_weights() if frequency else 1.0)
    leverage = squares * weights
    rest, df = np.where(leverage > FULL_LEVERAGE, np.nan, 1 - leverage), estimate.df_resid
    with np.errstate(divide="ignore", invalid="ignore"):
        standardized = residuals * np.sqrt(weights / (rest * (estimate.variance or np.nan)))
        studentized = standardized * np.sqrt((df - 1 if df > 1 else np.nan) / np.maximum(df - standardized**2, 0.0))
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


def fingerprint(estimate: Estimate, block: Block) -> Sums:
    """What the training rows, in any order, are known to add up to."""
    place, weights = estimate.coordinates, estimate.weights(block)
    z = block.shifted(estimate.moments.mean, place.scale)
    rss = weights @ estimate.residuals(block) ** 2
    return Sums({"rows": block.n, "sums": weights @ z, "squares": weights @ np.square(z, out=z), "rss": rss})


def require_training_rows(estimate: Estimate, expected: int, found: Sums | None) -> None:
    rows = found["rows"] if found else 0
    cause = f"it has {rows:,} usable rows where the fit had {expected:,}"
    if found and rows == expected:
        moments, place, cause = estimate.moments, estimate.coordinates, "its values or weights differ"
        weight, sd = place.weighed(moments.weight), (moments.sd * place.scale)[1:]
        allowed = 1e-9 * sd + 4 * EPSILON * np.abs(moments.mean * place.scale)[1:]
        if (
            abs(found["sums"][0] - weight) <= 1e-9 * weight
            and (np.abs(found["sums"][1:] / weight) <= allowed).all()
            and (np.abs(np.sqrt(found["squares"][1:] / weight) - sd) <= allowed).all()
            and abs(found["rss"] - estimate.rss) <= 1e-7 * estimate.rss + 1e-18 * estimate.tss
        ):
            return
    raise LeastwiseError(f"This is not the data that the model was fitted on: {cause}. Give the training rows.")
