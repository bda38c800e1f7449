"""The findings as a list, and as a table."""

from __future__ import annotations

import math
from dataclasses import fields

from leastwise.checks.evidence import GRAVEST_FIRST
from leastwise.checks.result import Checks, Finding
from leastwise.render.document import Bullets, Document, Heading
from leastwise.render.markup import number, p_value
from leastwise.render.table import Table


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
