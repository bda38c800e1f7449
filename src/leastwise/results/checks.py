"""The outcome of `fit.check`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from leastwise.data.rows import Rows
from leastwise.errors import unknown
from leastwise.results import markup
from leastwise.results.document import Bullets, Document, Heading
from leastwise.results.table import Table
from leastwise.stats.checks import Finding, findings
from leastwise.stats.survey import Survey, survey

if TYPE_CHECKING:
    from leastwise.results.fit import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Document):
    """Six findings. Iterate over them, or take one by name: `checks["curvature"].flagged`.

    A finding has `check`, `flagged`, `figure`, `value`, `p`, `message` and `remedy`.
    The plots accept this in place of the data, and then need not read it again.
    """

    findings: tuple[Finding, ...]
    survey: Survey

    @staticmethod
    def of(findings: list[Finding], survey: Survey) -> Checks:
        """Lay the findings out, the flagged ones first."""
        lines = [
            (
                f"{verdict(found).upper()}: {found.check}{f' ({figure(found)})' * bool(found.figure)}. "
                f"{found.message} {found.remedy}"
            ).strip()
            for found in sorted(findings, key=lambda found: not found.flagged)
        ]
        return Checks((Heading("Checks"), Bullets(tuple(lines))), tuple(findings), survey)

    @property
    def flagged(self) -> list[str]:
        """The names of the checks that fired."""
        return [found.check for found in self if found.flagged]

    def table(self) -> Table:
        """The findings, one to a row."""
        columns = {field: [getattr(found, field) for found in self] for field in asdict(self.findings[0])}
        return Table(columns, formats={"p": markup.p_value})

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def __getitem__(self, name: str) -> Finding:
        by_name = {found.check: found for found in self}
        if name not in by_name:
            raise unknown("check", name, list(by_name))
        return by_name[name]


def checked(fit: Fit, rows: Rows) -> Checks:
    """Survey the training rows, and judge the fit's assumptions."""
    seen = survey(fit.estimate, rows, fit.counts.used)
    penalised = getattr(fit, "alpha", 0) > 0
    return Checks.of(findings(fit.design, fit.estimate, seen, penalised, getattr(fit, "cov", "classical")), seen)


def verdict(found: Finding) -> str:
    return {True: "look", False: "ok", None: "skipped"}[found.flagged]


def figure(found: Finding) -> str:
    return f"{found.figure} {markup.number(found.value, 3)}" + (
        "" if found.p != found.p else f", p {markup.p_value(found.p)}"
    )
