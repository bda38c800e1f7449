"""The second pass that a sandwich needs: each row's score, w e q, added up as its meat asks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.core.jit import Floats
from leastwise.estimators.estimate import Estimate
from leastwise.inference.covariances.axes import Axes, root_of, sizes, weak_axes
from leastwise.inference.covariances.kinds import Meat
from leastwise.inference.covariances.sandwich import Sandwich
from leastwise.inference.leverage import HighLeverage, WhitenedRows, rest_of
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.threads import one_blas_thread

_MOST_SEPARATIONS = 3  # each gains a factor of at least 1e10 in the meat
_CANCELLED = 1e-9  # groups' scores that are this share of their rows' have cancelled
_MARGIN = 100  # by which a score must exceed the error that is measured in them all


@dataclass(frozen=True)
class _Scores:
    """What a pass adds up. `meat` is that of single rows, even where there are groups."""

    meat: Floats
    by_group: Any
    full_rows: Floats  # whitened, of leverage 1
    full_scores: Floats  # the same along the axes
    high_rows: Floats  # whitened, of leverage near 1

    def __add__(self, other: _Scores) -> _Scores:
        return _Scores(
            meat=self.meat + other.meat,
            by_group=added([self.by_group, other.by_group]),
            full_rows=_stacked(self.full_rows, other.full_rows),
            full_scores=_stacked(self.full_scores, other.full_scores),
            high_rows=_stacked(self.high_rows, other.high_rows),
        )


def _stacked(one: Floats, two: Floats) -> Floats:
    return np.concatenate([one, two]) if len(two) else one


@dataclass(frozen=True)
class _Scorer:
    estimate: Estimate
    meat: Meat
    weights_are_copies: bool
    high: HighLeverage | None
    axes: Axes | None

    def __call__(self, piece: Piece) -> _Scores:
        block = WhitenedRows.of(self.estimate, piece.block, weights_are_copies=self.weights_are_copies)
        is_full = block.is_full
        full_rows = block.rows[is_full]
        high_rows = block.rows[block.is_high]
        multiples = block.root_weights * self.estimate.residuals(piece.block) * np.sqrt(block.copies)
        if self.meat.leverage_power:
            multiples /= np.where(is_full, np.inf, rest_of(block, self.high)) ** self.meat.leverage_power
        scores = block.rows
        if self.axes:
            exact = self.axes.exact_scores(self.estimate, piece.block)
            scores[:, self.axes.is_exact] = exact * block.root_weights[:, None]
        full_scores = scores[is_full]
        scores *= multiples[:, None]
        meat = scores.T @ scores
        by_group = None
        if self.meat.is_grouped:
            if self.weights_are_copies:
                scores *= np.sqrt(block.copies)[:, None]  # copies are independent rows, but lie in one group
            by_group = self.meat.sums(piece, scores)
        return _Scores(meat=meat, by_group=by_group, full_rows=full_rows, full_scores=full_scores, high_rows=high_rows)


def sandwich(estimate: Estimate, rows: CodedDataset, meat: Meat) -> Sandwich:
    with one_blas_thread():  # LAPACK's bits depend on its thread count
        scores, axes = _resolved_scores(estimate, rows, meat)
        size = sizes(_filled_meat(estimate, scores), axes)
        blind = root_of(scores.full_rows.T @ scores.full_rows)
        if meat.is_grouped:
            by_group = meat.independent_scores(scores.by_group, rows.roles) / size
            groups = len(by_group)
            root = np.asarray(np.linalg.qr(by_group, mode="r"))
            # The scores of an exact fit add up to zero, so their total measures the error in them.
            floor = _CANCELLED + _MARGIN * float(np.linalg.norm(by_group.sum(axis=0)))
        else:
            groups = 0
            root = root_of(scores.meat / size / size[:, None])
            floor = 0.0
    stretch = math.sqrt(meat.correction(estimate, groups)) if estimate.df_resid else math.nan
    if axes is None:
        stretch *= float(size.max(initial=0.0))
    return Sandwich(
        estimate,
        meat=meat,
        roles=rows.roles,
        groups=groups,
        root=root * stretch,
        axes=axes.back * size[:, None] if axes else None,
        floor=floor * stretch,
        blind=blind,
    )


def _resolved_scores(estimate: Estimate, rows: CodedDataset, meat: Meat) -> tuple[_Scores, Axes | None]:
    """One pass on most data. A row of very high leverage, or very unequal noise, costs two more."""

    def scored(high: HighLeverage | None, axes: Axes | None) -> _Scores:
        scores = rows.reduce(
            _Scorer(estimate, meat, weights_are_copies=rows.roles.weights_are_copies, high=high, axes=axes)
        )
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


def _filled_meat(estimate: Estimate, scores: _Scores) -> Floats:
    """With a typical residual for each row of leverage 1. Its own is zero, which no further pass would change."""
    typical = estimate.rss / estimate.n
    return scores.meat + typical * (scores.full_scores.T @ scores.full_scores)
