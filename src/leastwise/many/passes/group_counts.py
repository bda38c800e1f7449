"""What became of the rows of each group, as one table."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.grouping import sorted_by_code
from leastwise.core.jit import Bools, Ints
from leastwise.design.spec import Spec
from leastwise.many.passes.grouping import Grouping
from leastwise.passes.audit import Audit, missing_cells
from leastwise.passes.counts import CHECKSUM_MODULUS, Counts
from leastwise.passes.folds import scrambled

READ, DROPPED, WEIGHTLESS, CHECKSUM, FIRST_COLUMN = range(5)  # the table's columns; the rest count missing cells


@dataclass(frozen=True, slots=True)
class GroupCounts:
    """A row of the `table` for each group. Missing cells are counted for each of the data's `columns`."""

    columns: tuple[str, ...]
    table: Ints

    @staticmethod
    def of_no_rows(spec: Spec, count: int) -> GroupCounts:
        columns = tuple(name for source in spec.needs() for name in spec.columns_in(source))
        return GroupCounts(columns, np.zeros((count, FIRST_COLUMN + len(columns)), np.int64))

    def take(self, groups: Ints | slice) -> GroupCounts:
        return GroupCounts(self.columns, self.table[groups])

    def with_room_for(self, count: int) -> GroupCounts:
        return GroupCounts(self.columns, np.pad(self.table, ((0, count - len(self.table)), (0, 0))))

    def of_group(self, group: int) -> Counts:
        row = self.table[group].tolist()
        return Counts(
            read=row[READ],
            dropped=row[DROPPED],
            weightless=row[WEIGHTLESS],
            missing={name: count for name, count in zip(self.columns, row[FIRST_COLUMN:], strict=True) if count},
            unused_checksum=row[CHECKSUM] % CHECKSUM_MODULUS,
        )

    def add_batch(self, spec: Spec, audited: Audit, grouping: Grouping, slots: Ints) -> None:
        """In place. Group g of the batch is at row slots[g] of the table."""
        codes = grouping.codes

        def add(column: int, rows: Bools | Ints | slice) -> None:
            self.table[slots, column] += np.bincount(codes[rows] + 1, minlength=len(slots) + 1)[1:]

        if audited.usable is not None:
            is_unused = np.ones(len(codes), dtype=np.bool_)
            is_unused[audited.usable] = False
            self._add_checksums(codes, is_unused, slots)
            is_incomplete = np.zeros(len(codes), dtype=np.bool_)
            for cells in missing_cells(spec, audited.rows):
                is_incomplete[cells.rows] = True
                for k in np.unique(cells.columns).tolist():
                    add(FIRST_COLUMN + self.columns.index(cells.names[k]), cells.rows[cells.columns == k])
            add(DROPPED, is_incomplete)
            add(WEIGHTLESS, is_unused & ~is_incomplete)
        add(READ, slice(None))

    def _add_checksums(self, codes: Ints, is_unused: Bools, slots: Ints) -> None:
        """A row's number is its position in its own group, as in a fit of that group alone."""
        order, starts = sorted_by_code(codes, len(slots))
        positions = np.flatnonzero(is_unused[order])
        groups = codes[order[positions]]
        numbers = positions - starts[groups] + self.table[slots[groups], READ]
        np.add.at(self.table[:, CHECKSUM], slots[groups], scrambled(numbers).view(np.int64))
