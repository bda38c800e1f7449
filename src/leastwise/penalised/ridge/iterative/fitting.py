"""Choose alpha and fit, by iteration."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.estimation.estimate import Estimate
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.grams import Grams
from leastwise.penalised.penalty import Penalty
from leastwise.penalised.ridge.fitting import FittedRidge, strongest_columns
from leastwise.penalised.ridge.iterative import grid, limits, refinement
from leastwise.penalised.ridge.iterative.conjugate_gradients import Reply, Walk
from leastwise.penalised.ridge.iterative.equations import Equations
from leastwise.penalised.ridge.iterative.refinement import Refined
from leastwise.penalised.ridge.iterative.solution import IterativeRidge
from leastwise.penalised.ridge.iterative.validator import IterativeValidator
from leastwise.penalised.solution import CoefficientPath, Fitted
from leastwise.penalised.sparse.design import gather
from leastwise.threads import one_blas_thread
from leastwise.validation import row_splits
from leastwise.validation.row_splits import RowSplits
from leastwise.validation.search import Search, Selection

_SHORTEST_PATH = 10  # the ratio of its ends, where alpha was given
_FEWEST_PATH_STEPS = 100
_PATH_TOLERANCE = 1e-8  # see `ShiftedRun`
_MOST_CANCELLATION = 1e6  # in the basis of the unpenalised columns, which the iteration applies in float64


def fit(grams: Grams, rows: CodedDataset, search: Search, penalty: Penalty) -> FittedRidge:
    """`grams` holds no sums here, only the layout and the counts."""
    limits.check_free_columns(len(penalty.unpenalized))
    pieces = rows.pieces()
    design = gather([piece.block for piece in pieces], may_shift=penalty.centred)
    plan = search.fold_plan
    with one_blas_thread():
        whole = Equations.of(design.rows(), penalty, grams.epsilons)
        _refuse_near_aliasing(whole, grams)
        validator = IterativeValidator(
            whole=whole,
            penalty=penalty,
            epsilons=grams.epsilons,
            splits=RowSplits.of(pieces, plan) if plan else None,
            grid=search.grid if search.alpha is None else np.array([search.alpha]),
            stop_below=grid.typical_squares(whole),
        )
        selection, refined = _selected(search, validator)
        estimate = _estimate(whole, refined, grams)
        path = _path(whole, estimate, selection, refined.steps)
    if plan:
        residuals = whole.rows.design.times(refined.mix.hi) * np.sqrt(design.weights)
        selection = replace(selection, dependence=row_splits.dependence(residuals, pieces, plan))
    solution = IterativeRidge(
        penalty=penalty, selection=selection, estimate=estimate, kept_path=path, row_count=grams.counts.used
    )
    return Fitted(grams, solution, refined.error)


def _selected(search: Search, validator: IterativeValidator) -> tuple[Selection, Refined]:
    """Alpha, and the fit at it. The data's own grid is searched again, further down, if it overlooked any columns."""
    whole = validator.whole
    selection, _ = search.select(validator)
    refined = refinement.solve(whole, selection.alpha)
    if refined is None:
        raise limits.not_converged(selection.alpha, whole.rows.design)
    if selection.own_grid and (least_tried := validator.default_grid()[0]) <= validator.stop_below:
        lower = grid.alpha_for_overlooked(whole, whole.rows.design.times(refined.mix.hi), least_tried)
        if lower:
            return _selected(search, replace(validator, stop_below=lower))
    return selection, refined


def _refuse_near_aliasing(whole: Equations, grams: Grams) -> None:
    free = whole.problem.free
    weak = free.columns[free.cancellation > _MOST_CANCELLATION]
    if len(weak):
        raise limits.aliased_free_column(grams.layout.names[whole.rows.design.numbers[weak[0]]])


def _estimate(whole: Equations, refined: Refined, grams: Grams) -> Estimate:
    """Over all the columns, those without any value included."""
    design = whole.rows.design
    spread = design.spread
    slopes = DD(0.0 - spread(refined.mix.hi), 0.0 - spread(refined.mix.lo))[PREDICTORS]  # never a negative zero
    free = whole.problem.free_factor
    problem = replace(
        whole.problem,
        coordinates=design.spread_coordinates(),
        moments=design.spread_moments(whole.problem.moments),
        free_factor=replace(free, columns=design.numbers[free.columns]) if free else None,
    )
    return problem.estimate(grams, slopes=slopes, rss=refined.rss, rank=math.nan)


def _path(whole: Equations, estimate: Estimate, selection: Selection, steps: int) -> CoefficientPath:
    """Along the grid that was searched, with NaN where it does not converge.

    A given alpha has no grid. Its path runs upwards from it, wherever that takes no more `steps` than the fit did.
    """
    columns = np.intersect1d(strongest_columns(estimate), whole.rows.design.numbers)
    curve = selection.search_curve
    if curve:
        alphas = curve.alphas
        falling = np.unique(alphas[~np.isnan(curve.mse)])[::-1]
        most_steps = math.inf
    else:
        falling = grid.falling(max(grid.heaviest(whole), _SHORTEST_PATH * selection.alpha), selection.alpha)
        alphas = falling[::-1]
        most_steps = max(steps, _FEWEST_PATH_STEPS)
    settled = _coefficients_along(whole, falling, columns, most_steps)
    falling = falling[: len(settled)]
    coef = np.full((len(alphas), len(columns)), np.nan)
    is_known = np.isin(alphas, falling)
    coef[is_known] = settled[np.searchsorted(-falling, -alphas[is_known])]
    coef[alphas == selection.alpha] = estimate.coef[columns]
    if curve:
        return CoefficientPath(alphas, columns, coef)
    is_known |= alphas == selection.alpha
    return CoefficientPath(alphas[is_known], columns, coef[is_known])


def _coefficients_along(whole: Equations, alphas: Floats, columns: Ints, most_steps: float) -> Floats:
    """(the first alphas, columns), for those that converge."""
    observe = _coefficients_of(whole, columns)
    walk = Walk(whole, alphas, summarise=np.asarray, tolerance=_PATH_TOLERANCE)
    steps = 0
    while walk.mix is not None and steps <= most_steps:
        walk.take(Reply(whole.rows.gram_times(walk.mix), observe(walk.mix)))
        steps += 1
    return np.reshape(walk.results, (-1, len(columns)))


def _coefficients_of(whole: Equations, columns: Ints) -> Callable[[Floats], Floats]:
    """From a mix that gives residuals to these columns' coefficients, in the user's units. The first is the ones."""
    design = whole.rows.design
    positions = np.searchsorted(design.numbers, columns)
    units = design.coordinates.scale / design.coordinates.scale[RESPONSE]
    at_origin = design.coordinates.origin * units
    own_units = units[positions]

    def observe(mix: Floats) -> Floats:
        coef: Floats = -mix[positions] * own_units
        coef[ONES] += at_origin @ mix
        return coef

    return observe
