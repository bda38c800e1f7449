"""Score each member of a `Fits` on its own rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from leastwise.access import parts_of
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.syntax import Name
from leastwise.many.complaints import Complaints
from leastwise.many.members import FitsParts
from leastwise.many.new_rows import as_x, rows_for_members
from leastwise.many.passes.binding import matched_columns
from leastwise.many.passes.lockstep import Member, Roster, for_each_member
from leastwise.model.prediction_warnings import held_warnings
from leastwise.model.predictor import Request
from leastwise.model.score import Score, score
from leastwise.sources.base import Source


def scores(parts: FitsParts, data: Any, y: Any, request: Request, *, by: Any) -> list[Score | None]:
    """For each member; None if it has no fit, or no row that it can predict."""
    rows = rows_for_members(parts, data, _given_responses(parts, y), weights=request.weights, by=by, with_response=True)
    count = len(parts.responses)
    positions = {Member(parts.labels[k // count], k % count): k for k in range(parts.count) if k not in parts.failures}
    complaints = Complaints()

    def scored(member: Member, source: Source) -> Score:
        fit = parts.fit_at(positions[member])
        assert fit
        with held_warnings() as messages:
            own = score(parts_of(fit), as_x(source, parts), None, replace(request, weights=rows.weights))
        complaints.add_own(parts, member.label, messages)
        return own

    outcomes = for_each_member(
        rows.source,
        rows.needs,
        Roster(by=parts.by_columns, responses=count, members=positions, is_verbatim=parts.is_verbatim),
        scored,
    )
    by_member: list[Score | None] = [None] * parts.count
    errors = []
    for member, outcome in outcomes.by_member.items():
        if isinstance(outcome, LeastwiseError):
            errors.append(f"{parts.name_of(positions[member])}: {outcome}")
        else:
            by_member[positions[member]] = outcome
    if not any(by_member):
        raise LeastwiseError(f"For {errors[0]}" if errors else "There are no rows to score: none is in a fitted group.")
    complaints.notes += outcomes.census.counts.notes if parts.by else ()
    complaints.own |= dict.fromkeys(f"There is no score for {error}" for error in errors)
    if outcomes.census.unclaimed:
        complaints.without_fit["their group"] = outcomes.census.unclaimed
    complaints.warn("left out of the scores")
    return by_member


def _given_responses(parts: FitsParts, y: Any) -> dict[str, Any]:
    """Each under the name of the column that its members read."""
    if y is None:
        if next(parts.layouts()).spec.form == "array":
            raise LeastwiseError("This needs the responses too. Call it with X and y.")
        return {}
    inputs = {}
    for layout in parts.layouts():
        response = layout.spec.response
        if not isinstance(response.expression, Name):
            raise LeastwiseError(f"The response is {quoted(response.name)}, so give it inside the data, not as y.")
        inputs[response.name] = response.expression.text
    # A response none of whose members could be fitted has no layout.
    names = [inputs.get(name, name.strip("`")) for name in parts.responses]
    return dict(zip(names, matched_columns(y, names), strict=True))
