"""lw.ols(X, y) with standard errors, against the peers and the machine's limit."""

import importlib.util

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, Ridge

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

SHAPES = [(10_000_000, 1), (4_000_000, 12), (800_000, 96), (60_000, 1000)]
PEERS = ("sklearn Ridge", "oneDAL", "sklearn LinearRegression", "statsmodels")


def ours(X, y, **options):
    fit = lw.ols(X, y, **options)
    _ = fit.se
    return fit.coef[1:]


def statsmodels(with_ones, y):
    fit = sm.OLS(y, with_ones).fit()
    _ = fit.bse
    return fit.params[1:]


def shape(n, p):
    (X, y), square = data(n, p), data(2000, 2000)[0]
    with_ones, other = sm.add_constant(X), square.copy()
    contenders = {
        "leastwise": lambda: ours(X, y),
        "sklearn Ridge": lambda: Ridge(1e-9).fit(X, y).coef_,
        "sklearn LinearRegression": lambda: LinearRegression().fit(X, y).coef_,
        "statsmodels": lambda: statsmodels(with_ones, y),
        "read": lambda: X.ravel() @ X.ravel() + y @ y,
        "gemm": lambda: square @ other,
    }
    if importlib.util.find_spec("sklearnex"):
        from sklearnex.linear_model import LinearRegression as OneDAL

        contenders["oneDAL"] = lambda: np.ravel(OneDAL().fit(X, y).coef_)
    best = race(contenders, unchecked=("read", "gemm"))
    limit, name = max((best["read"], "one read"), (best["gemm"] * n * (p + 2) ** 2 / (2 * 2000**3), "GEMM rate"))
    row(f"{n:,} x {p}", f"{ms(limit)} ({name})", ms(best["leastwise"]), *(against(best, peer) for peer in PEERS))


def main():
    heading("Least squares on arrays, ms", "rows x columns", "limit", "leastwise", *PEERS)
    for n, p in SHAPES:
        shape(n, p)
