"""A fit joined to new rows, and what is to be computed for each."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leastwise.core.block import Block
from leastwise.errors import LeastwiseError, one_of
from leastwise.estimators.estimate import Estimate
from leastwise.inference import prediction
from leastwise.inference.bounds import Bounds
from leastwise.inference.distributions import critical
from leastwise.inference.parts import FitParts
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.new_rows import new_rows, training_weights

INTERVALS = ("prediction", "confidence")


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """`compute` gives a column for each of the `outputs`."""

    estimate: Estimate
    rows: CodedDataset
    outputs: tuple[str, ...]
    compute: prediction.Compute

    def values(self) -> Any:
        """An (n, outputs) array; on a cluster, the engine's lazy columns."""
        return prediction.per_row(self.estimate, self.rows, self.outputs, self.compute)

    def column(self) -> Any:
        """The same for one output, as an (n,) array."""
        values = self.values()
        return values[:, 0] if isinstance(values, np.ndarray) else values


def means(parts: FitParts, new: Any) -> Any:
    """The predictions, as an (n,) array; on a cluster, the engine's lazy column."""
    short_way = parts.few_rows
    fitted = short_way.predictions(new) if short_way else None
    return of_means(parts, new).column() if fitted is None else fitted


def of_means(parts: FitParts, new: Any) -> Predictor:
    rows = new_rows(parts.layout, new, with_response=False)
    return Predictor(estimate=parts.estimate, rows=rows, outputs=("fit",), compute=partial(_fitted, parts.estimate))


def of_residuals(parts: FitParts, data: Any, y: Any) -> Predictor:
    rows = new_rows(parts.layout, data, y, with_response=True)
    compute = partial(_residuals, parts.estimate)
    return Predictor(estimate=parts.estimate, rows=rows, outputs=("residual",), compute=compute)


def of_intervals(parts: FitParts, new: Any, kind: str, level: float, weights: Any) -> Predictor:
    """`weights` are the new rows': one number for all, an array, a column's name, or None."""
    one_of("interval", kind, INTERVALS)
    uncertainty = parts.uncertainty(kind)
    multiple = critical(level, uncertainty.df)
    roles = parts.layout.spec.roles
    noise_share = 1.0
    if kind == "confidence":
        noise_share = 0.0
        weights = None
    elif isinstance(weights, int | float | np.number):
        if not 0 < weights < math.inf:
            raise LeastwiseError(f"The weight is {weights}. A new row's weight must be more than zero.")
        noise_share = float(1 / weights)
        weights = None
    elif weights is None and not roles.weights_are_copies:
        weights = training_weights(roles, "a prediction interval depends on the new rows' weights")
    return Predictor(
        estimate=parts.estimate,
        rows=new_rows(parts.layout, new, weights=weights, with_response=False),
        outputs=("fit", "lower", "upper"),
        compute=Bounds(estimate=parts.estimate, uncertainty=uncertainty, multiple=multiple, noise_share=noise_share),
    )


def _fitted(estimate: Estimate, block: Block) -> prediction.Computed:
    swept = estimate.swept(block, estimate.fitted_mix)
    return prediction.Computed(estimate.fitted_from(block, swept.values[0])[:, None], swept.ranges)


def _residuals(estimate: Estimate, block: Block) -> prediction.Computed:
    return prediction.Computed(estimate.in_units_of_y(estimate.residuals(block))[:, None])
