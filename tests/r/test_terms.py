"""Contributions against R's predict(type = "terms"), from make_terms.R."""

import json
from pathlib import Path

import pytest

import leastwise as lw
from tests.support import close

FOLDER = Path(__file__).parent


@pytest.mark.parametrize("case", json.loads((FOLDER / "terms.json").read_text()), ids=lambda case: case["formula"])
def test_contributions_are_the_terms_of_r(case):
    data = FOLDER / "tall.csv"
    table = lw.ols(case["formula"], data).contributions(data)
    assert [name for name in table if name != "offset(u)"] == ["base", *case["terms"]]
    close(table["base"][0], case["constant"], 1e-12)
    for term, values in case["terms"].items():
        close(table[term][:4], values, 1e-11)
