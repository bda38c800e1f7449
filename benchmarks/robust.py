"""Robust and clustered errors, which take a second pass, against statsmodels."""

import numpy as np
import statsmodels.api as sm

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

ROWS = 1_000_000


def compared(X, y, ours, theirs):
    with_ones = sm.add_constant(X)
    return race(
        {"leastwise": lambda: lw.ols(X, y, **ours).se, "statsmodels": lambda: sm.OLS(y, with_ones).fit(**theirs).bse},
        rounds=3,
        rtol=1e-9,
    )


def main():
    heading(f"{ROWS:,} x 10, in ms", "errors", "draw", "leastwise", "statsmodels")
    for seed in (0, 1):
        X, y = data(ROWS, 10, seed)
        groups = np.random.default_rng(seed).integers(0, 20_000, ROWS)
        kinds = {
            "HC3": ({"cov": "HC3"}, {"cov_type": "HC3"}),
            "20,000 clusters": ({"cluster": groups}, {"cov_type": "cluster", "cov_kwds": {"groups": groups}}),
        }
        for name, options in kinds.items():
            best = compared(X, y, *options)
            row(name, seed + 1, ms(best["leastwise"]), against(best, "statsmodels"))
