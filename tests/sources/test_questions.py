"""Values and rows of a text file that may not be what they seem, and advice that loses no real row."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.batches import batches_of
from tests.sources.advice import asked, followed
from tests.support import ROOT, close, command

FILES = ROOT / "tests" / "cases" / "files"
RANDOM = np.random.default_rng(0)
N = 60
FRAME = pd.DataFrame({"x": RANDOM.normal(size=N).round(2), "y": RANDOM.normal(size=N).round(2)})
MONTHS = pd.date_range("2012", periods=N, freq="MS")


@pytest.fixture
def csv(write):
    return lambda frame: write(frame.to_csv(index=False))


def test_months_with_a_leading_zero_are_months():
    path = FILES / "month-dot-year.csv"
    assert lw.ols("t ~ month", path).r2 > 0.9999
    close(lw.ols("y ~ x", path, cov="HAC", lags=3, time="month").se, lw.ols("y ~ x", path, cov="HAC", lags=3).se)


@pytest.mark.parametrize(
    "cells",
    [
        MONTHS.strftime("%Y.%-m"),
        MONTHS.strftime("%Y.%m"),
        MONTHS.strftime("%Y.%m").astype(float),
        MONTHS.strftime("%-m.%Y"),
    ],
)
def test_months_that_may_be_decimals_are_asked_about(cells, csv):
    path = csv(FRAME.assign(t=cells))
    close(followed("y ~ t", path, match="months or decimal").coef, lw.ols("y ~ t", FRAME.assign(t=MONTHS)).coef)
    close(followed("y ~ t", path, way=1).coef, lw.ols("y ~ t", FRAME.assign(t=cells.astype(float))).coef)


@pytest.mark.parametrize("step", [0.1, 0.25, 0.5, 1 / 12])
def test_decimal_years_are_not(step, csv):
    frame = FRAME.assign(t=(2012 + step * np.arange(N)).round(2))
    close(lw.ols("y ~ t", csv(frame)).coef, lw.ols("y ~ t", frame).coef)


def test_a_two_digit_year_in_the_future_is_asked_about(csv):
    born = pd.to_datetime([f"{dt.date.today().year - 86 + k % 25}-03-20" for k in range(N)])
    path = csv(FRAME.assign(born=born.strftime("%d/%m/%y")))
    fit = followed("y ~ year(born)", path, match="in the future|either century")
    close(fit.coef, lw.ols("y ~ year(born)", FRAME.assign(born=born)).coef)


@pytest.mark.parametrize(
    ("largest", "codes"),
    [
        (10, [77, 99]),
        (40, [77, 77, 99, 99]),
        (30, [77, 88, 99]),
        (400, [777, 999]),
        (50, [-0.99, -0.99]),
        (5000, [-99, -99]),
    ],
)
def test_codes_that_another_sign_gives_away(largest, codes, csv):
    path = csv(FRAME.assign(v=[*codes, *np.linspace(0, largest, N - len(codes)).round()]))
    assert followed("y ~ v", path, match="as a code").n == N - len(codes)


@pytest.mark.parametrize(
    "values", [[*range(20, 78)], [*range(60), 77], [-0.99, -0.99, -0.5, *range(9)], [-0.99, *range(59)], [-1, 0, 1, 2]]
)
def test_ordinary_values_of_those_forms(values, csv):
    assert lw.ols("y ~ v", csv(FRAME.assign(v=np.resize(values, N)))).n == N


@pytest.mark.slow
@pytest.mark.parametrize("rows", [5, 150, 3000])
@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("cells", [2**21, 512])
def test_a_total_with_a_name_of_its_own_is_asked_about(rows, is_first, cells, write):
    values = np.random.default_rng(rows).lognormal(5, 1, (rows, 2)).round(1)
    frame = pd.DataFrame(values, columns=["x", "y"]).assign(year=2020)
    frame.insert(0, "country", [f"Land {k}" for k in range(rows)])
    world = pd.DataFrame([["World", *values.sum(axis=0).round(1), 2020]], columns=frame.columns)
    path = write(pd.concat([world, frame] if is_first else [frame, world]).to_csv(index=False) + "Source: made up\n")
    with batches_of(cells):
        close(followed("y ~ x", path, match="'World', is the sum").coef, lw.ols("y ~ x", frame).coef)
        assert followed("y ~ x", path, way=1).n == rows + 1


def test_a_large_row_or_a_sum_in_one_column_is_data(write):
    rows = "name,x,y\nA,10.5,3.1\nB,20.25,4.7\nC,31.5,9.2\nD,12.5,2.4\n"
    for last in ("E,900.5,77.3\n", "E,74.75,40.1\n"):
        assert lw.ols("y ~ x", write(rows + last)).n == 5


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("row.names", np.delete(np.arange(1, 62), 30)),
        ("Unnamed: 0", np.arange(N) * 3),
        ("Id", np.delete(np.arange(62), [7, 30])),
        ("No", np.where(np.arange(N) == 7, np.nan, np.arange(N))),
    ],
)
def test_a_counter_that_lacks_some_numbers_is_left_out(name, numbers, csv):
    frame = FRAME.assign(**{name: numbers})
    for data in (frame, csv(frame)):
        fit = lw.ols("y ~ .", data)
        assert (fit.terms, fit.n) == (["(Intercept)", "x"], N)


def test_an_index_that_only_rises_is_fitted():
    assert "index" in lw.ols("y ~ .", FRAME.assign(index=100 + np.arange(N) * 3)).terms


def test_levels_that_look_alike_get_a_note():
    assert any(
        "'North' and 'North.'" in note for note in lw.ols("y ~ region", FILES / "near-duplicate-levels.csv").notes
    )
    for levels, has_note in [
        (["South", "Ｓｏｕｔｈ"], True),
        (["New York", "new-york"], True),
        (["A+", "A-", "A"], False),
        (["1.5", "15", "-15"], False),
    ]:
        notes = lw.ols("y ~ factor(g)", FRAME.assign(g=np.resize(levels, N))).notes
        assert any("differ only" in note for note in notes) == has_note


def test_advice_on_fixed_widths_drops_no_row():
    path = FILES / "fixed-width.txt"
    assert asked("points ~ won", path, match=r"pandas.read_fwf\(path\)") == []
    close(lw.ols("points ~ won", pd.read_fwf(path)).coef[1], 2.98246, 1e-5)


@pytest.mark.slow
def test_advice_on_repeated_headings_works():
    path = FILES / "repeated-headings.xlsx"
    assert asked("mass ~ depth", path, match="2 columns named") == [{"header": False}]
    sheet = pd.read_excel(path, engine="openpyxl")
    close(lw.ols("column4 ~ column3", lw.read(path, header=False)).coef, lw.ols("`mass.1` ~ `depth.1`", sheet).coef)
    assert "--header none" in command("ols", "mass ~ depth", path).stderr


def test_a_total_without_a_label_among_numbers_alone_is_asked_about(tmp_path):
    path = tmp_path / "markets.csv"
    path.write_text("x,z,y\n1,4,2\n2,1,3\n3,3,5\n4,9,4\n5,2,6\n6,5,7\n21,24,27\n")
    with pytest.raises(lw.LeastwiseError, match="line 8 .* is the sum of the other rows"):
        lw.ols("y ~ x", path)
    assert [lw.ols("y ~ x", lw.read(path, **option)).n for option in ({"skip": [8]}, {"as_is": True})] == [6, 7]


@pytest.mark.parametrize("foot", ["", "# measured on Monday\n"])
def test_two_columns_of_standards_are_fitted_whatever_else_the_file_holds(foot, tmp_path):
    path = tmp_path / "standards.csv"
    path.write_text("x,y\n0,0.0\n5,0.11\n10,0.2\n15,0.31\n20,0.39\n50,1.01\n" + foot)
    assert lw.ols("y ~ x", path).n == 6
