"""The columns of the design matrix: which they are, their names, their values on a batch, and how their terms relate.

Rows are summed with a column for every level of a factor, since a later batch may bring a level that sorts first. R's
treatment coding is a subset of those columns, taken once all the levels are known.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, product
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from leastwise.adding import added_by_key
from leastwise.caching import cached_property
from leastwise.core.block import CodedColumns, DenseColumns, Part
from leastwise.core.coordinates import PREDICTORS, SLOPES, Coordinates
from leastwise.core.gram import Moments
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.spec import Roles, Spec
from leastwise.design.terms.base import Measurement, Term, Variable, numbered, term_of
from leastwise.design.terms.events import CohortTerm, IndicatorTerm, refuse_idle_references, require_two_way_effects
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import MissingIndicator, NumericTerm
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Literal, Name, names_in
from leastwise.sources.columns import BOOLEAN, EPSILON, Column, Kind, Numbers
from leastwise.sources.sparse import SparseVector, stack_sparse

if TYPE_CHECKING:
    from leastwise.design.fixed_effects import FixedEffects

INTERCEPT = "(Intercept)"
FEW_LEVELS = 8  # up to this many, dense dummies are faster to sum than codes
_NARROW = 3  # times that: the columns of a model in which they are, for any factor
ABSENT = -1  # the number of a column that another layout lacks

_MOST_DUMMIES = 30
_TWO_VALUED = 1e-10  # how nearly a variance must equal the largest that its mean and range allow


@dataclass(frozen=True, eq=False)
class Layout:
    """The columns of the design matrix that a spec gives on some data, numbered as in `core.coordinates`.

    The variables of `spec` have observed the rows, and `inputs` has the kind of each column that they read. There is
    one of the `terms` for each of the spec's crossings. A layout that was loaded has the `saved_names` of its columns
    of X, so that nothing is derived again. That of a fit with absorbed factors has their fixed `effects`, which every
    later pass takes out of the rows.
    """

    spec: Spec
    inputs: dict[str, Kind]
    terms: tuple[Term, ...]
    saved_names: tuple[str, ...] | None = None
    effects: FixedEffects | None = None

    @staticmethod
    def of_every_level(spec: Spec, inputs: dict[str, Kind]) -> Layout:
        """The layout in which each factor has a dummy for every level."""
        terms = [term_of([spec.variables[k] for k in crossing]) for crossing in spec.crossings]
        return Layout(spec, inputs, tuple(terms))

    def with_baselines(self) -> Layout:
        """The layout in treatment coding.

        As in R, a factor loses its baseline where an earlier term holds the rest of its term.
        """
        if not self.factors:
            return self
        terms_holding = [set[int]() for _ in self.spec.variables]
        # Without an intercept, the first factor keeps every level, so that its dummies span the constant.
        lacks_intercept = not (self.spec.has_intercept or self.spec.absorbed)
        terms = []
        for t, crossing in enumerate(self.spec.crossings):
            parts = []
            for k in crossing:
                variable = self.spec.variables[k]
                if isinstance(variable, FactorTerm) and _always_loses_baseline(variable, crossing, self.spec):
                    variable = variable.without_baseline()
                elif isinstance(variable, FactorTerm):
                    others = [terms_holding[j] for j in crossing if j != k]
                    if not lacks_intercept and (not others or set.intersection(*others)):
                        variable = variable.without_baseline()
                    lacks_intercept = False
                parts.append(variable)
            for k in crossing:
                terms_holding[k].add(t)
            terms.append(term_of(parts))
        if not self.spec.is_verbatim:  # a summary of an earlier release must still fit
            refuse_idle_references(terms)
        require_two_way_effects(list(self.factors.values()), absorbed=len(self.spec.absorbed))
        return Layout(self.spec, self.inputs, tuple(terms))

    def merged(self, other: Layout) -> Layout:
        """The layout with a column for every level that either has. Neither may have dropped a baseline."""
        ours = self.spec
        inputs = self.inputs if self.inputs == other.inputs else self._common_inputs(other)
        are_alike = ours.response == other.spec.response and ours.variables == other.spec.variables
        if inputs is self.inputs and are_alike and not ours.fills:
            return self
        variables = tuple(one.merged(two) for one, two in zip(ours.variables, other.spec.variables, strict=True))
        fills = ours.fills and added_by_key(ours.fills, other.spec.fills or {})
        spec = replace(ours, response=ours.response.merged(other.spec.response), variables=variables, fills=fills)
        return Layout.of_every_level(spec, inputs)

    def _common_inputs(self, other: Layout) -> dict[str, Kind]:
        """The kind of each input in both layouts. Only a column that is always inside factor() may differ in kind."""
        needs = self.spec.needs()
        explicit = {factor.expression for factor in self.factors.values() if factor.is_explicit}
        inputs = dict(self.inputs)
        for name, kind in self.inputs.items():
            if other.inputs[name] == kind:
                continue
            is_only_a_factor = needs[name] == "label" and Name(name) in explicit
            if not is_only_a_factor:
                raise LeastwiseError(
                    f"Column {quoted(name)} holds {kind}s in one part of the data and {other.inputs[name]}s in "
                    f"another. Correct the cells at fault, or write factor({name}) if they are all categories."
                )
            inputs[name] = "label"
        return inputs

    def only(self, positions: Sequence[int], formula: str, response: NumericTerm | None = None) -> Layout:
        """The layout of a model with only these terms, coded as they are here. It reads no other column.

        It has no fitted effects. With another `response`, it has no offsets either.
        """
        spec = self.spec
        used = sorted(set(() if response else spec.offsets).union(*(spec.crossings[t] for t in positions)))
        renumbered = {old: new for new, old in enumerate(used)}
        variables = tuple(spec.variables[k] for k in used)
        smaller = replace(
            spec,
            formula=formula,
            response=response or spec.response,
            variables=variables,
            fills=spec.fills and {each.name: spec.fills[each.name] for each in variables if each.name in spec.fills},
            crossings=tuple(tuple(renumbered[k] for k in spec.crossings[t]) for t in positions),
            dot=(),
            fitted_inputs=() if spec.form == "formula" else spec.predictor_inputs,  # X still comes whole
        )
        inputs = {name: self.inputs.get(name, "number") for name in smaller.typed_inputs}
        return Layout(smaller, inputs, tuple(self.terms[t] for t in positions))

    def with_roles(self, roles: Roles) -> Layout:
        return self if roles == self.spec.roles else replace(self, spec=replace(self.spec, roles=roles))

    @cached_property
    def width(self) -> int:
        """The number of columns of X."""
        return sum([term.width for term in self.terms])

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns of [1 X]."""
        if self.saved_names is not None:
            return [INTERCEPT, *self.saved_names]
        return [INTERCEPT, *(name for term in self.terms for name in term.column_names())]

    @property
    def factors(self) -> dict[str, FactorTerm]:
        return self.spec.factors

    @cached_property
    def term_columns(self) -> list[Ints]:
        """The column numbers of each of the `terms`."""
        ends = np.cumsum([term.width for term in self.terms], dtype=np.int64) + 1
        return [np.arange(end - term.width, end) for term, end in zip(self.terms, ends, strict=True)]

    @cached_property
    def columns_by_term(self) -> dict[str, Ints]:
        """The column numbers of each term, by its name."""
        return {term.name: columns for term, columns in zip(self.terms, self.term_columns, strict=True)}

    def columns_by_reported_term(self) -> dict[str, Ints]:
        """The column numbers of each row of a table of terms, in which each column of an array counts as a term."""
        if self.spec.form == "array":
            return {name: np.array([k]) for k, name in enumerate(self.names) if k}
        return self.columns_by_term

    def unordered_names(self) -> list[frozenset[str]]:
        """For each column, the names of the columns that it is the product of. So a:b has the same as b:a."""
        names = [frozenset([self.names[0]])]
        for term in self.terms:
            slowest_first = [variable.column_names() for variable in reversed(term.variables)]
            names += map(frozenset, product(*slowest_first))
        return names

    def keys(self) -> list[tuple[int, tuple[str, ...]]]:
        """For each column of X, the position of its term, and the label of each variable in it."""
        return [(t, labels) for t, term in enumerate(self.terms) for labels in term.column_labels()]

    def numbers_in(self, other: Layout) -> Ints:
        """For each of [1 X y], its number in another layout of the same spec, or ABSENT."""
        numbers = {key: k for k, key in enumerate(other.keys(), 1)}
        return np.array([0, *(numbers.get(key, ABSENT) for key in self.keys()), other.width + 1])

    def needs(self, *, with_response: bool) -> dict[str, Kind | None]:
        """The columns that a later pass reads, each as the kind that it had in training."""
        spec = self.spec
        names = spec.typed_inputs if with_response else spec.predictor_inputs + spec.slope_inputs
        needs: dict[str, Kind | None] = {name: self.inputs[name] for name in names}
        for name, kind in spec.roles.needs().items():
            needs.setdefault(name, kind)
        dates = self.effects.date_columns(spec.absorbed) if self.effects else ()
        for name, kind in spec.absorbed_needs().items():
            needs.setdefault(name, "date" if name in dates else kind)
        return needs

    def absorbed_sizes(self) -> dict[str, int]:
        """The number of levels of each absorbed factor."""
        levels = self.effects.levels if self.effects else ()
        return {factor.name: len(values) for factor, values in zip(self.spec.absorbed, levels, strict=False)}

    def columns(self, values: Sequence[Column]) -> list[Part]:
        """The columns of X, from the `values` of the spec's variables."""
        parts: list[Part] = []
        vectors = []  # adjacent sparse columns make one part, since each alone would need an entry for every row
        for term, crossing in zip(self.terms, self.spec.crossings, strict=True):
            first = values[crossing[0]]
            if isinstance(first, SparseVector):
                vectors.append(first)
            elif term.width:
                if vectors:
                    parts.append(stack_sparse(vectors))
                    vectors = []
                part = term.columns([values[k] for k in crossing])
                parts.append(part.dense() if self._is_quicker_dense(part) else part)
        if vectors:
            parts.append(stack_sparse(vectors))
        return parts

    def _is_quicker_dense(self, part: Part) -> bool:
        """Whether a coded part has so few levels, or the model so few columns, that dense dummies are faster."""
        if not isinstance(part, CodedColumns):
            return False
        return part.width <= FEW_LEVELS * len(part.offsets) or self.width <= _NARROW * FEW_LEVELS

    def epsilons(self) -> Floats:
        """The relative precision of the input behind each of [1 X y], (m,)."""
        by_term = [max([_epsilon(variable) for variable in term.variables]) for term in self.terms]
        if self.spec.form == "formula" and max(by_term, default=0.0) > EPSILON:
            by_term = _without_shared_rounding(self.terms, by_term)
        widths = [1, *[term.width for term in self.terms], 1]
        return np.array([0.0, *by_term, self.spec.response.epsilon]).repeat(widths)


def _always_loses_baseline(factor: FactorTerm, crossing: tuple[int, ...], spec: Spec) -> bool:
    """Whether a factor has references of its own, or is the x of i(f, x), where TRUE and FALSE count as 1 and 0."""
    others = (spec.variables[k] for k in crossing if spec.variables[k] is not factor)
    is_multiplier = factor.levels_of_values == BOOLEAN and any(isinstance(each, IndicatorTerm) for each in others)
    return factor.has_own_coding or is_multiplier


def _epsilon(variable: Variable) -> float:
    return variable.epsilon if isinstance(variable, Measurement) else 0.0


def _without_shared_rounding(terms: Sequence[Term], epsilons: list[float]) -> list[float]:
    """Each term's epsilon, lowered to float64's where the term reads an input that feeds several columns.

    Rounding an input moves all the columns made from it together, so it cannot explain what lies between them.
    """
    reads = [[name for variable in term.variables for name in _input_uses(variable)] for term in terms]
    uses = Counter(name for names in reads for name in names)
    return [
        min(epsilon, EPSILON) if any(uses[name] > 1 for name in names) else epsilon
        for epsilon, names in zip(epsilons, reads, strict=True)
    ]


def _input_uses(variable: Variable) -> list[str]:
    """Each input, once for every column of numbers that it feeds."""
    times = variable.width if isinstance(variable, Measurement) else 1
    return [name for name in names_in(variable.expression) for _ in range(times)]


@dataclass(frozen=True, kw_only=True)
class DroppedTerms(Variable):
    """A placeholder for adjacent terms whose slopes are all zero. It reads nothing, and every row has `values`."""

    values: tuple[float, ...]

    def evaluate(self, scope: Scope) -> Numbers:
        return Numbers(np.broadcast_to(0.0, scope.batch.length))

    def observed(self, values: Column, rows: Ints | None) -> Self:
        return self

    def state(self) -> Any:
        raise NotImplementedError  # such a layout is never saved

    @classmethod
    def restored(cls, name: str, expression: Any, state: Any) -> Self:
        raise NotImplementedError

    @property
    def labels(self) -> tuple[str, ...]:
        return numbered(self.width)

    @property
    def width(self) -> int:
        return len(self.values)

    def columns(self, values: Sequence[Column]) -> Part:
        (numbers,) = values
        assert isinstance(numbers, Numbers)
        length = len(numbers.hi)
        if self.width > FEW_LEVELS and not any(self.values):
            return CodedColumns(np.full(length, -1), self.width)
        return DenseColumns(np.broadcast_to(self.values, (length, self.width)))


def without_dropped(layout: Layout, is_dropped: Bools, coordinates: Coordinates, moments: Moments) -> Layout:
    """A layout with the same columns, which reads only the inputs of the terms that have a slope.

    `is_dropped` is over [1 X]. An array X is read whole, and its spec has `fill_values` for the missing cells in its
    dropped columns.
    """
    spec = layout.spec
    if not is_dropped[SLOPES].any() or (spec.form == "array" and spec.factors):
        return layout
    fills: Floats = coordinates.origin.clip(moments.low, moments.high)[PREDICTORS]
    if spec.form == "array":
        return replace(layout, spec=replace(spec, fill_values=np.where(is_dropped, fills, np.nan)[SLOPES]))

    def kind(t: int) -> tuple[bool, bool]:
        """Whether a term is dropped, and whether its fill values are zeros, which need not be stored."""
        columns = layout.term_columns[t]
        return bool(is_dropped[columns].all()), not fills[columns].any()

    kinds = list(map(kind, range(len(layout.terms))))
    read = {k for crossing, (is_out, _) in zip(spec.crossings, kinds, strict=True) if not is_out for k in crossing}
    # A term whose variables are read anyway stays, since a factor's own term holds the shares of its levels.
    kinds = [
        (not read.issuperset(crossing), is_zero) for crossing, (_, is_zero) in zip(spec.crossings, kinds, strict=True)
    ]
    positions = {old: new for new, old in enumerate(sorted(read.union(spec.offsets)))}
    variables = [spec.variables[k] for k in positions]
    terms: list[Term] = []
    crossings: list[tuple[int, ...]] = []
    for (is_out, _), adjacent in groupby(range(len(kinds)), kinds.__getitem__):
        if is_out:
            values = fills[np.concatenate([layout.term_columns[t] for t in adjacent])]
            crossings.append((len(variables),))
            variables.append(DroppedTerms("", Literal(0.0), values=tuple(values.tolist())))
            terms.append(variables[-1])
        else:
            for t in adjacent:
                crossings.append(tuple(positions[k] for k in spec.crossings[t]))
                terms.append(layout.terms[t])
    reduced = replace(spec, variables=tuple(variables), crossings=tuple(crossings), fitted_inputs=spec.predictor_inputs)
    return replace(layout, spec=reduced, terms=tuple(terms), saved_names=tuple(layout.names[SLOPES]))


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class PlacedTerm:
    """A `term` in a model. `columns` are its numbers in [1 X], and `reads` names the data's columns behind it.

    `cells` is the number of combinations of levels that its factors have, and 0 if it has no factor. `baselines` has
    each factor's level without a column here, or None if every level has one.
    """

    term: Term
    columns: Ints
    reads: frozenset[str]
    cells: int = 0
    baselines: dict[str, str | None] = field(default_factory=dict)

    @staticmethod
    def of(term: Term, columns: Ints) -> PlacedTerm:
        factors = [variable for variable in term.variables if isinstance(variable, FactorTerm)]
        return PlacedTerm(
            term=term,
            columns=columns,
            reads=frozenset(name for variable in term.variables for name in _read_by(variable)),
            cells=math.prod(len(factor.levels) for factor in factors) if factors else 0,
            baselines={factor.name: factor.baseline for factor in factors},
        )

    @property
    def name(self) -> str:
        return self.term.name

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.term.variables

    def contains(self, *variables: Variable) -> bool:
        """Whether it has all these variables. Names are compared, since a factor's coding may differ by term."""
        names = {variable.name for variable in self.variables}
        return all(variable.name in names for variable in variables)

    @property
    def is_factor(self) -> bool:
        """Whether it is one factor, with a column for each level but perhaps one, and nothing else."""
        return len(self.variables) == 1 and 0 < self.cells <= len(self.columns) + 1

    @property
    def marks_gaps(self) -> bool:
        """Whether it is 0 in every row that has its variables' values."""
        return any(isinstance(variable, MissingIndicator) for variable in self.variables)

    @property
    def is_large(self) -> bool:
        """Whether it has too many dummies to list, or is sunab(), whose averages are listed instead."""
        return (self.cells > 0 and len(self.columns) > _MOST_DUMMIES) or isinstance(self.term, CohortTerm)


def _read_by(variable: Variable) -> list[str]:
    """The columns that a variable reads. Whether x is missing counts as a column of its own, not as a curve in x."""
    return [variable.name] if isinstance(variable, MissingIndicator) else names_in(variable.expression)


class TermStructure:
    """The terms of a fitted design, and the inputs that they share. Each column of an array is a term."""

    def __init__(self, layout: Layout) -> None:
        self.terms = _placed_terms(layout)
        self._readers: dict[str, list[PlacedTerm]] = defaultdict(list)
        for term in self.terms:
            for name in term.reads:
                self._readers[name].append(term)

    def related_terms(self, term: PlacedTerm) -> list[PlacedTerm]:
        """The other terms that read a column that this one reads: its powers, its products and their parts."""
        sharing = (other for name in sorted(term.reads) for other in self._readers[name])
        return [other for other in dict.fromkeys(sharing) if other is not term]

    def lower_order_terms(self, term: PlacedTerm) -> list[PlacedTerm]:
        """The simpler terms that an interaction, a power or a product is built on."""
        if len(term.variables) > 1:
            simpler = [other for other in self.related_terms(term) if len(other.variables) < len(term.variables)]
            return [other for other in simpler if term.contains(*other.variables)]
        if isinstance(term.variables[0].expression, Name):
            return []
        return [
            other
            for other in self.related_terms(term)
            if len(other.variables) == 1 and isinstance(other.variables[0].expression, Name)
        ]


def _placed_terms(layout: Layout) -> list[PlacedTerm]:
    if layout.spec.form != "array":
        return list(map(PlacedTerm.of, layout.terms, layout.term_columns))
    return [
        PlacedTerm(term=NumericTerm(name, Name(name)), columns=columns, reads=frozenset([name]))
        for name, columns in layout.columns_by_reported_term().items()
    ]


def two_valued(moments: Moments) -> Bools:
    """Which of [1 X y] take just two values: only those attain the Bhatia-Davis bound on the variance.

    The bound is (high - mean) (mean - low).
    """
    with np.errstate(all="ignore"):
        ratio = (moments.high - moments.mean) / moments.sd * ((moments.mean - moments.low) / moments.sd)
    return np.asarray(np.abs(ratio - 1) < _TWO_VALUED)


def zero_or_one(moments: Moments) -> Bools:
    """Which columns of [1 X y] hold 0, 1 and nothing else."""
    return np.asarray(two_valued(moments) & (moments.low == 0) & (moments.high == 1))
