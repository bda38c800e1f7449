"""The syntax tree of a formula, its text as R would print it, and the parser."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from leastwise.errors import LeastwiseError, printable, quoted

PLAIN_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.]*"  # one that needs no backticks
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LOGICAL = (*COMPARISONS, "%in%", "&", "|")  # the operators that give TRUE or FALSE
BOOLEANS = {"TRUE": True, "True": True, "FALSE": False, "False": False}
_UNSPACED = ("^", "/", ":")
SLOPES_OF = "["  # the function of the call that firm[t] is, whose arguments are the factor and then its slopes

MAX_LENGTH = 500_000
MAX_DEPTH = 40
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"

_KINDS_OF_TOKEN = {
    "number": NUMBER,
    "name": PLAIN_NAME,
    "backticks": r"`(?:[^`\\]|\\.)+`",
    "text": r""""[^"]*"|'[^']*'""",
    "sign": r"\*\*|[<>=!]=|%in%|&&|\|\||[-+*/:^(),=~<>&|!]",
    "end": r"\Z",
    "other": r".",
}
_TOKEN = re.compile(r"\s*(?:" + "|".join(f"(?P<{k}>{text})" for k, text in _KINDS_OF_TOKEN.items()) + ")", re.DOTALL)
_PRECEDENCE = (("|",), ("&",), COMPARISONS, ("+", "-"), ("*", "/"), ("%in%",), (":",))  # loosest first
_WITH_LOGIC = 0  # the level inside brackets, and of a condition
_WITHOUT_LOGIC = _PRECEDENCE.index(COMPARISONS)
CONSTANTS = {"pi": math.pi, "Inf": math.inf}
_REMEDIES = {  # by the token at fault
    "&": "Among terms, put logic inside I(), as in I(a > 0 & b > 0).",
    "|": "Among terms, put logic inside I(), as in I(a > 0 | b > 0).",
    "&&": "Write & for 'and'.",
    "and": "Write & for 'and'.",
    "||": "Write | for 'or'.",
    "or": "Write | for 'or'.",
    "=": "To test for equality, write ==.",
    "in": 'Write %in%, as in g %in% c("a", "b").',
    "[": "Slopes in brackets follow an absorbed factor, as in y ~ x | firm[year].",
    "%": "The only operator with % is %in%.",
}
_SHOWN_BEFORE = 50  # characters around a fault, in its message
_SHOWN_AFTER = 25


@dataclass(frozen=True, slots=True)
class Name:
    """An identifier, such as a column's name."""

    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Lagged(Name):
    """A call of lag(), lead() or diff(), as the name of the column that will hold it. The parser never makes one.

    It is the `argument` so many `periods` earlier; or, if it `is_difference`, the argument less that.
    """

    argument: Node
    periods: int
    is_difference: bool


@dataclass(frozen=True, slots=True)
class Literal:
    """A number, a string or a boolean. `spelling` is how it is shown if that is not by its value, as for pi."""

    value: float | str | bool
    spelling: str | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True)
class Dot:
    pass  # the '.' that stands for all the other columns


@dataclass(frozen=True, slots=True)
class Call:
    """A function call; also brackets (function "") and unary operators ("-", "+", "!"), which take one argument."""

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Scaled(Call):
    """A call of scale() with the mean and standard deviation of the training rows. The parser never makes one."""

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
    """The expression's text, as R would print it."""
    match node:
        case Binned() | Lagged():
            return node.text
        case Name(text):
            return _shown_name(text)
        case Literal(value, spelling):
            return spelling or _shown_literal(value)
        case Call("+" | "-" | "!" as sign, (operand,)):
            return sign + show(operand)
        case Call("[", (factor, *slopes)):
            return f"{show(factor)}[{', '.join(map(show, slopes))}]"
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
    """The node and its descendants, in post-order. Keyword values are options, and are left out."""
    if isinstance(node, Call):
        for argument in node.arguments:
            yield from walk(argument)
    elif isinstance(node, Chain):
        for part in (node.first, *(part for _, part in node.rest)):
            yield from walk(part)
    yield node


def unwrapped(node: Node) -> Node:
    """The node without any brackets or I() around it."""
    while isinstance(node, Call) and node.function in ("", "I") and len(node.arguments) == 1 and not node.keywords:
        node = node.arguments[0]
    return node


def as_term(node: Node) -> Node:
    """The expression as it is written among a formula's terms, where arithmetic needs I()."""
    is_function = isinstance(node, Call) and node.function[:1].isalpha()
    return node if is_function or isinstance(node, Name) else Call("I", (unwrapped(node),))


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


def propagates_missing(node: Node) -> bool:
    """Whether its value is missing in just those rows where a column that it reads is."""
    for part in walk(node):
        if isinstance(part, Call) and part.function in ("ifelse", "is.na", "cut", "sunab"):
            return False
        if isinstance(part, Chain) and part.rest[0][0] in ("&", "|", "%in%"):
            return False
    return True


def names_in(node: Node) -> list[str]:
    """The names that the expression reads, from left to right and with repeats."""
    return [part.text for part in walk(node) if isinstance(part, Name)]


@dataclass(frozen=True, slots=True)
class Formula:
    """A parsed formula: response ~ terms | absorbed."""

    response: Node
    terms: Node
    absorbed: Node | None


def unshadowed_constants(columns: Collection[str]) -> frozenset[str]:
    """The words that are numbers in data with these columns: pi and Inf, unless a column has that name."""
    return frozenset(word for word in CONSTANTS if word not in columns)


def parse(formula: str, constants: frozenset[str] = frozenset()) -> Formula:
    """Parse a formula. The words in `constants` are numbers, and not columns."""
    if len(formula) > MAX_LENGTH:
        raise LeastwiseError(f"The formula is over {MAX_LENGTH:,} characters long. Use '.' for all the other columns.")
    parser = _Parser(formula, "formula", constants)
    response = parser.chain()
    parser.expect("~", "" if "~" in formula else "Write it as: y ~ x1 + x2")
    terms = parser.chain()
    absorbed = None
    if parser.token.text == "|":
        parser.take()
        parser.takes_slopes = True
        absorbed = parser.chain()
    parser.expect("", "It may have one '|'. Join absorbed factors with +." if parser.token.text == "|" else "")
    return Formula(response, terms, absorbed)


def parse_expression(text: str, noun: str = "expression", constants: frozenset[str] = frozenset()) -> Node:
    """Parse one expression, in which & and | need no brackets around them. Messages call it a `noun`."""
    if len(text) > MAX_LENGTH:
        raise LeastwiseError(f"The {noun} is over {MAX_LENGTH:,} characters long. Shorten it.")
    parser = _Parser(text, noun, constants)
    node = parser.chain(_WITH_LOGIC)
    parser.expect("")
    return node


def split_at(text: str, sign: str) -> list[str]:
    """The pieces of a text between the tokens `sign` that are outside all brackets, without spaces at their ends."""
    pieces = []
    start = depth = 0
    token = _token_at(text, 0)
    while token.kind != "end":
        depth += (token.text in ("(", "[")) - (token.text in (")", "]"))
        if token.text == sign and not depth:
            pieces.append(text[start : token.start].strip())
            start = token.end
        token = _token_at(text, token.end)
    return [*pieces, text[start:].strip()]


@dataclass(frozen=True, slots=True, kw_only=True)
class _Token:
    kind: str
    text: str
    start: int
    end: int


def _token_at(formula: str, position: int) -> _Token:
    match = _TOKEN.match(formula, position)
    assert match
    kind = match.lastgroup
    assert kind
    text = "^" if match[kind] == "**" else match[kind]
    return _Token(kind=kind, text=text, start=match.start(kind), end=match.end())


class _Parser:
    """A recursive-descent parser with one `token` of lookahead. Messages call the text a `noun`."""

    def __init__(self, formula: str, noun: str, constants: frozenset[str]) -> None:
        self.formula = formula
        self.noun = noun
        self.constants = constants
        self.depth = 0
        self.takes_slopes = False
        self.token = _token_at(formula, 0)

    def take(self) -> str:
        """Consume the next token, and return its text."""
        taken = self.token
        self.token = _token_at(self.formula, taken.end)
        return taken.text

    def expect(self, sign: str, remedy: str = "") -> None:
        """Consume the token `sign`, or raise. An empty `sign` is the end of the text."""
        if self.token.text != sign:
            raise self._syntax_error(f"'{sign}'" if sign else "an operator or the end", remedy)
        self.take()

    def chain(self, level: int = _WITHOUT_LOGIC) -> Node:
        """Parse the binary operators of this level of `_PRECEDENCE`, and all that bind more tightly."""
        if level == len(_PRECEDENCE):
            return self._unary()
        first = self.chain(level + 1)
        rest = []
        while self.token.text in _PRECEDENCE[level]:
            sign = self.take()
            rest.append((sign, self.chain(level + 1)))
        node = Chain(first, tuple(rest)) if rest else first
        if self.token.text == "[" and self.takes_slopes and not self.depth and ":" in _PRECEDENCE[level]:
            return self._with_slopes(node)
        return node

    def _with_slopes(self, factor: Node) -> Call:
        self.depth += 1
        slopes: list[Node] = []
        while not slopes or self.token.text == ",":
            self.take()
            if self.token.text == "[":
                raise self._syntax_error("a column", "A level's slope comes with its effect: write firm[t].")
            slopes.append(self.chain(_WITH_LOGIC))
        self.expect("]")
        self.depth -= 1
        return Call(SLOPES_OF, (factor, *slopes))

    def _unary(self) -> Node:
        """Parse a unary operator or a power, which associates to the right, or else an atom."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise LeastwiseError(f"The {self.noun} nests more than {MAX_DEPTH} deep. Compute the column beforehand.")
        node: Node
        if self.token.text in ("+", "-"):
            sign = self.take()
            node = Call(sign, (self._unary(),))
        elif self.token.text == "!":
            node = Call(self.take(), (self.chain(_WITHOUT_LOGIC),))
        else:
            node = self._atom()
            if self.token.text == "^":
                self.take()
                node = Chain(node, (("^", self._unary()),))
        self.depth -= 1
        return node

    def _atom(self) -> Node:
        if self.token.text == "(":
            self.take()
            inner = self.chain(_WITH_LOGIC)
            self.expect(")")
            return Call("", (inner,))
        match self.token.kind:
            case "number":
                return Literal(float(self.take()))
            case "text":
                return Literal(_without_quotes(self.take()))
            case "backticks":
                return Name(re.sub(r"\\([`\\])", r"\1", _without_quotes(self.take())))
            case "name":
                return self._word(self.take())
        raise self._syntax_error("a column, a number or '('")

    def _word(self, word: str) -> Node:
        if self.token.text == "(":
            return self._call(word.removeprefix("np.").removeprefix("numpy.") or word)
        if word == "not" and self.token.kind in ("name", "backticks"):
            raise self._syntax_error("an operator or the end", "Write ! for 'not'.")
        if word == ".":
            return Dot()
        if word in BOOLEANS:
            return Literal(BOOLEANS[word])
        if word in self.constants:
            return Literal(CONSTANTS[word], spelling=word)
        return Name(word)

    def _call(self, function: str) -> Call:
        arguments = []
        keywords = []
        self.expect("(")
        while self.token.text != ")":
            node = self.chain(_WITH_LOGIC)
            if self.token.text == "=" and isinstance(node, Name):
                self.take()
                keywords.append((node.text, self.chain(_WITH_LOGIC)))
            else:
                arguments.append(node)
            if self.token.text != ",":
                break
            self.take()
        self.expect(")")
        return Call(function, tuple(arguments), tuple(keywords))

    def _syntax_error(self, expected: str, remedy: str = "") -> LeastwiseError:
        token = self.token
        if not remedy and token.text in _REMEDIES:
            remedy = _REMEDIES[token.text]
        elif not remedy and token.text == "~" and self.noun == "condition":
            remedy = "Write ! for 'not'."
        elif not remedy and token.kind in ("name", "number", "other"):
            remedy = "Put a name that holds spaces or signs in backticks: `floor area`."
        shown = "the end" if token.kind == "end" else quoted(token.text)
        sentence = f"The {self.noun} has {shown} at character {token.start + 1}, where {expected} should be. {remedy}"
        before = printable(self.formula[max(token.start - _SHOWN_BEFORE, 0) : token.start])
        after = printable(self.formula[token.start : token.start + _SHOWN_AFTER])
        return LeastwiseError(f"{sentence.rstrip()}\n  {before}{after}\n  {' ' * len(before)}^")


def _without_quotes(text: str) -> str:
    return text[1:-1]
