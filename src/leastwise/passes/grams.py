"""What a first pass gives: a Gram for each fold, the layout of their columns, and the counts of the rows."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from leastwise.adding import added, added_by_key
from leastwise.caching import cached_property
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.design import imputation
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.errors import LeastwiseError, listing, option, quoted
from leastwise.formula.syntax import names_in
from leastwise.passes import guards
from leastwise.passes.audit import Counts
from leastwise.sources.columns import EPSILON

if TYPE_CHECKING:
    from leastwise.passes.level_sums import LevelSums

ALL_ROWS = ""  # the key of the one Gram, when there are no folds


@dataclass(frozen=True, eq=False)
class Grams:
    """A Gram for each fold, with their layout and the counts of rows.

    They add while they have a column for every level. `coded` then gives those of the model's own columns. `by_fold` is
    empty if no row was usable, or if the pass was only to find the levels and counts. `by_level` holds the sums of any
    absorbed factors. `decimal_epsilons` holds the epsilons that the rounding of the columns' decimals calls for, once
    that has been looked into: see `estimation.rounded_decimals`.
    """

    layout: Layout
    by_fold: dict[str, Gram]
    counts: Counts
    before_coding: Grams | None = None
    by_level: LevelSums | None = None
    decimal_epsilons: Floats | None = None

    @staticmethod
    def of_no_rows(spec: Spec, counts: Counts) -> Grams:
        return Grams(Layout.of_every_level(spec, {}), {}, counts)

    def __add__(self, other: Grams) -> Grams:
        counts = self.counts + other.counts
        if not other.counts.used:
            return replace(self, counts=counts)
        if not self.counts.used:
            return replace(other, counts=counts)
        layout = self.layout.merged(other.layout)
        if self.by_fold:
            guards.check_size(layout.width, len(self.by_fold.keys() | other.by_fold.keys()), layout.factors.values())
        twins = imputation.Twins.of(layout) if layout.spec.fills and self.by_fold else None
        left, right = (each._under(layout)._refilled(twins, each.layout.spec) for each in (self, other))
        by_level = added([left.by_level, right.by_level])
        both = Grams(layout, added_by_key(left.by_fold, right.by_fold), counts, by_level=by_level)
        return both.merged() if by_level and by_level.is_worth_merging else both

    def merged(self) -> Grams:
        """The same sums with each absorbed level and each pair held once, so that nothing is left of single rows."""
        return replace(self, by_level=self.by_level.merged(self.total.coordinates)) if self.by_level else self

    def coded(self, coding: Layout | None = None) -> Grams:
        """The Grams to fit once all the rows are in, without the baseline levels: R's, or those of another `coding`."""
        if not self.counts.used:
            raise _no_rows(self.layout.spec, self.counts)
        for factor in self.layout.factors.values():
            guards.check_factor(factor, factor.levels_of_values, self.counts.used)
        layout = coding or self.layout.with_baselines()
        if not layout.spec.imputes:
            return replace(self._under(layout), before_coding=self)
        layout = imputation.with_twins_coded_alike(layout)
        return replace(self._under(layout), layout=imputation.without_unused_indicators(layout), before_coding=self)

    def _under(self, layout: Layout) -> Grams:
        """The sums of the columns of another layout of the same spec, with zeros for those that this one lacks."""
        if not self.by_fold or not (layout.factors or layout.spec.fills) or layout.terms == self.layout.terms:
            return Grams(layout, self.by_fold, self.counts, by_level=self.by_level)
        numbers = layout.numbers_in(self.layout)
        by_fold = {fold: gram.take(numbers) for fold, gram in self.by_fold.items()}
        return Grams(layout, by_fold, self.counts, by_level=self.by_level and self.by_level.take(numbers))

    def _refilled(self, twins: imputation.Twins | None, summed_as: Spec) -> Grams:
        """The sums under their layout's fills, in the place of those that they were summed with."""
        if not (twins and summed_as.fills):
            return self
        refill = twins.refill_from(summed_as.fills)
        by_fold = {fold: refill.of_gram(gram) for fold, gram in self.by_fold.items()}
        return replace(self, by_fold=by_fold, by_level=self.by_level and self.by_level.mapped(refill.of_sums))

    @property
    def in_order(self) -> list[Gram]:
        return [self.by_fold[fold] for fold in sorted(self.by_fold)]

    @cached_property
    def total(self) -> Gram:
        total: Gram = added(self.in_order)
        return total

    @property
    def n(self) -> int:
        """The number of observations: that of the rows, or the sum of their frequency weights."""
        return round(self.total.weight) if self.layout.spec.roles.weights_are_frequencies else self.total.n

    @cached_property
    def epsilons(self) -> Floats:
        """The share of each column's size that is put down to the rounding of its input, (m,)."""
        epsilons = self.layout.epsilons()
        if self.by_fold and epsilons.max() > EPSILON:
            epsilons = self.total.moments().allowance(epsilons)
        return epsilons if self.decimal_epsilons is None else np.maximum(epsilons, self.decimal_epsilons)


def _no_rows(spec: Spec, counts: Counts) -> LeastwiseError:
    if counts.excluded and not counts.read:
        return LeastwiseError(
            f"There are no rows to fit: none of the {counts.excluded:,} meets the condition in {option('where')}. "
            "Check its values; text must match exactly, capitals included."
        )
    if not counts.read:
        return LeastwiseError("The data has no rows. Give at least one.")
    if not counts.dropped:
        return LeastwiseError("There are no rows to fit: every weight is zero. Give some rows a positive weight.")
    cells = listing(f"{count:,} in {quoted(name)}" for name, count in Counter(counts.missing).most_common())
    remedy = f"fill them with {option('impute', value=True)}" if would_gain_by_imputing(spec, counts) else "fill them"
    return LeastwiseError(
        f"There are no rows to fit: each of the {counts.read:,} lacks a value or a weight. Missing cells: {cells}. "
        f"Leave such columns out, or {remedy}."
    )


def would_gain_by_imputing(spec: Spec, counts: Counts) -> bool:
    """Whether most rows were dropped, and most of those only for gaps that imputation would fill."""
    needed = {*spec.response_inputs, *spec.absorbed_inputs, *spec.roles.needs()}
    needed.update(name for k in spec.offsets for name in names_in(spec.variables[k].expression))
    lost_anyway = sum(count for name, count in counts.missing.items() if name in needed)
    return not spec.imputes and counts.dropped > counts.read / 2 and lost_anyway < counts.dropped / 2
