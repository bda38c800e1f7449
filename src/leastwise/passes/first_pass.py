"""The first pass: sum each batch's Gram under the levels that it holds, then add the Grams, merging their levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.adding import added
from leastwise.core import solve
from leastwise.core.block import Block
from leastwise.core.gram import Gram
from leastwise.core.jit import Ints
from leastwise.core.ldl import eliminate
from leastwise.core.products import gram_of, grams_of
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.design.terms.factor import FactorTerm
from leastwise.passes import guards
from leastwise.passes.audit import Audit, Counts, audit, has_missing_or_inf
from leastwise.passes.folds import BatchFolds, FoldPlan
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.columns import Batch, Labels
from leastwise.threads import ordered_map

_EXACT_ON_CLUSTERS = 64  # columns below which the exact kernel costs little beside fetching the rows
_SMALL_WORK = 2**26  # rows x columns^2 that the exact kernel does in a few milliseconds
_SMALL_ROWS = 2**17
_NEARLY_ALL_DIFFERENT = 0.98  # of a batch's rows, for a column to look like an ID from that batch alone
_CONCLUSIVE_SHARE = 0.2  # of all the rows, which that batch's levels must also exceed

# The sample that tells whether the fit is close.
_SAMPLED_ROWS_PER_COLUMN = 4
_FEWEST_SAMPLED_ROWS = 128
_WIDEST_SAMPLED = 128  # columns, beyond which it would cost more than a few percent of the batch
_NEAR_THE_LIMIT = 0.5


@dataclass(frozen=True, slots=True)
class AuditedBatch:
    """An audited batch. It may have been summed already, on the guess that `start` usable rows came before it."""

    audit: Audit
    start: int | None = None
    grams: Grams | None = None


class RowCounter:
    """A running count, from `rows_before`, of the usable rows before each batch of a partition.

    Until a row is left out, it also guesses each count ahead of the audit, by taking all the rows as usable. A guess
    only saves time: the folds and their sums are the same whether it was right, wrong or not made.
    """

    def __init__(self, rows_before: int) -> None:
        self._rows_before = rows_before
        self._has_lost_rows = False

    def with_guessed_starts(self, batches: Iterator[Batch]) -> Iterator[tuple[int | None, Batch]]:
        start = self._rows_before
        for batch in batches:
            yield None if self._has_lost_rows else start, batch
            start += batch.length

    def with_starts(self, attempts: Iterator[AuditedBatch]) -> Iterator[tuple[int, AuditedBatch]]:
        """Yield each audited batch with the number of usable rows before it."""
        start = self._rows_before
        for attempt in attempts:
            counts = attempt.audit.counts
            self._has_lost_rows |= counts.used < counts.read
            yield start, attempt
            start += counts.used


@dataclass(frozen=True, slots=True, kw_only=True)
class FirstPass:
    """The job that sums the Grams. Without `with_sums` it finds the levels and counts only.

    `length` is the number of rows in all, if that is known. `is_costly` means that a pass runs on a cluster or for many
    models at once, and `more_to_come` that the rows are only a part of those to be fitted.
    """

    spec: Spec
    exact: bool
    is_costly: bool
    length: int | None
    folds: FoldPlan | None = None
    with_sums: bool = True
    more_to_come: bool = False
    avoids_large_folds: bool = False
    rows_before: int = 0  # usable rows that came before these, in the same partition

    def __call__(self, batches: Iterator[Batch], partition: int) -> Grams | None:
        if self.folds and self.folds.is_positional:
            counter = RowCounter(self.rows_before)
            attempts = ordered_map(partial(self._speculate, partition), counter.with_guessed_starts(batches))
            parts = ordered_map(partial(self._finish, partition), counter.with_starts(attempts))
        else:
            parts = ordered_map(partial(self._of_batch, partition), batches)
        total: Grams | None = added(_size_checked(parts) if self.avoids_large_folds else parts)
        return total.merged() if total and self.is_costly else total

    def after(self, earlier: Grams) -> FirstPass:
        return replace(self, rows_before=self.rows_before + earlier.counts.used)

    def _of_batch(self, partition: int, batch: Batch) -> Grams:
        rows = ModelRows.of(self.spec, batch)
        if self._may_skip_audit(rows) and (grams := self._grams_if_finite(rows, None)):
            return grams
        return self._of_audit(audit(self.spec, rows), 0, partition)

    def _speculate(self, partition: int, guessed: tuple[int | None, Batch]) -> AuditedBatch:
        """Sum a batch on a guess at the usable rows before it, on which its folds depend, or else only audit it."""
        start, batch = guessed
        rows = ModelRows.of(self.spec, batch)
        if self.folds and start is not None and self._may_skip_audit(rows):
            grams = self._grams_if_finite(rows, self.folds.batch_folds(rows, None, start, partition))
            if grams:
                return AuditedBatch(Audit(rows, None, grams.counts), start=start, grams=grams)
        return AuditedBatch(audit(self.spec, rows))

    def _finish(self, partition: int, started: tuple[int, AuditedBatch]) -> Grams:
        start, attempt = started
        if attempt.grams and attempt.start == start:
            return attempt.grams
        return self._of_audit(attempt.audit, start, partition)

    def _grams_if_finite(self, rows: ModelRows, folds: BatchFolds | None) -> Grams | None:
        layout = self._observed(rows, None)
        by_fold = self._sums(rows, layout, None, folds)
        if by_fold is None:
            return None
        return Grams(layout, by_fold, Counts.of(rows.batch))

    def _may_skip_audit(self, rows: ModelRows) -> bool:
        """Whether the kernel would notice any bad cell. Most numeric data is clean, so that saves a search for NaN."""
        roles = self.spec.roles
        if roles.weights_are_frequencies or self.spec.absorbed or not self.with_sums or not rows.batch.length:
            return False
        if self.spec.has_missing_logic:  # a cell that no value rests on would never reach the kernel
            return False
        if any(
            self.folds is not None or has_missing_or_inf(rows.inputs[name])
            for role in roles.groupings
            for name in role.columns
        ):
            return False
        return not any(isinstance(values, Labels) for values in rows.values)

    def _of_audit(self, audited: Audit, start: int, partition: int) -> Grams:
        if not audited.counts.used:
            return Grams.of_no_rows(self.spec, audited.counts)
        layout = self._observed(audited.rows, audited.usable)
        audited = replace(audited, rows=audited.rows.filled(layout.spec))
        folds = self.folds.batch_folds(audited.rows, audited.usable, start, partition) if self.folds else None
        by_fold = self._sums(audited.rows, layout, audited.usable, folds) if self.with_sums else {}
        if by_fold is None:
            raise guards.overflow_error(f" from {audited.rows.batch.place(0)} on")
        if not self.spec.absorbed:
            return Grams(layout, by_fold, audited.counts)
        from leastwise.passes.level_sums import LevelSums

        by_level = LevelSums.of(audited, layout, by_fold[ALL_ROWS].coordinates)
        return Grams(layout, by_fold, audited.counts, by_level=by_level)

    def _observed(self, rows: ModelRows, usable: Ints | None) -> Layout:
        layout = rows.observed(self.spec, usable)
        for variable, values in zip(layout.spec.variables, rows.values, strict=True):
            if isinstance(variable, FactorTerm) and self._is_conclusive(rows.batch, len(variable.levels)):
                assert isinstance(values, Labels)
                count = rows.batch.length if usable is None else len(usable)
                guards.check_factor(variable, values.present(usable), count, partial(_where_is, values, rows.batch))
        return layout

    def _is_conclusive(self, batch: Batch, levels: int) -> bool:
        """Whether this batch alone is evidence enough to refuse a factor that has this many levels in it."""
        if levels > guards.MAX_COLUMNS or (batch.whole and not self.more_to_come):
            return True
        if not self.length:
            return False
        return levels > max(_NEARLY_ALL_DIFFERENT * batch.length, _CONCLUSIVE_SHARE * self.length)

    def _sums(
        self, rows: ModelRows, layout: Layout, usable: Ints | None, folds: BatchFolds | None
    ) -> dict[str, Gram] | None:
        """The batch's Gram for each fold, or None if a value is not finite."""
        guards.check_size(layout.width, folds.count if folds else 1, layout.factors.values())
        if self.avoids_large_folds:
            guards.check_dummies_in_folds(layout)
        exact = self._uses_exact_kernel(rows.batch, layout.width)
        by_fold: dict[str, Gram] = {}
        for start, block in rows.blocks_to_sum(layout, usable):
            exact = exact or (folds is not None and _fits_closely(block))
            for fold, gram in _by_fold(block, folds, start, rows.batch.length, exact=exact).items():
                if gram is None:
                    return None
                by_fold[fold] = by_fold[fold] + gram if fold in by_fold else gram
        return by_fold

    def _uses_exact_kernel(self, batch: Batch, width: int) -> bool:
        if self.spec.absorbed:  # the fixed effects may explain all but a tiny part of a column
            return True
        if self.exact or (self.is_costly and width < _EXACT_ON_CLUSTERS):
            return True
        return is_small(batch.start + batch.length, width)


def is_small(rows: int, columns: int) -> bool:
    """Whether the exact kernel takes no more than a few milliseconds."""
    return rows * (columns + 2) ** 2 <= _SMALL_WORK and rows <= _SMALL_ROWS


def _size_checked(parts: Iterator[Grams]) -> Iterator[Grams]:
    """Yield each batch's Grams, but raise TooLarge, before they are added, if together they have too many levels."""
    layout = None
    for part in parts:
        if part.counts.used and part.layout.factors:
            layout = layout.merged(part.layout) if layout else part.layout
            guards.check_dummies_in_folds(layout)
        yield part


def _by_fold(block: Block, folds: BatchFolds | None, start: int, length: int, *, exact: bool) -> dict[str, Gram | None]:
    """The Gram of each fold of a block that starts at row `start` of the `length` in its batch."""
    if folds is None:
        return {ALL_ROWS: gram_of(block, exact=exact)} if block.n else {}
    members = folds.members if block.length == length else folds.members.within(start, block.length)
    return {folds.names[fold]: gram for fold, gram in grams_of(block, members, exact=exact).items()}


def _fits_closely(block: Block) -> bool:
    """Whether, in a sample, the fit is so nearly perfect that the fast kernel's held-out errors would lose digits.

    Knowing that now saves reading all the rows again.
    """
    m = block.m
    count = max(_SAMPLED_ROWS_PER_COLUMN * m, _FEWEST_SAMPLED_ROWS)
    if m > _WIDEST_SAMPLED or block.n < count:
        return False
    positions = np.arange(count) * block.n // count
    gram = gram_of(replace(block, rows=positions if block.rows is None else block.rows[positions]), exact=False)
    if gram is None:
        return False
    problem = solve.normal_equations(gram, gram.moments(), np.zeros(m), intercept=True, centred=True)
    return solve.rss_error(eliminate(problem)) > _NEAR_THE_LIMIT * solve.TOLERANCE


def _where_is(column: Labels, batch: Batch, level: str) -> str:
    row = int((column.codes == column.levels.index(level)).argmax())
    return f" at {batch.place(row)}"
