"""Robust errors and tests keep ten digits where plain formulas cancel."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.exact import ExactFit
from tests.support import close

KINDS = [("HC0", False), ("HC1", False), ("HC2", False), ("HC3", False), ("HC0", True), ("HC1", True)]


def noisy_groups(noise, weighted=False):
    rng = np.random.default_rng(5)
    level = np.tile(np.arange(3), 40)
    frame = pd.DataFrame({"g": np.array(list("abc"))[level], "firm": rng.integers(0, 15, 120)})
    frame["y"] = 1 + level + np.array(noise)[level] * rng.normal(size=120)
    frame["x"] = rng.normal(size=120)
    frame["w"] = rng.uniform(0.5, 2, 120) if weighted else 1.0
    return frame, np.column_stack([np.ones(120), level == 1, level == 2]).astype(float)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [(1, 1e4, 1), (1, 1, 1e6), (1, 1e9, 1), (1e9, 1, 1), (1, 1e10, 1e5)])
@pytest.mark.parametrize(("cov", "clustered"), KINDS)
@pytest.mark.parametrize("weighted", [False, True])
def test_one_group_far_noisier_than_the_rest(noise, cov, clustered, weighted):
    frame, X = noisy_groups(noise, weighted)
    fit = lw.ols("y ~ g", frame, cov=cov, cluster="firm" if clustered else None, weights="w" if weighted else None)
    exact = ExactFit(X, frame.y, frame.w, cov, frame.firm.to_numpy() if clustered else None)
    close(fit.se, exact.se, 1e-10)
    close(np.sqrt(fit.vcov.diagonal()), exact.se, 1e-10)
    for test in (fit.overall, fit.test("g"), fit.test("gb = 0", "gc = 0")):
        close(test.f, exact.f(np.eye(3)[1:]), 1e-10)
    close([fit.anova(1)["f"][0], fit.anova(2)["f"][0]], [exact.f(np.eye(3)[1:])] * 2, 1e-10)
    close(fit.test("gb - gc = 1").f, exact.f([[0, 1, -1]], 1), 1e-10)
    bounds = fit.interval(frame[:3], kind="confidence")
    multiple = (fit.confint()["upper"][0] - fit.coef[0]) / fit.se[0]
    close((bounds["upper"] - bounds["lower"]) / 2 / multiple, exact.errors_of(X[:3]), 1e-10)
    assert not any("no clustered error" in note for note in fit.notes)


@pytest.mark.slow
@pytest.mark.parametrize(("cov", "clustered"), KINDS)
def test_a_slope_for_each_group_in_several_batches_and_saved(cov, clustered, small_batches, tmp_path):
    frame, dummies = noisy_groups((1, 1e9, 1), weighted=True)
    fit = lw.ols("y ~ g / x", frame, cov=cov, cluster="firm" if clustered else None, weights="w")
    X = np.column_stack([dummies, *(frame.x * (frame.g == level) for level in "abc")])
    close(fit.se, ExactFit(X, frame.y, frame.w, cov, frame.firm.to_numpy() if clustered else None).se, 1e-10)
    fit.save(tmp_path / "m.json")
    assert lw.load(tmp_path / "m.json").to_dict() == fit.to_dict()


def test_a_group_without_any_noise():
    frame, X = noisy_groups((0, 1, 1))
    fit = lw.ols("y ~ g", frame, cov="HC3")
    close(fit.se, ExactFit(X, frame.y, cov="HC3").se, 1e-10, atol=1e-15)


@pytest.mark.slow
@pytest.mark.parametrize("typo", [1e3, 1e5, 7e5])
@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_a_row_of_leverage_near_one(typo, cov, small_batches):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(300, 2))
    y = X.sum(axis=1) + rng.normal(size=300)
    X[17, 0] = typo
    X[200, 1] = -typo
    weights = rng.uniform(1, 2, 300)
    exact = ExactFit(np.column_stack([np.ones(300), X]), y, weights, cov)
    close(lw.ols(X, y, cov=cov, weights=weights).se, exact.se, 1e-10)


def sessions(n=200):
    rng = np.random.default_rng(2)
    start = 1.7e9 + rng.uniform(0, 3e7, n)
    frame = pd.DataFrame({"start": start, "end": start + rng.uniform(0, 2, n), "z": rng.normal(size=n)})
    return frame.assign(z2=2 * frame.z, y=frame.end - frame.start + frame.z + rng.normal(size=n))


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_an_aliased_column_does_not_disturb_tests_of_nearly_collinear_ones(cov):
    frame = sessions()
    fit = lw.ols("y ~ start + end + z + z2", frame, cov=cov)
    exact = ExactFit(np.column_stack([np.ones(200), frame[["start", "end", "z"]]]), frame.y, cov=cov)
    close(fit.test("end").f, exact.f([[0, 0, 1, 0]]), 1e-10)
    close(fit.test("start", "end").f, exact.f(np.eye(4)[1:3]), 1e-10)
    close(fit.test("start + end = 0").f, exact.f([[0, 1, 1, 0]]), 1e-10)
    close(fit.test("z", "z2").f, exact.f([[0, 0, 0, 1]]), 1e-10)
    table = fit.anova(2)
    assert table["df"].tolist() == [1, 1, 0, 0, 196]
    close(table["f"][:2], [exact.f([[0, 1, 0, 0]]), exact.f([[0, 0, 1, 0]])], 1e-10)


def test_a_rounded_relation_among_nearly_collinear_columns():
    frame = sessions().assign(minutes=lambda rows: (rows.end - rows.start) / 60)
    assert lw.ols("y ~ start + end + z + minutes", frame).anova(2)["df"].tolist() == [0, 0, 1, 0, 196]


@pytest.mark.parametrize("unit", [1e9, 1e100])
@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_a_joint_test_on_columns_in_unlike_units(unit, cov):
    rng = np.random.default_rng(3)
    data = {"a": rng.normal(size=50) * unit, "b": rng.normal(size=50) / unit, "y": rng.normal(size=50)}
    fit = lw.ols("y ~ a + b", data, cov=cov)
    close(fit.test("a + b = 0", "a - b = 0").f, fit.f, 1e-12)
    close(fit.test("3*a + 7*b = 0", "0.1*a - 0.3*b = 0").f, fit.f, 1e-12)
    with pytest.raises(lw.LeastwiseError, match="follows from the others"):
        fit.test("3*a + 9*b = 0", "0.1*a + 0.3*b = 0")


def panel():
    rng = np.random.default_rng(4)
    person = np.repeat(np.arange(30), 4)
    frame = pd.DataFrame({"person": person, "region": np.array(list("nsw"))[person % 3], "x": rng.normal(size=120)})
    frame["educ"] = rng.integers(8, 18, 30)[person]
    frame["height"] = rng.normal(1.7, 0.1, 30)[person]
    return frame.assign(y=frame.x + frame.educ + rng.normal(size=120))


@pytest.mark.parametrize("formula", ["y ~ . - person + factor(person)", "y ~ factor(person) + . - person"])
def test_terms_that_do_not_vary_within_a_factor_have_no_error(formula):
    fit = lw.ols(formula, panel())
    assert fit.confounded == dict.fromkeys(["educ", "height", "regions", "regionw"], "factor(person)")
    by_term = dict(zip(fit.terms, fit.se, strict=True))
    assert np.isnan([by_term[name] for name in fit.confounded]).all()
    close(by_term["x"], lw.ols("y ~ x + factor(person)", panel()).se[1], 1e-12)
    assert fit.test("educ").df == 0
    assert "nothing left to test" in str(fit.test("educ"))
    is_tested_first = fit.terms.index("educ") < fit.terms.index("factor(person)1")
    assert any("educ does not vary" in note for note in fit.anova(1).notes) == is_tested_first
    with pytest.raises(lw.LeastwiseError, match="Leave that term out"):
        fit.test("educ = 1")


@pytest.mark.slow
def test_clustered_errors_beside_a_dummy_for_each_cluster():
    frame = panel()
    fit = lw.ols("y ~ x + factor(person)", frame, cluster="person", cov="HC1")
    X = np.column_stack([np.ones(120), frame.x, pd.get_dummies(frame.person).to_numpy(float)[:, 1:]])
    close(fit.se[1], ExactFit(X, frame.y, cov="HC1", cluster=frame.person.to_numpy()).se[1], 1e-10)
    assert np.isnan([*fit.se[2:], fit.f]).all()
