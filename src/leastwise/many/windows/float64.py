"""Least squares for many windows in float64, with the error bounds of `core.solve`.

The elimination is that of `core.ldl`, with the windows as the innermost axis so that it runs in vector registers. A
constant column is exactly zero about a row of its window, and is aliased. Any other pivot that may be zero
gives an infinite error.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from leastwise.core.coordinates import ONES
from leastwise.core.gram import FAST_NOISE
from leastwise.core.jit import Floats, inlined, kernel
from leastwise.core.window_sums import ORIGIN, PRODUCTS

_LANES = 64  # windows that are factored at a time
_NOISE = 2 * FAST_NOISE  # the elimination's rounding is as large again as that of the Gram

# The arrays of the scratch, each (m, lanes). _ROUNDING and _FLOOR are the squared norms that rounding of the input
# could give a column and its remainder. _ROW is the current pivot's, and _TOTALS has the two sums on the last line.
_ORIGIN, _SQUARES, _ROUNDING, _FLOOR, _ROW, _INVERSE, _PIVOT_ERROR, _CONSTANT, _VARIANCE, _TOTALS = range(10)
_EXPLAINED, _VARIANCE_ERROR = range(2)


class Estimates(NamedTuple):
    """The fields of `BatchedEstimates` that the statistics need, and each window's sum of weights."""

    coef: Floats
    deviations: Floats
    rss: Floats
    explained: Floats
    rank: Floats
    error: Floats
    weight: Floats

    @staticmethod
    def room_for(count: int, m: int) -> Estimates:
        return Estimates(np.empty((count, m - 1)), np.empty((count, m - 1)), *(np.empty(count) for _ in range(5)))

    def part(self, windows: slice) -> Estimates:
        return Estimates(*(values[windows] for values in self))


def solve_into(estimates: Estimates, sums: Floats, epsilons: Floats, least_share: float, *, intercept: bool) -> None:
    """Fill the `estimates` from the windows' `sums`, in O(m^3) each.

    `epsilons` is each column's relative rounding error. A pivot may be zero if it is no more than the
    `least_share` of its column's squared norm.
    """
    m = len(epsilons)
    assert estimates.coef.shape == (len(sums), m - 1)  # the kernel trusts that
    scratch = (np.zeros((m, m, _LANES)), np.zeros((_TOTALS + 1, m, _LANES)))
    _solve(estimates, sums, epsilons, least_share, int(intercept), *scratch)


@kernel
def _solve(
    out: Estimates, sums: Floats, epsilons: Floats, least_share: float, intercept: int, basis: Floats, work: Floats
) -> None:
    m = len(epsilons)
    for first in range(0, len(sums), _LANES):
        count = min(_LANES, len(sums) - first)
        for w in range(count):
            out.weight[first + w] = sums[first + w, PRODUCTS, ONES]
            for i in range(m):
                work[_ORIGIN, i, w] = sums[first + w, ORIGIN, i]
                for j in range(i + 1):
                    basis[i, j, w] = sums[first + w, PRODUCTS + 2 * i, j]
        for i in range(m):
            for w in range(count):
                work[_SQUARES, i, w] = basis[i, i, w]
                size = 2 * (basis[i, i, w] + work[_ORIGIN, i, w] ** 2 * basis[ONES, ONES, w])
                work[_ROUNDING, i, w] = size * epsilons[i] ** 2
                work[_VARIANCE, i, w] = 0.0
                work[_TOTALS, i, w] = 0.0
        if not intercept:
            _move_to_zero(basis, work, count)
        for k in range(m):
            _judge_pivot(basis, work, k, count, least_share)
            if k < m - 1:
                _eliminate(basis, work, k, count)
        _read_out(out, basis, work, first, count)


@inlined
def _move_to_zero(basis: Floats, work: Floats, count: int) -> None:
    """Move the Grams to the origin 0 and clear the ones. A constant column then gives an infinite error."""
    origin = work[_ORIGIN]
    for i in range(1, len(basis)):
        for w in range(count):
            shift = origin[i, w] ** 2 * basis[ONES, ONES, w]
            work[_TOTALS, _VARIANCE_ERROR, w] += np.inf if (basis[i, i, w] == 0) & (shift > 0) else 0.0
            work[_SQUARES, i, w] = 2 * (basis[i, i, w] + shift)  # which bounds the terms that are added
        for j in range(1, i + 1):
            for w in range(count):
                moved = basis[j, ONES, w] + origin[j, w] * basis[ONES, ONES, w]
                basis[i, j, w] += origin[i, w] * moved + basis[i, ONES, w] * origin[j, w]
    for i in range(len(basis)):
        for w in range(count):
            basis[i, ONES, w] = 0.0
            origin[i, w] = 0.0
            work[_SQUARES, ONES, w] = 0.0


@inlined
def _judge_pivot(basis: Floats, work: Floats, k: int, count: int, least_share: float) -> None:
    """Find pivot k's error, its inverse if it is clear of zero, and its row's constant about the origin 0."""
    m = len(basis)
    inverse, error = work[_INVERSE, k], work[_PIVOT_ERROR, k]
    constant, floor = work[_CONSTANT, k], work[_FLOOR, k]
    for w in range(count):
        error[w] = _NOISE * work[_SQUARES, k, w]
        floor[w] = work[_ROUNDING, k, w]
        constant[w] = (1.0 if k == ONES else 0.0) - work[_ORIGIN, k, w]
    for j in range(k):
        ones = 1.0 if j == ONES else 0.0
        for w in range(count):
            t = basis[k, j, w]
            error[w] += t * t * _NOISE * work[_SQUARES, j, w]
            floor[w] += t * t * work[_ROUNDING, j, w]
            constant[w] += t * (ones - work[_ORIGIN, j, w])
    variance_error = work[_TOTALS, _VARIANCE_ERROR]
    for w in range(count):
        pivot, squares = basis[k, k, w], work[_SQUARES, k, w]
        is_clear = pivot > m * floor[w] + least_share * squares
        is_constant = (squares == 0) & (k < m - 1)
        inverse[w] = 1 / pivot if is_clear else 0.0
        variance_error[w] += 0.0 if is_clear | is_constant else np.inf


@inlined
def _eliminate(basis: Floats, work: Floats, k: int, count: int) -> None:
    """Step k. The later rows then hold T up to column k, and the Schur complement after it. Pivots stay in place."""
    m = len(basis)
    row, inverse, error, constant = work[_ROW], work[_INVERSE, k], work[_PIVOT_ERROR, k], work[_CONSTANT, k]
    variance_error = work[_TOTALS, _VARIANCE_ERROR]
    for w in range(count):
        variance_error[w] += error[w] * inverse[w]
        work[_VARIANCE, ONES, w] += constant[w] ** 2 * inverse[w]
    if k != ONES:
        for w in range(count):
            work[_TOTALS, _EXPLAINED, w] += basis[m - 1, k, w] ** 2 * inverse[w]
            work[_VARIANCE, k, w] += inverse[w]
    for j in range(k):
        for w in range(count):
            row[j, w] = basis[k, j, w]
            work[_VARIANCE, j, w] += 0.0 if j == ONES else row[j, w] ** 2 * inverse[w]
    for i in range(k + 1, m):
        for w in range(count):
            row[i, w] = basis[i, k, w]
            basis[i, k, w] = -row[i, w] * inverse[w]
        for j in range(i + 1):
            if j != k:
                for w in range(count):
                    basis[i, j, w] += basis[i, k, w] * row[j, w]


@inlined
def _read_out(out: Estimates, basis: Floats, work: Floats, first: int, count: int) -> None:
    y = len(basis) - 1
    for w in range(count):
        rank = 0
        worst = 0.0  # of variance / coefficient^2
        for j in range(y):
            is_kept = work[_INVERSE, j, w] > 0
            coef = 0.0 - (work[_CONSTANT, y, w] if j == ONES else basis[y, j, w])
            out.coef[first + w, j] = coef if is_kept else np.nan
            out.deviations[first + w, j] = math.sqrt(work[_VARIANCE, j, w])
            if is_kept:
                rank += 1
                worst = max(worst, work[_VARIANCE, j, w] / (coef * coef))
        of_variances, y_error = work[_TOTALS, _VARIANCE_ERROR, w], work[_PIVOT_ERROR, y, w]
        of_coef = math.sqrt(of_variances * y_error * worst)
        out.error[first + w] = max(of_variances, y_error * work[_INVERSE, y, w], of_coef) if of_coef < 1 else np.inf
        out.rss[first + w] = basis[y, y, w]
        out.explained[first + w] = work[_TOTALS, _EXPLAINED, w]
        out.rank[first + w] = rank
