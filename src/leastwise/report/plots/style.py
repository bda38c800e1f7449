"""The look that all the plots share."""

from __future__ import annotations

from typing import Any

from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import StrMethodFormatter

from leastwise.core.jit import Floats
from leastwise.errors import printable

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


def text(name: str, most: int = 40) -> str:
    """A user's name, which Matplotlib must not read as mathematics."""
    parts = printable(name).replace("`", "").split(":")
    half = max(most // len(parts) // 2, 4)  # each side of an interaction keeps its share
    if len(name) > most:
        parts = [part if len(part) <= 2 * half else part[:half] + "…" + part[1 - half :] for part in parts]
    return ":".join(parts[:6]).replace("$", r"\$")


def prepared(ax: Axes | None, title: str, x: str, y: str) -> Axes:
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
    """On the y axis, in place of a power of ten above it."""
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
