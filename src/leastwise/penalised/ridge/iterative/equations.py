"""Ridge's normal equations on some rows of a sparse design, with centring and scaling kept implicit.

With F the free columns and S = diag(stretch), the penalised slopes are S b, where
    (A + alpha) b = g,   A = S X'W (I - P) X S,   g = S X'W (I - P) y,   P = F (F'WF)^-1 F'W.
A is never formed. Vectors have an entry for each of the design's m columns, and b's is 0 unless that is penalised.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import ONES, RESPONSE
from leastwise.core.jit import Floats, Ints
from leastwise.penalised.penalty import Penalty, out_of_range
from leastwise.penalised.problem import FreeBasis, RowProblem
from leastwise.penalised.sparse.design import Product, SparseRows

_WIDEST_RANGE = 1e140  # either side of 1, so that squares and their sums stay finite


@dataclass(frozen=True, eq=False, kw_only=True)
class FreeColumns:
    """The unpenalised columns F: their `numbers`, the `products` F'W [1 X y], and the `inverse` of F'WF.

    The products are sparse unless F is the ones.
    """

    numbers: Ints
    products: Any
    inverse: Floats

    @staticmethod
    def of(rows: SparseRows, basis: FreeBasis) -> FreeColumns:
        inverse = basis.whitener.T @ basis.whitener
        return FreeColumns(numbers=basis.columns, products=_products_with(rows, basis.columns), inverse=inverse)

    def spanned(self, slopes: Floats) -> Floats:
        """[1 X y]'W F slopes."""
        return np.asarray(self._transposed.dot(slopes))

    @cached_property
    def _transposed(self) -> Any:
        return self.products.T


def _products_with(rows: SparseRows, numbers: Ints) -> Any:
    """(len(numbers), m). Those of the ones are the columns' sums, which are known."""
    design = rows.design
    if not len(numbers):
        return np.zeros((0, design.m))
    if numbers.tolist() == [ONES]:
        return rows.sums.hi[None]
    matrix = design.as_scipy()
    weights = np.bincount(rows.positions, rows.weights, minlength=len(design.weights))
    return matrix[:, numbers].multiply(weights[:, None]).T.tocsr() @ matrix


def _root_unit(norms: Floats, scales: Floats) -> float:
    """The power of two that brings the largest of norms / scales near 1."""
    with np.errstate(over="ignore"):
        largest = float((norms / scales).max(initial=0.0)) or 1.0
    if not 1 / _WIDEST_RANGE < largest < _WIDEST_RANGE:
        raise out_of_range()
    return math.ldexp(1.0, math.frexp(largest)[1])


@dataclass(frozen=True, eq=False, kw_only=True)
class Equations:
    """The penalty is alpha * sum((scales * slopes)^2) in the design's coordinates, with the user's alpha over `unit`.

    `stretch` is the inverse of `scales`. Both are 0 for y, for the free columns, and for a column that gets no slope.
    `squares` are the columns' weighted sums of squares, about their means if the intercept is free.
    """

    rows: SparseRows
    problem: RowProblem
    unit: float
    scales: Floats
    stretch: Floats
    squares: Floats
    free: FreeColumns

    @staticmethod
    def of(rows: SparseRows, penalty: Penalty, epsilons: Floats) -> Equations:
        """`penalty` and `epsilons` go by all the columns of [1 X y], those that the design leaves out included."""
        design = rows.design
        coordinates = design.coordinates
        is_unpenalized = np.isin(design.numbers, penalty.unpenalized)
        penalty = replace(penalty, unpenalized=tuple(np.flatnonzero(is_unpenalized).tolist()))
        epsilons = epsilons[design.numbers]
        moments = rows.moments()
        problem = RowProblem.of(penalty, coordinates, epsilons, moments, rows.block)
        scales = np.append(problem.scales, 0.0)
        has_slope = (scales > 0) & (rows.squares > 0)
        squares = rows.squares
        if penalty.centred:
            has_slope &= moments.varies(epsilons)
            squares = np.square(moments.sd * coordinates.scale) * squares[ONES]
        root_unit = _root_unit(np.sqrt(squares[has_slope]), scales[has_slope])
        scales = np.where(has_slope, scales, 0.0) * root_unit
        return Equations(
            rows=rows,
            problem=problem,
            unit=root_unit**2,
            scales=scales,
            stretch=np.divide(1.0, scales, out=np.zeros(len(scales)), where=has_slope),
            squares=squares,
            free=FreeColumns.of(rows, problem.free),
        )

    def own_alphas(self, alphas: Any) -> Any:
        """From the user's to those of these equations."""
        with np.errstate(over="ignore"):
            own = np.divide(alphas, self.unit)
        if not 1 / _WIDEST_RANGE < own.min() <= own.max() < _WIDEST_RANGE:
            raise out_of_range()
        return own

    @cached_property
    def diagonal(self) -> Floats:
        """That of A, but for what free columns other than the ones take from it."""
        return np.asarray(self.squares * self.stretch * self.stretch)

    @cached_property
    def unfitted(self) -> Floats:
        """The mix of [1 X y] that gives (I - P) y."""
        mix = np.zeros(len(self.stretch))
        mix[RESPONSE] = 1.0
        return self._with_free(mix)

    @cached_property
    def target(self) -> Product:
        """g, and the sum of squares of (I - P) y."""
        return self.reduced_product(self.rows.gram_times(self.unfitted))

    def times(self, b: Floats) -> Product:
        """A b, and b'A b."""
        return self.reduced_product(self.rows.gram_times(self.slopes(b)))

    def slopes(self, b: Floats) -> Floats:
        """The mix of [1 X y] that gives (I - P) X S b."""
        return self._with_free(self.stretch * b)

    def reduced(self, with_columns: Floats) -> Floats:
        """S X'W (I - P) u, from [1 X y]'W u."""
        reduced = with_columns - self.free.spanned(self.free_slopes(with_columns))
        reduced *= self.stretch
        return reduced

    def reduced_product(self, product: Product) -> Product:
        return Product(self.reduced(product.with_columns), product.squares)

    def free_slopes(self, with_columns: Floats) -> Floats:
        """(F'WF)^-1 F'W u, from [1 X y]'W u."""
        return self.free.inverse @ with_columns[self.free.numbers]

    def _with_free(self, mix: Floats) -> Floats:
        free = self.free
        mix[free.numbers] = -(free.inverse @ (free.products @ mix))
        return mix
