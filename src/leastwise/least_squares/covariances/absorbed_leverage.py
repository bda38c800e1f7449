"""What absorbed effects add to a group's leverage, where their levels cross the groups.

With D the absorbed dummies, the hat matrix is Q Q' + D (D'WD)^- D'W. Within the span of group g's rows of Q, the second
part is K_g = R_g' (D'WD)^- R_g, where R_g, (levels, k), adds up w q over the group's rows in each level. A factor that
is nested in the groups has R_g = 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leastwise.adding import ByKey
from leastwise.core.jit import Floats, Ints
from leastwise.design.absorbed.effects import Effects
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.covariances.cluster_grams import GroupedRows, OverGroups, add_grams
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.groups import Groups, SumsByGroup
from leastwise.sources.columns import Numbers

_MOST_CELLS = 2**22  # groups x levels x columns
_MOST_DENSE_LEVELS = 1_000  # beside those of the largest factor
_NO_WEIGHT = 1e-11  # of a level's weight: a direction in which the other factors leave less is rounding


@dataclass(frozen=True)
class AbsorbedLeverage:
    """`grams`, (groups, k, k), holds each K_g. It is r'r for each r of `roots`, (groups, levels, k), if those fit."""

    grams: Floats
    roots: Floats | None = None


def absorbed_leverage(
    estimate: Estimate, rows: CodedDataset, over: OverGroups, count: int, factors: list[int]
) -> AbsorbedLeverage:
    """Compute K_g for the first `count` groups, whose levels of these `factors` may lie in other groups too.

    It is exact while the levels fit in a dense array. Past that it is a lower bound: that of the one factor that
    explains most.
    """
    effects = rows.layout.effects
    assert effects
    rank = estimate.whitening.count
    weights = estimate.coordinates.weighed(effects.weights)
    summed = over(partial(_cell_sums, estimate, count, factors)).values
    cells = {factor: _Cells.of(summed[factor], count) for factor in factors}
    sizes = [len(levels) for levels in effects.levels]
    largest = sizes.index(max(sizes))
    others = sum(sizes) - max(sizes)
    kept = others + (max(sizes) if largest in factors else 0)
    if others <= _MOST_DENSE_LEVELS and count * kept * rank <= _MOST_CELLS:
        roots = _roots(effects, rows, estimate, cells, count, largest)
        return AbsorbedLeverage(roots.mT @ roots, roots)
    most = max(cells.values(), key=lambda own: np.square(own.sums).sum(axis=1) @ (1 / weights[own.levels]))
    grams = np.zeros((count, rank, rank))
    add_grams(grams, most.sums, most.groups, 1 / weights[most.levels])
    return AbsorbedLeverage(grams)


@dataclass(frozen=True)
class _Cells:
    """The (cells, k) `sums` of w q over the rows that share a group and a level."""

    groups: Ints
    levels: Ints
    sums: Floats

    @staticmethod
    def of(summed: SumsByGroup, count: int) -> _Cells:
        merged = summed.merged()
        (keys,) = merged.tables
        assert isinstance(keys, Numbers)
        levels, groups = np.divmod(keys.hi.astype(np.int64), count)
        return _Cells(groups, levels, merged.totals())


def _cell_sums(estimate: Estimate, count: int, factors: list[int], rows: GroupedRows) -> ByKey | None:
    is_kept = rows.groups < count
    if not is_kept.any():
        return None
    block = rows.block if is_kept.all() else rows.block.only(is_kept)
    assert block.taken_out
    weighted = np.multiply(estimate.whitened(block), rows.weights[is_kept, None], order="C")
    levels = block.taken_out.codes_of(block)
    keys = {factor: Numbers(levels[factor] * float(count) + rows.groups[is_kept]) for factor in factors}
    return ByKey({factor: Groups.of(key).sums(weighted) for factor, key in keys.items()})


def _roots(
    effects: Effects, rows: CodedDataset, estimate: Estimate, cells: dict[int, _Cells], count: int, largest: int
) -> Floats:
    """(D'WD)^(-1/2) R_g. The largest factor's block is diagonal, and the others' is its Schur complement."""
    rank = estimate.whitening.count
    weights = estimate.coordinates.weighed(effects.weights)
    first = effects.spans[largest]
    is_first = np.zeros(len(weights), np.bool_)
    is_first[first] = True
    is_kept = ~is_first | (largest in cells)
    sums = np.zeros((np.count_nonzero(is_kept), count, rank))
    for own in cells.values():
        sums[(is_kept.cumsum() - 1)[own.levels], own.groups] = own.sums
    sums = sums.reshape(len(sums), -1)
    of_first = sums[is_first[is_kept]]
    roots = [of_first / np.sqrt(weights[is_first & is_kept, None])]
    if not is_first.all():
        rest = np.flatnonzero(~is_first)
        with_rest: Any = rows.reduce(partial(_level_products, estimate, rest))
        shares = with_rest[first] / weights[first, None]
        schur = (with_rest[rest] - with_rest[first].T @ shares).toarray()
        of_rest = sums[~is_first[is_kept]] - (shares.T @ of_first if len(of_first) else 0.0)
        sizes = np.sqrt(weights[rest])
        values, vectors = np.linalg.eigh(schur / sizes / sizes[:, None])
        is_real = values > _NO_WEIGHT
        roots.append((vectors[:, is_real] / np.sqrt(values[is_real])).T @ (of_rest / sizes[:, None]))
    return np.concatenate(roots).reshape(-1, count, rank).transpose(1, 0, 2)


def _level_products(estimate: Estimate, wanted: Ints, piece: Piece) -> Any:
    """The `wanted` columns of D'WD, as a SciPy array."""
    from scipy import sparse

    block = piece.block
    if not block.n:
        return None
    assert block.taken_out
    levels = block.taken_out.codes_of(block)
    shape = (block.n, max(span.stop for span in block.taken_out.spans))
    roots = np.sqrt(estimate.weights(block)).repeat(len(levels))
    dummies = sparse.csr_array((roots, levels.T.ravel(), np.arange(0, levels.size + 1, len(levels))), shape=shape)
    return (dummies.T @ dummies[:, wanted]).tocsr()
