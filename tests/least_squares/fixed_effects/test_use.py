"""A fit with fixed effects as users meet it: formulas, sources, predictions, files and words."""

import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import leastwise as lw
from tests.least_squares.fixed_effects.panels import islands, on_dummies, panel, with_measurements
from tests.support import ROOT, close, command

FORMULA = "y ~ x + z | worker + firm:year"


def figures(fit):
    return [*fit.coef, *fit.se, fit.n, fit.df_resid, fit.r2, fit.r2_within, *fit.effects()["effect"]]


@pytest.fixture(scope="module")
def frame():
    """With missing cells, rows of no weight and rows that are alone."""
    rows = panel(800)
    rows.loc[[3, 500], "firm"] = None
    rows.loc[9, "x"] = np.nan
    rows.loc[11, "w"] = 0
    rows.loc[[20, 700], "worker"] = [998, 999]
    return rows


@pytest.mark.slow
@pytest.mark.usefixtures("small_batches")
def test_every_source_and_order_gives_one_answer(frame, tmp_path):
    expected = figures(lw.ols(FORMULA, frame, weights="w", cluster="firm"))
    frame[:300].to_csv(tmp_path / "a.csv", index=False)
    frame[300:].to_parquet(tmp_path / "b.parquet")
    sources = [
        frame.sample(frac=1, random_state=0),
        frame.astype({"firm": "category", "worker": "category"}),
        frame.assign(worker=frame.worker + 2**60),
        frame.assign(worker=frame.worker * 1e6 + 0.5, year=pd.to_datetime(frame.year, format="%Y")),
        pl.from_pandas(frame).lazy(),
        [tmp_path / "a.csv", tmp_path / "b.parquet"],
    ]
    for data in sources:
        close(figures(lw.ols(FORMULA, data, weights="w", cluster="firm")), expected, 1e-12, 1e-12)


def test_streams_and_summaries(frame, tmp_path):
    expected = figures(lw.ols(FORMULA, frame, weights="w"))
    reader = pa.Table.from_pandas(frame).to_reader(100)
    close(figures(lw.ols(FORMULA, reader, weights="w")), expected, 1e-12, 1e-12)
    lw.summarize(FORMULA, frame[:300], weights="w").save(tmp_path / "part.json")
    both = lw.load(tmp_path / "part.json") + lw.summarize(FORMULA, frame[300:], weights="w")
    for _ in range(2):  # fitting leaves a summary as it was
        close(figures(lw.ols(both)), expected, 1e-12, 1e-12)
    with pytest.raises(lw.LeastwiseError, match="differ in their absorbed factors"):
        both + lw.summarize("y ~ x + z | worker", frame, weights="w")


@pytest.mark.slow
def test_the_bits_do_not_depend_on_the_threads():
    rng = np.random.default_rng(0)
    rows = with_measurements(
        {name: rng.integers(0, size, 600_000) for name, size in zip("abc", (9000, 800, 700), strict=True)}
    )
    fits = []
    for count in (1, 2):
        lw.set_threads(count)
        fits.append(lw.ols("y ~ x | a + b + c", rows))
    lw.set_threads(None)
    assert figures(fits[0]) == figures(fits[1])


def test_effects_are_the_dummies_coefficients():
    rows = panel()
    fit = lw.ols("y ~ x + z | year + worker", rows)
    dummies = on_dummies(rows, ["year", "worker"])[0]
    years = fit.effects("year")
    assert years["level"].tolist() == [str(year) for year in range(2000, 2006)]
    assert years["n"].tolist() == rows.year.value_counts().sort_index().tolist()
    close(fit.effects()["effect"], [*dummies.coef[0] + np.append(0, dummies.coef[1:6]), 0, *dummies.coef[6:-2]])
    with pytest.raises(lw.LeastwiseError, match="Did you mean 'worker'"):
        fit.effects("workers")
    with pytest.raises(lw.LeastwiseError, match="absorbs no effects"):
        dummies.effects()


def test_rows_that_the_effects_cannot_answer():
    rows = islands()
    rows["size"] = np.sin(rows.firm)
    fit = lw.ols("y ~ x + size | worker + firm", rows)
    assert "5 groups that no row connects" in " ".join(fit.notes)
    assert fit.effects("firm")["group"].tolist() == np.repeat([1, 2, 3, 4, 5], 4).tolist()
    assert not fit.effects("firm")["effect"][::4].any()
    for change, cause in [
        ({"worker": 777}, "a level of 'worker' .*'777'"),
        ({"worker": 0.5}, "a level of 'worker' .*'0.5'"),
        ({"worker": 49}, "do not connect"),
        ({"worker": np.nan}, "1 missing cell in 'worker'"),
        ({"size": 0.5}, "aliased"),
    ]:
        new = pd.DataFrame([{"x": 0.0, "size": np.sin(1), "worker": 0, "firm": 1} | each for each in ({}, change)])
        with pytest.warns(lw.LeastwiseWarning, match=cause):
            assert np.isnan(fit.predict(new)).tolist() == [False, True]
    with pytest.warns(lw.LeastwiseWarning, match="far outside the training range of 'x'"):
        fit.predict(rows[:1].assign(x=1e3))
    close(fit.score(rows), fit.r2)
    close(fit.predict(rows.iloc[7]), fit.predict(rows)[7])


@pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
def test_a_saved_model_keeps_its_effects(frame, tmp_path):
    rows = frame.assign(firm=frame.firm.mask(frame.worker == 999, "secret"))
    fit = lw.ols(FORMULA, rows, weights="w", cluster="firm")
    fit.save(tmp_path / "m.json")
    loaded = lw.load(tmp_path / "m.json")
    assert (str(loaded), figures(loaded)) == (str(fit), figures(fit))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    close(loaded.predict(tmp_path / "rows.csv"), fit.predict(rows), 1e-14)
    assert "secret" not in (tmp_path / "m.json").read_text()


def test_frozen_files_open():
    folder = ROOT / "tests" / "fixtures" / "absorbed"
    penguins = pd.read_csv(ROOT / "examples" / "penguins.csv").dropna()
    model = lw.load(folder / "model.json")
    fresh = lw.ols(model.formula, penguins, cluster="year", cov="HC1")
    close([*figures(model), *model.predict(penguins)], [*figures(fresh), *fresh.predict(penguins)], 1e-11, 1e-9)
    close(lw.ols(lw.load(folder / "summary.json")).coef, fresh.coef, 1e-12)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x |", "where a column"),
        ("y ~ x | 1", "names no factor"),
        ("y ~ x | .", "Name each factor"),
        ("y ~ x | firm^year", "write firm:year"),
        ("y ~ x | poly(z, 2)", "is no category"),
        ("y ~ x | firm | year", "one '|'"),
        ("y ~ x | frim", "Did you mean 'firm'"),
        ("y ~ x | z", "Every row is alone"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(lw.LeastwiseError, match=re.escape(message)):
        lw.ols(formula, panel())


def test_formulas_that_mean_the_same():
    rows = panel()[["y", "x", "z", "firm", "year"]]
    expected = lw.ols("y ~ x + z | firm:year", rows)
    for formula in ("y ~ . | firm:year", "y ~ x + z - 1 | factor(year):firm", "y ~ x + z | firm * year"):
        fit = lw.ols(formula, rows)
        close([*fit.coef, *fit.se], [*expected.coef, *expected.se], 1e-12)
    late = lw.ols("y ~ x | I(year > 2002)", rows)
    close(late.coef, lw.ols("y ~ x + I(year > 2002)", rows).coef[1])


def test_what_is_refused_names_a_remedy_that_works():
    rows = panel()
    two = lw.ols("y ~ x | year + worker", rows)
    remedy = "y ~ x + factor(year) | worker"
    for refused in (
        lambda: lw.ols(two.formula, rows, cov="HC3"),
        lambda: two.influence(rows),
        lambda: two.interval(rows),
        lambda: lw.plots.leverage(two, rows),
    ):
        with pytest.raises(lw.LeastwiseError, match=f"leverage.*{re.escape(remedy)}"):
            refused()
    close(lw.ols(remedy, rows, cov="HC3").coef[0], two.coef)
    with pytest.raises(lw.LeastwiseError, match="classical"):
        lw.ols("y ~ x | worker", rows, cluster="site").interval(rows, "confidence")
    for refused in (
        lambda: lw.ridge(two.formula, rows),
        lambda: lw.ridge(lw.summarize(two.formula, rows)),
        lambda: lw.lasso(two.formula, rows),
    ):
        with pytest.raises(lw.LeastwiseError, match=re.escape("factor(year) + factor(worker)")):
            refused()


def test_a_factor_too_large_for_dummies_is_sent_to_the_bar():
    rows = with_measurements({"unit": np.arange(24_000) // 4})
    with pytest.raises(lw.LeastwiseError, match=re.escape("| unit")):
        lw.ols("y ~ x + factor(unit)", rows)


def test_comparison_tests_the_effects():
    rows = panel()
    fits = [lw.ols(formula, rows) for formula in ("y ~ x", "y ~ x | worker", "y ~ x + z | worker + year")]
    dummies = [lw.ols(f"y ~ x{more}", rows) for more in ("", "+ factor(worker)", "+ z + factor(worker) + factor(year)")]
    close(lw.compare(*fits)["f"][1:], lw.compare(*dummies)["f"][1:])
    assert re.search(r"year.* Yes", str(lw.compare(*fits)))
    assert "about zero" not in str(lw.compare(*fits))
    assert np.isnan(lw.compare(lw.ols("y ~ x | year", rows), fits[1])["f"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("factors", [["worker"], ["worker", "year"]])
def test_checks(factors):
    rows = panel(2000)
    formula = f"y ~ x + z | {' + '.join(factors)}"
    rows["y"] = 2 * rows.x + np.sin(rows.worker) + np.random.default_rng(5).normal(size=len(rows))
    assert not lw.ols(formula, rows).check(rows).flagged
    bent = rows.assign(y=rows.y + rows.z**2 / 8)
    finding = lw.ols(formula, bent).check(bent)["curvature"]
    assert finding.remedy == "Add I(z^2) to the formula."
    close(finding.value, lw.ols(formula.replace("z", "z + I(z^2)"), bent).test("I(z^2)").f, 1e-7)
    uneven = rows.assign(y=rows.y + np.exp(rows.z / 2) * np.random.default_rng(6).normal(size=len(rows)))
    assert 'cluster="worker"' in lw.ols(formula, uneven).check(uneven)["unequal variance"].remedy
    with pytest.raises(lw.LeastwiseError, match="not the data"):
        lw.ols(formula, rows).check(bent)


def test_a_worked_prediction_adds_the_effect_to_the_values_as_given():
    rows = panel()
    fit = lw.ols("y ~ x | worker", rows)
    words = " ".join(str(fit.explain(rows, at={"x": 7, "worker": 3})).split())
    effect = float(re.search(r"effects of the row's levels add (\S+)\. ", words)[1])
    close(effect, fit.effects()["effect"][3], 1e-5)
    assert " * 7 + " in words


@pytest.mark.slow
def test_views_speak_of_the_effects(frame, tmp_path):
    fit = lw.ols(FORMULA, frame, cluster="firm")
    fit.report(frame, tmp_path / "r.html")
    for text in (str(fit), str(fit.explain(frame)), (tmp_path / "r.html").read_text()):
        words = " ".join(text.split())
        assert "worker" in words
        assert "within" in words
        assert "no intercept" not in words
        assert "about zero" not in words


@pytest.mark.slow
def test_command(frame, tmp_path):
    frame.to_csv(tmp_path / "d.csv", index=False)
    arguments = ("--cluster", "firm", "--json", "--effects", tmp_path / "e.csv")
    printed = json.loads(command("ols", FORMULA, tmp_path / "d.csv", *arguments).stdout)
    fit = lw.ols(FORMULA, frame, cluster="firm")
    close([*printed["se"], printed["r2_within"], printed["n_singletons"]], [*fit.se, fit.r2_within, 2])
    assert printed["absorbed"] == {"worker": 100, "firm:year": 72}
    close(pd.read_csv(tmp_path / "e.csv").effect, fit.effects()["effect"], atol=1e-12)


@pytest.mark.parametrize(
    ("formula", "note"),
    [
        ("y ~ x + year | year", "year is absorbed too"),
        ("I(3 * worker) ~ x | worker", "The effects alone account for all of"),
    ],
)
def test_notes_say_what_the_effects_leave_nothing_of(formula, note):
    assert any(note in each for each in lw.ols(formula, panel()).notes)


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [("y ~ x | firm[[year]]", "firm[t]"), ("y ~ x | i(year, ref=2001)", "cannot be absorbed")],
)
def test_fixest_syntax_is_answered_with_ours(formula, remedy):
    with pytest.raises(lw.LeastwiseError, match=re.escape(remedy)):
        lw.ols(formula, panel())


def test_testing_an_absorbed_factor_says_how():
    with pytest.raises(lw.LeastwiseError, match="'firm' is absorbed"):
        lw.ols("y ~ x | firm", panel()).test("firm")


@pytest.mark.parametrize("zone", [None, "US/Eastern"])
def test_times_that_a_file_spelt_are_found_in_a_frame(tmp_path, zone):
    rows = panel()
    rows["hour"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(rows.site, "h")).dt.tz_localize(zone)
    rows.to_csv(tmp_path / "hours.csv")
    fit = lw.ols("y ~ x | hour", tmp_path / "hours.csv")
    close(fit.predict(rows), lw.ols("y ~ x | site", rows).predict(rows), atol=1e-12)
