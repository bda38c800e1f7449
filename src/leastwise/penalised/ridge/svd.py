"""Singular value decompositions that keep their small values."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.penalised.penalty import out_of_range

_SMALL_SINGULAR_VALUE = 1e-4  # beside the largest
_UNLIKE_SIZE = 1e-2  # of a row or a column, beside the largest
_FAR_STRONGER = 1e3  # a root's row, beside a singular value


@dataclass(frozen=True, eq=False)
class SVD:
    """The matrix is left @ diag(values) @ right.T."""

    left: Floats
    values: Floats
    right: Floats


def svd_of_root(root: Floats, pivots: Ints) -> SVD:
    """Of a root whose columns at `pivots` are upper triangular.

    A weak component has tiny entries at the far stronger rows, and an SVD gets those only to within 1e-16, though
    they multiply the largest columns and the most of y. They are found again from R'u = s v and R v = s u.
    """
    from scipy.linalg import solve_triangular

    first = _svd(root)
    values = first.values
    triangle = root[:, pivots]
    is_tiny = np.minimum.accumulate(triangle.diagonal())[:, None] > _FAR_STRONGER * values
    if not is_tiny.any():
        return first
    right = first.right
    left = np.where(is_tiny, solve_triangular(triangle, right[pivots] * values, trans="T"), first.left)
    right[pivots] = np.where(is_tiny, 0.0, right[pivots])
    right[pivots] += solve_triangular(triangle, np.where(is_tiny, left * values - root @ right, 0.0))
    return SVD(left, values, right)


def _svd(matrix: Floats) -> SVD:
    """Of a matrix no taller than wide. Rows or columns of unlike sizes get Jacobi's method, which keeps the small
    singular values that the usual one loses (Demmel and Veselic, 1992)."""
    from scipy.linalg import lapack

    with np.errstate(over="ignore"):
        if not np.isfinite(np.square(np.abs(matrix).max(initial=0.0))):
            raise out_of_range()
    right, values, left = np.linalg.svd(matrix.T, full_matrices=False)
    if len(values) and values.min() < _SMALL_SINGULAR_VALUE * values.max() and _is_graded(matrix):
        values, right, left, work, _, _ = lapack.dgejsv(matrix.T, joba=2, jobr=0, jobp=0)
        return SVD(left, values * (work[0] / work[1]), right)  # LAPACK scales the values, and reports by how much
    return SVD(left.T, values, right)


def _is_graded(matrix: Floats) -> bool:
    sizes = np.abs(matrix)
    by_line = (sizes.max(axis=0), sizes.max(axis=1))
    return any(line[line > 0].min() < _UNLIKE_SIZE * line.max() for line in by_line)
