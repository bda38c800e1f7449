"""The fixed set of functions that a formula may call, and the checking of their arguments."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.syntax import Call, Chain, Dot, Literal, Name, Node, names_in, show
from leastwise.sources.columns import number_label

ELEMENTWISE = {
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p": np.log1p, "exp": np.exp, "sqrt": np.sqrt,
    "sin": np.sin, "cos": np.cos,
}  # fmt: skip
_FACTORS = ("factor", "C", "as.factor", "relevel")
_KNOWN = ("I", *ELEMENTWISE, "abs", "scale", "poly", *_FACTORS)
MAX_DEGREE = 25


@dataclass(frozen=True, slots=True)
class Variable:
    """One factor of a term. `inner` is its arithmetic; the rest says how that becomes columns."""

    name: str
    inner: Node
    is_factor: bool = False
    baseline: str | None = None
    degree: int = 0
    raw: bool = False


def variable(node: Node) -> Variable:
    if isinstance(node, Call) and node.function in _FACTORS:
        return _factor(node)
    if isinstance(node, Call) and node.function == "poly":
        return _poly(node)
    return Variable(show(node), arithmetic(node))


def arithmetic(node: Node) -> Node:
    """Check that a node computes one number for each row."""
    _check(node)
    if not names_in(node):
        raise LeastwiseError(f"{quoted(show(node))} in the formula names no column. {_hint(node)}")
    return node


def text_comparison(node: Node) -> tuple[str, str, str] | None:
    """The column, the sign and the text of g == "a"."""
    match node:
        case Chain(Name(column), (("==" | "!=" as sign, Literal(str(text))),)):
            return column, sign, text
    return None


def _hint(node: Node) -> str:
    if isinstance(node, Literal):
        return "Only 0 and 1 stand alone, for the intercept; a column with such a name goes in backticks."
    return "Remove it, or put a column in it."


def _check(node: Node) -> None:
    if isinstance(node, Dot) or (isinstance(node, Literal) and isinstance(node.value, str)):
        raise LeastwiseError(
            f"{quoted(show(node))} cannot stand there in a formula. Name a column, in backticks if need be."
        )
    if isinstance(node, Chain):
        if node.rest[0][0] == ":":
            raise LeastwiseError(f"{quoted(show(node))} has ':' inside a function. Multiply with '*' there.")
        for part in () if text_comparison(node) else (node.first, *(part for _, part in node.rest)):
            _check(part)
    if isinstance(node, Call):
        if node.function not in ("", "+", "-", *_KNOWN):
            hint = (
                "Subtract it on the left: I(y - z) ~ x."
                if node.function == "offset"
                else f"They have: {', '.join(_KNOWN)}."
            )
            raise LeastwiseError(f"There is no function {quoted(node.function)} in formulas. {hint}")
        if node.function in ("poly", *_FACTORS):
            raise LeastwiseError(f"{node.function}() makes several columns, so it must be a term of its own.")
        (arithmetic if node.function == "scale" else _check)(_arguments(node, "x")["x"])


def _arguments(call: Call, *names: str) -> dict[str, Node]:
    given = dict(zip(names, call.arguments, strict=False)) | dict(call.keywords)
    if not call.arguments or len(given) < len(call.arguments) + len(call.keywords) or set(given) - set(names):
        usage = f"{call.function}({', '.join(names)})"
        raise LeastwiseError(f"{quoted(show(call))} has the wrong arguments. Write it as {usage}.")
    return given


def _factor(call: Call) -> Variable:
    given = _arguments(call, "x", "ref")
    inner, reference = given["x"], given.get("ref")
    if isinstance(inner, Call) and inner.function in _FACTORS:
        inner = _arguments(inner, "x")["x"]
    if isinstance(reference, Call) and reference.function == "Treatment":
        reference = next(iter([*reference.arguments, *dict(reference.keywords).values()]), None)
    name = show(call if call.function == "relevel" else Call(call.function, call.arguments[:1]))
    return Variable(name, arithmetic(inner), True, None if reference is None else _level(reference, call))


def _level(node: Node, call: Call) -> str:
    match node:
        case Literal(str(text)):
            return text
        case Literal(bool()):
            return show(node)
        case Literal(float(number)) if np.isfinite(number):
            return number_label(number)
        case Call("-", (Literal(float()) as number_node,)):
            return "-" + _level(number_node, call)
    raise LeastwiseError(f'{quoted(show(call))} needs its baseline in quotes, as in factor(g, ref = "a").')


def _poly(call: Call) -> Variable:
    given = _arguments(call, "x", "degree", "raw")
    degree, raw = given.get("degree", Literal(1.0)), given.get("raw", Literal(False))
    raw = {Name("T"): Literal(True), Name("F"): Literal(False)}.get(raw, raw) if isinstance(raw, Name) else raw
    if not (isinstance(degree, Literal) and degree.value in range(1, MAX_DEGREE + 1)):
        raise LeastwiseError(f"{quoted(show(call))} needs a degree that is a whole number from 1 to {MAX_DEGREE}.")
    if not (isinstance(raw, Literal) and isinstance(raw.value, bool)):
        raise LeastwiseError(f"{quoted(show(call))} needs raw = TRUE or raw = FALSE.")
    return Variable(show(call), arithmetic(given["x"]), degree=int(degree.value), raw=raw.value)
