"""A least squares fit."""

from __future__ import annotations

from typing import Literal

import numpy as np

from leastwise.estimators import held_out
from leastwise.inference import robust
from leastwise.results.ols import OLSFit
from leastwise.store.estimate import Estimate, Fit
from leastwise.store.layout import Layout
from leastwise.store.records import Count, Number, Packed, Positive, Record, number, require
from leastwise.store.sums import Rows


class Sandwich(Record, frozen=True):
    """A root of the effects' robust covariance: see `stats.robust.Robust`."""

    kind: Literal["HC0", "HC1", "HC2", "HC3"]
    root: Packed
    floor: Number
    blind: Packed
    clusters: Count
    axes: Packed | None = None

    @staticmethod
    def of(sandwich: robust.Robust) -> Sandwich:
        return Sandwich(
            kind=sandwich.kind,  # type: ignore[arg-type]
            root=Packed.of(sandwich.root),
            floor=number(sandwich.floor),
            blind=Packed.of(sandwich.blind),
            clusters=sandwich.clusters,
            axes=Packed.of(sandwich.axes) if sandwich.axes else None,
        )

    def restore(self, rank: int) -> robust.Robust:
        return robust.Robust(
            kind=self.kind,
            root=self.root.floats((None, rank), "robust covariance"),
            axes=self.axes.exact((rank, rank), "robust covariance") if self.axes else None,
            floor=float(self.floor),
            blind=self.blind.floats((None, rank), "robust covariance"),
            clusters=self.clusters,
        )


class HeldOut(Record, frozen=True):
    mse: Number
    se: Number
    method: Literal["kfold", "loo"]
    folds: Count

    @staticmethod
    def of(error: held_out.HeldOut) -> HeldOut:
        return HeldOut(
            mse=number(error.mse),
            se=number(error.se),
            method=error.method,  # type: ignore[arg-type]
            folds=int(error.folds),
        )

    def restore(self) -> held_out.HeldOut:
        return held_out.HeldOut(mse=float(self.mse), se=float(self.se), method=self.method, folds=self.folds)


class LeastSquares(Fit, frozen=True):
    """`log_weight` is the sum of the logs of the weights, and `sigma2` a known error variance."""

    log_weight: Number
    sigma2: Positive | None = None
    robust: Sandwich | None = None
    held_out: HeldOut | None = None

    @staticmethod
    def of(fit: OLSFit) -> LeastSquares:
        return LeastSquares(
            layout=Layout.of(fit.layout),
            rows=Rows.of(fit.counts),
            estimate=Estimate.of(fit.estimate),
            error=number(fit.error),
            log_weight=number(fit.log_weight),
            sigma2=fit.sigma2,
            robust=Sandwich.of(fit.robust) if fit.robust else None,
            held_out=HeldOut.of(fit.held_out) if fit.held_out else None,
        )

    def restore(self) -> OLSFit:
        require(self.layout.inputs, "inputs")
        estimate = self.estimate.restore(self.layout.width)
        require(estimate.ldl, "factor")
        assert estimate.ldl
        require((estimate.ldl.kept != np.isnan(estimate.coef)).all(), "coefficients")
        rank = int(estimate.ldl.kept.sum())
        require(rank == estimate.rank <= estimate.n, "rank")
        return OLSFit(
            layout=self.layout.restore(),
            counts=self.rows.restore(),
            estimate=estimate,
            error=float(self.error),
            log_weight=float(self.log_weight),
            sigma2=self.sigma2,
            robust=self.robust.restore(rank) if self.robust else None,
            held_out=self.held_out.restore() if self.held_out else None,
        )
