"""The held-out residuals behind empirical intervals, from a bounded sample of rows.

For a training row with residual e and leverage h, the fit without it predicts y - e / (1 - h), and e / sqrt(1 - h) has
the variance of its error. For a row that was not fitted, that is e / sqrt(1 + h).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from leastwise.core.jit import Floats
from leastwise.design.fixed_effects import has_leverage, require_leverage
from leastwise.design.spec import Roles, Spec
from leastwise.errors import LeastwiseError, counted
from leastwise.model import intervals, prediction
from leastwise.model.intervals import Calibration, LazyCalibration, relative_variances
from leastwise.model.parts import FitParts
from leastwise.model.sums import Sums, fingerprint, require_training_rows
from leastwise.passes.dataset import CodedDataset, Dataset, Piece
from leastwise.sources.base import Source, Stateless
from leastwise.sources.recording import SamplingSource

P = TypeVar("P", bound=FitParts)
FEWEST_BY_DEFAULT = 100  # rows
_MOST_ROWS = 8_192
_SMALLEST_CAP = 1_024
_MOST_CELLS = 2**21
_MOST_LEVERAGE = 0.99  # beyond which a residual says too little


def with_sampling(rows: Dataset) -> Dataset:
    """The same rows, of which the next pass keeps a sample."""
    return replace(rows, source=_sampling_source(rows.source, rows.spec))


def _sampling_source(source: Source, spec: Spec) -> SamplingSource:
    width = spec.array_width or len(spec.predictor_inputs) or 1
    return SamplingSource(source, min(max(_MOST_CELLS // width, _SMALLEST_CAP), _MOST_ROWS))


def sample_of(rows: Dataset) -> Source:
    """The sample that `with_sampling` kept. If no pass read the rows, they are in memory, where one is quick."""
    source = rows.source
    assert isinstance(source, SamplingSource)
    if not source.has_recorded and not source.once:
        source.reduce(rows.spec.needs(), Stateless(_read_all))
    return source.recorded()


def _read_all(batches: Any, _partition: int) -> int:
    return sum(len(batch.read()) for batch in batches)


def with_calibration(parts: P, rows: Dataset | None) -> P:
    """A fit's parts, with empirical intervals if its `rows` were sampled and are enough."""
    if rows is None or parts.estimate.n < FEWEST_BY_DEFAULT or not has_leverage(parts.layout):
        return parts
    return replace(
        parts, calibration=LazyCalibration(partial(calibrate_on_sample, replace(parts, grams=None), sample_of(rows)))
    )


def calibrate_on_sample(parts: FitParts, sample: Source) -> Calibration | None:
    """The calibration from the leave-one-out residuals of a sample of the training rows.

    None if too few rows have an informative residual, or the fit cannot say how large a new one would be.
    """
    try:
        inflation = parts.residual_inflation()
    except LeastwiseError:
        return None
    roles = parts.layout.spec.roles
    rows = CodedDataset(parts.layout.with_roles(Roles(weights=roles.weights, weight_kind=roles.weight_kind)), sample)
    residuals = _Residuals.of(parts, rows).leave_one_out(parts, inflation)
    return residuals.calibration(parts) if residuals.effective_n(parts) >= intervals.FEWEST_ROWS else None


def calibrate_on_rows(parts: FitParts, candidates: list[CodedDataset]) -> Calibration:
    """The calibration from whichever candidate is the training rows, each left out in turn, or else from the last."""
    require_leverage(parts.layout, "An interval")
    for rows in candidates:
        source = _sampling_source(rows.source, rows.layout.spec)
        total = replace(rows, source=source).reduce(partial(_fingerprint, parts))
        residuals = _Residuals.of(parts, replace(rows, source=source.recorded()))
        try:
            require_training_rows(parts.estimate, parts.counts.used, total and total["fingerprint"])
        except LeastwiseError:
            residuals = residuals.of_new_rows()
        else:
            residuals = residuals.leave_one_out(parts, parts.residual_inflation())
            break
    if total:
        total["warnings"].warn(rows.layout, "left out")
    if residuals.effective_n(parts) < intervals.FEWEST_ROWS:
        raise LeastwiseError(
            f"Empirical intervals need {intervals.FEWEST_ROWS} rows or more that the model can predict, and this "
            f"data is worth {counted(residuals.effective_n(parts), 'row')}. "
            "Give more, or use the fit's intervals as they are."
        )
    return residuals.calibration(parts)


def _fingerprint(parts: FitParts, piece: Piece) -> Sums:
    estimate = parts.estimate
    output = prediction.evaluate_piece(estimate, partial(prediction.residuals, estimate), piece, watch_range=False)
    return Sums({"fingerprint": fingerprint(estimate, piece.block), "warnings": output.warnings})


@dataclass(frozen=True)
class _Residuals:
    """The sampled rows' residuals and predictions, in the user's units.

    `variances` and `precisions` are relative to a typical row's, and `counts` say how much each row counts.
    """

    fitted: Floats
    y: Floats
    residuals: Floats
    variances: Floats
    precisions: Floats
    counts: Floats
    leverage: float = 0.0

    @staticmethod
    def of(parts: FitParts, rows: CodedDataset) -> _Residuals:
        fitted, y, residuals, variances, weights = np.hstack(
            [np.empty((5, 0)), *rows.map(partial(_piece_residuals, parts))]
        )
        ones = np.ones(len(weights))
        if rows.roles.weights_are_precisions:
            return _Residuals(fitted, y, residuals, variances, precisions=weights, counts=ones)
        return _Residuals(fitted, y, residuals, variances, precisions=ones, counts=weights)

    def leave_one_out(self, parts: FitParts, inflation: float) -> _Residuals:
        """The leave-one-out form of training residuals. `inflation` makes up for what the leverages do not show."""
        is_sampled = parts.layout.spec.roles.weight_kind == "sampling"
        leverages = self.variances * (self.counts / parts.typical_weight if is_sampled else self.precisions)
        kept = leverages < _MOST_LEVERAGE
        one_minus_h = 1 - leverages[kept]
        residuals = self.residuals[kept]
        loo = residuals * inflation / one_minus_h
        return _Residuals(
            fitted=self.fitted[kept] - (loo - residuals),
            y=self.y[kept],
            residuals=loo * np.sqrt(one_minus_h),
            variances=self.variances[kept],
            precisions=self.precisions[kept],
            counts=self.counts[kept],
            leverage=float(np.average(1 - one_minus_h / inflation, weights=self.counts[kept])) if kept.any() else 0.0,
        )

    def of_new_rows(self) -> _Residuals:
        """The residuals of rows that were not fitted, divided by sqrt(1 + h)."""
        return replace(self, residuals=self.residuals / np.sqrt(1 + self.variances * self.precisions))

    def effective_n(self, parts: FitParts) -> float:
        """The effective sample size (Kish, 1965), or the sum of the frequency weights if these are all the rows."""
        total = float(self.counts.sum())
        if not total or (parts.layout.spec.roles.weights_are_frequencies and len(self.counts) == parts.counts.used):
            return total
        return round(1 / float(np.square(self.counts / total).sum()))

    def calibration(self, parts: FitParts) -> Calibration:
        rows = self.effective_n(parts)
        each: Any = slice(None)
        counts = self.counts
        if parts.layout.spec.roles.weights_are_frequencies and rows == counts.sum() <= _MOST_ROWS:
            each = np.arange(len(counts)).repeat(counts.astype(np.int64))  # to give just what repeated rows would
            counts = np.ones(len(each))
        residuals = self.residuals * np.sqrt(self.precisions)
        return intervals.fit_calibration(self.fitted[each], residuals[each], self.y[each], counts, rows, self.leverage)


def _piece_residuals(parts: FitParts, piece: Piece) -> Floats:
    """The fitted value, y, residual, relative variance and weight, (5, rows), of the rows that the fit can predict."""
    estimate = parts.estimate
    block = piece.block
    if not block.n:
        return np.empty((5, 0))
    assert piece.rows.response
    fitted = piece.with_offset(estimate.fitted(block))
    y = piece.with_offset(piece.rows.response.hi[piece.positions()].astype(np.float64))
    residuals = estimate.in_units_of_y(estimate.residuals(block))
    is_unpredictable = estimate.non_estimable(block) | (
        block.taken_out.is_unconnected(block) if block.taken_out else False
    )
    return np.array(
        [fitted, y, residuals, relative_variances(estimate, block, parts.typical_weight), block.picked_weights()]
    )[:, ~is_unpredictable]
