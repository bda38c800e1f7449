"""The result of `fit.check`, and the function that runs its six checks."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields

from leastwise.checks.autocorrelation import autocorrelation
from leastwise.checks.collinearity import collinearity
from leastwise.checks.context import Context, Outcome, skipped
from leastwise.checks.diagnostic_pass import Survey
from leastwise.checks.distribution import normality, unequal_variance
from leastwise.checks.evidence import WORST_FIRST, Autocorrelation, Evidence, Statistic, Verdict
from leastwise.checks.functional_form import curvature, known_variance
from leastwise.checks.influence import influence
from leastwise.checks.staggered import staggered_treatment
from leastwise.errors import unknown
from leastwise.model.description import Description
from leastwise.render.document import Bullets, Document, Heading
from leastwise.render.formats import number, p_value
from leastwise.render.table import Printable, Table

_FEWEST_DF = 4
_RESIDUAL_CHECKS = {
    "curvature": curvature,
    "unequal variance": unequal_variance,
    "non-normal residuals": normality,
    "autocorrelation": autocorrelation,
    "influential rows": influence,
}
_STATISTIC_LABELS: dict[Statistic, str] = {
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


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One check's outcome. `verdict` is "look" (a fault that matters), "minor" (one that is real, but harmless
    or allowed for), "unsure" (too few rows to tell), "ok" or "skipped". `flagged` is True for the first, and None for
    the last. `remedy` is empty unless it is flagged."""

    check: str
    flagged: bool | None
    figure: str
    value: float
    p: float
    message: str
    remedy: str
    verdict: Verdict


@dataclass(frozen=True)
class ChecksParts:
    """The record inside `Checks`. The plots draw from its `survey`."""

    findings: tuple[Finding, ...]
    survey: Survey


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Printable):
    """Six findings. Iterate over them, or take one by name: `checks["curvature"].flagged`.

    There is a seventh, "staggered treatment", if the model has such a dummy under two-way effects.
    A finding has `check`, `flagged`, `verdict`, `figure`, `value`, `p`, `message` and `remedy`.
    The plots accept this in place of the data, and then need not read it again.
    """

    _parts: ChecksParts

    @property
    def flagged(self) -> list[str]:
        """The names of the checks that fired."""
        return [finding.check for finding in self if finding.flagged]

    def table(self) -> Table:
        """The findings, one to a row."""

        return table(self)

    def render(self, style: str) -> str:
        """The findings as "text", "markdown", "latex" or "html"."""

        return document(self).render(style)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._parts.findings)

    def __getitem__(self, name: str) -> Finding:
        by_name = {finding.check: finding for finding in self}
        if name not in by_name:
            raise unknown("check", name, list(by_name))
        return by_name[name]


def document(checks: Checks) -> Document:
    return Document((Heading("Checks"), Bullets(tuple(map(_line, worst_first(checks))))))


def table(checks: Checks) -> Table:
    columns = {field.name: [getattr(finding, field.name) for finding in checks] for field in fields(Finding)}
    return Table(columns, formats={"p": p_value})


def worst_first(checks: Checks) -> list[Finding]:
    return sorted(checks, key=lambda finding: WORST_FIRST.index(finding.verdict))


def figure(finding: Finding) -> str:
    """A finding's statistic and any p-value, as text."""
    value = f"{finding.figure} {number(finding.value, 3)}"
    return value if math.isnan(finding.p) else f"{value}, p {p_value(finding.p)}"


def _line(finding: Finding) -> str:
    check = f"{finding.check} ({figure(finding)})" if finding.figure else finding.check
    return f"{finding.verdict.upper()}: {check}. {finding.message} {finding.remedy}".strip()


def run_checks(description: Description, survey: Survey) -> Checks:
    """Run the six checks on what the pass gathered, skipping those that the residuals cannot support."""
    ctx = Context(description, survey)
    outcomes = {"collinearity": collinearity(ctx)}
    for check, run in _RESIDUAL_CHECKS.items():
        if ctx.estimate.df_resid < _FEWEST_DF:
            known = known_variance(ctx) if run is curvature else None
            outcomes[check] = known or skipped("with so many terms, there are too few rows to tell")
        elif ctx.parts.is_perfect or ctx.estimate.is_constant:
            outcomes[check] = skipped("the residuals are zero, to rounding")
        else:
            outcomes[check] = run(ctx)
    if words := staggered_treatment(survey.plan.treatments, survey.sums):
        outcomes["staggered treatment"] = Outcome(Evidence(verdict="look"), *words)
    findings = tuple(_finding(check, outcome) for check, outcome in outcomes.items())
    return Checks(ChecksParts(findings, survey))


def _finding(check: str, outcome: Outcome) -> Finding:
    evidence = outcome.evidence
    return Finding(
        check=check,
        flagged=None if evidence.verdict == "skipped" else evidence.verdict == "look",
        figure=_statistic_label(evidence),
        value=float(evidence.value),
        p=float(evidence.p),
        message=outcome.message,
        remedy=outcome.remedy,
        verdict=evidence.verdict,
    )


def _statistic_label(evidence: Evidence) -> str:
    if evidence.statistic is None:
        return ""
    figure = _STATISTIC_LABELS[evidence.statistic]
    if isinstance(evidence, Autocorrelation) and evidence.unit:
        return f"{figure} within {evidence.unit.name}"
    return figure
