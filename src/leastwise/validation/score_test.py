"""A score test for columns in small units, which a search that stops at the first minimum would never have let in.

Without standardising, such a column is penalised to nothing until alpha is far below what suits the others. The
held-out error then has a second minimum down there, and the column's correlation with the residuals gives it away.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from leastwise.core.jit import Floats, Ints

_BEYOND_CHANCE = 30.0  # a squared t statistic that one in twenty million columns of noise reaches
_LEAST_GAIN = 1e-3  # of the error
_AIC_COST = 2.0  # of each column, in squared t


def squared_scores(z: Any, weighted_residuals: Floats, means: Floats) -> Floats:
    """t^2 = (sum u z)^2 / sum (u (z - mean))^2 for each column of z, an (n, m) array or SciPy array.

    u is the weighted residual. The variance is White's, so that a rare column with one outlier does not stand out.
    """
    u = weighted_residuals / (np.abs(weighted_residuals).max() or 1.0)
    u2 = np.square(u)
    squares = np.einsum("ij,ij,i->j", z, z, u2) if isinstance(z, np.ndarray) else u2 @ z.power(2)
    variances = squares - means * (2 * (u2 @ z) - means * u2.sum())
    return np.asarray(np.divide(np.square(u @ z), variances, out=np.zeros(len(means)), where=variances > 0))


def overlooked(scores: Floats, squares: Floats, rows: int) -> Ints:
    """The positions of the columns that would lower the error if they were let in, by their `squared_scores`.

    A column counts alone, or with all those whose sums of `squares` have its power of ten, since they enter together.
    """
    least = max(_BEYOND_CHANCE, _LEAST_GAIN * rows)
    decades = np.unique(np.floor(np.log10(squares)), return_inverse=True)[1]
    gains = np.bincount(decades, scores - _AIC_COST)
    return np.flatnonzero((scores > least) | ((gains[decades] > least) & (scores > _AIC_COST)))
