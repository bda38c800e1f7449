"""Whether neighbouring rows are so alike that folds which separate them give too hopeful an error."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import Layout
from leastwise.estimators.estimate import Estimate
from leastwise.estimators.ridge.reading import Begun, fold_numbers
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.sources.base import Job, Source, T
from leastwise.sources.columns import Batch, Column, Needs

FIRST_ROWS = 2_000
_CLEARLY_POSITIVE = 0.2
_SIGNIFICANT = 2.6  # standard errors: independent rows pass it once in 200
_OFTEN_SEPARATED = 0.1  # the share of neighbours in different folds below which the folds are blocks


def dependence(residuals: Floats, folds: Ints | None) -> float:
    """The correlation of weighted residuals between neighbours in different folds, or 0 unless it is clearly positive.

    Without `folds`, every pair of neighbours counts.
    """
    separated = np.ones(len(residuals) - 1, dtype=np.bool_) if folds is None else folds[1:] != folds[:-1]
    pairs = np.count_nonzero(separated)
    spread = np.ptp(residuals)
    if pairs <= _OFTEN_SEPARATED * len(separated) or not 0 < spread < math.inf:
        return 0.0
    centred = (residuals - residuals.mean()) / spread
    correlation = float(np.mean((centred[1:] * centred[:-1])[separated]) / np.mean(np.square(centred)))
    if correlation > max(_CLEARLY_POSITIVE, _SIGNIFICANT / math.sqrt(pairs)):
        return min(correlation, 1.0)
    return 0.0


@dataclass(frozen=True, eq=False)
class _WithFirstRows:
    """A job's result, and the first rows that it read."""

    result: Any
    batches: list[Batch]

    def __add__(self, other: _WithFirstRows) -> _WithFirstRows:
        is_full = sum(batch.length for batch in self.batches) >= FIRST_ROWS
        return _WithFirstRows(self.result + other.result, self.batches if is_full else self.batches + other.batches)


class Watched(Source):
    """A source that keeps the first rows of its first pass, so that looking at them takes no second one."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.names = source.names
        self.length = source.length
        self.once = source.once
        self.remote = source.remote
        self.first: list[Batch] | None = None

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return self.source.batches(needs)

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        if self.first is not None:
            return self.source.reduce(needs, job)
        watched = self.source.reduce(needs, partial(_watch, job))
        if watched is None:
            return None
        self.first = watched.batches
        result: T = watched.result
        return result

    def dependence(self, layout: Layout, estimate: Estimate, by_groups: bool) -> float:
        """Among the first rows. NaN if too few of them were usable to tell."""
        rows = CodedDataset(layout, Begun(self, self.first or [], iter(()), finished=True))
        pieces: list[Piece] = [piece for piece in rows.map(lambda piece: piece) if piece.block.n]
        if sum(piece.block.n for piece in pieces) < 2:
            return math.nan
        residuals = [estimate.residuals(piece.block) * np.sqrt(estimate.weights(piece.block)) for piece in pieces]
        return dependence(np.concatenate(residuals), fold_numbers(pieces, None) if by_groups else None)


def _watch(job: Job[T], batches: Iterator[Batch], partition: int) -> _WithFirstRows | None:
    """The rows are kept as the job reads them, on whichever thread that is."""
    kept: dict[int, Batch] = {}

    def read_and_keep(batch: Batch, position: int) -> dict[str, Column]:
        columns = batch.read()
        count = min(batch.length, FIRST_ROWS - position)
        first = {name: column[:count] for name, column in columns.items()}
        kept[position] = Batch(partial(dict, first), count, batch.start, name=batch.name)
        return columns

    def watched() -> Iterator[Batch]:
        position = 0
        for batch in batches:
            is_wanted = batch.length and position < FIRST_ROWS
            yield replace(batch, read=partial(read_and_keep, batch, position)) if is_wanted else batch
            position += batch.length

    result = job(watched(), partition)
    return None if result is None else _WithFirstRows(result, [kept[position] for position in sorted(kept)])
