"""Square roots of the sandwich's meat, in a basis that keeps their digits.

Some rows may be a billion times noisier than others. A row's score is c = A q times its residual, where q is the
whitened row, and at first A = I. If the meat is far smaller along some axes than along others, rounding of the large
part swamps the small one. Each such weak axis is then replaced by its residual on the strong ones. That is nearly zero
on the noisy rows, and is formed row by row in double-double, so its meat is known to 16 digits of its own small size.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.products import cross_products
from leastwise.design.spec import Role, Roles
from leastwise.estimation.estimate import Estimate
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.groups import SumsByGroup

if TYPE_CHECKING:
    from leastwise.least_squares.covariances.satterthwaite import DegreesOfFreedom
    from leastwise.passes.level_sums import Nesting

WEAK = 1e-5  # a direction with less than this share of the meat would keep under 11 digits
_NEGLIGIBLE = 1e-28  # one with less than this share is what rounding the residuals leaves

NEARLY_ONE = 0.98  # a leverage that leaves the residuals next to nothing of the errors, unless a meat makes up for it
_PANEL = 64  # columns that LAPACK's QR takes at a time
_GROUPS_PER_COLUMN = 4  # from which products are worth trying before QR
_WELL_CONDITIONED = 1e-3  # with no direction under this share of the largest, products keep 13 digits


@dataclass(frozen=True)
class WeakAxes:
    """The weak axes of a meat, with `on_strong`, (weak, strong): their regression on the strong ones."""

    strong: Ints
    weak: Ints
    on_strong: Floats


@dataclass(frozen=True)
class Axes:
    """A basis for the scores, c = A q, in which the meat keeps its digits.

    `forward` is A, and `back` is the inverse of A', so that u'q = (back @ u)'c. Both are (rank, rank). The axes marked
    `is_exact` are computed from the rows by `combinations`, which has a column for each of [1 X].
    """

    forward: DD
    back: DD
    is_exact: Bools
    combinations: DD

    @staticmethod
    def identity(estimate: Estimate) -> Axes:
        rank = len(estimate.whitener.hi)
        identity = DD.of(np.eye(rank))
        return Axes(
            forward=identity, back=identity, is_exact=np.zeros(rank, np.bool_), combinations=estimate.whitener[:0]
        )

    def separated(self, split: WeakAxes, estimate: Estimate, rows: CodedDataset) -> Axes:
        """The basis with each weak axis replaced by its residual on the strong ones, from one O(n m weak) pass."""
        on_strong = DD.of(split.on_strong)
        forward = self.forward.copy()
        forward[split.weak] = forward[split.weak] - on_strong @ forward[split.strong]
        back = self.back.copy()
        back[split.strong] = back[split.strong] + on_strong.T @ back[split.weak]
        is_exact = self.is_exact.copy()
        is_exact[split.weak] = True
        combinations = _exact_combinations(forward[is_exact], estimate, rows)
        return replace(self, forward=forward, back=back, is_exact=is_exact, combinations=combinations)


def axis_scales(meat: Floats, axes: Axes | None) -> Floats:
    """For each axis, the root of the meat against which its rounding error is to be measured."""
    diagonal = meat.diagonal()
    largest = float(diagonal.max(initial=0.0)) or 1.0
    if axes is None:
        return np.full(len(meat), np.sqrt(largest))
    return np.sqrt(np.where(axes.is_exact, np.maximum(diagonal, _NEGLIGIBLE * largest), largest))


def weak_axes(meat: Floats, axes: Axes | None) -> WeakAxes | None:
    """The axes that a pivoted Cholesky factorisation of the meat leaves for last; None if none is weak."""
    from scipy.linalg import solve_triangular

    size = axis_scales(meat, axes)
    root, order = pivoted_cholesky(meat / size / size[:, None], WEAK)
    count = len(root)
    is_left = size[order[count:]] ** 2 > 2 * _NEGLIGIBLE * size.max(initial=0.0) ** 2
    if not count or not is_left.any():
        return None
    strong = order[:count]
    weak = order[count:][is_left]
    on_strong = solve_triangular(root[:, :count], root[:, count:][:, is_left]).T
    return WeakAxes(strong, weak, on_strong * size[weak, None] / size[strong])


def root_of(matrix: Floats) -> Floats:
    """A square root R, (its rank, k), with R'R = matrix. Directions that hold only rounding error are left out."""
    if not np.isfinite(matrix).all():
        return np.full((1, len(matrix)), np.nan)
    rounding = 2.0**-50 * len(matrix) * float(matrix.diagonal().max(initial=0.0))
    root, order = pivoted_cholesky(matrix, rounding)
    return np.ascontiguousarray(root[:, np.argsort(order)])


def pivoted_cholesky(matrix: Floats, smallest_pivot: float) -> tuple[Floats, Ints]:
    """The pivoted Cholesky factor R, stopped at `smallest_pivot`, and the order in which R'R is the matrix."""
    from scipy.linalg import lapack

    if not matrix.diagonal().max(initial=0.0) > smallest_pivot:
        return np.zeros((0, len(matrix))), np.arange(len(matrix))
    upper, order, rank, _ = lapack.dpstrf(matrix, tol=smallest_pivot)
    return np.triu(upper[:rank]), order.astype(np.int64) - 1


def _exact_combinations(forward: DD, estimate: Estimate, rows: CodedDataset) -> DD:
    """A G^-1 U, where G = sum(w q q') is the identity only to the fit's accuracy, so G^-1 is taken as 2I - G."""
    whitener = estimate.whitener
    combinations = forward @ whitener
    without_response = ((0, 0), (0, 1))
    padded = DD(np.pad(combinations.hi, without_response), np.pad(combinations.lo, without_response))

    def products(piece: Piece) -> DD | None:
        return cross_products(piece.block, estimate.coordinates, padded) if piece.block.n else None

    with_columns = rows.reduce(products)
    assert with_columns
    through_gram = with_columns[:, : len(estimate.coef)] @ whitener.T
    return (forward * 2.0 - through_gram) @ whitener


@dataclass(frozen=True, kw_only=True)
class Root:
    """A square root of a meat: rows' @ rows, with `rows` (any, rank), from `groups` clusters or periods.

    `total`, (rank,), adds up the scores. That is zero for an exact fit, so it measures the error in them.
    """

    rows: Floats
    groups: int
    total: Floats
    unobserved: Floats | None = None  # as `Sandwich` has them, if the meat finds its own
    degrees: DegreesOfFreedom | None = None


@dataclass(frozen=True, kw_only=True)
class ScoreSums:
    """The totals of the pass over the scores, from which a clustered or HAC meat finds its root.

    `by_group` is the total of the meat's `sums`, and `leverages` totals those and the weights by its `groupings`. The
    scores are along the `axes`, or else whitened, and a root is of those divided by `size`. `df` is n - k.
    """

    estimate: Estimate
    rows: CodedDataset
    by_group: Any
    leverages: dict[Role, SumsByGroup]
    nesting: Nesting | None
    df: float
    size: Floats
    axes: Axes | None
    hat_blocks: dict[Role, Any]  # which `cr2` fills in, for all the estimates that have these regressors

    @property
    def roles(self) -> Roles:
        return self.rows.roles

    def whitened(self, scores: Floats) -> Floats:
        return scores @ self.axes.back.hi if self.axes else scores

    def along_axes(self, whitened: Floats) -> Floats:
        return whitened @ self.axes.forward.hi.T if self.axes else whitened


def inflated_by_weight(unobserved: Floats, weights: Floats, estimate: Estimate, count: float) -> Floats:
    """Unobserved directions, each lengthened if its group has more of the weight than the others of the `count`.

    A large cluster or a heavy row looks precise only under the assumptions that robust errors give up. So it is taken
    to be no more precise than the rest.
    """
    others = np.maximum(estimate.scaled_weight - weights, np.finfo(float).eps * weights) / max(count - 1, 1)
    return np.asarray(unobserved * np.sqrt(np.maximum(weights / others, 1.0))[:, None])


def root_of_scores(scores: Floats | Iterable[Floats] | SumsByGroup, size: Floats) -> Root:
    """A root of sum(s s') over independent scores s, each divided by `size`."""
    if isinstance(scores, SumsByGroup):
        merged = scores.merged()
        return _by_cholesky(merged, size) or _by_qr(merged.runs(), size)
    return _by_qr([scores] if isinstance(scores, np.ndarray) else scores, size)


def _by_cholesky(merged: SumsByGroup, size: Floats) -> Root | None:
    """The root from the scores' cross-products, or None if they would lose a variance or save no time.

    For a wide model they take a fifth of QR's time, and use every thread.
    """
    (stored,) = merged.parts
    rank = len(size)
    if isinstance(stored, np.ndarray) or not 0 < _GROUPS_PER_COLUMN * rank <= stored.count:
        return None
    products = stored.products() / size
    meat = products[:rank] / size[:, None]
    root, order = pivoted_cholesky(meat, _WELL_CONDITIONED * float(meat.diagonal().max()))
    if len(root) < rank:
        return None
    return Root(rows=root.take(np.argsort(order), axis=1), groups=stored.count, total=products[rank])


def _by_qr(runs: Iterable[Floats], size: Floats) -> Root:
    """The root as the R of a QR factorisation of the scores, updated with each array of them in turn."""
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
