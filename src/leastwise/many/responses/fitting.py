"""Fit every response of [1 X Y] from one first pass, and say which of them have kept their digits."""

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
from leastwise.many.responses.solver import Attempt, Planes, SharedFactor, remainders_of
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
    from leastwise.penalised.lasso.elastic_net import Net

_MOST_IN_DOUBT = 0.25  # of the responses, beyond which summing them all again exactly costs less than fitting those


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedMethod:
    """Ridge, with one of the `searches` for each response. They may differ in a fixed alpha, and in nothing else.

    Least squares is the search for alpha 0, without `penalty_for`. The lasso has a `net`.
    """

    searches: Sequence[Search]
    penalty_for: Callable[[Grams], Penalty] | None = None
    net: Net | None = None

    @property
    def can_be_shared(self) -> bool:
        scheme = self.searches[0].scheme
        return scheme is None or type(scheme) in (KFold, LeaveOneOut, GCV)

    def only(self, responses: Sequence[int]) -> SharedMethod:
        return replace(self, searches=[self.searches[k] for k in responses])


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedFit:
    """`grams` are those of [1 X Y]. A response whose error in `planes` is too large must be fitted by itself."""

    grams: Grams
    gram: BorderedGram
    penalty: Penalty
    selections: list[Selection]
    planes: Planes


def read_responses(rows: Dataset, method: SharedMethod, *, exact: bool) -> FoldGrams:
    return FoldGrams.of(bordered_grams(rows, len(method.searches), method.searches[0].fold_plan, exact=exact).coded())


def fit_responses(
    folds: FoldGrams, rows: Dataset | None, layouts: ResponseLayouts, method: SharedMethod
) -> SharedFit | None:
    """None if these Grams leave too few digits, or the rank in doubt, in what the responses have in common.

    `rows` is None for a summary.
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
        attempts = solver.attempts([0.0, *fixed[:1]] if len(set(fixed)) == 1 else [0.0])
    ols = attempts[0.0]
    if ols.factor.doubt > TOLERANCE or (method.penalty_for and not grams.total.is_exact and _is_close(ols)):
        return None
    if may_be_aliased(ols.factor.ldl, gram.gram(0), layouts.common):
        return None
    selections, errors = solver.selections(method.searches, ols)
    if errors.max() > TOLERANCE and not grams.total.is_exact:
        return None
    if rows and method.searches[0].holds_out:
        selections = with_dependence(selections, rows, grams, gram, _judging_slopes(solver, ols, selections))
    planes = solver.planes(np.array([selection.alpha for selection in selections]), attempts)
    if method.penalty_for:
        planes = _as_ridge_gives_them(planes, solver, selections)
    planes = replace(planes, error=np.where(errors > TOLERANCE, np.inf, planes.error))
    return SharedFit(grams=grams, gram=gram, penalty=penalty, selections=selections, planes=planes)


def _coded(rows: Dataset, grams: Grams) -> CodedDataset:
    """Rows in which the first pass found no gap need not be searched for one again."""
    coded = rows.under(grams.layout)
    return coded if grams.counts.missing else coded.for_row_statistics()


def _is_close(ols: Attempt) -> bool:
    """Whether least squares, which ridge is compared with, leaves some response too little to measure."""
    return bool(ols.rss_error.max() > TOLERANCE)


@dataclass(frozen=True, eq=False, kw_only=True)
class _ResponseSolver:
    """`epsilons` are those of [1 X] and one response."""

    folds: FoldGrams
    gram: BorderedGram
    epsilons: Floats
    penalty: Penalty
    over: OverBlocks | None
    is_ridge: bool

    def attempts(self, alphas: Sequence[float]) -> dict[float, Attempt]:
        """Of all the responses, at each of these alphas."""
        return dict(zip(alphas, ordered_map(lambda alpha: self._attempt(alpha, self.gram), alphas), strict=True))

    def selections(self, searches: Sequence[Search], ols: Attempt) -> tuple[list[Selection], Floats]:
        """Also returns the estimated relative error of each response's curve."""
        search = searches[0]
        if search.scheme is None:
            return [each.select(_KnownLosses(None, None, 0))[0] for each in searches], np.zeros(len(searches))
        grams = self.folds.grams
        with one_blas_thread():
            whole = validation.SharedPath.of(self.gram, self.epsilons, self.penalty)
        rss = ols.planes.rss
        grids = [_grid_of(each, whole, k, rss[k], grams.n) for k, each in enumerate(searches)]
        rank = whole.basis.shape[1]
        has_ols = min(grams.n, self.gram.n) > ols.planes.rank[0]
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

    def planes(self, alphas: Floats, made: dict[float, Attempt]) -> Planes:
        """Each response at its own alpha. Those that need it are refined from the rows, first in float64."""
        by_alpha = {alpha: np.flatnonzero(alphas == alpha) for alpha in np.unique(alphas).tolist()}

        def solved(alpha: float) -> _Share:
            own = by_alpha[alpha]
            return _Share(own, made[alpha].take(own) if alpha in made else self._attempt(alpha, self.gram.only(own)))

        with one_blas_thread():
            planes = None
            in_doubt = []
            for share in ordered_map(solved, by_alpha):
                own = share.attempt.planes
                planes = planes or (own if len(by_alpha) == 1 else own.take(np.zeros(len(alphas), np.int64)))
                if planes is not own:
                    planes.put(share.responses, own)
                in_doubt += share.in_doubt()
            assert planes
            for exact in (True,) if self.gram.is_exact else (False, True):
                in_doubt = self._refine(planes, in_doubt, exact=exact)
        return planes

    def _refine(self, planes: Planes, shares: list[_Share], *, exact: bool) -> list[_Share]:
        """In place, by one pass for them all. Returns those that are still in doubt."""
        if not shares or not self.over:
            return []
        responses = np.sort(np.concatenate([share.responses for share in shares]))
        remainders = remainders_of(self.over, self.gram, responses, planes.slopes[responses], exact=exact)
        left = []
        for share in shares:
            attempt = share.attempt.refined(remainders.take(responses.searchsorted(share.responses)))
            planes.put(share.responses, attempt.planes)
            left += _Share(share.responses, attempt).in_doubt()
        return left

    def _attempt(self, alpha: float, gram: BorderedGram) -> Attempt:
        factor = SharedFactor.of(gram, self.epsilons, self.penalty, alpha, with_inference=not self.is_ridge)
        return Attempt.of(factor, gram)


@dataclass(frozen=True, eq=False)
class _Share:
    """Some `responses` that have one alpha, and so one factor."""

    responses: Ints
    attempt: Attempt

    def in_doubt(self) -> list[_Share]:
        """Those that refining could repair, if there are any."""
        doubtful = np.flatnonzero(self.attempt.planes.error > TOLERANCE)
        if not len(doubtful) or self.attempt.factor.doubt > TOLERANCE:
            return []
        return [_Share(self.responses[doubtful], self.attempt.take(doubtful))]


def _grid_of(search: Search, whole: validation.SharedPath, response: int, rss: float, n: int) -> Floats:
    if search.alpha is not None:
        return np.array([search.alpha])
    return whole.spectrum_of(response, rss).grid(n) if search.grid is None else search.grid


@dataclass(frozen=True)
class _KnownLosses(Validator):
    """One response, whose losses along its grid are known already."""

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


def _as_ridge_gives_them(planes: Planes, solver: _ResponseSolver, selections: list[Selection]) -> Planes:
    """A constant column is given 0. Least squares that leaves a column out must be fitted apart from the others,
    which can predict rows that it cannot."""
    q = solver.gram.q
    is_constant = ~solver.gram.of_x().moments().varies(solver.epsilons[:q])
    is_penalised = np.array([selection.alpha > 0 for selection in selections])
    coef = np.where(np.isnan(planes.coef) & is_constant & is_penalised[:, None], 0.0, planes.coef)
    differs = (np.isnan(coef) != np.isnan(coef[is_penalised.argmax()]))[:, 1:].any(axis=1)
    return replace(planes, coef=coef, error=np.where(differs, np.inf, planes.error))


def _judging_slopes(solver: _ResponseSolver, ols: Attempt, selections: list[Selection]) -> Floats:
    """As in `tuning`, those of least squares unless it has used most of the residuals up."""
    if solver.folds.grams.n >= 2 * ols.planes.rank[0]:
        return ols.planes.slopes.hi
    alphas = np.array([selection.alpha for selection in selections])
    return replace(solver, over=None).planes(alphas, {0.0: ols}).slopes.hi


def with_dependence(
    selections: list[Selection], rows: Dataset, grams: Grams, gram: BorderedGram, slopes: Floats
) -> list[Selection]:
    """Of each response's residuals about these `slopes`, in the first rows, which the first pass has kept."""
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
    """`judging_slopes` are those whose residuals show whether neighbouring rows are alike."""

    selection: Selection
    planes: Planes
    judging_slopes: Floats


def fit_lassos(
    folds: FoldGrams, rows: Dataset | None, layouts: ResponseLayouts, method: SharedMethod
) -> SharedFit | None:
    """As `fit_responses`."""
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
    planes = Planes.stacked([response.planes for response in responses])
    if not gram.is_exact and np.mean(planes.error > TOLERANCE) > _MOST_IN_DOUBT:
        return None
    selections = [response.selection for response in responses]
    if rows and method.searches[0].holds_out:
        slopes = np.array([response.judging_slopes for response in responses])
        selections = with_dependence(selections, rows, grams, gram, slopes)
    return SharedFit(grams=grams, gram=gram, penalty=solver.penalty, selections=selections, planes=planes)


def _tuned(whole: Grams, folds: FoldGrams, search: Search, solver: LassoSolver) -> _TunedResponse:
    """As in `tuning`. At alpha 0 it is least squares, which may need the rows, so it is left to be fitted singly."""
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
    judge = ols.estimate if ols.estimate.df_resid >= ols.estimate.rank else estimate
    return _TunedResponse(selection, Planes.of(estimate, error), judge.slopes.hi)
