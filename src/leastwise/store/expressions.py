"""The arithmetic of a variable as a tree, so that loading never parses a formula."""

from __future__ import annotations

from typing import Literal

from leastwise.formula import parser, syntax
from leastwise.store.records import Number, Positive, Record, number, require

_MAX_DEPTH = 6 * parser.MAX_DEPTH  # a level of brackets can hold a chain of each precedence

Function = Literal["", "+", "-", "I", "abs", "log", "log2", "log10", "log1p", "exp", "sqrt", "sin", "cos"]
Operator = Literal["+", "-", "*", "/", "^", "<", "<=", ">", ">=", "==", "!="]


class Column(Record, frozen=True, tag="column"):
    name: str


class Constant(Record, frozen=True, tag="number"):
    value: Number


class Truth(Record, frozen=True, tag="truth"):
    value: bool


class Text(Record, frozen=True, tag="text"):
    value: str


class Call(Record, frozen=True, tag="call"):
    """The function "" is a pair of brackets."""

    function: Function
    argument: Expression


class Scale(Record, frozen=True, tag="scale"):
    """(argument - mean) / sd."""

    argument: Expression
    mean: float
    sd: Positive


class Chain(Record, frozen=True, tag="chain"):
    """`first`, then each operator and operand of `rest`, from left to right."""

    first: Expression
    rest: tuple[tuple[Operator, Expression], ...]


Expression = Column | Constant | Truth | Text | Call | Scale | Chain


def record(node: syntax.Node) -> Expression:
    match node:
        case syntax.Name(name):
            return Column(name=name)
        case syntax.Literal(bool(truth)):
            return Truth(value=truth)
        case syntax.Literal(str(text)):
            return Text(value=text)
        case syntax.Literal(float(value)):
            return Constant(value=number(value))
        case syntax.Scaled(_, (argument,), mean=mean, sd=sd):
            return Scale(argument=record(argument), mean=mean, sd=sd)
        case syntax.Call(function, (argument,)):
            return Call(function=function, argument=record(argument))  # type: ignore[arg-type]
    assert isinstance(node, syntax.Chain)
    rest = tuple((operator, record(operand)) for operator, operand in node.rest)
    return Chain(first=record(node.first), rest=rest)  # type: ignore[arg-type]


def restore(saved: Expression, depth: int = 0) -> syntax.Node:
    require(depth <= _MAX_DEPTH, "expressions")
    if isinstance(saved, Column):
        return syntax.Name(saved.name)
    if isinstance(saved, Constant):
        return syntax.Literal(float(saved.value))
    if isinstance(saved, Truth | Text):
        return syntax.Literal(saved.value)
    if isinstance(saved, Chain):
        require(saved.rest, "expressions")
        rest = tuple((operator, restore(operand, depth + 1)) for operator, operand in saved.rest)
        return syntax.Chain(restore(saved.first, depth + 1), rest)
    argument = restore(saved.argument, depth + 1)
    if isinstance(saved, Call):
        return syntax.Call(saved.function, (argument,))
    return syntax.Scaled("scale", (argument,), mean=saved.mean, sd=saved.sd)
