"""A ridge fit."""

from __future__ import annotations

import math
from typing import Annotated, Literal

import msgspec
import numpy as np

from leastwise.estimators.ridge import curve, fitting, spectrum
from leastwise.inference.ridge import RidgeParts
from leastwise.passes import folds
from leastwise.passes.guards import MAX_FOLDS
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit
from leastwise.store.estimate import Estimate, Fit, NotNegative
from leastwise.store.layout import Layout
from leastwise.store.records import Count, Number, Packed, Record, number, numbers, require, vector
from leastwise.store.sums import Gram, Rows


class Penalty(Record, frozen=True):
    """`unpenalized` holds column numbers."""

    alpha: NotNegative
    standardize: bool
    penalize_intercept: bool
    unpenalized: tuple[Count, ...]


class RandomFolds(Record, frozen=True):
    folds: Annotated[int, msgspec.Meta(ge=2, lt=2**31)]
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Curve(Record, frozen=True):
    """The error by alpha, for y as the estimate scales it: see `stats.ridge.curve.Curve`."""

    method: Literal["kfold", "loo", "gcv"]
    folds: Count
    alphas: list[NotNegative]
    mse: list[Number]
    se: list[Number]
    ols_mse: Number
    gap_se: list[Number]
    wins: list[Count] | None = None

    @staticmethod
    def of(errors: curve.Curve) -> Curve:
        return Curve(
            method=errors.method,  # type: ignore[arg-type]
            folds=int(errors.folds),
            alphas=errors.alphas.tolist(),
            mse=numbers(errors.mse),
            se=numbers(errors.se),
            ols_mse=number(errors.ols_mse),
            gap_se=numbers(errors.gap_se),
            wins=None if errors.wins is None else errors.wins.tolist(),
        )

    def restore(self) -> curve.Curve:
        count = len(self.alphas)
        mse = vector(self.mse, count, "curve")
        require(not np.isnan(mse).all(), "curve")
        require(self.wins is None or (len(self.wins) == count and max(self.wins) <= self.folds <= MAX_FOLDS), "curve")
        return curve.Curve(
            method=self.method,
            folds=self.folds,
            alphas=np.array(self.alphas),
            mse=mse,
            se=vector(self.se, count, "curve"),
            ols_mse=float(self.ols_mse),
            gap_se=vector(self.gap_se, count, "curve"),
            wins=None if self.wins is None else np.array(self.wins),
        )


class Wide(Record, frozen=True):
    """With more columns than rows: the spectrum, and the `path` of some `columns` along `alphas`."""

    squared_values: Packed
    signal: Packed
    free: Count
    rss: Number
    alphas: list[NotNegative]
    columns: tuple[Count, ...]
    path: Packed
    loo_mse: Number

    @staticmethod
    def of(wide: fitting.WidePath) -> Wide:
        return Wide(
            squared_values=Packed.of(wide.spectrum.values),
            signal=Packed.of(wide.spectrum.signal),
            free=int(wide.spectrum.free),
            rss=number(wide.spectrum.rss),
            alphas=wide.alphas.tolist(),
            columns=tuple(map(int, wide.columns)),
            path=Packed.of(wide.coef),
            loo_mse=number(wide.loo_mse),
        )

    def restore(self, m: int) -> fitting.WidePath:
        values = self.squared_values.floats((None,), "spectrum")
        signal = self.signal.floats(values.shape, "spectrum")
        require(self.alphas and self.columns and max(self.columns) < m - 1, "path")
        return fitting.WidePath(
            spectrum=spectrum.Spectrum(values=values, signal=signal, free=self.free, rss=float(self.rss)),
            alphas=np.array(self.alphas),
            columns=self.columns,
            coef=self.path.floats((len(self.alphas), len(self.columns)), "path"),
            loo_mse=float(self.loo_mse),
        )


class Ridge(Fit, frozen=True):
    """It has either the `gram` or, with more columns than rows, `wide`. `ols_coef` is least squares, if unique.

    With `alpha_given`, the `curve` measures that one alpha. `dependence` is that of neighbouring rows, if known.
    """

    penalty: Penalty
    rule: Literal["min", "1se"]
    own_grid: bool
    ols_gcv: Number
    random_folds: RandomFolds | None = None
    curve: Curve | None = None
    gram: Gram | None = None
    wide: Wide | None = None
    ols_coef: list[Number] | None = None
    alpha_given: bool = False
    dependence: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None

    @staticmethod
    def of(fit: RidgeFit) -> Ridge:
        parts = parts_of(fit)
        ridge = parts.ridge
        penalty = Penalty(
            alpha=float(ridge.alpha),
            standardize=ridge.penalty.standardize,
            penalize_intercept=ridge.penalty.penalize_intercept,
            unpenalized=ridge.penalty.unpenalized,
        )
        return Ridge(
            layout=Layout.of(parts.layout),
            rows=Rows.of(parts.counts),
            estimate=Estimate.of(parts.estimate),
            error=number(parts.error),
            penalty=penalty,
            rule=ridge.rule,  # type: ignore[arg-type]
            own_grid=ridge.own_grid,
            ols_gcv=number(ridge.ols_gcv),
            random_folds=RandomFolds(folds=ridge.dealer.count, seed=ridge.dealer.seed) if ridge.dealer else None,
            curve=Curve.of(ridge.curve) if ridge.curve else None,
            gram=Gram.of(ridge.gram) if ridge.gram else None,
            wide=Wide.of(ridge.wide) if ridge.wide else None,
            ols_coef=None if ridge.ols is None else numbers(ridge.ols),
            alpha_given=not ridge.is_tuned,
            dependence=None if math.isnan(ridge.dependence) else ridge.dependence,
        )

    def restore(self) -> RidgeFit:
        m = self.layout.width
        require(self.layout.inputs, "inputs")
        require(bool(self.gram) == bool(self.estimate.factor) != bool(self.wide), "factor")
        require(all(column < m - 1 for column in self.penalty.unpenalized), "penalty")
        penalty = spectrum.Penalty(
            intercept=self.layout.intercept,
            standardize=self.penalty.standardize,
            penalize_intercept=self.penalty.penalize_intercept,
            unpenalized=self.penalty.unpenalized,
        )
        ridge = fitting.Ridge(
            penalty=penalty,
            alpha=self.penalty.alpha,
            is_tuned=self.curve is not None and not self.alpha_given,
            rule=self.rule,
            own_grid=self.own_grid,
            dealer=folds.RandomFolds(self.random_folds.folds, self.random_folds.seed) if self.random_folds else None,
            curve=self.curve.restore() if self.curve else None,
            gram=self.gram.restore(m) if self.gram else None,
            wide=self.wide.restore(m) if self.wide else None,
            ols=None if self.ols_coef is None else vector(self.ols_coef, m - 1, "least squares coefficients"),
            ols_gcv=float(self.ols_gcv),
            dependence=math.nan if self.dependence is None else self.dependence,
        )
        parts = RidgeParts(
            layout=self.layout.restore(),
            counts=self.rows.restore(),
            estimate=self.estimate.restore(m),
            error=float(self.error),
            ridge=ridge,
        )
        return RidgeFit(parts)
