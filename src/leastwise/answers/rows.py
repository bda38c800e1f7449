"""The rows that an answer is averaged over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from leastwise.design.layout import Layout
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.new_rows import new_rows, training_rows, training_weights
from leastwise.passes.predictors import new_predictors
from leastwise.passes.selection import selected
from leastwise.sources.base import Job, Source, SourceView
from leastwise.sources.columns import Batch, Needs
from leastwise.sources.engines.dispatch import adopted

T = TypeVar("T")


def rows_to_average(layout: Layout, data: Any, weights: Any, others: Sequence[str] = ()) -> CodedDataset:
    """Those that a fit would use, if the data has all that a fit reads; otherwise those that can be predicted.

    `others` are columns to read besides the model's.
    """
    roles = layout.spec.roles
    are_given = weights is not None
    if weights is None and not roles.weights_are_precisions:
        weights = training_weights(roles, "its rows count by them")
    if layout.spec.form == "array":
        rows = new_rows(layout, data, weights=weights, with_response=False)
    else:
        rows = _named_rows(layout, data, weights, others)
    if are_given and roles.weights_are_precisions:  # the fit's own do not count, but those given here do
        rows = replace(rows, layout=rows.layout.with_roles(replace(rows.roles, weight_kind="sampling")))
    rows.source.require(others)
    return replace(rows, source=_Widened(rows.source, others)) if others else rows


def rows_to_calibrate(layout: Layout, data: Any, y: Any, weights: Any) -> list[CodedDataset]:
    """Likewise, but with their responses and weights. After `where=`, all the rows follow, unless they are a stream."""
    if weights is None:
        weights = training_weights(layout.spec.roles, "its residuals count by them")
    if layout.spec.form != "formula" or y is not None:
        return [new_rows(layout, data, y, weights, with_response=True)]
    every_row = _named_rows(
        replace(layout, spec=replace(layout.spec, where=None)), data, weights, (), with_response=True
    )
    if layout.spec.where is None or every_row.source.once:
        return [every_row]
    return [_named_rows(layout, data, weights, (), with_response=True), every_row]


def _named_rows(
    layout: Layout, data: Any, weights: Any, others: Sequence[str], *, with_response: bool = False
) -> CodedDataset:
    spec = layout.spec
    roles = spec.roles
    given = {role.column for role in (roles.weights, *roles.groupings) if role and role.is_given}
    tested = spec.where.inputs if spec.where else ()
    needs = [*(name for name in layout.needs(with_response=True) if name not in given), *tested]
    source = new_predictors(spec, adopted(data), [*needs, *others])
    lacks_weights = weights is None and roles.weights and roles.weights.is_given
    if set(needs) <= set(source.names) and not lacks_weights:
        return training_rows(layout, source, weights=weights)
    if weights is None and roles.weights and roles.weights.column in source.names and not lacks_weights:
        weights = roles.weights.column
    rows = new_rows(layout, source, weights=weights, with_response=with_response)
    return replace(rows, source=selected(rows.source, spec.where)) if set(tested) <= set(source.names) else rows


class _Widened(SourceView):
    """A source that reads some `others` as labels, along with whatever it is asked for."""

    def __init__(self, source: Source, others: Sequence[str]) -> None:
        super().__init__(source)
        self.others: Needs = dict.fromkeys(others, "label")

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return self.source.batches({**self.others, **needs})

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        return self.source.reduce({**self.others, **needs}, job)
