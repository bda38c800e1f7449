"""Each case again under bounds and penalty weights, against SciPy or a naive refit."""

import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import leastwise as lw
from tests.batches import batches_of
from tests.differential import cases, naive, sources
from tests.differential.compare import TOLERANCE, assert_coefficients
from tests.naive_bounded import naive_bounded_lasso, naive_bounded_ridge, naive_errors
from tests.support import close

PAIRS = [(0, np.inf), (-np.inf, 0), (-0.25, 0.25), (0.5, 0.75)]


def compare_constrained(case):
    method = "lasso" if case.method == "ridge" and case.seed % 2 else case.method
    case = replace(case, method=method, gap=None, timed=False, aliased=False, clusters=0)
    plain = cases.plain_data(case)
    data = naive.dense(case, plain)
    slopes = data.X[:, 1:] if case.intercept else data.X
    box = np.array([(-np.inf, np.inf)] * slopes.shape[1]).T
    box[:, :2] = np.transpose([PAIRS[case.seed % 4], PAIRS[case.seed // 4 % 4]])
    options = {"bounds": {f"x{k + 1}": box[:, k] / case.units[k] for k in range(2)}}
    reference = {"box": box, "intercept": case.intercept}
    alpha = {"ols": 0.0, "ridge": 5.0, "lasso": 0.1}[method]
    if alpha:
        standardize = "numbers" if case.standardize and case.seed % 3 else case.standardize
        options |= {"alpha": alpha, "standardize": standardize, "penalty_weights": {"x2": 3}}
        reference |= {"standardize": standardize, "factors": np.where(np.arange(slopes.shape[1]) == 1, 3.0, 1.0)}
    with TemporaryDirectory() as name, batches_of(case.batch_cells), warnings.catch_warnings(action="error"):
        folder = Path(name)
        fit = sources.fitted(case, cases.given_data(case, plain), folder, **options)
        if case.saved:
            fit.save(folder / "model.json")
            fit = lw.load(folder / "model.json")
        assert str(fit)

    refit = naive_bounded_lasso if method == "lasso" else naive_bounded_ridge
    if case.folds:
        close([fit.mse], naive_errors(refit, slopes, data.y, data.group, [alpha], data.w, **reference), TOLERANCE)
    coef = refit(slopes, data.y, alpha, data.w, **reference)[not case.intercept :]
    assert_coefficients(case, data, fit, coef)
    close(fit.rss, data.w @ (data.y - data.X @ coef) ** 2, TOLERANCE)
    if method == "ols":
        assert np.isnan(fit.se).all() == bool(fit.at_bounds)
