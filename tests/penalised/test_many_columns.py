"""Ridge and least squares where the columns are about as many as the rows, against refits by the SVD."""

import numpy as np
import pytest
from sklearn import linear_model

import leastwise as lw
from tests.support import close, naive_cv, naive_ridge


def correlated(n, p, noise=1.0):
    random = np.random.default_rng(n + p)
    X = 3 + random.standard_normal((n, p)) + random.standard_normal((n, 1))
    return X, X @ random.standard_normal(p) + noise * random.standard_normal(n)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(700, 220), (240, 220), (221, 220), (210, 220)])
@pytest.mark.parametrize("options", [{}, {"standardize": False}, {"intercept": False}])
def test_a_search_has_ten_digits_whether_or_not_its_folds_are_singular(shape, options):
    X, y = correlated(*shape)
    folds = np.arange(len(y)) % 4
    alphas = [0.01, 3.0, 1e3]
    fit = lw.ridge(X, y, alpha=alphas, folds=folds, **options)
    close(fit.cv["mse"], naive_cv(X, y, folds, alphas, **options), 1e-10)
    right = naive_ridge(X, y, fit.alpha, **options)[-len(fit.coef) :]
    close(fit.coef, right, 1e-9, atol=1e-11 * np.abs(right).max())


@pytest.mark.slow
def test_many_aliased_columns_are_found_at_every_step_of_a_blocked_elimination():
    random = np.random.default_rng(0)
    X = random.integers(-9, 10, (400, 230)).astype(float)
    aliased = np.array([15, 16, 17, 31, 32, 100, 229])
    X[:, aliased] = X[:, [0]] - 2 * X[:, 1 : len(aliased) + 1]
    slopes = random.integers(-5, 6, 230).astype(float)
    slopes[aliased] = 0.0
    fit = lw.ols(X, 7 + X @ slopes)
    slopes[aliased] = np.nan
    close(fit.coef, np.append(7, slopes), 1e-15, atol=1e-25)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("has_twin_rows", [True, False])
def test_wide_least_squares_is_the_minimum_norm_solution(intercept, has_twin_rows):
    X, y = correlated(30, 150)
    if has_twin_rows:
        X[1] = X[0]
    weights = np.arange(30) % 3 + 1.0
    ours = lw.sklearn.LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    theirs = linear_model.LinearRegression(fit_intercept=intercept).fit(X, y, weights)
    close(ours.coef_, theirs.coef_, 1e-8, atol=1e-11)
    close(ours.intercept_, theirs.intercept_, 1e-8)
    assert ours.rank_ == 30 - intercept - has_twin_rows
