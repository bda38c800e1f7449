"""The picture of an event study."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from leastwise.access import parts_of
from leastwise.formula.functions import days_of
from leastwise.least_squares.event_study import EventStudy
from leastwise.model.covariance import check_level
from leastwise.model.fit import Fit
from leastwise.model.parts import FitParts
from leastwise.report.plots.style import (
    BLUE,
    GREY,
    INK,
    as_dates,
    label_dates,
    label_text,
    prepare_axes,
    require_one_fit,
)


def event(fit: Fit, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """Plot the effect in each period of a fit with `i()` or `sunab()`, with intervals, and the reference at zero.

    An effect without a standard error is a cross, and has no bar.
    """
    require_one_fit(fit)
    check_level(level)
    return draw_event(parts_of(fit), level, ax=ax)


def draw_event(parts: FitParts, level: float, *, ax: Axes | None) -> Axes:
    study = EventStudy.required(parts)
    values = study.by_period.values
    lower, upper = study.by_period.bounds(level)
    ax = prepare_axes(ax, "Event study", label_text(study.period_name), f"effect on {label_text(parts.response, 24)}")
    x = _positions(ax, study)
    ax.axhline(0, color=INK, linewidth=0.8)
    if study.is_staggered and study.times[-1] >= 0:
        start = int(study.times.searchsorted(0))
        ax.axvline(study.times[start - 1 : start + 1].mean(), color=GREY, linewidth=1, linestyle="--")
    has_bar = np.isfinite(lower)
    is_bare = np.isfinite(values) & ~has_bar & ~study.is_reference
    marks: list[tuple[Any, dict[str, Any]]] = [
        (has_bar, {"marker": "o", "label": f"estimate, {100 * level:g}% interval"}),
        (study.is_reference, {"marker": "o", "markerfacecolor": "white", "label": "reference"}),
        (is_bare, {"marker": "x", "label": "no standard error"}),
    ]
    ax.vlines(x[has_bar], lower[has_bar], upper[has_bar], color=BLUE, linewidth=1.8)
    for is_shown, look in marks:
        if is_shown.any():
            ax.plot(x[is_shown], values[is_shown], linestyle="", color=BLUE, markersize=5, zorder=3, **look)
    # The legend goes outside, where its marks cannot be taken for effects.
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.16), ncols=3, fontsize="x-small", frameon=False)
    return ax


def _positions(ax: Axes, study: EventStudy) -> Any:
    """The periods' places on the x axis, which it labels to suit numbers, dates or words."""
    if np.isnan(study.times).any():
        places = np.arange(len(study.labels))
        ax.set_xticks(places, [label_text(label, 12) for label in study.labels], rotation=45, ha="right")
        return places
    if days_of(study.labels[0]) is not None:
        label_dates(ax)
        return as_dates(study.times)
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=not (study.times % 1).any()))
    ax.ticklabel_format(axis="x", useOffset=False)
    return study.times
