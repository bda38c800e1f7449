"""The layouts of many responses on the same columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from leastwise.design.layout import Layout
from leastwise.design.terms.numeric import NumericTerm
from leastwise.formula.syntax import names_in
from leastwise.many.passes.binding import ManyModels, with_response
from leastwise.sources.columns import Kind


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
