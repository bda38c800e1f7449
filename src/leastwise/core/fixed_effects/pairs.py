"""The graph of absorbed levels that share rows, its connected components, and the singleton rows.

A pair of levels is an edge, and its weight is an off-diagonal entry of D'WD. A level's neighbours are its partners.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.core import dd
from leastwise.core.dd import DD
from leastwise.core.grouping import NO_LEVEL, Codes
from leastwise.core.jit import Floats, Ints, helper, kernel
from leastwise.threads import ordered_map

# The rows of an array of amounts. With frequency weights, or none, one row serves as WEIGHT and ROWS.
# Absorbed slopes put more double-doubles before ROWS, two rows for each.
WEIGHT = 0
WEIGHT_LO = 1
ROWS = -1
WITH_PRECISIONS = 3  # rows of such an array under precision weights
_WORTH_A_THREAD = 2**18
_ONE_ROW_EACH: Floats = np.empty((1, 0))


@dataclass(frozen=True, slots=True)
class Pairs:
    """An edge list: level first[k] meets level second[k] with the `amounts`[:, k], or without those in one row.

    Pairs may recur.
    """

    first: Codes
    second: Codes
    amounts: Floats | None

    def __len__(self) -> int:
        return len(self.first)

    def counted(self, firsts: slice, seconds: slice) -> Pairs:
        """The list with each pair once, if these ranges of levels are so short that a full table is the cheaper."""
        width = seconds.stop - seconds.start
        if self.amounts is not None or 2 * (firsts.stop - firsts.start) * width > len(self):
            return self
        counts = np.zeros((firsts.stop - firsts.start) * width, np.int32)
        _tally(counts, self.first, self.second, width, firsts.start * width + seconds.start)
        cells = np.flatnonzero(counts).astype(np.int32)
        return Pairs(
            cells // width + firsts.start, cells % width + seconds.start, np.array([counts[cells]], np.float64)
        )


@dataclass(frozen=True, slots=True)
class PairTable:
    """The graph in CSR form: level l meets the later levels partners[starts[l]:starts[l + 1]], with those `amounts`.

    Each partner is named once.
    """

    starts: Ints
    partners: Codes
    amounts: Floats

    @staticmethod
    def of(count: int, renumbered: Sequence[tuple[Pairs, Codes]]) -> PairTable:
        """Merge edge lists by a counting sort, in O(pairs).

        Each list comes with its levels' new numbers, or NO_LEVEL to drop one.
        """
        starts = np.zeros(count + 2, np.int64)
        for pairs, numbers in renumbered:
            _count(starts, pairs.first, pairs.second, numbers)
        np.cumsum(starts, out=starts)
        depth = max((len(pairs.amounts) for pairs, _ in renumbered if pairs.amounts is not None), default=1)
        partners = np.empty(starts[-1], np.int32)
        amounts = np.empty((depth, starts[-1]))

        def place(levels: tuple[int, int]) -> None:
            for pairs, numbers in renumbered:
                given = _ONE_ROW_EACH if pairs.amounts is None else pairs.amounts
                _place(starts, partners, amounts, pairs.first, pairs.second, given, numbers, *levels)

        half = int(np.searchsorted(starts[1:], len(partners) // 2))
        list(ordered_map(place, [(0, half), (half, count)] if len(partners) > _WORTH_A_THREAD else [(0, count)]))
        starts = starts[:-1]
        _add_repeats(starts, partners, amounts, np.full(count, NO_LEVEL))
        size = starts[-1]
        if 2 * size < len(partners):  # a view would keep the room of the repeats
            return PairTable(starts, partners[:size].copy(), amounts[:, :size].copy())
        return PairTable(starts, partners[:size], np.ascontiguousarray(amounts[:, :size]))

    def pairs(self) -> Pairs:
        levels = np.arange(len(self.starts) - 1, dtype=np.int32)
        return Pairs(levels.repeat(np.diff(self.starts)), self.partners, self.amounts)

    def components(self, earlier: slice, later: slice) -> tuple[Codes, Codes]:
        """The connected component, from 0, of each level in two ranges. Every `earlier` one must meet a `later` one."""
        roots = np.arange(later.stop - later.start, dtype=np.int32)
        anchors = np.zeros(earlier.stop - earlier.start, np.int32)
        _connect(roots, anchors, self.starts[earlier.start : earlier.stop + 1], self.partners, later.start)
        of_later = np.unique(roots, return_inverse=True)[1].astype(np.int32)
        return of_later[anchors], of_later


def amounts_of(weights: Floats | None, *, are_frequencies: bool) -> Floats | None:
    """The amounts of pairs that are one row each, or None without weights."""
    if weights is None:
        return None
    if are_frequencies:
        return np.array([weights])
    return np.array([weights, np.zeros(len(weights)), np.ones(len(weights))])


@kernel
def _tally(counts: Codes, first: Codes, second: Codes, width: int, offset: int) -> None:
    for k in range(len(first)):
        counts[np.uint64(first[k] * width + second[k] - offset)] += 1


@kernel
def _count(starts: Ints, first: Codes, second: Codes, numbers: Codes) -> None:
    """Count each level's pairs two places on, so that the running sum leaves its start one place on, for `_place`."""
    for k in range(len(first)):
        level = min(numbers[np.uint32(first[k])], numbers[np.uint32(second[k])])
        if level >= 0:
            starts[level + 2] += 1


@kernel
def _place(
    starts: Ints,
    partners: Codes,
    amounts: Floats,
    first: Codes,
    second: Codes,
    given: Floats,
    numbers: Codes,
    low: int,
    high: int,
) -> None:
    """Put in their slots the pairs whose earlier level is from `low` and under `high`."""
    for k in range(len(first)):
        one = numbers[np.uint32(first[k])]
        two = numbers[np.uint32(second[k])]
        level = min(one, two)
        if not low <= level < high:
            continue
        slot = np.uint64(starts[level + 1])
        starts[level + 1] += 1
        partners[slot] = max(one, two)
        if given.shape[1]:
            for row in range(len(given)):
                amounts[row, slot] = given[row, k]
        else:
            amounts[WEIGHT, slot] = 1.0


@kernel
def _add_repeats(starts: Ints, partners: Codes, amounts: Floats, slots: Ints) -> None:
    """Add up repeated pairs in place, and drop any whose rows come to none.

    `slots` says where each partner was last written.
    """
    rows = amounts[ROWS]
    size = 0
    for level in range(len(starts) - 1):
        start = size
        has_cancelled = False
        for signed in range(starts[level], starts[level + 1]):
            k = np.uint64(signed)
            partner = np.uint32(partners[k])
            slot = slots[partner]
            if slot < start:
                slots[partner] = size
                _move(partners, amounts, k, np.uint64(size))
                size += 1
                continue
            rows[slot] += rows[k]
            has_cancelled |= rows[slot] == 0
            for row in range(0, len(amounts) - 1, 2):
                hi = amounts[row]
                lo = amounts[row + 1]
                hi[slot], lo[slot] = dd.add(hi[slot], lo[slot], hi[k], lo[k])
        if has_cancelled:
            size = _drop_empty(partners, amounts, slots, start, size)
        starts[level] = start
    starts[len(starts) - 1] = size


@helper
def _move(partners: Codes, amounts: Floats, source: np.uint64, target: np.uint64) -> None:
    partners[target] = partners[source]
    amounts[WEIGHT, target] = amounts[WEIGHT, source]
    for row in range(WEIGHT_LO, len(amounts)):
        amounts[row, target] = amounts[row, source]


@helper
def _drop_empty(partners: Codes, amounts: Floats, slots: Ints, start: int, end: int) -> int:
    """Drop one level's pairs that have no rows, and return the new end."""
    size = start
    for k in range(start, end):
        slots[partners[k]] = NO_LEVEL
        if amounts[ROWS, k] != 0:
            _move(partners, amounts, np.uint64(k), np.uint64(size))
            size += 1
    return size


@helper
def _root(roots: Codes, level: int) -> int:
    """The root of a level's set, found with path halving."""
    while roots[level] != level:
        roots[level] = roots[roots[level]]
        level = roots[level]
    return level


@kernel
def _connect(roots: Codes, anchors: Codes, starts: Ints, partners: Codes, first: int) -> None:
    """Find the later levels' components by union-find. An earlier level joins its partners, and one is its anchor."""
    components = len(roots)
    for level in range(len(anchors)):
        if components == 1:  # any anchor will do for the rest
            break
        anchor = NO_LEVEL
        for k in range(starts[level], starts[level + 1]):
            partner = partners[k] - first
            if not 0 <= partner < len(roots):
                continue
            root = _root(roots, partner)
            if anchor == NO_LEVEL:
                anchor = root
            elif root != anchor:
                roots[max(root, anchor)] = min(root, anchor)
                anchor = min(root, anchor)
                components -= 1
        anchors[level] = anchor
    for level in range(len(roots)):
        roots[level] = _root(roots, level)


@dataclass(frozen=True, slots=True)
class Singletons:
    """k singleton rows: the `codes` of their levels, (factors, k), and their weighted values w z, (m, k)."""

    codes: Codes
    values: DD


def remove_singletons(sums: DD, rows: Floats, table: PairTable, spans: list[slice]) -> Singletons:
    """Remove singletons from the `sums` and the counts of `rows`, in place, in O(pairs + k m factors).

    A singleton is a row that is alone in a level. That level's sums are the row, and its partners are the row's other
    levels, so no pass is needed. Removing it may leave another singleton, so removal is iterated (Correia, 2015).
    """
    factor_of = np.empty(len(rows), np.int64)
    for factor, span in enumerate(spans):
        factor_of[span] = factor
    partner_sums = np.zeros((len(rows), len(spans)), np.int64)
    _sum_partners(partner_sums, factor_of, table.starts, table.partners, table.amounts[ROWS])
    queue = np.empty(len(rows), np.int64)
    owners = np.empty(len(rows), np.int64)
    count = _remove_singletons(sums.hi, sums.lo, rows, partner_sums, factor_of, queue, owners)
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
def _remove_singletons(
    hi: Floats, lo: Floats, rows: Floats, partner_sums: Ints, factor_of: Ints, queue: Ints, owners: Ints
) -> int:
    """Remove the singletons, and count them. Each stays in the sums of its owner, the level that it was alone in."""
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
