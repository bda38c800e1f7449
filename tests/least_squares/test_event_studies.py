"""i(), sunab(), and every view of them."""

import json
import re
import sqlite3

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import leastwise as lw
from benchmarks import error_rates, event_error_rates
from leastwise.report.page import gather_report_data
from tests.naive_events import figures, panel, sun_abraham
from tests.support import close, command

PANEL = panel()
SUNAB = "y ~ sunab(cohort, year) + x | id + year"
BY_UNIT = "y ~ sunab(post, year, unit = id) + x | id + year"
ONE_DATE = "y ~ i(year, treated, ref = 2004) + x | id + year"


def agree(fit, expected):
    for actual, right in zip(figures(fit), expected, strict=True):
        close(actual, right, 1e-9)


def as_dates(years):
    """Month ends, which are unevenly spaced."""
    return pd.to_datetime({"year": 2020, "month": years - 1999, "day": 1}, errors="coerce") - pd.Timedelta(days=1)


@pytest.mark.parametrize("formula", [SUNAB, BY_UNIT])
@pytest.mark.parametrize("weights", [None, "w"])
def test_sunab_is_the_regression_on_dummies(formula, weights, small_batches):
    agree(lw.ols(formula, PANEL, weights=weights), sun_abraham(PANEL, weights=weights))


def test_the_att_is_the_mean_effect_on_the_treated_rows_where_one_dummy_is_far_off():
    frame = panel(noise=1e-6, cohorts=(2002, 2002, 2002, 2006, 2006, 2006, np.nan), units=35)
    truth = frame.effect[frame.post == 1].mean()
    close(lw.ols(SUNAB, frame).att.estimate, truth, 1e-5)
    assert lw.ols("y ~ post + x | id + year", frame).coef[0] < truth / 2


def test_frequency_weights_count_copies():
    copies = PANEL.loc[PANEL.index.repeat(PANEL.w)]
    agree(lw.ols(SUNAB, PANEL, weights="w", weight_kind="frequency"), sun_abraham(copies))


@pytest.mark.parametrize("code", [0, -1, 2009, 10_000, np.inf])
def test_the_codes_for_never_treated(code):
    fit = lw.ols(SUNAB, PANEL.fillna({"cohort": code}))
    agree(fit, sun_abraham(PANEL))
    assert code == np.inf or f"of cohort {code}, which counts as not treated" in " ".join(fit.notes)


@pytest.mark.parametrize("start", [1990, 2001])
@pytest.mark.parametrize("term", ["sunab(cohort, year)", "sunab(post, year, unit = id)"])
def test_units_that_are_always_treated_change_no_estimate(start, term):
    frame = panel(cohorts=(start, 2004, 2006, np.nan))
    fit, right = (lw.ols(f"y ~ {term} | id + year", rows) for rows in (frame, frame[frame.cohort != start]))
    close(figures(fit)[1], figures(right)[1])
    assert "neither averaged nor used as a control" in " ".join(fit.notes)


def test_a_unit_that_is_treated_when_first_seen_has_no_known_cohort():
    frame = PANEL[(PANEL.id != 0) | (PANEL.year >= 2005)]
    formula = BY_UNIT.replace(" + x", "")
    close(figures(lw.ols(formula, frame))[1], figures(lw.ols(formula, frame[frame.id != 0]))[1])


@pytest.mark.parametrize("formula", [SUNAB, BY_UNIT])
def test_dates_count_by_their_order(formula, tmp_path):
    frame = PANEL.assign(year=as_dates(PANEL.year), cohort=as_dates(PANEL.cohort) - pd.Timedelta(days=3))
    frame.to_csv(tmp_path / "dated.csv", index=False)
    for rows in (frame, tmp_path / "dated.csv", frame.assign(year=frame.year.astype(str))):
        agree(lw.ols(formula, rows), sun_abraham(PANEL))


def test_with_no_unit_never_treated_the_advice_works():
    frame = panel(cohorts=(2003, 2005, 2007))
    with pytest.raises(lw.LeastwiseError, match="never treated") as error:
        lw.ols(SUNAB, frame)
    (where,) = re.findall(r'where="(.*?)"', str(error.value))
    earlier = frame[frame.year < 2007].replace({"cohort": {2007: np.nan}})
    agree(lw.ols(SUNAB, frame, where=where), sun_abraham(earlier))


def test_a_period_without_controls_has_no_estimate():
    fit = lw.ols(SUNAB, PANEL[PANEL.cohort.notna() | (PANEL.year < 2008)])
    table = fit.event_study()
    assert table["period"][np.isnan(table["estimate"])].tolist() == [1, 3, 5]
    assert np.isnan(fit.att.estimate)
    assert "no estimate for period 1, period 3, period 5, ATT" in " ".join(fit.notes)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ sunab(cohort)", "as in sunab(cohort, year)"),
        ("y ~ sunab(cohort, year, ref = 0)", "before treatment"),
        ("y ~ sunab(cohort, year, ref = -20)", "reference period (-20"),
        ("y ~ sunab(post, year)", "unit = id"),
        ("y ~ sunab(cohort, I(year - 2004))", "calendar periods"),
        ("y ~ sunab(cohort, name)", "numbers or dates"),
        ("y ~ sunab(cohort, day)", "dates with numbers"),
        ("y ~ sunab(w, year, unit = id)", "0 or 1"),
        ("y ~ sunab(x > 0, year, unit = id)", "stays on"),
        ("y ~ sunab(cohort, year) * x", "interaction"),
        ("y ~ sunab(cohort, year) + sunab(cohort, year, ref = -2)", "twice"),
        ("y ~ sunab(cohort, year) | id", "effects for the units and for the periods"),
        ("y ~ x | sunab(cohort, year)", "cannot be absorbed"),
        ("y ~ log(sunab(cohort, year))", "a term of its own"),
        ("y ~ i(year, treated, ref = 1999)", "1999"),
        ("y ~ i(cut(x, 3), ref = 1)", "breaks listed"),
        ("y ~ factor(year, ref = 2004):treated | id + year", "write i(year, treated, ref = 2004)"),
    ],
)
def test_bad_formulas(formula, words):
    with pytest.raises(lw.LeastwiseError, match=re.escape(words)):
        lw.ols(formula, PANEL.assign(name="a", day=as_dates(PANEL.year)))


@pytest.mark.parametrize("treated", ["treated", "flag", "treated == 1"])
def test_i_is_dummies_times_the_treatment(treated, small_batches):
    frame = PANEL.assign(flag=PANEL.treated == 1)
    years = [year for year in range(2001, 2009) if year != 2004]
    by_hand = " + ".join(f"I(treated * (year == {year}))" for year in years)
    right = lw.ols(f"y ~ {by_hand} + x | id + year", frame, cluster="id")
    fit = lw.ols(ONE_DATE.replace("treated", treated), frame, cluster="id")
    table = fit.event_study(0.9)
    assert table["period"].tolist() == list(range(2001, 2009))
    close(table["estimate"], np.insert(right.coef[:7], 3, 0))
    close(table["lower"], np.insert(right.confint(0.9)["lower"][:7], 3, np.nan))
    assert f"(2001 to 2003) has F = {right.test(*right.terms[:3]).f:#.4g} on 3" in " ".join(table.notes)
    assert fit.att is None


def test_i_without_a_reference_is_a_factor():
    close(lw.ols("y ~ i(year) + x", PANEL).coef, lw.ols("y ~ factor(year) + x", PANEL).coef)
    with pytest.raises(lw.LeastwiseError, match="An event study needs"):
        lw.ols("y ~ factor(year)", PANEL).event_study()


def test_several_references_in_every_view():
    frame = PANEL.assign(since=(PANEL.year - PANEL.cohort).fillna(-1000))
    fit = lw.ols("y ~ i(since, ref = c(-1, -1000, 2)) + x | id + year", frame)
    right = lw.ols(
        "y ~ factor(pooled, ref = -1) + x | id + year", frame.assign(pooled=frame.since.replace([-1000, 2], -1))
    )
    close(fit.predict(frame), right.predict(frame.assign(pooled=frame.since.replace([-1000, 2], -1))))
    assert fit.event_study()["period"].tolist() == list(range(-6, 6))
    with sqlite3.connect(":memory:") as database:
        frame.to_sql("rows", database)
        close(pd.read_sql(fit.to_sql(table="rows", dialect="sqlite"), database).prediction, fit.predict(frame))
    full = lw.ols("y ~ factor(since) + x | id", frame)
    assert np.isnan(lw.compare(full, lw.ols("y ~ i(since, ref = c(-1, 2)) + x + w | id", frame))["f"][1])


@pytest.mark.parametrize("formula", [SUNAB, BY_UNIT, ONE_DATE])
def test_a_saved_fit_needs_no_rows(formula, tmp_path):
    fit = lw.ols(formula, PANEL, cluster="id")
    fit.save(tmp_path / "fit.json")
    loaded = lw.load(tmp_path / "fit.json")
    assert (repr(loaded), repr(loaded.event_study()), loaded.att) == (repr(fit), repr(fit.event_study()), fit.att)
    close(loaded.predict(PANEL), fit.predict(PANEL))
    close(((PANEL.y - fit.predict(PANEL)) ** 2).sum(), fit.rss)
    close(np.asarray(fit.contributions(PANEL)).sum(axis=1), fit.predict(PANEL))


def test_a_cohort_of_one_cluster_leaves_the_averages_their_errors():
    fit = lw.ols(SUNAB, panel(cohorts=(2002, *[2005] * 19, *[np.nan] * 20), units=40), cluster="id")
    table = fit.event_study()
    assert table["period"][table["note"] == "rests on one cluster"].tolist() == [4, 5, 6]
    assert fit.att.lower < fit.att.estimate < fit.att.upper
    assert "sunab" not in " ".join(fit.notes)


def test_the_advice_for_an_att_that_rests_on_one_cluster():
    frame = panel(cohorts=(2002, *[2005] * 4, *[np.nan] * 15), units=20)
    fit = lw.ols(SUNAB, frame, cluster="id")
    assert np.isnan(fit.att.se)
    assert "rests on one cluster: 2002. For an ATT" in " ".join(fit.notes)
    assert lw.ols(SUNAB, frame, cluster="id", where="id != 0").att.se > 0


def test_the_printout_and_a_comparison_show_periods_and_the_att():
    fit = lw.ols(SUNAB, PANEL, cluster="id")
    both = lw.compare(lw.ols("y ~ post + x | id + year", PANEL, cluster="id"), fit, stars=True)
    for text in (repr(fit), repr(both), both.to_latex()):
        assert "period 5" in text
        assert re.search(rf"ATT.*{fit.att.estimate:.3f}", text)
        assert "2003 in" not in text
    assert f"({fit.att.se:.4f})" in repr(lw.compare(fit, keep="ATT"))


def test_other_methods_are_right_or_refuse():
    fit = lw.ols(SUNAB, PANEL)
    close(fit.slopes(PANEL, "x")["estimate"], fit.coef[-1])
    for call in (lambda: fit.means(PANEL, "year"), lambda: fit.slopes(PANEL, "cohort"), lambda: fit.to_sql(table="t")):
        with pytest.raises(lw.LeastwiseError, match="sunab"):
            call()
    groups = lw.ols(SUNAB, PANEL.assign(half=PANEL.id < 18), by="half")
    agree(groups[True], sun_abraham(PANEL[PANEL.id < 18]))
    formula = "y ~ sunab(cohort, year) + x + factor(id) + factor(year)"
    ridge = lw.ridge(formula, PANEL, alpha=1e-9)
    close(ridge.predict(PANEL), fit.predict(PANEL), 1e-5, 1e-6)
    with pytest.raises(lw.LeastwiseError, match="needs least squares"):
        lw.plots.event(ridge)


def test_the_plot_has_the_table_s_numbers():
    fit = lw.ols(SUNAB, PANEL, cluster="id")
    ax = lw.plots.event(fit, level=0.8, ax=Figure().subplots())
    table = fit.event_study(0.8)
    marks = {line.get_label(): line.get_xydata() for line in ax.lines}
    assert marks["reference"].tolist() == [[-1, 0]]
    kept = table["period"] != -1
    close(marks["estimate, 80% interval"], np.column_stack([table["period"], table["estimate"]])[kept])
    close(np.array(ax.collections[0].get_segments())[:, 1, 1], table["upper"][kept])


@pytest.mark.slow
@pytest.mark.parametrize("formula", [SUNAB, ONE_DATE])
def test_the_report_leads_with_the_event_study(formula, tmp_path):
    fit = lw.ols(formula, PANEL, cluster="id")
    findings = gather_report_data(fit, PANEL).findings
    table = fit.event_study()
    average = fit.att.estimate if fit.att else table["estimate"][table["period"] > 2004].mean()
    assert findings.asked[0].headline.size == f"{average:.2f} higher"
    assert [each.name for each in findings.clear + findings.unsettled] == ["x"]
    fit.report(PANEL, tmp_path / "report.html")
    assert "The effect in each period" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("term", "effects"),
    [
        ("post", "| id + year"),
        ("I(year >= start)", "| year + id"),
        ("treated:post", "+ factor(year) | id"),
        ("law", "+ factor(id) + factor(year)"),
    ],
)
@pytest.mark.parametrize("last", [np.nan, 2007])
def test_the_check_s_advice_works(term, effects, last, small_batches):
    frame = panel(cohorts=(2003, 2005, last))
    frame = frame.assign(start=frame.cohort.fillna(3000), law=np.where(frame.post, "yes", "no"))
    formula = f"y ~ x + {term} {effects}"
    remedy = lw.ols(formula, frame).check(frame)["staggered treatment"].remedy
    old, new = re.match(r"Replace (.*) with (.*), and read", remedy).groups()
    where = next(iter(re.findall(r'where="(.*?)"', remedy)), None)
    fit = lw.ols(formula.replace(old, new, 1), frame, where=where)
    right = frame[frame.year < 2007].replace({"cohort": {2007: np.nan}}) if where else frame
    agree(fit, sun_abraham(right))


@pytest.mark.parametrize("years", [PANEL.year * 2, PANEL.year / 4, as_dates(PANEL.year)])
def test_the_check_s_advice_suits_the_spacing_of_the_periods(years):
    frame = PANEL.assign(year=years)
    remedy = lw.ols("y ~ post + x | id + year", frame).check(frame)["staggered treatment"].remedy
    (term,) = re.findall(r"sunab\(.*\)", remedy)
    close(lw.ols(f"y ~ {term} + x | id + year", frame).att.estimate, sun_abraham(PANEL)[1][-1])


def test_the_check_passes_over_imputed_rows_that_have_no_period():
    gaps = PANEL.assign(year=PANEL.year.mask(np.arange(len(PANEL)) % 17 == 0))
    checks = lw.ols("y ~ post + factor(year) | id", gaps, impute=True).check(gaps)
    assert "sunab(post, year, unit = id)" in checks["staggered treatment"].remedy


@pytest.mark.parametrize(
    ("formula", "frame"),
    [
        ("y ~ post | id + year", panel(cohorts=(2005, np.nan))),
        ("y ~ post | id + year", panel(cohorts=(2005, np.nan), share=0.7)),
        ("y ~ I(x > 0) | id + year", PANEL),
        ("y ~ post | id", PANEL),
        (SUNAB, PANEL),
    ],
)
def test_the_check_is_silent_on_other_designs(formula, frame):
    assert "staggered treatment" not in [finding.check for finding in lw.ols(formula, frame).check(frame)]


@pytest.mark.slow
def test_the_command_line(tmp_path):
    PANEL.to_csv(tmp_path / "panel.csv", index=False)
    line = ("ols", SUNAB, tmp_path / "panel.csv", "--cluster", "id", "--event-study")
    printed = json.loads(command(*line, "--event-plot", tmp_path / "event.pdf", "--json").stdout)
    fit = lw.ols(SUNAB, PANEL, cluster="id")
    close(printed["event_study"]["estimate"], fit.event_study()["estimate"])
    close(printed["att"]["se"], fit.att.se)
    assert (tmp_path / "event.pdf").read_bytes().startswith(b"%PDF")
    assert ".png, .pdf or .svg" in command(*line, "--event-plot", tmp_path / "event.txt").stderr


@pytest.mark.slow
def test_tests_hold_their_level_where_cohorts_are_small():
    """300 samples have a standard error of 1.3%."""
    sizes, controls = event_error_rates.DESIGNS["cohorts of 1, 13, 4, 2 and 1, 29 controls"]
    drawn = error_rates.samples(lambda random: event_error_rates.panel(random, sizes, controls), 300)
    att, before, *periods = event_error_rates.sizes_of(drawn)
    assert att[1] == before[1] == 1
    for rate in (att[0], before[0], np.nanmean([rate for rate, _ in periods])):
        assert 0.02 <= rate <= 0.08
