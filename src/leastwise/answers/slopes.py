"""Average marginal effects: the fitted response's derivative in one column, averaged over the rows of each group.

For a factor it is the average change on moving every row from the baseline to another level.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.answers.inputs import Inputs, columns_of
from leastwise.answers.means import given_values
from leastwise.answers.profiles import absorbed_inputs, copies_of, levels_in, no_usable_rows, term_sums, values_in
from leastwise.answers.reference_grid import Settings, check_cells, values_at
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout
from leastwise.design.terms.base import Measurement, Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import LeastwiseError, in_syntax, listing, option, quoted
from leastwise.formula.derivative import derivative, has_steps
from leastwise.least_squares.linear_functions import Functions
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.level_sums import Nesting
from leastwise.sources.columns import Column, Labels
from leastwise.sources.levels import sorted_levels

MAX_GROUPS = 10_000
Key = tuple[str, ...]  # a level of each of the columns that group the rows


@dataclass(frozen=True, kw_only=True)
class SlopeQuestion:
    """A request for the average marginal effect of one `column`.

    `by` may name any columns of the data. Each row of `at` stands in for the rows' own values in turn.
    """

    inputs: Inputs
    column: str
    by: list[str]
    at: Settings

    @staticmethod
    def of(layout: Layout, column: Any, by: Any, at: Any) -> SlopeQuestion:
        """Parse and check the arguments of `Fit.slopes`."""
        every = Inputs(layout)
        name = every.named(column)
        given = given_values(every, at)
        groups = [_group_name(every, each) for each in (by if isinstance(by, list | tuple) else [by]) if each]
        inputs = Inputs(layout, {name, *given})
        settings = Settings.crossing({each: inputs.column(each, values) for each, values in given.items()})
        question = SlopeQuestion(inputs=inputs, column=name, by=list(dict.fromkeys(groups)), at=settings)
        if question.factor and name in given:
            raise LeastwiseError(f"The levels of {quoted(name)} are what is compared. Leave it out of {option('at')}.")
        if question.factor and not question.contrasts:
            raise LeastwiseError(f"{quoted(name)} has one level, so there is nothing to compare.")
        if not question.factor and (inputs.holds_labels(name) or not question.differentiable):
            remedy = in_syntax(python="pairs", command="--pairs")
            raise LeastwiseError(f"{quoted(name)} enters the model in steps, so it has no slope. Use {remedy} instead.")
        return question

    @property
    def factor(self) -> FactorTerm | None:
        """The column's factor, if it is compared by levels."""
        return self.inputs.factor(self.column) if self.inputs.holds_labels(self.column) else None

    @property
    def contrasts(self) -> list[tuple[str, str]]:
        """Each other level of the `factor`, with the baseline."""
        if self.factor is None:
            return []
        levels = self.factor.levels
        baseline = self.factor.reference if self.factor.reference in levels else levels[0]
        return [(level, baseline) for level in levels if level != baseline]

    @property
    def size(self) -> int:
        """The number of figures for each group: one for each contrast within each row of `at`."""
        return self.at.count * max(len(self.contrasts), 1)

    @property
    def differentiable(self) -> list[Variable]:
        """The variables that have a derivative in the column."""
        return [
            variable
            for variable in self.inputs.variables_of(self.column)
            if isinstance(variable, Measurement)
            and (variable.name == self.column or derivative(variable.expression, self.column) is not None)
        ]

    @property
    def discontinuous(self) -> list[str]:
        """The names of the variables that may jump as the column changes."""
        variables = [] if self.factor else self.inputs.variables_of(self.column)
        return [
            each.name
            for each in variables
            if not isinstance(each, Measurement) or has_steps(each.expression, self.column)
        ]

    @property
    def other_columns(self) -> list[str]:
        """The columns of `by` that the model does not read."""
        return [name for name in self.by if name not in self.inputs.uses and name not in self.inputs.variables]


def _group_name(inputs: Inputs, text: Any) -> str:
    """The name of a grouping column: an input of the model if it can be, and otherwise any column of the data."""
    try:
        return inputs.named(text)
    except LeastwiseError:
        if isinstance(text, str):
            return text
        raise


@dataclass(frozen=True)
class _GroupSums:
    """One group's weighted sums. `gradients` is (the question's `size`, m): of [1 X], then the offsets."""

    weight: float
    gradients: DD

    def __add__(self, other: _GroupSums) -> _GroupSums:
        return _GroupSums(self.weight + other.weight, self.gradients + other.gradients)


@dataclass(frozen=True)
class _SumsByKey:
    question: SlopeQuestion
    sums: dict[Key, _GroupSums]
    nesting: Nesting | None

    def __add__(self, other: _SumsByKey) -> _SumsByKey:
        sums = self.sums | {key: added([self.sums.get(key), each]) for key, each in other.sums.items()}
        _check_groups(self.question, len(sums))
        return replace(self, sums=sums, nesting=added([self.nesting, other.nesting]))


@dataclass(frozen=True, kw_only=True)
class Slopes:
    """Average marginal effects: the question's `functions` for each of the `groups` in turn, 0 where not `is_finite`.

    It `is_absorbed` if the column's main effect is among the fixed effects.
    """

    groups: Settings
    functions: Functions
    is_finite: Bools
    is_absorbed: bool


def average_slopes(question: SlopeQuestion, rows: CodedDataset) -> Slopes:
    """The average marginal effects (see Bartus, 2005), from one pass over the rows.

    Each is linear in the coefficients b: it is mean(dX / dx) b, with the weighted mean over a group's rows.
    """
    total = rows.reduce(partial(_of_piece, question))
    if total is None:
        raise no_usable_rows()
    levels = [_in_order(question, name, {key[k] for key in total.sums}) for k, name in enumerate(question.by)]
    positions = [{level: code for code, level in enumerate(each)} for each in levels]
    coded = {tuple(each[level] for each, level in zip(positions, key, strict=True)): key for key in total.sums}
    order = sorted(coded)
    means = [total.sums[coded[codes]].gradients / total.sums[coded[codes]].weight for codes in order]
    gradients = DD.vstack(means)
    is_finite = np.asarray(np.isfinite(gradients.hi).all(axis=1))
    gradients[~is_finite] = DD.of(0.0)
    columns: dict[str, Column] = {
        name: Labels(np.array([codes[k] for codes in order]), levels[k]) for k, name in enumerate(question.by)
    }
    is_absorbed = bool(total.nesting and total.nesting.factors_within(question.column))
    is_absorbed |= question.column in question.inputs.layout.spec.slope_inputs
    functions = replace(Functions.of(gradients), unknown=np.full(len(is_finite), float(is_absorbed)))
    return Slopes(
        groups=Settings(columns, len(order)), functions=functions, is_finite=is_finite, is_absorbed=is_absorbed
    )


def _in_order(question: SlopeQuestion, name: str, levels: set[str]) -> tuple[str, ...]:
    factor = question.inputs.factor(name) or question.inputs.variables.get(name)
    return factor.levels if isinstance(factor, FactorTerm) and levels <= set(factor.levels) else sorted_levels(levels)


def _of_piece(question: SlopeQuestion, piece: Piece) -> _SumsByKey | None:
    inputs = question.inputs
    if inputs.layout.spec.imputes:
        piece = _with_a_slope(question, piece)
    n = piece.block.n
    if not n:
        return None
    keys, groups = _groups([levels_in(inputs, name, piece) for name in question.by], n)
    _check_groups(question, len(keys))
    weights = copies_of(piece)
    names = {name for term in inputs.terms_by_input[question.column] for name in inputs.of_term(term)}
    observed = {name: values_in(inputs, name, piece) for name in names}
    gradients = DD.of(np.zeros((len(keys), question.size, inputs.layout.width + 2)))
    for k in range(question.at.count):
        given = {name: column[np.full(n, k)] for name, column in question.at.columns.items()}
        rows = (Settings(observed | given, n), groups, len(keys), weights)
        if question.factor:
            count = len(question.contrasts)
            gradients[:, k * count : (k + 1) * count] = _contrast_sums(question, *rows)
        else:
            gradients[:, k] = _gradient_sums(question, *rows)
    totals = np.bincount(groups, weights)
    sums = {key: _GroupSums(float(totals[k]), gradients[k]) for k, key in enumerate(keys)}
    return _SumsByKey(question, sums, absorbed_inputs(inputs, [question.column], piece))


def _with_a_slope(question: SlopeQuestion, piece: Piece) -> Piece:
    """The rows in which no variable that is differentiated was filled in. A fill does not move with the column."""
    names = {name for each in question.differentiable for name in columns_of(each)} - question.at.columns.keys()
    has_slope = np.ones(piece.block.n, np.bool_)
    for name in names:
        has_slope &= ~values_in(question.inputs, name, piece).missing()
    return replace(piece, block=piece.block.only(has_slope))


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
    check_cells(count * question.size, question.inputs.layout.width + 1)


def _contrast_sums(question: SlopeQuestion, points: Settings, groups: Ints, count: int, weights: Floats) -> DD:
    """The group sums of the columns with every row at each level, less those at the baseline, (count, contrasts, m)."""
    inputs = question.inputs
    others, (baseline, *_) = zip(*question.contrasts, strict=True)
    levels = inputs.column(question.column, [baseline, *others])
    size = len(others) + 1
    sums = DD.of(np.zeros((count, size, inputs.layout.width + 2)))
    for term in inputs.terms_by_input[question.column]:
        if inputs.of_term(term) == [question.column]:  # it is the same in every row
            values = [values_at(inputs, each, Settings({question.column: levels}, size)) for each in term.variables]
            by_level = term_sums(term.variables, values, np.arange(size), size, np.ones(size))
            added_part = by_level[None] * np.bincount(groups, weights, count)[:, None, None]
            sums[:, :, term.columns] = sums[:, :, term.columns] + added_part
            continue
        for k in range(size):
            moved = Settings(points.columns | {question.column: levels[np.full(points.count, k)]}, points.count)
            values = [values_at(inputs, each, moved) for each in term.variables]
            sums[:, k, term.columns] = sums[:, k, term.columns] + term_sums(
                term.variables, values, groups, count, weights
            )
    return sums[:, 1:] - sums[:, :1]


def _gradient_sums(question: SlopeQuestion, points: Settings, groups: Ints, count: int, weights: Floats) -> DD:
    """The group sums of the columns' derivatives, (count, m), by the product rule over each term's variables."""
    inputs = question.inputs
    derivatives = {
        variable.name: _chain_rule(variable, question.column, points) for variable in question.differentiable
    }
    sums = DD.of(np.zeros((count, inputs.layout.width + 2)))
    for term in inputs.terms_by_input[question.column]:
        for moved in term.variables:
            if moved.name in derivatives:
                values = [derivatives[v.name] if v is moved else values_at(inputs, v, points) for v in term.variables]
                sums[:, term.columns] = sums[:, term.columns] + term_sums(
                    term.variables, values, groups, count, weights
                )
    return sums


def _chain_rule(variable: Variable, column: str, points: Settings) -> DD:
    """The derivative of a variable's (n, width) columns in `column`, by the chain rule through its expression."""
    assert isinstance(variable, Measurement)
    rate = DD.of(np.ones((points.count, 1)))
    if variable.is_curve:
        rate = variable.derivative(points.scope())
    if variable.name == column:
        return rate
    slope = derivative(variable.expression, column)
    assert slope is not None
    return rate * points.scope().unchecked(slope)[:, None]
