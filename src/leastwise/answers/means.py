"""Adjusted means: the model's mean of y at each level of some inputs, with all else alike."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.answers.grid import Grid, Settings, length
from leastwise.answers.inputs import Inputs
from leastwise.answers.profiles import Profiler
from leastwise.answers.rows import rows_to_average
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, quoted
from leastwise.least_squares.linear_functions import Functions
from leastwise.model.parts import FitParts
from leastwise.sources.columns import Column


@dataclass(frozen=True, kw_only=True)
class MeansQuestion:
    """The `subjects` are compared within each combination of the `groups`. `at` has the values that were given.

    An input that was given several values, and is no subject, is among the groups.
    """

    inputs: Inputs
    subjects: list[str]
    groups: list[str]
    at: dict[str, Column]

    @staticmethod
    def of(layout: Layout, term: Any, by: Any, at: Any) -> MeansQuestion:
        """From the arguments of `Fit.means`."""
        every = Inputs(layout)
        subjects = input_names(every, term)
        groups = input_names(every, by)
        given = given_values(every, at)
        if not subjects:
            raise LeastwiseError("No term is named. Name the column whose levels are to be compared.")
        if twice := [name for name in subjects if name in groups]:
            raise LeastwiseError(f"{quoted(twice[0])} is named both as the term and for its groups. Name it once.")
        inputs = Inputs(layout, {*subjects, *groups, *given})
        columns = {name: inputs.column(name, values) for name, values in given.items()}
        several = [name for name, column in columns.items() if length(column) > 1 and name not in subjects]
        return MeansQuestion(inputs=inputs, subjects=subjects, groups=list(dict.fromkeys(groups + several)), at=columns)

    @property
    def held(self) -> dict[str, Column]:
        """The inputs that were given one value, for every row of the answer."""
        return {name: column for name, column in self.at.items() if name not in (*self.subjects, *self.groups)}

    def grid(self, parts: FitParts, data: Any, weights: Any) -> Grid:
        rows = rows_to_average(self.inputs.layout, data, weights)
        names = [name for name in self.inputs.readers if not self.inputs.factor(name)]
        return Grid.of(parts, self.inputs, Profiler(self.inputs, names).over(rows))


def input_names(inputs: Inputs, given: Any) -> list[str]:
    """From None, a name, an interaction such as "a:b", or a list of those."""
    if given is None:
        return []
    if isinstance(given, list | tuple):
        return list(dict.fromkeys(name for each in given for name in input_names(inputs, each)))
    is_a_name = not isinstance(given, str) or given in inputs.uses or given in inputs.variables
    return [inputs.named(given)] if is_a_name else [inputs.named(part.strip()) for part in given.split(":")]


def given_values(inputs: Inputs, at: Any) -> dict[str, list[Any]]:
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise LeastwiseError(f'at is {quoted(at)}. Give a dict of columns and values, such as at={{"age": [30, 50]}}.')
    return {inputs.named(name): list(values) if np.ndim(values) else [values] for name, values in at.items()}


@dataclass(frozen=True, kw_only=True)
class Means:
    """One of the `functions` for each of the `levels` within each of the `groups`."""

    question: MeansQuestion
    grid: Grid
    groups: Settings
    levels: Settings
    functions: Functions


def adjusted_means(question: MeansQuestion, grid: Grid) -> Means:
    def crossing(names: list[str]) -> Settings:
        return Settings.crossing({name: question.at.get(name) or grid.levels(name) for name in names})

    groups = crossing(question.groups)
    levels = crossing(question.subjects)
    functions = grid.functions(levels.within(groups).within(Settings(question.held, 1)))
    return Means(question=question, grid=grid, groups=groups, levels=levels, functions=functions)
