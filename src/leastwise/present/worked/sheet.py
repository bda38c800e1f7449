"""What the steps of a worked solution share: the figures, and how they are written."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.design.structure import Structure
from leastwise.inference.excerpt import cancellation, excerpt
from leastwise.inference.parts import FitParts
from leastwise.passes.dataset import CodedDataset
from leastwise.present import selection
from leastwise.present.document import Matrix, Part
from leastwise.results.table import Table

MOST_SLOPES = 11  # that are tabulated and read out
_MOST_COLUMNS = 6  # in a matrix
_DIGITS = 6
_MOST_DIGITS = 15
_LONGEST_INTEGER = 1e12  # that a matrix shows in full


class Sheet:
    """`columns` are those of [1 X] that the matrices show, and `listed` those that are tabulated and read out.

    `w` and `W` put the weights into a sum and into a matrix product, if there are any.
    """

    def __init__(self, parts: FitParts, rows: CodedDataset) -> None:
        self.parts = parts
        self.names = parts.layout.names
        self.structure = Structure(parts.layout)
        self.is_weighted = parts.layout.spec.roles.weights is not None
        self.w = "w * " if self.is_weighted else ""
        self.W = "W " if self.is_weighted else ""
        self.total_weight = "sum(w)" if self.is_weighted else "n"

        estimated = parts.term_columns[~np.isnan(parts.by_term(parts.estimate.coef))]
        self.columns = estimated[:_MOST_COLUMNS]
        self.is_elided = len(estimated) > _MOST_COLUMNS
        self.listed = selection.foremost(parts, self.structure, MOST_SLOPES)
        if parts.constant_column is not None:
            self.listed = np.sort(np.append(self.listed, parts.constant_column))
        self.excerpt = excerpt(parts, rows, self.columns)

        # Show as many more digits as the sums cancel, so that they add up as printed.
        cancelled = np.log10(max(cancellation(parts.estimate), 1.0))
        self.digits = _DIGITS + int(np.clip(cancelled - 0.5, 0, _MOST_DIGITS - _DIGITS))

    def number(self, value: float) -> str:
        if math.isnan(value):
            return "NaN"
        return f"{value + 0.0:.{self.digits}g}"  # adding zero turns -0 into 0

    def operand(self, value: float) -> str:
        """In brackets if negative, to follow an operator."""
        return f"({self.number(value)})" if value < 0 else self.number(value)

    def by_coefficient(self, columns: dict[str, Any]) -> Table:
        """`columns` have a value for each of the `listed` coefficients."""
        count = len(self.parts.terms)
        notes = []
        if len(self.listed) < count:
            notes.append(f"These are {len(self.listed)} of the {count:,} coefficients.")
        terms = [self.names[column] for column in self.listed]
        return Table({"term": terms} | columns, notes, formats=dict.fromkeys(columns, self.number))

    def by_row(self, columns: dict[str, Any]) -> Table:
        """`columns` have a value for each of the first rows."""
        first = self.excerpt.first
        used = self.parts.counts.used
        counter = "line" if "line" in first else "row"
        notes = []
        if used > len(first["row"]):
            notes.append(f"The first {len(first['row'])} of {used:,} rows; the sums are over all of them.")
        return Table({counter: first[counter]} | columns, notes, formats=dict.fromkeys(columns, self.number))

    def square(self, symbol: str, values: Floats) -> Matrix:
        """With a row and a column for each of the `columns`."""
        return self.matrix(symbol, values, more_rows=self.is_elided, more_columns=self.is_elided)

    def vector(self, symbol: str, values: Floats) -> Matrix:
        """With a row for each of the `columns`."""
        return self.matrix(symbol, values[:, None], more_rows=self.is_elided, more_columns=False)

    def matrix(self, symbol: str, values: Floats, *, more_rows: bool, more_columns: bool) -> Matrix:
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
