"""The autocorrelation check, along the rows, the periods or a panel's units."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.checks.auxiliary import DenseBasis, inverse_root
from leastwise.checks.context import (
    MANY_GROUPS,
    UNCERTAIN,
    Context,
    Outcome,
    bias_in_words,
    df_resid,
    no_bias_in_words,
    refit_advice,
    skipped,
)
from leastwise.checks.diagnostic_pass import Survey
from leastwise.checks.evidence import (
    BOUND_Z,
    CORRELATION,
    CORRELATION_WITH_FEEDBACK,
    LEVEL,
    MEAN,
    Autocorrelation,
    VarianceRatios,
    severity,
    worst_se_bias,
)
from leastwise.checks.panel import Periods, Unit
from leastwise.checks.serial_statistics import Lagged, LagOne, LongRun, breusch_godfrey, panel_durbin_watson
from leastwise.core.coordinates import ONES, RESPONSE
from leastwise.core.jit import Floats, Ints
from leastwise.errors import counted, option
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.statistics import OLSParts
from leastwise.model.covariance import two_sided
from leastwise.model.parts import FitParts
from leastwise.threads import one_blas_thread
from leastwise.validation.schemes import Forward

_FEEDBACK_LEVEL = 0.001
_LARGE_SHARE = 0.1  # of the previous residuals that one column explains, over what the model does not
_ALIKE = 0.25  # standard deviations, by which the mean and the SD of a lag may differ from the response's
_LEAST_BIAS = 0.5  # standard errors
_LEAST_FREE_SHARE = 0.5  # of the periods, since a panel's slopes spend most of their degrees of freedom within those
_MANY_UNITS = 30  # from which their clustered variance is steadier than a long-run one
_BARTLETT_DF = 1.5  # of HAC standard errors, for each run of lags + 1 periods
_TINY = 1e-100  # a variance that stands for zero

_TOGETHER = 2  # how many neighbours share a group, for each pair that does not, when rows are sorted by it
_FAR_MORE = 2  # times the lags that were used, before more are worth asking for
_HIGHEST_CORRELATION = 0.97  # that is put into Andrews' formula, which has no limit


@dataclass(frozen=True, kw_only=True)
class _Series:
    """The residuals in one order: their test at a lag of one, and the `ratios` of the contrasts' variances.

    Each ratio is of a variance that allows for dependence to one that does not, which over all the rows is `baseline`.
    """

    lag_one: LagOne | None
    ratios: VarianceRatios | None
    baseline: Floats
    unit: Unit | None = None
    is_within_clusters: bool = False


def autocorrelation_tests(parts: FitParts, survey: Survey) -> list[Autocorrelation]:
    """Test along the rows or periods, then within each possible unit's levels, with Bonferroni's correction."""
    plan = survey.plan
    with one_blas_thread():
        orders = [_over_periods(parts, survey, plan.time) if plan.time else _along_rows(parts, survey)]
        orders += [_within_units(parts, survey, unit) for unit in plan.units]
    return [_evidence(parts, survey, series, LEVEL / len(orders)) for series in orders]


def _along_rows(parts: FitParts, survey: Survey) -> _Series:
    estimate = parts.estimate
    sums = survey.sums
    test = breusch_godfrey(sums["lagged"], df_resid(estimate), survey.plan.contrasts.loadings, estimate.absorbed_rank)
    ratios = sums["long_run"].ratios(sums["robust"], test.correlation) if test and not survey.plan.penalised else None
    return _Series(lag_one=test, ratios=ratios, baseline=sums["robust"])


def _over_periods(parts: FitParts, survey: Survey, time: str) -> _Series:
    """The series of the periods' weighted mean residuals. With a row a period, those are the residuals."""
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
    return _Series(lag_one=test, ratios=ratios, baseline=by_period)


def _within_units(parts: FitParts, survey: Survey, unit: Unit) -> _Series:
    estimate = parts.estimate
    rows = survey.sums[f"rows within {unit.name}"].in_order(survey.plan.time)
    df_share = min(estimate.df_resid / (estimate.n - unit.levels), 1.0)
    test = panel_durbin_watson(rows.is_successor, rows.e, rows.roots, rows.a, df_share)
    independent = np.square(rows.a) @ rows.variances
    starts = np.flatnonzero(np.append(True, ~rows.is_successor))
    if len(starts) >= _MANY_UNITS:
        ratios = _clustered(rows.a * rows.e, starts, independent)
    else:
        ratios = LongRun.of(rows.a, rows.e, len(rows.e)).ratios(independent, test.correlation if test else 0.0)
    return _Series(
        lag_one=test, ratios=ratios, baseline=survey.sums["robust"], unit=unit, is_within_clusters=rows.are_clustered
    )


def _clustered(scores: Floats, starts: Ints, independent: Floats) -> VarianceRatios:
    """Each contrast's cluster-robust variance over its `independent` one, from the (contrasts, n) `scores`.

    The clusters are the units, whose rows begin at the `starts`.
    """
    clustered = np.square(np.add.reduceat(scores, starts, axis=1)).sum(axis=1)
    squares = np.square(scores)
    by_unit = np.add.reduceat(squares, starts, axis=1)
    pairs = np.maximum(np.vecdot(by_unit, by_unit) - np.vecdot(squares, squares), 0.0)
    null_variance = 2 * pairs / np.square(np.maximum(by_unit.sum(axis=1), _TINY))
    return VarianceRatios((clustered / np.maximum(independent, _TINY))[:, None], null_variance[:, None])


def _evidence(parts: FitParts, survey: Survey, series: _Series, level: float) -> Autocorrelation:
    """The evidence and the verdict for one series.

    A significant correlation is minor only if a bias in the standard errors is ruled out. A significant bias is flagged
    without any other sign.
    """
    test = series.lag_one
    if test is None:
        return Autocorrelation(verdict="skipped", unit=series.unit)
    size = abs(test.correlation)
    is_significant = test.p < level
    contrasts = survey.plan.contrasts
    lagged = None if survey.plan.penalised else _lagged_column(parts.estimate, contrasts.columns, test)
    thresholds = CORRELATION if lagged is None else CORRELATION_WITH_FEEDBACK
    found = Autocorrelation(
        verdict=thresholds.verdict(size, size + BOUND_Z * test.se, is_significant=is_significant),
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
    bias = worst_se_bias(
        contrasts.columns, series.ratios, two_sided=is_negative, scale=(series.baseline / in_use)[:, None]
    )
    assert bias
    found = replace(found, se_bias=bias)
    reported = np.ones(len(contrasts.columns))
    if parts.clusters or parts.periods:
        reported = _reported_variances(parts, survey)
        found = _with_remaining_bias(found, parts, survey, series.ratios, series.baseline / reported)
    if not is_significant and bias.p < level / 2:
        return replace(found, verdict="look", statistic="error_ratio", value=bias.ratio, p=bias.p)
    if not is_significant:
        return found
    # Adding the lagged residuals to the model would move a coefficient by correlation * feedback classical SEs.
    if lagged is not None and size * abs(test.feedback[lagged]) > _LEAST_BIAS * np.sqrt(np.fmax(reported[lagged], 1.0)):
        return replace(found, verdict="look", biases_coef=True)
    is_harmless = bias.is_ruled_out and (size <= CORRELATION.matters or not len(contrasts.others))
    return replace(found, verdict="minor" if is_harmless else "look")


def _reported_variances(parts: OLSParts, survey: Survey) -> Floats:
    """The contrasts' variances as the fit reports them, in the units of the scores. NaN where it has none."""
    estimate = parts.estimate
    columns = survey.plan.contrasts.columns
    # Beside dummies for the units, the intercept is one unit's effect, which no such standard error can measure.
    is_coefficient = columns > ONES if survey.plan.units else columns != MEAN
    columns = columns[is_coefficient]
    unit = np.sqrt(estimate.factor.variances * estimate.rss / estimate.n) * estimate.factor.units()
    variances = np.full(len(is_coefficient), np.nan)
    variances[is_coefficient] = np.square(parts.se[parts.positions(columns)] / unit[columns])
    return np.where(variances > _TINY, variances, np.nan)


def _with_remaining_bias(
    found: Autocorrelation, parts: OLSParts, survey: Survey, ratios: VarianceRatios, shares: Floats
) -> Autocorrelation:
    """`found`, with the biases that remain in the fit's clustered or HAC standard errors.

    `shares` are the variances that ignore the dependence, over the fit's.
    """
    columns = survey.plan.contrasts.columns
    is_reported = ~np.isnan(shares)
    shares = np.where(is_reported, shares, 1.0)[:, None]
    extra = replace(ratios, values=1 + (ratios.values - 1) * shares, null_variance=ratios.null_variance * shares**2)
    found = replace(found, extra_bias=worst_se_bias(columns, extra))

    # Scores may cancel within the fit's lags or clusters, so only a variance that grows beyond them shows a bias.
    values = (ratios.values * shares)[is_reported]
    window = (parts.lags or 0) / 2
    if "neighbours in groups" in survey.sums.values and not found.unit and not survey.plan.time:
        window = parts.estimate.n / parts.clusters
    edge = int(np.searchsorted(ratios.bandwidths, window))
    if edge and edge + 1 >= len(ratios.bandwidths):
        return found
    at_edge = np.maximum(values[:, [edge]], 1.0) if edge else 1.0
    beyond = VarianceRatios(
        values=values[:, edge:] / at_edge,
        null_variance=ratios.null_variance[is_reported, edge:],
        n_tests=ratios.n_tests,
        first=max(ratios.first - edge, 0),
        other_df=parts.clusters - 1 if parts.clusters else _BARTLETT_DF * parts.periods / ((parts.lags or 0) + 1),
    )
    return replace(found, shortfall=worst_se_bias(columns[is_reported], beyond, scale=at_edge))


def _lagged_column(estimate: Estimate, columns: Ints, test: LagOne) -> int | None:
    """Which of the `columns` depends most clearly on the previous error, if any does.

    In a long series many a column does so a little. So it must explain much of it, or else look like the response.
    """
    mean, sd = estimate.moments.mean, estimate.moments.sd
    gaps = np.maximum(np.abs(mean[columns] - mean[RESPONSE]), np.abs(sd[columns] - sd[RESPONSE]))
    is_plausible = (np.square(test.feedback * test.se) > _LARGE_SHARE) | (gaps < _ALIKE * sd[RESPONSE])
    feedback = np.where(is_plausible & (columns > ONES), np.abs(test.feedback), 0.0)
    is_real = two_sided(feedback, np.inf) * len(columns) < _FEEDBACK_LEVEL
    return int(feedback.argmax()) if is_real.any() else None


def autocorrelation(ctx: Context) -> Outcome:
    """Check for autocorrelation in every order that applies, and report the worst finding."""
    if ctx.survey.plan.frequency:
        return skipped("rows with frequency weights have no order")
    if ctx.layout.spec.slope_counts:
        return skipped("absorbed slopes tie a level's residuals together, which the test does not allow for")
    tests = autocorrelation_tests(ctx.parts, ctx.survey)
    outcomes = [_outcome(ctx, tests, test) for test in _candidates(ctx, tests)]
    untested = [test.unit.name for test in tests if test.verdict == "skipped" and test.unit]
    if untested and not any(test.verdict == "look" for test in tests):
        return skipped(f"no level of {untested[0]} has over two rows, and those two residuals always mirror each other")
    return max(outcomes, key=lambda outcome: severity(outcome.evidence))


def _candidates(ctx: Context, tests: list[Autocorrelation]) -> list[Autocorrelation]:
    """The tests that may be reported, in order of preference among equal verdicts.

    A panel is judged by its units, unless its periods or its rows' order show more.
    """
    plan = ctx.survey.plan
    along, *within = tests
    if plan.units and (plan.absorbed or plan.time):
        return [*within, along] if along.verdict in ("look", "minor") else within
    return tests


def _outcome(ctx: Context, tests: list[Autocorrelation], test: Autocorrelation) -> Outcome:
    if test.verdict == "skipped":
        return skipped("the terms leave the residuals no freedom to follow one another")
    rows = _which_rows(ctx, test)
    if test.verdict == "ok":
        return Outcome(test, f"There is no clear sign that the residuals of {rows} are related.")
    if test.verdict == "unsure":
        bias = "" if test.lagged is None else f" If they are, the coefficients are biased, since {_lag(ctx, test)}."
        return Outcome(test, f"There are too few rows to tell whether the residuals of {rows} are related.{bias}")
    fault = f"The residuals of {rows} {_relation(test)}"
    if test.biases_coef:
        return _biased_coefficients(ctx, test, f"{fault}, and {_lag(ctx, test)}")
    if test.verdict == "minor":
        detail = f": {no_bias_in_words(ctx, test.se_bias)}" if test.se_bias else ""
        return Outcome(test, f"{fault}, but the harm is too small to matter{detail}.")
    if ctx.survey.plan.penalised:
        return _under_a_penalty(ctx, test, fault)
    if isinstance(ctx.parts, OLSParts) and ctx.parts.lags is not None:
        return _under_hac(ctx, ctx.parts, test, fault)
    return _under_other_errors(ctx, tests, test, fault)


def _which_rows(ctx: Context, test: Autocorrelation) -> str:
    if test.unit:
        return f"successive rows within {test.unit.name}"
    return "successive periods" if ctx.survey.plan.time else "neighbouring rows"


def _relation(test: Autocorrelation) -> str:
    if test.statistic == "error_ratio":
        return "are related, faintly but over long runs"
    how = "are alike" if test.correlation > 0 else "alternate"
    if test.statistic != "breusch_godfrey" or abs(test.correlation) >= 1:  # the estimate is then only rough
        return how
    return f"{how} (a correlation of {test.correlation:.2g})"


def _allowed_for(test: Autocorrelation, fault: str, how: str) -> Outcome:
    return Outcome(replace(test, verdict="minor"), f"{fault}. {how}")


def _with_consequence(ctx: Context, fault: str, consequence: str) -> str:
    if ctx.survey.plan.time:
        return f"{fault}, so {consequence}."
    return (
        f"{fault}. If the rows are in order of time, place or group, {consequence}. "
        "If they are only sorted, by the response or by something that the model leaves out, that may be all it shows."
    )


def _lag(ctx: Context, test: Autocorrelation) -> str:
    assert test.lagged is not None
    return f"{ctx.layout.names[test.lagged]} follows the previous residual, as a lag of the response does"


def _biased_coefficients(ctx: Context, test: Autocorrelation, fault: str) -> Outcome:
    message = _with_consequence(ctx, fault, "the coefficients are biased, and robust standard errors do not cure that")
    remedy = "Add the previous value of each term, with one more lag of the response, until this check passes."
    if test.unit:
        remedy += (
            f" An effect for each level of {test.unit.name} also biases a lag of the response, unless the levels have "
            "many rows each. That takes an estimator for dynamic panels, such as Arellano and Bond's."
        )
    return Outcome(test, message, remedy)


def _under_a_penalty(ctx: Context, test: Autocorrelation, fault: str) -> Outcome:
    if isinstance(ctx.parts.scheme, Forward):
        return _allowed_for(test, fault, "Forward folds allow for that, by predicting only later periods.")
    if _are_together(ctx.survey, "neighbours in groups"):
        return _allowed_for(test, fault, "The folds allow for that, by keeping neighbours together.")
    remedy = (
        f"For a series, measure the error with {option('cv', 'forward')}. "
        f"Otherwise give {option('folds')} a column that groups the rows into long runs."
    )
    return Outcome(test, _with_consequence(ctx, fault, "an error measured on folds that part them is too low"), remedy)


def _under_hac(ctx: Context, parts: OLSParts, test: Autocorrelation, fault: str) -> Outcome:
    assert parts.lags is not None
    window = counted(parts.lags, "period")
    has_time = ctx.layout.spec.roles.time is not None
    if has_time and not ctx.survey.plan.time:  # the times were an array, which is not at hand
        return _allowed_for(
            test, fault, f"The HAC standard errors allow for that where such rows are up to {window} apart."
        )
    if not has_time and test.unit and not _are_together(ctx.survey, f"neighbours within {test.unit.name}"):
        remedy = f"Give {option('time')} the column of the panel's periods."
        return Outcome(
            test, f"{fault}. Those rows are far apart in the data, where HAC standard errors do not reach.", remedy
        )
    if test.unit and test.unit.clusters and parts.periods < min(MANY_GROUPS, test.unit.levels):
        message = f"{fault}. HAC standard errors need more than {parts.periods} periods to allow for that."
        clusters = option("cluster", test.unit.clusters)
        return Outcome(test, message, f"Refit with {clusters} in place of {option('cov', 'HAC')} and its options.")
    shortfall = _shortfall(ctx, test)
    message = f"{fault}. That lasts beyond the {window} that the HAC standard errors allow for{shortfall}."
    if parts.lags < math.isqrt(parts.periods):  # which is fewer than the default
        if shortfall or _andrews_lags(test.correlation, parts.periods) > _FAR_MORE * parts.lags:
            return Outcome(test, message, f"Leave out {option('lags')}: the default suits errors that persist.")
    elif shortfall:
        remedy = (
            "Add a term for what long runs of rows share, such as a trend or a group, or give "
            f"{option('cluster')} those runs in place of {option('cov', 'HAC')} and its options."
        )
        return Outcome(test, message, remedy)
    return _allowed_for(test, fault, "The HAC standard errors allow for that.")


def _shortfall(ctx: Context, test: Autocorrelation) -> str:
    """A clause on the bias that remains in the fit's robust standard errors, if that is significant."""
    return f": {bias_in_words(ctx, test.shortfall)}" if test.shortfall and test.shortfall.matters else ""


def _andrews_lags(correlation: float, periods: int) -> int:
    """The Bartlett bandwidth for an AR(1) (Andrews, 1991), 1.1447 (4 r^2 T / (1 - r^2)^2)^(1/3), less 1."""
    r = min(abs(correlation), _HIGHEST_CORRELATION)
    return math.ceil(1.1447 * math.cbrt(4 * r**2 * periods / (1 - r**2) ** 2)) - 1


def _under_other_errors(ctx: Context, tests: list[Autocorrelation], test: Autocorrelation, fault: str) -> Outcome:
    unit = test.unit or _likeliest_unit(ctx.survey, tests)
    if not ctx.layout.spec.roles.clusters:
        text = "standard errors that treat them as independent"
        if test.se_bias and test.se_bias.matters:
            text += f" mislead: {bias_in_words(ctx, test.se_bias)}"
        elif test.se_bias and not test.se_bias.is_ruled_out:
            text += f" may mislead: {bias_in_words(ctx, test.se_bias)}, {UNCERTAIN}"
        else:
            text += " may mislead"
            text += f". Of those that were measured, {no_bias_in_words(ctx, test.se_bias)}" if test.se_bias else ""
        return Outcome(test, _with_consequence(ctx, fault, text), _robust_remedy(ctx, unit))
    shortfall = "" if test.is_within_clusters else _shortfall(ctx, test)
    has_order = not test.unit and not ctx.survey.plan.time
    is_within_clusters = any(other.is_within_clusters for other in tests if other.unit is unit)
    are_together = is_within_clusters or (has_order and _are_together(ctx.survey, "neighbours in groups"))
    are_at_hand = "neighbours in groups" in ctx.survey.sums.values
    if not shortfall and (are_together or not are_at_hand):
        where = "within each cluster" if are_at_hand else "where such rows share a cluster"
        return _allowed_for(test, fault, f"The clustered standard errors allow for that {where}.")
    if not shortfall and test.extra_bias and test.extra_bias.is_ruled_out:
        return _allowed_for(
            test, fault, "Beside what the clustered standard errors allow for, that is too small to matter."
        )
    message = _with_consequence(
        ctx,
        fault,
        f"the clustered standard errors {'do' if are_at_hand else 'may'} not allow for all of that{shortfall}",
    )
    if not are_at_hand:  # they were an array
        remedy = "Nothing, if the related rows share a cluster. Otherwise cluster by a column that groups them."
        return Outcome(test, message, remedy)
    return Outcome(test, message, _cluster_remedy(ctx, None if are_together else unit))


def _cluster_remedy(ctx: Context, unit: Unit | None) -> str:
    if ctx.survey.plan.time and not unit:
        return f"Refit with {option('cov', 'HAC')} in place of {option('cluster')}."
    if unit and unit.clusters:
        return f"Cluster by {unit.clusters} instead, or as one of two ways."
    return (
        "The related rows are often in different clusters. "
        "Cluster by a column that keeps them together, instead or as one of two ways."
    )


def _robust_remedy(ctx: Context, unit: Unit | None) -> str:
    hac = option("cov", "HAC")
    # Clustering by a factor leaves its own dummies without standard errors, so the model must have some other term.
    if unit and unit.clusters and {*ctx.layout.spec.predictor_inputs} - {*unit.clusters.split(":")}:
        errors = ctx.description.standard_errors()
        instead = f" in place of {option('cov')}" if errors and errors.is_robust else ""
        return f"{refit_advice(ctx, option('cluster', unit.clusters))}{instead}."
    if ctx.survey.plan.time:
        return f"{refit_advice(ctx, hac)}."
    with_time = f" and {option('time')}" if ctx.survey.plan.absorbed else ""
    return (
        f"{refit_advice(ctx, hac + with_time)} if the rows are one series, or add a term for the trend or the season. "
        f"If they come in groups, such as a panel's units, give {option('cluster')} those, or add them as a factor."
    )


def _likeliest_unit(survey: Survey, tests: list[Autocorrelation]) -> Unit | None:
    """The largest factor whose small groups show the correlation; failing that, one that the rows are sorted by."""
    units = survey.plan.units
    if survey.plan.time:
        return None
    if units and units[0].term in survey.plan.small_group_terms and tests[1].verdict == "look":
        return units[0]
    return next((unit for unit in units if _are_together(survey, f"neighbours within {unit.name}")), None)


def _are_together(survey: Survey, key: str) -> bool:
    """Whether neighbouring rows mostly share the group that was counted under this `key`."""
    same, different = survey.sums.values.get(key, (0, 1))
    return bool(same >= _TOGETHER * different)
