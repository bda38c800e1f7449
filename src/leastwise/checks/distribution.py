"""The checks of the residuals' distribution: heteroskedasticity and normality."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from leastwise.checks.auxiliary import Products
from leastwise.checks.context import (
    MANY_GROUPS,
    NO_VARIATION,
    UNCERTAIN,
    Context,
    Outcome,
    bias_in_words,
    df_resid,
    fitted_values_vary,
    is_wide,
    log_advice,
    no_bias_in_words,
    places_of,
    refit_advice,
    residual_products,
    skipped,
    without_leverages,
)
from leastwise.checks.diagnostic_pass import Survey
from leastwise.checks.evidence import (
    BOUND_TAIL,
    BOUND_Z,
    HETEROSKEDASTICITY,
    KURTOSIS,
    LEVEL,
    SKEW,
    WORST_FIRST,
    Heteroskedasticity,
    Normality,
    SEBias,
    Statistic,
    VarianceRatios,
    severity,
    unit_loadings,
    worst_se_bias,
)
from leastwise.core.jit import Floats
from leastwise.design.fixed_effects import has_leverage
from leastwise.errors import counted, in_syntax, option
from leastwise.estimation.estimate import Estimate
from leastwise.model.covariance import f_tail
from leastwise.model.sums import OuterProducts

_NORMAL_VARIANCE = 2.0  # of the square of a standard normal

_LARGE_SAMPLE = 100  # residual degrees of freedom from which tests do not need normal errors
_UNEVEN = "The residuals' spread changes with the terms"
_UNEVEN_INTERVALS = "prediction intervals are too wide in places and too narrow in others"


def heteroskedasticity_test(estimate: Estimate, survey: Survey) -> Heteroskedasticity | None:
    """The studentised Breusch-Pagan test (Breusch and Pagan, 1979; Koenker, 1981), and a form of White's (1980).

    The first regresses the squared residuals on the terms, and the second on the fitted values and their squares.
    Either shows that prediction intervals are wrong. A bias in the standard errors counts too, even if both miss it.
    """
    rows = survey.sums["powers"][0]
    name: Statistic = "breusch_pagan"
    if survey.plan.has_small_groups:
        # The squares within a small group go together, and count for no more than their degrees of freedom.
        rows = estimate.df_resid
    if survey.plan.small_group_terms:
        name = "breusch_pagan_of_large_groups"
    by_terms = _koenker_test(
        name, survey.sums["spread_by_terms"], rows, 2 * LEVEL
    )  # it is conservative in small samples
    by_fitted = None
    if fitted_values_vary(survey):
        by_fitted = _koenker_test("white", survey.sums["spread_by_fitted"], rows, LEVEL / 2)
    found = max((test for test in (by_terms, by_fitted) if test), key=severity, default=None)
    bias = None if survey.plan.penalised else _hc2_bias(estimate, survey)
    if bias and bias.p < LEVEL / 2 and not (found and found.verdict in ("look", "minor")):
        size = found.size if found else 0.0
        return Heteroskedasticity(
            verdict="look", statistic="error_ratio", value=bias.ratio, p=bias.p, size=size, se_bias=bias
        )
    if found is None:
        return None
    if bias and bias.matters and found.verdict == "minor":
        found = replace(found, verdict="look")
    of_terms, of_fitted = (test.size if test else 0.0 for test in (by_terms, by_fitted))
    return replace(found, beyond_fitted=math.sqrt(max(of_terms**2 - of_fitted**2, 0.0)), se_bias=bias)


def _hc2_bias(estimate: Estimate, survey: Survey) -> SEBias | None:
    """The bias in the classical standard errors, from each coefficient's HC2 variance over its classical one.

    Under homoskedasticity that ratio has the variance var(e^2) (sum(a^4) - 1/n).
    """
    sums = survey.sums
    columns = survey.plan.contrasts.columns
    robust = sums["robust"]
    fourth_powers = sums["fourth_powers"]
    others = survey.plan.other_columns
    if len(others):
        loadings = unit_loadings(estimate, others)
        columns = np.append(columns, others)
        robust = np.append(robust, _quadratic_forms(sums["meat"], loadings))
        fourth_powers = np.append(fourth_powers, _quadratic_forms(sums["meat_of_leverage"], loadings))
    count, _, second, _, fourth = sums["powers"]
    var_of_squares = max(fourth * count / second**2 - 1, _NORMAL_VARIANCE)
    ratios = robust * estimate.df_resid / estimate.n
    null_variance = var_of_squares * np.maximum(fourth_powers - 1 / estimate.n, 0.0)
    return worst_se_bias(columns, VarianceRatios(ratios[:, None], null_variance[:, None]), two_sided=True)


def _quadratic_forms(squares: OuterProducts, loadings: Floats) -> Floats:
    """The quadratic form u' squares u for each row u.

    Whitening a sum of z z' costs m^3, so it is avoided unless float64 would fail.
    """
    to_q = squares.linear_map
    if to_q is None or squares.unwhitened is None or squares.whitened is not None or to_q.is_exact.any():
        matrix = squares.matrix
    else:
        loadings = loadings @ to_q.matrix.hi
        lower = np.tril(squares.unwhitened.hi[: to_q.width, : to_q.width])
        matrix = lower + np.tril(lower, -1).T
    forms: Floats = np.vecdot(loadings @ matrix, loadings)
    return forms


def variance_grows(survey: Survey) -> bool:
    """Whether the squared residuals rise with the fitted values."""
    products = survey.sums["spread_by_fitted"]
    fitted, fitted_by_squares = products.cross[0]
    count, squares = products.ztz[0]
    return bool(fitted_by_squares > fitted * squares / count)


def _koenker_test(name: Statistic, products: Products, rows: float, level: float) -> Heteroskedasticity | None:
    """Test rows * R^2 of the squared residuals on the basis, which is chi-squared under homoskedasticity."""
    from scipy import special

    left, rank = residual_products(products)
    df = rank - 1
    (count, total), (_, squares) = products.ztz
    variance = squares / count - (total / count) ** 2
    if df < 1 or variance <= NO_VARIATION:
        return None
    statistic = rows * max(1 - left[0, 0] / count / variance, 0.0)
    p = f_tail(statistic / df, df, np.inf)
    # The statistic's noncentrality is rows * size^2 / variance, where the squares have a mean of 1.
    size = math.sqrt(max(statistic - df, 0.0) * variance / rows)
    noncentrality = special.chndtrinc(statistic, df, BOUND_TAIL) if level <= p < 1 - BOUND_TAIL else 0.0
    bound = math.sqrt(max(noncentrality, BOUND_Z**2) * max(variance, _NORMAL_VARIANCE) / rows)
    verdict = HETEROSKEDASTICITY.verdict(size, bound, is_significant=p < level)
    return Heteroskedasticity(verdict=verdict, statistic=name, value=statistic, p=p, size=size)


def jarque_bera(estimate: Estimate, survey: Survey) -> Normality:
    """The test of Jarque and Bera (1980): rows / 6 * (skew^2 + excess^2 / 4) is chi-squared on 2 degrees of freedom."""
    powers = survey.sums["powers"]
    mean, m2, m3, m4 = powers[1:] / powers[0]
    rows = estimate.df_resid if survey.plan.has_small_groups else powers[0]
    variance = max(m2 - mean**2, NO_VARIATION)
    skew = (m3 - 3 * mean * m2 + 2 * mean**3) / variance**1.5
    excess = (m4 - 4 * mean * m3 + 6 * mean**2 * m2 - 3 * mean**4) / variance**2 - 3
    statistic = rows / 6 * (skew**2 + excess**2 / 4)
    p = math.exp(-statistic / 2)
    is_significant = p < LEVEL / 10  # the chi-squared tail is too thin in small samples
    skew_bound = abs(skew) + BOUND_Z * math.sqrt(6 / df_resid(estimate))
    excess_bound = abs(excess) + BOUND_Z * math.sqrt(24 / df_resid(estimate))
    verdict = min(
        SKEW.verdict(abs(skew), skew_bound, is_significant=is_significant),
        KURTOSIS.verdict(abs(excess), excess_bound, is_significant=is_significant),
        key=WORST_FIRST.index,
    )
    return Normality(verdict=verdict, statistic="jarque_bera", value=statistic, p=p, skew=skew, excess=excess)


def unequal_variance(ctx: Context) -> Outcome:
    """Check for heteroskedasticity, and say what it does to this fit's standard errors and prediction intervals."""
    if ctx.survey.is_binary and (ctx.is_robust or ctx.survey.plan.penalised):
        method = ctx.description.NAME
        allowance = "the robust standard errors allow for" if ctx.is_robust else f"does not harm {method}'s predictions"
        return skipped(f"a response with two values has unequal variance by its nature, which {allowance}")
    if is_wide(ctx):
        return without_leverages(ctx, "each fitted value follows its own row's error")
    result = heteroskedasticity_test(ctx.estimate, ctx.survey)
    if result is None:
        return skipped("the model has no term with enough rows for the variance to depend on")
    if result.verdict == "ok":
        return Outcome(result, "There is no clear sign that the residuals' spread is uneven.")
    if result.verdict == "unsure":
        return Outcome(result, "There are too few rows to tell whether the residuals' spread is even.")
    if result.verdict == "minor":
        detail = f": {no_bias_in_words(ctx, result.se_bias)}" if result.se_bias else ""
        return Outcome(result, f"{_UNEVEN}, but the change is too small to matter{detail}.")
    if ctx.is_robust:
        message = f"{_UNEVEN}. The robust standard errors allow for that.{_about_intervals(ctx, result)}"
        return Outcome(replace(result, verdict="minor"), message)
    return _under_a_penalty(ctx, result) if ctx.survey.plan.penalised else _under_classical_errors(ctx, result)


def _about_intervals(ctx: Context, result: Heteroskedasticity) -> str:
    if ctx.intervals is None:
        return ""
    if ctx.intervals == "normal":
        return f" But {_UNEVEN_INTERVALS}."
    rest = ", and not the rest" if result.beyond_fitted > HETEROSKEDASTICITY.matters else ""
    return f" The prediction intervals follow the part of it that goes with the fitted value{rest}."


def _or_log(ctx: Context) -> str:
    return log_advice(ctx) if variance_grows(ctx.survey) else ""


def _under_a_penalty(ctx: Context, result: Heteroskedasticity) -> Outcome:
    if ctx.intervals == "empirical" and result.beyond_fitted <= HETEROSKEDASTICITY.matters:
        return Outcome(replace(result, verdict="minor"), f"{_UNEVEN}.{_about_intervals(ctx, result)}")
    remedy = f"If you need those intervals, give {option('weights')} a column of one over each row's variance"
    if ctx.survey.plan.frequency:  # the weights are taken
        remedy = "Do not rely on those intervals"
    beyond = ", and not only with the fitted value" if ctx.intervals == "empirical" else ""
    return Outcome(result, f"{_UNEVEN}{beyond}, so {_UNEVEN_INTERVALS}.", f"{remedy}{_or_log(ctx)}.")


def _under_classical_errors(ctx: Context, result: Heteroskedasticity) -> Outcome:
    fault = _UNEVEN + (", as it must when the response has two values" if ctx.survey.is_binary else "")
    bias = result.se_bias
    has_uneven_intervals = ctx.intervals and result.size > HETEROSKEDASTICITY.matters and not ctx.survey.is_binary
    if bias and bias.matters:
        message = f"{fault}, so classical standard errors mislead: {bias_in_words(ctx, bias)}."
        message += f" Also, {_UNEVEN_INTERVALS}." if has_uneven_intervals else ""
    elif bias and bias.is_ruled_out and not ctx.survey.plan.small_group_terms:
        if not has_uneven_intervals:
            message = f"{fault}, but the harm is too small to matter: {no_bias_in_words(ctx, bias)}."
            return Outcome(replace(result, verdict="minor"), message)
        message = f"{fault}, so {_UNEVEN_INTERVALS}. The tests are little harmed: {no_bias_in_words(ctx, bias)}."
    else:
        message = f"{fault}, so {_UNEVEN_INTERVALS}, and" if has_uneven_intervals else f"{fault}, so"
        message += " classical standard errors may mislead"
        message += f": {bias_in_words(ctx, bias)}, {UNCERTAIN}." if bias else "."
    # With few rows to a unit, HC standard errors are biased, and clustered ones are not.
    unit = next(
        (unit.clusters for unit in ctx.survey.plan.units if unit.term in ctx.survey.plan.small_group_terms), None
    )
    unit = unit or _absorbed_unit(ctx)
    robust = option("cluster", unit) if unit else option("cov", "HC3" if has_leverage(ctx.layout) else "HC1")
    return Outcome(result, message, f"{refit_advice(ctx, robust)}{_or_log(ctx)}.")


def _absorbed_unit(ctx: Context) -> str | None:
    """The largest absorbed factor that is a column, if it has levels enough to cluster by."""
    sizes = ctx.layout.absorbed_sizes()
    columns = {factor.inputs[0]: sizes[factor.name] for factor in ctx.layout.spec.absorbed if factor.is_column}
    return max((name for name in columns if columns[name] >= MANY_GROUPS), key=columns.__getitem__, default=None)


def normality(ctx: Context) -> Outcome:
    """Check that the residuals are normal, and say what a departure does to this fit's intervals and p-values."""
    if ctx.survey.is_binary:
        reason = "a response with two values cannot have normal residuals. Prediction intervals do not apply to it"
        beyond = ctx.survey.sums["fitted_beyond_y"]
        if beyond:
            reason += f". The fitted value lies outside the response's range in {counted(beyond, 'row')}"
        return skipped(reason)
    test = jarque_bera(ctx.estimate, ctx.survey)
    figures = f"skewness {test.skew:z.2f}, excess kurtosis {test.excess:z.2f}"
    if test.verdict == "ok":
        return Outcome(test, "The residuals look near enough normal.")
    if test.verdict == "unsure":
        return Outcome(test, f"There are too few rows to tell whether the residuals are normal ({figures}).")
    if test.verdict == "minor":
        return Outcome(test, f"The residuals are not quite normal ({figures}), but the gap is too small to matter.")
    return _not_normal(ctx, test, figures)


def _not_normal(ctx: Context, test: Normality, figures: str) -> Outcome:
    is_skewed = abs(test.skew) > SKEW.matters
    if is_skewed:
        kind = "skewed to the right" if test.skew > 0 else "skewed to the left"
    else:
        kind = "heavy-tailed" if test.excess > 0 else "light-tailed"
    fault = f"The residuals are {kind} ({figures})"
    fault += {
        "normal": ", so prediction intervals are off.",
        "empirical": ". The prediction intervals allow for that, since they come from the residuals.",
        None: ".",
    }[ctx.intervals]
    affects_tests = not ctx.survey.plan.penalised and ctx.estimate.df_resid < _LARGE_SAMPLE
    if affects_tests:
        fault += " With so few rows, p-values may be off."
    elif not ctx.survey.plan.penalised:
        fault += " A p-value that rests on many rows is little harmed by this."
    if ctx.intervals != "normal" and not affects_tests:
        return Outcome(replace(test, verdict="minor"), fault)
    if not is_skewed and test.excess < 0:
        remedy = "Look for a missing factor that splits the rows into groups, or for bounds on the response."
    else:
        furthest = max(ctx.survey.sums["highest"], ctx.survey.sums["lowest"], key=lambda top: top.keys[0])
        where = in_syntax(python=" in fit.influence(data)", command="") if has_leverage(ctx.layout) else ""
        or_log = log_advice(ctx) if test.skew > SKEW.matters else ""
        remedy = (
            f"Check the rows with the largest residuals{where}, starting at {places_of(furthest.columns, 1)}{or_log}."
        )
    if ctx.intervals == "normal" and ctx.can_calibrate:
        remedy += in_syntax(
            python=" fit.calibrate(data) takes the intervals from the residuals themselves.", command=""
        )
    return Outcome(test, fault, remedy)
