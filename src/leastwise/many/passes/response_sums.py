"""A first pass over [X Y] that leaves out the products of one response with another."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from leastwise.core.jit import Ints
from leastwise.core.many.border_sums import bordered_gram_of
from leastwise.design.layout import Layout
from leastwise.passes import guards
from leastwise.passes.counts import Counts
from leastwise.passes.dataset import Dataset
from leastwise.passes.dealing import BatchFolds
from leastwise.passes.first_pass import FirstPass
from leastwise.passes.folds import FoldPlan
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.passes.model_rows import ModelRows
from leastwise.threads import one_blas_thread


@dataclass(frozen=True, slots=True, kw_only=True)
class _SumResponses(FirstPass):
    responses: int

    def _sums(
        self, rows: ModelRows, layout: Layout, usable: Ints | None, folds: BatchFolds | None
    ) -> dict[str, Any] | None:
        guards.check_size(layout.width, folds.count if folds else 1)
        q = layout.width + 2 - self.responses
        exact = self._uses_exact_kernel(rows.batch, round(math.sqrt(q * layout.width)))
        by_fold: dict[str, Any] = {}
        for start, block in rows.blocks_to_sum(layout, usable):
            blocks = {ALL_ROWS: block}
            if folds:
                members = folds.members.within(start, block.length)
                blocks = {name: replace(block, rows=members.members(k)) for k, name in enumerate(folds.names)}
            for fold, own in blocks.items():
                if own.n:
                    gram = bordered_gram_of(own, self.responses, exact=exact)
                    if gram is None:
                        return None
                    by_fold[fold] = by_fold[fold] + gram if fold in by_fold else gram
        return by_fold


def bordered_grams(rows: Dataset, responses: int, plan: FoldPlan | None, *, exact: bool) -> Grams:
    """The last `responses` columns are Y. Each of these Grams is a `BorderedGram`, which adds as a Gram does."""
    source = rows.source
    job = _SumResponses(
        spec=rows.spec,
        exact=exact,
        is_costly=not source.can_hold_rows,
        length=source.length,
        folds=plan,
        responses=responses,
    )
    with one_blas_thread():
        return source.reduce(rows.spec.needs(), job) or Grams.of_no_rows(rows.spec, Counts(read=0))
