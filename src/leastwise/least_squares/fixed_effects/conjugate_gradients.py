"""Solve for the fixed effects by preconditioned conjugate gradients on a Schur complement.

The effects A of the columns Z solve the normal equations D'WD A = D'WZ, for the dummies D. The largest factor's block
of D'WD is a diagonal W, and is eliminated exactly. With C its block beside the other r levels, and B theirs among
themselves, their effects solve S A = R for the Schur complement S = B - C' W^-1 C. S is singular, since some changes in
the effects alter no fitted value.

Conjugate gradients (Hestenes and Stiefel, 1952) run in float64, with iterative refinement against the true residual in
double-double. The preconditioner M is the diagonal of S (Jacobi). Where that makes slow progress, it becomes a
factorisation of S, if one costs no more than a few times the work done so far. A residual's norm is sqrt(r' M^-1 r),
which is on the scale of a column's norm.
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
from leastwise.core.dd import DD
from leastwise.core.fixed_effects import envelope, schur
from leastwise.core.fixed_effects.envelope import Envelope
from leastwise.core.fixed_effects.pairs import WEIGHT, WEIGHT_LO, WITH_PRECISIONS, PairTable
from leastwise.core.grouping import Codes
from leastwise.core.jit import Floats, Ints
from leastwise.core.simd import LANES, aligned_zeros
from leastwise.errors import LeastwiseError
from leastwise.threads import ordered_map

_NO_SUMS: Floats = np.empty((0, 0))
_CHUNK_WORK = 2**20  # the work, in pairs, that is worth a thread
_LEVEL_WORK = 8  # the work of a level, in pairs
_MOST_CHUNKS = 4
_LEAST_DIAGONAL = 1e-4  # of a level's weight. One that the largest factor explains has only rounding left
_FILL_WORK = 8  # z entries in r rows cost at least z^2 / r over this to factor

MOST_ITERATIONS = 50_000
_MOST_ROUNDS = 30
_FLOAT64_TOLERANCE = 1e-12  # of a column's norm
_TOLERANCE = 1e-18
_ROUND_REDUCTION = 1e-12  # the share of its residual that a round aims to leave
_FLOAT64_LIMIT = 1e-14  # of a step's own size: a smaller residual is the rounding of S times that step
_MARGIN = 0.1  # of the tolerance that a round aims for, since its own residual is not the true one
_FIRST_CHECK = 5  # iterations, after which a factor is first considered
_CHECK_GROWTH = 8
_GOOD_PROGRESS = 1e-2  # the share of the residual that they must leave, for none to be needed
_WORK_PER_ITERATION = 20  # products a pair that a factor may cost, for each iteration so far
_PAIRS_PER_LEVEL = 30  # that cost as much as a level does in an iteration
_FREE_WORK = 1e8
_LEAST_PIVOT = 1e-11  # of a level's weight


@dataclass(frozen=True, eq=False, kw_only=True)
class SchurComplement:
    """S, as an operator. The first `eliminated` levels, of those with these `weights`, are the largest factor's."""

    table: PairTable
    weights: DD
    eliminated: int

    @property
    def size(self) -> int:
        """r, the order of S."""
        return len(self.weights.hi) - self.eliminated

    @property
    def rest_weights(self) -> Floats:
        return self.weights.hi[self.eliminated :]

    def matvec(self, x: Floats) -> Floats:
        """S x, for (r, LANES) x, in O(pairs)."""
        return self.rest_weights[:, None] * x - self._pair_products(x, _NO_SUMS)

    def float64_residual(self, sums: Floats, effects: Floats) -> Floats:
        """R - S A as `residual` gives it, but in float64, and without setting any effects."""
        x = as_lanes(effects[:, self.eliminated :])
        return as_lanes(sums[:, self.eliminated :]) - self.rest_weights[:, None] * x + self._pair_products(x, sums)

    def residual(self, sums: DD, effects: DD) -> Floats:
        """The true residual R - S A, (r, LANES), formed in double-double, for up to LANES columns.

        `sums` and `effects` are (columns, N). The largest factor's effects are set to those that go with the others'.
        """
        columns = len(sums.hi)
        rest = (slice(None), slice(self.eliminated, None))
        x = aligned_zeros(self.size, 2, LANES)
        x[:, 0, :columns] = effects.hi[rest].T
        x[:, 1, :columns] = effects.lo[rest].T
        products: DD = added(ordered_map(partial(self._exact_chunk_products, x, sums, effects), self._chunks))
        diagonal_part = sums[rest] - effects[rest] * self.weights[self.eliminated :]
        return as_lanes((diagonal_part + products[:, :columns].T).hi)

    def diagonal(self) -> Floats:
        """The diagonal of S, kept clear of zero."""
        explained = np.zeros(self.size)
        schur.explained_weights(explained, *self._pairs, self.weights.hi, self.eliminated)
        return np.maximum(self.rest_weights - explained, _LEAST_DIAGONAL * self.rest_weights)

    def factored(self, budget: float, least_pivots: Floats) -> Envelope | None:
        """An envelope factorisation of S. None if forming or factoring S would take over `budget` products."""
        if np.square(np.diff(self.table.starts[: self.eliminated + 1]), dtype=np.float64).sum() > budget:
            return None
        matrix = self._matrix(min(math.ceil(math.sqrt(_FILL_WORK * budget * self.size)), envelope.MOST_ENTRIES))
        if matrix is None:
            return None
        plan = envelope.best_ordering(matrix)
        return Envelope.of(matrix, plan, least_pivots, self.rest_weights) if plan.work <= budget else None

    @property
    def _pairs(self) -> tuple[Ints, Codes, Floats]:
        return (self.table.starts, self.table.partners, self.table.amounts[WEIGHT])

    @cached_property
    def _chunks(self) -> list[tuple[int, int]]:
        """Ranges of levels with equal work. They depend on the table alone, so the bits do not on the threads."""
        work = self.table.starts + _LEVEL_WORK * np.arange(len(self.table.starts))
        total = int(work[-1])
        count = min(total // max(_CHUNK_WORK, _LEVEL_WORK * self.size), _MOST_CHUNKS) // 2 * 2 or 1
        return list(pairwise(np.searchsorted(work, [total * k // count for k in range(count + 1)]).tolist()))

    def _pair_products(self, x: Floats, sums: Floats) -> Floats:
        """(diag(B) - S) x, less C' W^-1 times the largest factor's `sums` if there are any."""
        aligned = aligned_zeros(self.size, LANES)
        aligned[:] = x
        products: Floats = added(ordered_map(partial(self._chunk_products, aligned, sums), self._chunks))
        return products

    def _chunk_products(self, x: Floats, sums: Floats, chunk: tuple[int, int]) -> Floats:
        out = aligned_zeros(self.size, LANES)
        tile = aligned_zeros(schur.TILE, LANES)
        schur.subtract_product(out, x, *self._pairs, self.weights.hi, sums, self.eliminated, *chunk, tile)
        return out

    def _exact_chunk_products(self, x: Floats, sums: DD, effects: DD, chunk: tuple[int, int]) -> DD:
        out = aligned_zeros(self.size, 2, LANES)
        amounts = self.table.amounts
        remainders = amounts[WEIGHT_LO] if len(amounts) == WITH_PRECISIONS else np.zeros(1)
        by_level = (self.weights.hi, self.weights.lo, sums.hi, sums.lo, effects.hi, effects.lo)
        tile = aligned_zeros(schur.TILE, 2, LANES)
        schur.subtract_product_exactly(out, x, *self._pairs, remainders, *by_level, self.eliminated, *chunk, tile)
        return DD(out[:, 0], out[:, 1])

    def _matrix(self, most_entries: int) -> Any:
        """S as a SciPy CSR array, or None if either half of C' W^-1 C has more than about `most_entries`."""
        from scipy import sparse

        shares = self._rows(0, self.eliminated).tocsc()
        shares.data /= self.weights.hi[shares.indices]
        column_starts = shares.indptr[self.eliminated :].astype(np.int64)
        half = int(np.searchsorted(column_starts, column_starts[-1] // 2))
        halves = [column_starts[: half + 1], column_starts[half:]]
        blocks = list(ordered_map(partial(self._update_rows, shares, most_entries), halves))
        if any(block is None for block in blocks):
            return None
        among = self._rows(self.eliminated, len(self.weights.hi))[:, self.eliminated :]
        return (sparse.diags_array(self.rest_weights) + among + among.T - sparse.vstack(blocks)).tocsr()

    def _rows(self, start: int, stop: int) -> Any:
        """These rows of the table of pairs, as a SciPy array that shares its data."""
        from scipy import sparse

        starts, partners, weights = self._pairs
        entries = slice(starts[start], starts[stop])
        # SciPy would widen the partners to the type of the starts.
        index_type = np.int32 if entries.stop - entries.start <= np.iinfo(np.int32).max else np.int64
        row_starts = (starts[start : stop + 1] - entries.start).astype(index_type)
        return sparse.csr_array(
            (weights[entries], partners[entries], row_starts), shape=(stop - start, len(starts) - 1)
        )

    def _update_rows(self, shares: Any, most_entries: int, column_starts: Any) -> Any:
        """Some rows of C' W^-1 C, from those columns of `shares`, W^-1 C. None if they do not fit."""
        from scipy import sparse

        ends = np.zeros(len(column_starts), np.int64)
        columns = np.empty(most_entries + self.size, np.int32)
        values = np.empty(len(columns))
        by_column = (column_starts, shares.indices.astype(np.int32, copy=False), shares.data)
        row = np.full(self.size, -np.inf)
        if not schur.explained_rows(ends[1:], columns, values, *by_column, *self._pairs, self.eliminated, row):
            return None
        return sparse.csr_array((values[: ends[-1]], columns[: ends[-1]], ends), shape=(len(ends) - 1, self.size))


def as_lanes(by_column: Floats) -> Floats:
    """Transpose (columns, r) to (r, LANES), padding with zeros."""
    lanes = np.zeros((by_column.shape[1], LANES))
    lanes[:, : len(by_column)] = by_column.T
    return lanes


class EffectsSolver:
    """A solver of D'WD A = `sums`, which updates the (m, N) `effects` in place. `norms` are those of Z's columns.

    After each method, `residuals` are the true ones, (m, r), and `errors` bound the norm of D times each column's error
    in the effects. Where the equations are rounded, a residual that stops falling may be `stall` times its tolerance.
    """

    def __init__(self, system: SchurComplement, sums: DD, effects: DD, norms: Floats, stall: float = 1.0) -> None:
        self.system = system
        self.stall = stall
        self.sums = sums
        self.effects = effects
        self.norms = norms
        self.residuals = np.zeros((len(norms), system.size))
        self.errors = np.zeros(len(norms))
        self.factor: Envelope | None = None
        self._inverse_diagonal = 1 / system.diagonal()[:, None]
        self._longest_round = 1
        self._next_review = _FIRST_CHECK
        self._groups = [slice(start, start + LANES) for start in range(0, len(norms), LANES)]

    def solve(self) -> None:
        """Solve as accurately as float64 allows."""
        for group in self._groups:
            if self.system.size:
                residual = self.system.float64_residual(self.sums.hi[group], self.effects.hi[group])
                self._correct(group, residual, _in_lanes(_FLOAT64_TOLERANCE * self.norms[group]))
            self._update_residual(group)

    def refine(self) -> None:
        """Refine iteratively until each true residual is within 1e-18 of its column's norm."""
        for group in self._groups:
            tolerances = _in_lanes(_TOLERANCE * self.norms[group])
            residual = as_lanes(self.residuals[group])
            rounds = 0
            norms = self._residual_norms(residual)
            is_stalled = np.zeros(LANES, np.bool_)
            while not (norms <= tolerances * np.where(is_stalled, self.stall, 1.0)).all():
                rounds += 1
                if rounds > _MOST_ROUNDS:
                    raise _unconverged()
                self._correct(group, residual, _MARGIN * tolerances)
                residual = self._update_residual(group)
                earlier, norms = norms, self._residual_norms(residual)
                is_stalled |= norms > earlier / 2

    def _correct(self, group: slice, residual: Floats, tolerances: Floats) -> None:
        rest = (group, slice(self.system.eliminated, None))
        self.effects[rest] = self.effects[rest] + self._pcg(residual, tolerances).T[: len(self.norms[group])]

    def _update_residual(self, group: slice) -> Floats:
        residual = self.system.residual(self.sums[group], self.effects[group])
        count = len(self.norms[group])
        self.residuals[group] = residual.T[:count]
        # An error can exceed its residual by the root of the condition number, which the iterations reflect.
        self.errors[group] = self._residual_norms(residual)[:count] * self._longest_round
        return residual

    def _residual_norms(self, residual: Floats) -> Floats:
        return np.sqrt(np.abs(_dots(residual, self._preconditioned(residual))))

    def _preconditioned(self, residual: Floats) -> Floats:
        return self.factor.solve(residual) if self.factor else residual * self._inverse_diagonal

    def _pcg(self, residual: Floats, tolerances: Floats) -> Floats:
        """Solve S x = residual by preconditioned CG. Each SIMD lane has its own recurrence, and stops when done."""
        x = np.zeros_like(residual)
        direction = self._preconditioned(residual)
        squares = _dots(residual, direction)
        first_squares = squares
        threshold = np.maximum(_ROUND_REDUCTION**2 * squares, tolerances**2)
        if self.factor:  # its step is taken whole, since along a long chain float64 could not measure a better one
            x = direction
            residual = residual - self.system.matvec(x)
            direction = self._preconditioned(residual)
            squares = _dots(residual, direction)
        is_active = squares > np.maximum(threshold, self._rounding(x))
        for iteration in range(1, MOST_ITERATIONS + 1):
            if not is_active.any():
                return x
            self._longest_round = max(self._longest_round, iteration)
            product = self.system.matvec(direction)
            curvature = _dots(direction, product)
            is_active &= curvature > _FLOAT64_LIMIT * self._weighted_squares(direction)  # or S annuls it
            alpha = np.divide(squares, curvature, out=np.zeros(LANES), where=is_active)
            x += alpha * direction
            residual = residual - alpha * product
            preconditioned = self._preconditioned(residual)
            new_squares = _dots(residual, preconditioned)
            is_active &= new_squares > np.maximum(threshold, self._rounding(x))
            is_slow = (new_squares > _GOOD_PROGRESS**2 * first_squares) | (iteration > _FIRST_CHECK * _CHECK_GROWTH)
            if (is_slow & is_active).any() and self._try_factoring(iteration):
                return x + self._pcg(residual, np.sqrt(threshold))
            beta = np.divide(new_squares, squares, out=np.zeros(LANES), where=is_active)
            direction = preconditioned + beta * direction
            squares = new_squares
        raise _unconverged()

    def _rounding(self, x: Floats) -> Floats:
        return _FLOAT64_LIMIT**2 * self._weighted_squares(x)

    def _weighted_squares(self, x: Floats) -> Floats:
        squares: Floats = np.einsum("i,ij,ij->j", self.system.rest_weights, x, x)
        return squares

    def _try_factoring(self, iterations: int) -> bool:
        """Factor S, if a try is due after this many `iterations` of one round, and return whether it was."""
        if self.factor or iterations < self._next_review:
            return False
        self._next_review = iterations * _CHECK_GROWTH
        iteration_cost = len(self.system.table.partners) + _PAIRS_PER_LEVEL * self.system.size
        budget = _FREE_WORK + _WORK_PER_ITERATION * iterations * iteration_cost
        self.factor = self.system.factored(budget, _LEAST_PIVOT * self.system.rest_weights)
        return self.factor is not None


def _in_lanes(values: Floats) -> Floats:
    return np.pad(values, (0, LANES - len(values)))


def _dots(left: Floats, right: Floats) -> Floats:
    dots: Floats = np.einsum("ij,ij->j", left, right)
    return dots


def _unconverged() -> LeastwiseError:
    return LeastwiseError(
        "The fixed effects did not converge, so there is no fit. Their levels are joined too weakly, by very long "
        "chains of rows or by rows of next to no weight. Absorb fewer factors, merge levels, or leave out such rows."
    )
