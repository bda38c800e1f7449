"""Batched products Z'WZv for several sets of a design's rows, in one reading of it, with a SIMD lane for each set.

A product's time goes on fetching each stored value's column from memory, and one fetch brings a whole cache line. So
WIDTH products cost little more than one. A lane's bits do not depend on what the other lanes hold.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats, Ints, kernel
from leastwise.core.simd import INDEX, LANES, Value, address_of, aligned_zeros, for_each, index_at, vector_code
from leastwise.core.tile import FLOAT64
from leastwise.penalised.sparse.design import GramProduct, SparseDesign
from leastwise.penalised.sparse.kernels import ColumnNumbers, Positions

WIDTH = 8  # floats in a cache line
_INPUT = 0  # a column's two cache lines, which lie side by side
_SUM = 1
_LINE = FLOAT64 * WIDTH  # bytes
_SIMD_OFFSETS = range(0, _LINE, FLOAT64 * LANES)  # where each SIMD vector begins in a line
_PREFETCH_DISTANCE = 96  # entries


@dataclass(frozen=True, eq=False)
class BatchedProducts:
    """Each set's product, and `values`, (rows, WIDTH): Zv in every row and lane. Both last until the next product."""

    products: list[GramProduct]
    values: Floats


class BatchedMatvec:
    """Z'WZ for up to WIDTH sets of rows, given by their positions. A row has weight 0 in a lane whose set lacks it."""

    def __init__(self, design: SparseDesign, sets: list[Ints]) -> None:
        assert len(sets) <= WIDTH  # the kernels read raw memory
        rows = len(design.weights)
        self._design = design
        self._weights = aligned_zeros(rows, WIDTH)
        for lane, positions in enumerate(sets):
            self._weights[:, lane] = np.bincount(positions, minlength=rows) * design.weights
        self._values = aligned_zeros(rows, WIDTH)
        self._lines = aligned_zeros(design.m, 2, WIDTH)
        self._by_lane = np.zeros((len(sets), design.m))

    def gram_times(self, vectors: list[Floats | None]) -> BatchedProducts:
        """Z'WZv for each set and its vector v. None counts as zeros."""
        design = self._design
        for buffer, v in zip(self._by_lane, vectors, strict=True):
            buffer[:] = 0.0 if v is None else v
        squares = np.zeros(WIDTH)
        _interleave(self._by_lane, self._lines)
        _gram_times(design.starts, design.columns, design.values, self._weights, self._lines, self._values, squares)
        _deinterleave(self._lines, self._by_lane)
        products = [GramProduct(sums, float(squares[lane])) for lane, sums in enumerate(self._by_lane)]
        return BatchedProducts(products, self._values)


@kernel
def _interleave(vectors: Floats, lines: Floats) -> None:
    for j in range(len(lines)):
        for lane in range(len(vectors)):
            lines[j, _INPUT, lane] = vectors[lane, j]
        for lane in range(WIDTH):
            lines[j, _SUM, lane] = 0.0


@kernel
def _deinterleave(lines: Floats, sums: Floats) -> None:
    for j in range(len(lines)):
        for lane in range(len(sums)):
            sums[lane, j] = lines[j, _SUM, lane]


def _line(lines: Value, columns: Value, k: Value, which: int) -> Value:
    """The address of one of the two lines of entry k's column."""
    return lines + index_at(columns, k) * (2 * _LINE) + which * _LINE


@vector_code
def _add_row(
    count: Value, columns: Value, later: Value, entries: Value, weights: Value, lines: Value, out: Value, squares: Value
) -> None:
    """Add one row z: out = z v, sums += weights * out * z, squares += weights * out^2. Prefetch the `later` columns."""

    def gather(k: Value, totals: list[Value]) -> list[Value]:
        _line(lines, later, k, _INPUT).prefetch()
        entry = (entries + k * FLOAT64).load(lanes=1).splat()
        v = _line(lines, columns, k, _INPUT)
        return [entry.fma((v + offset).load(), total) for offset, total in zip(_SIMD_OFFSETS, totals, strict=True)]

    def scatter(k: Value, _: list[Value]) -> None:
        _line(lines, later, k, _SUM).prefetch()
        entry = (entries + k * FLOAT64).load(lanes=1).splat()
        sums = _line(lines, columns, k, _SUM)
        for offset, factor in zip(_SIMD_OFFSETS, weighted, strict=True):
            (sums + offset).store(entry.fma(factor, (sums + offset).load()))

    weighted = []
    totals = for_each(count, [count.constant(0.0) for _ in _SIMD_OFFSETS], gather)
    for offset, total in zip(_SIMD_OFFSETS, totals, strict=True):
        weighted.append(total * (weights + offset).load())
        (out + offset).store(total)
        (squares + offset).store(weighted[-1].fma(total, (squares + offset).load()))
    for_each(count, [], scatter)


@kernel
def _gram_times(
    starts: Positions,
    columns: ColumnNumbers,
    entries: Floats,
    weights: Floats,
    lines: Floats,
    out: Floats,
    squares: Floats,
) -> None:
    for i in range(len(weights)):
        begin = np.int64(starts[i])
        count = np.int64(starts[i + 1]) - begin
        later = min(begin + _PREFETCH_DISTANCE, len(columns) - count)
        _add_row(
            count,
            address_of(columns) + begin * INDEX,
            address_of(columns) + later * INDEX,
            address_of(entries) + begin * FLOAT64,
            address_of(weights) + i * _LINE,
            address_of(lines),
            address_of(out) + i * _LINE,
            address_of(squares),
        )
