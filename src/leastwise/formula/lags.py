"""The operators lag(), lead() and diff().

A call of one needs other rows than its own, so it is computed beforehand, as a further column: see `passes.lags`. In a
syntax tree it is therefore a `Lagged`, which is a name.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.functions import LAGS, Arguments
from leastwise.formula.syntax import (
    Call,
    Chain,
    Formula,
    Lagged,
    Literal,
    Name,
    Node,
    as_term,
    names_in,
    parse_expression,
    show,
    walk,
)

MAX_PERIODS = 100_000
_MOST_AT_ONCE = 1_000
_CALL = re.compile(r"(?<![\w.])(?:np\.|numpy\.)?(?:lag|lead|diff)\s*\(")
_SEVERAL = re.compile(r"(?:lag|lead|diff)\(.*,\s*(?:\d+\s*:\s*\d+|c\([\d\s,:]*\))\s*\)")
_QUOTED = re.compile(r"""`(?:[^`\\]|\\.)+`|"[^"]*"|'[^']*'""")


def with_lags(formula: Formula) -> Formula:
    """The formula with a `Lagged` for each call. Among its terms, one with several periods is their sum."""
    absorbed = formula.absorbed and resolved(formula.absorbed)
    return replace(formula, response=resolved(formula.response), terms=_among_terms(formula.terms), absorbed=absorbed)


def _among_terms(node: Node) -> Node:
    match node:
        case Call(function) if function in LAGS:
            first, *others = _expanded(node)
            return Call("", (Chain(first, tuple(("+", other) for other in others)),)) if others else first
        case Call("" | "+" | "-", (inner,)):
            return replace(node, arguments=(_among_terms(inner),))
        case Chain(first, rest):
            return Chain(_among_terms(first), tuple((sign, _among_terms(operand)) for sign, operand in rest))
    return resolved(node)


def resolved(node: Node) -> Node:
    """The expression with a `Lagged` for each call."""
    match node:
        case Call(function) if function in LAGS:
            first, *others = _expanded(node)
            if others:
                raise LeastwiseError(
                    f"{quoted(show(node))} is several terms, so it cannot be a response or a part of an expression. "
                    "Give it one number of periods."
                )
            return first
        case Call(_, arguments):
            return replace(node, arguments=tuple(map(resolved, arguments)))
        case Chain(first, rest):
            return Chain(resolved(first), tuple((sign, resolved(operand)) for sign, operand in rest))
    return node


def _expanded(call: Call) -> list[Node]:
    """A node for each of the call's numbers of periods. A lag of 0 is the expression itself."""
    arguments = Arguments.of(call, "x", "k")
    argument = resolved(arguments.given["x"])
    if not names_in(argument):
        raise arguments.error(f"a column, as in {call.function}(x)")
    if any(isinstance(part, Call) and part.function == "scale" for part in walk(argument)):
        raise arguments.error(f"scale() outside it, as in scale({call.function}(x))")
    counts = _counts(arguments)
    is_difference = call.function == "diff"
    nodes: list[Node] = []
    for count in counts:
        if count or is_difference:
            text = show(call) if len(counts) == 1 else f"{call.function}({show(argument)}, {count})"
            periods = -count if call.function == "lead" else count
            nodes.append(Lagged(text, argument=argument, periods=periods, is_difference=is_difference))
        else:
            nodes.append(as_term(argument))
    return nodes


def _counts(arguments: Arguments) -> list[int]:
    least = int(arguments.call.function == "diff")
    wrong = arguments.error(
        f"whole numbers of periods from {least} to {MAX_PERIODS:,}, at most {_MOST_AT_ONCE:,} of them: such as 2, 1:4 "
        "or c(1, 12). For later periods, use lead()"
    )
    given = arguments.given.get("k", Literal(1.0))
    counts: list[int] = []
    for each in given.arguments if isinstance(given, Call) and given.function == "c" else (given,):
        match each:
            case Literal(float(first)):
                last = first
            case Chain(Literal(float(first)), ((":", Literal(float(last))),)):
                pass
            case _:
                raise wrong
        if not (least <= first <= last <= MAX_PERIODS and first.is_integer() and last.is_integer()):
            raise wrong
        counts += range(int(first), int(last) + 1)
        if len(counts) > _MOST_AT_ONCE:
            raise wrong
    if not counts:
        raise wrong
    return counts


def has_lags(text: object) -> bool:
    """Whether the text of a formula or a condition calls one of the operators."""
    return isinstance(text, str) and "(" in text and _CALL.search(_QUOTED.sub("", text)) is not None


def spaced(text: str) -> str:
    """A text that names terms, with each lag spelt as the model does: lag(x,1) becomes lag(x, 1)."""
    return re.sub(r"\s*,\s*(\d+)\s*\)", r", \1)", text) if has_lags(text) else text


def terms_named(text: str) -> list[str]:
    """The terms that a text such as lag(x, 0:2) stands for. Any other text stands for itself."""
    if _SEVERAL.fullmatch(text.strip()):
        call = parse_expression(text)
        if isinstance(call, Call):
            return list(map(show, _expanded(call)))
    return [spaced(text)]


def lags_in(nodes: Iterable[Node]) -> dict[str, Lagged]:
    """The outermost lags in some expressions, by the names of their columns."""
    return {part.text: part for node in nodes for part in walk(node) if isinstance(part, Lagged)}


def columns_behind(nodes: Iterable[Node]) -> list[str]:
    """The columns of the data that some expressions read, through any lags."""
    return list(dict.fromkeys(name for node in nodes for name, _ in horizons(node)))


def horizons(node: Node, ahead: int = 0) -> list[tuple[str, int]]:
    """Each column of the data that an expression reads, with the most periods ahead at which it does so."""
    found = []
    for part in walk(node):
        if isinstance(part, Lagged):
            found += horizons(part.argument, ahead if part.is_difference else ahead - part.periods)
        elif isinstance(part, Name):
            found.append((part.text, ahead))
    return found
