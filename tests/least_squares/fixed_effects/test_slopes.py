"""Absorbed slopes, against the regression on dummies and their products with the slope variables."""

import warnings

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.least_squares.covariances import cr2
from tests.batches import batches_of
from tests.differential.absorbed import can_absorb
from tests.differential.cases import draw
from tests.differential.slopes import compare_slopes

pytestmark = pytest.mark.slow

# What follows the |, and the same as terms. t is the year less 2000, so that the dummies keep their digits.
MODELS = {
    "firm[year]": "factor(firm) + factor(firm):t",
    "firm[year] + year": "factor(firm) + factor(firm):t + factor(year)",
    "firm[year, I(year^2)] + year": "factor(firm) + factor(firm):t + factor(firm):I(t^2) + factor(year)",
    "firm[u, log(v)]": "factor(firm) + factor(firm):u + factor(firm):log(v)",
    "firm + region[u]": "factor(firm) + factor(region) + factor(region):u",
    "firm[year] + region[year]": "factor(firm) + factor(firm):t + factor(region) + factor(region):t",
    "firm[u] + region[v] + year": "factor(firm) + factor(firm):u + factor(region) + factor(region):v + factor(year)",
    "region:half[u] + firm": "factor(cell) + factor(cell):u + factor(firm)",
}


def panel(seed=0, firms=25, years=9):
    """Firm 0 has two rows, and u does not vary in firm 1. No row is alone in a level."""
    rng = np.random.default_rng(seed)
    firm, t = np.divmod(np.arange(firms * years), years)
    n = len(firm)
    frame = pd.DataFrame({"firm": firm, "t": t, "year": 2000 + t, "region": rng.integers(0, 5, n)})
    frame["half"] = rng.integers(0, 2, n)
    frame["cell"] = 2 * frame.region + frame.half
    frame["u"] = np.where(firm == 1, 0.3, rng.normal(size=n))
    frame["v"] = rng.uniform(1, 3, n)
    frame["w"] = rng.uniform(0.2, 3, n)
    frame["copies"] = rng.integers(1, 4, n)
    frame["x"] = rng.normal(size=n) + rng.normal(size=firms)[firm] * t
    frame["z"] = rng.normal(size=n) + frame.u
    frame["y"] = frame.x - frame.z + rng.normal(size=firms)[firm] * t + rng.normal(size=n) * frame.v
    is_kept = np.where(firm == 0, t < 2, (rng.random(n) < 0.85) | (t < 4))
    return frame[is_kept].sample(frac=1, random_state=seed).reset_index(drop=True)


def both(effects, data, terms="x + z", **options):
    return lw.ols(f"y ~ {terms} | {effects}", data, **options), lw.ols(
        f"y ~ {MODELS[effects]} + {terms}", data, **options
    )


def assert_same(fit, dummies, rtol=1e-10):
    places = [list(dummies.terms).index(name) for name in fit.terms]
    np.testing.assert_allclose(fit.coef, dummies.coef[places], rtol=rtol)
    np.testing.assert_allclose(fit.se, dummies.se[places], rtol=rtol)
    assert fit.df_resid == dummies.df_resid
    assert fit.rss == pytest.approx(dummies.rss, rel=rtol)


def quietly(call, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):
        return call(*arguments, **options)


@pytest.mark.parametrize("effects", MODELS)
@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "cov": "HC1"}, {"weights": "copies", "weight_kind": "frequency"}]
)
def test_fit_and_predictions_are_those_of_the_dummies(effects, options):
    data = panel()
    fit, dummies = both(effects, data, **options)
    assert_same(fit, dummies)
    new = pd.concat([data, panel(1).assign(year=lambda d: d.year.clip(upper=2007), t=lambda d: d.t.clip(upper=7))])
    np.testing.assert_allclose(quietly(fit.predict, new), quietly(dummies.predict, new), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("effects", ["firm[year]", "firm[year] + year", "firm[u] + region[v] + year"])
def test_batches_summaries_and_files_agree(effects, tmp_path):
    data = panel()
    data["g"] = np.where(data.index < 100, "a", np.where(data.v < 2, "b", "c"))
    formula = f"y ~ x + g | {effects}"
    whole = lw.ols(formula, data, weights="w")
    first, second = (lw.summarize(formula, part, weights="w") for part in (data[:70], data[70:]))
    first.save(tmp_path / "summary.json")
    assert_same(lw.ols(lw.load(tmp_path / "summary.json") + second), whole)
    data.to_csv(tmp_path / "panel.csv", index=False)
    assert_same(lw.ols(formula, tmp_path / "panel.csv", weights="w"), whole)
    whole.save(tmp_path / "fit.json")
    np.testing.assert_array_equal(lw.load(tmp_path / "fit.json").predict(data), whole.predict(data))
    clustered = lw.ols(formula, data, cluster="year")
    with batches_of(256):
        assert_same(lw.ols(formula, tmp_path / "panel.csv", cluster="year"), clustered)


@pytest.mark.parametrize("effects", ["firm[{}]", "firm[{}] + t", "firm[{0}] + region[{0}]"])
@pytest.mark.parametrize("variable", ["year", "date", "seconds", "tiny"])
def test_origin_and_unit_of_the_variable_cost_no_digits(effects, variable):
    data = panel()
    data["date"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(data.t, "h")
    data["seconds"] = 1.7e9 + 60 * data.t
    data["tiny"] = data.t * 2.0**-200
    fits = [
        lw.ols(f"y ~ x + z | {effects.format(name)}", data, weights="w", cluster="firm") for name in (variable, "t")
    ]
    assert_same(*fits, rtol=1e-12)


@pytest.mark.parametrize("effects", ["firm[u, log(v)]", "firm[year] + year", "firm[u] + region[v] + year"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_singletons_and_gaps_leave_nothing_behind(effects, weights):
    data = panel()
    data.loc[data.firm == 2, "u"] = 0.0
    alone = data[data.firm == 3][:3].assign(firm=[90, 91, 92])
    if "year" in effects:  # these are alone in a year, and their firms must lose them
        strays = data[data.firm.isin([1, 2])].groupby("firm").head(2)
        alone = pd.concat([alone, strays.assign(year=range(2020, 2024), u=[0.1, 70.7, 0.7, 1e3 / 3])])
    gaps = data[:5].assign(u=np.nan, year=np.nan)
    fit = lw.ols(f"y ~ x + z | {effects}", pd.concat([alone, gaps, data]), weights=weights)
    assert (fit.n, fit.n_singletons) == (len(data), len(alone))
    assert_same(fit, both(effects, data, weights=weights)[1])


def test_rank_where_levels_fall_into_many_groups():
    rng = np.random.default_rng(3)
    firm = np.arange(600) // 4
    data = pd.DataFrame({"firm": firm, "region": firm // 5 * 3 + rng.integers(0, 3, 600), "t": rng.integers(0, 4, 600)})
    data = data.assign(year=data.t + 2000, x=rng.normal(size=600), y=rng.normal(size=600), copies=2)
    assert_same(*both("firm[year] + region[year]", data, "x", weights="copies", weight_kind="frequency"))


@pytest.mark.parametrize("seed", range(12))
def test_rank_of_sparse_designs(seed):
    rng = np.random.default_rng(seed)
    a, b, t = np.arange(150) // 3, rng.integers(0, rng.integers(2, 25), 150), rng.integers(0, 4, 150)
    data = {"a": a, "b": b, "t": t + 2000, "y": rng.normal(size=150), "copies": np.full(150, 2)}
    dummies = [np.eye(50)[a], np.eye(25)[b], np.eye(4)[t]]
    D = np.hstack([*dummies, dummies[0] * t[:, None], dummies[1] * t[:, None], dummies[1] * t[:, None] ** 2])
    fit = lw.ols("y ~ 1 | a[t] + b[t, t^2] + t", data, weights="copies", weight_kind="frequency")
    assert fit.df_resid == 300 - np.linalg.matrix_rank(D)
    np.testing.assert_allclose(fit.predict(data), D @ np.linalg.lstsq(D, data["y"])[0], atol=1e-9)


def test_drawn_combinations_of_features():
    drawn = [case for case in map(draw, range(100)) if can_absorb(case) and case.numeric > 1 and case.source != "dask"]
    assert drawn
    for case in drawn:
        compare_slopes(case)


def test_terms_that_the_slopes_take_in_have_no_estimate():
    data = panel().assign(age=lambda d: (d.year - 1990.0) * (d.firm + 1))
    fit = lw.ols("y ~ x + age + year | firm[year] + region", data)
    assert np.isnan(fit.coef[1:]).all()
    assert fit.confounded == {"age": "firm[year]", "year": "firm[year]"}
    assert "age, year do not vary within firm[year] but as the absorbed slopes do" in " ".join(str(fit).split())
    assert fit.se[0] == pytest.approx(lw.ols("y ~ x | firm[year] + region", data).se[0], rel=1e-12)


@pytest.mark.parametrize("effects", ["firm[year]", "firm[u, log(v)]"])
def test_what_needs_leverage(effects):
    data = panel()
    data = data[data.firm > 0]
    for cov in ("HC2", "HC3"):
        assert_same(*both(effects, data, cov=cov, weights="w"))
    fit, dummies = both(effects, data, cv="loo")
    assert fit.mse == pytest.approx(dummies.mse, rel=1e-9)
    for name in ("leverage", "cooks_distance"):
        np.testing.assert_allclose(fit.influence(data)[name], dummies.influence(data)[name], rtol=1e-8)
    new = data[data.firm > 1].assign(year=2010, t=10, u=1.5)
    for name in ("lower", "upper"):
        np.testing.assert_allclose(fit.interval(new)[name], dummies.interval(new)[name], rtol=1e-9)


@pytest.mark.parametrize("effects", ["firm[year]", "firm[u] + region[v] + year"])
def test_held_out_predictions_are_those_of_refits(effects):
    data = panel().assign(fold=lambda d: d.index % 4)
    fit = lw.ols(f"y ~ x + z | {effects}", data, folds="fold")
    expected = np.empty(len(data))
    for _, held_out in data.groupby("fold"):
        refit = lw.ols(f"y ~ {MODELS[effects]} + x + z", data.drop(held_out.index))
        expected[held_out.index] = quietly(refit.predict, held_out)
    assert fit.mse == pytest.approx(np.nanmean((data.y - expected) ** 2), rel=1e-8)


@pytest.mark.parametrize("cov", ["CR2", "CR3"])
def test_cr2_is_that_of_the_dummies(cov):
    data = panel()
    fit, dummies = both("firm[year]", data, cluster="firm", cov=cov)
    assert_same(fit, dummies, rtol=1e-8)
    np.testing.assert_allclose(
        fit.table()["df"], dummies.table()["df"][[list(dummies.terms).index(x) for x in "xz"]], rtol=1e-6
    )
    for effects, cluster in [("firm[year] + year", "firm"), ("firm + region[u]", "firm"), ("firm[year]", "cell")]:
        fit, dummies = both(effects, data, cluster=cluster, cov=cov)
        np.testing.assert_allclose(fit.se, dummies.se[[list(dummies.terms).index(x) for x in "xz"]], rtol=0.1)


def test_cr2_of_many_clusters_does_not_count_their_slopes(monkeypatch):
    data = panel(firms=2000, years=4)
    scaled = lw.ols("y ~ x + z | firm[year] + year", data, cluster="firm")
    monkeypatch.setattr(cr2, "_adjusts_all", lambda *_: True)
    np.testing.assert_allclose(scaled.se, lw.ols("y ~ x + z | firm[year] + year", data, cluster="firm").se, rtol=2e-3)


def test_effects_and_contributions_add_up_to_the_predictions():
    data = panel()
    fit = lw.ols("y ~ x | firm[year, u] + region", data)
    firms, regions = fit.effects("firm"), fit.effects("region")
    assert np.flatnonzero(np.isnan(firms["slope_u"])).tolist() == [0, 1]
    total = fit.coef[0] * data.x + firms["effect"][data.firm] + regions["effect"][data.region]
    total += firms["slope_year"][data.firm] * data.year + np.nan_to_num(firms["slope_u"])[data.firm] * data.u
    np.testing.assert_allclose(total, fit.predict(data), atol=1e-9)
    assert np.isnan(fit.effects()["slope_year"][-5:]).all()
    parts = fit.contributions(data)
    np.testing.assert_allclose(sum(parts[name] for name in ("base", "x", "firm[year, u]", "region")), total, atol=1e-9)
    assert parts["firm[year, u]"].mean() == pytest.approx(0, abs=1e-10)


def test_groups_imputation_and_nested_tests():
    data = panel(years=14)
    for half, fit in lw.ols("y ~ x | firm[year]", data, by="half").items():
        assert_same(fit, lw.ols("y ~ x | firm[year]", data[data.half == int(half)]))
    gappy = data.assign(x=data.x.where(data.index % 7 > 0))
    fit, dummies = both("firm[year] + year", gappy, impute=True)
    assert_same(fit, dummies)
    np.testing.assert_allclose(fit.predict(gappy), dummies.predict(gappy), atol=1e-9)


def test_slopes_are_tested_against_plain_effects():
    data = panel()
    small, large = (lw.ols(f"y ~ x | {effects}", data) for effects in ("firm", "firm[year]"))
    f = (small.rss - large.rss) / (small.df_resid - large.df_resid) / (large.rss / large.df_resid)
    assert f"{f:.4g}" in str(lw.compare(small, large))


def test_checks_and_marginal_effects_are_true_of_it(tmp_path):
    data = panel()
    fit, dummies = both("firm[year]", data, "x * z")
    np.testing.assert_allclose(fit.slopes(data, "x")["estimate"], dummies.slopes(data, "x")["estimate"])
    assert np.isnan(lw.ols("y ~ x * year | firm[year]", data).slopes(data, "year")["estimate"]).all()
    assert "absorbed slopes" in " ".join(str(fit.check(data)).split())
    assert "product with each variable in brackets" in " ".join(str(fit.explain(data)).split())
    fit.report(data, tmp_path / "report.html")
    assert "own straight line in year" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | firm[[year]]", "comes with its effect"),
        ("y ~ x + firm[year]", "follow an absorbed factor"),
        ("y ~ x | firm[]", "a column"),
        ("y ~ x | firm[u + v]", "commas"),
        ("y ~ x | firm[poly(u, 2)]", "list its powers"),
        ("y ~ x | firm[factor(year)]", "cross the factors"),
        ("y ~ x | firm[scale(u)]", "cannot be an absorbed slope"),
        ("y ~ x | firm[2]", "names no column"),
        ("y ~ x | region * firm[u]", "which factors have slopes"),
        ("y ~ x | firm[name]", "name"),
        ("y ~ x | firm[infinite]", "is infinite"),
        ("y ~ x | firm[I(t + 1e12)] + region", "Subtract a typical value"),
        ("y ~ x | firm[u * 1e200]", "Rescale"),
        ("y ~ x | firm[u * 1e-200]", "Rescale"),
    ],
)
def test_bad_slopes_are_refused(formula, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(formula, panel().assign(name="abc", infinite=np.inf))


def test_what_slopes_rule_out_gives_a_formula_that_works():
    data = panel()
    fit = lw.ols("y ~ x | firm[u / 2]", data)
    for call in (lambda: fit.to_sql(table="t"), lambda: fit.predict(data, unseen="average")):
        with pytest.raises(lw.LeastwiseError, match="absorbed slopes") as caught:
            call()
        assert lw.ols(str(caught.value).split("dummies: ")[1], data).rss == pytest.approx(fit.rss)
    with pytest.raises(lw.LeastwiseError, match="held numbers"):
        fit.predict(data.assign(u=pd.Timestamp("2020-01-01")))
