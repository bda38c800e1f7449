"""The meats of the sandwich: how the rows' scores, s = w e q, add up to the covariance of the effects.

HC0 is White's (1980), HC1 to HC3 are MacKinnon and White's (1985), and the clustered ones Liang and Zeger's (1986).
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from leastwise.core.jit import Floats
from leastwise.design.roles import Roles
from leastwise.errors import LeastwiseError, quoted
from leastwise.estimators.estimate import Estimate
from leastwise.passes.dataset import Piece
from leastwise.passes.groups import SumsByGroup

if TYPE_CHECKING:
    from leastwise.inference.covariances.row_scores import RowScores


class Meat:
    """sum(s s') over independent rows, each residual being first divided by (1 - h) ** `leverage_power`.

    A meat of rows that are related sets `is_grouped`, and gives `sums` and `independent_scores` too. Its `groups`
    are then the number of those scores, and otherwise 0.
    """

    name: str  # as `cov=` spells it
    leverage_power = 0.0
    is_grouped = False

    def suits(self, roles: Roles) -> bool:
        return roles.clusters is None

    def sums(self, piece: Piece, scores: RowScores) -> Any:
        """Something that adds, from the scores of a piece: `scores.by_group` for any grouping of its rows."""
        raise NotImplementedError

    def independent_scores(self, total: Any, roles: Roles) -> Floats | Iterator[Floats]:
        """(groups, rank): rows whose products add up to the meat. They may come a run at a time."""
        raise NotImplementedError

    def correction(self, n: int, df: float, groups: int) -> float:
        """The small-sample factor, where `df` is n - k: see `small_sample`."""
        return 1.0

    def df(self, estimate: Estimate, groups: int) -> float:
        return estimate.df_resid

    def label(self, roles: Roles, groups: int) -> str:
        return f"robust: {self.name}"


class HC0(Meat):
    name = "HC0"


class HC1(Meat):
    name = "HC1"

    def correction(self, n: int, df: float, groups: int) -> float:
        return n / df


class HC2(Meat):
    name = "HC2"
    leverage_power = 0.5


class HC3(Meat):
    name = "HC3"
    leverage_power = 1.0


class ClusteredHC0(Meat):
    """The scores are added up within each of the G clusters, and tests have G - 1 degrees of freedom."""

    name = "HC0"
    is_grouped = True

    def suits(self, roles: Roles) -> bool:
        return roles.clusters is not None

    def sums(self, piece: Piece, scores: RowScores) -> Any:
        clusters = piece.clusters()
        assert clusters
        return scores.by_group(clusters)

    def independent_scores(self, total: Any, roles: Roles) -> Floats | Iterator[Floats]:
        assert roles.clusters
        by_cluster: SumsByGroup = total.merged()
        if by_cluster.count == 1:
            name = quoted(roles.clusters.column)
            raise LeastwiseError(f"{name} has one cluster. Clustered errors need at least two.")
        return by_cluster.runs()

    def df(self, estimate: Estimate, groups: int) -> float:
        return groups - 1

    def label(self, roles: Roles, groups: int) -> str:
        assert roles.clusters
        by = "the labels given" if roles.clusters.is_given else roles.clusters.column
        return f"robust: {self.name}, clustered by {by} ({groups:,} clusters)"


class ClusteredHC1(ClusteredHC0):
    """Scaled by G / (G - 1) x (n - 1) / (n - k), as in Stata and R's sandwich."""

    name = "HC1"

    def correction(self, n: int, df: float, groups: int) -> float:
        return groups / (groups - 1) * (n - 1) / df


MEATS: list[Meat] = [HC0(), HC1(), HC2(), HC3(), ClusteredHC1(), ClusteredHC0()]


def meats_for(roles: Roles) -> dict[str, Meat]:
    """Those that a fit with these roles can have, by name."""
    return {meat.name: meat for meat in MEATS if meat.suits(roles)}
