"""Row statistics of a block: linear combinations of its columns, and each row's leverage and score.

A row's bits depend on nothing but the row: not on its neighbours, nor on the block that it came in.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.caching import cached_property
from leastwise.core import dd
from leastwise.core.block import Block
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.row_kernel import RUN, PackedMap, ScoreArrays, Tiling, process_tiles
from leastwise.core.simd import LANES, aligned_empty, aligned_zeros, as_input, whole_vectors
from leastwise.core.tile import FLOAT64, SIDE, allocate_tile
from leastwise.threads import one_blas_thread

_BITS = 53  # of a float64
_SMALL = 64  # columns up to which a product in double-double costs nothing


@dataclass(frozen=True, eq=False)
class LinearMap:
    """The linear map from a row z to q = matrix @ z.

    `matrix` is (k, columns), over the first columns of z. The rows marked `is_exact` need double-double.
    """

    matrix: DD
    is_exact: Bools

    @staticmethod
    def of(matrix: DD, *, exact: bool = True) -> LinearMap:
        return LinearMap(matrix, np.full(len(matrix.hi), exact))

    @property
    def count(self) -> int:
        return len(self.is_exact)

    @property
    def width(self) -> int:
        return int(self.matrix.hi.shape[1])

    @cached_property
    def packed(self) -> PackedMap:
        """The matrix, packed for the kernel of dense rows."""
        exact_rows = np.flatnonzero(self.is_exact)
        pairs = np.ascontiguousarray(np.stack([self.matrix.hi[exact_rows], self.matrix.lo[exact_rows]], axis=2))
        sides = 0 if self.is_exact.all() else math.ceil(self.count / SIDE)
        padded = np.zeros((sides * SIDE, self.width))
        if sides:
            padded[: self.count] = self.matrix.hi
        panels = padded.reshape(sides, SIDE, self.width).transpose(0, 2, 1).copy()
        extent = self.width - panels[:, ::-1].any(axis=2).argmax(axis=1)  # a whitener is triangular
        return PackedMap(panels=panels, extent=extent, exact_rows=exact_rows, pairs=pairs)

    @cached_property
    def by_column(self) -> Floats:
        """The matrix, packed for rows with stored entries. It has room for y, in case their block ends in it."""
        from leastwise.core.entries import by_column

        return by_column(self.matrix, self.width + 1)

    @cached_property
    def quadratic_form(self) -> Floats:
        """V = matrix' matrix, so that q'q = z'V z: (2, columns + 1, columns + 1), hi and lo, with room for y."""
        columns = self.matrix.T
        product = _split_product(columns, columns)
        form = np.zeros((2, self.width + 1, self.width + 1))
        form[0, : self.width, : self.width] = product.hi
        form[1, : self.width, : self.width] = product.lo
        return form

    def products(self, of_columns: DD) -> Floats:
        """sum(q q') from the lower triangle of sum(z z'), as accurate as if each q had been formed. O(m^3)."""
        squares = of_columns.symmetrised()
        if self.is_exact.any() or self.width <= _SMALL:
            return (self.matrix @ (squares @ self.matrix.T)).hi
        sizes = np.ldexp(1.0, np.frexp(np.sqrt(squares.hi.diagonal()))[1])
        balanced = DD(squares.hi / sizes / sizes[:, None], squares.lo / sizes / sizes[:, None])
        scaled = DD(self.matrix.hi * sizes, self.matrix.lo * sizes)
        with one_blas_thread():
            return _split_product(scaled, balanced).hi @ scaled.hi.T


def _split_product(one: DD, two: DD) -> DD:
    """one @ two.T to about 21 digits of the rows' lengths, at the speed of BLAS.

    Each matrix is split once, as in Ozaki, Ogita, Oishi and Rump (2012): the leading bits of each row are so few that
    their products add up without rounding.
    """
    bits = (_BITS - one.hi.shape[1].bit_length()) // 2
    first = _leading(one.hi, bits)
    second = first if two is one else _leading(two.hi, bits)
    with one_blas_thread():
        rest = first @ ((two.hi - second) + two.lo).T
        rest += ((one.hi - first) + one.lo) @ two.hi.T
        return DD(*dd.two_sum(first @ second.T, rest))


def _leading(rows: Floats, bits: int) -> Floats:
    """Each row, rounded to the leading `bits` of its largest entry."""
    unit = np.ldexp(1.0, np.frexp(np.abs(rows).max(axis=1, keepdims=True, initial=0.0))[1] - bits)
    leading: Floats = np.rint(rows / unit)
    leading *= unit
    return leading


_TILE_ROWS = 128  # at most, so that a narrow tile stays in the first-level cache
GAP = 8  # values after each row of q, which keep its rows from sharing lines of the cache
_NO_VALUES: Floats = np.empty(0)
_NO_ROWS: Floats = np.empty((0, 0))
_NO_MAP = LinearMap.of(DD.of(np.empty((0, 1))))
_NO_SCORING = ScoreArrays(
    multiples=as_input(None),
    group_multiples=as_input(None),
    weights=as_input(None),
    leverage_power=0.0,
    leverages=_NO_VALUES,
    products=np.empty((0, 0, 2, SIDE, SIDE)),
    codes=np.empty((0, 0), np.int64),
    by_group=_NO_ROWS,
    of_tile=_NO_VALUES,
    scratch=_NO_VALUES,
    lanes=np.arange(LANES),
)
LEVERAGE_POWERS = (0.0, 0.5, 1.0)


@dataclass(frozen=True, slots=True)
class RowStatistics:
    """The statistics of n rows: the (k, n) `values` of a linear map, and each row's q'q in `squared_norms`.

    Only a dense block has `ranges`, (2, m), and `q`, (rank, n), which is kept if it was asked for.
    """

    values: Floats
    squared_norms: Floats
    ranges: Floats | None = None
    q: Floats | None = None


@dataclass(frozen=True, slots=True)
class ScoreSums:
    """sum(multiples^2 q q'), (rank, rank), and for each grouping the sums of group_multiples * q, (groups, rank).

    `leverages` has each row's w q'q, if the multiples were `LeverageAdjusted`.
    """

    products: Floats
    by_group: list[Floats]
    leverages: Floats


@dataclass(frozen=True, slots=True)
class Multiples:
    """The multiples of each row's q that make its score: `alone` for the products, `in_groups` for the group sums."""

    alone: Floats
    in_groups: Floats


@dataclass(frozen=True, slots=True, kw_only=True)
class LeverageAdjusted:
    """Multiples that the kernel computes: w e / (1 - h) ** `leverage_power`, with e = `residual` @ z and h = w q'q.

    The power is one of `LEVERAGE_POWERS`, which give the scores of HC0, HC2 and HC3. Without `weights`, w is 1.
    """

    residual: LinearMap
    weights: Floats | None
    leverage_power: float


def row_statistics(
    block: Block,
    coordinates: Coordinates,
    linear_map: LinearMap | None = None,
    whitener: LinearMap | None = None,
    *,
    keep_q: bool = False,
) -> RowStatistics:
    """Read the rows once, unweighted, for the values z @ linear_map.T and for q = z @ whitener.T."""
    if block.is_dense:
        return _dense_statistics(block, coordinates, linear_map or _NO_MAP, whitener, _NO_SCORING, keep_q=keep_q)
    from leastwise.core import entries

    return entries.row_statistics(block, coordinates, linear_map, whitener)


def sum_scores(
    block: Block,
    coordinates: Coordinates,
    whitener: LinearMap,
    multiples: Multiples | LeverageAdjusted,
    groupings: list[Ints],
) -> ScoreSums:
    """Sum a dense block's scores, as products and by group, without keeping q.

    Each grouping has a code for each row, from 0.
    """
    rank = whitener.count
    sides = math.ceil(rank / SIDE)
    starts = np.cumsum([0, *(codes.max(initial=-1) + 1 for codes in groupings)])
    codes = np.empty((len(groupings), block.n), dtype=np.int64)
    for row, grouping, start in zip(codes, groupings, starts, strict=False):
        np.add(grouping, start, out=row)
    scoring = _with_multiples(multiples, block.n)._replace(
        products=aligned_zeros(sides, sides, 2, SIDE, SIDE),
        codes=codes,
        by_group=aligned_zeros(starts[-1], whole_vectors(rank) if groupings else 0),
        of_tile=aligned_zeros(_TILE_ROWS),
        scratch=aligned_zeros(_TILE_ROWS),
    )
    linear_map = multiples.residual if isinstance(multiples, LeverageAdjusted) else _NO_MAP
    _dense_statistics(block, coordinates, linear_map, whitener, scoring, keep_q=False)
    by_group = np.split(np.ascontiguousarray(scoring.by_group[:, :rank]), starts[1:])[:-1]
    return ScoreSums(from_squares(scoring.products)[:rank, :rank], by_group, scoring.leverages)


def from_squares(squares: Floats) -> Floats:
    """The symmetric matrix whose lower triangle `tile.multiply` has put in (sides, sides, 2, SIDE, SIDE)."""
    size = len(squares) * SIDE
    lower = np.tril(squares[:, :, 0].transpose(0, 2, 1, 3).reshape(size, size))
    return lower + np.tril(lower, -1).T


def _with_multiples(multiples: Multiples | LeverageAdjusted, n: int) -> ScoreArrays:
    def by_row(values: Floats) -> Floats:
        assert len(values) == n  # the kernel reads raw memory
        return as_input(values)

    if isinstance(multiples, Multiples):
        return _NO_SCORING._replace(multiples=by_row(multiples.alone), group_multiples=by_row(multiples.in_groups))
    assert multiples.leverage_power in LEVERAGE_POWERS
    return _NO_SCORING._replace(
        weights=as_input(None) if multiples.weights is None else by_row(multiples.weights),
        leverage_power=float(multiples.leverage_power),
        leverages=np.zeros(n),
    )


def _dense_statistics(
    block: Block,
    coordinates: Coordinates,
    linear_map: LinearMap,
    whitener: LinearMap | None,
    scoring: ScoreArrays,
    *,
    keep_q: bool,
) -> RowStatistics:
    n = block.n
    tiling = tiling_of(block, coordinates, [linear_map, whitener] if whitener else [linear_map])
    tile_rows = len(tiling.numbers)
    room = whole_runs(n) if scoring is _NO_SCORING else tile_rows
    count = rows_written(linear_map)
    values = aligned_empty(count, room + GAP) if count > 1 else np.empty((count, room))
    ranges = np.empty((2, block.m))
    q = _NO_ROWS
    lengths = _NO_VALUES
    if whitener:
        q = aligned_empty(whole_vectors(whitener.count), (room if keep_q else tile_rows) + GAP)
        if not keep_q:
            q[whitener.count :] = 0.0  # the scores take whole vectors of it
        if not len(scoring.multiples):
            lengths = np.empty(room) if len(q) else np.zeros(room)
    packed_whitener = (whitener or _NO_MAP).packed
    advance = q.itemsize if keep_q else 0
    process_tiles(tiling, linear_map.packed, values, ranges, packed_whitener, q, advance, lengths, scoring)
    kept = q[: whitener.count, :n] if whitener and keep_q else None
    return RowStatistics(values=values[: linear_map.count, :n], squared_norms=lengths[:n], ranges=ranges, q=kept)


def tiling_of(block: Block, coordinates: Coordinates, linear_maps: list[LinearMap]) -> Tiling:
    """The tiling of a dense block that these linear maps are to be applied to."""
    m = block.m
    frame = np.array([coordinates.origin[:m], coordinates.scale[:m]])
    assert max(linear_map.width for linear_map in linear_maps) <= m == frame.shape[1]  # the kernel reads raw memory
    work, numbers = allocate_tile(min(whole_runs(block.n), _TILE_ROWS), m, 0, exact=True)
    is_exact = any(len(linear_map.packed.pairs) for linear_map in linear_maps) or block.has_low_part
    return Tiling(
        addresses=block.addresses(),
        picked=block.index,
        n=block.n,
        frame=frame,
        work=work,
        numbers=numbers,
        lo=FLOAT64 * len(numbers) if is_exact else 0,
    )


def rows_written(linear_map: LinearMap) -> int:
    """The number of rows that `row_kernel.combine` writes, since it takes whole panels."""
    return max(linear_map.count, SIDE * len(linear_map.packed.panels))


def whole_runs(rows: int) -> int:
    """`rows` rounded up to a positive multiple of RUN."""
    return max(-(-rows // RUN), 1) * RUN
