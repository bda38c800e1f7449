"""What the calls for ridge and the lasso share: checking their keywords, and fitting one model or many."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from leastwise.access import parts_of
from leastwise.errors import LeastwiseError, checked_bool, one_of, option, unknown
from leastwise.model import options
from leastwise.model.held_out_sample import with_calibration, with_sampling
from leastwise.model.options import asks_for_many, bind_scheme, dataset_of
from leastwise.model.summary import Summary
from leastwise.passes import guards
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import RandomFolds
from leastwise.passes.grams import Grams
from leastwise.penalised.problem import Penalty
from leastwise.penalised.result import PenalisedFit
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


def penalty_factory(standardize: Any, penalize_intercept: Any, unpenalized: Any) -> Callable[[Grams], Penalty]:
    """A function that makes the `Penalty` once the columns are known, since `unpenalized` may name them."""
    return partial(
        _penalty,
        standardize=checked_bool("standardize", standardize),
        penalize_intercept=checked_bool("penalize_intercept", penalize_intercept),
        unpenalized=unpenalized,
    )


def _penalty(
    grams: Grams, *, standardize: bool, penalize_intercept: bool, unpenalized: Sequence[str | int] | str | None
) -> Penalty:
    if penalize_intercept and not grams.layout.spec.has_intercept:
        raise LeastwiseError(f"The model has no intercept, so {option('penalize_intercept')} has no use. Leave it out.")
    wanted = [] if unpenalized is None else np.array(unpenalized, dtype=object).ravel().tolist()
    return Penalty(
        intercept=grams.layout.spec.has_intercept,
        standardize=standardize,
        penalize_intercept=penalize_intercept,
        unpenalized=_columns_of(wanted, grams) if wanted else (),
    )


def _columns_of(wanted: list[Any], grams: Grams) -> tuple[int, ...]:
    """The column numbers of terms, of single columns by name, and of positions in X."""
    names = grams.layout.names
    known: dict[Any, list[int]] = {name: [k] for k, name in enumerate(names)}
    known |= {position: [position + 1] for position in range(len(names) - 1)}
    known |= {name: group.tolist() for name, group in grams.layout.columns_by_term.items()}
    columns = set[int]()
    for name in wanted:
        if name not in known:
            raise unknown("term", str(name), [key for key in known if isinstance(key, str)], " to leave unpenalised")
        columns.update(known[name])
    return tuple(sorted(columns))


@dataclass(frozen=True, kw_only=True)
class PenalisedCall(ABC):
    """A checked call of a penalised method. `cv` is as the user gave it, for messages. Only the lasso has a `net`."""

    penalty_for: Callable[[Grams], Penalty]
    cv: Any
    net: ElasticNetOptions | None = None

    RESULT: ClassVar[type[PenalisedFit]]
    PARTS: ClassVar[type[PenalisedParts]]

    @abstractmethod
    def from_rows(self, rows: Dataset, search: Search) -> Fitted[Any]: ...

    @abstractmethod
    def from_grams(self, grams: Grams, search: Search) -> Fitted[Any]: ...

    @property
    def can_solve_together(self) -> bool:
        """Whether many models may be solved together as arrays, and not one by one."""
        return True

    def result(
        self, model: Any, data: Any, extras: Extras, *, by: Any, searches: Sequence[Search], intercept: bool
    ) -> Any:
        """Fit one model, or many as a `Fits`. `searches` holds one search for all the responses, or one for each."""
        if not asks_for_many(model, data, by):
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
            )
            for search in searches
        ]
        return fit_many(model, data, extras, by, methods, intercept=intercept)

    def _fit(self, model: Dataset | Summary, search: Search) -> PenalisedFit:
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
