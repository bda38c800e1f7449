"""Symbolic differentiation of an expression with respect to one of its names. None stands for zero.

A step has no derivative, and counts as flat. At a kink, the result is the mean of the slopes on its two sides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from leastwise.formula import functions
from leastwise.formula.syntax import Binned, Call, Chain, Literal, Name, Node, Scaled, is_comparison, names_in, walk

_ZERO = Literal(0.0)
_ONE = Literal(1.0)
_TWO = Literal(2.0)


def _binary(left: Node, sign: str, right: Node) -> Node:
    return Chain(left, ((sign, right),))


_DERIVATIVES: dict[str, Callable[[Node], Node]] = {
    "": lambda _: _ONE,
    "+": lambda _: _ONE,
    "I": lambda _: _ONE,
    "-": lambda _: Literal(-1.0),
    "log": lambda x: _binary(_ONE, "/", x),
    "log2": lambda x: _binary(Literal(1 / math.log(2)), "/", x),
    "log10": lambda x: _binary(Literal(1 / math.log(10)), "/", x),
    "log1p": lambda x: _binary(_ONE, "/", _binary(_ONE, "+", x)),
    "exp": lambda x: Call("exp", (x,)),
    "sqrt": lambda x: _binary(Literal(0.5), "/", Call("sqrt", (x,))),
    "sin": lambda x: Call("cos", (x,)),
    "cos": lambda x: Call("-", (Call("sin", (x,)),)),
    "asinh": lambda x: _binary(_binary(_ONE, "+", _binary(x, "^", _TWO)), "^", Literal(-0.5)),
    "abs": lambda x: _binary(_binary(x, ">", _ZERO), "-", _binary(x, "<", _ZERO)),
}


def derivative(node: Node, name: str) -> Node | None:
    """The partial derivative of the expression with respect to `name`, or None for zero."""
    if _is_a_step(node) or name not in names_in(node):
        return None
    if isinstance(node, Name):
        return _ONE
    if isinstance(node, Call):
        return _of_call(node, name)
    assert isinstance(node, Chain)
    sign = node.rest[0][0]
    if sign == "^":
        return _of_power(node.first, node.rest[0][1], name)
    if sign in ("+", "-"):
        return _sum([(sign, derivative(operand, name)) for sign, operand in (("+", node.first), *node.rest)])
    return _of_product([("*", node.first), *node.rest], name)


def has_steps(node: Node, name: str | None = None) -> bool:
    """Whether the expression can jump as `name` varies, or as any name does if none is given."""
    steps = (part for part in walk(node) if _is_a_step(part))
    return any(name in names_in(step) if name else names_in(step) for step in steps)


def is_linear_in(node: Node, name: str) -> bool:
    """Whether the expression is affine in `name`, wherever the other names are held."""
    slope = derivative(node, name)
    return not has_steps(node, name) and (slope is None or name not in names_in(slope))


def _is_a_step(node: Node) -> bool:
    return (
        is_comparison(node)
        or isinstance(node, Binned)
        or (isinstance(node, Call) and node.function in functions.DATE_PARTS)
    )


def _of_call(call: Call, name: str) -> Node | None:
    """Differentiate a call: ifelse, pmin and pmax piecewise, and any other function by the chain rule."""
    match call:
        case Call("ifelse", (test, yes, no)):
            return _ifelse(test, derivative(yes, name), derivative(no, name))
        case Call("pmin" | "pmax" as function, (first, *others)):
            rest = others[0] if len(others) == 1 else Call(function, tuple(others))
            wins, loses = (">", "<") if function == "pmax" else ("<", ">")
            d_first = derivative(first, name)
            d_rest = derivative(rest, name)
            both = _sum([("+", d_first), ("+", d_rest)])
            otherwise = _ifelse(_binary(first, loses, rest), d_rest, both and _binary(both, "/", _TWO))
            return _ifelse(_binary(first, wins, rest), d_first, otherwise)
    argument = call.arguments[0]
    inner = derivative(argument, name)
    if inner is None:
        return None
    if isinstance(call, Scaled):
        return _binary(inner, "/", Literal(call.sd))
    return _binary(_DERIVATIVES[call.function](argument), "*", inner)


def _ifelse(test: Node, yes: Node | None, no: Node | None) -> Node | None:
    return None if yes is None and no is None else Call("ifelse", (test, yes or _ZERO, no or _ZERO))


def _sum(signed: Sequence[tuple[str, Node | None]]) -> Node | None:
    rest = tuple((sign, operand) for sign, operand in signed if operand is not None)
    return Chain(_ZERO, rest) if rest else None


def _of_product(factors: list[tuple[str, Node]], name: str) -> Node | None:
    """Apply the product rule: each factor u is replaced in turn by u', and each 1 / u by -u' / u^2."""
    summands = []
    for k, (sign, operand) in enumerate(factors):
        slope = derivative(operand, name)
        if slope is None:
            continue
        others = (*factors[:k], *factors[k + 1 :])
        if sign == "*":
            summands.append(("+", Chain(slope, others)))
        else:
            summands.append(("-", Chain(slope, (*others, ("/", operand), ("/", operand)))))
    return _sum(summands)


def _of_power(base: Node, exponent: Node, name: str) -> Node | None:
    """Apply the general power rule: (u^v)' = v u^(v - 1) u' + u^v log(u) v'."""
    summands = []
    if (slope := derivative(base, name)) is not None:
        lowered = _binary(base, "^", _binary(exponent, "-", _ONE))
        summands.append(("+", Chain(exponent, (("*", lowered), ("*", slope)))))
    if (slope := derivative(exponent, name)) is not None:
        summands.append(("+", Chain(_binary(base, "^", exponent), (("*", Call("log", (base,))), ("*", slope)))))
    return _sum(summands)
