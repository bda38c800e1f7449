"""Sums by level, D'WZ, in double-double, and the within transformation, which subtracts fixed effects from rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core import dd
from leastwise.core.block import Block, DenseColumns, Part
from leastwise.core.coordinates import ONES, Coordinates
from leastwise.core.dd import DD
from leastwise.core.grouping import Codes, rows_by_code
from leastwise.core.jit import Bools, Floats, Ints, helper, kernel
from leastwise.core.simd import as_input

_TILE = 1024  # rows
_RUN = 32  # products that are added with one compensation, before they join a double-double total


@dataclass(frozen=True, slots=True)
class ColumnValues:
    """A column's values in these `rows`, None being all. `lo` is empty if they have no low parts."""

    hi: Floats
    lo: Floats
    rows: Ints | None = None

    @staticmethod
    def of(hi: Floats | None, lo: Floats | None = None, rows: Ints | None = None) -> ColumnValues:
        return ColumnValues(as_input(hi), as_input(lo), rows)

    def take(self, rows: Ints) -> ColumnValues:
        return ColumnValues.of(self.hi[rows] if len(self.hi) else None, self.lo[rows] if len(self.lo) else None, rows)


_ALL_ONES = ColumnValues.of(None)


def zeros(*shape: int) -> DD:
    """A `DD` of zeros, written out, since zero pages that are first read and then written are fetched twice."""
    return DD(np.full(shape, 0.0), np.full(shape, 0.0))


def with_sparse_origins(block: Block, coordinates: Coordinates) -> Coordinates:
    """The coordinates with the origin 0 for coded and sparse columns, so that their zeros add nothing."""
    origin = coordinates.origin.copy()
    for span, part in zip(block.spans(), block.parts, strict=True):
        if not isinstance(part, DenseColumns):
            origin[span] = 0.0
    return replace(coordinates, origin=origin)


def sums_by_level(block: Block, coordinates: Coordinates, codes: Codes, count: int) -> DD:
    """Each column's weighted sum in each level, (m, count), in O(stored values x factors).

    The coordinates must come from `with_sparse_origins`. `codes`, (factors, n), has each usable row's levels.
    """
    if block.weights is None:  # the low parts of z alone have few bits
        return products_by_level(block, coordinates, _ALL_ONES, codes, count, np.ones(len(codes), np.bool_))
    weights = ColumnValues.of(coordinates.scale_weights(block.picked(block.weights)))
    return products_by_level(block, coordinates, weights, codes, count, np.zeros(len(codes), np.bool_))


def products_by_level(
    block: Block, coordinates: Coordinates, weights: ColumnValues, codes: Codes, count: int, is_compensated: Bools
) -> DD:
    """`sums_by_level` under any `weights` of the usable rows. `is_compensated` is as in `add_by_level`."""
    sums = zeros(block.m, count)
    add_by_level(sums[ONES], codes, is_compensated, weights, _ALL_ONES)
    for j, column in enumerate(_columns(block.picked_parts()), ONES + 1):
        add_by_level(sums[j], codes, is_compensated, weights, column, coordinates.origin[j], coordinates.scale[j])
    return sums


def add_by_level(
    total: DD,
    codes: Codes,
    is_compensated: Bools,
    weights: ColumnValues,
    x: ColumnValues,
    origin: float = 0.0,
    scale: float = 1.0,
) -> None:
    """Add w (x - origin) scale to the `total` of each row's levels, in place.

    A factor that `is_compensated` adds up its low parts in float64. That is quicker than double-double, and as good if
    they are few or have few bits.
    """
    if x.rows is not None:
        codes, weights = codes.take(x.rows, axis=1), weights.take(x.rows)
    tile = np.empty((2, _TILE))
    _add_rows(total.hi, total.lo, codes, is_compensated, x.hi, x.lo, weights.hi, weights.lo, origin, scale, tile)


def add_moved(total: DD, new: Coordinates, sums: DD, old: Coordinates, numbers: Codes) -> None:
    """Add `sums` to the levels of `total` with these `numbers`. As for a Gram, z becomes ratio * z + shift."""
    weight = (new.weight_scale / old.weight_scale) ** 2
    for j in range(len(sums.hi)):
        ratio = weight * new.scale[j] / old.scale[j]
        shift_hi, shift_lo = dd.two_sum(old.origin[j] * new.scale[j], -new.origin[j] * new.scale[j])
        source = (sums.hi[j], sums.lo[j], sums.hi[ONES], sums.lo[ONES])
        _add_moved(total.hi[j], total.lo[j], numbers, *source, ratio, weight * shift_hi, weight * shift_lo)


def to_user_units(effects: DD, coordinates: Coordinates, with_origin: slice) -> None:
    """Convert the (m, N) fixed effects of z to the user's units, in place.

    The levels `with_origin`, those of one factor, take in the origin.
    """
    for j in range(ONES + 1, len(effects.hi)):
        if coordinates.scale[j] != 1:
            effects.hi[j] /= coordinates.scale[j]
            effects.lo[j] /= coordinates.scale[j]
        _add_constant(effects.hi[j, with_origin], effects.lo[j, with_origin], coordinates.origin[j])


def lower_products(left: DD, right: DD) -> DD:
    """The lower triangle of left @ right.T, for two (k, N) arrays."""
    products = zeros(len(left.hi), len(left.hi))
    for i in range(len(left.hi)):
        for j in range(i + 1):
            products.hi[i, j], products.lo[i, j] = _dot(left.hi[i], left.lo[i], right.hi[j], right.lo[j])
    return products


def without_effects(block: Block, codes: Codes, effects: DD, *, exact: bool) -> tuple[DenseColumns, ...]:
    """The within transformation: each column less the (m, N) fixed `effects` of its rows' levels.

    It is in float64, or if `exact` in double-double.
    """
    shape = (block.m - 1, block.length)
    within = DD(np.empty(shape), np.empty(shape if exact else (block.m - 1, 0)))
    for k, column in enumerate(_columns([part.dense() for part in block.parts])):
        of_column = effects[ONES + 1 + k]
        if exact:
            _subtract_effects_exactly(
                within.hi[k], within.lo[k], column.hi, column.lo, codes, of_column.hi, of_column.lo
            )
        else:
            _subtract_effects(within.hi[k], column.hi, codes, of_column.hi)
    return (DenseColumns(within.hi.T, within.lo.T if exact else None),) if len(within.hi) else ()


def _columns(parts: Iterable[Part]) -> Iterator[ColumnValues]:
    for part in parts:
        if isinstance(part, DenseColumns):
            for j in range(part.width):
                yield ColumnValues.of(part.hi[:, j], None if part.lo is None else part.lo[:, j])
            continue
        stored = part.sparse()
        rows = stored.row_numbers()
        for cells in rows_by_code(stored.columns, part.width):
            yield ColumnValues.of(stored.hi[cells], None if stored.lo is None else stored.lo[cells], rows[cells])


@kernel
def _add_rows(
    hi: Floats,
    lo: Floats,
    codes: Codes,
    is_compensated: Bools,
    x: Floats,
    x_lo: Floats,
    w: Floats,
    w_lo: Floats,
    origin: float,
    scale: float,
    tile: Floats,
) -> None:
    """Add w z to the sums of each row's levels, a tile at a time. An empty `x` or `w` stands for the ones."""
    z_hi = tile[0]
    z_lo = tile[1]
    for start in range(0, codes.shape[1], _TILE):
        rows = slice(start, start + _TILE)
        _fill(z_hi, z_lo, x[rows], x_lo[rows], w[rows], w_lo[rows], origin, scale)
        for factor in range(len(codes)):
            levels = codes[factor][rows]
            if not (len(x) or len(w)):
                for i in range(len(levels)):
                    hi[np.uint32(levels[i])] += 1.0
            elif is_compensated[factor]:
                for i in range(len(levels)):
                    level = np.uint32(levels[i])
                    hi[level], rest = dd.two_sum(hi[level], z_hi[i])
                    lo[level] += rest + z_lo[i]
            else:
                for i in range(len(levels)):
                    level = np.uint32(levels[i])
                    hi[level], lo[level] = dd.add(hi[level], lo[level], z_hi[i], z_lo[i])
    for k in range(len(hi)):
        hi[k], lo[k] = dd.two_sum(hi[k], lo[k])


@helper
def _fill(
    hi: Floats, lo: Floats, x: Floats, x_lo: Floats, w: Floats, w_lo: Floats, origin: float, scale: float
) -> None:
    if not len(x):
        for i in range(len(w)):
            hi[i] = w[i]
            lo[i] = w_lo[i] if len(w_lo) else 0.0
        return
    for i in range(len(x)):
        hi[i], lo[i] = dd.two_sum(x[i] * scale, -origin * scale)
    for i in range(len(x_lo)):
        hi[i], lo[i] = dd.add(hi[i], lo[i], x_lo[i] * scale, 0.0)
    for i in range(len(w)):
        hi[i], lo[i] = dd.multiply(hi[i], lo[i], w[i], w_lo[i] if len(w_lo) else 0.0)


@kernel
def _add_moved(
    hi: Floats,
    lo: Floats,
    numbers: Codes,
    sum_hi: Floats,
    sum_lo: Floats,
    weight_hi: Floats,
    weight_lo: Floats,
    ratio: float,
    shift_hi: float,
    shift_lo: float,
) -> None:
    for k in range(len(numbers)):
        level = numbers[k]
        if level >= 0:
            moved_hi, moved_lo = dd.multiply(shift_hi, shift_lo, weight_hi[k], weight_lo[k])
            moved_hi, moved_lo = dd.add(moved_hi, moved_lo, ratio * sum_hi[k], ratio * sum_lo[k])
            hi[level], lo[level] = dd.add(hi[level], lo[level], moved_hi, moved_lo)


@kernel
def _add_constant(hi: Floats, lo: Floats, constant: float) -> None:
    for level in range(len(hi)):
        hi[level], lo[level] = dd.add(hi[level], lo[level], constant, 0.0)


@kernel
def _dot(a_hi: Floats, a_lo: Floats, b_hi: Floats, b_lo: Floats) -> tuple[float, float]:
    """The dot product of two double-double vectors, by compensated summation in short runs."""
    total_hi = 0.0
    total_lo = 0.0
    for start in range(0, len(a_hi), _RUN):
        run_hi = 0.0
        run_lo = 0.0
        for signed in range(start, min(start + _RUN, len(a_hi))):
            k = np.uint64(signed)
            product_hi, product_lo = dd.multiply(a_hi[k], a_lo[k], b_hi[k], b_lo[k])
            run_hi, rest = dd.two_sum(run_hi, product_hi)
            run_lo += rest + product_lo
        total_hi, total_lo = dd.add(total_hi, total_lo, run_hi, run_lo)
    return total_hi, total_lo


@kernel
def _subtract_effects(left: Floats, x: Floats, codes: Codes, effects: Floats) -> None:
    levels = codes[0]
    for i in range(len(x)):
        left[i] = x[i] - effects[np.uint32(levels[i])]
    for factor in range(1, len(codes)):
        levels = codes[factor]
        for i in range(len(x)):
            left[i] -= effects[np.uint32(levels[i])]


@kernel
def _subtract_effects_exactly(
    hi: Floats, lo: Floats, x: Floats, x_lo: Floats, codes: Codes, effect_hi: Floats, effect_lo: Floats
) -> None:
    for i in range(len(x)):
        left_hi = x[i]
        left_lo = x_lo[i] if len(x_lo) else 0.0
        for factor in range(len(codes)):
            level = np.uint32(codes[factor, i])
            left_hi, rest = dd.two_sum(left_hi, -effect_hi[level])
            left_lo += rest - effect_lo[level]
        hi[i], lo[i] = dd.two_sum(left_hi, left_lo)
