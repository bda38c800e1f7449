"""The step by which an input is varied, and the resulting change in the response in everyday words."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.answers.changes import Change, as_column, natural_step
from leastwise.answers.inputs import Inputs
from leastwise.answers.reference_grid import ReferenceGrid
from leastwise.answers.tables import labels_of
from leastwise.core.coordinates import RESPONSE
from leastwise.design.layout import zero_or_one
from leastwise.design.terms.base import Variable
from leastwise.formula.derivative import is_linear_in
from leastwise.formula.functions import TextComparison
from leastwise.formula.syntax import Binned, Call, Name, Node, is_comparison, show, unwrapped
from leastwise.model.covariance import DEFAULT_LEVEL
from leastwise.model.parts import FitParts
from leastwise.render.formats import number
from leastwise.report.coefficient_meaning import is_its_expression
from leastwise.sources.columns import Column, Labels

BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}
_DIGITS = 3
_FEWEST_DIGITS = 2
_MOST_DIGITS = 15
_LARGEST_LOG = 700.0  # whose exponential is a float
_WRITTEN_OUT = (1e-6, 1e15)
_LARGE_ERROR = 50  # percent, past which an error is far larger upwards than downwards

_DAYS_A_YEAR = 365.25
_SPANS_OF_TIME = {"year": _DAYS_A_YEAR, "week": 7.0, "day": 1.0}
_WIDE_RATIO = 1.5  # of a column's highest to its lowest, from which a tenth more is an ordinary step
_GROUPED_FROM = 10_000  # so that a year has no comma


@dataclass(frozen=True, kw_only=True)
class Statement:
    """One sentence, in pieces so that the `size` can stand out. It `is_clear`, a finding, if `p` is significant."""

    before: str
    size: str = ""
    after: str = ""
    interval: str = ""
    p: float = 1.0

    @property
    def is_clear(self) -> bool:
        return self.p < 1 - DEFAULT_LEVEL


@dataclass(frozen=True, kw_only=True)
class Response:
    """The response as a reader knows it. With a `base` it was fitted as a logarithm; if `is_binary`, it is 0 or 1."""

    name: str
    base: float | None
    is_binary: bool
    is_predicted: bool  # by a penalised fit, which says how it predicts and no more

    @staticmethod
    def of(parts: FitParts) -> Response:
        node = unwrapped(parts.layout.spec.response.expression)
        is_predicted = not parts.IS_LEAST_SQUARES
        if isinstance(node, Call) and node.function in BASES:
            name = plain_text(node.arguments[0])
            return Response(name=name, base=BASES[node.function], is_binary=False, is_predicted=is_predicted)
        name = plain_text(node)
        is_binary = bool(zero_or_one(parts.estimate.moments)[RESPONSE])
        if (comparison := TextComparison.of(node)) and comparison.sign == "==":
            name = f"{comparison.column} is {comparison.text}"
        elif is_binary and not is_comparison(node):
            name += " is TRUE" if isinstance(node, Name) and parts.layout.inputs[node.text] == "label" else " is 1"
        return Response(name=name, base=None, is_binary=is_binary, is_predicted=is_predicted)

    def subject(self, *, starts_a_sentence: bool = False) -> str:
        """The response as the subject of a clause. A user's name keeps its case."""
        if self.is_binary:
            words = "the predicted chance that " if self.is_predicted else "the chance that "
        else:
            words = "predicted " if self.is_predicted else ""
        return (words.capitalize() if starts_a_sentence else words) + self.name

    def statement(self, change: Change, comparison: str, opening: str = "") -> Statement:
        """The sentence that reports a change in the response.

        `comparison` follows "higher" or "lower", and `opening`, such as "Where g is a", comes first.
        """
        if not change.is_significant:
            return self._unsettled(change, comparison, opening)
        subject = self.subject(starts_a_sentence=not opening)
        return Statement(
            before=f"{opening}, {subject} is " if opening else f"{subject} is ",
            size=f"{self.size(change.value, self._places(change))} {_direction(change.value)}",
            after=f" {comparison}",
            interval=self._interval(change),
            p=change.p,
        )

    def _unsettled(self, change: Change, comparison: str, opening: str) -> Statement:
        subject = self.subject()
        interval = ""
        if math.isnan(change.value):
            clause = (
                f"the data cannot say whether {subject} is higher or lower {comparison}, since other terms move too"
            )
        elif change.rests_on_one_row:
            clause = f"a single row decides whether {subject} is higher or lower {comparison}"
        elif change.lower is None:
            clause = f"in this model, {subject} is no higher or lower {comparison}"
        elif math.isnan(change.lower):
            clause = f"there is no standard error to judge whether {subject} is higher or lower {comparison}"
        else:
            clause = f"it is not clear whether {subject} is higher or lower {comparison}"
            interval = self._interval(change)
        return Statement(
            before=f"{opening}, {clause}" if opening else clause[0].upper() + clause[1:], interval=interval, p=change.p
        )

    def _interval(self, change: Change) -> str:
        if change.lower is None or change.upper is None:
            return ""
        places = self._places(change)
        near, far = (
            sorted([change.lower, change.upper], key=abs) if change.is_significant else (change.lower, change.upper)
        )
        if change.is_significant:
            span = f"{self.size(near, places, is_last=False)} to {self.size(far, places)} {_direction(far)}"
        else:
            span = f"{self.size(near, places)} lower to {self.size(far, places)} higher"
        return f"{DEFAULT_LEVEL:.0%} interval: {span}"

    def size(self, value: float, places: int, *, is_last: bool = True) -> str:
        """A change as text, without its sign. A long unit is named only after the last number of a range."""
        digits = format_amount(abs(self._in_shown_units(value)), places)
        if self.base:
            return f"{digits}%"
        return f"{digits} percentage points" if self.is_binary and is_last else digits

    def error_size(self, value: float) -> str:
        """A prediction error as text: a number, or for a logged response a percentage or a factor."""
        if not self.base:
            return number(value, _DIGITS)
        percent = self._in_shown_units(value)
        if percent > _LARGE_ERROR:
            return f"a factor of about {number(1 + percent / 100, 2)}"
        return f"about {number(percent, 2)}%"

    def _in_shown_units(self, value: float) -> float:
        """A change in the units shown: percent for a logged response, and percentage points for a binary one."""
        if self.base:
            return 100 * math.expm1(min(value * math.log(self.base), _LARGEST_LOG))
        return 100 * value if self.is_binary else value

    def _places(self, change: Change) -> int:
        """The decimals that a value and its bounds share: three digits of the largest, and two of the width."""
        if change.lower is None or change.upper is None:
            return _places_for(self._in_shown_units(change.value), _DIGITS)
        lower = self._in_shown_units(change.lower)
        upper = self._in_shown_units(change.upper)
        largest = max(abs(lower), abs(upper))
        places = max(_places_for(largest, _DIGITS), _places_for(upper - lower, _FEWEST_DIGITS))
        return min(places, _places_for(largest, _MOST_DIGITS))


def plain_text(node: Node) -> str:
    """An expression as text, without I() or backticks."""
    inner = unwrapped(node)
    return inner.text if isinstance(inner, Name) else show(inner)


def format_amount(value: float, places: int) -> str:
    """The value rounded to `places` decimals, which may be negative, but never to so few that it looks like zero."""
    places = max(places, _places_for(value, 1)) if value else places
    if value and not _WRITTEN_OUT[0] <= value < _WRITTEN_OUT[1]:
        return number(value, places - _places_for(value, 0))
    return f"{round(value, places):,.{max(places, 0)}f}" if value else "0"


def _places_for(value: float, digits: int) -> int:
    return digits - 1 - math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0


def _direction(value: float) -> str:
    return "lower" if value < 0 else "higher"


@dataclass(frozen=True)
class InputStep:
    """A change of an input between two values, its `ends`. `comparison` is the text that follows "y is 3 higher"."""

    ends: Column
    comparison: str


def shown_name(inputs: Inputs, name: str) -> str:
    """An input's name for a reader: that of cut(x, 3) is x, and I() and backticks are dropped."""
    if name not in inputs.direct:
        return name
    node = unwrapped(inputs.direct[name].expression)
    return plain_text(node.arguments[0] if isinstance(node, Binned) else node)


def shown_values(values: Column) -> list[str]:
    labels = labels_of(values)
    if isinstance(values, Labels) or values.is_date:
        return labels
    return [f"{x:,.12g}" if abs(x) >= _GROUPED_FROM else label for x, label in zip(values.hi, labels, strict=True)]


def step_between(inputs: Inputs, name: str, values: Column, start: int, end: int) -> InputStep:
    """The step from one of the values to another, which are given by position."""
    ends = values[np.array([start, end])]
    first, second = shown_values(ends)
    if name in inputs.direct and is_comparison(inputs.direct[name].expression) and second == "TRUE":
        return InputStep(ends, f"where {shown_name(inputs, name)} than elsewhere")
    return InputStep(ends, f"where {shown_name(inputs, name)} is {second} than where it is {first}")


def linear_step(grid: ReferenceGrid, name: str) -> InputStep | None:
    """A step that changes y by the same amount wherever it starts, or None if the input's effect is a curve.

    It is a percentage increase for a logarithm, a year, week or day for a date, and otherwise a power of ten.
    """
    inputs = grid.inputs
    profile = grid.profiles[name]
    variables = inputs.variables_of(name)
    if any(sum(name in inputs.of(each) for each in term.variables) > 1 for term in inputs.terms_by_input[name]):
        return None
    if name in inputs.direct:
        node = unwrapped(inputs.direct[name].expression)
        if isinstance(node, Call) and node.function in BASES:
            ends = as_column(grid, name, [0.0, math.log(1.1, BASES[node.function])])
            return InputStep(ends, f"for each 10% increase in {plain_text(node.arguments[0])}")
    elif all(_is_its_logarithm(variable) for variable in variables):
        percent = 10 if profile.high > _WIDE_RATIO * profile.low else 1
        ends = as_column(grid, name, [profile.low, profile.low * (1 + percent / 100)])
        return InputStep(ends, f"for each {percent}% increase in {name}")
    elif not all(is_its_expression(each) and is_linear_in(each.expression, name) for each in variables):
        return None
    if inputs.is_date(name):
        fitting = (unit for unit, days in _SPANS_OF_TIME.items() if 2 * days <= profile.high - profile.low)
        unit = next(fitting, "day")
        return InputStep(as_column(grid, name, [0.0, _SPANS_OF_TIME[unit]]), f"for each {unit} later in {name}")
    size = natural_step(profile)
    comparison = f"for each increase of {size:,.12g} in {shown_name(inputs, name)}"
    return InputStep(as_column(grid, name, [0.0, size]), comparison)


def _is_its_logarithm(variable: Variable) -> bool:
    match unwrapped(variable.expression):
        case Call(function, (Name(),)):
            return function in BASES and is_its_expression(variable)
    return False
