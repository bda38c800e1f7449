"""Which cells of a block lie outside given limits, and how large its rows are, without spreading out its codes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.block import Block, DenseColumns, SparseColumns
from leastwise.core.coordinates import Coordinates
from leastwise.core.exact_kernel import HIGH, LOW
from leastwise.core.jit import Bools, Floats


@dataclass(frozen=True, slots=True)
class Outside:
    """The `rows` and the `columns`, after the ones, that have a cell outside the limits."""

    rows: Bools
    columns: Bools


def outside(block: Block, limits: Floats) -> Outside:
    """`limits` is (2, m): each column's lowest and highest."""
    rows = np.zeros(block.n, dtype=np.bool_)
    columns = [np.zeros(0, dtype=np.bool_)]
    for span, part in zip(block.spans(), block.picked_parts(), strict=True):
        low = limits[LOW, span]
        high = limits[HIGH, span]
        if isinstance(part, DenseColumns):
            is_outside = (part.hi < low) | (part.hi > high)
            own = Outside(np.asarray(is_outside.any(axis=1)), np.asarray(is_outside.any(axis=0)))
        else:
            own = _stored_outside(part.sparse(), low, high)
        rows |= own.rows
        columns.append(own.columns)
    return Outside(rows, np.concatenate(columns))


def _stored_outside(part: SparseColumns, low: Floats, high: Floats) -> Outside:
    n = len(part.starts) - 1
    row_numbers = part.row_numbers()
    is_outside = (part.hi < low[part.columns]) | (part.hi > high[part.columns])
    rows = np.bincount(row_numbers[is_outside], minlength=n) > 0
    columns = np.bincount(part.columns[is_outside], minlength=part.width) > 0
    must_be_stored = (low > 0) | (high < 0)  # or else it is zero, which is outside
    if must_be_stored.any():
        rows |= np.bincount(row_numbers[must_be_stored[part.columns]], minlength=n) < must_be_stored.sum()
        columns |= must_be_stored & (np.bincount(part.columns, minlength=part.width) < n)
    return Outside(rows, columns)


def sizes_times(block: Block, coordinates: Coordinates, factors: Floats) -> Floats:
    """|z| @ factors, (n, k), where `factors` has a row for each of the block's first columns."""
    if block.is_dense:
        own = coordinates.take(slice(block.m))
        return np.abs(block.shifted(own.origin, own.scale))[:, : len(factors)] @ factors
    from leastwise.core.entries import Split

    split = Split.of(block, coordinates.origin)
    factors = np.pad(factors, ((0, block.m - len(factors)), (0, 0)))
    sizes = sizes_times(split.dense, coordinates.take(split.dense_columns), factors[split.dense_columns])
    sizes += abs(split.stored_matrix(coordinates.scale)) @ factors
    return sizes
