"""Other layouts against the plain one, and the exact route against scikit-learn."""

import numpy as np
from sklearn.linear_model import LinearRegression

import leastwise as lw
from benchmarks.arrays import SHAPES, ours
from benchmarks.harness import against, data, heading, ms, race, row
from leastwise.access import parts_of


def shape(n, p):
    X, y = data(n, p)
    by_column, single, weights = np.asfortranarray(X), X.astype(np.float32), np.linspace(0.999, 1.001, n)
    contenders = {
        "leastwise": lambda: ours(X, y),
        "column-major": lambda: ours(by_column, y),
        "float32": lambda: ours(single, y),
        "weighted": lambda: ours(X, y, weights=weights),
    }
    best = race(contenders, rtol=1e-4)
    row(f"{n:,} x {p}", ms(best["leastwise"]), *(against(best, name) for name in list(contenders)[1:]))


def twins(n, p):
    X, y = data(n, p)
    X[:, 1] = X[:, 0] + 1e-4 * X[:, 1]
    assert parts_of(lw.ols(X, y)).grams.total.is_exact
    best = race({"leastwise": lambda: ours(X, y), "peer": lambda: LinearRegression().fit(X, y).coef_}, rounds=3)
    row(f"{n:,} x {p}", ms(best["leastwise"]), against(best, "peer"))


def main():
    heading("Other layouts, ms", "rows x columns", "plain", "column-major", "float32", "weighted")
    for n, p in SHAPES:
        shape(n, p)
    heading(
        "Near-twin columns: a fast pass, then the exact one, ms",
        "rows x columns",
        "leastwise",
        "sklearn LinearRegression",
    )
    for n, p in SHAPES[1:]:
        twins(n, p)
