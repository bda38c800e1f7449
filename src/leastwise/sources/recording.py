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
class _Kept:
    """Some rows of a batch, as copies. `positions` are theirs in the `partition`."""

    columns: dict[str, Column]
    positions: Ints
    partition: int
    batch_start: int
    name: str

    def batch(self) -> Batch:
        return Batch(partial(dict, self.columns), len(self.positions), self.batch_start, name=self.name)


class _Choice(ABC):
    """Which rows to keep. It may depend on how many have been `seen`, if it only ever drops rows as they grow."""

    @abstractmethod
    def positions(self, start: int, stop: int, partition: int) -> Ints:
        """Those to keep among these of a partition."""

    @abstractmethod
    def joined(self, one: _Recording, two: _Recording) -> list[_Kept]: ...


@dataclass(frozen=True)
class _FirstRows(_Choice):
    count: int

    def positions(self, start: int, stop: int, partition: int) -> Ints:
        return np.arange(start, min(stop, self.count))

    def joined(self, one: _Recording, two: _Recording) -> list[_Kept]:
        return one.kept if one.seen >= self.count else one.kept + two.kept


@dataclass(frozen=True)
class _SpreadRows(_Choice):
    """One row from each run of 2^d, with the least d that leaves at `most` so many.

    The row of a run is that of one of its halves, chosen by a hash of the run's number. So the sample does not depend
    on the batches, and a larger d only drops rows. `known` is the number of rows in all, or 0.
    """

    most: int
    known: int

    def depth(self, seen: int) -> int:
        return ((max(seen, self.known, 1) - 1) // self.most).bit_length()

    def positions(self, start: int, stop: int, partition: int) -> Ints:
        depth = self.depth(stop)
        chosen = self._chosen(np.arange(start >> depth, ((stop - 1) >> depth) + 1), depth, partition)
        return chosen[(start <= chosen) & (chosen < stop)]

    def joined(self, one: _Recording, two: _Recording) -> list[_Kept]:
        depth = self.depth(one.seen + two.seen)
        return (one.kept if self.depth(one.seen) == depth else self._thinned(one.kept, depth)) + self._thinned(
            two.kept, depth
        )

    def _thinned(self, kept: list[_Kept], depth: int) -> list[_Kept]:
        thinned = []
        for own in kept:
            rows = np.flatnonzero(self._chosen(own.positions >> depth, depth, own.partition) == own.positions)
            if len(rows) == len(own.positions):
                thinned.append(own)
            elif len(rows):
                columns = {name: column[rows] for name, column in own.columns.items()}
                thinned.append(replace(own, columns=columns, positions=own.positions[rows]))
        return thinned

    @staticmethod
    def _chosen(runs: Ints, depth: int, partition: int) -> Ints:
        numbers = runs.astype(np.uint64)
        for level in range(depth, 0, -1):
            words = (numbers + np.uint64((partition << 6 | level) << 32)) * _GOLDEN
            words = (words ^ (words >> np.uint64(32))) * _GOLDEN
            numbers = numbers << np.uint64(1) | words >> np.uint64(63)
        return numbers.astype(np.int64)


class _KeepingSource(SourceView):
    def __init__(self, source: Source, choice: _Choice) -> None:
        super().__init__(source)
        self._choice = choice
        self._kept: list[_Kept] | None = None
        self._tap = _Tap(choice)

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
        return PrefetchedSource(self.names, [own.batch() for own in self._kept or self._tap.recording().kept])


class RecordingSource(_KeepingSource):
    """It keeps the first rows."""

    def __init__(self, source: Source, wanted_rows: int) -> None:
        super().__init__(source, _FirstRows(wanted_rows))


class SamplingSource(_KeepingSource):
    """It keeps all the rows, or else over half of `most_rows`, spread evenly."""

    def __init__(self, source: Source, most_rows: int) -> None:
        super().__init__(source, _SpreadRows(most_rows, source.length or 0))


@dataclass(frozen=True, eq=False)
class _Recording:
    """A job's result, and what was `kept` of the rows that it has `seen`."""

    result: Any
    kept: list[_Kept]
    seen: int
    choice: _Choice

    def __add__(self, other: _Recording) -> _Recording:
        result = other.result if self.result is None else self.result + other.result
        return _Recording(result, self.choice.joined(self, other), self.seen + other.seen, self.choice)


class _Tap:
    """Keeps rows of one partition as they are read, on whichever thread that is. `seen` rows came before them."""

    def __init__(self, choice: _Choice, partition: int = 0, seen: int = 0) -> None:
        self._choice = choice
        self._partition = partition
        self._seen = seen
        self._waiting: list[tuple[int, list[_Kept]]] = []  # each batch's length, and its rows once it has been read
        self._total = _Recording(None, [], 0, choice)

    def over(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        start = self._seen
        for batch in batches:
            self._gather(is_done=False)
            kept: list[_Kept] = []
            self._waiting.append((batch.length, kept))
            positions = self._choice.positions(start, start + batch.length, self._partition)
            yield replace(batch, read=partial(self._read, batch, start, positions, kept))
            start += batch.length

    def recording(self) -> _Recording:
        self._gather(is_done=True)
        return self._total

    def _read(self, batch: Batch, start: int, positions: Ints, kept: list[_Kept]) -> dict[str, Column]:
        columns = batch.read()
        copies = {name: column[positions - start] for name, column in columns.items()}
        kept[:] = [_Kept(copies, positions, self._partition, batch.start, batch.name)]
        return columns

    def _gather(self, *, is_done: bool) -> None:
        while self._waiting and (is_done or self._waiting[0][1]):
            length, kept = self._waiting.pop(0)
            self._total += _Recording(None, [own for own in kept if len(own.positions)], length, self._choice)


@dataclass(frozen=True)
class _Recorder:
    """A job for a source. It has `seen` so many rows before these, in the same partition."""

    job: Job[Any]
    choice: _Choice
    seen: int = 0

    def __call__(self, batches: Iterator[Batch], partition: int) -> _Recording | None:
        tap = _Tap(self.choice, partition, self.seen)
        result = self.job(tap.over(batches), partition)
        return None if result is None else replace(tap.recording(), result=result)

    def after(self, earlier: _Recording) -> _Recorder:
        return _Recorder(resumed(self.job, earlier.result), self.choice, self.seen + earlier.seen)
