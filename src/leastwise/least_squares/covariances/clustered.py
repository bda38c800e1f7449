"""The cluster-robust covariances: CR0 (Liang and Zeger, 1986), Stata's CR1, CR2 and CR3.

The meat is sum(s s') over the clusters, where a cluster's score s is the sum of its rows' scores. CR2 and CR3 first
correct each for its cluster's leverage, which `cr2` works out.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from leastwise.design.spec import Role, Roles
from leastwise.errors import LeastwiseError, quoted
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.covariances.meats import Meat, stata_correction
from leastwise.least_squares.covariances.square_roots import Root, ScoreSums, root_of_scores
from leastwise.passes.dataset import Piece
from leastwise.passes.groups import SumsByGroup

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

    def with_root(self, sums: ScoreSums) -> tuple[Meat, Root]:
        assert sums.roles.clusters
        return self, self.one_way_root(sums, sums.roles.clusters, sums.by_group.merged())

    def one_way_root(self, sums: ScoreSums, role: Role, by_cluster: SumsByGroup) -> Root:
        """The root of the meat, from the scores summed within the clusters of this `role`."""
        if by_cluster.count == 1:
            raise LeastwiseError(f"{quoted(role.column)} has one cluster. Clustered standard errors need at least two.")
        if not self.block_power:
            return root_of_scores(by_cluster, sums.size)
        from leastwise.least_squares.covariances.cr2 import adjusted_root

        scale = stata_correction(sums.estimate.n, sums.df or 1, by_cluster.count) ** self.block_power
        return adjusted_root(replace(sums, by_group=by_cluster), role, self.block_power, scale)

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


class CR3(CR2):
    """The cluster jackknife, with (I - H_gg)^-1: the sum of the squared changes on leaving out each cluster."""

    name = "CR3"
    block_power = 1.0


def clustered_by(roles: Roles, renamed: dict[str, str] | None = None) -> str:
    """The cluster columns' names, as the words that follow "clustered by" in a label."""
    renamed = renamed or {}
    ways = roles.cluster_ways
    names = ["the labels given" if way.is_given else renamed.get(way.column, way.column) for way in ways]
    return " and ".join(names) if len(set(names)) == len(names) else "both sets of labels given"
