"""Ridge and least squares on many columns: from far more columns than rows to ten times the rows."""

import numpy as np
from sklearn import linear_model

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

SHAPES = [(200, 10_000), (1_000, 5_000), (200, 1_000), (1_100, 1_000), (3_000, 2_000), (20_000, 2_000)]
SEARCHED = [(1_100, 1_000), (2_100, 2_000), (3_000, 2_000)]
ALPHAS = np.geomspace(1e-2, 1e5, 100)


def beside(ours, peer, **options):
    best = race({"leastwise": ours, "peer": peer}, **options)
    return ms(best["leastwise"]), against(best, "peer")


def one_alpha(X, y):
    return beside(
        lambda: lw.ridge(X, y, alpha=1.0, standardize=False).coef[1:], lambda: linear_model.Ridge().fit(X, y).coef_
    )


def least_squares(X, y):
    return beside(
        lambda: lw.sklearn.LinearRegression().fit(X, y).coef_, lambda: linear_model.LinearRegression().fit(X, y).coef_
    )


def leave_one_out(X, y):
    alphas = ALPHAS[::5]
    return beside(
        lambda: lw.ridge(X, y, alpha=alphas, cv="loo", standardize=False).coef[1:],
        lambda: linear_model.RidgeCV(alphas).fit(X, y).coef_,
    )


def search(X, y):
    """The answer is checked against scikit-learn's fit at the alpha that it chose."""
    scales = X.std(axis=0)
    fits = []
    cells = beside(
        lambda: fits.append(lw.ridge(X, y)),
        lambda: linear_model.RidgeCV(ALPHAS).fit(X, y),
        rounds=2,
        unchecked=("leastwise", "peer"),
    )
    right = linear_model.Ridge(fits[0].alpha).fit(X / scales, y).coef_ / scales
    np.testing.assert_allclose(fits[0].coef[1:], right, rtol=0, atol=1e-6 * np.abs(right).max())
    return cells


def main():
    columns = ("one alpha", "`Ridge`", "least squares", "`LinearRegression`", "leave-one-out", "`RidgeCV`")
    heading("Many columns, ms", "rows x columns", *columns)
    for n, p in SHAPES:
        X, y = data(n, p)
        row(f"{n:,} x {p:,}", *one_alpha(X, y), *least_squares(X, y), *leave_one_out(X, y))
    heading("The default search, ms", "rows x columns", "`lw.ridge`", "`RidgeCV`")
    for n, p in SEARCHED:
        row(f"{n:,} x {p:,}", *search(*data(n, p)))
