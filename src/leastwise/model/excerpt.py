"""The few rows and small cross-products that a worked solution shows, with rounding errors shown as 0."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leastwise.core.block import Block
from leastwise.core.coordinates import PREDICTORS, RESPONSE, Coordinates
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.core.products import project
from leastwise.estimation.estimate import Estimate
from leastwise.model import influence
from leastwise.model.influence import Columns, TopRows
from leastwise.model.parts import FitParts
from leastwise.model.sums import Sums, fingerprint, require_training_rows
from leastwise.passes.dataset import CodedDataset, Piece

FIRST_ROWS = 12
_ROUNDING = 1e-14  # a figure this small beside those that it was made from is 0


@dataclass(frozen=True, kw_only=True)
class Excerpt:
    """The figures of a worked solution, for k chosen columns of [1 X] and then y.

    `products` and `centred` are their weighted cross-products, (k + 1, k + 1). `first` holds the first rows: where each
    is, its `values`, its `deviations` from the means, its `weight`, its `fitted` value and its `residual`. `highest`
    and `lowest` hold the one row with such a residual. `mean` is of the chosen columns too, and `coef` of all [1 X].
    """

    products: Floats
    centred: Floats
    first: Columns
    highest: Columns
    lowest: Columns
    mean: Floats
    coef: Floats
    rss: float


def excerpt(parts: FitParts, rows: CodedDataset, columns: Ints) -> Excerpt:
    """Gather the excerpt for these `columns` in one pass, which must be over the training rows."""
    estimate = parts.estimate
    moments = estimate.moments
    with_y = np.append(columns, RESPONSE)
    sums = rows.reduce(partial(_piece_sums, estimate, with_y))
    require_training_rows(estimate, parts.counts.used, sums and sums["fingerprint"])
    assert sums
    mean = zap_small(moments.mean, moments.sd)[with_y]
    first = _zapped_rows(parts, sums["first"].columns)
    first["deviations"] = zap_small(first["values"] - mean, moments.sd[with_y])
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        coef = zap_small(estimate.coef, np.nan_to_num(moments.sd[RESPONSE] / _column_rms(estimate), posinf=0.0))
    return Excerpt(
        products=_zapped_products(sums["products"]),
        centred=_zapped_products(sums["centred"]),
        first=first,
        highest=sums["highest"].columns,
        lowest=sums["lowest"].columns,
        mean=mean,
        coef=coef,
        rss=0.0 if parts.is_perfect else parts.rss,
    )


def cancellation(estimate: Estimate) -> float:
    """The size of a prediction's addends relative to y's variation: sum(|coef| * the RMS of its column) / sd(y)."""
    return float(
        np.abs(np.nan_to_num(estimate.coef)) @ _column_rms(estimate) / (estimate.moments.sd[RESPONSE] or np.inf)
    )


def zap_small(values: Any, size: Any) -> Floats:
    """The values, with 0 for those that are only the rounding error of arithmetic on numbers of this `size`."""
    return np.where(np.abs(values) <= _ROUNDING * size, 0.0, values)


def _column_rms(estimate: Estimate) -> Floats:
    """The root mean square of each of [1 X]."""
    return np.hypot(estimate.moments.mean, estimate.moments.sd)[PREDICTORS]


def _zapped_products(products: Floats) -> Floats:
    norms = np.sqrt(products.diagonal())
    with np.errstate(over="ignore", invalid="ignore"):
        return zap_small(products, np.nan_to_num(np.outer(norms, norms), posinf=0.0))


def _zapped_rows(parts: FitParts, rows: Columns) -> Columns:
    y = rows["values"][:, RESPONSE]
    y_sd = parts.estimate.moments.sd[RESPONSE]
    residuals = np.zeros(len(y)) if parts.is_perfect else zap_small(rows["residual"], y_sd)
    fitted = np.where(residuals == 0, y, zap_small(rows["fitted"], y_sd))
    return rows | {"residual": residuals, "fitted": fitted}


def _shifted_columns(block: Block, columns: Ints, origin: Floats) -> Floats:
    """These columns of the block, less their origin."""
    if block.is_dense:
        return block.shifted(origin, np.ones(block.m))[:, columns]
    selection = np.zeros((len(columns), block.m))
    selection[np.arange(len(columns)), columns] = 1.0
    selected_origin = np.where(selection.any(axis=0), origin, 0.0)
    return project(block, Coordinates(selected_origin, np.ones(block.m), 1.0), DD.of(selection))


def _piece_sums(estimate: Estimate, columns: Ints, piece: Piece) -> Sums:
    block = piece.block
    values = _shifted_columns(block, columns, np.zeros(block.m))
    deviations = _shifted_columns(block, columns, estimate.moments.mean)
    weights = block.picked_weights()
    residuals = estimate.residuals(block) / estimate.coordinates.scale[RESPONSE]
    shown = influence.row_locations(piece)
    if piece.batch.among_files:  # a line alone would not say which
        shown.pop("line", None)
    shown |= {"values": values, "weight": weights, "fitted": estimate.fitted(block), "residual": residuals}
    if block.taken_out:  # the steps then work on what the fixed effects leave
        shown |= {
            "as_read": _shifted_columns(block.original, columns, np.zeros(block.m)),
            "fitted": values[:, RESPONSE] - residuals,
        }
    with np.errstate(over="ignore", invalid="ignore"):
        products = (values.T * weights) @ values
        centred = (deviations.T * weights) @ deviations
    return Sums(
        {
            "fingerprint": fingerprint(estimate, block),
            "products": products,
            "centred": centred,
            "first": TopRows.of(FIRST_ROWS, -shown["row"].astype(np.float64), shown),
            "highest": TopRows.of(1, residuals, shown),
            "lowest": TopRows.of(1, -residuals, shown),
        }
    )
