"""What is drawn on a plot of rows: the points, their trend, and the names of a few."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from leastwise.core.jit import Floats
from leastwise.inference.influence import Columns
from leastwise.present.plots.style import BLUE, VERMILION

_FEW_POINTS = 100
_MANY_POINTS = 1000
_MOST_VECTOR_POINTS = 500  # past which they are drawn as pixels

_FEWEST_FOR_A_TREND = 20
_TRIMMED = 0.02  # the share of the rows at each end that the trend does not reach
_NEIGHBOURS = 0.2  # the share of the rows within a bandwidth
_LEAST_BANDWIDTH = 0.06  # of the range of x
_LEAST_SPREAD = 1e-6  # keeps the local slope finite where x is tied

_LABEL_SIZE = (0.22, 0.06)  # as shares of the plot's width and height
_RIGHT_EDGE = 0.7  # past which a label goes to the left of its point


def points(ax: Axes, total: int, x: Any, y: Any) -> None:
    """`total` is the number of rows that these were drawn from."""
    count = len(x)
    if count < _FEW_POINTS:
        look: dict[str, Any] = {"s": 24, "alpha": 0.85}
    elif count < _MANY_POINTS:
        look = {"s": 14, "alpha": 0.55}
    else:
        look = {"s": 7, "alpha": 0.3}
    ax.scatter(x, y, color=BLUE, linewidths=0, rasterized=count > _MOST_VECTOR_POINTS, **look)
    if count < total:
        ax.set_title(f"a sample and the extremes\nof {total:,} rows", loc="right", fontsize="x-small")


def trend(ax: Axes, x: Floats, y: Floats) -> None:
    """A Gaussian-weighted local line, which shows a bend without following the noise."""
    is_known = np.isfinite(y)
    x = x[is_known]
    y = y[is_known]
    if len(x) < _FEWEST_FOR_A_TREND or not np.ptp(x) > 0:
        return
    grid = np.linspace(np.quantile(x, _TRIMMED), np.quantile(x, 1 - _TRIMMED), 50)
    away = (x - grid[:, None]) / np.ptp(x)
    bandwidth = np.maximum(np.quantile(np.abs(away), _NEIGHBOURS, axis=1, keepdims=True), _LEAST_BANDWIDTH)
    weights = np.exp(-0.5 * (away / bandwidth) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * away).sum(axis=1, keepdims=True)
    slope = (weights * (away - centre)) @ y / ((weights * (away - centre) ** 2).sum(axis=1) + _LEAST_SPREAD)
    ax.plot(grid, weights @ y - slope * centre[:, 0], color=VERMILION, linewidth=1.8)


def name_rows(ax: Axes, rows: Columns, chosen: Any, x: Floats, y: Floats) -> None:
    """A label that would cover an earlier one is left out."""
    counter = "line" if "line" in rows else "row"
    taken: list[Floats] = []
    for k in chosen:
        across = (x[k] - np.nanmin(x)) / _extent(x)
        spot = np.array([across, y[k] / _extent(y)])
        if not np.isfinite(spot).all() or any((np.abs(spot - other) <= _LABEL_SIZE).all() for other in taken):
            continue
        taken.append(spot)
        goes_left = across > _RIGHT_EDGE
        ax.annotate(
            f"{counter} {rows[counter][k]}",
            (x[k], y[k]),
            (-5 if goes_left else 5, 0),
            textcoords="offset points",
            fontsize="x-small",
            va="center",
            ha="right" if goes_left else "left",
        )


def _extent(values: Floats) -> float:
    return float(np.ptp(values[np.isfinite(values)])) or 1.0
