"""Many small groups, which are solved together from their rows, against the fit of each by itself."""

import warnings

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.access import parts_of
from tests.batches import batches_of
from tests.many.members import assert_each_group, assert_rows_agree, assert_same, shops
from tests.support import close

GROUPS = 20
FRAME = shops(2_100, GROUPS)  # about 100 usable rows each, so that only some have empirical intervals
FRAME.loc[(FRAME.shop % 2 == 1) & (FRAME.g == "a"), "g"] = "c"
FRAME["walk"] = FRAME.x + FRAME.groupby("shop").y.transform(lambda y: np.sin(np.arange(len(y)) / 5))
NEW = shops(400, GROUPS + 1, seed=1).assign(walk=1.5, day=lambda frame: frame.day + 1)
FREQUENCIES = {"weights": "copies", "weight_kind": "frequency"}
MODELS = [
    (lw.ols, "y ~ x + z", {}),
    (lw.ols, "y ~ x * g + t", {"weights": "w"}),
    (lw.ols, "y ~ factor(g, ref = 'b') + I(z > 5) - 1", {"where": "z > 2"}),
    (lw.ols, "y ~ x + t + g", {"cov": "HC0"}),
    (lw.ols, "y ~ x + z - 1", {"cov": "HC1", **FREQUENCIES}),
    (lw.ols, "y ~ x + z", {"cov": "HC2", "weights": "w"}),
    (lw.ols, "y ~ x + z", {"cov": "HC3", **FREQUENCIES}),
    (lw.ols, "y ~ x + z", {"weights": "w", "weight_kind": "sampling"}),
    (lw.ridge, "y ~ x + z + t + g", {"alpha": 3.0}),
    (lw.ridge, "y ~ x + shop", {"alpha": 3.0, "weights": "w"}),
    (lw.ridge, "y ~ x + shop", {"alpha": 3.0, "standardize": False}),
    (lw.ridge, "y ~ x + z", {"alpha": 30.0, "penalize_intercept": True, "unpenalized": "z", **FREQUENCIES}),
    (lw.ridge, "y ~ x + z - 1", {"alpha": 3.0, "cv": 4, "seed": 2}),
    (lw.ridge, "y ~ x + z + t + g", {}),
    (lw.ridge, "walk ~ x + z", {"rule": "1se", "weights": "w"}),
    (lw.ridge, "y ~ x + z + g", {"unpenalized": "g", "standardize": False, **FREQUENCIES}),
    (lw.ridge, "y ~ x + z - 1", {"alpha": [0.1, 100.0, 3.0], "cv": 3}),
    (lw.ridge, "y ~ x + z", {"penalize_intercept": True}),
]


@pytest.fixture(autouse=True)
def _quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lw.LeastwiseWarning)
        yield


def own_fits(call, formula, options):
    return {key: call(formula, rows, **options) for key, rows in FRAME.groupby("shop")}


@pytest.mark.slow
@pytest.mark.parametrize(("call", "formula", "options"), MODELS)
def test_each_group_gets_its_own_fit(call, formula, options):
    fits = call(formula, FRAME, by="shop", **options)
    assert not parts_of(fits).singles
    for key, own in own_fits(call, formula, options).items():
        assert_same(fits[key], own, ignore=["notes", "n_excluded"] if "where" in options else [])
        assert "where" in options or str(fits[key]) == str(own)
    assert_rows_agree(fits)


@pytest.mark.slow
@pytest.mark.parametrize(("call", "formula", "options"), MODELS)
def test_intervals_and_scores_are_those_of_each_fit(call, formula, options):
    fits = call(formula, FRAME, by="shop", **options)
    requests = [{}, {"method": "normal", "level": 0.8, "weights": 2.0}, {"weights": "day"}]
    requests += [{"kind": "confidence"}] if call is lw.ols else []
    scorings = [{"weights": "day"}, {}]
    intervals = [fits.interval(NEW, **request) for request in requests]
    with batches_of(128):
        errors = [fits.errors(NEW, **scoring) for scoring in scorings]
    for key, own in own_fits(call, formula, options).items():
        rows = (NEW.shop == key).to_numpy()
        for request, table in zip(requests, intervals, strict=True):
            theirs = own.interval(NEW[rows], **request)
            for column in ("fit", "lower", "upper"):
                close(table[column][rows], theirs[column], 1e-9)
        for scoring, table in zip(scorings, errors, strict=True):
            theirs = own.errors(NEW[rows], **scoring)
            for column in ("n", "r2", "rmse", "mae", "coverage"):
                close(table[column][key], getattr(theirs, column), 1e-9)
    assert np.isnan(intervals[0]["fit"][(NEW.shop == GROUPS).to_numpy()]).all()


@pytest.mark.slow
@pytest.mark.parametrize(("call", "formula", "options"), MODELS[1::3])
def test_they_are_saved_with_every_bit(call, formula, options, tmp_path):
    frame = FRAME.copy()
    fits = call(formula, frame, by="shop", **options)
    frame.loc[:, "y"] = 0.0  # the intervals have yet to be calibrated
    fits.save(tmp_path / "fits.json")
    loaded = lw.load(tmp_path / "fits.json")
    assert loaded.to_dict() == fits.to_dict()
    assert loaded[3].to_dict() == fits[3].to_dict()
    untouched = call(formula, FRAME, by="shop", **options)
    np.testing.assert_array_equal(loaded.interval(NEW)["upper"], untouched.interval(NEW)["upper"])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"cov": "HC3"}, {"alpha": 1e-3}, {"alpha": None}])
def test_hard_groups_among_easy_ones(options):
    frame = shops(1_000, GROUPS, gaps=False)
    first = frame.groupby("shop").cumcount() == 0
    frame.loc[frame.shop == 0, "x"] *= 1e200
    frame.loc[frame.shop == 1, "z"] = frame.x + 1e-7 * frame.z
    frame.loc[frame.shop == 2, "z"] = 7.0
    frame.loc[frame.shop == 3, "z"] = first * 1.0
    frame.loc[(frame.shop == 4) & first, "x"] = 1e7
    frame.loc[(frame.shop == 5) & first, "y"] = 1e9
    frame.loc[frame.shop == 6, "y"] = 2.5
    frame.loc[frame.shop == 7, "y"] = 3 * frame.z + 1e-6 * frame.t
    frame.loc[frame.shop == 8, "x"] += 1.7e9
    frame = frame.drop(frame.index[frame.shop == 9][3:])
    fits = assert_each_group(lw.ols if "cov" in options else lw.ridge, "y ~ x + z", frame, **options)
    assert set(parts_of(fits).singles) <= set(range(10))
    scores = fits.score(frame)
    for key, rows in frame.groupby("shop"):
        close(scores[key], fits[key].score(rows), 1e-10)


def test_baselines_that_differ_are_pointed_out():
    assert "The baseline of g is 'a', but 'b' for shop 1, shop 3" in " ".join(lw.ols("y ~ g", FRAME, by="shop").notes)


@pytest.mark.parametrize("weights", [None, "w"])
def test_many_responses_have_the_intervals_and_scores_of_each(weights):
    random = np.random.default_rng(0)
    names = [f"y{k}" for k in range(9)]
    frame = shops(120).join(pd.DataFrame(random.normal(size=(120, 9)) * 10.0 ** np.arange(9) + 5, columns=names))
    fits = lw.ols(f"cbind({', '.join(names)}) ~ x + g", frame, weights=weights)
    assert not parts_of(fits).singles
    frame.loc[3, "y2"] = np.nan
    intervals = fits.interval(frame, weights="z")
    errors = fits.errors(frame, weights="z")
    for k, name in enumerate(names):
        close(intervals[f"upper_{name}"], fits[name].interval(frame, weights="z")["upper"], 1e-10)
        theirs = fits[name].errors(frame, weights="z")
        for column in ("n", "r2", "rmse", "mae", "coverage"):
            close(errors[column][k], getattr(theirs, column), 1e-10)
