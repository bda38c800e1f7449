"""How each column of a model is computed from a table, and what it is called."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

from leastwise.design.coding import Coding
from leastwise.design.design import Design, Found, Part, SavedColumns
from leastwise.formula.functions import MAX_DEGREE, Variable, arithmetic
from leastwise.formula.syntax import names_in
from leastwise.formula.terms import Model
from leastwise.sources.columns import Kind
from leastwise.store import expressions
from leastwise.store.expressions import Expression
from leastwise.store.records import Count, Positive, Record, require

Degree = Annotated[int, msgspec.Meta(ge=1, le=MAX_DEGREE)]
Epsilon = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class _Variable(Record, frozen=True):
    name: str
    expression: Expression


class Numeric(_Variable, frozen=True, tag="numeric"):
    """One column. `epsilon` is that of the type that it was read from."""

    epsilon: Epsilon


class Matrix(_Variable, frozen=True, tag="matrix"):
    """The `width` columns of an array X."""

    epsilon: Epsilon
    width: Annotated[int, msgspec.Meta(ge=1)]


class Powers(_Variable, frozen=True, tag="powers"):
    """x, x^2, ..., x^degree."""

    epsilon: Epsilon
    degree: Degree


class Orthogonal(_Variable, frozen=True, tag="orthogonal"):
    """Polynomials in u = (x - mean) / sd: P[k+1] = (u - centres[k]) P[k] - norms[k] / norms[k-1] P[k-1]."""

    epsilon: Epsilon
    mean: float
    sd: Positive
    centres: tuple[float, ...]
    squared_norms: tuple[Positive, ...]


class Factor(_Variable, frozen=True, tag="factor"):
    """Categories. `explicit` means that the formula said factor(), and `declared` is an order that the data had."""

    levels: tuple[str, ...]
    explicit: bool
    baseline: str | None = None
    declared: tuple[str, ...] | None = None


AnyVariable = Numeric | Matrix | Powers | Orthogonal | Factor


class PartOfTerm(Record, frozen=True):
    """A variable, by position, and the `labels` of those of its columns that the term uses."""

    variable: Count
    labels: tuple[str, ...]


class Term(Record, frozen=True):
    """Every product of one column from each part, the first part varying fastest, and the names of those products."""

    parts: tuple[PartOfTerm, ...]
    columns: tuple[str, ...]


class Role(Record, frozen=True):
    """A column with a job other than predicting. `given` means that it was an array beside the data."""

    column: Annotated[str, msgspec.Meta(min_length=1)]
    given: bool


class Layout(Record, frozen=True):
    """`inputs` are the table's columns that are read. A summary of no rows has none, and nothing of the data."""

    formula: str
    form: Literal["formula", "frame", "array"]
    dot: tuple[str, ...]
    inputs: dict[str, Kind]
    response: Numeric
    variables: tuple[AnyVariable, ...]
    intercept: bool
    terms: tuple[Term, ...]
    weight_kind: Literal["precision", "frequency"]
    weights: Role | None = None
    clusters: Role | None = None
    folds: Role | None = None
    idle_powers: tuple[str, ...] = ()
    rounded_levels: bool = False

    @property
    def width(self) -> int:
        """m: the ones, the columns of X, and y."""
        return 2 + sum(len(term.columns) for term in self.terms)


def record(design: Design, coding: Coding, *, clustered: bool) -> Layout:
    model = design.model
    found = design.found or _nothing_found(design)
    groups = _role(design, design.groups)
    response = _variable(model.response, design, found)
    assert isinstance(response, Numeric)
    return Layout(
        formula=design.formula,
        form=design.form,
        dot=design.dot,
        inputs=found.kinds,
        response=response,
        variables=tuple(_variable(variable, design, found) for variable in model.variables),
        intercept=model.intercept,
        terms=_terms(coding),
        weight_kind=design.weight_kind,
        weights=_role(design, design.weights),
        clusters=groups if clustered else None,
        folds=None if clustered else groups,
        idle_powers=model.idle_powers,
        rounded_levels=design.has_rounded_levels,
    )


def _nothing_found(design: Design) -> Found:
    variables = (design.model.response, *design.model.variables)
    levels = {variable.name: () for variable in variables if variable.is_factor}
    return Found(kinds={}, levels=dict(levels), orders={}, precision={variable.name: 0.0 for variable in variables})


def _role(design: Design, column: str | None) -> Role | None:
    return None if column is None else Role(column=column, given=column in design.given)


def _terms(coding: Coding) -> tuple[Term, ...]:
    names = iter(coding.names())
    return tuple(
        Term(
            parts=tuple(PartOfTerm(variable=k, labels=tuple(labels)) for k, labels in parts),
            columns=tuple(next(names) for _ in range(width)),
        )
        for parts, width in zip(coding.terms, coding.widths, strict=True)
    )


def _variable(variable: Variable, design: Design, found: Found) -> AnyVariable:
    name = variable.name
    expression = expressions.record(variable.inner, design.learnt)
    if name in found.levels:
        return Factor(
            name=name,
            expression=expression,
            levels=found.levels[name],
            explicit=variable.is_factor,
            baseline=variable.baseline,
            declared=found.orders.get(name),
        )
    epsilon = found.precision[name]
    if design.width and variable is not design.model.response:
        return Matrix(name=name, expression=expression, epsilon=epsilon, width=design.width)
    if not variable.degree:
        return Numeric(name=name, expression=expression, epsilon=epsilon)
    if variable.raw:
        return Powers(name=name, expression=expression, epsilon=epsilon, degree=variable.degree)
    mean, sd, *recurrence = design.learnt[name]
    return Orthogonal(
        name=name,
        expression=expression,
        epsilon=epsilon,
        mean=mean,
        sd=sd,
        centres=tuple(recurrence[: variable.degree]),
        squared_norms=tuple(recurrence[variable.degree :]),
    )


def restore(saved: Layout) -> Design:
    learnt: dict[str, tuple[float, ...]] = {}
    model = _model(saved, learnt)
    width = max((variable.width for variable in saved.variables if isinstance(variable, Matrix)), default=0)
    groups = saved.clusters or saved.folds
    design = Design(
        formula=saved.formula,
        form=saved.form,
        dot=saved.dot,
        width=width,
        weights=saved.weights.column if saved.weights else None,
        weight_kind=saved.weight_kind,
        groups=groups.column if groups else None,
        given=tuple(role.column for role in (saved.weights, groups) if role and role.given),
        learnt=learnt,
        found=_found(saved) if saved.inputs else None,
        saved_model=model,
        saved_columns=_columns(saved.terms),
        has_rounded_levels=saved.rounded_levels,
    )
    _verify(saved, design)
    return design


def _model(saved: Layout, learnt: dict[str, tuple[float, ...]]) -> Model:
    response = _restored_variable(saved.response, learnt)
    variables = tuple(_restored_variable(variable, learnt) for variable in saved.variables)
    return Model(
        response=response,
        variables=variables,
        terms=tuple(tuple(part.variable for part in term.parts) for term in saved.terms),
        intercept=saved.intercept,
        columns=tuple(dict.fromkeys(name for variable in variables for name in names_in(variable.inner))),
        response_columns=tuple(dict.fromkeys(names_in(response.inner))),
        idle_powers=saved.idle_powers,
    )


def _restored_variable(saved: AnyVariable, learnt: dict[str, tuple[float, ...]]) -> Variable:
    inner = arithmetic(expressions.restore(saved.expression, learnt))
    if isinstance(saved, Factor):
        return Variable(saved.name, inner, is_factor=saved.explicit, baseline=saved.baseline)
    if isinstance(saved, Powers):
        return Variable(saved.name, inner, degree=saved.degree, raw=True)
    if isinstance(saved, Orthogonal):
        degree = len(saved.centres)
        require(1 <= degree <= MAX_DEGREE and len(saved.squared_norms) == degree + 1, "polynomials")
        learnt[saved.name] = (saved.mean, saved.sd, *saved.centres, *saved.squared_norms)
        return Variable(saved.name, inner, degree=degree)
    return Variable(saved.name, inner)


def _found(saved: Layout) -> Found:
    factors = [variable for variable in saved.variables if isinstance(variable, Factor)]
    others = [variable for variable in (saved.response, *saved.variables) if not isinstance(variable, Factor)]
    return Found(
        kinds=saved.inputs,
        levels={factor.name: factor.levels for factor in factors},
        orders={factor.name: factor.declared for factor in factors if factor.declared is not None},
        precision={variable.name: variable.epsilon for variable in others},
    )


def _columns(terms: Sequence[Term]) -> SavedColumns:
    parts: list[list[Part]] = [[(part.variable, part.labels) for part in term.parts] for term in terms]
    return SavedColumns(parts, [name for term in terms for name in term.columns])


def _verify(saved: Layout, design: Design) -> None:
    """A term must compute exactly as many columns as it names, since the kernels trust that."""
    model = design.model
    names = [variable.name for variable in saved.variables]
    require(len(set(names)) == len(names), "variables")
    require(set(range(len(names))) == {k for term in model.terms for k in term}, "terms")
    require(saved.intercept or saved.terms, "terms")
    if saved.form == "array":
        require(model.terms == ((0,),) and model.columns == ("x",), "terms")
        require(design.width <= saved.width and "x" not in (design.weights, design.groups), "roles")
    else:
        require(not design.width, "variables")
    if design.found:
        require(saved.inputs.keys() == {*model.columns, *model.response_columns}, "inputs")
        require(all(design.found.levels.values()), "levels")
    for term in saved.terms:
        require(term.parts and math.prod(len(part.labels) for part in term.parts) == len(term.columns), "terms")
        for part in term.parts:
            variable = saved.variables[part.variable]
            if isinstance(variable, Factor):
                require(set(part.labels) <= set(variable.levels), "terms")
            else:
                require(part.labels == design.suffixes(model.variables[part.variable]), "terms")
