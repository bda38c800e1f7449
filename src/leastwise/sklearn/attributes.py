"""Fitted attributes of scikit-learn's that a leastwise fit does not hold as such."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from leastwise.access import parts_of
from leastwise.core.coordinates import PREDICTORS, SLOPES, X_COLUMNS
from leastwise.core.jit import Floats
from leastwise.penalised.lasso.result import LassoFit
from leastwise.validation.search import Curve


def singular_values(fit: Any) -> Floats:
    """The min(rows, columns) singular values of W^(1/2) X, falling, with X centred if there is an intercept.

    They are those of D^(1/2) L', where X'WX = L D L'. The eigenvalues of X'WX itself would lose the small ones.
    """
    parts = parts_of(fit)
    estimate = parts.estimate
    scales = estimate.coordinates.scale[X_COLUMNS]
    if estimate.is_wide:
        found = np.sqrt(np.sort(parts.solution.spectrum.values)[::-1])
    else:
        inverse = estimate.ldl.basis.hi[PREDICTORS, PREDICTORS]
        lower = solve_triangular(inverse, np.eye(len(inverse)), lower=True, unit_diagonal=True)
        root = (lower * np.sqrt(estimate.ldl.pivots[PREDICTORS]))[SLOPES, SLOPES]
        found = np.linalg.svd(root / scales[:, None], compute_uv=False) / estimate.coordinates.weight_scale
    return np.append(found, np.zeros(len(scales)))[: min(parts.counts.read, len(scales))]


def duality_gap(fit: LassoFit) -> float:
    """The elastic net's objective less its dual's, which bounds the distance from the least objective.

    The dual point is the residuals. Without an L2 part they are first shrunk until no gradient exceeds the penalty.
    """
    parts = parts_of(fit)
    solution = parts.solution
    estimate = parts.estimate
    slopes = (solution.scales * np.nan_to_num(estimate.coef))[SLOPES]
    gradient = solution.kkt_gradient[SLOPES]
    l1 = fit.alpha * solution.net.l1_ratio
    l2 = fit.alpha - l1
    size = np.maximum(gradient, 0.0) if solution.net.positive else np.abs(gradient)
    penalty = l1 * np.abs(slopes).sum() + l2 / 2 * (slopes @ slopes)
    if l2:
        gap = penalty - slopes @ gradient + np.square(np.maximum(size - l1, 0.0)).sum() / (2 * l2)
    else:
        shrinkage = l1 / size.max() if size.max() > l1 else 1.0
        mse = parts.in_y_units(estimate.rss / estimate.scaled_weight)
        gap = penalty - shrinkage * (slopes @ gradient) + (1 - shrinkage) ** 2 * mse / 2
    return max(float(gap), 0.0)


def search_paths(by_ratio: Sequence[Curve], *, is_grid_given: bool) -> tuple[Floats, Floats]:
    """`alphas_`, (ratios, alphas), and `mse_path_`, (ratios, alphas, folds), squeezed as in scikit-learn.

    The alphas fall. A search that stopped early is padded with NaN, and a grid that was given is listed once.
    """
    count = max(len(curve.alphas) for curve in by_ratio)
    by_fold = [curve.mse[None] if curve.by_fold is None else curve.by_fold for curve in by_ratio]
    alphas = np.full((len(by_ratio), count), np.nan)
    mse = np.full((*alphas.shape, len(by_fold[0])), np.nan)
    for k, curve in enumerate(by_ratio):
        falling = np.argsort(-curve.alphas)
        alphas[k, : len(falling)] = curve.alphas[falling]
        mse[k, : len(falling)] = by_fold[k].T[falling]
    return alphas[0] if is_grid_given or len(by_ratio) == 1 else alphas, mse.squeeze()
