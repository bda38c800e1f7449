"""Against statsmodels, and against refitting."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import leastwise as lw
from tests.support import AB, close, mixed_frame, sample, y

FRAME = mixed_frame(120)


@pytest.mark.slow
@pytest.mark.parametrize("cov", ["classical", "HC0", "HC1", "HC2", "HC3", "cluster"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_errors_tests_and_intervals(cov, weights, small_batches):
    X = FRAME[["x", "z"]]
    roots = np.sqrt(FRAME.w.to_numpy()) if weights else np.ones(120)
    peer = sm.OLS(FRAME.y * roots, sm.add_constant(X) * roots[:, None]).fit(
        cov_type=cov.replace("classical", "nonrobust"),
        cov_kwds={"groups": FRAME.fold} if cov == "cluster" else None,
        use_t=True,
    )
    fit = lw.ols(
        "y ~ x + z", FRAME, weights=weights, **({"cluster": "fold", "cov": "HC1"} if cov == "cluster" else {"cov": cov})
    )
    close([fit.coef, fit.se, fit.p], [peer.params, peer.bse, peer.pvalues])
    close(fit.vcov, peer.cov_params())
    close(fit.confint(0.9), peer.conf_int(0.1))
    close(fit.f, peer.f_test("x = 0, z = 0").fvalue)
    theirs = peer.f_test("x + 2*z = 0.1, const = 20")
    for ours in (fit.test("x + 2*z = 0.1", "20 = (Intercept)"), fit.test([[0, 1, 2], [1, 0, 0]], equals=[0.1, 20])):
        close([ours.f, ours.p], [theirs.fvalue, theirs.pvalue])
    bounds = fit.interval(X, "confidence")
    multiple = (peer.conf_int()[1] - peer.params).iloc[0] / peer.bse.iloc[0]
    close(bounds["upper"] - bounds["fit"], multiple * peer.get_prediction(sm.add_constant(X)).se_mean)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"cov": "HC1"}, {"cov": "HC3"}, {"cluster": "g"}])
def test_frequency_weights_equal_repeated_rows(options):
    repeated = FRAME.loc[FRAME.index.repeat(FRAME.fold)]
    fit, right = (
        lw.ols("y ~ x + h", FRAME, weights="fold", weight_kind="frequency", **options),
        lw.ols("y ~ x + h", repeated, **options),
    )
    for name in ("coef", "se", "n", "df_resid", "sigma", "adj_r2", "aic", "bic", "f"):
        close(getattr(fit, name), getattr(right, name))
    close(fit.interval(FRAME), right.interval(FRAME))
    close(
        fit.influence(FRAME)["studentized"].repeat(FRAME.fold[FRAME.fold > 0]), right.influence(repeated)["studentized"]
    )


def test_known_variance_gives_normal_intervals():
    fit, plain = lw.ols(AB, y, sigma2=0.25), lw.ols(AB, y)
    close(fit.se, plain.se / plain.sigma * 0.5)
    close(fit.confint()["upper"], fit.coef + 1.959963984540054 * fit.se)
    assert " z " in str(fit)


def test_without_an_intercept_r2_is_about_zero():
    fit, peer = lw.ols(AB, y, intercept=False), sm.OLS(y, AB).fit()
    close([fit.r2, fit.adj_r2, fit.f], [peer.rsquared, peer.rsquared_adj, peer.fvalue])
    close(fit.score(AB, y), 1 - fit.rss / np.sum((y - y.mean()) ** 2))
    assert "about zero" in fit.notes[0]


@pytest.mark.slow
def test_anova_equals_refitting():
    def rss(terms):
        return smf.ols(f"y ~ {terms}", FRAME).fit().ssr

    fit = lw.ols("y ~ x * g + z", FRAME)
    steps = ["1", "x", "x + g", "x + g + z", "x * g + z"]
    close(fit.anova()["sum_sq"][:-1], -np.diff(list(map(rss, steps))))
    after = [
        rss("g + z") - rss(steps[3]),
        rss("x + z") - rss(steps[3]),
        rss("x * g") - fit.rss,
        rss(steps[3]) - fit.rss,
    ]
    close(fit.anova(2)["sum_sq"][:-1], after)
    close(fit.test("x:g").f, fit.anova(2)["f"][3])
    peer = smf.ols("y ~ x * g + z", FRAME).fit()
    close([fit.loglik, fit.aic, fit.bic], [peer.llf, peer.aic + 2, peer.bic + np.log(120)])


@pytest.mark.slow
@pytest.mark.parametrize(
    "terms", [("g", "inner"), ("inner", "g"), ("x", "z", "I(x + z)", "h"), ("x", "I(0 * z + 1)", "g")]
)
@pytest.mark.parametrize("tail", ["", " - 1"])
def test_type_2_with_aliased_terms_equals_refitting(terms, tail):
    frame = FRAME.assign(inner=FRAME.g + FRAME.h)
    terms = [term for term in terms if not (tail and term in ("g", "h", "inner"))] or ["x", "I(2 * x)"]
    fit = lw.ols(f"y ~ {' + '.join(terms)}{tail}", frame)
    without = [lw.ols(f"y ~ {' + '.join(terms)} - {term}{tail}", frame) for term in terms]
    assert fit.anova(2)["df"][:-1].tolist() == [other.df_resid - fit.df_resid for other in without]
    close(fit.anova(2)["sum_sq"][:-1], [other.rss - fit.rss for other in without], 1e-9, 1e-9)
    close(fit.test(terms[0]).f, fit.anova(2)["f"][0])


def test_terms_that_mirror_the_clusters_have_no_error():
    fit = lw.ols("y ~ g", FRAME, cluster="g")
    assert np.isnan([*fit.se, *fit.p, fit.f]).all()
    assert "the fit follows one cluster" in fit.notes[0]


def test_equals_is_never_ignored():
    with pytest.raises(lw.LeastwiseError, match="x = 2"):
        lw.ols("y ~ x", FRAME).test("x", equals=2)


def test_vif():
    X, y = sample(50, 3)
    close(lw.ols(X, y).vif()["vif"], np.linalg.inv(np.corrcoef(X.T)).diagonal())


def test_influence_equals_leaving_each_row_out(small_batches):
    frame = FRAME.assign(x=FRAME.x.mask(FRAME.index == 3))
    fit = lw.ols("y ~ x + g", frame, weights="w")
    table = fit.influence(frame)
    assert table["row"].tolist() == [k for k in range(120) if k != 3]
    for k in (0, 5, 118):
        row = frame.iloc[[table["row"][k]]]
        without = lw.ols("y ~ x + g", frame.drop(row.index), weights="w")
        moved = fit.coef - without.coef
        close(table["loo_residual"][k], without.residuals(row)[0])
        close(table["studentized"][k], table["standardized"][k] * fit.sigma / without.sigma)
        close(table["cooks_distance"][k], moved @ np.linalg.solve(fit.vcov, moved) / 4)


@pytest.mark.parametrize("method", ["influence", "check", "explain"])
def test_other_rows_than_the_training_ones_are_noticed(method):
    method = getattr(lw.ols("y ~ x + g", FRAME), method)
    assert method(FRAME[::-1])
    for other in (
        FRAME[1:],
        mixed_frame(120, seed=1),
        FRAME.assign(y=FRAME.y.to_numpy()[::-1]),
        FRAME.assign(x=FRAME.x + 1e-6),
    ):
        with pytest.raises(lw.LeastwiseError, match="not the data"):
            method(other)


def test_compare_tests_only_nested_models():
    def f(*formulas):
        return lw.compare(*(lw.ols(formula, FRAME) for formula in formulas))["f"][1]

    close(f("y ~ x", "y ~ x + g"), lw.ols("y ~ x + g", FRAME).test("g").f)
    close(f("y ~ poly(x, 3)", "y ~ x + I(x^2)"), lw.ols("y ~ poly(x, 3)", FRAME).t[3] ** 2)
    assert f("y ~ fold", "y ~ factor(fold)") > 0
    assert np.isnan([f("y ~ x", "y ~ z + g"), f("y ~ x", "log(y) ~ x + g")]).all()
    assert np.isnan([f("y ~ scale(x):z", "y ~ x:z + w"), f("y ~ poly(x, 2) - 1", "y ~ x + I(x^2) + w - 1")]).all()
    close(f("y ~ scale(x) * z", "y ~ x * z + w"), f("y ~ x * z", "y ~ x * z + w"))
    X, y = sample(40, 3)
    close(lw.compare(lw.ols(X[:, 1:], y), lw.ols(X, y))["f"][1], lw.ols(X, y).t[1] ** 2)
    assert np.isnan(lw.compare(lw.ols(X[:, :1], y), lw.ols(X[:, 1:], y))["f"][1])


def test_compare_has_no_test_across_different_rows():
    gaps = FRAME.assign(x=FRAME.x.mask(FRAME.index == 0), z=FRAME.z.mask(FRAME.index == 1))
    for other, cause in (
        (lw.ols("y ~ g", gaps), "119 and 120 rows.*'x'"),
        (lw.ols("y ~ z", gaps), "not the same"),
        (lw.ols("y ~ x", FRAME[:-1]), "values of"),
    ):
        comparison = lw.compare(lw.ols("y ~ x", gaps), other)
        assert np.isnan(comparison["f"]).all()
        assert re.search(cause, " ".join(str(comparison).split()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = zz", "Did you mean 'z'"),
        ("x =", "Cannot read"),
        ("x = z = 1", "Cannot read"),
        ("x = x", "empty"),
        ("", "Cannot read"),
    ],
)
def test_bad_hypotheses(text, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols("y ~ x + z", FRAME).test(text)


def test_a_test_of_a_main_effect_says_where_it_applies():
    frame = mixed_frame(80)
    fit = lw.ols("y ~ g * h + x * z + I(x^2)", frame)
    assert "h is also in g:h, so this tests it only where g is a." in str(fit.test("h"))
    assert "anova(3)" in fit.test("hv").notes[0]
    assert "only where x is 0. To test its average slope, use slopes()." in str(fit.test("z"))
    assert "only where x is 0 and z is 0. To test it as a whole, name I(x^2), x:z too." in str(fit.test("x"))
    assert fit.test("x", "I(x^2)", "x:z").notes == fit.test("g:h").notes == ()
    where_g_is_a = lw.ols("y ~ g / h + x * z + I(x^2)", frame).test("ga:hv")
    close(fit.test("h").f, where_g_is_a.f, 1e-12)


def test_a_known_variance_far_above_a_tiny_response():
    X, y = sample(20, 2)
    close(lw.ols(X, y * 1e-160, sigma2=2).se, lw.ols(X, y, sigma2=2).se, 1e-13)
