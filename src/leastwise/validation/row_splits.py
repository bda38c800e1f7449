"""The rows of each split, for methods that hold them in memory, and whether neighbours are too alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.core.jit import Bools, Floats, Ints
from leastwise.errors import LeastwiseError
from leastwise.estimation.estimate import Estimate
from leastwise.passes import guards
from leastwise.passes.dataset import CodedDataset, Dataset, Piece
from leastwise.passes.folds import (
    FoldPlan,
    ForwardFolds,
    ForwardRows,
    ForwardTimes,
    GivenSplits,
    LabelledFolds,
    RandomFolds,
)
from leastwise.passes.groups import Groups, end_to_end
from leastwise.sources.columns import Column
from leastwise.sources.levels import spelt_out
from leastwise.sources.recording import RecordingSource
from leastwise.validation.schemes import require_folds

_UNUSED = -1

FIRST_ROWS = 2_000  # that are kept from the first pass, to be looked at
_SPLITS_LOOKED_AT = 10
_CLEARLY_POSITIVE = 0.2
_SIGNIFICANT = 2.6  # standard errors: independent rows pass it once in 200
_OFTEN_SEPARATED = 0.1  # the share of neighbours in different folds below which the folds are blocks


@dataclass(frozen=True, eq=False)
class RowSplit:
    """Positions among the usable rows. `train` need not be all that `test` leaves."""

    train: Ints
    test: Ints


@dataclass(frozen=True, eq=False)
class RowKeys:
    """All that any plan needs of some usable rows: their `numbers` in the data, and their `labels` or times."""

    numbers: Ints
    labels: Column | None

    @staticmethod
    def of(piece: Piece, plan: FoldPlan | None) -> RowKeys:
        positions = piece.positions()
        column = piece.rows.inputs[plan.column] if isinstance(plan, ForwardTimes) else None
        if isinstance(plan, LabelledFolds):
            column = plan.labels(piece.rows)
        return RowKeys(piece.batch.row_numbers(positions), column[positions] if column else None)


@dataclass(frozen=True, eq=False)
class RowSplits:
    """`count` splits of `rows` usable rows. Each is made when it is asked for."""

    rows: int
    count: int
    split: Callable[[int], RowSplit]

    @staticmethod
    def of(pieces: list[Piece], plan: FoldPlan) -> RowSplits:
        return RowSplits.of_keys([RowKeys.of(piece, plan) for piece in pieces], plan)

    @staticmethod
    def of_keys(keys: list[RowKeys], plan: FoldPlan) -> RowSplits:
        if isinstance(plan, GivenSplits):
            return _given(np.concatenate([each.numbers for each in keys]), plan)
        folds = fold_numbers(keys, plan)
        if isinstance(plan, ForwardFolds):
            return RowSplits(len(folds), len(plan.cuts.by_fold()), partial(_forward, folds, plan))
        present = np.flatnonzero(np.bincount(folds))
        require_folds(len(present))
        guards.check_size(0, len(present))
        return RowSplits(len(folds), len(present), lambda k: _one_against_the_rest(folds == present[k]))

    def __iter__(self) -> Iterator[RowSplit]:
        return map(self.split, range(self.count))

    def masks(self, k: int) -> tuple[Bools, Bools]:
        """Split k's training rows and its held-out ones."""
        split = self.split(k)
        return self._mask(split.train), self._mask(split.test)

    def _mask(self, positions: Ints) -> Bools:
        mask = np.zeros(self.rows, dtype=np.bool_)
        mask[positions] = True
        if np.count_nonzero(mask) < len(positions):
            raise LeastwiseError(
                "A split in cv has a row more than once, which a fit on sparse data or on more columns than rows "
                "cannot take. Give each row once."
            )
        return mask


def fold_numbers(keys: list[RowKeys], plan: FoldPlan) -> Ints:
    """The fold of each usable row; for forward folds, its stretch.

    Other folds are numbered as their names sort, which is the order of their Grams.
    """
    rows = sum(len(each.numbers) for each in keys)
    if isinstance(plan, ForwardRows):
        return plan.deal(0, rows)
    if isinstance(plan, RandomFolds):
        return _ranks(list(map(str, range(plan.count))))[plan.deal(0, rows)]
    columns = [each.labels for each in keys if each.labels and len(each.numbers)]
    if isinstance(plan, ForwardTimes):
        return np.concatenate([plan.stretches(column).codes for column in columns])
    groups = Groups.of(end_to_end(columns))
    return _ranks(spelt_out(groups.values))[groups.codes]


def _ranks(names: list[str]) -> Ints:
    return np.unique(names, return_inverse=True)[1]


def _one_against_the_rest(is_held_out: Bools) -> RowSplit:
    return RowSplit(train=np.flatnonzero(~is_held_out), test=np.flatnonzero(is_held_out))


def _forward(stretches: Ints, plan: ForwardFolds, k: int) -> RowSplit:
    own = plan.cuts.by_fold()[k]
    is_held_out = (stretches >= own.test.start) & (stretches < own.test.stop)
    return RowSplit(train=np.flatnonzero(stretches < own.train.stop), test=np.flatnonzero(is_held_out))


def _given(numbers: Ints, plan: GivenSplits) -> RowSplits:
    """The splits number the rows of the data, and some of those may not be usable."""
    position = np.full(max(plan.highest, numbers.max()) + 1, _UNUSED)
    position[numbers] = np.arange(len(numbers))

    def usable(rows: Ints, k: int, purpose: str) -> Ints:
        positions: Ints = np.sort(position[rows])
        if positions.max() == _UNUSED:
            raise LeastwiseError(
                f"Split {k} of cv (counting from 0) has no usable row to {purpose}: each lacks a value or a weight, "
                "or does not meet the condition. Leave that split out."
            )
        return np.extract(positions != _UNUSED, positions)

    def split(k: int) -> RowSplit:
        return RowSplit(train=usable(plan.train[k], k, "train on"), test=usable(plan.test[k], k, "hold out"))

    return RowSplits(len(numbers), len(plan.train), split)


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
