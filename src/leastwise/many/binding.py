"""Bind the arguments of a call that fits many models, and make the first pass over many responses."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.bordered_gram import bordered_gram_of
from leastwise.core.jit import Ints
from leastwise.design.condition import Condition
from leastwise.design.layout import Layout
from leastwise.design.spec import Role, Spec
from leastwise.design.terms.base import Variable
from leastwise.design.terms.numeric import MatrixTerm, NumericTerm
from leastwise.design.terms.registry import response_of
from leastwise.errors import LeastwiseError, counted, listing, option, quoted
from leastwise.formula.instruments import refuse_instruments
from leastwise.formula.lags import columns_behind, lags_in, resolved
from leastwise.formula.syntax import CONSTANTS, Call, Name, Node, names_in, parse, show, unshadowed_constants
from leastwise.many.grouping import filtered_by_group
from leastwise.passes import guards
from leastwise.passes.audit import Counts
from leastwise.passes.binding import Extras, bind_arguments, unused_name, with_condition
from leastwise.passes.dataset import Dataset
from leastwise.passes.first_pass import FirstPass
from leastwise.passes.folds import BatchFolds, FoldPlan
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.passes.model_rows import ModelRows
from leastwise.passes.selection import selected
from leastwise.sources.base import Source
from leastwise.sources.columns import Kind
from leastwise.sources.memory import MemorySource, as_array, extended, from_frame, library
from leastwise.threads import one_blas_thread

BIND = "cbind"
_MATRIX = 2  # dimensions
_MOST_BY_COLUMNS = 16  # a longer list holds a label for each row
_LEFT_SIDE = re.compile(r"""(?:`(?:[^`\\]|\\.)*`|"[^"]*"|'[^']*'|[^~])*""")


@dataclass(frozen=True, eq=False, kw_only=True)
class ManyModels:
    """An untrained `spec`, to be fitted to each of the `responses` in each group that the columns `by` make.

    `has_responses` tells whether they were asked for as several. `matrix` is y, if that was one array in memory. The
    `source` has only the rows that meet `where`.
    """

    spec: Spec
    source: Source
    responses: tuple[NumericTerm, ...]
    has_responses: bool
    by: tuple[Role, ...]
    matrix: Any = None
    where: Condition | None = None

    @property
    def by_columns(self) -> tuple[str, ...]:
        return tuple(role.column for role in self.by)

    @property
    def formula(self) -> str:
        if not self.has_responses:
            return self.spec.formula
        names = [response.name for response in self.responses]
        return f"{BIND}({', '.join(names)}) {_right_side(self.spec.formula)}"

    def spec_of(self, response: int) -> Spec:
        return self._specs[response]

    @cached_property
    def _specs(self) -> list[Spec]:
        if not self.has_responses:
            return [self.spec]
        return [with_response(self.spec, response) for response in self.responses]

    def needs(self, specs: Sequence[Spec]) -> dict[str, Kind | None]:
        """The columns that these specs and `by` read, with their kinds: None where the specs disagree or take any."""
        needs: dict[str, Kind | None] = {}
        for spec in specs:
            for name, kind in spec.needs().items():
                needs[name] = kind if needs.get(name, kind) == kind else None
        for name in self.by_columns:
            needs.setdefault(name, "label")
        return needs

    def joint_specs(self, subsets: Sequence[Sequence[int]]) -> tuple[list[Spec], Source]:
        """A spec with the columns [1 X Y] for each subset Y of the responses, and a source that serves them all."""
        specs = []
        matrices = {}
        for subset in subsets:
            *others, last = (self.responses[k] for k in subset)
            variables: Sequence[Variable] = others
            if self.matrix is not None and others:
                name = unused_name(f"{BIND} {subset[0]}", self.source.names)
                is_contiguous = subset[-1] - subset[0] == len(others)
                matrices[name] = (
                    self.matrix[:, subset[0] : subset[-1]] if is_contiguous else self.matrix[:, subset[:-1]]
                )
                variables = [MatrixTerm(name, Name(name), count=len(others))]
            specs.append(_with_variables(replace(self.spec, response=last), variables))
        return specs, _with_matrices(self.source, matrices) if matrices else self.source


def with_response(spec: Spec, response: NumericTerm) -> Spec:
    return replace(spec, response=response, formula=f"{response.name} {_right_side(spec.formula)}")


def _right_side(formula: str) -> str:
    """The formula from its ~ on."""
    return _LEFT_SIDE.sub("", formula, count=1)


def _with_variables(spec: Spec, variables: Sequence[Variable]) -> Spec:
    first = len(spec.variables)
    crossings = tuple((k,) for k in range(first, first + len(variables)))
    return replace(spec, variables=(*spec.variables, *variables), crossings=spec.crossings + crossings)


def _with_matrices(source: Source, matrices: dict[str, Any]) -> Source:
    assert isinstance(source, MemorySource)
    fetch = source.fetch
    return MemorySource(
        (*source.names, *matrices),
        source.length,
        lambda name: matrices[name] if name in matrices else fetch(name),
        sparse_width=source.sparse_width,
    )


@dataclass(frozen=True, kw_only=True)
class _ManyExtras(Extras):
    """`Extras` with `by`, and with the columns of the other responses, all of which '.' leaves out too."""

    by: Any
    others: tuple[str, ...]
    responses: tuple[Node, ...]

    def other_expressions(self, source: Source) -> list[Node]:
        return [*super().other_expressions(source), *self.responses]

    def unit_in(self, source: Source) -> Role | None:
        """Without a unit, each group is a series of its own."""
        names = self.by_names(source)
        if self.unit is not None or not names:
            return super().unit_in(source)
        return Role(":".join(names), crossed=tuple(names) if len(names) > 1 else ())

    def possible_names(self) -> list[str]:
        return [*super().possible_names(), *self.others, *(self.by_names(None) or ())]

    def names_in(self, source: Source) -> list[str]:
        others = [name for name in self.others if name not in CONSTANTS or name in source.names]
        return [*super().names_in(source), *others, *(self.by_names(source) or ())]

    def by_names(self, source: Source | None) -> list[str] | None:
        """The columns that `by` names, or None if it holds a label for each row."""
        if self.by is None or isinstance(self.by, str):
            return [] if self.by is None else [self.by]
        is_short_list = isinstance(self.by, list | tuple) and len(self.by) <= _MOST_BY_COLUMNS
        if not is_short_list or not all(isinstance(name, str) for name in self.by):
            return None
        if source is not None and len(self.by) == source.length and not set(self.by) <= set(source.names):
            return None
        if not self.by or len(set(self.by)) < len(self.by):
            if source is None:
                return None
            raise LeastwiseError(f"{option('by')} names no column, or one twice. Name each that makes the groups once.")
        return list(self.by)


def many_models(first: Any, second: Any, extras: Extras, by: Any, *, intercept: bool) -> ManyModels:
    """Bind a call's arguments to its data. `first` and `second` are a formula and data, or X and y."""
    formula = first
    nodes = _cbind_arguments(formula) if isinstance(formula, str) and BIND in formula else ()
    columns = None if isinstance(first, str) else columns_of(second)
    others: tuple[str, ...] = ()
    if nodes:
        bound = max(nodes, key=lambda node: bool(lags_in([node])))  # so that the formula shows that it has lags
        first = f"{show(bound)} {_right_side(first)}"
        others = tuple(columns_behind(nodes))
    given = {field.name: getattr(extras, field.name) for field in fields(extras)}
    with_others = _ManyExtras(by=by, others=others, responses=nodes, **given)
    rows = bind_arguments(first, next(iter(columns.values())) if columns else second, with_others, intercept=intercept)
    spec = rows.spec
    responses = [spec.response]
    arrays: dict[str, Any] = {}
    if nodes:
        responses = _checked_responses(spec, _cbind_arguments(formula, unshadowed_constants(rows.source.names)))
    elif columns:
        taken = {*rows.source.names} - {*spec.response_inputs}
        for name, column in columns.items():
            arrays[unused_name(name, {*taken, *columns, *arrays}) if name in taken else name] = column
        responses = [NumericTerm(show(Name(name)), Name(name)) for name in arrays]
    names = with_others.by_names(rows.source)
    roles = [Role(name) for name in names or ()]
    if names is None:
        roles = [Role(unused_name("by", [*rows.source.names, *arrays]), is_given=True)]
        arrays[roles[0].column] = by
    source = extended(rows.source, arrays) if arrays else rows.source
    where = None
    if extras.where is not None:
        selection = with_condition(Dataset(spec, source), extras.where)
        where = selection.spec.where
        if roles:  # a group's model is never shown the rows that are left out
            source = selected(source, where, partial(filtered_by_group, [role.column for role in roles]))
        else:
            spec = selection.spec
            source = selection.source
    is_one_array = bool(columns) and type(second) is np.ndarray and isinstance(source, MemorySource)
    return ManyModels(
        spec=spec,
        source=source,
        responses=tuple(responses),
        has_responses=bool(nodes or columns),
        by=tuple(roles),
        matrix=second if is_one_array and second.dtype.kind in "fiu" else None,
        where=where,
    )


def _cbind_arguments(formula: str, constants: frozenset[str] = frozenset()) -> tuple[Node, ...]:
    """The responses in cbind(), if that is on the left."""
    refuse_instruments(formula)
    left = parse(formula, constants).response
    if not (isinstance(left, Call) and left.function == BIND):
        return ()
    if left.keywords or not left.arguments:
        raise LeastwiseError(f"{quoted(show(left))} must list the responses, without names: cbind(a, log(b)).")
    return tuple(map(resolved, left.arguments))


def _checked_responses(spec: Spec, nodes: Sequence[Node]) -> list[NumericTerm]:
    predictors = {spec.variables[crossing[0]].name for crossing in spec.crossings if len(crossing) == 1}
    responses: dict[str, NumericTerm] = {}
    for response in map(response_of, nodes):
        if response.name in predictors:
            raise LeastwiseError(f"{quoted(response.name)} is on both sides of the formula. Remove it from one.")
        if response.name in responses:
            raise LeastwiseError(f"{quoted(response.name)} is in cbind() twice. Name it once.")
        responses[response.name] = response
    return list(responses.values())


def matched_columns(y: Any, responses: Sequence[str]) -> list[Any]:
    """The column of y for each of the columns that some fitted `responses` read.

    They are matched by name, and by position only if y is an array or has none of their names.
    """
    columns = columns_of(y) or {"": y}
    is_named = hasattr(y, "columns") or from_frame(y) is not None
    others = set(columns).difference(responses) if is_named else set()
    names = {response: response for response in responses if is_named and response in columns}
    for response in responses:  # one that had the name of a column of X was given underscores
        spellings = (response[:end] for end in range(len(response) - 1, len(response.rstrip("_")) - 1, -1))
        if response not in names and (name := next(filter(others.__contains__, spellings), None)):
            names[response] = name
            others.remove(name)
    if len(names) == len(responses):
        return [columns[names[response]] for response in responses]
    if names:
        lacking = listing(quoted(response) for response in responses if response not in names)
        raise LeastwiseError(
            f"y has the names of some responses, but not {lacking}. Give it a column for each, or give an array, "
            "which is matched by position."
        )
    if len(columns) != len(responses):
        raise LeastwiseError(f"y has {counted(len(columns), 'column')}, and the fits have {len(responses)}.")
    return list(columns.values())


def columns_of(y: Any) -> dict[str, Any] | None:
    """The columns of a y that has several, by name: those of a frame, or else y1, y2 and so on."""
    names: Sequence[str]
    if y is None or isinstance(y, str):
        return None
    if library(y) == "dask" and hasattr(type(y), "to_dask_array"):
        names = list(map(str, y.columns)) if y.ndim > 1 else []
        columns = [y.iloc[:, k] for k in range(len(names))]
    elif type(y) is not np.ndarray and (frame := from_frame(y)):
        names = frame.names
        is_pandas = library(y) == "pandas"  # whose index is to be checked against that of X
        columns = [y.iloc[:, k] if is_pandas else frame.fetch(name) for k, name in enumerate(names)]
    else:
        array = y if library(y) == "dask" else as_array(y, "y")
        array = array.toarray() if hasattr(array, "toarray") else array
        count = array.shape[1] if len(getattr(array, "shape", ())) == _MATRIX else 0
        names = [f"y{k + 1}" for k in range(count)]
        columns = [array[:, k] for k in range(count)]
    if len(set(names)) < len(names):
        raise LeastwiseError("Two columns of y have the same name. Rename one.")
    return dict(zip(names, columns, strict=True)) if len(names) > 1 else None


@dataclass(frozen=True, eq=False, kw_only=True)
class ResponseLayouts:
    """The layouts of several `responses` on the same predictors.

    `common` is that of any one of them. `inputs` has the kinds of the columns that any of them reads.
    """

    common: Layout
    responses: Sequence[NumericTerm]
    inputs: dict[str, Kind]

    @staticmethod
    def of(wide: Layout, models: ManyModels, subset: Sequence[int]) -> ResponseLayouts:
        """Split the `wide` layout of [1 X Y], in which Y is this `subset` of the responses."""
        narrow = models.spec
        variables = wide.spec.variables[: len(narrow.variables)]
        of_y = (*wide.spec.variables[len(narrow.variables) :], wide.spec.response)
        responses = [each for each in of_y if isinstance(each, NumericTerm)]
        inputs = wide.inputs
        if len(responses) < len(subset):  # all but the last were one matrix, of the same type as it
            responses = [replace(models.responses[k], epsilon=wide.spec.response.epsilon) for k in subset]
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
    """The first pass over [1 X Y], which sums a `BorderedGram` for each fold."""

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
            for fold, in_fold in blocks.items():
                if in_fold.n:
                    gram = bordered_gram_of(in_fold, self.responses, exact=exact)
                    if gram is None:
                        return None
                    by_fold[fold] = by_fold[fold] + gram if fold in by_fold else gram
        return by_fold


def bordered_grams(rows: Dataset, responses: int, plan: FoldPlan | None, *, exact: bool) -> Grams:
    """Sum a `BorderedGram`, which adds as a Gram does, for each fold. The last `responses` columns are Y."""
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
