"""Passes that know which rows each split trains on and holds out, for a fit that cannot be had from Grams by fold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.jit import Ints
from leastwise.design.layout import Layout
from leastwise.passes.audit import Audit, audit
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import FoldPlan, GivenSplits, LabelledFolds, RandomFolds
from leastwise.passes.forward import FORWARD_FOLDS, ForwardFolds, ForwardRows, ForwardTimes
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.columns import Batch, Labels, as_labels
from leastwise.threads import one_blas_thread, ordered_map


@dataclass(frozen=True)
class Splits:
    """Those of a `plan`. Labelled folds need the number of each, `by_label`."""

    plan: FoldPlan
    by_label: dict[str, int]

    @staticmethod
    def of(plan: FoldPlan, rows: CodedDataset) -> Splits:
        if not isinstance(plan, LabelledFolds):
            return Splits(plan, {})
        labels = sorted(_with_singletons(rows).reduce(_fold_labels) or ())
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
        rows = _with_singletons(rows)
        with one_blas_thread():
            total = rows.source.reduce(rows.layout.needs(with_response=True), _SplitPass(self, rows.layout, compute))
        return total.result if total else None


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
        labels = _labels_of(piece)
        return np.take([self.splits.by_label.get(level, -1) for level in labels.levels], labels.codes)


def _with_singletons(rows: CodedDataset) -> CodedDataset:
    """They are dealt like any other row, so that the folds are those of a model without absorbed effects."""
    return replace(rows, layout=replace(rows.layout, effects=None))


def _labels_of(piece: Piece) -> Labels:
    assert piece.rows.folds
    return as_labels(piece.usable(piece.rows.folds))


def _fold_labels(piece: Piece) -> Counter[str]:
    return Counter(_labels_of(piece).present(None))


@dataclass(frozen=True)
class _SplitTotal:
    """The sum of the results for this many `usable` rows."""

    result: Any
    usable: int

    def __add__(self, other: _SplitTotal) -> _SplitTotal:
        return _SplitTotal(added((self.result, other.result)), self.usable + other.usable)


@dataclass(frozen=True)
class _SplitPass:
    """A job for a source. `dealt` usable rows came before these, in the same partition."""

    splits: Splits
    layout: Layout
    compute: Callable[[SplitPiece], Any]
    dealt: int = 0

    def __call__(self, batches: Iterator[Batch], partition: int) -> _SplitTotal | None:
        total: _SplitTotal | None = added(ordered_map(self._of_piece, self._pieces(batches, partition)))
        return total

    def after(self, earlier: _SplitTotal) -> _SplitPass:
        return replace(self, dealt=self.dealt + earlier.usable)

    def _of_piece(self, part: SplitPiece) -> _SplitTotal:
        return _SplitTotal(self.compute(part), part.piece.block.n)

    def _audited(self, batch: Batch) -> Audit:
        return audit(self.layout.spec, ModelRows.as_trained(self.layout, batch, with_response=True))

    def _pieces(self, batches: Iterator[Batch], partition: int) -> Iterator[SplitPiece]:
        roles = self.layout.spec.roles
        start = self.dealt
        for audited in ordered_map(self._audited, batches):
            for offset, block in audited.rows.blocks_to_sum(self.layout, audited.usable):
                if block.n:
                    piece = Piece(block=block, rows=audited.rows, roles=roles, offset=offset, counts=None)
                    yield SplitPiece(piece=piece, splits=self.splits, start=start, partition=partition)
                start += block.n
