"""A source that is computed anew for each pass, such as a query. Each pass is checked against those before it.

A pass leaves a fingerprint of a few sums for each column. They are compared to within rounding, since an engine may
add in another order each time.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.adding import added, added_by_key
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, option
from leastwise.sources.base import Job, Source, SourceView, T, resumed
from leastwise.sources.columns import Batch, Column, Labels, Needs
from leastwise.threads import ordered_map

_ROUNDING = 1e-9  # of a sum's scale
_IN_ORDER = "order of "
_GOLDEN = 0.6180339887498949


@dataclass(frozen=True)
class _Fingerprint:
    """Each of the `sums` is x'z, x'x and z'z for a column x. z is the ones, the next column, or a mark of position."""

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
    if isinstance(column, Labels):
        hashes = [zlib.crc32(level.encode(errors="replace")) for level in column.levels]
        return np.array([*hashes, 0], dtype=np.float64).take(column.codes)
    values = column.hi.astype(np.float64, copy=False)
    floats: Floats = values if values.ndim == 1 else values @ (1 + np.arange(values.shape[1]) * _GOLDEN % 1)
    return floats


def _dot(one: Floats, two: Any) -> float:
    """Without BLAS, whose threads would compete with those of the pass."""
    return float(np.einsum("i,i", one, two))


def _read(partition: int | None, batch: Batch) -> tuple[Batch, _Fingerprint]:
    """The batch, already read, and its fingerprint. That depends on the rows' order only if it has a `partition`."""
    columns = batch.read()
    marks = None if partition is None else (np.arange(batch.length) + batch.start + partition) * _GOLDEN % 1
    sums = {}
    before: tuple[str, Floats, float] | None = None
    with np.errstate(all="ignore"):
        for name in sorted(columns):
            key = f"{name!r} as {type(columns[name]).__name__}"
            x = _as_floats(columns[name])
            if not np.isfinite(total := np.einsum("i->", x)):
                x = np.nan_to_num(x, posinf=0.0, neginf=0.0)
                total = x.sum()
            squares = _dot(x, x)
            sums[key] = np.array([total, squares, batch.length])
            if before:
                sums[f"{before[0]} by {key}"] = np.array([_dot(x, before[1]), squares, before[2]])
            if marks is not None:
                sums[_IN_ORDER + key] = np.array([_dot(x, marks), squares, batch.length])
            before = (key, x, squares)
    return replace(batch, read=columns.copy), _Fingerprint(batch.length, sums)


@dataclass(frozen=True)
class _Fingerprinted:
    """A job's result, with the fingerprint of the rows that it saw."""

    result: Any
    fingerprint: _Fingerprint

    def __add__(self, other: _Fingerprinted) -> _Fingerprinted:
        return _Fingerprinted(added((self.result, other.result)), self.fingerprint + other.fingerprint)


def _fingerprinting(partition: int | None, batches: Iterator[Batch], total: list[_Fingerprint]) -> Iterator[Batch]:
    """The batches. Their fingerprints are added to the one entry of `total`."""
    for batch, fingerprint in ordered_map(partial(_read, partition), batches):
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


def checked(source: Source) -> Source:
    """The source, which refuses a pass that gives other rows than an earlier one."""
    return source if source.gives_same_rows or source.once else _CheckedSource(source)


class _CheckedSource(SourceView):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.gives_same_rows = True
        self.matrix_width = source.matrix_width
        self._earlier: _Fingerprint | None = None
        self._is_next_in_order = False

    def expect_same_order(self) -> None:
        self._is_next_in_order = True

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return self._checking(self.source.batches(needs), in_order=self._takes_order())

    def _checking(self, batches: Iterator[Batch], *, in_order: bool) -> Iterator[Batch]:
        total = [_Fingerprint(0, {})]
        yield from _fingerprinting(0 if in_order else None, batches, total)
        self._check(total[0])

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        total = self.source.reduce(needs, _Fingerprinter(job, in_order=self._takes_order()))
        self._check(total.fingerprint if total else _Fingerprint(0, {}))
        result: T | None = total.result if total else None
        return result

    def derive(self, needs: Needs, outputs: Sequence[str], compute: Callable[[Iterator[Batch]], Any]) -> Any:
        return self.source.derive(needs, outputs, compute)

    def joined(self, extras: Mapping[str, Any]) -> Source:
        return checked(self.source.joined(extras))

    def _takes_order(self) -> bool:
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
