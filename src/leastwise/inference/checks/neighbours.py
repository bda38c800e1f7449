"""Durbin and Watson's statistic, and what independent errors would make of it under the model that was fitted.

With e the residuals and e'Ae the sum of squared steps between neighbours, d = e'Ae / e'e. Its mean is 2 only
for a long series with few terms: dummies for units of 4 rows raise it to about 2.5.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats, Ints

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
class Steps:
    """Sums over the steps s[i] = row[i + 1] - row[i] of an (n, m) matrix. They add, in order, by keeping the ends.

    `products` is S'S, (m, m). `successive` is the sum of s[i] * s[i + 1], (m,). A lone row's end steps are zero.
    """

    rows: int
    first: Floats
    last: Floats
    first_step: Floats
    last_step: Floats
    products: Floats
    successive: Floats

    @staticmethod
    def of(matrix: Floats) -> Steps:
        steps = np.diff(matrix, axis=0)
        ends = steps[[0, -1]] if len(steps) else np.zeros((2, matrix.shape[1]))
        return Steps(
            rows=len(matrix),
            first=matrix[0].copy(),
            last=matrix[-1].copy(),
            first_step=ends[0],
            last_step=ends[1],
            products=steps.T @ steps,
            successive=np.einsum("ij,ij->j", steps[:-1], steps[1:]),
        )

    def __add__(self, other: Steps) -> Steps:
        step = other.first - self.last
        products = np.outer(step, step)
        products += self.products
        products += other.products
        return Steps(
            rows=self.rows + other.rows,
            first=self.first,
            last=other.last,
            first_step=self.first_step if self.rows > 1 else step,
            last_step=other.last_step if other.rows > 1 else step,
            products=products,
            successive=self.successive + other.successive + step * (self.last_step + other.first_step),
        )


def in_row_order(steps: Steps, rss: float, gram: Floats | None) -> DurbinWatson:
    """`steps` is of [Q e], where M = I - QQ' makes the residuals. `gram` is Q'Q, or None if that is the identity.

    With B = A - mean I:  mean = tr(MA) / tr(M)  and  variance = 2 tr(MBMB) / (tr(M) (tr(M) + 2)).
    Both are exact for least squares with normal errors. Under a penalty M is no projection, and they are rough.
    """
    n = steps.rows
    qaq = steps.products[_BASIS, _BASIS]
    if gram is None:
        gram = np.eye(len(qaq))
    df = n - gram.trace()
    trace_a = 2 * (n - 1)
    mean = (trace_a - qaq.trace()) / df
    trace_qaaq = 2 * (qaq.trace() - steps.successive[_BASIS].sum())
    trace_bb = (6 * n - 8) - 2 * mean * trace_a + n * mean**2
    trace_qbbq = trace_qaaq - 2 * mean * qaq.trace() + mean**2 * gram.trace()
    trace_mbmb = trace_bb - 2 * trace_qbbq + np.square(qaq - mean * gram).sum()
    variance = max(2 * trace_mbmb / (df * (df + 2)), 0.0)
    return DurbinWatson(value=steps.products[_RESIDUALS, _RESIDUALS] / rss, mean=mean, variance=variance, df=df)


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
        order = np.argsort(codes, kind="stable")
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
