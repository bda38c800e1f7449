"""Row operations on linear restrictions, in double-double, so that neither units nor collinearity cost digits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.sources.columns import EPSILON

_WELL_CONDITIONED = 1e4  # rows that magnify rounding by less than this can be made orthonormal in float64
_MOST_SWEEPS = 4  # each gains a factor of 1e16 or finishes


@dataclass(frozen=True)
class Echelon:
    """Rows with the same span as those given. Each has a `pivots` column in which all the others are zero."""

    rows: DD
    pivots: Ints


def echelon(rows: DD, noise: Floats, weights: Floats, first: int = 0) -> Echelon:
    """Gauss-Jordan elimination of (k, m) `rows`, leaving out those that follow from the earlier ones.

    An entry within its `noise` of zero is zero. A row's pivot is its entry with the largest `weights` * size, among
    the `first` columns if it has any there. Columns beyond those of `weights` are carried along.
    """
    rows = rows.copy()
    noise = noise.copy()
    _clear_noise(rows, noise, np.arange(len(noise)))
    pivots = {}
    for k in range(len(noise)):
        sizes = np.abs(rows.hi[k, : len(weights)]) * weights
        if not sizes.any():
            continue
        pivot = int(sizes[:first].argmax() if sizes[:first].any() else sizes.argmax())
        pivots[k] = pivot
        others = np.flatnonzero(rows.hi[:, pivot])
        others = others[others != k]
        if not len(others):
            continue
        multiples = rows[others, pivot : pivot + 1] / rows[k, pivot]
        carried = np.abs(multiples.hi) * noise[k]
        noise[others] += carried
        pivot_noise = noise[others, pivot, None] / abs(rows.hi[k, pivot])
        noise[others] += pivot_noise * np.abs(rows.hi[k])
        rows[others] = rows[others] - multiples * rows[k]
        _clear_noise(rows, noise, others)
    return Echelon(rows[list(pivots)], np.array(list(pivots.values()), dtype=np.int64))


def _clear_noise(rows: DD, noise: Floats, which: Ints) -> None:
    is_real = np.abs(rows.hi[which]) > noise[which]
    rows[which] = DD(np.where(is_real, rows.hi[which], 0.0), np.where(is_real, rows.lo[which], 0.0))


def null_space(reduced: Echelon) -> tuple[DD, Ints]:
    """A basis of the vectors that the rows send to zero, and the column without a pivot in which each is 1."""
    count = reduced.rows.hi.shape[1]
    free = np.setdiff1d(np.arange(count), reduced.pivots)
    basis = DD.of(np.eye(count)[free])
    leading = reduced.rows[np.arange(len(reduced.pivots)), reduced.pivots]
    basis[:, reduced.pivots] = -reduced.rows[:, free].T / leading
    return basis, free


def orthonormalised(rows: DD, values: DD) -> tuple[Floats, Floats]:
    """L @ rows and L @ values, for the lower triangular L that makes the (k, m) `rows` orthonormal.

    Any L may be applied exactly, so a rough one from float64 is, until the rows are far enough apart.
    """
    from scipy.linalg import solve_triangular

    values = values[:, None]
    for _ in range(_MOST_SWEEPS):
        sizes = np.abs(rows.hi).max(axis=1)
        basis, triangle = np.linalg.qr((rows.hi / sizes[:, None]).T)
        diagonal = triangle.diagonal()
        np.fill_diagonal(triangle, np.where(np.abs(diagonal) < EPSILON, EPSILON, diagonal))
        inverse = solve_triangular(triangle, np.eye(len(sizes)), trans="T")
        if np.abs(inverse).max() < _WELL_CONDITIONED:
            return basis.T, inverse @ (values.hi[:, 0] / sizes)
        operation = DD.of(inverse / sizes)
        rows = operation @ rows
        values = operation @ values
    return rows.hi, values.hi[:, 0]
