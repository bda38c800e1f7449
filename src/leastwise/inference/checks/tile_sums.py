"""All the products that the checks need of unweighted dense rows, a tile at a time, while it is in the cache.

The columns of a tile are q, up to a whole side, and then those that are numbered below.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.core import sweep_ops, tile_ops
from leastwise.core.aligned import address_of, aligned_empty, aligned_zeros
from leastwise.core.block import Block
from leastwise.core.coordinates import Coordinates
from leastwise.core.jit import Floats, Ints, helper, kernel
from leastwise.core.mix import Mix
from leastwise.core.simd import LANES, Value, loop, vector_code
from leastwise.core.sweep import GAP, from_squares, rows_written, tiling_of, whole_runs
from leastwise.core.sweep_kernel import Factors, Tiling, combine, first_tile, pack
from leastwise.core.sweep_ops import RUN
from leastwise.core.tile import FLOAT64, SQUARE, padded
from leastwise.core.tile_ops import SIDE
from leastwise.inference.checks.neighbours import Ends

# The mix is written from E_SQUARED on, as the fitted value, the residual, y and the columns to be squared.
UNITY, F_SQUARED, F_CUBED, E_SQUARED, E, F, FIRST_SQUARED = range(7)
_FITTED, _RESIDUAL, _SCALED, _LENGTH = range(4)  # what is kept of each row


@dataclass(frozen=True, kw_only=True)
class TileSums:
    """By row there are the fitted value and the residual as `values`, e, and q'q as `lengths`.

    `of_q` is Q'Q, if it was asked for. With C the numbered columns, `cross` is Q'C and `own` is C'C. With s the steps
    between successive q, `of_steps` is S'S and `successive` the sum of s[i]'s[i + 1]. `ends` are for `Ends.of`.
    """

    values: Floats
    e: Floats
    lengths: Floats
    of_q: Floats | None
    cross: Floats
    own: Floats
    of_steps: Floats
    successive: float
    ends: Floats


class _Room(NamedTuple):
    """`columns` and `steps` hold a tile after a gap, whose last value is that of the row before."""

    columns: Floats
    steps: Floats
    by_row: Floats
    squares: Floats
    step_squares: Floats
    successive: Floats
    end_rows: Ints
    ends: Floats


def tile_sums(
    block: Block, coordinates: Coordinates, mix: Mix, whitening: Mix, *, y_size: float, e_size: float, with_q: bool
) -> TileSums:
    """f is the mix's y less residual / `y_size`, and e is residual / `e_size`."""
    n = block.n
    rank = whitening.count
    tiling = tiling_of(block, coordinates, [mix, whitening])
    q_sides = math.ceil(rank / SIDE)
    numbered = slice(q_sides * SIDE, q_sides * SIDE + E_SQUARED + mix.count)
    sides = math.ceil(numbered.stop / SIDE)
    length = GAP + len(tiling.numbers)
    room = _Room(
        columns=aligned_zeros(numbered.start + E_SQUARED + rows_written(mix) + SIDE, length),
        steps=aligned_zeros(numbered.start, length),
        by_row=aligned_empty(_LENGTH + 1, whole_runs(n) + GAP),
        squares=aligned_zeros(sides, sides, 2, SIDE, SIDE),
        step_squares=aligned_zeros(q_sides, q_sides, 2, SIDE, SIDE),
        successive=aligned_zeros(LANES),
        end_rows=Ends.rows_needed(n),
        ends=np.zeros((len(Ends.rows_needed(n)), rank)),
    )
    first_side = 0 if with_q else q_sides
    _add_tiles(tiling, mix.factors, whitening.factors, room, numbered.stop, first_side, y_size, e_size)
    products = from_squares(room.squares)
    return TileSums(
        values=room.by_row[:_SCALED, :n],
        e=room.by_row[_SCALED, :n],
        lengths=room.by_row[_LENGTH, :n],
        of_q=products[:rank, :rank] if with_q else None,
        cross=products[:rank, numbered],
        own=products[numbered, numbered],
        of_steps=from_squares(room.step_squares)[:rank, :rank],
        successive=float(room.successive.sum()),
        ends=room.ends,
    )


@vector_code
def _derive(numbered: Value, step: Value, rows: Value, kept: Value, kept_step: Value, *sizes: Value) -> None:
    """From the mix's first three values to the numbered columns."""
    y_size, e_size = (size.splat() for size in sizes)

    def body(at: Value, _: list[Value]) -> None:
        fitted, residual, y = ((numbered + step * k + at).load() for k in (E_SQUARED, E, F))
        e = residual / e_size
        f = y - residual / y_size
        for k, values in {_FITTED: fitted, _RESIDUAL: residual, _SCALED: e}.items():
            (kept + kept_step * k + at).store(values)
        for k, values in {F_SQUARED: f * f, F_CUBED: f * f * f, E_SQUARED: e * e, E: e, F: f}.items():
            (numbered + step * k + at).store(values)

    loop(rows, [], body)


@vector_code
def _take_steps(target: Value, column: Value, rows: Value) -> None:
    loop(rows, [], lambda at, _: (target + at).store((column + at).load() - (column + at - FLOAT64).load()))


@vector_code
def _add_successive(total: Value, steps: Value, rows: Value) -> None:
    def body(at: Value, held: list[Value]) -> list[Value]:
        return [(steps + at).load().fma((steps + at - FLOAT64).load(), held[0])]

    total.store(total.load() + loop(rows, [total.constant(0.0)], body)[0])


@helper
def _at(columns: Floats, k: int) -> int:
    return address_of(columns) + k * int(columns.strides[0]) + FLOAT64 * GAP


@helper
def _add_squares(squares: Floats, columns: Floats, first_side: int, count: int) -> None:
    rows = padded(count)
    for k in range(len(columns) if count < rows else 0):
        for r in range(count, rows):
            columns[k, GAP + r] = 0.0
    for i in range(first_side, len(squares)):
        left = _at(columns, i * SIDE)
        for j in range(i + 1):
            square = address_of(squares) + (i * len(squares) + j) * SQUARE
            tile_ops.multiply(square, left, _at(columns, j * SIDE), columns.strides[0], rows, left)


@helper
def _add_steps(room: _Room, start: int, count: int) -> None:
    columns = room.columns
    steps = room.steps
    rows = padded(count)
    for k in range(len(steps)):
        if not start:
            columns[k, GAP - 1] = columns[k, GAP]
        _take_steps(_at(steps, k), _at(columns, k), rows)
    _add_squares(room.step_squares, steps, 0, count)
    for k in range(len(steps)):
        _add_successive(address_of(room.successive), _at(steps, k), rows)
        columns[k, GAP - 1] = columns[k, GAP + count - 1]
        steps[k, GAP - 1] = steps[k, GAP + count - 1]
    for end in range(len(room.end_rows)):
        r = room.end_rows[end] - start
        for k in range(room.ends.shape[1] if 0 <= r < count else 0):
            room.ends[end, k] = columns[k, GAP + r]


@kernel
def _add_tiles(
    tiling: Tiling,
    mix: Factors,
    whitener: Factors,
    room: _Room,
    width: int,
    first_side: int,
    y_size: float,
    e_size: float,
) -> None:
    """O(n width^2), for that many columns. Products among the sides before `first_side` are left out."""
    columns = room.columns
    step = columns.strides[0]
    first = len(room.steps)
    q = address_of(columns) + FLOAT64 * GAP
    kept_step = room.by_row.strides[0]
    n = tiling.n
    tile = first_tile(tiling)
    tile_ops.fill(_at(columns, first + UNITY), tile.rows, 1.0)
    for start in range(0, n, tile.rows):
        count = min(tile.rows, n - start)
        kept = address_of(room.by_row) + FLOAT64 * start
        pack(tile, tiling, start, count)
        combine(tile, count, whitener, q, step)
        combine(tile, count, mix, _at(columns, first + E_SQUARED), step)
        for offset in range(0, FLOAT64 * count, FLOAT64 * RUN):
            sweep_ops.add_squares(kept + _LENGTH * kept_step + offset, q + offset, step, first)
        _derive(_at(columns, first), step, padded(count), kept, kept_step, y_size, e_size)
        for k in range(first + FIRST_SQUARED, width):
            sweep_ops.scale(_at(columns, k), _at(columns, k), padded(count))
        _add_squares(room.squares, columns, first_side, count)
        _add_steps(room, start, count)
