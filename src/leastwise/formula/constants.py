"""The arguments of a call that are the same for every row: a degree, knots, breaks, TRUE or FALSE."""

from __future__ import annotations

import math
from dataclasses import dataclass

from leastwise.errors import LeastwiseError, quoted
from leastwise.formula import dates
from leastwise.formula.arithmetic import arguments_of
from leastwise.formula.syntax import Call, Chain, Literal, Name, Node, show

_NAMED = {"Inf": math.inf, "inf": math.inf, "pi": math.pi}


@dataclass(frozen=True)
class Arguments:
    """Those of a `call`, by name. Each method gives one of them, or the default if it was left out."""

    call: Call
    given: dict[str, Node]

    @staticmethod
    def of(call: Call, *names: str) -> Arguments:
        return Arguments(call, arguments_of(call, *names))

    def truth(self, name: str, *, default: bool) -> bool:
        match self.given.get(name):
            case None:
                return default
            case Name("T" | "F" as letter):
                return letter == "T"
            case Literal(bool(truth)):
                return truth
        raise self.fault(f"{name} = TRUE or {name} = FALSE")

    def whole_number(self, name: str, allowed: range) -> int | None:
        if name not in self.given:
            return None
        value = _number(self.given[name])
        if value not in allowed:
            raise self.fault(f"a {name} that is a whole number from {allowed[0]} to {allowed[-1]}")
        return int(value)

    def numbers(self, name: str) -> list[float] | None:
        """From one number, or several in c(). A date in quotes is its number of days."""
        if name not in self.given:
            return None
        values = [_number(member) for member in _members(self.given[name])]
        if any(map(math.isnan, values)):
            raise self.fault(f"numbers for {name}, as in {name} = c(10, 20)")
        return values

    def texts(self, name: str) -> list[str] | None:
        if name not in self.given:
            return None
        members = _members(self.given[name])
        texts = [each.value for each in members if isinstance(each, Literal) and isinstance(each.value, str)]
        if len(texts) < len(members):
            raise self.fault(f'text in quotes for {name}, as in {name} = c("low", "high")')
        return texts

    def fault(self, wanted: str) -> LeastwiseError:
        return LeastwiseError(f"{quoted(show(self.call))} needs {wanted}.")


def _members(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Call) and node.function == "c" and not node.keywords:
        return node.arguments
    return (node,)


def _number(node: Node) -> float:
    """NaN if it is not a number that is written out, or a fraction of two."""
    value = math.nan
    match node:
        case Literal(float(number)):
            value = number
        case Name(name):
            value = _NAMED.get(name, math.nan)
        case Literal(str(text)) | Call("as.Date", (Literal(str(text)),), ()):
            days = dates.days_of(text)
            value = math.nan if days is None else float(days.hi[0])
        case Call("" | "+", (inner,), ()):
            value = _number(inner)
        case Call("-", (inner,), ()):
            value = -_number(inner)
        case Chain(top, (("/", bottom),)):
            value = _number(top) / (_number(bottom) or math.nan)
    return value
