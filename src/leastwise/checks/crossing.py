"""Weighted products of a few long rows, at which BLAS is slow."""

from itertools import product

import numpy as np

from leastwise.core.aligned import address_of
from leastwise.core.jit import Floats, Ints, kernel
from leastwise.core.simd import LANES, Value, loop, vector_code
from leastwise.core.tile_ops import SIDE, VECTOR

_FEW_ROWS = 48  # beyond which BLAS does well
_MANY_COLUMNS = 4096  # under which it does not matter, and nothing need be compiled
_STRIP = 256  # columns that stay in the cache while every pair of sides is multiplied
_FLOAT64 = 8  # bytes


def weighted_cross(one: Floats, two: Floats, weights: Floats) -> Floats:
    """(one * weights) @ two.T, for (k, n) and (j, n)."""
    n = len(weights)
    lie_right = one.strides[1] == two.strides[1] == weights.strides[0] == _FLOAT64
    if n < _MANY_COLUMNS or not lie_right or not 0 < max(len(one), len(two)) <= _FEW_ROWS:
        return one @ (two * weights).T
    assert one.shape[1] == two.shape[1] == n  # the kernel reads raw memory
    whole = n // LANES * LANES
    sums = np.zeros((-(-len(one) // SIDE), -(-len(two) // SIDE), SIDE, SIDE, LANES))
    _add_products(_row_addresses(one), _row_addresses(two), weights.ctypes.data, whole, sums, only_lower=one is two)
    products = sums.sum(axis=4).transpose(0, 2, 1, 3).reshape(SIDE * len(sums), SIDE * sums.shape[1])
    if one is two:
        products = np.tril(products) + np.tril(products, -1).T
    total: Floats = products[: len(one), : len(two)] + one[:, whole:] @ (two[:, whole:] * weights[whole:]).T
    return total


def _row_addresses(rows: Floats) -> Ints:
    """The last is repeated up to a whole side."""
    start = rows.ctypes.data
    last = len(rows) - 1
    return np.array([start + min(k, last) * rows.strides[0] for k in range(-(-len(rows) // SIDE) * SIDE)])


@vector_code
def _add_square(sums: Value, one: Value, two: Value, weights: Value, offset: Value, count: Value) -> None:
    """`one` and `two` are the addresses of SIDE addresses each."""
    left = [(one + _FLOAT64 * i).load_int() + offset for i in range(SIDE)]
    right = [(two + _FLOAT64 * j).load_int() + offset for j in range(SIDE)]

    def body(at: Value, held: list[Value]) -> list[Value]:
        weight = (weights + offset + at).load()
        pairs = product([(row + at).load() * weight for row in left], [(row + at).load() for row in right])
        return [x.fma(y, total) for (x, y), total in zip(pairs, held, strict=True)]

    for k, total in enumerate(loop(count, [sums.constant(0.0)] * SIDE * SIDE, body)):
        (sums + k * VECTOR).store((sums + k * VECTOR).load() + total)


@kernel
def _add_products(one: Ints, two: Ints, weights: int, n: int, sums: Floats, only_lower: bool) -> None:  # noqa: FBT001
    for start in range(0, n, _STRIP):
        for i in range(sums.shape[0]):
            for j in range(i + 1 if only_lower else sums.shape[1]):
                square = address_of(sums) + i * sums.strides[0] + j * sums.strides[1]
                left = address_of(one) + i * SIDE * _FLOAT64
                right = address_of(two) + j * SIDE * _FLOAT64
                _add_square(square, left, right, weights, start * _FLOAT64, min(_STRIP, n - start))
