"""Choose alpha and fit: from grams, or from the rows themselves when the columns outnumber them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.core.solve import TOLERANCE
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimate import Estimate
from leastwise.estimators.ols import least_squares
from leastwise.estimators.ridge import curve, neighbours, tall, validation, wide
from leastwise.estimators.ridge.curve import Curve
from leastwise.estimators.ridge.matrix import gather
from leastwise.estimators.ridge.neighbours import Watched
from leastwise.estimators.ridge.path import path
from leastwise.estimators.ridge.reading import Reading, fold_numbers, read_folds, read_if_wide, read_whole
from leastwise.estimators.ridge.spectrum import Penalty, Spectrum
from leastwise.passes.dataset import CodedDataset, Dataset, Piece
from leastwise.passes.folds import RandomFolds
from leastwise.passes.grams import Grams
from leastwise.passes.guards import check_size

PATH_TERMS = 1_000  # a wide fit keeps the path of this many terms


@dataclass(frozen=True, eq=False)
class Search:
    """A fixed `alpha`; or else `grid` (None for the data's own), in which `rule` chooses.

    `method` is how errors are found: "kfold", "loo", "gcv", or None for a fixed alpha that is not to be measured.
    K folds come from `dealer`, or without one from the labels in the data.
    """

    alpha: float | None
    grid: Floats | None
    method: str | None
    dealer: RandomFolds | None
    rule: str

    @property
    def holds_out(self) -> bool:
        return self.method in ("kfold", "loo")

    @property
    def by_groups(self) -> bool:
        return self.method == "kfold" and self.dealer is None

    def read(self, rows: Dataset, exact: bool) -> Reading:
        if self.method == "kfold":
            return read_folds(rows, self.dealer, exact)
        return read_whole(rows, exact)

    def given_alphas(self) -> Floats | None:
        return self.grid if self.alpha is None else np.array([self.alpha])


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
    """One of `gram` and `wide` is None. `ols` holds the least squares coefficients, if they are unique.

    Unless `is_tuned`, a `curve` measures the one alpha that was given. `dependence` is that of neighbouring rows in
    different folds, as `neighbours.dependence` gives it; NaN where it was not looked at.
    """

    penalty: Penalty
    alpha: float
    is_tuned: bool
    rule: str
    own_grid: bool
    dealer: RandomFolds | None
    curve: Curve | None
    gram: Gram | None
    wide: WidePath | None
    ols: Floats | None
    ols_gcv: float
    dependence: float


@dataclass(frozen=True, eq=False)
class Fitted:
    """`error` is the estimate's relative error, as far as it can be told."""

    grams: Grams
    estimate: Estimate
    ridge: Ridge
    error: float


def fit(rows: Dataset, search: Search, penalty_for: Callable[[Grams], Penalty]) -> Fitted:
    if search.alpha != 0:
        rows, grams = read_if_wide(rows)
        if grams:
            return _from_rows(grams, rows.under(grams.layout), search, penalty_for(grams))
    if search.holds_out:
        rows = replace(rows, source=Watched(rows.source))
    reading = search.read(rows, exact=False)
    penalty = penalty_for(reading.grams)
    fitted = from_grams(reading, rows, search, penalty)
    if fitted.error > TOLERANCE and not reading.grams.total.is_exact:
        return from_grams(search.read(rows, exact=True), rows, search, penalty)
    return fitted


def from_grams(reading: Reading, rows: Dataset | None, search: Search, penalty: Penalty) -> Fitted:
    grams = reading.grams
    gram = grams.total
    ols, ols_error, _ = least_squares(grams, rows if search.alpha == 0 else None)
    has_ols = is_unique(ols, gram)
    errors = None
    search_error = 0.0
    if search.method:
        errors, search_error = error_curve(reading, rows, search, penalty, has_ols)
    alpha = _chosen(search, errors)
    if alpha:
        over = None if rows is None or rows.source.once else tall.over_blocks(rows.under(grams.layout))
        n = grams.n
        estimate, error = tall.fit_at(gram, grams.epsilons, penalty, alpha, n, over)
        search_error = max(search_error, ols_error)
    elif search.alpha is None and rows is not None:
        estimate, error, _ = least_squares(grams, rows)
    else:
        estimate = ols
        error = ols_error
    # On a fast gram any doubt sends for the exact one; on that, only the reported fit is judged.
    if not gram.is_exact:
        error = max(error, search_error)
    dependence = np.nan
    if rows is not None and isinstance(rows.source, Watched):
        # What a heavy penalty leaves unfitted would look like dependence in sorted rows, so least squares is
        # asked, unless it has used up most of the residuals.
        judge = ols if ols.df_resid >= ols.rank else estimate
        dependence = rows.source.dependence(grams.layout, judge, search.by_groups)
    ridge = Ridge(
        penalty=penalty,
        alpha=alpha,
        is_tuned=search.alpha is None,
        rule=search.rule,
        own_grid=search.given_alphas() is None,
        dealer=search.dealer,
        curve=errors,
        gram=gram,
        wide=None,
        ols=ols.coef if has_ols else None,
        ols_gcv=gcv(ols) if has_ols else np.nan,
        dependence=dependence,
    )
    return Fitted(grams=grams, estimate=estimate, ridge=ridge, error=error)


def is_unique(ols: Estimate, gram: Gram) -> bool:
    """Whether the rows are more than least squares needs to pass through them all."""
    return ols.df_resid > 0 and ols.rank < gram.n


def _chosen(search: Search, errors: Curve | None) -> float:
    if search.alpha is not None:
        return search.alpha
    assert errors
    return float(errors.alphas[errors.chosen(search.rule)])


def gcv(estimate: Estimate) -> float:
    """(RSS / W) / (df_resid / n)^2, scaled."""
    if estimate.df_resid <= 0:
        return np.nan
    weight = float(estimate.coordinates.weighed(estimate.moments.weight))
    return estimate.rss / weight * (estimate.n / estimate.df_resid) ** 2


def error_curve(
    reading: Reading, rows: Dataset | None, search: Search, penalty: Penalty, has_ols: bool
) -> tuple[Curve, float]:
    """The errors by the search's method, and their own estimated relative error."""
    assert search.method
    grams = reading.grams
    gram = grams.total
    n = grams.n
    _require_rows(gram.n)
    trained = path(gram, grams.epsilons, penalty)
    spectrum = trained.spectrum
    error = trained.error
    alphas = search.given_alphas()
    if alphas is None:
        alphas = spectrum.grid(n)
    if search.method == "gcv":
        return curve.generalised(spectrum, alphas, n, float(gram.products.hi[0, 0]), has_ols), error
    if search.method == "loo":
        assert rows
        return validation.leave_one_out(trained, tall.over_blocks(rows.under(grams.layout)), alphas, has_ols), error
    folds = reading.folds
    assert folds
    _require_folds(len(folds.sizes))
    has_ols &= gram.n - max(folds.sizes) >= spectrum.free + len(spectrum.values)
    y_scale = float(trained.coordinates.scale[-1])
    errors, fold_error = validation.k_fold(folds, grams.epsilons, penalty, alphas, y_scale, has_ols)
    return errors, max(error, fold_error)


def _require_rows(count: int) -> None:
    if count < 2:
        raise LeastwiseError("One row is too few to choose alpha or to hold any out. Give alpha alone, or more rows.")


def _require_folds(count: int) -> None:
    if count < 2:
        raise LeastwiseError("All the rows are in one fold. Give folds at least two different labels.")


def gathered(rows: CodedDataset, precision: Floats, penalty: Penalty) -> tuple[wide.Solver, list[Piece]]:
    pieces = list(rows.map(lambda piece: piece))
    matrix = gather([piece.block for piece in pieces], precision, penalty)
    return wide.on_all_rows(matrix, penalty), pieces


def _from_rows(grams: Grams, rows: CodedDataset, search: Search, penalty: Penalty) -> Fitted:
    whole, pieces = gathered(rows, grams.epsilons, penalty)
    training = whole.training
    n = round(training.moments.weight) if grams.layout.spec.roles.weights_are_copies else len(training.rows)
    alphas = whole.default_grid() if search.grid is None else search.grid
    errors = None
    if search.method:
        given = search.given_alphas()
        errors = _wide_error_curve(whole, pieces, search, alphas if given is None else given, n)
    alpha = _chosen(search, errors)
    estimate, error = wide.fit_at(whole, alpha, n)
    strength = np.abs(estimate.coef * training.moments.sd[:-1])[1:]
    columns = np.append(0, np.sort(np.argsort(-strength, kind="stable")[:PATH_TERMS]) + 1)
    left_out = whole.left_out(np.array([alpha]))[0][:, 0]
    wide_path = WidePath(
        spectrum=whole.spectrum,
        alphas=alphas,
        columns=tuple(columns.tolist()),
        coef=wide.coefficients(whole, alphas, columns),
        loo_mse=float(np.average(np.square(left_out), weights=training.matrix.weights)),
    )
    dependence = np.nan
    if search.holds_out:
        folds = fold_numbers(pieces, None) if search.by_groups else None
        dependence = neighbours.dependence(left_out * np.sqrt(training.matrix.weights), folds)
    ridge = Ridge(
        penalty=penalty,
        alpha=alpha,
        is_tuned=search.alpha is None,
        rule=search.rule,
        own_grid=search.given_alphas() is None,
        dealer=search.dealer,
        curve=errors,
        gram=None,
        wide=wide_path,
        ols=None,
        ols_gcv=np.nan,
        dependence=dependence,
    )
    return Fitted(grams=grams, estimate=estimate, ridge=ridge, error=error)


def _wide_error_curve(whole: wide.Solver, pieces: list[Piece], search: Search, alphas: Floats, n: int) -> Curve:
    assert search.method
    weights = whole.training.matrix.weights
    _require_rows(len(weights))
    if search.method == "gcv":
        return curve.generalised(whole.spectrum, alphas, n, float(weights.sum()), has_ols=False)
    if search.method == "loo":
        return wide.leave_one_out(whole, alphas)
    folds = fold_numbers(pieces, search.dealer)
    count = len(np.unique(folds))
    _require_folds(count)
    check_size(0, count)
    return wide.k_fold(whole, folds, alphas)
