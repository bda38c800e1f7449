"""What a search for alpha costs beside one fit, and how near a plain fit comes to the machine's limit."""

import numpy as np
from sklearn.linear_model import Ridge

import leastwise as lw
from benchmarks.harness import data, heading, ms, race, row

ALPHAS = np.geomspace(1e-3, 1e5, 100)
SHAPES = [(10_000_000, 1), (4_000_000, 12), (800_000, 96), (60_000, 1000)]
SEEDS = (0, 1)
SQUARE = 1500  # the side of the matrices whose product gives the machine's rate


def check(fit, X, y):
    """The gradient of ridge's objective must vanish at the alpha that was chosen."""
    residuals = y - fit.coef[0] - X @ fit.coef[1:]
    variances = np.einsum("ij,ij->j", X, X) / len(y) - X.mean(axis=0) ** 2
    np.testing.assert_allclose(residuals @ X, fit.alpha * variances * fit.coef[1:], rtol=0, atol=1e-9 * len(y))


def responses(seed):
    X, y = data(120_000, 48, seed)
    fit = lw.ols(X, y)
    signal = fit.predict(X)
    return X, {
        "unit noise": y,
        "noise of 0.001": signal + 1e-3 * (y - signal),
        "a coefficient of 1e-7": y - X[:, 0] * (fit.coef[1] - 1e-7),
    }


def search_and_one_fit(X, y):
    check(lw.ridge(X, y, alpha=ALPHAS), X, y)
    contenders = {"search": lambda: lw.ridge(X, y, alpha=ALPHAS), "peer": lambda: Ridge().fit(X, y)}
    return race(contenders, rounds=3, repeat=3, unchecked=contenders)


def plain_and_tuned(n, p, seed):
    X, y = data(n, p, seed)
    square = data(SQUARE, SQUARE)[0]
    other = square.copy()
    tuned = []
    contenders = {
        "plain": lambda: lw.ols(X, y).se,
        "tuned": lambda: tuned.append(lw.ridge(X, y)),
        "read": lambda: X.ravel() @ X.ravel() + y @ y,
        "gemm": lambda: square @ other,
    }
    best = race(contenders, rounds=2, repeat=1 if p >= 1000 else 3, unchecked=contenders)
    check(tuned[0], X, y)
    best["limit"] = max(best["read"], best["gemm"] * n * (p + 2) ** 2 / (2 * SQUARE**3))
    return best


def both(draws, name, beside=None):
    if beside is None:
        return "; ".join(ms(best[name]) for best in draws)
    return "; ".join(f"{ms(best[name])} ({best[name] / best[beside]:.2g})" for best in draws)


def main():
    heading("10 folds x 100 alphas on 120,000 x 48, ms", "y", "one `Ridge().fit`", "`lw.ridge` (in such fits)")
    drawn = [responses(seed) for seed in SEEDS]
    for kind in drawn[0][1]:
        draws = [search_and_one_fit(X, by_kind[kind]) for X, by_kind in drawn]
        row(kind, both(draws, "peer"), both(draws, "search", beside="peer"))
    heading("Plain and tuned fits, ms", "rows x columns", "limit", "`lw.ols` (in limits)", "`lw.ridge` (in plain fits)")
    for n, p in SHAPES:
        draws = [plain_and_tuned(n, p, seed) for seed in SEEDS]
        limits = both(draws, "limit")
        row(f"{n:,} x {p}", limits, both(draws, "plain", beside="limit"), both(draws, "tuned", beside="plain"))
