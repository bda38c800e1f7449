"""Choose alpha and fit from Grams, for any `PathSolver`.

The checks for columns that are too many for a Gram are here too. They run before any sums are made, for any penalty.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from leastwise.core.coordinates import ONES
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import LAPACK_FROM
from leastwise.core.solve import TOLERANCE
from leastwise.design.layout import Layout
from leastwise.estimation import fit_statistics
from leastwise.estimation.estimate import Estimate, over_blocks
from leastwise.estimation.least_squares import LeastSquares, is_overdetermined, least_squares
from leastwise.passes import guards
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.penalised.problem import Penalty
from leastwise.penalised.solution import Fitted, SolutionT
from leastwise.sources.base import PrefetchedSource, Source
from leastwise.sources.recording import RecordingSource
from leastwise.threads import keep_freed_arrays
from leastwise.validation import row_splits
from leastwise.validation.from_grams import FoldGrams, GramValidator, PathSolver, TooFewDigits
from leastwise.validation.reading import coded_width, read_folds
from leastwise.validation.schemes import Losses
from leastwise.validation.search import Search, Selection

S = TypeVar("S", bound=PathSolver)  # type: ignore[type-arg]
_LARGE_GRAMS_FROM = 300  # columns

WIDE_FROM = 100  # columns; below it the Gram is cheap, and exact
SHORT_SIDE = 1_000  # columns, or rows, up to which a direct solver takes no more than seconds
FEW_CELLS = 10**7  # of sparse columns, that may be made dense unasked


@dataclass(frozen=True, eq=False, kw_only=True)
class Tuned(Generic[S]):
    """The fit at the chosen alpha, with its estimated relative `error`. `ols` is least squares, if it is unique."""

    solver: S
    grams: Grams
    selection: Selection
    estimate: Estimate
    error: float
    ols: Estimate | None

    def fitted(self, kind: type[SolutionT], penalty: Penalty, **fields: Any) -> Fitted[SolutionT]:
        """This fit as a solution of some `kind`, which has these further `fields`."""
        solution = kind(
            penalty=penalty,
            selection=self.selection,
            estimate=self.estimate,
            ols_coef=self.ols.coef if self.ols else None,
            ols_gcv=self.ols.gcv if self.ols else math.nan,
            **fields,
        )
        return Fitted(self.grams, solution, self.error)


def gcv_from_df(rss: Floats, df: Floats | Ints, grams: Grams) -> Losses:
    """Generalised cross-validation of fits with these RSS and degrees of freedom. It is NaN where none are left.

    The standard error is that of a chi-squared variable on the residual degrees of freedom.
    """
    df_resid = np.where(df < grams.n, grams.n - df, np.nan)
    mse = fit_statistics.gcv(rss, df_resid, n=grams.n, weight=grams.total.products.hi[ONES, ONES])
    return Losses(units=0, mse=mse, se=mse * np.sqrt(2 / df_resid), gap_se=np.full(len(mse), np.nan))


def tune(rows: Dataset, search: Search, solver_for: Callable[[Grams], S]) -> Tuned[S]:
    """Choose alpha and fit from fast Grams, or from exact ones if those leave too few digits.

    The solver is made once the columns are known, since its options may name them.
    """
    if search.holds_out:
        rows = replace(rows, source=RecordingSource(rows.source, row_splits.FIRST_ROWS))
    if _LARGE_GRAMS_FROM <= (rows.spec.array_width or len(rows.spec.crossings)) <= guards.MAX_COLUMNS:
        keep_freed_arrays()
    folds = read_folds(rows, search.fold_plan, exact=False)
    solver = solver_for(folds.grams)
    if not folds.grams.total.is_exact:
        is_wide = len(folds.grams.epsilons) >= LAPACK_FROM
        # A fold that has fewer rows than columns magnifies any error in its products, as alpha falls.
        has_singular_folds = search.fold_plan and folds.grams.total.n - max(folds.sizes) <= folds.grams.layout.width
        if not (is_wide and has_singular_folds) and (tuned := _in_float64(folds, rows, search, solver)):
            return tuned
        folds = read_folds(rows, search.fold_plan, exact=True)
        if is_wide and (tuned := _in_float64(folds.with_spare_digits(), rows, search, solver)):
            return tuned
    return tune_on_grams(folds, rows, search, solver)


def _in_float64(folds: FoldGrams, rows: Dataset, search: Search, solver: S) -> Tuned[S] | None:
    """The fit from Grams that are factored as fast ones. None if that leaves too few digits."""
    ols = least_squares(folds.grams, rows, sums_again=False)
    if ols.error > TOLERANCE or (ols.gram_error > TOLERANCE and not folds.grams.total.has_spare_digits):
        return None
    try:
        tuned = _tuned(folds, rows, search, solver, ols)
    except TooFewDigits:
        return None
    return tuned if tuned.error <= TOLERANCE else None


def tune_on_grams(folds: FoldGrams, rows: Dataset | None, search: Search, solver: S) -> Tuned[S]:
    """Choose alpha and fit from these folds' Grams. `rows` is None for a summary."""
    return _tuned(folds, rows, search, solver, least_squares(folds.grams, rows, refines=search.alpha == 0))


def _tuned(folds: FoldGrams, rows: Dataset | None, search: Search, solver: S, ols: LeastSquares) -> Tuned[S]:
    folds = folds.with_decimal_epsilons(ols.grams.decimal_epsilons)
    grams = folds.grams
    has_ols = is_overdetermined(ols.estimate, grams)
    tolerance = math.inf if grams.total.is_exact or rows is None else TOLERANCE
    validator = GramValidator(solver=solver, folds=folds, rows=rows, has_ols=has_ols, tolerance=tolerance)
    selection, search_error = search.select(validator)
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

    # On a fast Gram, any large error calls for the exact one. On that, only the reported fit's error counts.
    if not grams.total.is_exact:
        error = max(error, search_error)
    if rows is not None and isinstance(rows.source, RecordingSource):
        # What a heavy penalty leaves unfitted would look like dependence in sorted rows, so the residuals of
        # least squares are used, unless it has used up most of the degrees of freedom.
        reference = ols.estimate if ols.estimate.df_resid >= ols.estimate.rank else estimate
        first_rows = replace(rows, source=rows.source.recorded()).under(grams.layout)
        selection = replace(
            selection, dependence=row_splits.residual_dependence(first_rows, reference, search.fold_plan)
        )
    return Tuned(
        solver=solver,
        grams=grams,
        selection=selection,
        estimate=estimate,
        error=error,
        ols=ols.estimate if has_ols else None,
    )


def is_large_and_sparse(rows: Dataset) -> bool:
    """Whether the source has over `SHORT_SIDE` sparse columns, and too many rows or cells to make them dense."""
    columns = rows.source.sparse_width
    length = rows.source.length
    has_few_rows = length is not None and length <= SHORT_SIDE and length * columns <= FEW_CELLS
    return columns > SHORT_SIDE and not has_few_rows


def is_best_held_dense(source: Source, layout: Layout, rows: int) -> bool:
    """Whether to hold the rows as a dense array. Columns of mostly zeros are made dense only if that costs little."""
    is_small = rows * layout.width <= FEW_CELLS
    if source.sparse_width:
        return is_small
    return is_small or layout.width <= guards.FEW_DUMMIES * (layout.spec.array_width or len(layout.spec.crossings))


def columns_only(rows: Dataset) -> Grams:
    """The layout and the counts, without any sums."""
    seen = rows.levels_and_counts()
    guards.check_iterative_size(coded_width(seen))
    return seen.coded()


def read_if_wide(rows: Dataset) -> tuple[Dataset, Grams | None]:
    """The rows to go on with; and their layout and counts, without any sums, if the columns outnumber them."""
    rows, are_few = _few_rows(rows)
    if not are_few:
        return rows, None
    guards.check_made_dense(rows.source.length or 0, rows.source.sparse_width)
    seen = rows.levels_and_counts()
    width = coded_width(seen)
    if width < max(seen.counts.used, WIDE_FROM):
        return rows, None
    given_columns = rows.spec.array_width or len(rows.spec.predictor_inputs)
    guards.check_iterative_size(width - given_columns)
    guards.check_made_dense(seen.counts.read, width - given_columns)
    return rows, seen.coded()


def _few_rows(rows: Dataset) -> tuple[Dataset, bool]:
    """Whether the rows are so few that the columns might outnumber them. A stream is read only as far as that takes."""
    source = rows.source
    spec = rows.spec
    most = spec.array_width if spec.form == "array" else max(len(spec.crossings), guards.MAX_COLUMNS)
    if not source.can_hold_rows or most < WIDE_FROM:
        return rows, False
    if source.length is not None:
        return rows, source.length <= most
    batches = source.batches(spec.needs())
    held = []
    count = 0
    for batch in batches:
        held.append(batch)
        count += batch.length
        if count > most:
            break
    if count <= most:
        return replace(rows, source=PrefetchedSource(source.names, held)), True
    if source.once:
        return replace(rows, source=PrefetchedSource(source.names, held, rest=batches)), False
    return rows, False
