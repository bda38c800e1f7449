"""A source that keeps the first rows of its first pass, so that looking at them takes no second one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from leastwise.sources.base import Job, Source, T, resumed
from leastwise.sources.columns import Batch, Column, Needs
from leastwise.sources.prefetched import PrefetchedSource


class RecordingSource(Source):
    def __init__(self, source: Source, wanted_rows: int) -> None:
        self.names = source.names
        self.length = source.length
        self.once = source.once
        self.remote = source.remote
        self._source = source
        self._wanted_rows = wanted_rows
        self._first: list[Batch] | None = None

    @property
    def can_hold_rows(self) -> bool:
        return self._source.can_hold_rows

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return self._source.batches(needs)

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        if self._first is not None:
            return self._source.reduce(needs, job)
        recording = self._source.reduce(needs, _Recorder(job, self._wanted_rows))
        if recording is None:
            return None
        self._first = recording.batches
        result: T = recording.result
        return result

    def recorded(self) -> Source:
        """The rows that were kept, on this machine."""
        return PrefetchedSource(self.names, self._first or [])


@dataclass(frozen=True, eq=False)
class _Recording:
    """A job's result, and the first rows that it read."""

    result: Any
    batches: list[Batch]
    wanted_rows: int

    def __add__(self, other: _Recording) -> _Recording:
        is_full = sum(batch.length for batch in self.batches) >= self.wanted_rows
        batches = self.batches if is_full else self.batches + other.batches
        return _Recording(self.result + other.result, batches, self.wanted_rows)


@dataclass(frozen=True)
class _Recorder:
    job: Job[Any]
    wanted_rows: int

    def __call__(self, batches: Iterator[Batch], partition: int) -> _Recording | None:
        return _record(self.job, self.wanted_rows, batches, partition)

    def after(self, earlier: _Recording) -> _Recorder:
        kept = sum(batch.length for batch in earlier.batches)
        return _Recorder(resumed(self.job, earlier.result), max(self.wanted_rows - kept, 0))


def _record(job: Job[T], wanted_rows: int, batches: Iterator[Batch], partition: int) -> _Recording | None:
    """The rows are kept as the job reads them, on whichever thread that is."""
    kept: dict[int, Batch] = {}

    def read_and_keep(batch: Batch, position: int) -> dict[str, Column]:
        columns = batch.read()
        count = min(batch.length, wanted_rows - position)
        first = {name: column[:count] for name, column in columns.items()}
        kept[position] = Batch(partial(dict, first), count, batch.start, name=batch.name)
        return columns

    def recording() -> Iterator[Batch]:
        position = 0
        for batch in batches:
            is_wanted = batch.length and position < wanted_rows
            yield replace(batch, read=partial(read_and_keep, batch, position)) if is_wanted else batch
            position += batch.length

    result = job(recording(), partition)
    if result is None:
        return None
    return _Recording(result, [kept[position] for position in sorted(kept)], wanted_rows)
