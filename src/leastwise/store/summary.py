"""A summary: cross-products by fold, with a column for every level."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec

from leastwise.access import parts_of
from leastwise.design import layout as design
from leastwise.model import summary as results
from leastwise.passes.folds import FoldPlan, LabelledFolds, RandomFolds
from leastwise.passes.grams import Grams
from leastwise.store.absorbed import LevelSums
from leastwise.store.layout import Layout
from leastwise.store.records import Record, require
from leastwise.store.sums import Gram, Rows


class Summary(Record, frozen=True):
    """`folds` is the number dealt at random, or "labels" if the data named them."""

    layout: Layout
    rows: Rows
    grams: dict[str, Gram]
    folds: Annotated[int, msgspec.Meta(ge=2, lt=2**31)] | Literal["labels"] | None = None
    by_level: LevelSums | None = None

    @staticmethod
    def of(summary: results.Summary) -> Summary:
        grams = parts_of(summary).grams
        return Summary(
            layout=Layout.of(grams.layout),
            rows=Rows.of(grams.counts),
            grams={fold: Gram.of(gram) for fold, gram in grams.by_fold.items()},
            folds=_folds_record(parts_of(summary).folds),
            by_level=LevelSums.of(grams.by_level.totals(grams.total.coordinates)) if grams.by_level else None,
        )

    def restore(self) -> results.Summary:
        layout = self.layout.restore()
        require(bool(layout.inputs) == bool(self.grams), "cross-products")
        require(layout.terms == design.Layout.of_every_level(layout.spec, layout.inputs).terms, "terms")
        by_fold = {fold: gram.restore(self.layout.width) for fold, gram in self.grams.items()}
        counts = self.rows.restore()
        require(counts.used == sum(gram.n for gram in by_fold.values()), "counts of rows")
        spec = layout.spec
        require(bool(self.by_level) == bool(spec.absorbed and by_fold) and not layout.effects, "sums by level")
        has_precisions = bool(spec.roles.weights) and not spec.roles.weights_are_copies
        by_level = None
        if self.by_level:
            by_level = self.by_level.restore(spec.absorbed, self.layout.width, has_precisions=has_precisions)
        return results.Summary(results.SummaryParts(Grams(layout, by_fold, counts, by_level=by_level), self._plan()))

    def _plan(self) -> FoldPlan | None:
        if isinstance(self.folds, int):
            return RandomFolds(self.folds, seed=0)  # the rows have been dealt, so the seed no longer matters
        return LabelledFolds() if self.folds else None


def _folds_record(plan: FoldPlan | None) -> int | Literal["labels"] | None:
    if isinstance(plan, RandomFolds):
        return plan.count
    return "labels" if plan else None
