"""The coefficients, standard errors and summary statistics of many fits, as arrays with a row for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.coordinates import ONES, RESPONSE, X_COLUMNS
from leastwise.core.gram import Moments
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout
from leastwise.estimation import fit_statistics
from leastwise.many.responses.solver import BatchedEstimates
from leastwise.model.covariance import Reason, StdErrors, critical, two_sided
from leastwise.validation.search import Selection

_BY_FIT = ("n", "dropped", "r2", "sigma", "alpha", "mse")
_BY_TERM = ("coef", "se", "df", "reasons", "has_term")


@dataclass(frozen=True, eq=False, kw_only=True)
class MemberStatistics:
    """The statistics of some members, with NaN for any that a member lacks.

    `coef`, `has_term` and the fields of `StdErrors` are (fits, terms), and the rest (fits,).
    """

    terms: list[str]
    coef: Floats
    se: Floats
    df: Floats
    reasons: Ints
    has_term: Bools
    n: Floats
    dropped: Floats
    r2: Floats
    sigma: Floats
    alpha: Floats
    mse: Floats

    @staticmethod
    def of(
        terms: list[str], coef: Floats, errors: StdErrors | None = None, **by_fit: Floats | float
    ) -> MemberStatistics:
        """The statistics of fits that all have these `terms`."""
        return MemberStatistics(
            terms=terms,
            coef=coef,
            se=np.broadcast_to(errors.se if errors else np.nan, coef.shape),
            df=np.broadcast_to(errors.df if errors else np.nan, coef.shape),
            reasons=np.broadcast_to(errors.reasons if errors else 0, coef.shape),
            has_term=np.broadcast_to(np.True_, coef.shape),
            **{name: np.full(len(coef), by_fit.get(name, np.nan), dtype=np.float64) for name in _BY_FIT},
        )

    @staticmethod
    def joined(placed: Sequence[tuple[Ints, MemberStatistics]], count: int) -> MemberStatistics:
        """The statistics of `count` fits, from parts `placed` at given rows. It has every term of any part."""
        numbered = {terms: _numbered(terms) for terms in dict.fromkeys(tuple(part.terms) for _, part in placed)}
        every_term = _merged(list(numbered.values()))
        positions = {term: k for k, term in enumerate(every_term)}
        columns = {terms: np.array([positions[term] for term in keys], np.int64) for terms, keys in numbered.items()}
        shape = (count, len(every_term))
        whole = MemberStatistics(
            terms=[name for name, _ in every_term],
            coef=np.full(shape, np.nan),
            se=np.full(shape, np.nan),
            df=np.full(shape, np.nan),
            reasons=np.zeros(shape, np.int64),
            has_term=np.zeros(shape, np.bool_),
            **{name: np.full(count, np.nan) for name in _BY_FIT},
        )
        for rows, part in placed:
            cells = (rows[:, None], columns[tuple(part.terms)])
            for name in _BY_TERM:
                getattr(whole, name)[cells] = getattr(part, name)
            for name in _BY_FIT:
                getattr(whole, name)[rows] = getattr(part, name)
        return whole

    def take(self, fits: Ints) -> MemberStatistics:
        return replace(self, **{name: getattr(self, name)[fits] for name in (*_BY_TERM, *_BY_FIT)})

    @property
    def t(self) -> Floats:
        """The t statistics, coef / se, which are undefined where the response is constant."""
        return fit_statistics.t_statistics(self.coef, self.se, is_constant=np.isnan(self.r2)[:, None])

    @property
    def p(self) -> Floats:
        return np.asarray(two_sided(self.t, self.df))

    def half_width(self, level: float) -> Floats:
        """The half-width of each confidence interval."""
        return np.asarray(critical(level, self.df) * self.se)


def _numbered(terms: Sequence[str]) -> list[tuple[str, int]]:
    """Each name with its number of earlier occurrences, since the level 1 of g and a column g1 have one name."""
    times_seen = Counter[str]()
    numbered = []
    for name in terms:
        numbered.append((name, times_seen[name]))
        times_seen[name] += 1
    return numbered


def _merged(lists: list[list[tuple[str, int]]]) -> list[tuple[str, int]]:
    """The union of the lists. It starts as the longest, and a new term goes before its successor, or else last."""
    merged, *others = sorted(lists, key=len, reverse=True)
    merged = list(merged)
    known = set(merged)
    for terms in others:
        following = None
        for term in reversed(terms):
            if term not in known:
                merged.insert(merged.index(following) if following else len(merged), term)
                known.add(term)
            following = term
    return merged


@dataclass(frozen=True, eq=False, kw_only=True)
class TotalSquares:
    """The total sum of squares of each of some models, scaled as in `Estimate`. It is NaN where y is constant.

    `has_implicit_intercept` marks those in which a constant column acts as the intercept.
    """

    tss: Floats
    has_implicit_intercept: Bools

    @staticmethod
    def of(x: Moments, y: Moments, *, y_epsilons: Floats, y_scale: Floats, has_intercept: bool) -> TotalSquares:
        """Compute it from the moments of X's columns and of each model's y. `y_scale` includes sqrt(sum(w))."""
        has_constant = fit_statistics.constant_columns(x).any(axis=-1)
        rms = np.where(has_constant | has_intercept, y.sd, np.hypot(y.sd, y.mean))
        rounding = y.allowance(y_epsilons) * y.mean * y_scale
        tss = fit_statistics.tss_or_nan(np.square(rms * y_scale), rounding=rounding, weight=1.0)
        return TotalSquares(
            tss=tss, has_implicit_intercept=np.broadcast_to(has_constant & (not has_intercept), y.sd.shape)
        )


def total_squares_by_group(moments: Moments, layout: Layout) -> TotalSquares:
    return TotalSquares.of(
        moments.take(X_COLUMNS),
        moments.take(RESPONSE),
        y_epsilons=layout.epsilons()[RESPONSE:],
        y_scale=np.sqrt(np.ravel(moments.weight)),
        has_intercept=layout.spec.has_intercept,
    )


def least_squares_statistics(
    layout: Layout,
    estimates: BatchedEstimates,
    total: TotalSquares,
    *,
    n: Floats,
    dropped: Floats,
    residual_scale: Floats | float,
) -> MemberStatistics:
    """The statistics of least squares, with classical standard errors: deviations * sqrt(rss / (n - rank))."""
    df = n - estimates.rank
    sigma = np.sqrt(fit_statistics.residual_variance(estimates.rss, df))
    is_partition = ~total.has_implicit_intercept
    tss = np.where(is_partition & ~np.isnan(total.tss), estimates.explained + estimates.rss, total.tss)
    r2 = fit_statistics.least_squares_r_squared(estimates.rss, estimates.explained, tss, is_partition=is_partition)
    terms = term_columns(layout)
    coef = estimates.coef[:, terms]
    errors = StdErrors(estimates.deviations[:, terms] * sigma[:, None], df[:, None], np.zeros(1, np.int64))
    return MemberStatistics.of(
        layout.names[terms],
        coef,
        errors.without(df[:, None] <= 0, Reason.NO_RESIDUALS).without(np.isnan(coef), Reason.NOT_ESTIMABLE),
        n=n,
        dropped=dropped,
        r2=r2,
        sigma=sigma / residual_scale,
    )


def penalised_statistics(
    layout: Layout,
    estimates: BatchedEstimates,
    total: TotalSquares,
    selections: Sequence[Selection],
    *,
    n: Floats,
    dropped: Floats,
    weight: Floats | float,
) -> MemberStatistics:
    """The statistics of penalised fits. Each `mse` is scaled, and is from its selection's curve, or else by GCV."""
    gcv = fit_statistics.gcv(estimates.rss, n - estimates.rank, n=n, weight=weight)
    terms = term_columns(layout)
    return MemberStatistics.of(
        layout.names[terms],
        estimates.coef[:, terms],
        n=n,
        dropped=dropped,
        r2=fit_statistics.r_squared(estimates.rss, total.tss),
        alpha=np.array([selection.alpha for selection in selections]),
        mse=np.array([selection.mse for selection in selections]) if selections[0].curve else gcv,
    )


def term_columns(layout: Layout) -> slice:
    """The columns of [1 X] that have a coefficient: the ones only if there is an intercept."""
    return slice(ONES if layout.spec.has_intercept else ONES + 1, None)
