"""What the steps of a worked solution share: the figures, and how they are written."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.design.layout import TermStructure
from leastwise.model.excerpt import cancellation, excerpt
from leastwise.model.influence import Columns
from leastwise.model.parts import FitParts
from leastwise.passes.dataset import CodedDataset
from leastwise.render.document import Matrix, Part
from leastwise.render.table import Table
from leastwise.report import printout

MOST_SLOPES = 11  # that are tabulated and interpreted
_MOST_COLUMNS = 6  # in a matrix
DIGITS = 6
_MOST_DIGITS = 15
_LONGEST_INTEGER = 1e12  # that a matrix shows in full


class Sheet:
    """The figures of a worked solution, and the methods that format them.

    `columns` are those of [1 X] that the matrices show, and `listed` those that are tabulated and interpreted. `w` and
    `W` put the weights into a sum and into a matrix product, if there are any. `level` is that of the intervals, and
    `percent` the same in words.
    """

    def __init__(self, parts: FitParts, rows: CodedDataset, level: float) -> None:
        self.parts = parts
        self.level = level
        self.percent = f"{100 * level:g}%"
        self.names = parts.layout.names
        self.structure = TermStructure(parts.layout)
        self.is_weighted = parts.layout.spec.roles.weights is not None
        self.w = "w * " if self.is_weighted else ""
        self.W = "W " if self.is_weighted else ""
        self.total_weight = "sum(w)" if self.is_weighted else "n"

        estimated = parts.term_columns[~np.isnan(parts.by_term(parts.estimate.coef))]
        self.columns = estimated[:_MOST_COLUMNS]
        self.is_elided = len(estimated) > _MOST_COLUMNS
        self.listed = printout.leading_slopes(parts, self.structure, MOST_SLOPES)
        if parts.constant_column is not None:
            self.listed = np.sort(np.append(self.listed, parts.constant_column))
        self.excerpt = excerpt(parts, rows, self.columns)

        # Show as many more digits as the sums cancel, so that they add up as printed.
        cancelled = np.log10(max(cancellation(parts.estimate), 1.0))
        self.digits = DIGITS + int(np.clip(cancelled - 0.5, 0, _MOST_DIGITS - DIGITS))

    def with_digits(self, digits: int) -> Sheet:
        """A copy that shows at least so many significant digits."""
        longer = copy.copy(self)
        longer.digits = max(self.digits, digits)
        return longer

    def number(self, value: float) -> str:
        if math.isnan(value):
            return "NaN"
        return f"{value + 0.0:.{self.digits}g}"  # adding zero turns -0 into 0

    def operand(self, value: float) -> str:
        """The number as text to follow an operator: in brackets if it is negative."""
        return f"({self.number(value)})" if value < 0 else self.number(value)

    def sum_of_products(self, left: Floats, right: Floats) -> str:
        return " + ".join(f"{self.operand(a)} * {self.operand(b)}" for a, b in zip(left, right, strict=True))

    def table(self, names: dict[str, Any], numbers: dict[str, Any], notes: Sequence[str] = ()) -> Table:
        return Table(names | numbers, notes, formats=dict.fromkeys(numbers, self.number))

    def row_labels(self, rows: Columns) -> tuple[str, Any]:
        """The name and the numbers of these rows: lines of a text file, from 1, or else rows, from 0."""
        counter = "line" if "line" in rows else "row"
        return counter, rows[counter]

    @property
    def _is_shown_whole(self) -> bool:
        return self.parts.counts.used == len(self.excerpt.first["row"])

    def by_coefficient(self, columns: dict[str, Any]) -> Table:
        """A table with a row for each of the `listed` coefficients."""
        count = len(self.parts.terms)
        notes = []
        if len(self.listed) < count:
            notes.append(f"These are {len(self.listed)} of the {count:,} coefficients.")
        terms = [self.names[column] for column in self.listed]
        return self.table({"term": terms}, columns, notes)

    def by_row(self, columns: dict[str, Any]) -> Table:
        """A table with a row for each of the first rows of the data."""
        counter, numbers = self.row_labels(self.excerpt.first)
        notes = []
        if not self._is_shown_whole:
            counted_from = ", counted from 0" if counter == "row" else ""
            used = self.parts.counts.used
            notes.append(f"The first {len(numbers)} of {used:,} rows{counted_from}; the sums are over all of them.")
        elif counter == "row":
            notes.append("Rows are counted from 0.")
        return self.table({counter: numbers}, columns, notes)

    def square(self, symbol: str, values: Floats) -> Matrix:
        """A matrix with a row and a column for each of the `columns`."""
        return self.matrix(symbol, values, more_rows=self.is_elided, more_columns=self.is_elided)

    def vector(self, symbol: str, values: Floats) -> Matrix:
        """A column vector with a row for each of the `columns`."""
        return self.matrix(symbol, values[:, None], more_rows=self.is_elided, more_columns=False)

    def matrix(self, symbol: str, values: Floats, *, more_rows: bool, more_columns: bool) -> Matrix:
        """A named matrix, with dots where rows or columns are left out."""
        if not len(values):
            return Matrix(symbol, ((),))
        rows = [tuple(map(self._entry, row)) for row in values]
        if more_columns:
            rows = [(*row, "...") for row in rows]
        if more_rows:
            rows.append(tuple("..." for _ in rows[0]))
        return Matrix(symbol, tuple(rows))

    def _entry(self, value: float) -> str:
        is_whole = 0 < abs(value) < _LONGEST_INTEGER and value == round(value)
        return f"{value:.0f}" if is_whole else self.number(value)


Step = Callable[[Sheet], Iterator[Part]]  # it yields its heading, and then its parts
