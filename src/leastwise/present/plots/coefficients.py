"""The coefficients of any fit."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from leastwise.design.structure import Structure
from leastwise.present import selection
from leastwise.present.plots.arguments import require_one_fit
from leastwise.present.plots.style import BLUE, INK, VERMILION, legend, prepared, text
from leastwise.results.fit import Fit

_LEGEND_ROOM = 0.14  # of the height


def coefficients(
    fit: Fit, *, level: float = 0.95, most: int = 20, standardize: bool = True, ax: Axes | None = None
) -> Axes:
    """The `most` strongest slopes: with intervals for least squares, and beside least squares for ridge.

    With `standardize`, each is the change in y for one standard deviation of its term, so that they compare.
    Large factors are left out, and so are coefficients that have no meaning by themselves.
    """
    require_one_fit(fit)
    description = fit.describe()
    parts = description.parts
    terms = fit.terms
    columns = selection.strongest(parts, Structure(parts.layout), most)
    shown = parts.positions(columns)
    sizes = parts.estimate.moments.sd[columns] if standardize else 1.0
    slopes = len(terms) - 1 if fit.constant_term else len(terms)
    heights = -np.arange(len(shown))
    title = "Coefficients" if len(shown) == slopes else f"{len(shown)} of {slopes:,} coefficients"
    ax = prepared(ax, title, f"change in {text(fit.response, 20)} per {'SD' if standardize else 'unit'}", "")
    ax.axvline(0, color=INK, linewidth=0.8)
    bounds = description.intervals(level)
    if bounds is not None:
        ax.hlines(heights, bounds["lower"][shown] * sizes, bounds["upper"][shown] * sizes, color=BLUE, linewidth=2)
        ax.set_xlabel(f"{ax.get_xlabel()}, {100 * level:g}% interval")
    ax.plot(fit.coef[shown] * sizes, heights, "o", color=BLUE, markersize=5, label=description.NAME, zorder=3)
    top = 0.7
    rival = description.rival()
    if rival:
        ax.plot(rival.coef[shown] * sizes, heights, "x", color=VERMILION, markersize=5, label=rival.name)
        legend(ax, "upper center", columns=2)
        top += _LEGEND_ROOM * len(shown)
    ax.set_yticks(heights, [text(terms[k], 24) for k in shown], fontsize="small")
    ax.set_ylim(-len(shown) + 0.3, top)
    return ax
