"""Which coefficients mean nothing by themselves, because their columns can be made exactly from others."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from leastwise.estimators.estimate import Estimate
from leastwise.inference.aliasing import Relations
from leastwise.results.parts import parts_of

if TYPE_CHECKING:
    from leastwise.results.fit import Fit

_INVOLVED = 1e-6  # the share of an aliased column that the ones must supply to be named among its sources


def sources(estimate: Estimate) -> dict[int, list[int]]:
    """Each aliased column of [1 X], and the earlier ones that it is a linear combination of."""
    aliased = np.flatnonzero(np.isnan(estimate.coef[1:])) + 1
    if not len(aliased) or not estimate.ldl:
        return {}
    moments = estimate.moments
    sizes = np.hypot(moments.mean, moments.sd) * estimate.coordinates.scale
    relations = Relations.of(estimate)
    involved = np.abs(relations.rows.hi) > relations.noise
    involved[:, 0] = np.abs(estimate.ldl.constants[aliased]) > _INVOLVED * sizes[aliased]
    return {k: np.flatnonzero(row[:k]).tolist() for k, row in zip(aliased.tolist(), involved, strict=True)}


def entangled(fit: Fit) -> set[int]:
    """The estimated columns that an aliased one is made from."""
    return set().union(*sources(parts_of(fit).estimate).values())


def unexplained(fit: Fit) -> dict[int, list[int]]:
    """As `sources`, without the columns that are aliased only because a term does not vary within a factor."""
    relations = sources(parts_of(fit).estimate)
    if not fit.confounded:
        return relations
    groups = parts_of(fit).layout.columns_by_term
    culprits = {k for k, name in enumerate(parts_of(fit).layout.names) if name in fit.confounded}
    explained = {0}.union(culprits, *(groups[factor].tolist() for factor in set(fit.confounded.values())))
    return {
        k: columns
        for k, columns in relations.items()
        if culprits.isdisjoint([k, *columns]) or not explained.issuperset([k, *columns])
    }
