"""The outcome of `fit.check`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from leastwise.errors import unknown
from leastwise.inference.checks import GRAVEST_FIRST
from leastwise.inference.survey import Survey, survey
from leastwise.passes.dataset import CodedDataset
from leastwise.results import markup
from leastwise.results.document import Bullets, Document, Heading
from leastwise.results.findings import Finding, findings
from leastwise.results.parts import parts_of
from leastwise.results.table import Table

if TYPE_CHECKING:
    from leastwise.results.fit import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Document):
    """Six findings. Iterate over them, or take one by name: `checks["curvature"].flagged`.

    A finding has `check`, `flagged`, `verdict`, `figure`, `value`, `p`, `message` and `remedy`.
    The plots accept this in place of the data, and then need not read it again.
    """

    findings: tuple[Finding, ...]
    survey: Survey

    @property
    def flagged(self) -> list[str]:
        """The names of the checks that fired."""
        return [finding.check for finding in self if finding.flagged]

    def table(self) -> Table:
        """The findings, one to a row."""
        columns = {field: [getattr(finding, field) for finding in self] for field in asdict(self.findings[0])}
        return Table(columns, formats={"p": markup.p_value})

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __getitem__(self, name: str) -> Finding:
        by_name = {finding.check: finding for finding in self}
        if name not in by_name:
            raise unknown("check", name, list(by_name))
        return by_name[name]


def checked(fit: Fit, rows: CodedDataset) -> Checks:
    """Survey the training rows, and judge the fit's assumptions."""
    seen = survey(parts_of(fit).estimate, rows, parts_of(fit).counts.used, penalised=getattr(fit, "alpha", 0) > 0)
    outcomes = findings(fit, seen)
    lines = tuple(map(_line, gravest_first(outcomes)))
    return Checks((Heading("Checks"), Bullets(lines)), outcomes, seen)


def gravest_first(outcomes: tuple[Finding, ...]) -> list[Finding]:
    return sorted(outcomes, key=lambda finding: GRAVEST_FIRST.index(finding.verdict))


def figure(finding: Finding) -> str:
    value = f"{finding.figure} {markup.number(finding.value, 3)}"
    return value if math.isnan(finding.p) else f"{value}, p {markup.p_value(finding.p)}"


def _line(finding: Finding) -> str:
    check = f"{finding.check} ({figure(finding)})" if finding.figure else finding.check
    return f"{finding.verdict.upper()}: {check}. {finding.message} {finding.remedy}".strip()
