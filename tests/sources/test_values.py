"""What a value is, and when two are the same: zones, durations, infinities, spellings and orders."""

import datetime as dt

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw
from leastwise.sources.convert import to_column
from leastwise.sources.levels import as_labels, entry_levels, text_labels, text_level
from tests.support import close

RANDOM = np.random.default_rng(0)
N = 140
FRAME = pd.DataFrame({"x": RANDOM.normal(size=N), "y": RANDOM.normal(size=N)})
HAC = {"cov": "HAC", "lags": 2}


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Los_Angeles", "Asia/Kathmandu"])
@pytest.mark.parametrize("form", ["frame", "polars", "text", "category", "csv", "typed csv"])
@pytest.mark.parametrize("hour", [0, 23])
def test_the_calendar_is_that_of_the_columns_zone(zone, form, hour, tmp_path, small_batches):
    clock = pd.date_range(f"2020-12-20 {hour}:00", periods=N)
    frame = FRAME.assign(t=clock.tz_localize(zone), y=FRAME.x + 10 * (clock.day_of_week == 4))
    frame.to_csv(tmp_path / "iso.csv", index=False)
    frame.to_csv(tmp_path / "typed.csv", index=False, date_format="%d %b %Y %H:%M %z")
    data = {
        "frame": frame,
        "polars": pl.from_pandas(frame),
        "text": frame.astype({"t": str}),
        "category": frame.astype({"t": "category"}),
        "csv": tmp_path / "iso.csv",
        "typed csv": tmp_path / "typed.csv",
    }[form]
    close(lw.ols("y ~ x + I(weekday(t) == 5)", data).coef[2], 10)
    formula = 'x ~ month(t) + year(t) + pmax(t - as.Date("2021-02-01"), 0)'
    close(lw.ols(formula, data).coef, lw.ols(formula, frame.assign(t=clock)).coef)
    assert lw.ols("y ~ x", data, where='t >= "2021-01-01" & t < "2021-04-01"').n == 90
    assert lw.ols("y ~ x", data, where=f't >= "{frame.t[100].isoformat()}"').n == N - 100
    fits = lw.ols("y ~ x + I(weekday(t) == 5)", data, by=np.arange(N) % 2)
    close(fits.coef[:, 2], [10, 10])


def test_the_hour_that_a_clock_repeats_is_two_hours():
    hours = pd.date_range("2021-10-31", periods=7, freq="h", tz="Europe/Berlin")
    frame = FRAME.assign(t=hours.repeat(20), k=np.arange(N) // 20)
    close(lw.ols("y ~ x | t", frame).se, lw.ols("y ~ x | k", frame).se)
    close(lw.ols("y ~ t", frame).coef[1], 24 * lw.ols("y ~ k", frame).coef[1])


@given(st.text() | st.text("0123456789-+.: eTZdays", max_size=22))
def test_a_level_is_its_own_spelling_and_arrow_finds_all_that_change(text):
    level = text_level(text)
    assert text_level(level) == level
    many = text_labels(pa.array([text, *(f"other {k}" for k in range(600))]))
    assert many.levels[many.codes[0]] == level


@given(
    st.floats(allow_nan=False)
    | st.integers(-(2**62), 2**62)
    | st.datetimes()
    | st.timedeltas(dt.timedelta(-9999), dt.timedelta(9999))
    | st.times()
)
def test_a_value_and_its_text_are_one_level(value):
    (level,) = entry_levels(to_column(pa.array([value]), "v", None, str))
    assert text_level(str(value)) == level


@pytest.mark.parametrize("texts", [("3.1", "3.10"), ("7", "007"), ("a", "A"), ("1e5", "100000"), ("INF", "Inf")])
def test_texts_that_stay_apart(texts):
    assert len(text_labels(pa.array(texts)).levels) == 2


def test_neighbouring_floats_stay_apart():
    values = np.concatenate([np.nextafter(each, [0, each, 9]) for each in (0.1, 0.5, 1 / 3, 3.0)])
    assert len(as_labels(to_column(values, "v", None, str)).levels) == 12


@pytest.mark.parametrize("second", [np.float64, lambda values: values.astype(np.float32).astype(np.float64)])
def test_float32_in_one_file_and_float64_in_the_next(second, tmp_path):
    k = np.arange(N) % 14
    frame = FRAME.assign(g=(k + 1) / 10, k=k)
    frame[:70].astype({"g": np.float32}).to_parquet(tmp_path / "a.parquet")
    frame[70:].assign(g=second(frame.g[70:].to_numpy())).to_parquet(tmp_path / "b.parquet")
    for formula, keywords in [
        ("y ~ x + factor(g)", {}),
        ("y ~ x | g", {}),
        ("y ~ x", {"cluster": "g"}),
        ("y ~ x", {"by": "g"}),
        ("y ~ x", {"time": "g", **HAC}),
    ]:
        close(lw.ols(formula, tmp_path, **keywords).se, lw.ols(formula, frame, **keywords).se)


def test_causes_are_listed_by_count():
    frame = FRAME.assign(g=np.array(["a", "b"])[np.arange(N) % 2], **{f"z{k}": RANDOM.normal(size=N) for k in range(9)})
    fit = lw.ols("y ~ .", frame)
    new = frame.assign(g=np.where(np.arange(N) < 100, "c", "a"))
    for k in range(9):
        new.loc[100 : 100 + k, f"z{k}"] = np.nan
    with pytest.warns(lw.LeastwiseWarning, match="NaN: 100 with a level of 'g' not seen .*, 9 missing cells in 'z8'"):
        fit.predict(new)


@pytest.mark.parametrize("holder", [list, pd.Categorical, lambda labels: pa.array(labels).dictionary_encode()])
@pytest.mark.parametrize(
    ("start", "step", "spelling"),
    [
        ("2012", "MS", "%b-%y"),
        ("1995", "MS", "%b %y"),
        ("2010", "QS", "%b-%y"),
        ("2021-02-20", "D", "%b-%d"),
        ("2012", "MS", "%m.%Y"),
        ("2019", "MS", "%Y.%-m"),
    ],
)
def test_labels_of_months_are_ordered_by_date(start, step, spelling, holder):
    k = RANDOM.permutation(N) % 70
    labels = list(pd.date_range(start, periods=70, freq=step).strftime(spelling)[k])
    close(lw.ols("y ~ x", FRAME, time=holder(labels), **HAC).se, lw.ols("y ~ x", FRAME, time=k, **HAC).se)


SEASONS = ["spring", "summer", "autumn", "winter"]


@pytest.mark.parametrize(
    "holder",
    [
        pd.Categorical,
        lambda labels: pa.array(labels).dictionary_encode(),
        lambda labels: pl.Series(labels, dtype=pl.Categorical),
    ],
)
def test_an_order_that_nobody_chose_is_no_order(holder):
    labels = SEASONS[::-1] * (N // 4)
    with pytest.raises(lw.LeastwiseError, match="ordered categorical"):
        lw.ols("y ~ x", FRAME, time=holder(labels), **HAC)
    assert lw.ols("y ~ g", {"y": FRAME.y, "g": holder(labels)}).terms[1:] == ["gspring", "gsummer", "gwinter"]


@pytest.mark.parametrize("names", [SEASONS, sorted(SEASONS)])
def test_an_ordered_categorical_is_an_order(names):
    k = RANDOM.integers(4, size=N)
    times = pd.Categorical.from_codes(k, names, ordered=True)
    close(lw.ols("y ~ x", FRAME, time=times, **HAC).se, lw.ols("y ~ x", FRAME, time=k, **HAC).se)


def test_durations_are_compared_with_their_text():
    frame = FRAME.assign(t=pd.to_timedelta(np.arange(N), unit="h"))
    assert lw.ols("y ~ x", frame, where='t >= "1 day 02:00:00"').n == N - 26


def test_an_interval_with_months_has_no_length():
    with pytest.raises(lw.LeastwiseError, match="'t' holds intervals with months"):
        lw.ols("y ~ t", duckdb.sql("select range as y, to_months(range::int) as t from range(9)"))


def test_a_date64_that_is_no_whole_second():
    milliseconds = np.arange(N) * 86_400_000 + 250
    data = pa.table({"y": 2.0 * np.arange(N), "t": pa.array(milliseconds).view(pa.date64())})
    close(lw.ols("y ~ t", data).coef[1], 2)


PANEL = FRAME.assign(year=np.arange(N) % 7, cohort=np.array([2, 4, np.inf, 5])[np.arange(N) // 7 % 4])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["frame", "csv"])
@pytest.mark.parametrize(
    ("formula", "keywords"),
    [
        ("y ~ I(year >= cohort)", {}),
        ("y ~ x * I(year - cohort >= 0)", {"cov": "HC3"}),
        ("y ~ ifelse(cohort > 50, 0, year - cohort) + pmin(cohort, 6)", {}),
        ("y ~ x + factor(cohort)", {}),
        ("y ~ x + cut(cohort, c(0, 3, Inf))", {}),
        ("y ~ x | cohort:year", {}),
        ("y ~ x", {"cluster": "cohort", "cv": 4}),
        ("y ~ x", {"by": "cohort"}),
        ("y ~ x", {"where": "cohort > 3"}),
    ],
)
def test_units_that_are_never_treated_may_be_coded_as_infinite(formula, keywords, form, tmp_path):
    PANEL.to_csv(tmp_path / "panel.csv", index=False)
    data = PANEL if form == "frame" else tmp_path / "panel.csv"
    far = PANEL.replace(np.inf, 100)
    lw.ols(formula, data, **keywords).save(tmp_path / "fit.json")
    fit = lw.load(tmp_path / "fit.json")
    close(fit.se, lw.ols(formula, far, **keywords).se)
    close(fit.predict(PANEL), lw.ols(formula, far, **keywords).predict(far))
    if "by" not in keywords:
        fit.report(data, tmp_path / "report.html")


def test_inf_is_a_number_unless_a_column_has_that_name():
    assert lw.ols("y ~ x", PANEL, where="cohort == Inf").n == 35
    assert lw.ols("y ~ factor(cohort, ref=Inf)", PANEL).terms[1:] == [f"factor(cohort){k}" for k in (2, 4, 5)]
    assert lw.ols("y ~ factor(year - cohort)", PANEL).terms[1] == "factor(year - cohort)-5"
    close(lw.ols("y ~ I(x < Inf)", FRAME.assign(Inf=0)).coef, lw.ols("y ~ I(x < 0)", FRAME).coef)


@pytest.mark.parametrize(
    "term", ["cohort", "I(year - cohort)", "poly(cohort, 2)", "scale(cohort)", "cut(cohort, 2)", "ns(cohort, 2)"]
)
def test_a_result_that_is_infinite_is_refused(term):
    with pytest.raises(lw.LeastwiseError, match="row 14 .* stands for never"):
        lw.ols(f"y ~ {term}", PANEL)


@pytest.mark.parametrize("kind", ["date", "timestamp"])
def test_duckdbs_infinite_date(kind):
    start = f"if(cohort > 9, 'infinity'::{kind}, (date '2020-01-01' + least(cohort, 9)::int)::{kind})"
    rows = duckdb.from_df(PANEL).select(f"y, date '2020-01-01' + year::int as day, {start} as start")
    close(lw.ols("y ~ I(day >= start)", rows).coef, lw.ols("y ~ I(year >= cohort)", PANEL).coef)
    with pytest.raises(lw.LeastwiseError, match="'start' is infinite"):
        lw.ols("y ~ start", rows)


def test_a_boolean_folder_key(tmp_path):
    frame = FRAME.assign(flag=FRAME.x > 0)
    pq.write_to_dataset(pa.table(frame), tmp_path, ["flag"])
    fit = lw.ols("y ~ x + flag", tmp_path)
    assert fit.terms == lw.ols("y ~ x + flag", frame).terms
    close(fit.predict(frame), lw.ols("y ~ x + flag", frame).predict(frame))
    assert lw.ols("flag ~ x", tmp_path, where="flag == TRUE | x < 9").n == N


def test_a_short_float_is_compared_alike_in_terms_and_conditions():
    frame = FRAME.assign(dose=np.array([0.1, 0.3, 0.7])[np.arange(N) % 3], limit=0.3)
    for term in ("I(dose <= 0.3)", "I(0.3 == dose)", "I(dose <= limit)", "I(dose %in% c(0.1, 0.3))"):
        close(lw.ols(f"y ~ {term}", frame.astype({"dose": "float32"})).coef, lw.ols(f"y ~ {term}", frame).coef)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%d %H:%M:%S%z", "%Y-%m-%d %H:%M:%S.%f", "%Y-%m-%dT%H"]
)
def test_many_timestamps_are_spelt_as_a_few_are(spelling):
    texts = list(
        pd.date_range("1969-12-20", periods=600, freq="3601.5s" if "f" in spelling else "h", tz="Asia/Tokyo").strftime(
            spelling
        )
    )
    assert entry_levels(text_labels(pa.array(texts))) == list(map(text_level, texts))


def test_a_factor_of_numbers_however_they_are_typed(write):
    cells = ["2", "2.0", "2.0E+00", "２．０", "0.5", "5.00E-01", "#DIV/0!"] * 3
    fit = lw.ols("y ~ factor(v)", write("y,v\n" + "".join(f"{k},{cell}\n" for k, cell in enumerate(cells))))
    assert (fit.terms[1:], fit.n) == (["factor(v)2"], 18)


BERLIN = FRAME.assign(t=pd.date_range("2020-03-01", periods=N, tz="Europe/Berlin"))


def test_only_the_calendar_goes_by_the_clock():
    frame = BERLIN.assign(u=BERLIN.t.dt.tz_convert("America/New_York") + pd.Timedelta("1h"))
    assert lw.ols("y ~ x", frame, where="u > t & year(t) > 2000").n == N
    assert lw.ols("y ~ x", frame, where='t >= "2020-06-01T00:30:00+02:00" & month(t) > 0').n == N - 93
    close(lw.ols("y ~ 0 + ifelse(year(t) > 2000, u - t, 0)", frame.assign(y=1.0)).coef, [24])


@pytest.mark.parametrize(
    "friday", ["2020-06-05", "2020-06-05 00:00:00+02:00", pd.Timestamp("2020-06-05 22:00", tz="America/New_York")]
)
def test_a_date_that_is_typed_goes_by_its_own_clock(friday):
    frame = BERLIN.assign(y=BERLIN.x + 10 * (BERLIN.t.dt.day_of_week == 4))
    fit = lw.ols("y ~ x + ifelse(weekday(t) == 5, 1, 0)", frame)
    close(fit.means(frame, "x", at={"x": 0, "t": friday})["estimate"], [10])
    close(fit.predict({"x": 0, "t": friday}), [10])


def test_means_at_durations():
    frame = FRAME.assign(t=pd.to_timedelta(["1h", "36h", "7D"])[np.arange(N) % 3])
    in_days = frame.assign(t=frame.t / pd.Timedelta("1D"))
    fit = lw.ols("y ~ x + t", frame)
    close(fit.means(frame, "t")["estimate"], lw.ols("y ~ x + t", in_days).means(in_days, "t")["estimate"])
    for day in (pd.Timedelta("1D"), "1 day", "24:00:00"):
        close(fit.means(frame, "t", at={"t": day})["estimate"], fit.means(frame, "t", at={"t": 1})["estimate"])


@pytest.mark.parametrize("texts", [["2020-01-01", "2020-01-05", "2020-03-01"], ["1 day", "7 days", "02:00:00"]])
def test_categories_of_text_have_its_dates_and_durations_behind_them(texts):
    frame = FRAME.assign(t=np.resize(texts, N))
    fit = lw.ols("y ~ t", frame)
    close(fit.predict(frame.astype({"t": "category"})), fit.predict(frame))


def test_an_infinite_date_in_a_text_file(write):
    starts = ["2020-01-03" if cohort == 2 else "infinity" for cohort in PANEL.cohort]
    path = write(PANEL.assign(start=starts).to_csv(index=False))
    close(lw.ols('y ~ I(start > "2030-01-01")', path).coef, lw.ols("y ~ I(cohort > 2)", PANEL).coef)


def test_numbers_are_not_compared_with_the_words_that_a_model_was_fitted_on():
    fit = lw.ols('y ~ I(g == "low")', FRAME.assign(g=np.resize(["low", "high"], N)))
    with pytest.raises(lw.LeastwiseError, match="'g' held labels"):
        fit.predict({"g": [1, 2]})


@pytest.mark.parametrize("values", [["a", "b", None], [1.0, 2.0, np.nan]])
def test_means_by_a_column_that_is_only_tested_for_gaps(values):
    frame = FRAME.assign(g=pd.Series(values * N)[:N])
    fit = lw.ols("y ~ x + is.na(g)", frame)
    close(fit.means(frame, "g")["estimate"], [fit.coef[0] + fit.coef[1] * frame.x.mean()] * 2)
