"""Householder's reduction of a symmetric matrix to tridiagonal form, A = Q T Q' (Golub and Van Loan, 2013, 8.3.1).

It takes 4 k^3 / 3 operations, under half the time of the eigenvectors. A + alpha I = Q (T + alpha I) Q' can then be
solved for any alpha in O(k^2).
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass

import numpy as np
from numba.extending import get_cython_function_address

from leastwise.core.jit import Floats

_PANEL = 64  # columns that LAPACK may work on at a time
_BLOCK_REFLECTOR = 65 * 64  # the further workspace that dormqr wants


def _pointer(argument: bytes | int | Floats) -> object:
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data
    return ctypes.byref(ctypes.c_int(argument)) if isinstance(argument, int) else argument


def _lapack(name: str, *arguments: bytes | int | Floats) -> None:
    """Call a routine of SciPy's LAPACK in place. Its Python wrappers would hold the GIL."""
    info = ctypes.c_int()
    pointers = list(map(_pointer, arguments))
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(pointers) + 1))
    signature(get_cython_function_address("scipy.linalg.cython_lapack", name))(*pointers, ctypes.byref(info))
    if info.value:
        raise np.linalg.LinAlgError(f"{name} failed with code {info.value}")


@dataclass(frozen=True, eq=False)
class Tridiagonal:
    """T by its `diagonal` and `off_diagonal`, and Q as LAPACK's `reflectors` and their scalars `tau`."""

    reflectors: Floats
    tau: Floats
    diagonal: Floats
    off_diagonal: Floats

    @staticmethod
    def of(matrix: Floats) -> Tridiagonal:
        """Reduce a symmetric (k, k) matrix, which is overwritten."""
        k = len(matrix)
        assert matrix.shape == (k, k)
        assert matrix.flags.c_contiguous
        tau, diagonal, off_diagonal = np.zeros((3, k))
        work = np.empty(k * _PANEL)
        _lapack("dsytrd", b"L", k, matrix, k, diagonal, off_diagonal, tau, work, len(work))
        return Tridiagonal(matrix, tau, diagonal, off_diagonal)

    def eigenvalues(self) -> Floats:
        """The eigenvalues in ascending order, in O(k^2)."""
        values = self.diagonal.copy()
        _lapack("dsterf", len(values), values, self.off_diagonal.copy())
        return values

    def components(self, vector: Floats) -> Floats:
        """A vector's components along the eigenvectors of A, in the order of `eigenvalues`."""
        from scipy.linalg import eigh_tridiagonal

        vectors = eigh_tridiagonal(self.diagonal, self.off_diagonal[:-1], check_finite=False)[1]
        return np.asarray(self._times_q(vector[None], b"T")[0] @ vectors)

    def solve(self, right: Floats, alphas: Floats) -> Floats:
        """Solve (A + alpha I) x = right for each alpha, (alphas, k). `right` has a row for each, or one for all.

        Raises LinAlgError unless each matrix is positive definite.
        """
        shape = (len(alphas), len(self.diagonal))
        x = np.broadcast_to(self._times_q(right, b"T"), shape).copy()
        # The systems are solved as one, in which the last entry of `off_diagonal`, a zero, keeps them apart.
        diagonals = self.diagonal + alphas[:, None]
        _lapack("dptsv", x.size, 1, diagonals, np.tile(self.off_diagonal, len(alphas)), x, x.size)
        return self._times_q(x, b"N")

    def _times_q(self, rows: Floats, transposed: bytes) -> Floats:
        """Q v, or with b"T" Q'v, for each of the `rows` v."""
        product = np.array(rows, dtype=np.float64, order="C")
        count, k = product.shape
        assert k == len(self.diagonal)
        work = np.empty(count * _PANEL + _BLOCK_REFLECTOR)
        _lapack("dormtr", b"L", b"L", transposed, k, count, self.reflectors, k, self.tau, product, k, work, len(work))
        return product
