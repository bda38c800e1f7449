"""Least squares or ridge for many responses, with one factor of X'WX + penalty for all that share an alpha.

With T G T' = diag(d), the response whose products with [1 X] are g has the slopes T' (T g / d). Its errors are
estimated as in `core.solve`. A response that would keep too few digits has its residuals formed from the rows.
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
from leastwise.penalised.problem import Penalty, out_of_range, posed, with_penalty
from leastwise.penalised.ridge.tall import is_drowned

_FLOAT64_FORMING = 2.0**-53  # the same of one term of a residual formed in float64
_FEWEST_AT_A_TIME = 16  # responses whose residuals are formed exactly
_GOLDEN = (5**0.5 - 1) / 2  # whose multiples spread evenly, and never repeat
_FLOAT64_ERRORS = 2  # the rounding of a product with a fast Gram is as large again as that Gram's own error


@dataclass(frozen=True, eq=False, kw_only=True)
class Planes:
    """As in an `Estimate`, with a first axis for the models: `slopes` and `rss` are scaled, and `coef` is not.

    `deviations`, times the scaled sigma, are the standard errors of least squares. `explained` is what its slopes
    take off the total sum of squares. `error` is each model's estimated relative error.
    """

    slopes: DD
    coef: Floats
    deviations: Floats
    rss: Floats
    explained: Floats
    rank: Floats
    error: Floats

    @staticmethod
    def of(estimate: Estimate, error: float) -> Planes:
        """One that is penalised."""
        return Planes(
            slopes=estimate.slopes[None],
            coef=estimate.coef[None],
            deviations=np.empty((1, 0)),
            rss=np.array([estimate.rss]),
            explained=np.zeros(1),
            rank=np.array([estimate.rank]),
            error=np.array([error]),
        )

    @staticmethod
    def stacked(parts: Sequence[Planes]) -> Planes:
        whole = parts[0].take(np.zeros(len(parts), np.int64))
        for k, part in enumerate(parts):
            whole.put(np.array([k]), part)
        return whole

    def take(self, models: Ints) -> Planes:
        return Planes(**{field.name: getattr(self, field.name)[models] for field in fields(self)})

    def put(self, models: Ints, other: Planes) -> None:
        """In place."""
        for field in fields(self):
            getattr(self, field.name)[models] = getattr(other, field.name)


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedFactor:
    """Of X'WX + diag(`penalties`). `doubt` bounds the relative error of its variances.

    Only least squares for its own sake is `with_inference`.
    """

    problem: NormalEquations
    penalties: Floats
    ldl: LDL
    doubt: float
    with_inference: bool

    @staticmethod
    def of(
        gram: BorderedGram, epsilons: Floats, penalty: Penalty, alpha: float, *, with_inference: bool
    ) -> SharedFactor:
        """The `gram` must be about the origin 0 unless the `penalty` is centred."""
        one = gram.gram(0)  # any response will do
        moments = one.moments()
        if alpha:
            problem, scales = posed(one, epsilons, penalty)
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
        doubt = np.inf if is_drowned(ldl, penalties) else solve.variance_error_bound(problem, elimination)
        return SharedFactor(problem=problem, penalties=penalties, ldl=ldl, doubt=doubt, with_inference=with_inference)

    def solved(self, right: DD) -> DD:
        """(X'WX + penalty)^-1 times each row of `right`: in double-double if the Gram is exact."""
        basis = self.ldl.basis[PREDICTORS, PREDICTORS]
        pivots = np.where(self.ldl.kept, self.ldl.pivots[PREDICTORS], np.inf)
        if not self.problem.is_exact:
            return DD.of((right.hi @ basis.hi.T / pivots) @ basis.hi)
        # The pivots are rounded, so one step of refinement is what brings the second half of the digits.
        first = ((right @ basis.T) * (1 / pivots)) @ basis
        missed = right - first @ self.problem.products[PREDICTORS, PREDICTORS].symmetrised()
        return first + ((missed @ basis.T) * (1 / pivots)) @ basis

    def explained(self, gram: BorderedGram) -> Floats:
        """The sum of the squared effects of the slopes, for each response."""
        whitener = self.ldl.whitener()
        effects = (gram.with_x @ whitener.T).hi if self.problem.is_exact else gram.with_x.hi @ whitener.hi.T
        return np.asarray(np.square(effects[:, SLOPES] if self.ldl.kept[ONES] else effects).sum(axis=1))

    def slack(self, slopes: Floats) -> Floats:
        """By how much the error of X's products could move each response's sum of squares."""
        errors = 1 if self.problem.is_exact else _FLOAT64_ERRORS
        return np.asarray(errors * (np.square(slopes) @ np.square(self.problem.error[PREDICTORS])))

    @cached_property
    def reach(self) -> Floats:
        """Coefficient j moves by about sqrt(reach[j] * slack)."""
        return np.minimum(self.ldl.variances * self.doubt, solve.coef_sensitivity(self.ldl, self.problem.error))


@dataclass(frozen=True, eq=False, kw_only=True)
class ResponseRemainders:
    """For r = y - z @ slopes and each of k responses: the products of r with [1 X], (k, q), and with itself."""

    with_x: DD
    squares: DD
    is_exact: bool

    def __add__(self, other: ResponseRemainders) -> ResponseRemainders:
        return replace(self, with_x=self.with_x + other.with_x, squares=self.squares + other.squares)

    def take(self, responses: Ints) -> ResponseRemainders:
        return replace(self, with_x=self.with_x[responses], squares=self.squares[responses])


@dataclass(frozen=True, eq=False, kw_only=True)
class Attempt:
    """The `planes` of the responses of a `gram`, by one factor. `rss_error` is part of their `error`."""

    factor: SharedFactor
    gram: BorderedGram
    planes: Planes
    rss_error: Floats

    @staticmethod
    def of(factor: SharedFactor, gram: BorderedGram) -> Attempt:
        """O(k q^2)."""
        slopes = factor.solved(gram.with_x)
        if factor.problem.is_exact:
            rss = (gram.squares - _row_products(slopes, gram.with_x + slopes * factor.penalties)).hi
        else:
            rss = gram.squares.hi - np.einsum("ij,ij->i", slopes.hi, gram.with_x.hi + slopes.hi * factor.penalties)
        slack = factor.slack(slopes.hi) + np.square(gram.error[gram.q :])
        return Attempt._judged(factor, gram, slopes, rss, rss_slack=slack, moves=np.sqrt(factor.reach * slack[:, None]))

    def refined(self, remainders: ResponseRemainders) -> Attempt:
        """One step of iterative refinement, after which the Gram's error acts only on that step."""
        factor = self.factor
        slopes = self.planes.slopes
        gradient = remainders.with_x - slopes * factor.penalties
        step = factor.solved(gradient)
        # r'r - 2 step'X'r + step'X'X step, where X'X step = gradient - penalty step.
        pulled = remainders.with_x * 2.0 - gradient + step * factor.penalties
        rss = (remainders.squares - _row_products(step, pulled)).hi
        gram = self.gram
        terms = np.abs(slopes.hi) @ np.sqrt(gram.square.hi.diagonal()) + np.sqrt(gram.squares.hi)
        length = np.sqrt(remainders.squares.hi)
        if remainders.is_exact:
            forming = solve.COMBINATION_NOISE * terms  # the norm of the error in the residuals
            along_a_column = forming
            slack = factor.slack(step.hi) + EXACT_NOISE * np.square(length)
        else:
            forming = _FLOAT64_FORMING * terms
            shifting = (
                _FLOAT64_FORMING / 2 * np.sqrt(np.square(slopes.hi) @ gram.square.hi.diagonal() + gram.squares.hi)
            )
            # Only the rounding of z may not average out.
            along_a_column = np.hypot(shifting, forming / math.sqrt(gram.n))
            slack = factor.slack(step.hi) + BLAS_NOISE * np.square(length)
        moves = np.sqrt(factor.reach * slack[:, None]) + np.sqrt(factor.ldl.variances) * along_a_column[:, None]
        rss_slack = slack + forming * (2 * length + forming)
        return Attempt._judged(factor, self.gram, slopes + step, rss, rss_slack=rss_slack, moves=moves)

    def take(self, responses: Ints) -> Attempt:
        if len(responses) == self.gram.count:
            return self
        return replace(
            self,
            gram=self.gram.only(responses),
            planes=self.planes.take(responses),
            rss_error=self.rss_error[responses],
        )

    @staticmethod
    def _judged(
        factor: SharedFactor, gram: BorderedGram, slopes: DD, rss: Floats, *, rss_slack: Floats, moves: Floats
    ) -> Attempt:
        """`moves`, (k, q), are the errors of the scaled coefficients about the origin 0."""
        q = gram.q
        ldl = factor.ldl
        scale = gram.coordinates.scale
        origin = gram.coordinates.origin * scale
        coef = slopes.hi.copy()
        coef[:, ONES] = (slopes[:, ONES] - (slopes @ DD.of(origin[:q, None]))[:, 0] + origin[q:]).hi
        rss_error, coef_error = solve.relative_errors(rss, rss_slack, coef, np.square(moves))
        units = scale[:q] / scale[q:, None]
        coef *= units
        coef += 0.0  # never a negative zero
        coef[:, ~ldl.kept] = np.nan
        planes = Planes(
            slopes=slopes,
            coef=coef,
            deviations=np.sqrt(ldl.variances) * units if factor.with_inference else np.empty((gram.count, 0)),
            rss=np.maximum(rss, 0.0),
            explained=factor.explained(gram) if factor.with_inference else np.zeros(gram.count),
            rank=np.full(gram.count, ldl.effective_rank(factor.penalties)),
            error=np.maximum(np.maximum(coef_error, rss_error), factor.doubt),
        )
        return Attempt(factor=factor, gram=gram, planes=planes, rss_error=rss_error)


def remainders_of(
    over: OverBlocks, gram: BorderedGram, responses: Ints, slopes: DD, *, exact: bool
) -> ResponseRemainders:
    """One pass over blocks of [X Y], in O(n q k) for the k `responses` that have these `slopes`."""
    coordinates = gram.only(responses).coordinates
    of_block = _exact_remainders if exact else _quick_remainders
    remainders: ResponseRemainders = over(partial(of_block, gram.count, responses, coordinates, slopes))
    return remainders


def _quick_remainders(
    count: int, responses: Ints, coordinates: Coordinates, slopes: DD, block: Block
) -> ResponseRemainders:
    """In float64. Each row is first multiplied by a number of its own, so that like rows do not round alike."""
    q = slopes.hi.shape[1]
    own = with_responses(block, count, responses)
    dither = 1 + np.arange(own.n) * _GOLDEN % 1
    weights = coordinates.scale_weights(own.picked_weights()) / np.square(dither)
    with_x = np.zeros(slopes.hi.shape)
    squares = np.zeros(len(responses))
    for span, run in own.runs(rows_per_run(own.m)):
        z = run.shifted(coordinates.origin, coordinates.scale)
        z *= dither[span, None]
        residuals = z[:, q:] - z[:, :q] @ slopes.hi.T
        weighted = residuals * weights[span, None]
        with_x += weighted.T @ z[:, :q]
        squares += np.einsum("ij,ij->j", weighted, residuals)
    return ResponseRemainders(with_x=DD.of(with_x), squares=DD.of(squares), is_exact=False)


def _exact_remainders(
    count: int, responses: Ints, coordinates: Coordinates, slopes: DD, block: Block
) -> ResponseRemainders:
    """The responses go a few at a time, since the kernel also multiplies each with all the others."""
    k, q = slopes.hi.shape
    with_x = DD.of(np.empty((k, q)))
    squares = DD.of(np.empty(k))
    step = max(q // 4, _FEWEST_AT_A_TIME)
    for start in range(0, k, step):
        own = np.arange(start, min(start + step, k))
        mix = DD.of(np.hstack([np.empty((len(own), q)), np.eye(len(own))]))
        mix[:, :q] = -slopes[own]
        columns = np.append(np.arange(q), q + own)
        products = cross_products(with_responses(block, count, responses[own]), coordinates.take(columns), mix)
        with_x[own] = products[:, :q]
        squares[own] = products[np.arange(len(own)), len(columns) + np.arange(len(own))]
    return ResponseRemainders(with_x=with_x, squares=squares, is_exact=True)


def _row_products(one: DD, two: DD) -> DD:
    return (DD.of(np.ones((1, one.hi.shape[1]))) @ (one * two).T)[0]
