"""Ridge's matrix-free normal equations on some rows of a sparse design, and the iterative solver's refusals.

Centring and scaling are implicit. With F the unpenalised columns and S = diag(inv_scale), the other slopes are S b:
    (A + alpha I) b = g,   A = S X'W (I - P) X S,   g = S X'W (I - P) y,   P = F (F'WF)^-1 F'W.
A is the scaled Schur complement of F'WF, and is never formed. Vectors have an entry for each of the m columns of the
design Z = [1 X y], and b's is 0 unless that column is penalised.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, option, quoted
from leastwise.passes import guards
from leastwise.penalised.problem import FreeBasis, Penalty, RowProblem, out_of_range
from leastwise.penalised.sparse.design import GramProduct, SparseDesign, SparseRows
from leastwise.sources.base import Source
from leastwise.validation.search import Search

MAX_FREE_COLUMNS = 1_000

_WIDEST_RANGE = 1e140  # either side of 1, so that squares and their sums stay finite


class NotConverged(LeastwiseError):
    """The iterative solver's failure. The direct solver may still manage, if the model is within its limits."""


def unsupported_reason(search: Search, source: Source) -> LeastwiseError | None:
    """The error that says why the iterative solver cannot do this search, or None if it can."""
    if source.remote:
        return LeastwiseError(
            "The iterative solver holds the rows on one machine, and these are on a cluster. Collect them first, or "
            f"keep to {guards.MAX_COLUMNS:,} columns and leave {option('solver')} out."
        )
    if search.scheme is not None and search.fold_plan is None:
        return without_leverages()
    if search.alpha == 0 or (search.grid is not None and not np.all(search.grid)):
        return LeastwiseError(
            f"Alpha 0 is least squares, which takes the direct solver and at most {guards.MAX_COLUMNS:,} columns. "
            "Give only alphas above 0."
        )
    return None


def without_leverages() -> LeastwiseError:
    return LeastwiseError(
        "Leave-one-out and GCV need the leverages, which the iterative solver for very many columns does not find. "
        f"Give a number of folds, as in {option('cv', 10)}."
    )


def check_free_columns(count: int) -> None:
    if count > MAX_FREE_COLUMNS:
        raise NotConverged(
            f"{count:,} columns are unpenalised, over the iterative solver's limit of {MAX_FREE_COLUMNS:,}. "
            f"Name fewer in {option('unpenalized')}."
        )


def aliased_free_column(name: str) -> NotConverged:
    return NotConverged(
        f"{quoted(name)} is unpenalised, and is all but a combination of the other unpenalised columns, which the "
        f"iterative solver cannot tell apart. Leave it out of {option('unpenalized')}."
    )


def not_converged(alpha: float, design: SparseDesign) -> NotConverged:
    remedy = "Give a larger alpha"
    if guards.can_solve_directly(len(design.weights), design.full_width - 2):
        remedy += f", or {option('solver', 'direct')}"
    return NotConverged(
        f"The iterative solver did not converge at alpha = {alpha:g}: the columns are too nearly dependent for so "
        f"slight a penalty. {remedy}."
    )


def direct_advice(rows: int, columns: int) -> str:
    """A sentence on how to get what an iterative fit of this size lacks."""
    if not guards.can_solve_directly(rows, columns):
        return "That takes the direct solver, and this model is over its limits."
    if guards.USUAL_FOLDS * columns**2 > guards.MAX_FOLD_CELLS and rows > columns:
        return f"For that, refit with {option('solver', 'direct')} and a number for alpha, which is far slower."
    return f"For that, refit with {option('solver', 'direct')}, which is far slower."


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

    def cross_products(self, slopes: Floats) -> Floats:
        """Z'WF slopes, (m,)."""
        return np.asarray(self._transposed.dot(slopes))

    @cached_property
    def _transposed(self) -> Any:
        return self.products.T


def _products_with(rows: SparseRows, numbers: Ints) -> Any:
    """These columns' products with Z, (len(numbers), m). Those of the ones are the sums, which are known."""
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
    """The system (A + alpha I) b = g on some rows.

    The penalty is alpha * sum((scales * slopes)^2) in the design's coordinates, with the user's alpha over `unit`.
    `inv_scale` is 1 / `scales`. Both are 0 for y, for the unpenalised columns, and for a column that gets no slope.
    `squares` are the columns' weighted sums of squares, about their means if the intercept is unpenalised.
    """

    rows: SparseRows
    problem: RowProblem
    unit: float
    scales: Floats
    inv_scale: Floats
    squares: Floats
    free: FreeColumns

    @staticmethod
    def of(rows: SparseRows, penalty: Penalty, epsilons: Floats) -> Equations:
        """The equations on these rows. `penalty` and `epsilons` go by all of [1 X y], even columns not stored."""
        design = rows.design
        coordinates = design.coordinates
        penalty = penalty.take(design.numbers[PREDICTORS])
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
            inv_scale=np.divide(1.0, scales, out=np.zeros(len(scales)), where=has_slope),
            squares=squares,
            free=FreeColumns.of(rows, problem.free),
        )

    def scaled_alphas(self, alphas: Any) -> Any:
        """The user's alphas in the units of these equations."""
        with np.errstate(over="ignore"):
            scaled = np.divide(alphas, self.unit)
        if not 1 / _WIDEST_RANGE < scaled.min() <= scaled.max() < _WIDEST_RANGE:
            raise out_of_range()
        return scaled

    @cached_property
    def diagonal(self) -> Floats:
        """The diagonal of A, ignoring the projection on any unpenalised column but the ones."""
        return np.asarray(self.squares * self.inv_scale * self.inv_scale)

    @cached_property
    def projected_y(self) -> Floats:
        """The v for which Zv = (I - P) y."""
        v = np.zeros(len(self.inv_scale))
        v[RESPONSE] = 1.0
        return self._project(v)

    @cached_property
    def rhs(self) -> GramProduct:
        """The right-hand side g, and the sum of squares of (I - P) y."""
        return self.reduced_product(self.rows.gram_times(self.projected_y))

    def times(self, b: Floats) -> GramProduct:
        """A b, and b'A b."""
        return self.reduced_product(self.rows.gram_times(self.slopes(b)))

    def slopes(self, b: Floats) -> Floats:
        """The v for which Zv = (I - P) X S b."""
        return self._project(self.inv_scale * b)

    def reduced(self, with_columns: Floats) -> Floats:
        """S X'W (I - P) u, from Z'Wu."""
        reduced = with_columns - self.free.cross_products(self.free_slopes(with_columns))
        reduced *= self.inv_scale
        return reduced

    def reduced_product(self, product: GramProduct) -> GramProduct:
        return GramProduct(self.reduced(product.with_columns), product.squares)

    def free_slopes(self, with_columns: Floats) -> Floats:
        """The regression of u on the unpenalised columns, (F'WF)^-1 F'W u, from Z'Wu."""
        return self.free.inverse @ with_columns[self.free.numbers]

    def _project(self, v: Floats) -> Floats:
        """Fill in v's unpenalised entries, which must be 0, in place, so that Zv becomes (I - P) Zv."""
        free = self.free
        v[free.numbers] = -(free.inverse @ (free.products @ v))
        return v
