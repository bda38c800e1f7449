"""The held-out error of least squares: the very figure that a penalised fit is compared with."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.numbering import RESPONSE
from leastwise.core.solve import TOLERANCE
from leastwise.errors import LeastwiseError, counted, quoted
from leastwise.estimators.estimate import Estimate
from leastwise.estimators.ols import LeastSquares, is_unique, least_squares
from leastwise.estimators.ridge.penalty import Penalty
from leastwise.estimators.ridge.solver import RidgeSolver
from leastwise.estimators.validation.curve import error_curve
from leastwise.estimators.validation.from_grams import GramValidator
from leastwise.estimators.validation.reading import read_folds
from leastwise.estimators.validation.schemes import Scheme
from leastwise.estimators.validation.splits import FoldGrams
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import LabelledFolds
from leastwise.passes.grams import Grams


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """The mean squared error in the user's units, and its standard error over the `folds` (or rows) held out."""

    mse: float
    se: float
    scheme: Scheme
    folds: int


def measured_least_squares(folds: FoldGrams, rows: Dataset | None, scheme: Scheme) -> tuple[LeastSquares, HeldOut]:
    """The fit on all the `folds`, and its error by the `scheme`. `rows` is None for a summary."""
    if isinstance(scheme.fold_plan, LabelledFolds):
        _require_fold_labels(folds.grams)
    fitted = least_squares(folds.grams, rows)
    return fitted, _held_out_error(fitted.estimate, folds, rows, scheme)


def _held_out_error(estimate: Estimate, folds: FoldGrams, rows: Dataset | None, scheme: Scheme) -> HeldOut:
    grams = folds.grams
    validator = GramValidator(
        solver=_shortest_solution(grams), folds=folds, rows=rows, has_ols=is_unique(estimate, grams)
    )
    curve, error = error_curve(validator, scheme, alphas=np.zeros(1))
    if error > TOLERANCE and rows is not None and not grams.total.is_exact:
        return _held_out_error(estimate, read_folds(rows, scheme.fold_plan, exact=True), rows, scheme)
    if math.isnan(curve.ols_mse):
        raise LeastwiseError(
            f"There are too few rows to hold any out: each training set needs as many as the model's "
            f"{counted(estimate.rank, 'coefficient')}. Use more folds or fewer terms, or use ridge."
        )
    y_scale = float(grams.total.coordinates.scale[RESPONSE])
    return HeldOut(
        mse=curve.ols_mse / y_scale / y_scale,
        se=float(curve.se[0]) / y_scale / y_scale,
        scheme=scheme,
        folds=curve.folds,
    )


def _shortest_solution(grams: Grams) -> RidgeSolver:
    """A training set may not determine a coefficient, as when a level is only in the held-out rows. The shortest
    solution in standardised columns then makes the predictions, and that is ridge's limit at alpha 0."""
    has_intercept = grams.layout.spec.has_intercept
    return RidgeSolver(Penalty(intercept=has_intercept, standardize=True, penalize_intercept=False, unpenalized=()))


def _require_fold_labels(grams: Grams) -> None:
    """Measuring least squares must not change it, as dropping the rows without a fold would."""
    roles = grams.layout.spec.roles
    assert roles.folds
    needed_anyway = grams.layout.with_roles(replace(roles, folds=None)).needs(with_response=True)
    if roles.folds.column in grams.counts.missing and roles.folds.column not in needed_anyway:
        raise LeastwiseError(
            f"Some rows have no label in {quoted(roles.folds.column)}, so the fit and its held-out error would be of "
            "different rows. Give every row a label, or leave those rows out."
        )
