"""The columns that the data made of a spec: which they are, what they are called, and their values on a batch.

Rows are summed with a column for every level of a factor, since a later batch may bring a level that sorts first.
R's treatment coding is a subset of those columns, taken once all the levels are known.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import CodedColumns, Part
from leastwise.core.jit import Floats, Ints
from leastwise.design.roles import Roles
from leastwise.design.spec import Spec
from leastwise.design.terms.base import Measurement, Term, Variable, term_of
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.syntax import Name, names_in
from leastwise.sources.columns import EPSILON, Column, Kind
from leastwise.sources.sparse import SparseVector, side_by_side

if TYPE_CHECKING:
    from leastwise.design.absorbed.effects import Effects

INTERCEPT = "(Intercept)"
FEW_LEVELS = 8  # up to this many, the dense kernels make shorter work of dummies than of codes
ABSENT = -1  # the number of a column that another layout lacks


@dataclass(frozen=True, eq=False)
class Layout:
    """The variables of `spec` have observed the rows, and `inputs` has the kind of each column that they read.

    There is one of the `terms` for each of the spec's crossings. Columns are numbered as in `core.numbering`. A layout
    that was loaded has the `saved_names` of its columns of X, so that nothing is derived again. That of a fit with
    absorbed factors has their `effects`, which every later pass takes out of the rows.
    """

    spec: Spec
    inputs: dict[str, Kind]
    terms: tuple[Term, ...]
    saved_names: tuple[str, ...] | None = None
    effects: Effects | None = None

    @staticmethod
    def of_every_level(spec: Spec, inputs: dict[str, Kind]) -> Layout:
        terms = [term_of([spec.variables[k] for k in crossing]) for crossing in spec.crossings]
        return Layout(spec, inputs, tuple(terms))

    def with_baselines(self) -> Layout:
        """As in R, a factor loses its baseline where an earlier term holds the rest of its term."""
        if not self.factors:
            return self
        terms_holding = [set[int]() for _ in self.spec.variables]
        # The first factor then keeps every level, to stand in for it.
        lacks_intercept = not (self.spec.has_intercept or self.spec.absorbed)
        terms = []
        for t, crossing in enumerate(self.spec.crossings):
            parts = []
            for k in crossing:
                variable = self.spec.variables[k]
                if isinstance(variable, FactorTerm):
                    others = [terms_holding[j] for j in crossing if j != k]
                    if not lacks_intercept and (not others or set.intersection(*others)):
                        variable = variable.without_baseline()
                    lacks_intercept = False
                parts.append(variable)
            for k in crossing:
                terms_holding[k].add(t)
            terms.append(term_of(parts))
        return Layout(self.spec, self.inputs, tuple(terms))

    def merged(self, other: Layout) -> Layout:
        """With a column for every level that either has. Both must have one for each of their own."""
        own = self.spec
        inputs = self.inputs if self.inputs == other.inputs else self._common_inputs(other)
        if inputs is self.inputs and own.response == other.spec.response and own.variables == other.spec.variables:
            return self
        variables = tuple(one.merged(two) for one, two in zip(own.variables, other.spec.variables, strict=True))
        spec = replace(own, response=own.response.merged(other.spec.response), variables=variables)
        return Layout.of_every_level(spec, inputs)

    def _common_inputs(self, other: Layout) -> dict[str, Kind]:
        """A column that is only ever inside factor() may hold numbers or dates in one part and labels in another."""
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

    def with_roles(self, roles: Roles) -> Layout:
        return self if roles == self.spec.roles else replace(self, spec=replace(self.spec, roles=roles))

    @cached_property
    def width(self) -> int:
        """The number of columns of X."""
        return sum([term.width for term in self.terms])

    @cached_property
    def names(self) -> list[str]:
        """Of [1 X]."""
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
        """The same by name."""
        return {term.name: columns for term, columns in zip(self.terms, self.term_columns, strict=True)}

    def columns_by_reported_term(self) -> dict[str, Ints]:
        """The same for a table of terms, in which each column of an array has a row of its own."""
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
        names = spec.predictor_inputs + spec.response_inputs if with_response else spec.predictor_inputs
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
        return {factor.name: len(own) for factor, own in zip(self.spec.absorbed, levels, strict=False)}

    def columns(self, values: Sequence[Column]) -> list[Part]:
        """X, from the `values` of the spec's variables."""
        parts: list[Part] = []
        vectors = []  # adjacent sparse columns make one part, since each alone would need an entry for every row
        for term, crossing in zip(self.terms, self.spec.crossings, strict=True):
            first = values[crossing[0]]
            if isinstance(first, SparseVector):
                vectors.append(first)
            elif term.width:
                if vectors:
                    parts.append(side_by_side(vectors))
                    vectors = []
                part = term.columns([values[k] for k in crossing])
                parts.append(part.dense() if _is_narrow(part) else part)
        if vectors:
            parts.append(side_by_side(vectors))
        return parts

    def epsilons(self) -> Floats:
        """(m,): the epsilon of the input behind each of [1 X y]."""
        by_term = [max([_epsilon(variable) for variable in term.variables]) for term in self.terms]
        if self.spec.form == "formula" and max(by_term, default=0.0) > EPSILON:
            by_term = _without_shared_rounding(self.terms, by_term)
        widths = [1, *[term.width for term in self.terms], 1]
        return np.array([0.0, *by_term, self.spec.response.epsilon]).repeat(widths)


def _is_narrow(part: Part) -> bool:
    return isinstance(part, CodedColumns) and part.width <= FEW_LEVELS * len(part.offsets)


def _epsilon(variable: Variable) -> float:
    return variable.epsilon if isinstance(variable, Measurement) else 0.0


def _without_shared_rounding(terms: Sequence[Term], epsilons: list[float]) -> list[float]:
    """Rounding an input moves all the columns made from it together, so it cannot explain what lies between them.

    A float32 input that feeds several is therefore held to float64's standard.
    """
    reads = [[name for variable in term.variables for name in _reads(variable)] for term in terms]
    uses = Counter(name for names in reads for name in names)
    return [
        min(epsilon, EPSILON) if any(uses[name] > 1 for name in names) else epsilon
        for epsilon, names in zip(epsilons, reads, strict=True)
    ]


def _reads(variable: Variable) -> list[str]:
    """Each input, once for every column of numbers that it feeds."""
    times = variable.width if isinstance(variable, Measurement) else 1
    return [name for name in names_in(variable.expression) for _ in range(times)]
