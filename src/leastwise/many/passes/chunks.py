"""Rows gathered into memory, so that each group's can be handed to its model as a source of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.jit import Ints
from leastwise.errors import LeastwiseError, quoted
from leastwise.many.passes.bad_cells import FaultyBatch
from leastwise.many.passes.grouping import Census, Grouping, Label, label_of
from leastwise.passes.counts import Counts
from leastwise.sources import base
from leastwise.sources.base import Source, spans
from leastwise.sources.columns import Batch, Column, Labels, Needs, Numbers
from leastwise.sources.levels import as_labels, as_stored
from leastwise.sources.memory import MemorySource
from leastwise.sources.sparse import SparseMatrix, SparseNumbers, SparseVector
from leastwise.sources.times import offsets_of
from leastwise.threads import ordered_map

_BATCHES_A_CHUNK = 8  # of the usual size: 128 MB of numbers


@dataclass(frozen=True, slots=True, kw_only=True)
class _GroupBatch(Batch):
    """Some rows of a chunk. A message places them where they are in the data."""

    where_is: Callable[[int], str]

    def place(self, row: int) -> str:
        return self.where_is(row)


@dataclass(frozen=True, eq=False, kw_only=True)
class RowChunk:
    """The `columns` of some consecutive `batches`, end to end."""

    columns: dict[str, Column]
    batches: list[Batch]
    is_last: bool

    @cached_property
    def length(self) -> int:
        return sum(batch.length for batch in self.batches)

    @cached_property
    def sparse_columns(self) -> list[SparseNumbers]:
        return [column for column in self.columns.values() if isinstance(column, SparseNumbers)]

    @cached_property
    def numbers(self) -> Ints | None:
        """The rows' places in the data, if a condition picked them."""
        by_batch = [batch.numbers for batch in self.batches if batch.numbers is not None]
        return np.concatenate(by_batch) if by_batch else None

    def grouping(self, by: Sequence[str], *, verbatim: bool = False) -> Grouping:
        """The rows by their groups; with `verbatim`, by the columns `as_stored`."""
        columns = [self.columns[name] for name in by]
        if verbatim:
            columns = [as_labels(as_stored(column), verbatim=True) for column in columns]
        return Grouping.of(columns, self.length)

    def census(self, by: Sequence[str], grouping: Grouping) -> Census:
        return replace(Census.of(self.batches[0], self.columns, by, grouping), counts=self.counts)

    @property
    def counts(self) -> Counts:
        total: Counts = added(map(Counts.of, self.batches))
        return total

    def rows_by_label(self, grouping: Grouping) -> dict[Label, Ints | None]:
        """None stands for all the rows."""
        if grouping.values == [()]:
            return {(): None}
        return dict(grouping.rows_by_label())

    def faults(self, grouping: Grouping) -> dict[Label, LeastwiseError]:
        """The groups in which the condition has no value, each with its first error."""
        faults: dict[Label, LeastwiseError] = {}
        start = 0
        for batch in self.batches:
            for row, reason in batch.faults.items() if isinstance(batch, FaultyBatch) else ():
                faults.setdefault(label_of(grouping.values[grouping.codes[start + row]]), LeastwiseError(reason))
            start += batch.length
        return faults

    def batches_of(self, rows: Ints | None, needs: Needs, *, start: int, is_all: bool) -> Iterator[Batch]:
        """These `rows` of a group that had `start` before them. With `is_all` it has no others.

        What the source says of its rows is passed on only with all of them.
        """
        runs = spans(self.length if rows is None else len(rows), sum(_width(self.columns[name]) for name in needs))
        for span in runs:
            picked = span if rows is None else rows[span]
            said = self.counts if rows is None and not span.start else Counts(read=0)
            yield _GroupBatch(
                read=partial(self._read, tuple(needs), picked),
                length=span.stop - span.start,
                start=start + span.start,
                whole=is_all and len(runs) == 1,
                notes=said.notes,
                numbers=self.numbers[span] if rows is None and self.numbers is not None else None,
                excluded=said.excluded,
                undecided=said.undecided,
                where_is=partial(_place, self.batches, picked),
            )

    def _read(self, names: tuple[str, ...], rows: slice | Ints) -> dict[str, Column]:
        return {name: self.columns[name][rows] for name in names}


def _place(batches: list[Batch], rows: slice | Ints, position: int) -> str:
    """Where the row is that has this `position` among some `rows` of the `batches`."""
    row = rows.start + position if isinstance(rows, slice) else int(rows[position])
    for batch in batches:
        if row < batch.length:
            break
        row -= batch.length
    return batch.place(row)


class GroupSource(Source):
    """One group's `rows` in a chunk, as all the data that there is. They come from the source `whole`."""

    def __init__(self, chunk: RowChunk, rows: Ints | None, whole: Source | None = None) -> None:
        self.names = tuple(chunk.columns)
        self.length = chunk.length if rows is None else len(rows)
        self.once = bool(whole and whole.once)
        self.how_to_hold = whole.how_to_hold if whole else ""
        self._whole = whole
        self.sparse_width = sum(getattr(column, "width", 1) for column in chunk.sparse_columns)
        self._chunk = chunk
        self._rows = rows

    @property
    def keeps_order(self) -> bool:
        return self._whole is None or self._whole.keeps_order

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return self._chunk.batches_of(self._rows, needs, start=0, is_all=True)


@dataclass(frozen=True)
class HeldRows:
    """One group's rows, copied out of the chunks that they were in. They add."""

    batches: list[Batch]

    @staticmethod
    def of(chunk: RowChunk, rows: Ints | None) -> HeldRows:
        batches = chunk.batches_of(rows, dict.fromkeys(chunk.columns), start=0, is_all=False)
        return HeldRows(list(map(_already_read, batches)))

    def __add__(self, other: HeldRows) -> HeldRows:
        return HeldRows(self.batches + other.batches)

    def source(self, needs: Needs, whole: Source) -> GroupSource:
        return GroupSource(_joined(list(self.batches), needs, is_last=True), None, whole)


def chunks_of_source(source: Source, needs: Needs) -> Iterator[RowChunk]:
    """Rows that are in memory already are one chunk, which copies no floats."""
    if isinstance(source, MemorySource):
        return chunks_of(iter([source.whole_batch(needs)]), needs)
    return chunks_of(source.batches(needs), needs)


def chunks_of(batches: Iterator[Batch], needs: Needs) -> Iterator[RowChunk]:
    held: list[Batch] = []
    cells = 0
    for batch in ordered_map(_already_read, batches):
        if batch.length and cells >= _BATCHES_A_CHUNK * base.BATCH_CELLS:
            yield _joined(held, needs, is_last=False)
            cells = 0
        held.append(batch)
        cells += batch.length * sum(map(_width, batch.read().values()))
    if held:
        yield _joined(held, needs, is_last=True)


def _already_read(batch: Batch) -> Batch:
    return replace(batch, read=batch.read().copy if batch.length else dict)


def _width(column: Column) -> int:
    """Values a row."""
    if isinstance(column, SparseNumbers):
        return len(column.hi) // max(column.length, 1) + 1
    return column.hi.shape[1] if isinstance(column, Numbers) and column.hi.ndim > 1 else 1


def _joined(held: list[Batch], needs: Needs, *, is_last: bool) -> RowChunk:
    """It empties `held`, so that the rows are not kept twice."""
    by_batch = [batch.read() for batch in held if batch.length]
    # Whether a batch had `cells` still tells that it came from a file.
    batches = [replace(batch, read=dict, cells=dict if batch.cells else None) for batch in held]
    held.clear()
    columns = {name: _end_to_end(name, [own.pop(name) for own in by_batch], needs[name]) for name in needs}
    return RowChunk(columns=columns, batches=batches, is_last=is_last)


def _end_to_end(name: str, parts: list[Column], need: str | None) -> Column:
    if not parts:
        return Numbers(np.empty(0))
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], SparseNumbers):
        return _sparse_end_to_end(parts)
    numeric = [part for part in parts if isinstance(part, Numbers)]
    filled = [part for part in numeric if not part.missing().all()]
    has_dates_and_numbers = len({part.is_date for part in filled}) > 1
    if len(numeric) == len(parts) and not has_dates_and_numbers:
        return _numbers_end_to_end(numeric, filled or numeric)
    if filled and need != "label":
        raise LeastwiseError(
            f"Column {quoted(name)} holds one kind of value in one part of the data and another kind in another. "
            f"Correct the cells at fault, or write factor({name}) if they are all categories."
        )
    return _labels_end_to_end([as_labels(part) for part in parts])


def _numbers_end_to_end(parts: list[Numbers], telling: list[Numbers]) -> Numbers:
    """Only the `telling` parts say what type the column has."""
    lo = None
    if any(part.lo is not None for part in parts):
        lo = np.concatenate([part.exact().lo for part in parts])
    precision = max(part.precision for part in telling)
    whole = replace(telling[0].with_values(np.concatenate([part.hi for part in parts]), lo), precision=precision)
    if stored := [part.stored for part in parts if part.stored]:
        whole = replace(whole, stored=_end_to_end("", stored, "label") if len(stored) == len(parts) else None)
    if all(part.zone is None for part in parts):
        return whole
    return replace(whole, zone=np.concatenate(list(map(offsets_of, parts))))


def _sparse_end_to_end(parts: list[Any]) -> SparseNumbers:
    stored = _numbers_end_to_end([Numbers(part.hi, part.lo, part.precision) for part in parts], parts)
    starts = np.cumsum([0, *(part.length for part in parts)])
    length = int(starts[-1])
    if isinstance(parts[0], SparseVector):
        rows = np.concatenate([part.rows + start for part, start in zip(parts, starts, strict=False)])
        return SparseVector.holding(rows, stored, length)
    return SparseMatrix(
        stored.hi,
        stored.lo,
        stored.precision,
        length=length,
        starts=np.append(0, np.concatenate([np.diff(part.starts) for part in parts]).cumsum()),
        columns=np.concatenate([part.columns for part in parts]),
        width=parts[0].width,
    )


def _labels_end_to_end(parts: list[Labels]) -> Labels:
    longest = max(parts, key=lambda part: len(part.levels))
    positions = {level: k for k, level in enumerate(longest.levels)}
    codes = []
    for part in parts:
        by_code = [positions.setdefault(level, len(positions)) for level in part.levels]
        codes.append(np.array([*by_code, -1], dtype=np.int32)[part.codes])
    whole = longest.with_codes(np.concatenate(codes))
    if len(positions) > len(longest.levels):
        whole = Labels(whole.codes, tuple(positions))
    if not any(part.stored for part in parts):
        return whole
    return replace(whole, stored=_labels_end_to_end([part.stored or part for part in parts]))
