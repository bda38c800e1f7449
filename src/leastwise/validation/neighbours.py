"""Whether neighbouring rows are so alike that folds which separate them give too hopeful an error."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from leastwise.core.jit import Bools, Floats
from leastwise.estimation.estimate import Estimate
from leastwise.passes.dataset import CodedDataset, Dataset, Piece
from leastwise.passes.folds import FoldPlan, GivenSplits, LabelledFolds
from leastwise.passes.forward import ForwardFolds
from leastwise.sources.recording import RecordingSource
from leastwise.validation.row_splits import RowKeys, fold_numbers

FIRST_ROWS = 2_000  # that are kept from the first pass, to be looked at
_SPLITS_LOOKED_AT = 10
_CLEARLY_POSITIVE = 0.2
_SIGNIFICANT = 2.6  # standard errors: independent rows pass it once in 200
_OFTEN_SEPARATED = 0.1  # the share of neighbours in different folds below which the folds are blocks


def recording(rows: Dataset) -> Dataset:
    """The same rows, of which the next pass keeps the first."""
    return replace(rows, source=RecordingSource(rows.source, FIRST_ROWS))


def first_rows(rows: Dataset) -> Dataset:
    assert isinstance(rows.source, RecordingSource)
    return replace(rows, source=rows.source.recorded())


def dependence_in(rows: CodedDataset, estimate: Estimate, plan: FoldPlan | None) -> float:
    """Of the estimate's residuals on these few rows. NaN if no two of them are usable."""
    pieces = [piece for piece in rows.pieces() if piece.block.n]
    if sum(piece.block.n for piece in pieces) <= 1:
        return math.nan
    residuals = [estimate.residuals(piece.block) * np.sqrt(estimate.weights(piece.block)) for piece in pieces]
    return dependence(np.concatenate(residuals), pieces, plan)


def dependence(residuals: Floats, pieces: list[Piece], plan: FoldPlan | None) -> float:
    """The lag-one correlation of the pieces' weighted residuals across folds, or 0 unless it is clearly positive."""
    is_separated = _separated(pieces, plan)
    pairs = np.count_nonzero(is_separated)
    spread = np.ptp(residuals)
    if pairs <= _OFTEN_SEPARATED * len(is_separated) or not 0 < spread < math.inf:
        return 0.0
    centred = (residuals - residuals.mean()) / spread
    with_next = centred[1:] * centred[: len(centred) - 1]
    correlation = float(np.mean(with_next[is_separated]) / np.mean(np.square(centred)))
    if correlation > max(_CLEARLY_POSITIVE, _SIGNIFICANT / math.sqrt(pairs)):
        return min(correlation, 1.0)
    return 0.0


def _separated(pieces: list[Piece], plan: FoldPlan | None) -> Bools:
    """For each row but the last, whether the plan lets the next one help to predict it, or the other way round."""
    if isinstance(plan, LabelledFolds):
        return np.asarray(np.diff(fold_numbers([RowKeys.of(piece, plan) for piece in pieces], plan)) != 0)
    if isinstance(plan, GivenSplits):
        numbers = np.concatenate([RowKeys.of(piece, plan).numbers for piece in pieces])
        by_split = [np.diff(np.isin(numbers, test)) for test in plan.test[:_SPLITS_LOOKED_AT]]
        return np.asarray(np.any(by_split, axis=0))
    is_forward = isinstance(plan, ForwardFolds)
    return np.full(sum(piece.block.n for piece in pieces) - 1, not is_forward)
