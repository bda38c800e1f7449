"""The lasso on an engine must agree with the lasso in memory."""

import leastwise as lw
from tests.engines.agreement import FRAME
from tests.support import close


def assert_lasso_agrees(data):
    fit, right = (lw.lasso("y ~ x * g + z + h", rows, folds="fold", weights="w", rule="1se") for rows in (data, FRAME))
    assert fit.kept == right.kept
    assert fit.n_dropped == right.n_dropped
    close([*fit.coef, *fit.cv["mse"]], [*right.coef, *right.cv["mse"]], 1e-10)
    for method in (lw.ols, lw.ridge, lw.lasso):
        fit, right = (method("y ~ x + z + g", rows, folds="fold", bounds=(-0.5, 1)) for rows in (data, FRAME))
        assert fit.at_bounds == right.at_bounds != []
        close([*fit.coef, fit.mse], [*right.coef, right.mse], 1e-10)
