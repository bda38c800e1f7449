"""Held-out errors under fixed effects, against NumPy's least squares on dummies in each fold."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

import leastwise as lw
from leastwise.least_squares.fixed_effects import held_out
from leastwise.passes.folds import RandomFolds
from leastwise.sources import base
from tests.least_squares.fixed_effects.panels import islands, panel
from tests.support import close


def thin_panel():
    """With workers of one, two and three rows, and a kind of job that one row has."""
    frame = panel(240)
    frame.loc[[3, 50, 51, 100, 101, 102], "worker"] = [900, 901, 901, 902, 902, 902]
    frame["job"] = np.where(frame.index == 7, "rare", np.where(frame.site % 2, "a", "b"))
    frame["fold"] = frame.site % 4
    frame["one"] = 1.0
    return frame


def by_hand(frame, factors, splits, weights="one"):
    """The mean prediction of each row that some training set determines, the error, and the rows left out of it."""
    X = np.column_stack([frame.x, frame.z, pd.get_dummies(frame[["job", *factors]].astype(str))]).astype(float)
    y = frame.y.to_numpy()
    w = frame[weights].to_numpy(float)
    records = []
    for train, test in splits:
        inverse = np.linalg.pinv(X[train] * np.sqrt(w[train, None]), rcond=1e-10)
        projection = inverse @ (X[train] * np.sqrt(w[train, None]))
        is_determined = np.abs(X[test] @ projection - X[test]).max(axis=1) < 1e-7
        values = X[test] @ inverse @ (y * np.sqrt(w))[train]
        records.append(pd.Series(np.where(is_determined, values, np.nan), index=test))
    every = pd.concat(records)
    known = every.dropna()
    mse = np.average((y[known.index] - known) ** 2, weights=w[known.index])
    return known.groupby(level=0).mean().reindex(range(len(y))).to_numpy(), mse, len(every) - len(known)


def each_against_the_rest(labels):
    return [(np.flatnonzero(labels != label), np.flatnonzero(labels == label)) for label in np.unique(labels)]


def assert_as_by_hand(frame, factors, splits, weights="one", **options):
    fit = lw.ols(f"y ~ x + z + job | {' + '.join(factors)}", frame, weights=weights, **options)
    predictions, mse, unpredicted = by_hand(frame, factors, splits, weights)
    close(fit.mse, mse, 1e-10)
    listed = options["cv"] if isinstance(options.get("cv"), list) else None
    np.testing.assert_allclose(fit.held_out_predictions(frame, cv=listed), predictions, atol=1e-9)
    assert f"leaves out {unpredicted} of the" in " ".join(str(fit).split())
    return fit


@pytest.mark.slow
@pytest.mark.parametrize("factors", [["worker"], ["worker", "firm"], ["year", "worker", "firm"]])
@pytest.mark.parametrize(("weights", "kind"), [("one", "precision"), ("w", "precision"), ("copies", "frequency")])
def test_labelled_folds(factors, weights, kind):
    frame = thin_panel()
    assert_as_by_hand(frame, factors, each_against_the_rest(frame.fold), weights, weight_kind=kind, folds="fold")


@pytest.mark.slow
def test_random_folds_are_those_of_any_other_model_in_any_batches_and_rounds(monkeypatch):
    frame = thin_panel()
    splits = each_against_the_rest(RandomFolds(5, seed=3).folds_at(0, len(frame)))
    assert_as_by_hand(frame, ["worker", "firm"], splits, cv=5, seed=3)
    monkeypatch.setattr(base, "BATCH_CELLS", 200)
    monkeypatch.setattr(held_out, "_CELLS_A_ROUND", 1)
    assert_as_by_hand(frame, ["worker", "firm"], splits, cv=5, seed=3)


def test_with_every_row_predicted_the_error_is_that_of_the_dummies():
    frame = panel()
    fit = lw.ols("y ~ x + z | year + firm", frame, cv=7, cluster="site")
    close(fit.mse, lw.ols("y ~ x + z + factor(year) + firm", frame, cv=7, cluster="site").mse, 1e-11)
    close(fit.se, lw.ols("y ~ x + z | year + firm", frame, cluster="site").se, 1e-13)
    assert "leaves out" not in str(fit)


def test_levels_that_only_the_held_out_rows_connect():
    frame = islands(2).assign(job="a", one=1.0, fold=np.arange(200) % 3)
    frame.loc[frame.index % 2 == 0, "job"] = "b"
    frame.loc[[0, 3], "firm"] = 7
    assert_as_by_hand(frame, ["worker", "firm"], each_against_the_rest(frame.fold), folds="fold")


def test_forward_folds():
    frame = thin_panel()
    splits = list(TimeSeriesSplit(5, gap=2).split(frame))
    assert_as_by_hand(frame, ["worker", "firm"], splits, cv="forward", gap=2)
    splits = [(np.flatnonzero(frame.year < year), np.flatnonzero(frame.year == year)) for year in range(2001, 2006)]
    assert_as_by_hand(frame, ["worker"], splits, cv="forward", time="year")


def test_listed_splits_may_overlap_and_repeat_rows():
    frame = thin_panel()
    rng = np.random.default_rng(0)
    splits = [(rng.integers(0, 240, 240), rng.permutation(240)[:80]) for _ in range(3)]
    assert_as_by_hand(frame, ["worker", "year"], splits, cv=splits)


@pytest.mark.slow
@pytest.mark.parametrize(("weights", "kind"), [("w", "precision"), ("copies", "frequency")])
def test_leave_one_out(weights, kind):
    frame = thin_panel()
    assert_as_by_hand(frame, ["worker"], each_against_the_rest(frame.index), weights, weight_kind=kind, cv="loo")


@pytest.mark.parametrize("method", [lw.ols, lambda *model, **options: lw.ridge(*model, alpha=3.0, **options)])
def test_without_effects_too_the_copies_of_a_row_are_left_out_together(method):
    frame = panel(80)
    fit = method("y ~ x + z", frame, weights="copies", weight_kind="frequency", cv="loo")
    close(np.average((frame.y - fit.held_out_predictions(frame)) ** 2, weights=frame.copies), fit.mse, 1e-11)


def test_rows_that_are_not_fitted_an_offset_and_huge_units(tmp_path):
    frame = thin_panel()
    frame.loc[[11, 12], ["x"]] = np.nan
    frame.loc[20, "w"] = 0.0
    used = frame[frame.x.notna() & (frame.w > 0) & (frame.site != 5)]
    splits = each_against_the_rest(RandomFolds(4, seed=0).folds_at(0, len(used)))
    predictions, mse, _ = by_hand(used.reset_index(), ["worker", "firm"], splits, "w")
    path = tmp_path / "panel.csv"
    frame.assign(y=(frame.y + frame.site) * 1e100, known=frame.site * 1e100).to_csv(path, index=False)
    fit = lw.ols("y ~ x + z + job + offset(known) | worker + firm", path, weights="w", where="site != 5", cv=4)
    fit.save(tmp_path / "fit.json")
    loaded = lw.load(tmp_path / "fit.json")
    close(loaded.mse, mse * 1e200, 1e-10)
    assert str(loaded) == str(fit)
    np.testing.assert_allclose(loaded.held_out_predictions(path)[used.index] / 1e100, predictions + used.site)
    with pytest.raises(lw.LeastwiseError, match="not the data"):
        loaded.held_out_predictions(frame.assign(known=0.0))


def test_each_group_and_response_has_the_error_of_its_own_fit():
    frame = thin_panel()
    by_job = lw.ols("y ~ x | firm", frame[frame.job != "rare"], by="job", cv=4)
    close(by_job["a"].mse, lw.ols("y ~ x | firm", frame[frame.job == "a"], cv=4).mse, 1e-12)
    assert "held-out error leaves out" in " ".join(str(lw.ols("y ~ x | worker", frame, by="fold", cv=3)).split())
    close(lw.ols("cbind(y, z) ~ x | firm", frame, cv=4)["z"].mse, lw.ols("z ~ x | firm", frame, cv=4).mse, 1e-12)


def test_a_comparison_says_when_errors_are_of_different_rows():
    frame = thin_panel()
    text = " ".join(str(lw.compare(*(lw.ols(f"y ~ x{end}", frame, cv=5) for end in ("", " | worker")))).split())
    assert "held-out MSE" in text
    assert "The error of (2) leaves out" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": "forward", "time": "year"}, "If the folds hold out later periods"),
        ({"folds": "firm"}, "If the folds hold out whole levels"),
        ({"folds": "one"}, "in one fold"),
        ({"cv": "loo"}, "Absorb only the largest"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols("y ~ x | firm + year", thin_panel(), **options)


def test_a_summary_cannot_be_cross_validated():
    with pytest.raises(lw.LeastwiseError, match="Fit from the data"):
        lw.ols(lw.summarize("y ~ x | firm", panel()), cv=5)
    with pytest.raises(lw.LeastwiseError, match="Give cv or folds to lw.ols"):
        lw.summarize("y ~ x | firm", panel(), cv=5)


def test_effects_alone():
    frame = panel()
    close(lw.ols("y ~ 1 | firm", frame, cv=3).mse, lw.ols("y ~ firm", frame, cv=3).mse, 1e-12)


def test_rows_without_a_time_for_hac_errors_are_dropped_from_dealt_folds_too():
    frame = panel().astype({"year": float})
    frame.loc[3, "year"] = np.nan
    fit = lw.ols("y ~ x | firm", frame, cov="HAC", time="year", cv=3)
    close(fit.mse, lw.ols("y ~ x | firm", frame.dropna(), cv=3).mse, 1e-12)
