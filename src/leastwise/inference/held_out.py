"""Each training row's prediction by a fit that did not see it, on the folds behind the fit's held-out error."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from leastwise.adding import added
from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import RESPONSE
from leastwise.errors import LeastwiseError, option
from leastwise.estimators.estimate import Estimate
from leastwise.estimators.held_out import shortest_solution
from leastwise.estimators.ridge import left_out
from leastwise.estimators.validation.row_splits import RowKeys, RowSplits
from leastwise.estimators.validation.schemes import KFold, LeaveOneOut, OwnSplits, Scheme
from leastwise.inference.fingerprint import fingerprint, require_training_rows
from leastwise.inference.parts import FitParts
from leastwise.inference.ridge import RidgeParts
from leastwise.inference.sums import Sums
from leastwise.passes.dataset import CodedDataset, Dataset, Piece
from leastwise.passes.folds import FoldPlan, GivenSplits, LabelledFolds

if TYPE_CHECKING:
    from leastwise.estimators.absorb.refits import Predictable


@dataclass(frozen=True, eq=False)
class _Responses:
    """The usable rows of a piece: their `keys`, and `y` with any offset."""

    keys: RowKeys
    y: Floats
    fingerprint: Sums


def held_out_predictions(parts: FitParts, rows: CodedDataset, splits: GivenSplits | None) -> Floats:
    """For each row of the data: the mean over the splits that hold it out, and NaN if none does."""
    scheme = _scheme(parts, splits).placed(Dataset(rows.layout.spec, rows.source))
    predictions = np.full(parts.counts.in_the_data, np.nan)
    if isinstance(scheme, LeaveOneOut):
        numbers, values = _each_left_out(parts, rows)
    else:
        assert scheme.fold_plan
        by_folds = _by_refitted_effects if parts.layout.effects else _by_folds
        numbers, values = by_folds(parts, rows, scheme.fold_plan)
    if numbers.max() >= len(predictions):
        raise LeastwiseError("This is not the data that the model was fitted on: it has more rows. Give those rows.")
    predictions[numbers] = values
    return predictions


def _scheme(parts: FitParts, splits: GivenSplits | None) -> Scheme:
    scheme = parts.scheme
    if scheme is None or not scheme.holds_out:
        raise LeastwiseError(f"This fit held out no rows. Refit it with folds, as by {option('cv', 10)}.")
    if isinstance(scheme, OwnSplits):
        if splits is None:
            raise LeastwiseError("The model was fitted on listed splits, which it does not keep. Pass cv= here too.")
        return OwnSplits(splits)
    if splits is not None:
        raise LeastwiseError("This fit has folds of its own. Leave cv= out, or refit with those splits.")
    if isinstance(scheme, KFold) and scheme.fold_plan is None:
        if parts.layout.spec.roles.folds:
            return KFold(LabelledFolds())
        raise LeastwiseError("This fit took its folds from a summary, which keeps no rows. Refit it from the data.")
    return scheme


def _each_left_out(parts: FitParts, rows: CodedDataset) -> tuple[Ints, Floats]:
    """The numbers of the usable rows, and their predictions. The copies of a row are held out together."""
    pieces = _training_responses(parts, rows, None)
    if parts.layout.effects:
        from leastwise.estimators.absorb.held_out import left_out_residuals

        residuals = left_out_residuals(parts.estimate, rows)
    elif isinstance(parts, RidgeParts):
        residuals = parts.solution.left_out_residuals(rows)
    else:
        residuals = left_out.residuals(rows, parts.estimate.epsilons, shortest_solution(parts.layout).penalty, 0.0)
    numbers = np.concatenate([piece.keys.numbers for piece in pieces])
    return numbers, np.concatenate([piece.y for piece in pieces]) - residuals


def _by_refitted_effects(parts: FitParts, rows: CodedDataset, plan: FoldPlan) -> tuple[Ints, Floats]:
    """The numbers of the rows that some split can predict, and their predictions."""
    from leastwise.estimators.absorb.refits import by_split
    from leastwise.passes.split_pieces import Splits

    require_training_rows(parts.estimate, parts.counts.used, rows.reduce(partial(_fingerprint, parts.estimate)))
    predicted = [each for split in by_split(rows, Splits.of(plan, rows), _predicted) for each in split]
    numbers, positions = np.unique(np.concatenate([numbers for numbers, _ in predicted]), return_inverse=True)
    totals = np.bincount(positions, np.concatenate([values for _, values in predicted]))
    return numbers, totals / np.bincount(positions)


def _fingerprint(estimate: Estimate, piece: Piece) -> Sums | None:
    return fingerprint(estimate, piece.block) if piece.block.n else None


def _predicted(own: Predictable) -> list[tuple[Ints, Floats]]:
    """As a list, since those add."""
    if not own.block.n:
        return []
    numbers = own.piece.batch.row_numbers(own.piece.positions()[own.rows])
    return [(numbers, own.piece.with_offset(own.estimate.fitted(own.block), own.rows))]


def _by_folds(parts: FitParts, rows: CodedDataset, plan: FoldPlan) -> tuple[Ints, Floats]:
    """The numbers of the usable rows, and their predictions."""
    pieces = _training_responses(parts, rows, plan)
    splits = RowSplits.of_keys([piece.keys for piece in pieces], plan)
    totals = np.zeros(splits.rows)
    times = np.zeros(splits.rows)
    for split, residuals in zip(splits, parts.held_out_residuals(rows, plan, splits), strict=True):
        np.add.at(totals, split.test, residuals)
        np.add.at(times, split.test, 1)
    mean_residuals = totals / np.where(times > 0, times, np.nan)
    numbers = np.concatenate([piece.keys.numbers for piece in pieces])
    return numbers, np.concatenate([piece.y for piece in pieces]) - mean_residuals


def _training_responses(parts: FitParts, rows: CodedDataset, plan: FoldPlan | None) -> list[_Responses]:
    pieces = [piece for piece in rows.map(partial(_responses, parts.estimate, plan)) if piece]
    require_training_rows(parts.estimate, parts.counts.used, added(piece.fingerprint for piece in pieces))
    return pieces


def _responses(estimate: Estimate, plan: FoldPlan | None, piece: Piece) -> _Responses | None:
    block = piece.block
    if not block.n:
        return None
    residuals = estimate.residuals(block)
    y = piece.with_offset(estimate.fitted(block) + residuals / estimate.coordinates.scale[RESPONSE])
    return _Responses(RowKeys.of(piece, plan), y, fingerprint(estimate, block, residuals))
