"""Splines, cuts, logic, dates, offsets and where=, against R's lm on data of our own. See make_formulas.R."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.batches import batches_of
from tests.support import close, shared, shared_json

HERE = Path(__file__).parent
VALUES = json.loads((HERE / "formulas.json").read_text())
NEW = pd.DataFrame(VALUES["new"]).assign(day=lambda new: pd.to_datetime(new.day))
CURVES = HERE / "curves.csv"


def confidence(fit, new):
    with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
        return fit.interval(new, "confidence")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["frame", "file in small batches"])
@pytest.mark.parametrize("case", VALUES["cases"], ids=lambda case: case["formula"])
def test_against_lm(case, source, tmp_path):
    data = pd.read_csv(CURVES, parse_dates=["day"]) if source == "frame" else CURVES
    with batches_of(2**21 if source == "frame" else 200):
        fit = lw.ols(case["formula"], data, where=case["where"], weights=case["weights"])
        fitted = fit.influence(data)["fitted"]
    assert fit.terms == case["terms"]
    assert fit.n == case["n"]
    for name in ("coef", "se", "r2", "adj_r2", "f", "aic"):
        close(getattr(fit, name), case[name])
    close(fitted[:3], case["first_fitted"])
    new = NEW if case["on_new"] else pd.read_csv(CURVES)[: len(NEW)]
    bounds = confidence(fit, new)
    close(bounds["fit"], case["fit"])
    close(bounds["lower"], case["lower"])
    fit.save(tmp_path / "fit.json")
    loaded = lw.load(tmp_path / "fit.json")
    np.testing.assert_array_equal(confidence(loaded, new)["lower"], bounds["lower"])
    assert str(loaded) == str(fit)


def test_published_data():
    cases = [case for case in shared_json("reference/expected/wider.json")["cases"] if case["kind"] == "basis"]
    assert cases
    for case in cases:
        fit = lw.ols(case["formula"], shared(f"reference/data/{case['file']}"))
        bounds = confidence(fit, case["new"])
        close(fit.coef, case["coef"], rtol=1e-11)
        close(fit.se, case["se"], rtol=1e-11)
        close(bounds["fit"], case["fit"], rtol=1e-11)
        close(bounds["lower"], case["lower"], rtol=1e-11)
