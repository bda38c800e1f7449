"""The meats of the sandwich: how the rows' scores, s = w e q, add up to the covariance of the effects.

HC0 is White's (1980), HC1 to HC3 are MacKinnon and White's (1985), and the clustered ones Liang and Zeger's (1986).
The arithmetic of two-way clusters is in `two_way`, and that of HAC in `bartlett`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from leastwise.core.jit import Floats
from leastwise.design.roles import Role, Roles
from leastwise.errors import LeastwiseError, counted, quoted
from leastwise.estimators.estimate import Estimate
from leastwise.inference.covariances.roots import Root, root_of_scores
from leastwise.passes.dataset import Piece
from leastwise.passes.groups import Groups, SumsByGroup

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

    def independent_scores(self, total: Any, roles: Roles) -> Floats | SumsByGroup:
        """(groups, rank): rows whose products add up to the meat. They may be sums by group."""
        raise NotImplementedError

    def rooted(self, total: Any, roles: Roles, size: Floats) -> tuple[Meat, Root]:
        """This meat, with whatever the rows have told it; and its root, for scores that are divided by `size`."""
        return self, root_of_scores(self.independent_scores(total, roles), size)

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
    """Scaled by G / (G - 1) x (n - 1) / (n - k), as in Stata and R's sandwich."""

    name = "HC1"

    def correction(self, n: int, df: float, groups: int) -> float:
        return groups / (groups - 1) * (n - 1) / df


@dataclass(frozen=True)
class TwoWayHC0(ClusteredHC0):
    """G is the smaller of the `counts` of clusters. It `is_repaired` if it came out negative along some direction."""

    counts: tuple[int, int] = (0, 0)
    is_repaired: bool = False

    def suits(self, roles: Roles) -> bool:
        return roles.second_clusters is not None

    def sums(self, piece: Piece, scores: RowScores) -> Any:
        from leastwise.passes.pairs import SumsByPair

        first, second = (piece.groups(role) for role in piece.roles.cluster_ways)
        return SumsByPair.of(first, second, scores.by_group)

    def rooted(self, total: Any, roles: Roles, size: Floats) -> tuple[Meat, Root]:
        from leastwise.inference.covariances.two_way import two_way_root

        two_way = two_way_root(total, size)
        for role, count in zip(roles.cluster_ways, two_way.counts, strict=True):
            _require_clusters(role, count)
        return replace(self, counts=two_way.counts, is_repaired=two_way.is_repaired), two_way.root

    def label(self, roles: Roles, groups: int) -> str:
        first, second = self.counts
        return f"robust: {self.name}, clustered by {clustered_by(roles)} ({first:,} and {second:,} clusters)"


class TwoWayHC1(TwoWayHC0, ClusteredHC1):
    """Scaled as one-way clusters are, as in fixest."""

    name = "HC1"


@dataclass(frozen=True)
class HAC(Meat):
    """The scores are added up within each of the G periods, which may be correlated up to `lags` apart.

    It is scaled as clusters are, but with the full k, as in fixest. Without a column of times each of the `rows` is a
    period. `lags` is None until the periods have been counted, unless it was given.
    """

    lags: int | None = None
    rows: int = 0
    has_gaps: bool = False

    name = "HAC"
    is_grouped = True

    @staticmethod
    def asked(lags: int | None, rows: int, roles: Roles) -> HAC:
        return HAC(lags if roles.time else _checked_lags(lags, rows), rows)

    def sums(self, piece: Piece, scores: RowScores) -> Any:
        from leastwise.inference.covariances.bartlett import windows_of_rows

        if piece.roles.time:
            return scores.by_group(piece.groups(piece.roles.time))
        assert self.lags is not None
        copies = piece.block.picked_weights() if piece.roles.weights_are_copies else None
        return windows_of_rows(scores, self.lags, copies)

    def rooted(self, total: Any, roles: Roles, size: Floats) -> tuple[Meat, Root]:
        from leastwise.inference.covariances import bartlett
        from leastwise.passes.timeline import Timeline

        if roles.time is None:
            return self, bartlett.root_of_windows(total, self.rows, size)
        by_time: SumsByGroup = total.merged()
        (times,) = by_time.tables
        timeline = Timeline.of(times, roles.time.column)
        lags = _checked_lags(self.lags, timeline.count)
        in_order = by_time.regrouped(Groups(timeline.periods, times, timeline.count))
        root = bartlett.root_of_periods(in_order.runs(), lags, size)
        return replace(self, lags=lags, has_gaps=timeline.has_gaps), root

    def correction(self, n: int, df: float, groups: int) -> float:
        return groups / (groups - 1) * (n - 1) / df

    def df(self, estimate: Estimate, groups: int) -> float:
        return groups - 1

    def label(self, roles: Roles, groups: int) -> str:
        assert self.lags is not None
        method = "Newey-West" if groups == self.rows else "Driscoll-Kraay"
        periods = f"{groups:,} rows in their order"
        if roles.time:
            periods = f"{groups:,} periods" if roles.time.is_given else f"{groups:,} periods of {roles.time.column}"
        return f"robust: HAC ({method}), with {counted(self.lags, 'lag')} over {periods}"


def default_lags(periods: int) -> int:
    """Newey and West's (1994) rule of thumb, floor(4 (T / 100)^(2/9))."""
    return min(math.floor(4 * (periods / 100) ** (2 / 9)), periods - 1)


def _checked_lags(lags: int | None, periods: int) -> int:
    if periods == 1:
        raise LeastwiseError("All the rows are in one period. HAC errors need at least two.")
    if lags is not None and lags >= periods:
        raise LeastwiseError(
            f"lags is {lags:,}, and the data has {periods:,} periods. Give fewer lags than periods; "
            f"the default for that many is {default_lags(periods)}."
        )
    return default_lags(periods) if lags is None else lags


def _require_clusters(role: Role, count: int) -> None:
    if count == 1:
        raise LeastwiseError(f"{quoted(role.column)} has one cluster. Clustered errors need at least two.")


def clustered_by(roles: Roles, renamed: dict[str, str] | None = None) -> str:
    renamed = renamed or {}
    ways = roles.cluster_ways
    names = ["the labels given" if way.is_given else renamed.get(way.column, way.column) for way in ways]
    return " and ".join(names) if len(set(names)) == len(names) else "both sets of labels given"


MEATS: list[Meat] = [HC0(), HC1(), HC2(), HC3(), HAC(), ClusteredHC1(), ClusteredHC0(), TwoWayHC1(), TwoWayHC0()]


def meats_for(roles: Roles) -> dict[str, Meat]:
    """Those that a fit with these roles can have, by name."""
    return {meat.name: meat for meat in MEATS if meat.suits(roles)}
