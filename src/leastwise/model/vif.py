"""Variance inflation, generalised to terms of several columns as by Fox and Monette (1992)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import LDL
from leastwise.core.numbering import SLOPES


@dataclass(frozen=True)
class Inflation:
    """`df` is the number of the term's columns that are estimated."""

    vif: float
    df: int


def root_of_slopes(ldl: LDL) -> tuple[Ints, Floats]:
    """The estimated columns of X, and the lower triangular U for which U'U is their part of (X'WX)^-1."""
    kept = np.flatnonzero(ldl.kept[SLOPES]) + 1
    return kept, ldl.basis.hi[np.ix_(kept, kept)] / np.sqrt(ldl.pivots[kept, None])


def variance_inflation(ldl: LDL, columns_by_term: dict[str, Ints], constant: int | None) -> dict[str, Inflation]:
    """det(C_tt) det((C^-1)_tt) for each term t that has an estimate, with C the covariance of the slopes.

    A `constant` column that acts as the intercept is no slope.
    """
    from scipy.linalg import solve_triangular

    kept, covariance_root = root_of_slopes(ldl)
    if not len(kept):
        return {}
    if constant in kept:
        covariance_root = np.linalg.qr(covariance_root[:, kept != constant]).R[::-1, ::-1]
        kept = kept[kept != constant][::-1]  # reversed, so that the root is lower triangular again
    inverse_root = solve_triangular(covariance_root, np.eye(len(kept)), lower=True).T
    by_term = {}
    for name, columns in columns_by_term.items():
        is_own = np.isin(kept, columns)
        if is_own.any():
            roots = _diagonal(covariance_root[:, is_own]) * _diagonal(inverse_root[:, is_own])
            by_term[name] = Inflation(float(np.prod(np.square(roots))), int(is_own.sum()))
    return by_term


def _diagonal(root: Floats) -> Floats:
    """Numbers whose squares multiply to det(root' root)."""
    return np.linalg.qr(root).R.diagonal()
