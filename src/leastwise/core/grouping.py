"""Add up rows by group."""

import numpy as np

from leastwise.core.jit import Floats, Ints, kernel


def sums_by_code(rows: Floats, codes: Ints, count: int) -> Floats:
    """(count, k): the sum of those of the (n, k) `rows` that have each code from 0 to count - 1."""
    sums = np.zeros((count, rows.shape[1]))
    _add_rows(sums, np.require(rows, np.float64, ("C", "W")), np.require(codes, np.int64, ("C", "W")))
    return sums


@kernel
def _add_rows(sums: Floats, rows: Floats, codes: Ints) -> None:
    for i in range(len(codes)):
        for j in range(rows.shape[1]):
            sums[codes[i], j] += rows[i, j]
