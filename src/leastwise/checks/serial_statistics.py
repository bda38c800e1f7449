"""The Breusch-Godfrey and panel Durbin-Watson tests for serial correlation, and the long-run variance of scores.

The long-run variance is the sum over i and j of r^|i - j| s[i] s[j], at several rates r. This is a HAC estimate with an
exponential kernel. Unlike Bartlett's kernel, that carries nothing from one run of rows to the next but a discounted
sum, so a bandwidth of a million rows costs no more than one of two.

With H the hat matrix and L the lag, independent errors give e'Le a mean of -sigma^2 tr(HL). That is negligible in a
long series with few terms, but dummies for units of four rows make it a correlation of -1/4.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.checks.auxiliary import Basis, inverse_root
from leastwise.checks.evidence import Statistic, VarianceRatios
from leastwise.core.jit import Bools, Floats, kernel
from leastwise.core.simd import Value, address_of, aligned_zeros, as_input, loop, vector_code
from leastwise.model.covariance import f_tail, two_sided

_BANDWIDTHS = 8  # a whole number of vectors
_SHORTEST_BANDWIDTH = 1.5  # rows over which a weight falls to 1 / e
_FEWEST_DF = 16  # which is about the rows over the bandwidth
_INDEPENDENT_RATIO = 4  # the ratio of two bandwidths whose estimates count as separate tests
_SPANS = 5  # L (1 - r), from which a bandwidth is long enough
_NEGLIGIBLE = 1e-100  # discounted sums stop here, since arithmetic on subnormal numbers is slow
_SCORES, _SQUARES = range(2)
_PRODUCTS, _HEAD, _TAIL = range(3)
_STEP = 8 * _BANDWIDTHS  # bytes

_MOST_BIAS = 0.5  # standard deviations by which the terms may move e'Le before that is corrected
_NOTHING_LEFT = 1e-16  # the mean square of residuals that have cancelled, beside that of all the rows
_RANK_TOLERANCE = 1e-7  # the share of the lagged residuals' squares that must be outside the model
_LEAST_UNEXPLAINED = 0.05  # of that share, in Durbin's correction
_NEARLY_ALL = 1 - 1e-15  # the largest share that leaves F finite
_RESIDUALS = -1  # of [Q e]
_BASIS = slice(0, _RESIDUALS)


@dataclass(frozen=True)
class LongRun:
    """The sums behind the long-run variances of some consecutive `rows`. They must be added in order.

    `rates` is (2, bandwidths): r, and r^2 for the squares. `sums` is (series, 2, 3, bandwidths). For the scores and
    then for their squares, it holds the products sum over j < i of r^(i - j) s[i] s[j], the head sum(r^i s[i]) and the
    tail sum(r^(rows - i) s[i]).
    """

    rows: int
    rates: Floats
    sums: Floats
    squares: Floats

    @staticmethod
    def of(series: Floats, multiples: Floats, length: int) -> LongRun:
        """The sums for the scores series * multiples, (series, n), which are part of a whole of this `length`."""
        assert series.shape[1] == len(multiples)  # the kernel reads raw memory
        rates = np.exp(
            -np.outer(
                [1, 2],
                1 / np.geomspace(_SHORTEST_BANDWIDTH, max(length / _FEWEST_DF, _SHORTEST_BANDWIDTH), _BANDWIDTHS),
            )
        )
        sums = aligned_zeros(len(series), 2, 3, _BANDWIDTHS)
        squares = np.zeros(len(series))
        _add_rows(as_input(series), as_input(multiples), rates, np.ones_like(rates), sums, squares)
        return LongRun(len(multiples), rates, sums, squares)

    def __add__(self, other: LongRun) -> LongRun:
        products, head, tail = np.moveaxis(self.sums, 2, 0)
        later_products, later_head, later_tail = np.moveaxis(other.sums, 2, 0)
        sums = (
            products + later_products + tail * later_head,
            head + self.rates**self.rows * later_head,
            tail * self.rates**other.rows + later_tail,
        )
        return LongRun(self.rows + other.rows, self.rates, np.stack(sums, axis=2), self.squares + other.squares)

    def ratios(self, independent: Floats, correlation: float) -> VarianceRatios:
        """The long-run variances over those of `independent` rows, for errors with about this `correlation`.

        At a bandwidth of L, the kernel captures the share L (1 - r) / (1 + L (1 - r)) of what an AR(1) adds.
        """
        bandwidths = -1 / np.log(self.rates[_SCORES])
        products = self.sums[:, :, _PRODUCTS]
        return VarianceRatios(
            values=(self.squares[:, None] + 2 * products[:, _SCORES]) / np.maximum(independent, _NEGLIGIBLE)[:, None],
            null_variance=4 * products[:, _SQUARES] / np.square(np.maximum(self.squares, _NEGLIGIBLE))[:, None],
            n_tests=1 + math.log(bandwidths[-1] / bandwidths[0], _INDEPENDENT_RATIO),
            first=int(np.count_nonzero(bandwidths[:-1] * (1 - abs(correlation)) < _SPANS)),
            bandwidths=tuple(bandwidths),
        )


@vector_code
def _add_value(sums: Value, rates: Value, powers: Value, count: Value, value: Value) -> None:
    """Add one score to the sums, for all bandwidths at once. `powers` are the rates raised to the row's number."""
    score = value.splat()

    def body(at: Value, _: list[Value]) -> None:
        products, head, tail = (sums + at + k * _STEP for k in (_PRODUCTS, _HEAD, _TAIL))
        before = tail.load()
        products.store(score.fma(before, products.load()))
        head.store(score.fma((powers + at).load(), head.load()))
        tail.store((before + score).fma((rates + at).load(), score.constant(_NEGLIGIBLE)))

    loop(count, [], body)


@vector_code
def _discount(powers: Value, rates: Value, count: Value) -> None:
    floor = powers.constant(_NEGLIGIBLE)
    loop(count, [], lambda at, _: (powers + at).store((powers + at).load().fma((rates + at).load(), floor)))


@kernel
def _add_rows(series: Floats, multiples: Floats, rates: Floats, powers: Floats, sums: Floats, squares: Floats) -> None:
    rate = address_of(rates)
    power = address_of(powers)
    for i in range(len(multiples)):
        for j in range(len(series)):
            score = series[j, i] * multiples[i]
            address = address_of(sums) + j * sums.strides[0]
            squares[j] += score * score
            _add_value(address, rate, power, _BANDWIDTHS, score)
            _add_value(address + sums.strides[1], rate + _STEP, power + _STEP, _BANDWIDTHS, score * score)
        _discount(power, rate, 2 * _BANDWIDTHS)


@dataclass(frozen=True, kw_only=True)
class LagOne:
    """A test at a lag of one, and the errors' `correlation` that it implies, with its standard error `se`.

    `feedback` is a'Le / sigma for each contrast. That is about standard normal, unless its column depends on the
    previous error, as a lag of the response does.
    """

    statistic: Statistic
    value: float
    p: float
    correlation: float
    se: float
    feedback: Floats


def needs_correction(trace: float, rows: float) -> bool:
    """Whether so large a tr(HL) calls for a correction."""
    return abs(trace) > _MOST_BIAS * math.sqrt(rows)


@dataclass(frozen=True, kw_only=True)
class Lagged:
    """Sums over some consecutive `rows` of [Q e], where H = QQ'. They add, in order, by keeping the first and last.

    `cross` is [Q e]'Le and `squares` is e'e. `trace` is tr(HL), or None where it cannot be large.
    """

    rows: int
    first: Floats
    last: Floats
    cross: Floats
    squares: float
    trace: float | None

    @staticmethod
    def of(basis: Basis, roots: Floats, e: Floats, *, with_trace: bool) -> Lagged:
        """The sums for one piece. Q is the `basis` times the square `roots` of the weights."""
        lagged = np.append(0.0, e[:-1])
        ends = np.array([0, len(e) - 1])
        first, last = np.column_stack([basis.rows(ends) * roots[ends, None], e[ends]])
        return Lagged(
            rows=len(e),
            first=first,
            last=last,
            cross=np.append(basis.cross(lagged[None], roots), e @ lagged),
            squares=float(e @ e),
            trace=basis.lag_trace(roots) if with_trace else None,
        )

    def __add__(self, other: Lagged) -> Lagged:
        trace = None
        if self.trace is not None and other.trace is not None:
            trace = self.trace + other.trace + float(self.last[_BASIS] @ other.first[_BASIS])
        return Lagged(
            rows=self.rows + other.rows,
            first=self.first,
            last=other.last,
            cross=self.cross + other.cross + other.first * self.last[_RESIDUALS],
            squares=self.squares + other.squares,
            trace=trace,
        )


def breusch_godfrey(sums: Lagged, df: float, loadings: Floats, unknown_rank: float) -> LagOne | None:
    """The Breusch-Godfrey test of order 1 (Breusch, 1978; Godfrey, 1978). None if the lagged residuals cannot vary.

    It is F for adding them to the model: (df - 1) R^2 / (1 - R^2), with R^2 = (e'Le)^2 / (e'e |(I - H) Le|^2). The lag
    of the first row is 0, as in R's `lmtest::bgtest`. `loadings` are the contrasts' on Q. Each of `unknown_rank`
    columns that the model has and Q lacks may move tr(HL) by up to 1.
    """
    lagged_squares = sums.squares - sums.last[_RESIDUALS] ** 2
    unexplained = lagged_squares - sums.cross[_BASIS] @ sums.cross[_BASIS]
    if df <= 1 or sums.squares <= _NOTHING_LEFT * sums.rows or unexplained <= _RANK_TOLERANCE * sums.squares:
        return None
    variance = sums.squares / df
    product = sums.cross[_RESIDUALS]
    trace = sums.trace or 0.0
    is_corrected = needs_correction(abs(trace) + unknown_rank, sums.rows)
    if is_corrected:
        product += trace * variance
        product = math.copysign(max(abs(product) - unknown_rank * variance, 0.0), product)
    share = min(product**2 / unexplained / sums.squares, _NEARLY_ALL)
    f = (df - 1) * share / (1 - share)
    return LagOne(
        statistic="corrected_breusch_godfrey" if is_corrected else "breusch_godfrey",
        value=f,
        p=float(f_tail(f, 1, df - 1)),
        correlation=product / unexplained,
        se=math.sqrt(variance / unexplained),
        feedback=loadings @ sums.cross[_BASIS] / math.sqrt(variance),
    )


def panel_durbin_watson(is_successor: Bools, e: Floats, roots: Floats, a: Floats, df_share: float) -> LagOne | None:
    """The Durbin-Watson test for panels (Bhargava, Franzini and Narendranathan, 1982), by a normal approximation.

    The rows are sorted by a factor of the fit. `is_successor` tells of each but the first whether the one before is of
    its level. `roots` are the square roots of the weights, and `a` is (contrasts, n). The other terms leave `df_share`
    of the degrees of freedom within levels. None if no level has three rows.

    d = e'Ae / e'e, where e'Ae sums the squared differences within levels (Durbin and Watson, 1950). With the factor
    alone and equal weights, a level of T rows has tr(MA) = 2 (T - 1) and tr(MAMA) = 6 T - 8, so d has the mean 2. Each
    other coefficient moves the mean by at most 2 / df. As in Durbin's h, the variance loses the share of the lagged
    residuals that the terms explain.
    """
    count = int(is_successor.sum())
    pairs = int((is_successor[1:] & is_successor[:-1]).sum())
    rss = float(e @ e)
    if not pairs or rss <= _NOTHING_LEFT * count:
        return None
    df = count * df_share
    levels = np.append(0, np.cumsum(~is_successor))
    level_weights = np.bincount(levels, np.square(roots))[levels[1:]]
    mean = 2 - (np.square(np.diff(roots)) / level_weights)[is_successor].sum() / count
    value = float(np.square(np.diff(e)[is_successor]).sum()) / rss
    excess = math.copysign(max(abs(mean - value) - 2 * (count - df) / df, 0.0), mean - value)

    cross = a[:, 1:] @ (e[:-1] * is_successor) / math.sqrt(rss / df)
    gram = a @ a.T
    explained = inverse_root(gram) @ cross
    unexplained = max(1 - max(float(explained @ explained) - len(explained), 0.0) / df, _LEAST_UNEXPLAINED)
    variance = 4 * pairs / (count * (df + 2)) * unexplained
    per_correlation = variance * (df + 2) / 2  # how fast the mean falls as the correlation grows from 0
    return LagOne(
        statistic="durbin_watson",
        value=value,
        p=float(two_sided(excess / math.sqrt(variance), np.inf)),
        correlation=excess / per_correlation,
        se=math.sqrt(variance) / per_correlation,
        feedback=cross / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), np.inf)),
    )
