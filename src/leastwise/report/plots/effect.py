"""The fitted response against one column."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from leastwise.access import parts_of
from leastwise.answers.curves import Curves, curves
from leastwise.answers.means import MeansQuestion
from leastwise.answers.tables import labels_of
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, listing, option
from leastwise.formula.syntax import show, unwrapped
from leastwise.model.fit import Fit
from leastwise.model.parts import FitParts
from leastwise.model.predictor import undoing
from leastwise.report.plots.arguments import require_one_fit
from leastwise.report.plots.style import SERIES, as_dates, label_dates, legend, prepared, text, with_thousands
from leastwise.sources.columns import Numbers

_LINES = ("-", "--")
_MARKERS = ("o", "s")
MOST_GROUPS = len(SERIES) * len(_LINES)
MOST_LEVELS = 60
_LONGEST_NAME = 24
_SIDE_BY_SIDE = 0.5  # of the gap between two levels, that the groups spread over
_UPRIGHT_LETTERS = 45  # that fit across the plot
_KEY_LETTERS = 6  # the width of a legend's key
_LEGEND_ROW = 0.08  # of the height


def effect(
    fit: Fit,
    data: Any,
    column: str,
    by: str | list[str] | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    scale: str = "model",
    weights: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The fitted response against any one column, with its confidence band, and a line for each group of `by`.

    Everything else is held as in `fit.means`. A number as `by` is shown at a low and a high value, unless `at` gives
    others. `scale="response"` undoes a transform of y, as it does for `predict`.
    """
    require_one_fit(fit)
    parts = parts_of(fit)
    question = MeansQuestion.of(parts.layout, column, by, at)
    if len(question.subjects) > 1:
        raise LeastwiseError(f"The plot has one column on its axis. Give the others as {option('by')}.")
    grid = question.grid(parts, data, weights)
    return draw(parts, curves(parts, question, grid, level), level, scale, ax=ax)


def draw(parts: FitParts, shown: Curves, level: float, scale: str, *, ax: Axes | None = None) -> Axes:
    means = shown.means
    (subject,) = means.question.subjects
    _check_size(shown)
    undo = undoing(parts, scale)
    values = undo(shown.values) if undo else shown.values
    response = text(undo.name if undo else show(unwrapped(parts.layout.spec.response.expression)), _LONGEST_NAME)
    kind = "median" if undo and not undo.keeps_means else "fitted"
    ax = prepared(ax, f"{response} by {text(subject, _LONGEST_NAME)}", text(subject), f"{kind} {response}")
    spelt = [[f"{name} = {label}" for label in labels_of(own)] for name, own in means.groups.columns.items()]
    names = [text(", ".join(labels)) for labels in zip(*spelt, strict=True)] or [""]
    for k, own in enumerate(np.split(values, len(names))):
        look = {"color": SERIES[k % len(SERIES)], "label": " " + names[k]}  # Matplotlib hides one that starts with _
        if shown.is_discrete:
            shift = _SIDE_BY_SIDE * ((k + 0.5) / len(names) - 0.5)
            marks = {"marker": _MARKERS[k // len(SERIES)], "linestyle": ":" if spelt else "none"}
            _points(ax, np.arange(len(own), dtype=np.float64) + shift, own, look | marks)
        else:
            _line(ax, means.levels.columns[subject], own, look | {"linestyle": _LINES[k // len(SERIES)]})
    if shown.is_discrete:
        _name_levels(ax, labels_of(means.levels.columns[subject]))
    if np.isfinite(values[:, 1:]).any():
        about = "\nrelative to the average row" if shown.is_relative else ""
        ax.set_title(f"{100 * level:g}% confidence{about}", loc="right", fontsize="x-small")
    with_thousands(ax)
    if spelt:
        _legend_above(ax, names)
    return ax


def _legend_above(ax: Axes, names: list[str]) -> None:
    """In room of its own, since Matplotlib does not keep a legend clear of bands and bars."""
    across = max(min(_UPRIGHT_LETTERS // (max(map(len, names)) + _KEY_LETTERS), len(names)), 1)
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + (high - low) * _LEGEND_ROW * math.ceil(len(names) / across))
    legend(ax, "upper left", columns=across)


def _check_size(shown: Curves) -> None:
    means = shown.means
    if means.groups.count > MOST_GROUPS:
        excess = f"{listing(means.question.groups)} makes {means.groups.count:,} groups, and it can show {MOST_GROUPS}"
    elif shown.is_discrete and means.levels.count > MOST_LEVELS:
        excess = f"{listing(means.question.subjects)} has {means.levels.count:,} levels, and it can show {MOST_LEVELS}"
    elif np.isnan(shown.values[:, 0]).all():
        raise LeastwiseError("The data cannot estimate any point of this plot. The notes of fit.means say why.")
    else:
        return
    raise LeastwiseError(f"The plot is too full: {excess}. Choose some with {option('at')}.")


def _line(ax: Axes, column: Any, values: Floats, look: dict[str, Any]) -> None:
    assert isinstance(column, Numbers)
    x = as_dates(column.hi) if column.is_date else column.hi
    if values.shape[1] > 1:
        ax.fill_between(x, values[:, 1], values[:, 2], color=look["color"], alpha=0.18, linewidth=0)
    ax.plot(x, values[:, 0], linewidth=2, **look)
    if column.is_date:
        label_dates(ax)


def _points(ax: Axes, x: Floats, values: Floats, look: dict[str, Any]) -> None:
    if values.shape[1] > 1:
        ax.vlines(x, values[:, 1], values[:, 2], color=look["color"], linewidth=2)
    ax.plot(x, values[:, 0], linewidth=1.2, markersize=7, **look)


def _name_levels(ax: Axes, levels: list[str]) -> None:
    names = [text(level, 20) for level in levels]
    is_crowded = max(map(len, names)) * len(names) > _UPRIGHT_LETTERS
    ax.set_xticks(
        np.arange(len(names)), names, rotation=90 if is_crowded else 0, fontsize="small" if is_crowded else None
    )
    ax.set_xlim(-0.6, len(names) - 0.4)
    ax.grid(visible=False, axis="x")
