"""How well a fit predicts some rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.core.block import Block
from leastwise.core.numbering import ONES, RESPONSE
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimate import Estimate
from leastwise.inference.prediction import Computed, answer
from leastwise.inference.sums import Sums
from leastwise.passes.dataset import CodedDataset, Piece


@dataclass(frozen=True)
class Score:
    n: int
    r2: float
    rmse: float
    mae: float


@dataclass(frozen=True)
class _Spread:
    """Weight, mean and sum of squares about the mean, which add without cancellation."""

    weight: float
    mean: float
    squares: float

    def __add__(self, other: _Spread) -> _Spread:
        weight = self.weight + other.weight
        step = other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        squares = self.squares + other.squares + step * step * share * self.weight
        return _Spread(weight, self.mean + step * share, squares)


def score(estimate: Estimate, rows: CodedDataset) -> Score:
    """R-squared is 1 - sum(w e^2) / sum(w (y - mean)^2), about the mean of the y given."""
    sums = rows.reduce(partial(_of_piece, estimate))
    if sums:
        sums["trouble"].warn(rows.layout, "left out of the score")
    if not sums or not sums["n"]:
        raise LeastwiseError("There are no rows to score: none is complete and within the model's reach.")
    y = sums["y"]
    scale = float(estimate.coordinates.scale[RESPONSE])
    return Score(
        n=sums["n"],
        r2=float(1 - sums["squares"] / y.squares) if y.squares else np.nan,
        rmse=float(np.sqrt(sums["squares"] / y.weight) / scale),
        mae=float(sums["sizes"] / y.weight / scale),
    )


def _of_piece(estimate: Estimate, piece: Piece) -> Sums:
    answered = answer(estimate, lambda block: Computed(estimate.residuals(block)[:, None]), piece, watch_range=False)
    residuals = piece.block.picked(answered.values[:, 0])
    has_answer = ~np.isnan(residuals)
    block = piece.block.original.only(has_answer)
    residuals = residuals[has_answer]
    weights = block.picked_weights()
    return Sums(
        {
            "trouble": answered.trouble,
            "n": block.n,
            "y": _spread_of_y(estimate, block),
            "squares": weights @ residuals**2,
            "sizes": weights @ np.abs(residuals),
        }
    )


def _spread_of_y(estimate: Estimate, block: Block) -> _Spread:
    coordinates = estimate.coordinates
    ends = [ONES, RESPONSE]
    only_y = Block(block.parts[RESPONSE:], block.length, rows=block.rows)
    y = only_y.shifted(coordinates.origin[ends], coordinates.scale[ends])[:, RESPONSE]
    weights = block.picked_weights()
    # Averaging about the first value makes the mean of a constant y exact.
    mean = y[0] + np.average(y - y[0], weights=weights) if block.n else 0.0
    return _Spread(float(weights.sum()), float(mean), float(weights @ (y - mean) ** 2))
