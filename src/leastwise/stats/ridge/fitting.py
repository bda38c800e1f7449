"""Choose alpha and fit: from summaries, or from the rows themselves when the columns outnumber them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.core.solve import TOLERANCE
from leastwise.core.summary import Summary
from leastwise.data.columns import Batch, Needs
from leastwise.data.folds import Dealer
from leastwise.data.guards import MAX_COLUMNS, check_size
from leastwise.data.rows import Piece, Rows, Totals, finish
from leastwise.data.sources.base import Source
from leastwise.errors import LeastwiseError
from leastwise.stats.estimate import Estimate
from leastwise.stats.least_squares import least_squares, observations
from leastwise.stats.ridge import curve, tall, wide
from leastwise.stats.ridge.curve import Curve
from leastwise.stats.ridge.spectrum import Penalty, Spectrum

WIDE_FROM = 100  # columns; below it the summary is cheap, and exact
PATH_TERMS = 1_000  # a wide fit keeps the path of this many terms


@dataclass(frozen=True, eq=False)
class Search:
    """A fixed `alpha`; or else `grid` (None for the data's own) searched by `method` and `rule`."""

    alpha: float | None
    grid: Floats | None
    method: str
    dealer: Dealer | None
    rule: str

    def tally_options(self) -> dict[str, Any]:
        return {"dealer": self.dealer, "by_groups": self.dealer is None} if self.method == "kfold" else {}


@dataclass(frozen=True, eq=False)
class WidePath:
    """Coefficients by alpha for the columns that matter most, and what prediction intervals need."""

    spectrum: Spectrum
    alphas: Floats
    columns: tuple[int, ...]
    coef: Floats
    loo_mse: float


@dataclass(frozen=True, eq=False)
class Ridge:
    """One of `summary` and `wide` is None. `ols` holds the least squares coefficients, if they are unique."""

    penalty: Penalty
    alpha: float
    rule: str
    own_grid: bool
    dealer: Dealer | None
    curve: Curve | None
    summary: Summary | None
    wide: WidePath | None
    ols: Floats | None
    ols_gcv: float


Fitted = tuple[Totals, Estimate, Ridge, float]  # and the estimated relative error


def fit(rows: Rows, search: Search, penalty_for: Callable[[Totals], Penalty]) -> Fitted:
    rows, few = _few_rows(rows) if search.alpha != 0 else (rows, False)
    if few:
        totals = finish(rows.tally(sums=False))
        if sum(totals.coding.widths) >= max(totals.counts.used, WIDE_FROM):
            return _from_rows(totals, rows.under(totals.design), search, penalty_for(totals))
    totals = finish(rows.tally(**search.tally_options()))
    fitted = from_summaries(totals, rows, search, penalty_for(totals))
    if fitted[-1] > TOLERANCE and not totals.summary.is_exact:
        totals = finish(rows.tally(exact=True, **search.tally_options()))
        return from_summaries(totals, rows, search, penalty_for(totals))
    return fitted


def from_summaries(totals: Totals, rows: Rows | None, search: Search, penalty: Penalty) -> Fitted:
    summary, n = totals.summary, observations(totals.design, totals.summary)
    ols, error, _ = least_squares(totals, rows if search.alpha == 0 else None)
    has_ols = ols.df_resid > 0 and ols.rank < summary.n
    found, alpha = None, search.alpha
    if alpha is None:
        found, search_error = _search(totals, rows, search, penalty, has_ols)
        alpha, error = float(found.alphas[found.chosen(search.rule)]), max(error, search_error)
    estimate = ols
    if alpha:
        estimate, own_error = tall.fit_at(summary, totals.precision, penalty, alpha, n)
        # On a fast summary any doubt sends for the exact one; on that, only the reported fit is judged.
        error = own_error if summary.is_exact else max(error, own_error)
    elif search.alpha is None and rows is not None:
        estimate = least_squares(totals, rows)[0]
    ridge = Ridge(
        penalty,
        alpha,
        search.rule,
        search.grid is None,
        search.dealer,
        found,
        summary,
        None,
        ols.coef if has_ols else None,
        gcv(ols) if has_ols else np.nan,
    )
    return totals, estimate, ridge, error


def gcv(estimate: Estimate) -> float:
    weight = float(estimate.coordinates.weighed(estimate.moments.weight))
    return estimate.variance / weight * estimate.n**2 / estimate.df_resid if estimate.df_resid > 1e-9 else np.nan


def _search(totals: Totals, rows: Rows | None, search: Search, penalty: Penalty, has_ols: bool) -> tuple[Curve, float]:
    summary, n = totals.summary, observations(totals.design, totals.summary)
    folds = [totals.summaries[key] for key in sorted(totals.summaries)]
    _require_enough(summary.n, len(folds), search)
    trained = tall.path(summary, totals.precision, penalty)
    spectrum, error = trained.spectrum, trained.error
    alphas = spectrum.grid(n) if search.grid is None else search.grid
    if search.method == "gcv":
        return curve.generalised(spectrum, alphas, n, float(summary.gram.hi[0, 0]), has_ols), error
    if search.method == "loo":
        assert rows
        sums = tall.leave_one_out(trained, rows.under(totals.design), alphas)
    else:
        sums, fold_error = tall.k_fold(folds, totals.precision, penalty, alphas, float(trained.coordinates.scale[-1]))
        has_ols &= summary.n - max(fold.n for fold in folds) >= spectrum.free + len(spectrum.values)
        error = max(error, fold_error)
    return curve.from_losses(search.method, sums, alphas, has_ols), error


def _require_enough(rows: int, folds: int, search: Search) -> None:
    if rows < 2:
        raise LeastwiseError("One row is too few to choose alpha. Give alpha, or more rows.")
    if search.method == "kfold" and folds < 2:
        raise LeastwiseError("All the rows are in one fold. Give folds at least two different labels.")


def gathered(rows: Rows, precision: Floats, penalty: Penalty) -> tuple[wide.Dual, list[Piece]]:
    pieces = list(rows.map(lambda piece: piece))
    matrix = wide.gather([piece.block for piece in pieces], precision, penalty)
    return wide.dual(matrix, penalty, np.ones(len(matrix.z), dtype=np.bool_)), pieces


def _from_rows(totals: Totals, rows: Rows, search: Search, penalty: Penalty) -> Fitted:
    whole, pieces = gathered(rows, totals.precision, penalty)
    spectrum, count = whole.spectrum, len(whole.train)
    n = round(whole.moments.weight) if totals.design.weight_kind == "frequency" else count
    alphas, alpha, found = spectrum.grid(count) if search.grid is None else search.grid, search.alpha, None
    if alpha is None:
        folds = fold_numbers(pieces, search.dealer) if search.method == "kfold" else np.zeros(1, dtype=np.int64)
        _require_enough(count, len(np.unique(folds)), search)
        check_size(0, len(np.unique(folds)))
        if search.method == "gcv":
            found = curve.generalised(spectrum, alphas, n, float(whole.matrix.weights.sum()), has_ols=False)
        else:
            sums = (
                wide.leave_one_out(whole, alphas)
                if search.method == "loo"
                else wide.k_fold(whole, penalty, folds, alphas)
            )
            found = curve.from_losses(search.method, sums, alphas, has_ols=False)
        alpha = float(alphas[found.chosen(search.rule)])
    estimate = whole.estimate(penalty, alpha, n)
    strongest = np.argsort(-np.abs(estimate.coef * whole.moments.sd[:-1])[1:], kind="stable")[:PATH_TERMS] + 1
    columns = (0, *sorted(strongest.tolist()))
    coef = tall.user_units(whole.slopes(alphas), estimate.coordinates)[:, list(columns)]
    loo = np.average(whole.left_out(np.array([alpha]))[0][:, 0] ** 2, weights=whole.matrix.weights)
    path = WidePath(spectrum, alphas, columns, coef, float(loo))
    return (
        totals,
        estimate,
        Ridge(penalty, alpha, search.rule, search.grid is None, search.dealer, found, None, path, None, np.nan),
        0.0,
    )


def fold_numbers(pieces: list[Piece], dealer: Dealer | None) -> Ints:
    if dealer:
        return dealer.deal(0, sum(piece.block.n for piece in pieces))
    labels = [piece.groups.levels[code] for piece in pieces if piece.groups for code in piece.group_codes()]
    return np.unique(labels, return_inverse=True)[1]


def _few_rows(rows: Rows) -> tuple[Rows, bool]:
    """Whether the rows are so few that the columns might outnumber them. A stream is read only as far as that takes."""
    source, design = rows.source, rows.design
    most = design.width if design.form == "array" else max(len(design.model.terms), MAX_COLUMNS)
    if source.remote or most < WIDE_FROM:
        return rows, False
    if source.length is not None:
        return rows, source.length <= most
    batches, held, count = source.batches(design.needs()), [], 0
    while count <= most and (batch := next(batches, None)):
        held.append(batch)
        count += batch.length
    if count <= most or source.once:
        rows = replace(rows, source=_Begun(source, held, batches, finished=count <= most))
    return rows, count <= most


class _Begun(Source):
    """A source whose first batches have already been read."""

    def __init__(self, source: Source, held: list[Batch], rest: Iterator[Batch], finished: bool) -> None:
        self.names, self.held, self.rest, self.once = source.names, held, rest, not finished

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return chain(self.held, self.rest)
