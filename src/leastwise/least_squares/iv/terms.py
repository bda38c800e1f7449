"""The terms of a model with instruments, in one layout [1 W Z X y], and the smaller layout of each stage.

W are the exogenous terms, Z the excluded instruments, and X the endogenous terms.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import ONES
from leastwise.core.jit import Ints
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec, mentions, spec_of
from leastwise.design.terms.numeric import NumericTerm
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.instruments import IVFormula
from leastwise.formula.syntax import Call, Chain, Name, parse, show
from leastwise.passes.binding import Extras, for_fitting
from leastwise.passes.dataset import Dataset

EXOGENOUS, INSTRUMENT, ENDOGENOUS = range(3)
_NOUNS = ("a control", "an instrument", "an endogenous term")


def bind(formula: IVFormula, data: Any, extras: Extras) -> tuple[Dataset, Ints]:
    """The dataset of all the terms in the order W, Z, X, and which of those each is."""
    parts = (formula.exogenous, formula.instruments, formula.endogenous)
    for text in parts:  # so that a fault of syntax is shown in the user's own words
        parse(f"{formula.response} ~ {text}")
    rows = for_fitting(
        formula.plain(formula.response, formula.exogenous, f"({formula.instruments})", f"({formula.endogenous})"),
        data,
        extras,
        intercept=True,
    )
    written = [_written_terms(formula.response, text, kind) for kind, text in enumerate(parts)]
    for one, two in combinations(range(len(written)), 2):
        if shared := written[one] & written[two]:
            raise LeastwiseError(
                f"{quoted(':'.join(sorted(min(shared, key=sorted))))} is both {_NOUNS[one]} and {_NOUNS[two]}. "
                "Name it once: a control is already its own instrument."
            )
    spec = rows.spec
    kind_of = {names: kind for kind, terms in enumerate(written) for names in terms}
    kinds = np.array([kind_of.get(names, EXOGENOUS) for names in _term_names(spec)])
    order = kinds.argsort(kind="stable")
    return Dataset(replace(spec, crossings=tuple(spec.crossings[t] for t in order)), rows.source), kinds[order]


def _term_names(spec: Spec) -> list[frozenset[str]]:
    return [frozenset(spec.variables[k].name for k in crossing) for crossing in spec.crossings]


def _written_terms(response: str, text: str, kind: int) -> set[frozenset[str]]:
    """The terms that one part of the formula names. A '.' among the controls takes those that no other part has."""
    spec = spec_of(f"{response} ~ {text} + 1")
    if kind != EXOGENOUS:
        plain = f"{response} ~ {text}"
        if not spec.crossings or spec.offsets or mentions(plain).has_dot or not spec_of(plain).has_intercept:
            raise LeastwiseError(
                f"{quoted(text)} is where {_NOUNS[kind]} should be. Name the terms there, and put any '.', offset() "
                "or '- 1' among the controls."
            )
    return set(_term_names(spec))


def coded(layout: Layout, kinds: Ints) -> Layout:
    """The layout in treatment coding. Z and X are each coded as if the other were not there."""
    terms = list(layout.terms)
    for other in (INSTRUMENT, ENDOGENOUS):
        positions = np.flatnonzero(kinds != other).tolist()
        for t, term in zip(positions, layout.only(positions, layout.spec.formula).with_baselines().terms, strict=True):
            terms[t] = term
    return replace(layout, terms=tuple(terms))


@dataclass(frozen=True, eq=False)
class IVTerms:
    """The fitted `layout` of all the terms, and the kind of each. Columns are numbered in [1 W Z X y]."""

    formula: IVFormula
    layout: Layout
    kinds: Ints

    @cached_property
    def _column_kinds(self) -> Ints:
        return np.append(EXOGENOUS, self.kinds.repeat([term.width for term in self.layout.terms]))

    def columns(self, *kinds: int) -> Ints:
        """The columns of these kinds. The ones are exogenous."""
        return np.flatnonzero(np.isin(self._column_kinds, kinds))

    def structural(self) -> Layout:
        """The layout of y on W and X."""
        formula = self.formula
        text = formula.plain(formula.response, formula.exogenous, formula.endogenous)
        return self._without(INSTRUMENT, text, self.layout.width + 1, None)

    def first_stage(self, column: int) -> Layout:
        """The layout of one column of X on W and Z."""
        response = self._as_response(column)
        spec = self.layout.spec
        names = [self.layout.terms[t].name for t in np.flatnonzero(self.kinds != ENDOGENOUS)]
        right = " + ".join(names) + ("" if spec.has_intercept or spec.absorbed else " - 1")
        return self._without(ENDOGENOUS, self.formula.plain(show(response.expression), right), column, response)

    def _without(self, kind: int, formula: str, y_column: int, response: NumericTerm | None) -> Layout:
        layout = self.layout.only(np.flatnonzero(self.kinds != kind).tolist(), formula, response)
        effects = self.layout.effects
        if effects is None:
            return layout
        columns = np.append(np.flatnonzero(self._column_kinds != kind), y_column)
        constant_within = {
            new: effects.constant_within[old]
            for new, old in enumerate(columns[:-1].tolist())
            if old != ONES and old in effects.constant_within
        }
        slopes = {factor: replace(each, values=each.values[columns]) for factor, each in effects.slopes.items()}
        effects = replace(effects, values=effects.values[columns], slopes=slopes, constant_within=constant_within)
        return replace(layout, effects=effects)

    def _as_response(self, column: int) -> NumericTerm:
        """The column as a response. One that no arithmetic gives, such as a dummy, must be in the data by its name."""
        layout = self.layout
        name = layout.names[column]
        term = next(term for term, columns in zip(layout.terms, layout.term_columns, strict=True) if column in columns)
        if isinstance(term, NumericTerm):
            return term
        if not all(isinstance(variable, NumericTerm) for variable in term.variables):
            return NumericTerm(name, Name(name))
        first, *others = (variable.expression for variable in term.variables)
        return NumericTerm(name, Call("I", (Chain(first, tuple(("*", other) for other in others)),)))
