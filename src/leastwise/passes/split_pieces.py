"""Passes that know which rows each split trains on and holds out, for a fit that cannot be had from Grams by fold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.jit import Ints
from leastwise.passes.dataset import CodedDataset, Piece, reduce_numbered
from leastwise.passes.folds import (
    FORWARD_FOLDS,
    FoldPlan,
    ForwardFolds,
    ForwardRows,
    ForwardTimes,
    GivenSplits,
    LabelledFolds,
    RandomFolds,
)
from leastwise.sources.columns import Labels
from leastwise.sources.levels import as_labels


@dataclass(frozen=True)
class Splits:
    """Those of a `plan`. Labelled folds need the number of each, `by_label`."""

    plan: FoldPlan
    by_label: dict[str, int]

    @staticmethod
    def of(plan: FoldPlan, rows: CodedDataset) -> Splits:
        if not isinstance(plan, LabelledFolds):
            return Splits(plan, {})
        labels = sorted(_with_singletons(rows).reduce(partial(_fold_labels, plan)) or ())
        return Splits(plan, {label: k for k, label in enumerate(labels)})

    @property
    def count(self) -> int:
        if isinstance(self.plan, RandomFolds):
            return self.plan.count
        if isinstance(self.plan, GivenSplits):
            return len(self.plan.train)
        return len(self.by_label) if isinstance(self.plan, LabelledFolds) else FORWARD_FOLDS

    def reduce(self, rows: CodedDataset, compute: Callable[[SplitPiece], Any]) -> Any:
        """The sum of the results, in the order of the rows. No effects are taken out of them."""
        if isinstance(self.plan, RandomFolds | ForwardRows):
            rows.source.expect_same_order()
        return reduce_numbered(_with_singletons(rows), partial(self._of_piece, compute))

    def _of_piece(self, compute: Callable[[SplitPiece], Any], piece: Piece, start: int, partition: int) -> Any:
        return compute(SplitPiece(piece=piece, splits=self, start=start, partition=partition))


@dataclass(frozen=True, kw_only=True)
class SplitPiece:
    """A `piece` with usable rows, which has `start` of those before it in its `partition`.

    Rows are given as positions among its usable ones. A listed split may give one several times.
    """

    piece: Piece
    splits: Splits
    start: int
    partition: int

    def trained_on(self, split: int) -> Ints:
        plan = self.splits.plan
        if isinstance(plan, GivenSplits):
            return self._listed(plan.train[split])
        if isinstance(plan, ForwardFolds):
            return np.flatnonzero(self._folds < plan.cuts.by_fold()[split].train.stop)
        return np.flatnonzero(self._folds != split)

    def held_out(self, split: int) -> Ints:
        plan = self.splits.plan
        if isinstance(plan, GivenSplits):
            return self._listed(plan.test[split])
        if isinstance(plan, ForwardFolds):
            return np.flatnonzero(np.isin(self._folds, plan.cuts.by_fold()[split].test))
        return np.flatnonzero(self._folds == split)

    def _listed(self, wanted: Ints) -> Ints:
        numbers = self.piece.batch.row_numbers(self.piece.positions())
        positions = np.searchsorted(numbers, wanted).clip(max=len(numbers) - 1)
        return np.sort(positions[numbers[positions] == wanted])

    @cached_property
    def _folds(self) -> Ints:
        """Each usable row's; for forward folds, its stretch."""
        plan = self.splits.plan
        piece = self.piece
        if isinstance(plan, RandomFolds):
            return plan.deal(self.start, piece.block.n, self.partition)
        if isinstance(plan, ForwardRows):
            return plan.deal(plan.before.get(self.partition, 0) + self.start, piece.block.n)
        if isinstance(plan, ForwardTimes):
            return plan.stretches(piece.usable(piece.rows.inputs[plan.column])).codes
        assert isinstance(plan, LabelledFolds)
        labels = _labels_of(plan, piece)
        return np.take([self.splits.by_label.get(level, -1) for level in labels.levels], labels.codes)


def _with_singletons(rows: CodedDataset) -> CodedDataset:
    """They are dealt like any other row, so that the folds are those of a model without absorbed effects."""
    return replace(rows, layout=replace(rows.layout, effects=None))


def _labels_of(plan: LabelledFolds, piece: Piece) -> Labels:
    return as_labels(piece.usable(plan.labels(piece.rows)))


def _fold_labels(plan: LabelledFolds, piece: Piece) -> Counter[str]:
    return Counter(_labels_of(plan, piece).present(None))
