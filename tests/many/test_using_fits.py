"""Predicting, scoring, printing and saving."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import leastwise as lw
from tests.batches import batches_of
from tests.many.members import assert_same, shops
from tests.many.test_by_response import GRID, X, Y
from tests.support import ROOT, close, command

FRAME = shops(400, 4, gaps=False)
MODELS = {
    "together": lambda: lw.ols("y ~ x + t", FRAME, by="shop", weights="w"),
    "no intercept": lambda: lw.ols("y ~ x + z - 1", FRAME, by="shop"),
    "levels": lambda: lw.ols("y ~ x + g + poly(z, 2)", FRAME, by="shop", cov="HC1"),
    "absorbed": lambda: lw.ols("y ~ x + offset(z) | g", FRAME, by="shop"),
    "ridge": lambda: lw.ridge("y ~ x + z", FRAME, by="shop"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_each_row_is_predicted_by_its_own_group(name):
    fits = MODELS[name]()
    with batches_of(256):
        predictions = fits.predict(FRAME)
    bounds = np.asarray(fits.interval(FRAME, weights=2.0))
    errors = fits.errors(FRAME)
    for k, (key, fit) in enumerate(fits.items()):
        own = FRAME.shop == key
        close(predictions[own], fit.predict(FRAME[own]), 1e-14)
        close(bounds[own], fit.interval(FRAME[own], weights=2.0), 1e-14)
        close([errors["rmse"][k], fits.score(FRAME)[k]], [fit.errors(FRAME[own]).rmse, fit.score(FRAME[own])])


@pytest.mark.parametrize("name", ["together", "ridge"])
def test_rows_without_an_answer_are_nan_under_one_warning(name):
    fits = MODELS[name]()
    new = FRAME[FRAME.shop == 0][:5].assign(shop=[0, 9, np.nan, 0, 0], x=[5, 5, 5, np.nan, 900])
    with pytest.warns(lw.LeastwiseWarning) as caught:
        predictions = fits.predict(new)
    assert list(np.isnan(predictions)) == [False, True, True, True, False]
    (warning,) = caught
    assert warning.filename == __file__
    for part in ("2 rows are NaN", "shop 9", "a missing 'shop'", "row 3 (", "Extrapolation: 1 row (at row 4"):
        assert part in str(warning.message)
    with pytest.warns(lw.LeastwiseWarning, match="2 rows are left out of the scores"):
        assert list(fits.errors(new)["n"]) == [2, 0, 0, 0]
    assert fits.predict(new[:0]).shape == (0,)


def test_an_aliased_group_answers_only_what_it_can():
    frame = FRAME.assign(z=np.where(FRAME.shop == 2, 4.0, FRAME.z))
    fits = lw.ols("y ~ x + z", frame, by="shop")
    with pytest.warns(lw.LeastwiseWarning, match="In shop 2: .*aliased"):
        predictions = fits.predict({"shop": [2, 2, 1], "x": [5, 5, 5], "z": [4, 5, 5]})
    assert list(np.isnan(predictions)) == [False, True, False]


def test_groups_that_were_an_array_are_asked_for_again():
    groups = np.arange(200) % 3
    fits = lw.ols(X, Y[:, 0], by=groups)
    close(fits.predict(X, by=groups)[1::3], fits[1].predict(X[1::3]))
    close(fits.score(X, Y[:, 0], by=groups), fits.r2)
    with pytest.raises(lw.LeastwiseError, match="Pass by= here too"):
        fits.predict(X)


@pytest.mark.parametrize("count", [2, 9])
def test_each_response_has_a_column(count):
    fits = lw.ridge(X, Y[:, :count], alpha=GRID)
    close(fits.predict(X), np.column_stack([fit.predict(X) for fit in fits.values()]), 1e-13)
    close(fits.score(X, Y[:, :count]), fits.r2)
    close(fits.interval(X)["upper_y2"], fits["y2"].interval(X)["upper"])
    assert fits.predict(X[0]).shape == (1, count)


def saved_models():
    failing = FRAME.assign(y=FRAME.y.where(FRAME.shop != 1))
    gap = Y.copy()
    gap[4, 2] = np.nan
    return {
        "groups": lw.ols("y ~ x + t", failing, by="shop", weights="w", where="z > 2"),
        "levels": lw.ridge("cbind(y, v) ~ x + g", FRAME[FRAME.shop < 2], by="shop", alpha=[1, 10]),
        "responses": lw.ols(X, gap),
        "tuned": lw.ridge(X, Y, alpha=GRID),
        "lasso": lw.lasso(X, Y, alpha=[0.1, 1], cv=3, positive=True),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["groups", "levels", "responses", "tuned", "lasso"])
def test_a_saved_file_gives_the_same_fits(name, tmp_path):
    fits = saved_models()[name]
    fits.save(tmp_path / "fits.json")
    loaded = lw.load(tmp_path / "fits.json")
    assert loaded.to_dict() == fits.to_dict()
    assert str(loaded) == str(fits)
    for key in fits.keys() - fits.failed.keys():
        assert_same(loaded[key], fits[key], 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["groups", "levels", "responses", "tuned", "lasso"])
def test_the_frozen_files_still_open(name):
    loaded = lw.load(ROOT / "tests" / "fixtures" / "fits" / f"{name}.json")
    close(loaded.coef, saved_models()[name].coef)
    assert str(loaded)


def test_a_saved_file_shares_what_is_common(tmp_path):
    def size(result):
        result.save(tmp_path / "size.json")
        return (tmp_path / "size.json").stat().st_size

    random = np.random.default_rng(0)
    fits = lw.ridge(random.normal(size=(300, 60)), random.normal(size=(300, 40)), alpha=1.0)
    assert size(fits) < 3 * size(fits[0])
    size(MODELS["ridge"]())
    assert (tmp_path / "size.json").read_text().count('"variables"') == 1


def test_the_printout_is_one_table():
    text = str(MODELS["together"]())
    assert text.startswith("Weighted least squares: y ~ x + t, in 4 groups by shop")
    assert text.count("(Intercept)") == 4
    assert max(map(len, text.splitlines())) <= 80
    many = lw.ols("y ~ x", shops(3_000, 100), by="shop")
    assert "the first 10 of the 100 fits" in str(many)
    assert "Rows with missing values were dropped for shop" in str(many)


def test_a_key_stays_text():
    fits = lw.ols("y ~ x", FRAME.assign(term=np.where(FRAME.shop, "<b>\x1b", "a")), by="term")
    assert "<b>" not in fits._repr_html_()
    assert "\x1b" not in str(fits)
    assert fits.table().columns[:2] == ("`term`", "term")


@pytest.mark.slow
def test_the_command_line(tmp_path):
    data, model = tmp_path / "shops.csv", tmp_path / "fits.json"
    FRAME.to_csv(data, index=False)
    fits = lw.ols("cbind(y, v) ~ x", FRAME, by=["shop", "g"])
    fitted = command("ols", "cbind(y, v) ~ x", data, "--by", "shop", "--by", "g", "--save", model, "--json")
    close(json.loads(fitted.stdout)["se"], fits.se)
    assert command("predict", model, data, "-o", tmp_path / "out.csv").returncode == 0
    close(pd.read_csv(tmp_path / "out.csv")[["fit_y", "fit_v"]], fits.predict(FRAME))
    close(json.loads(command("score", model, data, "--json").stdout)["r2"], fits.r2)
    refused = command("ridge", "y ~ x", data, "--by", "shop", "--check")
    assert refused.returncode == 1
    assert "--check is for one model" in refused.stderr


def test_what_takes_one_model_says_how_to_go_on():
    fits = MODELS["together"]()
    with pytest.raises(lw.LeastwiseError, match=r"compare\(\*fits.values\(\), names=list\(fits\)\)"):
        lw.compare(fits)
    close(lw.compare(*fits.values(), names=list(fits))["r2"], fits.r2)
    with pytest.raises(lw.LeastwiseError, match="lists the responses of ols, ridge or lasso"):
        lw.summarize("cbind(y, z) ~ x", FRAME)


def test_fits_of_absorbed_effects_alone_print_their_figures():
    data = {"y": np.sin(np.arange(60)), "firm": np.arange(60) % 5, "side": np.arange(60) % 2}
    fits = lw.ols("y ~ 1 | firm", data, by="side")
    assert all(f"{fit.r2:#.4g}" in str(fits) for fit in fits.values())


def named_responses(names):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(60, 2)), columns=["u", "v"])
    return X, pd.DataFrame(
        X.to_numpy() @ random.normal(size=(2, len(names))) + random.normal(size=(60, 1)), columns=names
    )


@pytest.mark.slow
@pytest.mark.parametrize("as_given", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas, dict])
@pytest.mark.parametrize("names", [["a", "b"], ["y2", "y1"], ["u", "u_", "a b"], list("abcdefghi")], ids="".join)
def test_named_responses_are_scored_by_name(names, as_given):
    X, Y = named_responses(names)
    fits = lw.ols(X, Y)
    alone = [lw.ols(X, Y[name].to_numpy()).r2 for name in names]
    close(fits.score(X, as_given(Y[names[::-1]])), alone)
    close(fits.errors(X, as_given(Y[names[::-1]].assign(other=1.0)))["r2"], alone)
    close(fits.score(X, Y.to_numpy()), alone)


def test_responses_are_matched_by_position_only_if_no_name_matches():
    X, Y = named_responses(["a", "b"])
    for fits in (lw.ols(X, Y), lw.ols("cbind(a, b) ~ u + v", X.join(Y))):
        close(fits.score(X, Y[["b", "a"]]), fits.r2)
        close(fits.score(X, Y.add_prefix("new ")), fits.r2)
        with pytest.raises(lw.LeastwiseError, match="names of some responses, but not 'a'"):
            fits.score(X, Y.set_axis(["b", "c"], axis=1))
    unnamed = lw.ols(X, Y.to_numpy())
    close(unnamed.score(X, Y), unnamed.r2)
