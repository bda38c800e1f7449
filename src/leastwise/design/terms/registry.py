"""The kinds of variable, and which of them a piece of a formula asks for."""

from __future__ import annotations

from leastwise.design.terms.base import Variable
from leastwise.design.terms.cut import CutTerm
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import MatrixTerm, NumericTerm, OffsetTerm
from leastwise.design.terms.polynomial import OrthogonalTerm, PowersTerm
from leastwise.design.terms.spline import SplineTerm
from leastwise.design.terms.undecided import UndecidedTerm
from leastwise.formula.functions import check_arithmetic
from leastwise.formula.syntax import Call, Name, Node, is_comparison, is_text, show

KINDS: list[type[Variable]] = [
    UndecidedTerm,
    NumericTerm,
    MatrixTerm,
    PowersTerm,
    OrthogonalTerm,
    SplineTerm,
    FactorTerm,
    OffsetTerm,
]


def variable_of(node: Node) -> Variable:
    if isinstance(node, Name):
        return UndecidedTerm(show(node), node)
    if isinstance(node, Call) and node.function in _by_function():
        variable = _by_function()[node.function].from_call(node)
    elif is_comparison(node):
        variable = FactorTerm(show(node), node, is_explicit=False)
    elif _is_cut(node) or is_text(node):
        variable = FactorTerm(show(node), node, is_explicit=True)
    else:
        variable = NumericTerm(show(node), node)
    if isinstance(variable, FactorTerm) and _is_cut(variable.expression):
        variable = CutTerm.of(variable)
    check_variable(variable)
    return variable


def _is_cut(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "cut"


def response_of(node: Node) -> NumericTerm:
    check_expression(node)
    return NumericTerm(show(node), node)


def check_variable(variable: Variable) -> None:
    check_expression(variable.expression, may_be_text=type(variable) is FactorTerm)


def check_expression(node: Node, *, may_be_text: bool = False) -> None:
    check_arithmetic(node, [*_by_function(), "cut"], may_be_text=may_be_text)


def _by_function() -> dict[str, type[Variable]]:
    return {function: kind for kind in KINDS for function in kind.FUNCTIONS}
