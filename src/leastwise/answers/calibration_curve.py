"""A fit as a function of one column, with the others held: its training range, and where it is monotone."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.answers.inputs import Inputs
from leastwise.core.jit import Floats
from leastwise.design.response_scale import ResponseScale
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import NumericTerm
from leastwise.design.terms.polynomial import OrthogonalTerm, PowersTerm
from leastwise.design.terms.spline import SplineTerm
from leastwise.errors import LeastwiseError, in_syntax, listing, option, quoted, unknown
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Call, Name, Node, names_in, show
from leastwise.model import predictor
from leastwise.model.intervals import NormalBounds
from leastwise.model.parts import FitParts
from leastwise.passes.new_rows import kind_in, new_rows, typed
from leastwise.passes.predictors import input_names
from leastwise.sources.columns import Batch, Numbers

_POINTS = 129  # of the grid, across the training range
_POINTS_OF_A_LINE = 17
# Its distances beyond that range, in widths of it. A line is followed until rounding hides its noise.
_BEYOND_A_CURVE = np.concatenate([np.linspace(1 / 64, 1, 64), np.geomspace(1.2, 1000, 36)])
_BEYOND_A_LINE = 4.0 ** np.arange(-1, 24)
_TOWARDS_ZERO = 4.0 ** -np.arange(1, 20)  # at which logarithms, roots and reciprocals end
_LARGEST = 1e100  # of an expression, so that its square is finite
_ROUNDING = 1e-12  # of the fitted values: a smaller fall is no turn


def evaluated(expression: Node, columns: Mapping[str, Floats]) -> Floats:
    """An expression of arrays, which broadcast together. It is NaN or infinite wherever it is undefined."""
    shape = np.broadcast_shapes(*(values.shape for values in columns.values()))
    read = {name: Numbers(np.broadcast_to(columns[name], shape).flatten()) for name in names_in(expression)}
    size = math.prod(shape)
    return np.broadcast_to(Scope(Batch(dict, size), {**read}).unchecked(expression).hi, size).reshape(shape)


def held_values(inputs: Inputs, at: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    """The values that `at` gives each column, checked."""
    if not isinstance(at, Mapping | None):
        raise LeastwiseError(f'at is {quoted(at)}. Give a dict of columns and their values, as in at={{"day": 2}}.')
    layout = inputs.layout
    names = input_names(layout.spec)
    held = {}
    for name, given in (at or {}).items():
        if name not in names:
            raise unknown("predictor", str(name), names, f" for {option('at')} to set")
        values = list(given) if np.ndim(given) else [given]
        if name in inputs.terms_by_input or not values:
            inputs.column(name, values)
        held[name] = [typed(name, value, kind_in(layout, name)) for value in values]
    return held


def unknown_column(inputs: Inputs, held: Mapping[str, Any]) -> str:
    """The column to solve for: the only one that is not held."""
    spec = inputs.layout.spec
    free = [name for name in input_names(spec) if name not in held]
    if len(free) > 1:
        example = in_syntax(python='at={"name": value}', command="--at NAME=VALUE")
        raise LeastwiseError(
            f"A reading gives the value of one column, and the model also has others: {listing(map(quoted, free))}. "
            f"Hold all but one of these, as in {example}."
        )
    if not free:
        remedy = f"Leave one out of {option('at')}." if held else "Put one in the formula."
        raise LeastwiseError(f"There is no column to solve for. {remedy}")
    (name,) = free
    if name in spec.absorbed_inputs or inputs.layout.inputs.get(name, "number") != "number":
        raise LeastwiseError(
            f"{quoted(name)} holds categories or dates, and a reading can only give a number. "
            f"Hold it by {option('at')}, and leave out a numeric column."
        )
    return name


@dataclass(frozen=True, kw_only=True)
class Axis:
    """The scale u on which the model reads a `column` x: an `expression` such as log(x), and the way to `undo` it.

    `low` and `high` are the ends of u in training if it `has_range`, and otherwise give only its size. The model reads
    x through all the `expressions`, and `is_line` if it is a straight line in u.
    """

    column: str
    expression: Node
    undo: ResponseScale
    low: float
    high: float
    has_range: bool
    expressions: list[Node]
    is_line: bool

    @staticmethod
    def of(parts: FitParts, inputs: Inputs, column: str) -> Axis:
        # Whether x is missing is the same at every value of it.
        variables = [
            each
            for each in inputs.variables.values()
            if column in names_in(each.expression) and each.expression != Call("is.na", (Name(column),))
        ]
        for variable in variables:
            if isinstance(variable, FactorTerm):
                raise LeastwiseError(
                    f"The fit jumps at the steps of {quoted(variable.name)}, so it cannot be solved for "
                    f"{quoted(column)}. Fit a line or a smooth curve."
                )
        is_line = len(variables) == 1 and variables[0].width == 1
        found = []
        for variable in variables:
            has_range = any(term.name == variable.name for term in inputs.terms)
            ends = _training_range(parts, inputs, variable) if has_range or is_line else None
            undo = None if ends is None else ResponseScale.of(variable.expression, ends)
            if ends is not None and undo and undo.inner == Name(column):
                axis = Axis(
                    column=column,
                    expression=variable.expression,
                    undo=undo,
                    low=float(ends[0]),
                    high=float(ends[1]),
                    has_range=has_range,
                    expressions=[each.expression for each in variables],
                    is_line=is_line,
                )
                found.append(axis)
        if not found:
            raise LeastwiseError(
                f"The training range of {quoted(column)} does not follow from the model's terms. Give the formula a "
                "term of that column alone: the column, its logarithm or root, a polynomial or a spline."
            )
        return min(found, key=lambda axis: axis.undo.is_affine)  # a transform keeps the grid inside its domain

    @property
    def name(self) -> str:
        return show(Name(self.column))

    def points(self) -> Floats:
        """Ascending values of u across the training range and far beyond it, at which the model is defined."""
        beyond = (self.high - self.low) * (_BEYOND_A_LINE if self.is_line else _BEYOND_A_CURVE)
        inside = np.linspace(self.low, self.high, _POINTS_OF_A_LINE if self.is_line else _POINTS)
        nearest = min(self.low, self.high, key=abs)
        small = np.empty(0) if self.is_line and self.undo.is_affine else nearest * _TOWARDS_ZERO
        u = np.unique(np.concatenate([self.low - beyond, inside, self.high + beyond, small]))
        x = self.undo(u[:, None])[:, 0]
        keep = np.isfinite(x)
        for expression in self.expressions:
            if set(names_in(expression)) == {self.column}:
                keep &= np.abs(evaluated(expression, {self.column: x})) < _LARGEST
        # Past the edge of a root's domain, every u gives the same x.
        is_own = np.isclose(evaluated(self.expression, {self.column: x}), u, rtol=1e-6, atol=1e-6 * np.ptp(inside))
        return np.asarray(u[keep & is_own])


def _training_range(parts: FitParts, inputs: Inputs, variable: Variable) -> Floats | None:
    """The lowest and highest value of a variable's expression, from the saved ranges of its columns.

    For a variable that is only in interactions, they are those of its products.
    """
    if isinstance(variable, SplineTerm):
        return np.array(variable.boundary)
    if not isinstance(variable, NumericTerm | PowersTerm | OrthogonalTerm):
        return None
    terms = [term for term in inputs.terms if term.contains(variable)]
    own = [term.columns[:1] for term in terms if term.name == variable.name]
    columns = np.concatenate(own or [term.columns for term in terms])
    moments = parts.estimate.moments
    ends = np.array([moments.low[columns].min(), moments.high[columns].max()])
    if isinstance(variable, OrthogonalTerm):  # whose first column is a line in the expression
        assert variable.scaling
        standardised = ends * math.sqrt(variable.squared_norms[1]) + variable.centres[0]
        return np.asarray(variable.scaling.mean + variable.scaling.sd * standardised)
    return ends


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Ascending points `u` of an axis, over which the `fitted` values rise (`direction` 1) or fall (-1).

    `margins` are t times their standard errors.
    """

    axis: Axis
    u: Floats
    x: Floats
    fitted: Floats
    margins: Floats
    direction: float


@dataclass(frozen=True, kw_only=True)
class Curve:
    """The fit along an axis, with each other column `held` at one value."""

    parts: FitParts
    axis: Axis
    held: dict[str, Any]
    level: float

    def at(self, u: Floats) -> Floats:
        """At each point: x, the fitted value, and t times its standard error, (3, n)."""
        if not len(u):
            return np.empty((3, 0))
        parts = self.parts
        x = self.axis.undo(u[:, None])[:, 0]
        columns = {name: np.full(len(u), value) for name, value in self.held.items()} | {self.axis.column: x}
        rows = new_rows(parts.layout, columns, with_response=False)
        uncertainty = parts.uncertainty("prediction")
        bounds = NormalBounds(estimate=parts.estimate, level=self.level, uncertainty=uncertainty, weight=math.inf)
        of_piece = predictor.piece_predictor(parts, bounds, predictor.DEFAULT_OPTIONS, watch_range=False)
        fitted, lower, upper = np.concatenate([output.values for output in rows.map(of_piece)]).T
        return np.array([x, fitted, (upper - lower) / 2])

    def grid(self) -> Grid:
        """The points of the stretch around the training range over which the fit is monotone."""
        axis = self.axis
        u = axis.points()
        x, fitted, margins = self.at(u)
        inside = np.flatnonzero((axis.low <= u) & (u <= axis.high))
        where = f" at {listing(f'{name} = {value}' for name, value in self.held.items())}" if self.held else ""
        if axis.low == axis.high or not len(inside) or not np.isfinite(margins[inside]).all():
            raise LeastwiseError(
                f"The fit has no prediction along {quoted(axis.column)}{where}. Either that column is aliased, "
                "or a value is one that training did not have. The fit's notes name any aliased terms."
            )
        first, last = inside[[0, -1]]
        direction = 1.0 if fitted[last] >= fitted[first] else -1.0
        is_broken = ~np.isfinite(margins[1:] + margins[:-1])
        if not axis.is_line:
            is_broken |= direction * np.diff(fitted) < -_ROUNDING * np.abs(fitted[inside]).max()
        breaks = np.flatnonzero(is_broken)
        if is_broken[first:last].any():
            slopes = np.sign(np.diff(fitted[first : last + 1]))
            turn = x[first + (slopes != slopes[0]).argmax()]
            raise LeastwiseError(
                f"The fit{where} turns near {quoted(axis.column)} = {turn:.3g}, inside the training range, so a "
                f"reading may have two answers. Fit one side of that with {option('where')}."
            )
        span = slice(breaks[breaks < first].max(initial=-1) + 1, breaks[breaks >= last].min(initial=len(u)) + 1)
        return Grid(axis=axis, u=u[span], x=x[span], fitted=fitted[span], margins=margins[span], direction=direction)
