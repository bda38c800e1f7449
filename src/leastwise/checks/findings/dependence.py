"""Residuals that follow one another."""

from __future__ import annotations

import math
from dataclasses import replace

from leastwise.checks import autocorrelation as statistics
from leastwise.checks.evidence import Dependence, gravity
from leastwise.checks.findings.case import (
    MANY_GROUPS,
    UNCERTAIN,
    Case,
    Outcome,
    harm_in_words,
    no_harm_in_words,
    refit_advice,
    skipped,
)
from leastwise.checks.survey import Survey
from leastwise.checks.units import Unit
from leastwise.errors import counted, option
from leastwise.least_squares.statistics import OLSParts
from leastwise.validation.schemes import Forward

_TOGETHER = 2  # how many neighbours share a group, for each pair that does not, when rows are sorted by it
_FAR_MORE = 2  # times the lags that were used, before more are worth asking for
_HIGHEST_CORRELATION = 0.97  # that is put into Andrews' formula, which has no limit


def autocorrelation(case: Case) -> Outcome:
    if case.survey.plan.frequency:
        return skipped("rows with frequency weights have no order")
    tests = statistics.autocorrelation(case.parts, case.survey)
    outcomes = [_outcome(case, tests, test) for test in _candidates(case, tests)]
    blind = [test.unit.name for test in tests if test.verdict == "skipped" and test.unit]
    if blind and not any(test.verdict == "look" for test in tests):
        return skipped(f"no level of {blind[0]} has over two rows, and those two residuals always mirror each other")
    return max(outcomes, key=lambda outcome: gravity(outcome.evidence))


def _candidates(case: Case, tests: list[Dependence]) -> list[Dependence]:
    """Of equals, the first counts. A panel is judged by its units, unless its periods or its rows' order show more."""
    plan = case.survey.plan
    along, *within = tests
    if plan.units and (plan.absorbed or plan.time):
        return [*within, along] if along.verdict in ("look", "minor") else within
    return tests


def _outcome(case: Case, tests: list[Dependence], test: Dependence) -> Outcome:
    if test.verdict == "skipped":
        return skipped("the terms leave the residuals no freedom to follow one another")
    rows = _which_rows(case, test)
    if test.verdict == "ok":
        return Outcome(test, f"There is no clear sign that the residuals of {rows} are related.")
    if test.verdict == "unsure":
        bias = "" if test.lagged is None else f" If they are, the coefficients are biased, since {_lag(case, test)}."
        return Outcome(test, f"There are too few rows to tell whether the residuals of {rows} are related.{bias}")
    fault = f"The residuals of {rows} {_relation(test)}"
    if test.is_biased:
        return _with_a_bias(case, test, f"{fault}, and {_lag(case, test)}")
    if test.verdict == "minor":
        harm = f": {no_harm_in_words(case, test.harm)}" if test.harm else ""
        return Outcome(test, f"{fault}, but the harm is too small to matter{harm}.")
    if case.survey.plan.penalised:
        return _under_a_penalty(case, test, fault)
    if isinstance(case.parts, OLSParts) and case.parts.lags is not None:
        return _under_hac(case, case.parts, test, fault)
    return _under_other_errors(case, tests, test, fault)


def _which_rows(case: Case, test: Dependence) -> str:
    if test.unit:
        return f"successive rows within {test.unit.name}"
    return "successive periods" if case.survey.plan.time else "neighbouring rows"


def _relation(test: Dependence) -> str:
    if test.statistic == "error_ratio":
        return "are related, faintly but over long runs"
    how = "are alike" if test.correlation > 0 else "alternate"
    if test.statistic != "breusch_godfrey" or abs(test.correlation) >= 1:  # the estimate is then only rough
        return how
    return f"{how} (a correlation of {test.correlation:.2g})"


def _allowed_for(test: Dependence, fault: str, how: str) -> Outcome:
    return Outcome(replace(test, verdict="minor"), f"{fault}. {how}")


def _with_harm(case: Case, fault: str, harm: str) -> str:
    if case.survey.plan.time:
        return f"{fault}, so {harm}."
    return (
        f"{fault}. If the rows are in order of time, place or group, {harm}. "
        "If they are only sorted, by the response or by something that the model leaves out, that may be all it shows."
    )


def _lag(case: Case, test: Dependence) -> str:
    assert test.lagged is not None
    return f"{case.layout.names[test.lagged]} follows the previous residual, as a lag of the response does"


def _with_a_bias(case: Case, test: Dependence, fault: str) -> Outcome:
    message = _with_harm(case, fault, "the coefficients are biased, and robust standard errors do not cure that")
    remedy = "Add the previous value of each term, with one more lag of the response, until this check passes."
    if test.unit:
        remedy += (
            f" An effect for each level of {test.unit.name} also biases a lag of the response, unless the levels have "
            "many rows each. That takes an estimator for dynamic panels, such as Arellano and Bond's."
        )
    return Outcome(test, message, remedy)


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
    if test.unit and test.unit.clusters and parts.periods < min(MANY_GROUPS, test.unit.levels):
        message = f"{fault}. HAC errors need more than {parts.periods} periods to allow for that."
        clusters = option("cluster", test.unit.clusters)
        return Outcome(test, message, f"Refit with {clusters} in place of {option('cov', 'HAC')} and its options.")
    shortfall = _shortfall(case, test)
    message = f"{fault}. That lasts beyond the {reach} that the HAC errors allow for{shortfall}."
    if parts.lags < math.isqrt(parts.periods):  # which is fewer than the default
        if shortfall or _lags_for(test.correlation, parts.periods) > _FAR_MORE * parts.lags:
            return Outcome(test, message, f"Leave out {option('lags')}: the default suits errors that persist.")
    elif shortfall:
        remedy = (
            "Add a term for what long runs of rows share, such as a trend or a group, or give "
            f"{option('cluster')} those runs in place of {option('cov', 'HAC')} and its options."
        )
        return Outcome(test, message, remedy)
    return _allowed_for(test, fault, "The HAC errors allow for that.")


def _shortfall(case: Case, test: Dependence) -> str:
    """What the fit's own robust errors still lack, if that is clear."""
    return f": {harm_in_words(case, test.shortfall)}" if test.shortfall and test.shortfall.matters else ""


def _lags_for(correlation: float, periods: int) -> int:
    """Andrews' (1991) bandwidth for Bartlett's weights under an AR(1), 1.1447 (4 r^2 T / (1 - r^2)^2)^(1/3), less 1."""
    r = min(abs(correlation), _HIGHEST_CORRELATION)
    return math.ceil(1.1447 * math.cbrt(4 * r**2 * periods / (1 - r**2) ** 2)) - 1


def _under_other_errors(case: Case, tests: list[Dependence], test: Dependence, fault: str) -> Outcome:
    unit = test.unit or _likeliest_unit(case.survey, tests)
    if not case.layout.spec.roles.clusters:
        harm = "standard errors that treat them as independent"
        if test.harm and test.harm.matters:
            harm += f" mislead: {harm_in_words(case, test.harm)}"
        elif test.harm and not test.harm.is_ruled_out:
            harm += f" may mislead: {harm_in_words(case, test.harm)}, {UNCERTAIN}"
        else:
            harm += " may mislead"
            harm += f". Of those that were measured, {no_harm_in_words(case, test.harm)}" if test.harm else ""
        return Outcome(test, _with_harm(case, fault, harm), _robust_errors(case, unit))
    shortfall = "" if test.is_within_clusters else _shortfall(case, test)
    has_order = not test.unit and not case.survey.plan.time
    is_within_clusters = any(other.is_within_clusters for other in tests if other.unit is unit)
    are_together = is_within_clusters or (has_order and _are_together(case.survey, "neighbours in groups"))
    are_at_hand = "neighbours in groups" in case.survey.sums.values
    if not shortfall and (are_together or not are_at_hand):
        where = "within each cluster" if are_at_hand else "where such rows share a cluster"
        return _allowed_for(test, fault, f"The clustered errors allow for that {where}.")
    if not shortfall and test.addition and test.addition.is_ruled_out:
        return _allowed_for(test, fault, "Beside what the clustered errors allow for, that is too small to matter.")
    message = _with_harm(
        case, fault, f"the clustered errors {'do' if are_at_hand else 'may'} not allow for all of that{shortfall}"
    )
    if not are_at_hand:  # they were an array
        remedy = "Nothing, if the related rows share a cluster. Otherwise cluster by a column that groups them."
        return Outcome(test, message, remedy)
    return Outcome(test, message, _other_clusters(case, None if are_together else unit))


def _other_clusters(case: Case, unit: Unit | None) -> str:
    if case.survey.plan.time and not unit:
        return f"Refit with {option('cov', 'HAC')} in place of {option('cluster')}."
    if unit and unit.clusters:
        return f"Cluster by {unit.clusters} instead, or as one of two ways."
    return (
        "The related rows are often in different clusters. "
        "Cluster by a column that keeps them together, instead or as one of two ways."
    )


def _robust_errors(case: Case, unit: Unit | None) -> str:
    hac = option("cov", "HAC")
    if unit and unit.clusters:
        errors = case.description.standard_errors()
        instead = f" in place of {option('cov')}" if errors and errors.is_robust else ""
        return f"{refit_advice(case, option('cluster', unit.clusters))}{instead}."
    if case.survey.plan.time:
        return f"{refit_advice(case, hac)}."
    with_time = f" and {option('time')}" if case.survey.plan.absorbed else ""
    return (
        f"{refit_advice(case, hac + with_time)} if the rows are one series, or add a term for the trend or the season. "
        f"If they come in groups, such as a panel's units, give {option('cluster')} those, or add them as a factor."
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
