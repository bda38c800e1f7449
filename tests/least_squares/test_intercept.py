"""The intercept as a number, and a constant column of the data that stands in for it."""

import numpy as np
import pytest

import leastwise as lw

X = np.array([[1, 2, 10], [1, 3, 12], [1, 5, 15], [1, 4, 11]])
Y = np.array([50, 65, 80, 70])


def test_the_intercept_is_a_number():
    assert lw.ols([0, 1, 2], [3, 5, 7]).intercept == 3.0
    assert lw.ridge([0, 1, 2], [3, 5, 7], alpha=2, standardize=False).intercept == pytest.approx(4.0, rel=1e-14)
    through_zero = lw.ols([1, 2, 3], [3, 5, 8], intercept=False)
    assert through_zero.intercept == 0.0
    assert not through_zero.has_intercept
    assert through_zero.constant_term is None


def test_a_column_of_ones_is_the_intercept():
    fit = lw.ols(X, Y, intercept=False)
    assert fit.constant_term == "x1"
    assert fit.r2 == pytest.approx(0.9689, abs=5e-5)
    assert not any("about zero" in note for note in fit.notes)


@pytest.mark.slow
@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("position", [0, 1, 3])
@pytest.mark.parametrize("weighted", [False, True])
def test_any_constant_column_gives_the_figures_of_an_intercept(cov, position, weighted):
    rng = np.random.default_rng(position)
    slopes = rng.normal(size=(60, 3)) + 50
    y = 1e4 + slopes @ [1.0, 0.5, 0.0] + rng.normal(size=60)
    weights = rng.uniform(1, 3, 60) if weighted else None
    usual = lw.ols(slopes, y, cov=cov, weights=weights)
    own = lw.ols(np.insert(slopes, position, 2.5, axis=1), y, intercept=False, cov=cov, weights=weights)
    for name in ("r2", "adj_r2", "tss", "f", "f_p"):
        assert getattr(own, name) == pytest.approx(getattr(usual, name), rel=1e-10), name
    assert own.overall.df == 3
    assert dict(zip(own.vif()["term"], own.vif()["vif"], strict=True)) == pytest.approx(
        dict(zip([name for name in own.terms if name != own.constant_term], usual.vif()["vif"], strict=True)), rel=1e-10
    )


def test_dummies_without_an_intercept_measure_about_zero_as_in_r():
    fit = lw.ols("y ~ g - 1", {"y": Y, "g": list("aabb")})
    assert fit.constant_term is None
    assert fit.tss == pytest.approx(Y @ Y, rel=1e-14)
