"""Whether the errors follow one another, along the rows, the periods or a panel's units, and what harm that does."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.checks.basis import DenseBasis, inverse_root
from leastwise.checks.contrasts import MEAN, Ratios, harm
from leastwise.checks.evidence import BOUND_Z, CORRELATION, CORRELATION_WITH_FEEDBACK, LEVEL, Dependence
from leastwise.checks.residuals import df_resid
from leastwise.checks.serial import Lagged, LagOne, LongRun, breusch_godfrey, within_levels
from leastwise.checks.survey import Survey
from leastwise.checks.units import Periods, Unit
from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import ONES, RESPONSE
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.statistics import OLSParts
from leastwise.model.distributions import two_sided
from leastwise.model.parts import FitParts
from leastwise.threads import one_blas_thread

_FEEDBACK_LEVEL = 0.001
_LARGE_SHARE = 0.1  # of the previous residuals that one column explains, over what the model does not
_ALIKE = 0.25  # standard deviations, by which the mean and the spread of a lag may differ from the response's
_LEAST_BIAS = 0.5  # standard errors
_LEAST_FREE_SHARE = 0.5  # of the periods, since a panel's slopes spend most of their freedom within those
_MANY_UNITS = 30  # from which their clustered variance is steadier than a long-run one
_BARTLETT_DF = 1.5  # of HAC errors, for each run of lags + 1 periods
_TINY = 1e-100  # a variance that stands for zero


@dataclass(frozen=True, kw_only=True)
class _Series:
    """The residuals in one order: their test at a lag of one, and the `ratios` of the contrasts' variances.

    Those compare a variance that allows for dependence with one that does not, which over all the rows is `whole`.
    """

    lag_one: LagOne | None
    ratios: Ratios | None
    whole: Floats
    unit: Unit | None = None
    is_within_clusters: bool = False


def autocorrelation(parts: FitParts, survey: Survey) -> list[Dependence]:
    """Along the rows or the periods, then within the levels of each factor that may be a unit."""
    plan = survey.plan
    with one_blas_thread():
        orders = [_over_periods(parts, survey, plan.time) if plan.time else _along_rows(parts, survey)]
        orders += [_within_units(parts, survey, unit) for unit in plan.units]
    return [_judged(parts, survey, series, LEVEL / len(orders)) for series in orders]


def _along_rows(parts: FitParts, survey: Survey) -> _Series:
    estimate = parts.estimate
    sums = survey.sums
    test = breusch_godfrey(sums["lagged"], df_resid(estimate), survey.plan.contrasts.loadings, estimate.absorbed_rank)
    ratios = sums["long_run"].ratios(sums["robust"], test.correlation) if test and not survey.plan.penalised else None
    return _Series(lag_one=test, ratios=ratios, whole=sums["robust"])


def _over_periods(parts: FitParts, survey: Survey, time: str) -> _Series:
    """Each period's weighted mean residual stands for its rows. With a row a period, those are the residuals."""
    estimate = parts.estimate
    plan = survey.plan
    periods = Periods.of(survey.sums["periods"], time)
    count = len(periods.e)
    gram = plan.contrasts.loadings @ plan.contrasts.loadings.T
    whitener = inverse_root(gram)
    basis = whitener @ periods.a
    loadings = gram @ whitener.T
    if plan.absorbed or estimate.is_wide:  # the contrasts then lack the ones
        basis = np.vstack([basis, periods.roots])
        loadings = np.pad(loadings, ((0, 0), (0, 1)))
    others = 0.0 if estimate.is_wide else estimate.rank - len(basis) - sum(unit.levels - 1 for unit in plan.units)
    others = min(max(others, 0.0), (1 - _LEAST_FREE_SHARE) * count)
    df = count - np.square(basis).sum() - others
    lagged = Lagged.of(DenseBasis(basis), np.ones(count), periods.e, with_trace=True)
    test = breusch_godfrey(lagged, df, loadings, others)
    by_period = np.square(periods.scores).sum(axis=1) * estimate.n / df_resid(estimate)
    ratios = None
    if test and not plan.penalised:
        ratios = LongRun.of(periods.scores, np.ones(count), count).ratios(by_period, test.correlation)
    return _Series(lag_one=test, ratios=ratios, whole=by_period)


def _within_units(parts: FitParts, survey: Survey, unit: Unit) -> _Series:
    estimate = parts.estimate
    rows = survey.sums[f"rows within {unit.name}"].in_order(survey.plan.time)
    free_share = min(estimate.df_resid / (estimate.n - unit.levels), 1.0)
    test = within_levels(rows.is_successor, rows.e, rows.roots, rows.a, free_share)
    independent = np.square(rows.a) @ rows.variances
    starts = np.flatnonzero(np.append(True, ~rows.is_successor))
    if len(starts) >= _MANY_UNITS:
        ratios = _clustered(rows.a * rows.e, starts, independent)
    else:
        ratios = LongRun.of(rows.a, rows.e, len(rows.e)).ratios(independent, test.correlation if test else 0.0)
    return _Series(
        lag_one=test, ratios=ratios, whole=survey.sums["robust"], unit=unit, is_within_clusters=rows.are_clustered
    )


def _clustered(scores: Floats, starts: Ints, independent: Floats) -> Ratios:
    """By the sums of the (contrasts, n) `scores` in each unit, whose rows begin at the `starts`."""
    clustered = np.square(np.add.reduceat(scores, starts, axis=1)).sum(axis=1)
    squares = np.square(scores)
    by_unit = np.add.reduceat(squares, starts, axis=1)
    pairs = np.maximum(np.vecdot(by_unit, by_unit) - np.vecdot(squares, squares), 0.0)
    noise = 2 * pairs / np.square(np.maximum(by_unit.sum(axis=1), _TINY))
    return Ratios((clustered / np.maximum(independent, _TINY))[:, None], noise[:, None])


def _judged(parts: FitParts, survey: Survey, series: _Series, level: float) -> Dependence:
    """A correlation that is real is minor only where its harm is ruled out. A harm that is real needs no other sign."""
    test = series.lag_one
    if test is None:
        return Dependence(verdict="skipped", unit=series.unit)
    size = abs(test.correlation)
    is_significant = test.p < level
    contrasts = survey.plan.contrasts
    lagged = None if survey.plan.penalised else _lagged(parts.estimate, contrasts.columns, test)
    scale = CORRELATION if lagged is None else CORRELATION_WITH_FEEDBACK
    found = Dependence(
        verdict=scale.verdict(size, size + BOUND_Z * test.error, is_significant=is_significant),
        statistic=test.statistic,
        value=test.value,
        p=test.p,
        correlation=test.correlation,
        unit=series.unit,
        is_within_clusters=series.is_within_clusters,
        lagged=None if lagged is None else int(contrasts.columns[lagged]),
    )
    if series.ratios is None or not len(contrasts.columns) or not isinstance(parts, OLSParts):
        return found
    # Residuals cancel within the levels of a factor, so a small variance counts only beside a negative correlation.
    is_negative = is_significant and test.correlation < 0
    estimate = parts.estimate
    in_use = np.maximum(survey.sums["robust"], _TINY) if parts.covariance.IS_ROBUST else estimate.n / estimate.df_resid
    done = harm(contrasts.columns, series.ratios, two_sided=is_negative, scale=(series.whole / in_use)[:, None])
    assert done
    found = replace(found, harm=done)
    own = np.ones(len(contrasts.columns))
    if parts.clusters or parts.periods:
        own = _own_variances(parts, survey)
        found = _beside_own_errors(found, parts, survey, series.ratios, series.whole / own)
    if not is_significant and done.p < level / 2:
        return replace(found, verdict="look", statistic="error_ratio", value=done.ratio, p=done.p)
    if not is_significant:
        return found
    # Adding the lagged residuals to the model would move a coefficient by correlation * feedback classical errors.
    if lagged is not None and size * abs(test.feedback[lagged]) > _LEAST_BIAS * np.sqrt(np.fmax(own[lagged], 1.0)):
        return replace(found, verdict="look", is_biased=True)
    is_harmless = done.is_ruled_out and (size <= CORRELATION.matters or not len(contrasts.others))
    return replace(found, verdict="minor" if is_harmless else "look")


def _own_variances(parts: OLSParts, survey: Survey) -> Floats:
    """Of the contrasts, as the fit has them, in the units of the scores. NaN where it has none."""
    estimate = parts.estimate
    columns = survey.plan.contrasts.columns
    # Beside dummies for the units, the intercept is one unit's effect, which no such error can measure.
    is_coefficient = columns > ONES if survey.plan.units else columns != MEAN
    columns = columns[is_coefficient]
    unit = np.sqrt(estimate.factor.variances * estimate.rss / estimate.n) * estimate.factor.units()
    own = np.full(len(is_coefficient), np.nan)
    own[is_coefficient] = np.square(parts.se[parts.positions(columns)] / unit[columns])
    return np.where(own > _TINY, own, np.nan)


def _beside_own_errors(
    found: Dependence, parts: OLSParts, survey: Survey, ratios: Ratios, shares: Floats
) -> Dependence:
    """`shares` are the variances that ignore the dependence, over the fit's clustered or HAC ones."""
    columns = survey.plan.contrasts.columns
    has_own = ~np.isnan(shares)
    shares = np.where(has_own, shares, 1.0)[:, None]
    besides = replace(ratios, values=1 + (ratios.values - 1) * shares, noise=ratios.noise * shares**2)
    found = replace(found, addition=harm(columns, besides))

    # Scores may cancel within the reach of the fit's errors, so only a variance that grows beyond it shows them short.
    values = (ratios.values * shares)[has_own]
    reach = (parts.lags or 0) / 2
    if "neighbours in groups" in survey.sums.values and not found.unit and not survey.plan.time:
        reach = parts.estimate.n / parts.clusters
    edge = int(np.searchsorted(ratios.bandwidths, reach))
    if edge and edge + 1 >= len(ratios.bandwidths):
        return found
    at_edge = np.maximum(values[:, [edge]], 1.0) if edge else 1.0
    beyond = Ratios(
        values=values[:, edge:] / at_edge,
        noise=ratios.noise[has_own, edge:],
        tries=ratios.tries,
        first=max(ratios.first - edge, 0),
        other_df=parts.clusters - 1 if parts.clusters else _BARTLETT_DF * parts.periods / ((parts.lags or 0) + 1),
    )
    return replace(found, shortfall=harm(columns[has_own], beyond, scale=at_edge))


def _lagged(estimate: Estimate, columns: Ints, test: LagOne) -> int | None:
    """Which of the `columns` depends most clearly on the previous error, if any does.

    In a long series many a column does so a little. So it must explain much of it, or else look like the response.
    """
    mean, sd = estimate.moments.mean, estimate.moments.sd
    gaps = np.maximum(np.abs(mean[columns] - mean[RESPONSE]), np.abs(sd[columns] - sd[RESPONSE]))
    is_plausible = (np.square(test.feedback * test.error) > _LARGE_SHARE) | (gaps < _ALIKE * sd[RESPONSE])
    feedback = np.where(is_plausible & (columns > ONES), np.abs(test.feedback), 0.0)
    is_real = two_sided(feedback, np.inf) * len(columns) < _FEEDBACK_LEVEL
    return int(feedback.argmax()) if is_real.any() else None
