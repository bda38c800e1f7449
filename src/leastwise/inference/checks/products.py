"""The sums behind an auxiliary regression, which add over the pieces of a pass."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats

_NEGLIGIBLE_EIGENVALUE = 1e-11  # of a matrix of correlations


@dataclass(frozen=True)
class Products:
    """The cross-products of a basis B, (n, k), and of a few more columns Z, (n, j).

    `basis` is B'B. Where that is known to sum to the identity it is None, which saves most of the work.
    """

    basis: Floats | None
    cross: Floats
    own: Floats

    @staticmethod
    def of(basis: Floats, more: Floats, *, is_orthonormal: bool) -> Products:
        return Products(None if is_orthonormal else basis.T @ basis, basis.T @ more, more.T @ more)

    def __add__(self, other: Products) -> Products:
        basis = None if self.basis is None or other.basis is None else self.basis + other.basis
        return Products(basis, self.cross + other.cross, self.own + other.own)

    def left(self) -> tuple[Floats, int]:
        """Z'Z for what is left of Z after regressing it on B, and the rank of B."""
        cross = self.cross
        if self.basis is not None:
            sizes = np.sqrt(self.basis.diagonal())
            sizes[sizes == 0] = 1.0
            values, vectors = np.linalg.eigh(self.basis / sizes / sizes[:, None])
            kept = values > _NEGLIGIBLE_EIGENVALUE * values.max(initial=0.0)
            cross = (vectors[:, kept] / np.sqrt(values[kept])).T @ (cross / sizes[:, None])
        return self.own - cross.T @ cross, len(cross)
