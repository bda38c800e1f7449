"""Fit every response of [1 X Y] from one first pass, and estimate the numerical error of each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from leastwise.core.bordered_gram import BorderedGram
from leastwise.core.jit import Floats, Ints
from leastwise.core.solve import TOLERANCE
from leastwise.estimation.estimate import OverBlocks, over_blocks
from leastwise.estimation.least_squares import is_overdetermined, least_squares
from leastwise.estimation.rounded_decimals import may_be_aliased
from leastwise.many.binding import ResponseLayouts, bordered_grams
from leastwise.many.responses import validation
from leastwise.many.responses.solver import BatchedEstimates, BatchedSolution, SharedFactor, residual_products
from leastwise.many.responses.validation import bordered
from leastwise.passes.dataset import CodedDataset, Dataset
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.penalised.lasso.fitting import LassoSolver
from leastwise.penalised.problem import Penalty
from leastwise.threads import one_blas_thread, ordered_map
from leastwise.validation import row_splits
from leastwise.validation.from_grams import FoldGrams, GramValidator
from leastwise.validation.schemes import GCV, Assessment, Candidates, KFold, LeaveOneOut, Validator
from leastwise.validation.search import Search, Selection

if TYPE_CHECKING:
    from leastwise.penalised.lasso.elastic_net import ElasticNetOptions

_MOST_INACCURATE = 0.25  # of the responses, beyond which summing them all again exactly costs less than fitting those


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedMethod:
    """The method for all the responses, with one of the `searches` for each. Those differ only in a fixed alpha.

    Least squares is the search for alpha 0, without `penalty_for`. Ridge has that, and the lasso a `net` too.
    """

    searches: Sequence[Search]
    penalty_for: Callable[[Grams], Penalty] | None = None
    net: ElasticNetOptions | None = None

    @property
    def can_be_shared(self) -> bool:
        scheme = self.searches[0].scheme
        return scheme is None or type(scheme) in (KFold, LeaveOneOut, GCV)

    def only(self, responses: Sequence[int]) -> SharedMethod:
        return replace(self, searches=[self.searches[k] for k in responses])


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedFit:
    """The fits from the `grams` of [1 X Y]. A response whose estimated error is too large must be fitted singly."""

    grams: Grams
    gram: BorderedGram
    penalty: Penalty
    selections: list[Selection]
    estimates: BatchedEstimates


def read_responses(rows: Dataset, method: SharedMethod, *, exact: bool) -> FoldGrams:
    """Make the first pass, which sums the bordered Gram of [1 X Y] in each fold."""
    return FoldGrams.of(bordered_grams(rows, len(method.searches), method.searches[0].fold_plan, exact=exact).coded())


def fit_responses(
    folds: FoldGrams, rows: Dataset | None, layouts: ResponseLayouts, method: SharedMethod
) -> SharedFit | None:
    """Fit least squares or ridge to every response. `rows` is None for a summary.

    None if these Grams leave too few digits, or an uncertain rank, in what the responses have in common.
    """
    grams = folds.grams
    has_intercept = grams.layout.spec.has_intercept
    penalty = Penalty(intercept=has_intercept, standardize=False, penalize_intercept=False, unpenalized=())
    if method.penalty_for:
        penalty = method.penalty_for(replace(grams, layout=layouts.common))
    gram = validation.bordered(grams.total).for_solving(centred=penalty.centred)
    solver = _ResponseSolver(
        folds=folds,
        gram=gram,
        epsilons=grams.epsilons[: gram.q + 1],
        penalty=penalty,
        over=over_blocks(_coded(rows, grams)) if rows else None,
        is_ridge=method.penalty_for is not None,
    )
    fixed = [search.alpha for search in method.searches if search.alpha]
    with one_blas_thread():
        solutions = solver.solutions([0.0, *fixed[:1]] if len(set(fixed)) == 1 else [0.0])
    ols = solutions[0.0]
    if ols.factor.variance_error_bound > TOLERANCE or (
        method.penalty_for and not grams.total.is_exact and _has_inaccurate_rss(ols)
    ):
        return None
    if may_be_aliased(ols.factor.ldl, gram.gram(0), layouts.common):
        return None
    selections, errors = solver.selections(method.searches, ols)
    if errors.max() > TOLERANCE and not grams.total.is_exact:
        return None
    if rows and method.searches[0].holds_out:
        selections = with_dependence(selections, rows, grams, gram, _slopes_for_dependence(solver, ols, selections))
    estimates = solver.estimates(np.array([selection.alpha for selection in selections]), solutions)
    if method.penalty_for:
        estimates = _with_ridge_conventions(estimates, solver, selections)
    estimates = replace(estimates, error=np.where(errors > TOLERANCE, np.inf, estimates.error))
    return SharedFit(grams=grams, gram=gram, penalty=penalty, selections=selections, estimates=estimates)


def _coded(rows: Dataset, grams: Grams) -> CodedDataset:
    """The rows under the Grams' layout. If the first pass found no missing cell, none is searched for again."""
    coded = rows.under(grams.layout)
    return coded if grams.counts.missing else coded.for_row_statistics()


def _has_inaccurate_rss(ols: BatchedSolution) -> bool:
    """Whether some response's RSS by least squares, which ridge is compared with, has too few digits."""
    return bool(ols.rss_error.max() > TOLERANCE)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ResponseSolver:
    """The search for alpha and the solve, for every response. `epsilons` are those of [1 X] and one response."""

    folds: FoldGrams
    gram: BorderedGram
    epsilons: Floats
    penalty: Penalty
    over: OverBlocks | None
    is_ridge: bool

    def solutions(self, alphas: Sequence[float]) -> dict[float, BatchedSolution]:
        """The solution for all the responses at each of these alphas."""
        return dict(zip(alphas, ordered_map(lambda alpha: self._solve(alpha, self.gram), alphas), strict=True))

    def selections(self, searches: Sequence[Search], ols: BatchedSolution) -> tuple[list[Selection], Floats]:
        """Each response's choice of alpha, and the estimated relative error of its curve."""
        search = searches[0]
        if search.scheme is None:
            return [each.select(_KnownLosses(None, None, 0))[0] for each in searches], np.zeros(len(searches))
        grams = self.folds.grams
        with one_blas_thread():
            whole = validation.SharedPath.of(self.gram, self.epsilons, self.penalty)
        rss = ols.estimates.rss
        grids = [_grid_of(each, whole, k, rss[k], grams.n) for k, each in enumerate(searches)]
        rank = whole.basis.shape[1]
        has_ols = min(grams.n, self.gram.n) > ols.estimates.rank[0]
        if isinstance(search.scheme, KFold):
            measured = validation.k_fold(self.folds, whole, self.epsilons, self.penalty, grids)
            has_ols = has_ols and self.gram.n - max(self.folds.sizes) >= rank
        elif isinstance(search.scheme, GCV):
            measured = validation.gcv(whole, rss, grams.n, grids)
        else:
            assert self.over
            measured = validation.leave_one_out(self.over, whole, self.epsilons, self.penalty, rss, grids)
        selections = [
            each.select(_KnownLosses(grid, Assessment(losses, bool(has_ols)), self.gram.n))[0]
            for each, grid, losses in zip(searches, grids, measured.losses, strict=True)
        ]
        return selections, np.maximum(measured.errors, np.where(rss > 0, ols.rss_error, 0.0))

    def estimates(self, alphas: Floats, known: dict[float, BatchedSolution]) -> BatchedEstimates:
        """Solve each response at its own alpha. Those that need it are refined from the rows, first in float64."""
        by_alpha = {alpha: np.flatnonzero(alphas == alpha) for alpha in np.unique(alphas).tolist()}

        def solved(alpha: float) -> _AlphaSubset:
            part = by_alpha[alpha]
            return _AlphaSubset(
                part, known[alpha].take(part) if alpha in known else self._solve(alpha, self.gram.only(part))
            )

        with one_blas_thread():
            estimates = None
            inaccurate = []
            for subset in ordered_map(solved, by_alpha):
                part = subset.solution.estimates
                estimates = estimates or (part if len(by_alpha) == 1 else part.take(np.zeros(len(alphas), np.int64)))
                if estimates is not part:
                    estimates.put(subset.responses, part)
                inaccurate += subset.to_refine()
            assert estimates
            for exact in (True,) if self.gram.is_exact else (False, True):
                inaccurate = self._refine(estimates, inaccurate, exact=exact)
        return estimates

    def _refine(self, estimates: BatchedEstimates, subsets: list[_AlphaSubset], *, exact: bool) -> list[_AlphaSubset]:
        """Refine these subsets' estimates in place, by one pass for all. Return those that are still inaccurate."""
        if not subsets or not self.over:
            return []
        responses = np.sort(np.concatenate([subset.responses for subset in subsets]))
        products = residual_products(self.over, self.gram, responses, estimates.slopes[responses], exact=exact)
        left = []
        for subset in subsets:
            solution = subset.solution.refined(products.take(responses.searchsorted(subset.responses)))
            estimates.put(subset.responses, solution.estimates)
            left += _AlphaSubset(subset.responses, solution).to_refine()
        return left

    def _solve(self, alpha: float, gram: BorderedGram) -> BatchedSolution:
        factor = SharedFactor.of(gram, self.epsilons, self.penalty, alpha, with_inference=not self.is_ridge)
        return BatchedSolution.of(factor, gram)


@dataclass(frozen=True, eq=False)
class _AlphaSubset:
    """Some `responses` that have one alpha, and so one factor."""

    responses: Ints
    solution: BatchedSolution

    def to_refine(self) -> list[_AlphaSubset]:
        """The responses that are inaccurate and that refinement could repair, as one subset; or none."""
        inaccurate = np.flatnonzero(self.solution.estimates.error > TOLERANCE)
        if not len(inaccurate) or self.solution.factor.variance_error_bound > TOLERANCE:
            return []
        return [_AlphaSubset(self.responses[inaccurate], self.solution.take(inaccurate))]


def _grid_of(search: Search, whole: validation.SharedPath, response: int, rss: float, n: int) -> Floats:
    if search.alpha is not None:
        return np.array([search.alpha])
    return whole.spectrum_of(response, rss).grid(n) if search.grid is None else search.grid


@dataclass(frozen=True)
class _KnownLosses(Validator):
    """The validator of one response whose losses along its grid are known already."""

    grid: Floats | None
    assessment: Assessment | None
    rows: int

    @property
    def row_count(self) -> int:
        return self.rows

    def default_grid(self) -> Floats:
        assert self.grid is not None
        return self.grid

    def k_fold(self, candidates: Candidates) -> Assessment:
        assert self.assessment
        return self.assessment

    leave_one_out = k_fold
    gcv = k_fold


def _with_ridge_conventions(
    estimates: BatchedEstimates, solver: _ResponseSolver, selections: list[Selection]
) -> BatchedEstimates:
    """The estimates with 0 for a constant column, as ridge gives it.

    A response at alpha 0 that leaves out a column which the others keep gets an infinite error, and so is fitted
    singly, since they can predict rows that it cannot.
    """
    q = solver.gram.q
    is_constant = ~solver.gram.of_x().moments().varies(solver.epsilons[:q])
    is_penalised = np.array([selection.alpha > 0 for selection in selections])
    coef = np.where(np.isnan(estimates.coef) & is_constant & is_penalised[:, None], 0.0, estimates.coef)
    differs = (np.isnan(coef) != np.isnan(coef[is_penalised.argmax()]))[:, 1:].any(axis=1)
    return replace(estimates, coef=coef, error=np.where(differs, np.inf, estimates.error))


def _slopes_for_dependence(solver: _ResponseSolver, ols: BatchedSolution, selections: list[Selection]) -> Floats:
    """The slopes whose residuals are tested for autocorrelation: of least squares if n >= 2 rank, as in `tuning`."""
    if solver.folds.grams.n >= 2 * ols.estimates.rank[0]:
        return ols.estimates.slopes.hi
    alphas = np.array([selection.alpha for selection in selections])
    return replace(solver, over=None).estimates(alphas, {0.0: ols}).slopes.hi


def with_dependence(
    selections: list[Selection], rows: Dataset, grams: Grams, gram: BorderedGram, slopes: Floats
) -> list[Selection]:
    """The selections with the autocorrelation of each response's residuals, in the rows that the first pass kept."""
    first_rows = _coded(row_splits.first_rows(rows), grams)
    pieces = [piece for piece in first_rows.pieces() if piece.block.n]
    if sum(piece.block.n for piece in pieces) <= 1:
        return selections
    coordinates = gram.coordinates
    by_piece = []
    for piece in pieces:
        z = piece.block.shifted(coordinates.origin, coordinates.scale)
        root_weights = np.sqrt(coordinates.scale_weights(piece.block.picked_weights()))
        by_piece.append((z[:, gram.q :].T - slopes @ z[:, : gram.q].T) * root_weights)
    plan = selections[0].curve.scheme.fold_plan if selections[0].curve else None
    return [
        replace(selection, dependence=row_splits.dependence(residuals, pieces, plan))
        for selection, residuals in zip(selections, np.ascontiguousarray(np.hstack(by_piece)), strict=True)
    ]


@dataclass(frozen=True, eq=False)
class _TunedResponse:
    """One response's lasso. The residuals about its `dependence_slopes` are tested for autocorrelation."""

    selection: Selection
    estimates: BatchedEstimates
    dependence_slopes: Floats


def fit_lassos(
    folds: FoldGrams, rows: Dataset | None, layouts: ResponseLayouts, method: SharedMethod
) -> SharedFit | None:
    """Fit the lasso to each response from the shared Grams. None if they are fast and leave too many inaccurate."""
    assert method.penalty_for
    assert method.net
    grams = folds.grams
    solver = LassoSolver(method.penalty_for(replace(grams, layout=layouts.common)), method.net)
    gram = bordered(grams.total).for_solving(centred=solver.penalty.centred)

    def tuned(response: int) -> _TunedResponse:
        layout = layouts.of_response(response)
        by_fold = {fold: bordered(each).gram(response) for fold, each in grams.by_fold.items()}
        whole = Grams(layout, {ALL_ROWS: gram.gram(response)}, grams.counts, decimal_epsilons=np.zeros(gram.q + 1))
        return _tuned(whole, FoldGrams.of(replace(whole, by_fold=by_fold)), method.searches[response], solver)

    with one_blas_thread():
        responses = list(ordered_map(tuned, range(gram.count)))
    estimates = BatchedEstimates.stacked([response.estimates for response in responses])
    if not gram.is_exact and np.mean(estimates.error > TOLERANCE) > _MOST_INACCURATE:
        return None
    selections = [response.selection for response in responses]
    if rows and method.searches[0].holds_out:
        slopes = np.array([response.dependence_slopes for response in responses])
        selections = with_dependence(selections, rows, grams, gram, slopes)
    return SharedFit(grams=grams, gram=gram, penalty=solver.penalty, selections=selections, estimates=estimates)


def _tuned(whole: Grams, folds: FoldGrams, search: Search, solver: LassoSolver) -> _TunedResponse:
    """Tune and fit one lasso, as in `tuning`. Alpha 0 may need the rows, so it is left to be fitted singly."""
    ols = least_squares(whole, None)
    validator = GramValidator(solver=solver, folds=folds, rows=None, has_ols=is_overdetermined(ols.estimate, whole))
    selection, search_error = search.select(validator)
    estimate = ols.estimate
    error = np.inf
    if selection.alpha:
        estimate, error = solver.fit_at(whole, selection.alpha, None)
    if not whole.total.is_exact:
        error = max(error, search_error, ols.gram_error)
    if may_be_aliased(ols.estimate.factor, whole.total, whole.layout):
        error = np.inf
    for_dependence = ols.estimate if ols.estimate.df_resid >= ols.estimate.rank else estimate
    return _TunedResponse(selection, BatchedEstimates.of(estimate, error), for_dependence.slopes.hi)
