"""cut(x, breaks): the interval that x lies in, as a factor with R's names for the levels."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from leastwise.design.quantiles import Histogram, QuantileSearch
from leastwise.design.scaling import too_few_values
from leastwise.design.terms.factor import FactorTerm
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import Arguments
from leastwise.formula.syntax import Binned, Call, Node, show

MAX_INTERVALS = 5_000
_ARGUMENTS = ("x", "breaks", "labels", "include.lowest", "right", "dig.lab")
_DIGITS = 3  # of a break in a label, or as many more as tell the breaks apart
_MOST_DIGITS = 12
_MARGIN = 1000  # equal intervals reach one part in this beyond the range
_RANGE_ONLY = QuantileSearch(probabilities=())


@dataclass(frozen=True, kw_only=True)
class CutTerm(FactorTerm):
    """Such as cut(x, 4), while it waits for the range of its expression x. It is then a plain factor."""

    call: Call
    count: int

    WITHOUT_LESSON = "cut() with a list of breaks"

    @staticmethod
    def of(factor: FactorTerm) -> FactorTerm:
        """From a factor whose expression is a call of cut() as it was parsed."""
        call = factor.expression
        assert isinstance(call, Call)
        arguments = Arguments.of(call, *_ARGUMENTS)
        x = arguments.given["x"]
        breaks = arguments.numbers("breaks")
        if not breaks:
            raise arguments.fault("its breaks, as in cut(x, c(0, 10, 20)), or a number of intervals, as in cut(x, 4)")
        if len(breaks) > 1:
            return replace(factor, expression=_binned(arguments, x, sorted(breaks)))
        if breaks[0] not in range(2, MAX_INTERVALS + 1):
            raise arguments.fault(f"two or more breaks, or a number of intervals from 2 to {MAX_INTERVALS:,}")
        return CutTerm(factor.name, x, is_explicit=True, reference=factor.reference, call=call, count=int(breaks[0]))

    @property
    def has_lesson(self) -> bool:
        return True

    def lesson(self, scope: Scope) -> Histogram | None:
        x = scope.computed(self.expression).hi
        x = x[~np.isnan(x)]
        return _RANGE_ONLY.counted(np.array([x.min(), x.max()])) if len(x) else None

    def taught(self, total: Histogram | None) -> FactorTerm:
        if total is None or total.lowest == total.highest:
            raise too_few_values(self.name, self.expression)
        arguments = Arguments.of(self.call, *_ARGUMENTS)
        breaks = np.linspace(total.lowest, total.highest, self.count + 1)
        margin = (total.highest - total.lowest) / _MARGIN
        breaks[0] -= margin
        breaks[-1] += margin
        cut = _binned(arguments, self.expression, breaks.tolist())
        return FactorTerm(self.name, cut, is_explicit=True, reference=self.reference)


def _binned(arguments: Arguments, x: Node, breaks: list[float]) -> Binned:
    if len(set(breaks)) < len(breaks):
        raise arguments.fault("breaks that all differ")
    is_right_closed = arguments.truth("right", default=True)
    has_both_ends = arguments.truth("include.lowest", default=False)
    labels = arguments.texts("labels")
    if labels is None:
        digits = arguments.whole_number("dig.lab", range(1, 18)) or _DIGITS
        labels = _interval_names(breaks, digits, is_right_closed=is_right_closed, has_both_ends=has_both_ends)
    if len(labels) != len(breaks) - 1:
        raise arguments.fault(f"one label for each interval, which makes {len(breaks) - 1:,}")
    return Binned(
        "cut",
        (x,),
        text=show(arguments.call),
        breaks=tuple(breaks),
        labels=tuple(labels),
        is_right_closed=is_right_closed,
        has_both_ends=has_both_ends,
    )


def _interval_names(
    breaks: list[float], fewest_digits: int, *, is_right_closed: bool, has_both_ends: bool
) -> list[str]:
    for digits in range(fewest_digits, max(fewest_digits, _MOST_DIGITS) + 1):
        spelt = [_spelt(value, digits) for value in breaks]
        if len(set(spelt)) == len(spelt):
            break
    else:
        return [f"Range_{k}" for k in range(1, len(breaks))]
    names = [f"({lower},{upper}]" if is_right_closed else f"[{lower},{upper})" for lower, upper in pairwise(spelt)]
    if has_both_ends:
        end = 0 if is_right_closed else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


def _spelt(value: float, digits: int) -> str:
    if math.isinf(value):
        return " Inf" if value > 0 else "-Inf"  # R pads the one to the width of the other
    return f"{value + 0.0:.{digits}g}"
