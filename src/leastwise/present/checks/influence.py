"""Rows that steer the fit."""

from __future__ import annotations

import numpy as np

from leastwise.design.absorbed.refusals import has_leverage, with_one_absorbed
from leastwise.errors import counted, in_syntax
from leastwise.inference.checks import residuals
from leastwise.inference.checks.evidence import Evidence, Verdict
from leastwise.inference.checks.notable import NOTABLE_COOKS
from leastwise.present.checks.case import (
    Case,
    Outcome,
    is_wide,
    places_of,
    skipped,
    without_leverages,
)


def influence(case: Case) -> Outcome:
    if is_wide(case):
        return without_leverages(case, "every row has high leverage")
    if not has_leverage(case.layout):
        formula = with_one_absorbed(case.layout)
        return skipped(f"it needs leverage, which is computed under one absorbed factor only, as in {formula}")
    sums = case.survey.sums
    top = sums["influential"]

    def evidence(verdict: Verdict) -> Evidence:
        return Evidence(verdict=verdict, statistic="cooks_distance", value=top.keys[0])

    faults = []
    remedies = []
    count = sums["steering"]
    if count:
        faults.append(f"{counted(count, 'row')} can move the fit alone: {places_of(top, count)}.")
        table = in_syntax(python=" fit.influence(data) has every row's figures.", command="")
        remedies.append(f"Check such rows for mistakes, and compare a fit that leaves them out.{table}")
    factors = [unit.name for unit in case.survey.plan.units if unit.term]
    lone = {name: np.count_nonzero(sums[f"sizes of {name}"] == 1) for name in factors}
    count = sums["alone"]
    if count > max(lone.values(), default=0):
        faults.append(
            f"{counted(count, 'row')} can set a coefficient alone, as the only row of a level does (leverage 1): "
            f"{places_of(sums['highest_leverage'], count)}."
        )
        remedies.append("Unless it is a mistake, a row of leverage 1 can stay, but do not rely on what it sets.")
    if faults:
        return Outcome(evidence("look"), " ".join(faults), " ".join(remedies))
    if sums["alone"]:
        unit = max(lone, key=lambda label: lone[label])
        return Outcome(
            evidence("minor"),
            f"Levels of {unit} with one row: {lone[unit]:,}. Each such row sets its own level's coefficient and says "
            "nothing about the other terms. No other row steers the fit as a whole.",
        )
    if top.keys[0] > NOTABLE_COOKS:
        return Outcome(
            evidence("unsure"),
            f"There are too few rows to tell: each has a large say, and {places_of(top, 1)} has the most.",
        )
    furthest = max(sums["highest"], sums["lowest"], key=lambda rows: rows.keys[0])
    if residuals.is_outlier(furthest.keys[0], case.estimate.n) and not case.survey.is_binary:
        return Outcome(
            evidence("minor"),
            f"The largest residual, at {places_of(furthest, 1)}, is {furthest.keys[0]:.1f} times the typical one, "
            "but each row's pull on the fit as a whole is too small to matter.",
        )
    return Outcome(evidence("ok"), "No single row steers the fit as a whole.")
