"""The reference grid behind estimated marginal means (Searle, Speed and Milliken, 1980).

It gives the model's columns where some inputs are set, other numbers are at their means, and other factors are averaged
with equal weights. The whole grid is never formed: each term is averaged over its own factors alone.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.answers.inputs import Inputs
from leastwise.answers.profiles import (
    FEW_VALUES,
    Nest,
    Profile,
    Profiles,
    columns_from,
    interleaved,
    nests_of,
    term_sums,
    unset_variables,
)
from leastwise.core.coordinates import ONES, PREDICTORS
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats
from leastwise.design.imputation import filled
from leastwise.design.layout import PlacedTerm
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm, recoded
from leastwise.errors import LeastwiseError, listing, option, quoted
from leastwise.formula.evaluate import Scope
from leastwise.least_squares.linear_functions import Functions
from leastwise.model.parts import FitParts
from leastwise.sources.columns import Batch, Column, Labels, Numbers
from leastwise.sources.levels import as_labels

MAX_CELLS = 10_000_000  # rows asked for, times the columns of the model


@dataclass(frozen=True)
class Settings:
    """The values of some inputs in each of `count` rows."""

    columns: dict[str, Column]
    count: int

    @staticmethod
    def crossing(axes: Mapping[str, Column]) -> Settings:
        """Every combination of the values on the axes. The last axis varies fastest."""
        sizes = [length(column) for column in axes.values()]
        count = math.prod(sizes)
        check_cells(count, len(axes))
        positions = np.indices(sizes).reshape(len(sizes), count)
        return Settings({name: axes[name][rows] for name, rows in zip(axes, positions, strict=True)}, count)

    def scope(self) -> Scope:
        return Scope(Batch(dict, self.count), self.columns)

    def within(self, outer: Settings) -> Settings:
        """These rows again for each row of `outer`."""
        check_cells(self.count * outer.count, 1)
        slow, fast = np.divmod(np.arange(self.count * outer.count), self.count)
        columns = {name: column[slow] for name, column in outer.columns.items()}
        return Settings(columns | {name: column[fast] for name, column in self.columns.items()}, len(slow))


def length(column: Column) -> int:
    return len(column.codes if isinstance(column, Labels) else column.hi)


def check_cells(rows: int, width: int) -> None:
    """Raise if a table of so many rows and columns would exceed MAX_CELLS."""
    if rows * width > MAX_CELLS:
        raise LeastwiseError(
            f"This asks for {rows:,} combinations of values, too many for a model of this size: their number times "
            f"that of its columns may be {MAX_CELLS:,}. Choose some of the levels with {option('at')}."
        )


@dataclass(frozen=True)
class ReferenceGrid:
    """A reference grid. `absorbed` are the inputs whose main effect is among the fixed effects, and so cannot be set.

    With `column_means`, of [1 X], what is not set is averaged over the rows instead. A term that reads nothing that is
    set then keeps those means, and any other takes the `row_means` of the rest of its variables, if they were found.
    """

    inputs: Inputs
    profiles: dict[str, Profile]
    nests: list[Nest]
    absorbed: list[str]
    column_means: Floats | None
    row_means: dict[Any, DD]

    @staticmethod
    def of(parts: FitParts, inputs: Inputs, found: Profiles) -> ReferenceGrid:
        # Least squares shows nesting as aliasing. Without that, it is only these rows that lack some combinations.
        by_data = parts.is_penalised or len(parts.estimate.aliased) > 0
        return ReferenceGrid(
            inputs=inputs,
            profiles=found.by_name,
            nests=nests_of(inputs, found.combinations or (), by_data=by_data),
            absorbed=[
                name
                for name in inputs.terms_by_input
                if name in inputs.layout.spec.slope_inputs or (found.nesting and found.nesting.factors_within(name))
            ],
            column_means=None,
            row_means={key: sums / found.weight for key, sums in found.products.items()},
        )

    def is_balanced(self, name: str) -> bool:
        """Whether an input that is not set is averaged over its levels, and not held at its mean."""
        return self.inputs.factor(name) is not None or self.inputs.holds_labels(name)

    def levels(self, name: str) -> Column:
        """All the values of a factor, or of a numeric column that has few."""
        factor = self.inputs.factor(name)
        values = factor.levels if factor else self.profiles[name].values
        if not values:
            steps = [each.name for each in self.inputs.variables_of(name) if isinstance(each, FactorTerm)]
            other_way = f"name the term {quoted(steps[0])}" if steps else "ask for its slopes"
            raise LeastwiseError(
                f"{quoted(name)} is a number with over {FEW_VALUES} values, so it has no levels. "
                f"Choose some values with {option('at')}, or {other_way}."
            )
        return self.inputs.column(name, values)

    def reference(self, name: str) -> Column:
        """The values of an input that is not set: all its levels, or its mean."""
        if self.is_balanced(name):
            return self.levels(name)
        return Numbers(np.array([self.profiles[name].mean]), is_date=self.inputs.is_date(name))

    def functions(self, settings: Settings) -> Functions:
        """The mean of y in each row of the settings, as a linear function of the coefficients."""
        inputs = self.inputs
        check_cells(settings.count, inputs.layout.width + 1)
        columns = DD.of(np.zeros((settings.count, inputs.layout.width + 2)))
        nested = [name for nest in self._nests_with(settings.columns) for name in nest.cells]
        terms = [term for name in (*settings.columns, *nested) for term in inputs.terms_by_input.get(name, ())]
        if self.column_means is None:
            terms = inputs.terms
        else:
            columns.hi[:, PREDICTORS] = self.column_means
        columns.hi[:, ONES] = 1.0
        for term in dict.fromkeys(terms):
            if term not in inputs.offsets:
                columns[:, term.columns] = self._averaged(term, settings)
        for term in inputs.offsets:
            columns[:, term.columns] = columns[:, term.columns] + self._averaged(term, settings)
        return replace(Functions.of(columns), unknown=self._unknown(settings))

    def _unknown(self, settings: Settings) -> Floats:
        """`Functions.unknown` for each row. A hash of each value of an absorbed input stands for its effect."""
        unknown = np.zeros(settings.count)
        for name in set(self.absorbed) & set(settings.columns):
            labels = as_labels(settings.columns[name])
            unknown += np.array([zlib.crc32(repr((name, level)).encode()) + 1 for level in labels.levels])[labels.codes]
        for nest in self._nests_with(settings.columns):
            unknown[~_matches(nest, settings).any(axis=1)] = np.nan
        return unknown

    def _nests_with(self, names: Collection[str]) -> list[Nest]:
        return [nest for nest in self.nests if not nest.cells.keys().isdisjoint(names)]

    def _averaged(self, term: PlacedTerm, settings: Settings) -> DD:
        """A term's columns, averaged over what is not set: (rows, width), or (1, width) if nothing of it is set."""
        names = self.inputs.of_term(term)
        nests = self._nests_with(names)
        rest = unset_variables(self.inputs, term, settings.columns)
        if not nests and (term.name, rest) in self.row_means:
            variables = [variable for k, variable in enumerate(term.variables) if k not in rest]
            of_set = self._on_the_grid(variables, settings, nests)
            return interleaved(term.variables, rest, of_set, self.row_means[term.name, rest])
        return self._on_the_grid(term.variables, settings, nests)

    def _on_the_grid(self, variables: Sequence[Variable], settings: Settings, nests: list[Nest]) -> DD:
        nested = [name for nest in nests for name in nest.cells]
        names = list(dict.fromkeys(name for each in variables for name in self.inputs.of(each) if name not in nested))
        given = {name: settings.columns[name] for name in (*names, *nested) if name in settings.columns}
        outer = Settings(given, settings.count if given else 1)
        inner = Settings.crossing({name: self.reference(name) for name in names if name not in given})
        weights = np.ones((outer.count, inner.count))
        for nest in nests:
            inner = Settings(dict(nest.cells), len(nest.weights)).within(inner)
            check_cells(outer.count * inner.count, 1)
            weights = (weights[:, :, None] * (_matches(nest, outer) * nest.weights)[:, None]).reshape(outer.count, -1)
        points = inner.within(outer)
        values = [values_at(self.inputs, variable, points) for variable in variables]
        sums = term_sums(variables, values, np.arange(points.count) // inner.count, outer.count, weights.ravel())
        totals = weights.sum(axis=1, keepdims=True)
        return sums / np.where(totals > 0, totals, 1.0)


def _matches(nest: Nest, settings: Settings) -> Bools:
    """Whether each of the nest's cells has the levels that are set in each row, (rows, cells)."""
    check_cells(settings.count, len(nest.weights))
    matches = np.ones((settings.count, len(nest.weights)), np.bool_)
    for name in nest.cells.keys() & settings.columns.keys():
        cells = nest.cells[name]
        matches &= recoded(as_labels(settings.columns[name]), cells.levels)[:, None] == cells.codes
    return matches


def values_at(inputs: Inputs, variable: Variable, points: Settings) -> Labels | DD:
    """A variable's levels or its (n, width) columns, where its inputs have values that a user may have chosen."""
    try:
        is_given = variable.name in inputs.direct
        values = points.columns[variable.name] if is_given else variable.evaluate(points.scope())
    except LeastwiseError:
        raise _undefined(inputs, variable) from None
    values = filled(inputs.layout.spec, variable, values)
    if isinstance(variable, FactorTerm):
        assert isinstance(values, Labels)
        if recoded(values, variable.levels).min() < 0:
            raise _undefined(inputs, variable)
    return columns_from(variable, values)


def _undefined(inputs: Inputs, variable: Variable) -> LeastwiseError:
    return LeastwiseError(
        f"{quoted(variable.name)} has no value that the model knows where {listing(inputs.of(variable))} is held. "
        f"Choose other values with {option('at')}."
    )
