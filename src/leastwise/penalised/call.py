"""What the calls for ridge and for the lasso do alike, once their keywords are checked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from leastwise.access import parts_of
from leastwise.model.arguments import asks_for_many, dataset_of, placed
from leastwise.model.held_out_sample import sampling, with_calibration
from leastwise.model.summary import Summary
from leastwise.passes.binding import Extras
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.penalised import options
from leastwise.penalised.penalty import Penalty
from leastwise.penalised.result import PenalisedFit
from leastwise.penalised.solution import Fitted
from leastwise.penalised.statistics import PenalisedParts
from leastwise.validation.search import Search

if TYPE_CHECKING:
    from leastwise.penalised.lasso.elastic_net import Net


@dataclass(frozen=True, kw_only=True)
class PenalisedCall(ABC):
    """`cv` is as the user gave it, for messages. Only the lasso has a `net`."""

    penalty_for: Callable[[Grams], Penalty]
    cv: Any
    net: Net | None = None

    RESULT: ClassVar[type[PenalisedFit]]
    PARTS: ClassVar[type[PenalisedParts]]

    @abstractmethod
    def from_rows(self, rows: Dataset, search: Search) -> Fitted[Any]: ...

    @abstractmethod
    def from_grams(self, grams: Grams, search: Search) -> Fitted[Any]: ...

    @property
    def can_solve_together(self) -> bool:
        return True

    def result(
        self, model: Any, data: Any, extras: Extras, *, by: Any, searches: Sequence[Search], intercept: bool
    ) -> Any:
        """One fit, or a `Fits`. There is one of the `searches` for all the responses, or one for each."""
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
        search = replace(search, scheme=placed(search.scheme, rows, self.cv))
        if isinstance(model, Dataset):
            rows = sampling(model)
            fitted = self.from_rows(rows, search)
        else:
            fitted = self.from_grams(parts_of(model).grams.coded(), options.search_of_summary(search, model, self.cv))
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
