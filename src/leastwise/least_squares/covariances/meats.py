"""The meat of a sandwich covariance, and those that need no clusters: HC0 to HC3, and HAC.

A meat says how the rows' scores, s = w e q for the weight w, residual e and whitened row q, add up to the covariance of
the whitened coefficients. The arithmetic of HAC is in `hac`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from leastwise.core.jit import Floats
from leastwise.design.spec import Role, Roles
from leastwise.errors import LeastwiseError, counted, option
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.covariances.square_roots import Root, ScoreSums, root_of_scores
from leastwise.passes.dataset import Piece
from leastwise.passes.groups import Groups, SumsByGroup

if TYPE_CHECKING:
    from leastwise.least_squares.covariances.scores import RowScores

_FEWEST_PERIODS = 6  # for the default
MAX_LAG_CELLS = 10**7  # lags x columns


class Meat:
    """The meat of a sandwich: sum(s s') over independent rows, each residual divided by (1 - h) ** `leverage_power`.

    A meat of correlated rows sets `is_grouped`, and gives `sums` and `independent_scores` too. Its `groups` are then
    the number of those scores, and otherwise 0.
    """

    name: str  # as `cov=` spells it
    leverage_power = 0.0
    block_power = 0.0  # p in (I - H_gg)^-p, for a group's block of the hat matrix
    is_grouped = False

    def suits(self, roles: Roles) -> bool:
        """Whether a fit with these roles can have this meat."""
        return roles.clusters is None

    def groupings(self, roles: Roles) -> list[Role]:
        """The roles within whose groups the scores are added up. Without any, leverage is judged row by row."""
        return roles.cluster_ways

    def sums(self, piece: Piece, scores: RowScores) -> Any:
        """Sum a piece's scores into a value that adds across pieces, such as `scores.by_group` of a grouping."""
        raise NotImplementedError

    def independent_scores(self, total: Any, roles: Roles) -> Floats | SumsByGroup:
        """The (groups, rank) scores, perhaps as sums by group, whose outer products add up to the meat."""
        raise NotImplementedError

    def with_root(self, sums: ScoreSums) -> tuple[Meat, Root]:
        """This meat, with the counts or lags that the rows settled, and its square root."""
        return self, root_of_scores(self.independent_scores(sums.by_group, sums.roles), sums.size)

    def correction(self, n: int, df: float, groups: int) -> float:
        """The small-sample factor of the covariance, where `df` is n - k: see `small_sample_df`."""
        return 1.0

    def df(self, estimate: Estimate, groups: int) -> float:
        return estimate.df_resid

    def label(self, roles: Roles, groups: int) -> str:
        return f"robust: {self.name}"


class HC0(Meat):
    """The heteroskedasticity-consistent estimator of White (1980), with no correction."""

    name = "HC0"


class HC1(Meat):
    """HC0 times n / (n - k) (MacKinnon and White, 1985)."""

    name = "HC1"

    def correction(self, n: int, df: float, groups: int) -> float:
        return n / df


class HC2(Meat):
    """HC0 with each squared residual divided by 1 - h, for the leverage h (MacKinnon and White, 1985)."""

    name = "HC2"
    leverage_power = 0.5


class HC3(Meat):
    """HC0 with each squared residual divided by (1 - h)^2, close to the jackknife (MacKinnon and White, 1985)."""

    name = "HC3"
    leverage_power = 1.0


@dataclass(frozen=True)
class HAC(Meat):
    """The Newey-West or Driscoll-Kraay estimator: scores summed within G periods, correlated up to `lags` apart.

    Given `lags`, it is scaled as clusters are, but with the full k, as in fixest. Otherwise it `is_prewhitened`, and
    chooses them once the periods have been counted. Without a column of times each of the `rows` is a period.
    """

    lags: int | None = None
    rows: int = 0
    has_gaps: bool = False
    is_prewhitened: bool = False

    name = "HAC"
    is_grouped = True

    @staticmethod
    def for_lags(lags: int | None, estimate: Estimate, roles: Roles) -> HAC:
        """The meat for the user's `lags`; prewhitened if there are none."""
        checked = lags if roles.time else _checked_lags(lags, estimate.n, estimate)
        return HAC(checked, estimate.n, is_prewhitened=lags is None)

    def groupings(self, roles: Roles) -> list[Role]:
        return [roles.time] if roles.time else []

    def sums(self, piece: Piece, scores: RowScores) -> Any:
        from leastwise.least_squares.covariances.hac import windows_of_rows

        if piece.roles.time:
            return scores.by_group(piece.groups(piece.roles.time))
        assert self.lags is not None
        copies = piece.block.picked_weights() if piece.roles.weights_are_frequencies else None
        return windows_of_rows(scores, self.lags, copies, is_prewhitened=self.is_prewhitened)

    def with_root(self, sums: ScoreSums) -> tuple[Meat, Root]:
        from leastwise.least_squares.covariances import hac
        from leastwise.passes.timeline import Timeline

        role = sums.roles.time
        if role is None and self.is_prewhitened:
            return self, hac.prewhitened_root_of_rows(sums)
        if role is None:
            return self, hac.root_of_windows(sums.by_group, self.rows, sums.size)
        by_time: SumsByGroup = sums.by_group.merged()
        (times,) = by_time.tables
        timeline = Timeline.of(times, role.column)
        lags = _checked_lags(self.lags, timeline.count, sums.estimate)
        in_order = by_time.regrouped(Groups(timeline.periods, times, timeline.count)).runs()
        if self.is_prewhitened:
            root = hac.prewhitened_root(sums, in_order, lags, times, timeline)
        else:
            root = hac.bartlett_root(in_order, lags, sums.size)
        return replace(self, lags=lags, has_gaps=timeline.has_gaps), root

    def correction(self, n: int, df: float, groups: int) -> float:
        return 1.0 if self.is_prewhitened else stata_correction(n, df, groups)

    def df(self, estimate: Estimate, groups: int) -> float:
        return groups - 1

    def label(self, roles: Roles, groups: int) -> str:
        assert self.lags is not None
        method = "Newey-West" if groups == self.rows else "Driscoll-Kraay"
        if self.is_prewhitened:
            method += ", prewhitened"
        periods = f"{groups:,} rows in their order"
        if roles.time:
            periods = f"{groups:,} periods" if roles.time.is_given else f"{groups:,} periods of {roles.time.column}"
        return f"robust: HAC ({method}), with {counted(self.lags, 'lag')} over {periods}"


def stata_correction(n: int, df: float, groups: int) -> float:
    """Stata's small-sample factor for G clusters or periods: G / (G - 1) * (n - 1) / df."""
    return groups / (groups - 1) * (n - 1) / df


def _checked_lags(lags: int | None, periods: int, estimate: Estimate) -> int:
    """The validated number of lags. The default is 1.3 sqrt(T) (Lazarus, Lewis, Stock and Watson, 2018)."""
    if periods == 1:
        raise LeastwiseError("All the rows are in one period. HAC standard errors need at least two.")
    most = MAX_LAG_CELLS // len(estimate.coef)
    if lags is None and periods < _FEWEST_PERIODS:
        raise LeastwiseError(
            f"With {periods} periods, HAC standard errors would be far too small. "
            f"They need at least {_FEWEST_PERIODS}. For a short panel, give {option('cluster')} its units instead."
        )
    if lags is None:
        return min(math.floor(1.3 * math.sqrt(periods)), periods - 1, most)
    if lags >= periods:
        raise LeastwiseError(
            f"lags is {lags:,}, and the data has {periods:,} periods. Give fewer lags than periods, or leave "
            f"{option('lags')} out."
        )
    if lags > most:
        raise LeastwiseError(
            f"lags is {lags:,}, over the limit of {most:,} for {counted(len(estimate.coef), 'column')}. Give fewer, "
            f"or leave {option('lags')} out."
        )
    return lags
