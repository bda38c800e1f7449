"""Two-stage least squares against dense formulas and rational arithmetic, and what it refuses."""

import json
import pickle
import re
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import leastwise as lw
from tests import naive_iv
from tests.support import close, command

pytestmark = pytest.mark.slow

ROWS = 240
ERRORS = [("classical", None), ("HC0", None), ("HC3", None), ("HC0", "firm")]


def sample(strength, seed=0):
    random = np.random.default_rng(seed)
    d = pd.DataFrame(random.normal(size=(ROWS, 6)), columns=["w", "z1", "z2", "z3", "u", "v"])
    d["firm"], d["year"], d["g"] = np.arange(ROWS) % 30, np.arange(ROWS) // 30, random.choice(list("abc"), ROWS)
    d["x"] = 5 + strength * (d.z1 + d.z2 / 2) + d.w + d.u / 2 + d.v
    d["x2"] = strength * (d.z3 - d.z2) + d.u + random.normal(size=ROWS)
    d["y"] = 2 + d.x / 2 - d.w + d.u * (1 + d.z1.abs()) / 2
    return d.assign(copies=np.arange(ROWS) % 3 + 1)


STRONG, WEAK = sample(3.0), sample(0.3)


def controls(d):
    return np.column_stack([np.ones(len(d)), d.w])


def groups_of(d, cluster):
    return d[cluster].to_numpy() if cluster else None


@pytest.mark.parametrize(("cov", "cluster"), ERRORS)
def test_the_diagnostics(cov, cluster, small_batches):
    d = WEAK
    fit = lw.iv("y ~ w | x + x2 ~ z1 + z2 + z3", d, cov=cov, cluster=cluster)
    y, W, X, Z, groups = (
        d.y.to_numpy(),
        controls(d),
        d[["x", "x2"]].to_numpy(),
        d.filter(like="z").to_numpy(),
        groups_of(d, cluster),
    )
    coef, vcov, residuals = naive_iv.two_stage(y, W, X, Z, cov, groups)
    close([*fit.coef, *fit.vcov.ravel(), *fit.residuals(d)], [*coef, *vcov.ravel(), *residuals], 1e-10)
    left = [naive_iv.two_stage(X[:, j], W, X[:, 1 - j], Z)[2] for j in (0, 1)]
    expected = [naive_iv.wald(each, W, Z, cov, groups) / 2 for each in left]
    first_residuals = X - naive_iv.fitted(X, np.column_stack([W, Z]))
    expected.append(naive_iv.wald(y, np.column_stack([W, X]), first_residuals, cov, groups) / 2)
    if cov == "HC0":
        expected.append(naive_iv.hansen(y, W, X, Z, np.arange(ROWS) if groups is None else groups))
    close(fit.diagnostics["statistic"][: len(expected)], expected, 1e-10)
    assert fit.diagnostics["df"].tolist() == [2, 2, 2, 1]
    assert fit.weak_instruments
    assert np.isnan([*fit.p, *fit.confint()["lower"], fit.f_p, fit.diagnostics["p"][-1]]).all()


@pytest.mark.parametrize(("cov", "cluster"), ERRORS)
@pytest.mark.parametrize("instruments", [["z1"], ["z1", "z2", "z3"]])
def test_anderson_rubin_inverts_its_test(instruments, cov, cluster):
    d = WEAK
    fit = lw.iv(f"y ~ w | x ~ {' + '.join(instruments)}", d, cov=cov, cluster=cluster)
    W, Z, k = controls(d), d[instruments].to_numpy(), len(instruments)

    def p_of(wald):
        return stats.f.sf(wald / k, k, 29 if cluster else ROWS - 2 - k)

    def p_of_x(beta):
        return p_of(naive_iv.wald((d.y - beta * d.x).to_numpy(), W, Z, cov, groups_of(d, cluster)))

    (ends,) = fit.anderson_rubin(0.9).intervals
    close([*map(p_of_x, ends), p_of_x(0), p_of_x(0.7)], [0.1, 0.1, fit["x"].p, fit.anderson_rubin(value=0.7).test.p])
    close([fit.confint(0.9)[side][-1] for side in ("lower", "upper")], ends)

    def p_of_w(gamma):
        def joint(beta):
            response = (d.y - beta * d.x - gamma * d.w).to_numpy()
            return naive_iv.wald(response, W[:, :1], np.column_stack([d.w, Z]), cov, groups_of(d, cluster))

        start = min(np.linspace(-3, 3, 61), key=joint)
        return p_of(optimize.minimize_scalar(joint, (start - 0.1, start + 0.1)).fun)

    close([p_of_w(0), p_of_w(fit["w"].lower), p_of_w(fit["w"].upper)], [fit["w"].p, 0.05, 0.05], 1e-7)


@pytest.mark.parametrize("options", [{"cluster": "firm"}, {"cov": "HAC", "lags": 3}, {"cluster": "firm", "cov": "CR3"}])
def test_anderson_rubin_is_the_reduced_form_s_test(options):
    fit = lw.iv("y ~ w | year | x ~ z1 + z2", WEAK, **options | {"time": "firm" if "lags" in options else None})
    reduced = lw.ols(
        "I(y - 0.3 * x) ~ w + z1 + z2 | year", WEAK, **options | {"time": "firm" if "lags" in options else None}
    )
    close(fit.anderson_rubin(value=0.3).test.p, reduced.test("z1", "z2").p)


def test_every_shape_of_set():
    fits = [lw.iv("y ~ w | x ~ z1", sample(0.08, seed)) for seed in range(12)]
    fits.append(lw.iv("y ~ w | x ~ z1 + u", WEAK))
    assert {fit.anderson_rubin().shape for fit in fits} == {"bounded", "two rays", "whole line", "empty"}
    for fit in fits:
        found = fit.anderson_rubin()
        for value in (-50, -1, 0, 0.5, 1, 2, 50):
            assert (value in found) == (fit.anderson_rubin(value=value).test.p >= 0.05)
        assert found.shape == "bounded" or found.sentence() in " ".join(fit.notes)


def test_strong_instruments_keep_the_t_test_and_weak_ones_withhold_it():
    strong, weak = (lw.iv("y ~ w + g | x ~ z1", d) for d in (STRONG, WEAK))
    close(strong.p, 2 * stats.t.sf(np.abs(strong.t), strong.df_resid))
    close([strong.test("x").p, strong.slopes(STRONG, "x")["se"][0]], [strong["x"].p, strong["x"].se])
    for table in (weak.estimate("2 * x"), weak.slopes(WEAK, "x"), weak.means(WEAK, "g"), weak.pairs(WEAK, "g")):
        assert np.isnan([*table["p"], *table["lower"]]).all()
        assert "too weak" in " ".join(table.notes)
    for call in (lambda: weak.test("x"), lambda: weak.interval(WEAK, "confidence")):
        with pytest.raises(lw.LeastwiseError, match="too weak"):
            call()
    assert "F = " not in str(weak)


@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}, {"cluster": "firm"}, {"weights": "copies", "cov": "HC1"}])
def test_absorbed_effects_are_dummies_and_a_first_stage_is_least_squares(options):
    d = STRONG.assign(z2=STRONG.z2.where(STRONG.index > 3), y=STRONG.y.where(STRONG.index != 9))
    fit = lw.iv("y ~ w + offset(v) | firm | x + x:w ~ z1 + z2 + z1:w", d, **options)
    dummies = lw.iv("I(y - v) ~ w + factor(firm) | x + x:w ~ z1 + z2 + z1:w", d, **options)
    close([*fit.coef, *fit.se, fit.r2], [*dummies.coef[[1, -2, -1]], *dummies.se[[1, -2, -1]], dummies.r2])
    close(fit.predict(d[["w", "v", "x", "firm"]]), dummies.predict(d) + d.v)
    first, right = fit.first_stage["w:x"], lw.ols("I(w * x) ~ w + z1 + z2 + z1:w | firm", d.dropna(), **options)
    close(
        [*first.coef, *first.se, first.f, first.r2, first.aic], [*right.coef, *right.se, right.f, right.r2, right.aic]
    )
    close(first.influence(d)["leverage"], right.influence(d.dropna())["leverage"])


def test_frequency_weights_are_copies_and_where_chooses_rows():
    formula = "y ~ w | x ~ z1 + z2"
    fit = lw.iv(formula, WEAK, weights="copies", weight_kind="frequency", cov="HC2", where="year > 1")
    right = lw.iv(formula, WEAK.loc[WEAK.index.repeat(WEAK.copies)].query("year > 1"), cov="HC2")
    close([*fit.se, *fit.p, *fit.diagnostics["statistic"]], [*right.se, *right.p, *right.diagnostics["statistic"]])


def test_each_stage_codes_its_own_factors():
    d = STRONG.assign(treated=np.where(STRONG.x > 5, "yes", "no"), offered=np.where(STRONG.z1 > 0, "yes", "no"))
    without, usual = (lw.iv("y ~ w | treated ~ offered", d, intercept=each) for each in (False, True))
    assert without.terms == ["w", "treatedno", "treatedyes"]
    close(without.predict(d), usual.predict(d))
    assert lw.iv("y ~ . | x ~ z1", d[["y", "w", "x", "z1"]]).terms == ["(Intercept)", "w", "x"]


def test_aliased_controls_and_instruments_change_nothing():
    fit, right = lw.iv("y ~ w + I(2 * w) | x ~ z1 + I(z1 - w)", WEAK), lw.iv("y ~ w | x ~ z1", WEAK)
    close([*fit.coef[[0, 1, 3]], *fit.p[[0, 1, 3]]], [*right.coef, *right.p])
    assert fit.aliased == ["I(2 * w)"]
    assert "I(z1 - w)" in " ".join(fit.notes)


def test_digits_far_from_the_origin_with_a_very_weak_instrument():
    d = sample(0.0)
    d["x"] += 1e9 - np.polyval(np.polyfit(d.z1, d.x, 1), d.z1) + 1e-6 * d.z1
    d["z1"] += 1e8
    z, x, y = ([Fraction(value) for value in d[name]] for name in ("z1", "x", "y"))
    centred = [value - sum(z) / ROWS for value in z]
    slope = np.dot(centred, y) / np.dot(centred, x)
    close(lw.iv("y ~ 1 | x ~ z1", d).coef, [float((sum(y) - slope * sum(x)) / ROWS), float(slope)], 1e-10)


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_extreme_units(cov):
    fit = lw.iv("y ~ w | x ~ z1 + z2", WEAK.assign(x=WEAK.x * 1e-120, y=WEAK.y * 1e120, z1=WEAK.z1 * 1e150), cov=cov)
    right = lw.iv("y ~ w | x ~ z1 + z2", WEAK, cov=cov)
    units = np.array([1e120, 1e120, 1e240])
    close([*fit.se / units, *fit.confint()["upper"] / units, *fit.p], [*right.se, *right.confint()["upper"], *right.p])


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_a_perfect_first_stage_gives_least_squares(cov):
    fit, right = lw.iv("y ~ w | x ~ I(2 * x)", STRONG, cov=cov), lw.ols("y ~ w + x", STRONG, cov=cov)
    close([*fit.coef, *fit.se, *fit.p], [*right.coef, *right.se, *right.p])
    close(fit.anderson_rubin().intervals, [[right["x"].lower, right["x"].upper]], 0.02)


@pytest.mark.parametrize("response", ["I(2 * x + w)", "I(0 * x + 1)"])
def test_a_perfect_fit_has_only_the_test_of_its_first_stage(response):
    fit = lw.iv(f"{response} ~ w | x ~ z1 + z2", WEAK)
    assert fit.diagnostics["test"].tolist() == ["first-stage F, x"]
    assert "Anderson-Rubin" not in str(pickle.loads(pickle.dumps(fit)))


@pytest.mark.parametrize("formula", ["y ~ w | x ~ z1 + z2", "y ~ w + g | firm + year | x + x2 ~ z1 + z2 + z3"])
@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}, {"cov": "HAC", "time": "year"}])
def test_it_is_saved_and_pickled(formula, options, tmp_path):
    fit = lw.iv(formula, WEAK, **options)
    fit.save(tmp_path / "fit.json")
    for loaded in (lw.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert (loaded.to_dict(), str(loaded)) == (fit.to_dict(), str(fit))
        assert str(loaded.first_stage["x"]) == str(fit.first_stage["x"])
        close(loaded.predict(WEAK), fit.predict(WEAK), 0)


def test_the_command_streams(tmp_path):
    formula = "y ~ w | firm | x ~ z1"
    run = command("iv", formula, "-", "--json", input=WEAK.to_csv(index=False))
    close(json.loads(run.stdout)["anderson_rubin"]["intervals"], lw.iv(formula, WEAK).anderson_rubin().intervals)


def test_its_other_views():
    fit = lw.iv("y ~ w | x ~ z1", WEAK)
    close(sum(fit.contributions(WEAK)[name] for name in ("base", "w", "x")), fit.predict(WEAK))
    assert "z1" not in fit.to_sql("new").split("SELECT")[1]
    errors = fit.errors(WEAK)
    close([errors.r2, errors.coverage, fit.aic], [fit.r2, np.nan, np.nan])
    assert fit.describe().criteria()["first_stage_f"] == fit.diagnostics["statistic"][0]
    assert "Anderson-Rubin" in str(lw.compare(lw.ols("y ~ w + x", WEAK), fit, stars=True))


@pytest.mark.parametrize(
    "method", ["anova", "vif", "influence", "check", "report", "explain", "inverse", "calibrate", "interval"]
)
def test_what_would_mislead_is_refused(method):
    with pytest.raises(lw.LeastwiseError, match="not available for two-stage least squares"):
        getattr(lw.iv("y ~ w | x ~ z1", STRONG), method)(STRONG)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ w | x + x2 ~ z1", {}, "too few instruments: 1 for 2"),
        ("y ~ w | firm | x ~ I(firm^2)", {}, "too few instruments: 0 for 1.*I\\(firm"),
        ("y ~ w | x + moved ~ z1 + z2", {}, "rank condition"),
        ("y ~ w | firm | I(firm^2) ~ z1", {}, "determined by the controls and the fixed"),
        ("y ~ w | x ~ z1 + w", {}, "both a control and an instrument"),
        ("y ~ w + x | x ~ z1", {}, "both a control and an endogenous"),
        ("y ~ w | x ~ z1 - 1", {}, "where an instrument should be"),
        ("y ~ w | x ~ y", {}, "both sides"),
        ("y ~ w + | x ~ z1", {}, "where a column"),
        ("y ~ w + x", {}, "must end in its instruments"),
        ("y ~ w + x | w + z1", {}, r"y ~ w \| x ~ z1"),
        ("cbind(y, v) ~ w | x ~ z1", {}, "no cbind"),
        ("y ~ w | x ~ z1", {"where": "year == 0 & firm < 3"}, "more rows"),
        ("y ~ w | x ~ z1", {"cv": 5}, "takes no cv"),
        ("y ~ w | x ~ z1", {"time": "year"}, "for HAC"),
        ("y ~ w | firm + year | x ~ z1", {"cov": "HC3"}, "HC1"),
    ],
)
def test_bad_models(formula, options, message):
    d = STRONG.round(2)
    block = np.tile([1.0, -1.0], ROWS // 2)  # within each pair of equal rows, so no instrument sees it
    d = d.iloc[np.arange(ROWS) // 2 * 2].reset_index(drop=True) if "moved" in formula else d
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.iv(formula, d.assign(moved=block), **options)


@pytest.mark.parametrize("call", [lw.ols, lw.ridge, lw.lasso, lw.summarize, lambda *given: lw.ols(*given, by="g")])
@pytest.mark.parametrize("formula", ["y ~ w | x ~ z1", "y ~ x + w | z1 + w", "y ~ w | x | z1"])
def test_other_calls_point_to_iv(call, formula):
    with pytest.raises(lw.LeastwiseError) as raised:
        call(formula, STRONG)
    assert re.search(r'lw\.iv\("(.*)", data\)', str(raised.value))[1] == "y ~ w | x ~ z1"


@pytest.mark.parametrize("formula", ["y ~ x + firm | firm", "y ~ x:year | firm + year", "y ~ I(x > 1 | w > 0) | firm"])
def test_formulas_with_effects_still_fit(formula):
    assert lw.ols(formula, STRONG).absorbed["firm"] == 30


def test_empirical_intervals_are_refused_without_advice_to_calibrate():
    fit = lw.iv("y ~ 1 | x ~ z", {"z": [0.0, 1, 2, 3, 4], "x": [0.1, 1, 2.1, 3, 4.1], "y": [1.0, 3, 2, 5, 4]})
    with pytest.raises(lw.LeastwiseError, match="A prediction interval"):
        fit.interval({"x": [1.0]}, method="empirical")
