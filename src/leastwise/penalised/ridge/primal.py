"""Ridge in its primal form: solve the normal equations (X'WX + alpha S^2) b = X'Wy at one alpha, from a Gram.

S is the diagonal matrix of the penalty scales. The equations are factored by LDL' in double-double, and refined from
the rows only when too few digits would survive. `RidgeSolver` offers this fit and the ridge path to cross-validation.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.core import solve
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, SLOPES, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import Gram
from leastwise.core.jit import Bools, Floats
from leastwise.core.ldl import LDL, NormalEquations
from leastwise.core.products import cross_products
from leastwise.estimation.estimate import Estimate, OverBlocks
from leastwise.passes.first_pass import is_small
from leastwise.passes.grams import Grams
from leastwise.penalised.problem import Penalty, equations_and_scales, estimate_of, out_of_range, with_penalty
from leastwise.penalised.ridge import leave_one_out
from leastwise.penalised.ridge.leave_one_out import gcv_losses
from leastwise.penalised.ridge.spectrum import SpectralPath, eigen_path
from leastwise.penalised.ridge.svd_path import RidgePath, svd_path
from leastwise.penalised.ridge.tridiagonal_path import tridiagonal_path
from leastwise.validation.from_grams import PathSolver, SolvedPath
from leastwise.validation.schemes import Candidates, Losses

_HEADROOM = 1e30  # that a penalty must leave below overflow
_COMBINATION_ERROR = 2.0**-104  # relative error of a combination of columns formed in double-double
_WEIGHTED_COMBINATION_ERROR = 2.0**-100  # a bound on the same, where each column is first multiplied by a root weight
_NEARLY_INTEGER = 1e-3  # of its columns' norms: how far a penalty may pull a relation from its integer multiples
_VISIBLE_PENALTY = 1e-22  # beside a column's sum of squares: well above the error of an exact Gram


def fit_at(
    gram: Gram,
    epsilons: Floats,
    penalty: Penalty,
    alpha: float,
    n: int,
    over: OverBlocks | None,
    refined_ols: Estimate | None = None,
) -> tuple[Estimate, float]:
    """Solve the normal equations at one alpha, and return the estimate with its estimated relative error.

    With `over`, a Gram that leaves too few digits is refined from the rows. Of a fast one that repairs only y's
    remainder; if more is wrong, the error tells the caller to replace it. `refined_ols`, from the same Gram, may stand
    for the rows.
    """
    problem, scales = equations_and_scales(gram, epsilons, penalty)
    with np.errstate(over="ignore"):
        penalties = alpha * scales * scales
        if not np.isfinite(penalties * _HEADROOM).all():
            raise out_of_range()
    if over is None or problem.is_exact:
        factor, error = _solved(problem, penalties, over)
    else:
        factor, error = _solved_from_fast(
            problem, penalties, over, refined_ols if penalty.centred == penalty.intercept else None
        )
    estimate, rss_error = estimate_of(factor, penalties, gram, epsilons, penalty, n, over)
    return estimate, max(error, rss_error)


def _solved(problem: NormalEquations, penalties: Floats, over: OverBlocks | None) -> tuple[LDL, float]:
    """The factor of X'WX + penalties, and the estimated relative error of its coefficients and variances."""
    solution = solve.solve(with_penalty(problem, penalties))
    if solution.error > solve.TOLERANCE:
        solution = solve.finalised(solution)
    error = max(solution.variance_error_bound, solution.coef_error)
    if over is None or (error <= solve.TOLERANCE and not aliases_penalised_column(solution.ldl, penalties)):
        return solution.ldl, error
    return _refined(problem, solution, penalties, over)


def _solved_from_fast(
    problem: NormalEquations, penalties: Floats, over: OverBlocks, ols: Estimate | None
) -> tuple[LDL, float]:
    """Factor a float64 Gram, with one step of iterative refinement if that can repair it, and estimate the error.

    `ols` was refined from the rows, and is in the problem's coordinates. It may spare the pass.
    """
    penalised = with_penalty(problem, penalties)
    solution = solve.solve(penalised)
    if not solution.error > solve.TOLERANCE >= solution.variance_error_bound:
        return solution.ldl, solution.error
    if ols is not None:
        # The Gram's error now acts only on the step from least squares.
        step = solution.ldl.basis.hi[RESPONSE] - ols.factor.basis.hi[RESPONSE]
        error = solution.error * math.sqrt(np.square(step) @ np.square(problem.error) / solution.pivot_error[RESPONSE])
        if error <= solve.TOLERANCE:
            solution = solve.refine(
                penalised, solution, lambda _, combinations: _from_least_squares(problem, penalties, ols, combinations)
            )
            return solution.ldl, max(solution.error, error)
    norms = np.sqrt(problem.products.hi.diagonal()[PREDICTORS])
    solution = solve.refine(penalised, solution, partial(_reread, over, penalties, norms))
    return solution.ldl, solution.error


def _from_least_squares(problem: NormalEquations, penalties: Floats, ols: Estimate, combinations: DD) -> DD:
    """The products that `_reread` would give for y's remainder, the one row of `combinations`, without the rows.

    That remainder is the residual of least squares, which is orthogonal to [1 X], plus z @ step.
    """
    step = combinations - ols.factor.basis[RESPONSE:]
    with_columns = step.times_symmetric(problem.products)
    products = DD.of(np.zeros((1, combinations.hi.shape[1] + 1)))
    y = len(penalties)
    products[:, : y + 1] = with_columns
    products[:, y + 1 :] = with_columns @ step.T + ols.rss
    products[:, y] = products[:, y] + ols.rss
    return _with_penalty_rows(products, penalties, combinations)


def aliases_penalised_column(factor: LDL, penalties: Floats) -> bool:
    """Whether a penalised column was taken as aliased, which it never is."""
    return bool((~factor.kept & (penalties > 0)).any())


def _refined(
    problem: NormalEquations, solution: solve.Solution, penalties: Floats, over: OverBlocks
) -> tuple[LDL, float]:
    """Refine a first `solution` from the rows, and return the factor and its error. `problem` has no penalties."""
    if aliases_penalised_column(solution.ldl, penalties):
        # The penalty is all that sets these columns apart, and it is under the Gram's error. A larger one
        # finds the remainders to refine.
        visible = np.maximum(penalties, _VISIBLE_PENALTY * problem.products.hi.diagonal()[PREDICTORS])
        solution = solve.solve(with_penalty(problem, np.where(penalties > 0, visible, 0.0)))
    norms = np.sqrt(problem.products.hi.diagonal()[PREDICTORS])
    snapped, is_integer = _with_integer_relations(solution.ldl, problem)
    solution = replace(solution, ldl=snapped)
    penalised = with_penalty(problem, penalties)
    unsettled, y_forming = solve.refinement_step(penalised, solution, partial(_reread, over, penalties, norms))
    solution = solve.finalised(unsettled, y_forming)
    taken_as_zero = np.abs(unsettled.ldl.slopes() - solution.ldl.slopes()) * norms
    if taken_as_zero.max() > solve.TOLERANCE * math.sqrt(problem.products.hi[RESPONSE, RESPONSE]):
        return unsettled.ldl, 1.0  # the bound is so wide that it covers coefficients which the fit needs

    # Forming a remainder in double-double rounds it, and a coefficient moves by that times the residual.
    factor = solution.ldl
    changes = (
        factor.variances * (_COMBINATION_ERROR * math.sqrt(factor.pivots[RESPONSE])) * np.where(is_integer, 0.0, norms)
    )
    slopes = np.abs(factor.slopes())
    forming_error = np.max(changes[slopes > 0] / slopes[slopes > 0], initial=0.0)
    return factor, max(solution.variance_error_bound, solution.coef_error, float(forming_error))


def _with_integer_relations(factor: LDL, problem: NormalEquations) -> tuple[LDL, Bools]:
    """Make a column's row of T exact where it is an integer combination of earlier ones, as a copy is.

    Its remainder is then formed without any rounding. Also returns the columns concerned.
    """
    products = problem.products.symmetrised()[PREDICTORS, PREDICTORS]
    norms = np.sqrt(products.hi.diagonal())
    combinations = factor.basis.hi[PREDICTORS, PREDICTORS]
    integers = np.round(combinations)
    is_near = np.abs(combinations - integers)[:, SLOPES] @ norms[SLOPES] < _NEARLY_INTEGER * (np.abs(integers) @ norms)
    rows = np.flatnonzero(is_near & (np.count_nonzero(integers, axis=1) > 1))
    relations = DD.of(integers[rows])
    if factor.kept[ONES]:
        # The origins differ, so the multiple of the ones is whatever gives the remainder a mean of zero.
        constants = -(relations[:, SLOPES] @ products[SLOPES, :1]) / products[ONES, ONES]
        relations[:, :1] = DD.of(constants.hi)
    squares = ((relations @ products) * relations) @ DD.of(np.ones((len(norms), 1)))
    holds = squares.hi[:, 0] <= np.square(np.abs(relations.hi) @ problem.error[PREDICTORS])
    basis = factor.basis.copy()
    basis[rows[holds], PREDICTORS] = relations[holds]
    return replace(factor, basis=basis), np.asarray(relations.hi[holds].any(axis=0))


def _reread(over: OverBlocks, penalties: Floats, norms: Floats, coordinates: Coordinates, combinations: DD) -> DD:
    """The `cross_products` of the augmented data: the rows, and the further rows diag(sqrt(penalties))."""
    products: DD = over(partial(cross_products, coordinates=coordinates, combinations=combinations))
    columns = combinations.hi.shape[1]

    # Integer multiples of floats add up to nothing, or to far more than the rounding that the weights bring in.
    is_integer = (combinations.hi[:, SLOPES] == np.round(combinations.hi[:, SLOPES])).all(axis=1) & (
        combinations.hi[:, RESPONSE] == 0
    )
    rounding = _WEIGHTED_COMBINATION_ERROR * (np.abs(combinations.hi[:, PREDICTORS]) @ norms)
    vanishing = np.flatnonzero(is_integer & (products.hi[:, columns:].diagonal() <= np.square(rounding)))
    products[vanishing] = DD.of(0.0)
    products[:, columns + vanishing] = DD.of(0.0)
    return _with_penalty_rows(products, penalties, combinations)


def _with_penalty_rows(products: DD, penalties: Floats, combinations: DD) -> DD:
    """Add the products of the rows diag(sqrt(penalties)) to `products`, in place."""
    columns = combinations.hi.shape[1]
    with_columns = combinations * np.append(penalties, 0.0)
    products[:, :columns] = products[:, :columns] + with_columns
    products[:, columns:] = products[:, columns:] + with_columns @ combinations.T
    return products


@dataclass(frozen=True)
class RidgeSolver(PathSolver[RidgePath]):
    """Ridge regression (Hoerl and Kennard, 1970) as a `PathSolver`.

    It minimises sum(w * residual^2) + alpha * sum((s * b)^2), with s from the `penalty`.
    """

    penalty: Penalty

    def path(self, gram: Gram, epsilons: Floats) -> RidgePath:
        return svd_path(gram, epsilons, self.penalty)

    def quick_path(self, gram: Gram, epsilons: Floats, least_alpha: float) -> SolvedPath:
        """The `tridiagonal_path` if it is accurate, or else the SVD path."""
        quick = None if _is_cheap(gram) else tridiagonal_path(gram, epsilons, self.penalty, least_alpha)
        return quick or self.path(gram, epsilons)

    def spectral_path(self, gram: Gram, epsilons: Floats) -> SpectralPath:
        """The `eigen_path` if it is accurate, or else the SVD path."""
        quick = None if _is_cheap(gram) else eigen_path(gram, epsilons, self.penalty)
        return quick or self.path(gram, epsilons)

    def fit_at(self, grams: Grams, alpha: float, over: OverBlocks | None) -> tuple[Estimate, float]:
        return fit_at(grams.total, grams.epsilons, self.penalty, alpha, grams.n, over)

    def fit_near(self, grams: Grams, alpha: float, over: OverBlocks | None, ols: Estimate) -> tuple[Estimate, float]:
        return fit_at(grams.total, grams.epsilons, self.penalty, alpha, grams.n, over, refined_ols=ols)

    def leave_one_out(self, path: RidgePath, over: OverBlocks, candidates: Candidates) -> Losses:
        return leave_one_out.losses(path, over, candidates)

    def gcv(self, path: RidgePath, grams: Grams, candidates: Candidates) -> Losses:
        return gcv_losses(path.spectrum, candidates, grams.n, float(grams.total.products.hi[ONES, ONES]))


def _is_cheap(gram: Gram) -> bool:
    """Whether it is of small, exact data, whose SVD path costs next to nothing."""
    return gram.is_exact and is_small(gram.n, len(gram.low))
