"""Two-way cluster-robust covariances, for errors that are correlated within either of two groupings.

With A, B and C the meats clustered by the first, by the second and by their pairs, the meat is A + B - C (Cameron,
Gelbach and Miller, 2011). That difference may be negative along some directions, which each estimator here mends in
its own way. Neither the units of X nor its baselines change the result.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.design.spec import Roles
from leastwise.least_squares.covariances.clustered import CR2, ClusteredHC0, ClusteredHC1, clustered_by
from leastwise.least_squares.covariances.meats import Meat
from leastwise.least_squares.covariances.square_roots import Root, ScoreSums, root_of_scores
from leastwise.passes.dataset import Piece
from leastwise.passes.groups import SumsByGroup, SumsByPair

if TYPE_CHECKING:
    from leastwise.least_squares.covariances.scores import RowScores

_ROUNDING = 2.0**-48  # of an eigenvalue, as a share of the largest that the meats have, for each column
_SPANNED = 1e-9  # of the largest singular value, under which a direction is rounding


@dataclass(frozen=True)
class TwoWayHC0(ClusteredHC0):
    """A + B - C as it stands, with G the smaller of the `counts` of clusters.

    It `is_repaired` if it came out negative along some direction. Zero there would claim that something is known
    exactly, so it is taken as A + B, which counts the pairs twice and errs on the large side.
    """

    counts: tuple[int, int] = (0, 0)
    is_repaired: bool = False

    def suits(self, roles: Roles) -> bool:
        return roles.second_clusters is not None

    def sums(self, piece: Piece, scores: RowScores) -> Any:
        first, second = (piece.groups(role) for role in piece.roles.cluster_ways)
        return SumsByPair.of(first, second, scores.by_group)

    def with_root(self, sums: ScoreSums) -> tuple[Meat, Root]:
        by_pair = sums.by_group.merged()
        first, second = map(by_pair.regrouped, by_pair.groupings())
        meat = replace(self, counts=(first.count, second.count))
        ways = zip(sums.roles.cluster_ways, (first, second), strict=True)
        coarser_way, finer_way = sorted(ways, key=lambda way: way[1].count)
        coarser = self.one_way_root(sums, *coarser_way)
        pairs = root_of_scores(SumsByGroup(by_pair.firsts, by_pair.parts), sums.size)
        if pairs.groups == max(meat.counts):  # the finer way is nested, so that its meat and that of the pairs cancel
            return meat, coarser
        finer = self.one_way_root(sums, *finer_way)
        if not all(np.isfinite(root.rows).all() for root in (coarser, finer, pairs)):
            return meat, replace(coarser, rows=np.full((1, len(sums.size)), np.nan))
        return meat.combined(sums, coarser, finer, pairs)

    def combined(self, sums: ScoreSums, coarser: Root, finer: Root, pairs: Root) -> tuple[Meat, Root]:
        """This meat and its root, from the roots of the two ways and of their pairs."""
        either = np.concatenate([coarser.rows, finer.rows])
        gross = either.T @ either
        overlap = pairs.rows.T @ pairs.rows
        values, vectors = np.linalg.eigh(gross - overlap)
        rounding = _ROUNDING * len(gross) * float((gross + overlap).diagonal().max(initial=0.0))
        positive = np.sqrt(values[values > rounding])[:, None] * vectors[:, values > rounding].T
        negative = vectors[:, values < -rounding]
        repaired = np.linalg.qr(either @ negative, mode="r") @ negative.T
        root = replace(coarser, rows=np.concatenate([positive, repaired]))
        return replace(self, is_repaired=negative.size > 0), root

    def label(self, roles: Roles, groups: int) -> str:
        first, second = self.counts
        return f"robust: {self.name}, clustered by {clustered_by(roles)} ({first:,} and {second:,} clusters)"


class TwoWayHC1(TwoWayHC0, ClusteredHC1):
    """The two-way estimator with the small-sample factor of one-way clusters, as in fixest."""

    name = "HC1"


class TwoWayCR2(TwoWayHC0, CR2):
    """C + (A - C)+ + (B - C)+, where A and B are CR2 meats, and + keeps the directions in which one exceeds C.

    Each difference is what correlation within one way adds, and is noisy where the clusters are few. Keeping its
    positive part leaves no variance below either way's own. A contrast has the lesser of its two ways' degrees of
    freedom.
    """

    name = "CR2"

    def combined(self, sums: ScoreSums, coarser: Root, finer: Root, pairs: Root) -> tuple[Meat, Root]:
        from leastwise.least_squares.covariances.satterthwaite import FewestOfWays

        ways = (coarser, finer)
        unobserved = np.concatenate([way.unobserved for way in ways if way.unobserved is not None])
        of_pairs, *of_ways = _observed(sums, unobserved, [root.rows for root in (pairs, *ways)])
        rows = np.concatenate([pairs.rows, *(_excess(way, of_pairs) for way in of_ways)])
        rules = tuple(way.degrees for way in ways if way.degrees)
        return self, replace(
            coarser,
            rows=np.asarray(np.linalg.qr(rows, mode="r")),
            unobserved=unobserved,
            degrees=FewestOfWays(rules) if rules else None,
        )


def _observed(sums: ScoreSums, unobserved: Floats, roots: list[Floats]) -> list[Floats]:
    """The roots without the `unobserved` directions, so that dummies for the clusters act as fixed effects do."""
    from scipy.linalg import orth

    if not len(unobserved):
        return roots
    basis = orth(unobserved.T, _SPANNED)
    parts = (sums.along_axes(sums.whitened(root * sums.size) @ basis @ basis.T) / sums.size for root in roots)
    return [root - part for root, part in zip(roots, parts, strict=True)]


def _excess(way: Floats, pairs: Floats) -> Floats:
    """A root of (A - C)+, from roots of A and C: A - C along the generalised eigenvectors A v = λ C v that have λ > 1.

    Those do not depend on the basis, so a noisy part of the model adds nothing to a quiet one.
    """
    left, sizes, right = np.linalg.svd(np.concatenate([way, pairs]), full_matrices=False)
    spanned = sizes > _SPANNED * sizes.max(initial=0.0)
    of_way, of_pairs = np.split(left[:, spanned], [len(way)])
    values, vectors = np.linalg.eigh(of_way.T @ of_way - of_pairs.T @ of_pairs)
    return np.asarray((vectors * np.sqrt(values.clip(0.0))).T * sizes[spanned] @ right[spanned])
