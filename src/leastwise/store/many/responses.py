"""The saved records of responses that were solved together."""

from __future__ import annotations

from leastwise.core.bordered_gram import BorderedGram
from leastwise.design.terms.numeric import NumericTerm
from leastwise.formula.syntax import names_in
from leastwise.many.binding import ResponseLayouts
from leastwise.many.responses.members import SolvedResponses
from leastwise.many.responses.solver import BatchedEstimates
from leastwise.model.saved.estimate import CalibrationRecord, restored_calibration
from leastwise.model.saved.layout import LayoutRecord, VariableRecord
from leastwise.model.saved.records import (
    CoordinatesRecord,
    Count,
    CountsRecord,
    Number,
    Packed,
    Record,
    number,
    require,
)
from leastwise.sources.columns import Kind
from leastwise.store.many.penalties import PenaltiesRecord


class BorderedRecord(Record, frozen=True):
    """A bordered Gram of [1 X Y]: the `square` of [1 X], and in `border` each response's row of its own Gram."""

    rows: Count
    coordinates: CoordinatesRecord
    square: Packed
    border: Packed
    error: Packed
    low: Packed
    high: Packed
    log_weight: Number

    @staticmethod
    def of(gram: BorderedGram) -> BorderedRecord:
        return BorderedRecord(
            rows=gram.n,
            coordinates=CoordinatesRecord.of(gram.coordinates),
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


class EstimatesRecord(Record, frozen=True):
    """The fields of `BatchedEstimates`, with a row for each response. A penalised fit has no `deviations`."""

    slopes: Packed
    coef: Packed
    deviations: Packed
    rss: Packed
    explained: Packed
    rank: Packed
    error: Packed

    @staticmethod
    def of(estimates: BatchedEstimates) -> EstimatesRecord:
        return EstimatesRecord(
            **{name: Packed.of(getattr(estimates, name)) for name in EstimatesRecord.__struct_fields__}
        )

    def restore(self, q: int, count: int, *, is_penalised: bool) -> BatchedEstimates:
        return BatchedEstimates(
            slopes=self.slopes.exact((count, q), "slopes"),
            coef=self.coef.floats((count, q), "coefficients"),
            deviations=self.deviations.floats((count, 0 if is_penalised else q), "standard errors"),
            rss=self.rss.floats((count,), "sums of squares"),
            explained=self.explained.floats((count,), "sums of squares"),
            rank=self.rank.floats((count,), "ranks"),
            error=self.error.floats((count,), "errors"),
        )


class ResponsesRecord(Record, frozen=True):
    """The fits of responses that were solved together. `planes` holds their estimates.

    `layout` is that of the first response, and `inputs` has the kind of each column that any of them reads.
    """

    layout: LayoutRecord
    responses: tuple[VariableRecord, ...]
    inputs: dict[str, Kind]
    rows: CountsRecord
    gram: BorderedRecord
    planes: EstimatesRecord
    penalties: PenaltiesRecord | None = None
    calibrations: tuple[CalibrationRecord | None, ...] = ()

    @staticmethod
    def of(solved: SolvedResponses) -> ResponsesRecord:
        return ResponsesRecord(
            layout=LayoutRecord.of(solved.layouts.of_response(0)),
            responses=tuple(map(VariableRecord.of, solved.layouts.responses)),
            inputs=solved.layouts.inputs,
            rows=CountsRecord.of(solved.counts),
            gram=BorderedRecord.of(solved.gram),
            planes=EstimatesRecord.of(solved.estimates),
            penalties=PenaltiesRecord.of(solved.penalty, solved.net, list(solved.selections))
            if solved.penalty
            else None,
            calibrations=tuple(map(CalibrationRecord.of, solved.calibrations)),
        )

    def restore(self, count: int) -> SolvedResponses:
        q = self.layout.width - 1
        responses = [each for each in map(VariableRecord.restore, self.responses) if isinstance(each, NumericTerm)]
        require(self.layout.inputs and len(responses) == len(self.responses) == count, "responses")
        require(not (self.layout.absorbed or self.layout.effects), "fixed effects")
        layout = self.layout.restore()
        read = {name for response in responses for name in names_in(response.expression)}
        require(read.union(layout.spec.predictor_inputs) <= self.inputs.keys(), "inputs")
        require(len(self.calibrations) in (0, count), "intervals")
        penalties = self.penalties
        require(not penalties or penalties.suits(count, q), "penalty")
        return SolvedResponses(
            layouts=ResponseLayouts(common=layout, responses=responses, inputs=self.inputs),
            counts=self.rows.restore(),
            gram=self.gram.restore(q, count),
            estimates=self.planes.restore(q, count, is_penalised=penalties is not None),
            penalty=penalties.penalty(intercept=self.layout.intercept) if penalties else None,
            net=penalties.net() if penalties else None,
            selections=penalties.selections() if penalties else (),
            calibrations=list(map(restored_calibration, self.calibrations)),
        )
