"""Choose alpha and fit, for any path solver."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from leastwise.core.solve import TOLERANCE
from leastwise.estimation.estimate import Estimate, over_blocks
from leastwise.estimation.least_squares import LeastSquares, is_overdetermined, least_squares
from leastwise.passes import guards
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.sources.recording import RecordingSource
from leastwise.threads import keep_freed_arrays
from leastwise.validation import row_splits
from leastwise.validation.from_grams import FoldGrams, GramValidator, PathSolver
from leastwise.validation.reading import read_folds
from leastwise.validation.search import Search, Selection

S = TypeVar("S", bound=PathSolver)  # type: ignore[type-arg]
_LARGE_GRAMS_FROM = 300  # columns


@dataclass(frozen=True, eq=False, kw_only=True)
class Tuned(Generic[S]):
    """`error` is the estimate's relative error, as far as it can be told. `ols` is least squares, if it is unique."""

    solver: S
    grams: Grams
    selection: Selection
    estimate: Estimate
    error: float
    ols: Estimate | None


def tune(rows: Dataset, search: Search, solver_for: Callable[[Grams], S]) -> Tuned[S]:
    """The solver is made once the columns are known, since its options may name them."""
    if search.holds_out:
        rows = replace(rows, source=RecordingSource(rows.source, row_splits.FIRST_ROWS))
    if _LARGE_GRAMS_FROM <= (rows.spec.array_width or len(rows.spec.crossings)) <= guards.MAX_COLUMNS:
        keep_freed_arrays()
    folds = read_folds(rows, search.fold_plan, exact=False)
    solver = solver_for(folds.grams)
    if folds.grams.total.is_exact:
        return tune_on_grams(folds, rows, search, solver)
    ols = least_squares(folds.grams, None)
    if ols.gram_error <= TOLERANCE:
        if ols.error > TOLERANCE:
            ols = least_squares(folds.grams, rows)  # only a coefficient near zero is in doubt, and O(n m) repairs it
        tuned = _tuned(folds, rows, search, solver, ols)
        if tuned.error <= TOLERANCE:
            return tuned
    return tune_on_grams(read_folds(rows, search.fold_plan, exact=True), rows, search, solver)


def tune_on_grams(folds: FoldGrams, rows: Dataset | None, search: Search, solver: S) -> Tuned[S]:
    """`rows` is None for a summary."""
    return _tuned(folds, rows, search, solver, least_squares(folds.grams, rows, refines=search.alpha == 0))


def _tuned(folds: FoldGrams, rows: Dataset | None, search: Search, solver: S, ols: LeastSquares) -> Tuned[S]:
    folds = folds.allowing_for(ols.grams.of_decimals)
    grams = folds.grams
    has_ols = is_overdetermined(ols.estimate, grams)
    selection, search_error = search.select(GramValidator(solver=solver, folds=folds, rows=rows, has_ols=has_ols))
    if selection.alpha:
        over = None if rows is None or rows.source.once else over_blocks(rows.under(grams.layout))
        if ols.is_refined:
            estimate, error = solver.fit_near(grams, selection.alpha, over, ols.estimate)
        else:
            estimate, error = solver.fit_at(grams, selection.alpha, over)
        search_error = max(search_error, ols.error)
    else:
        # Least squares that won a search was only there for comparison, and may not have been refined from the rows.
        reported = least_squares(grams, rows) if selection.is_tuned and rows is not None and not ols.is_refined else ols
        estimate = reported.estimate
        error = reported.error

    # On a fast Gram any doubt sends for the exact one; on that, only the reported fit is judged.
    if not grams.total.is_exact:
        error = max(error, search_error)
    if rows is not None and isinstance(rows.source, RecordingSource):
        # What a heavy penalty leaves unfitted would look like dependence in sorted rows, so least squares is
        # asked, unless it has used up most of the residuals.
        judge = ols.estimate if ols.estimate.df_resid >= ols.estimate.rank else estimate
        first_rows = replace(rows, source=rows.source.recorded()).under(grams.layout)
        selection = replace(selection, dependence=row_splits.dependence_in(first_rows, judge, search.fold_plan))
    return Tuned(
        solver=solver,
        grams=grams,
        selection=selection,
        estimate=estimate,
        error=error,
        ols=ols.estimate if has_ols else None,
    )
