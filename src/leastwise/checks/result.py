"""The outcome of `fit.check`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from leastwise.checks.evidence import Verdict
from leastwise.checks.survey import Survey
from leastwise.errors import unknown
from leastwise.render.exports import Printable
from leastwise.render.table import Table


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
    findings: tuple[Finding, ...]
    survey: Survey


@dataclass(frozen=True, eq=False, repr=False)
class Checks(Printable):
    """Six findings. Iterate over them, or take one by name: `checks["curvature"].flagged`.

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
        from leastwise.checks.findings import all_checks

        return all_checks.table(self)

    def render(self, style: str) -> str:
        """As "text", "markdown", "latex" or "html"."""
        from leastwise.checks.findings import all_checks

        return all_checks.document(self).render(style)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._parts.findings)

    def __getitem__(self, name: str) -> Finding:
        by_name = {finding.check: finding for finding in self}
        if name not in by_name:
            raise unknown("check", name, list(by_name))
        return by_name[name]
