"""What can be set in a model in order to ask a question of it, and the values that a user may give for each."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from leastwise.caching import cached_property
from leastwise.design.layout import Layout, PlacedTerm, TermStructure
from leastwise.design.terms.base import Variable
from leastwise.design.terms.events import CohortTerm
from leastwise.design.terms.factor import FactorTerm, recoded
from leastwise.design.terms.numeric import MissingIndicator
from leastwise.errors import LeastwiseError, in_syntax, quoted, unknown
from leastwise.formula.syntax import Name, is_comparison, names_in, show
from leastwise.sources import times
from leastwise.sources.columns import EPSILON, Column, Labels, Numbers
from leastwise.sources.convert import stored_label
from leastwise.sources.levels import text_level


class Inputs:
    """A model's inputs: the columns of the data, and the variables that are set `direct`, not through their columns.

    A factor made by an expression, such as cut(x) or I(x > 5), is set directly unless a column of it is among the
    `chosen` inputs, or it compares a column that another variable reads too, as in x * I(x > 0).
    """

    def __init__(self, layout: Layout, chosen: Collection[str] = ()) -> None:
        self.layout = layout
        # An offset is a term whose column comes after those of X, with the coefficient 1.
        offsets = [layout.spec.variables[k] for k in layout.spec.offsets]
        self.offsets = [PlacedTerm.of(offset, np.array([layout.width + 1])) for offset in offsets]
        self.terms = [term for term in TermStructure(layout).terms if len(term.columns)] + self.offsets
        self.variables = {variable.name: variable for term in self.terms for variable in term.variables}
        self.uses = Counter(name for variable in self.variables.values() for name in columns_of(variable))
        self.direct = {name: each for name, each in self.variables.items() if self._is_direct(each, chosen)}

    def _is_direct(self, variable: Variable, chosen: Collection[str]) -> bool:
        if isinstance(variable.expression, Name):
            return False
        if variable.name in chosen:
            return True
        columns = columns_of(variable)
        if not isinstance(variable, FactorTerm) or any(name in chosen for name in columns):
            return False
        return not is_comparison(variable.expression) or all(self.uses[name] == 1 for name in columns)

    def named(self, text: Any) -> str:
        """The input that a user means: g for factor(g), x for log(x), and cut(x, 3) or I(a / b) for themselves."""
        if not isinstance(text, str):
            raise LeastwiseError(f"{quoted(text)} is no name. Give the name of a column of the model, as text.")
        for variable in self.variables.values():
            if isinstance(variable, CohortTerm) and text in (variable.name, *columns_of(variable)):
                study = in_syntax(python="event_study()", command="--event-study")
                raise LeastwiseError(
                    f"{quoted(text)} cannot be set or compared here, since {quoted(variable.name)} has a dummy for "
                    f"each cohort in each period. For its effects, use {study}."
                )
        if text in self.uses:
            return text
        for name, variable in self.variables.items():
            if name.replace(" ", "") == text.replace(" ", ""):
                columns = columns_of(variable)
                is_a_category = isinstance(variable, FactorTerm) and not isinstance(variable.expression, Name)
                return name if is_a_category or len(columns) > 1 else columns[0]
        for name in self.uses:
            if show(Name(name)) == text:
                return name
        if text in self.layout.spec.slope_inputs:
            effects = in_syntax(python="effects()", command="--effects")
            raise LeastwiseError(
                f"The slopes of {quoted(text)} are absorbed, so it cannot be set here. See them with {effects}."
            )
        if text in self.layout.spec.absorbed_inputs:
            effects = in_syntax(python="effects()", command="--effects")
            raise LeastwiseError(
                f"{quoted(text)} is absorbed, so its levels cannot be set or compared here. See them with {effects}, "
                f"or move it from after the | to among the terms, as factor({show(Name(text))})."
            )
        raise unknown("column", text, list(self.uses), " among the model's terms")

    def of(self, variable: Variable) -> list[str]:
        """The inputs that a variable depends on."""
        return [variable.name] if variable.name in self.direct else columns_of(variable)

    def of_term(self, term: PlacedTerm) -> list[str]:
        return list(dict.fromkeys(name for variable in term.variables for name in self.of(variable)))

    @cached_property
    def terms_by_input(self) -> dict[str, list[PlacedTerm]]:
        """Every input, in the model's order, with the terms that depend on it."""
        readers = defaultdict(list)
        for term in self.terms:
            for name in self.of_term(term):
                readers[name].append(term)
        return dict(readers)

    def has_main_effect(self, name: str) -> bool:
        """Whether an input has a main effect. If not, that is left out of the model, or left to the fixed effects."""
        return any(self.of_term(term) == [name] for term in self.terms_by_input[name])

    def partners(self, name: str) -> list[str]:
        """The other inputs that share a term with this one."""
        return list(
            dict.fromkeys(other for term in self.terms_by_input[name] for other in self.of_term(term) if other != name)
        )

    def variables_of(self, name: str) -> list[Variable]:
        """The variables that depend on an input's value."""
        used = {variable.name: variable for term in self.terms_by_input.get(name, ()) for variable in term.variables}
        return [each for each in used.values() if name in self.of(each) and not isinstance(each, MissingIndicator)]

    def factor(self, name: str) -> FactorTerm | None:
        """The factor whose levels are this input's values, if there is one."""
        return next((each for each in self.variables_of(name) if self._is_factor_of(each)), None)

    def _is_factor_of(self, variable: Variable) -> TypeGuard[FactorTerm]:
        is_direct = variable.name in self.direct or isinstance(variable.expression, Name)
        return isinstance(variable, FactorTerm) and is_direct

    def holds_labels(self, name: str) -> bool:
        """Whether an input's values are levels. Otherwise they are numbers, even if a factor reads them too."""
        return self.layout.inputs.get(name) == "label" or all(map(self._is_factor_of, self.variables_of(name)))

    def is_date(self, name: str) -> bool:
        return self.layout.inputs.get(name) == "date"

    def column(self, name: str, values: Sequence[Any]) -> Column:
        """The values that a user gave for an input, or the names of some of its levels."""
        if not len(values):
            raise LeastwiseError(f"No value is given for {quoted(name)}. Give at least one.")
        if self.holds_labels(name):
            return self._labels(name, [stored_label(value) or str(value) for value in values])
        try:
            column = _dates(values) if self.is_date(name) else _numbers(values)
        except (TypeError, ValueError):
            column = Numbers(np.array([np.nan]))
        numbers = column.exact()
        is_measured = name in self.layout.spec.numeric_inputs
        if np.isnan(numbers.hi).any() or (is_measured and np.isinf(numbers.hi).any()):
            wanted = 'dates, such as "2024-01-31"' if self.is_date(name) else "numbers"
            given = quoted(", ".join(map(str, values)))
            several = in_syntax(python="in a list", command="by repeating --at")
            raise LeastwiseError(f"{quoted(name)} cannot be {given}. Give {wanted}, and several {several}.")
        return column

    def _labels(self, name: str, spelt: list[str]) -> Labels:
        labels = Labels.of(np.arange(len(spelt)), spelt)
        factor = self.factor(name)
        if factor is None:
            return labels if self.layout.spec.is_verbatim else Labels.of(np.arange(len(spelt)), map(text_level, spelt))
        codes = recoded(labels, factor.levels)
        if codes.min() < 0:
            raise unknown("level", spelt[codes.argmin()], factor.levels, f" of {name}")
        return Labels(codes, factor.levels)


def columns_of(variable: Variable) -> list[str]:
    return list(dict.fromkeys(names_in(variable.expression)))


def _numbers(values: Sequence[Any]) -> Numbers:
    """Convert values to numbers, and durations to days."""
    durations = times.durations(tuple(stored_label(value) or "" for value in values))
    return durations or Numbers(np.array([float(value) for value in values]))


def _dates(values: Sequence[Any]) -> Numbers:
    """Convert values to dates. A bare number is refused, since NumPy would read it as a year."""
    if not all("-" in str(value)[1:] for value in values):
        raise ValueError("not a date")
    texts = list(map(str, values))
    dates = times.from_numpy(np.array([np.datetime64(times.level_of_text(text) or text, "us") for text in texts]))
    return times.with_offsets(replace(dates, precision=EPSILON), times.offsets_written_in(texts))
