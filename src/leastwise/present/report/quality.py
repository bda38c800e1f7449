"""How well a model fits and whether it can be relied on, in a few sentences."""

from __future__ import annotations

import math
from collections.abc import Iterator

from leastwise.present.description import Description
from leastwise.present.report.statements import Response
from leastwise.present.words import explained
from leastwise.results.checks import Checks


def quality(description: Description, checks: Checks) -> Iterator[str]:
    response = Response.of(description.parts)
    if not math.isnan(description.fit.r2):
        yield explained(description.parts)
    yield from description.about_r2()
    typical = description.typical_error()
    if typical is not None and not response.is_a_chance:
        yield f"A typical row is off by {response.miss(typical)} (the residual standard error)."
    held_out = description.held_out_error()
    if held_out and not held_out.is_too_low and "autocorrelation" not in checks.flagged:
        size = response.miss(math.sqrt(held_out.mse))
        yield f"On rows that it was not fitted to, it is typically off by {size} ({held_out.method})."
        if held_out.omission:
            yield f"That {held_out.omission}."
    yield from description.conclusions()
    yield from _checks(checks)


def _checks(checks: Checks) -> Iterator[str]:
    unsure = [finding.check for finding in checks if finding.verdict == "unsure"]
    made = [finding for finding in checks if finding.verdict != "skipped"]
    if checks.flagged:
        yield f"Before relying on this, see the checks on: {', '.join(checks.flagged)}."
    elif not made:
        yield "None of the checks of the model's assumptions could be made."
    elif not unsure:
        yield f"Checks of the model's assumptions found no problem that matters ({len(made)} of 6 could be made)."
    if unsure:
        yield f"There are too few rows to rule out: {', '.join(unsure)}."
