"""Passes that do all their work in one kernel agree with the general ones, on any number of threads."""

from unittest.mock import patch

import numpy as np
import pytest

import leastwise as lw
from leastwise.least_squares.covariances import scores
from tests.batches import batches_of
from tests.support import close


def table(n=3001, seed=0):
    random = np.random.default_rng(seed)
    a, b, c, noise = random.normal(size=(4, n))
    data = {"a": a, "b": b + 1e6, "c": c.astype(np.float32), "near": a + 1e-7 * c, "twice": 2 * a}
    data |= {"k": random.choice(list("pqrst"), n), "j": random.choice(list("uvw"), n), "g": random.integers(0, 30, n)}
    data |= {"w": random.random(n), "firm": random.integers(0, 200, n), "t": np.arange(n) // 7}
    data["y"] = a + b + 0.1 * a * a + np.convolve(noise, [1, 0.3], "same") * np.exp(0.2 * b)
    data["gaps"] = np.where(np.arange(n) % 997 == 5, np.nan, c)
    return data


DATA = table()


def figures(checks):
    return [(each.value, each.p) for each in checks]


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", ["y ~ a + b + k + gaps", "y ~ 0 + a + near + twice"])
@pytest.mark.parametrize(
    "options",
    [{"cov": "HC1"}, {"cov": "HC2"}, {"cov": "HC3"}, {"cov": "HAC"}, {"cluster": "firm"}, {"cluster": ["firm", "g"]}],
)
def test_scores_in_one_sweep(options, formula, weights):
    with batches_of(5000), patch.object(scores._Scorer, "_in_two_sweeps", side_effect=AssertionError):
        fused = lw.ols(formula, DATA, weights=weights, **options)
    with patch.object(scores._Scorer, "_in_one_sweep", return_value=None):
        close(fused.se, lw.ols(formula, DATA, weights=weights, **options).se, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ a + b + gaps", "y ~ a + factor(g)"])
def test_the_count_of_threads_changes_no_bit(formula):
    def answers(threads):
        lw.set_threads(threads)
        robust = lw.ols(formula, DATA, cov="HC3")
        clustered = lw.ols(formula, DATA, cluster="firm")
        whole = DATA | {"gaps": DATA["c"]}
        return [
            robust.vcov,
            clustered.vcov,
            robust.predict(whole),
            robust.interval(whole, "confidence")["upper"],
            robust.influence(DATA)["cooks_distance"],
            figures(robust.check(DATA)),
            lw.ridge(formula, DATA, cv="loo").cv["mse"],
        ]

    try:
        with batches_of(3000):
            for one, three in zip(answers(1), answers(3), strict=True):
                close(three, one, 0)
    finally:
        lw.set_threads(None)


@pytest.mark.parametrize("quiet", [1.0, 1e-4])
def test_many_clusters_over_codes(quiet):
    """Their products serve unless one level is far quieter than the rest."""
    data = DATA | {"y": np.where(DATA["g"] == 3, quiet, 1.0) * DATA["y"]}
    fit = lw.ols("y ~ 0 + factor(g)", data, cluster="firm", cov="HC0")
    X = DATA["g"][:, None] == np.arange(30)
    shares = X / X.sum(axis=0)
    by_firm = (DATA["firm"] == np.arange(200)[:, None]) @ (shares * (data["y"] - X @ (data["y"] @ shares))[:, None])
    close(fit.se, np.linalg.norm(by_firm, axis=0), 1e-12)
