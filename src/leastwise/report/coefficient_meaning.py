"""What a coefficient measures: a move in each of its variables, and the values at which no other term moves too."""

from __future__ import annotations

from dataclasses import dataclass

from leastwise.design.structure import PlacedTerm, Structure
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.formula.syntax import Call, Chain, Literal, Name, Node, names_in, show


@dataclass(frozen=True)
class Move:
    """What one variable does in a coefficient: it goes from `baseline` to `level`, or if numeric, up by a unit."""

    variable: Variable
    level: str | None = None
    baseline: str | None = None
    unit: str = "extra unit of"

    @property
    def name(self) -> str:
        return self.variable.name if self.level is None else plain_name(self.variable)

    @property
    def as_cause(self) -> str:
        if self.level is None:
            return f"each {self.unit} {self.name}"
        return f"{self.name} being {self.level} rather than {self.baseline}"

    @property
    def as_comparison(self) -> str:
        if self.level is None:
            return f"for each {self.unit} {self.name}"
        return f"where {self.name} is {self.level} than where it is {self.baseline}"


def conditions_for(structure: Structure, term: PlacedTerm, moves: list[Move]) -> dict[str, str] | None:
    """Values of variables at which no other term moves with these moves. None if there are no such values."""
    reads = [set(names_in(move.variable.expression)) for move in moves]
    if any(move.variable.is_curve for move in moves) or sum(map(len, reads)) > len(set().union(*reads)):
        return None
    conditions: dict[str, str] = {}
    for other in structure.relatives(term):
        if all(columns & other.reads for columns in reads):
            silencing = _silencing(other, term, moves)
            if not silencing:
                return None
            conditions |= silencing
    return conditions


def plain_name(variable: Variable) -> str:
    """The column's name for factor(column), since that is what has the levels."""
    return show(variable.expression) if isinstance(variable, FactorTerm) and variable.is_explicit else variable.name


def _silencing(other: PlacedTerm, term: PlacedTerm, moves: list[Move]) -> dict[str, str] | None:
    """Values of variables at which `other` stays still while the moves of `term` are taken."""
    moved = [move.variable for move in moves]
    if other.holds(*moved):
        values = {}
        for variable in other.variables:
            if term.holds(variable):
                continue
            baseline = other.baselines.get(variable.name, "0")
            if baseline is None or not variable.vanishes_at_zero or term.reads & set(names_in(variable.expression)):
                return None
            values[plain_name(variable)] = baseline
        return values
    # Otherwise x may be inside a power or a product, which is flat in x where the rest of it is 0.
    slopes = [move.variable.expression for move in moves if move.level is None and not other.holds(move.variable)]
    if len(slopes) != 1 or not isinstance(slopes[0], Name) or moves[0].variable.expression != slopes[0]:
        return None
    x = slopes[0].text
    holders = [variable for variable in other.variables if x in names_in(variable.expression)]
    powers = powers_in(holders[0].expression) if len(holders) == 1 and holders[0].name not in other.baselines else None
    if not powers or not is_its_expression(holders[0]):
        return None
    if powers[x] > 1:
        return {moves[0].variable.name: "0"}
    return {name: "0" for name in powers if name != x}


def powers_in(node: Node) -> dict[str, float] | None:
    """Each column's power, if the node is a product of columns to powers of 1 or more."""
    match node:
        case Name(column):
            return {column: 1.0}
        case Call("I" | "", (inner,)):
            return powers_in(inner)
        case Chain(Name(column), (("^", Literal(float(power))),)) if power >= 1:
            return {column: power}
        case Chain(first, rest) if all(sign == "*" for sign, _ in rest):
            powers: dict[str, float] = {}
            for factor in (powers_in(first), *(powers_in(part) for _, part in rest)):
                if factor is None:
                    return None
                for column, power in factor.items():
                    powers[column] = powers.get(column, 0.0) + power
            return powers
    return None


def is_its_expression(variable: Variable) -> bool:
    """Whether its one column is its expression as it stands, rather than some function of it."""
    return variable.powers == (1,) and not variable.is_curve
