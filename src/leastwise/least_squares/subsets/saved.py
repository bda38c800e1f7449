"""The saved record of a search for subsets."""

from __future__ import annotations

from typing import Annotated

import msgspec
import numpy as np

from leastwise.access import parts_of
from leastwise.estimation.least_squares import least_squares
from leastwise.least_squares.subsets.result import Criterion, HeldOutBySize, Subsets, SubsetsParts
from leastwise.least_squares.subsets.search import Method
from leastwise.least_squares.subsets.terms import Terms
from leastwise.model.saved import records
from leastwise.model.saved.estimate import NotNegative
from leastwise.model.saved.layout import LayoutRecord
from leastwise.model.saved.records import Count, CountsRecord, GramRecord, Number, Packed, Record, require
from leastwise.passes.grams import ALL_ROWS, Grams


class ModelRecord(Record, frozen=True):
    """One model: the positions of its `terms`, its scaled `rss`, and its number of estimated coefficients."""

    terms: tuple[Count, ...]
    rss: NotNegative
    rank: Count


class HeldOutBySizeRecord(Record, frozen=True):
    """The scaled held-out error of each model, with the scheme that measured it."""

    method: records.Method
    folds: Count
    mse: list[Number]
    se: list[Number]
    gap: Count = 0
    dependence: records.Dependence = None

    @staticmethod
    def of(error: HeldOutBySize) -> HeldOutBySizeRecord:
        return HeldOutBySizeRecord(
            method=records.method_of(error.scheme),
            folds=error.folds,
            mse=records.numbers(error.mse),
            se=records.numbers(error.se),
            gap=records.gap_of(error.scheme),
            dependence=records.dependence_record(error.dependence),
        )

    def restore(self, count: int) -> HeldOutBySize:
        return HeldOutBySize(
            scheme=records.scheme_of(self.method, None, self.gap),
            folds=self.folds,
            mse=records.vector(self.mse, count, "curve"),
            se=records.vector(self.se, count, "curve"),
            dependence=records.restored_dependence(self.dependence),
        )


class SubsetsRecord(Record, frozen=True):
    """A saved `Subsets`. Any of its `models` can be fitted from the full model's `gram`."""

    layout: LayoutRecord
    rows: CountsRecord
    gram: GramRecord
    epsilons: Packed
    method: Method
    criterion: Criterion
    keep: tuple[Count, ...]
    models: Annotated[tuple[ModelRecord, ...], msgspec.Meta(min_length=1)]
    held_out: HeldOutBySizeRecord | None = None

    @staticmethod
    def of(result: Subsets) -> SubsetsRecord:
        parts = parts_of(result)
        grams = parts.grams
        models = (
            ModelRecord(terms=tuple(np.flatnonzero(chosen).tolist()), rss=float(rss), rank=int(rank))
            for chosen, rss, rank in zip(parts.members, parts.rss, parts.ranks, strict=True)
        )
        return SubsetsRecord(
            layout=LayoutRecord.of(grams.layout),
            rows=CountsRecord.of(grams.counts),
            gram=GramRecord.of(grams.total),
            epsilons=Packed.of(grams.epsilons),
            method=parts.method,
            criterion=parts.criterion,
            keep=tuple(np.flatnonzero(parts.terms.kept).tolist()),
            models=tuple(models),
            held_out=HeldOutBySizeRecord.of(parts.held_out) if parts.held_out else None,
        )

    def restore(self) -> Subsets:
        m = self.layout.width
        require(self.layout.inputs and not (self.layout.absorbed or self.layout.effects), "layout")
        require(bool(self.held_out) == (self.criterion == "cv"), "criterion")
        grams = Grams(
            self.layout.restore(),
            {ALL_ROWS: self.gram.restore(m)},
            self.rows.restore(),
            decimal_epsilons=self.epsilons.floats((m,), "epsilons"),
        )
        terms = Terms.of(grams.layout, self.keep)
        members = np.zeros((len(self.models), len(terms.kept)), np.bool_)
        for chosen, model in zip(members, self.models, strict=True):
            chosen[list(model.terms)] = True
        parts = SubsetsParts(
            grams=grams,
            terms=terms,
            method=self.method,
            criterion=self.criterion,
            members=members,
            rss=np.array([model.rss for model in self.models]),
            ranks=np.array([model.rank for model in self.models]),
            full=least_squares(grams, None).estimate,
            held_out=self.held_out.restore(len(members)) if self.held_out else None,
        )
        require((np.diff(parts.sizes) > 0).all() and (self.held_out or parts.full.df_resid > 0), "models")
        return Subsets(parts)
