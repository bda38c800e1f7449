"""Make the six checks, and list their findings."""

from __future__ import annotations

import math
from dataclasses import fields

from leastwise.checks.evidence import GRAVEST_FIRST, Dependence, Evidence, Statistic
from leastwise.checks.findings.case import Case, Outcome, skipped
from leastwise.checks.findings.collinearity import collinearity
from leastwise.checks.findings.curvature import curvature, known_variance
from leastwise.checks.findings.dependence import autocorrelation
from leastwise.checks.findings.influence import influence
from leastwise.checks.findings.shape import normality, unequal_variance
from leastwise.checks.result import Checks, ChecksParts, Finding
from leastwise.checks.survey import Survey
from leastwise.model.description import Description
from leastwise.render.document import Bullets, Document, Heading
from leastwise.render.markup import number, p_value
from leastwise.render.table import Table

_FEWEST_DF = 4
_OF_RESIDUALS = {
    "curvature": curvature,
    "unequal variance": unequal_variance,
    "non-normal residuals": normality,
    "autocorrelation": autocorrelation,
    "influential rows": influence,
}
_FIGURES: dict[Statistic, str] = {
    "vif": "largest VIF",
    "added_power": "F of the best added power",
    "breusch_pagan": "Breusch-Pagan",
    "breusch_pagan_of_large_groups": "Breusch-Pagan, without the small groups",
    "white": "White, on the fitted values",
    "jarque_bera": "Jarque-Bera",
    "breusch_godfrey": "Breusch-Godfrey F",
    "corrected_breusch_godfrey": "Breusch-Godfrey F, corrected for the terms",
    "error_ratio": "ratio of standard errors",
    "lack_of_fit": "F for lack of fit",
    "chi_squared": "chi-squared of the RSS",
    "durbin_watson": "Durbin-Watson",
    "cooks_distance": "largest Cook's distance",
}


def document(checks: Checks) -> Document:
    return Document((Heading("Checks"), Bullets(tuple(map(_line, gravest_first(checks))))))


def table(checks: Checks) -> Table:
    columns = {field.name: [getattr(finding, field.name) for finding in checks] for field in fields(Finding)}
    return Table(columns, formats={"p": p_value})


def gravest_first(checks: Checks) -> list[Finding]:
    return sorted(checks, key=lambda finding: GRAVEST_FIRST.index(finding.verdict))


def figure(finding: Finding) -> str:
    value = f"{finding.figure} {number(finding.value, 3)}"
    return value if math.isnan(finding.p) else f"{value}, p {p_value(finding.p)}"


def _line(finding: Finding) -> str:
    check = f"{finding.check} ({figure(finding)})" if finding.figure else finding.check
    return f"{finding.verdict.upper()}: {check}. {finding.message} {finding.remedy}".strip()


def judged(description: Description, survey: Survey) -> Checks:
    case = Case(description, survey)
    outcomes = {"collinearity": collinearity(case)}
    for check, judge in _OF_RESIDUALS.items():
        if case.estimate.df_resid < _FEWEST_DF:
            known = known_variance(case) if judge is curvature else None
            outcomes[check] = known or skipped("with so many terms, there are too few rows to tell")
        elif case.parts.is_perfect or case.estimate.is_constant:
            outcomes[check] = skipped("the residuals are zero, to rounding")
        else:
            outcomes[check] = judge(case)
    findings = tuple(_finding(check, outcome) for check, outcome in outcomes.items())
    return Checks(ChecksParts(findings, survey))


def _finding(check: str, outcome: Outcome) -> Finding:
    evidence = outcome.evidence
    return Finding(
        check=check,
        flagged=None if evidence.verdict == "skipped" else evidence.verdict == "look",
        figure=_figure(evidence),
        value=float(evidence.value),
        p=float(evidence.p),
        message=outcome.message,
        remedy=outcome.remedy,
        verdict=evidence.verdict,
    )


def _figure(evidence: Evidence) -> str:
    if evidence.statistic is None:
        return ""
    figure = _FIGURES[evidence.statistic]
    if isinstance(evidence, Dependence) and evidence.unit:
        return f"{figure} within {evidence.unit.name}"
    return figure
