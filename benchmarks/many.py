"""Many models from one pass: by group, and by response."""

import pickle
from functools import partial

import numpy as np
import polars as pl
from sklearn import linear_model

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

try:
    import polars_ds
except ImportError:
    polars_ds = None

ALPHAS = np.geomspace(1e-2, 1e4, 20)
NAMES = [f"x{k}" for k in range(5)]


def in_groups(n, groups, seed):
    X, y = data(n, len(NAMES), seed)
    labels = np.random.default_rng(seed).permutation(n) % groups
    return pl.DataFrame(dict(zip(NAMES, X.T, strict=True)) | {"y": y, "g": labels})


def by_group(seed):
    frame = in_groups(2_000_000, 20_000, seed)

    def ours():
        fits = lw.ols(f"y ~ {' + '.join(NAMES)}", frame, by="g")
        assert np.isfinite(fits.se).all()
        return fits.coef

    def theirs():
        coef = frame.group_by("g").agg(polars_ds.lin_reg(*NAMES, target="y", add_bias=True).alias("coef")).sort("g")
        return np.roll(coef["coef"].explode().to_numpy().reshape(-1, len(NAMES) + 1), 1, axis=1)

    best = race({"leastwise": ours} | ({"peer": theirs} if polars_ds else {}), rounds=4)
    work = "`ols`, 2M x 5 in 20,000 groups, with standard errors"
    row(work, seed + 1, ms(best["leastwise"]), "polars-ds, without them", against(best, "peer"))


def small_groups():
    frame = in_groups(200_000, 4_000, 0)
    frame = frame.with_columns(f=np.random.default_rng(0).choice(list("abc"), len(frame)))
    formula = f"y ~ {' + '.join(NAMES)}"
    calls = {
        "least squares": lambda rows, **by: lw.ols(formula, rows, **by),
        "ridge at one alpha": lambda rows, **by: lw.ridge(formula, rows, alpha=1.0, standardize=False, **by),
        "HC3": lambda rows, **by: lw.ols(formula, rows, cov="HC3", **by),
        "with a factor of 3 levels": lambda rows, **by: lw.ols(f"{formula} + f", rows, **by),
        "tuned ridge": lambda rows, **by: lw.ridge(formula, rows, **by),
    }
    uses = ("predict", "score", "errors", "interval")
    heading("200,000 x 5 in 4,000 groups, ms", "model", "fit", *(f"`{use}`" for use in uses))
    for name, call in calls.items():
        fits = call(frame, by="g")
        np.testing.assert_allclose(fits.coef[7], call(frame.filter(g=7)).coef, rtol=1e-10)
        contenders = {"fit": lambda call=call: call(frame, by="g").coef}
        contenders |= {use: partial(getattr(fits, use), frame) for use in uses}
        row(name, *map(ms, race(contenders, rounds=3, unchecked=contenders).values()))
    if polars_ds:
        ridge = polars_ds.lin_reg(*NAMES, target="y", add_bias=True, l2_reg=1.0).alias("coef")
        contenders = {
            "leastwise": lambda: calls["ridge at one alpha"](frame, by="g").coef[:, 1:],
            "peer": lambda: np.vstack(frame.group_by("g").agg(ridge).sort("g")["coef"].to_numpy())[:, :-1],
        }
        row("ridge by polars-ds", against(race(contenders), "peer"), *[""] * len(uses))


def responses(seed):
    random = np.random.default_rng(seed)
    X, _ = data(10_000, 300, seed)
    return X, X @ random.standard_normal((300, 500)) + random.standard_normal((10_000, 500))


def by_response(seed):
    X, Y = responses(seed)
    work = "ridge, 10k x 300, 500 responses"
    contenders = {
        "peer": lambda: linear_model.Ridge(1.0).fit(X, Y).coef_,
        "leastwise": lambda: lw.ridge(X, Y, alpha=1.0, standardize=False).coef[:, 1:],
        "estimator": lambda: lw.sklearn.Ridge(1.0).fit(X, Y).coef_,
    }
    best = race(contenders)
    row(f"{work}, one alpha", seed + 1, ms(best["leastwise"]), "`Ridge`", against(best, "peer"))
    best["leastwise"] = best["estimator"]
    row("the same by `leastwise.sklearn.Ridge`", seed + 1, ms(best["leastwise"]), "`Ridge`", against(best, "peer"))
    contenders = {
        "peer": lambda: linear_model.RidgeCV(ALPHAS, alpha_per_target=True).fit(X, Y).coef_,
        "leastwise": lambda: lw.sklearn.RidgeCV(ALPHAS, alpha_per_target=True).fit(X, Y).coef_,
        "folds": lambda: lw.ridge(X, Y, alpha=ALPHAS).coef,
    }
    best = race(contenders, rounds=3, unchecked=["folds"])
    peer = "`RidgeCV(alpha_per_target=True)`"
    row(f"{work}, 20 alphas for each by leave-one-out", seed + 1, ms(best["leastwise"]), peer, against(best, "peer"))
    best["leastwise"] = best["folds"]
    row("the same by 10 folds", seed + 1, ms(best["leastwise"]), peer, against(best, "peer"))


def sizes():
    X, Y = responses(0)
    heading("The pickled estimator, 10k x 300 with 500 targets, MB", "estimator", "leastwise", "scikit-learn")
    for name, options in (("Ridge", {}), ("RidgeCV", {"alphas": ALPHAS, "alpha_per_target": True})):
        fitted = (getattr(home, name)(**options).fit(X, Y) for home in (lw.sklearn, linear_model))
        row(f"`{name}`", *(f"{len(pickle.dumps(each)) / 1e6:.1f}" for each in fitted))


def main():
    heading("Many models, ms", "work", "draw", "leastwise", "peer", "peer's time")
    for seed in (0, 1):
        by_group(seed)
        by_response(seed)
    small_groups()
    sizes()
