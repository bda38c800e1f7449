"""Tail probabilities and critical values of the t and F distributions.

A tail is computed directly, never as 1 - cdf. Infinite df means a known variance.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError, option, quoted

DEFAULT_LEVEL = 0.95  # of the intervals when no level is given


def two_sided(t: Any, df: Any) -> Any:
    """The two-sided p-value, P(|T| > |t|)."""
    from scipy import special

    if np.isinf(df).all():
        return 2 * special.ndtr(-np.abs(t))
    return 2 * special.stdtr(df, -np.abs(t))


def f_tail(f: Any, df: Any, df_resid: float) -> Any:
    """The upper tail P(F > f), on `df` and `df_resid` degrees of freedom."""
    from scipy import special

    if np.isinf(df_resid):
        return special.chdtrc(df, f * df)
    return special.fdtrc(df, df_resid, f)


def check_level(level: float) -> None:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise LeastwiseError(f"level is {quoted(level)}. Give a fraction between 0 and 1, such as 0.95.")


def refuse_level(level: float) -> None:
    """Raise LeastwiseError for any level but the default, where a penalised fit gives no intervals."""
    check_level(level)
    if level != DEFAULT_LEVEL:
        raise needs_standard_errors("level")


def needs_standard_errors(keyword: str) -> LeastwiseError:
    """The exception for a keyword that needs standard errors, which the method lacks."""
    return LeastwiseError(f"This method gives no tests or confidence intervals, so {option(keyword)} has no use here.")


def critical(level: float, df: Any) -> Any:
    """The critical value t for which P(|T| < t) is `level`, for one df or for an array of them."""
    from scipy import special

    check_level(level)
    tail = (1 - level) / 2
    if np.ndim(df):  # mostly they are all the same, and each costs a search
        distinct = np.unique(df)
        multiples = np.where(np.isinf(distinct), -special.ndtri(tail), -special.stdtrit(distinct, tail))
        return multiples[distinct.searchsorted(df)]
    return -float(special.ndtri(tail) if np.isinf(df) else special.stdtrit(df, tail))
