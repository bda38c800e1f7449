"""Which rows are incomplete, where that is not simply those with a missing cell.

As in R, a row is dropped if a variable's value is missing. ifelse(), & and | can have a value without one of their
cells, and cut() has none outside its breaks.
"""

from __future__ import annotations

from collections.abc import Iterator

from leastwise.core.jit import Bools
from leastwise.design.spec import Spec
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Binned, Node, names_in
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.columns import Column


def rows_that_need(spec: Spec, rows: ModelRows) -> dict[str, Bools]:
    """For each column that only expressions read, the rows in which one of those expressions has no value."""
    needing: dict[str, Bools] = {}
    for expression, values in _computed(spec, rows):
        is_missing = values.missing()
        for name in names_in(expression):
            needing[name] = needing[name] | is_missing if name in needing else is_missing
    with_roles = spec.roles.needs()
    return {name: is_needed for name, is_needed in needing.items() if name not in with_roles}


def outside_the_breaks(spec: Spec, rows: ModelRows) -> dict[str, Bools]:
    """By the text of each cut() that has any, the rows whose number lies in no interval."""
    scope = Scope(rows.batch, rows.inputs, spec.is_verbatim)
    outside = {}
    for expression, values in _computed(spec, rows):
        if isinstance(expression, Binned):
            is_outside = values.missing() & ~scope.values(expression.arguments[0]).missing()
            if is_outside.any():
                outside[expression.text] = is_outside
    return outside


def _computed(spec: Spec, rows: ModelRows) -> Iterator[tuple[Node, Column]]:
    for variable, values in zip(spec.variables, rows.values, strict=True):
        yield variable.expression, values
    for factor, columns in zip(spec.absorbed, rows.absorbed, strict=True):
        yield from zip(factor.expressions, columns, strict=True)
    if rows.response is not None:
        yield spec.response.expression, rows.response
