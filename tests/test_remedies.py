"""A refusal names only what would work in its place, and lets no user's text steer a terminal."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.keyword_hints import hint_for_command

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"y": RANDOM.normal(size=60), "x": RANDOM.normal(size=60), "g": list("abc") * 20})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lw.ols, {"loo", "forward"}),
        (lw.ridge, {"loo", "gcv", "forward"}),
        (lw.lasso, {"gcv", "forward"}),
        (lw.summarize, set()),
    ],
)
@pytest.mark.parametrize("cv", [1, "often"])
def test_a_bad_cv_is_offered_just_the_words_that_the_call_takes(call, words, cv):
    with pytest.raises(lw.LeastwiseError) as refusal:
        call("y ~ x", FRAME, cv=cv)
    assert {word for word in ("loo", "gcv", "forward") if word in str(refusal.value)} == words
    for word in words:
        call("y ~ x", FRAME, cv=word)


def test_a_penalty_given_to_least_squares_is_sent_to_ridge():
    with pytest.raises(TypeError, match="use ridge or lasso"):
        lw.ols("y ~ x", FRAME, alpha=1)
    assert hint_for_command(["ridge", "--alpha", "1"], ["alpha"]) is None


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("coefficients", ()), ("effect", (FRAME, "x")), ("fit_line", (FRAME,)), ("leverage", (FRAME,)), ("qq", (FRAME,))],
)
def test_a_plot_of_many_fits_asks_for_one(name, arguments):
    with pytest.raises(lw.LeastwiseError, match="take one by its key"):
        getattr(lw.plots, name)(lw.ols("y ~ x", FRAME, by="g"), *arguments)


def test_many_fits_answer_other_libraries_names():
    with pytest.raises(AttributeError, match="Use coef"):
        _ = lw.ols("y ~ x", FRAME, by="g").params


def test_a_name_in_a_refusal_is_spelt_out():
    name = "k\x1b[31m"
    frame = FRAME.rename(columns={"g": name})
    with pytest.raises(lw.LeastwiseError) as of_shares:
        lw.ols(f"y ~ x:`{name}`", frame).predict({"x": [1.0], name: ["new"]}, unseen="average")
    with pytest.raises(lw.LeastwiseError) as of_levels:
        lw.ols(f"y ~ `{name}`", frame).means(frame, name, at={name: "new"})
    assert str(of_shares.value).isprintable()
    assert str(of_levels.value).isprintable()


def test_ridge_is_not_advised_under_absorbed_effects():
    frame = FRAME.assign(z=FRAME.x + RANDOM.normal(size=60) / 100)
    for formula, is_advised in (("y ~ x + z + g", True), ("y ~ x + z | g", False)):
        finding = lw.ols(formula, frame).check(frame)["collinearity"]
        assert finding.flagged
        assert ("ridge" in finding.remedy) == is_advised
    (note, _) = lw.ols("y ~ x + z + I(x^2) + I(z^2) | g", frame.head(6)).notes
    assert "more terms than" in note
    assert "ridge" not in note


def test_no_logarithm_is_advised_of_a_response_that_only_its_offset_makes_positive():
    frame = FRAME.assign(y=np.exp(2 * FRAME.y) - 10, o=-10.0)
    finding = lw.ols("y ~ x + offset(o)", frame).check(frame)["non-normal residuals"]
    assert finding.flagged
    assert "log(y)" not in finding.remedy


@pytest.mark.parametrize(
    ("formula", "remedy"), [("y ~ 1/x", "I(1/x)"), ("y ~ g + 1/x", "I(1/x)"), ("y ~ ln(x)", "log(x)")]
)
def test_a_slip_in_a_formula_is_given_its_spelling(formula, remedy):
    with pytest.raises(lw.LeastwiseError) as refusal:
        lw.ols(formula, FRAME)
    assert f"Write {remedy}." in str(refusal.value)


def test_a_name_with_a_sign_is_given_its_backticks():
    with pytest.raises(lw.LeastwiseError, match="`Horse-power`"):
        lw.ols("y ~ Horse-power", FRAME.rename(columns={"x": "Horse-power"}))


def test_a_one_sided_hypothesis_is_called_that():
    with pytest.raises(lw.LeastwiseError, match="one-sided"):
        lw.ols("y ~ x", FRAME).test("x < 0")


def test_an_effect_in_one_period_is_sent_to_one_way_of_clustering():
    panel = FRAME.assign(unit=np.arange(60) // 3, d=(FRAME.g == "c") & (np.arange(60) < 30))
    assert "cluster by the units alone" in " ".join(lw.ols("y ~ d | unit + g", panel, cluster=["unit", "g"]).notes)
    assert lw.ols("y ~ d | unit + g", panel, cluster="unit").se[0] > 0


def test_a_one_way_anova_is_not_told_to_cluster_by_its_own_factor():
    from scipy.signal import lfilter

    data = {"g": np.arange(600) // 40, "y": lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=600))}
    finding = lw.ols("y ~ factor(g)", data).check(data)["autocorrelation"]
    assert finding.flagged
    assert finding.remedy.startswith('Refit with cov="HAC"')
    assert np.isfinite(lw.ols("y ~ factor(g)", data, cov="HAC").se).any()
