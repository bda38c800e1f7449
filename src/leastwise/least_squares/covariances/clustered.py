"""The cluster-robust covariances: one-way (Liang and Zeger, 1986), CR2, CR3, and two-way.

The meat is sum(s s') over the clusters, where a cluster's score s is the sum of its rows' scores. CR2 and CR3 first
correct each for its cluster's leverage, which `cr2` works out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from leastwise.core.jit import Floats
from leastwise.design.spec import Role, Roles
from leastwise.errors import LeastwiseError, quoted
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.covariances.meats import Meat, stata_correction
from leastwise.least_squares.covariances.square_roots import Root, ScoreSums, two_way_root
from leastwise.passes.dataset import Piece
from leastwise.passes.groups import SumsByGroup, SumsByPair

if TYPE_CHECKING:
    from leastwise.least_squares.covariances.scores import RowScores


class ClusteredHC0(Meat):
    """The cluster-robust estimator CR0 (Liang and Zeger, 1986): scores summed within G clusters, and G - 1 df."""

    name = "HC0"
    is_grouped = True

    def suits(self, roles: Roles) -> bool:
        return len(roles.cluster_ways) == 1

    def sums(self, piece: Piece, scores: RowScores) -> Any:
        assert piece.roles.clusters
        return scores.by_group(piece.groups(piece.roles.clusters))

    def independent_scores(self, total: Any, roles: Roles) -> Floats | SumsByGroup:
        assert roles.clusters
        by_cluster: SumsByGroup = total.merged()
        _require_clusters(roles.clusters, by_cluster.count)
        return by_cluster

    def df(self, estimate: Estimate, groups: int) -> float:
        return groups - 1

    def label(self, roles: Roles, groups: int) -> str:
        return f"robust: {self.name}, clustered by {clustered_by(roles)} ({groups:,} clusters)"


class ClusteredHC1(ClusteredHC0):
    """CR0 times G / (G - 1) x (n - 1) / (n - k), as in Stata and R's sandwich."""

    name = "HC1"

    def correction(self, n: int, df: float, groups: int) -> float:
        return stata_correction(n, df, groups)


class CR2(ClusteredHC0):
    """Bias-reduced linearisation: each cluster's residuals are multiplied by (I - H_gg)^-1/2.

    That makes the meat unbiased under independent errors of one variance (Bell and McCaffrey, 2002). Each contrast has
    its own Satterthwaite degrees of freedom.
    """

    name = "CR2"
    block_power = 0.5

    def with_root(self, sums: ScoreSums) -> tuple[Meat, Root]:
        from leastwise.least_squares.covariances.cr2 import adjusted_root

        (role,) = self.groupings(sums.roles)
        sums = replace(sums, by_group=sums.by_group.merged())
        count = sums.by_group.count
        _require_clusters(role, count)
        scale = stata_correction(sums.estimate.n, sums.df or 1, count) ** self.block_power
        return self, adjusted_root(sums, role, self.block_power, scale)


class CR3(CR2):
    """The cluster jackknife, with (I - H_gg)^-1: the sum of the squared changes on leaving out each cluster."""

    name = "CR3"
    block_power = 1.0


@dataclass(frozen=True)
class TwoWayHC0(ClusteredHC0):
    """The two-way cluster-robust estimator: see `two_way_root`.

    G is the smaller of the `counts` of clusters. It `is_repaired` if it came out negative along some direction.
    """

    counts: tuple[int, int] = (0, 0)
    is_repaired: bool = False

    def suits(self, roles: Roles) -> bool:
        return roles.second_clusters is not None

    def sums(self, piece: Piece, scores: RowScores) -> Any:
        first, second = (piece.groups(role) for role in piece.roles.cluster_ways)
        return SumsByPair.of(first, second, scores.by_group)

    def with_root(self, sums: ScoreSums) -> tuple[Meat, Root]:
        two_way = two_way_root(sums.by_group, sums.size)
        for role, count in zip(sums.roles.cluster_ways, two_way.counts, strict=True):
            _require_clusters(role, count)
        return replace(self, counts=two_way.counts, is_repaired=two_way.is_repaired), two_way.root

    def label(self, roles: Roles, groups: int) -> str:
        first, second = self.counts
        return f"robust: {self.name}, clustered by {clustered_by(roles)} ({first:,} and {second:,} clusters)"


class TwoWayHC1(TwoWayHC0, ClusteredHC1):
    """The two-way estimator with the small-sample factor of one-way clusters, as in fixest."""

    name = "HC1"


def _require_clusters(role: Role, count: int) -> None:
    if count == 1:
        raise LeastwiseError(f"{quoted(role.column)} has one cluster. Clustered errors need at least two.")


def clustered_by(roles: Roles, renamed: dict[str, str] | None = None) -> str:
    """The cluster columns' names, as the words that follow "clustered by" in a label."""
    renamed = renamed or {}
    ways = roles.cluster_ways
    names = ["the labels given" if way.is_given else renamed.get(way.column, way.column) for way in ways]
    return " and ".join(names) if len(set(names)) == len(names) else "both sets of labels given"
