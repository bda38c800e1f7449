"""The rows of small groups in memory, for what their Grams do not give: factors, scores, folds and intervals.

A group's columns depend on the levels that it has. So the groups are sorted into sets that have the same levels, and
each set is solved together.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import RESPONSE
from leastwise.core.dd import DD
from leastwise.core.group_grams import GroupGrams, SortedRows, exact_rows
from leastwise.core.group_ldl import fitted_by_group
from leastwise.core.grouping import rows_by_code, sorted_by_code
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.errors import LeastwiseError
from leastwise.many.chunks import GroupSource, RowChunk
from leastwise.many.grouping import NO_GROUP, group_sizes, renumbered
from leastwise.many.groups.sums import GroupedBatch
from leastwise.passes import guards
from leastwise.sources.columns import Batch, Labels
from leastwise.validation.row_splits import FIRST_ROWS

WIDEST_GROUP = 30  # columns of X, beyond which the kernels for one Gram are the quicker
FEWEST_GROUPS = 8  # fewer are fitted one by one about as quickly
MOST_ROWS = FIRST_ROWS  # of a group. A fit of so few keeps them all in its samples, and more are quick singly
_MOST_LEVELS = 62  # of all the factors, so that a word has a bit for each
_MOST_SETS = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupRows:
    """The usable `rows` of some groups that share a `layout`. Row i is in the group `groups[codes[i]]`."""

    layout: Layout
    groups: Ints
    codes: Ints
    rows: SortedRows

    @cached_property
    def values(self) -> DD:
        return exact_rows(self.rows.values, self.rows.low_parts)

    @property
    def weights(self) -> Floats:
        return self.rows.weights if len(self.rows.weights) else np.ones(len(self.codes))

    def grams(self) -> GroupGrams:
        grams = GroupGrams.of_no_rows(len(self.groups), self.layout.width + 2)
        grams.add_rows(self.rows, np.arange(len(self.groups)))
        return grams

    def residuals(self, origin: Floats, slopes: DD) -> Floats:
        """Each row's residual from its group's `slopes`, formed in double-double."""
        y = self.values[:, : origin.shape[1]][:, RESPONSE]
        return (y - fitted_by_group(self.values, self.codes, origin, slopes)).hi


def rows_by_levels(spec: Spec, batch: GroupedBatch) -> Iterator[GroupRows]:
    """Yield the rows of each set of small groups that have the same levels, if the set is worth solving together."""
    count = len(batch.grouping.values)
    used = group_sizes(batch.codes, count)
    read = used if batch.audited.usable is None else group_sizes(batch.grouping.codes, count)
    levels = _levels_as_bits(batch)
    if levels is None:
        return
    candidates = np.flatnonzero((used > 0) & (read <= MOST_ROWS))
    distinct, numbers = np.unique(levels[candidates], return_inverse=True)
    for members in sorted(rows_by_code(numbers, len(distinct)), key=len, reverse=True)[:_MOST_SETS]:
        if len(members) >= FEWEST_GROUPS and (rows := _rows_of(spec, batch, candidates[members], used)):
            yield rows


def _levels_as_bits(batch: GroupedBatch) -> Ints | None:
    """For each group, a word with a bit for each level that it has. None if the levels are too many for that."""
    factors = [values for values in batch.audited.rows.values if isinstance(values, Labels)]
    if sum(len(labels.levels) for labels in factors) > _MOST_LEVELS:
        return None
    count = len(batch.grouping.values)
    words = np.zeros(count, np.int64)
    for labels in factors:
        width = len(labels.levels)
        has_level = np.zeros((count + 1, width + 1), dtype=np.bool_)  # the last of each is for the code -1
        has_level[batch.codes, labels.codes] = True
        words = words << width | has_level[:count, :width] @ (1 << np.arange(width))
    return words


def _rows_of(spec: Spec, batch: GroupedBatch, groups: Ints, used: Ints) -> GroupRows | None:
    """The rows of these groups, which have the same levels. None if their model is too wide, or is refused."""
    codes = renumbered(batch.codes, len(used), groups, np.arange(len(groups)))
    picked = None if used[groups].sum() == len(codes) else np.flatnonzero(codes != NO_GROUP)
    rows = batch.audited.rows
    try:
        layout = rows.observed(spec, picked).with_baselines()
        for factor in layout.factors.values():
            guards.check_factor(factor, factor.levels, int(used[groups].min()))
    except LeastwiseError:
        return None
    if layout.width > WIDEST_GROUP:
        return None
    codes = codes if picked is None else codes[picked]
    return GroupRows(
        layout=layout, groups=groups, codes=codes, rows=SortedRows.of(rows.block(layout, picked), codes, len(groups))
    )


@dataclass(frozen=True, eq=False)
class GroupSamples:
    """A copy of some groups' rows as they were read. Group g has those from starts[g] to starts[g + 1]."""

    chunk: RowChunk
    starts: Ints

    @staticmethod
    def of(chunk: RowChunk, codes: Ints, count: int) -> GroupSamples:
        """Copy the rows whose `codes` give them a group, so that a later change to the data cannot reach them."""
        order, starts = sorted_by_code(codes, count)
        columns = {name: column[order] for name, column in chunk.columns.items()}
        return GroupSamples(replace(chunk, columns=columns, batches=[Batch(dict, len(order))]), starts)

    def source(self, group: int) -> GroupSource:
        return GroupSource(self.chunk, np.arange(self.starts[group], self.starts[group + 1]))
