"""Among equally good lasso fits, the tie goes to the earlier columns."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse

import leastwise as lw
from tests.support import close, sample

FORMULA = "y ~ factor(a) + factor(b)"


def two_factors(seed, rows, levels):
    """Many levels have one row or none in a fold. Every third sample has a whole-number y, which brings more ties."""
    random = np.random.default_rng(seed)
    a, b = random.integers(0, levels, (2, rows))
    y = random.normal(size=levels)[a] + random.normal(size=levels)[b] + random.normal(size=rows)
    return pd.DataFrame({"a": a, "b": b, "y": y if seed % 3 else y.round(), "fold": np.arange(rows) % 3})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "rows", "levels", "samples"), [("grams", 30, 20, 40), ("dense", 80, 150, 4), ("sparse", 80, 150, 4)]
)
def test_the_error_is_that_of_the_predictions_in_any_order(route, rows, levels, samples, monkeypatch):
    if route == "sparse":
        monkeypatch.setattr("leastwise.penalised.tuning.FEW_CELLS", 0)
    rtol = 1e-6 if route == "sparse" else 1e-9
    for seed in range(samples):
        data = two_factors(seed, rows, levels)
        options = {"folds": "fold", "standardize": bool(seed % 2), "positive": seed % 7 == 0}
        fit = lw.lasso(FORMULA, data, **options)
        reverse = lw.lasso(FORMULA, data[::-1], **options)
        close(np.mean((data.y - fit.held_out_predictions(data)) ** 2), fit.mse, rtol)
        close(reverse.cv["mse"], fit.cv["mse"], rtol)
        close(reverse.coef, fit.coef, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "levels"), [(25, 14), (80, 150)])
@pytest.mark.parametrize("seed", range(6))
def test_the_rule_against_a_linear_program(seed, rows, levels):
    data = two_factors(seed, rows, levels)
    X = pd.get_dummies(data[["a", "b"]].astype(str), dtype=float).to_numpy()
    slopes = lw.lasso(X, data.y, alpha=0.3 / rows, standardize=False).coef[1:]
    centred = X - X.mean(axis=0)
    order = np.sqrt(np.arange(1, X.shape[1] + 1) + np.pi)
    same_fit = np.vstack([np.hstack([centred, -centred]), np.ones(2 * X.shape[1])])
    best = optimize.linprog(np.tile(order, 2), A_eq=same_fit, b_eq=np.append(centred @ slopes, np.abs(slopes).sum()))
    close(slopes, np.subtract(*np.split(best.x, 2)), atol=1e-7)


@pytest.mark.parametrize("columns", [6, 200, 1_100])
def test_of_equal_or_opposite_columns_the_first_is_kept(columns):
    X, y = sample(60 if columns < 1_000 else 1_100, 3)
    noise = sparse.random_array((len(y), columns - 6), density=0.02, rng=0)
    stacked = sparse.hstack([X, 5 - 3 * X[:, :2], X[:, 2:], noise], format="csr")
    fit = lw.lasso(stacked if columns > 1_000 else stacked.toarray(), y, alpha=0.05)
    assert fit.coef[1:4].all()
    assert not fit.coef[4:7].any()
