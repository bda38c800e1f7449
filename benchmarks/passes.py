"""Passes over the rows: predictions, robust errors, the checks and leave-one-out."""

import numpy as np
from sklearn.linear_model import LinearRegression, RidgeCV

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

ROWS = 2_000_000
CLUSTERS = 20_000
ALPHAS = np.geomspace(1e-3, 1e5, 100)


def predictions(seed):
    X, y = data(ROWS, 10, seed)
    names = [f"x{k}" for k in range(10)]
    fit = lw.ols(X, y)
    by_name = lw.ols("y ~ .", dict(zip(names, X.T, strict=True)) | {"y": y})
    peer = LinearRegression().fit(X[:1000], y[:1000])
    peer.intercept_ = fit.intercept
    peer.coef_ = np.array(fit.coef[1:])
    one = X[:1]
    record = dict(zip(names, X[0].tolist(), strict=True))
    for name, ours, rows, repeat in (
        (f"{ROWS:,} x 10", lambda: fit.predict(X), X, 3),
        ("one row, as an array", lambda: fit.predict(one), one, 300),
        ("one row, as a dict", lambda: by_name.predict(record), one, 300),
    ):
        contenders = {"leastwise": ours, "scikit-learn": lambda rows=rows: peer.predict(rows)}
        best = race(contenders, rounds=3, repeat=repeat, rtol=1e-12)
        row(name, seed + 1, ms(best["leastwise"]), against(best, "scikit-learn"))


def plain_sandwich(X, y, groups=None):
    """HC3's standard errors, or clustered ones, by the textbook's formulas."""
    X = np.column_stack([np.ones(len(y)), X])
    n, k = X.shape
    through = X @ np.linalg.inv(X.T @ X)
    scores = through * (y - X @ (y @ through))[:, None]
    if groups is None:
        return np.linalg.norm(scores / (1 - (through * X).sum(axis=1))[:, None], axis=0)
    sums = np.column_stack([np.bincount(groups, column) for column in scores.T])
    return np.linalg.norm(sums, axis=0) * np.sqrt(len(sums) / (len(sums) - 1) * (n - 1) / (n - k))


def second_passes(seed):
    X, y = data(ROWS, 10, seed)
    groups = np.random.default_rng(seed).integers(0, CLUSTERS, ROWS)
    fit = lw.ols(X, y)
    np.testing.assert_allclose(lw.ols(X, y, cov="HC3").se, plain_sandwich(X, y), rtol=1e-9)
    np.testing.assert_allclose(lw.ols(X, y, cluster=groups).se, plain_sandwich(X, y, groups), rtol=1e-9)
    contenders = {
        "plain": lambda: lw.ols(X, y).se,
        "HC3": lambda: lw.ols(X, y, cov="HC3").se,
        "clusters": lambda: lw.ols(X, y, cluster=groups).se,
        "check": lambda: fit.check(X, y),
    }
    best = race(contenders, rounds=3, repeat=2, unchecked=contenders)
    plain = best.pop("plain")
    row(seed + 1, ms(plain), *(f"{ms(seconds)} ({seconds / plain:.1f} fits)" for seconds in best.values()))


def leave_one_out(seed):
    X, y = data(120_000, 48, seed)
    contenders = {
        "leastwise": lambda: lw.ridge(X, y, alpha=ALPHAS, cv="loo", standardize=False).coef[1:],
        "RidgeCV": lambda: RidgeCV(ALPHAS).fit(X, y).coef_,
    }
    best = race(contenders, rounds=3)
    row(seed + 1, ms(best["leastwise"]), against(best, "RidgeCV"))


def main():
    heading("Predicting, in ms", "rows", "draw", "leastwise", "scikit-learn, from an array")
    for seed in (0, 1):
        predictions(seed)
    heading(f"{ROWS:,} x 10, in ms", "draw", "plain fit", "HC3", f"{CLUSTERS:,} clusters", "`check`")
    for seed in (0, 1):
        second_passes(seed)
    heading("Leave-one-out over 100 alphas, 120,000 x 48, in ms", "draw", "leastwise", "`RidgeCV`")
    for seed in (0, 1):
        leave_one_out(seed)
