"""lag(), lead() and diff(), against columns that are made by joining the table to itself."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import leastwise as lw
from leastwise.report.page import python_call
from tests.batches import batches_of
from tests.support import close, command

pytestmark = pytest.mark.filterwarnings("ignore:.*missing cell")  # as the first periods must be

PANEL = {"unit": "firm", "time": "year"}


def panel(seed=0, firms=12, years=30):
    """Shuffled, and with some rows and cells missing."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firms * years), years)
    n = len(firm)
    frame = pd.DataFrame({"firm": [f"f{k}" for k in firm], "year": 1990 + year, "g": rng.choice(list("abc"), n)})
    frame = frame.assign(x=rng.uniform(1, 3, n), z=rng.normal(size=n), y=rng.normal(size=n) + firm + 20)
    frame.loc[rng.random(n) < 0.03, "x"] = np.nan
    return frame.sample(frac=0.9, random_state=seed).reset_index(drop=True)


def shifted(frame, values, periods):
    lookup = pd.Series(np.asarray(values), pd.MultiIndex.from_arrays([frame.firm, frame.year + periods]))
    return lookup.reindex(pd.MultiIndex.from_frame(frame[["firm", "year"]])).to_numpy()


def by_hand(frame):
    made = {f"x{k}": shifted(frame, frame.x, k) for k in (1, 2, 5)}
    made |= {"next_x": shifted(frame, frame.x, -1), "g1": shifted(frame, frame.g, 1)}
    made |= {"y1": shifted(frame, frame.y, 1), "dy": frame.y - shifted(frame, frame.y, 1)}
    made |= {"growth": np.log(frame.x) - np.log(made["x2"]), "y_in_3": shifted(frame, frame.y, -3)}
    return frame.assign(**made, dy1=shifted(frame, made["dy"], 1))


DATA = panel()
MADE = by_hand(DATA)
FORMULAS = {
    "diff(y) ~ lag(x, 0:2) + lead(x) | firm": "dy ~ x + x1 + x2 + next_x | firm",
    "y ~ lag(x, c(1, 5)) * z + lag(g)": "y ~ (x1 + x5) * z + g1",
    "y ~ lag(diff(y)) + diff(log(x), k = 2) + poly(lag(x), 2)": "y ~ dy1 + growth + poly(x1, 2)",
    "y ~ lag(x > 2) + scale(lag(x, 2)) + offset(lag(y)) | lag(g)": "y ~ I(x1 > 2) + scale(x2) + offset(y1) | g1",
    "y ~ I(x - lag(x)) + lag(x + z, 0)": "y ~ I(x - x1) + I(x + z)",
}


@pytest.mark.parametrize("source", ["frame", "polars", "csv", "parquet"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_it_is_the_fit_on_joined_columns(formula, source, tmp_path):
    data = {"frame": DATA, "polars": pl.from_pandas(DATA)}.get(source, tmp_path / f"panel.{source}")
    if source in ("csv", "parquet"):
        getattr(DATA, f"to_{source}")(data, index=False)
    right = lw.ols(FORMULAS[formula], MADE, cluster="firm")
    with batches_of(256):
        fit = pickle.loads(pickle.dumps(lw.ols(formula, data, cluster="firm", **PANEL)))
        predictions = fit.predict(data)
    close([*fit.coef, *fit.se, fit.n], [*right.coef, *right.se, right.n])
    close(predictions, right.predict(MADE))


@pytest.mark.parametrize("seed", range(20))
def test_any_pattern_of_gaps(seed):
    rng = np.random.default_rng(seed)
    frame = panel(seed, 6, 40).sample(frac=rng.uniform(0.6, 1), random_state=seed).reset_index(drop=True)
    periods = int(rng.integers(1, 7))
    frame = frame.assign(before=shifted(frame, frame.z, periods), after=shifted(frame, frame.z, -periods))
    frame["firm"] = frame.firm.str[1:].astype(int) * 10 ** (seed % 9) % 1_000_003
    fit = lw.ols(f"y ~ lag(z, {periods}) + lead(z, {periods})", frame, **PANEL)
    close(fit.predict(frame), lw.ols("y ~ before + after", frame).predict(frame))


def test_lags_are_taken_before_the_condition_which_may_use_them():
    fit = lw.ols("y ~ lag(x)", DATA, where="year >= 2000 & lag(x, 2) > 1.5", **PANEL)
    right = lw.ols("y ~ x1", MADE, where="year >= 2000 & x2 > 1.5")
    close([*fit.coef, fit.n], [*right.coef, right.n])
    close(fit.influence(DATA)["leverage"], right.influence(MADE)["leverage"])


STEPS = np.arange(30)
CALENDARS = {
    "5": 1850 + 5 * STEPS,
    "0.25": 2000 + STEPS / 4,
    "0.0835": (2000 + STEPS / 12).round(2),
    "1 month": [200_001 + 100 * (k // 12) + k % 12 for k in STEPS],
    "1 month ": pd.date_range("2020-01-01", periods=30, freq="BME"),
    "1 month  ": pd.date_range("2020-01-01", periods=30, freq="MS").strftime("%b %Y"),
    "3 months": [f"{2000 + k // 4}Q{k % 4 + 1}" for k in STEPS],
    "12 months": pd.date_range("1990-01-01", periods=30, freq="YS"),
    "28 days": pd.date_range("2020-01-01", periods=30, freq="28D"),
    "1 weekday": pd.bdate_range("2020-01-01", periods=30),
    "1 day": pd.date_range("2020-03-15", periods=30, tz="Europe/Berlin"),
    "3,600 seconds": pd.date_range("2020-10-24 12:00", periods=30, freq="h", tz="Europe/Berlin"),
    "2": [f"wave {2 * k}" for k in STEPS],
    "1": 2**60 + STEPS,
    "1 ": pd.Categorical.from_codes(STEPS, [chr(1_000 - k) * 2 for k in STEPS], ordered=True),
}


@pytest.mark.parametrize("period", CALENDARS)
def test_a_period_follows_the_calendar_and_one_that_every_unit_lacks_is_a_gap(period):
    frame = DATA[DATA.year != 2001]
    dated = frame.assign(year=pd.Series(CALENDARS[period]).array[frame.year.to_numpy() - 1990])
    fit = pickle.loads(pickle.dumps(lw.ols("y ~ lag(x) + lag(x, 5)", dated, **PANEL)))
    right = lw.ols("y ~ x1 + x5", by_hand(frame))
    close([*fit.coef, fit.n], [*right.coef, right.n])
    assert period.strip() == "1" or f"For lags, one period of year is {period.strip()}." in fit.notes
    late = (frame.year > 2008).to_numpy()
    close(fit.predict(dated[late]), right.predict(by_hand(frame[late])))


def test_new_rows_keep_the_period_of_training_or_bring_their_own_lags():
    fit = lw.ols("diff(y) ~ lag(x)", DATA, **PANEL)
    assert np.isnan(fit.predict(DATA[DATA.year % 2 == 0])).all()
    close(fit.predict({"lag(x)": 2.0}), [fit.coef @ [1, 2]])
    close(fit.predict(DATA.drop(columns="y")), fit.predict(DATA))
    close(fit.residuals(DATA), lw.ols("dy ~ x1", MADE).residuals(MADE))
    with pytest.raises(lw.LeastwiseError, match=r"has no 'year'.*column named 'lag\(x\)'"):
        fit.predict(DATA.drop(columns="year"))


@pytest.mark.parametrize("method", [lw.ridge, lw.lasso, lw.pcr])
def test_forward_folds_leave_out_the_periods_that_a_lead_reaches(method):
    fit = method("lead(y, 3) ~ lag(x, 0:1)", DATA, gap=1, **PANEL)
    right = method("y_in_3 ~ x + x1", MADE, gap=4, time="year")
    close(fit.mse, right.mse)
    close(fit.held_out_predictions(DATA), right.held_out_predictions(MADE))
    with pytest.raises(lw.LeastwiseError, match="holds the future of the response"):
        method("y ~ x + lead(y)", DATA, **PANEL)
    assert method("y ~ x + lead(y)", DATA, cv=10, **PANEL).mse > 0


def test_each_group_and_response():
    fits = lw.ols("cbind(z, diff(y)) ~ lag(x)", DATA, by="firm", time="year")
    right = lw.ols("cbind(z, dy) ~ x1", MADE, by="firm")
    close(fits.coef, right.coef)
    close(fits.predict(DATA), right.predict(MADE))
    close(fits.score(DATA), right.score(MADE))
    close(lw.ols("y ~ lag(x)", DATA, by="g", **PANEL).coef, lw.ols("y ~ x1", MADE, by="g").coef)


def test_with_imputation_subsets_and_crossed_units():
    split = DATA.assign(a=DATA.firm.str[1:].astype(int) // 4, b=DATA.firm.str[1:].astype(int) % 4)
    split, made = (frame.assign(z=frame.z.mask(np.arange(len(frame)) % 7 == 0)) for frame in (split, MADE))
    fit = pickle.loads(pickle.dumps(lw.ols("y ~ lag(x) + lag(g) + z", split, unit="a:b", time="year", impute=True)))
    assert fit.terms[-1] == "z(missing)"
    has_lags = made.x1.notna() & made.g1.notna()
    with pytest.warns(lw.LeastwiseWarning, match="lag"):
        predictions = fit.predict(split)
    assert np.isnan(predictions[~has_lags]).all()
    close(predictions[has_lags], lw.ols("y ~ x1 + g1 + z", made[has_lags], impute=True).predict(made[has_lags]))
    chosen = lw.subsets("y ~ lag(y) + lag(x, 1:2)", DATA, **PANEL).best(1)
    close(chosen.coef, lw.subsets("y ~ y1 + x1 + x2", MADE).best(1).coef)
    assert len(chosen.influence(DATA)) == chosen.n
    assert lw.ols("y ~ . + lag(x)", DATA, **PANEL).terms == ["(Intercept)", "gb", "gc", "x", "z", "lag(x)"]


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["diff(y) ~ lag(x)", "y ~ lag(y) + lag(x, 0:1) + lag(g) | firm"])
def test_every_view(formula, tmp_path):
    DATA.to_csv(tmp_path / "panel.csv", index=False)
    fit = lw.ols(formula, tmp_path / "panel.csv", **PANEL)
    name = next(term for term in fit.terms if term.startswith("lag(x"))
    assert ("Nickell" in str(fit)) == ("|" in formula)
    close(fit.slopes(DATA, name)["estimate"], [fit[name].coef])
    close(fit.estimate(f"2 * {name}")["estimate"], [2 * fit[name].coef])
    close(fit.test(name).p, fit[name].p)
    close(np.asarray(fit.contributions(DATA)).sum(axis=1), fit.predict(DATA))
    assert name in f"{fit.explain(DATA)}"
    assert str(fit.check(tmp_path / "panel.csv"))
    fit.report(tmp_path / "panel.csv", tmp_path / "report.html")
    assert name in (tmp_path / "report.html").read_text()
    names = {"data": DATA}
    exec(python_call(fit, None).rpartition("\n")[0], names)
    close(names["fit"].coef, fit.coef)


@pytest.mark.slow
def test_the_command_line(tmp_path):
    data, model, out = (str(tmp_path / name) for name in ("panel.csv", "model.json", "out.csv"))
    DATA.to_csv(data, index=False)
    command("ols", "y ~ lag(x, 1:2)", data, "--unit", "firm", "--time", "year", "--save", model)
    command("predict", model, data, "-o", out)
    close(pd.read_csv(out).fit, lw.ols("y ~ x1 + x2", MADE).predict(MADE))


def test_a_repeated_unit_and_time_names_both_lines(tmp_path):
    pd.concat([DATA, DATA[3:4]]).to_csv(tmp_path / "panel.csv", index=False)
    with batches_of(256), pytest.raises(lw.LeastwiseError, match=f"line 5 of .* and line {len(DATA) + 2} of"):
        lw.ols("y ~ lag(x)", tmp_path / "panel.csv", **PANEL)


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ lag(x)", {}, "goes by time"),
        ("y ~ lag(x)", {"time": "year"}, "If the data is a panel"),
        ("y ~ lag(x)", {"time": "g", "unit": "firm"}, "do not show how far apart"),
        ("y ~ lag(x)", {"time": "z", "unit": "firm"}, "not a whole number of periods"),
        ("y ~ lag(x)", {"time": "year", "unit": "z"}, "No unit has two times"),
        ("y ~ lag(x)", {"time": "year", "unit": DATA.firm}, "takes the name of a column"),
        ("y ~ x", PANEL, "the formula has none"),
        ("y ~ log(lag(x, 1:2))", PANEL, "is several terms"),
        ("y ~ lag(x, -1)", PANEL, "use lead"),
        ("y ~ lag(x, 1:5000)", PANEL, "at most 1,000"),
        ("y ~ diff(x, 0)", PANEL, "from 1"),
        ("y ~ lag(2)", PANEL, "needs a column"),
        ("y ~ lag(xx)", PANEL, "no column 'xx'"),
        ("y ~ diff(g)", PANEL, "must hold numbers"),
        ("y ~ lag(poly(x, 2))", PANEL, "a term of its own"),
        ("y ~ x | lag(poly(x, 2))", PANEL, "a term of its own"),
        ("y ~ lag(scale(x))", PANEL, "scale"),
    ],
)
def test_refusals(formula, keywords, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(formula, DATA, **keywords)


def test_what_cannot_reach_other_rows_refuses_by_name():
    table = pa.Table.from_pandas(DATA)
    for call in (
        lambda: lw.ols("y ~ lag(x)", table.to_reader(), **PANEL),
        lambda: lw.summarize("y ~ lag(x)", DATA),
        lambda: lw.ols("y ~ lag(x)", DATA, **PANEL).to_sql("rows"),
    ):
        with pytest.raises(lw.LeastwiseError, match=r"lag\("):
            call()


def test_a_column_that_is_named_like_a_lag_is_a_column():
    assert lw.ols("y ~ `lag(x)`", MADE.rename(columns={"x1": "lag(x)"})).terms[1] == "`lag(x)`"


@pytest.mark.parametrize("method", [lw.ols, partial(lw.ridge, alpha=1.0)])
def test_a_window_holds_lags_from_before_it_and_no_lead_past_the_forecast(method):
    fits = pickle.loads(pickle.dumps(method("lead(y, 3) ~ lag(x)", DATA, window=8, **PANEL)))
    right = method("y_in_3 ~ x1", MADE[MADE.year.between(2000, 2007)])
    close(fits[2007].coef, right.coef)
    is_in_2010 = (DATA.year == 2010).to_numpy()
    close(fits.predict(DATA)[is_in_2010], right.predict(MADE[is_in_2010]))
    by_firm = method("diff(y) ~ lag(x)", DATA, window=12, by="firm", time="year")
    close(by_firm.score(DATA), method("dy ~ x1", MADE, window=12, by="firm", time="year").score(MADE))


def test_a_lag_as_an_instrument():
    fit = pickle.loads(pickle.dumps(lw.iv("diff(y) ~ z | lag(diff(y)) ~ lag(y, 2)", DATA, cluster="firm", **PANEL)))
    made = MADE.assign(y2=shifted(DATA, DATA.y, 2))
    right = lw.iv("dy ~ z | dy1 ~ y2", made, cluster="firm")
    close([*fit.coef, *fit.se, *fit.p], [*right.coef, *right.se, *right.p])
    close(fit.predict(DATA), right.predict(made))
    close(
        fit.first_stage["lag(diff(y))"].influence(DATA)["leverage"],
        right.first_stage["dy1"].influence(made)["leverage"],
    )


@pytest.mark.parametrize("keywords", [{}, {"cov": "HC1"}, {"cov": "HC1", "cluster": "g"}, {"cluster": "firm"}])
def test_instruments_beside_absorbed_slopes_on_a_lag(keywords):
    made = MADE.assign(z1=shifted(DATA, DATA.z, 1))
    data = DATA.assign(d=np.nan_to_num(made.z1) * 9 + DATA.y % 1)
    made["d"] = data.d
    fit = lw.iv("y ~ z | firm[year, lag(x)] | d ~ lag(z)", data, **PANEL, **keywords)
    fit = pickle.loads(pickle.dumps(fit))
    right = lw.iv("y ~ z + firm + firm:year + firm:x1 | d ~ z1", made, **keywords)
    close(fit.coef, [right["z"].coef, right["d"].coef], 1e-9)
    close(fit.predict(data), right.predict(made), 1e-9)
    close(fit.first_stage["d"].predict(data), right.first_stage["d"].predict(made), 1e-9)
    if keywords.get("cluster") != "firm":  # under which the dummies' own errors are undefined
        close(fit.se, [right["z"].se, right["d"].se], 1e-9)
    assert (fit.se > 0).all()
    assert "firm[lag(x)] effects" in str(lw.compare(fit))


def test_lags_are_named_as_they_were_typed():
    fit = lw.ols("y ~ lag(x,0:2) + z", DATA, **PANEL)
    close(fit.test("lag(x,0:2)").f, fit.test("x", "lag(x, 1)", "lag(x, 2)").f)
    close(fit.test("lag(x,1) = lag(x,2)").f, fit.test([[0, 0, 1, -1, 0]]).f)
    close(fit.estimate("x+lag(x,1)")["estimate"], [fit.coef[1] + fit.coef[2]])
    assert "Last year" in lw.compare(fit, labels={"lag(x,1)": "Last year"}).render("text")
