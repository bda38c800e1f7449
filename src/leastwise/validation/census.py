"""The pass that comes before some folds are summed: it finds how many periods or clusters there are, and which."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from operator import itemgetter

import numpy as np

from leastwise.adding import added
from leastwise.design.roles import Role
from leastwise.design.spec import Spec
from leastwise.errors import LeastwiseError, counted, option, quoted
from leastwise.passes import guards
from leastwise.passes.audit import audit
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import ClusterFolds, RandomFolds
from leastwise.passes.forward import FORWARD_FOLDS, Cuts, ForwardFolds, ForwardRows, ForwardTimes
from leastwise.passes.groups import Groups, SumsByGroup, role_column
from leastwise.passes.model_rows import ModelRows
from leastwise.passes.timeline import Timeline
from leastwise.sources.base import Stateless
from leastwise.sources.columns import Batch
from leastwise.threads import ordered_map


@dataclass(frozen=True)
class _UsableRows:
    """The number of usable rows in each partition, and their distinct `values` in a role, if one is given."""

    usable: dict[int, int]
    values: SumsByGroup | None

    def __add__(self, other: _UsableRows) -> _UsableRows:
        usable = {key: self.usable.get(key, 0) + other.usable.get(key, 0) for key in self.usable | other.usable}
        return _UsableRows(usable, added([self.values, other.values]))


def _usable_rows(rows: Dataset, role: Role | None) -> _UsableRows:
    census = rows.source.reduce(rows.spec.needs(), Stateless(partial(_census, rows.spec, role)))
    if census is None:
        rows.levels_and_counts().coded()  # which says why no row is usable
    assert census
    return census


def cluster_folds(rows: Dataset, count: int | None, seed: int) -> ClusterFolds:
    """Deal the clusters to `count` folds. Without one, or with fewer clusters, each is a fold."""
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
    role = rows.spec.roles.time
    if not role:
        rows.source.require_order("A forward fold", f"Or name the column of times, as {option('time')}.")
    census = _usable_rows(rows, role)
    if role and census.values:
        times = census.values.merged().tables[0]
        timeline = Timeline.of(times, role.column)
        return ForwardTimes.of(role.column, _cuts(timeline.count, gap, "distinct time"), times, timeline)
    partitions = sorted(census.usable)
    before = list(accumulate((census.usable[partition] for partition in partitions), initial=0))
    return ForwardRows(_cuts(before.pop(), gap, "usable row"), dict(zip(partitions, before, strict=True)))


def _census(spec: Spec, role: Role | None, batches: Iterator[Batch], partition: int) -> _UsableRows | None:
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


def _cuts(periods: int, gap: int, noun: str) -> Cuts:
    if periods <= FORWARD_FOLDS:
        raise LeastwiseError(
            f"{option('cv', 'forward')} needs {FORWARD_FOLDS + 1} periods or more, and the data has "
            f"{counted(periods, noun)}. Give {option('folds')} a column of periods, to hold out each in turn."
        )
    cuts = Cuts(periods, gap)
    first = cuts.fold_starts[0]
    if gap >= first:
        raise LeastwiseError(
            f"gap is {gap:,}, and the first fold has only {counted(first, noun)} before it, so none would be left "
            f"to train on. Give a gap under {first:,}."
        )
    return cuts
