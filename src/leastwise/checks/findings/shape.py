"""The distribution of the residuals: a spread that is uneven, and a shape that is not normal."""

from __future__ import annotations

from dataclasses import replace

from leastwise.checks import residuals
from leastwise.checks.evidence import SKEW, SPREAD, Shape, Spread
from leastwise.checks.findings.case import (
    MANY_GROUPS,
    UNCERTAIN,
    Case,
    Outcome,
    harm_in_words,
    is_wide,
    log_advice,
    no_harm_in_words,
    places_of,
    refit_advice,
    skipped,
    without_leverages,
)
from leastwise.design.absorbed.refusals import has_leverage
from leastwise.errors import counted, in_syntax, option

_LARGE_SAMPLE = 100  # residual degrees of freedom from which tests do not need normal errors
_UNEVEN = "The residuals' spread changes with the terms"
_UNEVEN_INTERVALS = "prediction intervals are too wide in places and too narrow in others"


def unequal_variance(case: Case) -> Outcome:
    if case.survey.is_binary and (case.is_robust or case.survey.plan.penalised):
        method = case.description.NAME
        allowance = "the robust errors allow for" if case.is_robust else f"does not harm {method}'s predictions"
        return skipped(f"a response with two values has unequal variance by its nature, which {allowance}")
    if is_wide(case):
        return without_leverages(case, "each fitted value follows its own row's error")
    spread = residuals.unequal_variance(case.estimate, case.survey)
    if spread is None:
        return skipped("the model has no term with enough rows for the variance to depend on")
    if spread.verdict == "ok":
        return Outcome(spread, "There is no clear sign that the residuals' spread is uneven.")
    if spread.verdict == "unsure":
        return Outcome(spread, "There are too few rows to tell whether the residuals' spread is even.")
    if spread.verdict == "minor":
        harm = f": {no_harm_in_words(case, spread.harm)}" if spread.harm else ""
        return Outcome(spread, f"{_UNEVEN}, but the change is too small to matter{harm}.")
    if case.is_robust:
        message = f"{_UNEVEN}. The robust standard errors allow for that.{_intervals_under(case, spread)}"
        return Outcome(replace(spread, verdict="minor"), message)
    return _under_a_penalty(case, spread) if case.survey.plan.penalised else _under_classical_errors(case, spread)


def _intervals_under(case: Case, spread: Spread) -> str:
    if case.intervals is None:
        return ""
    if case.intervals == "normal":
        return f" But {_UNEVEN_INTERVALS}."
    rest = ", and not the rest" if spread.beyond_fitted > SPREAD.matters else ""
    return f" The prediction intervals follow the part of it that goes with the fitted value{rest}."


def _or_log(case: Case) -> str:
    return log_advice(case) if residuals.spread_grows(case.survey) else ""


def _under_a_penalty(case: Case, spread: Spread) -> Outcome:
    if case.intervals == "empirical" and spread.beyond_fitted <= SPREAD.matters:
        return Outcome(replace(spread, verdict="minor"), f"{_UNEVEN}.{_intervals_under(case, spread)}")
    remedy = f"If you need those intervals, give {option('weights')} a column of one over each row's variance"
    if case.survey.plan.frequency:  # the weights are taken
        remedy = "Do not rely on those intervals"
    beyond = ", and not only with the fitted value" if case.intervals == "empirical" else ""
    return Outcome(spread, f"{_UNEVEN}{beyond}, so {_UNEVEN_INTERVALS}.", f"{remedy}{_or_log(case)}.")


def _under_classical_errors(case: Case, spread: Spread) -> Outcome:
    fault = _UNEVEN + (", as it must when the response has two values" if case.survey.is_binary else "")
    harm = spread.harm
    has_uneven_intervals = case.intervals and spread.size > SPREAD.matters and not case.survey.is_binary
    if harm and harm.matters:
        message = f"{fault}, so classical standard errors mislead: {harm_in_words(case, harm)}."
        message += f" Also, {_UNEVEN_INTERVALS}." if has_uneven_intervals else ""
    elif harm and harm.is_ruled_out and not case.survey.plan.thin:
        if not has_uneven_intervals:
            message = f"{fault}, but the harm is too small to matter: {no_harm_in_words(case, harm)}."
            return Outcome(replace(spread, verdict="minor"), message)
        message = f"{fault}, so {_UNEVEN_INTERVALS}. The tests are little harmed: {no_harm_in_words(case, harm)}."
    else:
        message = f"{fault}, so {_UNEVEN_INTERVALS}, and" if has_uneven_intervals else f"{fault}, so"
        message += " classical standard errors may mislead"
        message += f": {harm_in_words(case, harm)}, {UNCERTAIN}." if harm else "."
    # With few rows to a unit, errors that use one row at a time are biased, and clustered ones are not.
    unit = next((unit.clusters for unit in case.survey.plan.units if unit.term in case.survey.plan.thin), None)
    unit = unit or _absorbed_unit(case)
    robust = option("cluster", unit) if unit else option("cov", "HC3" if has_leverage(case.layout) else "HC1")
    return Outcome(spread, message, f"{refit_advice(case, robust)}{_or_log(case)}.")


def _absorbed_unit(case: Case) -> str | None:
    """The largest absorbed factor that is a column, if it has levels enough to cluster by."""
    sizes = case.layout.absorbed_sizes()
    columns = {factor.inputs[0]: sizes[factor.name] for factor in case.layout.spec.absorbed if factor.is_column}
    return max((name for name in columns if columns[name] >= MANY_GROUPS), key=columns.__getitem__, default=None)


def normality(case: Case) -> Outcome:
    if case.survey.is_binary:
        reason = "a response with two values cannot have normal residuals. Prediction intervals do not apply to it"
        beyond = case.survey.sums["fitted_beyond_y"]
        if beyond:
            reason += f". The fitted value lies outside the response's range in {counted(beyond, 'row')}"
        return skipped(reason)
    shape = residuals.normality(case.estimate, case.survey)
    figures = f"skewness {shape.skew:z.2f}, excess kurtosis {shape.excess:z.2f}"
    if shape.verdict == "ok":
        return Outcome(shape, "The residuals look near enough normal.")
    if shape.verdict == "unsure":
        return Outcome(shape, f"There are too few rows to tell whether the residuals are normal ({figures}).")
    if shape.verdict == "minor":
        return Outcome(shape, f"The residuals are not quite normal ({figures}), but the gap is too small to matter.")
    return _not_normal(case, shape, figures)


def _not_normal(case: Case, shape: Shape, figures: str) -> Outcome:
    is_skewed = abs(shape.skew) > SKEW.matters
    if is_skewed:
        kind = "skewed to the right" if shape.skew > 0 else "skewed to the left"
    else:
        kind = "heavy-tailed" if shape.excess > 0 else "light-tailed"
    fault = f"The residuals are {kind} ({figures})"
    fault += {
        "normal": ", so prediction intervals are off.",
        "empirical": ". The prediction intervals allow for that, since they come from the residuals.",
        None: ".",
    }[case.intervals]
    harms_tests = not case.survey.plan.penalised and case.estimate.df_resid < _LARGE_SAMPLE
    if harms_tests:
        fault += " With so few rows, p-values may be off."
    elif not case.survey.plan.penalised:
        fault += " A p-value that rests on many rows is little harmed by this."
    if case.intervals != "normal" and not harms_tests:
        return Outcome(replace(shape, verdict="minor"), fault)
    if not is_skewed and shape.excess < 0:
        remedy = "Look for a missing factor that splits the rows into groups, or for bounds on the response."
    else:
        furthest = max(case.survey.sums["highest"], case.survey.sums["lowest"], key=lambda top: top.keys[0])
        where = in_syntax(python=" in fit.influence(data)", command="") if has_leverage(case.layout) else ""
        or_log = log_advice(case) if shape.skew > SKEW.matters else ""
        remedy = (
            f"Check the rows with the largest residuals{where}, starting at {places_of(furthest.columns, 1)}{or_log}."
        )
    if case.intervals == "normal" and case.can_calibrate:
        remedy += in_syntax(
            python=" fit.calibrate(data) takes the intervals from the residuals themselves.", command=""
        )
    return Outcome(shape, fault, remedy)
