"""R's two-way and HAC errors for a made-up panel. make_panel.R makes both."""

import json
from pathlib import Path

import pytest

import leastwise as lw
from tests.support import as_in_fixest, close

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
CASES = json.loads((HERE / "panel.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['formula']} {case['options']}")
def test_errors(case, small_batches):
    fit = lw.ols(case["formula"], HERE / "panel.csv", **as_in_fixest(case["options"]))
    close(fit.se, case["se"], 1e-10)
    if "p" in case:
        close(fit.p, case["p"], 1e-8)
