"""Text to tree and back, with R's precedence: ^, then signs, then :, then * /, then + -, then comparisons."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from leastwise.errors import LeastwiseError, printable, quoted

MAX_LENGTH = 500_000
MAX_DEPTH = 40


@dataclass(frozen=True, slots=True)
class Name:
    text: str


@dataclass(frozen=True, slots=True)
class Literal:
    value: float | str | bool


@dataclass(frozen=True, slots=True)
class Dot:
    pass


@dataclass(frozen=True, slots=True)
class Call:
    """A function; also brackets (function "") and signs ("-", "+"), which take one argument."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Scaled(Call):
    """A call of scale() that has learnt its mean and standard deviation. The parser never makes one."""

    mean: float
    sd: float


@dataclass(frozen=True, slots=True)
class Chain:
    """Operators of one precedence, left to right. Flat, so that a long sum is not a deep tree."""

    first: Node
    rest: tuple[tuple[str, Node], ...]


Node = Name | Literal | Dot | Call | Chain
_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"
_TOKEN = re.compile(
    rf"""\s*(?:(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)|(?P<name>{_NAME})"""
    r"""|(?P<ticks>`(?:[^`\\]|\\.)+`)|(?P<text>"[^"]*"|'[^']*')|(?P<sign>\*\*|[<>=!]=|[-+*/:^(),=~<>])"""
    r"""|(?P<end>\Z)|(?P<other>.))""",
    re.DOTALL,
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_LEVELS = (COMPARISONS, ("+", "-"), ("*", "/"), (":",))
_BOOLEANS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_ODD_NAMES = "Put a name that holds spaces or signs in backticks: `floor area`."


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.depth, self.end = text, 0, 0
        self.advance()

    def advance(self) -> str:
        passed, found = getattr(self, "token", ""), _TOKEN.match(self.text, self.end)
        assert found
        assert found.lastgroup
        self.kind, self.start, self.end = found.lastgroup, found.start(found.lastgroup), found.end()
        self.token: str = "^" if found[self.kind] == "**" else found[self.kind]
        return passed

    def fail(self, expected: str, remedy: str = "") -> LeastwiseError:
        found = "the end" if self.kind == "end" else quoted(self.token)
        if self.token in ("|", "%", "&"):
            remedy = "Formulas here have no random effects, %in% or logical operators."
        elif not remedy and self.kind in ("name", "number", "other"):
            remedy = _ODD_NAMES
        before = printable(self.text[max(self.start - 50, 0) : self.start])
        return LeastwiseError(
            (f"The formula has {found} at character {self.start + 1}, where {expected} should be. {remedy}").rstrip()
            + f"\n  {before}{printable(self.text[self.start : self.start + 25])}\n  {' ' * len(before)}^"
        )

    def expect(self, sign: str, remedy: str = "") -> None:
        if self.token != sign:
            raise self.fail(f"'{sign}'" if sign else "an operator or the end", remedy)
        self.advance()

    def chain(self, level: int = 0) -> Node:
        if level == len(_LEVELS):
            return self.signed()
        first, rest = self.chain(level + 1), []
        while self.token in _LEVELS[level]:
            rest.append((self.advance(), self.chain(level + 1)))
        return Chain(first, tuple(rest)) if rest else first

    def signed(self) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise LeastwiseError(f"The formula nests more than {MAX_DEPTH} deep. Compute the column beforehand.")
        node: Node
        if self.token in ("+", "-"):
            node = Call(self.advance(), (self.signed(),))
        else:
            node = self.atom()
            if self.token == "^":
                node = Chain(node, ((self.advance(), self.signed()),))
        self.depth -= 1
        return node

    def atom(self) -> Node:
        kind = self.kind
        if kind not in ("number", "name", "ticks", "text") and self.token != "(":
            raise self.fail("a column, a number or '('")
        token = self.advance()
        if token == "(":
            inner = self.chain()
            self.expect(")")
            return Call("", (inner,))
        if kind == "name":
            if self.token == "(":
                return self.call(token.removeprefix("np.").removeprefix("numpy.") or token)
            return Dot() if token == "." else Literal(_BOOLEANS[token]) if token in _BOOLEANS else Name(token)
        if kind == "ticks":
            return Name(re.sub(r"\\([`\\])", r"\1", token[1:-1]))
        return Literal(float(token) if kind == "number" else token[1:-1])

    def call(self, function: str) -> Call:
        arguments, keywords = [], []
        while self.advance() and self.token != ")":
            node = self.chain()
            if self.token == "=" and isinstance(node, Name):
                self.advance()
                keywords.append((node.text, self.chain()))
            else:
                arguments.append(node)
            if self.token != ",":
                break
        self.expect(")")
        return Call(function, tuple(arguments), tuple(keywords))


def parse(formula: str) -> tuple[Node, Node]:
    """The response and the right-hand side."""
    if len(formula) > MAX_LENGTH:
        raise LeastwiseError(f"The formula is over {MAX_LENGTH:,} characters long. Use '.' for all the other columns.")
    parser = _Parser(formula)
    response = parser.chain()
    parser.expect("~", "" if "~" in formula else "Write it as: y ~ x1 + x2")
    right = parser.chain()
    parser.expect("")
    return response, right


def show(node: Node) -> str:
    """The text that R would print for it."""
    match node:
        case Name(text):
            plain = re.fullmatch(_NAME, text) and text != "." and text not in _BOOLEANS
            return text if plain else "`" + re.sub(r"([`\\])", r"\\\1", text) + "`"
        case Literal(value):
            return (
                f'"{value}"'
                if isinstance(value, str)
                else str(value).upper()
                if isinstance(value, bool)
                else f"{value:.15g}"
            )
        case Call(function, arguments, keywords):
            inside = ", ".join([*map(show, arguments), *(f"{key} = {show(value)}" for key, value in keywords)])
            return function + inside if function in ("+", "-") else f"{function}({inside})"
        case Chain(first, rest):
            return show(first) + "".join((sign if sign in "^/:" else f" {sign} ") + show(part) for sign, part in rest)
    return "."


def walk(node: Node) -> Iterator[Node]:
    """The node and all that it holds, innermost first. Keyword values are options, and are left out."""
    if isinstance(node, Call):
        for argument in node.arguments:
            yield from walk(argument)
    elif isinstance(node, Chain):
        for part in (node.first, *(part for _, part in node.rest)):
            yield from walk(part)
    yield node


def is_comparison(node: Node) -> bool:
    while isinstance(node, Call) and node.function in ("", "I") and node.arguments:
        node = node.arguments[0]
    return isinstance(node, Chain) and node.rest[0][0] in COMPARISONS


def names_in(node: Node) -> list[str]:
    return [part.text for part in walk(node) if isinstance(part, Name)]
