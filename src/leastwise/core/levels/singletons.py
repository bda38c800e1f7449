"""Find the rows that are alone in a level, from the sums alone.

Such a level's sums are its one row, and its partners are that row's other levels. Taking the row from those may leave
one of them with a single row in turn.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core import dd
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints, kernel
from leastwise.core.levels.numbers import Codes
from leastwise.core.levels.pairs import ROWS, PairTable


@dataclass(frozen=True, slots=True)
class Singletons:
    """k rows: the `codes` of their levels, (factors, k), and their weighted values w z, (m, k)."""

    codes: Codes
    values: DD


def peel(sums: DD, rows: Floats, table: PairTable, spans: list[slice]) -> Singletons:
    """Take them out of the `sums` and the counts of `rows`, in place, in O(pairs + k m factors)."""
    factor_of = np.empty(len(rows), np.int64)
    for factor, span in enumerate(spans):
        factor_of[span] = factor
    partner_sums = np.zeros((len(rows), len(spans)), np.int64)
    _sum_partners(partner_sums, factor_of, table.starts, table.partners, table.amounts[ROWS])
    queue = np.empty(len(rows), np.int64)
    owners = np.empty(len(rows), np.int64)
    count = _peel(sums.hi, sums.lo, rows, partner_sums, factor_of, queue, owners)
    owners = owners[:count]
    return Singletons(partner_sums[owners].T.astype(np.int32, order="C"), sums[:, owners])


@kernel
def _sum_partners(partner_sums: Ints, factor_of: Ints, starts: Ints, partners: Codes, rows: Floats) -> None:
    """For each level and other factor, the sum over its rows of their level there. With one row, that is the level."""
    for level in range(len(factor_of)):
        for k in range(starts[level], starts[level + 1]):
            partner = partners[k]
            partner_sums[level, factor_of[partner]] += np.int64(rows[k]) * partner
            partner_sums[partner, factor_of[level]] += np.int64(rows[k]) * level


@kernel
def _peel(hi: Floats, lo: Floats, rows: Floats, partner_sums: Ints, factor_of: Ints, queue: Ints, owners: Ints) -> int:
    """Each row that is taken out stays behind in the sums of its owner, the level that it was alone in."""
    queued = 0
    for level in range(len(rows)):
        if rows[level] == 1:
            queue[queued] = level
            queued += 1
    count = 0
    while queued:
        queued -= 1
        owner = queue[queued]
        if rows[owner] != 1:  # its row was alone in another level too
            continue
        rows[owner] = 0
        owners[count] = owner
        count += 1
        levels = partner_sums[owner]
        levels[factor_of[owner]] = owner
        for level in levels:
            if level == owner:
                continue
            for j in range(len(hi)):
                hi[j, level], lo[j, level] = dd.add(hi[j, level], lo[j, level], -hi[j, owner], -lo[j, owner])
            for factor in range(len(levels)):
                partner_sums[level, factor] -= levels[factor]
            rows[level] -= 1
            if rows[level] == 1:
                queue[queued] = level
                queued += 1
    return count
