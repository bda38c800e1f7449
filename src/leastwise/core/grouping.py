"""Add up rows by group."""

from collections.abc import Sequence

import numpy as np

from leastwise.core.jit import Floats, Ints, kernel


def sums_by_code(parts: Sequence[Floats], codes: Ints, count: int) -> Floats:
    """(count, k): the sum of the rows that have each code from 0 to count - 1. The `parts`, end to end, are (n, k)."""
    sums = np.zeros((count, parts[0].shape[1]))
    ends = np.cumsum([len(rows) for rows in parts])
    for rows, own in zip(parts, np.split(codes, ends[:-1]), strict=True):
        _add_rows(sums, np.require(rows, np.float64, ("C", "W")), np.require(own, np.int64, ("C", "W")))
    return sums


@kernel
def _add_rows(sums: Floats, rows: Floats, codes: Ints) -> None:
    for i in range(len(codes)):
        for j in range(rows.shape[1]):
            sums[codes[i], j] += rows[i, j]
