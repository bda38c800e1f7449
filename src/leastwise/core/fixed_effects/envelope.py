"""The envelope (skyline) factorisation L diag(d) L' of a sparse semidefinite S (George and Liu, 1981, chapter 4).

Each row of L is held from its first entry to the diagonal. Nothing fills in outside that envelope, so the cost is known
before any arithmetic is done. Reverse Cuthill-McKee order keeps it narrow where levels meet along chains, which is just
where conjugate gradients are slow.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.core.jit import Floats, Ints, helper, kernel
from leastwise.core.simd import LANES

MOST_ENTRIES = 2**26
_DENSE_BY_SIZE = 10  # a row with this many times sqrt(rows) entries is dense, as in minimum degree orderings
_DENSE_BY_MEDIAN = 4  # or perhaps one with this many times the median
_SUMS = 4  # that a dot product keeps apart, so that its additions need not wait for each other


@dataclass(frozen=True, slots=True)
class Ordering:
    """An `order` of the rows, their `lengths` before the diagonal, and the `work` of factoring, in products."""

    order: Ints
    lengths: Ints
    work: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Envelope:
    """The factors L and d of the reordered S.

    Row i of L is entries[ends[i] : ends[i + 1]]. Where S is singular a pivot was replaced: `zero_pivots` counts those.
    """

    order: Ints
    ends: Ints
    entries: Floats
    pivots: Floats
    zero_pivots: int

    @staticmethod
    def of(matrix: Any, plan: Ordering, least_pivots: Floats, replacements: Floats) -> Envelope:
        """Factor a SciPy matrix. A pivot at or under its least counts as zero, and is replaced to keep d positive."""
        ends = np.append(0, plan.lengths.cumsum())
        position = np.argsort(plan.order)
        cells = matrix.tocoo()
        rows = position[cells.row]
        before = rows - position[cells.col]
        is_lower = before > 0
        entries = np.zeros(ends[-1])
        entries[ends[rows[is_lower] + 1] - before[is_lower]] = cells.data[is_lower]
        pivots = matrix.diagonal()[plan.order]
        zero_pivots = _factor(entries, ends, pivots, least_pivots[plan.order], replacements[plan.order])
        return Envelope(order=plan.order, ends=ends, entries=entries, pivots=pivots, zero_pivots=zero_pivots)

    def solve(self, right: Floats) -> Floats:
        """Solve L diag(d) L' x = right, in the original order, for (rows, LANES) right sides."""
        in_order = right[self.order]
        _substitute(in_order, self.entries, self.ends, self.pivots)
        solution = np.empty_like(in_order)
        solution[self.order] = in_order
        return solution


def best_ordering(matrix: Any) -> Ordering:
    """The cheapest of up to two orderings of a SciPy CSR matrix, which differ in what counts as a dense row.

    Dense rows, such as those of a few years, would spoil the order, and go last.
    """
    degrees = np.diff(matrix.indptr)
    limits = {_DENSE_BY_SIZE * math.sqrt(len(degrees)), _DENSE_BY_MEDIAN * float(np.median(degrees))}
    return min((_rcm_ordering(matrix, degrees > limit) for limit in sorted(limits)), key=lambda plan: plan.work)


def _rcm_ordering(matrix: Any, is_dense: Any) -> Ordering:
    """Reverse Cuthill-McKee order, then the dense rows. The work is infinite if the envelope is too large."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    sparse = np.flatnonzero(~is_dense)
    if len(sparse):
        sparse = sparse[reverse_cuthill_mckee(matrix[sparse][:, sparse], symmetric_mode=True)]
    order = np.append(sparse, np.flatnonzero(is_dense))
    position = np.argsort(order)
    cells = matrix.tocoo()
    rows = np.arange(len(order))
    firsts = rows.copy()
    np.minimum.at(firsts, position[cells.row], position[cells.col])
    lengths = rows - firsts
    ends = np.append(0, lengths.cumsum())
    work = np.minimum(ends[rows] - ends[firsts], lengths**2 / 2).sum() + ends[-1]
    return Ordering(order, lengths, float(work) if ends[-1] <= MOST_ENTRIES else math.inf)


@helper
def _dot(entries: Floats, one: int, two: int, count: int) -> float:
    """The dot product of the `count` entries before each of two places."""
    left = entries[one - count : one]
    right = entries[two - count : two]
    first = 0.0
    second = 0.0
    third = 0.0
    fourth = 0.0
    for run in range(count // _SUMS):
        k = _SUMS * run
        first += left[k] * right[k]
        second += left[k + 1] * right[k + 1]
        third += left[k + 2] * right[k + 2]
        fourth += left[k + 3] * right[k + 3]
    for k in range(count - count % _SUMS, count):
        first += left[k] * right[k]
    return (first + second) + (third + fourth)


@kernel
def _factor(entries: Floats, ends: Ints, pivots: Floats, least_pivots: Floats, replacements: Floats) -> int:
    """Factor in place by the bordering method, and return the number of pivots replaced.

    Row i first becomes that of L diag(d), and is then divided by the pivots.
    """
    zero_pivots = 0
    for i in range(len(pivots)):
        length = ends[i + 1] - ends[i]
        for k in range(length):
            j = i - length + k
            entries[ends[i] + k] -= _dot(entries, ends[i] + k, ends[j + 1], min(k, ends[j + 1] - ends[j]))
        for k in range(length):
            multiple = entries[ends[i] + k] / pivots[i - length + k]
            pivots[i] -= multiple * entries[ends[i] + k]
            entries[ends[i] + k] = multiple
        if pivots[i] <= least_pivots[i]:
            pivots[i] = replacements[i]
            zero_pivots += 1
    return zero_pivots


@kernel
def _substitute(x: Floats, entries: Floats, ends: Ints, pivots: Floats) -> None:
    """Solve in place: forward substitution, division by the pivots, and back-substitution."""
    for i in range(len(pivots)):
        for k in range(ends[i], ends[i + 1]):
            j = i - ends[i + 1] + k
            for lane in range(LANES):
                x[i, lane] -= entries[k] * x[j, lane]
    for i in range(len(pivots)):
        for lane in range(LANES):
            x[i, lane] /= pivots[i]
    for i in range(len(pivots) - 1, -1, -1):
        for k in range(ends[i], ends[i + 1]):
            j = i - ends[i + 1] + k
            for lane in range(LANES):
                x[j, lane] -= entries[k] * x[i, lane]
