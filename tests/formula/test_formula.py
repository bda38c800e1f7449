import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from tests.support import close, mixed_frame

FRAME = mixed_frame(80)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("x:z + z + x", "(Intercept) z x x:z"),
        ("g * h", "(Intercept) gb gc hv gb:hv gc:hv"),
        ("(x + z + h)^2 - x:h", "(Intercept) x z hv x:z z:hv"),
        ("x:g", "(Intercept) x:ga x:gb x:gc"),
        ("g/x", "(Intercept) gb gc ga:x gb:x gc:x"),
        ("h + g:h", "(Intercept) hv hu:gb hv:gb hu:gc hv:gc"),
        ("g + h - 1", "ga gb gc hv"),
        ("0 + x + h + g", "x hu hv gb gc"),
        ("-1 + g:h", "ga:hu gb:hu gc:hu ga:hv gb:hv gc:hv"),
        ("x - 1 + 1", "(Intercept) x"),
        ("1", "(Intercept)"),
        (". - w - fold - g", "(Intercept) x z hv"),
        ("x^2", "(Intercept) x"),
        ("np.log(z) + I(x**2/z)", "(Intercept) log(z) I(x^2/z)"),
        ("poly(x,2):h", "(Intercept) poly(x,_2)1:hu poly(x,_2)2:hu poly(x,_2)1:hv poly(x,_2)2:hv"),
        ("factor(fold, ref=2)", "(Intercept) factor(fold)0 factor(fold)1 factor(fold)3 factor(fold)4"),
        ("C(g, Treatment('c'))", "(Intercept) C(g)a C(g)b"),
    ],
)
def test_terms_are_named_and_ordered_as_in_r(right, terms):
    assert lw.ols(f"y ~ {right}", FRAME).terms == [term.replace("_", " ") for term in terms.split()]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("y ~ x * g * h", None),
        ("y ~ x:z:g + h - 1", None),
        ("y ~ g/x", None),
        (
            "log(y) ~ log2(z) + log10(w) + log1p(z) + exp(-w)",
            "np.log(y) ~ np.log2(z) + np.log10(w) + np.log1p(z) + np.exp(-w)",
        ),
        (
            "sqrt(y) ~ abs(x - 5) + I(-z^2) + I(w^-1.5) + I(2^w)",
            "np.sqrt(y) ~ abs(x - 5) + I(-z**2) + I(w**-1.5) + I(2**w)",
        ),
        ("y/w ~ I(x - z - w) + I(x/z * w) + I(z^-2)", "I(y/w) ~ I(x - z - w) + I(x/z * w) + I(z**-2)"),
        ("y ~ scale(x) + I(scale(log(z))^2)", "y ~ standardize(x, ddof=1) + I(standardize(np.log(z), ddof=1)**2)"),
    ],
)
def test_against_patsy(ours, theirs, small_batches):
    fit, peer = lw.ols(ours, FRAME), smf.ols(theirs or ours, FRAME).fit()
    close(np.sort(fit.coef), np.sort(peer.params), 1e-8)
    close(fit.predict(FRAME[:7]), peer.fittedvalues[:7])


def test_poly_is_orthonormal_on_all_the_rows_and_frozen(small_batches):
    frame = FRAME.sort_values("x")
    q, r = np.linalg.qr(np.vander(frame.x - frame.x.mean(), 5, increasing=True))
    fit = lw.ols("y ~ poly(x, 4)", frame)
    close(fit.coef[1:], ((q * np.sign(r.diagonal())).T @ frame.y)[1:])
    close(fit.predict(frame[:2]), lw.ols("y ~ poly(x, 4, raw = TRUE)", frame).predict(frame[:2]), 1e-13)
    close(lw.ols("y ~ poly(scale(x), 4)", frame).coef, fit.coef)


def test_comparisons():
    frame = FRAME.assign(g=FRAME.g.mask(FRAME.index == 0))
    fit = lw.ols('I(y > 25) ~ I(x >= 5) + I(g == "b") + I(z * (h != "u")) + sin(w)', frame)
    X = np.column_stack([FRAME.x >= 5, FRAME.g == "b", FRAME.z * (FRAME.h != "u"), np.sin(FRAME.w)])
    assert fit.terms[1:3] == ["I(x >= 5)TRUE", 'I(g == "b")TRUE']
    close([*fit.coef, fit.score(frame[1:])], [*lw.ols(X[1:], FRAME.y[1:] > 25).coef, fit.r2])


def test_a_power_that_does_nothing_is_pointed_out():
    assert "write I(x^2)" in lw.ols(formula="y ~ x + x**2", data=FRAME).notes[0]


def test_odd_names():
    frame = FRAME.rename(columns={"x": "floor `area` (m²)", "z": "a.b", "y": "größe"})
    fit = lw.ols(r"größe ~ `floor \`area\` (m²)` + a.b", frame)
    close(fit.coef, lw.ols("y ~ x + z", FRAME).coef, 0)
    assert lw.ols(frame.iloc[:, :2], frame.größe).terms[1:] == ["floor `area` (m²)", "a.b"]


def test_level_order():
    def terms(values, formula="y ~ g"):
        return lw.ols(formula, FRAME.assign(g=values)).terms[1:]

    assert terms(pd.Categorical(FRAME.g, ["unused", "c", "b", "a"], ordered=True)) == ["gb", "ga"]
    assert terms(FRAME.g.map({"a": "Zoo", "b": "apple", "c": "Éclair"})) == ["gÉclair", "gZoo"]
    assert terms(FRAME.g.map({"a": 10, "b": 9, "c": 2.5}), "y ~ factor(g)") == ["factor(g)9", "factor(g)10"]
    assert terms(FRAME.x > 5) == ["gTRUE"]
    assert lw.ols("y ~ g", FRAME.assign(y=FRAME.y.mask(FRAME.g == "a"))).terms[1:] == ["gc"]


def test_the_dot_leaves_out_weights_and_folds():
    assert lw.ridge("y ~ .", FRAME, weights="w", folds="fold").terms == ["(Intercept)", "x", "z", "gb", "gc", "hv"]


def test_a_transformed_response_is_pointed_out():
    fit = lw.ols("log(y) ~ x", FRAME)
    assert "on that scale" in fit.notes[0] == fit.interval(FRAME).notes[0]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ flod", "Did you mean 'fold'"),
        ("y ~ . - flod", "Did you mean 'fold'"),
        ("y ~ X", "Did you mean 'x'"),
        ("y ~ x + * z", r"character 9.*\n  y ~ x \+ \* z\n {10}\^"),
        ("y ~ floor area", "backticks"),
        ("y ~ log(x", "the end at character 10"),
        ("y = x", "y ~ x1"),
        ("y ~ lg(x)", "no function 'lg'.*log"),
        ('y ~ __import__("os")', "no function '__import__'"),
        ("y ~ I(x.__class__)", "no column"),
        ("y ~ log(x, 2)", "wrong arguments"),
        ("y ~ poly(x, 99)", "from 1 to 25"),
        ("y ~ poly(fold, 5)", "at least 6 different"),
        ("y ~ factor(g, ref='d')", "no level 'd'"),
        ("y ~ log(g)", "'g' must hold numbers"),
        ("y ~ y + x", "both sides"),
        ("y ~ x + 2", "names no column"),
        ("y ~ 0", "no terms"),
        ("y ~ x > 5", r"inside I\(\)"),
        ("y ~ x + (1 | g)", "random effects"),
    ],
)
def test_errors_point_at_the_place(formula, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(formula, FRAME)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("(" * 5000 + "x" + ")" * 5000, "nests"),
        ("-" * 5000 + "x", "nests"),
        ("x + " * 200_000 + "x", "characters long"),
        ("*".join(f"I(x + {k})" for k in range(60)), "expands past"),
        ("(" + "+".join(f"I(x + {k})" for k in range(900)) + ")^9", "expands past"),
        ("factor(x):factor(z):factor(w)", "over the limit of 5,000"),
    ],
    ids=range(6),
)
def test_limits(right, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(f"y ~ {right}", FRAME)


@pytest.mark.slow
@pytest.mark.parametrize("n", [8, 300, 400_000])
def test_an_id_column_is_refused(n):
    with pytest.raises(lw.LeastwiseError, match=r"looks like an ID.*y ~ \. - id"):
        lw.ols("y ~ .", {"id": [f"k{k}" for k in range(n)], "y": np.arange(n)})


PIECES = ["x", "z", "g", "h", "y", ".", "0", "1", "2", "1e999", "+", "-", "*", ":", "^", "/", "(", ")", ",", "~", "`",
          "'a'", " ", "=", "I(", "log(", "exp(", "poly(", "scale(", "factor(", "C(",
          "ref=", "raw=", "TRUE", "Treatment("]  # fmt: skip
CALLS = st.sampled_from(
    ["({})", "-{}", "I({})", "log({})", "exp({})", "scale({})", "poly({}, 2)", "factor({})", "{}^2"]
)
TREES = st.recursive(
    st.sampled_from(PIECES[:10]),
    lambda part: (
        st.builds(str.format, CALLS, part) | st.builds("{}{}{}".format, part, st.sampled_from("+-*:/^<"), part)
    ),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=700)
@given(
    st.one_of(
        st.text(),
        st.lists(st.sampled_from(PIECES)).map(lambda parts: "y ~ " + "".join(parts)),
        st.builds("{} ~ {}".format, st.just("y") | TREES, TREES),
    )
)
def test_any_text_gives_a_fit_or_a_clear_error(formula):
    try:
        fit = lw.ols(formula, FRAME[:12])
    except lw.LeastwiseError:
        return
    assert len(fit.coef) == len(fit.terms) == len(fit.table())
    assert "R-squared" in str(fit)
    assert len(fit.predict(FRAME[:12])) == 12
