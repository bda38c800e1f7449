"""The checks judge a fault by what it does to the answers, and the figures in their sentences are right."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from statsmodels.api import OLS, add_constant

import leastwise as lw
from benchmarks.checks import cubic, far_rows, rare_levels, replicates, small_arm, sorted_groups
from leastwise.access import parts_of
from leastwise.checks import lack_of_fit
from leastwise.checks.serial_statistics import LongRun
from leastwise.core.coordinates import RESPONSE
from tests.support import close, mixed_frame


def finding(check, formula, data, method=lw.ols, **keywords):
    return method(formula, data, **keywords).check(data)[check]


def stated_ratio(found):
    name, ratio = re.search(r"standard error of (.+?) about ([\d.]+) times", found.message).groups()
    return name, float(ratio)


@pytest.mark.slow
def test_a_faint_correlation_within_long_groups_is_flagged_with_its_harm():
    found = [finding("autocorrelation", *sorted_groups(seed, 0.06)) for seed in range(40)]
    assert all(each.flagged for each in found)
    assert any(each.figure == "ratio of standard errors" for each in found)  # which neighbours alone did not show
    close(np.mean([stated_ratio(each)[1] for each in found]), (1 + 99 * 0.06) ** 0.5, 0.2)
    assert sum(finding("autocorrelation", *sorted_groups(seed)).flagged for seed in range(100)) <= 3


@pytest.mark.slow
def test_clusters_settle_that_unless_they_are_too_fine():
    for seed in range(10):
        formula, data = sorted_groups(seed, 0.06)
        assert finding("autocorrelation", formula, data, cluster="g").verdict == "minor"
        assert finding("autocorrelation", formula, data, cluster=data["g"]).verdict == "minor"
        data["fine"] = np.arange(4000) // 5
        assert finding("autocorrelation", formula, data, cluster="fine").flagged
        assert finding("autocorrelation", formula, data, cluster=data["fine"]).flagged


@pytest.mark.slow
@pytest.mark.parametrize("groups", [12, 500])
def test_scores_that_cancel_within_clusters_do_not_make_those_too_fine(groups):
    """A wave that is orthogonal to the trend in each cluster adds nothing to the slope's error."""
    random = np.random.default_rng(0)
    g, t = np.indices((groups, 20)).reshape(2, -1)
    y = 5 * random.normal(size=groups)[g] * np.cos(2 * np.pi * (t + 0.5) / 20) + random.normal(size=len(g))
    assert finding("autocorrelation", "y ~ t", {"g": g, "t": t, "y": y}, cluster="g").verdict == "minor"


def test_groups_that_outlast_the_lags_of_hac_errors():
    formula, data = sorted_groups(0, 0.01, size=2500)
    assert "cluster=" in finding("autocorrelation", formula, data, cov="HAC", lags=411).remedy


def test_long_run_variances_match_the_double_sum_however_the_rows_are_cut():
    random = np.random.default_rng(0)
    series, multiples = random.normal(size=(3, 200)), random.normal(size=200)
    first, *others = (
        LongRun.of(series[:, rows], multiples[rows], 200) for rows in np.split(np.arange(200), [1, 7, 150])
    )
    total = sum(others, first)
    scores = series * multiples
    lags = np.abs(np.subtract.outer(np.arange(200), np.arange(200)))
    ratios = total.ratios(np.ones(3), 0.0)
    for k, rate in enumerate(total.rates[0]):
        close(ratios.values[:, k], np.einsum("ki,ij,kj->k", scores, rate**lags, scores))
        products = np.einsum("ki,ij,kj->k", scores**2, rate ** (2 * lags) * (lags > 0), scores**2)
        close(ratios.null_variance[:, k], 2 * products / (scores**2).sum(axis=1) ** 2)


@pytest.mark.parametrize("spread", [1.6, 0.5])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "w", "weight_kind": "frequency"}])
def test_a_small_arm_of_another_spread_is_flagged_with_the_ratio_of_the_errors(spread, options):
    formula, data = small_arm(0, spread)
    data["w"] = np.random.default_rng(0).integers(2, 4, 20_000)
    found = finding("unequal variance", formula, data, **options)
    ratio = lw.ols(formula, data, cov="HC2", **options).se[1] / lw.ols(formula, data, **options).se[1]
    assert (found.flagged, stated_ratio(found)) == (True, ("arm", round(ratio, 2)))
    assert found.remedy == 'Refit with cov="HC3".'
    assert finding("unequal variance", formula, data, cov="HC3", **options).verdict == "minor"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["factor", "dense", "sparse"])
def test_such_an_arm_is_found_among_many(form):
    g = np.arange(30_000) % 100
    y = np.random.default_rng(1).normal(size=len(g)) * np.where(g == 77, 1.5, 1)
    y += g == 5  # the strongest column is another
    dummies = sparse.csr_array((np.ones(len(g)), (np.arange(len(g)), g)))[:, 1:]
    data = {"factor": ({"g": g, "y": y},), "dense": (dummies.toarray(), y), "sparse": (dummies, y)}[form]
    arguments = ("y ~ factor(g)", *data) if form == "factor" else data
    fit = lw.ols(*arguments)
    ratio = lw.ols(*arguments, cov="HC2").se[77] / fit.se[77]
    assert stated_ratio(fit.check(*data)["unequal variance"]) == (fit.terms[77], round(ratio, 2))


def test_a_spread_that_neither_regression_of_the_squares_sees():
    x, z, noise = np.random.default_rng(3).normal(size=(3, 1000))
    x = np.append(x, -x)
    data = {"x": x, "z": np.tile(z, 2), "y": 5 * np.tile(z, 2) + np.tile(noise, 2) * np.abs(x)}
    found = finding("unequal variance", "y ~ x + z", data)
    assert (found.figure, found.flagged) == ("ratio of standard errors", True)
    close(found.value, lw.ols("y ~ x + z", data, cov="HC2").se[1] / lw.ols("y ~ x + z", data).se[1])


@pytest.mark.slow
@pytest.mark.parametrize("terms", ["arm + x + near", "arm + x + near + factor(g)", "arm + x | g"])
def test_the_ratio_is_right_beside_near_twins_and_effects(terms, small_batches):
    data = small_arm(0, 1.8)[1]
    x, tiny = np.random.default_rng(1).normal(size=(2, 20_000))
    data |= {"x": x + 1e6, "near": x + 1e-7 * tiny, "g": np.arange(20_000) % 37}
    ratio = lw.ols(f"y ~ {terms}", data, cov="HC2").se / (fit := lw.ols(f"y ~ {terms}", data)).se
    assert stated_ratio(fit.check(data)["unequal variance"]) == ("arm", round(ratio[fit.terms.index("arm")], 2))


@pytest.mark.slow
def test_the_noise_of_many_ratios_is_no_harm():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 100_000))
    data = {"x": x, "g": random.integers(0, 400, len(x)), "y": x + noise * (1 + 0.03 * x)}
    assert finding("unequal variance", "y ~ x + factor(g)", data).verdict == "minor"


def test_a_spread_that_harms_only_the_intervals_says_so():
    random = np.random.default_rng(0)
    x = random.uniform(-1, 1, 20_000)
    data = {"x": x, "y": x + random.normal(size=len(x)) * np.sqrt(1 + 0.9 * x)}
    found = finding("unequal variance", "y ~ x", data)
    assert found.flagged
    assert "prediction intervals are too wide in places" in found.message
    assert "tests are little harmed" in found.message
    assert finding("unequal variance", "y ~ x", data, lw.ridge).verdict == "minor"
    data |= {"z": (z := random.normal(size=len(x))), "y": data["y"] - x + z}
    assert finding("unequal variance", "y ~ x + z", data, lw.ridge).flagged


def test_skewed_residuals_are_flagged_only_where_intervals_or_tests_take_them_as_normal():
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    data = pd.DataFrame({"x": x, "y": x + np.exp(noise)})
    assert "fit.calibrate(data)" in finding("non-normal residuals", "y ~ x", data).remedy
    assert finding("non-normal residuals", "y ~ x", data, cov="HC3").verdict == "minor"
    assert finding("non-normal residuals", "y ~ x", data, lw.ridge).verdict == "minor"
    assert finding("non-normal residuals", "y ~ x", data[:80], lw.ridge).flagged


def test_a_lack_of_fit_is_placed_and_each_remedy_settles_it(small_batches):
    formula, data = replicates(0, -4.0)
    found = finding("curvature", formula, data)
    assert (found.figure, found.flagged) == ("F for lack of fit", True)
    gap = lw.ols(formula, data).residuals(data)[data["x"] == 2].mean()
    assert f"{-gap:.2f} below the fit: the rows like row 2 " in found.message
    assert all(advice in found.remedy for advice in ("factor(x)", 'cluster="x"'))
    assert not finding("curvature", "y ~ factor(x)", data).flagged
    assert "lack of fit" not in finding("curvature", formula, data, cluster="x").figure


def test_lack_of_fit_is_the_same_on_every_route():
    frame = mixed_frame(600).assign(x=lambda rows: rows.fold, count=lambda rows: 1 + (rows.w > 1))
    frame["g"] = np.random.default_rng(1).integers(0, 12, 600)
    frame["y"] = np.random.default_rng(2).normal(size=600) + 2 * (frame.x == 3)
    repeated = frame.loc[frame.index.repeat(frame["count"])]
    formula = "y ~ x + factor(g)"
    right = lw.compare(lw.ols(formula, repeated), lw.ols("y ~ factor(x) * factor(g)", repeated))["f"][1]
    X = sparse.csr_array(pd.get_dummies(repeated[["x", "g"]], columns=["g"], drop_first=True).to_numpy(float))
    found = [
        finding("curvature", formula, repeated),
        finding("curvature", "y ~ x | g", repeated),
        finding("curvature", "y ~ I(x + 1e9) + I(2 * x) + factor(g)", repeated),
        finding("curvature", formula, frame, weights="count", weight_kind="frequency"),
        lw.ols(X, repeated.y).check(X, repeated.y)["curvature"],
    ]
    close([each.value for each in found], [right] * len(found))


@pytest.mark.slow
def test_lack_of_fit_needs_true_replicates_and_few_enough_cells(monkeypatch, small_batches):
    frame = mixed_frame(300, seed=1)
    duplicated = pd.concat([frame, frame[:9].assign(y=frame.y[:9] + 1e-3)])
    assert finding("curvature", "y ~ x + z + g", duplicated).verdict == "ok"
    assert "replicates" not in finding("curvature", "y ~ x + z + g", pd.concat([frame, frame])).message
    x = np.arange(4000) // 100
    data = {"x": x, "y": np.random.default_rng(0).normal(size=len(x)) + x % 2}
    assert finding("curvature", "y ~ x", data).flagged
    monkeypatch.setattr(lack_of_fit, "MOST_CELLS", 39)
    assert finding("curvature", "y ~ x", data).verdict == "ok"


@pytest.mark.slow
def test_replicates_of_a_true_line_are_rarely_flagged():
    assert sum(finding("curvature", *replicates(seed)).flagged for seed in range(200)) <= 7


@pytest.mark.parametrize("n", [4, 6])
def test_the_rss_is_tested_against_a_known_variance(n):
    data = {"x": np.arange(n), "y": np.arange(n) + np.array([3, -4, 4, -4, 3, -3.0])[:n], "w": 1 + np.arange(n) % 2}
    rss = lw.ols("y ~ x", data, weights="w").rss
    for sigma2, tail, fault in ((1, stats.chi2.sf, "too small"), (1e6, stats.chi2.cdf, "too large")):
        found = finding("curvature", "y ~ x", data, weights="w", sigma2=sigma2)
        close([found.value, found.p], [rss / sigma2, tail(rss / sigma2, n - 2)])
        assert found.flagged
        assert f"standard errors are {fault}" in found.message
    assert "does not contradict sigma2=20" in finding("curvature", "y ~ x", data, weights="w", sigma2=20).message


def test_a_slope_that_the_lasso_dropped_is_no_bend():
    random = np.random.default_rng(0)
    x = np.exp(random.normal(size=300))
    z, noise = random.normal(size=(2, 300))
    straight = {"x": x, "z": z, "y": x + noise}
    assert finding("curvature", "y ~ x + z", straight, lw.lasso, alpha=100).verdict == "ok"
    bent = straight | {"y": z + z**2 + noise}
    found = finding("curvature", "y ~ x + z", bent, lw.lasso, alpha=100)
    assert "bend with z, which the penalty left out" in found.message
    close(found.value, OLS(bent["y"], add_constant(np.column_stack([z, z**2]))).fit().tvalues[2] ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("design", [far_rows, cubic, rare_levels])
def test_rows_of_high_leverage_are_flagged_only_when_they_are_wrong(design):
    assert sum(finding("influential rows", *design(seed)).flagged for seed in range(150)) <= 5
    assert sum(finding("influential rows", *design(seed, 8.0)).flagged for seed in range(50)) >= 42


def test_the_shift_in_the_sentence_is_that_of_a_refit():
    formula, data = far_rows(0, 8.0)
    frame = pd.DataFrame(data)
    fit = lw.ols(formula, frame)
    shift = (fit.coef - lw.ols(formula, frame.drop(frame.x.idxmax())).coef)[1] / fit.se[1]
    message = fit.check(frame)["influential rows"].message
    assert (
        f"row {frame.x.idxmax()} (counting from 0). Without it, the coefficient of x moves by {shift:.1f} " in message
    )


@pytest.mark.parametrize("far", [1e4, 9_999_999])
def test_a_wild_x_is_flagged_though_no_slope_contradicts_it(far):
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    x[7] = far
    found = lw.ols(x, y).check(x, y)["influential rows"]
    assert found.flagged
    assert "row 7 " in found.message


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ x + z + g", "y ~ x + factor(many)", "y ~ x + z | many"])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"weights": "count", "weight_kind": "frequency"}])
@pytest.mark.parametrize("unit", [1, 1e200])
def test_the_survey_can_leave_out_each_influential_row(formula, options, unit, small_batches):
    frame = mixed_frame(300).assign(many=np.arange(300) % 40, count=lambda rows: 1 + rows.fold)
    frame["y"] *= unit
    fit = lw.ols(formula, frame, **options)
    rows = parts_of(fit.check(frame)).survey.influential_rows()
    table = fit.influence(frame)
    extremes = {row for name in ("cooks_distance", "leverage") for row in np.argsort(-table[name])[:40]}
    assert extremes <= set(rows.places["row"])
    close(rows.leverage, table["leverage"][rows.places["row"]])
    estimate = parts_of(fit).estimate
    slope = parts_of(fit).layout.names.index("x")
    shifts = rows.dfbeta(estimate.factor.loadings().hi.T[[slope]])[:, 0]
    shifts *= estimate.coordinates.scale[slope] / estimate.coordinates.scale[RESPONSE]
    for row, shift in list(zip(rows.places["row"], shifts, strict=True))[::9]:
        without = frame.drop(row)
        if "weight_kind" in options:
            without = frame.assign(count=frame["count"] - (frame.index == row))
        close(shift, (fit.coef - lw.ols(formula, without, **options).coef)[fit.terms.index("x")], 1e-6)


def test_a_penalised_survey_keeps_no_whitened_rows():
    frame = mixed_frame(100)
    assert parts_of(lw.ridge("y ~ x + z", frame).check(frame)).survey.influential_rows() is None
