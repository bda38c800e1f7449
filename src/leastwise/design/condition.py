"""where=: the condition that a row must meet to be fitted."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.jit import Floats
from leastwise.design.terms.numeric import untrained_scales
from leastwise.design.terms.registry import check_expression
from leastwise.errors import LeastwiseError, option, quoted
from leastwise.formula import functions
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import TextComparison, comparisons_at
from leastwise.formula.lags import resolved
from leastwise.formula.syntax import Call, Chain, Literal, Name, Node, names_in, parse_expression, show, walk
from leastwise.sources.columns import EXACT_INTEGERS, Kind, Needs
from leastwise.sources.levels import as_stored


@dataclass(frozen=True)
class Condition:
    """The logical expression of `where=`, which selects rows. `text` is as it was written.

    One that `is_verbatim` reads its columns `as_stored`.
    """

    text: str = field(compare=False)
    expression: Node
    is_verbatim: bool = field(default=False, compare=False)

    @staticmethod
    def of(text: object, constants: frozenset[str] = frozenset()) -> Condition:
        """Parse and check a condition."""
        if not isinstance(text, str):
            raise LeastwiseError(
                f'{option("where")} takes a condition as text, such as "year >= 1985", and was given a '
                f"{type(text).__name__}. To pick rows by an array, index the data with it first."
            )
        condition = Condition(text, resolved(parse_expression(text, "condition", constants)))
        condition.check()
        return condition

    def check(self) -> None:
        """Raise unless the expression is a valid condition on at least one column."""
        if not self.inputs:
            raise self._error('names no column. Compare one with a value, as in "year >= 1985".')
        check_expression(self.expression)
        if any(untrained_scales(self.expression)):
            raise self._error("has scale(), which learns from the rows that the condition picks. Use a number.")
        for comparison in self._comparisons():
            if len(comparison.rest) > 1:
                raise self._error("chains comparisons. Join them with &, as in 1 < x & x < 5.")
            match comparison:
                case Chain(_, (("==" | "!=", Literal(float(value))),)) if EXACT_INTEGERS <= value < math.inf:
                    raise self._error("has a number with too many digits to be matched exactly. Put it in quotes.")

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names_in(self.expression)))

    def needs(self, others: Needs) -> dict[str, Kind | None]:
        """The columns to read, with their kinds: the `others`, and the condition's inputs.

        One that the others read as text stays text, if that is all that it is compared with.
        """
        needs = dict(others)
        for name in self.inputs:
            if needs.get(name, "label") == "label" and not (name in needs and name in self._text_inputs):
                needs[name] = None
        return needs

    def truths(self, scope: Scope) -> Floats:
        """Its value in each row, (n,): 1 if true, 0 if false, and NaN where a missing cell leaves that unknown."""
        columns = {name: as_stored(column) if self.is_verbatim else column for name, column in scope.columns.items()}
        for name in self._compared_with_numbers:
            if functions.dates_in(columns[name]):
                raise self._error(f"compares the dates in {quoted(name)} with a number. {functions.DATE_HINT}")
        truths: Floats = Scope(scope.batch, columns, self.is_verbatim, is_condition=True).numbers(self.expression).hi
        is_other = (truths != 0) & (truths != 1) & ~np.isnan(truths)
        if is_other.any():
            row = int(is_other.argmax())
            raise self._error(
                f"must be TRUE or FALSE, and is {truths[row]:g} at {scope.batch.place(row)}. "
                "Compare it with a value, as in x > 0."
            )
        return truths

    @cached_property
    def _text_inputs(self) -> set[str]:
        """The columns that are only ever tested for being some text that is no date."""
        uses = names_in(self.expression)
        for part in walk(self.expression):
            comparisons = [TextComparison.of(each) for each in comparisons_at(part)]
            if comparisons and all(each and functions.days_of(each.text) is None for each in comparisons):
                uses.remove(names_in(part)[0])
        return set(self.inputs).difference(uses)

    @cached_property
    def _compared_with_numbers(self) -> set[str]:
        """The columns that are compared with a finite number. 2020-01-31 is one, since it is arithmetic."""
        names = set()
        for comparison in self._comparisons():
            sides = (comparison.first, comparison.rest[0][1])
            for one, other in (sides, sides[::-1]):
                if isinstance(one, Name) and not any(map(_may_be_a_date, walk(other))):
                    names.add(one.text)
        return names

    def _comparisons(self) -> Iterator[Chain]:
        for part in walk(self.expression):
            yield from comparisons_at(part)

    def _error(self, problem: str) -> LeastwiseError:
        return LeastwiseError(f"The condition {quoted(show(self.expression))} {problem}")


def _may_be_a_date(node: Node) -> bool:
    match node:
        case Name() | Literal(str() | math.inf) | Call("as.Date"):
            return True
    return False
