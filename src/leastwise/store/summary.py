"""A summary: cross-products by fold, with a column for every level."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from leastwise.design.coding import Coding, full_coding
from leastwise.design.design import Design
from leastwise.passes.first_pass import Tally
from leastwise.results import summary as results
from leastwise.store import layout
from leastwise.store.layout import Layout
from leastwise.store.records import Count, Record, require
from leastwise.store.sums import Gram, Rows

_BY_LABEL = -1


class Summary(Record, frozen=True):
    """`folds` is the number dealt at random (0 for none), or "labels" if the data named them."""

    layout: Layout
    rows: Rows
    folds: Count | Literal["labels"]
    grams: dict[str, Gram]

    @staticmethod
    def of(summary: results.Summary) -> Summary:
        tally = summary.tally
        design = tally.design.knowing(tally.found) if tally.found else tally.design
        return Summary(
            layout=layout.record(design, every_level(design), clustered=False),
            rows=Rows.of(tally.counts),
            folds="labels" if summary.folds == _BY_LABEL else summary.folds,
            grams={key: Gram.of(gram) for key, gram in tally.summaries.items()},
        )

    def restore(self) -> results.Summary:
        design = layout.restore(self.layout)
        require(bool(design.found) == bool(self.grams), "cross-products")
        assert design.saved_columns
        require(design.saved_columns.terms == every_level(design).terms, "terms")
        grams = {key: gram.restore(self.layout.width) for key, gram in self.grams.items()}
        tally = Tally(replace(design, found=None, saved_columns=None), design.found, grams, self.rows.restore())
        require(tally.counts.used == sum(gram.n for gram in grams.values()), "counts of rows")
        return results.Summary(tally, _BY_LABEL if self.folds == "labels" else self.folds)


def every_level(design: Design) -> Coding:
    if design.found:
        return full_coding(design, design.found.levels)
    return full_coding(design, {variable.name: () for variable in design.model.variables if variable.is_factor})
