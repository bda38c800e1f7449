"""A contrast whose uncertainty the residuals cannot show has no standard error, in every view, with the reason."""

import json

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise import plots
from tests.naive_robust import Clustered
from tests.support import CASES, close, command

ONE_TREATED = pd.read_csv(CASES / "answers" / "one-treated.csv")
REASON = "rests on one cluster"


def panel(units=12, periods=10):
    random = np.random.default_rng(0)
    g, t = np.divmod(np.arange(units * periods), periods)
    frame = pd.DataFrame({"g": g, "t": t, "x": random.normal(size=len(g)), "y": random.normal(size=len(g))})
    return frame.assign(twin=[f"unit {k}" for k in g], coarse=g // 2)


PANEL = panel()


def without_errors(fit):
    return [term for term, se in zip(fit.terms, fit.se, strict=True) if np.isnan(se)]


@pytest.mark.parametrize("cov", [None, "CR3", "HC1"])
@pytest.mark.parametrize("formula", ["y ~ policy | firm + year", "y ~ policy + factor(firm) + factor(year)"])
def test_one_treated_cluster(formula, cov):
    fit = lw.ols(formula, ONE_TREATED, cluster="firm", cov=cov)
    close(fit["policy"].coef, 0.66948275862)
    assert np.isnan([fit["policy"].se, fit["policy"].p, fit.test("policy = 0").p]).all()


@pytest.mark.slow
@pytest.mark.parametrize("cov", [None, "HC1"])
@pytest.mark.parametrize("cluster", ["g", "twin", "coarse", PANEL.g.to_numpy(), ["g", "t"]])
def test_dummies_within_clusters_however_those_are_named(cluster, cov):
    fit = lw.ols("y ~ x + factor(g)", PANEL, cluster=cluster, cov=cov)
    assert without_errors(fit) == [term for term in fit.terms if term != "x"]
    assert np.isnan(fit.pairs(PANEL, "g")["se"]).all()
    assert np.isnan(fit.means(PANEL, "g")["se"]).all()
    assert np.isnan(fit.anova()["p"][1])


@pytest.mark.parametrize("has_own_level", [False, True])
def test_one_such_level_is_found_among_many_that_cross_the_clusters(has_own_level):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"g": random.integers(0, 150, 9_000), "firm": random.integers(0, 60, 9_000)})
    frame.loc[frame.g == 7, "firm"] = 3 if has_own_level else frame.firm
    fit = lw.ols("y ~ factor(g)", frame.assign(y=random.normal(size=9_000)), cluster="firm", cov="HC1")
    assert without_errors(fit) == ["factor(g)7"] * has_own_level


def test_the_slope_beside_them_keeps_its_error():
    X = np.column_stack([PANEL.x, np.eye(12)[PANEL.g]])
    close(lw.ols("y ~ x + factor(g)", PANEL, cluster="twin")["x"].se, Clustered(X, PANEL.y, PANEL.g).se[0])


@pytest.mark.parametrize("options", [{"cov": "HAC", "time": "t"}, {"cov": "HAC", "time": "t", "lags": 2}])
def test_period_dummies_under_hac(options):
    fit = lw.ols("y ~ x + factor(t)", PANEL, **options)
    assert without_errors(fit) == [term for term in fit.terms if term != "x"]


@pytest.mark.parametrize("options", [{"cov": "HAC", "time": "t"}, {"cluster": "t"}, {"cluster": "t", "cov": "HC1"}])
def test_an_event_study_with_one_control(options):
    frame = PANEL.assign(event=np.where(PANEL.g > 0, PANEL.t, 0))
    fit = lw.ols("y ~ x + factor(event) | g + t", frame, **options)
    assert without_errors(fit) == fit.terms[1:]


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3"])
def test_a_level_of_one_row(cov):
    frame = PANEL.assign(kind=["rare", *np.tile(["a", "b"], 60)[1:]])
    fit = lw.ols("y ~ x + kind", frame, cov=cov)
    assert without_errors(fit) == ["kindrare"]
    assert list(fit.means(frame, "kind")["note"]) == ["", "", "rests on one row"]


def test_a_contrast_is_judged_by_itself_and_not_by_its_coefficients():
    frame = PANEL.assign(arm=np.where(PANEL.g == 0, "alone", np.where(PANEL.g % 2, "b", "c")))
    fit = lw.ols("y ~ arm", frame, cluster="g")
    assert without_errors(fit) == fit.terms
    right = Clustered(pd.get_dummies(frame.arm), frame.y, frame.g)
    contrast = np.array([0.0, 1, -1])
    for table, row in ((fit.estimate("armb - armc"), 0), (fit.pairs(frame, "arm"), 2)):
        close([table["se"][row], table["df"][row]], [np.sqrt(contrast @ right.vcov @ contrast), right.df(contrast)])


@pytest.mark.parametrize("style", ["text", "markdown", "html", "latex"])
def test_the_reason_reaches_every_export(style, tmp_path):
    lw.ols("y ~ policy | firm + year", ONE_TREATED, cluster="firm").save(tmp_path / "fit.json")
    fit = lw.load(tmp_path / "fit.json")
    tables = [
        fit.table(),
        fit.confint(),
        fit.anova(),
        fit.estimate("2 * policy"),
        fit.slopes(ONE_TREATED, "policy"),
        fit.pairs(ONE_TREATED, "policy", at={"policy": [0, 1]}),
        lw.ols("y ~ policy | firm + year", ONE_TREATED.assign(all=1), cluster="firm", by="all").table(),
    ]
    for table in tables:
        assert REASON in table.render(style)
        assert table.to_pandas()["note"][0] == REASON
    assert "follows one cluster" in " ".join(lw.compare(fit, fit).render(style).split())


@pytest.mark.slow
def test_the_reason_reaches_tests_and_the_command_line():
    fit = lw.ols("y ~ policy | firm + year", ONE_TREATED, cluster="firm")
    assert str(fit.test("policy = 0")).startswith("There is no test: the fit follows one cluster")
    path = CASES / "answers" / "one-treated.csv"
    printed = json.loads(command("ols", "y ~ policy | firm + year", path, "--cluster", "firm", "--json").stdout)
    assert printed["se"] == [None]
    assert "follows one cluster" in printed["notes"][0]


def test_a_plot_draws_no_interval_for_it():
    fit = lw.ols("y ~ x + factor(coarse)", PANEL, cluster="coarse")
    axes = plots.coefficients(fit, standardize=False)
    bars = [segment for lines in axes.collections if hasattr(lines, "get_segments") for segment in lines.get_segments()]
    (bar,) = [segment for segment in bars if len(segment) and np.isfinite(segment).all()]
    close(bar[:, 0], [fit["x"].lower, fit["x"].upper])


@pytest.mark.parametrize("size", [2_000, 100_000])
@pytest.mark.parametrize("cov", [None, "HC1"])
def test_one_treated_cluster_however_large(cov, size):
    g = np.append(np.zeros(size, int), np.arange(1, 21).repeat(10))
    t = np.arange(len(g)) % 2
    data = {"g": g, "t": t, "d": (g == 0) * 1, "y": np.random.default_rng(0).normal(size=len(g))}
    assert without_errors(lw.ols("y ~ d", data, cluster="g", cov=cov)) == ["d"]
    assert without_errors(lw.ols("y ~ d:t | g + t", data, cluster="g", cov=cov)) == ["d:t"]


@pytest.mark.parametrize("options", [{"weight_kind": "sampling"}, {"cov": "HC1"}, {"cluster": np.arange(120)}])
def test_one_treated_row_however_heavy(options):
    frame = PANEL.assign(d=PANEL.index == 0, w=np.where(PANEL.index == 0, 5_000.0, 1.0))
    assert without_errors(lw.ols("y ~ x + I(d * 1)", frame, weights="w", **options)) == ["I(d * 1)"]
