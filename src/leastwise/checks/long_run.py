"""The long-run variance of some series of scores, sum over i and j of r^|i - j| s[i] s[j], at several rates r.

This is a HAC estimate whose weights fall geometrically. Unlike Bartlett's weights, those carry nothing from one
run of rows to the next but a discounted sum, so a bandwidth of a million rows costs no more than one of two.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.checks.contrasts import Ratios
from leastwise.core.aligned import address_of, aligned_zeros, as_input
from leastwise.core.jit import Floats, kernel
from leastwise.core.simd import Value, loop, vector_code

_BANDWIDTHS = 8  # a whole number of vectors
_SHORTEST = 1.5  # rows over which a weight falls to 1 / e
_FEWEST_DF = 16  # which is about the rows over the bandwidth
_APART = 4  # the ratio of two bandwidths whose estimates count as separate tries
_SPANS = 5  # L (1 - r), from which a bandwidth is long enough
_NEGLIGIBLE = 1e-100  # discounted sums stop here, since arithmetic on subnormal numbers is slow
_SCORES, _SQUARES = range(2)
_PRODUCTS, _HEAD, _TAIL = range(3)
_STEP = 8 * _BANDWIDTHS  # bytes


@dataclass(frozen=True)
class LongRun:
    """Sums over some consecutive `rows`, which add in order. `rates` is (2, bandwidths): r, and r^2 for the squares.

    `sums` is (series, 2, 3, bandwidths). For the scores and then for their squares, it holds the products
    sum over j < i of r^(i - j) s[i] s[j], the head sum(r^i s[i]) and the tail sum(r^(rows - i) s[i]).
    """

    rows: int
    rates: Floats
    sums: Floats
    squares: Floats

    @staticmethod
    def of(series: Floats, multiples: Floats, length: int) -> LongRun:
        """For the scores series * multiples, (series, n), which are part of a whole of this `length`."""
        assert series.shape[1] == len(multiples)  # the kernel reads raw memory
        rates = np.exp(-np.outer([1, 2], 1 / np.geomspace(_SHORTEST, max(length / _FEWEST_DF, _SHORTEST), _BANDWIDTHS)))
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

    def ratios(self, independent: Floats, correlation: float) -> Ratios:
        """Over the variances that `independent` rows would give, for errors with about this `correlation`.

        The weights take in the share L (1 - r) / (1 + L (1 - r)) of what an AR(1) adds, at a bandwidth of L.
        """
        bandwidths = -1 / np.log(self.rates[_SCORES])
        products = self.sums[:, :, _PRODUCTS]
        return Ratios(
            values=(self.squares[:, None] + 2 * products[:, _SCORES]) / np.maximum(independent, _NEGLIGIBLE)[:, None],
            noise=4 * products[:, _SQUARES] / np.square(np.maximum(self.squares, _NEGLIGIBLE))[:, None],
            tries=1 + math.log(bandwidths[-1] / bandwidths[0], _APART),
            first=int(np.count_nonzero(bandwidths[:-1] * (1 - abs(correlation)) < _SPANS)),
            bandwidths=tuple(bandwidths),
        )


@vector_code
def _add_value(sums: Value, rates: Value, powers: Value, count: Value, value: Value) -> None:
    """Under every bandwidth at once. `powers` are the rates to the power of the row's number."""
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
            own = address_of(sums) + j * sums.strides[0]
            squares[j] += score * score
            _add_value(own, rate, power, _BANDWIDTHS, score)
            _add_value(own + sums.strides[1], rate + _STEP, power + _STEP, _BANDWIDTHS, score * score)
        _discount(power, rate, 2 * _BANDWIDTHS)
