"""The kinds of variable, and which of them a piece of a formula asks for."""

from __future__ import annotations

from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import MatrixTerm, NumericTerm
from leastwise.design.terms.polynomial import OrthogonalTerm, PowersTerm
from leastwise.design.terms.spline import SplineTerm
from leastwise.design.terms.undecided import UndecidedTerm
from leastwise.formula.arithmetic import check_arithmetic
from leastwise.formula.syntax import Call, Name, Node, is_comparison, show

KINDS: list[type[Variable]] = [
    UndecidedTerm,
    NumericTerm,
    MatrixTerm,
    PowersTerm,
    OrthogonalTerm,
    SplineTerm,
    FactorTerm,
]


def variable_of(node: Node) -> Variable:
    if isinstance(node, Name):
        return UndecidedTerm(show(node), node)
    if isinstance(node, Call) and node.function in _by_function():
        variable = _by_function()[node.function].from_call(node)
    elif is_comparison(node):
        variable = FactorTerm(show(node), node, is_explicit=False)
    else:
        variable = NumericTerm(show(node), node)
    check_expression(variable.expression)
    return variable


def response_of(node: Node) -> NumericTerm:
    check_expression(node)
    return NumericTerm(show(node), node)


def check_expression(node: Node) -> None:
    check_arithmetic(node, _by_function())


def _by_function() -> dict[str, type[Variable]]:
    return {function: kind for kind in KINDS for function in kind.FUNCTIONS}
