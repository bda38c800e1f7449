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
from leastwise.core.row_statistics import LinearMap, row_statistics
from leastwise.core.simd import LANES, Value, address_of, loop, vector_code
from leastwise.core.tile import SIDE, VECTOR
from leastwise.least_squares.fixed_effects.within_estimator import within
from leastwise.model.sums import OuterProducts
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
def _add_tile(sums: Value, one: Value, two: Value, weights: Value, offset: Value, count: Value) -> None:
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
                _add_tile(tile, left, right, weights, start * _FLOAT64, min(_STRIP, n - start))


class Basis(ABC):
    """The k regressors B of an auxiliary regression, for one piece. Arguments have a column for each of its rows."""

    @abstractmethod
    def cross(self, others: Floats, weights: Floats) -> Floats:
        """B'W others', (k, j), for (j, n) `others`."""

    @abstractmethod
    def squares(self, weights: Floats) -> OuterProducts:
        """B'WB."""

    @abstractmethod
    def rows(self, positions: Ints) -> Floats:
        """These few rows of B, (positions, k)."""

    @abstractmethod
    def lag_trace(self, roots: Floats) -> float:
        """The sum of b[i]'b[i + 1], over the rows b of B * roots."""


@dataclass(frozen=True)
class DenseBasis(Basis):
    """A basis that is held as an array. `columns` is B', (k, n)."""

    columns: Floats

    def cross(self, others: Floats, weights: Floats) -> Floats:
        return weighted_cross(self.columns, others, weights)

    def squares(self, weights: Floats) -> OuterProducts:
        return OuterProducts(self.cross(self.columns, weights))

    def rows(self, positions: Ints) -> Floats:
        return self.columns[:, positions].T

    def lag_trace(self, roots: Floats) -> float:
        return float(np.einsum("ki,ki->i", self.columns[:, 1:], self.columns[:, :-1]) @ (roots[1:] * roots[:-1]))


@dataclass(frozen=True)
class ImplicitBasis(Basis):
    """A basis that is never formed, being a linear map of a block with coded or sparse parts.

    `lag_trace` needs the rows' squared `lengths`, and `about_zero`, which makes the same columns from [0, 1, X *
    scale]: differences between rows have no column of ones to shift by.
    """

    block: Block
    coordinates: Coordinates
    linear_map: LinearMap
    about_zero: LinearMap | None = None
    lengths: Floats | None = None

    def cross(self, others: Floats, weights: Floats) -> Floats:
        from leastwise.core.entries import SplitBlock, products_with

        coordinates = replace(self.coordinates, weight_scale=1.0)
        split = SplitBlock.of(replace(self.block, weights=None), coordinates.origin)
        products = products_with(split, coordinates, DenseColumns((others * weights).T))[:, : self.linear_map.width]
        if self.linear_map.is_exact.any():
            return (self.linear_map.matrix @ products.T).hi
        return self.linear_map.matrix.hi @ products.hi.T

    def squares(self, weights: Floats) -> OuterProducts:
        from leastwise.core.entries import weighted_squares

        return OuterProducts(
            unwhitened=weighted_squares(self.block, self.coordinates, weights), linear_map=self.linear_map
        )

    def rows(self, positions: Ints) -> Floats:
        return row_statistics(self.block.only(positions), self.coordinates, self.linear_map).values.T

    def lag_trace(self, roots: Floats) -> float:
        """The sum of b[i]'b[i + 1], by the identity 2 a'b = |a|^2 + |b|^2 - |a - b|^2."""
        assert self.about_zero
        assert self.lengths is not None
        n = len(roots)
        if n == 1:
            return 0.0
        parts = (DenseColumns(np.ones((n, 1))), *self.block.picked_parts()[PREDICTORS])
        steps = Block(tuple(_differenced(part, roots) for part in parts), n - 1)
        coordinates = Coordinates(np.zeros(steps.m), np.append(1.0, self.coordinates.scale[PREDICTORS]), 1.0)
        between = row_statistics(steps, coordinates, whitener=self.about_zero).squared_norms
        lengths = self.lengths * roots * roots
        return float((lengths[:-1] + lengths[1:] - between).sum()) / 2


def about_zero(linear_map: LinearMap, coordinates: Coordinates) -> LinearMap:
    """The same map over [0, 1, X * scale], given one over [1 X] that makes columns of about unit size."""
    origin = DD.of((coordinates.origin * coordinates.scale)[PREDICTORS, None])
    padding = ((0, 0), (1, 0))
    matrix = DD(np.pad(linear_map.matrix.hi, padding), np.pad(linear_map.matrix.lo, padding))
    matrix[:, 1] = matrix[:, 1] - (linear_map.matrix @ origin)[:, 0]
    return LinearMap.of(
        matrix, exact=bool(linear_map.is_exact.any() or np.abs(matrix.hi[:, 1]).max(initial=0.0) > FLOAT64_CANCELLATION)
    )


def _differenced(part: Part, roots: Floats) -> Part:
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

    squares: OuterProducts | None
    cross: Floats
    ztz: Floats

    @staticmethod
    def of(basis: Basis, extra: Floats, weights: Floats, *, is_orthonormal: bool) -> Products:
        """The weighted cross-products for one piece. `extra` is Z', (j, n)."""
        squares = None if is_orthonormal else basis.squares(weights)
        return Products(squares, basis.cross(extra, weights), weighted_cross(extra, extra, weights))

    def __add__(self, other: Products) -> Products:
        squares = self.squares + other.squares if self.squares and other.squares else None
        return Products(squares, self.cross + other.cross, self.ztz + other.ztz)

    @property
    def basis(self) -> Floats | None:
        return self.squares.matrix if self.squares else None

    def schur_complement(self) -> tuple[Floats, int]:
        """The Schur complement Z'Z - Z'B (B'B)^- B'Z, which is Z'Z after partialling out B; and the rank of B."""
        cross = self.cross if self.basis is None else inverse_root(self.basis) @ self.cross
        return self.ztz - cross.T @ cross, len(cross)


def inverse_root(gram: Floats) -> Floats:
    """A whitening matrix U, (rank, k), with U gram U' = I, from the eigenvectors of the equilibrated `gram`."""
    sizes = np.sqrt(gram.diagonal())
    sizes[sizes == 0] = 1.0
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    kept = values > _NEGLIGIBLE_EIGENVALUE * values.max(initial=0.0)
    root: Floats = (vectors[:, kept] / np.sqrt(values[kept])).T / sizes
    return root


@dataclass(frozen=True)
class ExtraColumnSums:
    """The sums that are needed to absorb the fixed effects from an auxiliary regression's extra columns too."""

    gram: Gram
    by_level: LevelSums

    @staticmethod
    def of(block: Block, extra: Floats, weights: Floats) -> ExtraColumnSums:
        """The sums for the usable rows of a demeaned block. `extra` is (j, n), and its first row is the ones."""
        assert block.taken_out
        extra_block = Block((DenseColumns(extra[ONES + 1 :].T),), block.n, weights)
        gram = gram_of(extra_block, exact=True)
        assert gram
        levels = [[Numbers(codes.astype(np.float64))] for codes in block.taken_out.codes_of(block)]
        slopes = block.taken_out.slope_values(block)
        for columns, variables in zip(levels, slopes, strict=False):
            columns += [Numbers(each.hi, each.lo) for each in variables]
        counts = list(map(len, slopes))
        part = LevelPart.of(extra_block, gram.coordinates, levels, are_frequencies=False, slope_counts=counts)
        return ExtraColumnSums(gram, LevelSums((part,)))

    def __add__(self, other: ExtraColumnSums) -> ExtraColumnSums:
        gram = self.gram + other.gram
        by_level = self.by_level + other.by_level
        return ExtraColumnSums(gram, by_level.merged(gram.coordinates) if by_level.is_worth_merging else by_level)

    def demeaned(self, products: Products) -> Products:
        """`products` after the within transformation of Z. B is demeaned already, so only Z'Z changes."""
        coordinates = self.gram.coordinates
        sizes = coordinates.scale * coordinates.weight_scale
        ztz = within(self.gram, self.by_level.totals(coordinates)).products.symmetrised().hi / sizes / sizes[:, None]
        survives = ztz.diagonal() > _ROUNDING**2 * products.ztz.diagonal()
        ztz = np.where(np.outer(survives, survives), ztz, 0.0)
        return replace(products, cross=np.where(survives, products.cross, 0.0), ztz=ztz)


def fixed_effects_leverage(block: Block, *, weights_are_copies: bool) -> Floats:
    """The fixed effects' leverage, 1 - prod(1 - w / level's weight). It is exact for one factor or balanced ones."""
    assert block.taken_out
    weights = 1.0 if weights_are_copies else block.picked_weights()
    leverage: Floats = 1 - (1 - weights / block.taken_out.level_weights(block)).prod(axis=0)
    return leverage
