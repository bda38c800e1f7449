"""The two kinds of column, and a batch of rows."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.errors import printable

EPSILON = 2.0**-52
BOOLEAN = ("FALSE", "TRUE")
TRUTHS = {"FALSE": 0.0, "TRUE": 1.0, "F": 0.0, "T": 1.0}
Kind = Literal["number", "date", "label"]
Needs = Mapping[str, Kind | None]  # the columns to read; None leaves the kind to the data


@dataclass(frozen=True, slots=True)
class Numbers:
    """(n,) or (n, k) floats, NaN where missing. `precision` is the input's epsilon: 0 for integers."""

    hi: NDArray[Any]
    lo: Floats | None = None
    precision: float = EPSILON
    is_date: bool = False  # days since 1970

    @staticmethod
    def of(values: DD, precision: float, is_date: bool = False) -> Numbers:
        lo = np.where(np.isfinite(values.hi), values.lo, 0.0)
        return Numbers(values.hi, lo if lo.any() else None, precision, is_date)

    def exact(self) -> DD:
        return DD.of(self.hi) if self.lo is None else DD(self.hi, self.lo)

    def __getitem__(self, rows: slice | Ints) -> Numbers:
        return Numbers(self.hi[rows], None if self.lo is None else self.lo[rows], self.precision, self.is_date)

    def missing(self) -> Bools:
        gaps: Bools = np.isnan(self.hi)
        return gaps if gaps.ndim == 1 else np.asarray(gaps.any(axis=1))


@dataclass(frozen=True, slots=True)
class Labels:
    """Positions in `levels`, -1 where missing. `declared` means that the user chose their order."""

    codes: NDArray[Any]
    levels: tuple[str, ...]
    declared: bool = False

    @staticmethod
    def of(codes: NDArray[Any], names: Iterable[str | None], declared: bool = False) -> Labels:
        """From names that may repeat, or be None for missing."""
        places: dict[str, int] = {}
        new = [-1 if name is None else places.setdefault(name, len(places)) for name in names]
        same = len(places) == len(new)
        return Labels(codes if same else np.array([*new, -1], dtype=np.int32)[codes], tuple(places), declared)

    def __getitem__(self, rows: slice | Ints) -> Labels:
        return Labels(self.codes[rows], self.levels, self.declared)

    def missing(self) -> Bools:
        return self.codes < 0

    def present(self, rows: Ints | None) -> list[str]:
        seen = np.zeros(len(self.levels) + 1, dtype=np.bool_)
        seen[self.codes if rows is None else self.codes[rows]] = True
        return [self.levels[k] for k in np.flatnonzero(seen[:-1])]


Column = Numbers | Labels


@dataclass(frozen=True, slots=True)
class Batch:
    """Consecutive rows. `read` does the converting, so that it runs on whichever thread takes the batch."""

    read: Callable[[], dict[str, Column]]
    length: int
    start: int = 0
    whole: bool = False  # no other batch comes before or after
    name: str = ""  # of the file or the partition
    lines: Ints | None = None
    notes: tuple[str, ...] = ()
    cells: Callable[[], Any] | None = None  # the rows as the file has them, as an Arrow table

    def place(self, row: int) -> str:
        if self.lines is not None:
            return f"line {self.lines[row]} of {printable(self.name)}"
        return f"row {self.start + row} (counting from 0)" + (f" in {printable(self.name)}" if self.name else "")


def number_label(value: float) -> str:
    return str(int(value)) if value == round(value) and abs(value) < 1e19 else f"{value:.15g}"


def as_labels(column: Column) -> Labels:
    """Each distinct number or date as a level, spelt as R spells it."""
    if isinstance(column, Labels):
        return column
    keys = column.hi if column.lo is None else column.hi + 1j * column.lo
    distinct, codes = np.unique(keys, return_inverse=True)

    def label(value: Any) -> str | None:
        if not np.isfinite(value):
            return None
        if column.is_date:
            return str(np.datetime64(round(float(value.real) * 86400), "s")).removesuffix("T00:00:00")
        if abs(value.imag) >= 1:
            return str(int(value.real) + int(value.imag))
        return number_label(float(str(value.real)))  # by way of text, so that float32's 0.1 is 0.1

    return Labels.of(codes, map(label, distinct))


_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)


def sorted_levels(levels: Iterable[str]) -> tuple[str, ...]:
    """Numbers by value; words alphabetically, whatever their case or accents, as R does in most locales."""
    names = sorted(levels)
    if all(_PLAIN_NUMBER.fullmatch(name) for name in names):
        return tuple(sorted(names, key=float))

    def alphabetical(name: str) -> tuple[str, str]:
        bare = (c for c in unicodedata.normalize("NFD", name) if not unicodedata.combining(c))
        return "".join(bare).casefold(), name.swapcase()

    return tuple(sorted(names, key=alphabetical))
