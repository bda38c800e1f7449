"""The ridge path for K-fold cross-validation, by one tridiagonal reduction of a fold's Gram in float64.

The folds need slopes at each alpha, but no singular vectors. With A the scaled Schur complement of the unpenalised
columns, float64 solves (A + alpha I) v = g with a relative error of about 2^-51 times its condition number. Where that
is too much, iterative refinement against the Gram in double-double multiplies the error by itself at each step. So a
fold may have fewer rows than columns, if no alpha is 0.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.core.coordinates import PREDICTORS, RESPONSE, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE, FAST_NOISE, Gram
from leastwise.core.jit import Floats
from leastwise.core.ldl import NormalEquations
from leastwise.core.tridiagonal import Tridiagonal
from leastwise.estimation.estimate import residual_combinations
from leastwise.penalised.problem import FLOAT64_TOLERANCE, Penalty, equations_and_scales
from leastwise.penalised.ridge.spectrum import REFINEMENTS, Projection, Spectrum, refined, schur_complement
from leastwise.validation.from_grams import SolvedPath

_MOST_FIRST_ERROR = 1e-4  # of float64, from which two steps of refinement leave 12 digits
_PROBES = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class TridiagonalPath(SolvedPath):
    """The slopes at any alpha from the least that it was made for. `values` are the eigenvalues of A.

    `inflation` is sum(G_jj * variance_j) at `least_alpha`, the factor by which any relative error in G grows.
    """

    gram: Gram
    problem: NormalEquations
    scales: Floats
    projection: Projection
    reduction: Tridiagonal
    values: Floats
    least_alpha: float
    inflation: float
    error: float

    @property
    def coordinates(self) -> Coordinates:
        return self.problem.coordinates

    @property
    def rank(self) -> int:
        return int(self.projection.free.shape[1]) + len(self.values)

    def default_grid(self, n: int) -> Floats:
        residual = residual_combinations(DD.of(self.slopes(np.zeros(1))))
        (rss,), _ = self.gram.moved(self.coordinates).exact_squared_norms(residual)
        signal = self.reduction.components(self.projection.reduced(self._right)[0]) / np.sqrt(self.values)
        return Spectrum(self.values, signal, free_count=self.rank - len(self.values), rss=float(rss)).grid(n)

    def slopes(self, alphas: Floats) -> Floats:
        slopes = self._solve(self._right, alphas)
        errors = self._float64_errors(alphas)
        is_inaccurate = errors > FLOAT64_TOLERANCE
        if is_inaccurate.any():
            steps = math.ceil(math.log(FLOAT64_TOLERANCE) / math.log(errors.max())) - 1
            slopes[is_inaccurate] = self._refined(alphas[is_inaccurate], slopes[is_inaccurate], steps).hi
        return slopes

    def refined_slopes(self, alphas: Floats) -> DD:
        return self._refined(alphas, self.slopes(alphas), REFINEMENTS)

    @property
    def _right(self) -> Floats:
        return self.problem.products.hi[RESPONSE:, PREDICTORS]

    def _float64_errors(self, alphas: Floats) -> Floats:
        """The relative error of the first solution at each alpha: that of the reduction, and that of forming A."""
        of_free = np.square(self.projection.free).sum(axis=1) @ self.problem.products.hi.diagonal()[PREDICTORS]
        traces = (1 / (self.values + np.append(alphas, self.least_alpha)[:, None])).sum(axis=1)
        of_schur = of_free + self.inflation * traces[:-1] / traces[-1]
        return np.asarray(FAST_NOISE * (_condition(self.values, alphas) + of_schur))

    def _refined(self, alphas: Floats, slopes: Floats, steps: int) -> DD:
        return refined(self.problem, self.scales, alphas, slopes, partial(self._solve, alphas=alphas), steps=steps)

    def _solve(self, right: Floats, alphas: Floats) -> Floats:
        return _solve(self.projection, self.reduction, right, alphas)


def tridiagonal_path(gram: Gram, epsilons: Floats, penalty: Penalty, least_alpha: float) -> TridiagonalPath | None:
    """The path from `least_alpha` up, in O(m^3). None if float64 could not be refined, or a column may be aliased."""
    problem, scales = equations_and_scales(gram, epsilons, penalty)
    projected = schur_complement(problem, scales)
    if projected is None:
        return None
    projection, schur = projected
    reduction = Tridiagonal.of(schur)
    values = reduction.eigenvalues()
    if not 0 < FAST_NOISE * _condition(values, np.array([least_alpha]))[0] <= _MOST_FIRST_ERROR:
        return None
    # Hutchinson's (1989) estimator of a trace.
    norms = np.sqrt(problem.products.hi.diagonal()[PREDICTORS])
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(norms))) * norms
    with np.errstate(all="ignore"):
        inflation = np.vecdot(probes, _solve(projection, reduction, probes, np.full(_PROBES, least_alpha))).mean()
        rounding, noise = (
            np.fmax.reduce(np.square(each[PREDICTORS] / norms)) for each in (problem.rounding, problem.error)
        )
    if not (len(norms) * rounding * inflation < 1 and FAST_NOISE * inflation <= _MOST_FIRST_ERROR):
        return None
    return TridiagonalPath(
        gram=gram,
        problem=problem,
        scales=scales,
        projection=projection,
        reduction=reduction,
        values=values,
        least_alpha=least_alpha,
        inflation=float(inflation),
        error=float(inflation * (EXACT_NOISE if gram.has_spare_digits else noise)),
    )


def _solve(projection: Projection, reduction: Tridiagonal, right: Floats, alphas: Floats) -> Floats:
    """(G + alpha S^2)^-1 times each alpha's row of `right`, or its one row: (alphas, m - 1)."""
    solutions = reduction.solve(projection.reduced(right), alphas)
    return projection.expanded(solutions) + right @ projection.free @ projection.free.T


def _condition(values: Floats, alphas: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.asarray((values[-1] + alphas) / (values[0] + alphas))
