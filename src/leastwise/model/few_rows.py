"""The short way to predict a few plain rows, such as the one of a request to a service.

Binding a source and auditing its batches would cost ten times the sum. So where the rows plainly need neither, they
go straight to the kernel that all rows go through. Anything unusual is left to the long way, which explains it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.core.block import Block, DenseColumns
from leastwise.core.jit import Floats
from leastwise.design.layout import Layout
from leastwise.design.roles import Roles
from leastwise.design.terms.numeric import NumericTerm
from leastwise.estimation.estimate import Estimate
from leastwise.formula.syntax import Name
from leastwise.passes.predictors import input_names

_MOST_CELLS = 2**16  # beyond which threads are worth their cost
_EXACT_INTEGERS = 2**53
_FLOATS = (float, np.float64)
_SINGLE = frozenset([*_FLOATS, int, str, bool, type(None)])


@dataclass(frozen=True, slots=True)
class FewRows:
    """For a model whose columns of X are just the inputs with these `names`."""

    estimate: Estimate
    names: list[str]
    takes_arrays: bool

    @staticmethod
    def of(layout: Layout, estimate: Estimate) -> FewRows | None:
        spec = layout.spec
        if spec.absorbed or spec.offsets:
            return None
        names = input_names(spec)
        is_plain = spec.array_width or all(
            isinstance(term, NumericTerm) and term.expression == Name(name)
            for term, name in zip(layout.terms, names, strict=False)
        )
        needs = layout.with_roles(Roles()).needs(with_response=False)
        reads_only_numbers = needs == dict.fromkeys(spec.predictor_inputs, "number")
        if not (is_plain and reads_only_numbers and 0 < len(names) == layout.width) or len(estimate.aliased):
            return None
        return FewRows(estimate, names, takes_arrays=spec.form != "formula")

    def predictions(self, new: Any) -> Floats | None:
        """None unless the rows are few, complete and within the model's range."""
        X = self._as_matrix(new)
        if X is None:
            return None
        estimate = self.estimate
        swept = estimate.swept(Block((DenseColumns(X),), len(X)), estimate.fitted_mix)
        fitted = estimate.in_units_of_y(swept.values[0])
        return fitted if estimate.is_within_reach(swept.ranges) and np.isfinite(fitted).all() else None

    def _as_matrix(self, new: Any) -> Floats | None:
        if type(new) is dict:
            return self._record(new)
        if type(new) is not np.ndarray or not self.takes_arrays or new.dtype != np.float64:
            return None
        width = len(self.names)
        if new.shape == (width,):
            return new[None]
        return new if new.shape[1:] == (width,) and 0 < new.size <= _MOST_CELLS else None

    def _record(self, record: dict[Any, Any]) -> Floats | None:
        """From single values, or from lists of one."""
        if all(type(value) is list and len(value) == 1 for value in record.values()):
            record = {name: values[0] for name, values in record.items()}
        if not _SINGLE.issuperset(map(type, record.values())):
            return None
        row = [record.get(name) for name in self.names]
        if all(type(cell) in _FLOATS or (type(cell) is int and abs(cell) < _EXACT_INTEGERS) for cell in row):
            return np.array([row], dtype=np.float64)
        return None
