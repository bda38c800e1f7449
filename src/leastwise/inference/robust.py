"""Sandwich covariances, from a second pass.

In whitened columns q the bread is the identity, so the effects have covariance sum(s s'), the meat. The score s is
w e q for a row, or the sum of that over a cluster. HC2 divides e by sqrt(1 - h), and HC3 by 1 - h.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.adding import added
from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, quoted
from leastwise.estimators.estimate import Estimate
from leastwise.inference.axes import Axes, root_of, sizes, weak_axes
from leastwise.inference.leverage import HighLeverage, WhitenedRows, rest_of
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.groups import SumsByGroup
from leastwise.threads import one_blas_thread

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")
LEVERAGE_POWERS = {"HC2": 0.5, "HC3": 1.0}
_MOST_SEPARATIONS = 3  # each gains a factor of at least 1e10 in the meat
_CANCELLED = 1e-9  # clusters' scores that are this share of their rows' have cancelled


@dataclass(frozen=True, eq=False)
class Robust:
    """The variance of u @ effects is |root @ x|^2, where x is `axes` @ u, or just u if there are none.

    A root keeps the small variances that the meat itself would lose to cancellation. Where |root @ x| is under
    `floor` * |x|, the residuals cancel within each cluster and say nothing. `blind` is a root of sum(q q') over the
    rows of leverage 1, whose residual is zero whatever their error.
    """

    kind: str
    root: Floats
    axes: DD | None
    floor: float
    blind: Floats
    clusters: int


@dataclass(frozen=True)
class _Scores:
    """What a pass adds up. `meat` is that of single rows, even where there are clusters."""

    meat: Floats
    by_cluster: SumsByGroup | None
    full_rows: Floats  # whitened, of leverage 1
    full_scores: Floats  # the same along the axes
    high_rows: Floats  # whitened, of leverage near 1

    def __add__(self, other: _Scores) -> _Scores:
        return _Scores(
            meat=self.meat + other.meat,
            by_cluster=added([self.by_cluster, other.by_cluster]),
            full_rows=_stacked(self.full_rows, other.full_rows),
            full_scores=_stacked(self.full_scores, other.full_scores),
            high_rows=_stacked(self.high_rows, other.high_rows),
        )


def _stacked(one: Floats, two: Floats) -> Floats:
    return np.concatenate([one, two]) if len(two) else one


@dataclass(frozen=True)
class _Scorer:
    estimate: Estimate
    kind: str
    weights_are_copies: bool
    high: HighLeverage | None
    axes: Axes | None

    def __call__(self, piece: Piece) -> _Scores:
        block = WhitenedRows.of(self.estimate, piece.block, self.weights_are_copies)
        is_full = block.is_full
        full_rows = block.rows[is_full]
        high_rows = block.rows[block.is_high]
        multiples = block.root_weights * self.estimate.residuals(piece.block) * np.sqrt(block.copies)
        if self.kind in LEVERAGE_POWERS:
            multiples /= np.where(is_full, np.inf, rest_of(block, self.high)) ** LEVERAGE_POWERS[self.kind]
        scores = block.rows
        if self.axes:
            exact = self.axes.exact_scores(self.estimate, piece.block)
            scores[:, self.axes.is_exact] = exact * block.root_weights[:, None]
        full_scores = scores[is_full]
        scores *= multiples[:, None]
        meat = scores.T @ scores
        clusters = piece.clusters()
        if clusters and self.weights_are_copies:
            scores *= np.sqrt(block.copies)[:, None]  # copies are independent rows, but lie in one cluster
        return _Scores(meat, clusters.sums(scores) if clusters else None, full_rows, full_scores, high_rows)


def robust(estimate: Estimate, rows: CodedDataset, kind: str) -> Robust:
    """The sandwich of this kind, clustered if the rows have groups."""
    with one_blas_thread():  # LAPACK's bits depend on its thread count
        scores, axes = _resolved_scores(estimate, rows, kind)
        size = sizes(_filled_meat(estimate, scores), axes)
        blind = root_of(scores.full_rows.T @ scores.full_rows)
        if scores.by_cluster:
            by_cluster = scores.by_cluster.totals() / size
            clusters = len(by_cluster)
            if clusters < 2:
                assert rows.roles.clusters
                name = quoted(rows.roles.clusters.column)
                raise LeastwiseError(f"{name} has one cluster. Clustered errors need at least two.")
            root = np.asarray(np.linalg.qr(by_cluster, mode="r"))
            # The scores of an exact fit add up to zero, so their total measures the error in them.
            floor = _CANCELLED + 100 * float(np.linalg.norm(by_cluster.sum(axis=0)))
        else:
            clusters = 0
            root = root_of(scores.meat / size / size[:, None])
            floor = 0.0
    stretch = math.sqrt(_correction(estimate, kind, clusters))
    if axes is None:
        stretch *= float(size.max(initial=0.0))
    return Robust(
        kind=kind,
        root=root * stretch,
        axes=axes.back * size[:, None] if axes else None,
        floor=floor * stretch,
        blind=blind,
        clusters=clusters,
    )


def _resolved_scores(estimate: Estimate, rows: CodedDataset, kind: str) -> tuple[_Scores, Axes | None]:
    """One pass on most data. A row of very high leverage, or very unequal noise, costs two more."""

    def scored(high: HighLeverage | None, axes: Axes | None) -> _Scores:
        scores = rows.reduce(_Scorer(estimate, kind, rows.roles.weights_are_copies, high, axes))
        assert scores
        return scores

    high = axes = None
    scores = scored(high, axes)
    if kind in LEVERAGE_POWERS and len(scores.high_rows):
        high = HighLeverage.measured(estimate, rows, scores.high_rows)
        scores = scored(high, axes)
    for _ in range(_MOST_SEPARATIONS):
        remainders = weak_axes(_filled_meat(estimate, scores), axes)
        if remainders is None:
            break
        axes = (axes or Axes.first(estimate)).separated(remainders, estimate, rows)
        scores = scored(high, axes)
    return scores, axes


def _filled_meat(estimate: Estimate, scores: _Scores) -> Floats:
    """With a typical residual for each row of leverage 1. Its own is zero, which no further pass would change."""
    typical = estimate.rss / estimate.n
    return scores.meat + typical * (scores.full_scores.T @ scores.full_scores)


def _correction(estimate: Estimate, kind: str, clusters: int) -> float:
    """The small-sample factor: n / (n - k) for HC1, and G / (G - 1) x (n - 1) / (n - k) with G clusters."""
    if not estimate.df_resid:
        return math.nan
    if kind != "HC1":
        return 1.0
    if clusters:
        return clusters / (clusters - 1) * (estimate.n - 1) / estimate.df_resid
    return estimate.n / estimate.df_resid
