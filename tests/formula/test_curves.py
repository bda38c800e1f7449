"""Splines, cut, logic and dates in formulas, and the quantiles behind the knots. R's values are in tests/r."""

import json
import math
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.adding import added
from leastwise.design import quantiles
from tests.batches import batches_of
from tests.support import close, mixed_frame

FRAME = mixed_frame(500)
FRAME["y"] += np.sin(FRAME.x)
FRAME["day"] = pd.Timestamp("1969-11-01") + pd.to_timedelta(np.arange(500) * 7, unit="h")


def searched(parts, probabilities):
    """The finished search, and the most bins that any pass held."""
    search = quantiles.QuantileSearch(probabilities=probabilities)
    most = 0
    while search.quantiles is None:
        total = added(search.counted(part) for part in parts)
        most = max(most, len(total.bins))
        search = search.after(total)
    return search, most


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(-1e300, 1e300) | st.sampled_from([0.0, -0.0, 1.0, 1 + 2**-52]), min_size=1, max_size=200),
    st.integers(1, 7),
)
def test_quantiles_are_exact_in_bounded_memory(numbers, partitions):
    probabilities = (0.25, 0.5, 0.875)
    with patch.object(quantiles, "MOST_BINS", 16):
        search, most = searched(np.array_split(np.array(numbers), partitions), probabilities)
    ordered = sorted(numbers)
    assert most <= 16
    assert (search.lowest, search.highest) == (ordered[0], ordered[-1])
    for probability, quantile in zip(probabilities, search.quantiles, strict=True):
        place = (len(ordered) - 1) * probability
        below = ordered[math.floor(place)]
        above = ordered[math.ceil(place)]
        assert quantile == (below if below == above else (1 - place % 1) * below + place % 1 * above)


def saved(fit, folder):
    fit.save(folder / "fit.json")
    return json.loads((folder / "fit.json").read_text())["content"]


@pytest.mark.slow
def test_knots_of_a_large_file_are_those_of_all_its_rows(tmp_path):
    x = np.sort(np.random.default_rng(0).lognormal(size=200_001))
    pd.DataFrame({"x": x, "y": np.log(x)}).to_parquet(tmp_path / "rows.parquet")
    with batches_of(2**16):
        fit = lw.ols("y ~ ns(x, df = 4)", tmp_path / "rows.parquet")
    state = saved(fit, tmp_path)["layout"]["variables"][0]["state"]
    assert state["knots"] == x[[50_000, 100_000, 150_000]].tolist()
    assert state["boundary"] == [x[0], x[-1]]


def b_splines(t, degree, x):
    """By the recurrence in docs/internals/saved-format.md."""
    piece = min(max(np.searchsorted(t, x, side="right") - 1, degree), len(t) - degree - 2)
    values = [float(j == piece) for j in range(len(t) - 1)]
    for d in range(1, degree + 1):
        shares = [(x - t[j]) / (t[j + d] - t[j]) if t[j + d] > t[j] else 0.0 for j in range(len(values))]
        values = [shares[j] * values[j] + (1 - shares[j + 1]) * values[j + 1] for j in range(len(values) - 1)]
    return np.array(values)


@pytest.mark.parametrize("term", ["bs(x, df = 6)", "bs(x, df = 4, degree = 2)", "ns(x, df = 4)"])
@pytest.mark.parametrize("x", [4.2, 11.5])
@pytest.mark.filterwarnings("ignore:Extrapolation")
def test_a_spline_is_scored_from_its_json(tmp_path, term, x):
    fit = lw.ols(f"y ~ {term}", FRAME[FRAME.x < 11])
    content = saved(fit, tmp_path)
    state = content["layout"]["variables"][0]["state"]
    degree = state["degree"]
    low, high = state["boundary"]
    t = [low] * (degree + 1) + state["knots"] + [high] * (degree + 1)
    if not state["natural"]:
        columns = b_splines(t, degree, x)[1:]
    elif x <= high:
        columns = b_splines(t, degree, x) @ state["combinations"]
    else:
        last = np.array(state["combinations"])[-2:]
        columns = last[1] + (x - high) * 3 * (last[1] - last[0]) / (high - state["knots"][-1])
    close(fit.predict({"x": [x]}), np.append(1, columns) @ content["estimate"]["coef"])


def test_a_spline_holds_the_straight_line():
    line, curve, steps = (lw.ols(f"y ~ {term} + g", FRAME) for term in ("x", "ns(x, 4)", "cut(x, 9)"))
    close(lw.compare(line, curve)["f"][1], (line.rss - curve.rss) / 3 / curve.sigma**2)
    assert np.isnan(lw.compare(lw.ols("y ~ g + cut(x, 2)", FRAME), steps)["f"][1])


def test_given_knots_need_one_pass_and_summaries_add():
    formula = "y ~ ns(x, knots = c(4, 6), Boundary.knots = c(0, 10)) + cut(z, c(0, 5, Inf))"
    whole = lw.ols(formula, FRAME)
    close(lw.ols(formula, pa.table(FRAME).to_reader(50)).coef, whole.coef)
    close(lw.ols(lw.summarize(formula, FRAME[:9]) + lw.summarize(formula, FRAME[9:])).coef, whole.coef)
    for term, remedy in (("ns(x, 3)", "Boundary.knots"), ("cut(x, 3)", "list of breaks")):
        with pytest.raises(lw.LeastwiseError, match=remedy):
            lw.ols(f"y ~ {term}", pa.table(FRAME).to_reader())
        with pytest.raises(lw.LeastwiseError, match=remedy):
            lw.summarize(f"y ~ {term}", FRAME[:99]) + lw.summarize(f"y ~ {term}", FRAME[99:])


def test_levels_of_a_cut_keep_their_order_in_sorted_batches():
    with batches_of(100):
        fit = lw.ols("y ~ cut(z, c(1, 2, 4, 10)) - 1", FRAME.sort_values("z", ascending=False))
    assert [term.split("))")[1] for term in fit.terms] == ["(1,2]", "(2,4]", "(4,10]"]
    close(fit.coef, FRAME.y.groupby(pd.cut(FRAME.z, [1, 2, 4, 10]), observed=True).mean())


def test_rows_outside_the_breaks_are_counted():
    fit = lw.ols("y ~ cut(z, c(2, 5, 9))", FRAME)
    assert fit.dropped == {"cut(z, c(2, 5, 9))": (FRAME.z <= 2).sum()}
    assert "missing outside its breaks" in fit.notes[1]
    with pytest.warns(lw.LeastwiseWarning, match="1 row"):
        assert np.isnan(fit.predict({"z": [3, 10]})).tolist() == [False, True]


def test_only_a_cell_that_is_needed_drops_its_row():
    data = {"t": [1, 1, 0, 0, 1, None, 0], "a": [1, None, None, 4, 5, 6, 7], "b": [None, 2, 3, None, 9, 1, 8]}
    fit = lw.ols("y ~ ifelse(t == 1, a, b)", data | {"y": [2, 0, 6, 0, 10, 0, 16]})
    assert (fit.n, fit.n_dropped) == (4, 3)
    close(fit.coef, [0, 2], atol=1e-12)
    assert lw.ols("y ~ ifelse(t == 1, 1, b)", data | {"y": range(7)}, weights="b").n == 4


def test_words_that_are_also_columns():
    data = FRAME.assign(pi=FRAME.z, year=FRAME.w, month=FRAME.x)
    fit = lw.ols("y ~ I(2 * pi) + year + month + year(day)", data)
    close(
        fit.coef, lw.ols("y ~ I(2 * z) + w + x + I(day >= '1970-01-01')", data).coef - np.eye(5)[0] * 1969 * fit.coef[4]
    )
    constant = lw.ols("y ~ I(pi * x)", FRAME)
    close(constant.coef[1] * np.pi, lw.ols("y ~ x", FRAME).coef[1])
    close(constant.predict(data), constant.predict(FRAME))


def test_the_calendar_on_both_sides_of_1970():
    for part, values in {"month": FRAME.day.dt.month, "weekday": FRAME.day.dt.weekday + 1}.items():
        fit = lw.ols(f"v ~ {part}(day)", FRAME.assign(v=values))
        close([*fit.coef, fit.rss], [0, 1, 0], atol=1e-12)
        assert f"write factor({part}(day))" in " ".join(fit.notes)
        assert "per day" not in " ".join(fit.notes)
    assert "per day" in " ".join(lw.ols("y ~ I(day - as.Date('1970-02-01'))", FRAME).notes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "formula", ["y ~ ns(x, 3) * g + cut(z, 3)", "y ~ bs(x, 5)", "y ~ I(x > 4 & z < 5) + pmax(x, 5)"]
)
def test_every_view_reads_them(tmp_path, formula):
    for fit in (lw.ols(formula, FRAME, cov="HC3"), lw.ridge(formula, FRAME)):
        assert fit.terms[1] in str(fit)
        assert fit.terms[1] in " ".join(str(fit.explain(FRAME)).split())
        fit.report(FRAME, tmp_path / "report.html")
        assert "500 rows" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("ns(x, df = 0)", "df that is a whole number from 1 to 201"),
        ("bs(x, df = 2)", "from 3 to 203"),
        ("bs(x, df = 4.5)", "whole number"),
        ("ns(x, degree = 2)", "wrong arguments"),
        ("ns(x, knots = c(3, 99))", "strictly between .* has 99"),
        ("ns(x, knots = z)", "numbers for knots"),
        ("ns(x, knots = c(3, Inf))", "finite"),
        ("ns(x, 3, Boundary.knots = 1)", "two different numbers"),
        ("ns(x, 3, Boundary.knots = c(90, 99))", "no rows between"),
        ("ns(pmax(x, 8), 3)", "all its knots at 8"),
        ("ns(0 * x, 3)", "at least 2 different"),
        ("ns(g, 3)", "must hold numbers"),
        ("log(ns(x, 3))", "term of its own"),
        ("cut(x)", "needs its breaks"),
        ("cut(x, 1)", "number of intervals"),
        ("cut(x, c(1, 1, 2))", "all differ"),
        ("cut(x, c(1, 2, 3), labels = 'a')", "one label for each interval, which makes 2"),
        ("cut(day, c(0, 9, 99))", "given dates"),
        ("I(2 * cut(x, 3))", "term of its own"),
        ("I(2 * ifelse(x > 1, 'a', 'b'))", "cannot stand there"),
        ("ifelse(x > 1, 2)", r"ifelse\(test, yes, no\)"),
        ("ifelse(x > 1, log(x - 3), 0)", "no finite value"),
        ("pmax(x, 0, na.rm = TRUE)", r"pmax\(a, b\)"),
        ("np.maximum(x, 0)", r"Write pmax\(a, b\)"),
        ("c(1, 2)", "lists knots"),
        ("I(day - '2020-01-01')", r"write as.Date"),
        ("I(day - as.Date('2020-02-30'))", "one date in quotes"),
        ("x > 1 & z > 1", r"inside I\(\)"),
        ("!x", r"inside I\(\)"),
        ("x %in% g", "a / b"),
        ("pi", "names no column"),
    ],
)
def test_mistakes(term, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(f"y ~ {term}", FRAME)
