"""The call that fits ridge regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from leastwise.design.spec import WeightKind
from leastwise.errors import one_of, option
from leastwise.keyword_hints import with_hints
from leastwise.model import options
from leastwise.model.options import by_response, model_and_data, require_second_pass
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.penalised.call import PenalisedCall, penalty_for, search
from leastwise.penalised.ridge import fitting, routing
from leastwise.penalised.ridge.result import RidgeFit
from leastwise.penalised.ridge.statistics import RidgeParts
from leastwise.penalised.solution import Fitted
from leastwise.validation.search import Search

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from leastwise.many.fits import Fits

_WORDS_FOR_CV = ("loo", "gcv", "forward")


class _Keywords(TypedDict, total=False):
    """Those of `ridge`, but for `by`."""

    X: Any
    y: Any
    alpha: float | Sequence[float] | Any | None
    standardize: bool
    intercept: bool
    penalize_intercept: bool
    unpenalized: Sequence[str | int] | str
    where: str | None
    weights: Any
    weight_kind: WeightKind
    cv: Any
    folds: Any
    time: Any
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
    standardize: bool = True,
    intercept: bool = True,
    penalize_intercept: bool = False,
    unpenalized: Sequence[str | int] | str = (),
    where: str | None = None,
    by: Any = None,
    weights: Any = None,
    weight_kind: WeightKind = "precision",
    cv: Any = None,
    folds: Any = None,
    time: Any = None,
    gap: int | None = None,
    rule: Literal["min", "1se"] = "min",
    seed: int = 0,
    solver: Literal["auto", "direct", "iterative"] = "auto",
) -> RidgeFit | Any:
    """Fit ridge regression, minimising sum(w * residual**2) + alpha * sum(b**2). Data is given as for `ols`.

    alpha: a number is used as it is, a sequence is searched, and None searches a grid made from the data.
    standardize: b refers to columns of unit variance. Coefficients are reported in your units either way.
    penalize_intercept: penalise the intercept like a slope.
    unpenalized: terms to leave free, by name, or by position in X.
    by: as for `ols`. Each group or response gets its own alpha.
    cv: the number of folds, "loo" for leave-one-out, "forward" to predict later rows from earlier ones, "gcv",
        or (train, test) pairs of row numbers. A search takes 10 folds by default. With a number for alpha, only
        `cv` or `folds` gives a held-out `mse` and a `verdict`; without them `mse` is GCV.
    folds: a column's name or an array of fold labels, for rows that must be held out together.
    time: a column's name or an array of times, which makes the folds forward. Without it, those take the rows' order.
    gap: how many periods before each forward fold are left out of its training set.
    rule: "min" takes the least error; "1se" the largest alpha within one standard error of it.
    seed: of the shuffle that deals rows to folds.
    solver: "direct" factors a matrix. "iterative" keeps sparse columns and factors as their stored values, and takes
        millions of columns, but finds no `df`, GCV, leave-one-out or least squares. "auto" iterates on large sparse
        data, and on factors with too many levels for the direct solver.

    >>> import leastwise as lw
    >>> rows = {"x": [1, 2, 3, 4], "y": [2, 4, 5, 9]}
    >>> lw.ridge("y ~ x", rows, alpha=5, standardize=False).coef.round(2).tolist()
    [2.25, 1.1]
    """
    model, data = model_and_data(formula, data, X, y)
    cv = options.cv_for_time(time, cv, folds)
    searches = [search(each, cv, folds, rule, seed, gap=gap, names=_WORDS_FOR_CV) for each in by_response(alpha)]
    one_of("solver", solver, [known.value for known in routing.Solver])
    extras = Extras(where=where, weights=weights, weight_kind=weight_kind, folds=folds, time=time)
    penalty_of = penalty_for(standardize, penalize_intercept, unpenalized)
    call = _RidgeCall(penalty_for=penalty_of, cv=cv, solver=routing.Solver(solver))
    return call.result(model, data, extras, by=by, searches=searches, intercept=intercept)


@dataclass(frozen=True, kw_only=True)
class _RidgeCall(PenalisedCall):
    solver: routing.Solver

    RESULT = RidgeFit
    PARTS = RidgeParts

    @property
    def can_solve_together(self) -> bool:
        return self.solver is not routing.Solver.ITERATIVE

    def from_rows(self, rows: Dataset, search: Search) -> Fitted[Any]:
        return routing.from_rows(rows, search, self.penalty_for, self.solver)

    def from_grams(self, grams: Grams, search: Search) -> Fitted[Any]:
        if self.solver is routing.Solver.ITERATIVE:
            require_second_pass(None, option("solver", self.solver.value))
        return fitting.from_grams(grams, search, self.penalty_for(grams))
