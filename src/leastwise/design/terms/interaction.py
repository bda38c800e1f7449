"""a:b, the product of each column of one variable with each column of the others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from leastwise.core.block import DenseColumns
from leastwise.core.dd import DD
from leastwise.design.terms.base import Term, Variable, as_dense
from leastwise.sources.columns import EPSILON, Column, Labels, Numbers


@dataclass(frozen=True)
class InteractionTerm(Term):
    """As in R, the first of the `parts` varies fastest among the columns."""

    name: str
    parts: tuple[Variable, ...]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.parts

    @property
    def width(self) -> int:
        return math.prod(part.width for part in self.parts)

    def column_labels(self) -> list[tuple[str, ...]]:
        slowest_first = [part.labels for part in reversed(self.parts)]
        return [labels[::-1] for labels in product(*slowest_first)]

    def columns(self, values: Sequence[Column]) -> DenseColumns:
        result = self.parts[0].columns(values[:1])
        only_dummies = isinstance(values[0], Labels)
        for part, column in zip(self.parts[1:], values[1:], strict=True):
            is_dummies = isinstance(column, Labels)
            result = _crossed(result, part.columns([column]), one_is_dummies=only_dummies or is_dummies)
            only_dummies = only_dummies and is_dummies
        return result


def term_of(variables: Sequence[Variable]) -> Term:
    """A variable alone, or the interaction of several."""
    if len(variables) == 1:
        return variables[0]
    return InteractionTerm(":".join(variable.name for variable in variables), tuple(variables))


def _crossed(fast: DenseColumns, slow: DenseColumns, *, one_is_dummies: bool) -> DenseColumns:
    """Every column of one times every column of the other, without rounding."""
    across = _by_column(fast)[None]
    down = _by_column(slow)[:, None]
    shape = (fast.hi.shape[1] * slow.hi.shape[1], len(fast.hi))
    with np.errstate(invalid="ignore"):
        if one_is_dummies and fast.lo is None and slow.lo is None:  # a product by 0 or 1 is exact as it is
            return DenseColumns((across.hi * down.hi).reshape(shape).T)
        products = across * down
    return as_dense(Numbers.of(DD(products.hi.reshape(shape).T, products.lo.reshape(shape).T), EPSILON))


def _by_column(columns: DenseColumns) -> DD:
    return DD.of(columns.hi.T) if columns.lo is None else DD(columns.hi.T, columns.lo.T)
