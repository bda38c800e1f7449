"""One pass over the training rows that gathers all that the checks and the plots need, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.core.block import Block
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.numbering import PREDICTORS, RESPONSE
from leastwise.estimators.estimate import Estimate
from leastwise.inference import influence
from leastwise.inference.checks.neighbours import LevelSteps, Steps
from leastwise.inference.checks.plan import Plan
from leastwise.inference.checks.products import Products
from leastwise.inference.fingerprint import fingerprint, require_training_rows
from leastwise.inference.influence import Columns
from leastwise.inference.leverage import FULL_LEVERAGE, squared_lengths
from leastwise.inference.parts import FitParts
from leastwise.inference.sums import Sums
from leastwise.inference.top import Top
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import scrambled
from leastwise.sources.columns import Numbers

SAMPLE = 3_000
EXTREMES = 50
NOTABLE_COOKS = 0.5
_LARGE_COOKS = 1.0
_HIGHEST_POWER = 4  # of the residuals, for their kurtosis
_SMALLEST_SD = 1e-300  # that can be divided by
_FEW_DF = 25  # residual degrees of freedom below which many a row has a large Cook's distance


@dataclass(frozen=True)
class Survey:
    plan: Plan
    sums: Sums

    @property
    def is_binary(self) -> bool:
        """Whether y takes just two values."""
        return not self.sums["inner_y"] and self.plan.y_varies

    def shown(self) -> Columns:
        """The sampled rows and the extreme ones, each once."""
        parts = [self.sums[name].columns for name in ("sample", "highest", "lowest", "influential")]
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        # A row's number can recur among a cluster's partitions, so its residual is part of its key.
        _, once = np.unique(rows["row"] + 1j * rows["scaled"], return_index=True)
        return {name: values[once] for name, values in rows.items()}


def survey(parts: FitParts, rows: CodedDataset) -> Survey:
    plan = Plan.of(parts, rows.layout)
    sums = rows.reduce(partial(_of_piece, parts.estimate, plan))
    require_training_rows(parts.estimate, parts.counts.used, sums and sums["fingerprint"])
    assert sums
    return Survey(plan, sums)


def _cooks_limit(estimate: Estimate) -> float:
    """The Cook's distance beyond which a row steers the fit."""
    return NOTABLE_COOKS if estimate.df_resid >= _FEW_DF else _LARGE_COOKS


@dataclass(frozen=True, kw_only=True)
class _Residuals:
    """A block's rows at about unit size, so that fourth powers are safe in any units.

    `z` is [1 X y] standardised, and `f` the fitted values on y's scale there. `e` is the weighted residual of one
    of a row's `copies`. `roots` are those of the weights, and `q` is whitened: q * roots has orthonormal columns
    over all the rows, unless there is a penalty.
    """

    z: Floats
    q: Floats
    f: Floats
    e: Floats
    roots: Floats
    copies: Floats


def _of_piece(estimate: Estimate, plan: Plan, piece: Piece) -> Sums | None:
    block = piece.block
    if not block.n:
        return None
    q = np.empty((block.n, 0)) if estimate.is_wide else estimate.whitened(block)
    squares = squared_lengths(q)
    rows = influence.places(piece) | influence.measures(estimate, block, squares, weights_are_copies=plan.frequency)
    scaled = _at_unit_size(estimate, plan, block, q, rows["residual"])
    rows |= {"scaled": scaled.e, "file": np.full(block.n, piece.batch.name, dtype=object)}
    column = piece.batch.read()[plan.only] if plan.only else None
    if isinstance(column, Numbers):
        rows["x"] = column.hi[piece.positions()].ravel()
    sums: dict[str, object] = {"fingerprint": fingerprint(estimate, block), "curve": _curve(plan, scaled)}
    sums |= _range(estimate, block, rows["fitted"])
    sums |= _sizes(estimate, plan, scaled, rows["leverage"])
    sums |= _order(plan, scaled, piece)
    sums |= _rows(estimate, rows)
    return Sums(sums)


def _at_unit_size(estimate: Estimate, plan: Plan, block: Block, q: Floats, residuals: Floats) -> _Residuals:
    """`residuals` are in the user's units. `q` is scaled in place, since it may be large."""
    moments = estimate.moments
    z = block.shifted(moments.mean, 1 / np.where(moments.sd > _SMALLEST_SD, moments.sd, 1.0))
    copies = block.picked_weights() if plan.frequency else np.ones(block.n)
    mean_square = estimate.rss / estimate.n or 1.0
    y_size = moments.sd[RESPONSE] or abs(moments.mean[RESPONSE]) or 1.0
    q *= np.sqrt(moments.weight) * estimate.coordinates.weight_scale
    return _Residuals(
        z=z,
        q=q,
        f=z[:, RESPONSE] - residuals / y_size,
        e=residuals * estimate.coordinates.scale[RESPONSE] * np.sqrt(estimate.weights(block) / copies / mean_square),
        roots=np.sqrt(block.picked_weights() / moments.weight),
        copies=copies,
    )


def _range(estimate: Estimate, block: Block, fitted: Floats) -> dict[str, object]:
    """How many responses lie strictly inside y's range, and how many fitted values outside it."""
    low = estimate.moments.low[RESPONSE]
    high = estimate.moments.high[RESPONSE]
    y = block.picked(block.parts[RESPONSE].dense().hi)[:, RESPONSE].astype(np.float64)
    return {
        "inner_y": np.count_nonzero((y > low) & (y < high)),
        "fitted_beyond_y": np.count_nonzero((fitted < low) | (fitted > high)),
    }


def _curve(plan: Plan, scaled: _Residuals) -> Products:
    """The model's columns; then the ones, fitted^2, fitted^3, the squared columns and the residuals."""
    f = scaled.f
    roots = scaled.roots[:, None]
    basis = scaled.q if scaled.q.shape[1] else f[:, None]
    powers = np.column_stack([np.ones(len(f)), f * f, f * f * f, scaled.z[:, list(plan.squared.values())] ** 2])
    more = np.column_stack([powers * roots, scaled.e * np.sqrt(scaled.copies)])
    return Products.of(basis * roots, more, is_orthonormal=basis is scaled.q and not plan.penalised)


def _sizes(estimate: Estimate, plan: Plan, scaled: _Residuals, leverage: Floats) -> dict[str, object]:
    """The residuals' powers from 0 to 4, and regressions of their squares on the terms and on the fitted values."""
    e = scaled.e
    copies = scaled.copies
    f = scaled.f
    if plan.thin:
        # Small groups shrink their residuals, by unequal amounts, and a row that is alone has none.
        is_free = leverage < FULL_LEVERAGE
        e = e * np.sqrt(estimate.df_resid / estimate.n / np.where(is_free, 1 - leverage, np.inf))
        copies = np.where(is_free, copies, 0.0)
        basis = scaled.z[:, PREDICTORS][:, _comparable(estimate, plan)]
    else:
        basis = f[:, None] if estimate.is_wide else scaled.q
    roots = np.sqrt(copies / estimate.n)[:, None]
    target = np.column_stack([np.ones(len(e)), e * e]) * roots
    is_orthonormal = basis is scaled.q and not plan.penalised and (plan.frequency or not plan.weighted)
    return {
        "powers": copies @ np.vander(e, _HIGHEST_POWER + 1, increasing=True),
        "spread_by_terms": Products.of(basis * roots, target, is_orthonormal=is_orthonormal),
        "spread_by_fitted": Products.of(np.column_stack([f, f * f]) * roots, target, is_orthonormal=False),
    }


def _comparable(estimate: Estimate, plan: Plan) -> Bools:
    """Which of [1 X] the variance is regressed on, when some terms are thin."""
    comparable = estimate.moments.varies(estimate.epsilons)[PREDICTORS]
    comparable[np.concatenate([term.columns for term in plan.thin])] = False
    return comparable


def _order(plan: Plan, scaled: _Residuals, piece: Piece) -> dict[str, object]:
    """Steps between neighbours, in the rows' order and within each unit; and which neighbours share a group."""
    sums: dict[str, object] = {"steps": Steps.of(np.column_stack([scaled.q * scaled.roots[:, None], scaled.e]))}
    for term in plan.units:
        is_set = scaled.z[:, term.columns] > 0
        codes = np.where(is_set.any(axis=1), is_set.argmax(axis=1) + 1, 0)
        sums[f"steps within {term.name}"] = LevelSteps.of(codes, len(term.columns) + 1, scaled.e, scaled.roots)
        sums[f"neighbours within {term.name}"] = _sharing(codes)
    # Folds answer dependence for a penalised fit, as clusters do for least squares.
    groups = piece.folds() if plan.penalised else piece.clusters()
    if groups:
        sums["neighbours in groups"] = _sharing(groups.codes)
    return sums


def _sharing(codes: Ints) -> Ints:
    """How many pairs of neighbours have the same code, and how many do not."""
    return np.bincount(np.diff(codes) != 0, minlength=2)


def _rows(estimate: Estimate, rows: Columns) -> dict[str, object]:
    """A random sample, the extremes, and counts of the rows that steer the fit."""
    e = rows["scaled"]
    is_alone = rows["leverage"] > FULL_LEVERAGE
    cooks = np.nan_to_num(rows["cooks_distance"])
    return {
        "sample": Top.of(SAMPLE, scrambled(np.bitwise_xor(rows["row"], e.view(np.int64))).astype(np.float64), rows),
        "highest": Top.of(EXTREMES, e, rows),
        "lowest": Top.of(EXTREMES, -e, rows),
        "influential": Top.of(EXTREMES, cooks, rows),
        "steering": np.count_nonzero(cooks > _cooks_limit(estimate)),
        "highest_leverage": Top.of(EXTREMES, rows["leverage"], rows),
        "alone": np.count_nonzero(is_alone),
    }
