"""Plots of the training rows."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from scipy.special import ndtri

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, LeastwiseWarning
from leastwise.inference.influence import Columns
from leastwise.inference.survey import Survey, only_column
from leastwise.present.plots.style import BLUE, GREY, INK, ORANGE, VERMILION, legend, prepared, text
from leastwise.results.checks import Checks
from leastwise.results.fit import Fit
from leastwise.results.parts import parts_of


def _survey(fit: Fit, data: Any, y: Any) -> Survey:
    return (data if isinstance(data, Checks) else fit.check(data, y)).survey


def _points(ax: Axes, fit: Fit, x: Any, y: Any) -> None:
    count = len(x)
    size, opacity = (24, 0.85) if count < 100 else (14, 0.55) if count < 1000 else (7, 0.3)
    ax.scatter(x, y, s=size, color=BLUE, alpha=opacity, linewidths=0, rasterized=count > 500)
    if count < parts_of(fit).counts.used:
        ax.set_title(
            f"a sample and the extremes\nof {parts_of(fit).counts.used:,} rows", loc="right", fontsize="x-small"
        )


def _trend(ax: Axes, x: Floats, y: Floats) -> None:
    """A Gaussian-weighted local line, which shows a bend without following the noise."""
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    if len(x) < 20 or not np.ptp(x) > 0:
        return
    grid = np.linspace(np.quantile(x, 0.02), np.quantile(x, 0.98), 50)
    away = (x - grid[:, None]) / np.ptp(x)
    bandwidth = np.maximum(np.quantile(np.abs(away), 0.2, axis=1, keepdims=True), 0.06)
    weights = np.exp(-0.5 * (away / bandwidth) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * away).sum(axis=1, keepdims=True)
    slope = (weights * (away - centre)) @ y / ((weights * (away - centre) ** 2).sum(axis=1) + 1e-6)
    ax.plot(grid, weights @ y - slope * centre[:, 0], color=VERMILION, linewidth=1.8)


def _name_rows(ax: Axes, rows: Columns, chosen: Any, x: Floats, y: Floats) -> None:
    place, taken = "line" if "line" in rows else "row", list[Floats]()
    for k in chosen:
        at = np.array(
            [(x[k] - np.nanmin(x)) / (np.ptp(x[np.isfinite(x)]) or 1), y[k] / (np.ptp(y[np.isfinite(y)]) or 1)]
        )
        if np.isfinite(at).all() and all((np.abs(at - other) > (0.22, 0.06)).any() for other in taken):
            taken.append(at)
            side = -1 if at[0] > 0.7 else 1
            ax.annotate(
                f"{place} {rows[place][k]}",
                (x[k], y[k]),
                (5 * side, 0),
                textcoords="offset points",
                fontsize="x-small",
                va="center",
                ha="left" if side > 0 else "right",
            )


def fit_line(fit: Fit, data: Any, y: Any = None, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
    """For a model of one column: the rows, the fitted line or curve, its bands, and the residuals if they are few."""
    column = only_column(parts_of(fit).layout)
    if column is None:
        raise LeastwiseError("fit_line needs a model of one numeric column. For others, use plots.observed.")
    survey = _survey(fit, data, y)
    rows = survey.shown()
    is_date = parts_of(fit).layout.inputs[column] == "date"

    def on_axis(values: Floats) -> Any:
        return (values * 86_400e6).astype("M8[us]") if is_date else values

    ax = prepared(ax, "The fitted line", text(column), text(fit.response))
    x, grid = on_axis(rows["x"]), on_axis(np.linspace(rows["x"].min(), rows["x"].max(), 200))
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
    if len(x) <= 200:
        ax.vlines(
            x, rows["fitted"], rows["fitted"] + rows["residual"], color=GREY, linewidth=0.6, label="residuals", zorder=1
        )
    _points(ax, fit, x, rows["fitted"] + rows["residual"])
    if is_date:
        ax.xaxis.set_major_locator(dates.AutoDateLocator(minticks=3, maxticks=6))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    legend(ax)
    return ax


def observed(fit: Fit, data: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Observed against fitted values: the nearer the diagonal, the better the fit."""
    rows = _survey(fit, data, y).shown()
    ax = prepared(ax, "Observed against fitted", f"fitted {text(fit.response)}", text(fit.response))
    _points(ax, fit, rows["fitted"], rows["fitted"] + rows["residual"])
    ends = [rows["fitted"].min(), rows["fitted"].max()]
    ax.plot(ends, ends, color=VERMILION)
    return ax


def residuals(fit: Fit, data: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Residuals against fitted values. A bend in the trend means that a term is missing."""
    survey = _survey(fit, data, y)
    rows, sample = survey.shown(), survey.sums["sample"].columns
    ax = prepared(ax, "Residuals against fitted", f"fitted {text(fit.response)}", "residual")
    ax.axhline(0, color=INK, linewidth=0.8)
    _points(ax, fit, rows["fitted"], rows["residual"])
    _trend(ax, sample["fitted"], sample["residual"])
    _name_rows(ax, rows, np.argsort(-np.abs(rows["residual"]))[:3], rows["fitted"], rows["residual"])
    return ax


def qq(fit: Fit, data: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Sorted residuals against normal quantiles. Normal residuals follow the line."""
    sums, n = _survey(fit, data, y).sums, parts_of(fit).counts.used
    values = np.sort(sums["sample"].columns["scaled"])
    shares = (np.arange(len(values)) + 0.5) / len(values)
    if len(values) < n:  # the tails' ranks are known exactly
        low, high = -sums["lowest"].keys, sums["highest"].keys
        inner, tail = (low[-1] < values) & (values < high[-1]), (np.arange(len(low)) + 0.5) / n
        values, shares = (
            np.concatenate([low, values[inner], high]),
            np.concatenate([tail, shares[inner].clip(tail[-1], 1 - tail[-1]), 1 - tail]),
        )
    ax = prepared(ax, "Normal Q-Q", "normal quantile", "residual / its standard deviation")
    normal = ndtri(shares)
    _points(ax, fit, normal, values)
    ax.plot(*[[normal.min(), normal.max()]] * 2, color=VERMILION)
    return ax


def scale_location(fit: Fit, data: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """The size of the residuals against fitted values. A slope in the trend means unequal variance."""
    survey, key = _survey(fit, data, y), "standardized" if parts_of(fit).estimate.ldl else "scaled"
    rows, sample = survey.shown(), survey.sums["sample"].columns
    ax = prepared(ax, "Scale-location", f"fitted {text(fit.response)}", "√|standardised residual|")
    _points(ax, fit, rows["fitted"], np.sqrt(np.abs(rows[key])))
    _trend(ax, sample["fitted"], np.sqrt(np.abs(sample[key])))
    ax.set_ylim(bottom=0)
    return ax


def leverage(fit: Fit, data: Any, y: Any = None, *, ax: Axes | None = None) -> Axes:
    """Standardised residuals against leverage. CodedDataset beyond the dashed curves steer the fit."""
    if not parts_of(fit).estimate.ldl:
        raise LeastwiseError(
            "With more columns than rows every row has high leverage. See fit.influence(data) instead."
        )
    rows = _survey(fit, data, y).shown()
    ax = prepared(ax, "Residuals against leverage", "leverage", "standardised residual")
    ax.axhline(0, color=INK, linewidth=0.8)
    _points(ax, fit, rows["leverage"], rows["standardized"])
    ax.set(xlim=(0, 1.08 * rows["leverage"].max() or 1), ylim=ax.get_ylim())
    ax.locator_params(axis="x", nbins=5)
    h = np.linspace(0, min(ax.get_xlim()[1], 1), 200)[1:]
    edge = np.sqrt(0.5 * parts_of(fit).estimate.rank * (1 - h) / h)
    if edge[-1] < np.abs(ax.get_ylim()).max():
        ax.plot(
            [*h, np.nan, *h], [*edge, np.nan, *-edge], "--", color=VERMILION, linewidth=1, label="Cook's distance 0.5"
        )
        legend(ax, "upper right")
    if np.isfinite(rows["standardized"]).any():
        _name_rows(
            ax, rows, np.argsort(-np.nan_to_num(rows["cooks_distance"]))[:3], rows["leverage"], rows["standardized"]
        )
    return ax
