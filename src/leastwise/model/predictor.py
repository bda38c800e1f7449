"""A fit applied to new rows: what is computed for each, on which scale, and streaming it to CSV."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from leastwise.adding import added
from leastwise.atomic import FilePath, replacing
from leastwise.core.coordinates import RESPONSE
from leastwise.core.jit import Floats
from leastwise.design.fixed_effects import refuse_slopes
from leastwise.design.response_scale import SCALES, ResponseScale, cannot_undo
from leastwise.design.spec import Roles
from leastwise.errors import LeastwiseError, in_syntax, one_of, option, quoted
from leastwise.model import prediction
from leastwise.model.covariance import DEFAULT_LEVEL, check_level
from leastwise.model.intervals import Bounds, ConfidenceBounds, EmpiricalBounds, NormalBounds
from leastwise.model.parts import FitParts
from leastwise.model.prediction import PredictionWarnings
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.new_rows import new_rows, training_weights
from leastwise.render.csv_text import as_csv, csv_header, require_csv_name
from leastwise.sources.files import Files
from leastwise.sources.opening import as_files

INTERVALS = ("prediction", "confidence")
METHODS = ("empirical", "normal")
UNSEEN = ("nan", "average")


def response_scale(parts: FitParts) -> ResponseScale | None:
    """The inverse of the response's transform, or None if it has no inverse."""
    spec = parts.layout.spec
    moments = parts.estimate.moments
    if spec.offsets:  # the moments are then not those of the response
        return ResponseScale.of(spec.response.expression)
    return ResponseScale.of(spec.response.expression, np.array([moments.low[RESPONSE], moments.high[RESPONSE]]))


def back_transform(parts: FitParts, scale: str) -> ResponseScale | None:
    """The back-transform that takes predictions to `scale`, or None if they are on it already."""
    one_of("scale", scale, SCALES)
    if scale == "model":
        return None
    undo = response_scale(parts)
    if undo is None:
        raise cannot_undo(parts.layout.spec.response.name)
    return undo if undo.steps else None


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """The keywords that `predict`, `interval` and `write_predictions` share."""

    scale: str = "model"
    unseen: str = "nan"


DEFAULT_OPTIONS = PredictOptions()


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to predict: the kind of `interval`, if any, its `level`, and its `method` unless that is left to the fit.

    `weights` are the new rows': one number for all, an array, a column's name, or None.
    """

    interval: str | None = None
    level: float = DEFAULT_LEVEL
    method: str | None = None
    weights: Any = None
    options: PredictOptions = DEFAULT_OPTIONS

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("fit",) if self.interval is None else ("fit", "lower", "upper")

    def check(self) -> None:
        """Refuse what cannot be given, or would have no effect."""
        check_level(self.level)
        if self.interval is not None:
            one_of("interval", self.interval, INTERVALS)
        elif self.level != DEFAULT_LEVEL:
            raise LeastwiseError(f"{option('level')} is for intervals. Give {option('interval', 'prediction')} too.")
        if self.method is not None:
            one_of("method", self.method, METHODS)
        for keyword in ("method", "weights"):
            if getattr(self, keyword) is not None and self.interval != "prediction":
                raise LeastwiseError(f"{option(keyword)} is for prediction intervals alone. Leave it out.")

    def new_weights(self, roles: Roles) -> Any:
        """The new rows' weights that the interval depends on, for a fit with these roles."""
        if self.interval != "prediction":
            return None
        if self.weights is None and roles.weights_are_precisions:
            return training_weights(roles, "a prediction interval depends on the new rows' weights")
        return self.weights

    def weight_column_and_factor(self) -> tuple[Any, float]:
        """The `weights` as those of single rows, or None; and as one number for all the rows, or 1."""
        if not isinstance(self.weights, int | float | np.number):
            return self.weights, 1.0
        if not 0 < self.weights < math.inf:
            raise LeastwiseError(f"The weight is {self.weights}. A new row's weight must be more than zero.")
        return None, float(self.weights)


@dataclass(frozen=True, kw_only=True)
class Predictor:
    """New rows, and the function `of_piece` that gives each piece of them a column for each of the `outputs`."""

    rows: CodedDataset
    outputs: tuple[str, ...]
    of_piece: Callable[[Piece], prediction.PieceOutput]

    def values(self) -> Any:
        """The outputs, as an (n, outputs) array; on a cluster, the engine's lazy columns."""
        return prediction.per_row(self.rows, self.outputs, self.of_piece)

    def column(self) -> Any:
        """The only output, as an (n,) array; on a cluster, the engine's lazy column."""
        values = self.values()
        return values[:, 0] if isinstance(values, np.ndarray) else values


def means(parts: FitParts, new: Any, options: PredictOptions) -> Any:
    """The predictions, as an (n,) array; on a cluster, the engine's lazy column."""
    fast_path = parts.few_rows if options == DEFAULT_OPTIONS else None
    fitted = fast_path.predictions(new) if fast_path else None
    return of_means(parts, new, options).column() if fitted is None else fitted


def of_means(parts: FitParts, new: Any, options: PredictOptions) -> Predictor:
    parts = parts.for_new_rows
    of_piece = piece_predictor(parts, None, options)
    return Predictor(rows=new_rows(parts.layout, new, with_response=False), outputs=("fit",), of_piece=of_piece)


def of_residuals(parts: FitParts, data: Any, y: Any) -> Predictor:
    rows = new_rows(parts.for_new_rows.layout, data, y, with_response=True)
    compute = partial(prediction.residuals, parts.estimate)
    of_piece = partial(prediction.evaluate_piece, parts.estimate, compute, watch_range=False)
    if averages_levels(parts, DEFAULT_OPTIONS):
        predict = piece_predictor(parts.for_new_rows, None, DEFAULT_OPTIONS, watch_range=False)
        of_piece = partial(_less_prediction, predict)
    return Predictor(rows=rows, outputs=("residual",), of_piece=of_piece)


def _less_prediction(predict: Callable[[Piece], prediction.PieceOutput], piece: Piece) -> prediction.PieceOutput:
    assert piece.rows.response
    output = predict(piece)
    y = piece.rows.response.hi[piece.first_row : piece.first_row + piece.block.length]
    return replace(output, values=y[:, None] - output.values)


def of_request(parts: FitParts, new: Any, request: Request) -> Predictor:
    """The predictor of the new rows, with their bounds if an interval is asked for."""
    request.check()
    if request.interval is None:
        return of_means(parts, new, request.options)
    parts = parts.for_new_rows
    weights, weight = replace(request, weights=request.new_weights(parts.layout.spec.roles)).weight_column_and_factor()
    bounds = bounds_for(parts, request, weight=weight)
    return Predictor(
        rows=new_rows(parts.layout, new, weights=weights, with_response=False),
        outputs=request.outputs,
        of_piece=piece_predictor(parts, bounds, request.options),
    )


def bounds_for(parts: FitParts, request: Request, *, weight: float) -> Bounds:
    """The rule for the requested intervals, with each row's weight multiplied by `weight`.

    Prediction intervals are empirical if the fit has a calibration, unless the request says otherwise.
    """
    assert request.interval
    common: dict[str, Any] = {"estimate": parts.estimate, "level": request.level}
    if request.interval == "confidence":
        return ConfidenceBounds(**common, uncertainty=parts.uncertainty("confidence"))
    calibration = None if request.method == "normal" else parts.calibration.get()
    if calibration:
        return EmpiricalBounds(**common, calibration=calibration, weight=weight, typical=parts.typical_weight)
    uncertainty = parts.uncertainty("prediction")  # first, since some fits have no intervals of either kind
    if request.method == "empirical":
        remedy = in_syntax(python="Use fit.calibrate(data) for a copy that has", command="Fit with --calibrate for")
        raise LeastwiseError(f"This fit has no empirical intervals. {remedy} them.")
    return NormalBounds(**common, uncertainty=uncertainty, weight=weight * parts.typical_weight)


def averages_levels(parts: FitParts, options: PredictOptions) -> bool:
    """Whether a row may take the average of a factor's levels: for a new one, or for a gap where training had none."""
    return options.unseen == "average" or (parts.layout.spec.imputes and bool(parts.layout.factors))


def piece_predictor(
    parts: FitParts, bounds: Bounds | None, options: PredictOptions, *, watch_range: bool = True
) -> Callable[[Piece], prediction.PieceOutput]:
    """The function that predicts the rows of a piece, with these `bounds` if there are any."""
    one_of("unseen", options.unseen, UNSEEN)
    compute = bounds or partial(prediction.fitted, parts.estimate)
    of_piece = partial(prediction.evaluate_piece, parts.estimate, compute, watch_range=watch_range)
    if averages_levels(parts, options):
        from leastwise.model.unseen import LevelAveraging

        if options.unseen == "average":
            refuse_slopes(parts.layout.spec, option("unseen", "average"))
        level = bounds.level if bounds else None
        averaging = LevelAveraging(parts.layout, parts.estimate, level, only_gaps=options.unseen != "average")
        of_piece = partial(averaging.evaluate_piece, compute, watch_range=watch_range)
    if options.scale == DEFAULT_OPTIONS.scale:
        return of_piece

    undo = back_transform(parts, options.scale)
    return partial(_back_transformed, of_piece, undo) if undo else of_piece


def _back_transformed(
    of_piece: Callable[[Piece], prediction.PieceOutput], undo: Callable[[Floats], Floats], piece: Piece
) -> prediction.PieceOutput:
    output = of_piece(piece)
    return replace(output, values=undo(output.values))


@dataclass(frozen=True)
class Lines:
    """Some rows as CSV, and the names of their file's columns."""

    names: list[str]
    text: bytes

    @staticmethod
    def of(table: Any, values: Floats, *, terminal: bool) -> Lines:
        """An Arrow table's rows, each followed by its `values`."""
        numbers = [pa.array(column, mask=np.isnan(column)) for column in values.T]
        return Lines(table.column_names, as_csv([*table.columns, *numbers], terminal=terminal))


def write_file(write: Callable[[Files, BinaryIO], None], data: Any, path: FilePath) -> None:
    """Call `write` with the files in `data` and a stream whose content then replaces the file at `path`."""
    files = as_files(data)
    if files is None:
        raise LeastwiseError(f"This streams files, and was given a {type(data).__name__}. Give a path, or use predict.")
    files.refuse_as_output(path)
    require_csv_name(path)
    with replacing(path) as stream:
        write(files, stream)


def write(
    parts: FitParts,
    request: Request,
    files: Files,
    stream: BinaryIO,
    predictor_of: Callable[[FitParts, Any, Request], Predictor] = of_request,
) -> None:
    """Write the rows of `files` to the stream as CSV, each followed by its predictions."""
    job = predictor_of(parts, replace(files, every_column=True), request)
    terminal = stream.isatty()
    pending = None

    def of_piece(piece: Piece) -> tuple[Lines, PredictionWarnings]:
        output = job.of_piece(piece)
        assert piece.batch.cells
        table = piece.batch.cells().slice(piece.first_row, piece.block.length)
        return Lines.of(table, output.values, terminal=terminal), output.warnings

    def by_piece() -> Iterator[Lines]:
        nonlocal pending
        for lines, piece_warnings in job.rows.map(of_piece):
            pending = added((pending, piece_warnings))
            yield lines

    write_lines(stream, by_piece(), job.outputs)
    prediction.warn(job.rows.layout, [pending] if pending else [])


def write_lines(stream: BinaryIO, every: Iterator[Lines], outputs: Sequence[str]) -> None:
    """Write the lines to the stream, after a header that ends in the names of the `outputs`."""
    header = None
    for lines in every:
        if header is None:
            header = lines.names
            names = [*header, *(_unused(name, header) for name in outputs)]
            stream.write(csv_header(names, terminal=stream.isatty()))
        _require_same_columns(header, lines.names)
        stream.write(lines.text)
    if header is None:
        raise LeastwiseError("The data has no rows. Give at least one.")


def _unused(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _require_same_columns(header: list[str], names: list[str]) -> None:
    if [name.casefold() for name in names] != [name.casefold() for name in header]:
        raise LeastwiseError(
            f"The files differ in their columns or their order ({quoted(', '.join(names))}). Predict each by itself."
        )
