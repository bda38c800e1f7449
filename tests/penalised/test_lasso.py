"""The lasso and the elastic net against R, a naive refit, rational arithmetic and their own optimality conditions."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

import leastwise as lw
from leastwise.penalised.lasso import coordinate_descent, exact_solution, screening
from tests.batches import batches_of
from tests.naive_lasso import naive_lasso, naive_lasso_cv, violation
from tests.support import close, mixed_frame, rational_fit, sample, shared, shared_json

ALPHAS = [0.8, 0.03, 0.2]
OPTIONS = [
    {},
    {"l1_ratio": 0.4},
    {"positive": True},
    {"standardize": False, "intercept": False},
    {"free": (1, 4), "l1_ratio": 0.7, "positive": True},
]


def few_true_terms(n, p, seed=0):
    X, _ = sample(n, p, seed)
    random = np.random.default_rng(seed + 1)
    X *= random.uniform(0.5, 2, p)
    return X, 1 + X[:, :6] @ [1, -1, 0.5, 2, -0.3, 0.1] + random.normal(size=n)


def sparse_sample(n, p, seed=0):
    random = np.random.default_rng(seed)
    X = scipy.sparse.random_array((n, p), density=0.1, rng=random, format="csr") * 3
    return X, 1 + X[:, :6] @ np.array([2, -2, 1, 3, -1, 1]) + random.normal(size=n)


def keywords(options):
    return {"unpenalized" if name == "free" else name: value for name, value in options.items()}


def with_intercept(fit):
    return fit.coef if fit.has_intercept else np.append(0.0, fit.coef)


@pytest.fixture
def always_sparse(monkeypatch):
    monkeypatch.setattr("leastwise.penalised.tuning.SHORT_SIDE", 10)


@pytest.mark.slow
def test_glmnets_values():
    cases = [case for case in shared_json("reference/expected/wider.json")["cases"] if case["kind"] == "lasso"]
    assert len(cases) >= 4
    for case in cases:
        fit = lw.lasso(case["formula"], shared(f"reference/data/{case['file']}"), **case["options"])
        close(fit.coef, case["coef"], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("shape", [(120, 12), (50, 150), (40, 60)], ids=str)
def test_refitting_scaler_and_model_in_each_fold(shape, options):
    X, y = few_true_terms(*shape)
    w = np.random.default_rng(1).uniform(0.5, 2, len(y))
    folds = np.arange(len(y)) % 3
    with batches_of(600):
        fit = lw.lasso(X, y, alpha=ALPHAS, folds=folds, weights=w, **keywords(options))
    close(fit.cv["mse"], naive_lasso_cv(X, y, folds, ALPHAS, w, **options), 1e-9)
    close(with_intercept(fit), naive_lasso(X, y, fit.alpha, w, **options), 1e-9)
    assert violation(fit, X, y, w, options.get("free", ())) < 1e-13
    for k, alpha in enumerate(ALPHAS):
        right = naive_lasso(X, y, alpha, w, **options)
        on_path = {name: fit.path[name][k] for name in fit.path}
        close([on_path.get(f"x{j}", 0.0) for j in range(1, len(right))], right[1:], 1e-8)
        assert fit.path["kept"][k] == fit.cv["kept"][k] == np.count_nonzero(right[1:])


@pytest.mark.slow
@pytest.mark.usefixtures("always_sparse")
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("most_exact", [1500, 0])
def test_sparse_columns_by_descent(options, most_exact, monkeypatch):
    monkeypatch.setattr(exact_solution, "_MOST_EXACT_COLUMNS", most_exact)
    X, y = sparse_sample(300, 60)
    X = X @ scipy.sparse.diags_array(np.where(np.arange(60) == 9, 0.0, 1.0))
    w = np.random.default_rng(1).uniform(0.5, 2, len(y))
    folds = np.arange(len(y)) % 3
    fit = lw.lasso(X, y, alpha=ALPHAS, folds=folds, weights=w, **keywords(options))
    assert fit.ols_coef is None
    close(fit.cv["mse"], naive_lasso_cv(X.toarray(), y, folds, ALPHAS, w, **options), 1e-6)
    close(with_intercept(fit), naive_lasso(X.toarray(), y, fit.alpha, w, **options), 1e-8)
    close(fit.rss, w @ fit.residuals(X, y) ** 2)
    assert violation(fit, X.toarray(), y, w, options.get("free", ())) < 1e-11


@pytest.mark.usefixtures("always_sparse")
def test_a_sparse_search_stops_once_the_error_has_risen():
    X, y = sparse_sample(300, 400)
    fit = lw.lasso(X, y, cv=3)
    assert len(fit.cv) < 100
    assert fit.cv["alpha"][0] < 0.7 * fit.alpha
    close(fit.mse, lw.lasso(X.toarray(), y, cv=3).mse, 1e-6)


def test_a_crowded_working_set_turns_to_descent(monkeypatch):
    X, y = few_true_terms(40, 300)
    expected = lw.lasso(X, y, alpha=ALPHAS, l1_ratio=0.05, cv=3)
    monkeypatch.setattr(screening, "_LARGEST_WORKING_SET", 120)
    fit = lw.lasso(X, y, alpha=ALPHAS, l1_ratio=0.05, cv=3)
    assert len(fit.kept) > 120
    close(fit.cv["mse"], expected.cv["mse"], 1e-5)
    close(fit.coef, expected.coef)


def test_more_folds_than_are_followed_at_once():
    X, y = few_true_terms(36, 110)
    fit = lw.lasso(X, y, alpha=0.3, cv=36)
    close(fit.mse, naive_lasso_cv(X, y, np.arange(36), [0.3])[0])


@pytest.mark.parametrize("shape", [(120, 8), (60, 110)], ids=str)
def test_forward_folds(shape):
    X, y = few_true_terms(*shape)
    errors = []
    for train, test in TimeSeriesSplit(5, gap=2).split(X):
        coef = naive_lasso(X[train], y[train], 0.2)
        errors += list(y[test] - coef[0] - X[test] @ coef[1:])
    close(lw.lasso(X, y, alpha=0.2, cv="forward", gap=2).mse, np.mean(np.square(errors)))


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0.0, 1e-15, 1e-12, 1e-9, 1e-7, 1e-5, 1e-3])
@pytest.mark.parametrize(("n", "p"), [(200, 10), (40, 60), (30_000, 25)])
def test_near_duplicate_columns(gap, n, p):
    X, y = few_true_terms(n, p)
    X = np.hstack([X, X + gap * np.random.default_rng(2).normal(size=X.shape)])
    for alpha in (1e-1, 1e-4, 1e-9):
        fit = lw.lasso(X, y, alpha=alpha)
        rounding = 2**-52 * np.abs(fit.coef[1:]) @ X.std(axis=0) / y.std()  # a pair's slopes may be huge and opposite
        assert violation(fit, X, y) < min(1e-13 + rounding, 1e-10)
    assert violation(lw.lasso(X, y, alpha=1e-3, l1_ratio=0.9), X, y) < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.5}, {"positive": True}, {"alpha": 1e-6}], ids=str)
def test_spectra(options):
    table = np.loadtxt(shared("reference/data/gasoline.csv"), delimiter=",", skiprows=1)
    X, y = table[:, 1:], table[:, 0]
    assert violation(lw.lasso(X, y, **options), X, y) < 1e-12


def smooth_curves(n, p):
    """Like spectra: y follows a faint direction, which only a small alpha lets in."""
    random = np.random.default_rng(0)
    amounts = random.normal(size=(n, 4))
    shapes = np.cos(np.arange(4)[:, None] * np.linspace(0, 3, p)) * np.array([1, 1e-1, 1e-2, 1e-4])[:, None]
    return amounts @ shapes + 1e-7 * random.normal(size=(n, p)), amounts.sum(axis=1) + 0.05 * random.normal(size=n)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(150, 30), (25, 30), (40, 120)], ids=str)
@pytest.mark.parametrize("has_a_twin", [False, True])
def test_the_default_search_reaches_the_least_error_on_alike_columns(shape, has_a_twin):
    X, y = smooth_curves(*shape)
    if has_a_twin:
        X[:, 1] = X[:, 0]
    fit = lw.lasso(X, y, cv=5)
    assert fit.mse < 1.2 * lw.lasso(X, y, alpha=np.geomspace(1e-10, 1, 100), cv=5).mse < 0.02
    assert fit.notes == ()


def words_in_threes(gap):
    """Thirty columns in threes that are nearly equal, and a thousand rare ones that no alpha here keeps."""
    random = np.random.default_rng(0)
    topics = random.random((1_100, 10)) < 0.3
    X = topics.repeat(3, axis=1) * (1 + gap * random.normal(size=(1_100, 30)))
    y = X.sum(axis=1) + 0.1 * random.normal(size=1_100)
    return X, scipy.sparse.csr_array(np.hstack([X, np.eye(1_100, 1_000)])), y


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0, 1e-9, 1e-5, 1e-3, 3e-2])
@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0.99, "unpenalized": ["x4"], "positive": True}], ids=str)
def test_sparse_near_duplicates_converge(gap, options):
    X, with_rare, y = words_in_threes(gap)
    options = {"alpha": [0.1, 0.01], "standardize": False, "cv": 2, "weights": 1 + np.arange(1_100) % 3} | options
    fit = lw.lasso(with_rare, y, **options)
    dense = lw.lasso(X, y, **options)
    close(fit.cv["mse"], dense.cv["mse"], 1e-5)
    close(fit.predict(with_rare), dense.predict(X), 1e-9)


def test_extrapolation_spares_most_sweeps(monkeypatch):
    """Plain sweeps take over 2,000 here."""
    monkeypatch.setattr(coordinate_descent, "_MOST_SOLVED", 0)
    monkeypatch.setattr(coordinate_descent, "_MOST_SWEEPS", 1_000)
    X, with_rare, y = words_in_threes(0.05)
    options = {"alpha": [0.1, 0.01], "standardize": False, "cv": 2}
    close(lw.lasso(with_rare, y, **options).cv["mse"], lw.lasso(X, y, **options).cv["mse"], 1e-5)


def test_powers_keep_the_digits_of_least_squares_under_a_vanishing_penalty():
    x = np.linspace(1, 2, 40)
    X = x[:, None] ** np.arange(1, 8)
    y = np.sin(5 * x)
    close(lw.lasso(X, y, alpha=1e-30).coef, rational_fit(X, y)[0], 1e-10)


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    n=st.integers(3, 30),
    p=st.sampled_from([1, 2, 7, 40, 120]),
    share=st.sampled_from([2.0, 0.5, 1e-2, 1e-6]),
    l1_ratio=st.sampled_from([1.0, 1.0, 0.5, 0.0]),
    positive=st.booleans(),
    standardize=st.booleans(),
)
def test_optimality_on_small_whole_numbers_that_are_full_of_ties(seed, n, p, share, l1_ratio, positive, standardize):
    random = np.random.default_rng(seed)
    X = random.integers(0, 2, (n, p)).astype(float)
    y = random.integers(-2, 3, n).astype(float)
    fit = lw.lasso(X, y, alpha=share, l1_ratio=l1_ratio, positive=positive, standardize=standardize)
    assert violation(fit, X, y) < 1e-12
    assert not positive or (fit.coef[1:] >= 0).all()


@pytest.mark.parametrize("shape", [(100, 8), (30, 120)], ids=str)
@pytest.mark.parametrize(("unit", "offset"), [(2.0**-400, 0.0), (2.0**400, 0.0), (1.0, 2.0**30)])
def test_units_and_offsets_change_nothing(shape, unit, offset):
    X, y = (np.round(values * 256) / 256 for values in few_true_terms(*shape))
    plain = lw.lasso(X, y, cv=3)
    fit = lw.lasso((X + offset) * unit, y / unit**0.5, cv=3, weights=np.full(len(y), unit))
    close(fit.alpha * unit**0.5, plain.alpha)
    close(fit.coef[1:] * unit**1.5, plain.coef[1:])


@pytest.mark.parametrize("shape", [(100, 8), (30, 120)], ids=str)
def test_the_grid_starts_where_the_first_term_enters(shape):
    X, y = few_true_terms(*shape)
    fit = lw.lasso(X, y, rule="1se")
    heaviest = fit.cv["alpha"].max()
    assert lw.lasso(X, y, alpha=heaviest).kept == []
    assert len(lw.lasso(X, y, alpha=heaviest * (1 - 1e-9)).kept) == 1
    assert fit.alpha == fit.alpha_1se > fit.alpha_min


def test_the_grid_reaches_least_squares_on_a_close_fit():
    X, y = sample(500, 5, noise=1e-5)
    fit = lw.lasso(X, y)
    assert fit.mse < 1.01 * fit.ols_mse


def test_least_squares_is_measured_as_ols_measures_it():
    frame = mixed_frame(200)
    frame.loc[0, "g"] = "rare"
    fit = lw.lasso("y ~ x + z + g * h", frame, positive=True)
    ols = lw.ols("y ~ x + z + g * h", frame, cv=10)
    close(fit.ols_mse, ols.mse)
    close(fit.ols_coef, ols.coef)
    close(lw.lasso("y ~ x + z + g", frame, alpha=0).coef, lw.ols("y ~ x + z + g", frame).coef, 0)


@pytest.mark.slow
def test_large_data_agrees_with_its_summaries():
    X, y = few_true_terms(60_000, 40)
    fit = lw.lasso(X, y)
    summary = lw.summarize(X[:999], y[:999], cv=10)
    exact = lw.lasso(lw.summarize(X[999:], y[999:], cv=10, after=summary))
    close(fit.cv["mse"], exact.cv["mse"], 1e-11)
    close(fit.coef, exact.coef, 1e-10, atol=1e-13)
    assert violation(fit, X, y) < 1e-13


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_a_summary_without_folds_tunes_by_gcv(l1_ratio):
    X, y = few_true_terms(80, 10)
    fit = lw.lasso(lw.summarize(X, y), l1_ratio=l1_ratio)
    Z = ((X - X.mean(axis=0)) / X.std(axis=0))[:, fit.coef[1:] != 0]
    df = np.trace(Z @ np.linalg.solve(Z.T @ Z + 80 * fit.alpha * (1 - l1_ratio) * np.eye(Z.shape[1]), Z.T))
    close(fit.df, df)
    close(fit.mse, fit.rss / 80 / (1 - (df + 1) / 80) ** 2)
    close(lw.lasso(X, y, alpha=fit.alpha, l1_ratio=l1_ratio).mse, fit.mse)


def test_frequency_weights_are_copies_and_ridge_is_the_other_end():
    X, y = few_true_terms(60, 8)
    copies = np.arange(60) % 3
    weighted = lw.lasso(X, y, alpha=0.1, weights=copies, weight_kind="frequency")
    repeated = lw.lasso(X.repeat(copies, axis=0), y.repeat(copies), alpha=0.1)
    close([*weighted.coef, weighted.mse], [*repeated.coef, repeated.mse])
    for options in ({}, {"penalize_intercept": True}):
        close(lw.lasso(X, y, alpha=0.5, l1_ratio=0, **options).coef, lw.ridge(X, y, alpha=30, **options).coef)


def test_unpenalised_columns_that_repeat_or_span_others():
    X, y = few_true_terms(80, 8)
    X = np.column_stack([X, X[:, 0], X[:, 0] + X[:, 1], np.full(80, 7.0)])
    fit = lw.lasso(X, y, alpha=0.05, unpenalized=[0, 1, 8])
    close(fit.coef[:9], naive_lasso(X[:, :8], y, 0.05, free=(0, 1)))
    close(fit.coef[9:], [np.nan, 0, 0], 0)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("shape", [(60, 8), (30, 120)], ids=str)
def test_leverages_are_those_of_the_columns_kept(shape, l1_ratio):
    X, y = few_true_terms(*shape)
    fit = lw.lasso(X, y, alpha=0.2, l1_ratio=l1_ratio)
    Z = ((X - X.mean(axis=0)) / X.std(axis=0))[:, fit.coef[1:] != 0]
    hat = Z @ np.linalg.solve(Z.T @ Z + len(y) * 0.2 * (1 - l1_ratio) * np.eye(Z.shape[1]), Z.T)
    close(fit.influence(X, y)["leverage"], hat.diagonal() + 1 / len(y))


@pytest.mark.parametrize("p", [12, 200])
def test_prediction_intervals_cover(p):
    X, y = few_true_terms(4100, p)
    bounds = lw.lasso(X[:100], y[:100]).interval(X[100:], level=0.9)
    assert 0.84 < np.mean((bounds["lower"] < y[100:]) & (y[100:] < bounds["upper"])) < 0.96


@pytest.mark.parametrize("shape", [(30, 3), (30, 120)], ids=str)
def test_nothing_to_fit(shape):
    X, y = sample(*shape)
    assert lw.lasso(X, np.full(30, 2.5)).coef.tolist() == [2.5] + [0.0] * shape[1]
    close(lw.lasso(np.ones(shape), y).coef, [y.mean()] + [0.0] * shape[1])
    assert lw.lasso(X, y, alpha=1e9, intercept=False).kept == []
    close(lw.lasso("y ~ 1", {"y": y}).coef, [y.mean()])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"l1_ratio": 1.5}, "from 0 to 1"),
        ({"l1_ratio": [0.5, 1]}, "one number"),
        ({"l1_ratio": float("nan")}, "from 0 to 1"),
        ({"cv": "loo"}, "no formula"),
        ({"alpha": 0, "positive": True}, "bounds="),
        ({"cv": "gcv"}, "GCV then misleads"),
        ({"alpha": [0]}, "above 0"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.lasso(*sample(20, 110), **options)
