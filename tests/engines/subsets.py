"""Subsets and principal components on an engine must agree with those in memory."""

import leastwise as lw
from tests.engines.agreement import FRAME
from tests.support import close

FORMULA = "y ~ x * g + z + h"


def assert_selection_agrees(data):
    search, right = (lw.subsets(FORMULA, rows, criterion="cv", folds="fold", weights="w") for rows in (data, FRAME))
    assert search.table()["terms"].tolist() == right.table()["terms"].tolist()
    close([*search.best().coef, *search.table()["mse"]], [*right.best().coef, *right.table()["mse"]], 1e-10)
    fit, right = (lw.pcr(FORMULA, rows, folds="fold", weights="w") for rows in (data, FRAME))
    close([*fit.coef, *fit.cv["mse"]], [*right.coef, *right.cv["mse"]], 1e-10)
