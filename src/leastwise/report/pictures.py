"""The pictures that stand beside findings: for every curve, for a clear focus, and for a clear interaction."""

from __future__ import annotations

from functools import partial

import numpy as np

from leastwise.answers.changes import Changes
from leastwise.answers.curves import POINTS, Curves, curves, group_values, is_discrete
from leastwise.answers.grid import MAX_CELLS, length
from leastwise.answers.means import MeansQuestion
from leastwise.model.description import Plot
from leastwise.model.distributions import USUAL_LEVEL
from leastwise.model.predictor import response_scale
from leastwise.report.accounts import Account
from leastwise.report.findings import Findings
from leastwise.report.plots import effect

_MOST_LEVELS = 30


def pictures(changes: Changes, findings: Findings) -> dict[Account, Plot]:
    # A sloping line beside an unclear finding would state what the words do not.
    asked = [each for each in findings.asked if each.is_clear or each.is_curve]
    wanted = [*asked, *(each for each in findings.clear if each.is_curve or each.depends)]
    scale = "response" if response_scale(changes.parts) else "model"
    plots = {}
    for account in wanted:
        shown = _curves(changes, account) if account.can_be_drawn else None
        if shown and not np.isnan(shown.values[:, 0]).any():
            plots[account] = Plot(_caption(shown), partial(effect.draw, changes.parts, shown, USUAL_LEVEL, scale))
    return plots


def _curves(changes: Changes, account: Account) -> Curves | None:
    """None if the picture would be too full."""
    grid = changes.grid
    points = POINTS
    if is_discrete(grid, account.name):
        points = length(grid.levels(account.name))
        if points > _MOST_LEVELS:
            return None
    subject = account.name
    groups = [account.partner] if account.partner else []
    lines = length(group_values(grid, account.partner)) if account.partner else 1
    if lines > effect.MOST_GROUPS:
        groups = []
        lines = 1
    if points * lines * (grid.inputs.layout.width + 1) > MAX_CELLS:
        return None
    if groups and points != POINTS and is_discrete(grid, groups[0]) and points <= lines:
        # A line for each level of the one with fewer, as for the treated and the untreated.
        subject = groups[0]
        groups = [account.name]
    return curves(
        changes.parts, MeansQuestion(inputs=grid.inputs, subjects=[subject], groups=groups, at={}), grid, USUAL_LEVEL
    )


def _caption(shown: Curves) -> str:
    question = shown.means.question
    sentences = ["What the model gives"]
    if len(question.inputs.readers) > len(question.subjects) + len(question.groups):
        sentences[0] += ", with all else at its average"
    if np.isfinite(shown.values[:, 1:]).any():
        marks = "bar" if shown.is_discrete else "band"
        sentences.append(f"The wider the {marks}, the less sure it is")
        if shown.is_discrete:
            sentences.append("Bars can overlap even where a difference is clear")
    return ". ".join(sentences) + "."
