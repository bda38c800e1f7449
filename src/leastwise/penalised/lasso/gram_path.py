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
from leastwise.penalised.lasso.elastic_net import ElasticNetOptions, PenaltyRates, Quadratic, grid, longer_grid
from leastwise.penalised.problem import FLOAT64_TOLERANCE, FreeBasis, Penalty, equations_and_scales, float64_error_bound
from leastwise.penalised.ridge.primal import RidgeSolver
from leastwise.validation.from_grams import SolvedPath

_CANCELLING = 1e-2  # of a sum of squares: if the projection leaves less, it is done in double-double

_NO_NOISE = 1e-10  # relative to y's norm
_WITHIN_NOISE = 0.03  # standard errors: the grid reaches down to an alpha that moves each slope by about this


@dataclass(frozen=True, eq=False, kw_only=True)
class ReducedGram:
    """A Gram's `quadratic` once the unpenalised (`free`) columns are projected out, and the way back to slopes.

    The unknowns v are the `penalised` columns outside their span. `norms` and `y_norm` are those after the projection.
    `base` holds the slopes of [1 X] where v is 0, and `free_slopes`, (unknowns, free), the regression of each unknown's
    column on the unpenalised ones.
    """

    quadratic: Quadratic
    penalised: Ints
    free: Ints
    norms: Floats
    y_norm: float
    base: Floats
    free_slopes: Floats

    def slopes(self, values: Floats) -> Floats:
        """The scaled slopes of [1 X], (alphas, m - 1), from v as (alphas, unknowns)."""
        penalised = values * (self.y_norm / self.norms)
        slopes = np.tile(self.base, (len(values), 1))
        slopes[:, self.penalised] = penalised
        slopes[:, self.free] -= penalised @ self.free_slopes
        return slopes


def project_out_free(problem: NormalEquations, rates: PenaltyRates) -> ReducedGram:
    """Project out the unpenalised columns, in O(m^2) for each. `rates` are over [1 X], and are 0 for those."""
    is_penalised = rates.full_l1 > 0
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
    base = np.zeros(len(is_penalised))
    base[free] = free_slopes[RESPONSE]
    return ReducedGram(
        quadratic=Quadratic(products=products, target=target, rates=unit_rates),
        penalised=penalised,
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
    """Least squares, which stands at alpha 0."""

    slopes: Floats
    rank: int
    error: float


@dataclass(frozen=True, eq=False, kw_only=True)
class LassoPath(SolvedPath):
    """The path on one Gram. `inflation` is each unknown's variance inflation factor, or 1 if they are dependent."""

    gram: Gram
    problem: NormalEquations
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
        alpha_max = quadratic.rates.alpha_max(quadratic.target)
        if n <= self.rank or not len(quadratic.target):
            return grid(alpha_max)
        rss = float(self.residual_squares(self.unpenalised.slopes[None])[0])
        noise = math.sqrt(rss / (n - self.rank)) / self.reduced.y_norm
        if noise < _NO_NOISE and self.rank < len(self.reduced.base):
            return grid(alpha_max)  # as with more columns than rows, some of which are repeated
        small_gradient = _WITHIN_NOISE * noise / np.sqrt(self.inflation)
        return grid(alpha_max, float(quadratic.rates.entry_alphas(small_gradient).min()))

    def longer_grid(self, alphas: Floats) -> Floats:
        return longer_grid(alphas)

    def slopes(self, alphas: Floats) -> Floats:
        slopes = np.tile(self.unpenalised.slopes, (len(alphas), 1))
        is_positive = alphas > 0
        slopes[is_positive] = self.reduced.slopes(self.reduced.quadratic.solve_path(alphas[is_positive]))
        return slopes

    def residual_squares(self, slopes: Floats) -> Floats:
        """The RSS of each row of `slopes`."""
        combinations = residual_combinations(DD.of(slopes))
        return self.gram.moved(self.coordinates).exact_squared_norms(combinations)[0]


def equations_and_rates(
    gram: Gram, epsilons: Floats, penalty: Penalty, net: ElasticNetOptions
) -> tuple[NormalEquations, PenaltyRates]:
    """The normal equations, and the penalty on their slopes."""
    problem, scales = equations_and_scales(gram, epsilons, penalty)
    coordinates = problem.coordinates
    return problem, net.rates(scales / coordinates.weight_scale, float(coordinates.scale[RESPONSE]))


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
    return LassoPath(
        gram=gram,
        problem=problem,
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
    (slopes,) = after_free.slopes((whitener @ (after_free.quadratic.target @ whitener))[None])
    return _LeastSquares(slopes=slopes, rank=len(after_free.free) + len(after_free.penalised), error=error)


def _minimum_norm(gram: Gram, epsilons: Floats, penalty: Penalty) -> _LeastSquares:
    """Minimum-norm least squares in standardised columns, which is how least squares is measured everywhere else."""
    ridge = RidgeSolver(replace(penalty, standardize=True, unpenalized=())).path(gram, epsilons)
    return _LeastSquares(slopes=ridge.slopes(np.zeros(1))[0], rank=ridge.rank, error=ridge.error)
