"""The tree of a formula, and its text as R would print it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

PLAIN_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"  # one that needs no backticks
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LOGICAL = (*COMPARISONS, "%in%", "&", "|")  # the operators that give TRUE or FALSE
BOOLEANS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_UNSPACED = ("^", "/", ":")


@dataclass(frozen=True, slots=True)
class Name:
    text: str


@dataclass(frozen=True, slots=True)
class Literal:
    """`spelling` is how it is shown if that is not by its value, as for pi."""

    value: float | str | bool
    spelling: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Dot:
    pass


@dataclass(frozen=True, slots=True)
class Call:
    """A function; also brackets (function "") and signs ("-", "+", "!"), which take one argument."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Scaled(Call):
    """A call of scale() that has learnt its mean and standard deviation. The parser never makes one."""

    mean: float
    sd: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Binned(Call):
    """A call of cut() that knows its `breaks`, and has a label for each gap between them. `text` is as it was written.

    An interval holds its upper end if `is_right_closed`, and otherwise its lower. With `has_both_ends`, the first and
    the last break are both held. The parser never makes one.
    """

    text: str
    breaks: tuple[float, ...]
    labels: tuple[str, ...]
    is_right_closed: bool
    has_both_ends: bool


@dataclass(frozen=True, slots=True)
class Chain:
    """Operators of one precedence, left to right. Flat, so that a long sum is not a deep tree."""

    first: Node
    rest: tuple[tuple[str, Node], ...]


Node = Name | Literal | Dot | Call | Chain


def show(node: Node) -> str:
    match node:
        case Name(text):
            return _shown_name(text)
        case Binned():
            return node.text
        case Literal(value, spelling):
            return spelling or _shown_literal(value)
        case Call("+" | "-" | "!" as sign, (operand,)):
            return sign + show(operand)
        case Call(function, arguments, keywords):
            inside = [*map(show, arguments), *(f"{key} = {show(value)}" for key, value in keywords)]
            return f"{function}({', '.join(inside)})"
        case Chain(first, rest):
            return show(first) + "".join(_shown_sign(sign) + show(operand) for sign, operand in rest)
    return "."


def _shown_name(text: str) -> str:
    if re.fullmatch(PLAIN_NAME, text) and text != "." and text not in BOOLEANS:
        return text
    escaped = re.sub(r"([`\\])", r"\\\1", text)
    return f"`{escaped}`"


def _shown_literal(value: float | str) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, bool):
        return str(value).upper()
    return f"{value:.15g}"


def _shown_sign(sign: str) -> str:
    return sign if sign in _UNSPACED else f" {sign} "


def walk(node: Node) -> Iterator[Node]:
    """The node and all that it holds, innermost first. Keyword values are options, and are left out."""
    if isinstance(node, Call):
        for argument in node.arguments:
            yield from walk(argument)
    elif isinstance(node, Chain):
        for part in (node.first, *(part for _, part in node.rest)):
            yield from walk(part)
    yield node


def unwrapped(node: Node) -> Node:
    """Without any brackets or I() around it."""
    while isinstance(node, Call) and node.function in ("", "I") and len(node.arguments) == 1 and not node.keywords:
        node = node.arguments[0]
    return node


def is_comparison(node: Node) -> bool:
    """Whether it gives TRUE or FALSE."""
    node = unwrapped(node)
    if isinstance(node, Call):
        return node.function in ("!", "is.na")
    return isinstance(node, Chain) and node.rest[0][0] in LOGICAL


def is_text(node: Node) -> bool:
    """Whether it gives labels, whatever the columns hold."""
    match unwrapped(node):
        case Literal(str()) | Binned():
            return True
        case Call("ifelse", (_, yes, no)):
            return is_text(yes) or is_text(no)
    return False


def passes_gaps_on(node: Node) -> bool:
    """Whether its value is missing in just those rows where a column that it reads is."""
    for part in walk(node):
        if isinstance(part, Call) and part.function in ("ifelse", "is.na", "cut"):
            return False
        if isinstance(part, Chain) and part.rest[0][0] in ("&", "|", "%in%"):
            return False
    return True


def names_in(node: Node) -> list[str]:
    return [part.text for part in walk(node) if isinstance(part, Name)]
