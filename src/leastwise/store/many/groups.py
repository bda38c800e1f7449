"""Groups that were solved together. Only their sums are saved, from which the same arithmetic gives the same fits."""

from __future__ import annotations

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.many.group_sums import GroupGrams
from leastwise.many.passes.group_sums import CHECKSUM, FIRST_COLUMN, GroupCounts
from leastwise.many.solved.groups import SolvedGroups
from leastwise.passes.counts import CHECKSUM_MODULUS
from leastwise.store.layout import Layout
from leastwise.store.records import Packed, Record, require


class Groups(Record, frozen=True):
    """Each array has a row for each group. `products` holds a Gram's lower triangle, row by row.

    `counts` has the rows read, dropped and weightless, their checksum, and the missing cells in each of `columns`.
    """

    layout: Layout
    rows: Packed
    origin: Packed
    products: Packed
    low: Packed
    high: Packed
    log_weight: Packed
    columns: tuple[str, ...]
    counts: Packed

    @staticmethod
    def of(solved: SolvedGroups) -> Groups:
        grams = solved.grams
        is_lower = np.tri(grams.m, dtype=np.bool_)
        counts = solved.counts.table.copy()
        counts[:, CHECKSUM] %= CHECKSUM_MODULUS
        return Groups(
            layout=Layout.of(solved.layout),
            rows=Packed.of(grams.n.astype(np.float64)),
            origin=Packed.of(grams.origin),
            products=Packed.of(DD(grams.hi[:, is_lower], grams.lo[:, is_lower])),
            low=Packed.of(grams.low),
            high=Packed.of(grams.high),
            log_weight=Packed.of(grams.log_weight),
            columns=solved.counts.columns,
            counts=Packed.of(counts.astype(np.float64)),
        )

    def restore(self, count: int) -> SolvedGroups:
        m = self.layout.width
        require(self.layout.inputs, "inputs")
        require(not (self.layout.absorbed or self.layout.effects), "absorbed effects")
        products = self.products.exact((count, m * (m + 1) // 2), "cross-products")
        grams = GroupGrams.of_no_rows(count, m)
        is_lower = np.tri(m, dtype=np.bool_)
        grams.hi[:, is_lower] = products.hi
        grams.lo[:, is_lower] = products.lo
        grams.n[:] = self.rows.floats((count,), "counts of rows")
        grams.origin[:] = self.origin.floats((count, m), "origins")
        grams.low[:] = self.low.floats((count, m), "ranges")
        grams.high[:] = self.high.floats((count, m), "ranges")
        grams.log_weight[:] = self.log_weight.floats((count,), "weights")
        require((grams.n > 0).all() and (grams.hi[:, 0, 0] > 0).all() and np.isfinite(grams.hi).all(), "cross-products")
        table = self.counts.floats((count, FIRST_COLUMN + len(self.columns)), "counts of rows").astype(np.int64)
        return SolvedGroups.of(self.layout.restore(), grams, GroupCounts(self.columns, table))
