"""A ridge fit."""

from __future__ import annotations

import math
from typing import Annotated, Literal

import msgspec
import numpy as np

from leastwise.estimators import estimate as estimators
from leastwise.estimators.ridge import penalty as penalties
from leastwise.estimators.ridge import spectrum
from leastwise.estimators.ridge.iterative.solution import IterativeRidge
from leastwise.estimators.ridge.solution import CoefficientPath, RidgeSolution, TallRidge, WideRidge
from leastwise.estimators.validation import curve
from leastwise.estimators.validation.search import Selection
from leastwise.inference.ridge import RidgeParts
from leastwise.passes import folds as plans
from leastwise.passes.guards import MAX_FOLDS
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit
from leastwise.store.estimate import Estimate, Fit, NotNegative
from leastwise.store.layout import Layout
from leastwise.store.records import Count, Number, Packed, Record, Seed, number, numbers, require, vector
from leastwise.store.schemes import Method, gap_of, method_of, scheme_of
from leastwise.store.sums import Gram, Rows


class Penalty(Record, frozen=True):
    """`unpenalized` holds column numbers."""

    alpha: NotNegative
    standardize: bool
    penalize_intercept: bool
    unpenalized: tuple[Count, ...]


class RandomFolds(Record, frozen=True):
    folds: Annotated[int, msgspec.Meta(ge=2, lt=2**31)]
    seed: Seed


class Curve(Record, frozen=True):
    """The error by alpha, for y as the estimate scales it: see `estimators.validation.curve.Curve`."""

    method: Method
    folds: Count
    alphas: list[NotNegative]
    mse: list[Number]
    se: list[Number]
    ols_mse: Number
    gap_se: list[Number]
    wins: list[Count] | None = None
    gap: Count = 0

    @staticmethod
    def of(errors: curve.Curve) -> Curve:
        return Curve(
            method=method_of(errors.scheme),
            folds=int(errors.folds),
            alphas=errors.alphas.tolist(),
            mse=numbers(errors.mse),
            se=numbers(errors.se),
            ols_mse=number(errors.ols_mse),
            gap_se=numbers(errors.gap_se),
            wins=None if errors.wins is None else errors.wins.tolist(),
            gap=gap_of(errors.scheme),
        )

    def restore(self, random_folds: plans.RandomFolds | None) -> curve.Curve:
        count = len(self.alphas)
        mse = vector(self.mse, count, "curve")
        require(not np.isnan(mse).all(), "curve")
        require(self.wins is None or (len(self.wins) == count and max(self.wins) <= self.folds <= MAX_FOLDS), "curve")
        return curve.Curve(
            scheme=scheme_of(self.method, random_folds, self.gap),
            folds=self.folds,
            alphas=np.array(self.alphas),
            mse=mse,
            se=vector(self.se, count, "curve"),
            ols_mse=float(self.ols_mse),
            gap_se=vector(self.gap_se, count, "curve"),
            wins=None if self.wins is None else np.array(self.wins),
        )


class Path(Record, frozen=True):
    """The `path` of some `columns` along `alphas`."""

    alphas: list[NotNegative]
    columns: tuple[Count, ...]
    path: Packed

    @staticmethod
    def of_path(path: CoefficientPath) -> Path:
        return Path(alphas=path.alphas.tolist(), columns=tuple(map(int, path.columns)), path=Packed.of(path.coef))

    def restore_path(self, m: int) -> CoefficientPath:
        require(self.alphas and self.columns and max(self.columns) < m - 1, "path")
        coef = self.path.floats((len(self.alphas), len(self.columns)), "path")
        return CoefficientPath(np.array(self.alphas), np.array(self.columns), coef)


class Wide(Path, frozen=True):
    """With more columns than rows: the spectrum too."""

    squared_values: Packed
    signal: Packed
    free: Count
    rss: Number
    loo_mse: Number

    @staticmethod
    def of(wide: WideRidge) -> Wide:
        return Wide(
            squared_values=Packed.of(wide.spectrum.values),
            signal=Packed.of(wide.spectrum.signal),
            free=int(wide.spectrum.free),
            rss=number(wide.spectrum.rss),
            loo_mse=number(wide.loo_mse),
            **msgspec.structs.asdict(Path.of_path(wide.kept_path)),
        )

    def restore_spectrum(self) -> spectrum.Spectrum:
        values = self.squared_values.floats((None,), "spectrum")
        signal = self.signal.floats(values.shape, "spectrum")
        return spectrum.Spectrum(values=values, signal=signal, free=self.free, rss=float(self.rss))


class Ridge(Fit, frozen=True):
    """It has one of `gram`, `wide` and `iterated`, by how it was solved. `ols_coef` is least squares, if unique.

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
    iterated: Path | None = None
    ols_coef: list[Number] | None = None
    alpha_given: bool = False
    dependence: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None

    @staticmethod
    def of(fit: RidgeFit) -> Ridge:
        parts = parts_of(fit)
        ridge = parts.ridge
        selection = ridge.selection
        dealt = selection.random_folds
        penalty = Penalty(
            alpha=float(selection.alpha),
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
            rule=selection.rule.value,
            own_grid=selection.own_grid,
            ols_gcv=number(ridge.ols_gcv),
            random_folds=RandomFolds(folds=dealt.count, seed=dealt.seed) if dealt else None,
            curve=Curve.of(selection.curve) if selection.curve else None,
            gram=Gram.of(ridge.gram) if isinstance(ridge, TallRidge) else None,
            wide=Wide.of(ridge) if isinstance(ridge, WideRidge) else None,
            iterated=Path.of_path(ridge.kept_path) if isinstance(ridge, IterativeRidge) else None,
            ols_coef=None if ridge.ols_coef is None else numbers(ridge.ols_coef),
            alpha_given=not selection.is_tuned,
            dependence=None if math.isnan(selection.dependence) else selection.dependence,
        )

    def restore(self) -> RidgeFit:
        m = self.layout.width
        require(self.layout.inputs, "inputs")
        require(bool(self.gram) == bool(self.estimate.factor) != bool(self.wide or self.iterated), "factor")
        require(bool(self.iterated) == (self.estimate.rank == "nan"), "rank")
        require(all(column < m - 1 for column in self.penalty.unpenalized), "penalty")
        estimate = self.estimate.restore(m)
        parts = RidgeParts(
            layout=self.layout.restore(),
            counts=self.rows.restore(),
            estimate=estimate,
            error=float(self.error),
            ridge=self._solution(estimate, m),
        )
        return RidgeFit(parts)

    def _solution(self, estimate: estimators.Estimate, m: int) -> RidgeSolution:
        penalty = penalties.Penalty(
            intercept=self.layout.intercept,
            standardize=self.penalty.standardize,
            penalize_intercept=self.penalty.penalize_intercept,
            unpenalized=self.penalty.unpenalized,
        )
        if self.iterated:
            return IterativeRidge(
                penalty=penalty,
                selection=self._selection(),
                estimate=estimate,
                kept_path=self.iterated.restore_path(m),
                row_count=self.rows.restore().used,
            )
        if self.wide:
            return WideRidge(
                penalty=penalty,
                selection=self._selection(),
                estimate=estimate,
                kept_spectrum=self.wide.restore_spectrum(),
                kept_path=self.wide.restore_path(m),
                loo_mse=float(self.wide.loo_mse),
            )
        assert self.gram
        return TallRidge(
            penalty=penalty,
            selection=self._selection(),
            estimate=estimate,
            ols_coef=None if self.ols_coef is None else vector(self.ols_coef, m - 1, "least squares coefficients"),
            ols_gcv=float(self.ols_gcv),
            gram=self.gram.restore(m),
        )

    def _selection(self) -> Selection:
        dealt = plans.RandomFolds(self.random_folds.folds, self.random_folds.seed) if self.random_folds else None
        return Selection(
            alpha=self.penalty.alpha,
            is_tuned=self.curve is not None and not self.alpha_given,
            rule=curve.AlphaRule(self.rule),
            own_grid=self.own_grid,
            curve=self.curve.restore(dealt) if self.curve else None,
            dependence=math.nan if self.dependence is None else self.dependence,
        )
