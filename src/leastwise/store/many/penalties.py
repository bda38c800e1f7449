"""The saved penalties and alphas of members that were solved together."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec

from leastwise.model.saved.estimate import NotNegative
from leastwise.model.saved.records import (
    Count,
    Dependence,
    Record,
    dependence_record,
    restored_dependence,
)
from leastwise.penalised.lasso.elastic_net import ElasticNetOptions
from leastwise.penalised.problem import Penalty
from leastwise.penalised.saved import CurveRecord, RandomFoldsRecord
from leastwise.validation.search import AlphaRule, Selection


class ChoiceRecord(Record, frozen=True):
    """One member's alpha, and what it was chosen or measured by."""

    alpha: NotNegative
    curve: CurveRecord | None = None
    dependence: Dependence = None


class PenaltiesRecord(Record, frozen=True):
    """What the members' penalties and searches have in common, and then each one's choice. Ridge has no l1_ratio."""

    standardize: bool
    penalize_intercept: bool
    unpenalized: tuple[Count, ...]
    rule: Literal["min", "1se"]
    own_grid: bool
    alpha_given: bool
    choices: tuple[ChoiceRecord, ...]
    random_folds: RandomFoldsRecord | None = None
    l1_ratio: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    positive: bool = False
    orders_ties: bool = False

    @staticmethod
    def of(penalty: Penalty, net: ElasticNetOptions | None, selections: list[Selection]) -> PenaltiesRecord:
        first = selections[0]
        choices = [
            ChoiceRecord(
                alpha=float(selection.alpha),
                curve=CurveRecord.of(selection.curve) if selection.curve else None,
                dependence=dependence_record(selection.dependence),
            )
            for selection in selections
        ]
        return PenaltiesRecord(
            standardize=bool(penalty.standardize),
            penalize_intercept=penalty.penalize_intercept,
            unpenalized=penalty.unpenalized,
            rule=first.rule.value,
            own_grid=first.is_default_grid,
            alpha_given=not first.is_tuned,
            choices=tuple(choices),
            random_folds=RandomFoldsRecord.of(first),
            l1_ratio=net.l1_ratio if net else None,
            positive=net.positive if net else False,
            orders_ties=net.orders_ties if net else False,
        )

    def suits(self, count: int, columns: int) -> bool:
        """Whether it is of `count` members, with so many columns in [1 X]."""
        has_curves = {choice.curve is not None for choice in self.choices}
        return len(self.choices) == count and len(has_curves) == 1 and all(k < columns for k in self.unpenalized)

    def penalty(self, *, intercept: bool) -> Penalty:
        return Penalty(
            intercept=intercept,
            standardize=self.standardize,
            penalize_intercept=self.penalize_intercept,
            unpenalized=self.unpenalized,
        )

    def net(self) -> ElasticNetOptions | None:
        if self.l1_ratio is None:
            return None
        return ElasticNetOptions(l1_ratio=self.l1_ratio, positive=self.positive, orders_ties=self.orders_ties)

    def selections(self) -> list[Selection]:
        return [
            Selection(
                alpha=choice.alpha,
                is_tuned=choice.curve is not None and not self.alpha_given,
                rule=AlphaRule(self.rule),
                is_default_grid=self.own_grid,
                curve=choice.curve.restore(self.random_folds) if choice.curve else None,
                dependence=restored_dependence(choice.dependence),
            )
            for choice in self.choices
        ]
