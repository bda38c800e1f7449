"""Which rows of a batch are in which fold, while a first pass works on several batches at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.core.grouping import Partition
from leastwise.core.jit import Ints
from leastwise.passes.audit import Audit
from leastwise.passes.folds import RandomFolds
from leastwise.passes.forward import ForwardRows
from leastwise.passes.grams import Grams
from leastwise.sources.columns import Batch, Labels


@dataclass(frozen=True, slots=True)
class BatchFolds:
    """The usable rows of a batch by fold, and the folds' names."""

    members: Partition
    names: Sequence[str]

    @staticmethod
    def labelled(labels: Labels, usable: Ints | None) -> BatchFolds:
        codes = labels.codes if usable is None else labels.codes[usable]
        return BatchFolds(Partition.of_codes(codes, len(labels.levels)).among(usable), labels.levels)

    @property
    def count(self) -> int:
        """Of those that have rows here."""
        return int(np.count_nonzero(self.members.sizes))


@dataclass(frozen=True, slots=True)
class AuditedBatch:
    """An audited batch. It may have been summed already, on the guess that `start` usable rows came before it."""

    audit: Audit
    start: int | None = None
    grams: Grams | None = None


class Dealer:
    """Deals one partition's batches, after the `dealt` rows before them. It guesses that every row is usable.

    A guess only saves time: the folds and their sums are the same whether it was right, wrong or not made.
    """

    def __init__(self, plan: RandomFolds | ForwardRows, partition: int, dealt: int) -> None:
        self._dealt = dealt
        self._plan = plan
        self._partition = partition
        self._names = tuple(map(str, range(plan.count)))
        self._has_lost_rows = False

    def folds(self, start: int, count: int, usable: Ints | None) -> BatchFolds:
        """Of a batch's `count` usable rows, which are at the positions `usable` and have `start` before them."""
        return BatchFolds(self._plan.members(start, count, self._partition).among(usable), self._names)

    def with_likely_starts(self, batches: Iterator[Batch]) -> Iterator[tuple[int | None, Batch]]:
        start = self._dealt
        for batch in batches:
            yield None if self._has_lost_rows else start, batch
            start += batch.length

    def with_starts(self, attempts: Iterator[AuditedBatch]) -> Iterator[tuple[int, AuditedBatch]]:
        """Each with the number of usable rows before it."""
        start = self._dealt
        for attempt in attempts:
            counts = attempt.audit.counts
            self._has_lost_rows |= counts.used < counts.read
            yield start, attempt
            start += counts.used
