"""The cross-validated error of least squares: the very figure that a penalised fit is compared with."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.core.coordinates import RESPONSE
from leastwise.core.solve import TOLERANCE
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, counted, quoted
from leastwise.estimation.least_squares import LeastSquares, is_overdetermined, least_squares
from leastwise.passes.dataset import CodedDataset, Dataset
from leastwise.passes.grams import Grams
from leastwise.passes.level_sums import nesting_in_clusters, non_nested_factors
from leastwise.penalised.bounds import Bounds, BoundsFor
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge.primal import RidgeSolver
from leastwise.validation import row_splits
from leastwise.validation.from_grams import FoldGrams, GramValidator, PathSolver
from leastwise.validation.reading import read_folds
from leastwise.validation.schemes import ByCluster, Forward, Scheme
from leastwise.validation.search import error_curve


@dataclass(frozen=True, kw_only=True)
class HeldOut:
    """The held-out mean squared error in the user's units, and its standard error over the `folds` (or rows).

    `dependence` is that of neighbouring rows in different folds (see `validation.row_splits`); NaN where it was not
    looked at. Under fixed effects the error is of the held-out rows that could be `predicted`, and the others are
    counted.
    """

    mse: float
    se: float
    scheme: Scheme
    folds: int
    dependence: float = math.nan
    predicted: int = 0
    unpredicted: int = 0


def cross_validate_rows(
    rows: Dataset, scheme: Scheme, bounds_for: BoundsFor | None = None
) -> tuple[LeastSquares, HeldOut]:
    """Fit all the rows, and measure the held-out error by the `scheme`."""
    rows = row_splits.recording(rows)
    folds = read_folds(rows, None if rows.spec.absorbed else scheme.fold_plan, exact=False)
    _require_labels(folds.grams, scheme)
    fitted = least_squares(folds.grams, rows)
    if rows.spec.absorbed:
        from leastwise.least_squares.fixed_effects.held_out import held_out_error

        coded = rows.under(fitted.grams.layout)
        if isinstance(scheme, ByCluster) and _absorbs_clusters(coded):
            scheme = scheme.by_row()
        error = held_out_error(fitted, coded, scheme)
    else:
        error = _held_out_error(fitted, folds, rows, scheme, bounds_for)
    # Little is left of the residuals to tell from; or the user has said which rows are related.
    if fitted.estimate.df_resid < fitted.estimate.rank or isinstance(scheme, ByCluster):
        return fitted, error
    first_rows = row_splits.first_rows(rows).under(fitted.grams.layout)
    return fitted, replace(
        error, dependence=row_splits.residual_dependence(first_rows, fitted.estimate, scheme.fold_plan)
    )


def _absorbs_clusters(rows: CodedDataset) -> bool:
    """Whether a factor is nested in the clusters. Such a model cannot predict a cluster that it lacks."""
    role = rows.roles.clusters
    assert role
    factors = tuple(non_nested_factors(rows.layout, None, role))
    if len(factors) == len(rows.layout.spec.absorbed):
        factors = tuple(non_nested_factors(rows.layout, rows.reduce(partial(nesting_in_clusters, factors)), role))
    return len(factors) < len(rows.layout.spec.absorbed)


def cross_validate_grams(
    grams: Grams, scheme: Scheme, bounds_for: BoundsFor | None = None
) -> tuple[LeastSquares, HeldOut]:
    """Fit a summary, and measure the held-out error on its folds."""
    fitted = least_squares(grams, None)
    return fitted, _held_out_error(fitted, FoldGrams.of(grams), None, scheme, bounds_for)


def _held_out_error(
    fitted: LeastSquares, folds: FoldGrams, rows: Dataset | None, scheme: Scheme, bounds_for: BoundsFor | None
) -> HeldOut:
    estimate = fitted.estimate
    folds = folds.with_decimal_epsilons(fitted.grams.decimal_epsilons)
    grams = folds.grams
    solver = solver_within(grams.layout, bounds_for(grams.layout) if bounds_for else None)
    validator = GramValidator(solver=solver, folds=folds, rows=rows, has_ols=is_overdetermined(estimate, grams))
    curve, error = error_curve(validator, scheme, alphas=np.zeros(1))
    if error > TOLERANCE and rows is not None and not grams.total.is_exact:
        return _held_out_error(fitted, read_folds(rows, scheme.fold_plan, exact=True), rows, scheme, bounds_for)
    if math.isnan(curve.ols_mse):
        raise LeastwiseError(
            f"There are too few rows to hold any out: each training set needs as many as the model's "
            f"{counted(estimate.rank, 'coefficient')}. Use fewer terms, larger training sets, or ridge."
        )
    y_scale = float(grams.total.coordinates.scale[RESPONSE])
    return HeldOut(
        mse=curve.ols_mse / y_scale / y_scale,
        se=float(curve.se[0]) / y_scale / y_scale,
        scheme=curve.scheme,
        folds=curve.folds,
    )


def minimum_norm_solver(layout: Layout) -> RidgeSolver:
    """The solver of minimum-norm least squares in standardised columns, which is ridge's limit at alpha 0.

    A training set may not determine a coefficient, as when a level is only in the held-out rows.
    """
    has_intercept = layout.spec.has_intercept
    return RidgeSolver(Penalty(intercept=has_intercept, standardize=True, penalize_intercept=False, unpenalized=()))


def solver_within(layout: Layout, bounds: Bounds | None) -> PathSolver[Any]:
    """The `minimum_norm_solver`, under any bounds."""
    solver = minimum_norm_solver(layout)
    if bounds is None:
        return solver
    from leastwise.penalised.ridge.bounded import BoundedRidgeSolver

    return BoundedRidgeSolver(replace(solver.penalty, bounds=bounds))


def _require_labels(grams: Grams, scheme: Scheme) -> None:
    """Raise if a row lacks a fold or a time: dropping it to measure the fit would change the fit."""
    roles = grams.layout.spec.roles
    needed_anyway = grams.layout.with_roles(replace(roles, folds=None, time=None)).needs(with_response=True)
    for role in (roles.folds, roles.time if isinstance(scheme, Forward) else None):
        if role and role.column in grams.counts.missing and role.column not in needed_anyway:
            raise LeastwiseError(
                f"Some rows have no label in {quoted(role.column)}, so the fit and its held-out error would be of "
                "different rows. Give every row a label, or leave those rows out."
            )
