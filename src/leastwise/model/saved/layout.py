"""The saved form of a layout: how each column is computed from a table, and its fixed effects."""

from __future__ import annotations

from dataclasses import asdict, replace
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import DD
from leastwise.core.fixed_effects.pairs import ROWS, WEIGHT, WITH_PRECISIONS, Pairs
from leastwise.core.grouping import Codes
from leastwise.core.jit import Floats
from leastwise.design import condition, spec
from leastwise.design.absorbed_slopes import LevelSlopes
from leastwise.design.fixed_effects import FixedEffects
from leastwise.design.imputation import is_imputed
from leastwise.design.layout import Layout
from leastwise.design.spec import ARRAY, Form, Spec
from leastwise.design.terms import base, registry
from leastwise.design.terms.absorbed import MAX_SLOPES, AbsorbedFactor, Levels
from leastwise.design.terms.base import term_of
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import Fill, MatrixTerm, MissingIndicator, NumericTerm
from leastwise.design.terms.registry import UndecidedTerm
from leastwise.formula import functions, syntax
from leastwise.formula.lags import MAX_PERIODS, lags_in
from leastwise.model.saved.records import CoordinatesRecord, Count, Number, Packed, Positive, Record, number, require
from leastwise.passes import level_sums
from leastwise.passes.slope_sums import SlopeSums, level_products, pair_products
from leastwise.sources import columns
from leastwise.sources.columns import Kind

_MAX_DEPTH = 9 * syntax.MAX_DEPTH  # a level of brackets can hold a chain of each precedence

Function = Literal[
    "", "+", "-", "!", "I", "abs", "log", "log2", "log10", "log1p", "exp", "sqrt", "sin", "cos", "asinh",
    "is.na", "year", "month", "weekday", "as.Date",
]  # fmt: skip
Operator = Literal["+", "-", "*", "/", "^", "<", "<=", ">", ">=", "==", "!=", "%in%", "&", "|"]

_CODE = np.dtype("<i4")


class ColumnRecord(Record, frozen=True, tag="column"):
    """A column of the data, by name."""

    name: str


class ConstantRecord(Record, frozen=True, tag="number"):
    """A numeric literal."""

    value: Number


class TruthRecord(Record, frozen=True, tag="truth"):
    """A logical literal."""

    value: bool


class TextRecord(Record, frozen=True, tag="text"):
    """A string literal."""

    value: str


class CallRecord(Record, frozen=True, tag="call"):
    """A function of one argument. The function "" is a pair of brackets."""

    function: Function
    argument: Expression


class ApplyRecord(Record, frozen=True, tag="apply"):
    """A function of several arguments."""

    function: Literal["ifelse", "pmin", "pmax", "c", "sunab"]
    arguments: tuple[Expression, ...]


class CutRecord(Record, frozen=True, tag="cut"):
    """The label of the interval between `breaks` that holds the argument. `text` is for display."""

    argument: Expression
    text: str
    breaks: tuple[Number, ...]
    labels: tuple[str, ...]
    right: bool
    include_lowest: bool

    def restore(self, argument: syntax.Node) -> syntax.Binned:
        breaks = tuple(map(float, self.breaks))
        require(self.labels and len(breaks) == len(self.labels) + 1, "breaks")
        require(all(lower < upper for lower, upper in pairwise(breaks)), "breaks")
        return syntax.Binned(
            "cut",
            (argument,),
            text=self.text,
            breaks=breaks,
            labels=self.labels,
            is_right_closed=self.right,
            has_both_ends=self.include_lowest,
        )


class ScaleRecord(Record, frozen=True, tag="scale"):
    """A standardised value, (argument - mean) / sd."""

    argument: Expression
    mean: float
    sd: Positive


class LagRecord(Record, frozen=True, tag="lag"):
    """The argument so many `periods` earlier, or its `difference` from that. `text` names the column."""

    argument: Expression
    text: str
    periods: Annotated[int, msgspec.Meta(ge=-MAX_PERIODS, le=MAX_PERIODS)]
    difference: bool


class ChainRecord(Record, frozen=True, tag="chain"):
    """A chain of binary operations: `first`, then each operator and operand of `rest`, from left to right."""

    first: Expression
    rest: tuple[tuple[Operator, Expression], ...]


Expression = (
    ColumnRecord
    | ConstantRecord
    | TruthRecord
    | TextRecord
    | CallRecord
    | ApplyRecord
    | CutRecord
    | ScaleRecord
    | LagRecord
    | ChainRecord
)


def record(node: syntax.Node) -> Expression:
    """The saved form of an expression."""
    match node:
        case syntax.Lagged(text):
            argument = record(node.argument)
            return LagRecord(argument=argument, text=text, periods=node.periods, difference=node.is_difference)
        case syntax.Name(name):
            return ColumnRecord(name=name)
        case syntax.Literal(bool(truth)):
            return TruthRecord(value=truth)
        case syntax.Literal(str(text)):
            return TextRecord(value=text)
        case syntax.Literal(float(value)):
            return ConstantRecord(value=number(value))
        case syntax.Call():
            return _call_record(node)
    assert isinstance(node, syntax.Chain)
    rest = tuple((operator, record(operand)) for operator, operand in node.rest)
    return ChainRecord(first=record(node.first), rest=rest)  # type: ignore[arg-type]


def _call_record(call: syntax.Call) -> Expression:
    arguments = tuple(map(record, call.arguments))
    if isinstance(call, syntax.Scaled):
        return ScaleRecord(argument=arguments[0], mean=call.mean, sd=call.sd)
    if isinstance(call, syntax.Binned):
        return CutRecord(
            argument=arguments[0],
            text=call.text,
            breaks=tuple(map(number, call.breaks)),
            labels=call.labels,
            right=call.is_right_closed,
            include_lowest=call.has_both_ends,
        )
    if call.function in (*functions.MULTI_ARGUMENT, "c", "sunab"):
        return ApplyRecord(function=call.function, arguments=arguments)  # type: ignore[arg-type]
    return CallRecord(function=call.function, argument=arguments[0])  # type: ignore[arg-type]


def restore(saved: Expression, depth: int = 0) -> syntax.Node:
    """The expression that a record holds, nested `depth` deep."""
    require(depth <= _MAX_DEPTH, "expressions")
    if isinstance(saved, ColumnRecord):
        return syntax.Name(saved.name)
    if isinstance(saved, ConstantRecord):
        return syntax.Literal(float(saved.value))
    if isinstance(saved, TruthRecord | TextRecord):
        return syntax.Literal(saved.value)
    if isinstance(saved, ChainRecord):
        require(saved.rest, "expressions")
        rest = tuple((operator, restore(operand, depth + 1)) for operator, operand in saved.rest)
        return syntax.Chain(restore(saved.first, depth + 1), rest)
    return _restored_call(saved, depth)


def _restored_call(saved: CallRecord | ApplyRecord | CutRecord | ScaleRecord | LagRecord, depth: int) -> syntax.Node:
    if isinstance(saved, ApplyRecord):
        return syntax.Call(saved.function, tuple(restore(argument, depth + 1) for argument in saved.arguments))
    argument = restore(saved.argument, depth + 1)
    if isinstance(saved, LagRecord):
        return syntax.Lagged(saved.text, argument=argument, periods=saved.periods, is_difference=saved.difference)
    if isinstance(saved, CutRecord):
        return saved.restore(argument)
    if isinstance(saved, CallRecord):
        return syntax.Call(saved.function, (argument,))
    return syntax.Scaled("scale", (argument,), mean=saved.mean, sd=saved.sd)


def _packed_codes(codes: NDArray[Any]) -> bytes:
    return codes.astype(_CODE).tobytes()


def _codes(data: bytes, below: int, what: str) -> Codes:
    """The unpacked level codes, each of which must be from 0 and under `below`: the kernels trust that."""
    require(len(data) % _CODE.itemsize == 0, what)
    codes = np.frombuffer(data, _CODE).astype(np.int32)
    require(((codes >= 0) & (codes < below)).all(), what)
    return codes


class AbsorbedRecord(Record, frozen=True):
    """An absorbed factor, with a level for each combination of the values of its `expressions`."""

    name: str
    expressions: Annotated[tuple[Expression, ...], msgspec.Meta(min_length=1)]
    slopes: Annotated[tuple[Expression, ...], msgspec.Meta(max_length=MAX_SLOPES)] = ()

    @staticmethod
    def of(factor: AbsorbedFactor) -> AbsorbedRecord:
        return AbsorbedRecord(
            name=factor.name,
            expressions=tuple(map(record, factor.expressions)),
            slopes=tuple(map(record, factor.slopes)),
        )

    def restore(self) -> AbsorbedFactor:
        nodes = tuple(map(restore, self.expressions))
        for node in nodes:
            registry.check_expression(node, may_be_text=True)
        slopes = tuple(map(restore, self.slopes))
        for node in slopes:
            registry.check_expression(node)
        return AbsorbedFactor(self.name, nodes, slopes)


class LevelNamesRecord(Record, frozen=True, tag="names"):
    """The text values of a factor's levels: level k has names[codes[k]]."""

    names: tuple[str, ...]
    codes: bytes

    def restore(self) -> columns.Labels:
        require(len(set(self.names)) == len(self.names), "levels")
        return columns.Labels(_codes(self.codes, len(self.names), "levels"), self.names)


class LevelNumbersRecord(Record, frozen=True, tag="numbers"):
    """The numeric values of a factor's levels. With `date`, they are days since 1970, and with `duration` days."""

    values: Packed
    epsilon: float
    date: bool
    duration: bool = False

    def restore(self) -> columns.Numbers:
        values = self.values.exact((None,), "levels")
        require(not np.isnan(values.hi).any(), "levels")
        return replace(columns.Numbers.of(values, self.epsilon, is_date=self.date), is_duration=self.duration)


FactorLevels = tuple[LevelNamesRecord | LevelNumbersRecord, ...]  # one for each expression


def _levels_record(levels: Levels) -> FactorLevels:
    return tuple(map(_column_record, levels.columns))


def _column_record(column: columns.Column) -> LevelNamesRecord | LevelNumbersRecord:
    if isinstance(column, columns.Numbers):
        return LevelNumbersRecord(
            values=Packed.of(column.exact()), epsilon=column.precision, date=column.is_date, duration=column.is_duration
        )
    used, codes = np.unique(column.codes, return_inverse=True)  # the names of dropped levels are not given away
    return LevelNamesRecord(names=tuple(column.levels[code] for code in used.tolist()), codes=_packed_codes(codes))


def _restored_levels(saved: tuple[FactorLevels, ...], factors: tuple[AbsorbedFactor, ...]) -> tuple[Levels, ...]:
    require(factors and [len(each) for each in saved] == [len(factor.expressions) for factor in factors], "levels")
    levels = tuple(Levels(tuple(column.restore() for column in each)) for each in saved)
    for each in levels:
        require(len(each) and all(len(Levels((column,))) == len(each) for column in each.columns), "levels")
    return levels


def _positive(packed: Packed, count: int, what: str) -> Floats:
    values = packed.floats((count,), what)
    require((values > 0).all(), what)
    return values


class LevelSlopesRecord(Record, frozen=True):
    """One factor's absorbed slopes: see `design.absorbed_slopes`."""

    basis: Packed
    weights: Packed
    values: Packed

    @staticmethod
    def of(slopes: LevelSlopes) -> LevelSlopesRecord:
        return LevelSlopesRecord(
            basis=Packed.of(slopes.basis), weights=Packed.of(slopes.weights), values=Packed.of(slopes.values)
        )

    def restore(self, count: int, levels: int, m: int) -> LevelSlopes:
        weights = self.weights.floats((count * levels,), "absorbed slopes")
        require((weights >= 0).all(), "absorbed slopes")
        return LevelSlopes(
            basis=self.basis.exact((count + 1, len(weights)), "absorbed slopes"),
            weights=weights,
            values=self.values.exact((m, len(weights)), "absorbed slopes"),
        )


class FixedEffectsRecord(Record, frozen=True):
    """The fixed effects: see `design.fixed_effects`. Levels are numbered in one sequence, largest factor first."""

    levels: tuple[FactorLevels, ...]
    values: Packed
    weights: Packed
    rows: Packed
    groups: bytes
    components: tuple[tuple[Count, ...], ...]
    rank: Count
    exact_rank: bool
    remainders: bool
    constant_within: tuple[tuple[Count, Count | None], ...]
    slopes: tuple[LevelSlopesRecord, ...] = ()

    @staticmethod
    def of(effects: FixedEffects) -> FixedEffectsRecord:
        return FixedEffectsRecord(
            levels=tuple(map(_levels_record, effects.levels)),
            values=Packed.of(effects.values),
            weights=Packed.of(effects.weights),
            rows=Packed.of(effects.rows),
            groups=_packed_codes(effects.groups),
            components=tuple(map(tuple, effects.components.tolist())),
            rank=effects.rank,
            exact_rank=effects.is_rank_exact,
            remainders=effects.needs_double_double,
            constant_within=tuple(effects.constant_within.items()),
            slopes=tuple(map(LevelSlopesRecord.of, effects.slopes.values())),
        )

    def restore(self, factors: tuple[AbsorbedFactor, ...], m: int) -> FixedEffects:
        levels = _restored_levels(self.levels, factors)
        count = sum(map(len, levels))
        groups = _codes(self.groups, count, "connected groups")
        components = np.array(self.components, np.int64)
        require(len(groups) == count and components.shape == (len(levels), len(levels)), "connected groups")
        require(all(0 < j < m - 1 and (k or 0) < len(levels) for j, k in self.constant_within), "absorbed terms")
        with_slopes = [k for k, factor in enumerate(factors) if factor.slopes]
        require(len(with_slopes) == len(self.slopes), "absorbed slopes")
        return FixedEffects(
            levels=levels,
            values=self.values.exact((m, count), "effects"),
            weights=_positive(self.weights, count, "weights by level"),
            rows=_positive(self.rows, count, "rows by level"),
            groups=groups,
            components=components,
            rank=self.rank,
            is_rank_exact=self.exact_rank,
            needs_double_double=self.remainders,
            constant_within=dict(self.constant_within),
            slopes={
                k: each.restore(len(factors[k].slopes), len(levels[k]), m)
                for k, each in zip(with_slopes, self.slopes, strict=True)
            },
        )


class LevelSumsRecord(Record, frozen=True):
    """A summary's sums by level. Levels first[k] and second[k] share amounts[:, k]: see `core.fixed_effects.pairs`."""

    levels: tuple[FactorLevels, ...]
    coordinates: CoordinatesRecord
    sums: Packed
    rows: Packed
    first: bytes
    second: bytes
    amounts: Packed
    slope_sums: tuple[Packed, ...] = ()  # those of `passes.slope_sums.SlopeSums`, and then its squares

    @staticmethod
    def of(totals: level_sums.LevelTotals) -> LevelSumsRecord:
        pairs = totals.table.pairs()
        return LevelSumsRecord(
            levels=tuple(map(_levels_record, totals.levels)),
            coordinates=CoordinatesRecord.of(totals.coordinates),
            sums=Packed.of(totals.sums),
            rows=Packed.of(totals.rows),
            first=_packed_codes(pairs.first),
            second=_packed_codes(pairs.second),
            amounts=Packed.of(totals.table.amounts),
            slope_sums=tuple(map(Packed.of, (*totals.slopes.sums, totals.slopes.squares))) if totals.slopes else (),
        )

    def restore(self, factors: tuple[AbsorbedFactor, ...], m: int, *, has_precisions: bool) -> level_sums.LevelSums:
        levels = _restored_levels(self.levels, factors)
        count = sum(map(len, levels))
        first = _codes(self.first, count, "pairs of levels")
        second = _codes(self.second, count, "pairs of levels")
        depth = WITH_PRECISIONS if has_precisions and len(levels) > 1 else 1
        slopes = self._slopes(tuple(len(factor.slopes) for factor in factors), m, count)
        if slopes:
            depth = 2 * len(pair_products(slopes.counts)) + 1
        amounts = self.amounts.floats((depth, len(first)), "pairs of levels")
        require(len(first) == len(second) and (amounts[[WEIGHT, ROWS]] > 0).all(), "pairs of levels")
        sums: DD = self.sums.exact((m, count), "sums by level")
        require(np.isfinite(sums.hi).all() and np.isfinite(sums.lo).all(), "sums by level")
        part = level_sums.LevelPart(
            levels=levels,
            coordinates=self.coordinates.restore(m),
            sums=sums,
            rows=_positive(self.rows, count, "rows by level"),
            slopes=slopes,
            pairs=(Pairs(first, second, amounts),),
        )
        _require_consistent_pairs(part, first, second, amounts[ROWS])
        return level_sums.LevelSums((part,))

    def _slopes(self, counts: tuple[int, ...], m: int, count: int) -> SlopeSums | None:
        require(len(self.slope_sums) == sum(counts) + any(counts), "sums by level")
        if not any(counts):
            return None
        *sums, squares = self.slope_sums
        return SlopeSums(
            counts,
            tuple(each.exact((m, count), "sums by level") for each in sums),
            squares.exact((len(level_products(counts)), count), "sums by level"),
        )


def _require_consistent_pairs(part: level_sums.LevelPart, first: Codes, second: Codes, rows: Floats) -> None:
    """Raise Damaged unless each row of a level meets one level of every other factor, and none of the same factor.

    The kernels trust that.
    """
    factor_of = np.empty(len(part.rows), np.int64)
    for factor, span in enumerate(part.spans):
        factor_of[span] = factor
    met = np.zeros((len(part.rows), len(part.levels)))
    np.add.at(met, (first, factor_of[second]), rows)
    np.add.at(met, (second, factor_of[first]), rows)
    met[np.arange(len(met)), factor_of] += part.rows
    require((met == part.rows[:, None]).all() and not (rows % 1).any(), "pairs of levels")


class VariableRecord(Record, frozen=True):
    """A variable. `type` is the KIND of a class in `design.terms`, whose `State` is used to check `state`."""

    type: str
    name: str
    expression: Expression
    state: dict[str, Any]

    @staticmethod
    def of(variable: base.Variable) -> VariableRecord:
        expression = record(variable.expression)
        return VariableRecord(type=variable.KIND, name=variable.name, expression=expression, state=variable.state())

    def restore(self) -> base.Variable:
        kinds = {kind.KIND: kind for kind in registry.KINDS}
        require(self.type in kinds, "types of variable")
        expression = restore(self.expression)
        kind = kinds[self.type]
        variable = kind.restored(self.name, expression, msgspec.convert(self.state, kind.State))
        registry.check_variable(variable)
        return variable


class PartRecord(Record, frozen=True):
    """A variable, by position, and the `labels` of those of its columns that a term uses."""

    variable: Count
    labels: tuple[str, ...]

    def restore(self, variables: tuple[base.Variable, ...]) -> base.Variable:
        variable = variables[self.variable]
        if isinstance(variable, FactorTerm) and self.labels != variable.levels:
            require(set(self.labels) <= set(variable.levels), "terms")
            return replace(variable, coded=self.labels)
        require(len(self.labels) == variable.width and self.labels == variable.labels, "terms")
        return variable


class TermRecord(Record, frozen=True):
    """A term: every product of one column from each part, the first varying fastest, and those products' names."""

    parts: Annotated[tuple[PartRecord, ...], msgspec.Meta(min_length=1)]
    columns: tuple[str, ...]

    def restore(self, variables: tuple[base.Variable, ...]) -> base.Term:
        term = term_of([part.restore(variables) for part in self.parts])
        require(term.width == len(self.columns), "terms")  # the kernels trust that
        return term


class RoleRecord(Record, frozen=True):
    """A column with a job other than predicting. `given` means that it was an array beside the data.

    Clusters that are the combinations of several columns list those as `crossed`.
    """

    column: Annotated[str, msgspec.Meta(min_length=1)]
    given: bool
    crossed: tuple[str, ...] = ()


def _role_record(role: spec.Role | None) -> RoleRecord | None:
    return RoleRecord(column=role.column, given=role.is_given, crossed=role.crossed) if role else None


def _restored_role(role: RoleRecord | None) -> spec.Role | None:
    return spec.Role(role.column, role.given, role.crossed) if role else None


class PanelRecord(Record, frozen=True):
    """What lags go by: the `time` within each `unit`. One period is a `step` on the `calendar`."""

    unit: RoleRecord | None
    time: str
    calendar: spec.Calendar
    step: Positive

    @staticmethod
    def of(panel: spec.Panel) -> PanelRecord:
        assert panel.calendar
        assert panel.step
        return PanelRecord(unit=_role_record(panel.unit), time=panel.time, calendar=panel.calendar, step=panel.step)

    def restore(self) -> spec.Panel:
        return spec.Panel(unit=_restored_role(self.unit), time=self.time, calendar=self.calendar, step=self.step)


class ConditionRecord(Record, frozen=True):
    """The condition of `where=`: only the rows where `expression` is true were fitted. `text` is for display."""

    text: str
    expression: Expression

    @staticmethod
    def of(where: condition.Condition) -> ConditionRecord:
        return ConditionRecord(text=where.text, expression=record(where.expression))

    def restore(self, *, is_verbatim: bool) -> condition.Condition:
        where = condition.Condition(self.text, restore(self.expression), is_verbatim)
        where.check()
        return where


class FillRecord(Record, frozen=True):
    """The `means` that fill the gaps of a variable's columns, and the `weight` of the rows that they come from."""

    means: tuple[float, ...]
    weight: Annotated[float, msgspec.Meta(ge=0)]


class LayoutRecord(Record, frozen=True):
    """A layout. `inputs` are the table's columns that are read, with their kinds. A summary of no rows has none.

    Unless it `respells` them, it reads values as they are stored, as all files of formats 1 and 2 do. Only a model that
    imputes has `fills`.
    """

    formula: str
    form: Form
    dot: tuple[str, ...]
    inputs: dict[str, Kind]
    response: VariableRecord
    variables: tuple[VariableRecord, ...]
    intercept: bool
    terms: tuple[TermRecord, ...]
    weight_kind: spec.WeightKind
    weights: RoleRecord | None = None
    clusters: RoleRecord | None = None
    second_clusters: RoleRecord | None = None
    folds: RoleRecord | None = None
    time: RoleRecord | None = None
    idle_powers: tuple[str, ...] = ()
    absorbed: tuple[AbsorbedRecord, ...] = ()
    effects: FixedEffectsRecord | None = None
    where: ConditionRecord | None = None
    respells: bool = False
    fills: dict[str, FillRecord] | None = None
    fitted_inputs: tuple[str, ...] = ()
    panel: PanelRecord | None = None

    @property
    def width(self) -> int:
        """m: the ones, the columns of X, and y."""
        return 2 + sum(len(term.columns) for term in self.terms)

    @staticmethod
    def of(layout: Layout) -> LayoutRecord:
        spec = layout.spec
        terms = []
        for term, crossing, numbers in zip(layout.terms, spec.crossings, layout.term_columns, strict=True):
            parts = [
                PartRecord(variable=k, labels=each.labels) for k, each in zip(crossing, term.variables, strict=True)
            ]
            terms.append(TermRecord(parts=tuple(parts), columns=tuple(layout.names[k] for k in numbers.tolist())))
        return LayoutRecord(
            formula=spec.formula,
            form=spec.form,
            dot=spec.dot,
            inputs=layout.inputs,
            response=VariableRecord.of(spec.response),
            variables=tuple(map(VariableRecord.of, spec.variables)),
            intercept=spec.has_intercept,
            terms=tuple(terms),
            weight_kind=spec.roles.weight_kind,
            weights=_role_record(spec.roles.weights),
            clusters=_role_record(spec.roles.clusters),
            second_clusters=_role_record(spec.roles.second_clusters),
            folds=_role_record(spec.roles.folds),
            time=_role_record(spec.roles.time),
            idle_powers=spec.ignored_powers,
            absorbed=tuple(map(AbsorbedRecord.of, spec.absorbed)),
            effects=FixedEffectsRecord.of(layout.effects) if layout.effects else None,
            where=ConditionRecord.of(spec.where) if spec.where else None,
            respells=not spec.is_verbatim,
            fills=None
            if spec.fills is None
            else {name: FillRecord(**asdict(fill)) for name, fill in spec.fills.items()},
            fitted_inputs=spec.fitted_inputs,
            panel=PanelRecord.of(spec.panel) if spec.panel else None,
        )

    def restore(self) -> Layout:
        spec = self._spec()
        _verify(spec, self.inputs)
        terms = tuple(term.restore(spec.variables) for term in self.terms)
        names = tuple(name for term in self.terms for name in term.columns)
        effects = self.effects.restore(spec.absorbed, self.width) if self.effects else None
        return Layout(spec, self.inputs, terms, saved_names=names, effects=effects)

    def _spec(self) -> Spec:
        response = self.response.restore()
        require(isinstance(response, NumericTerm), "response")
        assert isinstance(response, NumericTerm)
        return Spec(
            formula=self.formula,
            form=self.form,
            response=response,
            variables=tuple(variable.restore() for variable in self.variables),
            crossings=tuple(tuple(part.variable for part in term.parts) for term in self.terms),
            has_intercept=self.intercept,
            roles=spec.Roles(
                weights=_restored_role(self.weights),
                weight_kind=self.weight_kind,
                clusters=_restored_role(self.clusters),
                second_clusters=_restored_role(self.second_clusters),
                folds=_restored_role(self.folds),
                time=_restored_role(self.time),
            ),
            dot=self.dot,
            ignored_powers=self.idle_powers,
            absorbed=tuple(factor.restore() for factor in self.absorbed),
            where=self.where.restore(is_verbatim=not self.respells) if self.where else None,
            is_verbatim=not self.respells,
            fills=None
            if self.fills is None
            else {name: Fill(each.means, each.weight) for name, each in self.fills.items()},
            fitted_inputs=self.fitted_inputs,
            panel=self.panel.restore() if self.panel else None,
        )


def _verify(spec: Spec, inputs: dict[str, Kind]) -> None:
    """Raise Damaged unless the spec's terms, variables, roles and inputs agree with one another."""
    in_terms = {k for crossing in spec.crossings for k in crossing}
    require(in_terms == set(range(len(spec.variables))).difference(spec.offsets), "terms")
    require(spec.has_intercept or spec.crossings or spec.absorbed, "terms")
    require(not spec.absorbed or (spec.form == "formula" and not spec.has_intercept), "absorbed factors")
    require(spec.roles.clusters or not spec.roles.second_clusters, "roles")
    require(spec.panel or not lags_in(spec.expressions), "lags")
    if spec.form == "array":
        require(spec.crossings == ((0,),) and spec.predictor_inputs == (ARRAY,), "terms")
        require(ARRAY not in spec.roles.needs(), "roles")
    else:
        require(not any(isinstance(variable, MatrixTerm) for variable in spec.variables), "variables")
    if inputs:
        require(inputs.keys() == set(spec.typed_inputs), "inputs")
        with_columns = (each for each in spec.variables if not isinstance(each, MissingIndicator))
        require(all(each.width and not isinstance(each, UndecidedTerm) for each in with_columns), "variables")
    if inputs and spec.fills is not None:
        numeric = (each for each in spec.variables if is_imputed(each) and not isinstance(each, FactorTerm))
        widths = {name: len(fill.means) for name, fill in spec.fills.items()}
        require(widths == {each.name: each.width for each in numeric}, "fills")
