"""The studentised range distribution, for Tukey's method: the range W of k normal values over an independent SD s.

SciPy's upper tail is 1 - cdf, which has no digits left far out. Here

    P(W / s > q) = E[P(W > q s)],   P(W > w) = k integral of phi(z) (Phi(z)^(k-1) - (Phi(z) - Phi(z - w))^(k-1)) dz.

Both integrands are smooth and die away at each end, so the trapezoid rule converges geometrically.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from scipy import special

from leastwise.core.jit import Floats

_Z_STEP = 0.125
_Z_OFFSETS = np.arange(-9, 9, _Z_STEP)  # about w / 2, where the largest value lies when the range is wide
_SDS_A_STEP = 0.6  # standard deviations of log s
_LOG_STEP = 0.04  # at most, since the range of many values is nearly constant
_LOG_NEGLIGIBLE = 36.0  # minus the log of a share of the integral that is left out
_LARGEST_SHIFT = 2.0  # in log s, by which many means can move the integrand's peak from where two would put it
_ROOT_TOLERANCE = 1e-13
_NODES = 24
_NO_TAIL = 1e150  # a q whose square could overflow


def tail(q: float, k: int, df: float) -> float:
    """P(W / s > q), where df s^2 is chi-squared."""
    if q > _NO_TAIL:
        return 0.0
    if math.isinf(df):
        return min(float(_range_tail(np.array([q]), k)[0]), 1.0)
    logs = _log_scales(q, df)
    everywhere = _log_scales(0.0, df)
    total = np.trapezoid(_density(everywhere, df), everywhere)
    return min(float(np.trapezoid(_density(logs, df) * _range_tail(q * np.exp(logs), k), logs) / total), 1.0)


@lru_cache(maxsize=64)
def critical(level: float, k: int, df: float) -> float:
    """The q whose `tail` is 1 - level."""
    from scipy.optimize import brentq

    high = 4.0
    while tail(high, k, df) > 1 - level:
        high *= 2
    return float(brentq(lambda q: tail(q, k, df) - (1 - level), 0.0, high, xtol=_ROOT_TOLERANCE))


def criticals(level: float, k: int, df: Floats) -> Floats:
    """`critical` for each of many df. Past a few distinct ones, log q is interpolated in 1 / df, to about 9 digits."""
    distinct, places = np.unique(df, return_inverse=True)

    def at(inverses: Floats) -> Floats:
        return np.log([critical(level, k, 1 / inverse) for inverse in inverses.tolist()])

    if len(distinct) <= _NODES:
        return np.array([critical(level, k, each) for each in distinct.tolist()])[places]
    curve = np.polynomial.Chebyshev.interpolate(at, _NODES - 1, domain=[1 / distinct[-1], 1 / distinct[0]])
    return np.asarray(np.exp(curve(1 / df)))


def _log_scales(q: float, df: float) -> Floats:
    """The values of log s that matter. A wide studentized range comes mostly from a small s."""
    peak = -0.5 * math.log1p(q * q / (2 * df))
    extent = math.sqrt(_LOG_NEGLIGIBLE / df)
    highest = min(peak + _LARGEST_SHIFT, 0.0) + min(extent, 3.0)
    lowest = peak - extent - _LOG_NEGLIGIBLE / df
    step = min(_LOG_STEP, _SDS_A_STEP / math.sqrt(2 * df))
    return np.linspace(lowest, highest, math.ceil((highest - lowest) / step) + 1)


def _density(logs: Floats, df: float) -> Floats:
    """The density of log s, up to a constant."""
    return np.exp(df * (logs - np.expm1(2 * logs) / 2))


def _range_tail(w: Floats, k: int) -> Floats:
    z = w[:, None] / 2 + _Z_OFFSETS
    below = special.ndtr(z)
    share = np.minimum(special.ndtr(z - w[:, None]) / below, 1.0)
    with np.errstate(divide="ignore"):
        some_far_below = -np.expm1((k - 1) * np.log1p(-share))
    density_of_largest = k * np.exp(-z * z / 2) / math.sqrt(2 * math.pi) * below ** (k - 1)
    return np.asarray((density_of_largest * some_far_below).sum(axis=1) * _Z_STEP)
