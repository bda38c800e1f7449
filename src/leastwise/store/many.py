"""The saved form of a `Fits`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from leastwise.access import parts_of
from leastwise.core.bordered_gram import BorderedGram
from leastwise.core.dd import DD
from leastwise.core.group_grams import GroupGrams, exact_rows
from leastwise.core.group_ldl import each_symmetrised
from leastwise.core.simd import whole_vectors
from leastwise.core.window_sums import WindowRows
from leastwise.design import spec
from leastwise.design.terms.numeric import NumericTerm
from leastwise.formula.syntax import names_in
from leastwise.least_squares.covariances.registry import meats_for
from leastwise.least_squares.result import OLSFit
from leastwise.many import members
from leastwise.many.binding import ResponseLayouts
from leastwise.many.fits import Fits
from leastwise.many.grouping import KeyColumn, PassInfo
from leastwise.many.groups.members import SolvedGroups
from leastwise.many.groups.robust import GroupSandwiches
from leastwise.many.groups.solver import GroupEquations
from leastwise.many.groups.sums import CHECKSUM, FIRST_COLUMN, GroupCounts
from leastwise.many.responses.members import SolvedResponses
from leastwise.many.responses.solver import BatchedEstimates
from leastwise.many.windows.fits import RollingFits
from leastwise.many.windows.members import WindowParts
from leastwise.many.windows.periods import Windows
from leastwise.many.windows.solver import SolvedWindows, WindowEquations
from leastwise.model.fit import Fit
from leastwise.model.saved.estimate import CalibrationRecord, NotNegative, restored_calibration
from leastwise.model.saved.layout import LayoutRecord, VariableRecord
from leastwise.model.saved.records import (
    CoordinatesRecord,
    Count,
    CountsRecord,
    Dependence,
    Number,
    Packed,
    Record,
    dependence_record,
    number,
    require,
    restored_dependence,
)
from leastwise.passes.audit import CHECKSUM_MODULUS
from leastwise.penalised.lasso.elastic_net import ElasticNetOptions
from leastwise.penalised.lasso.result import LassoFit
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge.result import RidgeFit
from leastwise.penalised.saved import CurveRecord, RandomFoldsRecord
from leastwise.sources.columns import Column, Kind, Labels, Numbers
from leastwise.store import files
from leastwise.validation.search import AlphaRule, Selection


class SandwichesRecord(Record, frozen=True):
    """Each group's robust covariance of its whitened coefficients, as a lower triangle. `kind` names the meat."""

    kind: Literal["HC0", "HC1", "HC2", "HC3"]
    triangles: Packed

    @staticmethod
    def of(sandwiches: GroupSandwiches) -> SandwichesRecord:
        is_lower = np.tri(sandwiches.matrices.shape[1], dtype=np.bool_)
        return SandwichesRecord(sandwiches.meat.name, Packed.of(sandwiches.matrices[:, is_lower]))  # type: ignore[arg-type]

    def restore(self, count: int, terms: int) -> GroupSandwiches:
        matrices = np.zeros((count, terms, terms))
        triangles = self.triangles.floats((count, terms * (terms + 1) // 2), "robust covariance")
        matrices[:, np.tri(terms, dtype=np.bool_)] = triangles
        require(np.isfinite(matrices).all() and (np.linalg.eigvalsh(matrices) > 0).all(), "robust covariance")
        return GroupSandwiches(meats_for(spec.Roles())[self.kind], each_symmetrised(matrices))


class GroupsRecord(Record, frozen=True):
    """The Grams of groups that were solved together, from which loading solves them again.

    Each array has a row for each group. `products` holds a Gram's lower triangle, row by row. `counts` has the rows
    read, dropped and weightless, their checksum, and the missing cells in each of `columns`.
    """

    layout: LayoutRecord
    rows: Packed
    origin: Packed
    products: Packed
    low: Packed
    high: Packed
    log_weight: Packed
    columns: tuple[str, ...]
    counts: Packed
    penalties: PenaltiesRecord | None = None
    robust: SandwichesRecord | None = None
    calibrations: tuple[CalibrationRecord | None, ...] = ()

    @staticmethod
    def of(solved: SolvedGroups) -> GroupsRecord:
        grams = solved.equations.grams
        penalty = solved.equations.penalty
        is_lower = np.tri(grams.m, dtype=np.bool_)
        counts = solved.counts.table.copy()
        counts[:, CHECKSUM] %= CHECKSUM_MODULUS
        return GroupsRecord(
            layout=LayoutRecord.of(solved.layout),
            rows=Packed.of(grams.n.astype(np.float64)),
            origin=Packed.of(grams.origin),
            products=Packed.of(DD(grams.hi[:, is_lower], grams.lo[:, is_lower])),
            low=Packed.of(grams.low),
            high=Packed.of(grams.high),
            log_weight=Packed.of(grams.log_weight),
            columns=solved.counts.columns,
            counts=Packed.of(counts.astype(np.float64)),
            penalties=PenaltiesRecord.of(penalty, None, list(solved.selections)) if penalty else None,
            robust=SandwichesRecord.of(solved.sandwiches) if solved.sandwiches else None,
            calibrations=tuple(map(CalibrationRecord.of, solved.calibrations)),
        )

    def restore(self, count: int) -> SolvedGroups:
        m = self.layout.width
        require(self.layout.inputs, "inputs")
        require(not (self.layout.absorbed or self.layout.effects), "fixed effects")
        products = self.products.exact((count, m * (m + 1) // 2), "cross-products")
        grams = GroupGrams.of_no_rows(count, m)
        is_lower = np.tri(m, dtype=np.bool_)
        grams.hi[:, is_lower] = products.hi
        grams.lo[:, is_lower] = products.lo
        grams.n[:] = self.rows.floats((count,), "counts of rows")
        grams.origin[:] = self.origin.floats((count, m), "origins")
        grams.low[:] = self.low.floats((count, m), "ranges")
        grams.high[:] = self.high.floats((count, m), "ranges")
        grams.log_weight[:] = self.log_weight.floats((count,), "weights")
        require((grams.n > 0).all() and (grams.hi[:, 0, 0] > 0).all() and np.isfinite(grams.hi).all(), "cross-products")
        table = self.counts.floats((count, FIRST_COLUMN + len(self.columns)), "counts of rows").astype(np.int64)
        equations = GroupEquations(layout=self.layout.restore(), grams=grams)
        selections = self.penalties.selections() if self.penalties else []
        if self.penalties:
            require(self.penalties.suits(count, m - 1) and not (self.robust or self.penalties.net()), "penalty")
            alphas = np.array([selection.alpha for selection in selections])
            equations = replace(
                equations, penalty=self.penalties.penalty(intercept=self.layout.intercept), alphas=alphas
            )
        require(len(self.calibrations) in (0, count), "intervals")
        return SolvedGroups(
            equations=equations,
            counts=GroupCounts(self.columns, table),
            estimates=equations.solved(),
            selections=selections,
            sandwiches=self.robust.restore(count, m - 2 + int(self.layout.intercept)) if self.robust else None,
            calibrations=list(map(restored_calibration, self.calibrations)),
        )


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


class ByRecord(Record, frozen=True):
    """A column that makes the groups, and each group's level in it. With `text`, a key is never taken for a number."""

    column: str
    given: bool
    text: bool
    levels: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class JointFitRecord(Record, frozen=True):
    """Members that were solved together, at these `positions`. It has either `groups` or `responses`."""

    positions: Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)]
    groups: GroupsRecord | None = None
    responses: ResponsesRecord | None = None

    @staticmethod
    def of(joint: members.JointFit) -> JointFitRecord:
        positions = tuple(joint.positions.tolist())
        if isinstance(joint.solved, SolvedGroups):
            return JointFitRecord(positions=positions, groups=GroupsRecord.of(joint.solved))
        assert isinstance(joint.solved, SolvedResponses)
        return JointFitRecord(positions=positions, responses=ResponsesRecord.of(joint.solved))

    def restore(self) -> members.JointFit:
        record = self.groups or self.responses
        require(record and sorted(self.positions) == list(self.positions), "runs")
        assert record
        return members.JointFit(np.array(self.positions), record.restore(len(self.positions)))


class SingleRecord(Record, frozen=True):
    """A member that was fitted by itself. Its `own` fields and the `common` ones together are a saved fit."""

    position: Count
    own: dict[str, Any]


class FailureRecord(Record, frozen=True):
    """A member that could not be fitted, and why."""

    position: Count
    reason: str


class TimesRecord(Record, frozen=True):
    """The time of each period, in order: numbers or dates as `values`, or else labels as `levels`."""

    levels: tuple[str, ...] = ()
    values: Packed | None = None
    type: Literal["float16", "float32", "float64"] = "float64"
    precision: NotNegative = 0.0
    is_date: bool = False
    is_duration: bool = False

    @staticmethod
    def of(times: Column) -> TimesRecord:
        if isinstance(times, Labels):
            return TimesRecord(levels=times.levels)
        return TimesRecord(
            values=Packed.of(times.exact()),
            type=times.hi.dtype.name,  # type: ignore[arg-type]
            precision=times.precision,
            is_date=times.is_date,
            is_duration=times.is_duration,
        )

    def restore(self) -> Column:
        if self.values is None:
            return Labels(np.arange(len(self.levels)), self.levels)
        values = self.values.exact((None,), "times")
        require((np.diff(values.hi) >= 0).all(), "times")
        lo = values.lo if values.lo.any() else None
        return Numbers(values.hi.astype(self.type), lo, self.precision, self.is_date, self.is_duration)


class WindowRowsRecord(Record, frozen=True):
    """The rows [X y] of windows that were solved together, from which loading solves them again.

    `spans` has each window's position, its first row, and the row after its last.
    """

    layout: LayoutRecord
    rows: Packed
    weights: Packed
    spans: Packed
    penalties: PenaltiesRecord | None = None

    @staticmethod
    def of(joint: members.JointFit) -> WindowRowsRecord:
        assert isinstance(joint.solved, SolvedWindows)
        equations = joint.solved.equations
        rows, penalty, selection = equations.rows, equations.penalty, equations.selection
        return WindowRowsRecord(
            layout=LayoutRecord.of(equations.layout),
            rows=Packed.of(exact_rows(rows.values, rows.low_parts)[:, 1 : rows.m]),
            weights=Packed.of(rows.weights),
            spans=Packed.of(np.array([joint.positions, equations.starts, equations.stops], np.float64)),
            penalties=PenaltiesRecord.of(penalty, None, [selection]) if penalty and selection else None,
        )

    def restore(self) -> members.JointFit:
        m = self.layout.width
        require(self.layout.inputs and not (self.layout.absorbed or self.layout.effects), "inputs")
        cells = self.rows.exact((None, m - 1), "rows")
        count = len(cells.hi)
        padding = ((0, 0), (1, whole_vectors(m) - m))
        weights = self.weights.floats((None,), "weights")
        require(np.isfinite(cells.hi).all() and len(weights) in (0, count) and (weights > 0).all(), "rows")
        spans = self.spans.floats((3, None), "windows").astype(np.int64)
        positions, starts, stops = spans
        are_inside = (starts >= 0) & (starts < stops) & (stops <= count)  # the kernel trusts that
        require(len(positions) and are_inside.all() and (spans[:, 1:] >= spans[:, :-1]).all(), "windows")
        penalties = self.penalties
        require(not penalties or (penalties.suits(1, m - 1) and not penalties.net()), "penalty")
        values = np.pad(cells.hi, padding, constant_values=1.0)
        low_parts = np.pad(cells.lo, padding) if cells.lo.any() else None
        equations = WindowEquations(
            layout=self.layout.restore(),
            rows=WindowRows(m=m, values=values, low_parts=low_parts, weights=weights),
            starts=starts,
            stops=stops,
            penalty=penalties.penalty(intercept=self.layout.intercept) if penalties else None,
            selection=penalties.selections()[0] if penalties else None,
        )
        return members.JointFit(positions, equations.solved())


class WindowsRecord(Record, frozen=True):
    """Rolling windows of `length` periods. `ends` has each one's group, and its last period: among any `times`, or
    else as the number of a row. `column`, `given` and `text` are as in a `ByRecord`, for the times."""

    length: Count
    column: str
    given: bool
    text: bool
    ends: Packed
    times: TimesRecord | None = None
    together: WindowRowsRecord | None = None

    @staticmethod
    def of(parts: WindowParts) -> WindowsRecord:
        windows = parts.labels
        return WindowsRecord(
            length=windows.length,
            column=parts.by[-1].column,
            given=parts.by[-1].is_given,
            text=parts.pass_info.columns[-1].is_text,
            ends=Packed.of(np.array([windows.groups, windows.ends], np.float64)),
            times=None if windows.times is None else TimesRecord.of(windows.times),
            together=WindowRowsRecord.of(parts.joint_fits[0]) if parts.joint_fits else None,
        )

    def restore(self, of_groups: members.FitsParts) -> WindowParts:
        """The windows, with all else taken from parts that have the groups' labels."""
        groups, ends = self.ends.floats((2, None), "windows").astype(np.int64)
        times = self.times.restore() if self.times else None
        is_ordered = (np.diff(groups) > 0) | ((np.diff(groups) == 0) & (np.diff(ends) > 0))
        require(is_ordered.all() and 0 <= groups[0] <= groups[-1] < len(of_groups.labels), "windows")
        require(ends.min() >= 0 and (times is None or ends.max() < len(times.missing())), "windows")
        pass_info = of_groups.pass_info
        own: dict[str, Any] = {
            "by": (*of_groups.by, spec.Role(self.column, self.given)),
            "labels": Windows(
                length=self.length, group_labels=list(of_groups.labels), groups=groups, ends=ends, times=times
            ),
            "pass_info": replace(pass_info, columns=(*pass_info.columns, KeyColumn(is_text=self.text))),
            "joint_fits": (self.together.restore(),) if self.together else (),
        }
        return WindowParts(**{field.name: getattr(of_groups, field.name) for field in fields(of_groups)} | own)


class FitsRecord(Record, frozen=True):
    """A whole `Fits`, whose members are of this `kind`. `runs` holds its joint fits.

    Group g's member for response r has the position g * len(responses) + r. With `windows`, each is a member.
    """

    kind: str
    formula: str
    by: tuple[ByRecord, ...]
    responses: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    has_responses: bool
    rows: CountsRecord
    ungrouped: Count
    runs: tuple[JointFitRecord, ...]
    common: dict[str, Any]
    singles: tuple[SingleRecord, ...]
    failures: tuple[FailureRecord, ...]
    where: str | None = None
    windows: WindowsRecord | None = None

    @staticmethod
    def of(fits: Fits) -> FitsRecord:
        parts = parts_of(fits)
        contents = [files.content_of(parts.kind(single)) for single in parts.singles.values()]
        common = _common(contents) if contents else {}
        windows = WindowsRecord.of(parts) if isinstance(parts, WindowParts) else None
        labels = parts.labels.group_labels if isinstance(parts, WindowParts) else parts.labels
        by = [
            ByRecord(
                column=role.column,
                given=role.is_given,
                text=key.is_text,
                levels=tuple(label[k] for label in labels),
            )
            for k, (role, key) in enumerate(zip(parts.group_roles, parts.pass_info.columns, strict=False))
        ]
        return FitsRecord(
            kind=files.name_of(parts.kind),
            formula=parts.formula,
            where=parts.where,
            by=tuple(by),
            responses=parts.responses,
            has_responses=parts.has_responses,
            rows=CountsRecord.of(parts.pass_info.counts),
            ungrouped=parts.pass_info.ungrouped,
            runs=() if windows else tuple(map(JointFitRecord.of, parts.joint_fits)),
            windows=windows,
            common=common,
            singles=tuple(
                SingleRecord(position=position, own=_without(content, common))
                for position, content in zip(parts.singles, contents, strict=True)
            ),
            failures=tuple(
                FailureRecord(position=position, reason=reason) for position, reason in parts.failures.items()
            ),
        )

    def restore(self) -> Fits:
        kind = files.class_of(self.kind)
        require(issubclass(kind, Fit) and (self.by or self.has_responses or self.windows), "heading")
        labels: list[tuple[str, ...]] = list(zip(*(by.levels for by in self.by), strict=True)) if self.by else [()]
        require(len(set(labels)) == len(labels), "members")
        columns = tuple(KeyColumn(is_text=by.text) for by in self.by)
        parts = members.FitsParts(
            kind=kind,
            formula=self.formula,
            where=self.where,
            by=tuple(spec.Role(by.column, by.given) for by in self.by),
            labels=labels,
            responses=self.responses,
            has_responses=self.has_responses,
            pass_info=PassInfo(columns=columns, counts=self.rows.restore(), ungrouped=self.ungrouped),
            joint_fits=tuple(joint.restore() for joint in self.runs),
            singles={
                each.position: parts_of(files.restored(self.kind, _with(each.own, self.common)))
                for each in self.singles
            },
            failures={failure.position: failure.reason for failure in self.failures},
        )
        if self.windows:
            require(not (self.runs or self.has_responses) and len(self.responses) == 1, "heading")
            parts = self.windows.restore(parts)
        alone = np.array([each.position for each in self.singles] + [each.position for each in self.failures], np.int64)
        positions = np.sort(np.concatenate([alone, *(joint.positions for joint in parts.joint_fits)]))
        require(len(positions) == parts.count > len(self.failures), "members")
        require((positions == np.arange(parts.count)).all(), "members")
        for joint in parts.joint_fits:
            _verify(joint, parts)
        require(len(parts.statistics.coef) == parts.count, "members")  # which also shows that they can be computed
        return RollingFits(parts) if isinstance(parts, WindowParts) else Fits(parts)


def _verify(joint: members.JointFit, parts: members.FitsParts) -> None:
    """Raise Damaged unless a joint fit's members are of the kind, and for the responses, that the heading gives."""
    solved = joint.solved
    if not isinstance(solved, SolvedResponses):
        is_of_kind = parts.kind is (RidgeFit if solved.equations.penalty else OLSFit)
        require(is_of_kind and parts.responses == (solved.layout.spec.response.name,), "runs")
        return
    kind: type[Fit] = OLSFit
    if solved.penalty:
        kind = LassoFit if solved.net else RidgeFit
    require(parts.kind is kind and not parts.by, "runs")
    names = [response.name for response in solved.layouts.responses]
    require(names == [parts.responses[position] for position in joint.positions.tolist()], "responses")


def _common(objects: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The fields that are the same in them all, looking inside those that are objects themselves."""
    first, *others = objects
    common = {}
    for key, value in first.items():
        if all(key in other and other[key] == value for other in others):
            common[key] = value
        elif all(isinstance(each.get(key), dict) for each in objects):
            common[key] = _common([each[key] for each in objects])
    return common


def _without(content: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    """The fields of the `content` that are not `common`. `_with` puts them back together."""
    specific = {}
    for key, value in content.items():
        if key not in common:
            specific[key] = value
        elif value != common[key]:
            specific[key] = _without(value, common[key])
    return specific


def _with(specific: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    return common | {key: _with(value, common[key]) if key in common else value for key, value in specific.items()}
