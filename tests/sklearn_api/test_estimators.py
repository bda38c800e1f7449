import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import leastwise as lw
from leastwise.sklearn import LinearRegression, Ridge, RidgeCV
from tests.support import close, naive_cv, sample

X, y = sample(90, 4, noise=5)
Y, W, GRID = np.column_stack([y, X[:, 0] - y**2]), np.abs(X[:, 1]), np.geomspace(0.1, 1000, 9)


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [LinearRegression(), Ridge(), RidgeCV(), RidgeCV(cv=3)], ids=repr)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator(estimator):
    assert "failed" not in {result["status"] for result in check_estimator(estimator)}


@pytest.mark.parametrize("target", [y, Y])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("name", "options"), [("LinearRegression", {}), ("Ridge", {"alpha": 7}), ("RidgeCV", {"alphas": GRID})]
)
def test_the_same_answers_as_scikit_learn(name, options, intercept, target):
    ours, theirs = (
        getattr(home, name)(fit_intercept=intercept, **options).fit(X, target, W) for home in (lw.sklearn, linear_model)
    )
    close(ours.coef_, theirs.coef_)
    close(ours.intercept_, theirs.intercept_)
    close(ours.predict(X), theirs.predict(X))
    assert getattr(ours, "alpha_", None) == getattr(theirs, "alpha_", None)


def test_aliased_columns_get_the_shortest_solution():
    ours, theirs = (
        kind().fit(X[:, [0, 1, 0]] * [1, 1, 3], y) for kind in (LinearRegression, linear_model.LinearRegression)
    )
    close([ours.intercept_, *ours.coef_], [theirs.intercept_, *theirs.coef_])
    assert ours.result_.aliased == ["x3"]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("extra", [{}, {"never": False}, {"always": True}, {"x": X[:, 0]}], ids=lambda d: "".join(d))
@pytest.mark.parametrize(
    ("name", "options"), [("LinearRegression", {}), ("Ridge", {"alpha": 7}), ("RidgeCV", {"alphas": GRID})]
)
def test_each_dummy_is_one_feature(name, options, extra, intercept):
    dummies = pd.get_dummies(pd.Series(np.arange(90) % 3), prefix="g").assign(**extra)
    ours = getattr(lw.sklearn, name)(fit_intercept=intercept, **options).fit(dummies, y)
    theirs = getattr(linear_model, name)(fit_intercept=intercept, **options).fit(dummies.astype(float), y)
    close([ours.intercept_, *ours.coef_], [theirs.intercept_, *theirs.coef_], atol=1e-12)
    close(ours.predict(dummies), theirs.predict(dummies))


def test_a_dummy_that_is_constant_in_the_first_rows():
    dummies = pd.get_dummies(pd.Series(np.arange(90) // 30), prefix="g", drop_first=True)
    ours = LinearRegression().partial_fit(dummies[:20], y[:20]).partial_fit(dummies[20:], y[20:])
    close(ours.coef_, linear_model.LinearRegression().fit(dummies, y).coef_)


@pytest.mark.parametrize("make", [LinearRegression, Ridge, lambda: RidgeCV(GRID, cv=5), lambda: RidgeCV(cv="gcv")])
def test_partial_fit_equals_the_full_fit(make):
    whole = make().fit(X, Y, np.where(np.arange(90) < 33, 1, W))
    for start in ("fit", "partial_fit"):
        parts = (
            getattr(make(), start)(X[:33], Y[:33])
            .partial_fit(X[33:35], Y[33:35], W[33:35])
            .partial_fit(X[35:], Y[35:], W[35:])
        )
        close(parts.coef_, whole.coef_)


def test_partial_fit_after_a_badly_conditioned_fit_keeps_its_digits():
    X, y = sample(150_000, 2)
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    close(LinearRegression().fit(X[9:], y[9:]).partial_fit(X[:9], y[:9]).coef_, lw.ols(X, y).coef[1:])


def test_feature_names_reach_the_result():
    model = LinearRegression().fit(pd.DataFrame(X, columns=list("abcd")), y)
    assert model.result_.terms[1:] == list(model.feature_names_in_)


@pytest.mark.slow
def test_pipelines_searches_and_splitters():
    ours, theirs = (
        GridSearchCV(make_pipeline(StandardScaler(), kind()), {"ridge__alpha": GRID}).fit(X, y)
        for kind in (Ridge, linear_model.Ridge)
    )
    close(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    close(
        RidgeCV(GRID, cv=KFold(3)).fit(X, y).best_score_,
        -naive_cv(X, y, np.arange(90) // 30, GRID, standardize=False).min(),
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("features", [1, 4])
@pytest.mark.parametrize("target", [y, y[:, None], pd.DataFrame({"y": y}), Y], ids=["flat", "column", "frame", "two"])
@pytest.mark.parametrize("name", lw.sklearn.__all__)
def test_the_same_shapes_as_scikit_learn(name, target, features, intercept):
    columns = X[:, :features]
    options = {"fit_intercept": intercept} | ({"alphas": [0.1]} if name.endswith("CV") else {})
    is_lasso = name not in ("LinearRegression", "Ridge", "RidgeCV")
    their_name = name.removesuffix("CV") if is_lasso and target is Y else name  # theirs take one target
    their_options = options if their_name == name else {"fit_intercept": intercept, "alpha": 0.1}
    exactly = {"tol": 1e-13, "max_iter": 10**5} if is_lasso else {}
    theirs = getattr(linear_model, their_name)(**their_options, **exactly).fit(columns, target)
    models = [getattr(lw.sklearn, name)(**options).fit(columns, target)]
    if hasattr(models[0], "partial_fit"):
        models.append(clone(models[0]).partial_fit(columns[:40], target[:40]).partial_fit(columns[40:], target[40:]))
    for ours in models:
        for figure in (lambda model: model.coef_, lambda model: model.intercept_, lambda model: model.predict(columns)):
            assert np.shape(figure(ours)) == np.shape(figure(theirs))
            close(figure(ours), figure(theirs), 1e-8)
