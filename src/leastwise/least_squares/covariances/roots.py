"""Meats of related rows as square roots, for clusters in one way or two.

Two-way errors may be correlated within either of two groupings (Cameron, Gelbach and Miller, 2011).
With A, B and AB the meats clustered by the first, by the second and by their pairs, the meat is A + B - AB. That may
be negative along some directions. Setting those to zero would claim that something is known exactly, so along them it
is taken as A + B, which counts the pairs twice and errs on the large side. The directions are found among the whitened
columns, so they do not depend on the units of X, or on its baselines.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.design.roles import Role, Roles
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.covariances.axes import Axes, pivoted_root
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.groups import SumsByGroup, SumsByPair

if TYPE_CHECKING:
    from leastwise.least_squares.covariances.satterthwaite import Degrees
    from leastwise.passes.nested_levels import Nesting

NEARLY_ONE = 0.98  # a leverage that leaves the residuals next to nothing of the errors, unless a meat makes up for it
_PANEL = 64  # columns that LAPACK's QR takes at a time
_GROUPS_A_COLUMN = 4  # from which products are worth trying before QR
_EVEN = 1e-3  # with no direction under this share of the largest, products keep 13 digits

_ROUNDING = 2.0**-48  # of an eigenvalue, as a share of the largest that the three meats have, for each column


@dataclass(frozen=True, kw_only=True)
class Root:
    """The meat is rows' @ rows, with `rows` (any, rank). It has `groups` clusters or periods behind it.

    `total`, (rank,), adds up the scores. That is zero for an exact fit, so it measures the error in them.
    """

    rows: Floats
    groups: int
    total: Floats
    unobserved: Floats | None = None  # as `Sandwich` has them, if the meat finds its own
    degrees: Degrees | None = None


@dataclass(frozen=True, kw_only=True)
class ScoreSums:
    """What the pass over the scores gives a meat of related rows.

    `by_group` is the sum of the meat's own `sums`, and `leverages` totals those and the weights by its `groupings`.
    The scores are along the `axes`, or else whitened, and a root is of those divided by `size`. `df` is n - k.
    """

    estimate: Estimate
    rows: CodedDataset
    by_group: Any
    leverages: dict[Role, SumsByGroup]
    nesting: Nesting | None
    df: float
    size: Floats
    axes: Axes | None

    @property
    def roles(self) -> Roles:
        return self.rows.roles

    def whitened(self, scores: Floats) -> Floats:
        return scores @ self.axes.back.hi if self.axes else scores

    def along_axes(self, whitened: Floats) -> Floats:
        return whitened @ self.axes.forward.hi.T if self.axes else whitened


def stretched(unobserved: Floats, weights: Floats, estimate: Estimate, count: float) -> Floats:
    """Unobserved directions, each lengthened if its group has more of the weight than the others of the `count`.

    A large cluster or a heavy row looks precise only under the assumptions that robust errors give up. So it is taken
    to be no more precise than the rest.
    """
    others = np.maximum(estimate.scaled_weight - weights, np.finfo(float).eps * weights) / max(count - 1, 1)
    return np.asarray(unobserved * np.sqrt(np.maximum(weights / others, 1.0))[:, None])


def root_of_scores(scores: Floats | Iterable[Floats] | SumsByGroup, size: Floats) -> Root:
    """Of independent scores, each divided by `size`."""
    if isinstance(scores, SumsByGroup):
        merged = scores.merged()
        return _from_products(merged, size) or _by_qr(merged.runs(), size)
    return _by_qr([scores] if isinstance(scores, np.ndarray) else scores, size)


def _from_products(merged: SumsByGroup, size: Floats) -> Root | None:
    """For a wide model they take a fifth of QR's time, and use every thread. None if they would lose a variance."""
    (stored,) = merged.parts
    rank = len(size)
    if isinstance(stored, np.ndarray) or not 0 < _GROUPS_A_COLUMN * rank <= stored.count:
        return None
    products = stored.products() / size
    meat = products[:rank] / size[:, None]
    root, order = pivoted_root(meat, _EVEN * float(meat.diagonal().max()))
    if len(root) < rank:
        return None
    return Root(rows=root.take(np.argsort(order), axis=1), groups=stored.count, total=products[rank])


def _by_qr(runs: Iterable[Floats], size: Floats) -> Root:
    from scipy.linalg import lapack

    rank = len(size)
    count = 0
    total = np.zeros(rank)
    root = np.empty((0, rank))
    for run in runs:
        rows = run / size
        count += len(rows)
        total += rows.sum(axis=0)
        if 0 < rank == len(root) and len(rows):
            root = np.triu(lapack.dtpqrt(0, min(rank, _PANEL), root, rows)[0])
        else:
            root = np.asarray(np.linalg.qr(np.concatenate([root, rows]), mode="r"))
    return Root(rows=root, groups=count, total=total)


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
