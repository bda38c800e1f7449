"""The saved form of any fit's estimate, and of a summary."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from leastwise.access import parts_of
from leastwise.core.coordinates import ONES
from leastwise.core.gram import Moments
from leastwise.core.jit import Floats
from leastwise.core.ldl import LDL
from leastwise.design.layout import Layout
from leastwise.estimation.bounds import Bounds
from leastwise.estimation.estimate import Estimate, FreeFactor
from leastwise.model import intervals
from leastwise.model.parts import FitParts
from leastwise.model.saved.layout import LayoutRecord, LevelSumsRecord
from leastwise.model.saved.records import (
    CoordinatesRecord,
    Count,
    CountsRecord,
    GramRecord,
    Number,
    Packed,
    Positive,
    Record,
    number,
    numbers,
    require,
    vector,
)
from leastwise.model.summary import Summary, SummaryParts
from leastwise.passes.folds import FoldPlan, LabelledFolds, RandomFolds
from leastwise.passes.grams import Grams

NotNegative = Annotated[float, msgspec.Meta(ge=0)]


class MomentsRecord(Record, frozen=True):
    """The total weight, and each column's weighted mean, standard deviation, range and epsilon."""

    weight: Positive
    mean: Packed
    sd: Packed
    low: Packed
    high: Packed
    epsilon: Packed


class LDLRecord(Record, frozen=True):
    """The LDL' factorisation T G T' = diag(pivots), with T the `basis`, and what is read from it: see `core.ldl`."""

    coordinates: CoordinatesRecord
    basis: Packed
    pivots: Packed
    constants: Packed
    variances: Packed
    effects: Packed

    @staticmethod
    def of(factor: LDL) -> LDLRecord:
        return LDLRecord(
            coordinates=CoordinatesRecord.of(factor.coordinates),
            basis=Packed.of(factor.basis, lower=True),
            pivots=Packed.of(factor.pivots),
            constants=Packed.of(factor.constants),
            variances=Packed.of(factor.variances),
            effects=Packed.of(factor.whitened_coef),
        )

    def restore(self, m: int) -> LDL:
        return LDL(
            coordinates=self.coordinates.restore(m),
            basis=self.basis.exact((m, m), "factor"),
            pivots=self.pivots.floats((m,), "factor"),
            constants=self.constants.floats((m,), "factor"),
            variances=self.variances.floats((m - 1,), "factor"),
            whitened_coef=self.effects.floats((m - 1,), "factor"),
        )


class FreeFactorRecord(Record, frozen=True):
    """The factor of a wide fit's unpenalised `columns`, which it keeps only if one of them is aliased."""

    columns: list[Count]
    factor: LDLRecord

    def restore(self, coef: Floats) -> FreeFactor:
        columns = np.array(self.columns, dtype=np.int64)
        require(self.columns[:1] == [0] and (np.diff(np.append(columns, len(coef))) > 0).all(), "unpenalised columns")
        require(not np.isnan(np.delete(coef, columns)).any(), "coefficients")
        return FreeFactor(columns, self.factor.restore(len(columns) + 1))


class EstimateRecord(Record, frozen=True):
    """An estimate. `coef` is in the user's units, intercept first; `slopes`, `rss` and `tss` are in `coordinates`."""

    coef: list[Number]
    n: Count
    rank: NotNegative | Literal["nan"]
    rss: NotNegative
    tss: NotNegative
    coordinates: CoordinatesRecord
    slopes: Packed
    columns: MomentsRecord
    factor: LDLRecord | None = None
    free_factor: FreeFactorRecord | None = None

    @staticmethod
    def of(estimate: Estimate) -> EstimateRecord:
        moments = estimate.moments
        columns = MomentsRecord(
            weight=float(moments.weight),
            mean=Packed.of(moments.mean),
            sd=Packed.of(moments.sd),
            low=Packed.of(moments.low),
            high=Packed.of(moments.high),
            epsilon=Packed.of(estimate.epsilons),
        )
        free = estimate.free_factor
        return EstimateRecord(
            coef=numbers(estimate.coef),
            n=int(estimate.n),
            rank="nan" if estimate.is_iterated else float(estimate.rank),
            rss=float(estimate.rss),
            tss=float(estimate.tss),
            coordinates=CoordinatesRecord.of(estimate.coordinates),
            slopes=Packed.of(estimate.slopes),
            columns=columns,
            factor=LDLRecord.of(estimate.ldl) if estimate.ldl else None,
            free_factor=FreeFactorRecord(free.columns.tolist(), LDLRecord.of(free.ldl)) if free else None,
        )

    def restore(self, m: int) -> Estimate:
        require(self.n, "count of rows")
        coef = vector(self.coef, m - 1, "coefficients")
        require(not (self.factor and self.free_factor), "factor")
        require(self.factor or self.free_factor or "nan" not in self.coef[1:], "coefficients")
        require(not (self.factor and self.rank == "nan"), "rank")
        moments = Moments(
            weight=self.columns.weight,
            mean=self.columns.mean.floats((m,), "means"),
            sd=self.columns.sd.floats((m,), "standard deviations"),
            low=self.columns.low.floats((m,), "ranges"),
            high=self.columns.high.floats((m,), "ranges"),
        )
        return Estimate(
            coordinates=self.coordinates.restore(m),
            slopes=self.slopes.exact((m - 1,), "slopes"),
            coef=coef,
            rss=self.rss,
            tss=self.tss,
            n=self.n,
            rank=float(self.rank),
            moments=moments,
            epsilons=self.columns.epsilon.floats((m,), "epsilons"),
            ldl=self.factor.restore(m) if self.factor else None,
            free_factor=self.free_factor.restore(coef) if self.free_factor else None,
        )


class BoundsRecord(Record, frozen=True):
    """The bounds on the coefficients of [1 X], which are infinite where there are none."""

    lower: Packed
    upper: Packed

    @staticmethod
    def of(bounds: Bounds | None) -> BoundsRecord | None:
        return BoundsRecord(Packed.of(bounds.lower), Packed.of(bounds.upper)) if bounds else None

    def restore(self, m: int) -> Bounds:
        bounds = Bounds(self.lower.floats((m - 1,), "bounds"), self.upper.floats((m - 1,), "bounds"))
        require((bounds.lower <= bounds.upper).all() and np.isfinite(bounds.clip(0.0)).all(), "bounds")
        require(not (bounds.are_open or bounds.is_bounded[ONES]), "bounds")
        return bounds


class CalibrationRecord(Record, frozen=True):
    """The quantiles behind empirical intervals: see `model.intervals`. `piles` are the point masses."""

    knots: Packed
    quantiles: Packed
    limits: Packed
    piles: Packed
    rows: Count

    @staticmethod
    def of(deferred: intervals.LazyCalibration) -> CalibrationRecord | None:
        calibration = deferred.get()
        if calibration is None:
            return None
        return CalibrationRecord(
            knots=Packed.of(calibration.knots),
            quantiles=Packed.of(calibration.quantiles),
            limits=Packed.of(calibration.limits),
            piles=Packed.of(calibration.point_masses),
            rows=calibration.rows,
        )

    def restore(self) -> intervals.Calibration:
        knots = self.knots.floats((None,), "intervals")
        require(len(knots) and (knots[1:] > knots[:-1]).all(), "intervals")
        return intervals.Calibration(
            knots=knots,
            quantiles=self.quantiles.floats((len(knots), len(intervals.NORMAL_SCORES)), "intervals"),
            limits=self.limits.floats((2,), "intervals"),
            point_masses=self.piles.floats((2, len(knots)), "intervals"),
            rows=self.rows,
        )


def restored_calibration(record: CalibrationRecord | None) -> intervals.LazyCalibration:
    return intervals.LazyCalibration(record.restore() if record else None)


class FitRecord(Record, frozen=True, kw_only=True):
    """The fields that every saved fit has. `error` is the estimated relative error of the arithmetic."""

    layout: LayoutRecord
    rows: CountsRecord
    estimate: EstimateRecord
    error: Number
    calibration: CalibrationRecord | None = None

    @staticmethod
    def common_fields(parts: FitParts) -> dict[str, Any]:
        """The values of these fields, as keywords for a subclass."""
        return {
            "layout": LayoutRecord.of(parts.layout),
            "rows": CountsRecord.of(parts.counts),
            "estimate": EstimateRecord.of(parts.estimate),
            "error": number(parts.error),
            "calibration": CalibrationRecord.of(parts.calibration),
        }

    def common_parts(self) -> dict[str, Any]:
        """The restored fields of `FitParts`, as keywords for a subclass of that."""
        require(self.layout.inputs, "inputs")
        return {
            "estimate": self.estimate.restore(self.layout.width),
            "layout": self.layout.restore(),
            "counts": self.rows.restore(),
            "error": float(self.error),
            "calibration": restored_calibration(self.calibration),
        }


class SummaryRecord(Record, frozen=True):
    """A summary. `folds` is the number of random folds, or "labels" if the data named them."""

    layout: LayoutRecord
    rows: CountsRecord
    grams: dict[str, GramRecord]
    folds: Annotated[int, msgspec.Meta(ge=2, lt=2**31)] | Literal["labels"] | None = None
    by_level: LevelSumsRecord | None = None

    @staticmethod
    def of(summary: Summary) -> SummaryRecord:
        grams = parts_of(summary).grams
        return SummaryRecord(
            layout=LayoutRecord.of(grams.layout),
            rows=CountsRecord.of(grams.counts),
            grams={fold: GramRecord.of(gram) for fold, gram in grams.by_fold.items()},
            folds=_folds_record(parts_of(summary).folds),
            by_level=LevelSumsRecord.of(grams.by_level.totals(grams.total.coordinates)) if grams.by_level else None,
        )

    def restore(self) -> Summary:
        layout = self.layout.restore()
        require(bool(layout.inputs) == bool(self.grams), "cross-products")
        require(layout.terms == Layout.of_every_level(layout.spec, layout.inputs).terms, "terms")
        by_fold = {fold: gram.restore(self.layout.width) for fold, gram in self.grams.items()}
        counts = self.rows.restore()
        require(counts.used == sum(gram.n for gram in by_fold.values()), "counts of rows")
        spec = layout.spec
        require(bool(self.by_level) == bool(spec.absorbed and by_fold) and not layout.effects, "sums by level")
        has_precisions = bool(spec.roles.weights) and not spec.roles.weights_are_frequencies
        by_level = None
        if self.by_level:
            by_level = self.by_level.restore(spec.absorbed, self.layout.width, has_precisions=has_precisions)
        return Summary(SummaryParts(Grams(layout, by_fold, counts, by_level=by_level), self._plan()))

    def _plan(self) -> FoldPlan | None:
        if isinstance(self.folds, int):
            return RandomFolds(self.folds, seed=0)  # the rows are assigned, so the seed no longer matters
        return LabelledFolds() if self.folds else None


def _folds_record(plan: FoldPlan | None) -> int | Literal["labels"] | None:
    if isinstance(plan, RandomFolds):
        return plan.count
    return "labels" if plan else None
