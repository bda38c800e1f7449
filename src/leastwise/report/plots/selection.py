"""Plots that choose a model's size: a criterion against the size of a subset, or the error against the components."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, option
from leastwise.least_squares.subsets.description import CRITERIA, METHODS
from leastwise.least_squares.subsets.result import Subsets
from leastwise.model.fit import Fit
from leastwise.penalised.pcr.result import PCRFit
from leastwise.report.plots.style import BLUE, GREY, VERMILION, legend, prepare_axes

_FEW_SIZES = 40  # that get a marker each


def subsets(search: Subsets, *, ax: Axes | None = None) -> Axes:
    """Plot the criterion of `lw.subsets` against the model's size. Held-out error has a band of one standard error."""
    if not isinstance(search, Subsets):
        raise LeastwiseError("This plot needs a search for subsets. Give it what lw.subsets returns.")
    table = search.table()
    ax = prepare_axes(ax, METHODS[search.method], "size", CRITERIA[search.criterion])
    if search.criterion == "cv":
        return _by_size(ax, table["size"], table["mse"], table["se"], search.size)
    return _by_size(ax, table["size"], table[search.criterion], None, search.size)


def components(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Plot the held-out error of `lw.pcr`, or GCV, against the components, with a band of one standard error."""
    if not isinstance(fit, PCRFit):
        raise LeastwiseError("This plot needs one fit on principal components. Make it with lw.pcr.")
    if fit.cv is None:
        raise LeastwiseError(
            f"This fit was given its components, so it has no curve. Leave {option('components')} out."
        )
    measure = "held-out mean squared error" if fit.describe().held_out_error() else "generalised cross-validation (GCV)"
    ax = prepare_axes(ax, "Choosing the components", "components", measure)
    if np.isfinite(fit.ols_mse):
        ax.axhline(fit.ols_mse, color=GREY, linewidth=1, label="least squares")
    return _by_size(ax, fit.cv["components"], fit.cv["mse"], fit.cv["se"], fit.components)


def _by_size(ax: Axes, sizes: Floats, values: Floats, se: Floats | None, chosen: int) -> Axes:
    if se is not None:
        ax.fill_between(sizes, values - se, values + se, color=BLUE, alpha=0.18, linewidth=0)
    ax.plot(sizes, values, color=BLUE, marker="o" if len(sizes) <= _FEW_SIZES else "", markersize=4)
    ax.axvline(chosen, color=VERMILION, linestyle="--", linewidth=1.3, label=f"chosen: {chosen:,}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(ax)
    return ax
