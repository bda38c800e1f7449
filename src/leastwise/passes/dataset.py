"""A design joined to a source: the passes that statistics can make over the model's rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from leastwise.core.block import Block
from leastwise.core.gram import Summary
from leastwise.core.jit import Floats, Ints
from leastwise.design.coding import Coding, precision, treatment_coding
from leastwise.design.design import Design
from leastwise.errors import LeastwiseError, listing, quoted
from leastwise.passes import guards
from leastwise.passes.first_pass import Pass, Tally
from leastwise.passes.groups import Groups
from leastwise.passes.model_rows import Counts, audit, evaluate
from leastwise.sources.base import Source, added
from leastwise.sources.columns import EPSILON, Batch, Column, Labels, as_labels
from leastwise.threads import one_blas_thread, ordered_map

T = TypeVar("T")
_EXACT_ON_CLUSTERS = 64  # columns up to which the exact kernel costs little beside fetching the rows


@dataclass(frozen=True, slots=True)
class Totals:
    """A finished first pass: the frozen design, and summaries by fold of the columns that it codes."""

    design: Design
    coding: Coding
    precision: Floats
    summaries: dict[str, Summary]
    summary: Summary
    tally: Tally

    @property
    def counts(self) -> Counts:
        return self.tally.counts


@dataclass(frozen=True)
class Piece:
    """A block of usable rows that starts at row `offset` of `batch`. `counts` is None after the first."""

    block: Block
    batch: Batch
    offset: int
    group_column: Column | None
    counts: Counts | None

    def positions(self) -> Ints:
        """Of the usable rows, within the batch."""
        return self.block.picked(np.arange(self.offset, self.offset + self.block.length))

    @cached_property
    def groups(self) -> Labels | None:
        """The fold of each row of the batch."""
        return as_labels(self.group_column) if self.group_column else None

    def clusters(self) -> Groups | None:
        """Of the usable rows."""
        return Groups.of(self.group_column[self.positions()]) if self.group_column else None

    def group_codes(self) -> Ints:
        assert self.groups
        return self.groups.codes[self.positions()]


@dataclass(frozen=True, slots=True)
class Rows:
    design: Design
    source: Source
    response: bool = True

    def tally(self, exact: bool = False, **options: Any) -> Tally:
        """The first pass, with the `options` of `Pass`."""
        source = self.source
        exact_to = guards.MAX_COLUMNS + 1 if exact or source.once else _EXACT_ON_CLUSTERS * source.remote
        job = Pass(self.design, exact_to, length=source.length, **options)
        return source.reduce(self.design.needs(), job) or Tally(self.design, None, {}, Counts(0))

    def under(self, design: Design) -> Rows:
        return Rows(design, self.source, self.response)

    def reduce(self, compute: Callable[[Piece], T | None]) -> T | None:
        """The sum over all the pieces, made where the rows are."""
        results_of = _batch_mapper(self.design, self.response, compute)

        def job(batches: Iterator[Batch], _: int) -> T | None:
            # A batch of dummies has many pieces, so their results are added as they come.
            total: T | None = added(ordered_map(lambda batch: added(results_of(batch)), batches))
            return total

        with one_blas_thread():
            return self.source.reduce(self.design.needs(self.response), job)

    def map(self, compute: Callable[[Piece], T]) -> Iterator[T]:
        return _mapper(self.design, self.response, compute)(self.source.batches(self.design.needs(self.response)))

    def derive(
        self, outputs: Sequence[str], compute: Callable[[Piece], T], gather: Callable[[Iterator[T]], Floats]
    ) -> Any:
        over = _mapper(self.design, self.response, compute)
        with one_blas_thread():
            return self.source.derive(self.design.needs(self.response), outputs, lambda batches: gather(over(batches)))


def _batch_mapper(design: Design, response: bool, compute: Callable[[Piece], T]) -> Callable[[Batch], Iterator[T]]:
    """A function from a batch to the result of each of its pieces. It holds no source, so it can go to a cluster."""
    coding = treatment_coding(design)

    def results_of(batch: Batch) -> Iterator[T]:
        sample = evaluate(design, batch, response)
        usable, counts = audit(design, sample)
        for start, block in sample.blocks(coding, usable, for_sums=False):
            yield compute(Piece(block, batch, start, sample.groups, None if start else counts))

    return results_of


def _mapper(design: Design, response: bool, compute: Callable[[Piece], T]) -> Callable[[Iterator[Batch]], Iterator[T]]:
    results_of = _batch_mapper(design, response, compute)
    return lambda batches: chain.from_iterable(ordered_map(lambda batch: list(results_of(batch)), batches))


def finish(tally: Tally) -> Totals:
    counts, found = tally.counts, tally.found
    if found is None:
        raise _no_rows(counts)
    design = tally.design.knowing(found)
    for variable in design.model.variables if found.levels else ():
        if variable.name in found.orders and not variable.is_factor:
            guards.check_identifier(variable, len(found.levels[variable.name]), counts.used)
        elif variable.name in found.levels and not variable.is_factor:
            guards.check_text(variable, found.levels[variable.name], counts.used, lambda _: "")
    coding = treatment_coding(design)
    summaries = tally.under(coding)
    whole = added([summaries[key] for key in sorted(summaries)])
    epsilons = precision(design, coding)
    if whole and epsilons.max() > EPSILON:
        epsilons = whole.moments().allowance(epsilons)
    return Totals(design, coding, epsilons, summaries, whole, tally)


def _no_rows(counts: Counts) -> LeastwiseError:
    if not counts.read:
        return LeastwiseError("The data has no rows. Give at least one.")
    if not counts.dropped:
        return LeastwiseError("There are no rows to fit: every weight is zero. Give some rows a positive weight.")
    by_column = sorted(counts.by_column.items(), key=lambda item: -item[1])
    return LeastwiseError(
        f"There are no rows to fit: each of the {counts.read:,} lacks a value or a weight. Missing cells: "
        f"{listing(f'{count:,} in {quoted(name)}' for name, count in by_column)}. Leave such columns out, "
        "or fill them."
    )
