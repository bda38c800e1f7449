"""Each row's held-out prediction, against refitting on the other rows, and against the fit's own `mse`."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.linear_model import ElasticNet
from sklearn.model_selection import RepeatedKFold, TimeSeriesSplit

import leastwise as lw
from tests.support import PENGUINS, close, command, mixed_frame, naive_ridge, rewrite_saved, sample

N = 90
LABELS = np.arange(N) % 12
ROUTES = {
    "least squares": (5, 0.0, lw.ols),
    "ridge": (5, 4.0, partial(lw.ridge, alpha=4)),
    "wide": (150, 4.0, partial(lw.ridge, alpha=4)),
    "iterative": (
        150,
        4.0,
        lambda X, y, **given: lw.ridge(sparse.csr_array(X), y, alpha=4, solver="iterative", **given),
    ),
}
REPEATED = list(RepeatedKFold(n_splits=3, n_repeats=2, random_state=0).split(LABELS))
PLANS = {
    "labels": ({"folds": LABELS}, [(np.flatnonzero(k != LABELS), np.flatnonzero(k == LABELS)) for k in range(12)]),
    "forward": ({"cv": "forward", "gap": 2}, list(TimeSeriesSplit(5, gap=2).split(LABELS))),
    "times": (
        {"cv": "forward", "time": -np.arange(N)},
        [(N - 1 - train, N - 1 - test) for train, test in TimeSeriesSplit(5).split(LABELS)],
    ),
    "repeated": ({"cv": REPEATED}, REPEATED),
}


@pytest.mark.slow
@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize("route", ROUTES)
def test_against_refitting(route, plan, small_batches):
    columns, alpha, method = ROUTES[route]
    keywords, splits = PLANS[plan]
    X, y = sample(N, columns)[:2]
    weights = np.linspace(0.5, 2, N)
    by_split = np.full((len(splits), N), np.nan)
    for predictions, (train, test) in zip(by_split, splits, strict=True):
        coef = naive_ridge(X[train], y[train], alpha, weights[train])
        predictions[test] = coef[0] + X[test] @ coef[1:]
    again = {key: value for key, value in keywords.items() if not isinstance(value, str | int)}
    fit = method(X, y, weights=weights, **keywords)
    close(fit.held_out_predictions(X, y, weights=weights, **again), pd.DataFrame(by_split).mean(), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{"cv": 12, "seed": 3}, {"cv": 40}, {"cv": "loo"}, {"folds": "block"}], ids=str)
@pytest.mark.parametrize("method", [lw.ols, lw.ridge])
def test_their_errors_make_the_mse_of_a_saved_fit(method, keywords, tmp_path, small_batches):
    data = mixed_frame(200).assign(block=np.arange(200) // 17)
    data.loc[[5, 60], "x"] = np.nan
    method("y ~ x * g + poly(z, 2) + offset(z / 3)", data, where="block != 3", **keywords).save(tmp_path / "fit.json")
    fit = lw.load(tmp_path / "fit.json")
    errors = data.y - fit.held_out_predictions(data)
    assert (errors.isna() == (data.x.isna() | (data.block == 3))).all()
    close(errors.pow(2).mean(), fit.mse)


@pytest.mark.slow
@pytest.mark.parametrize("plan", ["labels", "forward", "times"])
@pytest.mark.parametrize(("columns", "stored"), [(9, False), (150, False), (6000, True)])
def test_the_lasso_against_scikit_learn(columns, stored, plan):
    keywords, splits = PLANS[plan]
    X, y = sample(N, 8)[:2]
    X = np.hstack([X, sparse.random_array((N, columns - 8), density=0.05, rng=0).toarray()])
    expected = np.full(N, np.nan)
    for train, test in splits:
        peer = ElasticNet(0.2, l1_ratio=0.8, tol=1e-14, max_iter=10**5).fit(X[train], y[train])
        expected[test] = peer.predict(X[test])
    X = sparse.csr_array(X) if stored else X
    fit = lw.lasso(X, y, alpha=0.2, l1_ratio=0.8, standardize=False, **keywords)
    again = {key: value for key, value in keywords.items() if not isinstance(value, str | int)}
    close(fit.held_out_predictions(X, y, **again), expected, 1e-6, atol=1e-6)
    close(fit.mse, np.nanmean((y - expected) ** 2), 1e-6)


def test_nearly_equal_wide_rows():
    X, y = sample(40, 120)[:2]
    X[1] = X[0] * (1 + 1e-12)
    fit = lw.ridge(X * np.geomspace(1, 1e9, 120), y, alpha=1e-3, cv=4, standardize=False)
    close(np.mean((y - fit.held_out_predictions(X * np.geomspace(1, 1e9, 120), y)) ** 2), fit.mse)


@pytest.mark.slow
def test_the_command_line_writes_them(tmp_path):
    formula = "body_mass_g ~ flipper_length_mm + species"
    command("ridge", formula, PENGUINS, "--cv", "forward", "--held-out", tmp_path / "out.csv")
    written = pd.read_csv(tmp_path / "out.csv", index_col="row")["held_out"]
    close(written, lw.ridge(formula, PENGUINS, cv="forward").held_out_predictions(PENGUINS), 1e-13)
    assert "--cv 10" in command("ols", formula, PENGUINS, "--held-out", tmp_path / "none.csv").stderr
    assert not (tmp_path / "none.csv").exists()


def test_refusals():
    X, y = sample(N, 3)[:2]
    for fit, given, message in (
        (lw.ols(X, y), {}, "held out no rows"),
        (lw.ridge(X, y, cv="gcv"), {}, "held out no rows"),
        (lw.ols(X, y, folds=LABELS), {}, "Pass folds= here too"),
        (lw.ols(X, y, cv=REPEATED), {}, "Pass cv= here too"),
        (lw.ols(X, y, cv=5), {"cv": REPEATED}, "folds of its own"),
        (lw.ols(X, y, cv=5), {"time": LABELS}, "Leave time= out"),
        (lw.ridge(lw.summarize(X, y, cv=5)), {}, "from a summary"),
        (lw.ols(X, y + 1, cv=5), {}, "not the data"),
    ):
        with pytest.raises(lw.LeastwiseError, match=message):
            fit.held_out_predictions(X, y, **given)


METHODS = {name: (columns, method) for name, (columns, _, method) in ROUTES.items()} | {
    "lasso": (5, lw.lasso),
    "wide lasso": (150, partial(lw.lasso, alpha=0.2)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_other_folds_than_the_fits_own_are_refused(name):
    columns, method = METHODS[name]
    X, y = sample(N, columns)
    order = np.random.default_rng(0).permutation(N)
    times = np.arange(N)
    for keywords, rows, again in (
        ({"cv": 5}, order, {}),
        ({"cv": "forward"}, order, {}),
        ({"cv": "forward"}, np.r_[N - 1, 1 : N - 1, 0], {}),
        ({"cv": "forward", "time": times}, times, {"time": -times}),
        ({"folds": LABELS}, order, {"folds": LABELS}),
        ({"folds": LABELS}, times, {"folds": LABELS % 4}),
        ({"cv": REPEATED}, times, {"cv": REPEATED[:3]}),
        ({"cv": REPEATED}, order, {"cv": REPEATED}),
    ):
        with pytest.raises(lw.LeastwiseError, match="not in the folds"):
            method(X, y, **keywords).held_out_predictions(X[rows], y[rows], **again)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_shuffled_rows_that_bring_their_folds_are_predicted(name):
    columns, method = METHODS[name]
    X, y = sample(N, columns)
    order = np.random.default_rng(0).permutation(N)
    for keywords, key, values in (({}, "folds", LABELS), ({"cv": "forward"}, "time", np.arange(N))):
        fit = method(X, y, **keywords, **{key: values})
        right = fit.held_out_predictions(X, y, **{key: values})
        close(fit.held_out_predictions(X[order], y[order], **{key: values[order] + 100}), right[order], 1e-8)


def test_shuffled_rows_under_absorbed_effects(tmp_path):
    data = mixed_frame(N)
    shuffled = data.sample(frac=1, random_state=0)
    lw.ols("y ~ x | g", data, cv=5).save(tmp_path / "fit.json")
    with pytest.raises(lw.LeastwiseError, match="not in the folds"):
        lw.load(tmp_path / "fit.json").held_out_predictions(shuffled)
    fit = lw.ols("y ~ x | g", data, folds="fold")
    close(fit.held_out_predictions(shuffled), fit.held_out_predictions(data)[shuffled.index])


def test_the_dealt_folds_are_only_for_the_rows_in_their_order():
    data = mixed_frame(N)
    fit = lw.ridge("y ~ x + g", data)
    close(fit.folds(pa.Table.from_pandas(data).to_reader(20)), fit.folds(data))
    with pytest.raises(lw.LeastwiseError, match="not in the folds"):
        fit.folds(data[::-1])
    with pytest.raises(lw.LeastwiseError, match="not the data"):
        fit.folds(mixed_frame(N, seed=1))


def test_a_lasso_that_was_saved_before_ties_had_a_rule_is_not_held_to_its_error(tmp_path):
    X, y = sample(N, 5)
    fit = lw.lasso(X, y, alpha=0.1, cv=5)
    fit.save(tmp_path / "fit.json")
    saved = json.loads((tmp_path / "fit.json").read_text())
    del saved["content"]["orders_ties"]
    saved["content"]["curve"]["mse"][0] *= 1.1
    rewrite_saved(tmp_path / "old.json", saved)
    close(lw.load(tmp_path / "old.json").held_out_predictions(X, y), fit.held_out_predictions(X, y))
