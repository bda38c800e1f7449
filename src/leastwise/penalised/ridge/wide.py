"""Fit and cross-validate ridge on more columns than rows, in O(n^2 p) time and O(n p) memory.

It uses `DualSolver` where the dual form keeps its digits, and otherwise `LQSolver`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import ONES, RESPONSE, X_COLUMNS
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout
from leastwise.estimation.estimate import Estimate
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import FoldPlan
from leastwise.passes.grams import Grams
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge.dual import DualSolver, dual_solver, float64_row_products
from leastwise.penalised.ridge.leave_one_out import gcv_losses, outliers
from leastwise.penalised.ridge.lq_reduction import LQSolver, ReducedColumns
from leastwise.penalised.wide_matrix import TrainingSet, gather
from leastwise.threads import one_blas_thread, ordered_map
from leastwise.validation.row_splits import BlocksOfFold, RowSplits, imputed_by_fold
from leastwise.validation.schemes import Assessment, Candidates, LossSums, Validator, pooled_over_folds

WideSolver = DualSolver | LQSolver
_NO_PENALTY = 1e-14  # times the least squared singular value: a smaller alpha gives the same coefficients


def read_rows(rows: CodedDataset, epsilons: Floats, penalty: Penalty) -> tuple[WideSolver, list[Piece]]:
    """A solver that is trained on all the rows, and those rows."""
    pieces = rows.pieces()
    matrix = gather([piece.block for piece in pieces], epsilons, penalty)
    return _solver(TrainingSet.of(matrix, penalty, matrix.every_row)), pieces


def _solver(training: TrainingSet) -> WideSolver:
    return dual_solver(training, float64_row_products(training)) or LQSolver(training, ReducedColumns.of(training))


def trained_on(rows: Bools, whole: WideSolver) -> WideSolver:
    """A solver for these training rows.

    Standardising within a fold changes every column's scale. Otherwise the `whole`'s Z Z' or LQ factors are reused.
    """
    training = TrainingSet.of(whole.training.matrix, whole.training.problem.penalty, rows)
    if training.problem.penalty.standardize:
        return _solver(training)
    if isinstance(whole, LQSolver):
        return LQSolver(training, whole.narrowed)
    return dual_solver(training, whole.row_products) or LQSolver(training, ReducedColumns.of(training))


def trained_in_fold(rows: Bools, whole: WideSolver, imputed: BlocksOfFold | None) -> WideSolver:
    """`trained_on`, for a fold that may have to fill the gaps by itself."""
    if imputed is None:
        return trained_on(rows, whole)
    penalty = whole.training.problem.penalty
    return _solver(TrainingSet.of(gather(imputed(rows), whole.training.matrix.epsilons, penalty), penalty, rows))


def left_out_residuals(whole: WideSolver, alphas: Floats) -> Floats:
    """The leave-one-out residuals, (n, alphas), in the matrix's coordinates: by PRESS, or by refitting an outlier."""
    residuals = whole.left_out(alphas).residuals
    training = whole.training
    matrix = training.matrix
    moments = training.problem.moments
    # Only a column that one row could give half its variance is worth a closer look.
    furthest = np.maximum(moments.high - moments.mean, moments.mean - moments.low)
    is_skewed = furthest * np.sqrt(2 * matrix.weights.max() / matrix.weights.sum()) > moments.sd
    columns = np.flatnonzero(is_skewed[X_COLUMNS]) + X_COLUMNS.start
    for row in np.flatnonzero(outliers(matrix.z, columns, matrix.weights, training.problem.penalty)):
        is_held_out = np.arange(len(residuals)) == row
        residuals[row] = trained_on(~is_held_out, whole).held_out_residuals(alphas, is_held_out)[0]
    return residuals


def fit_at(whole: WideSolver, alpha: float, grams: Grams) -> tuple[Estimate, float]:
    """The estimate at one alpha, and its estimated relative error."""
    training = whole.training
    spectrum = whole.spectrum
    alphas = np.array([alpha])
    least = _NO_PENALTY * float(spectrum.values.min()) if len(spectrum.values) else 1.0
    solved = whole.solved(max(alpha, least))
    if alpha < least:
        solved = replace(solved, rss=float(spectrum.rss_at(alphas)[0]))
    rank = spectrum.free_count + float(spectrum.filter_factors(alphas).sum())
    return training.problem.estimate(grams, slopes=solved.slopes, rss=solved.rss, rank=rank), solved.error


def coefficients(whole: WideSolver, alphas: Floats, columns: Ints) -> Floats:
    """The coefficient path, (alphas, columns), in the user's units. The first of `columns` must be the ones."""
    coordinates = whole.training.matrix.coordinates
    y_scale = coordinates.scale[RESPONSE]
    slopes, at_origin = whole.path(alphas, columns)
    coef: Floats = slopes * (coordinates.scale[columns] / y_scale)
    coef[:, ONES] += coordinates.origin[RESPONSE] - at_origin / y_scale
    return coef


@dataclass(frozen=True, eq=False, kw_only=True)
class WideValidator(Validator):
    """Cross-validation of ridge on more columns than rows, where least squares is never unique.

    `whole` was trained on the rows of `pieces`, which are n observations.
    """

    whole: WideSolver
    pieces: list[Piece]
    plan: FoldPlan | None
    n: int
    layout: Layout

    @property
    def row_count(self) -> int:
        return len(self._weights)

    def default_grid(self) -> Floats:
        return self._default_grid

    def k_fold(self, candidates: Candidates) -> Assessment:
        assert self.plan
        splits = RowSplits.of(self.pieces, self.plan)
        imputed = imputed_by_fold(self.layout, self.pieces)

        def held_out_mse(k: int) -> Floats:
            train, test = splits.masks(k)
            return trained_in_fold(train, self.whole, imputed).held_out_mse(candidates.alphas, test)

        with one_blas_thread():
            mse = np.array(list(ordered_map(held_out_mse, range(splits.count))))
        weights = splits.held_out_weights(self._weights)
        return Assessment(pooled_over_folds(mse, weights, candidates.reference), has_ols=False)

    def leave_one_out(self, candidates: Candidates) -> Assessment:
        residuals = left_out_residuals(self.whole, candidates.alphas)
        sums = LossSums.of(np.square(residuals, out=residuals), self._weights, candidates.reference)
        return Assessment(sums.averaged(candidates.reference), has_ols=False)

    def gcv(self, candidates: Candidates) -> Assessment:
        losses = gcv_losses(self.whole.spectrum, candidates, self.n, float(self._weights.sum()))
        return Assessment(losses, has_ols=False)

    @property
    def _weights(self) -> Floats:
        return self.whole.training.matrix.weights

    @cached_property
    def _default_grid(self) -> Floats:
        return self.whole.default_grid()
