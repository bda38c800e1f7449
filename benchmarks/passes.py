"""Passes over the rows: predictions, robust errors, the checks and leave-one-out."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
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


def second_passes(seed):
    X, y = data(ROWS, 10, seed)
    groups = np.random.default_rng(seed).integers(0, CLUSTERS, ROWS)
    fit = lw.ols(X, y)
    contenders = {
        "plain fit": lambda: lw.ols(X, y).se,
        "HC3": lambda: lw.ols(X, y, cov="HC3").se,
        f"{CLUSTERS:,} clusters": lambda: lw.ols(X, y, cluster=groups, cov="HC1").se,
        "`check`": lambda: fit.check(X, y),
    }
    best = race(contenders, rounds=4, repeat=3, unchecked=contenders)
    options = {
        "HC3": {"cov_type": "HC3"},
        f"{CLUSTERS:,} clusters": {"cov_type": "cluster", "cov_kwds": {"groups": groups}},
    }
    with_ones = sm.add_constant(X)
    for name, seconds in best.items():
        peer = ""
        if name in options:
            pair = {
                "leastwise": contenders[name],
                "statsmodels": lambda name=name: sm.OLS(y, with_ones).fit(**options[name]).bse,
            }
            peer = against(race(pair, rounds=2, rtol=1e-9) | {"leastwise": seconds}, "statsmodels")
        row(name, seed + 1, ms(seconds), f"{seconds / best['plain fit']:.1f}", peer)


def leave_one_out(seed):
    X, y = data(120_000, 48, seed)
    contenders = {
        "leastwise": lambda: lw.ridge(X, y, alpha=ALPHAS, cv="loo", standardize=False).coef[1:],
        "RidgeCV": lambda: RidgeCV(ALPHAS).fit(X, y).coef_,
    }
    best = race(contenders, rounds=1)
    best |= race({"leastwise": contenders["leastwise"]}, rounds=3)
    row(seed + 1, ms(best["leastwise"]), against(best, "RidgeCV"))


def with_factors_or_weights():
    X, y = data(1_000_000, 5)
    random = np.random.default_rng(0)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, w=random.uniform(1, 2, len(y)))
    frame = frame.assign(f=random.choice(list("pqrstuvwxyz"), len(y)), g=random.choice(list("uvw"), len(y)))
    heading("1,000,000 x 5, in ms (and in plain fits)", "with", "plain fit", "`check`", "`held_out_predictions`")
    for name, formula, options in (
        ("text factors of 11 and 3 levels", "y ~ . - w", {}),
        ("weights", "y ~ . - f - g", {"weights": "w"}),
    ):
        fit, ridge = (call(formula, frame, **options) for call in (lw.ols, lw.ridge))
        contenders = {
            "leastwise": partial(lw.ols, formula, frame, **options),
            "check": partial(fit.check, frame),
            "held out": partial(ridge.held_out_predictions, frame),
        }
        best = race(contenders, rounds=3, unchecked=contenders)
        row(name, ms(best["leastwise"]), against(best, "check"), against(best, "held out"))


def main():
    heading("Predicting, in ms", "rows", "draw", "leastwise", "scikit-learn, from an array")
    for seed in (0, 1):
        predictions(seed)
    heading(f"{ROWS:,} x 10, in ms", "the whole call", "draw", "leastwise", "in plain fits", "statsmodels")
    for seed in (0, 1):
        second_passes(seed)
    with_factors_or_weights()
    heading("Leave-one-out over 100 alphas, 120,000 x 48, in ms", "draw", "leastwise", "`RidgeCV`")
    for seed in (0, 1):
        leave_one_out(seed)
