"""Terms that are numbers as they stand: one column, those of an array X, and an offset, whose coefficient is 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypedDict

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.block import Part
from leastwise.design.terms.base import Measurement, numbered
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import arguments_of
from leastwise.formula.syntax import Call, Node, show
from leastwise.sources.columns import Column, Numbers
from leastwise.sources.sparse import SparseMatrix


@dataclass(frozen=True, kw_only=True)
class NumericTerm(Measurement):
    """Such as x, log(x) or I(a / b)."""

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
    """It is in no term, so it has no column of X. It is taken from y before fitting, and added to each prediction."""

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
    """From the values of each offset; None if there are none."""
    numbers = [column for column in values if isinstance(column, Numbers)]
    if not numbers:
        return None
    return Numbers.of(added(each.exact() for each in numbers), max(each.precision for each in numbers))


def less_offset(y: Numbers, offset: Numbers | None) -> Numbers:
    """Without rounding."""
    if offset is None:
        return y
    return Numbers.of(y.exact() - offset.exact(), max(y.precision, offset.precision))
