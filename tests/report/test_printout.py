"""Which terms a printout or a comparison lists, and what it says that each column is."""

import re

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from benchmarks.checks import panel
from tests.support import mixed_frame, sample

PANEL = pd.DataFrame(panel(250, 4, 0))
PANEL["treatment"] = np.random.default_rng(1).integers(0, 2, len(PANEL))
FRAME = mixed_frame(200)


def line(document, start):
    (found,) = [text for text in str(document).splitlines() if text.startswith(start)]
    return found[len(start) :].split()


@pytest.mark.slow
@pytest.mark.parametrize("method", [lw.ols, lw.ridge])
@pytest.mark.parametrize("terms", ["treatment + factor(unit) + factor(period)", "factor(unit) + treatment - 1"])
def test_a_large_factor_takes_one_line_and_ordinary_terms_show(method, terms):
    fit = method(f"y ~ {terms}", PANEL)
    assert float(line(fit, "treatment ")[0]) == pytest.approx(fit.coef[fit.terms.index("treatment")], rel=1e-3)
    assert line(fit, "factor(unit)")[:3] == [":", "250", "levels,"]
    assert all(line(fit, name) for name in fit.terms if "period" in name)


def test_a_named_term_shows_among_hundreds_of_stronger_ones():
    X, y = sample(600, 300)
    data = {f"c{k}": column for k, column in enumerate(X.T)} | {"y": y}
    data["weak"] = np.random.default_rng(5).normal(size=600)
    fit = lw.ols("y ~ . + weak", data)
    shown = re.findall(r"^(?:c\d+|weak|\(Intercept\)) ", str(fit), re.MULTILINE)
    assert "weak " in shown
    assert f"{len(fit.terms) - len(shown)} of the 302 terms not shown, none among the 20 strongest" in str(fit)
    strengths = {name: abs(coef) * data[name].std() for name, coef in zip(fit.terms[1:], fit.coef[1:], strict=True)}
    assert {f"{name} " for name in sorted(strengths, key=strengths.get)[-20:]} <= set(shown)


def test_a_comparison_says_each_columns_kind_of_errors():
    options = ({}, {"cov": "HC3"}, {"cluster": "fold"}, {"sigma2": 2})
    comparison = lw.compare(*(lw.ols("y ~ x", FRAME, **option) for option in options))
    assert line(comparison, "standard errors") == ["classical", "HC3", "clustered", "(CR2)", "known"]
    assert line(comparison, "- (3)")[-3:] == ["clustered", "by", "fold"]
    assert "they have the same fitted values" in " ".join(str(comparison).split())


def test_a_comparison_says_each_columns_alpha():
    comparison = lw.compare(*(lw.ridge("y ~ x + z", FRAME, alpha=alpha) for alpha in (0.5, 20, 300)))
    assert list(map(float, line(comparison, "ridge alpha"))) == [0.5, 20, 300]
    assert "Standard errors" not in str(comparison)


def test_a_comparison_gives_a_large_factor_one_line():
    fits = [lw.ols(formula, PANEL) for formula in ("y ~ x", "y ~ x + factor(unit)")]
    comparison = lw.compare(*fits)
    assert line(comparison, "factor(unit)") == ["No", "Yes"]
    assert len(comparison.coefficients) == 251


def test_a_comparison_warns_that_r_squared_has_two_meanings():
    assert "in (1) is measured from zero" in str(lw.compare(lw.ols("y ~ x - 1", FRAME), lw.ols("y ~ x", FRAME)))
