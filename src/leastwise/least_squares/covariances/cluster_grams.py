"""Each cluster's or period's Gram of whitened rows, and what fixed effects add to its leverage.

The Grams A_g = sum(w q q') take one more pass, and add up to I. A model that is mostly dummies would spend k^2 numbers
on a group that touches only a few columns. Its Grams are kept over those columns of z instead: with U the whitener and
S_g = sum(w z z'), A_g = U S_g U'.

With D the absorbed dummies, the hat matrix is Q Q' + D (D'WD)^- D'W. Within the span of group g's rows of Q, the second
part is K_g = R_g' (D'WD)^- R_g, where R_g, (levels, k), adds up w q over the group's rows in each level. A factor that
is nested in the groups has R_g = 0.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from leastwise.adding import ByKey, added
from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.coordinates import PREDICTORS
from leastwise.core.grouping import rows_by_code, sorted_by_code
from leastwise.core.jit import Floats, Ints, kernel
from leastwise.core.simd import as_input
from leastwise.design.fixed_effects import FixedEffects
from leastwise.design.spec import Role
from leastwise.design.terms.absorbed import Levels
from leastwise.estimation.estimate import Estimate
from leastwise.passes.dataset import CodedDataset, Piece, length_of, reduce_numbered
from leastwise.passes.first_pass import is_small
from leastwise.passes.groups import Groups, SumsByGroup
from leastwise.sources.columns import Column, Numbers

MOST_CELLS = 2**24  # of all the groups' Grams
NO_GROUP = -1
_NARROW = 32  # columns, beyond which one product for each group is quicker than a loop over the rows
_MOSTLY_ZEROS = 4  # columns for each one whose median is not zero
_CELLS_AT_A_TIME = 2**17  # so that whitened rows, and batches of Grams, stay in the cache
_WIDE_CELLS_AT_A_TIME = 2**22

_MOST_CELLS = 2**22  # groups x levels x columns
_MOST_DENSE_LEVELS = 1_000  # beside those of the largest factor
_ZERO_EIGENVALUE = 1e-11  # of a level's weight: a direction in which the other factors leave less is rounding


@dataclass(frozen=True)
class GroupedRows:
    """Rows with the number of each one's group, and their scaled weights."""

    block: Block
    groups: Ints
    weights: Floats

    def runs(self, step: int) -> Iterator[GroupedRows]:
        return (GroupedRows(run, self.groups[span], self.weights[span]) for span, run in self.block.runs(step))


GroupPass = Callable[[Callable[[GroupedRows], Any]], Any]  # a pass: it adds up a function of the rows in any group


def by_value(estimate: Estimate, rows: CodedDataset, role: Role, values: Column, groups: Ints) -> GroupPass:
    """A pass in which the rows with values[i] in that `role` are in group groups[i], and all others are left out."""
    grouping = partial(_with_values, estimate, role, Levels((values,)), np.append(groups, NO_GROUP))
    return lambda compute: rows.for_row_statistics().reduce(partial(grouping, compute))


def _with_values(
    estimate: Estimate, role: Role, values: Levels, numbers: Ints, compute: Callable[[GroupedRows], Any], piece: Piece
) -> Any:
    block = piece.block
    if not block.n:
        return None
    groups = numbers.take(values.find([piece.column(role)], 0))
    if groups.min() == NO_GROUP:
        block = block.only(groups != NO_GROUP)
        groups = groups[groups != NO_GROUP]
    if not block.n:
        return None
    if not piece.is_audited:
        piece.require_finite(estimate.residuals(block))
    return compute(GroupedRows(block, groups, estimate.weights(block)))


def by_position(estimate: Estimate, rows: CodedDataset, step: int) -> GroupPass:
    """A pass in which each `step` rows in turn are a group. Frequency-weighted copies of a row may fall in several."""
    over = partial(reduce_numbered, rows, counts_copies=rows.roles.weights_are_frequencies)
    lengths = over(_partition_length) if rows.source.remote else {0: 0}
    partitions = sorted(lengths)
    before = dict(zip(partitions, accumulate((lengths[each] for each in partitions), initial=0), strict=False))
    return lambda compute: over(partial(_with_positions, estimate, before, step, compute))


def _partition_length(piece: Piece, _start: int, partition: int) -> Counter[int]:
    return Counter({partition: length_of(piece, counts_copies=piece.roles.weights_are_frequencies)})


def _with_positions(
    estimate: Estimate,
    before: dict[int, int],
    step: int,
    compute: Callable[[GroupedRows], Any],
    piece: Piece,
    start: int,
    partition: int,
) -> Any:
    block = piece.block
    start += before[partition]
    if not piece.roles.weights_are_frequencies:
        return compute(GroupedRows(block, np.arange(start, start + block.n) // step, estimate.weights(block)))
    ends = start + block.picked_weights().astype(np.int64).cumsum()
    cuts = np.union1d(np.append(start, ends), np.arange(start // step + 1, ends[-1] // step + 1) * step)
    divided = block.only(ends.searchsorted(cuts[:-1], side="right"))
    return compute(
        GroupedRows(divided, cuts[:-1] // step, estimate.coordinates.scale_weights(np.diff(cuts).astype(float)))
    )


@dataclass(frozen=True)
class GramBatch:
    """The (c, a, a) `grams` of c `groups`. They are over these (c, a) `columns` of z, or else over those of q."""

    groups: Ints
    grams: Floats
    columns: Ints | None = None


@dataclass(frozen=True)
class GroupGrams:
    """Batches of Grams, and the way from their columns to the whitened ones. `whitener` is U, if they are of z."""

    batches: list[GramBatch]
    whitener: Floats | None = None

    def metric(self, batch: GramBatch) -> Floats | None:
        """(c, a, a): U'U over each group's columns. None stands for the identity."""
        return None if batch.columns is None else self._inverse[batch.columns[:, :, None], batch.columns[:, None, :]]

    def projected(self, batch: GramBatch, scores: Floats) -> Floats:
        """U's, (c, a), over each group's columns, for its whitened score s."""
        if batch.columns is None or self.whitener is None:
            return scores
        return np.take_along_axis(scores @ self.whitener, batch.columns, axis=1)

    def whitened_rows(self, columns: Ints | None, rows: Floats) -> Floats:
        """(c, k): U z for (c, a) rows z over these columns."""
        if self.whitener is None or columns is None:
            return rows
        full = np.zeros((len(rows), self.whitener.shape[1]))
        np.put_along_axis(full, columns, rows, axis=1)
        return full @ self.whitener.T

    def whitened(self, batch: GramBatch, matrices: Floats) -> Floats:
        """(c, k, k): U M U' for each of the (c, a, a) matrices."""
        if self.whitener is None:
            return matrices
        transposed = self.whitener.T if batch.columns is None else self.whitener.T[batch.columns]
        return np.asarray(transposed.mT @ matrices @ transposed)

    def within(self, basis: Floats) -> GroupGrams:
        """These Grams with a whitener that goes on into the span of the orthonormal rows of `basis`."""
        return replace(self, whitener=basis if self.whitener is None else basis @ self.whitener)

    def sum_of_squares(self, rank: int) -> Floats:
        """(k, k): the sum of A_g A_g."""
        if self.whitener is None:
            stacked = (batch.grams.reshape(-1, rank) for batch in self.batches)
            return sum((rows.T @ rows for rows in stacked), np.zeros((rank, rank)))
        total = np.zeros_like(self._inverse)
        for batch in self.batches:
            metric = self.metric(batch)
            assert batch.columns is not None
            assert metric is not None
            squares = batch.grams @ metric @ batch.grams
            np.add.at(total, (batch.columns[:, :, None], batch.columns[:, None, :]), squares)
        return np.asarray(self.whitener @ total @ self.whitener.T)

    @cached_property
    def _inverse(self) -> Floats:
        assert self.whitener is not None
        return self.whitener.T @ self.whitener


def is_mostly_zeros(estimate: Estimate) -> bool:
    """Whether Grams of z save much, and can be whitened in float64."""
    origin = estimate.coordinates.origin[PREDICTORS]
    if len(origin) <= _NARROW or estimate.absorbed_rank or is_small(estimate.n, len(origin)):
        return False
    return _MOSTLY_ZEROS * int(np.count_nonzero(origin)) <= len(origin) and not estimate.whitening.is_exact.any()


def group_grams(estimate: Estimate, over: GroupPass, count: int) -> GroupGrams:
    """Sum the Grams of the `count` groups, or of as many of the first as `MOST_CELLS` allows."""
    if is_mostly_zeros(estimate):
        return _sparse_grams(estimate, over, count)
    rank = estimate.whitening.count
    count = min(count, max(MOST_CELLS // rank**2, 1))
    grams = over(partial(_whitened_grams, estimate, count))
    step = max(_CELLS_AT_A_TIME // rank**2, 1)
    spans = (slice(start, min(start + step, count)) for start in range(0, count, step))
    return GroupGrams([GramBatch(np.arange(span.start, span.stop), grams[span]) for span in spans])


def _whitened_grams(estimate: Estimate, count: int, rows: GroupedRows) -> Floats:
    rank = estimate.whitening.count
    grams = np.zeros((count, rank, rank))
    for run in rows.runs(max((_CELLS_AT_A_TIME if rank <= _NARROW else _WIDE_CELLS_AT_A_TIME) // rank, 1)):
        add_grams(grams, estimate.whitened(run.block), run.groups, run.weights)
    return grams


def add_grams(grams: Floats, rows: Floats, groups: Ints, weights: Floats) -> None:
    """Add w q q' to grams[g] for each of the (n, k) rows q whose group g has a place there."""
    if rows.shape[1] <= _NARROW:
        _add_products(grams, as_input(rows), as_input(groups, np.int64), as_input(weights))
        return
    for group, members in enumerate(rows_by_code(np.where(groups < len(grams), groups, NO_GROUP), len(grams))):
        if len(members):
            weighted = rows[members] * np.sqrt(weights[members, None])
            grams[group] += weighted.T @ weighted


@kernel
def _add_products(grams: Floats, rows: Floats, groups: Ints, weights: Floats) -> None:
    rank = np.uint64(rows.shape[1])
    for r in range(len(groups)):
        if groups[r] < len(grams):
            gram = grams[np.uint64(groups[r])]
            row = rows[r]
            for i in range(rank):
                multiple = weights[r] * row[i]
                for j in range(rank):
                    gram[i, j] += multiple * row[j]


def _sparse_grams(estimate: Estimate, over: GroupPass, count: int) -> GroupGrams:
    """Sum Grams of z: one pass finds the columns that each group touches, and the next sums their products."""
    touched = over(partial(_touched_columns, estimate, count))
    touched.sort_indices()
    widths = np.diff(touched.indptr).astype(np.int64)
    count = max(int(np.searchsorted(np.cumsum(widths**2), MOST_CELLS, side="right")), 1)
    starts = touched.indptr[: count + 1].astype(np.int64)
    columns = touched.indices[: starts[-1]].astype(np.int64)
    offsets = np.append(0, np.cumsum(widths[:count] ** 2))
    cells = over(partial(_sparse_cells, estimate, starts, columns, offsets))

    # Columns of like size keep an eigenproblem from losing the small ones.
    whitener = estimate.whitener.hi
    sizes = np.sqrt(np.square(whitener).sum(axis=0))
    batches = []
    for width in np.unique(widths[:count]).tolist():
        alike = np.flatnonzero(widths[:count] == width)
        step = max(_CELLS_AT_A_TIME // max(width**2, len(sizes)), 1)
        for groups in np.split(alike, range(step, len(alike), step)):
            used = columns[starts[groups, None] + np.arange(width)]
            grams = cells[offsets[groups, None] + np.arange(width**2)].reshape(len(groups), width, width)
            batches.append(GramBatch(groups, grams * sizes[used][:, :, None] * sizes[used][:, None, :], used))
    return GroupGrams(batches, whitener / np.where(sizes > 0, sizes, 1.0))


def _sparse_runs(estimate: Estimate, rows: GroupedRows) -> Iterator[tuple[GroupedRows, Any]]:
    """Yield some rows at a time, with their z over [1 X] as a SciPy array that stores no zeros."""
    from scipy import sparse

    from leastwise.core.entries import SplitBlock

    origin = estimate.coordinates.origin
    scale = estimate.coordinates.scale
    dense_width = sum(part.width for part in SplitBlock.of(rows.block.only(np.arange(1)), origin).dense.parts)
    for run in rows.runs(_WIDE_CELLS_AT_A_TIME // (dense_width + _NARROW)):
        split = SplitBlock.of(run.block, origin)
        positions = split.dense_columns
        dense = sparse.csr_array(split.dense.shifted(origin[positions], scale[positions]))
        placed = sparse.csr_array(
            (dense.data, positions[dense.indices], dense.indptr), shape=(run.block.n, run.block.m)
        )
        yield run, (placed + split.stored_matrix(scale))[:, PREDICTORS]


def _touched_columns(estimate: Estimate, count: int, rows: GroupedRows) -> Any:
    from scipy import sparse

    def of_run(run: GroupedRows, z: Any) -> Any:
        n = run.block.n
        membership = sparse.csc_array((np.ones(n, np.bool_), run.groups, np.arange(n + 1)), shape=(count, n))
        return membership.tocsr() @ z.astype(np.bool_)

    return added(of_run(run, z) for run, z in _sparse_runs(estimate, rows))


def _sparse_cells(estimate: Estimate, starts: Ints, columns: Ints, offsets: Ints, rows: GroupedRows) -> Floats:
    count = len(starts) - 1
    cells = np.zeros(offsets[-1])
    for run, z in _sparse_runs(estimate, rows):
        order, firsts = sorted_by_code(np.where(run.groups < count, run.groups, NO_GROUP), count)
        entries = (as_input(z.indptr, np.int64), as_input(z.indices, np.int64), as_input(z.data))
        places = np.zeros(z.shape[1], np.int64)
        _add_sparse_products(cells, offsets, starts, columns, order, firsts, *entries, as_input(run.weights), places)
    return cells


@kernel
def _add_sparse_products(
    cells: Floats,
    offsets: Ints,
    starts: Ints,
    columns: Ints,
    order: Ints,
    firsts: Ints,
    row_starts: Ints,
    row_columns: Ints,
    values: Floats,
    weights: Floats,
    places: Ints,
) -> None:
    """Add w z z' for each sparse row to its group's Gram in `cells`.

    Group g has the rows order[firsts[g]:firsts[g + 1]], and a Gram over columns[starts[g]:starts[g + 1]].
    """
    for g in range(len(offsets) - 1):
        width = starts[g + 1] - starts[g]
        for place in range(width):
            places[columns[starts[g] + place]] = place
        for r in order[firsts[g] : firsts[g + 1]]:
            for i in range(row_starts[r], row_starts[r + 1]):
                multiple = weights[r] * values[i]
                # Rows that changed since the last pass must not lead outside the group's own cells.
                line = offsets[g] + min(places[row_columns[i]], width - 1) * width
                for j in range(row_starts[r], row_starts[r + 1]):
                    cells[line + min(places[row_columns[j]], width - 1)] += multiple * values[j]


@dataclass(frozen=True)
class AbsorbedLeverage:
    """Each K_g, in `grams`, (groups, k, k). It is r'r for each r of `roots`, (groups, levels, k), if those fit."""

    grams: Floats
    roots: Floats | None = None


def absorbed_leverage(
    estimate: Estimate, rows: CodedDataset, over: GroupPass, count: int, factors: list[int]
) -> AbsorbedLeverage:
    """Compute K_g for the first `count` groups, whose levels of these `factors` may lie in other groups too.

    It is exact while the levels fit in a dense array. Past that it is a lower bound: that of the one factor that
    explains most.
    """
    effects = rows.layout.effects
    assert effects
    rank = estimate.whitening.count
    weights = estimate.coordinates.scale_weights(effects.column_weights)
    summed = over(partial(_cell_sums, estimate, count, factors)).values
    cells = {factor: _Cells.of(summed[factor], count) for factor in factors}
    sizes = [len(effects.columns_of(factor)) for factor in range(len(effects.levels))]
    largest = sizes.index(max(sizes))
    others = sum(sizes) - max(sizes)
    kept = others + (max(sizes) if largest in factors else 0)
    if others <= _MOST_DENSE_LEVELS and count * kept * rank <= _MOST_CELLS:
        roots = _level_roots(effects, rows, estimate, cells, count, largest)
        return AbsorbedLeverage(roots.mT @ roots, roots)
    most = max(cells.values(), key=lambda each: np.square(each.sums).sum(axis=1) @ (1 / weights[each.levels]))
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
    sums = {}
    for factor in factors:
        entries = block.taken_out.entries(block, factor)
        keys = np.concatenate([numbers * float(count) + rows.groups[is_kept] for numbers, _ in entries])
        values = weighted if len(entries) == 1 else np.vstack([weighted * each[:, None] for _, each in entries])
        sums[factor] = Groups.of(Numbers(keys)).sums(values)
    return ByKey(sums)


def _level_roots(
    effects: FixedEffects, rows: CodedDataset, estimate: Estimate, cells: dict[int, _Cells], count: int, largest: int
) -> Floats:
    """(D'WD)^(-1/2) R_g, by eliminating the largest factor's diagonal block and factoring its Schur complement."""
    rank = estimate.whitening.count
    weights = estimate.coordinates.scale_weights(effects.column_weights)
    first = effects.columns_of(largest)
    is_first = np.zeros(len(weights), np.bool_)
    is_first[first] = True
    is_kept = ~is_first | (largest in cells)
    sums = np.zeros((np.count_nonzero(is_kept), count, rank))
    for factor_cells in cells.values():
        sums[(is_kept.cumsum() - 1)[factor_cells.levels], factor_cells.groups] = factor_cells.sums
    sums = sums.reshape(len(sums), -1)
    of_first = sums[is_first[is_kept]]
    roots = [of_first / np.sqrt(weights[is_first & is_kept, None])]
    if not is_first.all():
        rest = np.flatnonzero(~is_first)
        with_rest: Any = rows.reduce(partial(_level_products, estimate, len(weights), rest))
        shares = with_rest[first] / weights[first, None]
        schur = (with_rest[rest] - with_rest[first].T @ shares).toarray()
        of_rest = sums[~is_first[is_kept]] - (shares.T @ of_first if len(of_first) else 0.0)
        sizes = np.sqrt(weights[rest])
        values, vectors = np.linalg.eigh(schur / sizes / sizes[:, None])
        is_real = values > _ZERO_EIGENVALUE
        roots.append((vectors[:, is_real] / np.sqrt(values[is_real])).T @ (of_rest / sizes[:, None]))
    return np.concatenate(roots).reshape(-1, count, rank).transpose(1, 0, 2)


def _level_products(estimate: Estimate, count: int, wanted: Ints, piece: Piece) -> Any:
    """The `wanted` columns of D'WD, of the `count` in all, as a SciPy array."""
    from scipy import sparse

    block = piece.block
    if not block.n:
        return None
    assert block.taken_out
    entries = [each for factor in range(len(block.taken_out.codes)) for each in block.taken_out.entries(block, factor)]
    levels, values = (np.array(each) for each in zip(*entries, strict=True))
    roots = (values * np.sqrt(estimate.weights(block))).T.ravel()
    shape = (block.n, count)
    dummies = sparse.csr_array((roots, levels.T.ravel(), np.arange(0, levels.size + 1, len(levels))), shape=shape)
    return (dummies.T @ dummies[:, wanted]).tocsr()
