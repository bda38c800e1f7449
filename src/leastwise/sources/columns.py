"""The two kinds of column, a batch of rows, and the exact values of NumPy and Arrow arrays."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.errors import printable

EPSILON = 2.0**-52
EXACT_INTEGERS = 2.0**53  # a float holds every whole number below this
BOOLEAN = ("FALSE", "TRUE")
BOOLEAN_VALUES = {"FALSE": 0.0, "TRUE": 1.0, "F": 0.0, "T": 1.0}
PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
Kind = Literal["number", "date", "label"]
Needs = Mapping[str, Kind | None]  # the columns to read; None leaves the kind to the data


@dataclass(frozen=True, slots=True)
class Numbers:
    """A numeric column: (n,) or (n, k) floats, NaN where missing. `lo`, if any, has the double-double low parts.

    `precision` is the input's epsilon: 0 for integers. Dates are days since 1970 in UTC, and durations are days. The
    `zone` of dates gives their local time: it is a zone's name, or each row's offset from UTC in seconds. `stored` is
    as for `Labels`.
    """

    hi: NDArray[Any]
    lo: Floats | None = None
    precision: float = EPSILON
    is_date: bool = False
    is_duration: bool = False
    zone: str | Floats | None = None
    stored: Numbers | Labels | None = None

    @staticmethod
    def of(values: DD, precision: float, *, is_date: bool = False) -> Numbers:
        lo = np.where(np.isfinite(values.hi), values.lo, 0.0)
        return Numbers(values.hi, lo if lo.any() else None, precision, is_date=is_date)

    def exact(self) -> DD:
        return DD.of(self.hi) if self.lo is None else DD(self.hi, self.lo)

    def sortable(self) -> NDArray[Any]:
        """The values as hi + i lo, which sort exactly: NumPy orders by the real part, then by the imaginary."""
        exact = self.exact()
        return np.asarray(exact.hi + 1j * exact.lo)

    def __getitem__(self, rows: slice | Ints) -> Numbers:
        lo = None if self.lo is None else self.lo[rows]
        zone = self.zone[rows] if isinstance(self.zone, np.ndarray) else self.zone
        stored = self.stored and self.stored[rows]
        return Numbers(self.hi[rows], lo, self.precision, self.is_date, self.is_duration, zone, stored)

    def with_values(self, hi: NDArray[Any], lo: Floats | None = None) -> Numbers:
        """A column of the same kind with other values."""
        return Numbers(hi, lo, self.precision, self.is_date, self.is_duration)

    def at(self, codes: NDArray[Any]) -> Numbers:
        """The entries at these positions, and NaN for -1."""
        lo = None if self.lo is None else np.append(self.lo, 0.0)[codes]
        zone = np.append(self.zone, 0.0)[codes] if isinstance(self.zone, np.ndarray) else self.zone
        return replace(self, hi=np.append(self.hi, self.hi.dtype.type(np.nan))[codes], lo=lo, zone=zone, stored=None)

    def missing(self) -> Bools:
        gaps: Bools = np.isnan(self.hi)
        return gaps if gaps.ndim == 1 else np.asarray(gaps.any(axis=1))


@dataclass(frozen=True, slots=True)
class Labels:
    """A categorical column: each row's position in `levels`, or -1 where it is missing.

    `declared` means that they came as categories, in this order, and `is_ordered` that those were marked as ranked.
    Categories may have `values`, the number or date behind each level. A value label and its code are each other's
    `aliases`. Where the values were respelt or retyped, `stored` has the same rows as they came.
    """

    codes: NDArray[Any]
    levels: tuple[str, ...]
    declared: bool = False
    is_ordered: bool = False
    values: Numbers | None = None
    aliases: tuple[str, ...] = ()
    stored: Labels | None = None

    @staticmethod
    def of(codes: NDArray[Any], names: Iterable[str | None], *, declared: bool = False) -> Labels:
        """The column whose row i is names[codes[i]]. The names may repeat, or be None for missing."""
        positions: dict[str, int] = {}
        by_name = [-1 if name is None else positions.setdefault(name, len(positions)) for name in names]
        if len(positions) < len(by_name):
            codes = np.array([*by_name, -1], dtype=np.int32)[codes]
        return Labels(codes, tuple(positions), declared)

    def __getitem__(self, rows: slice | Ints) -> Labels:
        stored = self.stored and self.stored[rows]
        return Labels(self.codes[rows], self.levels, self.declared, self.is_ordered, self.values, self.aliases, stored)

    def with_codes(self, codes: NDArray[Any]) -> Labels:
        """A column of other rows with the same levels."""
        return Labels(codes, self.levels, self.declared, self.is_ordered, self.values, self.aliases)

    def decoded(self) -> Numbers | None:
        """Each row's number or date, if the levels have such `values`."""
        return self.values and self.values.at(self.codes)

    def missing(self) -> Bools:
        return self.codes < 0

    def present(self, rows: Ints | None) -> list[str]:
        """The levels that occur in these rows, or in any row if `rows` is None."""
        seen = np.zeros(len(self.levels) + 1, dtype=np.bool_)
        seen[self.codes if rows is None else self.codes[rows]] = True
        return [self.levels[k] for k in np.flatnonzero(seen[:-1])]


Column = Numbers | Labels


def kind_of(column: Column) -> Kind:
    if isinstance(column, Labels):
        return "label"
    return "date" if column.is_date else "number"


@dataclass(frozen=True, slots=True)
class Batch:
    """Consecutive rows of a source. `read` converts them, so that this runs on whichever thread takes the batch.

    Under a condition it has only the rows that meet it, and `start` counts those. `numbers` then has their places in
    the data. The condition left out `excluded` others, `undecided` of them because a cell was missing.
    """

    read: Callable[[], dict[str, Column]]
    length: int
    start: int = 0
    whole: bool = False  # no other batch comes before or after
    name: str = ""  # of the file or the partition
    lines: Ints | None = None
    notes: tuple[str, ...] = ()
    cells: Callable[[], Any] | None = None  # the rows as the file has them, as an Arrow table
    numbers: Ints | None = None
    excluded: int = 0
    undecided: int = 0
    among_files: bool = False  # its rows are numbered through several files

    def row_numbers(self, rows: Ints) -> Ints:
        """Where these rows are in the data, counting from 0."""
        return self.start + rows if self.numbers is None else self.numbers[rows]

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        if self.lines is not None:
            return f"line {self.lines[row]} of {printable(self.name)}"
        within = f" in {printable(self.name)}" if self.name else ""
        number = self.start + row if self.numbers is None else self.numbers[row]
        return f"row {number} (counting from 0{' through all the files' * self.among_files}){within}"


def integers(values: NDArray[Any]) -> Numbers:
    """An array of integers as a column, exactly, even beyond 2^53."""
    hi = values.astype(np.float64)
    if values.itemsize < hi.itemsize or not hi.size or max(hi.max(), -hi.min()) < EXACT_INTEGERS:
        return Numbers(hi, None, 0.0)
    low = values % 2048  # the rest then has at most 53 bits
    return Numbers.of(DD.of(values - low) + low.astype(np.float64), 0.0)


def masked(column: Numbers, is_missing: Bools) -> Numbers:
    return replace(column, hi=np.where(is_missing, np.nan, column.hi))


def arrow_numpy(array: Any, dtype: Any) -> NDArray[Any]:
    """The values of a flat array without nulls. `to_numpy` would import pandas, which takes long."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def arrow_nulls(array: Any) -> Bools:
    return arrow_numpy(array.is_null().cast("uint8"), np.bool_)


def arrow_codes(array: Any) -> NDArray[Any]:
    """Each row's position in a dictionary array's entries, or -1 where it is null."""
    codes = arrow_numpy(array.indices.cast("int32"), np.int32)
    return np.where(arrow_nulls(array), -1, codes) if array.null_count else codes


def arrow_texts(texts: Sequence[str]) -> Any:
    """The texts as an Arrow array. `pa.array` would import pandas."""
    import pyarrow as pa

    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )
