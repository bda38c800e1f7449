"""The lasso and the elastic net as scikit-learn estimators."""

import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from sklearn.utils.estimator_checks import check_estimator

import leastwise as lw
from leastwise.sklearn import ElasticNet, ElasticNetCV, Lasso, LassoCV
from tests.support import close, sample

X, y = sample(90, 8, noise=3)
W = np.abs(X[:, 1])
GRID = np.geomspace(0.01, 3, 7)
TIGHT = {"tol": 1e-14, "max_iter": 10**6}


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [Lasso(), ElasticNet(), LassoCV(), ElasticNetCV(cv=3)], ids=repr)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator(estimator):
    assert "failed" not in {result["status"] for result in check_estimator(estimator)}


@pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
@pytest.mark.parametrize("options", [{}, {"positive": True}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize("target", [y, np.column_stack([y, -y + X[:, 0]])], ids=["one", "two"])
def test_the_same_answers_as_scikit_learn(name, options, target):
    theirs = getattr(linear_model, name)(0.3, **options, **TIGHT).fit(X, target, W)
    for given in (X, scipy.sparse.csc_array(X)):
        ours = getattr(lw.sklearn, name)(0.3, **options).fit(given, target, W)
        close(ours.coef_, theirs.coef_, 1e-8)
        close(ours.predict(given), theirs.predict(X), 1e-8)


@pytest.mark.parametrize("splitter", [KFold(3), TimeSeriesSplit(5)], ids=repr)
def test_searches_choose_as_scikit_learn_does(splitter):
    ours = ElasticNetCV(l1_ratio=[0.2, 0.9], alphas=GRID, cv=splitter).fit(X, y)
    theirs = linear_model.ElasticNetCV(l1_ratio=[0.2, 0.9], alphas=GRID, cv=splitter, **TIGHT).fit(X, y)
    assert (ours.alpha_, ours.l1_ratio_) == (theirs.alpha_, theirs.l1_ratio_)
    close(ours.alphas_, theirs.alphas_)
    close(-ours.best_score_, theirs.mse_path_.mean(axis=2).min(), 1e-8)
    close(ours.coef_, theirs.coef_, 1e-8)


def test_groups_are_held_out_together():
    groups = np.arange(90) // 30
    ours = LassoCV(alphas=GRID, cv=GroupKFold(3)).fit(X, y, groups=groups)
    close(-ours.best_score_, lw.lasso(X, y, alpha=GRID, folds=groups, standardize=False).mse)


@pytest.mark.parametrize("make", [lambda: Lasso(0.2), lambda: ElasticNetCV(cv=5)])
def test_partial_fit_equals_the_full_fit(make):
    close(make().partial_fit(X[:33], y[:33]).partial_fit(X[33:], y[33:]).coef_, make().fit(X, y).coef_)


@pytest.mark.parametrize(("estimator", "message"), [(LassoCV(alphas=0), "whole number"), (Lasso([1, 2]), "LassoCV")])
def test_refusals(estimator, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        estimator.fit(X, y)
