"""The call that fits principal components regression."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from leastwise.design.spec import WeightKind
from leastwise.errors import LeastwiseError, checked_bool, one_of, option, quoted
from leastwise.keyword_hints import with_hints
from leastwise.model import options
from leastwise.model.options import model_and_data
from leastwise.passes import guards
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.penalised.call import PenalisedCall
from leastwise.penalised.pcr.result import PCRFit, PCRParts, PCRSolution
from leastwise.penalised.pcr.solver import PCRSolver, alphas_of
from leastwise.penalised.problem import Penalty
from leastwise.penalised.solution import Fitted
from leastwise.penalised.tuning import Tuned, tune, tune_on_grams
from leastwise.validation.from_grams import FoldGrams
from leastwise.validation.search import AlphaRule, Search

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from leastwise.many.fits import Fits


class _Keywords(TypedDict, total=False):
    """The keywords of `pcr`, except `by`."""

    X: Any
    y: Any
    components: int | None
    standardize: bool
    intercept: bool
    where: str | None
    impute: bool
    weights: Any
    weight_kind: WeightKind
    cv: Any
    folds: Any
    unit: str | None
    time: Any
    gap: int | None
    rule: Literal["min", "1se"]
    seed: int


@overload
def pcr(formula: Any = None, data: Any = None, *, by: None = None, **keywords: Unpack[_Keywords]) -> PCRFit | Any: ...
@overload
def pcr(formula: Any = None, data: Any = None, *, by: ArrayLike, **keywords: Unpack[_Keywords]) -> Fits: ...
@with_hints
def pcr(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    components: int | None = None,
    standardize: bool = True,
    intercept: bool = True,
    where: str | None = None,
    impute: bool = False,
    by: Any = None,
    weights: Any = None,
    weight_kind: WeightKind = "precision",
    cv: Any = None,
    folds: Any = None,
    unit: str | None = None,
    time: Any = None,
    gap: int | None = None,
    rule: Literal["min", "1se"] = "min",
    seed: int = 0,
) -> PCRFit | Any:
    """Fit principal components regression: least squares on the leading principal components of the columns.

    components: how many to use. None chooses by cross-validation, and finds the components again in each fold.
        A given number is cross-validated too, since the prediction intervals rest on the held-out error.
    standardize: take the components of columns scaled to unit variance. Without an intercept they are not centred,
        and are scaled to a unit mean square.
    rule: "min" chooses the least error, and "1se" the fewest components within one standard error of that.
    cv: as for `ridge`, but there is no "loo".

    The other keywords are those of `ridge`, and data is given as for `ols`.

    >>> import leastwise as lw
    >>> rows = {"a": [1, 2, 3, 4], "b": [1, 3, 2, 4], "y": [2, 4, 5, 9]}
    >>> lw.pcr("y ~ a + b", rows, components=1).coef.round(2).tolist()
    [-0.83, 1.17, 1.17]
    """
    model, data = model_and_data(formula, data, X, y)
    cv = options.cv_for_time(time, cv, folds, serves_lags=options.uses_lags(model, where))
    one_of("rule", rule, [known.value for known in AlphaRule])
    count = guards.USUAL_FOLDS if cv is None and folds is None else cv
    search = Search(
        alpha=None if components is None else float(alphas_of(_checked_components(components, rule))),
        scheme=options.parse_scheme(count, folds, seed, gap=gap, names=["gcv", "forward"]),
        rule=AlphaRule(rule),
    )
    extras = Extras(
        where=where, impute=impute, weights=weights, weight_kind=weight_kind, folds=folds, unit=unit, time=time
    )
    call = _PCRCall(penalty_for=partial(_scaling, standardize=checked_bool("standardize", standardize)), cv=cv)
    return call.result(model, data, extras, by=by, searches=[search], intercept=intercept)


def _checked_components(components: Any, rule: str) -> int:
    is_count = isinstance(components, Integral) and not isinstance(components, bool)
    if not is_count or not 0 <= components <= guards.MAX_COLUMNS:
        raise LeastwiseError(
            f"components is {quoted(components)}. Give a whole number from 0 to the number of columns, or leave it out."
        )
    if rule != AlphaRule.MIN.value:
        raise LeastwiseError(f"{option('rule')} chooses the number of components, which is given. Leave out either.")
    return int(components)


def _scaling(grams: Grams, *, standardize: bool) -> Penalty:
    if grams.total.n == 1:
        raise LeastwiseError("One row is too few to have principal components. Give more rows.")
    has_intercept = grams.layout.spec.has_intercept
    return Penalty(intercept=has_intercept, standardize=standardize, penalize_intercept=False, unpenalized=())


@dataclass(frozen=True, kw_only=True)
class _PCRCall(PenalisedCall):
    """A checked call of `pcr`."""

    RESULT = PCRFit
    PARTS = PCRParts

    @property
    def can_solve_together(self) -> bool:
        return False

    def from_rows(self, rows: Dataset, search: Search) -> Fitted[Any]:
        return _fitted(tune(rows, search, lambda grams: PCRSolver(self.penalty_for(grams))))

    def from_grams(self, grams: Grams, search: Search) -> Fitted[Any]:
        return _fitted(tune_on_grams(FoldGrams.of(grams), None, search, PCRSolver(self.penalty_for(grams))))


def _fitted(tuned: Tuned[PCRSolver]) -> Fitted[PCRSolution]:
    return tuned.fitted(PCRSolution, tuned.solver.penalty, gram=tuned.grams.total)
