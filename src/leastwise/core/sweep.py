"""What a pass over the rows asks of a block: a few exact values for each row, its whitened length, and its score.

A row's bits depend on nothing but the row: not on its neighbours, nor on the block that it came in.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core.aligned import aligned_empty, aligned_zeros
from leastwise.core.block import Block
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.core.mix import Mix
from leastwise.core.simd import LANES
from leastwise.core.sweep_kernel import Scoring, sweep_tiles
from leastwise.core.sweep_ops import RUN
from leastwise.core.tile import FLOAT64, plan
from leastwise.core.tile_ops import SIDE

_TILE_ROWS = 128  # at most, so that a narrow tile stays in the first-level cache
_GAP = 8  # values after each row of q, which keep its rows from sharing lines of the cache
_EVERY_ROW: Ints = np.empty(0, dtype=np.int64)
_NO_VALUES: Floats = np.empty(0)
_NO_ROWS: Floats = np.empty((0, 0))
_NO_MIX = Mix.of(DD.of(np.empty((0, 1))))
_NO_SCORING = Scoring(
    multiples=_NO_VALUES,
    products=np.empty((0, 0, 2, SIDE, SIDE)),
    group_multiples=_NO_VALUES,
    codes=np.empty((0, 0), np.int64),
    by_group=_NO_ROWS,
    scratch=_NO_VALUES,
    lanes=np.arange(LANES),
)


@dataclass(frozen=True, slots=True)
class Swept:
    """`values` is (k, n), and `lengths` holds each row's q'q.

    Only a dense block has `ranges`, (2, m), and `q`, (rank, n), which is kept if it was asked for.
    """

    values: Floats
    lengths: Floats
    ranges: Floats | None = None
    q: Floats | None = None


@dataclass(frozen=True, slots=True)
class Scored:
    """sum(multiples^2 q q'), (rank, rank), and for each grouping the sums of group_multiples * q, (groups, rank)."""

    products: Floats
    by_group: list[Floats]


def sweep(
    block: Block, coordinates: Coordinates, mix: Mix | None = None, whitener: Mix | None = None, *, keep_q: bool = False
) -> Swept:
    """Read the rows once, unweighted, for the values z @ mix.T and for q = z @ whitener.T."""
    if block.is_dense:
        return _sweep_dense(block, coordinates, mix or _NO_MIX, whitener, _NO_SCORING, keep_q=keep_q)
    from leastwise.core import entry_sweep

    return entry_sweep.sweep(block, coordinates, mix, whitener)


def score(
    block: Block,
    coordinates: Coordinates,
    whitener: Mix,
    multiples: Floats,
    group_multiples: Floats,
    groupings: list[Ints],
) -> Scored:
    """Of a dense block, without keeping q. Each grouping has a code for each row, from 0."""
    rank = whitener.count
    sides = math.ceil(rank / SIDE)
    assert len(multiples) == len(group_multiples) == block.n  # the kernel reads raw memory
    starts = np.cumsum([0, *(codes.max(initial=-1) + 1 for codes in groupings)])
    codes = np.empty((len(groupings), block.n), dtype=np.int64)
    for row, own, start in zip(codes, groupings, starts, strict=False):
        np.add(own, start, out=row)
    scoring = _NO_SCORING._replace(
        multiples=np.ascontiguousarray(multiples),
        products=aligned_zeros(sides, sides, 2, SIDE, SIDE),
        group_multiples=group_multiples,
        codes=codes,
        by_group=aligned_zeros(starts[-1], _whole_vectors(rank) if groupings else 0),
        scratch=aligned_zeros(_TILE_ROWS),
    )
    _sweep_dense(block, coordinates, _NO_MIX, whitener, scoring, keep_q=False)
    squares = scoring.products[:, :, 0].transpose(0, 2, 1, 3).reshape(sides * SIDE, sides * SIDE)
    lower = np.tril(squares[:rank, :rank])
    return Scored(lower + np.tril(lower, -1).T, np.split(scoring.by_group[:, :rank], starts[1:])[:-1])


def _sweep_dense(
    block: Block, coordinates: Coordinates, mix: Mix, whitener: Mix | None, scoring: Scoring, *, keep_q: bool
) -> Swept:
    n = block.n
    m = block.m
    room = max(-(-n // RUN), 1) * RUN
    frame = np.array([coordinates.origin[:m], coordinates.scale[:m]])
    assert mix.width <= m == frame.shape[1]  # the kernel reads raw memory
    addresses = block.addresses()
    work, numbers = plan(min(room, _TILE_ROWS), m, 0, exact=True)
    count = max(mix.count, SIDE * len(mix.factors.panels))
    values = aligned_empty(count, room + _GAP) if count > 1 else np.empty((count, room))
    ranges = np.empty((2, m))
    q = _NO_ROWS
    lengths = _NO_VALUES
    if whitener:
        assert whitener.width <= m
        q = aligned_empty(_whole_vectors(whitener.count), (room if keep_q else len(numbers)) + _GAP)
        if not keep_q:
            q[whitener.count :] = 0.0  # the scores take whole vectors of it
        if scoring is _NO_SCORING:
            lengths = np.empty(room) if len(q) else np.zeros(room)
    index = _EVERY_ROW if block.rows is None else block.rows
    factors = (whitener or _NO_MIX).factors
    needs_low_parts = len(mix.factors.pairs) or len(factors.pairs) or any(part.has_low_part for part in block.parts)
    lo = FLOAT64 * len(numbers) if needs_low_parts else 0
    advance = q.itemsize if keep_q else 0
    sweep_tiles(
        addresses,
        index,
        n,
        frame,
        work,
        numbers,
        lo,
        mix.factors,
        values,
        ranges,
        factors,
        q,
        advance,
        lengths,
        scoring,
    )
    return Swept(values[: mix.count, :n], lengths[:n], ranges, q[: whitener.count, :n] if whitener and keep_q else None)


def _whole_vectors(count: int) -> int:
    return math.ceil(count / LANES) * LANES
