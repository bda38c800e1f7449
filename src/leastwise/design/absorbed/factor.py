"""An absorbed factor as the formula asks for it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.design.expansion import Expansion
from leastwise.design.scaling import unlearnt_scales
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import NumericTerm
from leastwise.design.terms.undecided import UndecidedTerm
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Chain, Dot, Name, Node, is_text, names_in, show, walk
from leastwise.sources.columns import Column, Numbers
from leastwise.sources.levels import as_decimals, as_labels

MAX_FACTORS = 20


@dataclass(frozen=True)
class AbsorbedFactor:
    """It has a level for each combination of the values of its `expressions`: one for firm, and two for region:year."""

    name: str
    expressions: tuple[Node, ...]

    @property
    def inputs(self) -> list[str]:
        return [name for expression in self.expressions for name in names_in(expression)]

    @property
    def is_column(self) -> bool:
        """Whether it is one column of the data, as that stands."""
        return len(self.expressions) == 1 and isinstance(self.expressions[0], Name)

    def evaluate(self, scope: Scope) -> list[Column]:
        return [_evaluated(expression, scope) for expression in self.expressions]


def _evaluated(expression: Node, scope: Scope) -> Column:
    if is_text(expression):
        return scope.labels(expression)
    column = scope.values(expression)
    if not scope.is_verbatim:
        return as_decimals(column)
    return as_labels(column) if isinstance(column, Numbers) and column.hi.dtype != np.float64 else column


def absorbed_factors(node: Node | None) -> tuple[AbsorbedFactor, ...]:
    """From what follows the |, in the order written."""
    if node is None:
        return ()
    for part in walk(node):
        _refuse_other_syntax(part)
    expansion = Expansion(dot=())
    factors = {}
    for term in expansion.terms(node):
        expressions = tuple(dict.fromkeys(_expression_of(expansion.variables[k]) for k in sorted(term)))
        factors[expressions] = AbsorbedFactor(":".join(map(show, expressions)), expressions)
    if not factors:
        raise LeastwiseError("The formula names no factor after its '|'. Name one, as in y ~ x | firm, or remove it.")
    if len(factors) > MAX_FACTORS:
        raise LeastwiseError(f"The formula absorbs {len(factors)} factors, over the limit of {MAX_FACTORS}. Use fewer.")
    return tuple(factors.values())


def _refuse_other_syntax(node: Node) -> None:
    match node:
        case Dot():
            raise LeastwiseError("'.' cannot stand after the '|' of a formula. Name each factor to absorb.")
        case Chain(Name() as first, (("^", Name() as second),)):
            raise LeastwiseError(f"To cross two absorbed factors, write {show(first)}:{show(second)}, without '^'.")


def _expression_of(variable: Variable) -> Node:
    if not isinstance(variable, UndecidedTerm | FactorTerm | NumericTerm) or any(unlearnt_scales(variable.expression)):
        raise LeastwiseError(
            f"{quoted(variable.name)} is no category, so it cannot be absorbed. Put it before the '|'."
        )
    if variable.has_lesson:
        raise LeastwiseError(f"To absorb {quoted(variable.name)}, list its breaks, as in cut(x, c(0, 10, 20)).")
    return variable.expression
