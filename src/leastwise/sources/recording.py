"""Sources that keep a few rows of their first pass, so that looking at those takes no second one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.core.jit import Ints
from leastwise.sources.base import Job, PrefetchedSource, Source, SourceView, T, resumed
from leastwise.sources.columns import Batch, Column, Needs

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio, whose multiples spread evenly


@dataclass(frozen=True, eq=False)
class _KeptRows:
    """Copies of some rows of a batch, with their `positions` in the `partition`."""

    columns: dict[str, Column]
    positions: Ints
    partition: int
    batch_start: int
    name: str

    def batch(self) -> Batch:
        return Batch(partial(dict, self.columns), len(self.positions), self.batch_start, name=self.name)


class _Choice(ABC):
    """A rule for which rows to keep. It may depend on how many were seen, if more of those only ever drop rows."""

    @abstractmethod
    def positions(self, start: int, stop: int, partition: int) -> Ints:
        """The positions to keep among those from `start` to `stop` of a partition."""

    @abstractmethod
    def joined(self, one: _Recording, two: _Recording) -> list[_KeptRows]:
        """The rows to keep of two consecutive recordings."""
        ...


@dataclass(frozen=True)
class _FirstRows(_Choice):
    """The rule that keeps the first `count` rows."""

    count: int

    def positions(self, start: int, stop: int, partition: int) -> Ints:
        return np.arange(start, min(stop, self.count))

    def joined(self, one: _Recording, two: _Recording) -> list[_KeptRows]:
        return one.kept if one.seen >= self.count else one.kept + two.kept


@dataclass(frozen=True)
class _StratifiedRows(_Choice):
    """A stratified sample: one row from each 2^d consecutive rows, with the least d that leaves at `most` so many.

    A stratum's row is that of one of its halves, chosen by a hash of the stratum's number. So the sample does not
    depend on the batches, and a larger d only drops rows. `known` is the number of rows in all, or 0.
    """

    most: int
    known: int

    def depth(self, seen: int) -> int:
        return ((max(seen, self.known, 1) - 1) // self.most).bit_length()

    def positions(self, start: int, stop: int, partition: int) -> Ints:
        depth = self.depth(stop)
        chosen = self._chosen(np.arange(start >> depth, ((stop - 1) >> depth) + 1), depth, partition)
        return chosen[(start <= chosen) & (chosen < stop)]

    def joined(self, one: _Recording, two: _Recording) -> list[_KeptRows]:
        depth = self.depth(one.seen + two.seen)
        return (one.kept if self.depth(one.seen) == depth else self._thinned(one.kept, depth)) + self._thinned(
            two.kept, depth
        )

    def _thinned(self, kept: list[_KeptRows], depth: int) -> list[_KeptRows]:
        thinned = []
        for sample in kept:
            rows = np.flatnonzero(self._chosen(sample.positions >> depth, depth, sample.partition) == sample.positions)
            if len(rows) == len(sample.positions):
                thinned.append(sample)
            elif len(rows):
                columns = {name: column[rows] for name, column in sample.columns.items()}
                thinned.append(replace(sample, columns=columns, positions=sample.positions[rows]))
        return thinned

    @staticmethod
    def _chosen(strata: Ints, depth: int, partition: int) -> Ints:
        """The position of the sampled row in each of these strata of 2^depth rows."""
        numbers = strata.astype(np.uint64)
        for level in range(depth, 0, -1):
            words = (numbers + np.uint64((partition << 6 | level) << 32)) * _GOLDEN
            words = (words ^ (words >> np.uint64(32))) * _GOLDEN
            numbers = numbers << np.uint64(1) | words >> np.uint64(63)
        return numbers.astype(np.int64)


class _KeepingSource(SourceView):
    """A source that keeps the rows of its first pass that a `choice` picks."""

    def __init__(self, source: Source, choice: _Choice) -> None:
        super().__init__(source)
        self._choice = choice
        self._kept: list[_KeptRows] | None = None
        self._tap = _RowCollector(choice)

    @property
    def has_recorded(self) -> bool:
        return self._kept is not None

    def batches(self, needs: Needs) -> Iterator[Batch]:
        batches = self.source.batches(needs)
        return self._tap.over(batches) if self.once else batches  # which is then its only pass

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        if self.has_recorded:
            return self.source.reduce(needs, job)
        recording = self.source.reduce(needs, _Recorder(job, self._choice))
        if recording is None:
            return None
        self._kept = recording.kept
        result: T = recording.result
        return result

    def recorded(self) -> Source:
        """The rows that were kept, on this machine."""
        return PrefetchedSource(self.names, [rows.batch() for rows in self._kept or self._tap.recording().kept])


class RecordingSource(_KeepingSource):
    """A source that keeps its first rows."""

    def __init__(self, source: Source, wanted_rows: int) -> None:
        super().__init__(source, _FirstRows(wanted_rows))


class SamplingSource(_KeepingSource):
    """A source that keeps all its rows, or else an evenly spread sample of over half of `most_rows`."""

    def __init__(self, source: Source, most_rows: int) -> None:
        super().__init__(source, _StratifiedRows(most_rows, source.length or 0))


@dataclass(frozen=True, eq=False)
class _Recording:
    """A job's result, and what was `kept` of the rows that it has `seen`."""

    result: Any
    kept: list[_KeptRows]
    seen: int
    choice: _Choice

    def __add__(self, other: _Recording) -> _Recording:
        result = other.result if self.result is None else self.result + other.result
        return _Recording(result, self.choice.joined(self, other), self.seen + other.seen, self.choice)


class _RowCollector:
    """A collector of one partition's kept rows, on whichever thread reads them. `seen` rows came before them."""

    def __init__(self, choice: _Choice, partition: int = 0, seen: int = 0) -> None:
        self._choice = choice
        self._partition = partition
        self._seen = seen
        self._waiting: list[tuple[int, list[_KeptRows]]] = []  # each batch's length, and its rows once it has been read
        self._total = _Recording(None, [], 0, choice)

    def over(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        start = self._seen
        for batch in batches:
            self._gather(is_done=False)
            kept: list[_KeptRows] = []
            self._waiting.append((batch.length, kept))
            positions = self._choice.positions(start, start + batch.length, self._partition)
            yield replace(batch, read=partial(self._read, batch, start, positions, kept))
            start += batch.length

    def recording(self) -> _Recording:
        self._gather(is_done=True)
        return self._total

    def _read(self, batch: Batch, start: int, positions: Ints, kept: list[_KeptRows]) -> dict[str, Column]:
        columns = batch.read()
        copies = {name: column[positions - start] for name, column in columns.items()}
        kept[:] = [_KeptRows(copies, positions, self._partition, batch.start, batch.name)]
        return columns

    def _gather(self, *, is_done: bool) -> None:
        while self._waiting and (is_done or self._waiting[0][1]):
            length, kept = self._waiting.pop(0)
            self._total += _Recording(None, [rows for rows in kept if len(rows.positions)], length, self._choice)


@dataclass(frozen=True)
class _Recorder:
    """A job that runs another, and keeps some of its rows. `seen` rows of the partition came before these."""

    job: Job[Any]
    choice: _Choice
    seen: int = 0

    def __call__(self, batches: Iterator[Batch], partition: int) -> _Recording | None:
        collector = _RowCollector(self.choice, partition, self.seen)
        result = self.job(collector.over(batches), partition)
        return None if result is None else replace(collector.recording(), result=result)

    def after(self, earlier: _Recording) -> _Recorder:
        return _Recorder(resumed(self.job, earlier.result), self.choice, self.seen + earlier.seen)
