"""Errors that may be correlated within either of two groupings (Cameron, Gelbach and Miller, 2011).

With A, B and AB the meats clustered by the first, by the second and by their pairs, the meat is A + B - AB. That may
be negative along some directions. Setting those to zero would claim that something is known exactly, so along them it
is taken as A + B, which counts the pairs twice and errs on the large side. The directions are found among the whitened
columns, so they do not depend on the units of X, or on its baselines.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.jit import Floats
from leastwise.least_squares.covariances.roots import Root, root_of_scores
from leastwise.passes.groups import SumsByGroup, SumsByPair

_ROUNDING = 2.0**-48  # of an eigenvalue, as a share of the largest that the three meats have, for each column


@dataclass(frozen=True)
class TwoWayRoot:
    """The `root` has the smaller of the two `counts` of clusters as its groups."""

    root: Root
    counts: tuple[int, int]
    is_repaired: bool = False


def two_way_root(sums: SumsByPair, size: Floats) -> TwoWayRoot:
    by_pair = sums.merged()
    first, second = (root_of_scores(by_pair.regrouped(groups), size) for groups in by_pair.groupings())
    counts = (first.groups, second.groups)
    coarser, finer = sorted([first, second], key=lambda root: root.groups)
    pairs = root_of_scores(SumsByGroup(by_pair.firsts, by_pair.parts), size)
    if pairs.groups == finer.groups:  # it is nested in the coarser, so that its meat and that of the pairs cancel
        return TwoWayRoot(coarser, counts)

    either = np.concatenate([first.rows, second.rows])
    gross = either.T @ either
    overlap = pairs.rows.T @ pairs.rows
    if not np.isfinite(gross + overlap).all():
        return TwoWayRoot(replace(coarser, rows=np.full((1, len(size)), np.nan)), counts)
    values, vectors = np.linalg.eigh(gross - overlap)
    rounding = _ROUNDING * len(size) * float((gross + overlap).diagonal().max(initial=0.0))
    is_positive = values > rounding
    negative = vectors[:, values < -rounding]
    kept = np.sqrt(values[is_positive])[:, None] * vectors[:, is_positive].T
    repaired = np.linalg.qr(either @ negative, mode="r") @ negative.T
    return TwoWayRoot(replace(coarser, rows=np.concatenate([kept, repaired])), counts, is_repaired=negative.size > 0)
