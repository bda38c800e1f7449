"""R-squared, the residual variance, GCV and t statistics.

Each formula takes one model's numbers, or arrays with an entry for each model. Sums of squares may be in any units, so
long as they share them.
"""

from __future__ import annotations

import numpy as np

from leastwise.core.gram import Moments
from leastwise.core.jit import Bools, Floats

ByModel = Floats | float

_NO_DF = 1e-9  # effective residual degrees of freedom under which there are none


def residual_variance(rss: ByModel, df_resid: ByModel) -> Floats:
    """The residual mean square, RSS / df_resid. NaN where no degrees of freedom are left."""
    return rss / np.where(df_resid > _NO_DF, df_resid, np.nan)


def gcv(rss: ByModel, df_resid: ByModel, *, n: ByModel, weight: ByModel) -> Floats:
    """Generalised cross-validation (Golub, Heath and Wahba, 1979): (RSS / W) / (df_resid / n)^2, for total weight W.

    NaN where no degrees of freedom are left.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return rss / weight / np.square(np.where(df_resid > 0, df_resid, np.nan) / n)


def constant_columns(x: Moments) -> Bools:
    """Which columns have one value, other than zero, in every row. Such a column acts as an intercept."""
    return np.asarray((x.low == x.high) & (x.low != 0) & (x.sd == 0))


def tss_or_nan(tss: ByModel, *, rounding: ByModel, weight: ByModel) -> Floats:
    """The total sum of squares, or NaN where y is constant: it varies by no more than each value's `rounding`."""
    return np.where(tss > rounding * rounding * weight, tss, np.nan)


def r_squared(rss: ByModel, tss: Floats) -> Floats:
    """1 - RSS / TSS, for a `tss_or_nan`."""
    return 1 - rss / tss


def least_squares_r_squared(rss: ByModel, ess: ByModel, tss: Floats, *, is_partition: Bools | bool) -> Floats:
    """R-squared, as ESS / TSS where TSS = ESS + RSS, since a small one then keeps its digits.

    `is_partition` says where that holds. It fails where a constant column or fixed effects replace the intercept.
    """
    return np.where(is_partition, ess / tss, np.maximum(r_squared(rss, tss), 0.0))


def t_statistics(coef: Floats, se: Floats, *, is_constant: Bools | bool) -> Floats:
    """coef / se, which is undefined where the response `is_constant`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(is_constant, np.nan, coef / se)


def extrapolation_limits(low: Floats, high: Floats) -> Floats:
    """The training range of each column, extended by its width at each end: the lower limits, then the upper."""
    width = high - low
    return np.array([low - width, high + width])
