"""Groups of rows, such as clusters: an integer code for each row, and one table of the values that differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from leastwise.core.grouping import sums_by_code
from leastwise.core.jit import Floats, Ints
from leastwise.data.columns import Column, Labels, Numbers, as_labels, distinct_numbers

Values = Numbers | tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Groups:
    """Row i is in the group `values[codes[i]]`. Every value has at least one row."""

    codes: Ints
    values: Values

    @staticmethod
    def of(column: Column) -> Groups:
        """From a column without missing cells."""
        if isinstance(column, Numbers):
            values, codes = distinct_numbers(column)
            return Groups(codes, values)
        present, codes = np.unique(column.codes, return_inverse=True)
        return Groups(codes, tuple(column.levels[code] for code in present.tolist()))

    @staticmethod
    def joining(tables: Sequence[Values]) -> Groups:
        """The groups of several tables of values laid end to end, each value being a row."""
        numeric = [table for table in tables if isinstance(table, Numbers)]
        if len(numeric) == len(tables):
            return Groups.of(_end_to_end(numeric))
        # One file may hold as numbers what another holds as text.
        names = list(chain.from_iterable(map(_as_text, tables)))
        joined = Labels.of(np.arange(len(names)), names)
        return Groups(joined.codes, joined.levels)

    def sums(self, rows: Floats) -> SumsByGroup:
        """Add up the (n, k) `rows` of each group."""
        count = len(self.values.hi) if isinstance(self.values, Numbers) else len(self.values)
        return SumsByGroup((self.values,), (sums_by_code(rows, self.codes, count),))


@dataclass(frozen=True, slots=True)
class SumsByGroup:
    """Tables of values, each with a (groups, k) array of sums. A group may be in several of them."""

    tables: tuple[Values, ...]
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
        return Groups.joining(self.tables).sums(np.concatenate(self.parts))


def _end_to_end(tables: Sequence[Numbers]) -> Numbers:
    hi = np.concatenate([table.hi for table in tables])
    lo = np.concatenate([table.exact().lo for table in tables])
    return Numbers(hi, lo if lo.any() else None, tables[0].precision, tables[0].is_date)


def _as_text(table: Values) -> Sequence[str]:
    if isinstance(table, tuple):
        return table
    labels = as_labels(table)
    return [labels.levels[code] for code in labels.codes.tolist()]
