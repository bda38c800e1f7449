"""A treatment dummy that starts in different periods, under effects for units and for periods.

Its coefficient then also compares later starters with units that are treated already. If the effect changes with
time, some effects get negative weights (Goodman-Bacon, 2021; de Chaisemartin and D'Haultfoeuille, 2020).
"""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from leastwise.checks.panel import Unit, factors_of
from leastwise.core.jit import Floats
from leastwise.design.layout import Layout, TermStructure, zero_or_one
from leastwise.design.terms.base import Term, Variable
from leastwise.design.terms.events import times_in
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import NumericTerm
from leastwise.errors import option
from leastwise.estimation.estimate import Estimate
from leastwise.formula.syntax import Name, is_comparison, names_in, show, unwrapped
from leastwise.model.sums import Sums
from leastwise.passes.dataset import Piece
from leastwise.sources.columns import BOOLEAN, Numbers
from leastwise.sources.levels import entry_levels, number_label

_MOST_DUMMIES = 3
_MOST_TIMES = 2  # columns that are tried as the periods
_NAME_OF_A_TIME = re.compile(r"year|quarter|month|week|day|date|time|period|wave|^(t|yr)$", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A `term` of 0 and 1, with a factor that may be the units and a column that may be the periods."""

    term: Term
    crossing: tuple[int, ...]
    unit: Unit
    time: str

    @property
    def key(self) -> str:
        """Its name among the sums of the diagnostic pass."""
        return f"switches of {self.term.name} by {self.time}"


@dataclass(frozen=True)
class Switches:
    """Each unit's first treated period and its last untreated one. They add over pieces."""

    first_treated: Floats
    last_untreated: Floats
    is_date: bool

    @staticmethod
    def of(piece: Piece, candidate: Candidate) -> Switches:
        first = np.full(candidate.unit.levels, np.inf)
        last = np.full(candidate.unit.levels, -np.inf)
        times = times_in(piece.usable(piece.rows.inputs[candidate.time]))
        if times is None:  # words have no order, which counts as a treatment that goes off
            return Switches(last, first, is_date=False)
        values = [piece.usable(piece.rows.values[k]) for k in candidate.crossing]
        is_treated = candidate.term.columns(values).dense().hi[:, 0] == 1
        codes = candidate.unit.codes(piece.block)
        np.fmin.at(first, codes[is_treated], times.hi[is_treated])  # under imputation, a time may be missing
        np.fmax.at(last, codes[~is_treated], times.hi[~is_treated])
        return Switches(first, last, times.is_date)

    def __add__(self, other: Switches) -> Switches:
        first = np.minimum(self.first_treated, other.first_treated)
        return Switches(first, np.maximum(self.last_untreated, other.last_untreated), self.is_date)

    def starts(self) -> Floats:
        """The distinct periods in which units start, if no unit ever stops and no one date could be the start of all.

        Units that are treated throughout count as an earlier start.
        """
        first, last = self.first_treated, self.last_untreated
        switches = np.isfinite(first) & np.isfinite(last)
        if (first <= last).any() or not switches.any() or first.min() > last[switches].max():
            return np.zeros(0)
        return np.unique(first[switches])


def candidates(layout: Layout, structure: TermStructure, estimate: Estimate) -> tuple[Candidate, ...]:
    """The first few dummies, each with the likeliest units and periods among the model's factors."""
    factors = [
        each for each in factors_of(layout, structure) if each.absorbed is not None or each.levels > len(BOOLEAN)
    ]
    if len(factors) <= 1:
        return ()
    sizes = {name: each.levels for each in reversed(factors) for node in each.expressions for name in names_in(node)}
    given = layout.spec.roles.time and layout.spec.roles.time.column
    times = sorted(sizes, key=lambda name: (name != given, not _NAME_OF_A_TIME.search(name), sizes[name]))
    is_dummy = zero_or_one(estimate.moments)
    dummies = [
        (term, crossing)
        for term, crossing, columns in zip(layout.terms, layout.spec.crossings, layout.term_columns, strict=True)
        if term.width == 1 and is_dummy[columns[0]] and np.isfinite(estimate.coef[columns[0]])
        if all(map(_as_number, term.variables))
    ]
    found = []
    for time in times[:_MOST_TIMES]:
        units = [each for each in factors if len(each.expressions) == 1 and each.clusters not in (None, time)]
        if units:
            unit = max(units, key=lambda each: each.levels)
            found += [Candidate(term=x, crossing=k, unit=unit, time=time) for x, k in dummies[:_MOST_DUMMIES]]
    return tuple(found)


def _as_number(variable: Variable) -> str | None:
    """The text of an expression whose value is the variable's one column, if there is a simple one."""
    node = variable.expression
    if not isinstance(variable, FactorTerm):
        return show(node) if type(variable) is NumericTerm else None
    if variable.labels == BOOLEAN[1:]:
        return f"({show(unwrapped(node))})" if is_comparison(node) else show(node)
    (level,) = variable.labels
    return f'({show(node)} == "{level}")' if isinstance(node, Name) and '"' not in level else None


def staggered_treatment(tried: tuple[Candidate, ...], sums: Sums) -> tuple[str, str] | None:
    """The message and the remedy for the first candidate that is a staggered treatment, if any is."""
    for candidate in tried:
        switches: Switches = sums[candidate.key]
        starts = switches.starts()
        if not len(starts):
            continue
        term = candidate.term
        time = show(Name(candidate.time))
        unit = show(candidate.unit.expressions[0])
        treatment = " * ".join(filter(None, map(_as_number, term.variables)))
        message = (
            f"{term.name} turns on at different values of {time} for different levels of {unit}, and stays on. Its "
            "coefficient therefore uses units that are already treated as controls. If the effect changes with time or "
            "differs by cohort, that is no average of the effects, and may even have the wrong sign."
        )
        step = round(float((switches.first_treated - switches.last_untreated).min()), 9)
        ref = "" if switches.is_date or step == 1 else f", ref = {number_label(-step)}"
        remedy = f"Replace {term.name} with sunab({treatment}, {time}{ref}, unit = {unit}), and read the ATT."
        if np.isfinite(switches.first_treated).all():
            (last,) = entry_levels(Numbers(starts[-1:], is_date=switches.is_date))
            condition = f"{time} < '{last}'" if switches.is_date else f"{time} < {last}"
            remedy += f" Every unit is treated in the end, so also give {option('where', condition)}."
            if len(starts) == 1:
                remedy = "No untreated unit is left to compare with. Add some, or report the estimate with that caveat."
        return message, remedy
    return None
