"""Durbin and Watson's statistic, and what independent errors would make of it under the model that was fitted.

With e the residuals and e'Ae the sum of squared steps between neighbours, d = e'Ae / e'e. Its mean is 2 only
for a long series with few terms: dummies for units of 4 rows raise it to about 2.5.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.inference.squares import Squares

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


@dataclass(frozen=True)
class LevelSteps:
    """Steps between successive rows of each level of a factor, wherever those rows lie.

    They are taken of two columns: the weighted residual, and the root of the weight. `rows` and `weight` are
    (levels,), and the others (levels, 2).
    """

    rows: Ints
    weight: Floats
    first: Floats
    last: Floats
    squares: Floats

    @staticmethod
    def of(codes: Ints, levels: int, residuals: Floats, roots: Floats) -> LevelSteps:
        short_enough = levels <= np.iinfo(np.uint16).max  # NumPy sorts those by radix
        order = np.argsort(codes.astype(np.uint16) if short_enough else codes, kind="stable")
        codes = codes[order]
        values = np.column_stack([residuals, roots])[order]
        is_new = np.diff(codes) != 0
        starts = np.flatnonzero(np.append(True, is_new))
        ends = np.flatnonzero(np.append(is_new, True))
        first = np.zeros((levels, 2))
        first[codes[starts]] = values[starts]
        last = np.zeros((levels, 2))
        last[codes[ends]] = values[ends]
        steps = np.diff(values, axis=0)
        steps[is_new] = 0.0
        return LevelSteps(
            rows=np.bincount(codes, minlength=levels),
            weight=np.bincount(codes, values[:, 1] ** 2, levels).astype(np.float64),
            first=first,
            last=last,
            squares=np.column_stack([np.bincount(codes[1:], step**2, levels) for step in steps.T]),
        )

    def __add__(self, other: LevelSteps) -> LevelSteps:
        in_self = (self.rows > 0)[:, None]
        in_other = (other.rows > 0)[:, None]
        joins = np.where(in_self & in_other, other.first - self.last, 0.0)
        return LevelSteps(
            rows=self.rows + other.rows,
            weight=self.weight + other.weight,
            first=np.where(in_self, self.first, other.first),
            last=np.where(in_other, other.last, self.last),
            squares=self.squares + other.squares + joins**2,
        )


def within_levels(steps: LevelSteps, rss: float, df: float) -> DurbinWatson:
    """The statistic for a least squares fit that has this factor as a term, and `df` residual degrees of freedom.

    With the factor alone and equal weights, a level of T rows has tr(MA) = 2 (T - 1) and tr(MAMA) = 6 T - 8, so
    the mean is 2. Each other coefficient takes from 0 to 4 off tr(MA), and so moves the mean by at most 2 / df.
    """
    present = steps.rows > 0
    count = int((steps.rows[present] - 1).sum())
    pairs = int(np.maximum(steps.rows - 2, 0).sum())
    unevenness = (steps.squares[present, 1] / steps.weight[present]).sum()
    return DurbinWatson(
        value=steps.squares[:, 0].sum() / rss,
        mean=2 - unevenness / count,
        variance=4 * pairs / (count * (df + 2)),
        df=df,
        slack=2 * (count - df) / df,
    )
