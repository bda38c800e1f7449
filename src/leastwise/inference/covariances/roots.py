"""A meat of related rows as a square root, which keeps the small variances that its products would lose."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats
from leastwise.inference.covariances.axes import pivoted_root
from leastwise.passes.groups import SumsByGroup

_PANEL = 64  # columns that LAPACK's QR takes at a time
_GROUPS_A_COLUMN = 4  # from which products are worth trying before QR
_EVEN = 1e-3  # with no direction under this share of the largest, products keep 13 digits


@dataclass(frozen=True, kw_only=True)
class Root:
    """The meat is rows' @ rows, with `rows` (any, rank). It has `groups` clusters or periods behind it.

    `total`, (rank,), adds up the scores. That is zero for an exact fit, so it measures the error in them.
    """

    rows: Floats
    groups: int
    total: Floats


def root_of_scores(scores: Floats | Iterable[Floats] | SumsByGroup, size: Floats) -> Root:
    """Of independent scores, each divided by `size`."""
    if isinstance(scores, SumsByGroup):
        merged = scores.merged()
        return _from_products(merged, size) or _by_qr(merged.runs(), size)
    return _by_qr([scores] if isinstance(scores, np.ndarray) else scores, size)


def _from_products(merged: SumsByGroup, size: Floats) -> Root | None:
    """For a wide model they take a fifth of QR's time, and use every thread. None if they would lose a variance."""
    (stored,) = merged.parts
    rank = len(size)
    if isinstance(stored, np.ndarray) or not 0 < _GROUPS_A_COLUMN * rank <= stored.count:
        return None
    products = stored.products() / size
    meat = products[:rank] / size[:, None]
    root, order = pivoted_root(meat, _EVEN * float(meat.diagonal().max()))
    if len(root) < rank:
        return None
    return Root(rows=root.take(np.argsort(order), axis=1), groups=stored.count, total=products[rank])


def _by_qr(runs: Iterable[Floats], size: Floats) -> Root:
    from scipy.linalg import lapack

    rank = len(size)
    count = 0
    total = np.zeros(rank)
    root = np.empty((0, rank))
    for run in runs:
        rows = run / size
        count += len(rows)
        total += rows.sum(axis=0)
        if 0 < rank == len(root) and len(rows):
            root = np.triu(lapack.dtpqrt(0, min(rank, _PANEL), root, rows)[0])
        else:
            root = np.asarray(np.linalg.qr(np.concatenate([root, rows]), mode="r"))
    return Root(rows=root, groups=count, total=total)
