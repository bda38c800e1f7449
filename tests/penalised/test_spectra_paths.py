"""The path on smooth spectra, whose columns are as nearly dependent as floats allow, against rational arithmetic."""

import numpy as np
import pytest

import leastwise as lw
from tests.support import close, rational_fit

pytestmark = pytest.mark.slow


def spectra(rows, columns, noise):
    random = np.random.default_rng(0)
    wavelengths = np.linspace(0, 1, columns)
    X = np.exp(-(((wavelengths - random.random((rows, 1))) / 0.3) ** 2)) * random.uniform(0.5, 2, (rows, 1))
    return X + noise * random.normal(size=X.shape), X @ np.sin(5 * wavelengths) + 1e-5 * random.normal(size=rows)


def agrees(given, right):
    close(given, right, 0, atol=1e-7 * np.abs(right).max())


@pytest.mark.parametrize(("noise", "kind"), [(1e-7, "float64"), (1e-7, "float32"), (0, "float64"), (0, "7 places")])
def test_ridge(noise, kind):
    X, y = spectra(60, 25, noise)
    X = X.round(7) if kind == "7 places" else X.astype(kind)
    fit = lw.ridge(X, y, standardize=False)
    path = np.asarray(fit.path)
    for row in path[[0, 12, np.flatnonzero(path[:, 0] == fit.alpha)[0]]]:
        agrees(row[2:], rational_fit(X, y, penalty=[0] + [row[0]] * 25)[0])


@pytest.mark.parametrize(("rows", "columns"), [(60, 25), (30, 110)])
@pytest.mark.parametrize("kind", ["float64", "float32"])
def test_the_lasso(rows, columns, kind):
    X, y = spectra(rows, columns, 1e-7)
    X = X.astype(kind)
    fit = lw.lasso(X, y, standardize=False, alpha=np.geomspace(1e-13, 1e-3, 21))
    for k in range(0, 21, 4):
        coef = np.array([fit.path[term][k] if term in fit.path.columns else 0.0 for term in fit.terms])
        alone = lw.lasso(X, y, standardize=False, alpha=fit.path["alpha"][k])
        agrees(coef, alone.coef)
        # With the signs known, the penalty is linear, and is what a further row with a tiny x and a huge y adds.
        kept = np.flatnonzero(coef[1:])
        far = np.append(0, 2.0**-200 * np.sign(coef[1:][kept]))
        stacked = np.vstack([np.column_stack([np.ones(rows), X[:, kept]]), far])
        right = rational_fit(stacked, np.append(y, -(2.0**200) * rows * alone.alpha), intercept=False)[0]
        agrees(coef[np.append(0, kept + 1)], right)
