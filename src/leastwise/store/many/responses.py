"""Responses that were fitted together. The products of X are saved once."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec

from leastwise.core.many.bordered import BorderedGram
from leastwise.design.terms.numeric import NumericTerm
from leastwise.formula.syntax import names_in
from leastwise.many.passes.response_sums import ResponseLayouts
from leastwise.many.solved.responses import SolvedResponses
from leastwise.many.solvers import responses as estimated
from leastwise.penalised.lasso.elastic_net import Net
from leastwise.penalised.penalty import Penalty
from leastwise.sources.columns import Kind
from leastwise.store.estimate import Calibration, NotNegative, restored_calibration
from leastwise.store.layout import Layout, Variable
from leastwise.store.penalised import Curve, RandomFolds
from leastwise.store.records import Count, Number, Packed, Record, number, require
from leastwise.store.schemes import Dependence, dependence_record, restored_dependence
from leastwise.store.sums import Coordinates, Rows
from leastwise.validation.search import AlphaRule, Selection


class Bordered(Record, frozen=True):
    """As a Gram of [1 X Y]: the `square` of [1 X], and in `border` each response's row of its own Gram."""

    rows: Count
    coordinates: Coordinates
    square: Packed
    border: Packed
    error: Packed
    low: Packed
    high: Packed
    log_weight: Number

    @staticmethod
    def of(gram: BorderedGram) -> Bordered:
        return Bordered(
            rows=gram.n,
            coordinates=Coordinates.of(gram.coordinates),
            square=Packed.of(gram.square, lower=True),
            border=Packed.of(gram.border),
            error=Packed.of(gram.error),
            low=Packed.of(gram.low),
            high=Packed.of(gram.high),
            log_weight=number(gram.log_weight),
        )

    def restore(self, q: int, count: int) -> BorderedGram:
        square = self.square.exact((q, q), "cross-products")
        require(self.rows and square.hi[0, 0] > 0, "cross-products")
        return BorderedGram(
            n=self.rows,
            coordinates=self.coordinates.restore(q + count),
            square=square,
            border=self.border.exact((count, q + 1), "cross-products"),
            error=self.error.floats((q + count,), "error bounds"),
            low=self.low.floats((q + count,), "ranges"),
            high=self.high.floats((q + count,), "ranges"),
            log_weight=float(self.log_weight),
        )


class Planes(Record, frozen=True):
    """A row for each response: see `many.solvers.responses`. A penalised fit has no `deviations`."""

    slopes: Packed
    coef: Packed
    deviations: Packed
    rss: Packed
    explained: Packed
    rank: Packed
    error: Packed

    @staticmethod
    def of(planes: estimated.Planes) -> Planes:
        return Planes(**{name: Packed.of(getattr(planes, name)) for name in Planes.__struct_fields__})

    def restore(self, q: int, count: int, *, is_penalised: bool) -> estimated.Planes:
        return estimated.Planes(
            slopes=self.slopes.exact((count, q), "slopes"),
            coef=self.coef.floats((count, q), "coefficients"),
            deviations=self.deviations.floats((count, 0 if is_penalised else q), "standard errors"),
            rss=self.rss.floats((count,), "sums of squares"),
            explained=self.explained.floats((count,), "sums of squares"),
            rank=self.rank.floats((count,), "ranks"),
            error=self.error.floats((count,), "errors"),
        )


class Choice(Record, frozen=True):
    """One response's alpha, and what it was chosen or measured by."""

    alpha: NotNegative
    curve: Curve | None = None
    dependence: Dependence = None


class Penalties(Record, frozen=True):
    """What the responses' penalties and searches have in common, and then each one's choice. Ridge has no l1_ratio."""

    standardize: bool
    penalize_intercept: bool
    unpenalized: tuple[Count, ...]
    rule: Literal["min", "1se"]
    own_grid: bool
    alpha_given: bool
    choices: tuple[Choice, ...]
    random_folds: RandomFolds | None = None
    l1_ratio: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    positive: bool = False
    orders_ties: bool = False

    @staticmethod
    def of(penalty: Penalty, net: Net | None, selections: list[Selection]) -> Penalties:
        first = selections[0]
        choices = [
            Choice(
                alpha=float(selection.alpha),
                curve=Curve.of(selection.curve) if selection.curve else None,
                dependence=dependence_record(selection.dependence),
            )
            for selection in selections
        ]
        return Penalties(
            standardize=penalty.standardize,
            penalize_intercept=penalty.penalize_intercept,
            unpenalized=penalty.unpenalized,
            rule=first.rule.value,
            own_grid=first.own_grid,
            alpha_given=not first.is_tuned,
            choices=tuple(choices),
            random_folds=RandomFolds.of(first),
            l1_ratio=net.l1_ratio if net else None,
            positive=net.positive if net else False,
            orders_ties=net.orders_ties if net else False,
        )

    def penalty(self, *, intercept: bool) -> Penalty:
        return Penalty(
            intercept=intercept,
            standardize=self.standardize,
            penalize_intercept=self.penalize_intercept,
            unpenalized=self.unpenalized,
        )

    def net(self) -> Net | None:
        if self.l1_ratio is None:
            return None
        return Net(l1_ratio=self.l1_ratio, positive=self.positive, orders_ties=self.orders_ties)

    def selections(self) -> list[Selection]:
        return [
            Selection(
                alpha=choice.alpha,
                is_tuned=choice.curve is not None and not self.alpha_given,
                rule=AlphaRule(self.rule),
                own_grid=self.own_grid,
                curve=choice.curve.restore(self.random_folds) if choice.curve else None,
                dependence=restored_dependence(choice.dependence),
            )
            for choice in self.choices
        ]


class Responses(Record, frozen=True):
    """`layout` is that of the first response, and `inputs` has the kind of each column that any of them reads."""

    layout: Layout
    responses: tuple[Variable, ...]
    inputs: dict[str, Kind]
    rows: Rows
    gram: Bordered
    planes: Planes
    penalties: Penalties | None = None
    calibrations: tuple[Calibration | None, ...] = ()

    @staticmethod
    def of(solved: SolvedResponses) -> Responses:
        return Responses(
            layout=Layout.of(solved.layouts.of_response(0)),
            responses=tuple(map(Variable.of, solved.layouts.responses)),
            inputs=solved.layouts.inputs,
            rows=Rows.of(solved.counts),
            gram=Bordered.of(solved.gram),
            planes=Planes.of(solved.planes),
            penalties=Penalties.of(solved.penalty, solved.net, list(solved.selections)) if solved.penalty else None,
            calibrations=tuple(map(Calibration.of, solved.calibrations)),
        )

    def restore(self, count: int) -> SolvedResponses:
        q = self.layout.width - 1
        responses = [each for each in map(Variable.restore, self.responses) if isinstance(each, NumericTerm)]
        require(self.layout.inputs and len(responses) == len(self.responses) == count, "responses")
        require(not (self.layout.absorbed or self.layout.effects), "absorbed effects")
        layout = self.layout.restore()
        read = {name for response in responses for name in names_in(response.expression)}
        require(read.union(layout.spec.predictor_inputs) <= self.inputs.keys(), "inputs")
        require(len(self.calibrations) in (0, count), "intervals")
        own = self.penalties
        require(not own or (len(own.choices) == count and all(k < q for k in own.unpenalized)), "penalty")
        return SolvedResponses(
            layouts=ResponseLayouts(common=layout, responses=responses, inputs=self.inputs),
            counts=self.rows.restore(),
            gram=self.gram.restore(q, count),
            planes=self.planes.restore(q, count, is_penalised=own is not None),
            penalty=own.penalty(intercept=self.layout.intercept) if own else None,
            net=own.net() if own else None,
            selections=own.selections() if own else (),
            calibrations=list(map(restored_calibration, self.calibrations)),
        )
