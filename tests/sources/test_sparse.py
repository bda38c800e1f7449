"""Sparse input gives the dense answers, in memory that follows its stored values."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import leastwise as lw
from leastwise.sklearn import LinearRegression, Ridge, RidgeCV
from tests.penalised.test_ridge_limits import MB, traced
from tests.sparse_samples import scattered, text
from tests.support import close

X, y = scattered(400, 60, each=3)
FORMATS = ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"]


def sparse_frame(matrix):
    frame = pd.DataFrame(matrix.toarray()).add_prefix("word")
    return frame.astype(pd.SparseDtype(frame.dtypes.iloc[0], matrix.dtype.type(0).item()))


def assert_optimal(fit, matrix, response, scales=1.0):
    residuals = response - fit.intercept - matrix @ fit.coef[1:]
    close(matrix.T @ residuals, fit.alpha * scales**2 * fit.coef[1:], 1e-8, atol=1e-9)
    close(fit.predict(matrix), response - residuals, 1e-12, atol=1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", [f"{form}_{family}" for form in FORMATS for family in ("array", "matrix")])
def test_every_format(kind, small_batches):
    matrix = getattr(sparse, kind)(X)
    right = lw.ols(X.toarray(), y, cov="HC3")
    fit = lw.ols(matrix, y, cov="HC3")
    close(fit.table(), right.table(), 1e-9)
    close(fit.interval(matrix), right.interval(X.toarray()), 1e-10)
    column = lw.ols(X, getattr(sparse, kind)(y[:, None]))
    assert isinstance(column, lw.OLSFit)
    close(column.coef, right.coef, 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int64, np.bool_])
@pytest.mark.parametrize("solver", ["direct", "iterative"])
def test_every_type(dtype, solver):
    matrix = (X * 4).astype(dtype)
    close(lw.ridge(matrix, y, alpha=2, solver=solver).coef, lw.ridge(matrix.toarray(), y, alpha=2).coef, 1e-10)


def test_cells_stored_twice_add_up_and_the_input_is_left_alone():
    twice = sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), X.indptr * 2), shape=X.shape)
    close(lw.ols(twice, y).coef, lw.ols(X.toarray(), y).coef, 1e-10)
    assert len(twice.data) == 2 * X.nnz
    before = X.copy()
    lw.ridge(X, y, solver="iterative")
    assert (before != X).nnz == 0


def setting(array, position, value):
    return lambda matrix: getattr(matrix, array).__setitem__(position, value)


def pointers_that_end_at_zero(matrix):
    matrix.indptr[1:] = 10**9
    matrix.indptr[-1] = 0


DAMAGE = [
    *((form, setting("indices", 0, index)) for form in ("csr", "csc", "bsr") for index in (10**9, -(10**9))),
    *((form, setting("indptr", 1, 10**9)) for form in ("csr", "csc", "bsr")),
    ("csr", pointers_that_end_at_zero),
    *(("coo", setting(axis, 0, index)) for axis in ("row", "col") for index in (10**9, -1)),
    ("lil", lambda matrix: (matrix.rows[0].append(10**9), matrix.data[0].append(1.0))),
    ("lil", lambda matrix: matrix.data[0].extend([1.0] * 10**5)),
    ("dok", lambda matrix: matrix.setdefault((10**9, 0), 1.0)),
    ("dia", lambda matrix: setattr(matrix, "offsets", np.arange(len(matrix.offsets) + 10**3))),
]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize(("form", "damage"), DAMAGE)
def test_a_damaged_matrix_is_refused_wherever_it_is_given(form, damage):
    def damaged(matrix):
        copy = sparse.csr_array(matrix).asformat(form).copy()
        try:
            damage(copy)
        except IndexError:
            pytest.skip("this SciPy refuses the damage itself")
        return copy

    bad, one_column, two_columns = damaged(X), damaged(y[:, None]), damaged(np.column_stack([y, -y]))
    calls = [
        lambda: lw.ols(bad, y),
        lambda: lw.lasso(bad, y, by=np.arange(400) % 2),
        lambda: lw.ols(X, one_column),
        lambda: lw.ols(X, two_columns),
        lambda: lw.ols(X, y, weights=one_column),
        lambda: lw.ols(X, y).predict(bad),
        lambda: lw.ols(sparse_frame(X), y).predict(bad),
        lambda: Ridge().fit(bad, y),
        lambda: Ridge().partial_fit(X, two_columns),
        lambda: Ridge().fit(X, y).predict(bad),
    ]
    for call in calls:
        with pytest.raises(lw.LeastwiseError, match="not a valid sparse matrix"):
            call()


@pytest.mark.parametrize("as_given", [sparse.csr_array, sparse_frame])
def test_missing_and_infinite_cells(as_given, small_batches):
    matrix = X.tolil()
    matrix[[7, 300], [2, 2]] = np.nan
    right = lw.ridge(matrix.toarray(), y, alpha=1)
    fit = lw.ridge(as_given(matrix), y, alpha=1, solver="iterative")
    assert fit.dropped == {fit.terms[3]: 2}
    close(fit.coef, right.coef, 1e-10)
    with pytest.warns(lw.LeastwiseWarning, match="first at row 7"):
        assert np.flatnonzero(np.isnan(fit.predict(as_given(matrix)))).tolist() == [7, 300]
    matrix[350, 9] = np.inf
    with pytest.raises(lw.LeastwiseError, match=f"'{fit.terms[10]}' is infinite at row 350"):
        lw.ols(as_given(matrix), y)


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ .", "y ~ . + I(word3^2) + word5:g"])
def test_a_frame_of_sparse_and_other_columns(formula, small_batches):
    others = {"y": y, "g": np.array(["a", "b", "c", "d"]).repeat(100), "flag": pd.arrays.SparseArray(y > 3)}
    frame = sparse_frame(X).assign(**others)
    dense = pd.DataFrame({name: column.to_numpy() for name, column in frame.items()})
    right = lw.ridge(formula, dense, alpha=3, cv=3)
    for solver in ("direct", "iterative"):
        fit = lw.ridge(formula, frame, alpha=3, cv=3, solver=solver)
        assert fit.terms == right.terms
        close(fit.coef, right.coef, 1e-10)
        close(fit.mse, right.mse, 1e-7)
        close(fit.predict(frame), right.predict(dense), 1e-10)


def test_a_sparse_column_may_also_weigh_new_rows():
    frame = sparse_frame(abs(X))
    fit = lw.ols(frame, y)
    close(fit.score(frame, y, weights="word1"), fit.score(frame, y, weights=frame.word1.to_numpy()), 1e-12)


def test_frames_and_matrices_predict_for_each_other():
    right = lw.ols(X.toarray(), y).predict(X.toarray())
    close(lw.ols(sparse_frame(X), y).predict(X), right, 1e-10)
    close(lw.ols(X, y).predict(sparse_frame(X)), right, 1e-10)


@pytest.mark.slow
def test_far_past_the_limit_of_a_gram():
    matrix, response = scattered(20_000, 30_000)
    lw.ridge(X, y, solver="iterative").predict(X)  # compiles
    fit, peak = traced(lambda: lw.ridge(matrix, response, cv=3, standardize=False))
    assert fit.solver == "iterative"
    assert peak < 60 * MB
    assert_optimal(fit, matrix, response)
    assert traced(lambda: fit.score(matrix, response))[1] < 20 * MB


def test_least_squares_makes_nothing_dense():
    matrix, response = scattered(100_000, 200, each=2)
    lw.ols(X, y)  # compiles
    fit, peak = traced(lambda: lw.ols(matrix, response))
    assert peak < 30 * MB  # dense, it has 150
    close(matrix.T @ (response - fit.predict(matrix)), np.zeros(200), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["frame", "file", "stream"])
def test_a_factor_of_many_thousands_of_levels(source, tmp_path):
    store = np.arange(21_000) % 7_000
    response = np.sin(store) + np.cos(np.arange(21_000))
    frame = pd.DataFrame({"store": store, "y": response})
    frame.to_parquet(tmp_path / "data.parquet")
    data = {"frame": frame, "file": tmp_path / "data.parquet", "stream": pa.table(frame).to_reader()}[source]
    solver = "iterative" if source == "stream" else "auto"
    fit = lw.ridge("y ~ factor(store) - 1", data, alpha=2, standardize=False, solver=solver)
    close(fit.coef, np.bincount(store, response) / (3 + 2), 1e-10)
    assert "7,000 levels" in str(fit)


@pytest.mark.slow
def test_a_frame_of_many_thousands_of_sparse_dummies():
    store = np.arange(10_200) % 5_100
    dummies = pd.get_dummies(store, prefix="store", sparse=True)
    fit = lw.ridge(dummies, np.sin(store), alpha=2, standardize=False, intercept=False)
    assert fit.terms[7] == "store_7"
    close(fit.coef, np.sin(np.arange(5_100)) / 2, 1e-10)


@pytest.mark.slow
def test_small_sparse_data_keeps_all_that_dense_data_has():
    for matrix, response in (text(300, 200), text(40, 3_000)):
        fit = lw.ridge(matrix, response, alpha=[1, 10], cv="loo")
        right = lw.ridge(matrix.toarray(), response, alpha=[1, 10], cv="loo")
        close(fit.cv, right.cv, 1e-9)
        close(fit.interval(matrix), right.interval(matrix.toarray()), 1e-8)
        assert lw.ridge(matrix, response, alpha=1).solver == "direct"


def test_the_estimators():
    matrix, response = scattered(6_000, 6_000)
    assert_optimal(Ridge(2.0).fit(matrix, response).result_, matrix, response)
    model = RidgeCV([1.0, 10.0]).fit(matrix.tocsc(), response)
    assert model.result_.error_method == "10-fold cross-validation"
    close(model.predict(matrix), model.result_.predict(matrix), 1e-10, atol=1e-12)
    close(LinearRegression().fit(X, y).coef_, LinearRegression().fit(X.toarray(), y).coef_, 1e-10)
    assert Ridge(solver="iterative").fit(X, y).result_.solver == "iterative"
