"""The derivative of the fitted response in one column of the data, averaged over the rows of each group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout
from leastwise.design.terms.base import Measurement, Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import LeastwiseError, in_syntax, listing, option, quoted
from leastwise.formula.derivative import derivative, has_steps
from leastwise.inference.answers.grid import Settings, check_cells, values_at
from leastwise.inference.answers.inputs import Inputs
from leastwise.inference.answers.means import given_values
from leastwise.inference.answers.profiles import copies_of, no_usable_rows, values_in
from leastwise.inference.answers.quantities import Functions
from leastwise.inference.answers.term_sums import term_sums
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.sources.columns import Column, Labels, as_labels, sorted_levels

MAX_GROUPS = 10_000
Key = tuple[str, ...]  # a level of each of the columns that group the rows


@dataclass(frozen=True, kw_only=True)
class SlopeQuestion:
    """`by` may name any columns of the data. Each row of `at` stands in for the rows' own values in turn."""

    inputs: Inputs
    column: str
    by: list[str]
    at: Settings

    @staticmethod
    def of(layout: Layout, column: Any, by: Any, at: Any) -> SlopeQuestion:
        """From the arguments of `Fit.slopes`."""
        every = Inputs(layout)
        name = every.named(column)
        given = given_values(every, at)
        groups = [_group_name(every, each) for each in (by if isinstance(by, list | tuple) else [by]) if each]
        inputs = Inputs(layout, {name, *given})
        settings = Settings.crossing({each: inputs.column(each, values) for each, values in given.items()})
        question = SlopeQuestion(inputs=inputs, column=name, by=list(dict.fromkeys(groups)), at=settings)
        if inputs.holds_labels(name) or not question.moving:
            remedy = in_syntax(python="pairs", command="--pairs")
            raise LeastwiseError(f"{quoted(name)} enters the model in steps, so it has no slope. Use {remedy} instead.")
        return question

    @property
    def moving(self) -> list[Variable]:
        """The variables that have a derivative in the column."""
        return [
            variable
            for variable in self.inputs.variables_of(self.column)
            if isinstance(variable, Measurement)
            and (variable.name == self.column or derivative(variable.expression, self.column) is not None)
        ]

    @property
    def stepping(self) -> list[str]:
        """The names of those that may jump as it moves."""
        variables = self.inputs.variables_of(self.column)
        return [
            each.name
            for each in variables
            if not isinstance(each, Measurement) or has_steps(each.expression, self.column)
        ]

    @property
    def other_columns(self) -> list[str]:
        """Those of `by` that the model does not read."""
        return [name for name in self.by if name not in self.inputs.uses and name not in self.inputs.variables]


def _group_name(inputs: Inputs, text: Any) -> str:
    """It is an input of the model if it can be, and otherwise any column of the data."""
    try:
        return inputs.named(text)
    except LeastwiseError:
        if isinstance(text, str):
            return text
        raise


@dataclass(frozen=True)
class _GroupSums:
    """`gradients` is (rows of `at`, m): of [1 X], then the offsets."""

    weight: float
    gradients: DD

    def __add__(self, other: _GroupSums) -> _GroupSums:
        return _GroupSums(self.weight + other.weight, self.gradients + other.gradients)


@dataclass(frozen=True)
class _SumsByKey:
    question: SlopeQuestion
    sums: dict[Key, _GroupSums]

    def __add__(self, other: _SumsByKey) -> _SumsByKey:
        sums = self.sums | {key: added([self.sums.get(key), own]) for key, own in other.sums.items()}
        _check_groups(self.question, len(sums))
        return replace(self, sums=sums)


@dataclass(frozen=True, kw_only=True)
class Slopes:
    """One of the `functions` for each row of `at` within each of the `groups`. It is 0 where not `is_finite`."""

    groups: Settings
    functions: Functions
    is_finite: Bools


def average_slopes(question: SlopeQuestion, rows: CodedDataset) -> Slopes:
    """A slope is linear in the coefficients: its row is the mean of the derivatives of the columns."""
    total = rows.reduce(partial(_of_piece, question))
    if total is None:
        raise no_usable_rows()
    levels = [_in_order(question, name, {key[k] for key in total.sums}) for k, name in enumerate(question.by)]
    positions = [{level: code for code, level in enumerate(own)} for own in levels]
    coded = {tuple(own[level] for own, level in zip(positions, key, strict=True)): key for key in total.sums}
    order = sorted(coded)
    means = [total.sums[coded[codes]].gradients / total.sums[coded[codes]].weight for codes in order]
    gradients = DD(np.vstack([mean.hi for mean in means]), np.vstack([mean.lo for mean in means]))
    is_finite = np.asarray(np.isfinite(gradients.hi).all(axis=1))
    gradients[~is_finite] = DD.of(0.0)
    columns: dict[str, Column] = {
        name: Labels(np.array([codes[k] for codes in order]), levels[k]) for k, name in enumerate(question.by)
    }
    functions = Functions.of(gradients)
    return Slopes(groups=Settings(columns, len(order)), functions=functions, is_finite=is_finite)


def _in_order(question: SlopeQuestion, name: str, levels: set[str]) -> tuple[str, ...]:
    factor = question.inputs.factor(name) or question.inputs.variables.get(name)
    return factor.levels if isinstance(factor, FactorTerm) and levels <= set(factor.levels) else sorted_levels(levels)


def _of_piece(question: SlopeQuestion, piece: Piece) -> _SumsByKey | None:
    n = piece.block.n
    if not n:
        return None
    inputs = question.inputs
    keys, groups = _groups([as_labels(values_in(inputs, name, piece)) for name in question.by], n)
    _check_groups(question, len(keys))
    weights = copies_of(inputs, piece)
    names = {name for term in inputs.readers[question.column] for name in inputs.of_term(term)}
    own = {name: values_in(inputs, name, piece) for name in names}
    gradients = DD.of(np.zeros((len(keys), question.at.count, inputs.layout.width + 2)))
    for k in range(question.at.count):
        given = {name: column[np.full(n, k)] for name, column in question.at.columns.items()}
        gradients[:, k] = _gradient_sums(question, Settings(own | given, n), groups, len(keys), weights)
    totals = np.bincount(groups, weights)
    return _SumsByKey(question, {key: _GroupSums(float(totals[k]), gradients[k]) for k, key in enumerate(keys)})


def _groups(columns: Sequence[Labels], n: int) -> tuple[list[Key], Ints]:
    """The combinations of levels that occur, and each row's position among them."""
    groups = np.zeros(n, np.int64)
    firsts = np.zeros(1, np.int64)
    for column in columns:
        _, firsts, groups = np.unique(
            groups * len(column.levels) + column.codes, return_index=True, return_inverse=True
        )
    return [tuple(column.levels[column.codes[row]] for column in columns) for row in firsts], groups


def _check_groups(question: SlopeQuestion, count: int) -> None:
    if count > MAX_GROUPS:
        raise LeastwiseError(
            f"There are over {MAX_GROUPS:,} groups of {listing(question.by)}, which is the limit. "
            f"For a slope at some values of a number, give those with {option('at')}."
        )
    check_cells(count * question.at.count, question.inputs.layout.width + 1)


def _gradient_sums(question: SlopeQuestion, points: Settings, groups: Ints, count: int, weights: Floats) -> DD:
    """(count, m). By the product rule, each variable of a term gives way in turn to its derivative."""
    inputs = question.inputs
    rates = {variable.name: _rate(variable, question.column, points) for variable in question.moving}
    sums = DD.of(np.zeros((count, inputs.layout.width + 2)))
    for term in inputs.readers[question.column]:
        for moved in term.variables:
            if moved.name in rates:
                values = [rates[v.name] if v is moved else values_at(inputs, v, points) for v in term.variables]
                sums[:, term.columns] = sums[:, term.columns] + term_sums(term.term, values, groups, count, weights)
    return sums


def _rate(variable: Variable, column: str, points: Settings) -> DD:
    """(n, width), by the chain rule: its columns' derivative in its expression, times that of the expression."""
    assert isinstance(variable, Measurement)
    rate = DD.of(np.ones((points.count, 1)))
    if variable.is_curve:
        rate = variable.derivative(points.scope())
    if variable.name == column:
        return rate
    slope = derivative(variable.expression, column)
    assert slope is not None
    return rate * points.scope().unchecked(slope)[:, None]
