"""Held-out error for models that are not tuned, and what is said of it."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.signal import lfilter

import leastwise as lw
from leastwise.access import parts_of
from leastwise.penalised.description import PairedErrors, verdict
from tests.support import ROOT, close, mixed_frame, naive_cv, naive_ridge, sample


def test_classical_errors_cannot_be_clustered():
    with pytest.raises(lw.LeastwiseError, match="Give only one"):
        lw.ols("y ~ x", mixed_frame(40), cov="classical", cluster="g")


def refitted_ols(X, y, folds, weights=None):
    """The pooled error, and each fold's."""
    weights = np.ones(len(y)) if weights is None else weights
    by_fold = []
    for fold in np.unique(folds):
        out = folds == fold
        coef = naive_ridge(X[~out], y[~out], 0, weights[~out])
        by_fold.append(np.average((y - coef[0] - X @ coef[1:])[out] ** 2, weights=weights[out]))
    return np.average(by_fold, weights=np.bincount(folds, weights)), np.array(by_fold)


def series(n, correlation, seed=0):
    """Many idle predictors, and errors with this lag-one correlation: ridge wins on shuffled folds."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, n // 3))
    errors = lfilter([1], [1, -correlation], random.normal(size=n))
    return X, 0.1 * X[:, 0] + errors


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(60, 5), (14, 30), (24, 120)])
def test_a_fixed_alpha_is_measured_on_the_folds_of_a_search(shape):
    X, y = sample(*shape, noise=3)
    tuned = lw.ridge(X, y, cv=4, seed=5)
    fixed = lw.ridge(X, y, alpha=tuned.alpha, cv=4, seed=5)
    folds = fixed.folds(X, y)
    close(folds, tuned.folds(X, y), 0)
    close([fixed.mse, tuned.mse], [naive_cv(X, y, folds, [tuned.alpha])[0]] * 2)
    assert fixed.verdict == tuned.verdict
    assert (fixed.is_held_out, fixed.error_method) == (True, "4-fold cross-validation")
    assert fixed.cv is fixed.alpha_min is None
    close(fixed.path, lw.ridge(X, y, alpha=tuned.alpha).path)
    close(lw.ridge(X, y, alpha=tuned.alpha, folds=folds).mse, fixed.mse)
    left_out = naive_cv(X, y, np.arange(len(y)), [2], scales=X.std(axis=0))
    close(lw.ridge(X, y, alpha=2, cv="loo").mse, left_out[0])


@pytest.mark.parametrize("shape", [(60, 5), (14, 30), (24, 120)])
@pytest.mark.parametrize("alpha", [1e-9, 2])
def test_without_folds_the_error_is_gcv_and_decides_nothing(shape, alpha):
    X, y = sample(*shape)
    n = len(y)
    basis = null_space(np.ones((1, n)))
    Z = basis.T @ (X / X.std(axis=0))
    if shape[1] > n:
        residual_maker = np.linalg.inv(np.eye(n - 1) + Z @ Z.T / alpha)
    else:
        residual_maker = np.eye(n - 1) - Z @ np.linalg.solve(Z.T @ Z + alpha * np.eye(shape[1]), Z.T)
    gcv = np.sum((residual_maker @ basis.T @ y) ** 2) / n / (np.trace(residual_maker) / n) ** 2
    for options in ({"alpha": alpha}, {"alpha": alpha, "cv": "gcv"}, {"alpha": [alpha], "cv": "gcv"}):
        fit = lw.ridge(X, y, **options)
        close(fit.mse, gcv, 1e-10)
        assert "GCV" in fit.error_method
        assert fit.verdict.startswith("There is no verdict")
        assert "cv=10" in fit.verdict
        assert "held-out" not in str(fit).lower()


@pytest.mark.slow
@given(seed=st.integers(0, 99), weighted=st.booleans(), how=st.sampled_from(["dealt", "labelled", "loo"]))
def test_least_squares_is_measured_by_refitting(seed, weighted, how):
    X, y = sample(31, 4, seed)
    weights = np.abs(X[:, 0]) + 0.1 if weighted else None
    folds = {"labelled": np.arange(31) // 8, "loo": np.arange(31)}.get(how)
    options = {"dealt": {"cv": 4, "seed": seed}, "labelled": {"folds": folds}, "loo": {"cv": "loo"}}[how]
    ridge = lw.ridge(X, y, weights=weights, **options)
    folds = ridge.folds(X, y, weights=weights) if folds is None else folds
    fit = lw.ols(X, y, weights=weights, **options)
    right, by_fold = refitted_ols(X, y, folds, weights)
    close([fit.mse, ridge.ols_mse], [right, right], 1e-10)
    shares = np.bincount(folds, weights)
    close(parts_of(fit).held_out.se, np.sqrt(np.average((by_fold - right) ** 2, weights=shares) / (len(shares) - 1)))
    assert fit.error_method == ridge.error_method
    plain = lw.ols(X, y, weights=weights)
    close([*fit.coef, *fit.se], [*plain.coef, *plain.se], 1e-13)


@pytest.mark.parametrize("kind", ["close", "twins", "huge"])
def test_the_measure_keeps_its_digits_on_many_rows(kind):
    X, y = sample(140_000, 3, noise=1e-7 if kind == "close" else 1)
    if kind == "twins":
        X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
    unit = 2.0**200 if kind == "huge" else 1
    folds = np.arange(len(y)) % 2
    squares = 0
    for out in (folds == 0, folds == 1):
        squares += np.sum(lw.ols(X[~out], y[~out]).residuals(X[out], y[out]) ** 2)
    close(lw.ols(X, y * unit, folds=folds).mse / unit**2, squares / len(y), 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("errors", [{}, {"cov": "HC3"}, {"cluster": "firm"}, {"cluster": "fold"}])
@pytest.mark.parametrize("measure", [{"cv": 5}, {"cv": "loo"}, {"folds": "fold"}, {"folds": np.arange(400) % 3}])
def test_measuring_changes_nothing_else(errors, measure, small_batches, tmp_path):
    frame = mixed_frame(400).assign(firm=np.arange(400) % 37)
    frame.loc[::9, "x"] = np.nan
    frame.to_csv(tmp_path / "data.csv", index=False)
    plain = lw.ols("y ~ x + g", frame, weights="w", **errors)
    fit = lw.ols("y ~ x + g", tmp_path / "data.csv", weights="w", **errors, **measure)
    close([*fit.coef, *fit.se, fit.df_resid], [*plain.coef, *plain.se, plain.df_resid], 1e-12)
    if "cluster" not in errors or "folds" in measure:  # otherwise the folds follow the clusters
        close(fit.mse, lw.ridge("y ~ x + g", frame, weights="w", **measure).ols_mse, 1e-12)
    assert str(fit.anova()) == str(plain.anova())
    assert str(fit.check(frame)) == str(plain.check(frame))
    fit.save(tmp_path / "fit.json")
    assert lw.load(tmp_path / "fit.json").to_dict() == fit.to_dict()


def test_a_dot_leaves_out_both_columns_of_labels():
    frame = mixed_frame(90)[["y", "x", "g", "fold"]]
    assert lw.ols("y ~ .", frame, cluster="g", folds="fold").terms == ["(Intercept)", "x"]
    assert lw.ols(frame.drop(columns="y"), frame.y, cluster="g", folds="fold").terms == ["(Intercept)", "x"]


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}])
def test_a_row_without_a_fold_is_refused(options):
    frame = mixed_frame(90)
    frame["fold"] = frame["fold"].mask(frame.index == 4)
    with pytest.raises(lw.LeastwiseError, match="no label"):
        lw.ols("y ~ x", frame, folds="fold", **options)


def test_a_row_without_a_cluster_leaves_both_the_fit_and_its_measure():
    frame = mixed_frame(90)
    frame["g"] = frame["g"].mask(frame.index == 4)
    fit = lw.ols("y ~ x", frame, folds="fold", cluster="g")
    rest = frame.dropna()
    assert fit.n == len(rest)
    close(fit.mse, refitted_ols(rest[["x"]].to_numpy(), rest.y.to_numpy(), rest.fold.to_numpy())[0])


def test_summaries_are_measured_on_their_own_folds():
    frame = mixed_frame(200)
    for made, asked in (({"cv": 4, "seed": 2}, 4), ({"folds": "fold"}, 5)):
        summary = lw.summarize("y ~ x + g", frame, **made)
        close(lw.ols(summary, cv=asked).mse, lw.ols("y ~ x + g", frame, **made).mse, 1e-12)
        close(lw.ridge(summary, alpha=3, cv=asked).mse, lw.ridge("y ~ x + g", frame, alpha=3, **made).mse, 1e-12)
        assert lw.ols(summary).error_method is None
        with pytest.raises(lw.LeastwiseError, match=f"Give cv={asked}"):
            lw.ols(summary, cv=10)
    with pytest.raises(lw.LeastwiseError, match="kept no folds"):
        lw.ridge(lw.summarize("y ~ x", frame), alpha=3, cv=10)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((10, 8), {"cv": 2}, "too few rows"),
        ((9, 8), {"cv": "loo"}, "too few rows"),
        ((20, 2), {"cv": "gcv"}, "Choose from: loo"),
        ((20, 2), {"cv": 1}, "from 2 to"),
        ((20, 2), {"cv": "loo", "folds": np.arange(20)}, "either cv or folds"),
        ((20, 2), {"folds": np.zeros(20)}, "one fold"),
    ],
)
def test_a_measure_that_cannot_be_made_is_refused(shape, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(*sample(*shape), **options)


@pytest.mark.slow
def test_dask_is_measured_and_watched_where_the_rows_are():
    dask_array = pytest.importorskip("dask.array")
    X, y = series(300, 0.9)
    folds = np.arange(300) % 4
    lazy = dask_array.from_array(X, chunks=(70, -1))
    close(lw.ols(lazy, y, folds=folds, cluster=np.arange(300) // 5).mse, refitted_ols(X, y, folds)[0])
    close(lw.ols(lazy, y, cv="loo").mse, lw.ols(X, y, cv="loo").mse)
    assert lw.ridge(lazy, y, folds=folds).verdict == lw.ridge(X, y, folds=folds).verdict
    assert lw.ridge(lazy, y).rows_are_dependent


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"cv": "loo"}, {"alpha": 300, "cv": 5}, {"folds": np.arange(300) % 7}])
def test_folds_that_separate_dependent_neighbours_give_no_verdict(options, tmp_path):
    X, y = series(300, 0.9)
    fit = lw.ridge(X, y, **options)
    assert fit.rows_are_dependent
    assert "predicts better" not in fit.verdict
    fit.save(tmp_path / "fit.json")
    assert lw.load(tmp_path / "fit.json").verdict == fit.verdict
    assert "ridge predicts better here." in lw.ridge(*series(300, 0.0), **options).verdict


def test_the_advice_about_blocks_works():
    X, y = series(300, 0.9)
    y[[3, 77]] = np.nan
    assert "folds=np.arange(300) * 10 // 300" in lw.ridge(X, y).verdict
    fit = lw.ridge(X, y, folds=np.arange(300) * 10 // 300)
    assert not fit.rows_are_dependent
    assert "Neighbouring" not in fit.verdict


def test_the_correlation_is_that_of_the_first_rows_read_once(small_batches):
    X, y = series(3000, 0.6)
    X = X[:, :2]
    residuals = lw.ols(X, y).residuals(X, y)[:2000]
    residuals -= residuals.mean()
    right = np.mean(residuals[1:] * residuals[:-1]) / np.mean(residuals**2)
    table = pa.table({"a": X[:, 0], "b": X[:, 1], "y": y})
    for data in (table, table.to_reader(max_chunksize=130)):
        assert f"correlation {right:.2f}" in lw.ridge("y ~ a + b", data).verdict


@pytest.mark.slow
def test_independent_rows_are_seldom_called_dependent():
    assert sum(lw.ridge(*sample(40, 3, seed), alpha=1, cv=3).rows_are_dependent for seed in range(300)) <= 4


def test_sorted_rows_and_whole_groups_are_not_called_dependent():
    X, y = sample(400, 1)
    order = X[:, 0].argsort()
    assert not lw.ridge(X[order], 5 * X[order, 0] + y[order], alpha=1e4, cv=5).rows_are_dependent
    person = np.arange(400) // 4
    y = y + 3 * np.random.default_rng(1).normal(size=100)[person]
    assert lw.ridge(X, y).rows_are_dependent
    assert not lw.ridge(X, y, folds=person % 10).rows_are_dependent


def test_a_summary_cannot_vouch_for_independence():
    summary = lw.summarize(*series(300, 0.9), cv=10)
    assert lw.ridge(summary).verdict.endswith("if the rows are independent.")


@pytest.mark.parametrize("cv", [10, "loo"])
def test_a_large_gap_on_noisy_folds_is_not_called_noise(cv):
    X, y = sample(60, 5, noise=5)
    X[:, 4] = X[:, 3] + 1e-4 * X[:, 4]
    X[7, 4] += 1  # held out, this row throws least squares far off
    fit = lw.ridge(X, y, cv=cv)
    assert fit.mse < 0.01 * fit.ols_mse
    assert "%" not in fit.verdict
    assert "within noise" not in fit.verdict
    if cv == 10:
        folds = fit.folds(X, y)
        coefs = [naive_ridge(X[folds != k], y[folds != k], fit.alpha) for k in range(10)]
        ridge = [np.mean((y - coef[0] - X @ coef[1:])[folds == k] ** 2) for k, coef in enumerate(coefs)]
        assert f"better in {np.sum(ridge < refitted_ols(X, y, folds)[1])} of the 10 folds" in fit.verdict


def test_a_released_wide_fit_keeps_its_leave_one_out_error():
    path = ROOT / "tests" / "fixtures" / "v1" / "ridge-wide-fixed.json"
    fit = lw.load(path)
    close(fit.mse, json.loads(path.read_text())["content"]["ridge"]["wide"]["loo_mse"], 0)
    assert (fit.error_method, fit.cv) == ("leave-one-out cross-validation", None)


@pytest.mark.parametrize(("wins", "ending"), [(9, "so ridge predicts better here."), (8, "which does not settle it.")])
def test_noisy_folds_name_a_winner_only_if_it_wins_nearly_all(wins, ending):
    errors = {"penalised": 5.0, "ols": 8.0, "errors": (5.0, 8.0), "gap_se": 2.0}
    contest = PairedErrors(method="ridge", alpha=1.0, folds=10, wins=wins, dependence=0.0, rows=100, **errors)
    assert verdict(contest).endswith(f"Ridge did better in {wins} of the 10 folds, {ending}")
