"""On large data the search reads the rows once, and still agrees with one made from exact sums."""

import numpy as np
import pytest

import leastwise as lw
from leastwise.access import parts_of
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge.spectrum import eigen_path
from leastwise.penalised.ridge.svd_path import svd_path
from leastwise.sources.memory import MemorySource

ALPHAS = np.geomspace(1e-3, 1e5, 30)
ROWS = 60_000
COLUMNS = 40


@pytest.fixture(scope="module")
def design():
    random = np.random.default_rng(0)
    X = 3 + random.normal(size=(ROWS, COLUMNS)) + random.normal(size=(ROWS, 1))
    return X, random.normal(size=COLUMNS), random.normal(size=ROWS)


@pytest.fixture
def readings(monkeypatch):
    started = []
    batches = MemorySource.batches
    monkeypatch.setattr(MemorySource, "batches", lambda self, needs: started.append(1) or batches(self, needs))
    return started


def assert_matches_exact_sums(fit, X, y, **options):
    summary = lw.summarize(X, y, cv=10)
    exact = lw.ridge(summary, alpha=fit.alpha, cv=10, **options)
    np.testing.assert_allclose(fit.coef, exact.coef, rtol=1e-10)
    np.testing.assert_allclose(fit.ols_coef, exact.ols_coef, rtol=1e-10)
    np.testing.assert_allclose([fit.mse, fit.ols_mse], [exact.mse, exact.ols_mse], rtol=1e-10)


@pytest.mark.parametrize("noise", [1.0, 1e-2, 1e-5])
def test_a_close_fit_is_read_once(design, readings, noise):
    X, slopes, errors = design
    y = 1 + X @ slopes + noise * errors
    fit = lw.ridge(X, y, alpha=ALPHAS)
    assert len(readings) == 1
    assert_matches_exact_sums(fit, X, y)


@pytest.mark.parametrize(
    ("alpha", "options", "passes"),
    [(1e-3, {}, 2), (1e-3, {"unpenalized": [3]}, 2), (1e-9, {"penalize_intercept": True}, 3)],
)
def test_a_coefficient_near_zero_keeps_its_digits(design, readings, alpha, options, passes):
    X, slopes, errors = design
    slopes = slopes.copy()
    slopes[3] = 1e-9 - lw.ols(X, errors).coef[4]
    y = 1 + X @ slopes + errors
    readings.clear()
    fit = lw.ridge(X, y, alpha=alpha, cv=10, **options)
    assert len(readings) == passes
    assert abs(fit.coef[4]) < 1e-6
    assert_matches_exact_sums(fit, X, y, **options)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("unpenalized", [(), (2, 5)])
def test_eigenvectors_give_the_path_of_the_exact_root(design, intercept, standardize, unpenalized):
    X, slopes, errors = design
    X = X[:500, :8] * np.arange(1, 9)
    X[:, 6] = 0.0
    grams = parts_of(lw.summarize(X, X @ slopes[:8] + errors[:500], intercept=intercept)).grams.coded()
    penalty = Penalty(intercept=intercept, standardize=standardize, penalize_intercept=False, unpenalized=unpenalized)
    quick = eigen_path(grams.total, grams.epsilons, penalty)
    exact = svd_path(grams.total, grams.epsilons, penalty)
    assert quick.rank == exact.rank
    np.testing.assert_allclose(quick.slopes(ALPHAS), exact.slopes(ALPHAS), rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(np.sort(quick.spectrum.values), np.sort(exact.spectrum.values), rtol=1e-9)


def test_eigenvectors_are_not_used_on_nearly_equal_columns(design):
    X, _, errors = design
    X = np.column_stack([X[:500, 0], X[:500, 0] + 1e-4 * X[:500, 1]])
    grams = parts_of(lw.summarize(X, errors[:500])).grams.coded()
    penalty = Penalty(intercept=True, standardize=True, penalize_intercept=False, unpenalized=())
    assert eigen_path(grams.total, grams.epsilons, penalty) is None
