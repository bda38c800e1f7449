"""Stata, SPSS and SAS files: their precision, value labels and date formats."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import leastwise as lw
from tests.sources.advice import followed
from tests.support import ROOT, close

FILES = ROOT / "tests" / "cases" / "files"
RANDOM = np.random.default_rng(0)
N = 60
K = np.arange(N)
FRAME = pd.DataFrame({"x": RANDOM.normal(size=N), "y": RANDOM.normal(size=N)})
NAMES = dict(enumerate(["north", "south", "east", "west"], 1))


@pytest.fixture
def stata(tmp_path):
    def stata(frame, name="data.dta", formats=None, **labels):
        pyreadstat.write_dta(frame, str(tmp_path / name), variable_value_labels=labels, variable_format=formats)
        return tmp_path / name

    return stata


def test_a_stata_float_is_a_float32(tmp_path):
    a, b = RANDOM.normal(size=(2, N))
    frame = FRAME.assign(a=a, b=b, total=a + b, dose=np.array([0.1, 0.3, 0.5])[K % 3], z=np.where(K < 4, -99.9, a))
    frame.astype("float32").to_stata(tmp_path / "floats.dta", write_index=False)
    path = tmp_path / "floats.dta"
    close(lw.ols("y ~ a + b + total", path).coef, [*lw.ols("y ~ a + b", frame).coef, np.nan], 1e-5)
    assert lw.ols("y ~ x", path, where="dose <= 0.3").n == 40
    assert followed("y ~ z", path, match="-99.9 in 4 rows").n == N - 4


def test_labelled_codes_in_a_column_of_numbers_are_asked_about():
    path = FILES / "labelled-codes.dta"
    close(followed("leader ~ party", path, match="-9 in .* has a value label").coef[1], 0.7927, 1e-4)
    close(followed("leader ~ party", path, way=1).coef[1], 0.556, 1e-3)
    close(lw.ols("leader ~ party", lw.read(path, missing=["-9. Refused", -8])).coef[1], 0.7927, 1e-4)


@pytest.mark.parametrize(
    ("values", "labels", "codes"),
    [
        (range(1, 8), {1: "agree", 7: "disagree"}, []),
        (range(-5, 6), {-5: "left", 0: "centre", 5: "right"}, []),
        (range(0, 101, 5), {0: "cold", 50: "neutral", 100: "warm"}, []),
        ([1, 2, 3, 4, 5, 8, 9], {1: "agree", 5: "disagree", 8: "unsure", 9: "refused"}, [8, 9]),
        ([*range(-9, 0), *range(20, 90, 3)], {-k: f"reason {k}" for k in range(1, 10)}, list(range(-9, 0))),
    ],
)
def test_labels_that_mark_a_scale_are_no_codes(values, labels, codes, stata):
    path = stata(FRAME.assign(v=np.resize(list(values), N)), v=labels)
    if codes:
        assert followed("y ~ v", path).n == np.count_nonzero(~np.isin(np.resize(list(values), N), codes))
    else:
        assert lw.ols("y ~ v", path).terms == ["(Intercept)", "v"]


def test_numbers_that_are_labelled_with_themselves_are_numbers():
    close(lw.ols("pay ~ school", FILES / "self-labelled.sav").coef[1], 2.0974, 1e-4)


def test_a_labelled_column_has_both_its_labels_and_its_numbers(stata, tmp_path):
    frame = FRAME.assign(union=K % 3 // 2)
    path = stata(frame, union={0: "nonunion", 1: "union"})
    frame.to_csv(tmp_path / "codes.csv", index=False)
    fit = lw.ols("union ~ x", path)
    close(fit.coef, lw.ols("union ~ x", frame).coef)
    for data in (path, frame, tmp_path / "codes.csv"):
        close(fit.score(data), fit.r2)
    for where in ("union == 1", 'union == "union"', "union > 0"):
        close(lw.ols("y ~ x", path, where=where).coef, lw.ols("y ~ x", frame[frame.union == 1]).coef)
    both = lw.ols("y ~ union + I(union * x)", path)
    assert both.terms[1] == "unionunion"
    close(both.predict(path), lw.ols("y ~ union + I(union * x)", frame).predict(frame))


def test_a_labelled_code_is_not_taken_for_a_number_unasked(stata):
    frame = FRAME.assign(v=np.array([1, 2, 3, -9])[K % 4])
    path = stata(frame, v={1: "low", 2: "mid", 3: "high", -9: "refused"})
    expected = lw.ols("v ~ x", frame[frame.v > 0]).coef
    close(followed("v ~ x", path, match="-9, labelled 'refused'").coef, expected)
    close(lw.ols("v ~ x", path, where="v > 0").coef, expected)


@pytest.mark.parametrize("second", [NAMES, {}], ids=["one code unlabelled", "no labels"])
def test_labels_are_decided_across_the_files(second, stata):
    frame = FRAME.assign(g=np.where(K == N - 1, 5, K % 4 + 1))
    paths = [stata(frame[:30], "a.dta", g=NAMES), stata(frame[30:], "b.dta", **({"g": second} if second else {}))]
    for formula, keywords in [("y ~ x", {"cluster": "g"}), ("y ~ x + g", {}), ("y ~ x + factor(g)", {})]:
        close(lw.ols(formula, paths, **keywords).se, lw.ols(formula, frame, **keywords).se)


def test_files_that_code_the_same_labels_differently(stata):
    frame = FRAME.assign(g=K % 4 + 1)
    other = stata(frame[30:].assign(g=5 - frame.g[30:]), "b.dta", g={5 - code: name for code, name in NAMES.items()})
    paths = [stata(frame[:30], "a.dta", g=NAMES), other]
    close(lw.ols("y ~ x + g", paths).rss, lw.ols("y ~ x + factor(g)", frame).rss)


@pytest.mark.parametrize("formula", ["y ~ x + factor(g)", "y ~ x | g"])
def test_one_unlabelled_code_costs_only_its_own_row(formula, stata):
    frame = FRAME.assign(g=K % 4 + 1)
    whole = stata(frame, "whole.dta", g=NAMES)
    stray = stata(frame.assign(g=np.where(K < 2, 5, frame.g)), "stray.dta", g=NAMES)
    with pytest.warns(lw.LeastwiseWarning, match="2 rows"):
        close(lw.ols(formula, whole).predict(stray)[2:], lw.ols(formula, frame).predict(frame)[2:])
    close(lw.ols(formula, stray).predict(whole)[2:], lw.ols(formula, stray).predict(stray)[2:])


@pytest.mark.parametrize(
    ("form", "unit"), [("%tdDD/NN/CCYY", "D"), ("%-tdMon_dd,_CCYY", "D"), ("%d", "D"), ("%tcDDmonCCYY_HH:MM", "ms")]
)
def test_a_stata_date_in_any_format(form, unit, stata):
    frame = FRAME.assign(t=pd.date_range("2020-01-20", periods=N))
    path = stata(frame.assign(t=(frame.t - pd.Timestamp("1960")) / pd.Timedelta(1, unit)), formats={"t": form})
    close(lw.ols("y ~ t + month(t)", path).coef, lw.ols("y ~ t + month(t)", frame).coef)


@pytest.mark.parametrize(
    ("texts", "rows"), [(["one", "two", "NA"], 40), (["EU", "US", "NA"], 60), (["one", "", "NA"], 40)]
)
def test_na_is_how_r_writes_missing_text(texts, rows, tmp_path):
    pyreadstat.write_sav(FRAME.assign(g=np.array(texts)[K % 3]), str(tmp_path / "data.sav"))
    assert lw.ols("y ~ g", tmp_path / "data.sav").n == rows
    assert lw.ols("y ~ g", lw.read(tmp_path / "data.sav", as_is=True)).n == (40 if "" in texts else 60)
