"""The search for subsets, against brute force."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.least_squares.subsets import search as searching
from tests.naive_subsets import NaiveSearch
from tests.support import close, mixed_frame, rational_fit, sample

METHODS = ["best", "forward", "backward"]
FORMULA = "y ~ x + z + g + h + x:g + z:h"
NAMES = ["x", "z", "g", "h", "x:g", "z:h"]
NEEDS = [(4, 0), (4, 2), (5, 1), (5, 3)]


def weak_effects(seed):
    """A frame, its design and the terms' columns. Every term is about as useful as any other."""
    frame = mixed_frame(60, seed)
    g, h = pd.get_dummies(frame.g).to_numpy()[:, 1:], (frame.h == "v").to_numpy()
    X = np.column_stack([frame.x, frame.z, g, h, g * frame[["x"]].to_numpy(), h * frame.z]).astype(float)
    random = np.random.default_rng(seed)
    frame["y"] = X / X.std(axis=0) @ random.normal(size=8) + 2 * random.normal(size=60)
    return frame, X, [[0], [1], [2, 3], [4], [5, 6], [7]]


def chosen_terms(result, names):
    return [frozenset(names.index(name) for name in terms.split(" + ") if name) for terms in result.table()["terms"]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("seed", range(6))
def test_factors_and_interactions_are_taken_whole_and_in_order(method, seed):
    frame, X, terms = weak_effects(seed)
    keep = {4: ["z:h"], 5: "g"}.get(seed, ())
    naive = NaiveSearch(terms, NEEDS, {4: [1, 3, 5], 5: [2]}.get(seed, ()))
    rows = (X, frame.y.to_numpy(), frame.w.to_numpy())
    result = lw.subsets(FORMULA, frame, weights="w", method=method, keep=keep)
    models = naive.models(*rows, method)
    assert chosen_terms(result, NAMES) == models
    close(result.table()["rss"], [naive.rss(*rows, model) for model in models])
    for model in models:
        close(result.best(naive.size(model)).coef, naive.coef(*rows, model))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_the_best_of_many_columns_up_to_any_size(seed):
    X, y = sample(40, 11, seed, noise=[0.1, 3, 30][seed % 3])
    intercept = seed < 4
    models = NaiveSearch([[k] for k in range(11)], intercept=intercept).models(X, y, np.ones(40), "best")
    for most in (2, 5, 11):
        result = lw.subsets(X, y, max_size=most, intercept=intercept)
        assert chosen_terms(result, [f"x{k + 1}" for k in range(11)]) == models[not intercept : most + 1]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_cross_validation_repeats_the_search_in_each_fold(method):
    frame, X, terms = weak_effects(7)
    result = lw.subsets(FORMULA, frame, weights="w", method=method, criterion="cv", folds="fold")
    table = result.table()
    rows = (X, frame.y.to_numpy(), frame.w.to_numpy(), frame.fold.to_numpy())
    errors = NaiveSearch(terms, NEEDS).held_out_errors(*rows, method, table["size"])
    close(table["mse"], errors)
    assert result.size == table["size"][errors.argmin()]


def test_the_folds_are_those_of_least_squares():
    frame = mixed_frame(90).assign(t=np.arange(90) // 2)
    for folds in ({"cv": 4, "seed": 3}, {"time": "t", "gap": 1}):
        table = lw.subsets("y ~ x + z + g", frame, criterion="cv", **folds).table()
        close(table["mse"][-1], lw.ols("y ~ x + z + g", frame, **folds).mse)
    summary = lw.summarize("y ~ x + z + g", frame, cv=4)
    close(lw.subsets(summary, criterion="cv").table()["mse"][-1], lw.ols(summary, cv=4).mse)


@pytest.mark.parametrize("method", METHODS)
def test_an_aliased_column_can_stand_for_those_that_span_it(method):
    X, noise = sample(50, 4)
    X = np.round(X * 64) / 64
    X = np.column_stack([X, X[:, 0] + X[:, 1], np.ones(50), X[:, 2]])
    y = 9 * X[:, 4] + np.cos(noise)
    table = lw.subsets(X, y, method=method).table()
    assert len(table) == 5
    close(table["rss"][-1], lw.ols(X, y).rss)
    close(table["cp"][-1], 5)
    if method != "backward":
        assert table["terms"][1] == "x5"


def test_ill_conditioned_columns_keep_their_digits():
    x = 50 + np.arange(30.0)
    X = np.column_stack([x**k for k in range(1, 7)])
    y = np.sin(x / 7)
    result = lw.subsets(X, y)
    for size, model in enumerate(chosen_terms(result, [f"x{k + 1}" for k in range(6)])[1:], 1):
        coef, _, rss = rational_fit(X[:, sorted(model)], y)
        close(result.table()["rss"][size], rss)
        close(result.best(size).coef, coef)
    close(result.table()["rss"][5], min(rational_fit(np.delete(X, k, axis=1), y)[2] for k in range(6)))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("criterion", ["bic", "cp", "adj_r2", "cv"])
def test_a_perfect_fit_takes_no_more_terms(criterion, method):
    X = np.round(sample(50, 30)[0] * 8)
    for divisor in (1, 7):
        result = lw.subsets(X / divisor, (X[:, 3] - X[:, 17]) / divisor, criterion=criterion, method=method)
        assert result.best().terms == ["(Intercept)", "x4", "x18"]


def test_frequency_weights_are_repeated_rows():
    frame = mixed_frame(40).assign(copies=np.arange(40) % 3 + 1)
    counted = lw.subsets(FORMULA, frame, weights="copies", weight_kind="frequency")
    repeated = lw.subsets(FORMULA, frame.loc[frame.index.repeat(frame.copies)])
    close(counted.table(), repeated.table(), atol=1e-12)


def test_without_an_intercept_the_first_factor_stays():
    frame = mixed_frame(60)
    result = lw.subsets("y ~ x + h + g - 1", frame)
    assert result.table()["terms"][0] == "h"
    for size in result.table()["size"]:
        fit = result.best(size)
        close(fit.coef, lw.ols(fit.formula, frame).coef)


@pytest.mark.slow
def test_more_columns_than_rows_need_cross_validation():
    X, _ = sample(40, 70)
    y = 5 * X[:, 8] - 5 * X[:, 60] + np.random.default_rng(1).normal(size=40)
    with pytest.raises(lw.LeastwiseError, match='would mislead. Use criterion="cv"'):
        lw.subsets(X, y, method="forward")
    with pytest.raises(lw.LeastwiseError, match='method="forward" with criterion="cv"'):
        lw.subsets(X, y, method="backward", criterion="cv")
    result = lw.subsets(X, y, method="forward", criterion="cv")
    assert result.table()["terms"][2] == "x9 + x61"
    assert 2 <= result.size <= 5


def test_too_large_a_search_is_refused_with_advice_that_works(monkeypatch):
    X, _ = sample(300, 201)
    y = X[:, :6].sum(axis=1) + np.random.default_rng(1).normal(size=300)
    with pytest.raises(lw.LeastwiseError, match='201 columns.*method="forward"'):
        lw.subsets(X, y, max_size=2)
    with pytest.raises(lw.LeastwiseError, match='60 terms.*method="forward", or max_size=6'):
        lw.subsets(X[:, :60], y)
    assert lw.subsets(X[:, :60], y, max_size=6).table()["terms"][-1] == "x1 + x2 + x3 + x4 + x5 + x6"
    monkeypatch.setattr(searching, "MOST_WORK", 1)
    with pytest.raises(lw.LeastwiseError, match='was stopped. Use method="forward"'):
        lw.subsets(X[:, :40], y + 100 * X[:, :40].sum(axis=1))


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        (FORMULA, {"method": "both"}, "best, forward, backward"),
        (FORMULA, {"criterion": "r2"}, "bic, aic"),
        (FORMULA, {"cv": 5}, 'cv= is for cross-validation. Give criterion="cv"'),
        (FORMULA, {"criterion": "cv", "cv": "loo"}, "forward"),
        (FORMULA, {"keep": "gb"}, "no term 'gb' to keep"),
        (FORMULA, {"keep": "x:g", "max_size": 2}, "max_size=5 or more"),
        (FORMULA, {"max_size": 0}, "1 or more"),
        (FORMULA, {"by": "h"}, "takes no by="),
        (FORMULA, {"weights": "w", "weight_kind": "sampling"}, 'Use criterion="cv"'),
        ("cbind(y, w) ~ x", {}, "only one response"),
        ("y ~ x | g", {}, "absorb"),
        ("I(0 * y) ~ x", {}, "is constant"),
    ],
)
def test_refusals(formula, keywords, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.subsets(formula, mixed_frame(40), **keywords)
