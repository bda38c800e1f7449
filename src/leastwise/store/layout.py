"""How each column of a model is computed from a table, and what it is called."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any

import msgspec

from leastwise.design import condition, roles
from leastwise.design import layout as design
from leastwise.design.spec import ARRAY, Form, Spec
from leastwise.design.terms import base, registry
from leastwise.design.terms.base import term_of
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import MatrixTerm, NumericTerm
from leastwise.design.terms.undecided import UndecidedTerm
from leastwise.sources.columns import Kind
from leastwise.store import expressions
from leastwise.store.absorbed import Absorbed, Effects
from leastwise.store.expressions import Expression
from leastwise.store.records import Count, Record, require


class Variable(Record, frozen=True):
    """`type` is the KIND of a class in `design.terms`, and `state` is checked against that class's `State`."""

    type: str
    name: str
    expression: Expression
    state: dict[str, Any]

    @staticmethod
    def of(variable: base.Variable) -> Variable:
        expression = expressions.record(variable.expression)
        return Variable(type=variable.KIND, name=variable.name, expression=expression, state=variable.state())

    def restore(self) -> base.Variable:
        kinds = {kind.KIND: kind for kind in registry.KINDS}
        require(self.type in kinds, "types of variable")
        expression = expressions.restore(self.expression)
        kind = kinds[self.type]
        variable = kind.restored(self.name, expression, msgspec.convert(self.state, kind.State))
        registry.check_variable(variable)
        return variable


class Part(Record, frozen=True):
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


class Term(Record, frozen=True):
    """Every product of one column from each part, the first part varying fastest, and the names of those products."""

    parts: Annotated[tuple[Part, ...], msgspec.Meta(min_length=1)]
    columns: tuple[str, ...]

    def restore(self, variables: tuple[base.Variable, ...]) -> base.Term:
        term = term_of([part.restore(variables) for part in self.parts])
        require(term.width == len(self.columns), "terms")  # the kernels trust that
        return term


class Role(Record, frozen=True):
    """A column with a job other than predicting. `given` means that it was an array beside the data.

    Clusters that are the combinations of several columns list those as `crossed`.
    """

    column: Annotated[str, msgspec.Meta(min_length=1)]
    given: bool
    crossed: tuple[str, ...] = ()


def _role_record(role: roles.Role | None) -> Role | None:
    return Role(column=role.column, given=role.is_given, crossed=role.crossed) if role else None


def _restored_role(role: Role | None) -> roles.Role | None:
    return roles.Role(role.column, role.given, role.crossed) if role else None


class Condition(Record, frozen=True):
    """Only the rows in which the `expression` is true were fitted. `text` is for display."""

    text: str
    expression: Expression

    @staticmethod
    def of(where: condition.Condition) -> Condition:
        return Condition(text=where.text, expression=expressions.record(where.expression))

    def restore(self, *, is_verbatim: bool) -> condition.Condition:
        where = condition.Condition(self.text, expressions.restore(self.expression), is_verbatim)
        where.check()
        return where


class Layout(Record, frozen=True):
    """`inputs` are the table's columns that are read, with their kinds. A summary of no rows has none.

    Unless it `respells` them, it reads values as they are stored, as all files of formats 1 and 2 do.
    """

    formula: str
    form: Form
    dot: tuple[str, ...]
    inputs: dict[str, Kind]
    response: Variable
    variables: tuple[Variable, ...]
    intercept: bool
    terms: tuple[Term, ...]
    weight_kind: roles.WeightKind
    weights: Role | None = None
    clusters: Role | None = None
    second_clusters: Role | None = None
    folds: Role | None = None
    time: Role | None = None
    idle_powers: tuple[str, ...] = ()
    absorbed: tuple[Absorbed, ...] = ()
    effects: Effects | None = None
    where: Condition | None = None
    respells: bool = False

    @property
    def width(self) -> int:
        """m: the ones, the columns of X, and y."""
        return 2 + sum(len(term.columns) for term in self.terms)

    @staticmethod
    def of(layout: design.Layout) -> Layout:
        spec = layout.spec
        terms = []
        for term, crossing, numbers in zip(layout.terms, spec.crossings, layout.term_columns, strict=True):
            parts = [Part(variable=k, labels=each.labels) for k, each in zip(crossing, term.variables, strict=True)]
            terms.append(Term(parts=tuple(parts), columns=tuple(layout.names[k] for k in numbers.tolist())))
        return Layout(
            formula=spec.formula,
            form=spec.form,
            dot=spec.dot,
            inputs=layout.inputs,
            response=Variable.of(spec.response),
            variables=tuple(map(Variable.of, spec.variables)),
            intercept=spec.has_intercept,
            terms=tuple(terms),
            weight_kind=spec.roles.weight_kind,
            weights=_role_record(spec.roles.weights),
            clusters=_role_record(spec.roles.clusters),
            second_clusters=_role_record(spec.roles.second_clusters),
            folds=_role_record(spec.roles.folds),
            time=_role_record(spec.roles.time),
            idle_powers=spec.idle_powers,
            absorbed=tuple(map(Absorbed.of, spec.absorbed)),
            effects=Effects.of(layout.effects) if layout.effects else None,
            where=Condition.of(spec.where) if spec.where else None,
            respells=not spec.is_verbatim,
        )

    def restore(self) -> design.Layout:
        spec = self._spec()
        _verify(spec, self.inputs)
        terms = tuple(term.restore(spec.variables) for term in self.terms)
        names = tuple(name for term in self.terms for name in term.columns)
        effects = self.effects.restore(spec.absorbed, self.width) if self.effects else None
        return design.Layout(spec, self.inputs, terms, saved_names=names, effects=effects)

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
            roles=roles.Roles(
                weights=_restored_role(self.weights),
                weight_kind=self.weight_kind,
                clusters=_restored_role(self.clusters),
                second_clusters=_restored_role(self.second_clusters),
                folds=_restored_role(self.folds),
                time=_restored_role(self.time),
            ),
            dot=self.dot,
            idle_powers=self.idle_powers,
            absorbed=tuple(factor.restore() for factor in self.absorbed),
            where=self.where.restore(is_verbatim=not self.respells) if self.where else None,
            is_verbatim=not self.respells,
        )


def _verify(spec: Spec, inputs: dict[str, Kind]) -> None:
    in_terms = {k for crossing in spec.crossings for k in crossing}
    require(in_terms == set(range(len(spec.variables))).difference(spec.offsets), "terms")
    require(spec.has_intercept or spec.crossings or spec.absorbed, "terms")
    require(not spec.absorbed or (spec.form == "formula" and not spec.has_intercept), "absorbed factors")
    require(spec.roles.clusters or not spec.roles.second_clusters, "roles")
    if spec.form == "array":
        require(spec.crossings == ((0,),) and spec.predictor_inputs == (ARRAY,), "terms")
        require(ARRAY not in spec.roles.needs(), "roles")
    else:
        require(not any(isinstance(variable, MatrixTerm) for variable in spec.variables), "variables")
    if inputs:
        require(inputs.keys() == {*spec.predictor_inputs, *spec.response_inputs}, "inputs")
        require(all(each.width and not isinstance(each, UndecidedTerm) for each in spec.variables), "variables")
