"""The two kinds of column, and a batch of rows."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.errors import printable

EPSILON = 2.0**-52
EXACT_INTEGERS = 2.0**53  # a float holds every whole number below this
BOOLEAN = ("FALSE", "TRUE")
TRUTHS = {"FALSE": 0.0, "TRUE": 1.0, "F": 0.0, "T": 1.0}
PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_WRITTEN_OUT = 1e19  # a whole float below this is spelt with all its digits
_DAYS_HELD_TO_THE_NANOSECOND = 64  # a longer duration needs more digits than one float has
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
    def of(values: DD, precision: float, *, is_date: bool = False) -> Numbers:
        lo = np.where(np.isfinite(values.hi), values.lo, 0.0)
        return Numbers(values.hi, lo if lo.any() else None, precision, is_date=is_date)

    def exact(self) -> DD:
        return DD.of(self.hi) if self.lo is None else DD(self.hi, self.lo)

    def sortable(self) -> NDArray[Any]:
        """With all their digits, since NumPy orders complex numbers by the real part and then by the imaginary."""
        exact = self.exact()
        return np.asarray(exact.hi + 1j * exact.lo)

    def __getitem__(self, rows: slice | Ints) -> Numbers:
        lo = None if self.lo is None else self.lo[rows]
        return Numbers(self.hi[rows], lo, self.precision, is_date=self.is_date)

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
    def of(codes: NDArray[Any], names: Iterable[str | None], *, declared: bool = False) -> Labels:
        """From names that may repeat, or be None for missing."""
        positions: dict[str, int] = {}
        by_name = [-1 if name is None else positions.setdefault(name, len(positions)) for name in names]
        if len(positions) < len(by_name):
            codes = np.array([*by_name, -1], dtype=np.int32)[codes]
        return Labels(codes, tuple(positions), declared)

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
    """Consecutive rows. `read` does the converting, so that it runs on whichever thread takes the batch.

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

    def row_numbers(self, rows: Ints) -> Ints:
        """Where these rows are in the data, counting from 0."""
        return self.start + rows if self.numbers is None else self.numbers[rows]

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        if self.lines is not None:
            return f"line {self.lines[row]} of {printable(self.name)}"
        within = f" in {printable(self.name)}" if self.name else ""
        number = self.start + row if self.numbers is None else self.numbers[row]
        return f"row {number} (counting from 0){within}"


def number_label(value: float) -> str:
    """As R spells it, to 15 digits, unless it takes more to tell the value from its neighbours."""
    if value == round(value) and abs(value) < _WRITTEN_OUT:
        return str(int(value))
    short = f"{value:.15g}"
    return short if float(short) == value else repr(float(value))


def distinct_numbers(column: Numbers) -> tuple[Numbers, Ints]:
    """The values that differ, in order, and each row's position among them."""
    if column.lo is None:
        values, codes = np.unique(column.hi, return_inverse=True)
        return replace(column, hi=values), codes
    pairs, codes = np.unique(column.sortable(), return_inverse=True)
    return replace(column, hi=pairs.real, lo=pairs.imag), codes


def as_labels(column: Column) -> Labels:
    """Each distinct number or date as a level of its own."""
    if isinstance(column, Labels):
        return column
    values, codes = distinct_numbers(column)
    remainders = values.exact().lo.tolist()
    return Labels.of(codes, (_label(column, hi, lo) for hi, lo in zip(values.hi, remainders, strict=True)))


def spelt_out(column: Column) -> list[str]:
    """The label of each entry of a column that has no missing ones, such as a table of distinct values."""
    labels = as_labels(column)
    return [labels.levels[code] for code in labels.codes.tolist()]


def _label(column: Numbers, hi: np.floating[Any], lo: float) -> str | None:
    if not math.isfinite(hi):
        return None
    if column.is_date:
        return _time_label(Fraction(float(hi)) + Fraction(lo))
    if abs(lo) >= 1 or (column.precision == 0 and abs(hi) >= _WRITTEN_OUT):
        return str(int(hi) + int(lo))
    if column.precision == 0 and lo and abs(hi) > _DAYS_HELD_TO_THE_NANOSECOND:
        return f"{Decimal(float(hi)) + Decimal(lo):.15f}".rstrip("0")
    return number_label(float(str(hi)))  # by way of text, so that float32's 0.1 is 0.1


def _time_label(days: Fraction) -> str:
    """ISO 8601, to the nanosecond, without trailing zeros."""
    seconds, nanoseconds = divmod(round(days * 86_400 * 10**9), 10**9)
    text = str(np.datetime64(seconds, "s"))
    if nanoseconds:
        return f"{text}.{nanoseconds:09}".rstrip("0")
    return text.removesuffix("T00:00:00")


def sorted_levels(levels: Iterable[str]) -> tuple[str, ...]:
    """Numbers by value; words alphabetically, whatever their case or accents, as R does in most locales."""
    names = sorted(levels)
    if all(PLAIN_NUMBER.fullmatch(name) for name in names):
        return tuple(sorted(names, key=float))

    def alphabetical(name: str) -> tuple[str, str]:
        bare = (c for c in unicodedata.normalize("NFD", name) if not unicodedata.combining(c))
        return "".join(bare).casefold(), name.swapcase()

    return tuple(sorted(names, key=alphabetical))
