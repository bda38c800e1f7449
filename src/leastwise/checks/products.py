"""The sums behind an auxiliary regression, which add over the pieces of a pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.checks.basis import Basis
from leastwise.checks.crossing import weighted_cross
from leastwise.core.jit import Floats
from leastwise.model.squares import Squares

_NEGLIGIBLE_EIGENVALUE = 1e-11  # of a matrix of correlations


@dataclass(frozen=True)
class Products:
    """The cross-products of a basis B, (n, k), and of a few more columns Z, (n, j).

    `squares` is B'B. Where that is known to sum to the identity it is None, which saves most of the work.
    """

    squares: Squares | None
    cross: Floats
    own: Floats

    @staticmethod
    def of(basis: Basis, more: Floats, weights: Floats, *, is_orthonormal: bool) -> Products:
        """Under these weights. `more` is Z', (j, n)."""
        squares = None if is_orthonormal else basis.squares(weights)
        return Products(squares, basis.cross(more, weights), weighted_cross(more, more, weights))

    def __add__(self, other: Products) -> Products:
        squares = self.squares + other.squares if self.squares and other.squares else None
        return Products(squares, self.cross + other.cross, self.own + other.own)

    @property
    def basis(self) -> Floats | None:
        return self.squares.matrix if self.squares else None

    def left(self) -> tuple[Floats, int]:
        """Z'Z for what is left of Z after regressing it on B, and the rank of B."""
        cross = self.cross if self.basis is None else inverse_root(self.basis) @ self.cross
        return self.own - cross.T @ cross, len(cross)


def inverse_root(gram: Floats) -> Floats:
    """U, (rank, k), with U gram U' = I."""
    sizes = np.sqrt(gram.diagonal())
    sizes[sizes == 0] = 1.0
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    kept = values > _NEGLIGIBLE_EIGENVALUE * values.max(initial=0.0)
    root: Floats = (vectors[:, kept] / np.sqrt(values[kept])).T / sizes
    return root
