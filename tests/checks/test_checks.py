"""Each check fires on its fault, and rarely on clean data."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.api import OLS, add_constant
from statsmodels.stats import diagnostic, stattools

import leastwise as lw
from benchmarks.checks import PANEL_FORMULA, drawn, panel
from leastwise import errors
from tests.support import AB, close, mixed_frame, y

FAULTS = {
    "collinearity": "lw.ridge",
    "curvature": "Add",
    "unequal variance": 'cov="HC3"',
    "non-normal residuals": "fit.influence",
    "autocorrelation": "cluster=",
    "influential rows": "fit.influence",
}


def checked(*arguments):
    X, y = drawn(*arguments)
    return lw.ols(X, y).check(X, y)


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_a_check_fires_on_its_fault(fault):
    assert np.mean([checked(fault, 50, seed)[fault].flagged for seed in range(100)]) >= 0.7
    found = checked(fault, 1_000_000, 0)[fault]
    assert found.flagged
    assert FAULTS[fault] in found.remedy


@pytest.mark.slow
def test_clean_data_is_rarely_flagged():
    assert np.mean([[found.flagged for found in checked(None, 50, seed)] for seed in range(400)], axis=0).max() <= 0.03
    assert [checked(None, 1_000_000, seed).flagged for seed in range(2)] == [[], []]


@pytest.mark.slow
def test_a_fault_too_small_to_matter_is_not_flagged_at_a_million_rows():
    X, y = drawn(None, 1_000_000, 0)
    y += 0.01 * X[:, 0] ** 2
    found = lw.ols(X, y).check(X, y)["curvature"]
    assert found.p < 1e-10
    assert (found.flagged, found.verdict) == (False, "minor")
    assert "too small to matter" in found.message


def breusch_godfrey(X, y):
    residuals = OLS(y, X).fit().resid
    return OLS(y, np.column_stack([X, np.append(0, residuals[:-1])])).fit().tvalues[-1] ** 2


def test_the_figures_match_statsmodels(small_batches):
    X, y = drawn("unequal variance", 400, 0)
    checks, peer = lw.ols(X, y).check(X, y), OLS(y, add_constant(X)).fit()
    close(checks["unequal variance"].value, diagnostic.het_breuschpagan(peer.resid, peer.model.exog)[0])
    close(checks["non-normal residuals"].value, stattools.jarque_bera(peer.resid)[0])
    close(checks["autocorrelation"].value, breusch_godfrey(peer.model.exog, y))
    close(checks["influential rows"].value, peer.get_influence().cooks_distance[0].max())


def test_checks_that_cannot_be_made_say_so():
    for X, target in ((AB[:4], y[:4]), (AB, AB[:, 0])):
        assert [found.flagged for found in lw.ols(X, target).check(X, target)][1:] == [None] * 5


@pytest.mark.slow
@pytest.mark.parametrize("check", ["unequal variance", "non-normal residuals", "autocorrelation", "influential rows"])
def test_each_slight_fault_is_called_real_but_small(check):
    X, target = drawn(None, 300_000, 1)
    noise = target - 1 - X @ [1, 0.5, -1]
    slight = {
        "unequal variance": 0.02 * X[:, 0] * noise,
        "non-normal residuals": 0.02 * noise**2,
        "autocorrelation": 0.03 * np.roll(noise, 1),
        "influential rows": 12.0 * (np.arange(len(noise)) == 5),
    }
    target += slight[check]
    finding = lw.ols(X, target).check(X, target)[check]
    assert (finding.flagged, finding.verdict, finding.remedy) == (False, "minor", "")
    assert "too small to matter" in finding.message


def test_six_rows_are_too_few_to_tell():
    x = np.arange(1.0, 7)
    target = [2.0, 2.9, 3.3, 5.6, 6.4, 9.1]
    checks = lw.ols(x, target).check(x, target)
    rss = [np.polyfit(x, target, degree, full=True)[1][0] for degree in (1, 2)]
    assert f"would remove {1 - rss[1] / rss[0]:.1%}" in checks["curvature"].message
    for name in ("curvature", "unequal variance", "non-normal residuals", "autocorrelation"):
        assert checks[name].verdict == "unsure"
        assert "too few rows to tell" in checks[name].message


def dense_design(frame):
    dummies = pd.get_dummies(frame[["unit", "period"]].astype("category"), drop_first=True)
    return add_constant(np.column_stack([frame.x, dummies]).astype(float))


@pytest.mark.slow
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("by_period", [False, True])
def test_breusch_godfrey_is_corrected_by_the_trace_of_the_dense_matrices(by_period, weighted, small_batches):
    frame = pd.DataFrame(panel(60, 4, 3, by_period=by_period, kept=0.9))
    frame["w"] = np.random.default_rng(0).uniform(0.5, 2, len(frame)) if weighted else 1.0
    n = len(frame)
    X = dense_design(frame) * np.sqrt(frame.w.to_numpy())[:, None]
    M = np.eye(n) - X @ np.linalg.pinv(X)
    L = np.eye(n, k=-1)
    e = M @ (frame.y * np.sqrt(frame.w))
    df = n - X.shape[1]
    product = e @ L @ e - (0 if by_period else np.trace(M @ L) * (e @ e) / df)
    share = product**2 / (e @ e) / np.sum((M @ L @ e) ** 2)
    finding = lw.ols(PANEL_FORMULA, frame, weights="w" if weighted else None).check(frame)["autocorrelation"]
    assert ("corrected" in finding.figure) != by_period
    close(finding.value, (df - 1) * share / (1 - share), 1e-8)


def test_durbin_watson_within_units_matches_sorting_the_rows(small_batches):
    frame = pd.DataFrame(panel(80, 8, 0, correlation=0.7, by_period=True, kept=0.9))
    fit = lw.ols(PANEL_FORMULA, frame)
    residuals = pd.Series(fit.residuals(frame))
    finding = fit.check(frame)["autocorrelation"]
    assert finding.figure == "Durbin-Watson within factor(unit)"
    close(finding.value, (residuals.groupby(frame.unit).diff() ** 2).sum() / (residuals**2).sum())


def panel_checks(data, **options):
    return lw.ols(PANEL_FORMULA, data, **options).check(data)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(100, 4, 1.0), (100, 2, 1.0), (60, 8, 0.6)])
def test_a_clean_panel_is_rarely_flagged(shape):
    units, periods, kept = shape
    flagged = [name for seed in range(60) for name in panel_checks(panel(units, periods, seed, kept=kept)).flagged]
    assert all(flagged.count(name) <= 3 for name in flagged)


@pytest.mark.slow
def test_a_clean_panel_with_the_users_own_dummies_is_rarely_flagged():
    frames = [pd.DataFrame(panel(60, 3, seed)) for seed in range(40)]
    pairs = [(dense_design(frame)[:, 1:], frame.y.to_numpy()) for frame in frames]
    flagged = [name for X, target in pairs for name in lw.ols(X, target).check(X, target).flagged]
    assert all(flagged.count(name) <= 2 for name in flagged)


@pytest.mark.slow
@pytest.mark.parametrize("by_period", [False, True])
def test_autocorrelation_in_a_panel_is_noticed_and_the_remedy_settles_it(by_period):
    for seed in range(5):
        data = panel(100, 4, seed, correlation=0.7, by_period=by_period)
        finding = panel_checks(data)["autocorrelation"]
        assert (finding.flagged, finding.remedy) == (True, 'Refit with cluster="unit".')
        assert (
            "clustered standard errors allow for that" in panel_checks(data, cluster="unit")["autocorrelation"].message
        )


def test_clusters_that_part_neighbours_do_not_settle_autocorrelation():
    X, target = drawn("autocorrelation", 600, 0)
    data = {"x": X[:, 0], "y": target - X[:, 1:] @ [0.5, -1], "run": np.arange(600) // 15, "dealt": np.arange(600) % 40}
    assert not lw.ols("y ~ x", data, cluster="run").check(data)["autocorrelation"].flagged
    assert "in different clusters" in lw.ols("y ~ x", data, cluster="dealt").check(data)["autocorrelation"].remedy


def test_autocorrelation_cannot_be_checked_with_two_rows_a_unit():
    finding = panel_checks(panel(100, 2, 0, correlation=0.8))["autocorrelation"]
    assert finding.flagged is None
    assert "cannot be made" in finding.message


FRAME = mixed_frame(300).assign(year=lambda frame: 2000 + frame.z)


@pytest.mark.parametrize(
    "terms",
    [
        "year + I(year^2)",
        "year + I(year^2) + x",
        "poly(year, 3, raw = TRUE) + x",
        "year * x",
        "year + x + I(year * x)",
        "year * g + x",
        "(year + x + g)^2",
        "g + year - 1",
    ],
)
def test_a_term_is_not_collinear_with_its_own_powers_and_products(terms):
    finding = lw.ols(f"y ~ {terms}", FRAME).check(FRAME)["collinearity"]
    assert finding.verdict == "ok"
    assert finding.value < 1.2


def test_collinearity_with_another_column_is_found_beside_powers():
    frame = FRAME.assign(twin=FRAME.x + 0.2 * FRAME.w)
    finding = lw.ols("y ~ x + I(x^2) + twin", frame).check(frame)["collinearity"]
    others = add_constant(np.column_stack([frame.x, frame.x**2]))
    close(finding.value, 1 / (1 - OLS(frame.twin, others).fit().rsquared))
    assert finding.flagged


def test_a_constant_column_is_no_cause_of_collinearity():
    X = np.column_stack([FRAME.year, np.ones(len(FRAME)), FRAME.x])
    finding = lw.ols(X, FRAME.y, intercept=False).check(X, FRAME.y)["collinearity"]
    close(finding.value, 1 / (1 - FRAME.year.corr(FRAME.x) ** 2), 1e-7)


def test_no_remedy_drops_a_control():
    data = panel(40, 5, 0)
    data["x"] = data["unit"] + data["x"]
    finding = panel_checks(data)["collinearity"]
    assert finding.flagged
    assert "Keep the terms that you need as controls" in finding.remedy
    assert not any(word in finding.remedy.lower() for word in ("drop", "remove"))


@pytest.mark.parametrize("values", [(0, 1), (1, 2)])
def test_advice_for_a_response_with_two_values(values):
    X, latent = drawn(None, 3000, 0)
    target = np.where(latent > 3, values[1], values[0])
    checks = lw.ols(X, target).check(X, target)
    assert checks["non-normal residuals"].flagged is None
    assert checks["unequal variance"].remedy == 'Refit with cov="HC3".'
    assert not any(word in str(checks) for word in ("log(", "wrong values", "mistakes", "weights"))
    assert not lw.ols(X, target, cov="HC3").check(X, target)["unequal variance"].flagged


def test_logarithms_are_advised_only_where_the_spread_grows():
    random = np.random.default_rng(0)
    x = random.uniform(1, 10, 500)
    for spread, is_advised in ((x, True), (11 - x, False)):
        data = {"x": x, "y": 10 * x + spread * random.uniform(-0.5, 0.5, 500)}
        finding = lw.ols("y ~ x", data).check(data)["unequal variance"]
        assert finding.flagged
        assert ("log(y)" in finding.remedy) == is_advised


def test_the_remedy_for_a_bend_removes_it():
    data = FRAME.assign(y=FRAME.y + FRAME.z**2)
    assert lw.ols("y ~ x + z + g", data).check(data)["curvature"].remedy == "Add I(z^2) to the formula."
    assert lw.ols("y ~ x + z + g + I(z^2)", data).check(data)["curvature"].verdict == "ok"
    X = data[["x", "z"]].to_numpy()
    assert lw.ols(X, data.y).check(X, data.y)["curvature"].remedy == "Add the square of x2 to X as a column."


def test_rows_of_leverage_one_are_all_counted():
    random = np.random.default_rng(0)
    data = {"g": np.append(np.arange(70), np.full(230, 70)), "x": random.normal(size=300), "y": random.normal(size=300)}
    assert "70 rows can set a coefficient" in lw.ols("y ~ x + factor(g)", data).check(data)["influential rows"].message
    X = np.eye(300)[:, :70]
    assert lw.ols(X, data["y"]).check(X, data["y"])["influential rows"].message.startswith("70 rows can set")


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_remedies_on_the_command_line_hold_no_python(fault, monkeypatch):
    monkeypatch.setattr(errors, "_on_command_line", True)
    X, target = drawn(fault, 2000, 0)
    data = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": target}
    for fit in (lw.ols("y ~ .", data), lw.ols("y ~ .", data, cov="HC3"), lw.ridge("y ~ .", data)):
        remedies = " ".join(finding.remedy for finding in fit.check(data))
        assert not any(python in remedies for python in ("=", "fit.i", "lw."))
    assert lw.ols("y ~ .", data).check(data)[fault].remedy


@pytest.mark.parametrize("seed", range(10))
def test_a_constant_response_fitted_to_rounding_knows_its_own_rows(seed):
    random = np.random.default_rng(seed)
    data = {"y": random.normal(size=1) * 1e150, "x": random.normal(size=1), "g": ["a"], "w": random.uniform(0.1, 5, 1)}
    fit = lw.ridge("y ~ x:g", data, weights="w", alpha=0.1, penalize_intercept=True)
    assert fit.influence(data)["row"].tolist() == [0]
    with pytest.raises(lw.LeastwiseError, match="not the data"):
        fit.influence(data | {"y": data["y"] * 1.001})


def test_a_far_row_that_moves_a_slope_by_many_standard_errors_is_flagged():
    random = np.random.default_rng(0)
    x = np.append(random.normal(size=39), 40.0)
    y = np.append(0.4 * x[:-1] + random.normal(size=39), 0.0)
    fit, without = lw.ols(x, y), lw.ols(x[:-1], y[:-1])
    assert abs(fit.coef[1] - without.coef[1]) > 5 * fit.se[1]
    assert fit.influence(x, y)["leverage"].max() < 0.99
    assert fit.check(x, y)["influential rows"].verdict == "look"
