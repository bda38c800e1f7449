"""The scikit-learn estimators on many targets."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model

import leastwise as lw
from leastwise.access import parts_of
from leastwise.sklearn import ElasticNetCV, Lasso, LassoCV, LinearRegression, Ridge, RidgeCV
from tests.many.test_by_response import GRID, W, X, Y, targets
from tests.support import close

MODELS = [
    ("LinearRegression", {}),
    ("LinearRegression", {"fit_intercept": False}),
    ("Ridge", {"alpha": 7.0}),
    ("Ridge", {"alpha": np.arange(9.0) + 1}),
    ("RidgeCV", {"alphas": GRID}),
    ("RidgeCV", {"alphas": GRID, "alpha_per_target": True}),
]


@pytest.mark.parametrize(("name", "options"), MODELS)
@pytest.mark.parametrize("columns", [X, np.column_stack([X, X[:, 1]])], ids=["plain", "aliased"])
def test_the_same_answers_as_scikit_learn(name, options, columns):
    ours, theirs = (getattr(home, name)(**options).fit(columns, Y, W) for home in (lw.sklearn, linear_model))
    close(ours.coef_, theirs.coef_, 1e-8)
    close(ours.intercept_, theirs.intercept_, 1e-8)
    close(getattr(ours, "alpha_", 0), getattr(theirs, "alpha_", 0), 0)
    assert not parts_of(ours.result_.holders[0]).singles


def test_the_lasso_agrees_too():
    close(Lasso(0.5).fit(X, Y).coef_, linear_model.Lasso(0.5, tol=1e-14).fit(X, Y).coef_, 1e-8)


def test_each_target_gets_its_own_l1_ratio():
    together = ElasticNetCV(l1_ratio=[0.1, 1.0], cv=3).fit(X, Y)
    for k in (0, 5, 8):
        alone = ElasticNetCV(l1_ratio=[0.1, 1.0], cv=3).fit(X, Y[:, k])
        close(
            [together.l1_ratio_[k], together.alpha_[k], *together.coef_[k]],
            [alone.l1_ratio_, alone.alpha_, *alone.coef_],
        )
        close(together.alphas_[k], alone.alphas_)


def test_the_results_read_as_a_list():
    results = Ridge().fit(pd.DataFrame(X, columns=list("abcde")), Y).result_
    assert len(results) == len(list(results)) == 9
    assert results[-1].terms[1:] == list("abcde")
    close(results[-1].coef, lw.ridge(X, Y[:, 8], alpha=1.0, standardize=False).coef)
    assert [fit.response for fit in results[1:3]] == ["y2", "y3"]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    "make",
    [
        LinearRegression,
        lambda: Ridge(fit_intercept=False),
        lambda: RidgeCV(GRID, cv=5, alpha_per_target=True),
        lambda: RidgeCV(cv="gcv"),
        lambda: LassoCV(alphas=[0.01, 0.3], cv=3),
    ],
)
def test_partial_fit_equals_the_full_fit(make, start):
    whole = make().fit(X, Y, np.where(np.arange(200) < 33, 1, W))
    parts = getattr(make(), start)(X[:33], Y[:33]).partial_fit(X[33:35], Y[33:35], W[33:35])
    close(parts.partial_fit(X[35:], Y[35:], W[35:]).coef_, whole.coef_)
    assert not parts_of(parts.result_.holders[0]).singles


def test_partial_fit_from_fewer_rows_than_columns():
    model = LinearRegression().partial_fit(X[:3], Y[:3]).partial_fit(X[3:], Y[3:])
    close(model.coef_, LinearRegression().fit(X, Y).coef_)


@pytest.mark.slow
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), RidgeCV(GRID), Lasso(0.1)], ids=repr)
def test_a_pickle_is_a_few_times_the_coefficients(model):
    X, Y = targets(300, 60, 100)
    saved = pickle.dumps(model.set_params(pickle_result=True).fit(X, Y))
    assert len(saved) < 16 * model.coef_.nbytes  # where a Gram for each target would be 120 times
    close(pickle.loads(saved).result_[7].coef, model.result_[7].coef, 0)
