"""The functions of one number that a formula may call, and the check that an expression uses nothing else."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.syntax import Call, Chain, Dot, Literal, Name, Node, names_in, show

ELEMENTWISE = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
}
_FUNCTIONS = ("I", *ELEMENTWISE, "abs", "scale")
_BRACKETS_AND_SIGNS = ("", "+", "-")


@dataclass(frozen=True, slots=True)
class TextComparison:
    """Such as g == "a", which is the one place where text may stand in arithmetic."""

    column: str
    sign: str
    text: str

    @staticmethod
    def of(node: Node) -> TextComparison | None:
        match node:
            case Chain(Name(column), (("==" | "!=" as sign, Literal(str(text))),)):
                return TextComparison(column, sign, text)
        return None


def arguments_of(call: Call, *names: str) -> dict[str, Node]:
    """A call's arguments by name. The first is required."""
    given = dict(zip(names, call.arguments, strict=False)) | dict(call.keywords)
    has_extras = len(given) < len(call.arguments) + len(call.keywords) or not given.keys() <= set(names)
    if not call.arguments or has_extras:
        usage = f"{call.function}({', '.join(names)})"
        raise LeastwiseError(f"{quoted(show(call))} has the wrong arguments. Write it as {usage}.")
    return given


def check_arithmetic(node: Node, term_functions: Collection[str]) -> None:
    """That a node computes one number for each row. `term_functions`, such as poly, may not be inside it."""
    _check(node, term_functions)
    if names_in(node):
        return
    hint = "Remove it, or put a column in it."
    if isinstance(node, Literal):
        hint = "Only 0 and 1 stand alone, for the intercept; a column with such a name goes in backticks."
    raise LeastwiseError(f"{quoted(show(node))} in the formula names no column. {hint}")


def _check(node: Node, term_functions: Collection[str]) -> None:
    match node:
        case Dot() | Literal(str()):
            raise LeastwiseError(
                f"{quoted(show(node))} cannot stand there in a formula. Name a column, in backticks if need be."
            )
        case Chain(_, ((":", _), *_)):
            raise LeastwiseError(f"{quoted(show(node))} has ':' inside a function. Multiply with '*' there.")
        case Chain(first, rest) if not TextComparison.of(node):
            for operand in (first, *(operand for _, operand in rest)):
                _check(operand, term_functions)
        case Call():
            _check_call(node, term_functions)


def _check_call(call: Call, term_functions: Collection[str]) -> None:
    if call.function in term_functions:
        raise LeastwiseError(f"{call.function}() makes several columns, so it must be a term of its own.")
    if call.function not in (*_BRACKETS_AND_SIGNS, *_FUNCTIONS):
        hint = f"They have: {', '.join([*_FUNCTIONS, *term_functions])}."
        if call.function == "offset":
            hint = "Subtract it on the left: I(y - z) ~ x."
        raise LeastwiseError(f"There is no function {quoted(call.function)} in formulas. {hint}")
    argument = arguments_of(call, "x")["x"]
    if call.function == "scale":
        check_arithmetic(argument, term_functions)
    else:
        _check(argument, term_functions)
