"""Each group's rows gathered into memory, and the limits on how many models fit there."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.grouping import rows_by_code
from leastwise.core.jit import Floats, Ints
from leastwise.design.spec import Spec
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import CutTerm, FactorTerm
from leastwise.design.terms.registry import UndecidedTerm
from leastwise.errors import LeastwiseError
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Name, names_in
from leastwise.many.grouping import NO_GROUP, FaultyBatch, Grouping, Label, PassInfo, bisected, group_sizes, label_of
from leastwise.passes import guards
from leastwise.passes.audit import Counts
from leastwise.sources import base
from leastwise.sources.base import Source, spans
from leastwise.sources.columns import Batch, Column, Labels, Needs, Numbers
from leastwise.sources.concatenation import GatheredBatch, concatenated_column, place_among, places_of
from leastwise.sources.levels import as_labels, as_stored
from leastwise.sources.memory import MemorySource
from leastwise.sources.sparse import SparseNumbers
from leastwise.threads import ordered_map

_BATCHES_A_CHUNK = 8  # of the usual size: 128 MB of numbers

MAX_FITS = 10**6
MAX_SINGLY_FITTED = 10**5
MAX_CELLS = 10**8  # fits x folds x columns^2
_CELLS_IN_A_PATH = 30  # of cross-products, that take as much memory as one coefficient does along the alphas
_MOST_LEVELS = 2**32
K = TypeVar("K")


@dataclass(frozen=True, eq=False, kw_only=True)
class RowChunk:
    """The `columns` of some consecutive `batches`, concatenated in memory."""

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

    def as_batch(self) -> Batch:
        """A batch without columns, which tells a message where each of the rows is in the data."""
        return places_of(self.batches)

    def grouping(self, by: Sequence[str], *, verbatim: bool = False) -> Grouping:
        """The rows by their groups; with `verbatim`, by the columns `as_stored`."""
        columns = [self.columns[name] for name in by]
        if verbatim:
            columns = [as_labels(as_stored(column), verbatim=True) for column in columns]
        return Grouping.of(columns, self.length)

    def pass_info(self, by: Sequence[str], grouping: Grouping) -> PassInfo:
        return replace(PassInfo.of(self.batches[0], self.columns, by, grouping), counts=self.counts)

    @property
    def counts(self) -> Counts:
        total: Counts = added(map(Counts.of, self.batches))
        return total

    def rows_by_label(self, grouping: Grouping) -> dict[Label, Ints | None]:
        """The rows of each group. None stands for all the rows."""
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
        """Yield these `rows` of a group, which had `start` before them. With `is_all` it has no others.

        The source's notes and counts are passed on only if `rows` is None, which means the whole chunk.
        """
        slices = spans(self.length if rows is None else len(rows), sum(_width(self.columns[name]) for name in needs))
        for span in slices:
            picked = span if rows is None else rows[span]
            counts = self.counts if rows is None and not span.start else Counts(read=0)
            yield GatheredBatch(
                read=partial(self._read, tuple(needs), picked),
                length=span.stop - span.start,
                start=start + span.start,
                whole=is_all and len(slices) == 1,
                notes=counts.notes,
                numbers=self.numbers[span] if rows is None and self.numbers is not None else None,
                excluded=counts.excluded,
                undecided=counts.undecided,
                locate=partial(place_among, self.batches, picked),
            )

    def _read(self, names: tuple[str, ...], rows: slice | Ints) -> dict[str, Column]:
        return {name: self.columns[name][rows] for name in names}


class GroupSource(Source):
    """A source of one group's `rows` in a chunk, and of no others. They come from the source `whole`."""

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
    """The source's rows in chunks. Rows that are in memory already are one chunk, which copies no floats."""
    if isinstance(source, MemorySource):
        return chunks_of(iter([source.whole_batch(needs)]), needs)
    return chunks_of(source.batches(needs), needs)


def whole_chunk(source: Source, needs: Needs) -> RowChunk | None:
    """All the source's rows, if they are on this machine and make one chunk."""
    first = None if source.remote else next(chunks_of_source(source, needs), None)
    return first if first and first.is_last else None


def all_rows(source: Source, needs: Needs) -> RowChunk:
    """All the rows of a source on this machine, however many they are."""
    batches = [source.whole_batch(needs)] if isinstance(source, MemorySource) else source.batches(needs)
    return _joined(list(ordered_map(_already_read, batches)) or [Batch(dict, 0)], needs, is_last=True)


def chunks_of(batches: Iterator[Batch], needs: Needs) -> Iterator[RowChunk]:
    """Read the batches, and join them into chunks of about `_BATCHES_A_CHUNK` times the usual size."""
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
    """The number of values in a row of the column; if it is sparse, just over the average."""
    if isinstance(column, SparseNumbers):
        return len(column.hi) // max(column.length, 1) + 1
    return column.hi.shape[1] if isinstance(column, Numbers) and column.hi.ndim > 1 else 1


def _joined(held: list[Batch], needs: Needs, *, is_last: bool) -> RowChunk:
    """Concatenate the batches into a chunk, and empty `held` so that the rows are not kept twice."""
    by_batch = [batch.read() for batch in held if batch.length]
    # Whether a batch had `cells` still tells that it came from a file.
    batches = [replace(batch, read=dict, cells=dict if batch.cells else None) for batch in held]
    held.clear()
    columns = {name: concatenated_column(name, [read.pop(name) for read in by_batch], needs[name]) for name in needs}
    return RowChunk(columns=columns, batches=batches, is_last=is_last)


class TooManyFits(LeastwiseError):
    """The fits are too many or too large. It concerns them all, so it is never recorded as one member's failure."""


def check_fits(count: int, columns: float, *, most: int, cells_a_column: int | None = None) -> None:
    """Raise TooManyFits if `count` fits are more than `most`, or would take too much memory.

    `columns` counts the ones and y. Without `cells_a_column`, each fit keeps all their products.
    """
    _require_room(count, columns * (cells_a_column or columns), columns, most=most, folds=1)


def _require_room(count: int, cells: float, columns: float, *, most: int, folds: int) -> None:
    """Raise TooManyFits unless there is room for `count` fits that keep so many `cells` each, on average."""
    limit = min(most, int(MAX_CELLS / cells))
    if count > max(limit, 1):
        by_fold = f" and {folds:,} folds" if folds > 1 else ""
        raise TooManyFits(
            f"This asks for at least {count:,} fits, over the limit of {limit:,} for about {columns:,.0f} "
            f"columns{by_fold}. Use fewer terms, or fit a part of the groups or responses at a time."
        )


@dataclass(frozen=True, kw_only=True)
class SizeCheck:
    """The memory limit for models that are fitted singly, each with a Gram for each of its `folds`.

    One that `is_penalised` keeps its path in their place if it `is_iterated`, has fewer rows than columns, or is too
    large for them. Least squares is then refused by its own limits, and keeps nothing.
    """

    spec: Spec
    folds: int
    is_penalised: bool
    is_iterated: bool = False

    def require_room(self, count: int, columns: Floats, rows: Floats | None) -> None:
        """Raise TooManyFits unless there is room for `count` members, in groups of these sizes.

        `rows` is None unless each is fitted on its rows in memory.
        """
        has_grams = (columns - 2 <= guards.MAX_COLUMNS) & (self.folds * (columns - 2) ** 2 <= guards.MAX_FOLD_CELLS)
        if self.is_iterated:
            has_grams[:] = False
        if self.is_penalised and rows is not None:
            has_grams &= np.maximum(rows, _CELLS_IN_A_PATH) >= columns
        path = _CELLS_IN_A_PATH * np.minimum(columns, guards.MAX_ITERATIVE_COLUMNS) if self.is_penalised else 1
        cells = np.where(has_grams, self.folds * columns**2, path).mean()
        folds = self.folds if has_grams.any() else 1
        _require_room(count, cells, math.sqrt(np.mean(columns**2)), most=MAX_SINGLY_FITTED, folds=folds)


class GroupSizes:
    """The rows and levels of each group in the chunks so far, which are held to a `check` as they grow."""

    def __init__(self, check: SizeCheck) -> None:
        self._check = check
        self._groups: dict[Label, int] = {}
        self._rows: Floats = np.zeros(0)
        self._levels: defaultdict[int, _LevelCounts] = defaultdict(_LevelCounts)  # by variable

    def add(self, count: int, chunk: RowChunk, grouping: Grouping) -> None:
        """Refuse `count` members if, with this chunk, they are too large."""
        if not grouping.values:
            return
        is_all = chunk.is_last and not self._groups
        numbers = _numbered(self._groups, map(label_of, grouping.values))
        size = len(self._groups)
        self._rows = np.pad(self._rows, (0, size - len(self._rows)))
        self._rows[numbers] += group_sizes(grouping.codes, len(numbers))
        widths: list[Floats | int] = []
        for k, variable in enumerate(self._check.spec.variables):
            for rows, labels in _levels_in(chunk, variable, grouping):
                self._levels[k].add(grouping.codes[rows], numbers, labels)
            if isinstance(variable, CutTerm):  # whose breaks each group has yet to learn
                widths.append(np.minimum(self._rows, variable.count))
            else:
                widths.append(self._levels[k].by_group(size) if k in self._levels else max(variable.width, 1))
        terms = (math.prod(widths[k] for k in crossing) for crossing in self._check.spec.crossings)
        self._check.require_room(count, np.full(size, 2.0) + sum(terms), self._rows if is_all else None)


class _LevelCounts:
    """The levels of one factor that each group has."""

    def __init__(self) -> None:
        self._levels: dict[str, int] = {}
        self._pairs: list[Ints] = []  # each is group * _MOST_LEVELS + level

    def add(self, codes: Ints, numbers: Ints, labels: Labels) -> None:
        """Record each row's level. Row i is in the group `numbers[codes[i]]`."""
        count = max(len(labels.levels), 1)
        is_counted = (codes != NO_GROUP) & ~labels.missing()
        groups, levels = np.divmod(np.unique((codes * count + labels.codes)[is_counted]), count)
        self._pairs.append(numbers[groups] * _MOST_LEVELS + _numbered(self._levels, labels.levels)[levels])

    def by_group(self, size: int) -> Floats:
        self._pairs = [np.unique(np.concatenate(self._pairs))]
        return np.bincount(self._pairs[0] // _MOST_LEVELS, minlength=size).astype(np.float64)


def _numbered(numbers: dict[K, int], keys: Iterable[K]) -> Ints:
    """The `numbers` of these keys. A new one gets the next."""
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def _levels_in(chunk: RowChunk, variable: Variable, grouping: Grouping) -> Iterator[tuple[slice | Ints, Labels]]:
    """Rows and their levels, if the variable is a factor. A group in which it has no value is left to fail alone."""
    expression = variable.expression
    is_text = isinstance(expression, Name) and isinstance(chunk.columns[expression.text], Labels)
    is_factor = isinstance(variable, FactorTerm) or (is_text and isinstance(variable, UndecidedTerm))
    if not is_factor or isinstance(variable, CutTerm):
        return
    scope = Scope(Batch(dict, chunk.length), {name: chunk.columns[name] for name in names_in(expression)})
    try:
        yield slice(None), scope.labels(expression)
    except LeastwiseError:
        groups = rows_by_code(grouping.codes, len(grouping.values))
        outcomes = bisected(lambda picked: picked.labels(expression), scope, groups)
        yield from ((rows, labels) for rows, labels in outcomes if isinstance(labels, Labels))
