"""Forward folds and listed splits, against scikit-learn refitting a scaler and a model in each."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import RepeatedKFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leastwise as lw
from leastwise.sources import base

ALPHAS = [0.1, 3.0, 200.0]


def series(n=203, p=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)).cumsum(axis=0) * 0.2 + rng.normal(size=(n, p))
    return X, X[:, :4] @ [1.0, -2, 0.5, 0] + rng.normal(size=n).cumsum() * 0.3, rng.uniform(0.5, 2, n)


def refitted(X, y, splits, alpha, weights=None):
    """The pooled held-out error."""
    weights = np.ones(len(y)) if weights is None else weights
    squares = 0.0
    total = 0.0
    for train, test in splits:
        model = make_pipeline(StandardScaler(), Ridge(alpha) if alpha else LinearRegression())
        model.fit(X[train], y[train], **{f"{name}__sample_weight": weights[train] for name in model.named_steps})
        squares += weights[test] @ (y[test] - model.predict(X[test])) ** 2
        total += weights[test].sum()
    return squares / total


def by_time(times, gap):
    distinct = np.unique(times)
    for train, test in TimeSeriesSplit(5, gap=gap).split(distinct):
        yield np.flatnonzero(np.isin(times, distinct[train])), np.flatnonzero(np.isin(times, distinct[test]))


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0, 1, 12, 33, 37])
@pytest.mark.parametrize("columns", [4, 300])
def test_forward_folds_are_time_series_split(gap, columns, monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", 40 * columns)
    X, y, weights = series(p=columns)
    splits = list(TimeSeriesSplit(5, gap=gap).split(X))
    fit = lw.ridge(X, y, alpha=ALPHAS, cv="forward", gap=gap, weights=weights)
    np.testing.assert_allclose(fit.cv["mse"], [refitted(X, y, splits, alpha, weights) for alpha in ALPHAS], rtol=1e-9)
    assert not fit.rows_are_dependent


def test_least_squares_is_measured_on_the_usable_rows(monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", 200)
    X, y, _ = series()
    y[[3, 50, 51, 170]] = np.nan
    kept = ~np.isnan(y)
    fit = lw.ols(X, y, cv="forward", gap=2)
    assert fit.mse == pytest.approx(refitted(X[kept], y[kept], TimeSeriesSplit(5, gap=2).split(X[kept]), 0), rel=1e-10)
    assert fit.mse == pytest.approx(lw.ridge(X, y, cv="forward", gap=2).ols_mse, rel=1e-12)
    np.testing.assert_allclose(fit.coef, lw.ols(X, y).coef, rtol=1e-13)
    assert fit.error_method == "5-fold forward validation with a gap of 2 periods"


SPELLINGS = {
    "numbers": lambda t: t * t - 7.5,
    "dates": lambda t: np.datetime64("1999-12-25") + t * np.timedelta64(3, "D"),
    "nanoseconds": lambda t: np.datetime64("2020-01-01", "ns") + t * np.timedelta64(1, "ns"),
    "months": lambda t: np.array([f"{2000 + k // 12}M{k % 12 + 1}" for k in t]),
}


@pytest.mark.slow
@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("columns", [4, 300])
def test_a_shuffled_panel_is_split_by_its_distinct_times(spelling, columns, monkeypatch):
    monkeypatch.setattr(base, "BATCH_CELLS", 40 * columns)
    X, y, _ = series(p=columns)
    times = np.random.default_rng(1).integers(0, 40, len(y))
    fit = lw.ridge(X, y, alpha=3, cv="forward", time=SPELLINGS[spelling](times), gap=3)
    assert fit.mse == pytest.approx(refitted(X, y, by_time(times, 3), 3), rel=1e-9)


def test_files_count_their_rows_on(tmp_path):
    X, y, _ = series()
    data = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
    for k, start in enumerate(range(0, len(y), 60)):
        data[start : start + 60].to_parquet(tmp_path / f"part{k}.parquet")
    fit = lw.ols("y ~ .", str(tmp_path), cv="forward")
    assert fit.mse == pytest.approx(refitted(X, y, TimeSeriesSplit(5).split(X), 0), rel=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "splitter",
    [
        RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
        ShuffleSplit(4, test_size=0.2, train_size=0.5, random_state=0),
        ShuffleSplit(1, random_state=0),
        TimeSeriesSplit(3, max_train_size=40),
    ],
)
@pytest.mark.parametrize("columns", [4, 300])
def test_listed_splits_may_overlap_and_leave_rows_out(splitter, columns):
    X, y, weights = series(p=columns)
    weights[::7] = 0
    fit = lw.ridge(X, y, alpha=ALPHAS, cv=splitter.split(X), weights=weights, rule="1se")
    expected = [refitted(X, y, splitter.split(X), alpha, weights) for alpha in ALPHAS]
    np.testing.assert_allclose(fit.cv["mse"], expected, rtol=1e-9)
    assert fit.alpha >= fit.alpha_min
    assert "given" in str(fit)


def test_a_split_may_repeat_its_rows():
    X, y, _ = series()
    train = np.random.default_rng(0).integers(0, len(y), len(y))
    splits = [(train, np.setdiff1d(np.arange(len(y)), train))]
    assert lw.ols(X, y, cv=splits).mse == pytest.approx(refitted(X, y, splits, 0), rel=1e-10)
    assert "one split cannot tell" in lw.ridge(X, np.random.default_rng(0).permutation(y), alpha=50, cv=splits).verdict


@pytest.mark.parametrize("method", [lw.ols, lw.ridge])
def test_dependent_rows_are_sent_to_forward_folds(method, tmp_path):
    X, y, _ = series()
    shuffled = method(X, y, cv=10)
    assert 'cv="forward"' in str(shuffled)
    assert "too low" in str(lw.compare(shuffled, lw.ols(X, y)))
    forward = method(X, y, cv="forward", gap=4)
    assert "Neighbouring" not in str(forward)
    assert forward.mse > shuffled.mse
    for fit in (shuffled, forward):
        fit.save(tmp_path / "fit.json")
        assert str(lw.load(tmp_path / "fit.json")) == str(fit)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"gap": 2}, "gap= is for forward folds"),
        ({"time": np.arange(203), "cv": 5}, "makes the folds forward"),
        ({"cv": "forward", "gap": -1}, "whole number of periods"),
        ({"cv": "forward", "gap": 38}, "Give a gap under 38"),
        ({"cv": "forward", "time": np.arange(203) % 5}, "5 distinct times"),
        ({"cv": "forward", "folds": np.arange(203) % 5}, "either cv or folds"),
        ({"cv": "forward", "time": np.r_[np.nan, np.arange(202)]}, "time has no label at row 0"),
        ({"cv": [([0, 1], [203])]}, "has row 203"),
        ({"cv": [([0, 1], [])]}, "empty side"),
        ({"cv": [0, 1, 0]}, "does not give pairs"),
        ({"cv": TimeSeriesSplit()}, "split\\(X\\)"),
    ],
)
@pytest.mark.parametrize("method", [lw.ols, lw.ridge])
def test_refusals(method, keywords, message):
    X, y, _ = series()
    with pytest.raises(lw.LeastwiseError, match=message):
        method(X, y, **keywords)


def test_it_needs_rows_that_can_be_read_twice_and_that_all_have_a_time():
    X, y, _ = series()
    data = pd.DataFrame({"x": X[:, 0], "y": y, "t": np.r_[np.nan, np.arange(202)]})
    with pytest.raises(lw.LeastwiseError, match="second pass"):
        lw.ridge("y ~ x", pa.Table.from_pandas(data).to_reader(), cv="forward")
    with pytest.raises(lw.LeastwiseError, match="summary holds none"):
        lw.ridge(lw.summarize("y ~ x", data), cv="forward")
    with pytest.raises(lw.LeastwiseError, match="no label in 't'"):
        lw.ols("y ~ x", data, cv="forward", time="t")
    with pytest.raises(lw.LeastwiseError, match="no rows to fit"):
        lw.ols("y ~ x", data.assign(x=np.nan), cv="forward")


@pytest.mark.parametrize("method", [lw.ols, lw.ridge, lw.lasso])
def test_the_advised_blocks_have_a_label_for_every_row_of_the_data(method):
    X, y, _ = series()
    data = {"x": X[:, 0], "y": y, "t": np.arange(203)}
    assert "folds=np.arange(203) * 10 // 203" in " ".join(str(method("y ~ x", data, where="t > 20", cv=10)).split())
    assert "Neighbouring" not in str(method("y ~ x", data, where="t > 20", folds=np.arange(203) * 10 // 203))
