"""Residuals that follow one another."""

from __future__ import annotations

from dataclasses import replace

from leastwise.design.structure import PlacedTerm
from leastwise.errors import option
from leastwise.inference.checks import residuals
from leastwise.inference.checks.evidence import Dependence, gravity
from leastwise.inference.checks.survey import Survey
from leastwise.present.checks.case import (
    Case,
    Outcome,
    column_of,
    refit_advice,
    skipped,
)

_TOGETHER = 2  # how many neighbours share a group, for each pair that does not, when rows are sorted by it


def autocorrelation(case: Case) -> Outcome:
    if case.survey.plan.frequency:
        return skipped("rows with frequency weights have no order")
    if case.survey.plan.absorbed:
        return skipped("absorbed effects tie the residuals of each level together")
    tests = residuals.autocorrelation(case.estimate, case.survey)
    test = max(tests, key=gravity)
    blind = [other.unit.name for other in tests if other.verdict == "skipped" and other.unit]
    if test.verdict == "skipped":
        return skipped("the terms leave the residuals no freedom to follow one another")
    if blind and test.verdict != "look":
        return skipped(f"no level of {blind[0]} has over two rows, and those two residuals always mirror each other")
    rows = f"successive rows within {test.unit.name}" if test.unit else "neighbouring rows"
    if test.verdict == "ok":
        return Outcome(test, "There is no clear sign that the residuals of neighbouring rows are related.")
    if test.verdict == "unsure":
        return Outcome(test, f"There are too few rows to tell whether the residuals of {rows} are related.")
    fault = (
        f"The residuals of {rows} {'are alike' if test.value < test.expected else 'alternate'} "
        f"(independent errors would give a Durbin-Watson of {test.expected:.2f})"
    )
    if test.verdict == "minor":
        return Outcome(test, f"{fault}, but the correlation is too small to matter.")
    return _dependent(case, tests, fault)


def _dependent(case: Case, tests: list[Dependence], fault: str) -> Outcome:
    test = max(tests, key=gravity)
    column = column_of(test.unit or _likeliest_unit(case.survey, tests))
    clusters = case.layout.spec.roles.clusters
    cluster = clusters.column if clusters else None
    is_grouped = not test.unit and _are_together(case.survey, "neighbours in groups")
    allowed_for = replace(test, verdict="minor")
    if cluster and (cluster == column or is_grouped):
        return Outcome(allowed_for, f"{fault}. The clustered errors allow for that within each cluster.")
    if case.survey.plan.penalised and is_grouped:
        return Outcome(allowed_for, f"{fault}. The folds allow for that, by keeping neighbours together.")

    if case.survey.plan.penalised:
        harm = "an error measured on folds that part them is too low"
    else:
        harm = "standard errors that treat them as independent mislead"
    fault += (
        f". If the rows are in order of time or place, {harm}. "
        "If they are only sorted, by the response or by something that the model leaves out, that may be all it shows."
    )
    if cluster and not test.unit and "neighbours in groups" in case.survey.sums.values:
        remedy = (
            f"Neighbouring rows are often in different clusters of {cluster}. "
            "Cluster by a column that keeps them together."
        )
    elif cluster:
        remedy = "Nothing, if the related rows share a cluster. Otherwise cluster by a column that groups them."
    elif column:
        remedy = refit_advice(case, option("cluster", column)) + "."
    else:
        keyword = option("folds" if case.survey.plan.penalised else "cluster")
        remedy = (
            "For a series, add a term for the trend, the season or the previous response; or give "
            f"{keyword} a column that groups the rows into long runs."
        )
    return Outcome(test, fault, remedy)


def _likeliest_unit(survey: Survey, tests: list[Dependence]) -> PlacedTerm | None:
    """The largest factor whose small groups show the correlation; failing that, one that the rows are sorted by."""
    units = survey.plan.units
    if units and units[0] in survey.plan.thin and tests[1].verdict == "look":
        return units[0]
    return next((unit for unit in units if _are_together(survey, f"neighbours within {unit.name}")), None)


def _are_together(survey: Survey, key: str) -> bool:
    same, different = survey.sums.values.get(key, (0, 1))
    return bool(same >= _TOGETHER * different)
