"""A saved model with every kind of expression keeps its answers. The fixture is never made again."""

import json

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.support import ROOT, close

FIXTURE = ROOT / "tests" / "fixtures" / "v2-formulas.json"
ROWS = pd.read_csv(ROOT / "tests" / "r" / "curves.csv", parse_dates=["day"])
FORMULA = (
    "y ~ ns(x, 3) + bs(z, 4, degree = 2) + cut(spend, 3) + ifelse(is.na(a), 0, pmax(a, -1)) + sin(pi * month(day) / 6)"
    " + I(!g %in% c('west') & day > '2020-06-01') + ifelse(w > 1, 'heavy', 'light') + offset(asinh(w))"
)
WHERE = "year(day) < 2022 | b > 0"


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
def test_it_opens_whole():
    saved = lw.load(FIXTURE)
    fresh = lw.ols(FORMULA, ROWS, where=WHERE)
    assert (saved.terms, saved.where, saved.n_excluded) == (fresh.terms, WHERE, fresh.n_excluded)
    close(saved.interval(ROWS)["lower"], fresh.interval(ROWS)["lower"], rtol=1e-11)
    np.testing.assert_array_equal(saved.influence(ROWS)["row"], fresh.influence(ROWS)["row"])


def test_the_kinds_that_it_holds():
    layout = json.loads(FIXTURE.read_text())["content"]["layout"]
    assert {variable["type"] for variable in layout["variables"]} == {"spline", "factor", "numeric", "offset"}
