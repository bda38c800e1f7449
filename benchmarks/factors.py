"""Factors of many levels: the fit against glum, and how time and memory grow with rows, levels and clusters."""

import importlib.util
import time
import tracemalloc

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

NUMBERS = [f"x{k}" for k in range(5)]
MOST_LEVELS = 4900  # near the limit on columns
FORMULA = f"y ~ {' + '.join(NUMBERS)} + g + h"


def frame(rows, levels, clusters=2, seed=0):
    """Five numbers, factors of `levels` and of 20 levels, and clusters that cut across both."""
    X, y = data(rows, len(NUMBERS), seed)
    random = np.random.default_rng([seed, 1])
    table = pd.DataFrame(X, columns=NUMBERS)
    for name, count in (("g", levels), ("h", 20)):
        codes = random.integers(0, count, rows)
        table[name] = pd.Categorical.from_codes(codes, [f"{name}{k}" for k in range(count)])
        y += random.standard_normal(count)[codes]
    return table.assign(y=y, firm=random.integers(0, clusters, rows))


def fitted(table, **options):
    fit = lw.ols(FORMULA, table, **options)
    assert np.isfinite(fit.se).all()
    return fit


def against_glum(seed):
    table = frame(1_000_000, 1000, seed=seed)
    contenders = {"leastwise": lambda: fitted(table).coef[1:]}
    if importlib.util.find_spec("glum"):
        from glum import GeneralizedLinearRegressor

        predictors = table[[*NUMBERS, "g", "h"]]
        model = GeneralizedLinearRegressor(family="normal", alpha=0, drop_first=True)
        contenders["glum"] = lambda: model.fit(predictors, table["y"]).coef_
    best = race(contenders, rounds=3)
    row(seed + 1, ms(best["leastwise"]), against(best, "glum"))


def cost(run):
    """The time of one run, and the most that it had allocated at any moment."""
    tracemalloc.start()
    start = time.perf_counter()
    run()
    seconds = time.perf_counter() - start
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{seconds:.2f} s, {peak / 2**20:,.0f} MB"


def costs(rows, levels, clusters):
    table = frame(rows, levels, clusters)
    fit = fitted(table)
    runs = (
        lambda: fitted(table),
        lambda: fitted(table, cov="HC1"),
        lambda: fitted(table, cluster="firm"),
        lambda: fit.check(table),
    )
    return [cost(run) for run in runs]


def main():
    heading("1,000,000 rows, 5 numbers, factors of 1,000 and 20 levels, in ms", "draw", "leastwise", "glum")
    for seed in (0, 1):
        against_glum(seed)
    costs(20_000, 100, 100)  # to compile
    heading(
        "Time, and memory beyond the input",
        "rows",
        "levels",
        "clusters",
        "fit",
        "HC1",
        "clustered, CR2",
        "`check`",
    )
    for shape in (
        (400_000, 100, 20_000),
        (4_000_000, 100, 20_000),
        (400_000, 1000, 20_000),
        (400_000, 100, 200_000),
        (1_000_000, 1000, 20_000),
    ):
        row(*(f"{size:,}" for size in shape), *costs(*shape))
    widest = frame(1_000_000, MOST_LEVELS)
    row(f"{len(widest):,}", f"{MOST_LEVELS:,}", "", cost(lambda: fitted(widest)), "", "", "")
