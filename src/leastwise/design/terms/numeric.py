"""Numeric terms: one column, those of an array X, an offset, and scale(x)."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.block import Block, Part
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.core.products import gram_of
from leastwise.design.terms.base import MISSING_LEVEL, Measurement, Variable, as_dense, numbered
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import arguments_of
from leastwise.formula.syntax import Call, Chain, Name, Node, Scaled, propagates_missing, show, walk
from leastwise.sources.columns import Column, Numbers
from leastwise.sources.sparse import SparseMatrix


@dataclass(frozen=True)
class MeanAndSD:
    """A mean, and a standard deviation with the divisor n - 1."""

    mean: float
    sd: float

    @staticmethod
    def of(gram: Gram | None) -> MeanAndSD | None:
        """The mean and standard deviation from the Gram of one column, or None if that is constant or empty."""
        if gram is None:
            return None
        moments = gram.moments()
        if not moments.sd[1]:
            return None
        return MeanAndSD(float(moments.mean[1]), float(moments.sd[1]) * math.sqrt(gram.n / (gram.n - 1)))


def gram_where_present(numbers: Numbers) -> Gram | None:
    """The exact Gram of these columns over the rows in which the first is finite, or None if there are none."""
    columns = as_dense(numbers)
    rows = np.flatnonzero(np.isfinite(columns.hi[:, 0]))
    return gram_of(Block((columns,), len(columns.hi), rows=rows), exact=True) if len(rows) else None


def untrained_scales(node: Node) -> Iterator[Call]:
    """The calls of scale() that still lack their mean and standard deviation, innermost first."""
    for part in walk(node):
        if isinstance(part, Call) and part.function == "scale" and not isinstance(part, Scaled):
            yield part


def with_scalings(node: Node, scalings: Mapping[str, MeanAndSD]) -> Node:
    """The expression with a mean and standard deviation for each call of scale() whose text is in `scalings`."""
    if isinstance(node, Chain):
        rest = tuple((sign, with_scalings(operand, scalings)) for sign, operand in node.rest)
        return Chain(with_scalings(node.first, scalings), rest)
    if not isinstance(node, Call):
        return node
    arguments = tuple(with_scalings(argument, scalings) for argument in node.arguments)
    if node.function == "scale" and (scaling := scalings.get(show(node))):
        return Scaled("scale", arguments, mean=scaling.mean, sd=scaling.sd)
    return replace(node, arguments=arguments)


def too_few_values(name: str, expression: Node, degree: int | None = None) -> LeastwiseError:
    fewest = degree + 1 if degree else 2
    remedy = "Lower the degree, or leave the term out." if degree else "Leave the term out."
    return LeastwiseError(
        f"{quoted(name)} needs at least {fewest} different values of {quoted(show(expression))}, "
        f"and the data has fewer. {remedy}"
    )


@dataclass(frozen=True, kw_only=True)
class NumericTerm(Measurement):
    """One numeric column, such as x, log(x) or I(a / b)."""

    KIND = "numeric"

    class State(TypedDict):
        epsilon: float

    def evaluate(self, scope: Scope) -> Numbers:
        return scope.numbers(self.expression)

    @property
    def powers(self) -> tuple[int, ...]:
        return (1,)

    @property
    def is_curve(self) -> bool:
        return False

    @property
    def vanishes_at_zero(self) -> bool:
        return True

    def state(self) -> State:
        return {"epsilon": self.epsilon}

    @classmethod
    def restored(cls, name: str, expression: Node, state: State) -> Self:
        return cls(name, expression, epsilon=state["epsilon"])


@dataclass(frozen=True)
class Fill:
    """What imputation puts in a variable's gaps: its columns' `means` over the other rows, which have this `weight`."""

    means: tuple[float, ...]
    weight: float

    @staticmethod
    def of(columns: Floats, weights: Floats | None) -> Fill:
        """The fill for these (n, width) columns. It is 0 if they are missing in every row."""
        rows = np.flatnonzero(~np.isnan(columns[:, 0]))
        present = columns.take(rows, axis=0)
        weights = None if weights is None else weights[rows]
        if not len(present):
            return Fill((0.0,) * present.shape[1], 0.0)
        first = present[0].astype(np.float64)  # about which the mean of equal values is exact
        means = first + np.average(present - first, axis=0, weights=weights)
        return Fill(tuple(means.tolist()), float(len(present) if weights is None else weights.sum()))

    def __add__(self, other: Fill) -> Fill:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight = self.weight + other.weight
        share = other.weight / weight
        return Fill(tuple(one + share * (two - one) for one, two in zip(self.means, other.means, strict=True)), weight)


@dataclass(frozen=True, kw_only=True)
class MissingIndicator(NumericTerm):
    """What imputation adds for a numeric variable: 1 where that is missing. It has no column unless `has_gaps`."""

    has_gaps: bool = False

    KIND = "missing"

    class State(TypedDict):
        epsilon: float
        gaps: bool

    @staticmethod
    def of(variable: Variable) -> MissingIndicator:
        """A variable's indicator. Functions of one column, such as x and log(x), share it."""
        node = variable.expression
        if len(names := {part for part in walk(node) if isinstance(part, Name)}) == 1 and propagates_missing(node):
            (node,) = names
        return MissingIndicator(show(node) + MISSING_LEVEL, Call("is.na", (node,)))

    @property
    def marked(self) -> str:
        """The text of the expression whose gaps it marks."""
        return self.name.removesuffix(MISSING_LEVEL)

    def evaluate(self, scope: Scope) -> Numbers:
        assert isinstance(self.expression, Call)
        is_missing = scope.values(self.expression.arguments[0]).missing()
        return Numbers(is_missing.astype(np.float64) if is_missing.any() else np.broadcast_to(0.0, len(is_missing)))

    def merged(self, other: Self) -> Self:
        return self if self.has_gaps else other

    @property
    def labels(self) -> tuple[str, ...]:
        return ("",) if self.has_gaps else ()

    def state(self) -> State:
        return {"epsilon": self.epsilon, "gaps": self.has_gaps}

    @classmethod
    def restored(cls, name: str, expression: Node, state: Any) -> Self:
        if not (isinstance(expression, Call) and expression.function == "is.na"):
            raise ValueError("an indicator marks no gaps")
        return cls(name, expression, has_gaps=state["gaps"])


@dataclass(frozen=True, kw_only=True)
class MatrixTerm(Measurement):
    """All the `count` columns of a two-dimensional X, which are read where they lie."""

    count: int

    KIND = "matrix"

    class State(TypedDict):
        epsilon: float
        width: int

    def evaluate(self, scope: Scope) -> Numbers:
        return scope.numbers(self.expression)

    def columns(self, values: Sequence[Column]) -> Part:
        (numbers,) = values
        return numbers.as_part() if isinstance(numbers, SparseMatrix) else super().columns(values)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return numbered(self.count)

    @property
    def width(self) -> int:
        return self.count

    @property
    def definition(self) -> tuple[str, int]:
        return self.name, self.count

    @property
    def is_curve(self) -> bool:
        return False

    @property
    def vanishes_at_zero(self) -> bool:
        return True

    def state(self) -> State:
        return {"epsilon": self.epsilon, "width": self.count}

    @classmethod
    def restored(cls, name: str, expression: Node, state: State) -> Self:
        if state["width"] < 1:
            raise ValueError("an array has no columns")
        return cls(name, expression, epsilon=state["epsilon"], count=state["width"])


@dataclass(frozen=True, kw_only=True)
class OffsetTerm(Measurement):
    """An offset, which has no column of X. It is taken from y before fitting, and added to each prediction."""

    KIND = "offset"
    FUNCTIONS = ("offset",)

    class State(TypedDict):
        epsilon: float

    @classmethod
    def from_call(cls, call: Call) -> OffsetTerm:
        return cls(show(call), arguments_of(call, "x")["x"])

    def evaluate(self, scope: Scope) -> Numbers:
        return scope.numbers(self.expression)

    @property
    def is_curve(self) -> bool:
        return False

    def state(self) -> State:
        return {"epsilon": self.epsilon}

    @classmethod
    def restored(cls, name: str, expression: Node, state: State) -> Self:
        return cls(name, expression, epsilon=state["epsilon"])


def total_offset(values: Sequence[Column]) -> Numbers | None:
    """The sum of the offsets, from the values of each, or None if there are none."""
    numbers = [column for column in values if isinstance(column, Numbers)]
    if not numbers:
        return None
    return Numbers.of(added(each.exact() for each in numbers), max(each.precision for each in numbers))


def less_offset(y: Numbers, offset: Numbers | None) -> Numbers:
    """The response minus any offset, in double-double."""
    if offset is None:
        return y
    return Numbers.of(y.exact() - offset.exact(), max(y.precision, offset.precision))
