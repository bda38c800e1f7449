"""offset(z): a part of the prediction whose coefficient is known to be 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypedDict

from leastwise.adding import added
from leastwise.design.terms.base import Measurement
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import arguments_of
from leastwise.formula.syntax import Call, Node, show
from leastwise.sources.columns import Column, Numbers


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
