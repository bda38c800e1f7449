"""The textbook's dense formulas, on a case's well scaled data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from tests import naive_robust
from tests.support import naive_cv, naive_ridge


@dataclass(frozen=True)
class Dense:
    """The usable rows. X has the ones if the model does, and no redundant column."""

    usable: np.ndarray
    X: np.ndarray
    y: np.ndarray
    w: np.ndarray
    group: np.ndarray
    names: list[str]
    period: np.ndarray


def dense(case, plain):
    usable = (plain.notna().all(axis=1) & (plain.w > 0)).to_numpy()
    rows = plain[usable]
    columns = {"(Intercept)": np.ones(len(rows))} if case.intercept else {}
    columns |= {name: rows[name] for name in case.numbers}
    for k, name in enumerate(case.factors):
        first = 0 if k == 0 and not case.intercept else 1
        columns |= {f"factor({name}){level}": rows[name] == level for level in sorted(set(rows[name]))[first:]}
    if case.crossed:
        columns |= {f"x1:factor(g1){level}": rows.x1 * (rows.g1 == level) for level in sorted(set(rows.g1))[1:]}
    X = np.column_stack(list(columns.values())).astype(float)
    y, w = rows.y.to_numpy(), rows.w.to_numpy(float)
    return Dense(usable, X, y, w, rows.group.to_numpy(), list(columns), rows.period.to_numpy())


def to_given_units(case, names):
    """The matrix that turns coefficients on the well scaled data into those on the data as given."""
    change = np.eye(len(names))
    for k, name in enumerate(names):
        if name.split(":")[0] in case.numbers:
            j = case.numbers.index(name.split(":")[0])
            change[k, k] = 1 / case.units[j]
            change[0, k] -= case.offsets[j] if name in case.numbers else 0.0
    return change


@dataclass(frozen=True)
class LeastSquares:
    coef: np.ndarray
    vcov: np.ndarray
    n: int
    rss: float
    r2: float
    clustered: naive_robust.Clustered | None = None

    def f(self, columns):
        if self.clustered:
            return self.clustered.test(np.eye(len(self.coef))[columns])[0]
        return (
            self.coef[columns] @ np.linalg.solve(self.vcov[np.ix_(columns, columns)], self.coef[columns]) / len(columns)
        )


def least_squares(case, data):
    copies = data.w.astype(int) if case.weights == "frequency" else np.ones(len(data.y), int)
    X, y, group = (values.repeat(copies, axis=0) for values in (data.X, data.y, data.group))
    w = np.ones(len(y)) if case.weights == "frequency" else data.w
    n, k = X.shape
    q, r = np.linalg.qr(X * np.sqrt(w)[:, None])
    coef = np.linalg.solve(r, q.T @ (y * np.sqrt(w)))
    residuals = (y - X @ coef) * np.sqrt(w)
    rss = residuals @ residuals
    rest = 1 - np.square(q).sum(axis=1)
    scores = q * (residuals / {"HC2": np.sqrt(rest), "HC3": rest}.get(case.cov, 1.0))[:, None]
    factor = n / (n - k) if case.cov == "HC1" else 1.0
    meat = np.eye(k) * rss / (n - k) if case.cov == "classical" else factor * scores.T @ scores
    if case.clusters or case.lags is not None:
        meat, groups = grouped_meat(case, pd.DataFrame(scores), group, data.period.repeat(copies))
        meat *= groups / (groups - 1) * (n - 1) / (n - k)
    bread = np.linalg.inv(r)
    tss = w @ (y - (np.average(y, weights=w) if case.intercept else 0.0)) ** 2
    vcov, clustered = bread @ meat @ bread.T, None
    if case.cov == "CR2" and case.second_way:
        clustered = naive_robust.TwoWay(X, y, group, data.period.repeat(copies), w)
        vcov = clustered.vcov
    elif case.cov in ("CR2", "CR3"):
        clustered = naive_robust.Clustered(X, y, group, 0.5 if case.cov == "CR2" else 1.0, w)
        vcov = clustered.vcov
    elif case.cov == "HAC" and case.lags is None:
        periods = np.unique(data.period.repeat(copies), return_inverse=True)[1] if case.timed else None
        vcov = naive_robust.prewhitened(X * np.sqrt(w)[:, None], y * np.sqrt(w), periods)[0]
    return LeastSquares(coef, vcov, n, rss, 1 - rss / tss, clustered)


def grouped_meat(case, scores, group, period):
    """And the number of clusters or periods."""

    def sums(*keys):
        return scores.groupby(list(keys)).sum().to_numpy()

    if case.lags is not None:
        by_period = sums(period) if case.timed else scores.to_numpy()
        meat = by_period.T @ by_period
        for lag in range(1, case.lags + 1):
            products = by_period[lag:].T @ by_period[:-lag]
            meat += (1 - lag / (case.lags + 1)) * (products + products.T)
        return meat, len(by_period)
    first = sums(group)
    if not case.second_way:
        return first.T @ first, len(first)
    second, pairs = sums(period), sums(group, period)
    return first.T @ first + second.T @ second - pairs.T @ pairs, min(len(first), len(second))


def ridge(case, data, alpha):
    slopes = data.X[:, 1:] if case.intercept else data.X
    coef = naive_ridge(slopes, data.y, alpha, data.w, case.standardize, intercept=case.intercept)
    return coef if case.intercept else coef[1:]


def held_out_errors(case, data, alphas):
    slopes = data.X[:, 1:] if case.intercept else data.X
    if case.gap is not None:
        return forward_errors(case, data, slopes, alphas)
    return naive_cv(slopes, data.y, data.group, alphas, data.w, standardize=case.standardize, intercept=case.intercept)


def forward_errors(case, data, slopes, alphas):
    periods = np.unique(data.period, return_inverse=True)[1] if case.timed else np.arange(len(data.y))
    squares = np.zeros(len(alphas))
    weight = 0.0
    for earlier, later in TimeSeriesSplit(5, gap=case.gap).split(np.unique(periods)):
        train, test = np.isin(periods, earlier), np.isin(periods, later)
        weight += data.w[test].sum()
        for k, alpha in enumerate(alphas):
            options = {"standardize": case.standardize, "intercept": case.intercept}
            coef = naive_ridge(slopes[train], data.y[train], alpha, data.w[train], **options)
            squares[k] += data.w[test] @ (data.y[test] - coef[0] - slopes[test] @ coef[1:]) ** 2
    return squares / weight
