"""The normal equations of the effects, D'WD A = D'WZ, with the largest factor taken out exactly.

That factor's block of D'WD is a diagonal W. With C its block beside the other levels, and B theirs among themselves,
the others' effects solve S A = R, where S = B - C' W^-1 C. There are r of them, and S is singular: some changes in the
effects move no row.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.aligned import aligned_zeros
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.core.levels import envelope, sweeps
from leastwise.core.levels.envelope import Envelope
from leastwise.core.levels.numbers import Codes
from leastwise.core.levels.pairs import REMAINDER, WEIGHT, WITH_PRECISIONS, PairTable
from leastwise.core.simd import LANES
from leastwise.threads import ordered_map

_NO_SUMS: Floats = np.empty((0, 0))
_RUN = 2**20  # the work, in pairs, that is worth a thread
_LEVEL_WORK = 8  # that of a level, likewise
_MOST_RUNS = 4
_LEAST_DIAGONAL = 1e-4  # of a level's weight. One that the largest factor explains has only rounding left
_FILL_WORK = 8  # z entries in r rows cost at least z^2 / r over this to factor


@dataclass(frozen=True, eq=False, kw_only=True)
class ReducedSystem:
    """The first `taken` of the levels, whose `weights` these are, belong to the largest factor."""

    table: PairTable
    weights: DD
    taken: int

    @property
    def size(self) -> int:
        """r."""
        return len(self.weights.hi) - self.taken

    @property
    def rest_weights(self) -> Floats:
        return self.weights.hi[self.taken :]

    def times(self, x: Floats) -> Floats:
        """S x, for (r, LANES) x, in O(pairs)."""
        return self.rest_weights[:, None] * x - self._swept(x, _NO_SUMS)

    def rough_balance(self, sums: Floats, effects: Floats) -> Floats:
        """As `balance`, but in float64, and it sets no effects."""
        x = as_lanes(effects[:, self.taken :])
        return as_lanes(sums[:, self.taken :]) - self.rest_weights[:, None] * x + self._swept(x, sums)

    def balance(self, sums: DD, effects: DD) -> Floats:
        """The true residual R - S A, (r, LANES), formed in double-double, for up to LANES columns.

        `sums` and `effects` are (columns, N). The largest factor's effects are set to those that go with the others'.
        """
        columns = len(sums.hi)
        rest = (slice(None), slice(self.taken, None))
        x = aligned_zeros(self.size, 2, LANES)
        x[:, 0, :columns] = effects.hi[rest].T
        x[:, 1, :columns] = effects.lo[rest].T
        swept: DD = added(ordered_map(partial(self._sweep_exactly, x, sums, effects), self._runs))
        own = sums[rest] - effects[rest] * self.weights[self.taken :]
        return as_lanes((own + swept[:, :columns].T).hi)

    def diagonal(self) -> Floats:
        """That of S, kept clear of zero."""
        explained = np.zeros(self.size)
        sweeps.explained_weights(explained, *self._pairs, self.weights.hi, self.taken)
        return np.maximum(self.rest_weights - explained, _LEAST_DIAGONAL * self.rest_weights)

    def factored(self, budget: float, least_pivots: Floats) -> Envelope | None:
        """None if forming S, or factoring it, would take more than `budget` products."""
        if np.square(np.diff(self.table.starts[: self.taken + 1]), dtype=np.float64).sum() > budget:
            return None
        matrix = self._matrix(min(math.ceil(math.sqrt(_FILL_WORK * budget * self.size)), envelope.MOST_ENTRIES))
        if matrix is None:
            return None
        plan = envelope.planned(matrix)
        return Envelope.of(matrix, plan, least_pivots, self.rest_weights) if plan.work <= budget else None

    @property
    def _pairs(self) -> tuple[Ints, Codes, Floats]:
        return (self.table.starts, self.table.partners, self.table.amounts[WEIGHT])

    @cached_property
    def _runs(self) -> list[tuple[int, int]]:
        """Of levels, with equal work. They depend on the table alone, so that the bits do not on the threads."""
        work = self.table.starts + _LEVEL_WORK * np.arange(len(self.table.starts))
        total = int(work[-1])
        count = min(total // max(_RUN, _LEVEL_WORK * self.size), _MOST_RUNS) // 2 * 2 or 1
        return list(pairwise(np.searchsorted(work, [total * k // count for k in range(count + 1)]).tolist()))

    def _swept(self, x: Floats, sums: Floats) -> Floats:
        aligned = aligned_zeros(self.size, LANES)
        aligned[:] = x
        swept: Floats = added(ordered_map(partial(self._sweep, aligned, sums), self._runs))
        return swept

    def _sweep(self, x: Floats, sums: Floats, run: tuple[int, int]) -> Floats:
        out = aligned_zeros(self.size, LANES)
        tile = aligned_zeros(sweeps.TILE, LANES)
        sweeps.sweep(out, x, *self._pairs, self.weights.hi, sums, self.taken, *run, tile)
        return out

    def _sweep_exactly(self, x: Floats, sums: DD, effects: DD, run: tuple[int, int]) -> DD:
        out = aligned_zeros(self.size, 2, LANES)
        amounts = self.table.amounts
        remainders = amounts[REMAINDER] if len(amounts) == WITH_PRECISIONS else np.zeros(1)
        by_level = (self.weights.hi, self.weights.lo, sums.hi, sums.lo, effects.hi, effects.lo)
        tile = aligned_zeros(sweeps.TILE, 2, LANES)
        sweeps.sweep_exactly(out, x, *self._pairs, remainders, *by_level, self.taken, *run, tile)
        return DD(out[:, 0], out[:, 1])

    def _matrix(self, most_entries: int) -> Any:
        """S as a SciPy matrix in rows, or None if it has more entries than that."""
        from scipy import sparse

        shares = self._rows(0, self.taken).tocsc()
        shares.data /= self.weights.hi[shares.indices]
        column_starts = shares.indptr[self.taken :].astype(np.int64)
        half = int(np.searchsorted(column_starts, column_starts[-1] // 2))
        runs = [column_starts[: half + 1], column_starts[half:]]
        blocks = list(ordered_map(partial(self._explained, shares, most_entries), runs))
        if any(block is None for block in blocks):
            return None
        among = self._rows(self.taken, len(self.weights.hi))[:, self.taken :]
        return (sparse.diags_array(self.rest_weights) + among + among.T - sparse.vstack(blocks)).tocsr()

    def _rows(self, start: int, stop: int) -> Any:
        """Those of the table, as a SciPy matrix that shares its arrays."""
        from scipy import sparse

        starts, partners, weights = self._pairs
        own = slice(starts[start], starts[stop])
        # SciPy would widen the partners to the type of the starts.
        index_type = np.int32 if own.stop - own.start <= np.iinfo(np.int32).max else np.int64
        own_starts = (starts[start : stop + 1] - own.start).astype(index_type)
        return sparse.csr_array((weights[own], partners[own], own_starts), shape=(stop - start, len(starts) - 1))

    def _explained(self, shares: Any, most_entries: int, column_starts: Any) -> Any:
        from scipy import sparse

        ends = np.zeros(len(column_starts), np.int64)
        columns = np.empty(most_entries + self.size, np.int32)
        values = np.empty(len(columns))
        by_column = (column_starts, shares.indices.astype(np.int32, copy=False), shares.data)
        row = np.full(self.size, -1.0)
        if not sweeps.explained_rows(ends[1:], columns, values, *by_column, *self._pairs, self.taken, row):
            return None
        return sparse.csr_array((values[: ends[-1]], columns[: ends[-1]], ends), shape=(len(ends) - 1, self.size))


def as_lanes(by_column: Floats) -> Floats:
    """From (columns, r) to (r, LANES)."""
    lanes = np.zeros((by_column.shape[1], LANES))
    lanes[:, : len(by_column)] = by_column.T
    return lanes
