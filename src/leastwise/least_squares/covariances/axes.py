"""Axes in which a sandwich keeps its digits, even where some rows are a billion times noisier than others.

A row's scores are c = A q times its residual, and at first A = I. If the meat, sum(c c'), is far smaller along some
directions than along others, rounding of the large part swamps the small one. Each such weak axis is then replaced by
what is left of it after the strong ones. That remainder is nearly zero on the noisy rows, and is formed row by row in
double-double, so its meat is known to 16 digits of its own small size.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.products import cross_products
from leastwise.estimation.estimate import Estimate
from leastwise.passes.dataset import CodedDataset, Piece

_WEAK = 1e-5  # a direction with less than this share of the meat would keep under 11 digits
_NOTHING = 1e-28  # one with less than this share is what rounding the residuals leaves


@dataclass(frozen=True)
class Remainders:
    """The weak axes of a meat, with `on_strong`, (weak, strong): their regression on the strong ones."""

    strong: Ints
    weak: Ints
    on_strong: Floats


@dataclass(frozen=True)
class Axes:
    """`forward` is A, and `back` is the inverse of A', so that u'q = (back @ u)'c. Both are (rank, rank).

    The axes marked `is_exact` are computed from the rows by `mix`, which has a column for each of [1 X].
    """

    forward: DD
    back: DD
    is_exact: Bools
    mix: DD

    @staticmethod
    def first(estimate: Estimate) -> Axes:
        rank = len(estimate.whitener.hi)
        identity = DD.of(np.eye(rank))
        return Axes(forward=identity, back=identity, is_exact=np.zeros(rank, np.bool_), mix=estimate.whitener[:0])

    def separated(self, remainders: Remainders, estimate: Estimate, rows: CodedDataset) -> Axes:
        """With the weak axes replaced by their remainders. It reads the rows once, in O(n m weak)."""
        on_strong = DD.of(remainders.on_strong)
        forward = self.forward.copy()
        forward[remainders.weak] = forward[remainders.weak] - on_strong @ forward[remainders.strong]
        back = self.back.copy()
        back[remainders.strong] = back[remainders.strong] + on_strong.T @ back[remainders.weak]
        is_exact = self.is_exact.copy()
        is_exact[remainders.weak] = True
        mix = _exact_mix(forward[is_exact], estimate, rows)
        return replace(self, forward=forward, back=back, is_exact=is_exact, mix=mix)


def sizes(meat: Floats, axes: Axes | None) -> Floats:
    """For each axis, the root of the meat against which its rounding error is to be measured."""
    diagonal = meat.diagonal()
    largest = float(diagonal.max(initial=0.0)) or 1.0
    if axes is None:
        return np.full(len(meat), np.sqrt(largest))
    return np.sqrt(np.where(axes.is_exact, np.maximum(diagonal, _NOTHING * largest), largest))


def weak_axes(meat: Floats, axes: Axes | None) -> Remainders | None:
    """Those that a Cholesky factor of the meat, taking the largest pivot first, leaves for last."""
    from scipy.linalg import solve_triangular

    size = sizes(meat, axes)
    root, order = pivoted_root(meat / size / size[:, None], _WEAK)
    count = len(root)
    is_left = size[order[count:]] ** 2 > 2 * _NOTHING * size.max(initial=0.0) ** 2
    if not count or not is_left.any():
        return None
    strong = order[:count]
    weak = order[count:][is_left]
    on_strong = solve_triangular(root[:, :count], root[:, count:][:, is_left]).T
    return Remainders(strong, weak, on_strong * size[weak, None] / size[strong])


def root_of(matrix: Floats) -> Floats:
    """R, (its rank, k), with R'R = matrix. Directions that hold only rounding error are left out."""
    if not np.isfinite(matrix).all():
        return np.full((1, len(matrix)), np.nan)
    rounding = 2.0**-50 * len(matrix) * float(matrix.diagonal().max(initial=0.0))
    root, order = pivoted_root(matrix, rounding)
    return np.ascontiguousarray(root[:, np.argsort(order)])


def pivoted_root(matrix: Floats, smallest_pivot: float) -> tuple[Floats, Ints]:
    """Upper triangular rows R, and an order of the columns in which R'R is the matrix up to that pivot."""
    from scipy.linalg import lapack

    if not matrix.diagonal().max(initial=0.0) > smallest_pivot:
        return np.zeros((0, len(matrix))), np.arange(len(matrix))
    upper, order, rank, _ = lapack.dpstrf(matrix, tol=smallest_pivot)
    return np.triu(upper[:rank]), order.astype(np.int64) - 1


def _exact_mix(forward: DD, estimate: Estimate, rows: CodedDataset) -> DD:
    """A G^-1 U, where G = sum(w q q') is the identity only to the fit's own accuracy. So G^-1 is 2I - G."""
    whitener = estimate.whitener
    mix = forward @ whitener
    without_response = ((0, 0), (0, 1))
    padded = DD(np.pad(mix.hi, without_response), np.pad(mix.lo, without_response))

    def products(piece: Piece) -> DD | None:
        return cross_products(piece.block, estimate.coordinates, padded) if piece.block.n else None

    with_columns = rows.reduce(products)
    assert with_columns
    through_gram = with_columns[:, : len(estimate.coef)] @ whitener.T
    return (forward * 2.0 - through_gram) @ whitener
