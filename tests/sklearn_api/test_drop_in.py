"""The arguments and attributes that the estimators share with their namesakes, and their pickles."""

import copy
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import config_context, linear_model
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, PredefinedSplit, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline

import leastwise as lw
from leastwise.sklearn import ElasticNet, ElasticNetCV, Lasso, LassoCV, LinearRegression, Ridge, RidgeCV, attributes
from tests.support import close, sample

X, y = sample(96, 6, noise=3)
Y = np.column_stack([y, X[:, 0] - y])
W = np.abs(X[:, 1])
GROUPS = np.arange(96) // 8
GRID = [30.0, 0.1, 3.0, 300.0]
TIGHT = {"tol": 1e-14, "max_iter": 10**6}
MAE = "neg_mean_absolute_error"


def fitted_attributes(model):
    return {name: getattr(model, name) for name in dir(model) if name[-1] == "_" != name[0] and hasattr(model, name)}


@pytest.mark.parametrize("name", lw.sklearn.__all__)
def test_every_argument_and_attribute_is_there(name):
    theirs = getattr(linear_model, name)()
    kind = getattr(lw.sklearn, name)
    options = {name: value for name, value in theirs.get_params().items() if value not in ("deprecated", "warn")}
    ours = kind(**options | ({"cv": 5} if name.endswith("CV") else {})).fit(X, y)
    assert isinstance(ours, type(theirs))
    for attribute, value in fitted_attributes(theirs.fit(X, y)).items():
        assert np.shape(getattr(ours, attribute)) == ((1,) if value is None else np.shape(value)), attribute


@pytest.mark.parametrize(("intercept", "weights"), list(product([True, False], [None, W])))
@pytest.mark.parametrize(
    "columns",
    [X, X * np.geomspace(1, 1e-9, 6) + 1e-3, X[:, [0, 1, 0, 2]], sample(96, 98)[0], sample(96, 150)[0], X * 1e120],
    ids=["plain", "ill", "aliased", "square", "wide", "huge"],
)
def test_singular_values(columns, weights, intercept):
    centred = columns - np.average(columns, axis=0, weights=weights) * intercept
    right = np.linalg.svd(centred * np.sqrt(1 if weights is None else weights[:, None]), compute_uv=False)
    model = LinearRegression(fit_intercept=intercept).fit(X, y)
    assert len(model.singular_) == 6
    for target in (y, Y):
        close(model.fit(columns, target, weights).singular_, right, 1e-6, atol=1e-13 * right[0])


def test_a_tol_that_would_drop_a_direction_is_refused():
    close(LinearRegression(tol=1e-3).fit(X, y).coef_, LinearRegression().fit(X, y).coef_, 0)
    with pytest.raises(lw.LeastwiseError, match="tol=0.001"):
        LinearRegression(tol=1e-3).fit(X * [1, 1, 1, 1, 1, 1e-5], y)


@pytest.mark.parametrize("target", [y, Y], ids=["one", "two"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("columns", [X, sample(96, 150)[0][:, :70]], ids=["few", "many"])
def test_positive(columns, intercept, target):
    options = {"positive": True, "fit_intercept": intercept}
    theirs = linear_model.LinearRegression(**options).fit(columns, target, W)
    assert (theirs.coef_ == 0).any()
    close(LinearRegression(**options).fit(columns, target, W).coef_, theirs.coef_, 1e-8)
    parts = LinearRegression(**options).partial_fit(columns[:80], target[:80], W[:80])
    close(parts.partial_fit(columns[80:], target[80:], W[80:]).coef_, theirs.coef_, 1e-8)
    # Ridge is least squares with a row more for each column.
    x, z = (((each - np.average(each, axis=0, weights=W) * intercept).T * np.sqrt(W)).T for each in (columns, target))
    rows = np.vstack([x, np.sqrt(5) * np.eye(x.shape[1])]), np.concatenate([z, 0 * z[: x.shape[1]]])
    right = linear_model.LinearRegression(positive=True, fit_intercept=False).fit(*rows).coef_
    for given in (columns, scipy.sparse.csr_array(columns)):
        close(Ridge(5, **options).fit(given, target, W).coef_, right, 1e-8)


def test_positive_holds_for_aliased_columns():
    model = LinearRegression(positive=True).fit(X[:, [0, 0]] * [1, -3], 2 * X[:, 0])
    close(model.coef_, [2, 0])


def test_the_names_of_solvers():
    model = Ridge(solver="sag", max_iter=1, tol=1).fit(X, y)
    close(model.coef_, linear_model.Ridge().fit(X, y).coef_)
    assert (model.solver_, model.set_params(solver="iterative").fit(X, y).solver_) == ("direct", "iterative")
    with pytest.raises(lw.LeastwiseError, match="solver"):
        Ridge(solver="cholesy").fit(X, y)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"positive": True}, {"fit_intercept": False}, {"l1_ratio": [0.3, 1]}], ids=str)
@pytest.mark.parametrize("splitter", [KFold(12), TimeSeriesSplit(3)], ids=["12", "forward"])
@pytest.mark.parametrize("columns", [X, np.column_stack([X, sample(96, 100)[0]])], ids=["tall", "wide"])
def test_a_grid_of_some_size_and_the_errors_by_fold(columns, splitter, options):
    ours = ElasticNetCV(alphas=7, eps=0.02, cv=splitter, **options).fit(columns, y, W)
    size = {"n_alphas": 7} if linear_model.ElasticNetCV().alphas is None else {"alphas": 7}
    theirs = linear_model.ElasticNetCV(eps=0.02, cv=splitter, **size, **options, **TIGHT).fit(columns, y, W)
    close(ours.alphas_, theirs.alphas_)
    assert ours.mse_path_.shape == theirs.mse_path_.shape
    close(ours.mse_path_, theirs.mse_path_, 1e-7)


def test_a_grid_of_some_size_starts_where_the_first_term_enters():
    model = LassoCV(n_alphas=5, cv=3, standardize=True).partial_fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])
    kept = [Lasso(model.alphas_[0] * step, standardize=True).fit(X, y).sparse_coef_.nnz for step in (1.001, 0.999)]
    assert (kept, model.mse_path_.shape) == ([0, 1], (5, 3))


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.0])
def test_the_duality_gap_is_zero_only_at_the_solution(l1_ratio, monkeypatch):
    model = ElasticNet(0.3, l1_ratio=l1_ratio).fit(X, y, W)
    assert 0 <= model.dual_gap_ < 1e-12

    def objective(fit):
        slopes = fit.coef_
        penalty = l1_ratio * np.abs(slopes).sum() + (1 - l1_ratio) / 2 * slopes @ slopes
        return np.average((y - fit.predict(X)) ** 2, weights=W) / 2 + 0.3 * penalty

    other = ElasticNet(0.4, l1_ratio=l1_ratio).fit(X, y, W)
    monkeypatch.setattr(type(other.result_), "alpha", 0.3)
    assert 1e-6 < objective(other) - objective(model) <= attributes.duality_gap(other.result_) < 1


SEARCHES = [
    {"store_cv_results": True},
    {"store_cv_results": True, "scoring": MAE},
    {"cv": KFold(4), "scoring": "r2"},
    {"cv": TimeSeriesSplit(3), "scoring": MAE},
]


@pytest.mark.parametrize(
    ("options", "target"), [*product(SEARCHES, [y, Y]), ({"alpha_per_target": True, "scoring": "r2"}, Y)]
)
def test_scoring_and_stored_results(options, target):
    ours, theirs = (home.RidgeCV(GRID, **options).fit(X, target) for home in (lw.sklearn, linear_model))
    for name in ("alpha_", "best_score_", "coef_", "cv_results_"):
        assert np.shape(getattr(ours, name, 0)) == np.shape(getattr(theirs, name, 0))
        close(getattr(ours, name, 0), getattr(theirs, name, 0), 1e-8)


def test_a_scorer_meets_the_same_folds_and_weights():
    weights = np.where(np.arange(96) % 7, W, 0)
    folds = RidgeCV(GRID, cv=4).fit(X, y, weights).result_.folds(X, y, weights=weights)
    scores = [
        mean_absolute_error(y[b], linear_model.Ridge(3).fit(X[a], y[a], weights[a]).predict(X[b]), sample_weight=W[b])
        for a, b in PredefinedSplit(folds).split()
    ]
    close(RidgeCV([3], cv=4, scoring=MAE).fit(X, y, weights).best_score_, -np.mean(scores))
    left_out = RidgeCV([3], scoring=MAE, store_cv_results=True).fit(X, y, weights)
    close(left_out.cv_results_[::7, 0], left_out.predict(X[::7]))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (RidgeCV(cv="gcv", scoring=MAE), "scoring cannot"),
        (RidgeCV(cv=3, store_cv_results=True), "store_cv_results needs"),
        (RidgeCV(cv=3, scoring=MAE, alpha_per_target=True), "alpha_per_target with scoring"),
        (RidgeCV(GRID, scoring=lambda model, X, y: 0), "scoring takes no sample_weight"),
        (RidgeCV(GRID, scoring=lambda model, X, y, sample_weight: np.nan), "NaN at every alpha"),
        (Lasso(0, positive=True), "use LinearRegression"),
        (LassoCV(eps=0), "eps is"),
        (LassoCV(alphas=10**9), "over 10,000"),
        (ElasticNetCV(alphas=5, l1_ratio=0), "l1_ratio above 0"),
        (Ridge(pickle_result="yes"), "pickle_result"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        model.fit(X, Y, W)


@pytest.mark.parametrize("kind", [RidgeCV, LassoCV, ElasticNetCV])
def test_groups_go_to_the_splitter_that_asks_for_them(kind):
    def make(cv):
        return kind(alphas=GRID, cv=cv)

    right = make(list(GroupKFold(3).split(X, y, GROUPS))).fit(X, y).best_score_
    with config_context(enable_metadata_routing=True):
        assert make_pipeline(make(GroupKFold(3))).fit(X, y, groups=GROUPS)[0].best_score_ == right
        assert make(GroupKFold(3).set_split_request(groups="inner")).fit(X, y, inner=GROUPS).best_score_ == right
        for inner in (GroupKFold(3), 3):
            outer = cross_validate(make(inner), X, y, cv=GroupKFold(2), params={"groups": GROUPS}, error_score="raise")
            assert np.isfinite(outer["test_score"]).all()
        search = GridSearchCV(make(GroupKFold(3)), {"fit_intercept": [True]}, cv=GroupKFold(2))
        assert search.fit(X, y, groups=GROUPS).best_estimator_.best_score_ == right
    with pytest.raises(lw.LeastwiseError, match="enable_metadata_routing"):
        make(3).fit(X, y, inner=GROUPS)


@pytest.mark.parametrize("cv", [None, KFold(3)])
def test_metadata_goes_to_the_scorer_that_asks_for_it(cv):
    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(mean_absolute_error, greater_is_better=False).set_score_request(sample_weight="cost")
        ours, theirs = (
            home.RidgeCV(GRID, scoring=scorer, cv=cv).fit(X, y, cost=W) for home in (lw.sklearn, linear_model)
        )
    close(ours.best_score_, theirs.best_score_)


@pytest.mark.slow
@pytest.mark.parametrize("name", lw.sklearn.__all__)
def test_a_pickle_keeps_the_attributes_and_little_else(name):
    X, y = sample(400, 120)
    X = pd.DataFrame(X).add_prefix("x")
    model = getattr(lw.sklearn, name)().fit(X, y)
    saved = pickle.dumps(model)
    assert len(saved) < 14_000  # where one Gram is 115,000
    again = pickle.loads(pickle.dumps(pickle.loads(saved)))
    assert again.score(X, y) == model.score(X, y)
    assert fitted_attributes(again).keys() == fitted_attributes(model).keys() - {"result_"}
    for attribute, value in fitted_attributes(again).items():
        assert not np.sum(value != getattr(model, attribute))
    with pytest.raises(AttributeError, match="pickle_result=True"):
        again.result_  # noqa: B018
    assert again.fit(X, y).result_.n == copy.deepcopy(model).result_.n == copy.copy(model).result_.n == 400


def test_only_a_pickle_with_its_sums_takes_more_rows():
    def continued(model):
        return pickle.loads(pickle.dumps(model)).partial_fit(X[50:], y[50:]).coef_

    close(continued(Ridge().partial_fit(X[:50], y[:50])), Ridge().fit(X, y).coef_)
    close(continued(Ridge().fit(X[:50], y[:50]).set_params(pickle_result=True)), Ridge().fit(X, y).coef_)
    for model in (Ridge().fit(X, y), Ridge(pickle_result=False).partial_fit(X, y)):
        with pytest.raises(lw.LeastwiseError, match="pickled without result_"):
            continued(model)


def test_a_pickle_from_before_an_argument_gets_its_default():
    state = Ridge(2.0, pickle_result=True).fit(X, y).__getstate__()
    model = Ridge.__new__(Ridge)
    model.__setstate__({name: value for name, value in state.items() if name not in ("tol", "pickle_result")})
    assert model.get_params() == Ridge(2.0).get_params()
