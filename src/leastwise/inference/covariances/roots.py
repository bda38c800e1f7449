"""A meat of related rows as a square root, which keeps the small variances that its products would lose."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats

_PANEL = 64  # columns that LAPACK's QR takes at a time


@dataclass(frozen=True, kw_only=True)
class Root:
    """The meat is rows' @ rows, with `rows` (any, rank). It has `groups` clusters or periods behind it.

    `total`, (rank,), adds up the scores. That is zero for an exact fit, so it measures the error in them.
    """

    rows: Floats
    groups: int
    total: Floats


def root_of_scores(scores: Floats | Iterable[Floats], size: Floats) -> Root:
    """Of independent scores, each divided by `size`. By QR, a run of them at a time."""
    from scipy.linalg import lapack

    rank = len(size)
    count = 0
    total = np.zeros(rank)
    root = np.empty((0, rank))
    for run in [scores] if isinstance(scores, np.ndarray) else scores:
        rows = run / size
        count += len(rows)
        total += rows.sum(axis=0)
        if 0 < rank == len(root) and len(rows):
            root = np.triu(lapack.dtpqrt(0, min(rank, _PANEL), root, rows)[0])
        else:
            root = np.asarray(np.linalg.qr(np.concatenate([root, rows]), mode="r"))
    return Root(rows=root, groups=count, total=total)
