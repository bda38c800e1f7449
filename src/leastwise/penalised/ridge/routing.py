"""Which solver fits ridge: the direct one, which factors a matrix, or the iterative one, which never forms any."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from enum import Enum

import numpy as np

from leastwise.passes import guards
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.penalised.penalty import Penalty
from leastwise.penalised.ridge import fitting
from leastwise.penalised.ridge.fitting import FittedRidge
from leastwise.penalised.ridge.iterative import fitting as iterative
from leastwise.penalised.ridge.iterative.limits import NotConverged, obstacle
from leastwise.penalised.width import columns_only, is_large_and_sparse
from leastwise.sources.base import PrefetchedSource
from leastwise.validation.search import Search

PenaltyFor = Callable[[Grams], Penalty]


class Solver(Enum):
    """Each value is the keyword that asks for it."""

    AUTO = "auto"
    DIRECT = "direct"
    ITERATIVE = "iterative"


def from_rows(rows: Dataset, search: Search, penalty_for: PenaltyFor, solver: Solver) -> FittedRidge:
    """Unasked, it iterates on large sparse data, and on factors that are too large for the direct solver."""
    if solver is Solver.DIRECT:
        return fitting.from_rows(rows, search, penalty_for)
    if solver is Solver.ITERATIVE:
        _require_iterable(rows, search)
        rows = _held_if_once(rows)
        grams = columns_only(rows)
        return iterative.fit(grams, rows.under(grams.layout), search, penalty_for(grams))
    if is_large_and_sparse(rows) and not obstacle(search, rows.source):
        rows = _held_if_once(rows)
        return _iterated_if_it_converges(rows, columns_only(rows), search, penalty_for)
    may_iterate = not (rows.source.once or obstacle(search, rows.source))
    try:
        return fitting.from_rows(
            replace(rows, avoids_large_folds=may_iterate and search.holds_out), search, penalty_for
        )
    except guards.TooLarge as error:
        # A first pass finds out how many levels there are, so an ordinary fit pays for no look at them beforehand.
        is_dense_array = rows.spec.form == "array" and not rows.source.sparse_width
        if is_dense_array or rows.source.once or rows.source.remote:
            raise
        refusal = error.with_traceback(None)  # which lets go of the sums made so far
    grams = columns_only(rows)
    if not (rows.source.sparse_width or grams.layout.factors):
        raise refusal
    _require_iterable(rows, search)
    return _iterated_if_it_converges(rows, grams, search, penalty_for)


def _iterated_if_it_converges(rows: Dataset, grams: Grams, search: Search, penalty_for: PenaltyFor) -> FittedRidge:
    """Otherwise by the direct solver, if the model is within its limits."""
    fitted = None
    try:
        fitted = iterative.fit(grams, rows.under(grams.layout), search, penalty_for(grams))
    except NotConverged as error:
        failure = error
    if fitted:
        curve = fitted.solution.selection.curve
        if curve is None or not np.isnan(curve.mse).any():
            return fitted
    try:
        return fitting.from_rows(rows, search, penalty_for)
    except guards.TooLarge:
        if fitted:
            return fitted
        raise failure from None


def _held_if_once(rows: Dataset) -> Dataset:
    """The rows of a one-shot stream are to be held anyway."""
    if not rows.source.once:
        return rows
    return replace(rows, source=PrefetchedSource(rows.source.names, list(rows.source.batches(rows.spec.needs()))))


def _require_iterable(rows: Dataset, search: Search) -> None:
    refusal = obstacle(search, rows.source)
    if refusal:
        raise refusal
