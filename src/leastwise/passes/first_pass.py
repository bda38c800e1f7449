"""The first pass: summarise each batch under the levels that it holds, and add, joining the levels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.core.block import Block
from leastwise.core.gram import Summary, summarize
from leastwise.core.jit import Ints
from leastwise.design.coding import Coding, full_coding
from leastwise.design.design import Design, Found, in_order
from leastwise.errors import LeastwiseError
from leastwise.passes import guards
from leastwise.passes.folds import Dealer
from leastwise.passes.model_rows import Counts, Sample, audit, evaluate, kind_of
from leastwise.sources.base import added, added_by_key
from leastwise.sources.columns import Batch, Labels, as_labels
from leastwise.threads import ordered_map

ALL = ""  # the key of the one summary, when there are no folds


@dataclass(frozen=True, slots=True)
class Tally:
    """Summaries by fold, with a column for every level. `found` is None while no row was usable."""

    design: Design
    found: Found | None
    summaries: dict[str, Summary]
    counts: Counts

    def __add__(self, other: Tally) -> Tally:
        counts = self.counts + other.counts
        if not (self.found and other.found):
            return replace(self if self.found else other, counts=counts)
        found = self.found + other.found
        coding = full_coding(self.design, found.levels)
        if self.summaries:
            guards.check_size(sum(coding.widths), len(self.summaries.keys() | other.summaries.keys()))
        one, two = (
            part.under(coding) if part.found and part.found.levels != found.levels else part.summaries
            for part in (self, other)
        )
        return Tally(self.design, found, added_by_key(one, two), counts)

    def under(self, coding: Coding) -> dict[str, Summary]:
        assert self.found
        if not self.found.levels:
            return self.summaries
        columns = coding.places_in(full_coding(self.design, self.found.levels))
        return {key: summary.take(columns) for key, summary in self.summaries.items()}


@dataclass(frozen=True, slots=True)
class Pass:
    """`exact_to` is the number of columns up to which the exact kernel is used on more than the first rows.

    Rows go to folds by `dealer`, or by the design's groups if `by_groups`. Without `sums`, the pass finds
    levels and counts only. `length` is the number of rows in all, if that is known.
    """

    design: Design
    exact_to: int
    dealer: Dealer | None = None
    by_groups: bool = False
    sums: bool = True
    length: int | None = None
    more_to_come: bool = False

    def __call__(self, batches: Iterator[Batch], partition: int) -> Tally | None:
        if self.dealer is None:
            tallies = ordered_map(self._tally, batches)
        else:
            tallies = ordered_map(partial(self._dealt, partition), _numbered(ordered_map(self._audited, batches)))
        total: Tally | None = added(tallies)
        return total

    def _audited(self, batch: Batch) -> tuple[Sample, Ints | None, Counts]:
        sample = evaluate(self.design, batch)
        return sample, *audit(self.design, sample)

    def _dealt(self, partition: int, item: tuple[int, Sample, Ints | None, Counts]) -> Tally:
        start, sample, usable, counts = item
        assert self.dealer
        dealt = self.dealer.deal(start, counts.used, partition)
        codes = dealt if usable is None else np.full(counts.read, -1)
        if usable is not None:
            codes[usable] = dealt
        return self._audited_tally(sample, usable, counts, Labels(codes, tuple(map(str, range(self.dealer.folds)))))

    def _tally(self, batch: Batch) -> Tally:
        design, sample = self.design, evaluate(self.design, batch)
        plain = design.groups is None and design.weight_kind == "precision" and self.sums and batch.length
        if plain and not any(isinstance(value, Labels) for value in sample.values):
            # Most numeric data is clean, and the kernel notices when it is not: no pass to look for NaN.
            summaries = self._summaries(sample, full_coding(design, {}), None, None)
            if summaries is not None:
                return Tally(design, self._found(sample, None), summaries, Counts(batch.length, notes=batch.notes))
        usable, counts = audit(design, sample)
        folds = as_labels(sample.groups) if self.by_groups and sample.groups else None
        return self._audited_tally(sample, usable, counts, folds)

    def _audited_tally(self, sample: Sample, usable: Ints | None, counts: Counts, folds: Labels | None) -> Tally:
        if not counts.used:
            return Tally(self.design, None, {}, counts)
        found = self._found(sample, usable)
        summaries = self._summaries(sample, full_coding(self.design, found.levels), usable, folds) if self.sums else {}
        if summaries is None:
            raise LeastwiseError(
                f"A product of columns overflows from {sample.batch.place(0)} on. Put the columns in smaller units."
            )
        return Tally(self.design, found, summaries, counts)

    def _found(self, sample: Sample, usable: Ints | None) -> Found:
        model, levels, orders = self.design.model, {}, {}
        assert sample.response
        precision = {model.response.name: sample.response.precision}
        for variable, value in zip(model.variables, sample.values, strict=True):
            if not isinstance(value, Labels):
                precision[variable.name] = value.precision
                continue
            present, rows = value.present(usable), sample.batch.length if usable is None else len(usable)
            if value.declared:
                orders[variable.name] = value.levels
            if not variable.is_factor and self._speaks_for_all(sample.batch, len(present)):
                if value.declared:
                    guards.check_identifier(variable, len(present), rows)
                else:
                    guards.check_text(variable, present, rows, partial(_place_of, value, sample.batch))
            levels[variable.name] = in_order(set(present), orders.get(variable.name))
        kinds = {name: kind_of(sample.columns[name]) for name in model.columns + model.response_columns}
        return Found(kinds, levels, orders, precision)

    def _speaks_for_all(self, batch: Batch, levels: int) -> bool:
        """Whether one batch is enough to refuse a column by."""
        nearly_all = levels > max(0.98 * batch.length, 0.2 * (self.length or np.inf))
        return (batch.whole and not self.more_to_come) or levels > guards.MAX_COLUMNS or nearly_all

    def _summaries(
        self, sample: Sample, coding: Coding, usable: Ints | None, folds: Labels | None
    ) -> dict[str, Summary] | None:
        width, totals = sum(coding.widths), dict[str, Summary]()
        guards.check_size(width, len(folds.present(usable)) if folds else 1)
        exact = width < self.exact_to or is_small(sample.batch.start + sample.batch.length, width)
        for start, block in sample.blocks(coding, usable, for_sums=True):
            for key, part in _by_fold(block, folds, start):
                if (summary := summarize(part, exact)) is None:
                    return None
                totals[key] = totals[key] + summary if key in totals else summary
        return totals


def is_small(rows: int, columns: int) -> bool:
    """Whether the exact kernel takes no more than a few milliseconds."""
    return rows * (columns + 2) ** 2 <= 2**26 and rows <= 2**17


def _by_fold(block: Block, folds: Labels | None, start: int) -> Iterator[tuple[str, Block]]:
    if folds is None:
        if block.n:
            yield ALL, block
        return
    codes = block.picked(folds.codes[start : start + block.length])
    order = codes.astype(np.int16 if len(folds.levels) < 2**15 else np.int64).argsort(kind="stable")
    rows, ends = block.only(order).rows, np.bincount(codes).cumsum()
    assert rows is not None
    for level, members in zip(folds.levels, np.split(rows, ends[:-1]), strict=False):
        if len(members):
            yield level, replace(block, rows=members)


def _numbered(items: Iterator[tuple[Sample, Ints | None, Counts]]) -> Iterator[tuple[int, Sample, Ints | None, Counts]]:
    start = 0
    for sample, usable, counts in items:
        yield start, sample, usable, counts
        start += counts.used


def _place_of(column: Labels, batch: Batch, level: str) -> str:
    return f" at {batch.place(int((column.codes == column.levels.index(level)).argmax()))}"
