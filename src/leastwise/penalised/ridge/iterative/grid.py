"""The alphas that an iterative search tries. CG needs more steps as alpha falls, so it goes no lower than it must."""

from __future__ import annotations

import math

import numpy as np

from leastwise.core.coordinates import ONES
from leastwise.core.jit import Floats
from leastwise.penalised.ridge.iterative.equations import Equations
from leastwise.validation import search

ALPHAS_PER_DECADE = 8
_LARGEST_ALPHA = 1e3  # times a rough estimate of A's largest eigenvalue: the fit is then practically the mean
_LEAST_ALPHA = 1e-10  # times a typical column's sum of squares
_SMALL_ALPHA = 1e-3  # likewise: from here down, an error that no longer moves is that of least squares
_CLEAR_RISE = 2.5e-4  # of the least error
_NO_CHANGE = 4e-4  # of the error, over a decade
_SMALL_UNITS = 4  # times less than a typical column's sum of squares
_ENTRY_RATIO = 10  # a column's sum of squares over the alpha that leaves it nine tenths of its effect


def typical_squares(equations: Equations) -> float:
    """The median of A's diagonal, in the units of the user's alpha; or 1 if nothing is penalised."""
    diagonal = equations.diagonal[equations.diagonal > 0]
    return float(np.median(diagonal)) * equations.unit if len(diagonal) else 1.0


def largest_alpha(equations: Equations) -> float:
    """An alpha that shrinks the penalised slopes to nearly zero, from g's Rayleigh quotient and A's diagonal."""
    g = equations.rhs.with_columns
    rayleigh = float(equations.times(g).squares / (g @ g)) if g.any() else 0.0
    return _LARGEST_ALPHA * equations.unit * (max(rayleigh, float(equations.diagonal.max())) or 1.0)


def falling(high: float, low: float) -> Floats:
    """A geometric grid from `high` down to `low`."""
    return np.geomspace(high, low, math.ceil(ALPHAS_PER_DECADE * (math.log10(high) - math.log10(low))) + 1)


def every_candidate(equations: Equations, typical: float) -> Floats:
    return falling(largest_alpha(equations), _LEAST_ALPHA * typical)


def alpha_for_omitted(equations: Equations, residuals: Floats, least_tried: float) -> float | None:
    """An alpha below those tried that lets in the columns in small units which a score test calls for, if any."""
    squares = equations.diagonal * equations.unit
    limit = min(typical_squares(equations) / _SMALL_UNITS, _ENTRY_RATIO * least_tried)
    small = np.flatnonzero((squares > 0) & (squares < limit))
    if not len(small):
        return None
    rows = equations.rows
    means = rows.sums.hi[small] / rows.sums.hi[ONES] * (ONES in equations.free.numbers)
    scores = search.squared_scores(rows.design.as_scipy()[:, small], rows.weights * residuals, means)
    omitted = small[search.omitted_columns(scores, squares[small], len(residuals))]
    return float(squares[omitted].min()) / _ENTRY_RATIO if len(omitted) else None


def alphas_needed(alphas: Floats, mse: Floats, typical: float, margin: float) -> int | None:
    """How many of these falling alphas it takes to pass the least error, or to level out. None if it takes more.

    Above the `typical` sum of squares most columns are still heavily shrunk. A larger `margin` asks for clearer signs.
    """
    least = np.minimum.accumulate(mse)
    best_alphas = np.minimum.accumulate(np.where(mse == least, alphas, np.inf))
    has_risen = (mse > least * (1 + _CLEAR_RISE * margin)) & (alphas <= np.minimum(best_alphas / margin, typical))
    a_decade_before = np.append(np.full(ALPHAS_PER_DECADE, np.inf), mse)[: len(mse)]
    is_level = (np.abs(a_decade_before - mse) <= _NO_CHANGE / margin * mse) & (alphas <= _SMALL_ALPHA * typical)
    is_enough = has_risen | is_level
    return int(is_enough.argmax()) + 1 if is_enough.any() else None
