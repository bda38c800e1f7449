"""Two-way clusters and HAC errors, against their definitions as sums over all pairs of rows."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.api import OLS, add_constant

import leastwise as lw
from leastwise.report.page import python_call
from tests.batches import batches_of
from tests.naive_robust import TwoWay, prewhitened
from tests.support import ROOT, as_in_fixest, close, command, shared, shared_json

FORMULA = "y ~ x + z"
DIGITS = 1e-10


def panel(firms=30, years=12, seed=0):
    """Unbalanced and shuffled, with some pairs twice and shocks to both firms and years."""
    rng = np.random.default_rng(seed)
    n = firms * years
    data = pd.DataFrame({"firm": rng.integers(0, firms, n), "year": 1990 + rng.permutation(n) % years})

    def shocks():
        return rng.normal(size=firms)[data.firm] + rng.normal(size=years)[data.year - 1990] + rng.normal(size=n)

    data = data.assign(x=shocks(), z=shocks(), w=rng.uniform(0.3, 3, n), copies=rng.integers(1, 9, n))
    return data.assign(y=1 + data.x - data.z + shocks(), g=rng.choice(list("abcdefghijkl"), n))


def same(values):
    return np.equal.outer(np.asarray(values), np.asarray(values))


def bartlett(times, lags):
    periods = np.unique(times, return_inverse=True)[1]
    return np.maximum(1 - np.abs(np.subtract.outer(periods, periods)) / (lags + 1), 0)


def by_pairs(data, kernel, groups, weights=None, X=None):
    X = add_constant(data[["x", "z"]].to_numpy()) if X is None else X
    w = np.ones(len(data)) if weights is None else data[weights].to_numpy()
    bread = np.linalg.inv(X.T @ (X * w[:, None]))
    scores = X * (w * (data.y.to_numpy() - X @ bread @ X.T @ (w * data.y)))[:, None] @ bread
    n, k = X.shape
    return scores.T @ kernel @ scores * groups / (groups - 1) * (n - 1) / (n - k)


def close_matrices(actual, expected):
    sizes = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    close(actual / sizes, expected / sizes, 0, atol=DIGITS)


@pytest.mark.slow
def test_every_reference_case():
    cases = [case for case in shared_json("reference/expected/wider.json")["cases"] if case["kind"] == "errors"]
    assert len(cases) >= 11
    for case in cases:
        fit = lw.ols(case["formula"], shared(f"reference/data/{case['file']}"), **as_in_fixest(case["options"]))
        assert (fit.n, fit.terms) == (case["n"], case["terms"])
        close([fit.coef, fit.se], [case["coef"], case["se"]], 1e-9)
        if case["r2_within"] is not None:
            close(fit.r2_within, case["r2_within"], 1e-9)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cells", [200, 2**21])
def test_two_way(weights, cells):
    data = panel()
    expected = by_pairs(data, same(data.firm) | same(data.year), 12, weights)
    with batches_of(cells):
        named = data.assign(firm="f" + data.firm.astype(str))
        fit = lw.ols(FORMULA, named, cluster=["firm", "year"], cov="HC1", weights=weights)
    close_matrices(fit.vcov, expected)
    assert "clustered by firm and year (30 and 12 clusters)" in " ".join(str(fit).split())
    assert not any("repaired" in note for note in fit.notes)
    test = fit.test("x", "z")
    close([test.f, test.df_resid], [fit.coef[1:] @ np.linalg.solve(expected[1:, 1:], fit.coef[1:]) / 2, 11])
    unscaled = lw.ols(FORMULA, data, cluster=["year", "firm"], cov="HC0", weights=weights)
    close_matrices(unscaled.vcov * 12 / 11 * 359 / 357, expected)


def test_the_ways_may_be_names_or_arrays_and_a_list_of_labels_is_still_that():
    data = panel()
    expected = lw.ols(FORMULA, data, cluster=["firm", "year"]).se
    both = data[["firm", "year"]]
    for cluster in (("firm", "year"), ["firm", data.year], [list(data.firm), list(data.year)], both, both.to_numpy()):
        close(lw.ols(FORMULA, data, cluster=cluster).se, expected, DIGITS)
    close(lw.ols(data[["x", "z", "firm", "year"]], data.y, cluster=["firm", "year"]).se, expected, DIGITS)
    one_way = lw.ols(FORMULA, data, cluster="g").se
    for cluster in (["g"], list(data.g)):
        close(lw.ols(FORMULA, data, cluster=cluster).se, one_way, DIGITS)
    few = {"x": [1.0, 2, 4], "y": [1.0, 3, 2]}
    close(lw.ols("y ~ 1", few, cluster=["x", "y", "x"]).se, lw.ols("y ~ 1", few, cluster=[0, 1, 0]).se)
    assert "the labels given" in str(lw.ols("y ~ 1", {"x": [1.0, 2], "y": [1.0, 3]}, cluster=["x", "y"]))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(("firms", "years", "seed"), [(30, 12, 0), (8, 6, 1), (6, 9, 2)])
def test_the_default_is_two_way_cr2(firms, years, seed, weights, small_batches, tmp_path):
    data = panel(firms, years, seed)
    right = TwoWay(add_constant(data[["x", "z"]]), data.y, data.firm, data.year, weights and data[weights])
    lw.ols(FORMULA, data, cluster=["firm", "year"], weights=weights).save(tmp_path / "fit.json")
    fit = lw.load(tmp_path / "fit.json")
    close_matrices(fit.vcov, right.vcov)
    close(fit.table()["df"], right.dfs)
    close([fit.overall.f, fit.overall.df_resid, fit.overall.p], right.test(np.eye(3)[1:]))
    for way in ("firm", "year"):
        assert (fit.se >= lw.ols(FORMULA, data, cluster=way, weights=weights).se * (1 - DIGITS)).all()


@pytest.mark.parametrize("cov", ["CR2", "HC1"])
def test_a_nested_way_changes_nothing(cov):
    data = panel().assign(industry=lambda frame: frame.firm // 4)
    both, coarser = (lw.ols(FORMULA, data, cluster=ways, cov=cov) for ways in (["firm", "industry"], "industry"))
    close([both.se, both.p], [coarser.se, coarser.p], 1e-13)


@pytest.mark.slow
def test_a_covariance_that_is_not_positive_is_repaired_whatever_the_units(tmp_path):
    repaired = 0
    for seed in range(12):
        data = panel(4, 3, seed)
        raw = by_pairs(data, same(data.firm) | same(data.year), min(3, data.firm.nunique()))
        fit = lw.ols(FORMULA, data, cluster=["firm", "year"], cov="HC1")
        is_repaired = any("repaired" in note for note in fit.notes)
        assert is_repaired == (np.linalg.eigvalsh(raw).min() < 0)
        if is_repaired:
            repaired += 1
            assert np.linalg.eigvalsh(fit.vcov).min() > 0
            assert np.linalg.eigvalsh(fit.vcov - raw).min() > -1e-12
            other_units = lw.ols(FORMULA, data.assign(x=1e6 * data.x + 3e7), cluster=["firm", "year"], cov="HC1")
            close(other_units.se[1:] * [1e6, 1], fit.se[1:])
            fit.save(tmp_path / "fit.json")
            assert str(lw.load(tmp_path / "fit.json")) == str(fit)
    assert repaired > 3


def test_one_negative_variance_becomes_the_sum_of_the_one_way_variances():
    data = {"firm": [0, 0, 1, 1, 2, 2], "year": [0, 1, 0, 1, 0, 1], "y": [3.0, -2, -3, 2.5, 1, -1]}
    one_way = [lw.ols("y ~ 1", data, cluster=way, cov="HC0").vcov for way in ("firm", "year")]
    close(lw.ols("y ~ 1", data, cluster=["firm", "year"], cov="HC0").vcov, sum(one_way))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("lags", [0, 3, 11])
def test_driscoll_kraay(weights, lags, small_batches):
    data = panel()
    fit = lw.ols(FORMULA, data, cov="HAC", lags=lags, time="year", weights=weights)
    close_matrices(fit.vcov, by_pairs(data, bartlett(data.year, lags), 12, weights))
    assert (fit.cov, fit.lags, fit.overall.df_resid) == ("HAC", lags, 11)
    assert "Driscoll-Kraay" in str(fit)


@pytest.mark.slow
@settings(max_examples=30)
@given(lags=st.integers(0, 70), cells=st.sampled_from([16, 60, 400, 2**21]), weights=st.sampled_from([None, "w"]))
def test_newey_west_over_any_batches(lags, cells, weights):
    data = panel(8, 10)
    data.loc[[0, 7, 8, 9, 10, 11, 12, 40], "x"] = np.nan
    kept = data.dropna()
    with batches_of(cells):
        fit = lw.ols(FORMULA, data, cov="HAC", lags=lags, weights=weights)
        shuffled = data.assign(t=data.index).sample(frac=1, random_state=0)
        by_time = lw.ols(FORMULA, shuffled, cov="hac", lags=lags, weights=weights, time="t")
    expected = by_pairs(kept, bartlett(kept.index, lags), len(kept), weights)
    close_matrices(fit.vcov, expected)
    close_matrices(by_time.vcov, expected)
    assert any("unevenly spaced" in note for note in by_time.notes)


@pytest.mark.parametrize("cells", [60, 2**21])
@pytest.mark.parametrize("time", [None, "year"])
def test_the_default_is_prewhitened(time, cells):
    data = panel(8, 30).sort_values("year")
    data = data.assign(x=data.x.cumsum(), y=data.y + data.z.cumsum())
    with batches_of(cells):
        fit = lw.ols(FORMULA, data, cov="HAC", time=time)
    vcov, df = prewhitened(add_constant(data[["x", "z"]]), data.y.to_numpy(), time and data.year - 1990)
    close_matrices(fit.vcov, vcov)
    close(fit.table()["df"], df, DIGITS)
    close(lw.ols("y ~ I(1000 * x + z - 7) + z", data, cov="HAC", time=time).t[1], fit.t[1], 1e-8)


def test_the_default_on_a_long_series_is_near_its_exact_form():
    data = panel(60, 30)
    vcov, df = prewhitened(add_constant(data[["x", "z"]]), data.y.to_numpy())
    fit = lw.ols(FORMULA, data, cov="HAC")
    close(fit.se, np.sqrt(vcov.diagonal()), 1e-3)
    close(fit.table()["df"], df, 0.03)


@pytest.mark.slow
def test_too_many_lags_are_refused_before_any_are_summed():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 2)), random.normal(size=200)
    with pytest.raises(lw.LeastwiseError, match="limit"):
        lw.ols(X, y, weights=np.full(200, 10**6), weight_kind="frequency", cov="HAC", lags=10**8)
    with pytest.raises(lw.LeastwiseError, match="limit"):
        lw.ols(scipy.sparse.random(300_000, 3_000, 1e-5, rng=random), np.arange(3e5), cov="HAC", lags=200_000)


def test_under_absorbed_effects_the_order_of_the_rows_is_no_time():
    with pytest.raises(lw.LeastwiseError, match="time="):
        lw.ols("y ~ x | firm", panel(), cov="HAC")


def test_dummies_for_many_units_do_not_mislead_the_prewhitening():
    random = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(900), 30)
    data = {"firm": firm, "year": year, "x": random.normal(size=900), "y": random.normal(size=900)}
    absorbed, dummies = (lw.ols(f"y ~ x {end}", data, cov="HAC", time="year") for end in ("| firm", "+ factor(firm)"))
    close(dummies["x"].se, absorbed["x"].se, 0.1)


def test_the_default_gives_no_joint_test_of_more_than_it_can_hold():
    fit = lw.ols("y ~ factor(year)", panel(5, 12), cov="HAC")
    assert np.isnan(fit.f_p)
    assert "too few" in " ".join(fit.notes)
    with pytest.raises(lw.LeastwiseError, match="cluster="):
        lw.ols(FORMULA, panel(30, 3), cov="HAC", time="year")


def test_a_long_series_matches_statsmodels():
    data = panel(3000, 20)
    fit = lw.ols(FORMULA, data, cov="HAC", lags=16)
    peer = OLS(data.y, add_constant(data[["x", "z"]])).fit()
    close(fit.se, peer.get_robustcov_results("HAC", maxlags=None, use_correction=True).bse, DIGITS)
    close(lw.ols(FORMULA, data, cov="HAC", lags=16, time=np.arange(len(data))).se, fit.se, DIGITS)
    assert "Newey-West" in str(fit)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"cluster": ["firm", "year"]},
        {"cov": "HAC", "time": "year"},
        {"cov": "HAC"},
        {"cov": "HAC", "lags": 2},
        {"cov": "HAC", "lags": 0},
    ],
    ids=str,
)
@pytest.mark.parametrize("formula", [FORMULA, "y ~ x + g"])
def test_frequency_weights_are_copies_of_rows(formula, keywords, small_batches):
    data = panel()
    fit = lw.ols(formula, data, weights="copies", weight_kind="frequency", **keywords)
    expanded = lw.ols(formula, data.loc[data.index.repeat(data.copies)], **keywords)
    close_matrices(fit.vcov, expanded.vcov)
    assert fit.lags == expanded.lags


@pytest.mark.parametrize("time", ["year", None])
def test_factors_kept_as_codes(time, small_batches):
    data = panel()
    X = add_constant(np.column_stack([data.x, pd.get_dummies(data.g, drop_first=True)]))
    times = data[time] if time else data.index
    expected = by_pairs(data, bartlett(times, 2), times.nunique(), X=X)
    close_matrices(lw.ols("y ~ x + g", data, cov="HAC", lags=2, time=time).vcov, expected)


@pytest.mark.parametrize(
    "keywords",
    [{"cluster": ["firm", "year"], "cov": "HC1"}, {"cov": "HAC", "lags": 7}, {"cov": "HAC", "time": "year", "lags": 3}],
)
def test_a_quiet_group_keeps_its_digits_beside_a_noisy_one(keywords):
    data = panel(40, 40).assign(loud=lambda frame: (frame.index >= 800) * 1.0, quiet=lambda frame: 1 - frame.loud)
    alone = data.assign(y=data.y * data.quiet)
    both = data.assign(y=data.y * (data.quiet + 1e7 * data.loud))
    formula = "y ~ loud + x:quiet + x:loud"
    errors = [lw.ols(formula, each, **keywords).se[[0, 2]] for each in (alone, both)]
    close(*errors, DIGITS)


def test_two_way_cr2_of_a_quiet_group_does_not_depend_on_how_noisy_another_is():
    data = panel(40, 40).assign(loud=lambda frame: (frame.index >= 800) * 1.0, quiet=lambda frame: 1 - frame.loud)
    frames = [data.assign(y=data.y * (data.quiet + noise * data.loud)) for noise in (1, 1e7)]
    errors = [lw.ols("y ~ loud + x:quiet + x:loud", each, cluster=["firm", "year"]).se[[0, 2]] for each in frames]
    close(*errors, DIGITS)


@pytest.mark.parametrize(
    "keywords", [{"cov": "HC0"}, {"cov": "HAC", "lags": 1}, {"cluster": [[0, 0, 1], [0, 1, 1]]}], ids=str
)
def test_without_residual_degrees_of_freedom_there_are_no_errors(keywords):
    assert np.isnan(lw.ols("y ~ x + I(x^2)", {"x": [0, 1, 2], "y": [1, 2, 5]}, **keywords).se).all()


def test_period_dummies_have_no_hac_error():
    fit = lw.ols("y ~ factor(year)", panel(), cov="HAC", time="year")
    assert np.isnan(fit.se).all()
    assert any("the fit follows a few periods" in note for note in fit.notes)


MONTHS = pd.period_range("2019-06", periods=12, freq="M")
SEASONS = [f"{weather} {part}" for weather in ("wet", "hot", "dry", "cold") for part in ("start", "peak", "end")]


@pytest.mark.slow
@pytest.mark.parametrize(
    "labels",
    [
        MONTHS.to_timestamp(),
        MONTHS.to_timestamp().date,
        MONTHS.strftime("%Y-%m-%d"),
        MONTHS.strftime("%Y-%m"),
        MONTHS.strftime("%b %Y"),
        MONTHS.strftime("%B %d, %Y"),
        MONTHS.strftime("%d/%m/%Y"),
        [f"{month.year}M{month.month}" for month in MONTHS],
        [f"Q{k % 4 + 1} {2000 + k // 4}" for k in range(12)],
        [f"wave {k}" for k in range(1, 13)],
        [str(k) for k in range(-3, 9)],
        pd.Categorical([f"t{k}" for k in range(12)]),
        pd.Categorical(MONTHS.strftime("%b"), categories=MONTHS.strftime("%b"), ordered=True),
        pd.Categorical(SEASONS, categories=SEASONS, ordered=True),
        pd.Categorical(pd.period_range("2020-01", periods=12, freq="M").strftime("%B")),
        list("abcdefghijkl"),
    ],
    ids=lambda labels: str(labels[0]),
)
def test_times_may_be_dates_or_labels(labels, small_batches):
    data = panel()
    data["t"] = pd.Series(labels).take(data.year - 1990).reset_index(drop=True)
    fit = lw.ols(FORMULA, data, cov="HAC", time="t")
    close(fit.se, lw.ols(FORMULA, data, cov="HAC", time="year").se, DIGITS)
    assert not any("unevenly" in note for note in fit.notes)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"cluster": ["firm", "year", "g"]}, "at most two ways"),
        ({"cluster": ["firm", "firm"]}, "twice"),
        ({"cluster": "firm + year"}, r"give cluster=\['firm', 'year'\]"),
        ({"cluster": ["firm", "yeer"]}, "Did you mean 'year'"),
        ({"cluster": ["firm", "one"]}, "'one' has one cluster"),
        ({"cluster": ["firm", "year"], "cov": "HC3"}, "CR2, CR3, HC1, HC0"),
        ({"cluster": "firm", "cov": "HAC"}, "Give only one"),
        ({"lags": 2}, 'Give cov="HAC"'),
        ({"cov": "CR2"}, "Give cluster= too"),
        ({"time": "year", "cv": 5}, "makes the folds forward"),
        ({"cov": "HAC", "lags": 1.5}, "whole number"),
        ({"cov": "HAC", "lags": 360}, "360 periods"),
        ({"cov": "HAC", "lags": 12, "time": "year"}, "12 periods"),
        ({"cov": "HAC", "time": "one"}, "one period"),
        ({"cov": "HAC", "time": "season"}, "do not show which comes first"),
        ({"cov": "HAC", "time": "day"}, "do not show which comes first"),
    ],
)
def test_refusals(keywords, message):
    data = panel().assign(one=1, season=SEASONS * 30, day=["01/02/2020", "02/01/2020", "03/03/2020"] * 120)
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(FORMULA, data, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{"cluster": ["firm", "year"]}, {"cov": "HAC", "time": "year"}, {"cov": "HAC"}])
def test_views_and_files(keywords, tmp_path, monkeypatch):
    data = panel()
    data.to_csv(tmp_path / "panel.csv", index=False)
    monkeypatch.chdir(tmp_path)
    fit = lw.ols(FORMULA, "panel.csv", **keywords)
    fit.save("fit.json")
    loaded = lw.load("fit.json")
    assert (str(loaded), loaded.to_dict()) == (str(fit), fit.to_dict())
    close(loaded.interval(data, "confidence")["upper"], fit.interval(data, "confidence")["upper"])
    assert ("two ways" if "cluster" in keywords else "are HAC") in " ".join(str(fit.explain(data)).split())
    assert ("firm and year" if "cluster" in keywords else "Lags") in lw.compare(fit, lw.ols("y ~ x", data)).to_latex()
    again = {}
    exec(python_call(fit, lw.read("panel.csv")), again)
    assert str(again["fit"]) == str(fit)


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("two-way", {"cluster": ["firm", "year"], "cov": "HC1"}),
        ("hac", {"cov": "HAC", "time": "year", "lags": 2, "cv": "forward", "gap": 1}),
    ],
)
def test_the_frozen_files_open(name, keywords):
    loaded = lw.load(ROOT / "tests" / "fixtures" / f"{name}.json")
    fit = lw.ols(FORMULA, ROOT / "tests" / "r" / "panel.csv", **keywords)
    close([*loaded.se, *loaded.p, loaded.mse], [*fit.se, *fit.p, fit.mse])
    assert loaded.notes[0].startswith("This fit was saved by a release before 0.3")
    assert (loaded.notes[1:], loaded.lags, loaded.error_method) == (fit.notes, fit.lags, fit.error_method)


@pytest.mark.slow
def test_the_command_line(tmp_path):
    data = panel()
    data.to_csv(tmp_path / "panel.csv", index=False)
    for options, keywords in (
        ("--cluster firm --cluster year", {"cluster": ["firm", "year"]}),
        ("--cov hac --lags 3 --time year --cv forward --gap 1", {"cov": "HAC", "lags": 3, "time": "year"}),
    ):
        printed = json.loads(command("ols", FORMULA, tmp_path / "panel.csv", "--json", *options.split()).stdout)
        close(printed["se"], lw.ols(FORMULA, data, **keywords).se)
    close(printed["mse"], lw.ols(FORMULA, data, cv="forward", time="year", gap=1).mse)


@pytest.mark.parametrize("dummies", ["factor(firm) + factor(year)", "factor(year) | firm", "factor(firm) | year"])
def test_two_way_cr2_is_the_same_with_dummies_as_with_fixed_effects(dummies):
    data = panel(15, 8).assign(firm=np.arange(120) // 8, year=np.arange(120) % 8)
    absorbed, fit = (
        lw.ols(f"y ~ x + z {each}", data, cluster=["firm", "year"]) for each in ("| firm + year", f"+ {dummies}")
    )
    close(
        [[fit[name].se, fit[name].df] for name in "xz"], [[absorbed[name].se, absorbed[name].df] for name in "xz"], 1e-8
    )
