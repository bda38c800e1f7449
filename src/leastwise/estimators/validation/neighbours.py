"""Whether neighbouring rows are so alike that folds which separate them give too hopeful an error."""

from __future__ import annotations

import math

import numpy as np

from leastwise.core.jit import Floats
from leastwise.estimators.estimate import Estimate
from leastwise.estimators.validation.reading import fold_numbers
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import FoldPlan, LabelledFolds

FIRST_ROWS = 2_000  # that are kept from the first pass, to be looked at
_CLEARLY_POSITIVE = 0.2
_SIGNIFICANT = 2.6  # standard errors: independent rows pass it once in 200
_OFTEN_SEPARATED = 0.1  # the share of neighbours in different folds below which the folds are blocks


def dependence_in(rows: CodedDataset, estimate: Estimate, plan: FoldPlan | None) -> float:
    """Of the estimate's residuals on these few rows. NaN if no two of them are usable."""
    pieces = [piece for piece in rows.map(lambda piece: piece) if piece.block.n]
    if sum(piece.block.n for piece in pieces) <= 1:
        return math.nan
    residuals = [estimate.residuals(piece.block) * np.sqrt(estimate.weights(piece.block)) for piece in pieces]
    return dependence(np.concatenate(residuals), pieces, plan)


def dependence(residuals: Floats, pieces: list[Piece], plan: FoldPlan | None) -> float:
    """The lag-one correlation of the pieces' weighted residuals across folds, or 0 unless it is clearly positive.

    Only labels can keep neighbours together, so without them every pair counts.
    """
    is_separated = np.ones(len(residuals) - 1, dtype=np.bool_)
    if isinstance(plan, LabelledFolds):
        is_separated = np.diff(fold_numbers(pieces, plan)) != 0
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
