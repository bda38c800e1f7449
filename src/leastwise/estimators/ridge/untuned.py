"""The held-out error of least squares: ridge's at alpha 0, and so the very figure that ridge is compared with."""

from __future__ import annotations

import math

from leastwise.core.solve import TOLERANCE
from leastwise.errors import LeastwiseError, counted
from leastwise.estimators.estimate import Estimate
from leastwise.estimators.held_out import HeldOut
from leastwise.estimators.ridge.fitting import Search, error_curve, is_unique
from leastwise.estimators.ridge.reading import Reading
from leastwise.estimators.ridge.spectrum import Penalty
from leastwise.passes.dataset import Dataset


def held_out_error(estimate: Estimate, reading: Reading, rows: Dataset | None, search: Search) -> HeldOut:
    """`estimate` is the fit on all the rows of `reading`.

    Where a training set cannot determine a coefficient, as when a level is only in the held-out rows, the
    shortest solution in standardised columns makes the predictions.
    """
    gram = reading.grams.total
    intercept = reading.grams.layout.spec.has_intercept
    penalty = Penalty(intercept=intercept, standardize=True, penalize_intercept=False, unpenalized=())
    curve, error = error_curve(reading, rows, search, penalty, is_unique(estimate, gram))
    if error > TOLERANCE and rows is not None and not gram.is_exact:
        return held_out_error(estimate, search.read(rows, exact=True), rows, search)
    if math.isnan(curve.ols_mse):
        raise LeastwiseError(
            f"There are too few rows to hold any out: each training set needs as many as the model's "
            f"{counted(estimate.rank, 'coefficient')}. Use more folds or fewer terms, or use ridge."
        )
    y_scale = float(gram.coordinates.scale[-1])
    return HeldOut(
        mse=curve.ols_mse / y_scale / y_scale,
        se=float(curve.se[0]) / y_scale / y_scale,
        method=curve.method,
        folds=curve.folds,
    )
