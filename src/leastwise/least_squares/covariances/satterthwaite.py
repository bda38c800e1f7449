"""Satterthwaite and fixed-b degrees of freedom, which differ from one contrast to the next.

A robust variance rests on few groups where a contrast does, and is then noisy. Each class here matches it with a
chi-squared distribution, under independent errors of one variance (Satterthwaite, 1946).
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.jit import Floats, Ints
from leastwise.least_squares.covariances.square_roots import root_of
from leastwise.model.influence import squared_lengths

_CELLS_AT_A_TIME = 2**21
_HEAVY = 100.0  # a cluster's own term, |B_g|^2, beyond which subtracting it would cost over four digits
BARTLETT = 1.5  # 1 over the integral of the square of Bartlett's kernel


class DegreesOfFreedom(ABC):
    """A rule for the degrees of freedom of contrasts u of the whitened coefficients, and of joint tests."""

    @abstractmethod
    def of_contrasts(self, u: Floats) -> Floats:
        """The degrees of freedom, (c,), of the (c, k) rows of u, none of which is zero."""

    @abstractmethod
    def of_hypothesis(self, directions: Floats) -> tuple[float, float]:
        """A multiple and df, such that the multiple of Wald's statistic over q is F on q and df degrees of freedom.

        The hypothesis sets q contrasts, whose `directions`, (q, k), are orthonormal.
        """


def _hotelling(wishart: float, count: int) -> tuple[float, float]:
    """The multiple and df that take Hotelling's T^2 / `count` to F, given the `wishart` degrees of freedom."""
    df = wishart - count + 1
    return df / wishart, df


@dataclass(frozen=True, eq=False, kw_only=True)
class Satterthwaite(DegreesOfFreedom):
    """Satterthwaite's degrees of freedom for CR2 and CR3 (Bell and McCaffrey, 2002), computed exactly.

    A joint test is the approximate Hotelling test of Pustejovsky and Tipton (2018). The adjusted scores of clusters g
    and h have the covariance P_gh, which is D_g if they are one cluster and otherwise -B_g'B_h. For contrasts scaled
    so that sum(P_gg) = I, the Wishart degrees of freedom are

        q (q + 1) / sum over g and h of ((trace P_gh)^2 + trace(P_gh P_gh)).

    That needs only sums over the clusters of products of the entries of D_g, B_g and B_g'B_g. So each is kept as
    rows whose products give those sums, and no row belongs to one cluster. `diagonal` and `squares` hold lower
    triangles. `couplings` holds the lower triangle of B_g's first k rows, and then its others in full.

    The sum over g != h is that over all pairs less the `squares`. The first `heavy` rows of `couplings` are single
    clusters of leverage near 1, for which that would cancel. `expected` is sum(D_g). All of these vanish outside the
    span of the `basis`, if there is one, and are given within it.
    """

    expected: Floats
    diagonal: Floats
    squares: Floats
    couplings: Floats
    heavy: int
    basis: Floats | None

    @staticmethod
    def of(diagonal: Floats, couplings: Floats, basis: Floats | None) -> Satterthwaite:
        """Summarise each cluster's D_g, (G, k, k), and B_g, (G, d, k)."""
        count, _, rank = couplings.shape
        squares = couplings.mT @ couplings
        is_heavy = np.einsum("gii->g", squares) > _HEAVY
        rows = np.hstack([_triangles(couplings[:, :rank]), couplings[:, rank:].reshape(count, -1)])
        is_light = ~is_heavy if is_heavy.any() else slice(None)
        return Satterthwaite(
            expected=diagonal.sum(axis=0),
            diagonal=_compressed(_triangles(diagonal)),
            squares=_compressed(_triangles(squares)[is_light]),
            couplings=np.concatenate([rows[is_heavy], _compressed(rows[is_light])]),
            heavy=int(is_heavy.sum()),
            basis=basis,
        )

    def of_contrasts(self, u: Floats) -> Floats:
        step = max(_CELLS_AT_A_TIME // max(self._couplings[..., 0].size, self._diagonal[..., 0].size, 1), 1)
        return np.concatenate([self._wishart(u[start : start + step, None]) for start in range(0, len(u), step)])

    def of_hypothesis(self, directions: Floats) -> tuple[float, float]:
        return _hotelling(float(self._wishart(directions[None])[0]), len(directions))

    def _wishart(self, u: Floats) -> Floats:
        """The Wishart degrees of freedom, (c,), of c sets of q contrasts, (c, q, k)."""
        if self.basis is not None:
            u = u @ self.basis.T
        u = np.linalg.solve(np.linalg.cholesky(u @ self.expected @ u.mT), u)
        count = u.shape[1]
        b = _times(self._couplings, u)
        total = _trace_terms(u[:, None] @ _times(self._diagonal, u)) - _trace_terms(
            u[:, None] @ _times(self._squares, u)
        )
        total += _trace_terms_of_pairs(b[:, self.heavy :])
        for g in range(self.heavy):
            total += 2 * _trace_terms(b[:, g : g + 1].mT @ b[:, g + 1 :])
        return np.asarray(np.maximum(count * (count + 1) / total, 1.0))

    @cached_property
    def _diagonal(self) -> Floats:
        return _from_triangles(self.diagonal, len(self.expected))

    @cached_property
    def _squares(self) -> Floats:
        return _from_triangles(self.squares, len(self.expected))

    @cached_property
    def _couplings(self) -> Floats:
        rank = len(self.expected)
        triangles, others = np.split(self.couplings, [triangle_size(rank)], axis=1)
        others = others.reshape(len(others), others.shape[1] // rank, rank)
        return np.concatenate([_from_triangles(triangles, rank), others], axis=1)


def triangle_size(rank: int) -> int:
    return rank * (rank + 1) // 2


@lru_cache(maxsize=16)
def _lower(rank: int) -> Ints:
    return np.flatnonzero(np.tri(rank))


def _triangles(matrices: Floats) -> Floats:
    return matrices.reshape(len(matrices), -1).take(_lower(matrices.shape[1]), axis=1)


def _from_triangles(rows: Floats, rank: int) -> Floats:
    places = np.zeros(rank * rank, np.int64)
    places[_lower(rank)] = np.arange(triangle_size(rank))
    square = places.reshape(rank, rank)
    return rows.take(np.maximum(square, square.T), axis=1)


def _compressed(rows: Floats) -> Floats:
    """A root of rows' @ rows that has no more rows than columns."""
    return root_of(rows.T @ rows) if len(rows) > rows.shape[1] else np.asarray(np.linalg.qr(rows, mode="r"))


def _times(matrices: Floats, u: Floats) -> Floats:
    """(c, R, d, q): each of the (R, d, k) matrices times the transpose of each set of contrasts."""
    count, height, rank = matrices.shape
    product = u.reshape(-1, rank) @ matrices.reshape(-1, rank).T
    return product.reshape(*u.shape[:2], count, height).transpose(0, 2, 3, 1)


def _trace_terms(blocks: Floats) -> Floats:
    """(c,): the sum of (trace P)^2 + trace(P P) over the (c, R, q, q) blocks P."""
    return np.asarray(squared_lengths(np.einsum("crss->cr", blocks)) + np.einsum("crst,crts->c", blocks, blocks))


def _trace_terms_of_pairs(b: Floats) -> Floats:
    """`_trace_terms` over P = b_g'b_h for every g and h, without forming them. b is (c, R, d, q)."""
    sets, count, height, width = b.shape
    flat = b.reshape(sets, count, height * width)
    traces: Floats = np.square(flat @ flat.mT if count <= height * width else flat.mT @ flat).sum(axis=(1, 2))
    if width == 1:
        return 2 * traces
    for i in range(height):
        products = (b[:, :, i].mT @ flat).reshape(sets, width, height, width)
        traces += np.einsum("csjt,ctjs->c", products, products)
    return traces


@dataclass(frozen=True, eq=False, kw_only=True)
class _FromSquaredGrams(DegreesOfFreedom):
    """An approximation from `matrix`, (k, k), the sum of A_g A_g. Over G like groups, that is the identity over G."""

    matrix: Floats

    def _rayleigh_quotients(self, u: Floats) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", u @ self.matrix, u) / squared_lengths(u))


@dataclass(frozen=True, eq=False, kw_only=True)
class SatterthwaiteBound(_FromSquaredGrams):
    """Satterthwaite's degrees of freedom, erring low, for clusters that are too many or too wide for the exact form.

    By the Cauchy-Schwarz inequality, (u'A_g u)^2 <= u'A_g A_g u for a unit u. One degree of freedom is taken off for
    the pairs of clusters. `squared_traces` is the sum of (trace A_g)^2, which bounds the same term of a joint test.
    """

    squared_traces: float

    def of_contrasts(self, u: Floats) -> Floats:
        return np.maximum(1 / self._rayleigh_quotients(u) - 1, 1.0)

    def of_hypothesis(self, directions: Floats) -> tuple[float, float]:
        count = len(directions)
        shares = np.linalg.eigvalsh(directions @ self.matrix @ directions.T)
        for_pairs = (shares / np.maximum(1 - shares, shares)).sum() / shares.sum()
        total = for_pairs * (min(count * shares.sum(), self.squared_traces) + shares.sum())
        return _hotelling(count * (count + 1) / float(total), count)


@dataclass(frozen=True, eq=False)
class FewestOfWays(DegreesOfFreedom):
    """The degrees of freedom of two-way clusters: the most cautious of those that each of the `ways` gives."""

    ways: tuple[DegreesOfFreedom, ...]

    def of_contrasts(self, u: Floats) -> Floats:
        return np.asarray(np.min([way.of_contrasts(u) for way in self.ways], axis=0))

    def of_hypothesis(self, directions: Floats) -> tuple[float, float]:
        return min(way.of_hypothesis(directions) for way in self.ways)


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedBandwidth(_FromSquaredGrams):
    """Fixed-b degrees of freedom for HAC, whose groups are the overlapping windows of its kernel.

    A contrast that draws on all T periods alike has about 1.5 T / lags degrees of freedom (Lazarus, Lewis, Stock and
    Watson, 2018), and one that draws on few has fewer. The multiple of a joint test is that of Sun (2014).
    """

    def of_contrasts(self, u: Floats) -> Floats:
        return BARTLETT / self._rayleigh_quotients(u)

    def of_hypothesis(self, directions: Floats) -> tuple[float, float]:
        df = BARTLETT / float(self._rayleigh_quotients(directions).mean())
        excess = (len(directions) - 1) / df
        # With more restrictions than degrees of freedom, no multiple holds the level.
        return (2 / (math.exp(excess) + 1 + excess), df) if excess < 1 else (math.nan, math.nan)
