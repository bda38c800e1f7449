"""The trend of the residual plot is R's lowess. make_lowess.R makes the data and the values."""

import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import leastwise as lw
from tests.support import close

CASES = json.loads((Path(__file__).parent / "lowess.json").read_text())["cases"]


def trend_of(case):
    fit = lw.ols(case["x"], case["y"])
    return fit, lw.plots.residuals(fit, case["x"], case["y"], ax=Figure().subplots()).lines[-1].get_data()


@pytest.mark.parametrize("name", CASES)
def test_the_trend_is_lowess(name):
    _, curve = trend_of(CASES[name])
    right = CASES[name]["trend"]
    close(np.interp(right["x"], *curve), right["y"], 1e-9, atol=1e-11)


def test_the_trend_passes_through_the_means_of_replicates():
    case = CASES["replicates"]
    fit, (x, y) = trend_of(case)
    close(x, fit.predict(np.arange(1.0, 7)))
    close(y, fit.residuals(case["x"], case["y"]).reshape(6, 5).mean(axis=1))
