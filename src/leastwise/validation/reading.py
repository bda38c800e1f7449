"""Read the rows for cross-validation, and find each fold's held-out residuals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, islice
from operator import itemgetter

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats, Ints
from leastwise.core.products import gram_of
from leastwise.design.spec import Role, Spec
from leastwise.errors import LeastwiseError, counted, option, quoted
from leastwise.passes import guards
from leastwise.passes.audit import audit
from leastwise.passes.dataset import CodedDataset, Dataset, Piece, reduce_numbered
from leastwise.passes.folds import (
    FORWARD_FOLDS,
    ClusterFolds,
    FoldPlan,
    ForwardFolds,
    ForwardRows,
    ForwardTimes,
    GivenSplits,
    RandomFolds,
    Segments,
)
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.passes.groups import Groups, SumsByGroup, role_column
from leastwise.passes.model_rows import ModelRows
from leastwise.passes.timeline import Timeline
from leastwise.sources.base import PrefetchedSource, Stateless
from leastwise.sources.columns import Batch, Column
from leastwise.sources.levels import as_labels
from leastwise.threads import ordered_map
from leastwise.validation.from_grams import FoldGrams, GramSplit, P, PathResiduals, PathSolver, imputed_within
from leastwise.validation.row_splits import RowSplits

_FEW_FOLDS = 20  # up to this many, their Grams take a small multiple of what one takes
_SAMPLED_ROWS = 4_000
_SMALL_FOLD_CELLS = 4 * 10**6  # folds x columns^2 whose Grams are not worth avoiding: 64 MB


@dataclass(frozen=True)
class _UsableRows:
    """The number of usable rows in each partition, and their distinct `values` in a role, if one is given."""

    usable: dict[int, int]
    values: SumsByGroup | None

    def __add__(self, other: _UsableRows) -> _UsableRows:
        usable = {key: self.usable.get(key, 0) + other.usable.get(key, 0) for key in self.usable | other.usable}
        return _UsableRows(usable, added([self.values, other.values]))


def _usable_rows(rows: Dataset, role: Role | None) -> _UsableRows:
    found = rows.source.reduce(rows.spec.needs(), Stateless(partial(_of_partition, rows.spec, role)))
    if found is None:
        rows.levels_and_counts().coded()  # which says why no row is usable
    assert found
    return found


def cluster_folds(rows: Dataset, count: int | None, seed: int) -> ClusterFolds:
    """Assign the clusters to `count` folds. Without a count, or with fewer clusters than that, each is a fold."""
    role = rows.spec.roles.clusters
    assert role
    values = _usable_rows(rows, role).values
    assert values
    clusters = values.merged()
    if clusters.count == 1:
        raise LeastwiseError(f"{quoted(role.column)} has one cluster. Holding clusters out needs at least two.")
    if count is None and clusters.count > guards.MAX_FOLDS:
        raise LeastwiseError(
            f"With {option('cluster')}, {option('cv', 'loo')} leaves out each cluster in turn, and {clusters.count:,} "
            f"are over the limit of {guards.MAX_FOLDS:,}. Give a number of folds, as in {option('cv', 10)}."
        )
    return ClusterFolds.of(role, clusters.tables[0], RandomFolds(min(count or clusters.count, clusters.count), seed))


def forward_folds(rows: Dataset, gap: int) -> ForwardFolds:
    """Plan forward folds, by a pass that finds the distinct times, or counts the usable rows if there are no times."""
    role = rows.spec.roles.time
    if not role:
        rows.source.require_order("A forward fold", f"Or name the column of times, as {option('time')}.")
    if rows.spec.panel:
        from leastwise.passes.lags import horizon, refuse_future_response

        refuse_future_response(rows.spec)
        gap += horizon(rows.spec)  # or a training row would hold a value of the held-out periods
    found = _usable_rows(rows, role)
    if role and found.values:
        times = found.values.merged().tables[0]
        timeline = Timeline.of(times, role.column)
        return ForwardTimes.of(role.column, _segments(timeline.count, gap, "distinct time"), times, timeline)
    partitions = sorted(found.usable)
    before = list(accumulate((found.usable[partition] for partition in partitions), initial=0))
    return ForwardRows(_segments(before.pop(), gap, "usable row"), dict(zip(partitions, before, strict=True)))


def _of_partition(spec: Spec, role: Role | None, batches: Iterator[Batch], partition: int) -> _UsableRows | None:
    total: _UsableRows | None = added(ordered_map(partial(_of_batch, spec, role, partition), batches))
    return total


def _of_batch(spec: Spec, role: Role | None, partition: int, batch: Batch) -> _UsableRows | None:
    audited = audit(spec, ModelRows.of(spec, batch))
    used = audited.counts.used
    if not used:
        return None
    if role is None:
        return _UsableRows({partition: used}, None)
    usable = itemgetter(slice(None) if audited.usable is None else audited.usable)
    groups = Groups.of(role_column(role, audited.rows.inputs, usable))
    return _UsableRows({partition: used}, groups.sums(np.ones((used, 1))))


def _segments(periods: int, gap: int, noun: str) -> Segments:
    if periods <= FORWARD_FOLDS:
        raise LeastwiseError(
            f"{option('cv', 'forward')} needs {FORWARD_FOLDS + 1} periods or more, and the data has "
            f"{counted(periods, noun)}. Give {option('folds')} a column of periods, to hold out each in turn."
        )
    segments = Segments(periods, gap)
    first = segments.test_starts[0]
    if gap >= first:
        raise LeastwiseError(
            f"gap is {gap:,}, and the first fold has only {counted(first, noun)} before it, so none would be left "
            f"to train on. Give a gap under {first:,}."
        )
    return segments


def read_folds(rows: Dataset, plan: FoldPlan | None, *, exact: bool) -> FoldGrams:
    """Read the rows into the Grams of the plan's splits. Without a `plan`, all the rows are one fold."""
    if isinstance(plan, ForwardFolds):
        return FoldGrams.forward(rows.grams(exact=exact, folds=plan).coded(), plan.segments)
    if isinstance(plan, GivenSplits):
        grams = rows.grams(exact=exact).coded()
        return _of_given_splits(grams, rows.under(grams.layout), plan)
    if plan is not None and _grams_may_be_large(rows, plan):
        seen = rows.levels_and_counts()
        guards.check_size(coded_width(seen), 1)
        grams = seen.coded()
        count = len(plan.names) if plan.names else _label_count(rows)
        width = grams.layout.width
        guards.check_size(width, min(count, grams.counts.used))
        if grams.counts.used < count * width:
            return _held_in_memory(grams, rows.under(grams.layout), plan)
    return FoldGrams.of(rows.grams(exact=exact, folds=plan).coded())


def coded_width(seen: Grams) -> int:
    """The number of columns that the levels give, counted without making any."""
    return seen.layout.with_baselines().width if seen.counts.used else 0


def _grams_may_be_large(rows: Dataset, plan: FoldPlan) -> bool:
    """Whether, by the first batch, the folds' Grams are large and might be larger than the rows."""
    source = rows.source
    spec = rows.spec
    guards.check_size(spec.array_width, 1)  # before reading, which makes a sparse matrix dense
    if not source.can_hold_rows or source.once:
        return False
    if spec.form == "array" and guards.MAX_FOLDS * spec.array_width**2 <= _SMALL_FOLD_CELLS:
        return False
    if source.length is not None and source.length**2 > guards.MAX_FOLDS * guards.MAX_FOLD_CELLS:
        return False  # the rows are more than folds x columns for any that the limits allow
    count = len(plan.names) if plan.names else _sampled_label_count(rows)
    if count <= _FEW_FOLDS:
        return False
    first_batch = list(islice(source.batches(spec.needs()), 1))
    seen = Dataset(spec, PrefetchedSource(source.names, first_batch)).levels_and_counts()
    return count * coded_width(seen) ** 2 > _SMALL_FOLD_CELLS


def _fold_columns(rows: Dataset) -> Iterator[tuple[Column, int]]:
    """The fold labels alone, a batch at a time, with their number."""
    assert rows.spec.roles.folds
    name = rows.spec.roles.folds.column
    for batch in rows.source.batches({name: rows.spec.needs()[name]}):
        yield batch.read()[name], batch.length


def _label_count(rows: Dataset) -> int:
    labels = set[str]()
    for column, _ in _fold_columns(rows):
        labels.update(as_labels(column).present(None))
    return len(labels)


def _sampled_label_count(rows: Dataset) -> int:
    """The number of fold labels in a sample of the first batch, which tells few folds from many at little cost."""
    column, length = next(_fold_columns(rows), (None, 0))
    if column is None:
        return 0
    if length > _SAMPLED_ROWS:
        column = column[np.random.default_rng(0).integers(0, length, _SAMPLED_ROWS)]
    return len(as_labels(column).present(None))


def _held_in_memory(grams: Grams, rows: CodedDataset, plan: FoldPlan) -> FoldGrams:
    """Folds whose Grams are made from the rows when they are needed."""
    pieces = rows.pieces()
    numbers = RowSplits.of(pieces, plan).folds
    block = Block.stacked([piece.block for piece in pieces])
    by_fold = np.argsort(numbers, kind="stable")
    sizes = np.unique(numbers, return_counts=True)[1]
    starts = np.append(0, sizes.cumsum())

    def gram_of_run(run: range) -> Gram:
        return _gram_of_rows(block, by_fold[starts[run.start] : starts[run.stop]], exact=True)

    whole = gram_of_run(range(len(sizes)))
    return FoldGrams.of_ranges(replace(grams, by_fold={ALL_ROWS: whole}), sizes.tolist(), gram_of_run)


def _of_given_splits(grams: Grams, rows: CodedDataset, plan: GivenSplits) -> FoldGrams:
    """The Grams of listed splits. Those may overlap in any way, so each is summed from the rows by itself."""
    pieces = rows.pieces()
    row_splits = RowSplits.of(pieces, plan)
    gram_of_rows = partial(_gram_of_rows, Block.stacked([piece.block for piece in pieces]), exact=grams.total.is_exact)

    def splits() -> Iterator[GramSplit]:
        return (GramSplit(train=gram_of_rows(split.train), test=gram_of_rows(split.test)) for split in row_splits)

    sizes = [row_splits.rows - len(split.train) for split in row_splits]
    return FoldGrams(grams, sizes, imputed_within(grams.layout, splits))


def _gram_of_rows(block: Block, rows: Ints, *, exact: bool) -> Gram:
    gram = gram_of(replace(block, rows=rows), exact=exact)
    if gram is None:
        raise guards.overflow_error()
    return gram


def held_out_residuals(
    solver: PathSolver[P], alpha: float, rows: CodedDataset, plan: FoldPlan, splits: RowSplits, epsilons: Floats
) -> list[Floats]:
    """The residuals of each split's held-out rows, in the user's units. It reads the rows at least twice."""
    dataset = Dataset(rows.layout.spec, rows.source)
    folds = read_folds(dataset, plan, exact=True)
    alphas = np.array([alpha])
    fits = [
        PathResiduals.of(solver.path(split.train, epsilons), alphas).before(split.refill) for split in folds.splits()
    ]
    residuals = [np.empty(len(positions)) for positions in splits.held_out]

    def fill(piece: Piece, start: int, _partition: int) -> None:
        block = piece.block
        for fit, positions, of_split in zip(fits, splits.held_out, residuals, strict=True):
            span = slice(*positions.searchsorted([start, start + block.n]))
            if span.stop > span.start:
                of_split[span] = fit.residuals(block.only(positions[span] - start))[:, 0]

    reduce_numbered(dataset.under(folds.grams.layout), fill)
    return residuals
