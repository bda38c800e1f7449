"""Each coefficient in a sentence, with the conditions under which that sentence is true."""

from __future__ import annotations

import math
from dataclasses import dataclass

from leastwise.core.jit import Floats
from leastwise.design.structure import PlacedTerm, Structure, zero_or_one
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import listing
from leastwise.formula.syntax import Call, Chain, Literal, Name, Node, names_in, show
from leastwise.results import aliases
from leastwise.results.fit import Fit
from leastwise.results.markup import number
from leastwise.results.parts import parts_of

_CENTRED = 1e-9  # standard deviations within which a mean is 0


@dataclass(frozen=True)
class _Step:
    """What one variable does in a coefficient: it goes from `baseline` to `level`, or if numeric, up by a unit."""

    variable: Variable
    level: str | None = None
    baseline: str | None = None
    unit: str = "extra unit of"

    @property
    def name(self) -> str:
        return self.variable.name if self.level is None else _plain_name(self.variable)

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


class Reader:
    """Reads a fit's coefficients, `coef`, by their column numbers in [1 X]."""

    def __init__(self, fit: Fit, structure: Structure, coef: Floats) -> None:
        self.coef = coef
        self.fit = fit
        self.structure = structure
        self.levels = parts_of(fit).layout.factors
        self.kinds = parts_of(fit).layout.inputs
        self.names = parts_of(fit).layout.names
        self.keys = parts_of(fit).layout.keys()
        self.entangled = aliases.entangled(fit)
        self.is_zero_or_one = zero_or_one(parts_of(fit).estimate.moments)
        self.term_of = {int(column): term for term in structure.terms for column in term.columns}
        self.main_column = {
            term.label: int(term.columns[0]) for term in structure.terms if len(term.columns) == 1 and not term.cells
        }

    def has_meaning(self, column: int) -> bool:
        is_estimated = not math.isnan(self.coef[column])
        return is_estimated and column not in self.entangled and self.names[column] not in self.fit.confounded

    def sentence(self, column: int) -> str:
        name = self.names[column]
        value = float(self.coef[column])
        if name in self.fit.confounded:
            return f"{name} does not vary within {self.fit.confounded[name]}, so its coefficient has no meaning here."
        if math.isnan(value):
            return f"{name} is aliased, and has no estimate."
        if name == self.fit.constant_term:
            return self._intercept(column, value)
        if column in self.entangled:
            return f"{name} cannot change while the other terms stay fixed, so its coefficient has no meaning alone."
        if not parts_of(self.fit).estimate.moments.sd[column]:
            return f"{name} is constant, so it has no effect to estimate."
        return self._slope(column, value)

    def span(self, term: PlacedTerm) -> str | None:
        """A whole factor in one sentence, if it is in no interaction and its coefficients have a meaning."""
        if not term.is_factor or self.structure.relatives(term) or not all(map(self.has_meaning, term.columns)):
            return None
        (variable,) = term.variables
        effects = {self.keys[column - 1][1][0]: float(self.coef[column]) for column in term.columns}
        if (baseline := term.baselines[variable.name]) is not None:
            effects[baseline] = 0.0
        lowest = min(effects, key=lambda level: effects[level])
        highest = max(effects, key=lambda level: effects[level])
        return (
            f"Among the {term.cells:,} levels of {_plain_name(variable)}, the estimated {self.fit.response} is lowest "
            f"for {lowest} and highest for {highest}, a gap of {number(effects[highest] - effects[lowest])}"
            f"{self._held_fixed(term)}."
        )

    def _intercept(self, column: int, value: float) -> str:
        fit = self.fit
        moments = parts_of(fit).estimate.moments
        subject = f"The intercept, {number(value)},"
        others = "every term"
        if column:
            height = number(value * moments.mean[column])
            subject = f"{self.names[column]} is constant, so it gives the intercept. That, {height},"
            others = "every other term"
        if len(fit.terms) == 1:
            return f"{subject} is the prediction for every row."
        if column in self.entangled or any(not v.vanishes_at_zero for v in parts_of(fit).layout.spec.variables):
            return f"{subject} only sets the height of the fit."
        baselines = " and each category is at its baseline" if self.levels else ""
        sentence = f"{subject} is the predicted {fit.response} when {others} is 0{baselines}."
        if any(not self._reaches_zero(other) for other in self.term_of if other != column):
            sentence += " The data does not reach there, so it only sets the height."
        return sentence

    def _reaches_zero(self, column: int) -> bool:
        moments = parts_of(self.fit).estimate.moments
        return bool(moments.low[column] <= 0 <= moments.high[column])

    def _slope(self, column: int, value: float) -> str:
        term = self.term_of[column]
        named = f"{self.names[column]} ({number(value)})"
        steps, groups = self._steps(column)
        if not steps:
            return f"{named} is the intercept of the rows where {_all_of(groups)}."
        zeros = self._conditions(term, steps)
        if zeros is None:
            return self._bend(column, value) or self._unreadable(term, named)
        claim = self._claim(term, named, value, steps, is_at_zero=steps[0].variable.name in zeros)
        if groups:
            claim += f", among the rows where {_all_of(groups)}"
        if not zeros:
            return f"{claim}."
        claim += f". This holds only where {_all_of(zeros)}"
        if any(not self._reaches_zero(self.main_column[name]) for name in zeros if name in self.main_column):
            claim += ", which is outside the data"
        return f"{claim}.{self._at_the_mean(term, value, list(zeros))}"

    def _at_the_mean(self, term: PlacedTerm, value: float, conditions: list[str]) -> str:
        """A main effect where the one number that it interacts with is at its mean, if that is the whole story."""
        relatives = self.structure.relatives(term)
        partner = self.main_column.get(conditions[0])
        if len(term.columns) != 1 or len(term.variables) != 1 or len(relatives) != 1 or partner is None:
            return ""
        (crossed,) = relatives
        is_plain = len(crossed.variables) == 2 and len(crossed.columns) == 1 and term.variables[0] in crossed.variables
        if not is_plain or not self.has_meaning(crossed.columns[0]):
            return ""
        slope = self.coef[crossed.columns[0]]
        if self.is_zero_or_one[partner]:
            return f" Where {conditions[0]} is 1, the difference is {number(value + slope)}."
        mean = parts_of(self.fit).estimate.moments.mean[partner]
        if abs(mean) < _CENTRED * parts_of(self.fit).estimate.moments.sd[partner]:
            return " That is its mean."
        return f" At the mean of {conditions[0]}, {number(mean)}, the difference is {number(value + slope * mean)}."

    def _claim(self, term: PlacedTerm, named: str, value: float, steps: list[_Step], is_at_zero: bool) -> str:
        response = self.fit.response
        size = f"{number(abs(value))} {'lower' if value < 0 else 'higher'}"
        match steps:
            case [first, second]:
                effect = (
                    f"slope of {response} in {first.name}"
                    if is_at_zero
                    else f"effect on {response} of {first.as_cause}"
                )
                return f"{named} is an interaction: the {effect} is {size} {second.as_comparison}"
            case [*earlier, last] if earlier:
                return (
                    f"{named} is an interaction: that of {' and '.join(step.name for step in earlier)} "
                    f"is {size} {last.as_comparison}"
                )
        (step,) = steps
        name = step.name
        if is_at_zero:
            claim = f"The slope of {response} in {name} is {number(value)}"
        elif step.level is None:
            claim = f"For {step.as_cause}, {response} is {size} on average"
        else:
            claim = f"Where {name} is {step.level}, {response} is {size} on average than where it is {step.baseline}"
        return claim + self._held_fixed(term)

    def _held_fixed(self, term: PlacedTerm) -> str:
        related = {term, *self.structure.relatives(term)}
        if any(other not in related and other.label != self.fit.constant_term for other in self.structure.terms):
            return ", with the other terms held fixed"
        return ""

    def _steps(self, column: int) -> tuple[list[_Step], dict[str, str]]:
        """The steps that a coefficient measures; and the level of each factor that only picks out its rows."""
        term = self.term_of[column]
        steps = []
        groups = {}
        for variable, label in zip(term.variables, self.keys[column - 1][1], strict=True):
            main = self.main_column.get(variable.name)
            if variable.name not in term.baselines:
                if main and self.is_zero_or_one[main]:
                    steps.append(_Step(variable, level="1", baseline="0"))
                elif (
                    isinstance(variable.expression, Name)
                    and self.kinds.get(variable.expression.text) == "date"
                    and not variable.is_curve
                ):
                    steps.append(_Step(variable, unit="day later in"))
                else:
                    steps.append(_Step(variable))
            elif term.baselines[variable.name] is None:
                groups[_plain_name(variable)] = label
            else:
                steps.append(_Step(variable, level=label, baseline=term.baselines[variable.name]))
        return steps, groups

    def _conditions(self, term: PlacedTerm, steps: list[_Step]) -> dict[str, str] | None:
        """Values of variables at which no other term moves with these steps. None if there are no such values."""
        reads = [set(names_in(step.variable.expression)) for step in steps]
        if any(step.variable.is_curve for step in steps) or sum(map(len, reads)) > len(set().union(*reads)):
            return None
        conditions: dict[str, str] = {}
        for other in self.structure.relatives(term):
            if all(columns & other.reads for columns in reads):
                silencing = _silencing(other, term, steps)
                if not silencing:
                    return None
                conditions |= silencing
        return conditions

    def _bend(self, column: int, value: float) -> str | None:
        """The sentence for I(x^2), if x is the only other term that reads x."""
        term = self.term_of[column]
        relatives = self.structure.relatives(term)
        powers = _powers(term.variables[0].expression) if len(term.variables) == 1 and len(term.columns) == 1 else None
        if not powers or list(powers.values()) != [2] or len(relatives) != 1 or term.cells:
            return None
        (line,) = relatives
        linear = self.main_column.get(line.label)
        if linear is None or not _is_just(line, Name(*powers)) or not self.has_meaning(linear):
            return None
        moments = parts_of(self.fit).estimate.moments
        slope = float(self.coef[linear])
        mean = moments.mean[linear]
        sentence = (
            f"{term.label} ({number(value)}) bends the line: the slope in {line.label} "
            f"{'falls' if value < 0 else 'rises'} by {number(abs(2 * value))} for each unit, and is "
            f"{number(slope + 2 * value * mean)} at its mean, {number(mean)}."
        )
        if value and moments.low[linear] < (turn := -slope / (2 * value)) < moments.high[linear]:
            sentence += f" The curve is {'highest' if value < 0 else 'lowest'} where {line.label} is {number(turn)}."
        return sentence

    def _unreadable(self, term: PlacedTerm, named: str) -> str:
        relatives = [other for other in self.structure.relatives(term) if other not in self.structure.parts(term)]
        if len(term.variables) > 1:
            parts = " and ".join(variable.name for variable in term.variables)
            return f"{named} is one part of the interaction of {parts}, and cannot be read alone."
        if term.variables[0].is_curve or not relatives:
            shape = "a curve" if len(term.reads) == 1 else "a surface"
            return f"{named} is one part of {shape} in {listing(sorted(term.reads))}, and cannot be read alone."
        return f"{named} cannot be read alone, since it moves together with {listing(t.label for t in relatives)}."


def _is_just(term: PlacedTerm, column: Name) -> bool:
    return [variable.expression for variable in term.variables] == [column] and not term.variables[0].is_curve


def _plain_name(variable: Variable) -> str:
    """The column's name for factor(column), since that is what has the levels."""
    return show(variable.expression) if isinstance(variable, FactorTerm) and variable.is_explicit else variable.name


def _all_of(values: dict[str, str]) -> str:
    return " and ".join(f"{name} is {value}" for name, value in values.items())


def _silencing(other: PlacedTerm, term: PlacedTerm, steps: list[_Step]) -> dict[str, str] | None:
    """Values of variables at which `other` stays still while the steps of `term` are taken."""
    stepped = [step.variable for step in steps]
    if all(variable in other.variables for variable in stepped):
        values = {}
        for variable in other.variables:
            if variable in term.variables:
                continue
            baseline = other.baselines.get(variable.name, "0")
            if baseline is None or not variable.vanishes_at_zero or term.reads & set(names_in(variable.expression)):
                return None
            values[_plain_name(variable)] = baseline
        return values
    # Otherwise x may be inside a power or a product, which is flat in x where the rest of it is 0.
    slopes = [step.variable.expression for step in steps if step.level is None and step.variable not in other.variables]
    if len(slopes) != 1 or not isinstance(slopes[0], Name) or steps[0].variable.expression != slopes[0]:
        return None
    x = slopes[0].text
    holders = [variable for variable in other.variables if x in names_in(variable.expression)]
    powers = _powers(holders[0].expression) if len(holders) == 1 and holders[0].name not in other.baselines else None
    if not powers or holders[0].is_curve:
        return None
    if powers[x] > 1:
        return {steps[0].variable.name: "0"}
    return {name: "0" for name in powers if name != x}


def _powers(node: Node) -> dict[str, float] | None:
    """Each column's power, if the node is a product of columns to powers of 1 or more."""
    match node:
        case Name(column):
            return {column: 1.0}
        case Call("I" | "", (inner,)):
            return _powers(inner)
        case Chain(Name(column), (("^", Literal(float(power))),)) if power >= 1:
            return {column: power}
        case Chain(first, rest) if all(sign == "*" for sign, _ in rest):
            powers: dict[str, float] = {}
            for factor in (_powers(first), *(_powers(part) for _, part in rest)):
                if factor is None:
                    return None
                for column, power in factor.items():
                    powers[column] = powers.get(column, 0.0) + power
            return powers
    return None
