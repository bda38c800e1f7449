"""The second pass that a sandwich needs: each row's score, w e q, added up as its meat asks."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.adding import added
from leastwise.core.jit import Floats
from leastwise.design.absorbed.refusals import require_leverage
from leastwise.errors import option
from leastwise.estimators.estimate import Estimate
from leastwise.inference.covariances.axes import Axes, root_of, sizes, weak_axes
from leastwise.inference.covariances.kinds import Meat
from leastwise.inference.covariances.sandwich import Sandwich
from leastwise.inference.covariances.small_sample import Nesting, small_sample_df, unsettled
from leastwise.inference.leverage import HIGH_LEVERAGE, HighLeverage, Leverage, RowWeights
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.threads import one_blas_thread

if TYPE_CHECKING:
    from leastwise.inference.covariances.row_scores import ScoreAxes
    from leastwise.inference.squares import Squares

_MOST_SEPARATIONS = 3  # each gains a factor of at least 1e10 in the meat
_CANCELLED = 1e-9  # groups' scores that are this share of their rows' have cancelled
_MARGIN = 100  # by which a score must exceed the error that is measured in them all


@dataclass(frozen=True)
class _Scores:
    """What a pass adds up. `meat` is that of single rows, even where there are groups."""

    meat: Squares
    by_group: Any
    full_rows: Floats  # whitened, of leverage 1
    full_scores: Floats  # the same along the axes
    high_rows: Floats  # whitened, of leverage near 1
    nesting: Nesting | None

    def __add__(self, other: _Scores) -> _Scores:
        return _Scores(
            meat=self.meat + other.meat,
            by_group=added([self.by_group, other.by_group]),
            full_rows=_stacked(self.full_rows, other.full_rows),
            full_scores=_stacked(self.full_scores, other.full_scores),
            high_rows=_stacked(self.high_rows, other.high_rows),
            nesting=added([self.nesting, other.nesting]),
        )


def _stacked(one: Floats, two: Floats) -> Floats:
    return np.concatenate([one, two]) if len(two) else one


@dataclass(frozen=True)
class _Scorer:
    estimate: Estimate
    meat: Meat
    weights_are_copies: bool
    high: HighLeverage | None
    axes: ScoreAxes
    unsettled: tuple[tuple[int, str], ...]

    def __call__(self, piece: Piece) -> _Scores | None:
        if not piece.block.n:
            return None
        return self._in_one_sweep(piece) or self._in_two_sweeps(piece)

    def _in_one_sweep(self, piece: Piece) -> _Scores | None:
        """For ordinary dense rows. None if they need the care of two sweeps, as any of high leverage do."""
        from leastwise.core.sweep import LEVERAGE_POWERS, Discounted
        from leastwise.inference.covariances.row_scores import DenseScores

        estimate = self.estimate
        block = piece.block
        power = self.meat.leverage_power
        is_ordinary = block.is_dense and not block.taken_out and not self.weights_are_copies
        has_first_axes = self.axes.mix.count > 0 and not len(self.axes.apart)
        if not (is_ordinary and has_first_axes) or power not in ((0,) if self.meat.is_grouped else LEVERAGE_POWERS):
            return None
        multiples = Discounted(
            residual=estimate.residual_mix,
            weights=RowWeights.of(estimate, block, weights_are_copies=False).one_copy,
            leverage_power=power,
            high_leverage=HIGH_LEVERAGE,
        )
        scores = DenseScores(self.axes, block, multiples)
        with np.errstate(invalid="ignore"):  # a missing value is yet to be noticed
            by_group = self.meat.sums(piece, scores) if self.meat.is_grouped else None
        if scores.has_high_leverage:
            return None
        meat = scores.meat()
        piece.vouch(meat.matrix)
        no_rows = np.empty((0, self.axes.mix.count))
        return _Scores(
            meat=meat, by_group=by_group, full_rows=no_rows, full_scores=no_rows, high_rows=no_rows, nesting=None
        )

    def _in_two_sweeps(self, piece: Piece) -> _Scores:
        from leastwise.core.sweep import Multiples
        from leastwise.inference.covariances.row_scores import RowScores

        estimate = self.estimate
        block = piece.block
        swept = estimate.swept(block, estimate.residual_mix, estimate.whitening)
        residuals = swept.values[0]
        piece.vouch(residuals)
        weights = RowWeights.of(estimate, block, weights_are_copies=self.weights_are_copies)
        leverage = Leverage.of(estimate, block, weights, swept.lengths)
        multiples = weights.root_copies_times(weights.times(residuals))
        if self.meat.leverage_power:
            rest = leverage.rest(self.high)
            rest[leverage.full] = np.inf
            multiples /= rest if self.meat.leverage_power == 1 else rest**self.meat.leverage_power
        # Copies are independent rows, but lie in one group.
        scores = RowScores.of(self.axes, block, Multiples(multiples, in_groups=weights.root_copies_times(multiples)))
        by_group = self.meat.sums(piece, scores) if self.meat.is_grouped else None
        full_rows = leverage.whitened(leverage.full)
        full_scores = full_rows
        if len(self.axes.apart) and len(full_rows):
            along_axes = estimate.swept(block.only(leverage.full), self.axes.mix).values
            full_scores = weights.take(leverage.full).root_times(along_axes).T
        return _Scores(
            meat=scores.meat(),
            by_group=by_group,
            full_rows=full_rows,
            full_scores=full_scores,
            high_rows=leverage.whitened(leverage.high),
            nesting=Nesting.of(piece, self.unsettled) if self.unsettled else None,
        )


def sandwich(estimate: Estimate, rows: CodedDataset, meat: Meat) -> Sandwich:
    if meat.leverage_power:
        require_leverage(rows.layout, option("cov", meat.name))
    with one_blas_thread():  # LAPACK's bits depend on its thread count
        scores, axes = _resolved_scores(estimate, rows, meat)
        size = sizes(_filled_meat(estimate, scores), axes)
        blind = root_of(scores.full_rows.T @ scores.full_rows)
        if meat.is_grouped:
            meat, by_group = meat.rooted(scores.by_group, rows.roles, size)
            groups = by_group.groups
            root = by_group.rows
            # The scores of an exact fit add up to zero, so their total measures the error in them.
            floor = _CANCELLED + _MARGIN * float(np.linalg.norm(by_group.total))
        else:
            groups = 0
            root = root_of(scores.meat.matrix / size / size[:, None])
            floor = 0.0
    df = small_sample_df(estimate, rows, scores.nesting)
    stretch = math.sqrt(meat.correction(estimate.n, df, groups)) if estimate.df_resid else math.nan
    if axes is None:
        stretch *= float(size.max(initial=0.0))
    return Sandwich(
        estimate,
        meat=meat,
        roles=rows.roles,
        groups=groups,
        root=root * stretch if estimate.df_resid else np.full((1, len(size)), np.nan),
        axes=axes.back * size[:, None] if axes else None,
        floor=floor * stretch,
        blind=blind,
    )


def _resolved_scores(estimate: Estimate, rows: CodedDataset, meat: Meat) -> tuple[_Scores, Axes | None]:
    """One pass on most data. A row of very high leverage, or very unequal noise, costs two more."""

    def scored(high: HighLeverage | None, axes: Axes | None) -> _Scores:
        scorer = _Scorer(
            estimate=estimate,
            meat=meat,
            weights_are_copies=rows.roles.weights_are_copies,
            high=high,
            axes=_score_axes(estimate, axes),
            unsettled=unsettled(rows.layout),
        )
        scores = rows.for_sweeps().reduce(scorer)
        assert scores
        return scores

    high = None
    axes = None
    scores = scored(high, axes)
    if meat.leverage_power and len(scores.high_rows):
        high = HighLeverage.measured(estimate, rows, scores.high_rows)
        scores = scored(high, axes)
    for _ in range(_MOST_SEPARATIONS):
        remainders = weak_axes(_filled_meat(estimate, scores), axes)
        if remainders is None:
            break
        axes = (axes or Axes.first(estimate)).separated(remainders, estimate, rows)
        scores = scored(high, axes)
    return scores, axes


def _score_axes(estimate: Estimate, axes: Axes | None) -> ScoreAxes:
    from leastwise.inference.covariances.row_scores import ScoreAxes

    whitening = estimate.whitening
    if axes is None:
        return ScoreAxes(estimate.coordinates, whitening, apart=np.zeros(0, np.int64))
    matrix = whitening.matrix.copy()
    matrix[axes.is_exact] = axes.mix
    mix = replace(whitening, matrix=matrix, is_exact=whitening.is_exact | axes.is_exact)
    return ScoreAxes(estimate.coordinates, mix, apart=np.flatnonzero(axes.is_exact))


def _filled_meat(estimate: Estimate, scores: _Scores) -> Floats:
    """With a typical residual for each row of leverage 1. Its own is zero, which no further pass would change."""
    typical = estimate.rss / estimate.n
    return scores.meat.matrix + typical * (scores.full_scores.T @ scores.full_scores)
