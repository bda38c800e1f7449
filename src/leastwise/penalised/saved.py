"""The saved records that ridge and the lasso share."""

from __future__ import annotations

from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from leastwise.core.jit import Floats
from leastwise.model.saved.estimate import BoundsRecord, FitRecord, NotNegative
from leastwise.model.saved.records import (
    Count,
    Dependence,
    Method,
    Number,
    Packed,
    Positive,
    Record,
    Seed,
    dependence_record,
    gap_of,
    method_of,
    number,
    numbers,
    require,
    restored_dependence,
    scheme_of,
    vector,
)
from leastwise.passes.folds import RandomFolds
from leastwise.passes.guards import MAX_FOLDS
from leastwise.penalised.problem import Penalty
from leastwise.penalised.solution import CoefficientPath, PenalisedParts
from leastwise.validation import search
from leastwise.validation.search import Selection


class PenaltyRecord(Record, frozen=True):
    """A saved `Penalty`, with its alpha. `unpenalized` holds column numbers."""

    alpha: NotNegative
    standardize: bool | Literal["numbers"]
    penalize_intercept: bool
    unpenalized: tuple[Count, ...]
    weights: tuple[Positive, ...] | None = None
    bounds: BoundsRecord | None = None


class RandomFoldsRecord(Record, frozen=True):
    """The number of random folds, and the seed that assigned rows to them."""

    folds: Annotated[int, msgspec.Meta(ge=2, lt=2**31)]
    seed: Seed

    @staticmethod
    def of(selection: Selection) -> RandomFoldsRecord | None:
        plan = selection.random_folds
        return RandomFoldsRecord(folds=plan.count, seed=plan.seed) if plan else None


class CurveRecord(Record, frozen=True):
    """A saved `validation.search.Curve`: the error at each alpha, for y as the estimate scales it."""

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
    def of(errors: search.Curve) -> CurveRecord:
        return CurveRecord(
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

    def restore(self, saved_folds: RandomFoldsRecord | None) -> search.Curve:
        random_folds = RandomFolds(saved_folds.folds, saved_folds.seed) if saved_folds else None
        count = len(self.alphas)
        mse = vector(self.mse, count, "curve")
        require(not np.isnan(mse).all(), "curve")
        require(self.wins is None or (len(self.wins) == count and max(self.wins) <= self.folds <= MAX_FOLDS), "curve")
        return search.Curve(
            scheme=scheme_of(self.method, random_folds, self.gap),
            folds=self.folds,
            alphas=np.array(self.alphas),
            mse=mse,
            se=vector(self.se, count, "curve"),
            ols_mse=float(self.ols_mse),
            gap_se=vector(self.gap_se, count, "curve"),
            wins=None if self.wins is None else np.array(self.wins),
        )


class PathRecord(Record, frozen=True):
    """The `path` of some `columns` along `alphas`."""

    alphas: list[NotNegative]
    columns: tuple[Count, ...]
    path: Packed

    @staticmethod
    def of_path(path: CoefficientPath) -> PathRecord:
        return PathRecord(alphas=path.alphas.tolist(), columns=tuple(map(int, path.columns)), path=Packed.of(path.coef))

    def restore_path(self, m: int) -> CoefficientPath:
        require(self.alphas and self.columns and max(self.columns) < m - 1, "path")
        coef = self.path.floats((len(self.alphas), len(self.columns)), "path")
        return CoefficientPath(np.array(self.alphas), np.array(self.columns), coef)


class PenalisedRecord(FitRecord, frozen=True):
    """The saved fields of any penalised fit.

    `ols_coef` is least squares, if unique. `dependence` is that of neighbouring rows, if known. With `alpha_given`, the
    `curve` measures that one alpha. `own_grid` says that the grid was the default one.
    """

    penalty: PenaltyRecord
    rule: Literal["min", "1se"]
    own_grid: bool
    ols_gcv: Number
    random_folds: RandomFoldsRecord | None = None
    curve: CurveRecord | None = None
    ols_coef: list[Number] | None = None
    alpha_given: bool = False
    dependence: Dependence = None

    @staticmethod
    def fields_of(parts: PenalisedParts) -> dict[str, Any]:
        solution = parts.solution
        selection = solution.selection
        penalty = PenaltyRecord(
            alpha=float(selection.alpha),
            standardize=solution.penalty.standardize,
            penalize_intercept=solution.penalty.penalize_intercept,
            unpenalized=solution.penalty.unpenalized,
            weights=solution.penalty.weights,
            bounds=BoundsRecord.of(solution.penalty.bounds),
        )
        record = PenalisedRecord(
            **FitRecord.common_fields(parts),
            penalty=penalty,
            rule=selection.rule.value,
            own_grid=selection.is_default_grid,
            ols_gcv=number(solution.ols_gcv),
            random_folds=RandomFoldsRecord.of(selection),
            curve=CurveRecord.of(selection.curve) if selection.curve else None,
            ols_coef=None if solution.ols_coef is None else numbers(solution.ols_coef),
            alpha_given=not selection.is_tuned,
            dependence=dependence_record(selection.dependence),
        )
        return msgspec.structs.asdict(record)

    def restore_penalty(self) -> Penalty:
        require(not (self.layout.absorbed or self.layout.effects), "fixed effects")
        require(all(column < self.layout.width - 1 for column in self.penalty.unpenalized), "penalty")
        require(self.penalty.weights is None or len(self.penalty.weights) == self.layout.width - 1, "penalty")
        return Penalty(
            intercept=self.layout.intercept,
            standardize=self.penalty.standardize,
            penalize_intercept=self.penalty.penalize_intercept,
            unpenalized=self.penalty.unpenalized,
            weights=self.penalty.weights,
            bounds=self.penalty.bounds.restore(self.layout.width) if self.penalty.bounds else None,
        )

    def restore_ols_coef(self) -> Floats | None:
        if self.ols_coef is None:
            return None
        return vector(self.ols_coef, self.layout.width - 1, "least squares coefficients")

    def restore_selection(self) -> Selection:
        return Selection(
            alpha=self.penalty.alpha,
            is_tuned=self.curve is not None and not self.alpha_given,
            rule=search.AlphaRule(self.rule),
            is_default_grid=self.own_grid,
            curve=self.curve.restore(self.random_folds) if self.curve else None,
            dependence=restored_dependence(self.dependence),
        )
