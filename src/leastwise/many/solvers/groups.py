"""Least squares in every group, from their Grams. The equations and the errors are those of `core.solve`."""

from __future__ import annotations

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.gram import Moments
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.many.group_solves import GroupFactors, factors_of, moments_of
from leastwise.core.many.group_sums import GroupGrams
from leastwise.core.numbering import ONES, PREDICTORS, RESPONSE, SLOPES, X_COLUMNS
from leastwise.design.layout import Layout
from leastwise.estimation.rounded_decimals import TINY_BESIDE_SPREAD, may_be_rounded
from leastwise.many.solvers.responses import Planes


def moments_by_group(grams: GroupGrams) -> Moments:
    """With a first axis for the groups."""
    moments = moments_of(grams)
    weight = grams.hi[:, ONES, ONES, None]
    return Moments(weight=weight, mean=moments.mean, sd=moments.sd, low=grams.low, high=grams.high)  # type: ignore[arg-type]


def least_squares_by_group(grams: GroupGrams, moments: Moments, layout: Layout) -> Planes:
    """O(groups m^3). A group without rows, or that needs scaling or a look at its decimals, has an infinite error."""
    has_intercept = layout.spec.has_intercept
    with np.errstate(all="ignore"):
        rounding = np.hypot(moments.mean, moments.sd) * moments.allowance(layout.epsilons()) * np.sqrt(moments.weight)
        factors = factors_of(grams if has_intercept else grams.about_zero(), rounding, intercept=has_intercept)
        is_kept = factors.pivots[:, PREDICTORS] > 0
        slopes = DD(0.0 - factors.y_hi[:, PREDICTORS], 0.0 - factors.y_lo[:, PREDICTORS])
        coef = slopes.hi.copy()
        coef[:, ONES] = 0.0 - factors.constants[:, RESPONSE]
        error = np.where(
            grams.is_ordinary & ~_may_be_aliased(grams, moments, factors), _errors(factors, coef, grams.n), np.inf
        )
        return Planes(
            slopes=slopes,
            coef=np.where(is_kept, coef, np.nan),
            deviations=np.sqrt(factors.variances),
            rss=factors.pivots[:, RESPONSE],
            explained=np.square(factors.effects[:, SLOPES]).sum(axis=1),
            rank=is_kept.sum(axis=1, dtype=np.float64),
            error=np.nan_to_num(error, nan=np.inf, posinf=np.inf),
        )


def _may_be_aliased(grams: GroupGrams, moments: Moments, factors: GroupFactors) -> Bools:
    """The groups with a tiny pivot and long decimals, as `estimation.rounded_decimals` looks for."""
    pivots = factors.pivots[:, X_COLUMNS]
    limits = np.square(TINY_BESIDE_SPREAD * moments.sd[:, X_COLUMNS]) * moments.weight
    is_tiny: Bools = np.asarray(((pivots > 0) & (pivots < limits)).any(axis=1))
    values = np.array([own[is_tiny, X_COLUMNS] for own in (grams.low, grams.high, grams.origin)])
    is_tiny[is_tiny] = may_be_rounded(values).any(axis=(0, 2))
    return is_tiny


def _errors(factors: GroupFactors, coef: Floats, rows: Ints) -> Floats:
    """The worst of the variances', the RSS's and the coefficients'."""
    pivots = factors.pivots[:, PREDICTORS]
    doubt = np.where(pivots > 0, factors.slack[:, PREDICTORS] / pivots, 0.0).sum(axis=1)
    y_slack = factors.slack[:, RESPONSE]
    rss = factors.pivots[:, RESPONSE]
    is_surely_zero = (y_slack == 0) | ((rss == 0) & (rows <= np.count_nonzero(pivots, axis=1)))
    rss_error = np.where(is_surely_zero, 0.0, y_slack / rss)
    worst_ratio = np.where(factors.variances > 0, factors.variances / np.square(coef), 0.0).max(axis=1)
    coef_error = np.where(y_slack > 0, np.sqrt(doubt * y_slack * worst_ratio), 0.0)
    errors: Floats = np.maximum.reduce([doubt, rss_error, coef_error])
    return errors
