"""A first pass over [X Y] for many responses, without the products of one with another, and their layouts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from leastwise.core.jit import Ints
from leastwise.core.many.border_sums import bordered_gram_of
from leastwise.design.layout import Layout
from leastwise.design.terms.numeric import NumericTerm
from leastwise.formula.syntax import names_in
from leastwise.many.passes.binding import ManyModels, with_response
from leastwise.passes import guards
from leastwise.passes.counts import Counts
from leastwise.passes.dataset import Dataset
from leastwise.passes.dealing import BatchFolds
from leastwise.passes.first_pass import FirstPass
from leastwise.passes.folds import FoldPlan
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.columns import Kind
from leastwise.threads import one_blas_thread


@dataclass(frozen=True, eq=False, kw_only=True)
class ResponseLayouts:
    """`common` is that of any one of the `responses`. `inputs` has the kinds of the columns that any of them reads."""

    common: Layout
    responses: Sequence[NumericTerm]
    inputs: dict[str, Kind]

    @staticmethod
    def of(wide: Layout, models: ManyModels, run: Sequence[int]) -> ResponseLayouts:
        """From the layout of [1 X Y], in which Y is this `run` of the responses."""
        narrow = models.spec
        variables = wide.spec.variables[: len(narrow.variables)]
        of_y = (*wide.spec.variables[len(narrow.variables) :], wide.spec.response)
        responses = [each for each in of_y if isinstance(each, NumericTerm)]
        inputs = wide.inputs
        if len(responses) < len(run):  # all but the last were one matrix, of the same type as it
            responses = [replace(models.responses[k], epsilon=wide.spec.response.epsilon) for k in run]
            inputs = inputs | {name: "number" for response in responses for name in names_in(response.expression)}
        spec = replace(wide.spec, variables=variables, crossings=narrow.crossings)
        common = Layout(spec, inputs, wide.terms[: len(narrow.crossings)])
        return ResponseLayouts(common=common, responses=responses, inputs=inputs)

    def only(self, responses: Sequence[int]) -> ResponseLayouts:
        return replace(self, responses=[self.responses[k] for k in responses])

    def of_response(self, response: int) -> Layout:
        spec = with_response(self.common.spec, self.responses[response])
        inputs = {name: self.inputs[name] for name in spec.predictor_inputs + spec.response_inputs}
        return replace(self.common, spec=spec, inputs=inputs)


@dataclass(frozen=True, slots=True, kw_only=True)
class _SumResponses(FirstPass):
    responses: int

    def _sums(
        self, rows: ModelRows, layout: Layout, usable: Ints | None, folds: BatchFolds | None
    ) -> dict[str, Any] | None:
        guards.check_size(layout.width, folds.count if folds else 1)
        q = layout.width + 2 - self.responses
        exact = self._uses_exact_kernel(rows.batch, round(math.sqrt(q * layout.width)))
        by_fold: dict[str, Any] = {}
        for start, block in rows.blocks_to_sum(layout, usable):
            blocks = {ALL_ROWS: block}
            if folds:
                members = folds.members.within(start, block.length)
                blocks = {name: replace(block, rows=members.members(k)) for k, name in enumerate(folds.names)}
            for fold, own in blocks.items():
                if own.n:
                    gram = bordered_gram_of(own, self.responses, exact=exact)
                    if gram is None:
                        return None
                    by_fold[fold] = by_fold[fold] + gram if fold in by_fold else gram
        return by_fold


def bordered_grams(rows: Dataset, responses: int, plan: FoldPlan | None, *, exact: bool) -> Grams:
    """The last `responses` columns are Y. Each of these Grams is a `BorderedGram`, which adds as a Gram does."""
    source = rows.source
    job = _SumResponses(
        spec=rows.spec,
        exact=exact,
        is_costly=not source.can_hold_rows,
        length=source.length,
        folds=plan,
        responses=responses,
    )
    with one_blas_thread():
        return source.reduce(rows.spec.needs(), job) or Grams.of_no_rows(rows.spec, Counts(read=0))
