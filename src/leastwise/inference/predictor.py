"""A fit joined to new rows, and what is to be computed for each."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.core.block import Block
from leastwise.core.jit import Floats
from leastwise.design.roles import Roles
from leastwise.errors import LeastwiseError, one_of
from leastwise.estimators.estimate import Estimate
from leastwise.inference import prediction
from leastwise.inference.bounds import Bounds
from leastwise.inference.distributions import USUAL_LEVEL, critical
from leastwise.inference.parts import FitParts
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.new_rows import new_rows, training_weights

INTERVALS = ("prediction", "confidence")
UNSEEN = ("nan", "average")


@dataclass(frozen=True, kw_only=True)
class Manner:
    """The keywords that `predict`, `interval` and `write_predictions` share."""

    scale: str = "model"
    unseen: str = "nan"


USUAL = Manner()


@dataclass(frozen=True, kw_only=True)
class Request:
    """The kind of `interval`, if one is wanted, with its `level`.

    `weights` are the new rows': one number for all, an array, a column's name, or None.
    """

    interval: str | None = None
    level: float = USUAL_LEVEL
    weights: Any = None
    manner: Manner = USUAL

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("fit",) if self.interval is None else ("fit", "lower", "upper")

    def new_weights(self, roles: Roles) -> Any:
        """Those that the interval depends on, for a fit with these roles."""
        if self.interval != "prediction":
            return None
        if self.weights is None and not roles.weights_are_copies:
            return training_weights(roles, "a prediction interval depends on the new rows' weights")
        return self.weights


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """`of_piece` gives a column for each of the `outputs`."""

    rows: CodedDataset
    outputs: tuple[str, ...]
    of_piece: Callable[[Piece], prediction.Answer]

    def values(self) -> Any:
        """An (n, outputs) array; on a cluster, the engine's lazy columns."""
        return prediction.per_row(self.rows, self.outputs, self.of_piece)

    def column(self) -> Any:
        """The same for one output, as an (n,) array."""
        values = self.values()
        return values[:, 0] if isinstance(values, np.ndarray) else values


def means(parts: FitParts, new: Any, manner: Manner) -> Any:
    """The predictions, as an (n,) array; on a cluster, the engine's lazy column."""
    short_way = parts.few_rows if manner == USUAL else None
    fitted = short_way.predictions(new) if short_way else None
    return of_means(parts, new, manner).column() if fitted is None else fitted


def of_means(parts: FitParts, new: Any, manner: Manner) -> Predictor:
    parts = parts.for_new_rows
    of_piece = _answering(parts, partial(_fitted, parts.estimate), manner, multiple=None)
    return Predictor(rows=new_rows(parts.layout, new, with_response=False), outputs=("fit",), of_piece=of_piece)


def of_residuals(parts: FitParts, data: Any, y: Any) -> Predictor:
    rows = new_rows(parts.for_new_rows.layout, data, y, with_response=True)
    of_piece = partial(prediction.answer, parts.estimate, partial(_residuals, parts.estimate), watch_range=False)
    return Predictor(rows=rows, outputs=("residual",), of_piece=of_piece)


def of_request(parts: FitParts, new: Any, request: Request) -> Predictor:
    """The predictions, with their bounds if an interval is asked for."""
    if request.interval is None:
        return of_means(parts, new, request.manner)
    parts = parts.for_new_rows
    one_of("interval", request.interval, INTERVALS)
    uncertainty = parts.uncertainty(request.interval)
    multiple = critical(request.level, uncertainty.df)
    weights = request.new_weights(parts.layout.spec.roles)
    noise_share = 1.0 if request.interval == "prediction" else 0.0
    if isinstance(weights, int | float | np.number):
        if not 0 < weights < math.inf:
            raise LeastwiseError(f"The weight is {weights}. A new row's weight must be more than zero.")
        noise_share = float(1 / weights)
        weights = None
    bounds = Bounds(estimate=parts.estimate, uncertainty=uncertainty, multiple=multiple, noise_share=noise_share)
    return Predictor(
        rows=new_rows(parts.layout, new, weights=weights, with_response=False),
        outputs=request.outputs,
        of_piece=_answering(parts, bounds, request.manner, multiple),
    )


def _answering(
    parts: FitParts, compute: prediction.Compute, manner: Manner, multiple: float | None
) -> Callable[[Piece], prediction.Answer]:
    one_of("unseen", manner.unseen, UNSEEN)
    of_piece = partial(prediction.answer, parts.estimate, compute, watch_range=True)
    if manner.unseen == "average":
        from leastwise.inference.unseen import Averaging

        of_piece = partial(Averaging(parts.layout, parts.estimate, multiple).answer, compute)
    if manner.scale == USUAL.scale:
        return of_piece
    from leastwise.inference.scales import undoing

    undo = undoing(parts, manner.scale)
    return partial(_undone, of_piece, undo) if undo else of_piece


def _undone(
    of_piece: Callable[[Piece], prediction.Answer], undo: Callable[[Floats], Floats], piece: Piece
) -> prediction.Answer:
    answer = of_piece(piece)
    return replace(answer, values=undo(answer.values))


def _fitted(estimate: Estimate, block: Block) -> prediction.Computed:
    swept = estimate.swept(block, estimate.fitted_mix)
    return prediction.Computed(estimate.fitted_from(block, swept.values[0])[:, None], swept.ranges)


def _residuals(estimate: Estimate, block: Block) -> prediction.Computed:
    return prediction.Computed(estimate.in_units_of_y(estimate.residuals(block))[:, None])
