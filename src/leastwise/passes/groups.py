"""Groups of rows, such as clusters: a code for each row, and sums by group."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.block import Block, SparseColumns, stacked_parts
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.grouping import sums_by_code
from leastwise.core.jit import Bools, Floats, Ints, kernel
from leastwise.core.simd import as_input
from leastwise.design.spec import Role
from leastwise.sources.columns import EXACT_INTEGERS, Column, Labels, Numbers
from leastwise.sources.levels import as_decimals, as_labels, distinct_numbers, entry_levels
from leastwise.threads import ordered_map

if TYPE_CHECKING:
    from leastwise.core.row_statistics import LinearMap

_SLOTS_PER_ROW = 8  # up to this many, a look-up table of integers costs less than sorting the rows

_CELLS_AT_A_TIME = 2**21


@dataclass(frozen=True, slots=True)
class Groups:
    """A grouping of rows: row i is in the group `values[codes[i]]`. Each of the `count` values has at least one row."""

    codes: Ints
    values: Column
    count: int

    @staticmethod
    def of(column: Column) -> Groups:
        """Group the rows by the values of a column that has no missing cells."""
        if isinstance(column, Numbers):
            values, codes = _distinct(column)
            return Groups(codes, values, len(values.hi))
        present, codes = distinct_integers(column.codes) or np.unique(column.codes, return_inverse=True)
        return Groups(codes, column.with_codes(present), len(present))

    def sums(self, *rows: Floats) -> SumsByGroup:
        """Add up the (n, k) `rows` of each group. They may come in several arrays."""
        return SumsByGroup((self.values,), (sums_by_code(rows, self.codes, self.count),))


@dataclass(frozen=True, slots=True)
class SumsByGroup:
    """Sums by group, as `tables` of group values, each with a (groups, k) array in `parts`.

    A group may be in several tables. `SparseSums` stand in for the arrays where those would be mostly zeros.
    """

    tables: tuple[Column, ...]
    parts: tuple[Any, ...]

    def __add__(self, other: SumsByGroup) -> SumsByGroup:
        both = SumsByGroup(self.tables + other.tables, self.parts + other.parts)
        return both.merged() if both.is_worth_merging else both

    @property
    def is_worth_merging(self) -> bool:
        """Whether the later parts have outgrown the first. Merging only then keeps many additions linear in time."""
        return bool(sum(part.size for part in self.parts) >= 2 * self.parts[0].size)

    @property
    def count(self) -> int:
        """The number of distinct groups."""
        return Groups.of(concatenated(self.tables)).count

    def totals(self) -> Floats:
        """The sums as one (groups, k) array, with a row for each group."""
        return np.concatenate(list(self.runs()))

    def runs(self) -> Iterator[Floats]:
        """The array of `totals`, some rows at a time."""
        (part,) = self.merged().parts
        return iter([part]) if isinstance(part, np.ndarray) else part.runs()

    def merged(self) -> SumsByGroup:
        """The same sums in one table, with each group once."""
        if len(self.parts) == 1:
            return self
        return self.regrouped(Groups.of(concatenated(self.tables)))

    def regrouped(self, groups: Groups) -> SumsByGroup:
        """The rows of all the parts, added up by another grouping of them."""
        first = self.parts[0]
        if isinstance(first, np.ndarray):
            return groups.sums(*self.parts)
        return SumsByGroup((groups.values,), (first.merged(self.parts, groups.codes, groups.count),))


def role_column(role: Role, inputs: Mapping[str, Column], rows: Callable[[Column], Column]) -> Column:
    """The values that group some `rows`, which have no missing cell. Crossed columns label each combination."""
    return reduce(_crossed, (as_decimals(rows(inputs[name])) for name in role.columns))


def _crossed(one: Column, two: Column) -> Labels:
    codes, firsts, seconds = pairs_of(Groups.of(one), Groups.of(two))
    # A colon could not tell ("a:b", "c") from ("a", "b:c").
    return Labels(codes.codes, tuple(map("\0".join, zip(entry_levels(firsts), entry_levels(seconds), strict=True))))


def pairs_of(first: Groups, second: Groups) -> tuple[Groups, Column, Column]:
    """The rows grouped by both, and each such group's value in the first and in the second."""
    pairs = Groups.of(Numbers(first.codes * float(second.count) + second.codes))
    assert isinstance(pairs.values, Numbers)
    in_first, in_second = np.divmod(pairs.values.hi.astype(np.int64), second.count)
    return pairs, first.values[in_first], second.values[in_second]


def _distinct(column: Numbers) -> tuple[Numbers, Ints]:
    """The sorted distinct values, and each row's position among them. Integers in a narrow range need no sorting."""
    counted = distinct_integers(column.hi) if column.lo is None else None
    if counted is None:
        return distinct_numbers(column)
    values, codes = counted
    return column.with_values(values), codes


def distinct_integers(values: Any) -> tuple[Any, Ints] | None:
    """The sorted distinct values and each row's position among them, or None unless they are close integers."""
    if not len(values):
        return None
    low = float(values.min())
    high = float(values.max())
    if not (high - low <= _SLOTS_PER_ROW * len(values) and max(-low, high) < EXACT_INTEGERS):
        return None
    slots = np.empty(len(values), np.int64)
    is_used = np.zeros(int(high - low) + 1, dtype=np.bool_)
    if not _fill_slots(slots, is_used, as_input(values), low):
        return None
    present = (np.flatnonzero(is_used) + int(low)).astype(values.dtype)
    return present, slots if len(present) == len(is_used) else (is_used.cumsum() - 1).take(slots)


@kernel
def _fill_slots(slots: Ints, is_used: Bools, values: Floats, low: float) -> bool:
    """Set each slot to its value's distance from `low`, and mark it as used. False if a value is not an integer."""
    for i in range(len(values)):
        if values[i] != np.floor(values[i]):
            return False
        slots[i] = np.int64(values[i] - low)
        is_used[np.uint64(slots[i])] = True
    return True


def concatenated(tables: Sequence[Column]) -> Column:
    """Concatenate tables of values: as numbers if they all hold numbers, and otherwise as labels."""
    numeric = [table for table in tables if isinstance(table, Numbers)]
    if len(numeric) == len(tables):
        hi = np.concatenate([table.hi for table in numeric])
        lo = np.concatenate([table.exact().lo for table in numeric])
        return numeric[0].with_values(hi, lo if lo.any() else None)
    # One file may hold as numbers what another holds as text.
    labelled = [as_labels(table) for table in tables]
    levels = labelled[0].levels
    if all(table.levels is levels or table.levels == levels for table in labelled):  # as with a categorical column
        return labelled[0].with_codes(np.concatenate([table.codes for table in labelled]))
    names = [name for table in labelled for name in entry_levels(table)]
    return Labels.of(np.arange(len(names)), names)


@dataclass(frozen=True, slots=True)
class SumsByPair:
    """Sums by pair of groups. Row i of `parts[k]` belongs to entry i of both `firsts[k]` and `seconds[k]`."""

    firsts: tuple[Column, ...]
    seconds: tuple[Column, ...]
    parts: tuple[Any, ...]

    @staticmethod
    def of(first: Groups, second: Groups, add_up: Callable[[Groups], SumsByGroup]) -> SumsByPair:
        """Sum some rows by the pairs of two groupings. `add_up` sums those rows by any one grouping."""
        pairs, firsts, seconds = pairs_of(first, second)
        return SumsByPair((firsts,), (seconds,), add_up(pairs).parts)

    def __add__(self, other: SumsByPair) -> SumsByPair:
        both = SumsByPair(self.firsts + other.firsts, self.seconds + other.seconds, self.parts + other.parts)
        return both.merged() if SumsByGroup(both.firsts, both.parts).is_worth_merging else both

    def merged(self) -> SumsByPair:
        """The same sums in one part, with each pair once."""
        if len(self.parts) == 1:
            return self
        first, second = self.groupings()
        return SumsByPair.of(first, second, self.regrouped)

    def groupings(self) -> tuple[Groups, Groups]:
        """The rows of all the parts, grouped by their first value and by their second."""
        return Groups.of(concatenated(self.firsts)), Groups.of(concatenated(self.seconds))

    def regrouped(self, groups: Groups) -> SumsByGroup:
        return SumsByGroup(self.firsts, self.parts).regrouped(groups)


@dataclass(frozen=True)
class SparseSums:
    """The (groups, k) array `sums` @ `linear_map`.T, held as its sparse `sums` of z, the ones included."""

    sums: SparseColumns
    linear_map: LinearMap

    @property
    def size(self) -> int:
        """The number of stored values."""
        return len(self.sums.hi)

    def merged(self, parts: Sequence[SparseSums], codes: Ints, count: int) -> SparseSums:
        """The rows of all the `parts`, added up by code."""
        from leastwise.core.entries import merged_by_code  # not loaded by a plain fit

        stacked = stacked_parts([part.sums for part in parts])
        assert isinstance(stacked, SparseColumns)
        return SparseSums(merged_by_code(stacked, codes, count), self.linear_map)

    def runs(self) -> Iterator[Floats]:
        """The array, a run of its rows at a time."""
        return ordered_map(self._dense_rows, self._spans())

    @property
    def count(self) -> int:
        """The number of groups."""
        return len(self.sums.starts) - 1

    def products(self) -> Floats:
        """The cross-products of the array's columns, and below them the columns' totals, (k + 1, k)."""
        total: Floats = added(ordered_map(self._products, self._spans()))
        return total

    def _spans(self) -> Iterator[slice]:
        step = max(_CELLS_AT_A_TIME // max(self.linear_map.count, 1), 1)
        return (slice(start, start + step) for start in range(0, self.count, step))

    def _products(self, span: slice) -> Floats:
        rows = self._dense_rows(span)
        return np.vstack([rows.T @ rows, rows.sum(axis=0)])

    def _dense_rows(self, span: slice) -> Floats:
        """These rows of the array. They are formed in float64 only where those of a dense block would be too."""
        from leastwise.core.row_statistics import row_statistics

        sums = self.sums.take(span)
        if self.linear_map.is_exact.any():
            block = Block((sums,), len(sums.starts) - 1)
            return row_statistics(block, Coordinates.identity(block.m), self._padded_map).values.T
        rounded = replace(sums, lo=None).dense().hi[:, : self.linear_map.width]
        return np.asarray(rounded @ self.linear_map.matrix.hi.T)

    @cached_property
    def _padded_map(self) -> LinearMap:
        """The linear map, with columns of zeros for a block's implied ones and for y."""
        from leastwise.core.row_statistics import LinearMap

        padding = ((0, 0), (1, self.sums.width - self.linear_map.width))
        return LinearMap.of(DD(np.pad(self.linear_map.matrix.hi, padding), np.pad(self.linear_map.matrix.lo, padding)))
