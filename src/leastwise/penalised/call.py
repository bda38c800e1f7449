"""What the calls for ridge and the lasso share: checking their keywords, and fitting one model or many."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from leastwise.access import parts_of
from leastwise.core.coordinates import ONES
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, checked_bool, one_of, option, quoted
from leastwise.estimation.bounds import BoundsFor, as_list, named_columns
from leastwise.model import options
from leastwise.model.held_out_sample import with_calibration, with_sampling
from leastwise.model.options import asks_for_many, bind_scheme, dataset_of
from leastwise.model.summary import Summary
from leastwise.passes import guards
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import RandomFolds
from leastwise.passes.grams import Grams
from leastwise.penalised.problem import Penalty, Standardize
from leastwise.penalised.result import ShrinkageFit
from leastwise.penalised.solution import Fitted, PenalisedParts
from leastwise.validation.schemes import GCV, EarlierFolds, KFold
from leastwise.validation.search import AlphaRule, Search, checked_grid

if TYPE_CHECKING:
    from leastwise.penalised.lasso.elastic_net import ElasticNetOptions


def parse_search(alpha: Any, cv: Any, folds: Any, rule: str, seed: int, *, gap: Any, names: Sequence[str]) -> Search:
    """Parse the keywords that choose alpha. `names` are the words that `cv` may be.

    A single number for alpha is cross-validated only if that is asked for.
    """
    one_of("rule", rule, [known.value for known in AlphaRule])
    grid = None if alpha is None else checked_grid(alpha)
    if grid is not None and len(grid) == 1 and rule != AlphaRule.MIN.value:
        raise LeastwiseError(f"{option('rule')} chooses among alphas, and only one is given. Leave out either.")
    if grid is not None and np.ndim(alpha) == 0:
        return Search(
            alpha=float(grid[0]),
            scheme=options.parse_scheme(cv, folds, seed, gap=gap, names=names),
            rule=AlphaRule(rule),
        )
    cv = guards.USUAL_FOLDS if cv is None and folds is None else cv
    return Search(grid=grid, scheme=options.parse_scheme(cv, folds, seed, gap=gap, names=names), rule=AlphaRule(rule))


def search_of_summary(asked: Search, summary: Summary, cv: Any) -> Search:
    """The search adapted to a summary, whose folds were made with it.

    Unless `cv` was given, tuning takes those folds, or else GCV.
    """
    if cv is None and isinstance(asked.fold_plan, RandomFolds):
        options.check_seed_of_summary(asked.fold_plan.seed, summary)
        return replace(asked, scheme=KFold(EarlierFolds()) if parts_of(summary).folds else GCV())
    return replace(asked, scheme=options.scheme_of_summary(asked.scheme, summary))


@dataclass(frozen=True, eq=False, kw_only=True)
class PenaltyFactory:
    """Makes the `Penalty` from its checked keywords. It is called once the columns that they may name are known."""

    standardize: Standardize
    penalize_intercept: bool
    unpenalized: list[Any]
    weights: dict[Any, float]
    bounds_for: BoundsFor | None

    @property
    def is_plain(self) -> bool:
        """Whether it has nothing that the code for many models at once lacks."""
        return not (self.weights or self.bounds_for or self.standardize == "numbers")

    def __call__(self, grams: Grams) -> Penalty:
        layout = grams.layout
        if self.penalize_intercept and not layout.spec.has_intercept:
            raise LeastwiseError(
                f"The model has no intercept, so {option('penalize_intercept')} has no use. Leave it out."
            )
        weights = self._weights_by_column(layout)
        by_column = None
        if any(weight not in (0, 1) for weight in weights.values()):
            by_column = tuple(weights.get(column) or 1.0 for column in range(layout.width + 1))
        return Penalty(
            intercept=layout.spec.has_intercept,
            standardize=self.standardize,
            penalize_intercept=self.penalize_intercept,
            unpenalized=tuple(sorted(column for column, weight in weights.items() if not weight)),
            weights=by_column,
            bounds=self.bounds_for(layout) if self.bounds_for else None,
        )

    def _weights_by_column(self, layout: Layout) -> dict[int, float]:
        """The weight of each column that was named, which is 0 if it is unpenalised."""
        weights: dict[int, float] = {}
        if self.unpenalized:
            weights = dict.fromkeys(chain(*named_columns(layout, self.unpenalized, "to leave unpenalised")), 0.0)
        if not self.weights:
            return weights
        for columns, weight in zip(
            named_columns(layout, self.weights, "to weight"), self.weights.values(), strict=True
        ):
            for column in columns:
                if weights.setdefault(column, weight) != weight:
                    raise LeastwiseError(
                        f"{quoted(layout.names[column])} has two penalties. Name it only once in "
                        f"{option('penalty_weights')} and {option('unpenalized')}."
                    )
        if weights.get(ONES) and not self.penalize_intercept:
            raise LeastwiseError(f"The intercept has no penalty to weight. Give {option('penalize_intercept')} too.")
        return weights


def penalty_factory(
    standardize: Any,
    penalize_intercept: Any,
    unpenalized: Any,
    penalty_weights: Any = None,
    bounds_for: BoundsFor | None = None,
) -> PenaltyFactory:
    """Check the penalty's keywords."""
    if isinstance(standardize, str) and standardize != "numbers":
        raise LeastwiseError(f'standardize is {quoted(standardize)}. Give True or False, or "numbers".')
    return PenaltyFactory(
        standardize="numbers" if isinstance(standardize, str) else checked_bool("standardize", standardize),
        penalize_intercept=checked_bool("penalize_intercept", penalize_intercept),
        unpenalized=as_list(unpenalized),
        weights=_checked_weights(penalty_weights),
        bounds_for=bounds_for,
    )


def _checked_weights(weights: Any) -> dict[Any, float]:
    if weights is None:
        return {}
    if not isinstance(weights, Mapping):
        raise LeastwiseError(
            f'penalty_weights is {quoted(weights)}. Give a dict by term or by position in X, such as {{"area": 0.5}}.'
        )
    for key, weight in weights.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < math.inf):
            raise LeastwiseError(
                f"{option('penalty_weights')} has {quoted(weight)} for {quoted(key)}. Give a finite number, 0 or more."
            )
    return {key: float(weight) for key, weight in weights.items()}


@dataclass(frozen=True, kw_only=True)
class PenalisedCall(ABC):
    """A checked call of a penalised method. `cv` is as the user gave it, for messages. Only the lasso has a `net`."""

    penalty_for: Callable[[Grams], Penalty]
    cv: Any
    net: ElasticNetOptions | None = None

    RESULT: ClassVar[type[ShrinkageFit]]
    PARTS: ClassVar[type[PenalisedParts]]

    @abstractmethod
    def from_rows(self, rows: Dataset, search: Search) -> Fitted[Any]: ...

    @abstractmethod
    def from_grams(self, grams: Grams, search: Search) -> Fitted[Any]: ...

    @property
    def can_solve_together(self) -> bool:
        """Whether many models may be solved together as arrays, and not one by one."""
        return True

    @property
    def is_iterated(self) -> bool:
        """Whether every model is fitted by iteration, and so keeps no Gram."""
        return False

    def result(
        self,
        model: Any,
        data: Any,
        extras: Extras,
        *,
        by: Any,
        searches: Sequence[Search],
        intercept: bool,
        window: Any = None,
    ) -> Any:
        """Fit one model, or many as a `Fits`. `searches` holds one search for all the responses, or one for each."""
        if window is None and not asks_for_many(model, data, by):
            return self._fit(dataset_of(model, data, extras, intercept=intercept) or model, searches[0])
        from leastwise.many.call import Method, fit_many

        methods = [
            Method(
                kind=self.RESULT,
                fit=partial(self._fit, search=search),
                scheme=search.scheme,
                search=search if self.can_solve_together else None,
                penalty_for=self.penalty_for,
                net=self.net,
                is_iterated=self.is_iterated,
            )
            for search in searches
        ]
        if window is not None:
            from leastwise.many.windows.fitting import fit_windows

            return fit_windows(model, data, extras, by, methods[0], window=window, intercept=intercept)
        return fit_many(model, data, extras, by, methods, intercept=intercept)

    def _fit(self, model: Dataset | Summary, search: Search) -> ShrinkageFit:
        rows = model if isinstance(model, Dataset) else None
        search = replace(search, scheme=bind_scheme(search.scheme, rows, self.cv))
        if isinstance(model, Dataset):
            rows = with_sampling(model)
            fitted = self.from_rows(rows, search)
        else:
            fitted = self.from_grams(parts_of(model).grams.coded(), search_of_summary(search, model, self.cv))
        grams = fitted.grams
        parts = self.PARTS(
            layout=grams.layout,
            counts=grams.counts,
            estimate=fitted.solution.estimate,
            error=fitted.error,
            solution=fitted.solution,
            grams=grams.before_coding,
        )
        return self.RESULT(with_calibration(parts, rows))
