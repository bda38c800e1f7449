"""The ridge path in terms of its components, and a quick way to find those where the columns are well conditioned."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.coordinates import PREDICTORS, RESPONSE, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import FAST_NOISE, Gram
from leastwise.core.jit import Floats
from leastwise.core.ldl import NormalEquations
from leastwise.estimation.estimate import residual_combinations, user_units
from leastwise.penalised.penalty import Penalty
from leastwise.penalised.problem import FLOAT64_WILL_DO, FreeBasis, float64_doubt, posed
from leastwise.penalised.ridge.spectrum import Spectrum
from leastwise.validation.from_grams import SolvedPath

_REFINEMENTS = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class SpectralPath(SolvedPath):
    """The scaled slopes of [1 X] at any alpha: base + components @ (signal * kept share).

    z @ components are the columns of U, and z @ free an orthonormal basis of the unpenalised columns.
    """

    problem: NormalEquations
    scales: Floats
    spectrum: Spectrum
    base: Floats
    components: Floats
    free: Floats
    error: float

    @property
    def coordinates(self) -> Coordinates:
        return self.problem.coordinates

    @property
    def rank(self) -> int:
        return self.spectrum.free + len(self.spectrum.values)

    def default_grid(self, n: int) -> Floats:
        return self.spectrum.grid(n)

    def slopes(self, alphas: Floats) -> Floats:
        """(alphas, columns)."""
        return self.base + (self.spectrum.kept(alphas).T * self.spectrum.signal) @ self.components.T

    def coefficients(self, alphas: Floats) -> Floats:
        return user_units(self.slopes(alphas), self.coordinates)

    def refined_slopes(self, alphas: Floats) -> DD:
        """By iterative refinement: b += (G + alpha S^2)^-1 (X'Wy - (G + alpha S^2) b), the bracket in double-double."""
        products = self.problem.products.symmetrised()
        penalties = DD.of(self.spectrum.positive(alphas)[:, None]) * self.scales * self.scales
        kept = self.spectrum.kept(alphas).T
        slopes = DD.of(self.slopes(alphas))
        for _ in range(_REFINEMENTS):
            gradient = (
                products[RESPONSE, PREDICTORS] - slopes @ products[PREDICTORS, PREDICTORS] - penalties * slopes
            ).hi
            step = (gradient @ self.components * kept) @ self.components.T + gradient @ self.free @ self.free.T
            slopes = slopes + step
        return slopes


@dataclass(frozen=True, eq=False, kw_only=True)
class EigenPath(SpectralPath):
    """Its spectrum has no `rss`: as a difference in float64, that would cancel on a close fit."""

    gram: Gram

    def default_grid(self, n: int) -> Floats:
        residual = residual_combinations(DD.of(self.slopes(np.zeros(1))))
        (rss,), _ = self.gram.moved(self.coordinates).exact_squared_norms(residual)
        return replace(self.spectrum, rss=float(rss)).grid(n)


def eigen_path(gram: Gram, epsilons: Floats, penalty: Penalty) -> EigenPath | None:
    """From the eigenvectors of the penalised columns' products, after the free ones, all in float64.

    That is several times quicker than a root in double-double and its SVD. None if it would keep too few digits.
    """
    problem, scales = posed(gram, epsilons, penalty)
    lower = problem.products.hi
    products = lower + lower.T
    np.fill_diagonal(products, lower.diagonal())
    is_used = ((lower.diagonal() > 0) & ~problem.skip)[PREDICTORS]
    with np.errstate(all="ignore"):
        free_columns = np.flatnonzero(is_used & (scales == 0))
        basis = FreeBasis.of(problem, free_columns)
        if len(basis.columns) < len(free_columns):
            return None
        free = np.zeros((len(scales), len(free_columns)))
        free[free_columns] = basis.whitener.T
        on_free = free.T @ products[PREDICTORS]
        stretch = np.divide(1.0, scales, out=np.zeros(len(scales)), where=scales > 0)
        penalised = np.flatnonzero(is_used & (scales > 0))
        remainders = (products - on_free.T @ on_free)[np.ix_(penalised, penalised)]
        remainders *= stretch[penalised]
        remainders *= stretch[penalised, None]
        if not len(penalised) or not np.isfinite(remainders).all():
            return None
        values, vectors = np.linalg.eigh(remainders)
        if values.min() <= 0:
            return None
        components = np.zeros((len(scales), len(values)))
        components[penalised] = vectors * (stretch[penalised, None] / np.sqrt(values))
        components -= free @ (on_free[:, PREDICTORS] @ components)
        variances = np.einsum("ij,ij->i", components, components) + np.einsum("ij,ij->i", free, free)
        error = float64_doubt(problem, variances) + FAST_NOISE * float(values.max() / values.min())
    if not error <= FLOAT64_WILL_DO:
        return None
    signal = products[RESPONSE, PREDICTORS] @ components
    return EigenPath(
        problem=problem,
        scales=scales,
        spectrum=Spectrum(values=values, signal=signal, free=free.shape[1], rss=np.nan),
        base=free @ on_free[:, RESPONSE],
        components=components,
        free=free,
        error=error,
        gram=gram,
    )
