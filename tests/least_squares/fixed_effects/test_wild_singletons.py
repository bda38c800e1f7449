"""A row that is alone in its level changes nothing, whatever it holds."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.support import close, mixed_frame


def with_singleton(column, value, first=False):
    """The data without the row, and with it. Its level of h is shared."""
    data = mixed_frame(80)
    row = data[:1].assign(g="alone", **{column: value})
    return data, pd.concat([row, data] if first else [data, row], ignore_index=True)


@pytest.mark.slow
@pytest.mark.parametrize("value", [1e6, 1e13, 1e20, -1e200])
@pytest.mark.parametrize("column", ["y", "x", "w"])
@pytest.mark.parametrize("absorbed", ["g", "g + h"])
def test_the_fit_is_as_without_it(absorbed, column, value, small_batches):
    formula = f"y ~ x + z | {absorbed}"
    data, wild = with_singleton(column, abs(value) if column == "w" else value, first=absorbed == "g")
    options = {"weights": "w", "cov": "HC1", "folds": "fold"}
    right = lw.ols(formula, data, **options)
    fit = lw.ols(formula, wild, **options)
    close([*fit.coef, *fit.se, fit.r2, fit.mse, fit.n], [*right.coef, *right.se, right.r2, right.mse, right.n], 1e-11)
    close(fit.predict(data), right.predict(data), 1e-11)
    assert not any("perfect" in note or "does not vary" in note for note in fit.notes)
    assert len(fit.check(wild).flagged) == len(right.check(data).flagged)


@pytest.mark.parametrize("column", ["y", "x"])
def test_a_summary_that_it_has_swamped_is_refused(column):
    with pytest.raises(lw.LeastwiseError, match=f"dwarfs the others in '{column}'"):
        lw.ols(lw.summarize("y ~ x | g", with_singleton(column, 1e20)[1]))
    data, wild = with_singleton(column, 1e7)
    close(lw.ols(lw.summarize("y ~ x | g", wild)).coef, lw.ols("y ~ x | g", data).coef)


@pytest.mark.parametrize("absorbed", ["g", "g + h"])
def test_a_summary_may_have_a_column_that_only_such_a_row_moves(absorbed):
    data, wild = with_singleton("rare", 0.7)
    fit = lw.ols(lw.summarize(f"y ~ x + rare | {absorbed}", wild.fillna(0.1), weights="w"))
    close(fit.coef, [*lw.ols(f"y ~ x | {absorbed}", data, weights="w").coef, np.nan])
