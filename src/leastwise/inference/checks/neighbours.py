"""Durbin and Watson's statistic, and what independent errors would make of it under the model that was fitted.

With e the residuals and e'Ae the sum of squared steps between neighbours, d = e'Ae / e'e. Its mean is 2 only
for a long series with few terms: dummies for units of 4 rows raise it to about 2.5.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Bools, Floats, Ints
from leastwise.inference.squares import Squares

_NOTHING_LEFT = 1e-16  # the mean square of residuals that have cancelled, beside that of all the rows
_RESIDUALS = -1  # of [Q e]
_BASIS = slice(0, _RESIDUALS)


@dataclass(frozen=True)
class DurbinWatson:
    """`mean` and `variance` are those under independent errors. The mean may be off by up to `slack`."""

    value: float
    mean: float
    variance: float
    df: float
    slack: float = 0.0

    @property
    def excess(self) -> float:
        """How far the value lies from any mean that the slack allows."""
        return max(abs(self.value - self.mean) - self.slack, 0.0)

    @property
    def sd(self) -> float:
        return math.sqrt(self.variance)

    @property
    def per_correlation(self) -> float:
        """How fast the mean falls as the errors' lag-one correlation grows from 0. It is 2 for a long series."""
        return self.variance * (self.df + 2) / 2


@dataclass(frozen=True)
class Ends:
    """The first and last of some `rows` of [Q e], and the steps beside them. A lone row's steps are zero."""

    rows: int
    first: Floats
    last: Floats
    first_step: Floats
    last_step: Floats

    @staticmethod
    def rows_needed(n: int) -> Ints:
        return np.array([0, 1, n - 2, n - 1]).clip(0, n - 1)

    @staticmethod
    def of(basis: Floats, residuals: Floats) -> Ends:
        """`basis` has only the `rows_needed` of Q."""
        n = len(residuals)
        first, second, last_but_one, last = np.column_stack([basis, residuals[Ends.rows_needed(n)]])
        return Ends(rows=n, first=first, last=last, first_step=second - first, last_step=last - last_but_one)


@dataclass(frozen=True)
class Steps:
    """Sums over the steps s[i] = Q[i + 1] - Q[i]. They add, in order, by keeping the `ends`.

    `products` is S'S, `successive` is the sum of s[i]'s[i + 1], and `of_residuals` the sum of e's squared steps.
    """

    ends: Ends
    products: Squares
    successive: float
    of_residuals: float

    def __add__(self, other: Steps) -> Steps:
        before = self.ends
        after = other.ends
        step = after.first - before.last
        with_neighbours = float(step[_BASIS] @ (before.last_step + after.first_step)[_BASIS])
        return Steps(
            ends=Ends(
                rows=before.rows + after.rows,
                first=before.first,
                last=after.last,
                first_step=before.first_step if before.rows > 1 else step,
                last_step=after.last_step if after.rows > 1 else step,
            ),
            products=self.products + other.products + Squares(np.outer(step[_BASIS], step[_BASIS])),
            successive=self.successive + other.successive + with_neighbours,
            of_residuals=self.of_residuals + other.of_residuals + step[_RESIDUALS] ** 2,
        )


def in_row_order(steps: Steps, rss: float, gram: Floats | None) -> DurbinWatson:
    """`steps` is of [Q e], where M = I - QQ' makes the residuals. `gram` is Q'Q, or None if that is the identity.

    With B = A - mean I:  mean = tr(MA) / tr(M)  and  variance = 2 tr(MBMB) / (tr(M) (tr(M) + 2)).
    Both are exact for least squares with normal errors. Under a penalty M is no projection, and they are rough.
    """
    n = steps.ends.rows
    qaq = steps.products.matrix
    if gram is None:
        gram = np.eye(len(qaq))
    df = n - gram.trace()
    trace_a = 2 * (n - 1)
    mean = (trace_a - qaq.trace()) / df
    trace_qaaq = 2 * (qaq.trace() - steps.successive)
    trace_bb = (6 * n - 8) - 2 * mean * trace_a + n * mean**2
    trace_qbbq = trace_qaaq - 2 * mean * qaq.trace() + mean**2 * gram.trace()
    trace_mbmb = trace_bb - 2 * trace_qbbq + np.square(qaq - mean * gram).sum()
    variance = max(2 * trace_mbmb / (df * (df + 2)), 0.0)
    return DurbinWatson(value=steps.of_residuals / rss, mean=mean, variance=variance, df=df)


def with_effects(statistic: DurbinWatson, absorbed_rank: int) -> DurbinWatson:
    """From the statistic whose moments allow only for the slopes. Each effect takes from 0 to 4 off tr(MA)."""
    df = statistic.df - absorbed_rank
    return DurbinWatson(
        value=statistic.value,
        mean=(statistic.mean * statistic.df - 2 * absorbed_rank) / df,
        variance=statistic.variance * (statistic.df + 2) / (df + 2),
        df=df,
        slack=2 * absorbed_rank / df,
    )


def within_levels(is_successor: Bools, residuals: Floats, roots: Floats, free_share: float) -> DurbinWatson:
    """The statistic within the levels of a factor of a least squares fit, whose rows are sorted by level.

    `is_successor` tells of each row but the first whether the one before is of its level. The `residuals` are weighted,
    and `roots` are those of the weights. The other terms leave `free_share` of the degrees of freedom within levels.

    With the factor alone and equal weights, a level of T rows has tr(MA) = 2 (T - 1) and tr(MAMA) = 6 T - 8, so
    the mean is 2. Each other coefficient takes from 0 to 4 off tr(MA), and so moves the mean by at most 2 / df.
    """
    count = np.count_nonzero(is_successor)
    rss = float(residuals @ residuals)
    if not count or rss <= _NOTHING_LEFT * count:
        return DurbinWatson(value=math.nan, mean=2.0, variance=0.0, df=0.0)
    levels = np.append(0, np.cumsum(~is_successor))
    level_weights = np.bincount(levels, np.square(roots))[levels[1:]]
    unevenness = (np.square(np.diff(roots)) / level_weights)[is_successor].sum()
    pairs = np.count_nonzero(is_successor[1:] & is_successor[:-1])
    df = count * free_share
    return DurbinWatson(
        value=float(np.square(np.diff(residuals)[is_successor]).sum()) / rss,
        mean=2 - unevenness / count,
        variance=4 * pairs / (count * (df + 2)),
        df=df,
        slack=2 * (count - df) / df,
    )
