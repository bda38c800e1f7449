"""Sandwich covariances, from a second pass. In whitened columns q the bread is the identity."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.jit import Floats
from leastwise.data.rows import Piece, Rows
from leastwise.errors import LeastwiseError, quoted
from leastwise.stats.estimate import Estimate, Sums

KINDS = ("classical", "HC0", "HC1", "HC2", "HC3")
FULL_LEVERAGE = 1 - 1e-10


@dataclass(frozen=True, eq=False)
class Robust:
    """`meat` is the covariance of the effects. `blind` sums q q' over the rows of leverage 1, whose
    residual is zero whatever their error: HC2 and HC3 are undefined in those directions."""

    kind: str
    meat: Floats
    blind: Floats
    clusters: int


def robust(estimate: Estimate, rows: Rows, kind: str) -> Robust:
    frequency = rows.design.weight_kind == "frequency"
    sums = rows.reduce(partial(_scores, estimate, kind, frequency))
    assert sums
    meat, clusters = sums["meat"], 0
    correction = estimate.n / estimate.df_resid if estimate.df_resid else np.nan
    if isinstance(meat, _ByCluster):
        scores = meat.compacted().scores[0]
        meat, clusters = scores.T @ scores, len(scores)
        if clusters < 2:
            raise LeastwiseError(f"{quoted(rows.design.groups)} has one cluster. Clustered errors need at least two.")
        correction *= clusters / (clusters - 1) * (estimate.n - 1) / estimate.n
    return Robust(kind, meat * (correction if kind == "HC1" or not estimate.df_resid else 1.0), sums["blind"], clusters)


def _scores(estimate: Estimate, kind: str, frequency: bool, piece: Piece) -> Sums:
    block = piece.block
    q, weights, residuals = estimate.whitened(block), estimate.weights(block), estimate.residuals(block)
    copies = block.picked_weights() if frequency else 1.0
    leverage = np.einsum("ij,ij->i", q, q) * weights / copies
    full = leverage > FULL_LEVERAGE
    lone = q[full] * np.sqrt(weights[full, None])
    if piece.groups:
        present, codes = np.unique(piece.group_codes(), return_inverse=True)
        labels = np.array([piece.groups.levels[k] for k in present], dtype=np.dtypes.StringDType())
        meat: Any = _ByCluster((labels,), (_grouped(codes, len(labels), q * (weights * residuals)[:, None]),))
    else:
        discount = np.where(full, np.inf, 1 - leverage) ** {"HC2": 0.5, "HC3": 1.0}.get(kind, 0.0)
        q *= (weights * residuals / discount / np.sqrt(copies))[:, None]
        meat = q.T @ q
    return Sums({"meat": meat, "blind": lone.T @ lone})


def _grouped(codes: NDArray[Any], count: int, scores: Floats) -> Floats:
    totals = np.empty((count, scores.shape[1]))
    for j in range(scores.shape[1]):
        totals[:, j] = np.bincount(codes, scores[:, j], count)
    return totals


@dataclass(frozen=True)
class _ByCluster:
    """Scores summed by label. Parts are merged only once they outgrow the first, which keeps adding linear."""

    labels: tuple[NDArray[Any], ...]
    scores: tuple[Floats, ...]

    def __add__(self, other: _ByCluster) -> _ByCluster:
        both = _ByCluster(self.labels + other.labels, self.scores + other.scores)
        return both.compacted() if sum(map(len, both.labels)) >= 2 * len(both.labels[0]) else both

    def compacted(self) -> _ByCluster:
        labels, codes = np.unique(np.concatenate(self.labels), return_inverse=True)
        return _ByCluster((labels,), (_grouped(codes, len(labels), np.concatenate(self.scores)),))
