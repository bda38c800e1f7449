"""The public call `ridge`, and its choice between the direct solver and the iterative one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

import numpy as np

from leastwise.design.spec import WeightKind
from leastwise.errors import LeastwiseError, one_of, option
from leastwise.estimation.bounds import BoundsKeyword, bounds_factory, refuse_leave_one_out
from leastwise.keyword_hints import with_hints
from leastwise.model import options
from leastwise.model.options import by_response, model_and_data, require_second_pass
from leastwise.passes import guards
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.penalised.call import PenalisedCall, PenaltyFactory, parse_search, penalty_factory
from leastwise.penalised.problem import Penalty, Standardize
from leastwise.penalised.ridge import fitting
from leastwise.penalised.ridge.fitting import FittedRidge
from leastwise.penalised.ridge.iterative import fitting as iterative
from leastwise.penalised.ridge.iterative.equations import NotConverged, unsupported_reason
from leastwise.penalised.ridge.result import RidgeFit
from leastwise.penalised.ridge.solution import RidgeParts
from leastwise.penalised.solution import Fitted
from leastwise.penalised.tuning import columns_only, is_large_and_sparse
from leastwise.sources.base import PrefetchedSource
from leastwise.validation.search import Search

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from leastwise.many.fits import Fits

PenaltyFor = Callable[[Grams], Penalty]

_WORDS_FOR_CV = ("loo", "gcv", "forward")


class Solver(Enum):
    """The direct solver factors a matrix, and the iterative one never forms X'WX. Each value is a keyword."""

    AUTO = "auto"
    DIRECT = "direct"
    ITERATIVE = "iterative"


def from_rows(rows: Dataset, search: Search, penalty_for: PenaltyFor, solver: Solver) -> FittedRidge:
    """Fit ridge by this solver. AUTO iterates on large sparse data, and on factors too large for the direct one."""
    if solver is Solver.DIRECT:
        return fitting.from_rows(rows, search, penalty_for)
    if solver is Solver.ITERATIVE:
        _require_iterable(rows, search)
        rows = _held_if_once(rows)
        grams = columns_only(rows)
        return iterative.fit(grams, rows.under(grams.layout), search, penalty_for(grams))
    if is_large_and_sparse(rows) and not unsupported_reason(search, rows.source):
        rows = _held_if_once(rows)
        return _iterated_if_it_converges(rows, columns_only(rows), search, penalty_for)
    may_iterate = not (rows.source.once or unsupported_reason(search, rows.source))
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
    """Fit iteratively. If any alpha fails to converge, use the direct solver, unless the model is too large."""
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
    """Read a one-shot stream into memory, since the iterative solver would hold its rows anyway."""
    if not rows.source.once:
        return rows
    return replace(rows, source=PrefetchedSource(rows.source.names, list(rows.source.batches(rows.spec.needs()))))


def _require_iterable(rows: Dataset, search: Search) -> None:
    refusal = unsupported_reason(search, rows.source)
    if refusal:
        raise refusal


class _Keywords(TypedDict, total=False):
    """The keywords of `ridge`, except `by`."""

    X: Any
    y: Any
    alpha: float | Sequence[float] | Any | None
    standardize: Standardize
    intercept: bool
    penalize_intercept: bool
    unpenalized: Sequence[str | int] | str
    penalty_weights: Mapping[Any, float] | None
    bounds: BoundsKeyword
    where: str | None
    impute: bool
    weights: Any
    weight_kind: WeightKind
    cv: Any
    folds: Any
    unit: str | None
    time: Any
    window: int | None
    gap: int | None
    rule: Literal["min", "1se"]
    seed: int
    solver: Literal["auto", "direct", "iterative"]


@overload
def ridge(
    formula: Any = None, data: Any = None, *, by: None = None, **keywords: Unpack[_Keywords]
) -> RidgeFit | Any: ...
@overload
def ridge(formula: Any = None, data: Any = None, *, by: ArrayLike, **keywords: Unpack[_Keywords]) -> Fits: ...
@with_hints
def ridge(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    alpha: float | Sequence[float] | Any | None = None,
    standardize: Standardize = True,
    intercept: bool = True,
    penalize_intercept: bool = False,
    unpenalized: Sequence[str | int] | str = (),
    penalty_weights: Mapping[Any, float] | None = None,
    bounds: BoundsKeyword = None,
    where: str | None = None,
    impute: bool = False,
    by: Any = None,
    weights: Any = None,
    weight_kind: WeightKind = "precision",
    cv: Any = None,
    folds: Any = None,
    unit: str | None = None,
    time: Any = None,
    window: int | None = None,
    gap: int | None = None,
    rule: Literal["min", "1se"] = "min",
    seed: int = 0,
    solver: Literal["auto", "direct", "iterative"] = "auto",
) -> RidgeFit | Any:
    """Fit ridge regression, minimising sum(w * residual**2) + alpha * sum(b**2). Data is given as for `ols`.

    alpha: a number is used as it is, a sequence is searched, and None searches a grid made from the data.
    standardize: b refers to columns of unit variance. Coefficients are reported in your units either way.
        "numbers" leaves the columns of zeros and ones as they are.
    penalize_intercept: penalise the intercept like a slope.
    unpenalized: terms to leave unpenalised, by name, or by position in X.
    penalty_weights: a dict of numbers, keyed likewise, that multiply those terms' b**2. Any other's weight is 1.
    bounds: as for `ols`. They hold in every fold, and for the least squares that the fit is compared with.
    by: as for `ols`. Each group or response gets its own alpha.
    cv: the number of folds, "loo" for leave-one-out, "forward" to predict later rows from earlier ones, "gcv",
        or (train, test) pairs of row numbers. A search takes 10 folds by default. With a number for alpha, only
        `cv` or `folds` gives a held-out `mse` and a `verdict`; without them `mse` is GCV.
    folds: a column's name or an array of fold labels, for rows that must be held out together.
    unit: the column within whose values lag(), lead() and diff() are taken, by `time`.
    time: a column's name or an array of times, which makes the folds forward. Without it, those take the rows' order.
    window: as for `ols`. Without a number for alpha, each window chooses its own from its own rows.
    gap: how many periods before each forward fold are left out of its training set.
    rule: "min" takes the least error; "1se" the largest alpha within one standard error of it.
    seed: of the shuffle that assigns rows to folds.
    solver: "direct" factors a matrix. "iterative" keeps sparse columns and factors as their stored values, and takes
        millions of columns, but finds no `df`, GCV, leave-one-out or least squares. "auto" iterates on large sparse
        data, and on factors with too many levels for the direct solver.

    >>> import leastwise as lw
    >>> rows = {"x": [1, 2, 3, 4], "y": [2, 4, 5, 9]}
    >>> lw.ridge("y ~ x", rows, alpha=5, standardize=False).coef.round(2).tolist()
    [2.25, 1.1]
    """
    model, data = model_and_data(formula, data, X, y)
    is_fixed = isinstance(alpha, Real) and cv is None and folds is None
    if window is None or not is_fixed:
        cv = options.cv_for_time(time, cv, folds, serves_lags=options.uses_lags(model, where))
    searches = [parse_search(each, cv, folds, rule, seed, gap=gap, names=_WORDS_FOR_CV) for each in by_response(alpha)]
    one_of("solver", solver, [known.value for known in Solver])
    extras = Extras(
        where=where, impute=impute, weights=weights, weight_kind=weight_kind, folds=folds, unit=unit, time=time
    )
    penalty_of = penalty_factory(standardize, penalize_intercept, unpenalized, penalty_weights, bounds_factory(bounds))
    if penalty_of.bounds_for:
        refuse_leave_one_out(cv)
        if Solver(solver) is Solver.ITERATIVE:
            raise LeastwiseError(f"The iterative solver takes no {option('bounds')}. Leave {option('solver')} out.")
    call = _RidgeCall(penalty_for=penalty_of, cv=cv, solver=Solver(solver))
    return call.result(model, data, extras, by=by, searches=searches, intercept=intercept, window=window)


@dataclass(frozen=True, kw_only=True)
class _RidgeCall(PenalisedCall):
    """A checked call of `ridge`."""

    penalty_for: PenaltyFactory
    solver: Solver

    RESULT = RidgeFit
    PARTS = RidgeParts

    @property
    def can_solve_together(self) -> bool:
        return self.penalty_for.is_plain and not self.is_iterated

    @property
    def is_iterated(self) -> bool:
        return self.solver is Solver.ITERATIVE

    def from_rows(self, rows: Dataset, search: Search) -> Fitted[Any]:
        if self.penalty_for.bounds_for:
            from leastwise.penalised.ridge import bounded

            return bounded.from_rows(rows, search, self.penalty_for)
        return from_rows(rows, search, self.penalty_for, self.solver)

    def from_grams(self, grams: Grams, search: Search) -> Fitted[Any]:
        if self.solver is Solver.ITERATIVE:
            require_second_pass(None, option("solver", self.solver.value))
        if self.penalty_for.bounds_for:
            from leastwise.penalised.ridge import bounded

            return bounded.from_grams(grams, search, self.penalty_for(grams))
        return fitting.from_grams(grams, search, self.penalty_for(grams))
