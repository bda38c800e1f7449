"""The collinearity check: variance inflation factors (VIF), and aliased terms."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from leastwise.checks.context import (
    Context,
    Outcome,
    skipped,
)
from leastwise.checks.evidence import Evidence, Verdict
from leastwise.core.coordinates import ONES
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import PlacedTerm, TermStructure
from leastwise.errors import in_syntax, listing
from leastwise.estimation.estimate import Estimate
from leastwise.model import notes
from leastwise.model.collinearity import root_of_slopes

HIGH_VIF = 10
_NOTABLE_VIF = 4  # at which a standard error is doubled

_MOST_CONFOUNDED = 3  # that are named


def vif_evidence(largest_vif: float) -> Evidence:
    verdict: Verdict = "ok"
    if largest_vif > HIGH_VIF:
        verdict = "look"
    elif largest_vif > _NOTABLE_VIF:
        verdict = "minor"
    return Evidence(verdict=verdict, statistic="vif", value=largest_vif)


def vif_against_unrelated_terms(structure: TermStructure, estimate: Estimate) -> dict[str, float]:
    """Each estimated term's generalised VIF (Fox and Monette, 1992), as GVIF^(1/df). For one column it is the VIF.

    Unlike the usual one in `model.collinearity`, it is taken only against the unrelated terms, which share no column of
    the data with it: GVIF = det(S) / det(S | unrelated), where S is the term's centred cross-products. With the inverse
    of X'WX as U'U, the QR of U's columns for [relatives, term] ends in a block R with R'R = (S | unrelated)^-1.
    """
    from scipy.linalg import solve_triangular

    factor = estimate.factor
    kept, u = root_of_slopes(factor)
    if not len(kept):
        return {}
    root = solve_triangular(u, np.eye(len(kept)), lower=True).T
    position = np.full(len(estimate.coef), -1)
    position[kept] = np.arange(len(kept))

    def estimated(terms: list[PlacedTerm]) -> Ints:
        positions: Ints = position[np.concatenate([np.zeros(0, np.int64), *(term.columns for term in terms)])]
        return positions[positions >= 0]

    # An intercept, or fixed effects, have already centred the columns. A term that stands in for one has not.
    constant = None if factor.kept[ONES] or estimate.absorbed_rank else _spanning_the_ones(structure, estimate)
    ones = np.zeros((len(kept), 0))
    if constant:
        columns = estimated([constant])
        ones = (root[:, columns] @ (1 / estimate.coordinates.scale[kept[columns]]))[:, None]

    inflations = {}
    for term in structure.terms:
        of_term = estimated([term])
        related = estimated(structure.related_terms(term))
        if term is constant or not len(of_term):
            continue
        if len(of_term) + len(related) == len(kept):
            inflations[term.name] = 1.0
            continue
        log_gvif = _log_det(ones, root[:, of_term]) + _log_det(u[:, related], u[:, of_term])
        inflations[term.name] = max(math.exp(log_gvif / len(of_term)), 1.0)
    return inflations


def _spanning_the_ones(structure: TermStructure, estimate: Estimate) -> PlacedTerm | None:
    """The first term whose columns add up to a constant: a factor with all its levels, or a constant column."""
    moments = estimate.moments
    for term in structure.terms:
        if term.is_factor and len(term.columns) == term.cells:
            return term
        if len(term.columns) == 1 and not moments.sd[term.columns[0]] and moments.mean[term.columns[0]]:
            return term
    return None


def _log_det(given: Floats, columns: Floats) -> float:
    """log det(V'V), where V is the residual of `columns` after projecting out those of `given`."""
    diagonal = np.diagonal(np.linalg.qr(np.hstack([given, columns]), mode="r"))[given.shape[1] :]
    with np.errstate(divide="ignore"):
        return float(2 * np.log(np.abs(diagonal)).sum())


def collinearity(ctx: Context) -> Outcome:
    """Check for aliased terms, and otherwise judge the largest VIF."""
    if ctx.survey.plan.penalised or ctx.estimate.is_wide or ctx.parts.is_selected:
        return skipped(ctx.description.about_collinearity)
    if np.isnan(ctx.description.fit.coef).any():
        aliased = vif_evidence(math.inf)
        # Fixed effects are meant to absorb such terms, as they do the main effects of a difference in differences.
        if ctx.layout.effects and not notes.unexplained_aliases(ctx.parts):
            return Outcome(replace(aliased, verdict="minor"), _aliasing(ctx)[0])
        return Outcome(aliased, *_aliasing(ctx))
    by_term = vif_against_unrelated_terms(TermStructure(ctx.layout), ctx.estimate)
    names = sorted(by_term, key=lambda name: -by_term[name])
    worst = max(by_term.values(), default=1.0)
    evidence = vif_evidence(worst)
    times = f"{math.sqrt(worst):,.1f} times"
    if evidence.verdict == "look":
        ridge = in_syntax(python="lw.ridge", command="leastwise ridge")
        or_ridge = "" if ctx.layout.effects else f" To predict only, try {ridge}."
        return Outcome(
            evidence,
            f"Little is left of {listing(name for name in names if by_term[name] > HIGH_VIF)} once the other terms "
            f"are held fixed, which makes standard errors up to {times} as large. Those shown already include "
            "that, and it does not bias the estimates.",
            "Keep the terms that you need as controls: without one, the others' coefficients mean something else. "
            f"More rows in which the terms vary apart narrow the intervals.{or_ridge}",
        )
    if evidence.verdict == "minor":
        return Outcome(
            evidence,
            f"{names[0]} overlaps with the other terms, which makes its standard error {times} as large. "
            "That is too small to matter unless its interval is too wide for you.",
        )
    return Outcome(evidence, "Each term carries information of its own.")


def _aliasing(ctx: Context) -> tuple[str, str]:
    """The message and the remedy for a fit with aliased columns."""
    confounded = list(ctx.parts.confounded.items())[:_MOST_CONFOUNDED]
    faults = [f"{name} does not vary within {factor}." for name, factor in confounded]
    unexplained = notes.unexplained_aliases(ctx.parts)
    names = ctx.layout.names
    dependent = [names[k] for k, sources in unexplained.items() if any(sources)]
    if dependent:
        how = (
            "from the other terms, up to rounding"
            if notes.rounded_columns(ctx.estimate)
            else "exactly from the other terms"
        )
        faults.append(f"{listing(dependent)} can be made {how}.")
    constant = [names[k] for k, sources in unexplained.items() if not any(sources)]
    if constant:
        faults.append(f"There is one value in every row of {listing(constant)}.")
    tied = notes.collinear_columns(ctx.estimate)
    arbitrary = [term.name for term in TermStructure(ctx.layout).terms if not tied.isdisjoint(term.columns.tolist())]
    if not arbitrary:
        return " ".join(faults), "Nothing is needed: the other slopes and the fitted values are not affected."
    return (
        " ".join(faults),
        f"Do not read the coefficients of {listing(arbitrary)} as effects. The others, and the fitted values, stand.",
    )
