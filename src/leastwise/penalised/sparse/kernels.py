"""Kernels on compressed sparse rows: row i has the entries begin[i] to end[i] of `columns` and `values`.

Positions are unsigned, which spares a test for negative ones at every entry.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import fma, multiply, two_sum
from leastwise.core.jit import Floats, Ints, helper, inlined, kernel

Positions = NDArray[np.uint64]
ColumnNumbers = NDArray[np.uint32]
HI = 0  # the places of a double-double along an array's last axis
LO = 1
SUM_HI, SUM_LO, SQUARES_HI, SQUARES_LO = range(4)
_ONE = np.uint64(1)


@kernel
def append(begin: Positions, end: Positions, source: NDArray[Any], shift: Any, cursor: Positions, out: Any) -> None:
    """Copy each row's entries of `source`, plus `shift`, to where its `cursor` points in `out`."""
    for i in range(len(begin)):
        target = cursor[i]
        for k in range(begin[i], end[i]):
            out[target] = source[k] + shift
            target += _ONE


@kernel
def counts_and_ranges(columns: ColumnNumbers, values: Floats, counts: Ints, low: Floats, high: Floats) -> None:
    """Count each column's stored values, and find their range."""
    for k in range(len(columns)):
        j = columns[k]
        counts[j] += 1
        low[j] = min(low[j], values[k])
        high[j] = max(high[j], values[k])


@kernel
def renumber_and_scale(
    columns: ColumnNumbers, values: Floats, numbers: ColumnNumbers, origin: Floats, scale: Floats
) -> None:
    """Renumber the columns in place, and shift and scale their values. `origin` and `scale` go by the new `numbers`."""
    for k in range(len(columns)):
        j = numbers[columns[k]]
        columns[k] = j
        values[k] = (values[k] - origin[j]) * scale[j]


@inlined
def _row_times(begin: np.uint64, end: np.uint64, columns: ColumnNumbers, values: Floats, v: Floats) -> float:
    """One row's product with v. It keeps two sums, since each addition must wait for the last one to the same sum."""
    even = 0.0
    odd = 0.0
    k = begin
    while k + _ONE < end:
        even = fma(values[k], v[columns[k]], even)
        odd = fma(values[k + _ONE], v[columns[k + _ONE]], odd)
        k += _ONE + _ONE
    if k < end:
        even = fma(values[k], v[columns[k]], even)
    return even + odd


@kernel
def gram_times(
    begin: Positions, end: Positions, weights: Floats, columns: ColumnNumbers, values: Floats, v: Floats, out: Floats
) -> float:
    """Add Z'WZv to `out`, reading each row from memory once, and return v'Z'WZv."""
    squares = 0.0
    for i in range(len(begin)):
        total = _row_times(begin[i], end[i], columns, values, v)
        weighted = weights[i] * total
        squares += weighted * total
        for k in range(begin[i], end[i]):
            j = columns[k]
            out[j] = fma(values[k], weighted, out[j])
    return squares


@helper
def _add_product(hi: float, lo: float, ah: float, al: float, bh: float, bl: float) -> tuple[float, float]:
    """(hi, lo) + a * b in double-double. The sum is left unnormalised, which halves the work."""
    product = ah * bh
    error = fma(al, bh, fma(ah, bl, fma(ah, bh, -product)))
    total, lost = two_sum(hi, product)
    return total, lo + (lost + error)


@kernel
def exact_gram_times(
    begin: Positions,
    end: Positions,
    weights: Floats,
    columns: ColumnNumbers,
    values: Floats,
    remainders: Floats,
    v: Floats,
    out: Floats,
) -> float:
    """`gram_times` in double-double, with `v` and `out` as (m, 2). The values' `remainders` may be empty."""
    has_remainders = len(remainders) > 0
    squares = 0.0
    squares_lo = 0.0
    for i in range(len(begin)):
        hi = 0.0
        lo = 0.0
        for k in range(begin[i], end[i]):
            j = columns[k]
            rest = remainders[k] if has_remainders else 0.0
            hi, lo = _add_product(hi, lo, values[k], rest, v[j, HI], v[j, LO])
        hi, lo = two_sum(hi, lo)
        weighted, weighted_lo = multiply(hi, lo, weights[i], 0.0)
        squares, squares_lo = _add_product(squares, squares_lo, hi, lo, weighted, weighted_lo)
        for k in range(begin[i], end[i]):
            j = columns[k]
            rest = remainders[k] if has_remainders else 0.0
            out[j, HI], out[j, LO] = _add_product(out[j, HI], out[j, LO], values[k], rest, weighted, weighted_lo)
    return squares + squares_lo


@kernel
def exact_sums(
    begin: Positions, end: Positions, weights: Floats, columns: ColumnNumbers, values: Floats, out: Floats
) -> None:
    """Add each column's sum(w z) and sum(w z^2) to `out`, (m, 4), in double-double."""
    for i in range(len(begin)):
        weight = weights[i]
        for k in range(begin[i], end[i]):
            j = columns[k]
            value = values[k]
            weighted = weight * value
            weighted_lo = fma(weight, value, -weighted)
            out[j, SUM_HI], lost = two_sum(out[j, SUM_HI], weighted)
            out[j, SUM_LO] += lost + weighted_lo
            out[j, SQUARES_HI], out[j, SQUARES_LO] = _add_product(
                out[j, SQUARES_HI], out[j, SQUARES_LO], weighted, weighted_lo, value, 0.0
            )
