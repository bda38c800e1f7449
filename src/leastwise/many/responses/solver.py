"""Least squares or ridge for many responses, with one factor of X'WX + P for all that share an alpha.

P is the diagonal penalty. With T (X'WX + P) T' = diag(d), the response whose products with [1 X] are g has the slopes b
= T' (T g / d). Their rounding errors are estimated as in `core.solve`. A response that would keep too few digits is
refined, from residuals that are formed from the rows. There are k responses, and q columns in [1 X].
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

from leastwise.caching import cached_property
from leastwise.core import solve
from leastwise.core.block import Block
from leastwise.core.bordered_gram import BLAS_NOISE, BorderedGram, rows_per_run, with_responses
from leastwise.core.coordinates import ONES, PREDICTORS, SLOPES, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import LDL, NormalEquations, eliminate, read_out
from leastwise.core.products import cross_products
from leastwise.estimation.estimate import Estimate, OverBlocks
from leastwise.penalised.problem import Penalty, equations_and_scales, out_of_range, with_penalty
from leastwise.penalised.ridge.primal import aliases_penalised_column

_UNIT_ROUNDOFF = 2.0**-53  # the relative error of one term of a residual formed in float64
_FEWEST_AT_A_TIME = 16  # responses whose residuals are formed exactly
_GOLDEN = (5**0.5 - 1) / 2  # whose multiples spread evenly, and never repeat
_FLOAT64_ERRORS = 2  # the rounding of a product with a fast Gram is as large again as that Gram's own error


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchedEstimates:
    """The estimates of many models, on a first axis. As in `Estimate`, `slopes` and `rss` are scaled; `coef` is not.

    `deviations`, times the scaled sigma, are the standard errors of least squares, and `explained` is its regression
    sum of squares. `error` is each model's estimated relative error.
    """

    slopes: DD
    coef: Floats
    deviations: Floats
    rss: Floats
    explained: Floats
    rank: Floats
    error: Floats

    @staticmethod
    def of(estimate: Estimate, error: float) -> BatchedEstimates:
        """The estimate of one penalised model, with a first axis of length 1."""
        return BatchedEstimates(
            slopes=estimate.slopes[None],
            coef=estimate.coef[None],
            deviations=np.empty((1, 0)),
            rss=np.array([estimate.rss]),
            explained=np.zeros(1),
            rank=np.array([estimate.rank]),
            error=np.array([error]),
        )

    @staticmethod
    def stacked(parts: Sequence[BatchedEstimates]) -> BatchedEstimates:
        whole = parts[0].take(np.zeros(len(parts), np.int64))
        for k, part in enumerate(parts):
            whole.put(np.array([k]), part)
        return whole

    def take(self, models: Ints) -> BatchedEstimates:
        return BatchedEstimates(**{field.name: getattr(self, field.name)[models] for field in fields(self)})

    def put(self, models: Ints, other: BatchedEstimates) -> None:
        """Overwrite these `models` with the `other` estimates, in place."""
        for field in fields(self):
            getattr(self, field.name)[models] = getattr(other, field.name)


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedFactor:
    """The LDL' factor of X'WX + diag(`penalties`), with a bound on the relative error of its variances.

    It is `with_inference` only if least squares was asked for, and is not just ridge's reference.
    """

    problem: NormalEquations
    penalties: Floats
    ldl: LDL
    variance_error_bound: float
    with_inference: bool

    @staticmethod
    def of(
        gram: BorderedGram, epsilons: Floats, penalty: Penalty, alpha: float, *, with_inference: bool
    ) -> SharedFactor:
        """Factor the normal equations at `alpha`. The `gram` must be about 0 unless the `penalty` is centred."""
        one = gram.gram(0)  # any response will do
        moments = one.moments()
        if alpha:
            problem, scales = equations_and_scales(one, epsilons, penalty)
            with np.errstate(over="ignore"):
                penalties = alpha * scales * scales
            if not np.isfinite(penalties).all():
                raise out_of_range()
            problem = with_penalty(problem, penalties)
        else:
            problem = solve.normal_equations(one, moments, epsilons, intercept=penalty.intercept, centred=True)
            penalties = np.zeros(gram.q)
        elimination = eliminate(problem)
        ldl = read_out(problem, elimination)
        bound = np.inf if aliases_penalised_column(ldl, penalties) else solve.variance_error_bound(problem, elimination)
        return SharedFactor(
            problem=problem, penalties=penalties, ldl=ldl, variance_error_bound=bound, with_inference=with_inference
        )

    def solved(self, right: DD) -> DD:
        """(X'WX + penalty)^-1 times each row of `right`: in double-double if the Gram is exact."""
        basis = self.ldl.basis[PREDICTORS, PREDICTORS]
        pivots = np.where(self.ldl.kept, self.ldl.pivots[PREDICTORS], np.inf)
        if not self.problem.is_exact:
            return DD.of((right.hi @ basis.hi.T / pivots) @ basis.hi)
        # The pivots are rounded, so one step of refinement is what brings the second half of the digits.
        first = ((right @ basis.T) * (1 / pivots)) @ basis
        residual = right - first @ self.problem.products[PREDICTORS, PREDICTORS].symmetrised()
        return first + ((residual @ basis.T) * (1 / pivots)) @ basis

    def explained(self, gram: BorderedGram) -> Floats:
        """Each response's regression sum of squares: that of its whitened coefficients, less the intercept's."""
        whitener = self.ldl.whitener()
        whitened = (gram.with_x @ whitener.T).hi if self.problem.is_exact else gram.with_x.hi @ whitener.hi.T
        return np.asarray(np.square(whitened[:, SLOPES] if self.ldl.kept[ONES] else whitened).sum(axis=1))

    def pivot_error(self, slopes: Floats) -> Floats:
        """The error in each response's RSS, its last pivot, that the error of X's products could cause."""
        errors = 1 if self.problem.is_exact else _FLOAT64_ERRORS
        return np.asarray(errors * (np.square(slopes) @ np.square(self.problem.error[PREDICTORS])))

    @cached_property
    def coef_sensitivity(self) -> Floats:
        """Each coefficient's sensitivity s: the error of coefficient j is about sqrt(s[j] * pivot_error)."""
        return np.minimum(
            self.ldl.variances * self.variance_error_bound, solve.coef_sensitivity(self.ldl, self.problem.error)
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ResidualProducts:
    """The products of each response's residuals r = y - z @ slopes with [1 X], (k, q), and with themselves, (k,)."""

    with_x: DD
    squares: DD
    is_exact: bool

    def __add__(self, other: ResidualProducts) -> ResidualProducts:
        return replace(self, with_x=self.with_x + other.with_x, squares=self.squares + other.squares)

    def take(self, responses: Ints) -> ResidualProducts:
        return replace(self, with_x=self.with_x[responses], squares=self.squares[responses])


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchedSolution:
    """The `estimates` of the responses of a `gram`, by one factor. `rss_error` is part of their `error`."""

    factor: SharedFactor
    gram: BorderedGram
    estimates: BatchedEstimates
    rss_error: Floats

    @staticmethod
    def of(factor: SharedFactor, gram: BorderedGram) -> BatchedSolution:
        """Solve (X'WX + P) b = g for each response, in O(k q^2). Its RSS is y'Wy - b'(g + P b)."""
        slopes = factor.solved(gram.with_x)
        if factor.problem.is_exact:
            rss = (gram.squares - _row_products(slopes, gram.with_x + slopes * factor.penalties)).hi
        else:
            rss = gram.squares.hi - np.einsum("ij,ij->i", slopes.hi, gram.with_x.hi + slopes.hi * factor.penalties)
        pivot_error = factor.pivot_error(slopes.hi) + np.square(gram.error[gram.q :])
        return BatchedSolution._with_errors(
            factor,
            gram,
            slopes,
            rss,
            rss_abs_error=pivot_error,
            coef_abs_error=np.sqrt(factor.coef_sensitivity * pivot_error[:, None]),
        )

    def refined(self, products: ResidualProducts) -> BatchedSolution:
        """Take one step of iterative refinement (Wilkinson, 1963): (X'WX + P) step = X'Wr - P b.

        The Gram's error then acts only on that step.
        """
        factor = self.factor
        slopes = self.estimates.slopes
        gradient = products.with_x - slopes * factor.penalties
        step = factor.solved(gradient)
        # r'r - 2 step'X'r + step'X'X step, where X'X step = gradient - penalty step.
        rss_terms = products.with_x * 2.0 - gradient + step * factor.penalties
        rss = (products.squares - _row_products(step, rss_terms)).hi
        gram = self.gram
        terms = np.abs(slopes.hi) @ np.sqrt(gram.square.hi.diagonal()) + np.sqrt(gram.squares.hi)
        length = np.sqrt(products.squares.hi)
        if products.is_exact:
            residual_error = solve.COMBINATION_NOISE * terms  # the norm of the error in the residuals
            projected_error = residual_error
            pivot_error = factor.pivot_error(step.hi) + EXACT_NOISE * np.square(length)
        else:
            residual_error = _UNIT_ROUNDOFF * terms
            shift_error = (
                _UNIT_ROUNDOFF / 2 * np.sqrt(np.square(slopes.hi) @ gram.square.hi.diagonal() + gram.squares.hi)
            )
            # Only the rounding of z may not average out.
            projected_error = np.hypot(shift_error, residual_error / math.sqrt(gram.n))
            pivot_error = factor.pivot_error(step.hi) + BLAS_NOISE * np.square(length)
        coef_abs_error = (
            np.sqrt(factor.coef_sensitivity * pivot_error[:, None])
            + np.sqrt(factor.ldl.variances) * projected_error[:, None]
        )
        rss_abs_error = pivot_error + residual_error * (2 * length + residual_error)
        return BatchedSolution._with_errors(
            factor, self.gram, slopes + step, rss, rss_abs_error=rss_abs_error, coef_abs_error=coef_abs_error
        )

    def take(self, responses: Ints) -> BatchedSolution:
        if len(responses) == self.gram.count:
            return self
        return replace(
            self,
            gram=self.gram.only(responses),
            estimates=self.estimates.take(responses),
            rss_error=self.rss_error[responses],
        )

    @staticmethod
    def _with_errors(
        factor: SharedFactor,
        gram: BorderedGram,
        slopes: DD,
        rss: Floats,
        *,
        rss_abs_error: Floats,
        coef_abs_error: Floats,
    ) -> BatchedSolution:
        """The solution with its relative errors. `coef_abs_error`, (k, q), is of the scaled coefficients about 0."""
        q = gram.q
        ldl = factor.ldl
        scale = gram.coordinates.scale
        origin = gram.coordinates.origin * scale
        coef = slopes.hi.copy()
        coef[:, ONES] = (slopes[:, ONES] - (slopes @ DD.of(origin[:q, None]))[:, 0] + origin[q:]).hi
        rss_error, coef_error = solve.relative_errors(rss, rss_abs_error, coef, np.square(coef_abs_error))
        units = scale[:q] / scale[q:, None]
        coef *= units
        coef += 0.0  # never a negative zero
        coef[:, ~ldl.kept] = np.nan
        estimates = BatchedEstimates(
            slopes=slopes,
            coef=coef,
            deviations=np.sqrt(ldl.variances) * units if factor.with_inference else np.empty((gram.count, 0)),
            rss=np.maximum(rss, 0.0),
            explained=factor.explained(gram) if factor.with_inference else np.zeros(gram.count),
            rank=np.full(gram.count, ldl.effective_rank(factor.penalties)),
            error=np.maximum(np.maximum(coef_error, rss_error), factor.variance_error_bound),
        )
        return BatchedSolution(factor=factor, gram=gram, estimates=estimates, rss_error=rss_error)


def residual_products(
    over: OverBlocks, gram: BorderedGram, responses: Ints, slopes: DD, *, exact: bool
) -> ResidualProducts:
    """The residual products of the k `responses` with these `slopes`, by one pass over [X Y] in O(n q k)."""
    coordinates = gram.only(responses).coordinates
    of_block = _exact_products if exact else _float64_products
    products: ResidualProducts = over(partial(of_block, gram.count, responses, coordinates, slopes))
    return products


def _float64_products(
    count: int, responses: Ints, coordinates: Coordinates, slopes: DD, block: Block
) -> ResidualProducts:
    """A block's residual products in float64. Each row is dithered by a factor, so like rows do not round alike."""
    q = slopes.hi.shape[1]
    picked = with_responses(block, count, responses)
    dither = 1 + np.arange(picked.n) * _GOLDEN % 1
    weights = coordinates.scale_weights(picked.picked_weights()) / np.square(dither)
    with_x = np.zeros(slopes.hi.shape)
    squares = np.zeros(len(responses))
    for span, rows in picked.runs(rows_per_run(picked.m)):
        z = rows.shifted(coordinates.origin, coordinates.scale)
        z *= dither[span, None]
        residuals = z[:, q:] - z[:, :q] @ slopes.hi.T
        weighted = residuals * weights[span, None]
        with_x += weighted.T @ z[:, :q]
        squares += np.einsum("ij,ij->j", weighted, residuals)
    return ResidualProducts(with_x=DD.of(with_x), squares=DD.of(squares), is_exact=False)


def _exact_products(
    count: int, responses: Ints, coordinates: Coordinates, slopes: DD, block: Block
) -> ResidualProducts:
    """A block's residual products in double-double, a few responses at a time, as the kernel forms all pairs."""
    k, q = slopes.hi.shape
    with_x = DD.of(np.empty((k, q)))
    squares = DD.of(np.empty(k))
    step = max(q // 4, _FEWEST_AT_A_TIME)
    for start in range(0, k, step):
        some = np.arange(start, min(start + step, k))
        combinations = DD.of(np.hstack([np.empty((len(some), q)), np.eye(len(some))]))
        combinations[:, :q] = -slopes[some]
        columns = np.append(np.arange(q), q + some)
        products = cross_products(
            with_responses(block, count, responses[some]), coordinates.take(columns), combinations
        )
        with_x[some] = products[:, :q]
        squares[some] = products[np.arange(len(some)), len(columns) + np.arange(len(some))]
    return ResidualProducts(with_x=with_x, squares=squares, is_exact=True)


def _row_products(one: DD, two: DD) -> DD:
    return (DD.of(np.ones((1, one.hi.shape[1]))) @ (one * two).T)[0]
