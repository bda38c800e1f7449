"""The elastic net's path from a Gram: project out the unpenalised columns, and solve by the active-set method."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import Gram
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.ldl import NormalEquations
from leastwise.estimation.estimate import residual_combinations
from leastwise.penalised.bounds import Bounds
from leastwise.penalised.lasso.elastic_net import ElasticNetOptions, PenaltyRates, Quadratic, grid, longer_grid
from leastwise.penalised.problem import FLOAT64_TOLERANCE, FreeBasis, Penalty, equations_and_scales, float64_error_bound
from leastwise.penalised.ridge.primal import RidgeSolver
from leastwise.validation.from_grams import SolvedPath

_CANCELLING = 1e-2  # of a sum of squares: if the projection leaves less, it is done in double-double

_NO_NOISE = 1e-10  # relative to y's norm
_WITHIN_NOISE = 0.03  # standard errors: the grid reaches down to an alpha that moves each slope by about this


@dataclass(frozen=True, eq=False, kw_only=True)
class ReducedGram:
    """A Gram's `quadratic` once the `free` columns, with no penalty or bound, are projected out; and the way back.

    The unknowns v are the other columns outside their span, `penalised`, whose slopes have these `bounds`. `norms` and
    `y_norm` are those after the projection. `base` holds the slopes of [1 X] where v is 0, and `free_slopes`,
    (unknowns, free), the regression of each unknown's column on the free ones.
    """

    quadratic: Quadratic
    penalised: Ints
    bounds: Bounds
    free: Ints
    norms: Floats
    y_norm: float
    base: Floats
    free_slopes: Floats

    def slopes(self, values: Floats) -> Floats:
        """The scaled slopes of [1 X], (alphas, m - 1), from v as (alphas, unknowns)."""
        penalised = values * (self.y_norm / self.norms)
        if not self.bounds.are_open:  # a slope at a bound is exactly there, whatever the scaling rounds
            at_unit_norm = self.quadratic.rates.bounds
            ends = (values <= at_unit_norm.lower, values >= at_unit_norm.upper)
            penalised = np.select(ends, (self.bounds.lower, self.bounds.upper), self.bounds.clip(penalised))
        return self.with_free(penalised)

    def with_free(self, penalised: Floats) -> Floats:
        """The scaled slopes of [1 X], from those of the unknowns."""
        slopes = np.tile(self.base, (len(penalised), 1))
        slopes[:, self.penalised] = penalised
        slopes[:, self.free] -= penalised @ self.free_slopes
        return slopes

    def df(self, alpha: float, slopes: Floats) -> float:
        """The trace of the hat matrix at these slopes of [1 X], which solve the problem at alpha."""
        penalised = slopes[self.penalised]
        active = np.flatnonzero((penalised != 0) & ~self.bounds.are_active(penalised))
        return len(self.free) + self.quadratic.df(alpha, active)


def project_out_free(problem: NormalEquations, rates: PenaltyRates) -> ReducedGram:
    """Project out the columns without a penalty or a bound, in O(m^2) for each. `rates` are over [1 X]."""
    is_penalised = rates.is_unknown
    basis = FreeBasis.of(problem, np.flatnonzero(~is_penalised))
    free = basis.columns
    combinations = basis.combinations
    lower = problem.products
    on_free = combinations @ _rows_in_full(lower, free)
    multiples = on_free / on_free[np.arange(len(free)), free][:, None]
    schur = _schur_complement(lower, on_free, multiples, np.append(is_penalised, values=True))

    squares = schur.diagonal()
    has_remainder = squares > np.square(2 * problem.error + problem.rounding)
    penalised = np.flatnonzero(is_penalised & has_remainder[PREDICTORS])
    norms = np.sqrt(squares[penalised])
    products = schur.take(penalised, axis=0).take(penalised, axis=1)
    products /= norms
    products /= norms[:, None]
    y_norm = 1.0
    target = np.zeros(len(penalised))
    if has_remainder[RESPONSE]:
        y_norm = math.sqrt(squares[RESPONSE])
        target = schur[RESPONSE, penalised] / norms / y_norm

    root_weight = math.sqrt(lower.hi[ONES, ONES])
    unit_rates = rates.take(penalised).at_unit_norm(root_weight / norms, root_weight / y_norm)
    free_slopes = multiples.hi.T @ combinations.hi
    base = rates.bounds.clip(0.0)  # which a column in the span of the free ones keeps
    base[penalised] = 0.0
    base[free] = free_slopes[RESPONSE] - base @ free_slopes[PREDICTORS]
    return ReducedGram(
        quadratic=Quadratic(products=products, target=target, rates=unit_rates),
        penalised=penalised,
        bounds=rates.bounds.take(penalised),
        free=free,
        norms=norms,
        y_norm=y_norm,
        base=base,
        free_slopes=free_slopes[penalised],
    )


def _rows_in_full(lower: DD, rows: Ints) -> DD:
    columns = np.arange(len(lower.hi))
    return lower[np.maximum(rows[:, None], columns), np.minimum(rows[:, None], columns)]


def _schur_complement(lower: DD, on_free: DD, multiples: DD, is_wanted: Bools) -> Floats:
    """The Schur complement of the unpenalised columns in the Gram, G - on_free' multiples, (m, m)."""
    schur: Floats = lower.hi + lower.hi.T
    np.fill_diagonal(schur, lower.hi.diagonal())
    schur -= on_free.hi.T @ multiples.hi
    if (schur.diagonal() < _CANCELLING * lower.hi.diagonal())[is_wanted].any():
        return (lower.symmetrised() - on_free.T @ multiples).hi
    return schur


@dataclass(frozen=True, eq=False, kw_only=True)
class _LeastSquares:
    """Least squares, which stands at alpha 0. If bounds are active, `df` is less than the `rank`."""

    slopes: Floats
    rank: int
    df: float
    error: float


@dataclass(frozen=True, eq=False, kw_only=True)
class LassoPath(SolvedPath):
    """The path on one Gram. `inflation` is each unknown's variance inflation factor, or 1 if they are dependent."""

    gram: Gram
    problem: NormalEquations
    rates: PenaltyRates
    reduced: ReducedGram
    unpenalised: _LeastSquares
    inflation: Floats
    error: float

    @property
    def coordinates(self) -> Coordinates:
        return self.problem.coordinates

    @property
    def rank(self) -> int:
        return self.unpenalised.rank

    def default_grid(self, n: int) -> Floats:
        """A grid from the alpha that keeps no term down to practically least squares, if that leaves residuals."""
        quadratic = self.reduced.quadratic
        alpha_max = quadratic.alpha_max()
        if n <= self.rank or not len(quadratic.target):
            return grid(alpha_max)
        rss = float(self.residual_squares(self.unpenalised.slopes[None])[0])
        noise = math.sqrt(rss / (n - self.rank)) / self.reduced.y_norm
        if noise < _NO_NOISE and self.rank < len(self.reduced.base):
            return grid(alpha_max)  # as with more columns than rows, some of which are repeated
        small_gradient = _WITHIN_NOISE * noise / np.sqrt(self.inflation)
        unbounded = replace(quadratic.rates, bounds=Bounds.open(len(small_gradient)))
        entries = unbounded.entry_alphas(small_gradient)
        return grid(alpha_max, float(entries.min(where=unbounded.full_l1 > 0, initial=np.inf)))

    def longer_grid(self, alphas: Floats) -> Floats | None:
        return longer_grid(alphas)

    def slopes(self, alphas: Floats) -> Floats:
        slopes = np.tile(self.unpenalised.slopes, (len(alphas), 1))
        is_positive = alphas > 0
        slopes[is_positive] = self.reduced.slopes(self.reduced.quadratic.solve_path(alphas[is_positive]))
        return slopes

    def df(self, alphas: Floats, slopes: Floats) -> Floats:
        """The degrees of freedom of the `slopes` at each alpha, with the intercept's."""
        by_alpha = zip(alphas, slopes, strict=True)
        return np.array([self.reduced.df(alpha, each) if alpha else self.unpenalised.df for alpha, each in by_alpha])

    def residual_squares(self, slopes: Floats) -> Floats:
        """The RSS of each row of `slopes`."""
        combinations = residual_combinations(DD.of(slopes))
        return self.gram.moved(self.coordinates).exact_squared_norms(combinations)[0]


def equations_and_rates(
    gram: Gram, epsilons: Floats, penalty: Penalty, net: ElasticNetOptions
) -> tuple[NormalEquations, PenaltyRates]:
    """The normal equations, and the penalty on their slopes."""
    problem, scales = equations_and_scales(gram, epsilons, penalty)
    return problem, net.rates(penalty, scales, problem.coordinates, float(problem.products.hi[ONES, ONES]))


def path(gram: Gram, epsilons: Floats, penalty: Penalty, net: ElasticNetOptions) -> LassoPath:
    problem, rates = equations_and_rates(gram, epsilons, penalty, net)
    after_free = project_out_free(problem, rates)
    whitener = _whitener(problem, after_free)
    inflation = np.ones(len(after_free.penalised))
    unpenalised = None
    if whitener is not None:
        inflation = np.einsum("ij,ij->i", whitener, whitener)
        unpenalised = _by_inverse(problem, after_free, whitener, inflation)
    unpenalised = unpenalised or _minimum_norm(gram, epsilons, penalty)
    if penalty.bounds and not (bounds := penalty.bounds.scaled(problem.coordinates)).hold(unpenalised.slopes):
        reduced = project_out_free(problem, replace(rates.without_penalty(), bounds=bounds))
        (slopes,) = reduced.slopes(reduced.quadratic.solve_path(np.zeros(1)))
        unpenalised = replace(unpenalised, slopes=slopes, df=reduced.df(0.0, slopes))
    return LassoPath(
        gram=gram,
        problem=problem,
        rates=rates,
        reduced=after_free,
        unpenalised=unpenalised,
        inflation=inflation,
        error=unpenalised.error,
    )


def _whitener(problem: NormalEquations, after_free: ReducedGram) -> Floats | None:
    """U^-1, where U'U is the quadratic's products. None if the columns are dependent."""
    from scipy.linalg import lapack

    rank = len(after_free.free) + len(after_free.penalised)
    if rank < np.count_nonzero(((problem.products.hi.diagonal() > 0) & ~problem.skip)[PREDICTORS]):
        return None
    try:
        root = np.linalg.cholesky(after_free.quadratic.products).T
    except np.linalg.LinAlgError:
        return None
    return np.asarray(lapack.dtrtri(root, overwrite_c=True)[0] if len(root) else root)


def _by_inverse(
    problem: NormalEquations, after_free: ReducedGram, whitener: Floats, inflation: Floats
) -> _LeastSquares | None:
    """Least squares by the inverse Cholesky factor. None if the columns are too nearly dependent for float64."""
    variances = np.zeros(len(after_free.base))
    variances[after_free.penalised] = inflation / after_free.norms / after_free.norms
    error = float64_error_bound(problem, variances)
    if not error <= FLOAT64_TOLERANCE:
        return None
    values = whitener @ (after_free.quadratic.target @ whitener)
    (slopes,) = after_free.with_free(values[None] * (after_free.y_norm / after_free.norms))
    rank = len(after_free.free) + len(after_free.penalised)
    return _LeastSquares(slopes=slopes, rank=rank, df=rank, error=error)


def _minimum_norm(gram: Gram, epsilons: Floats, penalty: Penalty) -> _LeastSquares:
    """Minimum-norm least squares in standardised columns, which is how least squares is measured everywhere else."""
    plain = replace(penalty, standardize=True, unpenalized=(), weights=None, bounds=None)
    ridge = RidgeSolver(plain).path(gram, epsilons)
    return _LeastSquares(slopes=ridge.slopes(np.zeros(1))[0], rank=ridge.rank, df=ridge.rank, error=ridge.error)
