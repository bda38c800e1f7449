"""Least squares, its sandwiches and its tests from the textbook's formulas, to 120 digits."""

import mpmath
import numpy as np

DIGITS = 120


def precise(values):
    return np.vectorize(lambda value: mpmath.mpf(value), otypes=[object])(np.asarray(values).astype(object))


def inverse(matrix):
    return np.array((mpmath.matrix(matrix.tolist()) ** -1).tolist(), dtype=object)


class ExactFit:
    """X holds every column, the ones included."""

    @mpmath.workdps(DIGITS)
    def __init__(self, X, y, weights=None, cov="classical", cluster=None):
        X = precise(X)
        y = precise(y)
        w = precise(np.ones(len(y)) if weights is None else weights)
        n, k = X.shape
        bread = inverse(X.T @ (X * w[:, None]))
        self.coef = bread @ (X.T @ (w * y))
        residuals = y - X @ self.coef
        self.rss = w @ residuals**2
        self.rest = 1 - w * ((X @ bread) * X).sum(axis=1)
        if cov == "classical":
            self.vcov = bread * self.rss / (n - k)
            return
        discount = {"HC2": self.rest ** mpmath.mpf(0.5), "HC3": self.rest}.get(cov, 1)
        scores = X * (w * residuals / discount)[:, None]
        factor = mpmath.mpf(n) / (n - k)
        if cluster is not None:
            scores = np.array([scores[cluster == group].sum(axis=0) for group in np.unique(cluster)])
            factor *= mpmath.mpf(len(scores)) / (len(scores) - 1) * (n - 1) / n
        self.vcov = bread @ scores.T @ scores @ bread * (factor if cov == "HC1" else 1)

    @mpmath.workdps(DIGITS)
    def errors_of(self, rows):
        rows = precise(rows)
        return np.array([float(mpmath.sqrt(row @ self.vcov @ row)) for row in rows])

    @property
    def se(self):
        return self.errors_of(np.eye(len(self.coef)))

    @mpmath.workdps(DIGITS)
    def f(self, rows, targets=0):
        rows = precise(rows)
        gaps = rows @ self.coef - targets
        return float(gaps @ inverse(rows @ self.vcov @ rows.T) @ gaps / len(rows))
