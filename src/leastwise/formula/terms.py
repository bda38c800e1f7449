"""Expand a formula's + - : * / ^ and . into terms, in R's order."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.functions import Variable, arithmetic, variable
from leastwise.formula.syntax import (
    Call,
    Chain,
    Dot,
    Literal,
    Name,
    Node,
    is_comparison,
    names_in,
    parse,
    show,
    walk,
)

MAX_TERMS = 100_000
MAX_INTERACTIONS = 10_000
_Terms = dict[frozenset[int], None]  # an ordered set


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    """A term is a tuple of positions in `variables`. `columns` are those that the terms read."""

    response: Variable
    variables: tuple[Variable, ...]
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    columns: tuple[str, ...]
    response_columns: tuple[str, ...]
    idle_powers: tuple[str, ...]  # such as x^2, which among terms is just x

    def label(self, term: tuple[int, ...]) -> str:
        return ":".join(self.variables[k].name for k in term)


@lru_cache(maxsize=64)
def mentions(formula: str) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
    """The columns named on the left, all the columns named, and whether '.' stands for the others."""
    response, right = parse(formula)
    left = tuple(names_in(arithmetic(response)))
    expansion = _Expansion(())
    expansion.terms(right)
    named = [name for found in expansion.variables for name in names_in(found.inner)]
    return left, tuple(dict.fromkeys([*left, *named])), Dot() in walk(right)


@lru_cache(maxsize=64)
def expand(formula: str, dot: tuple[str, ...], backticks: bool = True) -> Model:
    response, right = parse(formula)
    expansion = _Expansion(dot, backticks)
    terms = sorted(expansion.terms(right), key=len)
    outcome = Variable(show(response), arithmetic(response))
    used = sorted({k for term in terms for k in term})
    variables, renumbered = (tuple(expansion.variables[k] for k in used), {old: new for new, old in enumerate(used)})
    if any(len(term) == 1 and expansion.variables[min(term)].name == outcome.name for term in terms):
        raise LeastwiseError(f"{quoted(outcome.name)} is on both sides of the formula. Remove it from the right.")
    if not terms and not expansion.intercept:
        raise LeastwiseError("The formula has no terms and no intercept. Put a column, or 1, on its right.")
    return Model(
        outcome,
        variables,
        tuple(tuple(renumbered[k] for k in sorted(term)) for term in terms),
        expansion.intercept,
        tuple(dict.fromkeys(name for found in variables for name in names_in(found.inner))),
        tuple(dict.fromkeys(names_in(response))),
        tuple(expansion.idle_powers),
    )


class _Expansion:
    def __init__(self, dot: tuple[str, ...], backticks: bool = True) -> None:
        self.dot, self.backticks, self.intercept = dot, backticks, True
        self.variables: list[Variable] = []
        self.places: dict[Variable, int] = {}
        self.idle_powers: list[str] = []
        self.work = 0

    def terms(self, node: Node, adding: bool = True) -> _Terms:
        match node:
            case Literal(float(number)) if number in (0, 1):
                self.intercept = bool(number) == adding
                return {}
            case Dot():
                names = (Variable(show(Name(c)) if self.backticks else c, Name(c)) for c in self.dot)
                return self._bounded({self._term(found): None for found in names})
            case Call("" | "+", (inner,)):
                return self.terms(inner, adding)
            case Call("-", (inner,)):
                self.terms(inner, not adding)
                return {}
            case Chain() if is_comparison(node):
                raise LeastwiseError(f"{quoted(show(node))} is a comparison, which goes inside I(), as in I(x > 5).")
            case Chain(first, (("^", power),)):
                if isinstance(first, Name):
                    self.idle_powers.append(show(node))
                return self._power(self.terms(first, adding), power)
            case Chain(first, rest):
                left = self.terms(first, adding)
                for sign, part in rest:
                    left = self._bounded(self._join(left, sign, self.terms(part, adding != (sign == "-"))))
                return left
        return {self._term(variable(node)): None}

    def _term(self, found: Variable) -> frozenset[int]:
        if found not in self.places:
            self.places[found] = len(self.variables)
            self.variables.append(found)
        return frozenset([self.places[found]])

    def _join(self, left: _Terms, sign: str, right: _Terms) -> _Terms:
        self._spend(len(right))
        if sign == "+":
            left.update(right)
        elif sign == "-":
            for term in right:
                left.pop(term, None)
        elif sign == "/":
            left.update(self._cross({frozenset[int]().union(*left): None}, right))
        else:
            return (left | right if sign == "*" else {}) | self._cross(left, right)
        return left

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(right) * sum(map(len, left)) + len(left) * sum(map(len, right)))
        crossed = {a | b: None for a in left for b in right}
        if len(crossed) > MAX_INTERACTIONS:
            raise self._too_large()
        return crossed

    def _power(self, base: _Terms, power: Node) -> _Terms:
        if not (isinstance(power, Literal) and power.value in range(1, 100)):
            raise LeastwiseError(
                f"'^{show(power)}' between terms needs a whole number from 1 to 99. For arithmetic, write I(x^2)."
            )
        result = base
        for _ in range(int(power.value) - 1):
            before, result = result, self._cross(base, result)
            if len(result) == len(before):
                break
        return result

    def _spend(self, work: int) -> None:
        self.work += work
        if self.work > 20 * MAX_TERMS:
            raise self._too_large()

    def _bounded(self, terms: _Terms) -> _Terms:
        if len(terms) > MAX_TERMS:
            raise self._too_large()
        return terms

    def _too_large(self) -> LeastwiseError:
        return LeastwiseError(
            f"The formula expands past the limit of {MAX_TERMS:,} terms or {MAX_INTERACTIONS:,} interactions. "
            "Cross fewer columns, or to a lower order."
        )
