"""The short way to predict a few rows gives what the long way does: the same bits, warnings and errors."""

import warnings
from unittest.mock import patch

import numpy as np
import pytest

import leastwise as lw
from leastwise.model.prediction import FewRows

_random = np.random.default_rng(0)
DATA = {name: _random.normal(size=60) for name in ("a", "b", "known", "y")}
DATA |= {"twice": 2 * DATA["a"], "g": np.arange(60) % 4, "w": np.arange(60) % 3 + 1.0, "flag": DATA["b"] > 0}
DATA["day"] = np.datetime64("2024-01-01") + np.arange(60)
DATA["shop"] = np.array(list("abcdefghijklmnopqrstuvwxyz1234") * 2)
ROW = {"shop": "c", "a": 0.5, "b": -1, "known": 3.0, "twice": 1.0, "g": 2, "flag": True, "day": 19_730}
RECORDS = [
    ROW,
    ROW | {"twice": 1.5, "g": 9},
    ROW | {"a": None},
    ROW | {"a": np.nan},
    ROW | {"known": np.nan, "g": None},
    ROW | {"a": np.inf},
    ROW | {"a": 99.0},
    ROW | {"a": "0.5"},
    *(ROW | {"shop": shop} for shop in ("new", " c ", "", 1, 1.0, True, None)),
    ROW | {"a": -3.0, "g": 2.0},
    ROW | {"g": "2"},
    ROW | {"flag": 1},
    ROW | {"flag": 0.5},
    {"a": 0.5, "b": 1.0},
    {"a": [0.5], "b": [1.0, 2.0]},
    {name: [value] for name, value in ROW.items()},
    np.array([0.5, 1.0]),
    np.array([[0.5, np.nan], [0.1, 0.2]]),
]
MODELS = {
    "plain": lambda: lw.ols("y ~ b + a", DATA),
    "no intercept": lambda: lw.ols("y ~ 0 + a + b", DATA),
    "weights and clusters": lambda: lw.ols("y ~ a + b", DATA, weights="w", cluster="g"),
    "offset": lambda: lw.ols("y ~ a + b + offset(known)", DATA),
    "offset of a term": lambda: lw.ols("y ~ a + b + offset(a)", DATA),
    "absorbed": lambda: lw.ols("y ~ a + b | g", DATA),
    "aliased": lambda: lw.ols("y ~ a + twice", DATA),
    "aliased ridge": lambda: lw.ridge("y ~ a + twice", DATA, alpha=1.0),
    "aliased arrays": lambda: lw.ols(np.column_stack([DATA["a"], DATA["twice"]]), DATA["y"]),
    "arrays": lambda: lw.ols(np.column_stack([DATA["a"], DATA["b"]]), DATA["y"]),
    "lasso": lambda: lw.lasso("y ~ a + b", DATA, alpha=0.05),
    "where": lambda: lw.ols("y ~ a + b", DATA, where="a < 0.4 & known < 2"),
    "crossed": lambda: lw.ols("y ~ a + a:b", DATA),
    "factor of numbers": lambda: lw.ols("y ~ a + factor(g)", DATA),
    "two levels of numbers": lambda: lw.ols("y ~ a + flag", DATA),
    "many levels": lambda: lw.ridge("y ~ a + shop", DATA, alpha=1.0),
    "transforms": lambda: lw.ols("y ~ log(a + 3) + I(b^2) * flag + ifelse(shop == 'c', 1, 0)", DATA),
    "curves": lambda: lw.ols("y ~ poly(a, 2) + ns(b, 3) + cut(known, c(-9, 0, 2))", DATA),
    "lasso with levels": lambda: lw.lasso("y ~ a + b + shop", DATA, alpha=0.2),
    "dates": lambda: lw.ols("y ~ a + day", DATA),
    "transformed response": lambda: lw.ols("exp(y) ~ a + b", DATA),
}


def outcome(fit, new):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            answer = fit.predict(new).tobytes()
        except lw.LeastwiseError as error:
            answer = str(error)
    return answer, [str(warning.message) for warning in caught]


@pytest.mark.parametrize("model", MODELS)
def test_both_ways_agree(model):
    fit = MODELS[model]()
    short = [outcome(fit, new) for new in RECORDS]
    with patch.object(FewRows, "predictions", return_value=None):
        assert short == [outcome(fit, new) for new in RECORDS]


@pytest.mark.parametrize(
    "model", ["plain", "no intercept", "weights and clusters", "lasso", "many levels", "transforms"]
)
def test_ordinary_rows_take_the_short_way(model):
    fit = MODELS[model]()
    with patch("leastwise.model.predictor.of_means", side_effect=AssertionError):
        assert np.isfinite(fit.predict(ROW)).all()


def test_an_offset_is_in_the_prediction():
    fit = MODELS["offset"]()
    assert fit.predict(ROW)[0] == pytest.approx(fit.coef @ [1, 0.5, -1] + 3.0, rel=1e-14)
