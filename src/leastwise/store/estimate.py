"""What every fit saves: its coefficients, and what intervals and warnings need."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec

from leastwise.core import ldl as core
from leastwise.core.gram import Moments
from leastwise.estimation import estimate as stats
from leastwise.model import calibration
from leastwise.store.layout import Layout
from leastwise.store.records import Count, Number, Packed, Positive, Record, numbers, require, vector
from leastwise.store.sums import Coordinates, Rows

NotNegative = Annotated[float, msgspec.Meta(ge=0)]


class Columns(Record, frozen=True):
    """The total weight, and each column's weighted mean, standard deviation, range and epsilon."""

    weight: Positive
    mean: Packed
    sd: Packed
    low: Packed
    high: Packed
    epsilon: Packed


class Factor(Record, frozen=True):
    """T G T' = diag(pivots), with T the `basis`. The rest is read out of them: see `core.ldl.LDL`."""

    coordinates: Coordinates
    basis: Packed
    pivots: Packed
    constants: Packed
    variances: Packed
    effects: Packed

    @staticmethod
    def of(factor: core.LDL) -> Factor:
        return Factor(
            coordinates=Coordinates.of(factor.coordinates),
            basis=Packed.of(factor.basis, lower=True),
            pivots=Packed.of(factor.pivots),
            constants=Packed.of(factor.constants),
            variances=Packed.of(factor.variances),
            effects=Packed.of(factor.effects),
        )

    def restore(self, m: int) -> core.LDL:
        return core.LDL(
            coordinates=self.coordinates.restore(m),
            basis=self.basis.exact((m, m), "factor"),
            pivots=self.pivots.floats((m,), "factor"),
            constants=self.constants.floats((m,), "factor"),
            variances=self.variances.floats((m - 1,), "factor"),
            effects=self.effects.floats((m - 1,), "factor"),
        )


class Estimate(Record, frozen=True):
    """`coef` is in the user's units, with the intercept first. `slopes`, `rss` and `tss` are in `coordinates`."""

    coef: list[Number]
    n: Count
    rank: NotNegative | Literal["nan"]
    rss: NotNegative
    tss: NotNegative
    coordinates: Coordinates
    slopes: Packed
    columns: Columns
    factor: Factor | None = None

    @staticmethod
    def of(estimate: stats.Estimate) -> Estimate:
        moments = estimate.moments
        columns = Columns(
            weight=float(moments.weight),
            mean=Packed.of(moments.mean),
            sd=Packed.of(moments.sd),
            low=Packed.of(moments.low),
            high=Packed.of(moments.high),
            epsilon=Packed.of(estimate.epsilons),
        )
        return Estimate(
            coef=numbers(estimate.coef),
            n=int(estimate.n),
            rank="nan" if estimate.is_iterated else float(estimate.rank),
            rss=float(estimate.rss),
            tss=float(estimate.tss),
            coordinates=Coordinates.of(estimate.coordinates),
            slopes=Packed.of(estimate.slopes),
            columns=columns,
            factor=Factor.of(estimate.ldl) if estimate.ldl else None,
        )

    def restore(self, m: int) -> stats.Estimate:
        require(self.n, "count of rows")
        require(self.factor or "nan" not in self.coef[1:], "coefficients")
        require(not (self.factor and self.rank == "nan"), "rank")
        moments = Moments(
            weight=self.columns.weight,
            mean=self.columns.mean.floats((m,), "means"),
            sd=self.columns.sd.floats((m,), "standard deviations"),
            low=self.columns.low.floats((m,), "ranges"),
            high=self.columns.high.floats((m,), "ranges"),
        )
        return stats.Estimate(
            coordinates=self.coordinates.restore(m),
            slopes=self.slopes.exact((m - 1,), "slopes"),
            coef=vector(self.coef, m - 1, "coefficients"),
            rss=self.rss,
            tss=self.tss,
            n=self.n,
            rank=float(self.rank),
            moments=moments,
            epsilons=self.columns.epsilon.floats((m,), "epsilons"),
            ldl=self.factor.restore(m) if self.factor else None,
        )


class Calibration(Record, frozen=True):
    """The quantiles behind empirical intervals: see `model.calibration.Calibration`."""

    knots: Packed
    quantiles: Packed
    limits: Packed
    piles: Packed
    rows: Count

    @staticmethod
    def of(deferred: calibration.Deferred) -> Calibration | None:
        own = deferred.get()
        if own is None:
            return None
        return Calibration(
            knots=Packed.of(own.knots),
            quantiles=Packed.of(own.quantiles),
            limits=Packed.of(own.limits),
            piles=Packed.of(own.piles),
            rows=own.rows,
        )

    def restore(self) -> calibration.Calibration:
        knots = self.knots.floats((None,), "intervals")
        require(len(knots) and (knots[1:] > knots[:-1]).all(), "intervals")
        return calibration.Calibration(
            knots=knots,
            quantiles=self.quantiles.floats((len(knots), len(calibration.SCORES)), "intervals"),
            limits=self.limits.floats((2,), "intervals"),
            piles=self.piles.floats((2, len(knots)), "intervals"),
            rows=self.rows,
        )


def restored_calibration(record: Calibration | None) -> calibration.Deferred:
    return calibration.Deferred(record.restore() if record else None)


class Fit(Record, frozen=True, kw_only=True):
    """`error` is the estimated relative error of the arithmetic."""

    layout: Layout
    rows: Rows
    estimate: Estimate
    error: Number
    calibration: Calibration | None = None
