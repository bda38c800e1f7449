"""The columns of the auxiliary regressions, and their cross-products, which add over the pieces of a pass.

The basis B of one piece is its whitened columns, or some standardised ones. For dense rows B is an array. For rows with
coded or sparse parts it would be as wide as the model, so B is never formed: it is a linear map of the rows z, and that
map is applied to sums of z.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from leastwise.core.block import Block, DenseColumns, Part, SparseColumns
from leastwise.core.coordinates import ONES, PREDICTORS, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import FLOAT64_CANCELLATION, Gram
from leastwise.core.jit import Floats, Ints, kernel
from leastwise.core.products import gram_of
from leastwise.core.simd import LANES, Value, address_of, loop, vector_code
from leastwise.core.sweep import Mix, sweep
from leastwise.core.tile import SIDE, VECTOR
from leastwise.least_squares.fixed_effects.fitting import within
from leastwise.model.sums import Squares
from leastwise.passes.level_sums import LevelPart, LevelSums
from leastwise.sources.columns import Numbers

_FEW_ROWS = 48  # beyond which BLAS does well
_MANY_COLUMNS = 4096  # under which it does not matter, and nothing need be compiled
_STRIP = 256  # columns that stay in the cache while every tile is multiplied
_FLOAT64 = 8  # bytes

_NEGLIGIBLE_EIGENVALUE = 1e-11  # of a matrix of correlations

_ROUNDING = 1e-13  # of an extra column's norm, which took a few operations in float64


def weighted_cross(one: Floats, two: Floats, weights: Floats) -> Floats:
    """(one * weights) @ two.T, for (k, n) and (j, n)."""
    n = len(weights)
    is_contiguous = one.strides[1] == two.strides[1] == weights.strides[0] == _FLOAT64
    if n < _MANY_COLUMNS or not is_contiguous or not 0 < max(len(one), len(two)) <= _FEW_ROWS:
        return one @ (two * weights).T
    assert one.shape[1] == two.shape[1] == n  # the kernel reads raw memory
    whole = n // LANES * LANES
    sums = np.zeros((-(-len(one) // SIDE), -(-len(two) // SIDE), SIDE, SIDE, LANES))
    _add_products(_row_addresses(one), _row_addresses(two), weights.ctypes.data, whole, sums, only_lower=one is two)
    products = sums.sum(axis=4).transpose(0, 2, 1, 3).reshape(SIDE * len(sums), SIDE * sums.shape[1])
    if one is two:
        products = np.tril(products) + np.tril(products, -1).T
    total: Floats = products[: len(one), : len(two)] + one[:, whole:] @ (two[:, whole:] * weights[whole:]).T
    return total


def _row_addresses(rows: Floats) -> Ints:
    """The address of each row, with the last repeated up to a multiple of SIDE."""
    start = rows.ctypes.data
    last = len(rows) - 1
    return np.array([start + min(k, last) * rows.strides[0] for k in range(-(-len(rows) // SIDE) * SIDE)])


@vector_code
def _add_square(sums: Value, one: Value, two: Value, weights: Value, offset: Value, count: Value) -> None:
    """Add a SIDE x SIDE tile of weighted products to `sums`. `one` and `two` each point to SIDE row addresses."""
    left = [(one + _FLOAT64 * i).load_int() + offset for i in range(SIDE)]
    right = [(two + _FLOAT64 * j).load_int() + offset for j in range(SIDE)]

    def body(at: Value, held: list[Value]) -> list[Value]:
        weight = (weights + offset + at).load()
        pairs = product([(row + at).load() * weight for row in left], [(row + at).load() for row in right])
        return [x.fma(y, total) for (x, y), total in zip(pairs, held, strict=True)]

    for k, total in enumerate(loop(count, [sums.constant(0.0)] * SIDE * SIDE, body)):
        (sums + k * VECTOR).store((sums + k * VECTOR).load() + total)


@kernel
def _add_products(one: Ints, two: Ints, weights: int, n: int, sums: Floats, only_lower: bool) -> None:  # noqa: FBT001
    for start in range(0, n, _STRIP):
        for i in range(sums.shape[0]):
            for j in range(i + 1 if only_lower else sums.shape[1]):
                tile = address_of(sums) + i * sums.strides[0] + j * sums.strides[1]
                left = address_of(one) + i * SIDE * _FLOAT64
                right = address_of(two) + j * SIDE * _FLOAT64
                _add_square(tile, left, right, weights, start * _FLOAT64, min(_STRIP, n - start))


class Basis(ABC):
    """The k regressors B of an auxiliary regression, for one piece. Arguments have a column for each of its rows."""

    @abstractmethod
    def cross(self, others: Floats, weights: Floats) -> Floats:
        """B'W others', (k, j), for (j, n) `others`."""

    @abstractmethod
    def squares(self, weights: Floats) -> Squares:
        """B'WB."""

    @abstractmethod
    def rows(self, positions: Ints) -> Floats:
        """These few rows of B, (positions, k)."""

    @abstractmethod
    def successive(self, roots: Floats) -> float:
        """The sum of b[i]'b[i + 1], over the rows b of B * roots."""


@dataclass(frozen=True)
class DenseBasis(Basis):
    """A basis that is held as an array. `columns` is B', (k, n)."""

    columns: Floats

    def cross(self, others: Floats, weights: Floats) -> Floats:
        return weighted_cross(self.columns, others, weights)

    def squares(self, weights: Floats) -> Squares:
        return Squares(self.cross(self.columns, weights))

    def rows(self, positions: Ints) -> Floats:
        return self.columns[:, positions].T

    def successive(self, roots: Floats) -> float:
        return float(np.einsum("ki,ki->i", self.columns[:, 1:], self.columns[:, :-1]) @ (roots[1:] * roots[:-1]))


@dataclass(frozen=True)
class StoredBasis(Basis):
    """A basis that is never formed, being a linear map of a block with coded or sparse parts.

    `lag_trace` needs the rows' squared `lengths`, and `about_zero`, which makes the same columns from [0, 1, X *
    scale]: differences between rows have no column of ones to shift by.
    """

    block: Block
    coordinates: Coordinates
    mix: Mix
    about_zero: Mix | None = None
    lengths: Floats | None = None

    def cross(self, others: Floats, weights: Floats) -> Floats:
        from leastwise.core.entries import Split, products_with

        coordinates = replace(self.coordinates, weight_scale=1.0)
        split = Split.of(replace(self.block, weights=None), coordinates.origin)
        products = products_with(split, coordinates, DenseColumns((others * weights).T))[:, : self.mix.width]
        if self.mix.is_exact.any():
            return (self.mix.matrix @ products.T).hi
        return self.mix.matrix.hi @ products.hi.T

    def squares(self, weights: Floats) -> Squares:
        from leastwise.core.entries import weighted_squares

        return Squares(of_columns=weighted_squares(self.block, self.coordinates, weights), mix=self.mix)

    def rows(self, positions: Ints) -> Floats:
        return sweep(self.block.only(positions), self.coordinates, self.mix).values.T

    def successive(self, roots: Floats) -> float:
        """The sum of b[i]'b[i + 1], by the identity 2 a'b = |a|^2 + |b|^2 - |a - b|^2."""
        assert self.about_zero
        assert self.lengths is not None
        n = len(roots)
        if n == 1:
            return 0.0
        parts = (DenseColumns(np.ones((n, 1))), *self.block.picked_parts()[PREDICTORS])
        steps = Block(tuple(_stepped(part, roots) for part in parts), n - 1)
        coordinates = Coordinates(np.zeros(steps.m), np.append(1.0, self.coordinates.scale[PREDICTORS]), 1.0)
        between = sweep(steps, coordinates, whitener=self.about_zero).lengths
        lengths = self.lengths * roots * roots
        return float((lengths[:-1] + lengths[1:] - between).sum()) / 2


def about_zero(mix: Mix, coordinates: Coordinates) -> Mix:
    """The same map over [0, 1, X * scale], given one over [1 X] that makes columns of about unit size."""
    origin = DD.of((coordinates.origin * coordinates.scale)[PREDICTORS, None])
    padding = ((0, 0), (1, 0))
    matrix = DD(np.pad(mix.matrix.hi, padding), np.pad(mix.matrix.lo, padding))
    matrix[:, 1] = matrix[:, 1] - (mix.matrix @ origin)[:, 0]
    return Mix.of(
        matrix, exact=bool(mix.is_exact.any() or np.abs(matrix.hi[:, 1]).max(initial=0.0) > FLOAT64_CANCELLATION)
    )


def _stepped(part: Part, roots: Floats) -> Part:
    """The first differences of the rows, after each is multiplied by the square root of its weight."""
    from scipy import sparse

    if isinstance(part, DenseColumns):
        return DenseColumns(np.diff(part.hi * roots[:, None], axis=0))
    stored = part.sparse()
    values = stored.hi * roots[stored.row_numbers()]
    matrix = sparse.csr_array((values, stored.columns, stored.starts), shape=(len(roots), stored.width))
    steps = matrix[1:] - matrix[:-1]
    return SparseColumns(starts=steps.indptr, columns=steps.indices, hi=steps.data, width=stored.width)


@dataclass(frozen=True)
class Products:
    """The cross-products of a basis B, (n, k), and a few extra columns Z, (n, j): B'B, B'Z and Z'Z.

    `squares` is B'B. Where that is known to sum to the identity it is None, which saves most of the work.
    """

    squares: Squares | None
    cross: Floats
    own: Floats

    @staticmethod
    def of(basis: Basis, more: Floats, weights: Floats, *, is_orthonormal: bool) -> Products:
        """The weighted cross-products for one piece. `extra` is Z', (j, n)."""
        squares = None if is_orthonormal else basis.squares(weights)
        return Products(squares, basis.cross(more, weights), weighted_cross(more, more, weights))

    def __add__(self, other: Products) -> Products:
        squares = self.squares + other.squares if self.squares and other.squares else None
        return Products(squares, self.cross + other.cross, self.own + other.own)

    @property
    def basis(self) -> Floats | None:
        return self.squares.matrix if self.squares else None

    def left(self) -> tuple[Floats, int]:
        """The Schur complement Z'Z - Z'B (B'B)^- B'Z, which is Z'Z after partialling out B; and the rank of B."""
        cross = self.cross if self.basis is None else inverse_root(self.basis) @ self.cross
        return self.own - cross.T @ cross, len(cross)


def inverse_root(gram: Floats) -> Floats:
    """A whitening matrix U, (rank, k), with U gram U' = I, from the eigenvectors of the equilibrated `gram`."""
    sizes = np.sqrt(gram.diagonal())
    sizes[sizes == 0] = 1.0
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    kept = values > _NEGLIGIBLE_EIGENVALUE * values.max(initial=0.0)
    root: Floats = (vectors[:, kept] / np.sqrt(values[kept])).T / sizes
    return root


@dataclass(frozen=True)
class TrialSums:
    """The sums that are needed to absorb the fixed effects from an auxiliary regression's extra columns too."""

    gram: Gram
    by_level: LevelSums

    @staticmethod
    def of(block: Block, more: Floats, weights: Floats) -> TrialSums:
        """The sums for the usable rows of a demeaned block. `extra` is (j, n), and its first row is the ones."""
        assert block.taken_out
        extra_block = Block((DenseColumns(more[ONES + 1 :].T),), block.n, weights)
        gram = gram_of(extra_block, exact=True)
        assert gram
        levels = [[Numbers(codes.astype(np.float64))] for codes in block.taken_out.codes_of(block)]
        return TrialSums(
            gram, LevelSums((LevelPart.of(extra_block, gram.coordinates, levels, weights_are_copies=False),))
        )

    def __add__(self, other: TrialSums) -> TrialSums:
        gram = self.gram + other.gram
        by_level = self.by_level + other.by_level
        return TrialSums(gram, by_level.merged(gram.coordinates) if by_level.has_outgrown else by_level)

    def taken_out_of(self, products: Products) -> Products:
        """`products` after the within transformation of Z. B is demeaned already, so only Z'Z changes."""
        coordinates = self.gram.coordinates
        sizes = coordinates.scale * coordinates.weight_scale
        ztz = within(self.gram, self.by_level.totals(coordinates)).products.symmetrised().hi / sizes / sizes[:, None]
        survives = ztz.diagonal() > _ROUNDING**2 * products.own.diagonal()
        ztz = np.where(np.outer(survives, survives), ztz, 0.0)
        return replace(products, cross=np.where(survives, products.cross, 0.0), own=ztz)


def leverage_of_effects(block: Block, *, weights_are_copies: bool) -> Floats:
    """The fixed effects' leverage, 1 - prod(1 - w / level's weight). It is exact for one factor or balanced ones."""
    assert block.taken_out
    weights = 1.0 if weights_are_copies else block.picked_weights()
    leverage: Floats = 1 - (1 - weights / block.taken_out.level_weights(block)).prod(axis=0)
    return leverage
