"""Choose alpha and fit ridge by conjugate gradients, and the solution that results."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.core.products import gram_of
from leastwise.design.imputation import filled_names
from leastwise.errors import LeastwiseError, option
from leastwise.estimation.estimate import Estimate
from leastwise.passes import guards
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import FoldPlan, Split
from leastwise.passes.grams import Grams
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge import primal
from leastwise.penalised.ridge.fitting import FittedRidge, strongest_columns
from leastwise.penalised.ridge.iterative import equations, grid, refinement
from leastwise.penalised.ridge.iterative.conjugate_gradients import Reply, RidgePathCG
from leastwise.penalised.ridge.iterative.equations import Equations, direct_advice, not_converged
from leastwise.penalised.ridge.iterative.refinement import Refined
from leastwise.penalised.ridge.iterative.validation import IterativeValidator
from leastwise.penalised.ridge.solution import RidgeSolution, TallRidge
from leastwise.penalised.ridge.spectrum import Spectrum
from leastwise.penalised.solution import CoefficientPath, Fitted
from leastwise.penalised.sparse.design import gather
from leastwise.threads import one_blas_thread, ordered_map
from leastwise.validation import row_splits
from leastwise.validation.row_splits import RowSplits
from leastwise.validation.search import Search, Selection

_SHORTEST_PATH = 10  # the ratio of its ends, where alpha was given
_FEWEST_PATH_STEPS = 100
_PATH_TOLERANCE = 1e-8  # see `MultiShiftCG`
_MOST_CANCELLATION = 1e6  # in the basis of the unpenalised columns, which the iteration applies in float64


@dataclass(frozen=True, eq=False, kw_only=True)
class IterativeRidge(RidgeSolution):
    """A ridge solution by CG. It has the strongest columns' path but no spectrum, so its degrees of freedom are NaN.

    `row_count` is the number of rows that were fitted.
    """

    kept_path: CoefficientPath
    row_count: int

    keeps_design = False

    @property
    def direct_advice(self) -> str:
        return direct_advice(self.row_count, self._width)

    @property
    def spectrum(self) -> Spectrum:
        raise self._lacks("the singular values")

    @property
    def alphas(self) -> Floats:
        return self.kept_path.alphas

    def coefficient_path(self) -> CoefficientPath:
        return self.kept_path

    def true_signal(self, coef: Floats, rows: CodedDataset | None) -> tuple[Spectrum, Floats]:
        raise self._lacks("the singular values")

    def whitened_squares(self, rows: CodedDataset) -> Iterator[tuple[Piece, Floats]]:
        """Each row's leverage over its weight, by the direct solver, now that the rows are at hand again."""
        if self._width > guards.MAX_COLUMNS:
            raise self._lacks("the leverages")
        gram = rows.reduce(lambda piece: gram_of(piece.block, exact=True) if piece.block.n else None)
        if gram is None:
            return iter(())
        fitted = self.estimate
        estimate, _ = primal.fit_at(gram, fitted.epsilons, self.penalty, self.selection.alpha, fitted.n, None)
        direct = TallRidge(penalty=self.penalty, selection=self.selection, estimate=estimate, gram=gram)
        return direct.whitened_squares(rows)

    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        alpha = self.selection.alpha
        design = gather(rows.blocks(), may_shift=self.penalty.centred)

        def of_split(split: Split) -> Floats:
            training = Equations.of(design.rows(split.train), self.penalty, self.estimate.epsilons)
            refined = refinement.solve(training, alpha)
            if refined is None:
                raise not_converged(alpha, design)
            return np.asarray(design.times(refined.combination.hi)[split.test] / design.coordinates.scale[RESPONSE])

        with one_blas_thread():
            return list(ordered_map(of_split, iter(splits)))

    @property
    def noise(self) -> float:
        return self._held_out_noise

    def mean_variance(self, block: Block) -> Floats:
        """Zero, since the held-out error already includes the fitted mean's variance, on average."""
        return np.zeros(block.n)

    @property
    def interval_df(self) -> float:
        return self.estimate.n - 1

    def df_at(self, alphas: Floats) -> Floats:
        return np.full(len(alphas), np.nan)

    @property
    def gcv(self) -> float:
        return math.nan

    @property
    def _width(self) -> int:
        return len(self.estimate.coef) - 1

    def _lacks(self, what: str) -> LeastwiseError:
        return LeastwiseError(f"This needs {what}, which the iterative solver does not find. {self.direct_advice}")


def fit(grams: Grams, rows: CodedDataset, search: Search, penalty: Penalty) -> FittedRidge:
    """Choose alpha and fit. `grams` holds no sums here, only the layout and the counts."""
    equations.check_free_columns(len(penalty.unpenalized))
    plan = search.fold_plan
    if plan and filled_names(grams.layout.spec)[0]:
        raise LeastwiseError(
            f"The iterative solver cannot fill the gaps in numbers anew in each fold, as {option('impute')} needs. "
            f"Give {option('solver', 'direct')}, or one {option('alpha')} without folds, or use the lasso."
        )
    pieces = rows.pieces()
    design = gather([piece.block for piece in pieces], may_shift=penalty.centred)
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
        residuals = whole.rows.design.times(refined.combination.hi) * np.sqrt(design.weights)
        selection = replace(selection, dependence=row_splits.dependence(residuals, pieces, plan))
    solution = IterativeRidge(
        penalty=penalty, selection=selection, estimate=estimate, kept_path=path, row_count=grams.counts.used
    )
    return Fitted(grams, solution, refined.error)


def _selected(search: Search, validator: IterativeValidator) -> tuple[Selection, Refined]:
    """Choose alpha, and solve at it. The default grid is searched again, further down, if it omitted any columns."""
    whole = validator.whole
    selection, _ = search.select(validator)
    refined = refinement.solve(whole, selection.alpha)
    if refined is None:
        raise equations.not_converged(selection.alpha, whole.rows.design)
    if selection.is_default_grid and (least_tried := validator.default_grid()[0]) <= validator.stop_below:
        lower = grid.alpha_for_omitted(whole, whole.rows.design.times(refined.combination.hi), least_tried)
        if lower:
            return _selected(search, replace(validator, stop_below=lower))
    return selection, refined


def _refuse_near_aliasing(whole: Equations, grams: Grams) -> None:
    free = whole.problem.free
    weak = free.columns[free.cancellation > _MOST_CANCELLATION]
    if len(weak):
        raise equations.aliased_free_column(grams.layout.names[whole.rows.design.numbers[weak[0]]])


def _estimate(whole: Equations, refined: Refined, grams: Grams) -> Estimate:
    """The estimate over all the columns, those without any stored value included."""
    design = whole.rows.design
    expand = design.expand
    slopes = DD(0.0 - expand(refined.combination.hi), 0.0 - expand(refined.combination.lo))[
        PREDICTORS
    ]  # never a negative zero
    free = whole.problem.free_factor
    problem = replace(
        whole.problem,
        coordinates=design.full_coordinates(),
        moments=design.full_moments(whole.problem.moments),
        free_factor=replace(free, columns=design.numbers[free.columns]) if free else None,
    )
    return problem.estimate(grams, slopes=slopes, rss=refined.rss, rank=math.nan)


def _path(whole: Equations, estimate: Estimate, selection: Selection, steps: int) -> CoefficientPath:
    """The coefficient path along the grid that was searched, with NaN where it does not converge.

    A given alpha has no grid. Its path runs upwards from it, wherever that takes no more `steps` than the fit did.
    """
    columns = np.intersect1d(strongest_columns(estimate), whole.rows.design.numbers)
    curve = selection.search_curve
    if curve:
        alphas = curve.alphas
        falling = np.unique(alphas[~np.isnan(curve.mse)])[::-1]
        most_steps = math.inf
    else:
        falling = grid.falling(max(grid.largest_alpha(whole), _SHORTEST_PATH * selection.alpha), selection.alpha)
        alphas = falling[::-1]
        most_steps = max(steps, _FEWEST_PATH_STEPS)
    converged = _coefficients_along(whole, falling, columns, most_steps)
    falling = falling[: len(converged)]
    coef = np.full((len(alphas), len(columns)), np.nan)
    is_known = np.isin(alphas, falling)
    coef[is_known] = converged[np.searchsorted(-falling, -alphas[is_known])]
    coef[alphas == selection.alpha] = estimate.coef[columns]
    if curve:
        return CoefficientPath(alphas, columns, coef)
    is_known |= alphas == selection.alpha
    return CoefficientPath(alphas[is_known], columns, coef[is_known])


def _coefficients_along(whole: Equations, alphas: Floats, columns: Ints, most_steps: float) -> Floats:
    """These columns' coefficients, (alphas, columns), for as many of the first alphas as converge."""
    observe = _coefficient_map(whole, columns)
    solver = RidgePathCG(whole, alphas, summarise=np.asarray, tolerance=_PATH_TOLERANCE)
    steps = 0
    while solver.request is not None and steps <= most_steps:
        solver.send(Reply(whole.rows.gram_times(solver.request), observe(solver.request)))
        steps += 1
    return np.reshape(solver.results, (-1, len(columns)))


def _coefficient_map(whole: Equations, columns: Ints) -> Callable[[Floats], Floats]:
    """The map from v, with Zv the residuals, to these columns' coefficients in the user's units. The ones are first."""
    design = whole.rows.design
    positions = np.searchsorted(design.numbers, columns)
    units = design.coordinates.scale / design.coordinates.scale[RESPONSE]
    at_origin = design.coordinates.origin * units
    column_units = units[positions]

    def observe(v: Floats) -> Floats:
        coef: Floats = -v[positions] * column_units
        coef[ONES] += at_origin @ v
        return coef

    return observe
