"""Groups of rows, such as clusters: an integer code for each row, and one table of the values that differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.grouping import sums_by_code
from leastwise.core.jit import Floats, Ints
from leastwise.sources.columns import Column, Labels, Numbers, as_labels, distinct_numbers


@dataclass(frozen=True, slots=True)
class Groups:
    """Row i is in the group `values[codes[i]]`. There are `count` values, each with at least one row."""

    codes: Ints
    values: Column
    count: int

    @staticmethod
    def of(column: Column) -> Groups:
        """From a column without missing cells."""
        if isinstance(column, Numbers):
            values, codes = distinct_numbers(column)
            return Groups(codes, values, len(values.hi))
        present, codes = np.unique(column.codes, return_inverse=True)
        return Groups(codes, Labels(present, column.levels), len(present))

    def sums(self, rows: Floats) -> SumsByGroup:
        """Add up the (n, k) `rows` of each group."""
        return SumsByGroup((self.values,), (sums_by_code(rows, self.codes, self.count),))


@dataclass(frozen=True, slots=True)
class SumsByGroup:
    """Tables of values, each with a (groups, k) array of sums. A group may be in several of them."""

    tables: tuple[Column, ...]
    parts: tuple[Floats, ...]

    def __add__(self, other: SumsByGroup) -> SumsByGroup:
        both = SumsByGroup(self.tables + other.tables, self.parts + other.parts)
        # Merging only once the rest outgrows the first part keeps a long run of additions linear.
        if sum(map(len, both.parts)) >= 2 * len(both.parts[0]):
            return both._merged()
        return both

    def totals(self) -> Floats:
        """(groups, k): one row for each group."""
        return self._merged().parts[0]

    def _merged(self) -> SumsByGroup:
        return Groups.of(_end_to_end(self.tables)).sums(np.concatenate(self.parts))


def _end_to_end(tables: Sequence[Column]) -> Column:
    numeric = [table for table in tables if isinstance(table, Numbers)]
    if len(numeric) == len(tables):
        hi = np.concatenate([table.hi for table in numeric])
        lo = np.concatenate([table.exact().lo for table in numeric])
        return replace(numeric[0], hi=hi, lo=lo if lo.any() else None)
    # One file may hold as numbers what another holds as text.
    labelled = [as_labels(table) for table in tables]
    levels = labelled[0].levels
    if all(table.levels is levels for table in labelled):  # as with the batches of one categorical column
        return Labels(np.concatenate([table.codes for table in labelled]), levels)
    names = [table.levels[code] for table in labelled for code in table.codes.tolist()]
    return Labels.of(np.arange(len(names)), names)
