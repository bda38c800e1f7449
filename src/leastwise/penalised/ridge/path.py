"""The ridge path from a Gram: one triangular root and its SVD serve every alpha."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leastwise.caching import cached_property
from leastwise.core import solve
from leastwise.core.block import Block
from leastwise.core.coordinates import PREDICTORS, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.gram import FLOAT64_CANCELLATION, Gram
from leastwise.core.jit import Floats
from leastwise.core.ldl import NormalEquations
from leastwise.core.products import project
from leastwise.estimation.estimate import user_units
from leastwise.penalised.penalty import Penalty
from leastwise.penalised.problem import posed, with_penalty
from leastwise.penalised.ridge.root import GramRoot, root_of
from leastwise.penalised.ridge.spectral import SpectralPath
from leastwise.penalised.ridge.spectrum import Spectrum, svd_of_root

if TYPE_CHECKING:
    from leastwise.core.row_statistics import LinearMap

_PATH_ERROR = 1e-9  # the relative error that the Gram's own may give the slopes
_VISIBLE = 1e6  # times that error in a column's squares: a penalty that the elimination cannot miss


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgePath(SpectralPath):
    """`projector` takes slopes to their `signal`, and `left` holds the left singular vectors of the root's penalised
    block."""

    projector: Floats
    root: GramRoot
    left: Floats
    epsilons: Floats
    penalty: Penalty

    def rotated(self, block: Block) -> Floats:
        """(n, free + components + 1): z @ free, z @ components and the least squares residual, unweighted."""
        coordinates = self.coordinates
        if self.root.cancellation.max() < FLOAT64_CANCELLATION:
            from leastwise.core.row_statistics import row_statistics

            return row_statistics(block, coordinates, self._float64_mix).values.T
        return project(block, coordinates, self._remainders) @ self._rotation

    def exact_coefficients(self, alphas: Floats) -> Floats:
        """As `coefficients`, but with what is left of the aliased columns, which a penalty never drops.

        That hardly moves a prediction, but at a slight alpha it moves the slopes. So the path is found again with half
        of the least alpha already on the diagonal, where it keeps every column in.
        """
        coef = self._refined_coefficients(alphas)
        pivots = self.root.elimination.pivots[np.argsort(self.root.order)][PREDICTORS]
        aliased = np.flatnonzero((pivots == 0) & (self.scales > 0))
        errors = np.square(self.problem.error[aliased] / self.scales[aliased])
        is_visible = alphas > errors.max(initial=0.0) * _VISIBLE
        if errors.any() and is_visible.any():
            half = alphas[is_visible].min() / 2
            problem = with_penalty(self.problem, half * np.square(self.scales))
            shifted = _path_of(problem, self.scales, self.epsilons, self.penalty)
            coef[is_visible] = shifted._refined_coefficients(alphas[is_visible] - half)
        return coef

    def _refined_coefficients(self, alphas: Floats) -> Floats:
        if not self.problem.is_exact or self.root.cancellation.max() < FLOAT64_CANCELLATION:
            return self.coefficients(alphas)
        return user_units(self.refined_slopes(alphas).hi, self.coordinates)

    def exact_least_squares(self, block: Block) -> tuple[Floats, Floats]:
        """1 - h and the residual for a few rows of an exact Gram. Both are 0 where the other rows cannot predict one.

        1 - h is the least value of 1 - 2 z'v + v'G v / w, which v = w G^-1 z reaches, so v's error counts only squared.
        """
        problem = self.problem
        weights = self.coordinates.scale_weights(block.picked_weights())
        remainders = project(block, self.coordinates, self._remainders)
        pivots = self.root.elimination.pivots[PREDICTORS]
        v = DD.of(remainders[:, PREDICTORS] * weights[:, None] / pivots[pivots > 0]) @ self._remainders[PREDICTORS]
        z = block.exactly_shifted(self.coordinates.origin, self.coordinates.scale)
        terms = (v @ problem.products.symmetrised() / weights[:, None] - z * 2.0) * v
        rest = (terms @ DD.of(np.ones((block.m, 1))) + 1.0).hi[:, 0]
        is_determined = rest * weights > np.square(np.abs(v.hi) @ (problem.error + problem.rounding))
        return np.where(is_determined, rest, 0.0), np.where(is_determined, remainders[:, RESPONSE], 0.0)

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
    def _float64_mix(self) -> LinearMap:
        from leastwise.core.row_statistics import LinearMap

        return LinearMap.of(DD.of(self._rotation.T @ self._remainders.hi), exact=False)


def path(gram: Gram, epsilons: Floats, penalty: Penalty) -> RidgePath:
    """O(m^3): factor with the free columns first, then take the SVD of the penalised block of the root."""
    return _path_of(*posed(gram, epsilons, penalty), epsilons, penalty)


def _path_of(problem: NormalEquations, scales: Floats, epsilons: Floats, penalty: Penalty) -> RidgePath:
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
    errors = np.square(problem.error[PREDICTORS]) @ np.square(components)  # relative, of each s^2
    spectrum = Spectrum(
        values=svd.values**2,
        signal=svd.left.T @ matrix[penalised_rows, RESPONSE],
        free=len(free_rows),
        rss=float(elimination.pivots[RESPONSE]),
        least_alpha=float((errors * svd.values**2)[errors > _PATH_ERROR].max(initial=0.0)) / _PATH_ERROR,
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
        epsilons=epsilons,
        penalty=penalty,
        error=max(solve.variance_error_bound(root.problem, elimination), solve.rss_error(elimination)),
    )
