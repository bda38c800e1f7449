"""Answers are checked against the fit's own predictions, exact arithmetic, and other codings of the same model."""

import itertools
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import leastwise as lw
from leastwise.answers import studentized_range
from tests.support import close, mixed_frame, sample

FRAME = mixed_frame(240)
FRAME = FRAME.assign(treated=FRAME.fold % 2, flag=FRAME.z > 5, day=pd.date_range("2023-01-01", periods=240))
FIT = lw.ols("y ~ x * g + log(z) + h", FRAME, cov="HC1")
FIGURES = ("estimate", "se", "t", "p", "lower", "upper")


def said(table):
    return " ".join(table.notes)


def figures(table):
    return [table[name] for name in FIGURES]


def test_one_coefficient_by_name():
    row = FIT["log(z)"]
    table = FIT.table()
    assert [getattr(row, name) for name in ("coef", *FIGURES[1:])] == [table[name][4] for name in table.columns[1:]]
    assert float(row) == row.coef
    assert "log(z)" in repr(row)
    assert pickle.loads(pickle.dumps(row)) == row
    assert "gb" in FIT
    assert "g" not in FIT
    with pytest.raises(lw.LeastwiseError, match="Name one: 'gb', 'gc'"):
        FIT["g"]
    with pytest.raises(lw.LeastwiseError, match=r"Did you mean 'log\(z\)'"):
        FIT["logz"]
    with pytest.raises(TypeError, match="not iterable"):
        list(FIT)


@pytest.mark.parametrize("options", [{}, {"cov": "HC2"}, {"cluster": ["fold", "day"]}, {"cov": "HAC"}, {"sigma2": 2.0}])
def test_an_estimate_of_a_coefficient_is_its_row(options):
    frame = FRAME.rename(columns={"x": "floor area"}).assign(day=np.arange(240) % 17)
    fit = lw.ols("y ~ `floor area` * g + I(z - w)", frame, **options)
    table = fit.table(0.9)
    close(fit.estimate(*fit.terms, level=0.9), table, 1e-11)


@pytest.mark.slow
@given(st.lists(st.integers(-9, 9), min_size=3, max_size=3).filter(any), st.integers(-9, 9))
def test_a_linear_estimate_agrees_with_the_test_of_it(multiples, target):
    text = " ".join(f"{multiple:+} * {name}" for multiple, name in zip(multiples, ("x", "x:gb", "log(z)"), strict=True))
    table = FIT.estimate(f"{text} - ({target})")
    close(table["t"] ** 2, [FIT.test(f"{text} = {target}").f])
    assert "delta" not in said(table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "is an equation"),
        ("x + nope", "no term 'nope'"),
        ("x + g", "Name one"),
        ("x +", "expression has the end"),
        ("1 + 2", "names no coefficient"),
        ("x > 0", "no smooth function"),
        ("system(x)", "no function 'system'"),
        (3, "no expression"),
    ],
)
def test_bad_expressions(text, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        FIT.estimate(text)


def test_only_what_the_data_determines_is_estimated():
    fit = lw.ols("y ~ x + twice + z", FRAME.assign(twice=2 * FRAME.x + 1))
    table = fit.estimate("x", "twice", "twice^2", "x + 2 * twice", "z / (x + 2 * twice)", "log(z)")
    right = lw.ols("y ~ x + z", FRAME).estimate("x", "z / x")
    assert np.isnan(np.asarray(table)[[0, 1, 2, 5]]).all()
    close(np.asarray(table)[3:5], np.asarray(right))
    assert "cannot estimate 3 values here, shown as NaN: twice is aliased" in said(table)
    assert "no finite value" in said(table)


def test_an_empty_cell_spoils_only_what_needs_it():
    frame = FRAME[(FRAME.g != "a") | (FRAME.h != "u")]
    fit = lw.ols("y ~ g * h", frame)
    cells = frame.groupby(["g", "h"]).y.mean()
    close(fit.means(frame, "g:h")["estimate"], [np.nan, *cells])
    close(fit.means(frame, "g")["estimate"], [np.nan, cells["b"].mean(), cells["c"].mean()])
    pairs = fit.pairs(frame, "g")
    close(pairs["p"], [np.nan, np.nan, fit.pairs(frame, "g", adjust="none")["p"][2]])
    table = fit.anova(3)
    close(table["f"], [np.nan, np.nan, fit.anova(2)["f"][2], np.nan])
    assert "no test of g, h" in said(table)


def test_means_are_averages_of_predictions():
    fit = lw.ols("y ~ x * g * flag + poly(z, 2):h + treated + I(w > 1) + day", FRAME)
    levels = itertools.product("abc", [False, True], "uv", [0.9, 1.1])
    grid = pd.DataFrame(levels, columns=["g", "flag", "h", "w"]).assign(**FRAME[["x", "z", "treated"]].mean())
    grid["day"] = FRAME.day.mean()
    grid["fit"] = fit.predict(grid)
    table = fit.means(FRAME, "g", by="flag")
    assert table.columns == ("flag", "g", *FIGURES)
    close(table["estimate"], grid.groupby(["flag", "g"]).fit.mean(), 1e-12)
    close(fit.means(FRAME, "I(w > 1)")["estimate"], grid.groupby("w").fit.mean(), 1e-12)
    close(fit.pairs(FRAME, "treated")["estimate"], [-fit["treated"].coef], 1e-12)
    at = {"flag": True, "day": "2023-03-01", "w": 2}
    chosen = grid[grid.flag].assign(day=pd.Timestamp(at["day"]), w=2)
    close(fit.means(FRAME, "h", at=at)["estimate"], chosen.assign(fit=fit.predict(chosen)).groupby("h").fit.mean())
    assert "over the levels of h, I(w > 1)" in said(table).replace("I(w > 1), h", "h, I(w > 1)")


def test_the_intervals_of_a_cut_are_levels():
    fit = lw.ols("y ~ cut(z, c(0, 2.5, 5, 10)) * x", FRAME)
    term = "cut(z, c(0, 2.5, 5, 10))"
    middles = {"z": [1, 3, 7], "x": [FRAME.x.mean()] * 3}
    close(fit.means(FRAME, term)["estimate"], fit.predict(middles))
    close(fit.means(FRAME, "z", at={"z": middles["z"]})["estimate"], fit.predict(middles))
    assert list(fit.slopes(FRAME, "x", by=term)[term]) == ["(0,2.5]", "(2.5,5]", "(5,10]"]
    with pytest.raises(lw.LeastwiseError, match="in steps"):
        fit.slopes(FRAME, "z")
    with pytest.raises(lw.LeastwiseError, match="has no value that the model knows"):
        fit.means(FRAME, "z", at={"z": 11})


def test_a_jump_is_estimated_at_its_threshold():
    fit = lw.ols("y ~ x * I(x > 5)", FRAME)
    jump = fit.pairs(FRAME, "I(x > 5)", at={"x": 5})
    close(figures(jump), figures(fit.estimate("-I(x > 5)TRUE - 5 * x:I(x > 5)TRUE")))
    close(fit.slopes(FRAME, "x", by="I(x>5)")["estimate"], fit.estimate("x", "x + x:I(x > 5)TRUE")["estimate"])
    assert "leaves out the jumps of I(x > 5)" in said(fit.slopes(FRAME, "x"))


@pytest.mark.slow
@pytest.mark.parametrize("coding", ['factor(g, ref = "c") * h * x', "h * x * g", "x * g * relevel(h, 'v')"])
def test_answers_do_not_depend_on_the_coding(coding):
    one = lw.ols("y ~ g * h * x", FRAME, cov="HC3")
    other = lw.ols(f"y ~ {coding}", FRAME, cov="HC3")
    close(np.sort(one.anova(3)["f"]), np.sort(other.anova(3)["f"]))
    close(figures(one.pairs(FRAME, "g", by="h")), figures(other.pairs(FRAME, "g", by="h")))
    close(figures(one.slopes(FRAME, "x", by="g")), figures(other.slopes(FRAME, "x", by="g")))
    assert "is where x is 0" in said(one.anova(3))


TERMS = [
    "x", "log(x + 9)", "poly(x, 3)", "poly(x, 3, raw = TRUE):g", "x:z", "I(z / (x + 9))", "sin(x):cos(x * z)",
    "ns(x, df = 4):h", "bs(scale(x), df = 5)", "I(2^x)", "sqrt(abs(x - 5) + 1)", "pmax(x - 4.001, 0, z - 7)",
    "ifelse(g == 'a', x^2, -x)", "log10(x^2 + 1):log1p(x^2)", "offset(x^2 / z)", "I(-x * x * z / w)",
]  # fmt: skip


@pytest.mark.slow
@given(st.lists(st.sampled_from(TERMS), min_size=1, max_size=3, unique=True))
def test_a_slope_is_the_derivative_of_the_predictions(terms):
    fit = lw.ols("y ~ z + " + " + ".join(terms), FRAME)
    step = 2.0**-12

    def central(step):
        return (fit.predict(FRAME.assign(x=FRAME.x + step)) - fit.predict(FRAME.assign(x=FRAME.x - step))) / (2 * step)

    numerical = FRAME.assign(slope=(4 * central(step / 2) - central(step)) / 3).groupby("fold").slope.mean()
    close(fit.slopes(FRAME, "x", by="fold")["estimate"], numerical, 1e-8, atol=1e-9)


def test_slopes_and_means_keep_their_digits_far_from_zero(small_batches):
    near = FRAME.assign(x=np.round(FRAME.x * 64) / 64)
    far = near.assign(x=near.x + 2.0**24)
    formula = "y ~ g * (x + I(x^2))"
    right = lw.ols(formula, near)
    fit = lw.ols(formula, far)
    close(np.asarray(fit.slopes(far, "x", by="g")), np.asarray(right.slopes(near, "x", by="g")), 1e-10)
    close(np.asarray(fit.means(far, "g", at={"x": 2**24 + 3})), np.asarray(right.means(near, "g", at={"x": 3})), 1e-10)


def test_a_slope_through_a_logarithm_is_exact():
    fit = lw.ols("y ~ log(z)", FRAME)
    mean = float(sum(1 / Fraction(z) for z in FRAME.z) / len(FRAME))
    close(np.asarray(fit.slopes(FRAME, "z"))[0, :2], [fit["log(z)"].coef * mean, fit["log(z)"].se * mean], 1e-14)


def test_slopes_at_given_values():
    fit = lw.ols("y ~ x * z + I(x^2)", FRAME)
    table = fit.slopes(FRAME, "x", at={"z": [2, 8], "x": 4})
    assert list(table["z"]) == [2, 8]
    close(figures(table), figures(fit.estimate("x + 8 * I(x^2) + 2 * x:z", "x + 8 * I(x^2) + 8 * x:z")))


def test_a_vertical_curve_has_no_average_slope():
    table = lw.ols("y ~ sqrt(fold)", FRAME).slopes(FRAME, "fold", by="treated")
    assert list(np.isnan(table["estimate"])) == [True, False]
    assert "vertical" in said(table)


def test_the_rows_that_count():
    frame = FRAME.assign(copies=FRAME.fold, y=FRAME.y.where(FRAME.index % 9 > 0))
    copied = frame.loc[frame.index.repeat(frame.copies)].dropna().query("z > 2")
    formula = "y ~ poly(x, 2, raw = TRUE) * h"
    right = lw.ols(formula, copied)
    for weights in ("copies", frame.copies.to_numpy()):
        fit = lw.ols(formula, frame, weights=weights, weight_kind="frequency", where="z > 2")
        given = {} if isinstance(weights, str) else {"weights": weights}
        close(figures(fit.means(frame, "h", **given)), figures(right.means(copied, "h")))
        close(figures(fit.slopes(frame, "x", by="g", **given)), figures(right.slopes(copied, "x", by="g")))
    others = {"x": [1.0, 3.0], "h": ["u", "u"]}
    close(figures(right.slopes(others, "x")), figures(right.slopes(copied, "x", at={"x": 2, "h": "u"})))


def test_a_stream_and_a_loaded_model(tmp_path):
    FIT.save(tmp_path / "m.json")
    fit = lw.load(tmp_path / "m.json")

    def stream():
        return pa.Table.from_pandas(FRAME).to_reader(max_chunksize=50)

    close(figures(fit.pairs(stream(), "g")), figures(FIT.pairs(FRAME, "g")))
    close(figures(fit.slopes(stream(), "x", by="fold")), figures(FIT.slopes(FRAME, "x", by="fold")))


@pytest.mark.parametrize("as_given", [np.asarray, sparse.csr_array])
def test_arrays(as_given):
    X, y = sample(50, 3)
    X[::2, 1] = 0
    fit = lw.ols(as_given(X), y)
    close(figures(fit.slopes(as_given(X), "x2")), figures(fit.estimate("x2")))
    row = X.mean(axis=0)
    row[0] = 4
    close(fit.means(as_given(X), "x1", at={"x1": 4})["lower"], fit.interval(row, "confidence")["lower"])


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cov": "HC1"}])
def test_absorbed_effects_answer_as_their_dummies_do(options):
    frame = FRAME.assign(firm=np.arange(240) % 12)
    fit = lw.ols("y ~ g * h + poly(x, 2) | firm", frame, **options)
    dummies = lw.ols("y ~ g * h + poly(x, 2) + factor(firm)", frame, **options)
    close(figures(fit.pairs(frame, "g", by="h")), figures(dummies.pairs(frame, "g", by="h")))
    close(figures(fit.slopes(frame, "x")), figures(dummies.slopes(frame, "x")))
    close(figures(fit.estimate("gb / hv")), figures(dummies.estimate("gb / hv")))
    close(fit.anova(3)["f"][:3], dummies.anova(3)["f"][:3])
    means = fit.means(frame, "g")
    if not options:  # each firm has as many rows, so equal weights are the training rows' too
        close(figures(means), figures(dummies.means(frame, "g")))
    elif "cov" in options:
        close(means["estimate"], dummies.means(frame, "g")["estimate"])
        assert np.isnan(means["se"]).all()
        assert "use pairs()" in said(means)


def test_what_absorbed_effects_account_for_is_not_estimated():
    frame = FRAME.assign(firm=np.arange(240) % 12, big=np.arange(240) % 2)
    fit = lw.ols("y ~ big * x | firm", frame, cluster="firm")
    table = fit.slopes(frame, "big")
    assert np.isnan(table["estimate"][0])
    assert "big does not vary within firm" in said(table)
    close(fit.slopes(frame, "x", by="big")["se"], fit.estimate("x", "x + big:x")["se"])


@pytest.mark.parametrize("method", ["ridge", "lasso"])
def test_a_penalised_fit_gives_no_errors(method):
    fit = getattr(lw, method)("y ~ x * g", FRAME, alpha=0.1)
    means = fit.means(FRAME, "g")
    close(means["estimate"], fit.predict({"x": [FRAME.x.mean()] * 3, "g": list("abc")}))
    for table in (means, fit.pairs(FRAME, "g"), fit.slopes(FRAME, "x"), fit.estimate("x + x:gb")):
        assert table.columns[1:] == ("estimate",)
        assert "no standard errors" in said(table)
    assert fit["x"].coef == fit.coef[1]
    with pytest.raises(AttributeError, match="Use lw.ols"):
        _ = fit["x"].se


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: FIT.means(FRAME, "G"), "Did you mean 'g'"),
        (lambda: FIT.means(FRAME, "x"), "has no levels. Choose some values with at="),
        (lambda: FIT.means(FRAME, "g", by="g"), "Name it once"),
        (lambda: FIT.means(FRAME, "g", at={"h": "w"}), "no level 'w' of h"),
        (lambda: FIT.means(FRAME, "g", at={"x": "five"}), "Give numbers"),
        (lambda: FIT.means(FRAME, "g", at={"z": -1}), r"'log\(z\)' has no value"),
        (lambda: FIT.means(FRAME, "g", at={"x": []}), "No value is given"),
        (lambda: FIT.means(FRAME, "g", at=3), "Give a dict"),
        (lambda: FIT.means(FRAME[:0], "g"), "no row"),
        (lambda: FIT.means(FRAME[["g"]], "g"), "no column 'x'"),
        (lambda: FIT.means(FRAME, "g", level=95), "level is '95'"),
        (lambda: FIT.pairs(FRAME, "g", adjust="sidak"), "Choose from: tukey, holm, none"),
        (lambda: FIT.pairs(FRAME, "g", at={"g": "a"}), "nothing to compare"),
        (lambda: FIT.pairs(FRAME, "x", at={"x": range(200)}), "over the limit of 10,000"),
        (lambda: FIT.slopes(FRAME, "x", by="nope"), "no column 'nope'"),
        (lambda: FIT.anova(4), "Choose from: 1, 2, 3"),
    ],
)
def test_bad_questions(ask, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        ask()


def test_a_column_called_like_a_figure():
    frame = FRAME.rename(columns={"g": "t"})
    assert lw.ols("y ~ t", frame).means(frame, "t").columns == ("`t`", *FIGURES)


@pytest.mark.parametrize("df", [1, 3, 40, 1e4, 1e9, np.inf])
def test_the_range_of_two_is_students_t_far_into_the_tail(df):
    for t in (0.0, 0.3, 2.0, 9.0, 30.0):
        close(studentized_range.tail(t * 2**0.5, 2, df), 2 * stats.t.sf(t, df), 1e-10)


@pytest.mark.parametrize(("k", "df"), [(3, 2), (10, 7), (100, 30), (140, 1), (1000, 5000)])
def test_the_range_of_many_agrees_with_scipy(k, df):
    for q in (1.0, 4.5, 7.0):
        close(studentized_range.tail(q, k, df), stats.studentized_range.sf(q, k, df), 1e-8, atol=1e-10)
