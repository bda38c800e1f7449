"""The call that fits the lasso and the elastic net."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

import numpy as np

from leastwise.design.spec import WeightKind
from leastwise.errors import LeastwiseError, checked_bool, in_syntax, option, quoted
from leastwise.estimation.bounds import BoundsKeyword, as_list, bounds_factory
from leastwise.keyword_hints import with_hints
from leastwise.model import options
from leastwise.model.options import by_response, model_and_data
from leastwise.passes import guards
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.penalised.call import PenalisedCall, PenaltyFactory, parse_search, penalty_factory
from leastwise.penalised.lasso import fitting
from leastwise.penalised.lasso.elastic_net import ElasticNetOptions
from leastwise.penalised.lasso.result import LassoFit, LassoParts
from leastwise.penalised.problem import Standardize
from leastwise.penalised.solution import Fitted
from leastwise.validation.search import Search

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from leastwise.many.fits import Fits

_WORDS_FOR_CV = ("gcv", "forward")


class _Keywords(TypedDict, total=False):
    """The keywords of `lasso`, except `by`."""

    X: Any
    y: Any
    alpha: float | Sequence[float] | Any | None
    l1_ratio: float
    positive: bool | Sequence[str | int] | str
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
    gap: int | None
    rule: Literal["min", "1se"]
    seed: int


@overload
def lasso(
    formula: Any = None, data: Any = None, *, by: None = None, **keywords: Unpack[_Keywords]
) -> LassoFit | Any: ...
@overload
def lasso(formula: Any = None, data: Any = None, *, by: ArrayLike, **keywords: Unpack[_Keywords]) -> Fits: ...
@with_hints
def lasso(
    formula: Any = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    alpha: float | Sequence[float] | Any | None = None,
    l1_ratio: float = 1.0,
    positive: bool | Sequence[str | int] | str = False,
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
    gap: int | None = None,
    rule: Literal["min", "1se"] = "min",
    seed: int = 0,
) -> LassoFit | Any:
    """Fit the lasso or the elastic net, which set some coefficients to exactly zero. They minimise

        sum(w * residual**2) / (2 * sum(w)) + alpha * (l1_ratio * sum(abs(b)) + (1 - l1_ratio) / 2 * sum(b**2)).

    alpha: a number is used as it is, a sequence is searched, and None searches a grid made from the data.
    l1_ratio: 1 is the lasso. Less mixes in ridge's penalty, under which related terms share an effect.
    positive: True allows no penalised coefficient below zero. A list gives those terms the bounds (0, None).
    penalty_weights: a dict of numbers that multiply those terms' whole penalty, both abs(b) and b**2.
    cv: as for `ridge`, but there is no "loo".

    The other keywords are those of `ridge`, and data is given as for `ols`.

    >>> import leastwise as lw
    >>> rows = {"x": [1, 2, 3, 4], "y": [2, 4, 5, 9]}
    >>> lw.lasso("y ~ x", rows, alpha=1.5, standardize=False).coef.round(2).tolist()
    [2.5, 1.0]
    """
    model, data = model_and_data(formula, data, X, y)
    if isinstance(cv, str) and cv == "loo":
        raise LeastwiseError(
            f"The lasso has no formula for {option('cv', 'loo')}. Give a number of folds: as many as the rows leaves "
            f"one out, up to {guards.MAX_FOLDS:,}."
        )
    cv = options.cv_for_time(time, cv, folds, serves_lags=options.uses_lags(model, where))
    searches = [parse_search(each, cv, folds, rule, seed, gap=gap, names=_WORDS_FOR_CV) for each in by_response(alpha)]
    names_terms = isinstance(positive, str) or np.ndim(positive) > 0
    net = _checked_net(l1_ratio, False if names_terms else positive, searches[0])
    bounds_for = bounds_factory(bounds, _terms(positive) if names_terms else ())
    extras = Extras(
        where=where, impute=impute, weights=weights, weight_kind=weight_kind, folds=folds, unit=unit, time=time
    )
    penalty_of = penalty_factory(standardize, penalize_intercept, unpenalized, penalty_weights, bounds_for)
    call = _LassoCall(penalty_for=penalty_of, cv=cv, net=net)
    return call.result(model, data, extras, by=by, searches=searches, intercept=intercept)


@dataclass(frozen=True, kw_only=True)
class _LassoCall(PenalisedCall):
    """A checked call of `lasso`."""

    penalty_for: PenaltyFactory
    net: ElasticNetOptions

    RESULT = LassoFit
    PARTS = LassoParts

    @property
    def can_solve_together(self) -> bool:
        return self.penalty_for.is_plain

    def from_rows(self, rows: Dataset, search: Search) -> Fitted[Any]:
        return fitting.from_rows(rows, search, self.penalty_for, self.net)

    def from_grams(self, grams: Grams, search: Search) -> Fitted[Any]:
        return fitting.from_grams(grams, search, self.penalty_for(grams), self.net)


def _terms(positive: Any) -> list[Any]:
    terms = as_list(positive)
    if any(isinstance(term, bool) for term in terms):  # which would pass for the positions 0 and 1
        raise LeastwiseError(f"positive is {quoted(positive)}. Give True or False, or a list of terms.")
    return terms


def _checked_net(l1_ratio: Any, positive: Any, search: Search) -> ElasticNetOptions:
    if not isinstance(l1_ratio, Real) or not 0 <= float(l1_ratio) <= 1:
        raise LeastwiseError(
            f"{option('l1_ratio')} is {quoted(l1_ratio)}. Give one number from 0 to 1; 1 is the lasso."
        )
    if checked_bool("positive", positive) and (
        search.alpha == 0 or (search.grid is not None and not search.grid.all())
    ):
        raise LeastwiseError(
            f"Alpha 0 is least squares, which {option('positive')} does not bind. For least squares without negative "
            f"slopes, give {in_syntax(python='bounds=(0, None)', command='--bounds 0:')} in its place."
        )
    return ElasticNetOptions(l1_ratio=float(l1_ratio), positive=bool(positive))
