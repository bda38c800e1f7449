"""What a report says of an event study."""

from __future__ import annotations

import math

from leastwise.answers.changes import Change
from leastwise.least_squares.event_study import EventStudy
from leastwise.least_squares.statistics import OLSParts
from leastwise.model.covariance import DEFAULT_LEVEL
from leastwise.model.parts import FitParts
from leastwise.render.formats import p_equals
from leastwise.report.accounts import Account
from leastwise.report.statements import Response, Statement


def study_of(parts: FitParts) -> EventStudy | None:
    """The event study that a report leads with, if the fit is one."""
    study = EventStudy.of(parts) if isinstance(parts, OLSParts) and parts.IS_LEAST_SQUARES else None
    return study if study and study.is_in_time and not study.parts.is_selected else None


def event_account(study: EventStudy) -> Account:
    """The average effect after the reference period, and whether the groups had already parted before it."""
    found = study.average
    lower, upper = found.bounds(DEFAULT_LEVEL)
    p = float(found.p[0])
    change = Change(
        value=float(found.values[0]), lower=float(lower[0]), upper=float(upper[0]), p=1.0 if math.isnan(p) else p
    )
    response = Response.of(study.parts)
    reference = f"{study.period_name} is {' or '.join(study.references)}"
    multipliers = [each.name + each.labels[0] for each in study.term.variables if each is not study.variable]
    if study.is_staggered:
        comparison = "in the treated rows, on average, than if they had followed the untreated units"
        headline = response.statement(change, comparison)
    elif not study.weights_after.any():
        headline = Statement(before=f"No period comes after the reference, where {reference}")
    elif multipliers:
        comparison = (
            f"for each increase of 1 in {' times '.join(multipliers)}, on average over the later periods, beyond any "
            f"such difference where {reference}"
        )
        headline = response.statement(change, comparison)
    else:
        headline = response.statement(change, f"on average over the later values than where {reference}")
    return Account(name=study.term.name, headline=headline, p=change.p, details=_before(study), can_be_drawn=False)


def _before(study: EventStudy) -> tuple[Statement, ...]:
    if not study.pre_test:
        return (Statement(before="No earlier period can be tested, so nothing shows that the trends were parallel"),)
    test, periods = study.pre_test
    span = periods[0] if len(periods) == 1 else f"{periods[0]} to {periods[-1]}"
    p = p_equals(test.p)
    if test.p < 1 - DEFAULT_LEVEL:
        words = f"already differ from the reference ({p}), so the later change may not be an effect of treatment"
    else:
        words = f"do not clearly differ from the reference ({p}), which does not prove that the trends were parallel"
    return (Statement(before=f"The earlier periods ({span}) {words}"),)
