"""The pass that comes before forward folds are summed: it finds how many periods there are, and which."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np

from leastwise.adding import added
from leastwise.design.spec import Spec
from leastwise.errors import LeastwiseError, counted, option
from leastwise.passes.audit import audit
from leastwise.passes.dataset import Dataset
from leastwise.passes.forward import FORWARD_FOLDS, Cuts, ForwardFolds, ForwardRows, ForwardTimes
from leastwise.passes.groups import Groups, SumsByGroup
from leastwise.passes.model_rows import ModelRows
from leastwise.passes.timeline import Timeline
from leastwise.sources.columns import Batch
from leastwise.threads import ordered_map


@dataclass(frozen=True)
class _UsableRows:
    """The number of usable rows in each partition, and their distinct `times` if there is such a column."""

    usable: dict[int, int]
    times: SumsByGroup | None

    def __add__(self, other: _UsableRows) -> _UsableRows:
        usable = {key: self.usable.get(key, 0) + other.usable.get(key, 0) for key in self.usable | other.usable}
        return _UsableRows(usable, added([self.times, other.times]))


def forward_folds(rows: Dataset, gap: int) -> ForwardFolds:
    census = rows.source.reduce(rows.spec.needs(), partial(_census, rows.spec))
    if census is None:
        rows.levels_and_counts().coded()  # which says why no row is usable
    assert census
    role = rows.spec.roles.time
    if role and census.times:
        times = census.times.merged().tables[0]
        timeline = Timeline.of(times, role.column)
        return ForwardTimes.of(role.column, _cuts(timeline.count, gap, "distinct time"), times, timeline)
    partitions = sorted(census.usable)
    before = list(accumulate((census.usable[partition] for partition in partitions), initial=0))
    return ForwardRows(_cuts(before.pop(), gap, "usable row"), dict(zip(partitions, before, strict=True)))


def _census(spec: Spec, batches: Iterator[Batch], partition: int) -> _UsableRows | None:
    total: _UsableRows | None = added(ordered_map(partial(_of_batch, spec, partition), batches))
    return total


def _of_batch(spec: Spec, partition: int, batch: Batch) -> _UsableRows | None:
    audited = audit(spec, ModelRows.of(spec, batch))
    used = audited.counts.used
    if not used:
        return None
    if spec.roles.time is None:
        return _UsableRows({partition: used}, None)
    times = audited.rows.inputs[spec.roles.time.column]
    periods = Groups.of(times if audited.usable is None else times[audited.usable])
    return _UsableRows({partition: used}, periods.sums(np.ones((used, 1))))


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
