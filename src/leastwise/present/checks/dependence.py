"""Residuals that follow one another."""

from __future__ import annotations

import math
from dataclasses import replace

from leastwise.errors import counted, option
from leastwise.estimators.validation.schemes import Forward
from leastwise.inference.checks import residuals
from leastwise.inference.checks.evidence import Dependence, gravity
from leastwise.inference.checks.survey import Survey
from leastwise.inference.checks.units import Unit
from leastwise.inference.ols import OLSParts
from leastwise.present.checks.case import Case, Outcome, refit_advice, skipped
from leastwise.present.methods.robust import FEW_GROUPS

_TOGETHER = 2  # how many neighbours share a group, for each pair that does not, when rows are sorted by it
_PERIODS_A_LAG = 4  # that HAC errors should have at least
_FAR_MORE = 2  # times the lags that were used, before more are worth asking for
_HIGHEST_CORRELATION = 0.97  # that is put into Andrews' formula, which has no limit


def autocorrelation(case: Case) -> Outcome:
    if case.survey.plan.frequency:
        return skipped("rows with frequency weights have no order")
    tests = residuals.autocorrelation(case.estimate, case.survey)
    test = _gravest(case, tests)
    blind = [other.unit.name for other in tests if other.verdict == "skipped" and other.unit]
    if blind and test.verdict != "look":
        return skipped(f"no level of {blind[0]} has over two rows, and those two residuals always mirror each other")
    if test.verdict == "skipped":
        return skipped("the terms leave the residuals no freedom to follow one another")
    rows = _which_rows(case, test)
    if test.verdict == "ok":
        return Outcome(test, f"There is no clear sign that the residuals of {rows} are related.")
    if test.verdict == "unsure":
        return Outcome(test, f"There are too few rows to tell whether the residuals of {rows} are related.")
    fault = (
        f"The residuals of {rows} {'are alike' if test.value < test.expected else 'alternate'} "
        f"(independent errors would give a Durbin-Watson of {test.expected:.2f})"
    )
    if test.verdict == "minor":
        return Outcome(test, f"{fault}, but the correlation is too small to matter.")
    if case.survey.plan.penalised:
        return _under_a_penalty(case, test, fault)
    if isinstance(case.parts, OLSParts) and case.parts.lags is not None:
        return _under_hac(case, case.parts, test, fault)
    return _under_other_errors(case, tests, test, fault)


def _gravest(case: Case, tests: list[Dependence]) -> Dependence:
    """Of equals, the first. But a panel is judged by its units, unless its periods or its rows' order show more."""
    plan = case.survey.plan
    if plan.units and (plan.absorbed or plan.time):
        along, *within = tests
        return max([*within, along] if along.verdict in ("look", "minor") else within, key=gravity)
    return max(tests, key=gravity)


def _which_rows(case: Case, test: Dependence) -> str:
    if test.unit:
        return f"successive rows within {test.unit.name}"
    return "successive periods" if case.survey.plan.time else "neighbouring rows"


def _allowed_for(test: Dependence, fault: str, how: str) -> Outcome:
    return Outcome(replace(test, verdict="minor"), f"{fault}. {how}")


def _with_harm(case: Case, fault: str, harm: str) -> str:
    if case.survey.plan.time:
        return f"{fault}, so {harm}."
    return (
        f"{fault}. If the rows are in order of time or place, {harm}. "
        "If they are only sorted, by the response or by something that the model leaves out, that may be all it shows."
    )


def _under_a_penalty(case: Case, test: Dependence, fault: str) -> Outcome:
    if isinstance(case.parts.scheme, Forward):
        return _allowed_for(test, fault, "Forward folds allow for that, by predicting only later periods.")
    if _are_together(case.survey, "neighbours in groups"):
        return _allowed_for(test, fault, "The folds allow for that, by keeping neighbours together.")
    remedy = (
        f"For a series, measure the error with {option('cv', 'forward')}. "
        f"Otherwise give {option('folds')} a column that groups the rows into long runs."
    )
    return Outcome(test, _with_harm(case, fault, "an error measured on folds that part them is too low"), remedy)


def _under_hac(case: Case, parts: OLSParts, test: Dependence, fault: str) -> Outcome:
    assert parts.lags is not None
    reach = counted(parts.lags, "period")
    has_time = case.layout.spec.roles.time is not None
    if has_time and not case.survey.plan.time:  # the times were an array, which is not at hand
        return _allowed_for(test, fault, f"The HAC errors allow for that where such rows are up to {reach} apart.")
    if not has_time and test.unit and not _are_together(case.survey, f"neighbours within {test.unit.name}"):
        remedy = f"Give {option('time')} the column of the panel's periods."
        return Outcome(test, f"{fault}. Those rows are far apart in the data, where HAC errors do not reach.", remedy)
    if test.unit and test.unit.column and parts.periods < FEW_GROUPS <= test.unit.levels:
        message = f"{fault}. HAC errors need more than {parts.periods} periods to allow for that."
        remedy = f"Refit with {option('cluster', test.unit.column)} in place of {option('cov', 'HAC')} and its options."
        return Outcome(test, message, remedy)
    wanted = _lags_for(test.correlation, parts.periods)
    if wanted <= _FAR_MORE * parts.lags:
        return _allowed_for(test, fault, f"The HAC errors allow for that, up to {reach} apart.")
    message = f"{fault}. So strong a correlation lasts beyond the {reach} that the HAC errors allow for."
    return Outcome(test, message, f"Refit with {option('lags', wanted)}.")


def _lags_for(correlation: float, periods: int) -> int:
    """Andrews' (1991) bandwidth for Bartlett's weights under an AR(1), 1.1447 (4 r^2 T / (1 - r^2)^2)^(1/3), less 1."""
    r = min(abs(correlation), _HIGHEST_CORRELATION)
    bandwidth = 1.1447 * (4 * r**2 * periods / (1 - r**2) ** 2) ** (1 / 3)
    return min(math.ceil(bandwidth) - 1, periods // _PERIODS_A_LAG)


def _under_other_errors(case: Case, tests: list[Dependence], test: Dependence, fault: str) -> Outcome:
    unit = test.unit or _likeliest_unit(case.survey, tests)
    is_clustered = bool(case.layout.spec.roles.clusters)
    has_order = not test.unit and not case.survey.plan.time
    is_within_clusters = any(other.is_within_clusters for other in tests if other.unit is unit)
    if is_within_clusters or (has_order and _are_together(case.survey, "neighbours in groups")):
        return _allowed_for(test, fault, "The clustered errors allow for that within each cluster.")
    message = _with_harm(case, fault, "standard errors that treat them as independent mislead")
    if is_clustered:
        return Outcome(test, message, _other_clusters(case, unit))
    return Outcome(test, message, _robust_errors(case, unit))


def _other_clusters(case: Case, unit: Unit | None) -> str:
    clusters = " and ".join(role.column for role in case.layout.spec.roles.cluster_ways)
    if case.survey.plan.time and not unit:
        return f"Refit with {option('cov', 'HAC')} in place of {option('cluster')}."
    if "neighbours in groups" not in case.survey.sums.values:  # they were an array, which is not at hand
        return "Nothing, if the related rows share a cluster. Otherwise cluster by a column that groups them."
    if unit and unit.column:
        return f"Cluster by {unit.column} instead of {clusters}, or as one of two ways."
    return (
        f"The related rows are often in different clusters of {clusters}. "
        "Cluster by a column that keeps them together, instead or as one of two ways."
    )


def _robust_errors(case: Case, unit: Unit | None) -> str:
    hac = option("cov", "HAC")
    errors = case.description.standard_errors()
    if unit and unit.column:
        advice = refit_advice(case, option("cluster", unit.column))
        if errors and errors.kind in ("HC2", "HC3"):
            advice += f" in place of {option('cov')}"
        if unit.levels < FEW_GROUPS:
            return f"{advice}. Or, as {unit.levels} clusters are few, give {hac} the periods as {option('time')}."
        return f"{advice}."
    if case.survey.plan.time:
        return f"{refit_advice(case, hac)}."
    return (
        f"{refit_advice(case, hac)} if the rows are one series, or add a term for the trend, the season or the "
        f"previous response. For a panel, give {option('cluster')} its units, or give {hac} its periods as "
        f"{option('time')}."
    )


def _likeliest_unit(survey: Survey, tests: list[Dependence]) -> Unit | None:
    """The largest factor whose small groups show the correlation; failing that, one that the rows are sorted by."""
    units = survey.plan.units
    if survey.plan.time:
        return None
    if units and units[0].term in survey.plan.thin and tests[1].verdict == "look":
        return units[0]
    return next((unit for unit in units if _are_together(survey, f"neighbours within {unit.name}")), None)


def _are_together(survey: Survey, key: str) -> bool:
    same, different = survey.sums.values.get(key, (0, 1))
    return bool(same >= _TOGETHER * different)
