"""The reported fit on rows in memory: exactly, from the Gram of the few columns that it keeps, or else by descent."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.jit import Ints
from leastwise.core.ldl import Problem
from leastwise.core.numbering import ONES, PREDICTORS, RESPONSE
from leastwise.core.products import gram_of
from leastwise.estimation.estimate import Estimate
from leastwise.passes.grams import Grams
from leastwise.penalised.lasso.descent import Descender
from leastwise.penalised.lasso.optimum import not_converged, optimum
from leastwise.penalised.lasso.rows import Point, TrainingRows
from leastwise.penalised.penalty import Penalty, out_of_range
from leastwise.penalised.solution import wide_estimate

_MOST_EXACT = 1_500  # columns
_TOLERANCE = 1e-12  # by which the optimality conditions may be missed, as a correlation
_MOST_SWEEPS = 30_000


@dataclass(frozen=True, eq=False, kw_only=True)
class _Reported:
    """`slopes` are those of [1 X], scaled."""

    slopes: DD
    rss: float
    rank: float
    error: float


def fit_at(whole: TrainingRows, penalty: Penalty, alpha: float, near: Point, grams: Grams) -> tuple[Estimate, float]:
    """`near` is a solution at this alpha or a larger one. Also returns the estimated relative error."""
    reported = _exactly(whole, penalty, alpha, near.columns) or _by_descent(whole, alpha, near)
    estimate = wide_estimate(
        grams, whole.held.coordinates, whole.moments, slopes=reported.slopes, rss=reported.rss, rank=reported.rank
    )
    return estimate, reported.error


def exact_point(whole: TrainingRows, penalty: Penalty, alpha: float, near: Point) -> Point:
    """For the path. It stays `near` if the columns become too many."""
    reported = _exactly(whole, penalty, alpha, near.columns)
    if reported is None:
        return near
    values = whole.values_of(reported.slopes.hi)
    return whole.point(np.arange(len(values)), values, whole.residuals(values))


def _exactly(whole: TrainingRows, penalty: Penalty, alpha: float, active: Ints) -> _Reported | None:
    """Adds any column whose optimality fails, until none does. None if the columns become too many."""
    columns = np.unique(np.concatenate([[ONES], whole.free.columns, active]))
    rates = whole.tie_broken_rates
    while len(columns) <= _MOST_EXACT:
        reported = _on_columns(whole, penalty, alpha, columns)
        values = whole.values_of(reported.slopes.hi)
        is_violated = rates.is_wanted(whole.gradient(whole.residuals(values)), alpha, _TOLERANCE)
        is_violated[columns] = False
        if not is_violated.any():
            return reported
        columns = np.union1d(columns, np.flatnonzero(is_violated))
    return None


def _on_columns(whole: TrainingRows, penalty: Penalty, alpha: float, columns: Ints) -> _Reported:
    """The optimum where only these columns of [1 X] may have a slope. The first is the ones."""
    gram = gram_of(whole.held.block(columns[1:]), exact=True)
    if gram is None:
        raise out_of_range()
    m = len(columns) + 1
    gram = gram.moved(Coordinates.identity(m))
    skip = np.zeros(m, dtype=np.bool_)
    skip[ONES] = not penalty.intercept
    problem = Problem(
        coordinates=gram.coordinates,
        products=gram.products,
        error=gram.error,
        rounding=np.zeros(m),
        skip=skip,
        is_exact=True,
    )
    best = optimum(problem, whole.slope_rates.take(columns), alpha)
    factor = best.factor
    slopes = DD.of(np.zeros(len(whole.stretch) - 1))
    slopes[columns] = DD.of(0.0) - factor.basis[RESPONSE, PREDICTORS]
    (rss,), _ = gram.exact_squared_norms(factor.basis[RESPONSE:])
    rank = factor.effective_rank(best.l2)
    return _Reported(slopes=slopes, rss=float(rss), rank=rank, error=best.error)


def _by_descent(whole: TrainingRows, alpha: float, near: Point) -> _Reported:
    """Its degrees of freedom are the count of its slopes, which for the elastic net is an upper bound."""
    descender = Descender(whole, whole.held.compressed)
    descender.start_from(near)
    if not descender.solve(alpha, _TOLERANCE, _MOST_SWEEPS):
        raise not_converged(alpha)
    point = whole.point(np.arange(len(whole.stretch)), descender.values, descender.residuals)
    return _Reported(
        slopes=DD.of(whole.slopes(point)),
        rss=float(whole.held.weights @ np.square(descender.residuals / whole.y_stretch)),
        rank=float(min(len(point.columns) + len(whole.free.columns), len(whole.shares))),
        error=_TOLERANCE,
    )
