"""Two-stage least squares in fixest, AER and estimatr, on a made-up panel. make_iv.R makes both."""

import json
from pathlib import Path

import pytest

import leastwise as lw
from tests.support import close, fixest_for_two_ways

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
CASES = json.loads((HERE / "iv.json").read_text())["cases"]
THEIR_NAMES = {"first-stage F, x1": "Weak instruments", "Wu-Hausman": "Wu-Hausman", "Sargan": "Sargan"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['formula']} {case['options']}")
def test_values(case, small_batches):
    fit = lw.iv(case["formula"], HERE / "iv.csv", **fixest_for_two_ways(case["options"]))
    order = [fit.terms.index(term) for term in case["terms"]]
    assert len(order) == len(fit.terms)
    close(fit.coef[order], case["coef"], 1e-9)
    close(fit.se[order], case["se"], 1e-9)
    if "df" in case:
        close(fit.table()["df"][order], case["df"], 1e-9)
    if "first_se" in case:
        first = fit.first_stage["x1"]["z1"]
        close([first.coef, first.se], [case["first_coef"], case["first_se"]], 1e-9)
    if "tests" in case:
        close([fit.r2, fit.sigma], [case["r2"], case["sigma"]], 1e-9)
        ours = dict(zip(fit.diagnostics["test"], fit.diagnostics["statistic"], strict=True))
        shared = ours.keys() & THEIR_NAMES
        close([ours[name] for name in shared], [case["tests"][THEIR_NAMES[name]] for name in shared], 1e-9)
