"""What each check found, in a sentence, and what to do about it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leastwise.design.structure import PlacedTerm, Structure
from leastwise.errors import counted, in_syntax, listing, option, printable
from leastwise.formula.syntax import Name
from leastwise.inference import checks
from leastwise.inference.checks import Dependence, Evidence, Verdict
from leastwise.inference.collinearity import inflation
from leastwise.inference.survey import Survey, Top
from leastwise.results import aliases, markup
from leastwise.results.parts import parts_of

if TYPE_CHECKING:
    from leastwise.results.fit import Fit

FEWEST_DF = 4
_HIGH_VIF = 10
_NOTABLE_VIF = 4  # at which a standard error is doubled
_LARGE_SAMPLE = 100  # residual degrees of freedom from which tests do not need normal errors
_WORTH_A_LOG = 2  # the ratio of y's highest to its lowest, below which its logarithm is nearly a line
_NOTABLE_COOKS = 0.5
_TOGETHER = 2  # how many neighbours share a group, for each pair that does not, when rows are sorted by it
_NAMED_ROWS = 6


@dataclass(frozen=True)
class Finding:
    """One check's outcome. `verdict` is "look" (a fault that matters), "minor" (one that is real but does not),
    "unsure" (too few rows to tell), "ok" or "skipped". `flagged` is True for the first, and None for the last.
    `remedy` is empty unless it is flagged."""

    check: str
    flagged: bool | None
    figure: str
    value: float
    p: float
    message: str
    remedy: str
    verdict: Verdict


@dataclass(frozen=True)
class _Outcome:
    evidence: Evidence
    message: str
    remedy: str = ""


def findings(fit: Fit, survey: Survey) -> tuple[Finding, ...]:
    on_residuals = {
        "curvature": _curvature,
        "unequal variance": _unequal_variance,
        "non-normal residuals": _normality,
        "autocorrelation": _autocorrelation,
        "influential rows": _influence,
    }
    outcomes = {"collinearity": _collinearity(fit, survey)}
    for check, judge in on_residuals.items():
        if parts_of(fit).estimate.df_resid < FEWEST_DF:
            outcomes[check] = _skipped("with so many terms, there are too few rows to tell")
        elif checks.is_perfect(parts_of(fit).estimate) or parts_of(fit).estimate.is_constant:
            outcomes[check] = _skipped("the residuals are zero, to rounding")
        else:
            outcomes[check] = judge(fit, survey)
    return tuple(_finding(check, outcome) for check, outcome in outcomes.items())


def _finding(check: str, outcome: _Outcome) -> Finding:
    evidence = outcome.evidence
    return Finding(
        check=check,
        flagged=None if evidence.verdict == "skipped" else evidence.verdict == "look",
        figure=evidence.figure,
        value=float(evidence.value),
        p=float(evidence.p),
        message=outcome.message,
        remedy=outcome.remedy,
        verdict=evidence.verdict,
    )


def _skipped(reason: str) -> _Outcome:
    return _Outcome(Evidence("skipped", "", math.nan, math.nan), f"This check cannot be made: {reason}.")


def _is_wide(fit: Fit, survey: Survey) -> bool:
    return not parts_of(fit).estimate.ldl or (survey.plan.penalised and len(fit.coef) >= fit.n)


def _or_log(fit: Fit, survey: Survey) -> str:
    """The advice to take logarithms, if the response is one that they would change."""
    response = parts_of(fit).layout.spec.response
    moments = parts_of(fit).estimate.moments
    if (
        isinstance(response.expression, Name)
        and not survey.is_binary
        and 0 < moments.low[-1] < moments.high[-1] / _WORTH_A_LOG
    ):
        return f", or model log({response.name})"
    return ""


def _collinearity(fit: Fit, survey: Survey) -> _Outcome:
    if survey.plan.penalised or not parts_of(fit).estimate.ldl:
        return _skipped("the ridge penalty already steadies collinear terms")
    figure = "largest VIF"
    if np.isnan(fit.coef).any():
        return _Outcome(Evidence("look", figure, math.inf, math.nan), *_aliasing(fit))
    by_term = inflation(Structure(parts_of(fit).layout), parts_of(fit).estimate)
    names = sorted(by_term, key=lambda name: -by_term[name])
    worst = max(by_term.values(), default=1.0)
    stretch = f"{math.sqrt(worst):,.1f} times"
    if worst > _HIGH_VIF:
        ridge = in_syntax(python="lw.ridge", command="leastwise ridge")
        return _Outcome(
            Evidence("look", figure, worst, math.nan),
            f"Little is left of {listing(name for name in names if by_term[name] > _HIGH_VIF)} once the other terms "
            f"are held fixed, which makes standard errors up to {stretch} as large. The errors shown already include "
            "that, and it does not bias the estimates.",
            "Keep the terms that you need as controls: without one, the others' coefficients mean something else. "
            f"More rows in which the terms vary apart narrow the intervals. To predict only, try {ridge}.",
        )
    if worst > _NOTABLE_VIF:
        return _Outcome(
            Evidence("minor", figure, worst, math.nan),
            f"{names[0]} overlaps with the other terms, which makes its standard error {stretch} as large. "
            "That is too small to matter unless its interval is too wide for you.",
        )
    return _Outcome(Evidence("ok", figure, worst, math.nan), "Each term carries information of its own.")


def _aliasing(fit: Fit) -> tuple[str, str]:
    """The fault and its remedy."""
    faults = [f"{name} does not vary within {factor}." for name, factor in list(fit.confounded.items())[:3]]
    if unexplained := aliases.unexplained(fit):
        names = parts_of(fit).layout.names
        if dependent := [names[k] for k, sources in unexplained.items() if any(sources)]:
            faults.append(f"{listing(dependent)} can be made exactly from the other terms.")
        if constant := [names[k] for k, sources in unexplained.items() if not any(sources)]:
            faults.append(f"There is one value in every row of {listing(constant)}.")
    tied = aliases.entangled(fit)
    arbitrary = [
        term.label for term in Structure(parts_of(fit).layout).terms if not tied.isdisjoint(term.columns.tolist())
    ]
    if not arbitrary:
        return " ".join(faults), "Nothing is needed: the other slopes and the fitted values are not affected."
    return (
        " ".join(faults),
        f"Do not read the coefficients of {listing(arbitrary)} as effects. The others, and the fitted values, stand.",
    )


def _curvature(fit: Fit, survey: Survey) -> _Outcome:
    bend = checks.curvature(parts_of(fit).estimate, survey)
    if bend is None:
        return _skipped("the model has no term that could bend, or no rows to spare for a curve")
    if bend.verdict in ("ok", "unsure") and _is_wide(fit, survey):
        return _skipped("with as many columns as rows, the fit can absorb a bend")
    along = bend.column or "the fitted values"
    gain = f"a curve would remove {markup.percent(bend.share)} of the error that is left"
    if bend.verdict == "ok":
        return _Outcome(bend, "There is no clear sign of a bend in the residuals.")
    if bend.verdict == "unsure":
        return _Outcome(bend, f"There are too few rows to tell: {gain}, which could be chance or a real bend.")
    if bend.verdict == "minor":
        return _Outcome(bend, f"The residuals bend with {along}, but the bend is too small to matter: {gain}.")
    return _Outcome(bend, f"The residuals bend with {along}: {gain}.", _for_a_bend(fit, survey, bend))


def _for_a_bend(fit: Fit, survey: Survey, bend: checks.Bend) -> str:
    if parts_of(fit).layout.spec.form != "formula":
        if bend.column:
            return f"Add the square of {bend.column} to X as a column."
        additions = ["products or powers of the columns to X"]
    elif bend.column:
        return f"Add I({bend.column}^2) to the formula."
    else:
        terms = Structure(parts_of(fit).layout).terms
        additions = []
        if not any(len(term.reads) == len(parts_of(fit).layout.spec.predictor_inputs) for term in terms):
            additions.append("an interaction (a*b)")
        if any(len(term.baselines) < len(term.variables) for term in terms):
            additions.append("a higher power (poly(x, 3))")
    return f"Add {' or '.join(additions) or 'a term'}{_or_log(fit, survey) if bend.is_convex else ''}."


def _unequal_variance(fit: Fit, survey: Survey) -> _Outcome:
    is_robust = getattr(fit, "robust", None) is not None
    if survey.is_binary and (is_robust or survey.plan.penalised):
        allowance = "the robust errors allow for" if is_robust else "does not harm ridge's predictions"
        return _skipped(f"a response with two values has unequal variance by its nature, which {allowance}")
    if _is_wide(fit, survey):
        return _skipped("with as many columns as rows, each fitted value follows its own row's error")
    spread = checks.unequal_variance(parts_of(fit).estimate, survey)
    if spread is None:
        return _skipped("the model has no term with enough rows for the variance to depend on")
    if spread.verdict == "ok":
        return _Outcome(spread, "There is no clear sign that the residuals' spread is uneven.")
    if spread.verdict == "unsure":
        return _Outcome(spread, "There are too few rows to tell whether the residuals' spread is even.")
    fault = "The residuals' spread changes with the terms"
    if spread.verdict == "minor":
        return _Outcome(spread, f"{fault}, but the change is too small to matter.")
    or_log = _or_log(fit, survey) if checks.spread_grows(survey) else ""
    if is_robust or survey.plan.penalised:
        fault += ". The robust standard errors allow for that, but" if is_robust else ", so"
        remedy = f"If you need those intervals, give {option('weights')} a column of one over each row's variance"
        if survey.plan.frequency:  # the weights are taken
            remedy = "Do not rely on those intervals"
        return _Outcome(
            spread,
            f"{fault} prediction intervals are too wide in places and too narrow in others.",
            f"{remedy}{or_log}.",
        )
    if survey.is_binary:
        fault += ", as it must when the response has two values"
    # With few rows to a unit, errors that use one row at a time are biased, and clustered ones are not.
    unit = _column_of(next((unit for unit in survey.plan.units if unit in survey.plan.thin), None))
    robust = option("cluster", unit) if unit else option("cov", "HC3")
    return _Outcome(
        spread,
        f"{fault}, so classical standard errors and intervals may mislead.",
        f"{_refit(fit, robust)}{or_log}.",
    )


def _refit(fit: Fit, robust: str) -> str:
    """How to get robust errors in place of this fit's classical ones."""
    if not hasattr(fit, "robust"):
        return f"Refit by least squares with {robust}"
    if getattr(fit, "sigma2", None):
        return f"Refit with {robust} in place of {option('sigma2')}"
    return f"Refit with {robust}"


def _normality(fit: Fit, survey: Survey) -> _Outcome:
    if survey.is_binary:
        reason = "a response with two values cannot have normal residuals. Prediction intervals do not apply to it"
        if beyond := survey.sums["fitted_beyond_y"]:
            reason += f". The fitted value lies outside the response's range in {counted(beyond, 'row')}"
        return _skipped(reason)
    shape = checks.normality(parts_of(fit).estimate, survey)
    figures = f"skewness {shape.skew:z.2f}, excess kurtosis {shape.excess:z.2f}"
    if shape.verdict == "ok":
        return _Outcome(shape, "The residuals look near enough normal.")
    if shape.verdict == "unsure":
        return _Outcome(shape, f"There are too few rows to tell whether the residuals are normal ({figures}).")
    if shape.verdict == "minor":
        return _Outcome(shape, f"The residuals are not quite normal ({figures}), but the gap is too small to matter.")
    return _Outcome(shape, *_not_normal(fit, survey, shape, figures))


def _not_normal(fit: Fit, survey: Survey, shape: checks.Shape, figures: str) -> tuple[str, str]:
    """The fault and its remedy."""
    is_skewed = abs(shape.skew) > checks.SKEW.matters
    if is_skewed:
        kind = "skewed to the right" if shape.skew > 0 else "skewed to the left"
    else:
        kind = "heavy-tailed" if shape.excess > 0 else "light-tailed"
    fault = f"The residuals are {kind} ({figures}), so prediction intervals are off."
    if not survey.plan.penalised:
        is_large = parts_of(fit).estimate.df_resid >= _LARGE_SAMPLE
        fault += (
            " A p-value that rests on many rows is little harmed by this."
            if is_large
            else " With so few rows, p-values may be too."
        )
    if not is_skewed and shape.excess < 0:
        return fault, "Look for a missing factor that splits the rows into groups, or for bounds on the response."
    furthest = max(survey.sums["highest"], survey.sums["lowest"], key=lambda top: top.keys[0])
    where = in_syntax(python=" in fit.influence(data)", command="")
    or_log = _or_log(fit, survey) if shape.skew > checks.SKEW.matters else ""
    return fault, f"Check the rows with the largest residuals{where}, starting at {_places(furthest, 1)}{or_log}."


def _autocorrelation(fit: Fit, survey: Survey) -> _Outcome:
    if survey.plan.frequency:
        return _skipped("rows with frequency weights have no order")
    tests = checks.autocorrelation(parts_of(fit).estimate, survey)
    test = max(tests, key=checks.gravity)
    blind = [other.unit.label for other in tests if other.verdict == "skipped" and other.unit]
    if test.verdict == "skipped":
        return _skipped("the terms leave the residuals no freedom to follow one another")
    if blind and test.verdict != "look":
        return _skipped(f"no level of {blind[0]} has over two rows, and those two residuals always mirror each other")
    rows = f"successive rows within {test.unit.label}" if test.unit else "neighbouring rows"
    if test.verdict == "ok":
        return _Outcome(test, "There is no clear sign that the residuals of neighbouring rows are related.")
    if test.verdict == "unsure":
        return _Outcome(test, f"There are too few rows to tell whether the residuals of {rows} are related.")
    fault = (
        f"The residuals of {rows} {'are alike' if test.value < test.expected else 'alternate'} "
        f"(independent errors would give a Durbin-Watson of {test.expected:.2f})"
    )
    if test.verdict == "minor":
        return _Outcome(test, f"{fault}, but the correlation is too small to matter.")
    return _dependent(fit, survey, tests, fault)


def _dependent(fit: Fit, survey: Survey, tests: list[Dependence], fault: str) -> _Outcome:
    test = max(tests, key=checks.gravity)
    column = _column_of(test.unit or _likeliest_unit(survey, tests))
    clusters = parts_of(fit).layout.spec.roles.clusters
    cluster = clusters.column if clusters else None
    is_grouped = not test.unit and _are_together(survey, "neighbours in groups")
    allowed_for = Evidence("minor", test.figure, test.value, test.p)
    if cluster and (cluster == column or is_grouped):
        return _Outcome(allowed_for, f"{fault}. The clustered errors allow for that within each cluster.")
    if survey.plan.penalised and is_grouped:
        return _Outcome(allowed_for, f"{fault}. The folds allow for that, by keeping neighbours together.")

    if survey.plan.penalised:
        harm = "an error measured on folds that part them is too low"
    else:
        harm = "standard errors that treat them as independent mislead"
    fault += (
        f". If the rows are in order of time or place, {harm}. "
        "If they are only sorted, by the response or by something that the model leaves out, that may be all it shows."
    )
    if cluster and not test.unit and "neighbours in groups" in survey.sums.values:
        remedy = (
            f"Neighbouring rows are often in different clusters of {cluster}. "
            "Cluster by a column that keeps them together."
        )
    elif cluster:
        remedy = "Nothing, if the related rows share a cluster. Otherwise cluster by a column that groups them."
    elif column:
        remedy = _refit(fit, option("cluster", column)) + "."
    else:
        remedy = (
            "For a series, add a term for the trend, the season or the previous response; or give "
            f"{option('folds' if survey.plan.penalised else 'cluster')} a column that groups the rows into long runs."
        )
    return _Outcome(test, fault, remedy)


def _likeliest_unit(survey: Survey, tests: list[Dependence]) -> PlacedTerm | None:
    """The largest factor whose small groups show the correlation; failing that, one that the rows are sorted by."""
    units = survey.plan.units
    if units and units[0] in survey.plan.thin and tests[1].verdict == "look":
        return units[0]
    return next((unit for unit in units if _are_together(survey, f"neighbours within {unit.label}")), None)


def _column_of(unit: PlacedTerm | None) -> str | None:
    inner = unit.variables[0].expression if unit else None
    return inner.text if isinstance(inner, Name) else None


def _are_together(survey: Survey, key: str) -> bool:
    same, different = survey.sums.values.get(key, (0, 1))
    return bool(same >= _TOGETHER * different)


def _influence(fit: Fit, survey: Survey) -> _Outcome:
    if _is_wide(fit, survey):
        return _skipped("with as many columns as rows, every row has high leverage")
    sums = survey.sums
    top = sums["influential"]

    def evidence(verdict: Verdict) -> Evidence:
        return Evidence(verdict, "largest Cook's distance", top.keys[0], math.nan)

    faults = []
    remedies = []
    if count := sums["steering"]:
        faults.append(f"{counted(count, 'row')} can move the fit alone: {_places(top, count)}.")
        table = in_syntax(python=" fit.influence(data) has every row's figures.", command="")
        remedies.append(f"Check such rows for mistakes, and compare a fit that leaves them out.{table}")
    lone = {unit.label: np.count_nonzero(sums[f"steps within {unit.label}"].rows == 1) for unit in survey.plan.units}
    if (count := sums["alone"]) > max(lone.values(), default=0):
        faults.append(
            f"{counted(count, 'row')} can set a coefficient alone, as the only row of a level does (leverage 1): "
            f"{_places(sums['highest_leverage'], count)}."
        )
        remedies.append("Unless it is a mistake, a row of leverage 1 can stay, but do not rely on what it sets.")
    if faults:
        return _Outcome(evidence("look"), " ".join(faults), " ".join(remedies))
    if sums["alone"]:
        unit = max(lone, key=lambda label: lone[label])
        return _Outcome(
            evidence("minor"),
            f"Levels of {unit} with one row: {lone[unit]:,}. Each such row sets its own level's coefficient and says "
            "nothing about the other terms. No other row steers the fit as a whole.",
        )
    if top.keys[0] > _NOTABLE_COOKS:
        return _Outcome(
            evidence("unsure"),
            f"There are too few rows to tell: each has a large say, and {_places(top, 1)} has the most.",
        )
    furthest = max(sums["highest"], sums["lowest"], key=lambda rows: rows.keys[0])
    if checks.is_outlier(furthest.keys[0], fit.n) and not survey.is_binary:
        return _Outcome(
            evidence("minor"),
            f"The largest residual, at {_places(furthest, 1)}, is {furthest.keys[0]:.1f} times the typical one, "
            "but each row's pull on the fit as a whole is too small to matter.",
        )
    return _Outcome(evidence("ok"), "No single row steers the fit as a whole.")


def _places(top: Top, count: int) -> str:
    """Where the first few of `count` rows are: by line in text files, and otherwise by position."""
    rows = top.columns
    places = []
    for k in range(min(count, _NAMED_ROWS)):
        file = printable(rows["file"][k])
        if "line" not in rows:
            places.append(f"row {rows['row'][k]} in {file}" if file else f"row {rows['row'][k]}")
        elif len(set(rows["file"])) > 1:
            places.append(f"line {rows['line'][k]} of {file}")
        else:
            places.append(f"line {rows['line'][k]}")
    rest = f" and {count - len(places):,} more" if count > len(places) else ""
    return ", ".join(places) + rest + ("" if "line" in rows else " (counting from 0)")
