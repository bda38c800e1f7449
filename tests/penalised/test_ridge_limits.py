"""Ridge takes memory in proportion to the job, or refuses before taking any."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import leastwise as lw
from leastwise.access import parts_of
from leastwise.validation import reading
from tests.support import close, mixed_frame, naive_cv, sample

MB = 2**20


def traced(call):
    """The result and the peak of what the call allocated."""
    lw.set_threads(2)
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
        lw.set_threads(None)


def peak_of_refusal(message, call):
    def refused():
        with pytest.raises(lw.LeastwiseError, match=message):
            call()

    return traced(refused)[1]


def scattered(rows, columns):
    random = np.random.default_rng(0)
    places = (random.integers(0, rows, 3000), random.integers(0, columns, 3000))
    return sparse.coo_array((random.normal(size=3000), places), shape=(rows, columns))


@pytest.mark.parametrize(
    ("call", "shape", "options", "message"),
    [
        (lw.ols, (20_000, 50_000), {}, "50,000 columns"),
        (lw.summarize, (20_000, 50_000), {}, "50,000 columns"),
        (lw.ridge, (60_000, 50_000), {"solver": "direct"}, "50,000 columns"),
        (lw.ridge, (60_000, 50_000), {"cv": "loo"}, "number of folds"),
        (lw.ridge, (1_000, 50_000), {"alpha": 0}, "at most 5,000 columns"),
        (lw.ridge, (3_000, 100_000), {"solver": "direct"}, "3,000 rows and 100,000 columns"),
        (lw.ridge, (3_000, 10**9), {}, "limit of 5,000,000"),
    ],
)
def test_sparse_data_is_refused_before_it_is_made_dense(call, shape, options, message):
    X = scattered(*shape)
    assert peak_of_refusal(message, lambda: call(X, np.ones(shape[0]), **options)) < 20 * MB


def test_a_frame_of_sparse_columns_is_refused(monkeypatch):
    monkeypatch.setattr("leastwise.passes.guards.MAX_DENSIFIED_CELLS", 1000)
    X, y = sample(20, 150)
    with pytest.raises(lw.LeastwiseError, match="dense array"):
        lw.ridge(pd.DataFrame(X).astype(pd.SparseDtype(float, 0.0)), y, solver="direct")


@pytest.mark.parametrize(
    ("formula", "solver", "message"),
    [("y ~ a * b", "direct", "dense array of 3,000 rows"), ("y ~ a * b * c * d", "auto", "limit of 5,000,000")],
)
def test_crossed_factors_are_refused_before_their_dummies_are_made(formula, solver, message):
    random = np.random.default_rng(0)
    data = {name: np.char.add("k", random.integers(0, 500, 3000).astype(str)) for name in "abcd"}
    data["y"] = random.normal(size=3000)
    assert peak_of_refusal(message, lambda: lw.ridge(formula, data, solver=solver)) < 20 * MB


def test_dense_data_is_not_held_to_that_limit(monkeypatch):
    X, y = sample(20, 150)
    right = lw.ridge(sparse.csr_array(X), y, alpha=1).coef
    monkeypatch.setattr("leastwise.passes.guards.MAX_DENSIFIED_CELLS", 1000)
    close(lw.ridge(X, y, alpha=1).coef, right)
    close(lw.ridge(pd.DataFrame(X), y, alpha=1).coef, right)


@pytest.mark.slow
@pytest.mark.parametrize("labelled", [False, True])
def test_many_small_folds_are_not_each_given_a_summary(labelled):
    X, y = sample(700, 120)
    options = {"folds": np.arange(700) // 2} if labelled else {"cv": 350}
    lw.ridge(X, y, alpha=[1], cv=2)  # compiles
    fit, peak = traced(lambda: lw.ridge(X, y, alpha=[3], **options))
    assert peak < 0.3 * 350 * 122**2 * 16
    close(fit.mse, naive_cv(X, y, options["folds"] if labelled else fit.folds(X, y), [3])[0], 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"cv": 60}, {"folds": "label"}])
def test_folds_from_rows_equal_folds_from_summaries(options, small_batches, monkeypatch, tmp_path):
    frame = mixed_frame(300).assign(label=np.arange(300) % 50)
    frame.loc[::7, "x"] = np.nan
    frame.to_csv(tmp_path / "data.csv", index=False)
    options = options | {"alpha": [0.1, 10], "weights": "w"}
    right = lw.ridge("y ~ x * z + g * h", frame, **options)
    monkeypatch.setattr(reading, "_SMALL_FOLD_CELLS", 0)
    monkeypatch.setattr(reading, "_FEW_FOLDS", 2)
    for data in (frame, tmp_path / "data.csv"):
        fit = lw.ridge("y ~ x * z + g * h", data, **options)
        assert not parts_of(fit).grams.by_fold
        close(fit.cv, right.cv, 1e-11)
        close(fit.coef, right.coef, 1e-11)


def test_a_long_grid_builds_only_the_path_that_is_kept():
    X, y = sample(20, 20_000)
    alphas = np.geomspace(1, 1e6, 2000)
    lw.ridge(X, y, alpha=1)  # compiles
    fit, peak = traced(lambda: lw.ridge(X, y, alpha=alphas))
    assert peak < 0.25 * len(alphas) * X.shape[1] * 8
    kept = parts_of(fit).path()
    columns, path = kept.columns, kept.coef
    close(path[1500], lw.ridge(X, y, alpha=alphas[1500]).coef[columns])


@pytest.mark.parametrize("alphas", [range(1, 10**12), [range(1, 10**12)], range(10**30), list(range(10_001))])
def test_a_grid_is_refused_before_it_is_made(alphas):
    X, y = sample(30, 2)
    calls = [
        lambda: lw.ridge(X, y, alpha=alphas),
        lambda: lw.lasso(X, y, alpha=alphas),
        lambda: lw.ridge(X, y).bias_variance(alphas=alphas),
        lambda: lw.sklearn.RidgeCV(alphas).fit(X, y),
        lambda: lw.sklearn.LassoCV(alphas=alphas).fit(X, y),
        lambda: lw.sklearn.Lasso(alphas).fit(X, y),
        lambda: lw.sklearn.Ridge(alphas).fit(X, y),
    ]
    for call in calls:
        with pytest.raises(lw.LeastwiseError, match="over 10,000 alphas"):
            call()


def later_from_earlier(rows):
    return [(np.arange(stop), np.arange(stop, stop + rows // 4)) for stop in (rows // 2, rows * 3 // 4)]


@pytest.mark.slow
@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("cv", ["forward", 2, later_from_earlier(1200)], ids=["forward", "two", "listed"])
@pytest.mark.parametrize("method", [lw.ridge, lw.lasso])
def test_a_large_factor_takes_the_same_route_whatever_the_folds(method, cv, is_sorted, small_batches, monkeypatch):
    random = np.random.default_rng(0)
    codes = np.arange(1200) // 10 if is_sorted else random.integers(0, 120, 1200)
    data = {"g": np.char.add("k", codes.astype(str)), "x": random.normal(size=1200)}
    data["y"] = data["x"] + random.normal(size=120)[codes] + random.normal(size=1200)
    options = {"alpha": [0.01, 0.1], "cv": cv, "standardize": False}
    on_grams = method("y ~ x + g", data, **options)
    assert on_grams.ols_coef is not None
    monkeypatch.setattr("leastwise.passes.guards.MAX_FOLD_CELLS", 8 * 120**2)
    on_rows = method("y ~ x + g", data, **options)
    assert on_rows.ols_coef is None
    close(on_rows.coef, on_grams.coef, 1e-8, atol=1e-10)
    close(on_rows.cv["mse"], on_grams.cv["mse"], 1e-5)


def test_few_folds_still_serve_columns_that_are_not_dummies(monkeypatch):
    X, y = sample(300, 40)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, g=np.tile(["a", "b", "c"], 100))
    monkeypatch.setattr("leastwise.passes.guards.MAX_FOLD_CELLS", 8 * 40**2)
    assert lw.ridge("y ~ .", frame, cv="forward").solver == "direct"


@pytest.mark.parametrize("method", [lw.ridge, lw.lasso])
def test_few_folds_still_serve_a_factor_that_is_too_large_to_leave_unpenalised_otherwise(method, monkeypatch):
    data = mixed_frame(400).assign(store=np.arange(400) % 40)
    options = {"alpha": [0.01, 0.1], "cv": 2, "unpenalized": "factor(store)"}
    right = method("y ~ x + factor(store)", data, **options)
    monkeypatch.setattr("leastwise.passes.guards.MAX_FOLD_CELLS", 8 * 40**2)
    monkeypatch.setattr("leastwise.penalised.ridge.iterative.equations.MAX_FREE_COLUMNS", 10)
    monkeypatch.setattr("leastwise.penalised.lasso.in_memory.MAX_FREE_CELLS", 4_000)
    close(method("y ~ x + factor(store)", data, **options).coef, right.coef)
