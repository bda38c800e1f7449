"""The ridge path from a Gram: one triangular root and its SVD serve every alpha."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leastwise.core import solve
from leastwise.core.block import Block
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import FLOAT64_CANCELLATION, Gram
from leastwise.core.jit import Floats
from leastwise.core.ldl import Problem
from leastwise.core.numbering import PREDICTORS, RESPONSE
from leastwise.core.products import project
from leastwise.estimators.path_solver import SolvedPath
from leastwise.estimators.ridge.penalty import Penalty
from leastwise.estimators.ridge.root import Root, posed, root_of
from leastwise.estimators.ridge.spectrum import Spectrum
from leastwise.estimators.ridge.svd import svd_of_root
from leastwise.estimators.units import user_units

_REFINEMENTS = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgePath(SolvedPath):
    """The scaled slopes of [1 X] at any alpha: base + components @ (signal * kept share).

    z @ components are the columns of U, and z @ free an orthonormal basis of the unpenalised columns.
    `projector` takes slopes to their `signal`, and `left` holds the left singular vectors of the root's penalised
    block. `error` is the Gram's relative error as it bears on all this.
    """

    problem: Problem
    scales: Floats
    spectrum: Spectrum
    base: Floats
    components: Floats
    free: Floats
    projector: Floats
    root: Root
    left: Floats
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

    def rotated(self, block: Block) -> Floats:
        """(n, free + components + 1): z @ free, z @ components and the least squares residual, unweighted."""
        coordinates = self.coordinates
        if self.root.cancellation.max() < FLOAT64_CANCELLATION:
            return block.shifted(coordinates.origin, coordinates.scale) @ self._float64_mix
        return project(block, coordinates, self._remainders) @ self._rotation

    @cached_property
    def _remainders(self) -> DD:
        """The combinations of z that leave each kept column's remainder after the earlier ones, and last y's."""
        pivots = self.root.elimination.pivots
        rows = np.append(np.flatnonzero(pivots[PREDICTORS] > 0), len(pivots) - 1)
        return self.root.elimination.basis[np.ix_(rows, np.argsort(self.root.order))]

    @cached_property
    def _rotation(self) -> Floats:
        """Scales the columns' remainders to unit length, and turns the penalised ones into U."""
        pivots = self.root.elimination.pivots[PREDICTORS]
        lengths = np.sqrt(pivots[pivots > 0])
        rotation = np.eye(len(lengths) + 1)
        penalised = slice(self.spectrum.free, RESPONSE)
        rotation[penalised, penalised] = self.left
        rotation[PREDICTORS] /= lengths[:, None]
        return rotation

    @cached_property
    def _float64_mix(self) -> Floats:
        return self._remainders.hi.T @ self._rotation


def path(gram: Gram, epsilons: Floats, penalty: Penalty) -> RidgePath:
    """O(m^3): factor with the free columns first, then take the SVD of the penalised block of the root."""
    problem, scales = posed(gram, gram.moments(), epsilons, penalty)
    root = root_of(problem, scales)
    elimination = root.elimination
    free_count = int(np.count_nonzero(scales == 0))
    penalised = root.order[free_count:RESPONSE]
    kept = np.flatnonzero(elimination.pivots[PREDICTORS] > 0)
    free_rows = kept[kept < free_count]
    penalised_rows = kept[kept >= free_count]

    # From here on the columns are in their own order again.
    positions = np.argsort(root.order)
    matrix = root.matrix[:, positions]
    free = elimination.basis.hi[np.ix_(free_rows, positions[PREDICTORS])].T / np.sqrt(elimination.pivots[free_rows])
    stretched = matrix[np.ix_(penalised_rows, penalised)] / scales[penalised]
    svd = svd_of_root(stretched, pivots=penalised_rows - free_count)
    components = np.zeros((len(scales), len(svd.values)))
    components[penalised] = svd.right / svd.values / scales[penalised, None]
    components -= free @ (matrix[free_rows, PREDICTORS] @ components)
    spectrum = Spectrum(
        values=svd.values**2,
        signal=svd.left.T @ matrix[penalised_rows, RESPONSE],
        free=len(free_rows),
        rss=float(elimination.pivots[RESPONSE]),
    )
    return RidgePath(
        problem=problem,
        scales=scales,
        spectrum=spectrum,
        base=free @ matrix[free_rows, RESPONSE],
        components=components,
        free=free,
        projector=svd.left.T @ matrix[penalised_rows, PREDICTORS],
        root=root,
        left=svd.left,
        error=max(solve.doubt(root.problem, elimination), solve.rss_error(elimination)),
    )
