"""CR2 against R's estimatr."""

import json

import numpy as np
import pytest

import leastwise as lw
from tests.support import ROOT, close

pytestmark = pytest.mark.slow

FOLDER = ROOT / "tests" / "r"
VALUES = json.loads((FOLDER / "clusters.json").read_text())


@pytest.mark.parametrize("formula", VALUES)
def test_cr2_is_estimatrs(formula):
    right = VALUES[formula]
    table = lw.ols(formula, FOLDER / "clusters.csv", cluster="school").table()
    assert table["term"].tolist() == right["terms"]
    # estimatr also gives numbers for the clusters' own dummies, which the residuals say nothing of.
    has_error = np.isin(table["term"], ["x", "z"]) if "factor(school)" in formula else np.ones(len(table), bool)
    assert np.array_equal(~np.isnan(table["se"]), has_error)
    for name in ("se", "df", "p", "lower"):
        close(table[name][has_error], np.array(right[name])[has_error], 1e-9)
