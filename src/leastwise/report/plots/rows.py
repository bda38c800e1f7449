"""Plots of rows, and of the fitted response against one column."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from leastwise.access import parts_of
from leastwise.answers.changes import Curves, curves
from leastwise.answers.means import MeansQuestion
from leastwise.answers.tables import labels_of
from leastwise.checks.diagnostic_pass import NOTABLE_COOKS, Survey
from leastwise.checks.plotted_rows import PlottedRows
from leastwise.checks.regressions import only_column
from leastwise.checks.result import Checks
from leastwise.core.jit import Floats
from leastwise.design.fixed_effects import has_leverage, require_leverage
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, LeastwiseWarning, listing, option
from leastwise.formula.lags import columns_behind
from leastwise.formula.syntax import Call, Name, show, unwrapped
from leastwise.model.fit import Fit
from leastwise.model.parts import FitParts
from leastwise.model.predictor import back_transform
from leastwise.report.plots.style import (
    GREY,
    INK,
    ORANGE,
    SERIES,
    VERMILION,
    as_dates,
    draw_points,
    draw_trend,
    label_dates,
    label_rows,
    label_text,
    legend,
    prepare_axes,
    require_one_fit,
    with_thousands,
)
from leastwise.sources.columns import Numbers
from leastwise.sources.opening import open_table, wrap_if_remote

_NAMED_ROWS = 3
_STEPS = 50  # in a power of ten, at which an axis may end
_FEW_ROWS = 200  # that are joined to the line by their residuals

_LINES = ("-", "--")
_MARKERS = ("o", "s")
MOST_GROUPS = len(SERIES) * len(_LINES)
MOST_LEVELS = 60
_LONGEST_NAME = 24
_SIDE_BY_SIDE = 0.5  # of the gap between two levels, that the groups spread over
_UPRIGHT_LETTERS = 45  # that fit across the plot
_KEY_LETTERS = 6  # the width of a legend's key
_LEGEND_ROW = 0.08  # of the height


def _survey(fit: Fit, data: Any, y: Any) -> Survey:
    require_one_fit(fit)
    checks = data if isinstance(data, Checks) else fit.check(data, y)
    return parts_of(checks).survey


def _plotted(fit: Fit, data: Any, y: Any) -> PlottedRows:
    """The rows that were fitted, if the data holds just those; otherwise all that can be predicted."""
    require_one_fit(fit)
    parts = parts_of(fit)
    if isinstance(data, Checks):
        return PlottedRows.of_training(parts, parts_of(data).survey)
    spec = parts.layout.spec
    source = open_table(wrap_if_remote(data), columns_behind(spec.expressions))
    if source and source.once:  # one reading cannot try both
        if spec.where:
            return PlottedRows.of_training(parts, _survey(fit, source, y))
        return PlottedRows.of_any(parts, source, y)
    with suppress(LeastwiseError):
        return PlottedRows.of_training(parts, _survey(fit, data, y))
    return PlottedRows.of_any(parts, data, y)


def draw_rasterised(draw: Callable[..., Axes], *arguments: Any, ax: Axes) -> Axes:
    """Draw a plot of rows with its marks rasterised, for a file that is passed on.

    Vector marks would reveal each row's values, and their order. That holds for the points, and also for the residuals'
    lines, the trend's vertices and the labels. The axes end at round numbers, since the ticks would otherwise reveal
    where the extreme rows lie.
    """
    draw(*arguments, ax=ax)
    for mark in (*ax.collections, *ax.lines, *ax.texts):
        mark.set_rasterized(True)
    ax.set(xlim=_rounded_out(*ax.get_xlim()), ylim=_rounded_out(*ax.get_ylim()))
    return ax


def _rounded_out(low: float, high: float) -> tuple[float, float]:
    step = 10 ** np.floor(np.log10(high - low)) / _STEPS
    return np.floor(low / step) * step, np.ceil(high / step) * step


def fit_line(fit: Fit, data: Any, y: Any = None, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """Plot a model of one column: the rows, the fitted curve, its bands, and the residuals if they are few."""
    require_one_fit(fit)
    column = only_column(parts_of(fit).layout)
    if column is None:
        raise LeastwiseError("fit_line needs a model of one numeric column. For others, use plots.observed.")
    survey = _survey(fit, data, y)
    rows = survey.plotted_rows()
    is_date = parts_of(fit).layout.inputs[column] == "date"

    def on_axis(values: Floats) -> Any:
        return as_dates(values) if is_date else values

    ax = prepare_axes(ax, "The fitted line", label_text(column), label_text(fit.response))
    x = on_axis(rows["x"])
    is_logarithmic = _is_line_in_logarithm(parts_of(fit).layout)
    grid = on_axis((np.geomspace if is_logarithmic else np.linspace)(rows["x"].min(), rows["x"].max(), 200))
    if is_logarithmic:
        ax.set_xscale("log")
    new = grid if parts_of(fit).layout.spec.form == "array" else {column: grid}
    bands = []
    if not parts_of(fit).layout.spec.roles.weights and not survey.is_binary:
        bands.append(("prediction", ORANGE, 0.16))
    if not survey.plan.penalised:
        bands.append(("confidence", VERMILION, 0.28))
    with warnings.catch_warnings(action="ignore", category=LeastwiseWarning):
        for kind, colour, opacity in bands:
            band = fit.interval(new, kind, level)
            ax.fill_between(
                grid,
                band["lower"],
                band["upper"],
                color=colour,
                alpha=opacity,
                linewidth=0,
                label=f"{100 * level:g}% {kind}",
            )
        ax.plot(grid, fit.predict(new), color=VERMILION, label="fit", zorder=3)
    if len(x) <= _FEW_ROWS:
        ax.vlines(
            x, rows["fitted"], rows["fitted"] + rows["residual"], color=GREY, linewidth=0.6, label="residuals", zorder=1
        )
    draw_points(ax, parts_of(fit).counts.used, x, rows["fitted"] + rows["residual"])
    if is_date:
        label_dates(ax)
    legend(ax)
    return ax


def _is_line_in_logarithm(layout: Layout) -> bool:
    """Whether the model's one term is log(x), so that a logarithmic axis shows it as a straight line."""
    match [variable.expression for variable in layout.spec.variables]:
        case [Call("log" | "log2" | "log10", (Name(),))]:
            return True
    return False


def observed(fit: Fit, data: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Plot observed against fitted values: the nearer the diagonal, the better the fit. It takes test rows too."""
    plotted = _plotted(fit, data, y)
    rows = plotted.rows
    ax = prepare_axes(ax, "Observed against fitted", f"fitted {label_text(fit.response)}", label_text(fit.response))
    draw_points(ax, plotted.total, rows["fitted"], rows["fitted"] + rows["residual"])
    ends = [rows["fitted"].min(), rows["fitted"].max()]
    ax.plot(ends, ends, color=VERMILION)
    return ax


def residuals(fit: Fit, data: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Plot residuals against fitted values. A bend means that a term is missing. It takes test rows too."""
    plotted = _plotted(fit, data, y)
    rows = plotted.rows
    ax = prepare_axes(ax, "Residuals against fitted", f"fitted {label_text(fit.response)}", "residual")
    ax.axhline(0, color=INK, linewidth=0.8)
    draw_points(ax, plotted.total, rows["fitted"], rows["residual"])
    draw_trend(ax, plotted.sample["fitted"], plotted.sample["residual"])
    label_rows(ax, rows, np.argsort(-np.abs(rows["residual"]))[:_NAMED_ROWS], rows["fitted"], rows["residual"])
    return ax


def qq(fit: Fit, data: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw a normal Q-Q plot of the residuals. Normal residuals follow the line."""
    sums = _survey(fit, data, y).sums
    n = parts_of(fit).counts.used
    values = np.sort(sums["sample"].columns["scaled"])
    probabilities = (np.arange(len(values)) + 0.5) / len(values)
    if len(values) < n:  # the tails' ranks are known exactly
        low = -sums["lowest"].keys
        high = sums["highest"].keys
        is_inner = (low.max() < values) & (values < high.min())
        tail = (np.arange(len(low)) + 0.5) / n
        values = np.concatenate([low, values[is_inner], high])
        probabilities = np.concatenate([tail, probabilities[is_inner].clip(tail.max(), 1 - tail.max()), 1 - tail])
    ax = prepare_axes(ax, "Normal Q-Q", "normal quantile", "residual / its standard deviation")
    normal = ndtri(probabilities)
    draw_points(ax, parts_of(fit).counts.used, normal, values)
    ends = [normal.min(), normal.max()]
    ax.plot(ends, ends, color=VERMILION)
    return ax


def scale_location(fit: Fit, data: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Plot sqrt(|standardised residual|) against fitted values. A slope in the trend means unequal variance."""
    survey = _survey(fit, data, y)
    key = "scaled" if parts_of(fit).estimate.is_wide or not has_leverage(parts_of(fit).layout) else "standardized"
    rows = survey.plotted_rows()
    sample = survey.sums["sample"].columns
    ax = prepare_axes(ax, "Scale-location", f"fitted {label_text(fit.response)}", "√|standardised residual|")
    draw_points(ax, parts_of(fit).counts.used, rows["fitted"], np.sqrt(np.abs(rows[key])))
    draw_trend(ax, sample["fitted"], np.sqrt(np.abs(sample[key])))
    ax.set_ylim(bottom=0)
    return ax


def leverage(fit: Fit, data: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Plot standardised residuals against leverage. Rows beyond the dashed contour of Cook's D are influential."""
    require_one_fit(fit)
    require_leverage(parts_of(fit).layout, "This plot")
    if parts_of(fit).estimate.is_iterated:
        raise LeastwiseError(
            "This plot needs the leverages, which the iterative solver does not find. If the model is within the "
            f"direct solver's limits, refit with {option('solver', 'direct')}."
        )
    if parts_of(fit).estimate.is_wide:
        raise LeastwiseError(
            "With more columns than rows every row has high leverage. See fit.influence(data) instead."
        )
    rows = _survey(fit, data, y).plotted_rows()
    ax = prepare_axes(ax, "Residuals against leverage", "leverage", "standardised residual")
    ax.axhline(0, color=INK, linewidth=0.8)
    draw_points(ax, parts_of(fit).counts.used, rows["leverage"], rows["standardized"])
    ax.set(xlim=(0, 1.08 * rows["leverage"].max() or 1), ylim=ax.get_ylim())
    ax.locator_params(axis="x", nbins=5)
    h = np.linspace(0, min(ax.get_xlim()[1], 1), 200)[1:]
    contour = np.sqrt(NOTABLE_COOKS * parts_of(fit).estimate.rank * (1 - h) / h)
    if contour.min() < np.abs(ax.get_ylim()).max():
        ax.plot(
            [*h, np.nan, *h],
            [*contour, np.nan, *-contour],
            "--",
            color=VERMILION,
            linewidth=1,
            label=f"Cook's distance {NOTABLE_COOKS}",
        )
        legend(ax, "upper right")
    if np.isfinite(rows["standardized"]).any():
        label_rows(
            ax,
            rows,
            np.argsort(-np.nan_to_num(rows["cooks_distance"]))[:_NAMED_ROWS],
            rows["leverage"],
            rows["standardized"],
        )
    return ax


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
    """Plot the fitted response against any one column, with its confidence band, and a line for each group of `by`.

    Everything else is held as in `fit.means`. A number as `by` is shown at a low and a high value, unless `at` gives
    others. `scale="response"` undoes a transform of y, as it does for `predict`.
    """
    require_one_fit(fit)
    parts = parts_of(fit)
    question = MeansQuestion.of(parts.layout, column, by, at)
    if len(question.subjects) > 1:
        raise LeastwiseError(f"The plot has one column on its axis. Give the others as {option('by')}.")
    grid = question.grid(parts, data, weights)
    return draw_effect(parts, curves(parts, question, grid, level), level, scale, ax=ax)


def draw_effect(parts: FitParts, shown: Curves, level: float, scale: str, *, ax: Axes | None = None) -> Axes:
    """Draw an effect plot of computed curves: lines with bands, or points with bars for a discrete input."""
    means = shown.means
    (subject,) = means.question.subjects
    _check_size(shown)
    undo = back_transform(parts, scale)
    values = undo(shown.values) if undo else shown.values
    response = label_text(undo.name if undo else show(unwrapped(parts.layout.spec.response.expression)), _LONGEST_NAME)
    kind = "median" if undo and not undo.is_affine else "fitted"
    ax = prepare_axes(
        ax, f"{response} by {label_text(subject, _LONGEST_NAME)}", label_text(subject), f"{kind} {response}"
    )
    spelt = [[f"{name} = {label}" for label in labels_of(series)] for name, series in means.groups.columns.items()]
    names = [label_text(", ".join(labels)) for labels in zip(*spelt, strict=True)] or [""]
    for k, series in enumerate(np.split(values, len(names))):
        look = {"color": SERIES[k % len(SERIES)], "label": " " + names[k]}  # Matplotlib hides one that starts with _
        if shown.is_discrete:
            shift = _SIDE_BY_SIDE * ((k + 0.5) / len(names) - 0.5)
            marks = {"marker": _MARKERS[k // len(SERIES)], "linestyle": ":" if spelt else "none"}
            _points(ax, np.arange(len(series), dtype=np.float64) + shift, series, look | marks)
        else:
            _line(ax, means.levels.columns[subject], series, look | {"linestyle": _LINES[k // len(SERIES)]})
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
    """Put the legend in added space above the data, since Matplotlib does not keep it clear of bands and bars."""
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
    names = [label_text(level, 20) for level in levels]
    is_crowded = max(map(len, names)) * len(names) > _UPRIGHT_LETTERS
    ax.set_xticks(
        np.arange(len(names)), names, rotation=90 if is_crowded else 0, fontsize="small" if is_crowded else None
    )
    ax.set_xlim(-0.6, len(names) - 0.4)
    ax.grid(visible=False, axis="x")
