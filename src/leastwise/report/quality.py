"""How well a model fits and whether it can be relied on, in a few sentences."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from leastwise.access import parts_of
from leastwise.checks.result import Checks
from leastwise.model.description import Description
from leastwise.report.statements import Response
from leastwise.report.words import explained


def quality(description: Description, checks: Checks) -> Iterator[str]:
    response = Response.of(description.parts)
    if not math.isnan(description.fit.r2):
        yield explained(description.parts)
    yield from description.about_r2()
    parts = description.parts
    if not (response.is_a_chance or parts.is_perfect or parts.layout.spec.roles.weights or parts.estimate.df_resid < 1):
        median = float(np.median(np.abs(parts_of(checks).survey.rows("sample")["residual"])))
        yield f"Half of the rows that it was fitted to are within {response.miss(median)} of the model."
    held_out = description.held_out_error()
    if held_out and not held_out.is_too_low and "autocorrelation" not in checks.flagged:
        size = response.miss(math.sqrt(held_out.mse))
        yield f"On rows that it was not fitted to, its root mean squared error is {size} ({held_out.method})."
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
