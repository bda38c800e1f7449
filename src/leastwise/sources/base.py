"""The interface of every source, and the check that each pass over a query gives the same rows.

A source that is computed anew for each pass, such as a query, has each pass checked against those before it. A pass
leaves a fingerprint of a few sums for each column. They are compared to within rounding, since an engine may add in
another order each time.
"""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from leastwise.adding import added, added_by_key
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, listing, option, quoted, unknown
from leastwise.sources.columns import Batch, Column, Labels, Needs
from leastwise.threads import ordered_map

T = TypeVar("T")
BATCH_CELLS = 2**21

_ROUNDING = 1e-9  # the tolerance, relative to a sum's scale
_IN_ORDER = "order of "
_GOLDEN = 0.6180339887498949


class Job(Protocol[T]):
    """The work of one pass on one partition. The partitions' results add."""

    def __call__(self, batches: Iterator[Batch], partition: int, /) -> T | None:
        """The result for these batches of the partition with this number, or None if they have no rows."""

    def after(self, earlier: T, /) -> Job[T]:
        """The job for rows that follow, in the same partition, those for which it gave `earlier`."""


@dataclass(frozen=True)
class Stateless(Generic[T]):
    """A job that is one `function` of its batches, and needs to know nothing of the rows before them."""

    function: Callable[[Iterator[Batch], int], T | None]

    def __call__(self, batches: Iterator[Batch], partition: int, /) -> T | None:
        return self.function(batches, partition)

    def after(self, earlier: T, /) -> Job[T]:
        return self


class Source(ABC):
    """A table that yields its rows in batches.

    `once`, `remote`, `gives_same_rows`, `keeps_order` and `can_hold_rows` say what it can do.
    """

    names: tuple[str, ...]
    title = ""  # for messages: a file's name
    length: int | None = None
    once = False  # whether there can be no second pass
    remote = False  # whether the rows must stay on a cluster
    gives_same_rows = True  # whether every pass is sure to give the same rows: see `with_pass_check`
    how_to_hold = ""  # for messages: how to materialise it as a fixed table
    index: Any = None  # a pandas index
    sparse_width: int = 0  # how many of its columns, or of a matrix's, come as their stored values alone
    matrix_width: int | None = None  # if it is an engine's array, as the one column x; 0 if that is 1-D

    @property
    def keeps_order(self) -> bool:
        """Whether the rows are sure to come in the order in which the user sees them."""
        return True

    def require_order(self, purpose: str, alternative: str = "") -> None:
        """Raise LeastwiseError if the rows have no fixed order. `purpose` names what needs their positions."""
        if not self.keeps_order:
            raise LeastwiseError(
                f"{purpose} goes by the order of the rows, and a query that joins, groups or sorts has no "
                f"fixed order: even a sort may leave ties. {self.how_to_hold} {alternative}".rstrip()
            )

    def expect_same_order(self) -> None:  # noqa: B027
        """Declare that the next pass assigns folds by position, so its order must match any other such pass's."""

    @property
    def can_hold_rows(self) -> bool:
        """Whether the batches are at hand, so that a fit may look ahead in them, or keep them in place of sums.

        This is false on a cluster, and where many models share each pass.
        """
        return not self.remote

    @abstractmethod
    def batches(self, needs: Needs) -> Iterator[Batch]: ...

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        """Make one pass: run the job on each partition, and add the results. None if there are no rows."""
        return job(self.batches(needs), 0)

    def derive(self, needs: Needs, outputs: Sequence[str], compute: Callable[[Iterator[Batch]], Any]) -> Any:
        """Compute new columns. `compute` gives an (n, len(outputs)) array; an engine returns a lazy collection."""
        self.require_order("An array with an entry for each row")
        return compute(self.batches(needs))

    def joined(self, extras: Mapping[str, Any]) -> Source:
        """A remote source with more columns, which must live on the same engine."""
        raise LeastwiseError(
            f"On a cluster, {listing(extras)} must be a column of the data. Add it, and give its name."
        )

    def by_column(self, names: Sequence[str]) -> Source:
        """An engine's array as a table whose columns have these names. Only a source with a `matrix_width` is one."""
        raise NotImplementedError

    def require(self, names: Sequence[str]) -> None:
        """Raise LeastwiseError unless each name is that of exactly one column."""
        if not names:
            return
        counts = Counter(self.names)
        for name in names:
            if name not in counts and name in getattr(self.index, "names", ()):
                raise LeastwiseError(
                    f"{quoted(name)} is in the frame's index, not a column. Call .reset_index() first."
                )
            if name not in counts:
                raise unknown("column", name, self.names, f" in {self.title}" if self.title else "")
            if counts[name] > 1:
                raise LeastwiseError(
                    f"There are {counts[name]} columns named {quoted(name)}. {self._repeated_name_advice()}"
                )

    def _repeated_name_advice(self) -> str:
        return "Rename all but one."


class SourceView(Source):
    """A wrapper that adds something to another `source`, or leaves something out. It has the same capabilities."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.names = source.names
        self.title = source.title
        self.length = source.length
        self.once = source.once
        self.remote = source.remote
        self.gives_same_rows = source.gives_same_rows
        self.how_to_hold = source.how_to_hold
        self.index = source.index
        self.sparse_width = source.sparse_width

    @property
    def keeps_order(self) -> bool:
        return self.source.keeps_order

    @property
    def can_hold_rows(self) -> bool:
        return self.source.can_hold_rows

    def expect_same_order(self) -> None:
        self.source.expect_same_order()


def resumed(job: Job[T], earlier: T | None) -> Job[T]:
    """The job for the rows that follow those which gave `earlier`. That is None if there were none."""
    return job if earlier is None else job.after(earlier)


def batch_rows(width: int) -> int:
    """The rows in a batch: enough that adding their summary, O(width^2), costs little beside making it."""
    return max(BATCH_CELLS // (width + 1), min(8 * width, 16_384))


def spans(length: int, width: int, *, in_place: bool = False) -> list[slice]:
    """Split the rows into equal slices: one, or an even number. They depend on the shape, never on the threads.

    Rows that the kernels read `in_place` cost no memory, so they come in fewer, longer slices.
    """
    if length * width <= BATCH_CELLS // 8:
        return [slice(0, length)]
    count = -(-length // batch_rows(width))
    if in_place:
        count = max(min(-(-count // 2), 8), count // 4)
    count = min(count + count % 2, length)
    return [slice(a, b) for a, b in pairwise(length * k // count for k in range(count + 1))]


class PrefetchedSource(Source):
    """A source of batches that are `held` in memory. With a `rest` to follow them, it allows only one pass."""

    def __init__(self, names: tuple[str, ...], held: list[Batch], rest: Iterator[Batch] | None = None) -> None:
        self.names = names
        self.once = rest is not None
        self._held = held
        self._rest = rest

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return chain(self._held, self._rest or ())


@dataclass(frozen=True)
class _Fingerprint:
    """A checksum of some rows: their number, and x'z, x'x and z'z for each column x and a few vectors z.

    z is the ones, the previous column by name, or a hash of each row's position.
    """

    rows: int
    sums: dict[str, Floats]

    def __add__(self, other: _Fingerprint) -> _Fingerprint:
        return _Fingerprint(self.rows + other.rows, added_by_key(self.sums, other.sums))

    def differences(self, other: _Fingerprint) -> list[str]:
        """The keys of the sums that both have, and that differ."""
        keys = [key for key in self.sums if key in other.sums]
        with np.errstate(all="ignore"):
            one, two = (np.array([each.sums[key] for key in keys]).reshape(-1, 3).T for each in (self, other))
            is_off = np.abs(one[0] - two[0]) > _ROUNDING * np.sqrt(one[1]) * np.sqrt(one[2])
            is_off |= np.abs(one[1] - two[1]) > _ROUNDING * one[1]
        return [keys[k] for k in np.flatnonzero(is_off)]


def _as_floats(column: Column) -> Floats:
    """One float for each row: its value, its level's CRC-32, or a weighted sum of a matrix's columns."""
    if isinstance(column, Labels):
        hashes = [zlib.crc32(level.encode(errors="replace")) for level in column.levels]
        return np.array([*hashes, 0], dtype=np.float64).take(column.codes)
    values = column.hi.astype(np.float64, copy=False)
    floats: Floats = values if values.ndim == 1 else values @ (1 + np.arange(values.shape[1]) * _GOLDEN % 1)
    return floats


def _dot(one: Floats, two: Any) -> float:
    """The dot product, without BLAS, whose threads would compete with those of the pass."""
    return float(np.einsum("i,i", one, two))


def _read_and_fingerprint(partition: int | None, batch: Batch) -> tuple[Batch, _Fingerprint]:
    """The batch, already read, and its fingerprint. That depends on the rows' order only if it has a `partition`."""
    columns = batch.read()
    position_hashes = None if partition is None else (np.arange(batch.length) + batch.start + partition) * _GOLDEN % 1
    sums = {}
    previous: tuple[str, Floats, float] | None = None
    with np.errstate(all="ignore"):
        for name in sorted(columns):
            key = f"{name!r} as {type(columns[name]).__name__}"
            x = _as_floats(columns[name])
            if not np.isfinite(total := np.einsum("i->", x)):
                x = np.nan_to_num(x, posinf=0.0, neginf=0.0)
                total = x.sum()
            squares = _dot(x, x)
            sums[key] = np.array([total, squares, batch.length])
            if previous:
                sums[f"{previous[0]} by {key}"] = np.array([_dot(x, previous[1]), squares, previous[2]])
            if position_hashes is not None:
                sums[_IN_ORDER + key] = np.array([_dot(x, position_hashes), squares, batch.length])
            previous = (key, x, squares)
    return replace(batch, read=columns.copy), _Fingerprint(batch.length, sums)


@dataclass(frozen=True)
class _Fingerprinted:
    """A job's result, with the fingerprint of the rows that it saw."""

    result: Any
    fingerprint: _Fingerprint

    def __add__(self, other: _Fingerprinted) -> _Fingerprinted:
        return _Fingerprinted(added((self.result, other.result)), self.fingerprint + other.fingerprint)


def _fingerprinting(partition: int | None, batches: Iterator[Batch], total: list[_Fingerprint]) -> Iterator[Batch]:
    """Yield the batches, and add their fingerprints to the one entry of `total`."""
    for batch, fingerprint in ordered_map(partial(_read_and_fingerprint, partition), batches):
        total[0] += fingerprint
        yield batch


@dataclass(frozen=True)
class _Fingerprinter:
    """A job that runs another, and takes the fingerprint of its rows."""

    job: Job[Any]
    in_order: bool

    def __call__(self, batches: Iterator[Batch], partition: int) -> _Fingerprinted:
        total = [_Fingerprint(0, {})]
        seen = _fingerprinting(partition if self.in_order else None, batches, total)
        result = self.job(seen, partition)
        for _ in seen:  # a job may stop early
            pass
        return _Fingerprinted(result, total[0])

    def after(self, earlier: _Fingerprinted) -> _Fingerprinter:
        return replace(self, job=resumed(self.job, earlier.result))


def with_pass_check(source: Source) -> Source:
    """The source, wrapped if need be so that it refuses a pass whose rows differ from an earlier one's."""
    return source if source.gives_same_rows or source.once else _CheckedSource(source)


class _CheckedSource(SourceView):
    """A source that compares each pass's fingerprint with those of the earlier passes."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.gives_same_rows = True
        self.matrix_width = source.matrix_width
        self._earlier: _Fingerprint | None = None
        self._is_next_in_order = False

    def expect_same_order(self) -> None:
        self._is_next_in_order = True

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return self._checking(self.source.batches(needs), in_order=self._pop_order_request())

    def _checking(self, batches: Iterator[Batch], *, in_order: bool) -> Iterator[Batch]:
        total = [_Fingerprint(0, {})]
        yield from _fingerprinting(0 if in_order else None, batches, total)
        self._check(total[0])

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        total = self.source.reduce(needs, _Fingerprinter(job, in_order=self._pop_order_request()))
        self._check(total.fingerprint if total else _Fingerprint(0, {}))
        result: T | None = total.result if total else None
        return result

    def derive(self, needs: Needs, outputs: Sequence[str], compute: Callable[[Iterator[Batch]], Any]) -> Any:
        return self.source.derive(needs, outputs, compute)

    def joined(self, extras: Mapping[str, Any]) -> Source:
        return with_pass_check(self.source.joined(extras))

    def by_column(self, names: Sequence[str]) -> Source:
        return with_pass_check(self.source.by_column(names))

    def _pop_order_request(self) -> bool:
        """Whether this pass's order must be checked. Asking clears the request of `expect_same_order`."""
        in_order, self._is_next_in_order = self._is_next_in_order, False
        return in_order

    def _check(self, fingerprint: _Fingerprint) -> None:
        earlier = self._earlier or fingerprint
        differences = earlier.differences(fingerprint)
        if earlier.rows != fingerprint.rows or any(not key.startswith(_IN_ORDER) for key in differences):
            counts = f" ({earlier.rows:,}, then {fingerprint.rows:,})" if earlier.rows != fingerprint.rows else ""
            raise LeastwiseError(
                f"The data gave other rows when it was read again{counts}. That happens if it samples, draws random "
                f"numbers, or reads from something that changes or can be read only once. {self.how_to_hold}"
            )
        if differences:
            raise LeastwiseError(
                "The data gave its rows in another order when it was read again, so they would fall into other folds. "
                f"{self.how_to_hold} Or name a column as {option('folds')}."
            )
        self._earlier = _Fingerprint(earlier.rows, fingerprint.sums | earlier.sums)
