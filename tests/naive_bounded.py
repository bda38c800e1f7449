"""Fits under bounds and penalty weights, from the definitions. Coefficients start with the intercept, or 0."""

import numpy as np
from scipy.optimize import lsq_linear


def scales_of(X, w, standardize):
    sd = np.sqrt(np.average((X - np.average(X, axis=0, weights=w)) ** 2, axis=0, weights=w))
    is_dummy = np.isin(X, (0, 1)).all(axis=0)
    return {True: sd, False: np.ones(len(sd)), "numbers": np.where(is_dummy, 1.0, sd)}[standardize]


def _centred(X, y, w, intercept):
    means = np.average(X, axis=0, weights=w) * intercept
    mean = np.average(y, weights=w) * intercept
    return (X - means) * np.sqrt(w)[:, None], (y - mean) * np.sqrt(w), lambda b: np.append(mean - means @ b, b)


def naive_bounded_ridge(X, y, alpha, w=None, box=(-np.inf, np.inf), factors=1.0, standardize=True, intercept=True):
    """SciPy's bounded least squares, with the penalty as further rows."""
    w = np.ones(len(y)) if w is None else w
    Z, z, with_intercept = _centred(X, y, w, intercept)
    Z = np.vstack([Z, np.diag(np.sqrt(alpha * factors) * scales_of(X, w, standardize))])
    root = np.linalg.qr(np.column_stack([Z, np.append(z, np.zeros(X.shape[1]))]), mode="r")
    return with_intercept(lsq_linear(root[:, :-1], root[:, -1], box, "bvls", tol=1e-15, max_iter=10**4).x)


def naive_bounded_lasso(
    X, y, alpha, w=None, box=(-np.inf, np.inf), factors=1.0, standardize=True, intercept=True, l1_ratio=1.0
):
    """Plain coordinate descent, with each update clipped to its bounds. Once it has the signs, a solve finishes it."""
    w = np.ones(len(y)) if w is None else w
    Z, z, with_intercept = _centred(X, y, w, intercept)
    gram, target = Z.T @ Z / w.sum(), Z.T @ z / w.sum()
    s = scales_of(X, w, standardize)
    l1, l2 = alpha * factors * l1_ratio * s, alpha * factors * (1 - l1_ratio) * s * s
    lower, upper = (np.broadcast_to(side, len(s)) for side in box)
    b = np.clip(0.0, lower, upper)
    for sweep in range(10**5):
        before = b.copy()
        for j in np.flatnonzero(gram.diagonal()):
            pull = target[j] - gram[j] @ b + gram[j, j] * b[j]
            b[j] = min(max(np.sign(pull) * max(abs(pull) - l1[j], 0) / (gram[j, j] + l2[j]), lower[j]), upper[j])
        if np.abs(b - before).max() <= 1e-14 * np.abs(b).max():
            return with_intercept(b)
        free = (b != 0) & (lower < b) & (b < upper)
        solved = np.where(free, 0.0, b)
        system = (gram + np.diag(l2))[np.ix_(free, free)]
        if sweep % 20 == 0 and free.any() and np.linalg.matrix_rank(system, hermitian=True) == free.sum():
            solved[free] = np.linalg.solve(system, (target - gram @ solved - l1 * np.sign(b))[free])
            if (solved * b >= 0).all() and (solved.clip(lower, upper) == solved).all():
                b = solved
    raise AssertionError("The reference did not converge.")


def naive_errors(fit, X, y, folds, alphas, w=None, **options):
    """The pooled held-out error at each alpha, with every fold fitted afresh by `fit`."""
    w = np.ones(len(y)) if w is None else w
    squares = np.empty((len(alphas), len(y)))
    for test in (folds == fold for fold in np.unique(folds)):
        for k, alpha in enumerate(alphas):
            coef = fit(X[~test], y[~test], alpha, w[~test], **options)
            squares[k, test] = (y[test] - coef[0] - X[test] @ coef[1:]) ** 2
    return np.average(squares, axis=1, weights=w)
