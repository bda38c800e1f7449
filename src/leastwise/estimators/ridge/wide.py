"""Ridge on more columns than rows, in O(n^2 p) time and O(n p) memory: by `dual` where that keeps its digits,
and otherwise by `reduced`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.estimators.estimate import Estimate
from leastwise.estimators.ridge.curve import Curve, from_folds, from_losses, loss_sums, with_ols
from leastwise.estimators.ridge.dual import Dual, dual, float64_gram
from leastwise.estimators.ridge.matrix import Matrix, Training
from leastwise.estimators.ridge.path import exact_user_units
from leastwise.estimators.ridge.reduced import Narrowed, Reduced
from leastwise.estimators.ridge.spectrum import Penalty
from leastwise.threads import one_blas_thread, ordered_map

Solver = Dual | Reduced
_NO_PENALTY = 1e-14  # times the least squared singular value: a smaller alpha gives the same coefficients


def solver(training: Training) -> Solver:
    return dual(training, float64_gram(training)) or Reduced(training, Narrowed.of(training))


def on_all_rows(matrix: Matrix, penalty: Penalty) -> Solver:
    return solver(Training.of(matrix, penalty, matrix.every_row))


def fit_at(whole: Solver, alpha: float, n: int) -> tuple[Estimate, float]:
    """Also returns the estimated relative error."""
    training = whole.training
    spectrum = whole.spectrum
    alphas = np.array([alpha])
    least = _NO_PENALTY * float(spectrum.values.min()) if len(spectrum.values) else 1.0
    solved = whole.solved(max(alpha, least))
    if alpha < least:
        solved = replace(solved, rss=float(spectrum.rss_at(alphas)[0]))
    coordinates = training.matrix.coordinates
    moments = training.moments
    offset = 0.0 if training.penalty.intercept else moments.mean[-1]
    spread = np.hypot(moments.sd[-1], offset) * coordinates.residual_scale
    estimate = Estimate(
        coordinates=coordinates,
        slopes=solved.slopes,
        coef=exact_user_units(solved.slopes, coordinates).hi,
        rss=solved.rss,
        tss=float(spread**2 * moments.weight),
        n=n,
        rank=spectrum.free + float(spectrum.kept(alphas).sum()),
        moments=moments,
        precision=training.matrix.precision,
        ldl=None,
    )
    return estimate, solved.error


def coefficients(whole: Solver, alphas: Floats, columns: Ints) -> Floats:
    """(alphas, columns), in the user's units. The first of `columns` must be 0, the intercept."""
    coordinates = whole.training.matrix.coordinates
    y_scale = coordinates.scale[-1]
    slopes = whole.path(alphas, columns)
    coef: Floats = slopes[:, :-1] * (coordinates.scale[columns] / y_scale)
    coef[:, 0] += coordinates.origin[-1] - slopes[:, -1] / y_scale
    return coef


def k_fold(whole: Solver, folds: Ints, alphas: Floats) -> Curve:
    matrix = whole.training.matrix
    labels = np.unique(folds).tolist()

    def held_out(fold: int) -> Floats:
        training = Training.of(matrix, whole.training.penalty, folds != fold)
        return _for_fold(whole, training).held_out_mse(with_ols(alphas))

    with one_blas_thread():
        losses = np.array(list(ordered_map(held_out, labels)))
    weights = np.array([matrix.weights[folds == fold].sum() for fold in labels])
    return from_folds(losses, weights, alphas, has_ols=False)


def _for_fold(whole: Solver, training: Training) -> Solver:
    """Standardising within a training fold changes every column's scale. Otherwise the whole's products serve."""
    if training.penalty.standardize:
        return solver(training)
    if isinstance(whole, Reduced):
        return Reduced(training, whole.narrowed)
    return dual(training, whole.gram) or Reduced(training, Narrowed.of(training))


def leave_one_out(whole: Solver, alphas: Floats) -> Curve:
    residuals = whole.left_out(with_ols(alphas))[0]
    sums = loss_sums(np.square(residuals, out=residuals), whole.training.matrix.weights)
    return from_losses("loo", sums, alphas, has_ols=False)
