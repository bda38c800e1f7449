"""Measures of how well a fit predicts some rows: R-squared, RMSE, MAE and the coverage of its intervals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, RESPONSE
from leastwise.core.jit import Bools, Floats
from leastwise.design.spec import Roles
from leastwise.errors import LeastwiseError
from leastwise.estimation.estimate import Estimate
from leastwise.model import prediction, predictor
from leastwise.model.parts import FitParts
from leastwise.model.prediction import collect_warnings
from leastwise.model.predictor import PredictOptions, Request, back_transform
from leastwise.model.sums import Sums
from leastwise.passes.dataset import Piece
from leastwise.passes.new_rows import new_rows
from leastwise.render.table import Printable, Table

HEADINGS = {"r2": "R-squared", "rmse": "RMSE", "mae": "MAE"}
_END_ROUNDING = 1e-12  # of y, by which rounding may move a bound off a value that it equals


@dataclass(frozen=True, repr=False)
class Score(Printable):
    """The accuracy of the predictions for `n` rows.

    `coverage` is the share of the rows inside their prediction intervals, or NaN if the fit gives them none. For
    many fits, each field is an array.
    """

    n: Any
    r2: Any
    rmse: Any
    mae: Any
    coverage: Any

    def render(self, style: str) -> str:
        """The figures as a table, in "text", "markdown", "latex" or "html"."""
        columns = {HEADINGS.get(name, name): np.atleast_1d(value) for name, value in asdict(self).items()}
        return Table(columns).render(style)


def score_of(sums: Sums, scale: float) -> Score:
    """The score from the sums of a pass, in which y was multiplied by `scale`."""
    y = sums["y"]
    return Score(
        n=sums["n"],
        r2=_plain(1 - _ratio(sums["squares"], y.squares)),
        rmse=_plain(np.sqrt(sums["squares"] / y.weight) / scale),
        mae=_plain(sums["sizes"] / y.weight / scale),
        coverage=_plain(_ratio(sums["covered"], sums["bounded"])),
    )


def _ratio(part: Any, whole: Any) -> Any:
    return part / np.where(whole == 0, np.nan, whole)


def _plain(values: Any) -> Any:
    return values if np.ndim(values) else float(values)


def is_covered(y: Floats, lower: Floats, upper: Floats) -> Bools:
    """Which values are inside their intervals, the ends included."""
    tolerance = _END_ROUNDING * np.abs(y)
    return np.asarray((lower <= y + tolerance) & (y - tolerance <= upper))


@dataclass(frozen=True)
class WeightedMoments:
    """Weight, mean and centred sum of squares, which add without cancellation (Chan, Golub and LeVeque, 1983)."""

    weight: Any
    mean: Any
    squares: Any

    @staticmethod
    def of(y: Floats, weights: Floats) -> WeightedMoments:
        # Averaging about the first value makes the mean of a constant y exact.
        mean = y[0] + np.average(y - y[0], weights=weights) if len(y) else 0.0
        return WeightedMoments(float(weights.sum()), float(mean), float(weights @ (y - mean) ** 2))

    def __add__(self, other: WeightedMoments) -> WeightedMoments:
        weight = self.weight + other.weight
        step = other.mean - self.mean
        share = other.weight / np.where(weight, weight, 1.0)
        squares = self.squares + other.squares + step * step * share * self.weight
        return WeightedMoments(weight, self.mean + step * share, squares)


def score(parts: FitParts, data: Any, y: Any, request: Request) -> Score:
    """Score the predictions for these rows, and their coverage if the `request` has an interval.

    R-squared is 1 - sum(w e^2) / sum(w (y - mean)^2), about the mean of the y given.
    """
    parts = parts.for_new_rows
    rows = new_rows(parts.layout, data, y, request.weights, with_response=True)
    options = PredictOptions(unseen=request.options.unseen)
    undo = back_transform(parts, request.options.scale)
    scorer = _Scorer(
        estimate=parts.estimate,
        predict=None
        if not (undo or predictor.averages_levels(parts, options))
        else predictor.piece_predictor(parts, None, options, watch_range=False),
        interval=_interval_predictor(parts, replace(request, options=options)) if request.interval else None,
        weights_are_precisions=parts.layout.spec.roles.has_precisions,
        undo=undo,
    )
    sums = rows.reduce(scorer)
    if sums:
        sums["warnings"].warn(rows.layout, "left out of the score")
    if not sums or not sums["n"]:
        raise LeastwiseError("There are no rows to score: none is complete and within the model's reach.")
    return with_weighted_coverage(
        score_of(sums, scorer.scale), partial(score, parts, data, y), request, parts.layout.spec.roles
    )


def with_weighted_coverage(result: Score, scored: Callable[[Request], Score], request: Request, roles: Roles) -> Score:
    """The `result`, with the coverage under the fit's own column of precision weights if the request gives none.

    That takes a second pass, as the other figures are unweighted.
    """
    if not (request.interval and roles.has_precisions and request.weights is None):
        return result
    try:
        with collect_warnings():
            return replace(result, coverage=scored(replace(request, weights=request.new_weights(roles))).coverage)
    except LeastwiseError:
        if request.method:
            raise
        return result


def _interval_predictor(parts: FitParts, request: Request) -> Callable[[Piece], prediction.PieceOutput] | None:
    """The function that gives a piece's intervals. None if the fit has none here, unless a method was asked for."""
    request.check()
    if parts.layout.spec.roles.has_precisions and request.weights is None:
        return None
    try:
        bounds = predictor.bounds_for(parts, request, weight=1.0)
    except LeastwiseError:
        if request.method:
            raise
        return None
    return predictor.piece_predictor(parts, bounds, request.options, watch_range=False)


@dataclass(frozen=True, kw_only=True)
class _Scorer:
    """The sums of a piece for a `Score`. Without `predict`, it takes the estimate's residuals, which lose no digits."""

    estimate: Estimate
    predict: Callable[[Piece], prediction.PieceOutput] | None
    interval: Callable[[Piece], prediction.PieceOutput] | None
    weights_are_precisions: bool
    undo: Callable[[Floats], Floats] | None

    @property
    def scale(self) -> float:
        """The factor by which y is scaled, so that no square overflows."""
        return 1.0 if self.undo else float(self.estimate.coordinates.scale[RESPONSE])

    def __call__(self, piece: Piece) -> Sums:
        block = piece.block
        span = slice(piece.first_row, piece.first_row + block.length)
        assert piece.rows.response
        y = piece.rows.response.hi[span].astype(np.float64)
        known = 0.0 if piece.rows.offset is None else piece.rows.offset.hi[span]
        if self.predict is None:
            output = prediction.evaluate_piece(self.estimate, self._residuals, piece, watch_range=False)
            residuals = output.values[:, 0]
            scored = np.flatnonzero(~np.isnan(residuals))
            values = self._shifted_y(replace(block.original, rows=scored))
        else:
            output = self.predict(piece)
            observed, fitted = np.array([y, output.values[:, 0]])
            if self.undo:
                observed, fitted = (self.undo((each + known)[:, None])[:, 0] for each in (observed, fitted))
            residuals = (observed - fitted) * self.scale
            scored = np.flatnonzero(~np.isnan(residuals))
            values = observed[scored] * self.scale
        weights = replace(block, rows=scored).picked_weights()
        sums = {"warnings": output.warnings, "n": len(scored), "y": WeightedMoments.of(values, weights)}
        sums |= {"squares": weights @ residuals[scored] ** 2, "sizes": weights @ np.abs(residuals[scored])}
        return Sums(sums | self._coverage(piece, y[scored], scored, weights))

    def _residuals(self, block: Block, _offset: Floats | float) -> prediction.BlockOutput:
        return prediction.BlockOutput(self.estimate.residuals(block)[:, None])

    def _shifted_y(self, block: Block) -> Floats:
        coordinates = self.estimate.coordinates
        ends = [ONES, RESPONSE]
        only_y = Block(block.parts[RESPONSE:], block.length, rows=block.rows)
        return only_y.shifted(coordinates.origin[ends], coordinates.scale[ends])[:, RESPONSE]

    def _coverage(self, piece: Piece, y: Floats, scored: Any, weights: Floats) -> dict[str, float]:
        """The weight of the rows inside their intervals, and of those that have one.

        A precision weight sets a row's interval, and any other weight how much the row counts.
        """
        if self.interval is None:
            return {"covered": 0.0, "bounded": 0.0}
        if self.weights_are_precisions:
            weights = np.ones(len(y))
        elif piece.block.weights is not None:
            piece = replace(piece, block=replace(piece.block, weights=np.where(piece.block.weights > 0, 1.0, 0.0)))
        _, lower, upper = self.interval(piece).values[scored].T
        return {"covered": weights @ is_covered(y, lower, upper), "bounded": weights @ ~np.isnan(lower)}
