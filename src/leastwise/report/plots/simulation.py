"""The lines of a simulation."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes

from leastwise.errors import LeastwiseError
from leastwise.report.plots.style import BLUE, INK, ORANGE, legend, prepared
from leastwise.simulation.result import Simulation


def sample_lines(simulation: Simulation, *, column: int = 0, most: int = 100, ax: Axes | None = None) -> Axes:
    """The lines fitted to repeated samples, about the population's. Other columns are held at their means."""
    X = simulation.X
    if not 0 <= column < X.shape[1]:
        raise LeastwiseError(f"column is {column}. Give a position in X, from 0 to {X.shape[1] - 1}.")
    x = [X[:, column].min(), X[:, column].max()]
    ends = np.tile(np.append(1.0, X.mean(axis=0)), (2, 1))
    ends[:, column + 1] = x
    ax = prepared(ax, "Lines from repeated samples", f"x{column + 1}", "y")
    lines = ax.plot(x, ends @ simulation.coefs[:most].T, color=BLUE, alpha=0.15, linewidth=0.8)
    lines[0].set(label=f"{len(lines)} samples", alpha=0.5)
    ax.plot(x, ends @ simulation.coef, color=INK, linewidth=2, label="population")
    ax.plot(x, ends @ simulation.coefs.mean(axis=0), "--", color=ORANGE, linewidth=2, label="average fit")
    legend(ax)
    return ax
