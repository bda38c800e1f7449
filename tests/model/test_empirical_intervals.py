"""Prediction intervals that follow the residuals, judged on new rows from a known distribution."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import leastwise as lw
from tests.batches import batches_of
from tests.support import close, command

FORMULA = "y ~ a + b"
METHODS = {
    "ridge": lw.ridge,
    "lasso": lw.lasso,
    "robust": lambda *arguments, **options: lw.ols(*arguments, cov="HC3", **options),
}


def prices(rows, seed):
    """The errors are skewed, and grow with the prediction."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.uniform(size=(rows, 2)), columns=["a", "b"])
    return frame.assign(y=(1 + 8 * frame.a + frame.b) * random.gamma(5, 1 / 5, rows))


TRAIN = prices(3_000, 0)
NEW = prices(20_000, 1)


def misses(fit, new=NEW, **options):
    """(2, 5): the shares of the rows below and above their intervals, in each fifth of the predictions."""
    fitted, lower, upper = np.asarray(fit.interval(new, **options)).T
    fifth = np.argsort(np.argsort(fitted)) * 5 // len(new)
    return np.array([np.bincount(fifth, side) / np.bincount(fifth) for side in (new.y < lower, new.y > upper)])


@pytest.mark.parametrize("method", METHODS)
def test_each_fifth_is_covered_on_both_sides(method):
    fit = METHODS[method](FORMULA, TRAIN)
    close(misses(fit), np.full((2, 5), 0.025), atol=0.015)
    close(misses(fit, level=0.8), np.full((2, 5), 0.1), atol=0.03)
    assert misses(fit, method="normal").sum(axis=0)[-1] > 0.12


def test_plain_least_squares_keeps_the_textbooks_until_it_is_calibrated():
    fit = lw.ols(FORMULA, TRAIN)
    close(fit.interval(NEW), fit.interval(NEW, method="normal"))
    with pytest.raises(lw.LeastwiseError, match="calibrate"):
        fit.interval(NEW, method="empirical")
    for rows in (TRAIN, prices(3_000, 2)):
        calibrated = fit.calibrate(rows)
        close(calibrated.se, fit.se)
        close(misses(calibrated), np.full((2, 5), 0.025), atol=0.015)
    close(fit.calibrate(TRAIN).interval(NEW), METHODS["robust"](FORMULA, TRAIN).interval(NEW))
    with pytest.raises(lw.LeastwiseError, match="40 rows or more"):
        fit.calibrate(NEW[:20])


def test_calibrating_follows_rows_unlike_the_training_rows():
    def later(seed):
        return prices(5_000, seed).eval("y = 1.5 * y")

    fit = lw.ridge(FORMULA, TRAIN)
    assert misses(fit, later(3)).sum(axis=0).mean() > 0.15
    close(misses(fit.calibrate(later(2)), later(3)).sum(axis=0), [0.05] * 5, atol=0.025)


def test_many_columns_do_not_hide_their_error():
    random = np.random.default_rng(0)
    X = random.normal(size=(5_300, 150))
    y = X[:, :30].sum(axis=1) + 2 * random.normal(size=len(X))
    for call in METHODS.values():
        assert 0.92 < call(X[:300], y[:300]).errors(X[300:], y[300:]).coverage < 0.98


@pytest.mark.parametrize("draw", ["binomial", "poisson"])
def test_a_response_that_piles_up_at_its_limits(draw):
    def sample(rows, seed):
        frame = prices(rows, seed)
        random = np.random.default_rng(seed + 10)
        return frame.assign(y=random.binomial(1, frame.a) if draw == "binomial" else random.poisson(4 * frame.a))

    assert misses(lw.ridge(FORMULA, sample(2_000, 0)), sample(20_000, 1)).sum(axis=0).max() < 0.08


def test_errors_report_the_coverage():
    fit = lw.ridge(FORMULA, TRAIN)
    for options in ({}, {"level": 0.5}, {"method": "normal"}):
        close(fit.errors(NEW, **options).coverage, 1 - misses(fit, **options).sum(axis=0).mean())


def test_they_survive_saving_and_pickling_without_the_rows(tmp_path):
    fit = lw.ridge(FORMULA, TRAIN)
    pickled = pickle.dumps(fit)
    fit.save(tmp_path / "fit.json")
    assert max(len(pickled), (tmp_path / "fit.json").stat().st_size) < TRAIN.y.nbytes
    for copy in (pickle.loads(pickled), lw.load(tmp_path / "fit.json")):
        close(copy.interval(NEW), fit.interval(NEW), 0)


def test_changing_the_rows_after_the_fit_changes_nothing():
    X, y = TRAIN[["a", "b"]].to_numpy().copy(), TRAIN.y.to_numpy().copy()
    right = np.asarray(lw.ridge(X, y).interval(X[:50]))
    fit = lw.ridge(X, y)
    y *= 3
    X[50:] = 0
    close(fit.interval(X[:50]), right)


@pytest.mark.slow
@pytest.mark.parametrize("call", [lw.ridge, lw.lasso, partial(lw.ridge, solver="iterative", cv=5)])
@pytest.mark.parametrize("count", [4_000, 60_000])
def test_a_stream_is_sampled_from_end_to_end(count, call):
    rows = prices(count, 4).sort_values("a")
    with batches_of(2**13):
        fit = call(FORMULA, pa.Table.from_pandas(rows).to_reader(2_000), alpha=1e-3)
    close(misses(fit), np.full((2, 5), 0.025), atol=0.015)


@pytest.mark.parametrize("method", METHODS)
def test_each_member_of_many_has_its_own(method):
    call = METHODS[method]
    frame = TRAIN[:600].assign(other=lambda rows: rows.a - np.sqrt(rows.y), shop=np.arange(600) % 2)
    by_response = call("cbind(y, other) ~ a + b", frame)
    close(by_response["other"].interval(NEW), call("other ~ a + b", frame).interval(NEW), 1e-6, atol=1e-6)
    close(call(FORMULA, frame, by="shop")[1].interval(NEW), call(FORMULA, frame[1::2]).interval(NEW), 1e-6, atol=1e-6)


@pytest.mark.slow
def test_the_command_line(tmp_path):
    TRAIN.to_csv(tmp_path / "train.csv", index=False)
    NEW[:20].to_csv(tmp_path / "new.csv", index=False)
    command("ols", FORMULA, "train.csv", "--calibrate", "train.csv", "--save", "fit.json", cwd=tmp_path, check=True)
    right = lw.ols(FORMULA, TRAIN).calibrate(TRAIN)
    for method in ("empirical", "normal"):
        line = ["predict", "fit.json", "new.csv", "--interval", "prediction", "--method", method, "-o", f"{method}.csv"]
        command(*line, cwd=tmp_path, check=True)
        close(pd.read_csv(tmp_path / f"{method}.csv").iloc[:, -3:], right.interval(NEW[:20], method=method))


@pytest.mark.slow
@pytest.mark.parametrize("levels", [3, 5, 10])
@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ a | g"])
def test_intervals_for_unseen_levels_allow_for_how_few_were_seen(formula, levels):
    random = np.random.default_rng(levels)
    covered = []
    for _ in range(150):
        g = np.concatenate([np.arange(levels).repeat(20), levels + np.arange(100)])
        y = 3 * random.normal(size=levels + 100)[g] + random.normal(size=len(g))
        frame = pd.DataFrame({"a": random.normal(size=len(g)), "g": g.astype(str), "y": y})
        covered.append(lw.ols(formula, frame[:-100]).errors(frame[-100:], unseen="average").coverage)
    assert 0.92 < np.mean(covered) < 0.98


def test_errors_and_score_take_the_keywords_of_predict():
    frame = TRAIN.assign(g=np.arange(3_000) % 10)
    new = NEW.assign(g=np.arange(20_000) % 15)
    fit = lw.ols("log(y) ~ a + factor(g)", frame)
    options = {"scale": "response", "unseen": "average"}
    squares = np.square(new.y - fit.predict(new, **options))
    close(fit.errors(new, **options).rmse, np.sqrt(squares.mean()))
    close(fit.score(new, **options), 1 - squares.mean() / new.y.var(ddof=0))


def test_calibrating_takes_rows_that_the_fits_condition_left_out():
    fit, unconditional = lw.ols(FORMULA, TRAIN, where="b < 0.7"), lw.ols(FORMULA, TRAIN[TRAIN.b < 0.7])
    later = NEW[NEW.b >= 0.7]
    close(fit.calibrate(later).interval(NEW), unconditional.calibrate(later).interval(NEW))
    close(fit.calibrate(TRAIN).interval(NEW), unconditional.calibrate(TRAIN[TRAIN.b < 0.7]).interval(NEW))


def test_coverage_finds_the_column_of_precisions():
    train, new = (rows.assign(w=(1 + 8 * rows.a) ** -2) for rows in (TRAIN, NEW))
    fit = lw.ols(FORMULA, train, weights="w")
    errors = fit.errors(new)
    close([errors.coverage, errors.r2], [1 - misses(fit, new).sum(axis=0).mean(), fit.score(NEW)])
    assert np.isnan(fit.errors(NEW).coverage)


def test_robust_errors_under_an_absorbed_factor_leave_a_new_row_its_interval():
    frame = TRAIN[:80].assign(g=np.arange(80) % 8)
    robust, classical = (lw.ols("y ~ a | g", frame, cov=cov).interval(frame) for cov in ("HC1", None))
    close(robust, classical)
