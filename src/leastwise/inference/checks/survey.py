"""One pass over the training rows that gathers all that the checks and the plots need, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.mix import Mix
from leastwise.core.numbering import ONES, PREDICTORS, RESPONSE
from leastwise.estimators.estimate import Estimate
from leastwise.inference import influence
from leastwise.inference.checks.basis import Basis, DenseBasis, StoredBasis, about_zero
from leastwise.inference.checks.plan import Plan
from leastwise.inference.checks.products import Products
from leastwise.inference.checks.units import UnitRows, period_sums
from leastwise.inference.fingerprint import fingerprint, require_training_rows
from leastwise.inference.influence import Columns
from leastwise.inference.leverage import FULL_LEVERAGE, RowWeights
from leastwise.inference.parts import FitParts
from leastwise.inference.sums import Sums
from leastwise.inference.top import Top, largest
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import scrambled
from leastwise.sources.columns import Numbers

SAMPLE = 3_000
EXTREMES = 50
NOTABLE_COOKS = 0.5
_LARGE_COOKS = 1.0
_SMALLEST_SD = 1e-300  # that can be divided by
_STANDARD_Y = 2  # among the values of a sweep, after the fitted value and the residual
_FIRST_SQUARED = 3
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
    sums = rows.reduce(_Surveyor(parts.estimate, plan, parts.counts.used))
    require_training_rows(parts.estimate, parts.counts.used, sums and sums["fingerprint"])
    assert sums
    if plan.absorbed:
        trials = sums.values.pop("trials")
        sums.values["curve"] = trials.taken_out_of(sums["curve"])
    return Survey(plan, sums)


def _cooks_limit(estimate: Estimate) -> float:
    """The Cook's distance beyond which a row steers the fit."""
    return NOTABLE_COOKS if estimate.df_resid >= _FEW_DF else _LARGE_COOKS


@dataclass(frozen=True, kw_only=True)
class _Residuals:
    """A block's rows at about unit size, so that fourth powers are safe in any units.

    `squared` holds the plan's columns of that name, standardised, and `f` the fitted values on y's scale there. `e` is
    the weighted residual of one of a row's `copies`, and `shares` are the weights over their total. Under those, the
    whitened `basis` has orthonormal columns over all the rows, unless there is a penalty. A wide estimate has none.
    """

    basis: Basis | None
    squared: Floats
    f: Floats
    e: Floats
    shares: Floats
    copies: Floats
    leverage: Floats


@dataclass(frozen=True)
class _Surveyor:
    estimate: Estimate
    plan: Plan
    rows_fitted: int

    def __call__(self, piece: Piece) -> Sums | None:
        estimate = self.estimate
        plan = self.plan
        block = piece.block
        if not block.n:
            return None
        swept = estimate.swept(block, self._mix, None if estimate.is_wide else self._whitening, keep_q=True)
        if plan.absorbed:  # the standardised columns are those that were read
            swept.values[_STANDARD_Y:] = estimate.swept(block.original, self._mix).values[_STANDARD_Y:]
        swept.values[0] = estimate.fitted_from(block, swept.values[0])
        fitted, residuals, standard_y = swept.values[:_FIRST_SQUARED]
        weights = RowWeights.of(estimate, block, weights_are_copies=plan.frequency)
        moments = estimate.moments
        y_size = (moments.sd[RESPONSE] or abs(moments.mean[RESPONSE]) or 1.0) * estimate.coordinates.scale[RESPONSE]
        scaled = _Residuals(
            basis=self._whitened(block, swept.q),
            squared=swept.values[_FIRST_SQUARED:],
            f=standard_y - residuals / y_size,
            e=weights.root_times(residuals) / np.sqrt(estimate.rss / estimate.n or 1.0),
            shares=block.picked_weights() / moments.weight,
            copies=np.ones(block.n) if weights.copies is None else weights.copies,
            leverage=np.zeros(block.n) if estimate.is_wide else weights.times(swept.lengths) / estimate.scaled_weight,
        )
        if plan.absorbed:
            from leastwise.inference.checks.absorbed import leverage_of_effects

            leverage = scaled.leverage + leverage_of_effects(block, weights_are_copies=plan.frequency)
            scaled = replace(scaled, leverage=np.minimum(leverage, 1.0))
        sums: dict[str, object] = {"fingerprint": fingerprint(estimate, block, residuals)}
        sums |= _curve(plan, scaled, block)
        sums |= _range(estimate, block.original, fitted)
        terms = self._comparable_basis(block.original) if plan.has_small_groups else scaled.basis
        sums |= _sizes(estimate, plan, scaled, terms)
        sums |= _rows(self, piece, swept.values[:_STANDARD_Y], weights, scaled)
        sums |= _order(estimate, plan, scaled, piece)
        return Sums(sums)

    def _whitened(self, block: Block, q: Floats | None) -> Basis | None:
        if self.estimate.is_wide:
            return None
        if q is None:
            return StoredBasis(block, self.estimate.coordinates, self._whitening, self._whitening_about_zero)
        return DenseBasis(q)

    def _comparable_basis(self, block: Block) -> Basis:
        if block.is_dense:
            return DenseBasis(self.estimate.swept(block, self._comparable_mix).values)
        return StoredBasis(block, self.estimate.coordinates, self._comparable_mix)

    @cached_property
    def _mix(self) -> Mix:
        """The fitted value and the residual; then, standardised, y and the columns to be squared."""
        both = self.estimate.both_mix.matrix
        standardised = _standardising(self.estimate, np.array([RESPONSE, *self.plan.squared.values()]))
        matrix = DD(np.vstack([both.hi, standardised]), np.vstack([both.lo, np.zeros(standardised.shape)]))
        return Mix(matrix, is_exact=np.arange(len(matrix.hi)) < _STANDARD_Y)

    @cached_property
    def _whitening(self) -> Mix:
        whitening = self.estimate.whitening
        return Mix(whitening.matrix * np.sqrt(self.estimate.scaled_weight), whitening.is_exact)

    @cached_property
    def _whitening_about_zero(self) -> Mix:
        return about_zero(self._whitening, self.estimate.coordinates)

    @cached_property
    def _comparable_mix(self) -> Mix:
        columns = np.flatnonzero(_comparable(self.estimate, self.plan))
        return Mix.of(DD.of(_standardising(self.estimate, columns)), exact=False)


def _standardising(estimate: Estimate, columns: Ints) -> Floats:
    """(columns, m): the mix that gives (x - mean) / sd for each."""
    moments = estimate.moments
    coordinates = estimate.coordinates
    sd = np.where(moments.sd > _SMALLEST_SD, moments.sd, 1.0)[columns]
    mix = np.zeros((len(columns), len(moments.sd)))
    mix[:, ONES] = (coordinates.origin - moments.mean)[columns] / sd
    mix[np.arange(len(columns)), columns] = 1 / (sd * coordinates.scale[columns])
    return mix


def _range(estimate: Estimate, block: Block, fitted: Floats) -> dict[str, object]:
    """How many responses lie strictly inside y's range, and how many fitted values outside it."""
    low = estimate.moments.low[RESPONSE]
    high = estimate.moments.high[RESPONSE]
    y = block.picked(block.parts[RESPONSE].dense().hi)[:, RESPONSE].astype(np.float64)
    return {
        "inner_y": np.count_nonzero((y > low) & (y < high)),
        "fitted_beyond_y": np.count_nonzero((fitted < low) | (fitted > high)),
    }


def _curve(plan: Plan, scaled: _Residuals, block: Block) -> dict[str, object]:
    """The model's columns; then the ones, fitted^2, fitted^3, the squared columns and the residuals."""
    f = scaled.f
    more = np.empty((len(scaled.squared) + 4, len(f)))
    more[0] = 1.0
    more[1] = f * f
    more[2] = more[1] * f
    np.square(scaled.squared, out=more[3:-1])
    more[-1] = scaled.e * np.sqrt(scaled.copies / scaled.shares if plan.weighted else 1 / scaled.shares[0])
    is_orthonormal = scaled.basis is not None and not plan.penalised
    products = Products.of(scaled.basis or DenseBasis(f[None]), more, scaled.shares, is_orthonormal=is_orthonormal)
    if not plan.absorbed:
        return {"curve": products}
    from leastwise.inference.checks.absorbed import TrialSums

    return {"curve": products, "trials": TrialSums.of(block, more, scaled.shares)}


def _sizes(estimate: Estimate, plan: Plan, scaled: _Residuals, terms: Basis | None) -> dict[str, object]:
    """The residuals' powers from 0 to 4, and regressions of their squares on the `terms` and on the fitted values."""
    e = scaled.e
    copies = scaled.copies
    f = scaled.f
    if plan.has_small_groups:
        # Small groups shrink their residuals, by unequal amounts, and a row that is alone has none.
        is_free = scaled.leverage < FULL_LEVERAGE
        e = e * np.sqrt(estimate.df_resid / estimate.n / np.where(is_free, 1 - scaled.leverage, np.inf))
        copies = np.where(is_free, copies, 0.0)
    shares = copies / estimate.n
    squares = e * e
    counted = copies * squares
    target = np.array([np.ones(len(e)), squares])
    is_whitened = terms is not None and not plan.has_small_groups and not plan.penalised
    is_orthonormal = is_whitened and (plan.frequency or not plan.weighted)
    return {
        "powers": np.array([copies.sum(), copies @ e, counted.sum(), counted @ e, counted @ squares]),
        "spread_by_terms": Products.of(terms or DenseBasis(f[None]), target, shares, is_orthonormal=is_orthonormal),
        "spread_by_fitted": Products.of(DenseBasis(np.array([f, f * f])), target, shares, is_orthonormal=False),
    }


def _comparable(estimate: Estimate, plan: Plan) -> Bools:
    """Which of [1 X] the variance is regressed on, when some terms are thin."""
    comparable = estimate.moments.varies(estimate.epsilons)[PREDICTORS]
    for term in plan.thin:
        comparable[term.columns] = False
    return comparable


def _order(estimate: Estimate, plan: Plan, scaled: _Residuals, piece: Piece) -> dict[str, object]:
    """Residuals in the order of the rows or of time, and within each unit; and which neighbours share a group."""
    roots = np.sqrt(scaled.shares)
    roles = piece.roles
    sums: dict[str, object] = {}
    if roles.time:
        sums["periods"] = period_sums(piece.groups(roles.time), scaled.e, roots)
    else:
        sums["steps"] = (scaled.basis or DenseBasis(np.empty((0, len(roots))))).steps(roots, scaled.e)
    for unit in plan.units:
        codes = unit.codes(piece.block)
        sums[f"rows within {unit.name}"] = UnitRows.of(piece, codes, unit.stride(estimate.n), scaled.e, roots)
        sums[f"neighbours within {unit.name}"] = _sharing([codes])
        if unit.term:
            sums[f"sizes of {unit.name}"] = np.bincount(codes, minlength=unit.levels + 1)
    # Folds answer dependence for a penalised fit, as clusters do for least squares.
    groupings = [role for role in ([roles.folds] if plan.penalised else roles.cluster_ways) if role]
    if groupings:
        sums["neighbours in groups"] = _sharing([piece.groups(role).codes for role in groupings])
    return sums


def _sharing(groupings: list[Ints]) -> Ints:
    """How many pairs of neighbours have the same code in any of the groupings, and how many do not."""
    differs = np.logical_and.reduce([codes[1:] != codes[:-1] for codes in groupings])
    return np.bincount(differs, minlength=2)


def _sampled(words: NDArray[np.uint64], rows: int) -> Ints:
    """The largest of a piece's random words. Of all the `rows`, only about twice the sample can be in the running."""
    bar = int(max(1 - 2 * SAMPLE / rows, 0.0) * 2**64)
    candidates = np.flatnonzero(words >= np.uint64(bar))
    return candidates[largest(SAMPLE, words[candidates].astype(np.float64))]


def _rows(
    surveyor: _Surveyor, piece: Piece, values: Floats, weights: RowWeights, scaled: _Residuals
) -> dict[str, object]:
    """A random sample, the extremes, and counts of the rows that steer the fit."""
    estimate = surveyor.estimate
    plan = surveyor.plan
    e = scaled.e
    leverage = scaled.leverage
    is_alone = leverage > FULL_LEVERAGE
    with np.errstate(divide="ignore", invalid="ignore"):
        per_square = np.float64(estimate.rss) / estimate.n / estimate.variance / estimate.rank
        cooks = np.square(e / (1 - leverage)) * leverage * per_square
    cooks[is_alone | np.isnan(cooks)] = 0.0
    numbers = piece.batch.start + piece.positions()
    keys: dict[str, Any] = {
        "sample": scrambled(np.bitwise_xor(numbers, e.view(np.int64))),
        "highest": e,
        "lowest": -e,
        "influential": cooks,
        "highest_leverage": leverage,
    }
    sizes = dict.fromkeys(keys, EXTREMES) | {"sample": SAMPLE}
    best = {name: largest(EXTREMES, own) for name, own in keys.items() if name != "sample"}
    best["sample"] = _sampled(keys["sample"], surveyor.rows_fitted)
    chosen = np.concatenate(list(best.values()))
    rows = influence.places(piece, chosen)
    rows |= influence.measures(
        estimate, values[:, chosen], weights.take(chosen), leverage[chosen], 1 - leverage[chosen]
    )
    rows["fitted"] = piece.with_offset(rows["fitted"], chosen)
    rows |= {"scaled": e[chosen], "file": np.full(len(chosen), piece.batch.name, dtype=object)}
    column = piece.usable(piece.rows.inputs[plan.only]) if plan.only else None
    if isinstance(column, Numbers):
        rows["x"] = column.hi[chosen].ravel()
    sums: dict[str, object] = {
        "steering": np.count_nonzero(cooks > _cooks_limit(estimate)),
        "alone": np.count_nonzero(is_alone),
    }
    start = 0
    for name, own in best.items():
        span = slice(start, start + len(own))
        sums[name] = Top(
            sizes[name], keys[name][own].astype(np.float64), {key: each[span] for key, each in rows.items()}
        )
        start = span.stop
    return sums
