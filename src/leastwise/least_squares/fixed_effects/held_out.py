"""The held-out error under absorbed effects. It is over the rows that the fit without them can predict."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.jit import Bools, Floats
from leastwise.core.numbering import RESPONSE
from leastwise.design.absorbed.refusals import require_leverage
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, listing, option
from leastwise.estimation.estimate import Estimate
from leastwise.estimation.least_squares import LeastSquares
from leastwise.least_squares.fixed_effects.refits import Predictable, by_split, each_refitted
from leastwise.least_squares.held_out import HeldOut
from leastwise.passes import guards
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import FoldPlan, LabelledFolds
from leastwise.passes.split_pieces import Splits
from leastwise.validation.losses import LossSums
from leastwise.validation.schemes import Forward, Scheme
from leastwise.validation.validator import require_folds

_ONLY = 0  # the position of the one candidate among the losses
_REFITTED_UNDER = 1e-6  # the 1 - leverage that leaves the formula 10 digits


@dataclass(frozen=True)
class _Tally:
    """The `losses` of the rows that were predicted, None if there are none, and the number of all those `held_out`."""

    losses: LossSums | None
    held_out: int

    @staticmethod
    def of(whole: Estimate, block: Block, residuals: Floats, held_out: int) -> _Tally:
        """The block's `residuals` are scaled as the `whole` fit's are."""
        return _Tally(LossSums.of(np.square(residuals)[:, None], whole.weights(block), _ONLY), held_out)

    def __add__(self, other: _Tally) -> _Tally:
        return _Tally(added([self.losses, other.losses]), self.held_out + other.held_out)


def held_out_error(fitted: LeastSquares, rows: CodedDataset, scheme: Scheme) -> HeldOut:
    """`rows` are under the layout of the `fitted` model."""
    whole = fitted.estimate
    if scheme.fold_plan is None:
        require_leverage(rows.layout, option("cv", "loo"))
        total = added([_left_out_tally(whole, rows), _Tally(None, fitted.grams.counts.alone)])
        folds = total.held_out
        by_unit = total.losses
    else:
        splits = _checked_splits(scheme.fold_plan, rows)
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
        scheme=scheme.unplaced(),
        folds=folds,
        predicted=total.losses.units,
        unpredicted=total.held_out - total.losses.units,
    )


def _checked_splits(plan: FoldPlan, rows: CodedDataset) -> Splits:
    splits = Splits.of(plan, rows)
    if isinstance(plan, LabelledFolds):
        require_folds(splits.count)
        guards.check_size(0, splits.count)
    return splits


def _of_fold(whole: Estimate, rows: Predictable) -> _Tally:
    if not rows.block.n:
        return _Tally(None, rows.held_out)
    rescaling = whole.coordinates.scale[RESPONSE] / rows.estimate.coordinates.scale[RESPONSE]
    return _Tally.of(whole, rows.block, rows.estimate.residuals(rows.block) * rescaling, rows.held_out)


def _as_one_unit(fold: LossSums) -> LossSums:
    """The standard error is that of the folds' means."""
    return LossSums.of(fold.losses[None] / fold.weight, np.array([fold.weight]), _ONLY)


def left_out_residuals(whole: Estimate, rows: CodedDataset) -> Floats:
    """For each usable row, in the user's units. NaN where the other rows do not determine it."""
    by_piece = [each for each in rows.map(lambda piece: piece.block.n and _by_formula(whole, piece.block)) if each]
    residuals, is_high = map(np.concatenate, zip(*by_piece, strict=True))
    residuals = whole.in_units_of_y(residuals)
    if is_high.any():
        residuals[is_high] = each_refitted(rows, whole.epsilons, partial(_is_high, whole))[0]
    return residuals


def _left_out_tally(whole: Estimate, rows: CodedDataset) -> _Tally:
    total = rows.reduce(partial(_each_left_out, whole))
    assert total
    if total.losses and total.losses.units == total.held_out:
        return total
    residuals, weights = each_refitted(rows, whole.epsilons, partial(_is_high, whole))
    is_determined = ~np.isnan(residuals)
    if not is_determined.any():
        return total
    losses = np.square(residuals[is_determined, None] * whole.coordinates.scale[RESPONSE])
    return total + _Tally(LossSums.of(losses, whole.coordinates.weighed(weights[is_determined]), _ONLY), 0)


def _each_left_out(whole: Estimate, piece: Piece) -> _Tally | None:
    block = piece.block
    if not block.n:
        return None
    residuals, is_high = _by_formula(whole, block)
    if is_high.all():
        return _Tally(None, block.n)
    return _Tally.of(whole, block.only(~is_high), residuals[~is_high], block.n)


def _by_formula(whole: Estimate, block: Block) -> tuple[Floats, Bools]:
    """e / (1 - h), scaled; and the rows whose leverage is too high for that, which must be refitted."""
    rest = 1 - whole.weights(block) * whole.whitened_lengths(block)
    is_high = rest < _REFITTED_UNDER
    return whole.residuals(block) / np.where(is_high, np.nan, rest), is_high


def _is_high(whole: Estimate, block: Block) -> Bools:
    return _by_formula(whole, block)[1]


def _nothing_predicted(layout: Layout, scheme: Scheme) -> LeastwiseError:
    held_out_whole = "later periods" if isinstance(scheme, Forward) else "whole levels"
    return LeastwiseError(
        "No held-out row can be predicted: each has a level that its fold's training rows lack, or do not connect. "
        f"If the folds hold out {held_out_whole}, take the factor of those out of the absorbed ones "
        f"({listing(layout.absorbed_sizes())}). Otherwise use folds that part the rows of each level, as "
        f"{option('cv', 10)} does."
    )
