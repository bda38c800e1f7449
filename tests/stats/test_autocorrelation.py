"""The autocorrelation check on panels and series, and whether its advice settles what it finds."""

import re

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.stattools import durbin_watson

import leastwise as lw
from leastwise.inference.checks import units
from tests.support import close

ORDERS = {"by firm": ["firm", "year"], "by year": ["year", "firm"], "shuffled": ["x"]}
ABSORBED = "y ~ x | firm + year"


def panel(firms, years, correlation=0.0, seed=0, order="by firm", common=0.0):
    """Each firm's errors are an AR(1), and so are any `common` shocks."""
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(years, firms + 1))
    rates = np.append(np.full(firms, correlation), common)
    for year in range(1, years):
        errors[year] = rates * errors[year - 1] + np.sqrt(1 - rates**2) * errors[year]
    year, firm = np.indices((years, firms)).reshape(2, -1)
    x = rng.normal(size=len(year))
    y = x + errors[year, firm] + common * errors[year, firms] + (3 * rng.normal(size=firms)[firm] if firms > 1 else 0)
    data = pd.DataFrame({"firm": firm, "year": year, "industry": firm // 3, "x": x, "y": y})
    return data.sort_values(ORDERS[order], ignore_index=True)


def finding(formula, data, method=lw.ols, **keywords):
    return method(formula, data, **keywords).check(data)["autocorrelation"]


@pytest.mark.parametrize("order", ["by firm", "by year"])
@pytest.mark.parametrize("shape", [(300, 3), (60, 12), (5, 60)])
def test_absorbed_effects_raise_no_false_alarm(shape, order):
    verdicts = [finding(ABSORBED, panel(*shape, seed=seed, order=order)).verdict for seed in range(25)]
    assert verdicts.count("ok") >= 23


@pytest.mark.parametrize("order", ["by firm", "by year"])
def test_correlation_within_absorbed_units_is_found_and_clusters_settle_it(order, small_batches):
    data = panel(100, 6, 0.5, order=order).sample(frac=0.9, random_state=0).sort_index()
    fit = lw.ols(ABSORBED, data)
    found = fit.check(data)["autocorrelation"]
    residuals = pd.Series(fit.residuals(data), data.index)
    close(found.value, (residuals.groupby(data.firm).diff() ** 2).sum() / (residuals**2).sum())
    assert (found.figure, found.remedy) == ("Durbin-Watson within firm", 'Refit with cluster="firm".')
    for cluster in ("firm", "industry", ["year", "firm"]):
        assert "clustered errors allow" in finding(ABSORBED, data, cluster=cluster).message
    assert finding(ABSORBED, data, cluster="year").remedy.startswith("Cluster by firm")
    assert finding("y ~ x | firm", data, cov="HC3").remedy == 'Refit with cluster="firm" in place of cov=.'


def test_a_large_panel_is_judged_by_some_of_its_units(monkeypatch, small_batches):
    monkeypatch.setattr(units, "_WANTED_ROWS", 1000)
    data = panel(500, 8, 0.5, order="by year")
    fit = lw.ols(ABSORBED, data)
    residuals = pd.Series(fit.residuals(data))[data.firm % 4 == 3]
    expected = (residuals.groupby(data.firm).diff() ** 2).sum() / (residuals**2).sum()
    close(fit.check(data)["autocorrelation"].value, expected)
    assert finding(ABSORBED, panel(500, 8)).verdict == "ok"


def test_two_periods_cannot_tell():
    assert finding(ABSORBED, panel(100, 2, 0.8)).flagged is None


@pytest.mark.parametrize("formula", ["y ~ x | firm", "y ~ x + factor(firm)"])
def test_time_makes_the_order_of_the_rows_irrelevant(formula, small_batches):
    keywords = {"cov": "HAC", "time": "year"}
    found = [finding(formula, panel(12, 60, 0.5, order=order), **keywords) for order in ORDERS]
    close([each.value for each in found], [found[0].value] * 3)
    assert all("HAC errors allow for that" in each.message for each in found)
    assert 'cov="HAC"' in finding(formula, panel(12, 60, 0.5)).remedy
    assert "time=" in finding(formula, panel(12, 60, 0.5, order="by year"), cov="HAC").remedy


def test_many_units_over_few_periods_are_sent_from_hac_to_clusters():
    found = finding(ABSORBED, panel(100, 7, 0.6), cov="HAC", time="year")
    assert found.remedy.startswith('Refit with cluster="firm" in place of cov="HAC"')


def test_shocks_common_to_the_periods():
    data = panel(40, 80, common=0.8, order="shuffled")
    found = finding("y ~ x", data, cluster="firm", cv="forward", time="year")
    assert "successive periods" in found.message
    assert found.remedy == 'Refit with cov="HAC" in place of cluster=.'
    assert finding(ABSORBED, data, cov="HAC", time="year").verdict == "ok"


def test_a_series_is_sent_to_hac_and_then_to_enough_lags():
    data = panel(1, 400, 0.9)
    fit = lw.ols("y ~ x", data)
    assert fit.check(data)["autocorrelation"].remedy.startswith('Refit with cov="HAC"')
    shuffled = data.sort_values("x")
    too_few = finding("y ~ x", shuffled, cov="HAC", time="year")
    close(too_few.value, durbin_watson(fit.residuals(data)))
    lags = int(re.fullmatch(r"Refit with lags=(\d+)\.", too_few.remedy)[1])
    assert finding("y ~ x", shuffled, cov="HAC", time="year", lags=lags).verdict == "minor"
    assert finding("y ~ x", panel(1, 400, 0.3), cov="HAC").verdict == "minor"
    assert finding("y ~ x", panel(1, 400, order="shuffled"), cov="HAC", time="year").verdict == "ok"


def test_a_series_with_absorbed_seasons():
    data = panel(1, 360, 0.5).assign(month=lambda frame: frame.year % 12)
    assert 'cov="HAC"' in finding("y ~ x | month", data).remedy
    assert finding("y ~ x | month", data, cov="HAC").verdict == "minor"


def test_ridge_is_sent_to_forward_folds():
    data = panel(1, 400, 0.7)
    assert 'cv="forward"' in finding("y ~ x", data, lw.ridge).remedy
    assert finding("y ~ x", data, lw.ridge, cv="forward").verdict == "minor"
    assert finding("y ~ x", data.sort_values("x"), lw.ridge, cv="forward", time="year").verdict == "minor"
