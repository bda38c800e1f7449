"""The elastic net by scikit-learn on columns that are scaled by hand, and its optimality conditions from the rows."""

import numpy as np
from sklearn.linear_model import enet_path


def scales_of(X, w, standardize):
    mean = np.average(X, axis=0, weights=w)
    scales = np.sqrt(np.average((X - mean) ** 2, axis=0, weights=w)) if standardize else np.ones(X.shape[1])
    return np.where(np.ptp(X, axis=0) == 0, 1.0, scales)


def naive_lasso(X, y, alpha, w=None, standardize=True, free=(), intercept=True, l1_ratio=1.0, positive=False):
    """Intercept and slopes. Coordinate descent finds the signs, and the normal equations then give all the digits."""
    w = np.ones(len(y)) if w is None else w
    roots = np.sqrt(w / w.mean())
    scales = scales_of(X, w, standardize)
    penalised = np.setdiff1d(np.arange(X.shape[1]), free)
    unpenalised = np.column_stack([np.full(len(y), 1.0 if intercept else 0.0), X[:, list(free)]]) * roots[:, None]
    both = np.column_stack([X[:, penalised] / scales[penalised], y]) * roots[:, None]
    through = np.linalg.lstsq(unpenalised, both)[0]
    Z, target = np.split(both - unpenalised @ through, [len(penalised)], axis=1)
    target = target[:, 0]
    options = {"l1_ratio": l1_ratio, "positive": positive, "tol": 1e-12, "max_iter": 10**6}
    slopes = enet_path(Z, target, alphas=[alpha], **options)[1][:, 0]
    kept = np.flatnonzero(np.abs(slopes) > 1e-12)
    system = Z[:, kept].T @ Z[:, kept] / len(y) + alpha * (1 - l1_ratio) * np.eye(len(kept))
    pulls = Z[:, kept].T @ target / len(y) - alpha * l1_ratio * np.sign(slopes[kept])
    slopes[:] = 0.0
    slopes[kept] = np.linalg.solve(system, pulls)
    coef = np.zeros(X.shape[1] + 1)
    coef[penalised + 1] = slopes / scales[penalised]
    coef[[0, *(column + 1 for column in free)]] = through @ np.append(-slopes, 1.0)
    return coef


def naive_lasso_cv(X, y, folds, alphas, w=None, **options):
    """Pooled held-out error, refitting the scaler and the model in every fold."""
    w = np.ones(len(y)) if w is None else w
    errors = np.empty((len(alphas), len(y)))
    for fold in np.unique(folds):
        out = folds == fold
        for k, alpha in enumerate(alphas):
            coef = naive_lasso(X[~out], y[~out], alpha, w[~out], **options)
            errors[k, out] = y[out] - coef[0] - X[out] @ coef[1:]
    return np.average(errors**2, axis=1, weights=w)


def violation(fit, X, y, w=None, free=()):
    """By how much the optimality conditions fail, in extended precision, beside sd(y) times each column's size."""
    w = np.ones(len(y)) if w is None else w
    shares = (w / w.sum()).astype(np.longdouble)
    slopes = fit.coef[1:] if fit.has_intercept else fit.coef
    centred = X - (shares @ X if fit.has_intercept else 0 * shares[0])
    target = y - (shares @ y if fit.has_intercept else 0 * shares[0])
    gradient = (shares * (target - centred @ slopes)) @ centred
    scales = scales_of(X, w, fit.standardize)
    scales[list(free)] = 0.0
    l1 = fit.alpha * fit.l1_ratio * scales
    l2 = fit.alpha * (1 - fit.l1_ratio) * scales**2
    pull = np.where(fit.positive & (scales > 0), gradient, np.abs(gradient))
    missed = np.where(slopes != 0, np.abs(gradient - l2 * slopes - l1 * np.sign(slopes)), np.maximum(pull - l1, 0))
    sizes = np.sqrt(shares @ centred**2) * np.sqrt(shares @ target**2)
    return float((missed / np.where(sizes > 0, sizes, 1)).max())
