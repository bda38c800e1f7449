"""Two-stage least squares and its tests, by the textbook's dense formulas."""

import numpy as np


def fitted(y, X):
    return X @ np.linalg.lstsq(X, y, rcond=None)[0]


def covariance(X, residuals, cov, groups=None):
    """Of the coefficients on X: "classical", "HC0" or "HC3", or HC0 within the `groups`."""
    inverse = np.linalg.pinv(X)
    if cov == "classical":
        return inverse @ inverse.T * (residuals @ residuals) / (len(X) - X.shape[1])
    scores = inverse.T * (residuals / (1 - (X * inverse.T).sum(axis=1)) if cov == "HC3" else residuals)[:, None]
    if groups is not None:
        scores = np.array([scores[groups == group].sum(axis=0) for group in np.unique(groups)])
    return scores.T @ scores


def two_stage(y, W, X, Z, cov="classical", groups=None):
    """The coefficients of [W X], their covariance, and the residuals."""
    projected = np.column_stack([W, fitted(X, np.column_stack([W, Z]))])
    coef = np.linalg.lstsq(projected, y, rcond=None)[0]
    residuals = y - np.column_stack([W, X]) @ coef
    return coef, covariance(projected, residuals, cov, groups), residuals


def wald(y, W, Z, cov, groups=None):
    """Wald's chi-squared for Z, in the regression of y on W and Z."""
    both = np.column_stack([W, Z])
    coef = np.linalg.lstsq(both, y, rcond=None)[0]
    last = slice(W.shape[1], None)
    return coef[last] @ np.linalg.solve(covariance(both, y - both @ coef, cov, groups)[last, last], coef[last])


def hansen(y, W, X, Z, groups):
    """The objective of two-step GMM at its minimum."""
    instruments, regressors = np.column_stack([W, Z]), np.column_stack([W, X])
    scores = instruments * two_stage(y, W, X, Z)[2][:, None]
    sums = np.array([scores[groups == group].sum(axis=0) for group in np.unique(groups)])
    whitened = np.linalg.solve(np.linalg.cholesky(sums.T @ sums), instruments.T)
    return np.square(whitened @ y - fitted(whitened @ y, whitened @ regressors)).sum()
