"""The arithmetic of a variable as a tree, so that loading never parses a formula."""

from __future__ import annotations

from itertools import pairwise
from typing import Literal

from leastwise.formula import functions, parser, syntax
from leastwise.store.records import Number, Positive, Record, number, require

_MAX_DEPTH = 9 * parser.MAX_DEPTH  # a level of brackets can hold a chain of each precedence

Function = Literal[
    "", "+", "-", "!", "I", "abs", "log", "log2", "log10", "log1p", "exp", "sqrt", "sin", "cos", "asinh",
    "is.na", "year", "month", "weekday", "as.Date",
]  # fmt: skip
Operator = Literal["+", "-", "*", "/", "^", "<", "<=", ">", ">=", "==", "!=", "%in%", "&", "|"]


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


class Apply(Record, frozen=True, tag="apply"):
    """A function of several arguments."""

    function: Literal["ifelse", "pmin", "pmax", "c"]
    arguments: tuple[Expression, ...]


class Cut(Record, frozen=True, tag="cut"):
    """The label of the interval between `breaks` that holds the argument. `text` is for display."""

    argument: Expression
    text: str
    breaks: tuple[Number, ...]
    labels: tuple[str, ...]
    right: bool
    include_lowest: bool

    def restore(self, argument: syntax.Node) -> syntax.Binned:
        breaks = tuple(map(float, self.breaks))
        require(self.labels and len(breaks) == len(self.labels) + 1, "breaks")
        require(all(lower < upper for lower, upper in pairwise(breaks)), "breaks")
        return syntax.Binned(
            "cut",
            (argument,),
            text=self.text,
            breaks=breaks,
            labels=self.labels,
            is_right_closed=self.right,
            has_both_ends=self.include_lowest,
        )


class Scale(Record, frozen=True, tag="scale"):
    """(argument - mean) / sd."""

    argument: Expression
    mean: float
    sd: Positive


class Chain(Record, frozen=True, tag="chain"):
    """`first`, then each operator and operand of `rest`, from left to right."""

    first: Expression
    rest: tuple[tuple[Operator, Expression], ...]


Expression = Column | Constant | Truth | Text | Call | Apply | Cut | Scale | Chain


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
        case syntax.Call():
            return _call_record(node)
    assert isinstance(node, syntax.Chain)
    rest = tuple((operator, record(operand)) for operator, operand in node.rest)
    return Chain(first=record(node.first), rest=rest)  # type: ignore[arg-type]


def _call_record(call: syntax.Call) -> Expression:
    arguments = tuple(map(record, call.arguments))
    if isinstance(call, syntax.Scaled):
        return Scale(argument=arguments[0], mean=call.mean, sd=call.sd)
    if isinstance(call, syntax.Binned):
        return Cut(
            argument=arguments[0],
            text=call.text,
            breaks=tuple(map(number, call.breaks)),
            labels=call.labels,
            right=call.is_right_closed,
            include_lowest=call.has_both_ends,
        )
    if call.function in (*functions.OF_SEVERAL, "c"):
        return Apply(function=call.function, arguments=arguments)  # type: ignore[arg-type]
    return Call(function=call.function, argument=arguments[0])  # type: ignore[arg-type]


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
    return _restored_call(saved, depth)


def _restored_call(saved: Call | Apply | Cut | Scale, depth: int) -> syntax.Call:
    if isinstance(saved, Apply):
        return syntax.Call(saved.function, tuple(restore(argument, depth + 1) for argument in saved.arguments))
    argument = restore(saved.argument, depth + 1)
    if isinstance(saved, Cut):
        return saved.restore(argument)
    if isinstance(saved, Call):
        return syntax.Call(saved.function, (argument,))
    return syntax.Scaled("scale", (argument,), mean=saved.mean, sd=saved.sd)
