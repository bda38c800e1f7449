"""Fixed effects give the regression on dummies, to its last digits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.least_squares.fixed_effects import conjugate_gradients, rank
from tests.exact import ExactFit
from tests.least_squares.fixed_effects.panels import (
    assert_equals_dummies,
    chain,
    islands,
    on_dummies,
    panel,
    with_measurements,
    without_singletons,
)
from tests.support import as_in_fixest, close, shared, shared_json

WEIGHTS = [{}, {"weights": "w"}, {"weights": "copies", "weight_kind": "frequency"}]


def absorbing(factors, terms="x + z"):
    return f"y ~ {terms} | {' + '.join(factors)}"


@pytest.mark.slow
def test_r_values():
    cases = [case for case in shared_json("reference/expected/wider.json")["cases"] if "|" in case["formula"]]
    one_way = [case for case in cases if "time" not in case["options"] and "[" not in str(case["options"])]
    assert len(one_way) == 7
    for case in one_way:
        fit = lw.ols(case["formula"], shared(f"reference/data/{case['file']}"), **as_in_fixest(case["options"]))
        assert (fit.n, fit.terms) == (case["n"], case["terms"])
        close([*fit.coef, *fit.se, fit.r2_within], [*case["coef"], *case["se"], case["r2_within"]], 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    "factors", [["worker"], ["year", "worker"], ["worker", "year", "firm"], ["firm:year", "worker"]]
)
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_equals_dummies(factors, weights, cov):
    frame = without_singletons(panel(), factors)
    fit = lw.ols(absorbing(factors), frame, cov=cov, **weights)
    dummies, rows = on_dummies(frame, factors, cov=cov, **weights)
    assert_equals_dummies(fit, dummies)
    close(fit.predict(frame), dummies.predict(rows), atol=1e-11)
    close(fit.residuals(frame), dummies.residuals(rows), atol=1e-11)
    close([fit.f, fit.test("x = 2").f], [dummies.test("x", "z").f, dummies.test("x = 2").f])
    close(fit.anova(2)["f"][:2], dummies.anova(2)["f"][-3:-1])
    close(fit.r2_within, 1 - fit.rss / on_dummies(frame, factors, "1", **weights)[0].rss)


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("within", [1.0, 1e-6])
def test_against_120_digits(weights, within):
    frame = chain(firms=12, within=within)
    X = np.column_stack([frame.x, frame.z, np.eye(11)[frame.worker], np.eye(12)[frame.firm][:, 1:]])
    exact = ExactFit(X, frame.y, weights and frame.w, "HC1")
    fit = lw.ols("y ~ x + z | worker + firm", frame, weights=weights, cov="HC1")
    close([*fit.coef, *fit.se, fit.rss], [*exact.coef[:2], *exact.se[:2], exact.rss], 1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("make", [panel, chain, islands])
@pytest.mark.parametrize("within", [1.0, 1e-6, 1e-10])
@pytest.mark.parametrize("factors", [["worker", "firm"], ["worker", "firm", "year"]])
@pytest.mark.usefixtures("small_batches")
def test_hard_graphs(make, within, factors):
    frame = make(within=within)
    fit = lw.ols(absorbing(factors), frame, weights="w", cov="HC0")
    assert_equals_dummies(fit, on_dummies(frame, factors, weights="w", cov="HC0")[0], 1e-11 if within > 1e-8 else 1e-8)


def test_iteration_alone_reaches_the_same_digits(monkeypatch):
    frame = chain(within=1e-6)
    factored = lw.ols("y ~ x + z | worker + firm + year", frame, weights="w")
    monkeypatch.setattr(conjugate_gradients.SchurComplement, "factored", lambda *_: None)
    iterated = lw.ols("y ~ x + z | worker + firm + year", frame, weights="w")
    close([*iterated.coef, *iterated.se], [*factored.coef, *factored.se], 1e-13)
    close(iterated.effects()["effect"], factored.effects()["effect"], atol=1e-11)
    monkeypatch.setattr(conjugate_gradients, "MOST_ITERATIONS", 20)
    with pytest.raises(lw.LeastwiseError, match="did not converge"):
        lw.ols("y ~ x + z | worker + firm", frame)


@pytest.mark.slow
@pytest.mark.parametrize("firms", ["random", "barely connected"])
def test_large_panels_against_their_own_construction(firms):
    """Residuals that sum to zero in every level, and against x, are those of least squares."""
    rng = np.random.default_rng(0)
    i = np.arange(300_000)
    firm = rng.integers(0, 1305, len(i)) if firms == "random" else i % 1305
    frame = with_measurements({"worker": i // 10, "year": i % 10, "firm": firm})
    fit = lw.ols("y ~ x + z | worker + year + firm", frame)
    residuals = fit.residuals(frame)
    assert fit.df_resid == len(i) - 2 - (30_000 + 10 + 1305) + (2 if firms == "random" else 6)
    close(residuals @ residuals, fit.rss, 1e-12)
    close([residuals @ frame.x / len(i), residuals @ frame.z / len(i)], [0, 0], atol=1e-12)
    for name in ("worker", "year", "firm"):
        close(np.bincount(frame[name], residuals) / np.bincount(frame[name]), 0, atol=1e-10)


@pytest.mark.parametrize("weights", WEIGHTS[:2])
def test_a_dependence_among_three_factors_is_counted(weights):
    rng = np.random.default_rng(0)
    age = rng.integers(20, 40, 1500)
    period = rng.integers(2000, 2012, 1500)
    factors = ["age", "period", "cohort"]
    frame = without_singletons(with_measurements({"age": age, "period": period, "cohort": period - age}), factors)
    fit = lw.ols(absorbing(factors), frame, **weights)
    assert_equals_dummies(fit, on_dummies(frame, factors, **weights)[0])
    new = pd.DataFrame({"x": 0.0, "z": 0.0, "age": 30, "period": 2005, "cohort": [1975, 1976]})
    with pytest.warns(lw.LeastwiseWarning, match="do not connect"):
        assert np.isnan(fit.predict(new)).tolist() == [False, True]


def test_dependences_are_counted_without_a_factor_or_else_bounded(monkeypatch):
    """The three pairs of a full 21 x 22 x 20 table leave the degrees of freedom of its three-way interaction."""
    exporter, importer, year = np.indices((21, 22, 20)).reshape(3, -1)
    frame = with_measurements({"a": exporter, "b": importer, "t": year})
    formula = "y ~ x | a:t + b:t + a:b"
    assert lw.ols(formula, frame).df_resid == 20 * 21 * 19 - 1
    monkeypatch.setattr(conjugate_gradients.SchurComplement, "factored", lambda *_: None)
    probed = lw.ols(formula, frame)
    assert (probed.df_resid, probed.notes) == (20 * 21 * 19 - 1, ())
    monkeypatch.setattr(rank, "MOST_PROBED", 8)
    bounded = lw.ols(formula, frame)
    assert bounded.df_resid == probed.df_resid - (19 - 8)
    assert "too many to count" in bounded.notes[-1]


def test_a_long_chain_with_unequal_weights():
    """A chain has no cycles, so each pair of a worker and a firm has an effect of its own."""
    frame = chain(firms=20_000)
    frame["w"] = 10 ** np.random.default_rng(0).uniform(-3, 3, len(frame))
    fit = lw.ols("y ~ x + z | worker + firm", frame, weights="w", cov="HC1")
    by_pair = lw.ols("y ~ x + z | worker:firm", frame, weights="w", cov="HC1")
    close([*fit.coef, *fit.se], [*by_pair.coef, *by_pair.se], 1e-12)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.integers(0, 2**32), st.lists(st.integers(1, 30), min_size=1, max_size=4), st.sampled_from(WEIGHTS[:2]))
def test_sparse_graphs_with_singletons(seed, sizes, weights):
    rng = np.random.default_rng(seed)
    factors = [f"g{k}" for k in range(len(sizes))]
    frame = with_measurements(
        {name: rng.integers(0, size, 70) for name, size in zip(factors, sizes, strict=True)}, seed
    )
    kept = without_singletons(frame, factors)
    assume(len(kept) > sum(kept[name].nunique() for name in factors) + 3)
    fit = lw.ols(absorbing(factors), frame, cov="HC1", **weights)
    assert_equals_dummies(fit, on_dummies(kept, factors, cov="HC1", **weights)[0], 1e-9)
    assert fit.n_singletons == len(frame) - len(kept)


def test_singletons_are_dropped_along_a_chain_and_counted():
    i = np.arange(40)
    tail = with_measurements({"worker": 100 + i // 2, "firm": [f"t{k}" for k in (i + 1) // 2], "year": 2000})
    tail.loc[0, ["firm", "y"]] = ["f0", 1e9]
    both = pd.concat([panel(), tail], ignore_index=True)
    fit = lw.ols("y ~ x + z | worker + firm", both, cluster="worker", weights="w")
    alone = lw.ols("y ~ x + z | worker + firm", panel(), cluster="worker", weights="w")
    close([*fit.coef, *fit.se, fit.r2, fit.loglik], [*alone.coef, *alone.se, alone.r2, alone.loglik], 1e-11)
    assert (fit.n, fit.n_singletons, fit.n_dropped) == (400, 40, 0)
    assert "Dropped 40 rows that are alone" in fit.notes[0]
    with pytest.warns(lw.LeastwiseWarning, match="40 rows .* alone"):
        assert np.isnan(fit.predict(both)).sum() == 40


def test_frequency_weights_are_copies_even_of_a_row_that_is_alone():
    frame = with_measurements({"worker": np.arange(300) % 200, "year": np.arange(300) % 3})
    weighted = lw.ols("y ~ x | worker + year", frame, weights="copies", weight_kind="frequency", cluster="site")
    copied = lw.ols("y ~ x | worker + year", frame.loc[frame.index.repeat(frame.copies)], cluster="site")
    close([*weighted.coef, *weighted.se, weighted.n], [*copied.coef, *copied.se, copied.n], 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-200, 0), (1e200, 0), (1e9, 1e15), (0.1, 1.7e9)])
@pytest.mark.parametrize("weights", WEIGHTS[:2])
def test_a_term_without_variation_within_gets_no_estimate(unit, offset, weights):
    frame = chain()
    frame["size"] = unit * np.sin(frame.firm) + offset
    frame["age"] = unit * (np.cos(frame.worker) + frame.year) + offset
    frame["founded"] = frame.firm * 10**9 + 2**60
    fit = lw.ols("y ~ size + x + age + founded + z | worker + firm + year", frame, **weights)
    plain = lw.ols("y ~ x + z | worker + firm + year", frame, **weights)
    assert fit.aliased == ["size", "age", "founded"]
    assert fit.confounded == {"size": "firm", "age": "worker + firm + year", "founded": "firm"}
    close([*fit.coef[[1, 4]], *fit.se[[1, 4]]], [*plain.coef, *plain.se], 1e-12)
    close(fit.predict(frame), plain.predict(frame), atol=1e-10)
    assert "size, founded do not vary within firm" in fit.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "weight"), [(1e-170, 1e150), (1e170, 1e-150), (1.0, 1e200)])
@pytest.mark.usefixtures("small_batches")
def test_extreme_units(unit, weight):
    frame = panel()
    frame.loc[0, "worker"] = -1
    plain = lw.ols("y ~ x + z | worker + firm", frame, weights="w", cluster="site")
    scaled = frame.assign(x=frame.x * unit, w=frame.w * weight)
    fit = lw.ols("y ~ x + z | worker + firm", scaled, weights="w", cluster="site")
    close([*fit.coef * [unit, 1], *fit.se * [unit, 1]], [*plain.coef, *plain.se], 1e-11)


def test_terms_that_move_together_once_the_effects_are_out():
    frame = panel()
    frame["tenure"] = frame.x + np.sin(frame.worker)
    fit = lw.ols("y ~ x + tenure | worker", frame)
    assert (fit.aliased, fit.confounded) == (["tenure"], {})
    assert "linear combination of x, the fixed effects" in fit.notes[0]


def test_a_perfect_fit_and_no_slopes():
    frame = panel().assign(x=lambda rows: np.round(rows.x * 8), y=lambda rows: 3 * rows.x + rows.worker - rows.year)
    fit = lw.ols("y ~ x | worker + year", frame)
    close([*fit.coef, fit.r2_within], [3, 1], 1e-15)
    assert "perfect" in fit.notes[0]
    means = lw.ols("y ~ 1 | firm", frame)
    assert (means.terms, means.r2_within) == ([], 0)
    close(means.predict(frame), frame.groupby("firm").y.transform("mean"))
    assert "12 levels" in str(means)


@pytest.mark.slow
@pytest.mark.usefixtures("small_batches")
def test_factors_and_many_columns_before_the_bar():
    frame = panel().sort_values("firm", ascending=False)
    terms = "x * firm + poly(z, 3) + factor(year)"
    fit = lw.ols(f"y ~ {terms} | worker", frame, weights="w", cov="HC3")
    assert_equals_dummies(fit, on_dummies(frame, ["worker"], terms, weights="w", cov="HC3")[0], 1e-10)
    both = lw.ols("y ~ x * firm + poly(z, 3) | worker + year", frame, weights="w")
    close(both.coef, fit.coef[[fit.terms.index(term) for term in both.terms]], 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factors", "cluster", "nested"),
    [
        (["worker"], "worker", 49),
        (["worker", "year"], "team", 49),
        (["worker", "year"], "site", 0),
        (["worker", "year"], "almost", 0),
        (["year", "worker"], "year", 5),
    ],
)
@pytest.mark.usefixtures("small_batches")
def test_a_factor_nested_in_the_clusters_costs_no_degrees_of_freedom(factors, cluster, nested):
    frame = panel()
    frame["team"] = "t" + (frame.worker // 2).astype(str)
    frame["almost"] = frame.team.where(frame.index < 399, "other")
    fit = lw.ols(absorbing(factors), frame, cluster=cluster, cov="HC1")
    dummies = on_dummies(frame, factors, cluster=cluster, cov="HC1")[0]
    close(fit.se, dummies.se[-2:] * np.sqrt(dummies.df_resid / (dummies.df_resid + nested)), 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("weights", WEIGHTS)
def test_leverage_with_one_factor(weights):
    frame = panel()
    for cov in ("HC2", "HC3", "classical"):
        fit = lw.ols("y ~ x + z | worker", frame, cov=cov, **weights)
        dummies, rows = on_dummies(frame, ["worker"], cov=cov, **weights)
        assert_equals_dummies(fit, dummies)
    close(fit.influence(frame), dummies.influence(rows), atol=1e-11)
    for kind in ("prediction", "confidence"):
        close(fit.interval(frame, kind), dummies.interval(rows, kind), atol=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize("others", [["year", "site", "firm"], ["year", "age", "born"]])
def test_under_clusters_k_has_the_true_rank_of_the_factors_that_are_not_nested(others):
    rows = panel(800)
    rows["age"] = rows.site % 7
    rows["born"] = rows.year - rows.age
    formula = f"y ~ x + z | worker + {' + '.join(others)}"
    fit, unscaled = (lw.ols(formula, rows, cluster="worker", cov=cov) for cov in ("HC1", "HC0"))
    k = 2 + np.linalg.matrix_rank(pd.get_dummies(rows[others].astype(str)).to_numpy(float))
    assert fit.n == 800
    close(fit.se, unscaled.se * np.sqrt(100 / 99 * 799 / (800 - k)), 1e-12)
