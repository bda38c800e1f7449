"""The rows that each fold trains on and those that it holds out, for methods that have the rows in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.core.jit import Bools, Ints
from leastwise.errors import LeastwiseError
from leastwise.passes import guards
from leastwise.passes.dataset import Piece
from leastwise.passes.folds import FoldPlan, GivenSplits, LabelledFolds, RandomFolds
from leastwise.passes.forward import ForwardFolds, ForwardRows, ForwardTimes
from leastwise.passes.groups import Groups, end_to_end
from leastwise.sources.columns import Column
from leastwise.sources.levels import spelt_out
from leastwise.validation.schemes import require_folds

_UNUSED = -1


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
