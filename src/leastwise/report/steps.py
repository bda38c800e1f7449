"""The natural moves of one input: from level to level, by a round amount or percentage, or along a curve."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.answers.grid import Grid
from leastwise.answers.inputs import Inputs
from leastwise.answers.landmarks import as_column, natural_step
from leastwise.answers.tables import labels_of
from leastwise.design.terms.base import Variable
from leastwise.formula.derivative import is_straight
from leastwise.formula.syntax import Binned, Call, Name, is_comparison, unwrapped
from leastwise.report.coefficient_meaning import is_its_expression
from leastwise.report.statements import BASES, plain
from leastwise.sources.columns import Column, Labels

_DAYS_A_YEAR = 365.25
_SPANS_OF_TIME = {"year": _DAYS_A_YEAR, "week": 7.0, "day": 1.0}
_WIDE_RATIO = 1.5  # of a column's highest to its lowest, from which a tenth more is an ordinary step
_GROUPED_FROM = 10_000  # so that a year has no comma


@dataclass(frozen=True)
class InputStep:
    """`ends` holds the two values, and `comparison` is what follows "y is 3 higher"."""

    ends: Column
    comparison: str


def shown_name(inputs: Inputs, name: str) -> str:
    if name not in inputs.alone:
        return name
    node = unwrapped(inputs.alone[name].expression)
    return plain(node.arguments[0] if isinstance(node, Binned) else node)


def shown_values(values: Column) -> list[str]:
    labels = labels_of(values)
    if isinstance(values, Labels) or values.is_date:
        return labels
    return [f"{x:,.12g}" if abs(x) >= _GROUPED_FROM else label for x, label in zip(values.hi, labels, strict=True)]


def between(inputs: Inputs, name: str, values: Column, start: int, end: int) -> InputStep:
    """From one of the values to another, by position."""
    ends = values[np.array([start, end])]
    first, second = shown_values(ends)
    if name in inputs.alone and is_comparison(inputs.alone[name].expression) and second == "TRUE":
        return InputStep(ends, f"where {shown_name(inputs, name)} than elsewhere")
    return InputStep(ends, f"where {shown_name(inputs, name)} is {second} than where it is {first}")


def even_step(grid: Grid, name: str) -> InputStep | None:
    """One that changes y alike wherever it starts. There is none along a curve."""
    inputs = grid.inputs
    profile = grid.profiles[name]
    variables = inputs.variables_of(name)
    if any(sum(name in inputs.of(each) for each in term.variables) > 1 for term in inputs.readers[name]):
        return None
    if name in inputs.alone:
        node = unwrapped(inputs.alone[name].expression)
        if isinstance(node, Call) and node.function in BASES:
            ends = as_column(grid, name, [0.0, math.log(1.1, BASES[node.function])])
            return InputStep(ends, f"for each 10% increase in {plain(node.arguments[0])}")
    elif all(_is_its_logarithm(variable) for variable in variables):
        percent = 10 if profile.high > _WIDE_RATIO * profile.low else 1
        ends = as_column(grid, name, [profile.low, profile.low * (1 + percent / 100)])
        return InputStep(ends, f"for each {percent}% increase in {name}")
    elif not all(is_its_expression(each) and is_straight(each.expression, name) for each in variables):
        return None
    if inputs.is_date(name):
        fitting = (unit for unit, days in _SPANS_OF_TIME.items() if 2 * days <= profile.high - profile.low)
        unit = next(fitting, "day")
        return InputStep(as_column(grid, name, [0.0, _SPANS_OF_TIME[unit]]), f"for each {unit} later in {name}")
    size = natural_step(profile)
    comparison = f"for each increase of {size:,.12g} in {shown_name(inputs, name)}"
    return InputStep(as_column(grid, name, [0.0, size]), comparison)


def _is_its_logarithm(variable: Variable) -> bool:
    match unwrapped(variable.expression):
        case Call(function, (Name(),)):
            return function in BASES and is_its_expression(variable)
    return False
