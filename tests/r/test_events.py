"""fixest's event studies on a made-up panel. make_events.R makes both."""

import json
from pathlib import Path

import pytest

import leastwise as lw
from leastwise.access import parts_of
from leastwise.least_squares.event_study import EventStudy
from tests.support import close

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
CASES = json.loads((HERE / "events.json").read_text())["cases"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['formula']} {case['options']}")
def test_effects(case, small_batches):
    fit = lw.ols(case["formula"], HERE / "events.csv", **case["options"])
    table = fit.event_study()
    is_estimated = table["estimate"] != 0
    assert table["period"][is_estimated].tolist() == case["period"]
    for name in ("estimate", "se", "p"):
        close(table[name][is_estimated], case[name], 1e-9)
    if "att" in case:
        estimate, se, _, p = case["att"]
        close([fit.att.estimate, fit.att.se, fit.att.p], [estimate, se, p], 1e-9)
    else:
        close(EventStudy.of(parts_of(fit)).pre_test[0].f, case["f_before"], 1e-9)
