"""Rows by group, such as folds, clusters or absorbed levels: number, sort and sum them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from leastwise.core.jit import Floats, Ints, kernel
from leastwise.core.simd import as_input

START = 0  # the two columns of `spans`
STOP = 1

Codes = NDArray[np.int32]
NO_LEVEL = -1


def sums_by_code(parts: Sequence[Floats], codes: Ints, count: int) -> Floats:
    """(count, k): the sum of the rows that have each code from 0 to count - 1. The `parts`, end to end, are (n, k)."""
    sums = np.zeros((count, parts[0].shape[1]))
    ends = np.cumsum([len(rows) for rows in parts])
    for rows, part_codes in zip(parts, np.split(codes, ends[:-1]), strict=True):
        _add_rows(sums, as_input(rows), as_input(part_codes, np.int64))
    return sums


@kernel
def _add_rows(sums: Floats, rows: Floats, codes: Ints) -> None:
    for i in range(len(codes)):
        for j in range(rows.shape[1]):
            sums[codes[i], j] += rows[i, j]


def sorted_by_code(codes: Ints, count: int) -> tuple[Ints, Ints]:
    """`order` and `starts`: the rows with code g are order[starts[g] : starts[g + 1]], in ascending order. O(n).

    Codes are under `count`. A negative one leaves its row out.
    """
    codes = as_input(codes, np.int64)
    assert codes.max(initial=-1) < count  # the kernel writes to raw memory
    starts = np.zeros(count + 2, np.int64)
    order = np.empty(len(codes), np.int64)
    _sort(codes, starts, order)
    return order[: starts[count]], starts[: count + 1]


def rows_by_code(codes: Ints, count: int) -> list[Ints]:
    """The rows that have each code, as one ascending array for each."""
    order, starts = sorted_by_code(codes, count)
    return [order[start:stop] for start, stop in pairwise(starts.tolist())]


@kernel
def _sort(codes: Ints, starts: Ints, order: Ints) -> None:
    """Do a counting sort. While the rows are placed, starts[g + 1] is where the next of group g goes."""
    for code in codes:
        if code >= 0:
            starts[code + 2] += 1
    for k in range(1, len(starts)):
        starts[k] += starts[k - 1]
    for row in range(len(codes)):
        if codes[row] >= 0:
            order[starts[codes[row] + 1]] = row
            starts[codes[row] + 1] += 1


@dataclass(frozen=True, slots=True)
class Partition:
    """Rows in groups. Group g holds rows[spans[g, START] : spans[g, STOP]], in ascending order. It may be empty."""

    rows: Ints
    spans: Ints

    @staticmethod
    def of_codes(codes: Ints, count: int) -> Partition:
        """The partition in which row i is in the group codes[i], from 0 to count - 1."""
        rows, starts = sorted_by_code(codes, count)
        return Partition._end_to_end(rows, np.diff(starts))

    @staticmethod
    def _end_to_end(rows: Ints, sizes: Ints) -> Partition:
        stops = sizes.cumsum()
        return Partition(rows, np.column_stack([stops - sizes, stops]))

    @property
    def sizes(self) -> Ints:
        return self.spans[:, STOP] - self.spans[:, START]

    def members(self, group: int) -> Ints:
        return self.rows[self.spans[group, START] : self.spans[group, STOP]]

    def renumbered(self, numbers: Ints | None) -> Partition:
        """The partition with row i renumbered as numbers[i], which ascend. None leaves the rows as they are."""
        return self if numbers is None else Partition(numbers.take(self.rows, mode="clip"), self.spans)

    def within(self, start: int, length: int) -> Partition:
        """The partition of only the `length` rows from `start`, numbered from 0."""
        kept = []
        for members in map(self.members, range(len(self.spans))):
            first, stop = members.searchsorted([start, start + length])
            kept.append(members[first:stop])
        return Partition._end_to_end(np.concatenate(kept) - start, np.array([len(members) for members in kept]))


def largest_first(sizes: Sequence[int]) -> list[int]:
    """The positions of the factors with these numbers of levels, in the order that they are numbered in."""
    return sorted(range(len(sizes)), key=lambda factor: -sizes[factor])


def spans_of(sizes: Sequence[int]) -> list[slice]:
    """The numbers of each factor's levels."""
    spans = {}
    start = 0
    for factor in largest_first(sizes):
        spans[factor] = slice(start, start + sizes[factor])
        start += sizes[factor]
    return [spans[factor] for factor in range(len(sizes))]
