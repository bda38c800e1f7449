"""Text in expressions: comparing it, choosing between it, and naming intervals by it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula import dates
from leastwise.formula.arithmetic import TextComparison
from leastwise.formula.syntax import Binned
from leastwise.formula.values import Values, compared
from leastwise.sources import times
from leastwise.sources.columns import Column, Labels, Numbers
from leastwise.sources.levels import as_labels, text_level

_SAME_MOMENT = 1e-15  # days: far under a nanosecond, and far over the rounding of a time


def compared_with_text(column: Column, comparison: TextComparison, *, verbatim: bool) -> Values:
    """Dates and durations can be compared in any way. Other text can only be equal or not.

    A date without an offset is read on the column's own clock.
    """
    text = comparison.text
    if days := dates.dates_in(column):
        if dates.days_of(text) is not None and not dates.has_offset(text):
            days = times.on_the_clock(days)
        return _compared_with_date(Values(days.exact(), days.missing()), comparison)
    if isinstance(column, Numbers) and column.is_duration and (duration := times.durations((text,))):
        own = Values(column.exact(), column.missing())
        return compared(own, comparison.sign, Values.known(duration.exact()), _SAME_MOMENT)
    if comparison.sign not in ("==", "!="):
        return _compared_with_date(_as_dates(column, comparison), comparison)
    labels = as_labels(column, verbatim=verbatim)
    spellings = {text} if verbatim else {text, text_level(text)}
    is_equal = np.array([*(level in spellings for level in labels.levels), False])[labels.codes]
    return Values.of_truths(is_equal if comparison.sign == "==" else ~is_equal, labels.missing())


def _compared_with_date(days: Values, comparison: TextComparison) -> Values:
    date = dates.days_of(comparison.text)
    if date is None:
        raise LeastwiseError(
            f"Column {quoted(comparison.column)} is compared with {quoted(comparison.text)}, which is not a date. "
            f"{dates.HOW_TO_WRITE}"
        )
    return compared(days, comparison.sign, Values.known(date), _SAME_MOMENT)


def _as_dates(column: Column, comparison: TextComparison) -> Values:
    """A column that came as text, or that is empty in these rows."""
    labels = as_labels(column)
    by_code = DD.of(np.full(len(labels.levels) + 1, np.nan))
    for code in np.unique(labels.codes[~labels.missing()]).tolist():
        days = dates.days_of(labels.levels[code])
        if days is None:
            raise LeastwiseError(
                f"{quoted(comparison.sign)} compares text only if it is a date, and column {quoted(comparison.column)} "
                f"has {quoted(labels.levels[code])}. Write a number without quotes, compare words by ==, != or %in%, "
                "or convert the column to dates."
            )
        by_code[code] = days[0]
    return Values(by_code[labels.codes], labels.missing())


def equal_labels(left: Labels, sign: str, right: Labels) -> Values:
    """Two columns of text, by == or !=."""
    both = Labels.of(np.arange(len(left.levels) + len(right.levels)), left.levels + right.levels).codes
    by_code = np.append(both, -1)
    is_equal = by_code[left.codes] == by_code[len(left.levels) :][right.codes]
    return Values.of_truths(is_equal if sign == "==" else ~is_equal, left.missing() | right.missing())


def chosen_labels(truths: Floats, yes: Labels, no: Labels) -> Labels:
    """As ifelse."""
    after_yes = np.where(no.missing(), -1, no.codes.astype(np.int64) + len(yes.levels))
    codes = np.where(np.isnan(truths), -1, np.where(truths == 1, yes.codes, after_yes))
    return Labels.of(codes, yes.levels + no.levels)


def intervals(cut: Binned, x: Floats) -> Labels:
    """As in R, a value outside the breaks is missing."""
    breaks = _as_spelt_in(x.dtype.type, cut.breaks)
    codes = np.searchsorted(breaks, x, side="left" if cut.is_right_closed else "right") - 1
    last = len(cut.labels) - 1
    if cut.has_both_ends:
        codes[x == breaks[0]] = 0
        codes[x == breaks[-1]] = last
    codes[codes > last] = -1  # NaN sorts there too
    return Labels.of(codes, cut.labels, declared=True)


def _as_spelt_in(kind: type[np.floating[Any]], breaks: tuple[float, ...]) -> Sequence[float]:
    """float32's 0.1 is a little over 0.1, and must still lie on a break at 0.1."""
    if kind is np.float64:
        return breaks
    with np.errstate(over="ignore"):
        return [float(kind(value)) if float(str(kind(value))) == value else value for value in breaks]
