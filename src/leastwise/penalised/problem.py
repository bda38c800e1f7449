"""The penalised least squares problem: which columns are penalised, and in what units.

The penalty acts on s * b, for slopes b and a penalty scale s for each column of [1 X]. An unpenalised ("free") column
has s = 0. By the Frisch-Waugh-Lovell theorem (Frisch and Waugh, 1933; Lovell, 1963), such columns can be projected out
of y and of the others, which leaves a problem in the penalised slopes alone. Every solver projects by one
`FreeBasis`, in which the later of two equal unpenalised columns is aliased. For ties among the lasso's penalised
columns, see `lasso.active_set`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from leastwise.caching import cached_property
from leastwise.core import solve
from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import FAST_NOISE, Gram, Moments
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import LDL, NormalEquations, eliminate, read_out
from leastwise.core.products import cross_products, gram_of
from leastwise.design.layout import zero_or_one
from leastwise.errors import LeastwiseError
from leastwise.estimation.estimate import Estimate, FreeFactor, OverBlocks, exact_user_units
from leastwise.passes import guards
from leastwise.passes.grams import Grams
from leastwise.penalised.bounds import Bounds

FLOAT64_TOLERANCE = solve.TOLERANCE / 4  # the estimated relative error up to which a solver may stay in float64

Standardize = bool | Literal["numbers"]


@dataclass(frozen=True, kw_only=True)
class Penalty:
    """Which columns are penalised, and how. `unpenalized` holds column numbers, in which the ones are 0.

    `weights`, over [1 X], multiply each column's penalty, and are positive. Only the active-set method heeds `bounds`.
    """

    intercept: bool
    standardize: Standardize
    penalize_intercept: bool
    unpenalized: tuple[int, ...]
    weights: tuple[float, ...] | None = None
    bounds: Bounds | None = None

    @property
    def centred(self) -> bool:
        """Whether there is an unpenalised intercept, so that the other columns may be centred."""
        return self.intercept and not self.penalize_intercept

    @cached_property
    def root_weights(self) -> Floats | float:
        return 1.0 if self.weights is None else np.sqrt(self.weights)

    def scales(self, moments: Moments, epsilons: Floats) -> Floats:
        """The penalty scale s of each column of [1 X], as in alpha * sum((s * b)^2). It includes its weight's root.

        It is 0 for an unpenalised column and, when standardising, for a constant one. The moments may have a first axis
        for groups, which is kept.
        """
        scales = np.where(moments.varies(epsilons), moments.sd, 0.0) if self.standardize else np.ones(moments.sd.shape)
        if self.standardize == "numbers":
            scales[zero_or_one(moments)] = 1.0
        scales[..., ONES] = 1.0 if self.intercept and self.penalize_intercept else 0.0
        scales[..., list(self.unpenalized)] = 0.0
        return scales[..., PREDICTORS] * self.root_weights

    def take(self, columns: Ints) -> Penalty:
        """The penalty on a design of only these columns of [1 X]."""
        return replace(
            self,
            unpenalized=tuple(np.flatnonzero(np.isin(columns, self.unpenalized)).tolist()),
            weights=None if self.weights is None else tuple(np.take(self.weights, columns).tolist()),
            bounds=self.bounds and self.bounds.take(columns),
        )

    def free_columns(self, moments: Moments, epsilons: Floats) -> Ints:
        """The columns of [1 X] with a slope and no penalty. Beside an unpenalised intercept, a constant has none."""
        is_usable = moments.varies(epsilons)
        if not self.centred:
            is_usable |= moments.mean != 0
        is_free = (self.scales(moments, epsilons) == 0) & is_usable[PREDICTORS]
        is_free[ONES] = self.centred
        return np.flatnonzero(is_free)


def out_of_range() -> LeastwiseError:
    return LeastwiseError(
        "In these units the penalty is beyond the range of floating point. Rescale the columns, "
        "or use standardize=True."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class FreeBasis:
    """An orthogonal basis of the unpenalised columns, by which a solver projects them out of the others.

    It is the LDL' factor of their Gram, in the model's order, so that of two equal columns the later is aliased, as in
    least squares. The kept `columns` times `combinations`', (rank, rank), are orthogonal with squared norms `pivots`.
    `norms` are those of the kept columns themselves.
    """

    columns: Ints
    combinations: DD
    pivots: Floats
    norms: Floats

    @staticmethod
    def of(problem: NormalEquations, free: Ints) -> FreeBasis:
        """The basis of the columns numbered `free`, which ascend, from any Gram that holds them."""
        narrow = _subproblem(problem, free)
        elimination = eliminate(narrow)
        kept = np.flatnonzero(elimination.pivots[PREDICTORS] > 0)
        return FreeBasis(
            columns=free[kept],
            combinations=elimination.basis[np.ix_(kept, kept)],
            pivots=elimination.pivots[kept],
            norms=np.sqrt(narrow.products.hi.diagonal()[kept]),
        )

    @cached_property
    def whitener(self) -> Floats:
        """U, (rank, rank), such that z[:, columns] @ U' is orthonormal under the weights."""
        return self.combinations.hi / np.sqrt(self.pivots)[:, None]

    @property
    def cancellation(self) -> Floats:
        """For each basis vector, the summed norms of its terms over its norm: the factor by which rounding grows."""
        return np.abs(self.whitener) @ self.norms


def _subproblem(problem: NormalEquations, columns: Ints) -> NormalEquations:
    """The normal equations of y on these ascending columns of [1 X]."""
    kept = np.append(columns, len(problem.error) - 1)
    return NormalEquations(
        coordinates=problem.coordinates.take(kept),
        products=problem.products[kept[:, None], kept],
        error=problem.error[kept],
        rounding=problem.rounding[kept],
        skip=problem.skip[kept],
        is_exact=problem.is_exact,
    )


def _scaled(scales: Floats, coordinates: Coordinates) -> Floats:
    """The penalty's scales for slopes in these coordinates."""
    return np.asarray(scales * coordinates.scale[PREDICTORS] * coordinates.weight_scale)


def equations_and_scales(gram: Gram, epsilons: Floats, penalty: Penalty) -> tuple[NormalEquations, Floats]:
    """The normal equations of a Gram, without the penalty, and the penalty's scales in their coordinates.

    Aliasing among the columns without a penalty or a bound is decided here, and their rounding is then set aside. It
    would otherwise count against every penalised column that depends on them, and alias that too.
    """
    moments = gram.moments()
    problem = solve.normal_equations(gram, moments, epsilons, intercept=penalty.intercept, centred=penalty.centred)
    scales = _scaled(penalty.scales(moments, epsilons), problem.coordinates)
    free = np.flatnonzero((scales == 0) & ~penalty.bounds.is_bounded if penalty.bounds else scales == 0)
    if not problem.is_exact or not problem.rounding[free].any():
        return problem, scales
    skip = problem.skip.copy()
    skip[free] = np.isin(free, FreeBasis.of(problem, free).columns, invert=True)
    rounding = problem.rounding.copy()
    rounding[free] = 0.0
    return replace(problem, skip=skip, rounding=rounding), scales


@dataclass(frozen=True, eq=False, kw_only=True)
class RowProblem:
    """The problem on training rows in memory, dense or sparse, whose columns are too many for a Gram.

    `scales`, over [1 X], are the penalty's in `coordinates`, and are 0 for a column that has no penalty.
    `free_factor` is there only if an unpenalised column is aliased.
    """

    penalty: Penalty
    coordinates: Coordinates
    moments: Moments
    scales: Floats
    free: FreeBasis
    free_factor: FreeFactor | None

    @staticmethod
    def of(
        penalty: Penalty, coordinates: Coordinates, epsilons: Floats, moments: Moments, rows_of: Callable[[Ints], Block]
    ) -> RowProblem:
        """Set up the problem from the training rows' `moments`. `rows_of` gives them as z, for y and columns of X."""
        free = penalty.free_columns(moments, epsilons)
        free_factor = None
        if free.any():
            columns = np.union1d(ONES, free)
            with_y = np.append(columns, len(epsilons) - 1)
            # The rows are shifted and scaled already, so their Gram about 0 is the one in `coordinates`.
            gram = replace(gram_about_zero(rows_of(columns[1:])), coordinates=coordinates.take(with_y))
            problem = solve.normal_equations(
                gram, moments.take(with_y), epsilons[with_y], intercept=penalty.centred, centred=True
            )
            basis = FreeBasis.of(problem, np.arange(len(columns)))
            basis = replace(basis, columns=columns[basis.columns])
            if len(basis.columns) < len(free):
                free_factor = FreeFactor(columns, read_out(problem, eliminate(problem)))
        else:  # at most the ones, whose squared norm is the total weight
            weight = np.full(len(free), coordinates.scale_weights(moments.weight))
            basis = FreeBasis(columns=free, combinations=DD.of(np.eye(len(free))), pivots=weight, norms=np.sqrt(weight))
        return RowProblem(
            penalty=penalty,
            coordinates=coordinates,
            moments=moments,
            scales=_scaled(penalty.scales(moments, epsilons), coordinates),
            free=basis,
            free_factor=free_factor,
        )

    def estimate(self, grams: Grams, *, slopes: DD, rss: float, rank: float) -> Estimate:
        """The estimate with these slopes of [1 X]. `grams` holds no sums, only the layout and the counts."""
        spec = grams.layout.spec
        moments = self.moments
        coef = exact_user_units(slopes, self.coordinates).hi + 0.0  # never a negative zero
        free_factor = self.free_factor
        if free_factor:
            columns = free_factor.columns
            is_estimated = free_factor.ldl.kept | ~moments.varies(grams.epsilons)[columns]
            coef[columns[~is_estimated]] = np.nan
            _check_aliased(int(np.count_nonzero(~is_estimated)), len(coef))
        return Estimate(
            coordinates=self.coordinates,
            slopes=slopes,
            coef=coef,
            rss=rss,
            tss=_total_squares(moments, self.coordinates, intercept=spec.has_intercept),
            n=round(moments.weight) if spec.roles.weights_are_frequencies else grams.counts.used,
            rank=rank,
            moments=moments,
            epsilons=grams.epsilons,
            ldl=None,
            free_factor=free_factor,
        )


def _check_aliased(count: int, width: int) -> None:
    """Prediction checks each new row against a dense relation for every aliased column."""
    if count * width > guards.MAX_DENSIFIED_CELLS:
        raise LeastwiseError(
            f"{count:,} unpenalised columns are combinations of other unpenalised ones, over the limit of "
            f"{guards.MAX_DENSIFIED_CELLS // width:,} for a model this wide. Leave the repeated terms out of the model."
        )


def gram_about_zero(block: Block) -> Gram:
    """The exact Gram of a block's values as they are, without any shift or scale."""
    gram = gram_of(block, exact=True)
    if gram is None:
        raise out_of_range()
    return gram.moved(Coordinates.identity(block.m))


def _total_squares(moments: Moments, coordinates: Coordinates, *, intercept: bool) -> float:
    """The scaled TSS: about y's mean, or about zero in a model without an intercept."""
    offset = 0.0 if intercept else moments.mean[RESPONSE]
    return float((np.hypot(moments.sd[RESPONSE], offset) * coordinates.residual_scale) ** 2 * moments.weight)


def with_penalty(problem: NormalEquations, penalties: Floats) -> NormalEquations:
    """The normal equations with `penalties`, over [1 X], added to the diagonal."""
    products = problem.products.copy()
    columns = np.arange(len(penalties))
    diagonal = (columns, columns)
    products[diagonal] = products[diagonal] + penalties
    # A penalised column is never aliased, so its rounding is beside the point.
    rounding = np.where(np.append(penalties, 0.0) > 0, 0.0, problem.rounding)
    return replace(problem, products=products, rounding=rounding)


def estimate_of(
    factor: LDL, penalties: Floats, gram: Gram, epsilons: Floats, penalty: Penalty, n: int, over: OverBlocks | None
) -> tuple[Estimate, float]:
    """The estimate from a factor of the Gram with `penalties` on its diagonal, and the relative error of its RSS."""
    moments = gram.moments()
    coordinates = factor.coordinates
    moved = gram.moved(coordinates)
    rss, rss_error = _rss(moved, factor.basis[RESPONSE:], over)
    # A constant column is given 0. Any other that was left out is an unpenalised one that others span.
    has_value = factor.kept | ~moments.varies(epsilons)[PREDICTORS]
    estimate = Estimate(
        coordinates=coordinates,
        slopes=DD.of(0.0) - factor.basis[RESPONSE, PREDICTORS],
        coef=np.where(has_value, factor.slopes() * factor.units(), np.nan),
        rss=rss,
        tss=_total_squares(moments, coordinates, intercept=penalty.intercept),
        n=n,
        rank=factor.effective_rank(penalties),
        moments=moments,
        epsilons=epsilons,
        ldl=factor,
    )
    return estimate, rss_error


def _rss(gram: Gram, combination: DD, over: OverBlocks | None) -> tuple[float, float]:
    """The sum of squares of z @ combination.T, for a `combination` of one row, and its relative error."""
    (rss,), (rss_error,) = gram.exact_squared_norms(combination)
    if over is not None and rss_error > solve.TOLERANCE * rss:
        if not gram.is_exact:
            return float(rss), math.inf
        products = over(partial(cross_products, coordinates=gram.coordinates, combinations=combination))
        return float(products.hi[0, len(gram.low)]), 0.0
    return float(rss), float(rss_error / rss) if rss else 0.0


def float64_error_bound(problem: NormalEquations, variances: Floats) -> float:
    """The `variance_error_bound` of a float64 solver, from the diagonal of (X'WX)^-1 and float64's rounding.

    It is infinite if the rounding of the input might alias a column.
    """
    if len(variances) * (np.square(problem.rounding[PREDICTORS]) @ variances) >= 1:
        return np.inf
    squared_errors = np.square(problem.error) + FAST_NOISE * problem.products.hi.diagonal()
    return float(squared_errors[PREDICTORS] @ variances)
