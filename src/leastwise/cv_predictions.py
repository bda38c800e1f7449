"""Each training row's prediction by a fit that did not see it, on the folds behind the fit's held-out error."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from leastwise.adding import added
from leastwise.core.coordinates import PREDICTORS, RESPONSE
from leastwise.core.gram import EXACT_NOISE
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, option
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.held_out import minimum_norm_solver
from leastwise.least_squares.statistics import OLSParts
from leastwise.model.parts import FitParts
from leastwise.model.sums import Sums, fingerprint, require_training_rows
from leastwise.passes.dataset import CodedDataset, Dataset, Piece, reduce_numbered
from leastwise.passes.folds import FoldPlan, GivenSplits, LabelledFolds
from leastwise.penalised.lasso.result import LassoParts
from leastwise.penalised.ridge import leave_one_out
from leastwise.penalised.ridge.solution import RidgeParts
from leastwise.penalised.solution import PenalisedParts
from leastwise.sources.base import PrefetchedSource
from leastwise.validation.row_splits import AssignedRows, RowSplits, StreamedSplits
from leastwise.validation.schemes import KFold, LeaveOneOut, ListedSplits, Scheme, pooled_over_folds

if TYPE_CHECKING:
    from leastwise.least_squares.fixed_effects.held_out import Predictable

# How near the root of the held-out error must come to the fit's own.
_RTOL = 1e-8  # of itself
_RTOL_WITHOUT_GRAMS = 1e-5
_RTOL_TIMES_ROWS = 1e-3  # divided by the number of rows: moving just two of them does far more
_NEGLIGIBLE = 1e-7  # of y's standard deviation
_MARGIN = 100  # over an estimate of the arithmetic's error
_LEAST_NORMAL = 1e-290


@dataclass(frozen=True, eq=False)
class _Responses:
    """The usable rows of a piece: their `numbers` in the data, `y` with any offset, and their scaled `weights`."""

    numbers: Ints
    y: Floats
    weights: Floats
    fingerprint: Sums


class _Predicted(NamedTuple):
    """Rows that one split holds out. Their `residuals` and `weights` are scaled as those of the whole fit."""

    numbers: Ints
    predictions: Floats
    residuals: Floats
    weights: Floats


def held_out_predictions(parts: FitParts, rows: CodedDataset, splits: GivenSplits | None) -> Floats:
    """Each data row's mean prediction over the splits that hold it out, or NaN if none does."""
    rows.source.require_order("An array with an entry for each row")
    scheme = _scheme(parts, splits).bound_to(Dataset(rows.layout.spec, rows.source))
    predictions = np.full(parts.counts.in_the_data, np.nan)
    if isinstance(scheme, LeaveOneOut):
        numbers, values = _by_leave_one_out(parts, rows)
    else:
        assert scheme.fold_plan
        numbers, values = _by_folds(parts, rows, scheme.fold_plan)
    if numbers.max() >= len(predictions):
        raise LeastwiseError("This is not the data that the model was fitted on: it has more rows. Give those rows.")
    predictions[numbers] = values
    return predictions


def verified_folds(parts: PenalisedParts, rows: CodedDataset) -> Ints:
    """The fold of each row, after checking that refitting on those folds gives the fit's held-out error."""
    if rows.source.once:
        held = list(rows.source.batches(rows.layout.needs(with_response=True)))
        rows = replace(rows, source=PrefetchedSource(rows.source.names, held))
    folds = parts.folds(rows)
    held_out_predictions(parts, rows, None)
    return folds


def _scheme(parts: FitParts, splits: GivenSplits | None) -> Scheme:
    scheme = parts.scheme
    if parts.is_selected:
        raise LeastwiseError(
            "Every row helped to choose this fit's terms, so none is held out. Search with "
            f"{option('criterion', 'cv')}, and read mse in the search's table."
        )
    if scheme is None or not scheme.holds_out:
        raise LeastwiseError(f"This fit held out no rows. Refit it with folds, as by {option('cv', 10)}.")
    if isinstance(scheme, ListedSplits):
        if splits is None:
            raise LeastwiseError("The model was fitted on listed splits, which it does not keep. Pass cv= here too.")
        return ListedSplits(splits)
    if splits is not None:
        raise LeastwiseError("This fit has folds of its own. Leave cv= out, or refit with those splits.")
    if isinstance(scheme, KFold) and scheme.fold_plan is None:
        if parts.layout.spec.roles.folds:
            return KFold(LabelledFolds())
        raise LeastwiseError("This fit took its folds from a summary, which keeps no rows. Refit it from the data.")
    return scheme


def _by_leave_one_out(parts: FitParts, rows: CodedDataset) -> tuple[Ints, Floats]:
    """The usable rows' numbers and leave-one-out predictions. A frequency-weighted row is held out as a whole."""
    pieces = [piece for piece in rows.map(partial(_responses, parts.estimate)) if piece]
    _require_training_rows(parts, pieces)
    if parts.layout.effects:
        from leastwise.least_squares.fixed_effects.held_out import left_out_residuals

        residuals = left_out_residuals(parts.estimate, rows)
    elif isinstance(parts, RidgeParts):
        residuals = parts.solution.left_out_residuals(rows)
    else:
        residuals = leave_one_out.residuals(
            rows, parts.estimate.epsilons, minimum_norm_solver(parts.layout).penalty, 0.0
        )
    numbers = np.concatenate([piece.numbers for piece in pieces])
    return numbers, np.concatenate([piece.y for piece in pieces]) - residuals


def _by_folds(parts: FitParts, rows: CodedDataset, plan: FoldPlan) -> tuple[Ints, Floats]:
    """The numbers of the rows that some split predicts, and the mean of each one's predictions."""
    by_split = list((_by_refitted_effects if parts.layout.effects else _by_refitted_slopes)(parts, rows, plan))
    _require_same_error(parts, by_split)
    numbers = np.concatenate([split.numbers for split in by_split])
    predictions = np.concatenate([split.predictions for split in by_split])
    if plan.is_partition:
        return numbers, predictions
    counts = np.bincount(numbers)
    totals = np.bincount(numbers, predictions)
    return np.flatnonzero(counts), totals[counts > 0] / counts[counts > 0]


def _by_refitted_slopes(parts: FitParts, rows: CodedDataset, plan: FoldPlan) -> Iterator[_Predicted]:
    by_piece = reduce_numbered(rows, partial(_assigned_responses, parts.estimate, plan)) or []
    pieces = [responses for responses, _ in by_piece]
    _require_training_rows(parts, pieces)
    splits = RowSplits.joined([assigned for _, assigned in by_piece], plan)
    y = np.concatenate([piece.y for piece in pieces])
    weights = np.concatenate([piece.weights for piece in pieces])
    y_scale = parts.estimate.coordinates.scale[RESPONSE]
    for test, residuals in zip(splits.held_out, parts.held_out_residuals(rows, plan, splits), strict=True):
        yield _Predicted(splits.numbers[test], y[test] - residuals, residuals * y_scale, weights[test])


def _by_refitted_effects(parts: FitParts, rows: CodedDataset, plan: FoldPlan) -> Iterator[_Predicted]:
    from leastwise.least_squares.fixed_effects.held_out import by_split

    require_training_rows(parts.estimate, parts.counts.used, rows.reduce(partial(_fingerprint, parts.estimate)))
    for pieces in by_split(
        rows, parts.estimate.epsilons, StreamedSplits.of(plan, rows), partial(_predicted, parts.estimate)
    ):
        if pieces:
            yield _Predicted(*map(np.concatenate, zip(*pieces, strict=True)))


def _fingerprint(estimate: Estimate, piece: Piece) -> Sums | None:
    return fingerprint(estimate, piece.block) if piece.block.n else None


def _predicted(whole: Estimate, test: Predictable) -> list[_Predicted]:
    """One piece's held-out predictions, in a list so that they add."""
    if not test.block.n:
        return []
    estimate = test.estimate
    rescaling = whole.coordinates.scale[RESPONSE] / estimate.coordinates.scale[RESPONSE]
    predicted = _Predicted(
        numbers=test.piece.batch.row_numbers(test.piece.positions()[test.rows]),
        predictions=test.piece.with_offset(estimate.fitted(test.block), test.rows),
        residuals=estimate.residuals(test.block) * rescaling,
        weights=whole.weights(test.block),
    )
    return [predicted]


def _require_same_error(parts: FitParts, by_split: list[_Predicted]) -> None:
    """Raise LeastwiseError unless these splits reproduce the fit's held-out error and its standard error.

    The rows are known to be right, so this checks their folds. It works for any way of making folds, and lets the rows
    come in any order that leaves the folds as they were.
    """
    reported = _reported_error(parts)
    if reported is None:
        return
    if by_split:
        by_fold = np.array([[np.average(np.square(each.residuals), weights=each.weights)] for each in by_split])
        losses = pooled_over_folds(by_fold, np.array([each.weights.sum() for each in by_split]), 0)
        expected = _roots(*reported)
        if not (np.abs(_roots(losses.mse[0], losses.se[0]) - expected) > _tolerance(parts, expected)).any():
            return
    raise LeastwiseError(
        "These are the training rows, but not in the folds behind the fit's held-out error. "
        "Give them in the order that they were fitted in, with the same folds, times or splits."
    )


def _roots(mse: float, se: float) -> Floats:
    return np.array([math.sqrt(mse), math.sqrt(mse + np.nan_to_num(se))])


def _tolerance(parts: FitParts, roots: Floats) -> Floats:
    """How far rounding alone could move the `roots`. Huge slopes that cancel magnify a Gram's own error."""
    estimate = parts.estimate
    rtol = max(_RTOL_WITHOUT_GRAMS if estimate.is_wide else _RTOL, _RTOL_TIMES_ROWS / parts.counts.used)
    sds = estimate.moments.sd * estimate.coordinates.scale
    of_grams = math.sqrt(EXACT_NOISE) * np.abs(estimate.slopes.hi) @ sds[PREDICTORS]
    of_y = _NEGLIGIBLE * sds[RESPONSE]
    return np.asarray(rtol * roots + _MARGIN * (parts.error * roots + of_grams) + of_y)


def _reported_error(parts: FitParts) -> tuple[float, float] | None:
    """The held-out MSE and its standard error, for y as the estimate scales it. None if they are not reproducible."""
    if isinstance(parts, PenalisedParts):
        selection = parts.solution.selection
        if selection.curve is None or (isinstance(parts, LassoParts) and not parts.solution.net.orders_ties):
            return None
        chosen = selection.curve.chosen(selection.rule)
        return float(selection.curve.mse[chosen]), float(selection.curve.se[chosen])
    if not isinstance(parts, OLSParts) or parts.held_out is None:
        return None
    y_scale = float(parts.estimate.coordinates.scale[RESPONSE])
    if y_scale != 1 and not _LEAST_NORMAL < parts.held_out.mse < np.inf:  # in the user's units it is out of range
        return None
    return parts.held_out.mse * y_scale * y_scale, parts.held_out.se * y_scale * y_scale


def _require_training_rows(parts: FitParts, pieces: list[_Responses]) -> None:
    require_training_rows(parts.estimate, parts.counts.used, added(piece.fingerprint for piece in pieces))


def _assigned_responses(
    estimate: Estimate, plan: FoldPlan, piece: Piece, start: int, partition: int
) -> list[tuple[_Responses | None, AssignedRows]]:
    """One piece's responses and folds, in a list so that they add."""
    return [(_responses(estimate, piece), AssignedRows.of(plan, piece, start, partition))]


def _responses(estimate: Estimate, piece: Piece) -> _Responses | None:
    block = piece.block
    if not block.n:
        return None
    assert piece.rows.response
    positions = piece.positions()
    y = piece.with_offset(piece.rows.response.hi[positions].astype(np.float64, copy=False))
    return _Responses(piece.batch.row_numbers(positions), y, estimate.weights(block), fingerprint(estimate, block))
