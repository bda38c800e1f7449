"""One made-up table, saved in the ways that people save them."""

import pandas as pd
import pytest

import leastwise as lw
from tests.support import CASES, close

FILES = CASES / "files"
HOUSES = "sale_price ~ floor_area + rooms + temp_diff"


@pytest.mark.parametrize(
    "name",
    [
        "padded-cells.csv",
        "title-rows.csv",
        "title-rows.xlsx",
        "semicolons-decimal-comma-thousands-points.csv",
        "cp1252-crlf-title-semicolons-decimal-comma.csv",
        "utf16-tabs.tsv",
        "total-row.csv",
    ],
)
def test_sample_files_read_as_the_clean_one(name):
    clean = pd.read_csv(FILES / "clean.csv", engine="pyarrow")
    close(lw.ols(HOUSES, FILES / name).coef, lw.ols(HOUSES, clean).coef, 1e-15)


@pytest.mark.parametrize(
    ("name", "formula", "message"),
    [
        ("word-in-number-cell.csv", HOUSES, "'sale_price' has 'about 2600.89' at line 2 "),
        ("text-after-row-1000.xlsx", "y ~ x", r"Column '[xy]' has '.+' at line \d{4} "),
        ("unquoted-decimal-comma-one-row.csv", HOUSES, "Line 6 of"),
        ("ambiguous-thousands-point.csv", HOUSES, "(?s)'2.600' at line 2 .*decimal="),
    ],
)
def test_sample_files_that_are_refused(name, formula, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(formula, FILES / name)


def test_sample_files_with_gaps_and_a_late_decimal():
    assert lw.ols(HOUSES, FILES / "na-spellings.csv").dropped == {"floor_area": 5}
    path = FILES / "integers-then-decimal.csv"
    close(lw.ols("y ~ x", path).coef, lw.ols("y ~ x", pd.read_csv(path)).coef, 1e-14)
