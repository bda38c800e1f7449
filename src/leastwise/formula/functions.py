"""The functions that an expression may call, dates included, and the checks of their arguments."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.syntax import (
    COMPARISONS,
    Binned,
    Call,
    Chain,
    Dot,
    Lagged,
    Literal,
    Name,
    Node,
    is_comparison,
    is_text,
    names_in,
    show,
    unwrapped,
)
from leastwise.sources.columns import Column, Numbers

DATE_PARTS = ("year", "month", "weekday")
DATE_HINT = 'Write a date as "2020-01-31", or with a time as "2020-01-31 14:30".'

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ].+)?", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECONDS_A_DAY = 86_400e6

ELEMENTWISE = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    "asinh": np.arcsinh,
}
LAGS = ("lag", "lead", "diff")  # which `formula.lags` replaces before a formula is checked
MULTI_ARGUMENT = ("ifelse", "pmin", "pmax")
_FUNCTIONS = ("I", *ELEMENTWISE, "abs", "scale", *MULTI_ARGUMENT, "is.na", *DATE_PARTS, "as.Date", *LAGS)
_BRACKETS_AND_SIGNS = ("", "+", "-", "!")
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_SUGGESTIONS = {  # what to write in place of a function from another library
    "ln": "log(x)",
    "arcsinh": "asinh(x)",
    "where": "ifelse(test, yes, no)",
    "if_else": "ifelse(test, yes, no)",
    "min": "pmin(a, b)",
    "minimum": "pmin(a, b)",
    "max": "pmax(a, b)",
    "maximum": "pmax(a, b)",
    "wday": "weekday(x)",
    "weekdays": "factor(weekday(x))",
    "months": "factor(month(x))",
    "not": "!",
    **dict.fromkeys(("l", "L", "shift"), "lag(x)"),
    **dict.fromkeys(("d", "D"), "diff(x)"),
}

_NAMED_NUMBERS = {"Inf": math.inf, "inf": math.inf, "pi": math.pi}


def days_of(text: str) -> DD | None:
    """The days since 1970 of a date in ISO 8601, with shape (1,), or None if the text is no such date."""
    if not _ISO.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH
    within_the_day = (since - timedelta(days=since.days)) // timedelta(microseconds=1)
    return DD.of([within_the_day]) / _MICROSECONDS_A_DAY + since.days


def has_offset(text: str) -> bool:
    """Whether a date in ISO 8601 names its offset from UTC."""
    return datetime.fromisoformat(text).tzinfo is not None


def needs_local_time(node: Node) -> bool:
    """Whether the node needs local time: it takes a date apart, or has as an operand an as.Date() with no offset."""
    operands: Sequence[Node] = ()
    match node:
        case Call(function) if function in DATE_PARTS:
            return True
        case Call("pmin" | "pmax", arguments):
            operands = arguments
        case Chain(first, rest):
            operands = (first, *(operand for _, operand in rest))
    for operand in map(unwrapped, operands):
        match operand:
            case Call("as.Date", (Literal(str(text)),)) if not has_offset(text):
                return True
    return False


def dates_in(column: Column) -> Numbers | None:
    """The column's dates, if it holds dates or categories of them."""
    if isinstance(column, Numbers):
        return column if column.is_date else None
    return column.decoded() if column.values and column.values.is_date else None


def date_literal(call: Call) -> DD:
    """The days since 1970 of a call such as as.Date("2020-01-31"). Raise if it holds anything else."""
    match call:
        case Call(_, (Literal(str(text)),), ()) if (days := days_of(text)) is not None:
            return days
    raise LeastwiseError(f"{quoted(show(call))} needs one date in quotes. {DATE_HINT}")


def date_part(days: DD, part: str) -> Floats:
    """The year, the month from 1 to 12, or the weekday from 1 for Monday to 7. NaN stays NaN."""
    whole = np.floor(days.hi)
    whole[(whole == days.hi) & (days.lo < 0)] -= 1
    if part == "weekday":
        return np.asarray((whole + _EPOCH.weekday()) % 7 + 1)
    is_known = np.isfinite(whole)
    months = np.where(is_known, whole, 0).astype("M8[D]").astype("M8[M]").astype(np.int64)
    values = months // 12 + _EPOCH.year if part == "year" else months % 12 + 1
    return np.where(is_known, values, np.nan)


def numeric_inputs(node: Node) -> Iterator[str]:
    """The columns whose numbers or days enter the node's value, and not just a comparison or a part of a date."""
    if is_comparison(node):
        return
    match node:
        case Name(name):
            yield name
        case Call(function, arguments) if function not in (*DATE_PARTS, "sunab"):
            for argument in arguments:
                yield from numeric_inputs(argument)
        case Chain(first, rest):
            for operand in (first, *(operand for _, operand in rest)):
                yield from numeric_inputs(operand)


@dataclass(frozen=True, slots=True)
class TextComparison:
    """A column compared with quoted text, such as g == "a" or day < "2020-01-01", with the column on the left."""

    column: str
    sign: str
    text: str

    @staticmethod
    def of(node: Node) -> TextComparison | None:
        """The comparison that the node makes, written either way round, or None if it makes none with text."""
        match node:
            case Chain(Name(column), ((sign, Literal(str(text))),)) if sign in COMPARISONS:
                return TextComparison(column, sign, text)
            case Chain(Literal(str(text)), ((sign, Name(column)),)) if sign in COMPARISONS:
                return TextComparison(column, _MIRRORED[sign], text)
        return None


def arguments_of(call: Call, *names: str) -> dict[str, Node]:
    """A call's arguments by name. The first is required."""
    given = dict(zip(names, call.arguments, strict=False)) | dict(call.keywords)
    has_extras = len(given) < len(call.arguments) + len(call.keywords) or not given.keys() <= set(names)
    if not call.arguments or has_extras:
        raise _wrong_arguments(call, ", ".join(names))
    return given


def check_arithmetic(node: Node, term_functions: Collection[str], *, may_be_text: bool = False) -> None:
    """Raise unless the node computes one value for each row. `term_functions`, such as poly, may not be inside it."""
    if may_be_text and is_text(node) and names_in(node):
        _check_text(node, term_functions)
    else:
        _check(node, term_functions)
    if names_in(node):
        return
    hint = "Remove it, or put a column in it."
    if isinstance(node, Literal) and not node.spelling:
        hint = "Only 0 and 1 stand alone, for the intercept; a column with such a name goes in backticks."
    raise LeastwiseError(f"{quoted(show(node))} in the formula names no column. {hint}")


def _check(node: Node, term_functions: Collection[str]) -> None:
    match node:
        case Lagged(argument=argument):
            check_arithmetic(argument, term_functions, may_be_text=not node.is_difference)
        case Dot() | Literal(str()):
            hint = "Name a column, in backticks if need be."
            if isinstance(node, Literal) and days_of(str(node.value)) is not None:
                hint = f"For a date, write as.Date({show(node)})."
            raise LeastwiseError(f"{quoted(show(node))} cannot stand there in a formula. {hint}")
        case Chain(_, ((":", _), *_)):
            raise LeastwiseError(f"{quoted(show(node))} has ':' inside a function. Multiply with '*' there.")
        case Chain(_, (("%in%", _), *_)):
            for equality in equalities(node):
                _check(equality, term_functions)
        case Chain(first, rest) if not TextComparison.of(node):
            for operand in (first, *(operand for _, operand in rest)):
                _check(operand, term_functions)
        case Call():
            _check_call(node, term_functions)


def _check_text(node: Node, term_functions: Collection[str]) -> None:
    match unwrapped(node):
        case Literal(str()):
            pass
        case Binned(arguments=(argument,)):
            _check(argument, term_functions)
        case Call("ifelse", (test, yes, no), ()):
            _check(test, term_functions)
            _check_text(yes, term_functions)
            _check_text(no, term_functions)
        case other:
            _check(other, term_functions)


def equalities(membership: Chain) -> list[Chain]:
    """Expand x %in% c(a, b) into x == a and x == b."""
    match membership.rest:
        case ((_, Call("c", members, ())),) if members and not any(map(names_in, members)):
            return [Chain(membership.first, (("==", member),)) for member in members]
    raise LeastwiseError(
        f'{quoted(show(membership))} needs numbers or quoted text after %in%, as in g %in% c("a", "b").'
    )


def comparisons_at(node: Node) -> list[Chain]:
    """The node if it is a comparison, or its equalities if it is an %in%."""
    if not isinstance(node, Chain):
        return []
    sign = node.rest[0][0]
    if sign == "%in%":
        return equalities(node)
    return [node] if sign in COMPARISONS else []


def _check_call(call: Call, term_functions: Collection[str]) -> None:
    _check_name(call.function, term_functions)
    if call.function == "as.Date":
        date_literal(call)
    elif call.function == "scale":
        check_arithmetic(arguments_of(call, "x")["x"], term_functions)
    else:
        for argument in _row_arguments(call):
            _check(argument, term_functions)


def _check_name(function: str, term_functions: Collection[str]) -> None:
    if function in term_functions:
        raise LeastwiseError(f"{function}() must be a term of its own in a formula, not a part of an expression.")
    if function in LAGS:  # outside a formula
        raise LeastwiseError(f"The model has no such {function}(). Write it just as the model's terms do.")
    if function == "cbind":
        raise LeastwiseError("cbind() lists the responses of ols, ridge or lasso, as the whole left side of a formula.")
    if function == "c":
        raise LeastwiseError("c() lists knots, breaks or the values after %in%, and cannot stand anywhere else.")
    if function not in (*_BRACKETS_AND_SIGNS, *_FUNCTIONS):
        hint = f"They have: {', '.join([*_FUNCTIONS, *term_functions])}."
        if function in _SUGGESTIONS:
            hint = f"Write {_SUGGESTIONS[function]}."
        raise LeastwiseError(f"There is no function {quoted(function)} in formulas. {hint}")


def _row_arguments(call: Call) -> tuple[Node, ...]:
    if call.function not in MULTI_ARGUMENT:
        return (arguments_of(call, "x")["x"],)
    match call:
        case Call("ifelse", (_, _, _), ()) | Call("pmin" | "pmax", (_, _, *_), ()):
            return call.arguments
    raise _wrong_arguments(call, "test, yes, no" if call.function == "ifelse" else "a, b")


def _wrong_arguments(call: Call, usage: str) -> LeastwiseError:
    return LeastwiseError(f"{quoted(show(call))} has the wrong arguments. Write it as {call.function}({usage}).")


@dataclass(frozen=True)
class Arguments:
    """The constant arguments of a call, by name. Each accessor gives one, or the default or None if it was left out."""

    call: Call
    given: dict[str, Node]

    @staticmethod
    def of(call: Call, *names: str) -> Arguments:
        return Arguments(call, arguments_of(call, *names))

    def boolean(self, name: str, *, default: bool) -> bool:
        match self.given.get(name):
            case None:
                return default
            case Name("T" | "F" as letter):
                return letter == "T"
            case Literal(bool(truth)):
                return truth
        raise self.error(f"{name} = TRUE or {name} = FALSE")

    def whole_number(self, name: str, allowed: range) -> int | None:
        if name not in self.given:
            return None
        value = _number(self.given[name])
        if value not in allowed:
            raise self.error(f"a {name} that is a whole number from {allowed[0]} to {allowed[-1]}")
        return int(value)

    def numbers(self, name: str) -> list[float] | None:
        """An argument that is one number, or several in c(). A date in quotes is its number of days."""
        if name not in self.given:
            return None
        values = [_number(member) for member in _elements(self.given[name])]
        if any(map(math.isnan, values)):
            raise self.error(f"numbers for {name}, as in {name} = c(10, 20)")
        return values

    def texts(self, name: str) -> list[str] | None:
        if name not in self.given:
            return None
        members = _elements(self.given[name])
        texts = [each.value for each in members if isinstance(each, Literal) and isinstance(each.value, str)]
        if len(texts) < len(members):
            raise self.error(f'text in quotes for {name}, as in {name} = c("low", "high")')
        return texts

    def error(self, wanted: str) -> LeastwiseError:
        """The error that says what the call needs."""
        return LeastwiseError(f"{quoted(show(self.call))} needs {wanted}.")


def _elements(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Call) and node.function == "c" and not node.keywords:
        return node.arguments
    return (node,)


def _number(node: Node) -> float:
    """The value of a constant: a number, a date, or a fraction of two. NaN for anything else."""
    value = math.nan
    match node:
        case Literal(float(number)):
            value = number
        case Name(name):
            value = _NAMED_NUMBERS.get(name, math.nan)
        case Literal(str(text)) | Call("as.Date", (Literal(str(text)),), ()):
            days = days_of(text)
            value = math.nan if days is None else float(days.hi[0])
        case Call("" | "+", (inner,), ()):
            value = _number(inner)
        case Call("-", (inner,), ()):
            value = -_number(inner)
        case Chain(top, (("/", bottom),)):
            value = _number(top) / (_number(bottom) or math.nan)
    return value
