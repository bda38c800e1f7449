"""How far each term can be made from the others, leaving aside its own powers and products."""

from __future__ import annotations

import math

import numpy as np

from leastwise.checks.evidence import Evidence, Verdict
from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import ONES
from leastwise.design.structure import PlacedTerm, Structure
from leastwise.estimation.estimate import Estimate
from leastwise.model.vif import root_of_slopes

HIGH_VIF = 10
_NOTABLE_VIF = 4  # at which a standard error is doubled


def evidence(largest_vif: float) -> Evidence:
    verdict: Verdict = "ok"
    if largest_vif > HIGH_VIF:
        verdict = "look"
    elif largest_vif > _NOTABLE_VIF:
        verdict = "minor"
    return Evidence(verdict=verdict, statistic="vif", value=largest_vif)


def inflation(structure: Structure, estimate: Estimate) -> dict[str, float]:
    """Each estimated term's GVIF^(1/df), against the terms that share no column of the data with it.

    GVIF = det(S) / det(S | the unrelated terms), where S is the term's centred cross-products. With the inverse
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

    # An intercept, or absorbed effects, have already centred the columns. A term that stands in for one has not.
    constant = None if factor.kept[ONES] or estimate.absorbed_rank else _spanning_the_ones(structure, estimate)
    ones = np.zeros((len(kept), 0))
    if constant:
        columns = estimated([constant])
        ones = (root[:, columns] @ (1 / estimate.coordinates.scale[kept[columns]]))[:, None]

    inflations = {}
    for term in structure.terms:
        own = estimated([term])
        related = estimated(structure.relatives(term))
        if term is constant or not len(own):
            continue
        if len(own) + len(related) == len(kept):
            inflations[term.name] = 1.0
            continue
        log_gvif = _log_volume(ones, root[:, own]) + _log_volume(u[:, related], u[:, own])
        inflations[term.name] = max(math.exp(log_gvif / len(own)), 1.0)
    return inflations


def _spanning_the_ones(structure: Structure, estimate: Estimate) -> PlacedTerm | None:
    """The first term whose columns add up to a constant: a factor with all its levels, or a constant column."""
    moments = estimate.moments
    for term in structure.terms:
        if term.is_factor and len(term.columns) == term.cells:
            return term
        if len(term.columns) == 1 and not moments.sd[term.columns[0]] and moments.mean[term.columns[0]]:
            return term
    return None


def _log_volume(given: Floats, own: Floats) -> float:
    """log det(V'V), where V is what is left of the columns of `own` after those of `given`."""
    diagonal = np.diagonal(np.linalg.qr(np.hstack([given, own]), mode="r"))[given.shape[1] :]
    with np.errstate(divide="ignore"):
        return float(2 * np.log(np.abs(diagonal)).sum())
