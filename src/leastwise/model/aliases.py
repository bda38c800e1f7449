"""Which coefficients mean nothing by themselves, because their columns can be made from others."""

from __future__ import annotations

import numpy as np

from leastwise.core.numbering import ONES, SLOPES
from leastwise.estimation.estimate import Estimate
from leastwise.model.aliasing import Relations
from leastwise.model.parts import FitParts
from leastwise.sources.columns import EPSILON

_INVOLVED = 1e-6  # the share of an aliased column that the ones must supply to be named among its sources


def sources(estimate: Estimate) -> dict[int, list[int]]:
    """Each aliased column of [1 X], and the earlier ones that it is a linear combination of."""
    aliased = np.flatnonzero(np.isnan(estimate.coef[SLOPES])) + 1
    if not len(aliased) or estimate.is_wide:
        return {}
    moments = estimate.moments
    sizes = np.hypot(moments.mean, moments.sd) * estimate.coordinates.scale
    relations = Relations.of(estimate)
    involved = np.abs(relations.rows.hi) > relations.noise
    involved[:, ONES] = np.abs(estimate.factor.constants[aliased]) > _INVOLVED * sizes[aliased]
    return {k: np.flatnonzero(row[:k]).tolist() for k, row in zip(aliased.tolist(), involved, strict=True)}


def rounded(estimate: Estimate) -> list[int]:
    """The columns that are aliased, or that an aliased one is made from, and that have fewer digits than a float."""
    involved = {column for k, own in sources(estimate).items() for column in (k, *own)}
    return sorted(column for column in involved if estimate.epsilons[column] > EPSILON)


def entangled(estimate: Estimate) -> set[int]:
    """The estimated columns that an aliased one is made from."""
    return set().union(*sources(estimate).values())


def unexplained(parts: FitParts) -> dict[int, list[int]]:
    """As `sources`, without the columns that are aliased only because a term does not vary within a factor."""
    relations = sources(parts.estimate)
    if not parts.confounded:
        return relations
    if parts.layout.effects:
        return {k: columns for k, columns in relations.items() if k not in parts.layout.effects.constant_within}
    by_term = parts.layout.columns_by_term
    culprits = {k for k, name in enumerate(parts.layout.names) if name in parts.confounded}
    explained = {ONES}.union(culprits, *(by_term[factor].tolist() for factor in set(parts.confounded.values())))
    return {
        k: columns
        for k, columns in relations.items()
        if culprits.isdisjoint([k, *columns]) or not explained.issuperset([k, *columns])
    }
