"""A case with its gaps imputed, against a design that is filled by hand in every fold."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import leastwise as lw
from tests.batches import batches_of
from tests.differential.cases import given_data, plain_data
from tests.differential.sources import fitted, new_rows
from tests.naive_imputation import design, held_out, splits_of
from tests.support import close, naive_ridge

ALPHA = 7.0


def can_impute(case):
    return case.missing and case.source != "sparse" and case.rows < 3_000


def compare_imputed(case):
    """The data's own units and origins are kept where standardised ridge does not depend on them."""
    case = replace(case, method="ridge", clusters=0, gap=None, timed=False, aliased=False, intercept=True)
    plain = plain_data(case)
    plain.loc[plain.x2 > 1.5, "x2"] = np.nan
    frame = given_data(case, plain)
    with TemporaryDirectory() as folder, batches_of(case.batch_cells):
        fit = fitted(case, frame, Path(folder), alpha=ALPHA, impute=True)
        if case.saved:
            fit.save(Path(folder) / "model.json")
            fit = lw.load(Path(folder) / "model.json")
    is_used = plain.y.notna() & (plain.w > 0)
    used = plain[is_used]
    terms = [(name,) for name in (*case.numbers, *case.factors)] + [("x1", "g1")] * case.crossed
    X = design(terms, used, used, used.w)
    coef = naive_ridge(X, used.y.to_numpy(), ALPHA, used.w.to_numpy(float))
    # A mean is a float64 in the data's units, so it is rounded at the size of their origin.
    tolerance = 1e-9 + 1e-15 * max(case.offsets)
    close(fit.predict(new_rows(case, frame[is_used])), coef[0] + X @ coef[1:], tolerance, atol=tolerance)
    if case.folds:
        splits = splits_of(used.group.to_numpy())
        predictions = held_out(terms, used, splits, lambda X, y, w: naive_ridge(X, y, ALPHA, w), used.w)
        close(fit.mse, np.average((used.y - predictions) ** 2, weights=used.w), tolerance)
