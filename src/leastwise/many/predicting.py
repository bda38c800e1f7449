"""Send each new row to its own group's models, to be predicted."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.access import parts_of
from leastwise.core.jit import Floats, Ints
from leastwise.errors import quoted
from leastwise.many.complaints import Complaints
from leastwise.many.members import FitsParts
from leastwise.many.new_rows import NewRows, as_x, rows_for_members
from leastwise.many.passes.chunks import GroupSource, RowChunk, chunks_of
from leastwise.many.passes.grouping import NO_GROUP, Grouping, label_of
from leastwise.many.solved.groups import SolvedGroups
from leastwise.many.solved.predictions import by_own_group, by_response
from leastwise.many.solved.responses import SolvedResponses
from leastwise.model import predictor
from leastwise.model.prediction_warnings import held_warnings, warn_the_caller
from leastwise.model.predictor import USUAL, Request
from leastwise.sources.base import Source
from leastwise.sources.columns import Batch, Kind


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """Many fits joined to new `rows`. It gives a column for each of the `outputs`."""

    rows: NewRows
    of_chunk: ChunkPredictor

    @staticmethod
    def of(parts: FitsParts, new: Any, request: Request, *, by: Any) -> Prediction:
        request.check()
        weights = request.new_weights(next(parts.layouts()).spec.roles)
        rows = rows_for_members(parts, new, {}, weights=weights, by=by, with_response=False)
        of_chunk = ChunkPredictor(parts, rows.needs, replace(request, weights=rows.weights))
        return Prediction(rows=rows, of_chunk=of_chunk)

    @property
    def outputs(self) -> list[str]:
        return self.of_chunk.outputs

    def values(self) -> Any:
        """An (n, outputs) array; on a cluster, the engine's lazy columns."""
        return self.rows.source.derive(self.rows.needs, self.outputs, self.of_chunk.of_batches)


@dataclass(frozen=True)
class ChunkPredictor:
    """It holds no source, so that it can be sent to a cluster."""

    parts: FitsParts
    needs: dict[str, Kind | None]
    request: Request

    @property
    def outputs(self) -> list[str]:
        names = self.request.outputs
        if not self.parts.has_responses:
            return list(names)
        return [f"{name}_{response}" for response in self.parts.responses for name in names]

    def of_batches(self, batches: Iterator[Batch]) -> Floats:
        complaints = Complaints()
        by_chunk = [self(chunk, complaints) for chunk in chunks_of(batches, self.needs)]
        complaints.warn("NaN")
        return by_chunk[0] if len(by_chunk) == 1 else np.concatenate([np.empty((0, len(self.outputs))), *by_chunk])

    def __call__(self, chunk: RowChunk, complaints: Complaints) -> Floats:
        """(rows, outputs)."""
        parts = self.parts
        grouping = chunk.grouping(parts.by_columns, verbatim=parts.is_verbatim)
        complaints.notes += chunk.counts.notes if parts.by else ()
        numbers = (parts.group_number(label_of(value)) for value in grouping.values)
        groups = np.array([NO_GROUP if number is None else number for number in numbers], np.int64)
        _count_rows_without_fit(parts, grouping, groups, complaints)
        values = np.full((chunk.length, len(parts.responses), len(self.request.outputs)), np.nan)
        is_done = np.zeros(parts.count, dtype=np.bool_)
        is_done[list(parts.failures)] = True
        if self.request.interval is None and self.request.manner == USUAL:
            with held_warnings() as messages:
                is_done[self._by_runs(chunk, np.append(groups, NO_GROUP)[grouping.codes], values[:, :, 0])] = True
            complaints.own |= dict.fromkeys(messages)
        is_left = ~is_done.reshape(len(parts.labels), -1)
        if is_left[groups[groups != NO_GROUP]].any():
            for group, (label, rows) in zip(groups.tolist(), chunk.rows_by_label(grouping).items(), strict=True):
                for response in np.flatnonzero(is_left[group]).tolist() if group != NO_GROUP else ():
                    with held_warnings() as messages:
                        own = self._by_one(group * len(parts.responses) + response, GroupSource(chunk, rows))
                    values[slice(None) if rows is None else rows, response] = own
                    complaints.add_own(parts, label, messages)
        return values.reshape(chunk.length, len(self.outputs))

    def _by_runs(self, chunk: RowChunk, groups: Ints, values: Floats) -> Ints:
        """Fill the (rows, responses) `values` that runs can give at once, and return those members' positions."""
        done = [np.zeros(0, np.int64)]
        for run in self.parts.runs:
            if isinstance(run.solved, SolvedResponses):
                with held_warnings() as messages:
                    own = by_response(run.solved, as_x(GroupSource(chunk, None), self.parts))
                if run.solved.net and np.isnan(own).any():  # some lassos may have dropped the column at fault
                    continue
                values[:, run.positions] = own
                done.append(run.positions)
                for message in messages:
                    warn_the_caller(message)
            elif isinstance(run.solved, SolvedGroups):
                plain = np.flatnonzero(~run.solved.is_aliased)
                within = np.full(self.parts.count + 1, NO_GROUP)
                within[run.positions[plain]] = plain
                rows = np.flatnonzero(within[groups] != NO_GROUP)
                if len(rows):
                    source = as_x(GroupSource(chunk, None if len(rows) == chunk.length else rows), self.parts)
                    values[rows, 0] = by_own_group(run.solved, source, within[groups[rows]])
                done.append(run.positions[plain])
        return np.concatenate(done)

    def _by_one(self, position: int, source: Source) -> Floats:
        fit = self.parts.fit_at(position)
        assert fit
        job = predictor.of_request(parts_of(fit), as_x(source, self.parts), self.request)
        return np.asarray(job.values())


def _count_rows_without_fit(parts: FitsParts, grouping: Grouping, groups: Ints, complaints: Complaints) -> None:
    """`groups` has the number among the fits of each group of the `grouping`."""
    if grouping.ungrouped:
        complaints.without_fit[f"a missing {' or '.join(map(quoted, parts.by_columns))}"] += grouping.ungrouped
    failed = {position // len(parts.responses): position for position in parts.failures}
    lacking = np.flatnonzero((groups == NO_GROUP) | np.isin(groups, list(failed)))
    if len(lacking):
        sizes = np.bincount(grouping.codes[grouping.codes != NO_GROUP], minlength=len(groups))
        for k in lacking.tolist():
            group = int(groups[k])
            name = (
                parts.name_of(failed[group]) if group in failed else parts.name_of_group(label_of(grouping.values[k]))
            )
            complaints.without_fit[name] += int(sizes[k])
