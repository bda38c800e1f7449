"""Leave-one-out on rows of very high leverage, against refitting without each row."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.support import close, mixed_frame, naive_ridge, rational_fit, sample


def with_outlier(rows, columns, value):
    X, y = sample(rows, columns)
    X[7, 1] = value
    return X, y


def exactly_refitted(X, y, weights, alpha=0.0):
    predictions = np.empty(len(y))
    for row in range(len(y)):
        keep = np.arange(len(y)) != row
        coef = rational_fit(X[keep], y[keep], weights[keep], penalty=[0] + [alpha] * X.shape[1])[0]
        predictions[row] = coef[0] + X[row] @ coef[1:]
    return predictions


@pytest.mark.slow
@pytest.mark.parametrize("value", [3e2, 9999.0, 9999999.0, 1e12, 1e20])
@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_one_wild_value(value, alpha, small_batches):
    X, y = with_outlier(40, 3, value)
    w = np.linspace(0.5, 2, 40)
    right = exactly_refitted(X, y, w, alpha)
    options = {"weights": w, "cv": "loo"}
    fit = lw.ridge(X, y, alpha=alpha, standardize=False, **options) if alpha else lw.ols(X, y, **options)
    close(fit.held_out_predictions(X, y, weights=w), right)
    close(fit.mse, np.average((y - right) ** 2, weights=w))


@pytest.mark.parametrize("kind", ["combination", "weight", "several", "two in a column"])
def test_other_ways_to_a_leverage_near_one(kind):
    X, y = sample(30, 3)
    w = np.ones(30)
    if kind == "combination":
        X[:, 2] = X[:, 0] + 1e-7 * X[:, 2]
        X[4, 2] += 1
    elif kind == "weight":
        w[4] = 1e14
    elif kind == "several":
        X[[3, 4, 5], [0, 1, 2]] = 1e7, -1e9, 1e5
    else:
        X[[3, 4], 0] = 1e14, 1e7
    right = exactly_refitted(X, y, w)
    fit = lw.ols(X, y, weights=w, cv="loo")
    close(fit.held_out_predictions(X, y, weights=w), right, 1e-8)
    close(fit.mse, np.average((y - right) ** 2, weights=w), 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(200, 3), (30, 50), (30, 120)])
def test_ridge_does_not_let_an_outlier_set_the_scale_that_hides_it(rows, columns, standardize):
    X, y = with_outlier(rows, columns, 9999999.0)
    options = {"alpha": [0.1, 30.0], "standardize": standardize}
    fit = lw.ridge(X, y, cv="loo", **options)
    close(fit.cv["mse"], lw.ridge(X, y, cv=rows, **options).cv["mse"], 1e-7)
    predictions = fit.held_out_predictions(X, y)
    coef = naive_ridge(np.delete(X, 7, axis=0), np.delete(y, 7), fit.alpha, standardize=standardize)
    close(predictions[7], coef[0] + X[7] @ coef[1:])
    close(np.mean((y - predictions) ** 2), fit.mse)


def test_rows_that_the_fast_kernel_sums():
    X, y = with_outlier(140_000, 3, 9999999.0)
    coef = lw.ols(np.delete(X, 7, axis=0), np.delete(y, 7)).coef
    close(lw.ols(X, y, cv="loo").mse, (y[7] - coef[0] - X[7] @ coef[1:]) ** 2 / len(y), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", [lw.ols, lw.ridge])
@pytest.mark.parametrize("wild", [False, True])
def test_a_row_with_a_level_to_itself_counts_in_both(method, wild, small_batches):
    data = mixed_frame(60)
    data.loc[11, "g"] = "z"
    data.loc[30, "x"] = 9999999 if wild else 5
    fit = method("y ~ x + g", data, cv="loo")
    predictions = fit.held_out_predictions(data)
    close(np.mean((data.y - predictions) ** 2), fit.mse)
    if method is lw.ols:
        close(predictions, lw.ols("y ~ x + g", data, cv=60).held_out_predictions(data))


@pytest.mark.slow
@pytest.mark.parametrize("value", [9999999.0, 1e20])
def test_under_an_absorbed_factor(value, small_batches):
    data = mixed_frame(60).assign(once=np.arange(60) == 11)
    data.loc[30, "x"] = value
    formula = "y ~ x + z + once | g"
    fit = lw.ols(formula, data, weights="w", cv="loo")
    by_folds = lw.ols(formula, data, weights="w", cv=60)
    close(fit.mse, by_folds.mse)
    predictions = fit.held_out_predictions(data)
    assert np.flatnonzero(np.isnan(predictions)).tolist() == [11]
    close(predictions, by_folds.held_out_predictions(data))


@pytest.mark.parametrize("wild", [False, True])
def test_several_responses(wild):
    X, y = with_outlier(50, 3, 9999999.0 if wild else 3.0)
    X = np.column_stack([X, np.arange(50) == 20])
    Y = pd.DataFrame({"a": y, "b": y[::-1]})
    fits = lw.ridge(X, Y, alpha=[0.5, 5], standardize=False, cv="loo")
    for name in Y:
        right = lw.ridge(X, Y[name], alpha=[0.5, 5], standardize=False, cv=50)
        close([fits[name].mse, fits[name].ols_mse], [right.mse, right.ols_mse], 1e-8)
