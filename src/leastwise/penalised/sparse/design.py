"""A sparse design, and its products over all the rows or over some."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD, two_sum
from leastwise.core.gram import Moments
from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import ONES
from leastwise.penalised.sparse import kernels
from leastwise.penalised.sparse.kernels import HI, LO, SQUARES_HI, SQUARES_LO, SUM_HI, SUM_LO, ColumnNumbers, Positions
from leastwise.threads import ordered_map

T = TypeVar("T")
_NO_VARIANCE = 1e-26  # beside the mean square: what double-double sums may leave of a constant column's variance
_FEWEST_SHARED = 2**18  # stored values, below which a product is not worth sharing among threads
_VALUES_A_PAIR = 2**21  # for each further pair of shares
_VALUES_A_COLUMN = 40  # likewise: each share has a sum for every column, which must cost little beside its values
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

    def spread(self, values: Floats, fill: float = 0.0) -> Floats:
        """From an array over these columns to one over all of [1 X y]."""
        full = np.full(self.full_width, fill)
        full[self.numbers] = values
        return full

    def spread_coordinates(self) -> Coordinates:
        own = self.coordinates
        return Coordinates(self.spread(own.origin), self.spread(own.scale, fill=1.0), own.weight_scale)

    def spread_moments(self, moments: Moments) -> Moments:
        return Moments(
            weight=moments.weight,
            mean=self.spread(moments.mean),
            sd=self.spread(moments.sd),
            low=self.spread(moments.low),
            high=self.spread(moments.high),
        )

    def as_scipy(self) -> Any:
        """It shares the values."""
        from scipy import sparse

        index_type = np.int32 if len(self.values) <= np.iinfo(np.int32).max else np.int64
        entries = (self.values, self.columns.view(np.int32), self.starts.astype(index_type))
        return sparse.csr_array(entries, shape=(len(self.weights), self.m))


@dataclass(frozen=True, eq=False)
class Product:
    """For a combination Z mix of the columns: its weighted products with each of them, and with itself."""

    with_columns: Floats
    squares: float

    def __add__(self, other: Product) -> Product:
        return Product(self.with_columns + other.with_columns, self.squares + other.squares)


@dataclass(frozen=True, eq=False)
class ExactProduct:
    """The same in double-double."""

    with_columns: DD
    squares: float

    def __add__(self, other: ExactProduct) -> ExactProduct:
        return ExactProduct(self.with_columns + other.with_columns, self.squares + other.squares)


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Some rows of a design, whose values they share. Each method takes time in proportion to those values."""

    design: SparseDesign
    begin: Positions
    end: Positions
    weights: Floats

    def times(self, mix: Floats) -> Floats:
        """Z mix, (rows,), unweighted."""
        design = self.design
        assert mix.shape == (design.m,)  # the kernels read raw memory
        out = np.empty(len(self.weights))
        kernels.times(self.begin, self.end, design.columns, design.values, mix, out)
        return out

    def gram_times(self, mix: Floats) -> Product:
        """Z'WZ mix."""
        design = self.design
        assert mix.shape == (design.m,)

        def of_share(rows: SparseRows) -> Product:
            out = np.zeros(design.m)
            squares = kernels.gram_times(rows.begin, rows.end, rows.weights, design.columns, design.values, mix, out)
            return Product(out, squares)

        return self._total(of_share)

    def exact_gram_times(self, mix: DD) -> ExactProduct:
        design = self.design
        assert mix.hi.shape == (design.m,)
        pairs = np.column_stack([mix.hi, mix.lo])

        def of_share(rows: SparseRows) -> ExactProduct:
            out = np.zeros((design.m, 2))
            squares = kernels.exact_gram_times(
                rows.begin, rows.end, rows.weights, design.columns, design.values, design.remainders, pairs, out
            )
            return ExactProduct(DD(*two_sum(out[:, HI], out[:, LO])), squares)

        return self._total(of_share)

    def moments(self) -> Moments:
        """In the user's units. The ranges are those of all the design's rows."""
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
        total: T = added(ordered_map(of_share, self._shares))
        return total

    @cached_property
    def _shares(self) -> list[SparseRows]:
        """Runs of rows with about as many values each. They depend on the data alone, never on the threads."""
        stored = np.cumsum(self.end - self.begin)
        total = int(stored[-1])
        pairs = min(total // _VALUES_A_PAIR, total // (_VALUES_A_COLUMN * self.design.m), _MOST_PAIRS)
        count = 2 * max(pairs, 1) if total >= _FEWEST_SHARED else 1
        cuts = [0, *np.searchsorted(stored, np.arange(1, count) * total // count).tolist(), len(stored)]
        spans = [slice(first, last) for first, last in pairwise(cuts)]
        return [SparseRows(self.design, self.begin[span], self.end[span], self.weights[span]) for span in spans]
