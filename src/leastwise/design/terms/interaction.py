"""a:b, the product of each column of one variable with each column of the others."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from leastwise.core.block import CodedColumns, DenseColumns, Part
from leastwise.core.dd import DD
from leastwise.core.jit import Ints
from leastwise.design.terms.base import Term, Variable, as_dense
from leastwise.sources.columns import EPSILON, Column, Numbers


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

    def columns(self, values: Sequence[Column]) -> Part:
        """The factors choose a row's columns, and the other variables fill them."""
        codes = None
        numbers = None
        offsets = [0]
        step = 1
        for variable, column in zip(self.parts, values, strict=True):
            part = variable.columns([column])
            if isinstance(part, CodedColumns):
                codes = _crossed_codes(codes, part.codes, step)
            else:
                numbers = part.dense() if numbers is None else _crossed(numbers, part.dense())
                offsets = [offset + k * step for k in range(part.width) for offset in offsets]
            step *= part.width
        if codes is None:
            assert numbers
            return numbers
        return CodedColumns(codes, self.width, numbers, tuple(offsets))


def term_of(variables: Sequence[Variable]) -> Term:
    """A variable alone, or the interaction of several."""
    if len(variables) == 1:
        return variables[0]
    return InteractionTerm(":".join(variable.name for variable in variables), tuple(variables))


def _crossed_codes(fast: Ints | None, slow: Ints, step: int) -> Ints:
    """-1 where either is."""
    if fast is None:
        return np.where(slow < 0, -1, slow * step)
    return np.where((fast < 0) | (slow < 0), -1, fast + slow * step)


def _crossed(fast: DenseColumns, slow: DenseColumns) -> DenseColumns:
    """Every column of one times every column of the other, without rounding."""
    across = _by_column(fast)[None]
    down = _by_column(slow)[:, None]
    shape = (fast.hi.shape[1] * slow.hi.shape[1], len(fast.hi))
    with np.errstate(invalid="ignore"):
        products = across * down
    return as_dense(Numbers.of(DD(products.hi.reshape(shape).T, products.lo.reshape(shape).T), EPSILON))


def _by_column(columns: DenseColumns) -> DD:
    return DD.of(columns.hi.T) if columns.lo is None else DD(columns.hi.T, columns.lo.T)
