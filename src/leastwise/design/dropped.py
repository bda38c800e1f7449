"""The layout for the new rows of a fit that has dropped some columns, so that no prediction depends on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self

import numpy as np

from leastwise.core.block import CodedColumns, DenseColumns, Part
from leastwise.core.coordinates import Coordinates
from leastwise.core.gram import Moments
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.numbering import PREDICTORS, SLOPES
from leastwise.design.layout import FEW_LEVELS, Layout
from leastwise.design.terms.base import Term, Variable, numbered
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Literal
from leastwise.sources.columns import Column, Numbers


@dataclass(frozen=True, kw_only=True)
class DroppedTerms(Variable):
    """It takes the place of adjacent terms whose slopes are all zero. It reads nothing, and every row has `values`."""

    values: tuple[float, ...]

    def evaluate(self, scope: Scope) -> Numbers:
        return Numbers(np.broadcast_to(0.0, scope.batch.length))

    def observed(self, values: Column, rows: Ints | None) -> Self:
        return self

    def state(self) -> Any:
        raise NotImplementedError  # such a layout is never saved

    @classmethod
    def restored(cls, name: str, expression: Any, state: Any) -> Self:
        raise NotImplementedError

    @property
    def labels(self) -> tuple[str, ...]:
        return numbered(self.width)

    @property
    def width(self) -> int:
        return len(self.values)

    def columns(self, values: Sequence[Column]) -> Part:
        (numbers,) = values
        assert isinstance(numbers, Numbers)
        length = len(numbers.hi)
        if self.width > FEW_LEVELS and not any(self.values):
            return CodedColumns(np.full(length, -1), self.width)
        return DenseColumns(np.broadcast_to(self.values, (length, self.width)))


def without_dropped(layout: Layout, is_dropped: Bools, coordinates: Coordinates, moments: Moments) -> Layout:
    """With the same columns, but reading only the inputs of the terms that have a slope. `is_dropped` is over [1 X].

    An array X is read whole, and its spec has `stand_ins` for the gaps in its dropped columns.
    """
    spec = layout.spec
    if not is_dropped[SLOPES].any() or (spec.form == "array" and spec.factors):
        return layout
    stand_ins: Floats = coordinates.origin.clip(moments.low, moments.high)[PREDICTORS]
    if spec.form == "array":
        return replace(layout, spec=replace(spec, stand_ins=np.where(is_dropped, stand_ins, np.nan)[SLOPES]))

    def kind(t: int) -> tuple[bool, bool]:
        """Whether a term is dropped, and whether its stand-ins are zeros, which need not be stored."""
        columns = layout.term_columns[t]
        return bool(is_dropped[columns].all()), not stand_ins[columns].any()

    kinds = list(map(kind, range(len(layout.terms))))
    read = {k for crossing, (is_out, _) in zip(spec.crossings, kinds, strict=True) if not is_out for k in crossing}
    positions = {old: new for new, old in enumerate(sorted(read.union(spec.offsets)))}
    variables = [spec.variables[k] for k in positions]
    terms: list[Term] = []
    crossings: list[tuple[int, ...]] = []
    for (is_out, _), run in groupby(range(len(kinds)), kinds.__getitem__):
        if is_out:
            values = stand_ins[np.concatenate([layout.term_columns[t] for t in run])]
            crossings.append((len(variables),))
            variables.append(DroppedTerms("", Literal(0.0), values=tuple(values.tolist())))
            terms.append(variables[-1])
        else:
            for t in run:
                crossings.append(tuple(positions[k] for k in spec.crossings[t]))
                terms.append(layout.terms[t])
    reduced = replace(spec, variables=tuple(variables), crossings=tuple(crossings), fitted_inputs=spec.predictor_inputs)
    return replace(layout, spec=reduced, terms=tuple(terms), saved_names=tuple(layout.names[SLOPES]))
