"""The pass that sums the rows' scores, w e q, into a sandwich covariance. `sandwich` is the way in."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.adding import ByKey, added
from leastwise.caching import cached_property
from leastwise.core import row_statistics
from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import PREDICTORS, Coordinates
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.core.row_statistics import LEVERAGE_POWERS, LeverageAdjusted, LinearMap, Multiples
from leastwise.design.fixed_effects import require_leverage
from leastwise.design.spec import Role
from leastwise.errors import option
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.covariances.meats import Meat
from leastwise.least_squares.covariances.sandwich import Sandwich
from leastwise.least_squares.covariances.square_roots import (
    NEARLY_ONE,
    Axes,
    Root,
    ScoreSums,
    axis_scales,
    inflated_by_weight,
    root_of,
    weak_axes,
)
from leastwise.model.influence import HighLeverage, Leverage, RowWeights
from leastwise.model.sums import OuterProducts
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.groups import Groups, SumsByGroup
from leastwise.passes.level_sums import Nesting, nesting_candidates, nesting_in_clusters, non_nested_factors
from leastwise.threads import one_blas_thread

_CELLS_AT_A_TIME = 2**22  # rows x exact axes

_MOST_SEPARATIONS = 3  # each gains a factor of at least 1e10 in the meat
_CANCELLED = 1e-9  # groups' scores that are this share of their rows' have cancelled
_MARGIN = 100  # by which a score must exceed the error that is measured in them all


def small_sample_df(
    estimate: Estimate, rows: CodedDataset, nesting: Nesting | None, *, as_fixest: bool = True
) -> float:
    """The n - k of the small-sample factors, where k leaves out absorbed factors nested in the clusters.

    The residuals of such a factor's level lie within one cluster, where they are added up anyway, so its effect costs
    no degree of freedom there, as in fixest and Stata's xtreg. Without clusters or fixed effects it is `df_resid`.
    The same is true of its slopes, but fixest counts those.
    """
    layout = rows.layout
    if layout.effects is None:
        return estimate.df_resid
    crossing = [non_nested_factors(layout, nesting, role) for role in layout.spec.roles.cluster_ways]
    kept = [factor for factor in range(len(layout.spec.absorbed)) if all(factor in factors for factors in crossing)]
    from leastwise.least_squares.fixed_effects.within_estimator import nested_rank

    return estimate.df_resid + nested_rank(estimate, rows, kept, with_slopes=not as_fixest)


@dataclass(frozen=True)
class ScoreAxes:
    """The basis of the scores, c = linear_map @ z. The `weak` axes must be formed row by row, before any product."""

    coordinates: Coordinates
    linear_map: LinearMap
    weak: Ints

    @cached_property
    def weak_map(self) -> LinearMap:
        return LinearMap.of(self.linear_map.matrix[self.weak])

    @cached_property
    def widened(self) -> LinearMap:
        """The map to c from [z, c along the `weak` axes]."""
        if not len(self.weak):
            return self.linear_map
        padding = ((0, 0), (0, len(self.weak)))
        matrix = DD(np.pad(self.linear_map.matrix.hi, padding), np.pad(self.linear_map.matrix.lo, padding))
        matrix[self.weak] = DD.of(0.0)
        matrix.hi[self.weak, self.linear_map.width + np.arange(len(self.weak))] = 1.0
        return LinearMap(matrix, self.linear_map.is_exact)


@dataclass
class RowScores(ABC):
    """A block's scores: multiples.alone[i] * c[i] for an independent row i, and in_groups[i] * c[i] within a group."""

    axes: ScoreAxes
    block: Block

    @staticmethod
    def of(axes: ScoreAxes, block: Block, multiples: Multiples) -> RowScores:
        return (DenseScores if block.is_dense else _SparseScores)(axes, block, multiples)

    @property
    @abstractmethod
    def in_groups(self) -> Floats: ...

    @abstractmethod
    def by_group(self, groups: Groups) -> SumsByGroup:
        """Sum the scores within each group, for any grouping of the piece's usable rows."""

    @abstractmethod
    def meat(self) -> OuterProducts:
        """sum(s s'), taking the rows as independent."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.block.n, self.axes.linear_map.count

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        """The (n, rank) scores, for a meat that needs the rows one by one."""
        return self._formed(self.block, self.in_groups)

    def runs(self, step: int) -> Iterator[tuple[slice, Floats]]:
        """Yield the scores `step` rows at a time, each array with its slice of the rows."""
        in_groups = self.in_groups
        return ((span, self._formed(run, in_groups[span])) for span, run in self.block.runs(step))

    def _formed(self, block: Block, multiples: Floats) -> Floats:
        scores: Floats = row_statistics.row_statistics(block, self.axes.coordinates, self.axes.linear_map).values.T
        scores *= multiples[:, None]
        return scores


@dataclass
class DenseScores(RowScores):
    """The scores of a dense block. `LeverageAdjusted` multiples save reading it again, but need the whitened axes."""

    multiples: Multiples | LeverageAdjusted
    _last: row_statistics.ScoreSums | None = None  # any scoring gives the products and the leverages

    @property
    def in_groups(self) -> Floats:
        multiples = self.multiples
        if isinstance(multiples, Multiples):
            return multiples.in_groups
        assert not multiples.leverage_power  # no grouped meat has one
        residuals: Floats = row_statistics.row_statistics(self.block, self.axes.coordinates, multiples.residual).values[
            0
        ]
        return residuals if multiples.weights is None else residuals * multiples.weights

    @property
    def leverages(self) -> Floats:
        return (self._last or self._scored([])).leverages

    def by_group(self, groups: Groups) -> SumsByGroup:
        return SumsByGroup((groups.values,), tuple(self._scored([groups.codes]).by_group))

    def meat(self) -> OuterProducts:
        return OuterProducts((self._last or self._scored([])).products)

    def _scored(self, groupings: list[Ints]) -> row_statistics.ScoreSums:
        self._last = row_statistics.sum_scores(
            self.block, self.axes.coordinates, self.axes.linear_map, self.multiples, groupings
        )
        return self._last


@dataclass
class _SparseScores(RowScores):
    """The scores of a block with sparse or coded parts. c is linear in z, so z is summed, exactly, and then mapped."""

    multiples: Multiples

    @property
    def in_groups(self) -> Floats:
        return self.multiples.in_groups

    def by_group(self, groups: Groups) -> SumsByGroup:
        from leastwise.core.entries import sums_by_code
        from leastwise.passes.groups import SparseSums

        sums = sums_by_code(self.block, self.axes.coordinates, self.in_groups, groups.codes, groups.count)
        return SumsByGroup((groups.values,), (SparseSums(sums, self.axes.linear_map),))

    def meat(self) -> OuterProducts:
        runs = self.block.runs(_CELLS_AT_A_TIME // max(len(self.axes.weak), 1))
        squares = added(self._squares(run, self.multiples.alone[span]) for span, run in runs)
        return OuterProducts(unwhitened=squares, linear_map=self.axes.widened)

    def _squares(self, run: Block, multiples: Floats) -> DD:
        from leastwise.core.entries import weighted_squares

        axes = self.axes
        coordinates = axes.coordinates
        if len(axes.weak):
            formed = DenseColumns(row_statistics.row_statistics(run, coordinates, axes.weak_map).values.T)
            run = replace(run, parts=(*run.picked_parts()[PREDICTORS], formed), length=run.n, weights=None, rows=None)
            coordinates = coordinates.take(PREDICTORS).widened(formed.width)
        return weighted_squares(run, coordinates, np.square(multiples))


@dataclass(frozen=True)
class _ScoreTotals:
    """What the pass over the scores adds up. `meat` is that of single rows, even where there are groups."""

    meat: OuterProducts
    by_group: Any
    leverages: dict[Role, SumsByGroup]
    unobserved_rows: Floats  # whitened, of a leverage that the meat cannot make up for
    full_scores: Floats  # along the axes, of leverage 1
    high_rows: Floats  # whitened, of leverage near 1
    nesting: Nesting | None

    def __add__(self, other: _ScoreTotals) -> _ScoreTotals:
        return _ScoreTotals(
            meat=self.meat + other.meat,
            by_group=added([self.by_group, other.by_group]),
            leverages={role: sums + other.leverages[role] for role, sums in self.leverages.items()},
            unobserved_rows=_stacked(self.unobserved_rows, other.unobserved_rows),
            full_scores=_stacked(self.full_scores, other.full_scores),
            high_rows=_stacked(self.high_rows, other.high_rows),
            nesting=added([self.nesting, other.nesting]),
        )


def _stacked(one: Floats, two: Floats) -> Floats:
    return np.concatenate([one, two]) if len(two) else one


@dataclass(frozen=True)
class _Scorer:
    """The function that the pass applies to each piece, to get its `_ScoreTotals`."""

    estimate: Estimate
    meat: Meat
    weights_are_copies: bool
    high: HighLeverage | None
    axes: ScoreAxes
    unsettled: tuple[int, ...]
    sums_leverages: bool = True

    def __call__(self, piece: Piece) -> _ScoreTotals | None:
        if not piece.block.n:
            return None
        return self._in_one_sweep(piece) or self._in_two_sweeps(piece)

    def _in_one_sweep(self, piece: Piece) -> _ScoreTotals | None:
        """Score ordinary dense rows in one fused reading. None if they need two, as any of high leverage do."""
        estimate = self.estimate
        block = piece.block
        power = self.meat.leverage_power
        # The leverage of fixed effects is judged row by row, unless there are groups and several factors.
        is_by_level = block.taken_out and not (len(block.taken_out.codes) > 1 and self.meat.groupings(piece.roles))
        is_ordinary = block.is_dense and not is_by_level and not self.weights_are_copies
        has_first_axes = self.axes.linear_map.count > 0 and not len(self.axes.weak)
        if not (is_ordinary and has_first_axes) or power not in ((0,) if self.meat.is_grouped else LEVERAGE_POWERS):
            return None
        multiples = LeverageAdjusted(
            residual=estimate.residual_map,
            weights=RowWeights.of(estimate, block, weights_are_copies=False).one_copy,
            leverage_power=power,
        )
        scores = DenseScores(self.axes, block, multiples)
        with np.errstate(invalid="ignore"):  # a missing value is yet to be noticed
            by_group = self.meat.sums(piece, scores) if self.meat.is_grouped else None
        if scores.leverages.max() > NEARLY_ONE:
            return None
        meat = scores.meat()
        piece.require_finite(meat.matrix)
        no_rows = np.empty((0, self.axes.linear_map.count))
        return _ScoreTotals(
            meat=meat,
            by_group=by_group,
            leverages=self._leverages_by_group(piece, scores.leverages),
            unobserved_rows=no_rows,
            full_scores=no_rows,
            high_rows=no_rows,
            nesting=nesting_in_clusters(self.unsettled, piece),
        )

    def _in_two_sweeps(self, piece: Piece) -> _ScoreTotals:
        """Score any rows: find their residuals and leverages first, and then sum their scores."""
        estimate = self.estimate
        block = piece.block
        statistics = estimate.row_statistics(block, estimate.residual_map, estimate.whitening)
        residuals = statistics.values[0]
        piece.require_finite(residuals)
        weights = RowWeights.of(estimate, block, weights_are_copies=self.weights_are_copies)
        leverage = Leverage.of(estimate, block, weights, statistics.squared_norms)
        in_columns = leverage.values  # the part of the leverage that is not the fixed effects'
        if block.taken_out and len(block.taken_out.codes) == 1:
            in_columns = in_columns - _absorbed_leverage(block, weights, estimate)
        multiples = weights.root_copies_times(weights.times(residuals))
        if self.meat.leverage_power:
            one_minus_h = leverage.complement(self.high)
            one_minus_h[leverage.full] = np.inf
            multiples /= one_minus_h if self.meat.leverage_power == 1 else one_minus_h**self.meat.leverage_power
        # Copies are independent rows, but lie in one group.
        scores = RowScores.of(self.axes, block, Multiples(multiples, in_groups=weights.root_copies_times(multiples)))
        by_group = self.meat.sums(piece, scores) if self.meat.is_grouped else None
        full_scores = leverage.whitened(leverage.full)
        if len(self.axes.weak) and len(full_scores):
            along_axes = estimate.row_statistics(block.only(leverage.full), self.axes.linear_map).values
            full_scores = weights.take(leverage.full).root_times(along_axes).T
        unobserved = self._unobserved(piece, leverage, in_columns)
        return _ScoreTotals(
            meat=scores.meat(),
            by_group=by_group,
            leverages=self._leverages_by_group(piece, weights.root_copies_times(weights.root_copies_times(in_columns))),
            unobserved_rows=inflated_by_weight(
                leverage.whitened(unobserved),
                weights.take(unobserved).times(np.ones(len(unobserved))),
                estimate,
                estimate.n,
            ),
            full_scores=full_scores,
            high_rows=leverage.whitened(leverage.high),
            nesting=nesting_in_clusters(self.unsettled, piece),
        )

    def _leverages_by_group(self, piece: Piece, leverages: Floats) -> dict[Role, SumsByGroup]:
        return {
            role: piece.groups(role).sums(np.column_stack([leverages, self.estimate.weights(piece.block)]))
            for role in self.meat.groupings(piece.roles)
            if self.sums_leverages
        }

    def _unobserved(self, piece: Piece, leverage: Leverage, in_columns: Floats) -> Ints:
        """The rows whose leverage is too near 1. A meat with groupings examines its groups instead."""
        if self.meat.leverage_power:
            return leverage.full
        if self.meat.groupings(piece.roles):
            return leverage.full[:0]
        return np.flatnonzero(
            in_columns + _absorbed_leverage(piece.block, leverage.weights, self.estimate) > NEARLY_ONE
        )


def _absorbed_leverage(block: Block, weights: RowWeights, estimate: Estimate) -> Floats | float:
    """The fixed effects' leverage, 1 - prod(1 - w / W) over a row's levels: exact for one factor or balanced ones."""
    if block.taken_out is None:
        return 0.0
    shares = weights.times(1 / estimate.coordinates.scale_weights(block.taken_out.level_weights(block)))
    return np.asarray(1 - (1 - shares).prod(axis=0))


def sandwich(estimate: Estimate, rows: CodedDataset, meat: Meat) -> Sandwich:
    """Compute the robust covariance of the `estimate` with this `meat`, by reading the `rows` again."""
    (covariance,) = sandwiches([estimate], rows, meat)
    return covariance


def sandwiches(estimates: Sequence[Estimate], rows: CodedDataset, meat: Meat) -> list[Sandwich]:
    """The robust covariance of each of several estimates from the same `rows`, whose scores share one pass.

    Those with the same whitener differ only in their residuals, so they share all that rests on leverages.
    """
    if meat.leverage_power:
        require_leverage(rows.layout, option("cov", meat.name))
    whiteners = [id(estimate.whitener) for estimate in estimates]
    firsts = [whiteners.index(each) for each in whiteners]
    scorers = [_scorer(estimate, rows, meat, None, None) for estimate in estimates]
    scorers[1:] = [replace(each, unsettled=(), sums_leverages=firsts[k] == k) for k, each in enumerate(scorers[1:], 1)]
    summed = rows.for_row_statistics().reduce(partial(_scored_by_each, scorers))
    assert summed
    totals = summed.values
    hat_blocks: list[dict[Role, Any]] = [{} for _ in estimates]
    covariances = []
    for k, first in enumerate(firsts):
        scores = replace(totals[k], nesting=totals[0].nesting, leverages=totals[first].leverages)
        covariances.append(_from_scores(estimates[k], rows, meat, scores, hat_blocks[first]))
    return covariances


def _scored_by_each(scorers: list[_Scorer], piece: Piece) -> ByKey | None:
    return ByKey({k: scorer(piece) for k, scorer in enumerate(scorers)}) if piece.block.n else None


def _from_scores(
    estimate: Estimate, rows: CodedDataset, meat: Meat, first: _ScoreTotals, hat_blocks: dict[Role, Any]
) -> Sandwich:
    with one_blas_thread():  # LAPACK's bits depend on its thread count
        scores, axes = _accurate_scores(estimate, rows, meat, first)
        size = axis_scales(_filled_meat(estimate, scores), axes)
        df = small_sample_df(estimate, rows, scores.nesting, as_fixest=not meat.block_power)
        if meat.is_grouped:
            sums = ScoreSums(
                estimate=estimate,
                rows=rows,
                by_group=scores.by_group,
                leverages=scores.leverages,
                nesting=scores.nesting,
                df=df,
                size=size,
                axes=axes,
                hat_blocks=hat_blocks,
            )
            meat, root = meat.with_root(sums)
            unobserved = _unobserved(meat, sums, root, scores.unobserved_rows)
            # The scores of an exact fit add up to zero, so their total measures the error in them.
            floor = _CANCELLED + _MARGIN * float(np.linalg.norm(root.total))
        else:
            root = Root(rows=root_of(scores.meat.matrix / size / size[:, None]), groups=0, total=np.zeros(len(size)))
            unobserved = root_of(scores.unobserved_rows.T @ scores.unobserved_rows)
            floor = 0.0
    correction = meat.correction(estimate.n, df, root.groups) if estimate.df_resid else math.nan
    scale = math.sqrt(correction)
    if axes is None:
        scale *= float(size.max(initial=0.0))
    return Sandwich(
        estimate,
        meat=meat,
        roles=rows.roles,
        groups=root.groups,
        root=root.rows * scale if estimate.df_resid else np.full((1, len(size)), np.nan),
        axes=axes.back * size[:, None] if axes else None,
        floor=floor * scale,
        unobserved=unobserved,
        degrees=root.degrees,
        correction=correction,
    )


def _unobserved(meat: Meat, sums: ScoreSums, root: Root, rows: Floats) -> Floats:
    """A root of all that is unobserved: in single `rows`, in the groups of any role, or as the meat itself found."""
    from leastwise.least_squares.covariances.cr2 import unobserved_directions

    found = [rows] if root.unobserved is None else [rows, root.unobserved]
    if not meat.block_power:
        found += [unobserved_directions(sums, role, root) for role in meat.groupings(sums.roles)]
    stacked = np.concatenate(found)
    return root_of(stacked.T @ stacked) if len(stacked) else stacked


def _scorer(
    estimate: Estimate, rows: CodedDataset, meat: Meat, high: HighLeverage | None, axes: Axes | None
) -> _Scorer:
    return _Scorer(
        estimate=estimate,
        meat=meat,
        weights_are_copies=rows.roles.weights_are_frequencies,
        high=high,
        axes=_score_axes(estimate, axes),
        unsettled=nesting_candidates(rows.layout),
    )


def _accurate_scores(
    estimate: Estimate, rows: CodedDataset, meat: Meat, scores: _ScoreTotals
) -> tuple[_ScoreTotals, Axes | None]:
    """The first `scores`, on most data. A row of very high leverage, or very unequal noise, costs two more passes."""

    def scored(high: HighLeverage | None, axes: Axes | None) -> _ScoreTotals:
        totals = rows.for_row_statistics().reduce(_scorer(estimate, rows, meat, high, axes))
        assert totals
        return totals

    high = None
    axes = None
    if meat.leverage_power and len(scores.high_rows):
        high = HighLeverage.of(estimate, rows, scores.high_rows)
        scores = scored(high, axes)
    for _ in range(_MOST_SEPARATIONS):
        weak = weak_axes(_filled_meat(estimate, scores), axes)
        if weak is None:
            break
        axes = (axes or Axes.identity(estimate)).separated(weak, estimate, rows)
        scores = scored(high, axes)
    return scores, axes


def _score_axes(estimate: Estimate, axes: Axes | None) -> ScoreAxes:

    whitening = estimate.whitening
    if axes is None:
        return ScoreAxes(estimate.coordinates, whitening, weak=np.zeros(0, np.int64))
    matrix = whitening.matrix.copy()
    matrix[axes.is_exact] = axes.combinations
    linear_map = replace(whitening, matrix=matrix, is_exact=whitening.is_exact | axes.is_exact)
    return ScoreAxes(estimate.coordinates, linear_map, weak=np.flatnonzero(axes.is_exact))


def _filled_meat(estimate: Estimate, scores: _ScoreTotals) -> Floats:
    """The meat with a typical residual for each row of leverage 1, whose zero no further pass would change."""
    typical = estimate.rss / estimate.n
    return scores.meat.matrix + typical * (scores.full_scores.T @ scores.full_scores)
