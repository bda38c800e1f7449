"""What each coefficient measures, in a sentence with the conditions under which it is true."""

from __future__ import annotations

import math
from dataclasses import dataclass

from leastwise.core.coordinates import ONES
from leastwise.core.jit import Floats
from leastwise.design.layout import PlacedTerm, TermStructure, zero_or_one
from leastwise.design.terms.base import Variable
from leastwise.design.terms.events import CohortTerm
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import listing
from leastwise.formula.syntax import Call, Chain, Literal, Name, Node, names_in, show
from leastwise.model import notes
from leastwise.model.parts import FitParts
from leastwise.render.formats import number, percent

_CENTRED = 1e-9  # standard deviations within which a mean is 0
_PAIR = 2  # variables in the simplest interaction


@dataclass(frozen=True)
class Contrast:
    """The change in one variable that a coefficient measures: from `baseline` to `level`, or up by one unit."""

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


def conditions_for(structure: TermStructure, term: PlacedTerm, contrasts: list[Contrast]) -> dict[str, str] | None:
    """The values of variables at which these contrasts change no other term, or None if there are no such values."""
    reads = [set(names_in(contrast.variable.expression)) for contrast in contrasts]
    if any(contrast.variable.is_curve for contrast in contrasts) or sum(map(len, reads)) > len(set().union(*reads)):
        return None
    conditions: dict[str, str] = {}
    for other in structure.related_terms(term):
        if all(columns & other.reads for columns in reads):
            values = _constant_where(other, term, contrasts)
            if not values:
                return None
            conditions |= values
    return conditions


def plain_name(variable: Variable) -> str:
    """The variable's name, but the column's for factor(column), since that is what has the levels."""
    return show(variable.expression) if isinstance(variable, FactorTerm) and variable.is_explicit else variable.name


def _constant_where(other: PlacedTerm, term: PlacedTerm, contrasts: list[Contrast]) -> dict[str, str] | None:
    """The values of variables at which the contrasts of `term` leave `other` constant, or None if there are none."""
    changed = [each.variable for each in contrasts]
    if other.contains(*changed):
        values = {}
        for variable in other.variables:
            if term.contains(variable):
                continue
            baseline = other.baselines.get(variable.name, "0")
            if baseline is None or not variable.vanishes_at_zero or term.reads & set(names_in(variable.expression)):
                return None
            values[plain_name(variable)] = baseline
        return values
    # Otherwise x may be inside a power or a product, which is flat in x where the rest of it is 0.
    slopes = [
        each.variable.expression for each in contrasts if each.level is None and not other.contains(each.variable)
    ]
    if len(slopes) != 1 or not isinstance(slopes[0], Name) or contrasts[0].variable.expression != slopes[0]:
        return None
    x = slopes[0].text
    holders = [variable for variable in other.variables if x in names_in(variable.expression)]
    powers = powers_in(holders[0].expression) if len(holders) == 1 and holders[0].name not in other.baselines else None
    if not powers or not is_its_expression(holders[0]):
        return None
    if powers[x] > 1:
        return {contrasts[0].variable.name: "0"}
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


def r2_sentence(parts: FitParts) -> str:
    """The sentence that interprets R-squared."""
    centre = "its mean" if parts.is_centred else "zero"
    if parts.r2 < 0:
        return f"The model fits {parts.response} less well than {centre} alone would."
    return f"The model accounts for {percent(parts.r2)} of the variation of {parts.response} about {centre}."


class Interpreter:
    """An interpreter of a fit's coefficients, `coef`, which it takes by their column numbers in [1 X]."""

    def __init__(self, parts: FitParts, structure: TermStructure, coef: Floats) -> None:
        self.coef = coef
        self.parts = parts
        self.structure = structure
        self.levels = parts.layout.factors
        self.kinds = parts.layout.inputs
        self.names = parts.layout.names
        self.keys = parts.layout.keys()
        self.collinear = notes.collinear_columns(parts.estimate)
        self.is_zero_or_one = zero_or_one(parts.estimate.moments)
        self.term_of = {int(column): term for term in structure.terms for column in term.columns}
        self.main_column = {
            term.name: int(term.columns[0]) for term in structure.terms if len(term.columns) == 1 and not term.cells
        }

    def has_meaning(self, column: int) -> bool:
        """Whether the coefficient is estimated, and is neither collinear with an aliased column nor confounded."""
        is_estimated = not math.isnan(self.coef[column])
        return is_estimated and column not in self.collinear and self.names[column] not in self.parts.confounded

    def sentence(self, column: int) -> str:
        """What the coefficient measures, or why it cannot be interpreted."""
        name = self.names[column]
        value = float(self.coef[column])
        if name in self.parts.confounded:
            outcome = "it has no estimate" if self.parts.layout.effects else "its coefficient has no meaning here"
            return f"{name} does not vary within {self.parts.confounded[name]}, so {outcome}."
        if math.isnan(value):
            return f"{name} is aliased, and has no estimate."
        if name == self.parts.constant_term:
            return self._intercept(column, value)
        if column in self.collinear:
            return f"{name} cannot change while the other terms stay fixed, so its coefficient has no meaning alone."
        if not self.parts.estimate.moments.sd[column]:
            return f"{name} is constant, so it has no effect to estimate."
        if self.parts.is_penalised and not self.parts.estimate.coef[column]:
            return f"The fit gives {name} a coefficient of zero, which does not show that it has no effect."
        return self._slope(column, value)

    def _intercept(self, column: int, value: float) -> str:
        parts = self.parts
        moments = parts.estimate.moments
        subject = f"The intercept, {number(value)},"
        others = "every term"
        if column != ONES:
            height = number(value * moments.mean[column])
            subject = f"{self.names[column]} is constant, so it gives the intercept. That, {height},"
            others = "every other term"
        if len(parts.terms) == 1:
            return f"{subject} is the prediction for every row."
        if column in self.collinear or any(not v.vanishes_at_zero for v in parts.layout.spec.variables):
            return f"{subject} only sets the height of the fit."
        baselines = " and each category is at its baseline" if self.levels else ""
        sentence = f"{subject} is the predicted {parts.response} when {others} is 0{baselines}."
        if any(not self._spans_zero(other) for other in self.term_of if other != column):
            sentence += " The data does not reach there, so it only sets the height."
        return sentence

    def _spans_zero(self, column: int) -> bool:
        moments = self.parts.estimate.moments
        return bool(moments.low[column] <= 0 <= moments.high[column])

    def _slope(self, column: int, value: float) -> str:
        term = self.term_of[column]
        named = f"{self.names[column]} ({number(value)})"
        if isinstance(term.term, CohortTerm):
            if term.term.labels[column - term.columns[0]] in term.term.cohorts.nuisance:
                return f"{named} only keeps its rows from serving as controls."
            return f"{named} is that cohort's change from its reference period to that period, less the controls'."
        contrasts, groups = self._contrasts(column)
        if not contrasts:
            return f"{named} is the intercept of the rows where {_all_of(groups)}."
        zeros = conditions_for(self.structure, term, contrasts)
        if zeros is None:
            return self._quadratic(column, value) or self._uninterpretable(term, named)
        claim = self._claim(term, named, value, contrasts, is_at_zero=contrasts[0].variable.name in zeros)
        if groups:
            claim += f", among the rows where {_all_of(groups)}"
        if not zeros:
            return f"{claim}."
        claim += f". This holds only where {_all_of(zeros)}"
        if any(not self._spans_zero(self.main_column[name]) for name in zeros if name in self.main_column):
            claim += ", which is outside the data"
        return f"{claim}.{self._at_the_mean(term, value, list(zeros))}"

    def _at_the_mean(self, term: PlacedTerm, value: float, conditions: list[str]) -> str:
        """The sentence for a main effect at the mean of the one number that it interacts with; otherwise empty.

        If that number is 0 or 1, the effect is given at 1.
        """
        relatives = self.structure.related_terms(term)
        partner = self.main_column.get(conditions[0])
        if len(term.columns) != 1 or len(term.variables) != 1 or len(relatives) != 1 or partner is None:
            return ""
        (crossed,) = relatives
        is_plain = len(crossed.variables) == _PAIR and len(crossed.columns) == 1 and crossed.contains(*term.variables)
        if not is_plain or not self.has_meaning(crossed.columns[0]):
            return ""
        slope = self.coef[crossed.columns[0]]
        if self.is_zero_or_one[partner]:
            return f" Where {conditions[0]} is 1, the difference is {number(value + slope)}."
        mean = self.parts.estimate.moments.mean[partner]
        if abs(mean) < _CENTRED * self.parts.estimate.moments.sd[partner]:
            return " That is its mean."
        return f" At the mean of {conditions[0]}, {number(mean)}, the difference is {number(value + slope * mean)}."

    def _claim(self, term: PlacedTerm, named: str, value: float, contrasts: list[Contrast], *, is_at_zero: bool) -> str:
        response = self.parts.response
        size = f"{number(abs(value))} {'lower' if value < 0 else 'higher'}"
        match contrasts:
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
        (step,) = contrasts
        name = step.name
        if is_at_zero:
            claim = f"The slope of {response} in {name} is {number(value)}"
        elif step.level is None:
            claim = f"For {step.as_cause}, {response} is {size} on average"
        else:
            claim = f"Where {name} is {step.level}, {response} is {size} on average than where it is {step.baseline}"
        return claim + self._held_fixed(term)

    def _held_fixed(self, term: PlacedTerm) -> str:
        held = []
        related = {term, *self.structure.related_terms(term)}
        if any(other not in related and other.name != self.parts.constant_term for other in self.structure.terms):
            held.append("the other terms")
        if self.parts.layout.effects:
            held.append("the fixed effects")
        return f", with {' and '.join(held)} held fixed" if held else ""

    def _contrasts(self, column: int) -> tuple[list[Contrast], dict[str, str]]:
        """The contrasts that a coefficient measures, and the level of each factor that only selects its rows."""
        term = self.term_of[column]
        contrasts = []
        groups = {}
        for variable, label in zip(term.variables, self.keys[column - 1][1], strict=True):
            main = self.main_column.get(variable.name)
            if variable.name not in term.baselines:
                if main and self.is_zero_or_one[main]:
                    contrasts.append(Contrast(variable, level="1", baseline="0"))
                elif (
                    isinstance(variable.expression, Name)
                    and self.kinds.get(variable.expression.text) == "date"
                    and is_its_expression(variable)
                ):
                    contrasts.append(Contrast(variable, unit="day later in"))
                else:
                    contrasts.append(Contrast(variable))
            elif term.baselines[variable.name] is None:
                groups[plain_name(variable)] = label
            else:
                contrasts.append(Contrast(variable, level=label, baseline=term.baselines[variable.name]))
        return contrasts, groups

    def _quadratic(self, column: int, value: float) -> str | None:
        """The sentence for I(x^2), if x is the only other term that reads x."""
        term = self.term_of[column]
        relatives = self.structure.related_terms(term)
        if len(term.variables) != 1 or not is_its_expression(term.variables[0]):
            return None
        powers = powers_in(term.variables[0].expression)
        if not powers or list(powers.values()) != [2] or len(relatives) != 1:
            return None
        (line,) = relatives
        linear = self.main_column.get(line.name)
        if linear is None or not _is_just(line, Name(*powers)) or not self.has_meaning(linear):
            return None
        moments = self.parts.estimate.moments
        slope = float(self.coef[linear])
        mean = moments.mean[linear]
        sentence = (
            f"{term.name} ({number(value)}) bends the line: the slope in {line.name} "
            f"{'falls' if value < 0 else 'rises'} by {number(abs(2 * value))} for each unit, and is "
            f"{number(slope + 2 * value * mean)} at its mean, {number(mean)}."
        )
        vertex = -slope / (2 * value) if value else math.nan
        if moments.low[linear] < vertex < moments.high[linear]:
            sentence += f" The curve is {'highest' if value < 0 else 'lowest'} where {line.name} is {number(vertex)}."
        return sentence

    def _uninterpretable(self, term: PlacedTerm, named: str) -> str:
        relatives = [
            other for other in self.structure.related_terms(term) if other not in self.structure.lower_order_terms(term)
        ]
        if len(term.variables) > 1:
            parts = " and ".join(variable.name for variable in term.variables)
            return f"{named} is one part of the interaction of {parts}, and cannot be read alone."
        if term.variables[0].is_curve or not relatives:
            shape = "a curve" if len(term.reads) == 1 else "a surface"
            return f"{named} is one part of {shape} in {listing(sorted(term.reads))}, and cannot be read alone."
        return f"{named} cannot be read alone, since it moves together with {listing(t.name for t in relatives)}."


def _is_just(term: PlacedTerm, column: Name) -> bool:
    return [variable.expression for variable in term.variables] == [column] and is_its_expression(term.variables[0])


def _all_of(values: dict[str, str]) -> str:
    return " and ".join(f"{name} is {value}" for name, value in values.items())
