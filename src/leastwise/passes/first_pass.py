"""The first pass: sum each batch under the levels that it holds, and add, joining the levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.gram import Gram
from leastwise.core.jit import Ints
from leastwise.core.products import gram_of
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import LeastwiseError
from leastwise.passes import guards
from leastwise.passes.audit import Audit, audit
from leastwise.passes.counts import Counts
from leastwise.passes.folds import FoldPlan, LabelledFolds, RandomFolds
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.passes.model_rows import ModelRows, kind_of
from leastwise.sources.columns import Batch, Labels, as_labels
from leastwise.threads import ordered_map

_EXACT_ON_CLUSTERS = 64  # columns below which the exact kernel costs little beside fetching the rows
_SMALL_WORK = 2**26  # rows x columns^2 that the exact kernel does in a few milliseconds
_SMALL_ROWS = 2**17
_NEARLY_ALL_DIFFERENT = 0.98  # of a batch's rows, for a column to look like an ID from that batch alone
_TELLING_SHARE = 0.2  # of all the rows, likewise


@dataclass(frozen=True, slots=True, kw_only=True)
class FirstPass:
    """A job for a source. Without `with_sums` it finds the levels and counts only.

    `length` is the number of rows in all, if that is known. `is_remote` means that they are on a cluster, and
    `more_to_come` that they are only a part of those to be fitted.
    """

    spec: Spec
    exact: bool
    is_remote: bool
    length: int | None
    folds: FoldPlan | None = None
    with_sums: bool = True
    more_to_come: bool = False

    def __call__(self, batches: Iterator[Batch], partition: int) -> Grams | None:
        if isinstance(self.folds, RandomFolds):
            audits = ordered_map(lambda batch: audit(self.spec, ModelRows.of(self.spec, batch)), batches)
            parts = ordered_map(partial(self._dealt, self.folds, partition), _with_starts(audits))
        else:
            parts = ordered_map(self._of_batch, batches)
        total: Grams | None = added(parts)
        return total

    def _of_batch(self, batch: Batch) -> Grams:
        rows = ModelRows.of(self.spec, batch)
        if self._may_skip_audit(rows):
            layout = self._observed(rows, None)
            by_fold = self._sums(rows, layout, None, None)
            if by_fold is not None:
                return Grams(layout, by_fold, Counts(read=batch.length, notes=batch.notes))
        folds = as_labels(rows.folds) if rows.folds and isinstance(self.folds, LabelledFolds) else None
        return self._of_audit(audit(self.spec, rows), folds)

    def _may_skip_audit(self, rows: ModelRows) -> bool:
        """Most numeric data is clean, and the kernel notices when it is not. That saves a look for NaN."""
        roles = self.spec.roles
        if roles.groupings or roles.weights_are_copies or not self.with_sums or not rows.batch.length:
            return False
        return not any(isinstance(values, Labels) for values in rows.values)

    def _dealt(self, plan: RandomFolds, partition: int, started: tuple[int, Audit]) -> Grams:
        start, audited = started
        codes = plan.deal(start, audited.counts.used, partition)
        if audited.usable is not None:
            of_usable = codes
            codes = np.full(audited.counts.read, -1)
            codes[audited.usable] = of_usable
        return self._of_audit(audited, Labels(codes, tuple(map(str, range(plan.count)))))

    def _of_audit(self, audited: Audit, folds: Labels | None) -> Grams:
        if not audited.counts.used:
            return Grams.of_no_rows(self.spec, audited.counts)
        layout = self._observed(audited.rows, audited.usable)
        by_fold = self._sums(audited.rows, layout, audited.usable, folds) if self.with_sums else {}
        if by_fold is None:
            start = audited.rows.batch.place(0)
            raise LeastwiseError(f"A product of columns overflows from {start} on. Put the columns in smaller units.")
        return Grams(layout, by_fold, audited.counts)

    def _observed(self, rows: ModelRows, usable: Ints | None) -> Layout:
        spec = self.spec
        assert rows.response
        variables = []
        for asked, values in zip(spec.variables, rows.values, strict=True):
            variable = asked.observed(values, usable)
            if isinstance(variable, FactorTerm) and self._speaks_for_all(rows.batch, len(variable.levels)):
                assert isinstance(values, Labels)
                count = rows.batch.length if usable is None else len(usable)
                guards.check_factor(variable, values.present(usable), count, partial(_where_is, values, rows.batch))
            variables.append(variable)
        response = spec.response.observed(rows.response, usable)
        inputs = {name: kind_of(rows.inputs[name]) for name in spec.predictor_inputs + spec.response_inputs}
        if response is not spec.response or tuple(variables) != spec.variables:
            spec = replace(spec, response=response, variables=tuple(variables))
        return Layout.of_every_level(spec, inputs)

    def _speaks_for_all(self, batch: Batch, levels: int) -> bool:
        """Whether one batch is enough to refuse a column by."""
        if levels > guards.MAX_COLUMNS or (batch.whole and not self.more_to_come):
            return True
        if not self.length:
            return False
        return levels > max(_NEARLY_ALL_DIFFERENT * batch.length, _TELLING_SHARE * self.length)

    def _sums(
        self, rows: ModelRows, layout: Layout, usable: Ints | None, folds: Labels | None
    ) -> dict[str, Gram] | None:
        """None if a value is not finite."""
        guards.check_size(layout.width, len(folds.present(usable)) if folds else 1)
        exact = self._uses_exact_kernel(rows.batch, layout.width)
        by_fold: dict[str, Gram] = {}
        for start, block in rows.blocks_to_sum(layout, usable):
            for fold, part in _by_fold(block, folds, start):
                gram = gram_of(part, exact=exact)
                if gram is None:
                    return None
                by_fold[fold] = by_fold[fold] + gram if fold in by_fold else gram
        return by_fold

    def _uses_exact_kernel(self, batch: Batch, width: int) -> bool:
        if self.exact or (self.is_remote and width < _EXACT_ON_CLUSTERS):
            return True
        return is_small(batch.start + batch.length, width)


def is_small(rows: int, columns: int) -> bool:
    """Whether the exact kernel takes no more than a few milliseconds."""
    return rows * (columns + 2) ** 2 <= _SMALL_WORK and rows <= _SMALL_ROWS


def _by_fold(block: Block, folds: Labels | None, start: int) -> Iterator[tuple[str, Block]]:
    if folds is None:
        if block.n:
            yield ALL_ROWS, block
        return
    codes = block.picked(folds.codes[start : start + block.length])
    short_enough = len(folds.levels) <= np.iinfo(np.int16).max  # NumPy sorts those by radix
    order = codes.astype(np.int16 if short_enough else np.int64).argsort(kind="stable")
    sorted_rows = block.only(order).rows
    assert sorted_rows is not None
    ends = np.bincount(codes).cumsum()
    for fold, members in zip(folds.levels, np.split(sorted_rows, ends[:-1]), strict=False):
        if len(members):
            yield fold, replace(block, rows=members)


def _with_starts(audits: Iterator[Audit]) -> Iterator[tuple[int, Audit]]:
    """Each with the number of usable rows before it."""
    start = 0
    for audited in audits:
        yield start, audited
        start += audited.counts.used


def _where_is(column: Labels, batch: Batch, level: str) -> str:
    row = int((column.codes == column.levels.index(level)).argmax())
    return f" at {batch.place(row)}"
