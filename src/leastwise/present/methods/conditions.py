"""Where a test of a main effect applies, when that term is also in an interaction or a power."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leastwise.core.jit import Ints
from leastwise.design.layout import Layout
from leastwise.design.structure import PlacedTerm, Structure
from leastwise.errors import listing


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
            yield _condition(term, left_in)


def _condition(term: PlacedTerm, wider: list[PlacedTerm]) -> str:
    values = dict.fromkeys(value for other in wider for value in _where_it_vanishes(other, term))
    labels = [other.name for other in wider]
    sentence = f"{term.name} is also in {listing(labels)}, so this tests it only where {' and '.join(values)}."
    if all(len(other.variables) > 1 for other in wider):
        return f"{sentence} To test it over all the rows, use anova(2)."
    return f"{sentence} To test it as a whole, name {listing(labels)} too."


def _where_it_vanishes(wider: PlacedTerm, term: PlacedTerm) -> Iterator[str]:
    if len(wider.variables) == 1:
        yield from (f"{name} is 0" for name in sorted(wider.reads - term.reads or wider.reads))
        return
    for variable in wider.variables:
        if not term.holds(variable):
            yield f"{variable.name} is {wider.baselines.get(variable.name) or 0}"
