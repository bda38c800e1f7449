"""Dates in expressions. They are days since 1970-01-01, and the calendar is that of their own zone."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.syntax import Call, Chain, Literal, Name, Node, is_comparison, show, unwrapped
from leastwise.sources.columns import Column, Numbers

PARTS = ("year", "month", "weekday")
HOW_TO_WRITE = 'Write a date as "2020-01-31", or with a time as "2020-01-31 14:30".'

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ].+)?", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECONDS_A_DAY = 86_400e6


def days_of(text: str) -> DD | None:
    """(1,), or None if the text is no date in ISO 8601."""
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


def goes_by_the_calendar(node: Node) -> bool:
    """Whether it takes a date apart, or one of its own operands is a written date that names no offset."""
    operands: Sequence[Node] = ()
    match node:
        case Call(function) if function in PARTS:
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


def written(call: Call) -> DD:
    """The days of as.Date("2020-01-31")."""
    match call:
        case Call(_, (Literal(str(text)),), ()) if (days := days_of(text)) is not None:
            return days
    raise LeastwiseError(f"{quoted(show(call))} needs one date in quotes. {HOW_TO_WRITE}")


def part_of(days: DD, part: str) -> Floats:
    """The year, the month from 1 to 12, or the weekday from 1 for Monday to 7. NaN stays NaN."""
    whole = np.floor(days.hi)
    whole[(whole == days.hi) & (days.lo < 0)] -= 1
    if part == "weekday":
        return np.asarray((whole + _EPOCH.weekday()) % 7 + 1)
    is_known = np.isfinite(whole)
    months = np.where(is_known, whole, 0).astype("M8[D]").astype("M8[M]").astype(np.int64)
    values = months // 12 + _EPOCH.year if part == "year" else months % 12 + 1
    return np.where(is_known, values, np.nan)


def magnitudes_in(node: Node) -> Iterator[str]:
    """The columns whose numbers or days enter its value, and are not just tested or taken apart by the calendar."""
    if is_comparison(node):
        return
    match node:
        case Name(name):
            yield name
        case Call(function, arguments) if function not in PARTS:
            for argument in arguments:
                yield from magnitudes_in(argument)
        case Chain(first, rest):
            for operand in (first, *(operand for _, operand in rest)):
                yield from magnitudes_in(operand)
