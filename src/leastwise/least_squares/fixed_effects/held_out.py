"""Cross-validation under fixed effects, which are fitted afresh for each split.

Each fit is measured on the held-out rows that it can predict.
A round is one pass that sums several splits' training rows, and one more for their held-out rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.adding import ByKey, added
from leastwise.core.block import Block
from leastwise.core.coordinates import RESPONSE
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.fixed_effects import FixedEffects, require_leverage
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, listing, option
from leastwise.estimation.estimate import Estimate
from leastwise.estimation.least_squares import LeastSquares
from leastwise.least_squares.fixed_effects.rank import sums_of
from leastwise.least_squares.fixed_effects.within_estimator import absorbed_least_squares
from leastwise.least_squares.held_out import HeldOut
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import Split
from leastwise.passes.grams import Grams
from leastwise.sources.columns import Column
from leastwise.validation.row_splits import StreamedSplits
from leastwise.validation.schemes import Forward, LossSums, Scheme

_CELLS_A_ROUND = 2**24  # of sums by level and of pairs, unless one split alone has more

_ONLY = 0  # the position of the one candidate among the losses
_REFITTED_UNDER = 1e-6  # the 1 - leverage that leaves the formula 10 digits


@dataclass(frozen=True, kw_only=True)
class Predictable:
    """The held-out `rows` of a piece that a split's `estimate` can predict, as positions among its usable rows.

    `held_out` counts all those held out. The `block` has that split's fixed effects taken out.
    """

    piece: Piece
    held_out: int
    rows: Ints
    block: Block
    estimate: Estimate


@dataclass(frozen=True)
class _Refit:
    """The fit on one split's training rows."""

    estimate: Estimate
    effects: FixedEffects

    def predictable(self, piece: Piece, held_out: Ints) -> Predictable:
        rows, block = self.determined(piece.block.only(held_out), _levels_of(piece, held_out))
        return Predictable(
            piece=piece, held_out=len(held_out), rows=held_out[rows], block=block, estimate=self.estimate
        )

    def determined(self, block: Block, levels: list[list[Column]]) -> tuple[Ints, Block]:
        """The positions of the rows that it can predict, and those rows less its effects."""
        codes = self.effects.codes(levels)
        is_seen = (codes >= 0).all(axis=0)
        rows = np.flatnonzero(is_seen)
        block = block.only(rows)
        if block.n:
            seen = [[column[rows] for column in each] for each in levels] if self.effects.slopes else []
            block = self.effects.taken_out_of(Block.stacked([block]), codes[:, is_seen], seen)
            assert block.taken_out
            is_determined = ~(block.taken_out.is_unconnected(block) | self.estimate.non_estimable(block))
            rows = rows[is_determined]
            block = block.only(is_determined)
        return rows, block


def by_split(
    rows: CodedDataset, epsilons: Floats, splits: StreamedSplits, compute: Callable[[Predictable], Any]
) -> Iterator[Any]:
    """Yield the total of `compute` for each split that holds out a row. `rows` are under the fit on them all."""
    at_a_time = max(_CELLS_A_ROUND // _cells(rows.layout), 1)
    assert rows.layout.effects
    layout = replace(rows.layout, effects=None)
    for first in range(0, splits.count, at_a_time):
        chosen = range(first, min(first + at_a_time, splits.count))
        summed = splits.reduce(rows, partial(_training_sums, layout, rows.layout.effects, chosen)).values
        refits = {split: _refit(split, summed.pop(split, None), epsilons) for split in chosen}
        results = splits.reduce(rows, partial(_held_out_results, refits, compute)).values
        yield from (results[split] for split in sorted(results))


@dataclass(frozen=True, kw_only=True)
class _Row:
    """One row as it was read, with each factor's columns and its own sums."""

    block: Block
    levels: list[list[Column]]
    sums: Grams


@dataclass(frozen=True)
class _ChosenRows:
    """The `chosen` rows one by one, and the sums of all the `others`."""

    chosen: list[_Row]
    others: Grams | None

    def __add__(self, other: _ChosenRows) -> _ChosenRows:
        return _ChosenRows(self.chosen + other.chosen, added([self.others, other.others]))


def each_refitted(rows: CodedDataset, epsilons: Floats, choose: Callable[[Block], Bools]) -> tuple[Floats, Floats]:
    """Each chosen row's residual under a fit on all the others, or NaN, and its weight, in the user's units.

    It takes one pass. `rows` are under the fit on them all.
    """
    separated = rows.reduce(partial(_choose_rows, replace(rows.layout, effects=None), choose))
    assert separated
    residuals = np.full(len(separated.chosen), np.nan)
    for k, row in enumerate(separated.chosen):
        refit = _refit(
            k, added([separated.others, *(other.sums for other in separated.chosen if other is not row)]), epsilons
        )
        _, block = refit.determined(row.block, row.levels)
        if block.n:
            residuals[k] = refit.estimate.residuals(block)[0] / refit.estimate.coordinates.scale[RESPONSE]
    return residuals, np.array([row.block.picked_weights()[0] for row in separated.chosen])


def _choose_rows(layout: Layout, choose: Callable[[Block], Bools], piece: Piece) -> _ChosenRows | None:
    if not piece.block.n:
        return None
    is_chosen = choose(piece.block)
    chosen = []
    for position in np.flatnonzero(is_chosen)[:, None]:
        block = Block.stacked([piece.block.original.only(position)])
        levels = _levels_of(piece, position)
        chosen.append(_Row(block=block, levels=levels, sums=sums_of(layout, block, levels)))
    others = np.flatnonzero(~is_chosen)
    return _ChosenRows(
        chosen, sums_of(layout, piece.block.original.only(others), _levels_of(piece, others)) if len(others) else None
    )


def _cells(layout: Layout) -> int:
    """A rough upper bound on the cells that one split keeps."""
    assert layout.effects
    sizes = sorted(map(len, layout.effects.levels))
    rows = int(layout.effects.rows.sum()) // len(sizes)
    pairs = sum(min(size * other, rows) for k, size in enumerate(sizes) for other in sizes[:k])
    columns = len(layout.effects.values.hi)
    return ((sum(sizes) + columns) * columns + pairs) * (1 + sum(layout.spec.slope_counts))


def _levels_of(piece: Piece, rows: Ints) -> list[list[Column]]:
    """Each factor's columns, for these of the usable rows."""
    positions = piece.positions()[rows]
    return [[column[positions] for column in columns] for columns in piece.rows.absorbed]


def _training_sums(
    layout: Layout, whole: FixedEffects, chosen: range, piece: Piece, split_at: Callable[[int], Split]
) -> ByKey:
    """Sum each `chosen` split's training rows, less the `whole` fit's singletons, which help to predict no other."""
    was_fitted = whole.codes(_levels_of(piece, np.arange(piece.block.n))).min(axis=0) >= 0
    sums = {}
    for split in chosen:
        rows = split_at(split).train
        rows = rows[was_fitted[rows]]
        if len(rows):
            sums[split] = sums_of(layout, piece.block.only(rows), _levels_of(piece, rows))
    return ByKey(sums)


def _refit(split: int, training: Grams | None, epsilons: Floats) -> _Refit:
    """Fit a split's training rows. A singleton stays, since it gives its level an effect to predict with."""
    if training is None:
        raise LeastwiseError(
            f"Split {split} of cv (counting from 0) has no usable row to train on. Leave it out, or give more rows."
        )
    fitted = absorbed_least_squares(replace(training, decimal_epsilons=epsilons), None, keeps_singletons=True)
    assert fitted.grams.layout.effects
    return _Refit(fitted.estimate, fitted.grams.layout.effects)


def _held_out_results(
    refits: dict[int, _Refit], compute: Callable[[Predictable], Any], piece: Piece, split_at: Callable[[int], Split]
) -> ByKey:
    results = {}
    for split, refit in refits.items():
        held_out = split_at(split).test
        if len(held_out):
            results[split] = compute(refit.predictable(piece, held_out))
    return ByKey(results)


@dataclass(frozen=True)
class _Tally:
    """The `losses` of the rows that were predicted, None if there are none, and the number of all those `held_out`."""

    losses: LossSums | None
    held_out: int

    @staticmethod
    def of(whole: Estimate, block: Block, residuals: Floats, held_out: int) -> _Tally:
        """Tally the squares of the block's `residuals`, which are scaled as the `whole` fit's are."""
        return _Tally(LossSums.of(np.square(residuals)[:, None], whole.weights(block), _ONLY), held_out)

    def __add__(self, other: _Tally) -> _Tally:
        return _Tally(added([self.losses, other.losses]), self.held_out + other.held_out)


def held_out_error(fitted: LeastSquares, rows: CodedDataset, scheme: Scheme) -> HeldOut:
    """The cross-validated mean squared error by the `scheme`. `rows` are under the layout of the `fitted` model."""
    whole = fitted.estimate
    if scheme.fold_plan is None:
        require_leverage(rows.layout, option("cv", "loo"))
        total = added([_left_out_tally(whole, rows), _Tally(None, fitted.grams.counts.singletons)])
        folds = total.held_out
        by_unit = total.losses
    else:
        splits = StreamedSplits.of(scheme.fold_plan, rows)
        tallies = list(by_split(rows, whole.epsilons, splits, partial(_of_fold, whole)))
        total = added(tallies)
        folds = splits.count
        by_unit = added(_as_one_unit(tally.losses) for tally in tallies if tally.losses)
    if by_unit is None:
        raise _nothing_predicted(rows.layout, scheme)
    losses = by_unit.averaged(_ONLY)
    y_scale = float(whole.coordinates.scale[RESPONSE])
    return HeldOut(
        mse=float(losses.mse[_ONLY]) / y_scale / y_scale,
        se=float(losses.se[_ONLY]) / y_scale / y_scale,
        scheme=scheme.unbound(),
        folds=folds,
        predicted=total.losses.units,
        unpredicted=total.held_out - total.losses.units,
    )


def _of_fold(whole: Estimate, rows: Predictable) -> _Tally:
    if not rows.block.n:
        return _Tally(None, rows.held_out)
    rescaling = whole.coordinates.scale[RESPONSE] / rows.estimate.coordinates.scale[RESPONSE]
    return _Tally.of(whole, rows.block, rows.estimate.residuals(rows.block) * rescaling, rows.held_out)


def _as_one_unit(fold: LossSums) -> LossSums:
    """A fold's mean loss as one observation, so that the standard error is that of the folds' means."""
    return LossSums.of(fold.losses[None] / fold.weight, np.array([fold.weight]), _ONLY)


def left_out_residuals(whole: Estimate, rows: CodedDataset) -> Floats:
    """Each usable row's leave-one-out residual, in the user's units. NaN where the other rows do not determine it."""
    by_piece = [each for each in rows.map(lambda piece: piece.block.n and _press_residuals(whole, piece.block)) if each]
    residuals, is_high = map(np.concatenate, zip(*by_piece, strict=True))
    residuals = whole.in_units_of_y(residuals)
    if is_high.any():
        residuals[is_high] = each_refitted(rows, whole.epsilons, partial(_needs_refit, whole))[0]
    return residuals


def _left_out_tally(whole: Estimate, rows: CodedDataset) -> _Tally:
    total = rows.reduce(partial(_each_left_out, whole))
    assert total
    if total.losses and total.losses.units == total.held_out:
        return total
    residuals, weights = each_refitted(rows, whole.epsilons, partial(_needs_refit, whole))
    is_determined = ~np.isnan(residuals)
    if not is_determined.any():
        return total
    losses = np.square(residuals[is_determined, None] * whole.coordinates.scale[RESPONSE])
    return total + _Tally(LossSums.of(losses, whole.coordinates.scale_weights(weights[is_determined]), _ONLY), 0)


def _each_left_out(whole: Estimate, piece: Piece) -> _Tally | None:
    block = piece.block
    if not block.n:
        return None
    residuals, is_high = _press_residuals(whole, block)
    if is_high.all():
        return _Tally(None, block.n)
    return _Tally.of(whole, block.only(~is_high), residuals[~is_high], block.n)


def _press_residuals(whole: Estimate, block: Block) -> tuple[Floats, Bools]:
    """The scaled PRESS residuals e / (1 - h) (Allen, 1974), and the rows whose high leverage needs a refit."""
    one_minus_h = 1 - whole.weights(block) * whole.whitened_lengths(block)
    is_high = one_minus_h < _REFITTED_UNDER
    return whole.residuals(block) / np.where(is_high, np.nan, one_minus_h), is_high


def _needs_refit(whole: Estimate, block: Block) -> Bools:
    return _press_residuals(whole, block)[1]


def _nothing_predicted(layout: Layout, scheme: Scheme) -> LeastwiseError:
    held_out_whole = "later periods" if isinstance(scheme, Forward) else "whole levels"
    return LeastwiseError(
        "No held-out row can be predicted: each has a level that its fold's training rows lack, or do not connect. "
        f"If the folds hold out {held_out_whole}, take the factor of those out of the absorbed ones "
        f"({listing(layout.absorbed_sizes())}). Otherwise use folds that part the rows of each level, as "
        f"{option('cv', 10)} does."
    )
