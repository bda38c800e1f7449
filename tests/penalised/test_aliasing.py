"""Unpenalised columns that depend on each other get one answer on every route: the later one is aliased."""

import numpy as np
import pytest
from scipy import sparse

import leastwise as lw
from tests.support import close

pytestmark = pytest.mark.slow

ROUTES = {
    "tall ridge": (lw.ridge, (200, 8), {}),
    "wide ridge": (lw.ridge, (40, 150), {}),
    "wide ridge of low rank": (lw.ridge, (40, 150), {}),
    "iterative ridge": (lw.ridge, (200, 30), {"solver": "iterative"}),
    "tall lasso": (lw.lasso, (200, 8), {}),
    "wide lasso": (lw.lasso, (40, 150), {}),
    "sparse lasso": (lw.lasso, (1200, 1100), {}),
}
RELATIONS = {"twin": lambda a, b: a, "sum and constant": lambda a, b: 2 * a - b + 3}


def table(route, relation):
    """Column 2 is made from the two before it, and column 5 is zero throughout."""
    rng = np.random.default_rng(3)
    X = rng.integers(-40, 40, ROUTES[route][1]) / 8
    if "low rank" in route:
        X[20:] = X[:20]
    if "sparse" in route:
        X[:, 3:] *= rng.random(X[:, 3:].shape) < 0.01
    X[:, 2] = RELATIONS[relation](X[:, 0], X[:, 1])
    X[:, 5] = 0.0
    return X, 2 * X[:, 0] - X[:, 1] + X[:, 3] + rng.normal(size=len(X))


def fitted(route, X, y, unpenalized, **keywords):
    call, _, own = ROUTES[route]
    return call(sparse.csr_array(X) if "sparse" in route else X, y, unpenalized=unpenalized, **own, **keywords)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("relation", RELATIONS)
@pytest.mark.parametrize("route", ROUTES)
def test_the_fit_is_that_without_the_later_column(route, relation, intercept):
    X, y = table(route, relation)
    if not intercept and relation != "twin":
        X[:, 2] -= 3
    keywords = {"alpha": 0.2, "cv": 4, "weights": np.arange(len(y)) % 3 + 1.0, "intercept": intercept}
    fit = fitted(route, X, y, (0, 1, 2), **keywords)
    without = fitted(route, np.delete(X, 2, axis=1), y, (0, 1), **keywords)
    later = 2 + intercept
    assert np.flatnonzero(np.isnan(fit.coef)).tolist() == [later]
    np.testing.assert_allclose(np.delete(fit.coef, later), without.coef, rtol=1e-8, atol=1e-12)
    close(fit.mse, without.mse, 1e-6)
    assert f"{fit.terms[later]} is aliased and has no estimate: it is a linear combination of" in " ".join(fit.notes)


@pytest.mark.parametrize("route", ROUTES)
def test_a_new_row_that_breaks_the_relation_has_no_prediction(route, tmp_path):
    X, y = table(route, "sum and constant")
    fit = fitted(route, X, y, (0, 1, 2), alpha=0.2, cv=4)
    fit.save(tmp_path / "fit.json")
    new = X[:3].copy()
    new[1, 2] += 1
    for model in (fit, lw.load(tmp_path / "fit.json")):
        with pytest.warns(lw.LeastwiseWarning, match="aliased"):
            predicted = model.predict(new)
        assert np.isnan(predicted).tolist() == [False, True, False]
        close(predicted[0], np.nan_to_num(fit.coef) @ np.append(1, X[0]), 1e-9)
        assert str(model) == str(fit)


@pytest.mark.parametrize("route", [route for route in ROUTES if route != "sparse lasso"])
def test_a_tuned_fit_with_an_aliased_column_has_every_view(route):
    X, y = table(route, "twin")
    fit = fitted(route, X, y, (0, 1, 2), cv=4)
    without = fitted(route, np.delete(X, 2, axis=1), y, (0, 1), cv=4)
    close(fit.alpha, without.alpha, 1e-6)
    close(fit.held_out_predictions(X, y), without.held_out_predictions(np.delete(X, 2, axis=1), y), 1e-5)
    assert "aliased" in str(fit.check(X, y)) + str(fit)
    assert "nan" not in str(fit.explain(X, y)).lower().split("aliased")[-1]
    assert len(fit.path) > 1
