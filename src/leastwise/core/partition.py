"""Rows set apart into groups, such as folds, in the form that the kernels read."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.grouping import sorted_by_code
from leastwise.core.jit import Ints

START = 0  # the two columns of `spans`
STOP = 1


@dataclass(frozen=True, slots=True)
class Partition:
    """Group g holds the row numbers rows[spans[g, START] : spans[g, STOP]], in ascending order. It may be empty."""

    rows: Ints
    spans: Ints

    @staticmethod
    def of_codes(codes: Ints, count: int) -> Partition:
        """Row i is in the group codes[i], from 0 to count - 1."""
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

    def among(self, numbers: Ints | None) -> Partition:
        """With row i renumbered as numbers[i], which ascend. None leaves the rows as they are."""
        return self if numbers is None else Partition(numbers.take(self.rows, mode="clip"), self.spans)

    def within(self, start: int, length: int) -> Partition:
        """Only the `length` rows from `start`, numbered from 0."""
        kept = []
        for members in map(self.members, range(len(self.spans))):
            first, stop = members.searchsorted([start, start + length])
            kept.append(members[first:stop])
        return Partition._end_to_end(np.concatenate(kept) - start, np.array([len(members) for members in kept]))
