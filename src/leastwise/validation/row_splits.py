"""The rows of each split, in memory or piece by piece, and whether the splits separate dependent neighbours."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.adding import added_by_key
from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.grouping import rows_by_code
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design import imputation
from leastwise.design.layout import Layout
from leastwise.design.terms.numeric import Fill
from leastwise.errors import LeastwiseError
from leastwise.estimation.estimate import Estimate
from leastwise.passes.dataset import CodedDataset, Dataset, Piece, reduce_numbered
from leastwise.passes.folds import (
    FoldPlan,
    Split,
)
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.columns import Labels
from leastwise.sources.recording import RecordingSource

FIRST_ROWS = 2_000  # that are kept from the first pass, to be looked at
_CLEARLY_POSITIVE = 0.2
_CRITICAL_Z = 2.6  # standard errors: independent rows exceed it once in 200
_OFTEN_SEPARATED = 0.1  # the share of neighbours in different folds below which the folds are blocks


@dataclass(frozen=True, eq=False)
class AssignedRows:
    """The usable rows of a piece: their `numbers` in the data, and their `folds`."""

    numbers: Ints
    folds: Labels

    @staticmethod
    def of(plan: FoldPlan, piece: Piece, start: int, partition: int) -> AssignedRows:
        positions = piece.positions()
        return AssignedRows(piece.batch.row_numbers(positions), plan.assign(piece.rows, positions, start, partition))

    def fold_numbers(self, by_name: dict[str, int]) -> Ints:
        return np.take([by_name.get(name, -1) for name in self.folds.levels], self.folds.codes)


@dataclass(frozen=True, eq=False)
class RowSplits:
    """The splits of all the usable rows, whose `folds` and `numbers` in the data are in memory."""

    plan: FoldPlan
    folds: Ints
    numbers: Ints

    @staticmethod
    def of(pieces: Iterable[Piece], plan: FoldPlan) -> RowSplits:
        assigned = []
        start = 0
        for piece in pieces:
            if piece.block.n:
                assigned.append(AssignedRows.of(plan, piece, start, 0))
                start += piece.block.n
        return RowSplits.joined(assigned, plan)

    @staticmethod
    def joined(assigned: list[AssignedRows], plan: FoldPlan) -> RowSplits:
        by_name = plan.numbered(name for rows in assigned for name in rows.folds.present(None))
        folds = np.concatenate([rows.fold_numbers(by_name) for rows in assigned])
        return RowSplits(plan, folds, np.concatenate([rows.numbers for rows in assigned]))

    @property
    def rows(self) -> int:
        return len(self.folds)

    @cached_property
    def count(self) -> int:
        return self.plan.split_count(int(self.folds.max()) + 1)

    def split(self, k: int) -> Split:
        split = self.plan.split(k, self.folds, self.numbers)
        for positions, purpose in ((split.train, "train on"), (split.test, "hold out")):
            if not len(positions):  # only a listed split can be empty
                raise LeastwiseError(
                    f"Split {k} of cv (counting from 0) has no usable row to {purpose}: each lacks a value or a "
                    "weight, or does not meet the condition. Leave that split out."
                )
        return split

    def __iter__(self) -> Iterator[Split]:
        return map(self.split, range(self.count))

    @cached_property
    def held_out(self) -> list[Ints]:
        """The rows that each split holds out."""
        return rows_by_code(self.folds, self.count) if self.plan.is_partition else [split.test for split in self]

    def held_out_weights(self, weights: Floats) -> Floats:
        """The total of these weights that each split holds out."""
        return np.array([weights[test].sum() for test in self.held_out])

    def masks(self, k: int) -> tuple[Bools, Bools]:
        """The masks of split k's training rows and of its held-out rows."""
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


@dataclass(frozen=True)
class StreamedSplits:
    """The splits of rows that are read again for each pass, by a fit that cannot be had from Grams by fold."""

    plan: FoldPlan
    by_name: dict[str, int]
    count: int

    @staticmethod
    def of(plan: FoldPlan, rows: CodedDataset) -> StreamedSplits:
        """Number the plan's folds, which takes a pass if only the rows can name them."""
        by_name = plan.numbered(plan.names or _numbered_pass(rows, partial(_fold_names, plan)) or ())
        return StreamedSplits(plan, by_name, plan.split_count(len(by_name)))

    def reduce(self, rows: CodedDataset, compute: Callable[[Piece, Callable[[int], Split]], Any]) -> Any:
        """Add up a function of each piece and of its rows in split k. No fixed effects are taken out of them."""
        if self.plan.is_positional:
            rows.source.expect_same_order()
        return _numbered_pass(rows, partial(self._of_piece, compute))

    def _of_piece(self, compute: Callable[..., Any], piece: Piece, start: int, partition: int) -> Any:
        assigned = AssignedRows.of(self.plan, piece, start, partition)
        folds = assigned.fold_numbers(self.by_name)
        return compute(piece, lambda k: self.plan.split(k, folds, assigned.numbers))


def _numbered_pass(rows: CodedDataset, compute: Callable[[Piece, int, int], Any]) -> Any:
    """Call `reduce_numbered` without fixed effects, so that singletons get folds as they would in any other model."""
    return reduce_numbered(replace(rows, layout=replace(rows.layout, effects=None)), compute)


def _fold_names(plan: FoldPlan, piece: Piece, start: int, partition: int) -> Counter[str]:
    return Counter(AssignedRows.of(plan, piece, start, partition).folds.present(None))


def recording(rows: Dataset) -> Dataset:
    """The same dataset, with a source that keeps the first rows of the next pass."""
    return replace(rows, source=RecordingSource(rows.source, FIRST_ROWS))


def first_rows(rows: Dataset) -> Dataset:
    """The rows that a `recording` dataset has kept."""
    assert isinstance(rows.source, RecordingSource)
    return replace(rows, source=rows.source.recorded())


def residual_dependence(rows: CodedDataset, estimate: Estimate, plan: FoldPlan | None) -> float:
    """The `dependence` of the estimate's residuals on these few rows. NaN if fewer than two are usable."""
    pieces = [piece for piece in rows.pieces() if piece.block.n]
    if sum(piece.block.n for piece in pieces) <= 1:
        return math.nan
    residuals = [estimate.residuals(piece.block) * np.sqrt(estimate.weights(piece.block)) for piece in pieces]
    return dependence(np.concatenate(residuals), pieces, plan)


def dependence(residuals: Floats, pieces: list[Piece], plan: FoldPlan | None) -> float:
    """The lag-one autocorrelation of weighted residuals between folds, or 0 unless it is clearly positive."""
    is_separated = _separates_neighbours(pieces, plan)
    pairs = np.count_nonzero(is_separated)
    extent = np.ptp(residuals)
    if pairs <= _OFTEN_SEPARATED * len(is_separated) or not 0 < extent < math.inf:
        return 0.0
    centred = (residuals - residuals.mean()) / extent
    with_next = centred[1:] * centred[: len(centred) - 1]
    return float(if_clearly_positive(np.mean(with_next[is_separated]) / np.mean(np.square(centred)), pairs))


def if_clearly_positive(correlation: Any, pairs: Any) -> Floats:
    """Each lag-one correlation, from so many `pairs` of rows, or 0 where it is small or could be chance."""
    is_clear = correlation > np.maximum(_CLEARLY_POSITIVE, _CRITICAL_Z / np.sqrt(pairs))
    return np.where(is_clear, np.minimum(correlation, 1.0), 0.0)


def _separates_neighbours(pieces: list[Piece], plan: FoldPlan | None) -> Bools:
    if plan is None:  # each row is left out in turn
        return np.ones(sum(piece.block.n for piece in pieces) - 1, dtype=np.bool_)
    splits = RowSplits.of(pieces, plan)
    return plan.separates_neighbours(splits.folds, splits.numbers)


BlocksOfFold = Callable[[Bools], list[Block]]  # all the rows, as the training rows in a mask would have them


def imputed_by_fold(layout: Layout, pieces: list[Piece]) -> BlocksOfFold | None:
    """The function that fills the pieces' gaps from any training rows. None if no number has gaps to fill."""
    spec = layout.spec
    if not (spec.imputes and imputation.filled_names(spec)[0]):
        return None
    unfilled = [(ModelRows.of(spec, piece.batch), piece.positions()) for piece in pieces if piece.block.n]
    ends = np.cumsum([len(positions) for _, positions in unfilled])

    def blocks(is_training: Bools) -> list[Block]:
        fills: dict[str, Fill] = {}
        for (rows, positions), mask in zip(unfilled, np.split(is_training, ends), strict=False):
            fills = added_by_key(fills, imputation.fills_of(spec, rows.values, rows.weights, positions[mask]))
        of_fold = replace(spec, fills=fills)
        return [rows.filled(of_fold).block(layout, positions) for rows, positions in unfilled]

    return blocks
