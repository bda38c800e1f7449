"""Where a test of a main effect applies, when that term is also in an interaction or a power."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from leastwise.core.jit import Ints
from leastwise.design.layout import Layout
from leastwise.design.structure import PlacedTerm, Structure
from leastwise.errors import in_syntax, listing
from leastwise.least_squares.wald import Test


def about_test(layout: Layout, tested: Ints, df: int) -> Iterator[str]:
    """`tested` holds the columns of [1 X] that the hypothesis uses, and `df` counts its restrictions."""
    if not df:
        yield "The other terms already account for all that these could, so there is nothing left to test."
        return
    structure = Structure(layout)
    is_tested = {term: bool(np.isin(term.columns, tested).any()) for term in structure.terms}
    for term in structure.terms:
        if not is_tested[term]:
            continue
        wider = [other for other in structure.relatives(term) if term in structure.parts(other)]
        left_in = [other for other in wider if not is_tested[other]]
        if left_in:
            yield _condition(layout, term, left_in)


def _condition(layout: Layout, term: PlacedTerm, wider: list[PlacedTerm]) -> str:
    values = dict.fromkeys(value for other in wider for value in _where_it_vanishes(layout, other, term))
    labels = [other.name for other in wider]
    sentence = f"{term.name} is also in {listing(labels)}, so this tests it only where {' and '.join(values)}."
    if all(len(other.variables) > 1 for other in wider):
        return f"{sentence} {_over_all(term, wider)}"
    return f"{sentence} To test it as a whole, name {listing(labels)} too."


def _over_all(term: PlacedTerm, wider: list[PlacedTerm]) -> str:
    if not _numeric_partners(term, wider):
        return "To test it averaged over those levels, use anova(3)."
    if term.is_factor:
        return "To compare its levels with the numbers at their means, use pairs()."
    if not term.cells and len(term.reads) == 1:
        return "To test its average slope, use slopes()."
    return "To test it over all the rows, use anova(2)."


def _numeric_partners(term: PlacedTerm, wider: list[PlacedTerm]) -> list[str]:
    names = (each.name for other in wider for each in other.variables if each.name not in other.baselines)
    return [name for name in dict.fromkeys(names) if name not in {each.name for each in term.variables}]


def about_type3(layout: Layout, tests: dict[str, Test]) -> Iterator[str]:
    structure = Structure(layout)
    by_partners = defaultdict(list)
    for term in structure.terms:
        wider = [other for other in structure.relatives(term) if other.holds(*term.variables)]
        if partners := _numeric_partners(term, wider):
            by_partners[" and ".join(_at_zero(layout, name) for name in partners)].append(term.name)
    for condition, names in by_partners.items():
        yield f"The test of {listing(names)} is where {condition}."
    if by_partners:
        remedy = in_syntax(python="pairs() or slopes()", command="--pairs or --slopes")
        yield f"For an effect at values that are usual in the data, use {remedy}."
    untested = [name for name, test in tests.items() if math.isnan(test.sum_sq)]
    if untested:
        yield (
            f"There is no test of {listing(untested)}: an empty cell or an aliased column leaves the average "
            "over all the levels unknown. Type 2 needs no such average."
        )


def _at_zero(layout: Layout, name: str) -> str:
    return f"{name} is 1970-01-01" if layout.inputs.get(name) == "date" else f"{name} is 0"


def _where_it_vanishes(layout: Layout, wider: PlacedTerm, term: PlacedTerm) -> Iterator[str]:
    if len(wider.variables) == 1:
        yield from (_at_zero(layout, name) for name in sorted(wider.reads - term.reads or wider.reads))
        return
    for variable in wider.variables:
        if not term.holds(variable):
            baseline = wider.baselines.get(variable.name)
            yield f"{variable.name} is {baseline}" if baseline else _at_zero(layout, variable.name)
