"""What the plots share: their look, their marks and the check of their arguments."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, printable
from leastwise.model.fit import Fit
from leastwise.model.influence import Columns

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
VERMILION = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
INK = "#222222"
GREY = "#999999"
SERIES = (BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY)

_MICROSECONDS_A_DAY = 86_400e6
_GROUPED = (1e4, 1e12)  # the sizes of axis whose numbers are written out, with commas

_FEW_POINTS = 100
_MANY_POINTS = 1000
_MOST_VECTOR_POINTS = 500  # past which they are drawn as pixels

_FEWEST_FOR_A_TREND = 20
_WIDE_SPAN = 2 / 3  # R's default. It keeps a few scattered rows from suggesting curvature
_NARROW_SPAN = 1 / 3  # the wide one would smooth away one level of six that lies off the line
_TIED = 1e-12  # of the range of x: fitted values that differ by their rounding alone
_VERTEX_GAP = 0.01  # of the range of x, as R's delta
_NEGLIGIBLE = 0.001  # of a bandwidth or of the range, as in R

_LABEL_SIZE = (0.22, 0.06)  # as shares of the plot's width and height
_RIGHT_EDGE = 0.7  # past which a label goes to the left of its point


def label_text(name: str, most: int = 40) -> str:
    """A user's name as a label: shortened to about `most` characters, and escaped so that it is not mathematics."""
    parts = printable(name).replace("`", "").split(":")
    half = max(most // len(parts) // 2, 4)  # each side of an interaction keeps its share
    if len(name) > most:
        parts = [part if len(part) <= 2 * half else part[:half] + "…" + part[1 - half :] for part in parts]
    return ":".join(parts[:6]).replace("$", r"\$")


def prepare_axes(ax: Axes | None, title: str, x: str, y: str) -> Axes:
    """The given axes, or new ones, with a title, axis labels and the shared style."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.set(xlabel=x, ylabel=y, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#eeeeee")
    return ax


def as_dates(days: Floats) -> Any:
    return (days * _MICROSECONDS_A_DAY).astype("M8[us]")


def label_dates(ax: Axes) -> None:
    ax.xaxis.set_major_locator(dates.AutoDateLocator(minticks=3, maxticks=6))  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]


def with_thousands(ax: Axes) -> None:
    """Write large numbers on the y axis in full, with commas, in place of a power of ten above it."""
    low, high = ax.get_ylim()
    if _GROUPED[0] <= high - low < _GROUPED[1]:
        ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def legend(ax: Axes, location: str = "best", columns: int = 1) -> None:
    ax.legend(
        loc=location,
        ncols=columns,
        fontsize="small",
        framealpha=0.85,
        handlelength=1.4,
        labelspacing=0.2,
        borderpad=0.2,
        edgecolor="none",
    )  # type: ignore[call-overload]


def require_one_fit(fit: object) -> None:
    """Raise unless it is a single `Fit`."""
    if not isinstance(fit, Fit):
        raise LeastwiseError(
            f"This plots one fit, and was given a {type(fit).__name__}. Give the fit first; of many, take one by its "
            "key, as in fits[key]."
        )


def draw_points(ax: Axes, total: int, x: Any, y: Any) -> None:
    """Draw a scatter plot, with a note if the points are a sample of the `total` rows."""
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


def draw_trend(ax: Axes, x: Floats, y: Floats) -> None:
    """Draw the lowess curve of y on x, unless there are too few rows or x is constant."""
    is_known = np.isfinite(y)
    x = x[is_known]
    if len(x) < _FEWEST_FOR_A_TREND or not np.ptp(x) > 0:
        return
    has_replicates = len(np.unique(np.round((x - x.min()) / np.ptp(x) / _TIED))) <= len(x) / 2
    span = _NARROW_SPAN if has_replicates or len(x) >= _FEW_POINTS else _WIDE_SPAN
    ax.plot(*lowess(x, y[is_known], span), color=VERMILION, linewidth=1.8)


def lowess(x: Floats, y: Floats, span: float) -> tuple[Floats, Floats]:
    """The vertices of the curve that R's lowess(x, y, f = span, iter = 0) draws (Cleveland, 1979).

    At a value v of x it is the weighted least squares line at v, with the tricube weights (1 - (|x - v| / h)^3)^3.
    Within h of v lies the share `span` of the rows. There are no robustness iterations: they would pull the curve from
    the mean of skewed or two-valued residuals, which is what the model sets to zero.
    """
    extent = np.ptp(x)
    vertices = _thinned(np.unique(x), _VERTEX_GAP * extent)
    away = (x - vertices[:, None]) / extent
    distances = np.abs(away)
    neighbours = max(int(span * len(x) + 1e-7), 2)
    h = np.maximum(np.partition(distances, neighbours - 1, axis=1)[:, neighbours - 1, None], _TIED / _NEGLIGIBLE)
    weights = np.where(distances <= (1 - _NEGLIGIBLE) * h, (1 - (distances / h) ** 3) ** 3, 0.0)
    weights[distances <= _NEGLIGIBLE * h] = 1.0
    weights /= weights.sum(axis=1, keepdims=True)
    centre = (weights * away).sum(axis=1)
    deviations = away - centre[:, None]
    variance = (weights * deviations**2).sum(axis=1)
    slope = np.divide((weights * deviations) @ y, variance, out=np.zeros(len(h)), where=variance > _NEGLIGIBLE**2)
    return vertices, weights @ y - slope * centre


def _thinned(values: Floats, gap: float) -> Floats:
    """Thin out sorted values: keep the first, and after each the last within `gap` of it, or else the next."""
    chosen = [0]
    while chosen[-1] < len(values) - 1:
        within = int(values.searchsorted(values[chosen[-1]] + gap, side="right")) - 1
        chosen.append(max(within, chosen[-1] + 1))
    return values[chosen]


def label_rows(ax: Axes, rows: Columns, chosen: Any, x: Floats, y: Floats) -> None:
    """Label the `chosen` points by line or row number. A label that would cover an earlier one is left out."""
    counter = "line" if "line" in rows else "row"
    needs_file = counter == "line" or len(set(rows["file"])) > 1
    taken: list[Floats] = []
    for k in chosen:
        across = (x[k] - np.nanmin(x)) / _extent(x)
        spot = np.array([across, y[k] / _extent(y)])
        if not np.isfinite(spot).all() or any((np.abs(spot - other) <= _LABEL_SIZE).all() for other in taken):
            continue
        taken.append(spot)
        file = os.path.basename(rows["file"][k])
        within = f" of {label_text(file, 24)}" if file and needs_file else ""
        goes_left = across > _RIGHT_EDGE
        ax.annotate(
            f"{counter} {rows[counter][k]}{within}",
            (x[k], y[k]),
            (-5 if goes_left else 5, 0),
            textcoords="offset points",
            fontsize="x-small",
            va="center",
            ha="right" if goes_left else "left",
        )


def _extent(values: Floats) -> float:
    return float(np.ptp(values[np.isfinite(values)])) or 1.0
