"""Each of ridge's cases again, by the lasso or the elastic net, against a naive refit."""

import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import leastwise as lw
from tests.batches import batches_of
from tests.differential import cases, naive, sources
from tests.differential.compare import TOLERANCE, assert_coefficients
from tests.naive_lasso import naive_lasso, naive_lasso_cv
from tests.support import close

ALPHAS = [0.02, 0.3, 0.1]


def compare_lasso(case):
    case = replace(case, method="lasso", gap=None, timed=False)
    plain = cases.plain_data(case)
    frame = cases.given_data(case, plain)
    data = naive.dense(case, plain)
    net = {"l1_ratio": [1.0, 1.0, 0.5][case.seed % 3], "positive": case.seed % 5 == 0, "standardize": case.standardize}
    with TemporaryDirectory() as name, batches_of(case.batch_cells), warnings.catch_warnings(action="error"):
        folder = Path(name)
        fit = sources.fitted(case, frame, folder, alpha=ALPHAS if case.folds else ALPHAS[0], **net)
        if case.saved:
            fit.save(folder / "model.json")
            fit = lw.load(folder / "model.json")
        assert str(fit)

    slopes = data.X[:, 1:] if case.intercept else data.X
    if case.folds:
        errors = naive_lasso_cv(slopes, data.y, data.group, ALPHAS, data.w, intercept=case.intercept, **net)
        close(fit.cv["mse"], errors, TOLERANCE)
        close(fit.mse, errors.min(), TOLERANCE)
    coef = naive_lasso(slopes, data.y, fit.alpha, data.w, intercept=case.intercept, **net)
    assert len(fit.kept) == np.count_nonzero(coef[1:])
    coef = coef if case.intercept else coef[1:]
    assert_coefficients(case, data, fit, coef)
    close(fit.rss, data.w @ (data.y - data.X @ coef) ** 2, TOLERANCE)
