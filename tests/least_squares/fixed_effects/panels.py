"""Panels to test on, and the regression on dummies that their fits must equal."""

from collections import Counter

import numpy as np
import pandas as pd

import leastwise as lw
from tests.support import close


def with_measurements(levels, seed=0, within=1.0):
    """x, z and y vary by about 1 between the levels of each column, and by `within` besides."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(levels)
    n = len(frame)

    def between():
        return sum(rng.normal(size=n)[pd.factorize(frame[name])[0]] for name in levels)

    frame["x"] = between() + within * rng.normal(size=n)
    frame["z"] = between() + frame.x / 2 + within * rng.normal(size=n)
    frame["y"] = between() + 2 * frame.x - frame.z + within * rng.normal(size=n) * rng.uniform(0.3, 2, n)
    frame["w"] = rng.uniform(0.2, 3, n)
    frame["copies"] = rng.integers(1, 4, n)
    frame["site"] = rng.integers(0, 35, n)
    return frame


def panel(n=400, seed=0, within=1.0):
    """Unbalanced, with no row alone in a level."""
    rng = np.random.default_rng([seed, 1])
    levels = {
        "worker": rng.permutation(n) % (n // 8),
        "year": 2000 + rng.integers(0, 6, n),
        "firm": np.array([f"f{k}" for k in rng.permutation(n) % 12]),
    }
    return with_measurements(levels, seed, within)


def chain(firms=150, seed=0, within=1.0):
    """Each worker spends two rows at one firm and two at the next, and nothing else joins the firms."""
    i = np.arange(4 * (firms - 1))
    years = np.random.default_rng(seed).integers(0, 4, len(i))
    return with_measurements({"worker": i // 4, "firm": i // 4 + i % 4 // 2, "year": years}, seed, within)


def islands(count=5, seed=0, within=1.0):
    """Workers stay among the four firms of their own island."""
    rng = np.random.default_rng(seed)
    worker = np.arange(100 * count) // 10
    firm = worker // 10 * 4 + rng.integers(0, 4, len(worker))
    return with_measurements({"worker": worker, "firm": firm, "year": rng.integers(0, 4, len(worker))}, seed, within)


def without_singletons(frame, factors):
    while True:
        is_shared = np.ones(len(frame), bool)
        for factor in factors:
            levels = list(zip(*(frame[name] for name in factor.split(":")), strict=True))
            counts = Counter(levels)
            is_shared &= np.array([counts[level] > 1 for level in levels], bool)
        if is_shared.all():
            return frame
        frame = frame[is_shared]


def on_dummies(frame, factors, terms="x + z", **options):
    """With the dummies first, so that a term which they span is the one without an estimate."""
    frame = frame.copy()
    for k, factor in enumerate(factors):
        frame[f"level{k}"] = frame.groupby(factor.split(":")).ngroup()
    dummies = " + ".join(f"factor(level{k})" for k in range(len(factors)))
    return lw.ols(f"y ~ {dummies} + {terms}", frame, **options), frame


def assert_equals_dummies(fit, dummies, rtol=1e-11):
    slopes = [dummies.terms.index(term) for term in fit.terms]
    close(fit.coef, dummies.coef[slopes], rtol)
    close(fit.se, dummies.se[slopes], rtol)
    assert (fit.n, fit.df_resid) == (dummies.n, dummies.df_resid)
    for name in ("rss", "tss", "r2", "adj_r2", "sigma", "aic"):
        close(getattr(fit, name), getattr(dummies, name), rtol)


def assert_engine_agrees(on_engine, collected):
    """`on_engine` partitions a frame, and `collected` brings back the predictions for it, in any order."""
    frame = panel().sort_values("firm", ignore_index=True)
    frame.loc[[5, 395], "worker"] = [998, 999]
    frame["team"] = frame.worker // 2
    data = on_engine(frame)
    remote, local = (
        lw.ols("y ~ x + z | worker + firm + year", rows, weights="w", cluster="team") for rows in (data, frame)
    )
    close([*remote.coef, *remote.se, remote.n_singletons], [*local.coef, *local.se, 2], 1e-12)
    close(remote.effects()["effect"], local.effects()["effect"], atol=1e-12)
    close(remote.check(data)["curvature"].value, local.check(frame)["curvature"].value)
    for folds in ({"folds": "site"}, {"cv": "forward", "time": "year"}):
        close(*(lw.ols("y ~ poly(x, 2) + factor(copies) | worker + firm", rows, **folds).mse for rows in (data, frame)))
    shared = frame[frame.worker < 998]
    close(np.sort(collected(remote.predict(on_engine(shared)))), np.sort(local.predict(shared)), atol=1e-12)
