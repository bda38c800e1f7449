"""A column named alone in a formula, before the rows have shown whether it holds numbers or categories."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypedDict

from leastwise.core.block import DenseColumns
from leastwise.core.jit import Ints
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import NumericTerm
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Name, Node
from leastwise.sources.columns import Column, Labels


@dataclass(frozen=True)
class UndecidedTerm(Variable):
    """Only a summary of no rows is ever saved with one."""

    KIND = "undecided"

    class State(TypedDict):
        pass

    def evaluate(self, scope: Scope) -> Column:
        assert isinstance(self.expression, Name)
        return scope.columns[self.expression.text]

    def observed(self, values: Column, rows: Ints | None) -> Variable:
        if isinstance(values, Labels):
            return FactorTerm(self.name, self.expression, is_explicit=False).observed(values, rows)
        return NumericTerm(self.name, self.expression, epsilon=values.precision)

    def columns(self, values: Sequence[Column]) -> DenseColumns:
        raise NotImplementedError("it becomes another kind of term as soon as it has values")

    def state(self) -> State:
        return {}

    @classmethod
    def restored(cls, name: str, expression: Node, state: State) -> Self:
        return cls(name, expression)
