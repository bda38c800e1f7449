"""A model joined to its data: before the first pass a `Dataset`, and with its columns fixed a `CodedDataset`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import Layout
from leastwise.design.roles import Roles
from leastwise.design.spec import Spec
from leastwise.passes import guards
from leastwise.passes.audit import audit
from leastwise.passes.counts import Counts
from leastwise.passes.first_pass import FirstPass
from leastwise.passes.folds import FoldPlan
from leastwise.passes.grams import Grams
from leastwise.passes.groups import Groups
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.base import Source
from leastwise.sources.columns import Batch, Labels, Needs, as_labels
from leastwise.threads import one_blas_thread, ordered_map

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Dataset:
    spec: Spec
    source: Source

    def grams(self, *, exact: bool = False, folds: FoldPlan | None = None, more_to_come: bool = False) -> Grams:
        """The first pass. A stream gets the `exact` kernel anyway, since no second pass could repair a fast one."""
        guards.check_size(self.spec.array_width, 1)  # before reading, which makes a sparse matrix dense
        return self._first_pass(exact=exact or self.source.once, folds=folds, more_to_come=more_to_come)

    def levels_and_counts(self) -> Grams:
        """A first pass without the sums."""
        return self._first_pass(exact=False, with_sums=False)

    def _first_pass(self, **options: Any) -> Grams:
        job = FirstPass(spec=self.spec, is_remote=self.source.remote, length=self.source.length, **options)
        return self.source.reduce(self.spec.needs(), job) or Grams.of_no_rows(self.spec, Counts(read=0))

    def under(self, layout: Layout) -> CodedDataset:
        return CodedDataset(layout, self.source)


@dataclass(frozen=True, slots=True)
class Piece:
    """A block of usable rows that starts at row `offset` of its batch. Only a batch's first has its `counts`."""

    block: Block
    rows: ModelRows
    offset: int
    counts: Counts | None

    @property
    def batch(self) -> Batch:
        return self.rows.batch

    def positions(self) -> Ints:
        """Of the usable rows, within the batch."""
        return self.block.picked(np.arange(self.offset, self.offset + self.block.length))

    def clusters(self) -> Groups | None:
        """Of the usable rows."""
        return Groups.of(self.rows.clusters[self.positions()]) if self.rows.clusters else None

    def folds(self) -> Labels | None:
        """Of the usable rows."""
        return as_labels(self.rows.folds[self.positions()]) if self.rows.folds else None


@dataclass(frozen=True, slots=True)
class CodedDataset:
    """Each method applies a function to every `Piece`, on all threads and wherever the rows are."""

    layout: Layout
    source: Source
    with_response: bool = True

    @property
    def roles(self) -> Roles:
        return self.layout.spec.roles

    def reduce(self, compute: Callable[[Piece], T | None]) -> T | None:
        """The sum of the results."""
        with one_blas_thread():
            return self.source.reduce(self._needs(), self._mapper(compute).total)

    def map(self, compute: Callable[[Piece], T]) -> Iterator[T]:
        """The results, in order, on this machine."""
        return self._mapper(compute).results(self.source.batches(self._needs()))

    def derive(
        self, outputs: Sequence[str], compute: Callable[[Piece], T], gather: Callable[[Iterator[T]], Floats]
    ) -> Any:
        """New columns, which `gather` makes from the results. On a cluster they are the engine's own, and lazy."""
        mapper = self._mapper(compute)
        with one_blas_thread():
            return self.source.derive(self._needs(), outputs, lambda batches: gather(mapper.results(batches)))

    def _needs(self) -> Needs:
        return self.layout.needs(with_response=self.with_response)

    def _mapper(self, compute: Callable[[Piece], T]) -> _Mapper[T]:
        return _Mapper(self.layout, self.with_response, compute)


@dataclass(frozen=True)
class _Mapper(Generic[T]):
    """It holds no source, so that it can be sent to a cluster."""

    layout: Layout
    with_response: bool
    compute: Callable[[Piece], T]

    def results(self, batches: Iterator[Batch]) -> Iterator[T]:
        return chain.from_iterable(ordered_map(lambda batch: list(self._of_batch(batch)), batches))

    def total(self, batches: Iterator[Batch], _partition: int) -> Any:
        # A batch of dummies has many pieces, so their results are added as they come.
        return added(ordered_map(lambda batch: added(self._of_batch(batch)), batches))

    def _of_batch(self, batch: Batch) -> Iterator[T]:
        rows = ModelRows.as_trained(self.layout, batch, with_response=self.with_response)
        audited = audit(self.layout.spec, rows)
        for offset, block in rows.blocks_to_map(self.layout, audited.usable):
            yield self.compute(Piece(block=block, rows=rows, offset=offset, counts=None if offset else audited.counts))
