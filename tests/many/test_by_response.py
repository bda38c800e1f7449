import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import leastwise as lw
from leastwise.access import parts_of
from tests.batches import batches_of
from tests.many.members import assert_rows_agree, assert_same, shops
from tests.support import close, naive_cv, naive_ridge, rational_fit, sample


def targets(n, p, count, seed=0):
    random = np.random.default_rng(seed)
    X, _ = sample(n, p, seed)
    noise = random.normal(size=(n, count)) * np.geomspace(0.3, 30, count)
    return X, X @ random.normal(size=(p, count)) + noise + 10.0 ** (np.arange(count) % 4)


X, Y = targets(200, 5, 9)
W = np.random.default_rng(1).uniform(0.5, 2, 200)
GRID = np.geomspace(0.1, 1000, 7)
CALLS = [
    (lw.ols, {}),
    (lw.ols, {"intercept": False, "weights": W}),
    (lw.ols, {"weights": np.arange(200) % 3, "weight_kind": "frequency"}),
    (lw.ridge, {"alpha": 5.0}),
    (lw.ridge, {"alpha": 0.0}),
    (lw.ridge, {"alpha": 5.0, "standardize": False, "penalize_intercept": True, "cv": 4}),
    (lw.ridge, {}),
    (lw.ridge, {"alpha": GRID, "weights": W, "unpenalized": [1], "rule": "1se"}),
    (lw.ridge, {"alpha": GRID, "intercept": False, "folds": np.arange(200) // 50}),
    (lw.ridge, {"cv": "loo", "weights": W}),
    (lw.ridge, {"alpha": GRID, "cv": "loo", "standardize": False}),
    (lw.ridge, {"cv": "gcv"}),
    (lw.lasso, {"cv": 3, "weights": W}),
    (lw.lasso, {"alpha": 0.4, "l1_ratio": 0.5, "positive": True, "intercept": False}),
]


def assert_each_response(call, X, Y, responses=None, **options):
    fits = call(X, Y, **options)
    for k in responses or range(Y.shape[1]):
        own = call(X, Y[:, k], **options)
        member = fits[f"y{k + 1}"]
        assert member.formula == own.formula.replace("y", f"y{k + 1}", 1)
        assert_same(member, own, ignore=["formula"])
    assert_rows_agree(fits)
    return fits


@pytest.mark.slow
@pytest.mark.parametrize(("call", "options"), CALLS)
def test_responses_that_are_solved_together_equal_their_own_fits(call, options):
    fits = assert_each_response(call, X, Y, **options)
    assert len(parts_of(fits).singles) <= (2 if options.get("penalize_intercept") else 0)  # those far from zero


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "options"),
    [(lw.ols, {}), (lw.ridge, {"alpha": 2.0}), (lw.ridge, {"alpha": GRID}), (lw.lasso, {"alpha": 0.5})],
)
def test_the_same_from_the_fast_kernel(call, options):
    X, Y = targets(1_500, 210, 8)
    fits = assert_each_response(call, X, Y, responses=[0, 7], **options)
    assert not parts_of(fits).singles


@pytest.mark.parametrize("options", [{"cov": "HC2"}, {"cluster": np.arange(200) // 5}, {"cv": 3}])
def test_each_response_has_its_own_robust_or_held_out_errors(options):
    assert_each_response(lw.ols, X, Y, responses=[0, 8], **options)


def test_each_response_is_tuned_as_by_refitting():
    folds = np.arange(200) % 4
    fits = lw.ridge(X, Y, alpha=GRID, folds=folds)
    errors = np.array([naive_cv(X, y, folds, GRID) for y in Y.T])
    close(fits.alpha, GRID[errors.argmin(axis=1)], 0)
    close(fits.mse, errors.min(axis=1))
    close(fits.coef, [naive_ridge(X, y, alpha) for y, alpha in zip(Y.T, fits.alpha, strict=True)])
    assert len(set(fits.alpha)) > 1


@pytest.mark.slow
def test_a_tiny_coefficient_and_a_close_fit_keep_their_digits():
    X, Y = targets(140_000, 3, 8)
    X[:, 2] += 1.7e9
    Y[:, 1] -= X[:, 0] * lw.ols(X, Y[:, 1]).coef[1] * (1 - 1e-9)
    Y[:, 2] = X[:, 0] - X[:, 1] + 1e-7 * Y[:, 2]
    fits = lw.ols(X, Y)
    assert not parts_of(fits).singles
    for k in (1, 2):
        coef, se, _ = rational_fit(X, Y[:, k])
        close([fits.coef[k], fits.se[k], fits[k].coef, fits[k].se], [coef, se] * 2, 1e-10)


@pytest.mark.parametrize(("call", "options"), [(lw.ols, {}), (lw.ridge, {"alpha": 1.0}), (lw.ridge, {"alpha": GRID})])
def test_awkward_columns_and_responses(call, options):
    odd = Y.copy()
    odd[:, 0] = 4.0
    odd[:, 1] = X @ np.arange(5.0)
    odd[:, 2] *= 1e200
    odd[:, 3] = 0.0
    fits = call(np.column_stack([X, X[:, 0], np.full(200, 2.0)]), odd, **options)
    for k in range(5):
        own = call(np.column_stack([X, X[:, 0], np.full(200, 2.0)]), odd[:, k], **options)
        close(fits.coef[k], own.coef)
        close(fits.r2[k], own.r2)
    assert_rows_agree(fits)


@pytest.mark.parametrize("count", [3, 12])
def test_a_gap_in_one_response_leaves_the_others_their_row(count):
    X, Y = targets(200, 3, count)
    X[5, 1] = np.nan
    Y[[5, 6], 1] = np.nan
    Y[9, -1] = np.nan
    fits = assert_each_response(lw.ols, X, Y, responses=[0, 2] if count > 3 else [0])
    assert list(fits.n) == [199, 198, *[199] * (count - 3), 198]
    assert fits[1].dropped == {"x2": 1, "y2": 2}
    close(fits.coef[1], lw.ols(X, Y[:, 1]).coef)
    assert len(parts_of(fits).singles) == (2 if count > 3 else 3)


def test_a_bad_response_costs_the_others_nothing():
    bad = Y.copy()
    bad[3, 2] = np.inf
    bad[:, 4] = np.nan
    fits = lw.ols(X, bad)
    assert list(fits.failed) == ["y3", "y5"]
    assert "'y3' is infinite at row 3" in fits.failed["y3"]
    close(fits.coef[0], lw.ols(X, Y[:, 0]).coef)


@pytest.mark.slow
@pytest.mark.parametrize("cells", [2**21, 128])
@pytest.mark.parametrize("call", [lw.ols, lw.ridge])
def test_cbind_with_factors_and_learnt_terms_from_a_file(call, cells, tmp_path):
    frame = shops(400)
    frame.to_csv(tmp_path / "shops.csv", index=False)
    responses = ["y", "log(v)", "v", "scale(v)", "t", "w", "copies", "day", "I(v > 1.5)", "unit"]
    right = "x * g + poly(z, 2)"
    with batches_of(cells):
        fits = call(f"cbind({', '.join(responses)}) ~ {right}", tmp_path / "shops.csv")
    assert list(fits) == responses
    assert list(parts_of(fits).singles) == [0]
    for response in responses[:4] + responses[-2:]:
        assert_same(fits[response], call(f"{response} ~ {right}", frame), 1e-9)


def test_cbind_by_group():
    frame = shops(300, 2)[["shop", "x", "y", "v", "g"]]
    fits = lw.ols("cbind(y, log(v)) ~ .", frame, by="shop")
    assert list(fits) == [(0, "y"), (0, "log(v)"), (1, "y"), (1, "log(v)")]
    assert_same(fits[1, "log(v)"], lw.ols("log(v) ~ .", frame[frame.shop == 1][["x", "v", "g"]]))
    assert fits.table().columns[:3] == ("shop", "response", "term")


def test_a_condition_is_each_responses_own():
    frame = shops(300)
    fits = lw.ols("cbind(y, v) ~ x", frame, where="z > 3")
    assert_same(fits["v"], lw.ols("v ~ x", frame, where="z > 3"))


def test_y_may_be_any_table():
    names = list("abcdefghi")
    right = lw.ols(X, Y).coef
    for y in (pd.DataFrame(Y, columns=names), pl.DataFrame(Y, names), dict(zip(names, Y.T, strict=True))):
        fits = lw.ols(pd.DataFrame(X), y)
        assert list(fits) == names
        close(fits.coef, right)
    close(lw.ols(X, Y.tolist()).coef, right)
    close(lw.ols(scipy.sparse.csr_array(X), Y).coef, right)
    close(lw.ols(X, np.round(Y).astype(int)).coef, lw.ols(X, np.round(Y)).coef)
    assert isinstance(lw.ols(X, Y[:, :1]), lw.OLSFit)
    with pytest.raises(lw.LeastwiseError, match="index"):
        lw.ols(pd.DataFrame(X), pd.DataFrame(Y, columns=names)[::-1])


def test_more_columns_than_rows():
    X, Y = targets(30, 120, 8)
    close(lw.ridge(X, Y).coef[3], lw.ridge(X, Y[:, 3]).coef)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("cbind(y, y) ~ x", "twice"),
        ("cbind(y, x) ~ x", "both sides"),
        ("cbind() ~ x", "must list"),
        ("cbind(a = y, v) ~ x", "without names"),
        ("cbind(y, vv) ~ x", "no column 'vv'"),
    ],
)
def test_a_bad_cbind_is_named(formula, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(formula, shops(50))
