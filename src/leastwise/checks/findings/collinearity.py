"""Terms that overlap, or that others make exactly."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from leastwise.checks.collinearity import HIGH_VIF, inflation
from leastwise.checks.collinearity import evidence as vif_evidence
from leastwise.checks.findings.case import (
    Case,
    Outcome,
    skipped,
)
from leastwise.design.structure import Structure
from leastwise.errors import in_syntax, listing
from leastwise.model import aliases

_MOST_CONFOUNDED = 3  # that are named


def collinearity(case: Case) -> Outcome:
    if case.survey.plan.penalised or case.estimate.is_wide:
        return skipped(case.description.about_collinearity)
    if np.isnan(case.description.fit.coef).any():
        aliased = vif_evidence(math.inf)
        # Absorbed effects are meant to take in such terms, as they do the main effects of a difference in differences.
        if case.layout.effects and not aliases.unexplained(case.parts):
            return Outcome(replace(aliased, verdict="minor"), _aliasing(case)[0])
        return Outcome(aliased, *_aliasing(case))
    by_term = inflation(Structure(case.layout), case.estimate)
    names = sorted(by_term, key=lambda name: -by_term[name])
    worst = max(by_term.values(), default=1.0)
    evidence = vif_evidence(worst)
    stretch = f"{math.sqrt(worst):,.1f} times"
    if evidence.verdict == "look":
        ridge = in_syntax(python="lw.ridge", command="leastwise ridge")
        or_ridge = "" if case.layout.effects else f" To predict only, try {ridge}."
        return Outcome(
            evidence,
            f"Little is left of {listing(name for name in names if by_term[name] > HIGH_VIF)} once the other terms "
            f"are held fixed, which makes standard errors up to {stretch} as large. The errors shown already include "
            "that, and it does not bias the estimates.",
            "Keep the terms that you need as controls: without one, the others' coefficients mean something else. "
            f"More rows in which the terms vary apart narrow the intervals.{or_ridge}",
        )
    if evidence.verdict == "minor":
        return Outcome(
            evidence,
            f"{names[0]} overlaps with the other terms, which makes its standard error {stretch} as large. "
            "That is too small to matter unless its interval is too wide for you.",
        )
    return Outcome(evidence, "Each term carries information of its own.")


def _aliasing(case: Case) -> tuple[str, str]:
    """The fault and its remedy."""
    confounded = list(case.parts.confounded.items())[:_MOST_CONFOUNDED]
    faults = [f"{name} does not vary within {factor}." for name, factor in confounded]
    unexplained = aliases.unexplained(case.parts)
    names = case.layout.names
    dependent = [names[k] for k, sources in unexplained.items() if any(sources)]
    if dependent:
        how = (
            "from the other terms, up to rounding" if aliases.rounded(case.estimate) else "exactly from the other terms"
        )
        faults.append(f"{listing(dependent)} can be made {how}.")
    constant = [names[k] for k, sources in unexplained.items() if not any(sources)]
    if constant:
        faults.append(f"There is one value in every row of {listing(constant)}.")
    tied = aliases.entangled(case.estimate)
    arbitrary = [term.name for term in Structure(case.layout).terms if not tied.isdisjoint(term.columns.tolist())]
    if not arbitrary:
        return " ".join(faults), "Nothing is needed: the other slopes and the fitted values are not affected."
    return (
        " ".join(faults),
        f"Do not read the coefficients of {listing(arbitrary)} as effects. The others, and the fitted values, stand.",
    )
