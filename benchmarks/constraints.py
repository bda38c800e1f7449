"""Fits under bounds, against SciPy and scikit-learn."""

import numpy as np
from scipy.optimize import lsq_linear, nnls
from sklearn.linear_model import LinearRegression, Ridge

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

SHAPES = [(200, 8), (100_000, 50), (10_000, 300)]
BOX = (-0.5, 0.8)
ALPHA = 10.0


def non_negative(X, y):
    return {
        "leastwise": lambda: X @ lw.ols(X, y, intercept=False, bounds=(0, None)).coef,
        "nnls": lambda: X @ nnls(X, y)[0],
        "LinearRegression": lambda: X @ LinearRegression(positive=True, fit_intercept=False).fit(X, y).coef_,
    }


def in_a_box(X, y):
    return {
        "leastwise": lambda: X @ lw.ols(X, y, intercept=False, bounds=BOX).coef,
        "lsq_linear": lambda: X @ lsq_linear(X, y, BOX).x,
    }


def ridge(X, y):
    def rss(coef):
        return np.array([np.var(y - X @ coef)])

    return {
        "leastwise": lambda: rss(lw.ridge(X, y, alpha=ALPHA, standardize=False, bounds=(0, None)).coef[1:]),
        "Ridge": lambda: rss(Ridge(ALPHA, positive=True).fit(X, y).coef_),
    }


def main():
    heading("Fits under bounds, in ms", "Work", "Rows x columns", "leastwise", "Peers")
    for name, work in {"Non-negative": non_negative, "In a box": in_a_box, "Non-negative ridge": ridge}.items():
        for n, p in SHAPES:
            best = race(work(*data(n, p)), repeat=20 if n < 1_000 else 1, rtol=1e-3)
            peers = "; ".join(f"{peer} {against(best, peer)}" for peer in best if peer != "leastwise")
            row(name, f"{n:,} x {p:,}", ms(best["leastwise"]), peers)
