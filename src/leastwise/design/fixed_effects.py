"""Fitted fixed effects: taking them out of a block, adding them to predictions, and what they rule out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, product

import numpy as np

from leastwise.caching import cached_property
from leastwise.core import dd
from leastwise.core.block import Block, Part
from leastwise.core.coordinates import ONES, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.fixed_effects.sums import without_effects
from leastwise.core.grouping import Codes, spans_of
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.absorbed_slopes import LevelSlopes, SlopeColumn
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.design.terms.absorbed import AbsorbedFactor, Levels, slope_variables
from leastwise.errors import LeastwiseError, listing, printable
from leastwise.formula.syntax import Name, as_term, parse, show
from leastwise.sources.columns import Column, Numbers

NULL_TOLERANCE = 1e-6  # relative size under which a row's product with a null vector of the dummies counts as zero

_NO_COMPONENT = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedEffects:
    """The fitted fixed effects. Arrays are over the N levels of all the absorbed factors, the largest factor's first.

    `values`, (m, N), has the coefficients of each column of [X y] on the dummies D, in the user's units. With over two
    factors, it has in the place of the ones a random null vector of D. A new row that is not orthogonal to this joins
    levels that the data does not connect. `weights` and `rows` are each level's total weight and count. `groups` has
    each level's connected component, and `components` counts the components of each two factors. `rank` is that of D,
    or an upper bound unless `is_rank_exact`.

    `needs_double_double` means that the fit cancels so much that the effects must be taken out in double-double.
    `constant_within` has the columns that the effects account for, each with the one factor that does, if there is one.

    `slopes` has those of the factors that have any. They are further columns of D, numbered after the N levels. With
    them, two factors are enough to need the null vector.
    """

    levels: tuple[Levels, ...]
    values: DD
    weights: Floats
    rows: Floats
    groups: Codes
    components: Ints
    rank: int
    is_rank_exact: bool
    needs_double_double: bool
    constant_within: dict[int, int | None]
    slopes: dict[int, LevelSlopes] = field(default_factory=dict)

    @cached_property
    def spans(self) -> list[slice]:
        """The slice of the N levels that belongs to each factor."""
        return spans_of([len(levels) for levels in self.levels])

    @cached_property
    def column_weights(self) -> Floats:
        """The diagonal of D'WD. An aliased slope, whose column is zero, is given its level's weight."""
        weights = [self.weights]
        for factor, slopes in self.slopes.items():
            of_levels = np.tile(self.weights[self.spans[factor]], slopes.count)
            weights.append(np.where(slopes.weights > 0, slopes.weights, of_levels))
        return np.concatenate(weights)

    def slope_span(self, factor: int) -> slice:
        """The columns of D that are a factor's slopes."""
        start = len(self.weights) + sum(len(each.weights) for other, each in self.slopes.items() if other < factor)
        return slice(start, start + (len(self.slopes[factor].weights) if factor in self.slopes else 0))

    def columns_of(self, factor: int) -> Ints:
        """All the columns of D that are a factor's."""
        return np.asarray(np.r_[self.spans[factor], self.slope_span(factor)])

    def slope_count(self, factors: Iterable[int]) -> int:
        """The number of these factors' slopes that are not aliased within their level."""
        return sum(int(np.count_nonzero(self.slopes[factor].weights)) for factor in factors if factor in self.slopes)

    def codes(self, columns: Sequence[Sequence[Column]]) -> Codes:
        """The number of each row's level, or NO_LEVEL, (factors, n), from each factor's columns."""
        factors = zip(self.levels, columns, self.spans, strict=True)
        return np.array([levels.find(values, span.start) for levels, values, span in factors])

    def date_columns(self, factors: Sequence[AbsorbedFactor]) -> set[str]:
        """The columns of the data that held dates, and must be read as such again."""
        return {
            node.text
            for factor, levels in zip(factors, self.levels, strict=True)
            for node, column in zip(factor.expressions, levels.columns, strict=True)
            if isinstance(node, Name) and isinstance(column, Numbers) and column.is_date
        }

    def taken_out_of(
        self, block: Block, codes: Codes, columns: Sequence[Sequence[Column]] = (), start: int = 0
    ) -> Block:
        """The within transformation of a block. `codes` covers all its rows, and those not usable may have any code.

        Slopes need each factor's `columns` too, in which the block's rows are those from `start` on.
        """
        codes = np.ascontiguousarray(codes) if block.rows is None else np.maximum(codes, 0, order="C")
        parts = without_effects(block, codes, self.values, exact=self.needs_double_double)
        if not self.slopes:
            return replace(block, parts=parts, taken_out=_TakenOut(self, block.parts, codes))
        variables: list[list[Numbers]] = [[] for _ in self.levels]
        slope_columns: list[list[SlopeColumn]] = [[] for _ in self.levels]
        for factor, slopes in self.slopes.items():
            variables[factor] = [
                t[start : start + block.length] for t in slope_variables(columns[factor], slopes.count)
            ]
            levels = np.maximum(codes[factor] - np.int32(self.spans[factor].start), 0)
            slope_columns[factor] = slopes.columns(levels, variables[factor])
            for part, column in product(parts, slope_columns[factor]):
                for k in range(part.width):
                    column.subtract_from(part.hi[:, k], None if part.lo is None else part.lo[:, k], ONES + 1 + k)
        return replace(block, parts=parts, taken_out=_TakenOut(self, block.parts, codes, variables, slope_columns))

    def rank_of_only(self, kept: Sequence[int]) -> int | None:
        """The rank of the ones and the dummies of the `kept` factors, or None if their components do not settle it.

        A spanning tree of the factors bounds it from above. The bound is met if there are only two, or if joining the
        other factors to that tree gives the rank of them all. Slopes are left out.
        """
        if len(kept) == len(self.levels) and not self.slopes:
            return self.rank
        if not kept:
            return 1
        within_kept = self.components[np.ix_(kept, kept)]
        tree = maximum_spanning_tree(within_kept)
        bound = sum(len(self.levels[factor]) for factor in kept) - sum(int(within_kept[edge]) for edge in tree)
        others = maximum_spanning_tree(self.components, kept)
        extended = bound + sum(len(self.levels[leaf]) - int(self.components[parent, leaf]) for parent, leaf in others)
        return bound if len(tree) <= 1 or (self.is_rank_exact and not self.slopes and extended == self.rank) else None


@dataclass(frozen=True, slots=True)
class _TakenOut:
    """What a block was before its `effects` were taken out: its `parts`, and the `codes` of all its rows' levels.

    If there are slopes, each factor has its `slope_variables` and the `slope_columns` made of them.
    """

    effects: FixedEffects
    parts: tuple[Part, ...]
    codes: Codes
    slope_variables: Sequence[Sequence[Numbers]] = ()
    slope_columns: Sequence[Sequence[SlopeColumn]] = ()

    @property
    def spans(self) -> list[slice]:
        return self.effects.spans

    def codes_of(self, block: Block) -> Codes:
        """The level codes of the usable rows, (factors, n)."""
        return self.codes if block.rows is None else self.codes[:, block.rows]

    def entries(self, block: Block, factor: int) -> list[tuple[Codes, Floats]]:
        """The usable rows' entries of D for a factor, as (column numbers, values): the ones, then each slope."""
        entries = [(block.picked(self.codes[factor]), np.ones(block.n))]
        first = np.int32(self.effects.slope_span(factor).start)
        for column in self.slope_columns[factor] if self.slope_columns else ():
            entries.append((block.picked(column.numbers) + first, block.picked(column.values.hi)))
        return entries

    def slope_values(self, block: Block) -> list[list[DD]]:
        """Each factor's slope variables in the usable rows, or nothing if no factor has slopes."""
        return [[(t if block.rows is None else t[block.rows]).exact() for t in own] for own in self.slope_variables]

    def with_effects(self, block: Block, fitted: Floats) -> Floats:
        """The predictions: `fitted`, which is the slopes' part, plus the fixed effects of y alone."""
        values = self.effects.values[RESPONSE]
        total = DD.of(fitted)
        for codes in self.codes_of(block):
            total = DD(*dd.add(total.hi, total.lo, values.hi[codes], values.lo[codes]))
        for column in chain(*self.slope_columns):
            total = total + column.part_of(RESPONSE)[slice(None) if block.rows is None else block.rows]
        return total.hi

    def is_unconnected(self, block: Block) -> Bools:
        """The rows whose levels the training rows do not connect, so that the sum of their effects is arbitrary.

        So is it for a row that needs a slope which its level's training rows did not determine.
        """
        codes = self.codes_of(block)
        groups = self.effects.groups[codes]
        null_entries = self.effects.values.hi[ONES][codes]
        is_unknown = np.zeros(block.n, np.bool_)
        for column in chain(*self.slope_columns):
            null_entries = np.vstack([null_entries, block.picked(column.part_of(ONES).hi)])
            is_unknown |= block.picked(column.is_unknown)
        is_nonzero = np.abs(null_entries.sum(axis=0)) > NULL_TOLERANCE * (1 + np.abs(null_entries).sum(axis=0))
        return np.asarray(is_nonzero | is_unknown | (groups != groups[0]).any(axis=0))

    def level_weights(self, block: Block) -> Floats:
        """The total weight of each of a row's levels, (factors, n), in the user's units.

        With slopes it is less, so that a row's weight over it is still the row's leverage under that factor alone.
        """
        weights: Floats = self.effects.weights[self.codes_of(block)]
        for factor, columns in enumerate(self.slope_columns):
            if columns:
                weights[factor] = 1 / (1 / weights[factor] + sum(block.picked(u.unit_leverages()) for u in columns))
        return weights


def maximum_spanning_tree(weights: Ints, roots: Sequence[int] = (0,)) -> list[tuple[int, int]]:
    """The (parent, leaf) edges of a maximum spanning tree, parents first, by Prim's algorithm (Prim, 1957).

    `weights` is the square matrix of the edges' weights. The `roots` count as joined already.
    """
    reached = list(roots)
    edges = []
    while len(reached) < len(weights):
        candidates = [(parent, leaf) for parent in reached for leaf in range(len(weights)) if leaf not in reached]
        edges.append(max(candidates, key=lambda edge: weights[edge]))
        reached.append(edges[-1][1])
    return edges


def with_average_levels(effects: FixedEffects) -> FixedEffects:
    """The effects with an average level for each factor, numbered after all the others.

    It has the weighted mean effect and the total weight of that factor's levels. Where the levels fall into several
    components, an average is connected to no level but the other averages.
    """
    totals = np.array([effects.weights[span].sum() for span in effects.spans])
    means = [
        effects.values[:, span] @ DD.of(effects.weights[span, None]) / total
        for span, total in zip(effects.spans, totals, strict=True)
    ]
    component = effects.groups[0] if (effects.groups == effects.groups[0]).all() else _NO_COMPONENT
    return replace(
        effects,
        values=DD.hstack([effects.values, *means]),
        weights=np.append(effects.weights, totals),
        groups=np.append(effects.groups, np.full(len(totals), component, effects.groups.dtype)),
    )


def refuse_absorbed(spec: Spec) -> None:
    """Raise if the spec has absorbed factors, which a penalised fit does not support."""
    if spec.absorbed:
        raise LeastwiseError(
            f"Only least squares absorbs effects. With a penalty, fit them as dummies: {_with_dummies(spec, kept=None)}"
        )


def refuse_slopes(spec: Spec, feature: str) -> None:
    """Raise if the spec has absorbed slopes, which this `feature` does not support."""
    if spec.slope_counts:
        names = listing(factor.name for factor in spec.absorbed if factor.slopes)
        raise LeastwiseError(
            f"{feature} does not work with absorbed slopes, as in {names}. "
            f"Fit them as dummies: {_with_dummies(spec, kept=None)}"
        )


def has_leverage(layout: Layout) -> bool:
    """Whether leverages can be computed, which needs at most one absorbed factor.

    One factor adds w / (its level's weight) to a row's leverage. With several, each row would need a solve.
    """
    return len(layout.spec.absorbed) <= 1


def require_leverage(layout: Layout, feature: str) -> None:
    """Raise unless leverages can be computed. `feature` names what needs them."""
    if not has_leverage(layout):
        raise LeastwiseError(
            f"{feature} needs each row's leverage, which is computed under one absorbed factor, but not under several. "
            f"Absorb only the largest: {with_one_absorbed(layout)}"
        )


def with_one_absorbed(layout: Layout) -> str:
    """A formula for the same fit, with dummies for all but the largest factor."""
    assert layout.effects
    sizes = list(map(len, layout.effects.levels))
    return _with_dummies(layout.spec, kept=layout.spec.absorbed[sizes.index(max(sizes))])


def _with_dummies(spec: Spec, kept: AbsorbedFactor | None) -> str:
    formula = parse(spec.formula)
    terms = [show(formula.terms)]
    for factor in spec.absorbed:
        if factor != kept:
            dummies = ":".join(f"factor({show(expression)})" for expression in factor.expressions)
            terms += [dummies, *(f"{dummies}:{show(as_term(slope))}" for slope in factor.slopes)]
    ending = f" | {kept.name}" if kept else ""
    return printable(f"{show(formula.response)} ~ {' + '.join(terms)}{ending}")
