"""A change in the response in everyday words: percent for a logarithm, and percentage points for a yes or no."""

from __future__ import annotations

import math
from dataclasses import dataclass

from leastwise.answers.changes import Change
from leastwise.core.numbering import RESPONSE
from leastwise.design.structure import zero_or_one
from leastwise.formula.functions import TextComparison
from leastwise.formula.syntax import Call, Name, Node, is_comparison, show, unwrapped
from leastwise.model.distributions import USUAL_LEVEL
from leastwise.model.parts import FitParts
from leastwise.render.markup import number

BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}
_DIGITS = 3
_FEWEST_DIGITS = 2
_MOST_DIGITS = 15
_LARGEST_LOG = 700.0  # whose exponential is a float
_WRITTEN_OUT = (1e-6, 1e15)
_LARGE_MISS = 50  # percent, past which an error is far larger upwards than downwards


@dataclass(frozen=True, kw_only=True)
class Statement:
    """One sentence, in pieces so that the `size` can stand out. It is a finding only if it `is_clear`, by its `p`."""

    before: str
    size: str = ""
    after: str = ""
    interval: str = ""
    p: float = 1.0

    @property
    def is_clear(self) -> bool:
        return self.p < 1 - USUAL_LEVEL


@dataclass(frozen=True, kw_only=True)
class Response:
    """y as a reader knows it. With a `base` it was fitted as a logarithm, and if it `is_a_chance` it is 0 or 1."""

    name: str
    base: float | None
    is_a_chance: bool
    is_predicted: bool  # by a penalised fit, which says how it predicts and no more

    @staticmethod
    def of(parts: FitParts) -> Response:
        node = unwrapped(parts.layout.spec.response.expression)
        is_predicted = not parts.IS_LEAST_SQUARES
        if isinstance(node, Call) and node.function in BASES:
            name = plain(node.arguments[0])
            return Response(name=name, base=BASES[node.function], is_a_chance=False, is_predicted=is_predicted)
        name = plain(node)
        is_a_chance = bool(zero_or_one(parts.estimate.moments)[RESPONSE])
        if (comparison := TextComparison.of(node)) and comparison.sign == "==":
            name = f"{comparison.column} is {comparison.text}"
        elif is_a_chance and not is_comparison(node):
            name += " is TRUE" if isinstance(node, Name) and parts.layout.inputs[node.text] == "label" else " is 1"
        return Response(name=name, base=None, is_a_chance=is_a_chance, is_predicted=is_predicted)

    def subject(self, *, starts_a_sentence: bool = False) -> str:
        """A user's name keeps its case."""
        if self.is_a_chance:
            words = "the predicted chance that " if self.is_predicted else "the chance that "
        else:
            words = "predicted " if self.is_predicted else ""
        return (words.capitalize() if starts_a_sentence else words) + self.name

    def statement(self, change: Change, comparison: str, opening: str = "") -> Statement:
        """`comparison` follows "higher" or "lower", and `opening`, such as "Where g is a", comes first."""
        if not change.is_clear:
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
        near, far = sorted([change.lower, change.upper], key=abs) if change.is_clear else (change.lower, change.upper)
        if change.is_clear:
            span = f"{self.size(near, places, is_last=False)} to {self.size(far, places)} {_direction(far)}"
        else:
            span = f"{self.size(near, places)} lower to {self.size(far, places)} higher"
        return f"{USUAL_LEVEL:.0%} interval: {span}"

    def size(self, value: float, places: int, *, is_last: bool = True) -> str:
        """Without its sign. A long unit is named only after the last number of a range."""
        digits = amount(abs(self._natural(value)), places)
        if self.base:
            return f"{digits}%"
        return f"{digits} percentage points" if self.is_a_chance and is_last else digits

    def miss(self, value: float) -> str:
        """The size of an error of prediction."""
        if not self.base:
            return number(value, _DIGITS)
        percent = self._natural(value)
        if percent > _LARGE_MISS:
            return f"a factor of about {number(1 + percent / 100, 2)}"
        return f"about {number(percent, 2)}%"

    def _natural(self, value: float) -> float:
        if self.base:
            return 100 * math.expm1(min(value * math.log(self.base), _LARGEST_LOG))
        return 100 * value if self.is_a_chance else value

    def _places(self, change: Change) -> int:
        """The decimals that a value and its bounds share: three digits of the largest, and two of the width."""
        if change.lower is None or change.upper is None:
            return _places_for(self._natural(change.value), _DIGITS)
        lower = self._natural(change.lower)
        upper = self._natural(change.upper)
        largest = max(abs(lower), abs(upper))
        places = max(_places_for(largest, _DIGITS), _places_for(upper - lower, _FEWEST_DIGITS))
        return min(places, _places_for(largest, _MOST_DIGITS))


def plain(node: Node) -> str:
    """Without I() or backticks."""
    inner = unwrapped(node)
    return inner.text if isinstance(inner, Name) else show(inner)


def amount(value: float, places: int) -> str:
    """To those decimals, which may be negative, but never to so few that it looks like zero."""
    places = max(places, _places_for(value, 1)) if value else places
    if value and not _WRITTEN_OUT[0] <= value < _WRITTEN_OUT[1]:
        return number(value, places - _places_for(value, 0))
    return f"{round(value, places):,.{max(places, 0)}f}" if value else "0"


def _places_for(value: float, digits: int) -> int:
    return digits - 1 - math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0


def _direction(value: float) -> str:
    return "lower" if value < 0 else "higher"
