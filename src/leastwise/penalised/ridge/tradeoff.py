"""Bias and variance along the ridge path, in closed form for a fixed design.

If the true mean has component t_i along u_i and ridge keeps the share k_i of it, then over the design's rows
the squared bias is sum((1 - k_i)^2 t_i^2) / n and the variance sigma^2 (free + sum(k_i^2)) / n.
"""

from __future__ import annotations

import numpy as np

from leastwise.core.jit import Floats
from leastwise.penalised.ridge.spectrum import Spectrum

_NARROWINGS = 5  # of the grid about the best alpha
_FINER_GRID = 33  # alphas in each


def decompose(spectrum: Spectrum, alphas: Floats, n: int, noise: float, truth: Floats | None) -> Floats:
    """(3, alphas): squared bias, variance and noise, summed over the rows.

    An observed component's square exceeds the true one by sigma^2 on average, so that is taken off.
    """
    squares = spectrum.signal**2 - noise if truth is None else truth**2
    bias = np.maximum(squares @ np.square(spectrum.lost(alphas)), 0.0)
    variance = noise * (spectrum.free + np.square(spectrum.kept(alphas)).sum(axis=0))
    return np.array([bias, variance, np.full(len(alphas), noise * n)])


def best_alpha(spectrum: Spectrum, alphas: Floats, n: int, noise: float, truth: Floats | None) -> float:
    """The minimum over the grid, closed in on between its neighbours."""
    grid = np.unique(spectrum.positive(alphas))
    for _narrowing in range(_NARROWINGS):
        bias, variance, _ = decompose(spectrum, grid, n, noise, truth)
        best = int((bias + variance).argmin())
        alpha = grid[best]
        grid = np.geomspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], _FINER_GRID)
    return float(alpha)
