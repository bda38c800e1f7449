"""The autocorrelation check on panels and series, and whether its advice settles what it finds."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import leastwise as lw
from benchmarks.checks import lagged_response
from tests.support import close

ORDERS = {"by firm": ["firm", "year"], "by year": ["year", "firm"], "shuffled": ["x"]}
ABSORBED = "y ~ x | firm + year"


def panel(firms, years, correlation=0.0, seed=0, order="by firm", common=0.0, persistence=0.9):
    """Each firm's errors are an AR(1), and so are any `common` shocks. So is x, with this `persistence`."""
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(years, firms + 1))
    rates = np.append(np.full(firms, correlation), common)
    for year in range(1, years):
        errors[year] = rates * errors[year - 1] + np.sqrt(1 - rates**2) * errors[year]
    year, firm = np.indices((years, firms)).reshape(2, -1)
    x = lfilter([1], [1, -persistence], rng.normal(size=(years, firms)), axis=0).ravel()
    y = x + errors[year, firm] + common * errors[year, firms] + (3 * rng.normal(size=firms)[firm] if firms > 1 else 0)
    data = pd.DataFrame({"firm": firm, "year": year, "industry": firm // 3, "x": x, "y": y})
    return data.sort_values(ORDERS[order], ignore_index=True)


def finding(formula, data, method=lw.ols, **keywords):
    return method(formula, data, **keywords).check(data)["autocorrelation"]


@pytest.mark.slow
@pytest.mark.parametrize("order", ["by firm", "by year"])
@pytest.mark.parametrize("shape", [(300, 3), (60, 12), (5, 60)])
def test_absorbed_effects_raise_no_false_alarm(shape, order):
    verdicts = [finding(ABSORBED, panel(*shape, seed=seed, order=order)).verdict for seed in range(25)]
    assert verdicts.count("ok") >= 23


@pytest.mark.slow
@pytest.mark.parametrize("order", ["by firm", "by year"])
def test_correlation_within_absorbed_units_is_found_and_clusters_settle_it(order, small_batches):
    data = panel(100, 6, 0.5, order=order).sample(frac=0.9, random_state=0).sort_index()
    fit = lw.ols(ABSORBED, data)
    found = fit.check(data)["autocorrelation"]
    residuals = pd.Series(fit.residuals(data), data.index)
    close(found.value, (residuals.groupby(data.firm).diff() ** 2).sum() / (residuals**2).sum())
    assert (found.figure, found.remedy) == ("Durbin-Watson within firm", 'Refit with cluster="firm".')
    for cluster in ("firm", "industry", ["year", "firm"]):
        assert "clustered standard errors allow" in finding(ABSORBED, data, cluster=cluster).message
    assert finding(ABSORBED, data, cluster="year").remedy.startswith("Cluster by firm")
    assert finding("y ~ x | firm", data, cov="HC3").remedy == 'Refit with cluster="firm" in place of cov=.'


@pytest.mark.slow
def test_a_large_panel_is_judged_by_some_of_its_units(monkeypatch, small_batches):
    monkeypatch.setattr("leastwise.checks.panel._WANTED_ROWS", 1000)
    data = panel(500, 8, 0.5, order="by year")
    fit = lw.ols(ABSORBED, data)
    residuals = pd.Series(fit.residuals(data))[data.firm % 4 == 3]
    expected = (residuals.groupby(data.firm).diff() ** 2).sum() / (residuals**2).sum()
    close(fit.check(data)["autocorrelation"].value, expected)
    assert finding(ABSORBED, panel(500, 8)).verdict == "ok"


def test_two_periods_cannot_tell():
    assert finding(ABSORBED, panel(100, 2, 0.8)).flagged is None


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ x | firm", "y ~ x + factor(firm)"])
def test_time_makes_the_order_of_the_rows_irrelevant(formula, small_batches):
    keywords = {"cov": "HAC", "time": "year", "lags": 10}
    found = [finding(formula, panel(12, 60, 0.5, order=order), **keywords) for order in ORDERS]
    close([each.value for each in found], [found[0].value] * 3)
    assert all("HAC standard errors allow for that" in each.message for each in found)
    assert finding(formula, panel(12, 60, 0.5)).remedy == 'Refit with cluster="firm".'


def test_hac_errors_in_the_order_of_the_rows_miss_a_panel_sorted_by_period():
    assert "time=" in finding("y ~ x + factor(firm)", panel(12, 60, 0.5, order="by year"), cov="HAC").remedy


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
    in_order = finding("y ~ x", data)
    assert in_order.remedy.startswith('Refit with cov="HAC"')
    shuffled = data.sort_values("x")
    too_few = finding("y ~ x", shuffled, cov="HAC", time="year", lags=3)
    close([too_few.value, too_few.p], [in_order.value, in_order.p])
    assert too_few.remedy.startswith("Leave out lags=")
    assert finding("y ~ x", shuffled, cov="HAC", time="year", lags=26).verdict == "minor"  # as many as the default
    assert finding("y ~ x", panel(1, 400, 0.3), cov="HAC").verdict == "minor"
    assert finding("y ~ x", panel(1, 400, order="shuffled"), cov="HAC", time="year").verdict == "ok"


def test_a_series_with_absorbed_seasons():
    data = panel(1, 360, 0.5).assign(month=lambda frame: frame.year % 12)
    assert 'cov="HAC" and time=' in finding("y ~ x | month", data).remedy
    assert finding("y ~ x | month", data, cov="HAC", time="year").verdict == "minor"


def test_ridge_is_sent_to_forward_folds():
    data = panel(1, 400, 0.7)
    assert 'cv="forward"' in finding("y ~ x", data, lw.ridge).remedy
    assert finding("y ~ x", data, lw.ridge, cv="forward").verdict == "minor"
    assert finding("y ~ x", data.sort_values("x"), lw.ridge, cv="forward", time="year").verdict == "minor"


def test_a_correlation_that_harms_no_standard_error_is_minor():
    """An x that is new in each period has the same error however the errors are related."""
    data = panel(400, 8, 0.5, persistence=0.0)
    found = finding(ABSORBED, data)
    assert (found.verdict, found.remedy) == ("minor", "")
    assert found.p < 1e-10
    close(lw.ols(ABSORBED, data, cluster="firm").se, lw.ols(ABSORBED, data).se, 0.1)


@pytest.mark.slow
def test_the_ratio_within_many_units_is_that_of_clustered_errors(small_batches):
    data = panel(300, 8, 0.6, order="by year")
    clustered = lw.ols(ABSORBED, data, cluster="firm", cov="HC0")
    assert f"of x about {clustered.se[0] / lw.ols(ABSORBED, data).se[0]:.2f} times" in finding(ABSORBED, data).message


def test_a_crossed_unit_is_clustered_as_it_is_absorbed():
    data = panel(60, 8, 0.6).assign(branch=lambda frame: frame.firm % 3)
    assert finding("y ~ x | industry:branch", data).remedy == 'Refit with cluster="industry:branch".'


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}, {"cov": "HAC"}, {"cluster": "run"}])
def test_a_lagged_response_is_sent_to_more_lags_under_any_errors(options):
    """Durbin and Watson's statistic is drawn towards 2 here."""
    found, cured, slopes = [], [], []
    for seed in range(30):
        formula, data = lagged_response(seed, 0.4, n=400)
        data["run"] = np.arange(400) // 20
        found.append(finding(formula, data, **options))
        cured.append(finding(f"{formula} + y2 + x1", data, **options).flagged)
        slopes.append(lw.ols(formula, data).coef[2])
    assert np.mean(slopes) > 0.5  # for 0.4
    assert all("y1 follows the previous residual" in each.message for each in found)
    assert all(each.remedy.startswith("Add the previous value of each term") for each in found)
    assert sum(cured) <= 1


def test_a_lagged_response_is_found_through_time_and_within_units():
    formula, data = lagged_response(0, 0.4, n=400)
    shuffled = pd.DataFrame(data).assign(t=np.arange(400)).sort_values("x")
    by_time = finding(formula, shuffled, cov="HAC", time="t")
    close(by_time.value, finding(formula, data).value)
    assert "biased" in by_time.message
    firms = [pd.DataFrame(lagged_response(seed, 0.4, n=60)[1]).assign(firm=seed) for seed in range(30)]
    within = finding(f"{formula} | firm", pd.concat(firms).sort_index(kind="stable"), cluster="firm")
    assert (within.figure, within.flagged) == ("Durbin-Watson within firm", True)
    assert "biased" in within.message


@pytest.mark.slow
def test_a_lagged_response_with_independent_errors_is_rarely_flagged():
    assert sum(finding(*lagged_response(seed)).flagged for seed in range(200)) <= 5


@pytest.mark.slow
def test_persistent_terms_are_not_taken_for_a_lagged_response():
    assert not any("biased" in finding("y ~ x", panel(1, 200, 0.8, seed)).message for seed in range(100))
