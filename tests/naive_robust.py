"""Robust covariances as their papers write them, with rows x rows matrices."""

import numpy as np
from scipy import linalg, stats


class Clustered:
    """CR2 (power 1/2) or CR3 (power 1) of the regression of y on all the columns of X."""

    def __init__(self, X, y, clusters, power=0.5, weights=None):
        roots = np.sqrt(np.ones(len(y)) if weights is None else np.asarray(weights, float))
        X, y = np.asarray(X, float) * roots[:, None], np.asarray(y, float) * roots
        self.pulls = np.linalg.pinv(X, rtol=1e-10)
        self.coef = self.pulls @ y
        residual_maker = np.eye(len(y)) - X @ self.pulls
        self.maps = []  # for each cluster, from the errors to its adjusted score
        for rows in (np.flatnonzero(np.asarray(clusters) == label) for label in np.unique(clusters)):
            values, vectors = np.linalg.eigh(residual_maker[np.ix_(rows, rows)])
            gains = np.where(values > 1e-9, values, np.inf) ** -power
            self.maps.append(self.pulls[:, rows] @ (vectors * gains) @ vectors.T @ residual_maker[rows])
        self.maps = np.array(self.maps)
        scores = self.maps @ y
        self.vcov = scores.T @ scores
        self.se = np.sqrt(self.vcov.diagonal())

    def df(self, contrast):
        products = (contrast @ self.maps) @ (contrast @ self.maps).T
        return np.trace(products) ** 2 / np.square(products).sum()

    @property
    def dfs(self):
        with np.errstate(invalid="ignore"):
            return np.array([self.df(row) for row in np.eye(len(self.coef))])

    def wishart(self, matrix):
        q = len(matrix)
        maps = matrix @ self.maps
        maps = np.linalg.inv(linalg.sqrtm(np.einsum("gsn,gtn->st", maps, maps))) @ maps
        pairs = np.einsum("gsn,htn->ghst", maps, maps, optimize=True)
        variance = np.einsum("ghss,ghtt->", pairs, pairs) + np.einsum("ghst,ghts->", pairs, pairs)
        return q * (q + 1) / variance

    def test(self, matrix):
        """F, its second degrees of freedom and p, by Pustejovsky and Tipton's approximation to Hotelling's T^2."""
        q, wishart = len(matrix), self.wishart(matrix)
        values = matrix @ self.coef
        f = values @ np.linalg.solve(matrix @ self.vcov @ matrix.T, values) * (wishart - q + 1) / (wishart * q)
        return f, wishart - q + 1, stats.f.sf(f, q, wishart - q + 1)


class TwoWay(Clustered):
    """The pairs' covariance, plus the positive part of what each way's CR2 adds to it."""

    def __init__(self, X, y, first, second, weights=None):
        self.ways = [Clustered(X, y, labels, 0.5, weights) for labels in (first, second)]
        pairs = Clustered(X, y, [f"{a} {b}" for a, b in zip(first, second, strict=True)], 0.0, weights)
        self.coef, self.vcov = pairs.coef, pairs.vcov
        for way in self.ways:
            values, vectors = linalg.eigh(way.vcov - pairs.vcov, pairs.vcov)
            self.vcov = self.vcov + pairs.vcov @ (vectors * values.clip(0)) @ vectors.T @ pairs.vcov
        self.se = np.sqrt(self.vcov.diagonal())

    def df(self, contrast):
        return min(way.df(contrast) for way in self.ways)

    def wishart(self, matrix):
        return min(way.wishart(matrix) for way in self.ways)


def prewhitened(X, y, periods=None):
    """The default HAC covariance, and each coefficient's degrees of freedom. `periods` count from 0."""
    X = np.asarray(X, float)
    periods = np.arange(len(y)) if periods is None else np.asarray(periods)
    count = periods.max() + 1
    lags = min(int(1.3 * np.sqrt(count)), count - 1)
    Q, R = np.linalg.qr(X)
    scores = np.zeros((count + 2, X.shape[1]))
    np.add.at(scores, periods + 1, Q * (y - Q @ (Q.T @ y))[:, None])
    lagged = scores[1:].T @ scores[:-1]
    correlations, series = linalg.eigh((lagged + lagged.T) / 2, scores.T @ scores)
    mean = correlations.mean() * max(1 - (2 / np.sqrt(X.shape[1] * count) / correlations.mean()) ** 4, 0)
    edge = np.sqrt(2 * (X.shape[1] + 1) / count)
    correlations = mean + np.array(
        [(r - mean) * (1 - (edge / (r - mean)) ** 4) if abs(r - mean) > edge else 0 for r in correlations]
    )
    correlations = np.minimum(np.where(correlations > 0, correlations * (1 + 3 / count), correlations), 0.97)
    filtered = ((scores[1:] @ series - correlations * (scores[:-1] @ series)) / (1 - correlations)) @ linalg.inv(series)

    def kernel(times):
        return np.maximum(1 - np.abs(times[:, None] - times) / (lags + 1), 0)

    concentration = Q.T @ (Q @ Q.T * kernel(periods)) @ Q
    bread = np.linalg.inv(R)
    corrected = bread @ np.linalg.inv(linalg.sqrtm(np.eye(X.shape[1]) - concentration))
    vcov = corrected @ filtered.T @ kernel(np.arange(count + 1)) @ filtered @ corrected.T
    r, directions = np.maximum(correlations, 0), linalg.polar(linalg.inv(series))[0]
    shares = concentration / 1.5 + directions.T @ np.diag(r * 2 * (1 + r) / (count * (1 - r))) @ directions
    df = np.square(bread).sum(axis=1) / (bread @ shares @ bread.T).diagonal()
    return vcov, np.minimum(df, count - 1)
