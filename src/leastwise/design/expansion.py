"""Expand the + - : * / ^ and . of a formula's right side into terms, as R does."""

from __future__ import annotations

from collections.abc import Sequence

from leastwise.design.terms.base import Variable
from leastwise.design.terms.registry import variable_of
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.syntax import Call, Chain, Dot, Literal, Name, Node, is_comparison, show

MAX_TERMS = 100_000
MAX_INTERACTIONS = 10_000
_MAX_WORK = 20 * MAX_TERMS  # terms handled in all, since one may be added and taken away many times
_POWERS = range(1, 100)

Terms = dict[frozenset[int], None]  # an ordered set, in which a term is the positions of its variables


class Expansion:
    """`terms` gathers `variables` as it goes, and notes what becomes of the intercept. `dot` is what '.' means."""

    def __init__(self, dot: Sequence[Variable]) -> None:
        self.dot = dot
        self.variables: list[Variable] = []
        self.has_intercept = True
        self.idle_powers: list[str] = []  # such as x^2, which among terms is just x
        self._positions: dict[Variable, int] = {}
        self._work = 0

    def terms(self, node: Node, *, is_added: bool = True) -> Terms:
        match node:
            case Literal(float(number)) if number in (0, 1):
                self.has_intercept = is_added if number == 1 else not is_added
                return {}
            case Dot():
                return _bounded(dict.fromkeys(map(self._alone, self.dot)))
            case Call("" | "+", (inner,)):
                return self.terms(inner, is_added=is_added)
            case Call("-", (inner,)):
                self.terms(inner, is_added=not is_added)
                return {}
            case Call("!"):
                raise _outside_its_brackets(node)
            case Chain():
                return self._chain(node, is_added=is_added)
        return {self._alone(variable_of(node)): None}

    def _chain(self, chain: Chain, *, is_added: bool) -> Terms:
        if is_comparison(chain):
            raise _outside_its_brackets(chain)
        result = self.terms(chain.first, is_added=is_added)
        for sign, operand in chain.rest:
            if sign == "^":
                if isinstance(chain.first, Name):
                    self.idle_powers.append(show(chain))
                result = self._power(result, operand)
            else:
                right = self.terms(operand, is_added=not is_added if sign == "-" else is_added)
                result = _bounded(self._joined(result, sign, right))
        return result

    def _alone(self, variable: Variable) -> frozenset[int]:
        if variable not in self._positions:
            self._positions[variable] = len(self.variables)
            self.variables.append(variable)
        return frozenset([self._positions[variable]])

    def _joined(self, left: Terms, sign: str, right: Terms) -> Terms:
        """It changes `left` where it can, which keeps a long sum linear."""
        self._spend(len(right))
        if sign == ":":
            return self._crossed(left, right)
        if sign == "*":
            return left | right | self._crossed(left, right)
        if sign == "/":
            everything_left = frozenset[int]().union(*left)
            left.update(self._crossed({everything_left: None}, right))
        elif sign == "+":
            left.update(right)
        else:
            for term in right:
                left.pop(term, None)
        return left

    def _crossed(self, left: Terms, right: Terms) -> Terms:
        self._spend(len(right) * sum(map(len, left)) + len(left) * sum(map(len, right)))
        crossed = {one | other: None for one in left for other in right}
        if len(crossed) > MAX_INTERACTIONS:
            raise _too_large()
        return crossed

    def _power(self, base: Terms, power: Node) -> Terms:
        if not (isinstance(power, Literal) and power.value in _POWERS):
            raise LeastwiseError(
                f"'^{show(power)}' between terms needs a whole number from 1 to 99. For arithmetic, write I(x^2)."
            )
        result = base
        for _ in range(int(power.value) - 1):
            count = len(result)
            result = self._crossed(base, result)
            if len(result) == count:
                break
        return result

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise _too_large()


def _outside_its_brackets(logic: Node) -> LeastwiseError:
    sign = logic.rest[0][0] if isinstance(logic, Chain) else "!"
    other_meanings = {"|": " Formulas here have no random effects.", "%in%": " For nested terms, write a / b."}
    return LeastwiseError(
        f"{quoted(show(logic))} is a comparison, which goes inside I(), as in I(x > 5).{other_meanings.get(sign, '')}"
    )


def _bounded(terms: Terms) -> Terms:
    if len(terms) > MAX_TERMS:
        raise _too_large()
    return terms


def _too_large() -> LeastwiseError:
    return LeastwiseError(
        f"The formula expands past the limit of {MAX_TERMS:,} terms or {MAX_INTERACTIONS:,} interactions. "
        "Cross fewer columns, or to a lower order."
    )
