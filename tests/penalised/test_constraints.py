"""Bounds, penalty weights and standardize="numbers", on every route, against SciPy and naive refits."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import nnls

import leastwise as lw
from leastwise import LeastwiseError
from tests.naive_bounded import naive_bounded_lasso, naive_bounded_ridge, naive_errors, scales_of
from tests.support import close, command, mixed_frame

pytestmark = pytest.mark.slow

INF = np.inf
PAIRS = [(-INF, INF), (0, INF), (-INF, 0), (-0.3, 0.3), (0.2, 0.9), (-2, -0.1), (0.5, INF), (-INF, 0.4)]
FRAME = mixed_frame(120)
FORMULA = "y ~ x + z + g"


def problem(seed, n=60, p=7):
    """Correlated columns with two dummies, row weights, a box, and penalty weights of which some are 0."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((n, p)) * random.uniform(0.5, 2, p) + random.standard_normal((n, 1)) + 1
    X[:, -2:] = random.random((n, 2)) < 0.4
    y = X[:, :7] @ random.standard_normal(min(p, 7)) + random.standard_normal(n)
    box = np.array(PAIRS)[random.integers(len(PAIRS), size=p)].T
    return X, y, random.uniform(0.5, 2, n), box, random.choice([0, 0.3, 1, 1, 2.5], p)


def keywords(box, factors=None):
    bounds = {"bounds": dict(enumerate(zip(*box, strict=True)))} if box is not None else {}
    return bounds | ({} if factors is None else {"penalty_weights": dict(enumerate(factors))})


def with_intercept(fit, intercept=True):
    return fit.coef if intercept else np.append(0.0, fit.coef)


@pytest.mark.parametrize("seed", range(12))
def test_least_squares_and_ridge_are_scipys_in_every_fold(seed):
    X, y, w, box, factors = problem(seed)
    folds = np.arange(len(y)) % 4
    options = {"standardize": [True, False, "numbers"][seed % 3], "intercept": seed % 4 > 0}
    intercept = options["intercept"]
    fit = lw.ols(X, y, weights=w, folds=folds, intercept=intercept, **keywords(box))
    right = naive_bounded_ridge(X, y, 0.0, w, box, intercept=intercept)
    close(with_intercept(fit, intercept), right, atol=1e-12)
    close(fit.rss, w @ (y - right[0] - X @ right[1:]) ** 2)
    close([fit.mse], naive_errors(naive_bounded_ridge, X, y, folds, [0.0], w, box=box, intercept=intercept))

    alphas = [0.0, 0.5, 20, 3000]
    ridge = lw.ridge(X, y, weights=w, folds=folds, alpha=alphas, **options, **keywords(box, factors))
    close(
        ridge.cv["mse"], naive_errors(naive_bounded_ridge, X, y, folds, alphas, w, box=box, factors=factors, **options)
    )
    path = np.array([naive_bounded_ridge(X, y, alpha, w, box, factors, **options) for alpha in alphas])
    close(with_intercept(ridge, intercept), path[alphas.index(ridge.alpha)], atol=1e-12)
    close(np.array([ridge.path[term] for term in ridge.terms]).T, path[:, not intercept :], atol=1e-10)
    close([*ridge.ols_coef, ridge.ols_mse], [*fit.coef, fit.mse], atol=1e-12)
    for each in (fit, ridge):
        close(np.average((y - each.held_out_predictions(X, y, weights=w, folds=folds)) ** 2, weights=w), each.mse)


@pytest.mark.parametrize("seed", range(12))
def test_the_lasso_in_every_fold(seed):
    X, y, w, box, factors = problem(seed)
    folds = np.arange(len(y)) % 3
    options = {"standardize": [True, False, "numbers"][seed % 3], "l1_ratio": [1.0, 0.4][seed % 2]}
    alphas = [0.01, 0.2, 2]
    fit = lw.lasso(X, y, weights=w, folds=folds, alpha=alphas, **options, **keywords(box, factors))
    close(fit.cv["mse"], naive_errors(naive_bounded_lasso, X, y, folds, alphas, w, box=box, factors=factors, **options))
    path = np.array([naive_bounded_lasso(X, y, alpha, w, box, factors, **options) for alpha in alphas])
    close(np.array([fit.path[term] for term in fit.terms]).T, path, atol=1e-10)
    assert fit.at_bounds == [f"x{j + 1}" for j in np.flatnonzero((path[alphas.index(fit.alpha), 1:] == box).any(0))]


@pytest.mark.parametrize("seed", range(40))
def test_the_kkt_conditions_hold_on_dependent_columns(seed):
    X, y, _, box, factors = problem(seed, n=[40, 9][seed % 2], p=14)
    X[:, 3], X[:, 4], X[:, 5], X[:, 6] = X[:, 0], -X[:, 1], X[:, 0] + X[:, 2], 2.0
    box[:, 7] = 0.25
    n = len(y)
    s = scales_of(X, None, standardize=True)
    for fit, l1, l2 in [
        (lw.ols(X, y, **keywords(box)), 0, 0),
        (lw.ridge(X, y, alpha=0.1, cv=3, **keywords(box, factors)), 0, 0.1 / n * factors * s * s),
        (lw.lasso(X, y, alpha=0.02, cv=3, **keywords(box, factors)), 0.02 * factors * s, 0),
    ]:
        coef = np.nan_to_num(fit.coef)
        b = coef[1:]
        residuals = y - coef[0] - X @ b
        close(fit.predict(X), y - residuals, atol=1e-9)
        pull = residuals @ X / n - l2 * b
        assert ((box[0] <= b) & (b <= box[1])).all()
        assert (pull - l1 * np.where(b < 0, -1, 1))[b < box[1]].max() < 1e-10
        assert (-pull - l1 * np.where(b > 0, -1, 1))[b > box[0]].max() < 1e-10
        assert abs(residuals.mean()) < 1e-10


@pytest.mark.parametrize("shape", [(3000, 250), (30, 120)])
def test_non_negative_least_squares(shape):
    X, y, *_ = problem(1, *shape)
    y = y - 3
    coef, norm = nnls(X, y)
    fit = lw.ols(X, y, bounds=(0, None), intercept=False)
    close(fit.rss, norm**2, atol=1e-18)
    assert fit.coef.min() == 0
    if norm > 1e-6:
        close(fit.coef, coef, atol=1e-10)


@pytest.mark.parametrize("options", [{}, {"cv": "gcv"}, {"cv": "forward"}])
def test_a_search_on_a_fast_gram(options):
    X, y, _, box, _ = problem(6, n=3000, p=210)
    fit = lw.ridge(X, y, **keywords(box), **options)
    close(fit.coef, naive_bounded_ridge(X, y, fit.alpha, box=box), atol=1e-11)
    close(fit.path["df"][fit.path["alpha"] == fit.alpha], [fit.df], 1e-7)


def test_nearly_dependent_columns_keep_their_digits():
    x = np.arange(100.0, 130.0)
    X = np.vander(x, 7, increasing=True)[:, 1:]
    y = np.round(1000 * np.sin(x / 5))
    top = 2.0 ** np.floor(np.log2(abs(lw.ols(X, y).coef[-1])) - 1)
    fit = lw.ols(X, y, bounds={5: (-top, top)})
    assert abs(fit.coef[-1]) == top
    close(fit.coef[:-1], lw.ols(X[:, :-1], y - fit.coef[-1] * X[:, -1]).coef, 1e-11)


@pytest.mark.parametrize("size", [1e-150, 1e150])
def test_bounds_in_extreme_units(size):
    X, y, _, box, _ = problem(2)
    fit = lw.ols(X * size, y, **keywords(box / size))
    close(fit.coef * np.append(1, np.full(7, size)), naive_bounded_ridge(X, y, 0.0, box=box), atol=1e-12)


@pytest.mark.parametrize("route", ["wide", "sparse"])
@pytest.mark.parametrize("standardize", [False, "numbers"])
def test_weights_and_signs_without_a_gram(route, standardize):
    random = np.random.default_rng(3)
    n, p = (40, 130) if route == "wide" else (1100, 1050)
    X = random.standard_normal((n, p)) * (random.random((n, p)) < (0.9 if route == "wide" else 0.02))
    X[:, 5:50] = X[:, 5:50] > 0
    X[:, 60] = 0
    y = X[:, :10] @ np.tile([3, -3], 5) + random.standard_normal(n)
    factors = random.choice([0.5, 1, 3], p)
    box = np.array(PAIRS)[random.integers(3, size=p)].T
    given = X if route == "wide" else sparse.csr_array(X)
    folds = np.arange(n) % 2
    options = {"factors": factors, "standardize": standardize}
    alpha = 0.3 if route == "wide" else 0.03
    fit = lw.lasso(given, y, alpha=alpha, folds=folds, standardize=standardize, **keywords(box, factors))
    assert fit.ols_coef is None
    close(fit.coef, naive_bounded_lasso(X, y, alpha, box=box, **options), atol=1e-9)
    close([fit.mse], naive_errors(naive_bounded_lasso, X, y, folds, [alpha], box=box, **options), 1e-6)
    ridge = lw.ridge(given, y, alpha=30, folds=folds, standardize=standardize, **keywords(None, factors))
    assert ridge.solver == ("direct" if route == "wide" else "iterative")
    close(ridge.coef, naive_bounded_ridge(X, y, 30, **options), atol=1e-8)
    close([ridge.mse], naive_errors(naive_bounded_ridge, X, y, folds, [30], **options), 1e-5)


def test_a_box_on_wide_data_takes_the_gram_or_is_refused():
    X, y, _, box, _ = problem(4, n=30, p=110)
    close(lw.ridge(X, y, alpha=5, **keywords(box)).coef, naive_bounded_ridge(X, y, 5, box=box), atol=1e-10)
    close(lw.lasso(X, y, alpha=1, **keywords(box)).coef, naive_bounded_lasso(X, y, 1, box=box), atol=1e-9)
    X = np.random.default_rng(0).standard_normal((30, 5001))
    for method in (lw.ridge, lw.lasso):
        with pytest.raises(LeastwiseError, match="These bounds= need the products"):
            method(X, y, alpha=1, bounds=(0, 1))


@pytest.mark.parametrize("method", [lw.ols, lw.ridge])
def test_bounds_that_are_not_active_change_nothing(method):
    options = {"cov": "HC3"} if method is lw.ols else {}
    fit, plain = method(FORMULA, FRAME, bounds=(-1e3, 1e3), **options), method(FORMULA, FRAME, **options)
    assert fit.at_bounds == []
    for name, column in plain.table().to_dict().items():
        assert list(fit.table()[name]) == list(column)
    close(fit.interval(FRAME)["upper"], plain.interval(FRAME)["upper"])


@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}, {"cluster": "h"}, {"sigma2": 2.0}, {"cov": "HAC"}])
def test_an_active_bound_leaves_no_standard_error(options, tmp_path):
    made = lw.ols(FORMULA, FRAME, bounds={"x": (None, 0.1)}, **options)
    made.save(tmp_path / "fit.json")
    for fit in (made, lw.load(tmp_path / "fit.json")):
        assert str(fit) == str(made)
        assert fit.at_bounds == ["x"]
        assert np.isnan([*fit.se, *fit.t, *fit.p, *fit.vcov.ravel(), fit.f, fit.f_p]).all()
        answers = [fit.estimate("z"), fit.means(FRAME, "g"), fit.pairs(FRAME, "g"), fit.slopes(FRAME, "z")]
        for table in (fit.table(), fit.confint(), *answers):
            assert np.isnan([table["lower"], table["upper"]]).all()
            assert set(table["note"]) == {"active bound"}
        for refused in (fit.anova, lambda fit=fit: fit.test("z"), lambda fit=fit: fit.interval(FRAME, "confidence")):
            with pytest.raises(LeastwiseError, match="A bound is active"):
                refused()
        assert np.isfinite(fit.interval(FRAME)["upper"]).all()
        assert "No F test" in str(lw.compare(lw.ols("y ~ z", FRAME), fit))


def test_prediction_intervals_cover_under_active_bounds():
    random = np.random.default_rng(0)
    covered = []
    for _ in range(300):
        X = random.uniform(-2, 2, (60, 6))
        y = X @ [1, 0.2, 0.1, 0, 0, 0] + random.standard_normal(60)
        limits = lw.ols(X[:25], y[:25], bounds=(0, None)).interval(X[25:])
        covered.append((limits["lower"] < y[25:]) & (y[25:] < limits["upper"]))
    assert 0.94 < np.mean(covered) < 0.97


@pytest.mark.parametrize("method", [lw.ols, lw.ridge, lw.lasso])
def test_summaries_groups_views_and_saving(method, tmp_path):
    options = {"bounds": {"x": (None, 0.1), "g": (0.5, None)}}
    if method is not lw.ols:
        options |= {"penalty_weights": {"z": 3}, "standardize": "numbers"}
    fit = method(FORMULA, FRAME, cv=4, **options)
    close(method(lw.summarize(FORMULA, FRAME, cv=4), cv=4, **options).coef, fit.coef)
    fit.save(tmp_path / "fit.json")
    loaded = lw.load(tmp_path / "fit.json")
    assert loaded.to_dict() == fit.to_dict()
    close(loaded.held_out_predictions(FRAME), fit.held_out_predictions(FRAME))
    assert "x <= 0.1" in str(fit)
    assert "pull" in str(loaded.explain(FRAME))
    assert str(method(FORMULA, FRAME, **loaded.describe().call().keywords)) == str(fit)
    fit.report(FRAME, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "redicted y is" in page
    assert "do not change" not in page

    level = FRAME.h[0]
    method(FORMULA, FRAME, by="h", **options).save(tmp_path / "fits.json")
    close(lw.load(tmp_path / "fits.json")[level].coef, method(FORMULA, FRAME[FRAME.h == level], **options).coef)
    both = method("cbind(y, w) ~ x + z + g", FRAME, cv=4, **options)
    close(both["y"].coef, fit.coef)


def test_the_default_grid_starts_where_the_first_slope_moves():
    X, y, *_ = problem(5)
    path = lw.lasso(X, y, bounds={0: (0.3, None), 1: (0, None)}, unpenalized=[1]).path
    slopes = np.array([path[f"x{j}"] for j in (1, 3, 4, 5, 6, 7)]).T
    close(slopes[-1], [0.3, 0, 0, 0, 0, 0], atol=1e-12)
    assert np.abs(slopes[-2] - slopes[-1]).max() > 1e-6


def test_positive_takes_terms():
    fit = lw.lasso("I(-y) ~ x + z + g", FRAME, alpha=0.01, positive=["x", "g"])
    same = lw.lasso("I(-y) ~ x + z + g", FRAME, alpha=0.01, bounds={"x": (0, None), "g": (0, None)})
    assert "x" in fit.at_bounds
    assert list(fit.coef) == list(same.coef)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (lw.ols, {"bounds": (1, 0)}, "lower bound and then the upper"),
        (lw.ols, {"bounds": {"x": (np.nan, 1)}}, "for 'x'"),
        (lw.ols, {"bounds": {"x": 0}}, "for 'x'"),
        (lw.ols, {"bounds": {"xx": (0, 1)}}, "no term 'xx' to bound"),
        (lw.ols, {"bounds": {"(Intercept)": (0, 1)}}, "intercept takes no bounds"),
        (lw.ols, {"bounds": {"x": (0, 1), 0: (2, 3)}}, "contradict"),
        (lw.ols, {"bounds": (0, 1), "cv": "loo"}, "number of folds"),
        (lw.ols, {"bounds": (0, 1), "formula": "y ~ x | g"}, "Fixed effects"),
        (lw.ridge, {"bounds": (0, 1), "solver": "iterative"}, "takes no bounds"),
        (lw.ridge, {"penalty_weights": {"x": -1}}, "0 or more"),
        (lw.ridge, {"penalty_weights": [1, 2]}, "Give a dict"),
        (lw.ridge, {"penalty_weights": {"x": 2}, "unpenalized": "x"}, "two penalties"),
        (lw.ridge, {"penalty_weights": {"(Intercept)": 2}}, "no penalty to weight"),
        (lw.ridge, {"standardize": "all"}, "numbers"),
        (lw.lasso, {"positive": True, "bounds": {"x": (None, -1)}}, "contradicts"),
        (lw.lasso, {"positive": [True, False]}, "list of terms"),
    ],
)
def test_refusals(method, options, message):
    with pytest.raises(LeastwiseError, match=message):
        method(**{"formula": FORMULA, "data": FRAME} | options)


def test_the_command_line(tmp_path):
    FRAME.to_csv(path := tmp_path / "rows.csv", index=False)
    options = ["--bounds", "x=:0.1", "--bounds", "g=-1:1", "--penalty-weights", "z=3", "--standardize-numbers"]
    bounds = {"x": (None, 0.1), "g": (-1, 1)}
    fit = lw.ridge(FORMULA, pd.read_csv(path), bounds=bounds, penalty_weights={"z": 3}, standardize="numbers")
    assert command("ridge", FORMULA, path, *options).stdout == f"{fit}\n"
    assert "every slope >= 0" in command("ols", FORMULA, path, "--bounds", "0:").stdout
    assert "TERM=LOW:HIGH" in command("ols", FORMULA, path, "--bounds", "x=0").stderr
