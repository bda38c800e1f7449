"""A design in compressed sparse rows (CSR): gathering it from blocks, and its products and moments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.block import Block, DenseColumns, Part, SparseColumns
from leastwise.core.coordinates import ONES, RESPONSE, Coordinates, coordinates_for
from leastwise.core.dd import DD, two_sum
from leastwise.core.gram import Moments
from leastwise.core.jit import Floats, Ints
from leastwise.passes import guards
from leastwise.penalised.sparse import kernels
from leastwise.penalised.sparse.kernels import HI, LO, SQUARES_HI, SQUARES_LO, SUM_HI, SUM_LO, ColumnNumbers, Positions
from leastwise.threads import ordered_map

T = TypeVar("T")
_NO_VARIANCE = 1e-26  # of the mean square: what double-double sums may leave of a constant column's variance
_FEWEST_SHARED = 2**18  # stored values, below which a product is not worth sharing among threads
_VALUES_PER_PAIR = 2**21  # for each further pair of chunks
_VALUES_PER_COLUMN = 40  # likewise: each chunk has a sum for every column, which must cost little beside its values
_MOST_PAIRS = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseDesign:
    """Z = [1 X y] in `coordinates`, as compressed rows: row i has the entries starts[i] to starts[i + 1].

    A column without any stored value is left out. `numbers` gives the others' numbers among all the `full_width`
    columns of [1 X y], and every array here goes by these m alone. `remainders` is what float64 could not hold of the
    values, or is empty. `weights` are scaled, and `low` and `high` are in the user's units.
    """

    starts: Positions
    columns: ColumnNumbers
    values: Floats
    remainders: Floats
    weights: Floats
    numbers: Ints
    full_width: int
    coordinates: Coordinates
    low: Floats
    high: Floats

    @property
    def m(self) -> int:
        return len(self.numbers)

    def rows(self, chosen: Ints | slice = slice(None)) -> SparseRows:
        return SparseRows(self, self.starts[:-1][chosen], self.starts[1:][chosen], self.weights[chosen])

    def expand(self, values: Floats, fill: float = 0.0) -> Floats:
        """Expand an array over the m stored columns to one over all of [1 X y]."""
        full = np.full(self.full_width, fill)
        full[self.numbers] = values
        return full

    def full_coordinates(self) -> Coordinates:
        stored = self.coordinates
        return Coordinates(self.expand(stored.origin), self.expand(stored.scale, fill=1.0), stored.weight_scale)

    def full_moments(self, moments: Moments) -> Moments:
        return Moments(
            weight=moments.weight,
            mean=self.expand(moments.mean),
            sd=self.expand(moments.sd),
            low=self.expand(moments.low),
            high=self.expand(moments.high),
        )

    def times(self, v: Floats) -> Floats:
        """Zv for every row, unweighted."""
        return np.asarray(self.as_scipy() @ v)

    def as_scipy(self) -> Any:
        """Z as a SciPy CSR array, which shares the values."""
        from scipy import sparse

        index_type = np.int32 if len(self.values) <= np.iinfo(np.int32).max else np.int64
        entries = (self.values, self.columns.view(np.int32), self.starts.astype(index_type))
        return sparse.csr_array(entries, shape=(len(self.weights), self.m))


@dataclass(frozen=True, eq=False)
class GramProduct:
    """The products of Zv: `with_columns` is Z'WZv, (m,), and `squares` is v'Z'WZv."""

    with_columns: Floats
    squares: float

    def __add__(self, other: GramProduct) -> GramProduct:
        return GramProduct(self.with_columns + other.with_columns, self.squares + other.squares)


@dataclass(frozen=True, eq=False)
class ExactGramProduct:
    """A `GramProduct` that was summed in double-double."""

    with_columns: DD
    squares: float

    def __add__(self, other: ExactGramProduct) -> ExactGramProduct:
        return ExactGramProduct(self.with_columns + other.with_columns, self.squares + other.squares)


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Some rows of a design, whose values they share. Each method takes time in proportion to those values."""

    design: SparseDesign
    begin: Positions
    end: Positions
    weights: Floats

    @property
    def positions(self) -> Ints:
        """The numbers of these rows in the design."""
        return np.searchsorted(self.design.starts, self.begin)

    def block(self, columns: Ints) -> Block:
        """A block of these columns of X, and y."""
        return sparse_block(self.design.as_scipy(), columns, self.design.weights, self.positions)

    def gram_times(self, v: Floats) -> GramProduct:
        """Z'WZv, without forming Z'WZ."""
        design = self.design
        assert v.shape == (design.m,)

        def of_share(rows: SparseRows) -> GramProduct:
            out = np.zeros(design.m)
            squares = kernels.gram_times(rows.begin, rows.end, rows.weights, design.columns, design.values, v, out)
            return GramProduct(out, squares)

        return self._total(of_share)

    def exact_gram_times(self, v: DD) -> ExactGramProduct:
        design = self.design
        assert v.hi.shape == (design.m,)
        pairs = np.column_stack([v.hi, v.lo])

        def of_share(rows: SparseRows) -> ExactGramProduct:
            out = np.zeros((design.m, 2))
            squares = kernels.exact_gram_times(
                rows.begin, rows.end, rows.weights, design.columns, design.values, design.remainders, pairs, out
            )
            return ExactGramProduct(DD(*two_sum(out[:, HI], out[:, LO])), squares)

        return self._total(of_share)

    def moments(self) -> Moments:
        """The columns' moments, in the user's units. The ranges are those of all the design's rows."""
        coordinates = self.design.coordinates
        weight = self.sums[ONES]
        mean = self.sums / weight
        mean_square = self._sums_and_squares[1] / weight
        variance = (mean_square - mean * mean).hi
        variance[variance <= _NO_VARIANCE * mean_square.hi] = 0.0
        return Moments(
            weight=float(weight.hi / coordinates.weight_scale / coordinates.weight_scale),
            mean=(mean / coordinates.scale + coordinates.origin).hi,
            sd=np.sqrt(variance) / coordinates.scale,
            low=self.design.low,
            high=self.design.high,
        )

    @property
    def sums(self) -> DD:
        """sum(w z), (m,)."""
        return self._sums_and_squares[0]

    @property
    def squares(self) -> Floats:
        """sum(w z^2), (m,)."""
        return self._sums_and_squares[1].hi

    @cached_property
    def _sums_and_squares(self) -> DD:
        design = self.design

        def of_share(rows: SparseRows) -> DD:
            out = np.zeros((design.m, 4))
            kernels.exact_sums(rows.begin, rows.end, rows.weights, design.columns, design.values, out)
            return DD(*two_sum(out.T[[SUM_HI, SQUARES_HI]], out.T[[SUM_LO, SQUARES_LO]]))

        return self._total(of_share)

    def _total(self, of_share: Callable[[SparseRows], T]) -> T:
        total: T = added(ordered_map(of_share, self._chunks))
        return total

    @cached_property
    def _chunks(self) -> list[SparseRows]:
        """Consecutive rows for the threads, with about as many values each. The cuts depend on the data alone."""
        stored = np.cumsum(self.end - self.begin)
        total = int(stored[-1])
        pairs = min(total // _VALUES_PER_PAIR, total // (_VALUES_PER_COLUMN * self.design.m), _MOST_PAIRS)
        count = 2 * max(pairs, 1) if total >= _FEWEST_SHARED else 1
        cuts = [0, *np.searchsorted(stored, np.arange(1, count) * total // count).tolist(), len(stored)]
        spans = [slice(first, last) for first, last in pairwise(cuts)]
        return [SparseRows(self.design, self.begin[span], self.end[span], self.weights[span]) for span in spans]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Entries:
    """Rows of `width` columns, of which row i has the entries begin[i] to end[i]."""

    begin: Positions
    end: Positions
    columns: ColumnNumbers
    values: Floats
    remainders: Floats | None
    width: int


def sparse_block(z: Any, columns: Ints, weights: Floats, rows: Ints | None = None) -> Block:
    """A block of these columns of X, and y, from [1 X y] as a SciPy array."""
    y = DenseColumns(z[:, [RESPONSE]].toarray())
    if not len(columns):
        return Block((y,), len(weights), weights, rows)
    stored = z[:, columns].tocsr()
    return Block(
        (SparseColumns(stored.indptr, stored.indices, stored.data, len(columns)), y), len(weights), weights, rows
    )


def gather(blocks: list[Block], *, may_shift: bool) -> SparseDesign:
    """Stack blocks into a design. `may_shift`, for an unpenalised intercept, centres columns that lie far from zero."""
    blocks = [block for block in blocks if block.n]
    weights = np.concatenate([block.picked_weights() for block in blocks])
    stacked = _stacked(blocks)
    counts = np.zeros(stacked.width, np.int64)
    low = np.full(stacked.width, np.inf)
    high = np.full(stacked.width, -np.inf)
    kernels.counts_and_ranges(stacked.columns, stacked.values, counts, low, high)
    if not np.isfinite(stacked.values).all():
        raise guards.overflow_error()

    numbers = np.flatnonzero(counts)
    has_zeros = counts[numbers] < len(weights)
    low = np.where(has_zeros, np.minimum(low[numbers], 0.0), low[numbers])
    high = np.where(has_zeros, np.maximum(high[numbers], 0.0), high[numbers])
    origin = _origin(low, high) if may_shift else np.zeros(len(numbers))
    low[ONES] = weights.min()
    high[ONES] = weights.max()
    coordinates = coordinates_for(origin, low, high)
    new_numbers = (np.cumsum(counts > 0) - 1).astype(np.uint32)
    kernels.renumber_and_scale(stacked.columns, stacked.values, new_numbers, origin, coordinates.scale)
    values = stacked.values
    remainders = np.zeros(0)
    if stacked.remainders is not None:  # after a shift, more of them fits into the values
        values, remainders = two_sum(values, stacked.remainders * coordinates.scale[stacked.columns])
    return SparseDesign(
        starts=np.append(np.uint64(0), stacked.end),
        columns=stacked.columns,
        values=values,
        remainders=remainders,
        weights=coordinates.scale_weights(weights),
        numbers=numbers,
        full_width=stacked.width,
        coordinates=coordinates,
        low=low,
        high=high,
    )


def _origin(low: Floats, high: Floats) -> Floats:
    """The middle of each column whose values are within a factor of two, and otherwise 0.

    Such a column has a value in every row, and subtracting the middle is exact. Any other has a range as large as
    its values, so its offset costs few digits.
    """
    is_far_from_zero = (high / 2 <= low) | (high <= low / 2)
    origin = np.where(is_far_from_zero, low / 2 + high / 2, 0.0)
    origin[ONES] = 0.0
    return origin


def _stacked(blocks: list[Block]) -> _Entries:
    """[1 X y] for the usable rows, in arrays of its own."""
    lengths = [sum(part.end - part.begin for part in _parts(block)) for block in blocks]
    starts = np.append(np.uint64(0), np.cumsum(np.concatenate(lengths), dtype=np.uint64))
    columns = np.empty(starts[-1], np.uint32)
    values = np.empty(starts[-1])
    remainders = None
    first_row = 0
    for block in blocks:
        cursor = starts[first_row : first_row + block.n].copy()
        first_row += block.n
        first_column = 0
        for part in _parts(block):
            kernels.append(part.begin, part.end, part.columns, np.uint32(first_column), cursor, columns)
            kernels.append(part.begin, part.end, part.values, 0.0, cursor, values)
            if part.remainders is not None:
                remainders = np.zeros(len(values)) if remainders is None else remainders
                kernels.append(part.begin, part.end, part.remainders, 0.0, cursor, remainders)
            cursor += part.end - part.begin
            first_column += part.width
    return _Entries(
        begin=starts[:-1], end=starts[1:], columns=columns, values=values, remainders=remainders, width=blocks[0].m
    )


def _parts(block: Block) -> list[_Entries]:
    """The ones, and each of the block's parts, for its usable rows."""
    every_row = [_entries(part) for part in (DenseColumns(np.ones((block.length, 1))), *block.parts)]
    return [replace(part, begin=block.picked(part.begin), end=block.picked(part.end)) for part in every_row]


def _entries(part: Part) -> _Entries:
    """A part's entries, in the types that the kernels are compiled for. A sparse part mostly has them already."""
    if isinstance(part, DenseColumns):
        rows = len(part.hi)
        starts = np.arange(rows + 1) * part.width
        columns = np.tile(np.arange(part.width, dtype=np.int32), rows)
        hi = part.hi
        lo = part.lo
    else:
        sparse = part.sparse()
        starts = sparse.starts
        columns = sparse.columns
        hi = sparse.hi
        lo = sparse.lo
    positions = starts.astype(np.uint64)
    return _Entries(
        begin=positions[:-1],
        end=positions[1:],
        columns=np.ascontiguousarray(columns, dtype=np.int32).view(np.uint32),
        values=np.ascontiguousarray(hi, dtype=np.float64).ravel(),
        remainders=None if lo is None else np.ascontiguousarray(lo).ravel(),
        width=part.width,
    )
