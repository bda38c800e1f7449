"""Ridge under bounds on its coefficients, from Grams.

Where plain ridge keeps within the bounds, it is the answer. Elsewhere the problem is the elastic net's without an L1
part, and the lasso's active-set method solves it. Alpha 0 is least squares under the same bounds.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.estimation.bounds import needing_gram
from leastwise.estimation.estimate import Estimate, OverBlocks
from leastwise.passes.dataset import CodedDataset, Dataset
from leastwise.passes.folds import FoldPlan
from leastwise.passes.grams import Grams
from leastwise.penalised.lasso.elastic_net import ElasticNetOptions
from leastwise.penalised.lasso.fitting import LassoSolver, coefficients_along, with_bounded_least_squares
from leastwise.penalised.lasso.gram_path import LassoPath
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge.primal import RidgeSolver
from leastwise.penalised.ridge.solution import RidgeSolution, TallRidge
from leastwise.penalised.ridge.svd_path import RidgePath, svd_path
from leastwise.penalised.solution import CoefficientPath, Fitted
from leastwise.penalised.tuning import Tuned, tune, tune_on_grams
from leastwise.threads import one_blas_thread
from leastwise.validation import reading
from leastwise.validation.from_grams import FoldGrams, SolvedPath
from leastwise.validation.row_splits import RowSplits
from leastwise.validation.search import Search

_RIDGE = ElasticNetOptions(l1_ratio=0.0, positive=False, is_ridge=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundedPath(LassoPath):
    """The path within the bounds, which is the `plain` one wherever that keeps to them."""

    plain: SolvedPath

    def default_grid(self, n: int) -> Floats:
        return self.plain.default_grid(n)

    def longer_grid(self, alphas: Floats) -> Floats | None:
        return self.plain.longer_grid(alphas)

    def slopes(self, alphas: Floats) -> Floats:
        slopes = self.plain.slopes(alphas)
        is_outside = ~self.rates.bounds.hold(slopes)
        slopes[is_outside] = super().slopes(alphas[is_outside])
        return slopes


@dataclass(frozen=True)
class BoundedRidgeSolver(LassoSolver):
    """The path solver that minimises sum(w * residual^2) + alpha * sum((s * b)^2) within the `penalty`'s bounds."""

    net: ElasticNetOptions = _RIDGE

    @property
    def _plain(self) -> RidgeSolver:
        return RidgeSolver(replace(self.penalty, bounds=None))

    def path(self, gram: Gram, epsilons: Floats) -> BoundedPath:
        return self.quick_path(gram, epsilons, 0.0)

    def quick_path(self, gram: Gram, epsilons: Floats, least_alpha: float) -> BoundedPath:
        path = super().path(gram, epsilons)
        plain = self._plain.quick_path(gram, epsilons, least_alpha)
        shared = {field.name: getattr(path, field.name) for field in fields(path)}
        return replace(BoundedPath(**shared, plain=plain), error=max(path.error, plain.error))

    def fit_at(self, grams: Grams, alpha: float, over: OverBlocks | None) -> tuple[Estimate, float]:
        estimate, error = self._plain.fit_at(grams, alpha, over)
        if self.penalty.bounds is None or self.penalty.bounds.hold(estimate.coef):
            return estimate, error
        return super().fit_at(grams, alpha, over)


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundedRidge(TallRidge):
    """Ridge within bounds. Its degrees of freedom and leverages are those of the columns that are not held."""

    def coefficient_path(self) -> CoefficientPath:
        return CoefficientPath(self.alphas, np.arange(len(self.estimate.coef)), self._coefficients)

    def df_at(self, alphas: Floats) -> Floats:
        path = self._bounded_path
        return path.df(alphas, path.slopes(alphas)) - self._free_intercepts

    @property
    def gcv(self) -> float:
        return self.estimate.gcv

    @property
    def interval_df(self) -> float:
        return self.estimate.df_resid if self.is_held else super().interval_df

    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        solver = BoundedRidgeSolver(self.penalty)
        return reading.held_out_residuals(solver, self.selection.alpha, rows, plan, splits, self.estimate.epsilons)

    @cached_property
    def _path(self) -> RidgePath:
        return svd_path(self.gram, self.estimate.epsilons, replace(self.penalty, bounds=None))

    @cached_property
    def _bounded_path(self) -> BoundedPath:
        return BoundedRidgeSolver(self.penalty).path(self.gram, self.estimate.epsilons)

    @cached_property
    def _coefficients(self) -> Floats:
        path = self._bounded_path
        alphas = self.alphas
        assert self.penalty.bounds
        coef = self._path.exact_coefficients(alphas)
        is_outside = ~self.penalty.bounds.hold(coef)
        with one_blas_thread():
            coef[is_outside] = coefficients_along(path.problem, path.rates, path.reduced, alphas[is_outside])
        return coef


def from_rows(rows: Dataset, search: Search, penalty_for: Callable[[Grams], Penalty]) -> Fitted[RidgeSolution]:
    with needing_gram("Leave them out, or fit fewer columns."):
        return _fitted(tune(rows, search, lambda grams: BoundedRidgeSolver(penalty_for(grams))))


def from_grams(grams: Grams, search: Search, penalty: Penalty) -> Fitted[RidgeSolution]:
    return _fitted(tune_on_grams(FoldGrams.of(grams), None, search, BoundedRidgeSolver(penalty)))


def _fitted(tuned: Tuned[BoundedRidgeSolver]) -> Fitted[RidgeSolution]:
    penalty = tuned.solver.penalty
    tuned = with_bounded_least_squares(tuned, penalty.bounds)
    return tuned.fitted(BoundedRidge if penalty.bounds else TallRidge, penalty, gram=tuned.grams.total)
