"""fixest's values for absorbed slopes on a made-up panel. make_slopes.R makes them."""

import json
from pathlib import Path

import numpy as np
import pytest

import leastwise as lw
from tests.support import close, fixest_for_two_ways

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
CASES = json.loads((HERE / "slopes.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['formula']} {case['options']}")
def test_estimates_and_errors(case):
    fit = lw.ols(case["formula"], HERE / "panel.csv", **fixest_for_two_ways(case["options"]))
    counted_twice = case["formula"].endswith("firm[year] + year")  # by fixest: the trend that the firms share
    assert fit.df_resid == fit.n - case["k"] + counted_twice
    close(fit.coef, case["coef"], 1e-9)
    close(fit.se * np.sqrt(fit.df_resid / (fit.n - case["k"])), case["se"], 1e-9)
