"""A batch with the model's variables computed on it, and the blocks that the kernels take from that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from leastwise.core.block import Block, DenseColumns
from leastwise.core.jit import Floats, Ints
from leastwise.design import imputation
from leastwise.design.layout import Layout
from leastwise.design.spec import Role, Spec
from leastwise.design.terms.base import as_dense
from leastwise.design.terms.numeric import less_offset, total_offset
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.evaluate import Scope
from leastwise.sources import base
from leastwise.sources.columns import Batch, Column, Kind, Labels, Numbers, kind_of
from leastwise.sources.levels import as_stored

if TYPE_CHECKING:
    from leastwise.core.grouping import Codes

_FEWEST_BLOCK_ROWS = 256
_SAMPLED_ROWS = 64
_WIDEST_BATCH = 8  # times the usual cells that terms may make of a batch before it is cut again


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRows:
    """A batch with the model evaluated on it: `inputs` are the columns as read, and `values` those of the variables.

    `offset` is the sum of the model's offsets, if it has any. It has been subtracted from the `response`. `absorbed`
    has the columns of each absorbed factor. In a later pass, `level_codes` number the rows' levels.
    """

    batch: Batch
    inputs: dict[str, Column]
    values: list[Column]
    response: Numbers | None
    offset: Numbers | None = None
    weights: Floats | None
    folds: Column | None
    absorbed: list[list[Column]]
    level_codes: Codes | None = None

    @staticmethod
    def of(spec: Spec, batch: Batch) -> ModelRows:
        """Evaluate a spec on a batch, for a first pass."""
        return ModelRows._computed(spec, batch, batch.read(), with_response=True)

    @staticmethod
    def as_trained(layout: Layout, batch: Batch, *, with_response: bool) -> ModelRows:
        """Evaluate a fixed layout on a batch, checking that each input is of the kind that it was in training."""
        inputs = batch.read()
        for name in layout.spec.predictor_inputs + layout.spec.slope_inputs:
            _check_kind(layout.spec, name, inputs[name], layout.inputs[name])
        rows = ModelRows._computed(layout.spec, batch, inputs, with_response=with_response)
        rows = rows.filled(layout.spec)
        return replace(rows, level_codes=layout.effects.codes(rows.absorbed)) if layout.effects else rows

    @staticmethod
    def _computed(spec: Spec, batch: Batch, inputs: dict[str, Column], *, with_response: bool) -> ModelRows:
        def column_for(role: Role | None) -> Column | None:
            return inputs[role.column] if role else None

        if spec.is_verbatim:
            inputs = {name: as_stored(column) for name, column in inputs.items()}
        scope = Scope(batch, inputs, spec.is_verbatim)
        roles = spec.roles
        values = [variable.evaluate(scope) for variable in spec.variables]
        offset = total_offset([values[k] for k in spec.offsets])
        return ModelRows(
            batch=batch,
            inputs=inputs,
            values=values,
            weights=scope.numeric(roles.weights.column).hi.astype(np.float64, copy=False) if roles.weights else None,
            response=less_offset(spec.response.evaluate(scope), offset) if with_response else None,
            offset=offset,
            folds=column_for(roles.folds),
            absorbed=[factor.evaluate(scope) for factor in spec.absorbed],
        )

    def observed(self, spec: Spec, usable: Ints | None) -> Layout:
        """The layout that has a column for every level in the `usable` rows. None stands for all the rows."""
        assert self.response
        pairs = zip(spec.variables, self.values, strict=True)
        variables = tuple([asked.observed(values, usable) for asked, values in pairs])
        response = spec.response.observed(self.response, usable)
        inputs = {name: input_kind(spec, name, self.inputs[name]) for name in spec.typed_inputs}
        if response is not spec.response or variables != spec.variables:
            spec = replace(spec, response=response, variables=variables)
        if spec.imputes:
            spec = imputation.observed(spec, self.values, self.weights, usable)
        return Layout.of_every_level(spec, inputs)

    def filled(self, spec: Spec) -> ModelRows:
        """The rows with their variables' gaps filled, if the spec imputes. It must have observed some rows."""
        if not spec.imputes:
            return self
        return replace(
            self, values=[imputation.filled(spec, *each) for each in zip(spec.variables, self.values, strict=True)]
        )

    def block(self, layout: Layout, picked: Ints | None) -> Block:
        """All the rows as one block; or a copy of those `picked`, for which no column of the others is formed."""
        if picked is None:
            return _block(layout, self.values, self.response, self.weights, self.batch.length, None)
        response, weights = (None if each is None else each[picked] for each in (self.response, self.weights))
        return _block(layout, [column[picked] for column in self.values], response, weights, len(picked), None)  # type: ignore[arg-type]

    def blocks_to_sum(self, layout: Layout, usable: Ints | None) -> Iterator[tuple[int, Block]]:
        """The blocks, each with the row that it starts at. There is one, unless the terms make the batch far wider."""
        cells = (
            self._cells_per_row(layout) if self.batch.length * layout.width > _WIDEST_BATCH * base.BATCH_CELLS else 0
        )
        if self.batch.length * cells > _WIDEST_BATCH * base.BATCH_CELLS:
            return self._blocks(layout, usable, 2 * base.batch_rows(cells))
        return self._blocks(layout, usable, self.batch.length)

    def blocks_to_map(self, layout: Layout, usable: Ints | None) -> Iterator[tuple[int, Block]]:
        """Smaller blocks than those of `blocks_to_sum`, since work on each row makes several arrays of a block's size.

        A block of codes still has cells enough to outweigh the width x width sums that may be made of it.
        """
        cells = self._cells_per_row(layout)
        budget = base.BATCH_CELLS // 4
        if cells < layout.width:
            budget = max(budget, min(2 * layout.width**2, _WIDEST_BATCH * base.BATCH_CELLS))
        return self._blocks(layout, usable, max(budget // (cells + 8), _FEWEST_BLOCK_ROWS))

    def _cells_per_row(self, layout: Layout) -> int:
        """The number of cells of X that a block stores for each row, estimated from the first rows."""
        count = min(self.batch.length, _SAMPLED_ROWS)
        if layout.effects:  # partialling out fixed effects makes every column dense
            return layout.width
        if not count or (not layout.factors and all(type(column) is Numbers for column in self.values)):
            return layout.width
        parts = layout.columns([column[:count] for column in self.values])
        return sum(part.width if isinstance(part, DenseColumns) else len(part.sparse().hi) // count for part in parts)

    def _blocks(self, layout: Layout, usable: Ints | None, step: int) -> Iterator[tuple[int, Block]]:
        length = self.batch.length
        if 0 < length <= step:
            yield 0, _block(layout, self.values, self.response, self.weights, length, usable)
            return
        for start in range(0, length, max(step, 1)):
            span = slice(start, min(start + step, length))
            rows = None
            if usable is not None:
                rows = usable[np.searchsorted(usable, span.start) : np.searchsorted(usable, span.stop)] - start
            values = [column[span] for column in self.values]
            response = None if self.response is None else self.response[span]
            weights = None if self.weights is None else self.weights[span]
            yield start, _block(layout, values, response, weights, span.stop - start, rows)


def _block(
    layout: Layout,
    values: list[Column],
    response: Numbers | None,
    weights: Floats | None,
    length: int,
    rows: Ints | None,
) -> Block:
    columns = layout.columns(values)
    if response is not None:
        columns.append(as_dense(response))
    return Block(tuple(columns), length, weights=weights, rows=rows)


def input_kind(spec: Spec, name: str, column: Column) -> Kind:
    """The kind that later passes read an input as. Categories that are only used for their numbers are numbers."""
    if isinstance(column, Labels) and column.values and name not in spec.level_inputs:
        return kind_of(column.values)
    return kind_of(column)


def _check_kind(spec: Spec, name: str, column: Column, trained: Kind) -> None:
    """Raise if numbers or dates replace another kind. Text where numbers were is refused later, naming the cell."""
    if not isinstance(column, Numbers) or trained == kind_of(column):
        return
    is_a_level = trained == "label" and (spec.is_verbatim or name not in spec.compared_with_words)
    if not (is_a_level or column.missing().all()):
        raise LeastwiseError(
            f"Column {quoted(name)} held {trained}s when the model was fitted, and holds {kind_of(column)}s now. "
            f"Convert it to {trained}s."
        )
