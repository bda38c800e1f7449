"""How a model's terms and columns relate to one another, which decides how each coefficient can be read."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from leastwise.core.gram import Moments
from leastwise.core.jit import Bools, Ints
from leastwise.design.layout import Layout
from leastwise.design.terms.base import Term, Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import NumericTerm
from leastwise.formula.syntax import Name, names_in

_MOST_DUMMIES = 30
_TWO_VALUED = 1e-10  # how nearly a variance must equal the largest that its mean and range allow


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class PlacedTerm:
    """A `term` in a model. `columns` are its numbers in [1 X], and `reads` names the data's columns behind it.

    `cells` is the number of combinations of levels that its factors have, and 0 if it has no factor.
    `baselines` has each factor's level without a column here, or None if every level has one.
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
            reads=frozenset(name for variable in term.variables for name in names_in(variable.expression)),
            cells=math.prod(len(factor.levels) for factor in factors) if factors else 0,
            baselines={factor.name: factor.baseline for factor in factors},
        )

    @property
    def name(self) -> str:
        return self.term.name

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.term.variables

    def holds(self, *variables: Variable) -> bool:
        """By name, since a factor may be coded differently in each term."""
        own = {variable.name for variable in self.variables}
        return all(variable.name in own for variable in variables)

    @property
    def is_factor(self) -> bool:
        """Whether it is one factor, and nothing else."""
        return len(self.variables) == 1 and self.cells > 0

    @property
    def is_large(self) -> bool:
        """Whether it has too many dummies to list."""
        return self.cells > 0 and len(self.columns) > _MOST_DUMMIES


class Structure:
    """The terms of a fitted design. Each column of an array is a term."""

    def __init__(self, layout: Layout) -> None:
        self.terms = _placed_terms(layout)
        self._readers: dict[str, list[PlacedTerm]] = defaultdict(list)
        for term in self.terms:
            for name in term.reads:
                self._readers[name].append(term)

    def relatives(self, term: PlacedTerm) -> list[PlacedTerm]:
        """The other terms that read a column that this one reads: its powers, its products and their parts."""
        sharing = (other for name in sorted(term.reads) for other in self._readers[name])
        return [other for other in dict.fromkeys(sharing) if other is not term]

    def parts(self, term: PlacedTerm) -> list[PlacedTerm]:
        """The simpler terms that an interaction, a power or a product is built on."""
        if len(term.variables) > 1:
            simpler = [other for other in self.relatives(term) if len(other.variables) < len(term.variables)]
            return [other for other in simpler if term.holds(*other.variables)]
        if isinstance(term.variables[0].expression, Name):
            return []
        return [
            other
            for other in self.relatives(term)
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
    """Which columns of [1 X y] take just two values. Only those reach variance = (high - mean) (mean - low)."""
    with np.errstate(all="ignore"):
        ratio = (moments.high - moments.mean) / moments.sd * ((moments.mean - moments.low) / moments.sd)
    return np.asarray(np.abs(ratio - 1) < _TWO_VALUED)


def zero_or_one(moments: Moments) -> Bools:
    """Which columns of [1 X y] hold 0, 1 and nothing else."""
    return np.asarray(two_valued(moments) & (moments.low == 0) & (moments.high == 1))
