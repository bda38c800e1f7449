"""Which columns each term becomes, what they are called, and their values on a batch.

Rows are summarised with a column for every level, since a later batch may bring one that sorts first.
R's treatment coding is a subset of those columns, taken once all the levels are known.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations, product

import numpy as np

from leastwise.core.block import Panel
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.design.design import Design, Levels, Part
from leastwise.errors import unknown
from leastwise.formula.functions import Variable
from leastwise.formula.syntax import names_in
from leastwise.formula.terms import Model
from leastwise.sources.columns import BOOLEAN, EPSILON, Column, Labels, Numbers

INTERCEPT = "(Intercept)"


@dataclass(frozen=True, slots=True)
class Coding:
    """The parts of each term. Columns are numbered as in a summary: the ones, the terms, then y."""

    model: Model
    terms: list[list[Part]]
    widths: list[int]
    saved_names: list[str] | None = None

    @staticmethod
    def of(model: Model, terms: list[list[Part]], saved_names: list[str] | None = None) -> Coding:
        widths = [math.prod([len(labels) for _, labels in parts]) for parts in terms]
        return Coding(model, terms, widths, saved_names)

    def keys(self) -> list[tuple[int, tuple[str, ...]]]:
        """The first variable of a term varies fastest."""
        return [
            (t, labels[::-1])
            for t, parts in enumerate(self.terms)
            for labels in product(*(labels for _, labels in reversed(parts)))
        ]

    def names(self) -> list[str]:
        if self.saved_names is not None:
            return list(self.saved_names)
        variables, terms = self.model.variables, self.model.terms
        return [
            ":".join(variables[k].name + label for k, label in zip(terms[t], labels, strict=True))
            for t, labels in self.keys()
        ]

    def column_names(self) -> list[str]:
        """The names of [1 X], by column number."""
        return [INTERCEPT, *self.names()]

    def places_in(self, other: Coding) -> Ints:
        """Each column's number under `other`, or -1."""
        numbers = {key: k for k, key in enumerate(other.keys(), 1)}
        return np.array([0, *(numbers.get(key, -1) for key in self.keys()), len(numbers) + 1])

    def groups(self) -> dict[str, Ints]:
        """Each term's columns."""
        widths = self.widths
        ends = np.cumsum(widths, dtype=np.int64) + 1
        return {
            self.model.label(term): np.arange(end - width, end)
            for term, width, end in zip(self.model.terms, widths, ends, strict=True)
        }

    def panels(self, values: Sequence[Column]) -> list[Panel]:
        """`values` are those of the model's variables."""
        return [panel for parts in self.terms if (panel := _panel(parts, values)).hi.shape[1]]


def full_coding(design: Design, levels: Levels) -> Coding:
    model = design.model
    labels = [levels[v.name] if v.name in levels else design.suffixes(v) for v in model.variables]
    return Coding.of(model, [[(k, labels[k]) for k in term] for term in model.terms])


def treatment_coding(design: Design) -> Coding:
    """A factor loses its baseline where the term without it is already spanned, as in R."""
    if design.saved_columns:
        return Coding.of(design.model, design.saved_columns.terms, design.saved_columns.names)
    assert design.found
    levels = design.found.levels
    coding = full_coding(design, levels)
    if not levels:
        return coding
    model, holders = coding.model, [set[int]() for _ in coding.model.variables]
    spare_level = not model.intercept  # the first factor stands in for a missing intercept
    for t, (term, parts) in enumerate(zip(model.terms, coding.terms, strict=True)):
        for at, k in enumerate(term):
            variable, others = model.variables[k], [holders[j] for j in term if j != k]
            if variable.name in levels:
                if not spare_level and (not others or set.intersection(*others)):
                    parts[at] = (k, _without_baseline(variable, levels[variable.name]))
                spare_level = False
        for k in term:
            holders[k].add(t)
    return Coding.of(model, coding.terms)


def term_columns(design: Design) -> dict[str, Ints]:
    """Each term's columns, where every column of an array is a term."""
    coding = treatment_coding(design)
    if design.form == "array":
        return {name: np.array([k]) for k, name in enumerate(coding.names(), 1)}
    return coding.groups()


def _without_baseline(variable: Variable, levels: tuple[str, ...]) -> list[str]:
    baseline = levels[0] if variable.baseline is None else variable.baseline
    if baseline not in levels:
        raise unknown("level", baseline, levels, f" in {variable.name} to be its baseline")
    return [level for level in levels if level != baseline]


def precision(design: Design, coding: Coding) -> Floats:
    """The epsilon of the input behind each column.

    Rounding a column moves all the terms made from it together, so it cannot explain what lies between
    them: a float32 column that feeds several is held to float64's standard.
    """
    assert design.found
    model, known = coding.model, design.found.precision
    by_term = [max([known.get(model.variables[k].name, 0.0) for k in term]) for term in model.terms]
    if design.form == "formula" and max(by_term, default=0.0) > EPSILON:
        reads = [
            [name for k in term for name in names_in(model.variables[k].inner) * (model.variables[k].degree or 1)]
            for term in model.terms
        ]
        uses = Counter(name for names in reads for name in names)
        by_term = [
            min(own, EPSILON) if any(uses[name] > 1 for name in names) else own
            for own, names in zip(by_term, reads, strict=True)
        ]
    return np.array([0.0, *by_term, known[model.response.name]]).repeat([1, *coding.widths, 1])


def recoded(column: Labels, levels: Sequence[str]) -> Ints:
    """Each row's position in `levels`; -1 for a missing or another level."""
    places = {level: k for k, level in enumerate(levels)}
    for own, theirs in permutations((BOOLEAN, ("F", "T"), ("0", "1")), 2):
        if set(own).issuperset(column.levels[:3]) and places.keys() <= set(theirs) and BOOLEAN in (own, theirs):
            places = {one: places[other] for one, other in zip(own, theirs, strict=True) if other in places}
            break
    # A dictionary may declare far more levels than these rows use.
    is_used = np.zeros(len(column.levels) + 1, dtype=np.bool_)
    is_used[column.codes] = True
    used = np.flatnonzero(is_used[:-1])
    table: Ints = np.full(len(is_used), -1)
    table[used] = [places.get(column.levels[code], -1) for code in used.tolist()]
    return table.take(column.codes)


def as_panel(column: Numbers) -> Panel:
    if column.hi.ndim == 2:
        return Panel(column.hi, column.lo)
    return Panel(column.hi[:, None], None if column.lo is None else column.lo[:, None])


def _panel(parts: list[Part], values: Sequence[Column]) -> Panel:
    result, only_indicators = None, True
    for k, labels in parts:
        column = values[k]
        if isinstance(column, Labels):
            indicators = recoded(column, labels) == np.arange(len(labels))[:, None]
            panel = Panel(indicators.astype(np.float32).T)
        else:
            panel = as_panel(column)
        result = panel if result is None else _crossed(result, panel, only_indicators or isinstance(column, Labels))
        only_indicators &= isinstance(column, Labels)
    assert result
    return result


def _crossed(fast: Panel, slow: Panel, one_is_indicators: bool) -> Panel:
    """Every column of one times every column of the other, without rounding."""
    a, b = (DD.of(p.hi.T) if p.lo is None else DD(p.hi.T, p.lo.T) for p in (fast, slow))
    a, b = a[None], b[:, None]
    shape = (fast.hi.shape[1] * slow.hi.shape[1], len(fast.hi))
    with np.errstate(invalid="ignore"):
        if one_is_indicators and fast.lo is None and slow.lo is None:
            return Panel((a.hi * b.hi).reshape(shape).T)
        both = a * b
    return as_panel(Numbers.of(DD(both.hi.reshape(shape).T, both.lo.reshape(shape).T), EPSILON))
