"""From a formula's right side to its terms, and the kind of each variable."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypedDict

from leastwise.core.block import DenseColumns
from leastwise.core.jit import Ints
from leastwise.design.terms.base import Variable
from leastwise.design.terms.events import CohortTerm, IndicatorTerm
from leastwise.design.terms.factor import CutTerm, FactorTerm
from leastwise.design.terms.numeric import MatrixTerm, MissingIndicator, NumericTerm, OffsetTerm
from leastwise.design.terms.polynomial import OrthogonalTerm, PowersTerm
from leastwise.design.terms.spline import SplineTerm
from leastwise.errors import LeastwiseError, option, printable, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import check_arithmetic
from leastwise.formula.syntax import Call, Chain, Dot, Lagged, Literal, Name, Node, is_comparison, is_text, show
from leastwise.sources.columns import Column, Labels

MAX_TERMS = 100_000
MAX_INTERACTIONS = 10_000
_MAX_WORK = 20 * MAX_TERMS  # terms handled in all, since one may be added and taken away many times
_POWERS = range(1, 100)

Terms = dict[frozenset[int], None]  # an ordered set, in which a term is the positions of its variables


@dataclass(frozen=True)
class UndecidedTerm(Variable):
    """A column named alone, which becomes numeric or a factor once its values are observed.

    Only a summary of no rows is ever saved with one.
    """

    KIND = "undecided"

    class State(TypedDict):
        pass

    def evaluate(self, scope: Scope) -> Column:
        assert isinstance(self.expression, Name)
        return scope.columns[self.expression.text]

    def observed(self, values: Column, rows: Ints | None) -> Variable:
        if isinstance(values, Labels):
            return FactorTerm(self.name, self.expression, is_explicit=False).observed(values, rows)
        return NumericTerm(self.name, self.expression, epsilon=values.precision)

    def columns(self, values: Sequence[Column]) -> DenseColumns:
        raise NotImplementedError("it becomes another kind of term as soon as it has values")

    def state(self) -> State:
        return {}

    @classmethod
    def restored(cls, name: str, expression: Node, state: State) -> Self:
        return cls(name, expression)


KINDS: list[type[Variable]] = [
    UndecidedTerm,
    NumericTerm,
    MatrixTerm,
    PowersTerm,
    OrthogonalTerm,
    SplineTerm,
    FactorTerm,
    IndicatorTerm,
    CohortTerm,
    OffsetTerm,
    MissingIndicator,
]


def variable_of(node: Node) -> Variable:
    """The variable, of the right kind, for one expression among a formula's terms."""
    if isinstance(node, Name):
        if isinstance(node, Lagged):
            check_expression(node)
        return UndecidedTerm(show(node), node)
    if isinstance(node, Call) and node.function in _by_function():
        variable = _by_function()[node.function].from_call(node)
    elif is_comparison(node):
        variable = FactorTerm(show(node), node, is_explicit=False)
    elif _is_cut(node) or is_text(node):
        variable = FactorTerm(show(node), node, is_explicit=True)
    else:
        variable = NumericTerm(show(node), node)
    if isinstance(variable, FactorTerm) and _is_cut(variable.expression):
        variable = CutTerm.of(variable)
        if variable.needs_training and isinstance(node, Call) and node.function == "i":
            raise LeastwiseError(f"{quoted(show(node))} needs the breaks listed, as in cut(x, c(0, 10, 20)).")
    check_variable(variable)
    return variable


def _is_cut(node: Node) -> bool:
    return isinstance(node, Call) and node.function == "cut"


def response_of(node: Node) -> NumericTerm:
    check_expression(node)
    return NumericTerm(show(node), node)


def check_variable(variable: Variable) -> None:
    for expression in variable.arguments if isinstance(variable, CohortTerm) else [variable.expression]:
        check_expression(expression, may_be_text=type(variable) in (FactorTerm, IndicatorTerm))


def check_expression(node: Node, *, may_be_text: bool = False) -> None:
    """Raise unless the expression is valid arithmetic, in which no function such as poly() or cut() is nested."""
    check_arithmetic(node, [*_by_function(), "cut"], may_be_text=may_be_text)


def _by_function() -> dict[str, type[Variable]]:
    return {function: kind for kind in KINDS for function in kind.FUNCTIONS}


class Expansion:
    """The expansion of a formula's right side into terms, in R's form of the notation of Wilkinson and Rogers (1973).

    `terms` gathers `variables` as it goes, and notes what becomes of the intercept. `dot` is what '.' means.
    """

    def __init__(self, dot: Sequence[Variable]) -> None:
        self.dot = dot
        self.variables: list[Variable] = []
        self.has_intercept = True
        self.ignored_powers: list[str] = []  # such as x^2, which among terms is just x
        self._positions: dict[Variable, int] = {}
        self._work = 0

    def terms(self, node: Node, *, is_added: bool = True) -> Terms:
        """The terms of `node`. `is_added` is false under a minus sign, where 0 and 1 swap their meanings."""
        match node:
            case Literal(float(number)) if number in (0, 1):
                self.has_intercept = is_added if number == 1 else not is_added
                return {}
            case Dot():
                return _bounded(dict.fromkeys(map(self._main_effect, self.dot)))
            case Call("" | "+", (inner,)):
                return self.terms(inner, is_added=is_added)
            case Call("-", (inner,)):
                self.terms(inner, is_added=not is_added)
                return {}
            case Call("!"):
                raise _bare_comparison(node)
            case Call("i") if multiplier := IndicatorTerm.multiplier(node):
                factor = {self._main_effect(variable_of(node)): None}
                if isinstance(multiplier, Call) and multiplier.function == "i":
                    return self._crossed(factor, self.terms(multiplier))
                return self._crossed(factor, {self._main_effect(variable_of(multiplier)): None})
            case Chain():
                return self._chain(node, is_added=is_added)
        return {self._main_effect(variable_of(node)): None}

    def _chain(self, chain: Chain, *, is_added: bool) -> Terms:
        if is_comparison(chain):
            raise _bare_comparison(chain)
        result = self.terms(chain.first, is_added=is_added)
        for sign, operand in chain.rest:
            if sign == "^":
                if isinstance(chain.first, Name):
                    self.ignored_powers.append(show(chain))
                result = self._power(result, operand)
            elif sign == "/" and isinstance(chain.first, Literal):
                text = printable(show(chain))
                raise LeastwiseError(
                    f"Among terms, / nests one within another, so {text} does not divide. Write I({text})."
                )
            else:
                right = self.terms(operand, is_added=not is_added if sign == "-" else is_added)
                result = _bounded(self._joined(result, sign, right))
        return result

    def _main_effect(self, variable: Variable) -> frozenset[int]:
        """The term of just this variable, which is added to `variables` if it is new."""
        if variable not in self._positions:
            if isinstance(variable, CohortTerm) and any(isinstance(each, CohortTerm) for each in self.variables):
                raise LeastwiseError("The formula has sunab() twice. Keep the one for the treatment of interest.")
            self._positions[variable] = len(self.variables)
            self.variables.append(variable)
        return frozenset([self._positions[variable]])

    def _joined(self, left: Terms, sign: str, right: Terms) -> Terms:
        """Apply the operator `sign` to two sets of terms. It changes `left` where it can, so a long sum is linear."""
        self._count_work(len(right))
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
        self._count_work(len(right) * sum(map(len, left)) + len(left) * sum(map(len, right)))
        crossed = {one | other: None for one in left for other in right}
        if len(crossed) > MAX_INTERACTIONS:
            raise _too_large()
        for k in frozenset[int]().union(*left, *right):
            if isinstance(self.variables[k], CohortTerm):
                raise LeastwiseError(
                    f"{quoted(self.variables[k].name)} cannot be in an interaction. Add it to the other terms, and for "
                    f"its effects in each group fit with {option('by')}."
                )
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

    def _count_work(self, work: int) -> None:
        """Count work towards `_MAX_WORK`, and raise once that is exceeded."""
        self._work += work
        if self._work > _MAX_WORK:
            raise _too_large()


def _bare_comparison(logic: Node) -> LeastwiseError:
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
