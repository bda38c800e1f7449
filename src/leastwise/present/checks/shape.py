"""The shape of the residuals: a bend, an uneven spread, and a distribution that is not normal."""

from __future__ import annotations

from dataclasses import replace

from leastwise.design.absorbed.refusals import has_leverage
from leastwise.design.structure import Structure
from leastwise.errors import counted, in_syntax, option
from leastwise.inference.checks import residuals
from leastwise.inference.checks.evidence import SKEW, Bend, Shape
from leastwise.present.checks.case import (
    Case,
    Outcome,
    is_wide,
    log_advice,
    places_of,
    refit_advice,
    skipped,
    without_leverages,
)
from leastwise.present.markup import percent
from leastwise.present.methods.robust import FEW_GROUPS

_LARGE_SAMPLE = 100  # residual degrees of freedom from which tests do not need normal errors


def curvature(case: Case) -> Outcome:
    bend = residuals.curvature(case.estimate, case.survey)
    if bend is None:
        return skipped("the model has no term that could bend, or no rows to spare for a curve")
    if bend.verdict in ("ok", "unsure") and is_wide(case):
        return without_leverages(case, "the fit can absorb a bend")
    along = bend.column or "the fitted values"
    gain = f"a curve would remove {percent(bend.share)} of the error that is left"
    if bend.verdict == "ok":
        return Outcome(bend, "There is no clear sign of a bend in the residuals.")
    if bend.verdict == "unsure":
        return Outcome(bend, f"There are too few rows to tell: {gain}, which could be chance or a real bend.")
    if bend.verdict == "minor":
        return Outcome(bend, f"The residuals bend with {along}, but the bend is too small to matter: {gain}.")
    return Outcome(bend, f"The residuals bend with {along}: {gain}.", _for_a_bend(case, bend))


def _for_a_bend(case: Case, bend: Bend) -> str:
    if case.layout.spec.form != "formula":
        if bend.column:
            return f"Add the square of {bend.column} to X as a column."
        additions = ["products or powers of the columns to X"]
    elif bend.column:
        return f"Add I({bend.column}^2) to the formula."
    else:
        terms = Structure(case.layout).terms
        additions = []
        if not any(len(term.reads) == len(case.layout.spec.predictor_inputs) for term in terms):
            additions.append("an interaction (a*b)")
        if any(len(term.baselines) < len(term.variables) for term in terms):
            additions.append("a higher power (poly(x, 3))")
    return f"Add {' or '.join(additions) or 'a term'}{log_advice(case) if bend.is_convex else ''}."


def unequal_variance(case: Case) -> Outcome:
    errors = case.description.standard_errors()
    is_robust = errors is not None and errors.is_robust
    if case.survey.is_binary and (is_robust or case.survey.plan.penalised):
        method = case.description.NAME
        allowance = "the robust errors allow for" if is_robust else f"does not harm {method}'s predictions"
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
    fault = "The residuals' spread changes with the terms"
    if spread.verdict == "minor":
        return Outcome(spread, f"{fault}, but the change is too small to matter.")
    if is_robust and case.survey.plan.absorbed:  # which has no prediction intervals to be harmed
        return Outcome(replace(spread, verdict="minor"), f"{fault}. The robust standard errors allow for that.")
    or_log = log_advice(case) if residuals.spread_grows(case.survey) else ""
    if is_robust or case.survey.plan.penalised:
        fault += ". The robust standard errors allow for that, but" if is_robust else ", so"
        remedy = f"If you need those intervals, give {option('weights')} a column of one over each row's variance"
        if case.survey.plan.frequency:  # the weights are taken
            remedy = "Do not rely on those intervals"
        return Outcome(
            spread,
            f"{fault} prediction intervals are too wide in places and too narrow in others.",
            f"{remedy}{or_log}.",
        )
    if case.survey.is_binary:
        fault += ", as it must when the response has two values"
    # With few rows to a unit, errors that use one row at a time are biased, and clustered ones are not.
    unit = next((unit.column for unit in case.survey.plan.units if unit.term in case.survey.plan.thin), None)
    unit = unit or _absorbed_unit(case)
    robust = option("cluster", unit) if unit else option("cov", "HC3" if has_leverage(case.layout) else "HC1")
    return Outcome(
        spread,
        f"{fault}, so classical standard errors and intervals may mislead.",
        f"{refit_advice(case, robust)}{or_log}.",
    )


def _absorbed_unit(case: Case) -> str | None:
    """The largest absorbed factor that is a column, if it has levels enough to cluster by."""
    sizes = case.layout.absorbed_sizes()
    columns = {factor.inputs[0]: sizes[factor.name] for factor in case.layout.spec.absorbed if factor.is_column}
    return max((name for name in columns if columns[name] >= FEW_GROUPS), key=columns.__getitem__, default=None)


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
    return Outcome(shape, *_not_normal(case, shape, figures))


def _not_normal(case: Case, shape: Shape, figures: str) -> tuple[str, str]:
    """The fault and its remedy."""
    is_skewed = abs(shape.skew) > SKEW.matters
    if is_skewed:
        kind = "skewed to the right" if shape.skew > 0 else "skewed to the left"
    else:
        kind = "heavy-tailed" if shape.excess > 0 else "light-tailed"
    fault = f"The residuals are {kind} ({figures}), so prediction intervals are off."
    if not case.survey.plan.penalised:
        is_large = case.estimate.df_resid >= _LARGE_SAMPLE
        fault += (
            " A p-value that rests on many rows is little harmed by this."
            if is_large
            else " With so few rows, p-values may be too."
        )
    if not is_skewed and shape.excess < 0:
        return fault, "Look for a missing factor that splits the rows into groups, or for bounds on the response."
    furthest = max(case.survey.sums["highest"], case.survey.sums["lowest"], key=lambda top: top.keys[0])
    where = in_syntax(python=" in fit.influence(data)", command="") if has_leverage(case.layout) else ""
    or_log = log_advice(case) if shape.skew > SKEW.matters else ""
    return fault, f"Check the rows with the largest residuals{where}, starting at {places_of(furthest, 1)}{or_log}."
