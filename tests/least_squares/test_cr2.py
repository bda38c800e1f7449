"""CR2 and CR3, with their degrees of freedom, against rows x rows algebra."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import leastwise as lw
from leastwise.least_squares.covariances import cluster_grams, cr2
from tests.batches import batches_of
from tests.naive_robust import Clustered
from tests.support import close


def schools(count=14, seed=0, size=12):
    random = np.random.default_rng(seed)
    school = np.repeat(np.arange(count), np.ceil(size * random.lognormal(-0.3, 0.8, count)).astype(int) + 1)
    n = len(school)
    frame = pd.DataFrame({"school": school, "z": random.lognormal(size=n), "w": random.uniform(0.2, 3, n)})
    frame["x"] = random.normal(size=n) + random.normal(size=count)[school]
    frame["treated"] = (school % 3 == 0).astype(float)
    frame["g"] = random.choice(["a", "b", "c"], n)
    frame["copies"] = random.integers(1, 4, n)
    frame["y"] = frame.x + random.normal(size=count)[school] + random.normal(size=n)
    return frame.sample(frac=1, random_state=seed).reset_index(drop=True)


def design(frame, *columns, dummies=()):
    coded = [pd.get_dummies(frame[name], drop_first=True) for name in dummies]
    return np.column_stack([np.ones(len(frame)), *(frame[name] for name in columns), *coded]).astype(float)


def panel(units=12, periods=7, lost=0.0, seed=0):
    random = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * periods), periods)
    frame = pd.DataFrame({"unit": unit, "year": year, "x": random.normal(size=len(unit))})
    frame["law"] = ((unit < units // 3) & (year >= 2 + unit % 3)).astype(float)
    frame["y"] = random.normal(size=(units, periods)).cumsum(axis=1).ravel()
    return frame[(random.random(len(frame)) >= lost) | (year < 2)]


@pytest.mark.slow
@pytest.mark.parametrize(("cov", "power"), [(None, 0.5), ("CR3", 1.0)])
@pytest.mark.parametrize(("count", "size", "weights"), [(6, 12, None), (14, 12, "w"), (150, 2, None)])
def test_errors_degrees_of_freedom_and_joint_tests(cov, power, count, size, weights):
    frame = schools(count, size=size)
    with batches_of(256):
        fit = lw.ols("y ~ x + z + treated + g", frame, cluster="school", cov=cov, weights=weights)
    X = design(frame, "x", "z", "treated", dummies=["g"])
    right = Clustered(X, frame.y, frame.school, power, frame.w if weights else None)
    assert fit.cov == (cov or "CR2")
    close(fit.vcov, right.vcov)
    close(fit.table()["df"], right.dfs)
    close(fit.p, 2 * stats.t.sf(abs(right.coef / right.se), right.dfs))
    test = fit.test("g")
    close([test.f, test.df_resid, test.p], right.test(np.eye(6)[4:]))
    close(fit.anova(2)["p"][3], test.p)
    if count > 6:
        close([fit.f, fit.overall.df_resid, fit.f_p], right.test(np.eye(6)[1:]))


def test_every_view_of_a_contrast_has_its_own_degrees_of_freedom():
    frame = schools()
    fit = lw.ols("y ~ x + treated + g", frame, cluster="school")
    right = Clustered(design(frame, "x", "treated", dummies=["g"]), frame.y, frame.school)
    close(fit["treated"].df, right.dfs[2])
    close(fit.estimate("x + 2 * treated")["df"], right.df(np.array([0, 1, 2, 0, 0])))
    close(fit.slopes(frame, "x")["df"], right.dfs[1])
    close(fit.pairs(frame, "g", adjust="none")["df"][2], right.df(np.array([0, 0, 0, 1, -1])))
    row = np.array([1, frame.x.mean(), frame.treated.mean(), 1, 0])
    mean = fit.means(frame, "g")
    close(mean["df"][1], right.df(row))
    band = fit.interval({"x": row[1], "treated": row[2], "g": "b"}, "confidence")
    close(band["upper"], row @ right.coef + stats.t.ppf(0.975, right.df(row)) * np.sqrt(row @ right.vcov @ row))
    close(band["upper"], mean["upper"][1])


def test_cr3_is_the_jackknife():
    frame = schools()
    fit = lw.ols("y ~ x + z + treated", frame, cluster="school", cov="CR3")
    changes = np.array([lw.ols(fit.formula, frame[frame.school != k]).coef - fit.coef for k in range(14)])
    close(fit.vcov, changes.T @ changes)


@pytest.mark.parametrize("outlier", [1e2, 1e3, 1e4])
def test_a_cluster_of_leverage_near_one_keeps_its_digits(outlier):
    frame = schools()
    frame.loc[0, "x"] = outlier
    fit = lw.ols("y ~ x + z", frame, cluster="school")
    right = Clustered(design(frame, "x", "z"), frame.y, frame.school)
    close(fit.se, right.se)
    close(fit.table()["df"], right.dfs)
    close(fit.overall.df_resid, right.test(np.eye(3)[1:])[1])


def test_frequency_weights_are_repeated_rows():
    frame = schools()
    counted = lw.ols("y ~ x + g", frame, cluster="school", weights="copies", weight_kind="frequency")
    repeated = lw.ols("y ~ x + g", frame.loc[frame.index.repeat(frame.copies)], cluster="school")
    close(counted.table(), repeated.table())


@pytest.mark.parametrize("cluster", ["unit", "year"])
def test_a_balanced_panel_matches_its_dummies(cluster):
    frame = panel()
    fit = lw.ols("y ~ x + law | unit + year", frame, cluster=cluster)
    right = Clustered(design(frame, "x", "law", dummies=["unit", "year"]), frame.y, frame[cluster])
    close(fit.se, right.se[1:3])
    close(fit.table()["df"], right.dfs[1:3])
    close(fit.f_p, right.test(np.eye(len(right.coef))[1:3])[2])


@pytest.mark.parametrize("dense_levels", [1_000, 0])
def test_an_unbalanced_panel_is_near_its_dummies(dense_levels, monkeypatch):
    monkeypatch.setattr(cluster_grams, "_MOST_DENSE_LEVELS", dense_levels)
    frame = panel(lost=0.3)
    fit = lw.ols("y ~ x + law | unit + year", frame, cluster="unit")
    right = Clustered(design(frame, "x", "law", dummies=["unit", "year"]), frame.y, frame.unit)
    close(fit.se, right.se[1:3], 0.02)
    close(fit.table()["df"], right.dfs[1:3], 0.02 if dense_levels else 0.15)


def test_matched_pairs_clustered_by_their_members():
    """The pair's effect takes half of each member's error, and HC1 does not see that."""
    random = np.random.default_rng(0)
    village = np.repeat(np.arange(60), 5)
    frame = pd.DataFrame({"village": village, "pair": village // 2, "treated": village % 2 * 1.0})
    frame["y"] = random.normal(size=60)[village] + random.normal(size=300)
    gaps = np.diff(frame.groupby("village").y.mean().to_numpy().reshape(-1, 2)).ravel()
    fit = lw.ols("y ~ treated | pair", frame, cluster="village")
    close(fit.se, stats.sem(gaps))
    close(fit["treated"].df, 29)


def test_crossed_columns_are_one_cluster_for_each_combination(tmp_path):
    frame = schools().assign(both=lambda d: d.school.astype(str) + d.g)
    frame.loc[3, ["g", "both"]] = None
    frame.to_csv(tmp_path / "d.csv", index=False)
    right = lw.ols("y ~ x", frame, cluster="both")
    with batches_of(256):
        fit = lw.ols("y ~ x", tmp_path / "d.csv", cluster="school:g")
    close(fit.table(), right.table())
    assert "clustered by school:g" in str(fit)
    fit.save(tmp_path / "m.json")
    assert lw.load(tmp_path / "m.json").check(frame).flagged == right.check(frame).flagged
    two_way = [lw.ols("y ~ x | school:g", frame, cluster=[way, "copies"]).se for way in ("school:g", "both")]
    close(*two_way)
    assert lw.ols("y ~ .", frame[["y", "x", "school", "g"]], cluster="school:g").terms == ["(Intercept)", "x"]
    with pytest.raises(lw.LeastwiseError, match="no column 'h'"):
        lw.ols("y ~ x", frame, cluster="school:h")


def test_crossed_labels_that_hold_colons_stay_apart():
    data = {"a": ["p:q", "p", "r"] * 4, "b": ["r", "q:r", "r"] * 4, "y": np.arange(12.0) ** 2}
    assert "(3 clusters)" in str(lw.ols("y ~ 1", data, cluster="a:b"))


@pytest.fixture
def stored_grams(monkeypatch):
    """Small data takes the way that a large model of dummies does."""
    monkeypatch.setattr(cluster_grams, "is_small", lambda rows, columns: False)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["factor", "array", "sparse"])
@pytest.mark.parametrize("cov", ["CR2", "CR3"])
def test_models_that_are_mostly_dummies(form, cov, stored_grams):
    frame = schools(45, size=8).assign(x=lambda d: 1e6 * d.x + 1e9, item=lambda d: d.index % 6)
    X = design(frame, "x", "z", dummies=["item", "school"])
    with batches_of(2048):
        if form == "factor":
            fit = lw.ols("y ~ x + z + factor(item) + factor(school)", frame, cluster="school", cov=cov, weights="w")
        else:
            given = sparse.csr_array(X[:, 1:]) if form == "sparse" else X[:, 1:]
            fit = lw.ols(given, frame.y.values, cluster=frame.school.values, cov=cov, weights=frame.w.values)
    X[:, 1] = (X[:, 1] - 1e9) / 1e6
    right = Clustered(X, frame.y, frame.school, 0.5 if cov == "CR2" else 1.0, frame.w)
    close(fit.se[1:8] * [1e6, 1, 1, 1, 1, 1, 1], right.se[1:8])
    close(fit.table()["df"][1:8], right.dfs[1:8])
    assert np.isnan(fit.se[8:]).all()


def test_dummies_for_clusters_past_the_room_to_examine_them(stored_grams, monkeypatch):
    monkeypatch.setattr(cluster_grams, "MOST_CELLS", 100)
    frame = schools(45, size=8)
    fit = lw.ols("y ~ x + factor(school)", frame, cluster="school")
    assert np.isnan(fit.se[2:]).all()
    close(fit.se[1], lw.ols("y ~ x | school", frame, cluster="school").se, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("is_stored", [False, True])
def test_the_cheaper_form_errs_on_the_safe_side(is_stored, monkeypatch):
    frame = schools(500, size=2).assign(rare=lambda d: (d.school < 4) * 1.0, item=lambda d: d.index % 35)
    formula = "y ~ x + rare + factor(item)" if is_stored else "y ~ x + rare + g"
    exact = lw.ols(formula, frame, cluster="school")
    monkeypatch.setattr(cr2, "MOST_EXACT_CELLS", 0)
    monkeypatch.setattr(cluster_grams, "is_small", lambda rows, columns: not is_stored)
    cheap = lw.ols(formula, frame, cluster="school")
    close(cheap.se, exact.se, 0.005)
    widths = [fit.table()["upper"] - fit.coef for fit in (cheap, exact)]
    assert (widths[0] > 0.995 * widths[1]).all()
    assert (np.delete(widths[0] / widths[1], 2) < 1.08).all()
    assert 1 <= cheap["rare"].df <= exact["rare"].df < 4
    assert cheap.test("x", "rare").p >= exact.test("x", "rare").p


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ x + treated + g", "y ~ x + z + factor(school)", "y ~ x + z | school + g"])
@pytest.mark.parametrize("cells", [2**20, 0])
def test_a_saved_fit_answers_to_the_last_bit(formula, cells, tmp_path, monkeypatch):
    monkeypatch.setattr(cr2, "MOST_EXACT_CELLS", cells)
    frame = schools()
    fit = lw.ols(formula, frame, cluster="school")
    fit.save(tmp_path / "m.json")
    for copy in (lw.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        np.testing.assert_array_equal(copy.table(), fit.table())
        np.testing.assert_array_equal(copy.anova(2), fit.anova(2))


def test_each_member_of_many_has_its_own():
    frame = schools(30)
    table = lw.ols("y ~ x + treated", frame, cluster="school", by="g").table()
    own = lw.ols("y ~ x + treated", frame[frame.g == "b"], cluster="school").table()
    for name in ("se", "p", "lower", "df"):
        close(table[name][table["g"] == "b"], own[name])


def test_two_ways_refuse_the_jackknife():
    with pytest.raises(lw.LeastwiseError, match="one way of clustering"):
        lw.ols("y ~ x", schools(), cluster=["school", "g"], cov="CR3")


@pytest.mark.slow
@pytest.mark.parametrize(("cov", "power"), [("CR2", 0.5), ("CR3", 1.0)])
def test_many_columns_of_small_leverage(cov, power):
    random = np.random.default_rng(0)
    X, y, clusters = random.normal(size=(900, 45)), random.normal(size=900), np.arange(900) % 30
    right = Clustered(np.column_stack([np.ones(900), X]), y, clusters, power)
    fit = lw.ols(X, y, cluster=clusters, cov=cov)
    close([fit.se, fit.table()["df"]], [right.se, right.dfs], 1e-10)
